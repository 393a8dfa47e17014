"""The point-mass filter as an inference engine: likelihood, filtering, smoothing, prediction and streams."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from symbcpd.inference.core.description import listing
from symbcpd.inference.core.missing import extend
from symbcpd.inference.core.results import Answer, Names
from symbcpd.inference.core.runtime import Arrays, Memo, Settings
from symbcpd.inference.grid.estimates import results_of
from symbcpd.inference.grid.filter import GridFilter, RunningTotals
from symbcpd.inference.grid.model import GridModel
from symbcpd.inference.grid.random_effects import batched_logliks
from symbcpd.inference.grid.tables import Contractor, NoGrid
from symbcpd.inference.particles.method import ApproximateMethod
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.running import Place, joined
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

_WORK, _WORK_A_STEP = 3e9, 1e6  # in entries of tables: about half a minute, and 10 ms
Ahead = tuple[Any, Place]
"""For a prediction: which rows lie ahead, and how an error names a row."""


class GridMethod(ApproximateMethod):
    """The engine for one choice of observed nodes, and of those with missing values.

    It raises `NoGrid` after `work_limit` times the work that is allowed by default.
    """

    name = "grid"

    def __init__(
        self, network: Network, observed: tuple[str, ...], incomplete: frozenset[str], work_limit: float
    ) -> None:
        super().__init__(network, observed, incomplete)
        self._work_limit, self._memo = work_limit, Memo()

    def _model(self, wanted: tuple[str, ...]) -> GridModel:
        return GridModel(Roles(self.network, self.observed, self.incomplete, wanted))

    @np.errstate(all="ignore")
    def _answer(
        self, data: Observations, wanted: tuple[str, ...], lag: int | None = 0, ahead: Ahead | None = None
    ) -> Answer:
        """Run over all sequences. A `lag` of None smooths fully."""
        rows, place = ahead or (slice(None), data.place)
        model, limit = self._memo(self._model, wanted), self._work_limit
        contract = Contractor(limit * _WORK / 3, limit * (_WORK_A_STEP + _WORK / data.rows))
        columns, parts, logliks, stderr = model.by_element(data.columns), [], np.zeros(len(data.lengths)), 0.0
        batched = {} if wanted else batched_logliks(model, columns, data.lengths, contract)
        done: dict[Any, tuple[RunningTotals, Arrays]] = {}  # short sequences of counts or states often repeat
        for at, (start, stop) in enumerate(pairwise([0, *data.lengths.cumsum().tolist()])):
            if at in batched:
                logliks[at], stderr = batched[at][0], stderr + batched[at][1]
                continue
            own = {element: column[start:stop] for element, column in columns.items()}
            if (key := (stop - start, *(column.tobytes() for column in own.values()))) not in done:
                grid_filter = GridFilter(model, contract, keeps=lag != 0)
                grid_filter.take(own, stop - start, place, start)
                done[key] = grid_filter.totals, grid_filter.smoothed(lag) if wanted else {}
            totals, part = done[key]
            parts.append(part)
            logliks[at], stderr = totals.loglik, stderr + totals.stderr
        outputs = {name: output[rows] for name, output in joined(parts).items()} if wanted else {}
        return self.answer(model, outputs, logliks.sum(), stderr)._replace(logliks=logliks)

    def answer(self, model: GridModel, outputs: Arrays, loglik: float, stderr: float) -> Answer:
        nodes, accuracy = results_of(model, outputs, loglik, stderr)
        return Answer(float(loglik), nodes, self._withheld, accuracy)

    def loglik(self, data: Observations) -> Answer:
        return self._answer(data, ())

    def filter(self, data: Observations, nodes: Names) -> Answer:
        return self._answer(data, self.wanted(nodes))

    def smooth(self, data: Observations, nodes: Names, lag: int | None) -> Answer:
        return self._answer(data, self.wanted(nodes), lag)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        extended, ahead, place = extend(data, steps, inputs)
        return self._answer(extended, self._unknown(self._measured), 0, (ahead, place))

    def stream(self, lag: int) -> "GridStream":
        model = self._memo(self._model, self._unknown(frozenset()))
        if not model.can_stream:
            raise NoGrid("a stream would have to keep all its rows, or to hide too many numbers")
        return GridStream(self, model, lag)

    def describe(self) -> str:
        model = self._memo(self._model, self.wanted(None))

        def names(chosen: Callable[[Any], Any]) -> str:
            return ", ".join(dict.fromkeys(each.element[0] for each in model.hidden if chosen(each)))

        facts = {
            "method": f"{self.name} (estimated), with 15 Gauss-Kronrod nodes in each panel",
            "observed": ", ".join(self.observed),
            "on the grid": names(model.gridded.__contains__),
            "computed": names(lambda each: each.is_deterministic),
            "summed out": names(lambda each: each.variable.states),
            "panels": "follow the mass" + "; steps share them where they can" * model.is_homogeneous,
        }
        return listing(facts, Settings("numpy"))


class GridStream:
    def __init__(self, method: GridMethod, model: GridModel, lag: int) -> None:
        self._method, self._lag = method, lag
        self._filter = GridFilter(model, Contractor(), keeps=lag > 0)

    @np.errstate(all="ignore")
    def update(self, data: Observations) -> Answer:
        """The posteriors of these steps and of up to `lag` before them. An error changes nothing."""
        grid_filter, first = self._filter.copy(), max(self._filter.rows - self._lag, 0)
        model = grid_filter.model
        columns = {element: column.copy() for element, column in model.by_element(data.columns).items()}
        grid_filter.take(columns, data.rows, lambda row: f"row {row + 1} of the stream", 0, is_whole=False)
        outputs = grid_filter.smoothed(self._lag, first)
        grid_filter.forget(self._lag)
        self._filter = grid_filter
        return self._method.answer(model, outputs, grid_filter.totals.loglik, grid_filter.totals.stderr)
