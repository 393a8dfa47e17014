"""The log of a user's own density, in the saddle-point form where its gamma functions allow that.

A formula such as that of the gamma or the binomial distribution is a product of Poisson probabilities and a
remainder of ordinary size. Each k! below the line takes the powers m^k, and its exp(-m) must then be found in
the formula, or in the factorials above the line.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import sympy as sp

from symbcpd.network.distributions.families.saddle_point import if_near, near_poisson_mass
from symbcpd.symbolic.floats.identities import AS_GAMMAS
from symbcpd.symbolic.floats.operations import Ratio
from symbcpd.symbolic.floats.stable_forms import log_of_density, stable

_MOST_FACTORIALS, _MOST_OPERATIONS = 6, 60  # past these, multiplying out could take long


@lru_cache(maxsize=1024)
def log_of_formula(formula: sp.Expr) -> sp.Expr:
    """As `log_of_density`, with its digits kept near the peak of large counts and shapes too."""
    plain = log_of_density(formula)
    if not (found := as_poisson_masses(formula)):
        return plain
    masses, remainder = found
    pairs = [
        (stable(k), stable(k) - Ratio(stable(mean), 1) if mean != k else sp.S.Zero) for k, mean, _ in masses
    ]
    terms = (power * near_poisson_mass(*pair) for pair, (*_, power) in zip(pairs, masses, strict=True))
    return if_near(pairs, sp.Add(log_of_density(remainder), *terms), plain)


@lru_cache(maxsize=1024)
def as_poisson_masses(formula: sp.Expr) -> tuple[list[tuple[sp.Expr, sp.Expr, int]], sp.Expr] | None:
    """The (count, mean, power) of each Poisson probability, and the remainder; None if one would be large.

    >>> k, n, p = sp.symbols("k n p")
    >>> as_poisson_masses(sp.binomial(n, k) * p**k * (1 - p) ** (n - k))
    ([(k, n*p, 1), (-k + n, n*(1 - p), 1), (n, n, -1)], 1)
    """
    factorials, powers, exponent = Counter[sp.Expr](), [], sp.S.Zero
    for base, power in (each.as_base_exp() for each in sp.Mul.make_args(formula)):
        if type(base) in AS_GAMMAS and power.is_Integer:
            for argument, own in AS_GAMMAS[type(base)](*base.args):
                factorials[argument - 1] += own * int(power)
        elif base is sp.E:
            exponent += power
        else:
            powers.append((base, power))
    powers += [(sp.gamma(k + 1), factorials.pop(k)) for k in [*factorials] if k.is_number]
    below, above = ([k for k in sp.ordered(factorials) if factorials[k] == side] for side in (-1, 1))
    if not below or sum(map(abs, factorials.values())) != len(below + above):
        return None
    if len(factorials) > _MOST_FACTORIALS or sp.count_ops(formula) > _MOST_OPERATIONS:
        return None
    means, remainder = [sp.S.One] * len(below), sp.S.One
    for base, power in [*powers, *((k, k) for k in above)]:
        shares, rest = _as_combination(sp.S(power), below)
        means = [mean * base**share for mean, share in zip(means, shares, strict=True)]
        remainder *= base**rest
    left = _multiplied_out(exponent + sp.Add(*means) - sp.Add(*above))
    if left != 0 and not (left.is_number or {*sp.Add.make_args(left)} < {*sp.Add.make_args(exponent)}):
        return None
    masses = [(k, mean, 1) for k, mean in zip(below, means, strict=True)] + [(k, k, -1) for k in above]
    return masses, remainder * sp.exp(left)


def _multiplied_out(total: sp.Expr) -> sp.Expr:
    """With the terms that hold a quotient brought over one denominator, if they then cancel."""
    if any(each.base.is_Add and each.exp.is_Integer and abs(each.exp) > 4 for each in total.atoms(sp.Pow)):
        return total
    total = sp.expand_mul(total)
    return found if (found := sp.cancel(sp.together(total))).is_number else total


def _as_combination(power: sp.Expr, counts: Sequence[sp.Expr]) -> tuple[list[sp.Expr], sp.Expr]:
    """Rational c and a rest, with power == sum(c[i] counts[i]) + rest. The rest is a number, or all of it."""
    parts = [sp.expand_mul(each).as_coefficients_dict() for each in (*counts, power)]
    terms = list(sp.ordered({term for part in parts for term in part if not term.is_number}))
    reduced, pivots = sp.Matrix([[part[term] for part in parts] for term in terms]).rref()
    shares = [sp.S.Zero] * len(counts)
    if len(counts) in pivots:
        return shares, power
    for row, at in enumerate(pivots):
        shares[at] = reduced[row, -1]
    return shares, sp.expand_mul(power - sp.Add(*(c * k for c, k in zip(shares, counts, strict=True))))
