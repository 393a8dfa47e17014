"""Choosing the engine for a question.

A dynamic model gets an exact engine where one applies: forward-backward, or the Kalman filter. Otherwise it
gets the grid, and failing that a particle filter. A user may name any of `ESTIMATORS`, so adding an
approximate engine takes a class that meets `core.engine.Engine`, and an entry there. The methods for static
queries are chosen in `hybrid.choice`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symbcpd.errors import Error, LimitError, located
from symbcpd.inference.core.engine import Engine, Evidence, ExactEngine, Method, PathSampler, Question, Target
from symbcpd.inference.core.missing import UnsummableMissingValue
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.core.results import Accuracy, Answer
from symbcpd.inference.core.runtime import Memo, Settings, generator, total_of
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.discrete.variable_elimination import Explanation
from symbcpd.inference.hybrid.choice import choose, is_worth_sampling, worst_error
from symbcpd.inference.hybrid.joints import renamed, with_stacked_nodes
from symbcpd.inference.hybrid.options import DEFAULTS, QueryOptions
from symbcpd.inference.kalman.recognition import divide
from symbcpd.network.ancestry import ancestors
from symbcpd.network.autoregressions import refuse_joint_starts
from symbcpd.network.diffuse import is_diffuse, refuse_diffuse
from symbcpd.network.graph import Network
from symbcpd.network.likelihoods import weighed_by
from symbcpd.network.observations import Observations
from symbcpd.network.parts import Part, parts_of
from symbcpd.progress import waiting

if TYPE_CHECKING:
    from symbcpd.inference.nonlinear.method import NonlinearKalman

Targets = tuple[str | tuple[str, ...], ...] | None
Dispatchers = list[tuple[Part, "Dispatcher"]]

_MOST_CASES_SAMPLED = 20  # each takes up to a few seconds
_MOST_DENSE = 100  # continuous numbers


class EstimateOptions(NamedTuple):
    """Any of the first three asks for an approximate engine, even where there is an exact one."""

    method: str | None = None
    particles: int | None = None
    components: int | None = None
    seed: Any = None
    exact: bool = False
    patience: float = math.inf
    """The grid gives up after this multiple of the work that it is allowed when nobody asked for it."""

    @property
    def is_default(self) -> bool:
        return self.method is self.particles is self.components is None


Setup = tuple[Network, tuple[str, ...], frozenset[str], Settings]
"""What an approximate engine is made from. The names are those observed, and those with missing values."""
MakeEngine = Callable[[Memo, Setup, EstimateOptions], Engine]


# The approximate engines are imported on first use, which keeps them out of an exact model's start-up time.
def _grid(memo: Memo, setup: Setup, options: EstimateOptions) -> Engine:
    from symbcpd.inference.grid.method import GridMethod

    return memo(GridMethod, *setup[:3], options.patience)


def _particles(memo: Memo, setup: Setup, options: EstimateOptions) -> PathSampler:
    from symbcpd.inference.particles.method import ParticleMethod

    return memo(ParticleMethod, *setup).with_options(options.particles, generator(options.seed))


def _bootstrap(memo: Memo, setup: Setup, options: EstimateOptions) -> Engine:
    from symbcpd.inference.particles.method import BootstrapMethod

    return memo(BootstrapMethod, *setup).with_options(options.particles, generator(options.seed))


def _gaussian_sum(memo: Memo, setup: Setup, options: EstimateOptions) -> Engine:
    from symbcpd.inference.particles.gaussian_sum import MixtureMethod

    return memo(MixtureMethod, *setup).with_options(options.components, generator(options.seed))


def _linearised(memo: Memo, setup: Setup, options: EstimateOptions) -> "NonlinearKalman":
    from symbcpd.inference.nonlinear.method import NonlinearKalman

    return memo(NonlinearKalman, *setup, options.method == "ukf")


LINEARISED = ("ekf", "ukf")
"""The extended and unscented Kalman filters. They run only when named, and have gradients and exports."""
ESTIMATORS: dict[str, tuple[MakeEngine, str | None]] = {
    "grid": (_grid, None),
    "particles": (_particles, "particles"),
    "mixture": (_gaussian_sum, "components"),
    "bootstrap": (_bootstrap, "particles"),
    **dict.fromkeys(LINEARISED, (_linearised, None)),
}
"""The approximate engines that users can name, each with the option that sets its size."""


def estimator_for(options: EstimateOptions) -> MakeEngine:
    """The one that the options name, or else the one whose size they give."""
    name = options.method if options.method is not None else "mixture" if options.components else "particles"
    if not isinstance(name, str) or name not in ESTIMATORS:
        raise Error(f"there is no method {name!r:.80}. Choose from {', '.join(map(repr, ESTIMATORS))}.")
    make, size = ESTIMATORS[name]
    for option in ("particles", "components"):
        if getattr(options, option) and option != size:
            raise Error(
                f"the method {name!r} does not take `{option}`. Leave it out, or name another method."
            )
    return make


def check_linearised(method: str | None, lacks: str) -> None:
    """Refuse an approximate method that has no gradient. `lacks` says what was asked of it."""
    if method is not None and method not in LINEARISED:
        estimator_for(EstimateOptions(method))
        raise Error(f"the method {method!r} has no {lacks}. Choose 'ekf' or 'ukf', or leave `method` out.")


def _summed(logliks: np.ndarray, cases: Observations) -> Answer:
    by_sequence = np.add.reduceat(logliks, np.cumsum(cases.lengths) - cases.lengths)
    return Answer(total_of(logliks), {}, logliks=by_sequence)


class Dispatcher:
    """Chooses engines for one network, and keeps each that it has made."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self._network, self._settings = network, settings
        self._memo = Memo()

    @waiting("Inferring")
    def ask(
        self,
        question: Callable[[Engine], Any],
        data: Observations,
        options: EstimateOptions,
        by_query: bool = False,
    ) -> tuple[str, Any]:
        """The name of the first engine that can answer for data of this form, and its reply.

        With `by_query`, a log-likelihood that has no exact recursion is next tried as a static query.
        """
        if options.is_default:
            if (
                by_query
                and not options.exact
                and self._memo(self._has_many_hidden, tuple(data.columns), data.incomplete)
            ):
                with suppress(NoExactRecursion, UnsummableMissingValue):
                    return self._loglik_by_mixtures(data, False)
            try:
                exact = self.exact_engine(tuple(data.columns), data.incomplete, options.exact)
                return exact.name, question(exact)
            except (NoExactRecursion, UnsummableMissingValue):
                if by_query and (found := self._loglik_by_query(data, options.exact, options.seed)):
                    return found
                if options.exact:
                    raise
        from symbcpd.inference.grid.tables import NoGrid

        generator(options.seed)  # a bad seed is refused whichever engine answers
        if options.is_default:
            with suppress(NoGrid):
                engine = self.estimator(data, EstimateOptions("grid", patience=1))
                return engine.name, question(engine)
            if parts := self._memo(self._estimated_parts, tuple(data.columns), data.incomplete):
                return self._estimate_apart(question, data, options, parts)
        engine = self.estimator(data, options)
        return engine.name, question(engine)

    def _estimated_parts(self, observed: tuple[str, ...], incomplete: frozenset[str]) -> Dispatchers:
        parts = parts_of(self._network, observed, incomplete, estimated=True)
        return [(part, Dispatcher(part.network, self._settings)) for part in parts]

    def _estimate_apart(
        self,
        question: Callable[[Engine], Any],
        data: Observations,
        options: EstimateOptions,
        parts: Dispatchers,
    ) -> tuple[str, Any]:
        """Each part gets its own engine, which may be exact, and its own random numbers."""
        from symbcpd.inference.core.apart import Apart, FirstThatApplies

        seeds = generator(options.seed).integers(2**52, size=len(parts)).tolist()
        engines = [
            FirstThatApplies(partial(own.ask, data=part.share(data), options=options._replace(seed=seed)))
            for (part, own), seed in zip(parts, seeds, strict=True)
        ]
        whole: Any = partial(self.estimator, data, options)
        apart = Apart(self._network, [part for part, _ in parts], engines, whole, whole)
        answer = question(apart)
        return apart.name or whole().name, answer

    def exact_engine(
        self, observed: tuple[str, ...], incomplete: frozenset[str] = frozenset(), exact: bool = False
    ) -> ExactEngine:
        """One engine, or where that pays, one for each part that is independent given the data."""
        return self._memo(self._choose, observed, incomplete, exact)

    def _choose(self, observed: tuple[str, ...], incomplete: frozenset[str], exact: bool) -> ExactEngine:
        if is_diffuse(self._network) and not exact:
            from symbcpd.inference.kalman.diffuse import DiffuseStart

            def engine(network: Network) -> ExactEngine:
                return Dispatcher(network, self._settings).exact_engine(observed, incomplete)

            return DiffuseStart(self._network, engine)
        whole = partial(self._memo, self.whole_engine, observed, incomplete, exact)
        if not (parts := parts_of(self._network, observed, incomplete)):
            return whole()
        from symbcpd.inference.core.apart import Apart

        engines = [
            Dispatcher(part.network, self._settings).whole_engine(part.observed, incomplete & part.own, exact)
            for part in parts
        ]

        def open_ended() -> ExactEngine:
            drawn = frozenset(name for name in observed if not self._network.nodes[name].input)
            return self.exact_engine(observed, drawn, exact)

        return Apart(self._network, parts, engines, open_ended, whole)

    def whole_engine(self, observed: tuple[str, ...], incomplete: frozenset[str], exact: bool) -> ExactEngine:
        """The Kalman filter if some linear-Gaussian node is hidden or has missing values; else the finite."""
        with located(self._network.source):
            division = divide(self._network, observed, incomplete)
        if division.random:
            from symbcpd.inference.kalman.method import KalmanMethod

            return KalmanMethod(division, incomplete, self._settings, exact)
        return self._memo(FiniteMethod, self._network, observed, self._settings, exact)

    def estimator(self, data: Observations, options: EstimateOptions) -> Engine:
        return estimator_for(options)(self._memo, self._setup(data), options)

    def gradient(self, data: Observations, method: str | None) -> tuple[str, Answer]:
        check_linearised(method, "gradient")
        engine: ExactEngine | NonlinearKalman
        if method is None:
            engine = self.exact_engine(tuple(data.columns), data.incomplete)
        else:
            engine = _linearised(self._memo, self._setup(data), EstimateOptions(method))
        return engine.name, engine.gradient(data)

    def particle_filter(self, data: Observations, particles: int | None, seed: Any = None) -> PathSampler:
        return _particles(self._memo, self._setup(data), EstimateOptions(particles=particles, seed=seed))

    def _refuse_likelihoods(self) -> None:
        for own in filter(None, map(weighed_by, self._network.nodes.values())):
            raise NoExactRecursion(
                f"the LogLikelihoods of node {own.name!r} need the exact recursion over finite nodes. "
                "Ask for no estimate, and leave no continuous node hidden that depends on a finite one; "
                "or in a query, give them as `soft` evidence."
            )

    def _setup(self, data: Observations) -> Setup:
        self._refuse_likelihoods()
        refuse_diffuse(self._network)
        refuse_joint_starts(self._network)
        incomplete = frozenset(name for name in data.incomplete if not self._network.nodes[name].input)
        return self._network, tuple(data.columns), incomplete, self._settings

    def _has_many_hidden(self, observed: tuple[str, ...], incomplete: frozenset[str]) -> bool:
        """Whether the likelihood integrates over part of a network so large that sparse elimination pays."""
        nodes = map(self._network.node, ancestors(self._network, observed))
        sizes = {node.name: node.size or 1 for node in nodes if node.kind == "continuous"}
        return sum(sizes.values()) > _MOST_DENSE and not sizes.keys() <= {*observed} - incomplete

    def _loglik_by_mixtures(self, cases: Observations, exact: bool) -> tuple[str, Answer]:
        method, found = self.query((), Evidence(cases, {}, single=False), exact, QueryOptions("mixtures"))
        return method.name, _summed(found.loglik, cases)

    def _loglik_by_query(self, cases: Observations, exact: bool, seed: Any) -> tuple[str, Answer] | None:
        """None if it is infeasible, or would take importance sampling in too many cases."""
        evidence = Evidence(cases, {}, single=False)
        with suppress(NoExactRecursion, UnsummableMissingValue, LimitError):
            return self._loglik_by_mixtures(cases, exact)
        if exact:
            return None
        with suppress(LimitError):
            key = int(generator(seed).integers(2**52))
            method = self._memo(self._static, (), evidence.question(exact), DEFAULTS)
            is_bounded = method.name == "quadrature"
            if is_bounded or cases.rows <= _MOST_CASES_SAMPLED:
                found = method(evidence._replace(seed=None if is_bounded else key))
                errors = found.accuracy.facts["stderr"] if found.accuracy else np.zeros(1)
                stderr = np.array(np.sum(errors) if is_bounded else np.hypot.reduce(errors))
                accuracy = Accuracy("estimated", {"stderr": stderr}, {})
                return method.name, _summed(found.loglik, cases)._replace(accuracy=accuracy)
        return None

    @waiting("Inferring")
    def sample_paths(
        self, data: Observations, count: int, seed: int | None, particles: int | None
    ) -> tuple[str, Answer]:
        """Exact draws if there is an exact engine and no `particles` are asked for."""
        engine: PathSampler
        if particles is None:
            with suppress(NoExactRecursion, UnsummableMissingValue):
                engine = self.exact_engine(tuple(data.columns), data.incomplete)
                return engine.name, engine.sample_paths(data, count, seed)
        engine = self.particle_filter(data, particles)
        return engine.name, engine.sample_paths(data, count, seed)

    def describe(self, observed: tuple[str, ...], method: str | None = None) -> str:
        """What would run on complete data for these nodes."""
        if not (self._network.dynamic or method):
            return self._static(None, Question((), observed), DEFAULTS).describe()
        return self.ask(lambda engine: engine.describe(), no_data(observed), EstimateOptions(method))[1]

    @waiting("Inferring")
    def query(
        self, targets: Targets, evidence: Evidence, exact: bool, options: QueryOptions
    ) -> tuple[Method, Answer]:
        """A static query. Where quadrature leaves a large error, importance sampling is tried too."""
        if targets and tuple in map(type, targets) and (stacked := self._memo(self._stacked, targets)):
            if options.method in ("loopy", "elimination"):
                raise Error(f"the method {options.method!r} gives no covariances. Leave `method` out.")
            engines, names = stacked
            method, answer = engines.query(tuple(names.values()), evidence, exact, options)
            return method, renamed(answer, names)
        if options.seed is not None:  # one plan serves all seeds
            evidence, options = evidence._replace(seed=options.seed), options._replace(seed=None)
        known = evidence.question(exact)
        method = self._memo(self._static, targets, known, options)
        answer = method(evidence)
        if answer.accuracy and options.method is None and is_worth_sampling(method, answer):
            with suppress(Error):  # the first answer then stands
                sampler = self._memo(self._static, targets, known, options._replace(method="importance"))
                if worst_error(sampled := sampler(evidence)) < worst_error(answer):
                    return sampler, sampled
        return method, answer

    @waiting("Inferring")
    def explain(self, evidence: Evidence, exact: bool) -> tuple[Method, Answer]:
        method = self._memo(self._explanation, evidence.question(exact))
        return method, method(evidence)

    def _stacked(self, targets: tuple[Target, ...]) -> tuple["Dispatcher", dict[Target, Target]] | None:
        """The dispatcher for a network with a node for each joint of numbers, and the targets there."""
        network, names = with_stacked_nodes(self._network, targets)
        return None if network is self._network else (Dispatcher(network, self._settings), names)

    def _static(self, targets: Targets, known: Question, options: QueryOptions) -> Method:
        self._refuse_likelihoods()
        return choose(self._network, known.about(self._network, targets), self._settings, options)

    def _explanation(self, known: Question) -> Method:
        question = known.about(self._network, None)
        finite = tuple(name for name in question.targets if self._network.nodes[str(name)].states)
        return Explanation(self._network, question._replace(targets=finite), self._settings)


def no_data(observed: tuple[str, ...], incomplete: frozenset[str] = frozenset()) -> Observations:
    """Empty columns, from which to choose an engine before there is any data."""
    return Observations(dict.fromkeys(observed, np.empty(0)), np.array([0]), incomplete)
