"""The self-test: a little data drawn from the model, and what programs give for it in 50-digit arithmetic."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError, located
from symbcpd.export.library import Column
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import logs_of
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.sampling.groups import is_supplied
from symbcpd.inference.sampling.sampler import Sampler
from symbcpd.kernels.backends.multiprecision import Precise
from symbcpd.kernels.ir.program import Let, Program
from symbcpd.kernels.ir.tensors import whole
from symbcpd.network.constraints import bound
from symbcpd.network.cpds import Formulas
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.observations import MISSING

_SUPPLIED_VALUES = (0.75, 2.0, -0.75, 10.0)
_BITS = 170  # 50 digits


def with_trial_values(network: Network) -> Network:
    """The network with a value for each parameter that lacks one: 1/2, or uniform rows."""
    lacking = {
        name: replace(each, value=np.full(each.shape, Fraction(1, (2, *each.shape)[-1])))
        for name, each in network.parameters.items()
        if each.value is None
    }
    try:
        return bound(replace(network, parameters={**network.parameters, **lacking})) if lacking else network
    except ModelError:
        raise ModelError(
            f"the self-test needs values for {', '.join(lacking):.200}, and 1/2 or uniform rows will not do. "
            "Give them any valid values; they remain arguments."
        ) from None


def started_at_means(network: Network, names: Iterable[str]) -> Network:
    """The network with variance 0 in the initial distributions of these Gaussian nodes.

    A draw from a diffuse start is so large that floats lose the noise beside it, and fail any test.
    """

    def narrowed(row: Distribution) -> Distribution:
        if not is_gaussian(row):
            return row
        return replace(row, args=(row.args[0], row.map(lambda _: sp.S.Zero).args[1]))

    def start(cpd: Any) -> Any:
        is_listed = isinstance(cpd, Formulas)
        return replace(cpd, distributions=tuple(map(narrowed, cpd.distributions))) if is_listed else cpd

    nodes = dict(network.nodes)
    for name in names:
        nodes[name] = replace(nodes[name], initial=start(nodes[name].initial), prior=start(nodes[name].prior))
    return replace(network, nodes=nodes)


def draw_data(network: Network, columns: Iterable[Column], rows: int) -> dict[str, np.ndarray]:
    """A sample of the columns. In its last row but one, a value is missing in each column that allows it."""
    sample, data = _sample(network, rows), {}
    for column in columns:
        values = data[column.label] = sample[column.label]
        if column.incomplete and rows > 2:
            values[(rows - 2, *[0] * (values.ndim - 1))] = MISSING if column.states else np.nan
    return data


def _sample(network: Network, rows: int) -> dict[str, np.ndarray]:
    """A sample of all nodes. For the inputs, a few values are tried until the CPDs are valid there."""
    sampler, rng = Sampler(network, "numpy", threads=1), np.random.default_rng(0)
    inputs = list(filter(is_supplied, network.nodes.values()))

    def supplied(node: Node, value: float, spread: float) -> np.ndarray:
        if node.states:
            return np.arange(rows) % len(node.states)
        # Inputs that never vary would leave the coefficients of a regression undetermined.
        values = value * (1 - spread * rng.random((rows, *column_of(node).shape)).round(2))
        return np.ceil(values) if node.kind == "count" else values

    def attempt(value: float, spread: float = 0) -> dict[str, np.ndarray]:
        given = {node.name: supplied(node, value, spread) for node in inputs}
        return sampler.draw(0, np.array([rows]), given)

    for spread, value in product((0.5, 0), _SUPPLIED_VALUES):
        with suppress(ModelError):
            return attempt(value, spread)
    with located("the self-test draws its data from the model"):
        return attempt(_SUPPLIED_VALUES[-1])


def evaluate(
    program: Program, coefficients: Mapping[str, Coefficient], columns: Iterable[Column], data: Mapping
) -> dict[str, np.ndarray]:
    """The program's outputs on `data`, computed with 50 digits from the model's exact coefficients."""
    logged = {logs_of(each.tensor): each.tensor for each in coefficients.values()}
    logs = [each for each in program.parameters if each in logged]
    taking = [Let(whole(each), sp.log(whole(logged[each]))) for each in logs]
    sources = (logged.get(each, each) for each in program.parameters)
    given = {each: coefficients[each.name].exact for each in sources}
    given |= {column.tensor: data[column.label] for column in columns}
    rows = len(next(iter(data.values())))
    outputs = Precise(program.rewritten(prelude=[*taking, *program.prelude]))(given, rows, _BITS)
    return {name: each.astype(float) for name, each in outputs.items()}
