"""The Kalman filter and smoother, as routines to export."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from symbcpd.errors import ModelError
from symbcpd.export.library import (
    SUMMARIES,
    Derivation,
    Features,
    InDoubles,
    Output,
    Routine,
    Stepper,
    with_outputs,
)
from symbcpd.inference.core.problem import Joint, Situation
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Settings, gradient_of
from symbcpd.inference.kalman import equations, gradient, programs
from symbcpd.inference.kalman.blocked_runs import BlockedRun
from symbcpd.inference.kalman.filtering import CARRIED
from symbcpd.inference.kalman.recognition import Division, divide
from symbcpd.inference.kalman.rounding import MOST_OFF, MOST_SHRINKAGE, SHRINKAGE
from symbcpd.inference.kalman.state_space import build_problem
from symbcpd.inference.kalman.system import Mode, Problem
from symbcpd.inference.kalman.ud_factors import MOST_LOST, SETTLED, VANISHED
from symbcpd.kernels.ir.program import Program
from symbcpd.network.autoregressions import with_start_open
from symbcpd.network.graph import Network, Node

_EXAMPLE_STEPS = 4
_MOST_IN_HIGH_PRECISION = 20  # scalars; 60 take five seconds
VITERBI = "The log-likelihood, and the most probable path, which is the smoothed mean."
_ARITHMETIC = (
    "Covariances are kept as UD factors, so no variance turns negative, and no jitter is added. Where "
    "rounding may have spoilt a result, the log-likelihood is NaN: symbcpd itself reruns in higher precision."
)
_THRESHOLDS = {
    float(MOST_LOST): ("MOST_LOST", "the largest ratio of a variance's squared terms to the variance"),
    float(MOST_OFF): ("MOST_OFF", "the largest ratio of a mean's terms to its sd"),
    float(SETTLED): ("SETTLED", "a relative change that rounding explains"),
    float(VANISHED): ("VANISHED", "below this, products of a variance underflow"),
    sys.float_info.max: ("LARGEST", "the largest double"),
}


def may_be_missing(network: Network, observed: Sequence[str]) -> frozenset[str]:
    """The observed nodes that an exported Gaussian filter lets be missing."""
    nodes = network.nodes
    parents = {parent.name for node in nodes.values() for parent in node.parents}
    return frozenset(x for x in observed if not nodes[x].input and nodes[x].initial != "given") - parents


def _problem(
    network: Network, observed: tuple[str, ...], gradient: bool
) -> tuple[Division, Problem, list[str]]:
    """With the hidden nodes' names."""
    nodes, incomplete = network.nodes, may_be_missing(network, observed)
    division = divide(network, observed, incomplete)
    refuse_other_recursions(division)
    hidden = [name for name in nodes if name in division.random and name not in observed]
    wanted: list[Joint] = [((name, 0),) for name in hidden]
    if gradient:  # It needs every parent in the state.
        read = (each for name in division.gaussian for each in nodes[name].parents)
        wanted += [((each.name, each.lag),) for each in read if each.name in division.random]
    situation = Situation(observed, incomplete, tuple(dict.fromkeys(wanted)))
    needed = division.needs(name for joint in wanted for name, _ in joint)
    return division, build_problem(needed, situation), hidden


def by_qr(network: Network, observed: tuple[str, ...], places: Sequence[programs.Places]) -> InDoubles | None:
    """For a filter too large for 50 digits, its `in_doubles`, with the hidden nodes at `places`."""
    _, problem, hidden = _problem(network, observed, gradient=False)
    own = tuple(tuple(problem.plan.positions(((name, 0),))) for name in hidden)

    def in_doubles(name: str, data: Arrays) -> Arrays | None:
        recursion = programs.smoothing if name in ("smooth", "viterbi") else programs.filtering
        run, rows = BlockedRun(problem, Settings("numpy"), recursion, (own,)), len(next(iter(data.values())))
        found = run(
            {column.name: data[node] for node, column in problem.plan.columns}, np.array([rows]), rows
        )
        pairs = (zip(*map(programs.moments_of, pair), strict=True) for pair in zip(places, own, strict=True))
        return found and {LOGLIK.name: found[LOGLIK.name]} | {a.name: found[b.name] for a, b in chain(*pairs)}

    return in_doubles if len(problem.plan.weight_columns) > _MOST_IN_HIGH_PRECISION else None


def kalman_recursions(network: Network, observed: tuple[str, ...], features: Features) -> Derivation:
    """For a network whose hidden nodes are all linear-Gaussian. Any other that is random is refused."""
    division, problem, hidden = _problem(with_start_open(network), observed, features.differentiates)
    nodes, system, found = network.nodes, problem.plan, problem.coefficients
    places = tuple(tuple(system.positions(((name, 0),))) for name in hidden)

    def moments(last: int | None = None) -> list[Output]:
        return moment_outputs(nodes, hidden, places, last)

    def routine(name: str, program: Program, given: list[Output]) -> Routine:
        attempt = with_outputs(program, f"{name} factored", given)
        return Routine(name, SUMMARIES.get(name, VITERBI), [attempt], given)

    def routines(mode: Mode) -> list[Routine]:
        smoothing = programs.smoothing(system, mode, places)
        return [
            routine("loglik", programs.likelihood(system, mode), []),
            routine("filter", programs.filtering(system, mode, places), moments()),
            routine("smooth", smoothing, moments()),
            # Only the smoother's covariances tell whether rounding has spoilt the path.
            routine("viterbi", smoothing, path_outputs(nodes, hidden, places)),
        ]

    mode, stepper = Mode(brief=not features.compiled, rounded=True), None
    if features.step:
        opening, resuming = (programs.stepping(system, mode, places, 1, resume) for resume in (False, True))
        carried = [each for each in opening.outputs if each.name in CARRIED]
        opening = with_outputs(opening, "step opening", moments(1), *carried)
        resuming = with_outputs(resuming, "step resuming", moments(1), *carried)
        stepper = Stepper(system.history, opening, resuming, carried, moments(1))
    return Derivation(
        formulas=str(equations.recursions(division)).splitlines(),
        routines=(exported := routines(mode)),
        arithmetic=_ARITHMETIC,
        constants=_THRESHOLDS,
        stepper=stepper,
        gradient=[_gradient(problem, mode)] if features.differentiates else [],
        max_shrinkage=MOST_SHRINKAGE,
        gradient_check=with_outputs(exported[2].attempts[0], "smoother check", []),
        coefficients={key: replace(each, values=network.values) for key, each in found.items()},
        incomplete=problem.situation.incomplete,
        references={each.name: each.attempts[0] for each in routines(Mode(brief=True, precise=True))},
        example_steps=system.history + _EXAMPLE_STEPS,
        in_doubles=by_qr(network, observed, places),
    )


def refuse_other_recursions(division: Division) -> None:
    if others := [name for name, node in division.rest.nodes.items() if not node.input]:
        raise ModelError(
            f"node {others[0]!r} has a recursion apart from that of the Gaussian nodes, and only one can be "
            "exported at a time. Make it an input, or move it to a model of its own."
        )


def moment_outputs(
    nodes: Mapping[str, Node],
    hidden: Sequence[str],
    places: Sequence[programs.Places],
    last: int | None = None,
) -> list[Output]:
    """The mean and the covariance of each hidden node, which has those `places` in the state."""
    return [
        Output(f"{name}.{part}", tensor, meaning, nodes[name].size is None)
        for name, own in zip(hidden, places, strict=True)
        for part, meaning, tensor in zip(
            ("mean", "cov"), ("the mean", "the covariance"), programs.moments_of(own, last), strict=True
        )
    ]


def path_outputs(
    nodes: Mapping[str, Node], hidden: Sequence[str], places: Sequence[programs.Places]
) -> list[Output]:
    means = zip(hidden, moment_outputs(nodes, hidden, places)[::2], strict=True)
    return [each._replace(label=name, meaning="its value on that path") for name, each in means]


def _gradient(problem: Problem, mode: Mode) -> Program:
    tensors = gradient.differentiable(problem)
    program = gradient.gradient(problem.plan, mode, tensors)
    return with_outputs(program, program.name, [], *map(gradient_of, tensors), SHRINKAGE)
