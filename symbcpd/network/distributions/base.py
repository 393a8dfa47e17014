"""`Distribution`, and its scalar kinds: a member of a family, a user's `Density`, and a finite row."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar, Self

import sympy as sp

from symbcpd.network.distributions import record
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.families.regrouping import log_of_formula
from symbcpd.network.distributions.filling import Let, in_floats, named_in_floats
from symbcpd.network.distributions.record import Condition, Draws, Family, Kind, Support, X
from symbcpd.network.rounding import Residual, size_of_sum
from symbcpd.symbolic.floats.operations import either, log_sum
from symbcpd.symbolic.floats.stable_forms import stable, stable_log
from symbcpd.symbolic.numbers import build, substitute, symbolic
from symbcpd.symbolic.writing import unused_name, write

Vector = tuple[sp.Expr, ...]
Matrix = tuple[Vector, ...]
Present = Sequence[sp.Basic] | None  # for each element of a vector, whether it is observed; None if all are
Ranked = tuple[sp.Expr, sp.Expr]  # see `Distribution.ranked`

BOUND = sp.Dummy("x", dummy_index=1)  # every `Density`'s variable, which no parent or parameter can capture


def inline(value: sp.Expr) -> sp.Expr:
    """The `let` that introduces no temporary: each intermediate value stays in the formula."""
    return value


def select(condition: sp.Basic, value: Any, otherwise: Any) -> sp.Expr:
    """`value` where the condition holds, and else `otherwise`, as a Piecewise."""
    return build(sp.Piecewise, sp.Tuple(value, condition), sp.Tuple(otherwise, True))


@dataclass(frozen=True)
class Distribution:
    """A distribution whose arguments are expressions, tuples of them, or (in a mixture) distributions.

    A value `x` is an expression; for a vector, a sequence of them; for a finite distribution, a state's
    position. A method that takes `let` calls it on each intermediate value and uses what it returns, so that
    a kernel can compute that value once, under a name.
    """

    family: str
    args: tuple[Any, ...]

    @property
    def entry(self) -> Family | None:
        """Its record in the table of scalar families, if it has one. A diagonal Gaussian has Normal's."""
        return FAMILIES.get(self.family)

    @property
    def kind(self) -> Kind:
        return "continuous"

    @property
    def size(self) -> int | None:
        """The length of a vector's values; None for a scalar."""
        return None

    @property
    def support(self) -> Support:
        """An interval that holds every value, or every element of one."""
        return Support()

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """What the arguments must satisfy, besides what `rows` and `matrices` say."""
        return ()

    @property
    def rows(self) -> tuple[Vector, ...]:
        """The arguments that must sum to 1."""
        return ()

    @property
    def covariances(self) -> tuple[Matrix, ...]:
        """The covariances of its Gaussian vectors, which must be symmetric and positive semidefinite."""
        return ()

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        """The `covariances`, and the arguments that must be symmetric and positive definite."""
        return self.covariances

    @property
    def on_simplex(self) -> bool:
        """Whether its values are vectors that sum to 1."""
        return False

    @property
    def power_tails(self) -> bool:
        """Whether its family's density falls only as a power of the value."""
        return bool(self.entry and self.entry.power_tails)

    @property
    def spreads(self) -> Vector:
        """The standard deviations that may be 0, which would make it (or an element) a point mass."""
        return ()

    @property
    def mean(self) -> Any:
        """The mean as a formula: NaN where it does not exist, and None where no closed form is known."""
        return None

    @property
    def variance(self) -> Any:
        """As `mean`; for a vector, the covariance matrix."""
        return None

    def density(self, x: Any, *, inside: bool = False) -> sp.Expr:
        """The density or mass at `x`. `inside` promises that `x` lies in the support."""
        raise NotImplementedError

    def log_density(self, x: Any, let: Let = inline, present: Present = None) -> sp.Expr:
        """The log of `density`, in a form that is stable in floats. It is -oo for a point mass.

        `present` says which elements of a vector are observed; the others are integrated out.
        """
        raise NotImplementedError

    def ranked(self, x: Any, let: Let = inline, present: Present = None) -> Ranked:
        """(rank, log-density), for distributions that may hold point masses.

        The rank counts the elements of `x` that fall on a point mass, and the log-density is then over the
        other elements. Of two possible values, the one of higher rank is infinitely more likely.
        """
        return sp.S.Zero, self.log_density(x, let, present)

    def sample(self, draws: Draws) -> Any:
        """The formula for one draw, in terms of the random numbers that `draws` supplies."""
        raise NotImplementedError

    def rescaled(self) -> Self:
        return self

    def unrepeated(self) -> "Distribution":
        """With a periodic density cut to its support, as any integral over the value needs."""
        return self

    def as_formula(self) -> "Density":
        """The same scalar distribution, as a `Density` or a `Mass`."""
        kind = Mass if self.kind == "count" else Density
        return kind(kind.__name__, (self.density(BOUND, inside=True), BOUND, *self.support[:2]))

    def map(self, function: Callable[[sp.Expr], sp.Expr]) -> Self:
        """With `function` applied to each of `expressions`."""

        def visit(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(visit, part))
            return part.map(function) if isinstance(part, Distribution) else function(part)

        return replace(self, args=visit(self.args))

    def map_conditions(self, function: Callable[[sp.Expr], sp.Expr]) -> Self:
        """With `function` applied to any conditions that it holds apart from its arguments."""
        return self

    def substitute(self, values: Mapping[sp.Basic, sp.Basic]) -> Self:
        return self.map(lambda part: substitute(part, values)) if values else self

    def expressions(self) -> Iterator[sp.Expr]:
        """Every scalar in the arguments, in order."""
        pending = list(reversed(self.args))
        while pending:
            part = pending.pop()
            if isinstance(part, tuple | Distribution):
                pending += reversed(part if isinstance(part, tuple) else part.args)
            else:
                yield part

    def numbers(self) -> Iterator[sp.Expr]:
        """Those of `expressions` that must be finite real numbers."""
        return self.expressions()

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return set().union(*(part.free_symbols for part in self.expressions())) - {BOUND}

    def __str__(self) -> str:
        variable = sp.Symbol(unused_name("x", set(map(str, self.free_symbols))))

        def show(part: Any) -> str:
            if isinstance(part, tuple):
                return f"[{', '.join(map(show, part))}]"
            return str(part) if isinstance(part, Distribution) else write(substitute(part, {BOUND: variable}))

        return self._written(list(map(show, self.args)))

    def _written(self, arguments: list[str]) -> str:
        return f"{self.family}({', '.join(arguments)})"


class FamilyMember(Distribution):
    """A member of one of the scalar `FAMILIES`."""

    @property
    def entry(self) -> Family:
        return FAMILIES[self.family]

    def _written(self, arguments: list[str]) -> str:
        if self.entry.needs_names:
            arguments = [
                f"{name}={text}" for name, text in zip(self.entry.parameters, arguments, strict=True)
            ]
        return super()._written(arguments)

    def _values(self, x: sp.Expr) -> dict[sp.Basic, sp.Basic]:
        return {X: x, **dict(zip(self.entry.parameters, self.args, strict=True))}

    def filled(self, formula: sp.Basic, x: sp.Expr = X) -> sp.Expr:
        """A formula of its family's record, with the arguments and the value `x` put in."""
        return substitute(formula, self._values(x))

    @property
    def kind(self) -> Kind:
        return self.entry.kind

    @property
    def support(self) -> Support:
        lo, hi, is_open = self.entry.support
        return Support(self.filled(lo), self.filled(hi), is_open)

    @property
    def conditions(self) -> tuple[Condition, ...]:
        filled = (each.map(self.filled) for each in self.entry.conditions)
        return tuple(each._replace(subject=f"{self.family}'s {each.subject}") for each in filled)

    @property
    def spreads(self) -> Vector:
        return () if self.entry.point_at_zero is None else (self.filled(self.entry.point_at_zero),)

    @property
    def mean(self) -> Any:
        return self.filled(self.entry.mean) if self.entry.moments else None

    @property
    def variance(self) -> Any:
        return self.filled(self.entry.variance) if self.entry.moments else None

    def _admits(self, x: sp.Expr) -> sp.Basic:
        return sp.true if self.entry.periodic else self.support.holds(x)

    def unrepeated(self) -> Distribution:
        return OnePeriod(self.family, self.args) if self.entry.periodic else self

    def density(self, x: sp.Expr, *, inside: bool = False) -> sp.Expr:
        if 0 in self.spreads:
            return sp.DiracDelta(x - self.mean)
        formula = self.filled(self.entry.density, x)
        return formula if inside else select(self._admits(x), formula, 0)

    def log_density(self, x: sp.Expr, let: Let = inline, present: Present = None) -> sp.Expr:
        if 0 in self.spreads:
            return sp.S.NegativeInfinity
        named = self.map(lambda part: named_in_floats(part, let))
        if (within := named._admits(x)) is sp.false:
            return sp.S.NegativeInfinity
        arguments = dict(zip(self.entry.parameters, self.args, strict=True))
        return select(within, in_floats(self.entry.log_density, arguments, x, let, named.args), -sp.oo)

    def ranked(self, x: sp.Expr, let: Let = inline, present: Present = None) -> Ranked:
        atom = sp.Or(*(sp.Eq(stable(spread), 0) for spread in self.spreads))
        if atom is sp.false:
            return super().ranked(x, let)
        mean = stable(self.mean)
        if let is not inline and (mean.is_Add or mean.is_Mul or mean.is_Pow or mean.atoms(sp.Function)):
            is_hit = sp.Eq(let(Residual(x - let(mean), size_of_sum(x) + size_of_sum(mean))), 0)
        else:  # Nothing is computed, so nothing is rounded.
            is_hit = sp.Eq(x, mean)
        return select(atom, 1, 0), select(atom, select(is_hit, 0, -sp.oo), self.log_density(x, let))

    def sample(self, draws: Draws) -> sp.Expr:
        named = self.map(lambda part: draws.let(stable(part)))
        return self.entry.sample(draws, named.log_density, *named.args)


class OnePeriod(FamilyMember):
    """An angle whose density is 0 outside of its support."""

    def _admits(self, x: sp.Expr) -> sp.Basic:
        return self.support.holds(x)


class VectorFamily(Distribution):
    """A member of a family of vectors, each of which is a subclass."""

    signature: ClassVar[tuple[tuple[str, int], ...]]
    """Each argument's name, and its number of axes. All axes have one length, which is the value's."""

    @property
    def peak(self) -> tuple[Vector, Vector]:
        """A typical value and a width, for each element."""
        return self.mean, tuple(sp.sqrt(row[at]) for at, row in enumerate(self.variance))


class Density(Distribution):
    """Any other scalar density: `args` is (formula, BOUND, lo, hi)."""

    @property
    def support(self) -> Support:
        return Support(*self.args[2:])

    @property
    def conditions(self) -> tuple[Condition, ...]:
        lo, hi = self.args[2:]
        is_endless = lo == -sp.oo != hi or hi == sp.oo != lo
        return () if is_endless else (record.positive(hi - lo, "Density's hi - lo"),)

    def _admits(self, x: sp.Expr) -> sp.Basic:
        return self.support.holds(x)

    def density(self, x: sp.Expr, *, inside: bool = False) -> sp.Expr:
        formula = substitute(self.args[0], {self.args[1]: x})
        return formula if inside else select(self._admits(x), formula, 0)

    def log_density(self, x: sp.Expr, let: Let = inline, present: Present = None) -> sp.Expr:
        if (within := self._admits(x)) is sp.false:
            return sp.S.NegativeInfinity
        return select(within, substitute(log_of_formula(self.args[0]), {self.args[1]: x}), -sp.oo)

    def numbers(self) -> Iterator[sp.Expr]:
        return (end for end in self.args[2:] if end not in (sp.oo, -sp.oo))

    def sample(self, draws: Draws) -> sp.Expr:
        formula, x, lo, hi = self.args
        return draws.from_formula(formula, x, lo, hi, self.kind == "count")


class Mass(Density):
    """Any other count. Its formula is the probability of each whole number from lo to hi."""

    kind: Kind = "count"

    @property
    def conditions(self) -> tuple[Condition, ...]:
        lo, hi = self.args[2:]
        ends = {name: end for name, end in (("lo", lo), ("hi", hi)) if end not in (sp.oo, -sp.oo)}
        found = [record.whole(end, f"Mass's {name}") for name, end in ends.items()]
        return (*found, *[record.at_least_zero(hi - lo, "Mass's hi - lo")] * bool(super().conditions))


class Categorical(Distribution):
    """A row of probabilities over the positions 0, 1, …: `args` is (row,)."""

    kind: Kind = "finite"

    @staticmethod
    def of(row: Iterable[Any]) -> "Categorical":
        return Categorical("Categorical", (tuple(map(symbolic, row)),))

    @property
    def probabilities(self) -> Vector:
        return self.args[0]

    def log_probabilities(self, let: Let = inline) -> Vector:
        return tuple(map(stable_log, self.probabilities))

    @property
    def support(self) -> Support:
        return Support(sp.S.Zero, sp.Integer(len(self.args[0]) - 1))

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(record.at_least_zero(entry, "a probability") for row in self.rows for entry in row)

    @property
    def rows(self) -> tuple[Vector, ...]:
        return (self.probabilities,)

    @property
    def mean(self) -> sp.Expr:
        return sp.Add(*(at * probability for at, probability in enumerate(self.probabilities)))

    @property
    def variance(self) -> sp.Expr:
        return sp.Add(*(at**2 * p for at, p in enumerate(self.probabilities))) - self.mean**2

    def density(self, x: sp.Expr, *, inside: bool = False) -> sp.Expr:
        return by_position(x, self.probabilities, sp.S.Zero)

    def log_density(self, x: sp.Expr, let: Let = inline, present: Present = None) -> sp.Expr:
        return by_position(x, self.log_probabilities(let), -sp.oo)

    def sample(self, draws: Draws) -> sp.Expr:
        bounds = list(accumulate(map(draws.let, self._weights(draws.let)), lambda a, b: draws.let(a + b)))
        point, chosen = draws.let(draws.uniform() * bounds[-1]), sp.S.Zero
        for at, below in enumerate(bounds[:-1], 1):
            chosen = draws.let(sp.Piecewise((at, point > below), (chosen, True)))
        return draws.let(either(chosen, sp.Gt(bounds[-1], 0, evaluate=False), sp.nan))

    def _weights(self, let: Let) -> Iterable[sp.Expr]:
        return map(stable, self.probabilities)

    def rescaled(self) -> Self:
        return replace(self, args=tuple(map(over_sum, self.rows))) if self.rows else self


class Softmax(Categorical):
    """A row given by its logits: `args` is (logits,)."""

    rows = ()

    @property
    def probabilities(self) -> Vector:
        return over_sum(tuple(map(sp.exp, self.args[0])))

    def log_probabilities(self, let: Let = inline) -> Vector:
        logits = [let(stable(logit)) for logit in self.args[0]]
        total = let(log_sum(logits))
        return tuple(logit - total for logit in logits)

    def _weights(self, let: Let) -> Iterable[sp.Expr]:
        return (sp.exp(let(each)) for each in self.log_probabilities(let))

    def numbers(self) -> Iterator[sp.Expr]:
        """A logit of -oo is a probability of 0, unless all are."""
        logits = self.args[0]
        return iter([logit for logit in logits if logit != -sp.oo] or logits)


def over_sum(row: Vector) -> Vector:
    total = sp.Add(*row)
    return tuple(entry / total for entry in row)


def by_position(x: sp.Expr, options: Sequence[sp.Expr], otherwise: sp.Expr) -> sp.Expr:
    """`options[x]` as a Piecewise."""
    return sp.Piecewise(*((option, sp.Eq(x, at)) for at, option in enumerate(options)), (otherwise, True))
