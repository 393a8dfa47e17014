"""Like terms and like factors collected. This is only sound for a term that is known to be defined."""

from functools import lru_cache

from flint import fmpq

from symbcpd.proof.checker.terms import BINDERS, INFINITIES, Term, as_term, build

_ZERO, _ONE = as_term(0), as_term(1)
_INVERSES = {"exp": "log", "log": "exp"}
E = Term("exp", 1)


@lru_cache(maxsize=1 << 14)
def tidy(term: Term) -> Term:
    """A term that is defined, and has the same value, wherever `term` is defined.

    >>> from symbcpd.proof.checker.reading import read
    >>> tidy(read("2*(x + 1) - x^2/x"))
    x + 2
    """
    if not term.args or term.head in BINDERS:
        return term
    args = [tidy(part) for part in term.args]
    if term.head in ("Add", "Mul", "Pow") and not any(part in INFINITIES for part in args):
        return _power(*args) if term.head == "Pow" else (_sum if term.head == "Add" else _product)(*args)
    return _call(term.head, *args)


def parts_of(term: Term, head: str) -> tuple[Term, ...]:
    """The summands of a sum, the factors of a product or the like; or else the term alone."""
    return term.args if term.head == head else (term,)


def _call(head: str, *args: Term) -> Term:
    if (head, args) in (("exp", (_ZERO,)), ("log", (_ONE,))):
        return _ONE if head == "exp" else _ZERO
    return args[0].args[0] if args[0].head == _INVERSES.get(head) else Term(head, *args)


def _in_order(terms: list[Term]) -> list[Term]:
    return sorted(terms, key=lambda term: (bool(term.symbols), len(term.heads), term.name, hash(term)))


def _sum(*terms: Term) -> Term:
    multiples: dict[Term, fmpq] = {}
    for term in (part for each in terms for part in parts_of(each, "Add")):
        first, *rest = parts_of(term, "Mul")
        number, like = (first.number, build("Mul", *rest)) if first.is_number else (1, term)
        multiples[like] = multiples.get(like, fmpq(0)) + number
    constant = multiples.pop(_ONE, 0)
    found = [_scaled(multiples[like], like) for like in _in_order(list(multiples)) if multiples[like]]
    return build("Add", *found, *[constant] * bool(constant))


def _scaled(number: fmpq, term: Term) -> Term:
    return term if number == 1 else build("Mul", number, *parts_of(term, "Mul"))


def _product(*terms: Term) -> Term:
    number, exponents = _ONE, dict[Term, list[Term]]()
    for term in (part for each in terms for part in parts_of(each, "Mul")):
        if term.is_number:
            number *= term
        else:
            base, exponent = {"Pow": term.args, "exp": (E, *term.args)}.get(term.head, (term, _ONE))
            exponents.setdefault(base, []).append(exponent)
    found = [_power(base, _sum(*parts) if parts[1:] else parts[0]) for base, parts in exponents.items()]
    if number == 0 or not found:
        return number
    if any(part.is_number or part.head == "Mul" for part in found):
        return _product(number, *found)
    if len(found) == 1 and found[0].head == "Add" and number != 1:
        return _sum(*(_product(number, part) for part in found[0].args))
    return _scaled(number.number, build("Mul", *_in_order(found)))


def _power(base: Term, exponent: Term) -> Term:
    if exponent == 0 or base == 1:
        return _ONE
    if exponent == 1:
        return base
    if base.head == "exp":
        return _call("exp", exponent if base == E else _product(base.args[0], exponent))
    if exponent.is_whole and base.head == "Mul":
        return _product(*(_power(factor, exponent) for factor in base.args))
    if exponent.is_whole and base.head == "Pow":
        return _power(base.args[0], _product(base.args[1], exponent))
    return base**exponent
