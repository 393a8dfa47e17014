"""Rewrite rules that keep floats from losing digits to cancellation, as they would in 1 - exp(-x).

A sum is rewritten only if its form shows that terms cancel: over a common denominator, as a ratio near 1, or
in its Taylor series. Most new forms apply only where the sum is small beside its terms, and the formula as
typed serves elsewhere. Terms that are merely close, as in x - y, are left alone: there the inputs' own
rounding costs as much. `error_bounds` guards whatever these rules miss.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import combinations, islice, product
from math import lcm
from typing import Any

import sympy as sp
from sympy.codegen.cfunctions import log1p

from symbcpd.symbolic.floats import identities
from symbcpd.symbolic.floats.expansion import MILD_POWER, MOST_TERMS, collected, is_close, is_mild
from symbcpd.symbolic.floats.hyperbolic import cancelling_terms
from symbcpd.symbolic.floats.identities import DIFFERENCES, NEAR_ONE, OVER_ARGUMENT, Expm1, with_paired_gammas
from symbcpd.symbolic.floats.operations import Final, IfCancelling, IfSmall, Magnitude
from symbcpd.symbolic.floats.series import Polynomial, taylor
from symbcpd.symbolic.numbers import build

_ONE, _HALF, _EIGHTH = sp.S.One, sp.S.Half, sp.Rational(1, 8)
_MOST_PAIRED = 8
_ANY = sp.Dummy()
_LARGEST_EXPONENT = sp.Integer(700)
_LARGEST_DIVISOR = sp.Integer(2) ** 500  # a derivative takes its square


@lru_cache(maxsize=8192)
def without_cancellation(expr: sp.Basic) -> sp.Basic:
    """`expr` itself, with each part that would cancel in another form.

    >>> x = sp.Symbol("x")
    >>> without_cancellation(sp.log(1 + x) / (1 - sp.exp(-x)))
    -log1p(x)/Expm1(-x)
    """
    if not expr.args or isinstance(expr, IfSmall | Final | sp.Indexed) or getattr(expr, "is_number", False):
        return expr
    if expr.is_Add and expr.has(sp.loggamma):
        return with_paired_gammas(_or_else(_sum(expr), expr), sp.loggamma)
    if expr.is_Add:
        return _or_else(_sum(expr), expr)
    if expr.is_Mul:
        return _quotient(by_parts(expr))
    if type(expr) in NEAR_ONE:
        return _or_else(_near_one(expr), expr)
    if expr.is_Pow and not is_mild(expr.exp) and (excess := _minus_one(expr.base)) is not None:
        near = sp.exp(without_cancellation(expr.exp) * log1p(excess, evaluate=False))
        return IfSmall(excess, _EIGHTH, near, by_parts(expr))
    if isinstance(expr, sp.Piecewise):
        signs = {each: sign for pair in expr.args for each, sign in _as_signs(pair.cond)}
        if signs:
            pairs = (
                (without_cancellation(value), by_parts(cond.xreplace(signs))) for value, cond in expr.args
            )
            return sp.Piecewise(*pairs, evaluate=False)
    return by_parts(expr)


def _as_signs(condition: sp.Basic) -> Iterable[tuple[sp.Rel, sp.Rel]]:
    """Each a < b with a - b < 0, where a rule rewrites that difference: in floats, tanh(25) < 1 is false."""
    for each in condition.atoms(sp.Rel):
        if 0 not in each.args and all(isinstance(side, sp.Expr) for side in each.args):
            difference = each.lhs - each.rhs
            if difference.is_Add and not difference.is_number and _sum(difference) is not None:
                yield each, each.func(difference, 0, evaluate=False)


def cancels(expr: sp.Expr) -> bool:
    """Whether some rule rewrites the formula."""
    return bool(without_cancellation(expr) != expr)


def _or_else(rewritten: sp.Expr | None, expr: sp.Expr) -> sp.Expr:
    return by_parts(expr) if rewritten is None else rewritten


def by_parts(expr: sp.Basic, rewrite: Callable[[Any], sp.Basic] = without_cancellation) -> sp.Basic:
    """The same operation on the rewritten arguments."""
    args = tuple(map(rewrite, expr.args))
    return expr if args == expr.args else build(Magnitude if expr.func is sp.Abs else expr.func, *args)


def _quotient(expr: sp.Expr) -> sp.Expr:
    """With expm1(a x)/a, x/sinh(x) or (x - sin(x))/x^3 as one series, where its derivative cancels."""
    factors = sp.Mul.make_args(expr)
    divisors = {each.base for each in factors if each.is_Pow and each.exp.is_negative}
    for choice in (each for each in factors if isinstance(each, IfSmall) and each.args[2].has(Polynomial)):
        if choice.args[0] in divisors:
            rest = sp.Mul(*(each for each in factors if each is not choice))
            return IfSmall(*choice.args[:2], *(rest * each for each in choice.args[2:]))
    below = {each.base for each in factors if each.is_Pow and each.exp == -1 and not each.is_number}
    above = {each for each in factors if not each.is_number}
    for factor in factors if below else ():
        is_divisor = factor.is_Pow and factor.exp == -1
        base, power, opposite = (factor.base, -1, above) if is_divisor else (factor, 1, below)
        sign, function = (base.args[2] if isinstance(base, IfSmall) else base).as_coeff_Mul()
        if type(function) in OVER_ARGUMENT and opposite.intersection(sp.Mul.make_args(u := function.args[0])):
            series = sign * u * Polynomial(u, *OVER_ARGUMENT[type(function)])
            near = sp.Mul(series**power, *(each for each in factors if each is not factor))
            return IfSmall(u, identities.SERIES_RADIUS, near, expr)
    return expr


def _near_one(expr: sp.Expr) -> sp.Expr | None:
    """A function that is 0 at 1, from its argument's distance to 1; None if that gains nothing."""
    (argument,) = expr.args
    is_softplus = isinstance(expr, sp.log) and isinstance(argument - 1, sp.exp)  # LogAddExp serves that
    if is_softplus or isinstance(argument, sp.exp) or (excess := _minus_one(argument)) is None:
        return None
    near = NEAR_ONE[type(expr)](excess)
    is_plain = not argument.atoms(sp.Function) and all(is_mild(each.exp) for each in argument.atoms(sp.Pow))
    if is_plain and excess == argument - 1 and not cancels(argument):
        return near
    return IfSmall(excess, _HALF, near, by_parts(expr))


def _minus_one(value: sp.Expr) -> sp.Expr | None:
    """value - 1 in a form that is more accurate than the subtraction; None if there is none."""
    if value.is_number:
        return value - 1 if is_close(value, _ONE) else None
    if value.is_Add and is_close(value.as_coeff_Add()[0], _ONE):
        return without_cancellation(value - 1)
    return _sum(value - 1) if (value - 1).is_Add else None


@lru_cache(maxsize=8192)
def _sum(expr: sp.Add) -> sp.Expr | None:
    """The sum rewritten by the first rule that applies; None if its terms are not seen to cancel."""
    factors = [factor for term in expr.args for factor in sp.Mul.make_args(term) if not factor.is_number]
    if len(expr.args) > MOST_TERMS or expr.has(sp.oo, -sp.oo) or all(map(_is_monomial, factors)):
        return None
    pairs = [expr.args, expr.args[::-1]] if len(expr.args) == 2 else []
    if (found := _first(_from_limit(*pair) for pair in pairs)) is not None:
        return found
    if (group := next(cancelling_terms(expr), None)) is None:
        return _by_other_rules(expr, pairs)
    far = without_cancellation(group.numerator) / without_cancellation(group.denominator)
    if len(group.terms) == len(expr.args) and not group.numerator.is_Add and group.denominator == 1:
        return far
    far += without_cancellation(expr - sp.Add(*group.terms))
    near = _or_else(_by_other_rules(expr, pairs), expr)
    argument = without_cancellation(group.argument)
    # On the other side the quotient may tend to a constant, and then its derivative would cancel.
    return IfSmall((argument + group.side * Magnitude(argument)) / 2, _HALF, near, far)


def _by_other_rules(expr: sp.Add, pairs: list[tuple[sp.Expr, ...]]) -> sp.Expr | None:
    """The rules that do not change to exponentials. `pairs` has a sum's two terms in each order."""
    if (found := _over_one_denominator(expr)) is not None:
        return found
    if pairs:
        found = _first(rule(expr, *pair) for rule in (_of_functions, _from_ratio) for pair in pairs)
    else:
        found = _first(rule(expr) for rule in (_regrouped, _in_pairs))
    series = taylor(expr)
    # In a longer sum, those rules may have taken a sigmoid's limit, which is no help near 0.
    if series is None or (found is not None and series.lost == 1 and (pairs or not expr.has(sp.tanh))):
        return found
    variable, value = map(by_parts, (series.variable, series.value))
    return IfSmall(variable, series.radius, value, _or_else(found, expr))


def _first(options: Iterable[sp.Expr | None]) -> sp.Expr | None:
    return next((each for each in options if each is not None), None)


def _is_monomial(factor: sp.Expr) -> bool:
    base, exponent = factor.as_base_exp()
    return bool((base.is_Symbol or base.is_Indexed) and is_mild(exponent))


def _where_cancelling(expr: sp.Add, term: sp.Expr, near: sp.Expr) -> sp.Expr:
    """A choice of `near` where the sum is small beside `term`, and of the sum as typed elsewhere."""
    far = by_parts(expr)
    return IfCancelling(far, without_cancellation(term) * _EIGHTH, near, far)


def _size(total: sp.Expr) -> sp.Expr:
    """What the error of a multiplied-out sum is proportional to. Of two terms, the rules keep the digits."""
    terms = total.args if total.is_Add and len(total.args) > 2 else [total]
    return sp.Add(*(Magnitude(without_cancellation(each)) for each in terms))


def _where_smaller(expr: sp.Add, size: sp.Expr, near: sp.Expr) -> sp.Expr:
    """A choice of `near` where the `size` of its terms is small beside those as typed."""
    typed = sp.Add(*(Magnitude(without_cancellation(each)) for each in expr.args))
    return IfCancelling(size, typed * _EIGHTH, near, by_parts(expr))


def _calls(term: sp.Expr, other: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr, sp.Expr]]:
    """Each (k, f, g) with term + other == k (f - g), where f is the call of a function."""
    factors = sp.Mul.make_args(term)
    for call in (each for each in factors if each.is_Function and not each.is_number):
        scale = sp.Mul(*(each for each in factors if each is not call))
        yield scale, call, _ratio(-other, scale)


def _from_limit(term: sp.Expr, other: sp.Expr) -> sp.Expr | None:
    """The rule for k f(x) - k c, where f tends to c; and for k f(x)^2 - k."""
    for square in (each for each in sp.Mul.make_args(term) if each.is_Pow and each.exp == 2):
        if (rule := identities.SQUARE_MINUS_ONE.get(type(square.base))) and term == -other * square:
            return without_cancellation(-other) * rule(without_cancellation(square.base.args[0]))
    for scale, call, limit in _calls(term, other):
        if rule := identities.MINUS_LIMIT.get((type(call), limit)):
            return _quotient(without_cancellation(scale) * rule(without_cancellation(call.args[0])))
    return None


def _ratio(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return -_ONE if a == -b else a / b  # SymPy multiplies a sign into a sum, and then misses that it divides


def _over_one_denominator(expr: sp.Add) -> sp.Expr | None:
    """The rule for sums whose terms cancel over a common denominator: 1 - 1/(1 + exp(x)), (1 + x)^2 - 1."""
    powers: dict[sp.Expr, sp.Expr] = {}
    for factor in (factor for term in expr.args for factor in sp.Mul.make_args(term)):
        if factor.is_Pow and factor.exp.is_Integer and factor.exp < 0:
            powers[factor.base] = max(powers.get(factor.base, 0), -factor.exp)
    below = [base**power for base, power in powers.items()]
    if (found := collected([sp.Mul(term, *below)] for term in expr.args)) is None:
        return None
    denominator = sp.Mul(*map(without_cancellation, below))
    near, count = without_cancellation(found) / denominator, len(sp.Add.make_args(found))
    if count + sum(powers.values()) <= 2 or found == 0:  # Neither this form nor its derivative cancels.
        return near
    size = _size(found) / denominator
    if not denominator.atoms(sp.Function) and all(is_mild(each.exp) for each in denominator.atoms(sp.Pow)):
        # Any other is kept within range, in logs. This one may be 0 or infinite where no term's own is.
        size = IfSmall(denominator + 1 / denominator, _LARGEST_DIVISOR, size, sp.oo) if below else size
    return _where_smaller(expr, size, near)


def _of_functions(expr: sp.Add, term: sp.Expr, other: sp.Expr) -> sp.Expr | None:
    """The rule for k f(a) - k f(b), and for k log(a) minus any other term."""
    for scale, call, twin in _calls(term, other):
        kind, a = type(call), call.args[0]
        if kind is sp.log and isinstance(a, sp.cosh) and a.args[0] in (twin, -twin):
            return without_cancellation(scale) * _log((1 + sp.exp(-2 * twin)) / 2)
        if kind is sp.log:
            inner = twin.args[0] if isinstance(twin, sp.log) else sp.exp(twin)
            excess = _minus_one(a / inner) if inner.is_Rational and inner > 0 else None
            size = excess
            if excess is None and (found := collected([[a], [-inner]])) is not None:
                below = without_cancellation(inner)
                excess, size = without_cancellation(found) / below, _size(found) / below
            if excess is not None:
                near = without_cancellation(scale) * log1p(excess, evaluate=False)
                return IfCancelling(size, _HALF, near, by_parts(expr))
        if kind not in DIFFERENCES:
            continue
        if isinstance(-twin, kind) and kind(-_ANY) == -kind(_ANY):
            twin = kind(-(-twin).args[0], evaluate=False)  # SymPy took the sign out of an odd function.
        if type(twin) is kind:
            b = twin.args[0]
            near = without_cancellation(scale) * DIFFERENCES[kind](*map(without_cancellation, (a, b, a - b)))
            # A formula that holds a choice serves everywhere, also where both terms round to one value.
            has_choice = DIFFERENCES[kind](a, b, a - b).has(IfSmall)
            return near if has_choice else _where_cancelling(expr, term, near)
    return None


def _from_ratio(expr: sp.Add, term: sp.Expr, other: sp.Expr) -> sp.Expr | None:
    """The rule a - b = b expm1(log(a / b)), for two products whose ratio has an accurate logarithm."""
    if term.is_number:
        return None
    exponents, bases, mild = [], defaultdict(list), []
    for factor in sp.Mul.make_args(_ratio(term, -other)):
        base, power = factor.as_base_exp()
        if base is sp.E:
            exponents.append(power)
        elif power.is_Rational and (is_mild(power) or base.is_number):
            mild.append(factor)
        else:
            is_flipped = power.could_extract_minus_sign()
            bases[-power if is_flipped else power].append((base, -1 if is_flipped else 1))
    scale, rest = without_cancellation(-other), sp.Mul(*mild)
    exponent = without_cancellation(sp.Add(*exponents))
    if not exponents and not bases and (excess := _root_minus_one(rest)) is not None:
        return _where_cancelling(expr, other, scale * excess)
    logarithm = sp.S.Zero if rest == 1 else _log_of_product(rest, is_alone=not exponents and not bases)
    if logarithm is None:
        return None
    powers: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for power, each in bases.items():  # A lone b is not inverted, which would lose the log of one next to 1.
        base, sign = each[0] if len(each) == 1 else (sp.Mul(*(b**side for b, side in each)), 1)
        powers[base] += sign * power
    logs = (without_cancellation(power) * _log(base) for base, power in powers.items())
    exponent += logarithm + sp.Add(*logs)  # NaN for a negative base, so that the typed formula serves
    if other.is_number:
        return IfSmall(exponent, _LARGEST_EXPONENT, scale * Expm1(exponent), expr)
    return IfCancelling(exponent, _ONE, scale * Expm1(exponent), by_parts(expr))


def _root_minus_one(ratio: sp.Expr) -> sp.Expr | None:
    """r - 1 = (r^k - 1) / (1 + r + ... + r^(k-1)), for a power k that clears the roots in r."""
    factors = [factor.as_base_exp() for factor in sp.Mul.make_args(ratio)]
    k = lcm(*(power.q for _, power in factors))
    # An even power would hide a sign that keeps the terms from ever cancelling.
    are_roots = all(power.q > 1 or base.is_number for base, power in factors)
    if not 1 < k <= MILD_POWER or (are_roots and ratio.as_coeff_Mul()[0] < 0):
        return None
    cleared = sp.Mul(*(base ** (power * k) for base, power in factors))
    if (excess := _minus_one(cleared)) is None:
        return None
    return excess / sp.Add(*(without_cancellation(ratio) ** power for power in range(k)))


def _log(value: sp.Expr) -> sp.Expr:
    return sp.log(value) if value.is_number else without_cancellation(sp.log(value, evaluate=False))


def _log_of_product(ratio: sp.Expr, is_alone: bool) -> sp.Expr | None:
    """The log of a product near 1 as a sum of log1p, if its factors tend to constants whose product is 1."""
    constant = sp.Mul(*(each for each in sp.Mul.make_args(ratio) if each.is_number))
    factors = [each.as_base_exp() for each in sp.Mul.make_args(ratio) if not each.is_number]
    if is_alone and [power for _, power in factors] == [1]:
        return None
    for limits in islice(product(*(_limits(base) for base, _ in factors)), MOST_TERMS):
        pairs = list(zip(factors, limits, strict=True))
        whole = constant * sp.Mul(*(limit**power for (_, power), limit in pairs))
        if is_close(whole, _ONE):
            return sp.log(whole) + sp.Add(*(power * _log(base / limit) for (base, power), limit in pairs))
    return None


def _limits(base: sp.Expr) -> Iterator[sp.Expr]:
    """The constants c among the likely ones for which base / c - 1 has an accurate form."""
    constant = base.as_coeff_Add()[0]
    for limit in dict.fromkeys((_ONE, constant, 2 * constant)):
        if limit != 0 and _minus_one(base / limit) is not None:
            yield limit


def _regrouped(expr: sp.Add) -> sp.Expr | None:
    """The rule that takes from each term its limit, if those cancel: as in 2 - exp(-x) - exp(-y)."""
    is_positive = expr.as_coeff_Add()[0] >= 0
    limits = []
    for term in expr.args:
        against = _ONE if (term.as_coeff_Mul()[0] < 0) == is_positive else -_ONE
        limits.append(sp.Mul(*(_limit(factor, against) for factor in sp.Mul.make_args(term))))
    if tuple(limits) == expr.args or (found := collected([each] for each in limits)) is None:
        return None
    rests = []
    for term, limit in zip(expr.args, limits, strict=True):
        varying = sp.Mul(*(each for each in sp.Mul.make_args(term) if _limit(each, _ONE) != each))
        scale = sp.Mul(*(each for each in sp.Mul.make_args(term) if _limit(each, _ONE) == each))
        if varying != 1:
            rests.append(without_cancellation(scale) * without_cancellation(varying - _ratio(limit, scale)))
    size = sp.Add(_size(found), *map(Magnitude, rests))
    return _where_smaller(expr, size, sp.Add(without_cancellation(found), *rests))


def _in_pairs(expr: sp.Add) -> sp.Expr | None:
    """The rule that rewrites two terms of a longer sum, as in y + log(a + x) - log(a)."""
    for a, b in combinations(expr.args, 2) if len(expr.args) <= _MOST_PAIRED else ():
        are_opposed = (a.as_coeff_Mul()[0] < 0) != (b.as_coeff_Mul()[0] < 0)
        if are_opposed and not _are_other_waves(a, b) and (found := _sum(a + b)) is not None:
            return found + without_cancellation(expr - a - b)
    return None


def _are_other_waves(*terms: sp.Expr) -> bool:
    """Whether two terms are sines or cosines of angles that are more than one small step apart."""
    a, b = (each.as_coeff_Mul()[1] for each in terms)
    return isinstance(a, sp.sin | sp.cos) and a.func is b.func and (a.args[0] - b.args[0]).is_Add


def _limit(factor: sp.Expr, side: sp.Expr) -> sp.Expr:
    """The value of a factor at an argument of 0, or the factor itself. A sigmoid's is its limit `side`."""
    if factor.is_number:
        return factor
    if isinstance(factor, identities.SIGMOIDS):
        return side
    if isinstance(factor, identities.ONE_AT_ZERO) or (factor.is_Pow and not factor.exp.is_number):
        return _ONE
    if factor.is_Pow and is_mild(factor.exp) and (constant := factor.base.as_coeff_Add()[0]) > 0:
        return constant**factor.exp
    return _ONE if factor.is_Pow and factor.base.as_coeff_Add()[0] == 1 else factor
