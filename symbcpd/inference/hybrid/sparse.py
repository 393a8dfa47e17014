"""Large clusters of linear-Gaussian nodes as sparse equations, for which no program is derived."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache, lru_cache
from itertools import count
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.engine import Question
from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.hybrid.multifrontal import Equation, SparseSystem, Unsuited
from symbcpd.inference.kalman.state_space import SMALLEST_SD
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import affine, is_linear_gaussian
from symbcpd.network.variables import Exact, lowered
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import substitute, symbolic

_LEAST_VARIANCE = lowered(SMALLEST_SD**2)
_MOST_CORRELATED = 32  # a covariance is factored in rationals
_ENTRIES_AT_ONCE = 2**22
_SECONDS_A_NUMBER, _SECONDS_A_CASE, _SECONDS_WITHOUT_NOISE = 2e-4, 5e-7, 5e-5  # roughly


class SparseGaussians:
    """Conditions these nodes. Cases share a factorisation if all that differs enters linearly."""

    def __init__(self, network: Network, question: Question, names: Sequence[str], random: set[str]) -> None:
        self._values, self._nodes = network.values, [network.nodes[name] for name in names]
        self.variables = {each.name: each for node in self._nodes for each in (*node.parents, node)}
        wanted = random.intersection(question.targets)
        self.sizes = {node.name: node.size or 1 for node in self._nodes if node.name in wanted}
        """Of the nodes that are asked about."""
        self._fixing = {name for name, each in self.variables.items() if each.states}
        """The nodes on whose values the coefficients depend."""
        for node in self._nodes:
            known = {each.name for each in node.parents if not each.states} - random
            if known and node.cpd and not is_linear_gaussian(node.cpd, {each.name for each in node.parents}):
                self._fixing |= known
        self._numeric = [each for each in self.variables.values() if not each.states]
        self._size = sum(each.size or 1 for each in self._numeric)
        self._system = lru_cache(4)(self._make_system)
        self.seconds = 0.0
        """An estimate of what the calls so far have cost."""

    def __call__(
        self, columns: Mapping[str, Any], rows: int, budget: float
    ) -> tuple[Any, dict[str, MeanCov]]:
        """Each case's log-likelihood and moments. Raises `Unsuited`, also once `seconds` > `budget`."""

        def table(variables: Sequence[Any]) -> np.ndarray:
            parts = (columns.get(each.name, np.full((rows, each.size or 1), np.nan)) for each in variables)
            return np.column_stack([np.ones(rows), *parts])

        self._spend(rows * self._size * _SECONDS_A_CASE, budget)
        values, fixed = table(self._numeric), table([self.variables[name] for name in sorted(self._fixing)])
        groups: dict[tuple[bytes, bytes], list[int]] = {}
        for case, key in enumerate(zip(map(bytes, np.isnan(values)), map(bytes, fixed), strict=True)):
            groups.setdefault(key, []).append(case)
        self._spend(len(groups) * self._size * _SECONDS_A_NUMBER, budget)
        moments = {
            name: MeanCov(np.empty((rows, n)), np.empty((rows, n, n))) for name, n in self.sizes.items()
        }
        logliks, chunk = np.empty(rows), 1 + _ENTRIES_AT_ONCE // self._size
        for key, cases in groups.items():
            system = self._system(*key)
            self._spend(system.lacks_noise * len(cases) * self._size * _SECONDS_WITHOUT_NOISE, budget)
            for part in np.split(np.array(cases), range(chunk, len(cases), chunk)):
                logliks[part], means, covs = system(values[part].T)
                for found, mean, cov in zip(moments.values(), means, covs, strict=True):
                    found.mean[part], found.cov[part] = mean.T, cov
        return logliks, moments

    def _spend(self, seconds: float, budget: float) -> None:
        self.seconds += seconds
        if self.seconds > budget:
            raise Unsuited("a derived program is quicker")

    def _make_system(self, is_hidden: bytes, fixed: bytes) -> SparseSystem:
        """The variables are the number 1, and then the elements of the `_numeric` nodes."""
        counter, numbers = count(1), iter(np.frombuffer(fixed)[1:].tolist())
        places = {symbol: next(counter) for each in self._numeric for symbol in each.symbols}
        given = {name: [next(numbers) for _ in self.variables[name].symbols] for name in sorted(self._fixing)}

        @cache
        def value(formula: sp.Expr) -> Exact:
            number = formula if formula.is_Rational else substitute(formula, self._values)
            if not number.is_Rational and (number.free_symbols or not 0 < abs(to_float(number)) < np.inf):
                raise Unsuited(f"{formula} is not a finite number")
            return lowered(number)

        equations = []
        for node in self._nodes:
            cpd: Any = node.cpd
            row = cpd.row([int(given[each.name][0]) for each in cpd.finite]) if cpd.finite else cpd.shared
            known = (
                zip(each.symbols, given[each.name], strict=True) for each in cpd.numeric if each.name in given
            )
            if data := {symbol: number for pairs in known for symbol, number in pairs}:
                row = row.substitute({symbol: symbolic(number) for symbol, number in data.items()})
            equations += _equations(node, row, places, value)
        blocks = [[places[each] for each in self.variables[name].symbols] for name in self.sizes]
        return SparseSystem(equations, np.frombuffer(is_hidden, bool), blocks)


def _equations(node: Node, row: Any, places: Mapping[Any, int], value: Any) -> list[Equation]:
    """One for each element, given the elements before it."""
    means, spreads = row.args if row.size else ((each,) for each in row.args)
    sums, unknown = [], {symbol for each in node.parents if not each.states for symbol in each.symbols}
    for symbol, mean in zip(node.symbols, means, strict=True):
        terms: Any = affine(mean, unknown)
        sums.append({places.get(key, 0): -value(each) for key, each in terms.items()} | {places[symbol]: 1})
    if row.family == "Normal":
        variances = [value(sd) ** 2 if value(sd) >= 0 else -1 for sd in spreads]
    else:
        cov = np.array([list(map(value, line)) for line in row.variance], object)
        if len(cov) > _MOST_CORRELATED or not all(type(each) is Fraction for each in cov.flat):
            raise Unsuited(
                f"the covariance of {node.name!r} is irrational, or has over {_MOST_CORRELATED} rows"
            )
        for k, i in zip(*np.triu_indices(len(cov), 1), strict=True):
            if cov[i, k] and cov[k, k]:
                cov[i] -= (ratio := cov[i, k] / cov[k, k]) * cov[k]
                sums[i] = {at: sums[i].get(at, 0) - ratio * sums[k].get(at, 0) for at in sums[i] | sums[k]}
        variances = [-1 if np.tril(cov, -1).any() else each for each in cov.diagonal()]
    if not all(each == 0 or _LEAST_VARIANCE <= each < 1e308 for each in variances):
        raise Unsuited(f"{node.name!r} has a spread that is not valid, or an sd outside 1e-150 to 1e154")
    return [({at: x for at, x in each.items() if x != 0}, v) for each, v in zip(sums, variances, strict=True)]
