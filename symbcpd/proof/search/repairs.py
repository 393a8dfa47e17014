"""What would make a claim true: more assumptions, or another right-hand side, in a tidy closed form."""

from collections.abc import Iterator

import sympy as sp

from symbcpd.proof.checker.arithmetic import parts_of, tidy
from symbcpd.proof.checker.facts import Facts, is_mixed
from symbcpd.proof.checker.forms import Form, expression
from symbcpd.proof.checker.meaning import assuming, attempt, holds, reduced
from symbcpd.proof.checker.statements import Statement, read_scalar
from symbcpd.proof.checker.terms import (
    BINDERS,
    INFINITIES,
    Term,
    Unproved,
    build,
    relation,
)
from symbcpd.proof.expressions import as_sympy, readable, shown
from symbcpd.proof.search.points import points
from symbcpd.proof.search.searcher import Falsified, Searcher
from symbcpd.proof.search.univariate import Move, difference_of, factors_of, function_factors, moduli
from symbcpd.symbolic.writing import write

_MOST_MISSING = 8

Repair = tuple[str, list[Term], list[Move]]
"""A claim, the assumptions that it needs beyond those given, and the moves that prove it."""
Evaluated = tuple[list[Term], Term]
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
    if found is not None and claim.head == "==" and claim.has(*BINDERS):
        yield _with_right_formula(text, statement, found[0])


def _guesses(statement: Statement, found: Evaluated | None) -> Iterator[list[Term]]:
    """Lists of assumptions under which the claim may be true."""
    if found is None:
        if not any(part.head == "integer" for part in statement.assumptions):
            exponents = [part.args[1] for part in statement.claim.walk() if part.head == "Pow"]
            symbols = {symbol for exponent in exponents for symbol in exponent.symbols} & statement.names
            if len(symbols) == 1:
                yield [Term("integer", *symbols)]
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


def _with_right_formula(text: str, statement: Statement, more: list[Term]) -> Repair:
    """The side that holds an integral or a sum, equated with its value."""
    claim, facts, searcher = statement.claim, assuming(statement.facts(), more), Searcher(branching=False)
    side = 0 if claim.args[0].has(*BINDERS) else 1
    right = simplest(searcher.end(claim.args[side], facts), facts)
    written = [part.strip() for part in text.split("==")]
    left = written[side] if len(written) == 2 else str(claim.args[side])
    return f"{left} == {right}", more, [("evaluate", ()), *searcher.steps, ("algebra", ())]


def _evaluated(statement: Statement) -> Evaluated | None:
    """Evaluate the claim, adding an assumption each time that a condition cannot be shown."""
    more: list[Term] = []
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


def _cures(condition: Term | None, facts: Facts) -> Iterator[Term]:
    """Simple assumptions that would help to show this condition."""
    if condition is None or not condition.symbols or not condition.symbols <= facts.names:
        return
    if condition.head == "integer":
        yield from (Term("integer", symbol) for symbol in sorted(condition.symbols - facts.integers, key=str))
    elif (difference := difference_of(condition, facts)) is not None:
        unsure = [atom for atom in factors_of(difference) if len(facts.signs(atom.form)) > 1]
        for atom in unsure:
            for mark in (">", "<"):
                guess = _oriented(expression(atom.form), mark)
                is_natural = mark == ">" and (atom.head != "Add" or not is_mixed(facts.signs(atom.form)))
                if holds(condition, assuming(facts, [guess])) or (is_natural and len(unsure) > 1):
                    yield guess
        yield condition


def _oriented(value: Term, mark: str) -> Term:
    """`value mark 0`, with the negative terms moved across."""
    firsts = {term: parts_of(term, "Mul")[0] for term in parts_of(value, "Add")}
    right = tidy(-build("Add", *(term for term, c in firsts.items() if c.is_number and c.number < 0)))
    if (left := tidy(value + right)).symbols:
        return relation(left, mark, right)
    return relation(right, {">": "<", "<": ">"}[mark], left)


def _proof(claim: Term, statement: Statement, more: list[Term]) -> list[Move] | None:
    searcher = Searcher()
    try:
        searcher.settle(claim, assuming(statement.facts(), more), "claim")
    except (Unproved, Falsified):
        return None
    return searcher.steps


def simplest(value: Term, facts: Facts) -> str:
    """The text of the shortest rewriting of `value` that the checker finds equal to it."""
    if value in INFINITIES:
        return str(value)
    for candidate in sorted(dict.fromkeys(_rewritings(value, facts)), key=_size):
        checked = attempt(read_scalar(text := write(candidate)), facts)
        if checked is not None and holds(relation(checked, "==", value), facts):
            return text
    return readable(value)


def _size(expr: sp.Expr) -> int:
    """Powers with symbols in the exponent count extra: the duplication formula for gamma brings them in."""
    return sp.count_ops(expr) + 2 * sum(not power.exp.is_Rational for power in expr.atoms(sp.Pow))


def _rewritings(value: Term, facts: Facts) -> Iterator[sp.Expr]:
    form, families = facts.form(value), dict[Form, list[Form]]()
    for term in facts.terms(form):
        families.setdefault(Form(1, function_factors(term), term.powers), []).append(term)
    grouped = build("Add", *(expression(facts.add(*terms)) for terms in families.values()))
    spelled = [expression(form), grouped, build("Add", *map(expression, facts.terms(form))), value]
    if (shorter := expression(facts.form(reduced(value, facts)))) != spelled[0]:
        spelled.insert(1, shorter)
    found = [shown(as_sympy(term)) for term in spelled]
    yield from found
    for part in (found[-1], found[0]):
        if not part.has(sp.exp, sp.Pow) or (not part.free_symbols and part.has(sp.Function)):
            continue  # SymPy judges such constants in floating point
        yield (joined := sp.powsimp(part, force=True))
        yield joined.replace(lambda p: p.is_Pow and p.base.is_Mul, lambda p: sp.expand_mul(p.base) ** p.exp)
