"""`kl`, the other divergences, and `entropy`."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import sympy as sp

from symbcpd.api.arguments import checked, names_of
from symbcpd.divergence import measures, pairs
from symbcpd.divergence.measures import Measure
from symbcpd.divergence.result import DEFAULT_SECONDS, Divergence, PrecisionRequest
from symbcpd.errors import Error, ModelError, located
from symbcpd.network import constraints
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.foreign.listed import Listed, common_states
from symbcpd.network.foreign.objects import from_object
from symbcpd.network.reading import read_distribution
from symbcpd.progress import waiting
from symbcpd.symbolic.balls import sign
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.reader import parse

if TYPE_CHECKING:
    from symbcpd.api.model import Model

UNITS = ("nats", "bits")
_GUARD_DIGITS = 6  # so that dividing by log 2 changes no rounding


@checked
def kl(
    p: Any,
    q: Any,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
) -> Divergence:
    """KL(p ‖ q), the mean of log(p/q) under p, right to `digits` significant digits.

    Each of `p` and `q` is text in the model language, a SymPy density, a distribution of `scipy.stats` or
    `sympy.stats`, plain probabilities or a posterior; or both are models over the same nodes.
    `certify` asks for proved bounds, `lower` and `upper`. `method="mpmath"` sums the same rules in mpmath.
    `unit` is "nats" or "bits".
    With symbolic parameters the result has only `expr`. Gaussian mixtures in three dimensions or more get
    three digits, or up to six if asked, with an `error`;
    any other shortfall is an error that says how many were reached.

    >>> kl("Normal(0, 1)", "Mixture([0.5, 0.5], [Normal(-1, 1), Normal(1, 1)])", digits=20).text
    '0.12543279250856202590'
    >>> kl("Normal(m, 1)", "Normal(0, 1)").expr
    m**2/2
    >>> print(kl("Normal(50, 1)", "Exponential(0.02)"))
    inf (exact; p has mass from -oo to 0, where q has none)
    """
    return measured(measures.KL, p, q, PrecisionRequest.of(digits, certify, method, seconds), unit)


@checked
def renyi(
    p: Any,
    q: Any,
    order: Any = 2,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
) -> Divergence:
    """Rényi's divergence, log(∫ p^order q^(1 - order)) / (order - 1). The other arguments are `kl`'s.

    `order` is a number from 0 to inf, or text such as "1/3". At 1 it is `kl`, and at inf log sup p/q.

    >>> renyi("Normal(m, 1)", "Normal(0, 1)", order=2).expr
    m**2
    >>> print(renyi("Exponential(1)", "Exponential(2)", order=2))
    inf (exact; toward oo, q falls so fast that the integral diverges)
    """
    return measured(
        measures.renyi(read_order(order)), p, q, PrecisionRequest.of(digits, certify, method, seconds), unit
    )


@checked
def jensen_shannon(
    p: Any,
    q: Any,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
) -> Divergence:
    """The Jensen-Shannon divergence: the mean `kl` of p and of q from (p + q)/2. The arguments are `kl`'s.

    It is at most log 2. SciPy's `jensenshannon` is its square root.

    >>> jensen_shannon("Uniform(0, 2)", "Uniform(1, 3)", digits=5, unit="bits").text
    '0.50000'
    """
    return measured(
        measures.JENSEN_SHANNON, p, q, PrecisionRequest.of(digits, certify, method, seconds), unit
    )


@checked
def hellinger(
    p: Any,
    q: Any,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
) -> Divergence:
    """Hellinger's distance, sqrt(1 - ∫ sqrt(p q)), from 0 to 1. The arguments are `kl`'s; it has no unit.

    >>> hellinger("Normal(0, 1)", "Normal(1e-200, 1)", digits=10).text
    '3.535533906e-201'
    """
    return measured(measures.HELLINGER, p, q, PrecisionRequest.of(digits, certify, method, seconds), unit)


@checked
def total_variation(
    p: Any,
    q: Any,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
) -> Divergence:
    """The total variation distance, ∫ |p - q| / 2, from 0 to 1. The arguments are `kl`'s; it has no unit.

    >>> total_variation("Exponential(1)", "Exponential(2)", digits=10).text
    '0.2500000000'
    """
    return measured(
        measures.TOTAL_VARIATION, p, q, PrecisionRequest.of(digits, certify, method, seconds), unit
    )


@checked
def cross_entropy(
    p: Any,
    q: Any,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
) -> Divergence:
    """The mean of -log q under p, which is the `entropy` of p plus `kl`. The arguments are `kl`'s.

    >>> cross_entropy("Categorical([1, 0])", "Categorical([0.25, 0.75])", digits=5, unit="bits").text
    '2.0000'
    """
    return measured(measures.CROSS_ENTROPY, p, q, PrecisionRequest.of(digits, certify, method, seconds), unit)


@checked
@waiting("Integrating")
def entropy(
    p: Any,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
    unit: str = "nats",
) -> Divergence:
    """The mean of -log p under p: for a density, the differential entropy. The options are `kl`'s.

    >>> entropy("Categorical([0.5, 0.5])").expr
    log(2)
    """
    from symbcpd.divergence.entropy import entropy as entropy_of

    request = PrecisionRequest.of(digits, certify, method, seconds)
    return in_unit(partial(entropy_of, _read("p", p)), request, unit)


@waiting("Integrating")
def measured(measure: Measure, p: Any, q: Any, request: PrecisionRequest, unit: str = "nats") -> Divergence:
    """Any entry of the table of measures, between two distributions or models as users give them."""
    if hasattr(p, "network") and hasattr(q, "network"):
        from symbcpd.inference.compare.networks import network_divergence

        for each in (p, q):
            each.network.check_ground("divergence")
        compute = partial(network_divergence, measure, p.network, q.network)
    else:
        compute = partial(pairs.divergence, measure, *_pair(p, q))
    if measure.is_logarithmic:
        return in_unit(compute, request, unit)
    return replace(in_unit(compute, request, "nats" if unit in UNITS else unit), unit="")


@waiting("Integrating")
def mutual_information(
    model: "Model", x: Any, y: Any, evidence: Any, request: PrecisionRequest, unit: str
) -> Divergence:
    """`Model.mutual_information`."""
    from symbcpd.inference.compare import information

    model.network.check_ground("mutual information")
    network, states, known = model.network, dict[str, int](), dict[sp.Basic, sp.Basic]()
    if network.dynamic:
        raise ModelError(
            "the model is dynamic. Ask `model.unroll(T)`, whose nodes are named as in 'Rain[0]'."
        )
    groups = [
        list(dict.fromkeys(network.node(name).name for name in names_of(each) or ())) for each in (x, y)
    ]
    if not all(groups):
        raise Error("no node is named on one side. Give a node's name, or a list of names, for each.")
    given = model.compile()._evidence.read(evidence, None, True)
    if not given.single:
        raise Error("the evidence has several cases. Give one, as a dictionary from node to value.")
    has_numbers = all(value is not None for value in model.parameters.values())
    if given.cases.columns and has_numbers and model.query([], evidence).loglik == -math.inf:
        model.query(groups[0], evidence)  # which names the findings that conflict
    for name, (value,) in given.cases.columns.items():
        if (node := network.nodes[name]).states:
            states[name] = int(value)
        else:
            elements = zip(node.symbols, np.ravel(value).tolist(), strict=True)
            known |= {symbol: symbolic(each) for symbol, each in elements if each == each}

    def ask(names: tuple[str, ...], exact: bool) -> tuple[Any, Any]:
        found = model.query([names], evidence, exact=exact)[cast(str, names)]
        return found.probabilities, found.stderr

    return in_unit(
        partial(information.mutual_information, network, groups, states, known, ask), request, unit
    )


def check_unit(unit: str) -> None:
    if not isinstance(unit, str) or unit not in UNITS:
        raise Error(f'the unit {unit!r:.40} is unknown. Use "nats" or "bits".')


def in_unit(
    compute: Callable[[PrecisionRequest], Divergence], request: PrecisionRequest, unit: str
) -> Divergence:
    check_unit(unit)
    if unit == "nats":
        return compute(request)
    return compute(request._replace(digits=request.digits + _GUARD_DIGITS)).in_bits(request.digits)


def read_order(given: Any) -> sp.Expr:
    order = None
    if isinstance(given, str | float | sp.Basic) and given in (math.inf, sp.oo, "inf", "oo"):
        return sp.oo
    with located("`order`"), suppress(TypeError, ValueError):
        order = (
            parse(given) if isinstance(given, str) else None if isinstance(given, bool) else symbolic(given)
        )
    if not isinstance(order, sp.Expr) or order.free_symbols or sign(order) not in (0, 1):
        raise Error(f"`order` is {given!r:.40}. Give a number from 0 to inf.")
    return order


def _pair(p: Any, q: Any) -> tuple[Distribution, Distribution]:
    """Both distributions. A name typed in one means the other's SymPy symbol of that name, if it has one."""
    first, second = _aligned(p, q)
    named = {str(symbol): symbol for symbol in first.free_symbols}
    twins = {own: named[str(own)] for own in second.free_symbols if named.get(str(own), own) != own}
    if not twins:
        return first, second
    if isinstance(q, str):
        return first, constraints.checked(second.substitute(twins))
    if isinstance(p, str):
        return constraints.checked(first.substitute({other: own for own, other in twins.items()})), second
    raise ModelError(
        f"p and q hold two different symbols named {min(map(str, twins))}. Rename one, or use one for both."
    )


def _aligned(p: Any, q: Any) -> tuple[Distribution, Distribution]:
    """Both distributions. One that names its values is laid out to meet the other's.

    It meets named values by name, a row of as many probabilities by position, and anything else by value.
    """
    given: dict[str, Any] = {}
    for name, each in (("p", p), ("q", q)):
        with located(name):
            given[name] = found if isinstance(found := from_object(each), Listed) else read_distribution(each)
    first, second = given.values()
    if isinstance(first, Listed) and isinstance(second, Listed):
        states = common_states(first, second)
        given = {name: each.over(states) for name, each in given.items()}
    else:
        for name, own, other in (("p", first, second), ("q", second, first)):
            if isinstance(own, Listed) and (other.kind != "finite" or len(other.args[0]) != len(own.states)):
                with located(name):
                    given[name] = own.by_value()
    return _read("p", given["p"]), _read("q", given["q"])


@checked
def as_text(p: Any) -> str:
    """A distribution in the model language, for a file or a claim. It takes whatever `kl` does.

    >>> from scipy import stats
    >>> as_text(stats.lognorm(0.5, scale=2))
    'LogNormal(log(2), 1/2)'
    """
    return str(read_distribution(p))


def _read(name: str, given: Any) -> Distribution:
    with located(name):
        return read_distribution(given)
