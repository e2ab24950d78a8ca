"""Transfers, and offsets, past 4 GiB."""

import mmap
from pathlib import Path

import pytest
from harness import MIB, Atomic, Kind, Op, address_of, ffi, loop, pattern

SIZE = 2**32 + MIB + 5

# Only these places hold data. The rest of a source is never written, and so takes no memory.
MARKS = [0, 2**31 - 2048, *range(123_457, 2**32, 2**28), 2**32 - 2048, SIZE - 4096]

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]


@pytest.fixture(autouse=True)
def room_and_time(monkeypatch):
    available = Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]
    if int(available) * 1024 < 2.5 * SIZE:
        pytest.skip("needs about 10 GiB of free memory")
    monkeypatch.setattr(loop, "PATIENCE", 300.0)


def reserve(worker):
    memory = worker.keep(mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE))
    return address_of(worker.keep(ffi.from_buffer(memory)))


def mark(worker, address):
    for at in MARKS:
        worker.write(address + at, pattern(4096, at))
    return address


def assert_marked(worker, address):
    for at in MARKS:
        assert worker.read(address + at, 4096) == pattern(4096, at), f"at offset {at}"
    assert worker.read(address + 2**32 + 4096, 4096) == bytes(4096)


# The script waits on `a`, which lives in this process and has the longer patience.


def test_a_tagged_message(a, b):
    source, sink = mark(b, b.run(reserve)), reserve(a)
    send = b.post(Kind.TAG_SEND, "tag_send", (b.endpoint, 1, source, SIZE))
    assert (
        a.done(a.post(Kind.TAG_RECV, "tag_recv", (a.handle, None, 1, 1, sink, SIZE))).size == SIZE
    )
    assert b.done(send).size == SIZE
    assert_marked(a, sink)


def test_an_active_message_into_library_memory(a, b):
    a.bind(Kind.AM, 1)
    source = mark(b, b.run(reserve))
    send = b.post(Kind.AM_SEND, "am_send", (b.endpoint, 1, None, 0, source, SIZE))
    arrival = a.event(Kind.AM)
    owned = a.done(a.fetch(arrival.message, flags=Op.ALLOCATE))
    assert arrival.size == owned.size == b.done(send).size == SIZE
    assert_marked(a, owned.data)


def test_a_stream_write(a, b):
    source, sink = mark(b, b.run(reserve)), reserve(a)
    send = b.post(Kind.STREAM_SEND, "stream_send", (b.endpoint, source, SIZE))
    read = a.post(Kind.STREAM_RECV, "stream_recv", (a.endpoint, sink, SIZE), flags=Op.WAIT_ALL)
    assert a.done(read).size == b.done(send).size == SIZE
    assert_marked(a, sink)


def huge_region(a, b, allocated):
    region, address = b.region(SIZE, allocated, address=None if allocated else b.run(reserve))
    return a.unpack(b.pack(region)), address


def test_a_put(a, b, allocated):
    key, address = huge_region(a, b, allocated)
    assert a.done(a.post(Kind.PUT, "put", (key, 0, mark(a, reserve(a)), SIZE))).size == SIZE
    assert_marked(b, address)


def test_a_get(a, b, allocated):
    key, address = huge_region(a, b, allocated)
    mark(b, address)
    sink = reserve(a)
    assert a.done(a.post(Kind.GET, "get", (key, 0, sink, SIZE))).size == SIZE
    assert_marked(a, sink)


def test_small_accesses_at_a_large_offset(a, b, allocated):
    key, address = huge_region(a, b, allocated)
    a.all_done([a.put(key, 2**32, b"far away"), a.atomic(key, 2**32 + 8, Atomic.OR, ord("!"))])
    assert b.read(address + 2**32, 9) == a.done(a.get(key, 2**32, 9)).payload == b"far away!"
    assert b.read(address, 16) == bytes(16)
