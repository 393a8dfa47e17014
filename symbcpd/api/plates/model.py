"""`PlateModel`: what `load` and `Model.from_dict` give for a model with `[plates]`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import MappingProxyType
from typing import Any

from symbcpd.api.arguments import Names, checked, names_of
from symbcpd.api.model import Model, _value
from symbcpd.caching import cached_property
from symbcpd.errors import ArgumentError, Error, ModelError, located
from symbcpd.garbage import collection_paused
from symbcpd.network.layout import Layout, plain
from symbcpd.network.plates.grounding import ground_names, grounded
from symbcpd.network.plates.reading import read_classes
from symbcpd.network.plates.structure import Population
from symbcpd.network.reading import read_parameter
from symbcpd.progress import waiting
from symbcpd.symbolic.reader import suggestion

_COMPILING = ("threads", "backend")
QUERYING = (
    *_COMPILING,
    "exact",
    "method",
    "samples",
    "seed",
    "components",
    "damping",
    "iterations",
    "tolerance",
)


@checked
class PlateModel(Model):
    """A model with plates. Its nodes are classes, each with one ground node for each member of its plate.

    Data is one long table, a mapping from plate to table, or a folder with a file for each plate. `report`,
    `sc.prove` and `sc.unify` take each class once. Other questions go to the model that `unroll` gives.
    """

    _last_ground: Model | None = None

    def __init__(self, layout: Layout, source: str = "", check_densities: bool = True) -> None:
        self._checks_densities = check_densities
        with located(source), waiting("Reading the model"), collection_paused():
            self._bind(layout, read_classes(layout, source))

    @property
    def nodes(self) -> tuple[str, ...]:
        """The classes' names."""
        return tuple(self._layout["nodes"])

    @property
    def plates(self) -> dict[str, tuple[str, ...]]:
        """The nodes in each plate."""
        home = self.network.plates.home
        return {
            plate: tuple(name for name in self if home[name] == plate) for plate in self._layout["plates"]
        }

    def __iter__(self) -> Any:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def parameters(self) -> Mapping[str, Any]:
        """As a `Model`'s. One whose value differs among the members of its plate is a mapping by label."""
        found = {name: _value(each.value) for name, each in self._written.parameters.items()}
        for name, given in self.network.plates.own_values.items():
            if isinstance(given, dict):
                found[name] = {
                    label: _value(read_parameter(name, each).value) for label, each in given.items()
                }
        return MappingProxyType(found)

    def with_parameters(self, values: Mapping[Any, Any] | None = None, /, **named: Any) -> Model:
        """The same model with other values. A parameter in a plate takes a number, or a mapping by label."""
        declared = dict(self._layout.get("parameters", {}))
        for key, value in {**(values or {}), **named}.items():
            if (name := str(key)) not in declared:
                raise ModelError(
                    f"the model has no parameter {name!r}.{suggestion(name, declared)} Declare it."
                )
            given = dict(declared[name]) if isinstance(declared[name], dict) else {}
            given |= {"shape": list(shape)} if (shape := self._written.parameters[name].shape) else {}
            given.pop("value", None)
            value = (
                {str(label): each for label, each in value.items()} if isinstance(value, Mapping) else value
            )
            with located(f"parameter {name!r}"):
                declared[name] = given | ({} if value is None else {"value": plain(value)})
        return Model(self._layout | {"parameters": declared}, self.network.source, self._checks_densities)

    def _read(self, data: Any, observed: Names = None, lengths: Any = None) -> tuple[Population, Any]:
        """The members; and in a dynamic model, the ground network's data."""
        if lengths is not None:
            raise Error("`lengths` has no meaning with plates. Tell the groups apart by a plate's column.")
        if isinstance(data, int):
            raise Error("a number cannot say what the members of a plate are. Give a table, or nothing.")
        if self.dynamic:
            from symbcpd.formats.plates.series import read_series

            return read_series(self.network, data, None if observed is None else names_of(observed))
        from symbcpd.formats.plates.members import read_population

        return read_population(self.network, data, None if observed is None else names_of(observed)), None

    def _ground(self, population: Population) -> Model:
        """The last ground network is kept, with all that it has compiled."""
        layout = grounded(self.network, population)
        if self._last_ground is None or self._last_ground._layout != layout:
            self._last_ground = Model(layout, self.network.source)
        return self._last_ground

    def _ask(self, question: str, *args: Any, **options: Any) -> Any:
        """`loglik`, `filter`, `smooth` or `predict`."""
        from symbcpd.api.plates.series import PlatePosterior, are_apart, as_sequences

        population, series = self._read(args[0], options.pop("observed", None), args[1])
        if series is None:
            if question != "loglik":
                self.network.check_ground(f"`{question}` unless it is dynamic")
            return self._query([], population, options).loglik
        if options.get("inputs") is not None:
            raise Error("a model with plates takes no `inputs` for a forecast. Ask `unroll(data)`.")
        if is_apart := are_apart(self.network) and bool(series):
            model, series = self._classes, as_sequences(self.network, population, series)
        else:
            model = self._ground(population)
            if options.get("nodes") is not None:
                classes = (self.network.node(name).name for name in names_of(options["nodes"]) or ())
                options["nodes"] = [each for name in classes for each in ground_names(population, name)]
        found = getattr(model, question)(series, **options)
        return found if question == "loglik" else PlatePosterior.of(found, population, is_apart)

    @cached_property
    def _classes(self) -> Model:
        return Model(self.network.plates.classes, self.network.source)

    @waiting("Unrolling")
    def unroll(self, rows: Any = None) -> Model:
        """The ground network for the members that `rows` or the model names, with nodes like `Ability[ann]`.

        A member that is just a row of a table has its position for a label. A dynamic model stays dynamic.
        """
        return self._ground(self._read(rows, ())[0])

    def loglik(self, data: Any, lengths: Any = None, **options: Any) -> Any:
        """log p(data), with a `guarantee` and a `stderr`. A static model takes the options of `query`."""
        return self._ask("loglik", data, lengths, **options)

    def query(self, nodes: Any = None, evidence: Any = None, **options: Any) -> Any:
        """The posterior of each member of each of `nodes`; by default, of the nodes that have no column.

        The result for a node in a plate has `members`. `exact` and `method` go to the ground network.
        """
        population, series = self._read(evidence, options.pop("observed", None))
        if series is not None:
            raise Error("`query` is for static models, and this one is dynamic. Use `filter` or `smooth`.")
        hidden = [name for name in self if name not in population.columns]
        return self._query(
            hidden if nodes is None else [nodes] if isinstance(nodes, str) else nodes, population, options
        )

    @waiting("Inferring")
    def _query(self, nodes: Any, population: Population, options: dict[str, Any]) -> Any:
        from symbcpd.api.plates.queries import query

        _check_options(options, QUERYING)
        for name in (nodes := list(nodes) if isinstance(nodes, Iterable) else [nodes]):
            if name not in self.nodes:
                raise ModelError(
                    f"the model has no node {name!r:.80}.{suggestion(str(name), self.nodes)} Use one of "
                    f"{', '.join(self):.200}. For a joint of members, ask the model that `unroll` gives."
                )
        with located(self.network.source):
            return query(self.network, population, nodes, options)

    @cached_property
    def _class_models(self) -> Any:
        from symbcpd.api.plates.sampling import class_model

        return cache(partial(class_model, self.network))

    def sample(
        self, steps: Any = None, *, seed: Any = None, inputs: Any = None, **options: Any
    ) -> dict[str, Any]:
        """Draw every node afresh, for the members and inputs in a table, or else for the model's members.

        The result is data: one long table if one plate leads to all others, and else a table for each plate,
        as it is too if the members were given so. A dynamic model takes `steps`, and the table as `inputs`.
        """
        from symbcpd.api.plates.sampling import sample

        _check_options(options, _COMPILING)
        if self.dynamic:
            from symbcpd.api.plates import series

            population, wide = self._read(
                inputs, [name for name in self if self.network.nodes[name].initial == "given"]
            )
            return series.sample(
                self.network, population, self._ground(population), wide, steps, options | {"seed": seed}
            )
        if (steps := None if type(steps) is int and steps == 1 else steps) is not None and inputs is not None:
            raise Error("two tables give the members. Give one, with the inputs among its columns.")
        population, _ = self._read(inputs if steps is None else steps, ())
        return sample(self.network, population, self._class_models, seed, options)

    def fit(
        self,
        data: Any,
        lengths: Any = None,
        *,
        fixed: Sequence[str] | str = (),
        restarts: int | None = None,
        prior: float = 0,
        iterations: int = 1000,
        tolerance: float = 1e-8,
        seed: int | None = 0,
        particles: int | None = None,
        executor: Any = None,
        method: str | None = None,
        **options: Any,
    ) -> Any:
        """As `Model.fit`. All members of a class share its table, and the parameters that are in no plate."""
        from symbcpd.api.fit import FitOptions, checked_options
        from symbcpd.api.plates.fit import fit

        population, series = self._read(data, options.pop("observed", None), lengths)
        _check_options(options, _COMPILING)
        given = FitOptions(names_of(fixed) or (), restarts, prior, iterations, tolerance, seed, particles)
        given = replace(given, executor=executor, method=method)
        with located(self.network.source), waiting("Fitting"):
            return fit(self, population, series, checked_options(given), options)


def _check_options(options: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in options.keys() - known:
        raise ArgumentError(
            f"`{name}` is not an option for a model with plates.{suggestion(name, known)} "
            f"Use {', '.join(known)} or observed."
        )
