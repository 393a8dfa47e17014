"""A node's stationary start as a function of a system's coefficients in floats, and its chain rule."""

from math import isfinite
from operator import mul

import numpy as np

from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.kalman.system import Problem, System, start_tensors
from symbcpd.network.graph import Node
from symbcpd.network.stationary import Autoregression, autoregression
from symbcpd.network.tabulate import to_floats

_LARGEST_DIRECT = 12
_WORST_CONDITION = 2**10
_START = [each.name for each in start_tensors(1)]


def _step_down(weights: list[float], variance: float) -> list[float] | None:
    """A scalar process's autocovariances, by the Levinson-Durbin recursion; None if it may lose digits."""
    orders, condition = [], 1.0  # Cybenko's bound on the condition number
    while weights:
        *rest, k = weights
        if not abs(k) < 1 or (condition := condition * (1 + abs(k)) / (1 - abs(k))) > _WORST_CONDITION:
            return None
        orders.append(weights)
        weights = [(a + k * b) / (1 - k * k) for a, b in zip(rest, rest[::-1], strict=True)]
        variance /= 1 - k * k
    found = [variance]
    for weights in orders[:0:-1]:
        found.append(sum(map(mul, weights, found[::-1])))
    return found


class StationaryStart:
    def __init__(self, system: System, node: Node) -> None:
        own = np.array(system.sources([(node.name, 0, element) for element in range(node.size or 1)]))
        past = np.array(system.positions([(node.name, lag) for lag in range(node.reach)]))
        self.name, self._size, self._window = node.name, len(own), [(past,), (past[:, None], past)]
        lagged = (-1, own[:, None], len(system.slice) + past)
        self._parts = {"offsets": (-1, own), "weights": lagged, "noise": (-1, own[:, None], own)}
        """The index of the node's own entries in each matrix's table."""
        lags = np.arange(len(past))
        self._apart, self._shift = abs(lags[:, None] - lags), np.eye(len(past), k=-1)

    def fill(self, arrays: Arrays) -> Autoregression:
        """Solve for it at the coefficients in `arrays`, and write it there."""
        offsets, weights, noise = parts = [arrays[name][index] for name, index in self._parts.items()]
        is_scalar = self._size == 1 and isfinite(offsets.item() + noise.item())
        if is_scalar and (found := _step_down(row := weights[0].tolist(), noise.item())):
            transition, mean = self._shift.copy(), np.array([offsets.item() / (1 - sum(row))] * len(row))
            transition[0] = row
            process = Autoregression(transition, mean, np.array(found)[self._apart])
        elif all(np.isfinite(part).all() for part in parts):
            transition, *exact = autoregression(*parts)
            process = Autoregression(transition, *map(to_floats, exact))
        else:
            raise np.linalg.LinAlgError
        for name, index, part in zip(_START, self._window, process[1:], strict=True):
            arrays[name][index] = part
        return process

    def pull_back(self, process: Autoregression, gradients: Arrays) -> None:
        """Add to the node's gradients those that reach it through m = A m + c and P = A P A' + Q."""
        transition, mean, window = (each if each.dtype == float else to_floats(each) for each in process)
        in_mean, in_covariance = (gradients[name][at] for name, at in zip(_START, self._window, strict=True))
        in_offset = np.linalg.solve(np.eye(len(mean)) - transition.T, in_mean)
        in_noise, own = _lyapunov(transition.T, in_covariance), slice(self._size)
        in_weights = np.outer(in_offset, mean) + 2 * in_noise @ transition @ window
        found = in_offset[own], in_weights[own], in_noise[own, own]
        for (name, index), part in zip(self._parts.items(), found, strict=True):
            gradients[name][index] += part


def _lyapunov(transition: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The P that solves P = A P A' + Q. A small one is one linear system, and spares the import of SciPy."""
    if (size := len(noise)) > _LARGEST_DIRECT:
        from scipy.linalg import solve_discrete_lyapunov

        return solve_discrete_lyapunov(transition, noise)
    square = np.multiply.outer(transition, transition).swapaxes(1, 2).reshape(size**2, -1)
    return np.linalg.solve(np.eye(size**2) - square, noise.ravel()).reshape(size, size)


def stationary_starts(problem: Problem) -> list[StationaryStart]:
    nodes = map(problem.network.node, dict.fromkeys(name for name, _, _ in problem.plan.slice))
    return [StationaryStart(problem.plan, node) for node in nodes if node.initial == "stationary"]
