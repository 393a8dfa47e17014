"""Closed forms for single scalar distributions: the integral is written here, and the prover evaluates it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product

import sympy as sp

from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, exactly
from symbcpd.divergence.shapes import plain_log
from symbcpd.divergence.signs import at_most, known_order
from symbcpd.divergence.supports import Region, is_positive, negative_factors, regions
from symbcpd.errors import Error
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.record import Kind, X
from symbcpd.symbolic.writing import unused_name, write

MANY_DIGITS = 200  # past this, deriving a closed form takes less time than quadrature
_SECONDS, _BRIEFLY = 12.0, 3.0
_STRICT = {">=": ">", "<=": "<"}


def by_closed_form(p: Distribution, q: Distribution | None, request: PrecisionRequest) -> Divergence | None:
    """The result from `closed_form`, if found in time. Symbols get more time, having no other method."""
    has_symbols = p.free_symbols or (q is not None and q.free_symbols)
    seconds = request.deadline.seconds
    expr, proof = closed_form(p, q, min(seconds, _SECONDS) if has_symbols else min(seconds / 4, _BRIEFLY))
    if expr is None:
        return None
    return exactly(expr, request, "p has mass where q has none" if expr is sp.oo else "", proof)


@lru_cache(maxsize=256)
def closed_form(p: Distribution, q: Distribution | None, seconds: float = _SECONDS) -> Closed:
    """E log(p/q) under p; or without q, the entropy of p.

    It holds for all legal values of any symbols, except those at which p or q is a point mass.
    """
    both = [p] if q is None else [p, q]
    x = _variable(both)
    try:
        if (overlapping := _overlaps(p, q, x)) is None:
            return Closed()
        overlaps, covered = overlapping
        if covered is sp.false:
            return Closed(sp.oo)
        integrals, kinks = [], []
        for own, other in overlaps:
            log_p = _log_density(p, own, x)
            log_ratio = -log_p if q is None else log_p - _log_density(q, own._replace(density=other), x)
            integrals.append(_over_range(p.kind, own.density * sp.expand_mul(log_ratio), x, *own[:2]))
            kinks += _kinks(log_ratio, x, own)
        assumed = list(_assumptions(both))
        assumed += [write(part) for part in sp.And.make_args(covered) if part is not sp.true]
        assumed += [] if q is None else _distinct_poles(p, q)
        found = _by_cases(sp.Add(*integrals), assumed, kinks, seconds)
    except Error:  # a number that is too large to write out
        return Closed()
    if found.expr is None or covered is sp.true:
        return found
    return found._replace(expr=sp.Piecewise((found.expr, covered), (sp.oo, True)))


def integral_of(powers: Sequence[tuple[Distribution, int]], lo: sp.Expr, hi: sp.Expr) -> sp.Expr | None:
    """The integral or the sum of a product of powers of densities, on a range inside all their supports."""
    parts = [part for part, _ in powers]
    x = _variable(parts)
    with suppress(Error):
        body = sp.Mul(*(part.density(x, inside=True) ** power for part, power in powers))
        total = _over_range(parts[0].kind, body, x, lo, hi)
        return _by_cases(total, list(_assumptions(parts)), [], _BRIEFLY).expr
    return None


@lru_cache(maxsize=256)
def mass_of(density: Distribution) -> sp.Expr:
    """The total mass of a `Density` in closed form; or failing that, as an unevaluated integral."""
    x = _variable([density])
    total = sp.Add(*(sp.Integral(region.density, (x, *region[:2])) for region in regions(density, x)))
    with suppress(Error):
        if (found := _by_cases(total, list(_assumptions([density])), [], _BRIEFLY).expr) is not None:
            return found
    return total


def _variable(distributions: Sequence[Distribution]) -> sp.Symbol:
    """A variable of integration whose name none of the distributions uses."""
    taken = {str(symbol) for part in distributions for symbol in part.free_symbols}
    return sp.Symbol(unused_name("x", taken))


def _over_range(kind: Kind, body: sp.Expr, *span: sp.Expr) -> sp.Expr:
    return (sp.Integral if kind == "continuous" else sp.Sum)(body, span)


def _overlaps(
    p: Distribution, q: Distribution | None, x: sp.Symbol
) -> tuple[list[tuple[Region, sp.Expr]], sp.Basic] | None:
    """p's regions, each with q's density there, and the condition that p has no mass where q has none.

    None unless p is shown to have such mass wherever that condition fails.
    """
    own = regions(p, x)
    others = [Region(-sp.oo, sp.oo, sp.S.One)] if q is None else regions(q, x)
    if not own or not others:
        return None
    if len(others) == 1:
        (other,) = others
        ends = [(own[0], at_most(other.lo, own[0].lo)), (own[-1], at_most(own[-1].hi, other.hi))]
        if not all(holds is sp.true or is_positive(p, region, own, x) for region, holds in ends):
            return None
        return [(region, other.density) for region in own], sp.And(*(holds for _, holds in ends))
    cuts = [-sp.oo, *(end for other in others for end in other[:2]), sp.oo]
    holes = [Region(lo, hi, sp.S.Zero) for lo, hi in zip(cuts[::2], cuts[1::2], strict=True) if lo != hi]
    overlaps = []
    for region, other in product(own, [*holes, *others]):
        if {known_order(other.lo, region.hi), known_order(region.lo, other.hi)} & {0, 1}:
            continue
        starts, stops = known_order(region.lo, other.lo), known_order(region.hi, other.hi)
        if starts is None or stops is None:
            return None
        lo, hi = (region if starts > 0 else other).lo, (region if stops < 0 else other).hi
        if known_order(lo, hi) != -1:
            return None
        if other.density == 0:
            return ([], sp.false) if is_positive(p, region, own, x) else None
        overlaps.append((Region(lo, hi, region.density), other.density))
    return overlaps, sp.true


def _log_density(distribution: Distribution, region: Region, x: sp.Symbol) -> sp.Expr:
    """The log-density on a region as a sum of logs, each of a positive factor."""
    if isinstance(distribution, FamilyMember):
        return log_of_family(distribution, x)
    sizes = {base: sp.Dummy(positive=True) for base in negative_factors(region, x)}
    factors = (factor.as_base_exp() for factor in sp.Mul.make_args(region.density))
    density = sp.Mul(*((-sizes[base] if base in sizes else base) ** power for base, power in factors))
    return plain_log(density).xreplace({size: -base for base, size in sizes.items()})


def log_of_family(distribution: FamilyMember, x: sp.Expr) -> sp.Expr:
    """The log-density at a point of the support, as a sum of logs."""
    return distribution.filled(plain_log(distribution.entry.density), x)


def _assumptions(distributions: Sequence[Distribution]) -> Iterator[str]:
    """The constraints on the arguments as text for the prover, made strict to exclude point masses."""
    for relation in (condition.relation for part in distributions for condition in part.conditions):
        if relation.free_symbols and relation.rel_op == "==":
            yield f"integer({write(relation.lhs)})"
        elif relation.free_symbols:
            yield f" {_STRICT.get(relation.rel_op, relation.rel_op)} ".join(map(write, relation.args))


def _distinct_poles(p: Distribution, q: Distribution) -> list[str]:
    """Partial fractions need two rational densities to differ. At equality the formula is continuous."""
    density = p.entry.density if p.entry and p.family == q.family else sp.S.One
    pairs = zip(p.args, q.args, strict=True) if density.has(X) and density.is_rational_function(X) else ()
    return [f"{write(a)} != {write(b)}" for a, b in pairs if (a - b).free_symbols][:1]


def _kinks(log_ratio: sp.Expr, x: sp.Symbol, region: Region) -> list[sp.Expr]:
    """The zeros of each |linear form in x| and the region's finite ends; or nothing, without such zeros."""
    arguments = (part.args[0] for part in log_ratio.atoms(sp.Abs) if part.has(x))
    kinks = {x - line / line.diff(x) for line in arguments if line.diff(x).is_number}
    ends = {end for end in region[:2] if not end.is_infinite}
    return sorted(kinks | ends, key=str) if kinks else []


def _by_cases(total: sp.Expr, assumed: list[str], kinks: list[sp.Expr], seconds: float) -> Closed:
    """The prover's value of `total`; if that depends on the order of two kinks, a branch for each order."""
    from symbcpd.proof import evaluate

    if found := evaluate(total, assumed, seconds=seconds):
        return Closed(found.value, found.proof)
    if len(kinks) != 2 or (kinks[0] - kinks[1]).is_number:
        return Closed()
    orders = [kinks[0] <= kinks[1], kinks[0] >= kinks[1]]
    first, second = (evaluate(total, [*assumed, write(order)], seconds=seconds) for order in orders)
    if first is None or second is None:
        return Closed()
    return Closed(sp.Piecewise((first.value, orders[0]), (second.value, True)))
