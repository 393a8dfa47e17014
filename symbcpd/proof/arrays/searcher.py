"""The moves to try on a claim about arrays, and on an integral over a vector."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from symbcpd.errors import FormulaError
from symbcpd.proof.arrays import inequalities, lemmas
from symbcpd.proof.arrays.points import holds_at
from symbcpd.proof.checker.arrays.assumptions import LEVELS, ArrayFacts, sides
from symbcpd.proof.checker.arrays.entries import at_point, whole
from symbcpd.proof.checker.arrays.indices import ARRAY_HEADS, is_algebraic
from symbcpd.proof.checker.arrays.rules import CLAIM, REFUTATION, scalar_problem
from symbcpd.proof.checker.arrays.shapes import SCALAR, bare, shape, transposed
from symbcpd.proof.checker.meaning import holds
from symbcpd.proof.checker.terms import BINDERS, Term, Unproved, as_term
from symbcpd.proof.search.points import Point
from symbcpd.proof.search.searcher import Falsified, Searcher
from symbcpd.proof.search.univariate import Move

_LEMMAS = ("trace_identity", "determinant_identity", "sum_identity", "definite_form", "not_negative")
_QUICK_POINTS = 4
_MAX_SQUARES = 4


class LooksFalse(Exception):
    """The closed form of the claim is false at a point."""


class ArraySearcher(Searcher):
    """It takes the `first` moves before any other, and tests each closed form at the `points`.

    If `direct`, it writes the claim out entry by entry.
    """

    def __init__(
        self, first: Iterable[Move], points: Sequence[Point], *, direct: bool = False, digits: int = 0
    ) -> None:
        super().__init__(digits=digits)
        self.pending, self.points, self.direct = list(first), points, direct
        self.script: Iterator[Move] | None = None  # if set, the only moves on arrays that it takes
        self.rules: list[str] = []  # the open ones on arrays
        self.stages: dict[Term, Iterator[Iterable[Move]]] = {}  # the lemmas still to try on each goal

    def settle(self, goal: Term, facts: Any, kind: str) -> Any:
        if kind.startswith("array"):
            return self._settle_arrays(goal, facts, kind)
        if self.trail:
            return super().settle(goal, facts, kind)
        try:
            return super().settle(goal, facts, kind)
        except Falsified:  # invariants are not independent, so this may be no counterexample
            self.trail.clear()
            raise Unproved.for_want_of(goal) from None

    def _settle_arrays(self, goal: Term, arrays: ArrayFacts, kind: str) -> Any:
        failures: list[Unproved] = []
        moves = {CLAIM: self._claim_steps, REFUTATION: self._refutation_steps}.get(kind, self._integral_steps)
        for name, given in itertools.islice(self.script, 1) if self.script else moves(goal, arrays):
            mark = len(self.steps)
            self.steps.append((name, given))
            self.rules.append(name)
            try:
                return self.apply(name, given, goal, arrays, kind).value  # type: ignore[arg-type]
            except (Unproved, FormulaError, LooksFalse) as failure:
                if isinstance(failure, LooksFalse) and name not in _LEMMAS:
                    raise
                del self.steps[mark:]
                failures += [failure] if isinstance(failure, Unproved) and name not in _LEMMAS else []
            finally:
                self.rules.pop()
        failures.sort(key=lambda failure: failure.condition is None)
        raise failures[0] if failures else Unproved(f"no rule fits {bare(arrays.unfolded(goal))!s:.300}")

    def _waiting(self) -> Iterator[Move]:
        while self.pending:
            yield self.pending.pop(0)

    def _next_lemmas(self, goal: Term, stages: Iterator[Iterable[Move]]) -> Iterator[Move]:
        """The next lemma for this goal. Each stage is worked out once those before it are known."""
        for stage in self.stages.setdefault(goal, stages):
            self.pending += stage
            yield from self._waiting()

    def _claim_steps(self, goal: Term, arrays: ArrayFacts) -> Iterator[Move]:
        yield from self._waiting()
        if self.direct:
            yield "fixed_size", ()
        elif goal.head == "And":
            yield "each_part", ()
        elif goal.head in LEVELS:
            yield "matrix_algebra", ()
        elif shape(goal) != SCALAR:
            if goal.head == "==" and all(map(is_algebraic, goal.args)):
                yield "matrix_algebra", ()
                yield from self._next_lemmas(goal, _on_coefficients(goal, arrays))
            yield "each_entry", ()
        elif goal.has(*ARRAY_HEADS, *BINDERS) or "invariants" not in self.rules:
            yield "invariants", ()
        else:
            yield from self._closed_steps(goal, arrays)

    def _closed_steps(self, goal: Term, arrays: ArrayFacts) -> Iterator[Move]:
        is_case = "equal_indices" in self.rules  # where the indices are not free to be anything
        if goal not in self.stages and not is_case and _failing(goal, arrays, self.points[:_QUICK_POINTS]):
            raise LooksFalse
        if not holds(goal, arrays.facts):
            yield from self._next_lemmas(goal, self._on_invariants(goal, arrays))
            deltas = [name for name in _invariants(goal, arrays) if name.name.startswith("eye(")]
            yield from (("equal_indices", (delta,)) for delta in deltas[:1])
        yield "scalars", ()

    def _on_invariants(self, goal: Term, arrays: ArrayFacts) -> Iterator[Iterable[Move]]:
        yield lemmas.determinant_identities(_invariants(goal, arrays), arrays)
        yield lemmas.whole_identities(goal, arrays)
        yield lemmas.trace_identities(_invariants(goal, arrays), arrays)
        yield lemmas.sum_identities(_invariants(goal, arrays), arrays)
        if goal.head in ("<", "<=", ">", ">=") and "not_negative" not in self.rules:
            for move in inequalities.bounds(goal, _invariants(goal, arrays), arrays):
                yield [] if holds(*scalar_problem(goal, arrays)) else [move]

    def _refutation_steps(self, goal: Term, arrays: ArrayFacts) -> Iterator[Move]:
        yield from self._waiting()
        if self.direct:
            yield "small_size", ()
        elif shape(goal) != SCALAR:
            yield "each_entry", ()
        elif goal.has(*ARRAY_HEADS, *BINDERS):
            yield "invariants", ()
        elif found := _failing(goal, arrays, self.points):
            arrays.point, place = found
            yield "small_size", tuple(itertools.chain(*place.items()))

    def _integral_steps(self, goal: Term, arrays: ArrayFacts) -> Iterator[Move]:
        body, x, region = goal.args
        if region.head == "Simplex":
            yield "dirichlet", ()
            return
        is_entrywise = any(
            part.has("Sum", "Product", "diag") and x in part.symbols for part in _factors(body)
        )
        rules = ["gaussian_vector", "independent"]
        yield from ((name, ()) for name in (rules[::-1] if is_entrywise else rules))
        scalars = [part for part in body.walk() if shape(part) == SCALAR and x in part.symbols]
        for left, right in (part.args for part in scalars if part.head == "MatMul"):
            for w, other in ((transposed(left), right), (right, transposed(left))):
                yield from [("projection", (bare(w),))] * (bare(other) == x and x not in w.symbols)
        squares = (part for part in scalars if part.head in ("MatMul", "trace", "Sum"))
        stated = dict.fromkeys(part for part in squares if part.symbols <= {x, *arrays.statement.names})
        yield from (("elliptical", (bare(square),)) for square in itertools.islice(stated, _MAX_SQUARES))


def _factors(body: Term) -> Iterator[Term]:
    """The exponentials and the products over an index in an integrand."""
    return (part for part in body.walk() if part.head in ("exp", "Product"))


def _invariants(goal: Term, arrays: ArrayFacts) -> list[Term]:
    """Those that are left in a folded goal, once the solved ones are put in."""
    return sorted({name for part in goal.symbols for name in arrays.facts.form(part).symbols}, key=str)


def _on_coefficients(goal: Term, arrays: ArrayFacts) -> Iterator[Iterable[Move]]:
    """Lemmas on the scalars that multiply the matrices of an equation."""
    if not goal.has(*BINDERS):
        left, right = map(arrays.polynomial, sides(goal))
        names = _invariants(Term("List", *map(arrays.scalar, left.plus(right, -1).words.values())), arrays)
        yield [*lemmas.determinant_identities(names, arrays), *lemmas.trace_identities(names, arrays)]


def _failing(goal: Term, arrays: ArrayFacts, points: Sequence[Point]) -> tuple[Point, Point] | None:
    """A point, and values of the generic indices, at which a closed form is false."""
    stated = arrays.unfolded(goal)
    indices = sorted(stated.symbols & set(arrays.ranges), key=str)
    for point in points:
        sizes = (range(whole(at_point(arrays.ranges[i].args[1] + 1, point))) for i in indices)
        for values in itertools.product(*sizes):
            place = dict(zip(indices, map(as_term, values), strict=True))
            if holds_at(stated, point | place, False):
                return point, place
    return None
