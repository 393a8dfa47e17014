"""A node's charts: a CPD against its UCPD, and the divergence against the width."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import mpmath
import numpy as np
import sympy as sp

from symbcpd.errors import Error
from symbcpd.kernels.callables import vectorise
from symbcpd.network.accuracy import accuracy_guard
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.probes import bulk
from symbcpd.report.document import Chart, Series
from symbcpd.report.findings import Given
from symbcpd.report.series import spread
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.values import spell
from symbcpd.ucpd.construction import Ucpd, smallest_gap
from symbcpd.ucpd.evaluation import as_function
from symbcpd.ucpd.leak.widths import sweep

_MOST_CURVES = 4
_MOST_TICKS = 8
_POINTS = 121
_SPACING_OVER_WIDTH = (12, 9, 6, 4, 2)
_SECONDS_A_POINT = 2.0


def ucpd_charts(ucpd: Ucpd, givens: Sequence[Given]) -> Iterator[Chart]:
    """A node's charts at a few values of its parents. One that needs an unset parameter is left out."""
    chosen = [givens[at] for at in spread(len(givens), _MOST_CURVES)]
    for draw in (lambda: _against_cpd(ucpd, chosen), lambda: _against_width(ucpd, chosen[0])):
        with suppress(Error):
            if (chart := draw()) is not None:
                yield chart


def _described(given: Given) -> str:
    texts = {label: f"{float(v):g}" if isinstance(v, sp.Rational) else v for label, v in given.items()}
    return ", ".join(f"{label} = {text}" for label, text in texts.items())


def _against_cpd(ucpd: Ucpd, givens: Sequence[Given]) -> Chart | None:
    node = ucpd.node
    if node.size:
        return None
    function, series = as_function(ucpd)[0], []
    places = [ucpd.locate(given) for given in givens]
    rows = [ucpd.row(*place) for place in places]
    if node.states:
        x = _around_states(ucpd)
    else:
        x = np.concatenate([np.linspace(*bulk(row), _POINTS // len(rows) * 2) for row in rows])
        x = np.unique(x.round() if node.kind == "count" else x)
    for colour, (given, (positions, point), row) in enumerate(zip(givens, places, rows, strict=True)):
        values = point | ucpd.cpd.at(positions)
        vectors = [[to_float(values[s]) for s in p.symbols] for p in ucpd.cpd.parents]
        curve = function([x, *(each for vector in vectors for each in vector)])
        if isinstance(row, Categorical):
            at, probabilities = np.vectorize(to_float)([node.coordinates, row.probabilities])
            series.append(Series("", at, probabilities, colour, "points"))
        else:
            log_density = row.log_density(node.symbol) + accuracy_guard(row, (), node.symbol)
            density = np.exp(vectorise([node.symbol], log_density)(x))
            series.append(Series("", x, density, colour, "points" if node.kind == "count" else "wide"))
        series.append(Series(_described(given), x, curve, colour))
    ticks = {float(at): spell(state) for at, state in zip(node.coordinates, node.states or (), strict=True)}
    title = f"The CPD ({'band' if node.kind == 'continuous' else 'points'}) and its UCPD (line)"
    return Chart(title, node.name, "", series, ticks if len(ticks) <= _MOST_TICKS else {})


def _around_states(ucpd: Ucpd) -> np.ndarray:
    width = to_float(substitute(ucpd.widths[-1], ucpd.network.values))
    states = np.array(sorted(map(float, ucpd.node.coordinates))[:64])
    margin = max(min((b - a for a, b in pairwise(states)), default=1) / 2, 3 * width)
    near = states[:, None] + width * np.linspace(-4, 4, 25)
    return np.unique([*near.flat, *np.linspace(states[0] - margin, states[-1] + margin, 25)])


def _against_width(ucpd: Ucpd, given: Given) -> Chart | None:
    if not ucpd.axes:
        return None
    widths = [smallest_gap(ucpd.axes) / ratio for ratio in _SPACING_OVER_WIDTH]
    values = [kl.value for kl in sweep(ucpd, widths, given, digits=3, seconds=_SECONDS_A_POINT)]
    log_kls = np.array([float(mpmath.log10(value)) if value else math.nan for value in values])
    if not np.isfinite(log_kls).any():
        return None
    x = np.array(list(map(float, widths)))
    series = [Series(_described(given), x, log_kls), Series("", x, log_kls, style="points")]
    return Chart("KL against the width of the bumps", "width", "log10 KL", series)
