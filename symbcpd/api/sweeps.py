"""A fast path for `model.with_parameters(...).loglik(data)`, as an optimiser calls it on a Kalman filter.

Checking and rounding the new values exactly takes 30 times as long as filtering 100 steps. This path does
both in floats. So it serves only formulas in which nothing cancels, and values that are clearly valid.
Everything else, every error and every rerun is left to the general path.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import chain, count
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.api.results import Loglik
from symbcpd.errors import Error
from symbcpd.inference.core.parameter_map import ParameterMap, ParameterVector
from symbcpd.inference.core.runtime import LOGLIK, compiled
from symbcpd.inference.kalman import programs
from symbcpd.inference.kalman.method import KalmanMethod
from symbcpd.inference.kalman.running import is_mostly_lags
from symbcpd.inference.kalman.starts import stationary_starts
from symbcpd.inference.kalman.system import Mode
from symbcpd.kernels.runners import can_compile
from symbcpd.network.cpds import Formulas
from symbcpd.network.graph import Network
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.symbolic.numbers import is_polynomial

_CALLS_WORTH_COMPILING = 8
_LARGEST = 1e100
_MOST_VALUES = 100_000  # of a column, which is kept to recognise it


def _is_product(formula: sp.Basic) -> bool:
    """Whether floats give it to a few roundings."""
    is_step = (
        formula.is_Mul or isinstance(formula, sp.exp) or (formula.is_Pow and formula.args[1].is_Rational)
    )
    return formula.is_Atom or formula.is_Indexed or (is_step and all(map(_is_product, formula.args)))


def _is_definite(matrices: np.ndarray) -> bool:
    return (matrices == matrices.mT).all() and np.linalg.eigvalsh(matrices).min() > matrices.max() * 1e-12


def _is_short_array(column: Any) -> bool:
    return type(column) is np.ndarray and column.size <= _MOST_VALUES and not column.dtype.hasobject


class Sweep:
    """The models that differ from `network` only in their parameters' values. A *point* lists those."""

    def __init__(self, network: Network) -> None:
        self._vector = vector = ParameterVector(network.parameters)
        self._given, self._checked = vector.given(), ParameterMap(vector)
        self._places = {name: at for name, at in vector.places.items() if not network.parameters[name].facts}
        self._covariances: list[np.ndarray] = []
        self._known: tuple[Any, Any, Callable[[np.ndarray], float] | None] = None, None, None
        positive = [self._checked.constants(np.array(1.0))]
        for name, parameter in network.parameters.items():
            if {*parameter.facts} & {"positive", "nonnegative"} and len(parameter.facts) == 1:
                positive.append(self._places.setdefault(name, vector.places[name]))
        for cpd in (cpd for node in network.nodes.values() for _, cpd in node.cpds()):
            try:
                positive += self._demands(cpd)
            except NotImplementedError:
                self._places = {name: at for name, at in self._places.items() if name not in cpd.names}
        self._positive = np.concatenate(positive, axis=None)

    def _demands(self, cpd: Any) -> list[np.ndarray]:
        """The positions of what has to be positive. With finite values, those make the CPD valid."""
        data, positive = {symbol for parent in cpd.numeric for symbol in parent.symbols}, []

        def add(formulas: list[sp.Expr]) -> np.ndarray:
            if not all(_is_product(each) and data.isdisjoint(each.free_symbols) for each in formulas):
                raise NotImplementedError
            return self._checked.add_all(formulas, cpd.finite)

        if not (isinstance(cpd, Formulas) and all(map(is_gaussian, cpd.distributions))):
            raise NotImplementedError
        for row in cpd.distributions:
            add([each for each in row.numbers() if self._vector.leaves(each) and not is_polynomial(each)])
            sides = (each.relation.gts - each.relation.lts for each in row.conditions)
            positive.append(add([each for each in sides if self._vector.leaves(each)]))
            for matrix in row.covariances:
                if any(map(self._vector.leaves, entries := [*chain(*matrix)])):
                    self._covariances.append(add(entries).reshape(-1, len(matrix), len(matrix)))
        return positive

    def point(self, changes: Mapping[Any, Any]) -> np.ndarray | None:
        """The point with these changes, if they are floats that are clearly valid."""
        point = self._given.copy()
        for name, value in changes.items():
            is_array = type(value) is np.ndarray and value.dtype == float
            if not (is_array or isinstance(value, float)) or (at := self._places.get(name)) is None:
                return None
            if at.shape != (value.shape if is_array else ()):
                return None
            point[at] = value
        values = self._checked.values(point)
        size, least = math.hypot(*values.tolist()), min(values[self._positive].tolist())
        is_valid = size < _LARGEST and least > 1 / _LARGEST
        return point if is_valid and all(_is_definite(values[at]) for at in self._covariances) else None

    def changes(self, point: np.ndarray, names: Any) -> dict[str, Any]:
        return {name: point[self._places[name]] for name in names}

    def loglik(self, point: np.ndarray, data: Any, kernel: Callable[[], Any]) -> Loglik | None:
        """None until the same data has come often enough, and wherever the general path is needed."""
        if type(data) is not dict or not all(map(_is_short_array, data.values())):
            return None
        seen = [(name, each.dtype, each.shape, each.tobytes()) for name, each in data.items()]
        known, calls, run = self._known
        if seen != known:
            self._known = seen, count(), None
        elif run:
            return Loglik(loglik) if math.isfinite(loglik := run(point)) else None
        elif next(calls) == _CALLS_WORTH_COMPILING:
            with suppress(Error):
                self._known = seen, calls, self._compiled(kernel(), deepcopy(data))
        return None

    def _compiled(self, kernel: Any, data: Any) -> Callable[[np.ndarray], float] | None:
        kernel.loglik(data)  # It refuses whatever is wrong with the data.
        method, rows = kernel._exact_engine(data, None, False)
        if (
            not isinstance(method, KalmanMethod)
            or method.rest
            or len(rows.lengths) > 1
            or not (task := method.likelihood_task())
        ):
            return None
        problem, inputs, numbers = task.problem, task.inputs(rows), ParameterMap(self._vector)
        entries = (entry for each in problem.coefficients.values() for _, entry in each.symbolic_entries())
        if is_mostly_lags(problem.plan) or not (can_compile() and all(map(_is_product, entries))):
            return None
        runner: Any = compiled(programs.likelihood, problem.plan, Mode()).runner("native")
        runner.optimise()
        program = runner.program
        positions = {each.name: numbers.array(problem.coefficients[each.name]) for each in program.parameters}
        columns, total = [inputs[each.name] for each in program.inputs], program.outputs.index(LOGLIK)
        starts = stationary_starts(problem)

        def run(point: np.ndarray) -> float:
            values = numbers.values(point)
            arrays = {name: values[at] for name, at in positions.items()}
            try:
                for start in starts:
                    start.fill(arrays)
            except (Error, np.linalg.LinAlgError):
                return math.nan
            bound = runner.adopt([*arrays.values()])
            if outputs := bound.at_once(columns):
                return outputs[total].item()
            return float(bound(inputs, rows.lengths)[LOGLIK.name].sum())

        return run
