"""An independent test of each verdict: the claim as it was typed, enclosed by Arb at a few points.

The syntax tree goes straight to balls. SymPy builds nothing here, and none of the checker's algebra is used,
so a fault in either is not repeated. A ball that is not finite means "cannot tell".
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from itertools import pairwise
from typing import Any

import sympy as sp
from flint import arb, fmpq

from symbcpd.errors import Error
from symbcpd.symbolic.balls import OPERATIONS, compare, precision, whole_power
from symbcpd.symbolic.functions import FUNCTIONS
from symbcpd.symbolic.parser import SyntaxTree, parse_tree
from symbcpd.symbolic.reader import RELATIONS, SYNONYMS

_PRECISIONS = (128, 1024)
_MAX_TERMS = 100
_PANELS = 16
_MAX_NODES = 4000  # evaluated for one formula at one point, which keeps the check quick
_MAX_ARGUMENT = arb(2) ** 4096
_CONSTANTS = {"pi": arb.pi, "EulerGamma": arb.const_euler, "oo": arb.pos_inf}

Point = Mapping[str, SyntaxTree]


class DisagreementError(Error):
    """A verdict that the claim's own values contradict: a fault in symbcpd, not in the claim."""


class _Undefined(Exception):
    """A part of the formula is shown to have no real value."""


class _Unknown(Exception):
    """A part of the formula cannot be enclosed, so it may have no real value."""


def confirm(
    claim: SyntaxTree, assumptions: Sequence[SyntaxTree], is_proved: bool, points: Iterable[Point]
) -> None:
    """Raise `DisagreementError` if a proved claim fails at one of the points, or a refuted one holds."""
    for point in points:
        met = [truth_at(assumption, point) for assumption in assumptions]
        if is_proved:
            fault = "it is false" if all(met) and truth_at(claim, point) is False else ""
        else:
            fault = "an assumption fails" if False in met else "it holds" if truth_at(claim, point) else ""
        if fault:
            with precision(_PRECISIONS[0]):
                place = ", ".join(f"{name} = {_Balls({}).value(at).str(6)}" for name, at in point.items())
            raise DisagreementError(
                f"the steps {'prove' if is_proved else 'refute'} the claim, but ball arithmetic shows that "
                f"{fault}{f' at {place}' * bool(place)}. This is a fault in symbcpd; please report the claim."
            )


def truth_at(condition: SyntaxTree, point: Point) -> bool | None:
    """Whether every part is a real number and the condition holds; None if balls cannot tell.

    >>> truth_at(parse_tree("sqrt((log(1 + 1e-10) - 5e-11)^2) < x"), {"x": parse_tree("0")})
    False
    """
    for bits in _PRECISIONS:
        with precision(bits):
            try:
                balls = _Balls({name: _Balls({}).value(value) for name, value in point.items()})
                found = balls.truth(condition)
            except _Undefined:
                return False
            except _Unknown as unknown:
                if unknown.args:  # more bits would not help
                    return None
                continue
        if found is not None or balls.is_coarse:
            return found
    return None


def tree_of(expr: Any, spelling: Callable[[sp.Basic], str]) -> SyntaxTree:
    """A SymPy object's tree, node for node, with nothing evaluated. `spelling` gives a symbol's name."""
    if isinstance(expr, sp.Symbol | sp.Indexed):
        return SyntaxTree("quoted", spelling(expr))
    if expr.is_Rational:
        numbers = tuple(SyntaxTree("number", str(Decimal(n))) for n in (expr.p, expr.q))
        return SyntaxTree("product", "", numbers, ("/",))
    if hasattr(expr, "definition"):
        return tree_of(expr.definition, spelling)
    if isinstance(expr, sp.AppliedPredicate) or not expr.args:
        return parse_tree(spelling(expr))
    parts, name = tuple(tree_of(part, spelling) for part in expr.args), type(expr).__name__
    if expr.is_Relational:
        return SyntaxTree("comparison", "", parts, (expr.rel_op,))
    if name in ("Add", "Mul"):
        kind, mark = ("sum", "+") if expr.is_Add else ("product", "*")
        return SyntaxTree(kind, "", parts, (mark,) * (len(parts) - 1))
    kind = "list" if isinstance(expr, sp.Tuple) else "power" if name == "Pow" else "call"
    return SyntaxTree(kind, name, parts)


class _Balls:
    """Evaluates trees at the working precision, where names have these values."""

    def __init__(self, values: Mapping[str, arb]) -> None:
        self.values, self.nodes = dict(values), 0
        self.is_coarse = False  # whether an integral was enclosed, which more bits do not narrow

    def truth(self, tree: SyntaxTree) -> bool | None:
        kind = tree.text.lower() if tree.kind == "call" else tree.kind
        if kind in ("and", "or"):
            settling, parts = kind == "or", [self.truth(part) for part in tree.parts]
            return settling if settling in parts else None if None in parts else not settling
        if kind == "not":
            return None if (found := self.truth(tree.parts[0])) is None else not found
        if kind == "integer":
            value = self.value(tree.parts[0])
            return True if value.is_integer() else None if value.contains_integer() else False
        if kind == "name" and tree.text.lower() in ("true", "false"):
            return tree.text.lower() == "true"
        if kind != "comparison" and tree.text not in RELATIONS:
            raise _Unknown(kind)
        marks, sides = tree.marks or (RELATIONS[tree.text],), pairwise(map(self._end, tree.parts))
        links = [compare(a, mark, b) for mark, (a, b) in zip(marks, sides, strict=True)]
        return False if False in links else None if None in links else True

    def _end(self, tree: SyntaxTree) -> arb:
        """A value, or an infinity that stands alone."""
        if tree.kind == "negative":
            return -self._end(tree.parts[0])
        return arb.pos_inf() if tree == SyntaxTree("name", "oo") else self.value(tree)

    def value(self, tree: SyntaxTree) -> arb:
        self.nodes += 1
        if self.nodes > _MAX_NODES:
            raise _Unknown(tree.kind)
        if not (found := self._computed(tree)).is_finite():
            raise _Unknown
        return found

    def _computed(self, tree: SyntaxTree) -> arb:
        kind, text, parts, marks = tree
        if kind == "number":
            return arb(fmpq(*Decimal(text).as_integer_ratio()))
        if kind == "name" and text in _CONSTANTS:
            return _CONSTANTS[text]()
        if kind == "index":
            text = f"{parts[0].text}[{', '.join(index.text for index in parts[1:])}]"
        if kind in ("name", "quoted", "index") and text in self.values:
            return self.values[text]
        if kind == "negative":
            return -self.value(parts[0])
        if kind == "power":
            return _raised(*map(self.value, parts))
        if kind == "sum":
            terms = zip(("+", *marks), map(self.value, parts), strict=True)
            return reduce(operator.add, (-term if mark == "-" else term for mark, term in terms))
        if kind not in ("product", "call"):
            raise _Unknown(kind)
        return self._product(tree) if kind == "product" else self._call(tree)

    def _product(self, tree: SyntaxTree) -> arb:
        total = self.value(tree.parts[0])
        for mark, factor in zip(tree.marks, map(self.value, tree.parts[1:]), strict=True):
            if mark == "@":
                raise _Unknown(mark)
            if mark == "/" and factor.is_zero():
                raise _Undefined
            total = total / factor if mark == "/" else total * factor
        return total

    def _call(self, tree: SyntaxTree) -> arb:
        name = SYNONYMS.get(tree.text, tree.text)
        if name == "Piecewise":
            return self._piecewise(tree.parts)
        if name in ("Integral", "Sum", "Product"):
            return self._ranged(name, tree.parts[0], tree.parts[1:])
        if name not in (*OPERATIONS, "sqrt") or name == "hyper":  # whose arguments are lists
            raise _Unknown(name)
        args = list(map(self.value, tree.parts))
        if name == "sqrt":
            return _raised(args[0], arb(0.5))
        if name in FUNCTIONS and (is_outside := FUNCTIONS[name].undefined) and any(map(is_outside, args)):
            raise _Undefined
        if name == "beta" and not sum(args) > 0:  # Arb goes on past the poles of its denominator
            raise _Unknown(name)

        if name != "log" and any(abs(part) > _MAX_ARGUMENT for part in args):
            raise _Unknown(name)
        return args[0].log() / args[1].log() if name == "log" and len(args) == 2 else OPERATIONS[name](*args)

    def _piecewise(self, pairs: Sequence[SyntaxTree]) -> arb:
        for value, condition in (pair.parts for pair in pairs):
            if (is_taken := self.truth(condition)) is None:
                raise _Unknown
            if is_taken:
                return self.value(value)
        raise _Undefined

    def _ranged(self, name: str, body: SyntaxTree, spans: Sequence[SyntaxTree]) -> arb:
        """A short sum or product term by term; an integral over a finite range by an interval Riemann sum."""
        if not spans:
            return self.value(body)
        variable, *ends = spans[-1].parts
        lo, hi = map(self._end, ends)
        if name == "Integral" and (hi - lo).is_finite():
            self.is_coarse, weight = True, (hi - lo) / _PANELS
            places = [a.union(b) for a, b in pairwise(lo + at * weight for at in range(_PANELS + 1))]
        elif name != "Integral" and lo.is_integer() and hi.is_integer() and -1 <= hi - lo < _MAX_TERMS:
            weight, places = arb(1), [lo + at for at in range(int(float(hi - lo)) + 1)]
        else:
            raise _Unknown(name)
        outer, total = self.values, arb(int(name == "Product"))
        try:
            for place in places:
                self.values = outer | {variable.text: place}
                term = self._ranged(name, body, spans[:-1])
                total = total * term if name == "Product" else total + term
        except _Undefined:
            if name != "Integral" or weight != 0:  # nothing is asked of the body over no length
                raise
            raise _Unknown(name) from None
        finally:
            self.values = outer
        return weight * total


def _raised(base: arb, exponent: arb) -> arb:
    if (base.is_zero() and exponent < 0) or (base < 0 and not exponent.contains_integer()):
        raise _Undefined
    if abs(exponent) > _MAX_ARGUMENT:
        raise _Unknown("power")
    if exponent.is_exact() and (whole := exponent.unique_fmpz()) is not None:
        return whole_power(base, int(whole)) if exponent != 0 else arb(1)
    return arb(0) if base.is_zero() and exponent > 0 else base**exponent
