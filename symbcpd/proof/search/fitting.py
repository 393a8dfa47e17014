"""Antiderivatives by undetermined coefficients: propose terms, differentiate, and solve a linear system."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp

from symbcpd.proof.checker.forms import HALF, ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.meaning import attempt
from symbcpd.proof.checker.terms import Unproved
from symbcpd.proof.search.shapes import Along, function_factors, under_roots

_ROUNDS = 5
_MAX_TERMS = 48
_FEW_KERNELS = 4
Vector = dict[Any, Form]


def combination(along: Along, target: Form, columns: Sequence[Form]) -> list[Form] | None:
    """Constants c with sum(c[i] * columns[i]) == target, favouring the earlier columns."""
    facts, forms = along.facts, [*columns, target]
    atoms = {atom for form in forms for atom in form.factors if along.moves(atom)}
    below = Form(1, {atom: -min(form.factors.get(atom, 0) for form in forms) for atom in atoms})
    scales, kernels = zip(*(along.separate(facts.multiply(form, below)) for form in forms), strict=True)
    basis: list[tuple[Form, Vector]] = []
    for at, kernel in enumerate(kernels):
        # An integer key tracks how much of that column the vector holds.
        vector: Vector = {at: ONE, **(along.pieces(kernel, fully=True) if scales[at] != ZERO else {})}
        for key, row in basis:
            if (amount := vector.get(key)) is not None:
                for other, entry in row.items():
                    vector[other] = facts.subtract(vector.get(other, ZERO), facts.multiply(amount, entry))
                vector = {other: entry for other, entry in vector.items() if entry != ZERO}
        keys = [key for key in vector if isinstance(key, Form)]
        if keys:
            pivot = min(keys, key=lambda key: (len(vector[key]), key))
            basis.append((pivot, {key: facts.divide(entry, vector[pivot]) for key, entry in vector.items()}))
    if keys:
        return None
    return [
        facts.divide(facts.multiply(vector[at], scales[-1]), scales[at]).times(-1) if at in vector else ZERO
        for at in range(len(columns))
    ]


def primitive(along: Along, form: Form, *, thorough: bool) -> sp.Expr | None:
    """An antiderivative. Unless `thorough`, only the kind that the chain rule gives at once."""
    kernels, seen = list(along.pieces(form)), set[Form]()
    if thorough and not all(_is_promising(along, kernel) for kernel in kernels):
        return None
    if not thorough:
        kernels = [along.separate(form)[1], *(kernels[:_FEW_KERNELS] if len(kernels) > 1 else [])]
    slopes: dict[Form, Form] = {}
    for _ in range(_ROUNDS if thorough else 1):
        seen.update(kernels)
        for kernel in kernels:
            for guess in (*_by_chain_rule(along, kernel), *(_by_family(along, kernel) if thorough else ())):
                guess = along.separate(guess)[1]
                if guess not in slopes and guess != ONE and len(slopes) < _MAX_TERMS:
                    slopes[guess] = along.slope(guess)
        if slopes and (amounts := combination(along, form, list(slopes.values()))) is not None:
            return sp.Add(
                *(expression(c) * expression(guess) for c, guess in zip(amounts, slopes, strict=True))
            )
        families = {_family(along, kernel) for kernel in seen}
        found = dict.fromkeys(kernel for slope in slopes.values() for kernel in along.pieces(slope))
        kernels = [kernel for kernel in found if _family(along, kernel) not in families]
        if not kernels:
            break
    return None


def _is_promising(along: Along, kernel: Form) -> bool:
    """Whether the proposals here have a chance. A failure is slow, and a substitution may still help."""
    poles = [atom for atom in along.bases(kernel) if atom.head is sp.Add]
    if along.exponent(kernel) != ZERO:
        return not poles and not along.calls(kernel, sp.log)
    logs = sum(kernel.factors.get(atom, 0) for atom in along.calls(kernel, sp.log))
    return all(along.degree(atom.form) in (1, 2) for atom in poles) and logs * len(poles) < 3


def _family(along: Along, kernel: Form) -> Form:
    return kernel.without(along.atom)


def _by_chain_rule(along: Along, kernel: Form) -> Iterator[Form]:
    """F(u), where the kernel may be F'(u) * u' for an exponential, a power or a logarithm F."""
    facts, g = along.facts, along.exponent(kernel)
    inners = [
        atom.form for atom in dict.fromkeys([*along.bases(kernel), *filter(along.moves, kernel.factors)])
    ]
    for inner, outer in [(g, ONE), *((inner, inner) for inner in inners or [along.power(1)])]:
        if (slope := along.slope(inner)) == ZERO:
            continue
        guess = facts.divide(facts.multiply(kernel, outer), slope)
        if not along.moves(guess) and outer != ONE:
            yield from _logarithm(along, inner)
        elif set(along.bases(guess)) <= {*along.bases(kernel), along.atom}:
            yield guess
    for atom in along.bases(kernel):
        yield from _inverse_functions(along, kernel, atom)


def _logarithm(along: Along, value: Form) -> Iterator[Form]:
    for side in (value, value.times(-1)):
        if along.facts.shows(side, ">"):
            yield along.facts.log(side)


def _defined(along: Along, *guesses: sp.Expr) -> Iterator[Form]:
    for guess in guesses:
        if (value := attempt(guess, along.facts)) is not None:
            yield along.facts.form(value)


def _inverse_functions(along: Along, kernel: Form, atom: FormAtom) -> Iterator[Form]:
    """The arctangent, arcsine or logarithm that goes with a quadratic under the line or under a root."""
    facts, parts = along.facts, along.polynomial(atom.form)
    if parts is None or max(parts) != 2:
        return
    centred = along.centred(parts)
    monic = facts.divide(atom.form, parts[2])
    y, square, gap = map(expression, (centred, monic, facts.subtract(monic, facts.raised(centred, 2))))
    if atom not in under_roots(kernel):
        yield from _defined(along, sp.atan(y / sp.sqrt(gap)))
    else:
        yield from _defined(along, sp.atan(y / sp.sqrt(-square)), sp.log(y + sp.sqrt(square)))


def _by_family(along: Along, kernel: Form) -> Iterator[Form]:
    """The kernel times other powers of x, and the new functions that its integral may hold."""
    facts, degree = along.facts, kernel.factors.get(along.atom, 0)
    family, bases = _family(along, kernel), [atom for atom in along.bases(kernel) if atom.head is sp.Add]
    poles = [atom for atom in bases if kernel.factors.get(atom, 0) < 0 or atom in under_roots(kernel)]
    lifted = facts.multiply(family, *(atom.form for atom in poles))
    room = sum((along.degree(atom.form) or 0) * -min(lifted.factors.get(atom, 0), 0) for atom in poles)
    for n in range(min(degree + 1, 0), max(degree + 2, room + 1)):
        yield facts.multiply(lifted, along.power(n))
    calls = Form(1, function_factors(kernel))
    fresh = list(_error_functions(along, along.exponent(kernel)))
    if not kernel.powers:
        for atom in (*poles, *([along.atom] if degree < 0 else [])):
            fresh += [*_logarithm(along, atom.form), *_inverse_functions(along, kernel, atom)]
    elif len(poles) + (along.atom in along.bases(kernel)) == 2 and set(kernel.powers.values()) == {HALF}:
        first, second, *_ = map(expression, (*kernel.powers, ONE))
        fresh += _defined(along, sp.atan(sp.sqrt(first / second)))
    for function in fresh:
        yield facts.multiply(calls, function)
        yield function


def _error_functions(along: Along, g: Form) -> Iterator[Form]:
    """erf(y), where g is -y^2 but for a constant."""
    facts = along.facts
    try:
        if (parts := along.polynomial(g)) is not None and max(parts, default=0) == 2:
            scale = facts.power(parts[2].times(-1), HALF)
            roots = [facts.multiply(scale, along.power(1)), facts.divide(parts.get(1, ZERO), scale.times(2))]
            yield from _defined(along, sp.erf(expression(facts.subtract(*roots))))
            return
        terms = [facts.multiply(constant, kernel) for kernel, constant in along.pieces(g).items()]
        roots = [facts.power(term.times(-1), HALF) for term in terms]
    except Unproved:
        return
    if len(roots) == 1:
        yield from _defined(along, sp.erf(expression(roots[0])))
    elif len(roots) == 2 and not along.moves(facts.multiply(*roots)):
        yield from _defined(
            along, *(sp.erf(expression(join(*roots))) for join in (facts.add, facts.subtract))
        )
