"""Sparse Gaussian conditioning, by a multifrontal LDL' factorisation of the precision J = A'WA.

Variances come from Takahashi's recurrence. Each run bounds its rounding error to first order, and is repeated
with more bits if that is too large. An equation without noise gets a variance that falls with the precision,
until two runs agree.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from symbcpd.kernels.backends.multiprecision import to_mpfr

MAX_WORK = 3 * 10**9
"""The most products in one factorisation."""
_MOST_PRECISE_WORK = 3 * 10**10  # products times bits: about a minute
_FLOATS = {np.finfo(each).nmant + 1: each for each in (np.longdouble, np.float64)}
_BITS = (256, 1024, 4096, 16384)
_RANGE = 2.0**100  # With coefficients and variances within this factor of 1, underflow is harmless.
_TOLERANCE = 2.0**-27

Equation = tuple[Mapping[int, Any], Any]
"""Exactly: the sum of these multiples of the variables is Gaussian, with mean 0 and this variance."""
Conditioned = tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]
"""Each case's log-likelihood; each block's means, of shape (size, cases); and each block's covariance."""


class Unsuited(Exception):
    """The sparse method cannot answer; the message says why."""


class Imprecise(Unsuited):
    """No precision sufficed, so the dense method will not do with doubles either."""


class _Factors(NamedTuple):
    """All that the data does not change, in one arithmetic."""

    coefficients: np.ndarray  # the entries of A
    weights: np.ndarray  # the diagonal of W
    lower: list[np.ndarray]  # each front's columns of L
    pivots: np.ndarray
    sds: np.ndarray
    covs: list[np.ndarray]
    log_determinant: float


def _minimum_degree(scopes: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], list[int], int]]:
    """Groups of variables in the order of their elimination, each with its neighbours and the work so far."""
    graph, work = dict[int, set[int]](), 0
    for scope in set(map(frozenset, scopes)):
        for variable in scope:
            graph.setdefault(variable, set()).update(scope)
    heap = sorted((len(around), variable) for variable, around in graph.items())
    while graph:
        degree, variable = heapq.heappop(heap)
        if len(around := graph.get(variable, set())) == degree:
            pivots = set(graph) if 2 * degree > len(graph) else {x for x in around if graph[x] <= around}
            rest = around - pivots
            if (work := work + (len(pivots | rest) ** 3 - len(rest) ** 3) // 3) > MAX_WORK:
                raise Unsuited(f"they are so densely linked that they take over {MAX_WORK:,} products")
            for other in rest:
                graph[other] |= rest
                graph[other] -= pivots
                heapq.heappush(heap, (len(graph[other]), other))
            for other in pivots:
                del graph[other]
            yield sorted(pivots), sorted(rest), work


def _converted(numbers: Any, bits: int) -> np.ndarray:
    precise = np.frompyfunc(to_mpfr, 1, 1)(np.array(numbers, object))
    high = precise.astype(float)
    return high.astype(_FLOATS[bits]) + (precise - high).astype(float) if bits in _FLOATS else precise


def _root(values: np.ndarray) -> np.ndarray:
    return np.frompyfunc(gmpy2.sqrt, 1, 1)(values) if values.dtype == object else np.sqrt(values)


def _sums(places: np.ndarray, terms: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, *terms.shape[1:]), terms.dtype)
    np.add.at(sums, places, terms)
    return sums


def _unit(bits: int) -> Any:
    return 2.0**-bits if bits in _FLOATS else gmpy2.exp2(-bits)


class SparseSystem:
    """Equations in variables of which some are hidden. The `blocks` of variables are asked about."""

    def __init__(
        self, equations: Sequence[Equation], is_hidden: Any, blocks: Sequence[Sequence[int]]
    ) -> None:
        self._is_hidden, self._blocks, self._factored = is_hidden, blocks, dict[int, _Factors | None]()
        self._columns = np.array([column for terms, _ in equations for column in terms])
        self._rows = np.repeat(np.arange(len(equations)), [len(terms) for terms, _ in equations])
        self._numbers = [x for terms, _ in equations for x in terms.values()] + [v for _, v in equations]
        self._is_silent = np.array([variance == 0 for _, variance in equations])
        self.lacks_noise = bool(self._is_silent.any())
        scopes = [[x for x in each if is_hidden[x]] for each in chain((t for t, _ in equations), blocks)]
        groups = list(_minimum_degree(scopes))
        owners = {variable: at for at, (pivots, *_) in enumerate(groups) for variable in pivots}
        places = [{x: at for at, x in enumerate(pivots + rest)} for pivots, rest, _ in groups]

        def home(scope: Sequence[int]) -> tuple[int, Any]:
            """The first front that has all these variables, or -1; and the index of their block in it."""
            front = min(map(owners.__getitem__, scope), default=-1)
            within = np.array([places[front][variable] for variable in scope], int)
            return front, (within[:, None], within)

        self._fronts = [(np.array(pivots + rest), len(pivots), *home(rest)) for pivots, rest, _ in groups]
        """Dense parts of J: their variables, how many are eliminated there, and the `home` of the others."""
        self._homes = list(map(home, scopes))
        self._work = sum(len(each) ** 2 for each in scopes) + (groups[-1][2] if groups else 0)
        self._roundings = 4.0 + np.bincount(self._columns, minlength=len(is_hidden))
        """For each variable, the most in one entry of its row of J or L."""
        for variables, count, *_ in self._fronts:
            self._roundings[variables] += count

    def __call__(self, values: np.ndarray) -> Conditioned:
        """The posterior, given a column of `values` for each case. Those of hidden variables are ignored."""
        work, rough = self._work + values.shape[1] * len(self._columns), None
        precise = [bits for bits in _BITS if work * bits <= _MOST_PRECISE_WORK]
        for bits in precise if self.lacks_noise else [*sorted(_FLOATS), *precise]:
            with gmpy2.context(precision=max(bits, 128)), np.errstate(all="ignore"):
                if bits not in self._factored:
                    self._factored[bits] = self._factorise(bits)
                if (factors := self._factored[bits]) and (fine := self._solve(factors, values, bits)):
                    if not self.lacks_noise or (rough and _agree(*rough, factors, fine)):
                        return fine
                    rough = factors, fine
        raise Imprecise(
            "a reading without noise is redundant, or they need more precision than is affordable"
        )

    def _factorise(self, bits: int) -> _Factors | None:
        """None if rounding may have changed a variance or the determinant by more than the tolerance."""
        numbers, fronts, hidden = _converted(self._numbers, bits), self._fronts, self._is_hidden
        if bits in _FLOATS and not (abs(np.log(abs(numbers))) < np.log(_RANGE)).all():
            return None
        coefficients, variances = np.split(numbers, [len(self._columns)])
        variances[self._is_silent] = _unit(bits) ** 0.5
        weights, kind, unknown = 1 / variances, numbers.dtype, hidden[self._columns]
        rows = np.split(coefficients[unknown], np.searchsorted(self._rows[unknown], range(1, len(weights))))
        updates: list[list[Any]] = [[] for _ in range(len(fronts) + 1)]
        for row, weight, (home, index) in zip(rows, weights, self._homes, strict=False):
            updates[home].append((index, row[:, None], weight * row[None]))
        lower, pivots, pending = [], _converted([1], bits).repeat(len(hidden)), dict[int, np.ndarray]()
        for at, (variables, count, parent, in_parent) in enumerate(fronts):
            front = pending.pop(at) if at in pending else np.zeros((len(variables),) * 2, kind)
            for index, left, right in updates[at]:
                front[index] += left * right
            own, columns = np.empty(count, kind), np.eye(len(front), count, dtype=kind)
            for k in range(count):
                column = front[k:, k] - columns[k:, :k] @ (own[:k] * columns[k, :k]) if k else front[:, 0]
                if not column[0] > 0:
                    return None
                own[k], columns[k + 1 :, k] = column[0], column[1:] / column[0]
            if parent >= 0:
                if parent not in pending:
                    pending[parent] = np.zeros((len(fronts[parent][0]),) * 2, kind)
                pending[parent][in_parent] += (
                    front[count:, count:] - columns[count:] * own @ columns[count:].T
                )
            pivots[variables[:count]] = own
            lower.append(columns)
        both = np.append(pivots, variances)
        log_determinant = float(np.log(both).sum() if bits in _FLOATS else gmpy2.log(both.prod()))
        factors = _Factors(
            coefficients, weights, lower, pivots, *self._invert(lower, pivots), log_determinant
        )
        return factors if self._error(factors) * _unit(bits) <= _TOLERANCE else None

    def _invert(self, lower: list[np.ndarray], pivots: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each variable's sd, and each block's covariance."""
        variances, kept, homes = 0 * pivots, dict[int, np.ndarray](), self._homes[len(self._is_silent) :]
        needed = {parent for _, _, parent, _ in self._fronts} | {front for front, _ in homes}
        for at, (variables, count, parent, in_parent) in reversed(list(enumerate(self._fronts))):
            cov = np.zeros((len(variables),) * 2, pivots.dtype)
            cov[count:, count:] = kept[parent][in_parent] if parent >= 0 else 0
            for k in reversed(range(count)):
                column = lower[at][k + 1 :, k]
                cov[k, k + 1 :] = cov[k + 1 :, k] = shared = -(cov[k + 1 :, k + 1 :] @ column)
                cov[k, k] = variances[variables[k]] = 1 / pivots[variables[k]] - (column * shared).sum()
            kept |= {at: cov} if at in needed else {}
        covs = [np.zeros((len(block),) * 2) for block in self._blocks]
        for cov, block, (front, index) in zip(covs, self._blocks, homes, strict=True):
            cov[np.outer(*[self._is_hidden[block]] * 2)] = kept[front][index].ravel() if front >= 0 else 0
        return _root(variances), covs

    def _error(self, factors: _Factors) -> Any:
        """A bound on the relative error of every variance and of the determinant, in units of rounding.

        L and D are exact for some J + E, where |E| is within `_roundings` units of |A'| W |A| + |L| D |L'|.
        And x'Ex / x'Jx is at most the sum of |E_ij| sd_i sd_j, since x_i^2 <= sd_i^2 x'Jx.
        """
        sds, weights, sizes = factors.sds, factors.weights, abs(factors.coefficients)
        spreads, of_inverse = sds * np.sqrt(self._roundings), 0 * weights[:1]
        error = weights @ _sums(self._rows, sizes * spreads[self._columns], len(weights)) ** 2
        inflations = _root(sds**2 * _sums(self._columns, sizes**2 * weights[self._rows], len(sds)))
        for (variables, count, *_), lower in zip(self._fronts, map(abs, factors.lower), strict=True):
            pivots, growth = factors.pivots[variables[:count]], 2 * len(lower) * inflations[variables].sum()
            error += pivots @ (spreads[variables] @ lower) ** 2
            # Takahashi's own roundings reach a variance through the pivots' independent noises.
            of_inverse += pivots @ (growth * sds[variables] @ lower) ** 2
        return error + _root(of_inverse)[0]

    def _solve(self, factors: _Factors, given: np.ndarray, bits: int) -> Conditioned | None:
        """None if rounding may have changed a mean or a log-likelihood by more than the tolerance."""
        coefficients, weights, lower, pivots, sds, covs, log_determinant = factors
        hidden, rows, columns, unit = self._is_hidden[:, None], self._rows, self._columns, _unit(bits)
        values = np.where(hidden, 0.0, given)
        values = values if sds.dtype == float else _converted(values, bits)

        def misfit() -> tuple[np.ndarray, ...]:
            """The equations' terms, their sums, and the terms of the gradient of the sum of squares."""
            residuals = _sums(rows, terms := coefficients[:, None] * values[columns], len(weights))
            return terms, residuals, (coefficients * weights[rows])[:, None] * residuals[rows]

        step, fronts = _sums(columns, -misfit()[2], len(sds)), list(zip(self._fronts, lower, strict=True))
        for (variables, count, *_), own in fronts:
            for k in range(count):
                step[variables[k + 1 :]] -= own[k + 1 :, k, None] * step[variables[k]]
        step /= pivots[:, None]
        for (variables, count, *_), own in reversed(fronts):
            for k in reversed(range(min(count, len(variables) - 1))):
                step[variables[k]] -= own[k + 1 :, k] @ step[variables[k + 1 :]]
        values = np.where(hidden, step, values)
        terms, residuals, slopes = misfit()
        lost = unit * (np.bincount(rows)[:, None] + 2.0) * _sums(rows, abs(terms), len(weights))
        unseen = unit * self._roundings[:, None] * _sums(columns, abs(slopes), len(sds))
        error = sds @ (abs(_sums(columns, slopes, len(sds))) + unseen) + _root(weights @ lost**2)  # in sds
        squares, asked = weights @ residuals**2, list(chain(*self._blocks))
        constant = log_determinant + (len(weights) - hidden.sum()) * np.log(2 * np.pi)
        logliks, means, sds = -(squares.astype(float) + constant) / 2, values[asked], sds[asked, None]
        slack = weights @ ((abs(residuals) + lost) * lost) + error**2 + unit * len(weights) * squares
        are_right = (error * sds <= _TOLERANCE * np.maximum(abs(means), sds)).all(axis=0)
        if not (are_right & (slack.astype(float) <= _TOLERANCE * np.maximum(1, abs(logliks)))).all():
            return None
        found = logliks, [values[block].astype(float) for block in self._blocks], covs
        if not all(np.isfinite(each).all() for each in (logliks, means.astype(float), *covs)):
            return None
        return found


def _agree(rough_factors: _Factors, rough: Conditioned, factors: _Factors, fine: Conditioned) -> bool:
    """Whether the variance that stands in for 0 has ceased to matter. With a redundant reading it never does.

    Once the determinant has settled, results are linear in that variance, so the finer are far closer yet.
    """
    changes: list[Any] = [(rough_factors.log_determinant - factors.log_determinant, 1)]
    changes.append((rough[0] - fine[0], np.maximum(1, abs(fine[0]))))
    for old_mean, old_cov, mean, cov in zip(*rough[1:], *fine[1:], strict=True):
        sds = np.sqrt(cov.diagonal())[:, None]
        changes += [(old_mean - mean, np.maximum(abs(mean), sds)), (old_cov - cov, sds * sds.T)]
    return all(np.all((abs(change) <= _TOLERANCE * scale) | (scale == 0)) for change, scale in changes)
