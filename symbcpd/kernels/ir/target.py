"""The vector shape that a program is compiled for, which the passes and the lowering both read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """`width` floats fill a vector register, and `lanes` sequences run side by side.

    With width 1 nothing is unrolled, and the result reads as a person would write it.
    """

    width: int = 1
    lanes: int = 1

    @property
    def along_axes(self) -> bool:
        """Whether vectors must be filled from the axes of one sequence."""
        return self.width > 1 and self.lanes == 1

    @property
    def span(self) -> int:
        """The widest value. Operating on several registers at once interleaves their chains of work."""
        return 1 if self.width == 1 else 4 * self.width
