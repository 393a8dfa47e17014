"""What an expression means: where it is defined and real, and its value in a few basic functions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce

import sympy as sp
from sympy import Basic

from symbcpd.errors import Error
from symbcpd.proof import expressions as terms
from symbcpd.proof.checker.facts import ALLOWED, Facts, ball
from symbcpd.proof.expressions import RANGED, IsInteger, Unproved, literal, negation, relation, replaced
from symbcpd.symbolic.balls import precision
from symbcpd.symbolic.constants import OpaqueConstant
from symbcpd.symbolic.numbers import build

INFINITIES = (sp.oo, -sp.oo)
_CONSTANTS = (sp.pi, sp.E, sp.EulerGamma, sp.Catalan)
_TOTAL = (sp.Add, sp.Mul, sp.exp, sp.erf, sp.atan, sp.sin, sp.cos)
_MAX_FALLING, _MAX_COUNTED = 50, 10_000
_FLOOR_BITS = (128, 2048)
_MAX_LOG_BITS = 10_000  # SymPy tests the number for being prime, and cannot be interrupted

# Every other function, in terms of these. Of several readings, the first that is defined is taken.
_DEFINITIONS = {
    sp.Abs: ("Piecewise((u, u >= 0))", "Piecewise((-u, u <= 0))", "sqrt(u^2)"),
    sp.sign: ("Piecewise((0, u == 0))", "u/Abs(u)"),
    sp.Max: ("(u + v + Abs(u - v))/2",),
    sp.Min: ("(u + v - Abs(u - v))/2",),
    sp.ceiling: ("-floor(-u)",),
    sp.erfc: ("1 - erf(u)",),
    sp.factorial: ("gamma(u + 1)",),
    sp.loggamma: ("log(gamma(u))",),
    sp.beta: ("gamma(u)*gamma(v)/gamma(u + v)",),
    sp.binomial: (
        "Piecewise((0, integer(u) and integer(v) and u >= 0 and (v < 0 or v > u)))",
        "gamma(u + 1)/(gamma(v + 1)*gamma(u - v + 1))",
    ),
    sp.sinh: ("(exp(u) - exp(-u))/2",),
    sp.cosh: ("(exp(u) + exp(-u))/2",),
    sp.tanh: ("sinh(u)/cosh(u)",),
    sp.coth: ("cosh(u)/sinh(u)",),
    sp.sech: ("1/cosh(u)",),
    sp.csch: ("1/sinh(u)",),
    sp.asinh: ("log(u + sqrt(u^2 + 1))",),
    sp.acosh: ("Piecewise((log(u + sqrt(u^2 - 1)), u >= 1))",),
    sp.atanh: ("log((1 + u)/(1 - u))/2",),
    sp.tan: ("sin(u)/cos(u)",),
    sp.cot: ("cos(u)/sin(u)",),
    sp.sec: ("1/cos(u)",),
    sp.csc: ("1/sin(u)",),
    sp.asin: ("atan(u/sqrt(1 - u^2))", "2*atan(u/(1 + sqrt(1 - u^2)))"),
    sp.acos: ("pi/2 - asin(u)",),
    sp.atan2: ("Piecewise((atan(u/v), v > 0))", "2*atan(u/(sqrt(u^2 + v^2) + v))"),
}
_ARGUMENTS = sp.symbols("u v")
_definition = cache(terms.read)


class ClaimEvaluator:
    """Evaluates from the leaves up, and keeps the conditions that it had to show on the way."""

    def __init__(self) -> None:
        self.conditions: list[Basic] = []

    def reduce(self, goal: Basic, facts: Facts) -> sp.Expr:
        """The value of an integral or a sum; only a proof can supply it."""
        raise Unproved("an integral or a sum stands where a closed form belongs")

    def require(self, condition: Basic, facts: Facts) -> None:
        """Show a condition on values that are already evaluated, and keep it."""
        if not holds(condition, facts):
            raise Unproved.for_want_of(condition)
        if condition.free_symbols:
            self.conditions.append(condition)

    def require_equal(self, left: sp.Expr, right: sp.Expr, facts: Facts) -> None:
        if not holds(relation(left, "==", right), facts):
            raise Unproved("two expressions that the step takes to be equal have different normal forms")

    def value(self, expr: Basic, facts: Facts) -> sp.Expr:
        """`expr` evaluated, once it is shown to be a real number wherever the facts hold."""
        is_opaque = isinstance(expr, OpaqueConstant | terms.Enclosed)
        if expr.is_Rational or expr in _CONSTANTS or expr in facts.names or is_opaque:
            return expr
        if isinstance(expr, RANGED):
            return self.reduce(expr, facts)
        if isinstance(expr, sp.Piecewise):
            return self.value(self.branch(expr, facts), facts)
        if not isinstance(expr, sp.Expr) or not expr.args:
            raise Unproved(f"{expr} stands where a real number in scope belongs")
        args = [self.value(part, facts) for part in expr.args]
        try:
            return self._applied(expr.func, args, facts)
        except Error as error:
            raise Unproved(str(error).rstrip(".")) from None

    def end(self, expr: Basic, facts: Facts) -> sp.Expr:
        """A value where an infinity is allowed: an end of a range, or a whole side of a comparison."""
        return expr if expr in INFINITIES else self.value(expr, facts)

    def evaluated(self, condition: Basic, facts: Facts) -> Basic:
        """A condition with the expressions in it evaluated."""
        if not condition.args:
            return condition
        if isinstance(condition, IsInteger):
            return IsInteger(self.value(condition.args[0], facts))
        step = self.end if condition.is_Relational else self.evaluated
        return literal(condition.func, *(step(part, facts) for part in condition.args))

    def branch(self, choice: sp.Piecewise, facts: Facts) -> sp.Expr:
        """The branch of a Piecewise that the facts select."""
        for value, written in (pair.args for pair in choice.args):
            condition = self.evaluated(written, facts)
            if holds(condition, facts):
                return value
            if not holds(negation(condition), facts):
                raise Unproved.for_want_of(next(undecided(condition, facts), condition))
        raise Unproved("no branch of a Piecewise applies")

    def _applied(self, function: sp.FunctionClass, args: list[sp.Expr], facts: Facts) -> sp.Expr:
        """A function of evaluated arguments, once they are shown to be in its domain."""
        last = args[-1]
        if function is sp.log and last.is_Rational and max(last.p, last.q).bit_length() > _MAX_LOG_BITS:
            raise Unproved("it takes the logarithm of a number with too many digits")
        if function in (sp.Max, sp.Min):
            return reduce(lambda u, v: self._defined_by(function, [u, v], facts), args)
        if function is sp.binomial and all(n.is_Integer and 0 <= n <= _MAX_COUNTED for n in args):
            return sp.Integer(math.comb(*args))
        if function is sp.binomial and last.is_Integer and 0 <= last <= _MAX_FALLING:
            return sp.Mul(*((args[0] - n) / (n + 1) for n in range(last)))
        if function in _DEFINITIONS:
            return self._defined_by(function, args, facts)
        if function is sp.floor:
            return _floor(last, facts)
        if function is sp.Pow:
            self._require_power(args[0], last, facts)
            if args[0] == 0:  # SymPy would make 0^(-a) infinite without asking the sign of a
                is_zero = holds(relation(last, ">"), facts)
                return sp.S.Zero if is_zero else sp.Pow(*args, evaluate=last.is_Rational)
        elif function is sp.log or (function is sp.polygamma and args[0].is_Integer and 0 <= args[0] <= 100):
            self.require(relation(last, ">"), facts)
        elif function is sp.gamma:
            if not last.is_Rational or last.is_Integer:
                self.require(relation(last, ">"), facts)
        elif function is sp.zeta and len(args) == 1:
            self.require(relation(last, ">", sp.S.One), facts)
        elif function not in _TOTAL:
            raise Unproved(f"the checker does not know {function.__name__} of these arguments")
        value = build(function, *args)
        return value if function in (sp.Add, sp.Mul) else terms.sealed(value)

    def _defined_by(self, function: sp.FunctionClass, args: list[sp.Expr], facts: Facts) -> sp.Expr:
        *earlier, last = readings(function, args)
        for reading in earlier:
            if (value := attempt(reading, facts)) is not None:
                return value
        return self.value(last, facts)

    def _require_power(self, base: sp.Expr, exponent: sp.Expr, facts: Facts) -> None:
        """Show that base^exponent is a real number."""
        if exponent.is_Integer and exponent >= 0:
            return
        is_whole = exponent.is_Integer or holds(IsInteger(exponent), facts)
        if not exponent.is_Integer and holds(relation(base, ">"), facts):
            needs = [relation(base, ">")]
        elif holds(relation(exponent, ">="), facts):
            needs = [relation(exponent, ">="), IsInteger(exponent) if is_whole else relation(base, ">=")]
        else:
            needs = [IsInteger(exponent), relation(base, "!=")] if is_whole else [relation(base, ">")]
        for condition in needs:
            self.require(condition, facts)


def readings(function: type, args: Sequence[Basic]) -> list[Basic]:
    """A call rewritten by each of its `_DEFINITIONS`."""
    if len(args) > len(_ARGUMENTS):
        return []
    values = dict(zip(_ARGUMENTS, args, strict=False))
    return [replaced(_definition(text), values) for text in _DEFINITIONS.get(function, ())]


def attempt(expr: Basic, facts: Facts) -> sp.Expr | None:
    """The value of a closed form, or None if it is not shown to be defined."""
    try:
        return ClaimEvaluator().value(expr, facts)
    except Unproved:
        return None


def _floor(value: sp.Expr, facts: Facts) -> sp.Expr:
    if holds(IsInteger(value), facts):
        return value
    if value.is_Rational:
        return sp.Integer(value.p // value.q)
    for bits in _FLOOR_BITS:
        with precision(bits):
            if (whole := ball(value, bits).floor().unique_fmpz()) is not None:
                return sp.Integer(int(whole))
    if (form := facts.form(value)).is_rational:
        return sp.Integer(int(form.number.floor()))
    raise Unproved("the checker knows floor only of integers, and of constants that are clear of them")


def signs_of_difference(left: sp.Expr, right: sp.Expr, facts: Facts) -> frozenset[int]:
    """The signs that left - right may take; either may be infinite."""
    if left in INFINITIES or right in INFINITIES:
        above, below = ((side == sp.oo) - (side == -sp.oo) for side in (left, right))
        return frozenset([(above > below) - (above < below)])
    return facts.signs(facts.subtract(facts.form(left), facts.form(right)))


def holds(condition: Basic, facts: Facts, wanted: bool = True) -> bool:
    """Whether an evaluated condition is shown to be true (or false, if that is wanted)."""
    if isinstance(condition, sp.Not):
        return holds(condition.args[0], facts, not wanted)
    if isinstance(condition, sp.And | sp.Or):
        join = all if isinstance(condition, sp.And) == wanted else any
        return join(holds(part, facts, wanted) for part in condition.args)
    if isinstance(condition, IsInteger):
        form = facts.form(condition.args[0])
        return facts.is_integer(form) if wanted else form.is_rational and form.number.q != 1
    if not condition.is_Relational:
        return condition is (sp.true if wanted else sp.false)
    signs, allowed = signs_of_difference(condition.lhs, condition.rhs, facts), ALLOWED[condition.rel_op]
    return signs <= allowed if wanted else not signs & allowed


def undecided(condition: Basic, facts: Facts) -> Iterator[Basic]:
    """The comparisons in an evaluated condition that are shown neither true nor false."""
    if isinstance(condition, sp.And | sp.Or | sp.Not):
        for part in condition.args:
            yield from undecided(part, facts)
    elif not holds(condition, facts) and not holds(condition, facts, False):
        yield condition


def assuming(facts: Facts, conditions: Iterable[Basic]) -> Facts:
    """`facts` and these conditions. What cannot be used, such as an Or, is left out, which is safe."""
    more = facts.copy()
    more.assumed += tuple(part for condition in conditions for part in _consequences(condition))
    more.integers |= {c.args[0] for c in more.assumed if isinstance(c, IsInteger) and c.args[0].is_Symbol}
    comparisons = [part for part in more.assumed if part.is_Relational]
    comparisons.sort(key=lambda part: len(list(sp.preorder_traversal(part))))
    for comparison in comparisons * (2 if len(comparisons) > 1 else 1):  # one may make sense of another
        left, right = (attempt(side, more) for side in comparison.args)
        if left is not None and right is not None:
            more.learn(more.subtract(more.form(left), more.form(right)), ALLOWED[comparison.rel_op])
    return more


def _consequences(condition: Basic) -> Iterator[Basic]:
    """The simple conditions that follow from this one, such as that its logs and quotients exist."""
    if isinstance(condition, sp.And):
        for part in condition.args:
            yield from _consequences(part)
        return
    if isinstance(condition, sp.Not):
        condition = negation(condition.args[0])
    if condition.is_Relational and not condition.has(sp.Piecewise):
        for part in sp.postorder_traversal(condition):
            if isinstance(part, sp.log):
                yield relation(part.args[0], ">")
            elif part.is_Pow and part.exp.is_Rational and not part.base.is_Rational:
                if part.exp.p < 0:
                    yield relation(part.base, "!=")
                if part.exp.q > 1:
                    yield relation(part.base, ">=")
    yield condition
