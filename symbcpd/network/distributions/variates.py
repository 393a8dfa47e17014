"""Building blocks for samplers: the source of random numbers, and two rejection methods."""

from collections.abc import Callable
from typing import Protocol

import sympy as sp


class Draws(Protocol):
    """A source of random numbers as formulas. Whoever runs a sampler decides what the names stand for."""

    def uniform(self) -> sp.Expr:
        """A new draw, uniform and strictly between 0 and 1."""

    def normal(self) -> sp.Expr:
        """A new standard normal draw."""

    def let(self, value: sp.Expr) -> sp.Expr:
        """A name for `value`, computed once."""

    def until(self, attempt: Callable[[], tuple[sp.Expr, sp.Basic]]) -> sp.Expr:
        """The first accepted value: `attempt` makes new draws, and gives a value and its condition."""

    def invert(self, density: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> sp.Expr:
        """A draw from a density that is known only as a formula in `x`."""


def log_gamma_variate(draws: Draws, shape: sp.Expr) -> sp.Expr:
    """The log of a Gamma(shape, 1) draw, by Marsaglia and Tsang's method; small shapes would underflow."""
    small = shape < 1
    d = draws.let(sp.Piecewise((shape + 1, small), (shape, True)) - sp.Rational(1, 3))

    def attempt() -> tuple[sp.Expr, sp.Basic]:
        z = draws.normal()
        root = draws.let(1 + z / (3 * sp.sqrt(d)))
        log_v = draws.let(3 * sp.log(root))
        return log_v, (root > 0) & (sp.log(draws.uniform()) < z**2 / 2 + d * (1 - root**3 + log_v))

    boost = sp.Piecewise((sp.log(draws.uniform()) / shape, small), (0, True))
    return draws.let(draws.until(attempt) + sp.log(d) + boost)


def log_concave_count(draws: Draws, mode: sp.Expr, log_mass: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """A draw from a log-concave count, by Devroye's rejection method: under five attempts on average."""
    mode = draws.let(mode)
    log_peak = draws.let(log_mass(mode))
    peak = draws.let(sp.exp(log_peak))
    flat = 1 + peak / 2

    def attempt() -> tuple[sp.Expr, sp.Basic]:
        u, is_flat = draws.uniform(), draws.uniform() * (1 + flat) < flat
        reach = draws.let(sp.Piecewise((u * flat, is_flat), (flat - sp.log(u), True)))
        side = sp.Piecewise((1, draws.uniform() < sp.S.Half), (-1, True))
        count = draws.let(mode + side * sp.floor(reach / peak + sp.S.Half))
        envelope = sp.Min(0, flat - reach)
        return count, sp.log(draws.uniform()) + envelope < draws.let(log_mass(count)) - log_peak

    return draws.until(attempt)
