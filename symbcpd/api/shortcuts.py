"""A fast path for a question that is asked again of one short sequence of a finite model.

There, reading the data and finding the kernel cost more than running it. For 10 steps of a 4-state HMM this
path halves the time of `filter`, `smooth` and `viterbi` (5 against 10 microseconds), and makes `loglik` 2.5x
faster. It answers only if the columns need no conversion and have no missing value, and the fastest semiring
succeeds. Everything else, and every error, is left to the general path.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from symbcpd.api.results import Loglik, Path, Posterior
from symbcpd.errors import DataError, Error
from symbcpd.formats.data import DataReader, encoder_of
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.discrete.recursions.semirings import FAR_OUT
from symbcpd.inference.dispatch import Dispatcher
from symbcpd.network.observations import Observations

Shortcut = Callable[[dict[str, Any]], Any]

_SHORT = 2000
_KEPT = 64
_RESULTS = {"filter": Posterior, "smooth": Posterior, "viterbi": Path}


class Shortcuts:
    """A kernel's fast paths, by question and column names."""

    def __init__(self, reader: DataReader, engines: Dispatcher) -> None:
        self._reader, self._engines = reader, engines
        self._known: dict[tuple[Hashable, ...], Shortcut] = {}

    def ask(self, question: str, data: Any) -> Any:
        """The answer with default options; or None, if it takes the general path."""
        if type(data) is not dict:
            return None
        key = (question, *data)
        if key in self._known:
            return self._known[key](data)
        are_short = (type(each) is np.ndarray and each.ndim and len(each) <= _SHORT for each in data.values())
        if len(self._known) < _KEPT and all(are_short) and (shortcut := self._find(question, data)):
            self._known[key] = shortcut
        return None

    def _find(self, question: str, data: dict[str, Any]) -> Shortcut | None:
        """A fast path; `_decline` if there can be none; or None until the general path has compiled it."""
        try:
            rows = self._reader.read(data)
            if rows.incomplete:
                return None
            method = self._engines.exact_engine(tuple(rows.columns))
            if not isinstance(method, FiniteMethod) or rows.columns.keys() != data.keys():
                return _decline
            if method.network.counts_steps or any(
                x.static and x.input for x in method.network.nodes.values()
            ):
                return _decline
            return _shortcut(method, question)
        except DataError:
            return None
        except Error:
            return _decline


def _decline(data: dict[str, Any]) -> None:
    return None


@lru_cache(_KEPT)
def _one_sequence(rows: int) -> np.ndarray:
    lengths = np.array([rows], np.int64)
    lengths.flags.writeable = False
    return lengths


def _shortcut(method: FiniteMethod, question: str) -> Shortcut | None:
    job, names = method.usual_job(question)
    network, observed, withheld = method.network, method.observed, method.withheld
    if not job.problem.plan.first or {*job.problem.columns.values()} != {*observed}:
        return _decline
    if (run := job.attempt(0).native) is None:
        return None
    program, result = job.attempt(0).program, _RESULTS.get(question)
    nodes = [job.problem.columns[tensor.name] for tensor in program.inputs]
    checks = [(node, encoder_of(network.nodes[node]).is_complete) for node in observed]
    outputs = [tensor.name for tensor in program.outputs]
    total, places = outputs.index(LOGLIK.name), {node: outputs.index(name) for node, name in names.items()}

    def answer(data: dict[str, Any]) -> Any:
        found = run.at_once(map(data.__getitem__, nodes))
        if found is None or not abs(loglik := found[total].item()) < -FAR_OUT:
            return None
        columns = {}
        for node, is_complete in checks:
            columns[node] = column = data[node]
            if not is_complete(column):
                return None
        if result is None:
            return Loglik(loglik)
        by_node = {node: found[place] for node, place in places.items()}
        rows = Observations(columns, _one_sequence(len(column)))
        return result(network, method.name, Answer(loglik, by_node, withheld), rows)

    return answer
