"""The choice of a method for a network's recursions."""

from contextlib import suppress
from typing import Any

import numpy as np

from symbcpd.errors import Error, LimitError, located
from symbcpd.inference.core.questions import Evidence, Question
from symbcpd.inference.core.results import Accuracy, Answer
from symbcpd.inference.core.runtime import Memo, Settings, total_of
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.kalman.method import KalmanMethod
from symbcpd.inference.kalman.recognition import divide
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

_MOST_CASES_SAMPLED = 20  # each takes up to a few seconds


class Methods:
    """Chooses for each choice of observed nodes, and of those with gaps; and keeps what it has made."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self._network, self._settings = network, settings
        self._memo = Memo()

    def __call__(
        self, observed: tuple[str, ...], exact: bool = False, incomplete: frozenset[str] = frozenset()
    ) -> FiniteMethod | KalmanMethod:
        return self._memo(self._choose, observed, exact, incomplete)

    def estimate(
        self,
        question: str,
        arguments: tuple[Any, ...],
        observed: tuple[str, ...],
        incomplete: frozenset[str],
        rng: np.random.Generator,
        name: Any = None,
        particles: int | None = None,
        components: int | None = None,
    ) -> tuple[str, Any]:
        """The name of an approximate method, and its answer. By default it is the grid, where that serves."""
        from symbcpd.inference.grid.tables import NoGrid

        if name == "grid" and (particles or components):
            raise Error("the grid takes neither `particles` nor `components`. Leave them out, or `method`.")
        is_default = name is particles is components is None
        if name == "grid" or (is_default and question != "sample_paths"):
            with suppress(*[NoGrid] * is_default):
                grid = self.grid(observed, incomplete, 1 if is_default else np.inf)
                return grid.name, getattr(grid, question)(*arguments)
        method = self.approximate(observed, incomplete, name, particles, components)
        return method.name, getattr(method, question)(*arguments, rng)

    def integrated(self, cases: Observations, rng: np.random.Generator) -> tuple[str, Answer] | None:
        """A static network's log-likelihood as a query finds it, unless that would sample too many cases."""
        from symbcpd.inference.hybrid.choice import DEFAULTS, choose

        question = Question((), tuple(cases.columns), cases.incomplete)
        with suppress(LimitError):
            method = self._memo(choose, self._network, question, self._settings, DEFAULTS)
            if method.name == "quadrature" or cases.rows <= _MOST_CASES_SAMPLED:
                seed = None if method.name == "quadrature" else int(rng.integers(2**52))
                found: Any = method(Evidence(cases, {}, False, seed))
                errors = found.accuracy.facts["stderr"]  # quadrature's are bounds, so they add
                stderr = np.array(np.sum(errors) if seed is None else np.hypot.reduce(errors))
                accuracy = Accuracy("estimated", {"stderr": stderr}, {})
                return method.name, Answer(total_of(found.loglik), {}, {}, accuracy)
        return None

    def describe_estimate(self, observed: tuple[str, ...]) -> Any:
        from symbcpd.inference.grid.tables import NoGrid

        with suppress(NoGrid):
            return self.grid(observed, frozenset()).describe()
        return self.approximate(observed, frozenset()).describe()

    def grid(self, observed: tuple[str, ...], incomplete: frozenset[str], patience: float = 1) -> Any:
        return self._memo(self._grid, observed, self._measured(incomplete), patience)

    def _grid(self, observed: tuple[str, ...], incomplete: frozenset[str], patience: float) -> Any:
        from symbcpd.inference.grid.method import GridMethod

        return GridMethod(self._network, observed, incomplete, patience)

    def _measured(self, names: frozenset[str]) -> frozenset[str]:
        return frozenset(name for name in names if not self._network.nodes[name].input)

    def approximate(
        self,
        observed: tuple[str, ...],
        incomplete: frozenset[str],
        name: Any = None,
        particles: int | None = None,
        components: int | None = None,
    ) -> Any:
        """The method of that `name`; by default particles, or with `components` the Gaussian mixture."""
        if name not in (None, "particles", "bootstrap", "mixture"):
            raise Error(
                f"there is no method {name!r:.80}. Choose 'grid', 'particles', 'mixture' or 'bootstrap'."
            )
        name = name or ("mixture" if components else "particles")
        if particles if name == "mixture" else components:
            raise Error(
                "`components` is for the Gaussian mixture, and `particles` for the others. Give only one."
            )
        return self._memo(self._approximate, observed, incomplete, name).with_count(particles or components)

    def _approximate(self, observed: tuple[str, ...], incomplete: frozenset[str], name: str) -> Any:
        from symbcpd.inference.particles.gaussian_sum import MixtureMethod
        from symbcpd.inference.particles.method import BootstrapMethod, ParticleMethod

        method = {"particles": ParticleMethod, "bootstrap": BootstrapMethod, "mixture": MixtureMethod}[name]
        return method(self._network, observed, self._measured(incomplete), self._settings)

    def _choose(
        self, observed: tuple[str, ...], exact: bool, incomplete: frozenset[str]
    ) -> FiniteMethod | KalmanMethod:
        with located(self._network.source):
            division = divide(self._network, observed, incomplete)
        if division.random:
            return KalmanMethod(division, incomplete, self._settings, exact)
        return self._memo(self._finite, observed, exact)

    def _finite(self, observed: tuple[str, ...], exact: bool) -> FiniteMethod:
        return FiniteMethod(self._network, observed, self._settings, exact)
