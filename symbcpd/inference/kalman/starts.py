"""A stationary start as a function of a system's coefficients in floats, and its chain rule."""

from math import isfinite
from operator import mul

import numpy as np

from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.kalman.system import Problem, System, start_tensors
from symbcpd.network.autoregressions import (
    Autoregression,
    autoregression,
    processes_of,
    reduced_form,
    window_of,
)
from symbcpd.network.graph import Node
from symbcpd.network.tabulate import to_floats

_LARGEST_DIRECT = 12
_WORST_CONDITION = 2**10
_ONE = np.ones((1, 1))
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
    """That of some `nodes`. Their window may hold values that no node reads, and that the memory lacks."""

    def __init__(self, system: System, nodes: list[Node]) -> None:
        window = [(x.name, x.lag, at) for x in window_of(nodes) for at in range(x.size or 1)]
        memory = {scalar: at for at, scalar in enumerate(system.state[: system.memory])}
        own = np.array(system.sources([scalar for scalar in window if not scalar[1]]))
        self.nodes, self._shape = nodes, (len(own), len(window))
        self._kept = kept = np.flatnonzero([scalar in memory for scalar in window])
        past = np.array([memory[window[at]] for at in kept])
        self._places = [((past,), (kept,)), ((past[:, None], past), (kept[:, None], kept))]
        """For the mean and the covariance: the index in the memory, and that in the window."""
        square = -1, own[:, None], own
        lagged = -1, own[:, None], len(system.slice) + past
        self._parts = [("offsets", (-1, own)), ("weights", square), ("weights", lagged), ("noise", square)]
        """The index of the nodes' own entries in each matrix's table."""
        lags = np.arange(len(window))
        self._apart, self._shift = abs(lags[:, None] - lags), np.eye(len(window), k=-1)

    def _reduced(self, arrays: Arrays) -> tuple[np.ndarray, ...]:
        offsets, within, lagged, noise = (arrays[name][index] for name, index in self._parts)
        if self._shape[0] == 1:
            return _ONE, offsets, lagged, noise
        weights = np.zeros(self._shape)
        weights[:, self._kept] = lagged
        return reduced_form(offsets, within, weights, noise)

    def fill(self, arrays: Arrays) -> Autoregression:
        """Solve for it at the coefficients in `arrays`, and write it there."""
        offsets, weights, noise = parts = self._reduced(arrays)[1:]
        is_scalar = len(offsets) == 1 and isfinite(offsets.item() + noise.item())
        if is_scalar and (found := _step_down(row := weights[0].tolist(), noise.item())):
            transition, mean = self._shift.copy(), np.array([offsets.item() / (1 - sum(row))] * len(row))
            transition[0] = row
            process = Autoregression(transition, mean, np.array(found)[self._apart])
        elif all(np.isfinite(part).all() for part in parts):
            transition, *exact = autoregression(*parts)
            process = Autoregression(transition, *map(to_floats, exact))
        else:
            raise np.linalg.LinAlgError
        self.write(process, arrays)
        return process

    def write(self, process: Autoregression, arrays: Arrays) -> None:
        for name, (index, kept), part in zip(_START, self._places, process[1:], strict=True):
            arrays[name][index] = part[kept]

    def pull_back(self, process: Autoregression, arrays: Arrays, gradients: Arrays) -> None:
        """Add to the nodes' gradients those that reach them through m = A m + c and P = A P A' + Q."""
        transition, mean, window = (each if each.dtype == float else to_floats(each) for each in process)
        in_mean, in_covariance = in_window = np.zeros_like(mean), np.zeros_like(window)
        for name, (index, kept), part in zip(_START, self._places, in_window, strict=True):
            part[kept] = gradients[name][index]
        in_offset = np.linalg.solve(np.eye(len(mean)) - transition.T, in_mean)
        in_noise, own = _lyapunov(transition.T, in_covariance), slice(self._shape[0])
        in_weights = (np.outer(in_offset, mean) + 2 * in_noise @ transition @ window)[own]
        in_offset, in_noise = in_offset[own], in_noise[own, own]
        # Those are in the reduced form, which the links within a step enter through `inverse`.
        inverse, offsets, weights, noise = self._reduced(arrays)
        in_within = np.outer(in_offset, offsets) + in_weights @ weights.T + 2 * in_noise @ noise
        found = in_offset, in_within, in_weights[:, self._kept], in_noise @ inverse
        for (name, entries), part in zip(self._parts, found, strict=True):
            gradients[name][entries] += inverse.T @ part


def _lyapunov(transition: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The P that solves P = A P A' + Q. A small one is one linear system, and spares the import of SciPy."""
    if (size := len(noise)) > _LARGEST_DIRECT:
        from scipy.linalg import solve_discrete_lyapunov

        return solve_discrete_lyapunov(transition, noise)
    square = np.multiply.outer(transition, transition).swapaxes(1, 2).reshape(size**2, -1)
    return np.linalg.solve(np.eye(size**2) - square, noise.ravel()).reshape(size, size)


def stationary_starts(problem: Problem) -> list[StationaryStart]:
    names = {name for name, _, _ in problem.plan.slice}
    if all(problem.network.nodes[name].initial != "stationary" for name in names):
        return []
    groups = ([node for node in group if node.name in names] for group in processes_of(problem.network))
    return [StationaryStart(problem.plan, group) for group in groups if any(node.reach for node in group)]
