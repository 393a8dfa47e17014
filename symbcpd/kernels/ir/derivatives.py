"""Forward-mode differentiation of formulas, in all their variables at once.

Unlike SymPy's, a derivative here is right in the flat part of a guarded formula such as sqrt(Max(0, r - x)),
where the chain rule would multiply 0 by infinity. That of a step is 0, and at a kink it is the mean of both
sides.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, reduce

import sympy as sp
from sympy.codegen.cfunctions import expm1

from symbcpd.kernels.ir.tensors import Entry, Where, where
from symbcpd.symbolic.constants import unevaluated
from symbcpd.symbolic.floats.identities import Expm1
from symbcpd.symbolic.floats.operations import (
    Held,
    IfCancelling,
    IfNegative,
    IfSmall,
    LogAddExp,
    LogErfc,
    Ratio,
    XLogY,
)
from symbcpd.symbolic.floats.special import LogPhi, Slope
from symbcpd.symbolic.floats.stable_forms import is_steep
from symbcpd.symbolic.functions import IfLess, Phi, entry_of
from symbcpd.symbolic.numbers import substitute

Partials = dict[sp.Expr, sp.Expr]
"""The derivative in each variable; those that are left out are 0."""
Link = tuple[sp.Expr, sp.Expr]
"""A part of a formula, and the derivative in it."""

_ZERO, _ONE = sp.S.Zero, sp.S.One
_CHOICES = (Where, IfSmall, IfLess)  # each has its two branches last
_WITH_INFINITE_SLOPES = (sp.Pow, sp.asin, sp.acos, sp.acosh)
_LEVELLING_OFF = (sp.exp, expm1, Expm1, sp.tanh, sp.erf, sp.erfc, LogAddExp, LogErfc, LogPhi, Phi)


class Differentiator:
    """Gives a formula's `Partials`. A subclass may build them with other arithmetic than SymPy's."""

    def __init__(self, is_variable: Callable[[sp.Basic], bool]) -> None:
        self._is_variable = is_variable
        self._done: dict[sp.Basic, Partials] = {}
        self._switched: set[sp.Expr] = set()
        """The derivatives that a choice makes 0 on a whole region."""
        self._repeated = cache(self._find_repeated)

    def times(self, outer: sp.Expr, inner: sp.Expr) -> sp.Expr:
        return outer * inner

    def total(self, terms: Sequence[sp.Expr]) -> sp.Expr:
        return sp.Add(*terms)

    def choose(self, choice: sp.Expr, then: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
        """The same choice between other values."""
        return choice.func(*choice.args[:-2], then, otherwise)

    def unless_zero(self, test: sp.Expr, value: sp.Expr) -> sp.Expr:
        return where(sp.Eq(test, 0, evaluate=False), 0, value)

    def depends(self, value: sp.Expr, variable: sp.Expr) -> bool:
        return bool(value.has(variable))

    def __call__(self, expr: sp.Basic) -> Partials:
        if (found := self._done.get(expr)) is None:
            found = self._done[expr] = self._partials(expr)
        return found

    def _partials(self, expr: sp.Basic) -> Partials:
        if self._is_variable(expr):
            return {expr: _ONE}
        if not (expr.args and isinstance(expr, sp.Expr)) or isinstance(expr, Entry | sp.Indexed | IfNegative):
            return {}
        if isinstance(expr, sp.Piecewise):
            return self(reduce(lambda rest, pair: where(pair.cond, pair.expr, rest), expr.args[::-1], sp.nan))
        if isinstance(expr, IfCancelling):
            near, far = map(self, expr.args[-2:])
            alone = {key: each for key, each in far.items() if key not in self._repeated(expr.args[-1])}
            return self._either(expr, near | alone, far)
        if isinstance(expr, _CHOICES):
            return self._either(expr, *map(self, expr.args[-2:]))
        if isinstance(expr, sp.Max | sp.Min):
            a, b = expr.args[0], unevaluated(expr.func, *expr.args[1:])
            low, high = map(self, (a, b) if isinstance(expr, sp.Min) else (b, a))
            tie = self._chained([(sp.S.Half, low), (sp.S.Half, high)])
            return self._either(IfLess(a, b, 1, 0), low, self._either(IfLess(b, a, 1, 0), high, tie))
        if not isinstance(expr, Slope | sp.hyper) and not any(map(self, expr.args)):
            return {}
        links = [(outer, inner) for part, outer in _links(expr, self) if (inner := self(part))]
        found = self._chained(links, isinstance(expr, _WITH_INFINITE_SLOPES) and not _is_whole_power(expr))
        if len(links) == 1 and _levels_off(expr) and any(map(is_steep, expr.args)):
            # The outer derivative underflows faster than the inner one overflows, as in exp(-exp(x)).
            outer = Ratio(links[0][0], 1)  # or SymPy would know that it is never 0
            flat = {key: self.unless_zero(outer, each) for key, each in found.items()}
            self._switched.update(flat[key] for key, each in found.items() if each in self._switched)
            return flat
        return found

    def _find_repeated(self, expr: sp.Basic) -> set[sp.Expr]:
        """The variables in which the chain rule gives a sum of several terms."""
        if isinstance(expr, _CHOICES):
            branches = expr.args[-1:] if isinstance(expr, IfCancelling) else expr.args[-2:]
            return set().union(*map(self._repeated, branches))
        moving = [each for each in expr.args if self(each)]
        counts = Counter(variable for each in moving for variable in self(each))
        return {key for key, count in counts.items() if count > 1}.union(*map(self._repeated, moving))

    def _either(self, choice: sp.Expr, then: Partials, otherwise: Partials) -> Partials:
        found = {}
        for variable in then | otherwise:
            sides = then.get(variable, _ZERO), otherwise.get(variable, _ZERO)
            found[variable] = sides[0] if sides[0] == sides[1] else self.choose(choice, *sides)
            if _ZERO in sides or not self._switched.isdisjoint(sides):
                self._switched.add(found[variable])
        return found

    def _chained(self, links: Sequence[tuple[sp.Expr, Partials]], may_be_infinite: bool = False) -> Partials:
        """The chain rule, over pairs of an outer derivative and the inner ones."""
        terms: dict[sp.Expr, list[sp.Expr]] = {}
        for outer, partials in links:
            for variable, inner in partials.items() if outer is not _ZERO else ():
                term, is_switched = self.times(outer, inner), inner in self._switched
                # Where a slope that does not change with the variable is 0, the argument is constant.
                is_linear = may_be_infinite and not inner.is_number and not self.depends(inner, variable)
                if (is_switched or is_linear) and not outer.is_number:
                    term = self.unless_zero(inner, term)
                if is_switched or is_linear:
                    self._switched.add(term)
                terms.setdefault(variable, []).append(term)
        found = {variable: self.total(own) for variable, own in terms.items()}
        self._switched.update(found[key] for key, own in terms.items() if self._switched.issuperset(own))
        return found


def _levels_off(expr: sp.Expr) -> bool:
    """Whether its derivative falls exponentially with an argument."""
    return isinstance(expr, _LEVELLING_OFF) or bool(expr.is_Pow and expr.base.is_number)


def _is_whole_power(expr: sp.Expr) -> bool:
    return bool(expr.is_Pow and (expr.exp.is_Integer or expr.base.is_number))


def _links(expr: sp.Expr, moves: Callable[[sp.Expr], object]) -> list[Link]:
    """The links to those parts of a formula that move with some variable."""
    args = expr.args
    if expr.is_Add:
        return [(term, _ONE) for term in args]
    if expr.is_Mul:
        moving = (at for at, factor in enumerate(args) if moves(factor))
        return _links_of_share(expr) or [(args[at], sp.Mul(*args[:at], *args[at + 1 :])) for at in moving]
    if isinstance(expr, sp.exp):
        return [(expr.exp, expr)]
    if isinstance(expr, LogAddExp):  # with symbols for its parts, `Held` would drop out
        return [(part, expr.fdiff(at)) for at, part in enumerate(args, 1) if moves(part)]
    if expr.is_Pow:
        base, power = args
        if isinstance(base, sp.cosh) and not moves(power):  # as in tanh's derivative; sinh would overflow
            return [(base.args[0], power * expr * sp.tanh(base.args[0]))]
        in_base = [(base, power * base ** (power - 1))] if moves(base) else []
        return in_base + ([(power, _in_exponent(base, power, expr))] if moves(power) else [])
    general, parts = generalised(expr)
    links = [(part, substitute(_local(general, each), parts)) for each, part in parts.items() if moves(part)]
    if isinstance(expr, XLogY) and moves(args[0]):
        links[0] = args[0], _in_exponent(args[1], args[0], _ONE)
    return links


def _links_of_share(product: sp.Mul) -> list[Link]:
    """For k (n / (n + r))^p, the links to k, n and r. The quotient rule would cancel where r is small."""
    factors = set(product.args)
    powers = (each for each in product.args if each.is_Pow and each.exp.is_Integer and each.base.is_Add)
    for divisor in (each for each in powers if each.exp < 0):
        p, inverse = -divisor.exp, 1 / divisor.base
        for n in divisor.base.args:
            hides_root = p > 1 and not all(each.exp.is_Integer for each in n.atoms(sp.Pow))  # steep at 0
            if not (n.is_number or hides_root) and factors.issuperset(own := sp.Mul.make_args(n**p)):
                k = sp.Mul(*(each for each in product.args if each not in (divisor, *own)))
                r = sp.Add(*(each for each in divisor.base.args if each is not n))
                in_n = sp.Mul(p, k, r, n ** (p - 1), divisor, inverse)
                return [(k, n**p * divisor), (n, in_n), (r, -p * product * inverse)]
    return []


def _in_exponent(base: sp.Expr, exponent: sp.Expr, factor: sp.Expr) -> sp.Expr:
    """factor log(base); but a positive power of 0 stays 0 as the exponent changes, as in dose^n."""
    if base.is_number and base.is_positive:
        return factor * sp.log(base)
    is_flat = sp.And(sp.Eq(base, 0, evaluate=False), sp.Gt(exponent, 0, evaluate=False))
    return where(is_flat, 0, sp.log(base, evaluate=False) * factor)


def generalised(call: sp.Expr) -> tuple[sp.Expr, dict[sp.Symbol, sp.Expr]]:
    """A call with a real symbol for each argument that is no number, and what the symbols stand for."""
    parts: dict[sp.Symbol, sp.Expr] = {}
    bound = {each.variables[0] for each in call.atoms(sp.Lambda)} if isinstance(call, Slope) else set()

    def visit(part: sp.Basic) -> sp.Basic:
        if part.is_number or part in bound:
            return part
        if isinstance(part, sp.Tuple | sp.Lambda) or (bound and part.has(*bound)):
            return part.func(*map(visit, part.args))
        parts[symbol := sp.Symbol(f"`part {len(parts)}`", real=True)] = part
        return symbol

    return call.func(*map(visit, call.args), evaluate=False), parts


@lru_cache(maxsize=1024)
def _local(call: sp.Expr, argument: sp.Symbol) -> sp.Expr:
    """The derivative of a `generalised` call in one of its symbols."""
    entry = entry_of(call)
    found = entry.derivative(argument) if entry and entry.derivative else call._eval_derivative(argument)
    if found is not None and not found.has(sp.Derivative, sp.meijerg):
        return found.replace(sp.DiracDelta, lambda *_: _ZERO).replace(sp.Heaviside, _as_sign)
    if isinstance(call, sp.Mod):
        return _ONE if argument == call.args[0] else -sp.floor(call.args[0] / call.args[1])
    if not entry or entry.has_corners:
        return _ZERO
    if entry.split:
        factor, log = entry.split(*call.args)
        return derivative(factor * sp.exp(Held(log)), argument)
    return Slope.of(call.xreplace({argument: (t := sp.Symbol("`argument`", real=True))}), t, argument)


def _as_sign(x: sp.Expr, *_: sp.Expr) -> sp.Expr:
    return (sp.sign(x) + 1) / 2


def derivative(formula: sp.Expr, symbol: sp.Expr) -> sp.Expr:
    """The derivative in one symbol.

    >>> from symbcpd.symbolic.balls import to_float
    >>> r = sp.Symbol("r")
    >>> to_float(substitute(derivative(sp.sqrt(sp.Max(0, r)), r), {r: -sp.S.One}))
    0.0
    """
    return Differentiator(lambda part: part == symbol)(formula).get(symbol, _ZERO)
