"""Proofs as blocks of a document."""

from collections.abc import Iterator, Mapping, Sequence

import sympy as sp

from symbcpd.proof.checker.arithmetic import parts_of
from symbcpd.proof.checker.proofs import PROVED, REFUTED
from symbcpd.proof.checker.terms import Term, symbol
from symbcpd.proof.networks import NodeProof
from symbcpd.proof.records import ProofRecord
from symbcpd.proof.sides import failing_sides
from symbcpd.report import document as doc
from symbcpd.report.chains.arguments import Argument, Node, nested
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree, parse_tree
from symbcpd.symbolic.tidying import tidied
from symbcpd.symbolic.writing import write

TITLES = {
    "witness": "A point that meets the assumptions",
    "evaluate": "By the steps below, the claim comes to",
    "algebra": "Algebra and signs",
    "each": "Each part in turn",
    "cases": "By cases",
    "monotone": "By monotonicity, it is enough that",
    "lemma": "A lemma",
    "contrary": "The opposite holds",
    "undefined": "This has no real value",
    "diverges": "This diverges",
    "linear": "Linearity",
    "inner": "The inner range first",
    "split": "Split the range",
    "reverse": "Exchange the ends",
    "mirror": "The integrand is even",
    "parity": "Every other term of a series",
    "swap": "Change the order",
    "substitute": "Substitute",
    "antiderivative": "Antiderivative",
    "differentiate": "Differentiate under the integral",
    "listing": "Write out the terms",
    "reindex": "Shift the index",
    "telescope": "Telescoping",
    "recurrence": "Induction",
    "enclose": "Enclosed by quadrature",
    "gaussian_integral": "The Gaussian integral (axiom)",
    "gamma_integral": "The Gamma integral (axiom)",
    "beta_integral": "The Beta integral (axiom)",
    "exponential_series": "The exponential series (axiom)",
    "binomial_series": "The binomial series (axiom)",
    "binomial_theorem": "The binomial theorem (axiom)",
    "logarithm_series": "The logarithmic series (axiom)",
    "zeta_series": "The zeta series (axiom)",
    "name": "It converges, so write",
    "recall": "As named",
    "bessel_k_edge_integral": "Schläfli's integral for K (axiom)",
    "poisson_kernel_integral": "The transform of Poisson's kernel (axiom)",
    "sawtooth_series": "The Fourier series of a sawtooth (axiom)",
    "parabola_series": "The Fourier series of a parabola (axiom)",
    "granted": "First",
    "angles": "The cosine of the difference is 1",
    "reflect": "Fold the range",
    "rotate": "Shift by part of a period",
    "expand": "Expand, and change the order",
    "polar": "Polar coordinates",
    "chain": "The chain rule",
    "asymptotics": "Leading terms",
    "sides": "From each side",
    "induction": "Induction",
    "logarithm": "Take logarithms",
    "vandermonde_theorem": "Vandermonde's identity (axiom)",
    "rising_vandermonde_theorem": "Vandermonde's identity (axiom)",
    "coth_series": "The partial fractions of coth (axiom)",
    "bessel_i_integral": "Bessel's integral (axiom)",
    "bessel_j_integral": "Poisson's integral (axiom)",
    "bessel_k_integral": "The integral for K (axiom)",
    "kummer_integral": "Kummer's integral (axiom)",
    "euler_integral": "Euler's integral (axiom)",
    "polylog_integral": "The Bose-Einstein integral (axiom)",
    "digamma_integral": "Gauss's integral for digamma (axiom)",
    "poisson_tail_theorem": "The Poisson tail (axiom)",
    "binomial_tail_theorem": "The binomial tail (axiom)",
    "negative_binomial_tail_theorem": "The negative binomial tail (axiom)",
    "polylog_series": "The series of the polylogarithm (axiom)",
    "harmonic_series": "Harmonic numbers (axiom)",
    "bessel_series": "The generating function of I (axiom)",
    "hypergeometric_series": "The hypergeometric series (axiom)",
    "gaussian_wave_integral": "The transform of a Gaussian (axiom)",
    "gamma_wave_integral": "The transform of a Gamma density (axiom)",
    "exponential_wave_series": "The transform of a Poisson mass (axiom)",
    "damped_sine_integral": "The damped sine integral (axiom)",
    "sine_integral": "Dirichlet's sine integral (axiom)",
    "basset_integral": "Basset's integral (axiom)",
    "sech_wave_integral": "The transform of sech (axiom)",
    "logistic_wave_integral": "The transform of the logistic density (axiom)",
    "array_witness": "Arrays that meet the assumptions",
    "invariants": "Matrix algebra",
    "scalars": "It remains to show",
    "each_part": "Each part in turn",
    "each_entry": "Entry by entry",
    "equal_indices": "Whether two indices are equal or not",
    "fixed_size": "Written out",
    "small_size": "Written out",
    "matrix_algebra": "By matrix algebra, with each inverse as a power series",
    "definite_form": "A matrix is definite, since as power series",
    "trace_identity": "As power series",
    "determinant_identity": "By the power series of their logarithms",
    "sum_identity": "Term by term",
    "not_negative": "This is not negative",
    "gaussian_vector": "The Gaussian integral",
    "elliptical": "Polar coordinates",
    "projection": "A linear function of a normal vector is normal",
    "independent": "Independent factors",
    "dirichlet": "Dirichlet's integral",
}


def _title(rule: str) -> str:
    return TITLES.get(rule, rule.replace("_", " ").capitalize()).removesuffix(" (axiom)")


def _argument(proof: ProofRecord, reading: str = "", lemmas: Mapping[str, str] | None = None) -> Argument:
    """The writer of a proof, which knows how the author spelled each side."""
    spellings = [trees.conjuncts(parse_tree(text)) for text in dict.fromkeys((reading, proof.claim)) if text]
    goals = [step.goal for step in proof.steps if step.depth == 0][-1:] if proof.verdict == PROVED else []
    links = parts_of(goals[0], "And") if goals else []
    own: dict[Term, list[SyntaxTree]] = {}
    if all(len(each) == len(links) for each in spellings):
        for link, *typed in zip(links, *spellings, strict=True):
            for at, side in enumerate(link.args if link.is_relation else ()):
                own[side] = list(dict.fromkeys(each.parts[at] for each in typed))
    claim, *assumptions = map(parse_tree, (reading or proof.claim, *proof.assumptions))
    return Argument(claim, assumptions, own, _title, lemmas or {})


def statement_blocks(proof: ProofRecord, reading: str = "") -> list[doc.Block]:
    """The claim and its assumptions."""
    argument = _argument(proof, reading)
    assumed = doc.separated(argument.written(parse_tree(text)) for text in proof.assumptions)
    claimed = [*[doc.Paragraph("The claim is read as")] * bool(reading), *argument.statement(argument.claim)]
    return [*claimed, *([doc.Paragraph(("Assuming ", *assumed, "."))] if assumed else [])]


def blocks(
    proof: ProofRecord,
    *,
    steps: bool = True,
    reading: str = "",
    lemmas: Mapping[str, str] | None = None,
    folded_as: str = "",
) -> list[doc.Block]:
    """The claim, the verdict with its grounds, and the argument. `lemmas` has names for earlier claims."""
    argument = _argument(proof, reading, lemmas)
    nodes = [node for node in nested(proof.steps) if steps and not node.step.rule.endswith("witness")]
    if proof.verdict == PROVED:
        details = [block for node in nodes for block in argument.blocks(node)]
    else:
        details = _disproof(argument, nodes[-1:])
    heading = folded_as or ("Proof" if proof.verdict == PROVED else "Disproof")
    shown = [doc.Section(heading, details, folded=bool(folded_as))] if details else []
    return [*statement_blocks(proof, reading), *_verdict(proof, argument), *shown]


def _disproof(argument: Argument, nodes: Sequence[Node]) -> list[doc.Block]:
    """How the sides were evaluated at the counterexample, if that took any steps."""
    while nodes and nodes[-1].step.rule != "evaluate":
        nodes = nodes[-1].children
    if not nodes:
        return []
    step, children = nodes[-1]
    if step.goal.is_relation:
        return argument.blocks(nodes[-1])
    return argument.worked_out([child for child in children if not child.step.goal.is_condition])


def _value(value: sp.Basic) -> SyntaxTree:
    return trees.listing(*map(_value, value)) if isinstance(value, sp.NDimArray) else parse_tree(write(value))


def _verdict(proof: ProofRecord, argument: Argument) -> Iterator[doc.Block]:
    heading, remark = doc.Strong(f"{proof.verdict.capitalize()}."), [f" {proof.reason}"] * bool(proof.reason)
    if proof.verdict == REFUTED:
        point: list[doc.Piece] = []
        for name, value in (proof.counterexample or {}).items():
            point += [argument.written(symbol(name)), " = ", argument.written(_value(value)), ", "]
        subject = (" At ", *point, "it ") if point else (" It ",)
        yield doc.Paragraph((heading, *subject, *_failure(proof, argument), ".", *remark))
    else:
        yield doc.Paragraph((heading, *remark))
    if (correction := proof.correction) is None:
        return
    more = [parse_tree(text) for text in correction.assumptions if text not in proof.assumptions]
    condition = (" if ", *doc.separated(map(argument.written, more))) if more else ()
    if proof.missing:
        yield doc.Paragraph(("It is true", *condition, "."))
        return
    yield doc.Paragraph(("The right formula, which is proved", *condition, ":"))
    right, typed = parse_tree(correction.claim), argument.claim
    if right.kind == "comparison":
        left, *others = right.parts
        if left in (sides := parse_tree(proof.claim).parts) and typed.kind == "comparison":
            left = typed.parts[sides.index(left)]
        right = right._replace(parts=(left, *map(tidied, others)))
    yield from argument.statement(right)


def _failure(proof: ProofRecord, argument: Argument) -> tuple[doc.Piece, ...]:
    last = proof.steps[-1]
    if fault := {"undefined": "has no real value", "diverges": "diverges"}.get(last.rule):
        return "contains ", argument.written(last.outcome), f", which {fault}"
    if (sides := failing_sides(proof)) is None:
        return ("is false",)
    place = "" if sides.link is None else f" in comparison {sides.link + 1}"
    return (f"is false{place}: the left side is {sides.left} and the right side {sides.right}",)


def file_blocks(proofs: Mapping[str, tuple[ProofRecord, str, str]], *, steps: bool) -> list[doc.Block]:
    """A table of the verdicts, and a section for each claim, given with its reading and expected verdict."""
    rows, sections = [], []
    lemmas = {proof.claim: name for name, (proof, *_) in reversed(list(proofs.items()))}
    for name, (proof, reading, expected) in proofs.items():
        is_met = proof.verdict == expected
        remark = "" if expected == PROVED else ", as expected" if is_met else f", not {expected}"
        rows.append([doc.Code(name), (str if is_met else doc.Strong)(proof.verdict + remark)])
        if steps or reading or not is_met:
            content = blocks(proof, steps=steps, reading=reading, lemmas=lemmas)
            sections.append(doc.Section(name, content, name=name))
    met = sum(proof.verdict == expected for proof, _, expected in proofs.values())
    summary = doc.Paragraph(f"{met} of {len(proofs)} claims came out as expected.")
    return [doc.DocumentTable(["Claim", "Verdict"], rows), summary, *sections]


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
            details = blocks(finding.proof, steps=steps, folded_as="Steps")
            if finding.coefficient is not None:
                details.append(doc.Paragraph(("Multiply the formula by ", finding.coefficient, ".")))
            found.append(doc.Section(title, details, folded=finding.verdict == PROVED))
    return found


def model_blocks(nodes: Sequence[NodeProof], *, steps: bool = False) -> list[doc.Block]:
    """A table of the nodes' verdicts, then a section for each node."""
    summary = doc.DocumentTable(["Node", "Verdict"], [[doc.Code(node.node), node.verdict] for node in nodes])
    return [summary, *(doc.Section(doc.Code(node.node), node_blocks(node, steps=steps)) for node in nodes)]
