"""The engines "ekf" and "ukf". Finite nodes that are independent of the Gaussian ones are summed exactly."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from symbcpd.errors import Error, located
from symbcpd.inference.core.missing import Place, check_missing, extend
from symbcpd.inference.core.parameter_map import chain_rule
from symbcpd.inference.core.problem import Situation
from symbcpd.inference.core.results import Accuracy, Answer, MeanCov, Names, added
from symbcpd.inference.core.runtime import (
    LOGLIK,
    Arrays,
    Attempt,
    Fault,
    Memo,
    Recursion,
    Settings,
    gradient_of,
    is_faulty,
    refuse,
    total_of,
)
from symbcpd.inference.core.streaming import Together, Window
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.nonlinear import programs
from symbcpd.inference.nonlinear.programs import CARRIED, outputs_of
from symbcpd.inference.nonlinear.recognition import divide
from symbcpd.inference.nonlinear.state_space import Problem, build_problem
from symbcpd.inference.nonlinear.step import Mode
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

NAMES = {False: "extended Kalman", True: "unscented Kalman"}
_ESTIMATED = Accuracy("estimated", {"stderr": np.array(math.nan)}, {})
"""Nothing is known of the error of linearising."""
BROKEN = (
    "at the filter's estimate of the hidden nodes, a mean, its derivative or a spread is not finite, "
    "an sd is negative, or a reading has no variance. Correct the formula or the data, or start the hidden "
    "nodes where the formulas are smooth: a range and a bearing are not, at the sensor itself."
)


class Task:
    """One recursion, for the moments of some nodes."""

    def __init__(
        self, problem: Problem, settings: Settings, recursion: Recursion, mode: Mode, *options: Any
    ) -> None:
        self.problem, self._settings, self._mode = problem, settings, mode
        self._spans = {name: problem.plan.span(name) for ((name, _),) in problem.situation.wanted}
        is_reporting = recursion in (programs.filtering, programs.smoothing)
        wanted = [tuple(self._spans.values())] * is_reporting
        self.attempt = Attempt(problem, settings, recursion, mode, *wanted, *options)

    def inputs(self, data: Observations) -> Arrays:
        return {column.name: data.columns[name] for name, column in self.problem.plan.columns}

    def __call__(self, data: Observations) -> tuple[Answer, Arrays]:
        check_missing(self.problem.readings, data, data.place)
        return self.run(data, data.place, {})

    def run(self, data: Observations, place: Place, state: Arrays) -> tuple[Answer, Arrays]:
        """The answer and the outputs, with no check for missing parents. It resumes from any `state`."""
        inputs = self.inputs(data) | state
        outputs = self.attempt(inputs, data.lengths, data.rows)
        if is_faulty(loglik := total_of(outputs[LOGLIK.name]), outputs[LOGLIK.name]):
            running = Attempt(self.problem, self._settings, programs.running_likelihood, self._mode)
            skipped = self.problem.plan.history * self._mode.resume
            refuse(
                running, inputs, data.lengths, outputs[LOGLIK.name], place, skipped, lambda *_: Fault(BROKEN)
            )
        tensors = ((name, outputs_of(span)) for name, span in self._spans.items())
        nodes = {name: MeanCov(outputs[mean.name], outputs[cov.name]) for name, (mean, cov) in tensors}
        return Answer(loglik, nodes, logliks=outputs[LOGLIK.name]), outputs


class NonlinearKalman:
    """Answers each question for one choice of observed nodes, and of those that have missing values."""

    def __init__(
        self,
        network: Network,
        observed: tuple[str, ...],
        incomplete: frozenset[str],
        settings: Settings,
        unscented: bool,
    ) -> None:
        self.name, self.mode, self._memo = NAMES[unscented], Mode(unscented), Memo()
        self.network, self.observed, self.incomplete, self.settings = network, observed, incomplete, settings
        with located(network.source):
            self.division = division = divide(network, observed, incomplete)
        self.hidden = tuple(name for name in network.nodes if name in division.random - {*observed})
        self.rest: FiniteMethod | None = None
        if any(
            not node.input and (node.states or name in observed) for name, node in division.rest.nodes.items()
        ):
            self.rest = FiniteMethod(division.rest, observed, settings, False)
        self.withheld = dict.fromkeys(
            network.nodes, "it is not Gaussian, or depends on a hidden node that is not"
        )
        self.withheld |= dict.fromkeys(observed, "it is observed")

    def problem(self, wanted: Iterable[str] = (), incomplete: frozenset[str] | None = None) -> Problem:
        incomplete = self.incomplete if incomplete is None else incomplete
        division = divide(self.network, self.observed, incomplete)
        return build_problem(
            division, Situation(self.observed, incomplete, tuple(((name, 0),) for name in wanted))
        )

    def task(self, recursion: Recursion, wanted: tuple[str, ...] = (), *options: Any) -> Task:
        return Task(self.problem(wanted), self.settings, recursion, self.mode, *options)

    def _joined(self, own: Answer, ask: Callable[[FiniteMethod], Answer]) -> Answer:
        loglik, logliks, nodes = own.loglik, own.logliks, own.nodes
        if self.rest:
            other = ask(self.rest)
            loglik, found = loglik + other.loglik, {**nodes, **other.nodes}
            nodes = {name: found[name] for name in self.network.nodes if name in found}
            logliks = added(logliks, other.logliks)
        return Answer(loglik, nodes, self.withheld, _ESTIMATED, logliks)

    def loglik(self, data: Observations) -> Answer:
        return self._joined(
            self._memo(self.task, programs.likelihood)(data)[0], lambda rest: rest.loglik(data)
        )

    def filter(self, data: Observations, nodes: Names = None) -> Answer:
        return self.smooth(data, nodes, 0)

    def smooth(self, data: Observations, nodes: Names = None, lag: int | None = None) -> Answer:
        lag = None if lag and lag + 1 >= data.lengths.max() else lag
        own, others = self.hidden, None
        if nodes is not None:
            own, others = (
                tuple(x for x in self.hidden if x in nodes),
                tuple(x for x in nodes if x not in self.hidden),
            )
        for name in others or ():
            if not (self.network.node(name).states and self.rest and name in self.rest.network.nodes):
                raise Error(
                    f"node {name!r} has no result, since {self.withheld[name]}. Leave it out of `nodes`."
                )
        asked = (programs.filtering, own) if lag == 0 else (programs.smoothing, own, lag)
        return self._joined(
            self._memo(self.task, *asked)(data)[0], lambda rest: rest.smooth(data, others, lag)
        )

    def gradient(self, data: Observations) -> Answer:
        task = self._memo(self.task, programs.gradient)
        found, outputs = task(data)
        gradients = (
            (x, outputs[gradient_of(x.tensor).name].sum(axis=0)) for x in task.problem.coefficients.values()
        )
        loglik, totals = found.loglik, chain_rule(self.network, gradients)
        if self.rest:
            other = self.rest.gradient(data)
            loglik, totals = (
                loglik + other.loglik,
                {name: each + other.nodes[name] for name, each in totals.items()},
            )
        return Answer(loglik, {name: np.asarray(each) for name, each in totals.items()}, {}, _ESTIMATED)

    @property
    def _drawn(self) -> frozenset[str]:
        """The observed nodes that a forecast or a stream may lack."""
        return frozenset(name for name in self.observed if not self.network.nodes[name].input)

    def forecast_task(self) -> Task:
        gaussian = divide(self.network, self.observed, self._drawn).gaussian
        wanted = [name for name in self.network.nodes if name in gaussian]
        return Task(self.problem(wanted, self._drawn), self.settings, programs.filtering, self.mode)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        """The filter runs on through `steps` missing rows."""
        task = self._memo(self.forecast_task)
        extended, ahead, place = extend(data, steps, inputs)
        check_missing(task.problem.readings, extended, place)
        found = task.run(extended, place, {})[0]
        nodes = {name: MeanCov(each.mean[ahead], each.cov[ahead]) for name, each in found.nodes.items()}
        loglik = found.loglik + (self.rest.loglik(data).loglik if self.rest else 0)
        withheld = dict.fromkeys(self.network.nodes, "this method forecasts only Gaussian nodes")
        return Answer(loglik, nodes, withheld, _ESTIMATED)

    def stream(self, lag: int) -> "_Stream":
        windows = [Window(self._memo(self._steps), lag), *([self.rest.stream(lag)] if self.rest else [])]
        return _Stream(Together(windows, self.network, self.withheld))

    def _steps(self) -> "_Steps":
        return _Steps(self.problem(self.hidden, self._drawn), self.settings, self.mode)

    def describe(self) -> str:
        state = self.problem(self.hidden).plan.state
        names = ", ".join(self.hidden)
        return f"method      {self.name} (estimated)\nstate       {len(state)} numbers, of {names}"


class _Steps:
    """The recursions that a stream's `Window` runs."""

    def __init__(self, problem: Problem, settings: Settings, mode: Mode) -> None:
        self.history, self.readings = problem.plan.history, problem.readings
        self._problem, self._settings, self._mode, self._memo = problem, settings, mode, Memo()

    def _task(self, recursion: Recursion, resume: bool, *options: Any) -> Task:
        return Task(self._problem, self._settings, recursion, self._mode._replace(resume=resume), *options)

    def filter(self, rows: Observations, message: Arrays, place: Place) -> tuple[Answer, Arrays]:
        answer, outputs = self._memo(self._task, programs.filtering, bool(message)).run(rows, place, message)
        return answer, {name: outputs[name] for name in CARRIED}

    def smooth(self, rows: Observations, message: Arrays, place: Place, lag: int | None) -> Answer:
        return self._memo(self._task, programs.smoothing, bool(message), lag).run(rows, place, message)[0]

    def advance(self, rows: Observations, message: Arrays, place: Place) -> tuple[float, Arrays]:
        answer, after = self.filter(rows, message, place)
        return answer.loglik, after


class _Stream:
    def __init__(self, windows: Together) -> None:
        self._windows = windows

    def update(self, data: Observations) -> Answer:
        return self._windows.update(data)._replace(accuracy=_ESTIMATED)
