"""`ModelNode`, the view of one node that `model[name]` gives."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from symbcpd.api.arguments import Names, checked
from symbcpd.errors import located
from symbcpd.network import graph
from symbcpd.symbolic.numbers import real_values
from symbcpd.symbolic.values import State


@checked
@dataclass(frozen=True, repr=False)
class ModelNode:
    """One node of a model, as `model[name]` gives it."""

    _network: graph.Network
    name: str
    """Its name in the model."""
    parents: tuple[str, ...]
    """Its parents, with any lags, as in `X[t-1]`."""
    states: tuple[State | float, ...] | None
    """As the model spells them; None unless the node is finite."""
    kind: str
    """One of "finite", "count" and "continuous"."""
    size: int | None
    """The number of elements of a vector node; None for any other."""
    input: bool
    """Whether it is always given, and so has no CPD."""

    @property
    def cpd(self) -> sp.Expr | None:
        """Its mass or density as one expression, in symbols named as in the model.

        A state stands at its number, or if it is a label, at its position. An input has None.
        """
        with located(f"node {self.name!r}"), real_values():
            return (cpd := self._network.nodes[self.name].written) and cpd.expr

    def export(
        self,
        target: str,
        folder: Any,
        *,
        name: str | None = None,
        functions: Names = None,
        dtype: Any = "float64",
    ) -> list[Any]:
        """Write its CPD as source, and give the files' paths. The arguments are those of `Kernel.export`."""
        from symbcpd.export.densities import cpd_library
        from symbcpd.export.files import export

        name = f"{self.name}_cpd" if name is None else name
        return export(lambda _: cpd_library(self._network, self.name), target, folder, name, functions, dtype)

    def __repr__(self) -> str:
        given = f" | {', '.join(self.parents)}" if self.parents else ""
        return f"<{self.kind} node {self.name}{given}>"
