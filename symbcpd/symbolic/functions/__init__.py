"""The function table: one `FunctionEntry` for each named function, which every layer reads.

To add a function, add an entry to the `ENTRIES` of its family, and an `OwnFunction` class if SymPy has none
for it. The reader, the balls, both integrators, every kernel backend and every export then know it. Two other
places may say more about it: `proof/checker`, without which a claim about it is undecided, and
`floats/identities.py`, for differences that lose digits.
"""

from functools import cache

import sympy as sp

from symbcpd.symbolic.functions import elementary, error_functions, gammas, hypergeometric
from symbcpd.symbolic.functions.entry import ARGUMENTS, FUNCTIONS, FunctionEntry, IfLess, everywhere
from symbcpd.symbolic.functions.error_functions import Phi, erfcx

__all__ = ["ARGUMENTS", "FUNCTIONS", "FunctionEntry", "IfLess", "Phi", "erfcx"]

_ENTRIES = (*elementary.ENTRIES, *error_functions.ENTRIES, *gammas.ENTRIES, *hypergeometric.ENTRIES)
FUNCTIONS.update({entry.name: entry for entry in _ENTRIES})
IN_C = {entry.c: entry for entry in _ENTRIES if entry.c}
"""The functions that kernels call directly, by their names in C."""
IRREDUCIBLE = {entry.name: entry for entry in _ENTRIES if entry.analytic and not entry.definition}
"""The functions to which the integrator reduces all others."""

# SymPy classes, for `isinstance` and `atoms`.
MONOTONE = tuple(entry.sympy for entry in _ENTRIES if entry.monotone)
ENTIRE = tuple(entry.sympy for entry in _ENTRIES if entry.analytic is everywhere)
WITH_CORNERS = tuple(entry.sympy for entry in _ENTRIES if entry.has_corners)
STEEP = tuple(entry.sympy for entry in _ENTRIES if entry.is_steep)


def entry_of(expr: sp.Basic) -> FunctionEntry | None:
    """The entry of the function that `expr` is a call of.

    >>> entry_of(sp.loggamma(sp.Symbol("x"))).c
    'lgamma'
    """
    return FUNCTIONS.get(type(expr).__name__)


@cache
def generic_definition(name: str) -> sp.Expr | None:
    """A function's `definition` in the symbols `ARGUMENTS`, so that SymPy never sees the real arguments."""
    entry = FUNCTIONS[name]
    return entry.definition(*ARGUMENTS[: entry.arity]) if entry.definition else None
