"""The self-test: a little data drawn from the model, and what programs give for it in 50-digit arithmetic."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice, product
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import Error, ModelError, located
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
from symbcpd.network.likelihoods import without_likelihoods
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.observations import MISSING
from symbcpd.symbolic.numbers import substitute, symbolic

_SUPPLIED_VALUES = (0.75, 2.0, -0.75, 10.0)
_GUESSES, _MOST_GUESSES = (0.0, 0.25, 0.25, 0.5, 1.0, 2.0, 5.0), 1000
_MOST_SAMPLES = 24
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
    sample, data = _sample(without_likelihoods(network), rows), {}
    for column in columns:
        if column.is_loglik:
            data[column.label] = (
                -np.random.default_rng(0).exponential(size=(rows, column.tensor.size)).round(2)
            )
            data[column.label][rows - 2 : rows - 1] = np.nan
            continue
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

    def guessed(node: Node) -> np.ndarray:
        """One value for all steps, for inputs that must differ, be whole or sum to 1."""
        if node.states:
            return supplied(node, 0, 0)
        value = rng.choice(_GUESSES, column_of(node).shape)
        value = np.ceil(value) if node.kind == "count" else value
        is_row = node.size and node.kind != "count" and value.all() and rng.random() < 0.5
        return np.repeat([value / value.sum() if is_row else value], rows, axis=0)

    def attempt(given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return sampler.draw(0, np.array([rows]), given)

    alike = (
        {x.name: supplied(x, value, spread) for x in inputs}
        for spread, value in product((0.5, 0), _SUPPLIED_VALUES)
    )
    guesses = ({x.name: guessed(x) for x in inputs} for _ in range(_MOST_GUESSES * bool(inputs)))
    plausible = (each for each in chain(alike, guesses) if not (inputs and _breaks_constraint(network, each)))
    for given in islice(plausible, _MOST_SAMPLES):
        with suppress(ModelError):
            return attempt(given)
    with located("the self-test draws its data from the model"):
        return attempt({node.name: supplied(node, _SUPPLIED_VALUES[-1], 0) for node in inputs})


def _breaks_constraint(network: Network, given: Mapping[str, np.ndarray]) -> bool:
    """Whether the inputs' first values plainly do. A rejection sampler takes long to fail on those."""
    point = {
        symbol: symbolic(value)
        for name, column in given.items()
        if not network.nodes[name].states
        for symbol, value in zip(network.nodes[name].symbols, np.ravel(column[0]).tolist(), strict=True)
    }
    for row in (row for node in network.nodes.values() for row in getattr(node.cpd, "distributions", ())):
        misses = (sp.Abs(sp.Add(*each) - 1, evaluate=False) for each in row.rows)
        sums = (sp.Le(miss, sp.Rational(1, 10**9), evaluate=False) for miss in misses)
        for relation in chain((each.relation for each in row.conditions), sums):
            if relation.free_symbols and relation.free_symbols <= point.keys():
                with suppress(Error):
                    if substitute(relation, point) is sp.false:
                        return True
    return False


def _as_drawn(column: np.ndarray) -> np.ndarray:
    """With each draw next to 1 as the double that it is. Its shortest decimal has another distance from 1."""
    if column.dtype != float:
        return column
    drawn = [Fraction(x) if 0.999 < x < 1 and x != round(x, 14) else x for x in column.ravel().tolist()]
    return np.array(drawn, object).reshape(column.shape)


def evaluate(
    program: Program, coefficients: Mapping[str, Coefficient], columns: Iterable[Column], data: Mapping
) -> dict[str, np.ndarray]:
    """The program's outputs on `data`, computed with 50 digits from the model's exact coefficients."""
    logged = {logs_of(each.tensor): each.tensor for each in coefficients.values()}
    logs = [each for each in program.parameters if each in logged]
    taking = [Let(whole(each), sp.log(whole(logged[each]))) for each in logs]
    sources = (logged.get(each, each) for each in program.parameters)
    given = {each: coefficients[each.name].exact for each in sources}
    given |= {column.tensor: _as_drawn(data[column.label]) for column in columns}
    rows = len(next(iter(data.values())))
    outputs = Precise(program.rewritten(prelude=[*taking, *program.prelude]))(given, rows, _BITS)
    return {name: each.astype(float) for name, each in outputs.items()}
