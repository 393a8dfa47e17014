"""How large a factor the value of a continuous node can bring to the probability of evidence."""

import math

import sympy as sp
from flint import arb

from symbcpd.divergence.shares import components
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.gaussians import GaussianVector
from symbcpd.network.distributions.vectors import Dirichlet, MultivariateT
from symbcpd.symbolic.balls import sharp
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.bounds import rows_of
from symbcpd.ucpd.leak.safety import largest_value


def largest_density(ucpd: Ucpd) -> arb:
    """An upper bound on the density of each row, and of any of a vector's elements. It may be infinite."""
    if not ucpd.node.size:
        return largest_value(ucpd)
    found = []
    for row in set(rows_of(ucpd.cpd, ucpd.network).flat):
        parts = [
            (1 if w.free_symbols else sharp(w), _of_vector(part)) for w, part in components(sp.S.One, row)
        ]
        if not all(peak.is_finite() for _, peak in parts):
            return arb.pos_inf()
        found.append(sum((weight * peak for weight, peak in parts), arb(0)).upper())
    return max(found)


def _of_vector(part: Distribution) -> arb:
    if isinstance(part, GaussianVector):
        # Given only some of the elements before it, an element's variance is no less than given them all.
        sds = [factor.spreads[0] for factor in part.factors(part.mean)]
        if any(sd.free_symbols or sd == 0 for sd in sds):
            return arb.pos_inf()
        return math.prod((((2 * arb.pi()).rsqrt() / sharp(sd)).max(arb(1)) for sd in sds), start=arb(1))
    if isinstance(part, MultivariateT) and not part.args[2].free_symbols:
        # The peak of k elements is the Gaussian's times a moment of order k/2, which is log-convex in k.
        half, order = sharp(part.args[2] / 2), arb(part.size) / 2
        moment = ((half + order).lgamma() - half.lgamma() - order * half.log()).exp()
        return _of_vector(part.gaussian) * moment.max(arb(1))
    if isinstance(part, Dirichlet) and not part.free_symbols and all(sharp(a - 1) >= 0 for a in part.weights):
        # Missing elements are integrated over a volume of at most 1.
        powers = [a - 1 for a in part.weights if a != 1]
        logs = [
            sharp(power) * sharp(power / sum(powers)).log() - sharp(power + 1).lgamma() for power in powers
        ]
        return sum(logs, sharp(sum(part.weights)).lgamma()).exp()
    return arb.pos_inf()
