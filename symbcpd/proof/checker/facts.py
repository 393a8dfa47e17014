"""What is known about the symbols, and the signs that follow from it.

`signs` returns a set that holds every sign that a form takes under the facts. Beyond the rules of signs for
products and sums, it splits P into A + (P - A). The choice of A is heuristic: a poor one only leaves a sign
unknown.
"""

import copy
import itertools
from collections.abc import Iterable, Iterator
from functools import reduce

from flint import fmpq

from symbcpd.proof.checker.balls import ball
from symbcpd.proof.checker.forms import EULER, HALF, ONE, PI, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.identities import Canonicaliser
from symbcpd.proof.checker.linear import linear_signs, row_of
from symbcpd.proof.checker.terms import Term, Unproved

Signs = frozenset[int]
ANY, POSITIVE, NEGATIVE = Signs({-1, 0, 1}), Signs({1}), Signs({-1})
ALLOWED = {">": POSITIVE, "<": NEGATIVE, "==": Signs({0})}
ALLOWED |= {"<=": ANY - POSITIVE, ">=": ANY - NEGATIVE, "!=": Signs({-1, 1})}

_PRECISIONS = (64, 512, 4096, 32768)
_SLOWEST = ("hyper", "polylog", "lowerbeta", "besselk", "uppergamma")
_DEPTH = 5
_EFFORT = 120  # ways of splitting tried for one sum
_MOST_SQUARED = 100  # terms; each squaring multiplies their number
_SIZES = {"erf": (ONE, ">"), "atan": (PI.times(HALF.number), ">"), "sin": (ONE, ">="), "cos": (ONE, ">=")}
_QUICK = {"Number", "Add", "Mul", "Pow", "pi", "exp", "log", *_SIZES}


def _times(left: Signs, right: Signs) -> Signs:
    return Signs(a * b for a in left for b in right)


def signs_of_sum(left: Signs, right: Signs) -> Signs:
    return ANY if is_mixed(left | right) else Signs(a or b for a in left for b in right)


def is_mixed(signs: Signs) -> bool:
    """Whether both signs are possible."""
    return -1 in signs and 1 in signs


def _constant_signs(constant: Term) -> Signs:
    for bits in _PRECISIONS if constant.heads <= _QUICK else _PRECISIONS[: -1 - constant.has(*_SLOWEST)]:
        value = ball(constant, bits)
        if value > 0 or value < 0:
            return POSITIVE if value > 0 else NEGATIVE
    return ANY


class Facts(Canonicaliser):
    """The symbols in scope, and what has been assumed of them."""

    def __init__(self, names: Iterable[Term] = ()) -> None:
        super().__init__()
        self.names = frozenset(names)
        self.assumed: tuple[Term, ...] = ()
        self.named: dict[Term, Term] = {}  # the integrals and sums for which symbols stand
        self.regions: dict[tuple[object, ...], Facts] = {}  # those of integrals and sums in this scope
        self._outer: Facts | None = None
        self._known: dict[FormAtom, Signs] = {}
        self._products: dict[frozenset[FormAtom], Signs] = {}
        self._found: dict[tuple[FormAtom, int], Signs] = {}
        self._effort = 0

    def copy(self, *names: Term) -> "Facts":
        """Facts that may learn more, about these new symbols if any are given, and leave `self` as it is."""
        if clash := self.names.intersection(names):
            raise Unproved(f"the variable {min(map(str, clash))} is already in use")
        inner = Facts(self.names.union(names))
        for field in ("assumed", "named", "integers", "solved", "_known", "_products"):
            setattr(inner, field, copy.copy(getattr(self, field)))
        inner._outer = self if names else None
        return inner

    def shows(self, form: Form, relation: str) -> bool:
        return self.signs(form) <= ALLOWED[relation]

    # Learning

    def learn(self, form: Form, signs: Signs) -> None:
        """Assume that `form` has one of these signs."""
        if 0 not in signs:
            rooted = [atom for r, e in form.powers.items() if e.is_rational for atom in r.factors]
            for atom in (*form.factors, *rooted):
                self._learn_atom(atom, ALLOWED["!="])
        if signs == {0} and self._solve(form):
            return
        open_atoms = [atom for atom, n in form.factors.items() if n % 2 and len(self.signs(atom.form)) > 1]
        rest = self.signs(form.without(*open_atoms))
        if 0 not in signs:
            rest -= {0}
        if len(rest) != 1 or 0 in rest:
            return
        signs = _times(signs, rest)
        if len(open_atoms) == 1:
            self._learn_atom(open_atoms[0], signs)
        elif open_atoms:
            self._products[frozenset(open_atoms)] = signs
        if len(open_atoms) == 2 and not is_mixed(signs):
            for first, second in itertools.permutations(open_atoms):
                self._learn_from_product(first, second, signs)

    def _learn_atom(self, atom: FormAtom, signs: Signs) -> None:
        signs = self._known[atom] = self._known.get(atom, ANY) & signs
        self._found.clear()
        self._forms.clear()
        self._anchors.clear()
        if atom.head == "log":
            self.learn(self.subtract(atom.args[0], ONE), signs)
        if signs == {0} and (log_ratio := self._log_ratio(atom)) is not None:
            self._solve(log_ratio)
        if signs in (POSITIVE, NEGATIVE) and self.is_integer(atom.form):
            self.learn(self.subtract(atom.form, Form(min(signs))), signs | {0})
        halves = self._around_root(atom) if not is_mixed(signs) else None
        for larger, smaller in itertools.permutations(halves or (), 2):
            if not is_mixed(side := signs | self.signs(smaller.times(-1))):  # as in 1 - |r| > 0
                self.learn(larger, side if 0 in signs else signs)
                squares = self.subtract(self.raised(larger, 2), self.raised(smaller, 2))
                self.learn(squares, ALLOWED[">=" if 0 in signs else ">"])
                return

    def _learn_from_product(self, first: FormAtom, second: FormAtom, product: Signs) -> None:
        """Rule out a sign of one factor that the other could not match, as in 1 - r^2 > 0."""
        for side in (POSITIVE, NEGATIVE):
            trial = self.copy()
            trial._learn_atom(first, side)
            if not trial.signs(second.form) & _times(side, product):
                self._learn_atom(first, ANY - side)
                return

    def _solve(self, form: Form) -> bool:
        """Use form == 0 to replace a symbol, where it is linear in one."""
        zeros = [atom for atom, n in form.factors.items() if not self.shows(atom.form, "!=") and n > 0]
        if len(zeros) != 1 or not self.shows(form.without(*zeros), "!="):
            return False
        for symbol in sorted(form.symbols, key=lambda s: (s in self.integers, s.name)):
            root = self._root_in(zeros[0], FormAtom(symbol))
            if root is not None and symbol not in root.symbols:
                self.solved[symbol] = expression(root)
                self._forms.clear()
                return True
        return False

    # Deciding

    def signs(self, form: Form, depth: int | None = None) -> Signs:
        """The signs that `form` may take."""
        found, odd = Signs([(form.number > 0) - (form.number < 0)]), {}
        for atom, n in form.factors.items():
            signs = self._atom_signs(atom, depth) - ({0} if n < 0 else set())
            if n % 2 and len(signs) > 1:
                odd[atom] = signs
            else:
                found = _times(found, signs if n % 2 else Signs(map(abs, signs)))
        together = reduce(_times, odd.values(), POSITIVE) & self._products.get(frozenset(odd), ANY)
        found = _times(found, together)
        for radicand, exponent in form.powers.items():
            signs = self.signs(radicand, depth)
            is_signed = -1 in signs and not self.is_integer(exponent.times(HALF.number))
            found = _times(found, POSITIVE | (signs & {0}) | (NEGATIVE if is_signed else Signs()))
        return found

    def _atom_signs(self, atom: FormAtom, depth: int | None) -> Signs:
        if self._outer and atom.symbols <= self._outer.names:
            return self._outer._atom_signs(atom, None)
        known = self._known.get(atom, ANY)
        if len(known) < 2:
            return known
        key = (atom, -1 if depth is None else depth)
        if key not in self._found:
            self._found[key] = known  # the answer to any question that leads back to this one
            self._found[key] = self._deepened(atom) if depth is None else self._narrowed(atom, depth)
        return self._found[key]

    def _deepened(self, atom: FormAtom) -> Signs:
        """An atom's signs, by iterative deepening within a budget of `_EFFORT` splits."""
        saved, self._effort = self._effort, _EFFORT
        signs, is_complete = self._by_elimination(atom)
        for depth in range(0 if is_complete or len(signs) < 2 else _DEPTH + 1):
            signs &= self._atom_signs(atom, depth)
            if len(signs) < 2 or not self._effort:
                break
        self._effort = saved
        return signs

    def _by_elimination(self, atom: FormAtom) -> tuple[Signs, bool]:
        """The signs of a linear atom, and whether they follow from all that is known."""
        known = self._known.get(atom, ANY)
        if (row := row_of(atom)) is None:
            return known, False
        rows = [(row_of(other), signs) for other, signs in self._known.items() if signs != ANY]
        usable = [(other, signs) for other, signs in rows if other is not None and not is_mixed(signs)]
        found = linear_signs(row, usable)
        return known & (found or ANY), bool(found) and len(usable) == len(rows) and not self._products

    def _narrowed(self, atom: FormAtom, depth: int) -> Signs:
        """An atom's signs, from the evidence at this depth."""
        signs = self._known.get(atom, ANY)
        for found in self._evidence(atom, depth):
            signs &= found
            if len(signs) < 2:
                break
        return signs

    def _evidence(self, atom: FormAtom, depth: int) -> Iterator[Signs]:
        """Sets, each of which holds the sign of `atom`."""
        if atom.form in (PI, EULER):
            yield POSITIVE
        if not atom.symbols:
            yield _constant_signs(expression(atom.form)) if depth == 0 else self._atom_signs(atom, 0)
        if atom.head == "Add":
            yield self._termwise(atom.args, depth)
            yield from self._by_monotonicity(atom, depth)
        elif atom.args:
            yield self._function_signs(atom, depth)
        if depth:
            yield from self._by_splitting(atom, depth - 1)

    def _function_signs(self, atom: FormAtom, depth: int) -> Signs:
        value = atom.args[-1]
        if atom.head in ("erf", "atan"):
            return self.signs(value, depth)
        if atom.head == "log":
            return self.signs(self.subtract(value, ONE), depth)
        if atom.head in ("sin", "cos"):
            return self._wave_signs(
                value if atom.head == "sin" else self.add(value, PI.times(HALF.number)), depth
            )
        if atom.head in ("Pow", "Enclosed"):
            return ALLOWED[">="] if atom.head == "Pow" else ANY
        found = ANY
        for mark, condition in self.entry(atom).signs.items():
            if len(found) > 1 and self.meets(condition, atom):
                found &= ALLOWED[mark]
        return found

    def _wave_signs(self, angle: Form, depth: int) -> Signs:
        """The signs of sin(angle), if the angle stays within one of the half turns near 0."""
        for turn in (0, -1, 1, 2):
            past = self.subtract(angle, PI.times(turn))
            if -1 not in (inside := self.signs(self.multiply(past, self.subtract(PI, past)), depth)):
                return _times(inside, NEGATIVE if turn % 2 else POSITIVE)
        return ANY

    def _termwise(self, terms: tuple[Form, ...], depth: int) -> Signs:
        """The signs of a sum from those of its terms, with constants such as pi - 3 taken together."""
        groups: dict[Form, list[Form]] = {}
        for term in terms:
            factors = {atom: n for atom, n in term.factors.items() if atom.symbols}
            powers = {r: e for r, e in term.powers.items() if r.symbols or e.symbols}
            groups.setdefault(Form(1, factors, powers), []).append(term)
        parts = [self.add(*group) for group in groups.values()] if len(groups) > 1 else terms
        return reduce(signs_of_sum, (self.signs(part, depth) for part in parts))

    def _by_monotonicity(self, atom: FormAtom, depth: int) -> Iterator[Signs]:
        """The signs of a sum, found by undoing an increasing function: erf, atan, log, a root or exp."""
        terms = atom.args
        calls = [next(iter(t.factors)) for t in terms if list(t.factors.values()) == [1] and not t.powers]
        heads = {call.head for call in calls} if len(calls) == len(terms) else set()
        if heads in ({"erf"}, {"atan"}) and [abs(term.number) for term in terms] == [1, 1]:
            inners = (call.args[0].times(term.number) for call, term in zip(calls, terms, strict=True))
            yield self.signs(self.add(*inners), depth)
        waves = [term for term in terms if term.shape and [call.head for call in term.factors] == ["cos"]]
        if len(terms) == 2 and terms[0] == ONE and waves and abs(waves[0].number) == 1:
            ((wave, n),) = waves[0].factors.items()
            if n == 1 and not waves[0].powers:  # 1 + cos(x) is 2*cos(x/2)^2, and 1 - cos(x) is 2*sin(x/2)^2
                half = self.call("cos" if waves[0].number > 0 else "sin", wave.args[0].times(HALF.number))
                yield self.signs(self.raised(half, 2), depth)
        if not depth:
            return
        logs = ([n for part, n in term.factors.items() if part.head == "log"] for term in terms)
        if all(each == [1] for each in logs) and all(abs(term.number) < 100 for term in terms):
            yield self.signs(self.subtract(self.exp(atom.form), ONE), depth - 1)
        if halves := self._around_root(atom):
            squares = self.signs(self.subtract(*(self.raised(half, 2) for half in halves)), depth - 1)
            if squares == {0} and 1 not in self.signs(self.multiply(*halves), depth - 1):
                yield squares
            if squares != {0} and not is_mixed(squares):
                larger = halves[1] if -1 in squares else halves[0]
                yield (self.signs(larger, depth - 1) - {0}) | (squares & {0})
        if (log_ratio := self._log_ratio(atom)) is not None:
            yield self.signs(log_ratio, depth - 1)

    def _log_ratio(self, atom: FormAtom) -> Form | None:
        """If the atom is A - B for A and B of one sign: ±log(A/B), which has the atom's sign."""
        terms = atom.args if atom.head == "Add" else ()
        if len(kinds := sorted({Form(1, {}, term.powers) for term in terms})) != 2:
            return None
        first = self.add(*(term for term in terms if term.powers == kinds[0].powers))
        second = self.subtract(first, atom.form)
        if (side := self.signs(first)) not in (POSITIVE, NEGATIVE) or self.signs(second) != side:
            return None
        return self.log(self.divide(first, second)).times(min(side))

    def _around_root(self, atom: FormAtom) -> tuple[Form, Form] | None:
        """Split a sum into the terms that hold one variable square root, and the others."""
        terms = atom.args if atom.head == "Add" else ()
        radicands = [r for term in terms for r, e in term.powers.items() if e == HALF and r.symbols]
        if not radicands or len(terms) > _MOST_SQUARED:
            return None
        rooted = self.add(*(term for term in terms if term.powers.get(min(radicands)) == HALF))
        return rooted, self.subtract(atom.form, rooted)

    def _by_splitting(self, atom: FormAtom, depth: int) -> Iterator[Signs]:
        """Split a polynomial into its value where one variable is at a bound, and the rest."""
        terms = atom.args if atom.head == "Add" else (atom.form,)
        variables = sorted({part for term in terms for part in term.factors if part.symbols or part.args})
        for variable in variables:
            self._learn_size(variable)
        yield self._known.get(atom, ANY)
        if any(self._is_unbounded_in(atom, terms, variable) for variable in variables):
            return
        places = [(variable, point) for variable in variables for point in self._points(atom, variable)]
        for variable, point in sorted(places, key=lambda place: place[1] == ZERO):
            if not self._effort:
                return
            self._effort -= 1
            powers = (self.raised(point, term.factors.get(variable, 0)) for term in terms)
            at_point = self.add(*map(self.multiply, (term.without(variable) for term in terms), powers))
            rest = self.signs(self.subtract(atom.form, at_point), depth)
            if not is_mixed(rest):
                yield signs_of_sum(rest, self.signs(at_point, depth))

    def _learn_size(self, call: FormAtom) -> None:
        """Record the bounds of a bounded function, such as |erf| < 1."""
        if call.head in _SIZES:
            size, relation = _SIZES[call.head]
            for side in (1, -1):
                gap = self.add(size, call.form.times(side))
                (atom,) = gap.factors
                self._known[atom] = _times(ALLOWED[relation], self.signs(gap.without(atom)))

    def _is_unbounded_in(self, atom: FormAtom, terms: tuple[Form, ...], variable: FormAtom) -> bool:
        """Whether its degree is odd in a symbol of which nothing is known, so that splitting is useless."""
        if variable.args or any(term.powers for term in terms):
            return False
        calls = (part for term in terms for part in term.factors if part.args)
        elsewhere = itertools.chain(self._known, *self._products, calls)
        is_odd = max(term.factors.get(variable, 0) for term in terms) % 2 == 1
        return is_odd and not any(variable.head in other.symbols for other in elsewhere)

    def _points(self, atom: FormAtom, variable: FormAtom) -> Iterator[Form]:
        """Values of `variable` to split at: roots of sums of known sign, and the vertex of a quadratic."""
        for other, signs in list(self._known.items()):
            if other != atom and not is_mixed(signs) and (root := self._root_in(other, variable)) is not None:
                yield root
        parts = self._coefficients(atom.form, variable)
        if max(parts) == 2 and 1 in parts and self.signs(parts[2], 1) <= ALLOWED["!="]:
            yield self.divide(parts[1], parts[2]).times(fmpq(-1, 2))

    def _root_in(self, atom: FormAtom, variable: FormAtom) -> Form | None:
        """The value of `variable` at which `atom` is zero, if it is linear in that."""
        if atom == variable:
            return ZERO
        if atom.head != "Add" or max(term.factors.get(variable, 0) for term in atom.args) != 1:
            return None
        parts = self._coefficients(atom.form, variable)
        if not self.signs(parts[1], 1) <= ALLOWED["!="]:
            return None
        return self.divide(parts.get(0, ZERO), parts[1]).times(-1)

    def _coefficients(self, form: Form, variable: FormAtom) -> dict[int, Form]:
        """`form` multiplied out and gathered by the exponent of `variable`."""
        groups: dict[int, list[Form]] = {}
        for term in self.terms(form):
            groups.setdefault(term.factors.get(variable, 0), []).append(term.without(variable))
        return {degree: self.add(*terms) for degree, terms in groups.items()}
