"""Proofs as blocks of a document."""

from collections.abc import Iterable, Iterator, Sequence

import sympy as sp

from symbcpd.proof.checker.proofs import PROVED, REFUTED
from symbcpd.proof.expressions import RANGED, read, shown
from symbcpd.proof.networks import NodeProof
from symbcpd.proof.records import ProofRecord, ProofStep
from symbcpd.report import document as doc

TITLES = {
    "witness": "A point that meets the assumptions",
    "evaluate": "By the steps below, the claim comes to",
    "algebra": "Algebra and signs",
    "each": "Each part in turn",
    "cases": "By cases",
    "monotone": "By monotonicity, it is enough that",
    "contrary": "The opposite holds",
    "undefined": "This has no real value",
    "diverges": "This diverges",
    "linear": "Linearity",
    "inner": "The inner range first, by the steps below",
    "split": "Split the range",
    "reverse": "Exchange the ends",
    "mirror": "The integrand is even",
    "parity": "Every other term of a series",
    "swap": "Change the order (Tonelli)",
    "substitute": "Substitute",
    "antiderivative": "With the antiderivative",
    "differentiate": "Differentiate under the integral",
    "listing": "Write out the terms",
    "reindex": "Shift the index",
    "telescope": "Telescope with",
    "recurrence": "By induction, with the recurrence checked below",
    "enclose": "Enclose by quadrature, tails included",
    "gaussian_integral": "The Gaussian integral (axiom)",
    "gamma_integral": "The Gamma integral (axiom)",
    "beta_integral": "The Beta integral (axiom)",
    "exponential_series": "The exponential series (axiom)",
    "binomial_series": "The binomial series (axiom)",
    "binomial_theorem": "The binomial theorem (axiom)",
    "logarithm_series": "The logarithmic series (axiom)",
    "zeta_series": "The zeta series (axiom)",
}


def statement_blocks(proof: ProofRecord) -> list[doc.Block]:
    """The claim and its assumptions."""
    assumed = doc.separated(part for text in proof.assumptions for part in _conjuncts(read(text)))
    claimed = map(doc.DisplayedFormula, _conjuncts(read(proof.claim)))
    return [*claimed, *([doc.Paragraph(("Assuming ", *assumed, "."))] if assumed else [])]


def _conjuncts(condition: sp.Basic) -> list[sp.Basic]:
    return [shown(part) for part in (condition.args if isinstance(condition, sp.And) else [condition])]


def blocks(proof: ProofRecord, *, steps: bool = True, reading: str = "") -> list[doc.Block]:
    """The claim, the verdict with its grounds, and the steps."""
    details = [doc.Section("Steps", list(_steps(proof.steps)), folded=True)] if steps and proof.steps else []
    read_as = [doc.Paragraph(("Read as ", doc.Code(reading)))] if reading else []
    return [*read_as, *statement_blocks(proof), *_verdict(proof), *details]


def _point(names_and_values: Iterable[tuple[sp.Basic, sp.Basic]]) -> list[doc.Piece]:
    return [piece for name, value in names_and_values for piece in (", ", name, " = ", value)][1:]


def _verdict(proof: ProofRecord) -> Iterator[doc.Block]:
    heading = doc.Strong(f"{proof.verdict.capitalize()}.")
    if proof.verdict == PROVED:
        yield doc.Paragraph(heading)
    elif proof.verdict == REFUTED:
        point = _point((sp.Symbol(name), value) for name, value in (proof.counterexample or {}).items())
        subject = (" At ", *point, ", it ") if point else (" It ",)
        yield doc.Paragraph((heading, *subject, *_failure(proof.steps[-1]), "."))
    else:
        yield doc.Paragraph((heading, f" {proof.reason}"))
    if (correction := proof.correction) is not None:
        more = [shown(read(text)) for text in correction.assumptions if text not in proof.assumptions]
        condition = (" if ", *doc.separated(more)) if more else ()
        if proof.missing:
            yield doc.Paragraph(("It is true", *condition, "."))
        else:
            yield doc.Paragraph(("The right formula, which is proved", *condition, ":"))
            yield doc.DisplayedFormula(shown(read(correction.claim)))


def _failure(last: ProofStep) -> tuple[doc.Piece, ...]:
    if fault := {"undefined": "has no real value", "diverges": "diverges"}.get(last.rule):
        return "contains ", last.after, f", which {fault}"
    return ("is false: ", last.before) if last.rule == "algebra" else ("is false",)


def _steps(steps: Sequence[ProofStep]) -> Iterator[doc.Block]:
    numbers: list[int] = []
    for step in steps:
        numbers = [*numbers[: step.depth], numbers[step.depth] + 1 if step.depth < len(numbers) else 1]
        since = (", since ", *doc.separated(step.conditions)) if step.conditions else ()
        label = doc.Strong(".".join(map(str, numbers)))
        yield doc.Paragraph((label, " ", TITLES[step.rule], *_details(step), *since, ":"))
        if isinstance(step.before, RANGED):
            yield doc.DisplayedFormula((step.before, " = ", step.after))
        elif step.after is not sp.true or step.rule == "algebra":
            yield doc.DisplayedFormula(step.before if step.rule == "algebra" else step.after)


def _details(step: ProofStep) -> tuple[doc.Piece, ...]:
    given = [shown(read(text)) for text in step.given]
    if step.rule == "witness" and given:
        return ", ", *_point(zip(given[::2], given[1::2], strict=True))
    if step.rule == "substitute":
        return " ", *_point([(step.before.args[1][0], given[1])])
    if step.rule in ("antiderivative", "telescope"):
        return " ", given[0], ", by parts" * (len(given) > 1)
    return ()


def node_blocks(proved: NodeProof, *, steps: bool = False) -> list[doc.Block]:
    """The verdict on a node's CPD; then each claim that is not proved or, with `steps`, every claim."""
    if not proved.findings:
        return [doc.Paragraph("An input has no CPD.")]
    found: list[doc.Block] = [
        doc.Paragraph(("Non-negative, with mass 1: ", doc.Strong(proved.verdict), ".")),
        doc.Items(
            list(dict.fromkeys(f"{finding.subject}: {finding.verdict}" for finding in proved.findings))
        ),
    ]
    for finding in proved.findings:
        if finding.proof is not None and (steps or finding.verdict != PROVED):
            title = finding.subject[0].upper() + finding.subject[1:]
            details = blocks(finding.proof, steps=steps)
            if finding.coefficient is not None:
                details.append(doc.Paragraph(("Multiply the formula by ", finding.coefficient, ".")))
            found.append(doc.Section(title, details, folded=finding.verdict == PROVED))
    return found


def model_blocks(nodes: Sequence[NodeProof], *, steps: bool = False) -> list[doc.Block]:
    """A table of the nodes' verdicts, then a section for each node."""
    summary = doc.DocumentTable(["Node", "Verdict"], [[doc.Code(node.node), node.verdict] for node in nodes])
    return [summary, *(doc.Section(doc.Code(node.node), node_blocks(node, steps=steps)) for node in nodes)]
