"""The change in one node's posterior, from its joint with the evidence and the excess of that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flint import arb

IMPOSSIBLE = "the evidence is impossible in the model, so there is no posterior. Correct the evidence."


class Change(NamedTuple):
    """A node's total variation; and for a finite one, its posterior before, the change, and after."""

    name: str
    distance: arb
    original: Sequence[arb] = ()
    change: Sequence[arb] = ()
    unified: Sequence[arb] = ()


def change_in(name: str, joint: np.ndarray, excess: np.ndarray) -> Change:
    """Each state is set against the sum of the others, so that a posterior near 1 loses no digits."""
    whole, more = joint.sum(), excess.sum()
    change = (excess * _others(joint) - joint * _others(excess)) / (whole * (whole + more))
    return Change(name, abs(change).sum() / 2, joint / whole, change, (joint + excess) / (whole + more))


def _others(values: np.ndarray) -> np.ndarray:
    before, after = (np.cumsum([arb(0), *each[:-1]]) for each in (values, values[::-1]))
    return before + after[::-1]
