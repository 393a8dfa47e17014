"""`Kernel`: reads a user's data and options, asks `inference.dispatch`, and wraps the answer as a result."""

import os
import pathlib
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

import numpy as np

from symbcpd.api.arguments import Estimating, Inferring, Names, Querying, checked, names_of, optional, whole
from symbcpd.api.display import Description
from symbcpd.api.query import Beliefs, Explained, targets_of
from symbcpd.api.results import (
    EstimatedGradient,
    EstimatedPaths,
    Gradient,
    Path,
    Paths,
    Posterior,
    loglik_of,
    posterior_of,
)
from symbcpd.api.shortcuts import Shortcuts
from symbcpd.api.stream import Stream
from symbcpd.caching import cached_property
from symbcpd.errors import DataError, Error, LimitError, ModelError
from symbcpd.formats.data import DataReader, UndeclaredLikelihoods
from symbcpd.formats.evidence import EvidenceReader
from symbcpd.inference.core.description import Recursions
from symbcpd.inference.core.engine import ExactEngine, OnlineFilter
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.dispatch import Dispatcher, EstimateOptions, estimator_for, no_data
from symbcpd.inference.hybrid.options import DEFAULTS, options_of
from symbcpd.network.ancestry import guess_observed
from symbcpd.network.graph import Network
from symbcpd.network.likelihoods import LogLikelihoods as LogLikelihoods
from symbcpd.network.likelihoods import (
    given_as_likelihoods,
    weighed_by,
    with_likelihoods,
    without_likelihoods,
)
from symbcpd.network.observations import Observations
from symbcpd.progress import waiting

if TYPE_CHECKING:
    from symbcpd.inference.sampling.sampler import Sampler

Question = TypeVar("Question", bound=Callable[..., Any])

_BACKENDS = (None, "native", "numpy")
_MAX_PREDICTED = 10**7
_NO_OPTIONS = EstimateOptions()


def _taking_likelihoods(question: Question) -> Question:
    """Data that holds `LogLikelihoods` goes to a kernel that is compiled for them."""

    @wraps(question)
    def ask(self: "Kernel", data: Any, *args: Any, **options: Any) -> Any:
        try:
            return question(self, data, *args, **options)
        except UndeclaredLikelihoods:
            names = (*self._likelihoods, *given_as_likelihoods(data))
        if names not in self._variants:
            self._variants[names] = Kernel(*self._arguments, names)
        return question(self._variants[names], data, *args, **options)

    return cast(Question, ask)


@checked
class Kernel:
    """A model's inference for one choice of observed nodes, as `Model.compile` gives it.

    It keeps what it plans and compiles, so later calls only run. Below, y is the data and x a hidden node.
    The methods share these arguments:

    - `data`: a mapping from node to column, a data frame, or the path of a CSV or Parquet file. None and NaN
      are missing values, and are summed or integrated out. A finite node's column may be `LogLikelihoods`.
    - `lengths`: the number of steps in each sequence, if the rows hold several.
    - `exact`: compute in rationals. Parameters that have no value stay symbols in the result.
    - `method`: an approximate method to use even where there is an exact one: "grid", "particles"
      (Rao-Blackwellised), "bootstrap", "mixture" (the Gaussian-sum filter), "ekf" or "ukf" (the extended and
      unscented Kalman filters). By default it is the one given to `compile`; with none, a model with no exact
      recursion gets the grid, or failing that particles. The result's `guarantee` is then "estimated".
    - `particles`: how many. It asks for a particle filter.
    - `components`: how many Gaussians to keep for each finite state. It asks for the Gaussian-sum filter.
    - `seed`: a whole number or a NumPy Generator. The same seed gives the same result.
    """

    def __init__(
        self,
        network: Network,
        observed: Names = None,
        threads: int | None = None,
        backend: str | None = None,
        method: str | None = None,
        likelihoods: Names = None,
    ) -> None:
        network.check_ground("kernel for filters, explanations or exports")
        if backend not in _BACKENDS:
            raise Error(
                f"there is no backend {backend!r:.80}. Choose 'native' or 'numpy', or pass exact=True."
            )
        self.observed, self._likelihoods = names_of(observed), names_of(likelihoods) or ()
        self._arguments = network, self.observed, threads, backend, method
        self._variants: dict[tuple[str, ...], Kernel] = {}
        self.network = network = with_likelihoods(network, self._likelihoods)
        self._inputs = sum(node.input for node in network.nodes.values())
        self._settings = Settings(backend, optional(threads, "threads", 1), tiered=backend is None)
        self._reader = DataReader(network, self.observed)
        self._engines = Dispatcher(network, self._settings)
        self._sampler: Sampler | None = None
        self._method = _checked({"method": method}).method
        self._shortcut = Shortcuts(self._reader, self._engines).ask if method is None else lambda *_: None

    @_taking_likelihoods
    def loglik(self, data: Any, lengths: Any = None, **options: Unpack[Inferring]) -> Any:
        """The log-likelihood log p(y_1..T), summed over sequences; -inf if the data is impossible.

        The result is a float with a `guarantee`, a `stderr` and each sequence's `logliks`; or with
        `exact=True` a SymPy expression.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").compile().loglik({"Umbrella": ["yes", "yes"]}, exact=True)
        log(703/2000)
        """
        if lengths is None and not options and (known := self._shortcut("loglik", data)) is not None:
            return known
        rows = self._reader.read(data, lengths)
        if self._inputs and self.observed is None and len(rows.columns) == self._inputs:
            raise DataError(
                f"the data has columns only for the inputs ({', '.join(rows.columns):.200}), so nothing "
                "in it has a likelihood. Name a column after each node that it observes."
            )
        chosen, is_static = self._options(options), not self.network.dynamic
        _, answer = self._engines.ask(lambda engine: engine.loglik(rows), rows, chosen, is_static)
        return loglik_of(answer, len(rows.lengths))

    @_taking_likelihoods
    def filter(
        self, data: Any, lengths: Any = None, *, nodes: Names = None, **options: Unpack[Inferring]
    ) -> Posterior:
        """The filtering distribution p(x_t | y_1..t) of each hidden node, in each step t.

        The result maps a finite node to its `probabilities`, of shape (steps, states), and any other to its
        `mean`, `sd` and `cov`. An observed finite or linear-Gaussian node is included if it has missing
        values. `nodes` asks for those nodes alone, which can be faster.

        >>> import symbcpd as sc
        >>> kernel = sc.load("umbrella").compile()
        >>> kernel.filter({"Umbrella": ["yes", "yes"]}, exact=True)["Rain"].probabilities[:, 0]
        array([9/11, 621/703], dtype=object)
        """
        if lengths is nodes is None and not options and (known := self._shortcut("filter", data)) is not None:
            return known
        rows, names = self._reader.read(data, lengths), names_of(nodes)
        found = self._engines.ask(lambda engine: engine.filter(rows, names), rows, self._options(options))
        return posterior_of(self.network, *found, rows)

    @_taking_likelihoods
    def smooth(
        self,
        data: Any,
        lengths: Any = None,
        *,
        lag: int | None = None,
        nodes: Names = None,
        **options: Unpack[Inferring],
    ) -> Posterior:
        """The smoothing distribution p(x_t | y_1..T); or with a `lag`, the fixed-lag p(x_t | y_1..t+lag).

        `nodes` and the result are as in `filter`.

        >>> import symbcpd as sc
        >>> kernel = sc.load("umbrella").compile()
        >>> kernel.smooth({"Umbrella": ["yes", "yes"]})["Rain"].probabilities[:, 0].round(3)
        array([0.883, 0.883])
        """
        is_plain = lengths is nodes is lag is None and not options
        if is_plain and (known := self._shortcut("smooth", data)) is not None:
            return known
        rows, names, lag = self._reader.read(data, lengths), names_of(nodes), optional(lag, "lag", 0)
        found = self._engines.ask(
            lambda engine: engine.smooth(rows, names, lag), rows, self._options(options)
        )
        return posterior_of(self.network, *found, rows)

    @_taking_likelihoods
    def viterbi(self, data: Any, lengths: Any = None, *, exact: bool = False) -> Path:
        """The joint path x_1..T of all hidden nodes that maximises p(x_1..T, y_1..T).

        The result maps each node to an array of its states, and has the log of that maximum as `log_joint`.
        The path includes the missing values of nodes that are parents. Other missing values, and the state
        before the first step, are summed out. The path of a Gaussian node is its smoothed mean.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").compile().viterbi({"Umbrella": ["yes", "yes", "no"]})["Rain"].tolist()
        ['yes', 'yes', 'no']
        """
        if lengths is None and not exact and (known := self._shortcut("viterbi", data)) is not None:
            return known
        engine, rows = self._exact_engine(data, lengths, exact)
        return Path(self.network, engine.name, engine.viterbi(rows), rows)

    @_taking_likelihoods
    def predict(
        self,
        data: Any,
        lengths: Any = None,
        *,
        steps: int = 1,
        inputs: Any = None,
        **options: Unpack[Inferring],
    ) -> Posterior:
        """The forecast p(x_T+k | y_1..T) of each node, observed or hidden, for k = 1..`steps`.

        The result is as in `filter`, with `steps` rows for each sequence in turn. A node whose moments have
        no closed form is left out of an exact forecast. `inputs` gives the input nodes' values in those rows.

        >>> import symbcpd as sc
        >>> kernel = sc.load("umbrella").compile()
        >>> kernel.predict({"Umbrella": ["yes"]}, steps=2)["Rain"].probabilities[:, 0].round(3)
        array([0.627, 0.551])
        """
        (rows, table), steps = self._reader.read_table(data, lengths), whole(steps, "steps", 1)
        if steps * len(rows.lengths) > _MAX_PREDICTED:
            raise LimitError(
                f"that is more than {_MAX_PREDICTED:,} rows to predict, the limit. Use fewer `steps`."
            )
        future = dict(self._reader.read_inputs(inputs, steps, rows, table).columns)
        found = self._engines.ask(
            lambda engine: engine.predict(rows, steps, future), rows, self._options(options)
        )
        return posterior_of(self.network, *found, rows.future(steps))

    @_taking_likelihoods
    def pairwise(
        self, data: Any, lengths: Any = None, *, nodes: Names = None, exact: bool = False
    ) -> Posterior:
        """The two-slice posterior p(x_t, x_t+1 | y_1..T) of each hidden node, or of each of `nodes`.

        A sequence of T steps gives T - 1 rows. A finite node has `probabilities[t, i, j]`, of state i
        followed by state j. A Gaussian node has the moments of the stacked vector (x_t, x_t+1).

        >>> import symbcpd as sc
        >>> kernel = sc.load("umbrella").compile()
        >>> kernel.pairwise({"Umbrella": ["yes", "yes"]})["Rain"].probabilities.round(2)
        array([[[0.81, 0.08],
                [0.08, 0.04]]])
        """
        engine, rows = self._exact_engine(data, lengths, exact)
        return Posterior(self.network, engine.name, engine.pairwise(rows, names_of(nodes)), rows.pairs())

    @_taking_likelihoods
    def sample_paths(
        self,
        data: Any,
        count: int = 1,
        lengths: Any = None,
        *,
        seed: int | None = None,
        particles: int | None = None,
    ) -> Paths:
        """`count` draws from the joint posterior p(x_1..T | y_1..T), by forward filtering, backward sampling.

        The result maps each hidden node to an array of shape (count, steps).

        >>> import symbcpd as sc
        >>> sc.load("umbrella").compile().sample_paths({"Umbrella": ["yes", "no"]}, 5, seed=0)["Rain"].shape
        (5, 2)
        """
        rows, count = self._reader.read(data, lengths), whole(count, "count", 1)
        seed, particles = optional(seed, "seed", 0), optional(particles, "particles", 2)
        name, answer = self._engines.sample_paths(rows, count, seed, particles)
        return (EstimatedPaths if answer.accuracy else Paths)(self.network, name, answer, rows)

    @_taking_likelihoods
    def gradient(self, data: Any, lengths: Any = None, *, method: str | None = None) -> Gradient:
        """The score d log p(y_1..T) / d theta for each declared parameter theta, without finite differences.

        The result maps each parameter to a float, or to an array of its shape, and also has the `loglik`.
        With `method` "ekf" or "ukf", it is the derivative of that filter's estimate.

        >>> import symbcpd as sc
        >>> round(sc.load("umbrella").compile().gradient({"Umbrella": ["yes", "yes"]})["stay"], 6)  # 49/70.3
        0.697013
        """
        rows = self._reader.read(data, lengths)
        name, answer = self._engines.gradient(rows, self._method if method is None else method)
        return (EstimatedGradient if answer.accuracy else Gradient)(self.network, name, answer, rows)

    def sample(
        self, steps: int, *, seed: Any = None, sequences: int = 1, inputs: Any = None
    ) -> dict[str, np.ndarray]:
        """Simulate every node for `steps` steps in each of `sequences`, by ancestral sampling.

        The result maps each node to a column, so it is itself data; with several sequences it has a column
        "sequence". `inputs` gives the input nodes' values, and the first steps of "given" nodes.

        >>> import symbcpd as sc
        >>> sorted(set(sc.load("umbrella").compile().sample(100, seed=0)["Rain"]))
        ['no', 'yes']
        """
        from symbcpd.api.sampling import sample
        from symbcpd.inference.sampling.sampler import Sampler

        steps, sequences = whole(steps, "steps", 1), whole(sequences, "sequences", 1)
        self._sampler = self._sampler or Sampler(
            without_likelihoods(self.network), self._settings.backend, self._settings.threads
        )
        return sample(self._sampler, steps, sequences, seed, inputs)

    def query(self, nodes: Any = None, evidence: Any = None, **options: Unpack[Querying]) -> Beliefs:
        """In a static model, the posterior p(x | evidence) of each of `nodes`; by default, of all not given.

        A tuple of names among `nodes` asks for their joint. `evidence` maps nodes to values, or is data with
        one case in each row. `soft` maps finite nodes to a likelihood for each state. With `nodes=[]` there
        is only the `loglik`, which is -inf for impossible evidence; otherwise such evidence is an error.

        `method` is by default the first that can answer of "elimination" and "mixtures", which are exact,
        "quadrature", and "importance", which takes `samples` and `seed`. The last four options tune "loopy"
        belief propagation, which runs only when named.

        >>> import symbcpd as sc
        >>> days = sc.load("umbrella").unroll(2).compile()
        >>> days.query("Rain[0]", {"Umbrella[1]": "yes"}, exact=True)["Rain[0]"].probabilities
        array([69/110, 41/110], dtype=object)
        """
        tuning: dict[str, Any] = dict(options)
        soft, exact = tuning.pop("soft", None), tuning.pop("exact", False)
        chosen = options_of(tuning.pop("method", None), **tuning) if tuning else DEFAULTS
        given = self._evidence.read(evidence, soft, exact)
        return Beliefs(self.network, *self._engines.query(targets_of(nodes), given, exact, chosen), given)

    def explain(self, evidence: Any = None, *, soft: Any = None, exact: bool = False) -> Explained:
        """In a static model, the most probable explanation: the joint state x maximising p(x, evidence).

        It covers all finite nodes that are not given. `evidence` and `soft` are as in `query`.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").unroll(1).compile().explain({"Umbrella[0]": "yes"})["Rain[0]"]
        'yes'
        """
        given = self._evidence.read(evidence, soft, exact)
        return Explained(self.network, *self._engines.explain(given, exact), given)

    def stream(self, lag: int = 0, **options: Unpack[Estimating]) -> Stream:
        """An online filter; with a `lag`, a fixed-lag smoother that is so many steps late. See `Stream`."""
        lag, chosen = whole(lag, "lag", 0), self._options(options)

        def start(observed: tuple[str, ...]) -> tuple[str, OnlineFilter]:
            rows = no_data(observed, frozenset(observed))  # any value to come may be missing
            return self._engines.ask(lambda engine: engine.stream(lag), rows, chosen)

        return Stream(self.network, self._reader, start, lag)

    @waiting("Deriving")
    def recursions(self) -> Recursions:
        """The `forward` and `backward` recursions that run, as SymPy equations.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").compile().recursions().forward.rhs
        P(Umbrella | Rain)*Sum(alpha(t - 1, Rain[t-1])*P(Rain | Rain[t-1]), (Rain[t-1], 0, 1))
        """
        observed = self._assumed_observed()
        return self._engines.exact_engine(observed).recursions(DataReader(self.network, observed).read)

    @property
    @waiting("Planning")
    def plan(self) -> str:
        """What will run, as text: the method and its cost. In a static model, for a query of all nodes.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").compile().plan.splitlines()[0]
        'method      forward-backward (exact)'
        """
        return Description(self._engines.describe(self._assumed_observed(), self._method))

    def export(
        self,
        target: str,
        folder: str | os.PathLike[str],
        *,
        name: str | None = None,
        functions: Names = None,
        dtype: Any = "float64",
    ) -> list[pathlib.Path]:
        """Write the recursions into `folder` as standalone source, and return the files' paths.

        `target` names a language, such as "c" or "numpy"; `symbcpd export --help` lists them all.
        `name` is that of the files and functions, by default the model's. `functions` lists those to
        write, such as `["step"]`; by default, all. `dtype` is "float64" or "float32".
        """
        from symbcpd.export.files import export, name_of
        from symbcpd.export.recursions import recursions_library

        library = partial(recursions_library, self.network, self._assumed_observed(), self._method)
        name = name_of(self.network) if name is None else name
        return export(library, target, folder, name, functions, dtype)

    def _options(self, given: Any) -> EstimateOptions:
        is_open = self._method is not None and given.get("method") is None
        return _checked(given | {"method": self._method} if is_open else given)

    def _exact_engine(self, data: Any, lengths: Any, exact: bool = False) -> tuple[ExactEngine, Observations]:
        rows = self._reader.read(data, lengths)
        return self._engines.exact_engine(tuple(rows.columns), rows.incomplete, exact), rows

    @cached_property
    def _evidence(self) -> EvidenceReader:
        if self.network.dynamic:
            raise ModelError(
                "the model is dynamic, and this question is for static ones. Ask it of `model.unroll(T)`, "
                "or use `filter`, `smooth` or `viterbi`."
            )
        return EvidenceReader(self.network, self._reader, self.observed)

    def _assumed_observed(self) -> tuple[str, ...]:
        """The observed nodes, for questions that come without data."""
        if self.observed is None and not self._likelihoods:
            return guess_observed(self.network)
        listed = {*(self.observed or ())}.difference(self._likelihoods)
        return tuple(
            name for name, x in self.network.nodes.items() if x.input or name in listed or weighed_by(x)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (*self._arguments, self._likelihoods)

    def __repr__(self) -> str:
        observed = "the data's columns" if self.observed is None else ", ".join(self.observed) or "nothing"
        return f"<Kernel of {', '.join(self.network.nodes):.200}, observing {observed:.200}>"

    def _repr_markdown_(self) -> str:
        try:
            plan = self.plan
        except Error as error:
            plan = f"There is no plan yet: {error}"
        return f"```text\n{self!r}\n\n{plan}\n```"


def _checked(given: Estimating) -> EstimateOptions:
    options = EstimateOptions(**given) if given else _NO_OPTIONS
    if options.is_default:
        return options
    if options.exact:
        asked = next(name for name in ("method", "particles", "components") if given.get(name) is not None)
        raise Error(f"`{asked}` asks for an estimate, and exact=True for none. Leave one of them out.")
    particles = optional(options.particles, "particles", 2)
    components = optional(options.components, "components", 1)
    estimator_for(options)  # so that a stream refuses a wrong choice before its first step
    return options._replace(particles=particles, components=components)
