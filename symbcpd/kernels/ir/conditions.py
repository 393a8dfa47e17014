"""Comparisons for `where` and `Block.when`, which SymPy must leave for the kernel to decide."""

from typing import Any

import sympy as sp


def equal(left: Any, right: Any) -> sp.Basic:
    """`left == right`. Only between two numbers is it decided at once."""
    return sp.Eq(left, right, evaluate=bool(sp.S(left).is_number and sp.S(right).is_number))


def less(left: Any, right: Any) -> sp.Basic:
    """`left < right`, which is false if either is NaN."""
    return sp.Lt(left, right, evaluate=False)


def at_most(left: Any, right: Any) -> sp.Basic:
    """`left <= right`, which is false if either is NaN."""
    return sp.Le(left, right, evaluate=False)


def largest(*values: Any) -> sp.Expr:
    return sp.Max(*values, evaluate=False)


def smallest(*values: Any) -> sp.Expr:
    return sp.Min(*values, evaluate=False)
