"""Maximising a noisy function by the response surface method: fit a quadratic to its values, and step.

Design points are drawn from a Gaussian round the present best. A quadratic through them, and through earlier
ones near by, gives a Newton step and the next Gaussian, which comes to have the shape of the peak.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_GROWTH = 6.0  # the largest factor by which the design's variance changes in a round
_SETTLED = 2.5  # a smaller factor counts as no change
_QUIET_ROUNDS = 4  # along a ridge the design never settles
_DEPTHS = (0.02, 0.25)  # limits of `depth`: a wider design has less noise, but more bias
_MIN_GAIN = 0.02
_SPARE_POINTS = 60


class Round(NamedTuple):
    """The state after one round: the best point so far, and its estimated value."""

    centre: np.ndarray
    value: float
    converged: bool
    curved: np.ndarray
    """A matrix B such that B B' is the inverse of minus the Hessian, in the directions with curvature."""
    flat: np.ndarray
    """The same for the other directions, where it is only a lower bound."""


def _fitted(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """A fitted quadratic's principal axes, and on each its gradient, curvature and gradient's variance."""
    size = points.shape[1]
    i, j = np.triu_indices(size)
    design = np.column_stack([np.ones(len(points)), points, points[:, i] * points[:, j]])
    inverse = np.linalg.pinv(design)
    terms = inverse @ values
    noise = ((values - design @ terms) ** 2).sum() / (len(values) - len(terms))
    squares = np.zeros((size, size))
    squares[i, j] = terms[1 + size :]
    curvatures, axes = np.linalg.eigh(-squares - squares.T)
    variances = noise * ((axes.T @ inverse[1 : 1 + size]) ** 2).sum(axis=1)
    return axes, axes.T @ terms[1 : 1 + size], curvatures, variances


def rounds(
    evaluate: Callable, centre: np.ndarray, scales: np.ndarray, widest: np.ndarray, rng: np.random.Generator
) -> Iterator[Round]:
    """Yield the state after each round, until it has converged.

    `evaluate` gives a row for each point: its value, or -inf if it is not allowed, and a standard error. The
    design starts with the sds `scales`, which never exceed `widest`.
    """
    size = len(centre)
    terms, basis = (size + 1) * (size + 2) // 2, np.diag(np.minimum(scales, widest))
    points, values = centre[None], evaluate(centre[None])[:, 0]
    height, quiet, reach = float(values[0]), 0, 0.0
    while True:
        draws = rng.normal(size=(terms // 2 + 8, size)) @ basis.T
        found, errors = evaluate(new := centre + np.concatenate([draws, -draws])).T
        points, values = np.concatenate([points, new]), np.append(values, found)
        offsets = np.linalg.solve(basis, (points - centre).T).T
        near = np.isfinite(values) & ((offsets**2).sum(axis=1) < size + 3 * np.sqrt(2 * size))
        is_too_wide = np.isfinite(found).mean() < 0.5
        if is_too_wide or near.sum() < 1.3 * terms + 4:
            basis = basis / (1 + is_too_wide)
            yield Round(centre, height, False, basis[:, :0], basis)
            continue
        noise = float(np.median(errors[np.isfinite(found)]))
        # Twice the fall wanted at one sd of the design, which must be well above the noise.
        depth = max(least := max(noise, float(np.clip(4 * noise, *_DEPTHS))), reach)
        axes, gradients, curvatures, variances = _fitted(offsets[near], values[near])
        held, directions = np.maximum(curvatures, depth / _GROWTH), basis @ axes
        gain, step = (gradients**2 / held).sum() / 2, gradients / held
        step = directions @ step / max(1, np.linalg.norm(step) / (1 + np.sqrt(size)))
        # Take the step, or else a quarter of it, unless the value falls by more than noise explains.
        tries = ((each, float(evaluate(each[None])[0, 0])) for each in (centre + step, centre + step / 4))
        moved = next((each for each in tries if each[1] > height - 4 * noise - _MIN_GAIN), None)
        centre, height = moved or (centre, float(evaluate(centre[None])[0, 0]))
        is_quiet = moved and depth == least and gain < _MIN_GAIN + 1.5 * (variances / held).sum()
        # Far from the peak a wider design allows longer steps.
        quiet, reach = quiet + 1 if is_quiet else 0, min(gain / size / 4, _GROWTH * depth)
        shrinking = np.minimum(held / max(least, reach), _GROWTH) if moved else np.full(size, _GROWTH)
        changes, turn = np.linalg.eigh(np.diag(shrinking) + (directions.T / widest**2) @ directions)
        basis = directions @ turn / np.sqrt(changes)
        is_settled = np.abs(np.log(changes)).max() < np.log(_SETTLED)
        enough = 2 * terms + _SPARE_POINTS * min(noise / _MIN_GAIN, 1)
        converged = near.sum() >= enough and quiet >= (1 if is_settled else _QUIET_ROUNDS)
        roots, is_firm = directions / np.sqrt(held), curvatures > depth / _SETTLED
        yield Round(centre, height, bool(converged), roots[:, is_firm], roots[:, ~is_firm])
        if converged:
            return
