"""Posterior means, covariances and probabilities from a joint distribution on the grid, and their errors."""

import numpy as np

from symbcpd.inference.core.results import Accuracy, MeanCov
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.grid.model import GridModel
from symbcpd.inference.grid.segments import FilterSegment
from symbcpd.inference.grid.tables import GAUSS, KRONROD, GridTable, finite_max
from symbcpd.inference.particles.weights import estimate_of

DISCREPANCY = "discrepancy"
"""The largest difference between the two rules in a step: of a probability, or of a mean over its sd."""
ERROR_SHARE = "error share"
"""The share of the filtered mass that has passed through a coarse panel or the end of a mesh."""

UNKNOWN = 0.05
"""From this error share or discrepancy on, the error is reported as unknown."""
_UNSETTLED = (
    0.01  # a moment that would gain this share beyond the grid's ends is not known, and may not exist
)
_NEIGHBOURS = 4
_SDS_TO_AN_END = 10
_ROUNDING = 2.0**-40


def estimates_of(
    model: GridModel, segment: FilterSegment, logs: np.ndarray, rows: slice = slice(None)
) -> Arrays:
    """The estimates for some steps of a segment, from the unnormalised `logs` of their joint by each rule."""
    axes, count = segment.joint.axes[1:], logs.shape[1]
    logs = logs[: GAUSS + 1].reshape(GAUSS + 1, count, -1)
    masses = np.exp(logs - finite_max(logs, 2))
    masses /= masses.sum(axis=2, keepdims=True)
    found, discrepancy = {}, np.zeros(count)

    def flat(table: GridTable) -> np.ndarray:
        return table.spread(axes)[rows].reshape(count, -1)

    def expected(values: np.ndarray, rules: int | slice = KRONROD) -> np.ndarray:
        if not np.isfinite(values).all():
            values = np.where(masses[KRONROD] > 0, values, 0)
        return np.vecdot(masses[rules], values)

    ends = [GridTable((axis,), axis.mesh.beyond).spread(axes[1:]) for axis in axes[1:] if axis.mesh]
    beyond = np.ravel(sum(ends))

    def is_unsettled(sizes: np.ndarray) -> np.ndarray:
        return expected(sizes * beyond) > _UNSETTLED * expected(sizes)

    for name in model.roles.wanted:
        node = model.network.nodes[name]
        leaves = [segment.wanted[name, at] for at in range(node.size or 1)]
        values = [flat(leaf.mean) for leaf in leaves]
        if node.states:
            values = [values[0] == state for state in range(len(node.states))]
        means = np.stack([expected(each, slice(None)) for each in values], axis=-1)
        scales = np.ones_like(means[KRONROD])
        if not node.states:
            offsets = [each - means[KRONROD, :, at, None] for at, each in enumerate(values)]
            cov = np.moveaxis(np.array([[expected(a * b) for a in offsets] for b in offsets]), -1, 0)
            scales = np.sqrt(cov.diagonal(axis1=1, axis2=2))
            for at, leaf in enumerate(leaves):
                squares = offsets[at] ** 2
                if leaf.variance.array.any():
                    squares = squares + (own := flat(leaf.variance))
                    cov[:, at, at] += expected(own)
                if (is_unknown := is_unsettled(squares)).any():
                    cov[is_unknown, at, :] = cov[is_unknown, :, at] = np.nan
                    scales[is_unsettled(np.abs(offsets[at])), at] = np.inf
            found[estimate_of(name, "cov")] = cov
        found[estimate_of(name, "mean")], found[estimate_of(name, "scale")] = means[KRONROD], scales
        misses = np.abs(means[GAUSS] - means[KRONROD]) - _ROUNDING * np.abs(means[KRONROD])
        discrepancy = np.fmax(discrepancy, np.fmax.reduce(misses / scales, axis=1))
    return found | {DISCREPANCY: discrepancy}


def pooled(discrepancies: np.ndarray) -> np.ndarray:
    """The largest discrepancy near each step, since two rules can agree in one step by chance."""
    padded = np.pad(discrepancies, _NEIGHBOURS, "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOURS + 1).max(axis=1)


def results_of(
    model: GridModel, outputs: Arrays, loglik: float, stderr: float
) -> tuple[dict[str, np.ndarray | MeanCov], Accuracy]:
    """The posteriors by node, with their errors and the log-likelihood's. An unknown error is inf."""
    nodes: dict[str, np.ndarray | MeanCov] = {}
    errors = {}
    for name in model.roles.wanted:
        mean, scale = outputs[estimate_of(name, "mean")], outputs[estimate_of(name, "scale")]
        is_finite = bool(model.network.nodes[name].states)
        nodes[name] = mean if is_finite else MeanCov(mean, outputs[estimate_of(name, "cov")])
        relative = outputs[DISCREPANCY] + outputs[ERROR_SHARE] * (1 if is_finite else _SDS_TO_AN_END)
        error = (relative[:, None] + _ROUNDING) * scale + _ROUNDING * np.abs(mean)
        is_known = np.maximum(outputs[DISCREPANCY], outputs[ERROR_SHARE]) < UNKNOWN
        is_known &= model.has_interval_rules
        errors[name] = np.where(is_known[:, None] & (error < np.inf), error, np.inf)
    facts = {"stderr": np.array(stderr + _ROUNDING * abs(loglik) if model.has_interval_rules else np.inf)}
    return nodes, Accuracy("estimated", facts, errors)
