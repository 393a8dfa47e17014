"""The target "c": a C99 header, its source, and a program that tests them. Only libm is needed."""

from typing import Any

from symbcpd.export.library import ExportLibrary, ExportTarget, Features
from symbcpd.export.targets.c.self_test import self_test
from symbcpd.export.targets.c.source import Source


def _print(library: Any, prefix: str) -> list[list[str]]:
    if not isinstance(library, ExportLibrary):
        from symbcpd.export.targets.c.formulas import formula_files

        return formula_files(library, prefix)
    source = Source(library, prefix)
    definitions = source.source()  # first, since the header states the memory that they need
    return [source.header(), definitions, self_test(source)]


TARGET = ExportTarget(
    ("{}.h", "{}.c", "{}_test.c"), _print, Features(step=True, compiled=True), ("float64", "float32")
)
