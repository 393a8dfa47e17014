"""Arithmetic on polynomials in matrices, and the scalar symbols that stand for their traces.

A product that passes through the size 1, as x.T @ A @ y does, holds a scalar, which is taken out as an
invariant. A *folded* term has invariants in place of all its arrays.
"""

from collections.abc import Iterable
from typing import Any

from flint import fmpq

from symbcpd.proof.checker.arrays import polynomials
from symbcpd.proof.checker.arrays.polynomials import Coefficient, Letter, Polynomial, Ratio, Word, collected
from symbcpd.proof.checker.arrays.shapes import ONE, ZERO, Shape, bare, filled, matmul, shape, transposed
from symbcpd.proof.checker.facts import ALLOWED, Facts
from symbcpd.proof.checker.forms import Form, expression
from symbcpd.proof.checker.meaning import holds
from symbcpd.proof.checker.steps import Checker
from symbcpd.proof.checker.terms import Term, Unproved, as_term, build, relation, replaced, symbol


class WordAlgebra:
    def __init__(self, checker: Checker, facts: Facts) -> None:
        self.checker, self.facts = checker, facts
        self.definitions: dict[Term, Term] = {}  # what each invariant stands for
        self.traces: dict[Term, Word] = {}
        self.rules: dict[Word, Polynomial] = {}  # each word is replaced wherever it stands
        self._letters: dict[Term, Letter] = {}
        self._scalars: list[Term] = []  # for the generators of the coefficients

    def invariant(self, definition: Term) -> Term:
        name = symbol(str(bare(definition)))
        if self.definitions.setdefault(name, definition) != definition:
            raise Unproved(f"two different parts are written {name}")
        self.facts.names |= {name}
        return name

    def unfolded(self, term: Term) -> Term:
        return replaced(term, self.definitions)

    def depends(self, part: Any, x: Term) -> bool:
        return any(x in self.definitions.get(name, name).symbols for name in part.symbols)

    def normal(self, value: Term) -> Term:
        return expression(self.facts.form(value))

    def shows(self, value: Term, mark: str) -> bool:
        return holds(relation(value, mark), self.facts)

    def know(self, value: Term, mark: str) -> None:
        """Add to the facts that `value mark 0`."""
        if (condition := relation(value, mark)) not in self.facts.assumed and value.symbols:
            self.facts.assumed += (condition,)
        if not self.shows(value, mark):
            self.facts.regions.clear()
            self.facts.learn(self.facts.form(value), ALLOWED[mark])

    def coefficient(self, value: Term | Form) -> Coefficient:
        form = value if isinstance(value, Form) else self.facts.form(value)
        found: Coefficient = form.number
        for atom, n in form.factors.items():
            parts = map(self.coefficient, atom.args) if atom.head == "Add" else [self._generator(atom.form)]
            found = found * sum(parts, fmpq(0)) ** n
        for radicand, exponent in form.powers.items():
            found = found * self._generator(Form(1, {}, {radicand: exponent}))
        return found

    def _generator(self, form: Form) -> Ratio:
        if expression(form) not in self._scalars:
            self._scalars.append(expression(form))
        if (at := self._scalars.index(expression(form))) >= polynomials.RING.nvars():
            raise Unproved("its matrices are multiplied by too many different scalars")
        return Ratio(polynomials.RING.gen(at), polynomials.RING.constant(1))

    def scalar(self, value: Coefficient) -> Term:
        """A coefficient as a folded term. Its denominator is not checked."""
        if not isinstance(value, Ratio):
            return as_term(value)
        top, bottom = ([self._monomial(*item) for item in p.terms()] for p in (value.top, value.bottom))
        return build("Add", *top) / build("Add", *bottom)

    def _monomial(self, powers: Iterable[int], times: fmpq) -> Term:
        return build("Mul", times, *(g**n for g, n in zip(self._scalars, powers, strict=False) if n))

    def letter(self, term: Term, inside: Polynomial | None = None) -> Letter:
        return self._letters.setdefault(term, Letter(term, shape(term), inside))

    def inverse_letter(self, matrix: Polynomial) -> Letter:
        return self.letter(Term("inv", self.term(matrix)), matrix)

    def mirrored(self, word: Word) -> Word:
        """The transpose, not reduced."""
        return tuple(
            self.inverse_letter(self.transposed(a.inside)) if a.inside else self.letter(transposed(a.term))
            for a in reversed(word)
        )

    def rewritten(self, word: Word) -> polynomials.Words:
        for left, right in self.rules.items():
            for at in range(len(word)) if left[0] in word else ():
                if word[at : at + len(left)] == left:
                    parts = ((word[:at] + w + word[at + len(left) :], c) for w, c in right.words.items())
                    return collected((u, c * d) for w, c in parts for u, d in self.rewritten(w).items())
        return {word: fmpq(1)}

    def reduced(self, pairs: Iterable[tuple[Word, Coefficient]], size: Shape) -> Polynomial:
        """The sum of these multiples of words, rewritten, and with its scalars taken out."""
        found: list[tuple[Word, Coefficient]] = []
        for word, c in ((w, c * times) for given, times in pairs for w, c in self.rewritten(given).items()):
            start = next((at for at, a in enumerate(word) if a.shape[0] == 1), len(word))
            if end := next((at + 1 for at in range(start, len(word)) if word[at].shape[1] == 1), 0):
                c *= self.coefficient(self.trace_of(word[start:end], ONE))
                found += self.reduced([(word[:start] + word[end:], c)], size).words.items()
            else:
                found.append((word, c))
        return Polynomial(collected(found), size)

    def product(self, found: Polynomial, *factors: Polynomial) -> Polynomial:
        for factor in factors:
            if found.shape[1] != factor.shape[0]:
                raise Unproved("matrices whose shapes do not fit are multiplied")
            pairs = ((u + v, c * d) for u, c in found.words.items() for v, d in factor.words.items())
            found = self.reduced(pairs, (found.shape[0], factor.shape[1]))
        return found

    def transposed(self, matrix: Polynomial) -> Polynomial:
        return self.reduced(((self.mirrored(w), c) for w, c in matrix.words.items()), matrix.shape[::-1])

    def term(self, matrix: Polynomial) -> Term:
        """The polynomial as a shaped term, in a standard spelling."""
        parts = [] if matrix.words else [filled(ZERO, *matrix.shape)]
        for word in sorted(matrix.words, key=polynomials.spelling):
            times = self.unfolded(self.normal(self.scalar(matrix.words[word])))
            written = matmul(*(a.term for a in word)) if word else Term("eye", matrix.shape[0])
            parts.append(written if times == 1 else times * written)
        return build("Add", *parts)

    def trace(self, matrix: Polynomial) -> Term:
        words, (size, _) = matrix
        return build("Add", *(self.scalar(c) * self.trace_of(word, size) for word, c in words.items()))

    def trace_of(self, word: Word, size: Term) -> Term:
        """The trace of a word, folded: one invariant for all its rotations and their transposes."""
        if not word:
            return size
        cuts = [at for at, a in enumerate(word) if a.shape[0] == 1]
        if cuts[1:] or any(cuts):
            return self.trace(self.reduced([(word[cuts[0] :] + word[: cuts[0]], fmpq(1))], (ONE, ONE)))
        turns = range(1 if cuts else len(word))
        for turned in (word[at:] + word[:at] for at in turns):
            if turned not in (words := self.rewritten(turned)):
                return self.trace(Polynomial(words, (turned[0].shape[0],) * 2))
        mirror = self.rewritten(self.mirrored(word))
        alike = [word, *(w for w in mirror if mirror == {w: 1} and len(w) == len(word))]
        return self.named(min((w[at:] + w[:at] for w in alike for at in turns), key=polynomials.spelling))

    def named(self, word: Word) -> Term:
        raise NotImplementedError
