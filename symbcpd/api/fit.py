"""Learning a model's tables and parameters from data."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from symbcpd.api.arguments import Compiling, names_of, optional, whole
from symbcpd.api.display import Displayed, drawn, frame
from symbcpd.api.results import EstimatedLoglik, Loglik, TotalLoglik
from symbcpd.caching import cached_property
from symbcpd.errors import Error, ModelError, ModelWarning, located
from symbcpd.formats.data import read
from symbcpd.inference.core.missing import is_missing, steps_of
from symbcpd.inference.core.runtime import Settings
from symbcpd.kernels.runners import fastest_backend
from symbcpd.learning import fitting
from symbcpd.learning.optimise.objective import FitOptions
from symbcpd.network.layout import Layout, plain
from symbcpd.network.likelihoods import given_as_likelihoods, with_likelihoods
from symbcpd.progress import waiting
from symbcpd.report.document import Block, Chart, DocumentTable, Items, Paragraph, Series
from symbcpd.report.updates import update_blocks

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from symbcpd.api.model import Model

_ROWS_SHOWN = 60


class Fit(Displayed):
    """What `Model.fit` found."""

    guarantee = "estimated"
    """Even where `loglik` is exact, a higher maximum may exist."""

    def __init__(self, model: "Model", estimate: fitting.FittedNetwork) -> None:
        self._estimate, self._origin = estimate, model
        if model.network.has_densities:
            try:
                _ = self.model  # A `Density` must be one at the fitted values too.
            except ModelError as error:
                raise ModelError(
                    f"the fit reached values at which a formula is no distribution: {error} Or write its "
                    "parameters so that every value is allowed, such as tanh(u) for one between -1 and 1."
                ) from None
        self._method = estimate.problem.options.method
        loglik, stderr = estimate.loglik, estimate.stderr
        kind = Loglik if len(estimate.problem.data.lengths) == 1 else TotalLoglik
        self.loglik = kind(loglik) if stderr is None else EstimatedLoglik(loglik, stderr)
        """The fitted model's log-likelihood, with its own `guarantee` and `stderr`."""
        self.history = estimate.run.history
        """The log-likelihood at the winning start and after each iteration; with a prior, plus its log."""
        self.converged = estimate.run.converged
        """Whether the values passed the test for a local maximum."""
        self.notes = tuple(estimate.notes)
        """Sentences on anything unusual, such as a value that grows without bound."""
        self.starts = estimate.starts
        """The number of starting points that were tried."""

    @cached_property
    def model(self) -> "Model":
        """The model with the fitted values."""
        return type(self._origin)(_written(self._origin.to_dict(), self._estimate))

    @property
    def dimension(self) -> int:
        """How many numbers were free: one less in each row of probabilities, and half of a covariance."""
        return int(self._estimate.problem.space.independent(self._estimate.run.point).sum())

    @property
    def aic(self) -> float:
        """Akaike's information criterion, 2 `dimension` - 2 `loglik`. Lower is better."""
        return 2 * self.dimension - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion, `dimension` log n - 2 `loglik`, for the n rows that observe some node."""
        data, nodes = self._estimate.problem.data, self._estimate.problem.model.original.nodes
        seen = np.zeros(data.rows, bool)
        for name, column in data.columns.items():
            if not nodes[name].input:
                is_given = steps_of(data.lengths) < nodes[name].reach * (nodes[name].initial == "given")
                seen |= ~is_missing(column).reshape(data.rows, -1).all(axis=1) & ~is_given
        return self.dimension * math.log(max(seen.sum(), 1)) - 2 * self.loglik

    @property
    def updates(self) -> dict[Any, Any]:
        """The M-steps that were derived, by parameter. E sums over the data, weighted by the posterior."""
        return dict(self._estimate.updates)

    def _by_name(self, point: np.ndarray) -> dict[str, Any]:
        problem = self._estimate.problem
        nodes, space = self._origin.network.nodes, problem.space
        tables = {
            x: f"{name}.{nodes[name].as_written(key)}" for x, (name, key) in problem.model.tables.items()
        }
        return {
            tables.get(name, name): array if array.ndim else array.item()
            for name, array in space.vector.split(point).items()
            if space.free[space.vector.places[name]].any()
        }

    @property
    def values(self) -> Mapping[str, Any]:
        """What was fitted: parameters by their names, and tables as "S.cpd", with NaN for their formulas."""
        found, network = self._by_name(self._estimate.run.point), self._origin.network
        for name, key in self._estimate.problem.model.tables.values():
            for row in getattr(network.nodes[name], key).formula_rows:
                found[f"{name}.{network.nodes[name].as_written(key)}"][row] = np.nan
        return found

    @cached_property
    @waiting("Standard errors")
    def stderr(self) -> Mapping[str, Any]:
        """The standard errors of `values`, from the observed or Fisher information, or else NaN."""
        errors = self._estimate.run.errors
        return self._by_name(np.full(len(self._estimate.run.point), np.nan) if errors is None else errors())

    def fields(self) -> dict[str, Any]:
        names: tuple[str, ...] = (
            "loglik",
            "converged",
            "guarantee",
            "values",
            "stderr",
            "notes",
            "starts",
            "history",
        )
        names += ("dimension", "aic", "bic")
        accuracy = {"loglik_guarantee": self.loglik.guarantee, "loglik_stderr": self.loglik.stderr}
        return {name: getattr(self, name) for name in names} | accuracy

    def _entries(self) -> list[tuple[str, float, float]]:
        return [
            (name + "".join(f"[{at}]" for at in index), value, error)
            for name, array in self.values.items()
            for (index, value), error in zip(np.ndenumerate(array), np.ravel(self.stderr[name]), strict=True)
            if not math.isnan(value)
        ]

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each number that was fitted, with its `value` and `stderr`."""
        names, values, errors = ([entry[at] for entry in self._entries()] for at in range(3))
        return frame({"value": values, "stderr": errors}, names)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """A Matplotlib figure of `history`, also saved to `path` if that is given."""
        history = Series("", np.arange(len(self.history)), np.array(self.history, float), style="points")
        return drawn([Chart("The best start", "iteration", "log-likelihood", [history])], path)

    def blocks(self) -> list[Block]:
        outcome = "Converged" if self.converged else "Stopped"
        loglik = f"{self.loglik:.10g}"
        method = self._method
        if self.loglik.guarantee != "exact":
            how = f"by the {method.upper()}" if method else f"with standard error {self.loglik.stderr:.2g}"
            loglik += f" (estimated, {how})"
        summary = f"Log-likelihood {loglik}. {outcome} after {len(self.history) - 1} iterations, "
        summary += f"from the best of {self.starts} starts. AIC {self.aic:.7g}, BIC {self.bic:.7g}."
        if self.loglik.guarantee != "exact" and not method:
            summary += " The values' standard errors are estimated too, to within about a quarter."
        rows = [
            [name, f"{value:.6g}", "" if math.isnan(error) else f"{error:.2g}"]
            for name, value, error in self._entries()
        ]
        blocks: list[Block] = [Paragraph(summary), *([Items(self.notes)] if self.notes else [])]
        blocks.append(DocumentTable(["Parameter", "Value", "Standard error"], rows[:_ROWS_SHOWN]))
        if len(rows) > _ROWS_SHOWN:
            blocks.append(Paragraph(f"The fitted model holds {len(rows) - _ROWS_SHOWN:,} more."))
        return blocks + update_blocks(self.updates)

    def __repr__(self) -> str:
        return f"<Fit: loglik {self.loglik:.10g}, {'converged' if self.converged else 'not converged'}>"


def _written(layout: Layout, estimate: fitting.FittedNetwork) -> Layout:
    """The model's layout, with what was fitted in place of what it held."""
    parameterised, network = estimate.problem.model, estimate.problem.network_at(estimate.run.point)
    for name, key in parameterised.tables.values():
        entries = getattr(network.nodes[name], key).entries
        rows = entries.reshape(-1, entries.shape[-1]) if entries.ndim > 1 else entries
        layout["nodes"][name][network.nodes[name].as_written(key)] = plain(rows)
    for name, parameter in network.parameters.items():
        if parameter is not parameterised.original.parameters[name]:
            declared, value = layout["parameters"][name], plain(parameter.value)
            layout["parameters"][name] = declared | {"value": value} if isinstance(declared, dict) else value
    return layout


def fit(model: "Model", data: Any, lengths: Any, given: FitOptions, compiling: Compiling) -> Fit:
    """See `Model.fit`. Each note on the fit is also a warning."""
    options = replace(
        checked_options(given),
        settings=Settings(
            compiling.get("backend") or fastest_backend(),
            compiling.get("threads"),
            tiered=not compiling.get("backend"),
        ),
    )
    supplied = {*given_as_likelihoods(data), *(names_of(compiling.get("likelihoods")) or ())}
    network = with_likelihoods(model.network, tuple(sorted(supplied)))
    rows = read(network, data, lengths, compiling.get("observed"))
    with located(model.network.source), waiting("Fitting"):
        found = Fit(model, fitting.fit(network, rows, options))
    for note in found.notes:
        warnings.warn(note, ModelWarning, stacklevel=4)
    return found


def checked_options(given: FitOptions) -> FitOptions:
    return replace(
        given,
        restarts=optional(given.restarts, "restarts", 0),
        prior=_amount(given.prior, "prior"),
        iterations=whole(given.iterations, "iterations", 1),
        tolerance=_amount(given.tolerance, "tolerance"),
        seed=optional(given.seed, "seed", 0),
        particles=optional(given.particles, "particles", 1),
    )


def _amount(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise Error(f"`{name}` is {value!r:.40}. Give a number, 0 or more.")
    return float(value)
