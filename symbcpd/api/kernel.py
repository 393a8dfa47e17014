"""A model's inference, bound once to a choice of observed nodes."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from symbcpd.api.arguments import checked
from symbcpd.api.estimates import Approximation, EstimatedPaths, loglik_of, posterior_of
from symbcpd.api.query import Beliefs, Explained, Queries
from symbcpd.api.results import Gradient, Path, Paths, Posterior, as_loglik
from symbcpd.api.shortcuts import Shortcuts
from symbcpd.api.stream import Stream
from symbcpd.caching import cached_property
from symbcpd.errors import DataError, Error, LimitError
from symbcpd.formats.data import DataReader
from symbcpd.inference.core.missing import UnsummableMissingValue
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.core.questions import Question
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Settings, total_of
from symbcpd.inference.discrete.equations import Recursions
from symbcpd.inference.dispatch import Methods
from symbcpd.inference.hybrid.choice import DEFAULTS, options_of
from symbcpd.network.ancestry import guess_observed
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

if TYPE_CHECKING:
    from symbcpd.inference.sampling.sampler import Sampler

Names = Iterable[str] | str | None

_BACKENDS = (None, "native", "numpy")
_MAX_PREDICTED = 10**7


@checked
class Kernel:
    """The recursions of one network. It keeps what it plans and compiles, so later calls only run.

    `observed` names the nodes to take from the data; by default, all that it has columns for. `backend` is
    "native" for compiled vector code or "numpy" for its twin; by default, a small job's first calls use
    NumPy and all else is compiled. A large job's sequences are shared among `threads`, by default one a core.

    Each method takes data in any form, with `lengths` to cut its rows into sequences. With `exact=True` it
    computes in rationals, and gives formulas in the parameters that have no value.

    Where there is no exact recursion a grid or a particle filter runs, and the result's `guarantee` is
    "estimated". The `options` of `Approximation`, such as `particles` and `method`, choose and steer it.
    """

    def __init__(
        self, network: Network, observed: Names = None, threads: int | None = None, backend: str | None = None
    ) -> None:
        if backend not in _BACKENDS:
            raise Error(
                f"there is no backend {backend!r:.80}. Choose 'native' or 'numpy', or pass exact=True."
            )
        self.network = network
        self._inputs = sum(node.input for node in network.nodes.values())
        self.observed = names_of(observed)
        self._settings = Settings(backend, None if threads is None else whole(threads, "threads", 1))
        self._reader = DataReader(network, self.observed)
        self._method = Methods(network, self._settings)
        self._again = Shortcuts(self._reader, self._method).ask

    def _read(self, data: Any, lengths: Any, exact: bool = False) -> tuple[Any, Observations]:
        rows = self._reader.read(data, lengths)
        return self._method(tuple(rows.columns), exact, rows.incomplete), rows

    def _ask(
        self, question: str, rows: Observations, exact: bool, options: Approximation, *arguments: Any
    ) -> tuple[str, Any]:
        """The name of the method that suits these rows, and its answer."""
        observed = tuple(rows.columns)
        if not (options and _asks_to_estimate(options, exact)):
            try:
                method = self._method(observed, exact, rows.incomplete)
                return method.name, getattr(method, question)(*arguments)
            except (NoExactRecursion, UnsummableMissingValue):
                if question == "loglik" and not self.network.dynamic:
                    with suppress(NoExactRecursion, UnsummableMissingValue, LimitError):
                        cases = self.query([], rows, exact=exact, method="mixtures")
                        return cases.method, total_of(cases.loglik)
                    from symbcpd.api.sampling import generator

                    if not exact and (found := self._method.integrated(rows, generator(options.get("seed")))):
                        return found
                if exact:
                    raise
        return self._estimate(question, observed, rows.incomplete, options, *arguments)

    def _estimate(
        self,
        question: str,
        observed: tuple[str, ...],
        incomplete: frozenset[str],
        options: Approximation,
        *arguments: Any,
    ) -> tuple[str, Any]:
        from symbcpd.api.sampling import generator

        particles, components = options.get("particles"), options.get("components")
        components = None if components is None else whole(components, "components", 1)
        particles = None if particles is None else whole(particles, "particles", 2)
        rng, name = generator(options.get("seed")), options.get("method")
        return self._method.estimate(
            question, arguments, observed, incomplete, rng, name, particles, components
        )

    def loglik(
        self, data: Any, lengths: Any = None, *, exact: bool = False, **options: Unpack[Approximation]
    ) -> Any:
        """The log of the data's probability or density, summed over sequences; -inf if it is impossible.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").loglik({"Umbrella": ["yes", "yes"]}, exact=True)
        log(703/2000)
        """
        if lengths is None and not (exact or options) and (known := self._again("loglik", data)) is not None:
            return known
        rows = self._reader.read(data, lengths)
        if self._inputs and self.observed is None and len(rows.columns) == self._inputs:
            raise DataError(
                f"the data has columns only for the inputs ({', '.join(rows.columns):.200}), so nothing "
                "in it has a likelihood. Name a column after each node that it observes."
            )
        _, found = self._ask("loglik", rows, exact, options, rows)
        return loglik_of(found) if isinstance(found, Answer) else as_loglik(found)

    def filter(
        self,
        data: Any,
        lengths: Any = None,
        *,
        nodes: Names = None,
        exact: bool = False,
        **options: Unpack[Approximation],
    ) -> Posterior:
        """In each row, the distribution of each hidden node given the rows up to it.

        A finite or linear-Gaussian node with gaps counts as hidden.
        `nodes` asks for those nodes alone, which can be faster.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").filter({"Umbrella": ["yes", "yes"]}, exact=True)["Rain"].probabilities[:, 0]
        array([9/11, 621/703], dtype=object)
        """
        is_usual = lengths is nodes is None and not (exact or options)
        if is_usual and (known := self._again("filter", data)) is not None:
            return known
        rows = self._reader.read(data, lengths)
        return posterior_of(
            self.network, *self._ask("filter", rows, exact, options, rows, names_of(nodes)), rows
        )

    def smooth(
        self,
        data: Any,
        lengths: Any = None,
        *,
        lag: int | None = None,
        nodes: Names = None,
        exact: bool = False,
        **options: Unpack[Approximation],
    ) -> Posterior:
        """As `filter`, but given the whole sequence; or given the rows up to `lag` after each."""
        is_usual = lengths is nodes is lag is None and not (exact or options)
        if is_usual and (known := self._again("smooth", data)) is not None:
            return known
        rows, lag = self._reader.read(data, lengths), None if lag is None else whole(lag, "lag", 0)
        return posterior_of(
            self.network, *self._ask("smooth", rows, exact, options, rows, names_of(nodes), lag), rows
        )

    def viterbi(self, data: Any, lengths: Any = None, *, exact: bool = False) -> Path:
        """The most probable joint path of all hidden nodes, with its `log_joint`.

        The path also fills the gaps of nodes that are parents. Other gaps, and the state before the first
        row, are summed over. The path of a Gaussian node is its smoothed mean.
        """
        if lengths is None and not exact and (known := self._again("viterbi", data)) is not None:
            return known
        method, rows = self._read(data, lengths, exact)
        return Path(self.network, method.name, method.viterbi(rows), rows)

    def predict(
        self,
        data: Any,
        lengths: Any = None,
        *,
        steps: int = 1,
        inputs: Any = None,
        exact: bool = False,
        **options: Unpack[Approximation],
    ) -> Posterior:
        """The distribution of each node in the `steps` rows after each sequence, sequence by sequence.

        A finite node has its probabilities, and any other its mean and sd where they have a closed form.
        `inputs` gives the input nodes' values in those rows.
        """
        rows = self._reader.read(data, lengths)
        steps = whole(steps, "steps", 1)
        if steps * len(rows.lengths) > _MAX_PREDICTED:
            raise LimitError(
                f"that is more than {_MAX_PREDICTED:,} rows to predict, the limit. Use fewer `steps`."
            )
        future = self._reader.read_inputs(inputs, steps * len(rows.lengths))
        method, answer = self._ask("predict", rows, exact, options, rows, steps, future.columns)
        shape = rows._replace(
            lengths=np.full(len(rows.lengths), steps), order=None, pandas_index=None, ahead=True
        )
        return posterior_of(self.network, method, answer, shape)

    def pairwise(
        self, data: Any, lengths: Any = None, *, nodes: Names = None, exact: bool = False
    ) -> Posterior:
        """The posterior `probabilities[row, i, j]` of going from state i in one row to j in the next.

        A Gaussian node has the moments of one vector: its value in one row, followed by that in the next.
        """
        method, rows = self._read(data, lengths, exact)
        answer = method.pairwise(rows, names_of(nodes))
        shape = rows.pairs()
        return Posterior(self.network, method.name, answer, shape)

    def sample_paths(
        self,
        data: Any,
        count: int = 1,
        lengths: Any = None,
        *,
        seed: int | None = None,
        particles: int | None = None,
    ) -> Paths:
        """`count` joint paths of the hidden nodes, drawn from their posterior."""
        rows, count = self._reader.read(data, lengths), whole(count, "count", 1)
        seed = None if seed is None else whole(seed, "seed", 0)
        if particles is None:
            with suppress(NoExactRecursion, UnsummableMissingValue):
                method = self._method(tuple(rows.columns), False, rows.incomplete)
                return Paths(self.network, method.name, method.sample_paths(rows, count, seed), rows)
        options = Approximation(particles=particles, seed=seed)
        found = self._estimate("sample_paths", tuple(rows.columns), rows.incomplete, options, rows, count)
        return EstimatedPaths(self.network, *found, rows)

    def gradient(self, data: Any, lengths: Any = None) -> Gradient:
        """The derivative of the log-likelihood in each declared parameter, derived and not differenced.

        >>> import symbcpd as sc
        >>> round(sc.load("umbrella").gradient({"Umbrella": ["yes", "yes"]})["stay"], 6)  # 49/70.3
        0.697013
        """
        method, rows = self._read(data, lengths)
        return Gradient(self.network, method.name, method.gradient(rows), rows)

    def sample(
        self, steps: int, *, seed: Any = None, sequences: int = 1, inputs: Any = None
    ) -> dict[str, np.ndarray]:
        """Draw `steps` rows of every node, for each of `sequences`. The result is itself data.

        `inputs` gives the input nodes' values, and the first rows of any node that starts as "given".

        >>> import symbcpd as sc
        >>> sorted(set(sc.load("umbrella").sample(100, seed=0)["Rain"]))
        ['no', 'yes']
        """
        from symbcpd.api.sampling import sample

        return sample(self._sampler, whole(steps, "steps", 1), whole(sequences, "sequences", 1), seed, inputs)

    @cached_property
    def _sampler(self) -> "Sampler":
        from symbcpd.inference.sampling.sampler import Sampler

        return Sampler(self.network, self._settings.backend, self._settings.threads)

    def query(
        self,
        nodes: Any = None,
        evidence: Any = None,
        *,
        soft: Any = None,
        exact: bool = False,
        method: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
        components: int | None = None,
        damping: float | None = None,
        iterations: int | None = None,
        tolerance: float | None = None,
    ) -> Beliefs:
        """In a static model, the posterior of each of `nodes`; by default, of all that are not given.

        A tuple of names among `nodes` asks for their joint. `evidence` maps nodes to values, or is data with
        one case in each row. `soft` maps finite nodes to a likelihood for each state. With `nodes=[]` there
        is only the `loglik`, which is -inf for impossible evidence; otherwise such evidence is an error.

        The method is exact where that is feasible, and else "quadrature" or "importance", which takes
        `samples` and `seed`. The other options tune `method="loopy"`.

        >>> import symbcpd as sc
        >>> days = sc.load("umbrella").unroll(2)
        >>> days.query("Rain[0]", {"Umbrella[1]": "yes"}, exact=True)["Rain[0]"].probabilities
        array([69/110, 41/110], dtype=object)
        """
        options = DEFAULTS
        if not (method is samples is seed is components is damping is iterations is tolerance is None):
            tuning = {"components": components, "damping": damping, "iterations": iterations}
            options = options_of(method, samples=samples, seed=seed, tolerance=tolerance, **tuning)
        return self._queries.query(nodes, evidence, soft, exact, options)

    def explain(self, evidence: Any = None, *, soft: Any = None, exact: bool = False) -> Explained:
        """In a static model, the most probable joint state of all finite nodes that are not given."""
        return self._queries.explain(evidence, soft, exact)

    @cached_property
    def _queries(self) -> Queries:
        return Queries(self.network, self._reader, self.observed, self._settings)

    def stream(self, lag: int = 0, **options: Unpack[Approximation]) -> Stream:
        """A filter that takes one row at a time; with `lag`, a smoother that answers that many rows late."""
        lag = whole(lag, "lag", 0)
        _asks_to_estimate(options, exact=False)

        def start(observed: tuple[str, ...]) -> tuple[str, Any]:
            incomplete = frozenset(observed)  # any value to come may be missing
            rows = Observations(dict.fromkeys(observed, np.empty(0)), np.array([0]), incomplete)
            return self._ask("stream", rows, False, options, lag)

        return Stream(self.network, self._reader, start, lag)

    def recursions(self) -> Recursions:
        """The forward and backward recursions that run, as SymPy equations.

        >>> import symbcpd as sc
        >>> sc.load("umbrella").recursions().forward.rhs
        P(Umbrella | Rain)*Sum(alpha(t - 1, Rain[t-1])*P(Rain | Rain[t-1]), (Rain[t-1], 0, 1))
        """
        observed = self._assumed()
        return self._method(observed).recursions(DataReader(self.network, observed).read)

    @property
    def plan(self) -> Any:
        """What will run, as text that prints; in a static model, for a query of all hidden nodes."""
        if not self.network.dynamic:
            return self._queries.method(None, Question((), self._assumed())).describe()
        try:
            return self._method(self._assumed()).describe()
        except NoExactRecursion:
            return self._method.describe_estimate(self._assumed())

    def export(self, target: str, folder: Any, *, name: str | None = None) -> list[Any]:
        """Write the recursions as "c", "numpy" or "jax" source, and give the files' paths."""
        from symbcpd.export.files import export, name_of
        from symbcpd.export.recursions import recursions_library

        library = partial(recursions_library, self.network, self._assumed(), target)
        return export(library, target, folder, name_of(self.network) if name is None else name)

    def _assumed(self) -> tuple[str, ...]:
        """The observed nodes, for questions that come without data."""
        if self.observed is None:
            return guess_observed(self.network)
        return tuple(name for name, node in self.network.nodes.items() if node.input or name in self.observed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.network, self.observed, self._settings.threads, self._settings.backend)


def _asks_to_estimate(options: Approximation, exact: bool) -> bool:
    if unknown := options.keys() - Approximation.__annotations__.keys():
        raise TypeError(unknown)  # `checked` names them, as it does any unknown keyword
    asked = [name for name, value in options.items() if name != "seed" and value is not None]
    if asked and exact:
        raise Error(f"`{asked[0]}` asks for an estimate, and exact=True for none. Leave one of them out.")
    return bool(asked)


def names_of(given: Names) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, Hashable) for name in names):
        raise Error(f"{given!r:.80} does not name nodes. Give a flat list of their names.")
    return names


def whole(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"`{name}` is {value!r:.40}. Give a whole number, {least} or more.")
    return int(value)
