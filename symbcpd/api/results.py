"""What inference gives back. Every result says how it was found, and what it guarantees."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
import sympy as sp

from symbcpd.api.arguments import checked
from symbcpd.api.display import Displayed, Tabular, formatted, node_columns
from symbcpd.caching import cached_property
from symbcpd.errors import Error
from symbcpd.formats.output import ColumnGroup
from symbcpd.inference.core.results import Answer, MixtureMoments
from symbcpd.network.ancestry import ancestors
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_linear_gaussian
from symbcpd.network.observations import Observations
from symbcpd.report.document import Block, DocumentTable, Paragraph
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

    @property
    def logliks(self) -> np.ndarray | None:
        """That of each sequence, in the order in which the sequences first appear."""
        return np.array([self])


class TotalLoglik(Loglik):
    """The sum over several sequences. Only `loglik`, `filter` and `smooth` keep its `logliks`."""

    logliks: np.ndarray | None = None


class EstimatedLoglik(float):
    """A log-likelihood from an approximate method. Its `stderr` is not finite if the error is not known."""

    guarantee = "estimated"
    stderr: float
    logliks: np.ndarray | None = None
    """That of each sequence."""

    def __new__(cls, value: float, stderr: float = float("nan")) -> "EstimatedLoglik":
        estimate = super().__new__(cls, value)
        estimate.stderr = float(stderr)
        return estimate


@dataclass(frozen=True, eq=False, init=False)
class Marginal:
    """A finite node's distribution: `probabilities[t, k]` is that of `states[k]` at step t."""

    states: tuple[Any, ...]
    """As the model spells them."""
    probabilities: np.ndarray
    """With a column for each state. A single case, or a stream's update, has no axis of steps."""
    stderr: np.ndarray | None = None
    """Of the probabilities, where a method estimates it."""

    def __init__(self, states: tuple[Any, ...], probabilities: np.ndarray, stderr: Any = None) -> None:
        # Three times as fast as a frozen dataclass's own, which shows in a call on ten steps.
        fields = self.__dict__
        fields["states"], fields["probabilities"], fields["stderr"] = states, probabilities, stderr

    def at(self, index: int) -> "Marginal":
        """The posterior of one step or case, which serves wherever a distribution goes."""
        return Marginal(self.states, *_at(index, self.probabilities, self.stderr))

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and covariance of a continuous or count node, with time on the first axis.

    For a vector, `mean` and `sd` have a column for each element, and `cov` a matrix for each step.
    For a scalar, `cov` is the variance.
    """

    mean: np.ndarray
    """The posterior mean."""
    cov: np.ndarray
    """The posterior variance, or covariance matrix."""
    stderr: np.ndarray | None = field(default=None, kw_only=True)
    """Of the mean, where a method estimates it."""
    is_gaussian: bool = field(default=False, kw_only=True)
    """Whether the posterior is known to be the Gaussian with these moments."""

    def at(self, index: int) -> Self:
        """The posterior of one step or case. A Gaussian or a mixture serves wherever a distribution goes."""
        names = [name for name in ("mean", "cov", "stderr", "weights") if hasattr(self, name)]
        chosen = dict(zip(names, _at(index, *(getattr(self, name) for name in names)), strict=True))
        parts = getattr(self, "components", None)
        return replace(self, **chosen, **({} if parts is None else {"components": parts.at(index)}))

    def fields(self) -> dict[str, Any]:
        known = {} if self.stderr is None else {"stderr": self.stderr}
        return {"mean": self.mean, "sd": self.sd, "cov": self.cov, **known}

    @cached_property
    def sd(self) -> np.ndarray:
        """The standard deviation, in the shape of `mean`."""
        is_vector = np.ndim(self.cov) > np.ndim(self.mean)
        variance = np.diagonal(self.cov, axis1=-2, axis2=-1) if is_vector else self.cov
        return (np.frompyfunc(sp.sqrt, 1, 1) if np.asarray(variance).dtype == object else np.sqrt)(variance)


@dataclass(frozen=True, eq=False)
class GaussianMixture(Moments):
    """A posterior with one Gaussian for each joint state of the hidden finite nodes that it depends on."""

    weights: np.ndarray
    """The posterior probability of each component."""
    components: Moments
    """Each component's moments, with the components on the same axis as in `weights`."""


def _at(index: int, *arrays: Any) -> list[Any]:
    count = len(arrays[0]) if np.ndim(arrays[0]) else 0
    if isinstance(index, bool) or not isinstance(index, Integral) or not -count <= int(index) < count:
        raise Error(f"there is no step or case {index!r:.40} among its {count:,}. Count them from 0.")
    return [None if array is None else array[index] for array in arrays]


@lru_cache(maxsize=256)
def _stays_gaussian(network: Network, name: str, known: frozenset[str]) -> bool:
    """Whether the node and its ancestors are linear-Gaussian, apart from those whose values are `known`."""
    hidden = ancestors(network, [name]) - known
    nodes = (network.nodes[each] for each in hidden)
    return all(node.input or all(is_linear_gaussian(cpd, hidden) for _, cpd in node.cpds()) for node in nodes)


class Result(Mapping[str, Value]):
    """A mapping from name to result, in the order of the model."""

    guarantee = "exact"
    """Either "exact", if only the rounding of floats is approximate, or "estimated"."""

    def __init__(self, network: Network, method: str, answer: Answer, data: Observations) -> None:
        self._network, self._answer, self._data = network, answer, data
        self._made: dict[str, Value] = {}
        self.method = method
        """The name of the algorithm that ran."""
        self.observed = tuple(data.columns)
        if network.counts_steps:
            self.observed = tuple(filter(network.declared.__contains__, data.columns))
        """The nodes that were taken from the data."""
        self.lengths = data.given_lengths
        """The number of steps of each sequence."""

    def _wrap(self, name: str, found: Any) -> Value:
        """An engine's array for one node as the public value; made when it is first asked for."""
        raise NotImplementedError

    def _as_given(self, array: np.ndarray) -> np.ndarray:
        """In the order of the user's rows, which may differ from that of time."""
        return array if self._data.order is None else self._data.as_given(array)

    @checked
    def __getitem__(self, name: str) -> Value:
        try:
            found = self._answer.nodes[name]
        except KeyError:
            reason = self._answer.withheld.get(name)
            why = f", since {reason}." if reason else f".{suggestion(str(name), map(str, self))}"
            others = f" There is one for: {', '.join(map(str, self)):.200}." if len(self) else ""
            raise NoResult(f"there is no result for {name!r:.80}{why}{others}") from None
        if name not in self._made:
            self._made[name] = self._wrap(name, found)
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
        names = ", ".join(map(str, self))
        return f"<{type(self).__name__} of {names:.200}{given}: {self.guarantee}, by {self.method}>"


def as_loglik(value: Any) -> Any:
    """A float as a `Loglik`; an exact number with its ill-conditioned constants protected from SymPy."""
    return Loglik(value) if isinstance(value, float) else guarded(value)


class _WithLoglik(Result[Value]):
    @property
    def loglik(self) -> Any:
        """The log-likelihood of the data, summed over sequences, with its `guarantee` and `stderr`."""
        return loglik_of(self._answer, len(self.lengths))

    @property
    def logliks(self) -> np.ndarray | None:
        """From `filter` and `smooth`, each sequence's log-likelihood, in the order of their first rows."""
        return np.array([self.loglik]) if len(self.lengths) == 1 else self._answer.logliks


class Posterior(_WithLoglik[Any], Tabular):
    """What `filter`, `smooth`, `predict` and `pairwise` give: by node, a `Marginal` or `Moments`."""

    def _wrap(self, name: Any, found: Any) -> Marginal | Moments:
        node = self._network.nodes[name if isinstance(name, str) else name[0]]
        if isinstance(found, np.ndarray):
            stderr = self._answer.accuracy and self._stderr(name)
            return Marginal(node.shown_states, simplified(self._as_given(found)), stderr)
        is_vector = bool(node.size) or found.mean.shape[-1] > 1

        def shaped(array: np.ndarray, rank: int) -> np.ndarray:
            array = simplified(self._as_given(array))
            return array if is_vector else array.reshape(array.shape[:-rank])[()]

        mean, cov = shaped(found.mean, 1), shaped(found.cov, 2)
        if isinstance(found, MixtureMoments):
            components = Moments(shaped(found.components.mean, 1), shaped(found.components.cov, 2))
            return GaussianMixture(mean, cov, simplified(self._as_given(found.weights)), components)
        if self.method == "Kalman":
            known = frozenset(() if self._data.past else self.observed) - self._data.incomplete
            return Moments(mean, cov, is_gaussian=_stays_gaussian(self._network, name, known))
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

    def _wrap(self, name: str, found: np.ndarray) -> np.ndarray:
        return _states(self._network.nodes[name], self._as_given(found))


class Paths(_WithLoglik[np.ndarray], Tabular):
    """Paths drawn from the posterior: for each hidden node, an array with a row for each path."""

    def _wrap(self, name: str, found: np.ndarray) -> np.ndarray:
        return _states(self._network.nodes[name], np.swapaxes(self._as_given(found), 0, 1))

    def _by_step(self) -> Mapping[str, Any]:
        return {name: np.swapaxes(paths, 0, 1) for name, paths in self.items()}


class Gradient(Displayed, _WithLoglik[Any]):
    """The derivative of the log-likelihood in each parameter: a float, or an array of its shape."""

    def _wrap(self, name: str, found: np.ndarray) -> Any:
        return found if found.ndim else found.item()

    def blocks(self) -> list[Block]:
        rows = [[name, formatted(derivative)] for name, derivative in self.items()]
        return [Paragraph(f"{repr(self).strip('<>')}."), DocumentTable(["parameter", "derivative"], rows)]


def _states(node: Node, positions: np.ndarray) -> np.ndarray:
    """A finite node's states at these positions; any other node's values as they are."""
    return node.decode(positions.astype(np.int64, copy=False)) if node.states else simplified(positions)


def simplified(array: np.ndarray) -> np.ndarray:
    """Exact results with each formula in lowest terms."""
    if not array.dtype.hasobject:
        return array
    simplify = np.frompyfunc(lambda entry: sp.factor(entry) if entry.free_symbols else guarded(entry), 1, 1)
    return simplify(array)


def loglik_of(answer: Answer, sequences: int = 1) -> Any:
    """The answer's log-likelihood, as a number that carries its `guarantee`, `stderr` and `logliks`."""
    if answer.accuracy is None and (sequences == 1 or not isinstance(answer.loglik, float)):
        return as_loglik(answer.loglik)
    if answer.accuracy is None:
        total = TotalLoglik(answer.loglik)
        total.logliks = answer.logliks
        return total
    estimate = EstimatedLoglik(answer.loglik, float(answer.accuracy.facts["stderr"]))
    estimate.logliks = np.array([answer.loglik]) if sequences == 1 else answer.logliks
    if "ess" in answer.accuracy.facts:
        vars(estimate)["ess"] = float(np.nanmin(answer.accuracy.facts["ess"]))
    return estimate


class _Estimated:
    """What the results of approximate methods add to those of exact ones."""

    guarantee = "estimated"
    _answer: Answer
    _as_given: Any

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
        if name not in ("ess", "collapsed") or self.method != "grid":
            return super().__getattr__(name)
        if not (self._answer.accuracy and self._answer.accuracy.nodes):
            return super().__getattr__(name)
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


class EstimatedGradient(_Estimated, Gradient):
    """The `Gradient` of an extended or unscented Kalman filter's estimate of the log-likelihood."""


def posterior_of(network: Network, method: str, answer: Answer, data: Observations) -> Posterior:
    return (Posterior if answer.accuracy is None else EstimatedPosterior)(network, method, answer, data)
