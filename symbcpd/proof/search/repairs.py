"""What would make a claim true: more assumptions, or another right-hand side, in a tidy closed form."""

from collections.abc import Iterator

import sympy as sp

from symbcpd.proof.checker.facts import Facts, is_mixed
from symbcpd.proof.checker.forms import Form, expression
from symbcpd.proof.checker.meaning import assuming, attempt, holds
from symbcpd.proof.checker.proofs import Statement
from symbcpd.proof.expressions import RANGED, IsInteger, Unproved, relation, shown
from symbcpd.proof.search.points import points
from symbcpd.proof.search.searcher import Falsified, Searcher
from symbcpd.proof.search.univariate import Move, difference_of, factors_of, function_factors, moduli
from symbcpd.symbolic.writing import write

_MOST_MISSING = 8

Repair = tuple[str, list[sp.Basic], list[Move]]
"""A claim, the assumptions that it needs beyond those given, and the moves that prove it."""
Evaluated = tuple[list[sp.Basic], sp.Basic]
"""Further assumptions under which every part of a claim has a closed form, and the claim in that form."""


def repairs(text: str, statement: Statement) -> Iterator[Repair]:
    """The claim under as few further assumptions as will do; then with its right-hand side corrected."""
    claim, found = statement.claim, _evaluated(statement)
    for more in _guesses(statement, found):
        if (moves := _proof(claim, statement, more)) is not None:
            for condition in list(more):
                fewer = [other for other in more if other != condition]
                if fewer and (shorter := _proof(claim, statement, fewer)) is not None:
                    more, moves = fewer, shorter
            yield text, more, moves
    if found is not None and isinstance(claim, sp.Eq) and claim.has(*RANGED):
        yield _with_right_formula(text, statement, found[0])


def _guesses(statement: Statement, found: Evaluated | None) -> Iterator[list[sp.Basic]]:
    """Lists of assumptions under which the claim may be true."""
    if found is None:
        if not any(isinstance(part, IsInteger) for part in statement.assumptions):
            exponents = [power.exp for power in statement.claim.atoms(sp.Pow)]
            symbols = {symbol for exponent in exponents for symbol in exponent.free_symbols} & statement.names
            if len(symbols) == 1:
                yield [IsInteger(*symbols)]
        return
    more, closed = found
    facts, signs = assuming(statement.facts(), more), []
    if not holds(closed, facts) and (difference := difference_of(closed, facts)) is not None:
        signs = [
            _oriented(expression(atom.form), ">")
            for atom in dict.fromkeys(moduli(difference))
            if atom.symbols
        ]
    if more or signs:
        yield [*more, *signs]


def _with_right_formula(text: str, statement: Statement, more: list[sp.Basic]) -> Repair:
    """The side that holds an integral or a sum, equated with its value."""
    claim, facts, searcher = statement.claim, assuming(statement.facts(), more), Searcher(branching=False)
    side = 0 if claim.lhs.has(*RANGED) else 1
    right = write(tidy(searcher.value(claim.args[side], facts), facts))
    written = [part.strip() for part in text.split("==")]
    left = written[side] if len(written) == 2 else write(shown(claim.args[side]))
    return f"{left} == {right}", more, [("evaluate", ()), *searcher.steps, ("algebra", ())]


def _evaluated(statement: Statement) -> Evaluated | None:
    """Evaluate the claim, adding an assumption each time that a condition cannot be shown."""
    more: list[sp.Basic] = []
    for _ in range(_MOST_MISSING):
        facts = assuming(statement.facts(), more)
        try:
            return more, Searcher(branching=False).evaluated(statement.claim, facts)
        except Unproved as failure:
            options = (c for c in _cures(failure.condition, facts) if c not in more)
            possible = (c for c in options if any(points(statement.names, [*facts.assumed, c], 10)))
            if (cure := next(possible, None)) is None:
                return None
            more.append(cure)
    return None


def _cures(condition: sp.Basic | None, facts: Facts) -> Iterator[sp.Basic]:
    """Simple assumptions that would help to show this condition."""
    if condition is None or not condition.free_symbols or not condition.free_symbols <= facts.names:
        return
    if isinstance(condition, IsInteger):
        yield from (IsInteger(symbol) for symbol in sorted(condition.free_symbols - facts.integers, key=str))
    elif (difference := difference_of(condition, facts)) is not None:
        unsure = [atom for atom in factors_of(difference) if len(facts.signs(atom.form)) > 1]
        for atom in unsure:
            for mark in (">", "<"):
                guess = _oriented(expression(atom.form), mark)
                is_natural = mark == ">" and (atom.head is not sp.Add or not is_mixed(facts.signs(atom.form)))
                if holds(condition, assuming(facts, [guess])) or (is_natural and len(unsure) > 1):
                    yield guess
        yield condition


def _oriented(value: sp.Expr, mark: str) -> sp.Basic:
    """`value mark 0`, with the negative terms moved across."""
    terms = sp.Add.make_args(value)
    right = -sp.Add(*(term for term in terms if term.could_extract_minus_sign()))
    if (left := value + right).free_symbols:
        return relation(left, mark, right)
    return relation(right, {">": "<", "<": ">"}[mark], left)


def _proof(claim: sp.Basic, statement: Statement, more: list[sp.Basic]) -> list[Move] | None:
    searcher = Searcher()
    try:
        searcher.settle(claim, assuming(statement.facts(), more), "claim")
    except (Unproved, Falsified):
        return None
    return searcher.steps


def tidy(value: sp.Expr, facts: Facts) -> sp.Expr:
    """The shortest rewriting of `value` that the checker finds equal to it."""
    form = facts.form(value)
    for candidate in sorted(dict.fromkeys(_rewritings(value, form, facts)), key=_size):
        if (checked := attempt(candidate, facts)) is not None and facts.form(checked) == form:
            return shown(candidate)
    return shown(value)


def _size(expr: sp.Expr) -> int:
    """Powers with symbols in the exponent count extra: the duplication formula for gamma brings them in."""
    bare = shown(expr)
    return sp.count_ops(bare) + 2 * sum(not power.exp.is_Rational for power in bare.atoms(sp.Pow))


def _rewritings(value: sp.Expr, form: Form, facts: Facts) -> Iterator[sp.Expr]:
    families: dict[Form, list[Form]] = {}
    for term in facts.terms(form):
        families.setdefault(Form(1, function_factors(term), term.powers), []).append(term)
    yield expression(form)
    yield sp.Add(*(expression(facts.add(*terms)) for terms in families.values()))
    yield sp.Add(*map(expression, facts.terms(form)))
    yield value
    for joined in (sp.powsimp(part, force=True) for part in (value, expression(form))):
        yield joined
        yield joined.replace(lambda p: p.is_Pow and p.base.is_Mul, lambda p: sp.expand_mul(p.base) ** p.exp)
