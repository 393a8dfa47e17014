"""Claims and assumptions as text, however they were given. The text is what gets proved.

It also finds names that the language reads as variables, though their author may have meant a constant.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.parser import names_in
from symbcpd.symbolic.writing import name_of, unused_name, write

# What a real symbol may be declared to be. Of the signs, the first that applies says the most.
_SIGNS = {"zero": "== 0", "positive": "> 0", "negative": "< 0"}
_SIGNS |= {"nonnegative": ">= 0", "nonpositive": "<= 0", "nonzero": "!= 0"}
_WHOLE = {"integer": "integer({})", "even": "integer(({} + 0)/2)", "odd": "integer(({} + 1)/2)"}
_SAYABLE = [(fact, True) for fact in ("integer", *_SIGNS, "even", "odd")] + [(fact, False) for fact in _WHOLE]
_OF_FRACTIONS = ("rational", "algebraic")  # no formula says these, but every fraction has them

_SIGNS_OF_LATEX = re.compile(r"\\|\$|[\^_]\{")
_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\v": "v", "\t": "t", "\r": "r"}
_LOST_BACKSLASH = re.compile(r"[\a\b\f\v](?=[a-z])|\t(?=heta|au\b|op\b|ext|frac|imes|o\b)|\r(?=ight|ho\b)")

Names = Mapping[sp.Basic, str]
_MEANINGS = {
    ("Euler's number", "exp(1)"): ("e", "E", "ℯ"),
    ("infinity", "oo"): ("inf", "Inf", "INF", "infty", "infinity", "Infinity", "OO"),
    ("the constant", "pi"): ("Pi", "PI"),
    ("Euler's constant", "EulerGamma"): ("euler_gamma", "eulergamma", "Euler", "euler"),
    ("Catalan's constant", "((polygamma(1, 1/4) - pi^2)/8)"): ("Catalan", "catalan"),
    ("the golden ratio", "((1 + sqrt(5))/2)"): ("GoldenRatio", "golden_ratio"),
    ("the imaginary unit", None): ("I",),
}
CONSTANTS = {name: meaning for meaning, names in _MEANINGS.items() for name in names}
"""For each spelling: the constant in words, and as a formula if the language has one."""


def listed(assume: Any) -> list[Any]:
    """Assumptions as a list, whether none, one or several were given."""
    given = [assume] if isinstance(assume, str) or not np.iterable(assume) else list(assume)
    return [part for part in given if part is not None and part is not True]


def is_latex(text: str) -> bool:
    """Whether the text is LaTeX, and not the formula language."""
    if lost := _LOST_BACKSLASH.search(text):
        letter = _ESCAPES[lost[0]]
        raise FormulaError(
            f"its \\{letter} was taken for a control character. "
            "Write a raw string in Python, r\"…\", and 'single quotes' in TOML."
        )
    return bool(_SIGNS_OF_LATEX.search(re.sub("`[^`]*`", "", text)))


def distinct_names(*formulas: Any) -> dict[sp.Basic, str]:
    """New names for symbols that SymPy tells from another of the same name, as x from a positive x.

    >>> x, positive = sp.Symbol("x"), sp.Symbol("x", positive=True)
    >>> distinct_names(x, positive) == {positive: "x_"}
    True
    """
    trees = [formula for formula in formulas if isinstance(formula, sp.Basic)]
    free = set().union(*(tree.free_symbols for tree in trees))
    parts = (part for tree in trees for part in sp.preorder_traversal(tree) if isinstance(part, sp.Symbol))
    symbols = sorted(dict.fromkeys(parts), key=lambda symbol: symbol not in free)
    typed = {name for formula in formulas if isinstance(formula, str) for name in names_in(formula)}
    taken = typed | set(map(name_of, symbols))
    owners, renamed = dict[str, sp.Basic](), dict[sp.Basic, str]()
    for symbol in symbols:
        if owners.setdefault(name := name_of(symbol), symbol) != symbol:
            if name in typed and symbol in free:
                raise FormulaError(
                    f"two different symbols are named {name}, so the text may mean either. Rename one."
                )
            taken.add(renamed.setdefault(symbol, unused_name(name, taken)))
    return renamed


def text_of(formula: Any, names: Names | None = None) -> str:
    """The text of a formula given as text, a number or a SymPy object."""
    if isinstance(formula, str):
        return " ".join(formula.split()) if "`" not in formula else formula.strip()
    if isinstance(formula, bool):
        raise FormulaError(
            f"it is Python's {formula}: == on SymPy objects only compares their spelling. "
            "Write sympy.Eq(a, b, evaluate=False), or give the text."
        )
    if isinstance(formula, Real):
        return write(symbolic(formula)) if abs(formula) != float("inf") else str(sp.S(formula))
    if isinstance(formula, sp.Contains) and formula.args[1] == sp.S.Integers:
        return f"integer({write(formula.args[0], names)})"
    if isinstance(formula, sp.AppliedPredicate) and formula.function.name in (*_SIGNS, "integer", "real"):
        value, name = write(formula.arguments[0], names), formula.function.name
        return {"integer": f"integer({value})", "real": "True"}.get(name) or f"{value} {_SIGNS[name]}"
    if isinstance(formula, sp.Basic):
        return write(formula, names)
    raise FormulaError(f"a {type(formula).__name__} is no formula. Give text or a SymPy expression.")


def free_symbols(formulas: Iterable[Any]) -> list[sp.Basic]:
    """The free symbols of the SymPy objects among `formulas`. An array's entries count, but not its name."""
    trees = [formula for formula in formulas if isinstance(formula, sp.Basic)]
    labels = {part.base.label for tree in trees for part in tree.atoms(sp.Indexed)}
    return sorted(set().union(*(tree.free_symbols for tree in trees)) - labels, key=sp.default_sort_key)


def assumption_texts(assume: Any, *formulas: Any, names: Names | None = None) -> tuple[str, ...]:
    """The assumptions, followed by what the free symbols in them and in `formulas` are declared to be."""
    given = listed(assume)
    declared = (text for s in free_symbols([*formulas, *given]) for text in _declared(s, write(s, names)))
    texts = dict.fromkeys([*(text_of(part, names) for part in given), *declared])
    return tuple(text for text in texts if text != "True")


def _declared(symbol: sp.Basic, name: str) -> Iterator[str]:
    """Conditions that say all that SymPy knows of a symbol's real values; an error if none can."""
    declared = symbol.assumptions0
    try:
        real = sp.Symbol("_", **{"real": True} | declared)
    except ValueError:
        real = sp.Symbol("_")
    if not real.is_real or (declared.get("complex") and not declared.get("extended_real")):
        raise FormulaError(f"{name} is not declared real, as a claim's symbols are. Declare it real.")
    said: dict[str, bool] = {"real": True}

    def is_new(fact: str) -> bool:
        return real.assumptions0.get(fact) != sp.Symbol("_", **said).assumptions0.get(fact)

    for fact, holds in _SAYABLE:
        if is_new(fact) and real.assumptions0[fact] == holds:
            said[fact] = holds
            text = _WHOLE[fact].format(name) if fact in _WHOLE else f"{name} {_SIGNS[fact]}"
            yield text if holds else f"~{text}"
    said |= {fact: True for fact in _OF_FRACTIONS if real.assumptions0.get(fact)}
    if lost := [(not holds, fact) for fact, holds in real.assumptions0.items() if is_new(fact)]:
        is_denied, fact = min(lost)
        raise FormulaError(
            f"{name} is declared {'not ' * is_denied}{fact}, which cannot be assumed. "
            "Declare it real or integer."
        )


def needs_fraction(symbol: sp.Basic) -> bool:
    """Whether `symbol` is declared rational or algebraic, so that only a fraction surely qualifies."""
    return any(symbol.assumptions0.get(fact) for fact in _OF_FRACTIONS)


def ambiguous(texts: Iterable[str], free: Iterable[sp.Basic]) -> list[str]:
    """Those of the free variables that are spelled like a constant, and stand nowhere in backquotes."""
    quoted = {name for text in texts for name, is_quoted in names_in(text).items() if is_quoted}
    return sorted(set(map(str, free)).intersection(CONSTANTS) - quoted)


def both_readings(names: Iterable[str]) -> str:
    """How to write each name as the constant, and as a variable."""
    advice = []
    for name in names:
        words, formula = CONSTANTS[name]
        constant = f"Write {formula} for {words}" if formula else f"Claims are real, without {words}"
        variable = f"write `{name}` in backquotes for the variable"
        advice.append(f"{name} was read as a variable. {constant}; {variable}.")
    return " ".join(advice)
