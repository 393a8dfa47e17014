"""The chain rule from the gradient in a kernel's coefficients to that in the model's parameters."""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.inference.core.coefficients import Coefficient, row_formulas
from symbcpd.inference.core.factors import derivative
from symbcpd.inference.core.problem import stationary_label
from symbcpd.network.graph import Network, Node
from symbcpd.network.stationary import Chain
from symbcpd.network.tabulate import tabulate, to_floats

Slopes = Mapping[str, np.ndarray]


def chain_rule(network: Network, slopes: Iterable[tuple[Coefficient, np.ndarray]]) -> dict[str, np.ndarray]:
    """The derivative in each parameter, from the slope in each entry of some coefficients."""
    totals = {name: np.zeros(parameter.shape) for name, parameter in network.parameters.items()}
    with np.errstate(all="ignore"):
        for coefficient, slope in slopes:
            _pull_back(coefficient, slope, network, totals)
    for name, total in totals.items():
        if np.isnan(total).any():
            raise ModelError(
                f"the log-likelihood has no derivative in {name!r} at these values. "
                "Move it away from the edge of what it may be."
            )
    return totals


def table_of_node(node: Any, network: Network) -> Coefficient:
    """A finite node's CPD as a table, whether or not it is written as one."""
    return Coefficient(
        node.name, (*node.cpd.finite, node.cpd.variable), row_formulas(node.cpd), network.values
    )


def through_start(chain: Chain, slopes: Slopes) -> Iterator[tuple[Node, np.ndarray]]:
    """Each node of a chain, with the slope that reaches its table through the stationary distribution.

    Where p M = p, a change of M that keeps its rows' sums changes p by p dM (I - M + 1 p)^-1.
    """
    law, count = chain.stationary, chain.stationary.size
    in_law = np.zeros(law.shape)
    for axis in range(law.ndim):
        row, at = divmod(axis, len(chain.group))
        if (slope := slopes.get(stationary_label(chain.group[at].name, row))) is not None:
            # The row's table is a marginal of the law over its sum along the last axis.
            joint = law.sum(axis=tuple(range(axis + 1, law.ndim)))
            slope, totals = slope[..., : joint.shape[-1]], joint.sum(axis=-1, keepdims=True)
            centred = slope - (slope * joint).sum(axis=-1, keepdims=True) / totals
            in_law += np.where(totals == 0, 0, centred / totals).reshape(
                joint.shape + (1,) * (law.ndim - axis - 1)
            )
    worth = np.linalg.solve(np.eye(count) - chain.transitions + law.ravel(), in_law.ravel()).reshape(
        law.shape
    )
    padding = (1,) * len(chain.group)
    in_step = law.reshape(law.shape + padding) * worth.reshape(padding + law.shape)
    for at, (node, axes) in enumerate(zip(chain.group, chain.axes, strict=True)):
        product = reduce(np.multiply, chain.factors[:at] + chain.factors[at + 1 :], in_step)
        slope = np.moveaxis(product, axes, range(len(axes))).sum(axis=tuple(range(len(axes), product.ndim)))
        yield node, slope


def _pull_back(coefficient: Coefficient, slope: np.ndarray, network: Network, totals: Slopes) -> None:
    """Add to each parameter's entry in `totals` what reaches it from the `slope` in one coefficient."""
    slope = slope[..., :-1] if coefficient.padded else slope
    grids = np.indices(coefficient.shape, sparse=True)
    positions = {variable.position: grid for variable, grid in zip(coefficient.finite, grids, strict=True)}
    names = {parameter.symbol: name for name, parameter in network.parameters.items()}
    for part, formula in coefficient.cells():
        elements = formula.atoms(sp.Indexed)
        plain = {element: sp.Dummy(real=True) for element in elements}
        plain |= {symbol: sp.Dummy(real=True) for symbol in formula.free_symbols if symbol in names}
        back = {symbol: leaf for leaf, symbol in plain.items()}
        for leaf, symbol in plain.items():
            amount = slope[part]
            if leaf != formula:
                partial = derivative(formula.xreplace(plain), symbol).xreplace(back)
                amount = np.where(
                    amount == 0, 0, amount * to_floats(tabulate(partial, coefficient.finite, network.values))
                )
            if leaf in elements:
                index = tuple(positions[at] if at in positions else int(at) for at in leaf.indices)
                *places, amount = np.broadcast_arrays(*index, amount)
                np.add.at(totals[names[leaf.base]], tuple(places), amount)
            else:
                totals[names[leaf]][...] += amount.sum()
