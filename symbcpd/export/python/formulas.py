"""A `FormulaLibrary` as a Python module, which runs its self-test when it is run as a script."""

from collections.abc import Sequence
from typing import no_type_check

import sympy as sp

from symbcpd.export.formulas import FUNCTIONS, FormulaLibrary, name_of
from symbcpd.export.library import TOLERANCES
from symbcpd.export.python import runtime
from symbcpd.export.python.module import PythonModule, docstring, mapping
from symbcpd.kernels.backends.numpy import (
    NumpyFormula,
    NumpyScope,
    helper_definitions,
    indent,
    needs_scipy,
    tuple_of,
)
from symbcpd.kernels.formulas.layout import Block, arranged

_USAGE = "The arguments broadcast together. Run this file for its self-test."


@no_type_check
def _numpy_rows(np):
    def _rows(function, *arguments):
        """A row for each result of the function, in the shape that the arguments broadcast to."""
        arrays = [np.asarray(each, float) for each in arguments]
        shape = np.broadcast_shapes(*(each.shape for each in arrays))
        return np.stack([np.broadcast_to(np.asarray(each, float), shape) for each in function(*arrays)])


@no_type_check
def _for_formulas(np, _FUNCTIONS, _TEST, _TOLERANCE, _rows):
    def self_test():
        """Raise AssertionError unless each function gives the expected values."""
        for name, function in _FUNCTIONS.items():
            expected = np.asarray(_TEST[name], float).T
            found = _rows(function, *np.asarray(_TEST["points"], float).T).reshape(len(expected), -1)
            if not np.allclose(np.asarray(found), expected, rtol=_TOLERANCE, atol=_TOLERANCE):
                raise AssertionError(f"{name}: {found}, but it should be {expected}")


class FormulaModule:
    """The printer, in the dialect of the target that `dialect` prints."""

    def __init__(self, dialect: type[PythonModule], library: FormulaLibrary, prefix: str) -> None:
        self._dialect, self._library, self._scope = dialect, library, NumpyScope()
        names, arguments = self._scope.names, library.arguments
        for word in ("jax", "torch", "partial", "self_test", "out"):
            names(("reserved", word), word)
        self._public = {each: names(each, name_of(prefix, each)) for each in FUNCTIONS}
        self._formals = [names(("argument", at), name) for at, name in enumerate(arguments.names)]
        self._variables = [
            names(tensor, label) if rest else names.alias(tensor, self._formals[at])
            for tensor, label, (at, *rest) in zip(
                library.formulas.inputs, arguments.labels, arguments.places, strict=True
            )
        ]

    def parts(self) -> list[list[str]]:
        dialect, library = self._dialect, self._library
        has_rule = bool(dialect.with_jacobian and self._variables and "value" in library.functions)
        needed = FUNCTIONS if has_rule or (dialect.formula_rows and self._variables) else library.functions
        private = [self._private(each) for each in needed]
        operations = self._scope.operations
        loops = [lines for each in dialect.loops for lines in runtime.definitions(each)]
        top = docstring([*library.opening(self._public["value"]), "", f"{_USAGE} {dialect.formula_note}"])
        rules = [lines for each in dialect.with_jacobian for lines in runtime.definitions(each)]
        helpers = helper_definitions(operations, loops)
        imports = [each for each in dialect.imports if each and not each.startswith("from ")]
        imports = ["from functools import partial", ""] * any(
            "partial(" in x for each in helpers for x in each
        ) + imports
        return [
            [*top, "", *imports, *[dialect.special_import] * needs_scipy(operations)],
            *map(self._public_function, library.functions),
            *private,
            *helpers,
            *(x for each in dialect.formula_rows or [_numpy_rows] for x in runtime.definitions(each)),
            *runtime.definitions(_for_formulas),
            *([*rules, ["_value = _with_jacobian(_value, _jacobian)"]] if has_rule else []),
            [
                "# The self-test's points, and each function's results there, computed with 90 digits.",
                f"_TOLERANCE = {TOLERANCES[library.dtype]!r}",
                f"_FUNCTIONS = {{{', '.join(f'{each!r}: _{each}' for each in library.functions)}}}",
                *mapping(
                    "_TEST",
                    [("points", library.points), *((x, library.expected[x]) for x in library.functions)],
                ),
            ],
            ['if __name__ == "__main__":', *indent([*dialect.script_setup, "self_test()", 'print("ok")'])],
        ]

    def _public_function(self, function: str) -> list[str]:
        library = self._library
        rows = f"_rows({', '.join([f'_{function}', *library.arguments.sources(self._formals)])})"
        if function == "jacobian":
            shape = f"{len(library.formulas.formulas)}, {len(self._variables)}"
            labels = ", ".join(library.arguments.labels)
            summary = f"The derivatives, with last axes for the results and for {labels}."
            result = f"{self._dialect.results}.moveaxis(out, 0, -1).reshape((*out.shape[1:], {shape}))"
        else:
            summary, result = (
                "The formulas above.",
                arranged(library.layout, "out[{}]".format, _block, _joined),
            )
        head = f"def {self._public[function]}({', '.join(self._formals)}):"
        return [head, *indent([*docstring([summary]), f"out = {rows}", f"return {result}"])]

    def _private(self, function: str) -> list[str]:
        outputs = self._library.plain(function).outputs
        printer = NumpyFormula(self._scope, sp.Tuple(*outputs))
        results = [f"{printer.source(each)}," for each in outputs]
        head = f"def _{function}({', '.join(self._variables)}):"
        body = [*printer.assignments, "return (", *indent(results), ")"]
        return [*self._dialect.function_printer.decorators, head, *indent(body)]


def _block(block: Block) -> str:
    shape = tuple_of([*block.shape, "*out.shape[1:]"])
    return f"out[{block.start} : {block.start + block.size}].reshape({shape})"


def _joined(kind: type, parts: Sequence[str]) -> str:
    return f"[{', '.join(parts)}]" if kind is list else tuple_of(parts)
