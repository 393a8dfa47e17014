"""The checker's entry point: read the claim, and follow the steps."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from symbcpd.errors import Error
from symbcpd.proof.checker import axioms, calculus, lemmas, local, logic, multiple, sums  # noqa: F401
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.statements import Statement, has_arrays, read_statement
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
    checker = make(moves)
    if has_arrays(claim, *assumptions):
        from symbcpd.proof.checker.arrays import rules, shapes

        settle = partial(rules.follow, checker, shapes.ArrayStatement.of(claim, assumptions))
    else:
        settle = partial(_follow, checker, read_statement(claim, assumptions))
    try:
        if verdict not in (PROVED, REFUTED):
            raise Unproved("only a claim that is proved or refuted has steps to check")
        point = settle(verdict == PROVED)
        if next(checker.moves, None) is not None:
            raise Unproved(f"step {len(checker.steps) + 1} comes after the end of the proof")
    except (Unproved, Error, RecursionError) as error:
        place = f"step {checker.open[-1] + 1} fails" if checker.open else "the proof fails"
        raise CertificateError(f"{place}: {str(error).rstrip('.')}. Prove the claim anew.") from None
    return CheckedProof(claim, assumptions, verdict, tuple(checker.steps), point)


def _follow(checker: Checker, statement: Statement, is_proved: bool) -> dict[Term, Term]:
    """Check the steps, and return the point that meets the assumptions."""
    point = {}
    if statement.assumptions or (statement.names and not is_proved):
        point = checker.settle(joined("And", statement.assumptions), Facts(statement.names), "assumptions")
    if is_proved:
        checker.settle(statement.claim, statement.facts(), "claim")
    else:
        checker.settle(replaced(statement.claim, point), Facts(), "refutation")
    return point
