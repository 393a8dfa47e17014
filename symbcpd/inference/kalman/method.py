"""The exact engine for hidden linear-Gaussian nodes, beside any finite ones that are independent of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import Error
from symbcpd.inference.core.description import Read, Recursions
from symbcpd.inference.core.engine import Seed
from symbcpd.inference.core.missing import check_missing, extend, steps_of
from symbcpd.inference.core.parameter_map import chain_rule
from symbcpd.inference.core.problem import Joint, Situation
from symbcpd.inference.core.results import Answer, MeanCov, Names, added
from symbcpd.inference.core.runtime import KEY, LOGLIK, Arrays, Memo, Recursion, Settings, total_of
from symbcpd.inference.core.streaming import Together, Window
from symbcpd.inference.discrete.forecast import Forecast
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.kalman import equations, gradient, programs
from symbcpd.inference.kalman.recognition import Division, divide
from symbcpd.inference.kalman.running import Joints, Reporter, Task
from symbcpd.inference.kalman.state_space import build_problem
from symbcpd.inference.kalman.streaming import KalmanSteps
from symbcpd.inference.kalman.system import Problem
from symbcpd.kernels.ir.program import Axis
from symbcpd.network.ancestry import descendants
from symbcpd.network.observations import Observations

_UNKNOWN_PARENT = (
    "it depends on a value that is not known by then, and that is not Gaussian or does not enter linearly. "
    "Predict fewer steps, or make that node an input"
)


class KalmanMethod:
    """Answers each question for one choice of observed nodes, and of those that have missing values.

    `nodes` says whose results are wanted: by default the hidden nodes', and those of nodes with missing
    values.
    """

    name = "Kalman"

    def __init__(
        self, division: Division, incomplete: frozenset[str], settings: Settings, exact: bool
    ) -> None:
        self.division, self.incomplete, self.settings, self.exact = division, incomplete, settings, exact
        self.network, self.observed = division.network, division.observed
        self.hidden = tuple(name for name in self.network.nodes if name in division.random - {*self.observed})
        self._memo = Memo()
        self.rest: FiniteMethod | None = None
        """The engine for the nodes that are not Gaussian, if there are any."""
        if not all(node.input for node in division.rest.nodes.values()):
            self.rest = FiniteMethod(division.rest, self.observed, settings, exact)

    @cached_property
    def withheld(self) -> dict[str, str]:
        reason = "it depends on a hidden continuous node, and is not linear-Gaussian"
        withheld = dict.fromkeys(self.network.nodes, reason) | (self.rest.withheld if self.rest else {})
        return withheld | dict.fromkeys(self.observed, "it is observed")

    def problem(self, wanted: Iterable[Joint] = ()) -> Problem | None:
        """The problem with `wanted` in its state; None if neither that nor the data needs a Gaussian node."""
        wanted = tuple(dict.fromkeys(wanted))
        division = self.division.needs(name for joint in wanted for name, _ in joint)
        situation = Situation(self.observed, self.incomplete, wanted, self.exact)
        return build_problem(division, situation) if division.gaussian else None

    def question(self, joints: Joints, recursion: Recursion, *options: Any) -> Reporter | None:
        problem = self.problem(joints.values())
        return Reporter(problem, joints, self.settings, recursion, *options) if problem else None

    def _split(self, nodes: Names) -> tuple[tuple[str, ...], Names]:
        """The Gaussian nodes among those wanted, and the others."""
        gaussian = self.division.gaussian
        if nodes is None:
            unsure, parents = self.incomplete - self.division.random, self.division.parents
            filled = {name for name in self.incomplete if unsure.isdisjoint(parents(name))}
            return tuple(name for name in gaussian if name in self.hidden or name in filled), None
        for name in nodes:
            if not (self.network.node(name).states or name in gaussian) or self.network.nodes[name].input:
                advice = "List only finite and linear-Gaussian nodes, and no inputs."
                raise Error(f"node {name!r} has no posterior to give. {advice}")
            if name not in gaussian and name not in self.division.rest.nodes:
                reason = self.withheld[name]
                raise Error(f"node {name!r} has no result, since {reason}. Leave it out of `nodes`.")
        others = tuple(name for name in nodes if name not in gaussian)
        return tuple(name for name in gaussian if name in nodes), others

    def _joined(
        self, loglik: Any, nodes: dict[str, Any], ask: Callable[[FiniteMethod], Answer], logliks: Any = None
    ) -> Answer:
        """These results combined with those that `ask` gets from `rest`, in the model's order."""
        if self.rest:
            other = ask(self.rest)
            loglik, nodes = loglik + other.loglik, {**nodes, **other.nodes}
            logliks = added(logliks, other.logliks)
        if len(nodes) > 1:
            nodes = {name: nodes[name] for name in self.network.nodes if name in nodes}
        return Answer(loglik, nodes, self.withheld, logliks=logliks)

    def likelihood_task(self) -> Task | None:
        problem = self.problem()
        return Task(problem, self.settings, programs.likelihood) if problem else None

    def loglik(self, data: Observations) -> Answer:
        task = self._memo(self.likelihood_task)
        loglik, outputs = task(data, allow_zero=True) if task else (self._zero, self._zeros(data))
        return self._joined(loglik, {}, lambda rest: rest.loglik(data), outputs[LOGLIK.name])

    def _zeros(self, data: Observations) -> Arrays:
        return {LOGLIK.name: np.full(len(data.lengths), self._zero)}

    @property
    def _zero(self) -> Any:
        return total_of(np.empty(0, object if self.exact else float))

    def posterior_question(self, nodes: Names, lag: int | None, pairs: bool) -> tuple[Reporter | None, Names]:
        own, others = self._split(nodes)
        joints = {name: ((name, 1),) * pairs + ((name, 0),) for name in own}
        if lag == 0 or not (self.network.dynamic or pairs):
            return self.question(joints, programs.filtering), others
        return self.question(joints, programs.smoothing, lag), others

    def _moments(self, question: Reporter | None, data: Observations) -> tuple[Any, Any, dict[str, MeanCov]]:
        loglik, outputs = question.task(data) if question else (self._zero, self._zeros(data))
        return loglik, outputs[LOGLIK.name], question.spreads(outputs) if question else {}

    def _as_observed(self, data: Observations, name: str, values: np.ndarray) -> None:
        """Overwrite `values` with the observed ones, from which they may differ by rounding."""
        if name in data.columns and not self.exact:
            column = data.columns[name].reshape(len(values), *[1] * (values.ndim - 2), -1)
            np.copyto(values, column, where=~np.isnan(column))

    def filter(self, data: Observations, nodes: Names = None) -> Answer:
        return self.smooth(data, nodes, 0)

    def smooth(self, data: Observations, nodes: Names = None, lag: int | None = None) -> Answer:
        if lag and lag + 1 >= data.lengths.max():
            lag = None
        question, others = self._memo(self.posterior_question, nodes, lag, False)
        loglik, logliks, spreads = self._moments(question, data)
        for name, spread in spreads.items():
            self._as_observed(data, name, spread.mean)
        return self._joined(loglik, spreads, lambda rest: rest.smooth(data, others, lag), logliks)

    def pairwise(self, data: Observations, nodes: Names = None) -> Answer:
        """The joint moments of each node's previous and current values, in every step but the first."""
        question, others = self._memo(self.posterior_question, nodes, None, True)
        loglik, _, spreads = self._moments(question, data)
        later = data.as_given(steps_of(data.lengths) > 0)
        for name, spread in spreads.items():
            spreads[name] = MeanCov(*(data.as_given(part)[later] for part in spread))
        return self._joined(loglik, spreads, lambda rest: rest.pairwise(data, others))

    def path_question(self, count: int | None) -> Reporter | None:
        if count is not None:
            return self.question(_each(self._split(None)[0]), programs.sampling, count)
        filled = self.division.random & self.incomplete
        return self.question(_each([*self.hidden, *sorted(filled)]), programs.decoding)

    def _paths(self, data: Observations, count: int | None, **further: Any) -> tuple[Any, Arrays]:
        if (question := self._memo(self.path_question, count)) is None:
            return self._zero, {}
        loglik, outputs = question.task(data, **further)
        draws = [] if count is None else [Axis("draw", count)]
        paths = {}
        for name, places in question.places.items():
            self._as_observed(data, name, path := outputs[programs.path_of(places, draws).name])
            paths[name] = path if self.network.nodes[name].size else path[..., 0]
        return loglik, paths

    def viterbi(self, data: Observations) -> Answer:
        """The most probable path. Its `loglik` is a function, which computes the path's log joint density."""
        paths = self._paths(data, None)[1]
        answer = self._joined(self._zero, paths, lambda rest: rest.viterbi(data))
        if not paths:
            return answer
        # The caller owns both the data and the paths, and may change them.
        whole = data._replace(columns={name: each.copy() for name, each in {**data.columns, **paths}.items()})

        def log_joint() -> Any:
            task = self._memo(self.path_density_task, tuple(paths))
            return answer.loglik + task.run(whole, whole.place, {})[0]

        return answer._replace(loglik=log_joint)

    def path_density_task(self, names: tuple[str, ...]) -> Task:
        observed = tuple(dict.fromkeys((*self.observed, *names)))
        situation = Situation(observed, self.incomplete.difference(names), (), self.exact)
        problem = build_problem(replace(self.division, observed=observed), situation)
        return Task(problem, self.settings, programs.path_likelihood)

    def sample_paths(self, data: Observations, count: int, seed: Seed) -> Answer:
        # The finite nodes' keys come from the seed itself.
        keys = np.random.default_rng(seed).spawn(1)[0].integers(2**52, size=len(data.lengths))
        loglik, paths = self._paths(data, count, **{KEY.name: keys})
        return self._joined(loglik, paths, lambda rest: rest.sample_paths(data, count, seed))

    def gradient_task(self) -> Task | None:
        division = self.division.needs(())
        parents = (each for node in division.nodes for each in node.parents if each.name in division.random)
        problem = self.problem(((each.name, each.lag),) for each in parents)
        if problem is None:
            return None
        return Task(problem, self.settings, gradient.gradient, gradient.differentiable(problem))

    def gradient(self, data: Observations) -> Answer:
        loglik, gradients = 0.0, list[Any]()
        if task := self._memo(self.gradient_task):
            loglik, outputs = task(data)
            gradients += gradient.coefficient_gradients(task.problem, outputs)
        totals = chain_rule(self.network, gradients)
        if self.rest:
            other = self.rest.gradient(data)
            loglik += other.loglik
            totals = {name: total + other.nodes[name] for name, total in totals.items()}
        return Answer(loglik, {name: np.asarray(total) for name, total in totals.items()})

    @cached_property
    def _open_ended(self) -> "KalmanMethod":
        """The engine for steps in which any value may be missing, as in forecasts and streams."""
        incomplete = self.incomplete | {name for name in self.observed if not self.network.nodes[name].input}
        division = divide(self.network, self.observed, incomplete)
        return KalmanMethod(division, incomplete, self.settings, self.exact)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        """The moments for `steps` steps after each sequence, with `inputs` as the input nodes' columns."""
        method = self._open_ended
        # A program serves every number of steps up to the next power of two.
        capacity = 1 << (steps - 1).bit_length()
        loglik, spreads = self._zero, {}
        if question := method._memo(method.forecast_question, steps, capacity):
            readings = question.task.problem.readings
            check_missing(readings, data, data.place)
            extended, _, place = extend(data, steps, inputs)
            needed = (each for each in readings if each.child in (None, *question.places))
            check_missing(needed, extended, place)
            loglik, outputs = question.task.run(extended, place, {})
            for name, spread in question.spreads(outputs, capacity).items():
                parts = (part[:, capacity - steps : capacity] for part in spread)
                spreads[name] = MeanCov(*(part.reshape(-1, *part.shape[2:]) for part in parts))
        withheld = dict.fromkeys(self.network.nodes, _UNKNOWN_PARENT)
        withheld |= {name: "it is an input" for name, node in self.network.nodes.items() if node.input}

        def ask(rest: FiniteMethod) -> Answer:
            answer = method._memo(method.rest_forecast, data.incomplete, steps)(data, inputs)
            kept = {name: each for name, each in answer.nodes.items() if name not in method._downstream}
            return answer._replace(nodes=kept)

        return method._joined(loglik, spreads, ask)._replace(withheld=withheld)

    @cached_property
    def _downstream(self) -> set[str]:
        return descendants(self.network, self.division.gaussian)

    def rest_forecast(self, incomplete: frozenset[str], steps: int) -> Forecast:
        rest: Any = self.rest
        incomplete |= self.incomplete & {*self.division.gaussian}
        situation = Situation(self.observed, incomplete, (), self.exact)
        beyond = rest.beyond | self._downstream & {*rest.network.nodes}
        return Forecast(rest.network, situation, self.settings, beyond, steps)

    def forecast_question(self, steps: int, capacity: int) -> Reporter | None:
        nodes, random = self.network.nodes, self.division.random
        unknown = {name for name, node in nodes.items() if not node.input} - random
        arcs = ((node.name, parent) for node in self.division.nodes for parent in node.parents)
        blocked = {name for name, parent in arcs if parent.name in unknown and parent.lag < steps}
        # What is known of a blocked node's children is in the past, unless they read it as random.
        blocked |= descendants(self.network, blocked & random)
        joints = _each([name for name in self.division.gaussian if name not in blocked])
        return self.question(joints, programs.filtering, capacity)

    def stream(self, lag: int) -> Window | Together:
        method = self._open_ended
        steps = method._memo(method.streaming)
        windows = [Window(steps, lag)] if steps else []
        windows += [method.rest.stream(lag)] if method.rest else []
        return windows[0] if steps and not method.rest else Together(windows, self.network, self.withheld)

    def streaming(self) -> KalmanSteps | None:
        joints = _each(self.hidden)
        problem = self.problem(joints.values())
        return KalmanSteps(problem, joints, self.settings, self.withheld) if problem else None

    def describe(self) -> str:
        problem = self.problem(_each(self.hidden).values())
        text = equations.describe(self.name, problem, self.settings) if problem else ""
        return "\n\n".join(filter(None, [text, self.rest.describe() if self.rest else ""]))

    def recursions(self, _: Read) -> Recursions:
        return equations.recursions(self.division)


def _each(names: Sequence[str]) -> Joints:
    return {name: ((name, 0),) for name in names}
