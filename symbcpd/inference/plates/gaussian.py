"""Linear-Gaussian classes as one sparse system. The gradient comes from Fisher's identity."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.plates.cholesky import Factorisation, SparsePattern
from symbcpd.inference.plates.formulas import Arrays, MemberFormulas, NeedsGrounding, Setting
from symbcpd.network.linear_gaussian import affine


class _Equations(NamedTuple):
    """For some members of a class: an offset plus multiples of some variables is Gaussian, with mean 0."""

    formulas: MemberFormulas  # the sd, the offset, and then each variable's coefficient
    slots: np.ndarray  # (variables, members): the place of each among the hidden ones; past them if observed
    known: np.ndarray  # in the same shape, the observed values, and else 0


class GaussianPlates:
    name = "sparse elimination"

    def __init__(self, setting: Setting, members: Mapping[str, np.ndarray], hidden: Sequence[str]) -> None:
        """`members` says whose CPDs count, by class. `hidden` classes have members that are not observed."""
        self._known, self._slots, self._size = {}, {}, 0
        columns = {name: setting.columns.get(name, np.full(setting.size(name), np.nan)) for name in hidden}
        size = sum(int(np.isnan(column).sum()) for column in columns.values())
        for name, column in columns.items():
            lacking = np.isnan(column)
            self._slots[name] = np.where(lacking, self._size + np.cumsum(lacking) - 1, size)
            self._known[name], self._size = np.where(lacking, 0, column), self._size + int(lacking.sum())
        self._equations = [each for name in members for each in self._of_class(setting, name, members[name])]
        keys = [
            np.where(np.maximum(a, b) < size, np.minimum(a, b) * size + np.maximum(a, b), size**2)
            for each in self._equations
            for a, b in combinations(each.slots, 2)
        ]
        distinct = np.unique(np.concatenate([[size**2], *keys]))
        self._edges, self._count = [np.searchsorted(distinct, each) for each in keys], len(distinct) - 1
        self._pattern = SparsePattern(size, distinct[:-1])

    def _of_class(self, setting: Setting, name: str, members: np.ndarray) -> list[_Equations]:
        node, plate, found = setting.network.nodes[name], setting.home(name), []
        random = [each for each in (node, *node.parents) if each.name in self._slots]
        given = [each for each in (node, *node.parents) if each.name not in self._slots]
        for _, row, some in setting.cases(node, members, ()):
            mean, sd = row.args
            terms: Any = affine(node.symbol - mean, {each.symbol for each in random})
            exprs = [sd, *(terms.get(key, sp.S.Zero) for key in (None, *(each.symbol for each in random)))]
            places = [(each.name, setting.linked(plate, each.name)[some]) for each in random]
            slots, known = (
                np.array([of[key][at] for key, at in places]) for of in (self._slots, self._known)
            )
            formulas = MemberFormulas(setting, plate, some, exprs, setting.data(plate, some, given))
            found.append(_Equations(formulas, slots, known))
        return found

    def __call__(
        self, values: Arrays, targets: Sequence[str], gradient: Arrays | None
    ) -> tuple[float, float, dict[str, Any]]:
        """The log-likelihood, its error, and the targets' posteriors. It adds to `gradient`."""
        numbers = [each.formulas(values)[:, 0].T for each in self._equations]
        if not all(np.isfinite(each).all() and (each[0] > 1e-150).all() for each in numbers):
            raise NeedsGrounding("a standard deviation is not positive, or a coefficient is not finite")
        factors, means = self._factored(numbers), np.zeros(self._size + 1)
        for _ in range(2):  # The second step refines the first.
            pull = np.zeros(self._size + 1)
            for each, part in zip(self._equations, numbers, strict=True):
                terms = part[2:] * (_residuals(each, part, means) / part[0] ** 2)
                pull -= np.bincount(each.slots.ravel(), terms.ravel(), len(pull))
            means[:-1] += factors.solve(pull[:-1])
        residuals = [
            _residuals(each, part, means) for each, part in zip(self._equations, numbers, strict=True)
        ]
        observed = sum(map(len, residuals)) - self._size
        loglik = -(factors.log_determinant + observed * math.log(2 * math.pi)) / 2
        for part, errors in zip(numbers, residuals, strict=True):
            loglik -= (np.log(part[0]) + (errors / part[0]) ** 2 / 2).sum()
        if not targets and gradient is None:
            return loglik, 0.0, {}
        variances, covariances = factors.inverse()
        variances, edges = np.append(variances, 0), iter(self._edges)
        covariances = np.append(covariances[: self._count], 0)
        for each, part, errors in zip(self._equations, numbers, residuals, strict=True) if gradient else ():
            sd, slopes = part[0], part[2:]
            shared = slopes * variances[each.slots]  # each variable's covariance with the residual
            for a, b in combinations(range(len(slopes)), 2):
                between = covariances[next(edges)]
                shared[a] += slopes[b] * between
                shared[b] += slopes[a] * between
            by_sd = ((errors**2 + (slopes * shared).sum(axis=0)) / sd**2 - 1) / sd
            by_slopes = -(errors * (each.known + means[each.slots]) + shared) / sd**2
            weights = np.column_stack([by_sd, -errors / sd**2, *by_slopes])
            each.formulas.add_gradient(values, None, weights[:, None], gradient or {})
        slots = {name: self._slots[name] for name in targets}
        return loglik, 0.0, {k: MeanCov(self._known[k] + means[at], variances[at]) for k, at in slots.items()}

    def _factored(self, numbers: list[np.ndarray]) -> Factorisation:
        diagonal, entries, edges = np.zeros(self._size + 1), np.zeros(self._count + 1), iter(self._edges)
        for each, part in zip(self._equations, numbers, strict=True):
            scaled = np.broadcast_to(part[2:] / part[0], each.slots.shape)
            diagonal += np.bincount(each.slots.ravel(), (scaled**2).ravel(), len(diagonal))
            for a, b in combinations(scaled, 2):
                entries += np.bincount(next(edges), a * b, len(entries))
        return Factorisation(self._pattern, diagonal[:-1], entries[:-1])


def _residuals(equations: _Equations, numbers: np.ndarray, means: np.ndarray) -> np.ndarray:
    return numbers[1] + (numbers[2:] * (equations.known + means[equations.slots])).sum(axis=0)
