"""Scalar mixtures, cut into point masses and into intervals on which each density is smooth and positive."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, cmp_to_key, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import sympy as sp
from flint import arb

from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.divergence.signs import at_most, held_log, is_zero, known_order, known_sign
from symbcpd.errors import Error, LimitError
from symbcpd.network.distributions.base import Categorical, Density, Distribution, FamilyMember
from symbcpd.network.distributions.record import Family, X
from symbcpd.quadrature import trees
from symbcpd.quadrature.arithmetics import TreeFunction
from symbcpd.quadrature.charts import Piece, compare, in_order, inside, pieces
from symbcpd.quadrature.formulas import nearest_whole
from symbcpd.quadrature.programs import Arithmetic, bind
from symbcpd.quadrature.trees import ZERO, IntegrandAtom, Tree, lower
from symbcpd.symbolic.balls import precision, sharp, to_float
from symbcpd.symbolic.floats.operations import Held, LogGamma
from symbcpd.symbolic.functions import ENTIRE, IRREDUCIBLE
from symbcpd.symbolic.numbers import build, substitute

_FEW_VALUES = 32
_MAX_OPERATIONS = 300
_HALVINGS = 7
_ONE = sp.S.One
_FORMULAS = Arithmetic(
    sp.S,
    {name: entry.sympy for name, entry in IRREDUCIBLE.items()}
    | {"log_erfc": lambda x: sp.log(sp.erfc(x))}
    | {"reciprocal": lambda x: 1 / x, "square": lambda x: x**2, "softplus": lambda x: sp.log(1 + sp.exp(x))},
    lambda _: None,
    lambda a, b: sp.Dummy(),  # a branch that could not be resolved cancels with nothing
    lambda value: value.replace(Held, lambda x: x).replace(LogGamma, sp.loggamma),
)
_CHOICES = (sp.Rel, sp.Abs, sp.sign, sp.Max, sp.Min)
_ENTIRE = (sp.Add, sp.Mul, *ENTIRE)
_MAX_PERIODS = 50

Signs = list[tuple[sp.Expr, sp.Expr, int]]


class SmoothInterval(NamedTuple):
    """An interval, or the counts low <= k < high, and the log-densities that have weight on it."""

    low: sp.Expr
    high: sp.Expr
    parts: Shares[Tree]


def point_masses(distribution: Distribution) -> dict[sp.Expr, sp.Expr] | None:
    """Its mass at each value, if it is a finite row, a point mass or a count with few values; else None."""
    if isinstance(distribution, FamilyMember) and all(each.is_Rational for each in distribution.args):
        return _known_masses(distribution)
    return _point_masses(distribution)  # with symbols, it records what it assumes


def is_listed(distribution: Distribution) -> bool:
    """Whether it has `point_masses`."""
    return _is_short_count(distribution) or point_masses(distribution) is not None


def is_point(distribution: Distribution) -> bool:
    return not _is_short_count(distribution) and len(point_masses(distribution) or ()) == 1


@lru_cache(maxsize=256)
def _is_short_count(distribution: Distribution) -> bool:
    """Whether it is a count with numbers and few values, whose log is finite at each."""
    if (
        not isinstance(distribution, FamilyMember)
        or distribution.kind != "count"
        or distribution.free_symbols
    ):
        return False
    return (
        bool(_few_values(distribution))
        and (variance := distribution.variance) is not None
        and not is_zero(variance)
    )


@lru_cache(maxsize=256)
def _few_values(count: Distribution) -> range:
    """All its values, if there are few; else none."""
    lo, hi, _ = count.support
    return range(lo, hi + 1) if lo.is_Integer and hi.is_Integer and hi - lo <= _FEW_VALUES else range(0)


def takes(count: Distribution, value: sp.Expr) -> sp.Basic:
    """Whether a whole number lies in a count's support: true, false, or with symbols the condition."""
    lo, hi, _ = count.support
    return sp.true if value in (lo, hi) else sp.And(at_most(lo, value), at_most(value, hi))


def _point_masses(distribution: Distribution) -> dict[sp.Expr, sp.Expr] | None:
    if isinstance(distribution, Categorical):
        masses = {sp.Integer(at): mass for at, mass in enumerate(distribution.probabilities)}
    elif distribution.size is not None:
        return None
    elif distribution.kind == "continuous":
        return {distribution.mean: _ONE} if any(map(is_zero, distribution.spreads)) else None
    elif (variance := distribution.variance) is not None and is_zero(variance):
        return {distribution.mean: _ONE}
    elif values := _few_values(distribution):
        masses = {k: distribution.density(k, inside=True) for k in map(sp.Integer, values)}
    else:
        return None
    return {place: mass for place, mass in masses.items() if mass.free_symbols or not is_zero(mass)}


_known_masses = lru_cache(maxsize=256)(_point_masses)


@lru_cache(maxsize=1024)
def density_pieces(density: Distribution) -> list[Piece]:
    """A `Density`, cut at its kinks. `pieces` finds those of polynomials, and `regions` some more."""
    formula, x, low, high = density.args
    found = pieces(lower(formula, x), low, high)
    has_branch = any(atom.name == "branch" for piece in found for atom in piece.tree.atoms())
    if not has_branch and not formula.find(is_root_of_square):
        return found
    return [piece for lo, hi, part in regions(density, x) for piece in pieces(lower(part, x), lo, hi)]


@lru_cache(maxsize=1024)
def _log_pieces(distribution: Distribution) -> tuple[Piece, ...]:
    """The log-density on each piece where the density is not zero. For a count, `high` is exclusive."""
    low, high = distribution.support[:2]
    if not isinstance(distribution, FamilyMember) and distribution.kind == "count":
        return tuple(_log_runs(*distribution.args))
    if not isinstance(distribution, FamilyMember):
        nonzero = (piece for piece in density_pieces(distribution) if piece.tree != ZERO)
        return tuple(part for low, high, tree in nonzero for part in pieces(trees.log(tree), low, high))
    entry = distribution.entry
    tree = lower(_log_formula(entry), X, dict(zip(entry.parameters, distribution.args, strict=True)))
    if entry.kind == "count":
        return (Piece(low, high + 1, tree),)
    return tuple(piece._replace(tree=_with_log_erfc(piece.tree)) for piece in pieces(tree, low, high))


def _log_runs(formula: sp.Expr, k: sp.Symbol, low: sp.Expr, high: sp.Expr) -> Iterator[Piece]:
    """The log of a `Mass` on runs of whole numbers. The ends and the cuts stand alone."""
    logs, empty = list[Piece](), set[Piece]()
    for piece in pieces(lower(formula, k, whole=True), low, high):
        logs += [piece] if piece.tree == ZERO else pieces(trees.log(piece.tree), *piece[:2])
        empty |= {piece} if piece.tree == ZERO else set()
    ends = list(accumulate((nearest_whole(piece.high) for piece in logs), max, initial=low))
    for end in dict.fromkeys(end for end in ends if end.is_finite):
        if not is_zero(mass := substitute(formula, {k: end})):
            yield Piece(end, end + 1, trees.constant(held_log(mass)))
    for piece, (start, stop) in zip(logs, pairwise(ends), strict=True):
        if start + 1 < stop and piece not in empty:
            yield Piece(start + 1, stop, piece.tree)


def _with_log_erfc(tree: Tree) -> Tree:
    """log(erfc(z)) as one function, which has far tighter bounds."""

    def joined(atom: IntegrandAtom) -> IntegrandAtom:
        inner = atom.args[0].lone if atom.name == "log" else None
        is_erfc = inner is not None and inner.name == "erfc" and atom.args[0].terms[0][1] == 1
        return IntegrandAtom("log_erfc", inner.args) if inner and is_erfc else atom

    return Tree(tree.quadratic, tuple((joined(atom), multiple) for atom, multiple in tree.terms))


def log_pieces_of(distribution: Distribution, factor: sp.Expr, x: sp.Symbol) -> list[Piece] | None:
    """The log of a density times a `factor` in x, where that is not 0; None if it cannot be cut up."""
    if distribution.kind == "continuous" and point_masses(distribution) is not None:
        return None
    if (masses := point_masses(distribution)) is not None:
        masses = {at: mass * substitute(factor, {x: at}) for at, mass in masses.items()}
        return [Piece(at, at + 1, trees.constant(sp.log(mass))) for at, mass in masses.items() if mass != 0]
    found = []
    for low, high, tree in _log_pieces(distribution):
        own = density_pieces(Density("Density", (factor, x, low, high)))
        if distribution.kind != "continuous" and len(own) > 1:
            return None
        logs = (
            each for piece in own if piece.tree != ZERO for each in pieces(trees.log(piece.tree), *piece[:2])
        )
        found += [piece._replace(tree=piece.tree + tree) for piece in logs]
    return found


def plain_log(density: sp.Expr) -> sp.Expr:
    """The log of a product as a sum. The log of a negative factor is not real, and is refused later."""
    return sp.expand_log(sp.log(density), force=True)


@cache
def _log_formula(family: Family) -> sp.Expr:
    logs = plain_log(family.density)
    gammas = (part for part in logs.atoms(sp.log) if isinstance(part.args[0], sp.gamma))
    return logs.xreplace({part: LogGamma(*part.args[0].args) for part in gammas})


def _shape(tree: Tree) -> tuple[object, ...]:
    """A key that is equal for log-densities that differ only by a constant."""
    return tree.quadratic[1:], frozenset(tree.terms)


def exponential(log_value: sp.Expr) -> sp.Expr:
    """exp(log_value), as a power or a number where that is short."""
    try:
        return build(sp.exp, log_value)
    except LimitError:
        return sp.exp(Held(log_value))


def split(shares: Shares[Distribution]) -> tuple[Shares[sp.Expr], list[SmoothInterval]]:
    """The point masses, and the intervals between the places where any density begins, ends or has a kink.

    Where counts have both, the point masses become intervals of length one.
    """
    as_pieces = set() if all(map(is_listed, shares)) else set(filter(_is_short_count, shares))
    listed = [
        (part, share, None if part in as_pieces else point_masses(part)) for part, share in shares.items()
    ]
    atoms = ((at, share.times(mass)) for _, share, masses in listed for at, mass in (masses or {}).items())
    points = _by_value(Shares(atoms))
    smooth = list(_distinct(Shares((part, share) for part, share, masses in listed if masses is None)))
    if smooth and next(iter(shares)).kind != "continuous":
        smooth += [((Piece(place, place + 1, ZERO),), share) for place, share in points.items()]
        points = Shares()
    return points, smooth_intervals(smooth)


def smooth_intervals(smooth: Sequence[tuple[Sequence[Piece], ComponentWeights]]) -> list[SmoothInterval]:
    """The intervals between the ends of all these pieces of log-densities."""
    cuts, rank = _sorted_places([end for found, _ in smooth for piece in found for end in piece[:2]])
    covering: list[list[tuple[Tree, ComponentWeights]]] = [[] for _ in cuts[1:]]
    for found, share in smooth:
        for piece in found:
            for at in range(rank[piece.low], rank[piece.high]):
                covering[at].append((piece.tree, share))
    intervals = zip(cuts, cuts[1:], covering, strict=False)
    return [SmoothInterval(a, b, _proportional(parts)) for a, b, parts in intervals if parts]


def _sorted_places(places: list[sp.Expr]) -> tuple[list[sp.Expr], dict[sp.Expr, int]]:
    """The distinct values in rising order, and the index among them of each place, however written."""
    values, key = in_order(places), cmp_to_key(compare)
    rank = {value: at for at, value in enumerate(values)}
    others = {place: bisect_left(values, key(place), key=key) for place in set(places) - set(rank)}
    return values, rank | others


def _by_value(points: Shares[sp.Expr]) -> Shares[sp.Expr]:
    """The masses at equal places merged, however those are written: log(6) is log(2) + log(3)."""
    if all(place.is_Rational for place in points):
        return points
    if any(place.free_symbols for place in points):
        same = {place: next(other for other in points if is_zero(place - other)) for place in points}
    else:
        values, rank = _sorted_places(list(points))
        same = {place: values[rank[place]] for place in points}
    return Shares((same[place], share) for place, share in points.items())


def _distinct(shares: Shares[Distribution]) -> Iterator[tuple[tuple[Piece, ...], ComponentWeights]]:
    """Each distinct density's pieces and weights. Proportional densities are equal: both have mass 1."""
    examples, keyed = {}, []
    for part, share in shares.items():
        found = _log_pieces(part)
        steps = [0, *(piece.tree.quadratic[0] - found[0].tree.quadratic[0] for piece in found[1:])]
        key = tuple((*piece[:2], _shape(piece.tree), step) for piece, step in zip(found, steps, strict=True))
        examples[key] = found
        keyed.append((key, share))
    return ((examples[key], share) for key, share in Shares(keyed).items())


def _proportional(parts: list[tuple[Tree, ComponentWeights]]) -> Shares[Tree]:
    """Densities that are proportional on an interval, joined into one."""
    examples: dict[object, Tree] = {}
    rescaled = []
    for tree, share in parts:
        if (example := examples.setdefault(_shape(tree), tree)) is tree:
            rescaled.append((tree, share))
            continue
        rescaled.append((example, share.times(exponential(tree.quadratic[0] - example.quadratic[0]))))
    return Shares(rescaled)


def has_mass(interval: SmoothInterval) -> bool:
    """Whether p is shown to be positive at some point of an interval, and so around it.

    A formula that is not identically zero may still vanish there: a Piecewise whose bounds were not found.
    """
    logs = [TreeFunction(tree) for tree, share in interval.parts.items() if share.p != 0]
    spans = [interval[:2]]
    for _ in range(_HALVINGS):
        places = [inside(*span) for span in spans]
        with precision(256):
            if any(log_value.at(sharp(place)).is_finite() for place in places for log_value in logs):
                return True
        spans = [half for (a, b), at in zip(spans, places, strict=True) for half in ((a, at), (at, b))]
    return False


def is_same_throughout(interval: SmoothInterval) -> bool:
    """Whether differently written densities cancel on an interval. One point rules out nearly every pair."""
    place = inside(interval.low, interval.high)
    with precision(128):
        logs = ((TreeFunction(tree).at(sharp(place)), share) for tree, share in interval.parts.items())
        terms = (share.balls()[2] * log.exp() for log, share in logs)
        if not sum(terms, arb(0)).contains(0):
            return False
    x = sp.Symbol("x", real=True)
    parts = interval.parts.items()
    difference = sp.Add(*(share.surplus * sp.exp(bind(tree, _FORMULAS)(x)) for tree, share in parts))
    if difference.count_ops() > _MAX_OPERATIONS:
        return False
    return sp.simplify(sp.expand(difference, complex=False)) == 0


class Region(NamedTuple):
    """An interval, and the density on it."""

    lo: sp.Expr
    hi: sp.Expr
    density: sp.Expr


def regions(distribution: Distribution, x: sp.Symbol) -> list[Region]:
    """The intervals between its kinks, in rising order. Outside them the density is zero.

    It may be zero inside one too: see `is_positive`.
    """
    whole = Region(*distribution.support[:2], distribution.density(x, inside=True))
    if not isinstance(distribution, Density) or distribution.kind == "count":
        return [whole]
    density = whole.density.replace(
        is_root_of_square, lambda root: sp.Abs(root.base.base, evaluate=False) if root.has(x) else root
    )
    return [region for region in _at_kinks(whole._replace(density=density), x) if region.density != 0]


def is_root_of_square(part: sp.Basic) -> bool:
    return bool(part.is_Pow and part.exp == sp.S.Half and part.base.is_Pow and part.base.exp == 2)


def _at_kinks(region: Region, x: sp.Symbol) -> list[Region]:
    """Cut at each Piecewise, Abs, Max and Min whose place can be solved for; the others stay in."""
    for choice in sp.ordered(region.density.atoms(*_CHOICES)):
        test = choice.args[0] - choice.args[1] if len(choice.args) > 1 else choice.args[0]
        if test.has(x) and not test.has(*_CHOICES) and (spans := _signs(test, x, *region[:2])):
            parts = (Region(a, b, substitute(region.density, {choice: _at(choice, s)})) for a, b, s in spans)
            return [each for part in parts for each in _at_kinks(part, x)]
    return [region]


def _at(choice: sp.Basic, side: int) -> sp.Basic:
    """What `choice` comes to where its test has this sign."""
    first, *others = choice.args
    if choice.is_Relational:
        return choice.func(side, 0)
    if isinstance(choice, sp.Max | sp.Min):
        kept = first if (side > 0) == isinstance(choice, sp.Max) else others[0]
        return choice.func(kept, *others[1:], evaluate=False) if others[1:] else kept
    return side * (first if isinstance(choice, sp.Abs) else sp.S.One)


def _signs(test: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Signs:
    """(lo, hi, sign) for each interval on which `test` has one sign; empty if they cannot be found."""
    if test.is_polynomial(x) and not (slope := test.diff(x)).has(x):
        if not (side := known_sign(slope)):
            return []
        root = -substitute(test, {x: sp.S.Zero}) / slope
        below, above = known_order(lo, root), known_order(root, hi)
        if below == above == -1:
            return [(lo, root, -side), (root, hi, side)]
        return [(lo, hi, side)] if below in (0, 1) else [(lo, hi, -side)] if above in (0, 1) else []
    if found := _signs_of_call(test, x, lo, hi):
        return found
    if (test.free_symbols | lo.free_symbols | hi.free_symbols) != {x}:
        return []
    try:
        parts = pieces(lower(sp.sign(test, evaluate=False), x), lo, hi)
    except Error:
        return []
    is_settled = all(piece.tree.is_constant for piece in parts)
    return [(*piece[:2], int(piece.tree.quadratic[0])) for piece in parts] if is_settled else []


def _signs_of_call(test: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Signs:
    """`_signs`, for a constant plus a multiple of one exp, log, root, sine or cosine."""
    constant, term = test.as_independent(x, as_Add=True)
    multiple, call = term.as_independent(x, as_Add=False)
    if not (side := known_sign(multiple)):
        return []
    if (threshold_sign := known_sign(threshold := -constant / multiple)) is None:
        return []
    is_root = call.is_Pow and call.exp.is_Rational and not call.exp.is_Integer and call.exp > 0
    if isinstance(call, sp.exp) and threshold_sign <= 0:
        found = [(lo, hi, 1)]
    elif isinstance(call, sp.exp):
        found = _signs(call.args[0] - build(sp.log, threshold), x, lo, hi)
    elif isinstance(call, sp.log):
        found = _signs(call.args[0] - build(sp.exp, threshold), x, lo, hi)
    elif is_root and threshold_sign > 0:
        found = _signs(call.base - build(sp.Pow, threshold, 1 / call.exp), x, lo, hi)
    elif isinstance(call, sp.sin | sp.cos):
        found = _signs_of_wave(call, threshold, x, lo, hi)
    else:
        return []
    return [(start, stop, side * own) for start, stop, own in found]


def _signs_of_wave(call: sp.Expr, threshold: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Signs:
    """`_signs`, for a sine or cosine of a linear form less `threshold`, over a few periods."""
    angle = call.args[0] + (sp.pi / 2 if isinstance(call, sp.cos) else 0)
    slope, offset = angle.diff(x), substitute(angle, {x: sp.S.Zero})
    has_symbols = slope.free_symbols or threshold.free_symbols
    if not angle.is_polynomial(x) or has_symbols or known_sign(1 - threshold**2) != 1:
        return []
    first, last = sorted(to_float((slope * end + offset) / (2 * sp.pi)) for end in (lo, hi))
    if not (last - first < _MAX_PERIODS and abs(first) < 1e9):
        return []
    phase, periods = build(sp.asin, threshold), range(math.floor(first) - 1, math.ceil(last) + 2)
    roots = ((at + 2 * sp.pi * k - offset) / slope for k in periods for at in (phase, sp.pi - phase))
    cuts = [lo, *in_order(root for root in roots if compare(lo, root) < 0 < compare(hi, root)), hi]
    middles = ((a, b, substitute(call, {x: (a + b) / 2})) for a, b in pairwise(cuts))
    found = [(a, b, known_sign(value - threshold) or 0) for a, b, value in middles]
    return found if all(side for *_, side in found) else []


def is_positive(distribution: Distribution, region: Region, among: Sequence[Region], x: sp.Symbol) -> bool:
    """Whether it is shown to have mass on every part of `region`, at all legal values of its symbols."""
    if not isinstance(distribution, Density):
        return True
    if distribution.kind == "count":
        start = region.lo if region.lo.is_finite else sp.Dummy(integer=True)
        shape = region.density.as_independent(x, as_Add=False)[1]
        return bool(known_sign(shape.xreplace({x: start + sp.Dummy(integer=True, nonnegative=True)})))
    # A factor of the only region cannot be zero throughout, since the mass is 1.
    return all(_has_few_zeros(factor, x, len(among) == 1) for factor in sp.Mul.make_args(region.density))


def _has_few_zeros(factor: sp.Expr, x: sp.Symbol, is_nonzero: bool) -> bool:
    """Whether its zeros in x are isolated. `is_nonzero` promises that it is not zero for all x."""
    if isinstance(factor, sp.exp) or known_sign(factor):
        return True
    if factor.is_Pow or isinstance(factor, sp.Abs):
        return _has_few_zeros(factor.args[0], x, is_nonzero and not factor.args[-1].free_symbols)
    if factor.is_polynomial(x):
        return is_nonzero or any(map(known_sign, sp.Poly(factor, x).coeffs()))
    parts = (part for part in sp.preorder_traversal(factor) if part.args and part.has(x))
    return is_nonzero and all(isinstance(p, _ENTIRE) or (p.is_Pow and p.exp.is_Integer) for p in parts)


def negative_factors(region: Region, x: sp.Symbol) -> list[sp.Expr]:
    """The bases of the density's factors that are shown to be negative on the whole region."""
    bases = (factor.as_base_exp()[0] for factor in sp.Mul.make_args(region.density))
    return [base for base in bases if base.has(x) and [s for *_, s in _signs(base, x, *region[:2])] == [-1]]
