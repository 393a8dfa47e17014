"""Names that the language reads as variables, though their author may have meant a constant."""

from collections.abc import Iterable

import sympy as sp

from symbcpd.symbolic.parser import names_in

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


def ambiguous(texts: Iterable[str], free: Iterable[sp.Basic]) -> list[str]:
    """Those of the free variables that are spelled like a constant, and stand nowhere in backquotes."""
    quoted = {name for text in texts for name, is_quoted in names_in(text).items() if is_quoted}
    return sorted(set(map(str, free)).intersection(CONSTANTS) - quoted)


def both_readings(names: Iterable[str]) -> str:
    """How to write each name as the constant, and as a variable."""

    def advice(name: str) -> str:
        words, formula = CONSTANTS[name]
        constant = f"Write {formula} for {words}" if formula else f"Claims are real, without {words}"
        return f"{name} was read as a variable. {constant}; write `{name}` in backquotes for the variable."

    return " ".join(map(advice, names))
