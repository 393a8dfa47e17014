"""The closed form of a normalising constant, for a model's `Normalised`."""

from collections.abc import Sequence
from contextlib import suppress

import sympy as sp

from symbcpd.errors import Error
from symbcpd.proof.checker.proofs import REFUTED
from symbcpd.proof.closed_forms import evaluate, normalise
from symbcpd.proof.expressions import read
from symbcpd.proof.prover import decide
from symbcpd.proof.texts import assumption_texts
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.writing import write

_SECONDS = 2.0  # what is not found by then is integrated numerically, to the same values
_REGIONS = ("> 4", "< -4")


def constant_of(
    formula: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_sum: bool
) -> tuple[sp.Expr, list[sp.Rel]] | None:
    """The constant, with the inequalities without which there is none; None if no closed form is proved."""
    symbols = sp.Tuple(formula, lo, hi).free_symbols - {x}
    given = list(assumption_texts((), *symbols))
    given += [f"integer({write(end)})" for end in (lo, hi) if is_sum and end.free_symbols]
    if (hi - lo).free_symbols and not sp.Tuple(lo, hi).has(sp.oo, -sp.oo):
        given.append(f"{write(lo)} {'<=' if is_sum else '<'} {write(hi)}")
    total = f"{'Sum' if is_sum else 'Integral'}({write(formula)}, ({x}, {write(lo)}, {write(hi)}))"
    free = [each for each in sp.ordered(symbols) if not sp.Tuple(lo, hi).has(each)]

    def has_closed_form(*more: str) -> bool:
        with suppress(Error):  # the assumptions may contradict each other
            return evaluate(total, [*given, *more], seconds=_SECONDS) is not None
        return False

    with suppress(Error):
        missing: Sequence[str] = ()
        if not has_closed_form():
            # Looking for the conditions is slow where there is no closed form under any.
            if not any(
                has_closed_form(*(f"{write(each)} {bound}" for each in free))
                for bound in _REGIONS * bool(free)
            ):
                return None
            exists = decide(f"1/{total} < oo", tuple(given), seconds=_SECONDS)
            if exists.verdict != REFUTED or not (missing := exists.missing):
                return None
        needs = list(map(read, missing))
        if all(isinstance(each, sp.Gt | sp.Ge | sp.Lt | sp.Le) for each in needs):
            found = normalise(formula, x, lo, hi, [*given, *missing], discrete=is_sum, seconds=_SECONDS)
            own = {read(write(each)): each for each in symbols}
            sides = ((substitute(side, own) for side in each.args) for each in needs)
            return found.coefficient, [a.func(*b, evaluate=False) for a, b in zip(needs, sides, strict=True)]
    return None
