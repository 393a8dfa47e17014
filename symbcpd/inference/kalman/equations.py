"""The Kalman recursions of one network as the user reads them: matrix equations, and a plan in words."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import DataError, ModelError
from symbcpd.inference.core.description import Equation, Recursions, listing
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.kalman.recognition import Division
from symbcpd.inference.kalman.system import Problem
from symbcpd.network.graph import Node
from symbcpd.network.linear_gaussian import Terms, linear, rows_of
from symbcpd.symbolic.numbers import exact, substitute, symbolic
from symbcpd.symbolic.reader import lagged_name


def describe(method: str, problem: Problem, settings: Settings) -> str:
    system, observed = problem.plan, problem.situation.observed
    state = dict.fromkeys(lagged_name(name, lag) for name, lag, _ in system.state)
    hidden = dict.fromkeys(name for name, _, _ in reversed(system.slice) if name not in observed)
    varying = " or the data that they read" if system.weights.reads or system.noise.reads else ""
    first = system.phases.index(system.phases[-1])
    facts = {
        "method": f"{method} (exact)",
        "observed": ", ".join(observed),
        "integrated": ", ".join(hidden),
        "state": f"{', '.join(state)} ({len(system.state):,} numbers)",
        "first steps": first and f"{first}, with CPDs of their own",
        "covariances": f"factored; reused once settled, until the missing values{varying} change",
    }
    return listing(facts, settings)


@dataclass(frozen=True)
class StateSpace(Recursions):
    """x_t = F x_(t-1) + b + noise of covariance Q, and y_t = H x_t + c + noise of covariance R.

    `forward` is the Kalman filter, for the mean m and covariance P of x given the steps so far. `backward` is
    the Rauch-Tung-Striebel smoother, for s and S given all steps. The kernels compute the same values in a
    factored form, which also serves where an inverse does not exist.
    """

    definitions: tuple[sp.Eq, ...]
    """The model's matrices, and then the intermediate results a, A, K and J."""

    def __str__(self) -> str:
        lines = (f"{each.lhs} = {each.rhs}" for each in (*self.definitions, self.forward, self.backward))
        return "\n".join(" ".join(line.split()) for line in lines)

    def _repr_latex_(self) -> str:
        lines = r" \\ ".join(map(sp.latex, (*self.definitions, self.forward, self.backward)))
        return rf"$$\begin{{gathered}}{lines}\end{{gathered}}$$"


class MatrixEquation(Equation):
    _step: Any

    def explicit(self) -> sp.Eq:
        """The equation with all `definitions` substituted."""
        right = self.rhs
        for name, value in reversed(self._step.definitions.items()):
            right = right.xreplace({name: value})
        return sp.Eq(self.lhs, right, evaluate=False)


@dataclass(frozen=True, repr=False)
class _KalmanStep:
    """An equation's right side as a NumPy function of data and of (m, P), or going back (m, P, s, S)."""

    division: Division
    definitions: Mapping[sp.MatrixSymbol, Any]
    arguments: tuple[sp.MatrixSymbol, ...]
    right: sp.Tuple

    def __call__(
        self, message: Any, values: Mapping[str, Any] | None = None, /, **named: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        try:
            parts = zip(self.arguments, message, strict=True)
            known = {symbol: np.asarray(part, float).reshape(symbol.shape) for symbol, part in parts}
        except (TypeError, ValueError):
            shapes = ", ".join(f"{symbol} of shape {symbol.shape}" for symbol in self.arguments)
            raise DataError(f"the message must be a tuple of arrays: {shapes}.") from None
        names, symbols, matrices = self._matrices
        data = self._data({**(values or {}), **named})
        if unknown := min((str(each) for each in symbols if each not in data), default=None):
            raise DataError(f"the step needs a value for {unknown}. Give it by name.")
        known |= zip(names, matrices([data[each] for each in symbols]), strict=True)

        def value(expr: sp.Basic) -> Any:
            if expr not in known and expr in self.definitions:
                known[expr] = value(self.definitions[expr])
            if expr in known:
                return known[expr]
            if not expr.is_Matrix:
                return float(expr)
            first, *others = map(value, expr.args)
            if isinstance(expr, sp.Inverse | sp.Transpose):
                return np.linalg.pinv(first, hermitian=True) if isinstance(expr, sp.Inverse) else first.T
            for other in others:
                first = first + other if expr.is_Add else np.dot(first, other)
            return first

        mean, covariance = map(value, self.right)
        return mean[:, 0], covariance

    @cached_property
    def _matrices(self) -> tuple[list[sp.MatrixSymbol], list[sp.Symbol], Any]:
        """The model's matrices that the step needs, the data that they read, and their compiled function."""
        from symbcpd.kernels.formulas.reading import compiled

        needed = self.right.atoms(sp.MatrixSymbol)
        for name, value in reversed(list(self.definitions.items())):
            needed |= value.atoms(sp.MatrixSymbol) if name in needed else set()
        given = {
            x: y for x, y in self.definitions.items() if x in needed and isinstance(y, sp.ImmutableMatrix)
        }
        filled = partial(substitute, values=self.division.network.values)
        matrices = sp.Tuple(*(each.applyfunc(filled) for each in given.values()))
        arrays = {element.base.label for element in matrices.atoms(sp.Indexed)}
        symbols = sorted((matrices.free_symbols | matrices.atoms(sp.Indexed)) - arrays, key=str)
        return list(given), symbols, compiled(symbols, list(matrices))[0]

    def __repr__(self) -> str:
        return f"<Kalman step: a function of ({', '.join(map(str, self.arguments))}) and the data>"

    def _data(self, values: Mapping[str, Any]) -> dict[sp.Basic, sp.Basic]:
        data: dict[sp.Basic, sp.Basic] = {}
        for variable in (each for node in self.division.nodes for each in (node, *node.parents)):
            if variable.label in values and variable.states:
                data |= variable.at(variable.index(values[variable.label]))
            elif variable.label in values:
                numbers = [symbolic(exact(each)) for each in np.ravel(values[variable.label]).tolist()]
                data |= zip(variable.symbols, numbers, strict=False)
        return data


def _linear(node: Node, unknown: set[sp.Symbol]) -> tuple[list[Terms], sp.Matrix]:
    """The terms of each element's mean, and the covariance; piecewise where the CPD's rows differ."""
    cpd: Any = node.cpd
    rows: Any = [linear(row, unknown) for row in rows_of(cpd)]

    def merged(entries: list[sp.Expr]) -> sp.Expr:
        if len(set(entries)) == 1:
            return entries[0]
        cases = (sp.And(*map(sp.Eq, (each.position for each in cpd.finite), at)) for at in cpd.positions())
        return sp.Piecewise(*zip(entries, cases, strict=True))

    def mean(i: int) -> Terms:
        terms = [row.means[i] for row in rows]
        return {key: merged([each.get(key, sp.S.Zero) for each in terms]) for own in terms for key in own}

    span = range(node.size or 1)
    means = list(map(mean, span))
    return means, sp.Matrix([[merged([row.covariance[i][j] for row in rows]) for j in span] for i in span])


def _matrices(division: Division) -> dict[str, sp.Matrix]:
    """The vectors x and y and the matrices F, b, Q, H, c and R of `StateSpace`, by name."""
    nodes = division.nodes
    random = [node for node in nodes if node.name in division.random]
    depth = {node.name: 1 for node in random}
    for node in nodes:
        for parent in (each for each in node.parents if each.name in depth):
            depth[parent.name] = max(depth[parent.name], parent.lag + (node.name not in depth))

    def symbols(shift: int) -> list[sp.Symbol]:
        variables = (node.lagged(lag + shift) for node in random for lag in range(depth[node.name]))
        return [symbol for variable in variables for symbol in variable.symbols]

    now, before = symbols(0), symbols(1)
    unknown, fresh = {*now, *before}, [symbol for node in random for symbol in node.symbols]
    # Each scalar as a row over the last state, this step's noise, and 1.
    columns = [*before, *fresh, None]
    rows = {key: sp.Matrix([[int(key == other) for other in columns]]) for key in columns}
    noises, observations, errors = [], [], []
    for node in nodes:
        means, covariance = _linear(node, unknown)
        if node.name in depth:
            noises.append(covariance)
            for symbol, terms in zip(node.symbols, means, strict=True):
                rows[symbol] = sum((term * rows[key] for key, term in terms.items()), rows[symbol])
            means, covariance = [{symbol: sp.S.One} for symbol in node.symbols], 0 * covariance
        if node.name in division.observed:
            observations += [[terms.get(key, 0) for key in (*now, None)] for terms in means]
            errors.append(covariance)
    transition, observation = sp.Matrix.vstack(*(rows[symbol] for symbol in now)), sp.Matrix(observations)
    shocks = transition[:, len(now) : -1]
    seen = [symbol for node in nodes if node.name in division.observed for symbol in node.symbols]
    if not seen:
        raise ModelError(
            "no observed node depends on a Gaussian one, so nothing is filtered. List more in `observed`."
        )
    return {
        "x": sp.Matrix(now),
        "y": sp.Matrix(seen),
        "F": transition[:, : len(now)],
        "b": transition[:, -1],
        "Q": shocks * sp.diag(*noises) * shocks.T,
        "H": observation[:, :-1],
        "c": observation[:, -1],
        "R": sp.diag(*errors),
    }


def recursions(division: Division) -> StateSpace:
    """The equations for a step with no missing value, once every lag reaches back to an earlier step."""
    definitions: dict[sp.MatrixSymbol, Any] = {}

    def define(name: str, value: Any) -> sp.MatrixSymbol:
        definitions[symbol := sp.MatrixSymbol(name, *value.shape)] = value
        return symbol

    matrices = _matrices(division)
    x, y, F, b, Q, H, c, R = (define(name, value.as_immutable()) for name, value in matrices.items())

    def moments(mean: str, covariance: str, step: str) -> sp.Tuple:
        shapes = {mean: x.shape, covariance: F.shape}
        return sp.Tuple(*(sp.MatrixSymbol(f"{name}[{step}]", *shape) for name, shape in shapes.items()))

    (m, P), (s, S) = moments("m", "P", "t-1"), moments("s", "S", "t")
    a, A = define("a", F * m + b), define("A", F * P * F.T + Q)
    K, J = define("K", A * H.T * sp.Inverse(H * A * H.T + R)), define("J", P * F.T * sp.Inverse(A))

    def equation(left: sp.Tuple, arguments: tuple[sp.MatrixSymbol, ...], *right: Any) -> Equation:
        step: Any = _KalmanStep(division, definitions, arguments, sp.Tuple(*right))
        return MatrixEquation.of(left, step.right, step)

    return StateSpace(
        equation(moments("m", "P", "t"), (m, P), a + K * (y - H * a - c), A - K * H * A),
        equation(moments("s", "S", "t-1"), (m, P, s, S), m + J * (s - a), P + J * (S - A) * J.T),
        division.observed,
        tuple(sp.Eq(name, value, evaluate=False) for name, value in definitions.items()),
    )
