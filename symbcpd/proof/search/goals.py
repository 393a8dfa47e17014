"""An integral or a sum as the search sees it, and the moves that the two share."""

from collections.abc import Iterable, Iterator

import sympy as sp

from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import ZERO, Form, expression
from symbcpd.proof.checker.meaning import INFINITIES, ClaimEvaluator, attempt, holds
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import Unproved, relation
from symbcpd.proof.search.univariate import Move, Univariate, moduli


class DeadEnd(Unproved):
    """A failure after which other moves on the same integral or sum are a waste of time."""


class Goal(Univariate):
    """A body with no integral or sum inside it, as `constant` times `form`."""

    def __init__(self, span: Span, body: sp.Expr) -> None:
        super().__init__(span.x, span.inside)
        self.span, self.lo, self.hi = span, span.lo, span.hi
        self.body = ClaimEvaluator().value(body, span.inside)
        self.constant, self.moving = self.body.as_independent(span.x, as_Add=False)
        self.form = self.facts.form(self.moving) if self.constant != 0 else ZERO

    def multiple(self, constant: Form) -> sp.Expr:
        """A constant factor of `form`, as a factor of the whole body."""
        return self.constant * expression(constant)

    def parts(self, forms: Iterable[Form]) -> tuple[sp.Expr, ...]:
        """Summands of `form`, as a rule is given them: a constant and a body for each."""
        pairs = map(self.separate, forms)
        return tuple(
            part for constant, kernel in pairs for part in (self.multiple(constant), expression(kernel))
        )

    def termwise(self) -> Move:
        """The move that takes each term alone."""
        return "linear", self.parts(self.facts.multiply(*piece) for piece in self.pieces(self.form).items())

    def families(self) -> list[Form]:
        """`form` as a sum of parts, in each of which the terms differ by powers of x and logarithms only."""
        found: dict[Form, list[Form]] = {}
        for kernel, constant in self.pieces(self.form).items():
            family = kernel.without(self.atom, *self.calls(kernel, sp.log))
            found.setdefault(family, []).append(self.facts.multiply(constant, kernel))
        return [self.facts.add(*terms) for terms in found.values()] if len(found) > 1 else [self.form]

    def runs(self, lo: sp.Expr, hi: sp.Expr) -> bool:
        """Whether its range is from `lo` to `hi`."""
        return is_same(self.lo, lo, self.span.outside) and is_same(self.hi, hi, self.span.outside)

    def kinks(self) -> Iterator[Move]:
        """Splits of the range where an absolute value has its kink."""
        for atom in filter(self.varies, moduli(self.form)):
            yield from cuts(self.span, atom.form)


def is_same(left: sp.Expr, right: sp.Expr, facts: Facts) -> bool:
    if left in INFINITIES or right in INFINITIES:
        return left == right
    return facts.form(left) == facts.form(right)


def gap_of(condition: sp.Basic | None, facts: Facts) -> Form | None:
    """The left side minus the right, if the condition compares two things that are defined."""
    if condition is None or not condition.is_Relational:
        return None
    left, right = (attempt(side, facts) for side in condition.args)
    return None if left is None or right is None else facts.subtract(facts.form(left), facts.form(right))


def cuts(span: Span, form: Form | None) -> Iterator[Move]:
    """A split where `form` changes sign inside the range, if there is such a place."""
    if form is None:
        return
    in_x, facts = Univariate(span.x, span.inside), span.outside
    for atom in filter(in_x.varies, moduli(form)):
        yield from cuts(span, atom.form)
    for root in in_x.roots(form, facts):
        places = [root]
        if span.whole:
            if (floor := attempt(sp.floor(root, evaluate=False), facts)) is None:
                continue
            places = [floor + 1, floor]
        for place in places:
            last = span.hi + 1 if span.whole else span.hi
            if holds(relation(place, "<=", span.lo), facts) or holds(relation(place, ">=", last), facts):
                continue
            for condition in (relation(span.lo, "<=", place), relation(place, "<=", last)):
                if not holds(condition, facts):
                    raise Unproved.for_want_of(condition)
            yield "split", (place,)
            return
