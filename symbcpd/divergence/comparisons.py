"""What is asked of p and q in order to compute any measure, and the computation in those terms."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import sympy as sp
from flint import arb

from symbcpd.divergence import tables
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.measures import BHATTACHARYYA, TOTAL, Form, Measure
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, TrialValue, added, exactly, refine
from symbcpd.divergence.shares import NEARLY_EQUAL, ComponentWeights, Infinite, Shares, require_numbers
from symbcpd.divergence.signs import held_log, vanishing_factors
from symbcpd.errors import LimitError
from symbcpd.quadrature.errors import UnboundedError
from symbcpd.symbolic.balls import MAX_BITS, enclose, sharp

SAME = "p and q are the same distribution"
_QUICK_BITS = 3  # what a quick form usually loses


class Comparison:
    """p and q on some part of the space. Their masses there need not be 1."""

    def is_exact(self, term: Term) -> bool:
        """Whether `total` only evaluates a formula."""
        return False

    def symbols(self) -> set[sp.Basic]:
        return set()

    def counts(self, term: Term) -> bool:
        """False if the term is shown to be 0 throughout."""
        raise NotImplementedError

    def check_finite(self, term: Term) -> None:
        """Raise `Infinite` where the supports show that the term's total is. `total` may raise it too."""

    def are_near(self) -> bool:
        """Whether it is plain at a glance that a quick form would cancel."""
        return False

    def prefers_formula(self) -> bool:
        """Whether deriving a formula is likely to be quicker than `total`."""
        return False

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        """The term's integral, to about so many bits of itself, or of `known` if that is larger."""
        raise NotImplementedError

    def formula(self, term: Term) -> Closed:
        return Closed()

    def largest_ratio(self, bits: int) -> TrialValue | sp.Expr:
        """The essential supremum of log(p/q), as a formula or a number."""
        raise LimitError("no method here finds the largest ratio of these densities. Give a finite order.")


class Masses(Comparison):
    """A list of point masses, by their places."""

    def __init__(self, shares: Shares, request: PrecisionRequest, describe: Callable[..., str] = str) -> None:
        self.shares, self.request, self.describe = shares, request, describe

    def is_exact(self, term: Term) -> bool:
        return True

    def symbols(self) -> set[sp.Basic]:
        return {symbol for share in self.shares.values() for each in share for symbol in each.free_symbols}

    def counts(self, term: Term) -> bool:
        return any(term.counts([share]) for share in self.shares.values())

    def check_finite(self, term: Term) -> None:
        for place, share in self.shares.items() if term.without_q is sp.oo else ():
            if share.q == 0 and vanishing_factors(share.p) == []:  # with symbols, the formula has cases
                raise Infinite(f"p has mass at {self.describe(place)}, where q has none")

    def are_near(self) -> bool:
        return self.shares.are_nearly_equal()

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        return tables.summed(self.shares.balls(), term, in_mpmath=self.request.in_mpmath)

    def formula(self, term: Term) -> Closed:
        return Closed(tables.closed_form(self.shares.values(), term))

    def largest_ratio(self, bits: int) -> sp.Expr:
        return largest_of([log_ratio_of(share) for share in self.shares.values() if share.p != 0])


def log_ratio_of(share: ComponentWeights) -> sp.Expr:
    q = share.q / share.total
    usual = sp.oo if q == 0 else tables.unless_zero(q, held_log(share.p / q), sp.oo)
    return tables.unless_zero(share.p, usual, -sp.oo)


def largest_of(values: Sequence[sp.Expr]) -> sp.Expr:
    if any(value.free_symbols for value in values):
        return sp.Max(*values, evaluate=False)
    return max(values, key=lambda value: sharp(value, MAX_BITS).mid(), default=-sp.oo)


class Union(Comparison):
    """Comparisons on sets that do not meet, whose totals add up."""

    def __init__(self, parts: Sequence[Comparison]) -> None:
        self.parts = parts

    def is_exact(self, term: Term) -> bool:
        return all(part.is_exact(term) or not part.counts(term) for part in self.parts)

    def symbols(self) -> set[sp.Basic]:
        return set().union(*(part.symbols() for part in self.parts))

    def counts(self, term: Term) -> bool:
        return any(part.counts(term) for part in self.parts)

    def check_finite(self, term: Term) -> None:
        for part in self.parts:
            part.check_finite(term)

    def are_near(self) -> bool:
        return all(part.are_near() for part in self.parts)

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        found = [TrialValue(arb(0), "sum")]
        for part in (part for part in self.parts if part.counts(term)):
            found.append(part.total(term, bits, known))
            known = known.abs_lower().max(found[-1].ball.abs_lower())
        return added(found)

    def formula(self, term: Term) -> Closed:
        found = []
        for part in (part for part in self.parts if part.counts(term)):
            if (closed := part.formula(term)).expr is None:
                return Closed()
            found.append(closed)
        return found[0] if len(found) == 1 else Closed(sp.Add(*(closed.expr for closed in found)))

    def largest_ratio(self, bits: int) -> TrialValue | sp.Expr:
        found = [part.largest_ratio(bits) for part in self.parts]
        formula = largest_of([each for each in found if not isinstance(each, TrialValue)])
        if not (trials := [each for each in found if isinstance(each, TrialValue)]) or formula is sp.oo:
            return formula
        ball = trials[0].ball if formula is -sp.oo else sharp(formula, MAX_BITS)
        for trial in trials:
            ball = ball.max(trial.ball)
        return trials[0]._replace(ball=ball)


def measured(measure: Measure, compared: Comparison, request: PrecisionRequest) -> Divergence:
    """A divergence: exactly where it is 0, infinite or its largest, and else by its formula or its total."""
    try:
        return _measured(measure, compared, request)
    except Infinite as reason:
        return exactly(sp.oo, request, str(reason))


def _measured(measure: Measure, compared: Comparison, request: PrecisionRequest) -> Divergence:
    compared.check_finite(measure.careful.term)
    symbols = compared.symbols()
    if not compared.counts(measure.careful.term) and not (symbols and measure.order == 0):
        return exactly(sp.S.Zero, request, SAME if measure.order != 0 else "p has mass wherever q has")
    if not compared.counts(BHATTACHARYYA):
        return exactly(measure.most, request, "p and q have no mass in common")
    if measure.order is sp.oo:
        return _largest(compared, request)

    def closed() -> Closed:
        total, proof = compared.formula(measure.written.term)
        return Closed() if total is None else Closed(measure.written.at(total), proof)

    if (symbols or compared.prefers_formula()) and (found := closed()).expr is not None:
        return exactly(found.expr, request, proof=found.proof)
    require_numbers(symbols)
    try:
        result = replace(refine(_Attempts(measure, compared), request), closed=closed)
    except UnboundedError:
        if (found := closed()).expr is None:
            raise
        return exactly(found.expr, request, proof=found.proof)
    result = result.within(sp.S.Zero, measure.most)
    is_exact = result.guarantee == "enclosed" and compared.is_exact(measure.careful.term)
    return replace(result, guarantee="exact") if is_exact else result


def _largest(compared: Comparison, request: PrecisionRequest) -> Divergence:
    found: list[sp.Expr] = []

    def attempt(bits: int) -> TrialValue:
        if isinstance(value := compared.largest_ratio(bits), TrialValue):
            return value
        found.append(value)
        return TrialValue(arb(1), "closed form")

    result = refine(attempt, request)
    return exactly(found[0], request, "p/q has no bound" * (found[0] is sp.oo)) if found else result


class _Attempts:
    """A measure by its quick form, unless that turns out to cancel."""

    def __init__(self, measure: Measure, compared: Comparison) -> None:
        self.measure, self.compared = measure, compared
        self.cancels = False

    def __call__(self, bits: int) -> TrialValue:
        quick, at_equal = self.measure.quick, sharp(self.measure.at_equal)
        if quick is not None and not self.cancels and not self.compared.are_near():
            # A bounded measure needs no more of a tiny overlap than that it is tiny.
            known = arb(16 * NEARLY_EQUAL if at_equal == 0 else 0.5 if self.measure.most.is_finite else 0)
            found = self.compared.total(quick.term, bits + _QUICK_BITS, known)
            margin = 0.5 if found.limit else NEARLY_EQUAL  # a sampled total has no digits to lose
            if abs(found.ball - at_equal) > margin:
                return _value(quick, found)
            self.cancels = True
        return _value(self.measure.careful, self.compared.total(self.measure.careful.term, bits, arb(0)))


def _value(form: Form, total: TrialValue) -> TrialValue:
    return total if form.value == TOTAL else total.mapped(lambda ball: enclose(form.value, {TOTAL: ball}))
