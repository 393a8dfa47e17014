"""Printing, notebook display, tables, frames and figures, shared by the public objects."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from symbcpd.api.arguments import checked
from symbcpd.caching import cached_property
from symbcpd.errors import Error
from symbcpd.formats.index import as_arrow, as_pandas, cells, is_unnamed
from symbcpd.formats.output import ColumnGroup, check_destination, replacing, to_json
from symbcpd.network.observations import Observations
from symbcpd.progress import waiting
from symbcpd.report.document import Block, Chart, DocumentTable, Paragraph, Section
from symbcpd.symbolic.writing import unused_name

if TYPE_CHECKING:
    import pandas
    import polars
    from matplotlib.figure import Figure

_MOST_CHARTS = 24
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_DOCUMENTS = {".tex": ("tex", "article"), ".txt": ("terminal", "text")}
_DOCUMENTS |= dict.fromkeys((".md", ".markdown"), ("markdown", "markdown"))
_DOCUMENTS |= dict.fromkeys((".html", ".htm"), ("html", "page"))
_ROWS_SHOWN, _COLUMNS_SHOWN = 10, 16


class Description(str):
    """Text that shows as itself at a prompt."""

    __slots__ = ()
    __repr__ = str.__str__


class Displayed:
    """Prints as a document, and is typeset in a notebook."""

    def blocks(self) -> list[Block]:
        """The paragraphs, formulas and tables that show it."""
        raise NotImplementedError

    @waiting("Typesetting")
    def __str__(self) -> str:
        from symbcpd.report.terminal import text

        return text(*self.blocks())

    def _repr_markdown_(self) -> str:
        from symbcpd.report.markdown import markdown

        return markdown(*self.blocks())


def is_document(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _DOCUMENTS


def save_document(document: Section, path: str | os.PathLike[str]) -> None:
    """Write it in the format that the name's ending says. The file appears whole or not at all."""
    if not is_document(path):
        raise Error(f"{path}: its ending names no format of a document. Use .tex, .md, .html or .txt.")
    module, function = _DOCUMENTS[Path(path).suffix.lower()]
    content = getattr(import_module(f"symbcpd.report.{module}"), function)(document)
    with replacing(path, "report") as file:
        file.write(content.rstrip("\n").encode(errors="replace") + b"\n")


@checked
class SavedReport(Displayed):
    """A document that also saves to a file."""

    _ENDINGS: tuple[str, ...] = (".html", ".md", ".tex", ".txt", ".json")

    def _document(self, pictures: bool = False, folds: bool = False) -> Section:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def blocks(self) -> list[Block]:
        return [self._document()]

    @waiting("Writing")
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it in the format that the name's ending says. The file appears whole or not at all."""
        content = self._text(ending_of(path, type(self)))
        with replacing(path, "report") as file:
            file.write(content.encode(errors="replace"))

    def _text(self, ending: str) -> str:
        if ending == ".json":
            return to_json(self.to_dict()).decode() + "\n"
        if ending in (".md", ".txt"):
            return self._repr_markdown_() if ending == ".md" else f"{self}\n"
        from symbcpd.report import html, tex

        is_page = ending == ".html"
        return (html.page if is_page else tex.article)(self._document(pictures=True, folds=is_page))


def ending_of(path: str | os.PathLike[str], kind: type[SavedReport] = SavedReport) -> str:
    """The format that a path's ending names, such as ".html"; an error if such a report has none."""
    ending = {".htm": ".html", ".markdown": ".md"}.get(suffix := Path(path).suffix.lower(), suffix)
    if ending not in kind._ENDINGS:
        raise Error(f"{path}: its ending names no format of a report. Use one of {', '.join(kind._ENDINGS)}.")
    return ending


def frame(columns: Mapping[str, Any], index: Any) -> "pandas.DataFrame":
    """A pandas frame; pandas is optional, so it is imported here."""
    try:
        import pandas
    except ImportError:
        raise Error("to_pandas needs pandas, which is not installed. Install it with pip.") from None
    return pandas.DataFrame(columns, index=index)


def check_picture(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _PICTURES:
        raise Error(f"{path}: its ending names no format of a picture. Use one of {', '.join(_PICTURES)}.")
    check_destination(path, "picture")


def drawn(charts: Iterable[Chart], path: str | os.PathLike[str] | None) -> "Figure":
    """A Matplotlib figure of `charts`, also saved to `path` if there is one."""
    from symbcpd.report.pyplot import figure

    if path is not None:
        check_picture(path)
    first = list(islice(charts, _MOST_CHARTS + 1))
    if not first:
        raise Error("there is nothing to draw. Leave a scalar node hidden, and give every parameter a value.")
    if len(first) > _MOST_CHARTS:
        message = f"only the first {_MOST_CHARTS} nodes are drawn. Ask for fewer to see others."
        warnings.warn(message, stacklevel=3)
    whole = figure(first[:_MOST_CHARTS])
    if path is not None:
        with replacing(path, "picture") as file:
            whole.savefig(file, format=Path(path).suffix[1:].lower())
    return whole


def node_columns(result: Mapping[str, Any]) -> Iterator[ColumnGroup]:
    """`Rain=yes` for a probability, `X.mean` and `X.sd` for moments, and the node's name for its values."""

    def headers(name: str, values: Any, suffix: str = "") -> list[str]:
        names = [name] if values.ndim == 1 else [f"{name}[{at}]" for at in range(values.shape[1])]
        return [each + suffix for each in names]

    for name, found in result.items():
        if hasattr(found, "probabilities"):
            table, states = np.atleast_2d(found.probabilities), list(map(str, found.states))
            labels = [f"{a}>{b}" for a in states for b in states] if table.ndim == 3 else states
            yield [f"{name}={state}" for state in labels], table.reshape(len(table), len(labels))
        elif hasattr(found, "sd"):
            for part in ("mean", "sd"):
                values = np.atleast_1d(getattr(found, part))
                yield headers(name, values, f".{part}"), values
        else:
            yield headers(name, found), found


@checked
class Tabular(Displayed, Mapping[str, Any]):
    """A result with one row for each time step or case."""

    _data: Observations

    def _by_step(self) -> Mapping[str, Any]:
        """Each node's result with the steps, or cases, on its first axis."""
        return self

    @cached_property
    def _rows(self) -> Observations:
        """The rows with their index, which for a forecast is found only now."""
        if not (past := self._data.past) or not past.row_index:
            return self._data
        from symbcpd.formats.times.forecasts import continued

        columns, index = continued(past, int(self._data.lengths[0]))
        return self._data._replace(row_index=columns, pandas_index=index)

    @property
    def _index(self) -> dict[str, Any]:
        """The data's index columns, under headers that nothing else in the table has."""
        used, found = {"sequence", *self.keys(), *["step"] * bool(self._rows.past)}, {}
        for header, column in self._rows.row_index.columns.items() if self._rows.row_index else ():
            used.add(name := unused_name("index" if is_unnamed(header) else str(header), used))
            found[name] = column
        return found

    @property
    def _levels(self) -> dict[str, Any]:
        """The levels of a pandas index, unless it only counts the rows."""
        index = self._rows.pandas_index
        if index is None or (
            index.name is None and index.dtype.kind == "i" and (index == range(len(index))).all()
        ):
            return {}
        names = [f"level {at}" if index.nlevels > 1 else "index" for at in range(index.nlevels)]
        return {
            str(name or names[at]): index.get_level_values(at).array for at, name in enumerate(index.names)
        }

    @property
    def index(self) -> dict[str, np.ndarray]:
        """The data's dates and identifiers, by header, a cell for each row. A forecast continues them."""
        return {name: cells(column) for name, column in (self._levels | self._index).items()}

    def columns(self) -> list[ColumnGroup]:
        """Its table's headers and values: the sequence, the index, a forecast's step, then each node's."""
        rows, blocks = self._rows, list[ColumnGroup]()
        if rows.labels is not None:
            blocks.append((["sequence"], np.array(rows.labels, dtype=object)[rows.given_owners()]))
        for name, column in self._index.items():
            values = cells(column)
            blocks.append(([name], _as_text(values) if values.dtype.kind in "mM" else values))
        if rows.past:
            blocks.append((["step"], np.tile(np.arange(1, rows.lengths[0] + 1), len(rows.lengths))))
        return [*blocks, *node_columns(self._by_step())]

    def _named_columns(self) -> Iterator[tuple[str, np.ndarray]]:
        for headers, values in self.columns():
            yield from zip(headers, values.reshape(len(values), len(headers)).T, strict=True)

    def to_pandas(self) -> "pandas.DataFrame":
        """A frame with the columns of the command line's CSV, and the index of the data if that had one."""
        typed = {name: as_pandas(column) for name, column in self._index.items()}
        return frame(dict(self._named_columns()) | typed, self._rows.pandas_index)

    def to_polars(self) -> "polars.DataFrame":
        """As `to_pandas`, with the levels of a pandas index as columns."""
        try:
            import polars
        except ImportError:
            raise Error("to_polars needs Polars, which is not installed. Install it with pip.") from None
        columns = self._levels | dict(self._named_columns()) | self._index
        return polars.DataFrame({name: polars.Series(as_arrow(column)) for name, column in columns.items()})

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """A Matplotlib figure with a chart for each node, also saved to `path` if that is given."""
        from symbcpd.report.series import result_charts

        return drawn(result_charts(self._by_step(), rows=self._rows), path)

    def blocks(self) -> list[Block]:
        columns = dict(islice(self._named_columns(), _COLUMNS_SHOWN))
        count = max(map(len, columns.values()), default=0)
        shown = [list(map(formatted, column[:_ROWS_SHOWN])) for column in columns.values()]
        more = f" The first {_ROWS_SHOWN} of {count:,} rows:" if count > _ROWS_SHOWN else ""
        table = [DocumentTable(list(columns), list(zip(*shown, strict=True)))] if columns else []
        return [Paragraph(f"{repr(self).strip('<>')}.{more}"), *table]


def _as_text(times: np.ndarray) -> np.ndarray:
    """Dates to the coarsest unit that loses nothing, and durations in seconds."""
    if times.dtype.kind == "m":
        return times / np.timedelta64(1, "s")
    fits: Any = (
        unit for unit in ("D", "s") if np.array_equal(times, times.astype(f"M8[{unit}]"), equal_nan=True)
    )
    return np.datetime_as_string(times, next(fits, None))


def formatted(value: Any) -> Any:
    """A table's cell: a float to six digits, a formula as it is, and anything else as text."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if hasattr(value, "free_symbols") else str(value)
