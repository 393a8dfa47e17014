"""A range cut at the formula's kinks and poles, and for each piece a change of variable (a chart).

A singular or infinite end gets the variable t of x = end + scale exp(-t) or x = centre + scale exp(t).
The change is exact, so that 1 - x near 1 loses nothing, and algebraic tails fall exponentially in t.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cmp_to_key, lru_cache
from itertools import pairwise
from typing import NamedTuple

import sympy as sp
from flint import arb, fmpq

from symbcpd.quadrature import trees
from symbcpd.quadrature.arithmetics import Ellipse, Range, TreeFunction
from symbcpd.quadrature.errors import UnboundedError, Undefined
from symbcpd.quadrature.trees import VARIABLE, ZERO, IntegrandAtom, Tree, assemble, constant, rebuild
from symbcpd.symbolic.balls import precision, sharp, sign
from symbcpd.symbolic.constants import expands_to_zero

_MAX_DEGREE = 64
_MAX_TURNS = 200  # quarter turns of a sine that are tried as zeros
_X = sp.Dummy("x", real=True)


class Piece(NamedTuple):
    """An interval, and the formula as it simplifies there."""

    low: sp.Expr
    high: sp.Expr
    tree: Tree


def is_endless(end: sp.Expr) -> bool:
    """`is_infinite`, which SymPy is slow to deduce of a new number."""
    return end is sp.oo or end is sp.S.NegativeInfinity


def compare(a: sp.Expr, b: sp.Expr) -> int:
    """The sign of a - b for exact constants, either of which may be infinite."""
    if a == b:
        return 0
    if is_endless(a) or is_endless(b):
        return 1 if a is sp.oo or b is -sp.oo else -1
    if a.is_Rational and b.is_Rational:
        return 1 if a.p * b.q > b.p * a.q else -1
    side = sign(a - b)
    if side is None and not expands_to_zero(a - b):
        fault = f"it cannot be told which of {a} and {b} is larger"
        raise UnboundedError(f"{fault}. Write them in the same form.")
    return side or 0


def in_order(points: Iterable[sp.Expr]) -> list[sp.Expr]:
    """The distinct points, in increasing order."""
    ordered = sorted(dict.fromkeys(points), key=cmp_to_key(compare))
    return ordered[:1] + [b for a, b in pairwise(ordered) if compare(a, b)]


def inside(low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """A point between two ends, off centre so as to miss what symmetry puts there."""
    share = sp.Rational(61, 127)
    if is_endless(low):
        return share if is_endless(high) else high - share
    return low + share if is_endless(high) else low + (high - low) * share


def pieces(tree: Tree, low: sp.Expr, high: sp.Expr) -> list[Piece]:
    """`tree` on (low, high), cut at each kink and pole whose place can be found exactly."""
    rough = (atom for atom in tree.atoms() if atom.name in ("branch", "log", "loggamma") or atom.exponent < 0)
    tests = {factor for atom in rough for factor in _bases(atom.args[0])}  # it is smooth but at their zeros
    zeros = (zero for test in tests for zero in _roots(test) or _special_zeros(test, low, high))
    if cuts := in_order(zero for zero in zeros if compare(low, zero) < 0 < compare(high, zero)):
        return [piece for a, b in pairwise([low, *cuts, high]) for piece in pieces(tree, a, b)]
    if not tests:
        return [Piece(low, high, tree)]
    simpler = _restricted(tree, inside(low, high))
    return [Piece(low, high, tree)] if simpler == tree else pieces(simpler, low, high)


def _bases(tree: Tree) -> list[Tree]:
    """The factors of a tree, without their powers."""
    atom = tree.lone
    if atom is None or atom.name not in ("product", "power"):
        return [tree]
    return [base for part in atom.args for base in _bases(part)]


def as_polynomial(tree: Tree) -> sp.Poly | None:
    """A tree as a polynomial, if it is one of moderate degree."""
    if any(atom.name != "product" and not 0 < atom.exponent <= _MAX_DEGREE for atom in tree.atoms()):
        return None
    whole = sp.Poly(tree.quadratic[::-1], _X)
    for atom, multiple in tree.terms:
        parts = [as_polynomial(part) for part in atom.args]
        if None in parts or sum(map(sp.degree, parts)) * (atom.exponent or 1) > _MAX_DEGREE:
            return None
        whole += sp.prod(parts) ** (atom.exponent or 1) * sp.Poly(multiple, _X)
    return whole


def _roots(tree: Tree) -> list[sp.Expr] | None:
    """All the real zeros of `tree`, if it is a polynomial whose zeros have a closed form."""
    if tree.terms:
        whole = as_polynomial(tree)
        if whole is None or whole.is_zero or not (whole.domain.is_QQ or whole.domain.is_ZZ):
            return None
        found = whole.real_roots()
        return None if any(root.has(sp.CRootOf) for root in found) else found
    if tree.degree < 2:
        return [-tree.quadratic[0] / tree.quadratic[1]] if tree.degree else []
    centre, height = trees.vertex(tree.quadratic)
    square = -height / tree.quadratic[2]
    if (side := sign(square)) is None:
        return None
    return [] if side < 0 else [centre - sp.sqrt(square), centre + sp.sqrt(square)]


def _special_zeros(tree: Tree, low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    """The zeros of a tree among the points where an argument is 0, 1 or a multiple of pi/2."""
    with precision(64), suppress(Undefined):
        if not (is_endless(low) or is_endless(high)):
            reach = TreeFunction(tree).over(Range(sharp(low), sharp(high)))
            if reach.low > 0 or reach.high < 0:
                return []
    candidates = []
    for atom in tree.atoms():
        argument = atom.args[0]
        if atom.name == "product" or argument.terms or argument.degree != 1:
            continue
        offset, slope, _ = argument.quadratic
        values = [sp.S.Zero, sp.S.One]
        if atom.name in ("sin", "cos") and low.is_finite and high.is_finite:
            first, last = sorted(int((offset + slope * end) / (sp.pi / 2)) for end in (low, high))
            values = [turn * sp.pi / 2 for turn in range(first, min(last, first + _MAX_TURNS) + 1)]
        candidates += [(value - offset) / slope for value in values]
    with precision(256):
        function = TreeFunction(tree)
        return [x for x in candidates if (ball := function.at(sharp(x))).is_finite() and ball.contains(0)]


def _restricted(tree: Tree, sample: sp.Expr) -> Tree:
    """`tree` on a piece that holds `sample`: branches taken, and logs of products written as sums."""

    def side(test: Tree) -> int | None:
        if not test.terms:
            a, b, c = test.quadratic
            return sign(a + sample * (b + sample * c))
        with precision(256):
            ball = TreeFunction(test).at(sharp(sample))
        return 1 if ball > 0 else -1 if ball < 0 else None

    def log(argument: Tree) -> Tree:
        # A wrong guess at a sign is safe: the log of a negative number is refused later.
        multiple, factors = argument.factors()
        if argument == VARIABLE:
            return trees.log(argument)
        if argument.degree and not argument.terms and side(argument) == 1:
            lead = argument.quadratic[argument.degree]
            size = lead * (sign(lead) or 1)
            return constant(trees.log_of(size)) + trees.log(argument.times(1 / size))
        if argument.lone is None or (argument.lone.name not in ("product", "power") and multiple in (1, -1)):
            return trees.log(argument)
        parts = ZERO
        for factor in factors:
            atom = factor.lone
            base, count = (atom.args[0], atom.exponent) if atom and atom.name == "power" else (factor, 1)
            direction = sp.Integer(side(base) or 1)
            parts += log(base.times(direction)).times(sp.Integer(count))
            multiple *= direction**count
        return constant(trees.log_of(multiple)) + parts

    def join(atom: IntegrandAtom, args: list[Tree]) -> Tree:
        is_cut = atom.name == "branch" and all(_roots(base) is not None for base in _bases(atom.args[0]))
        if is_cut and (taken := side(args[0])):  # the test has one sign on the whole piece
            return args[1] if taken > 0 else args[2]
        return log(args[0]) if atom.name == "log" else assemble(atom, args)

    return rebuild(tree, join=join)


@lru_cache(maxsize=256)
def _log_jacobian(scale: sp.Expr, rate: int) -> Tree:
    if scale == 1 and not rate:
        return ZERO
    return constant(sp.log(scale * sign(scale))) + VARIABLE.times(sp.Integer(rate))


class ChangeOfVariable(NamedTuple):
    """x = origin + scale t from start to stop; or, with a rate, origin + scale exp(rate t) for t > 0."""

    origin: sp.Expr
    scale: sp.Expr
    rate: int = 0
    start: fmpq = fmpq(0)
    stop: fmpq | None = None

    @property
    def log_jacobian(self) -> Tree:
        """log |dx/dt|."""
        return _log_jacobian(self.scale, self.rate)

    @property
    def end(self) -> sp.Expr:
        """Where x goes as t grows."""
        return self.origin if self.rate < 0 else sign(self.scale) * sp.oo

    def place(self, t: arb) -> arb:
        """x at this t."""
        return sharp(self.origin) + sharp(self.scale) * ((self.rate * t).exp() if self.rate else t)

    def carry(self, tree: Tree) -> Tree:
        """`tree` as a formula in t, without the Jacobian."""
        if (self.origin, self.scale) != (0, 1):
            tree = rebuild(tree, self._shifted)
        if self.rate < 0:
            tree = rebuild(tree, join=lambda atom, args: assemble(atom, list(map(_expanded_at_zero, args))))
            tree = _expanded_at_zero(tree)
        return rebuild(tree, self._exponential, _join_factored) if self.rate else tree

    def _shifted(self, quadratic: trees.Quadratic) -> Tree:
        a, b, c = quadratic
        if self.origin is not sp.S.Zero:
            a, b = a + self.origin * (b + self.origin * c), b + 2 * c * self.origin
            a, b = (part if part.is_Rational else sp.expand_mul(part) for part in (a, b))
        return Tree((a, trees.times(b, self.scale), trees.times(trees.times(c, self.scale), self.scale)))

    def _exponential(self, quadratic: trees.Quadratic) -> Tree:
        a, b, c = quadratic
        u = trees.exp(VARIABLE.times(sp.Integer(self.rate)))
        if c is sp.S.Zero:
            return constant(a) + u.times(b)
        if b == 0 or (a == 0 and self.rate < 0):
            return constant(a) + u.times(b) + (u * u).times(c)
        centre, height = trees.vertex(quadratic)
        return constant(height) + trees.power(u - constant(centre), 2).times(c)


def _expanded_at_zero(tree: Tree) -> Tree:
    """A polynomial that vanishes at 0, rewritten as a sum of powers so that it does not cancel there."""
    whole = as_polynomial(tree) if tree.terms and tree.lone is None else None
    if whole is None or sp.expand(whole.nth(0)) != 0:
        return tree
    return trees.total(trees.power(VARIABLE, n).times(sp.expand(c)) for (n,), c in whole.terms() if n)


def _join_factored(atom: IntegrandAtom, args: list[Tree]) -> Tree:
    """`assemble`, with the fastest exponential taken out of a log or a divisor, leaving a near constant."""
    if atom.name not in ("log", "softplus") and atom.exponent >= 0:
        return assemble(atom, args)
    rate, rest = _leading(args[0])
    if atom.name == "softplus":
        rises = sign(rate) == 1 and sign(rest.quadratic[0]) == 1
        return trees.log_add_exp(args[0], ZERO) if rises else assemble(atom, args)
    if atom.name == "log":
        return VARIABLE.times(rate) + trees.log(rest)
    return trees.exp(VARIABLE.times(rate * atom.exponent)) * trees.power(rest, atom.exponent)


def _leading(tree: Tree) -> tuple[sp.Expr, Tree]:
    """(r, rest) with tree == exp(r t) rest."""
    parts = [(sp.S.Zero, Tree(tree.quadratic))] if tree.quadratic != (0, 0, 0) or not tree.terms else []
    for atom, multiple in tree.terms:
        if atom.name in ("product", "power"):
            rates, rests = zip(*map(_leading, atom.args), strict=True)
            rate, rest = sp.Add(*rates) * (atom.exponent or 1), assemble(atom, list(rests))
        elif atom.name == "exp":
            rate = atom.args[0].quadratic[1]
            rest = trees.exp(atom.args[0] - VARIABLE.times(rate))
        else:
            rate, rest = sp.S.Zero, trees.call(atom.name, *atom.args)
        parts.append((rate, rest.times(multiple)))
    top = in_order(rate for rate, _ in parts)[-1]
    return top, trees.total(trees.exp(VARIABLE.times(rate - top)) * rest for rate, rest in parts)


def as_fmpq(number: sp.Rational) -> fmpq:
    return fmpq(number.p, number.q)


def span(low: sp.Expr, high: sp.Expr) -> ChangeOfVariable:
    """The linear chart of a finite interval."""
    if low.is_Rational and high.is_Rational:
        return ChangeOfVariable(sp.S.Zero, sp.S.One, 0, as_fmpq(low), as_fmpq(high))
    return ChangeOfVariable(low, high - low, 0, fmpq(0), fmpq(1))


def _is_smooth(formulas: Sequence[Tree], point: sp.Expr, scale: sp.Expr) -> bool:
    """Whether all the formulas are analytic at this point."""
    with precision(128):
        near = abs(sharp(scale)) * arb(2) ** -60
        try:
            for tree in formulas:
                TreeFunction(tree).within(Ellipse.with_axes(sharp(point), near, near))
        except Undefined:
            return False
    return True


def charts(formulas: Sequence[Tree], low: sp.Expr, high: sp.Expr, unit: int = 4) -> list[ChangeOfVariable]:
    """Changes of variable that cover (low, high), inside which `formulas` must be smooth or nearly so.

    A half-line with a singular end is cut at a distance of `unit`, unless it holds a Gaussian.
    """
    if is_endless(low) and is_endless(high):
        width = _bulk_width(formulas, sp.S.Zero)
        below, above = (ChangeOfVariable(sp.S.Zero, scale, 1) for scale in (-width, width))
        return [below, span(-width, width), above]
    if is_endless(low) or is_endless(high):
        end = high if is_endless(low) else low
        scale = _bulk_width(formulas, end) * (-1 if is_endless(low) else 1)
        if not (smooth := _is_smooth(formulas, end, scale)) and all(tree.degree < 2 for tree in formulas):
            scale = sp.Integer(-unit if is_endless(low) else unit)
        near = span(*in_order([end, end + scale])) if smooth else ChangeOfVariable(end, scale, -1)
        return [near, ChangeOfVariable(end, scale, 1)]
    step = (high - low) / 2
    left, right = (_is_smooth(formulas, end, step) for end in (low, high))
    if left and right:
        return [span(low, high)]
    return [
        span(low, low + step) if left else ChangeOfVariable(low, step, -1),
        span(high - step, high) if right else ChangeOfVariable(high, -step, -1),
    ]


def _bulk_width(formulas: Sequence[Tree], origin: sp.Expr) -> sp.Expr:
    """A power of two that covers the bulk of each Gaussian.

    Any length is correct, but it fixes the panels, and so the bounds that stored certificates state.
    """
    width = arb(0)
    for tree in formulas:
        if tree.degree == 2:
            with precision(64):
                centre, curvature = sharp(trees.vertex(tree.quadratic)[0] - origin), sharp(tree.quadratic[2])
                width = width.max(abs(centre) + 12 / abs(curvature).sqrt())
    if not (width > 0 and width.is_finite()):
        return sp.Integer(4)
    mantissa, exponent = width.upper().man_exp()
    return sp.Integer(2) ** max(-10_000, min(10_000, int(exponent) + int(mantissa).bit_length()))
