"""A library on disk."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from symbcpd.errors import Error
from symbcpd.export.library import ExportLibrary
from symbcpd.export.targets.c_self_test import self_test
from symbcpd.export.targets.c_source import Source
from symbcpd.export.targets.python_modules import python_module
from symbcpd.export.text import MARK
from symbcpd.formats.output import replacing
from symbcpd.kernels.ir.names import Names
from symbcpd.network.graph import Network

TARGETS = ("c", "numpy", "jax")

# A header of one of these names would hide the standard one from whoever adds its folder to the search path.
_STANDARD_HEADERS = """
    assert complex ctype errno features fenv float inttypes limits locale math setjmp signal stdarg
    stdbool stddef stdint stdio stdlib string strings tgmath threads time unistd wchar wctype
"""
_MARK_WITHIN = 4096


def name_of(network: Network) -> str:
    return Path(network.source).stem or "model"


def export(
    build: Callable[[], ExportLibrary], target: str, folder: str | os.PathLike[str], name: str
) -> list[Path]:
    """Write the library's files, none of which appears unless all could be made."""
    if target not in TARGETS:
        raise Error(f"there is no target {target!r:.80}. Choose 'c', 'numpy' or 'jax'.")
    if not isinstance(folder, str | os.PathLike) or not isinstance(name, str):
        raise Error("export takes the path of a folder, and a name as text. Give those.")
    prefix = Names(_STANDARD_HEADERS.split())(name, name.lower())
    names = [f"{prefix}.h", f"{prefix}.c", f"{prefix}_test.c"] if target == "c" else [f"{prefix}_{target}.py"]
    paths = [Path(folder).expanduser() / each for each in names]
    with _writing_in(folder):
        for path in paths:
            _check_replaceable(path)
    texts = _sources(build(), target, prefix)
    with _writing_in(folder):
        paths[0].parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        for path, text in zip(paths, texts, strict=True):
            draft = drafts.enter_context(replacing(path))
            draft.write(text.encode("ascii"))
            draft.flush()  # A full disk must fail before any file is replaced.
    return paths


@contextmanager
def _writing_in(folder: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{folder}: cannot write there ({error.strerror}). Choose another folder.") from None


def _sources(library: ExportLibrary, target: str, prefix: str) -> list[str]:
    if target != "c":
        return [python_module(library, jax=target == "jax")]
    source = Source(library, prefix)
    files = source.header(), source.source(), self_test(source)
    return ["".join(f"{line.rstrip()}\n" for line in lines) for lines in files]


def _check_replaceable(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if MARK.encode() not in file.read(_MARK_WITHIN):
                raise Error(
                    f"{path} is not a file that was exported. Move it, or choose another name or folder."
                )
