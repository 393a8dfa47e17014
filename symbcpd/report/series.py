"""Charts of results over time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from symbcpd.errors import Error
from symbcpd.formats.index import cells
from symbcpd.formats.times.columns import DATES, meaning
from symbcpd.network.observations import Observations
from symbcpd.report.document import PALETTE, Chart, Series

_MOST_STEPS = 1200
_MOST_TICKS = 24
_INDEX_TICKS, _SHORT_TICK = 6, 12


def result_charts(
    result: Mapping[str, Any], title: str = "", rows: Observations | None = None
) -> Iterator[Chart]:
    """One chart for each node of a result: probabilities, a mean within two sds, or paths of states."""
    for name, found in result.items():
        heading = f"{name}, {title}" if title else name
        if hasattr(found, "probabilities") and np.ndim(found.probabilities) == 1:
            ticks = {float(at): str(state) for at, state in enumerate(found.states)}
            series = [Series("", np.array(list(ticks)), _floats(found.probabilities), style="points")]
            yield Chart(heading, "", "probability", series, ticks if len(ticks) <= _MOST_TICKS else {})
        elif hasattr(found, "probabilities"):
            yield _with_time_axis(rows, _probabilities(heading, found.states, _floats(found.probabilities)))
        elif hasattr(found, "sd"):
            yield _with_time_axis(rows, _moments(heading, name, _floats(found.mean), _floats(found.sd)))
        else:
            yield _with_time_axis(rows, _paths(heading, found))


def _with_time_axis(rows: Observations | None, chart: Chart) -> Chart:
    """The chart with its steps labelled by the data's index, or else numbered."""
    name, index = _times(rows) if rows else ("", None)
    if index is None:
        steps = chart.series[0].x.tolist()
        ticks = {step: f"{step:g}" for step in steps} if len(steps) <= _INDEX_TICKS * 2 else {}
        return chart._replace(x_label="step ahead" if rows and rows.past else "step", x_ticks=ticks)
    count = _INDEX_TICKS if len(_tick(index[-1])) <= _SHORT_TICK else _INDEX_TICKS // 2
    ticks = {at + 1.0: _tick(index[at]) for at in spread(len(index), count)}
    return chart._replace(x_label=name or "index", x_ticks=ticks)


def _times(rows: Observations) -> tuple[str, Any]:
    """The name and cells of the first column of the index that gives a time, or else of the pandas index."""
    for header, column in rows.row_index.columns.items() if rows.row_index else ():
        if meaning(header) in (*DATES, "time", "period"):
            values = cells(column)
            return str(header), values.astype("M8[us]").tolist() if values.dtype.kind == "M" else values
    return ("", None) if rows.pandas_index is None else (str(rows.pandas_index.name or ""), rows.pandas_index)


def spread(length: int, most: int) -> list[int]:
    """Evenly spaced positions in a list of this length, with its first and last."""
    return np.unique(np.linspace(0, length - 1, most).round().astype(int)).tolist()


def _tick(label: Any) -> str:
    """A time without its zone, and a date without its midnight."""
    if isinstance(label, tuple):
        return ", ".join(map(_tick, label))
    return str(label.replace(tzinfo=None) if isinstance(label, datetime) else label).removesuffix(" 00:00:00")


def _floats(array: Any) -> np.ndarray:
    try:
        return np.atleast_1d(np.asarray(array, dtype=float))
    except TypeError:
        raise Error("the result holds formulas, which cannot be drawn. Give the parameters values.") from None


def _thinned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Step numbers and values to draw. A long series is averaged over runs of steps."""
    if not len(values):
        raise Error("the result has no steps, so there is nothing to draw. Give longer sequences.")
    starts = np.arange(0, len(values), math.ceil(len(values) / _MOST_STEPS))
    counts = np.diff(starts, append=len(values))
    sums = np.add.reduceat(values.reshape(len(values), -1), starts)
    return starts + (counts + 1) / 2, sums / counts[:, None]


def _line(label: str, steps: np.ndarray, values: np.ndarray, colour: int) -> Series:
    return Series(label, steps, values, colour, "line" if len(steps) > 1 else "points")


def _probabilities(title: str, states: Sequence[Any], table: np.ndarray) -> Chart:
    labels = list(map(str, states)) if table.ndim == 2 else [f"{a} to {b}" for a in states for b in states]
    steps, table = _thinned(table)
    likeliest = np.sort(np.argsort(-table.sum(axis=0), kind="stable")[: len(PALETTE)])
    series = [_line(labels[at], steps, table[:, at], colour) for colour, at in enumerate(likeliest)]
    return Chart(title, "", "probability", series, y_ticks={0: "0", 0.5: "0.5", 1: "1"})


def _moments(title: str, name: str, mean: np.ndarray, sd: np.ndarray) -> Chart:
    (steps, mean), (_, sd) = _thinned(mean), _thinned(sd)
    series = []
    for at, (centre, spread) in enumerate(zip(mean.T[: len(PALETTE)], sd.T, strict=False)):
        series.append(Series("", steps, centre - 2 * spread, at, "band", centre + 2 * spread))
        series.append(_line(f"{name}[{at}]" if mean.shape[1] > 1 else "", steps, centre, at))
    return Chart(title, "", "mean ± 2 sd", series)


def _paths(title: str, values: np.ndarray) -> Chart:
    ticks: dict[float, str] = {}
    if values.dtype.kind not in "if":
        labels, places = np.unique(values.astype(str), return_inverse=True)
        values, ticks = places.reshape(values.shape), dict(enumerate(labels.tolist()))
    steps, paths = _thinned(values.astype(float))
    series = [_line("", steps, path, at) for at, path in enumerate(paths.T[: len(PALETTE)])]
    return Chart(title, "", "", series, y_ticks=ticks)
