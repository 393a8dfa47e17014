"""What a family of distributions must state, and what is derived from that. The table is `families/`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.symbolic.floats.stable_forms import log_of_density

Kind = Literal["continuous", "count", "finite"]

X = sp.Symbol("x", real=True)  # the value, in every family's formulas
LOCATION, SPREAD = sp.symbols("location spread")  # in `Family.starts`: the data's typical value, and its sd


class Support(NamedTuple):
    """An interval; for a count, the integers in it."""

    lo: sp.Expr = -sp.oo
    hi: sp.Expr = sp.oo
    open: bool = False

    def holds(self, x: sp.Expr) -> sp.Basic:
        """The condition that `x` lies in the interval."""
        above, below = (sp.Gt, sp.Lt) if self.open else (sp.Ge, sp.Le)
        return sp.And(self.lo == -sp.oo or above(x, self.lo), self.hi == sp.oo or below(x, self.hi))


class Condition(NamedTuple):
    """A constraint on a distribution's arguments, and the words for it in an error message."""

    relation: sp.Basic  # unevaluated, with the subject on its left
    subject: str
    demand: str

    @property
    def message(self) -> str:
        return f"{self.subject} must be {self.demand}"

    def map(self, function: Callable[[sp.Expr], sp.Expr]) -> "Condition":
        """With `function` applied to both sides."""
        return self._replace(relation=self.relation.func(*map(function, self.relation.args), evaluate=False))


def positive(value: sp.Expr, subject: str) -> Condition:
    return Condition(sp.Gt(value, 0, evaluate=False), subject, "positive")


def at_least_zero(value: sp.Expr, subject: str) -> Condition:
    return Condition(sp.Ge(value, 0, evaluate=False), subject, "0 or more")


def at_most(value: sp.Symbol, bound: sp.Expr) -> Condition:
    return Condition(sp.Le(value, bound, evaluate=False), value.name, f"at most {bound}")


def under_one(value: sp.Symbol) -> Condition:
    """It is stated of 1 - value, which floats keep where the value itself rounds to 1."""
    return positive(1 - value, f"1 - {value}")


def whole(value: sp.Expr, subject: str = "") -> Condition:
    return Condition(sp.Eq(value, sp.floor(value), evaluate=False), subject or str(value), "a whole number")


class Lemma(NamedTuple):
    """A claim that is part of the proof that a family is a distribution."""

    subject: str
    claim: str
    assumptions: tuple[str, ...]


class Tail(NamedTuple):
    probability: sp.Expr
    log: sp.Expr  # in its form for floats


class Draws(Protocol):
    """A source of random numbers as formulas. Whoever runs a sampler decides what the names stand for."""

    def uniform(self) -> sp.Expr:
        """A new draw, uniform and strictly between 0 and 1."""

    def normal(self) -> sp.Expr:
        """A new standard normal draw."""

    def let(self, value: sp.Expr) -> sp.Expr:
        """A name for `value`, computed once."""

    def until(
        self,
        attempt: Callable[[], tuple[sp.Expr, sp.Basic]],
        limit: int = ...,
        otherwise: Callable[[], sp.Expr] | None = None,
    ) -> sp.Expr:
        """The first accepted value: `attempt` makes new draws, and gives a value and its condition.

        If none of `limit` attempts is accepted, the value is drawn by `otherwise`.
        """

    def from_formula(
        self, density: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_count: bool
    ) -> sp.Expr:
        """A draw from a density or a mass that is known only as a formula in `x`."""

    def from_logs(
        self, logs: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_count: bool, peaks: Sequence[sp.Expr]
    ) -> sp.Expr:
        """The same from the formula's log in its form for floats, and any places where it may peak."""


@dataclass(frozen=True, eq=False)
class Family:
    """A family of scalar distributions. Every formula is in `X` and the `parameters`.

    The long ones are written on first use, since SymPy takes as long over them all as a small job does.
    """

    name: str
    parameters: tuple[sp.Symbol, ...]  # one declared positive or nonnegative constrains its argument so
    formula: Callable[[], sp.Expr]  # the density on the support; for a count, the probability mass
    support: Support
    sample: Callable[..., sp.Expr]  # one draw's formula, from (`Draws`, log-density, *arguments)
    moments: Callable[[], tuple[sp.Expr, sp.Expr]] | None = None
    """The mean and the variance, NaN where there is none; left out if they have no closed form."""
    kind: Kind = "continuous"
    periodic: bool = False  # its support is one period of the density, and data may lie in any other
    needs_names: bool = False  # libraries disagree on the order of its arguments, so a model must name them
    constraints: tuple[Condition, ...] = ()  # besides the signs of the parameters
    defaults: tuple[int, ...] = ()  # the values of the last arguments, where a model leaves them out
    point_at_zero: sp.Symbol | None = None  # a positive parameter that may be 0: a point mass at the mean
    stable_form: Callable[[], sp.Expr] | None = None
    """log(density), rearranged so that its terms do not cancel in floats. Most families need none."""
    tails: Callable[[], tuple[Tail, ...]] | None = None
    """P(value <= X) and P(value > X). Without them, `Truncated` integrates."""
    starts: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)
    """Starting values for a fit, each a formula in either `LOCATION` or `SPREAD`."""
    information: Callable[[], Mapping[tuple[sp.Symbol, sp.Symbol], sp.Expr]] | None = None
    """The nonzero upper triangle of one value's Fisher information, for standard errors at a kink."""
    power_tails: bool = False  # the density falls only as a power of x, so a posterior may have several modes
    peak: tuple[sp.Expr, sp.Expr] | None = None  # its place and width, where the moments may not exist

    @cached_property
    def density(self) -> sp.Expr:
        return self.formula()

    @cached_property
    def mean(self) -> sp.Expr | None:
        return self.moments()[0] if self.moments else None

    @cached_property
    def variance(self) -> sp.Expr | None:
        return self.moments()[1] if self.moments else None

    @cached_property
    def both_tails(self) -> tuple[Tail, ...]:
        return self.tails() if self.tails else ()

    @cached_property
    def log_density(self) -> sp.Expr:
        return self.stable_form() if self.stable_form else log_of_density(self.density, positive=True)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """All that the arguments must satisfy: their signs, and the `constraints`."""
        checks = {each: positive if each.is_positive else at_least_zero for each in self.parameters}
        checks[self.point_at_zero] = at_least_zero
        signs = [checks[each](each, each.name) for each in self.parameters if each.is_nonnegative]
        return (*signs, *self.constraints)

    @cached_property
    def location(self) -> int | None:
        """The position of the parameter that only shifts the density along the real line, if one does."""
        if self.support != Support():
            return None
        shifted = (self.density.xreplace({X: X + each}) for each in self.parameters)
        return next((at for at, density in enumerate(shifted) if not density.has(self.parameters[at])), None)

    @cached_property
    def kinks(self) -> tuple[sp.Expr, ...]:
        """The expressions at whose zeros the density has a corner, as Laplace's has at x - mu."""
        return tuple(part.args[0] for part in sp.ordered(self.density.atoms(sp.Abs)))

    @cached_property
    def has_moving_edge(self) -> bool:
        """Whether it is a density whose support depends on a parameter, as the uniform's does."""
        return self.kind == "continuous" and any(end.free_symbols for end in self.support[:2])

    @cached_property
    def takes_complement(self) -> bool:
        """Whether the density holds 1 - p for a parameter p. Rounding a p near 1 would lose that."""
        return any(1 - each in self.density.atoms(sp.Add) for each in self.parameters)
