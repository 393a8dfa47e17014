"""Results on their way out: JSON, CSV, and files that appear whole or not at all.

An output may replace only an earlier output of the same kind. Nothing in a CSV file tells a result from a
user's measurements, so the checksum of each output is recorded in the user's state folder. A file without a
record counts as an output only if its first bytes say so.
"""

import hashlib
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import orjson
import platformdirs

from symbcpd.errors import Error
from symbcpd.formats.cells import as_text, is_missing_cell
from symbcpd.progress import waiting

OutputKind = Literal["model", "sample", "result", "report", "certificate", "picture"]

_HEAD_BYTES = 1 << 16
_SIGNATURES: dict[OutputKind, bytes] = {
    "model": rb"\A(format = \d+\n|network \"[^\n]*\" \{\n\}\nvariable )(?!.*(^|\s)(#|//(?! symbcpd)))",
    "certificate": rb'\A\{\s*"format": "symbcpd proof"',
    "report": rb'\A<!doctype html>.{0,200}<meta name="generator" content="symbcpd">',
    "picture": rb"\A(\x89PNG|%PDF|<\?xml).*Matplotlib",
}
"""The kinds of output that can be told by their first bytes. A model with comments is a user's work."""
_ANY_MODEL = re.compile(rb"^\s{0,20}(\[\s*nodes\b|nodes[\w.]*\s*=|variable\s[^{]{1,200}\{)", re.MULTILINE)
ColumnGroup = tuple[Sequence[str], np.ndarray]
"""Some columns of a table: their headers, and an array of shape (rows,) or (rows, columns)."""

_CELLS_AT_ONCE = 1 << 16


def check_destination(path: str | os.PathLike[str], kind: OutputKind, any_model: bool = False) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier output of this `kind`.

    With `any_model`, a model file may be replaced even if a user wrote it.
    """
    try:
        target = Path(path).expanduser()
        if target.is_file() and not _is_replaceable(target.resolve(), kind, any_model):
            raise Error(
                f"{path}: this would overwrite a file that is not a {kind} as symbcpd wrote it. "
                "Choose another path, or delete the file first."
            )
        if target.is_file() or target.is_dir():
            target.open("r+b").close()
        if target.is_file() or not target.exists():  # Anything else is a pipe or a device.
            tempfile.TemporaryDirectory(dir=target.resolve().parent, prefix=".symbcpd-").cleanup()
    except (OSError, ValueError, RuntimeError) as error:
        raise _unwritable(path, error) from None


def _unwritable(path: str | os.PathLike[str], error: Exception) -> Error:
    cause = getattr(error, "strerror", None) or error
    return Error(f"{path}: cannot write the file ({cause}). Choose another path.")


def _is_replaceable(target: Path, kind: OutputKind, any_model: bool) -> bool:
    with target.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head or (any_model and target.suffix.lower() in (".toml", ".bif") and _ANY_MODEL.search(head)):
        return True
    with suppress(OSError, RuntimeError):
        if _record_path(target).read_bytes() == _checksum(target, kind):
            return True
    return kind in _SIGNATURES and bool(re.match(_SIGNATURES[kind], head, re.DOTALL))


def _record_path(target: Path) -> Path:
    return platformdirs.user_state_path("symbcpd") / "outputs" / hashlib.sha256(bytes(target)).hexdigest()


def _checksum(target: Path, kind: OutputKind) -> bytes:
    with target.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest() + kind.encode()


@contextmanager
def replacing(path: str | os.PathLike[str], kind: OutputKind | None = None) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends without an error.

    What it replaces must be an earlier output of the same `kind`, or for a model any model. Without a `kind`,
    the caller has checked that.
    """
    if kind:
        check_destination(path, kind, any_model=kind == "model")
    try:
        target = Path(path).expanduser()
        if target.exists() and not target.is_file():  # A pipe or device, which cannot be replaced.
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".symbcpd-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file, waiting("Writing"):
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        if kind:
            with suppress(OSError, RuntimeError):  # Without a record, the next run asks to delete the file.
                _record_path(target).parent.mkdir(parents=True, exist_ok=True)
                _record_path(target).write_bytes(_checksum(target, kind))
    except OSError as error:
        raise _unwritable(path, error) from None


def to_json(value: Any) -> bytes:
    """Strict JSON. Exact numbers, and the infinities that JSON lacks, are strings: "1/3", "-inf".

    >>> to_json({"loglik": -math.inf, "p": np.array([0.25, 0.75])})
    b'{"loglik":"-inf","p":[0.25,0.75]}'
    """
    return orjson.dumps(_plain(value), option=orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.ndim and value.dtype.kind in "biuf" and np.isfinite(value).all():
            return np.ascontiguousarray(value)
        value = np.datetime_as_string(value, "auto") if value.dtype.kind == "M" else value
        return value.tolist() if value.dtype.kind == "U" else _plain(value.tolist())
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if value is None or isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value)


def write_csv(file: BinaryIO, groups: Sequence[ColumnGroup], separator: str = ",") -> None:
    """Write the columns side by side, in UTF-8. Floats keep every digit, and labels stay text."""
    between = separator.encode()
    headers = [header for names, _ in groups for header in names]
    file.write(between.join(map(_cell, headers)) + b"\n")
    step = max(1, _CELLS_AT_ONCE // len(headers))
    for start in range(0, len(groups[0][1]), step):
        pieces = [values[start : start + step].reshape(-1, len(names)) for names, values in groups]
        runs = [np.hstack(list(run)) for _, run in groupby(pieces, key=lambda piece: piece.dtype)]
        if len(runs) == 1 and _is_numeric(runs[0]):
            file.write(_numeric_lines(runs[0], between) + b"\n")
        else:
            parts = [_lines(run, between) for run in runs]
            file.write(b"\n".join(map(between.join, zip(*parts, strict=True))) + b"\n")


def _is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf" and bool(np.isfinite(values).all())


def _numeric_lines(values: np.ndarray, between: bytes) -> bytes:
    """Rows of numbers as CSV, by way of JSON's encoder: 5 ms for 200,000 floats, where `str` takes 250."""
    text = np.frombuffer(to_json(values.ravel())[1:-1], np.uint8).copy()
    commas = np.flatnonzero(text == ord(","))
    text[commas] = ord(between)
    text[commas[values.shape[1] - 1 :: values.shape[1]]] = ord("\n")
    return text.tobytes()


def _lines(values: np.ndarray, between: bytes) -> list[bytes]:
    if _is_numeric(values):
        return _numeric_lines(values, between).split(b"\n")
    return list(map(between.join, zip(*(map(_cell, column) for column in values.T.tolist()), strict=True)))


@lru_cache(maxsize=1 << 12, typed=True)
def _cell(value: object) -> bytes:
    text = as_text(value) if isinstance(value, str) else str(value)
    # Any separator is quoted, since a spreadsheet may split the line by another than ours.
    # So is a label such as NA, which would otherwise read as a missing value.
    is_misleading = text != text.strip() or (isinstance(value, str) and is_missing_cell(text))
    if is_misleading or any(mark in text for mark in ',;\t"\r\n'):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="backslashreplace")
