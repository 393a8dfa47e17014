"""Proofs that each CPD is a distribution: never negative, with mass 1, whatever its parents' values.

A family's general formula is proved once. For a node, it remains to prove that its arguments are ones that
the family allows. A condition on parameters alone is not proved: it is checked whenever they get values.
"""

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from typing import TypeVar

import numpy as np
import sympy as sp

from symbcpd.errors import Error
from symbcpd.network.cpds import Cpd, Formulas, TableCpd
from symbcpd.network.distributions.base import (
    BOUND,
    Density,
    Distribution,
    FamilyMember,
    Softmax,
    VectorFamily,
)
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.gaussians import GaussianVector
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.distributions.record import Family, Lemma
from symbcpd.network.graph import Network, Node
from symbcpd.network.probes import is_on_simplex, support_of
from symbcpd.proof import theorems
from symbcpd.proof.checker.proofs import PROVED, REFUTED, UNDECIDED
from symbcpd.proof.checker.statements import read_scalar
from symbcpd.proof.closed_forms import normalise
from symbcpd.proof.expressions import IsInteger, fresh, read, relation
from symbcpd.proof.parents import States, bounds, can_occur
from symbcpd.proof.prover import DEFAULT_SECONDS, ClaimError, decide, place_of
from symbcpd.proof.records import ProofRecord
from symbcpd.proof.search.points import is_true_at
from symbcpd.proof.statements.stating import stated
from symbcpd.proof.texts import assumption_texts
from symbcpd.proof.truncation import truncation_lemmas
from symbcpd.symbolic.balls import sign
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import LogTotal
from symbcpd.symbolic.writing import write

Key = TypeVar("Key")
MAX_CLAIMS = 200  # for one CPD
_TOO_MANY = f"its rows make more than {MAX_CLAIMS} different claims, the limit"
_FEW_CLAIMS = 20
_FAMILY_SECONDS = 60  # each is known to be provable, and a busy machine must not make it undecided
_MAX_MINORS = 4
_MAX_POLES = 4
_MAX_ROWS = 16  # of those that share a claim, tried one by one once it is refuted
_MARKS = {1: ">", -1: "<", 0: "==", None: "=="}


@dataclass(frozen=True)
class Finding:
    """The verdict on one requirement of a CPD. Without a `proof`, the `subject` says how it was reached."""

    subject: str
    verdict: str
    proof: ProofRecord | None = None
    coefficient: sp.Expr | None = None
    """For a `Density` of the wrong mass: what its formula should be multiplied by."""

    @property
    def statement(self) -> tuple[object, ...]:
        """Its identity, assumptions included: a claim may hold in one row's range and fail in another's."""
        return self.subject, self.verdict, self.proof and (self.proof.claim, self.proof.assumptions)


@dataclass(frozen=True)
class NodeProof:
    """All the findings on one node."""

    node: str
    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> str:
        return worst(finding.verdict for finding in self.findings)


def worst(verdicts: Iterable[str]) -> str:
    """Refuted if any is, else undecided if any is, else proved."""
    return max(verdicts, key=(PROVED, UNDECIDED, REFUTED).index, default=PROVED)


def prove_node(network: Network, node: Node, *, seconds: float = DEFAULT_SECONDS) -> NodeProof:
    """The verdicts on a node's CPD, and on its `initial` or `prior`. `seconds` is for each claim."""
    findings = (finding for _, cpd in node.cpds() for finding in _CpdProver(network, cpd, seconds).findings())
    return NodeProof(node.name, tuple({finding.statement: finding for finding in findings}.values()))


def _kept_if_decided(prove: Callable[[Key], tuple[Finding, ...]]) -> Callable[[Key], tuple[Finding, ...]]:
    """Cache a general theorem, unless its time ran out: a busy moment must not decide later answers."""
    known: dict[Key, tuple[Finding, ...]] = {}

    def findings(key: Key) -> tuple[Finding, ...]:
        if key not in known or any(finding.verdict == UNDECIDED for finding in known[key]):
            known[key] = prove(key)
        return known[key]

    return findings


@_kept_if_decided
def family_findings(name: str) -> tuple[Finding, ...]:
    """The general formula of a family is not negative, and has mass 1."""
    family = FAMILIES[name]
    if (whole := name.rpartition(" ")[2]) != name:
        return (*family_findings(whole), *_truncation_findings(name, FAMILIES[whole]))
    general, is_count = FamilyMember(name, family.parameters), family.kind == "count"
    x = sp.Symbol("k" if is_count else "x")
    formula, (lo, hi, _) = write(general.density(x, inside=True)), general.support
    further = [_as_claim(condition.relation) for condition in family.constraints]
    assumed = (*assumption_texts((), *family.parameters), *map(write, further))
    total = f"{'Sum' if is_count else 'Integral'}({formula}, ({x}, {write(lo)}, {write(hi)})) == 1"
    inside = _between(x, lo, hi, is_count)
    return (
        _finding(f"{name} has mass 1", decide(total, assumed, seconds=_FAMILY_SECONDS)),
        _finding(f"{name} is not negative", decide(f"{formula} >= 0", (*assumed, *inside))),
    )


def _truncation_findings(name: str, whole: Family) -> Iterator[Finding]:
    own = (x.relation for x in FAMILIES[name].constraints if x.relation.free_symbols <= {*whole.parameters})
    legal = (*assumption_texts((), *whole.parameters), *(write(_as_claim(each)) for each in own))
    inside = _between(sp.Symbol("x"), *whole.support[:2], whole.kind == "count")
    return (
        _finding(x.subject, decide(x.claim, x.assumptions)) for x in truncation_lemmas(name, legal, inside)
    )


@_kept_if_decided
def _lemma_findings(lemma: Lemma) -> tuple[Finding, ...]:
    statement = stated(lemma.claim, lemma.assumptions)
    return (_finding(lemma.subject, decide(statement.claim, tuple(statement.assumptions))),)


@_kept_if_decided
def _softmax_findings(size: int) -> tuple[Finding, ...]:
    row = Softmax("Softmax", (sp.symbols(f"z:{size}"),)).probabilities
    return (
        _finding(f"a Softmax of {size} has mass 1", decide(f"{' + '.join(map(write, row))} == 1")),
        _finding("Softmax is not negative (each entry has this form)", decide(f"{write(row[0])} >= 0")),
    )


def _finding(subject: str, proof: ProofRecord) -> Finding:
    return Finding(subject, proof.verdict, proof)


def _as_claim(condition: sp.Basic) -> sp.Basic:
    """A family says that n is whole as n == floor(n)."""
    return IsInteger(condition.lhs) if isinstance(condition, sp.Eq) else condition


def _between(x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_count: bool) -> list[str]:
    """The assumptions that x lies in this range."""
    mark = "<=" if is_count else "<"
    lows, highs = (end.args if isinstance(end, kind) else [end] for end, kind in ((lo, sp.Max), (hi, sp.Min)))
    pairs = [*((each, x) for each in lows), *((x, each) for each in highs)]
    limits = [relation(a, mark, b) for a, b in pairs if a != -sp.oo and b != sp.oo]
    return list(map(write, [IsInteger(x), *limits] if is_count else limits))


class _CpdProver:
    """Makes the findings on one CPD. A *row* is one joint state of its finite parents."""

    def __init__(self, network: Network, cpd: Cpd, seconds: float) -> None:
        self.network, self.cpd, self.seconds, self.claims = network, cpd, seconds, 0
        self.ranges = {
            symbol: _between(symbol, *support_of(network, parent.name), parent.kind == "count")
            for parent in cpd.numeric
            for symbol in parent.symbols
        }
        for parent in (each for each in cpd.numeric if is_on_simplex(network, each.name)):
            for symbol in parent.symbols:
                self.ranges[symbol].append(f"{write(sp.Add(*parent.symbols))} == 1")
        self.fixed = {p.symbol for p in network.parameters.values() if p.fixed}
        self.decide = cache(decide)  # rows often make the same claim
        self.rows: list[States] = [{}]  # the finite parents' states in which the present claim is made

    def findings(self) -> Iterator[Finding]:
        if isinstance(self.cpd, TableCpd):
            yield from self._numbers(self.cpd)
        for distribution, self.rows in self._distributions().items():  # noqa: B020
            for finding in self._distribution(distribution):
                if self.claims > MAX_CLAIMS:
                    yield Finding(_TOO_MANY, UNDECIDED)
                    return
                yield finding

    def _distributions(self) -> dict[Distribution, list[States]]:
        """Each distribution that holds a formula, with the rows that it serves."""
        cpd, found = self.cpd, dict[Distribution, list[States]]()
        if isinstance(cpd, Formulas) and cpd.shared is not None:
            return {cpd.shared: [{}]}
        for row in cpd.formula_rows if isinstance(cpd, TableCpd) else cpd.positions():
            found.setdefault(cpd.row(row), []).append(dict(zip(cpd.finite, row, strict=True)))
        return found

    def _numbers(self, table: TableCpd) -> Iterator[Finding]:
        """The finding on a table's rows of plain numbers."""
        is_plain = np.ones(table.shape, dtype=bool)
        for row in table.formula_rows:
            is_plain[row] = False
        if len(rows := table.entries[is_plain]):
            is_right = all(min(row) >= 0 and sum(row, Fraction()) == 1 for row in rows)
            counted = "1 row" if len(rows) == 1 else f"each of {len(rows):,} rows"
            subject = f"{counted} of numbers sums to 1 and has none negative, in exact fractions"
            yield Finding(subject, PROVED if is_right else REFUTED)

    def _distribution(self, whole: Distribution) -> Iterator[Finding]:
        yield from self._formulas(whole)
        for expr in filter(self._reads_parent, dict.fromkeys(whole.expressions())):
            if not expr.has(BOUND) and not expr.is_polynomial():
                exists = relation(expr, "<", sp.oo)
                yield from self._each_row(f"an argument of {whole.family} is defined", exists)
        for condition in dict.fromkeys(whole.conditions):
            if self._reads_parent(condition.relation):
                yield from self._each_row(condition.message, _as_claim(condition.relation))
        for row in whole.rows:
            total = sp.Add(*row, evaluate=False)
            is_identity = self.claims < _FEW_CLAIMS and sp.Add(*row) == 1 and not total.has(sp.Indexed)
            if self._reads_parent(total) or is_identity:
                yield from self._each_row("the probabilities sum to 1", relation(total, "==", sp.S.One))
            else:
                yield Finding("a row of parameters is checked whenever they are given values", PROVED)
        for matrix in filter(self._reads_parent, map(sp.Matrix, whole.matrices)):
            yield from self._covariance(matrix)

    def _formulas(self, part: Distribution) -> Iterator[Finding]:
        """The findings on a distribution's density formula."""
        if isinstance(part, Mixture):
            yield from (finding for component in part.components for finding in self._formulas(component))
        if isinstance(part, Mixture | GaussianVector | VectorFamily):
            yield from (finding for lemma in theorems.of(part) for finding in _lemma_findings(lemma))
        elif isinstance(part, FamilyMember):
            yield from family_findings(part.family)
        elif isinstance(part, Softmax):
            yield from _softmax_findings(len(part.args[0]))
        elif isinstance(part, Density):
            for formula, _, lo, hi in self._rows_of(sp.Tuple(*part.args)):
                yield from self._density(formula, lo, hi, part.family)

    def _covariance(self, matrix: sp.Matrix) -> Iterator[Finding]:
        """The findings that a covariance is symmetric, and that its principal minors are not negative."""
        subject = "the covariance is symmetric and positive semidefinite"
        if matrix.rows > _MAX_MINORS:
            reason = f"it depends on a parent and has over {_MAX_MINORS} rows"
            yield Finding(f"{subject}: not tried, as {reason}", UNDECIDED)
            return
        for size in range(2, matrix.rows + 1):
            for chosen in map(list, itertools.combinations(range(matrix.rows), size)):
                minor = matrix.extract(chosen, chosen)
                yield from self._each_row(subject, relation(minor.det(method="berkowitz"), ">="))
                if size == 2 and minor[0, 1] != minor[1, 0]:
                    yield from self._each_row(subject, relation(minor[0, 1], "==", minor[1, 0]))

    def _density(self, formula: sp.Expr, lo: sp.Expr, hi: sp.Expr, name: str) -> Iterator[Finding]:
        """The findings on a Density or a Mass. One that is divided by its own mass needs only to have one."""
        totals, is_count = formula.atoms(LogTotal), name == "Mass"
        whole = sp.Tuple(formula := formula.xreplace(dict.fromkeys(totals, sp.S.Zero)), lo, hi)
        x = fresh("x", set(map(sp.Symbol, [*map(str, whole.free_symbols - {BOUND}), *self.network.nodes])))
        formula = substitute(formula, {BOUND: x})
        ends_may_cross = sp.Tuple(lo, hi).free_symbols and not whole.has(sp.oo, -sp.oo)
        ordered = [write(relation(lo, "<=" if is_count else "<", hi))] if ends_may_cross else []
        ordered += [write(IsInteger(end)) for end in (lo, hi) if is_count and end.free_symbols]
        total = f"{'Sum' if is_count else 'Integral'}({write(formula)}, ({x}, {write(lo)}, {write(hi)}))"
        subject = f"the {name} has mass 1" + ": it is divided by a positive, finite mass" * bool(totals)
        claim = f"{total} > 0" if totals else f"{total} == 1"
        if totals and not self._reads_parent(whole):
            mass = Finding(f"{subject}, which is enclosed whenever parameters are given values", PROVED)
        else:
            mass = self._settled(subject, claim, whole, ordered, is_constraint=bool(totals))
        if mass.proof is not None and mass.verdict == REFUTED and not totals:
            assumed = (mass.proof.correction or mass.proof).assumptions
            general = [text for text in assumed if not isinstance(read(text), sp.Eq)]
            with suppress(Error):
                factor = normalise(
                    formula, x, lo, hi, general, discrete=is_count, seconds=self.seconds
                ).coefficient
                if factor != 1:  # or else only an assumption is missing
                    mass = replace(mass, coefficient=factor)
        yield mass
        assumed = mass.proof.assumptions if mass.proof else ()
        known = [*ordered, *(t for t in assumed if self._allows(t, whole)), *_between(x, lo, hi, is_count)]
        for _ in range(_MAX_POLES):
            claim = f"{write(formula)} >= 0"
            found = self._settled(f"the {name} is not negative", claim, whole, known, is_constraint=True)
            proof = found.proof
            if is_count or proof is None or not proof.counterexample or proof.steps[-1].rule != "undefined":
                break
            known.append(f"{x} != {write(proof.counterexample[x.name])}")  # one point has no mass
        yield found

    def _reads_parent(self, expr: sp.Basic) -> bool:
        return not expr.free_symbols.isdisjoint(self.ranges)

    def _rows_of(self, expr: sp.Basic) -> Iterator[sp.Basic]:
        """`expr` in each row in which it differs, with the values of fixed parameters put in."""
        used = [p for p in self.cpd.finite if expr.free_symbols & {p.symbol, p.position}]
        if math.prod(len(parent.coordinates) for parent in used) > MAX_CLAIMS:
            self.claims = MAX_CLAIMS + 1
            yield expr
            return
        outer, rows = self.rows, dict[sp.Basic, list[States]]()
        for row in itertools.product(*(range(len(parent.coordinates)) for parent in used)):
            states = dict(zip(used, row, strict=True))
            found = _with_values(expr, dict(ChainMap(*(parent.at(at) for parent, at in states.items()))))
            fixed = {k: v for k, v in self._values(found).items() if getattr(k, "base", k) in self.fixed}
            rows.setdefault(_with_values(found, fixed), []).extend({**each, **states} for each in outer)
        for found, self.rows in rows.items():
            yield found
        self.rows = outer

    def _values(self, expr: sp.Basic) -> dict[sp.Basic, sp.Basic]:
        known = ((key, self.network.values.get(key)) for key in sorted(expr.free_symbols, key=str))
        return {key: value for key, value in known if value is not None}

    def _each_row(self, subject: str, claim: sp.Basic) -> Iterator[Finding]:
        """Prove a claim for all rows at once, with symbols for what differs; failing that, row by row."""
        if any(claim.has(parent.symbol, parent.position) for parent in self.cpd.finite):
            entries = claim.atoms(sp.Indexed)
            general = _with_values(claim, {at: sp.Symbol(str(at), **at.assumptions0) for at in entries})
            if (proof := self._proved(write(general), general, [])).verdict == PROVED:
                yield _finding(subject, proof)
                return
        for one in self._rows_of(claim):
            yield self._settled(subject, write(one), one, [], is_constraint=not isinstance(claim, sp.Eq))

    def _proved(self, claim: str, source: sp.Basic, known: list[str]) -> ProofRecord:
        """The verdict where the parents in `source` are within their supports."""
        symbols = sorted(source.free_symbols, key=str)
        ranges = [text for symbol in symbols for text in self.ranges.get(symbol, ())]
        return self.decide(claim, assumption_texts([*ranges, *known], source), seconds=self.seconds)

    def _settled(
        self, subject: str, claim: str, source: sp.Basic, known: list[str], *, is_constraint: bool
    ) -> Finding:
        """The finding on a claim. A refutation counts only at parents' values that can occur together."""
        self.claims += 1
        settle = partial(self._within_ranges, subject, claim, is_constraint=is_constraint)
        first = settle(source, known)
        if first.verdict == PROVED or self._stands(first, self.rows[:_MAX_ROWS]):
            return first
        parents = [parent for parent in self.cpd.numeric if source.has(*parent.symbols)]
        found = []
        for states in self.rows[:_MAX_ROWS]:  # with the ranges that ancestors leave the parents in each row
            spans = bounds(self.network, parents, states)
            texts = [text for v, lo, hi in spans for text in _between(v.symbol, lo, hi, v.kind == "count")]
            is_narrower = set(texts) - {text for ranges in self.ranges.values() for text in ranges}
            try:
                found.append(settle(source, [*known, *texts]) if is_narrower else first)
            except ClaimError:  # the ranges are empty, which is an ancestor's fault
                found.append(first)
            if self._stands(found[-1], [states]):
                return found[-1]
        if len(self.rows) <= _MAX_ROWS and all(finding.verdict == PROVED for finding in found):
            is_one = len({finding.statement for finding in found}) == 1
            return found[0] if is_one else Finding(f"{subject}, on the parents' ranges in each row", PROVED)
        if first.proof is None or first.verdict != REFUTED:
            return first
        place = place_of(first.proof.counterexample)
        reason = f"It fails{place}, but it is not shown that the parents' values can occur."
        return _finding(subject, ProofRecord(claim, first.proof.assumptions, UNDECIDED, reason=reason))

    def _stands(self, finding: Finding, rows: Sequence[States]) -> bool:
        """Whether it is a refutation at values that can occur in one of these rows."""
        if finding.proof is None or finding.verdict != REFUTED:
            return False
        point = finding.proof.counterexample or {}
        return any(can_occur(self.network, self.cpd, states, point) for states in rows)

    def _within_ranges(
        self, subject: str, claim: str, source: sp.Basic, known: list[str], *, is_constraint: bool
    ) -> Finding:
        """Prove a claim for all parameter values; failing that, for the model's signs or its very values."""
        proof, values = self._proved(claim, source, known), self._values(source)
        if proof.correction and proof.missing and all(self._allows(text, source) for text in proof.missing):
            return _finding(f"{subject}, where {' and '.join(proof.missing)}", proof.correction)
        if proof.verdict == PROVED or not values:
            return _finding(subject, proof)
        signs = [write(relation(key, _MARKS[sign(value)])) for key, value in values.items()]
        if (narrower := self._proved(claim, source, known + signs)).verdict == PROVED:
            return _finding(f"{subject}, for parameters of the model's signs", narrower)
        shares = [
            write(relation(key, "<", sp.S.One)) for key, x in values.items() if sign(x) == sign(1 - x) == 1
        ]
        if shares and (narrower := self._proved(claim, source, known + signs + shares)).verdict == PROVED:
            return _finding(
                f"{subject}, for parameters of the model's signs, where {' and '.join(shares)}", narrower
            )
        exact = [write(relation(key, "==", value)) for key, value in values.items()]
        narrower = self._proved(claim, source, known + exact)
        if narrower.verdict == PROVED and (is_constraint or proof.verdict == UNDECIDED):
            return _finding(f"{subject}, at the model's values", narrower)
        return _finding(subject, narrower if narrower.verdict == REFUTED else proof)

    def _allows(self, text: str, source: sp.Basic) -> bool:
        """Whether a condition is on parameters alone, and their values, if they have any, meet it."""
        condition, parameters = read(text), source.free_symbols - {BOUND, *self.ranges}
        point = {read(write(key)): value for key, value in self._values(source).items()}
        if not condition.free_symbols <= {read(write(parameter)) for parameter in parameters}:
            return False
        values = {read_scalar(write(key)): read_scalar(write(value)) for key, value in point.items()}
        return not condition.free_symbols <= set(point) or is_true_at(read_scalar(text), values)


def _with_values(expr: sp.Basic, values: dict[sp.Basic, sp.Basic]) -> sp.Basic:
    """A tuple, or a comparison that stays unevaluated, with values put in."""
    parts = [substitute(part, values) for part in expr.args]
    return relation(parts[0], expr.rel_op, parts[1]) if expr.is_Relational else expr.func(*parts)
