"""How a flat list of results is arranged for the caller: as one value, as lists and tuples, or as arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Block(NamedTuple):
    """The results from `start` on, as an array of this shape. The points' axes follow, or `lead`."""

    start: int
    shape: tuple[int, ...]
    size: int
    lead: bool = False


Layout = int | Block | list[Any] | tuple[Any, ...]
"""An integer is the position of one result."""


def arranged(
    layout: Layout, one: Callable[[int], Any], block: Callable[[Block], Any], join: Any = None
) -> Any:
    """The layout with its leaves replaced. Each list and tuple becomes `join(type, parts)`, or its like."""
    if isinstance(layout, int | Block):
        return one(layout) if isinstance(layout, int) else block(layout)
    parts: Sequence[Any] = [arranged(each, one, block, join) for each in layout]
    return join(type(layout), parts) if join else type(layout)(parts)
