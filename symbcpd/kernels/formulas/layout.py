"""How flat lists of variables and results are arranged for the caller: alone, in lists, or in arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symbcpd.caching import cached_property
from symbcpd.errors import DataError

Place = tuple[int, ...]
"""An argument's position, and then indices into it."""


@dataclass(frozen=True)
class Arguments:
    """The arguments' names; and for each variable, its label and its place among their values."""

    names: tuple[str, ...]
    labels: tuple[str, ...]
    places: tuple[Place, ...]
    lengths: tuple[tuple[Place, int], ...] = ()
    """Where a list of variables stands, and how long it is."""

    @cached_property
    def is_flat(self) -> bool:
        return not self.lengths and self.places == tuple((at,) for at in range(len(self.names)))

    def flattened(self, values: Sequence[Any]) -> Sequence[Any]:
        """A value for each variable."""
        if self.is_flat:
            return values
        try:
            for place, length in self.lengths:
                if len(_at(values, place)) != length:
                    raise IndexError
            return [_at(values, (place := each)) for each in self.places]
        except (TypeError, LookupError):
            name, value = self.names[place[0]], values[place[0]]
            raise DataError(
                f"argument {name!r}: {value!r:.80} does not hold its elements. Put those on its first axes."
            ) from None

    def sources(self, names: Sequence[str]) -> list[str]:
        """Python source for each variable, where the arguments have these names."""
        return [names[at] + "".join(f"[{k}]" for k in rest) for at, *rest in self.places]


def _at(values: Any, place: Place) -> Any:
    for at in place:
        values = values[at]
    return values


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
