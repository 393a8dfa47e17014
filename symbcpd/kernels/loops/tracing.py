"""Python arithmetic recorded as instructions of the loop form, so that an algorithm is written once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symbcpd.kernels.loops.form import Buffer, Builder, Number, Operand

_UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "absolute": "abs"}
_UFUNCS |= {"minimum": "min", "maximum": "max", "less": "lt", "less_equal": "le", "equal": "eq"}
_UFUNCS |= {"bitwise_and": "and", "bitwise_or": "or", "arcsinh": "asinh"}


def _operator(op: str, swapped: bool = False) -> Any:
    return lambda self, other: self.apply(op, *((other, self) if swapped else (self, other)))


class Traced:
    """A value under construction. It takes Python's operators, NumPy's ufuncs and `np.where`.

    `lanes` is the width of the widest value in the computation.
    """

    def __init__(self, build: Builder, value: Operand, lanes: int) -> None:
        self.build, self.value, self.lanes = build, value, lanes

    def apply(self, op: str, *operands: Any) -> "Traced":
        return self.beside(self.build.apply(op, *map(self._operand, operands)))

    def beside(self, value: Any) -> "Traced":
        """A number or an operand, as a value of the same computation."""
        return Traced(self.build, self._operand(value), self.lanes)

    def _operand(self, value: Any) -> Operand:
        if isinstance(value, Traced | Operand):
            return value.value if isinstance(value, Traced) else value
        if isinstance(value, int) and self.value.kind == "integer":
            return Number("integer", value)
        return Number("real", float(value))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")

    def __neg__(self) -> "Traced":
        return self.apply("neg", self)

    def __invert__(self) -> "Traced":
        return self.apply("not", self)

    def __abs__(self) -> "Traced":
        return self.apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known yet: choose with np.where")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "Traced":
        return self.apply(_UFUNCS.get(ufunc.__name__, ufunc.__name__), *operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, named: Any) -> "Traced":
        return self.apply("where", *operands) if function is np.where else NotImplemented

    def anywhere(self) -> Operand:
        """Whether this condition holds in any lane."""
        return self.value if self.value.width == 1 else self.build.apply("any", self.value)

    def repeat(self, step: Callable[..., Sequence[Any]], state: Sequence[Any], limit: int) -> list["Traced"]:
        """`special.runtime.repeat`, for this condition, as a loop over registers."""
        going, *kept = registers = [Register(self, "going", self), *(Register(self, "s", x) for x in state)]
        with self.build.loop("k", 0, limit) as counter:
            active, *old = (each.get() for each in registers)
            self.build.leave_if(self.build.apply("not", active.anywhere()))
            more, *new = step(self.beside(self.build.apply("real", counter)), *old)
            if self.lanes > 1:
                more, new = (
                    more & active,
                    [self.apply("where", active, *pair) for pair in zip(new, old, strict=True)],
                )
            for register, value in zip(registers, (more, *new), strict=True):
                register.set(value)
        return [self.apply("where", going.get(), np.nan, each.get()) for each in kept]


class Register:
    """A variable that a loop or a branch may change, with as many lanes as the computation of `other`."""

    def __init__(self, other: Traced, name: str, value: Any) -> None:
        self._other = other
        self._buffer = Buffer(name, other._operand(value).kind, other.lanes, "register")
        self.set(value)

    def get(self) -> Traced:
        return self._other.beside(self._other.build.load(self._buffer, width=self._buffer.size))

    def set(self, value: Any) -> None:
        self._other.build.store(self._other._operand(value), self._buffer.size, self._buffer, None, 0)


def trace(build: Builder, function: Callable[..., Any], operands: Sequence[Operand]) -> Any:
    """Record `function` of the operands. Gives what it returns, in which each value is `Traced`."""
    lanes = max(each.width for each in operands)
    return function(*(Traced(build, each, lanes) for each in operands))
