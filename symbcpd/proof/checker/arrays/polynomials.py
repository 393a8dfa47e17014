"""Noncommutative polynomials: sums of products of matrices, with rational functions as coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from flint import fmpq, fmpq_mpoly_ctx

from symbcpd.proof.checker.terms import Term, Unproved

MAX_WORDS = 20_000
RING = fmpq_mpoly_ctx.get(("g", 64), "lex")  # its generators stand for the scalars in the coefficients
Coefficient = Any  # a fraction or a `Ratio`


class Ratio:
    """A rational function in lowest terms that is no constant. It mixes with fractions, which are quicker."""

    def __init__(self, top: Any, bottom: Any) -> None:
        self.top, self.bottom = top, bottom

    def __add__(self, other: Coefficient) -> Coefficient:
        top, bottom = _parts(other)
        return _ratio(self.top * bottom + top * self.bottom, self.bottom * bottom)

    def __mul__(self, other: Coefficient) -> Coefficient:
        return _ratio(self.top * _parts(other)[0], self.bottom * _parts(other)[1])

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, n: int) -> Coefficient:
        return _ratio(self.top**n, self.bottom**n) if n >= 0 else _ratio(self.bottom**-n, self.top**-n)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ratio) and _parts(self) == _parts(other)


def _ratio(top: Any, bottom: Any) -> Coefficient:
    common = top.gcd(bottom) * bottom.leading_coefficient()
    top, bottom = top / common, bottom / common
    return top.leading_coefficient() if top.is_constant() and bottom.is_constant() else Ratio(top, bottom)


def _parts(value: Coefficient) -> tuple[Any, Any]:
    return (value.top, value.bottom) if isinstance(value, Ratio) else (value, 1)


@dataclass(eq=False)
class Letter:
    """A matrix that is not taken apart. If it is an inverse, `inside` is what it inverts."""

    term: Term
    shape: tuple[Term, Term]
    inside: "Polynomial | None" = None


Word = tuple[Letter, ...]  # a product; the empty one is an identity matrix
Words = dict[Word, Coefficient]


def collected(pairs: Iterable[tuple[Any, Coefficient]]) -> dict[Any, Coefficient]:
    """The sum of these multiples of words."""
    found: dict[Any, Coefficient] = {}
    for word, times in pairs:
        found[word] = found[word] + times if word in found else times
    if len(found) > MAX_WORDS:
        raise Unproved(f"a product of matrices has more than {MAX_WORDS:,} terms")
    return {word: times for word, times in found.items() if times != 0}


def added(
    first: dict[Any, Coefficient], second: dict[Any, Coefficient], times: Coefficient
) -> dict[Any, Any]:
    return collected([*first.items(), *((word, c * times) for word, c in second.items())])


class Polynomial(NamedTuple):
    """A sum of multiples of words of one shape."""

    words: Words
    shape: tuple[Term, Term]

    @classmethod
    def of(cls, word: Word, shape: tuple[Term, Term] | None = None, times: Coefficient = 1) -> "Polynomial":
        return cls(added({}, {word: fmpq(1)}, times), shape or (word[0].shape[0], word[-1].shape[1]))

    def __hash__(self) -> int:
        return hash(frozenset(self.words))

    def plus(self, other: "Polynomial", times: Coefficient = 1) -> "Polynomial":
        if self.shape != other.shape:
            raise Unproved("matrices of different shapes are added")
        return Polynomial(added(self.words, other.words, times), self.shape)


def spelling(word: Word) -> tuple[int, list[str]]:
    """An order of words that no run changes."""
    return len(word), [str(letter.term) for letter in word]


def factored(parts: dict[tuple[Word, Word], Coefficient]) -> tuple[Words, Words] | None:
    """If a sum of multiples of pairs (u, v) is a product of two sums: those, the second with fractions."""
    (first, second), pivot = next(iter(parts.items()))
    left = {u: c for (u, v), c in parts.items() if v == second}
    right = {v: c * pivot**-1 for (u, v), c in parts.items() if u == first}
    is_product = parts == {(u, v): a * b for u, a in left.items() for v, b in right.items()}
    return (left, right) if is_product and not any(isinstance(c, Ratio) for c in right.values()) else None
