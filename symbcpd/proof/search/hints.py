"""The moves that a claim's author offers: substitutions, and instances of claims that are already proved."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.errors import Error
from symbcpd.proof.checker import calculus
from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import expression
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, holds
from symbcpd.proof.checker.statements import read_scalar
from symbcpd.proof.checker.steps import Span, WrittenStep
from symbcpd.proof.checker.terms import (
    BINDERS,
    INFINITIES,
    RANGED,
    Term,
    Unproved,
    as_term,
    relation,
    replaced,
    unshadowed,
)
from symbcpd.proof.search.univariate import Goal, Move, Univariate, is_same, noting
from symbcpd.symbolic.reader import parse
from symbcpd.symbolic.writing import write

_USUAL_ENDS = ("0", "oo", "-oo", "1", "-1", "pi/2", "-pi/2", "pi", "-pi", "2*pi", "pi/4")


class Substitution(NamedTuple):
    """`name` = `value`: the old variable in the new, or the new in the old. `ends` are the new one's."""

    name: Term
    value: Term
    ends: tuple[Term, ...] = ()


class Lemma(NamedTuple):
    """A proved claim as text, its assumptions as one text, its moves, and any values for its symbols."""

    claim: str
    needs: str
    moves: Sequence[WrittenStep]
    values: Mapping[Term, Term]

    @property
    def names(self) -> frozenset[Term]:
        return read_scalar(self.claim).symbols | read_scalar(self.needs).symbols


class Hints(NamedTuple):
    substitutions: Sequence[Substitution] = ()
    lemmas: Sequence[Lemma] = ()


_OFFERED: ContextVar[Hints | None] = ContextVar("hints", default=None)


@contextmanager
def offering(hints: Hints) -> Iterator[None]:
    """Every search inside tries these first."""
    token = _OFFERED.set(hints)
    try:
        yield
    finally:
        _OFFERED.reset(token)


def proof_of(goal: Term, move: tuple[str, Sequence[Any]]) -> Sequence[WrittenStep] | None:
    """The moves of a lemma, if `move` has just called for it and `goal` is its statement."""
    lemmas = (_OFFERED.get() or Hints()).lemmas if move[0] == "lemma" else ()
    called = (each for each in lemmas if (each.claim, each.needs) == tuple(move[1][:2]))
    return next((x.moves for x in called if unshadowed(read_scalar(x.claim), x.names) == goal), None)


def moves(goal: Term, facts: Facts, trail: Sequence[tuple[str, Term]]) -> Iterator[Any]:
    """The offered moves that fit a goal. A lemma's are given its text, so that its steps replay exactly."""
    hints, ignored, open_rules = _OFFERED.get() or Hints(), list[Unproved](), [rule for rule, _ in trail]
    for lemma in hints.lemmas:
        statement = read_scalar(lemma.claim)
        if goal.head in RANGED and statement.head == "==" and statement.args[0].head == goal.head:
            yield from itertools.islice(_equal_instances(lemma, statement, goal, facts), 1)
        elif goal.is_condition and not (goal.has(*BINDERS) or statement.has(*BINDERS)):
            yield from noting(ignored, _facts_from(lemma, statement, goal, facts))
    if goal.head == "Integral" and not goal.args[0].has(*BINDERS) and "substitute" not in open_rules:
        for substitution in hints.substitutions:
            yield from itertools.islice(noting(ignored, _changes(substitution, goal, facts)), 1)


def _call(lemma: Lemma, multiple: Term, values: Mapping[Term, Term]) -> Any:
    point = (part for name in sorted(lemma.names, key=str) for part in (name, values[name]))
    return "lemma", (lemma.claim, lemma.needs, multiple, *point)


def _in_sympy(term: Term) -> sp.Basic:
    return parse(str(term))


def _matches(lemma: Lemma, pattern: Term, subject: Term, x: Term | None = None) -> Iterator[dict[Term, Term]]:
    """Values for the lemma's symbols under which `pattern` may be `subject`, or with x a multiple of it."""
    given = {name: lemma.values.get(name, name) for name in lemma.names}
    yield given
    if not (free := sorted((pattern.symbols & lemma.names) - lemma.values.keys(), key=str)):
        return
    with suppress(Error):
        constant = [_in_sympy(x)] if x else []
        wilds = {_in_sympy(name): sp.Wild(name.name, exclude=constant) for name in free}
        known = {_in_sympy(name): _in_sympy(value) for name, value in lemma.values.items()}
        shape = _in_sympy(pattern).xreplace(wilds | known)
        for form in (shape, shape * sp.Wild("#", exclude=constant)) if x else (shape,):
            if found := _in_sympy(subject).match(form):
                values = {wild.name: read_scalar(write(value)) for wild, value in found.items()}
                yield given | {name: values[name.name] for name in free if name.name in values}


def _is_allowed(lemma: Lemma, values: Mapping[Term, Term], facts: Facts) -> bool:
    if any(attempt(value, facts) is None for value in values.values()):
        return False
    with suppress(Unproved):
        return holds(ClaimEvaluator().evaluated(replaced(read_scalar(lemma.needs), values), facts), facts)
    return False


def _equal_instances(lemma: Lemma, statement: Term, goal: Term, facts: Facts) -> Iterator[Any]:
    """The instances of an identity whose left side, times a constant, is the goal."""
    body, x, *ends = unshadowed(statement.args[0], lemma.names | facts.names).args
    if goal.args[1] in lemma.names - {x}:
        return
    with suppress(Unproved):
        body, span = replaced(body, {x: goal.args[1]}), Span.of(ClaimEvaluator(), goal, facts)
        at_ends = {end: at for end, at in zip(ends, goal.args[2:], strict=True) if end in lemma.names}
        lemma = lemma._replace(values=at_ends | dict(lemma.values))
        for values in _matches(lemma, body, goal.args[0], span.x):
            if not _is_allowed(lemma, values, facts):
                continue
            instance, pairs = replaced(body, values), zip((span.lo, span.hi), ends, strict=True)
            if not all(is_same(a, ClaimEvaluator().end(replaced(b, values), facts), facts) for a, b in pairs):
                continue
            if instance == goal.args[0]:
                yield _call(lemma, as_term(1), values)
            elif (known := attempt(instance, span.inside)) and (stated := attempt(goal.args[0], span.inside)):
                ratio = span.inside.divide(span.inside.form(stated), span.inside.form(known))
                if span.x not in ratio.symbols:
                    yield _call(lemma, expression(ratio), values)


def _facts_from(lemma: Lemma, statement: Term, goal: Term, facts: Facts) -> Iterator[Any]:
    """The instances of a closed statement that share a function's call with the goal."""
    calls = ([x for x in term.walk() if x.symbols and x.head.islower()] for term in (statement, goal))
    pairs = [(statement, statement), *((a, b) for a, b in itertools.product(*calls) if a.head == b.head)]
    tried = []
    for values in (values for pattern, subject in pairs for values in _matches(lemma, pattern, subject)):
        if values not in tried and _is_allowed(lemma, values, facts):
            tried.append(values)
            if replaced(statement, values) not in facts.assumed:
                yield _call(lemma, as_term(1), values)


def _solutions(formula: Term, variable: Term, target: Term) -> list[Term]:
    with suppress(Error, NotImplementedError):
        roots = sp.solve(_in_sympy(formula) - _in_sympy(target), _in_sympy(variable), check=False)
        return [read_scalar(write(root)) for root in roots if not root.has(sp.I)]
    return []


def _changes(substitution: Substitution, integral: Term, facts: Facts) -> Iterator[Move]:
    """The substitution as a move, for each reading of its inverse and its range that the rule allows."""
    (name, value, given), old = substitution, Span.of(ClaimEvaluator(), integral, facts)
    if name == old.x and len(new := value.symbols - old.inside.names) == 1:
        (t,) = new
        finite = (end for end in (old.lo, old.hi) if end not in INFINITIES)
        ends = [
            *(root for end in finite for root in _solutions(value, t, end)),
            *map(read_scalar, _USUAL_ENDS),
        ]
        inverses, ranges = [value], list(itertools.permutations(dict.fromkeys(ends), 2))
    elif old.x in value.symbols and name not in old.inside.names:
        t, u = name, ClaimEvaluator().value(value, old.inside)
        inverses = [*filter(None, [Goal(old, u).solve(old.inside.form(u), t)]), *_solutions(value, old.x, t)]
        ends = [limit(u, old.x, end, side, facts) for end, side in ((old.lo, 1), (old.hi, -1))]
        ranges = [(ends[0], ends[1]), (ends[1], ends[0])]
    else:
        return
    for x_of_t, (lo, hi) in itertools.product(inverses, [given] if given else ranges):
        with suppress(Unproved):
            yield _change(old, integral.args[0], tidy(x_of_t), Span(ClaimEvaluator(), (t, lo, hi), facts))

    if name != old.x:
        yield from _composed(integral.args[0], old.x, value, name)


def _composed(body: Term, x: Term, u_of_x: Term, u: Term) -> Iterator[Move]:
    """F(u(x)) as an antiderivative, where u has no inverse but the body is F'(u) du/dx."""
    with suppress(Error):
        old, new, formula = _in_sympy(x), _in_sympy(u), _in_sympy(u_of_x)
        slope = sp.cancel(_in_sympy(body) / formula.diff(old)).subs(formula, new)
        if not slope.has(old) and not (primitive := sp.integrate(slope, new)).has(sp.Integral, sp.I):
            yield "antiderivative", (replaced(read_scalar(write(primitive)), {u: u_of_x}),)


def _change(old: Span, body: Term, x_of_t: Term, new: Span) -> Move:
    if not new.is_ordered:
        raise Unproved("the new range runs backwards")
    found, in_t = calculus.smooth_function(ClaimEvaluator(), x_of_t, new), Univariate(new.x, new.inside)
    direction = 1 if holds(relation(found.derivative, ">"), new.inside) else -1
    ClaimEvaluator().require(relation(direction * found.derivative, ">"), new.inside)
    for reached, wanted in zip((found.start, found.finish)[::direction], (old.lo, old.hi), strict=True):
        ClaimEvaluator().require_equal(reached, wanted, old.outside)
    body = replaced(ClaimEvaluator().value(body, old.inside), {old.x: x_of_t})
    whole = ClaimEvaluator().value(body * direction * found.derivative, new.inside)
    constant, kernel = in_t.separate(new.inside.form(whole))
    return "substitute", (new.x, x_of_t, new.lo, new.hi, expression(constant), expression(kernel))
