"""Normal forms as functions of one variable x, and the `Goal`: such a form, integrated or summed.

As in symbolic integration, the *kernel* of a product is the part that depends on x, and the *constant* is
the rest.
"""

from collections.abc import Iterable, Iterator

from flint import fmpq

from symbcpd.proof.checker.arithmetic import parts_of, tidy
from symbcpd.proof.checker.axioms import AXIOMS
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import EULER, HALF, ONE, PI, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, holds
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import (
    INFINITIES,
    OO,
    Term,
    Unproved,
    as_term,
    build,
    relation,
    sqrt,
    symbol,
)

_HIGH_POWER = 24
Move = tuple[str, tuple[Term, ...]]
"""A rule's name, and the expressions that it is given."""


class Univariate:
    """Forms as functions of `x`, where `facts` hold."""

    def __init__(self, x: Term, facts: Facts) -> None:
        self.x, self.atom, self.facts = x, FormAtom(x), facts

    def varies(self, part: Form | FormAtom) -> bool:
        """Whether it depends on x."""
        return self.x in part.symbols

    def power(self, n: int) -> Form:
        """x^n."""
        return Form(1, {self.atom: n})

    def separate(self, form: Form) -> tuple[Form, Form]:
        """A constant and a kernel whose product is `form`."""
        facts = self.facts
        factors = {atom: n for atom, n in form.factors.items() if self.varies(atom)}
        constants, powers = [Form(form.number, form.without(*factors).factors)], {}
        for radicand, exponent in form.powers.items():
            if self.varies(radicand):
                powers[radicand] = exponent
            elif not self.varies(exponent):
                constants.append(Form(1, {}, {radicand: exponent}))
            else:
                steady = facts.add(*(term for term in facts.terms(exponent) if not self.varies(term)))
                if radicand != EULER and not facts.shows(radicand, "!="):
                    steady = ZERO
                constants.append(facts.root(radicand, steady))
                powers[radicand] = facts.subtract(exponent, steady)
        return facts.multiply(*constants), Form(1, factors, powers)

    def pieces(self, form: Form, *, fully: bool = False) -> dict[Form, Form]:
        """`form` as a sum: each kernel with its constant. Unless `fully`, roots and high powers stay."""
        kept = {atom: n for atom, n in form.sums.items() if not self.varies(atom)}
        if not fully:
            kept |= {atom: n for atom, n in form.sums.items() if atom in under_roots(form) or n > _HIGH_POWER}
        found: dict[Form, list[Form]] = {}
        for term in self.facts.terms(form.without(*kept)):
            constant, kernel = self.separate(self.facts.multiply(term, Form(1, kept)))
            found.setdefault(kernel, []).append(constant)
        totals = {kernel: self.facts.add(*constants) for kernel, constants in found.items()}
        return {kernel: total for kernel, total in totals.items() if total != ZERO}

    def summands(self, form: Form) -> list[Form]:
        """The `pieces`, each as one product."""
        return [self.facts.multiply(*piece) for piece in self.pieces(form).items()]

    def polynomial(self, form: Form, degree: int | None = None) -> dict[int, Form] | None:
        """The coefficients by degree, if `form` is a polynomial, and of this `degree` if one is given."""
        others = (atom for atom, n in form.factors.items() if n < 0 or atom.head not in (self.x, "Add"))
        if any(map(self.varies, (*form.powers, *form.powers.values()))) or any(map(self.varies, others)):
            return None
        found = {}
        for kernel, constant in self.pieces(form).items():
            if kernel.without(self.atom) != ONE:
                return None
            found[kernel.factors.get(self.atom, 0)] = constant
        return found if degree in (None, max(found, default=0)) else None

    def centre(self, polynomial: dict[int, Form]) -> Form:
        """The mean of a polynomial's roots."""
        degree = max(polynomial)
        return self.facts.divide(polynomial.get(degree - 1, ZERO), polynomial[degree]).times(fmpq(-1, degree))

    def centred(self, polynomial: dict[int, Form]) -> Form:
        """x minus the mean of a polynomial's roots."""
        return self.facts.subtract(self.power(1), self.centre(polynomial))

    def degree(self, form: Form) -> int | None:
        coefficients = self.polynomial(form)
        return None if coefficients is None else max(coefficients, default=0)

    def exponent(self, kernel: Form) -> Form:
        """g, where exp(g) is the product of the powers that have x in the exponent."""
        return self.facts.add(*(self.facts.log_of(r, e) for r, e in kernel.powers.items() if self.varies(e)))

    def bases(self, kernel: Form) -> list[FormAtom]:
        """The atoms that cannot be multiplied out: those in a denominator, under a root or in a logarithm."""
        found = [atom for atom, n in kernel.factors.items() if n < 0 or n > _HIGH_POWER]
        inner = [*kernel.powers, *(atom.args[0] for atom in self.calls(kernel, "log"))]
        found += [atom for form in inner for atom in form.factors]
        return [atom for atom in dict.fromkeys(found) if self.varies(atom)]

    def all_bases(self, kernel: Form) -> list[FormAtom]:
        """The factors of a kernel that are no calls of functions, with any exponent."""
        return [atom for atom in factors_of(kernel) if self.varies(atom) and atom.head in (self.x, "Add")]

    def exponent_of(self, kernel: Form, atom: FormAtom) -> Form:
        """The whole exponent of an atom in a kernel, whatever its sign."""
        roots = (e.times(r.factors[atom]) for r, e in kernel.powers.items() if atom in r.factors)
        return self.facts.add(Form(kernel.factors.get(atom, 0)), *roots)

    def calls(self, form: Form, *heads: str) -> list[FormAtom]:
        """The functions of x among the factors, or inside factors that are sums."""
        found = []
        for atom in filter(self.varies, form.factors):
            if atom.head == "Add":
                found += [call for term in atom.args for call in self.calls(term, *heads)]
            elif atom.args and (not heads or atom.head in heads):
                found.append(atom)
        return list(dict.fromkeys(found))

    def derivative(self, form: Form) -> Form:
        facts, rates = self.facts, []
        for atom in filter(self.varies, form.factors):
            rates.append(facts.multiply(Form(form.factors[atom], {atom: -1}), self._atom_derivative(atom)))
        for radicand, exponent in form.powers.items():
            if self.varies(radicand):
                rates.append(facts.multiply(exponent, facts.divide(self.derivative(radicand), radicand)))
            if self.varies(exponent):
                rates.append(facts.log_of(radicand, self.derivative(exponent)))
        return facts.multiply(form, facts.add(*rates))

    def _atom_derivative(self, atom: FormAtom) -> Form:
        facts = self.facts
        if atom == self.atom:
            return ONE
        if atom.head == "Add":
            return facts.add(*map(self.derivative, atom.args))
        inner = atom.args[-1]
        if atom.head == "log":
            return facts.divide(self.derivative(inner), inner)
        if atom.head == "erf":
            gaussian = facts.exp(facts.raised(inner, 2).times(-1))
            return facts.multiply(self.derivative(inner), gaussian, facts.power(PI, HALF.times(-1))).times(2)
        if atom.head.startswith("bessel") and not self.varies(order := atom.args[0]):  # with one other order
            lower = facts.call(atom.head, facts.subtract(order, ONE), inner).times(
                -1 if atom.head[-1] == "k" else 1
            )
            slope = facts.subtract(lower, facts.divide(facts.multiply(order, atom.form), inner))
            return facts.multiply(slope, self.derivative(inner))
        return facts.form(tidy(derivative(expression(atom.form), self.x)))

    def solve(self, form: Form, target: Term) -> Term | None:
        """x such that `form` is `target`, by undoing one operation after another."""
        constant, kernel = self.separate(form)
        target, facts = target / expression(constant), self.facts
        exponents = {atom: Form(n) for atom, n in kernel.factors.items()}
        if (g := self.exponent(kernel)) != ZERO:
            return None if self.bases(kernel) or exponents else self.solve(g, Term("log", target))
        for radicand, exponent in kernel.powers.items():
            ((atom, n),) = radicand.factors.items()
            exponents[atom] = facts.add(exponents.get(atom, ZERO), exponent.times(n))
        signs = {atom: -1 if facts.shows(atom.form, "<=") else 1 for atom in exponents}
        if not exponents:
            return None
        (first, exponent), *others = exponents.items()
        if kernel.powers or exponent not in (ONE, ONE.times(-1)):
            size = target * build("Mul", *(signs[atom] ** abs(n) for atom, n in kernel.factors.items()))
            target = tidy(size) ** (1 / expression(exponent)) * build("Mul", *signs.values())
        else:
            target = target ** expression(exponent)
        if not others:
            return self._undo(first, target)
        if [e.times(-1) for _, e in others] != [exponent]:
            return None
        top, bottom = self.polynomial(first.form), self.polynomial(others[0][0].form)
        if top is None or bottom is None or max(top | bottom) > 1:
            return None
        (a0, a1), (b0, b1) = ([expression(line.get(n, ZERO)) for n in (0, 1)] for line in (top, bottom))
        return (b0 * target - a0) / (a1 - b1 * target)

    def _undo(self, atom: FormAtom, target: Term) -> Term | None:
        """x such that `atom` is `target`."""
        if atom == self.atom:
            return target
        if atom.head == "Add":
            moving = self.facts.add(*filter(self.varies, atom.args))
            rest = self.facts.subtract(atom.form, moving)
            if rest != ZERO:
                return self.solve(moving, target - expression(rest))
            product = self.facts.exp(moving)  # of use for a sum of logarithms
            return None if product.powers else self.solve(product, Term("exp", target))
        if atom.head == "log":
            return self.solve(atom.args[0], Term("exp", target))
        return (
            self.solve(atom.args[0], target) if atom.head in ("erf", "atan") and tidy(target) == 0 else None
        )

    def roots(self, form: Form, outside: Facts) -> Iterator[Term]:
        """Some values of x, defined under the facts `outside`, where a factor of `form` is zero."""
        for atom in filter(self.varies, factors_of(form)):
            try:
                guesses = self._atom_roots(atom)
            except Unproved:
                continue
            for guess in guesses:
                if guess is not None and (root := attempt(tidy(guess), outside)) is not None:
                    yield expression(outside.form(root))

    def _atom_roots(self, atom: FormAtom) -> list[Term | None]:
        facts, parts = self.facts, self.polynomial(atom.form, 2)
        if parts is not None:
            centre = self.centre(parts)
            square = facts.subtract(facts.raised(centre, 2), facts.divide(parts.get(0, ZERO), parts[2]))
            radius = sqrt(expression(square))
            return [expression(centre) - radius, expression(centre) + radius]
        if atom.head in ("sin", "cos") and self.degree(atom.args[0]) == 1:
            start = fmpq(atom.head == "cos", 2)
            return [self.solve(atom.args[0], expression(PI.times(start + n))) for n in range(-2, 4)]
        if atom.head == "Add" and len(atom.args) == 2 and all(map(self.varies, atom.args)):
            return [self.solve(facts.divide(*atom.args), -as_term(1))]
        return [self._undo(atom, as_term(0))]


def under_roots(form: Form) -> list[FormAtom]:
    return [atom for radicand in form.powers for atom in radicand.factors]


def factors_of(form: Form) -> list[FormAtom]:
    """Each atom that is a factor of `form` or of a radicand in it."""
    return list(dict.fromkeys([*form.factors, *under_roots(form)]))


def function_factors(form: Form) -> dict[FormAtom, int]:
    """The factors that are calls of functions."""
    return {atom: n for atom, n in form.factors.items() if atom.args and atom.head != "Add"}


def moduli(form: Form) -> Iterator[FormAtom]:
    """The atoms of unknown sign whose absolute value is taken anywhere in `form`."""
    for radicand, exponent in form.powers.items():
        yield from (atom for atom, n in radicand.factors.items() if n == 2)
        yield from moduli(radicand)
        yield from moduli(exponent)
    for atom in form.factors:
        if atom.head == "log":
            yield from (inner for inner, n in atom.args[0].factors.items() if n == 2)
        for part in atom.args:
            yield from moduli(part)


class DeadEnd(Unproved):
    """A failure after which other moves on the same integral or sum are a waste of time."""


class Goal(Univariate):
    """A body with no integral or sum inside it, as `constant` times `form`."""

    def __init__(self, span: Span, body: Term) -> None:
        super().__init__(span.x, span.inside)
        self.span, self.lo, self.hi = span, span.lo, span.hi
        self.body = ClaimEvaluator().value(body, span.inside)
        factors = parts_of(self.body, "Mul")
        self.constant = build("Mul", *(part for part in factors if span.x not in part.symbols))
        self.moving = build("Mul", *(part for part in factors if span.x in part.symbols))
        self.form = self.facts.form(self.moving) if self.constant != 0 else ZERO

    def multiple(self, constant: Form) -> Term:
        """A constant factor of `form`, as a factor of the whole body."""
        return tidy(self.constant * expression(constant))

    def parts(self, forms: Iterable[Form]) -> tuple[Term, ...]:
        """Summands of `form`, as a rule is given them: a constant and a body for each."""
        pairs = map(self.separate, forms)
        return tuple(part for c, kernel in pairs for part in (self.multiple(c), expression(kernel)))

    def termwise(self) -> Move:
        """The move that takes each term alone."""
        return "linear", self.parts(self.summands(self.form))

    def fitting(self, axiom: str, *parameters: Term) -> Iterator[Move]:
        """The move by an axiom, if the goal is a multiple of it at these parameters."""
        values = {symbol("n"): self.hi}
        values |= zip(AXIOMS[axiom].parameters, map(tidy, parameters), strict=True)
        body, _, lo, hi = AXIOMS[axiom].at(self.x, values)[0].args
        is_fit = self.runs(lo, hi) and not any(self.x in part.symbols for part in parameters)
        known = self.facts.form(value) if is_fit and (value := attempt(body, self.facts)) else ZERO
        if known != ZERO and not self.varies(multiple := self.facts.divide(self.form, known)):
            yield axiom, (self.multiple(multiple), *parameters)

    def reflection(
        self,
    ) -> Move:
        """The move that folds the range at its centre."""
        centre = as_term(0) if self.span.is_infinite else tidy((self.lo + self.hi) / 2)
        return "reflect", (centre, 2 * centre - self.x)

    def is_complete(self, kernel: Form) -> bool:
        """Whether a base of the kernel is zero at each finite end, as in the Gamma and Beta integrals."""
        roots = [root for atom in self.all_bases(kernel) for root in self.roots(atom.form, self.span.outside)]
        ends = (end for end in (self.lo, self.hi) if end not in INFINITIES)
        return all(
            any(is_same(root, end, self.span.outside) for root in (*roots, *[as_term(0)] * (not roots)))
            for end in ends
        )

    def families(self, *heads: str) -> list[Form]:
        """`form` as a sum of parts, in each of which terms differ by powers of x, logs and `heads` only."""
        found: dict[Form, list[Form]] = {}
        for kernel, constant in self.pieces(self.form).items():
            family = kernel.without(self.atom, *self.calls(kernel, "log", *heads))
            found.setdefault(family, []).append(self.facts.multiply(constant, kernel))
        return [self.facts.add(*terms) for terms in found.values()] if len(found) > 1 else [self.form]

    def runs(self, lo: Term, hi: Term) -> bool:
        """Whether its range is from `lo` to `hi`."""
        return is_same(self.lo, lo, self.span.outside) and is_same(self.hi, hi, self.span.outside)


def noting(failures: list[Unproved], moves: Iterable[Move]) -> Iterator[Move]:
    """These moves, up to a failure to find the next, which is added to `failures`."""
    try:
        yield from moves
    except Unproved as failure:
        failures.append(failure)


def is_same(left: Term, right: Term, facts: Facts) -> bool:
    if left in INFINITIES or right in INFINITIES:
        return left == right
    return facts.form(left) == facts.form(right)


def difference_of(condition: Term | None, facts: Facts) -> Form | None:
    """The left side minus the right, if the condition compares two things that are defined."""
    if condition is None or not condition.is_relation:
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
        places, last = [root], span.hi + 1 if span.whole and span.hi != OO else span.hi
        if span.whole:
            if (floor := attempt(Term("floor", root), facts)) is None:
                continue
            places = [floor + 1, floor]
        for place in places:
            if holds(relation(place, "<=", span.lo), facts) or holds(relation(place, ">=", last), facts):
                continue
            ClaimEvaluator().require(relation(span.lo, "<=", place), facts)
            ClaimEvaluator().require(relation(place, "<=", last), facts)
            yield "split", (place,)
            return
