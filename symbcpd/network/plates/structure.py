"""What a model file says of its plates, and what a data set says of their members."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import DataError
from symbcpd.network.layout import Layout
from symbcpd.symbolic.parser import SyntaxTree

TOP = ""
"""The plate of the nodes that are in none. It has one member, to which all others link."""


class Plate(NamedTuple):
    links: tuple[str, ...] = ()
    members: tuple[Hashable, ...] | None = None  # if the file lists or counts them
    each: int = 1  # without data, how many members there are for each combination of the linked ones


class Aggregate(NamedTuple):
    """`function` of `argument`, over the members of `plate` that lie below a member."""

    function: str
    plate: str
    argument: SyntaxTree
    formula: sp.Expr
    parents: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Plates:
    """A model's plates. `classes` is the layout with one node for each class, where aggregates are inputs."""

    plates: Mapping[str, Plate]
    home: dict[str, str]  # the plate of each node, parameter and aggregate
    classes: Layout = field(default_factory=dict)
    aggregates: dict[str, Aggregate] = field(default_factory=dict)
    own_values: dict[str, object] = field(default_factory=dict)  # of the parameters that are in a plate

    def reaches(self, plate: str, other: str) -> bool:
        """Whether each member of `plate` has one member of `other`."""
        if other in (plate, TOP):
            return True
        return plate != TOP and any(self.reaches(link, other) for link in self.plates[plate].links)

    def depth(self, plate: str) -> int:
        return 0 if plate == TOP else 1 + max(map(self.depth, self.plates[plate].links), default=0)


@dataclass(frozen=True, eq=False)
class Population:
    """The members of each plate, their links, and what is observed of them.

    A column has an entry for each member of its node's plate, encoded as in `Observations`.
    """

    plates: Plates
    labels: dict[str, list[Hashable]]
    links: dict[tuple[str, str], np.ndarray]
    columns: dict[str, np.ndarray]
    is_long: bool = True  # whether the data was one table

    def size(self, plate: str) -> int:
        return 1 if plate == TOP else len(self.labels[plate])

    def of(self, plate: str, other: str) -> np.ndarray:
        """For each member of `plate`, the position of its member of `other`."""
        if (plate, other) not in self.links:
            self.links[plate, other] = self._followed(plate, other)
        return self.links[plate, other]

    def _followed(self, plate: str, other: str) -> np.ndarray:
        if other in (plate, TOP):
            return np.arange(self.size(plate)) * (other == plate)
        ways = [link for link in self.plates.plates[plate].links if self.plates.reaches(link, other)]
        first, *others = (self.of(link, other)[self.links[plate, link]] for link in ways)
        for link, found in zip(ways[1:], others, strict=True):
            if len(differ := np.flatnonzero(found != first)):
                at, names = differ[0], self.labels[other]
                raise DataError(
                    f"{plate} {self.labels[plate][at]!r} has {other} {names[first[at]]!r} through its "
                    f"{ways[0]}, but {names[found[at]]!r} through its {link}. Correct one, or link "
                    f"{plate} to {other} itself."
                )
        return first

    def below(self, name: str) -> np.ndarray:
        """For each member that an aggregate runs over, the member that it counts for."""
        aggregate, plate = self.plates.aggregates[name], self.plates.home[name]
        owners = self.of(aggregate.plate, plate)
        counts = np.bincount(owners, minlength=self.size(plate))
        if aggregate.function not in ("sum", "count") and not counts.all():
            raise DataError(
                f"{plate} {self.labels[plate][counts.argmin()]!r} has no {aggregate.plate}, so {name} has "
                "no value. Leave that member out, or use sum and count."
            )
        return owners

    def own_values(self, name: str) -> list[object]:
        """A parameter's value for each member of its plate, as written; None where it has none."""
        given, plate = self.plates.own_values[name], self.plates.home[name]
        if not isinstance(given, dict):
            return [given] * self.size(plate)
        for label in self.labels[plate]:
            if str(label) not in given:
                raise DataError(
                    f"parameter {name!r} has no value for {plate} {label!r}. Give it one, or leave that "
                    "member out."
                )
        return [given[str(label)] for label in self.labels[plate]]
