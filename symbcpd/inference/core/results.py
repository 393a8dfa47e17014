"""What an engine returns. `api.results` wraps these for users."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Names = tuple[str, ...] | None
"""The nodes whose results are wanted; None leaves the choice to the engine."""


class Intractable(Exception):
    """The moments have no closed form; the message says why."""


class MeanCov(NamedTuple):
    """A node's mean, of shape (rows, size), and covariance, (rows, size, size). A scalar node has size 1."""

    mean: np.ndarray
    cov: np.ndarray


class MixtureMoments(NamedTuple):
    """A mixture of Gaussians in each row. It begins with the fields of its overall `MeanCov`."""

    mean: np.ndarray
    cov: np.ndarray
    weights: np.ndarray  # of shape (rows, components)
    components: MeanCov  # with an axis of components after that of the rows


class Accuracy(NamedTuple):
    """What an approximate method knows of its error."""

    guarantee: str
    facts: Mapping[str, np.ndarray]
    """Diagnostics by name, such as each step's "ess". "stderr" is the log-likelihood's standard error."""
    nodes: Mapping[Any, np.ndarray]
    """The standard error of each node's probabilities, or of its mean."""


class Answer(NamedTuple):
    """The log-likelihood, and results by node, each with a leading axis for the rows of the data."""

    loglik: Any
    """Summed over sequences: a float, or in exact work a SymPy expression."""
    nodes: Mapping[str, Any]
    """A finite node's probabilities, of shape (rows, states); another's `MeanCov`; or a path."""
    withheld: Mapping[str, str] = {}
    """Why a node that one might expect has no result."""
    accuracy: Accuracy | None = None  # None from an exact method
    logliks: Any = None
    """Each sequence's, from `loglik`, `filter` and `smooth`. For a single sequence it may have any shape."""


def added(logliks: Any, others: Any) -> Any:
    """The `logliks` of two independent parts together. Those of a single sequence are left to its total."""
    return None if logliks is None or others is None or len(logliks) == 1 else logliks + others
