"""A network's likelihood, filter, smoother and Viterbi decoder as an `ExportLibrary`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from symbcpd.errors import Error, ModelError, located
from symbcpd.export.coefficients import derive_coefficients
from symbcpd.export.examples import draw_data, evaluate, started_at_means, with_trial_values
from symbcpd.export.finite import finite_recursions
from symbcpd.export.gradient import with_gradient
from symbcpd.export.kalman import kalman_recursions
from symbcpd.export.library import (
    Column,
    Derivation,
    Example,
    ExportLibrary,
    Features,
    Routine,
    Routines,
    as_column,
    now,
)
from symbcpd.export.short_filters import needs_no_safeguards, short_recursions
from symbcpd.inference.core.coefficients import MANY
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.dispatch import check_linearised
from symbcpd.inference.kalman.recognition import divide
from symbcpd.inference.nonlinear.method import BROKEN
from symbcpd.network.cpds import Formulas
from symbcpd.network.graph import Network
from symbcpd.network.likelihoods import weighed_by

_MAX_LISTED = 8  # distributions of one CPD


def recursions_library(
    written: Network, observed: tuple[str, ...], method: str | None, features: Features
) -> ExportLibrary:
    """By the `method`; or by the Kalman recursions if a Gaussian node is hidden, else by forward-backward."""
    check_linearised(method, "export")
    if all(written.nodes[name].input for name in observed):
        raise Error("no node is observed, so there is nothing to export. Name some (observed=, --observed).")
    network = with_trial_values(written)
    gaussian = {name for name, node in network.nodes.items() if not (node.states or name in observed)}
    if method is None:
        try:
            with located(network.source):
                gaussian = {*divide(network, observed, frozenset()).random}
        except NoExactRecursion as error:
            raise NoExactRecursion(
                f"{error} Or export an estimate, with the method 'ekf' or 'ukf'."
            ) from None
    if method is None and not gaussian:
        whole = finite_recursions(network, observed, features)
    elif method or features.is_single or (features.compiled and needs_no_safeguards(network, observed)):
        whole = short_recursions(network, observed, features, method)
    else:
        whole = kalman_recursions(network, observed, features)
    found = replace(whole.only(features), formulas=[*whole.formulas, *_cpds(network)])
    taken = {tensor for program in found.programs for tensor in program.inputs}
    columns = [as_column(network.nodes[name], incomplete=name in found.incomplete) for name in observed]
    columns = [column for column in columns if {column.tensor, now(column.tensor)} & taken]
    gradients = [each for program in found.gradient[:1] for each in program.outputs[1:]]
    coefficients, rule = derive_coefficients(
        network, written, found.coefficients, found.programs, features.is_single, found.prelude, gradients
    )
    library = ExportLibrary(
        **{each.name: getattr(found, each.name) for each in fields(Routines)},
        title=network.title or ("A Gaussian filter" if gaussian else "Forward and backward recursions"),
        coefficients=coefficients,
        columns=columns,
        example=_example(
            started_at_means(network, gaussian), found, columns, whole.routines[:2][-1], features.dtype
        ),
    )
    return with_gradient(library, rule) if found.gradient else library


def _cpds(network: Network) -> Iterator[str]:
    """A line of text for each CPD that is a few formulas."""
    for node in network.nodes.values():
        is_short = (node.size or 1) < MANY and not weighed_by(node)
        if is_short and isinstance(node.cpd, Formulas) and len(node.cpd.distributions) <= _MAX_LISTED:
            yield f"{node.name} follows {' or '.join(map(str, node.cpd.distributions))}"


def _example(
    network: Network, found: Derivation, columns: Sequence[Column], filtering: Routine, dtype: str
) -> Example:
    """`filtering` is the routine whose results the steps should give."""
    data = draw_data(network, columns, found.example_steps)
    data = {name: x.astype(dtype).astype(float) if x.dtype.kind == "f" else x for name, x in data.items()}
    logliks, outputs, other = {}, {}, []
    asked = {routine.name: routine for routine in found.routines}
    asked |= {"step": filtering} if found.stepper else {}
    for name, routine in asked.items():
        if found.in_doubles and (values := found.in_doubles(routine.name, data)):
            other = [found.method_in_doubles]
        else:
            values = evaluate(found.references[routine.name], found.coefficients, columns, data)
        logliks[name] = values[LOGLIK.name].item()
        if found.headings and not math.isfinite(logliks[name]):
            raise ModelError(f"the self-test draws its data from the model, and {BROKEN}")
        outputs[name] = {
            each.label: values[each.tensor.name].ravel() if each.scalar else values[each.tensor.name]
            for each in routine.outputs
            if each.tensor.name in values
        }
    return Example(data, logliks, outputs, *other)
