"""From a claim to its verdict: look for a proof, then for a counterexample, then for a correction."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import sympy as sp

from symbcpd.errors import Error, FormulaError, LimitError, located
from symbcpd.proof import texts
from symbcpd.proof.as_typed import confirm, tree_of
from symbcpd.proof.checker import proofs
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.meaning import ClaimEvaluator, assuming, holds
from symbcpd.proof.checker.proofs import PROVED, REFUTED, UNDECIDED
from symbcpd.proof.checker.statements import Statement, has_arrays, read_statement
from symbcpd.proof.checker.terms import BINDERS, Term, Unproved, negation, replaced
from symbcpd.proof.clock import OutOfTime, within
from symbcpd.proof.expressions import readable
from symbcpd.proof.records import ProofRecord, record_of
from symbcpd.proof.search.points import Point, failing_point, points
from symbcpd.proof.search.repairs import repairs
from symbcpd.proof.search.searcher import Falsified, Searcher
from symbcpd.proof.search.univariate import Move
from symbcpd.proof.texts import Names, assumption_texts, text_of
from symbcpd.symbolic.parser import SyntaxTree, parse_tree, respelled
from symbcpd.symbolic.writing import write

if TYPE_CHECKING:
    from symbcpd.proof.arrays.prover import ArrayAttempt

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
    given = texts.listed(assume)
    with located("the claim"):
        names = texts.distinct_names(claim, *given)
        text = text_of(claim, names)
    with located("an assumption"):
        assumptions = assumption_texts(given, claim, names=names)
    proof = decide(text, assumptions, seconds=seconds)
    if isinstance(claim, sp.Basic) and proof.verdict != UNDECIDED:
        confirmed(proof, tree_of(claim, partial(_spelling, names)))
    symbols = {_spelling(names, symbol): symbol for symbol in texts.free_symbols([claim, *given])}
    for name, value in (proof.counterexample or {}).items():
        if name in symbols and texts.needs_fraction(symbols[name]) and not value.is_Rational:
            reason = f"It is false at {name} = {write(value)}, which may not be a value that {name} can take."
            return ProofRecord(text, assumptions, UNDECIDED, reason=reason)
    if proof.verdict == PROVED:
        return proof
    declared = {name for name, symbol in symbols.items() if symbol.is_extended_real}
    statement = attempt_at(text, assumptions).statement
    free = [sp.Symbol(name.name) for name in statement.names - set(getattr(statement, "arrays", ()))]
    doubtful = texts.ambiguous((text, *assumptions), free)
    doubtful = [name for name in doubtful if name not in declared]
    return _under_both_readings(proof, doubtful, seconds) if doubtful else proof


def _spelling(names: Names, part: sp.Basic) -> str:
    """A symbol's name in the statement, or the text of any other leaf."""
    text = text_of(part, names)
    return text.replace("`", "") if isinstance(part, sp.Symbol | sp.Indexed) else text


def _under_both_readings(proof: ProofRecord, names: list[str], seconds: float) -> ProofRecord:
    """The verdict on a claim with names such as `e`: refuted only if it also fails with them as constants."""
    formulas = {name: formula for name in names if (formula := texts.CONSTANTS[name][1])}
    claim, *assumptions = (respelled(text, formulas) for text in (proof.claim, *proof.assumptions))
    other = ProofRecord(claim, tuple(assumptions), UNDECIDED)
    try:
        if len(formulas) == len(names):
            other = decide(claim, other.assumptions, seconds=seconds)
    except (ClaimError, FormulaError):  # a constant breaks the assumptions, or stands as a bound variable
        return proof
    if proof.verdict == other.verdict == REFUTED:
        return replace(proof, reason=f"It is false under both readings. {texts.both_readings(names)}")
    refuted = f"As it was read, it is false{place_of(proof.counterexample)}."
    reason = f"{texts.both_readings(names)} {refuted if proof.verdict == REFUTED else proof.reason}"
    correction = other if other.verdict == PROVED else proof.correction
    return ProofRecord(proof.claim, proof.assumptions, UNDECIDED, reason=reason, correction=correction)


def place_of(point: Mapping[Any, sp.Expr | Term] | None) -> str:
    """' at a = 2, b = 3' for a counterexample, or nothing."""
    values = {name: at if isinstance(at, Term) else write(at) for name, at in (point or {}).items()}
    return " at " + ", ".join(f"{name} = {value}" for name, value in values.items()) if point else ""


def decide(claim: str, assumptions: tuple[str, ...] = (), *, seconds: float = DEFAULT_SECONDS) -> ProofRecord:
    """`prove`, for text in which every name but the language's constants is known to be a variable."""
    attempt = attempt_at(claim, assumptions)
    try:
        within(checked_seconds(seconds), attempt.run)
    except OutOfTime:
        if attempt.proof.verdict == UNDECIDED and not attempt.is_finished:
            goals = [goal for _, goal in attempt.searcher.trail if goal.head in BINDERS]
            place = f", at {goals[-1]!s:.200}" if goals else ""
            attempt.give_up(f"The time limit of {seconds:g} s ran out while {attempt.stage}{place}.")
    return attempt.proof


def attempt_at(claim: str, assumptions: tuple[str, ...]) -> "ProofAttempt | ArrayAttempt":
    if not has_arrays(claim, *assumptions):
        return ProofAttempt(claim, assumptions)
    from symbcpd.proof.arrays.prover import ArrayAttempt

    return ArrayAttempt(claim, assumptions)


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
        with suppress(Unproved):
            if holds(ClaimEvaluator().evaluated(part, others), others, False):
                raise ClaimError(
                    f"the assumptions contradict each other: {readable(part)} cannot hold"
                    f"{' with the rest' * (len(parts) > 1)}. Correct them; nothing follows from that."
                )
    return next(points(statement.names, statement.assumptions, _WITNESS_TRIES), None)


def checked_proof(
    claim: str, assumptions: tuple[str, ...], verdict: str, point: Point, moves: Iterable[Move]
) -> ProofRecord:
    """The proof that the checker makes from the text of these moves, tested by ball arithmetic."""
    if assumptions or (verdict == REFUTED and point):
        moves = [("witness", tuple(itertools.chain(*point.items()))), *moves]
    written = [(name, tuple(map(str, given))) for name, given in moves]
    return confirmed(record_of(proofs.follow(claim, assumptions, verdict, written)))


def confirmed(proof: ProofRecord, typed: SyntaxTree | None = None) -> ProofRecord:
    """`proof`, unless the values of its claim as `typed` (by default, its text) contradict it."""
    trees = [{name: tree_of(value, write) for name, value in (proof.counterexample or {}).items()}]
    if proof.verdict == PROVED:
        statement = read_statement(proof.claim, proof.assumptions)
        tried = points(statement.names, statement.assumptions, _CONFIRMING_POINTS)
        trees = [{name.name: parse_tree(str(value)) for name, value in point.items()} for point in tried]
    claim, assumptions = typed or parse_tree(proof.claim), list(map(parse_tree, proof.assumptions))
    confirm(claim, assumptions, proof.verdict == PROVED, trees)
    return proof


class ProofAttempt:
    """The work on one claim. `proof` is always the best answer so far, so the work can be interrupted."""

    def __init__(self, claim: str, assumptions: tuple[str, ...]) -> None:
        self.statement = read_statement(claim, assumptions)
        self.proof = ProofRecord(claim, assumptions, UNDECIDED)
        self.is_finished = False  # with the verdict, though perhaps not with a correction
        self.tried: set[tuple[Any, ...]] = set()
        self.searcher, self.stage = Searcher(), "looking for a point that meets the assumptions"

    def run(self) -> None:
        try:
            self._decide()
            self.is_finished = True
            if self.proof.verdict != PROVED:
                self._correct()
        except (Unproved, FormulaError, LimitError) as failure:  # the claim was read; these are the search's
            self.give_up(f"It stopped because {str(failure).rstrip('.')}.")
        except RecursionError:
            self.give_up("It stopped because the expressions grew too deep.")

    def give_up(self, reason: str) -> None:
        if self.proof.verdict == UNDECIDED:
            self.proof = replace(self.proof, reason=reason)

    def _conclude(self, verdict: str, point: Point) -> None:
        claim, assumptions = self.proof.claim, self.proof.assumptions
        try:
            self.proof = checked_proof(claim, assumptions, verdict, point, self.searcher.steps)
        except proofs.CertificateError as error:
            self.give_up(f"The checker did not accept the steps that were found: {error}")

    def _decide(self) -> None:
        """Try a proof, then counterexamples; then both again with more patience and more digits."""
        if (witness := witness_for(self.statement)) is None:
            self.give_up("No point was found that meets the assumptions; they may contradict each other.")
            return
        claim = self.statement.claim
        can_enclose = not claim.symbols and claim.head != "=="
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
            self.give_up(f"It looks false{place_of(found.args[0])}, but no rule shows that exactly.")
            return iter(found.args)
        except Unproved as failure:
            self.give_up(f"No proof was found, because {failure}.")
            return self._suspects(searcher, failure.condition, witness)
        self._conclude(PROVED, witness)
        return iter(())

    def _suspects(self, searcher: Searcher, wanted: Term | None, witness: Point) -> Iterator[Point]:
        """Candidate counterexamples: where a closed form is false, then where a needed condition is."""
        names = self.statement.names
        if not self.statement.claim.symbols:
            yield witness
            return
        for closed, facts in searcher.closed[-1:]:
            if (point := failing_point(closed, facts, _WITNESS_TRIES // 2)) is not None:
                yield point
        regions: list[list[Term]] = [[]]
        if wanted is not None and wanted.symbols and wanted.symbols <= names:
            regions.insert(0, [negation(wanted)])
            if wanted.is_relation:
                regions.append([Term("==", *wanted.args)])
        for facts, region in itertools.product(reversed(searcher.stuck[-3:]), regions):
            for point in itertools.islice(points(names, [*facts.assumed, *region], 20), _POINTS_PER_DOUBT):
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
            return any(c.has("Enclosed") and not holds(c, facts, False) for c, facts in self.searcher.closed)
        self._conclude(REFUTED, point)
        return False

    def _correct(self) -> None:
        """Find further assumptions, or another right-hand side, with which the claim is proved."""
        for claim, more, moves in repairs(self.proof.claim, self.statement):
            assumptions = (*self.proof.assumptions, *map(readable, more))
            statement = read_statement(claim, assumptions)
            if (witness := next(points(statement.names, statement.assumptions, 20), None)) is not None:
                with suppress(proofs.CertificateError):
                    correction = checked_proof(claim, assumptions, PROVED, witness, moves)
                    self.proof = replace(self.proof, correction=correction)
                    return
