"""Inverses, determinants and definiteness. That a matrix has an inverse is always derived."""

from contextlib import suppress
from functools import reduce
from itertools import pairwise, product

from symbcpd.proof.checker.arrays.polynomials import Polynomial, Word, factored
from symbcpd.proof.checker.arrays.shapes import ONE, SCALAR, matmul, partition, shape, transposed
from symbcpd.proof.checker.arrays.words import WordAlgebra
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.steps import Checker
from symbcpd.proof.checker.terms import RANGED, Term, Unproved, build, relation

UNKNOWN, SEMIDEFINITE, DEFINITE = range(3)  # what is known of a matrix; the last two include symmetry
MARKS = {SEMIDEFINITE: ">=", DEFINITE: ">"}


class MatrixAlgebra(WordAlgebra):
    def __init__(self, checker: Checker, facts: Facts) -> None:
        super().__init__(checker, facts)
        self.determinants: dict[Term, Polynomial] = {}
        self.inverses: dict[Polynomial, Polynomial] = {}
        self.definite: dict[Polynomial, int] = {}
        self.is_assuming = False  # then every part is defined, because the assumption holds
        self._polynomials: dict[Term, Polynomial] = {}
        self._judged: dict[Term, int] = {}

    def value(self, term: Term) -> Term:
        raise NotImplementedError

    def index(self, given: Term, n: Term) -> Term:
        raise NotImplementedError

    def forget(self) -> None:
        """Drop what was worked out with less knowledge."""
        self._polynomials, self._judged = {}, {}

    def polynomial(self, term: Term) -> Polynomial:
        if term not in self._polynomials or term.has(*RANGED):  # whose steps must be taken each time
            self._polynomials[term] = self._polynomial(term)
        return self._polynomials[term]

    def _polynomial(self, term: Term) -> Polynomial:
        head, args, own = term.head, term.args, shape(term)
        arrays = [part for part in args if shape(part) != SCALAR]
        if own == SCALAR:
            return Polynomial.of((), own, self.coefficient(self.value(term)))
        if head == "MatMul":
            return self.product(*map(self.polynomial, args))
        if head == "Add" or (head == "Array" and not args[0].name):
            return reduce(Polynomial.plus, map(self.polynomial, arrays))
        if head == "Mul" and len(arrays) == 1:
            scale = self.value(build("Mul", *(part for part in args if shape(part) == SCALAR)))
            return Polynomial({}, own).plus(self.polynomial(*arrays), self.coefficient(scale))
        if head == "Transpose":
            return self.transposed(self.polynomial(*args))
        if head == "inv":
            self.definiteness(*args)
            return self.inverse(self.polynomial(*args))
        if head == "Block":
            places = product(*(self.parts(*sizes) for sizes in partition(term)))
            blocks = zip(places, (self.polynomial(part) for row in args for part in row.args), strict=True)
            return reduce(Polynomial.plus, (self.product(e, m, self.transposed(f)) for (e, f), m in blocks))
        if head not in ("Array", "ones", "Part", "eye", "unit"):
            raise Unproved("it has no rule for a matrix that is built entry by entry")
        term = Term(head, self.index(*args), args[1]) if head == "unit" else term
        return self.reduced([(() if head == "eye" else (self.letter(term),), ONE.number)], own)

    def parts(self, *sizes: Term) -> list[Polynomial]:
        """The columns of the identity, in groups of these sizes."""
        found = [(self.letter(Term("Part", at, *sizes)),) for at in range(len(sizes))] if sizes[1:] else []
        for a, b in product(found, found):
            self.rules[self.mirrored(a) + b] = Polynomial.of((), (a[0].shape[1], b[0].shape[1]), int(a == b))
        return list(map(Polynomial.of, found)) or [Polynomial.of((), (sizes[0], sizes[0]))]

    def row_parts(self, matrix: Polynomial) -> list[Polynomial]:
        firsts = [word[0].term for word in matrix.words if word and word[0].term.head == "Part"]
        return self.parts(*firsts[0].args[1:] if firsts else matrix.shape[:1])

    def block(self, rows: Polynomial, matrix: Polynomial, columns: Polynomial) -> Polynomial:
        return self.product(self.transposed(rows), matrix, columns)

    def complement(self, matrix: Polynomial, first: Polynomial, second: Polynomial) -> list[Polynomial]:
        """The inverse of the first diagonal block, in its place among zeros; and its Schur complement."""
        undone = self.product(first, self.inverse(self.block(first, matrix, first)), self.transposed(first))
        return [undone, self.block(second, matrix.plus(self.product(matrix, undone, matrix), -1), second)]

    def _schur(self, matrix: Polynomial) -> list[Polynomial]:
        """If one of two diagonal blocks is invertible: the other's part, the block, and its `complement`."""
        parts = self.row_parts(matrix)
        for first, second in (parts, parts[::-1]) if len(parts) == 2 else ():
            if self.is_invertible(pivot := self.block(first, matrix, first)):
                return [second, pivot, *self.complement(matrix, first, second)]
        return []

    def _rank_one(self, matrix: Polynomial) -> list[Polynomial]:
        """A, u and v, if the matrix is A + u @ v for an invertible A, a column u and a row v."""
        cuts = {w: at for w in matrix.words for at in range(1, len(w)) if w[at].shape[0] == 1}
        found = factored({(w[:at], w[at:]): matrix.words[w] for w, at in cuts.items()}) if cuts else None
        rest = Polynomial({w: c for w, c in matrix.words.items() if w not in cuts}, matrix.shape)
        if not found or not self.is_invertible(rest):
            return []
        return [rest, Polynomial(found[0], (rest.shape[0], ONE)), Polynomial(found[1], (ONE, rest.shape[0]))]

    def square_factors(self, word: Word) -> list[Polynomial]:
        ends = [at for at, letter in enumerate(word, 1) if letter.shape[1] == word[0].shape[0]]
        return [Polynomial.of(word[start:end]) for start, end in pairwise([0, *ends])]

    def is_invertible(self, matrix: Polynomial) -> bool:
        return self.definite.get(matrix) == DEFINITE or self.shows(self.determinant(matrix), "!=")

    def inverse(self, matrix: Polynomial) -> Polynomial:
        if matrix not in self.inverses:
            if self.is_assuming:
                self.know(self.determinant(matrix), "!=")
            if not self.is_invertible(matrix):
                raise Unproved.for_want_of(relation(self.determinant(matrix), "!="))
            self.inverses[matrix] = found = self._inverse(matrix)
            self.inverses.setdefault(found, matrix)
        if self.definite.get(matrix):
            self.definite[self.inverses[matrix]] = DEFINITE
        return self.inverses[matrix]

    def _inverse(self, matrix: Polynomial) -> Polynomial:
        identity, (word, times), *others = Polynomial.of((), matrix.shape), *matrix.words.items()
        if not others and (factors := self.square_factors(word)) != [matrix]:
            return self.product(Polynomial.of((), matrix.shape, times**-1), *map(self.inverse, factors[::-1]))
        if not others and len(word) == 1 and word[0].inside:
            return word[0].inside
        if found := self._schur(matrix):
            part, _, undone, complement = found
            left, right = (identity.plus(self.product(*m), -1) for m in ((undone, matrix), (matrix, undone)))
            middle = self.product(part, self.inverse(complement), self.transposed(part))
            return undone.plus(self.product(left, middle, right))
        if found := self._rank_one(matrix):  # Sherman and Morrison's formula
            undone, u, v = self.inverse(found[0]), *found[1:]
            scale = self.coefficient(-1 - self.trace(self.product(v, undone, u))) ** -1
            return undone.plus(self.product(undone, u, v, undone), scale)
        for each in () if others else (matrix, self.transposed(matrix)):
            for inner in each.words if list(each.words.values()) == [1] else ():
                letter = (self.inverse_letter(each),)
                self.rules[inner + letter] = self.rules[letter + inner] = identity
        return Polynomial.of((self.inverse_letter(matrix),))

    def determinant(self, matrix: Polynomial) -> Term:
        """The determinant, folded, with its sign added to the facts if the matrix is semidefinite."""
        if matrix.shape == SCALAR or not matrix.words:
            return self.trace(matrix)
        found = self._determinant(matrix)
        if level := self.definite.get(matrix) or self._by_structure(self.term(matrix)):
            self.know(found, MARKS[level])
        return found

    def _determinant(self, matrix: Polynomial) -> Term:
        (word, times), *others = matrix.words.items()
        if not others and (factors := self.square_factors(word)) != [matrix]:
            return build("Mul", self.scalar(times) ** matrix.shape[0], *map(self.determinant, factors))
        inverse = word[0].inside if not others and len(word) == 1 else None
        if (inverse := inverse or self.inverses.get(matrix)) and self._order(inverse) < self._order(matrix):
            return 1 / self.determinant(inverse)
        if len(parts := self.row_parts(matrix)) == 2:
            a, b, c, d = (self.block(rows, matrix, columns) for rows in parts for columns in parts)
            if pair := (a, d) if not b.words or not c.words else self._schur(matrix)[1::2]:
                return self.determinant(pair[0]) * self.determinant(pair[1])
        if found := self._rank_one(matrix):
            rest, u, v = found
            return self.determinant(rest) * (1 + self.trace(self.product(v, self.inverse(rest), u)))
        simplest = min(matrix, self.transposed(matrix), key=self._order)
        self.determinants[name := self.invariant(Term("det", self.term(simplest)))] = simplest
        return name

    def _order(self, matrix: Polynomial) -> tuple[int, str]:
        return len(written := str(self.term(matrix))), written

    def definiteness(self, term: Term) -> int:
        """What the way in which a matrix is built shows, as it is written or multiplied out."""
        if shape(term) == SCALAR:
            return sum(self.shows(self.value(term), mark) for mark in MARKS.values())
        matrix = self.polynomial(term)
        if (level := self.definite.get(matrix, UNKNOWN)) != DEFINITE and len(set(matrix.shape)) == 1:
            level = max(level, self._by_structure(term), self._by_structure(self.term(matrix)))
            self.definite[matrix] = level = level + (level == SEMIDEFINITE and self.is_invertible(matrix))
        return level

    def _by_structure(self, term: Term) -> int:
        if term not in self._judged:
            self._judged[term] = UNKNOWN  # the answer to any question that leads back to this one
            with suppress(Unproved):
                self._judged[term] = self._structure(term)
        return self._judged[term]

    def _structure(self, term: Term) -> int:
        if term.head in ("Add", "inv", "Transpose") and all(levels := [*map(self.definiteness, term.args)]):
            return max(levels)
        if term.head in ("Mul", "MatMul") and (level := self.congruence(*factors_of(term))):
            return level
        matrix = self.polynomial(term)
        if (found := self._schur(matrix)) and matrix == self.transposed(matrix):
            return min(self.definiteness(self.term(block)) for block in found[1::2])
        return DEFINITE if term.head == "eye" else UNKNOWN if matrix.words else SEMIDEFINITE

    def congruence(self, scale: Term, factors: list[Term]) -> int:
        """What is known of a product that has the form scale * G.T @ M @ G."""
        if len(factors) < 2:
            return min(map(self.definiteness, [scale, *factors]))
        if self.transposed(outer := self.polynomial(factors[-1])) != self.polynomial(factors[0]):
            return UNKNOWN
        level = min(map(self.definiteness, [scale, matmul(*factors[1:-1])] if factors[2:] else [scale]))
        may_be_definite = level == DEFINITE and (outer.shape[1] != 1 or len(outer.words) == 1)
        is_injective = may_be_definite and self.is_invertible(self.product(self.transposed(outer), outer))
        return level if is_injective else min(level, SEMIDEFINITE)


def factors_of(term: Term) -> tuple[Term, list[Term]]:
    """A product as a scalar and a list of matrices."""
    if term.head == "Transpose" and term.args[0].head in ("Mul", "MatMul"):
        scale, factors = factors_of(*term.args)
        return scale, [transposed(factor) for factor in reversed(factors)]
    arrays = [part for part in term.args if shape(part) != SCALAR]
    if term.head not in ("Mul", "MatMul") or not arrays or (term.head == "Mul" and arrays[1:]):
        return ONE, [term]
    found = list(map(factors_of, arrays))
    scalars = [part for part in term.args if shape(part) == SCALAR] + [scale for scale, _ in found]
    return build("Mul", *scalars), [factor for _, factors in found for factor in factors]
