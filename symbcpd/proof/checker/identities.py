"""Powers and functions in normal form: the identities that the checker knows."""

import math
from collections.abc import Callable

from flint import fmpq, fmpz

from symbcpd.proof.checker import forms, functions, trigonometry
from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.forms import EULER, HALF, MINUS_ONE, ONE, PI, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.terms import Term, Unproved, relation, replaced, symbol

_MAX_SHIFT = 2000
_FAR = 60  # gamma(x + 1000) keeps its argument, and sheds no 1000 factors
_FACTORED_BITS = 128
_MAX_ORDER = 100
_SMALL_PRIMES = tuple(n for n in map(fmpz, range(2, 1000)) if n.is_prime())


def _factors(whole: fmpz) -> list[tuple[fmpz, int]]:
    """Prime factors with their counts. A very large one may be composite, which can only cost a proof."""
    found: list[tuple[fmpz, int]] = []
    for prime in _SMALL_PRIMES if whole.bit_length() > _FACTORED_BITS else ():
        n = 0
        while whole % prime == 0:
            whole, n = whole // prime, n + 1
        found += [(prime, n)] * bool(n)
    return found + (whole.factor_smooth(24) if whole.bit_length() <= _FACTORED_BITS else [(whole, 1)])


class Canonicaliser(forms.FormArithmetic):
    """Turns an expression that is known to be defined into its form."""

    def __init__(self) -> None:
        super().__init__()
        self.integers: set[Term] = set()
        self.solved: dict[Term, Term] = {}
        self._anchors: dict[Form, Form] = {}
        self._forms: dict[Term, Form] = {}

    def form(self, expr: Term) -> Form:
        if expr not in self._forms:
            self._forms[expr] = self._form(expr)
        return self._forms[expr]

    def _form(self, expr: Term) -> Form:
        if expr.is_number:
            return Form(expr.number)
        if expr in self.solved:
            return self.form(self.solved[expr])
        if expr.head in ("Symbol", "pi", "EulerGamma"):
            return FormAtom(expr).form
        if expr.head not in self._operations and functions.entry(expr.head, expr.args) is None:
            raise Unproved(f"it holds {expr.head}, which has no real value that the checker knows")
        return self.call(expr.head, *map(self.form, expr.args))

    def call(self, head: str, *args: Form) -> Form:
        """An operation on forms in its domain."""
        return (
            self._operations[head](self, *args) if head in self._operations else self.tabulated(head, *args)
        )

    def entry(self, atom: FormAtom) -> functions.Function:
        function = functions.entry(atom.head, list(map(expression, atom.args)))
        if function is None or function.readings or atom.head == "floor":
            raise Unproved(f"it holds {atom.head}, which has not been evaluated")
        return function

    def tabulated(self, head: str, *args: Form) -> Form:
        """A function, with the `values` of its entry applied."""
        atom = FormAtom(head, *args)
        for condition, formula in self.entry(atom).values.items():
            if self.meets(condition, atom):
                return self.form(self.entry(atom).at(formula, list(map(expression, args))))
        return atom.form

    def meets(self, condition: str, atom: FormAtom) -> bool:
        """Whether the arguments of a call are shown to meet a condition of its entry."""
        return self._meets(self.entry(atom).at(condition, list(map(expression, atom.args))))

    def _meets(self, condition: Term) -> bool:
        head, args = condition.head, condition.args
        if head in ("And", "Or") or not args:
            return (all if head in ("And", "True") else any)(map(self._meets, args))
        value = self.form(args[0] - args[1] if condition.is_relation else args[0])
        if head in ("above", "below"):  # a recurrence is not followed from afar
            offset = self.constant_term(value)
            return abs(offset) <= _FAR and (offset > args[1].number) == (head == "above")
        if head in ("integer", "whole"):
            return self.is_integer(value) and (head == "integer" or value.is_rational)
        if head == "minus":  # a constant term, which comes first, does not change it
            return value != ZERO and self.terms(value)[-1].number < 0
        return value == ZERO if head == "==" else self.shows(value, head)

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
            return ZERO if self.shows(exponent, ">") else FormAtom("Pow", base, exponent).form
        if self._holds_log(exponent) and self.shows(base, ">"):
            return self.exp(self.multiply(exponent, self.log(base)))
        signed = self.is_integer(exponent)
        if not (signed or self.shows(base, ">=")):
            raise Unproved.for_want_of(relation(expression(base), ">="))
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
        return any(atom.head == "log" for atom in form.factors) or any(map(self._holds_log, inner))

    def exp(self, exponent: Form) -> Form:
        if not self._holds_log(exponent):
            return self.root(EULER, exponent)
        parts: dict[Form, list[Form]] = {}
        for term in self.terms(exponent):
            logs = [atom for atom in term.factors if atom.head == "log"]
            if len(logs) == 1 and term.factors[logs[0]] == 1:
                parts.setdefault(logs[0].args[0], []).append(term.without(*logs))
            else:
                parts.setdefault(EULER, []).append(term)
        return self.multiply(*(self.root(radicand, self.add(*terms)) for radicand, terms in parts.items()))

    def log(self, value: Form) -> Form:
        if not self.shows(value, ">"):
            raise Unproved.for_want_of(relation(expression(value), ">"))
        parts = self._radicands(value, signed=False)
        return self.add(*(n if r == EULER else self.multiply(n, FormAtom("log", r).form) for r, n in parts))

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
            return self.tabulated("gamma", z)
        anchor, between, side = self._shift(z)
        return self.multiply(self.raised(self.multiply(*between), side), self._least_gamma(anchor))

    def _least_gamma(self, z: Form) -> Form:
        """gamma(z) in standard form, by reflection or duplication, for a z that `_shift` has reduced."""
        if z in (ONE, HALF):
            return self.power(PI, self.subtract(ONE, z))
        reflect, duplicate = self._reduces(z)
        if reflect:
            mirror = self.subtract(ONE, z)
            sine = self.call("sin", self.multiply(PI, mirror))
            return self.divide(PI, self.multiply(sine, self.gamma(mirror)))
        if duplicate:
            scale = self.multiply(self.power(Form(2), self.subtract(ONE, z.times(2))), self.gamma(HALF))
            return self.divide(self.multiply(scale, self.gamma(z.times(2))), self.gamma(self.add(z, HALF)))
        return FormAtom("gamma", z).form

    def _reduces(self, z: Form) -> tuple[bool, bool]:
        """Whether the reflection formula, and the duplication formula, lead to a simpler argument."""
        mirror, offset = self.subtract(ONE, z), self.constant_term(z)
        if z.is_rational:
            return 1 > offset > HALF.number, offset.q % 4 == 2
        reflect = self.terms(z)[-1].number < 0 < self.terms(mirror)[-1].number and self.shows(mirror, ">")
        return reflect, offset - offset.floor() >= HALF.number

    def _polygamma(self, order: Form, z: Form) -> Form:
        """The derivatives of the logarithms of the three formulas for gamma."""
        is_plain = order.is_rational and order.number <= _MAX_ORDER and self.shows(z, ">")
        if not is_plain or abs(self.constant_term(z)) >= _MAX_SHIFT:
            return self.tabulated("polygamma", order, z)
        (z, between, side), m = self._shift(z), int(order.number)
        steps = [self.raised(point, -m - 1).times(side * (-1) ** m * math.factorial(m)) for point in between]
        reflect, duplicate = self._reduces(z)
        if reflect and m < 4:
            x, gap = symbol("x"), read("-pi*cos(pi*x)/sin(pi*x)")
            for _ in range(m):
                gap = tidy(derivative(gap, x))
            mirrored = self._polygamma(order, self.subtract(ONE, z)).times((-1) ** m)
            return self.add(mirrored, self.form(replaced(gap, {x: expression(z)})), *steps)
        if duplicate:
            double, half = (self._polygamma(order, point) for point in (z.times(2), self.add(z, HALF)))
            rest = ZERO if m else self.log(Form(4))
            return self.add(double.times(2 ** (m + 1)), half.times(-1), rest.times(-1), *steps)
        return self.add(self.tabulated("polygamma", order, z), *steps)

    def _zeta(self, s: Form, *rest: Form) -> Form:
        if rest or not (s.is_rational and (s.number / 2).q == 1 and s.number <= _MAX_SHIFT):
            return self.tabulated("zeta", s, *rest)
        n = int(s.number)  # Euler's formula
        return self.raised(PI, n).times(abs(fmpq.bernoulli(n)) * 2 ** (n - 1) / math.factorial(n))

    _operations: dict[str, Callable[..., Form]] = {  # noqa: RUF012
        "Add": forms.FormArithmetic.add,
        "Mul": forms.FormArithmetic.multiply,
        "Pow": power,
        "exp": exp,
        "log": log,
        "gamma": gamma,
        "polygamma": _polygamma,
        "zeta": _zeta,
        "sin": trigonometry.sine,
        "cos": trigonometry.cosine,
        "atan": trigonometry.arctangent,
        "Enclosed": lambda self, *args: FormAtom("Enclosed", *args).form,
    }
