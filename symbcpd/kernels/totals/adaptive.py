"""Globally adaptive quadrature and summation, in which bounds and not samples say when a panel is done.

The open panel that may hold the most is split. Each part is summed by Fejér's rule, and is closed if the
bound on that rule's error is negligible. It is dropped once the bound on its size is. So no peak is missed,
however narrow or distant. A result is NaN if panels stay open, or if rounding leaves it in doubt.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import at_most, equal, largest, less
from symbcpd.kernels.ir.program import Axis, Entry, While, axes_of, missing, where
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.kernels.totals.fejer import NODE, POINTS, FejerRule
from symbcpd.kernels.totals.integrands import Bounds, Integrands
from symbcpd.kernels.totals.panels import FARTHEST, PART, Panel, first_panels, split
from symbcpd.symbolic.floats.operations import Magnitude
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.totals import Average, Total

_ROW = Axis("`row`", 64)  # the parts of one panel are stored in one row
_MOST_SPLITS = 2048
_LOG_NEGLIGIBLE = -50 * math.log(2)  # of the total, in each of at most 16,384 parts
_MOST_DOUBT, _ROUNDOFF = sp.Float(2.0**-30), sp.Float(2.0**-53)
_NEAR_ZERO = sp.Float(2.0**-40)  # the doubt that an average may have in any case, as one of 0 has no digits
_UNEVEN, _TINY = sp.Float(0.4), sp.Float(1e-290)  # a part's mean over its peak; an offset that is next to 0
_UNDERFLOW = 700  # in logs
_LOWEST = sp.Float(-1e308)


def written_out(block: Block, totals: Iterable[Total]) -> dict[Total, sp.Expr]:
    """Write the statements that compute some totals, and give the entry that holds each.

    A total and the averages under its formula share their panels.
    """
    groups: dict[tuple[object, ...], list[Total]] = {}
    for each in sp.ordered(totals):
        groups.setdefault((each.integrand[:-1], each.args), []).append(each)
    found: dict[Total, sp.Expr] = {}
    for group in groups.values():
        averages = [each for each in group if isinstance(each, Average)]
        # With its own copies, the loop reads no rows and can be run apart.
        total = group[0].func(
            *(x if x.is_number else block.let("given", axes_of(x), x) for x in group[0].args)
        )
        log_total, *means = _adaptive(block, total, [each.integrand.weight for each in averages])
        found |= dict.fromkeys(group, log_total) | dict(zip(averages, means, strict=True))
    return found


class _Sum:
    """What the closed panels hold of one integrand, and the log of a bound on what each open one may.

    Its sums are relative to exp(`top`): the value, that of the integrand's size, and what rounding has left
    in doubt.
    """

    def __init__(self, block: Block, scope: Scope, pieces: int) -> None:
        self._scope = scope
        self.top = block.let("top", scope, _LOWEST)
        self.value, self.size, self.doubt = (block.let(name, scope, 0) for name in ("value", "size", "doubt"))
        is_piece = less(_ROW, 1) & less(PART, pieces)
        self.open = block.let("open", (*scope, _ROW, PART), where(is_piece, sp.oo, -sp.oo))
        self.floor = block.let("floor", scope, -sp.oo)
        """The log of what is negligible."""

    def add(self, block: Block, log_scale: sp.Expr, *parts: sp.Expr) -> None:
        """Add each part's value, size and doubt, which are relative to exp(`log_scale`)."""
        top = block.name(largest(self.top, block.let("largest", self._scope, log_scale, "max")))
        rescale, scale = block.name(sp.exp(self.top - top)), block.name(sp.exp(log_scale - top))
        for total, part in zip((self.value, self.size, self.doubt), parts, strict=True):
            gain = block.let("gain", self._scope, where(less(-sp.oo, log_scale), scale * part, 0), "sum")
            block.set(total, total * rescale + gain)
        block.set(self.top, top)

    def is_settled(self, block: Block, harmless: sp.Expr = sp.S.Zero) -> sp.Basic:
        """Whether no panel is open, and the doubt is small beside the size, or is `harmless`."""
        highest = block.let("highest", self._scope, self.open, "max")
        return at_most(highest, self.floor) & at_most(self.doubt, _MOST_DOUBT * self.size + harmless)


def _adaptive(block: Block, total: Total, weights: Sequence[sp.Expr]) -> list[sp.Expr]:
    """The log of the total, and the average of each weight."""
    scope, is_sum = axes_of(total), total.integrand.is_sum
    integrands, rule, each = Integrands(block, total, weights), FejerRule(block), block.sibling()
    pieces = first_panels(block, total, integrands)
    stored = Panel(*(_along_parts(block, scope, values) for values in zip(*pieces, strict=True)))
    sums = [_Sum(block, scope, len(pieces)) for _ in range(1 + len(weights))]
    beyond = integrands.beyond_floats(block, scope)
    has_failed = missing(sums[0].doubt) | equal(beyond, sp.oo)

    def rank(block: Block) -> sp.Expr:
        """Of each open panel, in the order in which they are split; -oo for the others."""
        is_open = sp.Or(*(less(own.floor, own.open) for own in sums)) & ~has_failed
        return where(is_open, largest(sums[0].open, _LOWEST), -sp.oo)

    ranks = block.let("ranks", (*scope, _ROW, PART), rank(block))
    best = block.let("best", (*scope, _ROW), ranks, "max")

    row = each.let("row", scope, best, "argmax")
    place = (*scope, row, each.let("place", scope, ranks.tensor[(*scope, row, PART)], "argmax"))
    start, stop, anchor = (each.let("chosen", scope, x.tensor[place]) if x.args else x for x in stored)
    stop = each.name(where(less(-sp.oo, ranks.tensor[place]), stop, start))  # once done, the parts are empty
    parts = split(each, Panel(start, stop, anchor), scope, is_sum)
    bounds = _close(each, parts, scope, integrands, rule, sums, is_sum)

    is_chosen = equal(_ROW, place[-2]) & equal(PART, place[-1])
    for own in sums:
        each.set(own.open, where(is_chosen, -sp.oo, own.open))
    used = each.let("used", (*scope, _ROW), rank(each), "max")
    free = each.let("free", scope, -used, "argmax")
    is_full = less(-sp.oo, used.tensor[(*scope, free)])
    each.set(sums[0].doubt, where(is_full, sp.nan, sums[0].doubt))
    for old, new in zip((*stored, *(own.open for own in sums)), (*parts, *bounds), strict=True):
        if old.args:
            each.set(old, where(equal(_ROW, free), new, old))
    each.set(best, each.set(ranks, rank(each)), "max")
    block.statements.append(While(less(-sp.oo, best), each.statements, _MOST_SPLITS, in_floats=True))

    plain, *others = sums
    is_found = (
        plain.is_settled(block)
        & less(0, plain.value)
        & at_most(beyond, plain.top + sp.log(_MOST_DOUBT * plain.size))
    )
    ends = total.integrand[1:3]
    if not is_sum and any(end.args for end in ends) and not any(end.is_infinite for end in ends):
        lo, hi = (integrands.fixed(stable(end)) for end in ends)  # which are rounded
        is_found &= at_most(_ROUNDOFF * Magnitude(hi), _MOST_DOUBT * (hi - lo))
    mass = block.name(where(is_found, plain.value, sp.nan))
    found = [block.name(plain.top + sp.log(mass))]
    for own in others:
        unit = block.name(sp.exp(own.top - plain.top) / mass)
        found.append(block.name(where(own.is_settled(block, _NEAR_ZERO / unit), own.value * unit, sp.nan)))
    return found


def _along_parts(block: Block, scope: Scope, values: Sequence[sp.Expr]) -> sp.Expr:
    """A table of panels' ends or anchors, whose first row starts with these; 0 if they are all 0."""
    if all(each is sp.S.Zero for each in values):
        return sp.S.Zero
    first = reduce(lambda rest, at: where(sp.Eq(PART, at), values[at], rest), range(len(values)), sp.S.Zero)
    return block.let("panels", (*scope, _ROW, PART), first)


class _Estimate(NamedTuple):
    """What the rule finds of one integrand in each part, relative to exp(`log_scale`)."""

    log_scale: Entry
    value: Entry
    size: Entry
    doubt: Entry
    """What rounding costs: as the size of the terms foretells, and as the scatter of the values shows."""
    faults: Entry
    """At how many nodes the integrand is not a number, or the formula is negative."""


def _estimates(
    block: Block, parts: Panel, scope: Scope, integrands: Integrands, rule: FejerRule, is_sum: bool
) -> list[_Estimate]:
    """A part of a sum that has no more terms than the rule has points is summed term by term."""
    own, width = (*scope, PART), block.name(parts.stop - parts.start)
    offset = parts.start + (width * (1 + rule.nodes) - int(is_sum)) / 2
    weights, noise_weights, is_used = rule.weights, rule.noise_weights, less(0, width)
    if is_sum:
        is_short = at_most(width, POINTS)
        offset, is_used = where(is_short, parts.start + NODE, offset), less(NODE, width)
        weights = block.name(
            where(is_short, 1 / largest(width, 1), rule.weights_for_sum(block, largest(width, POINTS)))
        )
        noise_weights = where(is_short, 0, noise_weights)
    found: list[_Estimate] = []
    for terms in integrands.at(block, parts.anchor, block.let("offset", (*own, NODE), offset)):
        logs = [block.let("log", (*own, NODE), where(is_used, each.log, -sp.oo)) for each in terms]
        peak = block.let(
            "peak", own, largest(_LOWEST, *(where(less(x, sp.oo), x, -sp.oo) for x in logs)), "max"
        )
        pairs = [(each, block.name(sp.exp(log - peak))) for each, log in zip(terms, logs, strict=True)]
        term = block.name(sp.Add(*(each.sign * height for each, height in pairs)))
        roundings = (block.name(height * (1 + each.rounding)) for each, height in pairs)
        rounding = Magnitude(weights) * sp.Add(*(where(less(each, sp.oo), each, 0) for each in roundings))
        is_number = less(Magnitude(term), sp.oo) & (sp.true if found else at_most(0, term))
        log_scale = block.let("scale", own, peak + sp.log(width))
        term = block.name(where(is_number, term, 0))
        summands = (weights * term, Magnitude(weights * term), noise_weights * term, where(is_number, 0, 1))
        value, size, noise, faults = (block.let("rule", own, each, "sum") for each in summands)
        doubt = Magnitude(noise) + _ROUNDOFF * block.let("rounding", own, rounding, "sum")
        found.append(_Estimate(log_scale, value, size, block.name(doubt), faults))
    return found


def _close(
    block: Block,
    parts: Panel,
    scope: Scope,
    integrands: Integrands,
    rule: FejerRule,
    sums: Sequence[_Sum],
    is_sum: bool,
) -> list[sp.Expr]:
    """Add the parts that are done to the sums, and give for each sum the log of a bound on the others."""
    estimates = _estimates(block, parts, scope, integrands, rule, is_sum)
    ends = (block.name(end - sp.Rational(is_sum, 2)) for end in parts[:2])
    width = block.name(parts.stop - parts.start)
    log_width = block.name(sp.log(width))
    bounds = [
        Bounds(*(block.name(x + log_width) for x in own))
        for own in integrands.bounds(block, parts.anchor, *ends)
    ]

    def is_accurate(own: _Sum, found: _Estimate, bound: Bounds) -> sp.Basic:
        log_size = largest(found.log_scale + sp.log(found.size), estimates[0].log_scale - _UNDERFLOW)
        return less(found.faults, 1) & at_most(bound.error, largest(own.floor, log_size + _LOG_NEGLIGIBLE))

    is_exact = at_most(width, 0)
    if is_sum:  # Past 2^53, floats skip whole numbers.
        is_exact |= at_most(width, POINTS) & less(parts.reach, 2**53)
    is_done = _flag(block, sp.And(*map(is_accurate, sums, estimates, bounds)) | is_exact)
    is_finest = _flag(block, parts.is_finest & ~is_done)
    is_closed = is_done | is_finest
    for own, found, bound in zip(sums, estimates, bounds, strict=True):
        # What cannot be split again is all in doubt. At a singular point only its samples tell its size.
        is_bounded = is_finest & less(bound.size, sp.oo)
        log_scale = block.name(where(is_bounded, bound.size, where(is_closed, found.log_scale, -sp.oo)))
        doubt = where(is_done & less(parts.reach, FARTHEST), found.doubt, found.size)
        kept = (where(is_bounded, 0, each) for each in (found.value, found.size))
        own.add(block, log_scale, *kept, where(is_bounded, 1, doubt))
        is_negative = equal(found.faults, POINTS) & less(bound.error, bound.size)  # as it is analytic
        is_undefined = (is_exact & less(0, found.faults)) | ((missing(bound.size) | is_negative) & ~is_closed)
        is_undefined |= less(
            2 * _MOST_DOUBT / _ROUNDOFF, found.log_scale
        )  # so large a log has too few digits
        if own is sums[0]:  # Samples so uneven mark a pole, whose mass is infinite however small they are.
            is_uneven = less(0, found.size) & less(found.size, _UNEVEN) & less(_TINY, parts.reach)
            is_undefined |= is_finest & ~is_bounded & is_uneven
        block.set(own.doubt, own.doubt + block.let("undefined", scope, where(is_undefined, sp.nan, 0), "sum"))
        least = -sp.oo if own is sums[0] else sums[0].floor - _UNDERFLOW
        block.set(own.floor, largest(own.top + sp.log(own.size) + _LOG_NEGLIGIBLE, least))
    return [block.name(where(is_closed, -sp.oo, each.size)) for each in bounds]


def _flag(block: Block, condition: sp.Basic) -> sp.Basic:
    """The condition, computed once."""
    return less(0, block.name(where(condition, 1, 0)))
