"""The body of `Kernel.sample`: it checks the seed and inputs, and labels the columns that are drawn."""

from typing import Any

import numpy as np

from symbcpd.errors import DataError, located
from symbcpd.formats.cells import listing
from symbcpd.formats.data import DataReader
from symbcpd.formats.headers import SEQUENCE
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.runtime import generator
from symbcpd.inference.sampling.groups import is_supplied
from symbcpd.inference.sampling.sampler import Sampler
from symbcpd.network.graph import STEP, Network, Node
from symbcpd.network.observations import Observations
from symbcpd.progress import waiting


@waiting("Sampling")
def sample(sampler: Sampler, steps: int, sequences: int, seed: Any, inputs: Any) -> dict[str, np.ndarray]:
    """See `Kernel.sample`."""
    nodes, lengths = sampler.network.declared, np.full(sequences, steps)
    sampler.check_size(steps * sequences)
    supplied = _supplied(sampler.network, inputs, steps, sequences)
    if sampler.network.counts_steps:
        supplied |= Observations({}, lengths).with_steps(STEP).columns
    columns = sampler.draw(int(generator(seed).integers(2**63)), lengths, supplied)
    result = {name: _spelled(node, columns[name]) for name, node in nodes.items()}
    if sequences > 1 and SEQUENCE not in nodes:
        return {SEQUENCE: np.repeat(np.arange(1, sequences + 1), steps)} | result
    return result


def _spelled(node: Node, column: np.ndarray) -> np.ndarray:
    """A column as users see it: states by their labels, and counts as integers."""
    if node.states:
        return node.decode(column)
    return column.astype(np.int64) if node.kind == "count" and np.abs(column).max() < 2**63 else column


def _supplied(network: Network, inputs: Any, steps: int, sequences: int) -> dict[str, np.ndarray]:
    """Full columns for the inputs, and for the nodes whose first rows are "given"."""
    supplied = {name: node for name, node in network.declared.items() if is_supplied(node)}
    if not supplied:
        if inputs is not None:
            raise DataError("inputs were given, but no node has `input = true`. Leave them out.")
        return {}
    started = {name: node for name, node in supplied.items() if not node.input}
    if inputs is None:
        needs = {name: f"input {name!r}" for name in supplied}
        for name, node in started.items():
            needs[name] = f'the first {node.reach} rows of {name!r}, which are "given"'
        listed = " or ".join(needs.values())
        raise DataError(f"there is no distribution for {listed:.400}. Give the values (inputs=, --inputs).")
    with located("inputs"):
        given = DataReader(network, list(started), stacked=np.full(sequences, steps)).read(inputs)
        rows = _rows(given, steps, sequences, whole=len(started) < len(supplied))
        for name, node in started.items():
            needed = min(node.reach, steps)
            if rows.shape[1] < needed or is_missing(given.columns[name][rows[:, :needed]]).any():
                advice = f"Give its first {needed} values, none of them missing."
                raise DataError(f'node {name!r} starts as "given". {advice}')
    # Later rows of a node that is only started are never read, so anything may stand there.
    padded = np.pad(rows, [(0, 0), (0, steps - rows.shape[1])]).ravel()
    return {name: column[padded] for name, column in given.columns.items()}


def _rows(given: Observations, steps: int, sequences: int, whole: bool) -> np.ndarray:
    """For each sequence of the sample, the rows of `given` that serve its first steps; with `whole`, all."""
    lengths = given.lengths
    if len(lengths) not in (1, sequences) or (whole and (lengths != steps).any()):
        raise DataError(
            f"the sequences have {listing(lengths)} rows, but the sample has {sequences} of {steps}. "
            "Give one row for each step, either once for all sequences or for each."
        )
    rows = (np.cumsum(lengths) - lengths)[:, None] + np.arange(min(steps, lengths.min()))
    return np.broadcast_to(rows, (sequences, rows.shape[1]))
