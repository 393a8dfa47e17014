"""Whether an output may take the place of a file that exists.

It may if that file is an earlier output of the same kind. Nothing in a CSV file tells a result from a user's
measurements, so the checksum of each output is recorded in the user's state folder. A file without a record
counts as an output only if its first bytes say so.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

import platformdirs

from symbcpd.errors import Error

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
        raise unwritable(path, error) from None


def record_output(target: Path, kind: OutputKind) -> None:
    """Record the checksum of a file that was just written, so that the next run may replace it."""
    with suppress(OSError, RuntimeError):  # Without a record, the next run asks for the file to be deleted.
        _record_path(target).parent.mkdir(parents=True, exist_ok=True)
        _record_path(target).write_bytes(_checksum(target, kind))


def unwritable(path: str | os.PathLike[str], error: Exception) -> Error:
    """The error to raise when writing to `path` has failed."""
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
