"""The layout of a model file, and Python's objects brought into it.

A layout holds only what TOML can: tables, lists, text, booleans, integers and exact decimals. Models from
Python pass through it too, so whatever loads can be saved without loss.
"""

import numbers
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.network.foreign.listed import Listed
from symbcpd.network.foreign.objects import from_library
from symbcpd.network.language import DistributionReader, as_text, symbols_in
from symbcpd.symbolic.numbers import decimal, exact, symbolic
from symbcpd.symbolic.parser import MAX_DEPTH
from symbcpd.symbolic.writing import write

Layout = dict[str, Any]
FACTS = ("positive", "negative", "nonnegative", "nonpositive", "nonzero", "integer", "rational", "real")
_DOUBLE_BITS = 53


def plain_layout(written: Any) -> Layout:
    """A copy of a model's dictionary in plain values.

    A parameter that appears as a SymPy symbol with assumptions is declared with them, so that results hold
    the caller's own symbol.
    """
    if not isinstance(written, Mapping):
        found = type(written).__name__
        raise ModelError(f"a model is a mapping with the key 'nodes', not {found}. Pass one.")
    symbols: set[sp.Symbol] = set()
    layout = plain(written, symbols)
    parameters = layout.get("parameters")
    for symbol in symbols:
        if isinstance(parameters, dict) and symbol.name in parameters and (facts := list(_facts(symbol))):
            given = parameters[symbol.name]
            table = given if isinstance(given, dict) else {"value": given}
            parameters[symbol.name] = dict.fromkeys(facts, True) | table
    return layout


def _facts(symbol: sp.Symbol) -> Iterator[str]:
    """The assumptions on a symbol, as a model declares them; an error if it has one that a model cannot."""
    try:
        declared = sp.Symbol("_", **{"real": True} | symbol.assumptions0).assumptions0
    except ValueError:
        declared = {}
    said = {"real": True}
    for fact in FACTS:
        if declared.get(fact) and not sp.Symbol("_", **said).assumptions0.get(fact):
            said[fact] = True
            yield fact
    if sp.Symbol("_", **said).assumptions0 != declared:
        raise ModelError(
            f"parameter {symbol.name!r}: its symbol has an assumption that a model cannot keep. "
            f"Declare it only {', '.join(FACTS[:-1])} or real."
        )
    if len(said) == 1 and symbol.is_real:
        yield "real"


def plain(value: Any, symbols: set[sp.Symbol] | None = None, depth: int = 0) -> Any:
    """A Python, NumPy or SymPy value in the types of a layout. Its SymPy symbols are added to `symbols`."""
    if type(value) in (Decimal, int, bool) or value is None:
        return value
    if isinstance(value, str):
        return _text(str(value))
    if isinstance(value, float | np.floating | sp.Float):
        return decimal(value)
    if isinstance(value, mpmath.mpf):
        return plain(sp.Float(value, precision=max(value.bc, _DOUBLE_BITS)))
    if depth > MAX_DEPTH:
        raise LimitError(
            f"lists and tables are nested more than {MAX_DEPTH} deep, which is the limit. Flatten them."
        )
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Rational):
        return _plain_fraction(exact(value))
    if isinstance(value, Mapping):
        table = {}
        for key, item in value.items():
            if isinstance(key, sp.Symbol) and symbols is not None:
                symbols.add(key)
            name = _text(_key(key))
            with located(repr(name) if 0 < depth < 3 else ""):
                if name in table:
                    raise ModelError("it is given twice. Keep one.")
                table[name] = {} if item is None and depth == 1 else plain(item, symbols, depth + 1)
                if name == "states" and depth == 2 and isinstance(table[name], list):
                    _check_states(item)
        if depth == 2 and "cpd" in value:
            table = _implied(value["cpd"]) | table
        return {name: item for name, item in table.items() if item is not None}
    if isinstance(value, sp.MatrixBase | sp.NDimArray):
        value = list(value) if value.shape[1:] == (1,) else value.tolist()
    elif hasattr(value, "__array__") and not isinstance(value, sp.Basic):
        array = np.asarray(value)
        # tolist() would widen a narrow float, whose shortest decimal is not float64's.
        is_narrow = array.dtype in (np.float16, np.float32)
        items = (list(array) if array.ndim else array[()]) if is_narrow else array.tolist()
        return plain(items, symbols, depth + 1)
    if isinstance(value, list | tuple | range | sp.Tuple):
        return [plain(item, symbols, depth + 1) for item in value]
    if (found := from_library(value)) is not None:  # A finite one is a row that is keyed by the states.
        row = (
            dict(zip(found.states, found.probabilities, strict=True)) if isinstance(found, Listed) else found
        )
        return plain(row, symbols, max(depth, 3))
    if isinstance(value, sp.Basic):
        text = as_text(value)
        if symbols is not None:
            symbols |= symbols_in(value)
        return text
    fix = "Give text, numbers, lists, SymPy expressions or SciPy distributions"
    raise ModelError(f"{value!r:.80} cannot be part of a model. {fix}.")


def _implied(cpd: Any) -> dict[str, Any]:
    """The `states` or the `size` of a node whose CPD is another library's object, or a list of them."""
    first = cpd[0] if isinstance(cpd, list | tuple) and cpd else cpd
    if isinstance(found := from_library(first), Listed):
        return {"states": plain(found.states)}
    size = found and DistributionReader().read(found).size
    return {"size": size} if size else {}


def _check_states(states: Any) -> None:
    """Refuse a numeric state such as 1/3, which a layout holds as text and so would read as a label."""
    for state in np.asarray(states, dtype=object).flat:
        is_number = isinstance(state, Fraction) or (isinstance(state, sp.Expr) and state.is_number)
        if is_number and isinstance(text := plain(state), str):
            raise ModelError(
                f"the state {text:.80} has no exact decimal. "
                "Round it, or give it as text to make it a label, which counts by its position."
            )


def _text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ModelError(f"{text!a:.80} is not valid Unicode. Decode it with its own encoding.") from None
    return text


def _key(key: Any) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(_key, key))
    return key.name if isinstance(key, sp.Symbol | sp.IndexedBase) else str(key)


def _plain_fraction(value: Fraction) -> int | Decimal | str:
    """An integer, or an exact decimal, or failing those the text "p/q"."""
    if value.denominator == 1:
        return value.numerator
    places = value.denominator.bit_length()
    whole, rest = divmod(value.numerator * 10**places, value.denominator)
    if rest:
        return write(symbolic(value))
    return Decimal(f"{Decimal((int(whole < 0), Decimal(whole).as_tuple().digits, -places)):f}".rstrip("0"))
