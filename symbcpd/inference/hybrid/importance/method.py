"""Rao-Blackwellised importance sampling: a cutset is drawn, and all other nodes are handled exactly.

The prior is the proposal (likelihood weighting) if a bound shows that no draw can have a large weight.
Otherwise the proposal is adapted first. Estimates are self-normalised, and their errors are by the delta
method.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from symbcpd.errors import DataError, LimitError
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.hybrid.conditional import Moments, TargetLayout
from symbcpd.inference.hybrid.importance.population_monte_carlo import Adaptation, Mixture, Trial
from symbcpd.inference.hybrid.options import FEWEST_EFFECTIVE
from symbcpd.inference.hybrid.point_masses.detection import deciding_nodes
from symbcpd.inference.hybrid.structure import cutset, pruned
from symbcpd.network.ancestry import descendants
from symbcpd.network.graph import Network

USUAL_SAMPLES = 100_000
MOST_SAMPLES = 2_000_000
"""Without `samples`, drawing goes on up to here until there are `_ENOUGH` effective samples."""
_ENOUGH = 2_000
_PILOT = 10_000  # draws from the prior, which show whether it will do as the proposal
_PROBES = 256
_EFFICIENT = 0.05  # effective samples for each draw
_HEAVIEST_SHARE = 0.02  # where no draw from the prior can have more of the weight, none can be missed
_DOMINANT = 0.1  # a variance of which one draw makes this share may not have been estimated
_TAIL = 50  # the largest terms, from which Hill's estimator gives the shape of their Pareto tail
_HEAVY = 0.6  # with a greater shape the sum's variance is infinite, and its mean converges too slowly
_FARTHEST_SDS = 50  # from the mean, for unseen mass that belongs to no other peak
_FAR_BEYOND = 10  # standard errors
_LARGEST_EXACT_PART = 20_000  # entries for each sample; past this, drawing more nodes is quicker


class _WeightedSums:
    """Running sums over the draws of the weights w, and of the deviations d from the first batch's mean.

    Weights are held relative to the largest so far, whose log is `top`.
    """

    def __init__(self, layout: TargetLayout) -> None:
        self._layout = layout
        self.count, self.top = 0, -np.inf
        self._origin = np.zeros(size := layout.size)
        # Of w, w d, and w (d d + cov); and of w^2, w^2 d, and w^2 d^2.
        self._first, self._second = np.zeros(1 + size + len(layout.left)), np.zeros(1 + 2 * size)
        self._largest = np.zeros((_TAIL, 1 + size))  # of w and of |w d|, the least first
        self._missed, self.is_trusted = np.zeros(1 + size), True
        self._reach = np.zeros(size)  # from each mean to where other proposals put it
        self._farthest = np.zeros(size)  # and to where another peak may lie

    def add(self, points: Moments, count: int) -> None:
        """Add a batch of `count` draws. `points` may leave out those of weight 0."""
        self.count += count
        if (top := points.logs.max(initial=self.top)) == -np.inf:
            return
        weights, rescale = np.exp(points.logs - top), np.exp(self.top - top)
        if self.top == -np.inf:
            heaviest = points.means[weights.argmax()]
            self._origin = heaviest + weights @ (points.means - heaviest) / weights.sum()
        deviation = np.where(weights[:, None] > 0, points.means - self._origin, 0)
        spread = self._layout.total_spread(weights, deviation, points.covs)
        squares = weights**2
        self._first = rescale * self._first + np.r_[weights.sum(), weights @ deviation, spread]
        second = np.r_[squares.sum(), squares @ deviation, squares @ deviation**2]
        self._second = rescale**2 * self._second + second
        terms = np.column_stack([weights, weights[:, None] * np.abs(deviation)])
        terms = np.vstack([rescale * self._largest, terms])
        self._largest = np.partition(terms, -_TAIL, axis=0)[-_TAIL:]
        self.top = top

    @property
    def loglik(self) -> float:
        return self.top + np.log(self._first[0] / self.count)

    @property
    def is_enough(self) -> bool:
        return self.effective >= _ENOUGH and _DOMINANT * self._second[0] > 1

    def check(self, points: Moments, count: int, own: np.ndarray) -> None:
        """Look for missed mass with `count` draws from another proposal.

        `own` holds the log-weights that they would have under this proposal. Where those, or the terms of
        a mean, are larger than any that was drawn, this proposal has not reached.
        """
        if len(means := points.means[points.logs > -np.inf]):
            self._reach = np.maximum(self._reach, np.median(np.abs(means - self._origin), axis=0))
        is_unseen, distances = own > self.top + 1, np.abs(points.means - self._origin)
        is_far = np.exp(own - self.top - 1)[:, None] * distances > self._largest[:, 1:].max(axis=0)
        shares = np.exp(points.logs - self.loglik) / count
        terms = np.nan_to_num(shares[:, None] * distances, posinf=np.inf)
        moved = terms.sum(axis=0, where=is_unseen[:, None] | (is_far & self._layout.is_mean))
        self._missed = np.maximum(self._missed, [shares[is_unseen].sum(), *moved])

    def reach_past(self, prior: np.ndarray) -> None:
        """Allow in the errors for an unseen peak as far out as these draws from the prior reach."""
        self._farthest = 4 * np.median(np.abs(prior - self._origin), axis=0)

    @property
    def effective(self) -> float:
        """Kish's effective sample size, (sum w)^2 / sum w^2."""
        return self._first[0] ** 2 / self._second[0] if self._first[0] else 0.0

    def estimates(self) -> tuple[np.ndarray, ...]:
        """The log-likelihood, means and covariances; then the standard errors of the first two.

        An error that cannot be trusted is infinite.
        """
        layout, size, total = self._layout, len(self._origin), self._first[0]
        if not total:
            return np.array(-np.inf), self._origin, self._first[1 + size :], np.array(np.inf), self._origin
        shift, spread = np.split(self._first[1:] / total, [size])
        square, linear, quadratic = np.split(self._second / total**2, [1, 1 + size])
        # Both variances are sums of squares, which only rounding takes below zero.
        variances = square[0] - 1 / self.count, quadratic - 2 * shift * linear + shift**2 * square
        covs = spread - layout.products(shift)
        covs = np.where(layout.diagonal, np.maximum(covs, 0), covs)
        # An event or a minor mode that no draw met may have the weight of the heaviest draw.
        largest = self._largest.max(axis=0)
        farthest = self._farthest.copy()
        farthest[layout.left[layout.diagonal]] += _FARTHEST_SDS * np.sqrt(covs[layout.diagonal])
        reach = np.maximum(layout.is_discrete, np.minimum(self._reach, farthest))
        unseen = np.maximum(largest, np.append(1, reach)) / total
        errors = np.sqrt(np.maximum(np.hstack(variances), 0) + unseen**2)
        is_dominated = largest**2 > _DOMINANT * np.delete(self._second, range(1, 1 + size))
        is_heavy = np.log(self._largest / self._largest[0]).mean(axis=0) > _HEAVY
        is_unknown = is_dominated & is_heavy & np.append(True, layout.is_mean)
        is_unknown |= self._missed > _FAR_BEYOND * errors
        is_unknown |= is_unknown[0] or not self.is_trusted
        errors = np.where(is_unknown, np.inf, errors + self._missed)
        return np.array(self.loglik), self._origin + shift, covs, errors[0], errors[1:]


class Importance:
    """The method. Without `samples`, it draws until there are enough effective samples."""

    name = "importance sampling"

    def __init__(self, network: Network, question: Question, settings: Settings, samples: int | None) -> None:
        self._samples, self._has_targets = samples, bool(question.targets)
        network = pruned(network, question)
        choices = list(_choices(network, question))
        for names in choices:
            try:
                self._adaptation = Adaptation(network, question, names, settings)
                self._conditional = self._adaptation.conditional
                if self._conditional.exact.entries <= _LARGEST_EXACT_PART:
                    break
            except LimitError:
                if names is choices[-1]:
                    raise

    def __call__(self, evidence: Evidence) -> Answer:
        rng = np.random.default_rng(evidence.seed)
        with np.errstate(all="ignore"):
            sums = [self._sample(Trial(evidence, case, rng)) for case in range(evidence.cases.rows)]
            found = [each.estimates() for each in sums]
        logs, means, covs, stderr, errors = map(np.array, zip(*found, strict=True))
        ess, samples = np.array([each.effective for each in sums]), np.array([each.count for each in sums])
        facts = {"stderr": stderr, "ess": ess, "samples": samples}
        return self._conditional.layout.answer(Moments(logs, means, covs), errors, facts)

    def _add(self, sums: _WeightedSums, draw: Callable[[int], Moments], until: int) -> None:
        """Draw in batches until there are `until` draws in all."""
        while count := min(until - sums.count, self._conditional.chunk):
            sums.add(draw(count), count)

    def _complete(self, sums: _WeightedSums, draw: Callable[[int], Moments]) -> None:
        """Draw as many as were asked for; or else more, while that may still give an estimate."""
        self._add(sums, draw, self._samples or USUAL_SAMPLES)
        # Drawing goes on only while the most draws, at the rate so far, might give an estimate.
        while (
            not (self._samples or sums.is_enough)
            and sums.count < MOST_SAMPLES
            and (sums.effective + 1) * MOST_SAMPLES > FEWEST_EFFECTIVE * sums.count / 2
        ):
            self._add(sums, draw, sums.count + USUAL_SAMPLES)

    def _sample(self, trial: Trial) -> _WeightedSums:
        """All draws for one case, after a pilot run from the prior has decided whether to adapt."""
        adaptation, wanted = self._adaptation, self._samples or USUAL_SAMPLES
        sums, from_prior = _WeightedSums(self._conditional.layout), partial(adaptation.from_prior, trial)
        self._add(sums, from_prior, min(wanted, _PILOT))
        greatest = adaptation.greatest_likelihood(trial)
        heaviest = greatest - sums.loglik - np.log(wanted)
        has_means = self._conditional.layout.is_mean.any()
        if heaviest < np.log(_HEAVIEST_SHARE) and sums.effective >= _EFFICIENT * sums.count:
            self._complete(sums, from_prior)
            mixture: Mixture = ()
            rounds = []
            # No weight is large, but a rare draw may still make most of a mean.
            if has_means and (wide := adaptation.widened_prior(trial)):
                rounds.append(adaptation.draws(trial, wide, _PILOT))
        else:
            mixture, rounds, searched = adaptation.adapted(trial)
            best = max([sums.top, *(each.likelihoods.max(initial=-np.inf) for each in rounds)])
            sums = _WeightedSums(self._conditional.layout)
            adapted = partial(adaptation.draws, trial, mixture)
            self._complete(sums, (lambda count: adapted(count).points) if mixture else from_prior)
            sums.is_trusted = not adaptation.may_hide_peak(greatest, best, sums.loglik, searched)
            if sums.is_trusted and sums.effective >= FEWEST_EFFECTIVE:
                rounds += adaptation.repeats(trial, best, sums.loglik)
            if adaptation.may_have_several_peaks:
                sums.reach_past(from_prior(_PROBES).means)
        for each in (*rounds, *(adaptation.rare_draws(trial, _PILOT) if has_means else ())):
            own = each.likelihoods - adaptation.log_ratio(mixture, each.rows, each.prior)
            sums.check(each.points, each.total, own)
        place = trial.evidence.place(trial.case)
        if not sums.effective and self._has_targets:
            raise DataError(
                f"{place} is impossible, or too unlikely to sample: none of {sums.count:,} "
                "draws agrees with it. Correct the evidence, or pass more `samples`."
            )
        if 0 < sums.effective < FEWEST_EFFECTIVE:
            raise LimitError(
                f"{place}: {sums.count:,} draws are worth only {sums.effective:.1f}, and an "
                f'estimate needs {FEWEST_EFFECTIVE}. Pass more `samples`, or use method="loopy".'
            )
        return sums

    def describe(self) -> str:
        drawn = ", ".join(self._adaptation.drawn)
        head = f"{'method':<12}{self.name} (estimated)\n{'drawn':<12}{drawn:.1000}"
        return f"{head}\n\nGiven each draw:\n{self._conditional.exact.describe()}"


def _choices(network: Network, question: Question) -> Iterator[tuple[str, ...]]:
    """Ever larger sets of nodes to draw: the cutset, then the finite nodes too, then all hidden nodes."""
    hidden = tuple(name for name in network.nodes if name not in question.observed)
    if cut := cutset(network, question):
        yield cut
    # Only a sum over states can tell a point mass from a density.
    summed = descendants(network, set().union(*deciding_nodes(network, question.observed, cut).values()))
    if finite := tuple(name for name in hidden if network.nodes[name].states and name not in summed):
        yield cut + finite
    yield hidden + cut
