"""A network as the grid sees it: each step's scalar elements, their CPDs, and which of them are hidden."""

from collections.abc import Iterator, Mapping

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import located
from symbcpd.inference.grid.conditionals import Element, ElementCpd, conditionals_of
from symbcpd.inference.grid.tables import NoGrid
from symbcpd.inference.particles.rao_blackwell import PRIOR_STEP, Roles
from symbcpd.network.cpds import Cpd
from symbcpd.network.probes import support_of
from symbcpd.symbolic.balls import to_float

MAX_NUMBERS = 2
_MAX_STATES = 256
_MAX_ELEMENTS = 64


def check_numbers(count: int) -> None:
    if count > MAX_NUMBERS:
        raise NoGrid(f"more than {MAX_NUMBERS} numbers are hidden in a step")


class GridModel:
    """The nodes that the data or the wanted nodes depend on. From step `steady` on, all steps are alike.

    `hidden` has the CPDs of the unobserved elements that others read, and `gridded` those that need a mesh.
    """

    def __init__(self, roles: Roles) -> None:
        self.roles, self.network = roles, roles.network
        self._made: dict[Cpd, list[ElementCpd]] = {}
        with located(self.network.source):
            self.nodes = [self.network.nodes[name] for name in self.network.order if name in roles.children]
            self._check_size()
            self.first = PRIOR_STEP if any(node.prior for node in self.nodes) else 0
            self.steady = roles.reach
            self._steps = [list(self._step(row)) for row in range(PRIOR_STEP, self.steady + 1)]
        self.memory: dict[Element, int] = {}
        """For each element that something reads, the longest lag."""
        for conditional in (each for step in self._steps for _, each in step if each):
            for element, lag in conditional.reads:
                self.memory[element] = max(lag, self.memory.get(element, 0))
        unobserved = {element for element in self.memory if element[0] not in roles.observed}
        self.hidden = [each for element, each in self.step(self.steady) if each and element in unobserved]
        self.gridded = [each for each in self.hidden if not (each.variable.states or each.is_deterministic)]
        constants = sum(each.is_deterministic and (each.element, 1) in each.reads for each in self.hidden)
        self.numbers = constants + sum(max(self.memory[each.element], 1) for each in self.gridded)
        """The number of meshes in a steady step's joint distribution, where no value is missing."""
        check_numbers(self.numbers)

    def _check_size(self) -> None:
        numbers, states = 0, 1
        for name in self.roles.inner:
            node = self.network.nodes[name]
            if name not in self.roles.observed:
                states *= len(node.coordinates) ** max(self.roles.core[name], 1) or 1
                numbers += 0 if node.states else node.size or 1
        # Some of them may be functions of the others.
        if numbers > 4 * MAX_NUMBERS or states > _MAX_STATES:
            raise NoGrid("too much is hidden in a step")
        if any((node.size or 1) > _MAX_ELEMENTS for node in self.nodes):
            raise NoGrid(f"a vector has more than {_MAX_ELEMENTS} elements")

    def _step(self, row: int) -> Iterator[tuple[Element, ElementCpd | None]]:
        for node in self.nodes:
            if (cpd := self.roles.cpd(node.name, row)) is not None:
                if cpd not in self._made:
                    with located(f"node {node.name!r}"):
                        self._made[cpd] = conditionals_of(cpd, self.network.values)
                yield from ((each.element, each) for each in self._made[cpd])
            elif row != PRIOR_STEP:
                yield from (((node.name, at), None) for at in range(node.size or 1))

    def step(self, row: int) -> list[tuple[Element, ElementCpd | None]]:
        """Each element of a step with its CPD, parents first. An input has None for a CPD."""
        return self._steps[min(row, self.steady) - PRIOR_STEP]

    @cached_property
    def supports(self) -> Mapping[str, tuple[float, float]]:
        names = {name for name, _ in self.memory if not self.network.nodes[name].states}
        ends = {name: [*map(to_float, support_of(self.network, name))] for name in names}
        return {name: (lo, hi) for name, (lo, hi) in ends.items()}

    @cached_property
    def has_interval_rules(self) -> bool:
        """Whether every formula can be searched for narrow features. If not, no error is known."""
        nodes, roles = self.network.nodes, self.roles
        unseen = {name for name in nodes if name not in roles.observed or name in roles.incomplete}
        hidden = {each for each in self.memory if each[0] in unseen and nodes[each[0]].kind == "continuous"}
        return all(each.has_interval_rules(hidden) for step in self._steps for _, each in step if each)

    @cached_property
    def can_stream(self) -> bool:
        """Whether no hidden value is passed on for ever, and missing values cannot hide too many."""
        numeric = {name for name, node in self.network.nodes.items() if not (node.states or node.input)}
        numbers = sum(max(lag, 1) for (name, _), lag in self.memory.items() if name in numeric)
        # A past value that an observation reads stays in the step's joint distribution.
        read = {
            x for _, each in self.step(self.steady) if each and each not in self.hidden for x in each.reads
        }
        numbers += sum((each.element, self.memory[each.element] or -1) in read for each in self.gridded)
        return numbers <= MAX_NUMBERS and not any(each.is_deterministic for each in self.hidden)

    @cached_property
    def is_coupled(self) -> bool:
        """Whether some hidden number depends on two others, so that its table has three meshes."""
        numbers = {each.element for each in self.hidden if not each.variable.states}
        return any(sum(element in numbers for element, _ in each.reads) > 1 for each in self.gridded)

    @cached_property
    def is_homogeneous(self) -> bool:
        """Whether all steady steps have one transition matrix, and observations read only their step."""
        hidden = {each.element for each in self.hidden}
        certain = sum(each.is_deterministic for each in self.hidden)
        return (certain == len(hidden) > 0 or (len(self.gridded) == 1 and not certain)) and all(
            all(element in hidden and lag <= 1 for element, lag in each.reads)
            if each.element in hidden
            else not any(lag for _, lag in each.reads)
            for _, each in self.step(self.steady)
            if each
        )

    def by_element(self, columns: Mapping[str, np.ndarray]) -> dict[Element, np.ndarray]:
        """The data by element."""
        return {
            (name, at): column if column.ndim == 1 else column[:, at]
            for name, column in columns.items()
            for at in range(self.network.nodes[name].size or 1)
        }
