"""The families of vectors other than Gaussians. To add one, add a class to `VECTOR_FAMILIES`."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import sympy as sp
from sympy.codegen.cfunctions import log1p

from symbcpd.caching import cached_property
from symbcpd.network.distributions import record
from symbcpd.network.distributions.base import (
    Let,
    Matrix,
    Present,
    Vector,
    VectorFamily,
    inline,
    over_sum,
    select,
)
from symbcpd.network.distributions.families import saddle_point, variates
from symbcpd.network.distributions.families.in_floats import Grouped, Nil, Unit
from symbcpd.network.distributions.filling import in_floats, named_in_floats
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.distributions.record import Condition, Draws, Kind, Support, X
from symbcpd.symbolic.floats.operations import LogAddExp, Magnitude, Ratio, either
from symbcpd.symbolic.floats.stable_forms import stable

SIMPLEX_TOLERANCE = sp.Rational(1, 10**6)
"""How far the sum of a Dirichlet's value may miss 1. Data in single precision passes."""
_ZERO, _ONE = sp.S.Zero, sp.S.One
_WEIGHT, _SCALE = sp.symbols("weight scale", nonnegative=True)


def _sum_where(terms: Sequence[sp.Expr], conditions: Present) -> sp.Expr:
    if conditions is not None:
        terms = [select(holds, term, 0) for holds, term in zip(conditions, terms, strict=True)]
    return sp.Add(*terms)


class Composition(VectorFamily):
    """Independent parts, given that they sum to `total`. Parts that are missing merge into one."""

    @property
    def total(self) -> sp.Expr:
        raise NotImplementedError

    @property
    def weights(self) -> Vector:
        return self.args[-1]

    @property
    def size(self) -> int:
        return len(self.weights)

    @property
    def support(self) -> Support:
        return Support(_ZERO, self.total)

    @property
    def mean(self) -> Vector:
        return tuple(self.total * share for share in self._shares)

    @cached_property
    def variance(self) -> Matrix:
        shares, factor = self._shares, self._dispersion
        return tuple(
            tuple(factor * p * (int(i == j) - q) for j, q in enumerate(shares)) for i, p in enumerate(shares)
        )

    @property
    def _shares(self) -> Vector:
        return self.weights

    @property
    def _dispersion(self) -> sp.Expr:
        raise NotImplementedError

    def _is_total(self, rest: sp.Expr) -> sp.Basic:
        """Whether the elements of a value sum to `total`, if they leave this much of it."""
        raise NotImplementedError

    def _formula(self, x: Vector) -> sp.Expr:
        raise NotImplementedError

    def density(self, x: Any, *, inside: bool = False) -> sp.Expr:
        admits = sp.And(*(each >= 0 for each in x), sp.Eq(sp.Add(*x), self.total))
        return self._formula(x) if inside else select(admits, self._formula(x), 0)

    def _log_parts(self, x: Vector, scale: sp.Expr, let: Let, present: Present) -> sp.Expr:
        """The sum of the independent parts' log-densities."""

        def part(value: sp.Expr, weight: sp.Expr) -> sp.Expr:
            formula = in_floats(self._log_part(), {_WEIGHT: weight, _SCALE: scale}, value, let)
            return let(select(value >= 0, formula, -sp.oo))

        found = _sum_where([part(*pair) for pair in zip(x, self.weights, strict=True)], present)
        rest = let(Grouped(named_in_floats(self.total, let) - let(_sum_where(x, present))))
        closing = select(self._is_total(rest), 0, -sp.oo)
        if present is not None:
            weights = [named_in_floats(each, let) for each in self.weights]
            merged = part(rest, let(_sum_where(weights, [~each for each in present])))
            closing = select(sp.And(*present), closing, merged)
        return found + let(closing)

    @staticmethod
    def _log_part() -> sp.Expr:
        """One part's log-density at `X`, in `_WEIGHT` and `_SCALE`."""
        raise NotImplementedError


class Dirichlet(Composition):
    """Gamma variables, given that their sum is 1. The density is that of all elements but the last."""

    signature = (("a", 1),)
    total = _ONE
    on_simplex = True

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(record.positive(each, "Dirichlet's a") for each in self.weights)

    @property
    def _shares(self) -> Vector:
        return over_sum(self.weights)

    @property
    def _dispersion(self) -> sp.Expr:
        return 1 / (sp.Add(*self.weights) + 1)

    def _is_total(self, rest: sp.Expr) -> sp.Basic:
        return sp.Le(abs(rest), SIMPLEX_TOLERANCE)

    def _formula(self, x: Vector) -> sp.Expr:
        parts = (value ** (a - 1) / sp.gamma(a) for value, a in zip(x, self.weights, strict=True))
        return sp.gamma(sp.Add(*self.weights)) * sp.Mul(*parts)

    @staticmethod
    @cache
    def _log_part() -> sp.Expr:
        return saddle_point.log_gamma_density(X, _WEIGHT, 1 / _SCALE, _WEIGHT - X * _SCALE)

    def log_density(self, x: Any, let: Let = inline, present: Present = None) -> sp.Expr:
        whole = let(sp.Add(*(named_in_floats(each, let) for each in self.weights)))
        log_sum = in_floats(self._log_part(), {_WEIGHT: whole, _SCALE: whole}, _ONE, let)
        return self._log_parts(x, whole, let, present) - log_sum

    def sample(self, draws: Draws) -> Vector:
        logs = [variates.log_gamma_variate(draws, draws.let(stable(each))) for each in self.weights]
        top = draws.let(sp.Max(*logs, evaluate=False))
        parts = [draws.let(sp.exp(each - top)) for each in logs]
        whole = draws.let(sp.Add(*parts))
        return tuple(each / whole for each in parts)


class Multinomial(Composition):
    """Poisson counts, given that their sum is n."""

    signature = (("n", 0), ("p", 1))
    kind: Kind = "count"

    @property
    def total(self) -> sp.Expr:
        return self.args[0]

    @property
    def rows(self) -> tuple[Vector, ...]:
        return (self.weights,)

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (
            record.at_least_zero(self.total, "Multinomial's n"),
            record.whole(self.total, "Multinomial's n"),
            *(record.at_least_zero(each, "a probability") for each in self.weights),
        )

    def rescaled(self) -> "Multinomial":
        return Multinomial(self.family, (self.total, over_sum(self.weights)))

    @property
    def _dispersion(self) -> sp.Expr:
        return self.total

    def _is_total(self, rest: sp.Expr) -> sp.Basic:
        return sp.Eq(rest, 0)

    def _formula(self, x: Vector) -> sp.Expr:
        parts = (p**value / sp.factorial(value) for value, p in zip(x, self.weights, strict=True))
        return sp.factorial(self.total) * sp.Mul(*parts)

    @staticmethod
    @cache
    def _log_part() -> sp.Expr:
        """Each Poisson mean is added back for the gradient, which is then x / p, as for any probability."""
        return saddle_point.log_poisson_mass(X, (_SCALE, _WEIGHT), X - _SCALE * _WEIGHT) + Nil(
            _SCALE * _WEIGHT
        )

    def log_density(self, x: Any, let: Let = inline, present: Present = None) -> sp.Expr:
        n = named_in_floats(self.total, let)
        return self._log_parts(x, n, let, present) - in_floats(
            self._log_part(), {_WEIGHT: _ONE, _SCALE: n}, n, let
        )

    def sample(self, draws: Draws) -> Vector:
        """Each element is binomial, given those before it."""
        left, *weights = (draws.let(stable(each)) for each in (self.total, *self.weights))
        later = list(accumulate(weights[::-1], lambda a, b: draws.let(a + b)))[::-1]
        found = []
        for weight, whole in zip(weights[:-1], later, strict=False):
            found.append(variates.binomial_variate(draws, left, select(whole > 0, weight / whole, 0)))
            left = draws.let(left - found[-1])
        return (*found, left)


class MultivariateT(VectorFamily):
    """A Gaussian vector of covariance `shape`, divided by the root of a chi-squared variable over nu."""

    signature = (("mean", 1), ("shape", 2), ("nu", 0))
    power_tails = True

    @cached_property
    def gaussian(self) -> MultivariateNormal:
        """Its limit as nu grows."""
        return MultivariateNormal.of(*self.args[:2])

    @property
    def size(self) -> int:
        return len(self.args[0])

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return (self.args[1],)

    @property
    def conditions(self) -> tuple[Condition, ...]:
        squares = (record.positive(row[at], "its shape's diagonal") for at, row in enumerate(self.args[1]))
        return (*squares, record.positive(self.args[2], "MultivariateT's nu"))

    @property
    def mean(self) -> Vector:
        return tuple(select(self.args[2] > 1, each, sp.nan) for each in self.args[0])

    @cached_property
    def variance(self) -> Matrix:
        nu = self.args[2]

        def entries(at: int, row: Vector) -> Iterator[sp.Expr]:
            for column, each in enumerate(row):
                yield select(
                    nu > 2, each * nu / (nu - 2), select(sp.And(nu > 1, column == at), sp.oo, sp.nan)
                )

        return tuple(tuple(entries(*pair)) for pair in enumerate(self.gaussian.variance))

    @property
    def peak(self) -> tuple[Vector, Vector]:
        return self.gaussian.peak

    def density(self, x: Any, *, inside: bool = False) -> sp.Expr:
        (square, determinant), nu = self.gaussian.quadratic_form(x), self.args[2]
        height = sp.gamma((nu + self.size) / 2) / (
            sp.gamma(nu / 2) * sp.sqrt((nu * sp.pi) ** self.size * determinant)
        )
        return height * (1 + square / nu) ** (-(nu + self.size) / 2)

    def log_density(self, x: Any, let: Let = inline, present: Present = None) -> sp.Expr:
        nu, count = named_in_floats(self.args[2], let), let(_sum_where([_ONE] * self.size, present))
        parts = list(self.gaussian.conditionals(x, let, present))
        sds = [let(part.args[1]) for _, part, _ in parts]
        scores = [let(Ratio(innovation, sd)) for (*_, innovation), sd in zip(parts, sds, strict=True)]
        found = saddle_point.log_gamma_ratio(nu / 2, count / 2) - count * sp.log(2 * sp.pi) / 2
        found -= _sum_where([sp.log(sd) for sd in sds], present)
        return found - (nu + count) / 2 * _log1p_of_squares(scores, nu, let)

    def sample(self, draws: Draws) -> Vector:
        nu = draws.let(stable(self.args[2]))
        factor = draws.let(sp.sqrt(nu / 2) * sp.exp(-variates.log_gamma_variate(draws, nu / 2) / 2))
        noise = MultivariateNormal.of([_ZERO] * self.size, self.args[1]).sample(draws)
        return tuple(
            stable(mean) + factor * draws.let(z) for mean, z in zip(self.args[0], noise, strict=True)
        )


def _log1p_of_squares(terms: Sequence[sp.Expr], divisor: sp.Expr, let: Let) -> sp.Expr:
    """log(1 + sum(terms^2) / divisor), also where the squares or their quotient overflow."""
    squares = let(sp.Add(*(each**2 for each in terms)))
    unit = let(Unit(sp.Add(*map(Magnitude, terms))))
    scaled = let(sp.Add(*(Ratio(each, unit) ** 2 for each in terms)))
    is_in_range = sp.Lt(squares, 2**900, evaluate=False)  # and so is 1 / squares: JAX has no subnormals
    log_squares = let(either(sp.log(squares), is_in_range, sp.log(scaled) + 2 * sp.log(unit)))
    far = LogAddExp(0, log_squares - sp.log(divisor))
    return let(either(log1p(squares / divisor), sp.Lt(squares, divisor, evaluate=False), far))


VECTOR_FAMILIES: dict[str, type[VectorFamily]] = {
    each.__name__: each for each in (MultivariateNormal, MultivariateT, Dirichlet, Multinomial)
}
