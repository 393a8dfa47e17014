"""A C program that checks the exported functions against the example."""

from collections.abc import Iterator, Mapping

import numpy as np

from symbcpd.export.library import MARK, TOLERANCES, Routine, Stepper
from symbcpd.export.targets.c.header import Interface
from symbcpd.kernels.backends.c_syntax import Syntax, call, comment
from symbcpd.kernels.backends.numpy import indent

_EXACT = Syntax()
_CHECK = """static const double tolerance = {!r}; /* for an error relative to 1 + |expected| */
static double largest_error = 0;
static int failures = 0;

static void check(const char *what, double found, double expected)
{{
    const double error = found == expected ? 0 : fabs(found - expected) / (1 + fabs(expected));
    if (error > largest_error) largest_error = error;
    if (error <= tolerance) return;
    printf("%s: %.17g, but it should be %.17g\\n", what, found, expected);
    failures++;
}}"""
_MEASURED = (
    'printf("largest error against the exact answer: %.2g (allowed: %.2g)\\n", largest_error, tolerance);'
)


def self_test(interface: Interface) -> list[str]:
    library, p, syntax = interface.library, interface.prefix, interface.syntax
    example = library.example
    rows = len(next(iter(example.data.values())))
    lines = [f"static {p}_parameters parameters;", f"static {p}_model model;"]
    for at, column in enumerate(library.columns):
        values, kind = example.data[column.label].ravel(), "integer" if column.tensor.integer else "real"
        lines += syntax.array(
            f"static const {syntax.type_of(column.tensor)} column{at}", values.tolist(), kind
        )
    lines += ["", f"parameters = {p}_defaults;"]
    for label, _, default, trial in library.coefficients.arguments:
        if np.isnan(default).any():
            field = f"parameters.{interface.fields(label, label)}"
            target = f"for (int i = 0; i < {trial.size}; i++) {field}[i]" if trial.ndim else field
            lines.append(f"{target} = {syntax.literal(trial.flat[0])};")
    lines.append(f'check("prepare", {p}_prepare(&model, &parameters), 0);')
    for routine in interface.routines:
        lines += ["{", *indent(_routine(interface, routine, rows)), "}"]
    if library.stepper:
        lines += ["{", *indent(_steps(interface, library.stepper, rows)), "}"]
    return checking_program(p, example.method, library.dtype, lines)


def checking_program(p: str, method: str, dtype: str, checks: list[str]) -> list[str]:
    """The self-test of the export `p`, around the statements that call `check`."""
    lines = [*checks, *[_MEASURED] * (dtype == "float32")]
    lines += ['puts(failures ? "FAILED" : "ok");', "return failures != 0;"]
    command = f"cc {p}_test.c {p}.c -lm && ./a.out"
    about = f"The expected values were computed {method}. Run it with: {command}"
    return [
        *comment([f"The self-test of {p}.c.", "", f"{MARK}.", "", about]),
        f'#include "{p}.h"',
        "",
        "#include <math.h>",
        "#include <stdio.h>",
        "",
        _CHECK.format(TOLERANCES[dtype]),
        "",
        "int main(void)",
        "{",
        *indent(lines),
        "}",
    ]


def _routine(interface: Interface, routine: Routine, rows: int) -> Iterator[str]:
    library, syntax = interface.library, interface.syntax
    yield f"static {syntax.real} work[{interface.work(routine.name)}({rows}) + 1];"
    for at, output in enumerate(routine.outputs):
        yield f"static {syntax.type_of(output.tensor)} found{at}[{rows * output.tensor.size}];"
    arrays = [f"column{at}" for at in range(len(library.columns))]
    if routine is interface.gradient:
        yield f"static {interface.prefix}_parameters gradient;"
        arrays.append("&gradient")
    arrays += [f"found{at}" for at in range(len(routine.outputs))]
    head = f"const double result = {interface.prefix}_{routine.name}"
    yield from call(head, ["&model", str(rows), *arrays, "work"], ";")
    yield f'check("{routine.name}", result, {_EXACT.literal(library.example.logliks.get(routine.name, 0))});'
    expected = library.example.outputs[routine.name]
    if routine is interface.gradient:
        yield from _derivatives(interface, expected)
        expected = {f"in {label}": each for label, each in expected.items()}
    yield from _comparisons(routine.name, routine, expected)


def _derivatives(interface: Interface, expected: Mapping[str, np.ndarray]) -> Iterator[str]:
    for at, (label, tensor, *_) in enumerate(interface.library.coefficients.arguments):
        if label in expected:
            member = f"gradient.{interface.fields(label, label)}"
            yield from _EXACT.array(f"static const double derivative{at}", expected[label].ravel().tolist())
            yield f"for (int i = 0; i < {tensor.size}; i++)"
            found, right = member + "[i]" * bool(tensor.shape), f"derivative{at}[i]"
            if not interface.syntax.is_single:  # The expected value is rounded too.
                found = f"{right} + ({found} - {right}) / 1000"
            yield from indent(call("check", [f'"{member}"', found, right], ";"))


def _steps(interface: Interface, stepper: Stepper, rows: int) -> Iterator[str]:
    library, p, real = interface.library, interface.prefix, interface.syntax.real
    sizes = [output.tensor.size // 2 for output in stepper.outputs]
    values = [
        f"column{at} + t * {column.tensor.size}" if column.tensor.shape else f"column{at}[t]"
        for at, column in enumerate(library.columns)
    ]
    results = [f"found{at} + t * {size}" for at, size in enumerate(sizes)]
    yield f"static {p}_state state;"
    yield f"static {real} work[{interface.work('step')} + 1];"
    yield from (f"static {real} found{at}[{rows * size}];" for at, size in enumerate(sizes))
    yield "double result = 0;"
    yield f"for (int t = 0; t < {rows}; t++)"
    yield from indent(call(f"result = {p}_step", ["&model", "&state", *values, *results, "work"], ";"))
    yield f'check("step", result, {_EXACT.literal(library.example.logliks["step"])});'
    yield from _comparisons("step", stepper, library.example.outputs["step"])


def _comparisons(name: str, source: Routine | Stepper, expected: Mapping[str, np.ndarray]) -> Iterator[str]:
    for at, output in enumerate(source.outputs):
        if output.label in expected:
            values = expected[output.label].ravel().tolist()
            yield from _EXACT.array(f"static const double expected{at}", values)
            yield f"for (int i = 0; i < {len(values)}; i++)"
            yield f'    check("{name}, result {at + 1}", found{at}[i], expected{at}[i]);'
