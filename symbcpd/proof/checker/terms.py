"""The checker's own expressions. Building one never simplifies it: x/x stays x/x.

The one exception is arithmetic on plain fractions, without which 1/2 would be no number. A term is a `head`
with `args`:

    Number, Symbol                         leaves, with a `number` or a `name`
    pi, EulerGamma, oo, -oo, True, False   constants
    Add, Mul, Pow, exp, besseli, ...       a - b is Add(a, Mul(-1, b)), and a/b is Mul(a, Pow(b, -1))
    ==, !=, <, <=, >, >=, And, Or, Not, integer
    Piecewise(value, condition, value, condition, ...)
    hyper(p, *upper, *lower, z)            with p upper parameters
    List, Index(array, *indices), MatMul(a, b), Transpose(a)

The `BINDERS` have the arguments (body, variable, *rest), and bind the variable in the body alone:

    Integral, Sum, Product(body, x, lo, hi)    Integral(body, x, region)
    Limit(body, x, point, side)                from above (1), below (-1) or both sides (0)
    Derivative(body, x, point)                 so Derivative(f, x) is read as Derivative(f, x, x)
"""

import itertools
import math
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from flint import fmpq, fmpz

from symbcpd.errors import LimitError

MAX_DIGITS = 20_000
MAX_BITS = math.ceil(MAX_DIGITS * math.log2(10))
RANGED = ("Integral", "Sum", "Product")
BINDERS = (*RANGED, "Limit", "Derivative")
OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
CONNECTIVES = ("And", "Or", "Not")
Operand: TypeAlias = "Term | int | fmpz | fmpq"


class Term:
    """An immutable tree. `symbols` are its free variables, and `heads` all the heads in it."""

    __slots__ = ("_hash", "args", "head", "heads", "name", "number", "symbols")

    def __init__(self, head: str, *args: Operand, name: str = "", number: Any = None) -> None:
        self.head, self.args, self.name, self.number = head, tuple(map(as_term, args)), name, number
        if number is None:  # the same in every run, so that it can put terms in order
            self._hash = hash((zlib.crc32(f"{head} {name}".encode(errors="replace")), self.args))
        else:
            self._hash = hash(int(number.p) if number.q == 1 else (int(number.p), int(number.q)))
        self.heads: frozenset[str] = frozenset([head]).union(*(part.heads for part in self.args))
        scopes = [part.symbols for part in self.args]
        if head in BINDERS:
            scopes[:2] = [scopes[0] - scopes[1]]
        self.symbols: frozenset[Term] = frozenset([self]) if name else frozenset().union(*scopes)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        """Whether the two are spelled alike. A number also equals its Python integer."""
        if not isinstance(other, Term):
            return isinstance(other, int) and self.number == other
        return self is other or (self._hash == other._hash and self._parts() == other._parts())

    def _parts(self) -> tuple[Any, ...]:
        return self.head, self.args, self.name, self.number

    def __reduce__(self) -> tuple[Any, ...]:
        if self.name or self.is_number:
            return (symbol, (self.name,)) if self.name else (as_term, (self.number,))
        return Term, (self.head, *self.args)

    def __repr__(self) -> str:
        from symbcpd.proof.checker.writing import text

        return text(self)

    @property
    def is_number(self) -> bool:
        return self.number is not None

    @property
    def is_whole(self) -> bool:
        """Whether it is spelled as an integer."""
        return self.number is not None and self.number.q == 1

    @property
    def is_relation(self) -> bool:
        return self.head in OPPOSITE

    @property
    def is_condition(self) -> bool:
        return self.is_relation or self.head in (*CONNECTIVES, "integer", "True", "False")

    def has(self, *heads: str) -> bool:
        return not self.heads.isdisjoint(heads)

    def walk(self) -> Iterator["Term"]:
        """Itself and all its parts, parents first."""
        yield self
        for part in self.args:
            yield from part.walk()

    def __add__(self, other: Operand) -> "Term":
        return build("Add", self, other)

    def __radd__(self, other: Operand) -> "Term":
        return build("Add", other, self)

    def __mul__(self, other: Operand) -> "Term":
        return build("Mul", self, other)

    def __rmul__(self, other: Operand) -> "Term":
        return build("Mul", other, self)

    def __pow__(self, other: Operand) -> "Term":
        return build("Pow", self, other)

    def __neg__(self) -> "Term":
        return build("Mul", -1, self)

    def __sub__(self, other: Operand) -> "Term":
        return self + -as_term(other)

    def __rsub__(self, other: Operand) -> "Term":
        return other + -self

    def __truediv__(self, other: Operand) -> "Term":
        return self * as_term(other) ** -1

    def __rtruediv__(self, other: Operand) -> "Term":
        return other * self**-1


def as_term(value: Operand) -> Term:
    return value if isinstance(value, Term) else Term("Number", number=fmpq(value))


def symbol(name: str) -> Term:
    return Term("Symbol", name=name)


PI, OO, MINUS_OO, TRUE, FALSE = map(Term, ("pi", "oo", "-oo", "True", "False"))
INFINITIES = (OO, MINUS_OO)


class Unproved(Exception):
    """A step that does not go through. `condition`, if any, is what could not be shown."""

    def __init__(self, reason: str, condition: Term | None = None) -> None:
        super().__init__(reason)
        self.condition = condition

    @classmethod
    def for_want_of(cls, condition: Term) -> "Unproved":
        """The failure of a step that needs this condition."""
        return cls("it cannot show that", condition)

    def __str__(self) -> str:
        from symbcpd.proof.checker.arithmetic import tidy

        return self.args[0] + (f" {tidy(self.condition)}" if self.condition is not None else "")


def build(head: str, *operands: Operand) -> Term:
    """`head(*operands)`, with nothing evaluated but arithmetic on plain fractions, and -oo.

    >>> x = symbol("x")
    >>> x / x + build("Add", 1, 2)
    x/x + 3
    """
    args = tuple(map(as_term, operands))
    if head in ("Add", "Mul") and len(args) == 1:
        return args[0]
    if head == "Mul" and len(args) == 2 and args[0] == -1 and args[1] in INFINITIES:
        return MINUS_OO if args[1] == OO else OO
    if head in ("Add", "Mul", "Pow") and all(part.is_number for part in args):
        numbers = [part.number for part in args]
        if head != "Pow":
            found = sum(numbers, fmpq(0)) if head == "Add" else math.prod(numbers, start=fmpq(1))
            check_size(found.height_bits())
            return as_term(found)
        base, exponent = numbers
        if base != 0 and exponent.q == 1:
            check_size((base.height_bits() - 1) * abs(exponent.p))
            return as_term(base ** int(exponent.p % 2 if abs(base) == 1 else exponent.p))
    return Term(head, *args)


def check_size(bits: int) -> None:
    if bits > MAX_BITS:
        raise LimitError(
            f"it makes an exact number of more than {MAX_DIGITS:,} digits, which is the limit. "
            "Use a smaller number or power."
        )


def relation(value: Operand, mark: str, other: Operand = 0) -> Term:
    """The comparison `value mark other`."""
    return Term(mark, value, other)


def negation(condition: Term) -> Term:
    if condition.is_relation:
        return Term(OPPOSITE[condition.head], *condition.args)
    return Term("Not", condition)


def replaced(term: Term, values: Mapping[Term, Operand]) -> Term:
    """`term` with values for its free symbols. It refuses a value that a binder would capture."""
    used = {name: as_term(values[name]) for name in term.symbols if name in values}
    if not used or term.name:
        return used.get(term, term)
    if term.head not in BINDERS:
        return build(term.head, *(replaced(part, used) for part in term.args))
    body, variable, *rest = term.args
    inner = {name: value for name, value in used.items() if name != variable and name in body.symbols}
    if any(variable in value.symbols for value in inner.values()):
        raise Unproved(f"the variable {variable} is already in use")
    return Term(term.head, replaced(body, inner), variable, *(replaced(part, used) for part in rest))


def fresh(name: str, taken: Collection[Term]) -> Term:
    """A symbol of this name, numbered if need be, that is not taken."""
    names = itertools.chain([name], (f"{name}{number}" for number in itertools.count(1)))
    return next(found for found in map(symbol, names) if found not in taken)


def unshadowed(term: Term, taken: frozenset[Term]) -> Term:
    """`term` with bound variables renamed, so that none has the name of another in scope."""
    if not term.has(*BINDERS):
        return term
    if term.head not in BINDERS:
        return Term(term.head, *(unshadowed(part, taken) for part in term.args))
    body, variable, *rest = term.args
    name = fresh(variable.name, taken.union(term.walk())) if variable in taken else variable
    body = replaced(unshadowed(body, taken | {variable, name}), {variable: name})
    return Term(term.head, body, name, *(unshadowed(part, taken | {name}) for part in rest))


def sqrt(value: Operand) -> Term:
    return Term("Pow", value, fmpq(1, 2))


def joined(head: str, conditions: Iterable[Term]) -> Term:
    """The And, or the Or, of any number of conditions."""
    parts = tuple(conditions)
    return Term(head, *parts) if parts[1:] else parts[0] if parts else TRUE if head == "And" else FALSE
