"""A long table with a row for each member at each time, as the series of a dynamic ground network."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from symbcpd.errors import DataError, located
from symbcpd.formats.cells import listing
from symbcpd.formats.plates.members import LongTable, find_members, gathered, labels_in, read_tables
from symbcpd.formats.tables import as_array
from symbcpd.formats.times.columns import Clock, clocks_of, meaning
from symbcpd.inference.core.missing import is_missing
from symbcpd.network.graph import Network, Node
from symbcpd.network.plates.grounding import ground_names
from symbcpd.network.plates.structure import TOP, Population


def read_series(
    network: Network, data: Any, observed: Iterable[str] | None = None
) -> tuple[Population, dict[Hashable, np.ndarray]]:
    """The members, and the ground network's data: the columns of time, and one for each observed node."""
    plates, tables = network.plates, read_tables(network, data, observed)
    if any(table.owner is not None for table in tables):
        raise DataError("a dynamic model takes one long table. Join the tables, with a column of time.")
    population, wide = Population(plates, {}, {}, {}), dict[Hashable, np.ndarray]()
    for plate in plates.plates:
        for table in tables:
            _add_key(table, plate, population)
        find_members(plate, tables, population)
    for table in tables:
        with located(table.place):
            steps, wide = _steps(table, network)
        count, table.members[TOP] = int(steps.max()) + 1, np.zeros(table.rows, int)
        for name, values in table.values.items():
            node, plate = network.nodes[name], plates.home[name]
            if plate not in table.members:
                raise DataError(f"{table.place}: it has {name!r}, but no column {plate!r}. Add one.")
            key, labels = plate or "the data", population.labels.get(plate, [""])
            cells: list[Hashable] = [
                f"{label} at step {at}".strip() for label in labels for at in range(count)
            ]
            part = LongTable(
                table.place, None, table.cells, members={key: table.members[plate] * count + steps}
            )
            column: Any = gathered([(part, values)], key, name, Population(plates, {key: cells}, {}, {}))
            population.columns[name] = column
            for ground, series in zip(
                ground_names(population, name), np.split(column, len(labels)), strict=True
            ):
                if not is_missing(series).all():
                    wide[ground] = spelled(node, series)
    return population, wide


def spelled(node: Node, column: np.ndarray) -> np.ndarray:
    """An encoded column as data again."""
    return np.array([*node.shown_states, None], object)[column] if node.states else column


def _add_key(table: LongTable, name: str, population: Population) -> None:
    """Rows are steps here, so a plate without a column has a member for each combination of its links."""
    plate = population.plates.plates[name]
    if name in table.keys or plate.members or plate.each > 1:
        return
    if not plate.links or not all(link in table.members for link in plate.links):
        raise DataError(f"{table.place}: it has no column {name!r}. Add one, with each row's member.")
    parts = (np.array(population.labels[link], str)[table.members[link]].tolist() for link in plate.links)
    column = np.array(list(map(",".join, zip(*parts, strict=True))), object)
    table.cells = table.cells._replace(columns=ChainMap({name: column}, table.cells.columns))
    table.keys[name] = name


def _steps(table: LongTable, network: Network) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
    """Each row's step, in time order, and the columns of time with a cell for each step."""
    cells, taken = table.cells, {*table.keys.values(), *network.plates.classes["nodes"]}
    keys = np.column_stack([np.zeros(table.rows, int), *table.members.values()])
    owners = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    others = [
        each
        for each in cells.headers
        if each not in taken and cells.whole_column(each, table.rows) is not None
    ]
    clocks = clocks_of(cells, others, table.rows)
    timed = [each for each in others if meaning(each) or any(each in clock.headers for clock in clocks)]
    columns = {header: as_array(cells.columns[header]) for header in timed}
    for steps, clock in _orders(table, clocks, timed, owners):
        # What stays the same in each member's rows, such as a date of birth, is no clock.
        if owners.max() + 1 < table.rows and _determines(owners, steps):
            continue
        if clock and not columns.keys() >= set(clock.headers):
            columns["date"] = as_array(clock.column)
        first = np.unique(steps, return_index=True)[1]
        return steps, {
            header: column[first]
            for header, column in columns.items()
            if (clock and header in clock.headers) or _determines(steps, column.astype(str))
        }
    return _in_turn(table, owners), {}


def _orders(
    table: LongTable, clocks: list[Clock], timed: list[Hashable], owners: np.ndarray
) -> Iterator[tuple[np.ndarray, Clock | None]]:
    """The rows' steps by each clock, the best first; then by the labels in any other column of time."""
    for clock in sorted((each for each in clocks if each.readings), key=lambda each: each.priority):
        times = min(clock.readings, key=lambda each: np.nanmax(each.elapsed) - np.nanmin(each.elapsed))
        steps = np.unique(times.elapsed, return_inverse=True)[1]
        if (lacking := np.isnan(times.elapsed)).any() and not _determines(owners, steps):
            raise DataError(
                f"{clock.name}, {table.row(lacking.argmax())}: it gives no time. Give one, or drop the row."
            )
        yield _unwrapped(steps, owners) if times.period else steps, clock
    for header in (each for each in timed if meaning(each)):
        yield labels_in(table, header, "time")[1], None


def _determines(groups: np.ndarray, values: np.ndarray) -> bool:
    """Whether the values are the same within each group."""
    return bool((values == values[np.unique(groups, return_index=True)[1][groups]]).all())


def _unwrapped(steps: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """A clock that starts again, as the months 11, 12, 1 do, begins where that puts all rows in order."""
    order = np.argsort(owners, kind="stable")
    is_next = np.diff(owners[order]) == 0
    for start in range(count := steps.max() + 1):
        if (np.diff((turned := (steps - start) % count)[order])[is_next] >= 0).all():
            return turned
    return steps


def _in_turn(table: LongTable, owners: np.ndarray) -> np.ndarray:
    """Without a column of time, each member's rows are its steps."""
    counts = np.bincount(owners)
    if counts.min() < counts.max():
        raise DataError(
            f"its members have from {counts.min()} to {counts.max()} rows, and none of the columns "
            f"{listing(table.cells.headers)} is a time. Add a column 'step' or 'date'."
        )
    steps = np.empty(table.rows, int)
    steps[np.argsort(owners, kind="stable")] = np.arange(table.rows) % counts[0]
    return steps
