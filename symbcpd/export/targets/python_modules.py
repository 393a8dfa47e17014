"""A library as a NumPy or a JAX module, which runs its self-test as a script."""

import math
import re
from collections.abc import Iterable, Sequence
from textwrap import wrap
from typing import Any

import numpy as np

from symbcpd.export.library import ExportLibrary, Routine
from symbcpd.export.targets import python_runtime
from symbcpd.export.targets.python_functions import JaxFunction, NumpyFunction
from symbcpd.export.text import TOLERANCE, describe, opening
from symbcpd.inference.core.runtime import gradient_of
from symbcpd.kernels.backends.comments import WIDTH, paragraphs
from symbcpd.kernels.backends.numpy import HELPERS, indent
from symbcpd.kernels.ir.names import Names
from symbcpd.kernels.ir.program import Program

_USAGE = (
    "Each function takes `data`, a mapping from name to array, and `parameters`, a mapping that overrides"
    " any of PARAMETERS. Data and parameters are checked."
)
_SEQUENCE = (
    "`data` is one sequence. The log-likelihood is -inf for data of probability zero. Wherever it is not "
    "finite, posteriors are NaN and states are -1."
)
_POINTWISE = "The arrays broadcast together, with a vector's elements on a last axis."
_JAX = (
    "The functions work under jit, vmap and grad, and need float64: call "
    "jax.config.update('jax_enable_x64', True) first. Invalid data or parameters give NaN."
)


def python_module(library: ExportLibrary, jax: bool) -> str:
    return _Module(library, jax).source()


def _literal(value: Any) -> str:
    """Python source for nested lists, tuples and dicts of numbers and text."""
    if isinstance(value, np.ndarray):
        return _literal(value.tolist())
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return ascii(value if isinstance(value, (str, int, float, tuple, type(None))) else str(value))


def _mapping(name: str, items: Iterable[tuple[Any, Any]]) -> list[str]:
    lines = []
    for key, value in items:
        text = _literal(value)
        # Only numbers can be broken at any space.
        first, *rest = (
            wrap(text, WIDTH - 16, break_long_words=False, break_on_hyphens=False)
            if isinstance(value, np.ndarray)
            else [text]
        )
        lines += [f"{key!a}: {first}", *(f"    {line}" for line in rest)]
        lines[-1] += ","
    return [f"{name} = {{", *indent(lines), "}"] if lines else [f"{name} = {{}}"]


def _docstring(texts: Iterable[str]) -> list[str]:
    first, *rest = paragraphs(texts)
    return [f'"""{first}', *rest, '"""'] if rest else [f'"""{first}"""']


class _Module:
    def __init__(self, library: ExportLibrary, jax: bool) -> None:
        self.library, self.jax = library, jax
        self._names = Names([])
        self._labels = {column.tensor: column.label for column in library.columns}
        self._used: set[str] = set()
        self._needs_special = False

    def source(self) -> str:
        library = self.library
        gradient = library.gradient if self.jax else ()
        public = [self._public(routine) for routine in library.routines]
        private = [
            self._prepare(),
            *(self._function(each) for routine in library.routines for each in routine.attempts),
        ]
        private += [*map(self._function, gradient), *([self._slopes()] if gradient else [])]
        runtime = python_runtime.parts(jax=self.jax, pointwise=library.pointwise, gradient=bool(gradient))
        helpers = [[source.strip()] for op, source in HELPERS.items() if op in self._used]
        parts = [
            self._top(),
            *public,
            *private,
            *helpers,
            *([each] for each in runtime),
            self._example(),
            [python_runtime.self_test(self.jax, library.pointwise, TOLERANCE)],
        ]
        return re.sub(" +\n", "\n", "\n\n\n".join("\n".join(part) for part in parts)) + "\n"

    def _top(self) -> list[str]:
        library = self.library
        notes = [
            _USAGE,
            "",
            _POINTWISE if library.pointwise else f"{_SEQUENCE} {library.arithmetic}",
            *(["", _JAX] if self.jax else []),
        ]
        data = [f" {column.label}: {describe(column)}" for column in library.columns]
        imports = (
            ["from functools import partial", "", "import jax", "import jax.numpy as np"]
            if self.jax
            else ["import numpy as np"]
        )
        imports += [f"from {'jax.' * self.jax}scipy import special"] * self._needs_special
        columns = (
            (each.label, (len(each.states), each.tensor.shape, each.kind == "count", each.incomplete))
            for each in library.columns
        )
        return [
            *_docstring(
                [
                    *opening(library),
                    "",
                    *notes,
                    "",
                    "Each row of the data holds",
                    *data,
                    "",
                    "Run this file for its self-test.",
                ]
            ),
            "",
            *imports,
            "",
            "# The model's own values; NaN where it has none.",
            *_mapping("PARAMETERS", ((each.label, each.default) for each in library.coefficients.arguments)),
            "",
            "# For each column: (states, shape of a row, is a count, may have gaps).",
            *_mapping("_COLUMNS", columns),
        ]

    def _name(self, program: Program) -> str:
        return f"_{self._names(program.name, program.name)}"

    def _attempts(self, programs: Sequence[Program]) -> str:
        return f"({''.join(f'{self._name(each)}, ' for each in programs).rstrip()})"

    def _public(self, routine: Routine) -> list[str]:
        attempts, texts = self._attempts(routine.attempts), [routine.summary]
        if self.library.pointwise:
            body = [f"return _pointwise({self._name(routine.attempts[0])}, data, parameters)"]
        elif not routine.outputs and self.jax and self.library.gradient:
            body = [f"return _differentiable({attempts}, _model(parameters), _sequence(data))"]
        elif not routine.outputs:
            body = [f"return _guarded({attempts}, _model(parameters), _sequence(data))[0]"]
        else:
            texts += [
                "",
                "Gives a number, and a mapping that holds in each row",
                *(f" {each.label}: {each.meaning}" for each in routine.outputs),
            ]
            body = [
                f"value, *results = _guarded({attempts}, _model(parameters), _sequence(data))",
                "return value, {",
                *indent(
                    f"{each.label!a}: results[{at}]{'.reshape(-1)' * each.scalar},"
                    for at, each in enumerate(routine.outputs)
                ),
                "}",
            ]
        return [f"def {routine.name}(data, parameters=None):", *indent([*_docstring(texts), *body])]

    def _function(self, program: Program, labels: Any = None) -> list[str]:
        printer = (JaxFunction if self.jax else NumpyFunction)(program)
        lines = printer.definition(self._name(program), labels or self._labels)
        self._used |= printer.used
        self._needs_special |= printer.needs_special
        return lines

    def _prepare(self) -> list[str]:
        arguments, constants, program, faults = self.library.coefficients
        labels = {each.tensor: each.label for each in arguments}
        for at, tensor in enumerate(constants):
            labels[tensor] = f"[{at}] {tensor.name}"
        return [
            "# The numbers that stand among formulas, and the arrays that `_prepare` gives.",
            *_mapping("_CONSTANTS", ((labels[tensor], values) for tensor, values in constants.items())),
            f"_COEFFICIENTS = {_literal([tensor.name for tensor in program.outputs])}",
            '# What is wrong with the parameters, if the "fault" that `_prepare` gives is 1, 2, ...',
            "_FAULTS = [",
            *(f"    {fault!a}," for fault in faults),
            "]",
            "",
            "",
            *["@jax.jit"] * self.jax,
            *self._function(program, labels),
        ]

    def _slopes(self) -> list[str]:
        coefficients = {gradient_of(each): each.name for each in self.library.coefficients.program.outputs}
        names = [coefficients.get(each) for each in self.library.gradient[0].outputs[1:]]
        smoother = next(each for each in self.library.routines if each.name == "smooth")
        return [
            "# The attempts at the log-likelihood that also give its slope in these coefficients.",
            f"_GRADIENT = {self._attempts(self.library.gradient)}",
            f"_SLOPES = {_literal(names)}",
            "# If not 0: where their last result is past this, the slopes hold only if the smoother does.",
            f"_MOST_SHRINKAGE = {self.library.most_shrinkage}",
            f"_SMOOTHER = {self._attempts(smoother.attempts)}",
        ]

    def _example(self) -> list[str]:
        example, arguments = self.library.example, self.library.coefficients.arguments
        expected = [
            (name, (name, label), values)
            for name, outputs in example.outputs.items()
            for label, values in outputs.items()
        ]
        return [
            "# The self-test's data, and what each function should give for it, computed with 50 digits.",
            *_mapping("_TEST_DATA", example.data.items()),
            *_mapping(
                "_TEST_PARAMETERS",
                ((each.label, each.trial) for each in arguments if np.isnan(each.default).any()),
            ),
            *_mapping("_TEST_VALUES", example.logliks.items()),
            *_mapping("_TEST_RESULTS", ((key, values) for _, key, values in expected)),
        ]
