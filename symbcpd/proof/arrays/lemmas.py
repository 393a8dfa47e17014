"""The lemmas that a proof about matrices needs: relations between invariants, and definite forms."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from flint import fmpq

from symbcpd.proof.checker.arrays.assumptions import ArrayFacts
from symbcpd.proof.checker.arrays.matrices import DEFINITE
from symbcpd.proof.checker.arrays.polynomials import (
    Coefficient,
    Polynomial,
    Ratio,
    Word,
    Words,
    added,
    collected,
    factored,
    spelling,
)
from symbcpd.proof.checker.arrays.rules import determinant_variation, trace_variation
from symbcpd.proof.checker.arrays.series import SeriesExpansion
from symbcpd.proof.checker.arrays.shapes import ONE, bare, matmul, size, transposed
from symbcpd.proof.checker.forms import EULER, Form
from symbcpd.proof.checker.terms import Term, Unproved, as_term, build, relation, replaced
from symbcpd.proof.search.univariate import Move

Combination = dict[Any, Coefficient]


def dependencies(
    variations: Iterable[tuple[Any, Words]], expansion: SeriesExpansion
) -> Iterator[tuple[Any, Combination]]:
    """The key of each series that is a combination of earlier ones, with that combination.

    This is Gaussian elimination on power series. Each pivot is a term that the zero test finds.
    """
    basis: list[tuple[Word, Words, Combination]] = []

    def coefficient(series: Words, path: Word) -> Coefficient:
        for letter in path:
            series = expansion.quotients(series).get(letter, {})
        return expansion.constant(series)

    for key, rest in variations:
        parts: Combination = {key: fmpq(1)}
        for path, row, of_row in basis:
            if (times := coefficient(rest, path) * -1) != 0:
                rest, parts = added(rest, row, times), added(parts, of_row, times)
        if (found := expansion.nonzero_term(rest)) is None:
            yield key, {other: times * -1 for other, times in parts.items() if other != key}
        else:
            scale = coefficient(rest, found) ** -1
            basis.append((found, added({}, rest, scale), added({}, parts, scale)))


def _by_size(names: Iterable[Term]) -> list[Term]:
    return sorted(names, key=lambda name: (len(name.name), name.name))


def _equation(rule: str, left: Term, right: Term, arrays: ArrayFacts) -> Move:
    return rule, (bare(arrays.unfolded(relation(left, "==", right))),)


def _trace_lemma(left: Combination, right: Combination, arrays: ArrayFacts) -> Move:
    """That two combinations of traces are equal, but for the constant that it adds on the right."""
    centres = (times * trace_variation(name, arrays)[1] for name, times in added(left, right, -1).items())
    one, other = (
        build("Add", *(arrays.scalar(c) * name for name, c in side.items())) for side in (left, right)
    )
    other += arrays.scalar(sum(centres, fmpq(0)))
    return _equation("trace_identity", arrays.normal(one), arrays.normal(other), arrays)


def _linear_parts(goal: Term, arrays: ArrayFacts) -> Iterator[Form]:
    """The difference of the exponents of a comparison's sides, or else of the sides."""
    if goal.is_relation and not goal.has("oo", "-oo"):
        left, right = sides = list(map(arrays.facts.form, goal.args))
        if EULER in (*left.powers, *right.powers):
            sides = [side.powers.get(EULER, Form(0)) for side in sides]
        yield arrays.facts.subtract(*sides)


def whole_identities(goal: Term, arrays: ArrayFacts) -> Iterator[Move]:
    """One relation that takes all traces out of an equation, as completing a square does."""
    for form in _linear_parts(goal, arrays):
        pairs = []
        for part in arrays.facts.terms(form):
            linear = [atom for atom, n in part.factors.items() if n == 1 and atom.head in arrays.traces]
            pairs += [(a.head, arrays.coefficient(part.without(a))) for a in sorted(linear, key=len)[-1:]]
        series = (
            (w, c * times) for name, times in pairs for w, c in trace_variation(name, arrays)[0].items()
        )
        if pairs and arrays.series.nonzero_term(collected(series)) is None:
            yield _trace_lemma(collected(pairs), {}, arrays)


def trace_identities(names: Iterable[Term], arrays: ArrayFacts) -> Iterator[Move]:
    """Every linear relation between these of the traces. Without an inverse there is none."""
    traces = _by_size(set(names) & set(arrays.traces))
    for is_scalar in (True, False):
        kind = [name for name in traces if (arrays.traces[name][0].shape[0] == 1) == is_scalar]
        if any(letter.inside for name in kind for letter in arrays.traces[name]):
            variations = ((name, trace_variation(name, arrays)[0]) for name in kind)
            for name, parts in dependencies(variations, arrays.series):
                yield _trace_lemma({name: fmpq(1)}, parts, arrays)


def _determinant_lemmas(names: Iterable[Term], arrays: ArrayFacts) -> Iterator[tuple[Term, Move]]:
    """Each of these determinants that is a product of those before it, with the lemma."""
    owners, done = dict[Polynomial, Term](), set()

    def variations() -> Iterator[tuple[Polynomial, Words]]:
        for name in names:
            for matrix in dict.fromkeys([own := arrays.determinants[name], arrays.transposed(own)]):
                with suppress(Unproved):
                    owners[matrix], variation = name, determinant_variation(matrix, arrays)
                    yield from [(matrix, variation)] * (name not in done)

    for matrix, parts in dependencies(variations(), arrays.series):
        are_whole = all(not isinstance(power, Ratio) and power.q == 1 for power in parts.values())
        if are_whole and owners[matrix] not in map(owners.get, parts):
            done.add(owners[matrix])
            given = [(bare(arrays.term(m)), as_term(power)) for m, power in ({matrix: -1} | parts).items()]
            yield owners[matrix], ("determinant_identity", tuple(part for pair in given for part in pair))


def determinant_identities(names: Iterable[Term], arrays: ArrayFacts) -> Iterator[Move]:
    """The relations between these of the determinants, in terms of the invertible ones where it can."""
    found = sorted(_by_size(set(names) & set(arrays.determinants)), key=lambda x: not arrays.shows(x, "!="))
    return (move for _, move in _determinant_lemmas(found, arrays))


def summand(name: Term, i: Term, arrays: ArrayFacts) -> Term | None:
    """What an invariant sums over the generic index i, if it is such a sum."""
    meaning, word, span = arrays.definitions.get(name, name), arrays.traces.get(name, ()), arrays.ranges[i]
    if meaning.head == "Sum" and span.args == meaning.args[2:]:
        return replaced(meaning.args[0], {meaning.args[1]: i})
    if meaning.head == "MatMul" and size(word[0].shape[1] - 1) == span.args[1]:
        return Term("Index", transposed(word[0].term), i) * Term(
            "Index", matmul(*(a.term for a in word[1:])), i
        )
    return None


def sum_identities(names: list[Term], arrays: ArrayFacts) -> Iterator[Move]:
    """The linear relations between sums whose terms have denominators, as in partial fractions."""
    facts, meanings = arrays.facts, [arrays.definitions.get(name, name) for name in names]
    for last in dict.fromkeys(meaning.args[3] for meaning in meanings if meaning.head == "Sum"):
        i = arrays.generic_index(size(last + 1), *names)
        bodies = [ONE, *filter(None, (summand(name, i, arrays) for name in _by_size(names)))]
        forms = {body: facts.form(arrays.value(body)) for body in bodies}
        below = {
            a: n for form in forms.values() for a, n in form.sums.items() if n < 0 and arrays.depends(a, i)
        }
        common = Form(1, {atom: max(-form.factors.get(atom, 0) for form in forms.values()) for atom in below})
        basis: list[tuple[Any, Combination, Combination]] = []
        for body, form in forms.items() if below else ():
            split = (arrays.split(part, i) for part in facts.terms(facts.multiply(form, common)))
            rest, parts = collected((key, arrays.coefficient(free)) for free, key in split), {body: fmpq(1)}
            for lead, row, of_row in basis:
                times = rest.get(lead, 0) * row[lead] ** -1 * -1
                rest, parts = added(rest, row, times), added(parts, of_row, times)
            if rest:
                basis.append((min(rest), rest, parts))
                continue
            given = [
                (arrays.normal(arrays.scalar(c)), Term("Sum", each, i, 0, last)) for each, c in parts.items()
            ]
            yield "sum_identity", tuple(bare(arrays.unfolded(part)) for pair in given for part in pair)


class _Update(NamedTuple):
    """The matrix A + U @ C @ V, with A and C invertible."""

    a: Polynomial
    u: Polynomial
    c: Polynomial
    v: Polynomial

    def capacitance(self, arrays: ArrayFacts) -> Polynomial:
        """inv(C) + V @ inv(A) @ U, which is invertible exactly when the whole is."""
        return arrays.inverse(self.c).plus(arrays.product(self.quotient(arrays), self.u))

    def quotient(self, arrays: ArrayFacts) -> Polynomial:
        """V @ inv(A); by long division if that leaves no remainder, since inv(A) may be one letter."""
        rest, found, lead = self.v, Polynomial({}, self.v.shape), max(self.a.words, key=spelling)
        for _ in self.v.words:
            word = max(rest.words, key=spelling, default=None)
            if word is not None and word[len(word) - len(lead) :] == lead:
                times = rest.words[word] * self.a.words[lead] ** -1
                step = Polynomial.of(word[: len(word) - len(lead)], self.v.shape, times)
                rest, found = rest.plus(arrays.product(step, self.a), -1), found.plus(step)
        return arrays.product(self.v, arrays.inverse(self.a)) if rest.words else found


def _updates(matrix: Polynomial, arrays: ArrayFacts) -> Iterator[_Update]:
    """Each way to see a matrix as an update: first about its largest inverse."""
    splits: list[dict[Word, tuple[int, int]]] = []
    letters = dict.fromkeys(letter for word in matrix.words for letter in word)
    for letter in sorted(letters, key=lambda letter: -len(str(letter.term))):
        if letter.shape[0] == letter.shape[1] and arrays.is_invertible(Polynomial.of((letter,))):
            found = {word: [at for at, a in enumerate(word) if a is letter] for word in matrix.words}
            splits.append({w: (at[len(at) // 2], at[len(at) // 2] + 1) for w, at in found.items() if at})
    splits += [{word: (at, at)} for word in matrix.words for at in range(1, len(word))]
    for cuts in splits:
        factors = factored({(word[:a], word[b:]): matrix.words[word] for word, (a, b) in cuts.items()})
        rest = Polynomial({word: c for word, c in matrix.words.items() if word not in cuts}, matrix.shape)
        word, (a, b) = next(iter(cuts.items()))
        n, k = matrix.shape[0], word[a].shape[0]
        if factors and k != ONE and arrays.is_invertible(rest):
            u, v = Polynomial(factors[0], (n, k)), Polynomial(factors[1], (k, n))
            yield _Update(rest, u, Polynomial.of(word[a:b], (k, k)), v)


def definite_forms(matrix: Polynomial, arrays: ArrayFacts) -> Iterator[Move]:
    """Lemmas that write a matrix as one that is plainly definite: by Woodbury's identity, or a known one."""
    written = arrays.term(matrix)
    for update in _updates(matrix, arrays):
        word, own = next(iter(update.v.words.items()))
        times = arrays.transposed(update.u).words.get(word, fmpq(0)) * own**-1  # if U == times * V.T
        is_signed = (
            times != 0 and arrays.shows(arrays.scalar(times), "!=") and arrays.shows(arrays.scalar(own), "!=")
        )
        if is_signed and arrays.definiteness(a := arrays.term(update.a)) == DEFINITE:
            inner = update.capacitance(arrays)
            middle = arrays.term(Polynomial({}, inner.shape).plus(inner, times**-1 * -1))
            if arrays.definiteness(middle) == DEFINITE:
                outer = arrays.term(update.quotient(arrays))
                inverse = Term("inv", a) + matmul(transposed(outer), Term("inv", middle), outer)
                yield _equation("definite_form", written, Term("inv", inverse), arrays)
    for other in [m for m, level in arrays.definite.items() if level and m.shape == matrix.shape]:
        for candidate in (arrays.term(other), Term("inv", arrays.term(other))) if other != matrix else ():
            with suppress(Unproved):
                arrays.require_same(written, candidate)
                yield _equation("definite_form", written, candidate, arrays)


def _signs(name: Term, arrays: ArrayFacts) -> Iterator[Move]:
    """Lemmas that may give a determinant a sign."""
    matrix = arrays.determinants[name]
    yield from definite_forms(matrix, arrays)
    letters = dict.fromkeys((a,) for word in matrix.words for a in word if a.shape == matrix.shape)
    regular = [each for each in map(Polynomial.of, letters) if arrays.is_invertible(each)]
    partners = [update.capacitance(arrays) for update in _updates(matrix, arrays)]
    for each in (*regular, *map(arrays.inverse, regular)):
        partners += [arrays.product(matrix, each), arrays.product(each, matrix)]
    for partner in partners:
        arrays.determinant(partner)
    others = set(arrays.determinants) - {name, *arrays.facts.solved}
    stated = (other for other in others if arrays.definitions[other].symbols <= arrays.statement.names)
    known = _by_size(other for other in stated if arrays.shows(other, "!="))
    yield from (move for other, move in _determinant_lemmas([*known, name], arrays) if other == name)


def cures(wanted: Term | None, arrays: ArrayFacts) -> Iterator[Move]:
    """Lemmas that may show a condition that a step needed."""
    if wanted is not None and wanted.head.startswith("positive_"):
        yield from definite_forms(arrays.polynomial(*wanted.args), arrays)
    elif (
        wanted is not None
        and wanted.is_relation
        and wanted.symbols <= arrays.facts.names
        and not wanted.has("oo", "-oo")
    ):
        for name in _by_size(arrays.facts.form(wanted.args[0] - wanted.args[1]).symbols):
            if name in arrays.determinants and not arrays.shows(name, ">"):
                yield from _signs(name, arrays)
