"""The lemmas that an inequality between arrays may need: squares, sums of signed terms, and log det."""

import itertools
from collections.abc import Iterator

from symbcpd.proof.arrays.lemmas import summand
from symbcpd.proof.checker.arrays.assumptions import ArrayFacts
from symbcpd.proof.checker.arrays.matrices import DEFINITE
from symbcpd.proof.checker.arrays.shapes import bare, matmul, shape, transposed
from symbcpd.proof.checker.forms import expression
from symbcpd.proof.checker.terms import Term, Unproved, build
from symbcpd.proof.search.univariate import Move

_MAX_PAIRS = 6


def bounds(goal: Term, names: list[Term], arrays: ArrayFacts) -> Iterator[Move]:
    """Lemmas that bound these invariants of an inequality."""
    if goal.has("oo", "-oo") or not arrays.unfolded(goal).symbols <= arrays.statement.names:
        return
    left, right = goal.args
    margin = left - right if goal.head in (">", ">=") else right - left
    if any(name in arrays.determinants for name in names):
        yield from _log_determinants(names, arrays)
    yield from _squares(margin, names, arrays)
    yield from _termwise(margin, arrays)


def _log_determinants(names: list[Term], arrays: ArrayFacts) -> Iterator[Move]:
    inside = [arrays.term(arrays.determinants[name]) for name in names if name in arrays.determinants]
    definite = [matrix for matrix in inside if arrays.definiteness(matrix) == DEFINITE]
    for a in definite:
        for b in (Term("eye", shape(a)[0]), *definite):
            if (
                a != b
                and shape(a) == shape(b)
                and arrays.value(Term("trace", matmul(Term("inv", b), a))).symbols & {*names}
            ):
                yield "not_negative", (bare(a), bare(b))


def _squares(margin: Term, names: list[Term], arrays: ArrayFacts) -> Iterator[Move]:
    """For each u.T @ S @ v: the squared norm of u - v or u + v, or that of u @ v.T - v @ u.T (Lagrange's)."""
    linear = {
        a.head: part.number
        for part in arrays.facts.terms(arrays.facts.form(margin))
        for a, k in part.factors.items()
        if k == 1
    }
    chains = [name for name in names if name in arrays.traces and arrays.traces[name][0].shape[0] == 1]
    for name in chains[:_MAX_PAIRS]:
        word = arrays.traces[name]
        u, *middle, v = transposed(word[0].term), *(letter.term for letter in word[1:])
        if u == v or shape(u) != shape(v) or (middle and not arrays.definiteness(matmul(*middle))):
            continue
        if all(
            arrays.value(matmul(transposed(w), *middle, w)).symbols <= {*names, *arrays.statement.names}
            for w in (u, v)
        ):
            skew = matmul(u, transposed(v)) - matmul(v, transposed(u))
            gap = u + v if linear.get(name, 0) > 0 else u - v
            square = (
                matmul(transposed(gap), *middle, gap)
                if name in linear
                else matmul(transposed(skew), *middle, skew, *middle)
            )
            yield "not_negative", (bare(square if name in linear else Term("trace", square)),)


def _termwise(margin: Term, arrays: ArrayFacts) -> Iterator[Move]:
    """The margin as one sum; then with a multiple of each sum that is known to be 0, as Gibbs's needs."""
    facts = arrays.facts
    for n in dict.fromkeys(n for own in arrays.statement.arrays.values() for n in own if n != 1):
        i, parts, constant = arrays.generic_index(n, margin), list[Term](), list[Term]()
        for part in facts.terms(facts.form(margin)):
            sums = [
                (atom, summand(atom.head, i, arrays))
                for atom, k in part.factors.items()
                if k == 1 and not atom.args
            ]
            atom, body = next(((atom, body) for atom, body in sums if body is not None), (None, None))
            if atom is None or body is None:
                constant.append(expression(part))
            else:
                parts.append(expression(part.without(atom)) * body)
        known = [(summand(name, i, arrays), value) for name, value in facts.solved.items()]
        shares = [body / value for body, value in known if body is not None and value == 1][:2]
        extras = [0] + [a - b for a, b in itertools.permutations([*shares, 1 / n], 2)] if parts else []
        for share, extra in itertools.product([*shares * bool(constant), 1 / n], extras):
            try:
                body = expression(
                    facts.form(arrays.value(build("Add", *parts, build("Add", *constant) * share, extra)))
                )
            except Unproved:
                return
            yield "not_negative", (bare(Term("Sum", arrays.unfolded(body), i, 0, n - 1)),)
