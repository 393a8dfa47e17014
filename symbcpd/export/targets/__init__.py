"""The table of export targets: each module or package here is one, and is named as users name it.

To add a target, add a module that defines `TARGET`, an `ExportTarget`. Nothing else needs an edit.
For a Python array library, subclass the two printers in `export.python`, as `jax.py` does.
"""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

from symbcpd.errors import Error

if TYPE_CHECKING:
    from symbcpd.export.library import ExportTarget


def target_names() -> list[str]:
    """Every target's name. No target is imported, so that the command line can list them at once."""
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def target_named(name: str) -> "ExportTarget":
    if name not in target_names():
        *others, last = map(repr, target_names())
        raise Error(f"there is no target {name!r:.80}. Choose {', '.join(others)} or {last}.")
    return import_module(f"{__name__}.{name}").TARGET
