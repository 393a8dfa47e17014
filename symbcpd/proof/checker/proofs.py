"""The checker's entry point: read the claim, and follow the steps."""

from collections.abc import Iterable
from typing import NamedTuple

from symbcpd.errors import Error
from symbcpd.proof.checker import axioms, calculus, lemmas, logic  # noqa: F401  (they register their rules)
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.statements import read_statement
from symbcpd.proof.checker.steps import CheckedStep, Checker, WrittenStep
from symbcpd.proof.checker.terms import Term, Unproved, joined, replaced

PROVED, REFUTED, UNDECIDED = "proved", "refuted", "undecided"


class CertificateError(Error):
    """A proof that does not show what it says."""


class CheckedProof(NamedTuple):
    """Steps that show a verdict. `point` meets the assumptions, and is the counterexample of a refutation."""

    claim: str
    assumptions: tuple[str, ...]
    verdict: str
    steps: tuple[CheckedStep, ...]
    point: dict[Term, Term]


def follow(
    claim: str,
    assumptions: tuple[str, ...],
    verdict: str,
    moves: Iterable[WrittenStep],
    make: type[Checker] = Checker,
) -> CheckedProof:
    """Check these steps, and return the proof with each of its expressions and conditions recomputed."""
    statement, checker, point = read_statement(claim, assumptions), make(moves), {}
    try:
        if verdict not in (PROVED, REFUTED):
            raise Unproved("only a claim that is proved or refuted has steps to check")
        if statement.assumptions or (verdict == REFUTED and statement.names):
            point = checker.settle(
                joined("And", statement.assumptions), Facts(statement.names), "assumptions"
            )
        if verdict == PROVED:
            checker.settle(statement.claim, statement.facts(), "claim")
        else:
            checker.settle(replaced(statement.claim, point), Facts(), "refutation")
        if next(checker.moves, None) is not None:
            raise Unproved(f"step {len(checker.steps) + 1} comes after the end of the proof")
    except (Unproved, Error, RecursionError) as error:
        place = f"step {checker.open[-1] + 1} fails" if checker.open else "the proof fails"
        raise CertificateError(f"{place}: {str(error).rstrip('.')}. Prove the claim anew.") from None
    return CheckedProof(claim, assumptions, verdict, tuple(checker.steps), point)
