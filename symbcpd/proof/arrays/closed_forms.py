"""A number that is made of arrays, such as an integral over a vector, in closed form."""

from symbcpd.proof import prover
from symbcpd.proof.arrays.points import small_points
from symbcpd.proof.arrays.searcher import ArraySearcher
from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.arrays import rules
from symbcpd.proof.checker.arrays.assumptions import ArrayFacts
from symbcpd.proof.checker.arrays.entries import at_point
from symbcpd.proof.checker.arrays.shapes import SCALAR, ArrayStatement, bare, shape
from symbcpd.proof.checker.proofs import PROVED
from symbcpd.proof.checker.terms import Term, Unproved
from symbcpd.proof.records import ProofRecord


def closed_form(text: str, assumptions: tuple[str, ...], seconds: float) -> tuple[Term, ProofRecord]:
    """The formula in traces, determinants and the like, with the proof that it is so."""
    statement = ArrayStatement.of(f"{text} == 0", assumptions)
    if shape(statement.claim.args[0]) != SCALAR:
        raise Unproved("its value is an array")
    point = next(iter(small_points(statement)), {})
    arrays = ArrayFacts(searcher := ArraySearcher((), [point]), statement, point, rules.CLAIM)
    closed = searcher.evaluated(arrays.apart(arrays.folded(arrays.claim)), arrays.facts).args[0]
    value = arrays.unfolded(tidy(closed))
    value = bare(value) if value.symbols else tidy(at_point(value, {}))
    if (proof := prover.decide(f"{text} == {value}", assumptions, seconds=seconds)).verdict != PROVED:
        raise Unproved(proof.reason)
    return value, proof
