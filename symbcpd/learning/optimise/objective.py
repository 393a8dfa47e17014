"""What a fit maximises: the log-likelihood plus the log of a Dirichlet prior, over a parameter space."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError, located
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.kalman.recognition import divide
from symbcpd.learning.em.e_step import Names, Shards, WeightedSequences
from symbcpd.learning.em.imputation import Imputer
from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.em.m_step import MStep
from symbcpd.learning.em.sufficient_statistics import Statistics
from symbcpd.learning.optimise.derivation import derivation
from symbcpd.learning.parallel import Workers
from symbcpd.learning.parameters.initialise import Initialiser
from symbcpd.learning.parameters.space import space_of
from symbcpd.learning.parameters.supports import check_supports
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

_DEFAULT_SETTINGS = Settings()
_FEW_SCALARS, _FEW_ROWS, _FEW_ITERATIONS = 100, 20_000, 100


@dataclass(frozen=True)
class FitOptions:
    """See `Model.fit`."""

    fixed: Collection[str] = ()
    restarts: int | None = None
    prior: float = 0.0
    iterations: int = 1000
    tolerance: float = 1e-8
    seed: int | None = 0
    particles: int | None = None
    executor: Any = None
    settings: Settings = _DEFAULT_SETTINGS
    method: str | None = None


class FitProblem:
    """The parameter space, the starting values and the prior: all of a fit but its likelihood."""

    def __init__(self, network: Network, data: Observations, options: FitOptions, counted: Names) -> None:
        self.data, self.options = data, options
        self.space = space = space_of(network, tuple(options.fixed), frozenset(counted)).copy()
        self.model = space.model
        check_supports(space, data)
        self.initialiser = Initialiser(space, data)
        self.start = self.initialiser.own(np.random.default_rng(0))
        shares = np.where(np.isnan(space.given[space.simplex]), 1, space.given[space.simplex])
        self.prior = options.prior * space.normalised(shares) if options.prior else np.zeros(len(shares))
        """The Dirichlet pseudo-count of each probability in `space.simplex`."""

    def network_at(self, point: np.ndarray) -> Network:
        return self.model.with_values(self.space.exactly(point))

    def log_prior(self, point: np.ndarray) -> float:
        chosen = self.prior > 0
        return float(self.prior[chosen] @ np.log(point[self.space.simplex[chosen]]))


class Objective(FitProblem):
    """The exact log-likelihood plus the log of the prior. Call it with a point.

    The nodes in `filled` are summed out by enumerating their values. If there are too many, `parts` is empty
    until Monte Carlo EM gives it draws to `hold`.
    """

    def __init__(self, network: Network, data: Observations, options: FitOptions, filled: Names = ()) -> None:
        self.arguments, self.imputer = (network, data, options, filled), Imputer(network, data, filled)
        blank = self.imputer.blank()
        division = divide(network, tuple(blank.columns), blank.incomplete)
        if gaussians := division.needs(()).nodes:
            from symbcpd.inference.kalman.state_space import check_size

            with located(network.source):  # before the formulas are taken apart, which is slow at that size
                check_size(sum(node.size or 1 for node in gaussians))
        super().__init__(network, data, options, tuple(network.nodes.keys() - {*division.gaussian}))
        model, space = self.model, self.space
        ragged = {name for name in blank.incomplete - division.random if _is_ragged(blank.columns[name])}
        self.has_gaussians = bool(division.needs(()).random)
        # A smoother for their statistics would take longer to compile than its steps save in a small fit.
        is_small = space.free.sum() <= _FEW_SCALARS and data.rows <= _FEW_ROWS and not filled
        skips_em = self.has_gaussians and is_small and options.iterations > _FEW_ITERATIONS
        found = derivation(space, self.start, blank, frozenset(ragged), options.settings, not skips_em)
        self.regressions, self._likelihood, self.kinks, self._m_step, _ = found
        space.map = found.map.copy()
        self._likelihood.check(blank)
        self.is_complete = not (data.incomplete or any(term.is_component for term in model.terms)) and all(
            name in data.columns and node.prior is None for name, node in network.nodes.items()
        )
        """Whether the data is complete, so that the log-likelihood is a sum with a term for each value."""
        # EM is slow where hidden Gaussians hold much of the information, and stalls if they have no noise.
        self.ends_by_em = not (self.has_gaussians or (space.free & ~self.m_step.solved).any())
        self.starts_by_em = not skips_em and bool(self.m_step.solved.any())
        parts = None if filled and self._has_point_mass() else self.imputer.enumerated()
        self.hold(parts or [], Workers(None))

    @cached_property
    def m_step(self) -> MStep:
        if self._m_step:
            return self._m_step.within(self.space)
        return MStep(self.space, self.regressions, self._likelihood.stationary)

    def _has_point_mass(self) -> bool:
        """Whether an observed node has a spread of 0. Enumeration would add such a mass to a density."""
        terms = (term for term in self.model.terms if term.node.name in self.data.columns)
        spreads = [
            self.space.map.add(spread, term.finite)
            for term in terms
            for spread in term.distribution.spreads
            if not term.reads_data(spread)
        ]
        values = self.space.map.values(self.start)
        return not all(values[positions].all() for positions in spreads)

    def hold(self, parts: list[WeightedSequences], workers: Workers) -> None:
        """Use these parts as the data from now on, evaluated by these workers."""
        self.parts, self._shards = parts, Shards(self._likelihood.shard, parts, workers)
        self._last: LikelihoodValue | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments

    def __call__(self, point: np.ndarray) -> LikelihoodValue:
        if (found := self._last) is None or found.point.tobytes() != point.tobytes():
            found = self._last = self._at(point.copy())
        return found

    def _at(self, point: np.ndarray) -> LikelihoodValue:
        space, values = self.space, self.space.map.values(point)
        gradient = np.zeros(len(point))
        refused = LikelihoodValue(point, -math.inf, -math.inf, gradient, values, np.zeros(len(values)))
        if not space.allows(point, values):
            return refused
        try:
            loglik, gradients = self._likelihood(point, values, self._shards)
        except (ModelError, np.linalg.LinAlgError):  # no single stationary distribution
            return refused
        gradient[: space.vector.count] = space.map.pull_back(values, gradients)
        objective, chosen = loglik, self.prior > 0
        if chosen.any():
            objective += self.log_prior(point)
            gradient[space.simplex[chosen]] += self.prior[chosen] / point[space.simplex[chosen]]
        if not (math.isfinite(objective) and np.isfinite(gradient[space.free]).all()):
            return refused
        return LikelihoodValue(point, loglik, objective, gradient, values, gradients)

    def statistics(self, now: LikelihoodValue) -> Statistics:
        """The E-step of the regressions: their sufficient statistics, by position."""
        return self._shards.statistics(self._likelihood.arrays(now.point, now.values)[0])

    def em_update(self, now: LikelihoodValue) -> np.ndarray:
        return self.m_step(now, self.prior, self.statistics)

    def expected_counts(self, now: LikelihoodValue) -> np.ndarray:
        """For each probability in `space.simplex`: it times the expected number of values from its row."""
        space = self.space
        return space.row_sums(np.abs(now.values * now.gradients)[space.entries]) * now.point[space.simplex]

    def uninformed(self, now: LikelihoodValue) -> np.ndarray:
        """A mask of the scalars with zero gradient. A row or a covariance counts only as a whole."""
        space, uninformed = self.space, now.gradient == 0
        has_gradient = (now.gradients[space.entries] != 0) | ~uninformed[space.simplex]
        uninformed[space.simplex] = space.row_sums(has_gradient) == 0
        for matrices in space.covariances:
            uninformed[matrices] = uninformed[matrices].all(axis=(1, 2), keepdims=True)
        return uninformed

    def restored(self, now: LikelihoodValue) -> LikelihoodValue:
        """The point with the model's own values for the `uninformed` scalars, unless that is worse."""
        found = self(np.where(self.uninformed(now), self.start, now.point))
        return found if found.objective >= now.objective else now

    def relative_to(self, point: np.ndarray, part: WeightedSequences) -> WeightedSequences:
        """Weight posterior draws made at `point`, so that a group estimates L(new point) / L(point)."""
        if part.groups is None:
            return part
        arrays = self._likelihood.arrays(point, self.space.map.values(point))[0]
        logliks = self._likelihood.shard(part).logliks(arrays)
        return part._replace(offsets=-logliks - np.log(part.groups).repeat(part.groups))


def _is_ragged(column: np.ndarray) -> bool:
    return column.ndim > 1 and bool(np.ptp(np.isnan(column).astype(int), axis=1).any())
