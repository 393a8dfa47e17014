"""Complete data in the form that the search reads: numbered variables, each with a column."""

from dataclasses import dataclass
from math import prod

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import DataError
from symbcpd.inference.core.missing import steps_of
from symbcpd.network.observations import Observations
from symbcpd.network.variables import Variable

Parents = tuple[int, ...]
"""Variables by number, in order."""


@dataclass(frozen=True, eq=False)
class CompleteData:
    """Columns without missing values. Variables after the first `nodes` are those nodes a step earlier.

    With imputed data, each case appears once in each of `copies` successive blocks of rows.
    """

    variables: tuple[Variable, ...]
    columns: tuple[np.ndarray, ...]
    nodes: int
    copies: int = 1

    @classmethod
    def of(
        cls, variables: tuple[Variable, ...], data: Observations, dynamic: bool, copies: int = 1
    ) -> "CompleteData":
        columns = tuple(data.columns[variable.name] for variable in variables)
        if not dynamic:
            return cls(variables, columns, len(variables), copies)
        later = np.flatnonzero(steps_of(data.lengths))
        if not len(later):
            raise DataError("no sequence has two rows, so no step can be learned. Pass dynamic=False.")
        lagged = tuple(variable.lagged(1) for variable in variables)
        both = tuple(column[rows] for rows in (later, later - 1) for column in columns)
        return cls(variables + lagged, both, len(variables), copies)

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    @cached_property
    def _sizes(self) -> list[int]:
        return [len(variable.states or ()) for variable in self.variables]

    @cached_property
    def _short(self) -> dict[int, np.ndarray]:
        finite = self.finite(tuple(range(len(self.variables))))
        return {at: self.columns[at].astype(np.min_scalar_type(self.size(at))) for at in finite}

    def size(self, variable: int) -> int:
        """Its number of states, or 0 if it is continuous."""
        return self._sizes[variable]

    def finite(self, parents: Parents) -> Parents:
        return tuple(parent for parent in parents if self._sizes[parent])

    def combinations(self, variables: Parents) -> int:
        return prod(self._sizes[variable] or 1 for variable in variables)

    def codes(self, variables: Parents, room: int = 1) -> np.ndarray:
        """Each row's joint state of these finite variables as one integer, with the last changing fastest.

        The type is the narrowest that can be multiplied by `room`. With int64, learning Alarm takes 10%
        longer.
        """
        codes = np.zeros(self.rows, np.min_scalar_type(self.combinations(variables) * room))
        for variable in variables:
            codes *= self.size(variable)
            codes += self._short[variable]
        return codes
