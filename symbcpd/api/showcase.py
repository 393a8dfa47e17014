"""Charts of three shipped examples, each filtered on simulated data."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from symbcpd.api.arguments import checked
from symbcpd.api.display import drawn
from symbcpd.api.model import Model, load
from symbcpd.errors import Error
from symbcpd.formats.models import example_paths
from symbcpd.report.document import Chart, Series
from symbcpd.report.series import result_charts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DATA, _TRUTH, _ESTIMATE = 7, 1, 0  # colours


def _over_time(label: str, values: np.ndarray, colour: int, style: Any = "line") -> Series:
    return Series(label, np.arange(1.0, len(values) + 1), values, colour, style)


def _battery(model: Model) -> Iterator[Chart]:
    sensors = {
        "plain": model.with_parameters(blip=0, fail=0),
        "tolerates blips": model.with_parameters(fail=0),
        "may fail for good": model.with_parameters(fail=1e-6),
    }
    for event, zeros in (("A blip", slice(10, 12)), ("A dead meter", slice(10, None))):
        meter = 5 * 0.995 ** np.arange(25)
        meter[zeros] = 0
        series = [_over_time("meter", meter, _DATA, "points")]
        for colour, (name, sensor) in enumerate(sensors.items()):
            charge = sensor.filter({"Meter": meter})["Battery"].mean
            series.append(_over_time(name, charge, colour, "wide" if name == "may fail for good" else "line"))
        yield Chart(f"{event}: the charge that each sensor model infers", "step", "charge", series)


def _manoeuvre(model: Model) -> Iterator[Chart]:
    flight = model.sample(100, seed=0, backend="numpy")
    found = model.filter({"Radar": flight["Radar"]}, seed=0)
    radar, truth, mean = flight["Radar"].T, flight["Position"].T, found["Position"].mean.T
    tracks = [
        Series("radar", radar[0], radar[1], _DATA, "points"),
        Series("target", truth[0], truth[1], _TRUTH),
        Series("estimate", mean[0], mean[1], _ESTIMATE),
    ]
    yield Chart("The track", "east", "north", tracks)
    yield from result_charts({"Mode": found["Mode"]}, "filtered")


def _volatility(model: Model) -> Iterator[Chart]:
    days = model.sample(300, seed=0, backend="numpy")
    found = model.filter({"Return": days["Return"]}, seed=0)
    yield Chart("The returns", "step", "per cent", [_over_time("", days["Return"], _DATA)])
    (chart,) = result_charts(found, "filtered")
    series = [*chart.series, _over_time("true log-variance", days["X"], _TRUTH)]
    yield Chart(chart.title, chart.x_label, chart.y_label, series)


SHOWN = {"battery": _battery, "manoeuvre": _manoeuvre, "volatility": _volatility}


@checked
def plot_example(name: str, path: str | os.PathLike[str] | None = None) -> "Figure":
    """Filter simulated data with the example "battery", "manoeuvre" or "volatility", and draw the result.

    The Matplotlib figure is also saved to `path` if that is given.
    """
    if name not in SHOWN:
        raise Error(f"there is no plot of an example {name!r:.80}. Use one of {', '.join(SHOWN)}.")
    return drawn(list(SHOWN[name](load(example_paths()[name]))), path)
