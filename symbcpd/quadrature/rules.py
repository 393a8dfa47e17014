"""Quadrature rules in balls: Legendre, trapezoid and Clenshaw-Curtis for integrals, and Gram for sums."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from flint import acb, arb, arb_poly, fmpq, fmpq_poly

from symbcpd.quadrature.errors import Deadline
from symbcpd.symbolic.balls import precision

_DEGREE_RATIO = 1.12
_FIRST_DEGREE = 16


class QuadratureRule(NamedTuple):
    nodes: list[arb]
    weights: list[arb]  # they are positive and sum to 2


def round_degree(degree: float) -> int:
    """`degree` rounded up to one of a geometric sequence of even degrees, so that rules can be reused."""
    steps = math.ceil(math.log(max(degree, 2) / 2, _DEGREE_RATIO))
    return 2 * math.ceil(_DEGREE_RATIO**steps)


def max_degree(bits: float) -> float:
    """The degree past which finding a rule's nodes costs more than halving the panel would."""
    return 400 + bits / 10


def round_bits(bits: float) -> int:
    """A precision rounded up to a multiple of 64, so that rules can be reused."""
    return 64 * math.ceil(bits / 64)


@lru_cache(maxsize=256)
def _cached_rule(degree: int, bits: int) -> QuadratureRule:
    """An empty rule for `legendre` to fill in, so that the nodes found before a deadline are kept."""
    return QuadratureRule([], [])


def legendre(degree: int, bits: int, deadline: Deadline) -> QuadratureRule:
    """The Gauss-Legendre rule with an even number `degree` of nodes, in pairs of opposite sign.

    >>> nodes, weights = legendre(2, 64, Deadline.after(1))
    >>> float(sum(weight * node**2 for node, weight in zip(nodes, weights)))
    0.6666666666666666
    """
    rule = _cached_rule(degree, bits)
    if len(rule.weights) < degree:
        with precision(bits):
            for k in range(len(rule.weights) // 2, degree // 2):
                deadline.check()
                node, weight = arb.legendre_p_root(degree, k, weight=True)
                rule.nodes[2 * k :], rule.weights[2 * k :] = (node, -node), (weight, weight)
    return rule


@lru_cache(maxsize=16)
def trapezoid(count: int) -> QuadratureRule:
    """`count` equal steps from -1, without 1: side by side, such panels make one trapezoid rule."""
    return QuadratureRule([arb(2 * k / count - 1) for k in range(count)], [arb(2 / count)] * count)


@lru_cache(maxsize=512)
def gram(degree: int, count: int, bits: int) -> QuadratureRule:
    """The Gauss rule for twice the mean of a function over the centres of `count` equal parts of [-1, 1].

    Its nodes are the zeros of Gram's (discrete Chebyshev) polynomial of this degree.
    """
    x = fmpq_poly([0, 1])
    before, last, norm = fmpq_poly([1]), x, fmpq(2)
    for k in range(1, degree):
        ratio = fmpq(k * k * (count * count - k * k), (4 * k * k - 1) * count * count)
        before, last, norm = last, x * last - ratio * before, norm * ratio
    # In the power basis these polynomials cancel by about two bits a degree.
    with precision(bits + 3 * degree):
        roots: list[Any] = last.complex_roots()
        nodes = [root.real for root, _ in roots]
        product = arb_poly(before * last.derivative())
        return QuadratureRule(nodes, [norm / product(node) for node in nodes])


def sampled_integral(f: Callable[[arb], arb], cuts: Sequence[arb], tolerance: arb) -> arb:
    """The integral of `f` from the first cut to the last, each panel to about `tolerance`.

    This is adaptive Clenshaw-Curtis quadrature, which includes the ends of each panel, so a corner cannot
    hide there. The last Chebyshev coefficients estimate the error; they do not bound it.

    >>> sampled_integral(arb.exp, [arb(0), arb(1)], arb(1e-12)).str(10, radius=False)
    '1.718281828'
    """
    total, waiting = arb(0), list(pairwise(cuts))
    while waiting:
        low, high = waiting.pop()
        if (part := _panel(f, (low + high) / 2, (high - low) / 2, tolerance)) is None:
            middle = ((low + high) / 2).mid()
            waiting += [(low, middle), (middle, high)]
        else:
            total += part
    return total


def _panel(f: Callable[[arb], arb], centre: arb, half: arb, tolerance: arb) -> arb | None:
    """The integral over one panel, doubling the degree; None once halving the panel looks cheaper."""
    degree, values = _FIRST_DEGREE, dict[fmpq, arb]()
    while True:
        angles = [fmpq(k, degree) for k in range(degree + 1)]
        values |= {at: f(centre + half * arb.cos_pi_fmpq(at)) for at in angles if at not in values}
        samples = [acb(values[angle]) for angle in [*angles, *angles[-2:0:-1]]]
        coefficients = [term.real * half / degree for term in acb.dft(samples)[: degree + 1]]
        sizes = [abs(coefficient.mid()) for coefficient in coefficients]
        if (last := sum(sizes[-4:])) < tolerance:
            inner = sum(2 * coefficients[k] / (1 - k * k) for k in range(2, degree, 2))
            return coefficients[0] + inner + coefficients[-1] / (1 - degree**2) + arb(0, last)
        # If the coefficients go on falling as they do, this is what four times the degree would leave.
        fall = last / sum(sizes[degree // 2 - 4 : degree // 2])
        if degree > _FIRST_DEGREE and not last * fall ** (6 if degree < 128 else 2) < tolerance:
            return None
        degree *= 2
