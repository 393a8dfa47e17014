"""A long table with a row for each member at each time, as the series of a dynamic ground network."""

from collections import ChainMap
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from symbcpd.errors import DataError, located
from symbcpd.formats.cells import listing
from symbcpd.formats.plates.members import LongTable, find_members, gathered, labels_in, read_tables
from symbcpd.formats.tables import as_array
from symbcpd.formats.times.columns import meaning
from symbcpd.formats.times.dates import read_dates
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
    """Each row's step, and the columns of time with a cell for each step."""
    cells, taken = table.cells, {*table.keys.values(), *network.plates.classes["nodes"]}
    others = [
        each
        for each in cells.headers
        if each not in taken and cells.whole_column(each, table.rows) is not None
    ]
    clocks = [each for each in others if meaning(each) or read_dates(cells.columns[each], False)]
    if not clocks:
        return _in_turn(table), {}
    ranks = []
    for header in clocks:
        labels, codes = labels_in(table, header, "time")
        with suppress(ValueError):
            codes = np.unique(np.array(labels, float), return_inverse=True)[1][codes]
        ranks.append(codes)
    _, first, steps = np.unique(np.column_stack(ranks), axis=0, return_index=True, return_inverse=True)
    return steps.ravel(), {header: as_array(cells.columns[header])[first] for header in clocks}


def _in_turn(table: LongTable) -> np.ndarray:
    """Without a column of time, each member's rows are its steps."""
    keys = np.column_stack([np.zeros(table.rows, int), *table.members.values()])
    _, owners, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    if counts.min() < counts.max():
        raise DataError(
            f"its members have from {counts.min()} to {counts.max()} rows, and none of the columns "
            f"{listing(table.cells.headers)} is a time. Add a column 'step' or 'date'."
        )
    steps = np.empty(table.rows, int)
    steps[np.argsort(owners.ravel(), kind="stable")] = np.arange(table.rows) % counts[0]
    return steps
