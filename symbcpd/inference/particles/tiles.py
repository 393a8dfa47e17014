"""The memory layout of particles: a loop takes one *tile* at a time, with vectors along its *lanes*.

So a step's temporaries stay in the first-level cache, and the number of particles is an argument: a program
has space for many tiles, and visits those that are in use.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.kalman.views import counting
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Entry, Tensor

TILE, BLOCK = (Tensor(name, integer=True)[()] for name in ("tile", "block"))
"""The counters of the loops."""

_FEW, _LARGE = 2**8, 2**17


class Size(NamedTuple):
    """Space for `tiles` of `lanes` particles. Neighbouring tiles form `blocks`, which may be empty."""

    lanes: int
    tiles: int
    blocks: int

    @classmethod
    def holding(cls, particles: int, blocks: int, is_tight: bool) -> "Size":
        """The size for this many particles, rounded up so that few compiled programs serve all counts.

        It is rounded up less if it `is_tight`, for programs that copy all of the space in every step.
        """
        capacity = _FEW
        while capacity < particles:
            capacity *= 2 if is_tight or capacity >= _LARGE else 8
        lanes = 4 if capacity == _FEW else 16
        return cls(lanes, capacity // lanes, blocks)

    @property
    def lane(self) -> Axis:
        return Axis("lane", self.lanes)

    @property
    def block(self) -> Axis:
        return Axis("block", self.blocks)

    @property
    def number(self) -> sp.Expr:
        """The index of the particle in each lane of the current tile."""
        return TILE * self.lanes + self.lane

    @property
    def bounds(self) -> Tensor:
        """Each block's first tile, and last the number in use."""
        return Tensor("first tiles", [self.blocks + 1], integer=True)

    @property
    def firsts(self) -> Tensor:
        """Each block's first particle, and last the number of particles."""
        return Tensor("first particles", [self.blocks + 1], integer=True)

    @property
    def count(self) -> Entry:
        return self.firsts[self.blocks]

    def divided(self, particles: int) -> dict[Tensor, np.ndarray]:
        """The values of `bounds` and `firsts` that divide this many particles evenly among the blocks."""
        bounds = np.arange(self.blocks + 1) * -(-particles // self.lanes) // self.blocks
        return {self.bounds: bounds, self.firsts: np.minimum(bounds * self.lanes, particles)}

    def new(self, block: Block, name: str, scope: Sequence[Axis] = (), *, integer: bool = False) -> Entry:
        """A new tensor with a value for each particle, as its entry for the current tile."""
        tensor = block.new(name, (Axis("tile", self.tiles), *scope, self.lane), integer=integer).tensor
        return tensor[(TILE, *scope, self.lane)]


class TileSweep(Block):
    """The body of a loop over tiles, which can also reduce over all of them."""

    def __init__(self, outer: Block, size: Size) -> None:
        super().__init__(outer)
        self._outer, self._lane, self.after = outer, size.lane, outer.sibling()

    def total(self, scope: tuple[Axis, ...], term: sp.Expr, op: str = "sum", within: Any = None) -> Entry:
        """`term` reduced over all particles and its axes outside `scope`, once the sweep is over.

        `within` is the body of an inner loop, if the term is made there.
        """
        block, lanes = within or self, (*scope, self._lane)
        running = self._outer.let("running", lanes, 0 if op == "sum" else -sp.oo)
        part = block.let("part", lanes, term, op) if set(term.atoms(Axis)) - set(lanes) else term
        block.set(running, running + part if op == "sum" else sp.Max(running, part, evaluate=False))
        return self.after.let(op, scope, running, op)


@contextmanager
def sweep(block: Block, size: Size, of: sp.Expr | None = None) -> Iterator[TileSweep]:
    """A loop over the tiles in use, or over those `of` one block."""
    start, stop = (0, size.bounds[size.blocks]) if of is None else (size.bounds[of], size.bounds[of + 1])
    each = TileSweep(block, size)
    with counting(block, TILE, start, stop, size.tiles) as body:
        yield each
        body.statements += each.statements
    block.statements += each.after.statements


@contextmanager
def one_by_one(block: Block, size: Size, of: sp.Expr | None = None) -> Iterator[tuple[Block, Entry]]:
    """A loop over single particles, with the lane of each."""
    lane = block.new("lane", (), integer=True)
    with sweep(block, size, of) as tile, counting(tile, lane, 0, size.lanes, size.lanes) as body:
        yield body, lane


@dataclass(frozen=True)
class Stack:
    """Tensors of one shape in one array, so that one statement serves them all.

    Its axes are the tile, the choice of enumerated states, the member, the members' own, and the lane.
    """

    tensor: Tensor
    members: tuple[Any, ...]
    """The tensors, or the names of nodes."""

    def whole(self, choice: Any = 0) -> Entry:
        """The entry for all members of the current tile and one choice."""
        scope = (Axis(f"own{at}", size) for at, size in enumerate(self.tensor.shape[2:-1]))
        return self.tensor[(TILE, choice, *scope, self._lane)]

    def member(self, key: Hashable, index: Sequence[Any], choice: Any = 0) -> Entry:
        return self.tensor[(TILE, choice, self.members.index(key), *index, self._lane)]

    @property
    def _lane(self) -> Axis:
        return Axis("lane", self.tensor.shape[-1])

    def widened(self, stem: str, choices: int = 1) -> "Stack":
        """A stack with the same members, a name that starts with `stem`, and this many `choices`."""
        name, (tiles, _, *rest) = f"{stem} {self.tensor.name}", self.tensor.shape
        return Stack(Tensor(name, (tiles, choices, *rest), integer=self.tensor.integer), self.members)

    def where(self, key: Hashable, particles: np.ndarray, choices: Any = 0) -> tuple[Any, ...]:
        """The NumPy index that picks one member of these particles, with the particles as the first axis."""
        tiles, lanes = np.divmod(particles, self.tensor.shape[-1])
        return tiles, choices, self.members.index(key), ..., lanes


def stacked(stem: str, size: Size, tensors: Mapping[Any, tuple[Any, ...]], choices: int = 1) -> list[Stack]:
    """Group tensors into stacks. `tensors` has each one's (shape, is integer, what else must agree)."""
    groups: dict[tuple[Any, ...], list[Hashable]] = {}
    for key, kind in tensors.items():
        groups.setdefault(kind, []).append(key)
    stacks = []
    for at, ((own, integer, *_), keys) in enumerate(groups.items()):
        shape = size.tiles, choices, len(keys), *own, size.lanes
        stacks.append(Stack(Tensor(f"{stem} {at}", shape, integer=integer), tuple(keys)))
    return stacks
