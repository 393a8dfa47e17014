"""A table whose entries are built on first use, so that a model pays only for the families that it names."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy as sp

from symbcpd.network.distributions.record import Family


class FamilyTable(Mapping[str, Family]):
    """Besides the entries that it lists, it has each one that is derived, such as "left-truncated Normal"."""

    def __init__(self) -> None:
        self._builders: dict[str, Callable[[], Family]] = {}
        self._built: dict[str, Family] = {}

    def entry(self, build: Callable[[], Family]) -> Callable[[], Family]:
        """A decorator that enters what a function returns under the function's name."""
        self._builders[build.__name__] = build
        return build

    def __getitem__(self, name: str) -> Family:
        if name not in self._built:
            self._built.setdefault(name, self._build(name))
        return self._built[name]

    def _build(self, name: str) -> Family:
        side, _, whole = name.partition(" ")
        if side not in SIDES:
            return self._builders[name]()
        from symbcpd.network.distributions.truncated import truncated_family

        return truncated_family(name, self[whole], *SIDES[side])

    def __contains__(self, name: object) -> bool:
        return name in self._builders

    def __iter__(self) -> Iterator[str]:
        return iter(self._builders)

    def __len__(self) -> int:
        return len(self._builders)


SIDES = {"truncated": (True, True), "left-truncated": (True, False), "right-truncated": (False, True)}
"""The first word of a derived entry's name, and whether it is cut below and above."""
FAMILIES = FamilyTable()
entry = FAMILIES.entry


def real(names: str) -> Any:
    """A symbol, or a tuple of them for several names."""
    return sp.symbols(names, real=True)


def positive(names: str) -> Any:
    return sp.symbols(names, positive=True)


def nonnegative(names: str) -> Any:
    return sp.symbols(names, nonnegative=True)
