"""Arrays whose bytes do not lie in the order of their `tobytes()`."""

import math
from collections.abc import Sequence
from typing import Any

from . import _memory
from ._errors import BadBufferError
from ._native import ffi, lib


class Layout:
    """Where an array's bytes lie: in runs of adjacent ones, along as few axes as will do."""

    def __init__(self, item: int, shape: Sequence[int], strides: Sequence[int] | None) -> None:
        self.size = self.run = math.prod(shape) * item
        # The length and the stride of each, the fastest first. A contiguous array has none.
        self.axes: list[tuple[int, int]] = []
        if strides and self.size:
            self.run = item
            for length, stride in zip(shape[::-1], strides[::-1], strict=True):
                if length > 1:
                    self._add_axis(length, stride)

    def _add_axis(self, length: int, stride: int) -> None:
        if not self.axes and stride == self.run:
            self.run *= length
        elif self.axes and stride == math.prod(self.axes[-1]):
            self.axes[-1] = (self.axes[-1][0] * length, self.axes[-1][1])
        else:
            self.axes.append((length, stride))

    @property
    def span(self) -> int:
        """The distance from the lowest byte to just past the highest."""
        return self.run + sum((length - 1) * abs(stride) for length, stride in self.axes)

    def may_overlap(self) -> bool:
        """No slice or transpose of a contiguous array does, but a broadcast does."""
        span = self.run
        for stride, length in sorted((abs(stride), length) for length, stride in self.axes):
            if stride < span:
                return True
            span += (length - 1) * stride
        return False


class Scattered:
    """Such an array on the host, which `owner` keeps in place."""

    def __init__(self, address: int, layout: Layout, readonly: bool, owner: object) -> None:
        self.address, self.layout, self.readonly, self.owner = address, layout, readonly, owner


class Staged:
    """A scattered array with its row: new memory that stands in for it in an operation."""

    def __init__(self, array: Scattered) -> None:
        layout = array.layout
        row = ffi.new("char[]", layout.size)
        self.address, self.size = int(ffi.cast("uintptr_t", row)), layout.size
        self.row = _memory.view(self.address, self.size, row)
        self.native = ffi.new("py_layout *")
        self.native.array, self.native.run = ffi.cast("char *", array.address), layout.run
        self.native.axes = axes = ffi.new("py_axis[]", layout.axes)
        self.native.axis_count = len(axes)
        self.native.row, self.native.size = row, self.size
        # The caller may release the view that it is given, so the row is held here too.
        self._kept = [array, axes, row]

    def gather(self) -> memoryview:
        """Copies the array to the row, and returns that."""
        lib.layout_gather(self.native)
        return self.row

    def scatter(self, size: int) -> None:
        """Copies the start of the row to the array."""
        lib.layout_scatter(self.native, size)

    def limit_to(self, extents: Any, count: int) -> None:
        """Prepares for a batch, which fills only these blocks and leaves the others as they are."""
        self.gather()
        self._kept.append(extents)
        self.native.extents, self.native.extent_count = extents, count


def unusable(array: object, why: str) -> BadBufferError:
    return BadBufferError(f"this {type(array).__name__} {why}")


def out_of_order(array: object, why: str) -> BadBufferError:
    return unusable(
        array,
        f"is not contiguous in C's order, and {why}: use a contiguous copy, "
        "or the transpose of a Fortran-ordered array",
    )
