"""The records of an export: an `ExportLibrary` is what is exported, and an `ExportTarget` prints it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.kernels.ir.program import Program, Tensor
from symbcpd.network.distributions.record import Kind
from symbcpd.network.variables import Variable

SUMMARIES = {
    "loglik": "The log-likelihood of one sequence.",
    "filter": "The log-likelihood, and each step's posteriors given the steps up to it.",
    "smooth": "The log-likelihood, and each step's posteriors given all steps.",
}
FAULT = Tensor("fault")
"""An output of `Coefficients.program`: 0 for valid parameters, and else a place in `faults`, from 1."""


class Argument(NamedTuple):
    """What a caller of the exported code may set: a parameter, or a table that the model gives in numbers."""

    label: str
    tensor: Tensor
    default: np.ndarray
    """NaN where the model has no value."""
    trial: np.ndarray
    """The value in the self-test."""


class Column(NamedTuple):
    """One node's data. If it is `incomplete`, it may have missing values."""

    label: str
    tensor: Tensor
    kind: Kind
    states: Sequence[object] = ()
    incomplete: bool = False


def as_column(variable: Variable, incomplete: bool = False) -> Column:
    states = variable.shown_states if variable.states else ()
    return Column(variable.name, column_of(variable), variable.kind, states, incomplete)


class Output(NamedTuple):
    """One result of an exported function, beside the log-likelihood."""

    label: str
    tensor: Tensor
    meaning: str
    scalar: bool = False
    """Whether a step has one number, so that the tensor's axes, of length 1, are not shown."""


def with_outputs(
    program: Program, name: str, outputs: Sequence[Output], more: Sequence[Tensor] = ()
) -> Program:
    """The program under another name, giving the log-likelihood, `outputs` and `more`."""
    return replace(program, name=name, outputs=[LOGLIK, *(each.tensor for each in outputs), *more])


class Routine(NamedTuple):
    """One exported function. Its `attempts` are run in turn until one gives a finite log-likelihood."""

    name: str
    summary: str
    attempts: Sequence[Program]
    outputs: Sequence[Output] = ()


class Stepper(NamedTuple):
    """Online filtering. Both programs take the new step's data and that of up to `history` steps before it.

    `opening` serves while those reach back to the start. `resuming` also takes the tensors in `carried`.
    Each output has two entries, of which the first is the result.
    """

    history: int
    opening: Program
    resuming: Program
    carried: Sequence[Tensor]
    outputs: Sequence[Output]


class Coefficients(NamedTuple):
    """The program that computes the routines' arrays from `arguments` and `constants`, and what it checks."""

    arguments: Sequence[Argument]
    constants: Mapping[Tensor, np.ndarray]
    program: Program
    faults: Sequence[str]


class Example(NamedTuple):
    """The self-test: its data by label, and by routine the expected log-likelihood and outputs."""

    data: Mapping[str, np.ndarray]
    logliks: Mapping[str, float]
    outputs: Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class Routines:
    """The programs of an export."""

    formulas: Sequence[str]
    """The equations that they implement, as lines of text."""
    routines: Sequence[Routine]
    arithmetic: str = ""
    """A paragraph on how they keep their numbers in range."""
    stepper: Stepper | None = None
    gradient: Sequence[Program] = ()
    """Attempts at the log-likelihood that also give its gradient in the coefficients."""
    max_shrinkage: int = 0
    """If not 0: where their last output is past this, the gradient holds only if the smoother's checks do."""
    zeros: Mapping[Tensor, np.ndarray] = field(default_factory=dict)
    """For each coefficient whose zeros compiled code may skip, where they are."""

    @property
    def programs(self) -> list[Program]:
        stepping = [self.stepper.opening, self.stepper.resuming] if self.stepper else []
        return [*(each for routine in self.routines for each in routine.attempts), *stepping, *self.gradient]


class Derivation(NamedTuple):
    """What an inference engine contributes to a library."""

    routines: Routines
    coefficients: Mapping[str, Coefficient]
    incomplete: frozenset[str]
    """The observed nodes that may have missing values."""
    references: Mapping[str, Program]
    """For each routine, the program that computes the self-test's expected values in high precision."""
    example_steps: int


@dataclass(frozen=True, kw_only=True)
class ExportLibrary(Routines):
    """Routines, with all that a printer needs to make them callable and to test them."""

    title: str
    coefficients: Coefficients
    columns: Sequence[Column]
    example: Example
    pointwise: bool = False
    """Whether it is a density, which has a value for each row of the data and no log-likelihood."""


class Features(NamedTuple):
    """What a target asks of the derivation, beyond the routines that every target has."""

    step: bool = False
    """A `Stepper`."""
    gradient: bool = False
    compiled: bool = False
    """Whether its loops are cheap, so that a fast path is worth the lines that it adds."""


class ExportTarget(NamedTuple):
    """One entry of the table in `targets`."""

    files: Sequence[str]
    """The files' names, with {} for the export's name."""
    print: Callable[[ExportLibrary, str], Sequence[Sequence[str]]]
    """Takes the library and that name, and gives each file's lines. They are ASCII, and hold `text.MARK`."""
    features: Features = Features()
