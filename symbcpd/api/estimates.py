"""The results of approximate methods, which add standard errors and diagnostics to those of `results`."""

from typing import Any

import numpy as np

from symbcpd.api.results import EstimatedLoglik, Paths, Posterior, as_loglik
from symbcpd.api.tabular import node_columns
from symbcpd.formats.output import ColumnGroup
from symbcpd.inference.core.results import Answer
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations


def loglik_of(answer: Answer) -> Any:
    """The answer's log-likelihood, as a number that carries its `guarantee` and `stderr`."""
    if answer.accuracy is None:
        return as_loglik(answer.loglik)
    estimate = EstimatedLoglik(answer.loglik, float(answer.accuracy.facts["stderr"]))
    if "ess" in answer.accuracy.facts:
        vars(estimate)["ess"] = float(np.nanmin(answer.accuracy.facts["ess"]))
    return estimate


class _Estimated:
    """What the results of approximate methods add to those of exact ones."""

    guarantee = "estimated"
    _answer: Answer
    _as_given: Any

    @property
    def loglik(self) -> Any:
        """The log-likelihood of the data, summed over sequences, with its `stderr`."""
        return loglik_of(self._answer)

    @property
    def facts(self) -> dict[str, Any]:
        """The log-likelihood's `stderr`; and from particles, each step's `ess` and whether it `collapsed`."""
        found = self._answer.accuracy.facts if self._answer.accuracy else {}
        return {name: self._as_given(fact) if np.ndim(fact) else fact.item() for name, fact in found.items()}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in (facts := self.facts):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return facts[name]


class EstimatedPosterior(_Estimated, Posterior):
    """A `Posterior` from an approximate method. Each of its `facts` is also an attribute."""

    def __getattr__(self, name: str) -> Any:
        """The grid's `ess` is inf, as it draws nothing; but 0, and `collapsed`, if its error is unknown."""
        if name not in ("ess", "collapsed") or self.method != "grid" or not len(self):
            return super().__getattr__(name)
        assert self._answer.accuracy is not None
        errors = np.hstack([*self._answer.accuracy.nodes.values()])
        is_unknown = self._as_given(np.isinf(errors).any(axis=1))
        return np.where(is_unknown, 0.0, np.inf) if name == "ess" else is_unknown

    def columns(self) -> list[ColumnGroup]:
        """With the standard errors, as `X.stderr` or `Rain=yes.stderr`, and then `ess`."""
        blocks = super().columns()
        for name, found in self.items():
            if found.stderr is not None:
                headers, values = next(node_columns({name: found}))
                names = [f"{header.removesuffix('.mean')}.stderr" for header in headers]
                blocks.append((names, np.reshape(found.stderr, values.shape)))
        return blocks + ([(["ess"], np.atleast_1d(self.ess))] if "ess" in self.facts else [])


class EstimatedPaths(_Estimated, Paths):
    """`Paths` from a particle smoother. Each of their `facts` is also an attribute."""


def posterior_of(network: Network, method: str, answer: Answer, data: Observations) -> Posterior:
    """The answer as a `Posterior`, or as an `EstimatedPosterior` if its method is approximate."""
    return (Posterior if answer.accuracy is None else EstimatedPosterior)(network, method, answer, data)
