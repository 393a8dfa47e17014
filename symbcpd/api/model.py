"""A model, as users hold it."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symbcpd.api.arguments import checked
from symbcpd.caching import cached_property
from symbcpd.errors import ModelError, located
from symbcpd.formats.models import example_paths, model_text, read_layout
from symbcpd.network import graph
from symbcpd.network.constraints import bound
from symbcpd.network.distributions.base import BOUND
from symbcpd.network.layout import Layout, plain, plain_layout
from symbcpd.network.reading import read_network, read_parameter
from symbcpd.network.tabulate import to_floats
from symbcpd.network.unrolling import unrolled
from symbcpd.network.variables import friendly
from symbcpd.symbolic.numbers import real_values
from symbcpd.symbolic.reader import suggestion
from symbcpd.symbolic.values import State

if TYPE_CHECKING:
    from symbcpd.api.fit import Fit
    from symbcpd.api.kernel import Kernel
    from symbcpd.api.report import Report

Names = Sequence[str] | str | None


@checked
def load(source: str | os.PathLike[str], *, check_densities: bool = True) -> "Model":
    """Read a model file, another tool's (.bif, .xml, .net, .xdsl, .uai), or the example of that name.

    Without `check_densities`, any `Density` is taken, so that `prove` can say what is wrong with it.

    >>> load("umbrella")["Rain"].parents
    ('Rain[t-1]',)
    """
    if not isinstance(source, str | os.PathLike):
        raise ModelError("load takes a path or an example's name. For a dictionary, use Model.from_dict.")
    return Model(read_layout(os.fspath(source)), os.fspath(source), check_densities)


@checked
def examples() -> dict[str, str]:
    """The title of each shipped example, by the name that `load` takes."""
    return {name: read_layout(str(path))["title"] for name, path in example_paths().items()}


@checked
@dataclass(frozen=True, repr=False)
class ModelNode:
    """One node of a model."""

    _node: graph.Node
    _network: graph.Network

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def parents(self) -> tuple[str, ...]:
        return tuple(parent.label for parent in self._node.parents)

    @property
    def states(self) -> tuple[State | float, ...] | None:
        """As the model spells them; None unless the node is finite."""
        return self._node.shown_states or None

    @property
    def kind(self) -> str:
        """One of "finite", "count" and "continuous"."""
        return self._node.kind

    @property
    def size(self) -> int | None:
        return self._node.size

    @property
    def input(self) -> bool:
        return self._node.input

    @property
    def cpd(self) -> sp.Expr | None:
        """Its mass or density as one expression, in symbols named as in the model.

        A state stands at its number, or if it is a label, at its position. An input has None.
        """
        with located(f"node {self.name!r}"), real_values():
            return self._node.cpd and self._node.cpd.expr

    def export(self, target: str, folder: Any, *, name: str | None = None) -> list[Any]:
        """Write its CPD as "c", "numpy" or "jax" source, and give the files' paths."""
        from symbcpd.export.densities import cpd_library
        from symbcpd.export.files import export

        name = f"{self.name}_cpd" if name is None else name
        return export(lambda: cpd_library(self._network, self.name), target, folder, name)

    def __repr__(self) -> str:
        given = f" | {', '.join(self.parents)}" if self.parents else ""
        return f"<{self.kind} node {self.name}{given}>"


def _forwarded(name: str) -> Callable[..., Any]:
    def method(
        self: "Model",
        *args: Any,
        observed: Names = None,
        threads: int | None = None,
        backend: str | None = None,
        **options: Any,
    ) -> Any:
        return getattr(self.compile(observed, threads=threads, backend=backend), name)(*args, **options)

    method.__name__ = name
    method.__doc__ = (
        f"`compile(observed, threads=threads, backend=backend).{name}(...)`: see `Kernel.{name}`."
    )
    return method


@checked
class Model:
    """A static or dynamic Bayesian network. It never changes: `with_parameters` gives a new one."""

    def __init__(self, layout: Layout, source: str = "", check_densities: bool = True) -> None:
        self._checks_densities = check_densities
        with located(source):
            self._bind(layout, read_network(layout, source))

    def _bind(self, layout: Layout, written: graph.Network, *earlier: Any) -> None:
        self._layout, self._written = layout, written
        self._kernels: dict[Any, Kernel] = {}
        self.network = bound(written, *earlier)
        if self._checks_densities and _has_density(self.network):
            from symbcpd.divergence.densities import check_network

            check_network(self.network)

    @classmethod
    def from_dict(cls, layout: Mapping[str, Any]) -> "Model":
        """A model from the layout of a file; values may also be SymPy expressions and NumPy arrays.

        >>> x = sp.Symbol("X")
        >>> Model.from_dict({"nodes": {"X": {"cpd": sp.exp(-abs(x)) / 2}}})["X"].cpd
        exp(-Abs(X))/2
        """
        return cls(plain_layout(layout))

    def to_dict(self) -> Layout:
        """The layout that `from_dict` takes, with decimals as `Decimal` and formulas as text."""
        return copy.deepcopy(self._layout)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a TOML file that loads as the same model, or a .bif file. It appears whole or not at all."""
        from symbcpd.formats.output import replacing

        text = model_text(self._layout, self.network, os.fspath(path))
        with replacing(path) as file:
            file.write(text.encode())

    @property
    def title(self) -> str:
        return self.network.title

    @property
    def dynamic(self) -> bool:
        return self.network.dynamic

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(self.network.nodes)

    @cached_property
    def parameters(self) -> Mapping[str, Any]:
        """Each parameter's value as given, or None: a float or an array of them, where that is exact."""
        return MappingProxyType({name: _value(p.value) for name, p in self._written.parameters.items()})

    def with_parameters(self, values: Mapping[Any, Any] | None = None, /, **named: Any) -> "Model":
        """The same model with other values; None takes a value away, which leaves the parameter a symbol."""
        declared, parameters = dict(self._layout.get("parameters", {})), dict(self._written.parameters)
        for key, value in {**(values or {}), **named}.items():
            if (name := str(key)) not in parameters:
                known = f"Use one of {', '.join(parameters):.200}" if parameters else "Declare it first"
                raise ModelError(
                    f"the model has no parameter {name!r}.{suggestion(name, parameters)} {known}."
                )
            given = dict(declared[name]) if isinstance(declared[name], dict) else {}
            given |= {"shape": list(parameters[name].shape)} if parameters[name].shape else {}
            given.pop("value", None)
            with located(f"parameter {name!r}"):
                given |= {} if value is None else {"value": plain(value)}
            parameters[name] = read_parameter(name, given | {"shape": list(parameters[name].shape)})
            declared[name] = given
        model, written = Model.__new__(Model), replace(self._written, parameters=parameters)
        changed = {
            name for name, parameter in parameters.items() if parameter is not self._written.parameters[name]
        }
        model._checks_densities = self._checks_densities
        with located(written.source):
            model._bind(self._layout | {"parameters": declared}, written, self.network, changed)
        return model

    def unroll(self, rows: int) -> "Model":
        """The static model of the first `rows` rows, which count from 0; a `prior` is row -1.

        Inputs, and rows that are "given", are input nodes. The parameters that a stationary start depends
        on become their values.

        >>> load("umbrella").unroll(2).nodes
        ('Rain[-1]', 'Rain[0]', 'Umbrella[0]', 'Rain[1]', 'Umbrella[1]')
        """
        with located(self.network.source):
            layout = unrolled(self.network, self._layout, rows)
        return Model(layout)

    def compile(
        self, observed: Names = None, *, threads: int | None = None, backend: str | None = None
    ) -> "Kernel":
        """The methods below, bound once. `observed` limits the nodes that are taken from the data."""
        names = None
        if observed is not None:
            from symbcpd.api.kernel import names_of

            names = names_of(observed)
        if (key := (names, threads, backend)) not in self._kernels:
            from symbcpd.api.kernel import Kernel

            self._kernels[key] = Kernel(self.network, observed=names, threads=threads, backend=backend)
        return self._kernels[key]

    loglik = _forwarded("loglik")
    filter = _forwarded("filter")
    smooth = _forwarded("smooth")
    viterbi = _forwarded("viterbi")
    predict = _forwarded("predict")
    gradient = _forwarded("gradient")
    pairwise = _forwarded("pairwise")
    sample_paths = _forwarded("sample_paths")
    sample = _forwarded("sample")
    query = _forwarded("query")
    explain = _forwarded("explain")

    def fit(self, data: Any, lengths: Any = None, **options: Any) -> "Fit":
        """Learn the tables and parameters from data, as a new model: see `api.fit.fit`."""
        from symbcpd.api.fit import fit

        return fit(self, data, lengths, **options)

    def recursions(self, observed: Names = None) -> Any:
        """The forward and backward recursions, as SymPy equations."""
        return self.compile(observed).recursions()

    def report(self, **options: Any) -> "Report":
        """Each node's CPD, UCPD, coefficient and divergence, and the recursions: see `api.report.report`."""
        from symbcpd.api.report import report

        return report(self, **options)

    def __getitem__(self, name: str) -> ModelNode:
        return ModelNode(self.network.node(name), self.network)

    def __iter__(self) -> Iterator[str]:
        return iter(self.network.nodes)

    def __len__(self) -> int:
        return len(self.network.nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and {"format": 1} | self._layout == {"format": 1} | other._layout

    def __hash__(self) -> int:
        return hash(self.nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._layout, self._written.source)

    def _repr_html_(self) -> str:
        from symbcpd.report.html import fragment
        from symbcpd.report.outline import outline

        return fragment(outline(self.network))

    def __repr__(self) -> str:
        title = f" {self.title!r}" if self.title else ""
        return f"<{'dynamic' if self.dynamic else 'static'} model{title}: {', '.join(self.nodes):.200}>"


def _value(array: np.ndarray | None) -> Any:
    if array is None or not array.ndim:
        return None if array is None else friendly(array[()])
    shown = (
        to_floats(array) if all(isinstance(friendly(entry), float) for entry in array.flat) else array.copy()
    )
    shown.flags.writeable = False
    return shown


def _has_density(network: graph.Network) -> bool:
    """Whether any CPD holds a `Density`: only then is the integrator worth its import."""
    cpds = (cpd for node in network.nodes.values() for _, cpd in node.cpds())
    return any(BOUND in row.expressions() for cpd in cpds for row in getattr(cpd, "distributions", ()))
