"""Points at which conditions hold: witnesses, and candidates for a counterexample."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from flint import arb

from symbcpd.errors import Error, LimitError
from symbcpd.proof.checker.balls import ball, enclose, truth
from symbcpd.proof.checker.facts import POSITIVE, Facts
from symbcpd.proof.checker.meaning import ClaimEvaluator, holds, undecided
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.terms import (
    Term,
    Unproved,
    as_term,
    build,
    relation,
    replaced,
)
from symbcpd.proof.search.univariate import Univariate, difference_of
from symbcpd.symbolic.precision import precision

Point = dict[Term, Term]

# Values at which a wrong formula is unlikely to be right by accident come first.
_PLAIN = list(map(read, ("2", "3", "1/2", "5", "1/3", "3/2", "4", "1/4", "7", "2/5")))
_SPECIAL = [as_term(n) for n in (1, 0, -1)]
_EXTREME = [as_term(10) ** n for n in (1, -1, 2, -2, 3, -3, 6, -6)]
_BITS, _PLACE_BITS = 192, 1024
_FARTHEST = arb(10) ** 4000
_CLIMB_STEPS = 400


def is_true_at(condition: Term, point: Point, wanted: bool = True) -> bool:
    """Whether the condition is shown to be `wanted` at the point: by balls, which are quick, or exactly."""
    with precision(_BITS):
        if (verdict := truth(condition, _balls(point))) is not None:
            return verdict == wanted
    try:
        facts = Facts()
        return holds(ClaimEvaluator().evaluated(replaced(condition, point), facts), facts, wanted)
    except (Unproved, Error):
        return False


def points(
    names: Iterable[Term], conditions: Sequence[Term], tries: int, landmarks: Sequence[Term] = ()
) -> Iterator[Point]:
    """Distinct points that meet the conditions: ordinary values first, then special and extreme ones.

    They favour the boundaries of the conditions, and the zeros of `landmarks`.
    """
    order, rng, seen = sorted(names, key=str), random.Random(0), set()
    for trial in range(tries):
        point: Point = {}
        for at, name in enumerate(order):
            known = {*point, name}
            try:
                due = [replaced(c, point) for c in conditions if name in c.symbols and c.symbols <= known]
                marks = [replaced(m, point) for m in landmarks if trial and m.symbols <= known]
            except LimitError:  # the point makes a number too large to hold
                break
            values = _values(name, [*due, *(relation(mark, "==") for mark in marks)], at, trial, rng)
            allowed = (v for v in values if all(is_true_at(condition, {name: v}) for condition in due))
            if (value := next(allowed, None)) is None:
                break
            point[name] = value
        else:
            key = frozenset(point.items())
            if key not in seen and all(c.symbols or is_true_at(c, {}) for c in conditions):
                seen.add(key)
                yield dict(sorted(point.items(), key=lambda item: item[0].name))
            if not order:
                return
        if trial:
            rng.shuffle(order)


def _values(name: Term, conditions: list[Term], at: int, trial: int, rng: random.Random) -> Iterator[Term]:
    """The values to try for one variable, in a seeded random order after the first trial."""
    plain = _PLAIN[at % len(_PLAIN) :] + _PLAIN[: at % len(_PLAIN)]
    negative = [-value for value in plain]
    if trial == 0:
        yield from plain
        yield from itertools.chain(negative, _near_boundaries(name, conditions), _SPECIAL, _EXTREME)
        return
    near: list[Term] = []
    groups = [plain, negative, near]
    if trial > 2:
        groups += [_SPECIAL, plain, _EXTREME, [-value for value in _EXTREME]]
    for group in rng.sample(groups, len(groups)):
        values = list(_near_boundaries(name, conditions)) if group is near else group
        yield from rng.sample(values, len(values))
    yield from _SPECIAL


def boundaries(name: Term, conditions: Iterable[Term], facts: Facts) -> list[Term]:
    """Values of `name` at which one of the conditions may change from true to false."""
    inside, found = facts.copy(name), []
    for part in (part for condition in conditions for part in condition.walk()):
        if part.head == "Abs":
            for side in (part.args[0], -part.args[0]):
                plain = [_with_part(c, part, side) for c in conditions if part in c.walk()]
                found += boundaries(name, plain, facts)
            break
        if part.is_relation:
            difference = difference_of(part, region := inside)
            if difference is None:  # it may be defined where `name` is positive
                region = inside.copy()
                region.learn(region.form(name), POSITIVE)
                difference = difference_of(part, region)
            if difference is not None:
                found += Univariate(name, region).roots(difference, facts)
    return list(dict.fromkeys(found))


def _with_part(expr: Term, old: Term, new: Term) -> Term:
    if expr == old:
        return new
    return build(expr.head, *(_with_part(part, old, new) for part in expr.args)) if expr.args else expr


def _near_boundaries(name: Term, conditions: list[Term]) -> Iterator[Term]:
    """Simple values between, beside and at the boundaries of the conditions."""
    balls = {place: ball(place, _PLACE_BITS) for place in boundaries(name, conditions, Facts())}
    places = sorted(filter(lambda at: abs(balls[at]) < _FARTHEST, balls), key=lambda at: balls[at].mid())
    is_whole = any(condition.has("integer") for condition in conditions)
    rounded = [place if place.is_number else _six_digits(balls[place].mid()) for place in places]
    weights = ((1, 1), (2, 1), (1, 2))
    near = [(m * a + n * b) / (m + n) for a, b in itertools.pairwise(rounded) for m, n in weights]
    near += [place + step for step in (1, -1, 2, -2) for place in rounded]
    yield from (as_term(value.number.floor()) if is_whole else value for value in near)
    yield from places


def _six_digits(number: arb) -> Term:
    return read("0" if abs(number) < 1 / _FARTHEST else number.str(6, radius=False))


def failing_point(claim: Term, facts: Facts, tries: int, *, descending: bool = True) -> Point | None:
    """A point that meets the facts, at which a closed form is false."""
    parts = [part for part in claim.walk() if part.args and not part.has("oo", "-oo")]
    landmarks = [part.args[-1] for part in parts if part.head.islower() and not part.is_condition]
    landmarks += [part.args[0] for part in parts if part.head == "Pow" and part.args[0].head == "Add"]
    landmarks += [part.args[0] - part.args[1] for part in parts if part.is_relation and part.head != "=="]
    tried = []
    for point in points(facts.names, facts.assumed, tries, landmarks):
        if is_true_at(claim, point, False):
            return point
        tried.append(point)
    for part in undecided(claim, facts):
        if descending and tried and part.is_relation and part.head not in ("==", "!="):
            point = _descend((part.args[0] - part.args[1]) * (1 if ">" in part.head else -1), facts, tried)
            if all(is_true_at(c, point) for c in facts.assumed) and is_true_at(claim, point, False):
                return point
    return None


def _balls(point: Point) -> dict[Term, arb]:
    return {name: enclose(value, {}) for name, value in point.items()}


def _descend(margin: Term, facts: Facts, starts: list[Point]) -> Point:
    """A point where the margin of an inequality is low, by random search with steps of every size."""
    bounds = [condition for condition in facts.assumed if condition.head != "integer"]

    def height(point: Point) -> arb:
        with precision(_BITS):
            balls = _balls(point)
            value = enclose(margin, balls)
            is_allowed = value.is_finite() and all(truth(bound, balls) is not False for bound in bounds)
            return value.mid() if is_allowed else arb.pos_inf()

    rng, best = random.Random(0), min(starts, key=height)
    lowest = height(best)
    for _ in range(_CLIMB_STEPS if best else 0):
        name = rng.choice(list(best))
        finest = 0 if name in facts.integers else -4
        step = rng.choice((-5, -2, -1, 1, 2, 5)) * as_term(10) ** rng.randint(finest, 1)
        if (value := height(trial := best | {name: best[name] + step})) < lowest:
            best, lowest = trial, value
        if lowest < 0:
            break
    return best
