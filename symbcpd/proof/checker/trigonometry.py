"""sin, cos and atan in normal form: parity, periods, special angles and the addition formulas."""

from functools import reduce
from typing import TYPE_CHECKING

from flint import arb, fmpq

from symbcpd.proof.checker.balls import ball
from symbcpd.proof.checker.forms import HALF, MINUS_ONE, ONE, PI, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.terms import Term

if TYPE_CHECKING:
    from symbcpd.proof.checker.identities import Canonicaliser

Point = tuple[Form, Form]
"""The cosine and the sine of an angle."""
_MAX_MULTIPLE = 48
_COSINES = {  # of these multiples of pi
    "0": "1",
    "1/12": "(sqrt(6) + sqrt(2))/4",
    "1/10": "sqrt((5 + sqrt(5))/8)",
    "1/8": "sqrt(2 + sqrt(2))/2",
    "1/6": "sqrt(3)/2",
    "1/5": "(sqrt(5) + 1)/4",
    "1/4": "sqrt(2)/2",
    "3/10": "sqrt((5 - sqrt(5))/8)",
    "1/3": "1/2",
    "3/8": "sqrt(2 - sqrt(2))/2",
    "2/5": "(sqrt(5) - 1)/4",
    "5/12": "(sqrt(6) - sqrt(2))/4",
    "1/2": "0",
}


def cosine(facts: "Canonicaliser", angle: Form) -> Form:
    return _point(facts, angle)[0]


def sine(facts: "Canonicaliser", angle: Form) -> Form:
    return _point(facts, angle)[1]


def _point(facts: "Canonicaliser", angle: Form) -> Point:
    """Whole multiples of pi and of arctangents are taken out of the angle, and then quarter turns."""
    known, others, share = (ONE, ZERO), [], fmpq(0)
    for term in facts.terms(angle):
        count, calls = facts.divide(term, PI), list(term.factors)
        if count.is_rational:
            share += count.number
        elif facts.is_integer(count):
            known = _turned(facts, known, (facts.power(MINUS_ONE, count), ZERO))
        elif _is_multiple(term) and term.shape == calls[0].form.shape and calls[0].head == "atan":
            slope = calls[0].args[0]
            size = facts.power(facts.add(ONE, facts.raised(slope, 2)), HALF.times(-1))
            known = _turned(facts, known, (size, facts.multiply(size, slope)), int(term.number))
        else:
            others.append(term)
    side = -1 if (rest := facts.add(*others)).number < 0 else 1
    quarters = int((2 * side * share).floor())
    share = side * share - fmpq(quarters, 2)
    if rest != ZERO:
        point = _atoms(facts.add(rest.times(side), PI.times(share)))
    elif str(share) in _COSINES:
        point = facts.form(read(_COSINES[str(share)])), facts.form(read(_COSINES[str(HALF.number - share)]))
    else:
        point = _atoms(PI.times(share)) if 4 * share < 1 else _atoms(PI.times(HALF.number - share))[::-1]
    return _turned(facts, known, _turned(facts, point, (ZERO, ONE), quarters % 4), side)


def _is_multiple(term: Form) -> bool:
    return bool(term.factors) and term.number.q == 1 and abs(term.number) <= _MAX_MULTIPLE


def _atoms(angle: Form) -> Point:
    return FormAtom("cos", angle).form, FormAtom("sin", angle).form


def _turned(facts: "Canonicaliser", point: Point, by: Point, times: int = 1) -> Point:
    """The addition formulas."""
    (x, y), c, s = point, by[0], by[1].times(-1 if times < 0 else 1)
    for _ in range(abs(times)):
        across = facts.add(facts.multiply(x, s), facts.multiply(y, c))
        x, y = facts.subtract(facts.multiply(x, c), facts.multiply(y, s)), across
    return x, y


def arctangent(facts: "Canonicaliser", value: Form) -> Form:
    """An angle whose tangent is the value; or atan of the simpler of u and 1/u, since they add up to pi/2."""
    if value.number <= 0:
        return value if value == ZERO else arctangent(facts, value.times(-1)).times(-1)
    angles = [atom.args[0] for atom in value.factors if atom.head == "sin"]
    angles = [guess for angle in angles for guess in (angle, facts.subtract(PI.times(HALF.number), angle))]
    if not value.symbols and (count := (ball(expression(value)).atan() / arb.pi() * 120).unique_fmpz()):
        angles.append(PI.times(fmpq(count, 120)))
    for angle in angles:
        c, s = _point(facts, angle)
        room = facts.subtract(facts.raised(PI, 2), facts.raised(angle, 2).times(4))
        if facts.subtract(facts.multiply(c, value), s) == ZERO and facts.shows(room, ">"):
            return angle
    inverse = facts.raised(value, -1)
    if (inverse.shape, inverse.number) < (value.shape, value.number):
        for side, wanted in ((1, ">"), (-1, "<")):
            if facts.shows(value, wanted):
                return facts.subtract(PI.times(fmpq(side, 2)), FormAtom("atan", inverse).form)
    return FormAtom("atan", value).form


def in_common_angles(facts: "Canonicaliser", term: Term) -> Term:
    """An evaluated term with each sin and cos multiplied out in the angles that all of them are made of."""
    waves = {
        part: facts.terms(facts.form(part.args[0])) for part in term.walk() if part.head in ("sin", "cos")
    }
    multiples: dict[str, list[fmpq]] = {}
    for part in (part for parts in waves.values() for part in parts):
        multiples.setdefault(part.shape, []).append(part.number)
    units = {shape: reduce(fmpq.gcd, numbers, fmpq(0)) for shape, numbers in multiples.items()}

    def expanded(part: Term) -> Term:
        if not part.has("sin", "cos"):
            return part
        if part not in waves:
            return Term(part.head, *map(expanded, part.args))
        point = (ONE, ZERO)
        for angle in waves[part]:
            times = int(angle.number / units[angle.shape])
            times = times if abs(times) <= _MAX_MULTIPLE and angle.shape != PI.shape else 1
            unit = facts.form(expanded(expression(angle.times(fmpq(1, times)))))
            point = _turned(facts, point, _point(facts, unit), times)
        return expression(point[part.head == "sin"])

    return expanded(term)
