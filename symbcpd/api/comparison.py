"""`compare`, and the `DivergenceReport` that it returns."""

import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from symbcpd.api.arguments import Names, checked, names_of
from symbcpd.api.display import SavedReport, frame
from symbcpd.api.divergence import check_unit, measured, read_order
from symbcpd.divergence import measures as table
from symbcpd.divergence.result import DEFAULT_SECONDS, Closed, Divergence, PrecisionRequest
from symbcpd.errors import DataError, Error, LimitError, located
from symbcpd.formats.distributions import Entry, entries_of, read_entries
from symbcpd.formats.output import write_csv
from symbcpd.network.foreign.listed import Listed
from symbcpd.network.foreign.objects import from_object
from symbcpd.network.reading import read_distribution
from symbcpd.progress import tracked
from symbcpd.report import divergences as reports
from symbcpd.report.divergences import Compared, Pair
from symbcpd.report.document import Section
from symbcpd.symbolic.reader import suggestion
from symbcpd.symbolic.writing import unused_name, write

if TYPE_CHECKING:
    import pandas

MAX_PAIRS = 10_000
_LONGEST_NAME = 24  # a longer distribution without a name gets a number
_SYMMETRIC = ("jensen_shannon", "hellinger", "total_variation")
_CSV_COLUMNS = (
    "measure",
    "name",
    "p",
    "q",
    "value",
    "error",
    "unit",
    "guarantee",
    "lower",
    "upper",
    "expr",
    "reason",
)


@checked
def compare(
    distributions: Any,
    measures: Names = None,
    digits: int = 30,
    certify: bool = False,
    *,
    order: Any = None,
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
    executor: Executor | None = None,
) -> "DivergenceReport":
    """The divergences between all of some distributions, or within each of some pairs, as one report.

    `distributions` is a list of them or of pairs, a mapping by name, or a file. Each is whatever `kl` takes.
    `measures` are named as their functions are: "kl" by default, or with an `order` "renyi". The other
    options are `kl`'s, for each pair, and `executor` shares out the pairs. One without a result says why.

    >>> compare({"fair": [0.5, 0.5], "bent": [0.25, 0.75]}, "total_variation").matrix()
    array([[0.  , 0.25],
           [0.25, 0.  ]])
    """
    PrecisionRequest.of(digits, certify, seconds=seconds)
    check_unit(unit)
    chosen, named = _measures(names_of(measures), order), _Named(_entries(distributions))
    results, order = {}, read_order(2 if order is None else order)
    for name in chosen:
        work = partial(_attempted, name, order, (digits, certify, "arb", seconds), unit)
        results[name] = _results(work, named, name in _SYMMETRIC, executor)
    shown = write(order) if "renyi" in chosen else ""
    return DivergenceReport(Compared(named.texts, named.pairs, results, named.is_complete, shown), certify)


def _results(work: Any, named: "_Named", is_symmetric: bool, executor: Executor | None) -> list[Any]:
    """Each distinct pair is computed once."""
    keys = [frozenset(pair[:2]) if is_symmetric else pair[:2] for pair in named.pairs]
    given = [[named.given[pair.p], named.given[pair.q]] for pair in named.pairs]
    firsts = dict(reversed(list(zip(keys, range(len(keys)), strict=True))))
    found = (executor.map if executor else map)(work, (given[at] for at in firsts.values()))
    known = dict(zip(firsts, tracked(found, "Pairs", len(firsts)), strict=True))
    results = [known[key] for key in keys]
    for at, key in enumerate(keys):
        if isinstance(results[at], str) and named.pairs[at][:2] != named.pairs[firsts[key]][:2]:
            results[at] = f"in the other order, {results[at]}"
    return results


def _measures(names: Sequence[str] | None, order: Any) -> list[str]:
    known = [*table.MEASURES, "renyi"]
    found = [str(name).replace("-", "_") for name in names or ["kl" if order is None else "renyi"]]
    for name in found:
        if name not in known:
            fix = f"{suggestion(name, known)} Choose from {', '.join(known)}."
            raise Error(f"there is no measure {name!r:.80}.{fix}")
    if order is not None and "renyi" not in found:
        raise Error("only renyi has an order. Leave that out, or add renyi to the measures.")
    return list(dict.fromkeys(found))


def _entries(given: Any) -> list[Entry]:
    if isinstance(given, str | os.PathLike):
        return read_entries(os.fspath(given))
    return entries_of(dict(given) if isinstance(given, Mapping) else given)


class _Named:
    """Each distribution read and named, and the pairs to compare. Bad input is refused before any work."""

    def __init__(self, entries: list[Entry]) -> None:
        self.given: dict[str, Any] = {}
        self.texts: dict[str, str] = {}
        self.is_complete = all(len(entry.distributions) == 1 for entry in entries)
        if self.is_complete and len(entries) < 2:
            raise DataError("there is nothing to compare. Give a pair, or two distributions or more.")
        if len(entries) ** (1 + self.is_complete) > MAX_PAIRS:
            raise LimitError(f"that makes more than {MAX_PAIRS:,} pairs, which is the limit. Split the list.")
        self.pairs: list[Pair] = []
        for entry in entries:
            with located(entry.place):
                if self.is_complete:
                    self._add(entry.distributions[0], entry.name)
                elif len(entry.distributions) == 2:
                    p, q = map(self._add, entry.distributions)
                    self.pairs.append(Pair(p, q, entry.name or ""))
                else:
                    raise DataError("it is one distribution, among pairs. Give it a second one.")
        self.pairs = self.pairs or [Pair(p, q) for p in self.given for q in self.given]

    def _add(self, given: Any, name: str | None = None) -> str:
        if hasattr(given, "network"):
            read, text = given, given.title or given.network.source or repr(given)
        else:
            read = found if isinstance(found := from_object(given), Listed) else read_distribution(given)
            text = given.strip() if isinstance(given, str) else str(read_distribution(read))
        same = (each for each, own in self.texts.items() if own == text and self.given[each] == read)
        if name is None and not self.is_complete and (known := next(same, None)):
            return known
        if name in self.given:
            raise DataError(f"the name {name!r:.80} is used twice. Rename one.")
        if name is None:
            is_short = len(text) <= _LONGEST_NAME and text not in self.given
            name = text if is_short else unused_name(f"D{len(self.given) + 1}", self.given)
        self.given[name], self.texts[name] = read, text
        return name


def _attempted(
    name: str, order: Any, settings: tuple[Any, ...], unit: str, pair: list[Any]
) -> Divergence | str:
    measure = table.renyi(order) if name == "renyi" else table.MEASURES[name]
    try:
        found = measured(measure, pair[0], pair[1], PrecisionRequest.of(*settings), unit)
    except Error as error:
        return str(error)
    # Sending a result between processes would derive its closed form, which can take seconds.
    return found if found.value is None else replace(found, closed=Closed, proving=None)


@checked
class DivergenceReport(SavedReport):
    """What `compare` returns. `report[p, q]` or `report[p, q, measure]` is the `Divergence` of two names."""

    _ENDINGS = (*SavedReport._ENDINGS, ".csv")

    def __init__(self, compared: Compared, certify: bool) -> None:
        self._compared, self._certify = compared, certify
        self.rows, self.columns = compared.sides

    def matrix(self, measure: str | None = None) -> np.ndarray:
        """Floats, with p as in `rows` and q as in `columns`. NaN stands for a pair that has no value."""
        lines: Any = self._compared.matrix(self._measure(measure))
        return np.array(
            [[math.nan if getattr(x, "value", None) is None else float(x) for x in line] for line in lines]
        )

    def to_pandas(self, measure: str | None = None) -> "pandas.DataFrame":
        """The `matrix` as a frame."""
        return frame(dict(zip(self.columns, self.matrix(measure).T, strict=True)), self.rows)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return reports.fields(self._compared)

    def __getitem__(self, key: tuple[str, ...]) -> Divergence:
        p, q, *measure = key
        pairs = zip(self._compared.pairs, self._compared.results[self._measure(*measure)], strict=True)
        found = next((result for pair, result in pairs if pair[:2] == (p, q)), None)
        if not isinstance(found, Divergence):
            raise Error(found or f"{p!r:.80} was not set against {q!r:.80}. See `rows` and `columns`.")
        return found

    def _measure(self, name: str | None = None) -> str:
        known = list(self._compared.results)
        if name is not None and name not in known:
            raise Error(f"the report has no measure {name!r:.80}. Use one of {', '.join(known)}.")
        return name or known[0]

    def _document(self, pictures: bool = False, folds: bool = False) -> Section:
        return reports.document(self._compared, self._certify)

    def _text(self, ending: str) -> str:
        if ending != ".csv":
            return super()._text(ending)
        lines = [
            [record.get(name) or "" for name in _CSV_COLUMNS] for record in reports.records(self._compared)
        ]
        write_csv(file := BytesIO(), [(_CSV_COLUMNS, np.array(lines, dtype=object))])
        return file.getvalue().decode()

    def __repr__(self) -> str:
        return f"<report on {len(self._compared.pairs):,} pairs: {', '.join(self._compared.results)}>"
