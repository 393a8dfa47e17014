"""What float32 changes in a recursion: its thresholds of underflow, and how it adds up a log-likelihood."""

from dataclasses import fields, replace

import sympy as sp

from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.discrete.recursions.semirings import Bracketed, Scaled, Semiring
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Entry, Let, Program, Scan, Tensor, map_lets, where

_TWO = sp.Integer(2)
_LOST = Tensor("loglik lost")[()]


class _SingleScaled(Scaled):
    # An operation loses at most 2^-126, even on a processor that flushes subnormal numbers to zero.
    _SMALL, _LOSS, _TOLERANCE = _TWO**-30, _TWO**-116, _TWO**-22


class _SingleBracketed(Bracketed, _SingleScaled):
    _SMALL = _TWO**-20


def in_single(semiring: Semiring) -> Semiring:
    """The semiring with thresholds for the range of float32. Logs need none."""
    if not isinstance(semiring, Scaled):
        return semiring
    kind = _SingleBracketed if isinstance(semiring, Bracketed) else _SingleScaled
    return kind(**{each.name: getattr(semiring, each.name) for each in fields(semiring)})


def kahan_step(total: Entry, amount: sp.Expr) -> tuple[list[Let], list[Let]]:
    """Statements that set `total` to `LOGLIK + amount` by Kahan's summation; and that keep its loss."""
    term, kept = (Tensor(name)[()] for name in ("compensated term", "term as added"))
    adding = [Let(term, amount + _LOST), Let(total, LOGLIK[()] + term), Let(kept, total - LOGLIK[()])]
    return adding, [Let(_LOST, term - kept)]


def compensated(program: Program) -> Program:
    """With Kahan's summation of the log-likelihood over the steps, whose error does not grow with them."""
    old, new = LOGLIK[()], Tensor("total loglik")[()]

    def change(let: Let) -> list[Let]:
        if let.out != old or not let.expr.is_Add or old not in let.expr.args:
            return [let]
        adding, (keeping,) = kahan_step(new, sp.Add(*(each for each in let.expr.args if each != old)))
        is_finite = less(sp.Abs(new, evaluate=False), sp.oo)
        return [*adding, Let(_LOST, where(is_finite, keeping.expr, 0)), Let(old, new)]

    body = [map_lets([each], change)[0] if isinstance(each, Scan) else each for each in program.body]
    return replace(program, body=[Let(_LOST, 0), *body])
