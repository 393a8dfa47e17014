"""Computes what the report says of each node: its proof, its UCPD and their divergences."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.divergence.result import DEFAULT_SECONDS, Divergence, PrecisionRequest
from symbcpd.errors import DataError, Error, located
from symbcpd.network.graph import Network, Node
from symbcpd.network.probes import Typical
from symbcpd.network.variables import Variable
from symbcpd.progress import tracked
from symbcpd.proof.networks import NodeProof, prove_node
from symbcpd.report.paper import PRINTED, Comparison, Printed, comparisons
from symbcpd.symbolic.reader import suggestion
from symbcpd.ucpd.construction import Ucpd, unify
from symbcpd.ucpd.leak import divergence, largest_error
from symbcpd.ucpd.leak import widths as leak_widths
from symbcpd.ucpd.leak.safety import DEFAULT_TOLERANCE, Safety, safety
from symbcpd.ucpd.whole.bound import PosteriorBound, posterior_bound, widest_for_posteriors
from symbcpd.ucpd.whole.network import Unified

DEFAULT_ROWS = 16
DEFAULT_PROBABILITY = 1e-6
DEFAULT_STEPS = 10
EXTRAS = ("proofs", "recursions", "fitting")

Given = Mapping[str, Any]  # A value for each of a node's parents, by its label.


@dataclass(frozen=True)
class ReportOptions:
    """The options of `Model.report`, which describes them."""

    digits: int = 30
    widths: Sequence[Any] = (None,)
    scale: str = "peak"
    coefficient: Any = None
    given: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    rows: int | None = DEFAULT_ROWS
    certify: bool = False
    max_kl: Any = None
    seconds: float = DEFAULT_SECONDS
    tolerance: Any = DEFAULT_TOLERANCE
    max_error: Any = None
    min_probability: Any = DEFAULT_PROBABILITY
    steps: int | None = None
    show: Collection[str] = ()


class AtWidth(NamedTuple):
    """A node's UCPD at one width of the bumps, with its divergences and largest error, or why they failed."""

    ucpd: Ucpd
    givens: Sequence[Given]
    kls: Sequence[Divergence | str]
    error: largest_error.LargestError | str
    safety: Safety | str


class NodeFindings(NamedTuple):
    """One node's findings; an input has none. `rows_left` counts the table rows that are not shown."""

    node: Node
    proof: NodeProof | None = None
    sweep: Sequence[AtWidth] = ()
    rows_left: int = 0
    widest: leak_widths.Widest | None = None


class WholeFindings(NamedTuple):
    """The bound on a posterior's error at each width, or why there is none; and what the limits ask for."""

    bounds: Sequence[tuple[Any, PosteriorBound | str]]
    at_max_kl: tuple[Any, PosteriorBound | str] | None = None
    widest: leak_widths.Widest | None = None


class Findings(NamedTuple):
    """A whole report. `recursions` is the reason if there are none, and `results` are posteriors on data."""

    network: Network
    options: ReportOptions
    nodes: Sequence[NodeFindings]
    recursions: Any = None
    results: Mapping[str, Any] = {}
    whole: WholeFindings | None = None
    paper: Sequence[tuple[Printed, list[Comparison]]] = ()


def examine(
    network: Network, names: Sequence[str], options: ReportOptions, executor: Executor | None = None
) -> list[NodeFindings]:
    """The findings on each node. Bad options and sizes past a limit are refused before any work."""
    PrecisionRequest.of(options.digits, options.certify, seconds=options.seconds)
    leak_widths.read_number("tolerance", options.tolerance)
    leak_widths.read_number("min_probability", options.min_probability, may_be_zero=True)
    for name in options.show:
        if name not in EXTRAS:
            fix = f"{suggestion(str(name), EXTRAS)} Choose from {', '.join(EXTRAS)}."
            raise Error(f"a report cannot show {name!r:.80}.{fix}")
    labels = {parent.label for node in network.nodes.values() for parent in node.parents}
    for label in options.given:
        if label not in labels:
            fix = f"{suggestion(label, labels)} Give values to parents only."
            raise DataError(f"{label!r} is given a value, but is no node's parent.{fix}")
    nodes = [network.node(name) for name in names]
    sweeps = {node.name: _ucpds(network, node, options) for node in nodes if not node.input}
    typical, mapper = Typical(network), executor.map if executor else map
    return [
        NodeFindings(node) if node.input else _examined(sweeps[node.name], typical, options, mapper)
        for node in tracked(nodes, "Nodes", len(nodes))
    ]


def examine_whole(network: Network, nodes: Sequence[NodeFindings], options: ReportOptions) -> WholeFindings:
    """What unifying every node does to posteriors. A dynamic model is taken over `steps`."""
    steps = DEFAULT_STEPS if network.dynamic and options.steps is None else options.steps
    Unified(network).checked_steps(steps)
    terms = options.min_probability, None, steps

    def at(width: Any) -> tuple[Any, PosteriorBound | str]:
        return width, _attempted(lambda: posterior_bound(Unified(network, width), *terms))

    within_kl = min((found.widest.width for found in nodes if found.widest), default=sp.oo)
    widest = None if options.max_error is None else widest_for_posteriors(network, options.max_error, *terms)
    return WholeFindings(list(map(at, options.widths)), None if within_kl is sp.oo else at(within_kl), widest)


def compare_with_paper(example: str, nodes: Sequence[NodeFindings]) -> list[tuple[Printed, list[Comparison]]]:
    """For each of `nodes` that the paper has in that example, its figures beside ours at the first width."""
    ucpds = {found.node.name: found.sweep[0].ucpd for found in nodes}
    return [(each, comparisons(each, ucpds[each.node])) for each in PRINTED[example] if each.node in ucpds]


def _examined(ucpds: list[Ucpd], typical: Typical, options: ReportOptions, mapper: Callable) -> NodeFindings:
    first = ucpds[0]
    givens, left = _givens(first, typical, options)
    sweep = mapper(partial(_at_width, givens=givens, options=options), ucpds)
    with located(f"node {first.node.name!r}"):
        widest = None if options.max_kl is None else _widest(first, givens, options)
    return NodeFindings(first.node, prove_node(first.network, first.node), list(sweep), left, widest)


def _widest(ucpd: Ucpd, givens: Sequence[Given], options: ReportOptions) -> leak_widths.Widest:
    """The widest bump within `max_kl`: for all values of the parents, or for those that were given."""
    if not any(parent.label in options.given for parent in ucpd.cpd.parents):
        return leak_widths.widest(ucpd, options.max_kl)
    found = [leak_widths.widest(ucpd, options.max_kl, given) for given in givens]
    least = min(found, key=lambda each: each.width)._replace(over="; ".join(each.over for each in found))
    return least._replace(guarantee="estimated") if any(e.guarantee == "estimated" for e in found) else least


def usual_givens(ucpd: Ucpd) -> list[Given]:
    """The values of the parents at which the report shows a node, by default."""
    return _givens(ucpd, Typical(ucpd.network), ReportOptions())[0]


def _givens(ucpd: Ucpd, typical: Typical, options: ReportOptions) -> tuple[list[Given], int]:
    """A value for each parent in each row that is shown, and the number of rows that are not."""
    choices = [
        [parent.shown_states[parent.index(state)] for state in options.given.get(parent.label, ())]
        or parent.shown_states
        for parent in ucpd.cpd.finite
    ]
    labels = [parent.label for parent in ucpd.cpd.finite]
    rows = [dict(zip(labels, row, strict=True)) for row in islice(product(*choices), options.rows)]
    points = _points(ucpd.cpd.numeric, typical, options.given)
    for point in points:
        ucpd.point(point)
    givens = [{p.label: (row | point)[p.label] for p in ucpd.cpd.parents} for row in rows for point in points]
    return list(givens), math.prod(map(len, choices)) - len(rows)


def _ucpds(network: Network, node: Node, options: ReportOptions) -> list[Ucpd]:
    """A node's UCPD at each width; only one if it has no finite variable, and so no bumps."""
    ucpds = [unify(network, node.name, width, options.scale) for width in options.widths]
    with located(network.source), located(f"node {node.name!r}"):
        ucpds[0].cpd.check_size()
    if not ucpds[0].axes:
        return ucpds[:1]
    return [unify(network, node.name, width, options.scale, options.coefficient) for width in options.widths]


def _points(parents: Sequence[Variable], typical: Typical, given: Given) -> list[dict[str, Any]]:
    """The values asked for, and beside them typical values of the other parents."""
    usual = [
        {p.label: [point[s] for s in p.symbols] if p.size else point[p.symbol] for p in parents}
        for point in typical.points(parents)
    ]
    points = [usual[len(usual) // 2]]
    for label in (parent.label for parent in parents if parent.label in given):
        points = [point | {label: value} for point in points for value in given[label]]
    return points if any(parent.label in given for parent in parents) else usual


def _at_width(ucpd: Ucpd, givens: Sequence[Given], options: ReportOptions) -> AtWidth:
    settings = {name: getattr(options, name) for name in ("digits", "certify", "seconds")}
    kls = [_attempted(divergence.divergence, ucpd, given, **settings) for given in givens]
    error = _attempted(largest_error.largest_error, ucpd, digits=options.digits)
    tolerance = leak_widths.read_number("tolerance", options.tolerance)
    return AtWidth(ucpd, givens, kls, error, _attempted(safety, ucpd, tolerance) if ucpd.axes else "no bumps")


def _attempted(compute: Callable, *arguments: Any, **settings: Any) -> Any:
    """The result, or else the error's text, so that one failure does not cost the whole report."""
    try:
        return compute(*arguments, **settings)
    except Error as error:
        return str(error)
