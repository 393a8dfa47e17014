"""Adaptive Clenshaw-Curtis quadrature, for the outer integral of a double one, known only by its values.

The rule includes the ends of each panel, so a corner cannot hide there. The last Chebyshev coefficients
estimate the error; they do not bound it.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

from flint import acb, arb, fmpq

_FIRST_DEGREE = 16


def sampled_integral(f: Callable[[arb], arb], cuts: Sequence[arb], tolerance: arb) -> arb:
    """The integral of `f` from the first cut to the last, each panel to about `tolerance`.

    >>> sampled_integral(arb.exp, [arb(0), arb(1)], arb(1e-12)).str(10, radius=False)
    '1.718281828'
    """
    total, waiting = arb(0), list(pairwise(cuts))
    while waiting:
        low, high = waiting.pop()
        part = _panel(f, (low + high) / 2, (high - low) / 2, tolerance)
        if part is None:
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
        values |= {
            angle: f(centre + half * arb.cos_pi_fmpq(angle)) for angle in angles if angle not in values
        }
        samples = [acb(values[angle]) for angle in [*angles, *angles[-2:0:-1]]]
        coefficients = [term.real * half / degree for term in acb.dft(samples)[: degree + 1]]
        sizes = [abs(coefficient.mid()) for coefficient in coefficients]
        last = sum(sizes[-4:])
        if last < tolerance:
            inner = sum(2 * coefficients[k] / (1 - k * k) for k in range(2, degree, 2))
            return coefficients[0] + inner + coefficients[-1] / (1 - degree**2) + arb(0, last)
        # If the coefficients go on falling as they do, this is what four times the degree would leave.
        fall = last / sum(sizes[degree // 2 - 4 : degree // 2])
        if degree > _FIRST_DEGREE and not last * fall ** (6 if degree < 128 else 2) < tolerance:
            return None
        degree *= 2
