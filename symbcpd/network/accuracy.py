"""Conditions that hold where floats compute a distribution's arguments accurately enough.

Each engine checks them with the constraints on the data. The exact recursions run again in high precision
where one fails. The others, and exported code, give an error or NaN there.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache

import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.network.distributions.base import BOUND, Density, Distribution, FamilyMember, Softmax
from symbcpd.network.distributions.families.regrouping import as_poisson_masses, log_of_formula
from symbcpd.network.distributions.gaussians import GaussianVector
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.distributions.record import SPREAD, Condition, Support
from symbcpd.network.distributions.vectors import Composition, MultivariateT
from symbcpd.symbolic.floats.error_bounds import Amplification, amplifications
from symbcpd.symbolic.floats.identities import AS_GAMMAS
from symbcpd.symbolic.floats.operations import IfSmall, LogGamma, Magnitude, either
from symbcpd.symbolic.floats.special import LogBesselI, LogBesselK
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.functions import IfLess
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import Total

RERUN_DIGITS = 12  # with fewer good digits than this, a finite recursion runs again in high precision
LEAST_DIGITS = 9  # with fewer than this, there is no answer in floats
RANDOM_DIGITS = 6  # the same for random draws: some of millions come near any zero of a formula
MOST_RERUNS = 20_000
REWRITE = "Write it without the subtraction."

_ZERO = sp.S.Zero
_DIGAMMA = 32  # about the most that it is, at arguments above 1


def is_accurate(amplification: sp.Expr, digits: int = LEAST_DIGITS) -> sp.Basic:
    return sp.Le(amplification, 2**53 // 10**digits, evaluate=False)


def guarded(formula: sp.Expr) -> sp.Expr:
    """A formula in parameters, in its form for floats; NaN where it has fewer than `LEAST_DIGITS`."""
    symbols = {each: sp.Dummy(real=True) for each in formula.atoms(sp.Indexed)}
    plain, restored = formula.xreplace(symbols), {symbol: each for each, symbol in symbols.items()}
    found = (substitute(each, restored) for each in amplifications(plain, frozenset(plain.free_symbols)))
    return either(stable(formula), sp.And(*map(is_accurate, found)), sp.nan)


def too_many_reruns(count: int) -> LimitError:
    return LimitError(
        f"a formula's terms cancel in floats in {count:,} cases or points of integration, and at most "
        f"{MOST_RERUNS:,} are computed again in high precision. {REWRITE}"
    )


def is_about_accuracy(condition: Condition) -> bool:
    return bool(condition.relation.args[0].has(Amplification))


def accuracy_conditions(
    distribution: Distribution, data: Collection[sp.Symbol], value: sp.Expr | None, digits: int
) -> list[Condition]:
    """For the arguments that read `data`, and for a `Density`'s formula at `value`, if that is given."""
    found = []
    for subject, each in _amplifications(distribution, frozenset(data)):
        if value is not None or not each.has(BOUND):
            holds = is_accurate(substitute(each, {BOUND: value}) if each.has(BOUND) else each, digits)
            found.append(
                Condition(holds, f"{subject}, whose terms cancel,", f"right to {digits} digits in floats")
            )
    return found


def accuracy_guard(distribution: Distribution, data: Collection[sp.Symbol], value: sp.Expr | None) -> sp.Expr:
    """A term to add to a result: 0 where it has `LEAST_DIGITS` in floats, and else NaN."""
    conditions = accuracy_conditions(distribution, data, value, LEAST_DIGITS)
    return either(_ZERO, sp.And(*(each.relation for each in conditions)), sp.nan)


@lru_cache(maxsize=1024)
def _amplifications(distribution: Distribution, data: frozenset[sp.Symbol]) -> list[tuple[str, sp.Expr]]:
    found = []
    for subject, formula, unit, support in _arguments(distribution):
        own: list[sp.Expr] = [*amplifications(formula, data | {BOUND}, unit)]
        if hasattr(distribution, "demands"):  # In a `Normalised`, the parents' rounding cancels out.
            own = [x if x.has(BOUND) else Amplification(*x.args[:2], 0, x.args[3]) for x in own]
        if support is not None:  # it matters only inside
            lo, hi = map(stable, support[:2])
            own = [IfLess(lo, BOUND, IfLess(BOUND, hi, each, 0), 0) for each in (*own, *_in_logs(formula))]
        found += [(subject, each) for each in own]
    return list(dict.fromkeys(found))


def _in_logs(density: sp.Expr) -> Iterator[sp.Expr]:
    """How far the large terms of its log cancel, if past 9 digits. Gamma and Bessel functions bring such
    terms, and so does a constant that is an exponential.

    Counts in the thousands lose a few digits so, which is not worth a rerun.
    """
    constants = (each for each in sp.Mul.make_args(density) if each.free_symbols and not each.has(BOUND))
    is_scaled = any(isinstance(each, sp.exp) or (each.is_Pow and each.exp.free_symbols) for each in constants)
    # An integral that varies checks the same terms itself.
    if (is_scaled or density.has(*AS_GAMMAS, sp.besseli, sp.besselk)) and not density.has(Total):
        log = log_of_formula(density)
        has_large_terms = any(each.free_symbols for each in log.atoms(LogGamma, LogBesselI, LogBesselK))
        if (is_scaled or has_large_terms) and not as_poisson_masses(density):
            found = Amplification(
                size_of_terms(log) + _size_of_differences(density), Magnitude(log) + 1, 0, 1
            )
            yield IfLess(found, 2**53 // 10**LEAST_DIGITS, 0, found)


def _size_of_differences(density: sp.Expr) -> sp.Expr:
    """What gamma's arguments such as n - k + b add, in which n may absorb b's digits before k cancels it."""
    arguments = {z for call in density.atoms(*AS_GAMMAS) for z, _ in AS_GAMMAS[type(call)](*call.args)}
    return sp.Add(
        *(
            size_of_terms(z) * (_DIGAMMA + 1 / Magnitude(z))
            for z in arguments
            if len(terms := sp.Add.make_args(z.as_coeff_Add()[1])) > 2
            and any(each.could_extract_minus_sign() for each in terms)
        )
    )


def size_of_terms(total: sp.Expr) -> sp.Expr:
    """The sum of the sizes of its terms, to which its rounding error is proportional."""
    factor, rest = total.as_coeff_Mul()
    if rest.is_Add:
        return abs(factor) * sp.Add(*map(size_of_terms, rest.args))
    if isinstance(rest, IfSmall):
        return abs(factor) * IfSmall(*rest.args[:2], *map(size_of_terms, rest.args[2:]))
    return _ZERO if total.is_number else Magnitude(total)


def _arguments(distribution: Distribution) -> Iterator[tuple[str, sp.Expr, sp.Expr, Support | None]]:
    """(name, formula, the unit of its errors or 0 if they are relative, a Density's support) for each."""
    family = distribution.family
    if isinstance(distribution, FamilyMember):
        entry = distribution.entry
        scales = [each for each in entry.parameters if entry.starts.get(each) == SPREAD]
        scales += [each for each in entry.parameters if each.is_positive]
        scale = distribution.filled(scales[0] if scales else entry.support.hi - entry.support.lo)
        for parameter, formula in zip(entry.parameters, distribution.args, strict=True):
            yield f"{family}'s {parameter}", formula, _ZERO if parameter.is_nonnegative else scale, None
            if 1 - parameter in entry.density.atoms(sp.Add):
                yield f"{family}'s 1 - {parameter}", 1 - formula, _ZERO, None
        if (width := entry.support.hi - entry.support.lo) in entry.density.atoms(sp.Add):
            yield f"{family}'s {width}", distribution.filled(width), _ZERO, None
    elif isinstance(distribution, Density):
        (lo, hi, _), margin = distribution.support, sp.S.Half if distribution.kind == "count" else 0
        yield "its Density", distribution.args[0], _ZERO, Support(lo - margin, hi + margin)
    elif isinstance(distribution, Softmax):
        yield from (("a logit", each, sp.S.One, None) for each in distribution.args[0])
    elif isinstance(distribution, GaussianVector):
        rows = distribution.variance
        for i, (mean, row) in enumerate(zip(distribution.mean, rows, strict=True)):
            if not mean.is_Atom:
                yield "its mean", mean, sp.sqrt(row[i]), None
            for j in range(0 if distribution.covariances else i, i + 1):
                if not row[j].is_Atom:
                    unit = sp.sqrt(row[i]) * sp.sqrt(rows[j][j]) if i != j else _ZERO
                    yield "its covariance", row[j], unit, None
    elif isinstance(distribution, MultivariateT):
        yield from _arguments(distribution.gaussian)
        yield "its nu", distribution.args[2], _ZERO, None
    elif isinstance(distribution, Composition):
        yield from ((f"an argument of {family}", each, _ZERO, None) for each in distribution.expressions())
    elif distribution.rows:
        yield from (("a probability", each, _ZERO, None) for each in distribution.rows[0])
        for component in distribution.components if isinstance(distribution, Mixture) else ():
            yield from _arguments(component)
