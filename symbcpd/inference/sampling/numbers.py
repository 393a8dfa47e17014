"""The arrays that a sampling program reads from a network's CPDs. Nothing else in it depends on a value."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from symbcpd.inference.core.cases import CpdCases, cases_of
from symbcpd.inference.core.coefficients import Coefficient, probabilities_of
from symbcpd.kernels.ir.program import Tensor
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Values

_LARGEST_GUIDE = 2**14


class CpdArrays(NamedTuple):
    """What an `ArrayReader` finds: the numbers, apart from the structure that a program is written for."""

    structure: Any
    """None if the CPDs are not of the kind that the reader handles."""
    arrays: dict[Tensor, np.ndarray]


ArrayReader = Callable[..., CpdArrays]
"""A function of a label for the tensors, the parameters' values, and some CPDs."""


def table_of(label: str, values: Values, cpd: Cpd) -> Coefficient | None:
    """A finite node's probabilities as one coefficient; None if they depend on a continuous parent."""
    formulas = probabilities_of(cpd)
    return None if formulas is None else Coefficient(label, (*cpd.finite, cpd.variable), formulas, values)


def logs_of(label: str, values: Values, cpd: Cpd) -> CpdArrays:
    """A table's log-probabilities."""
    table = table_of(f"logs {label}", values, cpd)
    return CpdArrays(table.tensor, {table.tensor: table.logs}) if table else CpdArrays(None, {})


def bounds_of(label: str, values: Values, cpd: Cpd) -> CpdArrays:
    """A table's cumulative probabilities."""
    if (table := table_of(f"bounds {label}", values, cpd)) is None:
        return CpdArrays(None, {})
    # The last possible state's bound is exactly 1, and an impossible state's is that of the one before.
    totals = np.cumsum(table.floats, axis=-1)
    return CpdArrays(table.tensor, {table.tensor: totals / totals[..., -1:]})


class KnownCases(NamedTuple):
    """A CPD's forms, with what a program may assume of their coefficients."""

    cases: CpdCases
    positive: set[Tensor]
    """The coefficients whose entries are all positive."""


def coefficients_of(label: str, values: Values, cpd: Cpd) -> CpdArrays:
    """The coefficients of a CPD's formulas."""
    cases, coefficients = cases_of(cpd, f"cases {label}", values)
    arrays = {each.tensor: each.floats for each in coefficients.values()}
    positive = {tensor for tensor, array in arrays.items() if np.all(array > 0)}
    return CpdArrays(KnownCases(cases, positive), arrays)


class OptimalProposal(NamedTuple):
    """A finite node's posterior given its observed children, with a row for each joint position of `given`.

    A child has one more position than states: the first, which stands for a missing value.
    """

    given: list[tuple[str, int, int]]
    """Each variable's name, lag and number of positions."""
    evidence: Tensor
    """The log-probability of the children."""
    bounds: Tensor
    """As in `bounds_of`, without the last state."""


def guide_of(label: str, values: Values, cpd: Cpd, *children: Cpd) -> CpdArrays:
    """The `OptimalProposal` of a finite node, if it and its children have tables with a small product."""
    node, seen = cpd.variable, {child.variable.label for child in children}
    tables = list(filter(None, (table_of("", values, each) for each in (cpd, *children))))
    others = {each.label: each for table in tables for each in table.finite if each.label != node.label}
    shape = [
        *(len(each.coordinates) + (name in seen) for name, each in others.items()),
        len(node.coordinates),
    ]
    if len(tables) <= len(children) or shape[-1] == 1 or prod(shape) > _LARGEST_GUIDE:
        return CpdArrays(None, {})
    places, logs = dict(zip([*others, node.label], np.indices(shape), strict=True)), np.zeros(shape)
    for table in tables:
        index = tuple(places[each.label] - (each.label in seen) for each in table.finite)
        logs += np.where(index[-1] < 0, 0, table.logs[index])
    running = np.logaddexp.accumulate(logs.reshape(-1, shape[-1]), axis=1)
    evidence = running[:, -1]
    bounds = np.exp(running[:, :-1] - np.where(evidence > -np.inf, evidence, 0)[:, None])
    guide = OptimalProposal(
        [(each.name, each.lag, count) for each, count in zip(others.values(), shape, strict=False)],
        Tensor(f"evidence on {label}", evidence.shape),
        Tensor(f"guide {label}", bounds.shape),
    )
    return CpdArrays(guide, {guide.evidence: evidence, guide.bounds: bounds})
