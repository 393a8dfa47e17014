"""The options and the result of a divergence, and the loop that raises precision until the digits hold."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import mpmath
import sympy as sp
from flint import arb, ctx

from symbcpd.caching import cached_property
from symbcpd.errors import Error, LimitError, ModelError
from symbcpd.quadrature.arithmetics import mpmath_context
from symbcpd.quadrature.errors import Deadline, TimeLimitError
from symbcpd.quadrature.formulas import bits_for
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp, to_mpf
from symbcpd.symbolic.constants import vanishes
from symbcpd.symbolic.writing import write

if TYPE_CHECKING:
    from symbcpd.proof import ProofRecord

MAX_DIGITS = 10_000
DEFAULT_SECONDS = 60.0
METHODS = ("arb", "mpmath")
_MAX_ATTEMPTS = 6

Guarantee = Literal["exact", "enclosed", "estimated", "bounded"]


class Closed(NamedTuple):
    """A closed form and its proof; either may be missing."""

    expr: sp.Expr | None = None
    proof: "ProofRecord | None" = None


@dataclass(frozen=True)
class Divergence:
    """A divergence, an entropy or a mutual information. `float(result)` is its value."""

    value: Any
    """An mpmath number, right to `digits` significant digits; None with symbols, or if no digit is known."""
    digits: int
    """How many significant digits hold."""
    method: str
    """How it was found, such as "closed form" or "quadrature"."""
    guarantee: Guarantee
    """One of "exact" (a formula, 0 or inf), "enclosed" (proved to lie between `lower` and `upper`), "bounded"
    (the same, with fewer `digits` than were asked for) and "estimated" (the digits are not proved)."""
    closed: Callable[[], Closed] = field(default=Closed, repr=False, compare=False)
    lower: Any = None
    """A proved lower bound, or None."""
    upper: Any = None
    """A proved upper bound, or None."""
    reason: str = ""
    """Why the value is 0 or inf, or why digits are missing."""
    conditions: tuple[sp.Basic, ...] = ()
    """What must be true of any symbols for `expr`, or without one `leading`, to hold."""
    over: str = ""
    """For the largest of several divergences, the values of the continuous parents that were tried."""
    unit: str = "nats"
    """Either "nats" or "bits"; empty for Hellinger's distance and the total variation, which have none."""
    error: Any = None
    """How far off a sampled `value` may be; None for any other."""
    # These two and `closed` derive `proof`, `leading` and `expr` on first use.
    proving: Callable[[], Closed] | None = field(default=None, repr=False, compare=False)
    first_order: Callable[[], sp.Expr | None] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def leading(self) -> sp.Expr | None:
        """A UCPD's first-order term as its bumps narrow. With numbers, None unless it matches ten digits."""
        return self.first_order() if self.first_order else None

    @cached_property
    def _closed(self) -> Closed:
        return self.closed()

    @property
    def expr(self) -> sp.Expr | None:
        """The closed form, if one is found. Where the value did not need it, it is derived on first use."""
        return self._closed.expr

    @property
    def proof(self) -> "ProofRecord | None":
        """The checked steps to `expr`, where it came from an integral or a series."""
        return (self.proving() if self.proving else self._closed).proof

    def within(self, least: sp.Expr, most: sp.Expr) -> "Divergence":
        """The same, for a value that is known to lie in this range."""
        if self.lower is None and self.value is None:  # an estimate with no digit
            return replace(
                self,
                guarantee="bounded",
                lower=mpmath.mpf(0),
                upper=mpmath.mpf(float(most) * (1 + 1e-15 * (not most.is_Integer))),
            )
        if self.lower is None:
            return self
        lower, upper = max(self.lower, mpmath.mpf(float(least))), self.upper
        upper = min(upper, mpmath.mpf(float(most))) if most.is_Integer else upper
        value = None if self.value is None else min(max(self.value, lower), upper)
        return replace(self, value=value, lower=lower, upper=upper)

    def in_bits(self, digits: int) -> "Divergence":
        """This result in nats, divided by log 2, with at most so many digits."""

        def converted(nats: Any, end: Callable[[arb], arb] = arb.mid) -> Any:
            if nats is None or nats == 0 or mpmath.isinf(nats):
                return nats
            with precision(bits_for(self.digits) + 64):
                return to_mpf(end(arb(nats) / arb.const_log2()))

        def closed() -> Closed:
            expr, proof = self._closed
            return Closed(None if expr is None else _divided(expr, sp.log(2)), proof)

        lower, upper = converted(self.lower, arb.lower), converted(self.upper, arb.upper)
        found = replace(
            self, value=converted(self.value), lower=lower, upper=upper, closed=closed, unit="bits"
        )
        found = replace(found, error=converted(self.error))
        if self.digits < digits:
            return found
        is_enclosed = self.guarantee == "bounded"
        return replace(found, digits=digits, guarantee="enclosed" if is_enclosed else self.guarantee)

    def __getstate__(self) -> dict[str, Any]:
        """For pickling, all that is lazy is derived now, since the functions cannot be pickled."""
        derived = {"_closed": self._closed, "leading": self.leading}
        return vars(self) | derived | {"closed": Closed, "first_order": None}

    def __float__(self) -> float:
        if self.value is None:
            raise Error(f"the result is {self.text}, which is not a number. Use its other fields.")
        return float(self.value)

    @property
    def text(self) -> str:
        """The value to its digits; or failing that the formula, or the bounds."""
        if self.value is not None:
            return decimal_text(self.value, self.digits)
        if self.expr is not None:
            return write(self.expr)
        if self.lower is None:
            return f"to first order {self.leading}" if self.leading is not None else "not known"
        return f"between {bound_text(self.lower, 6, up=False)} and {bound_text(self.upper, 6, up=True)}"

    def fields(self) -> dict[str, Any]:
        """Its fields for JSON. Numbers are strings, since floats would lose their digits and their range."""
        places = max(self.digits, 4) + 2
        return {
            "value": None if self.value is None else self.text,
            "digits": self.digits,
            "expr": None if self.expr is None else write(self.expr),
            "conditions": list(map(write, self.conditions)),
            "leading": None if self.leading is None else write(self.leading),
            "lower": None if self.lower is None else bound_text(self.lower, places, up=False),
            "upper": None if self.upper is None else bound_text(self.upper, places, up=True),
            **({} if self.error is None else {"error": bound_text(self.error, 2, up=True)}),
            "unit": self.unit,
            "method": self.method,
            "guarantee": self.guarantee,
            "reason": self.reason,
        }

    def __str__(self) -> str:
        where = f" for {', '.join(map(write, self.conditions))}" if self.conditions else ""
        over = f"; the largest at {self.over}" if self.over else ""
        unit = " bits" if self.unit == "bits" else ""
        return f"{self.text}{unit}{where} ({self.guarantee}; {self.reason or self.method}{over})"

    def __repr__(self) -> str:
        return f"<Divergence {self}>"


def _divided(expr: sp.Expr, divisor: sp.Expr) -> sp.Expr:
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((_divided(value, divisor), condition) for value, condition in expr.args))
    return expr if expr in (sp.oo, -sp.oo) else expr / divisor


def decimal_text(value: Any, digits: int) -> str:
    """`value` with exactly so many significant digits."""
    if value == 0:
        return "0"
    if mpmath.isinf(value):
        return "inf" if value > 0 else "-inf"
    text = mpmath.libmp.to_str(value._mpf_, digits, strip_zeros=False, min_fixed=-5)
    return text.replace(".e", "e").rstrip(".")


def bound_text(value: Any, digits: int, *, up: bool) -> str:
    """A bound as a decimal that is still a bound: it is moved outward by more than rounding moves it back."""
    if value in (0, 1) or mpmath.isinf(value):
        return decimal_text(value, digits)
    with precision(bits_for(digits) + 32):
        ball = arb(value)
        shift = abs(ball) * arb(10) ** (1 - digits) * 0.6
        return decimal_text(to_mpf(ball + shift if up else ball - shift), digits)


class PrecisionRequest(NamedTuple):
    """How a value is to be computed: its digits, whether they must be proved, the arithmetic, the time."""

    digits: int
    certify: bool
    in_mpmath: bool
    deadline: Deadline

    @classmethod
    def of(
        cls, digits: Any = 30, certify: Any = False, method: Any = "arb", seconds: Any = DEFAULT_SECONDS
    ) -> "PrecisionRequest":
        """A user's options, checked."""
        if isinstance(digits, bool) or not isinstance(digits, numbers.Integral) or digits < 1:
            raise Error(f"`digits` is {digits!r:.40}. Give a whole number from 1 to {MAX_DIGITS:,}.")
        if int(digits) > MAX_DIGITS:
            raise LimitError(f"`digits` is past the limit of {MAX_DIGITS:,}. Ask for fewer.")
        if not isinstance(method, str) or method not in METHODS:
            raise Error(f'the method {method!r:.40} is unknown. Use "arb" or "mpmath".')
        if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not float(seconds) > 0:
            raise Error(f"`seconds` is {seconds!r:.40}. Give a positive number.")
        return cls(int(digits), bool(certify), method == "mpmath", Deadline.after(float(seconds)))


class TrialValue(NamedTuple):
    """The outcome of one attempt: a ball that holds the value if `proved`, and else estimates its error."""

    ball: arb
    method: str
    proved: bool = True
    in_mpmath: Any = None  # the same value from mpmath's arithmetic
    limit: str = ""  # why more bits would not narrow it

    def plus(self, known: arb) -> "TrialValue":
        return added([TrialValue(known, ""), self])

    def negated(self) -> "TrialValue":
        return self._replace(ball=-self.ball, in_mpmath=None if self.in_mpmath is None else -self.in_mpmath)

    def mapped(self, function: Callable[[arb], arb]) -> "TrialValue":
        if self.in_mpmath is None:
            return self._replace(ball=function(self.ball))
        in_mpmath = mpmath_context(ctx.prec).mpf(to_mpf(function(arb(self.in_mpmath))))
        return self._replace(ball=function(self.ball), in_mpmath=in_mpmath)

    @property
    def digits(self) -> int:
        """How many significant digits the ball fixes."""
        if not self.ball.is_finite() or self.ball.contains(0):
            return 0
        if self.limit and not self.proved and self.ball.rad() > 0:  # its error is under half the last digit
            return max(
                0, math.floor(float((abs(self.ball.mid()) / self.ball.rad() / 2).log()) / math.log(10))
            )
        return min(MAX_DIGITS + 9, max(0, math.floor((self.ball.rel_accuracy_bits() - 2) * math.log10(2))))


Attempt = Callable[[int], TrialValue]  # to about so many bits of relative accuracy, at flint's precision


def added(estimates: Iterable[TrialValue]) -> TrialValue:
    """The sum of several parts, with the last one's `method`."""
    parts = list(estimates)
    in_mpmath = None
    if any(part.in_mpmath is not None for part in parts):
        values = (part.ball if part.in_mpmath is None else arb(part.in_mpmath) for part in parts)
        in_mpmath = mpmath_context(ctx.prec).mpf(to_mpf(sum(values, arb(0))))
    limit = max(part.limit for part in parts)
    ball = sum((part.ball for part in parts), arb(0))
    return TrialValue(ball, parts[-1].method, all(part.proved for part in parts), in_mpmath, limit)


def exactly(
    expr: sp.Expr, request: PrecisionRequest, reason: str = "", proof: "ProofRecord | None" = None
) -> Divergence:
    """The result for a closed form, which may hold symbols or be 0 or infinite."""
    closed = partial(Closed, expr, proof)
    if expr.free_symbols:
        return Divergence(None, 0, "closed form", "exact", closed, reason=reason)
    if expr in (0, sp.oo, -sp.oo):
        value = mpmath.mpf(float(expr))
        return Divergence(value, request.digits, "closed form", "exact", closed, value, value, reason)
    if vanishes(expr):
        return exactly(sp.S.Zero, request, "its terms cancel", proof)
    found = refine(lambda bits: TrialValue(sharp(expr, MAX_BITS), "closed form"), request, attempts=1)
    return replace(found, guarantee="exact", closed=closed, reason=reason)


def refine(attempt: Attempt, request: PrecisionRequest, attempts: int = _MAX_ATTEMPTS) -> Divergence:
    """The result of `attempt`, at more and more bits until all the digits hold.

    A request for many digits is first run for fewer, at little cost, so that there are some to report if time
    runs out.
    """
    best = TrialValue(arb.nan(), "")
    stages = [digits for digits in (30, request.digits // 5) if digits >= 30 and digits * 5 <= request.digits]
    try:
        for digits in (*stages, request.digits):
            bits = bits_for(digits)
            for left in reversed(range(attempts)):
                with precision(bits + 32):
                    found = attempt(bits)
                best = found if found.digits >= best.digits else best
                if found.limit:
                    return _result(best, request)
                may_retry = digits == request.digits and left > 0
                if found.digits > digits and not (may_retry and _is_near_a_tie(found, digits)):
                    break
                bits += bits_for(max(digits - found.digits, 0) + 6) if found.digits else bits
            else:
                raise LimitError(
                    f"{_shortfall(best, request)} Ask for fewer digits, or simplify the formulas."
                )
    except TimeLimitError as error:
        if best.digits <= request.digits:
            fix = "Ask for fewer digits, or raise `seconds`"
            raise TimeLimitError(f"{error} {_shortfall(best, request)} {fix}.") from None
    return _result(best, request)


def sum_of(
    parts: Sequence[tuple[sp.Expr, Callable[[PrecisionRequest], Divergence]]], request: PrecisionRequest
) -> Divergence:
    """A sum of results with positive weights, each to as many digits as the sum needs. inf outweighs -inf."""

    @cache
    def results(bits: int) -> list[tuple[sp.Expr, Divergence]]:
        finer = request._replace(digits=min(math.floor(bits * math.log10(2)), MAX_DIGITS + 8))
        return [(weight, part(finer)) for weight, part in parts]

    def attempt(bits: int) -> TrialValue:
        return added(_as_trial(each).mapped(sharp(weight).__mul__) for weight, each in results(bits))

    first = results(bits_for(request.digits))
    if endless := [each for _, each in first if each.value is not None and mpmath.isinf(each.value)]:
        return max(endless, key=lambda each: each.value)
    if all(each.guarantee == "exact" and each.expr is not None for _, each in first):
        conditions = tuple(dict.fromkeys(condition for _, each in first for condition in each.conditions))
        total = sp.Add(*(weight * each.expr for weight, each in first))
        return replace(exactly(total, request), conditions=conditions)
    if any(
        weight.free_symbols or (each.value is None and each.guarantee == "exact") for weight, each in first
    ):
        raise ModelError("no closed form was found, so every parameter needs a number. Give one for each.")
    return refine(attempt, request)


def _as_trial(found: Divergence) -> TrialValue:
    limit = found.reason if found.guarantee != "exact" else ""
    if found.lower is not None and (found.guarantee != "estimated" or found.value is None):
        return TrialValue(arb(found.lower).union(arb(found.upper)), found.method, limit=limit)
    ball = arb.nan() if found.value is None else arb(found.value) * arb(1, arb(10) ** -found.digits / 2)
    ball = ball if found.error is None else arb(found.value) + arb(0, found.error)
    return TrialValue(ball, found.method, proved=False, limit=limit)


def _is_near_a_tie(found: TrialValue, digits: int) -> bool:
    """Whether the ball's ends round to different decimals, with at most 12 digits to spare.

    With more to spare, the value may lie exactly on the tie, so more bits would not help.
    """
    low, high = ends(found.ball, digits)
    return found.digits <= digits + 12 and decimal_text(low, digits) != decimal_text(high, digits)


def ends(ball: arb, digits: int) -> tuple[Any, Any]:
    with precision(bits_for(digits) + 64):
        return to_mpf(ball.lower()), to_mpf(ball.upper())


def _shortfall(best: TrialValue, request: PrecisionRequest) -> str:
    """The sentence that says how far a failed computation got."""
    reached = f"{best.digits:,} of the {request.digits:,} digits were reached"
    if best.digits:
        return f"{reached}: {decimal_text(to_mpf(best.ball), min(best.digits, 30))}."
    if best.ball.is_finite() and best.proved:
        return f"{reached}: its size is under {bound_text(to_mpf(best.ball.abs_upper()), 2, up=True)}."
    return f"{reached}."


def _result(found: TrialValue, request: PrecisionRequest) -> Divergence:
    digits = min(found.digits, request.digits)
    while found.proved and 0 < digits < request.digits and _is_near_a_tie(found, digits):
        digits -= 1
    value = to_mpf(found.ball) if digits else None
    if found.in_mpmath is not None and digits:
        with precision(bits_for(digits) + 32):
            if not abs(arb(found.in_mpmath) / found.ball - 1) < arb(10) ** -digits / 4:
                wrong = "mpmath's sum and Arb's disagree in the digits asked for"
                raise LimitError(f"{wrong}. Use the default method.")
        value = mpmath.mp.make_mpf(found.in_mpmath._mpf_)
    lower, upper = ends(found.ball, digits) if found.proved else (None, None)
    if lower is not None and upper is not None and value is not None:
        lower, upper = min(lower, value), max(upper, value)
    method = found.method + (" in mpmath" if found.in_mpmath is not None else "")
    is_short = digits < request.digits
    guarantee: Guarantee = ("bounded" if is_short else "enclosed") if found.proved else "estimated"
    reason = found.limit if is_short else ""
    error = to_mpf(found.ball.rad()) if found.limit and digits and not found.proved else None
    return Divergence(value, digits, method, guarantee, Closed, lower, upper, reason, error=error)
