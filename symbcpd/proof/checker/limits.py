"""One-sided limits, by leading terms.

The variable is replaced by one, u, that grows without bound, and each expression is compared with
C * exp(g) * u^p * log(u)^q. Where leading terms cancel, C is zero and only an upper bound is left; then
the functions are expanded to a higher order.
"""

import math
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import NEGATIVE, POSITIVE, Facts
from symbcpd.proof.checker.forms import ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.functions import entry
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, holds
from symbcpd.proof.checker.terms import (
    INFINITIES,
    MINUS_OO,
    OO,
    Term,
    Unproved,
    as_term,
    build,
    relation,
    replaced,
    symbol,
)

_U = symbol("`u")  # no formula can spell a name with a backquote
_ORDERS = (2, 3, 5)


class Cancelled(Unproved):
    """The leading terms cancel."""


class LeadingTerm(NamedTuple):
    """Says of an expression that, divided by exp(g) * u^p * log(u)^q, it tends to `coefficient`."""

    coefficient: Form
    g: Form = ZERO
    p: Form = ZERO
    q: int = 0


def by_continuity(expr: Term, x: Term, point: Term, facts: Facts) -> Term | None:
    """The value at a point, if it has one and is continuous there, as all is but the likes of 0^0."""
    if point in INFINITIES or (value := attempt(replaced(expr, {x: point}), facts)) is None:
        return None
    for part in expr.walk():
        if part.head in ("Pow", "besseli", "besselj"):
            base, order = part.args if part.head == "Pow" else part.args[::-1]
            if x in order.symbols and not holds(relation(replaced(base, {x: point}), "!="), facts):
                return None
    return value


def limit(expr: Term, x: Term, point: Term, side: int, facts: Facts) -> Term:
    """The limit, perhaps infinite, from above (side 1) or below (-1), of what is defined on that side."""
    if (value := by_continuity(expr, x, point, facts)) is not None:
        return value

    def at_order(order: int) -> Term:
        approach = Approach(x, point, side, facts, order)
        return ClaimEvaluator().end(approach.limit(approach.facts.form(approach.expanded(expr))), facts)

    try:
        return at_order(1)
    except Cancelled:
        for order in _ORDERS:
            with suppress(Cancelled):
                return at_order(order)
        raise


class Approach:
    """Asymptotics as x tends to a point from one side, with `order` terms of each function's expansion."""

    def __init__(self, x: Term, point: Term, side: int, facts: Facts, order: int = 1) -> None:
        self.x, self.u, self.facts, self.order = x, FormAtom(_U), facts.copy(_U), order
        self.position = tidy(-side * _U if point in INFINITIES else point + side / _U)
        self.facts.learn(self.facts.subtract(self.u.form, ONE), POSITIVE)
        self.log_u = self.facts.log(self.u.form)
        self.small: dict[Term, LeadingTerm] = {}
        self._expansions = {x: self.position}

    def is_not_integrable(self, expr: Term) -> bool:
        """Whether `expr` dx has one sign and is at least du/(u*log(u)) in size, so that it diverges."""
        lead = self._exact_lead(self.expanded(expr) * derivative(self.position, _U) * _U)
        return self._compare(lead, LeadingTerm(ONE, q=-1))[0] >= 0

    def is_integrable(self, expr: Term) -> bool:
        """Whether `expr` dx is at most a multiple of du/(u*log(u)^2) in size."""
        lead = self._lead(self.facts.form(self.expanded(expr) * derivative(self.position, _U) * _U))
        return self._compare(lead, LeadingTerm(ONE, q=-2))[0] <= 0

    def sign(self, expr: Term) -> int:
        """The sign that `expr` has near enough to the point."""
        return self._sign(self._exact_lead(self.expanded(expr)).coefficient)

    def limit(self, form: Form) -> Term:
        try:
            parts = [self._limit(term) for term in self.facts.terms(form)]
        except Unproved:
            parts = [OO]
        return self._limit(form) if set(parts) & set(INFINITIES) else tidy(build("Add", *parts))

    def _limit(self, form: Form) -> Term:
        lead = self._lead(form)
        order, factor = self._compare(lead, LeadingTerm(ONE))
        if order <= 0:
            return expression(self.facts.multiply(lead.coefficient, factor))
        return OO if self._sign(lead.coefficient) > 0 else MINUS_OO

    def _sign(self, form: Form) -> int:
        signs = self.facts.signs(form)
        if form == ZERO:
            raise Cancelled("the leading terms of a limit cancel")
        if signs not in (POSITIVE, NEGATIVE):
            raise Unproved.for_want_of(relation(expression(form), "<" if -1 in signs else ">"))
        return min(signs)

    def expanded(self, expr: Term) -> Term:
        """`expr` in u, each function as its main part plus a new symbol whose order is in `small`."""
        if self.x in expr.symbols and expr not in self._expansions:
            self._expansions[expr] = tidy(self._expansion(expr))
        return self._expansions.get(expr, expr)

    def _expansion(self, expr: Term) -> Term:
        head, args = expr.head, [self.expanded(part) for part in expr.args]
        if head == "exp":
            return self._exponential(args[0])
        if head in ("Add", "Mul") or (head == "Pow" and expr.args[1].is_whole):
            return Term(head, *args)
        if head == "Pow" and self.x not in expr.args[0].symbols:
            is_expanded = self.order > 1 and holds(relation(args[0], ">"), self.facts)
            return self._exponential(args[1] * Term("log", args[0])) if is_expanded else Term(head, *args)
        if head not in ("Pow", "log"):
            return self._call(expr, args[-1])
        size, log_scale, log_rest = self._split_off_size(args[0])
        if head == "log":
            return Term("log", size) + log_scale + log_rest
        if self.order == 1:
            return size ** args[1] * Term("exp", args[1] * (log_scale + log_rest))
        return self._exponential(args[1] * (Term("log", size) + log_scale + log_rest))

    def _exponential(self, value: Term) -> Term:
        """At first only exp of a polynomial in 1/u is expanded; at higher orders, all that vanishes in it."""
        terms = self.facts.terms(self.facts.form(value))
        if self.order > 1:
            small = [term for term in terms if self._varies(term) and self._vanishes(term)]
        elif all(not self._varies(t.without(self.u)) and t.factors.get(self.u, 0) <= 0 for t in terms):
            small = list(filter(self._varies, terms))
        else:
            small = []
        rest = Term("exp", expression(self.facts.add(*(term for term in terms if term not in small))))
        series = self._taylor(Term("exp", _U), as_term(0), self.facts.add(*small)) if small else None
        return rest if series is None else rest * series

    def _exact_lead(self, expr: Term) -> LeadingTerm:
        return self._nonzero(self._lead(self.facts.form(expr)))

    def _nonzero(self, lead: LeadingTerm) -> LeadingTerm:
        if not self.facts.shows(lead.coefficient, "!="):
            self._sign(lead.coefficient)  # which raises, and names what it lacks
        return lead

    def _split_off_size(self, value: Term) -> tuple[Term, Term, Term]:
        """The constant C of the leading term, the logarithm of its scale, and the rest of log(value/C)."""
        facts, lead = self.facts, self._exact_lead(value)
        if lead.q:
            raise Unproved("a limit holds a root or a logarithm of a logarithm")
        log_scale = facts.add(lead.g, facts.multiply(lead.p, self.log_u))
        main = facts.multiply(lead.coefficient, facts.exp(log_scale))
        excess = facts.subtract(facts.divide(facts.form(value), main), ONE)
        rest = self._taylor(Term("log", _U), as_term(1), excess)
        return expression(lead.coefficient), expression(log_scale), rest or self._new_small(LeadingTerm(ZERO))

    def _taylor(self, function: Term, end: Term, gap: Form) -> Term | None:
        """A function of u at end + gap, for a gap that tends to 0; None if it is not smooth at the end."""
        facts, slopes = self.facts, list[Term]()
        while (
            len(slopes) <= self.order and (value := attempt(replaced(function, {_U: end}), facts)) is not None
        ):
            slopes.append(value / math.factorial(len(slopes)))
            try:
                function = derivative(tidy(function), _U)
            except Unproved:
                break
        if len(slopes) < 2:
            return None
        last = LeadingTerm(facts.form(slopes.pop()))
        main = build("Add", *(slope * expression(gap) ** n for n, slope in enumerate(slopes)))
        if gap == ZERO:
            return slopes[0]
        return main + self._new_small(
            self._product(last, self._raised(self._lead_of_small(gap), len(slopes)))
        )

    def _call(self, call: Term, z: Term) -> Term:
        """A function of one changing argument, which is z in terms of u."""
        *order, written = call.args
        if any(self.x in part.symbols for part in order):
            raise Unproved(f"a limit holds {call.head} of a changing order")
        end, general = self.limit(self.facts.form(z)), Term(call.head, *order, _U)
        if (
            end not in INFINITIES
            and (found := self._taylor(general, end, self.facts.form(z - end))) is not None
        ):
            return found
        if end in INFINITIES and call.head in ("sin", "cos"):
            return self._new_small(LeadingTerm(ZERO, q=1))
        function, place = entry(call.head, call.args), end.head
        if end not in INFINITIES and self.facts.form(end) == ZERO:
            with suppress(Cancelled):
                place = "0" if self.sign(written) > 0 else "-0"
        for key, series in function.series.items() if function else ():
            where, _, condition = key.partition(": ")
            if function and where == place and holds(function.at(condition or "True", call.args), self.facts):
                *main, rest = (
                    self.expanded(function.at(text, call.args)) for text in series[: self.order + 1]
                )
                return build("Add", *main, self._new_small(self._lead(self.facts.form(rest))))
        if end in INFINITIES:
            raise Unproved(f"a limit holds {call.head} of what grows without bound")
        value = ClaimEvaluator().value(replaced(general, {_U: end}), self.facts)
        return value + self._new_small(LeadingTerm(ZERO))

    def _vanishes(self, form: Form) -> bool:
        try:
            return self._compare(self._lead(form), LeadingTerm(ONE))[0] < 0
        except Unproved:
            return False

    def _lead_of_small(self, form: Form) -> LeadingTerm:
        """The leading term of a form that is known to tend to zero."""
        return self._lead(form) if self._vanishes(form) else LeadingTerm(ZERO)

    def _new_small(self, growth: LeadingTerm) -> Term:
        name = symbol(f"`e{len(self.small)}")
        self.small[name] = growth
        return name

    def _varies(self, part: Form | FormAtom) -> bool:
        """Whether it depends on u."""
        return not part.symbols.isdisjoint([_U, *self.small])

    def _lead(self, form: Form) -> LeadingTerm:
        facts = self.facts
        steady = {atom: n for atom, n in form.factors.items() if not self._varies(atom)}
        parts = [LeadingTerm(Form(form.number, steady))]
        parts += [self._raised(self._atom(atom), n) for atom, n in form.factors.items() if atom not in steady]
        exponents = []
        for radicand, exponent in form.powers.items():
            if not self._varies(radicand) and not self._varies(exponent):
                parts.append(LeadingTerm(Form(1, {}, {radicand: exponent})))
            elif radicand == self.u.form and not self._varies(exponent):
                parts.append(LeadingTerm(ONE, p=exponent))
            else:
                exponents.append(facts.log_of(radicand, exponent))
        if exponents:
            parts.append(LeadingTerm(ONE, g=facts.add(*exponents)))
        return reduce(self._product, parts)

    def _atom(self, atom: FormAtom) -> LeadingTerm:
        if atom == self.u:
            return LeadingTerm(ONE, p=ONE)
        if atom.form == self.log_u:
            return LeadingTerm(ONE, q=1)
        if atom.head in self.small:
            return self.small[atom.head]
        if atom.head != "Add":
            raise Unproved("a limit holds a function that the checker cannot expand")
        return reduce(self._sum, map(self._lead, atom.args))

    def _product(self, a: LeadingTerm, b: LeadingTerm) -> LeadingTerm:
        add, coefficient = self.facts.add, self.facts.multiply(a.coefficient, b.coefficient)
        return LeadingTerm(coefficient, add(a.g, b.g), add(a.p, b.p), a.q + b.q)

    def _raised(self, a: LeadingTerm, n: int) -> LeadingTerm:
        if n < 0:
            self._nonzero(a)
        return LeadingTerm(self.facts.raised(a.coefficient, n), a.g.times(n), a.p.times(n), a.q * n)

    def _sum(self, a: LeadingTerm, b: LeadingTerm) -> LeadingTerm:
        order, factor = self._compare(a, b)
        total = self.facts.add(self.facts.multiply(a.coefficient, factor), b.coefficient)
        return a if order > 0 else b._replace(coefficient=total)

    def _compare(self, a: LeadingTerm, b: LeadingTerm) -> tuple[int, Form]:
        """Whether a's scale outgrows (1), matches (0) or trails (-1) b's, and the ratio's limit if finite."""
        facts = self.facts
        g, p, factor = facts.subtract(a.g, b.g), facts.subtract(a.p, b.p), ONE
        if g != ZERO:
            end = self._limit(facts.add(g, facts.multiply(p, self.log_u)))
            if end in INFINITIES:
                return (1 if end == OO else -1), ZERO
            p, factor = ZERO, facts.exp(facts.form(end))
        order = self._sign(p) if p != ZERO else (a.q > b.q) - (a.q < b.q)
        return order, ZERO if order else factor
