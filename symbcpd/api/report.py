"""The report on a model, as users hold it."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from symbcpd.api.arguments import checked
from symbcpd.api.display import Displayed
from symbcpd.api.model import Model, Names
from symbcpd.divergence.result import DEFAULT_SECONDS
from symbcpd.errors import Error
from symbcpd.formats.output import replacing, to_json
from symbcpd.network.ancestry import usually_observed
from symbcpd.report.document import Block
from symbcpd.report.fields import fields
from symbcpd.report.findings import DEFAULT_ROWS, Findings, ReportOptions, examine
from symbcpd.report.model import document


@checked
def report(
    model: Model,
    *,
    digits: int = 30,
    width: Any = None,
    scale: str = "peak",
    coefficient: Any = None,
    nodes: Names = None,
    given: Mapping[str, Any] | None = None,
    rows: int | None = DEFAULT_ROWS,
    certify: bool = False,
    max_kl: Any = None,
    observed: Names = None,
    data: Any = None,
    seconds: float = DEFAULT_SECONDS,
    executor: Executor | None = None,
) -> "Report":
    """Each node's CPD, UCPD, coefficient and divergence; and for a dynamic model, its recursions.

    `width`, `scale` and `coefficient` are as for `unify`; a list of widths is a sweep, which `executor`
    shares out. `given` maps a parent to a value, or a list of them, at which to take divergences; continuous
    parents otherwise get three typical values. At most `rows` rows of a node are shown. `max_kl` asks for
    the widest bump that keeps all divergences under it. `data` is filtered and smoothed. `seconds` is the
    time allowed for each figure.
    """
    if rows is not None and (type(rows) is not int or rows < 1):
        raise Error(f"`rows` is {rows!r:.40}. Give a whole number, 1 or more.")
    network, kernel = model.network, model.compile(observed)
    sizes = {parent.label: parent.size for node in network.nodes.values() for parent in node.parents}
    values = {label: _several(value, bool(sizes.get(label))) for label, value in (given or {}).items()}
    options = ReportOptions(
        digits, _several(width), scale, coefficient, values, rows, certify, max_kl, seconds
    )
    results = {}
    if data is not None:  # With one seed, so that a report that needs particles is the same each time.
        results = {"filtered": kernel.filter(data, seed=0), "smoothed": kernel.smooth(data, seed=0)}
    found = examine(network, model.nodes if nodes is None else _several(nodes), options, executor)
    seen = results["smoothed"].observed if results else observed
    recursions = _recursions(model, seen) if model.dynamic else None
    return Report(Findings(network, options, found, recursions, results))


def _recursions(model: Model, observed: Names) -> Any:
    """The recursions, or why there are none. Left to guess, it also tries with only finite nodes hidden."""
    try:
        return model.recursions(observed)
    except Error as error:
        usual = usually_observed(model.network)
        if observed is None and len(usual) < len(model):
            return _recursions(model, usual)
        return str(error)


def _several(value: Any, vector: bool = False) -> Sequence[Any]:
    listed = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(listed, list | tuple) and (not vector or all(isinstance(v, list | tuple) for v in listed)):
        return list(listed) or [None]
    return [listed]


@checked
class Report(Displayed):
    """Prints as text, is typeset in a notebook, and saves to a file."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def blocks(self) -> list[Block]:
        return [document(self._findings)]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return fields(self._findings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it in the format that the name's ending says. The file appears whole or not at all."""
        content = _WRITERS[ending_of(path)](self)
        with replacing(path) as file:
            file.write(content.encode(errors="replace"))

    def _page(self) -> str:
        from symbcpd.report.html import page

        return page(document(self._findings, pictures=True))

    def _article(self) -> str:
        from symbcpd.report.tex import article

        return article(document(self._findings, pictures=True))

    def __repr__(self) -> str:
        return f"<report on {', '.join(found.node.name for found in self._findings.nodes):.200}>"


_WRITERS: dict[str, Callable[[Report], str]] = {
    ".html": Report._page,
    ".md": Report._repr_markdown_,
    ".tex": Report._article,
    ".txt": lambda found: f"{found}\n",
    ".json": lambda found: to_json(found.to_dict()).decode() + "\n",
}


def ending_of(path: str | os.PathLike[str]) -> str:
    ending = {".htm": ".html", ".markdown": ".md"}.get(suffix := Path(path).suffix.lower(), suffix)
    if ending not in _WRITERS:
        raise Error(f"{path}: its ending names no format of a report. Use one of {', '.join(_WRITERS)}.")
    return ending
