"""A decision procedure for identities between matrices that hold inverses, such as Woodbury's.

Write each square letter as a multiple of the identity plus a variable, and each other letter as a variable.
An expression is then a power series in variables that do not commute, a *rational series* (Schützenberger).
If every coefficient is zero, the expression vanishes near that point at all sizes. Its entries are rational
functions, so it vanishes wherever it is defined.

The *quotient* of a series by a variable is what follows the variable in the terms that begin with it.
Repeated quotients span a space of finite dimension, and the series is zero if each has the constant term 0.
An inverse of something whose constant term is 0 counts as a variable itself, which can only cost a proof.
"""

from collections.abc import Iterator

from flint import fmpq

from symbcpd.proof.checker.arrays.polynomials import Coefficient, Letter, Word, Words, added, collected
from symbcpd.proof.checker.terms import Unproved

MAX_DIMENSION = 2000


class SeriesExpansion:
    def __init__(self) -> None:
        self._constants: dict[Letter, Coefficient] = {}
        self._quotients: dict[Word, dict[Letter, Words]] = {(): {}}
        self._differentials: dict[Letter, Letter] = {}

    def inverted(self, letter: Letter) -> Words:
        """What the letter is the inverse of; nothing if it counts as a variable."""
        return letter.inside.words if letter.inside and self.constant(letter.inside.words) != 0 else {}

    def constant(self, series: Words) -> Coefficient:
        """The constant term, as a multiple of the identity."""
        total = fmpq(0)
        for word, times in series.items():
            for letter in word:
                if letter not in self._constants:  # any number will do; with these, few sums vanish
                    own = fmpq(len(self._constants) ** 2 + 3 if letter.shape[0] == letter.shape[1] else 0)
                    self._constants[letter] = self.constant(m) ** -1 if (m := self.inverted(letter)) else own
                times *= self._constants[letter]
            total += times
        return total

    def quotients(self, series: Words) -> dict[Letter, Words]:
        """The quotient by each variable."""
        found: dict[Letter, list[tuple[Word, Coefficient]]] = {}
        for word, times in series.items():
            for variable, quotient in self._of_word(word).items():
                found.setdefault(variable, []).extend((w, c * times) for w, c in quotient.items())
        return {variable: collected(pairs) for variable, pairs in found.items()}

    def _of_word(self, word: Word) -> dict[Letter, Words]:
        if word not in self._quotients:
            own, constant = {word[0]: {word[1:]: fmpq(1)}}, self.constant({word[:1]: fmpq(1)})
            if matrix := self.inverted(word[0]):  # from M @ inv(M) == I
                inner = self.quotients(matrix)
                own = {x: {w + word: c * constant * -1 for w, c in q.items()} for x, q in inner.items()}
            for x, quotient in self._of_word(word[1:]).items() if constant != 0 else ():
                own[x] = added(own.get(x, {}), quotient, constant)
            self._quotients[word] = own
        return self._quotients[word]

    def nonzero_term(self, series: Words) -> Word | None:
        """A product of variables whose coefficient is not zero; None if the series is zero."""
        basis: dict[Word, Words] = {}  # in echelon form, each under its leading word
        waiting: list[tuple[Word, Words]] = [((), series)]
        for path, rest in waiting:
            for lead, row in basis.items():
                rest = added(rest, row, rest[lead] * -1) if lead in rest else rest
            if self.constant(rest) != 0:
                return path
            if lead := max(rest, key=len, default=()):
                basis[lead] = added({}, rest, rest[lead] ** -1)
                waiting += [((*path, x), quotient) for x, quotient in self.quotients(rest).items()]
            if len(basis) > MAX_DIMENSION:
                raise Unproved("the matrix expression is too large")
        return None

    def differential(self, matrix: Words, context: Word = ()) -> Iterator[tuple[Word, Coefficient]]:
        """The terms of trace(d(matrix) @ context), each rotated to begin with the differential of a variable.

        If their sum is zero, trace(matrix) is constant; with inv(matrix) as the context, det(matrix) is.
        """
        for word, times in matrix.items():
            for at, letter in enumerate(word):
                around = word[at + 1 :] + context + word[:at]
                if inner := added({}, self.inverted(letter), times * -1):
                    yield from self.differential(inner, (letter, *around, letter))
                else:
                    marker = self._differentials.setdefault(letter, Letter(letter.term, letter.shape))
                    yield (marker, *around), times
