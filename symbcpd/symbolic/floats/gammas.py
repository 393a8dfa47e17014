"""Differences of log-gammas, whose terms of size x log(x) cancel to one of size log(x)."""

import sympy as sp
from sympy.codegen.cfunctions import log1p

from symbcpd.symbolic.floats.choices import IfSmall, Magnitude

_LARGE = 1000  # below this the plain difference is within 1e-12, and above it Stirling's series within 1e-18


def with_paired_gammas(total: sp.Expr, log_gamma: type[sp.Function]) -> sp.Expr:
    """The sum, with each log_gamma(x + step) - log_gamma(x) in it by Stirling's series where x is large.

    Of two terms that could serve as x, as in a binomial coefficient, the larger is chosen at run time.
    """
    terms = dict(term.as_coeff_Mul()[::-1] for term in sp.Add.make_args(total))
    weights = {each.args[0]: weight for each, weight in terms.items() if isinstance(each, log_gamma)}
    free = [each for each in sp.ordered(weights) if not each.is_number]
    for whole in sorted(free, key=lambda each: -len(_parts(each))):
        inside = [x for x in free if weights[x] == -weights[whole] and _parts(x) <= _parts(whole)][-2:]
        if whole not in free or not inside:
            continue
        free = [each for each in free if each not in (whole, *inside)]
        a, b = inside[0], inside[-1]
        x, step = IfSmall(a, b, b, a), IfSmall(a, b, whole - b, whole - a)
        near = (x - sp.S.Half) * log1p(step / x, evaluate=False) + step * (sp.log(whole) - 1)
        near += (1 / whole - 1 / x) / 12 - (1 / whole**3 - 1 / x**3) / 360
        far = log_gamma(whole) - log_gamma(x)
        paired: sp.Expr = IfSmall(4 * Magnitude(step) + 2 * _LARGE, x + Magnitude(x), near, far)
        paired -= log_gamma(IfSmall(a, b, a, b)) if a != b else 0
        total += weights[whole] * paired - sp.Add(*(weights[z] * log_gamma(z) for z in (whole, *inside)))
    return total


def _parts(argument: sp.Expr) -> set[sp.Expr]:
    return {term for term in sp.Add.make_args(argument) if not term.is_number}
