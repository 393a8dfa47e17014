"""A normal form for expressions: a product of irreducible factors.

Two expressions with one form are equal wherever both are defined. The converse mostly holds, but nothing
rests on it. Every operation keeps a form defined wherever its operands were, so a factor with a negative
exponent is never zero.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from typing import Any

from flint import fmpq, fmpq_mpoly_ctx

from symbcpd.caching import cached_property
from symbcpd.proof.checker import terms as leaves
from symbcpd.proof.checker.arithmetic import E, tidy
from symbcpd.proof.checker.terms import Term, Unproved, build

MAX_TERMS = 20_000
MAX_EXPONENT = 100_000
_MAX_FACTORED_DEGREE = 80  # flint cannot be interrupted, so it gets only what it finishes quickly
_MAX_FACTORED_TERMS = 2000
_WAVES = ("sin", "cos")
Factors = dict["FormAtom", int]
Powers = dict["Form", "Form"]


class FormAtom(str):
    """A symbol, a constant, a function of forms, or (with head `Add`) an irreducible sum of monomials.

    The string spells it out in full, which gives equality, a hash and an order that no run changes.
    """

    head: Any
    """The name of a function, or the term that is a symbol or a constant."""
    args: tuple["Form", ...]

    def __new__(cls, head: Any, *args: "Form") -> "FormAtom":
        spelled = f"{head}({','.join(args)})" if args else repr(head.name) if head.name else head.head.title()
        self = super().__new__(cls, spelled)
        self.head, self.args = head, args
        return self

    @cached_property
    def symbols(self) -> frozenset[Term]:
        if not self.args:
            return self.head.symbols
        return frozenset().union(*(part.symbols for part in self.args))

    @cached_property
    def form(self) -> "Form":
        return Form(1, {self: 1})


class Form(str):
    """number * product(atom^integer) * product(radicand^exponent), as a string that spells it out.

    A radicand is Euler's number, an integer, an atom, minus an atom or the square of an atom. It is negative
    only under an exponent whose values are integers. `shape` spells all but the number.
    """

    number: fmpq
    factors: Factors
    powers: Powers
    shape: str

    def __new__(cls, number: Any, factors: Factors | None = None, powers: Powers | None = None) -> "Form":
        kept = {atom: n for atom, n in sorted(factors.items()) if n} if factors and number else {}
        roots = dict(sorted(powers.items())) if powers and number else {}
        shape = "".join([f"*{a}^{n}" for a, n in kept.items()] + [f"*[{r}]^[{e}]" for r, e in roots.items()])
        self = super().__new__(cls, f"{number}{shape}")
        self.number, self.factors, self.powers, self.shape = fmpq(number), kept, roots, shape
        return self

    @cached_property
    def symbols(self) -> frozenset[Term]:
        parts: list[FormAtom | Form] = [*self.factors, *self.powers, *self.powers.values()]
        return frozenset().union(*(part.symbols for part in parts))

    @property
    def is_rational(self) -> bool:
        return not self.shape

    @property
    def sums(self) -> dict[FormAtom, int]:
        """Its factors that are sums, with their exponents."""
        return {atom: n for atom, n in self.factors.items() if atom.head == "Add"}

    def times(self, number: Any) -> "Form":
        return Form(self.number * number, self.factors, self.powers)

    def without(self, *atoms: FormAtom) -> "Form":
        return Form(self.number, {a: n for a, n in self.factors.items() if a not in atoms}, self.powers)


ZERO, ONE, MINUS_ONE, HALF = Form(0), Form(1), Form(-1), Form(fmpq(1, 2))
EULER, PI = FormAtom(E).form, FormAtom(leaves.PI).form


def collect(forms: Iterable[Form]) -> list[Form]:
    """The terms of a sum with like ones joined, in a fixed order."""
    found: dict[str, Form] = {}
    for form in forms:
        like = found.get(form.shape)
        found[form.shape] = Form(like.number + form.number, form.factors, form.powers) if like else form
    if len(found) > MAX_TERMS:
        raise Unproved(f"an expansion has more than {MAX_TERMS:,} terms")
    return [form for _, form in sorted(found.items()) if form.number]


@lru_cache(maxsize=1 << 13)
def expression(form: Form) -> Term:
    """The form as a term."""
    number, parts = form.number, []
    for atom, n in form.factors.items():
        base = Term(atom.head, *map(expression, atom.args)) if atom.args else atom.head
        if atom.form.times(-1) in form.powers:  # so that the two powers join
            number, base = -number if n % 2 else number, -base
        parts.append(base**n)
    return tidy(
        build("Mul", number, *parts, *(expression(r) ** expression(e) for r, e in form.powers.items()))
    )


def _by_pythagoras(polynomial: Any, generators: list[Form]) -> Any:
    """The polynomial with sin^2 + cos^2 = 1 applied, wherever that shortens it."""
    variables = dict(zip(generators, polynomial.context().gens(), strict=False))
    pairs = [
        (variables[form], variables[FormAtom("cos", *atom.args).form])
        for form in generators
        for atom in form.factors
        if atom.head == "sin" and form == atom.form and FormAtom("cos", *atom.args).form in variables
    ]
    found = [polynomial]
    for side in range(2 if pairs else 0):
        rest = polynomial
        for pair in pairs:
            square, other, at = pair[side] ** 2, 1 - pair[1 - side] ** 2, rest
            rest, power = 0, 1
            while at != 0:  # Horner's scheme in the square
                at, low = divmod(at, square)
                rest, power = rest + low * power, power * other
            rest += 0 * polynomial
        found.append(rest)
    return min(found, key=len)


class FormArithmetic:
    """Sums, products and whole powers of forms. A subclass says what is known of signs."""

    def __init__(self) -> None:
        self._sums: dict[tuple[Form, ...], Form] = {}
        self._terms: dict[Form, list[Form]] = {}

    def shows(self, form: Form, relation: str) -> bool:
        """Whether `form relation 0` is known to hold."""
        raise NotImplementedError

    def multiply(self, *forms: Form) -> Form:
        if len(forms := tuple(form for form in forms if form != ONE)) < 2:
            return forms[0] if forms else ONE
        number, factors = fmpq(1), dict[FormAtom, int]()
        exponents: dict[Form, list[Form]] = {}
        for form in forms:
            number *= form.number
            for atom, n in form.factors.items():
                factors[atom] = factors.get(atom, 0) + n
            for radicand, exponent in form.powers.items():
                exponents.setdefault(radicand, []).append(exponent)
        product = Form(number, factors, {r: parts[0] for r, parts in exponents.items() if len(parts) == 1})
        joined = [self.root(r, self.add(*parts)) for r, parts in exponents.items() if len(parts) > 1]
        return self.multiply(product, *joined) if joined else product

    def raised(self, form: Form, n: int) -> Form:
        if abs(n) * (form.number.height_bits() - 1) > MAX_EXPONENT:
            raise Unproved("a power makes a number too large to hold")
        if n < 0 and form == ZERO:
            raise Unproved("it divides by zero")
        whole = Form(form.number**n, {atom: n * m for atom, m in form.factors.items()})
        return self.multiply(whole, *(self.root(r, e.times(n)) for r, e in form.powers.items()))

    def divide(self, top: Form, bottom: Form) -> Form:
        return self.multiply(top, self.raised(bottom, -1))

    def subtract(self, left: Form, right: Form) -> Form:
        return self.add(left, right.times(-1))

    def root(self, radicand: Form, exponent: Form) -> Form:
        """radicand^exponent, with the whole part of the exponent taken out where that is safe."""
        if radicand == MINUS_ONE:
            parts = self.terms(exponent)
            exponent = self.add(
                *(t if t.sums or t.number.q > 1 else t.times(t.number.p % 2 / t.number) for t in parts)
            )
        whole = 0 if radicand == EULER else int(self.constant_term(exponent).floor())
        rest = self.add(exponent, Form(-whole)) if whole else exponent
        # At x = 0 neither x^k/x nor x*x^(-k) is defined, though x^(k - 1) and x^(1 - k) may be.
        if whole and not (
            exponent.is_rational or (whole > 0 and self.shows(rest, ">=")) or self.shows(radicand, "!=")
        ):
            whole, rest = 0, exponent
        outside = self.raised(radicand, whole) if whole else ONE
        return outside if rest == ZERO else Form(outside.number, outside.factors, {radicand: rest})

    def constant_term(self, form: Form) -> fmpq:
        """The rational term of `form`: a number that rises by c when c is added to `form`."""
        below = Form(1, {atom: -n for atom, n in form.sums.items() if n < 0})
        first = self.terms(below)[0]
        matches = (term for term in self.terms(self.multiply(form, below)) if term.shape == first.shape)
        return next(matches, ZERO).number / first.number

    def terms(self, form: Form) -> list[Form]:
        """`form` multiplied out, each term over the same denominator."""
        sums = {atom: n for atom, n in form.sums.items() if n > 0}
        if not sums:
            return [form] if form.number else []
        if form not in self._terms:
            found = [form.without(*sums)]
            for atom, n in sums.items():
                for _ in range(n):
                    products = (self.multiply(left, right) for left in found for right in atom.args)
                    found = collect(term for product in products for term in self.terms(product))
            self._terms[form] = found
        return self._terms[form]

    def add(self, *forms: Form) -> Form:
        parts = tuple(collect(forms))
        if len(parts) < 2:
            return parts[0] if parts else ZERO
        if parts not in self._sums:
            atoms = {atom for part in parts for atom in part.sums}
            common = Form(1, {atom: min(part.factors.get(atom, 0) for part in parts) for atom in atoms})
            inverse = self.raised(common, -1)
            terms = collect(term for part in parts for term in self.terms(self.multiply(part, inverse)))
            is_polynomial = len(terms) > 1 and not any(term.sums for term in terms)
            rest = self._factorised(terms) if is_polynomial else self.add(*terms)
            self._sums[parts] = self.multiply(common, rest)
        return self._sums[parts]

    def _factorised(self, terms: list[Form]) -> Form:
        """A sum of monomials, read as a polynomial in its atoms and powers and factored by flint."""
        common, generators, columns = [], [], []
        atoms = {atom for term in terms for atom in term.factors}
        atoms |= {FormAtom(head, *atom.args) for atom in atoms if atom.head in _WAVES for head in _WAVES}
        for atom in sorted(atoms):
            column = [term.factors.get(atom, 0) for term in terms]
            least = min(column)
            common.append(Form(1, {atom: least}))
            generators.append(atom.form)
            columns.append([n - least for n in column])
        for radicand in sorted({radicand for term in terms for radicand in term.powers}):
            shared = []
            for unit, amounts in self._coordinates(radicand, [t.powers.get(radicand, ZERO) for t in terms]):
                lowest = min(amounts)
                shared.append(unit.times(lowest))
                if step := reduce(fmpq.gcd, [amount - lowest for amount in amounts]):
                    generators.append(self.root(radicand, unit.times(step)))
                    columns.append([int((amount - lowest) / step) for amount in amounts])
            common.append(self.root(radicand, self.add(*shared)))
        # Under a root, factors are not unique, so two terms that are spelled differently may be alike.
        rows: dict[tuple[int, ...], fmpq] = {}
        for term, row in zip(terms, zip(*columns or [[0] * len(terms)], strict=True), strict=True):
            rows[row] = rows.get(row, 0) + term.number
        polynomial = fmpq_mpoly_ctx.get(("g", len(columns) or 1), "lex").from_dict(rows)
        polynomial = _by_pythagoras(polynomial, generators)
        is_small = polynomial.total_degree() <= _MAX_FACTORED_DEGREE and len(terms) <= _MAX_FACTORED_TERMS
        content, pieces = polynomial.factor() if is_small else (1, [(polynomial, 1)])
        sums = (self.raised(self._sum_atom(piece, generators), int(n)) for piece, n in pieces)
        return self.multiply(Form(content), *common, *sums)

    def _coordinates(self, radicand: Form, exponents: list[Form]) -> Iterator[tuple[Form, list[fmpq]]]:
        """The exponents of one radicand in a basis: each basis form, with its multiple in each."""
        gaps = [self.terms(self.subtract(exponent, exponents[0])) for exponent in exponents]
        pieces = [piece for gap in gaps for piece in gap]
        is_plain = radicand == EULER or all(exponent.is_rational for exponent in exponents)
        if is_plain or (not any(piece.sums for piece in pieces) and self.shows(radicand, "!=")):
            yield exponents[0], [fmpq(1)] * len(exponents)
            for shape, piece in sorted({piece.shape: piece for piece in pieces}.items()):
                amounts = [sum((t.number for t in gap if t.shape == shape), fmpq(0)) for gap in gaps]
                yield piece.times(1 / piece.number), amounts
        else:
            for unit in sorted(set(exponents) - {ZERO}):
                yield unit, [fmpq(int(exponent == unit)) for exponent in exponents]

    def _sum_atom(self, polynomial: Any, generators: list[Form]) -> Form:
        """An irreducible polynomial in the generators, as a number times one atom."""
        monomials = []
        for row, number in polynomial.to_dict().items():
            powers = (self.raised(g, int(n)) for g, n in zip(generators, row, strict=True) if n)
            monomials.append(self.multiply(Form(number), *powers))
        if len(terms := collect(monomials)) < 2:
            return self.add(*terms)
        content = reduce(fmpq.gcd, [term.number for term in terms]) * (1 if terms[0].number > 0 else -1)
        return Form(content, {FormAtom("Add", *(term.times(1 / content) for term in terms)): 1})
