"""The errors with which the integrator gives up, and its time limit."""

import math
import time
from dataclasses import dataclass
from typing import Any

from symbcpd.errors import LimitError


class UnboundedError(LimitError):
    """An integrand that could not be bounded: it may diverge, have a pole, or not be real."""


class TimeLimitError(LimitError):
    """The time allowed ran out."""


class Undefined(ArithmeticError):
    """An arithmetic cannot enclose a value on the region that it was given. A smaller region may do."""


class Corner(Exception):
    """An integrand is analytic on each side of `place`, an exact ball, but not across it."""

    def __init__(self, place: Any) -> None:
        self.place = place


@dataclass(frozen=True)
class Deadline:
    """A time limit of `seconds`, which ends when `time.monotonic()` reaches `at`."""

    seconds: float
    at: float

    @classmethod
    def after(cls, seconds: float = math.inf) -> "Deadline":
        return cls(seconds, time.monotonic() + seconds)

    def renewed(self) -> "Deadline":
        return self.after(self.seconds)

    def check(self) -> None:
        if time.monotonic() > self.at:
            raise TimeLimitError(f"the time limit of {self.seconds:g} s ran out.")
