"""A ball around a constant whose integrals and sums have no closed form."""

import time
from contextlib import suppress
from functools import partial

import sympy as sp
from flint import arb

from symbcpd.errors import Error
from symbcpd.proof.checker import balls
from symbcpd.proof.checker.facts import NEGATIVE, Facts
from symbcpd.proof.checker.forms import expression
from symbcpd.proof.checker.meaning import ClaimEvaluator, assuming, attempt, signs_of_difference
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import BINDERS, Term, Unproved, build, fresh, relation, unshadowed
from symbcpd.proof.clock import OutOfTime, within
from symbcpd.proof.search.searcher import Searcher, enclosed
from symbcpd.proof.search.univariate import Goal
from symbcpd.quadrature.errors import Deadline, TimeLimitError
from symbcpd.quadrature.formulas import enclose_integral, enclose_sum
from symbcpd.symbolic.reader import parse

_SECONDS_FOR_A_PART = 2.0


class Constant:
    """A formula with no free symbols and no closed form, in terms of integrals and sums of one variable.

    Inner ranges, and any others that have closed forms, are settled by the checker's rules. What is left goes
    to quadrature. It raises `Unproved` where neither succeeds.
    """

    def __init__(self, term: Term, digits: int, deadline: Deadline) -> None:
        self.parts: dict[Term, Term] = {}
        """For each symbol that stands for a constant: its integral or sum."""
        self.facts, self.taken, self.digits = Facts(), frozenset(term.walk()), digits
        self.deadline = deadline
        self.known: dict[Term, arb] = {}
        self.formula = self._closed(unshadowed(term, frozenset()), is_tried=True)

    def ball(self, digits: int) -> arb:
        """At the working precision, with each part to about so many digits."""
        if digits > self.digits:
            self.digits, self.known = digits, {}
        for name, part in self.parts.items():
            if name not in self.known:
                self.known[name] = self._enclosed(part)
        return balls.enclose(self.formula, dict(self.known))

    def _enclosed(self, part: Term) -> arb:
        quadrature = enclose_sum if part.head == "Sum" else enclose_integral
        seconds = max(self.deadline.at - time.monotonic(), 0.01)
        try:
            body, x, lo, hi = (parse(str(each)) for each in part.args)
            _check_kept(part, body)
            return quadrature(body, x, lo, hi, self.digits, seconds=seconds)
        except TimeLimitError:
            raise
        except Error as error:
            with suppress(Unproved):  # the checker's own quadrature knows other functions
                return enclosed(part, Facts(), self.digits)
            raise Unproved(str(error).rstrip(".")) from None

    def _closed(self, term: Term, *, is_tried: bool = False) -> Term:
        if not term.has(*BINDERS):
            return term
        if term.head not in BINDERS or term.symbols:
            return Term(term.head, *map(self._closed, term.args))
        if not is_tried:
            with suppress(Unproved, OutOfTime):
                return within(_SECONDS_FOR_A_PART, partial(Searcher(branching=False).value, term, Facts()))
        head, (body, x, *ends) = term.head, map(self._closed, term.args)
        if head == "Product":
            return Term("exp", self._closed(Term("Sum", Term("log", body), x, *ends)))
        if head not in ("Integral", "Sum") or len(ends) != 2:
            raise Unproved(f"no rule evaluates {term!s:.200}")
        lo, hi = (ClaimEvaluator().end(end, self.facts) for end in ends)
        if head == "Integral" and signs_of_difference(hi, lo, self.facts) == NEGATIVE:
            return -self._closed(Term(head, body, x, hi, lo), is_tried=True)
        span = Span.of(ClaimEvaluator(), Term(head, body, x, lo, hi), self.facts)
        try:
            body = Searcher(branching=False).value(body, span.inside) if body.has(*BINDERS) else body
        except Unproved:
            span, body = _swapped(span, body)
        if not span.over(body).symbols:
            return self._named(span.over(body))
        goal = Goal(span, body)  # the constants that are only enclosed must come out of it
        pieces = goal.pieces(goal.form).items()
        return build("Add", *(goal.multiple(c) * self._named(span.over(expression(f))) for f, c in pieces))

    def _named(self, part: Term) -> Term:
        if part.symbols:
            raise Unproved("an integral or a sum without a closed form stands deep inside another")
        name = next((name for name, other in self.parts.items() if other == part), None)
        if name is None:
            self.parts[name := fresh("c", self.taken | self.parts.keys())] = part
            ball = self.known[name] = self._enclosed(part)
            sign = [relation(name, ">" if ball > 0 else "<")] * (not ball.contains(0))
            self.facts = assuming(self.facts, sign, name)
        return name


def _swapped(outer: Span, nested: Term) -> tuple[Span, Term]:
    """The inner range, and its body once the outer is settled first. The body must not be negative."""
    if nested.head in ("Integral", "Sum") and len(nested.args) == 4:
        with suppress(Unproved):
            inner = Span.of(ClaimEvaluator(), nested, outer.outside)
            both = Span.of(ClaimEvaluator(), nested, outer.inside).inside
            ClaimEvaluator().require(relation(ClaimEvaluator().value(nested.args[0], both), ">="), both)
            return inner, Searcher(branching=False).value(outer.over(nested.args[0]), inner.inside)
    raise Unproved("quadrature takes one variable, and no rule evaluates the others")


def _check_kept(part: Term, body: sp.Expr) -> None:
    """Refuse a body if SymPy has simplified away a part that may be undefined, as in k/k or exp(log(x)).

    What is left in `body` is checked by the quadrature.
    """
    span, anything = Span.of(ClaimEvaluator(), part, Facts()), fresh("u", set(part.walk()))
    facts, powers = span.inside.copy(anything), body.atoms(sp.Pow)
    if attempt(part.args[0], facts) is not None:
        return

    def is_kept(factor: sp.Expr) -> bool:
        if not factor.is_Pow:
            return factor.is_Rational or body.has(factor)
        base, exponent = factor.args
        if exponent.is_integer and not span.whole and base.is_polynomial() and base.expand() != 0:
            return True  # an integrand may be undefined at finitely many points
        others = [power.exp for power in powers if power.base == base]
        return any(
            (exponent.is_integer or not other.is_integer) and (exponent.is_positive or not other.is_positive)
            for other in others
        )

    for inner in part.args[0].walk():
        if (
            not inner.args
            or inner.is_condition
            or inner.head in ("Add", "Mul", "Piecewise", "floor", "ceiling")
        ):
            continue
        alone = Term(inner.head, *(anything if attempt(arg, facts) is None else arg for arg in inner.args))
        if attempt(alone, facts) is None and not all(map(is_kept, sp.Mul.make_args(parse(str(inner))))):
            raise Unproved(f"{inner!s:.100} is not shown to be real in all of the range")
