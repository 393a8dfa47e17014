"""Adapting the proposal to the evidence, by population Monte Carlo with tempered weights.

Bounds on the density over boxes show where its peaks may be, however narrow. Mixtures are fitted to draws
from those boxes and from the prior, and then to their own draws. The prior always keeps a share of the draws,
so that no weight exceeds a fixed multiple of the likelihood (Hesterberg's defensive mixture).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
import scipy

from symbcpd.caching import cached_property
from symbcpd.errors import Error, LimitError
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.runtime import Arrays, Settings
from symbcpd.inference.hybrid import structure
from symbcpd.inference.hybrid.conditional import ConditionalAnswer, Moments, Names, PriorSampler, select
from symbcpd.inference.hybrid.importance.proposals import (
    Coordinates,
    StudentMixture,
    effective_size,
    fitted,
    flattened,
)
from symbcpd.inference.hybrid.point_masses.rank_bound import RankBound
from symbcpd.inference.hybrid.quadrature.bounds import DensityBounds, axis_of
from symbcpd.inference.hybrid.structure import elements, restricted, with_inputs
from symbcpd.kernels.enclosures.rules import ZERO, within
from symbcpd.network.ancestry import ancestors, descendants
from symbcpd.network.graph import Network
from symbcpd.quadrature.boxes import BoxAxis, Planner

_PRIOR_SHARE = 0.1
_EARLIER_SHARE = 0.15  # for some of the mixtures before the last, which are wider
_EARLIER_MIXTURES = 2
_MOST_ROUNDS = 25
_REPEATS = 2
_GOOD_EFFICIENCY = 0.3  # effective samples for each draw
_MOST_ADAPTED = 100
_SHORTFALL = 3
_WITHIN_REACH = 8  # the log of the number of draws for each that hits the posterior
_MOST_AXES = 12
_MOST_BOXES = 4096
_LARGEST_BOUNDED = 2**14  # joint states and entries at each box
_NEGLIGIBLE = -5000.0  # the log of the prior over the proposal, below which the model may overflow

Mixture = Sequence[tuple[float, StudentMixture]]
"""Proposals, each with its share of the draws. The prior has the remaining share."""


class Trial(NamedTuple):
    """One case of the evidence, with the generator for its draws."""

    evidence: Evidence
    case: int
    rng: np.random.Generator

    def repeated(self, count: int) -> tuple[Evidence, np.ndarray]:
        return self.evidence, np.full(count, self.case)

    def key(self) -> int:
        return int(self.rng.integers(2**52))


class WeightedDraws(NamedTuple):
    """The draws, of `total` made, that lie in the prior's support. Each row holds one draw's numbers."""

    total: int
    rows: np.ndarray
    prior: np.ndarray
    """The log-density of the rows under the prior."""
    likelihoods: np.ndarray
    points: Moments
    """Its `logs` are the log-weights."""


class Adaptation:
    """Draws the nodes in `names` and their hidden ancestors, from the prior or from an adapted proposal.

    A node that may lack noise has no density to weigh by, so it and its descendants are drawn from the prior.
    """

    def __init__(self, network: Network, question: Question, names: Names, settings: Settings) -> None:
        structure.refuse_partial(question.incomplete.intersection(structure.cutset(network, question)))
        self._network, self._question, self._settings = network, question, settings
        self._sampler = PriorSampler(network, question.observed, names, settings)
        self.drawn = drawn = self._sampler.drawn
        self._soft = [name for name in question.soft if name in drawn]
        rest = question._replace(soft=tuple(name for name in question.soft if name not in drawn))
        self.conditional = ConditionalAnswer(network, rest, drawn, settings, drawn=True)
        rank_bound = RankBound(network, question.observed, drawn)
        atomic = [name for name in drawn if rank_bound.may_lack_noise(name)]
        fixed = {*atomic, *descendants(with_inputs(network, question.observed), atomic)}
        nodes = [network.nodes[name] for name in drawn if name not in fixed]
        self._nodes = sorted(nodes, key=lambda node: bool(node.states))
        self._names, self._adapts_all = tuple(node.name for node in self._nodes), not fixed
        self._axes = elements(network, self._names)
        self._ranges = [axis_of(network, name) for name, _ in self._axes]
        self._states = [len(node.coordinates) for node in nodes if node.states]
        self._counts = np.flatnonzero([axis.whole for axis in self._ranges])

    def _bounds(self, network: Network, axes: list[tuple[str, int]]) -> DensityBounds | None:
        """Bounds on this network's density over the axes; None if they are too costly, or cannot be had."""
        finite = (self._network.nodes[name].coordinates for name in self.drawn)
        if prod(len(each) or 1 for each in finite) * self.conditional.exact.entries > _LARGEST_BOUNDED:
            return None
        try:
            return DensityBounds(network, self._question._replace(targets=()), axes, self.conditional.exact)
        except LimitError:
            return None

    @cached_property
    def _likelihood_bounds(self) -> DensityBounds | None:
        return self._bounds(with_inputs(self._network, self.drawn), elements(self._network, self.drawn))

    @cached_property
    def _density_bounds(self) -> DensityBounds | None:
        is_usable = self._adapts_all and 0 < len(self._axes) <= _MOST_AXES
        return self._bounds(self._network, self._axes) if is_usable else None

    @cached_property
    def _prior(self) -> ConditionalAnswer:
        """Gives the log-density of the adapted nodes under the prior."""
        network = with_inputs(self._network, self._question.observed)
        network = restricted(network, ancestors(network, self._names))
        return ConditionalAnswer(network, Question((), tuple(network.nodes)), (), self._settings)

    @cached_property
    def _rest(self) -> PriorSampler:
        """Draws the nodes that are not adapted, given those that are."""
        given = (*self._question.observed, *self._names)
        return PriorSampler(self._network, given, self.drawn, self._settings)

    @cached_property
    def may_have_several_peaks(self) -> bool:
        return structure.may_have_several_peaks(self._network, self._question.observed)

    def greatest_likelihood(self, trial: Trial) -> float:
        """A bound on the log-weight of any draw from the prior."""
        if (bounds := self._likelihood_bounds) is None:
            return np.inf
        ranges = [axis_of(self._network, name) for name, _ in bounds.axes]
        places = [within(np.array([max(x.lo, -1e150)]), np.array([min(x.hi, 1e150)])) for x in ranges]
        return float(bounds(*trial.repeated(1), places, ZERO).real[0])

    def may_hide_peak(self, greatest: float, best: float, loglik: float, searched: float) -> bool:
        """Whether the posterior may have a peak that no draw found.

        The arguments are the logs of the bound on the likelihood, of its largest drawn value, of its mean,
        and of the boxes' total size. Draws from the boxes or the prior find other peaks only if they can hit
        the known one.
        """
        if searched - loglik < _WITHIN_REACH:
            return False
        if best - loglik > _WITHIN_REACH and self.may_have_several_peaks:
            return True
        numbers = sum(self._network.nodes[name].size or 1 for name in self._question.observed)
        # An ordinary reading falls short of its bound by 1/2.
        return bool(searched == np.inf and _SHORTFALL + numbers < greatest - best < np.inf)

    def repeats(self, trial: Trial, best: float, loglik: float) -> Iterator[WeightedDraws]:
        """The draws of further adaptations from the prior, where one alone may have lost a peak."""
        if best - loglik > _WITHIN_REACH and structure.may_lose_peak(self._network, self._question.observed):
            for _ in range(_REPEATS):
                yield from self.adapted(trial, has_boxes=False)[1]

    def _answer(self, trial: Trial, count: int, values: Arrays, checked: bool) -> Moments:
        """The likelihood, and the exact answer, at each of `values`."""
        evidence, cases = trial.repeated(count)
        soft = {name: each for name, each in evidence.soft.items() if name not in self._soft}
        points = self.conditional(evidence._replace(soft=soft), cases, values, checked)
        for name in self._soft:
            points.logs[:] += np.log(evidence.soft[name][trial.case])[values[name]]
        return points

    def from_prior(self, trial: Trial, count: int) -> Moments:
        return self._answer(trial, count, self._sampler(*trial.repeated(count), trial.key()), True)

    def _rows(self, values: Arrays, rng: np.random.Generator) -> np.ndarray:
        """A row for each draw, with each count spread evenly over the numbers that round to it."""
        rows = np.column_stack([values[name] for name in self._names]).astype(float)
        rows[:, self._counts] += rng.random((len(rows), len(self._counts))) - 0.5
        return rows

    def _columns(self, rows: np.ndarray) -> Arrays:
        """The rows of draws as a column for each node."""
        rows, columns, at = rows.copy(), {}, 0
        rows[:, self._counts] = np.floor(rows[:, self._counts] + 0.5)
        for node in self._nodes:
            own = rows[:, at : (at := at + (node.size or 1))]
            own = own if node.size else own[:, 0]
            columns[node.name] = np.ascontiguousarray(own, int if node.states else float)
        return columns

    def _log_prior(self, trial: Trial, rows: np.ndarray) -> np.ndarray:
        evidence, cases = trial.repeated(len(rows))
        return self._prior(evidence._replace(soft={}), cases, self._columns(rows)).logs

    def log_ratio(self, mixture: Mixture, rows: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """log(proposal / prior). A row that is rounded out of the support counts as the prior's."""
        ratio = np.full(len(rows), np.log1p(-sum(share for share, _ in mixture)))
        for share, part in mixture:
            own = np.where(prior > -np.inf, np.log(share) + part.log_density(rows) - prior, -np.inf)
            ratio = np.logaddexp(ratio, own)
        return ratio

    def draws(self, trial: Trial, mixture: Mixture, count: int) -> WeightedDraws:
        """`count` draws from the mixture and the prior, with their weights."""
        shares, rng = [share for share, _ in mixture], trial.rng
        *counts, plain = rng.multinomial(count, [*shares, 1 - sum(shares)])
        parts = [part.draw(own, rng) for (_, part), own in zip(mixture, counts, strict=True)]
        rows = self._rows(self._sampler(*trial.repeated(plain + 1), trial.key()), rng)  # It cannot draw none.
        prior = self._log_prior(trial, rows := np.concatenate([rows[1:], *parts]))
        is_inside = (prior > -np.inf) | (np.arange(count) < plain)
        ratio = np.where(is_inside, self.log_ratio(mixture, rows, prior), np.inf)
        return self._weighed(trial, rows, prior, ratio)

    def _weighed(self, trial: Trial, rows: np.ndarray, prior: np.ndarray, ratio: np.ndarray) -> WeightedDraws:
        """The rows with their weights, where `ratio` is log(proposal / prior)."""
        count, is_kept = len(rows), ratio < (np.inf if self._adapts_all else -_NEGLIGIBLE)
        if not is_kept.any():
            return WeightedDraws(count, rows[:0], prior[:0], prior[:0], self.conditional.layout.empty(0))
        values = self._columns(rows := rows[is_kept])
        if not self._adapts_all:
            given = select(*trial.repeated(len(rows)), values)
            values |= self._rest(given, np.arange(len(rows)), trial.key())
        points = self._answer(trial, len(rows), values, False)
        weighted = points._replace(logs=points.logs - ratio[is_kept])
        return WeightedDraws(count, rows, prior[is_kept], points.logs, weighted)

    def _from_boxes(self, trial: Trial, count: int) -> tuple[list[WeightedDraws], float]:
        """Uniform draws from boxes chosen by the bounds on their masses, and the log of their size."""
        if (bounds := self._density_bounds) is None:
            return [], np.inf
        (evidence, case, rng), axes = trial, self._ranges
        inner = [-3, 0, 3] if len(axes) <= 4 else [0]
        edges = [x.edges[[0, -1]] if x.whole else np.array([x.edges[0], *inner, x.edges[-1]]) for x in axes]
        planner = Planner(lambda owner, *box: bounds(evidence, owner + case, *box), axes, 1e-5, _MOST_BOXES)
        boxes = planner.plan(1, edges)[0]
        if not len((boxes := boxes.where(np.isfinite(boxes.mass))).mass):
            return [], np.inf
        # A bound may be loose by any factor, so boxes with lower ones keep a share.
        probabilities = np.mean(
            [scipy.special.softmax(power * boxes.mass) for power in (1, 0.5, 0.1)], axis=0
        )
        chosen = rng.choice(len(probabilities), count, p=probabilities)
        start, width = boxes.start[chosen], (boxes.stop - boxes.start)[chosen]
        charts = list(map(BoxAxis.at, axes, (start + width * rng.random(width.shape)).T))
        positions = (rng.integers(size, size=count) for size in self._states)
        rows = np.column_stack([*(x for x, _ in charts), *positions])
        rows[:, self._counts] -= 0.5
        density = np.log(probabilities[chosen]) - np.log(width).sum(axis=1) - np.log(self._states).sum()
        density -= sum(jacobian for _, jacobian in charts)
        prior = self._log_prior(trial, rows)
        return [self._weighed(trial, rows, prior, density - prior)], scipy.special.logsumexp(boxes.size)

    @cached_property
    def _flattened(self) -> tuple[PriorSampler, ConditionalAnswer] | None:
        """The sampler and density of a prior in which the rare states and components, if any, are common."""
        network = with_inputs(self._network, observed := self._question.observed)
        network = restricted(network, ancestors(network, self._names))
        cpds = {name: flattened(network.nodes[name].cpd) for name in self._names}
        if not (self._axes and any(cpds.values())):
            return None
        nodes = {name: replace(network.nodes[name], cpd=cpd) for name, cpd in cpds.items() if cpd}
        network = replace(network, nodes={**network.nodes, **nodes})
        density = ConditionalAnswer(network, Question((), tuple(network.nodes)), (), self._settings)
        return PriorSampler(network, observed, self._names, self._settings), density

    def rare_draws(self, trial: Trial, count: int) -> Iterator[WeightedDraws]:
        """One batch from the flattened prior, or none."""
        if self._flattened:
            (sampler, density), (evidence, cases) = self._flattened, trial.repeated(count)
            try:
                rows = self._rows(sampler(evidence, cases, trial.key()), trial.rng)
            except Error:  # A value may overflow that the prior all but rules out.
                return
            own = density(evidence._replace(soft={}), cases, self._columns(rows)).logs
            yield self._weighed(trial, rows, prior := self._log_prior(trial, rows), own - prior)

    def widened_prior(self, trial: Trial) -> Mixture:
        """A proposal that reaches the prior's tails; empty if there can be none."""
        if not 0 < (size := len(self._axes) + len(self._states)) <= _MOST_ADAPTED:
            return ()
        values = self._sampler(*trial.repeated(count := 20 * (size + 1)), trial.key())
        rows = self._rows(values, trial.rng)
        found = fitted(Coordinates(self._ranges, self._states, True), rows, np.ones(count), trial.rng)
        return [(0.4, found), (0.5, found.widened(3))] if found else ()

    def adapted(self, trial: Trial, has_boxes: bool = True) -> tuple[Mixture, list[WeightedDraws], float]:
        """A proposal, the draws of each round that led to it, and the log of the boxes' total size."""
        size = len(self._axes) + len(self._states)
        if not 0 < size <= _MOST_ADAPTED:
            return (), [], np.inf
        wanted, rng = max(600, 20 * size), trial.rng
        latest, searched = self._from_boxes(trial, 32 * wanted) if has_boxes else ([], np.inf)
        latest.append(self.draws(trial, (), 32 * wanted))
        is_bounded = any(not x.whole and np.isfinite([x.lo, x.hi]).any() for x in self._ranges)
        charts = [Coordinates(self._ranges, self._states, each) for each in {False, is_bounded}]
        rounds, fits, settled = list(latest), list[list[StudentMixture]](), 0
        mixture: Mixture = ()
        for _ in range(_MOST_ROUNDS):
            rows = np.concatenate([each.rows for each in latest])
            logs = np.concatenate([each.points.logs for each in latest])
            if not np.isfinite(logs).any():
                break
            weights, power = _tempered(logs, wanted)
            # A subsample is quicker to fit: rows are kept in proportion to the roots of their weights.
            inclusion = np.minimum(5 * wanted * np.sqrt(weights) / np.sqrt(weights).sum(), 1)
            is_kept = rng.random(len(rows)) < inclusion
            rows, weights = rows[is_kept], weights[is_kept] / inclusion[is_kept]
            if not (found := [each for chart in charts if (each := fitted(chart, rows, weights, rng))]):
                break
            fits.append(found)
            mixture = _defensive(fits)
            rounds += (latest := [self.draws(trial, mixture, 12 * wanted)])
            logs, settled = latest[0].points.logs, settled + (power == 1)
            effective = effective_size(np.exp(logs - logs.max(initial=-np.inf)))
            if settled > 3 or effective > _GOOD_EFFICIENCY * latest[0].total:
                break
        return mixture, rounds, searched


def _defensive(fits: list[list[StudentMixture]]) -> Mixture:
    """The last fit with most of the weight, and two earlier, wider ones. The prior has what is left."""
    places = {(len(fits) - 1) * at // _EARLIER_MIXTURES for at in range(_EARLIER_MIXTURES)} - {len(fits) - 1}
    earlier = [each for at in sorted(places) for each in fits[at]]
    share = 1 - _PRIOR_SHARE - _EARLIER_SHARE * bool(earlier)
    last = [(share / len(fits[-1]), each) for each in fits[-1]]
    return last + [(_EARLIER_SHARE / len(earlier), each) for each in earlier]


def _tempered(logs: np.ndarray, wanted: int) -> tuple[np.ndarray, float]:
    """The weights to the highest of the powers 1, 0.8, 0.64... that leaves `wanted` effective samples."""
    logs, wanted = logs - logs.max(), min(wanted, np.isfinite(logs).sum() // 2)
    for power in 0.8 ** np.arange(200):
        if effective_size(weights := np.exp(power * logs)) >= wanted:
            break
    return weights, power
