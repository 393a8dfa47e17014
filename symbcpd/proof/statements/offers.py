"""The substitutions and lemmas that come with a claim, read from text."""

from collections.abc import Iterable, Mapping
from typing import Any

from symbcpd.errors import FormulaError, located
from symbcpd.proof import texts
from symbcpd.proof.checker.proofs import PROVED
from symbcpd.proof.checker.statements import read_scalar
from symbcpd.proof.checker.terms import Term
from symbcpd.proof.records import ProofRecord
from symbcpd.proof.search.hints import Hints, Lemma, Substitution
from symbcpd.proof.statements.stating import parsed, stated
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import excerpt


def hints_from(substitute: Any, use: Any) -> Hints:
    """`use` has proofs, each alone or in a pair with values for its symbols."""
    is_pair = isinstance(use, tuple) and len(use) == 2 and isinstance(use[1], Mapping)
    lemmas = (
        each if isinstance(each, tuple) else (each, {}) for each in ([use] if is_pair else texts.listed(use))
    )
    return Hints(list(map(substitution_of, texts.listed(substitute))), [_lemma(*each) for each in lemmas])


def _term(formula: Any) -> Term:
    return read_scalar(texts.text_of(stated(formula, is_formula=True).claim))


def assignments(text: str) -> dict[str, str]:
    """The values in text such as "a = 1, b = Max(c, 2)"."""
    given = parsed(f"at({text})").parts
    if any(part.kind != "keyword" for part in given):
        raise FormulaError(f"{excerpt(text)} does not give names values. Write a = 1, b = 2.")
    return {part.text: trees.text_of(part.parts[0]) for part in given}


def substitution_of(text: Any) -> Substitution:
    """Such as "x = t^2" or "u = log(x)"; the new variable's range may follow, as in "x = sin(t), 0, pi/2".

    >>> substitution_of("x = tan(t), 0, pi/2")
    Substitution(name=x, value=tan(t), ends=(0, pi/2))
    """
    usage = 'Write "x = t^2", "u = log(x)", or with the new range "x = sin(t), 0, pi/2".'
    name, _, rest = texts.text_of(text).replace("==", "=").strip("$ ").partition("=")
    with located("the substitution"):
        if not rest or not (variable := _term(name)).name:
            raise FormulaError(f"{text!r:.80} gives no variable a formula. {usage}")
        is_latex = texts.is_latex(rest)
        value, *ends = map(_term, [rest] if is_latex else map(trees.text_of, parsed(f"[{rest}]").parts))
        if len(ends) not in (0, 2):
            raise FormulaError(f"{text!r:.80} has a range without two ends. {usage}")
    return Substitution(variable, value, tuple(ends))


def _lemma(proof: Any, values: Mapping[str, Any]) -> Lemma:
    if not isinstance(proof, ProofRecord) or proof.verdict != PROVED:
        raise FormulaError(f"{proof!r:.80} is no lemma. Use what prove gave for a claim that it proved.")
    needs = " & ".join(f"({text})" for text in proof.assumptions) or "True"
    steps: Iterable[Any] = proof.steps[bool(proof.assumptions) :]  # an instance needs no witness
    with located("a lemma"):
        given = {_term(name): _term(value) for name, value in values.items()}
        found = Lemma(proof.claim, needs, [(step.rule, step.given) for step in steps], given)
        if unknown := given.keys() - found.names:
            raise FormulaError(f"it has no symbol {min(map(str, unknown))}. Give values to its own.")
    return found
