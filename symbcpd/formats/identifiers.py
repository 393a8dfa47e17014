"""Whether a column's whole numbers are identifiers, such as account numbers, and not measurements.

The numbers alone can seldom tell: prices can be as even as account numbers. So a column is refused only if
its name ends in "id", or if it just numbers the rows. Any other that looks suspect gets a warning.
"""

import math
import re
import warnings

import numpy as np

from symbcpd.errors import DataError, DataWarning
from symbcpd.formats.times.columns import YEARS, meaning

_ID = re.compile(r"(^|[\W_])(?i:(u|uu|gu)?id)$|[a-z\d]I[Dd]$")
_LARGE = 10**5
_STRONG_EVIDENCE = 8.0  # a log-likelihood ratio that arises by accident once in thousands of times


def check_quantity(column: np.ndarray, values: np.ndarray, name: str) -> None:
    """Refuse identifiers, and warn of what may be. `values` are the column's distinct ones, in order."""
    column = column[np.isfinite(column)]
    is_named = _ID.search(name)
    if not is_named and (meaning(name) or (values[0] >= YEARS[0] and values[-1] <= YEARS[1])):
        return
    fix = "Leave it out with `nodes`, or give it None in `states` if it is a quantity."
    if is_named or (np.diff(column) == 1).all():
        raise DataError(f"its whole numbers look like identifiers. {fix}")
    count, span = len(values), values[-1] - values[0] + 1
    # As in the birthday problem, this many measurements in so short a span would repeat.
    never_repeats = count == len(column) and count**2 / (2 * span) > _STRONG_EVIDENCE
    uniform_over_normal = count * math.log((values / span).std() * math.sqrt(2 * math.pi * math.e))
    if never_repeats or (np.median(np.abs(values)) >= _LARGE and uniform_over_normal > _STRONG_EVIDENCE):
        message = f"column {name!r}: its whole numbers may be identifiers, but are taken for a quantity."
        warnings.warn(f"{message} {fix}", DataWarning, stacklevel=2)
