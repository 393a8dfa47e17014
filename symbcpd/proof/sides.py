"""The two sides of a refuted claim at its counterexample, in decimals."""

from typing import NamedTuple

from flint import arb

from symbcpd.proof.checker import balls
from symbcpd.proof.checker.arithmetic import parts_of
from symbcpd.proof.checker.proofs import REFUTED
from symbcpd.proof.checker.terms import INFINITIES, Term
from symbcpd.proof.records import ProofRecord
from symbcpd.symbolic.precision import precision

_BITS = (128, 1024, 8192)
_LEAST_DIGITS, _MOST_DIGITS = 6, 30


class Sides(NamedTuple):
    left: str
    right: str
    link: int | None
    """Which comparison it is, from 0, if the claim has several."""


def failing_sides(proof: ProofRecord) -> Sides | None:
    """The sides of the first comparison that is false, with digits enough to tell them apart."""
    if proof.verdict != REFUTED or proof.steps[-1].rule != "algebra":
        return None
    closed = proof.steps[-1].goal  # the opposite of the claim
    links = parts_of(closed.args[0], "And") if closed.head == "Not" else [closed]
    for bits in _BITS:
        with precision(bits):
            for at, link in enumerate(links):
                is_false = link is closed or balls.truth(link, {}) is False
                if link.is_relation and is_false and (texts := _decimals(link, bits == _BITS[-1])):
                    return Sides(*texts, at if len(links) > 1 else None)
    return None


def _decimals(comparison: Term, is_last_try: bool) -> tuple[str, str] | None:
    sides = [(side, balls.enclose(side, {})) for side in comparison.args]
    if not all(ball.is_finite() or side in INFINITIES for side, ball in sides):
        return None
    (_, left), (_, right), digits = *sides, _LEAST_DIGITS
    if left.overlaps(right) and not is_last_try and not (left - right).is_exact():
        return None
    if left.is_finite() and right.is_finite() and not left.overlaps(right):
        closeness = (abs(left) + abs(right)) / abs(left - right)
        digits = max(digits, int(float(closeness.abs_upper().log() / arb(10).log())) + 3)
    if digits > _MOST_DIGITS:
        near = _decimal(*sides[1], _LEAST_DIGITS)
        return f"{near} {'-' if left < right else '+'} {abs(left - right).str(3, radius=False)}", near
    first, second = (_decimal(side, ball, digits) for side, ball in sides)
    return first, second


def _decimal(side: Term, ball: arb, digits: int) -> str:
    if side in INFINITIES or (side.is_whole and abs(side.number) < 10**digits):
        return str(side)
    if ball.contains(0):
        return "0" if ball.is_exact() else f"within {ball.abs_upper().str(2, radius=False)} of 0"
    return ball.str(digits, radius=False)
