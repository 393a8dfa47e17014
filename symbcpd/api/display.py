"""Printing, notebook display, frames and figures, shared by the public objects."""

import os
import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symbcpd.errors import Error
from symbcpd.formats.destinations import check_destination
from symbcpd.formats.output import replacing
from symbcpd.report.document import Block, Chart

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_MOST_CHARTS = 24
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Displayed:
    """Prints as a document, and is typeset in a notebook."""

    def blocks(self) -> list[Block]:
        """The paragraphs, formulas and tables that show it."""
        raise NotImplementedError

    def __str__(self) -> str:
        from symbcpd.report.terminal import text

        return text(*self.blocks())

    def _repr_markdown_(self) -> str:
        from symbcpd.report.markdown import markdown

        return markdown(*self.blocks())


def frame(columns: Mapping[str, Any], index: Any) -> "pandas.DataFrame":
    """A pandas frame; pandas is optional, so it is imported here."""
    try:
        import pandas
    except ImportError:
        raise Error("to_pandas needs pandas, which is not installed. Install it with pip.") from None
    return pandas.DataFrame(columns, index=index)


def check_picture(path: str | os.PathLike[str]) -> None:
    """Raise unless a picture may be saved at `path`."""
    if Path(path).suffix.lower() not in _PICTURES:
        raise Error(f"{path}: its ending names no format of a picture. Use one of {', '.join(_PICTURES)}.")
    check_destination(path, "picture")


def drawn(charts: Iterable[Chart], path: str | os.PathLike[str] | None) -> "Figure":
    """A Matplotlib figure of `charts`, also saved to `path` if there is one."""
    from symbcpd.report.pyplot import figure

    if path is not None:
        check_picture(path)
    first = list(islice(charts, _MOST_CHARTS + 1))
    if not first:
        raise Error("there is nothing to draw. Leave a scalar node hidden, and give every parameter a value.")
    if len(first) > _MOST_CHARTS:
        warnings.warn(
            f"only the first {_MOST_CHARTS} nodes are drawn. Ask for fewer to see others.", stacklevel=3
        )
    whole = figure(first[:_MOST_CHARTS])
    if path is not None:
        with replacing(path, "picture") as file:
            whole.savefig(file, format=Path(path).suffix[1:].lower())
    return whole
