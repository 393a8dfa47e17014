"""`prove`, `normalise` and `load_proof`, and what they return."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, overload

import sympy as sp

from symbcpd import proof as proofs
from symbcpd.api.arguments import checked
from symbcpd.api.certificates import checked_file
from symbcpd.api.display import Displayed
from symbcpd.api.model import Model
from symbcpd.api.results import NoResult
from symbcpd.formats.output import replacing
from symbcpd.progress import waiting
from symbcpd.proof.checker.proofs import UNDECIDED
from symbcpd.proof.networks import NodeProof, prove_node, worst
from symbcpd.proof.prover import DEFAULT_SECONDS, ClaimError, checked_seconds
from symbcpd.proof.records import record_of
from symbcpd.proof.statements.stating import stated
from symbcpd.report import proofs as report
from symbcpd.report.document import Block, DisplayedFormula


@checked
@dataclass(frozen=True, repr=False)
class Proof(Displayed, proofs.ProofRecord):
    """A claim's `verdict`, with the `steps` that the checker accepted and, if refuted, a `counterexample`."""

    reading: str = field(default="", compare=False)
    """How a claim with LaTeX or distributions was read; `claim` has those written out. Otherwise empty."""

    @classmethod
    def of(cls, found: proofs.ProofRecord, reading: str = "") -> "Proof":
        values: dict[str, Any] = vars(found) | {"correction": found.correction and cls.of(found.correction)}
        return cls(**values, reading=reading)

    def blocks(self) -> list[Block]:
        return report.blocks(self, reading=self.reading)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate, which `verify` checks. The file appears whole or not at all."""
        if self.verdict == UNDECIDED:
            raise ClaimError(
                f"{path}: an undecided claim has no certificate. Save one that is proved or refuted."
            )
        with replacing(path, "certificate") as file:
            file.write(json.dumps(proofs.certificate(self), indent=1, ensure_ascii=False).encode() + b"\n")

    def __repr__(self) -> str:
        assumed = f" if {', '.join(self.assumptions)}" if self.assumptions else ""
        return f"<{self.verdict}: {self.claim:.200}{assumed:.200}>"


@dataclass(frozen=True, repr=False)
class Normaliser(Displayed):
    """What `normalise` returns: a normalising constant, with its proof."""

    coefficient: sp.Expr
    """One over the integral or sum, in closed form."""
    proof: Proof
    """The proof that `coefficient` times the integral or sum is 1."""
    guarantee = "exact"

    def blocks(self) -> list[Block]:
        return [DisplayedFormula(("coefficient", " = ", self.coefficient)), *self.proof.blocks()]

    def __repr__(self) -> str:
        return f"<coefficient {self.coefficient}>"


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
def prove(claim: Model, assume: Any = ..., *, seconds: float = ...) -> ModelProof: ...
@overload
def prove(claim: str | sp.Basic, assume: Any = ..., *, seconds: float = ...) -> Proof: ...
@checked
@waiting("Proving")
def prove(claim: Any, assume: Any = (), *, seconds: float = DEFAULT_SECONDS) -> Proof | ModelProof:
    """Prove or refute a claim, given as text or SymPy; or, given a model, that its CPDs are distributions.

    Symbols are real unless assumed `integer(n)`. A claim is true only if every part of it is defined, so a
    divergent integral equals nothing. Past `seconds`, or the reach of the rules, the verdict is "undecided".

    >>> prove("Integral(exp(-x^2/(2*s^2)), (x, -oo, oo)) == sqrt(2*pi)*s", assume=["s > 0"]).verdict
    'proved'
    >>> prove("Integral(exp(-x^2/(2*s^2)), (x, -oo, oo)) == 2.5*s", assume=["s > 0"]).counterexample
    {'s': 2}
    """
    if not isinstance(claim, Model):
        statement = stated(claim, assume)
        found = proofs.prove(statement.claim, statement.assumptions, seconds=seconds)
        statement.check_naturals(found.counterexample or {})
        return Proof.of(found, statement.reading)
    if assume:
        raise ClaimError("a model's proof takes no assumptions. Declare them, as in positive = true.")
    network, seconds = claim.network, checked_seconds(seconds)
    return ModelProof(tuple(prove_node(network, node, seconds=seconds) for node in network.nodes.values()))


@checked
@waiting("Integrating")
def normalise(
    expr: Any,
    x: Any,
    lo: Any = -sp.oo,
    hi: Any = sp.oo,
    assume: Any = (),
    *,
    discrete: bool = False,
    seconds: float = DEFAULT_SECONDS,
) -> Normaliser:
    """The coefficient that gives `expr` mass 1 as `x` runs from `lo` to `hi`; a sum's if `discrete`.

    `x` is a name, a range such as ("x", 0, 1), or a list of either. Where no closed form is proved, it is
    an error, which names any assumption that is missing.

    >>> normalise("x^(a - 1)*exp(-x)", "x", 0, assume=["a > 0"]).coefficient
    1/gamma(a)
    """
    found = proofs.normalise(expr, x, lo, hi, assume, discrete=discrete, seconds=seconds)
    return Normaliser(found.coefficient, Proof.of(found.proof))


@checked
@waiting("Checking")
def load_proof(path: str | os.PathLike[str]) -> Proof:
    """The proof in a certificate, checked."""
    return Proof.of(record_of(checked_file(path)))
