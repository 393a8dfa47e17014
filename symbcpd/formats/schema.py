"""Infers a table's variables and their states from its cells, for structure learning, which has no model."""

import math
import os
import re
from collections import ChainMap, Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from symbcpd.errors import DataError, located
from symbcpd.formats.cells import is_missing_cell, listing, tidy, unguarded, warn
from symbcpd.formats.codes import Coded, coded
from symbcpd.formats.data import DataReader
from symbcpd.formats.files import from_file
from symbcpd.formats.headers import is_sequence
from symbcpd.formats.labels import MOST_LABELS, MOST_NUMERIC_STATES, StrayCellError, are_few, states_of
from symbcpd.formats.tables import INDEX_PREFIX, DataTable, as_array, from_memory
from symbcpd.formats.times.columns import DATES, YEARS, counter, meaning
from symbcpd.formats.times.dates import read_dates
from symbcpd.formats.times.timeline import in_time_order
from symbcpd.formats.values import NumberEncoder
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network, Node
from symbcpd.network.layout import plain
from symbcpd.network.observations import Observations, name_row
from symbcpd.network.reading import read_network
from symbcpd.network.variables import Variable

_PEEKED = 4 * MOST_LABELS
_ID = re.compile(r"(^|[\W_])(?i:(u|uu|gu)?id|identifier)$|[a-z\d]I[Dd]$")
_LARGE = 10**5
_STRONG_EVIDENCE = 8.0  # a log-likelihood ratio that arises by accident once in thousands of times


def read_without_model(
    data: Any,
    lengths: Any,
    nodes: Sequence[str] | None,
    states: Mapping[str, Any],
    dynamic: bool | None = None,
) -> tuple[tuple[Variable, ...], Observations]:
    """A variable for each column, or each of `nodes`, and the data checked against those.

    `states` says what a column's states are, or with None that it is continuous. The rows are put in the
    order of their dates if they are `dynamic`, as by default they are where there are sequences.
    """
    source = os.fsdecode(data) if isinstance(data, str | os.PathLike) else ""
    with located(source):
        table = from_file(source, None) if source else from_memory(data)
        if dynamic is None:
            dynamic = lengths is not None or any(map(is_sequence, table.headers))
        headers = _headers(table)
        for name in (*(nodes or ()), *states):
            if not isinstance(name, str) or name not in headers:
                raise DataError(f"there is no column {name!r:.80}. Choose from {listing(headers)}.")
        if nodes is None:
            nodes = [key for key in headers if key in states or not _is_dates(table, headers[key], dynamic)]
        declared, shortened = {}, {}
        for name in nodes:
            if states.get(name) is not None:
                declared[name] = {"input": True, "states": plain(states[name])}
                continue
            column = _cells(table, headers[name])
            declared[name] = {"input": True} | _kind(column, table, name, name in states)
            if "states" in declared[name] and len(column.cells) < len(column.codes):
                shortened[headers[name]] = column
        if not declared:
            raise DataError("there is no column to learn from. Give each variable one.")
        variables = tuple(node.lagged(0) for node in read_network({"nodes": declared}).nodes.values())
        # An input may have no missing values, so each gets a CPD, which nothing reads.
        blank = {v.name: Node(v.name, v.kind, v.states, v.size, cpd=Cpd(v, ())) for v in variables}
        short = table._replace(columns=ChainMap(shortened, table.columns))
        rows = DataReader(Network(blank), tuple(blank)).check(short, lengths, source)
        if dynamic:
            # A variable may be called month or period, and is no clock if it has fewer states than rows.
            most = rows.lengths.max() / 2
            finite = {headers[v.name] for v in variables if v.states and len(v.states) <= most}
            others = [each for each in table.headers if each not in finite and not is_sequence(each)]
            rows, _ = in_time_order(rows, table, others, inputs=(), may_repeat=False)
        return variables, rows


def _headers(table: DataTable) -> dict[str, Hashable]:
    """Each variable's header, by its name. The unnamed column of R's and pandas' row names is left out."""
    named = {tidy(str(each)): each for each in table.headers if not is_sequence(each)}
    if table.lines is not None:
        named = {unguarded(name): header for name, header in named.items()}
    return {name: header for name, header in named.items() if name and not name.startswith(INDEX_PREFIX)}


def _is_dates(table: DataTable, header: Hashable, dynamic: bool) -> bool:
    """Whether a column says when its rows were observed. In a static model, a few dates may be labels."""
    if table.headers.count(header) > 1 or getattr(column := table.columns[header], "ndim", 1) != 1:
        return False
    readings = read_dates(column, meaning(header) in DATES)
    if not readings and meaning(header) in DATES:
        numbers = counter(table, header, column, "", "date")
        readings = [each for each in (numbers.readings if numbers else ()) if each.local is not None]
    if not readings:
        return False
    if dynamic and readings[0].local is not None and len(np.unique(readings[0].elapsed)) > 2:
        return True
    return len(np.unique(readings[0].elapsed)) > MOST_NUMERIC_STATES or as_array(column).dtype.kind in "mM"


def _cells(table: DataTable, header: Any) -> Coded:
    """A column as numbers if it plainly is, and else dictionary-encoded where that is shorter."""
    column = table.columns[header]
    # Only a column of few different cells may be one of labels that look like numbers.
    is_varied = table.lines is not None and len(column[:_PEEKED].unique()) > MOST_LABELS
    cells = table.numbers(header) if is_varied else None
    if cells is None and (short := coded(column)) is not None:
        return short
    cells = as_array(column) if cells is None else cells
    return Coded(cells, np.arange(len(cells) if cells.ndim else 0))


def _kind(column: Coded, table: DataTable, name: str, is_continuous: bool) -> dict[str, Any]:
    """What a model file would say of the column's node: its `states`, its `size`, or neither."""
    cells, codes = column
    if size := _size(cells):
        return {"size": size}
    try:
        if cells.ndim != 1 or not len(cells):
            raise DataError("it has no rows, or a whole table in each. Give it a value or vector in each.")
        found = None if is_continuous else _states(cells, codes, table, name)
    except StrayCellError as stray:
        if cells.dtype.kind not in "iuf" and isinstance(stray.cell, np.floating):
            cells = _numbers(cells, table)
        row = int(np.array([_tidied(cell) == stray.cell for cell in cells.tolist()])[codes].argmax())
        raise DataError(f"column {name!r}, {name_row(row, table.lines)}: {stray}") from None
    except DataError as error:
        raise DataError(f"column {name!r}: {error}") from None
    return {} if found is None else {"states": plain(found)}


def _size(cells: np.ndarray) -> int | None:
    """The length of the vectors that a column holds, if it does."""
    if cells.ndim == 2 and len(cells):
        return cells.shape[1]
    if cells.ndim != 1 or cells.dtype != object:
        return None
    first = next((cell for cell in cells if not is_missing_cell(cell)), None)
    return len(first) if isinstance(first, list | tuple | np.ndarray) else None


def _states(cells: np.ndarray, codes: np.ndarray, table: DataTable, name: str) -> list[Any] | None:
    """The states of a column whose row k holds `cells[codes[k]]`; None if it is continuous."""
    if cells.dtype.kind not in "biufOUT":
        raise DataError(f"its values are of type {cells.dtype}. Convert them, or leave it out with `nodes`.")
    if cells.dtype.kind not in "iuf":
        counts = Counter[Any]()
        try:
            if len(cells) == len(codes):
                pairs: Any = Counter(cells.tolist()).items()
            else:
                pairs = zip(cells.tolist(), np.bincount(codes).tolist(), strict=True)
            for cell, count in pairs:
                counts[_tidied(cell)] += count
        except TypeError:
            raise DataError("it holds lists among single values. Give it one kind.") from None
        text = None if table.lines is None else table.text
        if (found := states_of(counts, table.numerals, text, name)) is not None:
            return found
    return _numeric_states(cells, codes, table, name)


def _tidied(cell: Any) -> Any:
    cell = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    return tidy(cell) if isinstance(cell, str) else None if is_missing_cell(cell) else cell


def _numbers(cells: np.ndarray, table: DataTable) -> np.ndarray:
    return NumberEncoder("", None, whole=False).encode(cells, table.numerals)[0]


def _numeric_states(cells: np.ndarray, codes: np.ndarray, table: DataTable, name: str) -> list[Any] | None:
    numbers = cells.astype(float) if cells.dtype.kind in "iuf" else _numbers(cells, table)
    values = np.unique(numbers[np.isfinite(numbers)])
    if not len(values):
        raise DataError("it has no value in any row. Leave it out with `nodes`.")
    is_whole = values == np.floor(values)
    if len(values) <= MOST_NUMERIC_STATES and are_few(set(values.tolist())):
        if np.abs(values).max() >= 2**53:  # Floats would merge neighbours.
            exact = {str(cell).strip() for cell in cells[np.isfinite(numbers)].tolist()}
            if len(exact) <= MOST_NUMERIC_STATES and all(each.lstrip("-").isdigit() for each in exact):
                return sorted(map(int, exact))
        return [int(value) if is_whole.all() else value for value in values.tolist()]
    if is_whole.all():
        _check_quantity(numbers[codes], values, name)
    elif 1 < is_whole.sum() == len(values) - 1 <= MOST_NUMERIC_STATES:
        odd = values[is_whole.argmin()]
        if (numbers[codes] == odd).sum() == 1 and len(codes) >= 10 * len(values):
            fix = "Correct it; or if the column is continuous, give it None in `states` (--continuous)."
            raise StrayCellError(odd, f"is the only fraction among a few whole numbers. {fix}")
    return None


def _check_quantity(column: np.ndarray, values: np.ndarray, name: str) -> None:
    """Refuse identifiers, and warn of what may be. `values` are the column's distinct ones, in order.

    The numbers alone can seldom tell: prices can be as even as account numbers. So a column is refused only
    if its name ends in "id", or if it just numbers the rows.
    """
    column = column[np.isfinite(column)]
    is_named = _ID.search(name)
    if not is_named and (meaning(name) or (values[0] >= YEARS[0] and values[-1] <= YEARS[1])):
        return
    fix = "Leave it out with `nodes`, or give it None in `states` if it is a quantity."
    if is_named or (np.diff(column) == 1).all():
        raise DataError(f"its whole numbers look like identifiers. {fix}")
    count, span = len(values), values[-1] - values[0] + 1
    # As in the birthday problem, this many measurements in so short a span would repeat.
    never_repeats = count == len(column) and count**2 / (2 * span) > _STRONG_EVIDENCE
    uniform_over_normal = count * math.log((values / span).std() * math.sqrt(2 * math.pi * math.e))
    if never_repeats or (np.median(np.abs(values)) >= _LARGE and uniform_over_normal > _STRONG_EVIDENCE):
        warn(f"column {name!r}: its whole numbers may be identifiers, but are taken for a quantity. {fix}")
