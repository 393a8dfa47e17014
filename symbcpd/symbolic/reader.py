"""The meaning of formulas: a syntax tree becomes SymPy. Users' text is never executed."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError, LimitError, located
from symbcpd.symbolic import functions, values
from symbcpd.symbolic.constants import is_complex
from symbcpd.symbolic.numbers import MAX_DIGITS, build, real_values, relabelled, symbolic, without_choices
from symbcpd.symbolic.parser import SyntaxTree, excerpt, parse_tree, suggestion
from symbcpd.symbolic.trees import RANGED, derivative_parts, limit_parts
from symbcpd.symbolic.values import quantity, scalar, truth

_CALLS = {name: entry for name, entry in functions.FUNCTIONS.items() if entry.in_language}
RELATIONS = {"Eq": "==", "Ne": "!=", "Lt": "<", "Le": "<=", "Gt": ">", "Ge": ">="}
_OF_CLAIMS = (*RANGED, "Derivative", "Limit")
_OTHERS = ("sqrt", "Min", "Max", "Piecewise", *_OF_CLAIMS, "And", "Or", "Not", *RELATIONS)
_OF_ARRAYS = ("eye", "sum")
SYNONYMS = {"min": "Min", "max": "Max"}
SYNONYMS |= {synonym: name for name, entry in _CALLS.items() for synonym in entry.synonyms}
FUNCTIONS = frozenset((*_CALLS, *_OTHERS))
"""Every name that a formula may call."""
CONSTANTS = {"pi": sp.pi, "oo": sp.oo, "EulerGamma": sp.EulerGamma}
_BUILT_IN = CONSTANTS | {"True": sp.true, "False": sp.false, "true": sp.true, "false": sp.false}


def by_position(call: SyntaxTree, names: Sequence[str]) -> list[SyntaxTree | None]:
    """A call's arguments in the order of `names`, however they were given; None for one left out.

    >>> [part and part.text for part in by_position(parse_tree("f(1, c=3)"), ["a", "b", "c"])]
    ['1', None, '3']
    """
    usage = f"Write {call.text}({', '.join(names)})."
    if len(call.parts) > len(names):
        raise FormulaError(f"{call.text} is given {len(call.parts)} arguments. {usage}")
    found: dict[str, SyntaxTree] = {}
    for at, part in enumerate(call.parts):
        if part.kind != "keyword" and at and call.parts[at - 1].kind == "keyword":
            raise FormulaError(f"{call.text} has an unnamed argument after a named one. Name it too.")
        name, value = (part.text, part.parts[0]) if part.kind == "keyword" else (names[at], part)
        if name not in names:
            raise FormulaError(f"{call.text} has no argument {name!r}.{suggestion(name, names)} {usage}")
        if name in found:
            raise FormulaError(f"{call.text} is given {name!r} twice. {usage}")
        found[name] = value
    return [found.get(name) for name in names]


def lagged_name(name: str, lag: int) -> str:
    """The name of a node's value `lag` steps ago, such as X[t-1]."""
    return f"{name}[t-{lag}]" if lag else name


def _lag(index: SyntaxTree) -> int | None:
    """k, if `index` is t or t-k."""
    if index == SyntaxTree("name", "t"):
        return 0
    if index.marks != ("-",) or index.parts[0] != SyntaxTree("name", "t"):
        return None
    step = index.parts[1]
    return int(step.text) if step.kind == "number" and len(step.text) < 9 and step.text.isdigit() else None


class FormulaReader:
    """Reads formulas in one scope.

    `names` maps each name to an expression, an object array of them, a `Choice` or a `NamedArray`.
    If `closed`, any other name is an error; if not, it is a new symbol.
    """

    reads_claims = False
    """Whether it reads `Integral`, `Limit` and the like. SymPy can stall on those, so claims have a clock."""

    def __init__(self, names: Mapping[str, Any] | None = None, *, closed: bool = False) -> None:
        self.names = dict(names or {})
        self.closed = closed

    def read(self, text: str) -> Any:
        with located(f"formula {excerpt(text)}"), real_values():
            return self.value(parse_tree(text, slices=not self.reads_claims))

    def build(self, function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
        """Every operation on scalars passes through here, so that a reader can keep it unevaluated."""
        built = build(function, *args)
        if function not in (sp.Add, sp.Mul) and built.is_number and is_complex(built):
            raise FormulaError(
                "a constant in it is not a finite real number. Check its roots and logarithms."
            )
        return built

    def value(self, tree: SyntaxTree) -> Any:
        """The value of a tree, from the method that is named for its kind."""
        return getattr(self, f"_{tree.kind}")(tree)

    def bound(self, variables: Iterable[SyntaxTree], body: SyntaxTree) -> tuple[Any, list[sp.Symbol]]:
        """The value of `body` with these names bound to new symbols, and the symbols."""
        symbols = []
        for variable in variables:
            if variable.kind not in ("name", "quoted") or variable.text in CONSTANTS:
                raise FormulaError("the variable is not a plain name. Give a name, such as x.")
            symbols.append(sp.Symbol(variable.text))
        outer, self.names = self.names, self.names | {symbol.name: symbol for symbol in symbols}
        try:
            return self.value(body), symbols
        finally:
            self.names = outer

    def functions(self) -> Iterable[str]:
        """The names to suggest when a call is misspelt."""
        return FUNCTIONS if self.reads_claims else FUNCTIONS.union(_OF_ARRAYS)

    def unknown(self, name: str) -> FormulaError:
        """The error for a name that is not in scope."""
        hint = " Write exp(1) for Euler's number." if name in ("e", "E") else suggestion(name, self.names)
        return FormulaError(f"the name {name!r} is unknown.{hint} Declare it before using it.")

    def _number(self, tree: SyntaxTree) -> sp.Expr:
        try:
            return symbolic(Decimal(tree.text))
        except InvalidOperation:
            raise LimitError(f"a number is past the limit of {MAX_DIGITS:,} digits. Shorten it.") from None

    def _label(self, tree: SyntaxTree) -> str:
        return tree.text

    def _name(self, tree: SyntaxTree) -> Any:
        if tree.text in CONSTANTS and isinstance(self.names.get(tree.text), sp.Expr | values.Choice):
            raise FormulaError(
                f"{tree.text} is both a constant and one of your names. Rename yours, or backquote it."
            )
        if tree.text in _BUILT_IN and tree.text not in self.names:
            return _BUILT_IN[tree.text]
        return self._quoted(tree)

    def _quoted(self, tree: SyntaxTree) -> Any:
        if tree.text in self.names:
            return self.names[tree.text]
        if self.closed:
            raise self.unknown(tree.text)
        return sp.Symbol(tree.text)

    def _list(self, tree: SyntaxTree) -> np.ndarray:
        if not tree.parts:
            raise FormulaError("a pair of brackets is empty. Complete the formula.")
        return values.stack([self.value(part) for part in tree.parts])

    def _keyword(self, tree: SyntaxTree) -> Any:
        raise FormulaError(
            f"only a distribution takes a named argument. Leave out '{tree.text}=', or write == to compare."
        )

    def _transpose(self, tree: SyntaxTree) -> np.ndarray:
        if not isinstance(found := quantity(self.value(tree.parts[0])), np.ndarray):
            raise FormulaError(f".T follows {values.describe(found)}. Remove it, or declare an array.")
        return found.T

    def _index(self, tree: SyntaxTree) -> Any:
        base, *indices = tree.parts
        named = base.kind in ("name", "quoted")
        if named and (lag := _lag(indices[0])) is not None:
            name = lagged_name(base.text, lag)
            if "t" not in self.names or (lag and name in self.names):
                base, indices = SyntaxTree("quoted", name), indices[1:]
        if named and indices and not self.closed and base.text not in self.names:
            places = sp.Tuple(*(scalar(self.value(part)) for part in indices))
            if any(max(abs(number.p), number.q) > sys.maxsize for number in places.atoms(sp.Rational)):
                raise FormulaError(f"an index of {base.text!r} is larger than any array. Correct it.")
            return sp.IndexedBase(sp.Symbol(base.text))[places.args]
        return values.indexed(self.value(base), list(map(self.value, indices)))

    def _slice(self, tree: SyntaxTree) -> slice:
        ends = list(map(self.value, tree.parts))
        if not all(isinstance(end, sp.Integer) for end in ends):
            raise FormulaError("an end of a slice is not an integer. Write it as in x[1:3], x[1:] or x[:-1].")
        return slice(*[*map(int, ends), None][:2])

    def _of_array(self, name: str, parts: tuple[SyntaxTree, ...]) -> Any:
        if len(parts) != 1:
            raise FormulaError(f"{name} is given {len(parts)} arguments. Give it 1.")
        given = quantity(self.value(parts[0]))
        if name == "eye":
            if not isinstance(given, sp.Integer) or given < 1:
                raise FormulaError("the size in eye is not a whole number, 1 or more. Write it as in eye(3).")
            values.check_elements(int(given) ** 2)
            return np.where(np.eye(int(given), dtype=bool), sp.S.One, sp.S.Zero)
        if not isinstance(given, np.ndarray):
            raise FormulaError("sum is given a single number. Give it an array.")
        return self.build(sp.Add, *given.flat)

    def _each(self, function: Callable[..., sp.Basic], *operands: Any) -> Any:
        """Apply a scalar function to scalars, or element by element to arrays of one shape."""
        operands = tuple(map(quantity, operands))
        shapes = {operand.shape for operand in operands if isinstance(operand, np.ndarray)}
        if not shapes:
            return function(*operands)
        if len(shapes) > 1:
            raise FormulaError(
                f"it joins arrays of shapes {' and '.join(str(list(shape)) for shape in sorted(shapes))}. "
                "Give them one shape, or write @ for a matrix product."
            )
        (shape,) = shapes
        size = np.prod(shape)
        flat = [part.ravel() if isinstance(part, np.ndarray) else [part] * size for part in operands]
        return values.object_array([function(*row) for row in zip(*flat, strict=True)]).reshape(shape)

    def _applied(self, function: Callable[..., sp.Basic], *operands: Any) -> Any:
        return self._each(partial(self.build, function), *operands)

    def _power(self, tree: SyntaxTree) -> Any:
        return self._applied(sp.Pow, *map(self.value, tree.parts))

    def _negative(self, tree: SyntaxTree) -> Any:
        return self._applied(sp.Mul, sp.S.NegativeOne, self.value(tree.parts[0]))

    def _sum(self, tree: SyntaxTree) -> Any:
        terms = zip(("+", *tree.marks), map(self.value, tree.parts), strict=True)
        signed = [self._applied(sp.Mul, sp.S.NegativeOne, x) if mark == "-" else x for mark, x in terms]
        return self._applied(sp.Add, *signed)

    def _product(self, tree: SyntaxTree) -> Any:
        factors = [self.value(tree.parts[0])]
        for mark, factor in zip(tree.marks, map(self.value, tree.parts[1:]), strict=True):
            if mark == "@":
                factors = [_matrix_product(self._multiplied(factors), quantity(factor))]
            else:
                factors.append(self._applied(sp.Pow, factor, sp.S.NegativeOne) if mark == "/" else factor)
        return self._multiplied(factors)

    def _multiplied(self, factors: list[Any]) -> Any:
        return quantity(factors[0]) if len(factors) == 1 else self._applied(sp.Mul, *factors)

    def _comparison(self, tree: SyntaxTree) -> sp.Basic:
        sides = pairwise(map(self.value, tree.parts))
        links = [values.compare(a, mark, b) for mark, (a, b) in zip(tree.marks, sides, strict=True)]
        if not self.reads_claims:  # a certificate holds its conditions in SymPy's own form
            links = list(map(without_choices, links))
        return links[0] if len(links) == 1 else self.build(sp.And, *links)

    def _logic(self, tree: SyntaxTree) -> sp.Basic:
        return self.build(getattr(sp, tree.kind.title()), *(truth(self.value(part)) for part in tree.parts))

    _and = _or = _not = _logic

    def _call(self, tree: SyntaxTree) -> Any:
        name, parts = SYNONYMS.get(tree.text, tree.text), tree.parts
        if name in _OF_ARRAYS and not self.reads_claims:
            return self._of_array(name, parts)
        if name not in FUNCTIONS:
            hint = suggestion(name, self.functions()) or " Write * for a product."
            raise FormulaError(f"{name!r} is not a function of the formula language.{hint}")
        if name in _OF_CLAIMS and not self.reads_claims:
            raise FormulaError(f"{name} belongs in claims alone. Write its value.")
        if name in RANGED:
            return self._over_ranges(name, *parts)
        if name in _OF_CLAIMS:
            return self._derivative(tree) if name == "Derivative" else self._limit(tree)
        if name == "Piecewise":
            return self._piecewise(parts)
        if name in ("And", "Or") or (name == "Not" and len(parts) == 1):
            return self._logic(tree._replace(kind=name))
        if name in ("Min", "Max"):
            operands = [quantity(self.value(part)) for part in parts]
            return self._applied(getattr(sp, name), *np.ravel(*operands) if len(parts) == 1 else operands)
        if name == "log" and len(parts) == 2:
            logs = tuple(SyntaxTree("call", name, (part,)) for part in parts)
            return self._product(SyntaxTree("product", "", logs, ("/",)))
        wanted = 2 if name in RELATIONS else _CALLS[name].arity if name in _CALLS else 1
        most = wanted + (_CALLS[name].optional_arguments if name in _CALLS else 0)
        if not wanted <= len(parts) <= most:
            count = f"{wanted} or {most}" if most > wanted else wanted
            raise FormulaError(f"{name} is given {len(parts)} arguments. Give it {count}.")
        if name in RELATIONS:
            return self._comparison(tree._replace(marks=(RELATIONS[name],)))
        if name == "sqrt":
            return self._applied(sp.Pow, self.value(parts[0]), sp.S.Half)
        entry = _CALLS[name]
        lists = [part.parts if part.kind == "list" else (part,) for part in parts[: entry.lists]]
        fixed = (sp.Tuple(*(scalar(self.value(part)) for part in items)) for items in lists)
        return self._each(partial(self.build, entry.sympy, *fixed), *map(self.value, parts[entry.lists :]))

    def _piecewise(self, pairs: tuple[SyntaxTree, ...]) -> Any:
        if any(pair.kind != "list" or len(pair.parts) != 2 for pair in pairs):
            raise FormulaError("Piecewise takes pairs. Write Piecewise((a, x < 0), (b, True)).")
        conditions = [truth(self.value(pair.parts[1])) for pair in pairs]

        def select(*options: sp.Expr) -> sp.Basic:
            return self.build(sp.Piecewise, *map(sp.Tuple, options, conditions))

        return self._each(select, *(self.value(pair.parts[0]) for pair in pairs))

    def _over_ranges(self, name: str, body: SyntaxTree, *ranges: SyntaxTree) -> sp.Expr:
        """An Integral, a Sum or a Product."""
        if not ranges or any(span.kind != "list" or len(span.parts) != 3 for span in ranges):
            raise FormulaError(f"{name} needs a range with both ends. Write {name}(f, (x, lo, hi)).")
        variables = [span.parts[0] for span in ranges]
        term, symbols = self.bound(variables, body)
        limits = [
            (symbol, *(scalar(self.bound(variables[at + 1 :], end)[0]) for end in span.parts[1:]))
            for at, (symbol, span) in enumerate(zip(symbols, ranges, strict=True))
        ]
        return self.build(getattr(sp, name), scalar(term), *(sp.Tuple(*limit) for limit in limits))

    def _derivative(self, tree: SyntaxTree) -> sp.Expr:
        body, variables = derivative_parts(tree)
        found = scalar(self.value(body))
        for variable in variables:
            found = self.build(sp.Derivative, found, scalar(self.value(variable)))
        return found

    def _limit(self, tree: SyntaxTree) -> sp.Expr:
        body, variable, place, side = limit_parts(tree)
        term, (symbol,) = self.bound([variable], body)
        return self.build(sp.Limit, scalar(term), symbol, scalar(self.value(place)), sp.Symbol(side))


def parse(text: str, reader: type[FormulaReader] = FormulaReader) -> sp.Basic:
    """A formula or a condition in which any name is a real variable.

    >>> parse("lambda*S^2/0.4")
    5*S**2*lambda/2
    """
    value = reader().read(text)
    with located(f"formula {excerpt(text)}"):
        return value if isinstance(value, sp.Basic) else scalar(value)


def _matrix_product(left: Any, right: Any) -> Any:
    shapes = [values.shape_of(side) for side in (left, right)]
    if any(len(shape) not in (1, 2) for shape in shapes) or shapes[0][-1] != shapes[1][0]:
        raise FormulaError(
            f"@ cannot multiply {values.describe(left)} by {values.describe(right)}. "
            "The left side needs as many columns as the right has rows."
        )
    values.check_elements(left.size * right.size // len(right))
    rows, columns = left.reshape(-1, len(right)), right.reshape(len(right), -1).T
    sums = _dots(rows, columns[0]) if len(columns) == 1 else [x for row in rows for x in _dots(columns, row)]
    return values.object_array(sums).reshape(shapes[0][:-1] + shapes[1][1:])[()]


def _dots(rows: np.ndarray, vector: np.ndarray) -> list[sp.Expr]:
    """Each row times the vector. The rows of a parameter differ only in name, so SymPy works on just one."""

    def dot(row: np.ndarray) -> sp.Expr:
        return build(sp.Add, *map(partial(build, sp.Mul), row, vector))

    is_parameter = all(each.is_Indexed for each in rows.flat) and len(set(rows.flat)) == rows.size
    if not is_parameter or sp.Tuple(*vector).has(*rows[0]):
        return list(map(dot, rows))
    first = dot(rows[0])
    return [relabelled(first, dict(zip(rows[0], row, strict=True))) for row in rows]
