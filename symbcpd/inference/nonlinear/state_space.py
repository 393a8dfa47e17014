"""A network's Gaussian nodes as stages: vector functions with additive noise, in formulas over tensors."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.inference.core.cases import data_conditions, select
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.missing import ParentRead
from symbcpd.inference.core.problem import Planned, Situation, column_of
from symbcpd.inference.kalman.recognition import Division
from symbcpd.inference.kalman.system import Scalar
from symbcpd.inference.nonlinear.arrays import either
from symbcpd.inference.nonlinear.recognition import Periods, moments_of
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Entry, Tensor, missing, t, where
from symbcpd.network.autoregressions import autoregression_of, with_start_open
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import affine, rows_of
from symbcpd.network.variables import Parameter, Variable, counting
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.numbers import substitute, symbolic

MAX_SCALARS = 200
"""The most scalars that a state, or a step's readings, may have."""
VECTOR = Tensor("vector", [4 * MAX_SCALARS])
"""In a stage's formulas, the vector that it starts from."""
Row = tuple[sp.Expr, ...]
_ZERO = sp.S.Zero


class Case(NamedTuple):
    """The part of a stage that is not linear, in the steps before `stop`; with None, in all later steps."""

    stop: int | None
    means: Row
    noise: tuple[Row, ...]
    """The covariance of the first elements. The others have no noise."""


class Stage(NamedTuple):
    """new = weights @ VECTOR + means(VECTOR) + noise, by the first of `cases` that holds."""

    weights: tuple[Row, ...]
    cases: tuple[Case, ...]
    jumps: Row
    """For each element: the period by which its mean may jump, as atan2 does; else 0."""
    spanned: int
    """How many first elements of the vector the sigma points span."""
    dimension: int
    """The n of the sigma points. It leaves out observed scalars, which have no variance unless missing."""

    @property
    def is_linear(self) -> bool:
        return not any(each.has(VECTOR) for case in self.cases for each in case.means)


@dataclass(frozen=True)
class StateSpace:
    """It holds no numbers, so that models which differ only in their values share its programs."""

    state: tuple[Scalar, ...]
    start: Case
    """The state before the first step."""
    stages: tuple[Stage, ...]
    """From one step's state to the next's."""
    observation: Stage
    readings: Row
    """The data's value for each element of `observation`."""
    absent: tuple[sp.Basic, ...]
    """For each of those, the condition that it is missing."""
    periods: Row
    """For each of those, its period if it is an angle; else 0."""
    history: int
    """The number of first steps that have CPDs of their own, or whose lags reach back past the data."""
    columns: tuple[tuple[str, Tensor], ...]
    parameters: tuple[Tensor, ...]

    def span(self, name: str) -> range:
        """Where a node's current value is in the state."""
        places = [at for at, scalar in enumerate(self.state) if scalar[:2] == (name, 0)]
        return range(places[0], places[-1] + 1)


Problem = Planned[StateSpace]


def build_problem(division: Division, situation: Situation) -> Problem:
    """The state space with the nodes that the data depends on, and then those of `situation.wanted`.

    A wanted node that is observed, and not random, is forecast: it stands in the state as if it had no data.
    """
    network = division.network
    cpds = tuple((name, node.cpd, node.initial, node.prior) for name, node in network.nodes.items())
    with located(network.source):
        known = _derived(_Question((cpds, division.random, situation), division, situation))
    found = {name: replace(each, values=network.values) for name, each in known.coefficients.items()}
    return replace(known, network=network, coefficients=found)


class _Question(NamedTuple):
    """A cache key, equal for networks that differ only in their parameters' values."""

    form: Any
    division: Division
    situation: Situation

    def __hash__(self) -> int:
        return hash(self.form)

    def __eq__(self, other: Any) -> bool:
        return bool(self.form == other.form)


@lru_cache(maxsize=64)
def _derived(question: _Question) -> Problem:
    return _Builder(question.division, question.situation).problem()


def _scalars(node: Variable, lag: int = 0) -> list[Scalar]:
    return [(node.name, lag, element) for element in range(node.size or 1)]


def _value(variable: Variable, element: int = 0) -> Entry:
    return column_of(variable)[(t - variable.lag, *[element] * (variable.size is not None))]


def _first_steps(node: Node) -> int:
    return 0 if node.initial in (None, "stationary") else node.reach


class _Builder:
    def __init__(self, division: Division, situation: Situation) -> None:
        self.network: Network = division.network
        self.situation, nodes = situation, self.network.nodes
        wanted = [name for joint in situation.wanted for name, _ in joint]
        self.core, self.random = division.needs(()).random, division.needs(wanted).random
        if beyond := {name for name in wanted if name not in self.random}:
            self.random |= division.needs(
                parent for name in beyond for parent in division.parents(name)
            ).random
        self.drawn = [node for name, node in nodes.items() if name in self.random or name in beyond]
        self.seen = [
            nodes[name] for name in nodes if name in situation.observed and name in division.gaussian
        ]
        self.core |= self.random & {*situation.observed}
        self.periods = Periods(self.network)
        self.coefficients: dict[str, Coefficient] = {}
        self.readings: list[ParentRead] = []
        self.data: dict[str, Variable] = {node.name: node for node in self.seen}
        self.reach = max(map(_first_steps, (*self.drawn, *self.seen)), default=0)
        self.started = {node.name for node in self.drawn if node.prior or node.initial == "stationary"}

    def _read_by(self, nodes: Iterable[Node], back: int = 0) -> set[Scalar]:
        """The random scalars that these nodes read, and the later lags, as seen from `back` steps before."""
        parents = (each for node in nodes for each in node.parents if each.name in self.random)
        return {x for each in parents for lag in range(each.lag + 1 - back) for x in _scalars(each, lag)}

    def _kept(self, drawn: Sequence[Node]) -> set[Scalar]:
        """What the state must hold, for these nodes and the readings."""
        sensors = (node for node in self.seen if node.name not in self.random)
        return (
            {x for node in drawn for x in _scalars(node)} | self._read_by(drawn, 1) | self._read_by(sensors)
        )

    def _in_order(self, first: Set[Scalar], others: Set[Scalar]) -> list[Scalar]:
        places = {name: at for at, name in enumerate(self.network.nodes)}
        found = sorted(first | others, key=lambda x: (x not in first, x[1], places[x[0]], x[2]))
        if len(found) > MAX_SCALARS:
            raise LimitError(
                f"its hidden nodes and their lags come to {len(found):,} numbers a step, past the limit of "
                f"{MAX_SCALARS} for an extended or unscented Kalman filter. Shorten the lags."
            )
        return found

    def _generations(self) -> list[list[Node]]:
        """A node's parents in the same step are in earlier ones. The data's ancestors come first."""
        depths: dict[str, int] = {}
        for is_core in (True, False):
            least = max(depths.values(), default=-1) + 1
            for node in map(self.network.node, self.network.order):
                if node in self.drawn and (node.name in self.core) == is_core:
                    within = (depths[x.name] + 1 for x in node.parents if not x.lag and x.name in self.random)
                    depths[node.name] = max([least, *within])
        return [[x for x in self.drawn if depths[x.name] == depth] for depth in sorted({*depths.values()})]

    def problem(self) -> Problem:
        core = [node for node in self.drawn if node.name in self.core]
        essential, kept = self._kept(core), self._kept(self.drawn)
        state = self._in_order(essential, kept)
        vector, spanned, stages = [(name, lag + 1, at) for name, lag, at in state], len(essential), []
        pending = self._generations()
        while pending:
            now, later = pending.pop(0), list(chain(*pending))
            known = {*vector, *(x for node in now for x in _scalars(node))}
            first = known & (essential | self._read_by(node for node in later if node in core))
            new = self._in_order(first, known & (kept | self._read_by(later)))
            stages.append(self._stage(now, vector, new, spanned))
            vector, spanned = new, len(first)
        scalars = [x for node in self.seen for x in _scalars(node)]
        self._in_order(set(scalars), set())
        observation = self._stage(self.seen, state, scalars, len(essential), observed=True)
        elements = [(node, at) for node in self.seen for at in range(node.size or 1)]
        start = self._start(state)
        plan = StateSpace(
            state=tuple(state),
            start=start,
            stages=tuple(stages),
            observation=observation,
            readings=tuple(_value(*each) for each in elements),
            absent=tuple(self._is_absent(*each) for each in elements),
            periods=tuple(self._formula(self.periods.of(node.name, at), {}) for node, at in elements),
            history=self.reach,
            columns=tuple((name, column_of(each)) for name, each in self.data.items()),
            parameters=tuple(each.tensor for each in self.coefficients.values()),
        )
        return Problem(self.network, self.situation, plan, self.coefficients, tuple(self.readings))

    def _is_absent(self, node: Node, element: int) -> sp.Basic:
        is_missing = missing(_value(node, element)) if node.name in self.situation.incomplete else sp.false
        return is_missing | less(t, node.reach) if node.initial == "given" else is_missing

    def _stage(
        self,
        nodes: Sequence[Node],
        old: Sequence[Scalar],
        new: Sequence[Scalar],
        spanned: int,
        observed: bool = False,
    ) -> Stage:
        """From the vector of `old` to that of `new`, whose scalars are of `nodes` or else are copies."""
        nodes = [node for node in nodes if not (observed and node.name in self.random)]
        places, rows = {x: at for at, x in enumerate(old)}, {x: at for at, x in enumerate(new)}
        stops: list[Any] = [*sorted({*map(_first_steps, nodes)} - {0}), None]
        weights = np.full((len(stops), len(new), len(old)), _ZERO, object)
        means, noise = (
            np.full((len(stops), len(new)), _ZERO, object),
            np.full((len(stops), len(new), len(new)), _ZERO, object),
        )
        jumps, own = [_ZERO] * len(new), {x for node in nodes for x in _scalars(node)}
        for scalar in rows.keys() - own:
            weights[:, rows[scalar], places[scalar]] = sp.S.One
        for node in nodes:
            span, count = (
                [rows[x] for x in _scalars(node)],
                len([x for x in stops[:-1] if x <= _first_steps(node)]),
            )
            for key, times in (("initial", range(count)), ("cpd", range(count, len(stops)))):
                if times:
                    with located(f"node {node.name!r}"):
                        found = self._cpd(node, key, places, observed)
                    (
                        weights[np.ix_(times, span)],
                        means[np.ix_(times, span)],
                        noise[np.ix_(times, span, span)],
                    ) = found
            for element, row in enumerate(span):
                jumps[row] = self._formula(self.periods.jump(node.name, element), {})
        if stops[0] == 1:  # A scalar from before the start is exactly 0, so any finite weight will do.
            for at in (at for at, (name, lag, _) in enumerate(old) if lag and name not in self.started):
                is_free = [not any(x.tensor.rows for x in each.atoms(Entry)) for each in weights[1, :, at]]
                weights[0, is_free, at] = weights[1, is_free, at]
        merged = weights[-1]
        for stop, early in reversed(list(zip(stops[:-1], weights, strict=False))):
            merged = np.frompyfunc(lambda a, b, stop=stop: either(less(t, stop), a, b), 2, 1)(early, merged)
        noisy = len(new) if observed else max(np.flatnonzero((noise != 0).any(axis=(0, 1))), default=0) + 1
        cases = tuple(
            Case(x, tuple(means[at]), _rows(noise[at, :noisy, :noisy])) for at, x in enumerate(stops)
        )
        read = (int(x.index[0]) for each in means.flat for x in each.atoms(Entry) if x.tensor == VECTOR)
        spanned = spanned if max(read, default=0) < spanned else len(old)
        hidden = sum(name not in self.situation.observed for name, _, _ in old[:spanned])
        # With fewer than a third of those spanned, the centre's weight would be negative.
        return Stage(_rows(merged), cases, tuple(jumps), spanned, max(hidden, -(-spanned // 3)))

    def _cpd(self, node: Node, key: str, places: dict[Scalar, int], observed: bool) -> list[np.ndarray]:
        """The weights, the rest of the means, and the covariance."""
        size, cpd = node.size or 1, getattr(node, key)
        shapes = (size, len(places)), (size,), (size, size)
        if cpd == "given":
            found = [np.full(shape, _ZERO, object) for shape in shapes]
            if node.name in self.random:
                found[1][:] = [_value(node, at) for at in range(size)]
                self.readings.append(ParentRead(node.name, None, 0, None, False, 0, node.reach))
            return found
        hidden = {
            symbol: places[scalar]
            for parent in (each for each in cpd.numeric if each.name in self.random)
            for symbol, scalar in zip(parent.symbols, _scalars(parent, parent.lag), strict=True)
        }
        data = self._data(node, key, cpd, observed)
        entries = data | {symbol: VECTOR[at] for symbol, at in hidden.items()}
        for parent in (x for x in cpd.numeric if x.name in self.data.keys() & self.random and not x.lag):
            for at, symbol in enumerate(parent.symbols):  # Its reading is known, though not yet used.
                entries[symbol] = where(missing(_value(parent, at)), entries[symbol], _value(parent, at))
        by_row = []
        for row in rows_of(cpd):
            found = [np.full(shape, _ZERO, object) for shape in shapes]
            means, found[2][:] = moments_of(row)
            for at, term in ((at, term) for at, mean in enumerate(means) for term in sp.Add.make_args(mean)):
                for symbol, part in (affine(term, hidden.keys()) or {None: stable(term)}).items():
                    found[symbol is None][(at,) if symbol is None else (at, hidden[symbol])] += part
            # A negative sd would go unseen in its square.
            for relation, *_ in data_conditions(row, set(data), digits=None):
                if relation.free_symbols.isdisjoint(hidden):
                    found[2][0, 0] = where(relation, found[2][0, 0], sp.nan)
            by_row.append([np.frompyfunc(lambda x: self._formula(x, entries), 1, 1)(each) for each in found])
        strides = np.cumprod([1, *cpd.shape[:0:-1]])[::-1].tolist()
        which: Any = sum(stride * _value(each) for stride, each in zip(strides, cpd.finite, strict=False))

        def chosen(*options: sp.Expr) -> sp.Expr:
            return options[0] if len(set(options)) == 1 else select(which, options)

        return [np.vectorize(chosen, [object])(*parts) for parts in zip(*by_row, strict=True)]

    def _data(self, node: Node, key: str, cpd: Cpd, optional: bool) -> dict[sp.Basic, sp.Basic]:
        """The entry for each symbol of the parents that the data gives. They must not be missing."""
        found: dict[sp.Basic, sp.Basic] = {}
        steps = (0, node.reach) if key == "initial" else (_first_steps(node), None)
        for parent in (each for each in cpd.parents if each.name not in self.random):
            self.data[parent.name], self.reach = parent, max(self.reach, parent.lag)
            if parent.states:
                found[parent.symbol] = select(_value(parent), parent.coordinates)
                found[parent.position] = _value(parent)
            else:
                found |= {symbol: _value(parent, at) for at, symbol in enumerate(parent.symbols)}
            if parent.name in self.situation.incomplete:
                self.readings.append(ParentRead(parent.name, None, parent.lag, node.name, optional, *steps))
        return found

    def _formula(self, formula: sp.Expr, entries: dict[sp.Basic, sp.Basic]) -> sp.Expr:
        """With tensors' entries for its parents and parameters."""
        if formula.is_number:
            return formula
        values, parameters = dict(entries), self.network.parameters
        for each in formula.atoms(sp.Indexed):
            index = tuple(substitute(at, entries) for at in each.indices)
            values[each] = self._parameter(parameters[each.base.name])[index]
        for each in formula.atoms(sp.Symbol) - entries.keys():
            if each.name in parameters and not parameters[each.name].shape:
                values[each] = self._parameter(parameters[each.name])[()]
        return substitute(formula, values)

    def _parameter(self, parameter: Parameter) -> Tensor:
        if (name := f"`{parameter.name}`") not in self.coefficients:
            axes = counting(parameter.shape)
            formula = parameter.symbol[tuple(each.position for each in axes)] if axes else parameter.symbol
            self.coefficients[name] = Coefficient(
                name, axes, np.full((1,) * len(axes), formula), self.network.values
            )
        return self.coefficients[name].tensor

    def _start(self, state: Sequence[Scalar]) -> Case:
        mean, covariance = np.full(len(state), _ZERO, object), np.full((len(state),) * 2, _ZERO, object)
        for node in (each for each in self.drawn if each.name in self.started):
            lags = node.reach if node.initial == "stationary" else 1
            span = [state.index(x) for lag in range(lags) for x in _scalars(node, lag)]
            if node.initial != "stationary":
                moments: Any = moments_of(node.prior.row(()))  # type: ignore[union-attr]
            elif node.prior is None:
                moments = autoregression_of(with_start_open(self.network), [node])[1:]
            else:
                raise ModelError(f"node {node.name!r} has both a stationary start and a prior. Keep one.")
            over_tensors = np.frompyfunc(lambda each: self._formula(symbolic(each), {}), 1, 1)
            mean[span], covariance[np.ix_(span, span)] = (over_tensors(np.array(x, object)) for x in moments)
        return Case(None, tuple(mean), _rows(covariance))


def _rows(matrix: np.ndarray) -> tuple[Row, ...]:
    return tuple(map(tuple, matrix))
