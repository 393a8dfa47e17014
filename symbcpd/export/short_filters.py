"""The extended and unscented Kalman filters, and the Kalman filter that needs few safeguards, as routines.

All three are the programs of `inference.nonlinear`. A linear model gets them in C, in place of the library's
own much longer ones, if at its values they pass one test on rounding. The exported code keeps that test.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import sympy as sp

from symbcpd.errors import Error, located
from symbcpd.export.examples import draw_data, started_at_means
from symbcpd.export.kalman import (
    VITERBI,
    by_qr,
    may_be_missing,
    moment_outputs,
    path_outputs,
    refuse_other_recursions,
)
from symbcpd.export.library import SUMMARIES, Derivation, Features, Output, Routine, as_column
from symbcpd.export.short_steps import ShortStep
from symbcpd.export.single import compensated
from symbcpd.inference.core.problem import Situation
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.kalman.recognition import is_nearly_singular
from symbcpd.inference.kalman.rounding import SHRINKAGE
from symbcpd.inference.nonlinear import programs
from symbcpd.inference.nonlinear.arrays import Style
from symbcpd.inference.nonlinear.programs import Forward
from symbcpd.inference.nonlinear.recognition import divide
from symbcpd.inference.nonlinear.state_space import Case, Problem, StateSpace, build_problem
from symbcpd.inference.nonlinear.step import Mode
from symbcpd.kernels.ir.program import Entry, Let, Program, lets
from symbcpd.kernels.runners import prepare
from symbcpd.network.graph import Network

_EXAMPLE_STEPS = 4
_MOST_AS_SCALARS = 200  # operations of a linear step; beyond that, loops are shorter and a steady state pays
_FILTERS = {None: "Kalman filter", "ekf": "extended Kalman filter", "ukf": "unscented Kalman filter"}
_WEIGHTS = " with alpha = 1, beta = 2 and kappa = 0"
_FACTORED = "Covariances are kept as L diag(d) L', so no variance turns negative, and no jitter is added."
_ESTIMATED = (
    " All results are estimates: the {} linearises the model in each step. The difference between an angle "
    "and its prediction is taken within half a turn."
)
_TESTED = (
    " Where a sensor is so precise, beside the state or its spread, that rounding may have spoilt a result, "
    "the log-likelihood is NaN. For such parameters, export the model again at those values."
)


def short_recursions(
    network: Network, observed: tuple[str, ...], features: Features, method: str | None
) -> Derivation:
    """With no `method` the model must be linear."""
    nodes, incomplete = network.nodes, may_be_missing(network, observed)
    with located(network.source):
        division = divide(network, observed)
    refuse_other_recursions(division)
    hidden = [name for name in nodes if name in division.random and name not in observed]
    problem = build_problem(division, Situation(observed, incomplete, tuple(((name, 0),) for name in hidden)))
    space, spans = problem.plan, [problem.plan.span(name) for name in hidden]
    is_tested = method is None and not features.is_single
    plain = Mode(unscented=method == "ukf")
    mode = plain._replace(exact=not _is_all_noisy(problem), dtype=features.dtype)
    mode = mode._replace(style="loops")  # An array library pays for each statement.
    if features.compiled:
        mode = mode._replace(branches=not is_tested)
        mode = mode._replace(style=_style(space, mode))
    places = [tuple(span) for span in spans]
    moments = moment_outputs(nodes, hidden, places)
    headings: dict[str, Mapping[str, str]] = {}

    def routine(name: str, outputs: Sequence[Output]) -> Routine:
        looks_back = name in ("smooth", "viterbi")
        step, backward = ShortStep(space, mode, is_tested, looks_back), []
        if looks_back:
            backward = programs.write_smoother(step, spans, tested=is_tested)[0]
        elif outputs:
            programs.write_moments(step, spans)
        program = step.program(
            f"{name} factored", [*step.run(), *backward], [each.tensor for each in outputs]
        )
        headings[program.name] = step.write.sections
        return Routine(
            name,
            SUMMARIES.get(name, VITERBI),
            [compensated(program) if features.is_single else program],
            outputs,
        )

    paths = path_outputs(nodes, hidden, places)
    asked = {"loglik": [], "filter": moments, "smooth": moments} | ({} if method else {"viterbi": paths})
    features.check([*asked, *["step"] * features.step, "gradient"])
    given = [as_column(nodes[name]) for name, _ in space.columns if name not in incomplete]
    stepper, prelude, own = ShortStep.stepper(
        space, mode, is_tested, spans, moment_outputs(nodes, hidden, places, 1), given
    )
    headings[stepper.opening.name] = own
    loops = plain._replace(style="loops")
    filtering, smoothing = (each(space, loops, spans) for each in (programs.filtering, programs.smoothing))
    state = ", ".join(_label(network, *each) for each in space.state)
    return Derivation(
        formulas=[f"The {_FILTERS[method]}{_WEIGHTS * plain.unscented}, on the state ({state:.300}), where"],
        routines=[
            routine(*each) if features.wants(each[0]) else Routine(each[0], "", [], each[1])
            for each in asked.items()
        ],
        arithmetic=_FACTORED + (_ESTIMATED.format(_FILTERS[method]) if method else _TESTED * is_tested),
        stepper=stepper if features.step else None,
        prelude=prelude if features.step and features.wants("step") else (),
        gradient=[_gradient(space, mode, features)] if features.differentiates else [],
        gradient_check=routine("loglik", []).attempts[0] if is_tested and features.differentiates else None,
        constants=ShortStep.constants(features.dtype),
        headings=headings,
        coefficients=problem.coefficients,
        incomplete=incomplete,
        references={"loglik": filtering, "filter": filtering, "smooth": smoothing, "viterbi": smoothing},
        in_doubles=None if method else by_qr(network, observed, places),
        example_steps=space.history + _EXAMPLE_STEPS,
    )


def _gradient(space: StateSpace, mode: Mode, features: Features) -> Program:
    """It has no test on rounding of its own, so no `SHRINKAGE` spares it that of `loglik`."""
    program = programs.gradient(space, mode)
    program = replace(
        program, body=[*program.body, Let(SHRINKAGE[()], 0)], outputs=[*program.outputs, SHRINKAGE]
    )
    return compensated(program) if features.is_single else program


def needs_no_safeguards(network: Network, observed: tuple[str, ...]) -> bool:
    """Whether a linear model's short smoother passes its test on rounding on a sample."""
    with suppress(Error):
        division = divide(network, observed)
        hidden = [name for name in network.nodes if name in division.random - {*observed}]
        problem = build_problem(division, Situation(observed, wanted=tuple(((name, 0),) for name in hidden)))
        space = problem.plan
        if division.random & {*observed} or _is_singular(problem, space.observation.cases[-1]):
            return False
        step = ShortStep(space, Mode(style="loops"), is_tested=True, looks_back=True)
        backward, outputs = programs.write_smoother(step, [space.span(name) for name in hidden], tested=True)
        program, rows = (
            step.program("trial", [*step.run(), *backward], outputs),
            space.history + 4 * _EXAMPLE_STEPS,
        )
        data = draw_data(
            started_at_means(network, hidden), [as_column(network.nodes[x]) for x, _ in space.columns], rows
        )
        run = prepare(program, "numpy").bind(problem.values(program.parameters))
        return bool(
            np.isfinite(run({column.name: data[name] for name, column in space.columns})[LOGLIK.name]).all()
        )
    return False


def _label(network: Network, name: str, lag: int, element: int) -> str:
    return network.nodes[name].lagged(lag).symbols[element].name


def _is_singular(problem: Problem, case: Case) -> bool | None:
    """Whether the case's noise is singular or nearly so, at the model's values; None if the data decides."""
    arrays = {each.tensor: each.floats for each in problem.coefficients.values()}

    def value(formula: sp.Expr) -> float:
        known = (
            x for x in formula.atoms(Entry) if x.tensor in arrays and all(at.is_Integer for at in x.index)
        )
        found = formula.xreplace({x: sp.Float(arrays[x.tensor][tuple(map(int, x.index))]) for x in known})
        return float(found) if found.is_number else np.nan

    noise = np.vectorize(value, [float])(np.array(case.noise, object))
    if not np.isfinite(noise).all():
        return None
    return not noise.diagonal().all() or bool(is_nearly_singular(noise[None]).any())


def _is_all_noisy(problem: Problem) -> bool:
    """Whether each element of the state and each reading gets noise of its own in each step."""
    stages = (*problem.plan.stages, problem.plan.observation)
    cases = [(case, len(stage.weights)) for stage in stages for case in stage.cases]
    return all(len(case.noise) == size and _is_singular(problem, case) is False for case, size in cases)


def _style(space: StateSpace, mode: Mode) -> Style:
    """Straight-line code for a small or sparse step, and else loops."""
    if len(space.state) + len(space.readings) > programs.FEW_ROWS:
        return "loops"
    if not all(stage.is_linear for stage in (*space.stages, space.observation)):
        return "scalars"
    statements = Forward(space, mode._replace(style="scalars")).write.block.statements
    return (
        "scalars"
        if sum(sp.count_ops(each.expr) for each in lets(statements)) <= _MOST_AS_SCALARS
        else "loops"
    )
