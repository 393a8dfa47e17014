"""Closed forms that hold at every legal value of their symbols. The prover evaluates the integrals.

A formula is derived with each sd, weight or determinant that has symbols taken to be nonzero, and
`signs.is_zero` records which. Each is then set to zero in turn, and the formula is derived again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, product
from types import MappingProxyType
from typing import NamedTuple

import sympy as sp

from symbcpd.divergence.convergence import Convergence, convergence
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.log_ratios import LOG_RATIO, CrossEntropy, LogRatio
from symbcpd.divergence.integrands.powers import Overlap
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, exactly
from symbcpd.divergence.shapes import Region, is_positive, negative_factors, plain_log, regions
from symbcpd.divergence.signs import at_most, known_order, known_sign, recording, vanishing_factors
from symbcpd.errors import Error, FormulaError, ModelError
from symbcpd.network.constraints import checked
from symbcpd.network.distributions.base import Density, Distribution, FamilyMember
from symbcpd.network.distributions.record import Kind, X
from symbcpd.quadrature.errors import Deadline
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.writing import unused_name, write

MANY_DIGITS = 200  # past this, deriving a closed form takes less time than quadrature
_SECONDS, _BRIEFLY = 12.0, 3.0
_STRICT = {">=": ">", "<=": "<"}
Values = Mapping[sp.Basic, sp.Basic]
Formula = Callable[[Values], sp.Expr | None]  # the closed form with these values put in, if one is found
_MAX_CASES = 128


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
    x = _variable(both)
    try:
        if (shared := _overlaps(p, q, x) if term.without_q is sp.oo else _intersections(both, x)) is None:
            return Closed()
        if shared.holds is sp.false:
            return Closed(term.without_q)
        integrals, kinks, ends = [], [], [Convergence()]
        positive = [each for part in both for each in _positive_symbols(part)]
        for own, other in shared.regions:
            log_p = _log_density(p, own, x)
            log_q = sp.S.Zero if q is None else _log_density(q, own._replace(density=other), x)
            if isinstance(term, Overlap):
                log_size, factor = sp.expand_mul(term.order * log_p + (1 - term.order) * log_q), sp.S.One
                body = sp.exp(log_size)
            else:
                log_size = log_p
                factor = sp.expand_mul(
                    -log_p if q is None else log_p - log_q if term is LOG_RATIO else -log_q
                )
                body = own.density * factor
            integrals.append(_over_range(p.kind, body, x, *own[:2]))
            kinks += _kinks(log_size + factor if isinstance(term, Overlap) else factor, x, own)
            if q is not None and term.without_q is sp.oo:
                ends.append(convergence(log_size, factor, (x, *own[:2]), positive, p.kind != "continuous"))
        converges, diverges = sp.And(*(e.converges for e in ends)), sp.Or(*(e.diverges for e in ends))
        if diverges is sp.true:
            return Closed(sp.oo)
        holds = sp.And(shared.holds, converges)
        assumed = [*_assumptions(both), *shared.assumed, *([] if q is None else _distinct_poles(p, q))]
        assumed += [write(part) for part in sp.And.make_args(holds) if part is not sp.true]
        found = Closed() if holds is sp.false else _evaluated(sp.Add(*integrals), assumed, kinks, seconds)
    except Error:  # a number that is too large to write out
        return Closed()
    if found.expr is None:
        return found
    value = found.expr
    if holds is not sp.true:
        is_whole = all(each.diverges == ~each.converges for each in ends)
        value = sp.Piecewise((value, holds), (term.without_q, is_whole or ~shared.holds | diverges))
    return found._replace(expr=substitute(value, shared.ends) if shared.ends else value)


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
    total = sp.Add(*(sp.Integral(region.density, (x, *region[:2])) for region in regions(density, x)))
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


def _evaluated(total: sp.Expr, assumed: list[str], kinks: list[sp.Expr], seconds: float) -> Closed:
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


class IllegalValues(Exception):
    """At these values there is no distribution, and so no case."""


def at_values(distribution: Distribution, values: Values) -> Distribution:
    """The distribution with `values` put in, or `IllegalValues`."""
    try:
        return checked(distribution.substitute(values)) if values else distribution
    except (ModelError, FormulaError):
        raise IllegalValues from None


def in_all_cases(
    compute: Callable[[Values], Divergence], parts: Iterable[Distribution], request: PrecisionRequest
) -> Divergence:
    """The result of `compute`, with a branch for each special case and the conditions of `parts`."""
    with recording() as assumed:
        found = compute({})
    if assumed and found.expr is not None:
        cases = _SpecialCases(lambda values: compute(values).expr, request.deadline)
        if (expr := cases.joined(found.expr, assumed, {}, [])) != found.expr:
            found = replace(exactly(expr, request), proving=found.proving or found.closed)
    return replace(found, conditions=tuple(dict.fromkeys(each for p in parts for each in _conditions(p))))


def by_cases(formula: Formula, deadline: Deadline) -> sp.Expr:
    """`formula` as a Piecewise. It has no branch, and so no value, for a case that could not be derived."""
    with recording() as assumed:
        usual = formula({})
    return _SpecialCases(formula, deadline).joined(usual, assumed, {}, [])


def _conditions(distribution: Distribution) -> Iterator[sp.Basic]:
    """What the distribution requires of its symbols."""
    yield from (each.relation for each in distribution.conditions if each.relation.free_symbols)
    for total in (sp.Add(*row) for row in distribution.rows):
        if total.free_symbols and vanishing_factors(total - 1) is not None:
            yield sp.Eq(total, 1, evaluate=False)
    for matrix in map(sp.Matrix, distribution.covariances):
        if matrix.free_symbols and not matrix.is_diagonal():
            yield from _semidefinite(matrix)
    is_unchecked = isinstance(distribution, Density) and distribution.free_symbols
    if is_unchecked and (mass := mass_of(distribution)).has(sp.Integral):
        yield sp.Eq(mass, 1, evaluate=False)


def _semidefinite(matrix: sp.Matrix) -> Iterator[sp.Basic]:
    """The conditions for a covariance: symmetry, and no negative sum of the principal minors of a size."""
    for i, j in combinations(range(matrix.rows), 2):
        if (matrix[i, j] - matrix[j, i]).free_symbols:
            yield sp.Eq(matrix[i, j], matrix[j, i], evaluate=False)
    for minors in (-matrix).charpoly(sp.Dummy(), simplify=sp.expand_mul).all_coeffs()[2:]:
        if minors != 0 and known_sign(minors) != 1:
            yield sp.Ge(minors, 0, evaluate=False)


class _SpecialCases:
    """Derives `formula` again at each special case, up to a limit on their number and on the time."""

    def __init__(self, formula: Formula, deadline: Deadline) -> None:
        self.formula, self.deadline, self.left = formula, deadline, _MAX_CASES

    def joined(self, usual: sp.Expr, assumed: list[sp.Expr], values: Values, known: list[sp.Expr]) -> sp.Expr:
        """A Piecewise: `usual` where none of `assumed` is zero, and a branch for each that can be.

        Those in `known` are nonzero here, since an earlier branch has covered them.
        """
        known, special, branches = list(known), [], []
        for factor in assumed:
            if factor in known:
                continue
            try:
                value = self._at_zero(factor, values, known)
            except IllegalValues:
                known.append(factor)
                continue
            special.append(factor)
            if value is not None:
                branches.append((value, sp.Eq(factor, 0, evaluate=False)))
                known.append(factor)
        while branches and branches[-1][0] == usual:
            special.remove(branches.pop()[1].lhs)
        if branches and len(branches) == len(special):
            last = branches.pop()[0]
            branches += last.args if isinstance(last, sp.Piecewise) else [(last, sp.true)]
        return sp.Piecewise((usual, sp.And(*(sp.Ne(each, 0, evaluate=False) for each in special))), *branches)

    def _at_zero(self, factor: sp.Expr, values: Values, known: list[sp.Expr]) -> sp.Expr | None:
        """The formula where `factor` is zero; None if it cannot be derived."""
        if self.left == 0 or (root := _root(factor, known)) is None:
            return None
        self.left -= 1
        try:
            self.deadline.check()
            still = [vanishing_factors(substitute(each, root)) for each in known]
            if None in still:
                raise IllegalValues
            values = {symbol: substitute(value, root) for symbol, value in values.items()} | root
            with recording() as assumed:
                usual = self.formula(values)
        except Error:
            return None
        known = [each for factors in still for each in factors or ()]
        return None if usual is None else self.joined(usual, assumed, values, known)


def _root(factor: sp.Expr, nonzero: list[sp.Expr]) -> dict[sp.Basic, sp.Basic] | None:
    """The one value of one symbol at which `factor` is zero, if it is linear in any."""
    for symbol in reversed(list(sp.ordered(factor.free_symbols))):
        rest, term = sp.expand_mul(factor).as_independent(symbol, as_Add=True)
        slope = sp.expand_mul(term / symbol)
        zeros = None if slope.has(symbol) else vanishing_factors(slope)
        if zeros is not None and all(each in nonzero for each in zeros):
            return {symbol: -rest / slope}
    return None
