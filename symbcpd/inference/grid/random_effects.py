"""The likelihood of many short sequences at once, where each has one hidden constant, such as an intercept.

Each sequence's likelihood is the integral of p(u) prod_t p(y_t | u) over u. The sequences are an axis of the
tables, and share one adaptive mesh.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.grid import tables
from symbcpd.inference.grid.model import GridModel
from symbcpd.inference.grid.refinement import MeshTolerances, gain_outside
from symbcpd.inference.grid.segments import Columns
from symbcpd.inference.grid.step import Factors, Meshes, Trial, Values, adapt_meshes
from symbcpd.inference.grid.tables import KRONROD, RULES, Contractor, GridAxis, GridTable, applied, scalar

_MIN_SEQUENCES = 4
_MAX_LENGTH = 100
_MAX_PADDED_STEPS = 4000  # in a batch, each of which holds a value for every node of the mesh
_MAX_ERROR = 3e-4
_TOLERANCES = MeshTolerances(depth=30.0, span=4.5, panels=160)


class _Unbatchable(Exception):
    """The sequences must be filtered one by one."""


def batched_logliks(
    model: GridModel, columns: Columns, lengths: np.ndarray, contract: Contractor
) -> dict[int, tuple[float, float]]:
    """The log-likelihood and its error, by position, of each sequence that a batch integrates accurately."""
    if not (model.is_homogeneous and model.numbers == 1 and not model.gridded):
        return {}
    starts = np.cumsum(lengths) - lengths
    found: dict[int, tuple[float, float]] = {}
    for batch in _batches(lengths):
        # A sequence is padded with copies of its last step.
        steps = np.minimum(np.arange(lengths[batch].max())[:, None], lengths[batch] - 1)
        padded = {element: column[starts[batch] + steps] for element, column in columns.items()}
        with suppress(_Unbatchable):
            logliks, errors = _integrated(model, padded, lengths[batch], contract)
            kept = np.flatnonzero(errors < _MAX_ERROR)
            found |= {int(batch[at]): (logliks[at], errors[at]) for at in kept}
            contract.allow(int(lengths[batch[kept]].sum()))
    return found


def _batches(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of the short sequences, in groups of similar length."""
    rest = np.argsort(-lengths, kind="stable")
    rest = rest[lengths[rest] <= _MAX_LENGTH]
    while len(rest) >= _MIN_SEQUENCES:
        batch, rest = np.split(rest, [_MAX_PADDED_STEPS // lengths[rest[0]]])
        yield batch


def _integrated(
    model: GridModel, padded: Columns, lengths: np.ndarray, contract: Contractor
) -> tuple[np.ndarray, np.ndarray]:
    """Each sequence's log-likelihood and its error. `padded` has arrays of shape (steps, sequences)."""
    if any(is_missing(column).any() for element, column in padded.items() if element in model.memory):
        raise _Unbatchable
    sequences = GridAxis("sequences", len(lengths))
    attempt = partial(_trial, model, padded, GridTable((sequences,), lengths), contract)
    assessed = adapt_meshes(attempt, {}, _TOLERANCES, contract, is_strict=True)
    if assessed.unmet:
        raise _Unbatchable
    factors, _, joint, (kronrod, gauss, _) = assessed.trial
    doubtful = tables.log_sum(joint.array + assessed.error_shares(), 1)
    # The mesh leaves out prior mass of about exp(-depth) times the likelihood. The data may favour that mass.
    outside = sum(
        gain_outside(each, (sequences,)) + each.logs.spread(joint.axes).max(axis=1)
        if each.logs.has_mesh
        else each.logs.spread((sequences,))
        for each in factors.observations
    )
    return kronrod, np.abs(gauss - kronrod) + np.exp(doubtful) + np.exp(outside - _TOLERANCES.depth)


def _trial(
    model: GridModel, padded: Columns, lengths: GridTable, contract: Contractor, meshes: Meshes
) -> Trial:
    """All steps as one, with the observations of every step. `rest` has the log-likelihoods by rule."""
    (sequences,), past = lengths.axes, Values()
    for row in range(model.first, lengths.array.max()):
        seen = {key: GridTable((sequences,), column[row]) for key, column in padded.items() if row >= 0}
        step = Factors(model, row, past, seen, meshes, _TOLERANCES)
        if row == model.first:
            whole = step
        elif step.passes_on(past):
            is_real = applied(np.greater, lengths, scalar(row))
            for each in step.observations:
                own = applied(np.where, is_real, each.logs, scalar(0.0))
                value = applied(np.where, is_real, each.value, scalar(np.nan))
                whole.observations.append(each._replace(logs=own, value=value))
        else:
            raise _Unbatchable
        past = step.carried()
    if whole.invalid or len(whole.new_axes) != 1:
        raise _Unbatchable
    axes = (sequences, *whole.new_axes)
    prior = tables.product(whole.transitions).spread((RULES, *axes))
    logs = prior + whole.likelihood().spread(axes)
    contract.spend(len(whole.observations) * logs[KRONROD].size)
    totals = tables.log_sum(logs, 2)
    if not np.isfinite(totals).all():
        raise _Unbatchable
    prediction, joint = (GridTable(axes, each[KRONROD] - totals[KRONROD, :, None]) for each in (prior, logs))
    return Trial(whole, prediction, joint, totals)
