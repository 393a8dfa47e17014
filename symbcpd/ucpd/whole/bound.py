"""A bound on the error of every posterior, and the widest bumps that meet it.

Each normalised UCPD is at least its CPD over 1 + its leak. So with 1 + L the product of those, the joint is
Q = (P + L R) / (1 + L) for some distribution R. Given evidence e, Q's posterior is then a mixture of P's and
R's, with the odds k = L R(e) / P(e) on R's. Two bounds K on those odds are known, and the lesser is taken:

- R(e) is at most M, the product of the largest densities of the observed continuous nodes. So K = L M / P(e).
- Where no table has a zero and only tables leak, (1 + L) Q / P is at most some 1 + K, whatever the evidence.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import mpmath
import sympy as sp
from flint import arb

from symbcpd.divergence.result import ends
from symbcpd.errors import Error, ModelError
from symbcpd.symbolic.balls import precision, sharp, to_rational
from symbcpd.symbolic.numbers import symbolic
from symbcpd.ucpd.construction import Ucpd, smallest_gap
from symbcpd.ucpd.leak import widths
from symbcpd.ucpd.leak.bounds import BITS, leaking_axes, log_mass_bound, own_log_mass, upper_text
from symbcpd.ucpd.leak.tables import table_leak
from symbcpd.ucpd.leak.widths import Widest, read_number
from symbcpd.ucpd.whole.network import Unified
from symbcpd.ucpd.whole.peaks import largest_density

if TYPE_CHECKING:
    from symbcpd.ucpd.whole.lemmas import BoundProof


@dataclass(frozen=True)
class PosteriorBound:
    """A proved limit on the error of every posterior, joint ones too. `float(bound)` is its value."""

    value: Any
    """An mpmath number that bounds the total variation: no posterior probability is off by more."""
    relative: Any
    """Nor by more than this share of itself, if the outcome and the evidence together are as probable."""
    over: str
    """The evidence for which it holds."""
    guarantee: str = "bounded"
    """It is "exact" if it is 0, and else "bounded"."""

    @property
    def text(self) -> str:
        """The value, rounded up to three digits."""
        return upper_text(min(self.value, mpmath.mpf(1)))

    @property
    def proof(self) -> "BoundProof":
        """The checked `lemmas` from a row's leak to `value` and `relative`, and their `verdict`."""
        from symbcpd.ucpd.whole.lemmas import bound_proof

        return bound_proof()

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        return f"at most {self.text}, for {self.over}"

    def __repr__(self) -> str:
        return f"<PosteriorBound {self}>"


class Odds:
    """The bound K, for evidence of at least some probability on the `observed` nodes, or on any."""

    def __init__(self, counts: Counter[Ucpd], min_probability: Any, observed: Collection[str] | None) -> None:
        self.leaking = {ucpd: count for ucpd, count in counts.items() if leaking_axes(ucpd)}
        self._least_entries = {ucpd: _least_entry(ucpd) for ucpd in self.leaking}
        least = read_number("min_probability", min_probability, may_be_zero=True)
        self.over = "all evidence" + ("" if observed is None else f" on {', '.join(observed) or 'nothing'}")
        self.over += f" of probability at least {mpmath.nstr(least, 15).replace('.0e', 'e')}" if least else ""
        seen = (u for u in counts if observed is None or u.node.name in observed)
        densities = {u: counts[u] for u in seen if u.node.kind == "continuous"}
        self.over += " (a density, where a continuous node is observed)" if least and densities else ""
        if least > 1 and not densities:
            raise Error(f"`min_probability` is {least}, which no evidence reaches. Give at most 1.")
        self._holds_for_all = all(least > 0 for least in self._least_entries.values())
        self._scale = arb.pos_inf()
        with precision(BITS):
            peaks = {ucpd: largest_density(ucpd) for ucpd in densities} if least and self.leaking else {}
            if least and all(peak.is_finite() for peak in peaks.values()):
                # A node that may go unobserved, as in some steps of a series, counts for at least 1.
                floor = arb(observed is None or any(ucpd.network.dynamic for ucpd in counts))
                factors = (peak.max(floor) ** densities[ucpd] for ucpd, peak in peaks.items())
                self._scale = math.prod(factors, start=arb(1)) / (arb(least) * (1 - arb(10) ** -19))
            elif not self._holds_for_all:
                raise _no_bound([ucpd.node.name for ucpd, peak in peaks.items() if not peak.is_finite()])

    def __call__(self, log_mass: Callable[[Ucpd], arb]) -> arb:
        """K, from a bound on each UCPD's log(1 + leak)."""
        with precision(BITS):
            logs = {ucpd: log_mass(ucpd) for ucpd in self.leaking}
            whole = sum((self.leaking[ucpd] * log for ucpd, log in logs.items()), arb(0))
            found = [(whole.expm1() * self._scale).upper()] if self._scale.is_finite() else []
            if self._holds_for_all:
                for ucpd, log in logs.items():
                    whole += self.leaking[ucpd] * (log.expm1() / self._least_entries[ucpd]).log1p()
                found.append(whole.expm1().upper())
            return min(each if each.is_finite() else arb.pos_inf() for each in found)


def _least_entry(ucpd: Ucpd) -> arb:
    """A lower bound on a table of numbers; 0 for any other CPD."""
    if not ucpd.node.states or (leak := table_leak(ucpd, ())).symbols:
        return arb(0)
    with precision(BITS):
        entries = set(leak.entries.flat)
        entries = {min(entries)} if all(type(entry) is Fraction for entry in entries) else entries
        return min(sharp(symbolic(entry)).lower() for entry in entries)


def _no_bound(unbounded: list[str]) -> Error:
    if unbounded:
        return ModelError(
            f"no bound is known on the density of {unbounded[0]!r}, so none on a posterior given its value. "
            "Name the nodes that the evidence may hold in `observed`, without this one."
        )
    return ModelError(
        "rare enough evidence may make the leak outweigh the model, so no bound holds for all of it. "
        "Give `min_probability`, the least probability of the evidence that you expect."
    )


def _as_error(odds: arb) -> arb:
    with precision(BITS):
        return (odds / (1 + odds)).upper().min(arb(1)) if odds.is_finite() else arb(1)


def posterior_bound(
    unified: Unified, min_probability: Any, observed: Collection[str] | None, steps: Any
) -> PosteriorBound:
    """The bound for all evidence of at least `min_probability`, in so many steps.

    >>> from symbcpd import load
    >>> print(posterior_bound(Unified(load("paper-2").network, 0.2), 0, None, None))
    at most 1.62e-5, for all evidence
    """
    odds = Odds(unified.counts(steps), min_probability, observed)
    found = odds(own_log_mass)
    relative = ends(found, 20)[1] if found.is_finite() else mpmath.inf
    guarantee = "bounded" if odds.leaking else "exact"
    return PosteriorBound(ends(_as_error(found), 20)[1], relative, odds.over + _during(steps), guarantee)


def widest_for_posteriors(
    network: Any, max_error: Any, min_probability: Any, observed: Collection[str] | None, steps: Any
) -> Widest:
    """The widest bump, one for all nodes, at which `posterior_bound` is at most `max_error`."""
    limit = arb(read_number("max_error", max_error))
    odds = Odds(Unified(network, 1).counts(steps), min_probability, observed)
    bounds = {ucpd: log_mass_bound(ucpd) for ucpd in odds.leaking}

    def holds(width: sp.Expr) -> bool:
        return bool(_as_error(odds(lambda ucpd: bounds[ucpd](width))) <= limit)

    gap = min((smallest_gap(ucpd.axes) for ucpd in bounds), default=sp.S.One)
    width = widths.widest_within(holds, gap / 8)
    return Widest(width, odds.over + _during(steps), "enclosed" if width is sp.oo else "bounded")


def widest_for_joint(network: Any, max_kl: Any, steps: Any) -> Widest:
    """A width up to which KL between the joints is at most `max_kl`: each CPD gets an equal share of that."""
    limit = read_number("max_kl", max_kl)
    counts = {ucpd: count for ucpd, count in Unified(network, 1).counts(steps).items() if leaking_axes(ucpd)}
    with precision(BITS):
        share = to_rational((arb(limit) / max(sum(counts.values()), 1)).lower())
    found = [widths.widest(ucpd, share) for ucpd in counts]
    is_estimate = any(each.guarantee == "estimated" for each in found)
    width = min((each.width for each in found), default=sp.oo)
    return Widest(width, f"the joint distribution{_during(steps)}", "estimated" if is_estimate else "bounded")


def _during(steps: int | None) -> str:
    return "" if steps is None else f", in {steps:,} step{'s' * (steps != 1)}"
