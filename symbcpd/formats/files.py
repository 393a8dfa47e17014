"""Tables in files. The content says which kind a file is, whatever its name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from symbcpd.errors import DataError
from symbcpd.formats.tables import DataTable, from_arrow
from symbcpd.formats.times.columns import meaning


def from_file(path: str, wanted: Callable[[str], bool] | None) -> DataTable:
    """A Parquet file, or text in rows and cells. Columns that are not `wanted` may be left out."""
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read the file ({cause}). Check its path.") from None
    # A text file may begin with the same four letters, but it has no zero bytes.
    if content.startswith(b"PAR1") and b"\0" in content:
        return _from_parquet(content, wanted)
    from symbcpd.formats.csv.reading import parse

    return parse(content, wanted)


def _is_measured(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_floating(kind) or types.is_nested(kind))


def _from_parquet(content: bytes, wanted: Callable[[str], bool] | None) -> DataTable:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(content))
        headers = tuple(file.schema_arrow.names)
        # Of the others, all but measurements may hold the rows' times.
        kept = [
            field.name
            for field in file.schema_arrow
            if wanted is None or wanted(field.name) or meaning(field.name) or not _is_measured(field.type)
        ]
        return from_arrow(file.read(columns=kept), headers)
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"the Parquet file is damaged ({error}). Write it again.") from None
