"""Which block of memory holds each buffer of native code, in units of eight bytes."""

from collections.abc import Iterable
from dataclasses import dataclass

from symbcpd.kernels.loops.form import Buffer

ALIGNMENT = 64
_LINE = ALIGNMENT // 8
# Buffers on the stack can stay in registers; but threads have small stacks on some systems.
_LARGEST_ON_STACK = 512
_STACK = 2**13


@dataclass(frozen=True)
class Placement:
    """Each buffer's offset in the `shared` block, which lasts between calls, or in one call's `scratch`.

    A buffer that is in neither, and is not the caller's, is on the stack.
    """

    shared: dict[Buffer, int]
    shared_size: int
    scratch: dict[Buffer, tuple[int, int]]
    """Each starts at `fixed + per_step * rows`, where no sequence has more than `rows` rows."""
    scratch_fixed: int
    scratch_per_step: int

    def scratch_size(self, rows: int) -> int:
        return self.scratch_fixed + self.scratch_per_step * rows + _LINE


def place(buffers: Iterable[Buffer]) -> Placement:
    shared, scratch = {}, {}
    shared_size = fixed = per_step = stack = 0
    # The smallest go first on the stack. Those with rows go last, since the rest have fixed addresses.
    for buffer in sorted(buffers, key=lambda each: (each.role == "rows", each.size)):
        lines = -(-buffer.size // _LINE) * _LINE
        if buffer.role in ("parameter", "constant", "table"):
            shared[buffer], shared_size = shared_size, shared_size + lines
        elif buffer.role == "rows":
            scratch[buffer], per_step = (fixed, per_step), per_step + buffer.size
        elif buffer.role == "local":
            stack += lines
            if lines > _LARGEST_ON_STACK or stack > _STACK:
                scratch[buffer], fixed = (fixed, 0), fixed + lines
    return Placement(shared, shared_size, scratch, fixed, per_step)
