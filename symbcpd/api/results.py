"""What inference gives back. Every result says how it was found, and what it guarantees."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from symbcpd.api.arguments import checked
from symbcpd.api.tabular import Tabular
from symbcpd.caching import cached_property
from symbcpd.errors import Error
from symbcpd.inference.core.results import Answer, MixtureMoments
from symbcpd.network.graph import Network, Node
from symbcpd.network.observations import Observations
from symbcpd.symbolic.constants import guarded
from symbcpd.symbolic.reader import suggestion

Value = TypeVar("Value")


class NoResult(Error, KeyError):
    """A result was asked for a name that it does not hold."""

    __str__ = Error.__str__


class Loglik(float):
    """A log-likelihood. "exact" means that nothing was approximated but by the rounding of floats."""

    __slots__ = ()
    guarantee = "exact"
    stderr = 0.0


class EstimatedLoglik(float):
    """A log-likelihood from an approximate method, with its standard error, or NaN if none is known."""

    guarantee = "estimated"
    stderr: float

    def __new__(cls, value: float, stderr: float = float("nan")) -> "EstimatedLoglik":
        estimate = super().__new__(cls, value)
        estimate.stderr = float(stderr)
        return estimate


@dataclass(frozen=True, eq=False, init=False)
class Marginal:
    """A finite node's distribution."""

    states: tuple[Any, ...]
    probabilities: np.ndarray
    """One row for each time step, and one column for each of `states`."""
    stderr: np.ndarray | None = None
    """Of the probabilities, where a method estimates it."""

    def __init__(self, states: tuple[Any, ...], probabilities: np.ndarray, stderr: Any = None) -> None:
        # A third of the time that a frozen class's own takes, which counts on a call of ten rows.
        fields = self.__dict__
        fields["states"], fields["probabilities"], fields["stderr"] = states, probabilities, stderr

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and spread of a continuous or count node, with one row for each time step.

    For a vector, `mean` and `sd` have a column for each element, and `cov` a matrix for each row.
    For a scalar, `cov` is the variance.
    """

    mean: np.ndarray
    cov: np.ndarray
    stderr: np.ndarray | None = field(default=None, kw_only=True)
    """Of the mean, where a method estimates it."""

    def fields(self) -> dict[str, Any]:
        known = {} if self.stderr is None else {"stderr": self.stderr}
        return {"mean": self.mean, "sd": self.sd, "cov": self.cov, **known}

    @cached_property
    def sd(self) -> np.ndarray:
        is_vector = np.ndim(self.cov) > np.ndim(self.mean)
        variance = np.diagonal(self.cov, axis1=-2, axis2=-1) if is_vector else self.cov
        return (np.frompyfunc(sp.sqrt, 1, 1) if np.asarray(variance).dtype == object else np.sqrt)(variance)


@dataclass(frozen=True, eq=False)
class GaussianMixture(Moments):
    """A mixture of Gaussians: one for each joint state of the finite nodes that it reads."""

    weights: np.ndarray
    components: Moments
    """With an axis of components where `weights` has one."""


class Result(Mapping[str, Value]):
    """A mapping from name to result, in the order of the model."""

    guarantee = "exact"

    def __init__(self, network: Network, method: str, answer: Answer, data: Observations) -> None:
        self._network, self._answer = network, answer
        self._rows = data
        self._made: dict[str, Value] = {}
        self.method = method
        self.observed = tuple(data.columns)
        """The nodes that were taken from the data."""
        self.lengths = data.given_lengths
        """The number of rows of each sequence."""

    def _dress(self, name: str, found: Any) -> Value:
        raise NotImplementedError

    @property
    def _names(self) -> str:
        return f"{', '.join(map(str, self)):.200}"

    def _as_given(self, array: np.ndarray) -> np.ndarray:
        return array if self._rows.order is None else self._rows.as_given(array)

    @checked
    def __getitem__(self, name: str) -> Value:
        try:
            found = self._answer.nodes[name]
        except KeyError:
            reason = self._answer.withheld.get(name)
            why = f", since {reason}." if reason else f".{suggestion(str(name), map(str, self))}"
            others = f" There is one for: {self._names}." if self._names else ""
            raise NoResult(f"there is no result for {name!r:.80}{why}{others}") from None
        if name not in self._made:
            self._made[name] = self._dress(name, found)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._answer.nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._answer.nodes)

    def keys(self) -> Any:
        return self._answer.nodes.keys()

    def __len__(self) -> int:
        return len(self._answer.nodes)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        given = f" given {', '.join(self.observed):.200}" if self.observed else ""
        return f"<{type(self).__name__} of {self._names}{given}: {self.guarantee}, by {self.method}>"


def as_loglik(value: Any) -> Any:
    return Loglik(value) if isinstance(value, float) else guarded(value)


class _Likely(Result[Value]):
    @property
    def loglik(self) -> Any:
        """The log-likelihood of the data, summed over sequences."""
        return as_loglik(self._answer.loglik)


class Posterior(_Likely[Any], Tabular):
    """Each finite node's `Marginal`, and where a method gives them, other nodes' `Moments`."""

    def _dress(self, name: str, found: Any) -> Marginal | Moments:
        node = self._network.nodes[name]
        if isinstance(found, np.ndarray):
            stderr = self._answer.accuracy and self._stderr(name)
            return Marginal(node.shown_states, tidied(self._as_given(found)), stderr)
        is_vector = bool(node.size) or found.mean.shape[-1] > 1

        def shaped(array: np.ndarray, rank: int) -> np.ndarray:
            array = tidied(self._as_given(array))
            return array if is_vector else array.reshape(array.shape[:-rank])[()]

        mean, cov = shaped(found.mean, 1), shaped(found.cov, 2)
        if isinstance(found, MixtureMoments):
            components = Moments(shaped(found.components.mean, 1), shaped(found.components.cov, 2))
            return GaussianMixture(mean, cov, tidied(self._as_given(found.weights)), components)
        stderr = self._stderr(name)
        return Moments(mean, cov, stderr=stderr if stderr is None or is_vector else stderr[..., 0][()])

    def _stderr(self, name: Any) -> np.ndarray | None:
        accuracy = self._answer.accuracy
        return self._as_given(accuracy.nodes[name]) if accuracy and name in accuracy.nodes else None


class Path(Result[np.ndarray], Tabular):
    """The most probable joint path: for each hidden node, an array of its states or values."""

    @property
    def log_joint(self) -> Any:
        """The log of the joint probability, or density, of this path and the data."""
        if callable(self._answer.loglik):  # it takes a pass of its own
            self._answer = self._answer._replace(loglik=self._answer.loglik())
        return as_loglik(self._answer.loglik)

    def _dress(self, name: str, found: np.ndarray) -> np.ndarray:
        return _states(self._network.nodes[name], self._as_given(found))


class Paths(_Likely[np.ndarray], Tabular):
    """Paths drawn from the posterior: for each hidden node, an array with a row for each path."""

    def _dress(self, name: str, found: np.ndarray) -> np.ndarray:
        return _states(self._network.nodes[name], np.swapaxes(self._as_given(found), 0, 1))

    def _by_row(self) -> Mapping[str, Any]:
        return {name: np.swapaxes(paths, 0, 1) for name, paths in self.items()}


class Gradient(_Likely[Any]):
    """The derivative of the log-likelihood in each parameter: a float, or an array of its shape."""

    def _dress(self, name: str, found: np.ndarray) -> Any:
        return found if found.ndim else found.item()


def _states(node: Node, positions: np.ndarray) -> np.ndarray:
    """A continuous node's path is its values already."""
    return node.decode(positions.astype(np.int64, copy=False)) if node.states else tidied(positions)


def tidied(array: np.ndarray) -> np.ndarray:
    """Exact results with each formula in lowest terms."""
    if not array.dtype.hasobject:
        return array
    return np.frompyfunc(lambda entry: sp.factor(entry) if entry.free_symbols else guarded(entry), 1, 1)(
        array
    )
