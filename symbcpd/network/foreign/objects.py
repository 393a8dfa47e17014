"""Which kind of object a user has given for a distribution, and what it stands for."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError, ModelError
from symbcpd.network.foreign.listed import MAX_VALUE, Listed, text_of
from symbcpd.network.language import NAMES


def from_library(given: Any) -> str | Listed | None:
    """What a SciPy distribution, a finite one of `sympy.stats` or our posterior or node stands for."""
    if isinstance(given, sp.Basic):
        return _finite_law(given)
    if any(kind.__module__.startswith("scipy.stats.") for kind in type(given).__mro__):
        from symbcpd.network.foreign.scipy_stats import from_scipy

        return from_scipy(given)
    if type(given).__module__ == "symbcpd.api.results" and hasattr(given, "at"):
        return _marginal(given) if hasattr(given, "probabilities") else _moments(given)
    if type(given).__module__ == "symbcpd.api.node":
        return _root(given)
    return None


def from_object(given: Any) -> Any:
    """As `from_library`, and also for plain probabilities: a list, or a mapping from each value to its own.

    Anything else is returned as it is.

    >>> from_object([0.25, 0.75]), from_object({"a": 0.5, "b": 0.5}).states
    ('Categorical([1/4, 3/4])', ('a', 'b'))
    """
    if (found := given if isinstance(given, Listed) else from_library(given)) is not None:
        return found
    if type(given).__module__.startswith("symbcpd.api") and isinstance(given, Mapping):
        fix = f"Choose one, as in result[{next(iter(given), 'X')!r}]"
        raise ModelError(f"it holds a result for each node. {fix}.")
    # A pandas series without labels of its own counts 0, 1, ..., and so is a list either way.
    if isinstance(given, Mapping) or (hasattr(given, "items") and getattr(given, "ndim", 0) == 1):
        pairs = [(state.item() if isinstance(state, np.generic) else state, p) for state, p in given.items()]
        return Listed(*zip(*pairs, strict=True)).in_order() if pairs else given
    if isinstance(given, list | tuple) or (hasattr(given, "__array__") and not isinstance(given, sp.Basic)):
        row = given if isinstance(given, list | tuple) else np.asarray(given)
        if not np.ndim(np.array(row, dtype=object)) == 1 or not len(row):
            raise ModelError(
                "it is not one flat list of probabilities. Give one row, or flatten a joint table."
            )
        return f"Categorical({text_of(row)})"
    return given


def _finite_law(given: sp.Basic) -> Listed | None:
    """A `sympy.stats` variable with finitely many values, unless it is one of our families."""
    law = getattr(getattr(given, "pspace", None), "distribution", given)
    if not (type(law).__module__ or "").startswith("sympy.stats.frv"):
        return None
    name = type(law).__name__.removesuffix("Distribution")
    has_own_values = name in ("Bernoulli", "Binomial") and law.args[-2:] != (1, 0)
    if name in NAMES and not has_own_values:
        return None
    if law.is_symbolic:
        raise ModelError(f"sympy.stats' {name} has a symbol for its number of values. Give a number.")
    if name == "Die" and law.sides > MAX_VALUE:
        raise LimitError(f"it has more than {MAX_VALUE:,} values, which is the limit. Write it as a Mass.")
    states = (int(at) if at.is_Integer else float(at) if at.is_Number else str(at) for at in law.dict)
    return Listed(tuple(states), tuple(law.dict.values())).in_order()


def _root(given: Any) -> str | Listed:
    """A model's node that has no parents, at the values of the model's parameters."""
    if given.parents or given.input:
        raise ModelError(f"{given} has no distribution of its own. Write its CPD at its parents' values.")
    network = given._network
    row = network.nodes[given.name].cpd.row(()).substitute(network.values)
    return Listed(given.states, tuple(row.probabilities)) if given.states else str(row)


def _one(given: Any, leading: tuple[int, ...]) -> Any:
    """A posterior without an axis of steps or cases, which it may have only if that has the length 1."""
    if leading and leading != (1,):
        fix = "Choose one, as with .at(-1)"
        raise ModelError(f"it holds {leading[0]:,} posteriors, one for each step or case. {fix}.")
    return given.at(0) if leading else given


def _marginal(given: Any) -> Listed:
    is_joint = isinstance(given.states[0], tuple)
    given = _one(given, given.probabilities.shape[: -len(given.states) if is_joint else -1])
    states = tuple(product(*given.states)) if is_joint else given.states
    return Listed(states, tuple(given.probabilities.flat))


def _moments(given: Any) -> str:
    is_vector = np.ndim(given.cov) > np.ndim(given.mean)
    given = _one(given, np.shape(given.mean)[: -1 if is_vector else None])

    if hasattr(given, "weights"):
        return gaussian_mixture(given.weights, given.components.mean, given.components.cov)
    if not given.is_gaussian:
        raise ModelError(
            "this posterior has only a mean and a variance, and need not be Gaussian. "
            "To treat it as one, write Normal(mean, sd) with its numbers."
        )
    return _gaussian(given.mean, given.cov)


def gaussian_mixture(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> str:
    """The text of a mixture of scalar or vector Gaussians, whose components lie along the first axes."""
    every = zip(weights, means, covariances, strict=True)
    kept, parts = zip(*((weight, _gaussian(*rest)) for weight, *rest in every if weight != 0), strict=True)
    return f"Mixture({text_of(kept)}, [{', '.join(parts)}])" if parts[1:] else parts[0]


def _gaussian(mean: Any, covariance: Any) -> str:
    if np.ndim(mean):
        return f"MultivariateNormal({text_of(mean)}, {text_of((covariance + covariance.T) / 2)})"
    return f"Normal({text_of(mean)}, sqrt({text_of(covariance)}))"
