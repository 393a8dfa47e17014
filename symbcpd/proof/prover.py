"""From a claim to its verdict: look for a proof, then for a counterexample, then for a correction."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import sympy as sp

from symbcpd.errors import Error, FormulaError, LimitError, located
from symbcpd.proof.as_typed import confirm, tree_of
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.meaning import ClaimEvaluator, assuming, holds
from symbcpd.proof.checker.proofs import (
    PROVED,
    REFUTED,
    UNDECIDED,
    CertificateError,
    ProofRecord,
    Statement,
    follow,
    read_statement,
)
from symbcpd.proof.checker.terms import RANGED, Enclosed, Unproved, negation, relation, replaced, shown
from symbcpd.proof.search.claims import Falsified
from symbcpd.proof.search.clock import OutOfTime, within
from symbcpd.proof.search.points import Point, failing_point, points
from symbcpd.proof.search.repairs import Repair, repairs
from symbcpd.proof.search.searcher import Searcher
from symbcpd.proof.search.univariate import Move
from symbcpd.proof.spellings import CONSTANTS, ambiguous, both_readings
from symbcpd.proof.texts import (
    Names,
    assumption_texts,
    distinct_names,
    free_symbols,
    listed,
    needs_fraction,
    text_of,
)
from symbcpd.symbolic.parser import SyntaxTree, parse_tree, respelled
from symbcpd.symbolic.writing import write

DEFAULT_SECONDS = 10.0
_WITNESS_TRIES = 300
_POINTS_PER_DOUBT = 6
_CONFIRMING_POINTS = 5
_DIGITS, _MANY_DIGITS = 20, 130
_GREAT_PATIENCE = 60


class ClaimError(Error):
    """A claim that cannot be put to the prover, or a question that has no answer."""


def prove(claim: Any, assume: Any = (), *, seconds: float = DEFAULT_SECONDS) -> ProofRecord:
    """Prove or refute a claim about real numbers, given as text or as a SymPy relation.

    >>> prove("Integral(exp(-x/b), (x, 0, oo)) == b", ["b > 0"]).verdict
    'proved'
    >>> prove("Integral(exp(-x/b), (x, 0, oo)) == b").missing
    ('b > 0',)
    """
    given = listed(assume)
    with located("the claim"):
        names = distinct_names(claim, *given)
        text = text_of(claim, names)
    with located("an assumption"):
        assumptions = assumption_texts(given, claim, names=names)
    proof = decide(text, assumptions, seconds=seconds)
    if isinstance(claim, sp.Basic) and proof.verdict != UNDECIDED:
        _confirm(proof, tree_of(claim, partial(_spelling, names)))
    symbols = {_spelling(names, symbol): symbol for symbol in free_symbols([claim, *given])}
    for name, value in (proof.counterexample or {}).items():
        if name in symbols and needs_fraction(symbols[name]) and not value.is_Rational:
            reason = f"It is false at {name} = {write(value)}, which may not be a value that {name} can take."
            return ProofRecord(text, assumptions, UNDECIDED, reason=reason)
    if proof.verdict == PROVED:
        return proof
    declared = {name for name, symbol in symbols.items() if symbol.is_extended_real}
    doubtful = ambiguous((text, *assumptions), read_statement(text, assumptions).names)
    doubtful = [name for name in doubtful if name not in declared]
    return _under_both_readings(proof, doubtful, seconds) if doubtful else proof


def _spelling(names: Names, part: sp.Basic) -> str:
    """A symbol's name in the statement, or the text of any other leaf."""
    text = text_of(part, names)
    return text.replace("`", "") if isinstance(part, sp.Symbol | sp.Indexed) else text


def _under_both_readings(proof: ProofRecord, names: list[str], seconds: float) -> ProofRecord:
    """The verdict on a claim with names such as `e`: refuted only if it also fails with them as constants."""
    formulas = {name: formula for name in names if (formula := CONSTANTS[name][1])}
    claim, *assumptions = (respelled(text, formulas) for text in (proof.claim, *proof.assumptions))
    other = ProofRecord(claim, tuple(assumptions), UNDECIDED)
    try:
        if len(formulas) == len(names):
            other = decide(claim, other.assumptions, seconds=seconds)
    except (ClaimError, FormulaError):  # a constant breaks the assumptions, or stands as a bound variable
        return proof
    if proof.verdict == other.verdict == REFUTED:
        return replace(proof, reason=f"It is false under both readings. {both_readings(names)}")
    found = f"As it was read, it is false{place_of(proof)}." if proof.verdict == REFUTED else proof.reason
    reason = f"{both_readings(names)} {found}"
    correction = other if other.verdict == PROVED else proof.correction
    return ProofRecord(proof.claim, proof.assumptions, UNDECIDED, reason=reason, correction=correction)


def place_of(proof: ProofRecord) -> str:
    """' at a = 2, b = 3' for a counterexample, or nothing."""
    point = ", ".join(f"{name} = {write(value)}" for name, value in (proof.counterexample or {}).items())
    return f" at {point}" if point else ""


def decide(claim: str, assumptions: tuple[str, ...] = (), *, seconds: float = DEFAULT_SECONDS) -> ProofRecord:
    """`prove`, for text in which every name but the language's constants is known to be a variable."""
    attempt = ProofAttempt(claim, assumptions)
    try:
        within(checked_seconds(seconds), attempt.run)
    except OutOfTime:
        if attempt.proof.verdict == UNDECIDED and not attempt.is_finished:
            return replace(
                attempt.proof, reason=f"The time limit of {seconds:g} s ran out {attempt.whereabouts()}."
            )
    return attempt.proof


def checked_seconds(seconds: Any) -> float:
    if not isinstance(seconds, Real) or math.isnan(seconds) or seconds <= 0:
        raise ClaimError(f"the time limit is {seconds!r:.40}. Give a positive number of seconds.")
    return float(seconds)


def witness_for(statement: Statement) -> Point | None:
    """A point that meets the assumptions, if one is found; an error if there can be none."""
    if (point := next(points(statement.names, statement.assumptions, 3), None)) is not None:
        return point
    parts = statement.facts().assumed
    for at, part in enumerate(parts):
        others = assuming(Facts(statement.names), parts[:at] + parts[at + 1 :])
        try:
            is_excluded = holds(ClaimEvaluator().evaluated(part, others), others, False)
        except Unproved:
            continue
        if is_excluded:
            company = " with the rest" if len(parts) > 1 else ""
            raise ClaimError(
                f"the assumptions contradict each other: {write(shown(part))} cannot hold"
                f"{company}. Correct them; nothing follows from that."
            )
    return next(points(statement.names, statement.assumptions, _WITNESS_TRIES), None)


def checked_proof(
    claim: str, assumptions: tuple[str, ...], verdict: str, point: Point, moves: Iterable[Move]
) -> ProofRecord:
    """The proof that the checker makes from the text of these moves, tested by ball arithmetic."""
    if assumptions or (verdict == REFUTED and point):
        moves = [("witness", tuple(itertools.chain(*point.items()))), *moves]
    written = [(name, tuple(map(write, given))) for name, given in moves]
    return confirmed(follow(claim, assumptions, verdict, written))


def confirmed(proof: ProofRecord) -> ProofRecord:
    """`proof`, unless the values of its claim as typed contradict it."""
    _confirm(proof, parse_tree(proof.claim))
    return proof


def _confirm(proof: ProofRecord, claim: SyntaxTree) -> None:
    if proof.verdict == PROVED:
        statement = read_statement(proof.claim, proof.assumptions)
        found = points(statement.names, statement.assumptions, _CONFIRMING_POINTS)
        tried = [{name.name: value for name, value in point.items()} for point in found]
    else:
        tried = [dict(proof.counterexample or {})]
    trees = [{name: tree_of(value, write) for name, value in point.items()} for point in tried]
    confirm(claim, list(map(parse_tree, proof.assumptions)), proof.verdict == PROVED, trees)


class ProofAttempt:
    """The work on one claim. `proof` is always the best answer so far, so the work can be interrupted."""

    def __init__(self, claim: str, assumptions: tuple[str, ...]) -> None:
        self.statement = read_statement(claim, assumptions)
        self.proof = ProofRecord(claim, assumptions, UNDECIDED)
        self.is_finished = False  # with the verdict, though perhaps not with a correction
        self.tried: set[tuple[Any, ...]] = set()
        self.searcher, self.stage = Searcher(), "looking for a point that meets the assumptions"

    def whereabouts(self) -> str:
        """What it was doing, for the message when time runs out."""
        goals = [goal for _, goal in self.searcher.trail if isinstance(goal, RANGED)]
        return f"while {self.stage}" + (f", at {write(shown(goals[-1])):.200}" if goals else "")

    def run(self) -> None:
        try:
            self._decide()
            self.is_finished = True
            if self.proof.verdict != PROVED:
                self._correct()
        except (Unproved, FormulaError, LimitError) as failure:  # the claim was read; these are the search's
            self._give_up(f"It stopped because {str(failure).rstrip('.')}.")
        except RecursionError:
            self._give_up("It stopped because the expressions grew too deep.")

    def _give_up(self, reason: str) -> None:
        if self.proof.verdict == UNDECIDED:
            self.proof = replace(self.proof, reason=reason)

    def _conclude(self, verdict: str, point: Point) -> None:
        try:
            self.proof = checked_proof(
                self.proof.claim, self.proof.assumptions, verdict, point, self.searcher.steps
            )
        except CertificateError as error:
            self._give_up(f"The checker did not accept the steps that were found: {error}")

    def _decide(self) -> None:
        """Try a proof, then counterexamples; then both again with more patience and more digits."""
        if (witness := witness_for(self.statement)) is None:
            self._give_up("No point was found that meets the assumptions; they may contradict each other.")
            return
        claim = self.statement.claim
        can_enclose = not claim.free_symbols and not isinstance(claim, sp.Eq)
        suspects = self._search(Searcher(digits=_DIGITS if can_enclose else 0), witness)
        is_cut_short = self.searcher.is_cut_short
        unsettled = [point for point in suspects if self._refute(point, _DIGITS)]
        if is_cut_short and self.proof.verdict == UNDECIDED:
            for point in self._search(Searcher(patience=_GREAT_PATIENCE), witness):
                self._refute(point, _DIGITS)
        if unsettled:
            self._refute(unsettled[0], _MANY_DIGITS)
        if can_enclose and unsettled and self.proof.verdict == UNDECIDED:
            self._search(Searcher(digits=_MANY_DIGITS), witness)

    def _search(self, searcher: Searcher, witness: Point) -> Iterator[Point]:
        """Look for a proof. Failing that, the points at which the claim may be false."""
        self.searcher, self.stage = searcher, "looking for a proof"
        try:
            searcher.settle(self.statement.claim, self.statement.facts(), "claim")
        except Falsified as found:
            point = ", ".join(f"{name} = {write(value)}" for name, value in found.point.items())
            self._give_up(f"It looks false at {point}, but no rule shows that exactly.")
            return iter([found.point])
        except Unproved as failure:
            self._give_up(f"No proof was found, because {failure}.")
            return self._suspects(searcher, failure.condition, witness)
        self._conclude(PROVED, witness)
        return iter(())

    def _suspects(self, searcher: Searcher, wanted: sp.Basic | None, witness: Point) -> Iterator[Point]:
        """Candidate counterexamples: where a closed form is false, then where a needed condition is."""
        names = self.statement.names
        if not self.statement.claim.free_symbols:
            yield witness
            return
        for closed, facts in searcher.closed[-1:]:
            if (point := failing_point(closed, facts, _WITNESS_TRIES // 2)) is not None:
                yield point
        regions: list[list[sp.Basic]] = [[]]
        if wanted is not None and wanted.free_symbols and wanted.free_symbols <= names:
            regions.insert(0, [negation(wanted)])
            if wanted.is_Relational:
                regions.append([relation(wanted.lhs, "==", wanted.rhs)])
        for facts, region in itertools.product(reversed(searcher.stuck[-3:]), regions):
            found = points(names, [*facts.assumed, *region], 20)
            for point in itertools.islice(found, _POINTS_PER_DOUBT):
                if self.proof.verdict != UNDECIDED:
                    return
                yield point

    def _refute(self, point: Point, digits: int) -> bool:
        """Try the point as a counterexample. True if more digits might make it one."""
        if self.proof.verdict != UNDECIDED or (key := (digits, *point.items())) in self.tried:
            return False
        self.tried.add(key)
        self.searcher, self.stage = Searcher(digits=digits), "looking for a counterexample"
        try:
            self.searcher.settle(replaced(self.statement.claim, point), Facts(), "refutation")
        except (Unproved, Error):
            return any(c.has(Enclosed) and not holds(c, facts, False) for c, facts in self.searcher.closed)
        self._conclude(REFUTED, point)
        return False

    def _correct(self) -> None:
        """Find further assumptions, or another right-hand side, with which the claim is proved."""
        for repair in repairs(self.proof.claim, self.statement):
            if (correction := self._proof_of(repair)) is not None:
                self.proof = replace(self.proof, correction=correction)
                return

    def _proof_of(self, repair: Repair) -> ProofRecord | None:
        assumptions = (*self.proof.assumptions, *(write(shown(part)) for part in repair.more))
        statement = read_statement(repair.claim, assumptions)
        if (witness := next(points(statement.names, statement.assumptions, 20), None)) is None:
            return None
        try:
            return checked_proof(repair.claim, assumptions, PROVED, witness, repair.moves)
        except CertificateError:
            return None
