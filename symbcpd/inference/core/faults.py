"""Turning a log-likelihood that is NaN or -inf into an error that names the step, and the node at fault.

The fast programs only say that something went wrong. A slower one is then run on the faulty sequence.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symbcpd.errors import DataError, ModelError
from symbcpd.inference.core.missing import Place
from symbcpd.inference.core.runtime import RUNNING, Arrays, Attempt, undefined_among


class Fault(NamedTuple):
    """A way in which a model can be invalid at the values that its parents take."""

    message: str
    finer_grid_may_cure: bool = False
    """Whether to blame first the grid on which a `Density` is sampled."""


def is_faulty(total: Any, logliks: np.ndarray, allow_zero: bool = False) -> bool:
    """Whether any sequence's log-likelihood is undefined; or is -inf, unless that is allowed."""
    if type(total) is float and math.isfinite(total):
        return False
    return bool(undefined_among(logliks).any() or (not allow_zero and (logliks == -np.inf).any()))


def refuse(
    running: Attempt,
    inputs: Arrays,
    lengths: np.ndarray,
    logliks: np.ndarray,
    place: Place,
    skipped: int,
    diagnose: Callable[[int, int, Arrays], Fault],
) -> NoReturn:
    """Raise for the first step at which the likelihood is undefined, or else at which it is zero.

    `running` gives the `RUNNING` log-likelihood, and the first `skipped` steps only supply lagged values.
    `diagnose` takes the row of the data, its step in its sequence, and that sequence's outputs.
    """
    is_undefined = undefined_among(logliks).any()
    is_bad = undefined_among if is_undefined else lambda values: values == -np.inf
    sequence = int(np.argmax(is_bad(logliks)))
    start, count = int(lengths[:sequence].sum()), int(lengths[sequence])
    part = {True: slice(start, start + count), False: slice(sequence, sequence + 1)}
    own = {tensor.name: inputs[tensor.name][part[tensor.rows]] for tensor in running.program.inputs}
    outputs = running(own, lengths[part[False]], count)
    step = skipped + int(np.argmax(is_bad(outputs[RUNNING.name][skipped:])))
    if is_undefined:
        raise ModelError(f"{place(start + step)}: {diagnose(start + step, step, outputs).message}")
    raise DataError(
        f"{place(start + step)}: this row is impossible given those before it, so the data has probability "
        "zero and there is no posterior. Correct the row, or the model's zeros and supports."
    )
