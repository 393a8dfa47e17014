"""What the assumptions of a claim say about its arrays."""

from collections.abc import Iterable
from contextlib import suppress

from symbcpd.proof.checker.arrays.indices import ARRAY_HEADS, is_algebraic
from symbcpd.proof.checker.arrays.matrices import DEFINITE, MARKS, SEMIDEFINITE
from symbcpd.proof.checker.arrays.polynomials import Polynomial, Ratio, spelling
from symbcpd.proof.checker.arrays.series import SeriesExpansion
from symbcpd.proof.checker.arrays.shapes import SCALAR, ArrayStatement, filled, shape
from symbcpd.proof.checker.arrays.values import ArrayValues
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import ALLOWED, Facts
from symbcpd.proof.checker.meaning import assuming
from symbcpd.proof.checker.steps import Checker
from symbcpd.proof.checker.terms import RANGED, Term, Unproved, replaced

_INEQUALITIES = set(ALLOWED) - {"=="}
LEVELS = {"positive_definite": DEFINITE, "positive_semidefinite": SEMIDEFINITE}


def sides(equation: Term) -> list[Term]:
    """The two sides of an equation, in one shape."""
    if equation.head != "==":
        raise Unproved("the rule needs an equation")
    return [filled(side, *shape(equation)) if shape(side) == SCALAR else side for side in equation.args]


def definition(condition: Term) -> dict[Term, Term]:
    """A name with its value, if the condition sets an array to something that is free of it."""
    pair = sides(condition) if condition.head == "==" and shape(condition) != SCALAR else []
    for name, value in (pair, pair[::-1]) if pair else ():
        if name.head == "Array" and name.args[0].name and name.args[0] not in value.symbols:
            return {name.args[0]: value}
    return {}


class ArrayFacts(ArrayValues):
    """All that is known in a proof about arrays. `claim` is the statement's, with defined names put in."""

    def __init__(
        self, checker: Checker, statement: ArrayStatement, point: dict[Term, Term], kind: str
    ) -> None:
        scalars = {name for name in statement.names if statement.arrays.get(name, SCALAR) == SCALAR}
        plain = [condition for condition in statement.assumptions if not condition.has(*ARRAY_HEADS)]
        super().__init__(checker, assuming(Facts(scalars), plain), statement)
        self.claim, self.point, self.kind, self.series = statement.claim, point, kind, SeriesExpansion()
        rest = [condition for condition in statement.assumptions if condition not in plain]
        while found := next(filter(definition, rest), None):
            rest[rest.index(found)] = Term("defined", *(values := definition(found)).values())
            self.claim, *rest = (replaced(part, values) for part in (self.claim, *rest))
        is_equation = {part: part.head == "==" and all(map(is_algebraic, part.args)) for part in rest}
        self.elementwise += [c for c in rest if c.is_condition and shape(c) != SCALAR and not is_equation[c]]
        for part in sorted(rest, key=lambda part: (part.head == "defined", len(str(part)))):
            self.is_assuming = not any(c.has("Piecewise", *RANGED) for c in (part, *self.elementwise))
            with suppress(Unproved):  # to leave an assumption out is safe
                if part.head in LEVELS:
                    self._learn_definite(self.polynomial(*part.args), LEVELS[part.head])
                elif part.head == "defined":
                    self.polynomial(*part.args)
                elif shape(part) == SCALAR:
                    self.assume(part)
                elif is_equation[part]:
                    self._learn_equal(*map(self.polynomial, sides(part)))
            self.forget()
        self.is_assuming, self.given = False, self.facts.assumed

    def _learn_definite(self, matrix: Polynomial, level: int) -> None:
        self._learn_equal(self.transposed(matrix), matrix)
        matrix = self.reduced(matrix.words.items(), matrix.shape)
        for part in parts if (parts := self.row_parts(matrix))[1:] else ():
            self._learn_definite(self.block(part, matrix, part), level)
        for first, second in (parts, parts[::-1]) if len(parts) == 2 and level == DEFINITE else ():
            self._learn_definite(self.complement(matrix, first, second)[1], level)
        self.definite[matrix] = max(level, self.definite.get(matrix, level))
        self.know(self.determinant(matrix), MARKS[level])

    def _learn_equal(self, left: Polynomial, right: Polynomial) -> None:
        """Make each block of an equation, and its transpose, a rule that replaces its longest word."""
        zeros, identity = self._blocks(left.plus(right, -1)), Polynomial.of((), left.shape)
        products = [word for side in (left, right) for word in side.words if side.words == {word: 1}]
        for word in products if identity in (left, right) else ():
            if len(pair := self.square_factors(word)) == 2:  # a square matrix's inverse is one on both sides
                self.know(self.determinant(Polynomial.of(word)), ">")
                self.inverses |= {pair[0]: pair[1], pair[1]: pair[0]}
                zeros.append(self.product(*pair[::-1]).plus(identity, -1))
        for each in (m for zero in zeros for m in (zero, self.transposed(zero))):
            zero = self.reduced(each.words.items(), each.shape)
            word = max(zero.words, key=spelling, default=())
            if zero.shape == SCALAR:
                self.know(self.trace(zero), "==")
            elif word and not isinstance(zero.words[word], Ratio):
                self.rules[word] = Polynomial.of(word).plus(zero, -1 / zero.words[word])

    def _blocks(self, matrix: Polynomial) -> list[Polynomial]:
        above, beside = self.row_parts(matrix), self.row_parts(self.transposed(matrix))
        return [self.block(rows, matrix, columns) for rows in above for columns in beside]

    def require_same(self, left: Term, right: Term) -> None:
        gap = self.polynomial(left).plus(self.polynomial(right), -1)
        if any(self.series.nonzero_term(block.words) is not None for block in self._blocks(gap)):
            raise Unproved("the two matrices have different power series")

    def require_definite(self, matrix: Term, head: str = "positive_definite") -> None:
        if self.definiteness(matrix) < LEVELS[head]:
            raise Unproved.for_want_of(Term(head, matrix))
        self.checker.conditions.append(Term(head, matrix))

    def solve(self, zero: Term, names: Iterable[Term]) -> None:
        """Use an equation to replace, from now on, the longest of these invariants in which it is linear."""
        zero = self.normal(zero)
        for name in sorted({*names} & {*self.definitions}, key=lambda name: (-len(name.name), name.name)):
            if name not in (slope := self.normal(derivative(zero, name))).symbols and self.shows(slope, "!="):
                if name in (value := self.normal(name - zero / slope)).symbols:
                    continue
                self.facts = facts = self.facts.copy()
                facts.solved[name] = value
                for known in (c for c in facts.assumed if c.head in _INEQUALITIES and name in c.symbols):
                    facts.learn(facts.form(known.args[0] - known.args[1]), ALLOWED[known.head])
                return self.forget()
        raise Unproved("the identity gives no invariant a new value")
