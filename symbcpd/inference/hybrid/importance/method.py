"""Importance sampling: some hidden nodes are drawn, and all the rest is exact."""

from collections.abc import Callable, Iterator

import numpy as np

from symbcpd.errors import DataError, LimitError
from symbcpd.inference.core.description import Description
from symbcpd.inference.core.questions import Evidence, Question
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Arrays, Settings
from symbcpd.inference.hybrid.estimates import ConditionalAnswer, Points, Proposal
from symbcpd.inference.hybrid.importance.population_monte_carlo import Adaptation
from symbcpd.inference.hybrid.point_masses.detection import fixers
from symbcpd.inference.hybrid.structure import obstacles, pruned
from symbcpd.network.ancestry import descendants
from symbcpd.network.graph import Network

USUAL_SAMPLES = 100_000
MOST_SAMPLES = 2_000_000
"""Without `samples`, drawing goes on up to here until there are `_ENOUGH` effective samples."""
FEWEST_EFFECTIVE = 30
"""With fewer, the standard errors mean nothing."""
_ENOUGH = 2_000
_PILOT = 10_000  # draws from the prior, which show whether it will do as the proposal
_SCOUTS = 256
_EFFICIENT = 0.05  # effective samples for each draw
_HEAVIEST_SHARE = 0.02  # where no draw from the prior can have more of the weight, none can be missed
_DOMINANT = 0.1  # a variance of which one draw makes this share may not have been estimated
_TAIL = 50  # the largest terms, from which Hill's estimator gives the shape of their Pareto tail
_HEAVY = 0.6  # with a greater shape the sum's variance is infinite, and its mean converges too slowly
_FARTHEST_SDS = 50  # from the mean, for unseen mass that belongs to no other peak
_FAR_BEYOND = 10  # standard errors
_LARGEST_EXACT_PART = 20_000  # entries for each sample; past this, drawing more nodes is quicker


class _Sums:
    """Weighted sums over the samples so far, of their distances from the first ones' mean."""

    def __init__(self, conditional: ConditionalAnswer) -> None:
        self._left, self._right = conditional.layout.left, conditional.layout.right
        self.count, self.top = 0, -np.inf
        self._origin = np.zeros(size := conditional.layout.size)
        # Of w, w d, and w (d d + cov); and of w^2, w^2 d, and w^2 d^2.
        self._first, self._second = np.zeros(1 + size + len(self._left)), np.zeros(1 + 2 * size)
        self._largest = np.zeros((_TAIL, 1 + size))  # of w and of |w d|, the least first
        self._missed, self.is_trusted = np.zeros(1 + size), True
        self._reach = np.zeros(size)  # from each mean to where other proposals put it
        self._farthest = np.zeros(size)  # and to where another peak may lie

    def add(self, points: Points, count: int) -> None:
        """Those of `count` more draws that may have weight."""
        self.count += count
        if (top := points.logs.max(initial=self.top)) == -np.inf:
            return
        weights, fade = np.exp(points.logs - top), np.exp(self.top - top)
        if self.top == -np.inf:
            heaviest = points.means[weights.argmax()]
            self._origin = heaviest + weights @ (points.means - heaviest) / weights.sum()
        apart = np.where(weights[:, None] > 0, points.means - self._origin, 0)
        spread = points.covs + apart[:, self._left] * apart[:, self._right]
        squares = weights**2
        self._first = fade * self._first + np.concatenate(
            [[weights.sum()], weights @ apart, weights @ spread]
        )
        self._second = fade**2 * self._second + np.concatenate(
            [[squares.sum()], squares @ apart, squares @ apart**2]
        )
        terms = np.vstack(
            [fade * self._largest, np.column_stack([weights, weights[:, None] * np.abs(apart)])]
        )
        self._largest = np.partition(terms, -_TAIL, axis=0)[-_TAIL:]
        self.top = top

    @property
    def loglik(self) -> float:
        return self.top + np.log(self._first[0] / self.count)

    @property
    def is_enough(self) -> bool:
        return self.effective >= _ENOUGH and _DOMINANT * self._second[0] > 1

    def check(self, points: Points, count: int, own: np.ndarray) -> None:
        """Against `count` draws from another proposal, which would have the log-weights `own` in this one.

        They show the mass that lies where weights are larger than any that was drawn.
        """
        if len(means := points.means[points.logs > -np.inf]):
            self._reach = np.maximum(self._reach, np.median(np.abs(means - self._origin), axis=0))
        is_unseen = own > self.top + 1
        shares = np.exp(points.logs[is_unseen] - self.loglik) / count
        moved = shares @ np.abs(points.means[is_unseen] - self._origin)
        self._missed = np.maximum(self._missed, [shares.sum(), *moved])

    def reach_past(self, prior: np.ndarray) -> None:
        """Allow for another peak on the far side of these draws from the prior."""
        self._farthest = 4 * np.median(np.abs(prior - self._origin), axis=0)

    @property
    def effective(self) -> float:
        return self._first[0] ** 2 / self._second[0] if self._first[0] else 0.0

    def estimates(self, is_discrete: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log-likelihood, means and covariances; then the standard errors of the first two.

        An error that cannot be trusted is infinite.
        """
        size, total = len(self._origin), self._first[0]
        if not total:
            return np.array(-np.inf), self._origin, self._first[1 + size :], np.array(np.inf), self._origin
        shift, spread = np.split(self._first[1:] / total, [size])
        square, linear, quadratic = np.split(self._second / total**2, [1, 1 + size])
        # Both variances are sums of squares, which only rounding takes below zero.
        variances = square[0] - 1 / self.count, quadratic - 2 * shift * linear + shift**2 * square
        covs = spread - shift[self._left] * shift[self._right]
        covs = np.where(self._left == self._right, np.maximum(covs, 0), covs)
        # An event or a minor mode that no draw met may have the weight of the heaviest draw.
        largest = self._largest.max(axis=0)
        farthest, own = self._farthest.copy(), self._left == self._right
        farthest[self._left[own]] += _FARTHEST_SDS * np.sqrt(covs[own])
        reach = np.maximum(is_discrete, np.minimum(self._reach, farthest))
        unseen = np.maximum(largest, np.append(1, reach)) / total
        errors = np.sqrt(np.maximum(np.hstack(variances), 0) + unseen**2)
        is_dominated = largest**2 > _DOMINANT * np.delete(self._second, range(1, 1 + size))
        is_heavy = np.log(self._largest / self._largest[0]).mean(axis=0) > _HEAVY
        is_unknown = (self._missed > _FAR_BEYOND * errors) | (
            is_dominated & is_heavy & ~np.append(False, is_discrete)
        )
        is_unknown |= is_unknown[0] or not self.is_trusted
        errors = np.where(is_unknown, np.inf, errors + self._missed)
        return np.array(self.loglik), self._origin + shift, covs, errors[0], errors[1:]


class Importance:
    name = "importance sampling"

    def __init__(
        self,
        network: Network,
        question: Question,
        settings: Settings,
        samples: int | None = None,
    ) -> None:
        self._samples, self._has_targets = samples, bool(question.targets)
        network = pruned(network, question)
        choices = list(_choices(network, question))
        for names in choices:
            self._proposal = Proposal(network, question.observed, names, settings)
            drawn = self._proposal.drawn
            self._soft = [name for name in question.soft if name in drawn]
            rest = question._replace(soft=tuple(name for name in question.soft if name not in drawn))
            try:
                self._conditional = ConditionalAnswer(network, rest, drawn, settings, drawn=True)
                if names is choices[-1] or self._conditional.exact.entries <= _LARGEST_EXACT_PART:
                    break
            except LimitError:
                if names is choices[-1]:
                    raise
        self._adaptation = Adaptation(
            network, question, settings, self._proposal, self._conditional, self._weighed
        )

    def __call__(self, evidence: Evidence) -> Answer:
        keys = np.random.default_rng(evidence.seed)
        with np.errstate(all="ignore"):
            sums = [self._sample(evidence, case, keys) for case in range(evidence.cases.rows)]
            found = [each.estimates(self._conditional.layout.is_discrete) for each in sums]
        logs, means, covs, stderr, errors = map(np.array, zip(*found, strict=True))
        facts = {
            "stderr": stderr,
            "ess": np.array([each.effective for each in sums]),
            "samples": np.array([each.count for each in sums]),
        }
        return self._conditional.layout.answer(Points(logs, means, covs), errors, facts)

    def _weighed(self, evidence: Evidence, case: int, count: int, values: Arrays, checked: bool) -> Points:
        """The likelihood of one case, and the exact answer, at each of `values`."""
        soft = {name: each for name, each in evidence.soft.items() if name not in self._soft}
        cases = np.full(count, case)
        points = self._conditional(evidence._replace(soft=soft), cases, values, checked=checked)
        for name in self._soft:
            points.logs[:] += np.log(evidence.soft[name][case])[values[name]]
        return points

    def _add(self, sums: _Sums, draw: Callable[[int], Points], until: int) -> None:
        while count := min(until - sums.count, self._conditional.chunk):
            sums.add(draw(count), count)

    def _complete(self, sums: _Sums, draw: Callable[[int], Points]) -> None:
        self._add(sums, draw, self._samples or USUAL_SAMPLES)
        # Drawing goes on only while the most draws, at the rate so far, might give an estimate.
        while (
            not (self._samples or sums.is_enough)
            and sums.count < MOST_SAMPLES
            and (sums.effective + 1) * MOST_SAMPLES > FEWEST_EFFECTIVE * sums.count / 2
        ):
            self._add(sums, draw, sums.count + USUAL_SAMPLES)

    def _sample(self, evidence: Evidence, case: int, keys: np.random.Generator) -> _Sums:
        def from_prior(count: int) -> Points:
            values = self._proposal(evidence, np.full(count, case), int(keys.integers(2**52)))
            return self._weighed(evidence, case, count, values, True)

        adaptation, sums, wanted = self._adaptation, _Sums(self._conditional), self._samples or USUAL_SAMPLES
        self._add(sums, from_prior, min(wanted, _PILOT))
        greatest = adaptation.greatest_likelihood(evidence, case)
        heaviest = greatest - sums.loglik - np.log(wanted)
        if heaviest < np.log(_HEAVIEST_SHARE) and sums.effective >= _EFFICIENT * sums.count:
            self._complete(sums, from_prior)
        else:
            mixture, rounds, searched = adaptation.adapted(evidence, case, keys)
            best = max([sums.top, *(each.likelihoods.max(initial=-np.inf) for each in rounds)])

            def adapted(count: int) -> Points:
                return adaptation.draws(evidence, case, mixture, count, keys).points

            self._complete(sums := _Sums(self._conditional), adapted if mixture else from_prior)
            sums.is_trusted = not adaptation.may_hide_peak(greatest, best, sums.loglik, searched)
            if sums.is_trusted and sums.effective >= FEWEST_EFFECTIVE:
                rounds += adaptation.repeats(evidence, case, keys, best, sums.loglik)
            for each in rounds:
                own = each.likelihoods - adaptation.log_ratio(mixture, each.rows, each.prior)
                sums.check(each.points, each.total, own)
            if adaptation.may_have_several_peaks:
                sums.reach_past(from_prior(_SCOUTS).means)
        if not sums.effective and self._has_targets:
            raise DataError(
                f"{evidence.place(case)} is impossible, or too unlikely to sample: none of {sums.count:,} "
                "draws agrees with it. Correct the evidence, or pass more `samples`."
            )
        if 0 < sums.effective < FEWEST_EFFECTIVE:
            raise LimitError(
                f"{evidence.place(case)}: {sums.count:,} draws are worth only {sums.effective:.1f}, and an "
                "estimate "
                f'needs {FEWEST_EFFECTIVE}. Pass more `samples`, or use method="loopy".'
            )
        return sums

    def describe(self) -> Description:
        head = f"{'method':<12}{self.name} (estimated)\n{'drawn':<12}{', '.join(self._proposal.drawn):.1000}"
        return Description(f"{head}\n\nGiven each draw:\n{self._conditional.exact.describe()}")


def _choices(network: Network, question: Question) -> Iterator[tuple[str, ...]]:
    """Ever more nodes to draw: what is not linear-Gaussian, then the finite nodes too, then all."""
    hidden = tuple(name for name in network.nodes if name not in question.observed)
    if pinned := obstacles(network, question):
        yield pinned
    # Only a sum over states can tell a point mass from a density.
    summed = descendants(network, set().union(*fixers(network, question.observed, pinned).values()))
    if finite := tuple(name for name in hidden if network.nodes[name].states and name not in summed):
        yield pinned + finite
    yield hidden + pinned
