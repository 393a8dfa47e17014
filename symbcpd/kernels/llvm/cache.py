"""Compiled code on disk. Any failure here only costs a compilation.

The folder is `$SYMBCPD_CACHE`, or the user's cache folder; an empty variable turns the cache off.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

_MOST_ENTRIES = 2000
_DIGEST_SIZE = hashlib.sha256().digest_size


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """`make()`, read from disk if it was stored under `key`. The key must determine the result."""
    if not (folder := _folder()):
        return make()
    path = Path(folder, f"{hashlib.sha256(key.encode()).hexdigest()}.kernel")
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_SIZE] == _digest(path, entry[_DIGEST_SIZE:]):
            return entry[_DIGEST_SIZE:]
    content = make()
    with suppress(OSError):
        _write(path, _digest(path, content) + content)
        _prune(path.parent)
    return content


def _folder() -> str:
    if "SYMBCPD_CACHE" in os.environ:
        return os.environ["SYMBCPD_CACHE"]
    with suppress(RuntimeError):  # the user has no home
        if os.path.isabs(folder := platformdirs.user_cache_dir("symbcpd")):
            return folder
    return ""


def _digest(path: Path, content: bytes) -> bytes:
    """An entry's checksum. It covers the file's name, so that a misplaced entry counts as damaged."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _write(path: Path, entry: bytes) -> None:
    """Write atomically: readers see the whole file or none of it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(".part", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(entry)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    entries = [name for name in os.listdir(folder) if name.endswith(".kernel")]
    if len(entries) > _MOST_ENTRIES:
        oldest_first = sorted((folder / name for name in entries), key=os.path.getmtime)
        for path in oldest_first[: len(entries) // 2]:
            path.unlink(missing_ok=True)
