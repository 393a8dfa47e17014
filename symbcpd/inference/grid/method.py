"""The questions that the grid answers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symbcpd.inference.core.description import Description, listing
from symbcpd.inference.core.missing import extend
from symbcpd.inference.core.results import Answer, Names
from symbcpd.inference.core.runtime import Arrays, Memo, Settings
from symbcpd.inference.grid.estimates import results_of
from symbcpd.inference.grid.scheme import MOST_NUMBERS, Scheme
from symbcpd.inference.grid.sweep import GridFilter, Tally
from symbcpd.inference.grid.tables import Contractor, NoGrid
from symbcpd.inference.particles.method import ApproximateMethod
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.running import Place, joined
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

_WORK, _WORK_A_STEP = 3e9, 1e6  # in entries of tables: about half a minute, and 10 ms


class GridMethod(ApproximateMethod):
    """For one choice of observed nodes, and of those with gaps.

    It gives up after `patience` times the work that the default allows.
    """

    name = "grid"

    def __init__(
        self, network: Network, observed: tuple[str, ...], incomplete: frozenset[str], patience: float
    ) -> None:
        super().__init__(network, observed, incomplete)
        self._patience, self._memo = patience, Memo()

    def _scheme(self, wanted: tuple[str, ...]) -> Scheme:
        scheme = Scheme(Roles(self.network, self.observed, self.incomplete, wanted))
        if scheme.numbers > MOST_NUMBERS:
            raise NoGrid(f"more than {MOST_NUMBERS} numbers are hidden in a step")
        return scheme

    def _answer(
        self,
        data: Observations,
        wanted: tuple[str, ...],
        lag: int | None = 0,
        place: Place | None = None,
        rows: Any = slice(None),
    ) -> Answer:
        scheme = self._memo(self._scheme, wanted)
        contract = Contractor(self._patience * _WORK / 3, self._patience * (_WORK_A_STEP + _WORK / data.rows))
        cells, parts, loglik, stderr, start = scheme.cells(data.columns), [], 0.0, 0.0, 0
        done: dict[Any, tuple[Tally, Arrays]] = {}  # short sequences of counts or states often repeat
        for length in data.lengths.tolist():
            own = {element: cell[start : start + length] for element, cell in cells.items()}
            if (key := (length, *(cell.tobytes() for cell in own.values()))) not in done:
                sweep = GridFilter(scheme, contract, keeps=lag != 0)
                with np.errstate(all="ignore"):
                    _take(sweep, own, length, lambda row, start=start: (place or data.place)(start + row))  # type: ignore[misc]
                    done[key] = sweep.tally, sweep.smoothed(lag) if wanted else {}
            tally, part = done[key]
            parts.append(part)
            loglik, stderr, start = loglik + tally.loglik, stderr + tally.stderr, start + length
        outputs = {name: output[rows] for name, output in joined(parts).items()} if wanted else {}
        return self.answer(scheme, outputs, loglik, stderr)

    def answer(self, scheme: Scheme, outputs: Arrays, loglik: float, stderr: float) -> Answer:
        with np.errstate(all="ignore"):
            nodes, accuracy = results_of(scheme, outputs, loglik, stderr)
        return Answer(float(loglik), nodes, self._withheld, accuracy)

    def loglik(self, data: Observations) -> Answer:
        return self._answer(data, ())

    def filter(self, data: Observations, nodes: Names) -> Answer:
        return self._answer(data, self.wanted(nodes))

    def smooth(self, data: Observations, nodes: Names, lag: int | None) -> Answer:
        return self._answer(data, self.wanted(nodes), lag)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        extended, ahead, place = extend(data, steps, inputs)
        return self._answer(extended, self._unknown(self._measured), 0, place, ahead)

    def stream(self, lag: int) -> "GridStream":
        scheme = self._memo(self._scheme, self._unknown(frozenset()))
        if not scheme.can_stream:
            raise NoGrid("a stream would have to keep all its rows, or to hide too many numbers")
        return GridStream(self, scheme, lag)

    def describe(self) -> Description:
        scheme = self._memo(self._scheme, self.wanted(None))

        def names(chosen: Callable[[Any], Any]) -> str:
            return ", ".join(dict.fromkeys(each.element[0] for each in scheme.hidden if chosen(each)))

        facts = {
            "method": f"{self.name} (estimated), with 15 Gauss-Kronrod nodes in each panel",
            "observed": ", ".join(self.observed),
            "on the grid": names(scheme.gridded.__contains__),
            "computed": names(lambda each: each.is_certain),
            "summed out": names(lambda each: each.variable.states),
            "panels": "follow the mass; steps share them where they can"
            if scheme.is_homogeneous
            else "follow the mass",
        }
        return Description(listing(facts, Settings("numpy")))


def _take(sweep: GridFilter, cells: Any, rows: int, place: Place, is_whole: bool = True) -> None:
    try:
        sweep.take(cells, rows, is_whole)
    except NoGrid as error:
        error.args = (f"{place(max(sweep.belief.row, 0))}: {error}",)
        raise


class GridStream:
    def __init__(self, method: GridMethod, scheme: Scheme, lag: int) -> None:
        self._method, self._lag = method, lag
        self._sweep = GridFilter(scheme, Contractor(), keeps=lag > 0)

    def update(self, data: Observations) -> Answer:
        """The posteriors of these rows and up to `lag` before them. An error changes nothing."""
        sweep, first = self._sweep.copy(), max(self._sweep.rows - self._lag, 0)
        cells = {element: cell.copy() for element, cell in sweep.scheme.cells(data.columns).items()}
        with np.errstate(all="ignore"):
            _take(sweep, cells, data.rows, lambda row: f"row {row + 1} of the stream", is_whole=False)
            outputs = sweep.smoothed(self._lag, first)
        sweep.forget(self._lag)
        self._sweep = sweep
        return self._method.answer(sweep.scheme, outputs, sweep.tally.loglik, sweep.tally.stderr)
