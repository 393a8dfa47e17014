"""Adaptive Gauss cubature for many integrals of positive functions at once, over a few axes, in floats.

This is the method of `panels`, on arrays. A box is dropped if the bound on its mass is negligible, kept for
a Gauss rule if the function is analytic and moderate around it, and otherwise split. A narrow peak cannot be
missed, because the box that holds it never has a small bound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.kernels.enclosures import rules as enclosures
from symbcpd.kernels.enclosures.rules import REACH, ZERO, Enclosure, chosen

DEGREE = 16
_ELLIPSE = REACH + np.sqrt(REACH**2 - 1)
RULE_ERROR = float(np.log(4 / (_ELLIPSE - 1)) - (2 * DEGREE - 1) * np.log(_ELLIPSE))
"""The log of the rule's error, over the volume times the function's size on the polydisc (Bernstein)."""
SLAB = 3.0
"""The width of each of the three last panels at an end, from which the rest is extrapolated."""
_FARTHEST = 230.0  # the log of the greatest distance from an end, and minus that of the least
_NEAREST = 2.0**-40  # of an end's own size: nearer to it, floats are too coarse
_LARGEST_COUNT = 2.0**53
_GAUSS = (np.array(np.polynomial.legendre.leggauss(DEGREE)) + np.array([[1], [0]])) / 2  # on [0, 1]
_FEW_TERMS = 2 * DEGREE  # are summed one by one
_MANY_TERMS = 512  # have room for a rule whose nodes are whole
_PIECES = 4
_MOST_ROUNDS = 120
_BOXES_AT_ONCE = 8192


@dataclass(frozen=True)
class BoxAxis:
    """One variable's range, and the change of variable from u, in which its panels are cut.

    Near a finite end, the distance to that end is proportional to exp(-|u|). On the whole line x = sinh(u).
    For `whole` numbers u = x, and the panel [a, b) holds a, ..., b - 1.
    """

    lo: float
    hi: float
    whole: bool = False

    @property
    def _unit(self) -> float:
        return (self.hi - self.lo) / 2 if np.isfinite(self.hi - self.lo) else 1.0

    def _depth(self, end: float) -> float:
        """How far u goes toward this end."""
        if np.isinf(end) or end == 0:
            return _FARTHEST
        return float(np.clip(-np.log(_NEAREST * abs(end) / self._unit), 4 * SLAB, _FARTHEST))

    @cached_property
    def edges(self) -> np.ndarray:
        """The edges, in u, of the panels with which planning starts."""
        if self.whole:
            cuts = self.lo + np.array([0, 32, 128, 512, 2**16, _LARGEST_COUNT])
            return np.unique(np.minimum(cuts, self.hi + 1))
        first, last, slabs = -self._depth(self.lo), self._depth(self.hi), SLAB * np.arange(4)
        inner = [cut for cut in (-12, -3, 0, 3, 12) if first + slabs[-1] < cut < last - slabs[-1]]
        return np.unique([*(first + slabs), *inner, *(last - slabs)])

    def _from_lo(self, u: np.ndarray) -> np.ndarray:
        """Whether these points are measured from the lower end."""
        return np.isfinite(self.lo) & ((u < 0) | np.isinf(self.hi))

    def at(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x at these values of u, and log |dx/du| at those very floats."""
        if self.whole:
            return u, np.zeros_like(u)
        if np.isinf(self.lo) and np.isinf(self.hi):
            return np.sinh(u), np.log(np.cosh(u))
        is_low = self._from_lo(u)
        x = np.where(is_low, self.lo + self._unit * np.exp(u), self.hi - self._unit * np.exp(-u))
        return x, np.log(np.where(is_low, x - self.lo, self.hi - x))

    def over(self, start: np.ndarray, stop: np.ndarray, axis: int) -> tuple[Enclosure, Enclosure]:
        """Enclosures of x and of log |dx/du| on panels of u."""
        if self.whole:
            return Enclosure.between(start, stop - 1, axis), ZERO
        u = Enclosure.between(start, stop, axis)
        if np.isinf(self.lo) and np.isinf(self.hi):
            return enclosures.sinh(u), enclosures.logaddexp(u, -u) - np.log(2)
        is_low = self._from_lo(u.mid)
        sign = np.where(is_low, 1.0, -1.0)
        log_jacobian = u * sign + np.log(self._unit)
        x = enclosures.exp(log_jacobian) * sign + np.where(is_low, self.lo, self.hi)
        plain = replace(x, known_log=None)
        if self.lo == 0:
            x = replace(x, known_log=lambda: chosen(is_low, log_jacobian, enclosures.log(plain)))
        return x, log_jacobian

    def cuts(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """The ends of each panel's pieces, some of which may be empty."""
        start, stop, shares = start[:, None], stop[:, None], np.linspace(0, 1, _PIECES + 1)
        cuts = start + (stop - start) * shares
        if self.whole:
            is_wide = (start > 0) & (stop > 4 * start)
            cuts = np.round(np.where(is_wide, start * (stop / start) ** shares, cuts))
        cuts[:, -1:] = stop
        return cuts

    def can_split(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return stop - start > (1 if self.whole else 2.0**-50 * np.maximum(np.abs(start), np.abs(stop)))


class Bounds(NamedTuple):
    """What is known of a function f >= 0 on each box."""

    real: np.ndarray
    """The log of a bound on f."""
    analytic: np.ndarray
    """The same on the polydisc. A term that is not analytic counts as its real bound over `RULE_ERROR`."""
    centre: np.ndarray
    """The log of f at the centre, without those terms."""
    lows: np.ndarray
    """(boxes, quantities): with `highs`, the range of each quantity whose moments under f are wanted."""
    highs: np.ndarray


Bounder = Callable[[np.ndarray, list[Enclosure], Enclosure], Bounds]
"""From the number of each box's integral, its coordinates, and a log-Jacobian that belongs to f."""


class Boxes(NamedTuple):
    """Boxes, each with what is known of one integral over it."""

    owner: np.ndarray
    """The number of the integral."""
    start: np.ndarray
    """(boxes, axes), as is `stop`."""
    stop: np.ndarray
    mass: np.ndarray
    """The log of a bound on the integral over the box."""
    error: np.ndarray
    """The log of a bound on the rule's error there."""
    size: np.ndarray
    """The log of a rough value for the integral, or of the error if that is larger."""
    lows: np.ndarray
    highs: np.ndarray

    def where(self, mask: np.ndarray | slice) -> "Boxes":
        return Boxes(*(part[mask] for part in self))


def joined(parts: Sequence[Boxes]) -> Boxes:
    return Boxes(*map(np.concatenate, zip(*parts, strict=True)))


def log_totals(groups: np.ndarray, logs: np.ndarray, count: int) -> np.ndarray:
    """log(sum(exp(logs))) in each of `count` groups."""
    top = np.full(count, -np.inf)
    np.maximum.at(top, groups, logs)
    shift = np.where(np.isfinite(top), top, 0)
    return shift + np.log(np.bincount(groups, np.exp(logs - shift[groups]), count))


class Planner:
    """Splits boxes until each one's error is below `tolerance` of its integral, or that has `most` boxes."""

    def __init__(self, bounder: Bounder, axes: Sequence[BoxAxis], tolerance: float, most: int) -> None:
        self._bounder, self._axes, self._most = bounder, axes, most
        self._tolerance = np.log(tolerance)

    def plan(self, count: int, edges: Sequence[np.ndarray] | None = None) -> tuple[Boxes, np.ndarray]:
        """Boxes that cover each of `count` integrals, and which of them have a mass that matters."""
        edges = edges or [axis.edges for axis in self._axes]
        start = np.tile(list(product(*(each[:-1] for each in edges))), (count, 1))
        stop = np.tile(list(product(*(each[1:] for each in edges))), (count, 1))
        boxes = self._bounded(np.arange(count).repeat(len(start) // count), start, stop)
        for _ in range(_MOST_ROUNDS):
            boxes = boxes.where(boxes.mass > -np.inf)
            if not (is_split := self._worst(boxes, count)).any():
                break
            boxes = joined([boxes.where(~is_split), self._split(boxes.where(is_split))])
        return boxes, boxes.mass + self._weights(boxes, count) > self._tolerance

    def _weights(self, boxes: Boxes, count: int) -> np.ndarray:
        """The log of the largest share, of the integral or a moment, that unit mass in each box has."""
        most = np.log(np.maximum(np.abs(boxes.lows), np.abs(boxes.highs)) + 1e-300).T
        known, found = np.where(boxes.size < np.inf, boxes.size, -np.inf), np.array(-np.inf)
        for log_size in (0, *most, *(2 * most)):
            totals = log_totals(boxes.owner, known + log_size, count)
            found = np.maximum(found, log_size - totals[boxes.owner])
        return found

    def _splittable(self, boxes: Boxes) -> np.ndarray:
        ends = zip(self._axes, boxes.start.T, boxes.stop.T, strict=True)
        return np.array([axis.can_split(start, stop) for axis, start, stop in ends])

    def _worst(self, boxes: Boxes, count: int) -> np.ndarray:
        """The boxes to split now. Only so many of an integral are, so that its largest errors go first."""
        weights = self._weights(boxes, count)
        shares, used = boxes.error + weights, boxes.owner[boxes.mass + weights > self._tolerance]
        wanted = np.flatnonzero((shares > self._tolerance) & self._splittable(boxes).any(axis=0))
        wanted = wanted[np.lexsort((-shares[wanted], boxes.owner[wanted]))]
        owner = boxes.owner[wanted]
        room = np.minimum(self._most - np.bincount(used, minlength=count), self._most // 64)
        is_split = np.zeros(len(shares), bool)
        is_split[wanted[np.arange(len(owner)) - np.searchsorted(owner, owner) < room[owner]]] = True
        return is_split

    def _split(self, boxes: Boxes) -> Boxes:
        """Split each box along the axis that lowers its error most, or if none helps much, the widest."""
        can_split, count = self._splittable(boxes), len(boxes.owner)
        along, parent = (each.repeat(_PIECES) for each in np.nonzero(can_split))
        start, stop = boxes.start[parent], boxes.stop[parent]
        for at, axis in enumerate(self._axes):
            cuts = axis.cuts(boxes.start[can_split[at], at], boxes.stop[can_split[at], at])
            start[along == at, at], stop[along == at, at] = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
        is_full = (start < stop).all(axis=1)
        along, parent = along[is_full], parent[is_full]
        pieces = self._bounded(boxes.owner[parent], start[is_full], stop[is_full])
        if len(self._axes) == 1:
            return pieces
        # An unbounded piece counts as a fixed share of an unbounded box.
        left = np.where(pieces.error == np.inf, -np.log(_PIECES), pieces.error - boxes.error[parent])
        left = log_totals(along * count + parent, left, can_split.size).reshape(can_split.shape)
        left = np.where(can_split, left, np.inf)
        is_whole = np.array([axis.whole for axis in self._axes])
        widths = np.where(is_whole, np.log((boxes.stop + 1) / (boxes.start + 1)), boxes.stop - boxes.start)
        widest = np.where(can_split, widths.T, -1).argmax(axis=0)
        return pieces.where(along == np.where(left.min(axis=0) < -0.25, left.argmin(axis=0), widest)[parent])

    def _bounded(self, owner: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Boxes:
        """These boxes with their bounds."""
        if len(owner) > _BOXES_AT_ONCE:
            parts = (slice(at, at + _BOXES_AT_ONCE) for at in range(0, len(owner), _BOXES_AT_ONCE))
            return joined([self._bounded(owner[part], start[part], stop[part]) for part in parts])
        charts = [axis.over(start[:, at], stop[:, at], at) for at, axis in enumerate(self._axes)]
        found = self._bounder(owner, [x for x, _ in charts], sum((log_dx for _, log_dx in charts), ZERO))
        volume, is_whole = np.log(stop - start).sum(axis=1), np.array([axis.whole for axis in self._axes])
        is_short = is_whole & (stop - start <= _FEW_TERMS)
        has_rule = (is_short | ~is_whole | (stop - start >= _MANY_TERMS)).all(axis=1)
        error = np.where(has_rule, np.fmin(found.real, found.analytic + RULE_ERROR), found.real)
        error[(is_whole & (stop - start == 1)).all(axis=1)] = -np.inf
        mass, error, size = (each + volume for each in (found.real, error, np.maximum(error, found.centre)))
        return Boxes(owner, start, stop, mass, error, size, found.lows, found.highs)


def product_rule(axes: Sequence[BoxAxis], boxes: Boxes) -> tuple[list[np.ndarray], np.ndarray]:
    """The tensor-product Gauss rule: u on each axis, and the weights; all broadcast to (boxes, nodes...)."""
    places, weights = [], np.ones([1] * (1 + len(axes)))
    for at, axis in enumerate(axes):
        shape = [len(boxes.owner), *(-1 if other == at else 1 for other in range(len(axes)))]
        width = (boxes.stop - boxes.start)[:, at, None]
        offsets, own = _rule_for_sums(width) if axis.whole else (width * _GAUSS[0], width * _GAUSS[1])
        places.append((boxes.start[:, at, None] + offsets).reshape(shape))
        weights = weights * own.reshape(shape)
    return places, weights


def _rule_for_sums(count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integer nodes below each `count`, with weights that sum polynomials of degree under 32 exactly."""
    terms = np.arange(_FEW_TERMS)
    nodes, weights = np.minimum(terms, count - 1), (terms < count).astype(float)
    if (is_long := count[:, 0] >= _MANY_TERMS).any():
        n, k = count[is_long], np.arange(1, DEGREE)
        nodes[is_long] = np.round((n - 1) * (1 - np.cos(np.linspace(0, np.pi, _FEW_TERMS))) / 2)
        # Gram's rule, by Golub and Welsch's method, gives the sums of the Chebyshev polynomials.
        jacobi = np.zeros((len(n), DEGREE, DEGREE))
        jacobi[:, k, k - 1] = k * np.sqrt((1 - (k / n) ** 2) / (4 * k**2 - 1))
        roots, vectors = np.linalg.eigh(jacobi)
        basis = partial(np.polynomial.chebyshev.chebvander, deg=_FEW_TERMS - 1)
        sums = basis(roots).swapaxes(1, 2) @ (n * vectors[:, 0] ** 2)[..., None]
        at_nodes = basis((2 * nodes[is_long] + 1) / n - 1).swapaxes(1, 2)
        weights[is_long] = np.linalg.solve(at_nodes, sums)[..., 0]
    return nodes, weights
