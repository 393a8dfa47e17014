"""The NumPy printer that takes a block of steps at once, wherever `passes/step_blocks` allows."""

from collections.abc import Sequence

from symbcpd.kernels.backends.numpy import NumpySource, tuple_of
from symbcpd.kernels.ir.primitives import Apply
from symbcpd.kernels.ir.program import ScanSegment, lets
from symbcpd.kernels.ir.tensors import Axis, parts_of
from symbcpd.kernels.passes.step_blocks import BLOCK_AXIS, Kept, split_into_blocks
from symbcpd.kernels.special import is_routine


class BlockedSource(NumpySource):
    reserved: Sequence[str] = ("start", "stop")

    def wants_blocks(self, segment: ScanSegment) -> bool:
        """Whether its steps call a special function, whose loop takes milliseconds even for one number."""
        parts = (part for let in lets(segment.body) for part in parts_of(let.expr))
        return any(isinstance(part, Apply) and is_routine(part.op) for part in parts)

    def extent(self, axis: Axis) -> str:
        return "stop - start" if axis.name == BLOCK_AXIS else super().extent(axis)

    def segment(self, segment: ScanSegment, reverse: bool) -> list[str]:
        if not (self.wants_blocks(segment) and (blocks := split_into_blocks(self.program, segment))):
            return super().segment(segment, reverse)
        name, lines = self.name, [f"stop = min(start + {blocks.size}, T)"]
        for block, (tensor, shift) in blocks.slices.items():
            rows = f"start - {-shift} : stop - {-shift}" if shift else "start:stop"
            lines.append(f"{name(block)} = {name(tensor)}[{rows}]")
        lines += self.block(blocks.ahead)
        lines += [f"{name(tensor)}[start:stop] = {name(block)}" for tensor, block in blocks.stored.items()]
        steps: list[str] = []
        for each in blocks.rest:
            if isinstance(each, Kept):
                shape, blank = (
                    tuple_of(["stop - start", *each.tensor.shape]),
                    "0" if each.tensor.integer else "0.0",
                )
                lines.append(f"{name(each.block)} = np.full({shape}, {blank})")
                steps.append(f"{name(each.block)}[t - start] = {name(each.tensor)}")
            else:
                steps += self.block([each])
        if steps:
            fetch = [f"{name(tensor)} = {name(block)}[t - start]" for tensor, block in blocks.fetched.items()]
            lines += self.loop("t", "start, stop", reverse, [*fetch, *steps])
        lines += self.block(blocks.after)
        lines += [f"{name(x)}[start:stop] = {name(block)}" for x, block in blocks.stored_after.items()]
        return self.loop("start", f"{segment.start}, T, {blocks.size}", reverse, lines)
