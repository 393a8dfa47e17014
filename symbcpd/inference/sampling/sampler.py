"""`Sampler`: runs a network's sampling program, with finer grids if a `Density` needs them."""

from collections.abc import Mapping

import numpy as np

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.inference.core.faults import Fault
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.core.runtime import KEY
from symbcpd.inference.sampling.densities import GRIDS, SamplingGrid
from symbcpd.inference.sampling.program import FAULT, FAULTY_STEP, OFFSET, derive, drawn
from symbcpd.kernels.runners import Run, prepare
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

MAX_VALUES = 10**9
_CASES_AT_ONCE = 256
_MOST_NODES_IN_LANES = 32  # past this, vector code is no faster, and takes four times as long to compile


class Sampler:
    """Draws from one network. It compiles when first used."""

    def __init__(self, network: Network, backend: str | None, threads: int | None) -> None:
        self.network, self.backend, self.threads = network, backend, threads
        self._runs: dict[SamplingGrid, tuple[Run, list[Fault]]] = {}

    def check_size(self, rows: int) -> None:
        """Raise `LimitError` if a sample of so many rows is too large."""
        values = rows * sum(node.size or 1 for node in self.network.nodes.values())
        if values > MAX_VALUES:
            raise LimitError(
                f"a sample of {values:,} values is past the limit of {MAX_VALUES:,}. "
                "Draw several smaller ones, with different seeds."
            )

    def draw(
        self, key: int, lengths: np.ndarray, supplied: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Every node's column, as `Observations` holds them. `supplied` has inputs and given first rows.

        The values in a row depend only on `key`, the row's place, and the rows before it in its sequence.
        """
        nodes = self.network.nodes
        parts = lengths
        if not self.network.dynamic:
            # Cases are independent, so they are dealt out to vector lanes and threads.
            rows = int(lengths.sum())
            step = _CASES_AT_ONCE if len(nodes) <= _MOST_NODES_IN_LANES else rows
            parts = np.diff(np.arange(0, rows, step), append=rows)
        offsets = np.cumsum(parts) - parts
        inputs = {KEY.name: np.full(len(parts), key), OFFSET.name: offsets}
        inputs |= {column_of(nodes[name]).name: column for name, column in supplied.items()}

        for grid in GRIDS:
            run, faults = self._run(grid)
            outputs = run(inputs, parts, self.threads)
            codes = outputs[FAULT.name]
            if codes.max() < 0:
                return {name: outputs[drawn(node).name] for name, node in nodes.items()}
            part = int(np.argmax(codes >= 0))
            fault = faults[codes[part]]
            if not fault.finer_grid_may_cure:
                break
        row = int(offsets[part] + outputs[FAULTY_STEP.name][part])
        with located(self.network.source):
            raise ModelError(f"{Observations({}, lengths).place(row)} of the sample: {fault.message}")

    def _run(self, grid: SamplingGrid) -> tuple[Run, list[Fault]]:
        if grid not in self._runs:
            derivation = derive(self.network, grid)
            run = prepare(derivation.program, self.backend).bind(derivation.parameters)
            self._runs[grid] = run, derivation.faults
        return self._runs[grid]
