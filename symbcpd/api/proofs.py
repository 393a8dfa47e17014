"""`prove` and `load_proof`, and what they return."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, overload

import sympy as sp

from symbcpd import proof as proofs
from symbcpd.api.arguments import checked
from symbcpd.api.certificates import checked_file
from symbcpd.api.display import Displayed, is_document, save_document
from symbcpd.api.model import Model
from symbcpd.api.results import NoResult
from symbcpd.formats.output import replacing
from symbcpd.progress import waiting
from symbcpd.proof.checker.proofs import UNDECIDED
from symbcpd.proof.networks import NodeProof, prove_node, worst
from symbcpd.proof.prover import DEFAULT_SECONDS, ClaimError, checked_seconds
from symbcpd.proof.records import record_of
from symbcpd.proof.search.hints import Hints, offering
from symbcpd.proof.sides import failing_sides
from symbcpd.proof.statements.offers import hints_from
from symbcpd.proof.statements.stating import Stated, stated
from symbcpd.report import proofs as report
from symbcpd.report.document import Block, Section

_OF_THE_FILE = ("format", "version", "digest")


@checked
@dataclass(frozen=True, repr=False)
class Proof(Displayed, proofs.ProofRecord):
    """A claim's `verdict`, with the `steps` that the checker accepted and, if refuted, a `counterexample`."""

    reading: str = field(default="", compare=False)
    """How a claim with LaTeX or distributions was read; `claim` has those written out. Otherwise empty."""

    @classmethod
    def of(cls, found: proofs.ProofRecord, reading: str = "") -> "Proof":
        values: dict[str, Any] = vars(found) | {"correction": found.correction and cls.of(found.correction)}
        values.setdefault("reading", reading)
        return cls(**values)

    @property
    def sides(self) -> tuple[str, str] | None:
        """For a claim that is false at its counterexample: both sides there, in decimals that differ."""
        return None if (found := failing_sides(self)) is None else (found.left, found.right)

    def blocks(self) -> list[Block]:
        return report.blocks(self, reading=self.reading)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        fields = {key: value for key, value in proofs.certificate(self).items() if key not in _OF_THE_FILE}
        fields |= {
            name: getattr(self, name) for name in ("guarantee", "reason", "missing", "reading", "sides")
        }
        return fields | {"correction": self.correction and Proof.of(self.correction).to_dict()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate, which `verify` checks; or as .tex, .md, .html or .txt, the proof to read.

        The file appears whole or not at all.
        """
        if is_document(path):
            save_document(Section("Claim", self.blocks()), path)
            return
        if self.verdict == UNDECIDED:
            raise ClaimError(
                f"{path}: an undecided claim has no certificate. Save one that is proved or refuted."
            )
        with replacing(path, "certificate") as file:
            file.write(json.dumps(proofs.certificate(self), indent=1, ensure_ascii=False).encode() + b"\n")

    def __repr__(self) -> str:
        assumed = f" if {', '.join(self.assumptions)}" if self.assumptions else ""
        return f"<{self.verdict}: {self.claim:.200}{assumed:.200}>"


@dataclass(frozen=True, repr=False, eq=False)
class ModelProof(Displayed, Mapping[str, NodeProof]):
    """For each node by name: whether its CPD is non-negative with mass 1, and the `findings` that say so."""

    nodes: tuple[NodeProof, ...]
    """The same, in the model's order."""

    @property
    def verdict(self) -> str:
        """It is "refuted" if any node is, else "undecided" if any is, else "proved"."""
        return worst(node.verdict for node in self.nodes)

    def blocks(self, *, steps: bool = False) -> list[Block]:
        return report.model_blocks(self.nodes, steps=steps)

    @checked
    def __getitem__(self, name: str) -> NodeProof:
        if name not in (found := {node.node: node for node in self.nodes}):
            raise NoResult(f"the model has no node {name!r:.80}. Use one of {', '.join(found):.200}.")
        return found[name]

    def __iter__(self) -> Iterator[str]:
        return (node.node for node in self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"<{self.verdict}: the CPDs of {', '.join(self):.200}>"


@overload
def prove(
    claim: Model, assume: Any = ..., *, substitute: Any = ..., use: Any = ..., seconds: float = ...
) -> ModelProof: ...
@overload
def prove(
    claim: str | sp.Basic, assume: Any = ..., *, substitute: Any = ..., use: Any = ..., seconds: float = ...
) -> Proof: ...
@checked
@waiting("Proving")
def prove(
    claim: Any, assume: Any = (), *, substitute: Any = (), use: Any = (), seconds: float = DEFAULT_SECONDS
) -> Proof | ModelProof:
    """Prove or refute a claim, as text, LaTeX or SymPy; or, given a model, that its CPDs are distributions.

    Symbols are real unless assumed `integer(n)`. A claim is true only if every part of it is defined, so a
    divergent integral equals nothing. Past `seconds`, or the reach of the rules, the verdict is "undecided".
    `substitute` offers changes of variable, such as "x = t^2", and `use` offers earlier proofs as lemmas.

    >>> prove("Integral(exp(-x^2/(2*s^2)), (x, -oo, oo)) == sqrt(2*pi)*s", assume=["s > 0"]).verdict
    'proved'
    >>> prove("Integral(exp(-x^2/(2*s^2)), (x, -oo, oo)) == 2.5*s", assume=["s > 0"]).counterexample
    {'s': 2}
    """
    if not isinstance(claim, Model):
        return attempt(stated(claim, assume), hints_from(substitute, use), seconds)
    if assume or substitute or use:
        raise ClaimError("a model's proof takes no assumptions. Declare them, as in positive = true.")
    network, seconds = claim.network, checked_seconds(seconds)
    return ModelProof(tuple(prove_node(network, node, seconds=seconds) for node in network.nodes.values()))


def attempt(statement: Stated, hints: Hints, seconds: float) -> Proof:
    with offering(hints):
        found = proofs.prove(statement.claim, statement.assumptions, seconds=seconds)
    statement.check_naturals(found.counterexample or {})
    return Proof.of(found, statement.reading)


@checked
@waiting("Checking")
def load_proof(path: str | os.PathLike[str]) -> Proof:
    """The proof in a certificate, checked."""
    return Proof.of(record_of(checked_file(path)))
