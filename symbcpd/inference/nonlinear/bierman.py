"""Bierman's update of triangular factors, one reading at a time, in the style "scalars".

It has a third of the operations of `factors.conditioned`.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.nonlinear.arrays import Array, Writer, stored
from symbcpd.inference.nonlinear.factors import Factor, Update, reciprocal
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import missing, where

Replace = Callable[[str, sp.Expr, sp.Expr], sp.Expr]
"""From a name, an entry's old value and a formula for its new one, gives that new value."""


class Readings(NamedTuple):
    """Independent readings, in tables that a loop can index. A missing one's value is NaN."""

    values: Array
    errors: Array
    noises: Array
    slopes: Array
    """In those elements of the state that are `read`."""
    read: Sequence[int]


class Bierman:
    """The state's factors are triangular in this `order`."""

    def __init__(self, write: Writer, order: Sequence[int]) -> None:
        self._write, self._order = write, order

    def _update(
        self,
        reading: Sequence[sp.Expr],
        total: sp.Expr,
        rows: list[list[sp.Expr]],
        variances: list[sp.Expr],
        replaced: Replace,
    ) -> tuple[list[sp.Expr], sp.Expr, sp.Expr]:
        """Change the loadings (`rows`) and `variances` for a `reading` whose noise is `total`.

        It gives each row's covariance with the reading, the reading's variance, and the inverse of that.
        """
        scalar, shared, inverse = self._write.scalar, [sp.S.Zero] * len(rows), 1 / total
        for c in (each for each in reversed(self._order) if reading[each] != 0):
            weighted, shift = scalar(f"weighted {c}", variances[c] * reading[c]), sp.S.Zero
            if any(shared):
                shift = scalar(f"shift {c}", reading[c] * inverse)
            for i, row in enumerate(rows):
                before, shared[i] = shared[i], scalar(f"shared {i} {c}", shared[i] + row[c] * weighted)
                if before != 0:
                    row[c] = replaced(f"loading {i} {c}", row[c], row[c] - before * shift)
            earlier, total = total, scalar(f"total {c}", total + weighted * reading[c])
            ratio = earlier * (inverse := reciprocal(self._write, f"precision {c}", total, self._write.exact))
            ratio = where(less(self._write.tiny, total), ratio, 1) if self._write.exact else ratio
            variances[c] = replaced(f"variance {c}", variances[c], variances[c] * scalar(f"ratio {c}", ratio))
        return shared, total, inverse

    def unrolled(self, mean: Array, state: Factor, errors: Array, loading: Array, noise: Factor) -> Update:
        """As `factors.conditioned`, for a triangular `noise`. Later readings are updated like the state."""
        write, count, parts = self._write, len(errors), range(len(state.variance))
        rows = [[each[i, c] for c in parts] for each in (loading, state.loading) for i in range(len(each))]
        values = [*(-errors[k] for k in range(count)), *(mean[i] for i in range(len(mean)))]
        for j, k in sorted(combinations(range(count), 2), key=lambda pair: pair[1]):  # independent noises
            share = noise.loading[k, j]
            rows[k] = [write.scalar("white", a - share * b) for a, b in zip(rows[k], rows[j], strict=True)]
            values[k] = write.scalar("white error", values[k] - share * values[j])
        variances, totals = [state.variance[c] for c in parts], []
        for k in range(count):
            write.section = f"Bierman's update of the mean and the factors, by reading {k}."
            shared, total, inverse = self._update(
                rows[k],
                noise.variance[k],
                rows[k + 1 :],
                variances,
                lambda name, _, new: write.scalar(name, new),
            )
            totals.append(total)
            score = write.scalar(f"score {k}", values[k] * inverse)
            for i, each in enumerate(shared, k + 1):
                values[i] = write.scalar(
                    f"updated {i - count}" if i >= count else "error", values[i] - each * score
                )
        factor = Factor(_array(rows[count:]), _array(variances))
        return Update(_array(values[count:]), factor, _array(totals), _array(values[:count]))

    def in_a_loop(self, mean: Array, state: Factor, readings: Readings) -> tuple[Array, Factor, sp.Expr]:
        """The state and the log-likelihood, by a loop that skips a missing reading.

        Its branch is not harmless, so this is for one sequence at a time.
        """
        write, size, (values, errors, noises, slopes, read) = self._write, len(mean), readings
        places = sorted((i, c) for c, i in combinations(self._order, 2))
        write.section = ""
        given = {
            "mean": [mean[i] for i in range(size)],
            "loading": [state.loading[place] for place in places] or [0],
            "variance": [state.variance[i] for i in range(size)],
        }
        tensors = {name: write.tensor(name, [len(entries)]) for name, entries in given.items()}
        for name, entries in given.items():
            for at, value in enumerate(entries):
                write.block.set(tensors[name][at], value)
        now, loading, variance = map(stored, tensors.values())
        rows = [
            [loading[places.index((i, c))] if (i, c) in places else sp.S(int(i == c)) for c in range(size)]
            for i in range(size)
        ]
        loglik = write.block.set(write.tensor("step loglik")[()], 0)
        write.section = "Bierman's update of the mean and the factors, by each reading that is present."
        for k in write.loop("sensor", len(errors)):
            with write.branch(sp.Not(missing(values[k]), evaluate=False)):
                reading = [
                    write.scalar(f"on part {c}", sum(slopes[k, at] * rows[j][c] for at, j in enumerate(read)))
                    for c in range(size)
                ]
                moved = (
                    slopes[k, at] * sp.Add(now[j], -mean[j], evaluate=False) for at, j in enumerate(read)
                )
                error = write.scalar("innovation", errors[k] - sum(moved))
                shared, total, inverse = self._update(
                    reading,
                    noises[k],
                    rows,
                    [variance[c] for c in range(size)],
                    lambda _, old, new: write.block.set(old, new),
                )
                score = write.scalar("score", error * inverse)
                for i, each in enumerate(shared):
                    write.block.set(now[i], now[i] + each * score)
                terms = sp.log(total) + sp.log(2 * sp.pi) + error * score
                write.block.set(loglik, loglik + sp.Mul(-sp.S.Half, terms, evaluate=False))
        return now, Factor(_array(rows), variance), loglik


def _array(entries: Any) -> Array:
    table = np.array(entries, object)
    return Array(table.shape, lambda *index: table[index])
