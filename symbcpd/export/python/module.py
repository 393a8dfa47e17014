"""An `ExportLibrary` as a Python module, which runs its self-test when it is run as a script."""

import math
from collections.abc import Iterable, Mapping, Sequence
from textwrap import wrap
from typing import Any

import numpy as np

from symbcpd.export.library import SUMMARIES, TOLERANCES, Column, ExportLibrary, Routine
from symbcpd.export.python import runtime
from symbcpd.export.python.function import PythonFunction
from symbcpd.kernels.backends.numpy import helper_definitions, indent, needs_scipy, tuple_of
from symbcpd.kernels.ir.names import WIDTH, Names, paragraphs
from symbcpd.kernels.ir.program import Program, Tensor

_USAGE = (
    "Each function takes `data`, a mapping from name to array, and `parameters`, a mapping that overrides"
    " any of PARAMETERS. Data and parameters are checked."
)
_SEQUENCE = (
    "`data` is one sequence. The log-likelihood is -inf for data of probability zero. Wherever it is not "
    "finite, posteriors are NaN and states are -1."
)
_POINTWISE = "The arrays broadcast together, with a vector's elements on a last axis."


class PythonModule:
    """The printer of a whole module. A target sets these attributes; the defaults suit NumPy."""

    function_printer = PythonFunction
    for_recursions: Sequence[runtime.Template] = ()
    """Templates (see `runtime`) that define `_guarded(attempts, model, data)`."""
    for_gradient: Sequence[runtime.Template] = (runtime.for_gradient,)
    """Templates that define `_differentiated(model, data)`."""
    for_densities: Sequence[runtime.Template] = ()
    """Templates that define `_pointwise(function, data, parameters)`."""
    loops: Sequence[runtime.Template] = ()
    """A template that defines `_elementwise` and `_repeat` for the special functions in place of NumPy's."""
    with_jacobian: Sequence[runtime.Template] = ()
    """A template that defines `_with_jacobian(function, jacobian)`, which gives autodiff a formula's own."""
    formula_rows: Sequence[runtime.Template] = ()
    """A template that defines the formulas' `_rows` in place of NumPy's, from `_value` and `_jacobian`."""
    results = "np"
    """The module whose arrays the results are."""
    imports: Sequence[str] = ("import numpy as np",)
    special_import = "from scipy import special"
    prepare_decorators: Sequence[str] = ()
    arguments = "_model(parameters), _sequence(data)"
    """What `_guarded` takes after its attempts, and `_differentiated` alone."""
    loglik_call = "_guarded({attempts}, {arguments})[0]"
    script_setup: Sequence[str] = ()
    """Statements to run before the self-test."""
    note = ""
    """A paragraph for the module's docstring."""
    formula_note = ""
    """The same, for the formulas of `lambdify`."""

    def __init__(self, library: ExportLibrary) -> None:
        self.library = library
        self._names = Names([])
        self._operations: set[str] = set()

    @classmethod
    def print(cls, library: Any, prefix: str) -> list[list[str]]:
        """The lines of the one file, as `ExportTarget.print` gives them."""
        if isinstance(library, ExportLibrary):
            first, *others = cls(library)._parts()
        else:
            from symbcpd.export.python.formulas import FormulaModule

            first, *others = FormulaModule(cls, library, prefix).parts()
        return [[*first, *(line for part in others for line in ("", "", *part))]]

    def _parts(self) -> list[list[str]]:
        library = self.library
        labels = {column.tensor: column.label for column in library.columns}
        private = [self._prepare(), *(self._function(each, labels) for each in library.programs)]
        for_densities = (*self.for_densities, runtime.for_densities)
        templates = for_densities if library.pointwise else (*self.for_recursions, runtime.for_recursions)
        templates = (*templates, *self.for_gradient) if library.gradient else templates
        return [
            self._top(),
            *map(self._public, library.routines),
            *([self._public_gradient()] if library.gradient else []),
            *private,
            *([self._gradient_tables()] if library.gradient else []),
            *helper_definitions(
                self._operations, [x for each in self.loops for x in runtime.definitions(each)]
            ),
            *(lines for each in (runtime.for_all, *templates) for lines in runtime.definitions(each)),
            self._example(),
            ['if __name__ == "__main__":', *indent([*self.script_setup, "self_test()", 'print("ok")'])],
        ]

    def _top(self) -> list[str]:
        library = self.library
        texts = [*library.opening(), "", _USAGE, ""]
        texts += [_POINTWISE if library.pointwise else f"{_SEQUENCE} {library.arithmetic}", ""]
        texts += [self.note, ""] if self.note else []
        texts += [*library.describe_data(lambda each: each.label), "", "Run this file for its self-test."]
        columns = (
            (
                each.label,
                (len(each.states) * each.tensor.integer, each.tensor.shape, _kind(each), each.incomplete),
            )
            for each in library.columns
        )
        return [
            *docstring(texts),
            "",
            *self.imports,
            *[self.special_import] * needs_scipy(self._operations),
            "",
            "# The model's own values; NaN where it has none.",
            *mapping("PARAMETERS", ((each.label, each.default) for each in library.coefficients.arguments)),
            "",
            "# For each column: (number of states, shape of one value, kind, may be missing).",
            *mapping("_COLUMNS", columns),
        ]

    def _name(self, program: Program) -> str:
        return f"_{self._names(program.name, program.name)}"

    def _public(self, routine: Routine) -> list[str]:
        texts = [routine.summary]
        attempts = tuple_of(map(self._name, routine.attempts))
        if self.library.pointwise:
            body = [f"return _pointwise({self._name(routine.attempts[0])}, data, parameters)"]
        elif not routine.outputs:
            body = [f"return {self.loglik_call.format(attempts=attempts, arguments=self.arguments)}"]
        else:
            texts += ["", "Gives a number, and a mapping that holds for each step"]
            texts += [f" {each.label}: {each.meaning}" for each in routine.outputs]
            results = (
                f"{each.label!a}: results[{at}]{'.reshape(-1)' * each.scalar},"
                for at, each in enumerate(routine.outputs)
            )
            call = f"value, *results = _guarded({attempts}, {self.arguments})"
            body = [call, "return value, {", *indent(results), "}"]
        return [f"def {routine.name}(data, parameters=None):", *indent([*docstring(texts), *body])]

    def _public_gradient(self) -> list[str]:
        texts = [SUMMARIES["gradient"], "", "Gives a number, and a mapping with the shapes of PARAMETERS."]
        texts[-1] += " It has each column of log-likelihoods too." * any(
            x.is_loglik for x in self.library.columns
        )
        body = [
            f"value, *results = _differentiated({self.arguments})",
            "return value, dict(zip(_GRADIENT_IN, results))",
        ]
        return ["def gradient(data, parameters=None):", *indent([*docstring(texts), *body])]

    def _function(self, program: Program, labels: Mapping[Tensor, str]) -> list[str]:
        printer = self.function_printer(program)
        lines = printer.definition(self._name(program), labels)
        self._operations |= printer.operations
        return lines

    def _prepare(self) -> list[str]:
        arguments, constants, program, faults, _ = self.library.coefficients
        labels = {each.tensor: each.label for each in arguments}
        labels |= {tensor: f"[{at}] {tensor.name}" for at, tensor in enumerate(constants)}
        return [
            "# The numbers that stand among formulas, and the arrays that `_prepare` gives.",
            *mapping("_CONSTANTS", ((labels[tensor], values) for tensor, values in constants.items())),
            f"_COEFFICIENTS = {_literal([tensor.name for tensor in program.outputs])}",
            '# What is wrong with the parameters, if the "fault" that `_prepare` gives is 1, 2, ...',
            "_FAULTS = [",
            *(f"    {fault!a}," for fault in faults),
            "]",
            "",
            "",
            *self.prepare_decorators,
            *self._function(program, labels),
        ]

    def _gradient_tables(self) -> list[str]:
        library = self.library
        check = self._name(library.gradient_check) if library.gradient_check else None
        return [
            "# The attempts at the log-likelihood that also give its derivative in each of these.",
            f"_GRADIENT = {tuple_of(map(self._name, library.gradient))}",
            f"_GRADIENT_IN = {_literal([each.label for each in library.derivatives])}",
            "# With a check, unless their last result is below the bound, they hold only if that is finite.",
            f"_GRADIENT_CHECK, _MAX_SHRINKAGE = {check}, {library.max_shrinkage}",
        ]

    def _example(self) -> list[str]:
        example, arguments = self.library.example, self.library.coefficients.arguments
        trials = ((each.label, each.trial) for each in arguments if np.isnan(each.default).any())
        results = (((name, key), x) for name, own in example.outputs.items() for key, x in own.items())
        return [
            f"# The self-test's data, and what each function should give for it, computed {example.method}.",
            f"_TOLERANCE = {TOLERANCES[self.library.dtype]!r}",
            *mapping("_TEST_DATA", example.data.items()),
            *mapping("_TEST_PARAMETERS", trials),
            *mapping("_TEST_VALUES", example.logliks.items()),
            *mapping("_TEST_RESULTS", results),
        ]


def _kind(column: Column) -> str:
    return "logliks" if column.is_loglik else column.kind


def _literal(value: Any) -> str:
    """Python source for an array, a list, a tuple, a number or text."""
    if isinstance(value, np.ndarray | np.generic):
        return _literal(value.tolist())
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' * (value < 0)}np.{abs(value)}"
    return ascii(value)


def mapping(name: str, items: Iterable[tuple[Any, Any]]) -> list[str]:
    """The lines of `name = {...}`. Only an array is wrapped, since text cannot be broken at a space."""
    lines = []
    for key, value in items:
        first, *rest = [_literal(value)]
        if isinstance(value, np.ndarray):
            first, *rest = wrap(first, WIDTH - 16, break_long_words=False, break_on_hyphens=False)
        lines += [f"{key!a}: {first}", *(f"    {line}" for line in rest)]
        lines[-1] += ","
    return [f"{name} = {{", *indent(lines), "}"] if lines else [f"{name} = {{}}"]


def docstring(texts: Iterable[str]) -> list[str]:
    first, *rest = paragraphs(texts)
    return [f'"""{first}', *rest, '"""'] if rest else [f'"""{first}"""']
