"""Where the log-likelihood is not smooth in its parameters: kinks, as in Abs, and jumps at thresholds."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import sympy as sp

from symbcpd.inference.core.parameter_map import ParameterMap
from symbcpd.learning.parameters.parameterise import LikelihoodTerm
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.distributions.base import BOUND, Density


class Kinks:
    """Masks of the scalars in which the log-likelihood is not smooth."""

    def __init__(self, space: ParameterSpace) -> None:
        vector, free = space.vector, space.free
        self.kinked = np.zeros(len(free), bool)
        """The gradient jumps, at a place that depends on the data, as in a Laplace location."""
        self.jumping = np.zeros(len(free), bool)
        """The log-likelihood itself jumps, at a place that depends on the data, as in c of X > c."""
        self.ends = np.zeros(len(free), bool)
        """They set an end of a support. These are `jumping` too."""
        self.switched = np.zeros(len(free), bool)
        """There is a kink or jump at a place that depends on parameters alone, as in Max(0, a)."""
        self._map, positions = ParameterMap(vector), [np.zeros(0, int)]
        for term in space.model.terms:
            has_moving_edge = any(part.entry.has_moving_edge for part in term.factors)
            if has_moving_edge or isinstance(term.distribution, Density):
                self.ends[space.indices_in(term, *term.distribution.support[:2])] = True
            for switch, is_jump in _switches(term):
                for factor in (each for each in sp.Mul.make_args(switch) if vector.leaves(each)):
                    if factor.has(BOUND) or term.reads_data(factor):
                        (self.jumping if is_jump else self.kinked)[space.indices_in(term, factor)] = True
                    else:
                        self.switched[space.indices_in(term, factor)] = True
                        positions.append(self._map.add(factor, term.finite).ravel())
        for mask in (self.kinked, self.jumping, self.ends, self.switched):
            mask &= free
        self.jumping |= self.ends
        self.kinked &= ~self.jumping
        self._positions = np.concatenate(positions)

    def lies_between(self, a: np.ndarray, b: np.ndarray) -> bool:
        """Whether two points are on different sides of a kink that parameters alone set."""
        if not self.switched.any():
            return False
        sides = [np.sign(self._map.values(point)[self._positions]) for point in (a, b)]
        return bool((sides[0] != sides[1]).any())

    def touched(self, point: np.ndarray) -> np.ndarray:
        """A mask of the `switched` scalars that lie on their kink."""
        found = np.zeros(len(point), bool)
        for index in np.flatnonzero(self.switched):
            step = np.where(np.arange(len(point)) == index, 1e-6 * max(abs(point[index]), 1e-3), 0)
            found[index] = self.lies_between(point - step, point + step)
        return found


def _switches(term: LikelihoodTerm) -> Iterator[tuple[sp.Expr, bool]]:
    """Each quantity at whose change of sign the formulas change, and whether they jump there."""
    yield from ((part.filled(kink, BOUND), False) for part in term.factors for kink in part.entry.kinks)
    for formula in term.compounds:
        for part in sp.preorder_traversal(formula):
            if isinstance(part, sp.Abs):
                yield part.args[0], False
            elif part.is_Pow and not part.exp.is_integer and part.base.is_Pow:  # as in sqrt(x^2)
                yield part.base.base, False
            elif isinstance(part, sp.Max | sp.Min):
                yield from ((a - b, False) for a, b in combinations(part.args, 2))
            elif isinstance(part, sp.floor | sp.ceiling | sp.Mod):
                yield sp.sin(sp.pi * part.args[0] / (*part.args, 1)[1]), True
            elif isinstance(part, sp.sign | sp.Heaviside):
                yield part.args[0], not _is_continuous(formula, part, part.args[0], (sp.S.Zero, sp.S.One))
            elif part.is_Relational:
                switch = part.lhs - part.rhs
                yield switch, not _is_continuous(formula, part, switch, (sp.false, sp.true))


def _is_continuous(formula: sp.Expr, part: sp.Basic, switch: sp.Expr, sides: tuple[sp.Basic, ...]) -> bool:
    """Whether the formula is plainly the same for either value of `part`, where `switch` is 0."""
    summand = next((each for each in sp.Add.make_args(switch) if not each.is_number), switch)
    multiple, unknown = summand.as_coeff_Mul()
    before, after = (formula.xreplace({part: side}) for side in sides)
    return bool(sp.expand((after - before).subs(unknown, (summand - switch) / multiple)) == 0)
