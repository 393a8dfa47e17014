"""What is exported, before any language is chosen: programs, and what their arrays mean to a caller."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.kernels.ir.program import Axis, Program, Tensor
from symbcpd.network.distributions.record import Kind
from symbcpd.network.variables import Variable

LOGLIK_ALONE = "The log-likelihood of one sequence."
FILTER = "The log-likelihood, and each row's posteriors given the rows up to it."
SMOOTH = "The log-likelihood, and each row's posteriors given all rows."
FAULT = Tensor("fault")
"""Among the coefficients: 0 if the parameters are valid, and else which of `Coefficients.faults`, from 1."""


def axes_over(shape: Iterable[int]) -> tuple[Axis, ...]:
    return tuple(Axis("ijkl"[at] if at < 4 else f"i{at}", size) for at, size in enumerate(shape))


class Argument(NamedTuple):
    """A parameter, or a table that the model gives in numbers."""

    label: str
    tensor: Tensor
    default: np.ndarray
    """NaN where the model has no value."""
    trial: np.ndarray
    """The value in the self-test."""


class Column(NamedTuple):
    label: str
    tensor: Tensor
    kind: Kind
    states: Sequence[object] = ()
    incomplete: bool = False


def as_column(variable: Variable, incomplete: bool = False) -> Column:
    states = variable.shown_states if variable.states else ()
    return Column(variable.name, column_of(variable), variable.kind, states, incomplete)


class Output(NamedTuple):
    label: str
    tensor: Tensor
    meaning: str
    scalar: bool = False
    """Whether a row has one number, so that the tensor's axes, of length 1, are not shown."""


def giving(program: Program, name: str, outputs: Sequence[Output], further: Sequence[Tensor] = ()) -> Program:
    """The program under another name, with the log-likelihood and these as its outputs."""
    return replace(program, name=name, outputs=[LOGLIK, *(each.tensor for each in outputs), *further])


class Routine(NamedTuple):
    """One function. Its `attempts` are run in turn until one gives a finite log-likelihood."""

    name: str
    summary: str
    attempts: Sequence[Program]
    outputs: Sequence[Output] = ()


class Stepper(NamedTuple):
    """Filtering a row at a time. Both programs take the new row and up to `history` rows before it.

    `opening` serves while those reach back to the start. `resuming` also takes the tensors in `carried`.
    An output's first entry is the result, and its log-likelihood is that of the rows that it took in.
    """

    history: int
    opening: Program
    resuming: Program
    carried: Sequence[Tensor]
    outputs: Sequence[Output]


class Coefficients(NamedTuple):
    """The arrays that the routines read, and the program that derives them from arguments and constants."""

    arguments: Sequence[Argument]
    constants: Mapping[Tensor, np.ndarray]
    program: Program
    faults: Sequence[str]


class Example(NamedTuple):
    """Data by label; and by routine, its log-likelihood if it has one, and outputs by label."""

    data: Mapping[str, np.ndarray]
    logliks: Mapping[str, float]
    outputs: Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class ExportedRecursions:
    """What a method of inference brings to a `ExportLibrary`."""

    equations: Sequence[str]
    arithmetic: str
    coefficients: Mapping[str, Coefficient]
    incomplete: frozenset[str]
    routines: Sequence[Routine]
    references: Mapping[str, Program]
    """For each routine, a program that gives the same from many-digit numbers."""
    example_rows: int
    stepper: Stepper | None
    gradient: Sequence[Program]
    zeros: Mapping[Tensor, np.ndarray] = field(default_factory=dict)
    most_shrinkage: int = 0


@dataclass(frozen=True)
class ExportLibrary:
    title: str
    formulas: Sequence[str]
    coefficients: Coefficients
    columns: Sequence[Column]
    routines: Sequence[Routine]
    example: Example
    pointwise: bool = False
    """Whether it is a density, whose rows stand alone and give no log-likelihood."""
    arithmetic: str = ""
    """How the recursions keep their numbers in range."""
    stepper: Stepper | None = None
    gradient: Sequence[Program] = ()
    """Attempts at the log-likelihood that also give its slope in coefficients."""
    most_shrinkage: int = 0
    """If not 0: where their last output is past this, the slopes hold only if the smoother's checks pass."""
    zeros: Mapping[Tensor, np.ndarray] = field(default_factory=dict)
    """For each coefficient whose zeros C code may skip, where they are."""
