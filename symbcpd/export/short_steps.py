"""What exported code adds to a step of `inference.nonlinear`: a steady state, a test on rounding, and a call
that takes one step of data and updates a state in place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, product
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.export.library import FAULT, Column, Output, Stepper, now
from symbcpd.export.single import kahan_step
from symbcpd.inference.core.runtime import LOGLIK, program_of
from symbcpd.inference.kalman.rounding import MOST_OFF
from symbcpd.inference.kalman.ud_factors import MOST_LOST
from symbcpd.inference.kalman.views import axes, differs, size_of
from symbcpd.inference.nonlinear import factors
from symbcpd.inference.nonlinear.arrays import Array, either, stored
from symbcpd.inference.nonlinear.programs import MOST_CANCELLED, Forward
from symbcpd.inference.nonlinear.state_space import StateSpace
from symbcpd.inference.nonlinear.step import Gaussian, Mode
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Entry, Let, Statement, Tensor, When, mentioned, t, where, written
from symbcpd.kernels.ir.tensors import axes_over, whole

_STEPS = Tensor("steps", integer=True)[()]
_SETTLED = Tensor("settled")[()]
"""1 while a step with the same readings present would leave the covariance as it is."""
_SETTLED_WITHIN = {"float64": 2.0**-46, "float32": 2.0**-20}  # the relative change that rounding explains


class ShortStep(Forward):
    """If it `is_tested`, the log-likelihood is NaN where rounding may have cost about 1e-8 of a result."""

    def __init__(
        self,
        space: StateSpace,
        mode: Mode,
        is_tested: bool,
        looks_back: bool = False,
        resolve: Callable = sp.S,
    ) -> None:
        super().__init__(space, mode, looks_back, resolve)
        self._is_tested, self._step = is_tested, resolve(t)

    @staticmethod
    def constants(dtype: str) -> dict[float, tuple[str, str]]:
        rounded = factors.ROUNDED_PIVOT * float(np.finfo(dtype).eps)
        return {
            rounded: ("ROUNDED_PIVOT", "a pivot this small beside its diagonal entry counts as 0"),
            _SETTLED_WITHIN[dtype]: ("SETTLED", "a covariance that changes by less is steady"),
            _SETTLED_WITHIN[dtype] ** 2: ("SETTLED_SQUARE", "the same, for a square"),
            float(MOST_LOST): ("MOST_SHRINKAGE", "by which one reading may divide a variance"),
            float(MOST_OFF**2): ("MOST_SQUARED_SDS", "how far from 0 a prediction's terms may be"),
            float(MOST_CANCELLED): ("MOST_CANCELLED", "how much larger than a variance its terms may be"),
        }

    def checked(self, loglik: sp.Expr) -> sp.Expr:
        return super().checked(loglik) + self._test()

    def _test(self) -> sp.Expr:
        """0, or NaN if a reading's noise is too small beside the terms of its mean or its variance."""
        write, (_, _, predicted, sensor, variances), n = self.write, self.result, self.size
        if not self._is_tested or variances is None:
            return sp.S.Zero
        write.section = "The test on rounding."
        # A pivot whose terms cancel has their rounding error, and not only its own.
        blurs = (
            write.total(
                "blur",
                len(own),
                lambda i, x=given, d=own: where(less(MOST_CANCELLED * d[i], x[i, i]), x[i, i], 0),
            )
            for given, own in write.eliminations
        )
        blur = write.scalar("blur", MOST_CANCELLED * sp.Add(*blurs))
        spreads, count = factors.diagonal(write, predicted.factor), len(variances)
        spread = write.array(
            "prior", (count,), lambda k, i: sensor.jacobian[k, i] ** 2 * (spreads[i] + blur), n
        )
        terms = write.array(
            "terms", (count,), lambda k, i: (sensor.jacobian[k, i] * predicted.mean[i]) ** 2, n
        )

        def doubt(k: Any) -> sp.Expr:
            is_sound = less(spread[k] + blur, MOST_LOST * sensor.noise.variance[k])
            return where(
                is_sound & less(terms[k] + sensor.mean[k] ** 2, MOST_OFF**2 * variances[k]), 0, sp.nan
            )

        return write.total("doubt", count, doubt)

    def statements(self) -> tuple[list[Statement], list[Statement], list[Statement]]:
        """What must be set before the first step, the step, and what commits it."""
        commit, step = self.commit(), self.write.block.statements
        if self.mode.style != "loops" or not (varying := self._varying(step, commit)):
            return [], step, commit
        # The covariances do not depend on the readings' values, so they are reused once they have converged.
        seen = [each for each in step if isinstance(each, Let) and each.out.tensor.name == "seen"]
        fresh = [each for each in step if not (written([each]) & varying or each in seen)]
        changes = equal(_SETTLED, 0)
        for tensor in written(seen):
            before = whole(Tensor("seen before", tensor.shape))
            changes |= differs(before, whole(tensor))
            fresh.append(Let(before, whole(tensor)))
        (i, j), (loading, variance), (_, old_loading, old_variance) = (
            axes("ij", self.size, self.size),
            self.state.factor,
            map(stored, self.carried),
        )
        within = sp.Float(_SETTLED_WITHIN[self.mode.dtype])
        has_moved = less(within * variance[i], size_of(variance[i] - old_variance[i]))
        has_moved |= less(within**2 * variance[i], (loading[i, j] - old_loading[i, j]) ** 2 * variance[j])
        steady = Tensor("steady")[()]
        fresh += [
            Let(steady, where(has_moved | less(self._step, self.space.history), 0.0, 1.0), "min"),
            Let(_SETTLED, 0),
        ]
        others = [each for each in step if written([each]) & varying]
        begin = [Let(whole(each), 0) for each in written(fresh) if each.name in ("settled", "seen before")]
        return [*begin], [*seen, When(changes, fresh), *others], [*commit, Let(_SETTLED, steady)]

    def _varying(self, step: Sequence[Statement], commit: Sequence[Statement]) -> set[Tensor]:
        """The tensors that change in every step; none if the covariance is among them."""
        given = {
            self.carried[0],
            *(
                x
                for _, column in self.space.columns
                for x in (column, now(column), _earlier(column, self.space))
            ),
        }
        found = given | {each for each in written(step) if each.rows}
        while (
            more := {
                x for each in step if mentioned([each]) & found for x in written([each]) if x.name != "seen"
            }
            - found
        ):
            found |= more
        is_steady = not any(
            mentioned([each]) & found for each in commit if self.carried[0] not in written([each])
        )
        return found if is_steady else set()

    def run(self, *last: Statement) -> list[Statement]:
        total = self.checked(LOGLIK[()] + self.result.loglik)
        begin, step, commit = self.statements()
        start = [Let(*pair) for pair in self.assignments(self.start)]
        return [Let(LOGLIK[()], 0), *start, *begin, self.scan([*step, Let(LOGLIK[()], total), *commit])]

    def _previous(self, looks_back: bool) -> Gaussian:
        """A state of all zeros stands for the start."""
        found, step = super()._previous(looks_back), self.resolve(t)
        if step == t or not any(
            each != 0 for each in (*self.space.start.means, *sp.flatten(self.space.start.noise))
        ):
            return found

        def chosen(first: Array, later: Array) -> Array:
            return self.write.array(
                "previous", later.shape, lambda *at: either(less(step, 1), first[at], later[at])
            )

        mean, *factor = map(chosen, (self.start.mean, *self.start.factor), (found.mean, *found.factor))
        return Gaussian(mean, factors.Factor(*factor), True)

    @classmethod
    def stepper(
        cls,
        space: StateSpace,
        mode: Mode,
        is_tested: bool,
        spans: Sequence[range],
        outputs: Sequence[Output],
        given: Sequence[Column],
    ) -> tuple[Stepper, Sequence[Statement], Mapping[str, str]]:
        """A step in place, the statements that `prepare` must run for it, and its headings.

        The `given` columns must be checked. An infinite reading shows in the log-likelihood.
        """
        columns = [column for _, column in space.columns]

        def resolve(formula: sp.Basic) -> sp.Basic:
            entries = {x: x for x in formula.atoms(Entry) if x.tensor in columns}
            for x in entries:
                entries[x] = (
                    _earlier(x.tensor, space)[(-x.shift - 1, *x.index)] if x.shift else now(x.tensor)[x.index]
                )
            return formula.xreplace(entries | {t: _STEPS})

        self = cls(space, mode, is_tested, resolve=resolve)
        write, arrays = self.write, [array for pair in self.moments(spans) for array in pair]
        write.section = "The log-likelihood of all steps so far."
        term, total = write.scalar("term", self.result.loglik + self._test()), Tensor("total loglik")[()]
        adding, kept = (
            kahan_step(total, term) if mode.dtype == "float32" else ([Let(total, LOGLIK[()] + term)], [])
        )
        _, step, commit = self.statements()
        results = []
        for output, array in zip(outputs, arrays, strict=True):
            # Equal entries of a covariance follow each other, so that one statement can set both.
            indices = (
                sorted(product(*map(range, array.shape)), key=sorted)
                if write.is_scalar
                else [axes_over(array.shape)]
            )
            results += [Let(output.tensor[(0, *index)], array[index]) for index in indices]
        for column in (each for each in columns if _earlier(each, space) in mentioned(step)):
            lag, *index = (held := whole(_earlier(column, space))).index
            commit.append(
                Let(held, where(less(lag, 1), now(column)[tuple(index)], held.tensor[(lag - 1, *index)]))
            )
        commit += [*kept, Let(LOGLIK[()], total), Let(_STEPS, _STEPS + 1)]
        body = [
            *step,
            *adding,
            When(
                sp.And(less(size_of(total), sp.oo), equal(FAULT[()], 0), *map(_is_valid, given)),
                [*_in_loops(results), *_in_loops(commit)],
            ),
        ]
        branches = [each for each in step if isinstance(each, When)]
        reused = written(branches) & mentioned(
            [
                *(x for x in body if x not in branches),
                *(Let(total, where(x.condition, 0, 1), "sum") for x in branches),
            ]
        )
        carried = sorted(
            written(commit) | reused | mentioned(step) & {*self.carried},
            key=lambda x: (not x.integer, x.name),
        )
        inputs = [*map(now, columns), *carried]
        program = program_of(
            "update", body, inputs, [total.tensor, *(each.tensor for each in outputs), *carried]
        )
        return (
            Stepper(0, program, program, carried, outputs, in_place=True),
            write.prelude.statements,
            write.sections,
        )


def _is_valid(column: Column) -> sp.Basic:
    tensor = now(column.tensor)
    values = [tensor[at] for at in np.ndindex(tensor.shape)]
    if column.states:
        return less(-1, values[0]) & less(values[0], len(column.states))
    whole_numbers = (equal(each, sp.floor(each, evaluate=False)) for each in values if column.kind == "count")
    return sp.And(*(less(size_of(each), sp.oo) for each in values), *whole_numbers)


def _in_loops(statements: Sequence[Any]) -> Iterator[Statement]:
    """With one statement in place of those that copy a whole vector entry by entry."""
    for _, run in groupby(statements, lambda let: let.out.tensor):
        first, *others = found = list(run)
        source = getattr(first.expr, "tensor", None)
        if (
            others
            and source
            and source.shape == (len(found),)
            and all(x.expr == source[x.out.index[-1]] for x in found)
        ):
            found = [Let(first.out.tensor[(*first.out.index[:-1], *whole(source).index)], whole(source))]
        yield from found


def _earlier(column: Tensor, space: StateSpace) -> Tensor:
    """A column's values in the last steps, the newest first."""
    return Tensor(
        column.name.replace("data", "earlier", 1),
        (max(space.history, 1), *column.shape),
        integer=column.integer,
    )
