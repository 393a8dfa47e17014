"""The formulas of `lambdify` as a library: their values and their Jacobian, at one point."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import gmpy2
import numpy as np
import sympy as sp

from symbcpd.errors import Error, FormulaError
from symbcpd.export.library import MARK, Features
from symbcpd.kernels.backends.multiprecision import Precise
from symbcpd.kernels.formulas.function import FlatFunction
from symbcpd.kernels.formulas.layout import Arguments, Layout
from symbcpd.kernels.formulas.plain import Formulas, PlainFormulas
from symbcpd.kernels.ir.program import Let, Program, Scan, Tensor, t
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.writing import write

FUNCTIONS = ("value", "jacobian")
_POINTS, _CANDIDATES = 3, 64
_RANGES = ((0.125, 0.875), (1, 4), (-4, 4), (-100, 100), (-1e4, 1e4))  # tried in turn for the self-test
_BITS, _STEP = 320, Fraction(1, 2**80)
_RANGE_TESTS = "Where a part may leave the range of floats, a test of its size chooses a form in logs."
_LARGEST = 1e30  # which float32 holds too


@dataclass(frozen=True, kw_only=True)
class FormulaLibrary:
    """What a target prints in place of an `ExportLibrary`."""

    formulas: Formulas
    arguments: Arguments
    layout: Layout
    points: np.ndarray
    """The self-test's: one row for each, and one column for each variable."""
    expected: dict[str, np.ndarray]
    """For each of `FUNCTIONS`, a row of results at each point."""
    functions: Sequence[str] = FUNCTIONS
    dtype: str = "float64"

    def only(self, features: Features) -> "FormulaLibrary":
        features.check(self.functions)
        own, functions = self.formulas, [*filter(features.wants, self.functions)]
        own = Formulas(own.variables, own.formulas, own.parts, features.dtype) if features.is_single else own
        return replace(self, formulas=own, functions=functions, dtype=features.dtype)

    def plain(self, function: str) -> PlainFormulas:
        return self.formulas.plain(careful=True, jacobian=function == "jacobian")

    def opening(self, prefix: str) -> list[str]:
        """The paragraphs that open a file: its title, `MARK`, and the formulas."""
        lines, names = [], dict(zip(self.formulas.variables, self.arguments.labels, strict=True))
        for at, formula in enumerate(self.formulas.formulas if not self.formulas.parts else ()):
            with suppress(FormulaError):
                text = write(formula, names).replace("`", "")
                lines.append(f" {prefix}{'' if self.layout == 0 else [at]} = {text}")
        if any(
            self.formulas.plain(False, each == "jacobian").holds is not sp.true for each in self.functions
        ):
            lines += ["", _RANGE_TESTS]
        title = f"A function of {', '.join(self.arguments.names) or 'no arguments'}"
        return [f"{title:.200}", "", f"{MARK}.", *[""] * bool(lines), *lines]


def name_of(prefix: str, function: str) -> str:
    return prefix if function == "value" else f"{prefix}_{function}"


def formula_library(flat: FlatFunction, arguments: Arguments) -> FormulaLibrary:
    flat.plain(careful=False)
    if flat.is_jacobian:
        raise Error("a Jacobian is exported with its function. Give that `functions='jacobian'`.")
    if not flat.size:
        raise Error("there is no formula to export. Give `lambdify` at least one.")
    formulas, count = flat.formulas, len(flat.names)
    exact = _in_high_precision(formulas)
    points = _points(FlatFunction(formulas, list(range(flat.size)), flat.names))
    centres = np.frompyfunc(Fraction, 1, 1)(points)[:, None, :]
    steps = np.eye(count, dtype=int) * _STEP
    found = exact(np.concatenate([centres, centres + steps, centres - steps], axis=1))
    with gmpy2.context(precision=_BITS):
        slopes = (found[:, 1 : 1 + count] - found[:, 1 + count :]) / gmpy2.mpq(2 * _STEP)
    values, jacobians = found[:, 0].astype(float), slopes.astype(float).transpose(0, 2, 1)
    kept = (np.abs(values) < _LARGEST).all(axis=1) & (np.abs(jacobians) < _LARGEST).all(axis=(1, 2))
    expected = {"value": values[kept], "jacobian": jacobians.reshape(len(points), flat.size * count)[kept]}
    if not kept.any():
        raise Error(
            "the self-test found no point at which all formulas and derivatives are ordinary numbers. "
            "Export the formulas apart, or shift the arguments so that their domain reaches near 0."
        )
    return FormulaLibrary(
        formulas=formulas,
        arguments=arguments,
        layout=flat.layout,
        points=points[kept],
        expected=expected,
        functions=FUNCTIONS[: 1 + bool(count)],
    )


def _points(function: FlatFunction) -> np.ndarray:
    """A few at which the formulas are finite, with so few bits that float32 holds them exactly."""
    rng, count = np.random.default_rng(0), len(function.names)
    drawn = np.concatenate([rng.uniform(low, high, (_CANDIDATES, count)) for low, high in _RANGES])
    candidates = drawn.astype(np.float32).astype(float)
    values = np.reshape(function(list(candidates.T)), (function.size, -1))
    return candidates[np.flatnonzero((np.abs(values) < _LARGEST).all(axis=0))[:_POINTS]]


def _in_high_precision(formulas: Formulas) -> Callable[[np.ndarray], np.ndarray]:
    """The formulas as typed, of exact points whose last axis has the variables."""
    count, size = len(formulas.variables), len(formulas.formulas)
    given, out = Tensor("given", [count or 1], rows=True), Tensor("out", [size], rows=True)
    entries = {each: given[t, at] for at, each in enumerate(formulas.variables)}
    entries |= {name: substitute(part, entries) for name, part in formulas.parts.items()}
    step = [Let(out[t, at], substitute(each, entries)) for at, each in enumerate(formulas.formulas)]
    run = Precise(Program(inputs=[given], body=[Scan(step)], outputs=[out]))

    def exact(points: np.ndarray) -> np.ndarray:
        rows = points.reshape(-1, count) if count else np.zeros((len(points), 1))
        return run({given: rows}, len(rows), _BITS)["out"].reshape(*points.shape[:-1], size)

    return exact
