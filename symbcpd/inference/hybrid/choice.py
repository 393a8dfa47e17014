"""Choosing the method for a query on a static network, and checking the user's options for it."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

from symbcpd.errors import Error, LimitError, located
from symbcpd.inference.core.engine import Method, Question, members
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.variable_elimination import VariableElimination
from symbcpd.inference.hybrid.importance.method import FEWEST_EFFECTIVE, Importance
from symbcpd.inference.hybrid.loopy.propagation import Loopy, Tuning
from symbcpd.inference.hybrid.mixtures import Mixtures, delicate_evidence
from symbcpd.inference.hybrid.parts import ByPattern, Parts, by_cutset, independent
from symbcpd.inference.hybrid.quadrature.method import Quadrature
from symbcpd.inference.hybrid.rewriting import inlined, with_selectors
from symbcpd.inference.hybrid.structure import pruned, unknown
from symbcpd.network.graph import Network

METHODS = ("elimination", "mixtures", "quadrature", "importance", "loopy")
_MOST_TARGETS_APART = 200
_MOST_INDEPENDENT = 100
_MOST_CASES_SAMPLED = 100
_LARGE_ERROR = 0.01
_MOST_PARTS = 12  # each compiles programs of its own
_RANGES: dict[str, Any] = {
    "samples": (Integral, FEWEST_EFFECTIVE, 10**10),
    "seed": (Integral, 0, 2**128),
    "components": (Integral, 1, 64),
    "damping": (Real, 0, 0.99),
    "iterations": (Integral, 1, 10**6),
    "tolerance": (Real, 0, 1),
}


class QueryOptions(NamedTuple):
    """With no `method`, the first of `METHODS` that can answer is taken; but never "loopy"."""

    method: str | None = None
    samples: int | None = None
    seed: int | None = None
    tuning: Tuning = Tuning()


DEFAULTS = QueryOptions()


def options_of(method: Any, **given: Any) -> QueryOptions:
    """A user's options, checked; None stands for the default."""
    if method is not None and method not in METHODS:
        raise Error(f"there is no method {method!r:.80}. Choose from {', '.join(map(repr, METHODS))}.")
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        kind, least, most = _RANGES[name]
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:
            noun = "a whole number" if kind is Integral else "a number"
            raise Error(f"`{name}` is {value!r:.40}. Give {noun} from {least:,} to {most:,}.")
        owner = "loopy" if name in Tuning._fields else "importance"
        if name != "seed" and method not in (owner, None if owner == "importance" else owner):
            raise Error(f"`{name}` is for method={owner!r}. Pass that too, or leave it out.")
    samples, seed = given.pop("samples", None), given.pop("seed", None)
    return QueryOptions(method, samples, seed, Tuning(**given))


def choose(network: Network, question: Question, settings: Settings, options: QueryOptions) -> Method:
    """The method that answers `question`: the one named in `options`, or else the first that applies."""
    name = options.method
    if question.exact and name in METHODS[2:]:
        raise Error(f"the method {name!r} works in floats. Leave out `method` or exact=True.")
    asks_finite = all(network.nodes[each].states for target in question.targets for each in members(target))
    if name == "elimination" or (name is None and asks_finite and not _needs_integral(network, question)):
        return VariableElimination(network, question, settings)
    network = with_selectors(network)
    if name == "loopy":
        return _approximate(network, settings, Loopy, question, tuning=options.tuning)
    if name != "mixtures" and not question.exact:
        network = inlined(network, question)
    if name in (None, "quadrature") and not question.exact:
        with located(network.source):
            parts = independent(network, question)
        if 1 < len(parts) <= _MOST_INDEPENDENT:
            methods = [_connected(*part, settings, options) for part in parts]
            return Parts(methods, question, [part for _, part in parts])
    return _connected(network, question, settings, options)


def _approximate(
    network: Network, settings: Settings, method: Callable[..., Method], question: Question, **own: object
) -> Method:
    """An approximate method. It is made once for each pattern of missing nodes, if cases differ in that."""
    make = partial(method, network, settings=settings, **own)
    with located(network.source):
        return ByPattern(make, question) if question.incomplete else make(question)


def _connected(network: Network, question: Question, settings: Settings, options: QueryOptions) -> Method:
    """The method for a question that `independent` does not split.

    If no deterministic method answers for all targets, those that one can answer for are split off, and only
    the rest are sampled.
    """
    name, approximate = options.method, partial(_approximate, network, settings)
    sampled = partial(approximate, Importance, samples=options.samples)

    def without_draws(part: Question) -> Method | None:
        """The exact mixture, or else quadrature; None if neither applies."""
        if name in (None, "mixtures"):
            try:
                return Mixtures(network, part, settings, careful=True)
            except (NoExactRecursion, LimitError):
                if name or part.exact:
                    raise
        try:
            return approximate(Quadrature, part)
        except LimitError:
            if name:
                raise
        return None

    if name == "importance":
        return sampled(question)
    if whole := without_draws(question):
        return whole
    methods, left = [], list(question.targets)
    groups = by_cutset(network, question) if 1 < len(left) <= _MOST_TARGETS_APART else []
    for targets in groups[:_MOST_PARTS]:
        if part := without_draws(question._replace(targets=targets)):
            methods.append(part)
            left = [target for target in left if target not in targets]
    if left or not methods:
        methods.append(sampled(question._replace(targets=tuple(left))))
    return methods[0] if len(methods) == 1 else Parts(methods, question)


def worst_error(answer: Answer) -> float:
    """The largest standard error among the cases' log-likelihoods."""
    return float(answer.accuracy.facts["stderr"].max(initial=0)) if answer.accuracy else 0.0


def is_worth_sampling(method: Method, answer: Answer) -> bool:
    """Whether quadrature left a large or unknown error, in few enough cases to sample them all."""
    is_few = method.name == Quadrature.name and len(answer.loglik) <= _MOST_CASES_SAMPLED
    return is_few and worst_error(answer) > _LARGE_ERROR


def _needs_integral(network: Network, question: Question) -> bool:
    """Whether variable elimination over finite nodes alone cannot give an accurate answer."""
    if all(node.states for node in network.nodes.values()):
        return False
    network = pruned(network, question)
    return bool(unknown(network, question) or delicate_evidence(network, question))
