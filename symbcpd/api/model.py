"""`load` and `Model`. Inference is done by `Model.compile`'s kernel, to which its methods delegate."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from symbcpd.api.arguments import Compiling, Inferring, Names, Querying, checked, names_of
from symbcpd.api.node import ModelNode
from symbcpd.caching import cached_property
from symbcpd.errors import ModelError, located
from symbcpd.formats.models import example_paths, model_text, read_layout
from symbcpd.garbage import collection_paused
from symbcpd.network import graph
from symbcpd.network.constraints import bound
from symbcpd.network.layout import Layout, plain, plain_layout
from symbcpd.network.reading import read_network, read_parameter
from symbcpd.network.tabulate import to_floats
from symbcpd.network.unrolling import unrolled
from symbcpd.network.variables import friendly
from symbcpd.progress import waiting
from symbcpd.symbolic.reader import suggestion

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from symbcpd.api.divergence import Divergence
    from symbcpd.api.fit import Fit
    from symbcpd.api.kernel import Kernel
    from symbcpd.api.query import Beliefs, Explained
    from symbcpd.api.report import Report
    from symbcpd.api.results import Gradient, Path, Paths, Posterior
    from symbcpd.inference.core.description import Recursions


_DEFAULT_KERNEL = (None,) * 5
_COMPILING = frozenset(Compiling.__annotations__)


class _Inferring(Inferring, Compiling):
    pass


class _Querying(Querying, Compiling):
    pass


_VARIANTS_WORTH_A_SWEEP = 8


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
class Model:
    """A static or dynamic Bayesian network. It never changes: `with_parameters` gives a new one.

    Each method of inference calls that of `compile(observed, threads=threads, backend=backend)`, and `Kernel`
    describes them and their arguments. Each row of `data` is a time step, or in a static model a case.
    `observed` names the nodes to take from the data; by default, all that it has columns for.
    """

    _variants = 0
    _deferred: Any = None

    def __new__(cls, layout: Any = (), *_: Any, **__: Any) -> "Model":
        if not isinstance(layout, dict) or "plates" not in layout:
            return super().__new__(cls)
        from symbcpd.api.plates.model import PlateModel

        return super().__new__(PlateModel)

    def __init__(self, layout: Layout, source: str = "", check_densities: bool = True) -> None:
        """For the package's own use, on a layout as read from a file. Users call `load` or `from_dict`."""
        self._checks_densities = check_densities
        with located(source), waiting("Reading the model"), collection_paused():
            self._bind(layout, read_network(layout, source))

    def _bind(self, layout: Layout, written: graph.Network, *earlier: Any) -> None:
        """Check the parameters' values. `earlier` is a checked network and the names that differ from it."""
        self._layout, self._written = layout, written
        self._kernels: dict[Any, Kernel] = {}
        self.network = bound(written, *earlier)
        if self._checks_densities and self.network.has_densities:
            from symbcpd.divergence.densities import check_network  # only a `Density` is worth its import

            check_network(self.network)

    @classmethod
    def from_dict(cls, layout: Mapping[str, Any]) -> "Model":
        """A model from the layout of a file; values may also be SymPy expressions and NumPy arrays.

        >>> import sympy as sp
        >>> x = sp.Symbol("X")
        >>> Model.from_dict({"nodes": {"X": {"cpd": sp.exp(-abs(x)) / 2}}})["X"].cpd
        exp(-Abs(X))/2
        """
        return cls(plain_layout(layout))

    def to_dict(self) -> Layout:
        """The layout that `from_dict` takes, with decimals as `Decimal` and formulas as text."""
        return copy.deepcopy(self._layout)

    @waiting("Writing")
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a TOML file that loads as the same model, or a .bif file. It appears whole or not at all."""
        from symbcpd.formats.output import replacing

        text = model_text(self._layout, self.network, os.fspath(path))
        with replacing(path, "model") as file:
            file.write(text.encode())

    @property
    def title(self) -> str:
        """The file's `title`, or an empty string."""
        return self.network.title

    @property
    def dynamic(self) -> bool:
        """Whether any node has a lagged parent, is `static`, or uses the step number."""
        return self.network.dynamic

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes' names. `model[name]` gives a `ModelNode`."""
        return tuple(self.network.declared)

    @cached_property
    def parameters(self) -> Mapping[str, Any]:
        """Each parameter's value, or None if it has none. Values that floats hold exactly are floats."""
        return MappingProxyType({name: _value(p.value) for name, p in self._written.parameters.items()})

    def with_parameters(self, values: Mapping[Any, Any] | None = None, /, **named: Any) -> "Model":
        """The same model with other values; None takes a value away, which leaves the parameter a symbol."""
        changes = {**(values or {}), **named}
        self._variants += 1
        if (
            self._variants > _VARIANTS_WORTH_A_SWEEP
            and self._sweep
            and (point := self._sweep.point(changes)) is not None
        ):
            model = Model.__new__(Model)
            model._deferred = self, point, tuple(changes)
            return model
        return self._changed(changes)

    @cached_property
    def _sweep(self) -> Any:
        if not self.dynamic or all(node.states or node.input for node in self.network.nodes.values()):
            return None
        from symbcpd.api.sweeps import Sweep

        return Sweep(self.network)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """A model that a `Sweep` has checked is built only when it is needed."""
            if (
                name not in ("network", "_layout", "_written", "_kernels", "_checks_densities")
                or not self._deferred
            ):
                return object.__getattribute__(self, name)
            origin, point, names = self._deferred
            self.__dict__ |= vars(origin._changed(origin._sweep.changes(point, names)))
            return self.__dict__[name]

    def _changed(self, changes: Mapping[Any, Any]) -> "Model":
        declared, parameters = dict(self._layout.get("parameters", {})), dict(self._written.parameters)
        for key, value in changes.items():
            if (name := str(key)) not in parameters:
                known = f"Use one of {', '.join(parameters):.200}" if parameters else "Declare it first"
                advice = f"{suggestion(name, parameters)} {known}."
                raise ModelError(f"the model has no parameter {name!r}.{advice}")
            given = dict(declared[name]) if isinstance(declared[name], dict) else {}
            given |= {"shape": list(parameters[name].shape)} if parameters[name].shape else {}
            given.pop("value", None)
            with located(f"parameter {name!r}"):
                given |= {} if value is None else {"value": plain(value)}
            parameters[name] = read_parameter(name, given | {"shape": list(parameters[name].shape)})
            declared[name] = given
        model, written = Model.__new__(Model), replace(self._written, parameters=parameters)
        model._checks_densities = self._checks_densities
        with located(written.source):
            model._bind(self._layout | {"parameters": declared}, written, self.network, {*map(str, changes)})
        return model

    @waiting("Unrolling")
    def unroll(self, rows: int) -> "Model":
        """The static model of the first `rows` steps, which count from 0; a `prior` is step -1.

        Inputs, and steps that are "given", are input nodes. The parameters that a stationary start depends
        on become their values.

        >>> load("umbrella").unroll(2).nodes
        ('Rain[-1]', 'Rain[0]', 'Umbrella[0]', 'Rain[1]', 'Umbrella[1]')
        """
        with located(self.network.source):
            layout = unrolled(self.network, self._layout, rows)
        return Model(layout)

    def compile(
        self,
        observed: Names = None,
        *,
        threads: int | None = None,
        backend: str | None = None,
        method: str | None = None,
        likelihoods: Names = None,
    ) -> "Kernel":
        """A `Kernel`: the methods of inference for one choice of `observed` nodes, with streams and export.

        `backend` is "native" for machine code or "numpy"; by default a small job starts on NumPy, and all
        else is compiled. A large job is shared among `threads`, by default one for each core. `method`, such
        as "ekf", is an approximate method for all its questions and its export. `likelihoods` names the
        finite nodes whose columns are `LogLikelihoods`, which a stream or an export must know beforehand.
        """
        if (
            key := (names_of(observed), threads, backend, method, names_of(likelihoods))
        ) not in self._kernels:
            with collection_paused():
                from symbcpd.api.kernel import Kernel

            self._kernels[key] = Kernel(self.network, *key)
        return self._kernels[key]

    def _ask(self, question: str, *args: Any, **options: Any) -> Any:
        """Call a method of the kernel that the `Compiling` keywords among `options` choose."""
        kernel = self._kernels.get(_DEFAULT_KERNEL)
        if kernel is None or not _COMPILING.isdisjoint(options):
            kernel = self.compile(**{name: options.pop(name) for name in _COMPILING.intersection(options)})
        return getattr(kernel, question)(*args, **options)

    def loglik(self, data: Any, lengths: Any = None, **options: Unpack[_Inferring]) -> Any:
        """log p(data), summed over sequences: a float with a `guarantee` and a `stderr`, or a formula."""
        if self._deferred and lengths is None and not options:
            origin, point, _ = self._deferred
            if (known := origin._sweep.loglik(point, data, self.compile)) is not None:
                return known
        return self._ask("loglik", data, lengths, **options)

    def filter(
        self, data: Any, lengths: Any = None, *, nodes: Names = None, **options: Unpack[_Inferring]
    ) -> "Posterior":
        """p(x_t | y_1..t) for each hidden node x and step t; `nodes` asks for some alone."""
        return self._ask("filter", data, lengths, nodes=nodes, **options)

    def smooth(
        self,
        data: Any,
        lengths: Any = None,
        *,
        lag: int | None = None,
        nodes: Names = None,
        **options: Unpack[_Inferring],
    ) -> "Posterior":
        """p(x_t | y_1..T) for each hidden node x and step t; with a `lag`, p(x_t | y_1..t+lag)."""
        return self._ask("smooth", data, lengths, lag=lag, nodes=nodes, **options)

    def viterbi(
        self, data: Any, lengths: Any = None, *, exact: bool = False, **options: Unpack[Compiling]
    ) -> "Path":
        """The most probable joint path of the hidden nodes, with its `log_joint`."""
        return self.compile(**options).viterbi(data, lengths, exact=exact)

    def predict(
        self,
        data: Any,
        lengths: Any = None,
        *,
        steps: int = 1,
        inputs: Any = None,
        **options: Unpack[_Inferring],
    ) -> "Posterior":
        """Each node's distribution in the `steps` after each sequence, given the `inputs` of those steps."""
        return self._ask("predict", data, lengths, steps=steps, inputs=inputs, **options)

    def gradient(
        self, data: Any, lengths: Any = None, *, method: str | None = None, **options: Unpack[Compiling]
    ) -> "Gradient":
        """The derivative of the log-likelihood in each declared parameter."""
        return self.compile(**options).gradient(data, lengths, method=method)

    def pairwise(
        self,
        data: Any,
        lengths: Any = None,
        *,
        nodes: Names = None,
        exact: bool = False,
        **options: Unpack[Compiling],
    ) -> "Posterior":
        """p(x_t, x_t+1 | y_1..T) for each hidden node x: `probabilities[t, i, j]`, or joint moments."""
        return self.compile(**options).pairwise(data, lengths, nodes=nodes, exact=exact)

    def sample_paths(
        self,
        data: Any,
        count: int = 1,
        lengths: Any = None,
        *,
        seed: int | None = None,
        particles: int | None = None,
        **options: Unpack[Compiling],
    ) -> "Paths":
        """`count` joint paths of the hidden nodes, drawn from their posterior."""
        return self.compile(**options).sample_paths(data, count, lengths, seed=seed, particles=particles)

    def sample(
        self,
        steps: int,
        *,
        seed: Any = None,
        sequences: int = 1,
        inputs: Any = None,
        **options: Unpack[Compiling],
    ) -> dict[str, np.ndarray]:
        """Simulate every node for `steps` steps, or cases, in each of `sequences`. The result is data."""
        return self.compile(**options).sample(steps, seed=seed, sequences=sequences, inputs=inputs)

    def query(self, nodes: Any = None, evidence: Any = None, **options: Unpack[_Querying]) -> "Beliefs":
        """In a static model, the posterior of each of `nodes`, given `evidence`. See `Kernel.query`."""
        return self._ask("query", nodes, evidence, **options)

    def mutual_information(
        self,
        x: Iterable[str] | str,
        y: Iterable[str] | str,
        evidence: Any = None,
        digits: int = 30,
        certify: bool = False,
        *,
        method: str = "arb",
        seconds: float = 60,
        unit: str = "nats",
    ) -> "Divergence":
        """In a static model, what `x` and `y` tell of each other, given `evidence`. Each is a node or a list.

        It is the KL divergence of their joint posterior from the product of its marginals, and the options
        and the result are `kl`'s.

        >>> load("umbrella").unroll(1).mutual_information("Rain[0]", "Umbrella[0]", digits=5).text
        '0.27540'
        """
        from symbcpd.api.divergence import PrecisionRequest, mutual_information

        return mutual_information(
            self, x, y, evidence, PrecisionRequest.of(digits, certify, method, seconds), unit
        )

    def explain(
        self, evidence: Any = None, *, soft: Any = None, exact: bool = False, **options: Unpack[Compiling]
    ) -> "Explained":
        """In a static model, the most probable joint state of all finite nodes that are not given."""
        return self.compile(**options).explain(evidence, soft=soft, exact=exact)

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
        **options: Unpack[Compiling],
    ) -> "Fit":
        """Find the maximum-likelihood values of the declared parameters, and of the tables of numbers.

        `fixed` lists parameters, nodes, or tables such as "S.initial", to leave as they are. The model's own
        values are one starting point, and `restarts` more are drawn from the data. `prior` adds that many
        pseudo-counts to each row of probabilities, spread as the model's own row is. Each start gets up to
        `iterations` of EM or BFGS, until the gain still to come is below `tolerance`. `executor` shares out
        the work. Where no recursion is exact, the likelihood is estimated, with so many `particles`; or with
        `method` "ekf" or "ukf", by that filter.

        >>> coin = Model.from_dict({"nodes": {"Side": {"states": ["heads", "tails"], "cpd": [0.5, 0.5]}}})
        >>> coin.fit({"Side": ["heads", "tails", "heads", "heads"]}, backend="numpy").values
        {'Side.cpd': array([0.75, 0.25])}
        """
        with collection_paused():
            from symbcpd.api.fit import FitOptions, fit

        self.compile(**options)  # checks them
        given = FitOptions(names_of(fixed) or (), restarts, prior, iterations, tolerance, seed, particles)
        return fit(self, data, lengths, replace(given, executor=executor, method=method), options)

    def recursions(self, observed: Names = None) -> "Recursions":
        """The forward and backward recursions, as SymPy equations."""
        return self.compile(observed).recursions()

    def report(
        self,
        *,
        digits: int = 30,
        width: Any = None,
        scale: str = "peak",
        coefficient: Any = None,
        nodes: Names = None,
        given: Mapping[str, Any] | None = None,
        rows: int | None = 16,
        certify: bool = False,
        max_kl: Any = None,
        tolerance: Any = 1e-16,
        max_error: Any = None,
        min_probability: Any = 1e-6,
        steps: int | None = None,
        show: Names = None,
        observed: Names = None,
        data: Any = None,
        seconds: float = 60,
        executor: "Executor | None" = None,
    ) -> "Report":
        """Each node's error and whether its width is safe; then its CPD, UCPD, coefficient and divergence.

        `width`, `scale` and `coefficient` are as for `unify`; a list of widths is a sweep, which `executor`
        shares out. `given` maps a parent to a value, or a list of them, at which to take divergences;
        continuous parents otherwise get three typical values. At most `rows` rows of a CPD are shown.
        `max_kl` asks for the widest bump that keeps all divergences under it. A width is safe if its leak is
        within `tolerance`. Posteriors are bounded for evidence of at least `min_probability`, in `steps` of a
        dynamic model, and `max_error` asks for the widest bump that keeps them within it. `show` adds
        "proofs" with their steps, "recursions" or "fitting". `data` is filtered and smoothed. `seconds` is
        the time allowed for each figure.
        """
        from symbcpd.api.report import ReportOptions, report

        chosen = ReportOptions(digits, width, scale, coefficient, given or {}, rows, certify, max_kl, seconds)
        chosen = replace(chosen, tolerance=tolerance, max_error=max_error, min_probability=min_probability)
        chosen = replace(chosen, steps=steps, show=names_of(show) or ())
        return report(self, chosen, nodes, observed, data, executor)

    def __getitem__(self, name: str) -> ModelNode:
        node = self.network.node(name)
        written = (each for each in node.parents if each.name in self.network.declared)
        parents = tuple(each.label for each in written if not (node.static and each.lag))
        states = node.shown_states or None
        return ModelNode(self.network, node.name, parents, states, node.kind, node.size, node.input)

    def __iter__(self) -> Iterator[str]:
        return iter(self.network.declared)

    def __len__(self) -> int:
        return len(self.network.declared)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and {"format": 1} | self._layout == {"format": 1} | other._layout

    def __hash__(self) -> int:
        return hash(self.nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._layout, self._written.source)

    def _repr_html_(self) -> str:
        from symbcpd.report.diagrams import outline
        from symbcpd.report.html import fragment

        return fragment(outline(self.network))

    def __repr__(self) -> str:
        title = f" {self.title!r}" if self.title else ""
        return f"<{'dynamic' if self.dynamic else 'static'} model{title}: {', '.join(self.nodes):.200}>"


def _value(array: np.ndarray | None) -> Any:
    """A parameter's value for users: floats where they lose nothing, and never a writable array."""
    if array is None or not array.ndim:
        return None if array is None else friendly(array[()])
    is_lossless = all(isinstance(friendly(entry), float) for entry in array.flat)
    shown = to_floats(array) if is_lossless else array.copy()
    shown.flags.writeable = False
    return shown
