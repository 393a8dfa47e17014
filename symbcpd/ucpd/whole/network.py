"""The UCPD of every CPD in a network, and for a dynamic one at every step."""

from collections import Counter
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from symbcpd.errors import Error, LimitError, ModelError, located
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network, Node
from symbcpd.network.stationary import cpd_at
from symbcpd.network.unrolling import MAX_NODES
from symbcpd.network.variables import Variable
from symbcpd.symbolic.reader import suggestion
from symbcpd.ucpd.construction import Ucpd, axes_of, unify


class Family(NamedTuple):
    """A node of the static or unrolled network. `parents` name those of `ucpd`, which an input lacks."""

    name: str
    node: Node
    parents: tuple[str, ...]
    ucpd: Ucpd | None

    def parents_by_kind(self) -> tuple[list[str], list[str]]:
        """The finite parents, and the others."""
        pairs = list(zip(self.parents, self.ucpd.cpd.parents if self.ucpd else (), strict=True))
        return [name for name, p in pairs if p.states], [name for name, p in pairs if not p.states]


Families = Mapping[str, Family]


def refuse_static(node: Node) -> None:
    if node.static and not node.input:
        raise ModelError(
            f"node {node.name!r} is static, so it has no UCPD in each step. Unify `model.unroll(T)`."
        )


class Unified:
    """A network with the options of `unify`. A mapping of widths is by finite node, and serves its lags."""

    def __init__(self, network: Network, width: Any = None, scale: str = "peak", coefficient: Any = None):
        self.network, self.width, self._scale, self._coefficient = network, width, scale, coefficient
        self._ucpds: dict[tuple[str, int], Ucpd | None] = {}
        if isinstance(width, Mapping):
            with located("width"):
                _check_keys(width, [name for name, node in network.nodes.items() if node.states])
        self.nodes = {name: self.of(node.cpd) for name, node in network.nodes.items() if node.cpd}

    def of(self, cpd: Cpd) -> Ucpd:
        width, axes = self.width, axes_of(cpd)
        if isinstance(width, Mapping):
            width = {axis.label: width[axis.name] for axis in axes}
        coefficient = self._coefficient if axes else None
        return unify(self.network, cpd.variable.name, width, self._scale, coefficient, cpd)

    def at(self, name: str, step: int) -> Ucpd | None:
        """The UCPD of a node at a step, where -1 is that of its `prior`; None where it has no CPD."""
        refuse_static(node := self.network.nodes[name])
        if (key := (name, min(step, node.reach))) not in self._ucpds:
            cpd = node.prior if step < 0 else cpd_at(self.network, name, step)
            self._ucpds[key] = None if cpd is None else self.nodes[name] if cpd is node.cpd else self.of(cpd)
        return self._ucpds[key]

    def counts(self, steps: Any) -> Counter[Ucpd]:
        """How often each UCPD occurs in the joint distribution of so many steps."""
        steps, found = self.checked_steps(steps), Counter[Ucpd]()
        for name, node in self.network.nodes.items():
            for step in range(-1, min(steps, node.reach + 1)):
                if ucpd := self.at(name, step):
                    found[ucpd] += steps - step if step == node.reach else 1
        return found

    def families(self, steps: Any) -> Families:
        """Each node after its parents; for a dynamic network, those of `unroll(steps)`."""
        if (steps := self.checked_steps(steps)) * len(self.network.nodes) > MAX_NODES:
            raise LimitError(
                f"that makes more than {MAX_NODES:,} nodes, which is the limit. Take fewer steps."
            )
        return {family.name: family for step in range(-1, steps) for family in self._slice(step)}

    def _slice(self, step: int) -> Iterator[Family]:
        for node in map(self.network.node, self.network.order):
            if (ucpd := self.at(node.name, step)) or step >= 0:
                parents = tuple(self.name_at(parent, step) for parent in (ucpd.cpd.parents if ucpd else ()))
                yield Family(self.name_at(node, step), node, parents, ucpd)

    def name_at(self, variable: Variable, step: int) -> str:
        return f"{variable.name}[{step - variable.lag}]" if self.network.dynamic else variable.name

    def checked_steps(self, steps: Any) -> int:
        if not self.network.dynamic:
            if steps is not None:
                raise ModelError("the model is static, so it has no `steps`. Leave that out.")
            return 1
        if steps is None:
            raise ModelError(
                "the model is dynamic, so this depends on the length of the series. Give `steps`."
            )
        if isinstance(steps, bool) or not isinstance(steps, Integral) or int(steps) < 1:
            raise Error(f"`steps` is {steps!r:.40}. Give a whole number, 1 or more.")
        return int(steps)


def _check_keys(widths: Mapping[Any, Any], finite: list[str]) -> None:
    for name in widths:
        if name not in finite:
            fix = f"{suggestion(str(name), finite)} Give a width for each of {', '.join(finite):.200}."
            raise ModelError(f"{name!r:.80} is not a finite node.{fix}")
    if lacking := [name for name in finite if name not in widths]:
        raise ModelError(f"the node {lacking[0]!r} has none. Give one for each finite node.")
