"""Telling that densities are equal, on their whole support or on an interval, however they are written.

Two densities on one range are equal if they are proportional, since both have mass 1. So no constant is
compared: only the logs, for a density, and for a count the logs of mass(k + 1)/mass(k). Each is brought to a
normal form, as a sum of logs of irreducible polynomials.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from operator import sub

import sympy as sp
from flint import arb

from symbcpd.divergence.shapes import (
    SmoothInterval,
    is_point,
    log_pieces,
    logs_cancel,
    plain_constant,
    plain_log,
)
from symbcpd.divergence.shares import Shares
from symbcpd.divergence.signs import held_log
from symbcpd.network.distributions.base import BOUND, Density, Distribution, FamilyMember
from symbcpd.quadrature import trees
from symbcpd.quadrature.arithmetics import TreeFunction
from symbcpd.quadrature.charts import Piece, as_polynomial, inside
from symbcpd.quadrature.programs import Arithmetic, ball_of, bind
from symbcpd.quadrature.trees import Tree
from symbcpd.symbolic.balls import precision, sign
from symbcpd.symbolic.functions import IRREDUCIBLE

_FACTORIALS = (sp.factorial, sp.binomial, sp.beta)
_MOST_STEPS = 64  # of the argument of a gamma function, as k grows by 1
_MAX_OPERATIONS = 300
_FORMULAS = Arithmetic(
    sp.S,
    {name: entry.sympy for name, entry in IRREDUCIBLE.items()}
    | {"log_erfc": lambda x: sp.log(sp.erfc(x))}
    | {"reciprocal": lambda x: 1 / x, "square": lambda x: x**2, "softplus": lambda x: sp.log(1 + sp.exp(x))},
    lambda _: None,
    lambda a, b: sp.Dummy(),  # a branch that could not be resolved cancels with nothing
    plain_constant,
)


def joined(shares: Shares[Distribution]) -> Shares[Distribution]:
    """The components, with each formula replaced by any other that equals it."""
    typed: list[Distribution] = [part for part in shares if isinstance(part, Density)]
    if not typed or len(shares) == 1:
        return shares
    if shares.symbols():
        named: list[Distribution] = [part for part in shares if isinstance(part, FamilyMember)]
        twins = {part: other for part in typed for other in named if _spells_out(part, other)}
    else:
        twins = _twins(typed, [part for part in shares if part not in typed])
    return Shares((twins.get(part, part), share) for part, share in shares.items())


def _spells_out(typed: Distribution, member: Distribution) -> bool:
    """With symbols, whose mass may not be known, the constants too must agree."""
    if typed.kind != member.kind or typed.support[:2] != member.support[:2]:
        return False
    formulas = (each.density(BOUND, inside=True).rewrite(_FACTORIALS, sp.gamma) for each in (typed, member))
    return sp.expand_mul(sub(*map(plain_log, formulas))) == 0


def _twins(typed: list[Distribution], others: list[Distribution]) -> dict[Distribution, Distribution]:
    known = {part: whole for part in others if (whole := _whole_log(part))}
    twins = {}
    for part in typed:
        if (own := _whole_log(part)) is not None:
            equal = (other for other, whole in known.items() if _match(own, whole, part.kind == "count"))
            twins[part] = next(equal, part)
            known.setdefault(twins[part], own)
    return twins


def _whole_log(part: Distribution) -> Piece | None:
    """The log-density, if it is one tree on the whole support."""
    if not isinstance(part, Density | FamilyMember) or (part.entry is not None and is_point(part)):
        return None
    return found[0] if len(found := log_pieces(part)) == 1 else None


def is_same_throughout(interval: SmoothInterval, is_count: bool) -> bool:
    """Whether differently written densities cancel on an interval. One point rules out nearly every pair."""
    place = inside(interval.low, interval.high)
    if is_single := is_count and interval.high - interval.low == 1:
        place = interval.low
    for bits in (128, 512, 4096):  # on a pair that is only near, SymPy's search may never end
        with precision(bits):
            logs = ((TreeFunction(tree).at(ball_of(place)), share) for tree, share in interval.parts.items())
            if not sum((share.balls()[2] * log.exp() for log, share in logs), arb(0)).contains(0):
                return False
    if _cancel_in_pairs(interval, is_count):
        return True
    x = place if is_single else sp.Symbol("x", real=True)
    parts = interval.parts.items()
    difference = sp.Add(*(share.surplus * sp.exp(bind(tree, _FORMULAS)(x)) for tree, share in parts))
    if difference.count_ops() > _MAX_OPERATIONS:
        return False
    with suppress(TypeError):  # SymPy compares what is not a number, as in the log of 0^k
        return sp.simplify(sp.expand(difference, complex=False)) == 0
    return False


def _cancel_in_pairs(interval: SmoothInterval, is_count: bool) -> bool:
    """Whether each term of p is proportional to one of q, and equals it at one point."""
    low, high, parts = interval
    sides: dict[int | None, list[Tree]] = {-1: [], 0: [], 1: [], None: []}
    for tree, share in parts.items():
        if side := sign(share.surplus):
            tree += trees.constant(held_log(side * share.surplus))
        sides[side] += _summands(tree)

    def are_equal(first: Tree, second: Tree) -> bool:
        is_single = is_count and high - low == 1
        if not (is_single or _match(Piece(low, high, first), Piece(low, high, second), is_count)):
            return False
        return logs_cancel(bind(first - second, _FORMULAS)(low if is_count else inside(low, high)))

    for own in sides[-1]:
        if (twin := next((other for other in sides[1] if are_equal(own, other)), None)) is None:
            return False
        sides[1].remove(twin)
    return not (sides[1] or sides[None])


def _summands(log: Tree) -> list[Tree]:
    """The log of a sum, as the logs of its terms."""
    for atom, multiple in reversed(log.terms):
        if atom.name == "softplus" and multiple == 1:
            rest = log - trees.call(atom.name, *atom.args)
            return _summands(rest) + _summands(rest + atom.args[0])
    return [log]


def _match(first: Piece, second: Piece, is_count: bool) -> bool:
    """Whether they are shown to be proportional, on one range. Two points rule out nearly every pair."""
    if first[:2] != second[:2]:
        return False
    ratio, high = first.tree - second.tree, first.high - int(is_count)
    place = inside(first.low, high)
    with precision(128):
        at = TreeFunction(ratio).at
        if not at(ball_of(place)).overlaps(at(ball_of(inside(place, high)))):
            return False
    slope, curvature = ratio.quadratic[1:]
    multiples: defaultdict[tuple[sp.Expr, ...], sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for polynomial, multiple in _logs(ratio, is_count):
        if polynomial is None or polynomial.is_zero:
            return False
        if is_count:  # what a density's logs leave over is a constant, which does not matter
            slope += multiple * sp.log(abs(polynomial.LC()))
        for factor, power in polynomial.factor_list()[1]:
            multiples[tuple(factor.monic().all_coeffs())] += multiple * power
    left = (slope, curvature, *multiples.values())
    return all(map(logs_cancel, left))


def _logs(tree: Tree, is_count: bool) -> Iterator[tuple[sp.Poly | None, sp.Expr]]:
    """Its atoms as multiples of log |polynomial|; for a count, their steps. None stands for any other."""
    for atom, multiple in tree.terms:
        inner = as_polynomial(atom.args[0]) if atom.name in ("log", "loggamma") else None
        if inner is not None and atom.name == "log":
            yield from [(inner.shift(1), multiple), (inner, -multiple)] if is_count else [(inner, multiple)]
        elif inner is not None and is_count and inner.degree() == 1 and _is_short_step(step := inner.LC()):
            offsets, side = (range(step), 1) if step > 0 else (range(step, 0), -1)
            yield from ((inner + offset, side * multiple) for offset in offsets)
        else:
            yield None, multiple


def _is_short_step(step: sp.Expr) -> bool:
    return bool(step.is_Integer and abs(step) <= _MOST_STEPS)
