"""Elimination orders: the cheapest found by the greedy min-weight, min-fill and weighted min-fill rules."""

import heapq
from collections.abc import Callable, Collection, Sequence
from math import inf, prod
from typing import NamedTuple

Graph = list[set[int]]
"""The interaction graph: for each variable, those that share a table with it."""
Rule = Callable[[Graph, Sequence[int], int], float]

# A variable with more neighbours is never summed out as it stands, so its score is not worth computing.
_MOST_NEIGHBOURS = 60
_HOPELESS = 2**60
# Trying another rule costs, for each variable, about as much as this many products in a thousand cases.
_WORTH_A_SEARCH = 24


class Order(NamedTuple):
    """An elimination order, with what it costs."""

    cost: float
    """The number of products."""
    largest: int
    """The number of entries in the largest table."""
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


def best_order(graph: Graph, sizes: Sequence[int], keep: Collection[int], first: Collection[int]) -> Order:
    """An order of all variables but `keep`, beginning with those in `first`. Ties go to the lower number."""
    best = _greedy(graph, sizes, keep, first, _weight, inf)
    if best.cost > _WORTH_A_SEARCH * len(graph):
        for rule in (_fill, _weighted_fill):
            best = min(best, _greedy(graph, sizes, keep, first, rule, best.cost), key=lambda each: each.cost)
    return best


def _greedy(
    graph: Graph,
    sizes: Sequence[int],
    keep: Collection[int],
    first: Collection[int],
    rule: Rule,
    bound: float,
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
