"""The machinery that rules share. A proof is a tree of steps, and each step applies one rule."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from flint import arb

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.facts import ALLOWED, NEGATIVE, POSITIVE, Facts
from symbcpd.proof.checker.meaning import ClaimEvaluator, signs_of_difference
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.statements import read_scalar
from symbcpd.proof.checker.terms import (
    INFINITIES,
    MINUS_OO,
    Term,
    Unproved,
    as_term,
    relation,
)

WrittenStep = tuple[str, tuple[str, ...]]
"""A rule's name, and the texts that it is given."""
Limits = Iterable[Term]  # (variable, lo, hi)


class CheckedStep(NamedTuple):
    """One step: `rule`, with the arguments `given`, turns `before` into `after` because `conditions` hold.

    Whatever `after` leaves open is settled by the steps that follow it at one more `depth`.
    """

    rule: str
    given: tuple[str, ...]
    before: Term
    after: Term
    conditions: tuple[Term, ...]
    depth: int
    facts: Facts | None = None


class RuleOutcome(NamedTuple):
    """What a rule turns its goal into, and for an integral or a sum its closed form."""

    after: Term
    value: Any = None


class ProofRule(NamedTuple):
    goals: tuple[str, ...]
    check: Callable[..., RuleOutcome]
    signature: inspect.Signature


RULES: dict[str, ProofRule] = {}


def rule(*goals: str) -> Callable[[Callable[..., RuleOutcome]], Callable[..., RuleOutcome]]:
    """Register a rule for these kinds of goal."""

    def register(check: Callable[..., RuleOutcome]) -> Callable[..., RuleOutcome]:
        RULES[check.__name__] = ProofRule(goals, check, inspect.signature(check))
        return check

    return register


class Checker(ClaimEvaluator):
    """Applies a list of rules in order, each to the next open goal, and records the steps."""

    def __init__(self, moves: Iterable[WrittenStep] = ()) -> None:
        super().__init__()
        self.moves = iter(moves)
        self.steps: list[Any] = []
        self.open: list[int] = []  # the steps begun and not finished, so the last is the one that failed

    def reduce(self, goal: Term, facts: Facts) -> Term:
        return self.settle(goal, facts, goal.head.lower())

    def settle(self, goal: Term, facts: Facts, kind: str) -> Any:
        """Prove or evaluate a goal by the next rule. `kind` is "claim", "integral", "sum" or the like."""
        name, texts = next(self.moves, (None, ()))
        if name is None:
            raise Unproved("the steps end before it is settled")
        at, outer = len(self.steps), self.conditions
        self.steps.append(None)
        self.open.append(at)
        self.conditions = []
        reader = read if kind.startswith("array") else self.read
        after, value = self.apply(name, list(map(reader, texts)), goal, facts, kind)
        self.open.pop()
        conditions, self.conditions = tuple(dict.fromkeys(self.conditions)), outer
        self.steps[at] = CheckedStep(name, texts, goal, after, conditions, len(self.open), facts)
        return value

    def enclosures(self, goal: Term, facts: Facts, tolerance: arb, bits: int) -> Iterator[arb]:
        """Balls around an integral or a sum without parameters."""
        from symbcpd.proof.checker.quadrature import enclosure

        ranged = constant_range(goal, facts)
        is_empty = goal.head == "Integral" and signs_of_difference(ranged.args[2], ranged.args[3], facts) == {
            0
        }
        yield arb(0) if is_empty else enclosure(ranged, tolerance, bits)

    def read(self, text: str) -> Term:
        """An expression that a rule is given."""
        return read_scalar(text)

    def apply(self, name: str, given: Iterable[Term], goal: Term, facts: Facts, kind: str) -> RuleOutcome:
        """Check one use of a rule."""
        if name not in RULES or kind not in RULES[name].goals:
            raise Unproved(f"there is no such rule for a goal of the kind {kind!r}")
        try:
            bound = RULES[name].signature.bind(self, goal, facts, *given)
        except TypeError:
            raise Unproved("the rule is given too many or too few expressions") from None
        after, value = RULES[name].check(*bound.args)
        return RuleOutcome(after, tidy(value) if isinstance(value, Term) else value)


def constant_range(goal: Term, facts: Facts) -> Term:
    """An integral or a sum with its body evaluated, if it is fit for quadrature."""
    span = Span.of(ClaimEvaluator(), goal, facts)
    ranged = span.over(ClaimEvaluator().value(goal.args[0], span.inside))
    if ranged.symbols or ranged.has("Enclosed") or span.order & NEGATIVE or goal.head == "Product":
        raise Unproved("only a rising range with no parameters can be enclosed")
    return ranged


def variable(given: Term) -> Term:
    """A rule's argument that must be a symbol."""
    if not given.name:
        raise Unproved("the rule needs the name of a variable")
    return given


def count(given: Term, most: int) -> int:
    """A rule's argument that must be an integer from 0 to `most`."""
    if not given.is_whole or not 0 <= given.number <= most:
        raise Unproved(f"the rule needs a whole number from 0 to {most}")
    return int(given.number)


def pairs(given: tuple[Term, ...]) -> list[tuple[Term, Term]]:
    if len(given) % 2:
        raise Unproved("the rule needs its expressions in pairs")
    return list(zip(given[::2], given[1::2], strict=True))


class Span:
    """The range of an integral, or if `whole` of a sum.

    `outside` has the facts around it, and `inside` adds that `x` lies between the ends if their order is
    known. `order` has the possible signs of hi - lo.
    """

    def __init__(self, checker: ClaimEvaluator, span: Limits, facts: Facts, *, whole: bool = False) -> None:
        name, lo, hi = span
        self.x, self.lo, self.hi = variable(name), checker.end(lo, facts), checker.end(hi, facts)
        self.checker, self.outside, self.whole = checker, facts, whole
        self.order = signs_of_difference(self.hi, self.lo, facts)
        if (self.lo in INFINITIES and self.order != POSITIVE) or self.hi == MINUS_OO:
            raise Unproved("a range runs backwards from an infinite end")
        if whole:
            for end in (end for end in (self.lo, self.hi) if end not in INFINITIES):
                checker.require(Term("integer", end), facts)
            if not self.is_infinite:
                checker.require(relation(self.hi + 1, ">=", self.lo), facts)
        self.inside = self.region(">=" if whole else ">")

    @classmethod
    def of(cls, checker: ClaimEvaluator, goal: Term, facts: Facts) -> "Span":
        return cls(checker, goal.args[1:], facts, whole=goal.head != "Integral")

    @property
    def is_infinite(self) -> bool:
        return self.lo in INFINITIES or self.hi in INFINITIES

    @property
    def is_ordered(self) -> bool:
        return self.whole or not self.order & NEGATIVE

    @property
    def length(self) -> int | None:
        """The number of a sum's terms, if that is a constant."""
        if not self.whole or self.is_infinite:
            return None
        form = self.outside.form(self.hi - self.lo + 1)
        return int(form.number) if form.is_rational else None

    def region(self, mark: str, beyond: int = 0) -> Facts:
        """The facts in which `x - lo mark 0` and `hi + beyond - x mark 0`."""
        key = (self.x, self.lo, self.hi, beyond, self.whole, mark)
        if key not in self.outside.regions:
            facts = self.outside.copy(self.x)
            if self.whole:
                facts.integers.add(self.x)
            for gap in (self.x - self.lo, self.hi + beyond - self.x):
                if self.is_ordered and not gap.has("oo", "-oo"):
                    facts.assumed += (relation(tidy(gap), mark),)
                    facts.learn(facts.form(gap), ALLOWED[mark])
            self.outside.regions[key] = facts
        return self.outside.regions[key]

    def parameter(self, given: Term, *bounds: tuple[str, int]) -> Term:
        """A value that is constant over the range, shown to meet each (comparison, bound)."""
        value = self.checker.value(given, self.outside)
        for mark, bound in bounds:
            self.checker.require(relation(value, mark, as_term(bound)), self.outside)
        return value

    def over(self, body: Term) -> Term:
        """The integral or sum of `body` over this range."""
        return Term("Sum" if self.whole else "Integral", body, self.x, self.lo, self.hi)
