"""Cutset conditioning: the exact answer to a query at each of many values of a few hidden nodes.

Quadrature and importance sampling choose those values, called points, and average the answers.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import ModelError
from symbcpd.inference.core.engine import Evidence, Question, members
from symbcpd.inference.core.results import Accuracy, Answer, MeanCov
from symbcpd.inference.core.runtime import Arrays, Settings
from symbcpd.inference.discrete.recursions.semirings import FAR_OUT
from symbcpd.inference.hybrid.mixtures import Mixtures
from symbcpd.inference.hybrid.point_masses.detection import deciding_nodes, with_noise
from symbcpd.inference.hybrid.point_masses.rank_bound import RankBound
from symbcpd.inference.hybrid.structure import refuse_partial, restricted, with_inputs
from symbcpd.inference.sampling.sampler import Sampler
from symbcpd.network.ancestry import ancestors
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

_ENTRIES_AT_ONCE = 2**22

Names = tuple[str, ...]


class Moments(NamedTuple):
    """A log-weight and the targets' moments at each of some points, laid out by a `TargetLayout`."""

    logs: np.ndarray
    means: np.ndarray
    """(points, features): each probability, and each element of a mean."""
    covs: np.ndarray
    """(points, pairs): each entry of a covariance."""


class TargetLayout:
    """Where each target's numbers lie in the flat arrays of `Moments`.

    Covariance entry k is that of the features `left[k]` and `right[k]`. A point holds only the first `stored`
    entries: the others are those of vectors whose values it fixes.
    """

    def __init__(self, network: Network, question: Question, fixed: Names = ()) -> None:
        self._places: dict[Any, tuple[slice, tuple[int, ...], slice | None]] = {}
        pairs, discrete = [np.zeros((2, 0), int)], list[bool]()
        self.size = self.stored = count = 0
        self._fixed = {name for name in fixed if network.nodes[name].size}
        for target in sorted(question.targets, key=self._fixed.__contains__):
            nodes = [network.nodes[name] for name in members(target)]
            shape = tuple(len(node.coordinates) or node.size or 1 for node in nodes)
            span, entries = range(self.size, self.size + int(np.prod(shape))), None
            if not nodes[0].states:
                pairs.append(span.start + np.indices((len(span), len(span))).reshape(2, -1))
                entries = slice(count, count := count + len(span) ** 2)
                self.stored = self.stored if target in self._fixed else count
            self._places[target] = slice(span.start, span.stop), shape, entries
            self.size, discrete = span.stop, discrete + [nodes[0].kind != "continuous"] * len(span)
        self._places = {target: self._places[target] for target in question.targets}
        self.is_discrete = np.array(discrete, bool)
        """Which features are probabilities, or means of counts."""
        self.left, self.right = np.hstack(pairs)
        self.diagonal = self.left == self.right
        self.is_mean = np.isin(np.arange(self.size), self.left)

    def scales(self, means: np.ndarray, covs: np.ndarray) -> np.ndarray:
        """The scale for each mean's error: 1 for a probability, and else its sd plus 1e-7 of its size."""
        scales, own = np.ones_like(means), self.left[self.diagonal]
        scales[:, own] = np.sqrt(covs[:, self.diagonal]) + 1e-7 * np.abs(means[:, own])
        return scales

    def empty(self, count: int) -> Moments:
        return Moments(np.empty(count), np.empty((count, self.size)), np.empty((count, self.stored)))

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """Each row's outer product with itself, laid out as the covariances are."""
        return vectors[..., self.left] * vectors[..., self.right]

    def total_spread(self, weights: np.ndarray, deviations: np.ndarray, covs: np.ndarray) -> np.ndarray:
        """The weighted sum over points of their covariances and their deviations' `products`."""
        total = np.pad(weights @ covs, (0, len(self.left) - self.stored))
        for features, _, pairs in self._places.values():
            if pairs:
                total[pairs] += (deviations[:, features].T * weights @ deviations[:, features]).ravel()
        return total

    def flattened(self, answer: Answer) -> Moments:
        count = len(answer.loglik)
        points = self.empty(count)._replace(logs=answer.loglik)
        for target, (features, _, pairs) in self._places.items():
            found = answer.nodes[target]
            points.means[:, features] = found.mean if pairs else found.reshape(count, -1)
            if pairs and target not in self._fixed:
                points.covs[:, pairs] = found.cov.reshape(count, -1)
        return points

    def answer(self, found: Moments, errors: np.ndarray, facts: Mapping[str, np.ndarray]) -> Answer:
        """The `Answer` from one row of `found` for each case. `errors` are those of its means."""
        nodes, margins = dict[Any, Any](), {}
        is_rounded = np.isfinite(found.logs) & (found.logs < FAR_OUT)  # so much that it distorts the weights
        errors = np.where(is_rounded[:, None], np.inf, errors)
        facts = {**facts, "stderr": np.where(is_rounded, np.inf, facts["stderr"])}
        for target, (features, shape, pairs) in self._places.items():
            mean, margins[target] = (each[:, features].reshape(-1, *shape) for each in (found.means, errors))
            nodes[target] = MeanCov(mean, found.covs[:, pairs].reshape(-1, *shape * 2)) if pairs else mean
        return Answer(found.logs, nodes, accuracy=Accuracy("estimated", facts, margins))


class ConditionalAnswer:
    """The exact answer to a question, given also the values of some `further` nodes.

    If those are `drawn` from their prior, their own CPDs are left out of the likelihood. It refuses evidence
    that hits a point mass at only some of their values, since no finite set of points can represent that.
    """

    def __init__(
        self, network: Network, question: Question, further: Names, settings: Settings, drawn: bool = False
    ) -> None:
        refuse_partial(question.incomplete.intersection(further))
        for name, decisive in deciding_nodes(network, question.observed, further).items():
            if culprits := decisive.intersection(further):
                raise ModelError(
                    f"node {name!r} is observed, and can follow from {min(culprits)!r} with no noise. "
                    "Neither quadrature nor sampling can weigh that: give it noise, or the other a value."
                )
        observed = tuple(name for name in network.nodes if name in {*question.observed, *further})
        self._further, self._rank_bound = further, RankBound(network, question.observed, further)
        weighed = [name for name in observed if further and not (drawn and name in further)]
        network = with_inputs(network, further) if drawn else network
        self.exact = Mixtures(network, question._replace(observed=observed), settings)
        clusters, bound = self.exact.clusters if further else [], self._rank_bound
        atomic = [each for each in clusters if any(map(bound.may_lack_noise, each.names))]
        self._noisy = None
        if atomic:
            linked = [name for cluster in clusters for name in cluster.names]
            self._noisy = Mixtures(with_noise(network, linked, further), self.exact.question, settings)
        # A cluster of constant rank shows that rank at any point. For other nodes it is bounded by counting.
        self._constant_rank = [each for each in atomic if bound.has_constant_rank(each.names)]
        shown = {name for cluster in self._constant_rank for name in cluster.names}
        self._counted = [name for name in weighed if name not in shown and bound.may_lack_noise(name)]
        self.layout = TargetLayout(network, question, further if drawn else ())
        entries = 1 + self.exact.entries + self.layout.size + self.layout.stored
        self.chunk = max(1, _ENTRIES_AT_ONCE // entries)
        """How many points to take at a time."""

    def __call__(
        self, evidence: Evidence, cases: np.ndarray, values: Arrays, checked: bool = False
    ) -> Moments:
        """The answer at each of `values`, with the evidence of its case.

        An impossible point has the log-weight -inf and moments of 0. A point at which the model is not valid
        is an error if `checked`, and otherwise counts as impossible.
        """
        parts = []
        for start in range(0, len(cases), self.chunk):
            part = slice(start, start + self.chunk)
            chosen = select(evidence, cases[part], {name: column[part] for name, column in values.items()})
            parts.append(self.layout.flattened(self.exact(chosen, checked=False)))
            if checked and (invalid := np.flatnonzero(np.isnan(parts[-1].logs))).size:
                self.exact(select(chosen, invalid[:1])._replace(single=True))
            if checked and self._noisy:
                self._check_fixing(self._noisy, chosen)
            if self._constant_rank or self._counted:
                self._check_ranks(chosen)
        points = Moments(*map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]
        impossible = ~np.isfinite(points.logs)
        points.logs[impossible], points.means[impossible], points.covs[impossible] = -np.inf, 0, 0
        return points

    def _check_ranks(self, chosen: Evidence) -> None:
        """Refuse a case that is possible at one of these points, and may hit more point masses at another."""
        most = self._rank_bound.count(self._counted, chosen.cases)
        for cluster in self._constant_rank:
            logliks, ranks, _ = cluster(chosen, False)
            most += np.where(logliks > -np.inf, ranks, 0).max(axis=1)
        ranks = self.exact.ranks(chosen) if most.any() and not np.isinf(most).any() else most
        if np.isinf(most).any() or ((-np.inf < ranks) & (ranks < most)).any():
            raise ModelError(
                f"the evidence may hit a point mass at only some values of {', '.join(self._further):.200}. "
                "Neither quadrature nor sampling can weigh that: give the evidence noise, or those a value."
            )

    def _check_fixing(self, noisy: Mixtures, chosen: Evidence) -> None:
        """Refuse evidence that determines a `further` node through several noise-free nodes together."""
        for cluster, twin in zip(self.exact.clusters, noisy.clusters, strict=True):
            if (cluster(chosen, False)[1] > twin(chosen, False)[1]).any():
                nodes = [self.exact.network.nodes[name] for name in cluster.names]
                seen = [name for name in cluster.names if name in self.exact.question.observed]
                read = {each.name for node in nodes for each in node.parents}
                raise ModelError(
                    f"the values of {', '.join(name for name in seen if name not in self._further):.200} "
                    f"together can fix {', '.join(name for name in self._further if name in read):.200} with "
                    "no noise. Neither quadrature nor sampling can weigh that: give one of them noise, or "
                    "what they fix a value."
                )


def select(evidence: Evidence, cases: np.ndarray, further: Mapping[str, np.ndarray] = {}) -> Evidence:
    """Some of the cases, perhaps repeated, with `further` columns."""
    columns = {name: column[cases] for name, column in evidence.cases.columns.items()}
    chosen = Observations({**columns, **further}, np.array([len(cases)]), evidence.cases.incomplete)
    return Evidence(chosen, {name: weights[cases] for name, weights in evidence.soft.items()}, False)


class PriorSampler:
    """Ancestral sampling of some hidden nodes and their hidden ancestors, ignoring evidence below them."""

    def __init__(self, network: Network, observed: Names, names: Names, settings: Settings) -> None:
        network = with_inputs(network, observed)
        kept = ancestors(network, names)
        self._given = [name for name in observed if name in kept]
        self.drawn = tuple(name for name in network.nodes if name in kept and name not in observed)
        self._sampler = Sampler(restricted(network, kept), settings.backend, settings.threads)

    def __call__(self, evidence: Evidence, cases: np.ndarray, key: int) -> Arrays:
        """One draw for each of `cases`."""
        given = {name: evidence.cases.columns[name][cases] for name in self._given}
        columns = self._sampler.draw(key, np.array([len(cases)]), given)
        return {name: columns[name] for name in self.drawn}
