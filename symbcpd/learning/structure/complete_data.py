"""Complete data in the form that the search reads: numbered variables, each with a column."""

from math import prod

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import DataError
from symbcpd.inference.core.missing import steps_of
from symbcpd.network.observations import Observations
from symbcpd.network.variables import Variable

Variables = tuple[Variable, ...]
Parents = tuple[int, ...]
"""Variables by number, in order."""


class CompleteData:
    """Columns without missing values. Variables after the first `nodes` are those nodes a step earlier.

    With imputed data, each case appears once in each of `copies` successive blocks of rows.
    """

    def __init__(self, variables: Variables, data: Observations, dynamic: bool, copies: int = 1) -> None:
        self.variables, self.data, self.nodes, self.copies = variables, data, len(variables), copies
        self.columns = [data.columns[variable.name] for variable in variables]
        if dynamic:
            if not len(later := np.flatnonzero(steps_of(data.lengths))):
                raise DataError("no sequence has two rows, so no step can be learned. Pass dynamic=False.")
            self.variables += tuple(variable.lagged(1) for variable in variables)
            self.columns = [column[rows] for rows in (later, later - 1) for column in self.columns]
        self.rows, self._sizes = len(self.columns[0]), [len(each.states or ()) for each in self.variables]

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

        The type is the narrowest that can be multiplied by `room`. With int64, Alarm takes 10% longer.
        """
        codes = np.zeros(self.rows, np.min_scalar_type(self.combinations(variables) * room))
        for variable in variables:
            codes *= self.size(variable)
            codes += self._short[variable]
        return codes
