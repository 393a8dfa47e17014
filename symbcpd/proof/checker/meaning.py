"""What an expression means: where it is defined and real, and its value in the basic functions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce

from symbcpd.errors import Error
from symbcpd.proof.checker.arithmetic import parts_of, tidy
from symbcpd.proof.checker.balls import ball
from symbcpd.proof.checker.facts import ALLOWED, Facts, Signs, signs_of_sum
from symbcpd.proof.checker.forms import FormAtom, expression
from symbcpd.proof.checker.functions import FUNCTIONS, Function, entry, readings
from symbcpd.proof.checker.terms import (
    BINDERS,
    CONNECTIVES,
    INFINITIES,
    MINUS_OO,
    OO,
    Term,
    Unproved,
    as_term,
    build,
    negation,
    relation,
)
from symbcpd.proof.checker.trigonometry import in_common_angles

_MAX_FALLING, _MAX_COUNTED = 50, 10_000
_FLOOR_BITS = (128, 2048)
_MAX_REDUCTIONS = 2000  # parts of a term
_REWRITTEN = ("sin", "cos", "hyper", *(name for (name, _), each in FUNCTIONS.items() if each.reductions))


class ClaimEvaluator:
    """Evaluates from the leaves up, and keeps the conditions that it had to show on the way."""

    def __init__(self) -> None:
        self.conditions: list[Term] = []

    def reduce(self, goal: Term, facts: Facts) -> Term:
        """The value of an integral, a sum or another binder; only a proof can supply it."""
        raise Unproved("an integral or a sum stands where a closed form belongs")

    def arranged(self, parts: Sequence[Term]) -> Sequence[Term]:
        """The parts of an And, an Or, a Max or a Min, in the order in which the steps take them."""
        return parts

    def require(self, condition: Term, facts: Facts) -> None:
        """Show a condition on values that are already evaluated, and keep it."""
        for part in parts_of(condition, "And"):
            if not holds(part, facts):
                raise Unproved.for_want_of(part)
            if part.symbols:
                self.conditions.append(part)

    def require_equal(self, left: Term, right: Term, facts: Facts) -> None:
        if not holds(relation(left, "==", right), facts):
            raise Unproved("two expressions that the step takes to be equal have different normal forms")

    def value(self, expr: Term, facts: Facts) -> Term:
        """`expr` evaluated, once it is shown to be a real number wherever the facts hold."""
        if expr.head in ("Number", "pi", "EulerGamma", "Enclosed") or expr in facts.names:
            return expr
        if expr.head in BINDERS:
            if (found := self.reduce(expr, facts)) in INFINITIES:
                raise Unproved("an infinite limit stands where a real number belongs")
            return found
        if expr.head == "Piecewise":
            return self.value(self.branch(expr, facts), facts)
        if expr.is_condition or not expr.args:
            raise Unproved(f"{expr} stands where a real number in scope belongs")
        parts = self.arranged(expr.args) if expr.head in ("Max", "Min") and expr.has(*BINDERS) else expr.args
        args = [self.value(part, facts) for part in parts]
        try:
            return self._applied(Term(expr.head, *args), facts)
        except Error as error:
            raise Unproved(str(error).rstrip(".")) from None

    def end(self, expr: Term, facts: Facts) -> Term:
        """A value where an infinity is allowed: an end of a range, or a whole side of a comparison."""
        if expr.head == "Limit":
            return self.reduce(expr, facts)
        return expr if expr in INFINITIES else self.value(expr, facts)

    def evaluated(self, condition: Term, facts: Facts) -> Term:
        """A condition with the expressions in it evaluated."""
        if not condition.is_condition:
            raise Unproved(f"{condition} stands where a condition belongs")
        if condition.head in CONNECTIVES:
            parts = self.arranged(condition.args) if condition.has(*BINDERS) else condition.args
            return Term(condition.head, *(self.evaluated(part, facts) for part in parts))
        step = self.end if condition.is_relation else self.value
        return Term(condition.head, *(step(part, facts) for part in condition.args))

    def branch(self, choice: Term, facts: Facts) -> Term:
        """The branch of a Piecewise that the facts select."""
        for value, written in zip(choice.args[::2], choice.args[1::2], strict=True):
            condition = self.evaluated(written, facts)
            if holds(condition, facts):
                return value
            if not holds(condition, facts, False):
                raise Unproved.for_want_of(next(undecided(condition, facts), condition))
        raise Unproved("no branch of a Piecewise applies")

    def _applied(self, call: Term, facts: Facts) -> Term:
        """A function of evaluated arguments, once they are shown to be in its domain."""
        head, args, last = call.head, call.args, call.args[-1]
        if head in ("Add", "Mul"):
            return tidy(call)
        if head == "binomial" and all(n.is_whole and 0 <= n.number <= _MAX_COUNTED for n in args):
            return as_term(math.comb(*(int(n.number) for n in args)))
        if head == "binomial" and last.is_whole and 0 <= last.number <= _MAX_FALLING:
            return tidy(build("Mul", *((args[0] - n) / (n + 1) for n in range(int(last.number)))))
        if head == "floor":
            return _floor(last, facts)
        if head == "Pow":
            self._require_power(args[0], last, facts)
            if args[0] == 0 and holds(relation(last, ">"), facts):
                return args[0]
        elif found := readings(call):
            for reading in found[:-1]:
                if (value := attempt(reading, facts)) is not None:
                    return value
            return self.value(found[-1], facts)
        elif (function := entry(head, args)) is None:
            raise Unproved(f"the checker does not know {head} of these arguments")
        elif function.domain:
            domains = [function.at(text, args) for text in function.domain]
            self.require(next((each for each in domains[::-1] if holds(each, facts)), domains[-1]), facts)
        if all(part.is_number for part in args) and (form := facts.form(call)).is_rational:
            return expression(form)
        return tidy(call)

    def _require_power(self, base: Term, exponent: Term, facts: Facts) -> None:
        """Show that base^exponent is a real number."""
        if exponent.is_whole and exponent.number >= 0:
            return
        whole = Term("integer", exponent)
        is_whole = holds(whole, facts)
        if not exponent.is_whole and holds(relation(base, ">"), facts):
            needs = [relation(base, ">")]
        elif holds(relation(exponent, ">="), facts):
            needs = [relation(exponent, ">="), whole if is_whole else relation(base, ">=")]
        else:
            needs = [whole, relation(base, "!=")] if is_whole else [relation(base, ">")]
        self.require(Term("And", *needs), facts)


def attempt(expr: Term, facts: Facts) -> Term | None:
    """The value of a closed form, or None if it is not shown to be defined."""
    try:
        return ClaimEvaluator().value(expr, facts)
    except Unproved:
        return None


def _floor(value: Term, facts: Facts) -> Term:
    if holds(Term("integer", value), facts):
        return value
    if (form := facts.form(value)).is_rational:
        return as_term(form.number.floor())
    for bits in _FLOOR_BITS:
        if (whole := ball(Term("floor", value), bits).unique_fmpz()) is not None:
            return as_term(whole)
    raise Unproved("the checker knows floor only of integers, and of constants that are clear of them")


def reduced(value: Term, facts: Facts) -> Term:
    """An evaluated term with the `reductions` of its functions applied, as far as they go."""
    done: dict[Term, Term] = {}

    def visit(term: Term) -> Term:
        if term.args and term not in done:
            done[term] = term  # the answer to a reduction that leads back here
            done[term] = found = Term(term.head, *map(visit, term.args))
            if (
                (function := entry(term.head, term.args))
                and function.reductions
                and len(done) < _MAX_REDUCTIONS
            ):
                done[term] = (
                    visit(step) if (step := _reduction(function, found, facts)) is not None else found
                )
        return done.get(term, term)

    return visit(value)


def _reduction(function: Function, call: Term, facts: Facts) -> Term | None:
    atom = FormAtom(call.head, *map(facts.form, call.args))
    if (spelled := expression(facts.form(call))) != call:  # so that no call is reduced under two spellings
        return spelled
    for condition, formula in function.reductions.items():
        if (
            facts.meets(condition, atom)
            and (step := attempt(function.at(formula, call.args), facts)) is not None
        ):
            return step
    return None


def signs_of_difference(left: Term, right: Term, facts: Facts) -> Signs:
    """The signs that left - right may take; either may be infinite."""
    if left in INFINITIES or right in INFINITIES:
        above, below = ((side == OO) - (side == MINUS_OO) for side in (left, right))
        return Signs([(above > below) - (above < below)])
    gap = facts.subtract(facts.form(left), facts.form(right))
    if gap.is_rational or not (gap_term := expression(gap)).has(*_REWRITTEN):
        return facts.signs(gap)
    other = gap
    with suppress(Unproved):
        other = facts.form(in_common_angles(facts, reduced(gap_term, facts)))
    signs = facts.signs(other) if other.is_rational else facts.signs(gap)
    return signs & facts.signs(other) if len(signs) > 1 else signs


def holds(condition: Term, facts: Facts, wanted: bool = True) -> bool:
    """Whether an evaluated condition is shown to be true (or false, if that is wanted)."""
    head, args = condition.head, condition.args
    if head == "Not":
        return holds(args[0], facts, not wanted)
    if head in ("And", "Or"):
        return (all if (head == "And") == wanted else any)(holds(part, facts, wanted) for part in args)
    if head == "integer":
        form = facts.form(args[0])
        return facts.is_integer(form) if wanted else form.is_rational and form.number.q != 1
    if not condition.is_relation:
        return head == str(wanted)
    signs = signs_of_difference(args[0], args[1], facts)
    if len(signs) > 1 and args[0].head == "Add" and args[1] == 0:  # multiplied out, squares hide their signs
        parts = [facts.signs(facts.form(part)) for part in args[0].args]
        if not signs <= (total := reduce(signs_of_sum, parts)):
            facts.learn(facts.form(args[0]), signs := signs & total)
    return signs <= ALLOWED[head] if wanted else not signs & ALLOWED[head]


def undecided(condition: Term, facts: Facts) -> Iterator[Term]:
    """The comparisons in an evaluated condition that are shown neither true nor false."""
    if condition.head in CONNECTIVES:
        for part in condition.args:
            yield from undecided(part, facts)
    elif not holds(condition, facts) and not holds(condition, facts, False):
        yield condition


def assuming(facts: Facts, conditions: Iterable[Term], *names: Term) -> Facts:
    """`facts` and these conditions, on any new `names` too. What it cannot use, as an Or, is left out."""
    more = facts.copy(*names)
    more.assumed += tuple(part for condition in conditions for part in _consequences(condition))
    more.integers |= {c.args[0] for c in more.assumed if c.head == "integer" and c.args[0].name}
    comparisons = sorted((c for c in more.assumed if c.is_relation), key=lambda c: len(list(c.walk())))
    for comparison in comparisons * (2 if len(comparisons) > 1 else 1):  # one may make sense of another
        left, right = (attempt(side, more) for side in comparison.args)
        if left is not None and right is not None:
            more.learn(more.subtract(more.form(left), more.form(right)), ALLOWED[comparison.head])
    return more


def _consequences(condition: Term) -> Iterator[Term]:
    """The simple conditions that follow from this one, such as that its logs and quotients exist."""
    if condition.head == "And":
        for part in condition.args:
            yield from _consequences(part)
        return
    if condition.head == "Not":
        condition = negation(condition.args[0])
    if condition.is_relation and not condition.has("Piecewise", *BINDERS):
        for part in reversed(list(condition.walk())):
            if part.head == "log":
                yield relation(part.args[0], ">")
            elif part.head == "Pow" and part.args[1].is_number and not part.args[0].is_number:
                if part.args[1].number < 0:
                    yield relation(part.args[0], "!=")
                if not part.args[1].is_whole:
                    yield relation(part.args[0], ">=")
    yield condition
