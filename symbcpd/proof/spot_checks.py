"""A certificate's formulas compared in ball arithmetic at single points. No verdict rests on this."""

import random
from typing import Any

from flint import arb, fmpq

from symbcpd.errors import Error
from symbcpd.proof.checker.balls import enclose, truth
from symbcpd.proof.checker.proofs import PROVED, CertificateError, CheckedProof
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.statements import has_arrays
from symbcpd.proof.checker.steps import CheckedStep
from symbcpd.proof.checker.terms import (
    BINDERS,
    INFINITIES,
    RANGED,
    TRUE,
    Term,
    Unproved,
    as_term,
    build,
    replaced,
)
from symbcpd.symbolic.precision import precision

_BITS = 256
_TRIES = 40
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
Balls = dict[Term, arb]


def confirm(proof: CheckedProof) -> None:
    """Refuse a verdict that the value of the claim contradicts, which would be a fault in the checker."""
    claim, point = read(proof.claim), proof.point
    if has_arrays(proof.claim, *proof.assumptions):
        claim, point = _written_out(proof), {}
    with precision(_BITS):
        found = truth(claim, {name: enclose(value, {}) for name, value in point.items()})
    if found is False and proof.verdict == PROVED:
        raise CertificateError(
            "the steps prove the claim, but ball arithmetic shows that it is false. "
            "This is a fault in symbcpd; please report the claim."
        )


def _written_out(proof: CheckedProof) -> Term:
    from symbcpd.proof.checker.arrays import entries, shapes

    try:
        return entries.at_point(shapes.ArrayStatement.of(proof.claim, proof.assumptions).claim, proof.point)
    except Unproved:
        return TRUE


def is_same_point(said: Any, found: dict[str, str] | None) -> bool:
    if not isinstance(said, dict) or found is None or said.keys() != found.keys():
        return False
    with precision(_BITS):
        return all((value := _read(said[x])) is not None and _alike(value, read(found[x]), {}) for x in found)


def agreeing(said: dict[str, Any], step: CheckedStep, witness: dict[Term, Term]) -> list[str]:
    """The keys of a stored step whose formulas are not shown to differ from the checker's, or to be false."""
    with precision(_BITS):
        point = _point(step, witness)
        pairs = {"before": step.before, "after": step.after}
        keys = [key for key in pairs if (term := _read(said.get(key))) and _alike(term, pairs[key], point)]
        conditions = list(map(_read, texts)) if isinstance(texts := said.get("conditions"), list) else [None]
        is_true = all(each and each.is_condition and truth(each, point) is not False for each in conditions)
    return keys + ["conditions"] * is_true


def _read(text: Any) -> Term | None:
    try:
        return read(text) if isinstance(text, str) else None
    except Error:
        return None


def _point(step: CheckedStep, witness: dict[Term, Term]) -> Balls:
    """Values that meet what the step assumes, if some are found."""
    rng, facts = random.Random(0), step.facts
    for trial in range(_TRIES if facts else 0):
        point = {}
        for name in sorted(facts.names, key=str) if facts else ():
            number = fmpq(rng.randint(-8 * (trial % 2), 24), 1 if facts and name in facts.integers else 8)
            is_kept = name in witness and rng.random() > trial / _TRIES
            point[name] = enclose(witness[name], {}) if is_kept else arb(number)
        if facts and all(truth(condition, point) for condition in facts.assumed):
            return point
    return {}


def _alike(said: Term, found: Term, point: Balls) -> bool:
    if not (said.is_condition or found.is_condition):
        try:
            one, other = (enclose(_sampled(term), dict(point)) for term in (said, found))
        except (Unproved, Error):
            return True
        return one.is_nan() or other.is_nan() or one.overlaps(other)
    if said.head in ("And", "Or") or found.head in ("And", "Or"):
        ours, theirs = _clauses(said), _clauses(found)
        return all(any(_alike(a, b, point) for b in theirs) for a in ours)
    orders = [found.args] * (said.head == found.head) + [found.args[::-1]] * (
        _MIRRORED.get(said.head) == found.head
    )
    return any(all(_alike(a, b, point) for a, b in zip(said.args, args, strict=False)) for args in orders)


def _clauses(condition: Term) -> list[Term]:
    is_joined = condition.head in ("And", "Or")
    return [part for each in condition.args for part in _clauses(each)] if is_joined else [condition]


def _sampled(term: Term) -> Term:
    """With each integral or sum replaced by its body at one place, times a number that its ends decide."""
    if term.head == "List" and len(term.args) == 2:  # the bounds of an enclosure
        return Term("Enclosed", 0, *term.args)
    if not term.has("List", *BINDERS):
        return term
    head, args = term.head, list(map(_sampled, term.args))
    if head not in RANGED or len(args) != 4:
        return build(head, *args)
    body, x, *ends = args
    lo, hi = (as_term(9 if end.head == "oo" else -9) if end in INFINITIES else end for end in ends)
    return replaced(body, {x: (5 * lo + 2 * hi) / 7 if head == "Integral" else lo}) * (hi - lo + fmpq(1, 7))
