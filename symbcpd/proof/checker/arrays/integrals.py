"""Integrals over a vector: Gaussian and elliptical ones, products of independent factors, and the simplex.

Each rule multiplies the integrand out, and needs every term to converge.
"""

from collections.abc import Callable
from functools import cache, partial, reduce

from symbcpd.proof.checker.arrays.assumptions import ArrayFacts
from symbcpd.proof.checker.arrays.polynomials import Polynomial, Word
from symbcpd.proof.checker.arrays.shapes import ONE, ZERO, matmul, shape, shaped, transposed
from symbcpd.proof.checker.arrays.values import Opened
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.forms import EULER, Form, expression
from symbcpd.proof.checker.steps import Checker, RuleOutcome, rule
from symbcpd.proof.checker.terms import MINUS_OO, OO, PI, Term, Unproved, build, fresh, replaced, sqrt

_MAX_DEGREE = 8
_BOUNDED = ("sin", "cos", "erf", "atan")
_EXP_LOG = ("Symbol", "Add", "Mul", "Pow", "exp", "log")  # such functions end with one sign (Hardy)
Factors = dict[Term, Term]  # for some indices j: a function of x[j] alone, written in a scalar variable


class VectorIntegral:
    """An integral, with a generic vector x for its variable, and a generic scalar t from `least` up."""

    def __init__(self, arrays: ArrayFacts, goal: Term, region: str, least: Term = ZERO) -> None:
        body, variable, span = goal.args
        if span.head != region:
            raise Unproved(f"the rule is for an integral over {region}")
        self.arrays, self.facts, self.n = arrays, arrays.facts, span.args[0]
        self.x = arrays.generic(variable.name, span, body)
        self.t = arrays.generic("t", Term("interval", least, OO), body)
        self.leg = arrays.letter(Term("Array", self.x, self.n, 1))
        self.integrand = arrays.value(replaced(body, {variable: self.x}))
        self.over_t = cache(lambda f: arrays.value(Term("Integral", arrays.normal(f), self.t, least, OO)))

    def outcome(self, of_term: Callable[[Form], Term]) -> RuleOutcome:
        value = self.arrays.normal(self.arrays.termwise(self.integrand, self.x, of_term, self.as_sum))
        return RuleOutcome(value, value)

    def as_sum(self, name: Term, context: Term) -> Opened | None:
        return self.arrays.opened(name, context)

    def completed_square(self, square: Form) -> tuple[Polynomial, Polynomial, Term]:
        """(A, mu, c) with square == (x - mu).T @ A @ (x - mu) + c, for an A that is shown to be definite."""
        arrays, n, constant = self.arrays, self.n, ZERO
        matrix, linear = Polynomial({}, (n, n)), Polynomial({}, (n, ONE))
        for free, rest in (arrays.split(part, self.x) for part in self.facts.terms(square)):
            words = arrays.chains(rest, self.leg, self.x) or []
            rows = [(word if word[-1] is self.leg else arrays.mirrored(word))[:-1] for word in words]
            legs, half = self.degree(words), arrays.coefficient(expression(free) / 2)
            if rest.is_rational:
                constant += expression(free)
            elif legs == 1:
                linear = linear.plus(arrays.reduced([(arrays.mirrored(rows[0]), half * -1)], linear.shape))
            elif legs == 2:
                word = rows[0][1:] if len(rows) == 1 else arrays.mirrored(rows[0]) + rows[1]
                matrix = matrix.plus(arrays.reduced([(word, half), (arrays.mirrored(word), half)], (n, n)))
            else:
                raise Unproved("the integrand is no function of a quadratic form")
        if not matrix.words:
            raise Unproved("the integrand has no quadratic form")
        arrays.require_definite(arrays.term(matrix))
        centre = arrays.product(arrays.inverse(matrix), linear)
        return matrix, centre, constant - arrays.trace(arrays.product(arrays.transposed(linear), centre))

    def gaussian(self, exponent: Form) -> tuple[Polynomial, Polynomial, Term]:
        """The precision A and the mean of exp(exponent), and its integral times sqrt(det(A))."""
        matrix, centre, constant = self.completed_square(exponent.times(-2))
        return matrix, centre, (2 * PI) ** (self.n / 2) * Term("exp", -constant / 2)

    def as_function(self, part: Form, inner: Term, value: Term) -> Term:
        """f(value), where part == f(inner), and inner is linear in its invariants."""
        arrays = self.arrays
        name = max((x for x in inner.symbols if arrays.depends(x, self.x)), key=str, default=self.x)
        solved = name + (value - inner) / (slope := arrays.normal(derivative(inner, name)))
        found = arrays.normal(arrays.value(replaced(expression(part), {name: solved})))
        if arrays.depends(found + slope, self.x):
            raise Unproved("the integrand is no function of what the rule is given")
        return found

    def degree(self, words: list[Word]) -> int:
        return sum(self.x in letter.term.symbols for word in words for letter in word)

    def moments(self, part: Form, a: Polynomial, mu: Polynomial, weight: Callable[[Term], Term]) -> Term:
        """The integral of a polynomial, by Isserlis's theorem. `weight` is the factor for so many pairs."""
        arrays, letters = self.arrays, []
        if (words := arrays.chains(part, self.leg, self.x)) is None or self.degree(words) > _MAX_DEGREE:
            raise Unproved("the rest of the integrand is no polynomial of low degree")
        weight(ZERO), weight(ONE * self.degree(words) / 2)  # so that it converges absolutely
        for value in (mu, arrays.inverse(a)):  # each as a letter that is replaced in the end
            letters.append(word := (arrays.letter(Term("Array", arrays.term(value), *value.shape)),))
            arrays.rules[word], arrays.rules[arrays.mirrored(word)] = value, arrays.transposed(value)
        parts = (weight(ONE * k) * value for k, value in arrays.pairings(words, self.leg, *letters))
        return build("Add", *parts) / sqrt(arrays.determinant(a))


@rule("array integral")
def gaussian_vector(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """A polynomial times the exponential of a quadratic, by completing the square."""
    integral = VectorIntegral(arrays, goal, "Reals")
    gaussian = cache(integral.gaussian)

    def of_term(part: Form) -> Term:
        matrix, centre, mass = gaussian(part.powers.get(EULER, Form(0)))
        rest = Form(1, part.factors, {r: e for r, e in part.powers.items() if r != EULER})
        return integral.moments(rest, matrix, centre, lambda _: ONE) * mass

    return integral.outcome(of_term)


@rule("array integral")
def elliptical(checker: Checker, goal: Term, arrays: ArrayFacts, given: Term) -> RuleOutcome:
    """A polynomial times a function of this quadratic form, by polar coordinates."""
    integral = VectorIntegral(arrays, goal, "Reals")
    x, t, half = goal.args[1], integral.t, integral.n / 2
    written = shaped(given, arrays.statement.arrays | {x: (integral.n, ONE)})
    square = arrays.value(replaced(written, {x: integral.x}))
    matrix, centre, constant = integral.completed_square(arrays.facts.form(square))

    def radial(profile: Term, pairs: Term) -> Term:
        if any(t in part.symbols and part.head not in _EXP_LOG for part in profile.walk()):
            raise Unproved("the integrand may change its sign without end")
        mass = integral.over_t(t ** (half + pairs - 1) * profile)
        return PI**half * mass / ((2 * ONE) ** pairs * Term("gamma", half + pairs))

    def of_term(part: Form) -> Term:
        plain = Form(1, {atom: k for atom, k in part.factors.items() if k > 0 and atom.head in arrays.traces})
        profile = integral.as_function(arrays.facts.divide(part, plain), square, t + constant)
        return integral.moments(plain, matrix, centre, partial(radial, profile))

    return integral.outcome(of_term)


@rule("array integral")
def projection(checker: Checker, goal: Term, arrays: ArrayFacts, given: Term) -> RuleOutcome:
    """A Gaussian times a bounded function of w.T @ x, for this w, which is normal itself."""
    integral = VectorIntegral(arrays, goal, "Reals", MINUS_OO)
    w, t = shaped(given, arrays.statement.arrays), integral.t
    sd = arrays.generic("sd", Term("interval", 0, OO), goal)
    if w.symbols - arrays.statement.names or shape(w) != (integral.n, ONE):
        raise Unproved("the rule needs a fixed vector of the variable's size")

    def of_term(part: Form) -> Term:
        matrix, centre, mass = integral.gaussian(part.powers.get(EULER, Form(0)))
        spread = sqrt(matmul(transposed(w), Term("inv", arrays.term(matrix)), w))
        place = arrays.value(matmul(transposed(w), arrays.term(centre)) + sd * t)
        line = arrays.value(matmul(transposed(w), integral.leg.term))
        if {*part.powers} - {EULER} or any(a.head not in _BOUNDED or k < 0 for a, k in part.factors.items()):
            raise Unproved("the rest of the integrand is not bounded")
        mean = integral.over_t(
            integral.as_function(Form(1, part.factors), line, place) / Term("exp", t**2 / 2)
        )
        if any(power.head == "Pow" and sd in power.args[1].symbols for power in mean.walk()):
            raise Unproved("its value may jump where the sd is 0")  # as nothing else that is defined can
        return mass * arrays.substituted(mean, sd, spread) / sqrt(2 * PI * arrays.determinant(matrix))

    return integral.outcome(of_term)


class SeparableIntegral(VectorIntegral):
    """Each term of the integrand is a product of one factor for each x[i], times functions of a few x[j]."""

    def place(self, name: Term) -> Term | None:
        """j, if the invariant is x[j]."""
        meaning = self.arrays.definitions.get(name, ONE)
        return meaning.args[1] if meaning.head == "Index" and meaning.args[0] == self.leg.term else None

    def as_sum(self, name: Term, context: Term) -> Opened | None:
        arrays, word = self.arrays, self.arrays.traces.get(name, ())
        word = word if word[-1:] == (self.leg,) else arrays.mirrored(word)
        if word[-1:] != (self.leg,) or self.place(name) is not None:
            return super().as_sum(name, context)
        i, row = arrays.generic_index(self.n, name, context), matmul(*(letter.term for letter in word[:-1]))
        return i, self.n, arrays.value(Term("Index", self.leg.term, i) * Term("Index", transposed(row), i))

    def separated(self, part: Form, closed: Callable[[Term, Term, Factors], Term]) -> Term:
        """The integral of one term. `closed` gives it from i, the factor of each x[i], and the others."""
        arrays, facts, whole = self.arrays, self.facts, expression(part)
        i, common, others = arrays.generic_index(self.n, whole), ONE, list[tuple[Term, Term]]()
        pieces = [(atom.form, Form(k)) for atom, k in part.factors.items()]
        pieces += [
            (r, each) for r, e in part.powers.items() for each in (facts.terms(e) if r == EULER else [e])
        ]
        for base, exponent in pieces:
            piece, found = expression(base) ** expression(exponent), None
            free, rest = arrays.split(exponent, self.x)
            if expression(exponent).is_whole and (found := arrays.opened(expression(base), whole, "Product")):
                piece = found[2] ** expression(exponent)
            elif base == EULER and (found := self.as_sum(expression(rest), whole)):
                piece = Term("exp", expression(free) * found[2])
            names = [name for name in arrays.normal(piece).symbols if arrays.depends(name, self.x)]
            if len(names) != 1 or (j := self.place(names[0])) is None or (found and found[:2] != (j, self.n)):
                raise Unproved("the integrand is no product of functions of one entry each")
            factor = replaced(arrays.normal(piece), {names[0]: self.t})
            if found:
                common *= arrays.substituted(factor, j, i)
            else:
                others.append((j, factor))
        return self._cases(others, {}, partial(closed, i, common))

    def _cases(self, rest: list[tuple[Term, Term]], distinct: Factors, closed: Callable[..., Term]) -> Term:
        """A sum over which of the indices are equal, each case weighted by Kronecker deltas."""
        if not rest:
            return self.arrays.value(closed(distinct))
        (j, factor), delta = rest[0], partial(Term, "Index", Term("eye", self.n), rest[0][0])
        cases = [(self.arrays.value(delta(k)), {k: distinct[k] * factor}) for k in distinct]
        cases.append((1 - build("Add", *(weight for weight, _ in cases)), {j: factor}))
        cases = [(weight, distinct | new) for weight, new in cases if not self.arrays.shows(weight, "==")]
        return build("Add", *(weight * self._cases(rest[1:], each, closed) for weight, each in cases))


@rule("array integral")
def independent(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """The integral of a product of functions of one entry each is the product of their integrals."""
    integral = SeparableIntegral(arrays, goal, "Reals", MINUS_OO)

    def closed(i: Term, common: Term, distinct: Factors) -> Term:
        found = arrays.total_product(mass := integral.over_t(common), i, integral.n)
        for j, factor in distinct.items():
            own, own_mass = (arrays.substituted(each, i, j) for each in (common, mass))
            found *= integral.over_t(factor * own) / own_mass
        return found

    return integral.outcome(partial(integral.separated, closed=closed))


@rule("array integral")
def dirichlet(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """Dirichlet's integral, and its derivatives in the exponents, which bring factors of log(x[j])."""
    integral, facts = SeparableIntegral(arrays, goal, "Simplex"), arrays.facts

    def powers(factor: Term, most: int) -> tuple[Term, int]:
        """(p, q) if the factor is t^p * log(t)^q."""
        form, (log,) = facts.form(arrays.value(factor)), facts.log(facts.form(integral.t)).factors
        exponent, logs = facts.divide(facts.log(form.without(log)), log.form), form.factors.get(log, 0)
        if integral.t in exponent.symbols or not 0 <= logs <= most:
            raise Unproved("the integrand is no product of powers and logarithms of the entries")
        return expression(exponent), logs

    def closed(i: Term, common: Term, distinct: Factors) -> Term:
        arrays.require(Term(">", a := powers(common, 0)[0] + 1, 0))
        found, whole = arrays.total_product(Term("gamma", a), i, integral.n), arrays.total(a, i, integral.n)
        at, orders = dict[Term, Term](), list[Term]()
        for j, factor in distinct.items():
            own, s = arrays.substituted(a, i, j), fresh("s", {*facts.names, *at})
            at[s], logs = powers(factor, _MAX_DEGREE)
            arrays.require(Term(">", own + at[s], 0))
            found *= Term("gamma", own + s) / Term("gamma", own)
            whole, orders = whole + s, orders + [s] * logs
        return replaced(reduce(derivative, orders, found / Term("gamma", whole)), at)

    return integral.outcome(partial(integral.separated, closed=closed))
