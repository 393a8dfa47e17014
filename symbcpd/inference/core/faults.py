"""Locating the step at which a likelihood became zero or undefined."""

from typing import NoReturn

import numpy as np

from symbcpd.errors import DataError
from symbcpd.inference.core.runtime import RUNNING, Arrays, Attempt, undefined_among


def first_fault(
    running: Attempt, inputs: Arrays, lengths: np.ndarray, logliks: np.ndarray, skipped: int
) -> tuple[int, int, bool, Arrays]:
    """As `locate`, by a program that gives the `RUNNING` likelihood; and its outputs for that sequence."""
    undefined = undefined_among(logliks)
    sequence = int(np.argmax(undefined if undefined.any() else logliks == -np.inf))
    start, count = int(lengths[:sequence].sum()), int(lengths[sequence])
    part = {True: slice(start, start + count), False: slice(sequence, sequence + 1)}
    own = {tensor.name: inputs[tensor.name][part[tensor.rows]] for tensor in running.program.inputs}
    outputs = running(own, lengths[part[False]], count)
    so_far = outputs[RUNNING.name][skipped:]
    step = skipped + int(np.argmax(undefined_among(so_far) if undefined.any() else so_far == -np.inf))
    return start + step, step, bool(undefined.any()), outputs


def refuse_impossible(place: str) -> NoReturn:
    raise DataError(
        f"{place}: this row is impossible given those before it, so the data has probability zero and "
        "there is no posterior. Correct the row, or the model's zeros and supports."
    )
