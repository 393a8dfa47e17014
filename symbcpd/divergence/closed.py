"""Closed forms of integrals of densities, with the conditions under which they hold, by the prover."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product
from types import MappingProxyType
from typing import NamedTuple

import sympy as sp

from symbcpd.divergence.convergence import Convergence, convergence
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.log_ratios import LOG_RATIO, CrossEntropy, LogRatio
from symbcpd.divergence.integrands.powers import Overlap
from symbcpd.divergence.regions import Region, is_positive, negative_factors, regions
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, exactly
from symbcpd.divergence.shapes import plain_log
from symbcpd.divergence.signs import at_most, known_order, known_sign, vanishing_factors
from symbcpd.errors import Error, FormulaError, ModelError
from symbcpd.network.constraints import checked
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.record import Kind, X
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.writing import unused_name, write

MANY_DIGITS = 200  # past this, deriving a closed form takes less time than quadrature
_SECONDS, _BRIEFLY = 12.0, 3.0
_STRICT = {">=": ">", "<=": "<"}
Values = Mapping[sp.Basic, sp.Basic]


def patience(request: PrecisionRequest, has_symbols: bool) -> float:
    """The seconds allowed for a closed form. Symbols get more, having no other method."""
    seconds = request.deadline.seconds
    return min(seconds, _SECONDS) if has_symbols else min(seconds / 4, _BRIEFLY)


def by_closed_form(
    p: Distribution, q: Distribution | None, request: PrecisionRequest, term: Term = LOG_RATIO
) -> Divergence | None:
    """The result from `closed_form`, if found in time."""
    has_symbols = bool(p.free_symbols or (q is not None and q.free_symbols))
    expr, proof = closed_form(p, q, patience(request, has_symbols), term)
    if expr is None:
        return None
    return exactly(expr, request, "q has no mass where p has, or far too little" * (expr is sp.oo), proof)


@lru_cache(maxsize=256)
def closed_form(
    p: Distribution, q: Distribution | None, seconds: float = _SECONDS, term: Term = LOG_RATIO
) -> Closed:
    """The integral or sum of a term: by default E log(p/q) under p; or without q, the entropy of p.

    It holds for all legal values of any symbols, except those at which p or q is a point mass.
    """
    if type(term) not in (LogRatio, CrossEntropy, Overlap):
        return Closed()
    both = [p] if q is None else [p, q]
    x, positive = _variable(both), [each for part in both for each in _positive_symbols(part)]
    try:
        if (shared := _overlaps(p, q, x) if term.without_q is sp.oo else _intersections(both, x)) is None:
            return Closed()
        covered = _settled(shared.holds, positive)
        total, kinks, (converges, diverges) = _integral(p, q, term, shared, x)
        if covered is sp.false or diverges is sp.true:
            return Closed(term.without_q)
        assumed = [*_assumptions(both), *shared.assumed, *([] if q is None else _distinct_poles(p, q))]
        holds, edges = sp.And(covered, converges), list[tuple[sp.Expr, sp.Basic]]()
        found = _evaluated(total, assumed, kinks, seconds, holds)
        if found.expr is None and q is not None and (touching := covered.atoms(sp.Ge, sp.Le)):
            # Where the supports share an end the formula may have only a limit, as a log(a) has at 0.
            holds = holds.xreplace({each: each.strict for each in touching})
            found = _evaluated(total, assumed, kinks, seconds, holds)
            edges = [] if found.expr is None else list(_on_edges(p, q, touching, seconds, term))
    except Error:  # a number that is too large to write out
        return Closed()
    if found.expr is None or holds is sp.true:
        return found._replace(expr=None if found.expr is None else substitute(found.expr, shared.ends))
    is_whole = diverges == ~converges and len(edges) == len(covered.atoms(sp.Ge, sp.Le) - holds.atoms(sp.Rel))
    otherwise = (term.without_q, is_whole or ~covered | diverges)
    return found._replace(expr=substitute(sp.Piecewise((found.expr, holds), *edges, otherwise), shared.ends))


def _integral(
    p: Distribution, q: Distribution | None, term: Term, shared: "_Shared", x: sp.Symbol
) -> tuple[sp.Expr, list[sp.Expr], Convergence]:
    """The term's integral over the shared regions, the places of its kinks, and where it converges."""
    integrals, kinks, ends = [], [], []
    positive = [each for part in (p, q or p) for each in _positive_symbols(part)]
    for own, other in shared.regions:
        log_p = _log_density(p, own, x)
        log_q = sp.S.Zero if q is None else _log_density(q, own._replace(density=other), x)
        if isinstance(term, Overlap):
            log_size, factor = sp.expand_mul(term.order * log_p + (1 - term.order) * log_q), sp.S.One
            body = sp.exp(log_size)
        else:
            log_size = log_p
            factor = sp.expand_mul(-log_p if q is None else log_p - log_q if term is LOG_RATIO else -log_q)
            body = own.density * factor
        integrals.append(_over_range(p.kind, body, x, *own[:2]))
        kinks += _kinks(log_size if isinstance(term, Overlap) else factor, x, own)
        if q is not None and term.without_q is sp.oo:
            ends.append(convergence(log_size, factor, (x, *own[:2]), positive, p.kind != "continuous"))
    converges, diverges = sp.And(*(end[0] for end in ends)), sp.Or(*(end[1] for end in ends))
    return sp.Add(*integrals), kinks, Convergence(converges, diverges)


def _settled(condition: sp.Basic, positive: list[sp.Symbol]) -> sp.Basic:
    """A conjunction, without the comparisons that the signs of these symbols decide."""
    named = {symbol: sp.Dummy(positive=True) for symbol in positive}
    sides = {each: known_sign((each.lhs - each.rhs).xreplace(named)) for each in condition.atoms(sp.Rel)}
    return condition.xreplace({each: each.func(side, 0) for each, side in sides.items() if side is not None})


def _on_edges(
    p: Distribution, q: Distribution, touching: Iterable[sp.Basic], seconds: float, term: Term
) -> Iterator[tuple[sp.Expr, sp.Basic]]:
    """The closed form where each of these comparisons is an equality, with that equality."""
    for edge in sp.ordered(touching):
        with suppress(IllegalValues):
            if (root := root_of(edge.lhs - edge.rhs, [])) is not None:
                value = closed_form(at_values(p, root), at_values(q, root), seconds, term).expr
                yield from [(value, sp.Eq(*edge.args, evaluate=False))] if value is not None else []


def _positive_symbols(distribution: Distribution) -> Iterator[sp.Symbol]:
    """The symbols that are positive, unless it is a point mass."""
    for relation in (condition.relation for condition in distribution.conditions):
        if relation.rel_op in (">", ">=") and relation.lhs.is_Symbol and relation.rhs == 0:
            yield relation.lhs


def integral_of(powers: Sequence[tuple[Distribution, int]], lo: sp.Expr, hi: sp.Expr) -> sp.Expr | None:
    """The integral or the sum of a product of powers of densities, on a range inside all their supports."""
    parts = [part for part, _ in powers]
    x = _variable(parts)
    with suppress(Error):
        body = sp.Mul(*(part.density(x, inside=True) ** power for part, power in powers))
        total = _over_range(parts[0].kind, body, x, lo, hi)
        return _evaluated(total, list(_assumptions(parts)), [], _BRIEFLY).expr
    return None


@lru_cache(maxsize=256)
def mass_of(density: Distribution) -> sp.Expr:
    """The total mass of a `Density` in closed form; or failing that, as an unevaluated integral."""
    x = _variable([density])
    total = sp.Add(
        *(_over_range(density.kind, region.density, x, *region[:2]) for region in regions(density, x))
    )
    with suppress(Error):
        if (found := _evaluated(total, list(_assumptions([density])), [], _BRIEFLY).expr) is not None:
            return found
    return total


def _variable(distributions: Sequence[Distribution], name: str = "x") -> sp.Symbol:
    taken = {str(symbol) for part in distributions for symbol in part.free_symbols}
    return sp.Symbol(unused_name(name, taken))


def _over_range(kind: Kind, body: sp.Expr, *span: sp.Expr) -> sp.Expr:
    return (sp.Integral if kind == "continuous" else sp.Sum)(body, span)


class _Shared(NamedTuple):
    """Regions of p, each with q's density there, which serve where a condition `holds`."""

    regions: list[tuple[Region, sp.Expr]]
    holds: sp.Basic = sp.true
    ends: Values = MappingProxyType({})  # names for ends that are the larger or the smaller of two
    assumed: Sequence[str] = ()  # of those names


def _intersections(both: list[Distribution], x: sp.Symbol) -> _Shared | None:
    """Where p and q both have mass. None if that is not known."""
    own, others = (regions(part, x) for part in both)
    found, ends, assumed, holds = [], dict[sp.Basic, sp.Basic](), [], sp.true
    for region, other in product(own, others):
        if 1 in (known_order(other.lo, region.hi), known_order(region.lo, other.hi)):
            continue
        span = []
        for at, (name, extreme, mark) in enumerate((("lo", sp.Max, ">="), ("hi", sp.Min, "<="))):
            if (side := known_order(region[at], other[at])) is not None:
                span.append((region if (side > 0) == (at == 0) else other)[at])
                continue
            if len(own) * len(others) > 1 or both[0].kind != "continuous":
                return None
            span.append(_variable(both, name))
            ends[span[-1]] = extreme(region[at], other[at])
            assumed += [f"{span[-1]} {mark} {write(each[at])}" for each in (region, other)]
        if known_order(*span) is None and span != list(region[:2]) and span != list(other[:2]):
            if len(own) * len(others) > 1:
                return None
            holds = sp.Lt(*span, evaluate=False)
        found.append((Region(span[0], span[1], region.density), other.density))
    return _Shared(found, holds if found else sp.false, ends, assumed)


def _overlaps(p: Distribution, q: Distribution | None, x: sp.Symbol) -> _Shared | None:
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
        return _Shared([(region, other.density) for region in own], sp.And(*(holds for _, holds in ends)))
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
            return _Shared([], sp.false) if is_positive(p, region, own, x) else None
        overlaps.append((Region(lo, hi, region.density), other.density))
    return _Shared(overlaps)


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


def _evaluated(
    total: sp.Expr, assumed: list[str], kinks: list[sp.Expr], seconds: float, holds: sp.Basic = sp.true
) -> Closed:
    """The prover's value of `total`; if that depends on the order of two kinks, a branch for each order."""
    from symbcpd.proof import evaluate

    if holds is sp.false:
        return Closed()
    assumed = assumed + [write(part) for part in sp.And.make_args(holds) if part is not sp.true]
    if found := evaluate(total, assumed, seconds=seconds):
        return Closed(found.value, found.proof)
    if len(kinks) != 2 or (kinks[0] - kinks[1]).is_number:
        return Closed()
    orders = [kinks[0] <= kinks[1], kinks[0] >= kinks[1]]
    first, second = (evaluate(total, [*assumed, write(order)], seconds=seconds) for order in orders)
    if first is None or second is None:
        return Closed()
    return Closed(sp.Piecewise((first.value, orders[0]), (second.value, True)), first.proof)


class IllegalValues(Exception):
    """At these values there is no distribution, and so no case."""


def at_values(distribution: Distribution, values: Values) -> Distribution:
    """The distribution with `values` put in, or `IllegalValues`."""
    try:
        return checked(distribution.substitute(values)) if values else distribution
    except (ModelError, FormulaError):
        raise IllegalValues from None


def root_of(factor: sp.Expr, nonzero: list[sp.Expr]) -> dict[sp.Basic, sp.Basic] | None:
    """The one value of one symbol at which `factor` is zero, if it is linear in any."""
    for symbol in reversed(list(sp.ordered(factor.free_symbols))):
        rest, term = sp.expand_mul(factor).as_independent(symbol, as_Add=True)
        slope = sp.expand_mul(term / symbol)
        zeros = None if slope.has(symbol) else vanishing_factors(slope)
        if zeros is not None and all(each in nonzero for each in zeros):
            return {symbol: -rest / slope}
    return None
