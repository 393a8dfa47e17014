"""`Stream`: online filtering and fixed-lag smoothing of data as it arrives."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symbcpd.api.arguments import checked
from symbcpd.api.results import Posterior, loglik_of, posterior_of
from symbcpd.errors import DataError, DataWarning
from symbcpd.formats.data import DataReader, encoder_of
from symbcpd.formats.times.streams import Arrivals
from symbcpd.formats.values import NumberEncoder, StateEncoder
from symbcpd.inference.core.engine import OnlineFilter
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.streaming import rows_of
from symbcpd.network.graph import STEP, Network
from symbcpd.network.observations import MISSING, Observations
from symbcpd.progress import waiting

_SCALARS = (str, int, np.integer)
_UNDATED = Arrivals(), 0
_ONE_ROW = np.ones(1, np.int64)
_ONE_ROW.flags.writeable = False


@checked
class Stream:
    """A filter for one sequence that arrives a step or a block at a time, as `Kernel.stream` gives it.

    Its memory does not grow with the number of steps. Below, y is the data and x a hidden node.

    >>> import symbcpd as sc
    >>> stream = sc.load("umbrella").compile(observed=["Umbrella"]).stream()
    >>> stream.update({"Umbrella": "yes"})["Rain"].probabilities.round(3)
    array([0.818, 0.182])
    >>> stream.rows, round(stream.loglik, 3)
    (1, -0.598)
    """

    def __init__(
        self,
        network: Network,
        reader: DataReader,
        start: Callable[[tuple[str, ...]], tuple[str, OnlineFilter]],
        lag: int,
    ) -> None:
        self._network, self._reader, self._start, self.lag = network, reader, start, lag
        self._state: OnlineFilter | None = None
        self._method = ""
        self._encoders: dict[str, StateEncoder | NumberEncoder] = {}
        self._latest = Answer(0.0, {})
        self._last = Observations({}, np.array([0]))
        self._arrivals = Arrivals()
        self.rows = 0
        """The number of steps so far, including any that the rows' dates skip."""

    @property
    def loglik(self) -> float:
        """log p(y_1..t), for all steps so far."""
        return loglik_of(self._latest)

    def update(self, row: Mapping[str, Any]) -> Posterior | None:
        """Take in step t, and return p(x_t-lag | y_1..t); or None during the first `lag` steps.

        `row` maps nodes to values, and a node that is left out is missing. The posterior has no axis of
        steps. A row that is refused leaves the stream as it was.
        """
        arrivals, skipped = _UNDATED
        if (data := self._plain(row)) is None:
            data = self._reader.read_row(row)
            if self._state is not None and data.columns.keys() != self._last.columns.keys():
                data = self._settled_reader(data).read_row(row)
            if self._network.dynamic:
                arrivals, skipped = self._arrivals.with_row(row, self._network.declared)
        self._take(data, arrivals, skipped)
        return self._posterior(skipped, data) if self.rows > self.lag else None

    def extend(self, data: Any) -> Posterior:
        """Take in many steps, in any form of data, and return together what `update` would have for each.

        >>> import symbcpd as sc
        >>> stream = sc.load("umbrella").compile().stream(lag=1)
        >>> stream.extend({"Umbrella": ["yes", "yes"]})["Rain"].probabilities.round(3)
        array([[0.883, 0.117]])
        """
        rows, table = self._reader.read_table(data)
        if self._state is not None and rows.columns.keys() != self._last.columns.keys():
            rows = self._settled_reader(rows).read(data)
        if len(rows.lengths) > 1:
            raise DataError("a stream is one sequence, but this data has several. Give each its own stream.")
        given = max(self.rows - self.lag, 0)
        if rows.order is not None and self.lag:
            raise DataError(
                "with a lag, a stream takes a row for every step, in the order of their dates. "
                "Sort the rows, and add any that is missing."
            )
        arrivals, skipped = _UNDATED
        if self._network.dynamic:
            count = int(rows.given_lengths[0])
            arrivals, skipped = self._arrivals.with_table(table, count, self._network.declared)
        with waiting("Inferring"):
            self._take(rows, arrivals, skipped)
        if rows.order is not None or skipped:
            return self._posterior(slice(skipped, skipped + rows.rows), rows)
        return self._rows(0, max(self.rows - self.lag, 0) - given)

    def pending(self) -> Posterior:
        """p(x_s | y_1..t) for the last `lag` steps s, which `update` has not yet returned.

        >>> import symbcpd as sc
        >>> stream = sc.load("umbrella").compile().stream(lag=1)
        >>> stream.update({"Umbrella": "yes"})
        >>> stream.pending()["Rain"].probabilities.round(3)
        array([[0.818, 0.182]])
        """
        count = min(self.lag, self.rows)
        return self._rows(min(self.lag + self._last.rows, self.rows) - count, count)

    def __repr__(self) -> str:
        lag = f" with lag {self.lag}" * bool(self.lag)
        if self._state is None:
            return f"<Stream{lag}: no steps yet>"
        return f"<Stream{lag}: {self.rows:,} steps, loglik {self.loglik:.6g}, by {self._method}>"

    def _repr_markdown_(self) -> str:
        return f"`{self!r}`"

    def _plain(self, row: Any) -> Observations | None:
        """The row, if it has just the observed nodes and valid values: 1.5x faster than the reader."""
        if type(row) is not dict or not row or row.keys() != self._encoders.keys():
            return None
        columns = {}
        for name, encoder in self._encoders.items():
            if (column := _plain_column(encoder, row[name])) is None:
                return None
            columns[name] = column
        return Observations(columns, _ONE_ROW)

    def _after_missing(self, data: Observations, clock: str, skipped: int) -> Observations:
        """`data` with missing values before it, for the steps that its dates skip."""
        jump = f"{clock}: the time is {skipped + 1:,} steps after that of the stream's last row"
        if self.lag or any(node.input for node in self._network.declared.values()):
            raise DataError(
                f"{jump}, but with a lag or inputs, every step needs a row. Give the rows between; "
                "or if each row is the next step, leave the dates out."
            )
        warnings.warn(f"{jump}. Those between are taken as missing values.", DataWarning, stacklevel=5)
        columns = {
            name: np.insert(each, [0] * skipped, np.nan if each.dtype.kind == "f" else MISSING, axis=0)
            for name, each in data.columns.items()
        }
        return Observations(columns, data.lengths + skipped, frozenset(columns))

    def _take(self, data: Observations, arrivals: Arrivals, skipped: int) -> None:
        """Update the engine's state. If that raises, nothing has changed."""
        if skipped:
            data = self._after_missing(data, arrivals.name, skipped)
        if self._network.counts_steps:
            data = data.with_steps(STEP, self.rows)._replace(incomplete=data.incomplete - {STEP})
        state, count = self._state, data.rows
        if state is None:
            self._method, state = self._start(tuple(data.columns))
        self._latest = state.update(data)
        if self._state is None:
            nodes = self._network.declared
            self._encoders = {name: encoder_of(nodes[name]) for name in data.columns if name in nodes}
        self._state, self._last, self._arrivals = state, data, arrivals
        self.rows += count

    def _settled_reader(self, data: Observations) -> DataReader:
        """A reader of the nodes that the first row named."""
        if extra := [name for name in data.columns if name not in self._last.columns]:
            raise DataError(
                f"row {self.rows + 1} of the stream has {extra[0]!r}, which the first row made hidden by "
                "leaving it out. List all the observed nodes in `compile(observed=...)`."
            )
        return DataReader(self._network, self._last.columns)

    def _rows(self, first: int, count: int) -> Posterior:
        shape = Observations(self._last.columns, np.array([count]))
        return self._posterior(slice(first, first + count), shape)

    def _posterior(self, rows: int | slice, data: Observations) -> Posterior:
        if accuracy := self._latest.accuracy:
            facts = {name: fact[rows] if fact.ndim else fact for name, fact in accuracy.facts.items()}
            accuracy = accuracy._replace(facts=facts, nodes=rows_of(accuracy.nodes, rows))
        loglik, nodes, withheld, *_ = self._latest
        answer = Answer(loglik, rows_of(nodes, rows), withheld, accuracy)
        return posterior_of(self._network, self._method, answer, data)


def _plain_column(encoder: StateEncoder | NumberEncoder, value: Any) -> np.ndarray | None:
    """A column of this one value; None if it needs the general reader."""
    if isinstance(encoder, StateEncoder):
        known: Any = encoder.labels if isinstance(value, str) else encoder.numbers
        is_state = isinstance(value, _SCALARS) and not isinstance(value, bool) and value in known
        return np.array([known[value]], np.int64) if is_state else None
    if encoder.size is None:
        is_number = isinstance(value, float) and math.isfinite(value) and not encoder.whole
        return np.array([value]) if is_number else None
    is_vector = type(value) is np.ndarray and value.shape == (encoder.size,) and value.dtype == float
    return column if is_vector and encoder.is_complete(column := value[None].copy()) else None
