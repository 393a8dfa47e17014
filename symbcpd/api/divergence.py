"""`kl` and `entropy`."""

from typing import Any

from symbcpd.api.arguments import checked
from symbcpd.divergence import kl as divergences
from symbcpd.divergence.result import DEFAULT_SECONDS, Divergence, PrecisionRequest
from symbcpd.errors import ModelError, located
from symbcpd.network import constraints
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.reading import read_distribution
from symbcpd.progress import waiting


@checked
@waiting("Integrating")
def kl(
    p: Any,
    q: Any,
    digits: int = 30,
    certify: bool = False,
    *,
    method: str = "arb",
    seconds: float = DEFAULT_SECONDS,
) -> Divergence:
    """KL(p ‖ q), the mean of log(p/q) under p, in nats and right to `digits` significant digits.

    Each of `p` and `q` is text in the model language, a SymPy density or a `sympy.stats` variable; or both
    are models over the same finite nodes.
    `certify` asks for proved bounds, `lower` and `upper`. `method="mpmath"` sums the same rules in mpmath.
    With symbolic parameters the result has only `expr`. Gaussian mixtures in three dimensions or more get
    few digits, and the result says so; any other shortfall is an error that says how many were reached.

    >>> kl("Normal(0, 1)", "Mixture([0.5, 0.5], [Normal(-1, 1), Normal(1, 1)])", digits=20).text
    '0.12543279250856202590'
    >>> kl("Normal(m, 1)", "Normal(0, 1)").expr
    m**2/2
    >>> print(kl("Normal(50, 1)", "Exponential(0.02)"))
    inf (exact; p has mass from -oo to 0, where q has none)
    """
    job = PrecisionRequest.of(digits, certify, method, seconds)
    if hasattr(p, "network") and hasattr(q, "network"):
        from symbcpd.inference.compare.network_kl import network_kl

        return network_kl(p.network, q.network, job)
    return divergences.kl(*_pair(p, q), job)


@checked
@waiting("Integrating")
def entropy(
    p: Any, digits: int = 30, certify: bool = False, *, method: str = "arb", seconds: float = DEFAULT_SECONDS
) -> Divergence:
    """The mean of -log p under p, in nats: for a density, the differential entropy. The options are `kl`'s.

    >>> entropy("Categorical([0.5, 0.5])").expr
    log(2)
    """
    job = PrecisionRequest.of(digits, certify, method, seconds)
    return divergences.entropy(_read("p", p), job)


def _pair(p: Any, q: Any) -> tuple[Distribution, Distribution]:
    """Both distributions. A name typed in one means the other's SymPy symbol of that name, if it has one."""
    first, second = _read("p", p), _read("q", q)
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


def _read(name: str, given: Any) -> Distribution:
    with located(name):
        return read_distribution(given)
