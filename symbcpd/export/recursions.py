"""A network's recursions as a library."""

from collections.abc import Iterator, Sequence

from symbcpd.errors import Error, located
from symbcpd.export.coefficients import derive_coefficients
from symbcpd.export.examples import draw_data, evaluate, started_at_means, with_trial_values
from symbcpd.export.finite import finite_recursions
from symbcpd.export.kalman import kalman_recursions
from symbcpd.export.library import Column, Example, ExportedRecursions, ExportLibrary, as_column
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.kalman.recognition import divide
from symbcpd.network.cpds import Formulas
from symbcpd.network.graph import Network

_LISTED_ROWS = 8


def recursions_library(written: Network, observed: tuple[str, ...], target: str) -> ExportLibrary:
    """Only C gets a one-step function, and only JAX the gradient."""
    if all(written.nodes[name].input for name in observed):
        raise Error("no node is observed, so there is nothing to export. Name some (observed=, --observed).")
    network = with_trial_values(written)
    with located(network.source):
        gaussian = divide(network, observed, frozenset()).random
    found = (kalman_recursions if gaussian else finite_recursions)(network, observed, target)
    programs = [program for routine in found.routines for program in routine.attempts]
    programs += [*found.gradient, *([found.stepper.opening, found.stepper.resuming] if found.stepper else [])]
    taken = {tensor for program in programs for tensor in program.inputs}
    columns = [as_column(network.nodes[name], incomplete=name in found.incomplete) for name in observed]
    columns = [column for column in columns if column.tensor in taken]
    return ExportLibrary(
        title=network.title or "Forward and backward recursions",
        formulas=[*found.equations, *_cpds(network)],
        coefficients=derive_coefficients(network, written.parameters, found.coefficients, programs),
        columns=columns,
        routines=found.routines,
        example=_example(started_at_means(network, gaussian), found, columns),
        arithmetic=found.arithmetic,
        stepper=found.stepper,
        gradient=found.gradient,
        most_shrinkage=found.most_shrinkage,
        zeros=found.zeros,
    )


def _cpds(network: Network) -> Iterator[str]:
    for node in network.nodes.values():
        if isinstance(node.cpd, Formulas) and len(node.cpd.distributions) <= _LISTED_ROWS:
            yield f"{node.name} follows {' or '.join(map(str, node.cpd.distributions))}"


def _example(network: Network, found: ExportedRecursions, columns: Sequence[Column]) -> Example:
    data = draw_data(network, columns, found.example_rows)
    logliks, outputs = {}, {}
    for routine in found.routines:
        values = evaluate(found.references[routine.name], found.coefficients, columns, data)
        logliks[routine.name] = float(values[LOGLIK.name])
        outputs[routine.name] = {
            each.label: values[each.tensor.name].ravel() if each.scalar else values[each.tensor.name]
            for each in routine.outputs
            if each.tensor.name in values
        }
    return Example(data, logliks, outputs)
