"""CUDA memory for tests: from the real driver if the host has one, or else from tests/cuda's.

TEST_MEMORY says where the buffers and registered regions of every case lie: with "here" those of
the test's own process are on a GPU, with "there" those of its peers, and with "both" all of them.
"""

import contextlib
import ctypes
import enum
import functools
import multiprocessing
import os
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

_BUILD = Path(__file__).resolve().parents[3] / os.environ.get("TEST_BUILD_DIR", "build/release")
_MEMORY_TYPE, _DEVICE_MEMORY = 2, 2

REAL = Path("/dev/nvidiactl").exists()
DRIVER = "libcuda.so.1" if REAL else str(_BUILD / "tests/cuda/libcuda.so.1")
CHOSEN = os.environ.get("TEST_MEMORY", "")
assert CHOSEN in {"", "here", "there", "both"}, "TEST_MEMORY is here, there or both"

_started_in = []


class Count(enum.IntEnum):
    """What the stand-in counts. See tests/cuda/standin.h."""

    TO_DEVICE = 0
    TO_HOST = 1
    BETWEEN_DEVICES = 2
    PENDING_COPIES = 3
    PINNED_BYTES = 4
    STREAMS_AND_EVENTS = 5
    SHARED_OBJECTS = 6
    CONTEXT_REFERENCES = 7
    COPY_CALLS = 8


def default_device():
    """The GPU on which the buffers of this process lie, or None."""
    if _started_in and _started_in != [os.getpid()]:
        return None  # A forked child cannot use the driver that its parent has started.
    side = "there" if multiprocessing.parent_process() else "here"
    return 0 if CHOSEN in {side, "both"} else None


@functools.cache
def driver():
    library = ctypes.CDLL(DRIVER)
    assert library.cuInit(0) == 0
    _started_in.append(os.getpid())
    return library


def call(name, *arguments):
    result = getattr(driver(), name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def device_count():
    count = c_int()
    call("cuDeviceGetCount", byref(count))
    return count.value


@functools.cache
def _context(device):
    context = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextlib.contextmanager
def entered(device=0):
    """The library is called with no context current, so it must bring its own."""
    call("cuCtxPushCurrent_v2", _context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


def holds(address):
    """Whether this is a GPU's memory. It does not load the driver."""
    if not driver.cache_info().currsize or not isinstance(address, int):
        return False
    kind = c_uint()
    values = (c_void_p * 1)(ctypes.addressof(kind))
    result = driver().cuPointerGetAttributes(
        1, byref(c_uint(_MEMORY_TYPE)), values, c_uint64(address)
    )
    return result == 0 and kind.value == _DEVICE_MEMORY


def _copy(to, source, size):
    with entered():
        call("cuMemcpy", to, source, c_size_t(size))
        call("cuStreamSynchronize", None)


def read(address, size):
    data = ctypes.create_string_buffer(size)
    _copy(data, c_uint64(address), size)
    return data.raw


def write(address, data):
    _copy(c_uint64(address), bytes(data), len(data))


class Allocation:
    def __init__(self, size, device=0):
        address = c_uint64()
        with entered(device):
            call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self.address = address.value
        self._owner = os.getpid()

    def __del__(self):
        if self._owner == os.getpid():
            with entered():
                call("cuMemFree_v2", c_uint64(self.address))


def counts():
    """Only the stand-in has these."""
    driver().standin_count.restype = c_uint64
    return {which: driver().standin_count(which) for which in Count}


def fail(function="", after=0, result=700):
    """Has the stand-in fail every call of a function, after so many more; or with "" none."""
    driver().standin_fail(function.encode(), ctypes.c_int64(after), result)
