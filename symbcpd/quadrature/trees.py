"""Formulas in one variable, reduced to the few operations that every arithmetic provides.

A tree is a quadratic plus multiples of atoms, all with exact coefficients. Changing its variable is far
cheaper than it is in SymPy. `lower` makes one from SymPy, through the definitions in the function table.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.quadrature.errors import UnboundedError
from symbcpd.symbolic.balls import sign
from symbcpd.symbolic.floats.operations import Held, LogGamma
from symbcpd.symbolic.functions import ARGUMENTS, FUNCTIONS, IRREDUCIBLE, IfLess, generic_definition
from symbcpd.symbolic.numbers import substitute

Quadratic = tuple[sp.Expr, sp.Expr, sp.Expr]
_ZERO, _ONE, _MINUS_TWO = sp.S.Zero, sp.S.One, sp.Integer(-2)
_MAX_WHOLE_POWER = 1000
_SHORT = 10**8
_ONE_ARGUMENT = sp.log.nargs


def _fraction(top: int, bottom: int) -> sp.Rational:
    """For a positive `bottom`, in a third of the time of SymPy's operators."""
    common = math.gcd(top, bottom)
    return sp.Rational.from_coprime_ints(top // common, bottom // common)


def plus(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    if a is _ZERO or b is _ZERO:
        return b if a is _ZERO else a
    return _fraction(a.p * b.q + b.p * a.q, a.q * b.q) if a.is_Rational and b.is_Rational else a + b


def times(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    if a is _ONE or b is _ZERO:
        return b
    if b is _ONE or a is _ZERO:
        return a
    return _fraction(a.p * b.p, a.q * b.q) if a.is_Rational and b.is_Rational else a * b


def log_of(value: sp.Expr) -> sp.Expr:
    """`sp.log`, without the time that SymPy takes to find that it leaves a fraction's log alone."""
    if not (value.is_Rational and value.p > 1):
        return sp.log(value)
    made = sp.Expr.__new__(sp.log, value)
    made.nargs = _ONE_ARGUMENT
    return made


class IntegrandAtom(NamedTuple):
    """A "product", an integer "power", a "branch" (test, if positive, if negative), or a named function."""

    name: str
    args: tuple["Tree", ...]
    exponent: int = 0


class Tree:
    """a + b x + c x^2, plus the sum of `multiple * atom` over its `terms`. It never changes.

    SymPy has one 0 and one 1, so `is` tells them, at a twentieth of the cost of `==`.
    """

    def __init__(self, quadratic: Quadratic, terms: tuple[tuple[IntegrandAtom, sp.Expr], ...] = ()) -> None:
        self.quadratic, self.terms = quadratic, terms  # the constant comes first
        self.degree = 2 if quadratic[2] is not _ZERO else 1 if quadratic[1] is not _ZERO else 0
        self.is_constant = not terms and not self.degree
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.quadratic, self.terms))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tree) or hash(self) != hash(other):
            return False
        return self.quadratic == other.quadratic and self.terms == other.terms

    def __repr__(self) -> str:
        return f"Tree({self.quadratic}, {self.terms})"

    @property
    def has_quadratic(self) -> bool:
        return bool(self.degree) or self.quadratic[0] is not _ZERO

    @property
    def lone(self) -> IntegrandAtom | None:
        """The atom of which this tree is a multiple, if it is one."""
        return self.terms[0][0] if len(self.terms) == 1 and not self.has_quadratic else None

    def __add__(self, other: "Tree") -> "Tree":
        if other is ZERO or self is ZERO:
            return self if other is ZERO else other
        (a, b, c), (d, e, f), terms = self.quadratic, other.quadratic, self.terms or other.terms
        if self.terms and other.terms:
            merged = dict(self.terms)
            for atom, multiple in other.terms:
                merged[atom] = plus(merged.get(atom, _ZERO), multiple)
            terms = tuple(term for term in merged.items() if term[1] is not _ZERO)
        return Tree((plus(a, d), plus(b, e), plus(c, f)), terms)

    def __neg__(self) -> "Tree":
        return self.times(sp.S.NegativeOne)

    def __sub__(self, other: "Tree") -> "Tree":
        return self + -other

    def __mul__(self, other: "Tree") -> "Tree":
        if self.is_constant:
            return other.times(self.quadratic[0])
        if other.is_constant:
            return self.times(other.quadratic[0])
        if not self.terms and not other.terms and self.degree == other.degree == 1:
            (a, b, _), (c, d, _) = self.quadratic, other.quadratic
            return Tree((times(a, c), plus(times(a, d), times(b, c)), times(b, d)))
        (left, first), (right, second) = self.factors(), other.factors()
        return _product([*first, *second]).times(times(left, right))

    def times(self, multiple: sp.Expr) -> "Tree":
        if multiple is _ONE:
            return self
        if multiple is _ZERO:
            return ZERO
        (a, b, c), terms = self.quadratic, tuple([(atom, times(multiple, own)) for atom, own in self.terms])
        return Tree((times(multiple, a), times(multiple, b), times(multiple, c)), terms)

    def factors(self) -> tuple[sp.Expr, tuple["Tree", ...]]:
        """A constant and trees whose product is this tree."""
        if (atom := self.lone) is None:
            return _ONE, (self,)
        return self.terms[0][1], atom.args if atom.name == "product" else (_alone(atom),)

    def atoms(self) -> Iterator[IntegrandAtom]:
        """Every atom at any depth."""
        for atom, _ in self.terms:
            yield atom
            for part in atom.args:
                yield from part.atoms()


def constant(value: sp.Expr | int) -> Tree:
    return Tree((sp.Integer(value) if isinstance(value, int) else value, _ZERO, _ZERO))


ZERO, ONE, VARIABLE = constant(0), constant(1), Tree((_ZERO, _ONE, _ZERO))


def _alone(atom: IntegrandAtom) -> Tree:
    return Tree(ZERO.quadratic, ((atom, _ONE),))


def total(trees: Iterable[Tree]) -> Tree:
    return reduce(operator.add, trees, ZERO)


def call(name: str, *args: Tree) -> Tree:
    return _alone(IntegrandAtom(name, args))


def _exponent(tree: Tree) -> Tree | None:
    atom = tree.lone
    return atom.args[0] if atom is not None and atom.name == "exp" else None


def _product(factors: list[Tree]) -> Tree:
    """A product with its exponentials joined, since they can cancel only in one exponent."""
    joined = exp(total(filter(None, map(_exponent, factors))))
    others = [factor for factor in factors if _exponent(factor) is None]
    if not joined.is_constant:
        return call("product", *others, joined) if others else joined
    if len(others) > 1:
        return call("product", *others).times(joined.quadratic[0])
    return others[0].times(joined.quadratic[0]) if others else joined


def exp(tree: Tree) -> Tree:
    return constant(sp.exp(Held(tree.quadratic[0]))) if tree.is_constant else call("exp", tree)


def _log_terms(tree: Tree) -> list[Tree] | None:
    """The logs of the terms of a sum of positive exponentials; None for any other tree."""
    if tree.degree or not tree.terms or any(atom.name != "exp" for atom, _ in tree.terms):
        return None
    pairs = [(ZERO, tree.quadratic[0])] if tree.has_quadratic else []
    pairs += [(atom.args[0], multiple) for atom, multiple in tree.terms]
    if any(sign(multiple) != 1 for _, multiple in pairs):
        return None
    return [exponent + constant(log_of(multiple)) for exponent, multiple in pairs]


def log_add_exp(first: Tree, second: Tree) -> Tree:
    """log(exp(first) + exp(second))."""
    return first + call("softplus", second - first)


def log(tree: Tree) -> Tree:
    if tree.is_constant:
        return constant(log_of(tree.quadratic[0]))
    logs = _log_terms(tree)
    return reduce(log_add_exp, logs) if logs else call("log", tree)


def power(base: Tree, exponent: int) -> Tree:
    if exponent in (0, 1):
        return base if exponent else ONE
    if base.is_constant:
        return constant(base.quadratic[0] ** exponent)
    if exponent == 2 and not base.terms and base.degree == 1:
        return base * base
    if (inner := _exponent(base)) is not None:
        return exp(inner.times(sp.Integer(exponent))).times(base.terms[0][1] ** exponent)
    if exponent < 0 and _log_terms(base):
        return exp(log(base).times(sp.Integer(exponent)))
    return _alone(IntegrandAtom("power", (base,), exponent))


def assemble(atom: IntegrandAtom, args: list[Tree]) -> Tree:
    """An atom like this one, with other arguments."""
    if atom.name == "product":
        return reduce(operator.mul, args)
    if atom.name == "power":
        return power(args[0], atom.exponent)
    if atom.name == "exp":
        return exp(*args)
    return log(*args) if atom.name == "log" else call(atom.name, *args)


def rebuild(
    tree: Tree,
    quadratic: Callable[[Quadratic], Tree] = Tree,
    join: Callable[[IntegrandAtom, list[Tree]], Tree] = assemble,
) -> Tree:
    """`tree` from the leaves up, with each quadratic and each atom replaced."""
    whole = quadratic(tree.quadratic) if tree.degree else Tree(tree.quadratic)
    for atom, multiple in tree.terms:
        whole += join(atom, [rebuild(part, quadratic, join) for part in atom.args]).times(multiple)
    return whole


def vertex(quadratic: Quadratic) -> tuple[sp.Expr, sp.Expr]:
    """(m, h) with the quadratic equal to h + c (x - m)^2. There x occurs once, so intervals stay tight."""
    a, b, c = quadratic
    if b is _ZERO:
        return _ZERO, a
    centre = b / times(_MINUS_TWO, c)
    return centre, plus(a, times(b, times(centre, sp.S.Half))) if centre.is_Rational else a - b * b / (4 * c)


def _loggamma(x: Tree) -> Tree:
    return constant(sp.loggamma(x.quadratic[0], evaluate=False)) if x.is_constant else call("loggamma", x)


_RULES: dict[str, Any] = {
    **{name: partial(call, name) for name in IRREDUCIBLE},
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "exp": exp,
    "log": log,
    "Held": lambda x: x,
    "LogAddExp": log_add_exp,
    "XLogY": lambda x, y: x if x == ZERO else x * log(y),
    "LogErfc": lambda x: log(call("erfc", x)),
    "Abs": lambda x: call("branch", x, x, -x),
    "sign": lambda x: call("branch", x, ONE, -ONE),
    "Max": lambda *values: reduce(lambda a, b: call("branch", a - b, a, b), values),
    "Min": lambda *values: reduce(lambda a, b: call("branch", a - b, b, a), values),
    "loggamma": _loggamma,
    "LogGamma": _loggamma,
    "gamma": lambda x: exp(_loggamma(x)),
    "factorial": lambda n: exp(_loggamma(n + ONE)),
    "beta": lambda a, b: exp(_loggamma(a) + _loggamma(b) - _loggamma(a + b)),
    "binomial": lambda n, k: exp(_loggamma(n + ONE) - _loggamma(k + ONE) - _loggamma(n - k + ONE)),
}


def lower(
    expr: sp.Expr, x: sp.Symbol, values: Mapping[sp.Basic, sp.Basic] | None = None, *, whole: bool = False
) -> Tree:
    """`expr` as a tree in `x`, with `values` for its other symbols. `whole` says that `x` is an integer.

    >>> x = sp.Symbol("x")
    >>> lower((x - 1) ** 2 / 2, x).quadratic
    (1/2, -1, 1/2)
    """
    return _TreeBuilder({x: VARIABLE}, values or {}, whole).tree(expr)


@lru_cache(maxsize=4096)
def _symbols(expr: sp.Expr) -> frozenset[sp.Basic]:
    return frozenset(expr.atoms(sp.Symbol))


@lru_cache(maxsize=1024)
def _is_tame(expr: sp.Expr) -> bool:
    """Whether SymPy does little work on it, and judges no sign, once its symbols are short fractions."""
    if expr.is_Pow or isinstance(expr, sp.log | LogGamma):
        inner = expr.args[0]
        is_plain = inner.is_rational_function() and not inner.atoms(sp.NumberSymbol, sp.Function)
        return (is_plain or not inner.free_symbols) and (not expr.is_Pow or expr.exp in (-2, -1, 2))
    return expr.is_Atom or ((expr.is_Add or expr.is_Mul) and all(map(_is_tame, expr.args)))


def _put_in(expr: sp.Expr, values: Mapping[sp.Basic, sp.Basic]) -> sp.Expr:
    if expr.is_Atom or not _symbols(expr):
        return values.get(expr, expr)
    args = [_put_in(each, values) for each in expr.args]
    if isinstance(expr, sp.log):
        return log_of(*args)
    if (expr.is_Add or expr.is_Mul) and all(each.is_Rational for each in args):
        return reduce(plus if expr.is_Add else times, args)
    if expr.is_Pow and args[0].is_Rational and args[0].p:
        return sp.Rational(*(Fraction(args[0].p, args[0].q) ** args[1].p).as_integer_ratio())
    return expr.func(*args)


class _TreeBuilder(NamedTuple):
    variables: Mapping[sp.Symbol, Tree]
    values: Mapping[sp.Basic, sp.Basic]
    whole: bool

    def tree(self, expr: sp.Expr) -> Tree:
        name = type(expr).__name__
        if expr in self.variables:
            return self.variables[expr]
        if _symbols(expr).isdisjoint(self.variables):
            return constant(self._filled(expr))
        if expr.is_Add:
            fixed, moving = sp.sift(
                expr.args, lambda term: _symbols(term).isdisjoint(self.variables), binary=True
            )
            offset = [constant(sp.Add(*map(self._filled, fixed)))] if fixed else []
            return _without_cancelling(total([*offset, *map(self.tree, moving)]))
        if expr.is_Pow:
            return _any_power(self.tree(expr.base), self.tree(expr.exp), self.whole)
        if isinstance(expr, sp.Piecewise):
            tree = constant(sp.nan)
            for value, condition in reversed(expr.args):
                tree = self.branch(condition, self.tree(value), tree)
            return tree
        if name in _RULES:
            return _RULES[name](*map(self.tree, expr.args))
        if isinstance(expr, IfLess):
            return self.tree(expr.definition)
        if name in FUNCTIONS and (definition := generic_definition(name)) is not None:
            arguments = dict(zip(ARGUMENTS, map(self.tree, expr.args), strict=False))
            return _TreeBuilder(arguments, {}, self.whole).tree(definition)
        raise UnboundedError(f"the integrator has no bounds for {name}. Write the formula without it.")

    def _filled(self, expr: sp.Expr) -> sp.Expr:
        """A constant with `values` put in. Short fractions need none of `substitute`'s care."""
        if not self.values or not _symbols(expr):
            return expr
        is_short = all(
            each.is_Rational and max(abs(each.p), each.q) < _SHORT for each in self.values.values()
        )
        return _put_in(expr, self.values) if is_short and _is_tame(expr) else substitute(expr, self.values)

    def branch(self, condition: sp.Basic, then: Tree, otherwise: Tree) -> Tree:
        """The tree that is `then` where `condition` holds."""
        if condition in (sp.true, sp.false):
            return then if condition else otherwise
        if isinstance(condition, sp.And):
            return reduce(lambda inner, part: self.branch(part, inner, otherwise), condition.args, then)
        if isinstance(condition, sp.Or):
            return reduce(lambda inner, part: self.branch(part, then, inner), condition.args, otherwise)
        if isinstance(condition, sp.Not):
            return self.branch(condition.args[0], otherwise, then)
        if isinstance(condition, sp.ITE):
            test, *cases = condition.args
            return self.branch(test, *(self.branch(case, then, otherwise) for case in cases))
        test = self.tree(condition.lhs) - self.tree(condition.rhs)
        if condition.rel_op in ("==", "!="):
            equal, unequal = (then, otherwise) if condition.rel_op == "==" else (otherwise, then)
            return call("branch", test, unequal, call("branch", test, equal, unequal))
        return call("branch", test if ">" in condition.rel_op else -test, then, otherwise)


def _any_power(base: Tree, exponent: Tree, whole: bool) -> Tree:
    """base^exponent. A negative base is allowed where the exponent is always an integer."""
    offset = exponent.quadratic[0]
    if exponent.is_constant and offset.is_Integer and abs(offset) <= _MAX_WHOLE_POWER:
        return power(base, int(offset))
    is_whole = not exponent.terms and all(part.is_Integer for part in exponent.quadratic)
    if whole and is_whole and base.is_constant and sign(base.quadratic[0]) == -1:
        return call("cos", exponent.times(sp.pi)) * exp(exponent * log(-base))
    return exp(exponent * log(base))


def _without_cancelling(tree: Tree) -> Tree:
    """1 + erf(x) as erfc(-x), and 1 + cos(x) as a square: both keep their digits near zero."""
    if tree.degree or len(tree.terms) != 1:
        return tree
    offset, ((atom, multiple),) = tree.quadratic[0], tree.terms
    if atom.name == "erf" and offset in (multiple, -multiple):
        return call("erfc", atom.args[0].times(-multiple / offset)).times(offset)
    if atom.name in ("sin", "cos") and offset in (multiple, -multiple):
        angle = atom.args[0] - constant(sp.pi / 2 if atom.name == "sin" else 0)
        return power(call("cos" if offset == multiple else "sin", angle.times(sp.S.Half)), 2).times(
            2 * offset
        )
    if atom.name == "erfc" and offset == -2 * multiple:
        return call("erfc", -atom.args[0]).times(-multiple)
    return tree
