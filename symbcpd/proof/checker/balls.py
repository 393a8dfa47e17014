"""Terms evaluated in Arb's ball arithmetic. A result holds the true value, or else is not finite."""

import math
from collections.abc import Mapping
from typing import Any

from flint import arb

from symbcpd.proof.checker.functions import entry, readings
from symbcpd.proof.checker.terms import Term
from symbcpd.symbolic.precision import compare, precision, whole_power

_CONSTANTS = {"pi": arb.pi, "EulerGamma": arb.const_euler, "oo": arb.pos_inf, "-oo": arb.neg_inf}
_MAX_ARGUMENT, _MAX_ORDER = 1 << 4096, 10_000  # Arb cannot be interrupted


def ball(constant: Term, bits: int = 128) -> arb:
    """A ball around a constant."""
    with precision(bits):
        return enclose(constant, {})


def enclose(term: Term, known: dict[Term, arb]) -> arb:
    """A ball at the working precision. `known` has those of its symbols, and gains those of its parts."""
    if term not in known:
        known[term] = _computed(term, known)
    return known[term]


def _computed(term: Term, known: dict[Term, arb]) -> arb:
    head = term.head
    if term.is_number or head in _CONSTANTS:
        return arb(term.number) if term.is_number else _CONSTANTS[head]()
    if head == "Piecewise":
        for value, condition in zip(term.args[::2], term.args[1::2], strict=True):
            if (is_taken := truth(condition, known)) is not False:
                return enclose(value, known) if is_taken else arb.nan()
    function = entry(head, term.args)
    if function is None or function.readings:
        for reading in readings(term):
            if (found := enclose(reading, known)).is_finite():
                return found
    if head not in ("Add", "Mul", "Pow", "Enclosed") and not (function and function.ball):
        return arb.nan()
    args = [enclose(part, known) for part in term.args]
    return applied(term, args) if all(part.is_finite() for part in args) else arb.nan()


def applied(term: Term, args: list[Any]) -> Any:
    """The operation at the head of `term`, on finite balls for its arguments."""
    if term.head in ("Add", "Mul"):
        return sum(args[1:], args[0]) if term.head == "Add" else math.prod(args[1:], start=args[0])
    if term.head == "Enclosed":
        return args[1].union(args[2])
    if term.head not in ("log", "atan") and args[-1].abs_upper() > _MAX_ARGUMENT:
        return arb.nan()
    if term.head != "Pow" and any(order.abs_upper() > _MAX_ORDER for order in args[:-1]):
        return arb.nan()
    if term.head != "Pow":
        return entry(term.head, term.args).ball(*args)  # type: ignore[union-attr, misc]
    base, exponent = args
    if exponent.is_integer():
        return whole_power(base, int(exponent.unique_fmpz())) if exponent != 0 else arb(1)
    return base if base.is_zero() and exponent > 0 else base**exponent


def truth(condition: Term, values: Mapping[Term, arb]) -> bool | None:
    """Whether a condition holds on the whole of the balls; None where they cannot tell."""
    head, known = condition.head, dict(values)
    if head in ("And", "Or", "Not"):
        parts = [truth(part, known) for part in condition.args]
        if head == "Not":
            return None if parts[0] is None else not parts[0]
        return (head == "Or") if (head == "Or") in parts else None if None in parts else head == "And"
    if not condition.args:
        return head == "True"
    sides = [enclose(side, known) for side in condition.args]
    if not all(
        x.is_finite() or side.head in _CONSTANTS for x, side in zip(sides, condition.args, strict=True)
    ):
        return None
    if head == "integer":
        return True if sides[0].is_integer() else None if sides[0].contains_integer() else False
    return compare(sides[0], head, sides[1])
