"""What a fit by an extended or unscented Kalman filter maximises: that filter's log-likelihood."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError, Error
from symbcpd.inference.core.missing import check_missing
from symbcpd.inference.core.runtime import LOGLIK, Arrays, gradient_of, total_of
from symbcpd.inference.discrete.method import FiniteMethod
from symbcpd.inference.dispatch import check_linearised
from symbcpd.inference.nonlinear import programs
from symbcpd.inference.nonlinear.method import NonlinearKalman
from symbcpd.learning.em.e_step import WeightedSequences
from symbcpd.learning.optimise.kinks import Kinks
from symbcpd.learning.optimise.objective import FitOptions, FitProblem, Objective
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations


class _Numbers(NamedTuple):
    """Stands in for a problem when a kernel is rebound."""

    arrays: Arrays

    def values(self, _: Any) -> Arrays:
        return self.arrays


class _NoMStep(NamedTuple):
    solved: np.ndarray
    formulas: dict[Any, Any]


class LinearisedObjective(Objective):
    """It has a gradient and no EM, so BFGS does all the work."""

    def __init__(self, network: Network, data: Observations, options: FitOptions) -> None:
        check_linearised(options.method, "fit")
        if options.particles is not None:
            raise Error(f"the method {options.method!r} does not take `particles`. Leave one of them out.")
        FitProblem.__init__(self, network, data, options, ())
        self.arguments = network, data, options  # type: ignore[assignment]
        self.regressions, self.kinks, self.parts = [], Kinks(self.space), [WeightedSequences(data)]
        self.has_gaussians, self.is_complete, self.ends_by_em, self.starts_by_em = True, False, False, False
        self.m_step: Any = _NoMStep(np.zeros_like(self.space.free), {})
        incomplete = frozenset(name for name in data.incomplete if not network.nodes[name].input)
        setup = self._with_values(self.model.network, self.start), tuple(data.columns), incomplete
        self._engine = NonlinearKalman(*setup, options.settings, options.method == "ukf")
        self._task = self._engine.task(programs.gradient)
        check_missing(self._task.problem.readings, data, data.place)
        self._positions = {
            name: self.space.map.array(x) for name, x in self._task.problem.coefficients.items()
        }
        self._likelihood: Any = self._loglik
        self._last = self._shards = None  # type: ignore[assignment]

    def _with_values(self, network: Network, point: np.ndarray) -> Network:
        values = self.space.exactly(point)
        changed = {name: replace(network.parameters[name], value=value) for name, value in values.items()}
        return replace(network, parameters={**network.parameters, **changed})

    def _loglik(self, point: np.ndarray, values: np.ndarray, _: None) -> tuple[float, np.ndarray]:
        """As a `Likelihood`: its value, and its derivative in each of the parameter map's `values`."""
        data, numbers = self.data, _Numbers({name: values[at] for name, at in self._positions.items()})
        outputs = self._task.attempt.rebound(numbers)(self._task.inputs(data), data.lengths, data.rows)  # type: ignore[arg-type]
        loglik, gradients = total_of(outputs[LOGLIK.name]), np.zeros(len(values))
        for name, coefficient in self._task.problem.coefficients.items():
            np.add.at(
                gradients, self._positions[name], outputs[gradient_of(coefficient.tensor).name].sum(axis=0)
            )
        if rest := self._engine.rest:
            try:
                other = FiniteMethod(
                    self._with_values(rest.network, point), rest.observed, rest.settings, False
                ).gradient(data)
            except DataError:
                return -math.inf, gradients
            for name, gradient in other.nodes.items():
                gradients[self.space.vector.places[name]] += gradient
            loglik += other.loglik
        return loglik, gradients
