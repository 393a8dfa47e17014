"""A linear-Gaussian network as matrices over its scalars, with the numbers split from the form.

In each row, slice = offsets + slopes @ (slice, memory) + noise, where the memory is the first part of the
state of the row before. The new state is a choice among (slice, memory), and so is what the data shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.inference.core.problem import Planned
from symbcpd.kernels.ir.program import Entry, Tensor
from symbcpd.symbolic.floats.error_bounds import Amplification

SMALLEST_SD = sp.Rational(1, 10**150)
"""Of those that are not 0. The recursions work on squares."""

Scalar = tuple[str, int, int]
"""A node's name, a lag, and a position in its vector."""


class Mode(NamedTuple):
    """How a program computes."""

    exact: bool = False
    tabulates: bool = False
    """Whether it also gives each row's covariances, as tables."""
    capacity: int = 0
    """If not 0, it looks the covariances up in tables of this many rows, and gives only what data moves."""
    trusts: bool = False
    """Whether a value with no noise left is taken to agree with its prediction."""
    brief: bool = False
    """Whether short code counts for more than the speed of rows whose covariances move."""
    precise: bool = False
    """Whether it is for floats of far more digits than doubles."""
    piece: str = ""
    """For a sequence cut in two. The "tail" resumes, and gives what its backward pass hands to the "head"."""
    factored: bool = False
    """Whether the covariances that read no data come as the `factor_tensors` of each."""
    rounded: bool = False
    """Whether a covariance that is singular but for the rounding of its entries counts as singular."""


class Patch(NamedTuple):
    """One entry that depends on continuous data, in the rows of one phase."""

    phase: int
    place: tuple[int, ...]
    formula: sp.Expr


@dataclass(frozen=True)
class Matrix:
    """The sum of its tables and patches. A table has axes for finite data, then the phase, then `shape`."""

    shape: tuple[int, ...]
    tables: tuple[tuple[Tensor, tuple[Entry, ...]], ...]
    patches: tuple[Patch, ...]

    @cached_property
    def reads(self) -> tuple[Entry, ...]:
        """The data that it depends on."""
        found = {entry for _, places in self.tables for entry in places}
        found |= {each for patch in self.patches for each in patch.formula.atoms(Entry) if each.tensor.rows}
        return tuple(sorted(found, key=str))


@dataclass(frozen=True)
class System:
    """All that the programs depend on. It holds no numbers, so models of one structure share programs."""

    slice: tuple[Scalar, ...]
    """Children come before their parents."""
    generations: tuple[int, ...]
    """How many of the slice's scalars have at least 1, 2, … generations above them in the slice."""
    state: tuple[Scalar, ...]
    memory: int
    """How many of the state's scalars, which come first, the next row reads. The others are only reported."""
    observed: tuple[Scalar, ...]
    incomplete: bool
    phases: tuple[int, ...]
    """Which set of CPDs serves each of the first rows; the last serves all later rows."""
    offsets: Matrix
    weights: Matrix
    noise: Matrix
    correlated: bool
    """Whether the noise has entries off its diagonal."""
    columns: tuple[tuple[str, Tensor], ...]

    @property
    def history(self) -> int:
        """The number of first rows that have CPDs of their own, or whose lags reach back past the data."""
        return len(self.phases) - 1

    @property
    def measured(self) -> tuple[Scalar, ...]:
        """`seen`; with nothing observed, any scalar will do as one that is always missing."""
        return self.observed or self.slice[:1]

    @cached_property
    def may_cancel(self) -> bool:
        """Whether some patch holds a cancellation that no rewriting has removed."""
        patches = (*self.offsets.patches, *self.weights.patches, *self.noise.patches)
        return any(each.formula.has(Amplification) for each in patches)

    @cached_property
    def weight_columns(self) -> dict[Scalar, int]:
        return columns_of_weights(self.slice, self.state[: self.memory])

    def sources(self, scalars: Sequence[Scalar]) -> list[int]:
        """Where these stand among the slice and the state before it."""
        return [self.weight_columns[scalar] for scalar in scalars]

    def positions(self, joint: Sequence[tuple[str, int]]) -> list[int]:
        """Where the elements of these variables stand in the state."""
        return [at for variable in joint for at, scalar in enumerate(self.state) if scalar[:2] == variable]


Problem = Planned[System]


def start_tensors(size: int) -> tuple[Tensor, Tensor]:
    """The mean and covariance of the state's `memory` before the first row."""
    return Tensor("start mean", [size]), Tensor("start covariance", [size, size])


def factor_tensors(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The loadings and variances of its innovations."""
    name, shape = covariance.name, covariance.shape
    return Tensor(f"loading of {name}", shape), Tensor(f"variance of {name}", shape[:-1])


def columns_of_weights(slice: Sequence[Scalar], memory: Sequence[Scalar]) -> dict[Scalar, int]:
    """The column of the slopes that each parent has."""
    older = [(name, lag + 1, element) for name, lag, element in memory]
    return {scalar: at for at, scalar in enumerate((*slice, *older))}
