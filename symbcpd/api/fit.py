"""Learning a model's tables and parameters from data."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from symbcpd.api.arguments import checked
from symbcpd.api.display import Displayed, drawn, frame
from symbcpd.api.kernel import Names, names_of, whole
from symbcpd.api.model import Model
from symbcpd.api.results import EstimatedLoglik, Loglik
from symbcpd.caching import cached_property
from symbcpd.errors import Error, ModelWarning, located
from symbcpd.formats.data import read
from symbcpd.inference.core.runtime import Settings
from symbcpd.kernels.runners import fastest_backend
from symbcpd.learning import fitting
from symbcpd.learning.optimise.objective import FitOptions
from symbcpd.network.layout import Layout, plain
from symbcpd.report.document import Block, Chart, DocumentTable, Items, Paragraph, Series
from symbcpd.report.updates import update_blocks

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_ROWS_SHOWN = 60


class Fit(Displayed):
    """What `Model.fit` found."""

    guarantee = "estimated"
    """Even where `loglik` is exact, a higher maximum may exist."""

    def __init__(self, model: Model, estimate: fitting.FittedNetwork) -> None:
        self._estimate = estimate
        self.model = Model(_written(model.to_dict(), estimate))
        loglik, stderr = estimate.loglik, estimate.stderr
        self.loglik = Loglik(loglik) if stderr is None else EstimatedLoglik(loglik, stderr)
        self.history = estimate.history
        """The log-likelihood at the winning start and after each iteration; with a prior, plus its log."""
        self.converged = estimate.converged
        self.notes = estimate.notes
        self.starts = estimate.starts

    @property
    def updates(self) -> dict[Any, Any]:
        """The M-steps that were derived, by parameter. E sums over the data, weighted by the posterior."""
        return dict(self._estimate.updates)

    def _by_name(self, cells: np.ndarray) -> dict[str, Any]:
        terrain = self._estimate.terrain
        tables, space = terrain.lifted.tables, terrain.space
        return {
            ".".join(tables.get(name, [name])): array if array.ndim else array.item()
            for name, array in space.cells.split(cells).items()
            if space.free[space.cells.places[name]].any()
        }

    @property
    def values(self) -> Mapping[str, Any]:
        """What was fitted: parameters by their names, and tables as "S.cpd", with NaN for their formulas."""
        found, network = self._by_name(self._estimate.point), self._estimate.network
        for name, key in self._estimate.terrain.lifted.tables.values():
            for row in getattr(network.nodes[name], key).formula_rows:
                found[f"{name}.{key}"][row] = np.nan
        return found

    @cached_property
    def stderr(self) -> Mapping[str, Any]:
        """The standard errors of `values`, from the observed or Fisher information, or else NaN."""
        estimate = self._estimate
        if estimate.errors is None:
            return self._by_name(np.full(len(estimate.point), np.nan))
        return self._by_name(estimate.errors())

    def fields(self) -> dict[str, Any]:
        names = ("loglik", "converged", "guarantee", "values", "stderr", "notes", "starts", "history")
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
        climb = Series("", np.arange(len(self.history)), np.array(self.history, float), style="points")
        return drawn([Chart("The best start", "iteration", "log-likelihood", [climb])], path)

    def blocks(self) -> list[Block]:
        outcome = "Converged" if self.converged else "Stopped"
        loglik = f"{self.loglik:.10g}"
        if self.loglik.guarantee != "exact":
            loglik += f" (estimated, with standard error {self.loglik.stderr:.2g})"
        summary = (
            f"Log-likelihood {loglik}. {outcome} after {len(self.history) - 1} iterations, "
            f"from the best of {self.starts} starts."
        )
        if self.loglik.guarantee != "exact":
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
    lifted, network = estimate.terrain.lifted, estimate.network
    for name, key in lifted.tables.values():
        entries = getattr(network.nodes[name], key).entries
        layout["nodes"][name][key] = plain(
            entries.reshape(-1, entries.shape[-1]) if entries.ndim > 1 else entries
        )
    for name, parameter in network.parameters.items():
        if parameter is not lifted.original.parameters[name]:
            declared, value = layout["parameters"][name], plain(parameter.value)
            layout["parameters"][name] = declared | {"value": value} if isinstance(declared, dict) else value
    return layout


@checked
def fit(
    model: Model,
    data: Any,
    lengths: Any = None,
    *,
    observed: Names = None,
    fixed: Iterable[str] | str = (),
    restarts: int | None = None,
    prior: float = 0,
    iterations: int = 1000,
    tolerance: float = 1e-8,
    seed: int | None = 0,
    particles: int | None = None,
    executor: Any = None,
    threads: int | None = None,
    backend: str | None = None,
) -> Fit:
    """Maximise the likelihood in the model's declared parameters, and in its tables of numbers.

    `fixed` lists parameters, nodes, or tables such as "S.initial", to leave as they are. The model's own
    values are one start, and `restarts` more are drawn from the data. `prior` adds that many imaginary cases
    to each row of probabilities, spread as the model's own row is. A start is climbed for up to `iterations`
    steps, until the gain still to come is below `tolerance`. `executor` shares out the work. Where no
    recursion is exact, the likelihood is estimated, by filters of so many `particles`.

    >>> coin = Model.from_dict({"nodes": {"Side": {"states": ["heads", "tails"], "cpd": [0.5, 0.5]}}})
    >>> coin.fit({"Side": ["heads", "tails", "heads", "heads"]}, backend="numpy").values
    {'Side.cpd': array([0.75, 0.25])}
    """
    model.compile(names_of(observed), threads=threads, backend=backend)  # checks these three
    options = FitOptions(
        fixed=names_of(fixed) or (),
        restarts=None if restarts is None else whole(restarts, "restarts", 0),
        prior=_amount(prior, "prior"),
        iterations=whole(iterations, "iterations", 1),
        tolerance=_amount(tolerance, "tolerance"),
        seed=None if seed is None else whole(seed, "seed", 0),
        particles=None if particles is None else whole(particles, "particles", 1),
        executor=executor,
        settings=Settings(backend or fastest_backend(), threads),
    )
    rows = read(model.network, data, lengths, observed)
    with located(model.network.source):
        found = Fit(model, fitting.fit(model.network, rows, options))
    for note in found.notes:
        warnings.warn(note, ModelWarning, stacklevel=5)
    return found


def _amount(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise Error(f"`{name}` is {value!r:.40}. Give a number, 0 or more.")
    return float(value)
