"""Integrals and sums in closed form, each with the proof that it is right."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import sympy as sp

from symbcpd.errors import FormulaError, located
from symbcpd.proof import prover, texts
from symbcpd.proof.checker.proofs import PROVED, REFUTED, CertificateError
from symbcpd.proof.checker.statements import has_arrays, read_scalar, read_statement
from symbcpd.proof.checker.terms import Unproved
from symbcpd.proof.clock import OutOfTime, within
from symbcpd.proof.expressions import as_sympy, read
from symbcpd.proof.prover import DEFAULT_SECONDS, ClaimError, place_of
from symbcpd.proof.records import ProofRecord
from symbcpd.proof.search.repairs import simplest
from symbcpd.proof.search.searcher import Searcher
from symbcpd.proof.texts import Names, assumption_texts, distinct_names, text_of
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.reader import FormulaReader, parse
from symbcpd.symbolic.writing import write

_PATIENCE = 12


@dataclass(frozen=True)
class ProvedValue:
    """`proof` shows that an expression equals `value`."""

    value: sp.Expr
    proof: ProofRecord


@dataclass(frozen=True)
class ProvedCoefficient:
    """`proof` shows that `coefficient` times an integral or a sum is 1."""

    coefficient: sp.Expr
    proof: ProofRecord


class NoClosedForm(ClaimError):
    """The integral or sum `total` may exist, but no closed form of it is proved."""

    def __init__(self, message: str, total: str = "") -> None:
        super().__init__(message)
        self.total = total


def evaluate(expr: Any, assume: Any = (), *, seconds: float = DEFAULT_SECONDS) -> ProvedValue | None:
    """`expr` without its integrals and sums, or None if no closed form is proved in time.

    >>> evaluate("Integral(x*exp(-x/b), (x, 0, oo))", ["b > 0"]).value
    b**2
    """
    given = texts.listed(assume)
    names = distinct_names(expr, *given)
    text, assumptions = text_of(expr, names), assumption_texts(given, expr, names=names)
    try:
        found = _closed(text, assumptions, seconds, reciprocal=False)
    except (Unproved, OutOfTime):
        return None
    return ProvedValue(_in_symbols_of(found.value, names, expr), found.proof)


def normalise(
    expr: Any,
    x: Any,
    lo: Any = -sp.oo,
    hi: Any = sp.oo,
    assume: Any = (),
    *,
    discrete: bool = False,
    seconds: float = DEFAULT_SECONDS,
) -> ProvedCoefficient:
    """The coefficient that gives `expr` mass 1, as `x` (one variable, or several) runs from `lo` to `hi`.

    >>> normalise("exp(-x^4)", "x").coefficient
    2/gamma(1/4)
    """
    with located("the formula to normalise"):
        given, written = texts.listed(assume), _spans(x, lo, hi)
        ends = [end for span in written for end in span[1:]]
        names = distinct_names(expr, *(span[0] for span in written), *ends, *given)
        body, spans = text_of(expr, names), [[text_of(part, names) for part in span] for span in written]
        for text in (body, *(part for span in spans for part in span)):
            if not isinstance(read(text), sp.Expr):
                raise FormulaError(f"{text!r:.80} is a condition. Give a formula.")
    ranges = ", ".join(f"({', '.join(span)})" for span in spans)
    total = f"{'Sum' if discrete else 'Integral'}({body}, {ranges})"
    bound = {read(span[0]) for span in spans}
    declared = assumption_texts((), expr, *ends, names=names)
    declared = tuple(part for part in declared if not read(part).free_symbols & bound)
    assumptions = assumption_texts([*assumption_texts(given, names=names), *declared])
    assumed = {str(symbol) for text in assumptions for symbol in read(text).free_symbols}
    doubtful = [name for name in texts.ambiguous([total], read(total).free_symbols) if name not in assumed]
    if any(end.lstrip("-") in doubtful for span in spans for end in span[1:]):
        raise ClaimError(f"{total:.200}: {texts.both_readings(doubtful)}")
    try:
        found = _closed(total, assumptions, seconds, reciprocal=True)
    except OutOfTime:
        cause = f"no closed form was found in {seconds:g} s"
        raise NoClosedForm(f"{total:.200}: {cause}. Allow more time.", total) from None
    except Unproved as failure:
        if doubtful:
            advice = texts.both_readings(doubtful)
            raise ClaimError(f"{total:.200}: no closed form was found. {advice}") from None
        raise _why_not(total, assumptions, failure, seconds) from None
    return ProvedCoefficient(_in_symbols_of(found.value, names, expr, *ends), found.proof)


def _spans(x: Any, lo: Any, hi: Any) -> list[tuple[Any, ...]]:
    """(variable, lo, hi) for each variable; one may come with its own range, as in SymPy."""
    is_list = isinstance(x, list | tuple | sp.Tuple)
    is_span = is_list and len(x) == 3 and not isinstance(x, list) and not all(map(_is_name, x))
    spans = []
    for item in x if is_list and not is_span else [x]:
        if isinstance(item, str) and "," in item:
            item = list(FormulaReader().read(f"({item})"))
        spans.append(tuple(item) if isinstance(item, list | tuple | sp.Tuple) else (item, lo, hi))
    if not spans or any(len(span) != 3 or not _is_name(span[0]) for span in spans):
        raise FormulaError("the variable is not a plain name. Give a name such as x, or a list of names.")
    return spans


def _is_name(x: Any) -> bool:
    return isinstance(x, sp.Symbol | str) and read(text_of(x)).is_Symbol


def _closed(text: str, assumptions: tuple[str, ...], seconds: float, *, reciprocal: bool) -> ProvedValue:
    """The value of `text` or its reciprocal, with the proof."""
    if has_arrays(text, *assumptions) and not reciprocal:
        from symbcpd.proof.arrays.closed_forms import closed_form

        value, proof = within(seconds, partial(closed_form, text, assumptions, seconds))
        return ProvedValue(as_sympy(value) if value.symbols else parse(str(value)), proof)
    statement = read_statement(f"{text} == 0", assumptions)

    def work() -> ProvedValue:
        if (witness := prover.witness_for(statement)) is None:
            raise Unproved("no point was found that meets the assumptions")
        facts, searcher = statement.facts(), Searcher(branching=False, patience=_PATIENCE)
        written = simplest(searcher.end(statement.claim.args[0], facts), facts)
        if reciprocal:
            written = simplest(searcher.value(read_scalar(written) ** -1, facts), facts)
        moves = [("evaluate", ()), *searcher.steps, ("algebra", ())]
        claim = f"({written})*{text} == 1" if reciprocal else f"{text} == {written}"
        return ProvedValue(parse(written), prover.checked_proof(claim, assumptions, PROVED, witness, moves))

    try:
        return within(prover.checked_seconds(seconds), work)
    except (CertificateError, RecursionError) as error:
        raise Unproved(f"the checker did not accept the steps that were found: {error}") from None


def _why_not(total: str, assumptions: tuple[str, ...], failure: Unproved, seconds: float) -> ClaimError:
    """The error that says why there is no normalising coefficient."""
    exists = prover.decide(f"1/{total} < oo", assumptions, seconds=seconds)
    if exists.missing:
        return ClaimError(f"{total:.200} has a coefficient if {' and '.join(exists.missing)}. Assume that.")
    if exists.verdict == REFUTED:
        fault = f"diverges, is zero or is undefined{place_of(exists.counterexample)}"
        return ClaimError(f"{total:.200} {fault}. Check the formula and its range.")
    cause = f"no closed form was found, because {failure}"
    return NoClosedForm(f"{cause}. Check the formula and its assumptions.", total)


def _in_symbols_of(value: sp.Expr, names: Names, *originals: Any) -> sp.Expr:
    """`value` in the caller's own symbols, which may carry assumptions."""
    return substitute(value, {read(write(symbol, names)): symbol for symbol in texts.free_symbols(originals)})
