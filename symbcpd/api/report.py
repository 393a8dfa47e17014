"""`Model.report`, and the `Report` that it returns."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symbcpd.api.arguments import checked
from symbcpd.api.display import Displayed
from symbcpd.errors import Error
from symbcpd.formats.output import replacing, to_json
from symbcpd.network.ancestry import usually_observed
from symbcpd.progress import waiting
from symbcpd.report.document import Block
from symbcpd.report.fields import fields
from symbcpd.report.findings import Findings, ReportOptions, examine
from symbcpd.report.model import document

if TYPE_CHECKING:
    from symbcpd.api.model import Model

_ENDINGS = (".html", ".md", ".tex", ".txt", ".json")


@waiting("Reporting")
def report(
    model: "Model", options: ReportOptions, nodes: Any, observed: Any, data: Any, executor: Executor | None
) -> "Report":
    """See `Model.report`. In `options`, one width or one given value stands for a list of one."""
    if options.rows is not None and (type(options.rows) is not int or options.rows < 1):
        raise Error(f"`rows` is {options.rows!r:.40}. Give a whole number, 1 or more.")
    network, kernel = model.network, model.compile(observed)
    sizes = {parent.label: parent.size for node in network.nodes.values() for parent in node.parents}
    given = {label: _several(value, bool(sizes.get(label))) for label, value in options.given.items()}
    options = replace(options, widths=_several(options.widths), given=given)
    results = {}
    if data is not None:  # With one seed, so that a report that needs particles is the same each time.
        results = {"filtered": kernel.filter(data, seed=0), "smoothed": kernel.smooth(data, seed=0)}
    found = examine(network, model.nodes if nodes is None else _several(nodes), options, executor)
    seen = results["smoothed"].observed if results else observed
    recursions = _recursions(model, seen) if model.dynamic else None
    return Report(Findings(network, options, found, recursions, results))


def _recursions(model: "Model", observed: Any) -> Any:
    """The recursions, or why there are none. Without `observed`, a second try hides only finite nodes."""
    try:
        return model.recursions(observed)
    except Error as error:
        usual = usually_observed(model.network)
        if observed is None and len(usual) < len(model):
            return _recursions(model, usual)
        return str(error)


def _several(value: Any, vector: bool = False) -> Sequence[Any]:
    """`value` as a list of values. A flat list is one value if the values are vectors."""
    listed = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(listed, list | tuple) and (not vector or all(isinstance(v, list | tuple) for v in listed)):
        return list(listed) or [None]
    return [listed]


@checked
class Report(Displayed):
    """What `Model.report` returns. It prints as text, is typeset in a notebook, and saves to a file."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def blocks(self) -> list[Block]:
        return [document(self._findings)]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return fields(self._findings)

    @waiting("Writing")
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it in the format that the name's ending says. The file appears whole or not at all."""
        content = self._text(ending_of(path))
        with replacing(path, "report") as file:
            file.write(content.encode(errors="replace"))

    def _text(self, ending: str) -> str:
        if ending == ".json":
            return to_json(self.to_dict()).decode() + "\n"
        if ending in (".md", ".txt"):
            return self._repr_markdown_() if ending == ".md" else f"{self}\n"
        from symbcpd.report import html, tex

        return (html.page if ending == ".html" else tex.article)(document(self._findings, pictures=True))

    def __repr__(self) -> str:
        return f"<report on {', '.join(found.node.name for found in self._findings.nodes):.200}>"


def ending_of(path: str | os.PathLike[str]) -> str:
    """The format that a path's ending names, such as ".html"; an error if there is none."""
    ending = {".htm": ".html", ".markdown": ".md"}.get(suffix := Path(path).suffix.lower(), suffix)
    if ending not in _ENDINGS:
        raise Error(f"{path}: its ending names no format of a report. Use one of {', '.join(_ENDINGS)}.")
    return ending
