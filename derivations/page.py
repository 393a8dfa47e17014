"""What the scripts share: a page of Markdown whose claims must come out as it says."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import dedent
from typing import Any

import mpmath
import sympy as sp

import symbcpd as sc
from symbcpd.network.distributions.record import Lemma
from symbcpd.report.document import Block, DisplayedFormula, DocumentTable, Inline, Section
from symbcpd.report.markdown import markdown
from symbcpd.report.mathematics import latex
from symbcpd.report.proofs import blocks, statement_blocks
from symbcpd.symbolic.balls import evaluate

SECONDS = 120  # what a page says must not depend on how busy the machine is


def tex(expr: Any) -> str:
    return f"${latex(sp.sympify(expr, strict=True))}$"


def digits(value: Any, count: int) -> str:
    """A constant or an mpmath number, rounded to so many significant digits."""
    return mpmath.nstr(evaluate(value, count) if isinstance(value, sp.Expr) else value, count)


def decided(claim: Any, assume: Sequence[str] = (), verdict: str = "proved") -> sc.Proof:
    proof = sc.prove(claim, assume, seconds=SECONDS)
    if proof.verdict != verdict:
        raise RuntimeError(f"{proof.claim} is {proof.verdict}, and the page says {verdict}. {proof.reason}")
    return proof


class Page:
    def __init__(self, script: str, title: str) -> None:
        self.path = Path(script).with_suffix(".md")
        self.parts = [f"# {title}", f"Written by [{Path(script).name}]({Path(script).name})."]

    @property
    def text(self) -> str:
        return "\n\n".join(self.parts) + "\n"

    def save(self) -> None:
        self.path.write_text(self.text, encoding="utf-8")

    def say(self, text: str) -> None:
        self.parts.append(dedent(text).strip())

    def argue(self, text: str) -> None:
        self.say("**Argued in prose, not machine-checked.** " + dedent(text).strip())

    def show(self, *content: Block) -> None:
        self.parts.append(markdown(*content).strip())

    def formula(self, *pieces: Any) -> None:
        self.show(DisplayedFormula(pieces))

    def table(self, header: Sequence[Inline], rows: Iterable[Sequence[Inline]]) -> None:
        self.show(DocumentTable(header, list(rows)))

    def proved(self, claim: Any, assume: Sequence[str] = (), *, steps: bool = False) -> None:
        proof = decided(claim, assume)
        self.show(*statement_blocks(proof, proof.reading)[bool(proof.reading) :])
        self.say("**Proved** by the checker" + (", in these steps." if steps else "."))
        if steps:
            self.show(*next(block.blocks for block in proof.blocks() if isinstance(block, Section)))

    def lemmas(self, lemmas: Sequence[Lemma], *introductions: str) -> None:
        for lemma, introduction in zip(lemmas, introductions, strict=True):
            self.say(introduction)
            self.proved(lemma.claim, lemma.assumptions)

    def refuted(self, claim: Any, assume: Sequence[str] = ()) -> None:
        self.show(*blocks(decided(claim, assume, "refuted"), steps=False))
