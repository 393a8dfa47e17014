"""Exact inference in a conditional linear Gaussian network, whose posteriors are mixtures of Gaussians.

The continuous nodes fall into clusters that only finite nodes link. Each cluster is conditioned once for each
joint state of its finite parents, which leaves a table over those states for variable elimination.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import DataError, LimitError, located
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.missing import check_missing
from symbcpd.inference.core.problem import NoExactRecursion, Situation, integral_of
from symbcpd.inference.core.results import Answer, MeanCov, MixtureMoments
from symbcpd.inference.core.runtime import Arrays, Settings, undefined_among
from symbcpd.inference.discrete.recursions.semirings import rivals_margin
from symbcpd.inference.discrete.variable_elimination import VariableElimination
from symbcpd.inference.hybrid.multifrontal import Imprecise, Unsuited
from symbcpd.inference.hybrid.sparse import SparseGaussians
from symbcpd.inference.hybrid.structure import (
    cutset,
    parents_of,
    pruned,
    restricted,
    unknown,
    with_inputs,
)
from symbcpd.inference.kalman import programs
from symbcpd.inference.kalman.method import Joints, Reporter
from symbcpd.inference.kalman.recognition import Division, ill_conditioned_nodes
from symbcpd.inference.kalman.reruns import CheckedAttempt
from symbcpd.inference.kalman.state_space import MAX_SCALARS, build_problem
from symbcpd.kernels.backends.interpreter import to_exact
from symbcpd.network.ancestry import linked
from symbcpd.network.graph import Network
from symbcpd.network.linear_gaussian import is_linear_gaussian
from symbcpd.network.observations import Observations

MAX_WORK = 10**10
"""For one case: the joint states of a cluster's finite parents, times the cube of its size."""
MAX_EXACT_WORK = 10**5
MAX_COMPONENTS = 2**20
MAX_ENTRIES = 2**28
"""In the components of all cases and targets together."""
_UNRESOLVED = -(2.0**34)  # a log-likelihood with only 5 decimal places
_SEQUENCES = 64  # many rows are cut into this many sequences, to fill vectors and threads
_SHORTEST = 256
_NEGLIGIBLE_LOGLIK = -(2.0**30)  # the log-likelihood of a point that lies far out, and is not worth a rerun
FEWEST_SPARSE = 40
"""Clusters with fewer numbers are always dense."""
_MOST_SPARSE = 300_000  # numbers times joint states
_MOST_WORTH_DERIVING = _MOST_PRECISE = 256  # numbers

Conditioned = tuple[Any, Any, dict[str, MeanCov]]
"""For each case and joint state: the log-likelihood, the point masses hit, and the targets' moments."""


class _Group(NamedTuple):
    """Linked `random` nodes; `names`, with their observed children; and those nodes' finite `switches`."""

    random: set[str]
    names: tuple[str, ...]
    switches: tuple[str, ...]
    size: int
    """How many numbers the nodes have."""


def _groups(network: Network, question: Question, random: set[str]) -> Iterator[_Group]:
    nodes, places = network.nodes, {name: at for at, name in enumerate(network.nodes)}
    families = {name: random & {name, *parents_of(nodes[name])} for name in network.order}
    groups = linked((name for name in network.order if name in random), families.values())
    owners, members = {name: at for at, group in enumerate(groups) for name in group}, defaultdict(list)
    for name in filter(families.get, families):
        members[owners[min(families[name])]].append(nodes[name])
    unsure = question.incomplete.union(nodes.keys() - question.observed)
    for at, group in enumerate(groups):
        read = unsure.intersection(each.name for node in members[at] for each in node.parents if each.states)
        names, size = tuple(node.name for node in members[at]), sum(node.size or 1 for node in members[at])
        yield _Group(group, names, tuple(sorted(read, key=places.__getitem__)), size)


class _Cluster:
    """A group of nodes that one step of the Kalman program integrates out."""

    def __init__(self, network: Network, question: Question, group: _Group, settings: Settings) -> None:
        random, self.names, self.switches, size = group
        self.shape = tuple(len(network.nodes[name].coordinates) for name in self.switches)
        self.count = prod(self.shape)
        limit = MAX_EXACT_WORK if question.exact else MAX_WORK
        is_costly = self.count * size**3 > limit and (question.exact or self.count > 1)
        if self.count > MAX_COMPONENTS or is_costly:
            raise LimitError(
                f"node {self.names[0]!r} and the continuous nodes linked to it make a mixture of "
                f"{self.count:,} Gaussians in {size} dimensions, past the limit of {MAX_COMPONENTS:,} "
                f"Gaussians, or of {limit:,} for their number times the cube of the dimension. Give more "
                "finite nodes, or use another method."
            )
        wanted = random.intersection(question.targets)
        joints: Joints = {name: ((name, 0),) for name in self.names if name in wanted}
        observed = tuple(dict.fromkeys((*question.observed, *self.switches)))
        incomplete = question.incomplete.difference(self.switches)
        situation = Situation(observed, incomplete, (*joints.values(),), question.exact)
        problem = build_problem(Division(network, observed, frozenset(random)), situation)
        self.reporter = Reporter(problem, joints, settings, programs.cases)
        places = self.reporter.places.values()
        self.entries = self.count * (2 + sum(len(each) * (len(each) + 1) for each in places))

    def __call__(self, evidence: Evidence, checked: bool) -> Conditioned:
        cases, task = evidence.cases, self.reporter.task
        system, rows = task.problem.plan, self.count * cases.rows
        check_missing(task.problem.readings, cases, evidence.place)
        columns = _in_each_state(self, cases, [name for name, _ in system.columns])
        length = max(_SHORTEST, -(-rows // _SEQUENCES))
        lengths = np.diff(np.arange(0, rows, length), append=rows)
        inputs, attempt = {column.name: columns[name] for name, column in system.columns}, task.attempt
        if isinstance(attempt, CheckedAttempt) and not checked:
            outputs = attempt(inputs, lengths, rows, _NEGLIGIBLE_LOGLIK)
        else:
            outputs = attempt(inputs, lengths, rows)
        logliks = outputs[programs.CASE_LOGLIK.name]
        if checked and (invalid := np.flatnonzero(undefined_among(logliks))).size:
            row = int(invalid[0])
            one = {name: column[row : row + 1] for name, column in columns.items()}
            task.run(Observations(one, np.array([1])), lambda _: evidence.place(row % cases.rows), {})
        return _by_case(self.count, logliks, outputs[programs.CASE_RANK.name], self.reporter.spreads(outputs))


class _SparseCluster:
    """Groups with the same switches, conditioned by sparse elimination.

    Each becomes a `_Cluster` where that method fails, or once the calls have cost as much as deriving those.
    """

    def __init__(
        self, network: Network, question: Question, groups: list[_Group], settings: Settings
    ) -> None:
        self.names, self.switches = tuple(name for each in groups for name in each.names), groups[0].switches
        self.shape = tuple(len(network.nodes[name].coordinates) for name in self.switches)
        self.count, random = prod(self.shape), set[str]().union(*(each.random for each in groups))
        self._sparse = SparseGaussians(network, question, self.names, random)
        self.entries = self.count * (2 + sum(size * (size + 1) for size in self._sparse.sizes.values()))
        self._dense = cache(lambda: [_Cluster(network, question, each, settings) for each in groups])
        self._largest, self._first = max((each.size, each.names[0]) for each in groups)
        self._source = network.source
        is_affordable = self._largest <= _MOST_WORTH_DERIVING and self.count * self._largest**3 <= MAX_WORK
        self._budget = sum(0.05 + 5e-5 * each.size**2 for each in groups) if is_affordable else inf  # seconds

    def __call__(self, evidence: Evidence, checked: bool) -> Conditioned:
        given = self._sparse.variables.keys() & {*evidence.cases.columns, *self.switches}
        try:
            columns = _in_each_state(self, evidence.cases, given)
            logliks, moments = self._sparse(columns, self.count * evidence.cases.rows, self._budget)
            return _by_case(self.count, logliks, np.zeros(len(logliks)), moments)
        except Unsuited as reason:
            if self._largest > (most := _MOST_PRECISE if isinstance(reason, Imprecise) else MAX_SCALARS):
                with located(self._source):
                    raise LimitError(
                        f"node {self._first!r} and the Gaussian nodes linked to it have over {most:,} "
                        f"numbers, the limit where {reason}. Change that, or give more nodes a value."
                    ) from None
        logliks, ranks, parts = zip(*(each(evidence, checked) for each in self._dense()), strict=True)
        return sum(logliks), sum(ranks), {name: each for part in parts for name, each in part.items()}


def _clusters(
    network: Network, question: Question, groups: list[_Group], settings: Settings
) -> Iterator[Any]:
    """Sparse where the groups with the same switches are large together, and their joint states are few."""
    alike = defaultdict(list)
    for group in groups:
        alike[group.switches].append(group)
    for switches, members in alike.items():
        size, count = (
            sum(each.size for each in members),
            prod(len(network.nodes[x].coordinates) for x in switches),
        )
        if size >= FEWEST_SPARSE and (count - 1) * size <= _MOST_SPARSE:
            yield _SparseCluster(network, question, members, settings)
        else:
            yield from (_Cluster(network, question, each, settings) for each in members)


def _in_each_state(cluster: Any, cases: Observations, names: Iterable[str]) -> Arrays:
    """These columns, with all cases in one joint state together, since they tend to share covariances."""
    positions = np.indices(cluster.shape).reshape(len(cluster.shape), cluster.count)
    states = dict(zip(cluster.switches, positions, strict=True))
    return {
        name: states[name].repeat(cases.rows)
        if name in states
        else np.tile(column := cases.columns[name], (cluster.count, 1)[: column.ndim])
        for name in names
    }


def _by_case(count: int, logliks: Any, ranks: Any, moments: Mapping[str, MeanCov]) -> Conditioned:
    def by_case(values: np.ndarray) -> np.ndarray:
        return values.reshape(count, -1, *values.shape[1:]).swapaxes(0, 1)

    return by_case(logliks), by_case(ranks), {name: MeanCov(*map(by_case, x)) for name, x in moments.items()}


def mixture_moments(weights: np.ndarray, components: MeanCov) -> MixtureMoments:
    """Each case's mixture with its mean and covariance, in floats or exact numbers.

    `weights` has the shape (cases, components). A component of weight 0 may be NaN.
    """
    counts = np.asarray(weights != 0, bool)[..., None]
    means, covs = np.where(counts, components.mean, 0), np.where(counts[..., None], components.cov, 0)
    # Measuring from the heaviest component keeps the spread of equal means at exactly zero.
    heaviest = 0 if weights.dtype == object else weights.argmax(axis=1)
    origin = means[np.arange(len(means)), heaviest]
    mean = origin + (weights[..., None] * (means - origin[:, None])).sum(axis=1)
    deviation = means - mean[:, None]
    cov = (weights[..., None, None] * (covs + deviation[..., :, None] * deviation[..., None, :])).sum(axis=1)
    return MixtureMoments(mean, cov, weights, components)


def _check_resolved(logliks: np.ndarray, switches: Iterable[str], evidence: Evidence) -> None:
    """Refuse a case whose log-likelihoods, by state, are so low that rounding would decide between them."""
    top = logliks.max(axis=1, keepdims=True)
    far = np.flatnonzero(top < _UNRESOLVED)
    if (tied := far[(logliks[far] - top[far] > rivals_margin(top[far])).sum(axis=1) > 1]).size:
        raise DataError(
            f"{evidence.place(int(tied[0]))} is so far out that floats cannot tell which states of "
            f"{', '.join(switches)} explain it. If it means missing, leave it out; else pass exact=True."
        )


def _as_given(column: np.ndarray, certain: np.ndarray) -> MixtureMoments:
    """The moments of a node whose values are known. `certain` is a column of ones, which may be exact."""
    mean = column.reshape(len(column), -1)
    mean, zero = (to_exact(mean), sp.S.Zero) if certain.dtype == object else (mean.copy(), 0.0)
    cov = np.broadcast_to(np.array(zero), (*mean.shape, mean.shape[1]))
    return MixtureMoments(mean, cov, certain, MeanCov(mean[:, None], cov[:, None]))


def delicate_evidence(network: Network, question: Question) -> set[str]:
    """Observed Gaussian nodes whose likelihood is ill-conditioned, and whose children are linear in them.

    In a cluster they get the Kalman engine's checks on rounding.
    """
    finite = (name for name, node in network.nodes.items() if node.states)  # A cluster tries their states.
    found = ill_conditioned_nodes(network, {*question.observed, *finite})
    random = found.union(node.name for node in unknown(network, question)) if found else found
    for node in network.nodes.values() if found else ():
        if not (node.cpd and is_linear_gaussian(node.cpd, random)):
            found -= parents_of(node)
    return found


class Mixtures:
    """The exact method. With `careful`, clusters take in the `delicate_evidence`, and may be sparse."""

    name = "Gaussian mixtures"

    def __init__(self, network: Network, question: Question, settings: Settings, careful: bool = False):
        self.network, self.question = (network := pruned(network, question)), question
        if cut := cutset(network, question):
            raise NoExactRecursion(
                f"node {cut[0]!r} is not known, and either it is not Gaussian, or a child of it is not "
                "Gaussian with a linear mean and a fixed spread. So there is no exact answer: give it a "
                "value, or leave out `exact` and `method`."
            )
        random = {node.name for node in unknown(network, question)}
        random |= delicate_evidence(network, question) if careful else set()
        groups = list(_groups(network, question, random))
        dense = (_Cluster(network, question, group, settings) for group in groups)
        may_be_sparse = careful and not question.exact
        self.clusters = list(_clusters(network, question, groups, settings) if may_be_sparse else dense)
        integrated = {name for cluster in self.clusters for name in cluster.names}
        kept = ((nodes := network.nodes).keys() - integrated).union(question.observed)
        finite = [each for each in question.targets if not isinstance(each, str) or nodes[each].states]
        wanted, observed = random.intersection(question.targets), {*question.observed}
        joints = [each.switches for each in self.clusters if each.switches and wanted & {*each.names}]
        # A cluster with nothing observed integrates to 1.
        self._weighing = [cluster for cluster in self.clusters if observed & {*cluster.names}]
        self.elimination = VariableElimination(
            restricted(with_inputs(network, integrated), kept),
            question._replace(targets=tuple(dict.fromkeys([*finite, *joints]))),
            settings,
            tuple(cluster.switches for cluster in self._weighing),
        )
        self.entries = sum(cluster.entries for cluster in self.clusters) + len(nodes)
        """How many numbers each case takes."""

    def __call__(self, evidence: Evidence, *, checked: bool = True) -> Answer:
        """Unless `checked`, a case that is impossible or invalid only has a loglik of -inf or NaN."""
        cases = evidence.cases
        if self.clusters and cases.rows * self.entries > MAX_ENTRIES:
            raise LimitError(
                f"the mixtures of {cases.rows:,} cases have {cases.rows * self.entries:,} numbers, past the "
                f"limit of {MAX_ENTRIES:,}. Pass fewer cases at a time, or ask about fewer nodes."
            )
        found = {cluster: cluster(evidence, checked) for cluster in self.clusters}
        if checked and self.question.targets and not self.question.exact:
            for cluster in self._weighing:
                _check_resolved(found[cluster][0].reshape(cases.rows, -1), cluster.switches, evidence)
        options = {"conditions": bool(self.question.targets)} if checked else {"checks": False}
        answer = self.elimination(self._weighed(evidence, found), **options)
        results: dict[Any, Any] = dict(answer.nodes)
        certain = np.full((cases.rows, 1), sp.S.One if self.question.exact else 1.0)
        for cluster, (*_, spreads) in found.items():
            weights = results.get(cluster.switches, certain).reshape(cases.rows, -1)
            with np.errstate(all="ignore"):
                results |= {name: mixture_moments(weights, spread) for name, spread in spreads.items()}
        for name in (each for each in self.question.targets if each not in results):
            results[name] = _as_given(cases.columns[str(name)], certain)
        ordered: dict[Any, Any] = {target: results[target] for target in self.question.targets}
        return Answer(answer.loglik, ordered)

    def ranks(self, evidence: Evidence) -> np.ndarray:
        """How many point masses each case hits; -inf if it is impossible."""
        found = {cluster: cluster(evidence, False) for cluster in self._weighing}
        return self.elimination.ranks(self._weighed(evidence, found))

    def _weighed(self, evidence: Evidence, found: Mapping[Any, Conditioned]) -> Evidence:
        """The evidence, with each cluster's table of log-likelihoods and of ranks as further columns."""
        cases = evidence.cases
        tables: Arrays = {}
        for at, cluster in enumerate(self._weighing):
            tensors = integral_of(at, [self.network.nodes[name] for name in cluster.switches])
            for tensor, values in zip(tensors, found[cluster][:2], strict=True):
                tables[tensor.name] = values.reshape(cases.rows, *cluster.shape)
        return evidence._replace(cases=cases._replace(columns={**cases.columns, **tables}))

    def describe(self) -> str:
        lines = [
            f"{'integrated':<12}{', '.join(cluster.names):.200}"
            + f", in each of {cluster.count:,} states of {', '.join(cluster.switches)}"
            * bool(cluster.switches)
            for cluster in self.clusters
        ]
        return "\n".join([f"{'method':<12}{self.name} (exact)", *lines, "", self.elimination.describe()])
