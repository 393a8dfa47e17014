"""Fitting a model with plates. All members of a class share its parameters and its table."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from symbcpd.api.fit import Fit
from symbcpd.api.model import Model
from symbcpd.api.plates.queries import ground, loglik_of, values_of
from symbcpd.caching import cached_property
from symbcpd.errors import ModelError, ModelWarning
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.plates.formulas import NeedsGrounding
from symbcpd.learning import plates as learning
from symbcpd.learning.optimise.objective import FitOptions
from symbcpd.learning.parameters.parameterise import ParameterisedNetwork
from symbcpd.network.cpds import TableCpd
from symbcpd.network.layout import plain
from symbcpd.network.plates.grounding import ground_names, grounded
from symbcpd.network.plates.structure import Population

MAX_GROUND_FITTED = 150


class PlateFit(Fit):
    """What `fit` found in a model with plates."""

    def __init__(self, origin: Model, population: Population, exact: Mapping[str, Any], **facts: Any) -> None:
        self._origin, self._population, self._exact = origin, population, exact
        self._method = None
        self._errors: Callable[[], Mapping[str, Any]] = facts.pop("errors")
        self._dimension: int = facts.pop("dimension")
        vars(self).update(facts)
        self.members = {
            name: list(population.labels[population.plates.home[name]])
            for name in exact
            if name in population.plates.own_values
        }
        """For each fitted parameter that is in a plate, the labels that its `values` belong to."""

    @cached_property
    def model(self) -> Model:
        layout = self._origin.to_dict()
        for name, array in self._exact.items():
            if name not in layout.get("parameters", {}):
                rows = array.reshape(-1, array.shape[-1]) if array.ndim > 1 else array
                node, _, key = name.rpartition(".")
                layout["nodes"][node][key] = plain(rows)
                continue
            declared, value = layout["parameters"][name], plain(array)
            if name in self.members:
                earlier = self._population.plates.own_values[name]
                value = dict(zip(map(str, self.members[name]), value, strict=True))
                value = earlier | value if isinstance(earlier, dict) else value
            layout["parameters"][name] = declared | {"value": value} if isinstance(declared, dict) else value
        return Model(layout)

    @property
    def values(self) -> Mapping[str, Any]:
        return _plain({name: np.array(array, float) for name, array in self._exact.items()})

    @cached_property
    def stderr(self) -> Mapping[str, Any]:
        errors = self._errors()
        return _plain({name: errors[name] for name in self._exact})

    @property
    def dimension(self) -> int:
        return self._dimension

    @property
    def bic(self) -> float:
        """Here n is the largest number of members for which one node is observed."""
        nodes, columns = self._origin.network.nodes, self._population.columns.items()
        seen = (
            ~is_missing(each).reshape(len(each), -1).all(axis=1) for name, each in columns if nodes[name].cpd
        )
        return self.dimension * math.log(max([1, *(int(each.sum()) for each in seen)])) - 2 * self.loglik

    @property
    def updates(self) -> dict[Any, Any]:
        return {}

    def fields(self) -> dict[str, Any]:
        return super().fields() | ({"members": self.members} if self.members else {})

    def _entries(self) -> list[tuple[str, float, float]]:
        names = {
            f"{name}[{at}]": each
            for name in self.members
            for at, each in enumerate(ground_names(self._population, name))
        }
        return [(names.get(name, name), value, error) for name, value, error in super()._entries()]


def _plain(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: array if np.ndim(array) else float(array) for name, array in arrays.items()}


def _tied(model: Model, fixed: Collection[str]) -> Model:
    """The model with a parameter such as "S.cpd" in place of each table of numbers that is fitted."""
    layout, changed = model.to_dict(), False
    ParameterisedNetwork(model.network, fixed, ())  # checks `fixed`
    for name, key in product(model, ("cpd", "initial", "prior")):
        given, label = layout["nodes"][name], f"{name}.{key}"
        table = getattr(model.network.nodes[name], "initial" if given.get("static") else key)
        is_fitted = key in given and name not in fixed and label not in fixed and isinstance(table, TableCpd)
        if not is_fitted or len(table.formula_rows) == math.prod(table.shape):
            continue
        if table.formula_rows or label in layout.setdefault("parameters", {}):
            raise ModelError(
                f"node {name!r}: its table has rows of numbers beside rows of formulas, which cannot be "
                "fitted in a plate. Make the numbers parameters, or list the node in `fixed`."
            )
        layout["parameters"][label], changed = plain(table.entries), True
        given |= {key: f"`{label}`", "states": plain(table.variable.states)}
    return Model(layout, model.network.source) if changed else model


def fit(
    model: Model, population: Population, series: Any, options: FitOptions, compiling: Mapping[str, Any]
) -> PlateFit:
    """See `PlateModel.fit`. A dynamic model has the `series` of its ground network."""
    network = _tied(model, options.fixed).network
    tied = replace(population, plates=network.plates)
    fixed = tuple(name for name in options.fixed if name in model.network.parameters)
    if series is not None:
        from symbcpd.api.plates.series import are_apart, as_sequences

        if are_apart(network) and series:
            whole, series = Model(network.plates.classes, network.source), as_sequences(network, tied, series)
        else:
            whole = Model(grounded(network, tied), network.source)
        return _on_ground(model, network, tied, whole, series, replace(options, fixed=fixed), compiling)
    try:
        if options.prior or options.method or options.particles:
            raise NeedsGrounding("`prior`, `method` or `particles` is given")
        objective = learning.PlateObjective(network, tied, values_of(network, tied), fixed)
        for term in objective.space.fitted_terms:
            ends = term.distribution.support[:2]
            if objective.space.has_free(term, *term.jumps, *ends) or term.distribution.family in (
                "Density",
                "Mass",
            ):
                raise NeedsGrounding(f"a parameter of {term.node.name!r} moves a jump, an end or a `Density`")
        if not objective.fitted:
            raise ModelError(
                "there is nothing to fit: no free parameter or table bears on the data. "
                "Declare what is unknown under [parameters]."
            )
        run, starts = learning.fit(objective, options)
        loglik = loglik_of(objective.method, objective.method(objective.values(run.end.point)))
    except NeedsGrounding as reason:
        whole, evidence = ground(network, tied, str(reason), MAX_GROUND_FITTED)
        case = {name: [value] for name, value in evidence.items()}
        return _on_ground(model, network, tied, whole, case, replace(options, fixed=fixed), compiling)
    notes = (
        () if run.converged else ("It stopped short of a maximum. Try more `iterations`, or other values.",)
    )
    for note in notes:
        warnings.warn(note, ModelWarning, stacklevel=4)
    exact = objective.space.exactly(run.end.point)
    return PlateFit(
        model,
        population,
        {name: exact[f"`{name}`" if name in tied.plates.own_values else name] for name in objective.fitted},
        errors=lambda: objective.values(objective.standard_errors(run.end)),
        dimension=len(objective.independent(run.end.point)),
        loglik=loglik,
        history=run.history,
        converged=run.converged,
        notes=notes,
        starts=starts,
    )


def _on_ground(
    model: Model,
    network: Any,
    population: Population,
    whole: Model,
    data: Any,
    options: FitOptions,
    compiling: Any,
) -> PlateFit:
    names = {
        name: ground_names(population, name) if name in population.plates.own_values else [name]
        for name in network.parameters
    }
    tuning = {
        key: getattr(options, key)
        for key in ("restarts", "prior", "iterations", "tolerance", "seed", "particles", "executor", "method")
    }
    fixed = [*whole.nodes, *(each for name in options.fixed for each in names[name])]
    found = whole.fit(data, fixed=fixed, **tuning, **compiling)
    fitted = [name for name, each in names.items() if not found.values.keys().isdisjoint(each)]

    def by_class(of: Callable[[str], Any]) -> dict[str, Any]:
        return {
            name: np.array(list(map(of, names[name]))) if name in population.plates.own_values else of(name)
            for name in fitted
        }

    return PlateFit(
        model,
        population,
        by_class(lambda name: np.asarray(found.model.network.parameters[name].value)[()]),
        errors=lambda: by_class(lambda name: found.stderr.get(name, np.nan)),
        **{
            key: getattr(found, key)
            for key in ("dimension", "loglik", "history", "converged", "notes", "starts")
        },
    )
