"""Long tables, one for all plates or one for each, as the members of a model's plates."""

import math
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from symbcpd.errors import DataError, LimitError, located
from symbcpd.formats.cells import is_missing_cell, listing, show, tidy, unguarded, warn
from symbcpd.formats.data import DataReader
from symbcpd.formats.files import from_file
from symbcpd.formats.headers import HeaderMatcher, is_sequence, nearly
from symbcpd.formats.tables import DataTable, as_array, from_memory
from symbcpd.inference.core.missing import is_missing
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network
from symbcpd.network.observations import MISSING, name_row
from symbcpd.network.plates.reading import MAX_MEMBERS
from symbcpd.network.plates.structure import TOP, Plates, Population
from symbcpd.symbolic.reader import suggestion

_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".gz")


@dataclass
class LongTable:
    """A table, and what has been read from it."""

    place: str  # as a message names it
    owner: str | None  # the plate of which each row is one member; None for the one table of all plates
    cells: DataTable
    keys: dict[str, Hashable] = field(default_factory=dict)  # the header of each plate's column
    values: dict[str, np.ndarray] = field(default_factory=dict)
    members: dict[str, np.ndarray] = field(default_factory=dict)  # by plate, the member of each row
    rows: int = 0
    others: tuple[Hashable, ...] = ()  # the headers that name no plate

    def row(self, position: Any) -> str:
        return name_row(int(position), self.cells.lines)


def read_population(network: Network, data: Any, observed: Iterable[str] | None = None) -> Population:
    """Check a table, a mapping from plate to table, or a folder with a file for each plate.

    Every node with a column is observed, unless `observed` lists those that are. Inputs always are.
    """
    plates: Plates = network.plates
    nodes, tables = _declared(network), read_tables(network, data, observed)
    population = Population(plates, {}, {}, {}, all(table.owner in (None, TOP) for table in tables))
    for plate in plates.plates:
        find_members(plate, tables, population)
    for name, node in nodes.items():
        _gather_node(name, tables, population)
        column, plate = population.columns.get(name), plates.home[name]
        if column is None and (node.input or name in (observed or ())):
            raise DataError(f"node {name!r} must be given, but no column has its name. Add one.")
        if column is not None and node.input and len(lacking := np.argwhere(is_missing(column))):
            member = f" for {plate} {population.labels[plate][lacking[0, 0]]!r}" if plate else ""
            raise DataError(f"node {name!r} is an input, but is missing{member}. Give its value.")
    return population


def _declared(network: Network) -> dict[str, Any]:
    plates = network.plates
    return {name: network.nodes[name] for name in plates.classes["nodes"] if name not in plates.aggregates}


def read_tables(network: Network, data: Any, observed: Iterable[str] | None) -> list[LongTable]:
    """The tables, with their plates' columns found and their nodes' columns encoded."""
    nodes, listed = (
        _declared(network),
        None if observed is None else [network.node(name).name for name in observed],
    )
    wanted = {name for name, node in nodes.items() if listed is None or name in listed or node.input}
    tables = _tables(data, network.plates, nodes)
    for table in tables:
        with located(table.place):
            _read_columns(table, network.plates, Network(nodes), wanted)
    if observed is None and all(nodes[name].input for table in tables for name in table.values):
        for table in (each for each in tables if len(each.others) > len(each.values)):
            raise DataError(
                f"{table.place}: none of the columns {listing(table.others)} is a random node. Name them "
                f"after the nodes that they observe, among {listing(nodes)}."
            )
    return tables


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping | str | os.PathLike) or hasattr(value, "columns") or _is_records(value)


def _is_records(value: Any) -> bool:
    return isinstance(value, np.ndarray) and bool(value.dtype.names)


def _tables(data: Any, plates: Plates, nodes: Mapping[str, Any]) -> list[LongTable]:
    if isinstance(data, str | os.PathLike) and (folder := Path(data).expanduser()).is_dir():
        files = [each for each in sorted(folder.iterdir()) if each.suffix.lower() in _ENDINGS]
        data = {}
        for plate, file in product(plates.plates, files):
            if (
                file.name.partition(".")[0].casefold() == plate.casefold()
                and data.setdefault(plate, file) != file
            ):
                raise DataError(f"{folder}: two files have the name of plate {plate!r}. Keep one.")
        if not data:
            raise DataError(f"{folder}: no file has the name of a plate. Add {min(plates.plates)}.csv.")
    matcher = HeaderMatcher({name: node.size for name, node in nodes.items()}, set(), settled=False)
    read = partial(_table, plates, matcher.wants)
    if not isinstance(data, Mapping):
        return [] if data is None else [read(None, data)]
    single = {
        name: [value]
        for name, value in data.items()
        if name in nodes and plates.home[name] == TOP and np.ndim(value) == bool(nodes[name].size)
    }
    rest = {name: value for name, value in data.items() if name not in single}
    tables = [LongTable("the data", TOP, from_memory(single))] if single else []
    if not any(map(_is_table, rest.values())):
        return tables + ([read(None, rest)] if rest else [])
    for name, value in rest.items():
        if name not in plates.plates or not _is_table(value):
            raise DataError(
                f"{show(name)} is not a plate with its table.{suggestion(str(name), plates.plates)} Give one "
                f"long table, or a table for each of {listing(plates.plates)}."
            )
    return tables + [read(name, value) for name, value in rest.items()]


def _table(plates: Plates, is_node: Callable[[str], bool], owner: str | None, given: Any) -> LongTable:
    is_file = isinstance(given, str | os.PathLike)
    place = os.fsdecode(given) if is_file else f"table {owner!r}" if owner else "the table"
    with located(place):
        if not is_file:
            return LongTable(place, owner, from_memory(given))
        keys = {tidy(plate).casefold() for plate in plates.plates}
        cells = from_file(place, is_node, lambda header: tidy(header).casefold() in keys)
        return LongTable(place, owner, cells)


def _read_columns(table: LongTable, plates: Plates, network: Network, wanted: set[str]) -> None:
    """Find the plates' columns, and encode those of the nodes."""
    cells = table.cells
    for plate in plates.plates:
        alike = [each for each in cells.headers if tidy(str(each)).casefold() == tidy(plate).casefold()]
        alike = [each for each in alike if each == plate] or [
            each for each in alike if each not in network.nodes
        ]
        if len(alike) > 1:
            raise DataError(f"the columns {listing(alike)} both name the members of {plate!r}. Keep one.")
        table.keys |= {plate: alike[0]} if alike else {}
    table.others = others = tuple(each for each in cells.headers if each not in table.keys.values())
    for header, plate in product(others, plates.plates):
        if is_sequence(header) and header not in network.nodes:
            raise DataError(f"the column {header!r} has no meaning with plates. Make it a plate, or drop it.")
        is_lacking = plate not in table.keys and any(plate in each.links for each in plates.plates.values())
        if is_lacking and header not in network.nodes and nearly(str(header), plate):
            raise DataError(f"the column {header!r} is nearly the plate {plate!r}. Rename it, or drop it.")
    matcher = HeaderMatcher({name: node.size for name, node in network.nodes.items()}, set(), settled=False)
    absent = matcher.unnamed(others)
    if present := {name: node for name, node in network.nodes.items() if name not in absent}:
        # Here an input may be missing, if another row has its member's value.
        blank = {name: _as_random(node) for name, node in present.items() if name in wanted}
        if blank:
            own = HeaderMatcher({name: node.size for name, node in blank.items()}, set(), settled=False)
            kept = cells._replace(headers=tuple(each for each in others if own.wants(str(each))))
            table.values = dict(DataReader(Network(blank), list(blank)).check(kept, None, "").columns)
    try:
        sizes = {str(header): len(cells.columns[header]) for header in table.keys.values() or others[:1]}
    except TypeError:
        raise DataError("a column is a single value. Give each column a list of values.") from None
    sizes |= {name: len(column) for name, column in table.values.items()}
    if len(set(sizes.values())) != 1 or not min(sizes.values()):
        counts = ", ".join(f"{name!r} has {size}" for name, size in sizes.items()) or "it has no columns"
        raise DataError(f"its columns need the same number of rows, 1 or more, but {counts:.300}.")
    table.rows = min(sizes.values())


def _as_random(node: Any) -> Any:
    return type(node)(node.name, node.kind, node.states, node.size, cpd=Cpd(node, ()))


def labels_in(table: LongTable, header: Hashable, plate: str) -> tuple[list[Hashable], np.ndarray]:
    """The distinct cells of a plate's column, in the order of their first rows, and each row's."""
    numbers = dict[Hashable, int]()
    column = as_array(table.cells.columns[header])
    cells = column.astype(str).tolist() if column.dtype.kind in "mM" else column.tolist()
    try:
        codes = np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])
    except TypeError:
        raise DataError(
            f"{table.place}: column {header!r} holds lists. Give one label in each row."
        ) from None
    labels: list[Any] = list(numbers)
    for at, label in enumerate(labels):
        if type(label) is int:
            continue
        if isinstance(label, str):
            labels[at] = label = unguarded(tidy(label))
        elif isinstance(label, float) and label.is_integer():
            labels[at] = int(label)
        if label == "" if isinstance(label, str) else is_missing_cell(label):  # "NA" may be North America.
            raise DataError(
                f"{table.place}: column {header!r}, {table.row(np.argmax(codes == at))}: it names no "
                f"{plate}. Say in every row which it is, or drop the row."
            )
    return labels, codes


def find_members(name: str, tables: list[LongTable], population: Population) -> None:
    """A plate's members and links, and which of them each table's rows are."""
    plates = population.plates
    plate, own = plates.plates[name], next((each for each in tables if each.owner == name), None)
    labels: list[Hashable] = list(plate.members or ())
    places = {str(label): at for at, label in enumerate(labels)}
    known = "its `members` in the model" if labels else ""
    if own is None and not any(name in each.links for each in plates.plates.values()):
        long = next((each for each in tables if each.owner is None and name not in each.keys), None)
        has_nodes = long and any(plates.home[each] == name for each in long.values)
        if long and all(link in long.members for link in plate.links):
            own = long if has_nodes or not labels else None
        elif long and has_nodes:
            raise _no_column(long, name, next(link for link in plate.links if link not in long.members))
    for table in sorted(tables, key=lambda each: each is not own):
        if name in table.keys:
            distinct, codes = labels_in(table, table.keys[name], name)
            for at, label in enumerate(distinct):
                if str(label) not in places and known:
                    hint = suggestion(str(label), list(places)[:1000])
                    raise DataError(
                        f"{table.place}: column {table.keys[name]!r}, {table.row(np.argmax(codes == at))}: "
                        f"there is no {name} {show(label)}.{hint} Correct it, or add it to {known}, "
                        f"among {listing(labels[:10])}."
                    )
                if places.setdefault(str(label), len(labels)) == len(labels):
                    labels.append(label)
            table.members[name] = np.array([places[str(label)] for label in distinct])[codes]
        elif table is own:
            if any(name in each.keys for each in tables) or (labels and len(labels) != table.rows):
                raise DataError(
                    f"{table.place}: it has no column {name!r}. Add one with its members' labels."
                )
            labels, table.members[name] = labels or list(range(table.rows)), np.arange(table.rows)
        if table is own:
            _check_unique(table, name, labels)
            known = known or table.place
    population.labels[name] = labels
    if not known:
        _warn_of_lookalikes(name, labels)
    if not labels:
        _combine(name, tables, population)
        return
    for link in plate.links:
        parts = [(each, each.members[link]) for each in tables if {name, link} <= each.members.keys()]
        found = gathered(parts, name, link, population, population.labels[link])
        if found is None:
            raise _no_column(own or next(iter(tables), None), name, link)
        if (found == MISSING).any():
            raise DataError(
                f"{name} {show(labels[int(found.argmin())])} has no {link}. "
                f"Give it a row with a column {link!r}."
            )
        population.links[name, link] = found


def _warn_of_lookalikes(plate: str, labels: list[Hashable]) -> None:
    seen: dict[str, str] = {}
    for label in (each for each in labels if isinstance(each, str)):
        if (first := seen.setdefault(normalize("NFKC", label).casefold().rstrip(". "), label)) != label:
            warn(
                f"{show(first)} and {show(label)} are taken for two members of {plate!r}. "
                "If they are one, spell them alike."
            )
            return


def _no_column(table: LongTable | None, plate: str, link: str) -> DataError:
    place = f"{table.place}: " if table else ""
    return DataError(f"{place}plate {plate!r} links to {link!r}, but no column has that name. Add one.")


def _check_unique(table: LongTable, plate: str, labels: list[Hashable]) -> None:
    members = table.members[plate]
    if (counts := np.bincount(members)).max() > 1:
        first, second = np.flatnonzero(members == counts.argmax())[:2]
        raise DataError(
            f"{table.place}: {table.row(second)} repeats the {plate} {show(labels[members[first]])} of "
            f"{table.row(first)}. Keep one row for each member."
        )


def _combine(name: str, tables: list[LongTable], population: Population) -> None:
    """Where no data has a plate's members, there are some for each combination of those that it links to."""
    links, _, each = population.plates.plates[name]
    is_keyless = any(table.owner is None for table in tables) and each == 1
    if not links or (is_keyless and any(name in other.links for other in population.plates.plates.values())):
        have = (
            f"{tables[-1].place}: its columns are {listing(tables[-1].cells.headers)}, so " if tables else ""
        )
        raise DataError(
            f"{have}plate {name!r} has no members. Give data with a column {name!r}, or give the plate "
            "`members` in the model."
        )
    sizes = [*map(population.size, links), each]
    if math.prod(sizes) > MAX_MEMBERS:
        raise LimitError(f"plate {name!r} would have over {MAX_MEMBERS:,} members. Give them in a table.")
    population.labels[name] = list(range(math.prod(sizes)))
    for link, found in zip(links, np.unravel_index(np.arange(math.prod(sizes)), sizes), strict=False):
        population.links[name, link] = found


def _gather_node(name: str, tables: list[LongTable], population: Population) -> None:
    plates, parts = population.plates, []
    plate = plates.home[name]
    for table in (each for each in tables if name in each.values):
        if plate == TOP:
            table.members[TOP] = np.zeros(table.rows, int)
        elif plate not in table.members:
            below = next((each for each in table.members if plates.reaches(each, plate)), None)
            if below is None:
                raise DataError(
                    f"{table.place}: it has the column {name!r}, but its rows name no {plate}. Add a column "
                    f"{plate!r}, or move {name!r} to that plate's table."
                )
            table.members[plate] = population.of(below, plate)[table.members[below]]
        parts.append((table, table.values[name]))
    if (found := gathered(parts, plate, name, population)) is not None:
        population.columns[name] = found


def gathered(
    parts: list[tuple[LongTable, np.ndarray]],
    plate: str,
    name: str,
    population: Population,
    labels: Any = None,
) -> np.ndarray | None:
    """One value for each member of `plate`, from the rows that give one. They must agree."""
    if not parts:
        return None
    members = np.concatenate([table.members[plate] for table, _ in parts])
    values = np.concatenate([column for _, column in parts])
    rows = np.flatnonzero(~is_missing(values).reshape(len(values), -1).all(axis=1))
    first = np.full(population.size(plate), len(values))
    np.minimum.at(first, members[rows], rows)
    blank = np.full((1, *values.shape[1:]), np.nan if values.dtype.kind == "f" else MISSING)
    found = np.concatenate([values, blank])[first]
    kept, given = found[members[rows]], values[rows]
    if len(differ := np.argwhere((kept != given) & ~(is_missing(kept) & is_missing(given)))):
        later = rows[differ[0, 0]]
        places = [(table, row) for table, column in parts for row in range(len(column))]
        (table, row), (other, earlier) = places[later], places[first[members[later]]]
        whose = f"{plate} {show(population.labels[plate][members[later]])}" if plate else "the whole data"
        there = other.row(earlier) + (f" of {other.place}" if other is not table else "")
        if labels:
            what = f"{name} {show(labels[values[later]])} here, but {show(labels[found[members[later]]])}"
            fix = f"Correct one, or give each {plate} a label of its own"
        else:
            what, fix = f"another {name} here than", "Correct one, or put the node in the plate of the rows"
        raise DataError(f"{table.place}: {table.row(row)}: {whose} has {what} in {there}. {fix}.")
    return found
