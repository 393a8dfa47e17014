"""The engine for networks whose hidden nodes are finite. It meets `core.engine.ExactEngine`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import Error
from symbcpd.inference.core.description import Read, Recursions
from symbcpd.inference.core.engine import Seed
from symbcpd.inference.core.loops import is_wide
from symbcpd.inference.core.missing import steps_of
from symbcpd.inference.core.problem import Situation
from symbcpd.inference.core.results import Answer, Names
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Memo, Settings
from symbcpd.inference.core.streaming import Window
from symbcpd.inference.discrete.description import describe, recursions
from symbcpd.inference.discrete.fallbacks import Job
from symbcpd.inference.discrete.forecast import Forecast
from symbcpd.inference.discrete.gradient import Differentiation
from symbcpd.inference.discrete.plan.planner import Problem, build_problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.recursions.semirings import FAR_OUT
from symbcpd.inference.discrete.running import run
from symbcpd.inference.discrete.specialise import specialised
from symbcpd.inference.discrete.streaming import FiniteSteps
from symbcpd.inference.discrete.time_parallel import SHORTEST, ParallelInTime
from symbcpd.inference.discrete.wide_gaussians import WideProblem, wide_problem
from symbcpd.kernels.ir.program import Axis
from symbcpd.network.ancestry import beyond_finite, descendants
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

NodeJob = tuple[Job, dict[str, str]]
"""A job, and the name of each node's output."""

_MOST_FILLED = 64  # with more states, a missing value's posterior would dominate the cost


class FiniteMethod:
    """Forward-backward and Viterbi for one choice of observed nodes. It keeps a `Job` for each question."""

    name = "forward-backward"

    def __init__(
        self, network: Network, observed: tuple[str, ...], settings: Settings, exact: bool = False
    ) -> None:
        self.network, self.observed, self.settings, self.exact = network, observed, settings, exact
        self._job = Memo()

    @cached_property
    def beyond(self) -> set[str]:
        """The hidden nodes that are not finite, and their hidden descendants. No sum gives their results."""
        return beyond_finite(self.network, self.observed)

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        """The hidden nodes that are summed over."""
        others = {*self.observed, *self.beyond}
        return tuple(name for name in self.network.nodes if name not in others)

    @cached_property
    def withheld(self) -> dict[str, str]:
        reason = "it is a hidden node that is not finite, or depends on one"
        observed = dict.fromkeys(self.observed, "it is observed. Name it in `nodes` if it is finite")
        return dict.fromkeys(self.beyond, reason) | observed

    def wanted(self, nodes: Names, incomplete: frozenset[str]) -> tuple[str, ...]:
        """`nodes`, checked; by default the hidden finite nodes, and finite nodes with missing values."""
        if nodes is None:
            counted = {name for name in incomplete if self.network.nodes[name].states}
            few = {name for name in counted if len(self.network.node(name).coordinates) <= _MOST_FILLED}
            shown = {*self.hidden, *few - descendants(self.network, incomplete - counted)}
            return tuple(name for name in self.network.nodes if name in shown)
        for name in nodes:
            if not self.network.node(name).states or self.network.nodes[name].input:
                raise Error(
                    f"node {name!r} has no probabilities to give. List only finite nodes, and no inputs."
                )
        return tuple(dict.fromkeys(nodes))

    def problem(self, incomplete: frozenset[str], names: Sequence[str] = (), pairs: bool = False) -> Problem:
        wanted = tuple(((name, 1),) * pairs + ((name, 0),) for name in names)
        return build_problem(self.network, Situation(self.observed, incomplete, wanted, self.exact))

    def _answer(self, data: Observations, make: Callable[..., NodeJob], *options: Any) -> Answer:
        job, names = self._job(make, data.incomplete, *options)
        loglik, outputs = run(job, data, in_parallel=self._in_parallel(job, data))
        nodes = {node: outputs[name] for node, name in names.items()}
        return Answer(loglik, nodes, self.withheld, logliks=outputs[LOGLIK.name])

    def _in_parallel(self, job: Job, data: Observations) -> ParallelInTime | None:
        is_long = len(data.lengths) == 1 and data.rows >= SHORTEST
        return self._job(ParallelInTime, job) if is_long else None

    def usual_job(self, question: str) -> NodeJob:
        """The job for "loglik", "filter", "smooth" or "viterbi", with default options on complete data."""
        incomplete = frozenset[str]()
        if question == "loglik":
            return self._job(self.likelihood_job, incomplete)
        if question == "viterbi":
            return self._job(self.path_job, incomplete, None)
        return self._job(self.posterior_job, incomplete, None, 0 if question == "filter" else None)

    def loglik(self, data: Observations) -> Answer:
        job, _ = self._job(self.likelihood_job, data.incomplete)
        loglik, outputs = run(job, data, allow_zero=True, in_parallel=self._in_parallel(job, data))
        return Answer(loglik, {}, logliks=outputs[LOGLIK.name])

    def likelihood_job(self, incomplete: frozenset[str]) -> NodeJob:
        return specialised(self.problem(incomplete), self.settings, programs.likelihood), {}

    def filter(self, data: Observations, nodes: Names = None) -> Answer:
        return self._answer(data, self.posterior_job, nodes, 0)

    def smooth(self, data: Observations, nodes: Names = None, lag: int | None = None) -> Answer:
        if lag is not None and lag + 1 >= data.lengths.max():
            lag = None
        return self._answer(data, self.posterior_job, nodes, lag)

    def pairwise(self, data: Observations, nodes: Names = None) -> Answer:
        answer = self._answer(data, self.posterior_job, nodes, None, True)
        later = data.as_given(steps_of(data.lengths) > 0)
        pairs = {name: data.as_given(each)[later] for name, each in answer.nodes.items()}
        return answer._replace(nodes=pairs)

    def posterior_job(
        self, incomplete: frozenset[str], nodes: Names, lag: int | None, pairs: bool = False
    ) -> NodeJob:
        """Filtering for a `lag` of 0, and full smoothing for None. `pairs` asks for two-slice joints."""
        problem = self.problem(incomplete, names := self.wanted(nodes, incomplete), pairs)
        scopes = tuple(map(problem.scope, problem.situation.wanted))
        if lag == 0 or not problem.plan.carried:
            job = specialised(problem, self.settings, programs.filtering, scopes)
        elif lag is None:
            job = specialised(problem, self.settings, programs.smoothing, scopes)
        else:
            job = specialised(problem, self.settings, programs.lagged_smoothing, scopes, lag)
        return job, {name: programs.posterior_of(each).name for name, each in zip(names, scopes, strict=True)}

    def viterbi(self, data: Observations) -> Answer:
        return self._answer(data, self.path_job, None)

    def sample_paths(self, data: Observations, count: int, seed: Seed) -> Answer:
        job, names = self._job(self.path_job, data.incomplete, count)
        loglik, outputs = run(job, data, draws=np.random.default_rng(seed))
        return Answer(loglik, {node: outputs[name] for node, name in names.items()}, self.withheld)

    def path_job(self, incomplete: frozenset[str], count: int | None) -> NodeJob:
        """The job that draws `count` paths; or for None, that finds the best."""
        best = count is None
        problem = self.problem(incomplete, self.hidden if best else self.wanted(None, incomplete))
        draws = () if count is None else (Axis("draw of a path", count),)
        job = specialised(problem, self.settings, programs.decoding, draws, best=best)
        paths = {axis.name: programs.path_of(axis, draws).name for axis in problem.plan.current}
        return job, {name: paths[name] for name in self.network.nodes if name in paths}

    def gradient(self, data: Observations) -> Answer:
        if self._is_wide:
            # Matrix products have no guard on rounding, so the likelihood's own kernel must confirm them.
            loglik = self.loglik(data).loglik
            with suppress(Error):
                found = self._job(self._wide_differentiation, data.incomplete)(data)
                if loglik > FAR_OUT and math.isclose(found.loglik, loglik, rel_tol=1e-12, abs_tol=1e-12):
                    return found._replace(loglik=loglik)
        return self._job(self.differentiation, data.incomplete)(data)

    @cached_property
    def _is_wide(self) -> bool:
        cpds = (cpd for name in self.observed for _, cpd in self.network.nodes[name].cpds())
        return any(is_wide(row) for cpd in cpds for row in getattr(cpd, "distributions", ()))

    def _wide_differentiation(self, incomplete: frozenset[str]) -> Differentiation:
        form = Observations({name: np.empty((1, 0)) for name in self.observed}, np.ones(1, int), incomplete)
        return Differentiation(wide_problem(self.network, form), self.settings)

    def differentiation(self, incomplete: frozenset[str]) -> Differentiation:
        situation = Situation(self.observed, incomplete, derived=True)
        return Differentiation(WideProblem(build_problem(self.network, situation), []), self.settings)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        return self._job(self.forecast, data.incomplete, steps)(data, inputs)

    def forecast(self, incomplete: frozenset[str], steps: int) -> Forecast:
        situation = Situation(self.observed, incomplete, (), self.exact)
        return Forecast(self.network, situation, self.settings, self.beyond, steps)

    def stream(self, lag: int) -> Window:
        # Any value of a row to come may be missing.
        incomplete = frozenset(name for name in self.observed if not self.network.nodes[name].input)
        problem = self._job(self.problem, incomplete, self.hidden)
        return Window(FiniteSteps(problem, self.settings, self.withheld, self._in_bulk), lag)

    def _in_bulk(self, incomplete: frozenset[str], resume: bool) -> tuple[Job, ParallelInTime]:
        job = self._job(self._bulk_job, incomplete, resume)
        return job, self._job(ParallelInTime, job)

    def _bulk_job(self, incomplete: frozenset[str], resume: bool) -> Job:
        problem = self._job(self.problem, incomplete, self.hidden)
        scopes = tuple(map(problem.scope, problem.situation.wanted))
        return specialised(problem, self.settings, programs.stepping_in_bulk, scopes, resume)

    def describe(self) -> str:
        return describe(self.name, self.problem(frozenset(), self.hidden), self.settings)

    def recursions(self, read: Read) -> Recursions:
        return recursions(self.problem(frozenset(), self.hidden), read)
