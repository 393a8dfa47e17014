"""Bounds on a term for all t past some T, which bound the tail of an integral or a sum.

The term is enclosed by a sum of *pieces* C * exp(p*t) * t^j * exp(L(t)). C is a ball, or a fraction where it
is exact, so that leading pieces can cancel. L is a sum of growing monomials exp(p*t) * t^j, each times a
fraction and one of a numbered list of balls, so that exp(L)/exp(L) is 1.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

from flint import arb, fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.balls import enclose, truth
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.functions import entry
from symbcpd.proof.checker.terms import Term, Unproved, symbol

Monomial = tuple[fmpq, fmpq]
Coefficient = Any
_FLAT, _LINEAR = (fmpq(0), fmpq(0)), (fmpq(0), fmpq(1))
_KEPT, _MAX_PIECES, _MAX_EXPANDED, _TAYLOR_ORDER = 5, 60, 8, 3
_U, _SHARE = symbol("`u"), symbol("share")


class Unbounded(Unproved):
    def __init__(self) -> None:
        super().__init__("quadrature gives no enclosure: it finds no bound near an end of the range")


class Piece(NamedTuple):
    c: Coefficient
    monomial: Monomial = _FLAT
    logs: tuple[tuple[tuple[Monomial, int], fmpq], ...] = ()

    def times(self, other: "Piece") -> "Piece":
        logs = dict(self.logs)
        for monomial, c in other.logs:
            logs[monomial] = logs.get(monomial, 0) + c
        kept = tuple(sorted(log for log in logs.items() if log[1]))
        (p, j), (q, k) = self.monomial, other.monomial
        return Piece(self.c * other.c, (p + q, j + k), kept)

    def scale(self, n: Any) -> "Piece":
        """The nth power of all but C."""
        return Piece(
            fmpq(1), (self.monomial[0] * n, self.monomial[1] * n), tuple((m, c * n) for m, c in self.logs)
        )


Pieces = list[Piece]


def _constant(value: Coefficient) -> Pieces:
    if isinstance(value, arb) and not value.is_finite():
        raise Unbounded
    is_whole = isinstance(value, arb) and value.is_integer() and abs(value) < 2**64
    return [] if value == 0 else [Piece(fmpq(value.unique_fmpz()) if is_whole else value)]


class Tail:
    """Enclosures for t >= `start`, which is at least 3. If `whole`, a negative base has a whole exponent."""

    def __init__(self, t: Term, start: arb, *, whole: bool = False) -> None:
        self.t, self.start, self.whole = t, start, whole
        self._rates: list[Coefficient] = [fmpq(1)]
        self._log_slope = arb(0).union(start.log() / start)  # holds log(t)/t
        self._known = {t: [Piece(fmpq(1), _LINEAR)], _SHARE: [Piece(arb(0.5, 0.5))]}

    def integral(self, term: Term) -> arb:
        """B/r, for a bound B * exp(-r*(t - start)) on the size of the term; so it bounds its integral."""
        total = arb(0)
        for piece in self.of(term):
            rates = (fmpq(2) ** n for n in range(6, -12, -1))
            bounds = [
                self._largest(piece.times(Piece(1, (r, fmpq(0))))) / (r * self.start).exp() / r for r in rates
            ]
            total += abs(piece.c) * min((b.upper() for b in bounds if b.is_finite()), default=arb.nan())
        return total

    # Sizes

    def _monomial_range(self, monomial: Monomial) -> arb:
        if monomial >= _FLAT:
            return arb(1) if monomial == _FLAT else arb.nan()
        p, j = monomial
        peak = self.start.max(arb(-j / p)) if p else self.start
        return (p * peak + j * peak.log()).exp().union(arb(0))

    def _largest(self, piece: Piece) -> arb:
        """A ball that holds all but C of a piece; not finite unless that is shown to be bounded."""
        if not piece.logs:
            return self._monomial_range(piece.monomial)
        p, j = piece.monomial
        logs: dict[Monomial, Any] = {_LINEAR: p + (j if j > 0 else 0) * self._log_slope}
        for (monomial, at), c in piece.logs:
            logs[monomial] = logs.get(monomial, 0) + c * self._rates[at]
        (q, k) = max(logs)

        rate = sum((c * self._monomial_range((a - q, b - k)) for (a, b), c in logs.items()), arb(0)).upper()
        return (rate / self._monomial_range((-q, -k)).upper()).exp().union(arb(0)) if rate < 0 else arb.nan()

    def _hull(self, pieces: Pieces) -> arb:
        return sum((piece.c * self._largest(piece) for piece in pieces), arb(0))

    def _factored(self, pieces: Pieces) -> tuple[Piece, Pieces, arb]:
        """The largest piece A; and r, for the sum A*(1 + r), as pieces and as a ball."""
        for at, lead in enumerate(pieces):
            inverse = lead.scale(-1)._replace(c=1 / lead.c)
            rest = [piece.times(inverse) for piece in pieces[:at] + pieces[at + 1 :]]
            if (1 + (hull := self._hull(rest))) > 0 and arb(inverse.c).is_finite():
                return lead, rest, hull
        raise Unbounded

    # Arithmetic

    def _sum(self, *sums: Pieces) -> Pieces:
        totals: dict[Any, Coefficient] = {}
        for piece in (piece for pieces in sums for piece in pieces):
            totals[piece[1:]] = totals.get(piece[1:], 0) + piece.c
        found = [Piece(c, *scale) for scale, c in totals.items() if not arb(c).is_zero()]
        plain = sorted((piece for piece in found if not piece.logs), key=lambda piece: piece.monomial)[::-1]
        if len(plain) > _KEPT:
            last = plain[_KEPT - 1]
            plain[_KEPT - 1 :] = [
                last._replace(c=self._hull([x.times(last.scale(-1)) for x in plain[_KEPT - 1 :]]))
            ]
        if sum(bool(piece.logs) for piece in found) > _MAX_PIECES:
            raise Unbounded
        return plain + [piece for piece in found if piece.logs]

    def _product(self, left: Pieces, right: Pieces) -> Pieces:
        return self._sum([a.times(b) for a in left for b in right])

    def _taylor(self, function: Term, centre: Coefficient, rest: Pieces) -> Pieces:
        """A function of u at centre + rest, for a bounded rest, with Lagrange's remainder."""
        span, total, power = centre + self._hull(rest).union(arb(0)), list[Piece](), [Piece(fmpq(1))]
        for order in range(_TAYLOR_ORDER + 1 if rest else 1):
            value = enclose(function, {_U: span if order == _TAYLOR_ORDER else arb(centre)})
            if not enclose(function, {_U: span}).is_finite():
                raise Unbounded
            factor = self._product(_constant(value), _constant(fmpq(1, math.factorial(order))))
            total, power = self._sum(total, self._product(power, factor)), self._product(power, rest)
            function = tidy(derivative(function, _U)) if rest else function
        return total

    def _exp(self, pieces: Pieces) -> Pieces:
        found, bounded = Piece(fmpq(1)), []
        for piece in pieces:
            if self._largest(piece).is_finite():
                bounded.append(piece)
            elif piece.monomial == _LINEAR and not piece.logs and isinstance(piece.c, fmpq):
                found = found.times(Piece(1, (piece.c, fmpq(0))))
            elif not piece.logs:
                found = found.times(self._exponential(1, piece.c, piece.monomial))
            else:  # it must fall faster than some -K*exp(p*t)
                slower = ((fmpq(2) ** n, fmpq(0)) for n in (2, 0, -3))
                ratios = ((m, self._largest(piece.scale(-1).times(Piece(1, m)))) for m in slower)
                monomial, ratio = next(((m, r) for m, r in ratios if r.is_finite()), (_FLAT, arb.nan()))
                if not (rate := arb(piece.c).upper() / ratio.upper()) < 0:
                    raise Unbounded
                found = found.times(self._exponential(arb(0.5, 0.5), rate, monomial))
        return self._product([found], self._smooth(Term("exp", _U), bounded))

    def _exponential(self, c: Coefficient, rate: Coefficient, monomial: Monomial) -> Piece:
        if isinstance(rate, fmpq):
            return Piece(c, _FLAT, (((monomial, 0), rate),))
        self._rates.append(rate)
        return Piece(c, _FLAT, (((monomial, len(self._rates) - 1), fmpq(1)),))

    def _smooth(self, function: Term, pieces: Pieces) -> Pieces:
        """A function of a bounded argument."""
        flat = [piece for piece in pieces if piece[1:] == (_FLAT, ())]
        return self._taylor(function, flat[0].c if flat else 0, [x for x in pieces if x[1:] != (_FLAT, ())])

    def _log(self, pieces: Pieces) -> Pieces:
        (c, (p, j), logs), rest, _ = self._factored(pieces)
        scale = [
            Piece(p + j * self._log_slope if j else p, _LINEAR),
        ]
        scale += [Piece(n * self._rates[at], monomial) for (monomial, at), n in logs]
        return self._sum(_constant(arb(c).log()), scale, self._taylor(Term("log", _U), 1, rest))

    def _power(self, base: Term, exponent: Term) -> Pieces:
        pieces, n = self.of(base), exponent.number
        if exponent.is_whole and 0 <= n <= _MAX_EXPANDED:
            return reduce(self._product, [pieces] * int(n), [Piece(fmpq(1))])
        if n is None and self.whole and not base.symbols and enclose(base, {}) < 0:
            return self._product([Piece(arb(0, 1))], self._power(-base, exponent))
        if n is None:
            return self._exp(self._product(self.of(exponent), self._log(pieces)))
        if n > 0 and len(pieces) == 1 and arb(pieces[0].c).contains(0):  # it is known to be defined
            return [pieces[0].scale(n)._replace(c=arb(0, arb(pieces[0].c).abs_upper() ** arb(n)))]
        lead, rest, _ = self._factored(pieces)
        is_exact = exponent.is_whole and isinstance(lead.c, fmpq) and abs(n) < 1000
        size = _constant(lead.c ** int(n) if is_exact else enclose(_U**exponent, {_U: arb(lead.c)}))
        return self._product(self._product(size, [lead.scale(n)]), self._taylor(_U**exponent, 1, rest))

    def _call(self, call: Term) -> Pieces:
        """By Taylor's formula, or else by the `bounds` of the function's entry."""
        *order, z = call.args
        pieces, function = self.of(z), entry(call.head, call.args)
        if function is None or any(part.symbols for part in order):
            raise Unbounded
        if (hull := self._hull(pieces)).is_finite():
            try:
                return self._smooth(Term(call.head, *order, _U), pieces)
            except Unproved:
                pass
        for key, formula in function.bounds.items():
            side, _, condition = key.partition(": ")
            least = arb(0)
            if side != "any":  # z lies on this side of 0, and at least this far from it
                lead, _, ratio = self._factored(pieces)
                if not lead.c * (-1 if side == "-oo" else 1) > 0 or (side == "0") != hull.is_finite():
                    continue
                least = (abs(lead.c) * (1 + ratio)).lower() / self._largest(lead.scale(-1)).upper()
            if truth(function.at(condition or "True", (*order, _U)), {_U: least}):
                return self.of(function.at(formula, call.args))
        raise Unbounded

    def of(self, term: Term) -> Pieces:
        if term not in self._known:
            self._known[term] = self._computed(term)
        return self._known[term]

    def _computed(self, term: Term) -> Pieces:
        head = term.head
        if not term.symbols:
            return _constant(term.number if term.is_number else enclose(term, {}))
        if head in ("Add", "Mul"):
            return reduce(self._sum if head == "Add" else self._product, map(self.of, term.args))
        if head in ("exp", "log"):
            return (self._exp if head == "exp" else self._log)(self.of(term.args[0]))
        return self._power(*term.args) if head == "Pow" else self._call(term)
