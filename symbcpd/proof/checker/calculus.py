"""The rules for integrals and sums. Each shows that its goal converges, provided that what it leaves does."""

from typing import NamedTuple

import sympy as sp
from flint import arb, fmpq

from symbcpd.errors import Error
from symbcpd.proof.checker.facts import NEGATIVE, POSITIVE, Facts
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import INFINITIES, ClaimEvaluator, holds
from symbcpd.proof.checker.steps import Judge, RuleOutcome, Span, count, pairs, rule, variable
from symbcpd.proof.checker.terms import (
    RANGED,
    Enclosed,
    Integral,
    Sum,
    Unproved,
    Whole,
    literal,
    relation,
    replaced,
)
from symbcpd.symbolic.balls import precision

MAX_LISTED_TERMS = 2000
MAX_DIGITS = 1000
_QUADRATURE_SECONDS = 4.0
_ZERO, _ONE = sp.S.Zero, sp.S.One


class Divergent(Unproved):
    """A limit that a step needs is infinite. The integral may still converge: this may be one part of it."""


class SmoothFunction(NamedTuple):
    """A function that is continuously differentiable across a range, where `facts` hold."""

    slope: sp.Expr
    start: sp.Expr
    finish: sp.Expr
    facts: Facts


def path(judge: ClaimEvaluator, function: sp.Basic, span: Span) -> SmoothFunction:
    """Check that `function` is smooth between the ends, and find its derivative and its limits there."""
    x, facts = span.x, span.inside if span.order == POSITIVE else span.region(">=")
    function = judge.value(function, facts)
    for power in sp.preorder_traversal(function):
        if power.is_Pow and power.has(x) and not (holds(Whole(power.exp), facts) and not power.exp.has(x)):
            judge.require(relation(power.base, ">"), facts)
    if span.order == POSITIVE:
        ends = [limit(function, x, end, side, span.outside) for end, side in ((span.lo, 1), (span.hi, -1))]
    else:
        ends = [judge.value(replaced(function, {x: end}), span.outside) for end in (span.lo, span.hi)]
    return SmoothFunction(ClaimEvaluator().value(function.diff(x), facts), ends[0], ends[1], facts)


def _finite(*values: sp.Expr) -> None:
    if set(values) & set(INFINITIES):
        raise Divergent("an antiderivative that was tried has no finite limit")


def _require_one_sign(judge: Judge, value: sp.Expr, facts: Facts, marks: tuple[str, str]) -> int:
    above, below = (relation(value, mark) for mark in marks)
    is_negative = holds(below, facts)
    judge.require(below if is_negative else above, facts)
    return -1 if is_negative else 1


def _with_rest(
    judge: Judge, goal: sp.Basic, span: Span, known: sp.Expr, closed: sp.Expr, rest: tuple[sp.Basic, ...]
) -> RuleOutcome:
    """The body is `known`, which comes to `closed`, plus constant multiples of other bodies."""
    parts = [(judge.value(c, span.outside), judge.value(body, span.inside)) for c, body in pairs(rest)]
    whole = sp.Add(known, *(c * body for c, body in parts))
    judge.require_equal(judge.value(goal.args[0], span.inside), whole, span.inside)
    return judge.combined(closed, [(c, span.over(body)) for c, body in parts], span.outside)


@rule("integral", "sum")
def linear(judge: Judge, goal: sp.Basic, facts: Facts, *parts: sp.Basic) -> RuleOutcome:
    """Rewrite the body as c1*f1 + c2*f2 + ..., and take each alone. An integral over no length is 0."""
    span = Span.of(judge, goal, facts)
    if span.order == {0} and not span.whole:
        return RuleOutcome(_ZERO, _ZERO)
    return _with_rest(judge, goal, span, _ZERO, _ZERO, parts)


@rule("integral", "sum")
def inner(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """Evaluate the integrals and sums in the body first."""
    span = Span.of(judge, goal, facts)
    return judge.combined(_ZERO, [(_ONE, span.over(judge.value(goal.args[0], span.inside)))], facts)


@rule("integral", "sum")
def split(judge: Judge, goal: sp.Basic, facts: Facts, point: sp.Basic) -> RuleOutcome:
    """Cut the range at a point. A sum may also be started earlier, less the terms that this adds."""
    body, (x, lo, hi) = goal.args
    point = judge.value(point, facts)
    if isinstance(goal, Integral):
        first = (_ONE, Integral(body, (x, lo, point)))
    elif holds(relation(point, "<", start := Span.of(judge, goal, facts).lo), facts):
        first = (-_ONE, Sum(body, (x, point, start - 1)))
    else:
        first = (_ONE, Sum(body, (x, lo, point - 1)))
    return judge.combined(_ZERO, [first, (_ONE, goal.func(body, (x, point, hi)))], facts)


@rule("integral")
def reverse(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """Exchange the ends."""
    body, (x, lo, hi) = goal.args
    return judge.combined(_ZERO, [(-_ONE, Integral(body, (x, hi, lo)))], facts)


@rule("integral")
def mirror(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """An even function has half of its integral on each side of 0."""
    span = Span.of(judge, goal, facts)
    if {span.lo, span.hi} - set(INFINITIES) != {_ZERO} or not span.is_infinite:
        raise Unproved("the range is not one side of 0")
    line = Span(judge, (span.x, -sp.oo, sp.oo), facts)
    body, image = (judge.value(replaced(goal.args[0], {span.x: x}), line.inside) for x in (span.x, -span.x))
    judge.require_equal(body, image, line.inside)
    return judge.combined(_ZERO, [(sp.S.Half, line.over(body))], facts)


@rule("integral", "sum")
def swap(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """Change the order of two ranges, over a body of one sign (Tonelli)."""
    if not isinstance(nested := goal.args[0], RANGED):
        raise Unproved("the body is no integral or sum")
    outer, other = Span.of(judge, goal, facts), Span.of(judge, nested, facts)
    both = Span.of(judge, nested, outer.inside).inside
    _require_one_sign(judge, judge.value(nested.args[0], both), both, (">=", "<="))
    return judge.combined(_ZERO, [(_ONE, other.over(outer.over(nested.args[0])))], facts)


@rule("integral")
def substitute(
    judge: Judge,
    goal: sp.Basic,
    facts: Facts,
    t: sp.Basic,
    x_of_t: sp.Basic,
    lo: sp.Basic,
    hi: sp.Basic,
    *parts: sp.Basic,
) -> RuleOutcome:
    """Put x = a smooth, strictly monotone function of t, and rewrite the body as c1*f1 + ...."""
    old, new = Span.of(judge, goal, facts), Span(judge, (t, lo, hi), facts)
    change = path(judge, x_of_t, new)
    direction = _require_one_sign(judge, change.slope, change.facts, (">", "<"))
    for reached, wanted in zip((change.start, change.finish)[::direction], (old.lo, old.hi), strict=True):
        judge.require_equal(reached, wanted, facts)
    if old.is_ordered and not new.is_ordered:
        raise Unproved("the order of the new ends is not known")
    body = replaced(judge.value(goal.args[0], old.inside), {old.x: x_of_t})
    changed = new.over(literal(sp.Mul, body, direction * change.slope))
    return _with_rest(judge, changed, new, _ZERO, _ZERO, parts)


@rule("integral")
def antiderivative(
    judge: Judge, goal: sp.Basic, facts: Facts, primitive: sp.Basic, *rest: sp.Basic
) -> RuleOutcome:
    """The body is the derivative of F, plus c1*f1 + ... when integrating by parts."""
    span = Span.of(judge, goal, facts)
    found = path(judge, primitive, span)
    _finite(found.start, found.finish)
    return _with_rest(judge, goal, span, found.slope, found.finish - found.start, rest)


@rule("integral")
def differentiate(
    judge: Judge, goal: sp.Basic, facts: Facts, t: sp.Basic, family: sp.Basic, lo: sp.Basic, hi: sp.Basic
) -> RuleOutcome:
    """The body is h(x, hi) = h(x, lo) + the integral of dh/dt, which has one sign and so may go outside."""
    span, along = Span.of(judge, goal, facts), Span(judge, (t, lo, hi), facts)
    found = path(judge, family, Span(judge, (t, along.lo, along.hi), span.inside))
    _finite(found.start, found.finish)
    judge.require_equal(judge.value(goal.args[0], span.inside), found.finish, span.inside)
    _require_one_sign(judge, found.slope, found.facts, (">=", "<="))
    return judge.combined(
        _ZERO, [(_ONE, span.over(found.start)), (_ONE, along.over(span.over(found.slope)))], facts
    )


@rule("sum")
def listing(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """Write out the terms."""
    span = Span.of(judge, goal, facts)
    if span.length is None or span.length > MAX_LISTED_TERMS:
        raise Unproved(f"the number of terms is not a constant up to {MAX_LISTED_TERMS}")
    terms = [judge.value(replaced(goal.args[0], {span.x: span.lo + n}), facts) for n in range(span.length)]
    return RuleOutcome(sp.Add(*terms), sp.Add(*terms))


@rule("sum")
def reindex(judge: Judge, goal: sp.Basic, facts: Facts, direction: sp.Basic, offset: sp.Basic) -> RuleOutcome:
    """Put offset + k, or offset - k, for k."""
    span, offset = Span.of(judge, goal, facts), judge.value(offset, facts)
    judge.require(Whole(offset), facts)
    if direction not in (1, -1):
        raise Unproved("the direction is neither 1 nor -1")
    ends = [direction * (end if end in INFINITIES else end - offset) for end in (span.lo, span.hi)]
    body = replaced(goal.args[0], {span.x: offset + direction * span.x})
    return judge.combined(_ZERO, [(_ONE, Sum(body, (span.x, *ends[:: int(direction)])))], facts)


@rule("sum")
def parity(judge: Judge, goal: sp.Basic, facts: Facts, whole: sp.Basic, remainder: sp.Basic) -> RuleOutcome:
    """The terms are the even (0) or odd (1) ones of a series, which (1 ± (-1)^k)/2 picks out."""
    span, r = Span.of(judge, goal, facts), count(remainder, 1)
    if (span.lo, span.hi) != (0, sp.oo):
        raise Unproved("the sum does not run from 0 to oo")
    k, whole = span.x, judge.value(whole, span.inside)
    term = judge.value(goal.args[0], span.inside)
    chosen = judge.value(replaced(whole, {k: 2 * k + r}), span.inside)
    judge.require_equal(term, chosen, span.inside)
    parts = [(sp.S.Half, span.over(whole)), (sp.S.Half - r, span.over((-1) ** k * whole))]
    return judge.combined(_ZERO, parts, facts)


@rule("sum")
def telescope(
    judge: Judge, goal: sp.Basic, facts: Facts, primitive: sp.Basic, *rest: sp.Basic
) -> RuleOutcome:
    """The term is G(k + 1) - G(k), plus c1*f1 + ... when summing by parts."""
    span = Span.of(judge, goal, facts)
    k, primitive = span.x, judge.value(primitive, span.region(">=", beyond=1))
    first = judge.value(replaced(primitive, {k: span.lo}), facts)
    if span.hi == sp.oo:
        # The limit is taken along the real numbers, so the formula has to hold between the integers too.
        tail = Span(judge, (k, span.lo, span.hi), facts).inside
        last = limit(judge.value(primitive, tail), k, sp.oo, -1, facts)
    else:
        last = judge.value(replaced(primitive, {k: span.hi + 1}), facts)
    _finite(last)
    step = judge.value(replaced(primitive, {k: k + 1}), span.inside) - primitive
    return _with_rest(judge, goal, span, step, last - first, rest)


@rule("sum")
def recurrence(
    judge: Judge, goal: sp.Basic, facts: Facts, n: sp.Basic, m: sp.Basic, closed: sp.Basic, ratio: sp.Basic
) -> RuleOutcome:
    """S(n), a sum from 0 to n, and a closed form agree at 0 and in S(m + 1) - ratio(m)*S(m)."""
    body, (k, lo, hi) = goal.args
    if (lo, hi) != (0, variable(n)):
        raise Unproved("the sum does not run from 0 to that variable")
    between = Span(judge, (m, _ZERO, n - 1), facts, whole=True).inside

    def at(expr: sp.Basic, size: sp.Expr, index: sp.Expr = k) -> sp.Basic:
        return replaced(expr, {n: size, k: index})

    judge.require_equal(
        judge.value(at(body, _ZERO, _ZERO), facts), judge.value(at(closed, _ZERO), facts), facts
    )
    factor = judge.value(at(ratio, m), between)
    gap = Sum(literal(sp.Add, at(body, m + 1), literal(sp.Mul, -factor, at(body, m))), (k, _ZERO, m))
    growth = judge.value(gap, between) + judge.value(at(body, m + 1, m + 1), between)
    now, later = (judge.value(at(closed, size), between) for size in (m, m + 1))
    judge.require_equal(growth, later - factor * now, between)
    return RuleOutcome(closed, judge.value(closed, facts))


@rule("integral", "sum")
def enclose(
    judge: Judge, goal: sp.Basic, facts: Facts, digits: sp.Basic, lower: sp.Basic, upper: sp.Basic
) -> RuleOutcome:
    """Quadrature in ball arithmetic, with proved tails, puts the value between two fractions."""
    if not (lower.is_Rational and upper.is_Rational):
        raise Unproved("the bounds are not fractions")
    serial = len(judge.steps)
    found = enclosure(judge, goal, facts, count(digits, MAX_DIGITS))
    with precision(8 * int(digits) + 64):
        if not arb(fmpq(lower.p, lower.q)) <= found <= arb(fmpq(upper.p, upper.q)):
            raise Unproved("the enclosure does not lie within the bounds")
    value = Enclosed(serial, lower, upper)
    return RuleOutcome(value, value)


def enclosure(judge: ClaimEvaluator, goal: sp.Basic, facts: Facts, digits: int) -> arb:
    from symbcpd.quadrature.formulas import enclose_integral, enclose_sum

    span = Span.of(judge, goal, facts)
    body = ClaimEvaluator().value(goal.args[0], span.inside)
    if span.over(body).free_symbols or span.over(body).has(Enclosed) or span.order & NEGATIVE:
        raise Unproved("only a rising range with no parameters can be enclosed")
    try:
        return (enclose_sum if span.whole else enclose_integral)(
            body, span.x, span.lo, span.hi, digits, seconds=_QUADRATURE_SECONDS
        )
    except Error as error:
        raise Unproved(f"quadrature gives no enclosure: {error}".rstrip(".")) from None
