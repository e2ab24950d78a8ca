"""What the cases about GPUs share."""

import contextlib
import os

import pytest

from . import MIB, cuda, pattern
from .cuda import Count

# tests/cuda/dmabuf.c, where it is preloaded, gives Soft-RoCE the dma-buf that it lacks.
HAS_DMA_BUF = "libdmabuf" in os.environ.get("LD_PRELOAD", "")
always_staged = pytest.mark.skipif(HAS_DMA_BUF, reason="through dma-buf it would make no copy")
needs_stand_in = pytest.mark.skipif(cuda.REAL, reason="it counts or fails the driver's calls")


def place(a, b, devices=(0, 0)):
    """On self there is one worker, which is given the GPU."""
    a.use_device(devices[0])
    b.use_device(0 if b is a else devices[1])


def counts(_worker=None):
    return cuda.counts()


def fail(_worker, *arguments):
    cuda.fail(*arguments)


@contextlib.contextmanager
def failing(worker, function, after=0, result=700):
    worker.run(fail, function, after, result)
    try:
        yield
    finally:
        worker.run(fail)


def exchange(a, b, size, seed=0):
    data = pattern(size, seed)
    receive, send = b.recv(size), a.send(data)
    assert b.done(receive).payload == data
    a.done(send)


def open_relay(a, b):
    place(a, b)
    for _ in range(2):
        exchange(a, b, 2 * MIB)
        a.ping()
        b.ping()


def traffic(a, b):
    """The bytes that the drivers have moved through the host, and between devices."""
    every = [worker.run(counts) for worker in {a, b}]
    staged = sum(each[Count.TO_DEVICE] + each[Count.TO_HOST] for each in every)
    return staged, sum(each[Count.BETWEEN_DEVICES] for each in every)


def has_loaded_driver(_worker):
    with open("/proc/self/maps") as maps:
        return "libcuda" in maps.read()
