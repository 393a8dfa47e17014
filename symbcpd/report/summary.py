"""What a report leads with: each node's error, whether its width is safe, and what that means for answers."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp

from symbcpd.divergence.result import Divergence, decimal_text
from symbcpd.proof.checker.proofs import PROVED
from symbcpd.report import document as doc
from symbcpd.report.findings import AtWidth, Findings, NodeFindings, WholeFindings
from symbcpd.report.mathematics import number
from symbcpd.report.rows import some
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.bounds import upper_text
from symbcpd.ucpd.leak.safety import Safety

DIGITS = 3


def summary(findings: Findings) -> Iterator[doc.Block]:
    """The verdict, its table, and the bound on posteriors."""
    bumpy = [(found, each) for found in findings.nodes for each in found.sweep if each.ucpd.axes]
    yield from _doubts(findings.nodes)
    yield doc.Paragraph(_verdict([each for _, each in bumpy]))
    if bumpy:
        header = ["Node", "Width", "Largest error", "Safe", "Safe up to", "Largest KL shown"]
        yield doc.DocumentTable(header, [_line(found, each) for found, each in bumpy])
    if findings.whole is not None:
        yield from _posteriors(findings.whole, findings.options.max_kl, findings.options.max_error)
    if bumpy:
        yield doc.Paragraph(_legend(findings))


def width_text(ucpd: Ucpd) -> tuple[doc.Piece, ...]:
    distinct = ucpd.widths if len(set(ucpd.widths)) > 1 else ucpd.widths[:1]
    return tuple(doc.separated(number(width) if width.is_Rational else width for width in distinct))


def _verdict(found: Sequence[AtWidth]) -> doc.Inline:
    if not found:
        return "No node shown has a finite variable, so each UCPD is its CPD."
    known = [(each, each.safety) for each in found if isinstance(each.safety, Safety)]
    if unsafe := [(each, safety) for each, safety in known if not safety.is_safe]:
        worst = max(unsafe, key=lambda pair: 0 if isinstance(pair[0].error, str) else pair[0].error)[0]
        names = some(list(dict.fromkeys(each.ucpd.node.name for each, _ in unsafe)))
        error = f", the UCPD of {worst.ucpd.node.name} is off by {_error(worst)}"
        safe = min(safety.safe_width for _, safety in known)
        return (
            doc.Strong(f"The bumps are too wide for {names}."),
            *((" At the width ", *width_text(worst.ucpd), f"{error}.") if _error(worst) != _UNKNOWN else ()),
            f" A width of up to {number(safe)} is safe.",
        )
    if len(known) < len(found):
        return (doc.Strong("Whether the width is safe is not known."), " Give every symbol in it a value.")
    return (doc.Strong("The width is safe for every node shown."),)


def _doubts(nodes: Sequence[NodeFindings]) -> Iterator[doc.Block]:
    """Whatever was not proved."""
    doubts: dict[str, dict[str, None]] = {}
    for found in nodes:
        if found.proof is not None and found.proof.verdict != PROVED:
            said = f"That the CPD is a distribution is {found.proof.verdict}"
            doubts.setdefault(said, {})[found.node.name] = None
        for ucpd in (each.ucpd for each in found.sweep if each.ucpd.axes):
            if ucpd.proof.verdict != PROVED:
                doubts.setdefault(f"The coefficient is {ucpd.proof.verdict}", {})[found.node.name] = None
    for said, names in doubts.items():
        yield doc.Paragraph((doc.Strong(f"{said} for {some(list(names))}."),))


_UNKNOWN = "not known"


def _error(found: AtWidth) -> str:
    """The error where its digits are known, and else a proved bound."""
    error, safety = found.error, found.safety
    if not isinstance(error, str) and error.guarantee != "estimated":
        return "at most " * (error.guarantee == "bounded") + error.text(DIGITS)
    if isinstance(safety, Safety) and safety.error is not None:
        return f"at most {upper_text(safety.error)}"
    return _UNKNOWN if isinstance(error, str) else f"about {error.text(DIGITS)}"


def _line(node: NodeFindings, found: AtWidth) -> list[doc.Inline]:
    kls = [kl for kl in found.kls if isinstance(kl, Divergence) and kl.value is not None]
    digits = min([DIGITS, *(kl.digits for kl in kls)])
    largest = decimal_text(max(kl.value for kl in kls), digits) if kls else ""
    verdict: list[doc.Inline] = [_UNKNOWN, ""]
    if isinstance(safety := found.safety, Safety):
        limit = "any" if safety.safe_width is sp.oo else number(safety.safe_width)
        verdict = ["yes" if safety.is_safe else doc.Strong("no"), limit]
    return [doc.Code(node.node.name), width_text(found.ucpd), _error(found), *verdict, largest]


def _posteriors(whole: WholeFindings, max_kl: Any, max_error: Any) -> Iterator[doc.Block]:
    lines = []
    for width, bound in whole.bounds:
        at = "" if len(whole.bounds) == 1 else f"At the width {width}: "
        if isinstance(bound, str):
            lines.append(f"{at}No bound on the error of a posterior is known: {bound}")
        elif bound.guarantee == "exact":
            lines.append(f"{at}With every CPD replaced by its normalised UCPD, no posterior changes.")
        elif bound.text == "1":
            lines.append(f"{at}The leak is too large for a bound on a posterior that holds for {bound.over}.")
        else:
            said = f"no posterior probability is off by more than {bound.text}, for {bound.over}"
            lines.append(f"{at}With every CPD replaced by its normalised UCPD, {said}.")
    if whole.at_max_kl is not None:
        width, bound = whole.at_max_kl
        said = "is not known" if isinstance(bound, str) else f"is {bound.text}"
        lines.append(f"At the width {number(width)}, which keeps each KL within {max_kl}, that bound {said}.")
    if whole.widest is not None:
        width = whole.widest.width
        allowed = "Any width" if width is sp.oo else f"A width of up to {number(width)}"
        lines.append(f"{allowed} keeps every posterior within {max_error}, for {whole.widest.over}.")
    yield from map(doc.Paragraph, dict.fromkeys(lines))


def _legend(findings: Findings) -> str:
    options = findings.options
    has_mass = " A finite node's is large, since with the scale mass it is a density." * (
        options.scale == "mass"
    )
    return (
        "A UCPD (unified CPD) writes a CPD as one formula, with a Gaussian bump of some width at each finite "
        f"state. Its error is the largest |UCPD - CPD| at the states.{has_mass} A width is safe if the leak, "
        f"the weight of all other bumps at a state, is at most {options.tolerance}. KL is KL(CPD || UCPD) in "
        "nats, with the UCPD normalised over the node."
    )
