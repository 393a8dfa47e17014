"""The report on a model, as a document."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import sympy as sp

from symbcpd.divergence.result import Divergence, bound_text, decimal_text
from symbcpd.inference.core.equations import Recursions
from symbcpd.learning.em.m_step import derived_updates
from symbcpd.network.cpds import Cpd, Formulas
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.graph import Network, Node
from symbcpd.network.variables import Parameter
from symbcpd.progress import tracked
from symbcpd.report import proofs
from symbcpd.report.charts import ucpd_charts
from symbcpd.report.diagrams import diagram
from symbcpd.report.document import (
    Block,
    Charts,
    Code,
    DisplayedFormula,
    DocumentTable,
    Inline,
    Items,
    Paragraph,
    Piece,
    Section,
    Strong,
    separated,
)
from symbcpd.report.findings import AtWidth, Findings, NodeFindings, ReportOptions
from symbcpd.report.mathematics import number, plain
from symbcpd.report.series import result_charts
from symbcpd.report.updates import update_blocks
from symbcpd.symbolic.balls import evaluate, to_float
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.values import spell
from symbcpd.symbolic.writing import unused_name
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.widths import Widest

_MOST_TERMS = 12
_LONGEST_TERM = 60
_MOST_COLUMNS = 12
_MOST_UNFOLDED = 12
_PARENTS = {
    (False, False): "no parent",
    (True, False): "finite parents",
    (False, True): "continuous parents",
    (True, True): "finite and continuous parents",
}


def document(findings: Findings, pictures: bool = False) -> Section:
    """The report as a document. Set `pictures` only for a format that can show them."""
    network, options = findings.network, findings.options
    blocks: list[Block] = [Paragraph(_introduction(network, options))]
    blocks += [diagram(network)] if pictures else []
    blocks.append(_summary(findings.nodes))
    if network.parameters:
        rows = [[Code(p.name), _parameter_value(p)] for p in network.parameters.values()]
        blocks.append(DocumentTable(["Parameter", "Value"], rows))
    if network.notes:
        blocks.append(Items([f"{place}: {note}" for place, note in network.notes.items()]))
    if findings.results:
        blocks.append(Section("Data", list(_results(findings.results, pictures))))
    folded = len(findings.nodes) > _MOST_UNFOLDED
    for found in tracked(findings.nodes, "Pages", len(findings.nodes)):
        name = found.node.name
        blocks.append(Section(f"Node {name}", list(_node(found, options, pictures)), folded, name))
    if coefficients := list(_proofs(findings.nodes)):
        blocks.append(Section("Proofs of the coefficients", coefficients))
    if findings.recursions is not None:
        blocks.append(Section("Recursions", list(_recursions(findings.recursions))))
    if updates := update_blocks(derived_updates(network)):
        blocks.append(Section("Fitting", updates))
    return Section(network.title or Path(network.source).name or "Model", blocks)


def case_of(node: Node) -> str:
    """A node's kind and its parents' kinds, in words."""
    if node.cpd is None:
        return f"{node.kind} input"
    kind = f"vector of {node.size}" if node.size else node.kind
    return f"{kind}, {_PARENTS[bool(node.cpd.finite), bool(node.cpd.numeric)]}"


def _introduction(network: Network, options: ReportOptions) -> str:
    count = len(network.nodes)
    condition = (
        "equals the CPD at each state" if options.scale == "peak" else "has mass 1 at each parent state"
    )
    subject = "Each UCPD" if options.coefficient is None else "With the right coefficient, each UCPD"
    return (
        f"A {'dynamic' if network.dynamic else 'static'} network of {count} node{'s' * (count > 1)}. "
        "A UCPD (unified CPD) writes a CPD as one formula, with a Gaussian bump at each finite state. "
        f"{subject} {condition}, up to the overlap of its bumps (scale {options.scale}). "
        "KL is KL(CPD || UCPD) in nats, with the UCPD normalised over the node, "
        f"to {options.digits} digits unless its row says why not."
    )


def _summary(findings: Sequence[NodeFindings]) -> DocumentTable:
    def line(found: NodeFindings) -> list[Inline]:
        start: list[Inline] = [Code(found.node.name), case_of(found.node)]
        if found.proof is None:
            return [*start, "", "", ""]
        figures = (leak.kl for each in found.sweep for leak in each.leaks)
        values = [kl for kl in figures if isinstance(kl, Divergence) and kl.value is not None]
        verdicts = dict.fromkeys(each.ucpd.proof.verdict for each in found.sweep if each.ucpd.axes)
        largest = (
            decimal_text(max(kl.value for kl in values), min(3, *(kl.digits for kl in values)))
            if values
            else ""
        )
        return [*start, found.proof.verdict, ", ".join(verdicts), largest]

    return DocumentTable(
        ["Node", "Kind", "CPD", "Coefficient", "Largest KL shown"], list(map(line, findings))
    )


def _parameter_value(parameter: Parameter) -> Inline:
    if parameter.value is None:
        return f"no value; shape {list(parameter.shape)}" if parameter.shape else "no value"
    if parameter.value.size > 2 * _MOST_COLUMNS:
        return f"an array of shape {list(parameter.shape)}"

    def text(value: Any) -> str:
        return f"[{', '.join(map(text, value))}]" if isinstance(value, list) else number(symbolic(value))

    return text(parameter.value.tolist())


def _node(found: NodeFindings, options: ReportOptions, pictures: bool) -> Iterator[Block]:
    node = found.node
    states = _some(list(map(spell, node.states or ())))
    parents = ", ".join(parent.label for parent in node.parents)
    kind = case_of(node).capitalize() + (f": {parents}." if parents else ".")
    yield Paragraph(kind + (f" States: {states}." if states else ""))
    if node.cpd is None or found.proof is None:
        yield Paragraph("It is always given, and has no CPD.")
        return
    yield Section("CPD", [*_cpd(node.cpd, options), *_start(node, options), *proofs.node_blocks(found.proof)])
    if pictures:
        first = found.sweep[0]
        yield Charts(list(ucpd_charts(first.ucpd, [each.given for each in first.leaks])))
    yield Section("UCPD", list(ucpd_blocks(found.sweep[0].ucpd, options.digits)))
    if found.sweep[0].ucpd.axes:
        yield Section("Divergence", list(_divergences(found, options)))


def _some(texts: Sequence[str]) -> str:
    rest = len(texts) - _MOST_COLUMNS
    return ", ".join(texts[:_MOST_COLUMNS]) + (f" and {rest:,} more" if rest > 0 else "")


def _left_out(count: int) -> Iterator[Block]:
    if count > 0:
        yield Paragraph(f"{count:,} more rows are left out; the options --rows and --given choose others.")


def _cpd(cpd: Cpd, options: ReportOptions) -> Iterator[Block]:
    name = cpd.variable.name
    if isinstance(cpd, Formulas) and cpd.shared is not None:
        yield Paragraph((Code(f"{name} ~ {cpd.shared}".replace("**", "^")),))
        if not cpd.variable.states:
            yield DisplayedFormula((_conditional(cpd), " = ", cpd.shared.density(cpd.variable.value)))
            return
    states = list(map(spell, cpd.variable.states or ()))
    header: list[Inline] = [Code(parent.label) for parent in cpd.finite]
    header += [f"P({name} = {state})" for state in states[:_MOST_COLUMNS]] or ["Distribution", "Density"]
    lines = []
    for positions in islice(cpd.positions(), options.rows):
        row = cpd.row(positions)
        line: list[Inline] = [
            spell((p.states or ())[at]) for p, at in zip(cpd.finite, positions, strict=True)
        ]
        if isinstance(row, Categorical):
            line += [number(p) if p.is_Rational else p for p in row.probabilities[:_MOST_COLUMNS]]
        else:
            line += [Code(str(row).replace("**", "^")), row.density(cpd.variable.value)]
        lines.append(line)
    yield DocumentTable(header, lines)
    yield from _left_out(math.prod(cpd.shape) - len(lines))
    if len(states) > _MOST_COLUMNS:
        yield Paragraph(f"The first {_MOST_COLUMNS} of {len(states):,} states are shown.")


def _conditional(cpd: Cpd) -> str:
    given = ", ".join(parent.label for parent in cpd.parents)
    return f"p({cpd.variable.name}{f' | {given}' if given else ''})"


def _start(node: Node, options: ReportOptions) -> Iterator[Block]:
    """How a dynamic node starts, before its lagged parents exist."""
    first = "At the first step" if node.reach == 1 else f"At the first {node.reach} steps"
    if node.initial == "stationary":
        yield Paragraph(f"{first} it has its stationary distribution.")
    elif node.initial == "given":
        yield Paragraph(f"{first} it is given, and adds nothing to the likelihood.")
    for key, cpd in node.cpds():
        if key != "cpd":
            yield Paragraph(f"{first}:" if key == "initial" else "One step before the first:")
            yield from _cpd(cpd, options)


def ucpd_blocks(ucpd: Ucpd, digits: int) -> Iterator[Block]:
    """A UCPD's formula and its coefficient."""
    if not ucpd.axes:
        yield Paragraph("With no finite variable the UCPD is the CPD: coefficient 1, KL exactly 0.")
        return
    count = math.prod(len(axis.coordinates) for axis in ucpd.axes)
    places = [
        f"{axis.label}: " + _some([f"{spell(state)} at {at}" for at, state in enumerate(axis.states or ())])
        for axis in ucpd.axes
        if any(isinstance(state, str | bool) for state in axis.states or ())
    ]
    yield Paragraph(
        (f"{count:,} Gaussian bump{'s' * (count > 1)} in d = {len(ucpd.axes)}, of sd ", *_widths(ucpd), ".")
    )
    if places:
        yield Paragraph(f"Each label stands at a number. {'. '.join(places)}.")
    name = f"UCPD({', '.join(variable.label for variable in (ucpd.node, *ucpd.cpd.parents))})"
    if count <= _MOST_TERMS and len(ucpd.network.nodes) <= _MOST_UNFOLDED:
        yield DisplayedFormula((name, " = ", ucpd.expr))
    else:
        taken = {*ucpd.network.nodes, *ucpd.network.parameters}
        indices = [unused_name(f"i{at + 1}", taken) for at in range(len(ucpd.axes))]
        yield DisplayedFormula((name, " = ", ucpd.sum_of(sp.Symbol("c"), sp.Function("N"), indices)))
        yield Paragraph("N(x, m, w) is the normal density of mean m and sd w, at x.")
    yield from _coefficient(ucpd, digits)
    yield Paragraph(("That c has this property is ", Strong(ucpd.proof.verdict), "."))


def _widths(ucpd: Ucpd) -> list[Piece]:
    distinct = ucpd.widths if len(set(ucpd.widths)) > 1 else ucpd.widths[:1]
    return separated(number(width) if width.is_Rational else width for width in distinct)


def _coefficient(ucpd: Ucpd, digits: int) -> Iterator[Block]:
    weight = "its probability" if ucpd.node.states else "its density"
    condition = (
        "the bump's mass is that probability"
        if ucpd.integrated
        else "the product equals the CPD at the bump's centre"
    )
    origin = f"solved for so that {condition}" if ucpd.derived else "as it was given"
    yield Paragraph(f"Each bump is multiplied by {weight} and by the factor c, {origin}:")
    general = (ucpd.general_factor, " = ") if ucpd.derived and ucpd.general_factor != ucpd.factor else ()
    value = substitute(ucpd.factor, ucpd.network.values)
    rounded = (" ≈ ", decimal_text(evaluate(value, digits), digits)) if value.is_number else ()
    yield DisplayedFormula(("c", " = ", *general, ucpd.factor, *rounded))
    if isinstance(ucpd.alpha, tuple):
        listed = separated(ucpd.alpha[:_MOST_COLUMNS])
        yield Paragraph(("α depends on the sd of the row. By row it is ", *listed, "."))
    elif ucpd.alpha is not None:
        yield DisplayedFormula((sp.Symbol("alpha"), " = ", ucpd.alpha))


def _divergences(found: NodeFindings, options: ReportOptions) -> Iterator[Block]:
    for at_width in found.sweep:
        if len(found.sweep) > 1:
            yield Paragraph((Strong("Width "), *_widths(at_width.ucpd)))
        yield from _kl_table(at_width, options)
    yield from _left_out(found.rows_left)
    if found.widest is not None:
        yield Paragraph(_widest(found.widest, options))


def _widest(widest: Widest, options: ReportOptions) -> str:
    verb = "is estimated to stay" if widest.guarantee == "estimated" else "stays"
    width = "any width" if widest.width is sp.oo else f"a width of up to {number(widest.width)}"
    over = f", for {widest.over}" if widest.over else ""
    slack = " That is a bound: a wider bump may do too." * (widest.guarantee == "bounded")
    return f"The KL {verb} at or under {options.max_kl} with {width}{over}.{slack}"


def _kl_table(at_width: AtWidth, options: ReportOptions) -> Iterator[Block]:
    labels = [parent.label for parent in at_width.ucpd.cpd.parents]
    columns: dict[str, list[Inline]] = {
        name: [] for name in ("KL", "Guarantee", "Method", "Leading term", "Lower", "Upper")
    }
    problems = list(dict.fromkeys(each.kl for each in at_width.leaks if isinstance(each.kl, str)))
    for each in at_width.leaks:
        for column, cell in zip(columns.values(), _kl_cells(each.kl, problems, options), strict=True):
            column.append(cell)
    filled = {name: cells for name, cells in columns.items() if any(cell != "" for cell in cells)}
    lines = [
        [*(_given(each.given[label]) for label in labels), *cells]
        for each, *cells in zip(at_width.leaks, *filled.values(), strict=True)
    ]
    yield DocumentTable([*map(Code, labels), *filled], lines)
    if problems:
        yield Items(problems, numbered=True)
    error = at_width.error
    if isinstance(error, str):
        yield Paragraph(f"The largest |UCPD - CPD| at the states is not known: {error}")
    else:
        over = f", over {error.over}" if error.over else ""
        figure = ("at most " if error.guarantee == "bounded" else "") + error.text(options.digits)
        yield Paragraph(f"The largest |UCPD - CPD| at the states{over}: {figure} ({error.guarantee})")


def _kl_cells(kl: Divergence | str, problems: list[str], options: ReportOptions) -> list[Inline]:
    if isinstance(kl, str):
        return [f"see {problems.index(kl) + 1} below", *[""] * 5]
    value = kl.expr if kl.value is None and kl.expr is not None else kl.text
    bounds = ["", ""]
    if (options.certify or kl.digits < options.digits) and kl.lower is not None:
        bounds = [bound_text(kl.upper if up else kl.lower, options.digits + 2, up=up) for up in (False, True)]
    return [value, kl.guarantee, kl.reason or kl.method, _leading(kl.leading), *bounds]


def _leading(term: sp.Expr | None) -> Inline:
    """The leading term of a divergence, with a long constant rounded so that it fits in a table."""
    if term is None or term.free_symbols or len(plain(term)) <= _LONGEST_TERM:
        return "" if term is None else term
    decay = min(
        (part for part in sp.Mul.make_args(term) if isinstance(part, sp.exp)), key=to_float, default=sp.S.One
    )
    return f"{decimal_text(evaluate(term / decay, 6), 6)}… × ", decay


def _given(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_given, value))}]"
    return number(value) if isinstance(value, sp.Basic) else str(value)


def _proofs(findings: Sequence[NodeFindings]) -> Iterator[Block]:
    """Each distinct proof once. Nodes with the same number of finite variables share one."""
    served: dict[str, list[Ucpd]] = {}
    for ucpd in (each.ucpd for found in findings for each in found.sweep if each.ucpd.axes):
        served.setdefault(ucpd.proof.claim, []).append(ucpd)
    for ucpds in sorted(served.values(), key=lambda ucpds: len(ucpds[0].axes)):
        names = _some(list(dict.fromkeys(ucpd.node.name for ucpd in ucpds)))
        yield Section(f"d = {len(ucpds[0].axes)}, for {names}", proofs.blocks(ucpds[0].proof))


def _recursions(recursions: Recursions | str) -> Iterator[Block]:
    if isinstance(recursions, str):
        yield Paragraph(f"There is no exact recursion to print: {recursions}")
        return
    yield Paragraph(f"Observed: {', '.join(recursions.observed) or 'nothing'}.")
    for definition in getattr(recursions, "definitions", ()):
        yield DisplayedFormula((definition.lhs, " = ", definition.rhs))
    for name in ("forward", "backward"):
        equations = getattr(recursions, name)
        yield Paragraph(Strong(name.capitalize()))
        for equation in [equations] if isinstance(equations, sp.Eq) else equations:
            yield DisplayedFormula((equation.lhs, " = ", equation.rhs))


def _results(results: Mapping[str, Any], pictures: bool) -> Iterator[Block]:
    last = list(results.values())[-1]
    loglik = repr(last.loglik)
    if last.guarantee != "exact":
        error = last.loglik.stderr
        loglik = f"{last.loglik:.6g}" + (f" with standard error {error:.2g}" if 0 < error < math.inf else "")
        loglik += "" if math.isfinite(error) else " with an unknown error"
    yield Paragraph(
        f"{int(sum(last.lengths)):,} rows of {_some(last.observed)}. "
        f"The log-likelihood is {loglik} ({last.guarantee}, by {last.method})."
    )
    if pictures:
        by_node = zip(*(result_charts(result, title) for title, result in results.items()), strict=True)
        yield Charts([chart for charts in islice(by_node, _MOST_UNFOLDED) for chart in charts], wide=True)
