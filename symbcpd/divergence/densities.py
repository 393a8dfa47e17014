"""The checks on a `Density` or a `Mass`: it is nowhere negative, and its mass is 1."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import cast

import sympy as sp
from flint import arb

from symbcpd.divergence.closed import MANY_DIGITS, mass_of
from symbcpd.divergence.result import PrecisionRequest, decimal_text
from symbcpd.divergence.shapes import density_pieces
from symbcpd.divergence.shares import Shares, components
from symbcpd.errors import LimitError, ModelError, located
from symbcpd.network.distributions.base import Density, Distribution
from symbcpd.network.distributions.normalised import Normalised
from symbcpd.network.graph import Network, place_of
from symbcpd.network.probes import spelled, typical_points
from symbcpd.quadrature import trees
from symbcpd.quadrature.arithmetics import BALLS, TreeFunction
from symbcpd.quadrature.charts import ChangeOfVariable, Piece, inside, pieces
from symbcpd.quadrature.errors import Deadline, TimeLimitError, UnboundedError, Undefined
from symbcpd.quadrature.formulas import FormulaIntegrand, bits_for, enclose_sum, segments_of
from symbcpd.quadrature.growth import FAR, Horizon
from symbcpd.quadrature.panels import plan
from symbcpd.quadrature.trees import ZERO, Tree
from symbcpd.symbolic.balls import enclose, precision, sharp, to_float, to_mpf
from symbcpd.symbolic.totals import LogTotal
from symbcpd.symbolic.writing import write

_FIX = "Correct its formula, or give its limits as in Density(formula, x, lo, hi)."
_IF_AN_INPUT = " If the input never takes this value, write Normalised, which is checked on the data."
_QUICK_DIGITS, _QUICK_SECONDS = 15, 2.0
_FIRST_COUNTS = 64


def check_network(network: Network) -> None:
    """Raise `ModelError` if a `Density` is shown to be negative, or to have another mass than 1.

    It is quick: it looks at 15 digits and at typical values of the continuous parents, and passes what
    holds a parameter without a value or what it cannot bound.
    """
    for name, node in network.nodes.items():
        for key, cpd in node.cpds():
            if any(any(_densities_in(row)) for row in getattr(cpd, "distributions", ())):
                inputs = {x for each in cpd.numeric if network.nodes[each.name].input for x in each.symbols}
                with located(place_of(name, key)):
                    for positions, point in product(cpd.positions(), typical_points(network, cpd.numeric)):
                        row = cpd.row(positions).substitute(network.values)
                        has_inputs = bool(row.free_symbols & inputs)
                        if isinstance(row, Normalised) and has_inputs:
                            continue  # It is checked on the data; the inputs may never take these values.
                        row = row.substitute(point)
                        with located(cpd.place(positions)), located(spelled(point)):
                            _check_quickly(row, _IF_AN_INPUT * has_inputs)


def _check_quickly(row: Distribution, advice: str) -> None:
    for density in (part for part in _densities_in(row) if not part.free_symbols):
        try:
            with suppress(UnboundedError, TimeLimitError):
                _check_density(density, _QUICK_DIGITS, _QUICK_SECONDS)
        except ModelError as error:
            raise ModelError(f"{error}{advice}") from None


def check_densities(shares: Shares[Distribution], request: PrecisionRequest) -> None:
    """As `check_network`, for the components of a divergence, and to more digits than are asked of it."""
    for part in shares:
        if (
            isinstance(part, Density)
            and part.free_symbols
            and (part.kind == "count" or isinstance(part, Normalised))
        ):
            continue
        if isinstance(part, Density) and part.free_symbols:
            mass = mass_of(part)
            if not mass.has(sp.Integral, sp.Sum) and sp.simplify(mass) != 1:
                wrong = f"its mass is {write(mass)}, not 1"
                raise ModelError(f"the Density is not normalised: {wrong}. Divide by that.")
        elif isinstance(part, Density):
            try:
                _check_density(part, min(max(request.digits + 6, 20), MANY_DIGITS), request.deadline.seconds)
            except TimeLimitError as error:
                raise TimeLimitError(
                    f"{error} 0 digits were reached, as the mass of {part!s:.80} was still being checked. "
                    "Ask for fewer digits, or raise `seconds`."
                ) from None


def _densities_in(distribution: Distribution) -> Iterator[Density]:
    return (part for _, part in components(sp.S.One, distribution) if isinstance(part, Density))


@lru_cache(maxsize=4096)
def _check_density(density: Density, digits: int, seconds: float) -> None:
    """Check a `Density` that has no symbols. What cannot be bounded raises `UnboundedError`."""
    if totals := density.args[0].atoms(LogTotal):
        return _check_shape(density, totals, seconds)
    if density.kind == "count":
        return _check_mass(density, digits, seconds)
    try:
        return _check_integral(density, digits, seconds)
    except ModelError as error:
        if not _looks_like_count(density, seconds):
            raise
        raise ModelError(
            f"{error} If it is the probability of a count, write Mass(formula, k, lo, hi)."
        ) from None


def _looks_like_count(density: Density, seconds: float) -> bool:
    """Whether the formula has a factorial of the value, or sums to 1 over the whole numbers of its range."""
    formula, x, lo, hi = density.args
    if any(each.has(x) for each in formula.atoms(sp.factorial, sp.binomial)):
        return True
    for first in (lo,) if lo.is_finite else (lo, sp.S.Zero, sp.S.One):
        with suppress(LimitError):
            if abs(enclose_sum(formula, x, first, hi, _QUICK_DIGITS, seconds=seconds / 4) - 1) < 1e-3:
                return True
    return False


def _check_mass(mass: Density, digits: int, seconds: float) -> None:
    """Check a count's first probabilities, and the sum of all."""
    formula, k, lo, hi = mass.args
    first = lo if lo.is_finite else sp.Min(hi - _FIRST_COUNTS + 1, -_FIRST_COUNTS // 2)
    with precision(bits_for(digits) + 32):
        for value in range(first, sp.Min(first + _FIRST_COUNTS, hi + 1)):
            if (term := enclose(formula, {k: arb(value)})) < 0 or not (
                term.is_finite() or _exists(mass, value)
            ):
                fault = "negative" if term < 0 else "not a finite real number"
                raise ModelError(f"the Mass is {fault} at k = {value}. Correct its formula, or its limits.")
        if (
            not isinstance(mass, Normalised)
            and abs((total := enclose_sum(formula, k, lo, hi, digits, seconds=seconds)) - 1)
            > arb(10) ** -digits
        ):
            fix = "Correct its formula or its limits, or write Normalised(Mass(…))"
            raise ModelError(f"the Mass is not normalised: it sums to {_shown_mass(total)}, not 1. {fix}.")


def _exists(mass: Density, value: int) -> bool:
    return math.isfinite(to_float(mass.density(sp.Integer(value), inside=True)))


def _check_shape(density: Density, totals: set[LogTotal], seconds: float) -> None:
    """Check a formula that is divided by its own integral or sum, which must then exist."""
    shape = replace(
        density, args=(density.args[0].xreplace(dict.fromkeys(totals, sp.S.Zero)), *density.args[1:])
    )
    with suppress(UnboundedError, TimeLimitError):
        (_check_mass if density.kind == "count" else _check_integral)(shape, _QUICK_DIGITS, seconds)
    for total in totals:
        with precision(128):
            if not total.ball().is_finite():
                raise ModelError(
                    f"{total.total!s:.200} is 0 or infinite, or cannot be bounded, so the formula cannot be "
                    "normalised. Check the formula and its range."
                )


def _shown_mass(mass: arb) -> str:
    near = f"1 {'+' if mass > 1 else '-'} {decimal_text(to_mpf(abs(mass - 1)), 2)}"
    return near if abs(mass - 1) < 1e-10 else decimal_text(to_mpf(mass), 12)


def _check_integral(density: Density, digits: int, seconds: float) -> None:
    deadline = Deadline.after(seconds)
    bits, found = bits_for(digits), density_pieces(density)
    with precision(bits + 32):
        _check_between_zeros(found)
        segments = [each for low, high, tree in found for each in segments_of(tree, low, high)]
        for chart, segment in segments:
            if segment.stop is None:
                _check_end(chart, cast(FormulaIntegrand, segment.integrand).tree)
        planned = plan([segment for _, segment in segments], bits, deadline, spare=4 * bits)
        charts = {segment.integrand: chart for chart, segment in segments}
        for panel in planned.panels:
            f, chart = panel.segment.integrand.function(BALLS), charts[panel.segment.integrand]
            for node in panel._replace(degree=min(panel.degree, 24), bits=128).points(deadline)[0]:
                if f(node) < 0:
                    raise ModelError(f"the Density is negative at x = {_shown(chart.place(node))}. {_FIX}")
        if isinstance(density, Normalised):
            return
        mass = planned.evaluate(deadline)
        if mass.is_finite() and abs(mass - 1) > arb(10) ** -digits:
            if not mass > 0:
                raise ModelError(f"the Density has mass 0, not 1. {_FIX}")
            written = _shown_mass(mass)
            fix = "Write Normalised for Density, or divide by the exact mass, which `normalise` derives"
            raise ModelError(f"the Density is not normalised: its mass is {written}, not 1. {fix}.")


def _check_between_zeros(found: list[Piece]) -> None:
    """Check the sign at one point between each two zeros that can be found."""
    for piece in (each for each in found if each.tree != ZERO):
        function = TreeFunction(piece.tree)
        for part in pieces(trees.log(piece.tree), piece.low, piece.high):
            value = function.at(place := sharp(inside(part.low, part.high)))
            if value < 0 or value.is_nan():
                fault = "negative" if value < 0 else "not a real number"
                raise ModelError(f"the Density is {fault} at x = {_shown(place)}. {_FIX}")


def _check_end(chart: ChangeOfVariable, tree: Tree) -> None:
    """Check the sign and the integrability of the tail toward an infinite or singular end."""
    with suppress(Undefined):
        growth = Horizon(arb(FAR)).growth(tree)
        if growth.is_positive() is False:
            raise ModelError(f"the Density is negative toward x = {chart.end}. {_FIX}")
        if growth.diverges():
            raise ModelError(f"the Density has infinite mass toward x = {chart.end}. {_FIX}")


def _shown(ball: arb) -> str:
    return decimal_text(to_mpf(ball), 6)
