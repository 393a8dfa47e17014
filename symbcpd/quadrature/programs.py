"""A tree as straight-line Python, which runs in any arithmetic. Each atom is computed once."""

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from operator import add
from typing import Any, NamedTuple

import sympy as sp
from flint import arb, ctx, fmpq

from symbcpd.quadrature.trees import IntegrandAtom, Tree, vertex
from symbcpd.symbolic.balls import enclose, precision, sharp
from symbcpd.symbolic.numbers import substitute

_ZERO, _ONE = sp.S.Zero, sp.S.One
_SPARE_BITS = 32


class Deferred(sp.AtomicExpr):
    """A formula at values of its symbols, as one constant. Its ball is found without SymPy's slow algebra."""

    is_commutative = True
    formula: sp.Expr
    values: tuple[tuple[sp.Symbol, sp.Expr], ...]

    def __new__(cls, formula: sp.Expr, values: Mapping[sp.Symbol, sp.Expr]) -> "Deferred":
        self = super().__new__(cls)
        self.formula, self.values = formula, tuple(values.items())
        return self

    def _hashable_content(self) -> tuple[sp.Basic, ...]:
        return self.formula, *(value for _, value in self.values)

    @property
    def definition(self) -> sp.Expr:
        return substitute(self.formula, dict(self.values))


def worked_out(value: sp.Expr) -> sp.Expr:
    """A constant without `Deferred` parts, so that its terms can cancel."""
    return value.xreplace({each: each.definition for each in value.atoms(Deferred)})


def ball_of(value: sp.Expr, limit: int = 8192) -> arb:
    """`sharp`, without the search for a fraction, and only once for any other constant."""
    return arb(fmpq(value.p, value.q)) if value.is_Rational else _sharp(value, limit, ctx.prec)


@lru_cache(maxsize=4096)
def _sharp(value: sp.Expr, limit: int, bits: int) -> arb:
    terms = sp.Add.make_args(value)  # sums share their terms from one chart to the next
    with precision(bits + _SPARE_BITS):
        total = reduce(add, [_term(term, ctx.prec) for term in terms])
    return total if total.rel_accuracy_bits() >= bits else sharp(worked_out(value), limit)


@lru_cache(maxsize=4096)
def _term(value: sp.Expr, bits: int) -> arb:
    multiple, rest = value.as_coeff_Mul()
    if isinstance(rest, Deferred):
        return ball_of(multiple) * enclose(
            rest.formula, {symbol: ball_of(each) for symbol, each in rest.values}
        )
    return enclose(value)


class Arithmetic(NamedTuple):
    """A type of number in which trees are evaluated. Each of its operations may raise `Undefined`."""

    ball: Callable[[arb], Any]  # a constant as such a number
    functions: Mapping[str, Callable[[Any], Any]]  # reciprocal, square, softplus, log_erfc and `IRREDUCIBLE`
    is_positive: Callable[[Any], bool | None]  # False means negative; None, that it cannot tell
    either: Callable[[Any, Any], Any]  # a number that covers both branches of an undecided test
    exact: Callable[[sp.Expr], Any] | None = None  # for an arithmetic that keeps constants as formulas

    def constant(self, value: sp.Expr) -> Any:
        return self.exact(value) if self.exact else self.ball(ball_of(value))


def bind(tree: Tree, arithmetic: Arithmetic) -> Callable[[Any], Any]:
    """`tree` as a function of one number of `arithmetic`.

    >>> from symbcpd.quadrature.trees import lower
    >>> x = sp.Symbol("x")
    >>> print(_Program(lower(sp.exp(x) + 3 * sp.sin(sp.exp(x)), x)).body)
    v0 = F["exp"](x); v1 = F["sin"](v0); return v1 * c0 + v0
    """
    if (program := vars(tree).get("program")) is None:
        program = vars(tree)["program"] = _Program(tree)
    branches = [_branch(each, arithmetic) for each in program.branches]
    return program.make(arithmetic.functions, branches, *map(arithmetic.constant, program.constants))


def _branch(parts: tuple[Tree, ...], arithmetic: Arithmetic) -> Callable[[Any], Any]:
    test, above, below = (bind(part, arithmetic) for part in parts)

    def branch(x: Any) -> Any:
        if (side := arithmetic.is_positive(test(x))) is None:
            return arithmetic.either(above(x), below(x))
        return above(x) if side else below(x)

    return branch


@lru_cache(maxsize=1024)
def _compiled(body: str, constants: int) -> Callable[..., Callable[[Any], Any]]:
    """The source holds only the names that `_Program` makes and those of the function table."""
    names = "".join(f", c{at}" for at in range(constants))
    scope: dict[str, Any] = {}
    exec(f"def make(F, B{names}):\n def function(x): {body}\n return function", scope)
    return scope["make"]


class _Program:
    """The constants are arguments, so that trees of one shape share their code."""

    def __init__(self, tree: Tree) -> None:
        self.constants: list[sp.Expr] = []
        self.branches: list[tuple[Tree, ...]] = []  # only the side that is taken may be evaluated
        self._lines: list[str] = []
        self._known: dict[IntegrandAtom, str] = {}
        result = self._tree(tree)
        self.body = "; ".join([*self._lines, f"return {result}"])
        self.make = _compiled(self.body, len(self.constants))

    def _constant(self, value: sp.Expr) -> str:
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def _named(self, code: str) -> str:
        if code.isidentifier():
            return code
        self._lines.append(f"v{len(self._lines)} = {code}")
        return f"v{len(self._lines) - 1}"

    def _scaled(self, code: str, multiple: sp.Expr) -> str:
        return code if multiple is _ONE else f"{code} * {self._constant(multiple)}"

    def _tree(self, tree: Tree) -> str:
        parts = [self._scaled(self._atom(atom), multiple) for atom, multiple in tree.terms]
        offset, slope, curvature = tree.quadratic
        own = [self._scaled("x", slope)] if slope is not _ZERO and curvature is _ZERO else []
        if curvature is not _ZERO:
            centre, offset = vertex(tree.quadratic)
            shifted = "x" if centre is _ZERO else f"x + {self._constant(-centre)}"
            own = [self._scaled(f'F["square"]({shifted})', curvature)]
        if offset is not _ZERO or not (own or parts):
            own.append(self._constant(offset))
        parts += [self._named(" + ".join(own)) if parts else " + ".join(own)] if own else []
        while len(parts) > 64:  # Python's compiler recurses on a long sum
            parts[:64] = [self._named(" + ".join(parts[:64]))]
        return " + ".join(parts)

    def _atom(self, atom: IntegrandAtom) -> str:
        if (name := self._known.get(atom)) is None:
            name = self._known[atom] = self._named(self._code(atom))
        return name

    def _code(self, atom: IntegrandAtom) -> str:
        if atom.name == "branch":
            self.branches.append(atom.args)
            return f"B[{len(self.branches) - 1}](x)"
        args = [self._named(self._tree(part)) for part in atom.args]
        if atom.name == "product":
            return " * ".join(args)
        if atom.name != "power":
            return f'F["{atom.name}"]({args[0]})'
        power = base = self._named(f'F["reciprocal"]({args[0]})') if atom.exponent < 0 else args[0]
        for bit in f"{abs(atom.exponent):b}"[1:]:  # by repeated squaring
            power = self._named(f'F["square"]({power})' + f" * {base}" * int(bit))
        return power
