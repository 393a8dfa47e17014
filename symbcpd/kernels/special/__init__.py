"""The special functions that C's library lacks. Each *routine* is written once, as plain NumPy.

The NumPy backend calls a routine, an exported Python module carries a copy of its source, and native code and
C are traced from it. So it makes choices only with `np.where`, loops only with `repeat`, and keeps its
constants inside. Each gives a tuple; the operation `name[i]` is element i. NaN means that the arguments are
outside the domain, or past the limits in the manual.
"""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Any

_MODULES = ("runtime", "sums", "incomplete", "bessel", "series")
_ANNOTATION = re.compile(r"(: | -> )(Any|Arrays?|Function)\b")


def is_routine(op: str) -> bool:
    return op.endswith("]")


def split(op: str) -> tuple[str, int]:
    """The routine's name, and the element of its result."""
    name, _, element = op[:-1].partition("[")
    return name, int(element)


@cache
def routines() -> dict[str, Callable[..., Any]]:
    """Every routine and each function that one calls, by name."""
    members = (each for name in _MODULES for each in vars(import_module(f"{__name__}.{name}")).values())
    own = (each for each in members if inspect.isfunction(each) and each.__module__.startswith(__name__))
    return {each.__name__: each for each in own}


def source_of(function: Callable[..., Any]) -> str:
    """Without the annotations, whose names an exported module lacks."""
    return _ANNOTATION.sub("", inspect.getsource(function))


def sources(operations: Iterable[str]) -> list[str]:
    """The source of the routines among these operations, and of all that they call, under private names."""
    found: dict[str, str] = {}

    def visit(name: str) -> None:
        if name not in (*found, "elementwise", "repeat"):
            called = re.compile(rf"(?<![\w.])({'|'.join(routines())})(?=\(|\ndef )")
            source = source_of(routines()[name])
            found[name] = called.sub(r"_\1", source)
            for other in called.findall(source):
                visit(other)

    for op in filter(is_routine, sorted(operations)):
        visit(split(op)[0])
    return list(found.values())
