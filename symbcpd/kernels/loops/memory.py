"""Memory layouts and addressing: where each tensor lies, and how a vector of entries is loaded or stored."""

from collections.abc import Sequence
from math import prod
from operator import add
from typing import NamedTuple

from symbcpd.kernels.ir.tensors import Tensor
from symbcpd.kernels.loops.form import Buffer, Builder, Number, Operand, Role

Terms = tuple[tuple[Operand, int], ...]


class Index(NamedTuple):
    """For each lane, the sum of `value * step` over `terms`, plus that lane's offset.

    One offset stands for all lanes, as does a value of width 1.
    """

    terms: Terms = ()
    offsets: tuple[int, ...] = (0,)

    def plus(self, other: "Index", times: int = 1) -> "Index":
        """self + other * times."""
        (terms, mine), (more, theirs) = self, other
        if times != 1:
            more = tuple([(value, step * times) for value, step in more])
            theirs = tuple([offset * times for offset in theirs])
        if mine == (0,) or theirs == (0,):
            return Index(terms + more, theirs if mine == (0,) else mine)
        width = max(len(mine), len(theirs))
        return Index(
            terms + more, tuple(map(add, mine * (width // len(mine)), theirs * (width // len(theirs))))
        )

    def lane(self, lane: int) -> "Index":
        return Index(self.terms, (self.offsets[lane % len(self.offsets)],))


def index_of(value: Operand) -> Index:
    return Index((), (int(value.value),)) if isinstance(value, Number) else Index(((value, 1),))


class MemoryLayout(NamedTuple):
    """A tensor's entries in C order, in a buffer that may hold more.

    With `lanes` above 1, each entry is followed by the same entry of the group's other sequences. The last
    axis is cut into panels of `panel` places, each stored whole before the next, so that a loop over one
    panel reads straight through memory. One panel longer than the axis just pads it.
    """

    buffer: Buffer
    shape: tuple[int, ...]
    panel: int
    lanes: int


def lay_out(tensor: Tensor, role: Role, lanes: int = 1, panel: int | None = None) -> MemoryLayout:
    *outer, last = tensor.shape or (1,)
    panel = panel or last
    size = prod(outer) * -(-last // panel) * panel * lanes
    buffer = Buffer(tensor.name, "integer" if tensor.integer else "real", size, role)
    return MemoryLayout(buffer, tensor.shape, panel, lanes)


class Memory:
    """Emits the cheapest loads and stores that reach an `Index`, for registers of `width` lanes."""

    def __init__(self, build: Builder, width: int) -> None:
        self._build, self._width = build, width

    def position(self, layout: MemoryLayout, indices: Sequence[Index]) -> Index:
        """Where the first sequence's entry lies in one row of the buffer."""
        sizes = [*layout.shape[:-1], layout.panel][: len(indices)]
        if indices and layout.panel < layout.shape[-1]:
            panel, within = self._divide(indices[-1], layout.panel)
            indices, sizes = [panel, *indices[:-1], within], [0, *sizes]
        position = Index()
        for at, index in enumerate(indices):
            position = position.plus(index, prod(sizes[at + 1 :]) * layout.lanes)
        return position

    def _divide(self, index: Index, by: int) -> tuple[Index, Index]:
        """The quotient and remainder; worked out now if every term is a multiple of `by`."""
        if all(step % by == 0 for _, step in index.terms):
            terms = tuple((value, step // by) for value, step in index.terms)
            quotients, remainders = zip(*(divmod(offset, by) for offset in index.offsets), strict=True)
            return Index(terms, quotients), Index((), remainders)
        whole = self.number(index)
        return index_of(self._build.apply("quot", whole, by)), index_of(self._build.apply("mod", whole, by))

    def number(self, index: Index) -> Operand:
        """The index as a value."""
        offsets = self._build.pack([Number("integer", offset) for offset in index.offsets])
        base = self._base(index.terms)
        if base is None:
            return offsets
        return base if index.offsets == (0,) else self._build.apply("add", base, offsets)

    def _base(self, terms: Terms, lane: int | None = None) -> Operand | None:
        total = None
        for value, step in terms:
            value = value if lane is None else self._build.pick(value, [lane])
            term = value if step == 1 else self._build.apply("mul", value, step)
            total = term if total is None else self._build.apply("add", total, term)
        return total

    def _places(self, index: Index) -> list[tuple[Operand | None, int]]:
        """Each lane's base and offset."""
        width = max([len(index.offsets), *(value.width for value, _ in index.terms)])
        offsets = index.offsets * (width // len(index.offsets))
        if all(value.width == 1 for value, _ in index.terms):
            base = self._base(index.terms)
            return [(base, offset) for offset in offsets]
        return [(self._base(index.terms, lane), offset) for lane, offset in enumerate(offsets)]

    def load(self, buffer: Buffer, index: Index) -> Operand:
        # The lowest set bit of them all: the base, and the buffer's end, are multiples of it.
        steps = [buffer.size, *(step for _, step in index.terms if step)]
        return self._load(buffer, self._places(index), min(step & -step for step in steps))

    def _load(self, buffer: Buffer, places: list[tuple[Operand | None, int]], alignment: int) -> Operand:
        """One load for contiguous places; a load and a shuffle if close (1.2x, 8 chains); else in halves."""
        build, width = self._build, len(places)
        base, first = places[0]
        if all(other is base for other, _ in places):
            offsets = [offset for _, offset in places]
            low, high = min(offsets), max(offsets)
            if low == high or offsets == list(range(first, first + width)):
                return build.load(buffer, base, first, high - low + 1)
            if width <= self._width and high - low < self._width:
                # Loading the aligned block that an earlier store wrote allows store-to-load forwarding.
                block = 1 << (low ^ high).bit_length()
                if block <= min(alignment, self._width):
                    low, high = low - low % block, low - low % block + block - 1
                window = build.load(buffer, base, low, high - low + 1)
                return build.pick(window, [offset - low for offset in offsets])
        half = 1 << (width - 1).bit_length() - 1
        parts = (places[:half], places[half:])
        return build.pack([build.widen(self._load(buffer, part, alignment), len(part)) for part in parts])

    def store(self, buffer: Buffer, vectors: Sequence[tuple[Index, Operand]]) -> None:
        """Store each value at its index. Where lanes name the same place, the lowest lane wins."""
        build = self._build
        scattered: dict[tuple[int, Operand | None], dict[int, Operand]] = {}
        for index, value in vectors:
            places = self._places(index)
            base, first = places[0]
            if places == [(base, first + lane) for lane in range(len(places))]:
                build.store(value, len(places), buffer, base, first)
                continue
            bases = [base for base, _ in places]
            for lane, (base, offset) in enumerate(places):
                scattered.setdefault((bases.index(base), base), {})[offset] = build.pick(value, [lane])
        for (_, base), values in sorted(scattered.items(), key=lambda item: -item[0][0]):
            for run in _runs(sorted(values), self._width):
                build.store(build.pack([values[offset] for offset in run]), len(run), buffer, base, run[0])


def _runs(offsets: Sequence[int], longest: int) -> list[list[int]]:
    """Sorted offsets, in runs of at most `longest` consecutive ones."""
    runs: list[list[int]] = []
    for offset in offsets:
        if runs and runs[-1][-1] == offset - 1 and len(runs[-1]) < longest:
            runs[-1].append(offset)
        else:
            runs.append([offset])
    return runs
