"""The moves on an integral with sin or cos: periodic bodies, and Fourier transforms."""

from collections.abc import Iterator
from functools import reduce

from flint import fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.forms import HALF, ONE, PI, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.meaning import attempt, holds
from symbcpd.proof.checker.terms import (
    MINUS_OO,
    OO,
    Term,
    Unproved,
    as_term,
    relation,
    replaced,
    sqrt,
)
from symbcpd.proof.search import special
from symbcpd.proof.search.antiderivatives import combination
from symbcpd.proof.search.substitutions import change, change_to, new_variable
from symbcpd.proof.search.univariate import Goal, Move, under_roots

_ZERO, _PI = as_term(0), expression(PI)
_WAVES = ("sin", "cos")
_MOST_WAVES = 64
Spectrum = dict[Form, Form]
"""For each angle, the amplitude of its cosine."""


def waves_in(goal: Goal, form: Form) -> list[FormAtom]:
    """The sines and cosines of x, wherever they stand in a form."""
    inner = [*form.powers, *form.powers.values(), *(part for atom in form.factors for part in atom.args)]
    found = [wave for part in inner if goal.varies(part) for wave in waves_in(goal, part)]
    return found + [atom for atom in form.factors if atom.head in _WAVES and goal.varies(atom)]


def moves(goal: Goal) -> Iterator[Move]:
    waves = waves_in(goal, goal.form)
    innermost = [wave.args[0] for wave in waves if not waves_in(goal, wave.args[0])]
    if curved := [angle for angle in innermost if goal.degree(angle) != 1]:
        yield from change(goal, curved[0])
    elif goal.span.is_infinite or not waves_in(goal, goal.facts.divide(goal.form, _polynomial_part(goal))):
        yield from _transform(goal)
    else:
        yield from _periodic(goal, waves)


def _polynomial_part(goal: Goal) -> Form:
    """The factors that are polynomials in sines and cosines of linear angles, and in x."""

    def is_polynomial(atom: FormAtom) -> bool:
        if atom.head in _WAVES and goal.varies(atom):
            return goal.degree(atom.args[0]) == 1
        parts = (item for term in atom.args for item in term.factors.items())
        is_sum = atom.head == "Add" and not any(
            waves_in(goal, Form(1, {}, term.powers)) for term in atom.args
        )
        return is_sum and all(
            not waves_in(goal, part.form) or (n > 0 and is_polynomial(part)) for part, n in parts
        )

    factors = goal.form.factors.items()
    return Form(
        1, {atom: n for atom, n in factors if n > 0 and waves_in(goal, atom.form) and is_polynomial(atom)}
    )


def _harmonics(goal: Goal) -> list[Form]:
    """The body as a sum, in which each term has at most one sine or cosine of a multiple of x as a factor."""
    facts, polynomial, found = goal.facts, _polynomial_part(goal), dict[Form, list[Form]]()
    for term in facts.terms(polynomial):
        waves = {atom: n for atom, n in term.factors.items() if atom.head in _WAVES and goal.varies(atom)}
        spectrum = [(ZERO, term.without(*waves))]  # angles, with the amplitudes of their cosines
        for atom in (atom for atom, n in waves.items() for _ in range(n)):
            angle = facts.subtract(atom.args[0], PI.times(fmpq(atom.head == "sin", 2)))
            pairs = (
                (facts.add(at, angle.times(side)), c.times(HALF.number))
                for at, c in spectrum
                for side in (1, -1)
            )
            if len(spectrum := list(pairs)) > _MOST_WAVES * 4:
                raise Unproved("it has too many sines and cosines")
        for angle, amplitude in spectrum:
            moving = facts.multiply(goal.power(1), goal.derivative(angle))
            phase = facts.subtract(angle, moving)
            for head, side in (("cos", 1), ("sin", -1)):
                wave = facts.call(head, moving)
                part = facts.multiply(amplitude, wave, facts.call(head, phase)).times(side)
                found.setdefault(goal.separate(wave)[1], []).append(part)
    rest = facts.divide(goal.form, polynomial)
    return [facts.multiply(rest, total) for parts in found.values() if (total := facts.add(*parts)) != ZERO]


def _one_harmonic(goal: Goal) -> Iterator[Move]:
    """The move that separates the harmonics, unless the body is a single one."""
    if (parts := _harmonics(goal)) != [goal.form]:
        yield "linear", goal.parts(parts)


def _frequency(goal: Goal) -> tuple[str, Term]:
    """The one wave that is a factor: sin or cos, and its multiple of x, made positive if that can be."""
    for atom in _polynomial_part(goal).factors:
        rate = goal.derivative(atom.args[0])
        return atom.head, expression(rate.times(-1 if goal.facts.shows(rate, "<") else 1))
    return "cos", _ZERO


def _transform(goal: Goal) -> Iterator[Move]:
    """A weight times a polynomial in sines and cosines."""
    facts, x, waves = goal.facts, goal.power(1), _polynomial_part(goal)
    weight = goal.separate(facts.divide(goal.form, waves))[1]
    g, bases, power = goal.exponent(weight), goal.all_bases(weight), goal.exponent_of(weight, goal.atom)
    if waves_in(goal, weight):
        return
    if (u := _standard_variable(goal, weight)) is not None and u != x:
        yield from change(goal, u)
    elif goal.lo == MINUS_OO or (goal.hi != OO and goal.runs(-goal.hi, goal.hi)):
        yield from [goal.reflection()] if goal.runs(-goal.hi, goal.hi) else change(goal, x.times(-1))
    elif weight == goal.power(weight.factors.get(goal.atom, 0)) and power.number < -1:
        yield from special.by_parts(goal, waves)
    elif (move := next(_one_harmonic(goal), None)) is not None:
        yield move
    else:
        head, t = _frequency(goal)
        a, sums = expression(power) + 1, [atom for atom in bases if atom.head == "Add"]
        v = expression(goal.exponent_of(weight, sums[0] if sums else goal.atom))
        if goal.degree(g) == 2 and power == ZERO:
            yield from goal.fitting("gaussian_wave_integral", t)
        elif goal.degree(g) == 2 and power.is_rational and power.number > 0:
            yield _by_parts_with(goal)
        elif goal.hi != OO:
            edge = facts.add(*(goal.exponent_of(weight, atom) for atom in sums[:1]))
            yield from goal.fitting("bessel_j_integral", expression(edge) + HALF.number, t)
        elif goal.degree(g) == 1 and not sums:
            yield from goal.fitting("damped_sine_integral", t)
            yield from goal.fitting("gamma_wave_integral", a, t, _PI / 2 if head == "sin" else _ZERO)
        elif g != ZERO:
            yield from goal.fitting("sech_wave_integral", t)
            yield from goal.fitting("logistic_wave_integral", t)
        elif head == "cos" and len(sums) == 1 and power == ZERO:
            yield from goal.fitting("basset_integral", -v - HALF.number, t)
        elif head == "cos" and sums and (parts := _in_powers(goal, weight)):
            yield (
                "linear",
                goal.parts(facts.multiply(goal.form, facts.divide(part, weight)) for part in parts),
            )
        elif head == "sin" and not sums:
            yield from goal.fitting("sine_integral", a, t)
        else:  # by parts the other way, which exchanges sin and cos
            yield from special.by_parts(goal, weight)


def _in_powers(goal: Goal, weight: Form) -> list[Form]:
    """A rational weight as a sum of multiples of powers of its denominators."""
    powers = [Form(1, {atom: m}) for atom, n in weight.sums.items() for m in range(n, 0)]
    amounts = combination(goal, weight, powers) or []
    return [goal.facts.multiply(c, power) for c, power in zip(amounts, powers, strict=False) if c != ZERO]


def _standard_variable(goal: Goal, weight: Form) -> Form | None:
    """The linear function of x in which a weight has the form that an axiom has."""
    facts, g = goal.facts, goal.exponent(weight)
    sums = [atom.form for atom in goal.bases(weight) if atom.head == "Add"]
    if quadratic := goal.polynomial(g, 2):
        return facts.multiply(facts.power(quadratic[2].times(-2), HALF), goal.centred(quadratic))
    product = facts.multiply(*sums)
    if g == ZERO and (quadratic := goal.polynomial(product, 2)):
        centred = goal.centred(quadratic)
        gap = facts.subtract(facts.divide(product, quadratic[2]), facts.raised(centred, 2))
        return facts.divide(centred, facts.power(gap.times(-1 if facts.shows(gap, "<") else 1), HALF))
    if len(sums) == 1 and len(terms := goal.summands(sums[0])) == 2:  # the weight may be a power of cosh(u)
        ratio = facts.divide(*terms)
        if facts.shows(ratio, ">") and goal.degree(u := facts.log(ratio).times(HALF.number)) == 1:
            return u.times(-1) if facts.shows(goal.derivative(u), "<") else u
    if goal.degree(g) == 1 and not sums and goal.hi == OO and goal.lo != MINUS_OO:
        return facts.multiply(goal.derivative(g), facts.subtract(facts.form(goal.lo), goal.power(1)))
    return None


def _by_parts_with(
    goal: Goal,
) -> Move:
    """x^n exp(-x^2/2) times a wave: integrate x exp(-x^2/2), and differentiate the rest."""
    whole = goal.facts.divide(goal.form, goal.power(1)).times(-1)
    left = goal.facts.subtract(goal.form, goal.derivative(whole))
    return "antiderivative", (goal.multiple(whole), *goal.parts([left]))


def _is_same_at(goal: Goal, place: Term, factor: int = 1) -> bool:
    """Whether the body at another place is `factor` times the body at x."""
    image = attempt(replaced(goal.moving, {goal.x: place}), goal.facts)
    return image is not None and holds(relation(image, "==", factor * goal.moving), goal.facts)


def _periodic(goal: Goal, waves: list[FormAtom]) -> Iterator[Move]:
    """A body over a finite range that is no polynomial in its sines and cosines."""
    facts, outside, x = goal.facts, goal.span.outside, goal.x
    deep = waves_in(goal, rest := facts.divide(goal.form, _polynomial_part(goal)))
    lines = [line for wave in deep if (line := goal.polynomial(wave.args[0], 1))]
    rate, offset = lines[0][1], lines[0].get(0, ZERO)
    shares = [facts.divide(line[1], rate) for line in lines]
    if all(share.is_rational for share in shares):
        rate = rate.times(reduce(fmpq.gcd, [share.number for share in shares]))
    if rate not in (ONE, ONE.times(-1)):
        yield from change(goal, facts.multiply(rate, goal.power(1)))
        return
    shift, g = expression(facts.divide(offset, rate).times(-1)), goal.exponent(rest)
    cosine, sine = (facts.call(head, goal.power(1)) for head in ("cos", "sin"))
    if set(amounts := goal.pieces(g)) == {cosine, sine}:
        shift = Term("atan", expression(facts.divide(amounts[sine], amounts[cosine])))
    elif set(amounts) == {sine}:
        shift = _PI / 2
    is_period = goal.runs(goal.lo, goal.lo + 2 * _PI) and _is_same_at(goal, x + 2 * _PI)
    if is_period and (shift != 0 or not goal.runs(-_PI, _PI)) and attempt(goal.moving, outside.copy(x)):
        yield "rotate", (shift, -_PI)
        return
    if shift != 0 and offset != ZERO:
        yield from change(goal, facts.subtract(goal.power(1), facts.form(shift)))
        return
    if _within(goal, 1, 2) or _within(goal, -2, 0):
        yield from change(goal, facts.form((_PI if _within(goal, 1, 2) else _ZERO) - x))
        return
    centre = tidy((goal.lo + goal.hi) / 2)
    is_symmetric = any(_is_same_at(goal, 2 * centre - x, side) for side in (1, -1))
    is_in_x = goal.atom in goal.all_bases(goal.form) or goal.atom in goal.form.factors
    if set(amounts) == {cosine} and goal.runs(_ZERO, _PI) and not _is_same_at(goal, -x, -1):
        if (move := next(_one_harmonic(goal), None)) is not None:
            yield move
        yield from goal.fitting("bessel_i_integral", _frequency(goal)[1], expression(amounts[cosine]))
    head, n = _frequency(goal)
    if head == "cos" and not n.is_number and (poles := goal.bases(rest)):
        parts = goal.pieces(poles[0].form)
        if set(parts) == {ONE, cosine}:  # a multiple of 1 - 2*r*cos(x) + r^2
            q = expression(facts.divide(parts[cosine], parts[ONE]))
            if (r := attempt(-q / (1 + sqrt(1 - q**2)), outside)) is not None:
                yield from goal.fitting("poisson_kernel_integral", n, expression(outside.form(r)))
    if (is_symmetric or is_in_x or (g != ZERO and centre == 0)) and not _within(goal, 0, 1):
        yield goal.reflection()
    yield from _substitutions(goal, g != ZERO or len(lines) < len(deep))
    if goal.runs(_ZERO, _PI / 2):
        yield goal.reflection()


def _within(goal: Goal, first: int, last: int) -> bool:
    """Whether the range lies between these multiples of pi/2."""
    ends = (relation(first * _PI / 2, "<=", goal.lo), relation(goal.hi, "<=", last * _PI / 2))
    return holds(Term("And", *ends), goal.span.outside)


def _substitutions(goal: Goal, is_transcendental: bool) -> Iterator[Move]:
    """Bioche's rules, and the tangent of the half angle; on a longer range, a cut at a multiple of pi/2."""
    facts, x, t = goal.facts, goal.x, new_variable(goal)
    cosine, sine, arcsine = Term("cos", x), Term("sin", x), Term("atan", t / sqrt(1 - t**2))
    heads = {
        wave.head
        for wave in waves_in(goal, facts.divide(goal.form, _polynomial_part(goal)))
        if wave.args[0] == goal.power(1)
    }
    is_of_powers = bool(goal.form.powers or goal.calls(goal.form, "log"))
    has_roots = any(atom.head == "Add" for atom in under_roots(goal.form))
    if (
        _within(goal, 0, 2)
        and heads == {"cos"}
        and (is_transcendental or has_roots or _is_same_at(goal, -x, -1))
    ):
        yield from change_to(goal, cosine, _PI / 2 - arcsine, -1)
    elif (
        _within(goal, -1, 1)
        and heads == {"sin"}
        and (is_transcendental or has_roots or _is_same_at(goal, _PI - x, -1))
    ):
        yield from change_to(goal, sine, arcsine, 1)
    elif _within(goal, -1, 1) and (is_of_powers or _is_same_at(goal, x + _PI)):
        yield from change_to(goal, sine / cosine, Term("atan", t), 1)
    elif _within(goal, -2, 2) and not is_transcendental:
        yield from change_to(goal, Term("sin", x / 2) / Term("cos", x / 2), 2 * Term("atan", t), 1)
    elif not _within(goal, -2, 2):
        turns = ((n * _PI) for n in (1, -1, 2, 3))
        inside = [
            at
            for at in turns
            if holds(Term("And", relation(goal.lo, "<", at), relation(at, "<", goal.hi)), goal.span.outside)
        ]
        yield from [("split", (inside[0],))] if inside else change(goal, facts.form(x - 2 * _PI))
