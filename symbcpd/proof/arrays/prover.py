"""From a claim about arrays to its verdict."""

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from symbcpd.errors import Error, FormulaError, LimitError
from symbcpd.proof import spot_checks
from symbcpd.proof.arrays import lemmas
from symbcpd.proof.arrays.closed_forms import closed_form
from symbcpd.proof.arrays.points import holds_at, small_points
from symbcpd.proof.arrays.searcher import ArraySearcher, LooksFalse
from symbcpd.proof.checker import proofs
from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.arrays import rules
from symbcpd.proof.checker.arrays.assumptions import ArrayFacts
from symbcpd.proof.checker.arrays.matrices import factors_of
from symbcpd.proof.checker.arrays.shapes import ONE, SCALAR, ArrayStatement, bare, matmul, shape
from symbcpd.proof.checker.proofs import PROVED, REFUTED, UNDECIDED
from symbcpd.proof.checker.steps import RULES
from symbcpd.proof.checker.terms import Term, Unproved, negation, symbol
from symbcpd.proof.records import ProofRecord, record_of
from symbcpd.proof.search.points import Point
from symbcpd.proof.search.univariate import Move
from symbcpd.symbolic.parser import parse_tree
from symbcpd.symbolic.trees import text_of

_MAX_LEMMAS = 12
_FIRST_POINTS = 5
_MAX_MISSING = 4
_DIGITS = 20
_NO_POINT = "No small arrays were found that meet the assumptions; they may contradict each other."

_ELEMENTWISE = "A power of a matrix is taken element by element. Write A @ A or inv(A) for the other meaning."


class ArrayAttempt:
    """The work on one claim. `proof` is always the best answer so far, so the work can be interrupted."""

    def __init__(self, claim: str, assumptions: tuple[str, ...]) -> None:
        self.statement = ArrayStatement.of(claim, assumptions)
        _check_indices(self.statement)
        _check_transposes(self.statement)
        self.proof = ProofRecord(claim, assumptions, UNDECIDED)
        self.is_finished = False  # with the verdict, though perhaps not with a correction
        self.searcher, self.stage = ArraySearcher((), ()), "looking for arrays that meet the assumptions"
        self.lemmas: list[Move] = []
        self.wanted: Term | None = None  # an assumption for want of which there is no proof

    def run(self) -> None:
        try:
            self._decide()
            self.is_finished = True
            if self.proof.verdict == REFUTED and _has_matrix_power(self.statement.claim):
                self.proof = replace(self.proof, reason=_ELEMENTWISE)
            if self.proof.verdict != PROVED:
                self._correct()
        except (Unproved, LimitError) as failure:
            self.give_up(f"It stopped because {str(failure).rstrip('.')}.")
        except RecursionError:
            self.give_up("It stopped because the expressions grew too deep.")

    def give_up(self, reason: str) -> None:
        if self.proof.verdict == UNDECIDED:
            self.proof = replace(self.proof, reason=reason)

    def rules_of_a_proof(self) -> list[str]:
        """The rules that prove the claim, with no test at any point; none if no proof is found."""
        return [name for name, _ in self.searcher.steps] if self._search(PROVED, ()) else []

    def _decide(self) -> None:
        """Try a few points, then a proof, then counterexamples of every kind."""
        claim, later = self.statement.claim, small_points(self.statement)
        points = list(itertools.islice(later, _FIRST_POINTS))
        if not (points := points or list(small_points(self.statement, degenerate=True))):
            self.give_up(_NO_POINT)
            return
        is_plain = not claim.has("Integral", "Derivative", "Limit")
        if is_plain and self._refute_directly(p for p in points if holds_at(claim, p, False)):
            return
        if self._prove(points):
            return
        self.stage = "looking for a counterexample"
        if not is_plain and self._attempt(REFUTED, points):
            return
        points = [*later, *small_points(self.statement, seed=1)] if is_plain else [*points, *later]
        special = [p for seed in range(3) for p in small_points(self.statement, degenerate=True, seed=seed)]
        doubts = (
            [negation(self.wanted)]
            if self.wanted and not self.wanted.symbols & {*self.statement.arrays}
            else []
        )
        doubtful = list(itertools.islice(small_points(self.statement, also=doubts), 2 * len(doubts)))
        special = [*doubtful, *special]
        if is_plain:
            self._refute_directly(p for p in _smallest_first([*points, *special]) if not holds_at(claim, p))
        elif not self._attempt(REFUTED, [*points, *special]):
            self._refute_directly(_smallest_first([*points[:3], *special[:6]]))

    def _prove(self, points: Sequence[Point]) -> bool:
        self.stage = "looking for a proof"
        is_fixed = not any(n.symbols for own in self.statement.arrays.values() for n in own)
        with suppress(LooksFalse):
            return self._attempt(PROVED, points) or (is_fixed and self._attempt(PROVED, points, direct=True))
        self.give_up("It looks false, but no rule shows that exactly.")
        return False

    def _refute_directly(self, points: Iterable[Point]) -> bool:
        return any(self._attempt(REFUTED, [point], direct=True) for point in points)

    def _attempt(self, verdict: str, points: Sequence[Point], *, direct: bool = False) -> bool:
        """Search, and have the checker follow the steps that were found."""
        if (arrays := self._search(verdict, points, direct=direct)) is None:
            return False
        try:
            try:
                checked = self._checked(verdict, arrays.point)
            except proofs.CertificateError:
                self._retrace(arrays)
                checked = self._checked(verdict, arrays.point)
        except (proofs.CertificateError, Unproved) as error:
            self.give_up(f"The checker did not accept the steps that were found: {error}")
            return False
        spot_checks.confirm(checked)
        self.proof = record_of(checked)
        return True

    def _checked(self, verdict: str, point: Point) -> proofs.CheckedProof:
        moves = [("array_witness", tuple(itertools.chain(*point.items()))), *self.searcher.steps]
        written = [(name, tuple(map(str, given))) for name, given in moves]
        return proofs.follow(self.proof.claim, self.proof.assumptions, verdict, written)

    def _retrace(self, found: ArrayFacts) -> None:
        """Search again along the moves on arrays that worked. Those that failed may have used up names."""
        moves = [move for move in self.searcher.steps if RULES[move[0]].goals[0].startswith("array")]
        self.searcher = ArraySearcher((), (), digits=self.searcher.digits)
        self.searcher.script = iter(moves)
        arrays = ArrayFacts(self.searcher, self.statement, found.point, found.kind)
        rules.settle(arrays.claim, arrays)

    def _search(self, verdict: str, points: Sequence[Point], *, direct: bool = False) -> ArrayFacts | None:
        """Search from the start, and again with one more lemma each time that one may supply a condition."""
        kind, digits = (rules.CLAIM, 0) if verdict == PROVED else (rules.REFUTATION, _DIGITS)
        for _ in range(_MAX_LEMMAS):
            self.searcher = ArraySearcher(() if direct else self.lemmas, points, direct=direct, digits=digits)
            arrays = ArrayFacts(self.searcher, self.statement, points[0] if points else {}, kind)
            try:
                rules.settle(arrays.claim, arrays)
            except Unproved as failure:
                if direct or (cure := self._cure(failure, arrays)) is None:
                    if verdict == PROVED and not direct:
                        self._explain(failure, arrays)
                    return None
                self.lemmas.append(cure)
            else:
                return arrays
        return None

    def _cure(self, failure: Unproved, arrays: ArrayFacts) -> Move | None:
        with suppress(Unproved):
            return next((m for m in lemmas.cures(failure.condition, arrays) if m not in self.lemmas), None)
        return None

    def _explain(self, failure: Unproved, arrays: ArrayFacts) -> None:
        shown = ""
        if (condition := failure.condition) is not None:
            condition = arrays.unfolded(condition if condition.has("Array") else tidy(condition))
            shown, self.wanted = f" {bare(condition)!s:.400}", _as_assumption(condition, self.statement)
        indices = (part for part in condition.walk() if part in arrays.ranges) if condition else ()
        is_index = (
            condition
            and not condition.has("Array")
            and any(arrays.ranges[i].head == "integers" for i in indices)
        )
        hint = " An index may lie outside its array; indices count from 0." if is_index else ""
        self.give_up(f"No proof was found, because {failure.args[0] if shown else failure}{shown}.{hint}")

    def _correct(self) -> None:
        """Find the value of an integral on the left, or assumptions under which the claim is proved."""
        tree = parse_tree(self.proof.claim)
        if (
            tree.marks == ("==",)
            and self.statement.claim.args[0].has("Integral")
            and self.proof.verdict == REFUTED
        ):
            with suppress(Unproved, Error):
                correction = closed_form(text_of(tree.parts[0]), self.proof.assumptions, math.inf)[1]
                self.proof = replace(self.proof, correction=correction)
        attempt = self
        with suppress(Error):
            for _ in range(_MAX_MISSING):
                if attempt.wanted is None:
                    return
                attempt = ArrayAttempt(self.proof.claim, (*attempt.proof.assumptions, str(attempt.wanted)))
                points = list(itertools.islice(small_points(attempt.statement), _FIRST_POINTS))
                if points and attempt._prove(points):
                    self.proof = replace(self.proof, correction=attempt.proof)
                    return


def _check_transposes(statement: ArrayStatement) -> None:
    """A^T is a power, but with nothing assumed of T it was likely meant as a transpose."""
    letter = symbol("T")
    if not any(letter in part.symbols for part in statement.assumptions):
        for part in statement.claim.walk():
            if part.head == "Pow" and part.args[1] == letter and shape(part.args[0]) != SCALAR:
                raise FormulaError(
                    "an array's ^T is ambiguous: it may mean its transpose or a power of each element. "
                    "Write A.T, or assume something of T."
                )


def _has_matrix_power(claim: Term) -> bool:
    return any(part.head == "Pow" and ONE not in shape(part.args[0]) for part in claim.walk())


def _smallest_first(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda point: len(str(point)))


def _as_assumption(condition: Term, statement: ArrayStatement) -> Term | None:
    """A wanted condition in the claim's names, if it is a definiteness or a sign, and not the claim."""
    if condition.head.startswith("positive_"):
        scale, factors = factors_of(matrix := condition.args[0])
        matrix = matmul(*factors) if scale.is_number and scale.number > 0 else matrix
        condition = Term(condition.head, matrix, shape(matrix)[0])
    elif not condition.is_relation or condition.head == "==" or condition.head == statement.claim.head:
        return None
    elif condition.args[0].head == "Index" and not condition.symbols <= statement.names:
        condition = Term(condition.head, condition.args[0].args[0], condition.args[1])
    return bare(condition) if condition.symbols <= statement.names else None


def _check_indices(statement: ArrayStatement) -> None:
    """An assumption such as a[i] > 0 is about one entry, but is likely meant for all."""
    sizes = {name for own in statement.arrays.values() for n in own for name in n.symbols}
    for part in (part for condition in statement.assumptions for part in condition.walk()):
        for i in part.args[1:] if part.head == "Index" else ():
            if i in statement.names - statement.claim.symbols - sizes:
                raise FormulaError(
                    f"an assumption has {bare(part)}, but the claim has no free {i}. "
                    f"Leave the index out, as in {bare(part.args[0])} > 0, to say it of every entry."
                )
