"""A depth-first search, with backtracking, over the checker's rules."""

import math
from collections.abc import Iterator
from typing import Any

from flint import arb

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.calculus import Divergent
from symbcpd.proof.checker.facts import NEGATIVE, POSITIVE, Facts
from symbcpd.proof.checker.forms import ZERO
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, signs_of_difference
from symbcpd.proof.checker.multiple import factors_in
from symbcpd.proof.checker.steps import Checker, Span
from symbcpd.proof.checker.sums import MAX_LISTED_TERMS
from symbcpd.proof.checker.terms import (
    BINDERS,
    INFINITIES,
    RANGED,
    Term,
    Unproved,
    as_term,
    fresh,
    relation,
)
from symbcpd.proof.search import claims, hints, integrals, local, series, sums
from symbcpd.proof.search.points import failing_point
from symbcpd.proof.search.univariate import (
    DeadEnd,
    Goal,
    Move,
    Univariate,
    cuts,
    difference_of,
    moduli,
    noting,
)

_MOST_OPEN = {"substitute": 5, "swap": 1, "differentiate": 1, "reindex": 3, "linear": 5, "antiderivative": 4}
_MOST_OPEN |= {"telescope": 2, "split": 12, "cases": 5, "monotone": 3, "lemma": 3, "granted": 2, "reflect": 3}
_MOST_OPEN |= dict.fromkeys(("mirror", "recurrence", "rotate", "expand", "polar"), 1)
_REPEATABLE = ("cases", "lemma", "granted")
_AS_WRITTEN = {"evaluate", "algebra", "contrary", "cases", "each", "split", "inner", "reverse", "granted"}
_FEW_TERMS = 30
_PATIENCE = 4
_TRIES = 12


class Falsified(Exception):
    """The closed form of the claim is false at the point that is its one argument."""


class Searcher(Checker):
    """Settles goals by trying moves. `steps` holds the moves that worked.

    With `digits`, it may enclose by quadrature what it cannot evaluate. Unless `branching`, it neither
    splits a claim into cases nor looks for a point where one fails. After `patience` failed moves within
    one integral or sum, it tries only what settles that at once.
    """

    def __init__(self, *, digits: int = 0, branching: bool = True, patience: int = _PATIENCE) -> None:
        super().__init__()
        self.digits, self.branching, self.patience = digits, branching, patience
        self.is_cut_short = False
        self.trail: list[tuple[str, Term]] = []  # the open rules, and their goals
        self.closed: list[tuple[Term, Facts]] = []  # claims without integrals that it could not prove
        self.stuck: list[Facts] = []  # the cases in which it could not evaluate the claim
        self._failed_moves = 0
        self._lemmas = 0
        self._balls: dict[Term, arb] = {}

    def settle(self, goal: Term, facts: Facts, kind: str) -> Any:
        is_lemma = bool(self.trail) and self.trail[-1][0] == "granted" and goal != self.trail[-1][1]
        self._lemmas += is_lemma
        try:
            return self._searched(goal, facts, kind)
        finally:
            self._lemmas -= is_lemma

    def _searched(self, goal: Term, facts: Facts, kind: str) -> Any:
        failures: list[Unproved] = []
        if self.steps and (proved := hints.proof_of(goal, self.steps[-1])):
            return self.steps.extend(proved)
        if self._is_spent():
            raise Unproved("too many moves failed")
        if not any(other.head in RANGED for _, other in self.trail):
            self._failed_moves = 0
        for name, given in noting(failures, self._moves(goal, facts, kind, failures)):
            taken = [goal == other for rule, other in self.trail if rule == name]
            if len(taken) >= _MOST_OPEN.get(name, 100) or (any(taken) and name not in _REPEATABLE):
                continue
            mark, given = len(self.steps), tuple(x if isinstance(x, str) else tidy(x) for x in given)
            self.steps.append((name, given))
            given = tuple(self.read(x) if isinstance(x, str) else x for x in given)
            self.trail.append((name, goal))
            try:
                value = self.apply(name, given, goal, facts, kind).value
            except Unproved as failure:
                del self.steps[mark:], self.trail[-1]
                failures.append(_judged(failure, name, given, facts))
                self._failed_moves += not isinstance(failures[-1], DeadEnd)
                if name == "cases":
                    break
            else:
                self.trail.pop()
                return value
        raise _most_telling(failures, goal, facts)

    def _is_spent(self) -> bool:
        """Whether the present integral or sum has used up its patience."""
        is_spent = self._failed_moves >= self.patience and any(g.head in RANGED for _, g in self.trail)
        self.is_cut_short |= is_spent
        return is_spent

    def _moves(self, goal: Term, facts: Facts, kind: str, failures: list[Unproved]) -> Iterator[Move]:
        """The moves to try on a goal. It reads `failures`, which grows as they fail."""
        if kind == "claim":
            yield from self._claim_moves(goal, facts, failures)
        elif kind in ("limit", "derivative"):
            yield from local.moves(goal, facts, failures)
        elif kind == "refutation":
            yield "contrary", ()
            if not self.closed:
                yield from claims.refutations(goal)
        else:
            yield from hints.moves(goal, facts, self.trail)
            for move in noting(failures, self._exact_moves(goal, facts, failures)):
                yield move
                if self._is_spent():
                    break
            is_as_written = all(rule in _AS_WRITTEN for rule, _ in self.trail)
            is_numeric = not goal.symbols and not goal.args[0].has(*BINDERS)
            is_dead = any(isinstance(failure, DeadEnd) for failure in failures)
            if self.digits and is_as_written and is_numeric and not is_dead:
                self._balls[goal] = found = enclosed(goal, facts, self.digits)
                yield "enclose", (as_term(self.digits), *_bounds(found, self.digits))

    def enclosures(self, goal: Term, facts: Facts, tolerance: arb, bits: int) -> Iterator[arb]:
        yield self._balls[goal]

    def _claim_moves(self, claim: Term, facts: Facts, failures: list[Unproved]) -> Iterator[Move]:
        """Evaluate integrals and sums, then try algebra, then cases and monotonicity."""
        is_lemma, closed_before = self._is_in_a_lemma(), len(self.closed)
        if claim.has(*BINDERS):
            yield "evaluate", ()
            if len(self.closed) == closed_before:
                if failures[-1].condition is None and self.branching:
                    yield from claims.naming(claim, facts)
                yield from self._when_stuck(facts, failures[0])
            return
        try:
            closed = ClaimEvaluator().evaluated(claim, facts)
        except Unproved as failure:
            failures.append(failure)
            if not is_lemma:
                yield from self._when_stuck(facts, failure)
            return
        yield "algebra", ()
        if not is_lemma:
            self.closed.append((closed, facts))
        if not facts.names:
            yield from claims.angles(closed, facts)
        elif self.branching:
            if (point := failing_point(closed, facts, _TRIES, descending=not is_lemma)) is None:
                yield from hints.moves(closed, facts, self.trail)
                yield from claims.splits(closed, facts)
            elif not is_lemma:
                raise Falsified(point)

    def _is_in_a_lemma(self) -> bool:
        """Whether the present claim is not the user's, so that it may be false without refuting theirs."""
        return any(rule in ("monotone", "name") for rule, _ in self.trail) or self._lemmas > 0

    def _when_stuck(self, facts: Facts, failure: Unproved) -> Iterator[Move]:
        self.stuck.append(facts)
        if self.branching:
            yield from () if self._lemmas else claims.lemma_for(failure.condition, facts)
            yield from claims.cases_for(failure.condition, facts)

    def _exact_moves(self, goal: Term, facts: Facts, failures: list[Unproved]) -> Iterator[Move]:
        """The moves on an integral or a sum, other than quadrature."""
        body, _, *ends = goal.args
        lo, hi = (ClaimEvaluator().end(end, facts) for end in ends)
        if goal.head == "Integral" and signs_of_difference(hi, lo, facts) == NEGATIVE:
            yield "reverse", ()
            return
        span = Span.of(ClaimEvaluator(), goal, facts)
        yield from claims.recalled(goal, span)
        if span.order == {0} and not span.whole:
            yield "linear", ()
            return
        length = math.inf if span.length is None else span.length
        if length <= _FEW_TERMS:
            yield "listing", ()
            return
        moves = _nested_moves if body.has(*BINDERS) else _plain_moves
        if goal.head == "Product":
            moves = _product_moves
        yield from noting(failures, moves(span, body, failures))
        if length <= MAX_LISTED_TERMS:
            yield "listing", ()
        if not span.whole and span.order != POSITIVE:
            raise Unproved.for_want_of(relation(lo, "<", hi))


def _nested_moves(span: Span, body: Term, failures: list[Unproved]) -> Iterator[Move]:
    yield from _polar(span, body)
    yield "inner", ()
    if failures:
        yield from cuts(span, difference_of(failures[-1].condition, span.inside))
    if any(part.head in ("Integral", "Sum") for part in factors_in(body)):
        yield "swap", ()


def _product_moves(span: Span, body: Term, failures: list[Unproved]) -> Iterator[Move]:
    yield from [("inner", ())] if body.has(*BINDERS) else series.product_moves(Goal(span, body))


def _polar(span: Span, body: Term) -> Iterator[Move]:
    """Polar coordinates for a disc, and for a body that holds the sum of the squares other than in exp."""
    names, is_disc = [span.x], span.hi not in INFINITIES and body.has("Pow")
    ends = body.args[2:] if body.head == "Integral" else ()
    while body.head == "Integral" and not span.whole:
        body, names = body.args[0], [*names, body.args[1]]
    everywhere = span.outside.copy(*names)

    def is_radial(part: Term) -> bool:
        if (
            part.head != "Add"
            or not part.symbols >= set(names)
            or (value := attempt(part, everywhere)) is None
        ):
            return False
        slopes = (Univariate(x, everywhere).derivative(everywhere.form(value)) for x in names)
        return (
            len(
                {everywhere.divide(slope, everywhere.form(x)) for slope, x in zip(slopes, names, strict=True)}
            )
            == 1
        )

    holders = [part for part in body.walk() if part.head in ("Pow", "log") or part.is_relation]
    is_disc = is_disc and any(end.head == "Pow" and span.x in end.symbols for end in ends)
    if len(names) in (2, 3) and (is_disc or any(is_radial(side) for part in holders for side in part.args)):
        taken = everywhere.names
        yield "polar", tuple(fresh(name, taken) for name in ("r", "theta", "phi")[: len(names)])


def _plain_moves(span: Span, body: Term, failures: list[Unproved]) -> Iterator[Move]:
    try:
        goal = Goal(span, body)
    except Unproved as failure:
        yield from cuts(span, difference_of(failure.condition, span.inside))
        yield from (
            claims.lemma_for(failure.condition, span.inside)
            if span.x in (failure.condition or body).symbols
            else ()
        )
        raise
    kinks = (split for atom in filter(goal.varies, moduli(goal.form)) for split in cuts(span, atom.form))
    if goal.form == ZERO:
        yield "linear", ()
    elif (split := next(kinks, None)) is not None:
        yield split
    else:
        yield from (sums if span.whole else integrals).moves(goal, failures)


def _judged(failure: Unproved, name: str, given: tuple[Term, ...], facts: Facts) -> Unproved:
    """Make a failure a `DeadEnd` if a final rule lacks a condition on the parameters: so would any other."""
    is_axiom = name.endswith(("_integral", "_series", "_theorem"))
    is_last = is_axiom or (name == "antiderivative" and len(given) == 1)
    is_wanting = failure.condition is not None and failure.condition.symbols <= facts.names
    if is_last and (is_wanting or isinstance(failure, Divergent)):
        return DeadEnd(failure.args[0], failure.condition)
    return failure


def _most_telling(failures: list[Unproved], goal: Term, facts: Facts) -> Unproved:
    """The failure to pass up: one that an assumption would cure, if there is one."""
    wanting = [(f, f.condition.symbols) for f in failures if f.condition is not None]
    curable = [failure for failure, symbols in wanting if symbols and symbols <= facts.names]
    final = [failure for failure in failures if isinstance(failure, DeadEnd)]
    others = [failure for failure, symbols in wanting if symbols] if goal.head in BINDERS else failures
    ranked = [*(failure for failure in final if failure in curable), *curable, *final, *others]
    return ranked[0] if ranked else _NoRule(goal)


class _NoRule(Unproved):
    """It is given the goal, and writes that out only if it is asked to."""

    def __init__(self, goal: Term) -> None:
        super().__init__("no rule evaluates")
        self.goal = goal

    def __str__(self) -> str:
        return f"{self.args[0]} {self.goal!s:.300}"


def enclosed(goal: Term, facts: Facts, digits: int) -> arb:
    """The checker's ball, with so many digits if they can be had. The first try finds the value's size."""
    share, tolerance = arb(10) ** -digits, arb(10) ** -6
    for _ in range(4):
        found = next(Checker().enclosures(goal, facts, tolerance, 4 * digits + 96))
        if found.rad() <= share * found.abs_lower() or found.rad() > 8 * tolerance:
            break
        tolerance = share * (found.abs_lower() if found.abs_lower() > 0 else tolerance) / 4
    return found


def _bounds(ball: arb, digits: int) -> tuple[Term, Term]:
    """Short decimals on either side of a ball."""
    middle, radius, exponent = (int(part) for part in ball.mid_rad_10exp(digits + 3))
    if abs(exponent) > 5000:
        raise Unproved("an enclosure is too large or too small to write down")
    unit = as_term(10) ** exponent
    room = 4 * radius + 1  # the checker's own ball will be another
    return (middle - room) * unit, (middle + room) * unit
