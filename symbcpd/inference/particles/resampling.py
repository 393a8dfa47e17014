"""Resampling: chooses the next generation from the candidates, so that every weighted sum stays unbiased.

It is systematic resampling, or where nothing is sampled, Fearnhead and Clifford's.
"""

from typing import Any

import sympy as sp

from symbcpd.inference.core.runtime import KEY
from symbcpd.inference.kalman.views import counting, larger
from symbcpd.inference.particles.degeneracy import VARIANCE, watch
from symbcpd.inference.particles.log_densities import exponentials, shift_for
from symbcpd.inference.particles.population import SETTLED_VARIANCE
from symbcpd.inference.particles.tiles import BLOCK, TILE, Size, Stack, one_by_one, sweep
from symbcpd.inference.particles.weights import ESS, Candidates
from symbcpd.inference.sampling.sampler import OFFSET
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Draw, Entry, Tensor, While, t, where

_RESERVE = sp.Rational(1, 5)  # the enumerated states share at least this part of the particles equally
_MOST_ROUNDS = 16  # of the search for a threshold; one that stops short leaves a few places empty


def _uniform(*counters: sp.Expr | int) -> sp.Expr:
    """A uniform draw for this step. The first counter is negative, so it is none of a node's draws."""
    return Draw(KEY[()], OFFSET[()] + t, *counters)


def _truncated(block: Block, value: sp.Expr, *scope: Axis) -> Entry:
    """`value`, rounded toward zero."""
    return block.set(block.new("truncated", scope, integer=True), value)


def _place(block: Block, size: Size, number: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """The substitution that makes each lane read the particle of that `number`."""
    tile = _truncated(block, (number + sp.S.Half) / size.lanes, size.lane)
    return {TILE: tile, size.lane: _truncated(block, number - tile * size.lanes, size.lane)}


def _inherit(block: Block, each: Candidates, old: list[Stack], place: dict, gain: Any, alive: Any) -> None:
    """Copy into each lane the candidate at `place` of `old`, and if `alive` add `gain` to its log weight."""
    *values, (weights, tried) = zip(each.population.stacks, old, strict=True)
    for stack, source in values:
        block.set(stack.whole(), source.whole(each.choice).xreplace(place))
    block.set(weights.whole(), where(alive, tried.whole(each.choice).xreplace(place) + gain, -sp.oo))


def _choice_weights(block: Block, each: Candidates, out: Entry, of: Any = None) -> tuple[Entry, Entry]:
    """Each candidate's weight, in `out`, on a scale of its choice's own; and a factor for each choice.

    Their product is the weight for resampling: the true weight, raised if need be so that each choice has its
    part of the `_RESERVE`. Because of the separate scales, no choice is too unlikely to keep.
    """
    size, choice = each.size, Axis("choice", each.choices)
    weights, log_weights = out.tensor[TILE, choice, size.lane], each.stacks[-1].whole(choice)
    with sweep(block, size, of) as tile:
        top = tile.total((choice,), log_weights, "max")
    shift = shift_for(block, top)
    with sweep(block, size, of) as tile:
        tile.set(weights, sp.exp(log_weights - shift), "sum")
        mass = tile.total((choice,), weights)
    scale = exponentials(block, top, ())[0]
    least = block.let("total", (), mass * scale, "sum") * _RESERVE / choice.size
    factor = where(less(0, mass), larger(scale, least / mass), 0)
    return weights, block.let("factor", (choice,), factor)


def resample(each: Candidates, keeps_ancestors: bool) -> Entry:
    """Resample if the effective sample size is under half, and pick one choice for each particle.

    Gives each particle's ancestor, which is set only if nodes are enumerated or it `keeps_ancestors`.
    """
    block, size = each.block, each.size
    ancestor = size.new(block, "ancestor", integer=True)
    if keeps_ancestors or each.roles.enumerated:
        with sweep(block, size) as tile:
            tile.set(ancestor, size.number)
    # Steps that nothing links always start from equal weights.
    too_few = size.count / 2 if each.roles.is_linked else sp.oo
    resampled = (_resample_choices if each.roles.enumerated else _resample_particles)(each, ancestor, too_few)
    spread, even = _spread(block, size, _family_shares(each))
    variance = block.set(VARIANCE[t], SETTLED_VARIANCE[()] + spread / (1 - even))
    watch(block, each.roles, size, each.ess, resampled, variance, each.doubt)
    return ancestor


def _resample_particles(each: Candidates, ancestor: Entry, too_few: sp.Expr) -> sp.Basic:
    """Resample particles that have no choices. Gives the condition under which it does."""
    size, copies = each.size, [stack.widened("old") for stack in each.stacks]
    with each.block.when(resampled := less(each.ess, too_few)) as branch:
        _systematic(branch, each, each.weights, each.total, ancestor)
        with sweep(branch, size) as tile:
            for copy, stack in zip(copies, each.stacks, strict=True):
                tile.set(copy.whole(), stack.whole())
        log_weight = branch.let("log weight", (), sp.log(each.total / size.count))
        with sweep(branch, size) as tile:
            place = _place(tile, size, ancestor)
            gain = tile.name(log_weight - sp.log(each.weights.xreplace(place)))
            _inherit(tile, each, copies, place, gain, less(size.number, size.count))
    return resampled


def _resample_choices(each: Candidates, ancestor: Entry, too_few: sp.Expr) -> sp.Basic:
    """Resample particles by the sums of their choices' weights, and then draw each one's choice."""
    block, size = each.block, each.size
    (weights, factor), own = _choice_weights(block, each, each.weights), size.new(block, "own")
    (choice,) = factor.index
    with sweep(block, size) as tile:
        tile.set(own, weights * factor, "sum")
        total, squares = tile.total((), own), tile.total((), own**2)
    with block.when(resampled := less(total**2 / squares, too_few)) as branch:
        _systematic(branch, each, own, total, ancestor)
        with sweep(branch, size) as tile:
            tile.set(own, total / size.count)
    with sweep(block, size) as tile:
        place = _place(tile, size, ancestor)
        rates = tile.let("rates", (choice, size.lane), weights.xreplace(place) * factor)
        # The least of independent exponential variates is a draw in proportion to their rates.
        clocks = tile.let("clocks", (choice, size.lane), rates / -sp.log(_uniform(-1, choice, size.number)))
        place[each.choice] = pick = tile.let("pick", (size.lane,), clocks, "argmax")
        probability = tile.let("probability", (size.lane,), where(equal(choice, pick), rates, 0), "sum")
        is_alive = less(0, probability) & less(size.number, size.count)
        _inherit(tile, each, each.stacks, place, tile.name(sp.log(own) - sp.log(probability)), is_alive)
    return resampled


def _systematic(block: Block, each: Candidates, weights: Entry, total: sp.Expr, ancestor: Entry) -> None:
    """Systematic resampling: equally spaced points on the cumulative weights each take a particle.

    Offspring stay next to each other, so each family remains a range of particles.
    """
    size = each.size
    slot = Axis("slot", size.tiles * size.lanes + 1)
    parents, starts = (block.new(name, (slot,), integer=True).tensor for name in ("parents", "starts"))
    with one_by_one(block, size) as (one, lane):
        one.set(parents[TILE * size.lanes + lane], 0)
    step, running = block.let("step", (), size.count / total), block.let("running", (), _uniform(-2))
    with one_by_one(block, size) as (one, lane):
        number, own = TILE * size.lanes + lane, weights.xreplace({size.lane: lane})
        start = _truncated(one, running)
        one.set(starts[number], start)
        # One with no offspring is overwritten by the next.
        one.set(parents[where(less(0, own), start, slot.size - 1)], number)
        one.set(running, running + own * step)
    latest = _truncated(block, sp.S.Zero)
    with one_by_one(block, size) as (one, lane):
        one.set(latest, sp.Max(latest, parents[TILE * size.lanes + lane], evaluate=False))
        one.set(ancestor.xreplace({size.lane: lane}), latest)
    block.set(starts[size.count], size.count)
    edges, edge = each.population.edges, Axis("edge", size.blocks + 1)
    block.set(edges[edge], starts[edges[edge]])
    is_uneven = _restart_families(block, size, _family_shares(each))
    block.set(edges[edge], where(is_uneven, size.firsts[edge], edges[edge]))


def _share(size: Size, block: sp.Expr) -> sp.Expr:
    return (size.firsts[block + 1] - size.firsts[block]) / size.count


def _family_shares(each: Candidates) -> sp.Expr:
    edges, family = each.population.edges, each.size.block
    return (edges[family + 1] - edges[family]) / each.size.count


def _spread(block: Block, size: Size, shares: sp.Expr) -> tuple[Entry, Entry]:
    """The sum of the squared changes in the families' shares, and the sum of their squared first shares."""
    first = block.let("first", (size.block,), _share(size, size.block))
    return block.let("spread", (), (shares - first) ** 2, "sum"), block.let("even", (), first**2, "sum")


def _restart_families(block: Block, size: Size, shares: sp.Expr) -> sp.Basic:
    """Whether the families have grown so uneven that new ones are formed. If so, settle their variance."""
    spread, even = _spread(block, size, shares)
    is_uneven = less(even, spread)
    block.set(SETTLED_VARIANCE[()], SETTLED_VARIANCE[()] + where(is_uneven, spread / (1 - even), 0))
    return is_uneven


def fearnhead_clifford(each: Candidates) -> Entry:
    """Fearnhead and Clifford's (2003) resampling, which keeps each candidate at most once.

    Where nothing is sampled, copies would stay alike. A candidate that weighs more than a threshold is sure
    to stay. The others are resampled systematically, sorted by their latest choices so that similar histories
    are stratified. Each block does this alone, as an independent filter, until the blocks' weights grow too
    uneven and the blocks themselves are resampled.
    """
    block, size = each.block, each.size
    ancestor = size.new(block, "ancestor", integer=True)
    shares = block.let("shares", (size.block,), each.totals / each.total)
    first = _share(size, size.block)
    block.set(ESS[t], size.count / block.let("even", (), shares**2 / where(less(0, first), first, 1), "sum"))
    watch(block, each.roles, size, ESS[t], sp.true, sp.S.Zero, each.doubt)
    block.set(VARIANCE[t], SETTLED_VARIANCE[()])
    sources, gains = _draw_blocks(block, size, shares)
    inclusion = each.new("inclusion")
    slot = Axis("slot", size.tiles * size.lanes + 1)
    numbers, picks = (block.new(name, (slot,), integer=True).tensor for name in ("numbers", "picks"))
    with counting(block, BLOCK, 0, size.blocks, size.blocks) as own:
        first, source = size.firsts[BLOCK], _truncated(own, sources[BLOCK])
        capacity = own.let("capacity", (), size.firsts[BLOCK + 1] - first)
        _set_inclusion(own, each, source, capacity, inclusion)
        running = own.let("running", (), _uniform(-2, BLOCK))
        with each.each_choice(own) as tried, one_by_one(tried, size, source) as (one, lane):
            # One that no point takes is overwritten by the next.
            at = first + _truncated(one, running)
            one.set(numbers[at], TILE * size.lanes + lane)
            one.set(picks[at], each.choice)
            one.set(running, running + inclusion.xreplace({size.lane: lane}))
        stop = _truncated(own, first + sp.Min(running, capacity, evaluate=False))
        with sweep(own, size, BLOCK) as tile:
            is_alive = less(size.number, stop)
            at = _truncated(tile, where(is_alive, size.number, first), size.lane)
            place = _place(tile, size, tile.set(ancestor, numbers[at]))
            place[each.choice] = _truncated(tile, picks[at], size.lane)
            probability = tile.let("probability", (size.lane,), inclusion.xreplace(place))
            gain = tile.name(gains[BLOCK] - sp.log(probability))
            _inherit(tile, each, each.stacks, place, gain, is_alive & less(0, probability))
    return ancestor


def _draw_blocks(block: Block, size: Size, shares: Entry) -> tuple[Tensor, Tensor]:
    """For each block, the block from whose candidates it chooses, and what that adds to their log weights."""
    this, other = size.block, Axis("other", size.blocks)
    sources, gains = _truncated(block, this, this), block.let("gains", (this,), 0)
    with block.when(_restart_families(block, size, shares)) as branch:
        before = branch.let("before", (this,), where(less(other, this), shares.tensor[other], 0), "sum")
        start = size.firsts[this] / size.count
        point = branch.let("point", (this,), start + _uniform(-3) * _share(size, this))
        is_reached = less(before.tensor[other], point) & less(0, shares.tensor[other])
        branch.set(sources, where(is_reached, other, 0), "max")
        branch.set(gains, sp.log(_share(size, this)) - sp.log(shares.tensor[sources]))
    return sources.tensor, gains.tensor


def _set_inclusion(block: Block, each: Candidates, source: Entry, capacity: Entry, inclusion: Entry) -> None:
    """Set each candidate's inclusion probability, min(1, c * sqrt(weight)), summing to `capacity`.

    The square root keeps more of the light candidates, which a surprising observation may yet favour.
    """
    size, (priorities, factor) = each.size, _choice_weights(block, each, inclusion, source)
    with sweep(block, size, source) as tile:
        tile.set(priorities, sp.sqrt(priorities * factor, evaluate=False))
        alive, total = tile.total((), where(less(0, priorities), 1, 0)), tile.total((), priorities)
    scale = block.let("scale", (), where(less(capacity, alive), capacity / total, sp.oo))
    is_short, search = _truncated(block, where(less(capacity, alive), 1, 0)), block.sibling()
    with sweep(search, size, source) as tile:
        is_open = less(priorities * scale, 1)
        certain = tile.total((), where(is_open, 0, 1))
        rest = tile.total((), where(is_open, priorities * scale, 0))
    search.set(is_short, where(less(certain + rest, capacity - sp.S.Half) & less(0, rest), 1, 0))
    has_room = less(0, rest) & less(certain, capacity)
    search.set(scale, where(has_room, scale * (capacity - certain) / rest, scale))
    block.statements.append(While(less(0, is_short), search.statements, _MOST_ROUNDS))
    with sweep(block, size, source) as tile:
        tile.set(priorities, where(less(0, priorities), sp.Min(priorities * scale, 1, evaluate=False), 0))
