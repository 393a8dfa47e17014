"""`lambdify`: any formula as a compiled function of numbers and arrays."""

import inspect
import keyword
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from symbcpd.api.arguments import checked
from symbcpd.caching import cached_property
from symbcpd.errors import ArgumentError, Error, LimitError
from symbcpd.garbage import collection_paused
from symbcpd.kernels.formulas.function import FlatFunction
from symbcpd.kernels.formulas.layout import Arguments, Block
from symbcpd.kernels.formulas.reading import compiled
from symbcpd.kernels.runners import can_compile
from symbcpd.progress import waiting

_NUMBERS = {float, int, np.float64}
_MODULES = ("math", "numpy", "scipy")


@checked
@waiting("Compiling")
@collection_paused()
def lambdify(
    args: Any,
    expr: Any,
    modules: Any = None,
    *,
    cse: Any = True,
    dummify: Any = False,
    docstring_limit: Any = None,
) -> "CompiledFunction":
    """A compiled function of `args` that gives `expr`: SymPy objects or text; a formula, a list or a Matrix.

    The call and the results' shapes are those of `sympy.lambdify`. Results are floats, so estimates; formulas
    that would cancel or overflow are rewritten first. The options are SymPy's, and change nothing.

    >>> f = lambdify(["x", "y"], "y*(1 - exp(-x))")
    >>> f(1e-20, 2)
    2e-20
    >>> f.jacobian([800, 1e-20], 2).tolist()
    [[[0.0, 1.0]], [[2.0, 1e-20]]]
    """
    names = [] if modules is None else modules if isinstance(modules, list | tuple) else [modules]
    if not all(
        isinstance(name := getattr(each, "__name__", each), str) and name in _MODULES for each in names
    ):
        raise ArgumentError(
            f"lambdify: `modules` is {modules!r:.60}, but the function runs on floats and NumPy's arrays. "
            "Leave it out; `export` writes the function for other libraries."
        )
    return CompiledFunction(*compiled(args, expr))


class CompiledFunction(partial):
    """What `lambdify` returns. It takes its `arguments` in order or by name, and they broadcast together."""

    # A `partial` is called without running any Python, and the function inside it can be replaced.

    arguments: tuple[str, ...]
    """The arguments' names."""
    __name__: str
    _flat: FlatFunction
    _arguments: Arguments
    _is_quick: bool

    def __new__(cls, flat: FlatFunction, arguments: Arguments) -> "CompiledFunction":
        self = super().__new__(cls, print)
        self._flat, self._arguments, self.arguments = flat, arguments, arguments.names
        self._is_quick = False
        self.__name__ = "jacobian" if flat.is_jacobian else "formula"
        self._use(self._call)
        return self

    def _use(self, function: Callable[..., Any]) -> None:
        self.__setstate__((function, (), {}, vars(self)))  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._flat, self._arguments)

    def __repr__(self) -> str:
        return f"<compiled {self.__name__} of {', '.join(self.arguments) or 'no arguments'}>"

    @property
    def __signature__(self) -> inspect.Signature:
        names, kind = self.arguments, inspect.Parameter.POSITIONAL_OR_KEYWORD
        if not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
            return inspect.Signature(
                [inspect.Parameter(f"x{at}", kind.POSITIONAL_ONLY) for at in range(len(names))]
            )
        return inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def _call(self, /, *values: Any, **named: Any) -> Any:
        if named or len(values) != len(self.arguments):
            return self(*self._in_order(values, named))
        flat = self._arguments.flattened(values)
        if not self._is_quick and _NUMBERS.issuperset(map(type, flat)):
            self._is_quick = True
            self._use(self._flat.at_points(self._arguments, self._call))
            return self(*values)
        return self._flat(flat)

    def _in_order(self, values: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        given = dict(zip(self.arguments, values, strict=False)) | named
        if set(given) != set(self.arguments) or len(values) + len(named) != len(self.arguments):
            raise ArgumentError(
                f"this is a function of {', '.join(self.arguments) or 'nothing'}. Give each once."
            )
        return [given[name] for name in self.arguments]

    @cached_property
    def jacobian(self) -> "CompiledFunction":
        """A function of the same arguments that gives the derivatives, with (outputs, arguments) last."""
        flat = self._flat
        flat.plain(careful=False)  # which refuses what is not one formula
        if flat.is_jacobian:
            raise LimitError("a Jacobian has no Jacobian. Differentiate with SymPy once, and lambdify that.")
        shape = (flat.size, len(flat.names))
        layout = Block(0, shape, shape[0] * shape[1], lead=True)
        return type(self)(FlatFunction(flat.formulas, layout, flat.names, jacobian=True), self._arguments)

    @cached_property
    def _pointers(self) -> Any:
        if not can_compile():
            raise Error(
                "a function pointer needs llvmlite, which does not load. Install it, or export to 'c'."
            )
        from symbcpd.kernels.formulas.native import PointerCode

        return PointerCode(self._flat.plain(careful=True), isinstance(self._flat.layout, int))

    @property
    def ctypes(self) -> Any:
        """A C function pointer: `double f(double, ...)`; for several results, `void f(..., double *out)`."""
        return self._pointers.plain

    def for_scipy(self) -> Any:
        """One formula as a `scipy.LowLevelCallable`, for `quad` and `nquad`; their `args` fill the others."""
        from scipy import LowLevelCallable

        if self._flat.size != 1:
            raise Error(
                f"SciPy integrates one formula, and this gives {self._flat.size}. Lambdify each alone."
            )
        return LowLevelCallable(self._pointers.packed)

    @checked
    def export(
        self, target: str, folder: Any, *, name: str = "f", functions: Any = None, dtype: Any = "float64"
    ) -> list[Path]:
        """Write the function and its Jacobian as source for a target, such as "c", and give the files' paths.

        `functions` may name one of the two: "value" or "jacobian".
        """
        from symbcpd.export.files import export
        from symbcpd.export.formulas import formula_library

        return export(
            lambda _: formula_library(self._flat, self._arguments), target, folder, name, functions, dtype
        )
