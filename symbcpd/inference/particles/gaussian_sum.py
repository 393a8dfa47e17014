"""The Gaussian-sum filter and smoother for switching linear-Gaussian models, which draw no random numbers.

It runs the particle filter's step, in which each component tries every state of the switches and is updated
by a Kalman filter. Then, in place of resampling, the candidates that share their finite states are merged by
moment matching down to a few.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import Error, LimitError, ModelError, located
from symbcpd.inference.core.mixture_reduction import merged_by, owners_for, roots_of
from symbcpd.inference.core.results import Answer, Names
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.kalman.recognition import is_nearly_singular
from symbcpd.inference.particles.degeneracy import DOUBTED, HEALTH
from symbcpd.inference.particles.joint import CANCELLED
from symbcpd.inference.particles.method import ParticleMethod
from symbcpd.inference.particles.population import NORM
from symbcpd.inference.particles.propagate import WEIGHT, gaussian_state
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.running import DataSequence, Outcome, ParticleFilter, Stage, Stages, joined
from symbcpd.inference.particles.tiles import Size, Stack
from symbcpd.inference.particles.weights import INCREMENT, estimate_of
from symbcpd.inference.sampling.sampler import OFFSET
from symbcpd.kernels.ir.program import Tensor
from symbcpd.network.linear_gaussian import is_gaussian, rows_of
from symbcpd.network.observations import Observations
from symbcpd.network.rounding import RESIDUAL_TOLERANCE

MAX_CANDIDATES = 10**5
_USUAL_COMPONENTS = 4
_LANES = 4
# Judged by its weight alone, a light component would be swallowed before later steps could favour it.
_TEMPER = 0.25
_LOST = 2.0**-36  # a difference that has too few digits left, beside its terms
_MERGERS = "mergers"


class Merger(NamedTuple):
    """One step's candidates: the component that each came from (`parents`) and went into (`owners`)."""

    parents: np.ndarray
    owners: np.ndarray
    shares: np.ndarray
    """Each candidate's fraction of its owner's weight."""
    means: np.ndarray
    covs: np.ndarray
    log_weights: np.ndarray
    """The log weight of each component."""
    states: dict[str, np.ndarray]
    """Each component's state of each finite node."""


def _agreed(means: np.ndarray, covs: np.ndarray, others: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The means, with each known value that differs from `others` only by rounding set equal to it.

    Otherwise merging would turn that rounding into a variance.
    """
    is_known = covs.diagonal(axis1=1, axis2=2) == 0
    return np.where(is_known & (np.abs(means - others) <= float(RESIDUAL_TOLERANCE) * errors), others, means)


def _qr_factor(rows: np.ndarray, lacks_noise: bool) -> tuple[np.ndarray, float]:
    """A square R with R'R = rows' rows, and its least relative pivot. Sorting keeps small rows' digits."""
    from scipy.linalg import qr

    norms = np.linalg.norm(rows, axis=0)
    units = np.where(norms > 0, norms, 1)
    scaled = rows / units
    triangle, order = qr(scaled[np.argsort(-np.abs(scaled).max(axis=1))], mode="r", pivoting=True)
    triangle = triangle[: len(order)]
    least = np.abs(triangle.diagonal()[norms[order] > 0]).min(initial=1)
    if lacks_noise:
        triangle[np.abs(triangle.diagonal()) < float(CANCELLED)] = 0
    return triangle[:, order.argsort()] * units, least


class MixtureFilter(ParticleFilter):
    """Keeps at most `components` Gaussians for each joint state of the finite nodes that are carried."""

    def __init__(self, stages: Stages, count: int, components: int) -> None:
        super().__init__(stages, count)
        roles, self._components, self._choices = self.roles, components, len(self.roles.choices())
        self._finite = {node.name: roles.past_of(node) for node in roles.remembered(latent=True)}
        self._gaussian = gaussian_state(roles)
        self.elements = roles.gaussian_elements(0)[0]
        later = roles.gaussian_elements(1)[0]
        self.read = [at for at, each in enumerate(later) if not roles.overlaps or each in self.elements]
        """The indices of the elements that later steps read."""
        self.earlier = [self.elements.index(later[at]) for at in self.read] if roles.overlaps else []
        """For smoothing, the indices of the same elements' values a step earlier."""

    @cached_property
    def _first_state(self) -> Arrays:
        """One component."""
        return self.population.first_state(1) | self._divided(1)

    def _divided(self, count: int) -> Arrays:
        return {tensor.name: value[None] for tensor, value in self.population.size.divided(count).items()}

    def step(self, stage: Stage, inputs: Arrays, steps: int) -> Arrays:
        state, parts = {each.name: inputs[each.name] for each in self.population.state}, []
        for step in range(steps):
            own = {each.name: inputs[each.name][step : step + 1] for each in self._columns.values()}
            outputs = stage(inputs | own | state | {OFFSET.name: np.array([step])}, 1)
            state = {name: outputs.pop(name) for name in state}
            tried = {stack: self._tried(stack, outputs, state) for stack in self.population.stacks}
            parts.append(outputs)
            outputs[_MERGERS] = np.empty(1, object)
            if not math.isfinite(outputs[INCREMENT.name][0]):
                break
            merger = self._merge(tried, state, outputs[HEALTH.name])
            outputs[_MERGERS][0] = merger if self.roles.overlaps else None
        return joined(parts) | state

    def _tried(self, stack: Stack, outputs: Arrays, state: Arrays) -> np.ndarray:
        if self.roles.enumerated:
            return outputs.pop(stack.widened("tried").tensor.name)[0]
        return state[stack.tensor.name][0].copy()

    def _merge(self, tried: dict[Stack, np.ndarray], state: Arrays, health: np.ndarray) -> Merger:
        """Merge the `tried` candidates into components in `state`. Mark in `health` if digits were lost."""
        population, count = self.population, state[self.population.size.firsts.name][0, -1]
        parents, picks = np.divmod(np.arange(count * self._choices), self._choices)

        def take(tensor: Tensor) -> np.ndarray:
            stack = population.stack_of(tensor)
            return tried[stack][stack.where(tensor, parents, picks)]

        def put(tensor: Tensor, values: np.ndarray) -> None:
            stack = population.stack_of(tensor)
            state[stack.tensor.name][0][stack.where(tensor, np.arange(len(values)))] = values

        log_weights, kinds = take(WEIGHT) - state[NORM.name], np.zeros(len(parents), int)
        for name, tensor in self._finite.items():
            for positions in take(tensor).reshape(len(kinds), -1).T:
                kinds = kinds * len(self.roles.network.nodes[name].coordinates) + positions
        # Each joint finite state has a scale of its own, so no state is too rare to keep.
        tops = np.full(kinds.max() + 1, -np.finfo(float).max)
        np.maximum.at(tops, kinds, log_weights)
        weights = np.exp(log_weights - tops[kinds])
        parents, picks, kinds, weights = (each[weights > 0] for each in (parents, picks, kinds, weights))
        means, covs = np.empty((len(kinds), 0)), np.empty((len(kinds), 0, 0))
        if self._gaussian:
            means, loadings, variances, *roundings = map(take, self._gaussian)
            if (is_lost := np.isnan(variances)).any():
                variances[is_lost], health[:] = 0, DOUBTED
            covs = loadings.swapaxes(1, 2) @ (variances[..., None] * loadings)
        read, tempered = self.read, weights**_TEMPER
        owners = owners_for(tempered, means[:, read], covs[:, read][..., read], self._components, kinds)
        _, first, sizes = np.unique(owners, return_index=True, return_counts=True)
        if self._gaussian and roundings:
            errors = np.sqrt(np.abs(roundings[0].diagonal(axis1=1, axis2=2)))
            means = _agreed(means, covs, means[first[owners]], errors + errors[first[owners]])
            roundings = [merged_by(owners, np.ones(len(owners)), 0 * means, roundings[0])[2]]
        totals, mean, cov = merged_by(owners, weights, means, covs)
        if self._gaussian:
            # One that is not merged keeps its factors, which hold more digits than their product.
            parts, is_new = np.sqrt(variances)[..., None] * loadings, sizes > 1
            loadings, variances = loadings[first], variances[first]
            loadings[is_new], variances[is_new] = roots_of(cov[is_new])[0].swapaxes(1, 2), 1
            # The entries of a nearly singular covariance have lost a direction's digits.
            for owner in np.flatnonzero(is_new)[is_nearly_singular(cov[is_new])]:
                own = owners == owner
                rows = np.concatenate([parts[own], (means[own] - mean[owner])[:, None]], axis=1)
                rows *= np.sqrt(weights[own] / totals[owner])[:, None, None]
                loadings[owner], least = _qr_factor(rows.reshape(-1, rows.shape[2]), self.roles.lacks_noise)
                if roundings and least < float(CANCELLED):  # Later readings may magnify what was dropped.
                    roundings[0][owner] += np.diag(cov[owner].diagonal())
                elif least < _LOST:
                    health[:] = DOUBTED
            for tensor, values in zip(self._gaussian, (mean, loadings, variances, *roundings), strict=True):
                put(tensor, values)
        pasts = {name: take(tensor)[first] for name, tensor in self._finite.items()}
        for name, past in pasts.items():
            put(self._finite[name], past)
        state[population.weights.tensor.name][:] = -np.inf
        put(WEIGHT, log_weights := np.log(totals) + tops[kinds[first]])
        state |= self._divided(len(first)) | {NORM.name: np.zeros(1)}
        states = {name: past[:, 0, 0] for name, past in pasts.items()}
        return Merger(parents, owners, weights / totals[owners], means, covs, log_weights, states)

    def smoothed(self, mergers: np.ndarray, count: int) -> list[Arrays]:
        """The estimates for the first `count` of these steps, given them all.

        Each candidate takes its share of its owner's smoothed weight, and that owner's smoothed Gaussian,
        from which a Rauch-Tung-Striebel step leads to its parent. If nothing was merged, that is exact.
        """
        last, now, then, found = mergers[-1], self.read, self.earlier, []
        _, means, covs = merged_by(last.owners, last.shares, last.means[:, now], last.covs[:, now][..., now])
        weights, alive = np.exp(last.log_weights), np.arange(len(last.log_weights))
        for step in reversed(range(len(mergers))):
            merger = mergers[step]
            if step < count:
                found.append(self._estimates(merger, alive, weights, means, covs))
            places = np.full(len(merger.log_weights), -1)
            places[alive] = np.arange(len(alive))
            weights = merger.shares * np.append(weights, 0)[places[merger.owners]]
            kept = weights > 0
            own, mean, cov = places[merger.owners[kept]], merger.means[kept], merger.covs[kept]
            whiten = roots_of(cov[:, now][..., now])[1]
            variances = cov.diagonal(axis1=1, axis2=2)
            gains = cov[:, then][..., now] @ whiten.swapaxes(1, 2) @ whiten
            means = mean[:, then] + (gains @ (means[own] - mean[:, now])[..., None])[..., 0]
            change = gains @ (covs[own] - cov[:, now][..., now]) @ gains.swapaxes(1, 2)
            covs = cov[:, then][..., then] + change
            is_lost = covs.diagonal(axis1=1, axis2=2) < _LOST * variances[:, then]
            is_cut = whiten.any(axis=2).sum(axis=1) < (variances[:, now] > 0).sum(axis=1)
            if step and not self.roles.lacks_noise and (is_lost.any() or is_cut.any()):
                raise LimitError(
                    "the variances of a Gaussian mixture differ too much to be smoothed in floats. "
                    "Narrow the widest priors, or use `filter`."
                )
            alive, parents = np.unique(merger.parents[kept], return_inverse=True)
            weights, means, covs = merged_by(parents, weights[kept], means, covs)
        return found[::-1]

    def _estimates(self, merger: Merger, alive: np.ndarray, weights: np.ndarray, *moments: Any) -> Arrays:
        _, mean, cov = merged_by(np.zeros(len(alive), int), weights, *moments)
        found, read = {}, [self.elements[at] for at in self.read]
        for node in map(self.roles.network.node, self.roles.wanted):
            if node.states:
                sums = np.bincount(merger.states[node.name][alive], weights, len(node.coordinates))
                found[estimate_of(node.name, "mean")] = sums[None] / sums.sum()
            else:
                own = list(map(read.index, node.symbols))
                found[estimate_of(node.name, "mean")] = mean[:, own]
                found[estimate_of(node.name, "cov")] = cov[:, own][..., own]
        return found


class MixtureMethod(ParticleMethod):
    """The Gaussian-sum filter as an engine. `count` is the components for each state; errors are unknown."""

    name = "Gaussian mixture"

    def _can_fill(self, name: str) -> bool:
        node = self.network.nodes[name]
        return bool(node.states) or all(is_gaussian(row) for _, cpd in node.cpds() for row in rows_of(cpd))

    def roles(self, wanted: tuple[str, ...], incomplete: frozenset[str], memory: int, records: bool) -> Roles:
        if memory and not records:
            raise Error("a stream of Gaussian mixtures has no `lag`. Use particles, or `smooth`.")
        given = self.network, self.observed, incomplete, wanted
        roles = Roles(*given, memory=memory, exhaustive=True, overlaps=records)
        with located(self.network.source):
            if drawn := (*roles.sampled, *roles.drawn_late):
                raise ModelError(
                    f"node {drawn[0]!r} is not finite, nor Gaussian and read only linearly, so the model "
                    "is not a switching linear-Gaussian one. Use particles."
                )
        return roles

    def filter_for(self, roles: Roles, records: bool = False, is_tight: bool = False) -> Any:
        finite, components = roles.remembered(latent=True), self.count or _USUAL_COMPONENTS
        count = components * math.prod(len(node.coordinates) ** roles.depth[node.name] for node in finite)
        tried = math.prod(len(self.network.nodes[name].coordinates) for name in roles.enumerated)
        if count * tried > MAX_CANDIDATES:
            advice = "Use fewer, or particles."
            raise LimitError(
                f"a step would make more than {MAX_CANDIDATES:,} components, the limit. {advice}"
            )
        size = Size(_LANES, 1 << (max(count // _LANES, 15)).bit_length(), 1)
        return MixtureFilter(self._memo(Stages, roles, size, self.settings, False), count, components)

    def smooth(self, data: Observations, nodes: Names, lag: int | None) -> Answer:
        if lag == 0:
            return super().smooth(data, nodes, lag)
        run: Any = self._filter(self.wanted(nodes), 1, records=True)

        def work(sequence: DataSequence) -> Outcome:
            progress, outputs = run.filter(sequence, ())
            mergers, early = outputs[_MERGERS], 0 if lag is None else max(sequence.steps - lag - 1, 0)
            steps = [run.smoothed(mergers[step : step + (lag or 0) + 1], 1)[0] for step in range(early)]
            steps += run.smoothed(mergers[early:], sequence.steps)
            return progress, joined(steps) | {HEALTH.name: outputs[HEALTH.name]}

        return self.answer(run, self._each(data, work), data.place)
