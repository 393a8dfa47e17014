"""The recursions of the extended and unscented Kalman filters, as array programs."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import sympy as sp

from symbcpd.inference.core.adjoints import write_adjoints
from symbcpd.inference.core.runtime import LOGLIK, RUNNING, gradient_of
from symbcpd.inference.kalman.programs import moments_of
from symbcpd.inference.kalman.views import axes, size_of
from symbcpd.inference.nonlinear import factors
from symbcpd.inference.nonlinear.arrays import (
    Array,
    Writer,
    before,
    either,
    identity,
    joined,
    stored,
    zeros,
)
from symbcpd.inference.nonlinear.factors import Factor
from symbcpd.inference.nonlinear.state_space import StateSpace
from symbcpd.inference.nonlinear.step import Filtered, Gaussian, Mode, StepWriter
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import (
    Axis,
    Let,
    Program,
    Scan,
    Statement,
    Tensor,
    mentioned,
    t,
    where,
    written,
)
from symbcpd.kernels.ir.tensors import axes_over, whole

CARRIED = ("state mean", "state loading", "state variance")
"""The names of the tensors from which a filter can resume."""
# In rows of the factors, the readings included. With 18, compiling takes two seconds.
_MOST_AS_SCALARS, FEW_ROWS = 18, 12
MOST_CANCELLED = 2**22
"""How much larger than a variance its terms may be, if it is to keep 9 digits."""


class Forward:
    """One step of the filter, in `write.block`; `begin` and `commit` write what stands before and after it.

    If it `looks_back`, the previous state's parts are carried along as further elements, for a smoother.
    """

    def __init__(
        self, space: StateSpace, mode: Mode, looks_back: bool = False, resolve: Callable = sp.S
    ) -> None:
        self.space, self.mode, self.resolve, self.size = space, mode, resolve, len(space.state)
        rows = self.size * (1 + looks_back) + len(space.readings)
        style = mode.style or ("scalars" if rows <= _MOST_AS_SCALARS else "loops")
        self._pattern: list[tuple[int, int]] = []
        # Written as scalars, the state has only those loadings that some step can make nonzero.
        while True:
            self.write = Writer(style, space.parameters, mode.dtype, mode.exact)
            step = StepWriter(space, self.write, mode, resolve)
            self.start = step.start()
            self.result: Filtered = step(self._previous(looks_back))
            self.state = Gaussian(
                self.result.state.mean.part(own := range(self.size)), self.result.state.factor.block(own)
            )
            loadings = (
                [each.factor.loading for each in (self.start, self.state)] if self.write.is_scalar else []
            )
            found = [
                (i, j) for i, j in product(own, own) if i != j and any(each[i, j] != 0 for each in loadings)
            ]
            if {*found} <= {*self._pattern}:
                break
            self._pattern = sorted({*found, *self._pattern})

    @property
    def carried(self) -> list[Tensor]:
        size = self.size
        shapes = [size], [max(len(self._pattern), 1)] if self.write.is_scalar else [size, size], [size]
        return [Tensor(name, shape) for name, shape in zip(CARRIED, shapes, strict=True)]

    def _previous(self, looks_back: bool) -> Gaussian:
        (mean, loading, variance), size = map(stored, self.carried), self.size
        if self.write.is_scalar:
            places, packed = {place: at for at, place in enumerate(self._pattern)}, loading
            loading = Array(
                (size, size), lambda *at: packed[places[at]] if at in places else int(at[0] == at[1])
            )
        if looks_back:
            mean, loading = joined(mean, zeros(size)), joined(loading, identity(size, size))
        return Gaussian(mean, Factor(loading, variance), True)

    def assignments(self, state: Gaussian) -> list[tuple[Any, sp.Expr]]:
        """Each entry of the carried tensors, with its value for this state."""
        mean, loading, variance = self.carried
        if not self.write.is_scalar:
            return [
                (whole(x), new[whole(x).index])
                for x, new in zip(self.carried, (state.mean, *state.factor), strict=True)
            ]
        loadings = [state.factor.loading[place] for place in self._pattern] or [sp.S.Zero]
        return [
            *((mean[i], state.mean[i]) for i in range(self.size)),
            *((loading[at], each) for at, each in enumerate(loadings)),
            *((variance[i], state.factor.variance[i]) for i in range(self.size)),
        ]

    def commit(self) -> list[Statement]:
        """Statements that make this step's result the state. What they read of the old one is put aside."""
        carried, write = set(self.carried), self.write
        pairs = [(out, new) for out, new in self.assignments(self.state) if out != new]
        return [Let(out, write.let("kept", (), new) if new.has(*carried) else new) for out, new in pairs]

    def store(self, array: Array, tensor: Tensor, *lead: sp.Expr) -> None:
        """Write an array into the step's block."""
        for index in product(*map(range, array.shape)) if self.write.is_scalar else [axes_over(array.shape)]:
            self.write.block.set(tensor[(*lead, *index)], array[index])

    def moments(self, wanted: Sequence[range]) -> list[tuple[Array, Array]]:
        self.write.section = "The covariances, from the factors."
        return [
            (self.state.mean.part(x), factors.covariance(self.write, self.state.factor, x)) for x in wanted
        ]

    def checked(self, loglik: sp.Expr) -> sp.Expr:
        """`loglik`, or NaN if the state is past the range of floats."""
        mean, (_, variance), _ = self.state
        size = self.write.total("size", self.size, lambda i: mean[i] + variance[i])
        return loglik + (size - size if size.is_number else where(less(size_of(size), sp.oo), 0, sp.nan))

    def scan(self, body: Sequence[Statement], reverse: bool = False) -> Scan:
        return Scan(body, reverse, [()] * self.space.history * self.mode.resume)

    def run(self, *last: Statement) -> list[Statement]:
        """The forward pass, with these statements at the end of each step."""
        total = self.checked(LOGLIK[()] + self.result.loglik)
        commit = self.commit()
        begin = [] if self.mode.resume else [Let(*pair) for pair in self.assignments(self.start)]
        step = [*self.write.block.statements, Let(LOGLIK[()], total), *commit, *last]
        return [Let(LOGLIK[()], 0), *begin, self.scan(step)]

    def program(self, name: str, body: Sequence[Statement], outputs: Sequence[Tensor] = ()) -> Program:
        prelude = self.write.prelude.statements
        used = mentioned([*prelude, *body])
        return Program(
            name=name,
            parameters=[each for each in self.space.parameters if each in used],
            inputs=[*(column for _, column in self.space.columns), *self.carried * self.mode.resume],
            prelude=prelude,
            body=body,
            outputs=[LOGLIK, *outputs],
        )


def outputs_of(span: range) -> tuple[Tensor, Tensor]:
    """The tensors with the mean and the covariance of a span of the state, in each step."""
    return moments_of(tuple(span))


def likelihood(space: StateSpace, mode: Mode) -> Program:
    forward = Forward(space, mode)
    return forward.program("loglik", forward.run())


def running_likelihood(space: StateSpace, mode: Mode) -> Program:
    """The log-likelihood after each step, which shows where a sequence goes wrong."""
    forward = Forward(space, mode)
    return forward.program("running loglik", forward.run(Let(RUNNING[t], LOGLIK[()])), [RUNNING])


def write_moments(forward: Forward, wanted: Sequence[range]) -> list[Tensor]:
    """Write the filtered moments of each step."""
    for span, arrays in zip(wanted, forward.moments(wanted), strict=True):
        for array, tensor in zip(arrays, outputs_of(span), strict=True):
            forward.store(array, tensor, t)
    return [tensor for span in wanted for tensor in outputs_of(span)]


def filtering(space: StateSpace, mode: Mode, wanted: Sequence[range]) -> Program:
    """The filtered moments of each step, and the state from which later steps can resume."""
    forward = Forward(space, mode)
    outputs = write_moments(forward, wanted)
    return forward.program("filter", forward.run(), [*outputs, *forward.carried])


def smoothing(space: StateSpace, mode: Mode, wanted: Sequence[range], lag: int | None = None) -> Program:
    forward = Forward(space, mode, looks_back=True)
    backward, outputs = write_smoother(forward, wanted, lag)
    return forward.program("smooth", [*forward.run(), *backward], outputs)


def write_smoother(
    forward: Forward, wanted: Sequence[range], lag: int | None = None, tested: bool = False
) -> tuple[list[Statement], list[Tensor]]:
    """The backward pass of the Rauch-Tung-Striebel smoother, and its outputs.

    It carries the moments of the filtered state's parts, so it inverts no covariance and wraps no angle. With
    a `lag` it carries them for each number of steps ahead, from 0 to `lag`. If it is `tested`, the
    log-likelihood is NaN where the terms of a variance cancel.
    """
    n, (mean, factor, _) = forward.size, forward.result.state
    now, earlier = range(n), range(n, 2 * n)
    kept = {
        "filtered mean": mean.part(now),
        "filtered loading": factor.loading.part(now, now),
        "filtered variance": factor.variance.part(now),
        "shift": mean.part(earlier),
        "smoother gain": factor.loading.part(earlier, now),
        "residual": factors.covariance(forward.write, factor.block(earlier), now),
    }
    tensors = [Tensor(f"all {name}", array.shape, rows=True) for name, array in kept.items()]
    for array, tensor in zip(kept.values(), tensors, strict=True):
        forward.store(array, tensor, t)
    filtered, loading, variance, shift, gain, residual = (stored(tensor, t) for tensor in tensors)
    ahead = () if lag is None else (Axis("ahead", lag + 1),)
    longest, (i, j, k) = () if lag is None else (sp.Integer(lag),), axes("ijk", n, n, n)
    lead = [axis.size for axis in ahead]
    parts, spread = Tensor("smoothed parts", [*lead, n]), Tensor("their covariance", [*lead, n, n])
    step, is_last = Block(), Tensor("is last")[()]
    is_filtered = equal(is_last, 1) | (equal(ahead[0], 0) if ahead else sp.false)
    step.set(parts[(*ahead, i)], where(is_filtered, 0, parts[(*ahead, i)]))
    step.set(
        spread[(*ahead, i, j)], where(is_filtered, where(equal(i, j), variance[i], 0), spread[(*ahead, i, j)])
    )
    for span in wanted:
        (a, b), (means, covariances) = axes("ab", len(span), len(span)), outputs_of(span)
        own = loading.part(span, now)
        moved = step.let("smoothed shift", (a,), own[a, k] * parts[(*longest, k)], "sum")
        step.set(means[t, a], filtered[a + span.start] + moved)
        half = step.let("smoothed half", (a, j), own[a, k] * spread[(*longest, k, j)], "sum")
        full = step.let("smoothed covariance", (a, b), half * own[b, j], "sum")
        step.set(covariances[t, a, b], either(before(a, b), full.tensor[b, a], full))
        if tested:
            terms = step.let("smoothed terms", (a,), own[a, k] ** 2 * spread[(*longest, k, k)], "sum")
            is_lost = less(MOST_CANCELLED * full.tensor[a, a], terms)
            step.set(LOGLIK[()], LOGLIK[()] + step.let("lost", (), where(is_lost, sp.nan, 0), "sum"))
    shorter = [axis - 1 for axis in ahead]
    moved = step.let("earlier parts", (*ahead, i), gain[i, k] * parts[(*shorter, k)], "sum")
    half = step.let("earlier half", (*ahead, i, j), gain[i, k] * spread[(*shorter, k, j)], "sum")
    full = step.let("earlier covariance", (*ahead, i, k), half * gain[k, j], "sum")
    step.set(parts[(*ahead, i)], shift[i] + moved)
    step.set(spread[(*ahead, i, k)], residual[i, k] + full)
    step.set(is_last, 0)
    begin = [Let(is_last, 1), Let(whole(parts), 0), Let(whole(spread), 0)]
    return [*begin, forward.scan(step.statements, reverse=True)], [
        x for span in wanted for x in outputs_of(span)
    ]


def gradient(space: StateSpace, mode: Mode) -> Program:
    """The derivative of the filter's log-likelihood in each parameter, by reverse mode through its steps."""
    is_small = len(space.state) + len(space.readings) <= FEW_ROWS and mode.style != "loops"
    forward = Forward(space, mode._replace(style="scalars" if is_small else "arrays", branches=False))
    write, carried = forward.write, forward.carried
    histories = {each: Tensor(f"all {each.name}", each.shape, rows=True) for each in carried}
    later = {each: Tensor(f"later {each.name}", each.shape) for each in carried}

    def weighted(state: Gaussian) -> sp.Expr:
        """The state, weighted by the derivative in it of the later steps' log-likelihood."""
        terms = (later[out.tensor][out.index] * new for out, new in forward.assignments(state))
        return sp.Add(*(term if write.is_scalar else write.let("weighted state", (), term) for term in terms))

    def differentiated(
        statements: Sequence[Any], objective: Tensor, sources: set[Tensor], *seeded: Tensor
    ) -> list[Statement]:
        block = write.block.sibling()
        block.set(gradient_of(objective)[()], 1)
        write_adjoints(block, statements, sources, {objective, *seeded})
        return block.statements

    body = forward.run()
    step = body.pop().body  # type: ignore[union-attr]
    body.append(
        Scan([*(Let(history[(t, *whole(x).index)], whole(x)) for x, history in histories.items()), *step])
    )
    objective = Tensor("objective")
    write.block.set(objective[()], forward.result.loglik + weighted(forward.state))
    statements, write.block = write.block.statements, write.block.sibling()
    fixed = sorted(write.fixed, key=str)
    backward = [
        *(Let(whole(x), history[(t, *whole(x).index)]) for x, history in histories.items()),
        *statements,
        *(Let(whole(gradient_of(each)), 0) for each in carried),
        *differentiated(statements, objective, {*fixed, *carried}),
        *(Let(whole(later[each]), whole(gradient_of(each))) for each in carried),
    ]
    cleared = [Let(whole(each), 0) for each in (*later.values(), *map(gradient_of, fixed))]
    write.block.set(objective[()], weighted(forward.start))
    opening = [*write.prelude.statements, *write.block.statements]
    parameters = set(space.parameters)
    closing = differentiated(opening, objective, parameters, *(written(write.prelude.statements)))
    body += [*cleared, Scan(backward, reverse=True), *write.block.statements, *closing]
    return forward.program("gradient", body, [*map(gradient_of, space.parameters)])
