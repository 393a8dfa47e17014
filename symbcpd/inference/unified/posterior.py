"""The total variation between a node's posterior in a network and in its unified network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mpmath
from flint import arb

from symbcpd.divergence.result import Guarantee, PrecisionRequest, TrialValue, decimal_text, ends
from symbcpd.errors import DataError
from symbcpd.inference.unified.changes import IMPOSSIBLE, Change, change_in
from symbcpd.inference.unified.elimination import Elimination, Findings, NotFinite, above, hidden_in, is_hard
from symbcpd.network.ancestry import closure
from symbcpd.network.graph import Network
from symbcpd.quadrature.formulas import bits_for
from symbcpd.symbolic.balls import precision, to_mpf
from symbcpd.ucpd.leak.bounds import leaking_axes, upper_text
from symbcpd.ucpd.whole.network import Families, Family

_ATTEMPTS = 4  # each at four times the bits of the last
_SPARE_DIGITS = 4


@dataclass(frozen=True)
class PosteriorError:
    """How far a node's posterior moves when the model is unified. `float(result)` is its value."""

    node: str
    """The node; of several steps, the one whose error is largest."""
    value: Any
    """The total variation, which is the most that any probability is off by, as an mpmath number."""
    digits: int
    """How many significant digits hold."""
    guarantee: Guarantee
    """One of "exact" (0), "enclosed" (its digits are proved), "bounded" (it is proved to be at most `value`),
    or "estimated" (from floats; without `digits`, `value` is then an estimate from above)."""
    method: str
    """How it was found, or why it is 0."""
    states: tuple[Any, ...] = ()
    """A finite node's states. The next three have an mpmath number for each."""
    original: tuple[Any, ...] = ()
    """The posterior in the model."""
    unified: tuple[Any, ...] = ()
    """The posterior in the unified model."""
    relative: tuple[Any, ...] = ()
    """unified / original - 1. It is 0 where no digit of the change is known."""

    @property
    def text(self) -> str:
        """The value to its digits."""
        if not self.digits:
            return f"at most {upper_text(self.value)}"
        return decimal_text(self.value, self.digits)

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        summary = f"{self.text} ({self.guarantee}; {self.method})"
        if not any(self.relative):
            return summary
        at = max(range(len(self.states)), key=lambda at: abs(self.relative[at]))
        change, shown = self.relative[at], min(3, max(self.digits, 1))
        was, now = (mpmath.nstr(each[at], shown) for each in (self.original, self.unified))
        share = f"{mpmath.nstr(abs(change) * 100, shown)}% too {'high' if change > 0 else 'low'}"
        share = f"{mpmath.nstr(change + 1, shown)} times too high" if change > 9 else share
        said = share if was == now else f"{share}: {now} for {was}"
        said = f"{now}, where the model has 0" if mpmath.isinf(change) else said
        return f"{summary}. P({self.node} = {self.states[at]}) is {said}."

    def __repr__(self) -> str:
        return f"<PosteriorError {self}>"


def posterior_error(
    families: Families,
    names: Sequence[str],
    findings: Findings,
    static: Callable[[], Network],
    request: PrecisionRequest,
) -> PosteriorError:
    """The largest error among the posteriors of `names`. `static` gives the network of `families`."""
    relevant = above(families, [*names, *findings])
    if lacking := [f.name for f in relevant if f.ucpd is None and f.name not in findings]:
        raise DataError(f"{lacking[0]!r} is an input, which is always given. Add it to the evidence.")
    hidden = [name for name in names if name not in findings or is_hard(families[name], findings)]
    leaking = _leaking(relevant, hidden, findings)
    try:
        changes = _by_elimination(relevant, hidden, leaking, findings, request)
        method, is_proved = "variable elimination in ball arithmetic", True
    except NotFinite:
        from symbcpd.inference.unified.excess import estimated_changes

        changes, method = estimated_changes(relevant, hidden, leaking, findings, static(), request)
        is_proved = False
    with precision(bits_for(request.digits) + 64):
        found = max(changes, key=lambda each: each.distance.upper(), default=Change(names[0], arb(0)))
        distance = found.distance
        for other in changes:
            distance = distance.max(other.distance)
        fields = _by_state(families[found.name], found)
        if not leaking or distance.is_zero():
            reason = "no leak reaches it" if hidden else "it is observed"
            return PosteriorError(found.name, mpmath.mpf(0), request.digits, "exact", reason, *fields)
        digits = min(TrialValue(distance, "").digits, request.digits)
        value = to_mpf(distance) if digits else min(ends(distance, 20)[1], mpmath.mpf(1))
    if not (digits or fields):
        method += "; the integral over the node needs more `seconds`, or does not settle"
    guarantee: Guarantee = "estimated" if not is_proved else "enclosed" if digits else "bounded"
    return PosteriorError(found.name, value, digits, guarantee, method, *fields)


def _by_state(family: Family, found: Change) -> list[tuple[Any, ...]]:
    if not len(found.original):
        return []
    relative = map(_relative, found.change, found.original)
    posteriors = (tuple(map(to_mpf, each)) for each in (found.original, found.unified))
    return [family.node.shown_states, *posteriors, tuple(relative)]


def _relative(change: arb, original: arb) -> Any:
    if change.contains(0):
        return mpmath.mpf(0)
    return to_mpf(change / original.mid()) if original.mid() > 0 else mpmath.inf


def _leaking(families: Sequence[Family], targets: Sequence[str], findings: Findings) -> set[str]:
    """The nodes that leak and are linked to a target through hidden ones. Any other's factor cancels."""
    whole = {f.name: findings[f.name] for f in families if f.name in findings and not is_hard(f, findings)}
    links: dict[str, set[str]] = {family.name: set() for family in families}
    for family in families:
        for name in (hidden := hidden_in(family, whole)):
            links[name].update(hidden)
    reached = closure(targets, links.__getitem__)
    linked = (family for family in families if not reached.isdisjoint(hidden_in(family, whole)))
    return {family.name for family in linked if family.ucpd and leaking_axes(family.ucpd)}


def _by_elimination(
    families: list[Family], names: list[str], leaking: set[str], findings: Findings, request: PrecisionRequest
) -> list[Change]:
    sums = Elimination(families, findings, [[], *([name] for name in names)])
    bits = bits_for(request.digits + _SPARE_DIGITS) + 64
    for _ in range(_ATTEMPTS):
        with precision(bits):
            (whole, _), *joints = sums.joints(request.deadline, leaking)
            if whole.is_zero():
                raise DataError(IMPOSSIBLE)
            changes = [change_in(name, *joint) for name, joint in zip(names, joints, strict=True)]
            largest = max((each.distance for each in changes), key=arb.upper, default=arb(0))
            if largest.is_zero() or TrialValue(largest, "").digits >= request.digits + _SPARE_DIGITS:
                break
        bits *= 4
    return changes
