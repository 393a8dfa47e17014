"""The forward-backward and Viterbi algorithms, as routines to export."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.export.library import SUMMARIES, Derivation, Features, Output, Routine, Stepper, with_outputs
from symbcpd.export.noise import NoiseGuards
from symbcpd.export.single import compensated, in_single
from symbcpd.export.wide import WideTerms
from symbcpd.inference.core.factors import DensityTerm
from symbcpd.inference.core.problem import Situation, axis_of, column_of
from symbcpd.inference.discrete.description import recursions
from symbcpd.inference.discrete.fallbacks import semirings_for
from symbcpd.inference.discrete.plan.planner import Problem, build_problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.recursions.log_semirings import Logarithmic, Watchful
from symbcpd.inference.discrete.recursions.semirings import (
    FAR_OUT,
    Bracketed,
    Scaled,
    Semiring,
    SemiringElement,
)
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Entry, Program, Tensor
from symbcpd.kernels.ir.tensors import Scope, axes_of
from symbcpd.network.ancestry import beyond_finite
from symbcpd.network.graph import Network
from symbcpd.network.likelihoods import weighed_by
from symbcpd.symbolic.floats.operations import LogAddExp

_EXAMPLE_STEPS = 8
_EXAMPLE_PRODUCTS = 5000  # Larger models get fewer steps, to keep their self-test short.
_VITERBI = "The log joint probability of the best path with the data, and that path."
_FORWARD, _BACKWARD = "where alpha is P(states at t, data up to t)", "beta is P(later data | states at t)"
_MOST_SUMS_SHOWN = 30
_ELIMINATION = "Each step multiplies the CPDs, and sums out one variable at a time: variable elimination."
_GUARD = (
    "The work is done in rescaled probabilities, with a bound on what underflow could have cost. "
    "If that is not negligible, it is done again in logs."
)
_NOISE = " Where rounding may have hidden the noise of a Gaussian, the log-likelihood is NaN."


class _PlainLogs(Logarithmic):
    """Logs that are never rescaled, in which a sum of two terms is one operation."""

    def rescale(self, block: Block, table: SemiringElement) -> None:
        pass

    def _sum(self, block: Block, scope: Scope, value: sp.Expr, support: Entry | None) -> Entry:
        summed = [axis for axis in axes_of(value) if axis not in scope]
        if [axis.size for axis in summed] != [2]:
            return super()._sum(block, scope, value, support)
        return block.let("sum", scope, LogAddExp(*(value.xreplace({summed[0]: sp.S(at)}) for at in (0, 1))))


def finite_recursions(network: Network, observed: tuple[str, ...], features: Features) -> Derivation:
    """For a network whose hidden nodes are all finite. Each routine tries scaled probabilities, then logs."""
    skipped = {*observed, *beyond_finite(network, observed)}
    hidden = [node for name, node in network.nodes.items() if name not in skipped]
    wanted = tuple(((each.name, 0),) for each in hidden)
    problem = _allowing_missing(network, Situation(observed, wanted=wanted, derived=True))
    plan, scopes = problem.plan, tuple((axis_of(node),) for node in hidden)
    wide = WideTerms(problem)
    ranked = _may_have_atoms(problem, wide.terms)
    # Logs in two parts would make the code a third longer, for an outlier of ten thousand sd.
    noise = NoiseGuards(problem, looped=wide.terms)
    guards: dict[str, Any] = {"guarded": noise.guarded, "guard": noise.guard, "looped": wide.terms}
    safest = Watchful(ranked=ranked, lenient=True, doubts_ties=True, **guards)

    def attempts(recursion: Callable[..., Program], *options: Any, logs: Semiring = safest) -> list[Program]:
        # The semirings between the fastest and the safest would swell the code for a rare gain.
        fastest = replace(semirings_for(problem)[0], doubts_ties=logs.doubts_ties, **guards)
        fastest = in_single(fastest) if features.is_single else fastest
        semirings = {} if isinstance(fastest, Logarithmic) else {"scaled": fastest}
        semirings["in logs"] = logs
        built = ((word, recursion(plan, semiring, *options)) for word, semiring in semirings.items())
        return [summed(replace(program, name=f"{program.name} {word}")) for word, program in built]

    def summed(program: Program) -> Program:
        return compensated(program) if features.is_single else program

    def outputs(meaning: str, tensors: Iterable[Tensor]) -> list[Output]:
        pairs = zip(hidden, tensors, strict=True)
        return [Output(node.name, tensor, f"{meaning} {list(node.shown_states)}") for node, tensor in pairs]

    def posteriors(last: int | None = None) -> list[Output]:
        return outputs("the probability of each of", (programs.posterior_of(each, last) for each in scopes))

    # Plain logs will do: their rounding is small beside the log-likelihood, if not beside a posterior.
    likelihoods = attempts(
        programs.likelihood,
        logs=(_PlainLogs if features.compiled and not features.is_single else Logarithmic)(
            ranked=ranked, **guards
        ),
    )
    routines = [Routine("loglik", SUMMARIES["loglik"], likelihoods)]
    is_static = not plan.first  # Then smoothing is filtering, and so is a step.
    if hidden:
        paths = outputs("a position in", (programs.path_of(axis_of(each)) for each in hidden))
        decoding = programs.decoding(plan, replace(safest, best=True))
        filters = attempts(programs.filtering, scopes)
        smoothers = filters if is_static else attempts(programs.smoothing, scopes)
        routines += [
            Routine("filter", SUMMARIES["filter"], filters, posteriors()),
            Routine("smooth", SUMMARIES["smooth"], smoothers, posteriors()),
            Routine("viterbi", _VITERBI, [summed(with_outputs(decoding, "viterbi in logs", paths))], paths),
        ]
    stepper = None
    if features.step and is_static and hidden:
        stepper = Stepper(0, filters[-1], filters[-1], (), posteriors(1))
    elif features.step:
        opening = replace(programs.stepping(plan, safest, scopes, 1, resume=False), name="step opening")
        resuming = replace(programs.stepping(plan, safest, scopes, 1, resume=True), name="step resuming")
        carried = safest.message(plan.carried).tensors
        stepper = Stepper(len(plan.first), opening, resuming, carried, posteriors(1))
    supplied = (column_of(node) for node in network.nodes.values() if weighed_by(node))
    differentiated = (*(each.tensor for each in problem.coefficients.values()), *supplied)
    factors = (each for step in plan.steps for each in step.factors)
    sparse: list[Any] = [each for each in factors if each.support is not None]
    unread: Any = None  # The equations are only printed.
    is_short = len(plan.steady.order.contractions) <= _MOST_SUMS_SHOWN
    affordable = _EXAMPLE_PRODUCTS // (plan.steady.order.cost + 1)
    formulas = [_ELIMINATION]
    if is_short:
        equations = str(recursions(problem, unread)).splitlines()
        if features.wants("smooth", "gradient"):
            formulas = [*equations, f"{_FORWARD} and {_BACKWARD}."]
        else:
            formulas = [*(each for each in equations if not each.startswith("beta")), f"{_FORWARD}."]
    in_doubles = wide.terms or any(term.has_totals for step in plan.steps for term in step.terms)
    return Derivation(
        formulas=formulas,
        routines=routines,
        constants=_thresholds(features.is_single),
        arithmetic=_GUARD + _NOISE * bool(noise.guarded or wide.terms),
        stepper=stepper,
        gradient=attempts(programs.gradient, differentiated) if features.differentiates else [],
        zeros={each.probability.tensor: each.support.tensor.values == 0 for each in sparse},
        coefficients=noise.coefficients,
        incomplete=problem.situation.incomplete,
        references={} if in_doubles else _references(problem, scopes, ranked),
        prelude=wide.prelude(features.differentiates),
        in_doubles=wide.in_doubles(scopes, ranked) if in_doubles else None,
        method_in_doubles="by symbcpd in doubles",
        example_steps=len(plan.first) + int(np.clip(affordable, 2, _EXAMPLE_STEPS)),
    )


def _references(problem: Problem, scopes: programs.Scopes, ranked: bool) -> dict[str, Program]:
    plan, semiring = problem.plan, Semiring(ranked=ranked)
    references = {"loglik": programs.likelihood(plan, semiring)}
    if not scopes:
        return references
    return references | {
        "filter": (filtering := programs.filtering(plan, semiring, scopes)),
        "smooth": programs.smoothing(plan, semiring, scopes) if plan.first else filtering,
        # Paths may tie, so only the best one's probability is compared.
        "viterbi": programs.likelihood(plan, replace(semiring, best=True)),
    }


def _thresholds(is_single: bool) -> dict[float, tuple[str, str]]:
    scaled: Any
    scaled, bracketed = (in_single(each) if is_single else each for each in (Scaled(), Bracketed()))
    found = {
        scaled._SMALL: ("RESCALE_BELOW", "probabilities are rescaled below this"),
        bracketed._SMALL: ("RESCALE_SUM_BELOW", "probabilities are rescaled below this sum"),  # type: ignore[attr-defined]
        scaled._LOSS: ("UNDERFLOW_LOSS", "the most that a step loses to underflow"),
        scaled._TOLERANCE: ("MOST_LOSS", "the relative loss that is negligible"),
        2**26: ("FARTHEST_LOG", "a log-weight this far down has lost half its digits"),
        -FAR_OUT: ("FAR_OUT", "a log-density this far down cannot tell states apart"),
    }
    return {float(value): each for value, each in found.items()}


def _allowing_missing(network: Network, situation: Situation) -> Problem:
    """The problem that allows missing values wherever the recursion can afford to sum over them."""
    nodes = network.nodes
    parents = {parent.name for node in nodes.values() for parent in node.parents}
    drawn = [name for name in situation.observed if not nodes[name].input and nodes[name].initial != "given"]
    leaves, finite = frozenset(drawn) - parents, {name for name in drawn if nodes[name].states}
    with suppress(LimitError):
        return build_problem(network, situation._replace(incomplete=leaves | finite))
    return build_problem(network, situation._replace(incomplete=leaves))


def _may_have_atoms(problem: Problem, looped: frozenset[DensityTerm]) -> bool:
    """Whether the model's values make a point mass, or its data or a covariance could."""
    terms = (term for step in problem.plan.steps for term in step.terms if term not in looped)
    distributions = [case.distribution for term in terms for case in term.cases]
    spreads = (spread for each in distributions for spread in each.spreads)
    is_open = any(not isinstance(spread, Entry) or spread.tensor.rows for spread in spreads)
    return is_open or any(each.covariances for each in distributions) or problem.has_point_mass
