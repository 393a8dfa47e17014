"""Comparisons for `where` and `Block.when`, which SymPy must leave for the kernel to decide."""

from typing import Any

import sympy as sp


def equal(left: Any, right: Any) -> sp.Basic:
    """`left == right`. Only between two numbers is it decided at once."""
    return sp.Eq(left, right, evaluate=bool(sp.S(left).is_number and sp.S(right).is_number))


def less(left: Any, right: Any) -> sp.Basic:
    """`left < right`, which is false if either is NaN."""
    return sp.Lt(left, right, evaluate=False)
