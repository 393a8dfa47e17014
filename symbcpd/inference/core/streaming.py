"""Online filtering and fixed-lag smoothing in constant memory, for any exact engine."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from symbcpd.inference.core.missing import ParentRead, Place, check_missing
from symbcpd.inference.core.results import Answer, MeanCov
from symbcpd.inference.core.runtime import Arrays
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations


class Steps(Protocol):
    """The recursions that a `Window` runs. Each resumes from a forward message, at first an empty one."""

    history: int
    """Given a message, this many first rows only supply lagged values."""
    readings: tuple[ParentRead, ...]

    def filter(self, rows: Observations, message: Arrays, place: Place) -> tuple[Answer, Arrays]:
        """The filtered posteriors, and the forward message after these rows.

        `rows.incomplete` leaves out what only the first `history` rows lack.
        """

    def smooth(self, rows: Observations, message: Arrays, place: Place, lag: int | None) -> Answer: ...

    def advance(self, rows: Observations, message: Arrays, place: Place) -> tuple[float, Arrays]:
        """The log-likelihood of these rows, and the forward message after them."""


def rows_of(nodes: Mapping[str, Any], rows: int | slice) -> dict[str, Any]:
    return {
        name: MeanCov(each.mean[rows], each.cov[rows]) if isinstance(each, MeanCov) else each[rows]
        for name, each in nodes.items()
    }


class Window:
    """A stream's state: the last `lag` rows, the forward message before them, and earlier lagged values."""

    def __init__(self, steps: Steps, lag: int) -> None:
        self._steps, self._lag = steps, lag
        self._window: Arrays = {}
        self._message: Arrays = {}
        self._held = self._dropped = 0
        self._settled = 0.0
        """The log-likelihood of the rows that the message summarises."""

    def update(self, rows: Observations) -> Answer:
        """The posteriors of these rows and up to `lag` before them. An error changes nothing."""
        steps, lag, columns, count = self._steps, self._lag, rows.columns, rows.rows
        if self._held:
            columns = {name: np.concatenate((self._window[name], each)) for name, each in columns.items()}
        held = self._held + count
        window = Observations(columns, np.array([held]), rows.incomplete)
        check_missing(steps.readings, window, self._place, skip=self._held)
        if lag:
            answer = steps.smooth(window, self._message, self._place, lag if count > 1 else None)
        else:
            answer, message = steps.filter(window, self._message, self._place)
        loglik, done = self._settled + answer.loglik, max(held - steps.history - lag, 0)
        if done and lag:
            early = {name: column[: held - lag] for name, column in columns.items()}
            oldest = Observations(early, np.array([held - lag]))
            passed, self._message = steps.advance(oldest, self._message, self._place)
            self._settled += passed
        elif done:
            self._settled, self._message = loglik, message
        self._window = {name: column[done:].copy() for name, column in columns.items()}
        self._held, self._dropped = held - done, self._dropped + done
        return Answer(loglik, rows_of(answer.nodes, slice(-lag - count, None)), answer.withheld)

    def _place(self, row: int) -> str:
        return f"row {self._dropped + row + 1} of the stream"


class Together:
    """The windows of independent parts of one network, updated as one."""

    def __init__(self, windows: Sequence[Window], network: Network, withheld: Mapping[str, str]) -> None:
        self._windows, self._order, self._withheld = windows, tuple(network.nodes), withheld

    def update(self, rows: Observations) -> Answer:
        windows = list(map(copy.copy, self._windows))  # if one refuses a row, none may have changed
        answers = [window.update(rows) for window in windows]
        self._windows = windows
        found = {name: each for answer in answers for name, each in answer.nodes.items()}
        nodes = {name: found[name] for name in self._order if name in found}
        return Answer(sum((answer.loglik for answer in answers), 0.0), nodes, self._withheld)
