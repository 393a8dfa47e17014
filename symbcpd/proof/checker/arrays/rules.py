"""The steps of a proof about arrays. A *lemma* adds to what is known, and leaves its goal open."""

from collections.abc import Iterable
from typing import Any

from flint import fmpq

from symbcpd.proof.checker.arrays import integrals  # noqa: F401  (it registers its rules)
from symbcpd.proof.checker.arrays.assumptions import LEVELS, ArrayFacts, sides
from symbcpd.proof.checker.arrays.entries import at_point, whole
from symbcpd.proof.checker.arrays.polynomials import Coefficient, Polynomial, Words, added, collected
from symbcpd.proof.checker.arrays.shapes import ONE, ZERO, ArrayStatement, bare, matmul, shape, shaped, size
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.meaning import ClaimEvaluator, assuming
from symbcpd.proof.checker.steps import Checker, RuleOutcome, pairs, rule
from symbcpd.proof.checker.terms import TRUE, Term, Unproved, build, relation, replaced, symbol, unshadowed

CLAIM, REFUTATION, LEMMA = "array claim", "array refutation", "lemma"


def follow(checker: Checker, statement: Any, is_proved: bool) -> dict[Term, Term]:
    """Check the steps, and return the point that meets the assumptions."""
    point = checker.settle(Term("And", TRUE, *statement.assumptions), statement, "array assumptions")
    arrays = ArrayFacts(checker, statement, point, CLAIM if is_proved else REFUTATION)
    settle(arrays.claim, arrays)
    for at, step in enumerate(checker.steps):  # for people to read
        terms = (unshadowed(x, statement.names) for x in (step.before, step.after, *step.conditions))
        before, after, *conditions = (bare(arrays.unfolded(term)) for term in terms)
        checker.steps[at] = step._replace(before=before, after=after, conditions=(*conditions,), facts=None)
    return point


def settle(goal: Term, arrays: Any) -> RuleOutcome:
    while arrays.checker.settle(goal, arrays, arrays.kind) == LEMMA:
        pass
    return RuleOutcome(goal)


def _require_at(condition: Term, point: dict[Term, Term]) -> None:
    ClaimEvaluator().require(ClaimEvaluator().evaluated(at_point(condition, point), Facts()), Facts())


@rule("array assumptions")
def array_witness(checker: Checker, goal: Term, statement: ArrayStatement, *given: Term) -> RuleOutcome:
    """The assumptions hold at these sizes and entries, so they do not contradict each other."""
    if set(point := dict(pairs(given))) != statement.names or Term("List", *given[1::2]).symbols:
        raise Unproved("the point does not give each symbol one value")
    values = (Term("Array", name, *statement.arrays.get(name, (ONE, ONE))) for name in point)
    _require_at(Term("And", *(relation(value, "==", value) for value in values), goal), point)
    return RuleOutcome(TRUE, point)


@rule(REFUTATION)
def small_size(checker: Checker, goal: Term, arrays: ArrayFacts, *indices: Term) -> RuleOutcome:
    """Written out at the point, and at these values of any generic indices, the claim fails."""
    for i, value in pairs(indices):
        if (span := arrays.ranges.get(i, ONE)).head != "integers" or not value.is_whole:
            raise Unproved("the rule needs indices, each with a whole number")
        _require_at(relation((value - span.args[0]) * (span.args[1] - value), ">="), arrays.point)
    written = at_point(arrays.unfolded(goal), arrays.point | dict(pairs(indices)))
    checker.settle(written, Facts(), "refutation")
    return RuleOutcome(written)


@rule(CLAIM)
def fixed_size(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """All sizes are numbers, and the claim holds when it is written out."""
    point = {name: name for name in arrays.statement.names}
    for name, (rows, columns) in arrays.statement.arrays.items():
        lines = ([symbol(f"{name}[{i}, {j}]") for j in range(whole(columns))] for i in range(whole(rows)))
        point[name] = Term("List", *(Term("List", *line) for line in lines))
    known = [at_point(part, point) for part in arrays.statement.assumptions]
    facts = assuming(Facts(Term("List", *point.values()).symbols), known)
    checker.settle(written := at_point(arrays.unfolded(goal), point), facts, "claim")
    return RuleOutcome(written)


@rule(CLAIM)
def each_part(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """Each part of a conjunction holds."""
    for part in goal.args if goal.head == "And" else [goal]:
        settle(part, arrays)
    return RuleOutcome(goal)


@rule(CLAIM, REFUTATION)
def each_entry(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """A comparison of arrays is that of their entries, at generic indices."""
    return settle(arrays.generic_entry(goal), arrays)


@rule(CLAIM, REFUTATION)
def invariants(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """Every part is defined, and comes to this in traces, determinants, entries and sums of them."""
    return settle(checker.evaluated(arrays.apart(arrays.folded(goal)), arrays.facts), arrays)


@rule(CLAIM)
def equal_indices(checker: Checker, goal: Term, arrays: ArrayFacts, given: Term) -> RuleOutcome:
    """The claim holds whether Kronecker's delta of two indices is 1 or 0."""
    delta, closed = arrays.definitions.get(given, ONE), checker.evaluated(goal, arrays.facts)
    if delta.head != "Index" or delta.args[0].head != "eye" or delta.args[1] in delta.args[0].symbols:
        raise Unproved("the rule needs an entry of an identity matrix")
    settle(replaced(arrays.unfolded(closed), {delta.args[1]: delta.args[2]}), arrays)
    return settle(replaced(closed, {given: 0}), arrays)


def scalar_problem(goal: Term, arrays: ArrayFacts) -> tuple[Term, Facts]:
    """A folded claim without its solved invariants, and the facts that bear on it."""
    terms, solved = Term("List", goal, *arrays.facts.assumed), arrays.facts.solved
    while terms.symbols & set(solved):
        terms = replaced(terms, solved)
    names = Term("List", *terms.args[: 1 + len(arrays.given)]).symbols
    return terms.args[0], assuming(Facts(names), [each for each in terms.args[1:] if each.symbols <= names])


@rule(CLAIM)
def scalars(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """The claim holds whatever values its invariants have, within what is known of them."""
    goal, facts = scalar_problem(checker.evaluated(goal, arrays.facts), arrays)
    checker.settle(goal, facts, "claim")
    return RuleOutcome(goal)


@rule(CLAIM)
def matrix_algebra(checker: Checker, goal: Term, arrays: ArrayFacts) -> RuleOutcome:
    """Two matrices have one power series, or one is definite by the way in which it is built."""
    if goal.head in LEVELS:
        arrays.require_definite(goal.args[0], goal.head)
    else:
        arrays.require_same(*sides(goal))
    return RuleOutcome(TRUE)


@rule(CLAIM, REFUTATION)
def definite_form(checker: Checker, goal: Term, arrays: ArrayFacts, given: Term) -> RuleOutcome:
    """A lemma: a matrix equals one that is definite by the way in which it is built."""
    left, right = sides(equation := shaped(given, arrays.statement.arrays))
    arrays.require_same(left, right)
    arrays.definite[matrix := arrays.polynomial(left)] = max(map(arrays.definiteness, (left, right)))
    arrays.forget()
    arrays.determinant(matrix)
    return RuleOutcome(equation, LEMMA)


def trace_variation(name: Term, arrays: ArrayFacts) -> tuple[Words, Coefficient]:
    """A series, linear in a trace, that is 0 only if that is constant; and the constant that it then is."""
    word, series = arrays.traces[name], arrays.series
    both = added({word: fmpq(1, 2)}, arrays.rewritten(arrays.mirrored(word)), fmpq(1, 2))
    centre = series.constant(both) * arrays.coefficient(n := word[0].shape[0])
    return both if n == 1 else collected(series.differential(both)), centre


def determinant_variation(matrix: Polynomial, arrays: ArrayFacts) -> Words:
    """The differential of log(det(matrix))."""
    if not arrays.series.inverted(inverse := arrays.inverse_letter(matrix)):
        raise Unproved("the logarithm of a determinant has no power series")
    return collected(arrays.series.differential(matrix.words, (inverse,)))


def _require_zero(parts: Iterable[tuple[Words, Coefficient]], arrays: ArrayFacts) -> None:
    total = collected((word, c * times) for series, times in parts for word, c in series.items())
    if arrays.series.nonzero_term(total) is not None:
        raise Unproved("the two sides have different power series")


@rule(CLAIM, REFUTATION)
def trace_identity(checker: Checker, goal: Term, arrays: ArrayFacts, given: Term) -> RuleOutcome:
    """A lemma: a linear relation between traces, or scalars such as x.T @ A @ y, holds as power series."""
    left, right = sides(equation := shaped(given, arrays.statement.arrays))
    gap, parts, names = arrays.value(left - right), [], []
    for part in arrays.facts.terms(arrays.facts.form(gap)):
        linear = [atom for atom, n in part.factors.items() if n == 1 and atom.head in arrays.traces]
        atoms = sorted(linear, key=len)[-1:]
        variation, centre = trace_variation(atoms[0].head, arrays) if atoms else ({}, 1)
        parts.append((variation, times := arrays.coefficient(part.without(*atoms)), times * centre))
        names += [atom.head for atom in atoms]
    _require_zero((part[:2] for part in parts), arrays)
    if sum((part[2] for part in parts), fmpq(0)) != 0:
        raise Unproved("the two sides differ by a constant")
    arrays.solve(gap, names)
    return RuleOutcome(equation, LEMMA)


@rule(CLAIM, REFUTATION)
def determinant_identity(checker: Checker, goal: Term, arrays: ArrayFacts, *given: Term) -> RuleOutcome:
    """A lemma: with these powers, the first being -1, a product of determinants has no differential."""
    powers = [(shaped(m, arrays.statement.arrays), whole(k, -20, 20)) for m, k in pairs(given)]
    ratios, matrices = dict[Term, Coefficient](), [(arrays.polynomial(m), k) for m, k in powers]
    if not powers or powers[0][1] != -1 or any(len(set(m.shape)) > 1 for m, _ in matrices):
        raise Unproved("the rule needs square matrices, each with a power")
    _require_zero(((determinant_variation(m, arrays), k) for m, k in matrices), arrays)
    for (words, (n, _)), k in matrices:
        ratios[n] = ratios.get(n, fmpq(1)) * arrays.series.constant(words) ** -k
    constants = (arrays.value(arrays.scalar(ratio)) ** n for n, ratio in ratios.items())
    right = build("Mul", *constants, *(Term("det", m) ** k for m, k in powers[1:]))
    left, right = arrays.value(Term("det", powers[0][0])), arrays.normal(arrays.value(right))
    arrays.solve(left - right, left.symbols)
    return RuleOutcome(relation(left, "==", right), LEMMA)


def _summands(sums: list[Term], arrays: ArrayFacts, *context: Term) -> list[Term]:
    """The bodies of sums over one range from 0, which is not empty, at one generic index."""
    if not sums or any(each.head != "Sum" or each.args[2:] != (ZERO, sums[0].args[3]) for each in sums):
        raise Unproved("the rule needs sums from 0 to one end")
    arrays.index(sums[0].args[3], n := size(sums[0].args[3] + 1))
    i = arrays.generic_index(n, *sums, *context)
    return [replaced(each.args[0], {each.args[1]: i}) for each in sums]


@rule(CLAIM, REFUTATION)
def sum_identity(checker: Checker, goal: Term, arrays: ArrayFacts, *given: Term) -> RuleOutcome:
    """A lemma: these sums, each times the factor before it, add up to 0, as they do term by term."""
    terms = [shaped(part, arrays.statement.arrays) for part in given]
    bodies = zip(terms[::2], _summands(terms[1::2], arrays, *terms), strict=False)
    arrays.require(relation(arrays.value(build("Add", *(times * body for times, body in bodies))), "=="))
    gap = arrays.value(whole_sum := build("Add", *(times * each for times, each in pairs((*terms,)))))
    arrays.solve(gap, arrays.value(terms[1]).symbols)
    return RuleOutcome(relation(whole_sum, "=="), LEMMA)


@rule(CLAIM)
def not_negative(checker: Checker, goal: Term, arrays: ArrayFacts, *given: Term) -> RuleOutcome:
    """A lemma: a sum whose terms are not negative is not; nor a square; nor, given two definite matrices A
    and B, the sum of e - 1 - log(e) over the eigenvalues of inv(B) @ A. It then replaces one of its parts."""
    term, *others = [shaped(part, arrays.statement.arrays) for part in given] or [ONE]
    if others:
        a, b = term, others[0]
        arrays.require_definite(a)
        arrays.require_definite(b)
        ratio = Term("det", a) / Term("det", b)
        term = Term("trace", matmul(Term("inv", b), a)) - shape(a)[0] - Term("log", ratio)
    elif term.head == "Sum":
        settle(relation(_summands([term], arrays)[0], ">="), arrays)
    else:
        arrays.learn_signs(term)
        arrays.require(relation(arrays.value(term), ">="))
    value, margin = arrays.value(term), arrays.invariant(Term("Abs", term))
    arrays.know(margin, ">=")
    try:
        arrays.solve(value - margin, value.symbols)
    except Unproved:
        arrays.know(value, ">=")
    return RuleOutcome(relation(term, ">="), LEMMA)
