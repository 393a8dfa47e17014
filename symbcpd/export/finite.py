"""The programs to export where the hidden nodes are finite."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from symbcpd.errors import LimitError
from symbcpd.export.library import (
    FILTER,
    LOGLIK_ALONE,
    SMOOTH,
    ExportedRecursions,
    Output,
    Routine,
    Stepper,
    giving,
)
from symbcpd.inference.core.factors import Lookup
from symbcpd.inference.core.problem import Situation, axis_of
from symbcpd.inference.discrete.equations import recursions
from symbcpd.inference.discrete.fallbacks import semirings_for
from symbcpd.inference.discrete.plan.planner import Problem, build_problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.recursions.log_semirings import Logarithmic, Watchful
from symbcpd.inference.discrete.recursions.semirings import Semiring
from symbcpd.kernels.ir.program import Entry, Program, Tensor
from symbcpd.network.ancestry import beyond_finite
from symbcpd.network.graph import Network

_EXAMPLE_ROWS = 8
_EXAMPLE_PRODUCTS = 5000  # Larger models get fewer rows, to keep their self-test short.
_VITERBI = "The log joint probability of the best path with the data, and that path."
_NOTATION = "where alpha is P(states at t, data up to t) and beta is P(later data | states at t)."
_GUARD = (
    "The work is done in rescaled probabilities, with a bound on what underflow could have cost. "
    "If that is not negligible, it is done again in logs."
)


def finite_recursions(network: Network, observed: tuple[str, ...], target: str) -> ExportedRecursions:
    skipped = {*observed, *beyond_finite(network, observed)}
    hidden = [node for name, node in network.nodes.items() if name not in skipped]
    problem = _pose(
        network, Situation(observed, wanted=tuple(((each.name, 0),) for each in hidden), derived=True)
    )
    plan, scopes = problem.plan, tuple((axis_of(node),) for node in hidden)
    ranked = _may_have_atoms(problem)
    # Logs in two parts would make the code a third longer, for an outlier of ten thousand sd.
    safest = Watchful(ranked=ranked, lenient=True)

    def attempts(recursion: Callable[..., Program], *options: Any, logs: Semiring = safest) -> list[Program]:
        # The rings between the fastest and the safest would swell the code for a rare gain.
        fastest = semirings_for(problem)[0]
        semirings = (
            {"in logs": logs} if isinstance(fastest, Logarithmic) else {"scaled": fastest, "in logs": logs}
        )
        built = ((word, recursion(plan, semiring, *options)) for word, semiring in semirings.items())
        return [replace(program, name=f"{program.name} {word}") for word, program in built]

    def posteriors(last: int | None = None) -> list[Output]:
        return [
            Output(
                node.name,
                programs.posterior_of(scope, last),
                f"the probability of each of {list(node.shown_states)}",
            )
            for node, scope in zip(hidden, scopes, strict=True)
        ]

    # The log-likelihood is as low as the message, so it loses nothing that it could hold.
    likelihoods = attempts(programs.likelihood, logs=Logarithmic(ranked=ranked))
    routines = [Routine("loglik", LOGLIK_ALONE, likelihoods)]
    references = {"loglik": programs.likelihood(plan, Semiring(ranked=ranked))}
    if hidden:
        paths = [
            Output(each.name, programs.path_of(axis_of(each)), f"a position in {list(each.shown_states)}")
            for each in hidden
        ]
        decoding = programs.decoding(plan, replace(safest, best=True))
        routines += [
            Routine("filter", FILTER, attempts(programs.filtering, scopes), posteriors()),
            Routine("smooth", SMOOTH, attempts(programs.smoothing, scopes), posteriors()),
            Routine("viterbi", _VITERBI, [giving(decoding, "viterbi in logs", paths)], paths),
        ]
        references |= {
            "filter": programs.filtering(plan, Semiring(ranked=ranked), scopes),
            "smooth": programs.smoothing(plan, Semiring(ranked=ranked), scopes),
            # Paths may tie, so only the best one's probability is compared.
            "viterbi": programs.likelihood(plan, Semiring(best=True, ranked=ranked)),
        }
    stepper = None
    if target == "c":
        opening = replace(programs.stepping(plan, safest, scopes, 1, resume=False), name="step opening")
        resuming = replace(programs.stepping(plan, safest, scopes, 1, resume=True), name="step resuming")
        stepper = Stepper(
            len(plan.first), opening, resuming, safest.message(plan.carried).tensors, posteriors(1)
        )
    moving = tuple(each.tensor for each in problem.coefficients.values())
    unread: Any = None  # The equations are only printed.
    return ExportedRecursions(
        equations=[*str(recursions(problem, unread)).splitlines(), _NOTATION],
        arithmetic=_GUARD,
        coefficients=problem.coefficients,
        incomplete=problem.situation.incomplete,
        routines=routines,
        references=references,
        example_rows=len(plan.first)
        + int(np.clip(_EXAMPLE_PRODUCTS // (plan.steady.order.cost + 1), 2, _EXAMPLE_ROWS)),
        stepper=stepper,
        gradient=attempts(programs.gradient, moving) if target == "jax" else [],
        zeros=_zeros(problem),
    )


def _pose(network: Network, situation: Situation) -> Problem:
    """Allow gaps wherever the recursion can sum over them."""
    nodes = network.nodes
    parents = {parent.name for node in nodes.values() for parent in node.parents}
    drawn = [name for name in situation.observed if not nodes[name].input and nodes[name].initial != "given"]
    leaves = frozenset(drawn) - parents
    with suppress(LimitError):
        return build_problem(
            network, situation._replace(incomplete=leaves | {name for name in drawn if nodes[name].states})
        )
    return build_problem(network, situation._replace(incomplete=leaves))


def _may_have_atoms(problem: Problem) -> bool:
    """Whether the model's values make a point mass, or its data or a covariance could."""
    terms = (term for step in problem.plan.steps for term in step.terms)
    distributions = [case.distribution for term in terms for case in term.cases]
    is_open = any(
        each.covariances
        or any(not isinstance(spread, Entry) or spread.tensor.rows for spread in each.spreads)
        for each in distributions
    )
    return is_open or problem.has_point_mass


def _zeros(problem: Problem) -> dict[Tensor, np.ndarray]:
    lookups = (each for step in problem.plan.steps for each in step.factors if isinstance(each, Lookup))
    return {
        each.probability.tensor: each.support.tensor.values == 0
        for each in lookups
        if each.support is not None
    }
