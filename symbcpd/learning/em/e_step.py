"""The E-step: the log-likelihood, its gradient and sufficient statistics, summed over shards of the data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.inference.core.factors import logs_of
from symbcpd.inference.core.missing import check_missing
from symbcpd.inference.core.problem import Joint, Situation
from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Attempt, Recursion, Settings, gradient_of, total_of
from symbcpd.inference.discrete.fallbacks import Job, semirings_for
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.discrete.plan.planner import Problem, build_problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.running import inputs_of, sequences_of
from symbcpd.inference.discrete.wide_gaussians import LogDensities, WideProblem, wide_problem
from symbcpd.inference.dispatch import Dispatcher
from symbcpd.kernels.ir.program import Tensor
from symbcpd.learning.em.sufficient_statistics import Statistics, StatisticsAccumulator
from symbcpd.learning.parallel import Workers
from symbcpd.learning.parameters.regressions import Design
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.network.parts import parts_of

if TYPE_CHECKING:  # a fit without hidden Gaussians does not import their engine
    from symbcpd.inference.kalman.method import Reporter

Names = tuple[str, ...]
Designs = Sequence[Design]
Tables = dict[Tensor, LogDensities]
LoglikGradients = tuple[float, Arrays]
"""A log-likelihood, NaN if the values are not allowed, and its gradient in each coefficient by name."""
_ROWS_A_SHARD = 20_000
_MAX_SHARDS = 32


class WeightedSequences(NamedTuple):
    """Sequences, each of which counts `weight` times.

    With `groups`, successive runs of that many sequences are completions of one incomplete sequence. Its
    likelihood is the sum of theirs, each times exp(offset).
    """

    data: Observations
    weight: float = 1.0
    groups: np.ndarray | None = None
    offsets: np.ndarray | float = 0.0


class InferenceProblems:
    """The likelihood's factors: a sum over each independent part's `finite` nodes, and a `gaussian` integral.

    Either may be absent. `random` names the Gaussian nodes that are integrated out.
    """

    def __init__(self, network: Network, data: Observations, settings: Settings, designs: Designs) -> None:
        method: Any = Dispatcher(network, settings).whole_engine(tuple(data.columns), data.incomplete, False)
        self._arguments = network, data.form(), settings, designs
        self.settings, self.designs = settings, designs
        self.gaussian: Any = None
        self.finite: list[WideProblem] = []
        self.random: frozenset[str] = frozenset()
        if method and not isinstance(method, FiniteMethod):
            if task := method.gradient_task():
                self.random = method.division.needs(()).random
                served = (each for each in designs if self.serves(each, data))
                joints = (each.joint(self.random) for each in served)
                self.gaussian = method.problem([*task.problem.situation.wanted, *filter(None, joints)])
            method = method.rest
        if method:
            observed = [name for name in data.columns if name in method.network.nodes]
            parts = parts_of(method.network, observed, data.incomplete)
            shares = [(part.network, part.share(data)) for part in parts] or [(method.network, data)]
            self.finite = [wide_problem(*share) for share in shares]

    def __reduce__(self) -> tuple[Any, ...]:
        return InferenceProblems, self._arguments

    def serves(self, design: Design, data: Observations) -> bool:
        """Whether the likelihood depends on the design's node."""
        return design.own.name in self.random or (design.own.name in data.columns and not design.own.lag)

    def check(self, data: Observations) -> None:
        for problem in filter(None, (*(each.problem for each in self.finite), self.gaussian)):
            check_missing(problem.readings, data, data.place)


class _Coefficients(NamedTuple):
    """Stands in for a problem when a kernel is rebound: the same plan, with these coefficient values."""

    plan: Any
    situation: Situation
    arrays: Arrays

    def values(self, tensors: Sequence[Tensor]) -> Arrays:
        arrays, names = self.arrays, [each.name for each in tensors]
        is_plain = arrays.keys() >= set(names)
        logs = {} if is_plain else {logs_of(Tensor(name)).name: name for name in arrays}
        with np.errstate(divide="ignore"):
            return {name: np.log(arrays[logs[name]]) if name in logs else arrays[name] for name in names}


class Shard:
    """A part of the data, with the kernels that run the E-step on it for any values of the coefficients.

    `moving` names each finite problem's coefficients whose gradients are wanted.
    """

    def __init__(self, problems: InferenceProblems, moving: Sequence[Names], part: WeightedSequences) -> None:
        self._arguments, settings = (problems, moving, part), problems.settings
        self._problems, self._settings, self._designs, self._part = problems, settings, problems.designs, part
        self._gradients: list[tuple[Any, Job | Attempt, Sequence[Tensor]]] = []
        self._wide, self._columns = dict[Tensor, Any](), Arrays()
        for each, names in zip(problems.finite, moving, strict=True):
            finite, (wide, columns) = each.problem, each.densities(part.data)
            self._wide |= wide
            self._columns |= columns
            tensors = (*(finite.coefficients[name].tensor for name in names), *wide)
            self._gradients.append((finite, self._job(finite, programs.gradient, tensors, True), tensors))
        if gaussian := problems.gaussian:
            from symbcpd.inference.kalman import covariance_form, gradient
            from symbcpd.inference.kalman.running import Task

            tensors = gradient.differentiable(gaussian)
            task = Task(gaussian, settings, gradient.gradient, tensors)
            if covariance_form.suits(gaussian, settings, part.data.lengths):
                native = settings._replace(backend="native")
                fast = Attempt(gaussian, native, covariance_form.gradient, None, tensors)
                kernel: Any = covariance_form.CovarianceFormFirst(fast, lambda: task.attempt)
            else:
                kernel = task.attempt
            self._gradients.append((gaussian, kernel, tensors))

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, self._arguments

    def _job(self, problem: Problem, recursion: Recursion, *options: Any) -> Job:
        # A spread that rounds to 0 means that the optimiser stepped too far. It must not become a point mass.
        semirings = [replace(semiring, ranked=problem.has_point_mass) for semiring in semirings_for(problem)]
        return Job(problem, self._settings, recursion, *options, semirings=semirings)

    def _run(self, problem: Any, kernel: Job | Attempt, arrays: Arrays, wide: Tables) -> Arrays:
        data, numbers = self._part.data, _Coefficients(problem.plan, problem.situation, arrays)
        if not isinstance(kernel, Job):
            inputs = {column.name: data.columns[name] for name, column in problem.plan.columns}
            return kernel.rebound(numbers)(inputs, data.lengths, data.rows)
        lengths = sequences_of(problem, data) if self._part.groups is None else data.lengths
        columns = self._columns | {tensor.name: each.table for tensor, each in wide.items()}
        inputs = inputs_of(problem, data._replace(columns=columns))
        return kernel.rebound(numbers)(inputs, lengths, data.rows)[1]

    def _tables(self, arrays: Arrays) -> Tables:
        return {tensor: density(arrays) for tensor, density in self._wide.items()}

    def _outputs(self, arrays: Arrays, wide: Tables) -> tuple[list[np.ndarray], Arrays]:
        """Each problem's log-likelihoods and each coefficient's gradient, by sequence."""
        logliks, gradients = [], Arrays()
        for problem, kernel, tensors in self._gradients:
            outputs = self._run(problem, kernel, arrays, wide)
            logliks.append(outputs[LOGLIK.name])
            gradients |= {tensor.name: outputs[gradient_of(tensor).name] for tensor in tensors}
        return logliks, gradients

    def logliks(self, arrays: Arrays) -> np.ndarray:
        """The log-likelihood of each sequence, where the shard has groups."""
        return np.sum(self._outputs(arrays, self._tables(arrays))[0], axis=0)

    def _weights(self, logliks: np.ndarray) -> tuple[float, np.ndarray]:
        """The total log-likelihood of the groups, and each sequence's posterior probability in its group."""
        groups: Any = self._part.groups
        logs, starts = logliks + self._part.offsets, np.cumsum(groups) - groups
        tops = np.maximum.reduceat(logs, starts)
        weights = np.exp(logs - tops.repeat(groups))
        totals = np.add.reduceat(weights, starts)
        return float((tops + np.log(totals)).sum()), weights / totals.repeat(groups)

    @np.errstate(all="ignore")
    def loglik_gradients(self, arrays: Arrays) -> LoglikGradients:
        wide, part = self._tables(arrays), self._part
        logliks, gradients = self._outputs(arrays, wide)
        posteriors = {tensor: gradients.pop(tensor.name) for tensor in wide}
        if part.groups is None:
            loglik, by_step = part.weight * sum(map(total_of, logliks)), np.array(part.weight)
            totals = {name: part.weight * gradient.sum(axis=0) for name, gradient in gradients.items()}
        else:
            loglik, weights = self._weights(np.sum(logliks, axis=0))
            kept = slice(None) if weights.all() else weights > 0  # an impossible completion has no gradient
            totals = {name: np.tensordot(weights[kept], each[kept], 1) for name, each in gradients.items()}
            by_step = weights.repeat(part.data.lengths)
        for tensor, posterior in posteriors.items():
            weighted = np.where(by_step > 0, by_step * posterior.T, 0).T
            totals |= self._wide[tensor].gradients(wide[tensor], weighted)
        return loglik, totals

    @cached_property
    def _accumulators(self) -> dict[int, StatisticsAccumulator]:
        problems, data = self._problems, self._part.data
        served = {at: design for at, design in enumerate(self._designs) if problems.serves(design, data)}
        return {at: StatisticsAccumulator(design, data, problems.random) for at, design in served.items()}

    @cached_property
    def _smoothers(self) -> list[tuple[Job, dict[Joint, str]]]:
        """The kernels for the posteriors of the regressions' finite parents, and their outputs' names."""
        joints, found = dict.fromkeys(each.finite for each in self._accumulators.values() if each.finite), []
        for finite in (each.problem for each in self._problems.finite):
            if own := tuple(x for x in joints if all(name in finite.network.nodes for name, _ in x)):
                found.append(self._smoother(finite, own))
        return found

    def _smoother(self, finite: Problem, joints: tuple[Joint, ...]) -> tuple[Job, dict[Joint, str]]:
        problem = build_problem(finite.network, finite.situation._replace(wanted=joints))
        scopes = tuple(map(problem.scope, joints))
        job = self._job(problem, programs.smoothing if problem.plan.carried else programs.filtering, scopes)
        return job, {joint: programs.posterior_of(problem.scope(joint)).name for joint in joints}

    @cached_property
    def _reporter(self) -> "Reporter | None":
        """The Kalman smoother for the means and covariances of the regressions' hidden Gaussians."""
        joints: Any = {each.gaussian: each.gaussian for each in self._accumulators.values() if each.gaussian}
        if not joints:
            return None
        from symbcpd.inference.kalman import programs as gaussian_programs
        from symbcpd.inference.kalman.method import Reporter

        problem = self._problems.gaussian
        if problem.network.dynamic:
            return Reporter(problem, joints, self._settings, gaussian_programs.smoothing, None)
        return Reporter(problem, joints, self._settings, gaussian_programs.filtering)

    @np.errstate(all="ignore")
    def statistics(self, arrays: Arrays) -> Statistics:
        """The sufficient statistics of each design that the likelihood depends on, by its position."""
        data, posteriors = self._part.data, dict[Joint, np.ndarray]()
        spreads: dict[Any, MeanCov] = {}
        for job, names in self._smoothers:
            outputs = self._run(job.problem, job, arrays, self._tables(arrays))
            posteriors |= {joint: outputs[name] for joint, name in names.items()}
        if reporter := self._reporter:
            spreads = reporter.spreads(self._run(reporter.task.problem, reporter.task.attempt, arrays, {}))
        if self._part.groups is None:
            weights = np.full(data.rows, self._part.weight)
        else:
            weights = self._weights(self.logliks(arrays))[1].repeat(data.lengths)
        return {at: accumulate(weights, posteriors, spreads) for at, accumulate in self._accumulators.items()}


def cut(data: Observations, dynamic: bool, weight: float = 1.0) -> list[WeightedSequences]:
    """Shards of whole sequences, of about equal size. They do not depend on the executor."""
    count = min(max(data.rows // _ROWS_A_SHARD, 1), _MAX_SHARDS)
    if not dynamic:
        data = data._replace(lengths=np.diff(np.linspace(0, data.rows, count + 1).astype(int)))
    return [WeightedSequences(_some(data, *run), weight) for run in _runs(data.lengths, count)]


def cut_groups(data: Observations, groups: np.ndarray) -> list[WeightedSequences]:
    """Like `cut`, for whole groups. Shards stay small, since a gradient is stored for each sequence."""
    edges = np.append(0, np.cumsum(groups))
    sizes = np.add.reduceat(data.lengths, edges[:-1])
    return [
        WeightedSequences(_some(data, edges[first], edges[last]), groups=groups[first:last])
        for first, last in _runs(sizes, max(data.rows // _ROWS_A_SHARD, 1))
    ]


def _runs(sizes: np.ndarray, count: int) -> Iterable[tuple[int, int]]:
    """(first, stop) of up to `count` runs of items, whose `sizes` have about equal sums."""
    edges = np.append(0, np.cumsum(sizes))
    return pairwise(dict.fromkeys(np.searchsorted(edges, np.linspace(0, edges[-1], count + 1).astype(int))))


def _some(data: Observations, first: int, last: int) -> Observations:
    rows = slice(data.lengths[:first].sum(), data.lengths[:last].sum())
    columns = {name: column[rows] for name, column in data.columns.items()}
    return Observations(columns, data.lengths[first:last], data.incomplete)


class Shards:
    """Sends coefficients to each shard, and adds up the statistics that come back."""

    def __init__(self, make: Callable[..., Shard], parts: list[WeightedSequences], workers: Workers) -> None:
        self._make, self._parts, self._workers = make, parts, workers

    @cached_property
    def _shards(self) -> list[Any]:
        return [self._workers.place(self._make, part) for part in self._parts]

    def _ask(self, question: Callable[[Shard, Arrays], Any], arrays: Arrays) -> Iterable[Any]:
        return self._workers.map(question, ((shard, arrays) for shard in self._shards))

    def __call__(self, arrays: Arrays) -> LoglikGradients:
        (loglik, gradients), *others = self._ask(Shard.loglik_gradients, arrays)
        for more, found in others:
            loglik += more
            gradients = {name: gradient + found[name] for name, gradient in gradients.items()}
        return loglik, gradients

    def statistics(self, arrays: Arrays) -> Statistics:
        statistics, *others = self._ask(Shard.statistics, arrays)
        for found in others:
            statistics = {at: each.joined(found[at]) for at, each in statistics.items()}
        return statistics
