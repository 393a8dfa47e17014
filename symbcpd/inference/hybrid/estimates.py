"""What quadrature and sampling share: exact answers at many values of a few nodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import Error, ModelError
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.questions import Evidence, Method, Question, members
from symbcpd.inference.core.results import Accuracy, Answer, MeanCov
from symbcpd.inference.core.runtime import Arrays, Memo, Settings
from symbcpd.inference.hybrid.mixtures import Mixtures
from symbcpd.inference.hybrid.point_masses.bounds import Ceiling
from symbcpd.inference.hybrid.point_masses.detection import fixers, loosened
from symbcpd.inference.hybrid.structure import ancestors, with_inputs
from symbcpd.inference.sampling.sampler import Sampler
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

_ENTRIES_AT_ONCE = 2**22


class Points(NamedTuple):
    """Results at each of some points, with all targets laid end to end."""

    logs: np.ndarray
    means: np.ndarray
    """(points, features): each probability, and each element of a mean."""
    covs: np.ndarray
    """(points, pairs): each entry of a covariance."""


class TargetLayout:
    """Where each target's numbers lie in `Points`."""

    def __init__(self, network: Network, question: Question) -> None:
        self._places: dict[Any, tuple[slice, tuple[int, ...], slice | None]] = {}
        pairs: list[tuple[int, int]] = []
        self.size, discrete = 0, list[bool]()
        for target in question.targets:
            nodes = [network.nodes[name] for name in members(target)]
            shape = tuple(len(node.coordinates) or node.size or 1 for node in nodes)
            span, first = range(self.size, self.size + int(np.prod(shape))), len(pairs)
            pairs += [] if nodes[0].states else [(i, j) for i in span for j in span]
            self._places[target] = (
                slice(span.start, span.stop),
                shape,
                slice(first, len(pairs)) if len(pairs) > first else None,
            )
            self.size, discrete = span.stop, discrete + [nodes[0].kind != "continuous"] * len(span)
        self.is_discrete = np.array(discrete, bool)
        """Which features are probabilities, or means of counts."""
        self.left, self.right = np.array(pairs, int).reshape(-1, 2).T
        self.diagonal = self.left == self.right

    def scales(self, means: np.ndarray, covs: np.ndarray) -> np.ndarray:
        """What an error in each mean is judged against: 1 for a probability, else its sd or its rounding."""
        scales, own = np.ones_like(means), self.left[self.diagonal]
        scales[:, own] = np.sqrt(covs[:, self.diagonal]) + 1e-7 * np.abs(means[:, own])
        return scales

    def flattened(self, answer: Answer) -> Points:
        count = len(answer.loglik)
        points = Points(answer.loglik, np.empty((count, self.size)), np.empty((count, len(self.left))))
        for target, (features, _, pairs) in self._places.items():
            found = answer.nodes[target]
            points.means[:, features] = found.mean if pairs else found.reshape(count, -1)
            if pairs:
                points.covs[:, pairs] = found.cov.reshape(count, -1)
        return points

    def answer(self, found: Points, errors: np.ndarray, facts: Mapping[str, np.ndarray]) -> Answer:
        """One point for each case; `errors` are those of its means."""
        nodes: dict[Any, Any] = {}
        margins = {}
        for target, (features, shape, pairs) in self._places.items():
            mean, margins[target] = (each[:, features].reshape(-1, *shape) for each in (found.means, errors))
            nodes[target] = MeanCov(mean, found.covs[:, pairs].reshape(-1, *shape * 2)) if pairs else mean
        return Answer(found.logs, nodes, accuracy=Accuracy("estimated", facts, margins))


class ConditionalAnswer:
    """The exact answer to a question, given also the values of some `further` nodes.

    If those are `drawn`, their own CPDs are left out of it.
    """

    def __init__(
        self,
        network: Network,
        question: Question,
        further: tuple[str, ...],
        settings: Settings,
        *,
        drawn: bool = False,
    ) -> None:
        if partial := question.incomplete.intersection(further):
            raise Error(
                f"node {min(partial)!r} is given in part, and only an exact method can integrate over the "
                "rest. Give all its elements, or none."
            )
        for name, decisive in fixers(network, question.observed, further).items():
            if culprits := decisive.intersection(further):
                raise ModelError(
                    f"node {name!r} is observed, and can follow from {min(culprits)!r} with no noise. "
                    "Neither quadrature nor sampling can weigh that: give it noise, or the other a value."
                )
        observed = tuple(name for name in network.nodes if name in {*question.observed, *further})
        self._further, self._ceiling = further, Ceiling(network, question.observed, further)
        weighed = [name for name in observed if further and not (drawn and name in further)]
        network = with_inputs(network, further) if drawn else network
        self.exact = Mixtures(network, question._replace(observed=observed), settings)
        atomic = [each for each in self.exact.clusters if any(map(self._ceiling.may_lack_noise, each.names))]
        self._loose = None
        if further and atomic:
            linked = [name for cluster in self.exact.clusters for name in cluster.names]
            self._loose = Mixtures(loosened(network, linked, further), self.exact.question, settings)
        # A steady cluster shows at any point how many point masses it can make. The other nodes are counted.
        self._steady = [each for each in atomic if further and self._ceiling.is_steady(each.names)]
        shown = {name for cluster in self._steady for name in cluster.names}
        self._counted = [name for name in weighed if name not in shown and self._ceiling.may_lack_noise(name)]
        self.layout = TargetLayout(network, question)
        self.chunk = max(1, _ENTRIES_AT_ONCE // (1 + self.exact.entries + self.layout.size))
        """How many points to take at a time."""

    def __call__(
        self, evidence: Evidence, cases: np.ndarray, values: Arrays, *, checked: bool = False
    ) -> Points:
        """At each of `values`, with the evidence of its case. An impossible point has zeros beside its -inf.

        A point at which the model is not valid is an error if `checked`, and otherwise counts as impossible.
        """
        parts = []
        for start in range(0, len(cases), self.chunk):
            part = slice(start, start + self.chunk)
            chosen = select(evidence, cases[part], {name: column[part] for name, column in values.items()})
            parts.append(self.layout.flattened(self.exact(chosen, checked=False)))
            if checked and (flawed := np.flatnonzero(np.isnan(parts[-1].logs))).size:
                self.exact(select(chosen, flawed[:1])._replace(single=True))
            if checked and self._loose:
                self._check_fixing(self._loose, chosen)
            if self._steady or self._counted:
                self._check_ranks(chosen)
        points = Points(*map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]
        void = ~np.isfinite(points.logs)
        points.logs[void], points.means[void], points.covs[void] = -np.inf, 0, 0
        return points

    def _check_ranks(self, chosen: Evidence) -> None:
        """Refuse a case that is possible at one of these points, and may hit more point masses at another."""
        most = self._ceiling.count(self._counted, chosen.cases)
        for cluster in self._steady:
            levels, ranks, _ = cluster(chosen, False)
            most += np.where(levels > -np.inf, ranks, 0).max(axis=1)
        if most.any() and (np.isinf(most).any() or self._falls_short(chosen, most)):
            raise ModelError(
                f"the evidence may hit a point mass at only some values of {', '.join(self._further):.200}. "
                "Neither quadrature nor sampling can weigh that: give the evidence noise, or those a value."
            )

    def _falls_short(self, chosen: Evidence, most: np.ndarray) -> bool:
        ranks = self.exact.ranks(chosen)
        return bool(((-np.inf < ranks) & (ranks < most)).any())

    def _check_fixing(self, loose: Mixtures, chosen: Evidence) -> None:
        """Refuse point masses that only several values make together, if they move with the points."""
        for cluster, twin in zip(self.exact.clusters, loose.clusters, strict=True):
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


class Proposal:
    """Draws some hidden nodes and their hidden ancestors, each given its parents and no other evidence."""

    def __init__(
        self, network: Network, observed: tuple[str, ...], names: tuple[str, ...], settings: Settings
    ) -> None:
        network = with_inputs(network, observed)
        kept = ancestors(network, names)
        self._given = [name for name in observed if name in kept]
        self.drawn = tuple(name for name in network.nodes if name in kept and name not in observed)
        nodes = {name: node for name, node in network.nodes.items() if name in kept}
        self._sampler = Sampler(replace(network, nodes=nodes), settings.backend, settings.threads)

    def __call__(self, evidence: Evidence, cases: np.ndarray, key: int) -> Arrays:
        """One draw for each of `cases`."""
        given = {name: evidence.cases.columns[name][cases] for name in self._given}
        columns = self._sampler.draw(key, np.array([len(cases)]), given)
        return {name: columns[name] for name in self.drawn}


class ByPattern:
    """A method that takes no gaps, applied to each group of cases that lack the same nodes."""

    def __init__(self, make: Callable[[Question], Method], question: Question) -> None:
        self._make, self._question, self._memo = make, question, Memo()
        seen = tuple(name for name in question.observed if name not in question.incomplete)
        # The group that lacks most is the hardest, so a method that cannot serve says so now.
        self._hardest = self._memo(self.method, seen, frozenset())
        self.name = self._hardest.name

    def method(self, observed: tuple[str, ...], incomplete: frozenset[str]) -> Method:
        return self._make(self._question._replace(observed=observed, incomplete=incomplete))

    def describe(self) -> str:
        return self._hardest.describe()

    def __call__(self, evidence: Evidence) -> Answer:
        groups = list(self._groups(evidence))
        answers = [
            self._memo(self.method, observed, part.cases.incomplete)(part) for _, observed, part in groups
        ]
        order = np.argsort(np.concatenate([cases for cases, _, _ in groups]))

        def joined(parts: list[Any]) -> Any:
            if isinstance(parts[0], Mapping):
                return {key: joined([part[key] for part in parts]) for key in parts[0]}
            if isinstance(parts[0], tuple):
                return MeanCov(joined([part.mean for part in parts]), joined([part.cov for part in parts]))
            return np.concatenate(parts)[order]

        known: list[Any] = [answer.accuracy for answer in answers]
        guarantee = "exact" if all(each.guarantee == "exact" for each in known) else "estimated"
        accuracy = Accuracy(
            guarantee, joined([each.facts for each in known]), joined([each.nodes for each in known])
        )
        return Answer(
            joined([each.loglik for each in answers]),
            joined([each.nodes for each in answers]),
            accuracy=accuracy,
        )

    def _groups(self, evidence: Evidence) -> Iterator[tuple[np.ndarray, tuple[str, ...], Evidence]]:
        columns, names = evidence.cases.columns, sorted(self._question.incomplete)
        holes = [is_missing(columns[name]).reshape(evidence.cases.rows, -1) for name in names]
        patterns, groups = np.unique(
            np.stack([each.all(axis=1) for each in holes], axis=1), axis=0, return_inverse=True
        )
        for at, pattern in enumerate(patterns):
            cases, hidden = (
                np.flatnonzero(groups == at),
                {name for name, lacks in zip(names, pattern, strict=True) if lacks},
            )
            incomplete = frozenset(
                name
                for name, each in zip(names, holes, strict=True)
                if name not in hidden and each[cases].any()
            )
            part = select(evidence, cases)
            kept = {name: column for name, column in part.cases.columns.items() if name not in hidden}
            # The cases keep their places in the user's data, for messages.
            places = cases if evidence.cases.order is None else evidence.cases.order[cases]
            rows = evidence.cases._replace(
                columns=kept, lengths=part.cases.lengths, incomplete=incomplete, order=places
            )
            observed = tuple(name for name in self._question.observed if name not in hidden)
            yield cases, observed, part._replace(cases=rows, single=evidence.single, seed=evidence.seed)
