"""The Kalman filter and smoother, as routines to export."""

from dataclasses import replace

import numpy as np

from symbcpd.errors import LimitError, ModelError
from symbcpd.export.library import SUMMARIES, Derivation, Features, Output, Routine, Stepper, with_outputs
from symbcpd.inference.core.problem import Joint, Situation
from symbcpd.inference.core.runtime import Arrays, Settings, gradient_of
from symbcpd.inference.kalman import equations, gradient, programs
from symbcpd.inference.kalman.blocked_runs import BlockedRun
from symbcpd.inference.kalman.filtering import CARRIED
from symbcpd.inference.kalman.recognition import divide
from symbcpd.inference.kalman.rounding import MOST_SHRINKAGE, SHRINKAGE
from symbcpd.inference.kalman.state_space import build_problem
from symbcpd.inference.kalman.system import Mode, Problem
from symbcpd.kernels.ir.program import Program
from symbcpd.network.graph import Network
from symbcpd.network.stationary import with_start_open

_EXAMPLE_STEPS = 4
_MOST_IN_HIGH_PRECISION = 20  # scalars; 60 take five seconds
_VITERBI = "The log-likelihood, and the most probable path, which is the smoothed mean."
_ARITHMETIC = (
    "Covariances are kept as UD factors, so no variance turns negative, and no jitter is added. Where "
    "rounding may have spoilt a result, the log-likelihood is NaN: symbcpd itself reruns in higher precision."
)


def kalman_recursions(network: Network, observed: tuple[str, ...], features: Features) -> Derivation:
    """For a network whose hidden nodes are all linear-Gaussian. Any other that is random is refused."""
    if features.is_single:
        raise LimitError(
            "this Kalman filter needs checks on rounding that only float64 has. Leave `dtype` out."
        )
    nodes = network.nodes
    parents = {parent.name for node in nodes.values() for parent in node.parents}
    drawn = (name for name in observed if not nodes[name].input and nodes[name].initial != "given")
    incomplete = frozenset(drawn) - parents
    division = divide(with_start_open(network), observed, incomplete)
    if others := [name for name, node in division.rest.nodes.items() if not node.input]:
        raise ModelError(
            f"node {others[0]!r} has a recursion apart from that of the Gaussian nodes, and only one can be "
            "exported at a time. Make it an input, or move it to a model of its own."
        )
    hidden = [name for name in nodes if name in division.random and name not in observed]
    wanted: list[Joint] = [((name, 0),) for name in hidden]
    if features.gradient:  # The gradient needs every parent in the state.
        read = (each for name in division.gaussian for each in nodes[name].parents)
        wanted += [((each.name, each.lag),) for each in read if each.name in division.random]
    situation = Situation(observed, incomplete, tuple(dict.fromkeys(wanted)))
    problem = build_problem(division.needs(name for joint in wanted for name, _ in joint), situation)
    system, found = problem.plan, problem.coefficients
    places = tuple(tuple(system.positions(((name, 0),))) for name in hidden)

    def outputs(part: str, meaning: str, moment: int, last: int | None = None) -> list[Output]:
        return [
            Output(name + part, programs.moments_of(own, last)[moment], meaning, nodes[name].size is None)
            for name, own in zip(hidden, places, strict=True)
        ]

    def moments(last: int | None = None) -> list[Output]:
        means, covariances = outputs(".mean", "the mean", 0, last), outputs(".cov", "the covariance", 1, last)
        return [each for pair in zip(means, covariances, strict=True) for each in pair]

    def routine(name: str, program: Program, given: list[Output]) -> Routine:
        attempt = with_outputs(program, f"{name} factored", given)
        return Routine(name, SUMMARIES.get(name, _VITERBI), [attempt], given)

    def routines(mode: Mode) -> list[Routine]:
        smoothing = programs.smoothing(system, mode, places)
        return [
            routine("loglik", programs.likelihood(system, mode), []),
            routine("filter", programs.filtering(system, mode, places), moments()),
            routine("smooth", smoothing, moments()),
            # Only the smoother's covariances tell whether rounding has spoilt the path.
            routine("viterbi", smoothing, outputs("", "its value on that path", 0)),
        ]

    def in_doubles(name: str, data: Arrays) -> Arrays | None:
        recursion = programs.smoothing if name in ("smooth", "viterbi") else programs.filtering
        run, rows = (
            BlockedRun(problem, Settings("numpy"), recursion, (places,)),
            system.history + _EXAMPLE_STEPS,
        )
        return run({column.name: data[node] for node, column in system.columns}, np.array([rows]), rows)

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
        stepper=stepper,
        gradient=[_gradient(problem, mode)] if features.gradient else [],
        max_shrinkage=MOST_SHRINKAGE,
        gradient_checks=exported[2].attempts if features.gradient else (),
        coefficients={key: replace(each, values=network.values) for key, each in found.items()},
        incomplete=incomplete,
        references={each.name: each.attempts[0] for each in routines(Mode(brief=True, precise=True))},
        example_steps=system.history + _EXAMPLE_STEPS,
        in_doubles=in_doubles if len(system.weight_columns) > _MOST_IN_HIGH_PRECISION else None,
    )


def _gradient(problem: Problem, mode: Mode) -> Program:
    tensors = gradient.differentiable(problem)
    program = gradient.gradient(problem.plan, mode, tensors)
    return with_outputs(program, program.name, [], *map(gradient_of, tensors), SHRINKAGE)
