"""A table whose entries are built on first use, so that a model pays only for the families that it names."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import sympy as sp

from symbcpd.network.distributions.record import Family

Entry = TypeVar("Entry")


class LazyTable(Mapping[str, Entry]):
    def __init__(self) -> None:
        self._builders: dict[str, Callable[[], Entry]] = {}
        self._built: dict[str, Entry] = {}

    def entry(self, build: Callable[[], Entry]) -> Callable[[], Entry]:
        """A decorator that enters what a function returns under the function's name."""
        self._builders[build.__name__] = build
        return build

    def __getitem__(self, name: str) -> Entry:
        if name not in self._built:
            self._built.setdefault(name, self._builders[name]())
        return self._built[name]

    def __contains__(self, name: object) -> bool:
        return name in self._builders

    def __iter__(self) -> Iterator[str]:
        return iter(self._builders)

    def __len__(self) -> int:
        return len(self._builders)


FAMILIES = LazyTable[Family]()
entry = FAMILIES.entry


def real(names: str) -> sp.Symbol:
    return sp.symbols(names, real=True)


def positive(names: str) -> sp.Symbol:
    return sp.symbols(names, positive=True)


def nonnegative(names: str) -> sp.Symbol:
    return sp.symbols(names, nonnegative=True)
