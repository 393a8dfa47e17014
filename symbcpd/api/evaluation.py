"""`evaluate` and `normalise`: a proved closed form, or else enclosed digits."""

from dataclasses import dataclass, field, replace
from typing import Any

import sympy as sp

from symbcpd.api.arguments import checked
from symbcpd.api.display import Displayed
from symbcpd.api.proofs import Proof
from symbcpd.divergence import result as digits_of
from symbcpd.divergence.result import PrecisionRequest, TrialValue, bound_text, decimal_text
from symbcpd.errors import Error, FormulaError, LimitError
from symbcpd.progress import waiting
from symbcpd.proof import closed_forms, prover, texts
from symbcpd.proof.checker.proofs import REFUTED
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.statements import has_arrays, read_scalar
from symbcpd.proof.checker.terms import Unproved
from symbcpd.proof.clock import OutOfTime, within
from symbcpd.proof.prover import DEFAULT_SECONDS, ClaimError
from symbcpd.proof.search.hints import offering
from symbcpd.proof.statements.offers import hints_from
from symbcpd.proof.statements.stating import stated
from symbcpd.report.document import Block, Code, DisplayedFormula, Paragraph
from symbcpd.symbolic.writing import write

_SECONDS, _SECONDS_TO_EXPLAIN = 60.0, 4.0
_SPARE_DIGITS = 3


@checked
@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """What `evaluate` returns. `float(result)` is its value."""

    expr: sp.Expr | None = None
    """The closed form, if one is proved."""
    proof: Proof | None = None
    """The proof that the formula equals `expr`."""
    value: Any = None
    """An mpmath number that is right to `digits` significant digits; None with free symbols."""
    lower: Any = None
    """A proved lower bound, or None."""
    upper: Any = None
    """A proved upper bound, or None."""
    digits: int = 0
    """How many significant digits of `value` hold."""
    guarantee: str = "none"
    """It is "exact" with a closed form; else "enclosed", "bounded" (with too few digits) or "none"."""
    reason: str = ""
    """Why digits are missing, or why there is no result."""
    reading: str = field(default="", compare=False)
    """How a formula with LaTeX or distributions was read. Otherwise empty."""

    @property
    def text(self) -> str:
        """The value to its digits; or failing that the closed form, or the bounds."""
        if self.value is not None:
            return decimal_text(self.value, self.digits)
        if self.expr is not None:
            return write(self.expr)
        return "not known" if self.lower is None else "between {lower} and {upper}".format(**self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Numbers are strings, since floats would lose their digits."""
        places = max(self.digits, 4) + 2
        return {
            "expr": None if self.expr is None else write(self.expr),
            "value": None if self.value is None else self.text,
            "lower": None if self.lower is None else bound_text(self.lower, places, up=False),
            "upper": None if self.upper is None else bound_text(self.upper, places, up=True),
            **{name: getattr(self, name) for name in ("digits", "guarantee", "reason", "reading")},
            "proof": self.proof and self.proof.to_dict(),
        }

    def __float__(self) -> float:
        if self.value is None:
            raise Error(f"the result is {self.text:.200}, which is not a number. Use its other fields.")
        return float(self.value)

    def blocks(self) -> list[Block]:
        if self.proof is not None:
            number = [Paragraph(("Value: ", Code(self.text)))] if self.value is not None else []
            return [*number, *self.proof.blocks()]
        verdict = "Enclosed by quadrature: every digit holds. No closed form was proved."
        verdict = {"enclosed": verdict, "bounded": f"Bounded. {self.reason}"}.get(self.guarantee, self.reason)
        read_as = [Paragraph(("It is read as ", Code(self.reading)))] if self.reading else []
        return [Paragraph(("Value: ", Code(self.text))), Paragraph(verdict), *read_as]

    def __repr__(self) -> str:
        closed = f"{self.expr} = " if self.expr is not None and self.value is not None else ""
        return f"<{closed}{self.text} ({self.guarantee})>"


@checked
@dataclass(frozen=True, repr=False)
class Normaliser(Evaluation):
    """What `normalise` returns: an `Evaluation` of one over the integral or sum.

    Its `proof` shows that `coefficient` times the integral or sum is 1.
    """

    @property
    def coefficient(self) -> sp.Expr:
        """The closed form; or failing that a SymPy Float, all of whose digits hold."""
        return sp.Float(self.text, self.digits) if self.expr is None else self.expr

    def blocks(self) -> list[Block]:
        stated = DisplayedFormula(("coefficient", " = ", Code(self.text) if self.expr is None else self.expr))
        return [stated, *(self.proof.blocks() if self.proof else super().blocks()[1:])]

    def __repr__(self) -> str:
        return f"<coefficient {self.coefficient}>"


@checked
@waiting("Integrating")
def evaluate(
    expr: Any,
    assume: Any = (),
    digits: int = 30,
    *,
    substitute: Any = (),
    use: Any = (),
    seconds: float = _SECONDS,
) -> Evaluation:
    """A formula's closed form, with a proof; and without free symbols, its value to `digits` digits.

    Where no closed form is proved, the digits come from quadrature in ball arithmetic, and all of them hold.
    A formula that is shown to have no value is an error. `substitute` and `use` are as for `prove`.

    >>> evaluate("Integral(x*exp(-x/b), (x, 0, oo))", assume=["b > 0"]).expr
    b**2
    >>> evaluate("Integral(exp(-x^6 + x), (x, -oo, oo))", digits=12)
    <2.16696215352 (enclosed)>
    """
    request, statement = PrecisionRequest.of(digits, seconds=seconds), stated(expr, assume, is_formula=True)
    names = texts.distinct_names(statement.claim, *statement.assumptions)
    text = texts.text_of(statement.claim, names)
    assumptions = texts.assumption_texts(statement.assumptions, statement.claim, names=names)
    if (term := read(text)).is_condition:
        raise FormulaError(f"{text!r:.80} is a condition. Give a formula, or use prove.")
    free = term.symbols.difference(*(read(each).symbols for each in assumptions))
    if doubtful := texts.ambiguous([text], [sp.Symbol(name.name) for name in free]):
        raise ClaimError(f"{text:.200}: {texts.both_readings(doubtful)}")
    share = min(seconds / 2, DEFAULT_SECONDS)
    with offering(hints_from(substitute, use)):
        closed = closed_forms.evaluate(statement.claim, statement.assumptions, seconds=share)
    if closed is not None:
        found = _exact(
            closed.value, Proof.of(closed.proof, _equated(statement.reading, closed.proof.claim)), request
        )
    else:
        is_constant = not term.symbols and not has_arrays(text)
        found = _enclosed(text, request) if is_constant else Evaluation(reason="No closed form was found.")
        found = (
            _explained(found, text, assumptions, min(share, _SECONDS_TO_EXPLAIN))
            if found.guarantee == "none"
            else found
        )
    return replace(found, reading=statement.reading)


def _equated(reading: str, claim: str) -> str:
    return reading and f"{reading} =={claim.rpartition('==')[2]}"


def _with_digits(found: digits_of.Divergence) -> Evaluation:
    names = ("value", "lower", "upper", "digits", "guarantee", "reason")
    return Evaluation(**{name: getattr(found, name) for name in names})


def _exact(value: sp.Expr, proof: Proof, request: PrecisionRequest) -> Evaluation:
    try:
        found = Evaluation() if value.free_symbols else _with_digits(digits_of.exactly(value, request))
    except LimitError as error:
        found = Evaluation(reason=str(error))
    return replace(found, expr=value, proof=proof, guarantee="exact")


def _enclosed(text: str, request: PrecisionRequest) -> Evaluation:
    """Digits of a formula without symbols; or as many as were reached, and why there are no more."""
    from symbcpd.proof.enclosures import Constant

    trials: list[TrialValue] = []

    def work() -> Evaluation:
        constant = Constant(read_scalar(text), min(request.digits, 30) + _SPARE_DIGITS, request.deadline)

        def attempt(bits: int) -> TrialValue:
            trials.append(TrialValue(constant.ball(int(bits * 0.302) - 2), "quadrature"))
            if not trials[-1].ball.is_finite() and len(trials) > 1:
                raise Unproved("a part of it is not shown to be a real number")
            return trials[-1]

        return _with_digits(digits_of.refine(attempt, request, attempts=4))

    try:
        return within(request.deadline.seconds, work)
    except (Unproved, LimitError, OutOfTime, RecursionError) as failure:
        if not (finite := [trial for trial in trials if trial.ball.is_finite()]):
            cause = "the time ran out" if isinstance(failure, OutOfTime) else str(failure).rstrip(".")
            return Evaluation(reason=f"There is no closed form or enclosure, because {cause}.")
    best = min(finite, key=lambda trial: trial.ball.rad())
    cause = "It may be 0." if best.ball.contains(0) else "No more digits were reached in the time allowed."
    return _with_digits(digits_of.refine(lambda _: best._replace(limit=cause), request))


def _explained(found: Evaluation, text: str, assumptions: tuple[str, ...], seconds: float) -> Evaluation:
    """The result with the assumptions that it lacks; an error if the formula has no value."""
    exists = prover.decide(f"0*({text}) == 0", assumptions, seconds=seconds)
    if exists.missing:
        raise ClaimError(f"{text:.200} has a closed form if {' and '.join(exists.missing)}. Assume that.")
    if exists.verdict == REFUTED:
        fault = f"diverges or is undefined{prover.place_of(exists.counterexample)}"
        raise ClaimError(f"{text:.200} {fault}. Check the formula and its range.")
    return found


@checked
@waiting("Integrating")
def normalise(
    expr: Any,
    x: Any,
    lo: Any = -sp.oo,
    hi: Any = sp.oo,
    assume: Any = (),
    *,
    discrete: bool = False,
    digits: int = 30,
    seconds: float = DEFAULT_SECONDS,
) -> Normaliser:
    """The coefficient that gives `expr` mass 1 as `x` runs from `lo` to `hi`; a sum's if `discrete`.

    `x` is a name, a range such as ("x", 0, 1), or a list of either. Where no closed form is proved, it gives
    enclosed digits; with free symbols it is then an error, which names any assumption that is missing.

    >>> normalise("x^(a - 1)*exp(-x)", "x", 0, assume=["a > 0"]).coefficient
    1/gamma(a)
    """
    prover.checked_seconds(seconds)
    request, statement = PrecisionRequest.of(digits, seconds=seconds), stated(expr, assume, is_formula=True)
    try:
        closed = closed_forms.normalise(
            statement.claim, x, lo, hi, statement.assumptions, discrete=discrete, seconds=seconds
        )
        found = _exact(closed.coefficient, Proof.of(closed.proof), request)
    except closed_forms.NoClosedForm as failure:
        if read(failure.total).symbols:
            raise
        found = _enclosed(f"1/{failure.total}", PrecisionRequest.of(digits, seconds=seconds))
        if found.value is None:
            raise ClaimError(
                f"{failure.total:.200}: {found.reason} Check the formula and its range."
            ) from None
    return Normaliser(**vars(replace(found, reading=statement.reading)))
