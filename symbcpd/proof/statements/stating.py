"""A claim as it was given, and the text that the prover gets for it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from symbcpd.errors import FormulaError, LimitError, located
from symbcpd.proof import texts
from symbcpd.proof.clock import OutOfTime, within
from symbcpd.proof.statements.shapes import DECLARATIONS
from symbcpd.symbolic.parser import SyntaxTree, excerpt, parse_tree
from symbcpd.symbolic.trees import free_names, text_of

_SECONDS_TO_READ = 30
_DISTRIBUTIONS = re.compile(r"\b(KL|Entropy|Expectation|pdf)\s*\(")


class Stated(NamedTuple):
    """A claim or a formula and its assumptions, for the prover. What needed no reading is as it was given."""

    claim: Any
    assumptions: list[Any]
    reading: str = ""
    """The claim in the formula language, with its distributions, if it held LaTeX or distributions."""
    naturals: tuple[str, ...] = ()
    """Names in LaTeX's bare N, which were read to start at 0."""

    def check_naturals(self, counterexample: Mapping[str, Any]) -> None:
        """Refuse a refutation that holds only if N has 0."""
        for name in self.naturals:
            if counterexample.get(name) == 0:
                raise FormulaError(
                    rf"{name} \in \mathbb{{N}} is ambiguous: it may mean {name} >= 0 or {name} >= 1, and "
                    rf"the claim fails at {name} = 0. Write \mathbb{{N}}_0 or \mathbb{{N}}^+."
                )


def stated(
    claim: Any, assume: Any = (), *, is_formula: bool = False, shared: Sequence[str] = (), macros: str = ""
) -> Stated:
    r"""Read any LaTeX, and write out any distributions.

    The `shared` assumptions count only where they bear on the claim, and `macros` holds LaTeX's definitions.

    >>> stated(r"\mathbb{E}[k] = p", [r"k \sim \mathrm{Bernoulli}(p)", "0 < p < 1"]).reading
    'Expectation(k, k, Bernoulli(p)) == p'
    """
    given = [*texts.listed(assume), *shared]
    has_latex = any(isinstance(each, str) and texts.is_latex(each) for each in (claim, *given))
    if not has_latex and not shared and not (isinstance(claim, str) and _DISTRIBUTIONS.search(claim)):
        return Stated(claim, given)
    try:
        return within(
            _SECONDS_TO_READ, partial(_read, claim, given, has_latex, is_formula, bool(shared), macros)
        )
    except (OutOfTime, RecursionError):
        raise LimitError("the claim is nested past the limit of what can be read. Flatten it.") from None


def _read(
    claim: Any, given: list[Any], has_latex: bool, is_formula: bool, is_shared: bool, macros: str
) -> Stated:
    written = [each if isinstance(each, str) else None for each in given]
    others = texts.assumption_texts([each for each in given if not isinstance(each, str)], claim)
    assumed, text = (
        [*filter(None, written), *others],
        claim if isinstance(claim, str) else texts.text_of(claim),
    )
    naturals: list[str] = []
    if has_latex:
        from symbcpd.proof.latex.sentences import read

        tree, assumptions, naturals = read(text, assumed, is_formula=is_formula, macros=macros)
    else:
        tree, assumptions = parsed(text), list(map(parsed, assumed))
    reading = text_of(tree)
    assumptions = _bearing_on(tree, assumptions) if is_shared else assumptions
    if _DISTRIBUTIONS.search(reading):
        from symbcpd.proof.statements.distributions import written_out

        with located(f"formula {excerpt(reading)}"):
            tree = written_out(tree, assumptions)
    reading = reading if has_latex or reading != text_of(tree) else ""
    return Stated(text_of(tree), list(map(text_of, assumptions)), reading, tuple(naturals))


def _bearing_on(claim: SyntaxTree, assumptions: list[SyntaxTree]) -> list[SyntaxTree]:
    """The assumptions on the claim's symbols, and on those that these bring in."""

    def subjects(condition: SyntaxTree) -> set[str]:
        return free_names(condition.parts[0] if condition.text in DECLARATIONS else condition)

    names = free_names(claim)
    for _ in assumptions:
        names = names.union(*(free_names(each) for each in assumptions if subjects(each) & names))
    return [each for each in assumptions if subjects(each) & names]


def parsed(text: str) -> SyntaxTree:
    with located(f"formula {excerpt(text)}"):
        return parse_tree(text)
