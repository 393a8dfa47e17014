"""Gauss quadrature over a cutset of one or two hidden numbers, with all other nodes handled exactly.

Bounds on the density over whole boxes place the rules and bound their errors before any value is computed, so
a narrow peak cannot be missed.
"""

import numpy as np

from symbcpd.errors import DataError, LimitError
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Arrays, Settings, check_not_overflowed
from symbcpd.inference.hybrid.conditional import ConditionalAnswer, Moments, PriorSampler
from symbcpd.inference.hybrid.point_masses.rank_bound import RankBound
from symbcpd.inference.hybrid.quadrature.bounds import LARGEST_VALUE, DensityBounds, axis_of
from symbcpd.inference.hybrid.quadrature.iterated import outer_integral
from symbcpd.inference.hybrid.quadrature.sums import Integrals, concatenated, on_boxes, total
from symbcpd.inference.hybrid.structure import cutset, elements, pruned
from symbcpd.kernels.enclosures.rules import Enclosure
from symbcpd.network.graph import Network
from symbcpd.quadrature.boxes import Bounds, Boxes, Planner, log_totals, product_rule

MAX_DIMENSIONS = 2
_PROBES = 256
_LARGEST_EXACT_PART = {0: np.inf, 1: 10**5, 2: 10**3}  # entries at each point, by dimension
# By the number of axes:
_TOLERANCE = {1: 1e-12, 2: 1e-10}
_MOST_BOXES = {1: 20_000, 2: 2_000}
_INTEGRALS_AT_ONCE = {1: 1024, 2: 32}
_BOXES_AT_ONCE = {1: 2**14, 2: 2**9}
_RESOLVED = 1e-8
_INSTEAD = 'Use method="importance".'


class Quadrature:
    """The method. Making it raises `LimitError` if the cutset is too large, or has no density."""

    name = "quadrature"

    def __init__(self, network: Network, question: Question, settings: Settings) -> None:
        self._network, self._has_targets = (network := pruned(network, question)), bool(question.targets)
        self._cutset = cut = cutset(network, question)
        self._axes = elements(network, cut)
        if len(self._axes) > MAX_DIMENSIONS:
            raise LimitError(
                f"{', '.join(cut):.200} come to {len(self._axes)} hidden numbers that are not "
                f"linear-Gaussian, and quadrature takes at most {MAX_DIMENSIONS}. {_INSTEAD}"
            )
        rank_bound = RankBound(network, question.observed, cut)
        for name in filter(rank_bound.lacks_density, cut):
            raise LimitError(f"node {name!r} has no density for quadrature to integrate. {_INSTEAD}")
        self._conditional = ConditionalAnswer(network, question, cut, settings)
        if self._conditional.exact.entries > _LARGEST_EXACT_PART[len(self._axes)]:
            raise LimitError(f"the exact work at each point is too large for quadrature. {_INSTEAD}")
        self._proposal = PriorSampler(network, question.observed, cut, settings) if cut else None
        self._ranges = [axis_of(network, name) for name, _ in self._axes]
        self._bounds = DensityBounds(network, question, self._axes, self._conditional.exact)

    def __call__(self, evidence: Evidence) -> Answer:
        count, layout = evidence.cases.rows, self._conditional.layout
        self._check_validity(evidence)
        with np.errstate(all="ignore"):
            points, errors = self._integrate(evidence, np.arange(count), np.empty((count, len(self._axes))))
        is_impossible = (points.logs == -np.inf) & (errors[:, 0] == 0)
        if self._has_targets and (impossible := np.flatnonzero(is_impossible)).size:
            values = (column[impossible[0]] for column in evidence.cases.columns.values())
            check_not_overflowed(values, evidence.place(int(impossible[0])))
            raise DataError(
                f"{evidence.place(int(impossible[0]))} is impossible, whatever the values of "
                f"{', '.join(self._cutset) or 'the other nodes'}. Correct the evidence, or the model's zeros "
                "and supports."
            )
        if self._has_targets and (lost := np.flatnonzero(points.logs == -np.inf)).size:
            raise DataError(
                f"{evidence.place(int(lost[0]))} is impossible, or allows too few values of "
                f"{', '.join(self._cutset)} for floats to hold one. Correct it, or give it more noise."
            )
        stderr, of_means, of_covs = np.split(errors, [1, 1 + layout.size], axis=1)
        # A moment whose tail does not fall off, although the mass's does, is taken not to exist.
        means, covs = (
            np.where(np.isinf(error) & np.isfinite(stderr), np.nan, moment)
            for moment, error in ((points.means, of_means), (points.covs, of_covs))
        )
        return layout.answer(Moments(points.logs, means, covs), of_means, {"stderr": stderr[:, 0]})

    def _check_validity(self, evidence: Evidence) -> None:
        """Refuse a model that is not valid at a draw from the prior."""
        cases = np.arange(max(_PROBES, evidence.cases.rows)) % evidence.cases.rows
        draws = self._proposal(evidence, cases, 0) if self._proposal else {}
        for (name, _), axis in zip(self._axes, self._ranges, strict=True):
            if not (axis.whole or self._network.nodes[name].size):  # a draw may be rounded to its end
                draws[name] = np.clip(draws[name], *axis.at(axis.edges[[0, -1]])[0])
        self._conditional(evidence, cases, {name: draws[name] for name in self._cutset}, checked=True)

    def _integrate(
        self, evidence: Evidence, cases: np.ndarray, values: np.ndarray, free: tuple[int, ...] | None = None
    ) -> Integrals:
        """For each case, the integral over the `free` axes, by default all, at the others' `values`."""
        free, layout = tuple(range(len(self._axes))) if free is None else free, self._conditional.layout
        if not free:
            points = self._conditional(evidence, cases, {})
            return Integrals(points, np.zeros((len(cases), 1 + layout.size + len(layout.left))))
        if len(cases) > (step := _INTEGRALS_AT_ONCE[len(free)]):
            parts = (slice(at, at + step) for at in range(0, len(cases), step))
            return concatenated([self._integrate(evidence, cases[at], values[at], free) for at in parts])

        def bounder(owner: np.ndarray, moving: list[Enclosure], jacobian: Enclosure) -> Bounds:
            places = dict(enumerate(map(Enclosure.of, values[owner].T)))
            places.update(zip(free, moving, strict=True))
            return self._bounds(evidence, cases[owner], list(places.values()), jacobian)

        axes, count = [self._ranges[at] for at in free], len(cases)
        boxes, matters = Planner(bounder, axes, _TOLERANCE[len(free)], _MOST_BOXES[len(free)]).plan(count)
        error, size = (log_totals(boxes.owner, each, count) for each in (boxes.error, boxes.size))
        is_iterated = ~(error <= np.log(_RESOLVED) + np.nan_to_num(size, posinf=-np.inf))
        is_iterated &= len(axes) > 1 and not all(axis.whole for axis in axes)
        is_used = matters & ~is_iterated[boxes.owner]
        found = self._on_boxes(evidence, cases, values, free, boxes.where(is_used))
        result = total(layout, axes, found, boxes.where(is_used), boxes.where(~matters), count)
        for case in np.flatnonzero(is_iterated):
            own = boxes.owner == case
            moments, errors = self._iterated(evidence, cases[case], boxes.where(own), matters[own])
            for whole, part in zip((*result.values, result.errors), (*moments, errors), strict=True):
                whole[case] = part[0]
        return result

    def _on_boxes(
        self, evidence: Evidence, cases: np.ndarray, values: np.ndarray, free: tuple[int, ...], boxes: Boxes
    ) -> Integrals:
        """The product rule on each box."""
        axes, layout = [self._ranges[at] for at in free], self._conditional.layout
        if not len(boxes.owner):
            return Integrals(layout.empty(0), np.empty((0, 1)))
        if len(boxes.owner) > (step := _BOXES_AT_ONCE[len(free)]):
            parts = (boxes.where(slice(at, at + step)) for at in range(0, len(boxes.owner), step))
            return concatenated([self._on_boxes(evidence, cases, values, free, part) for part in parts])
        places, weights = product_rule(axes, boxes)
        is_node = weights != 0
        owner = boxes.owner[np.nonzero(is_node)[0]]
        filled, jacobian = values[owner], np.zeros(len(owner))
        for at, axis, u in zip(free, axes, places, strict=True):
            filled[:, at], own = (np.broadcast_to(each, weights.shape)[is_node] for each in axis.at(u))
            jacobian += own
        logs, means, covs = self._conditional(evidence, cases[owner], self._columns(filled))
        # A value far out may overflow when squared, and must not spoil its weight of zero.
        fits = (np.abs(means) < LARGEST_VALUE).all(axis=1) & (np.abs(covs) < LARGEST_VALUE**2).all(axis=1)
        means[~fits], covs[~fits] = 0, 0
        return on_boxes(layout, axes, places, weights, Moments(logs + jacobian, means, covs))

    def _iterated(self, evidence: Evidence, case: int, boxes: Boxes, matters: np.ndarray) -> Integrals:
        """One case's integral as one inside another, for a ridge or a jump that crosses the axes."""
        outer = int(self._ranges[0].whole)

        def inner(x: np.ndarray) -> Integrals:
            return self._integrate(evidence, np.full(len(x), case), np.column_stack([x, x]), (1 - outer,))

        start, stop = boxes.start[matters, outer], boxes.stop[matters, outer]
        layout, dropped = self._conditional.layout, boxes.where(~matters)
        return outer_integral(inner, layout, self._ranges[outer], (start, stop), dropped)

    def _columns(self, values: np.ndarray) -> Arrays:
        """The values of the axes, one in each column, as a column for each node of the cutset."""
        owners = np.array([name for name, _ in self._axes])
        columns, nodes = {name: values[:, owners == name] for name in self._cutset}, self._network.nodes
        return {name: each if nodes[name].size else each[:, 0] for name, each in columns.items()}

    def describe(self) -> str:
        head = f"{'method':<12}{self.name} (estimated)\n{'over':<12}{', '.join(self._cutset)}"
        return f"{head}\n\nAt each point:\n{self._conditional.exact.describe()}"
