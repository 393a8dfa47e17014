"""The derivative of an evaluated term, by the chain rule."""

from functools import lru_cache

from symbcpd.proof.checker.functions import entry
from symbcpd.proof.checker.terms import Term, Unproved, as_term, build


@lru_cache(maxsize=4096)
def derivative(term: Term, x: Term) -> Term:
    """The derivative, with nothing cancelled. Wherever it is defined, `term` is continuously differentiable.

    >>> from symbcpd.proof.checker.reading import read
    >>> derivative(read("sqrt(x^2)"), read("x"))
    2*x**1/(2*sqrt(x**2))
    """
    if x not in term.symbols or term == x:
        return as_term(int(term == x))
    slopes = {at: derivative(part, x) for at, part in enumerate(term.args) if x in part.symbols}
    return build("Add", *(_partial(term, at) * slope for at, slope in slopes.items()))


def _partial(term: Term, at: int) -> Term:
    """The derivative in one argument."""
    if term.head in ("Add", "Mul"):
        return build("Mul", *term.args[:at], *term.args[at + 1 :]) if term.head == "Mul" else as_term(1)
    if term.head == "Pow":
        base, exponent = term.args
        return term * Term("log", base) if at else exponent * base ** (exponent - 1)
    function = entry(term.head, term.args)
    if function is None or function.parameters[at] not in function.derivatives:
        raise Unproved(f"the checker has no derivative of {term.head} in that argument")
    return function.at(function.derivatives[function.parameters[at]], term.args)
