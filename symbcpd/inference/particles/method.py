"""The particle filter as an engine: likelihood, filtering, smoothing, paths, forecasts and streams."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from symbcpd.errors import Error, LimitError, located
from symbcpd.inference.core.description import listing
from symbcpd.inference.core.engine import Seed
from symbcpd.inference.core.missing import extend
from symbcpd.inference.core.results import Answer, MeanCov, Names
from symbcpd.inference.core.runtime import Arrays, Memo, Settings
from symbcpd.inference.particles.backward_simulation import (
    LONGEST_LINK,
    PATHS_AT_ONCE,
    Backward,
    path_moments,
    pooled,
    reach_of,
)
from symbcpd.inference.particles.degeneracy import HEALTH, SOUND, VARIANCE, with_later_doubts
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.running import DataSequence, Outcome, ParticleFilter, Place, Stages, joined
from symbcpd.inference.particles.standard_errors import COALESCENCE, accuracy_of, worst_so_far
from symbcpd.inference.particles.tiles import Size
from symbcpd.inference.particles.weights import ESS, INCREMENT, estimate_of
from symbcpd.kernels.llvm.scheduling import count_threads
from symbcpd.kernels.runners import fastest_backend
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

MAX_PARTICLES = 10**8
_USUAL, _USUAL_WITH_GAUSSIANS = 10_000, 1000
_REPLICAS = 8
_MOST_LAGGED, _MOST_IF_OBSERVED = 32, 12  # elements of one node in a particle's Gaussian
_BLOCKS, _BLOCKS_IF_DISCRETE = 32, 16
ALL = slice(None)
Work = Callable[[DataSequence], Outcome]


class ApproximateMethod:
    """The base of the approximate engines: it decides which nodes get results, and why others do not."""

    def __init__(self, network: Network, observed: tuple[str, ...], incomplete: frozenset[str]) -> None:
        self.network, self.observed, self.incomplete = network, observed, incomplete
        self._measured = frozenset(name for name in observed if not network.nodes[name].input)
        self._withheld = {name: self._reason_to_withhold(name) for name in observed}

    def _reason_to_withhold(self, name: str) -> str:
        if self.network.nodes[name].input:
            return "it is an input"
        if self._can_fill(name):
            return "it is observed"
        return "it is not finite or Gaussian, so it needs particles"

    def _can_fill(self, name: str) -> bool:
        """Whether it estimates an observed node where the data has no value."""
        return True

    def _unknown(self, incomplete: frozenset[str]) -> tuple[str, ...]:
        filled = set(filter(self._can_fill, incomplete))
        return tuple(name for name in self.network.nodes if name not in self.observed or name in filled)

    def wanted(self, nodes: Names) -> tuple[str, ...]:
        if nodes is None:
            return self._unknown(self.incomplete)
        for name in nodes:
            if self.network.node(name).input:
                raise Error(f"node {name!r} is an input, so it has no distribution. Leave it out of `nodes`.")
        return tuple(dict.fromkeys(nodes))


class ParticleMethod(ApproximateMethod):
    """Answers each question for one choice of observed nodes, and of those that have missing values."""

    name = "particle filter"
    count: int | None = None
    rng: np.random.Generator

    def __init__(
        self, network: Network, observed: tuple[str, ...], incomplete: frozenset[str], settings: Settings
    ) -> None:
        super().__init__(network, observed, incomplete)
        self.settings, self._memo = settings, Memo()

    def with_options(self, count: int | None, rng: np.random.Generator) -> Self:
        """With that many particles, or by default the usual number. It shares all that has been derived."""
        method = copy(self)
        method.count, method.rng = count, rng
        return method

    def roles(self, wanted: tuple[str, ...], incomplete: frozenset[str], memory: int, records: bool) -> Roles:
        """How each node is treated, for a filter that remembers `memory` steps or `records` all of them."""
        roles = Roles(self.network, self.observed, incomplete, wanted, memory=memory)
        with located(self.network.source):
            # Where all could be integrated out, the particles would be copies of one exact filter.
            is_exact = not (roles.sampled or roles.enumerated or roles.drawn_late)
            if is_exact or (records and reach_of(roles) > LONGEST_LINK):
                return replace(roles, as_values=frozenset(roles.latent))
            if too_long := _too_long(roles):
                roles = replace(roles, as_values=too_long)
            # A path can be linked only to a Gaussian that later steps read linearly.
            while records and (late := set(roles.drawn_late) - roles.as_values):
                roles = replace(roles, as_values=roles.as_values | late)
        return roles

    def filter_for(self, roles: Roles, records: bool = False, is_tight: bool = False) -> ParticleFilter:
        count = self.count or (_USUAL_WITH_GAUSSIANS if roles.held else _USUAL)
        if count > MAX_PARTICLES:
            raise LimitError(f"that is more than {MAX_PARTICLES:,} particles, the limit. Use fewer.")
        size = Size.holding(count, _BLOCKS_IF_DISCRETE if roles.is_discrete else _BLOCKS, is_tight or records)
        return ParticleFilter(self._memo(Stages, roles, size, self.settings, records), count)

    def _filter(self, wanted: tuple[str, ...], memory: int = 0, records: bool = False) -> ParticleFilter:
        return self.filter_for(self._memo(self.roles, wanted, self.incomplete, memory, records), records)

    def _each(self, data: Observations, work: Work, place: Place | None = None) -> list[Outcome]:
        sequences = list(_sequences(data, self.rng, place or data.place))
        threads = min(count_threads(self.settings.threads), len(sequences) - 1)
        first = work(sequences[0])  # alone, so that one thread compiles
        if threads <= 1:
            return [first, *map(work, sequences[1:])]
        pool = ThreadPoolExecutor(threads)
        try:
            return [first, *pool.map(work, sequences[1:])]
        finally:
            pool.shutdown(cancel_futures=True)

    def answer(self, run: ParticleFilter, found: list[Outcome], place: Place, steps: Any = ALL) -> Answer:
        """The sequences' outcomes as one answer. Their estimates have no axis of lags and are for `steps`."""
        ends, outputs = [end for end, _ in found], joined([outputs for _, outputs in found])
        nodes: dict[str, Any] = {}
        for name in run.roles.wanted:
            if (mean := outputs.get(estimate_of(name, "mean"))) is not None:
                cov = outputs.get(estimate_of(name, "cov"))
                nodes[name] = mean if cov is None else MeanCov(mean, cov)
        logliks, accuracy = [end.loglik for end in ends], accuracy_of(run, ends, outputs, place, steps)
        return Answer(float(sum(logliks)), nodes, self._withheld, accuracy, np.array(logliks, float))

    def loglik(self, data: Observations) -> Answer:
        """The estimated log-likelihood. It is -inf, with a warning, if no particle allows some step."""
        run = self._filter(())

        def work(sequence: DataSequence) -> Outcome:
            progress, outputs = run.advance(run.start(sequence.rng), *sequence[:2], (), sequence.place)
            if progress.loglik == -np.inf and run.roles.exact_readers:  # That says nothing of the data.
                progress.check_alive(sequence.place, run.roles)
            unreached = (0, sequence.steps - progress.steps)
            ess = np.pad(outputs[ESS.name], unreached, constant_values=np.nan)
            return progress, {ESS.name: ess, HEALTH.name: np.pad(outputs[HEALTH.name], unreached)}

        return self.answer(run, self._each(data, work), data.place)

    def filter(self, data: Observations, nodes: Names) -> Answer:
        return self.smooth(data, nodes, 0)

    def smooth(self, data: Observations, nodes: Names, lag: int | None) -> Answer:
        """With a `lag`, fixed-lag smoothing from the particles' own histories; else backward simulation."""
        if lag is None or (lag and lag + 1 >= data.lengths.max()):
            return self._smooth_backward(data, self.wanted(nodes))
        run = self._filter(self.wanted(nodes), lag and lag + 1)

        def work(sequence: DataSequence) -> Outcome:
            progress, outputs = run.filter(sequence, run.roles.wanted)
            steps = np.arange(sequence.steps)
            later = np.minimum(steps + lag, sequence.steps - 1)
            outputs[HEALTH.name] = with_later_doubts(outputs[HEALTH.name], later)
            if lag:
                outputs[COALESCENCE] = outputs[VARIANCE.name][later] - outputs[VARIANCE.name]
            return progress, _at_lags(outputs, later, later - steps)

        return self.answer(run, self._each(data, work), data.place)

    def _smooth_backward(self, data: Observations, wanted: tuple[str, ...]) -> Answer:
        """Backward simulation. Paths share their filter's errors, so several independent filters are run."""
        run = self._filter(wanted, 1, records=True)
        backward, count = self._memo(Backward, run.stages), min(run.count, PATHS_AT_ONCE)

        def work(sequence: DataSequence) -> Outcome:
            moments: dict[str, list[Any]] = {name: [] for name in wanted}
            ess, health = np.full(sequence.steps, np.inf), np.full(sequence.steps, SOUND)
            for _ in range(_REPLICAS):
                progress, records = run.filter(sequence, ())
                ess, health = np.minimum(ess, records[ESS.name]), np.maximum(health, records[HEALTH.name])
                paths = backward(records, sequence, run.count, count)
                increments = records[INCREMENT.name]
                del records
                for name in wanted:
                    moments[name].append(path_moments(self.network.nodes[name], paths[name]))
            health = with_later_doubts(health, -1 if run.roles.is_linked else np.arange(len(ess)))
            outputs = {ESS.name: ess, HEALTH.name: health, INCREMENT.name: increments}
            for name, found in moments.items():
                outputs |= {estimate_of(name, part): value for part, value in pooled(found, count).items()}
            return progress, outputs

        return self.answer(run, self._each(data, work), data.place)

    def sample_paths(self, data: Observations, count: int, seed: Seed) -> Answer:
        wanted = self.wanted(None)
        run = self._filter(wanted, 1, records=True)
        backward, found = self._memo(Backward, run.stages), {name: f"paths of {name}" for name in wanted}

        def work(sequence: DataSequence) -> Outcome:
            progress, records = run.filter(sequence, ())
            paths = backward(records, sequence, run.count, count)
            return progress, _per_step(records) | {found[name]: paths[name] for name in wanted}

        outcomes = self.with_options(self.count, np.random.default_rng(seed))._each(data, work)
        paths = joined([outputs for _, outputs in outcomes])
        nodes = {name: paths[label].swapaxes(1, 2) for name, label in found.items()}
        nodes |= {name: each[..., 0] for name, each in nodes.items() if not self.network.nodes[name].size}
        return self.answer(run, outcomes, data.place)._replace(nodes=nodes)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        wanted = self._unknown(self._measured)
        run = self.filter_for(self._memo(self.roles, wanted, self._measured, 0, False))
        extended, ahead, place = extend(data, steps, inputs)

        def work(sequence: DataSequence) -> Outcome:
            seen = sequence.steps - steps
            progress, past = run.filter(sequence._replace(steps=seen), ())
            future = {name: column[seen:] for name, column in sequence.columns.items()}
            outputs = run.advance(progress, future, steps, wanted, sequence.place)[1]
            return progress, _at_lags(outputs, ALL, 0) | joined([_per_step(past), _per_step(outputs)])

        return self.answer(run, self._each(extended, work, place), place, ahead)

    def stream(self, lag: int) -> "ParticleStream":
        roles = self._memo(self.roles, self._unknown(frozenset()), self.incomplete, lag and lag + 1, False)
        return ParticleStream(self, self.filter_for(roles, is_tight=True), lag)

    def describe(self) -> str:
        run = self._filter(self.wanted(None))
        roles = run.roles
        guided = [name for name in roles.sampled if roles.guides(name, roles.reach)]
        drawn = (name for name in roles.latent if name in roles.sampled or name not in roles.inner)
        exact = [*roles.summed, *(name for name in roles.gaussian if name not in roles.drawn_late)]
        facts = {
            "method": f"{self.name} (estimated), with {run.count:,} particles",
            "observed": ", ".join(self.observed),
            "sampled": ", ".join(name for name in drawn if name not in guided),
            "guided": _listed([*guided, *roles.drawn_late], "drawn given the evidence on it"),
            "enumerated": _listed(roles.enumerated, "each particle tries every state"),
            "exact": _listed(exact, "integrated out given a particle"),
            "resampling": "Fearnhead-Clifford: each history is kept once or dropped"
            if roles.is_discrete
            else "systematic, when the effective sample size is under half",
        }
        return listing(facts, self.settings._replace(backend=self.settings.backend or fastest_backend()))


class BootstrapMethod(ParticleMethod):
    """The bootstrap filter (Gordon, Salmond and Smith), which draws every hidden node from its CPD."""

    name = "bootstrap filter"

    def roles(self, wanted: tuple[str, ...], incomplete: frozenset[str], memory: int, records: bool) -> Roles:
        return Roles(self.network, self.observed, incomplete, wanted, bootstrap=True, memory=memory)


class ParticleStream:
    """A particle filter that takes its data a few steps at a time."""

    def __init__(self, method: ParticleMethod, run: ParticleFilter, lag: int) -> None:
        self._method, self._run, self._lag = method, run, lag
        self._progress = run.start(method.rng.spawn(1)[0])
        self._variances = np.empty(0)
        """The `VARIANCE` after each of the last `lag` steps."""
        self._worst: Arrays = {}

    def update(self, data: Observations) -> Answer:
        """The posteriors of these steps and of up to `lag` before them. If it raises, nothing has changed."""
        run, done, variances = self._run, self._progress.steps, self._variances

        def place(at: int) -> str:
            return f"row {at + 1} of the stream"

        progress, outputs = run.advance(self._progress, data.columns, data.rows, run.roles.wanted, place)
        progress.check_alive(place, run.roles)
        steps = np.arange(-min(self._lag, done), data.rows)
        later = np.minimum(steps + self._lag, data.rows - 1)
        if self._lag:
            variances = np.append(variances, outputs[VARIANCE.name])
            outputs[COALESCENCE] = outputs[VARIANCE.name][later] - variances
        outputs = _at_lags(outputs, later, later - steps) | self._worst
        answer = self._method.answer(run, [(progress, outputs)], lambda at: place(done + at), later)
        self._progress, self._variances = progress, variances[-self._lag :]
        self._worst = {name: each[-1] for name, each in worst_so_far(run.roles, outputs).items()}
        return answer


def _too_long(roles: Roles) -> frozenset[str]:
    """The Gaussian nodes whose lags would make a Kalman filter slower than it is worth: its cost is cubic."""
    sizes = {name: roles.network.nodes[name].size or 1 for name in roles.held if roles.core[name] > 1}
    most = {name: _MOST_IF_OBSERVED if name in roles.observed else _MOST_LAGGED for name in sizes}
    return frozenset(name for name, size in sizes.items() if size * roles.core[name] > most[name])


def _listed(names: Any, meaning: str) -> str:
    return f"{', '.join(names)} ({meaning})" if names else ""


def _sequences(data: Observations, rng: np.random.Generator, place: Place) -> Iterator[DataSequence]:
    start = 0
    for steps, own in zip(data.lengths.tolist(), rng.spawn(len(data.lengths)), strict=True):
        columns = {name: column[start : start + steps] for name, column in data.columns.items()}
        yield DataSequence(columns, steps, lambda step, start=start: place(start + step), own)  # type: ignore[misc]
        start += steps


def _per_step(outputs: Arrays) -> Arrays:
    """The outputs that are one number for each step."""
    return {name: output for name, output in outputs.items() if output.ndim == 1}


def _at_lags(outputs: Arrays, steps: Any, lags: Any) -> Arrays:
    """The estimates that were made at `steps`, of the values `lags` steps earlier."""
    return {name: output[steps, lags] if output.ndim > 1 else output for name, output in outputs.items()}
