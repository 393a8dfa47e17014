"""The operations that NumPy lacks. Printed source calls them, and carries a copy of those that it calls."""

from typing import Any

import numpy as np


def _clamp(index: np.ndarray, last: int) -> np.ndarray:
    """An index out of range, such as the -1 of a missing value, stands for the last position."""
    return np.where((index >= 0) & (index < last), index, last)


def _real(x: np.ndarray) -> np.ndarray:
    return np.asarray(x, float)[()]


def _integer(x: np.ndarray) -> np.ndarray:
    """x rounded toward zero; -1 for NaN or a number too large."""
    return np.where(np.abs(x) < 2.0**63, x, -1).astype(np.int64)


def _hash(state: np.ndarray, counter: np.ndarray) -> np.ndarray:
    """One round of SplitMix64."""
    z = np.uint64(state) + (np.int64(counter) + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def _unit(state: np.ndarray) -> np.ndarray:
    """The top 52 bits of a hash, as a number strictly between 0 and 1."""
    return ((state >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52


def _elementwise(routine: Any) -> Any:
    return lambda *arguments: routine(*np.broadcast_arrays(*(np.asarray(each, float) for each in arguments)))


def _repeat(step: Any, state: Any, going: Any, limit: int = 100_000) -> Any:
    """going, *state = step(k, *state) for k = 0, 1, ..., while going; NaN past the limit."""
    for k in range(limit):
        if not np.any(going):
            break
        more, *changed = step(k, *state)
        state = [np.where(going, changed[at], old) for at, old in enumerate(state)]
        going = going & more
    return [np.where(going, np.nan, each) for each in state]


HELPERS: dict = {"clamp": _clamp, "real": _real, "integer": _integer, "hash": _hash, "unit": _unit}
