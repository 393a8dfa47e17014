"""The record of a proof, and the checker's entry point: read the claim, and follow the steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp
from sympy.logic.boolalg import Boolean

from symbcpd.errors import Error, FormulaError
from symbcpd.proof.checker import axioms, calculus, logic  # noqa: F401  (they register their rules)
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.meaning import assuming
from symbcpd.proof.checker.steps import Checker, ProofStep, WrittenStep
from symbcpd.proof.expressions import RANGED, Unproved, literal, read, replaced, unshadowed
from symbcpd.symbolic.parser import excerpt

PROVED, REFUTED, UNDECIDED = "proved", "refuted", "undecided"


class CertificateError(Error):
    """A proof that does not show what it says."""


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


class Statement(NamedTuple):
    """A claim and its assumptions as written, with the symbols that are free in them."""

    claim: sp.Basic
    assumptions: tuple[sp.Basic, ...]
    names: frozenset[sp.Symbol]

    def facts(self) -> Facts:
        return assuming(Facts(self.names), self.assumptions)


def read_statement(claim: str, assumptions: Iterable[str]) -> Statement:
    stated, *assumed = conditions = [_condition(text) for text in (claim, *assumptions)]
    if any(condition.has(*RANGED) for condition in assumed):
        raise FormulaError("an assumption holds an integral or a sum. Write it in closed form.")
    names = frozenset().union(*(condition.free_symbols for condition in conditions))
    return Statement(unshadowed(stated, names), tuple(assumed), names)


def _condition(text: str) -> sp.Basic:
    found = read(text)
    if not isinstance(found, Boolean) or found.is_Symbol:
        raise FormulaError(
            f"{excerpt(text)} says nothing that is true or false. Compare two sides, as in a == b or s > 0."
        )
    return found


def follow(
    claim: str, assumptions: tuple[str, ...], verdict: str, moves: Iterable[WrittenStep]
) -> ProofRecord:
    """Check these steps, and return the proof with each of its expressions and conditions recomputed."""
    statement, checker, point = read_statement(claim, assumptions), Checker(moves), {}
    try:
        if verdict not in (PROVED, REFUTED):
            raise Unproved("only a claim that is proved or refuted has steps to check")
        if statement.assumptions or (verdict == REFUTED and statement.names):
            together = literal(sp.And, *statement.assumptions)
            point = checker.settle(together, Facts(statement.names), "assumptions")
        if verdict == PROVED:
            checker.settle(statement.claim, statement.facts(), "claim")
        else:
            checker.settle(replaced(statement.claim, point), Facts(), "refutation")
        if next(checker.moves, None) is not None:
            raise Unproved(f"step {len(checker.steps) + 1} comes after the end of the proof")
    except (Unproved, Error, RecursionError) as error:
        place = f"step {checker.open[-1] + 1} fails" if checker.open else "the proof fails"
        raise CertificateError(f"{place}: {str(error).rstrip('.')}. Prove the claim anew.") from None
    counterexample = {name.name: value for name, value in point.items()} if verdict == REFUTED else None
    return ProofRecord(claim, assumptions, verdict, tuple(checker.steps), counterexample)
