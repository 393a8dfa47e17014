"""Arb's working precision, and the operations on balls that need neither SymPy nor the function table."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flint import arb, ctx

_PRECISION_LOCK = threading.RLock()
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ORDERS |= {"==": operator.eq, "!=": operator.ne}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Set Arb's working precision. It is one setting for the whole process, so this holds a lock."""
    with _PRECISION_LOCK, ctx.workprec(bits):
        yield


def whole_power(base: arb, exponent: int) -> arb:
    """base^exponent for an integer exponent, also where the ball contains zero."""
    if exponent < 0 or not base.contains(0) or not base.is_finite():
        return base**exponent
    # Arb's power goes through a logarithm, and so gives up on a ball around zero.
    top = base.abs_upper() ** exponent
    return top.union(-top if exponent % 2 else arb(0))


def compare(left: arb, mark: str, right: arb) -> bool | None:
    """Whether `left mark right` holds for all values in the balls (True), for none (False), or neither."""
    return True if _ORDERS[mark](left, right) else False if _ORDERS[_OPPOSITE[mark]](left, right) else None
