"""`sympy.lambdify`'s two arguments, read into flat lists of variables and formulas."""

import re
from collections.abc import Callable, Iterator
from numbers import Rational, Real
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from symbcpd.errors import FormulaError, LimitError
from symbcpd.kernels.formulas.function import FlatFunction
from symbcpd.kernels.formulas.layout import Arguments, Block, Layout, Place
from symbcpd.kernels.formulas.plain import Formulas
from symbcpd.kernels.ir.tensors import parts_of
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.reader import CONSTANTS, FormulaReader, suggestion
from symbcpd.symbolic.totals import Total

_MOST_TERMS = 10_000
_VARIABLES = (
    sp.Symbol,
    sp.Indexed,
    sp.IndexedBase,
    sp.MatrixSymbol,
    MatrixElement,
    AppliedUndef,
    sp.Derivative,
)
_IN_OTHER_TERMS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("re", "conjugate", "UnevaluatedExpr"), lambda x: x),
    "Trace": lambda matrix: matrix.as_explicit().trace(),
    "Determinant": lambda matrix: matrix.as_explicit().det(),
    "im": lambda x: sp.S.Zero,
    "sinc": lambda x: sp.Piecewise((1, sp.Eq(x, 0)), (sp.sin(x) / x, True)),
    "frac": lambda x: x - sp.floor(x),
    "log2": lambda x: sp.log(x) / sp.log(2),
    "log10": lambda x: sp.log(x) / sp.log(10),
    "exp2": lambda x: 2**x,
    "hypot": lambda x, y: sp.sqrt(x**2 + y**2),
    "logaddexp": lambda x, y: sp.log(sp.exp(x) + sp.exp(y)),
    "RisingFactorial": lambda x, k: sp.gamma(x + k) / sp.gamma(x),
    "FallingFactorial": lambda x, k: sp.gamma(x + 1) / sp.gamma(x - k + 1),
    "betainc_regularized": lambda a, b, *ends: sp.betainc(a, b, *ends) / sp.beta(a, b),
}
"""Functions that SymPy has and the formula language does not, for real arguments."""


def compiled(args: Any, expr: Any) -> tuple[FlatFunction, Arguments]:
    try:
        arguments, variables, formulas, layout = _read(args, expr)
        flat = FlatFunction(Formulas(variables, formulas), layout, arguments.labels)
        flat.plain(careful=False)  # so that a formula that cannot be computed is refused now
    except RecursionError:
        raise LimitError(
            "a formula is nested too deeply for SymPy. Expand it, or compile it in parts."
        ) from None
    return flat, arguments


def _read(args: Any, expr: Any) -> tuple[Arguments, list[sp.Symbol], list[sp.Basic], Layout]:
    """The arguments, a symbol for each variable, the formulas in those symbols, and their layout."""
    if isinstance(args, str):
        args = re.split(r"[,\s]+", args.strip(", ")) if args.strip() else []
    items = [args] if isinstance(args, _VARIABLES) else _items(args, "`args`")
    lengths: list[tuple[Place, int]] = []
    declared = [pair for at, each in enumerate(items) for pair in _declared(each, (at,), lengths)]
    places = {_key(each): place for each, place in declared}
    if len(places) < len(declared):
        twice = next(each for each, place in declared if places[_key(each)] != place)
        raise FormulaError(f"the argument {str(twice)!r} is listed twice. List it once.")

    formulas: list[sp.Basic] = []
    reader = FormulaReader({name: sp.Symbol(name) for name in places if name in CONSTANTS})
    layout = _layout(expr, formulas, reader)
    whole = _rewritten(sp.Tuple(*formulas, sympify=False))
    used = dict(_variables_in(whole, places))
    arrays = {place[:at] for place in used.values() for at in range(1, len(place))}
    labels = {place: str(each) for each, place in declared if place not in arrays and not _is_array(each)}
    if clash := next((each for each, place in used.items() if place in arrays), None):
        raise FormulaError(f"{str(clash)!r} is used both as a number and as an array. Use it one way.")
    for each, place in declared:
        if isinstance(each, sp.MatrixSymbol | sp.IndexedBase) and all(
            n.is_Integer for n in each.shape or [sp.nan]
        ):
            labels |= {(*place, *at): f"{each}{list(at)}" for at in np.ndindex(*each.shape)}
    labels = dict(sorted((labels | {place: str(each) for each, place in used.items()}).items()))

    symbols = {place: each for each, place in used.items() if type(each) in (sp.Symbol, sp.Dummy)}
    symbols = {place: symbols.get(place) or sp.Dummy(label, real=True) for place, label in labels.items()}
    if renamed := {each: symbols[place] for each, place in used.items() if each != symbols[place]}:
        whole = sp.Tuple(*(substitute(each, renamed) for each in whole), sympify=False)
    names = tuple(_name(each, at) for at, each in enumerate(items))
    arguments = Arguments(names, tuple(labels.values()), tuple(labels), tuple(lengths))
    return arguments, list(symbols.values()), list(whole), layout


def _items(value: Any, what: str) -> list[Any]:
    if isinstance(value, sp.MatrixBase | np.ndarray | sp.NDimArray) and len(value.shape):
        return list(value) if isinstance(value, sp.MatrixBase) else value.tolist()
    if isinstance(value, list | tuple | sp.Tuple | type({}.keys()) | type({}.values())):
        return list(value)
    hint = "A set has no order, so give" if isinstance(value, set | frozenset) else "Give"
    raise FormulaError(f"{what} is {value!r:.80}. {hint} a symbol or its name, or a list of those.")


def _declared(item: Any, place: Place, lengths: list[tuple[Place, int]]) -> Iterator[tuple[sp.Basic, Place]]:
    if isinstance(item, (str, *_VARIABLES)):
        yield sp.Symbol(item) if isinstance(item, str) else item, place
    else:
        lengths.append((place, len(parts := _items(item, "an argument"))))
        for at, each in enumerate(parts):
            yield from _declared(each, (*place, at), lengths)


def _name(item: Any, at: int) -> str:
    return (
        getattr(item, "name", None) or str(item) if isinstance(item, (str, *_VARIABLES)) else f"argument{at}"
    )


def _is_array(item: sp.Basic) -> bool:
    return isinstance(item, sp.IndexedBase | sp.MatrixSymbol)


def _key(variable: sp.Basic) -> Any:
    """Variables of one name are the same, as they are to `sympy.lambdify`."""
    return (
        variable
        if isinstance(variable, sp.Dummy)
        else getattr(variable, "name", None)
        if variable.is_Symbol
        else str(variable)
    )


def _layout(expr: Any, formulas: list[sp.Basic], reader: FormulaReader) -> Layout:
    """Appends the formulas in `expr`."""
    if isinstance(expr, str):
        expr = reader.read(expr)
        expr = expr.tolist() if isinstance(expr, np.ndarray) and expr.ndim == 1 else expr
    if isinstance(expr, list | tuple | sp.Tuple):
        return (list if isinstance(expr, list) else tuple)(_layout(each, formulas, reader) for each in expr)
    if isinstance(expr, sp.MatrixExpr) and all(sp.S(size).is_Integer for size in expr.shape):
        expr = expr.as_explicit()
    if isinstance(expr, sp.MatrixBase | sp.NDimArray | np.ndarray):
        start, entries = len(formulas), np.array(expr.tolist(), object).ravel().tolist()
        if not all(isinstance(_layout(each, formulas, reader), int) for each in entries):
            raise FormulaError("an entry of an array of formulas is itself a list. Give one formula in each.")
        return Block(start, tuple(map(int, expr.shape)), len(entries))
    if isinstance(expr, Real) and not isinstance(expr, sp.Basic):
        is_plain = isinstance(expr, Rational) and not isinstance(expr, bool)
        expr = symbolic(expr) if is_plain else sp.S(float(expr))
    if not isinstance(expr, sp.Expr | sp.logic.boolalg.Boolean) or isinstance(expr, sp.MatrixExpr):
        raise FormulaError(
            f"{expr!r:.80} is not a formula. Give SymPy objects or text, in a list or a Matrix."
        )
    formulas.append(expr)
    return len(formulas) - 1


def _rewritten(whole: sp.Basic) -> sp.Basic:
    """With exact numbers for floats, finite sums written out, and only the functions that kernels know."""
    changes = {}
    for part in parts_of(whole):
        if isinstance(part, sp.Float):
            changes[part] = symbolic(part)
        elif isinstance(part, sp.Sum | sp.Product):
            changes[part] = _written_out(part)
        elif isinstance(part, Total):
            changes[part] = part.unevaluated
        elif isinstance(part, MatrixElement) and not isinstance(part.parent, sp.MatrixSymbol):
            changes[part] = part.parent.as_explicit()[part.i, part.j]
        elif (formula := _IN_OTHER_TERMS.get(type(part).__name__)) and not isinstance(part, AppliedUndef):
            changes[part] = formula(*part.args)
        elif part in (sp.I, sp.zoo):
            raise FormulaError(
                f"the formula holds {part}, which is not a real number. Write it in real terms."
            )
    changes = {old: new for old, new in changes.items() if new is not None}
    return _rewritten(whole.xreplace(changes)) if changes else whole


def _written_out(series: sp.Sum | sp.Product) -> sp.Expr | None:
    """The terms for its outermost index; None while its ends are not numbers."""
    *inner, (index, low, high) = series.limits
    if not (low.is_Integer and high.is_Integer and high >= low - 1):
        return None
    if high - low >= _MOST_TERMS:
        raise LimitError(
            f"a sum has more than {_MOST_TERMS:,} terms, which is the limit. Sum an array of them."
        )
    term = series.func(series.function, *inner) if inner else series.function
    join = sp.Add if isinstance(series, sp.Sum) else sp.Mul
    return join(*(term.subs(index, at) for at in range(low, high + 1)))


def _variables_in(whole: sp.Basic, places: dict[Any, Place]) -> Iterator[tuple[sp.Basic, Place]]:
    """Each variable that the formulas use, with its place."""
    pending, seen = [whole], set()
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        if isinstance(part, sp.Sum | sp.Product | sp.Integral | sp.Limit | sp.Subs):
            raise FormulaError(f"{part!s:.80} cannot be compiled. Write its value, or give a sum whole ends.")
        if not isinstance(part, _VARIABLES):
            pending += part.args
        elif (place := places.get(_key(part))) is not None and not _is_array(part):
            yield part, place
        elif isinstance(part, sp.Indexed | MatrixElement) and (place := places.get(str(part.args[0]))):
            if not all(index.is_Integer and index >= 0 for index in part.args[1:]):
                raise FormulaError(f"the index in {part!s:.80} is not a whole number from 0. Give it one.")
            yield part, (*place, *map(int, part.args[1:]))
        else:
            hint = suggestion(str(part), map(str, places))
            raise FormulaError(
                f"{str(part)!r:.80} is not among the arguments.{hint} List it, or give it a value."
            )
