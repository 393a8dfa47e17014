"""Tables in files. The content says which kind a file is, whatever its name."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

from symbcpd.errors import DataError, LimitError
from symbcpd.formats.tables import DataTable, from_arrow
from symbcpd.formats.text import GZIP
from symbcpd.formats.times.columns import meaning
from symbcpd.progress import waiting

MAX_UNPACKED = 2**31


@waiting("Reading the data")
def from_file(
    path: str, wanted: Callable[[str], bool] | None, is_key: Callable[[str], bool] | None = None
) -> DataTable:
    """A Parquet file, or text in rows and cells, perhaps gzipped; for "-", standard input.

    Columns that are not `wanted` may be left out, unless `is_key` says which hold labels.
    """
    content = content_of(path)
    # A text file may begin with the same four letters, but it has no zero bytes.
    if content.startswith(b"PAR1") and b"\0" in content:
        return _from_parquet(content, None if is_key else wanted)
    from symbcpd.formats.csv import parse

    return parse(content, wanted, is_key)


def content_of(path: str) -> bytes:
    """A file's bytes, unpacked if it is gzipped; for "-", standard input's."""
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
        if content.startswith(GZIP):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_UNPACKED + 1)
            if len(content) > MAX_UNPACKED:
                raise LimitError("it unpacks to more than 2 GiB, the limit. Unpack it first, or split it.")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"the gzipped file is damaged ({error}). Write it again.") from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read the file ({cause}). Check its path.") from None
    return content


def _from_parquet(content: bytes, wanted: Callable[[str], bool] | None) -> DataTable:
    import pyarrow
    from pyarrow import parquet, types

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(content))
        schema = file.schema_arrow
        measured = {f.name for f in schema if types.is_floating(f.type) or types.is_nested(f.type)}
        # Of the unwanted columns, all but measurements may hold the rows' times.
        skipped = {name for name in measured if wanted and not wanted(name) and not meaning(name)}
        return from_arrow(file.read([name for name in schema.names if name not in skipped]), schema.names)
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"the Parquet file is damaged ({error}). Write it again.") from None
