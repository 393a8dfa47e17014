"""Which block of memory holds each buffer of native code, in units of eight bytes."""

from collections.abc import Iterable

from symbcpd.kernels.loops.form import Buffer

ALIGNMENT = 64
_LINE = ALIGNMENT // 8
# Buffers on the stack can stay in registers; but threads have small stacks on some systems.
_LARGEST_ON_STACK = 512
_STACK = 2**13


class Placement:
    """Each buffer's offset in the `shared` block, which lasts between calls, or in one call's `scratch`.

    A buffer that is in neither, and is not the caller's, is on the stack.
    """

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.shared: dict[Buffer, int] = {}
        self.scratch: dict[Buffer, tuple[int, int]] = {}
        """Each starts at `fixed + per_step * rows`, where no sequence has more than `rows` rows."""
        self.shared_size = self._fixed = self._per_step = stack = 0
        # The smallest go first on the stack. Those with rows go last, since the rest have fixed addresses.
        for buffer in sorted(buffers, key=lambda each: (each.role == "rows", each.size)):
            lines = -(-buffer.size // _LINE) * _LINE
            if buffer.role in ("parameter", "constant", "table"):
                self.shared[buffer] = self.shared_size
                self.shared_size += lines
            elif buffer.role == "rows":
                self.scratch[buffer] = self._fixed, self._per_step
                self._per_step += buffer.size
            elif buffer.role == "local" and ((stack := stack + lines) > _STACK or lines > _LARGEST_ON_STACK):
                self.scratch[buffer] = self._fixed, 0
                self._fixed += lines

    def scratch_size(self, rows: int) -> int:
        return self._fixed + self._per_step * rows + _LINE
