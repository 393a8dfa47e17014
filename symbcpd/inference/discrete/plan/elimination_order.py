"""Variable elimination as a tree of contractions, whose cost can be inspected before anything runs.

The order is the cheapest found by the greedy min-weight, min-fill and weighted min-fill rules.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, count
from math import inf, prod
from typing import NamedTuple

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError
from symbcpd.kernels.ir.program import Axis
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.cpds import MAX_ENTRIES

MESSAGE = 0
"""The slot of the message that comes into a step. The step's factors fill the slots after it."""
MAX_TABLE = 2**28
"""The most entries that one table of a plan may have: 2 GiB of floats."""
_MOST_INPUTS = 8
_WORTH_PAIRING = 128  # from this size on, small tables are multiplied first: 2.5x faster on "water"
Graph = list[set[int]]
"""The interaction graph: for each variable, those that share a table with it."""
Rule = Callable[[Graph, Sequence[int], int], float]

# A variable with more neighbours is never summed out as it stands, so its score is not worth computing.
_MOST_NEIGHBOURS = 60
_HOPELESS = 2**60
# Trying another rule costs, for each variable, about as much as this many products in a thousand cases.
_WORTH_A_SEARCH = 24


def entries(scope: Collection[Axis]) -> int:
    """The size of a table over `scope`."""
    return prod(axis.size for axis in scope)


@dataclass(frozen=True)
class Contraction:
    """Multiply the tables in slots `inputs`, and sum `summed` out of the product, which leaves `scope`."""

    inputs: tuple[int, ...]
    summed: Axis | None
    scope: Scope

    @property
    def joint(self) -> Scope:
        return self.scope if self.summed is None else (self.summed, *self.scope)


@dataclass(frozen=True)
class EliminationTree:
    """A tree of contractions. The leaves fill the first slots, and each contraction's result the next.

    Every slot but the last is an input of exactly one contraction, and the last contraction sums nothing.
    """

    leaves: tuple[Scope, ...]
    contractions: tuple[Contraction, ...]

    @property
    def root(self) -> int:
        return len(self.leaves) + len(self.contractions) - 1

    def contraction(self, slot: int) -> Contraction:
        return self.contractions[slot - len(self.leaves)]

    def scope(self, slot: int) -> Scope:
        return self.leaves[slot] if slot < len(self.leaves) else self.contraction(slot).scope

    @cached_property
    def _users(self) -> dict[int, int]:
        slots = enumerate(self.contractions, len(self.leaves))
        return {used: slot for slot, contraction in slots for used in contraction.inputs}

    def path(self, slot: int, ends: Collection[int] = ()) -> list[int]:
        """The slots from `slot` up to the root, or to the first of `ends`."""
        slots = [slot]
        while slots[-1] != self.root and slots[-1] not in ends:
            slots.append(self._users[slots[-1]])
        return slots

    @cached_property
    def _meetings(self) -> dict[Axis, list[int]]:
        slots = defaultdict(list)
        for slot, contraction in enumerate(self.contractions, len(self.leaves)):
            for axis in contraction.joint:
                slots[axis].append(slot)
        return slots

    def covering(self, scope: Scope) -> int:
        """The slot of the smallest contraction in which all of `scope` meets."""
        slots = self._meetings[scope[0]] if scope else range(len(self.leaves), self.root + 1)
        fitting = (slot for slot in slots if set(scope) <= set(self.contraction(slot).joint))
        return min(fitting, key=lambda slot: entries(self.contraction(slot).joint))

    @property
    def cost(self) -> int:
        """The number of products."""
        return sum(entries(contraction.joint) for contraction in self.contractions)


def eliminate(
    leaves: Sequence[Scope], keep: Scope, layout: Scope, first: Collection[Axis] = ()
) -> EliminationTree:
    """Sum out all but `keep`, one variable at a time, beginning with those in `first`.

    `layout` lists every axis in the order that tables hold them. Two chains advance one at a time,
    so the work grows as 2 * 10**3 and not as 10**4:

    >>> a0, a1, b0, b1 = (Axis(name, 10) for name in ("a0", "a1", "b0", "b1"))
    >>> order = eliminate([(a0, b0), (a0, a1), (b0, b1)], keep=(a1, b1), layout=(a0, a1, b0, b1))
    >>> [(step.summed, step.scope) for step in order.contractions], order.cost
    ([(a0, (a1, b0)), (b0, (a1, b1)), (None, (a1, b1))], 2100)
    """
    order = _order(leaves, keep, layout, first)
    # With no message to match, the axis that goes next comes first, so that sums run over whole vectors.
    tree = _Tree(leaves, layout if keep else order)
    for axis in order:
        tree.join(tree.gathered([slot for slot in tree.holders[axis] if slot in tree.unused]), axis)
    last = Contraction(tree.gathered(list(tree.unused)), None, keep)
    return EliminationTree(tuple(leaves), (*tree.contractions, last))


def _order(leaves: Sequence[Scope], keep: Scope, layout: Scope, first: Collection[Axis]) -> Scope:
    used = {axis for scope in leaves for axis in scope}
    axes = [axis for axis in layout if axis in used]
    number = {axis: at for at, axis in enumerate(axes)}
    graph: Graph = [set() for _ in axes]
    for scope in leaves:
        for at in (together := {number[axis] for axis in scope}):
            graph[at] |= together - {at}
    kept, early = ({number[axis] for axis in each if axis in used} for each in (keep, first))
    search = partial(_greedy, graph, [axis.size for axis in axes], kept, early)
    found = search(_weight, inf)
    for rule in (_fill, _weighted_fill) if found.cost > _WORTH_A_SEARCH * len(graph) else ():
        found = min(found, search(rule, found.cost), key=lambda each: each.cost)
    if found.largest > MAX_TABLE:
        raise too_large(found.largest)
    return tuple(axes[at] for at in found.variables)


class _Tree:
    def __init__(self, leaves: Sequence[Scope], layout: Scope) -> None:
        self._place = {axis: at for at, axis in enumerate(layout)}
        self._slots = count()
        self._message = MESSAGE
        self.contractions: list[Contraction] = []
        self.unused: dict[int, frozenset[Axis]] = {}
        self.holders: defaultdict[Axis, list[int]] = defaultdict(list)
        for scope in leaves:
            self._add(scope)

    def _add(self, scope: Scope) -> int:
        slot = next(self._slots)
        self.unused[slot] = frozenset(scope)
        for axis in scope:
            self.holders[axis].append(slot)
        return slot

    def _union(self, slots: Sequence[int]) -> frozenset[Axis]:
        return frozenset().union(*(self.unused[slot] for slot in slots))

    def join(self, slots: Sequence[int], summed: Axis | None = None) -> int:
        scope = tuple(sorted(self._union(slots) - {summed}, key=self._place.__getitem__))
        self.contractions.append(Contraction(tuple(slots), summed, scope))
        for slot in slots:
            del self.unused[slot]
        joined = self._add(scope)
        self._message = joined if self._message in slots else self._message
        return joined

    def gathered(self, slots: Sequence[int]) -> tuple[int, ...]:
        """A few slots with the same product, with small tables multiplied before they are broadcast.

        The backward pass multiplies all inputs but one for each input, so its cost is quadratic in their
        number. The slot that depends on the message stays apart, since it is the one that is rescaled.
        """
        size = entries(self._union(slots))
        others = [slot for slot in slots if slot != self._message]
        queue = deque(sorted(others, key=lambda slot: entries(self.unused[slot])))
        while len(queue) > _MOST_INPUTS:
            queue.append(self.join([queue.popleft() for _ in range(_MOST_INPUTS)]))
        while len(queue) + len(slots) - len(others) > 2 and size >= _WORTH_PAIRING:
            pair = min(combinations(queue, 2), key=lambda pair: entries(self._union(pair)))
            if 2 * entries(self._union(pair)) > size:
                break
            queue = deque([*(slot for slot in queue if slot not in pair), self.join(pair)])
        return tuple(sorted({*slots} - {*others} | {*queue}))


def too_large(count: int) -> LimitError:
    size = f"{count:,}" if count < 10**15 else f"about 1e{len(bin(count)) * 3 // 10}"
    return LimitError(
        f"exact inference needs a table of {size} entries, which is past the limit of {MAX_TABLE:,} "
        f"({MAX_ENTRIES:,} for a formula's values). Observe more nodes, ask about fewer, or shorten the "
        "lags; a model this large needs an approximate method, such as particles."
    )


class Order(NamedTuple):
    cost: float  # in products
    largest: int  # the entries in the largest table
    variables: list[int]
    """If the cost is infinite, the order breaks off: it is hopeless, or worse than one that is known."""


def _weight(graph: Graph, sizes: Sequence[int], variable: int) -> int:
    """The size of the product from which the variable would be summed out."""
    return sizes[variable] * prod(sizes[other] for other in graph[variable])


def _fill(graph: Graph, sizes: Sequence[int], variable: int) -> int:
    """Twice the number of edges that eliminating the variable would add."""
    return sum(len(graph[variable] - graph[other]) - 1 for other in graph[variable])


def _weighted_fill(graph: Graph, sizes: Sequence[int], variable: int) -> int:
    around = graph[variable]
    return sum(sizes[one] * sizes[other] for one in around for other in around - graph[one] if other != one)


def _greedy(
    graph: Graph, sizes: Sequence[int], keep: set[int], first: set[int], rule: Rule, bound: float
) -> Order:
    """Always take the variable that `rule` scores lowest; give up once the cost passes `bound`."""
    graph = [set(around) for around in graph]

    def urgency(variable: int) -> tuple[bool, float, float, int]:
        if len(graph[variable]) > _MOST_NEIGHBOURS:
            return variable not in first, inf, inf, variable
        return variable not in first, rule(graph, sizes, variable), _weight(graph, sizes, variable), variable

    waiting = {variable: urgency(variable) for variable in range(len(graph)) if variable not in keep}
    heap = sorted(waiting.values())
    cost, largest, order = 0, 1, []
    while waiting:
        entry = heapq.heappop(heap)
        if waiting.get(variable := entry[-1]) != entry:
            continue
        del waiting[variable]
        order.append(variable)
        cost += (products := _weight(graph, sizes, variable))
        largest = max(largest, products // sizes[variable])
        if cost > min(bound, _HOPELESS):
            return Order(inf, largest, order)
        around = graph[variable]
        changed = set(around)
        for other in around:
            graph[other].discard(variable)
            if linked := around - graph[other] - {other}:
                graph[other] |= linked
                if rule is not _weight:
                    changed.update(*(graph[other] & graph[each] for each in linked))
        for other in changed & waiting.keys():
            waiting[other] = urgency(other)
            heapq.heappush(heap, waiting[other])
    return Order(cost, largest, order)
