"""Scalar mixtures, cut into point masses and into intervals on which each density is smooth and positive."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, cmp_to_key, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple, cast

import sympy as sp
from flint import arb

from symbcpd.divergence.regions import is_root_of_square, regions
from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.divergence.signs import at_most, held_log, is_zero
from symbcpd.errors import LimitError
from symbcpd.network.distributions.base import Categorical, Density, Distribution, FamilyMember
from symbcpd.network.distributions.record import Family, X
from symbcpd.quadrature import trees
from symbcpd.quadrature.arithmetics import TreeFunction
from symbcpd.quadrature.charts import Piece, compare, in_order, inside, is_endless, pieces
from symbcpd.quadrature.formulas import nearest_whole
from symbcpd.quadrature.programs import Deferred, ball_of, worked_out
from symbcpd.quadrature.trees import ZERO, IntegrandAtom, Tree, lower
from symbcpd.symbolic.balls import enclose, precision, sharp, sign
from symbcpd.symbolic.constants import expands_to_zero
from symbcpd.symbolic.floats.operations import Held, LogGamma
from symbcpd.symbolic.numbers import build, substitute

_FEW_VALUES, _LARGE = 32, 100_000
_HALVINGS = 7
_ONE = sp.S.One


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
    return distribution.kind == "count" and is_spread(distribution) and bool(_few_values(distribution))


def argument_balls(member: Distribution) -> dict[sp.Expr, arb]:
    """Each parameter of a family, and the member's number for it."""
    return dict(zip(cast(Family, member.entry).parameters, map(ball_of, member.args), strict=True))


@lru_cache(maxsize=256)
def is_spread(count: Distribution) -> bool:
    """Whether it is a family's member with numbers, and is not a point mass."""
    if not isinstance(count, FamilyMember) or count.entry.variance is None or count.free_symbols:
        return False
    with precision(64):
        return enclose(count.entry.variance, argument_balls(count)) > 0 or not is_zero(count.variance)


@lru_cache(maxsize=256)
def _few_values(count: Distribution) -> range:
    """All its values, if its masses can be listed; else none."""
    lo, hi, _ = count.support
    return range(lo, hi + 1) if can_be_listed(count, lo, hi) else range(0)


def can_be_listed(count: Distribution, lo: sp.Expr, hi: sp.Expr) -> bool:
    """Whether it has few values from lo to hi, and no argument whose factorial is too long to write."""
    if not (lo.is_Integer and hi.is_Integer and hi.p - lo.p <= _FEW_VALUES):
        return False
    return count.entry is None or not any(
        each.is_Rational and each.p > _LARGE * each.q for each in count.args
    )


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
    elif (
        not is_spread(distribution) and (variance := distribution.variance) is not None and is_zero(variance)
    ):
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
def log_pieces(distribution: Distribution) -> tuple[Piece, ...]:
    """The log-density on each piece where the density is not zero. For a count, `high` is exclusive."""
    low, high = distribution.support[:2]
    if not isinstance(distribution, FamilyMember) and distribution.kind == "count":
        return tuple(_log_runs(*distribution.args))
    if not isinstance(distribution, FamilyMember):
        nonzero = (piece for piece in density_pieces(distribution) if piece.tree != ZERO)
        return tuple(part for low, high, tree in nonzero for part in pieces(trees.log(tree), low, high))
    entry = distribution.entry
    values, (constant, rest) = (
        dict(zip(entry.parameters, distribution.args, strict=True)),
        log_formula(entry),
    )
    tree, offset = (
        lower(rest, X, values),
        trees.constant(Deferred(constant, values) if constant.free_symbols else constant),
    )
    if entry.kind == "count":
        return (Piece(low, high + 1, tree + offset),)
    return tuple(
        piece._replace(tree=_with_log_erfc(piece.tree) + offset) for piece in pieces(tree, low, high)
    )


def _log_runs(formula: sp.Expr, k: sp.Symbol, low: sp.Expr, high: sp.Expr) -> Iterator[Piece]:
    """The log of a `Mass` on runs of whole numbers. Cuts stand alone, as do ends where it may jump."""
    logs, empty, tree = list[Piece](), set[Piece](), lower(formula, k, whole=True)
    for piece in pieces(tree, low, high):
        logs += [piece] if piece.tree == ZERO else pieces(trees.log(piece.tree), *piece[:2])
        empty |= {piece} if piece.tree == ZERO else set()
    if len(logs) == 1 and not empty and low != high and all(atom.name != "branch" for atom in tree.atoms()):
        with precision(128):
            log = TreeFunction(logs[0].tree).at
            is_continuous = all(is_endless(end) or log(ball_of(end)).is_finite() for end in (low, high))
        if is_continuous:
            yield Piece(low, high + 1, logs[0].tree)
            return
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
    for low, high, tree in log_pieces(distribution):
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
def log_formula(family: Family) -> tuple[sp.Expr, sp.Expr]:
    """The log-density, as its constant and the rest."""
    logs = plain_log(family.density)
    gammas = (part for part in logs.atoms(sp.log) if isinstance(part.args[0], sp.gamma))
    return logs.xreplace({part: LogGamma(*part.args[0].args) for part in gammas}).as_independent(
        X, as_Add=True
    )


def _shape(tree: Tree) -> tuple[object, ...]:
    """A key that is equal for log-densities that differ only by a constant."""
    return tree.quadratic[1:], frozenset(tree.terms)


def plain_constant(value: sp.Expr) -> sp.Expr:
    """A tree's constant in SymPy's own functions."""
    return worked_out(value).replace(Held, lambda x: x).replace(LogGamma, sp.loggamma)


def logs_cancel(value: sp.Expr) -> bool:
    """Whether a sum of logs is shown to be 0, by factoring into primes and by gamma's recurrence."""
    if (side := sign(value)) is not None:
        return side == 0
    return expands_to_zero(plain_constant(value).replace(sp.loggamma, lambda z: sp.log(sp.gamma(z))))


def exponential(log_value: sp.Expr) -> sp.Expr:
    """exp(log_value), as a power or a number where that is short."""
    log_value = worked_out(log_value)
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
        found = log_pieces(part)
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
        gap = tree.quadratic[0] - example.quadratic[0]
        rescaled.append((example, share if logs_cancel(gap) else share.times(exponential(gap))))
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
