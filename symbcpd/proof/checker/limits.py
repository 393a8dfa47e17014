"""One-sided limits, by leading terms.

The variable is replaced by one, u, that grows without bound, and each expression is compared with
C * exp(g) * u^p * log(u)^q. Where leading terms cancel, C is zero and only an upper bound is left.
"""

from functools import reduce
from typing import NamedTuple

import sympy as sp

from symbcpd.proof.checker.facts import NEGATIVE, POSITIVE, Facts
from symbcpd.proof.checker.forms import ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.meaning import INFINITIES, ClaimEvaluator, attempt
from symbcpd.proof.expressions import Unproved, relation, replaced, sealed

_U = sp.Symbol("`u")  # no formula can spell a name with a backquote


class LeadingTerm(NamedTuple):
    """Says of an expression that, divided by exp(g) * u^p * log(u)^q, it tends to `coefficient`."""

    coefficient: Form
    g: Form = ZERO
    p: Form = ZERO
    q: int = 0


def limit(expr: sp.Expr, x: sp.Symbol, point: sp.Expr, side: int, facts: Facts) -> sp.Expr:
    """The limit, perhaps infinite, from above (side 1) or below (-1), of what is defined on that side."""
    # Each function that evaluation leaves is continuous wherever it is defined, but for 0^0.
    is_plain = point not in INFINITIES and not any(p.base.has(x) and p.exp.has(x) for p in expr.atoms(sp.Pow))
    if is_plain and (value := attempt(replaced(expr, {x: point}), facts)) is not None:
        return value
    approach = Approach(x, point, side, facts)
    return ClaimEvaluator().end(approach.limit(approach.facts.form(approach.expanded(expr))), facts)


class Approach:
    """Asymptotics as x tends to a point from one side."""

    def __init__(self, x: sp.Symbol, point: sp.Expr, side: int, facts: Facts) -> None:
        self.x, self.u, self.facts = x, FormAtom(_U), facts.copy(_U)
        self.position = -side * _U if point in INFINITIES else point + side / _U
        self.facts.learn(self.facts.subtract(self.u.form, ONE), POSITIVE)
        self.log_u = self.facts.log(self.u.form)
        self.small: dict[sp.Symbol, LeadingTerm] = {}

    def is_not_integrable(self, expr: sp.Expr) -> bool:
        """Whether `expr` dx has one sign and is at least du/(u*log(u)) in size, so that it diverges."""
        lead = self._exact_lead(self.expanded(expr) * self.position.diff(_U) * _U)
        return self._compare(lead, LeadingTerm(ONE, q=-1))[0] >= 0

    def limit(self, form: Form) -> sp.Expr:
        try:
            parts = [self._limit(term) for term in self.facts.terms(form)]
        except Unproved:
            parts = [sp.oo]
        return self._limit(form) if set(parts) & set(INFINITIES) else sp.Add(*parts)

    def _limit(self, form: Form) -> sp.Expr:
        lead = self._lead(form)
        order, factor = self._compare(lead, LeadingTerm(ONE))
        if order <= 0:
            return expression(self.facts.multiply(lead.coefficient, factor))
        return sp.oo * self._sign(lead.coefficient)

    def _sign(self, form: Form) -> int:
        signs = self.facts.signs(form)
        if form == ZERO:
            raise Unproved("the leading terms of a limit cancel")
        if signs not in (POSITIVE, NEGATIVE):
            raise Unproved.for_want_of(relation(expression(form), "<" if -1 in signs else ">"))
        return min(signs)

    def expanded(self, expr: sp.Expr) -> sp.Expr:
        """`expr` in u, each function as its main part plus a new symbol whose order is in `small`."""
        if not expr.has(self.x):
            return expr
        if expr == self.x:
            return self.position
        args = [self.expanded(part) for part in expr.args]
        if expr.func is sp.exp and self._is_near_a_number(args[0]):
            return self._call(sp.exp, args)
        is_plain_power = expr.is_Pow and (expr.exp.is_Integer or not expr.base.has(self.x))
        if is_plain_power or expr.func in (sp.Add, sp.Mul, sp.exp):
            return expr.func(*args)
        if expr.is_Pow or expr.func is sp.log:
            size, log_rest = self._split_off_size(args[0])
            if expr.is_Pow:
                return size ** args[1] * sp.exp(args[1] * log_rest)
            return sealed(sp.log(size)) + log_rest
        return self._call(expr.func, args)

    def _is_near_a_number(self, value: sp.Expr) -> bool:
        """Whether it is a polynomial in 1/u, so that in exp(value) - 1 the first terms may cancel."""
        terms = self.facts.terms(self.facts.form(value))
        return all(not self._varies(t.without(self.u)) and t.factors.get(self.u, 0) <= 0 for t in terms)

    def _exact_lead(self, expr: sp.Expr) -> LeadingTerm:
        return self._nonzero(self._lead(self.facts.form(expr)))

    def _nonzero(self, lead: LeadingTerm) -> LeadingTerm:
        if not self.facts.shows(lead.coefficient, "!="):
            self._sign(lead.coefficient)  # which raises, and names what it lacks
        return lead

    def _split_off_size(self, value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """The constant C of the leading term, and log(value/C)."""
        facts, lead = self.facts, self._exact_lead(value)
        if lead.q:
            raise Unproved("a limit holds a root or a logarithm of a logarithm")
        log_scale = facts.add(lead.g, facts.multiply(lead.p, self.log_u))
        main = facts.multiply(lead.coefficient, facts.exp(log_scale))
        excess = facts.subtract(facts.divide(facts.form(value), main), ONE)
        rest = sp.S.Zero if excess == ZERO else self._new_small(self._lead_of_small(excess))
        return expression(lead.coefficient), expression(log_scale) + rest

    def _call(self, function: sp.FunctionClass, args: list[sp.Expr]) -> sp.Expr:
        """A function's limit plus a small remainder."""
        *order, z = args
        end = self.limit(self.facts.form(z))
        if end not in INFINITIES:
            value = ClaimEvaluator().value(function(*order, end, evaluate=False), self.facts)
            slope = attempt(replaced(function(*order, _U).diff(_U), {_U: end}), self.facts)
            if slope is None:
                return value + self._new_small(LeadingTerm(ZERO))
            gap = self._lead_of_small(self.facts.form(z - end))
            return value + self._new_small(self._product(LeadingTerm(self.facts.form(slope)), gap))
        if function in (sp.sin, sp.cos):
            return self._new_small(LeadingTerm(ZERO, q=1))
        if function not in (sp.erf, sp.atan):
            raise Unproved(f"a limit holds {function.__name__} of what grows without bound")
        tail = sp.exp(-(z**2)) / (sp.sqrt(sp.pi) * z) if function is sp.erf else 1 / z
        return function(end) - self._new_small(self._lead(self.facts.form(tail)))

    def _lead_of_small(self, form: Form) -> LeadingTerm:
        """The leading term of a form that is known to tend to zero."""
        try:
            lead = self._lead(form)
            return lead if self._compare(lead, LeadingTerm(ONE))[0] < 0 else LeadingTerm(ZERO)
        except Unproved:
            return LeadingTerm(ZERO)

    def _new_small(self, growth: LeadingTerm) -> sp.Symbol:
        symbol = sp.Symbol(f"`e{len(self.small)}")
        self.small[symbol] = growth
        return symbol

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
        if atom.head is not sp.Add:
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
                return (1 if end == sp.oo else -1), ZERO
            p, factor = ZERO, facts.exp(facts.form(end))
        order = self._sign(p) if p != ZERO else (a.q > b.q) - (a.q < b.q)
        return order, ZERO if order else factor
