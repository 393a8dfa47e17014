"""The report on a model, as a document."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.divergence.result import Divergence, bound_text, decimal_text
from symbcpd.inference.core.description import Recursions
from symbcpd.network.cpds import Cpd, Formulas
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.graph import Node
from symbcpd.network.variables import Parameter
from symbcpd.progress import tracked
from symbcpd.proof.checker.proofs import PROVED
from symbcpd.report import document as doc
from symbcpd.report import proofs
from symbcpd.report.charts import ucpd_charts
from symbcpd.report.diagrams import diagram, plate_table
from symbcpd.report.findings import AtWidth, Findings, NodeFindings, ReportOptions
from symbcpd.report.mathematics import number, plain
from symbcpd.report.paper import paper_blocks
from symbcpd.report.rows import Line, merged, some
from symbcpd.report.series import result_charts
from symbcpd.report.summary import summary, width_text
from symbcpd.symbolic.balls import evaluate, to_float
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.values import spell
from symbcpd.symbolic.writing import unused_name
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.bounds import upper_text
from symbcpd.ucpd.leak.safety import Safety, sum_proofs

_MOST_TERMS = 12
_LONGEST_TERM = 60
_MOST_COLUMNS = 12
_MOST_UNFOLDED = 12
_KL_COLUMNS = ("KL", "Guarantee", "Method", "Leading term", "Lower", "Upper")


def document(findings: Findings, pictures: bool = False, folds: bool = False) -> doc.Section:
    """The report as a document. Set `pictures` and `folds` only for a format that can show and fold them."""
    network, options = findings.network, findings.options
    blocks: list[doc.Block] = [*summary(findings), *([diagram(network)] if pictures else [])]
    if findings.paper:
        blocks.append(doc.Section("Beside the paper", list(paper_blocks(network, findings.paper))))
    used = {name for found in findings.nodes for _, cpd in found.node.cpds() for name in cpd.names}
    if rows := [
        [doc.Code(p.name), _parameter_value(p)] for p in network.parameters.values() if p.name in used
    ]:
        blocks.append(doc.Section("Parameters", [doc.DocumentTable(["Parameter", "Value"], rows)]))
    if network.plates:
        blocks.append(doc.Section("Plates", [plate_table(network)]))
    if network.notes:
        notes = [f"{place}: {note}" for place, note in network.notes.items()]
        blocks.append(doc.Section("Notes", [doc.Items(notes)]))
    if findings.results:
        blocks.append(doc.Section("Data", list(_results(findings.results, pictures))))
    folded = len(findings.nodes) > _MOST_UNFOLDED
    for found in tracked(findings.nodes, "Pages", len(findings.nodes)):
        name = found.node.name
        blocks.append(doc.Section(f"Node {name}", list(_node(found, options, pictures)), folded, name))
    if proved := list(_proofs(findings.nodes, folds or "proofs" in options.show)):
        blocks.append(doc.Section("What is proved", proved))
    if findings.recursions is not None:
        blocks.append(doc.Section("Recursions", list(_recursions(findings.recursions))))
    if "fitting" in options.show:
        from symbcpd.learning.em.m_step import derived_updates
        from symbcpd.report.updates import update_blocks

        none = [doc.Paragraph("No parameter has a closed-form update.")]
        blocks.append(doc.Section("Fitting", update_blocks(derived_updates(network)) or none))
    return doc.Section(network.title or Path(network.source).name or "Model", blocks)


def case_of(node: Node) -> str:
    """A node's kind and its parents' kinds, in words."""
    if node.written is None:
        return f"{node.kind} input"
    kind = f"vector of {node.size}" if node.size else node.kind
    kinds = ["finite"] * bool(node.written.finite) + ["continuous"] * bool(node.written.numeric)
    return f"{kind}, {' and '.join(kinds)} parents" if kinds else f"{kind}, no parent"


def _parameter_value(parameter: Parameter) -> doc.Inline:
    if parameter.value is None:
        return f"no value; shape {list(parameter.shape)}" if parameter.shape else "no value"
    if parameter.value.size > 2 * _MOST_COLUMNS:
        return f"an array of shape {list(parameter.shape)}"
    return _value_text(np.asarray(np.frompyfunc(symbolic, 1, 1)(parameter.value)).tolist())


def _node(found: NodeFindings, options: ReportOptions, pictures: bool) -> Iterator[doc.Block]:
    node = found.node
    states = some(list(map(spell, node.states or ())))
    parents = ", ".join(parent.label for parent in node.parents)
    kind = case_of(node).capitalize() + (f": {parents}." if parents else ".")
    yield doc.Paragraph(kind + (f" States: {states}." if states else ""))
    if node.written is None or found.proof is None:
        yield doc.Paragraph("It is always given, and has no CPD.")
        return
    verdict = proofs.node_blocks(found.proof)[: 1 if found.proof.verdict == PROVED else None]
    yield doc.Section("CPD", [*_cpd(node.written, options), *_start(node, options), *verdict])
    first = found.sweep[0]
    if not first.ucpd.axes:
        yield from ucpd_blocks(first.ucpd, options.digits)
        return
    charts = [doc.Charts(list(ucpd_charts(first.ucpd, first.givens)))] if pictures else []
    yield doc.Section("UCPD", [*ucpd_blocks(first.ucpd, options.digits), *charts])
    yield doc.Section("Error", list(_divergences(found, options)))


def _left_out(count: int) -> Iterator[doc.Block]:
    if count > 0:
        yield doc.Paragraph(
            f"{count:,} more rows are left out; the options --rows and --given choose others."
        )


def _cpd(cpd: Cpd, options: ReportOptions) -> Iterator[doc.Block]:
    name = cpd.variable.name
    if isinstance(cpd, Formulas) and cpd.shared is not None:
        yield doc.Paragraph((doc.Code(f"{name} ~ {cpd.shared}".replace("**", "^")),))
        if not cpd.variable.states:
            given = " | " * bool(cpd.parents) + ", ".join(parent.label for parent in cpd.parents)
            yield doc.DisplayedFormula((f"p({name}{given})", " = ", cpd.shared.density(cpd.variable.value)))
            return
    states = list(map(spell, cpd.variable.states or ()))
    header: list[doc.Inline] = [doc.Code(parent.label) for parent in cpd.finite]
    header += [f"P({name} = {state})" for state in states[:_MOST_COLUMNS]] or ["Distribution", "Density"]
    lines: list[Line] = []
    for positions in islice(cpd.positions(), options.rows):
        row = cpd.row(positions)
        keys = [spell((parent.states or ())[at]) for parent, at in zip(cpd.finite, positions, strict=True)]
        if isinstance(row, Categorical):
            lines.append(
                (keys, [number(p) if p.is_Rational else p for p in row.probabilities[:_MOST_COLUMNS]])
            )
        else:
            lines.append((keys, [doc.Code(str(row).replace("**", "^")), row.density(cpd.variable.value)]))
    is_whole = len(states) <= _MOST_COLUMNS  # else rows that look equal may differ
    yield doc.DocumentTable(header, list(merged(lines)) if is_whole else [[*a, *b] for a, b in lines])
    yield from _left_out(math.prod(cpd.shape) - len(lines))
    if len(states) > _MOST_COLUMNS:
        yield doc.Paragraph(f"The first {_MOST_COLUMNS} of {len(states):,} states are shown.")


def _start(node: Node, options: ReportOptions) -> Iterator[doc.Block]:
    """How a dynamic node starts, before its lagged parents exist."""
    first = "At the first step" if node.reach == 1 else f"At the first {node.reach} steps"
    if node.static:
        yield doc.Paragraph("It is static: it is drawn once, and keeps its value through a sequence.")
        return
    if node.initial == "stationary":
        yield doc.Paragraph(f"{first} it has its stationary distribution.")
    elif node.initial == "diffuse":
        yield doc.Paragraph(f"{first} it is diffuse: nothing is assumed of it.")
    elif node.initial == "given":
        yield doc.Paragraph(f"{first} it is given, and adds nothing to the likelihood.")
    for key, cpd in node.cpds():
        if key != "cpd":
            yield doc.Paragraph(f"{first}:" if key == "initial" else "One step before the first:")
            yield from _cpd(cpd, options)


def ucpd_blocks(ucpd: Ucpd, digits: int) -> Iterator[doc.Block]:
    """A UCPD's formula and its coefficient."""
    if not ucpd.axes:
        yield doc.Paragraph("With no finite variable the UCPD is the CPD: coefficient 1, KL exactly 0.")
        return
    count = math.prod(len(axis.coordinates) for axis in ucpd.axes)
    places = [
        f"{axis.label}: " + some([f"{spell(state)} at {at}" for at, state in enumerate(axis.states or ())])
        for axis in ucpd.axes
        if any(isinstance(state, str | bool) for state in axis.states or ())
    ]
    bumps = f"{count:,} Gaussian bump{'s' * (count > 1)}"
    yield doc.Paragraph((f"{bumps} in d = {len(ucpd.axes)}, of sd ", *width_text(ucpd), "."))
    if places:
        yield doc.Paragraph(f"Each label stands at a number. {'. '.join(places)}.")
    name = f"UCPD({', '.join(variable.label for variable in (ucpd.node, *ucpd.cpd.parents))})"
    if count <= _MOST_TERMS and len(ucpd.network.nodes) <= _MOST_UNFOLDED:
        yield doc.DisplayedFormula((name, " = ", ucpd.expr))
    else:
        taken = {*ucpd.network.nodes, *ucpd.network.parameters}
        indices = [unused_name(f"i{at + 1}", taken) for at in range(len(ucpd.axes))]
        yield doc.DisplayedFormula((name, " = ", ucpd.sum_of(sp.Symbol("c"), sp.Function("N"), indices)))
        yield doc.Paragraph("N(x, m, w) is the normal density of mean m and sd w, at x.")
    yield from _coefficient(ucpd, digits)
    yield doc.Paragraph(("For a lone bump that is ", doc.Strong(ucpd.proof.verdict), "."))


def _coefficient(ucpd: Ucpd, digits: int) -> Iterator[doc.Block]:
    weight = "its probability" if ucpd.node.states else "its density"
    by_mass, by_peak = (
        "the bump's mass is that probability",
        "the product equals the CPD at the bump's centre",
    )
    aim = by_mass if ucpd.integrated else by_peak
    origin = f"solved for so that {aim}" if ucpd.derived else f"given for the one at which {aim}"
    yield doc.Paragraph(f"Each bump is multiplied by {weight} and by the factor c, {origin}:")
    general = (ucpd.general_factor, " = ") if ucpd.derived and ucpd.general_factor != ucpd.factor else ()
    value = substitute(ucpd.factor, ucpd.network.values)
    rounded = (" ≈ ", decimal_text(evaluate(value, digits), digits)) if value.is_number else ()
    yield doc.DisplayedFormula(("c", " = ", *general, ucpd.factor, *rounded))
    if isinstance(ucpd.alpha, tuple):
        listed = doc.separated(ucpd.alpha[:_MOST_COLUMNS])
        yield doc.Paragraph(("α depends on the sd of the row. By row it is ", *listed, "."))
    elif ucpd.alpha is not None:
        yield doc.DisplayedFormula((sp.Symbol("alpha"), " = ", ucpd.alpha))


def _divergences(found: NodeFindings, options: ReportOptions) -> Iterator[doc.Block]:
    for at_width in found.sweep:
        if len(found.sweep) > 1:
            yield doc.Paragraph((doc.Strong("Width "), *width_text(at_width.ucpd)))
        yield from _error(at_width, options.digits)
        yield from _kl_table(at_width, options)
    yield from _left_out(found.rows_left)
    if (widest := found.widest) is not None:
        verb = "is estimated to stay" if widest.guarantee == "estimated" else "stays"
        width = "any width" if widest.width is sp.oo else f"a width of up to {number(widest.width)}"
        over = f", for {widest.over}" if widest.over else ""
        slack = " That is a bound: a wider bump may do too." * (widest.guarantee == "bounded")
        yield doc.Paragraph(f"The KL {verb} at or under {options.max_kl} with {width}{over}.{slack}")


def _kl_table(at_width: AtWidth, options: ReportOptions) -> Iterator[doc.Block]:
    labels = [parent.label for parent in at_width.ucpd.cpd.parents]
    problems = list(dict.fromkeys(kl for kl in at_width.kls if isinstance(kl, str)))
    rows = [_kl_cells(kl, problems, options) for kl in at_width.kls]
    filled = [name for name in _KL_COLUMNS if any(row.get(name, "") != "" for row in rows)]
    lines = (
        ([_value_text(given[label]) for label in labels], [row.get(name, "") for name in filled])
        for given, row in zip(at_width.givens, rows, strict=True)
    )
    yield doc.DocumentTable([*map(doc.Code, labels), *filled], list(merged(lines)))
    if problems:
        yield doc.Items(problems, numbered=True)


def _error(at_width: AtWidth, digits: int) -> Iterator[doc.Block]:
    """The proved bound on the whole sum, and the error that is reached."""
    error, safety = at_width.error, at_width.safety
    if isinstance(safety, Safety) and safety.error is not None:
        what = "density" if at_width.ucpd.node.kind == "continuous" else "probability"
        leak, peak, most = map(upper_text, safety[:3])
        height = at_width.ucpd.height
        scaled = () if height == 1 else (", and a bump has the height h = ", height)
        bound = "M × leak" if height == 1 else "M × (|h - 1| + h × leak)"
        yield doc.Paragraph((f"No {what} passes M = {peak}, and the leak is at most {leak}", *scaled, "."))
        proved = ", ".join(dict.fromkeys(proof.verdict for proof in sum_proofs(height == 1)))
        said = f"So at every state, the whole sum has |UCPD - CPD| ≤ {bound} ≤ {most} ("
        yield doc.Paragraph((said, doc.Strong(proved), ")."))
    if isinstance(error, str):
        yield doc.Paragraph(f"The largest |UCPD - CPD| at the states is not known: {error}")
    else:
        over = f", over {error.over}" if error.over else ""
        figure = ("at most " if error.guarantee == "bounded" else "") + error.text(digits)
        yield doc.Paragraph(f"The largest |UCPD - CPD| at the states{over}: {figure} ({error.guarantee})")


def _kl_cells(kl: Divergence | str, problems: list[str], options: ReportOptions) -> dict[str, doc.Inline]:
    if isinstance(kl, str):
        return {"KL": f"see {problems.index(kl) + 1} below"}
    value = kl.expr if kl.value is None and kl.expr is not None else kl.text
    cells = [value, kl.guarantee, kl.reason or kl.method, _leading(kl.leading)]
    if (options.certify or kl.digits < options.digits) and kl.lower is not None:
        cells += [bound_text(kl.upper if up else kl.lower, options.digits + 2, up=up) for up in (False, True)]
    return dict(zip(_KL_COLUMNS, cells, strict=False))


def _leading(term: sp.Expr | None) -> doc.Inline:
    """The leading term of a divergence, with a long constant rounded so that it fits in a table."""
    if term is None or term.free_symbols or len(plain(term)) <= _LONGEST_TERM:
        return "" if term is None else term
    exponentials = [part for part in sp.Mul.make_args(term) if isinstance(part, sp.exp)]
    decay = min(exponentials, key=to_float, default=sp.S.One)
    return f"{decimal_text(evaluate(term / decay, 6), 6)}… × ", decay


def _value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value_text, value))}]"
    return number(value) if isinstance(value, sp.Basic) else str(value)


def _proofs(findings: Sequence[NodeFindings], steps: bool) -> Iterator[doc.Block]:
    """Each distinct proof once. Nodes with the same number of finite variables share one."""
    served: dict[str, list[Ucpd]] = {}
    for ucpd in (each.ucpd for found in findings for each in found.sweep if each.ucpd.axes):
        served.setdefault(ucpd.proof.claim, []).append(ucpd)
    if served:
        step, last = sum_proofs(all(ucpd.height == 1 for ucpds in served.values() for ucpd in ucpds))
        induction = (
            "By induction on the other bumps at a state. Let those so far have the weight L, and add S to "
            "the entry p. One more has the weight q, and the entry f:"
        )
        parts = [doc.Paragraph(induction), *proofs.blocks(step, steps=steps, folded_as="Proof")]
        parts += [
            doc.Paragraph("With all of them, L is the leak:"),
            *proofs.blocks(last, steps=steps, folded_as="Proof"),
        ]
        yield doc.Section("The error of the whole sum", parts)
    for ucpds in sorted(served.values(), key=lambda ucpds: len(ucpds[0].axes)):
        names = some(list(dict.fromkeys(ucpd.node.name for ucpd in ucpds)))
        title = f"The factor of a lone bump in d = {len(ucpds[0].axes)}, for {names}"
        yield doc.Section(title, proofs.blocks(ucpds[0].proof, steps=steps, folded_as="Proof"))


def _recursions(recursions: Recursions | str) -> Iterator[doc.Block]:
    if isinstance(recursions, str):
        yield doc.Paragraph(f"There is no exact recursion to print: {recursions}")
        return
    yield doc.Paragraph(f"Observed: {', '.join(recursions.observed) or 'nothing'}.")
    for definition in getattr(recursions, "definitions", ()):
        yield doc.DisplayedFormula((definition.lhs, " = ", definition.rhs))
    for name in ("forward", "backward"):
        equations = getattr(recursions, name)
        yield doc.Paragraph(doc.Strong(name.capitalize()))
        for equation in [equations] if isinstance(equations, sp.Eq) else equations:
            yield doc.DisplayedFormula((equation.lhs, " = ", equation.rhs))


def _results(results: Mapping[str, Any], pictures: bool) -> Iterator[doc.Block]:
    last = list(results.values())[-1]
    loglik = repr(last.loglik)
    if last.guarantee != "exact":
        error = last.loglik.stderr
        loglik = f"{last.loglik:.6g}" + (f" with standard error {error:.2g}" if 0 < error < math.inf else "")
        loglik += "" if math.isfinite(error) else " with an unknown error"
    yield doc.Paragraph(
        f"{int(sum(last.lengths)):,} rows of {some(last.observed)}. "
        f"The log-likelihood is {loglik} ({last.guarantee}, by {last.method})."
    )
    if pictures:
        by_node = zip(*(result_charts(result, title) for title, result in results.items()), strict=True)
        yield doc.Charts([chart for charts in islice(by_node, _MOST_UNFOLDED) for chart in charts], wide=True)
