"""`Model.report`, and the `Report` that it returns."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from symbcpd.api.arguments import checked
from symbcpd.api.display import SavedReport
from symbcpd.errors import Error
from symbcpd.formats.models import example_paths, read_layout
from symbcpd.network.ancestry import usually_observed
from symbcpd.progress import waiting
from symbcpd.report.document import Section
from symbcpd.report.fields import fields
from symbcpd.report.findings import Findings, ReportOptions, compare_with_paper, examine, examine_whole
from symbcpd.report.model import document
from symbcpd.report.paper import PRINTED

if TYPE_CHECKING:
    from symbcpd.api.model import Model


@waiting("Reporting")
def report(
    model: "Model", options: ReportOptions, nodes: Any, observed: Any, data: Any, executor: Executor | None
) -> "Report":
    """See `Model.report`. In `options`, one width or one given value stands for a list of one."""
    if options.rows is not None and (type(options.rows) is not int or options.rows < 1):
        raise Error(f"`rows` is {options.rows!r:.40}. Give a whole number, 1 or more.")
    network = model.network
    if (
        data is not None
        or observed is not None
        or options.max_error is not None
        or "recursions" in options.show
    ):
        network.check_ground("recursions, filtered data or bound on posteriors to report")
    kernel: Any = None if network.plates else model.compile(observed)
    sizes = {parent.label: parent.size for node in network.nodes.values() for parent in node.parents}
    given = {label: _several(value, bool(sizes.get(label))) for label, value in options.given.items()}
    options = replace(options, widths=_several(options.widths), given=given)
    results = {}
    if data is not None:  # With one seed, so that a report that needs particles is the same each time.
        results = {"filtered": kernel.filter(data, seed=0), "smoothed": kernel.smooth(data, seed=0)}
    found = examine(network, model.nodes if nodes is None else _several(nodes), options, executor)
    seen = results["smoothed"].observed if results else observed
    is_asked = observed is not None or "recursions" in options.show
    recursions = (
        _recursions(model, seen) if model.dynamic and kernel and (is_asked or nodes is None) else None
    )
    recursions = recursions if is_asked or not isinstance(recursions, str) else None
    has_bumps = any(each.ucpd.axes for node in found for each in node.sweep)
    wants_whole = options.max_error is not None or (nodes is None and has_bumps and not network.plates)
    whole = examine_whole(network, found, options) if wants_whole else None
    paper = compare_with_paper(example, found) if (example := _paper_example(model)) else []
    return Report(Findings(network, options, found, recursions, results, whole, paper))


def _paper_example(model: "Model") -> str | None:
    """The name of the paper's example that the model is, wherever it was loaded from."""
    if not model.title.startswith("Example"):
        return None
    layout, paths = model.to_dict(), example_paths()
    return next((name for name in PRINTED if read_layout(str(paths[name]))["nodes"] == layout["nodes"]), None)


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
class Report(SavedReport):
    """What `Model.report` returns. It prints as text, is typeset in a notebook, and saves to a file."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def _document(self, pictures: bool = False, folds: bool = False) -> Section:
        return document(self._findings, pictures, folds)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return fields(self._findings)

    def __repr__(self) -> str:
        return f"<report on {', '.join(found.node.name for found in self._findings.nodes):.200}>"
