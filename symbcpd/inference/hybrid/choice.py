"""Choosing the method for a query on a static network.

Each method is imported on first use, which keeps it out of the start-up time of the others.
"""

from collections.abc import Callable
from functools import partial

from symbcpd.errors import Error, LimitError, located
from symbcpd.inference.core.engine import Method, Question, members
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.variable_elimination import VariableElimination
from symbcpd.inference.hybrid.options import METHODS, QueryOptions
from symbcpd.inference.hybrid.structure import pruned, unknown
from symbcpd.network.graph import Network

_MOST_TARGETS_APART = 200
_MOST_INDEPENDENT = 100
_MOST_CASES_SAMPLED = 100
_LARGE_ERROR = 0.01
_MOST_PARTS = 12  # each compiles programs of its own


def choose(network: Network, question: Question, settings: Settings, options: QueryOptions) -> Method:
    """The method that answers `question`: the one named in `options`, or else the first that applies."""
    name = options.method
    if question.exact and name in METHODS[2:]:
        raise Error(f"the method {name!r} works in floats. Leave out `method` or exact=True.")
    asks_finite = all(network.nodes[each].states for target in question.targets for each in members(target))
    if name == "elimination" or (name is None and asks_finite and not _needs_integral(network, question)):
        return VariableElimination(network, question, settings)
    from symbcpd.inference.hybrid.parts import Parts, independent
    from symbcpd.inference.hybrid.rewriting import in_one_period, inlined, with_selectors, with_sticks

    network = with_sticks(in_one_period(with_selectors(network), question), question)
    if name == "loopy":
        from symbcpd.inference.hybrid.loopy.propagation import Loopy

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
    from symbcpd.inference.hybrid.parts import ByPattern

    make = partial(method, network, settings=settings, **own)
    with located(network.source):
        return ByPattern(make, question) if question.incomplete else make(question)


def _connected(network: Network, question: Question, settings: Settings, options: QueryOptions) -> Method:
    """The method for a question that `independent` does not split.

    If no deterministic method answers for all targets, those that one can answer for are split off, and only
    the rest are sampled.
    """
    from symbcpd.inference.hybrid.mixtures import Mixtures
    from symbcpd.inference.hybrid.parts import Parts, by_cutset

    name, approximate = options.method, partial(_approximate, network, settings)

    def sampled(part: Question) -> Method:
        from symbcpd.inference.hybrid.importance.method import Importance

        return approximate(Importance, part, samples=options.samples)

    def without_draws(part: Question) -> Method | None:
        """The exact mixture, or else quadrature; None if neither applies."""
        if name in (None, "mixtures"):
            try:
                return Mixtures(network, part, settings, careful=True)
            except (NoExactRecursion, LimitError):
                if name or part.exact:
                    raise
        from symbcpd.inference.hybrid.quadrature.method import Quadrature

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
    is_few = method.name == "quadrature" and len(answer.loglik) <= _MOST_CASES_SAMPLED
    return is_few and worst_error(answer) > _LARGE_ERROR


def _needs_integral(network: Network, question: Question) -> bool:
    """Whether variable elimination over finite nodes alone cannot give an accurate answer."""
    if all(node.states for node in network.nodes.values()):
        return False
    from symbcpd.inference.hybrid.mixtures import delicate_evidence

    network = pruned(network, question)
    return bool(unknown(network, question) or delicate_evidence(network, question))
