"""The moves on a sum whose value needs special functions, and those on a product."""

from collections.abc import Iterator

from flint import fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.forms import MINUS_ONE, ONE, ZERO, Form, expression
from symbcpd.proof.checker.meaning import attempt, holds, reduced
from symbcpd.proof.checker.terms import MINUS_OO, OO, PI, Term, as_term, build, relation, replaced, sqrt
from symbcpd.proof.checker.trigonometry import in_common_angles
from symbcpd.proof.search.antiderivatives import combination
from symbcpd.proof.search.univariate import Goal, Move, Univariate

_ZERO, _ONE = as_term(0), as_term(1)
_MOST_PARAMETERS = 8


def shifted(in_x: Univariate, rational: Form, by: int) -> Form:
    return in_x.facts.form(replaced(expression(rational), {in_x.x: in_x.x + by}))


def ratio_of(in_x: Univariate, pure: Form) -> Form | None:
    """H(k + 1)/H(k), for a product of powers, gamma functions and polynomials, if that is rational."""
    facts, parts = in_x.facts, []
    for radicand, exponent in pure.powers.items():
        if in_x.varies(radicand) or in_x.degree(exponent) != 1:
            return None
        parts.append(facts.root(radicand, in_x.derivative(exponent)))
    for atom, n in pure.factors.items():
        if in_x.degree(atom.form):
            parts.append(facts.raised(facts.divide(shifted(in_x, atom.form, 1), atom.form), n))
            continue
        step = in_x.derivative(atom.args[0]) if atom.head == "gamma" else None
        if step is None or not step.is_rational or step.number.q != 1:
            return None
        size = int(step.number)
        offsets = range(size) if size > 0 else range(size, 0)
        parts += [facts.raised(facts.add(atom.args[0], Form(at)), n if size > 0 else -n) for at in offsets]
    return facts.multiply(*parts)


def _factored_ratio(goal: Goal) -> tuple[Form, list[Form], list[Form]] | None:
    """z, and the a and b, where the ratio of successive terms is z*(k + a).../(k + b)...."""
    facts = goal.facts
    if (ratio := ratio_of(goal, goal.separate(goal.form)[1])) is None:
        return None
    (z, kernel), sides = goal.separate(ratio), (list[Form](), list[Form]())
    for atom, n in kernel.factors.items():
        if (line := goal.polynomial(atom.form, 1)) is None:
            return None
        z = facts.multiply(z, facts.raised(line[1], n))
        sides[n < 0].extend([goal.centre(line).times(-1)] * abs(n))
    return (z, *sides) if len(sides[0] + sides[1]) <= _MOST_PARAMETERS else None


def hypergeometric(goal: Goal) -> Iterator[Move]:
    """A sum from 0 whose terms have a rational ratio: pFq, or with a last term one of the finite theorems."""
    if (found := _factored_ratio(goal)) is None:
        return
    facts, (z, upper, lower) = goal.facts, found
    if not goal.runs(_ZERO, goal.hi):
        yield from [("split", (_ZERO,))] * _is_tail(goal, lower)
        yield "reindex", (_ONE, goal.lo)
        return
    upper, lower = (upper, lower) if ONE in lower else ([*upper, ONE], [*lower, ONE])
    lower.remove(ONE)
    top, bottom, ratio = list(map(expression, upper)), list(map(expression, lower)), expression(z)
    if goal.hi == OO and all(facts.shows(parameter, ">") for parameter in upper + lower):
        if (first := attempt(replaced(goal.body, {goal.x: 0}), goal.span.outside)) is not None:
            yield "hypergeometric_series", (first, Term("hyper", len(top), *top, *bottom, ratio))
    elif goal.hi == OO:
        yield "split", (_ONE,)
    elif (len(top), len(bottom)) == (2, 1) and z == ONE and (end := facts.form(-goal.hi)) in upper:
        a, c = top[1 - upper.index(end)], bottom[0]
        yield from goal.fitting("vandermonde_theorem", -a, c - 1)
        yield from goal.fitting("rising_vandermonde_theorem", a, 1 - c - goal.hi)
    elif not top and not bottom:
        yield from goal.fitting("poisson_tail_theorem", ratio)
    elif len(top) == 1 and not bottom:
        yield from goal.fitting("binomial_tail_theorem", -top[0], ratio / (ratio - 1))
        yield from goal.fitting("negative_binomial_tail_theorem", top[0], ratio)


def _is_tail(goal: Goal, lower: list[Form]) -> bool:
    """Whether it is what a sum with 1/k! leaves after some terms."""
    is_later = not goal.lo.is_number and holds(relation(goal.lo, ">"), goal.span.outside)
    return is_later and lower == [ONE]


def by_axiom(goal: Goal) -> Iterator[Move]:
    """The series of the polylogarithm, the harmonic numbers, coth and the Bessel functions."""
    facts, kernel = goal.facts, goal.separate(goal.form)[1]
    rates = [
        (r, goal.derivative(e)) for r, e in kernel.powers.items() if goal.varies(e) and not goal.varies(r)
    ]
    if any(goal.varies(rate) for _, rate in rates):
        return
    z = expression(facts.multiply(*(facts.root(r, rate) for r, rate in rates)))
    s, bases = -expression(goal.exponent_of(kernel, goal.atom)), goal.all_bases(kernel)
    if (calls := goal.calls(kernel, "sin", "cos")) and (line := goal.polynomial(calls[0].args[0], 1)):
        phase = PI * fmpq(calls[0].head == "sin", 2) - expression(line.get(0, ZERO))
        yield from goal.fitting("exponential_wave_series", z, expression(line[1]), phase)
        for axiom in ("sawtooth_series", "parabola_series"):
            yield from goal.fitting(axiom, expression(line[1]))
    elif (calls := goal.calls(kernel, "besseli")) and goal.runs(MINUS_OO, OO):
        yield from goal.fitting("bessel_series", expression(calls[0].args[1]), z)
    elif bases == [goal.atom] and not goal.calls(kernel) and not (s.is_whole and s.number <= 0):
        if goal.lo.is_whole and goal.lo != 1:
            yield "split", (_ONE,)
        yield from (
            goal.fitting("polylog_series", s, z) if goal.hi == OO else goal.fitting("harmonic_series", s)
        )
    elif len(bases) == 1 and (parts := goal.polynomial(bases[0].form, 2)) and set(parts) == {0, 2} and z == 1:
        if goal.runs(_ZERO, OO):
            yield "split", (_ONE,)
        yield from goal.fitting("coth_series", sqrt(expression(facts.divide(parts[0], parts[2]))))


def _primitives(goal: Goal) -> Iterator[Term]:
    """Candidate terms of an antidifference that hold polygamma, zeta, log(gamma), sin or cos."""
    k, kernels = goal.x, list(goal.pieces(goal.form))
    degree = max(kernel.factors.get(goal.atom, 0) for kernel in kernels)
    powers = [k**n for n in range(max(degree, 0) + 2)]
    yield from powers[1:]
    for kernel in kernels:
        sign = as_term(-1) ** k if MINUS_ONE in kernel.powers else None
        logs = [atom for log in goal.calls(kernel, "log") for atom in log.args[0].factors]
        for atom in (*goal.all_bases(kernel), *logs):
            if (line := goal.polynomial(atom.form, 1)) is None:
                continue
            z, exponent = expression(goal.centred(line)), goal.exponent_of(kernel, atom)
            if atom in logs:
                yield from (Term("loggamma", z), Term("loggamma", 1 - z))
            if not exponent.is_rational or exponent.number.q > 1:
                yield Term("zeta", -expression(exponent), z)
                continue
            for m in range(-int(exponent.number)):
                halves = Term("polygamma", m, z / 2) - Term("polygamma", m, (z + 1) / 2)
                yield from [sign * halves] if sign else (Term("polygamma", m, z), Term("polygamma", m, 1 - z))
        growth = expression(Form(1, {}, {r: e for r, e in kernel.powers.items() if not goal.varies(r)}))
        yield growth
        for atom in goal.calls(kernel, "polygamma", "sin", "cos"):
            heads = [atom.head] if atom.head == "polygamma" else ["sin", "cos"]
            calls = [Term(head, *map(expression, atom.args)) for head in heads]
            if growth == 1 and len(heads) == 2:  # the half angles give the simplest form
                calls = [replaced(call, {k: k - fmpq(1, 2)}) for call in calls]
            yield from (growth * power * call for call in calls for power in powers)


def telescoped(goal: Goal) -> Iterator[Move]:
    """Write the term as G(k + 1) - G(k), where G is made of `_primitives`."""
    facts, k, wider, changes = goal.facts, goal.x, goal.span.region(">=", beyond=1), dict[Term, Form]()
    for guess in dict.fromkeys(map(tidy, _primitives(goal))):
        if (value := attempt(guess, wider)) is not None:
            change = facts.form(in_common_angles(facts, reduced(replaced(value, {k: k + 1}) - value, facts)))
            changes |= {value: change} if change != ZERO else {}
    target = facts.form(in_common_angles(facts, goal.moving))
    by_parts = goal.calls(goal.form, "polygamma") and any(kernel.powers for kernel in goal.pieces(goal.form))
    pieces = (kernel for change in changes.values() for kernel in goal.pieces(change)) if by_parts else ()
    rest = [kernel for kernel in dict.fromkeys(pieces) if not goal.calls(kernel)]
    if changes and (amounts := combination(goal, target, [*changes.values(), *rest])) is not None:
        found = (expression(c) * guess for c, guess in zip(amounts, changes, strict=False) if c != ZERO)
        left = [part for part in map(facts.multiply, amounts[len(changes) :], rest) if part != ZERO]
        yield "telescope", (goal.constant * build("Add", *found), *goal.parts(left))


def product_moves(goal: Goal) -> Iterator[Move]:
    """Induction for a constant times linear factors; else the sum of the logarithms."""
    facts, (constant, kernel) = goal.facts, goal.separate(goal.form)
    partial = [goal.multiple(constant) ** (goal.x - goal.lo)]
    for atom, n in kernel.factors.items():
        if (line := goal.polynomial(atom.form, 1)) is None:
            break
        z = expression(goal.centred(line))
        side = -1 if facts.shows(goal.centred(line), "<") else 1
        now = Term("gamma", z) if side > 0 else 1 / Term("gamma", 1 - z)
        slope = side * expression(line[1])
        partial.append((slope ** (goal.x - goal.lo) * now / replaced(now, {goal.x: goal.lo})) ** n)
    else:
        if not kernel.powers:
            yield "induction", (build("Mul", *partial),)
    yield "logarithm", ()
