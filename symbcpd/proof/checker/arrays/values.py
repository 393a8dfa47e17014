"""The value of a scalar that is made from arrays, with sums and products over an index in a normal form.

There is one set of scalar facts, which only grows. A variable that a sum or an integral binds joins it as a
*generic* symbol: nothing is assumed of that but its range, which is never empty.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from symbcpd.proof.checker import terms
from symbcpd.proof.checker.arrays import shapes
from symbcpd.proof.checker.arrays.indices import ARRAY_HEADS, changes_arrays, differential, entry, lowered
from symbcpd.proof.checker.arrays.matrices import MARKS, MatrixAlgebra, factors_of
from symbcpd.proof.checker.arrays.polynomials import Letter, Word
from symbcpd.proof.checker.arrays.shapes import ONE, SCALAR, ZERO, bare, matmul, shape, size, transposed
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import Form, expression
from symbcpd.proof.checker.steps import Checker
from symbcpd.proof.checker.terms import INFINITIES, RANGED, Term, Unproved, build, fresh, relation, replaced

Opened = tuple[Term, Term, Term]  # a generic index for a sum or a product, its size, and the folded body
Operation = Callable[[Form], Term]
_SIGNS = (">", "<", ">=", "<=")
_MAX_GAP = 3  # entries that a sum may leave out at either end of an array


class ArrayValues(MatrixAlgebra):
    def __init__(self, checker: Checker, facts: Facts, statement: shapes.ArrayStatement) -> None:
        super().__init__(checker, facts)
        self.statement = statement
        self.ranges: dict[Term, Term] = {}  # of the generic symbols
        self.elementwise: list[Term] = []  # conditions that hold for each entry of an array

    def value(self, term: Term) -> Term:
        """A scalar term, folded and shown to be defined."""
        return self.checker.value(self.apart(self.folded(term)), self.facts)

    def apart(self, folded: Term) -> Term:
        return terms.unshadowed(folded, self.facts.names)

    def require(self, *conditions: Term) -> None:
        self.checker.require(Term("And", *conditions), self.facts)

    def substituted(self, value: Term, x: Term, other: Term) -> Term:
        return self.value(replaced(self.unfolded(value), {x: other}))

    def generic(self, stem: str, span: Term, *context: Term) -> Term:
        """A symbol that stands nowhere in the context. Its range is a region, integers or an interval."""
        taken = {*self.statement.names, *(part for term in context for part in self.unfolded(term).walk())}
        x = fresh(stem, taken | {name for name, other in self.ranges.items() if other != span})
        if x not in self.ranges:
            self.ranges[x], self.facts.names = span, self.facts.names | {x}
            self.facts.integers |= {x} if span.head == "integers" else set()
            self.elementwise += [relation(Term("Array", x, span.args[0], 1), ">")] * (span.head == "Simplex")
            for gap in (x - span.args[0], span.args[1] - x) if span.args[1:] else ():
                if not gap.has("oo", "-oo"):
                    self.know(gap, ">=" if span.head == "integers" else ">")
        return x

    def generic_index(self, n: Term, *context: Term, stem: str = "i") -> Term:
        return ZERO if n == 1 else self.generic(stem, Term("integers", 0, size(n - 1)), *context)

    def generic_entry(self, term: Term) -> Term:
        i = self.generic_index(shape(term)[0], term)
        return entry(term, i, self.generic_index(shape(term)[1], term, i))

    def index(self, given: Term, n: Term) -> Term:
        at = self.normal(self.value(given))
        self.require(Term("integer", at), relation(at, ">="), relation(at, "<=", n - 1))
        return self.unfolded(at)

    def folded(self, term: Term) -> Term:
        """A scalar term or condition with invariants for its arrays, and their integrals evaluated."""
        head, args = term.head, term.args
        if head == "Piecewise" and args[3:] == (terms.TRUE,) and (delta := self._delta(args[1])):
            return self.folded(delta * args[0] + (1 - delta) * args[2])
        if not term.has(*ARRAY_HEADS):
            may_hold_delta = term.has("Piecewise") and head not in terms.BINDERS
            return Term(head, *map(self.folded, args)) if may_hold_delta else term
        if shape(term) != SCALAR:
            raise Unproved(f"the array {bare(term)} stands where a number belongs")
        places = zip([*args[1:], ZERO], shape(args[0]), strict=False) if head == "Index" else ()
        units = [Term("unit", self.index(i, n), n) for i, n in places]
        if (lower := lowered(term)) is not None:
            return self.folded(lower)
        if head in ("Index", "MatMul", "trace"):
            factors = (transposed(units[0]), args[0], units[1]) if units else args
            return self.trace(self.product(*map(self.polynomial, factors)))
        if head == "det":
            self.definiteness(*args)
            return self.determinant(self.polynomial(*args))
        if head in ("unit", "eye", "ones"):
            return ONE + self.index(*args) if head == "unit" else ONE  # the index is 0
        if head in ("Array", "inv", "diag", "diagonal", "Block", "List"):
            return self.folded(args[0]) ** (-1 if head == "inv" else 1)
        if head == "Piecewise":
            return self.checker.value(self.apart(Term(head, *map(self._for_all, args))), self.facts)
        if head == "Derivative" and changes_arrays(*args[:2]):
            self.value(replaced(args[0], {args[1]: args[2]}))
            return self.folded(replaced(differential(*args[:2]), {args[1]: args[2]}))
        if head in ("Derivative", "Limit") and not changes_arrays(*args[:2]):
            u = fresh("u", {*self.facts.names, *self.statement.names, *term.walk()})
            body = replaced(args[0], {args[1]: u})
            if not body.has("Piecewise", *RANGED):
                return Term(head, self.folded(body), u, *map(self.folded, args[2:]))
        if head in (*RANGED, "Derivative", "Limit"):
            return self._ranged(term)
        if head not in ("Add", "Mul", "exp", "==") and not (head == "Pow" and args[1] == 2):
            self.learn_signs(*args)
        return Term(head, *map(self.folded, args))

    def _delta(self, condition: Term) -> Term | None:
        """If the condition compares two indices: 1 where it holds and else 0, by Kronecker's delta."""
        for n in (n for own in self.statement.arrays.values() for n in own if condition.head in ("==", "!=")):
            with suppress(Unproved):
                delta = Term("Index", Term("eye", n), *(self.index(i, n) for i in condition.args))
                return delta if condition.head == "==" else 1 - delta
        return None

    def _for_all(self, term: Term) -> Term:
        """A part of a Piecewise, folded. What is shown of a generic entry is shown of them all."""
        if term.head == "And":
            return Term("And", *map(self._for_all, term.args))
        return self.folded(self.generic_entry(term))

    def named(self, word: Word) -> Term:
        """The invariant for the trace of a word, spelled as an entry if it is one."""
        parts = [letter.term for letter in word]
        first, last, written = transposed(parts[0]), parts[-1], Term("trace", matmul(*parts))
        if word[0].shape[0] == 1:
            if len(word) == 2 and {first.head, last.head} in ({"ones"}, {"ones", "unit"}):
                return last.args[-1] if first == last else ONE
            if len(word) == 2 and first.head == last.head == "unit":
                gap = self.value(first.args[0] - last.args[0])
                if self.shows(gap, "==") or self.shows(gap, "!="):
                    return ONE * int(self.shows(gap, "=="))
            if first.head != "unit" == last.head:
                first, last, parts = last, first, [letter.term for letter in self.mirrored(word)]
            place = [end.args[0] for end in (first, last) if end.head == "unit"]
            rest = parts[1 : len(parts) + 1 - len(place)] or [Term("eye", last.args[1])]
            written = Term("Index", matmul(*rest), *place) if place else matmul(*parts)
        if (name := self.invariant(written)) not in self.traces:
            self.traces[name] = word
            self.learn_signs(Term("trace", matmul(*parts)))
            for ones, vector in ((first, last), (last, first)) if len(word) == 2 else ():
                if ones.head == "ones":
                    self._learn_total(name, self.value(self.generic_entry(vector)))
            if written.head == "Index":
                self._learn_entry(*written.args)
        return name

    def learn_signs(self, *scalars: Term) -> None:
        """The trace of a semidefinite matrix, or of a product of two, is not negative; nor is v.T @ S @ v."""
        for term in (term for term in scalars if shape(term) == SCALAR and not term.has("Integral")):
            if term.head in ("Add", "Mul", "Pow"):
                self.learn_signs(*term.args)
            elif term.head in ("MatMul", "trace") and lowered(term) is None:
                parts = factors_of(term.args[0] if term.head == "trace" else term)[1]
                level = self.congruence(ONE, parts)
                for at in range(1, len(parts)) if shape(parts[0])[0] != 1 else ():
                    level = max(level, min(self.definiteness(matmul(*m)) for m in (parts[:at], parts[at:])))
                if level:
                    self.know(self.value(Term("trace", matmul(*parts))), MARKS[level])

    def _learn_entry(self, array: Term, *place: Term) -> None:
        """Apply to a new entry the conditions that hold for every entry of its array."""
        array, place = (array.args[0], place[::-1]) if array.head == "Transpose" else (array, place)
        for condition in self.elementwise:
            if array in condition.walk() and shape(array) == shape(condition):
                self.assume(entry(condition, *place))

    def assume(self, condition: Term) -> None:
        """Add a true condition on scalars. One that cannot be evaluated is left out, which is safe."""
        with suppress(Unproved):
            if condition.is_relation:
                self.know(self.value(condition.args[0] - condition.args[1]), condition.head)
            elif condition.head == "integer" and (name := self.value(*condition.args)).name:
                self.facts.integers.add(name)

    def _learn_total(self, total: Term, summand: Term, marks: tuple[str, ...] = _SIGNS) -> None:
        if mark := next((mark for mark in marks if self.shows(summand, mark)), None):
            self.know(total, mark)

    def _ranged(self, term: Term) -> Term:
        head, (body, x, *ends) = term.head, term.args
        if head not in RANGED:
            raise Unproved(f"it has no rule for {bare(term)}")
        if len(ends) == 1:
            return self.checker.settle(term, self, "array integral")  # type: ignore[arg-type]
        lo, hi = (self.checker.end(self.folded(end), self.facts) for end in ends)
        if head != "Integral":
            self.require(*(Term("integer", end) for end in (lo, hi) if end not in INFINITIES))
            if places := [place for place in shapes.places(body) if x in place[0].symbols]:
                if (head, body.head) == ("Sum", "Add") and len({i for i, _ in places}) > 1:
                    return self.value(build("Add", *(Term(head, part, x, *ends) for part in body.args)))
                return self._over_entries(head, body, x, lo, hi, *places[0])
        self.require(relation(lo, "<" if head == "Integral" else "<=", hi))
        t = self.generic(x.name, Term("interval" if head == "Integral" else "integers", lo, hi), term)
        inner = self.value(body := replaced(body, {x: t}))
        self.learn_signs(*(part for part in body.walk() if part.head == "MatMul"))

        def over_range(value: Term) -> Term:
            if any(self.depends(name, t) for name in value.symbols - {t}):
                raise Unproved(f"the arrays in it change with {x}")
            return self.value(Term(head, value, t, lo, hi))

        if head == "Product" or not any(self.depends(name, t) for name in inner.symbols - {t}):
            return over_range(inner)
        return self.termwise(inner, t, lambda part: over_range(expression(part)), self.opened)

    def _over_entries(self, head: str, body: Term, x: Term, lo: Term, hi: Term, at: Term, n: Term) -> Term:
        """A sum or a product in which `at`, which depends on x, is an index into something of size n."""
        self.require(relation(lo, "<=", hi + 1))
        first = -self.value(replaced(at, {x: 0})) if at.symbols <= {x, *self.facts.names} else lo
        before, after = (self.normal(gap) for gap in (lo - first, first + n - 1 - hi))
        if before not in range(_MAX_GAP + 1) or after not in range(_MAX_GAP + 1):
            first, n, before, after = lo, size(self.normal(hi - lo + 1)), ZERO, ZERO
            self.require(relation(n, ">=", 1))
        i = self.generic_index(n, body, first)
        part = self.value(replaced(body, {x: i + self.unfolded(first)}))
        found = (self.total if head == "Sum" else self.total_product)(part, i, n)
        for k in [*range(int(before.number)), *(n - 1 - k for k in range(int(after.number)))]:
            left_out = self.substituted(part, i, ZERO + k)
            found = self.value(found - left_out if head == "Sum" else found / left_out)
        return found

    def split(self, form: Form, x: Term) -> tuple[Form, Form]:
        """A product as (a factor that is free of x, the rest)."""
        facts, factors = self.facts, {atom: n for atom, n in form.factors.items() if self.depends(atom, x)}
        free, powers = [Form(form.number, form.factors).without(*factors)], {}
        for r, e in form.powers.items():
            if self.depends(r, x) or self.depends(e, x):
                can_split = not self.depends(r, x) and facts.shows(r, ">")
                powers[r] = facts.add(*(t for t in facts.terms(e) if self.depends(t, x))) if can_split else e
            free += [facts.root(r, facts.subtract(e, powers.get(r, Form(0))))] * (powers.get(r) != e)
        return facts.multiply(*free), Form(1, factors, powers)

    def linearly(self, value: Term, x: Term, operation: Operation) -> Term:
        """Apply a linear operation in x to each term of a folded value."""
        groups: dict[Form, list[Term]] = {}
        for free, rest in (self.split(part, x) for part in self.facts.terms(self.facts.form(value))):
            groups.setdefault(rest, []).append(expression(free))
        return build("Add", *(build("Add", *free) * operation(rest) for rest, free in groups.items()))

    def total(self, summand: Term, i: Term, n: Term, *, exchanging: bool = True) -> Term:
        """The sum of a folded term over a generic index."""
        found = summand if n == 1 else self.linearly(summand, i, lambda f: self._total(f, i, n, exchanging))
        self._learn_total(found, summand)
        return found

    def _total(self, part: Form, i: Term, n: Term, exchanging: bool) -> Term:
        meanings = {atom: self.definitions.get(atom.head, ONE) for atom, k in part.factors.items() if k > 0}
        for array, *delta in (meaning.args for meaning in meanings.values() if meaning.head == "Index"):
            if array == Term("eye", n) and i in delta and i not in (j := delta[delta[0] == i]).symbols:
                return self.substituted(expression(part), i, j)  # Kronecker's delta picks one term
        chains = self.chains(part, unit := self.letter(Term("unit", i, n)), i)
        if chains is not None and (legs := sum(i in a.term.symbols for word in chains for a in word)) <= 2:
            single = (self.letter(Term("ones", n)),) if legs == 1 else ()
            return build("Add", *(each for _, each in self.pairings(chains, unit, single, ()))) if legs else n
        choices = [self._indexed("Sum", part, i, n)]
        for atom in meanings if exchanging else ():
            if found := self.opened(atom.head, expression(part)):
                body = expression(self.facts.divide(part, atom.form)) * found[2]
                inner = self.total(body, i, n, exchanging=False)
                choices.append(self.total(inner, *found[:2], exchanging=False))
        return min(choices, key=lambda value: ((text := str(bare(self.unfolded(value)))).count("Sum("), text))

    def _indexed(self, head: str, part: Form, i: Term, n: Term) -> Term:
        """A sum or a product as an invariant, spelled with a standard index."""
        k = self.generic_index(n, replaced(self.unfolded(expression(part)), {i: 0}), stem="k")
        free, body = map(expression, self.split(self.facts.form(self.substituted(expression(part), i, k)), k))
        name = self.invariant(Term(head, self.unfolded(body), k, 0, size(n - 1)))
        self._learn_total(name, body, _SIGNS if head == "Sum" else (">", "!=", ">="))
        return free ** (1 if head == "Sum" else n) * name

    def opened(self, name: Term, context: Term, head: str = "Sum") -> Opened | None:
        """The parts of an invariant, if it is a sum, or else what `head` names."""
        if (meaning := self.definitions.get(name, ONE)).head != head:
            return None
        i = self.generic_index(n := size(meaning.args[3] + 1), name, context)
        return i, n, self.value(replaced(meaning.args[0], {meaning.args[1]: i}))

    def termwise(self, value: Term, x: Term, of_term: Operation, as_sum: Callable[..., Any]) -> Term:
        """Apply a linear operation in x, such as an integral, with the finite sums taken outside it."""

        def each(part: Form) -> Term:
            for atom, power in part.factors.items():
                if power > 0 and (found := as_sum(atom.head, expression(part))):
                    inner = expression(self.facts.divide(part, atom.form)) * found[2]
                    return self.total(self.termwise(inner, x, of_term, as_sum), *found[:2])
            return of_term(part)

        return self.value(self.linearly(value, x, each))

    def total_product(self, factor: Term, i: Term, n: Term) -> Term:
        """The product of a folded term over a generic index; of positive factors, exp(Sum(log(...)))."""
        free, rest = self.split(self.facts.form(factor), i)
        found, pieces = ONE, [(atom.form, power) for atom, power in rest.factors.items()]
        for piece, power in pieces + [(Form(1, {}, {r: e}), 1) for r, e in rest.powers.items()]:
            if side := self.facts.shows(piece, ">") - self.facts.shows(piece, "<"):
                logs = self.total(expression(self.facts.log(piece.times(side))), i, n)
                found, free = found * Term("exp", power * logs), free.times(side ** abs(power))
            else:
                found *= self._indexed("Product", piece, i, n) ** power
        return self.value(found * expression(free) ** n)

    def chains(self, part: Form, leg: Letter, x: Term) -> list[Word] | None:
        """If this is a product of scalars u.T @ M @ v that hold x only as u or v, a *leg*: their words."""
        found: list[Word] = []
        for atom, power in part.factors.items():
            word = self.traces.get(atom.head, ())
            inner = word[word[:1] == self.mirrored((leg,)) : len(word) - (word[-1:] == (leg,))]
            if power < 0 or len(inner) == len(word) or any(x in letter.term.symbols for letter in inner):
                return None
            found += [word] * power
        return None if part.powers else found

    def pairings(
        self, words: list[Word], leg: Letter, single: Word, pair: Word
    ) -> Iterator[tuple[int, Term]]:
        """Each way to put any `single` for a leg and `pair` for leg @ leg.T: how many pairs; the value."""
        head = self.mirrored((leg,))
        at = next((at for at, word in enumerate(words) if word[-1:] == (leg,) or word[:1] == head), None)
        if at is None:
            yield 0, build("Mul", *(self.trace_of(word, leg.shape[0]) for word in words))
            return
        word, rest = words[at], words[:at] + words[at + 1 :]
        start = (word if word[-1] is leg else self.mirrored(word))[:-1]
        options = [(0, [start + single, *rest])] * bool(single)
        options += [(1, [start[1:] + pair, *rest])] * (start[:1] == head)
        for k, other in ((k, w) for k, each in enumerate(rest) for w in (each, self.mirrored(each))):
            options += [(1, [start + pair + other[1:], *rest[:k], *rest[k + 1 :]])] * (other[:1] == head)
        for pairs, left in options:
            yield from ((pairs + more, value) for more, value in self.pairings(left, leg, single, pair))
