"""The factor in front of every bump: solved for from the scale's condition, and proved to meet it.

A bump's coefficient is this factor times the probability p of its states, or for a continuous or count
child the factor alone, since the bump then multiplies the density itself.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import sympy as sp

from symbcpd.network.distributions.base import FamilyMember
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.writing import unused_name, write

if TYPE_CHECKING:
    from symbcpd.proof import ProofRecord

Widths = tuple[sp.Expr, ...]


@lru_cache(maxsize=4096)
def bump(x: sp.Expr, centre: sp.Expr, width: sp.Expr) -> sp.Expr:
    """One axis of a bump: the normal density."""
    return FamilyMember("Normal", (centre, width)).density(x)


def general(widths: Widths) -> Widths:
    """A positive symbol for each distinct width, so that one proof covers all their values."""
    distinct = list(dict.fromkeys(widths))
    names = ["w"] if len(distinct) == 1 else [f"w{count + 1}" for count in range(len(distinct))]
    return tuple(sp.Symbol(names[distinct.index(width)], positive=True) for width in widths)


@lru_cache(maxsize=256)
def solve_factor(widths: Widths, integrated: bool) -> sp.Expr:
    """The factor at which a lone bump is p at its centre or, if `integrated`, has mass p on its last axis.

    >>> w = sp.Symbol("w", positive=True)
    >>> solve_factor((w, w, w), integrated=False)
    2*sqrt(2)*pi**(3/2)*w**3
    """
    symbols = general(widths)
    return substitute(_solved(symbols, integrated), dict(zip(symbols, widths, strict=True)))


@lru_cache(maxsize=256)
def _solved(widths: Widths, integrated: bool) -> sp.Expr:
    c, x, s = sp.symbols("c x s", real=True)
    sizes = [bump(s, s, width) for width in widths]
    if integrated:
        from symbcpd.proof import normalise

        sizes[-1] = 1 / normalise(bump(x, s, widths[-1]), x).coefficient
    return sp.solve_linear(c * sp.Mul(*sizes), 1, symbols=[c])[1]


@lru_cache(maxsize=256)
def prove_factor(factor: sp.Expr, widths: Widths, integrated: bool) -> "ProofRecord":
    """A proof or refutation that `factor` meets `solve_factor`'s condition, for all p and all states."""
    from symbcpd.proof import prove

    taken = {str(symbol) for part in (factor, *widths) for symbol in part.free_symbols}
    p, x = unused_name("p", taken), unused_name("x", taken)
    centres = [unused_name(f"s{axis + 1}" if len(widths) > 1 else "s", taken) for axis in range(len(widths))]
    # Two symbols of one name print as s - s, which SymPy would otherwise cancel before the checker saw it.
    points: Sequence[str] = [*centres[:-1], x] if integrated else centres
    pairs = zip(points, centres, widths, strict=True)
    bumps = (bump(sp.Symbol(point), sp.Symbol(centre, real=True), width) for point, centre, width in pairs)
    term = "*".join([f"({write(factor)})", p, *(f"({write(part)})" for part in bumps)])
    claim = f"Integral({term}, ({x}, -oo, oo)) == {p}" if integrated else f"{term} == {p}"
    return prove(claim, [f"{write(width)} > 0" for width in dict.fromkeys(widths) if width.free_symbols])
