"""Why a truncated family has mass 1, given that the whole family has.

It is the whole density over a difference of tail probabilities. That difference is the interval's mass if the
tails are the density's, and it is not 0 if the density is positive.
"""

from collections.abc import Iterator, Sequence

import sympy as sp

from symbcpd.network.distributions.families.table import FAMILIES, SIDES
from symbcpd.network.distributions.record import Lemma, X
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.writing import write


def truncation_lemmas(name: str, legal: Sequence[str], inside: Sequence[str]) -> Iterator[Lemma]:
    """The claims for a derived entry, assuming that its arguments are `legal` and that x is `inside`."""
    side, whole = name.split()
    family, assumed = FAMILIES[whole], (*legal, *inside)
    (lower, upper), (least, most, _) = (each.probability for each in family.both_tails), family.support
    density, subject = write(family.density), f"{whole}'s lower tail"
    yield Lemma(f"{whole} is positive, so that any interval has mass", f"{density} > 0", assumed)
    if family.kind == "count":
        assumed = (*assumed, *[f"x < {write(most)}"] * (most is not sp.oo))  # past that the tail is 1
        step = f"{write(lower)} - ({write(substitute(lower, {X: X - 1}))}) == {density}"
        yield Lemma(f"{subject} grows by each probability", step, (*assumed, f"x > {write(least)}"))
        start = " == ".join(write(substitute(each, {X: least})) for each in (lower, family.density))
        legal = (*legal, *[f"{write(least)} < {write(most)}"] * (most is not sp.oo))
    elif family.kinks:  # at which the prover takes no derivative
        total = f"Integral({write(substitute(family.density, {X: sp.Symbol('y')}))}, (y, {write(least)}, x))"
        yield Lemma(f"{subject} is the density's integral", f"{total} == {write(lower)}", assumed)
        start = ""
    else:
        yield Lemma(
            f"{subject} has the density as its derivative",
            f"Derivative({write(lower)}, x) == {density}",
            assumed,
        )
        start = f"Limit({write(lower)}, x, {write(least)}, '+') == 0"
    if not all(SIDES[side]):
        yield from [Lemma(f"{subject} starts where the support does", start, tuple(legal))] * bool(start)
        yield Lemma(f"{whole}'s two tails sum to 1", f"{write(lower)} + {write(upper)} == 1", assumed)
