"""What an inference method gives back, before it is dressed for users."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Names = tuple[str, ...] | None


class Intractable(Exception):
    """The moments have no closed form; the message says why."""


class MeanCov(NamedTuple):
    """A node's mean, of shape (rows, size), and covariance, (rows, size, size). A scalar node has size 1."""

    mean: np.ndarray
    cov: np.ndarray


class MixtureMoments(NamedTuple):
    """A mixture of Gaussians in each row, with its `MeanCov` first."""

    mean: np.ndarray
    cov: np.ndarray
    weights: np.ndarray
    """(rows, components)."""
    components: MeanCov
    """With that axis of components after the rows."""


class Accuracy(NamedTuple):
    """What an approximate method knows of its error."""

    guarantee: str
    facts: Mapping[str, np.ndarray]
    """By name, one entry for each row; "stderr" is the log-likelihood's."""
    nodes: Mapping[Any, np.ndarray]
    """The standard error of each node's probabilities, or of its mean."""


class Answer(NamedTuple):
    """Results by node, each with a leading axis of rows, in the order of `Observations.columns`."""

    loglik: Any
    """Summed over sequences: a float, or in exact work a SymPy expression."""
    nodes: Mapping[str, Any]
    """A finite node's probabilities, (rows, states), or its positions along a path; another's `MeanCov`."""
    withheld: Mapping[str, str] = {}
    """Why a node that one might expect has no result."""
    accuracy: Accuracy | None = None
    """None from an exact method."""
