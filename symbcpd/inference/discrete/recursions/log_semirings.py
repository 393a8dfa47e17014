"""The log semirings, which cannot underflow.

`Logarithmic` has one weakness. If an outlier suits only a state that cannot be reached, every other state
gets a log-weight so low that later additions round away. `Watchful` detects that, and `Wide` is free of it.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import sympy as sp

from symbcpd.inference.core.factors import Densities, Factor, Lookup
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.discrete.recursions.semirings import FAR_OUT, Semiring, SemiringElement, rivals_margin
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Entry, Tensor, missing, t, where
from symbcpd.kernels.ir.tensors import Scope, axes_of
from symbcpd.symbolic.floats.operations import Held

_ZERO = sp.S.Zero


class Logarithmic(Semiring):
    """Log-probabilities, with log-sum-exp as the sum. With `best`, this is the max-plus semiring."""

    name = "logs"
    zero = -sp.oo
    one = SemiringElement(_ZERO)
    _SMALL: ClassVar[int] = -64
    _OUTLIER: ClassVar[int] = -(2**16)
    _PERIOD: ClassVar[int] = 256

    def _look_up(self, factor: Lookup) -> sp.Expr:
        return factor.log

    def _lift_density(self, block: Block, factor: Densities) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        formula, rank = self._log_density(block, factor)
        log_density = block.let("log_density", factor.scope, formula)
        if not self.best:
            return log_density, rank, self._centre(block, log_density, factor)
        # Maxima need less precision than sums, so centring only outliers and NaNs is 1.1x to 1.4x faster.
        shift = block.let("shift", (), 0)
        with block.when(sp.Not(sp.Ge(log_density, self._OUTLIER, evaluate=False), evaluate=False)) as rarely:
            rarely.set(shift, self._centre(rarely, log_density, factor))
        return log_density, rank, shift

    def _centre(self, block: Block, log_density: Entry, factor: Densities) -> sp.Expr:
        """Subtract the maximum from `log_density`, and return it; NaN if any entry is, which max may hide."""
        top = _ZERO
        if not factor.conditional:
            top = self._finite(block, (), block.let("top", (), log_density, "max"))
        block.set(log_density, log_density - top)
        if self.doubts_ties and log_density.index and not factor.conditional:
            return self._unless_tied(block, log_density, top)
        return where(missing(block.let("check", (), log_density, "sum")), sp.nan, top)

    def _unless_tied(self, block: Block, centred: sp.Expr, top: sp.Expr) -> sp.Expr:
        """`top`; or NaN if a log is, or if `top` is far out and several logs are within rounding of it."""
        is_near = less(rivals_margin(top), centred)
        rivals = block.let("rivals", (), where(missing(centred), sp.nan, where(is_near, 1, 0)), "sum")
        return where(missing(rivals) | (less(top, FAR_OUT) & less(1, rivals)), sp.nan, top)

    def _finite(self, block: Block, scope: Scope, top: sp.Expr) -> Entry:
        """A log to subtract: `top`, or 0 where that is -inf."""
        return block.let("shift", scope, where(equal(top, self.zero), 0, top))

    def times(self, *weights: SemiringElement) -> SemiringElement:
        return SemiringElement(*(sp.Add(*parts) for parts in zip(*weights, strict=True)))

    def _sum(self, block: Block, scope: Scope, value: sp.Expr, support: Entry | None) -> Entry:
        top = block.let("top", scope, value, "max", support)
        if set(axes_of(value)) <= set(scope):
            return top
        shift = self._finite(block, scope, top)
        # Left whole, exp(x + log(p)) would become p * exp(x), which can overflow.
        spread = block.let("spread", scope, sp.exp(Held(value - shift)), "sum", support)
        return block.let("sum", scope, shift + sp.log(spread))

    def share(self, part: SemiringElement, whole: SemiringElement) -> sp.Expr:
        return sp.exp(Held(self._of_rank(part, whole.rank) - whole.value))

    def log(self, value: sp.Expr) -> sp.Expr:
        return value

    def rescale(self, block: Block, table: SemiringElement) -> None:
        top = None if self.best else replace(self, best=True).total(block, (), table)
        due = equal(sp.Mod(t, self._PERIOD), 0) if top is None else less(top.value, self._SMALL)
        with block.when(due) as rarely:
            shift = self._finite(rarely, (), (top or self.total(rarely, (), table)).value)
            rarely.set(table.value, table.value - shift)
            rarely.set(LOGLIK[()], LOGLIK[()] + self._counted(shift))

    def _counted(self, shift: sp.Expr) -> sp.Expr:
        """What `LOGLIK` gains when `shift` is subtracted from the message."""
        return shift

    def renormalise(self, block: Block, backward: SemiringElement, whole: SemiringElement) -> None:
        block.set(backward.value, backward.value - whole.value)


@dataclass(frozen=True)
class Watchful(Logarithmic):
    """Logs whose `LOGLIK` ends as NaN if the whole message was ever too low to keep its digits."""

    lenient: bool = False
    """Fail only once half the digits are lost. Maxima always do so, as they are rescaled less often."""

    def _counted(self, shift: sp.Expr) -> sp.Expr:
        lowest = self._OUTLIER * (4 * self._PERIOD if self.best or self.lenient else 1)
        return where(less(shift, lowest), where(equal(shift, self.zero), shift, sp.nan), shift)

    def finish(self, block: Block, whole: SemiringElement) -> None:
        block.set(LOGLIK[()], LOGLIK[()] + self._counted(whole.value))


class Wide(Logarithmic):
    """Logs in two parts: a very low log-density goes to `coarse`, and cancels before it meets `value`."""

    name = "logs in two parts"
    _COARSE: ClassVar[int] = -(2**10)

    def store(self, name: str, scope: Scope, *, rows: bool = False) -> SemiringElement:
        weight = super().store(name, scope, rows=rows)
        coarse = Tensor(f"{name}_coarse", weight.value.tensor.shape, rows=rows)
        return weight._replace(coarse=coarse[weight.value.args[1:]])

    def lift(self, block: Block, factor: Factor) -> tuple[SemiringElement, sp.Expr]:
        weight, shift = super().lift(block, factor)
        if isinstance(factor, Lookup):
            return weight, shift
        log_density = weight.value
        low = where(less(log_density, self._COARSE), where(equal(log_density, self.zero), 0, log_density), 0)
        coarse = block.let("coarse", factor.scope, low)
        fine = block.let("fine", factor.scope, log_density - coarse)
        return weight._replace(value=fine, coarse=coarse), shift

    def _joined(
        self, block: Block, scope: Scope, weight: SemiringElement, support: Entry | None = None
    ) -> tuple[SemiringElement, sp.Expr]:
        """(the weight in one part, minus a shift; the shift): the highest coarse part in each of `scope`."""
        if weight.coarse is _ZERO:
            return weight, _ZERO
        rank = _ZERO if weight.rank is _ZERO else block.let("rank", scope, weight.rank, "max", support)
        coarse = self._of_rank(weight._replace(value=weight.coarse), rank)
        counted = where(equal(weight.value, self.zero), self.zero, coarse)
        shift = self._finite(block, scope, block.let("top", scope, counted, "max", support))
        if self.doubts_ties and not scope:  # among the states that can be reached
            shift = block.let("shift", (), self._unless_tied(block, counted - shift, shift))
        return _less_coarse(weight, shift), shift

    def total(
        self, block: Block, scope: Scope, weight: SemiringElement, support: Entry | None = None
    ) -> SemiringElement:
        joined, shift = self._joined(block, scope, weight, support)
        return super().total(block, scope, joined, support)._replace(coarse=shift)

    def choose(self, block: Block, out: Entry, weight: SemiringElement, noise: Any = None) -> sp.Expr:
        return super().choose(block, out, self._joined(block, out.index, weight)[0], noise)

    def share(self, part: SemiringElement, whole: SemiringElement) -> sp.Expr:
        return super().share(_less_coarse(part, whole.coarse), whole)

    def rescale(self, block: Block, table: SemiringElement) -> None:
        _, shift = self._joined(block, (), table)
        block.set(table.coarse, table.coarse - shift)
        block.set(LOGLIK[()], LOGLIK[()] + shift)
        super().rescale(block, table)

    def renormalise(self, block: Block, backward: SemiringElement, whole: SemiringElement) -> None:
        super().renormalise(block, backward, whole)
        if backward.coarse is not _ZERO:
            block.set(backward.coarse, backward.coarse - whole.coarse)

    def finish(self, block: Block, whole: SemiringElement) -> None:
        block.set(LOGLIK[()], LOGLIK[()] + whole.value + whole.coarse)


def _less_coarse(weight: SemiringElement, shift: sp.Expr) -> SemiringElement:
    return SemiringElement(weight.value + _First(_First(weight.coarse) - shift), weight.rank)


class _First(Held):
    """A sum in parentheses, which SymPy would otherwise flatten into the sum around it and reorder."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return None if x.is_Add else x
