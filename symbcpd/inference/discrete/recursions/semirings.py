"""The semirings that a recursion can run in. Each writes products, sums and rescaling as statements.

`Semiring` is plain probability, for exact numbers. `Scaled` is Rabiner's scaling in floats, and reports when
underflow may have mattered; `Bracketed` has a tighter bound. Those in `log_semirings` cannot underflow.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import sympy as sp

from symbcpd.inference.core.factors import Densities, DensityTerm, Factor, Lookup
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.discrete.recursions.gaussians import looped, separate
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, where
from symbcpd.kernels.ir.tensors import Scope

_ZERO, _ONE, _TWO = sp.S.Zero, sp.S.One, sp.Integer(2)

LOSS = _TWO**-1000
"""The most that one step can lose to underflow: 2^-1021 for each operation, on numbers of at most 1."""
TOLERANCE = _TWO**-50
"""The largest relative error of the likelihood that underflow is allowed to cause."""

NEAR_TIES = Tensor("near ties")
"""How many choices along a best path were so close that rounding may have decided them."""
_ERROR_BOUND = Tensor("error_bound")[()]


class SemiringElement(NamedTuple):
    """A weight, in parts. A part that the semiring does not use is the literal 0, and costs nothing."""

    value: sp.Expr
    rank: sp.Expr = _ZERO
    """How many point masses were hit; -oo if the weight is zero. A higher rank outweighs any value."""
    slack: sp.Expr = _ZERO
    """A bound on what underflow has taken from the value, in units of `LOSS`."""
    coarse: sp.Expr = _ZERO
    """In `Wide`, the very negative part of a log, kept apart so that it does not swamp `value`."""

    def at(self, *index: Any) -> "SemiringElement":
        """The same tensors, read at another index."""
        return SemiringElement(*(part if part is _ZERO else part.tensor[index] for part in self))

    def replace(self, values: dict[Axis, sp.Expr]) -> "SemiringElement":
        return SemiringElement(*(part.xreplace(values) for part in self))

    @property
    def tensors(self) -> list[Tensor]:
        return [part.tensor for part in self if part is not _ZERO]


class Expanded(sp.Function):
    """A product that is multiplied out once its factors are known. Nested, a formula doubles each step."""

    keeps_numbers = True

    @classmethod
    def eval(cls, product: sp.Expr) -> sp.Expr | None:
        if product.is_Atom:
            return product
        return None if product.has(Entry) else sp.expand_mul(product, deep=False)


def assign(block: Block, target: SemiringElement, source: SemiringElement) -> None:
    for out, expr in zip(target, source, strict=True):
        if out is not _ZERO:
            block.set(out, expr)


FAR_OUT = -(2**30)
"""A log-density below this, as at 46,000 sds, has fewer than 7 decimal places in a float."""


def rivals_margin(top: Any) -> Any:
    """A state whose log-density less the largest, `top`, is below this has no share, despite rounding."""
    return top / 2**46 - 40


@dataclass(frozen=True)
class Semiring:
    """The sum-product semiring on plain probabilities, or with `best` max-product. Subclasses rescale."""

    best: bool = False
    ranked: bool = False
    """Let point masses outrank densities."""
    separated: frozenset[Factor] = frozenset()
    """The factors that scaled floats take in parts; see `gaussians`."""
    looped: frozenset[DensityTerm] = frozenset()
    """The terms that floats take as loops over their elements; see `gaussians`."""
    guarded: frozenset[DensityTerm] = frozenset()
    """The terms that give NaN where doubles lose their noise; see `high_precision`."""
    guard: Callable[..., sp.Expr] = DensityTerm.guard
    """What each of those adds to its log-density: NaN or 0."""
    doubts_ties: bool = False
    """Give NaN at an outlier so far out that rounding may decide which states explain it."""

    name: ClassVar[str] = "exact arithmetic"
    zero: ClassVar[sp.Expr] = _ZERO
    one: ClassVar[SemiringElement] = SemiringElement(_ONE)

    def store(self, name: str, scope: Scope, *, rows: bool = False) -> SemiringElement:
        """Tensors to keep a table of weights in; `SemiringElement.at` reads them."""
        shape = [axis.size for axis in scope]
        index = (_ZERO,) * (len(scope) + rows)
        rank = Tensor(f"{name}_rank", shape, rows=rows)[index] if self.ranked else _ZERO
        return SemiringElement(Tensor(name, shape, rows=rows)[index], rank)

    def message(self, scope: Scope) -> SemiringElement:
        return self.store("forward", scope).at(*scope)

    def start(self, block: Block) -> None:
        block.set(LOGLIK[()], 0)

    def lift(self, block: Block, factor: Factor) -> tuple[SemiringElement, sp.Expr]:
        """The factor's weight, and the log of a constant that was divided out of it."""
        if isinstance(factor, Lookup):
            value = self.one.value if self.best and factor.padding else self._look_up(factor)
            return self._with_rank(block, factor, value, _ZERO), _ZERO
        value, rank, shift = self._lift_density(block, factor)
        return self._with_rank(block, factor, value, rank), shift

    def _lift_density(self, block: Block, factor: Densities) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        value, rank = factor.density(block.part, self.ranked)
        return block.let("density", factor.scope, value), rank, _ZERO

    def _log_density(self, block: Block, factor: Densities) -> tuple[sp.Expr, sp.Expr]:
        logs = [looped(block, term, factor.scope) for term in factor.terms if term in self.looped]
        rest = replace(factor, terms=tuple(term for term in factor.terms if term not in self.looped))
        log_density, rank = rest.log_density(block.part, self.ranked) if rest.terms else (_ZERO, _ZERO)
        guards = (self.guard(term, block.part) for term in rest.terms if term in self.guarded)
        return sp.Add(log_density, *logs, *guards), rank

    def _look_up(self, factor: Lookup) -> sp.Expr:
        return factor.probability

    def _with_rank(self, block: Block, factor: Factor, value: sp.Expr, rank: sp.Expr) -> SemiringElement:
        # Name it: a constant would hide the axes from a sum, and SymPy expands a choice inside a condition.
        if (factor.scope and value.is_number) or (self.ranked and not isinstance(value, Entry)):
            value = block.let("factor", factor.scope, value)
        if not self.ranked:
            return SemiringElement(value)
        rank = block.let("rank", factor.scope, where(equal(value, self.zero), -sp.oo, rank))
        return SemiringElement(value, rank)

    def times(self, *weights: SemiringElement) -> SemiringElement:
        """The product, whose error bound follows the product rule."""
        values = [weight.value for weight in weights]
        slack = (
            sp.Mul(weight.slack, *values[:at], *values[at + 1 :])
            for at, weight in enumerate(weights)
            if weight.slack is not _ZERO
        )
        return SemiringElement(sp.Mul(*values), sp.Add(*(weight.rank for weight in weights)), sp.Add(*slack))

    def over(self, weight: SemiringElement, divisor: SemiringElement) -> SemiringElement:
        return SemiringElement(weight.value / divisor.value, weight.rank, weight.slack / divisor.value)

    def total(
        self, block: Block, scope: Scope, weight: SemiringElement, support: Entry | None = None
    ) -> SemiringElement:
        """Sum `weight` over all its axes but `scope`."""
        rank = slack = _ZERO
        if weight.rank is not _ZERO:
            rank = block.let("rank", scope, weight.rank, "max", support)
        if weight.slack is not _ZERO:
            slack = block.let("slack", scope, weight.slack, "sum", support)
        value = self._of_rank(weight, rank)
        if self.best:
            return SemiringElement(block.let("best", scope, value, "max", support), rank)
        return SemiringElement(self._sum(block, scope, value, support), rank, slack)

    def _sum(self, block: Block, scope: Scope, value: sp.Expr, support: Entry | None) -> Entry:
        return block.let("sum", scope, Expanded(value), "sum", support)

    def _of_rank(self, weight: SemiringElement, rank: sp.Expr) -> sp.Expr:
        return weight.value if rank is _ZERO else where(equal(weight.rank, rank), weight.value, self.zero)

    def share(self, part: SemiringElement, whole: SemiringElement) -> sp.Expr:
        """`part / whole` as a plain number."""
        return self._of_rank(part, whole.rank) / whole.value

    def log(self, value: sp.Expr) -> sp.Expr:
        return sp.log(value)

    def choose(self, block: Block, out: Entry, weight: SemiringElement, noise: Any = None) -> sp.Expr:
        """Write to `out` the position of the greatest weight, or of the greatest log weight plus `noise`.

        The result is the weight as it was compared, before any noise.
        """
        rank = _ZERO if weight.rank is _ZERO else block.let("rank", out.index, weight.rank, "max")
        score = self._of_rank(weight, rank)
        block.set(out, score if noise is None else self.log(score) + noise, "argmax")
        return score

    def rescale(self, block: Block, table: SemiringElement) -> None:
        """Keep the forward message in range, by moving a constant factor of `table` into `LOGLIK`."""

    def renormalise(self, block: Block, backward: SemiringElement, whole: SemiringElement) -> None:
        """Keep a backward message in range, given its sum against the forward message."""

    def audit(self, block: Block, whole: SemiringElement) -> None:
        """Add to the error bound, since a result is about to be divided by this sum of a forward message."""

    def finish(self, block: Block, whole: SemiringElement) -> None:
        """Complete `LOGLIK`, given the sum of the last forward message."""
        block.set(LOGLIK[()], LOGLIK[()] + self.log(whole.value))


class Scaled(Semiring):
    """Floats, rescaled when they grow small. `LOGLIK` ends as NaN unless underflow surely did no harm.

    No number exceeds 1, so a step loses at most `LOSS` from each entry. That is harmless if every entry
    of the next prediction is far above it, since sums of non-negative products keep relative errors.
    """

    name = "scaled floats"
    _SMALL: ClassVar[sp.Expr] = _TWO**-300
    _LOSS: ClassVar[sp.Expr] = LOSS
    _TOLERANCE: ClassVar[sp.Expr] = TOLERANCE

    def start(self, block: Block) -> None:
        super().start(block)
        block.set(_ERROR_BOUND, 0)

    def _lift_density(self, block: Block, factor: Densities) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        if factor in self.separated:
            logs, shift = separate(block, factor)
        else:
            log_density = block.let("log_density", factor.scope, self._log_density(block, factor)[0])
            logs, shift = ([log_density], _ZERO) if factor.scope else ([], log_density)
        density = _ONE
        for log_density in logs:
            top = _ZERO if factor.conditional else block.let("top", (), log_density, "max")
            density *= block.let("density", log_density.index, sp.exp(log_density - top))
            shift += top
        # Whether states tie is left to the logs.
        return density, _ZERO, where(less(shift, FAR_OUT), sp.nan, shift) if self.doubts_ties else shift

    def rescale(self, block: Block, table: SemiringElement) -> None:
        least = block.let("least", (), table.value, "min")
        with block.when(less(least, self._SMALL)) as rarely:
            rarely.set(_ERROR_BOUND, _ERROR_BOUND + self._LOSS / least)
            self._divide(rarely, table, rarely.let("size", (), table.value, "sum"))

    def _sum(self, block: Block, scope: Scope, value: sp.Expr, support: Entry | None) -> Entry:
        return block.let("sum", scope, value, "sum", support)

    def _divide(self, block: Block, table: SemiringElement, size: Entry) -> None:
        assign(block, table, self.over(table, SemiringElement(size)))
        block.set(LOGLIK[()], LOGLIK[()] + sp.log(size))

    def renormalise(self, block: Block, backward: SemiringElement, whole: SemiringElement) -> None:
        with block.when(less(whole.value, sp.S.Half)) as rarely:
            assign(rarely, backward, self.over(backward, whole))

    def audit(self, block: Block, whole: SemiringElement) -> None:
        block.set(_ERROR_BOUND, _ERROR_BOUND + self._LOSS * block.name((1 + whole.slack) / whole.value))

    def finish(self, block: Block, whole: SemiringElement) -> None:
        self.audit(block, whole)
        is_sound = less(_ERROR_BOUND, self._TOLERANCE)
        block.set(LOGLIK[()], where(is_sound, LOGLIK[()] + sp.log(whole.value), sp.nan))


class Bracketed(Scaled):
    """Scaled floats, with a second message that bounds what underflow has taken from the first.

    So a state may be impossible or underflow to 0, as long as later data does not make it probable again.
    For a banded HMM of 16 states it is 3x faster than logs.
    """

    name = "scaled floats with an error bound"
    _SMALL = _TWO**-128

    def message(self, scope: Scope) -> SemiringElement:
        slack = Tensor("forward_slack", [axis.size for axis in scope])[scope]
        return super().message(scope)._replace(slack=slack)

    def rescale(self, block: Block, table: SemiringElement) -> None:
        block.set(table.slack, table.slack + 1)
        size = block.let("size", (), table.value, "sum")
        with block.when(less(size, self._SMALL)) as rarely:
            self._divide(rarely, table, size)
