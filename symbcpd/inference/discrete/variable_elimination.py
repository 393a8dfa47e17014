"""Variable elimination: exact answers in a static network whose hidden nodes are finite.

Each case is a sequence of one step, so the programs are those of forward-backward with an empty message.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import DataError, Error, LimitError
from symbcpd.inference.core.engine import Evidence, Question, Target, members
from symbcpd.inference.core.missing import check_missing, is_missing
from symbcpd.inference.core.problem import NoExactRecursion, Situation, axis_of, weights_of
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Settings, check_not_overflowed
from symbcpd.inference.discrete.description import describe
from symbcpd.inference.discrete.direct import run_directly
from symbcpd.inference.discrete.fallbacks import Job, safest_semiring, semirings_for
from symbcpd.inference.discrete.plan.planner import Problem, build_problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.running import inputs_of, run_sequences
from symbcpd.network.graph import Network
from symbcpd.network.observations import MISSING, Observations
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import spell

MAX_EXACT_PRODUCTS = 10_000_000
_WORTH_SPLITTING = 5_000_000
_MOST_SUSPECTS = 300
_MOST_DIRECT_CALLS = 10  # which cost about as much as deriving a program
_ONE_CASE = np.ones(1, np.int64)

Groups = tuple[tuple[str, ...], ...]
TargetJob = tuple[Job, dict[Any, str]]
"""A job, and the output that holds each of its targets."""


def _cost(*parts: TargetJob) -> int:
    return sum(job.problem.plan.steady.order.cost for job, _ in parts)


class VariableElimination:
    """Marginals and joints, by one pass up the elimination tree and one back down to each target."""

    name = "variable elimination"

    def __init__(
        self, network: Network, question: Question, settings: Settings, integrals: Groups = ()
    ) -> None:
        """The cases must hold the columns of `integrals`, as a `Situation` describes them."""
        self.network, self.question, self.settings, self.integrals = network, question, settings, integrals
        for name in (name for target in question.targets for name in members(target)):
            if not network.nodes[name].states:
                raise NoExactRecursion(
                    f"node {name!r} is not finite, so variable elimination cannot give it."
                )
        self.parts = self._parts(question.targets)
        is_plain = settings.backend is None and not (question.exact or question.incomplete)
        is_plain = is_plain and self.parts[0][0].recursion is programs.filtering
        self._direct_calls = is_plain * min(_MOST_DIRECT_CALLS, 1 + len(network.nodes) // 300)
        """How many more calls may do without a program, for which a large network waits longer."""

    def _problem(self, targets: Sequence[Target]) -> Problem:
        _, observed, incomplete, soft, exact = self.question
        wanted = tuple(tuple((name, 0) for name in members(target)) for target in targets)
        situation = Situation(observed, incomplete, wanted, exact, soft=soft, integrals=self.integrals)
        problem = build_problem(self.network, situation)
        if exact and (cost := problem.plan.steady.order.cost) > MAX_EXACT_PRODUCTS:
            raise LimitError(
                f"this takes {cost:,} products, past the limit of {MAX_EXACT_PRODUCTS:,} for exact numbers. "
                "Ask about fewer nodes, or leave out exact=True."
            )
        return problem

    def _parts(self, targets: Sequence[Target]) -> list[TargetJob]:
        """One job for all targets; or several, where that is cheaper since each needs fewer ancestors."""
        try:
            whole = [self._part(targets)]
        except LimitError:
            if len(targets) < 2:
                raise
            whole = []
        cost = _cost(*whole) if whole else math.inf
        if len(targets) < 2 or cost < _WORTH_SPLITTING or cost < 4 * self._cost_of_evidence:
            return whole
        half = len(targets) // 2
        split = [*self._parts(targets[:half]), *self._parts(targets[half:])]
        return split if _cost(*split) < cost else whole

    @cached_property
    def _cost_of_evidence(self) -> int:
        return _cost(self._part(()))

    def _part(self, targets: Sequence[Target]) -> TargetJob:
        problem = self._problem(targets)
        scopes = tuple(map(problem.scope, problem.situation.wanted))
        outputs = {key: programs.posterior_of(each).name for key, each in zip(targets, scopes, strict=True)}
        return Job(problem, self.settings, programs.filtering, tuple(dict.fromkeys(scopes))), outputs

    def __call__(self, evidence: Evidence, *, conditions: bool = False, checks: bool = True) -> Answer:
        """With `conditions`, impossible evidence is an error even if there are no targets.

        Without `checks`, a case that is impossible or invalid only has a loglik of -inf or NaN.
        """
        cases, scale = _with_weights(self.network, evidence)
        lengths = _ONE_CASE if evidence.single else np.ones(cases.rows, np.int64)
        found: Arrays = {}
        is_direct, self._direct_calls = self._direct_calls > 0 and cases.rows == 1, self._direct_calls - 1
        for job, names in self.parts:
            if is_direct and (direct := run_directly(job.problem, inputs_of(job.problem, cases))):
                outputs = direct
            elif checks:
                check_missing(job.problem.readings, cases, evidence.place)
                total, outputs = run_sequences(job, cases, lengths, evidence.place, allow_zero=True)
                if (names or conditions) and total == -np.inf:
                    self._refuse(evidence, cases, int(np.argmax(outputs[LOGLIK.name] == -np.inf)))
            else:
                outputs = job(inputs_of(job.problem, cases), np.ones(cases.rows, np.int64), cases.rows)[1]
            found |= {key: outputs[name] for key, name in names.items()}
        return Answer(outputs[LOGLIK.name] if scale is None else outputs[LOGLIK.name] + scale, found)

    def ranks(self, evidence: Evidence) -> np.ndarray:
        """How many point masses each case hits; -inf if it is impossible."""
        job, (cases, _) = self._ranking, _with_weights(self.network, evidence)
        outputs = job(inputs_of(job.problem, cases), np.ones(cases.rows, np.int64), cases.rows)[1]
        rank = job.semirings[0].message(()).rank
        is_possible = outputs[LOGLIK.name] > -np.inf
        return np.where(is_possible, 0 if rank == 0 else outputs[rank.tensor.name], -np.inf)

    @cached_property
    def _ranking(self) -> Job:
        problem = self._problem(())
        semirings = [safest_semiring(problem)]
        return Job(problem, self.settings, programs.stepping, (), None, False, semirings=semirings)

    def describe(self) -> str:
        return "\n\n".join(describe(self.name, job.problem, self.settings) for job, _ in self.parts)

    def _refuse(self, evidence: Evidence, cases: Observations, case: int) -> NoReturn:
        """Raise for an impossible case, naming the findings that conflict."""
        columns = {name: column[case : case + 1] for name, column in cases.columns.items()}
        given = [name for name in self.question.observed if not is_missing(columns[name]).all()]
        check_not_overflowed((columns[name] for name in given), evidence.place(case))
        culprits = self._conflict(columns, given)

        def finding(name: str) -> str:
            states, value = self.network.nodes[name].states, columns[name][0]
            return f"{name}={spell(states[value]) if states else value.tolist()}"

        findings = [*map(finding, culprits), *(f"the soft evidence on {name}" for name in evidence.soft)]
        whole = ", whatever else is given" if len(culprits) < len(given) else ""
        raise DataError(
            f"{evidence.place(case)} is impossible: the probability of {', '.join(findings):.1000} is "
            f"exactly 0{whole}, so there is no posterior. Correct the evidence, or the model's zeros."
        )

    def _conflict(self, columns: Arrays, given: list[str]) -> list[str]:
        """A minimal set of the findings that is still impossible. Only finite ones are left out."""
        nodes = self.network.nodes
        suspects = [name for name in given if nodes[name].states and not nodes[name].input]
        if not 1 < len(suspects) <= _MOST_SUSPECTS:
            return given
        incomplete = self.question.incomplete.union(suspects)
        question = self.question._replace(targets=(), incomplete=incomplete, exact=False)
        with suppress(Error):  # the sums over the suspects are too large, or parameters have no values
            job, _ = VariableElimination(self.network, question, Settings("numpy"), self.integrals).parts[0]
            attempt = job.attempt(len(job.semirings) - 1)
            for name in suspects:
                without = columns | {name: np.array([MISSING])}
                inputs = {tensor: without[node] for tensor, node in job.problem.columns.items()}
                if attempt(inputs, _ONE_CASE, 1)[LOGLIK.name][0] == -np.inf:
                    columns, given = without, [other for other in given if other != name]
        return given


class Explanation(VariableElimination):
    """The most probable explanation, by max-product elimination over all finite nodes that are not given.

    The answer's `loglik` is the log of its joint probability with the evidence.
    """

    name = "max-product elimination"

    def _parts(self, targets: Sequence[Target]) -> list[TargetJob]:
        problem = self._problem(targets)
        job = Job(problem, self.settings, programs.decoding, (), semirings=semirings_for(problem, best=True))
        nodes = (self.network.nodes[name] for target in targets for name in members(target))
        return [(job, {node.name: programs.path_of(axis_of(node)).name for node in nodes})]


def _with_weights(network: Network, evidence: Evidence) -> tuple[Observations, np.ndarray | None]:
    """The cases with a column for each soft finding, scaled to a maximum of 1; and the log of the scale."""
    if not evidence.soft:
        return evidence.cases, None
    columns, scale = dict(evidence.cases.columns), 0
    for name, weights in evidence.soft.items():
        top = weights.max(axis=1)
        top[top == 0] = 1
        columns[weights_of(network.nodes[name]).name] = weights / top[:, None]
        scale += np.array([sp.log(symbolic(each)) for each in top]) if top.dtype == object else np.log(top)
    return evidence.cases._replace(columns=columns), np.asarray(scale)
