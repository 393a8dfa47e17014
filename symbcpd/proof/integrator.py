"""Enclosures by the library's general integrator, which reaches further than the checker's but uses SymPy."""

from flint import arb

from symbcpd.errors import Error
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.steps import constant_range
from symbcpd.proof.checker.terms import Term, Unproved
from symbcpd.proof.search.searcher import enclosed
from symbcpd.quadrature.formulas import enclose_integral, enclose_sum
from symbcpd.symbolic.reader import parse

_SECONDS = 4.0


def enclosure(goal: Term, facts: Facts, digits: int) -> arb:
    """A ball around an integral or a sum without parameters; the checker's if the integrator has none."""
    quadrature = enclose_sum if goal.head == "Sum" else enclose_integral
    try:
        body, x, lo, hi = (parse(str(part)) for part in constant_range(goal, facts).args)
        return quadrature(body, x, lo, hi, digits, seconds=_SECONDS)
    except Error as error:
        try:
            return enclosed(goal, facts, digits)
        except Unproved:
            raise Unproved(f"quadrature gives no enclosure: {error}".rstrip(".")) from None
