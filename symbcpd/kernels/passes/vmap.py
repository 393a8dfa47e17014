"""Automatic batching, as JAX's vmap: statements written for one member of a batch are made to serve all."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from itertools import compress

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from symbcpd.kernels.ir.program import Let, Statement, lets, map_lets, mentioned, written
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, Where, tensors_of


def batch_index(axis: Axis) -> Entry:
    """The member's position in the batch: a scalar, which `Vmap` replaces by `axis`."""
    return Tensor(f"at {axis.name}", integer=True)[()]


class Vmap:
    """Gives each tensor, after its own axes, those of `axes` that its values depend on.

    `given` holds the axes of the tensors that are read before they are written. What depends on none, such
    as a formula in the data alone, is still computed once. The result is `statements`, and a call gives
    the batched form of any other formula.
    """

    def __init__(
        self, body: Sequence[Statement], axes: Sequence[Axis], given: Mapping[Tensor, Sequence[Axis]]
    ) -> None:
        self._order = tuple(axes)
        self._done: dict[sp.Basic, sp.Basic] = {batch_index(axis): axis for axis in axes}
        self._spans = {tensor: set(own) for tensor, own in given.items()}
        self._spans |= {batch_index(axis).tensor: {axis} for axis in axes}
        assignments, grows = list(lets(body)), True
        while grows:
            grows = False
            for let in assignments:
                span = self._spans.setdefault(let.out.tensor, set())
                if new := set().union(*(self._spans.get(each, ()) for each in let.reads)) - span:
                    span |= new
                    grows = True
        self.statements = map_lets(body, lambda let: [Let(self(let.out), self(let.expr), let.op)], self)

    def __call__(self, formula: sp.Basic) -> sp.Basic:
        if formula not in self._done:
            is_batched = any(self._spans.get(tensor) for tensor in tensors_of(formula))
            self._done[formula] = self._lifted(formula) if is_batched else formula
        return self._done[formula]

    def _lifted(self, formula: sp.Basic) -> sp.Basic:
        if isinstance(formula, Entry):
            tensor = formula.tensor
            added = [axis for axis in self._order if axis in self._spans.get(tensor, ())]
            shape = (*tensor.shape, *(axis.size for axis in added))
            wider = Tensor(tensor.name, shape, integer=tensor.integer) if added else tensor
            return Entry(wider, *map(self, formula.args[1:]), *added)
        parts = list(map(self, formula.args))
        # Only names change, so there is nothing for SymPy to work out again.
        if isinstance(formula, sp.Piecewise | ExprCondPair):
            return sp.Basic.__new__(type(formula), *parts)
        if isinstance(formula, sp.Rel | sp.Function | sp.Min | sp.Max) and not isinstance(formula, Where):
            return formula.func(*parts, evaluate=False)
        return formula.func(*parts)


def split_invariant(
    body: Sequence[Statement], varying: Set[Tensor]
) -> tuple[list[Statement], list[Statement]]:
    """(invariant, rest): the statements that can run before a loop that changes `varying`, and the others."""
    named = [(mentioned([statement]), written([statement])) for statement in body]
    writers = Counter(tensor for _, outs in named for tensor in outs)
    found, count = set(varying), 0
    while count < len(found):
        count = len(found)
        for tensors, outs in named:
            if not found.isdisjoint(tensors):
                found |= outs | {tensor for tensor in tensors if writers[tensor] > 1}
    stays = [found.isdisjoint(tensors) for tensors, _ in named]
    return list(compress(body, stays)), list(compress(body, (not each for each in stays)))
