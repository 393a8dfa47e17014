"""Powers and functions in normal form: the identities that the checker knows."""

import math

import gmpy2
import sympy as sp
from flint import fmpq, fmpz

from symbcpd.proof.checker import forms
from symbcpd.proof.checker.forms import EULER, HALF, MINUS_ONE, ONE, PI, ZERO, Form, FormAtom
from symbcpd.proof.expressions import Enclosed, Unproved, relation
from symbcpd.symbolic.constants import OpaqueConstant

_MAX_SHIFT = 2000
_FAR = 60  # gamma(x + 1000) keeps its argument, and sheds no 1000 factors
_FACTORED_BITS = 128
_SMALL_PRIMES = tuple(sp.primerange(1000))
# The method of a `Canonicaliser` for each of SymPy's classes.
_OPERATIONS = {sp.Add: "add", sp.Mul: "multiply", sp.Pow: "power", sp.exp: "exp", sp.log: "log"}
_OPERATIONS |= {sp.gamma: "gamma", sp.polygamma: "_polygamma", sp.atan: "_atan"}


def _factors(whole: fmpz) -> list[tuple[fmpz, int]]:
    """Prime factors with their counts. A very large one may be composite, which can only cost a proof."""
    found: list[tuple[fmpz, int]] = []
    for prime in _SMALL_PRIMES if whole.bit_length() > _FACTORED_BITS else ():
        rest, n = gmpy2.remove(int(whole), prime)
        if n:
            whole = fmpz(int(rest))
            found.append((fmpz(prime), n))
    return found + (whole.factor_smooth(24) if whole.bit_length() <= _FACTORED_BITS else [(whole, 1)])


class Canonicaliser(forms.FormArithmetic):
    """Turns an expression that is known to be defined into its form."""

    def __init__(self) -> None:
        super().__init__()
        self.integers: set[sp.Symbol] = set()
        self.solved: dict[sp.Symbol, sp.Expr] = {}
        self._anchors: dict[Form, Form] = {}
        self._forms: dict[sp.Expr, Form] = {}

    def form(self, expr: sp.Expr) -> Form:
        if expr not in self._forms:
            self._forms[expr] = self._form(expr)
        return self._forms[expr]

    def _form(self, expr: sp.Expr) -> Form:
        if expr.is_Rational:
            return Form(fmpq(expr.p, expr.q))
        if expr in self.solved:
            return self.form(self.solved[expr])
        if isinstance(expr, OpaqueConstant):
            return self.form(expr.definition)
        if expr is sp.E:
            return self.exp(ONE)
        if expr.is_Symbol or expr in (sp.pi, sp.EulerGamma, sp.Catalan):
            return FormAtom(expr).form
        args = [self.form(part) for part in expr.args]
        if expr.func in (sp.erf, sp.sin, sp.cos, sp.zeta) and len(args) == 1:
            return self._tabulated(expr.func, *args)
        if expr.func is Enclosed:
            return FormAtom(Enclosed, *args).form
        if expr.func not in _OPERATIONS:
            raise Unproved(f"it holds {expr.func.__name__}, which has no real value that the checker knows")
        return getattr(self, _OPERATIONS[expr.func])(*args)

    def is_integer(self, form: Form) -> bool:
        """Whether `form` is a polynomial in the integer symbols with integer coefficients."""
        if form.powers or not form.symbols <= self.integers:
            return False
        if any(term.number.q != 1 or term.powers for term in self.terms(form)):
            return False
        return all(n > 0 and a.head in self.integers for t in self.terms(form) for a, n in t.factors.items())

    def power(self, base: Form, exponent: Form) -> Form:
        if exponent.is_rational and exponent.number.q == 1:
            return self.raised(base, int(exponent.number))
        if base == ZERO:
            return ZERO if self.shows(exponent, ">") else FormAtom(sp.Pow, base, exponent).form
        if self._holds_log(exponent) and self.shows(base, ">"):
            return self.exp(self.multiply(exponent, self.log(base)))
        signed = self.is_integer(exponent)
        if not (signed or self.shows(base, ">=")):
            raise Unproved.for_want_of(relation(forms.expression(base), ">="))
        parts = self._radicands(base, signed=signed)
        return self.multiply(*(self.root(r, self.multiply(n, exponent)) for r, n in parts))

    def _radicands(self, form: Form, *, signed: bool) -> list[tuple[Form, Form]]:
        """(radicand, exponent) pairs whose product is `form`; unless `signed`, its absolute value."""
        parts = [(MINUS_ONE, ONE)] if form.number < 0 else []
        for whole, side in ((abs(form.number.p), 1), (form.number.q, -1)):
            parts += [(Form(prime), Form(side * n)) for prime, n in _factors(whole)]
        for base, n in [*((atom.form, Form(n)) for atom, n in form.factors.items()), *form.powers.items()]:
            if base == MINUS_ONE or self.shows(base, ">="):
                parts.append((base, n))
            elif self.shows(base, "<="):
                parts += [(MINUS_ONE, n), (base.times(-1), n)]
            else:
                parts.append((base, n) if signed else (self.raised(base, 2), n.times(HALF.number)))
        return [(radicand, n) for radicand, n in parts if signed or radicand != MINUS_ONE]

    def _holds_log(self, form: Form) -> bool:
        inner = (term for atom in form.sums for term in atom.args)
        return any(atom.head is sp.log for atom in form.factors) or any(map(self._holds_log, inner))

    def exp(self, exponent: Form) -> Form:
        if not self._holds_log(exponent):
            return self.root(EULER, exponent)
        parts: dict[Form, list[Form]] = {}
        for term in self.terms(exponent):
            logs = [atom for atom in term.factors if atom.head is sp.log]
            if len(logs) == 1 and term.factors[logs[0]] == 1:
                parts.setdefault(logs[0].args[0], []).append(term.without(*logs))
            else:
                parts.setdefault(EULER, []).append(term)
        return self.multiply(*(self.root(radicand, self.add(*terms)) for radicand, terms in parts.items()))

    def log(self, value: Form) -> Form:
        if not self.shows(value, ">"):
            raise Unproved.for_want_of(relation(forms.expression(value), ">"))
        parts = self._radicands(value, signed=False)
        return self.add(*(n if r == EULER else self.multiply(n, FormAtom(sp.log, r).form) for r, n in parts))

    def log_of(self, radicand: Form, exponent: Form) -> Form:
        """log(radicand^exponent)."""
        return exponent if radicand == EULER else self.multiply(exponent, self.log(radicand))

    def _shift(self, z: Form) -> tuple[Form, list[Form], int]:
        """Relate z to the one positive *anchor* that stands for all arguments an integer away from it.

        Returns the anchor; the values from the lesser of the two up to the greater less 1; and 1 if z is the
        greater, else -1.
        """
        residue = self.subtract(z, Form(self.constant_term(z).floor()))
        if residue not in self._anchors:
            is_far = not z.is_rational and self.shows(self.subtract(z, Form(_FAR)), ">")
            anchor = z
            while not is_far and self.shows(below := self.subtract(anchor, ONE), ">"):
                anchor = below
            self._anchors[residue] = anchor
        anchor = self._anchors[residue]
        gap = self.subtract(z, anchor)
        if not gap.is_rational or abs(gap.number) > _MAX_SHIFT:
            return z, [], 1
        lesser, side = (anchor, 1) if gap.number > 0 else (z, -1)
        return anchor, [self.add(lesser, Form(n)) for n in range(abs(int(gap.number)))], side

    def gamma(self, z: Form) -> Form:
        """gamma(z), reduced by the recurrence and by the reflection and duplication formulas."""
        if z.is_rational and -_MAX_SHIFT < z.number < 0:
            below = [Form(z.number + n) for n in range(int((-z.number).ceil()))]
            return self.divide(self.gamma(self.add(below[-1], ONE)), self.multiply(*below))
        if not self.shows(z, ">") or abs(self.constant_term(z)) >= _MAX_SHIFT:
            return FormAtom(sp.gamma, z).form
        anchor, between, side = self._shift(z)
        return self.multiply(self.raised(self.multiply(*between), side), self._least_gamma(anchor))

    def _least_gamma(self, z: Form) -> Form:
        """gamma(z) in standard form, by reflection or duplication, for a z that `_shift` has reduced."""
        if z in (ONE, HALF):
            return self.power(PI, self.subtract(ONE, z))
        mirror, offset = self.subtract(ONE, z), self.constant_term(z)
        if z.is_rational:
            reflect, duplicate = offset > HALF.number, offset.q % 4 == 2
        else:
            reflect = self.terms(z)[-1].number < 0 < self.terms(mirror)[-1].number and self.shows(mirror, ">")
            duplicate = offset - offset.floor() >= HALF.number
        if reflect:
            sine = self._tabulated(sp.sin, self.multiply(PI, mirror))
            return self.divide(PI, self.multiply(sine, self.gamma(mirror)))
        if duplicate:
            scale = self.multiply(self.power(Form(2), self.subtract(ONE, z.times(2))), self.gamma(HALF))
            return self.divide(self.multiply(scale, self.gamma(z.times(2))), self.gamma(self.add(z, HALF)))
        return FormAtom(sp.gamma, z).form

    def _polygamma(self, order: Form, z: Form) -> Form:
        if not self.shows(z, ">") or abs(self.constant_term(z)) >= _MAX_SHIFT:
            return FormAtom(sp.polygamma, order, z).form
        (anchor, between, side), m = self._shift(z), int(order.number)
        steps = (self.raised(point, -m - 1).times(side * (-1) ** m * math.factorial(m)) for point in between)
        return self.add(self._tabulated(sp.polygamma, order, anchor), *steps)

    def _atan(self, value: Form) -> Form:
        """atan of the simpler of u and 1/u, by atan(u) + atan(1/u) = ±pi/2."""
        if value != ZERO:
            inverse = self.raised(value, -1)
            if (inverse.shape, abs(inverse.number)) < (value.shape, abs(value.number)):
                for side, wanted in ((1, ">"), (-1, "<")):
                    if self.shows(value, wanted):
                        return self.subtract(PI.times(fmpq(side, 2)), self._tabulated(sp.atan, inverse))
        return self._tabulated(sp.atan, value)

    def _tabulated(self, function: sp.FunctionClass, *args: Form) -> Form:
        """A function with SymPy's special values, parity and period applied."""
        spelled = tuple(sp.Add(*map(forms.expression, self.terms(part))) for part in args)
        value = function(*spelled)
        if value.func is function and value.args == spelled:
            return FormAtom(function, *(self.add(*self.terms(part)) for part in args)).form
        return self.form(value)
