"""A user's options for a query on a static network."""

from numbers import Integral, Real
from typing import Any, NamedTuple

from symbcpd.errors import Error

METHODS = ("elimination", "mixtures", "quadrature", "importance", "loopy")
FEWEST_EFFECTIVE = 30
"""With fewer effective samples, the standard errors mean nothing."""
_RANGES: dict[str, Any] = {
    "samples": (Integral, FEWEST_EFFECTIVE, 10**10),
    "seed": (Integral, 0, 2**128),
    "components": (Integral, 1, 64),
    "damping": (Real, 0, 0.99),
    "iterations": (Integral, 1, 10**6),
    "tolerance": (Real, 0, 1),
}


class Tuning(NamedTuple):
    """The user's options for belief propagation."""

    components: int = 8
    """The most Gaussians in a message on a continuous node."""
    damping: float = 0.25
    """The share of its last value that a message to a parent keeps."""
    iterations: int = 200
    tolerance: float = 1e-6
    """It has converged once a sweep changes no probability by more, nor a mean or sd by this many sds."""


class QueryOptions(NamedTuple):
    """With no `method`, the first of `METHODS` that can answer is taken; but never "loopy"."""

    method: str | None = None
    samples: int | None = None
    seed: int | None = None
    tuning: Tuning = Tuning()


DEFAULTS = QueryOptions()


def options_of(method: Any, **given: Any) -> QueryOptions:
    """A user's options, checked; None stands for the default."""
    if method is not None and method not in METHODS:
        raise Error(f"there is no method {method!r:.80}. Choose from {', '.join(map(repr, METHODS))}.")
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        kind, least, most = _RANGES[name]
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:
            noun = "a whole number" if kind is Integral else "a number"
            raise Error(f"`{name}` is {value!r:.40}. Give {noun} from {least:,} to {most:,}.")
        owner = "loopy" if name in Tuning._fields else "importance"
        if name != "seed" and method not in (owner, None if owner == "importance" else owner):
            raise Error(f"`{name}` is for method={owner!r}. Pass that too, or leave it out.")
    samples, seed = given.pop("samples", None), given.pop("seed", None)
    return QueryOptions(method, samples, seed, Tuning(**given))
