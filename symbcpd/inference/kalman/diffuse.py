"""Exact diffuse initialisation, as the limit of a wide Gaussian start.

With a start of sd s, the log-likelihood is L - d log s + O(1/s^2), where d is the number of diffuse
directions that the data fixes. L is Durbin and Koopman's diffuse log-likelihood. A second, narrower start
gives d, and shows that the limit is reached. The filter's reruns keep the digits that so wide a start costs.
"""

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from symbcpd.errors import DataError, LimitError
from symbcpd.inference.core.description import Read, Recursions
from symbcpd.inference.core.engine import ExactEngine, OnlineFilter, Seed
from symbcpd.inference.core.results import Answer, MeanCov, Names
from symbcpd.inference.core.runtime import Arrays
from symbcpd.network.diffuse import WIDE, widened
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

_RATIO = 2**10
_UNBOUNDED = float(WIDE) ** 1.75  # a variance past this is a multiple of the start's


def _correction(wide: Any, narrow: Any) -> Any:
    """d log s, from the log-likelihoods under both starts."""
    with np.errstate(invalid="ignore"):
        count = np.nan_to_num(np.subtract(narrow, wide) / math.log(_RATIO))
    if np.any(abs(count - count.round()) > 1e-5 + 1e-8 * np.abs(wide)):
        raise LimitError("a diffuse start is exact for values up to 1e30, the limit. Choose other units.")
    return count.round() * math.log(WIDE)


def _limit(answer: Answer, narrow: Answer) -> Answer:
    """The answer under the wide start, with its log-likelihoods corrected and its variances infinite."""
    is_by_sequence = answer.logliks is not None and np.size(answer.logliks) > 1
    logliks = answer.logliks + _correction(answer.logliks, narrow.logliks) if is_by_sequence else None
    nodes = dict(answer.nodes)
    for name, found in answer.nodes.items():
        if isinstance(found, MeanCov):
            is_unbounded = abs(found.cov) > _UNBOUNDED
            nodes[name] = found._replace(
                cov=np.where(is_unbounded, np.copysign(np.inf, found.cov), found.cov)
            )
    loglik = float(answer.loglik + _correction(answer.loglik, narrow.loglik))
    return answer._replace(loglik=loglik, nodes=nodes, logliks=logliks)


class DiffuseStart:
    """An exact engine for a network with diffuse starts. `make` gives that of a network without them."""

    def __init__(self, network: Network, make: Callable[[Network], ExactEngine]) -> None:
        self._wide, self._narrow = make(widened(network)), make(widened(network, WIDE // _RATIO))
        self.name = self._wide.name

    def rank(self, data: Observations) -> int:
        """How many diffuse directions the data fixes."""
        logliks = self._wide.loglik(data).loglik, self._narrow.loglik(data).loglik
        return round(_correction(*logliks) / math.log(WIDE))

    def _at_limit(self, answer: Answer, data: Observations) -> Answer:
        return _limit(answer, self._narrow.loglik(data))

    def loglik(self, data: Observations) -> Answer:
        return self._at_limit(self._wide.loglik(data), data)

    def filter(self, data: Observations, nodes: Names) -> Answer:
        return self._at_limit(self._wide.filter(data, nodes), data)

    def smooth(self, data: Observations, nodes: Names, lag: int | None) -> Answer:
        return self._at_limit(self._wide.smooth(data, nodes, lag), data)

    def pairwise(self, data: Observations, nodes: Names) -> Answer:
        return self._at_limit(self._wide.pairwise(data, nodes), data)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        return self._at_limit(self._wide.predict(data, steps, inputs), data)

    def gradient(self, data: Observations) -> Answer:
        return self._at_limit(self._wide.gradient(data), data)

    def sample_paths(self, data: Observations, count: int, seed: Seed) -> Answer:
        answer = self._wide.sample_paths(data, count, seed)
        for name in (name for name, paths in answer.nodes.items() if abs(paths).max() ** 2.0 > _UNBOUNDED):
            raise DataError(
                f"the data does not fix the diffuse start of {name!r}, so there is no posterior to draw "
                "from. Give more data, or `initial` as a CPD."
            )
        return self._at_limit(answer, data)

    def viterbi(self, data: Observations) -> Answer:
        answer, narrow = self._wide.viterbi(data), self._narrow.viterbi(data)

        def log_joint() -> float:
            logs = [each.loglik() if callable(each.loglik) else each.loglik for each in (answer, narrow)]
            return float(logs[0] + _correction(*logs))

        return answer._replace(loglik=log_joint)

    def stream(self, lag: int) -> OnlineFilter:
        return _Stream(self._wide.stream(lag), self._narrow.stream(0))

    def describe(self) -> str:
        return f"{self._wide.describe()}\n{'start':<12}diffuse, as the limit of a wide Gaussian"

    def recursions(self, read: Read) -> Recursions:
        return self._wide.recursions(read)


class _Stream:
    def __init__(self, *filters: OnlineFilter) -> None:
        self._filters = list(filters)

    def update(self, data: Observations) -> Answer:
        filters = list(map(copy, self._filters))  # An error must change nothing.
        answer = _limit(*(each.update(data) for each in filters))
        self._filters = filters
        return answer
