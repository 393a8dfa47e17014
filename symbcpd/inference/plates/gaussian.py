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

_MOST_CORRELATED = 5  # a covariance is factored in formulas


class _Equations(NamedTuple):
    """For some members of a class: an offset plus multiples of some variables is Gaussian, with mean 0."""

    formulas: MemberFormulas  # the sd, the offset, and then each variable's coefficient
    slots: np.ndarray  # (variables, members): the place of each among the hidden ones; past them if observed
    known: np.ndarray  # in the same shape, the observed values, and else 0


class GaussianPlates:
    name = "sparse elimination"

    def __init__(self, setting: Setting, members: Mapping[str, np.ndarray], hidden: Sequence[str]) -> None:
        """`members` says whose CPDs count, by class. `hidden` classes have members that are not observed."""
        nodes, self._size = setting.network.nodes, 0
        self._symbols = {name: nodes[name].symbols for name in hidden}
        self._known: dict[sp.Symbol, np.ndarray] = {}
        self._slots: dict[sp.Symbol, np.ndarray] = {}
        for name, symbols in self._symbols.items():
            table = setting.columns.get(name, np.full((setting.size(name), len(symbols)), np.nan))
            for symbol, column in zip(symbols, table.reshape(len(table), -1).T, strict=True):
                lacking = np.isnan(column)
                self._slots[symbol] = np.where(lacking, self._size + np.cumsum(lacking) - 1, -1)
                self._known[symbol] = np.where(lacking, 0, column)
                self._size += int(lacking.sum())
        for slots in self._slots.values():
            slots[slots < 0] = self._size
        self._equations = [each for name in members for each in self._of_class(setting, name, members[name])]
        keys = [self._key(a, b) for each in self._equations for a, b in combinations(each.slots, 2)]
        self._keys = np.unique(np.concatenate([[self._size**2], *keys]))
        self._edges, self._count = [np.searchsorted(self._keys, each) for each in keys], len(self._keys) - 1
        self._pattern = SparsePattern(self._size, self._keys[:-1])

    def _key(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A number for each pair of hidden variables, and one more for all pairs with an observed one."""
        low, high = np.minimum(first, second), np.maximum(first, second)
        return np.where(high < self._size, low * self._size + high, self._size**2)

    def _of_class(self, setting: Setting, name: str, members: np.ndarray) -> list[_Equations]:
        node, plate, found = setting.network.nodes[name], setting.home(name), []
        random = {s: each.name for each in (node, *node.parents) for s in self._symbols.get(each.name, ())}
        given = [each for each in (node, *node.parents) if each.name not in self._symbols]
        for _, row, some in setting.cases(node, members, ()):
            places = [(symbol, setting.linked(plate, owner)[some]) for symbol, owner in random.items()]
            slots, known = (
                np.array([of[key][at] for key, at in places]) for of in (self._slots, self._known)
            )
            for residual, sd in _independent(node.symbols, row):
                terms: Any = affine(residual, random.keys())
                exprs = [sd, *(terms.get(key, sp.S.Zero) for key in (None, *random))]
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
        return loglik, 0.0, {name: self._posterior(name, means, variances, covariances) for name in targets}

    def _posterior(
        self, name: str, means: np.ndarray, variances: np.ndarray, covariances: np.ndarray
    ) -> MeanCov:
        """With an axis of elements, even for a scalar."""
        slots, known = (
            np.column_stack([of[each] for each in self._symbols[name]]) for of in (self._slots, self._known)
        )
        cov = variances[slots][:, None] * np.eye(slots.shape[1])
        for a, b in combinations(range(slots.shape[1]), 2):
            cov[:, a, b] = cov[:, b, a] = covariances[
                np.searchsorted(self._keys, self._key(slots[:, a], slots[:, b]))
            ]
        return MeanCov(known + means[slots], cov)

    def _factored(self, numbers: list[np.ndarray]) -> Factorisation:
        diagonal, entries, edges = np.zeros(self._size + 1), np.zeros(self._count + 1), iter(self._edges)
        for each, part in zip(self._equations, numbers, strict=True):
            scaled = np.broadcast_to(part[2:] / part[0], each.slots.shape)
            diagonal += np.bincount(each.slots.ravel(), (scaled**2).ravel(), len(diagonal))
            for a, b in combinations(scaled, 2):
                entries += np.bincount(next(edges), a * b, len(entries))
        return Factorisation(self._pattern, diagonal[:-1], entries[:-1])


def _independent(symbols: Sequence[sp.Symbol], row: Any) -> list[tuple[sp.Expr, sp.Expr]]:
    """Each element's residual given the elements before it, and its sd."""
    means, spreads = row.args if row.size else ((each,) for each in row.args)
    residuals = [symbol - mean for symbol, mean in zip(symbols, means, strict=True)]
    if row.family == "Normal":
        return list(zip(residuals, spreads, strict=True))
    cov = np.array(spreads, object)
    if len(cov) > _MOST_CORRELATED or any(each == 0 for each in cov.diagonal()):
        raise NeedsGrounding(f"a covariance is singular, or has over {_MOST_CORRELATED} rows")
    for k, i in combinations(range(len(cov)), 2):
        ratio = cov[i, k] / cov[k, k]
        cov[i], residuals[i] = cov[i] - cov[k] * ratio, residuals[i] - ratio * residuals[k]
    if any(each.is_number and not each.is_positive for each in cov.diagonal()):
        raise NeedsGrounding("a covariance is singular")
    return list(zip(residuals, map(sp.sqrt, cov.diagonal()), strict=True))


def _residuals(equations: _Equations, numbers: np.ndarray, means: np.ndarray) -> np.ndarray:
    return numbers[1] + (numbers[2:] * (equations.known + means[equations.slots])).sum(axis=0)
