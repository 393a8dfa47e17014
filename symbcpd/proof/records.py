"""A proof as its users see it, with formulas in SymPy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.proof import certificates
from symbcpd.proof.checker.proofs import REFUTED, UNDECIDED, CheckedProof
from symbcpd.proof.checker.steps import CheckedStep
from symbcpd.proof.checker.terms import Term
from symbcpd.proof.expressions import as_sympy, shown
from symbcpd.symbolic.reader import parse
from symbcpd.symbolic.writing import write


@dataclass(frozen=True)
class ProofStep:
    """One step: `rule`, with the arguments `given`, turns `before` into `after` because `conditions` hold.

    Whatever `after` leaves open is settled by the steps that follow it at one more `depth`.
    """

    rule: str
    given: tuple[str, ...]
    goal: Term
    """`before`, as the checker's own term; the next two are `after` and `conditions`."""
    outcome: Term
    needs: tuple[Term, ...]
    depth: int

    @cached_property
    def before(self) -> sp.Basic:
        return shown(as_sympy(self.goal))

    @cached_property
    def after(self) -> sp.Basic:
        return shown(as_sympy(self.outcome))

    @cached_property
    def conditions(self) -> tuple[sp.Basic, ...]:
        return tuple(dict.fromkeys(shown(as_sympy(condition)) for condition in self.needs))


@dataclass(frozen=True)
class ProofRecord:
    """The outcome of an attempt to prove a claim."""

    claim: str
    """The claim, as text."""
    assumptions: tuple[str, ...]
    """The conditions under which it is claimed, as text."""
    verdict: str
    """It is "proved" if, wherever the assumptions hold, every part of the claim is a real number
    and the claim is true; "refuted" if it is false or undefined at `counterexample`; else "undecided".
    """
    steps: tuple[ProofStep, ...] = ()
    """The checked steps of the proof or the refutation."""
    counterexample: Mapping[str, sp.Expr] | None = None
    """For a refuted claim: a value for each of its variables."""
    reason: str = field(default="", compare=False)
    """In words: why the claim is undecided, or a remark on how it was read."""
    correction: "ProofRecord | None" = None
    """A proof of the claim with the right formula, or under the assumptions in `missing` as well."""

    @property
    def missing(self) -> tuple[str, ...]:
        """Further assumptions under which the claim is proved."""
        if self.correction is None or self.correction.claim != self.claim:
            return ()
        return tuple(text for text in self.correction.assumptions if text not in self.assumptions)

    @property
    def guarantee(self) -> str:
        """What the verdict rests on: "exact" algebra, or "enclosed" quadrature; "none" if undecided."""
        if self.verdict == UNDECIDED:
            return "none"
        return "enclosed" if any(step.rule == "enclose" for step in self.steps) else "exact"


def record_of(checked: CheckedProof) -> ProofRecord:
    steps = tuple(ProofStep(*step[:6]) for step in checked.steps)
    point = {name.name: _value(value) for name, value in checked.point.items()}
    return ProofRecord(*checked[:3], steps, point if checked.verdict == REFUTED else None)


def _value(term: Term) -> Any:
    """A number, or an array of them."""
    return sp.Array(list(map(_value, term.args))) if term.head == "List" else parse(str(term))


def _written(value: Any) -> str:
    return f"[{', '.join(map(_written, value))}]" if isinstance(value, sp.NDimArray) else write(value)


def certificate(proof: ProofRecord) -> dict[str, Any]:
    """The proof as JSON data. Its digest only reveals edits; the verdict rests on the steps alone."""
    point = proof.counterexample and {name: _written(value) for name, value in proof.counterexample.items()}
    steps = [CheckedStep(s.rule, s.given, s.goal, s.outcome, s.needs, s.depth) for s in proof.steps]
    return certificates.content_of(proof.claim, proof.assumptions, proof.verdict, point, steps)


def verified(content: bytes) -> ProofRecord:
    """The proof in a certificate, checked."""
    return record_of(certificates.checked(content))
