"""Test data, and buffers that show who touched them."""

import random

from .abi import address_of, ffi

KIB = 1024
MIB = 1024 * KIB

BLANK = b"\xee"
SPOILT = b"\xdd"
GUARD = b"<guard-of-buffer>"

_allocate = ffi.new_allocator(should_clear_after_alloc=False)

# A prime, so that no block of a power-of-two size can stand in for another.
_PERIOD = 65_537


def pattern(size, seed=0):
    """Bytes that depend on the seed and on their position."""
    block = random.Random(seed).randbytes(min(size, _PERIOD))
    return (block * (size // _PERIOD + 1))[:size]


def read(address, size):
    return bytes(ffi.buffer(ffi.cast("char *", address), size)) if size else b""


def write(address, data):
    ffi.memmove(ffi.cast("char *", address), data, len(data))


def spoil(value):
    """Overwrites a cffi struct or array that the library should no longer be looking at."""
    view = ffi.buffer(value)
    view[:] = SPOILT * len(view)


class Buffer:
    """Heap memory with a guard behind it, made from its content or from a size."""

    def __init__(self, content):
        data = BLANK * content if isinstance(content, int) else content
        self.size = len(data)
        self._memory = _allocate("char[]", self.size + len(GUARD))
        self._view = ffi.buffer(self._memory)
        self._view[: self.size] = data
        self._view[self.size :] = GUARD
        self.address = address_of(self._memory)

    def content(self):
        assert self._view[self.size :] == GUARD, "the library wrote past the end of a buffer"
        return self._view[: self.size]

    def spoil(self):
        self._view[: self.size] = SPOILT * self.size

    def is_spoilt(self):
        return self.content() == SPOILT * self.size
