"""Writing an export's files: all of them or none, and never over a file that was not exported."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symbcpd.errors import Error
from symbcpd.export.library import MARK, TOLERANCES, ExportLibrary, Features
from symbcpd.export.targets import target_named
from symbcpd.formats.output import replacing
from symbcpd.garbage import collection_paused
from symbcpd.kernels.ir.names import Names
from symbcpd.network.graph import Network
from symbcpd.progress import waiting

if TYPE_CHECKING:
    from symbcpd.export.formulas import FormulaLibrary

# A header of one of these names would hide the standard one from whoever adds its folder to the search path.
_STANDARD_HEADERS = """
    assert complex ctype errno features fenv float inttypes limits locale math setjmp signal stdarg
    stdbool stddef stdint stdio stdlib string strings tgmath threads time unistd wchar wctype
"""
_MARK_WITHIN = 4096  # bytes


def name_of(network: Network) -> str:
    return Path(network.source).stem or "model"


def export(
    derive: Callable[[Features], "ExportLibrary | FormulaLibrary"],
    target: str,
    folder: str | os.PathLike[str],
    name: str,
    functions: Iterable[str] | str | None = None,
    dtype: Any = "float64",
) -> list[Path]:
    """Write the library that `derive` gives, and return the paths. They are checked before it is derived.

    `derive` may leave out what the `Features` do not want, and need not.
    """
    chosen = target_named(target)
    features = chosen.features._replace(functions=_listed(functions), dtype=_type_name(dtype))
    if features.dtype not in chosen.dtypes:
        raise Error(f"the target {target!r} has no {features.dtype}. Leave `dtype` out, or export to 'c'.")
    if not isinstance(folder, str | os.PathLike) or not isinstance(name, str):
        raise Error("export takes the path of a folder, and a name as text. Give those.")
    prefix = Names(_STANDARD_HEADERS.split())(name, name.lower())
    paths = [Path(folder).expanduser() / each.format(prefix) for each in chosen.files]
    with _writing_in(folder):
        other = next((path for path in paths if path.exists() and not _is_exported(path)), None)
    if other:
        raise Error(f"{other} is not a file that was exported. Move it, or choose another name or folder.")
    with waiting("Exporting"), collection_paused():
        files = chosen.print(derive(features).only(features), prefix)
    with _writing_in(folder):
        paths[0].parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        for path, lines in zip(paths, files, strict=True):
            draft = drafts.enter_context(replacing(path))
            draft.write("".join(f"{line.rstrip()}\n" for line in lines).encode("ascii"))
            draft.flush()  # A full disk must fail before any file is replaced.
    return paths


def _listed(functions: Iterable[str] | str | None) -> tuple[str, ...] | None:
    if functions is None:
        return None
    names = (
        tuple(functions)
        if isinstance(functions, Iterable) and not isinstance(functions, str)
        else (functions,)
    )
    if not names or not all(isinstance(name, str) for name in names):
        raise Error(
            f"`functions` is {functions!r:.80}. List their names, such as ['loglik'], or leave it out."
        )
    return names


def _type_name(dtype: Any) -> str:
    """From a name, C's names included, or from a type of NumPy, JAX or PyTorch."""
    if dtype is float or dtype is None:
        return "float64"
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    name = {"float": "float32", "double": "float64"}.get(name, name)
    if name not in TOLERANCES:
        raise Error(f"`dtype` is {dtype!r:.80}. Choose 'float32' or 'float64'.")
    return name


@contextmanager
def _writing_in(folder: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{folder}: cannot write there ({error.strerror}). Choose another folder.") from None


def _is_exported(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.read(_MARK_WITHIN)
