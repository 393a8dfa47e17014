"""Users' data, in any of its forms, checked against a network and divided into sequences."""

import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from symbcpd.errors import DataError, located
from symbcpd.formats.cells import is_missing_cell, listing, show, tidy, unguarded
from symbcpd.formats.codes import coded
from symbcpd.formats.files import from_file
from symbcpd.formats.headers import ColumnLayout, HeaderMatcher
from symbcpd.formats.index import index_of
from symbcpd.formats.tables import DataTable, as_array, from_memory
from symbcpd.formats.times.streams import check_follows
from symbcpd.formats.times.timeline import in_time_order
from symbcpd.formats.values import CellError, Encoded, Encoder, LoglikEncoder, NumberEncoder, StateEncoder
from symbcpd.network.graph import STEP, Network, Node
from symbcpd.network.likelihoods import LogLikelihoods, weighed_by
from symbcpd.network.observations import MISSING, Observations, name_row

Grouping = tuple[np.ndarray, list[Hashable], np.ndarray | None]

_LAYOUTS_KEPT = 64  # Remembering them reads a short table in 6 µs, for 10.


class UndeclaredLikelihoods(DataError):
    """The data has `LogLikelihoods` for a node whose values the reader expects."""


def read(
    network: Network, data: Any, lengths: Any = None, observed: Iterable[str] | None = None
) -> Observations:
    """Check a mapping of columns, a frame, or a CSV, TSV or Parquet file against `network`.

    Every node with a column is observed, unless `observed` lists those that are. Inputs always are.
    Several sequences are told apart by a `sequence` column, or by their `lengths`. For a dynamic network,
    the rows are put in the order of their dates.
    """
    return DataReader(network, observed).read(data, lengths)


class DataReader:
    """Reads data for one network. It remembers which header is which node."""

    def __init__(
        self, network: Network, observed: Iterable[str] | None = None, stacked: np.ndarray | None = None
    ) -> None:
        """Data such as inputs may hold sequences of the `stacked` lengths without telling them apart."""
        self._network, self._stacked = network, stacked
        self._inputs = [name for name, node in network.declared.items() if node.input]
        self._constant = [name for name, node in network.nodes.items() if node.static]
        self._children = {own.name: name for name, node in network.nodes.items() if (own := weighed_by(node))}
        """For each node whose column holds log-likelihoods, the node that stands for those."""
        listed = [observed] if isinstance(observed, str) else list(() if observed is None else observed)
        for name in listed:
            if not isinstance(name, str) or name not in network.nodes:
                raise DataError(
                    f"observed lists {show(name)}, which is no node. Choose from {listing(network.nodes)}."
                )
        sizes = {name: node.size for name, node in network.declared.items()}
        sizes |= {name: sizes.pop(child) for name, child in self._children.items()}
        required = {*listed, *self._inputs, *self._children} & sizes.keys()
        self._matcher = HeaderMatcher(sizes, required, settled=observed is not None)
        self._layouts: dict[Hashable, ColumnLayout] = {}
        self._encoders: dict[str, Encoder] = {}

    def read(self, data: Any, lengths: Any = None) -> Observations:
        """See `symbcpd.formats.data.read`. What is already read passes through."""
        if type(data) is dict:
            return self.check(DataTable(tuple(data), data), lengths, "")
        return self.read_table(data, lengths)[0]

    def read_table(self, data: Any, lengths: Any = None) -> tuple[Observations, DataTable]:
        """The checked data, and its columns as they were given."""
        if isinstance(data, Observations):
            return data, DataTable((), {})
        source = os.fsdecode(data) if isinstance(data, str | os.PathLike) else None
        with located(source or ""):
            table = from_memory(data) if source is None else from_file(source, self._matcher.wants)
            return self.check(table, lengths, source or ""), table

    def read_row(self, row: Mapping[str, Any]) -> Observations:
        """One time step, as a mapping from node to value. A node that is left out is missing in it."""
        if not hasattr(row, "items"):
            raise DataError(f"a row is a mapping from node name to value, not {show(row)}.")
        columns = {header: _one_row(cell) for header, cell in row.items()}
        if self._matcher.settled:
            columns |= {name: [None] for name in self._matcher.unnamed(columns)}
        if not columns and not self._inputs:
            return Observations({}, np.array([1]))
        return self.read(columns)

    def read_inputs(self, inputs: Any, steps: int, data: Observations, table: DataTable) -> Observations:
        """The input nodes' values for the `steps` after each sequence of `data`, which came from `table`."""
        given = self._read_inputs(inputs, steps, data, table)
        if self._network.counts_steps:
            return given._replace(lengths=np.full(len(data.lengths), steps)).with_steps(STEP, data.lengths)
        return given

    def _read_inputs(self, inputs: Any, steps: int, data: Observations, table: DataTable) -> Observations:
        lengths = np.full(len(data.lengths), steps)
        rows = steps * len(lengths)
        if not self._inputs:
            if inputs is not None:
                raise DataError("inputs were given, but no node has `input = true`. Leave them out.")
            return Observations({}, np.array([rows]))
        if inputs is None:
            fix = f"Give their values for the {rows} new steps (inputs=, --inputs)."
            raise DataError(f"the model has inputs ({listing(self._inputs)}). {fix}")
        with located("inputs"):
            given, own = DataReader(self._network, observed=(), stacked=lengths).read_table(inputs)
            if (count := given.rows) != rows:
                raise DataError(f"there are {count} rows, but {rows} are needed. Give one for each step.")
            if len(lengths) == 1 and self._network.dynamic:
                check_follows((table, int(data.given_lengths[0])), (own, rows), self._network.declared)
            return _by_label(given, data, steps)

    def check(self, table: DataTable, lengths: Any, source: str) -> Observations:
        """Check and encode a table's columns, and order its rows. `source` is its file, if it has one."""
        data = self._checked(table, lengths, source)
        for name in self._constant:
            data = _with_constant(data, name) if name in data.columns else data
        return data.with_steps(STEP) if self._network.counts_steps else data

    def _checked(self, table: DataTable, lengths: Any, source: str) -> Observations:
        if (layout := self._layouts.get(key := (table.headers, bool(source)))) is None:
            layout = self._matcher.match(*key)
            if len(self._layouts) < _LAYOUTS_KEPT:
                self._layouts[key] = layout
        columns, lacking, rows = {}, [], -1
        for name, header in layout.nodes.items():
            name = self._children.get(name, name)
            columns[name], has_missing = self._encode(table, name, header)
            if has_missing:
                lacking.append(name)
            if len(columns[name]) != rows:
                rows = _common_length(columns)

        labels = order = None
        if lengths is not None:
            lengths = _checked_lengths(lengths, rows)
        if layout.sequence is not None:
            lengths, labels, order = _sequences(table, layout.sequence, columns, lengths)
            if order is not None:
                columns = {name: column[order] for name, column in columns.items()}
        elif lengths is None:
            is_stacked = self._stacked is not None and self._stacked.sum() == rows
            lengths = self._stacked if is_stacked else np.array([rows], np.int64)
        index = table.pandas_index(rows)
        if index is not None and type(table.columns) is dict:
            _check_aligned(table, layout, index)
        if index is not None and len(lengths) == 1 and labels is None and self._network.dynamic:
            _check_one_series(index)
        data = Observations(columns, lengths, frozenset(lacking), labels, order, source, table.lines, index)
        if not layout.unread and index is None:
            return data
        timeline = None
        if rows > 1 and self._network.dynamic:
            data, timeline = in_time_order(
                data, table, layout.unread, self._inputs, self._stacked is not None
            )
        return data._replace(row_index=index_of(table, layout.unread, rows, timeline))

    def _encode(self, table: DataTable, name: str, header: Hashable | list[Hashable]) -> Encoded:
        if type(header) is list:
            component = NumberEncoder(name, None, self._network.nodes[name].kind == "count")
            parts = {part: self._encode_column(table, name, part, component) for part in header}
            _common_length({part: column for part, (column, _) in parts.items()})
            columns, incomplete = zip(*parts.values(), strict=True)
            return np.stack(columns, axis=1), any(incomplete)
        if (encoder := self._encoders.get(name)) is None:
            encoder = self._encoders[name] = encoder_of(self._network.nodes[name])
        return self._encode_column(table, name, header, encoder)

    def _encode_column(self, table: DataTable, name: str, header: Any, encoder: Encoder) -> Encoded:
        given = table.columns[header]
        if type(given) is LogLikelihoods and not isinstance(encoder, LoglikEncoder):
            raise UndeclaredLikelihoods(
                f"column {header!r} holds LogLikelihoods. Declare them: compile(likelihoods=[{name!r}])."
            )
        short = coded(given) if isinstance(encoder, StateEncoder) else None
        if isinstance(encoder, NumberEncoder) and (numbers := table.numbers(header)) is not None:
            given = numbers
        try:
            cells = as_array(given) if short is None else short.cells
            if not cells.size:
                raise DataError("it is empty. Give at least one row.")
            if cells.dtype.kind in "cmMV":
                raise DataError(f"its values are of type {cells.dtype}. Make them real numbers or labels.")
            column, has_missing = encoder.encode(cells, table.numerals)
            if has_missing and name in self._inputs:
                incomplete = np.isnan(column) if column.dtype.kind == "f" else column == MISSING
                message = f"node {name!r} is an input, which cannot be missing. Give it in every row."
                raise CellError(message, int(np.argwhere(incomplete)[0, 0]))
        except DataError as error:
            if short is not None and isinstance(error, CellError):
                error.row = int(np.argmax(short.codes == error.row))
            raise _in_column(error, header, table) from None
        return column if short is None else column.take(short.codes), has_missing


def encoder_of(node: Node) -> Encoder:
    if own := weighed_by(node):
        return LoglikEncoder(own.name, node.size, whole=False)
    if node.states is not None:
        return StateEncoder(node.name, node.states)
    return NumberEncoder(node.name, node.size, whole=node.kind == "count")


def _one_row(cell: Any) -> Any:
    return LogLikelihoods(np.asarray(cell)[None]) if isinstance(cell, LogLikelihoods) else [cell]


def _in_column(error: DataError, header: Hashable, table: DataTable) -> DataError:
    row = f", {name_row(error.row, table.lines)}" if isinstance(error, CellError) else ""
    return DataError(f"column {header!r}{row}: {error}")


def _by_label(given: Observations, data: Observations, steps: int) -> Observations:
    """Inputs with their sequences in the order of the data's. A label matches as text, as from a file."""
    if (given.lengths != steps).any():
        raise DataError(f"the sequences have {listing(given.lengths)} rows. Give {steps} for each.")
    if given.labels is None or data.labels is None:
        return given
    places = {key: at for at, label in enumerate(given.labels) for key in (label, str(label))}
    order = np.array([places.get(label, places.get(str(label), -1)) for label in data.labels])
    if order.min() < 0:
        absent = show(data.labels[int(order.argmin())])
        raise DataError(f"no row belongs to the data's sequence {absent}. Name the sequences as it does.")
    rows = (steps * order[:, None] + np.arange(steps)).ravel()
    return Observations({name: column[rows] for name, column in given.columns.items()}, given.lengths)


def _check_aligned(table: DataTable, layout: ColumnLayout, index: Any) -> None:
    """Refuse pandas series with other dates, or the same labels in another order: they join by position."""
    series = [(header, column.index) for header, column in table.columns.items() if hasattr(column, "iloc")]
    for header, own in series[1:]:
        if header in layout.unread or own.equals(index):
            continue
        are_dated = all(
            each.dtype.kind == "M" or each.dtype.name.startswith("period") for each in (own, index)
        )
        if are_dated or (own.is_unique and index.is_unique and own.isin(index).all()):
            difference = "other dates in" if are_dated else "another order in"
            raise DataError(
                f"column {header!r} has {difference} its index than {series[0][0]!r} has. "
                "Join them first, with pandas.DataFrame(data)."
            )


def _with_constant(data: Observations, name: str) -> Observations:
    """The data with a static node's value, wherever a sequence has it, in all of that sequence's rows."""
    column, starts = data.columns[name], np.cumsum(data.lengths) - data.lengths
    filled = np.fmax.reduceat(column, starts).repeat(data.lengths, axis=0)
    is_given, is_known = (~np.isnan(x) if x.dtype.kind == "f" else x != MISSING for x in (column, filled))
    for row in np.argwhere(is_given & (column != filled))[:1, 0]:
        raise DataError(
            f"{data._replace(source='').place(int(row))}: node {name!r} is static, but another row of the "
            "sequence has another value. Give it one value in each sequence."
        )
    incomplete = data.incomplete - {name} if is_known.all() else data.incomplete
    return data._replace(columns={**data.columns, name: filled}, incomplete=incomplete)


def _check_one_series(index: Any) -> None:
    """Refuse the result of `pandas.concat` with keys, whose unnamed level tells several series apart."""
    if index.nlevels > 1 and index.names[-1] is None and index.get_level_values(-1).has_duplicates:
        raise DataError(
            "the index has several levels, and its last starts again, as for several series. "
            "Name the level that tells them apart 'sequence'; or for one series, drop the index."
        )


def _common_length(columns: Mapping[Any, np.ndarray]) -> int:
    rows = len(next(iter(columns.values())))
    for name, column in columns.items():
        if len(column) != rows:
            raise DataError(
                f"column {name!r} has {len(column)} rows, but {next(iter(columns))!r} has {rows}. "
                "Give each a value in every row, with None or NaN where it is missing."
            )
    return rows


def _sequences(table: DataTable, header: Hashable, columns: Mapping, lengths: np.ndarray | None) -> Grouping:
    """The sequences that a column names, which must agree with any `lengths`."""
    column = as_array(table.columns[header]).reshape(-1)
    _common_length({**columns, header: column})
    try:
        found, labels, order = _group(column)
    except CellError as error:
        raise _in_column(error, header, table) from None
    if lengths is not None and (order is not None or not np.array_equal(lengths, found)):
        raise DataError(f"lengths and the column {header!r} divide the rows differently. Give only one.")
    return found, labels, order


def _checked_lengths(lengths: Any, rows: int) -> np.ndarray:
    """The lengths as int64, if they are positive and cover the rows exactly."""
    try:
        given = np.asarray(lengths).reshape(-1)
    except ValueError:
        given = np.array([None])
    kind = given.dtype.kind
    if not (kind in "iu" or (kind == "f" and np.array_equal(given, np.floor(given)))) or not len(given):
        raise DataError(f"lengths is {show(lengths)}. Give a whole number of rows for each sequence.")
    shortest = given.argmin()
    if given[shortest] < 1:
        raise DataError(f"lengths[{shortest}] is {given[shortest]}. A sequence needs at least one row.")
    if given[given.argmax()] > rows or given.sum() != rows:  # The first test keeps the sum from wrapping.
        total = sum(given.tolist())
        raise DataError(f"lengths add up to {total}, but the data has {rows} rows. Correct them.")
    return given.astype(np.int64)


def _group(column: np.ndarray) -> Grouping:
    """The lengths and labels of the sequences that a column names, in order of first appearance.

    Where they are interleaved, also the order of rows that lays them end to end.

    >>> _group(np.array(["b", "a", "b"]))
    (array([2, 1]), ['b', 'a'], array([0, 2, 1]))
    """
    try:
        starts = np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1]]))
    except (TypeError, ValueError):  # pandas' NA cannot be compared.
        starts = np.arange(len(column))
    numbers: dict[Hashable, int] = {}
    of_run = []
    for start, label in zip(starts.tolist(), column[starts].tolist(), strict=True):
        label = unguarded(tidy(label)) if isinstance(label, str) else label
        is_name = type(label) is int or (isinstance(label, str) and label)  # "NA" may be North America.
        if not is_name and (is_missing_cell(label) or not isinstance(label, Hashable)):
            raise CellError(f"{show(label)} names no sequence. Say in every row which it belongs to.", start)
        of_run.append(numbers.setdefault(label, len(numbers)))
    run_lengths = np.diff(starts, append=len(column))
    if len(numbers) == len(starts):
        return run_lengths, list(numbers), None
    of_row = np.repeat(of_run, run_lengths)
    return np.bincount(of_row), list(numbers), np.argsort(of_row, kind="stable")
