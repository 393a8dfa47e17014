"""A linear-Gaussian network as a state-space model: the shapes and formulas of its matrices, with no numbers.

The *slice* is the vector of all Gaussian scalars of one step, and the *memory* is the part of the previous
state that the step reads. In each step,

    slice = offsets + weights @ (slice, memory) + noise.

The new state and the observed values are both selections from (slice, memory).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.inference.core.problem import Planned
from symbcpd.inference.core.runtime import Arrays, BoundProblem
from symbcpd.kernels.ir.program import Entry, Tensor
from symbcpd.symbolic.floats.error_bounds import Amplification

Scalar = tuple[str, int, int]
"""A node's name, a lag, and a position in its vector."""


class Mode(NamedTuple):
    """The arithmetic and the variant for which a Kalman program is written."""

    exact: bool = False
    tabulates: bool = False
    """Whether it also outputs each step's covariances and gains, as tables for a batch."""
    capacity: int = 0
    """If not 0, it reads covariances and gains from tables of this many steps, and computes only means."""
    trusts: bool = False
    """Whether an observed value with no noise is assumed to equal its prediction, without a check."""
    brief: bool = False
    """Whether to leave out the fast paths, for shorter code."""
    precise: bool = False
    """Whether it runs on multiprecision floats."""
    resume: bool = False
    """Whether the state is an input, and the first `history` steps only supply lagged values."""
    piece: str = ""
    """For a sequence cut in two: "head" or "tail". The tail's backward pass hands its state to the head's."""
    factored: bool = False
    """Whether the constant covariances are given already factored, as their `factor_tensors`."""
    rounded: bool = False
    """Whether a covariance that is singular but for the rounding of its entries counts as singular."""


class Patch(NamedTuple):
    """One entry of a matrix that is a formula in continuous data, in the steps of one phase."""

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
        """The entries of the data that it depends on."""
        found = {entry for _, places in self.tables for entry in places}
        found |= {each for patch in self.patches for each in patch.formula.atoms(Entry) if each.tensor.rows}
        return tuple(sorted(found, key=str))


@dataclass(frozen=True)
class System:
    """The structure of a state-space model. It holds no numbers, so many models share its programs."""

    slice: tuple[Scalar, ...]
    """The Gaussian scalars of one step. Children come before their parents."""
    generations: tuple[int, ...]
    """Entry g counts the slice's scalars that have a chain of more than g ancestors within the slice."""
    state: tuple[Scalar, ...]
    memory: int
    """How many of the state's scalars, which come first, the next step reads. The rest are only reported."""
    weight_columns: tuple[Scalar, ...]
    """The scalars of (slice, memory), with their lags as this step reads them."""
    observed: tuple[Scalar, ...]
    incomplete: bool
    phases: tuple[int, ...]
    """The phase of each of the first steps, and last that of all later ones. A phase is one set of CPDs."""
    offsets: Matrix
    weights: Matrix
    noise: Matrix
    correlated: bool
    """Whether the noise has entries off its diagonal."""
    columns: tuple[tuple[str, Tensor], ...]

    @property
    def history(self) -> int:
        """The number of first steps that have CPDs of their own, or whose lags reach back past the data."""
        return len(self.phases) - 1

    @property
    def matrices(self) -> tuple[Matrix, Matrix, Matrix]:
        return self.offsets, self.weights, self.noise

    @property
    def measured(self) -> tuple[Scalar, ...]:
        """The `observed` scalars; or if there are none, an arbitrary one that counts as always missing."""
        return self.observed or self.slice[:1]

    @cached_property
    def may_cancel(self) -> bool:
        """Whether some patch holds a cancellation that no rewriting has removed."""
        patches = (each for matrix in self.matrices for each in matrix.patches)
        return any(each.formula.has(Amplification) for each in patches)

    def sources(self, scalars: Sequence[Scalar]) -> list[int]:
        """The indices of these scalars in (slice, memory)."""
        return [self._places[each] for each in scalars]

    @cached_property
    def _places(self) -> dict[Scalar, int]:
        return {scalar: at for at, scalar in enumerate(self.weight_columns)}

    def positions(self, joint: Sequence[tuple[str, int]]) -> list[int]:
        """The indices in the state of the elements of these (node, lag) pairs."""
        return [at for variable in joint for at, scalar in enumerate(self.state) if scalar[:2] == variable]


Problem = Planned[System]


class ExtendedProblem:
    """A problem whose programs may also read `arrays`, by name, as parameters."""

    def __init__(self, problem: BoundProblem, arrays: Arrays) -> None:
        self.plan, self.situation = problem.plan, problem.situation
        self._problem, self._arrays = problem, arrays

    def values(self, tensors: Sequence[Tensor]) -> Arrays:
        own = [each for each in tensors if each.name not in self._arrays]
        return self._arrays | self._problem.values(own)


def start_tensors(size: int) -> tuple[Tensor, Tensor]:
    """The mean and covariance of the state's `memory` before the first step."""
    return Tensor("start mean", [size]), Tensor("start covariance", [size, size])


def factor_tensors(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The tensors that hold a covariance's UD factors: the loadings and the variances."""
    name, shape = covariance.name, covariance.shape
    return Tensor(f"loading of {name}", shape), Tensor(f"variance of {name}", shape[:-1])
