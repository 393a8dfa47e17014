"""Antiderivatives by undetermined coefficients (after Risch and Norman): guess terms, and solve for them."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.forms import HALF, ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.meaning import attempt
from symbcpd.proof.checker.terms import (
    Term,
    Unproved,
    build,
    replaced,
    sqrt,
)
from symbcpd.proof.search.univariate import Univariate, function_factors, under_roots

_ROUNDS = 5
_MAX_TERMS = 48
_FEW_KERNELS = 4
Vector = dict[Any, Form]


def combination(in_x: Univariate, target: Form, columns: Sequence[Form]) -> list[Form] | None:
    """Constants c with sum(c[i] * columns[i]) == target, by Gaussian elimination; earlier columns first."""
    facts, forms = in_x.facts, [*columns, target]
    atoms = {atom for form in forms for atom in form.factors if in_x.varies(atom)}
    below = Form(1, {atom: -min(form.factors.get(atom, 0) for form in forms) for atom in atoms})
    scales, kernels = zip(*(in_x.separate(facts.multiply(form, below)) for form in forms), strict=True)
    basis: list[tuple[Form, Vector]] = []
    for at, kernel in enumerate(kernels):
        # An integer key tracks how much of that column the vector holds.
        vector: Vector = {at: ONE, **(in_x.pieces(kernel, fully=True) if scales[at] != ZERO else {})}
        for key, row in basis:
            if (amount := vector.get(key)) is not None:
                for other, entry in row.items():
                    vector[other] = facts.subtract(vector.get(other, ZERO), facts.multiply(amount, entry))
                vector = {other: entry for other, entry in vector.items() if entry != ZERO}
        if keys := [key for key in vector if isinstance(key, Form)]:
            pivot = min(keys, key=lambda key: (len(vector[key]), key))
            basis.append((pivot, {key: facts.divide(entry, vector[pivot]) for key, entry in vector.items()}))
    if keys:
        return None
    del vector[len(columns)]  # the target's own share, which is 1
    amounts = {at: facts.divide(facts.multiply(vector[at], scales[-1]), scales[at]) for at in vector}
    return [amounts.get(at, ZERO).times(-1) for at in range(len(columns))]


def antiderivative(in_x: Univariate, form: Form, *, thorough: bool) -> Term | None:
    """An antiderivative. Unless `thorough`, only the kind that the chain rule gives at once."""
    kernels, seen = list(in_x.pieces(form)), set[Form]()
    if thorough and not all(_is_promising(in_x, kernel) for kernel in kernels):
        return None
    if not thorough:
        kernels = [in_x.separate(form)[1], *(kernels[:_FEW_KERNELS] if len(kernels) > 1 else [])]
    derivatives: dict[Form, Form] = {}
    for _ in range(_ROUNDS if thorough else 1):
        seen.update(kernels)
        for kernel in kernels:
            for guess in (*_by_chain_rule(in_x, kernel), *(_by_family(in_x, kernel) if thorough else ())):
                guess = in_x.separate(guess)[1]
                if guess not in derivatives and guess != ONE and len(derivatives) < _MAX_TERMS:
                    derivatives[guess] = in_x.derivative(guess)
        if derivatives and (amounts := combination(in_x, form, list(derivatives.values()))) is not None:
            return build(
                "Add",
                *(
                    expression(c) * expression(f)
                    for c, f in zip(amounts, derivatives, strict=True)
                    if c != ZERO
                ),
            )
        families = {kernel.without(in_x.atom) for kernel in seen}
        found = dict.fromkeys(kernel for slope in derivatives.values() for kernel in in_x.pieces(slope))
        kernels = [kernel for kernel in found if kernel.without(in_x.atom) not in families]
        if not kernels:
            break
    return None


def special_antiderivative(in_x: Univariate, form: Form) -> Term | None:
    """An antiderivative with incomplete gamma or beta functions, Ei or dilogarithms, one for each term."""
    whole, found = in_x.separate(form)[1], list[Form]()
    for kernel in dict.fromkeys([whole, *in_x.pieces(form)]):
        with suppress(Unproved):
            found += [
                *_incomplete_gamma(in_x, kernel),
                *_incomplete_beta(in_x, kernel),
                *_dilogarithm(in_x, kernel),
            ]
        if found and (amounts := combination(in_x, form, list(map(in_x.derivative, found)))) is not None:
            return build("Add", *(expression(c) * expression(f) for c, f in zip(amounts, found, strict=True)))
    return None


def _rate(in_x: Univariate, form: Form) -> Form:
    return in_x.facts.divide(in_x.derivative(form), form)


def _incomplete_gamma(in_x: Univariate, kernel: Form) -> Iterator[Form]:
    """For a kernel u^(a - 1) exp(-u) du, where u is minus its exponent, up to a constant."""
    facts, u, bases = in_x.facts, in_x.exponent(kernel).times(-1), in_x.all_bases(kernel)
    if in_x.degree(u) == 1 and len(bases) == 1 and in_x.degree(bases[0].form) == 1:
        u = facts.multiply(bases[0].form, facts.divide(in_x.derivative(u), in_x.derivative(bases[0].form)))
    if not in_x.varies(u) or in_x.calls(kernel):
        return
    power = facts.divide(kernel, facts.multiply(in_x.derivative(u), facts.exp(u.times(-1))))
    if not in_x.varies(a := facts.add(ONE, facts.divide(_rate(in_x, power), _rate(in_x, u)))):
        head = "lowergamma" if facts.shows(a, ">") else "uppergamma"
        call = Term("Ei", -expression(u)) if a == ZERO else Term(head, expression(a), expression(u))
        yield from _defined(in_x, call)


def _incomplete_beta(in_x: Univariate, kernel: Form) -> Iterator[Form]:
    """For a kernel w^(a - 1) (1 - w)^(b - 1) dw, where w is a share of a sum of two terms."""
    facts, shares = in_x.facts, list[Form]()
    for atom in in_x.all_bases(kernel) if in_x.exponent(kernel) == ZERO and not in_x.calls(kernel) else ():
        if len(terms := sorted(in_x.summands(atom.form), key=in_x.varies)) == 2:
            ratio = facts.divide(terms[1], terms[0])
            shares += [ratio.times(-1), facts.divide(terms[1], atom.form)]
    for w in shares:
        rest = facts.subtract(ONE, w)
        if facts.shows(w, ">") and facts.shows(rest, ">"):
            rate = _rate(in_x, facts.divide(kernel, in_x.derivative(w)))
            if (amounts := combination(in_x, rate, [_rate(in_x, w), _rate(in_x, rest)])) is not None:
                a, b = (expression(amount) + 1 for amount in amounts)
                calls = (Term("lowerbeta", a, b, expression(w)), Term("lowerbeta", b, a, expression(rest)))
                yield from itertools.islice(_defined(in_x, *calls), 1)


def _dilogarithm(in_x: Univariate, kernel: Form) -> Iterator[Form]:
    """For log(A)/B with A and B linear; and for log(1 + c exp(x))."""
    facts = in_x.facts
    for log in (atom for atom, n in function_factors(kernel).items() if atom.head == "log" and n == 1):
        inner, below = log.args[0], facts.raised(kernel.without(log), -1)
        if (line := in_x.polynomial(below, 1)) and in_x.degree(inner) == 1:
            start = replaced(expression(inner), {in_x.x: expression(in_x.centre(line))})
            yield from _defined(in_x, Term("polylog", 2, 1 - expression(inner) / start))
            yield from _logarithm(in_x, below)
        elif below == ONE and len(terms := in_x.summands(inner)) == 2:
            yield from _defined(in_x, Term("polylog", 2, -expression(facts.divide(*terms))))
            yield from (in_x.power(1), in_x.power(2))


def _is_promising(in_x: Univariate, kernel: Form) -> bool:
    """Whether the guesses here may work. Skipping the others saves 17% on the claims in the tests."""
    poles = [atom for atom in in_x.bases(kernel) if atom.head == "Add"]
    if in_x.exponent(kernel) != ZERO:
        return not poles and not in_x.calls(kernel, "log")
    logs = sum(kernel.factors.get(atom, 0) for atom in in_x.calls(kernel, "log"))
    return all(in_x.degree(atom.form) in (1, 2) for atom in poles) and logs * len(poles) < 3


def _by_chain_rule(in_x: Univariate, kernel: Form) -> Iterator[Form]:
    """F(u), where the kernel may be F'(u) * u' for an exponential, a power or a logarithm F."""
    facts, g = in_x.facts, in_x.exponent(kernel)
    atoms = dict.fromkeys([*in_x.bases(kernel), *filter(in_x.varies, kernel.factors)])
    summands = in_x.summands(g) if any(in_x.exponent(term) != ZERO for term in facts.terms(g)) else []
    for inner, outer in [
        (g, ONE),
        *((term, ONE) for term in summands),
        *((atom.form, atom.form) for atom in atoms or [in_x.atom]),
    ]:
        if (slope := in_x.derivative(inner)) == ZERO:
            continue
        guess = facts.divide(facts.multiply(kernel, outer), slope)
        if not in_x.varies(guess) and outer != ONE:
            yield from _logarithm(in_x, inner)
        elif set(in_x.bases(guess)) <= {*in_x.bases(kernel), in_x.atom}:
            yield guess
    for atom, n in function_factors(kernel).items():  # z^v times a Bessel function of z
        if n == 1 and atom.head.startswith("bessel") and (slope := in_x.derivative(atom.args[1])) != ZERO:
            for step in (1, -1):
                other = facts.call(atom.head, facts.add(atom.args[0], Form(step)), atom.args[1])
                yield facts.divide(facts.multiply(kernel.without(atom), other), slope)
        elif n == 1 and atom.head == "polygamma" and kernel == atom.form:
            order, z = atom.args
            yield (
                facts.call("polygamma", facts.subtract(order, ONE), z)
                if order != ZERO
                else facts.log(facts.gamma(z))
            )
    for atom in in_x.bases(kernel):
        yield from _inverse_functions(in_x, kernel, atom)


def _logarithm(in_x: Univariate, value: Form) -> Iterator[Form]:
    return (in_x.facts.log(side) for side in (value, value.times(-1)) if in_x.facts.shows(side, ">"))


def _defined(in_x: Univariate, *guesses: Term) -> Iterator[Form]:
    for guess in guesses:
        if (value := attempt(tidy(guess), in_x.facts)) is not None:
            yield in_x.facts.form(value)


def _inverse_functions(in_x: Univariate, kernel: Form, atom: FormAtom) -> Iterator[Form]:
    """The arctangent, arcsine or logarithm that goes with a quadratic in a denominator or under a root."""
    facts, parts = in_x.facts, in_x.polynomial(atom.form, 2)
    if parts is None:
        yield from _of_a_quartic(in_x, atom)
        return
    centred, monic = in_x.centred(parts), facts.divide(atom.form, parts[2])
    y, square, gap = map(expression, (centred, monic, facts.subtract(monic, facts.raised(centred, 2))))
    if atom not in under_roots(kernel):
        yield from _defined(in_x, Term("atan", y / sqrt(gap)))
    else:
        yield from _defined(in_x, Term("atan", y / sqrt(-square)), Term("log", y + sqrt(square)))


def _of_a_quartic(in_x: Univariate, atom: FormAtom) -> Iterator[Form]:
    """For 1/(x^4 + p*x^2 + c^2), which is a function of x - c/x, and of x + c/x, over x^2."""
    if (parts := in_x.polynomial(atom.form, 4)) and set(parts) <= {0, 2, 4} and 0 in parts:
        x, (c, p) = in_x.x, (expression(in_x.facts.divide(parts.get(n, ZERO), parts[4])) for n in (0, 2))
        c = sqrt(c)
        ratio = (x**2 + sqrt(2 * c - p) * x + c) / (x**2 - sqrt(2 * c - p) * x + c)
        angles = (Term("atan", (x - side * c / x) / sqrt(p + 2 * side * c)) for side in (1, -1))
        yield from _defined(in_x, *angles, Term("log", ratio))


def _by_family(in_x: Univariate, kernel: Form) -> Iterator[Form]:
    """The kernel times other powers of x, and the new functions that its integral may hold."""
    facts, degree = in_x.facts, kernel.factors.get(in_x.atom, 0)
    family, bases = kernel.without(in_x.atom), [atom for atom in in_x.bases(kernel) if atom.head == "Add"]
    poles = [atom for atom in bases if kernel.factors.get(atom, 0) < 0 or atom in under_roots(kernel)]
    lifted = facts.multiply(family, *(atom.form for atom in poles))
    room = sum((in_x.degree(atom.form) or 0) * -min(lifted.factors.get(atom, 0), 0) for atom in poles)
    for n in range(min(degree + 1, 0), max(degree + 2, room + 1)):
        yield facts.multiply(lifted, in_x.power(n))
    calls = Form(1, function_factors(kernel))
    fresh = list(_error_functions(in_x, in_x.exponent(kernel)))
    if not kernel.powers:
        for atom in (*poles, *([in_x.atom] if degree < 0 else [])):
            fresh += [*_logarithm(in_x, atom.form), *_inverse_functions(in_x, kernel, atom)]
    elif len(poles) + (in_x.atom in in_x.bases(kernel)) == 2 and set(kernel.powers.values()) == {HALF}:
        first, second, *_ = map(expression, (*kernel.powers, ONE))
        fresh += _defined(in_x, Term("atan", sqrt(first / second)))
    for function in fresh:
        yield facts.multiply(calls, function)
        yield function


def _error_functions(in_x: Univariate, g: Form) -> Iterator[Form]:
    """erf(y), where g is -y^2 plus a constant."""
    facts = in_x.facts
    try:
        if parts := in_x.polynomial(g, 2):
            scale = facts.power(parts[2].times(-1), HALF)
            roots = [facts.multiply(scale, in_x.power(1)), facts.divide(parts.get(1, ZERO), scale.times(2))]
            yield from _defined(in_x, Term("erf", expression(facts.subtract(*roots))))
            return
        roots = [facts.power(term.times(-1), HALF) for term in in_x.summands(g)]
    except Unproved:
        return
    if len(roots) == 1:
        yield from _defined(in_x, Term("erf", expression(roots[0])))
    elif len(roots) == 2 and not in_x.varies(facts.multiply(*roots)):
        yield from _defined(
            in_x, *(Term("erf", expression(join(*roots))) for join in (facts.add, facts.subtract))
        )
