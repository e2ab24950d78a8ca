"""Buffers and regions on a GPU. With TEST_MEMORY set, every other case has them as well."""

import ctypes
import random

import pytest
from harness import (
    KIB,
    MIB,
    Atomic,
    Flag,
    Kind,
    Op,
    Status,
    cuda,
    ffi,
    lib,
    pattern,
    refused,
    share,
    struct,
    with_settings,
)
from harness.gpu import (
    exchange,
    has_loaded_driver,
    open_relay,
    place,
)
from harness.paths import carried, widen

SIZES = [0, 1, 2000, 30_000, 256 * KIB + 1, 3 * MIB + 5]

each_placement = pytest.mark.parametrize(
    "devices", [(0, None), (None, 0), (0, 0)], ids=["gpu-host", "host-gpu", "gpu-gpu"]
)

# ---- Every operation ----


@each_placement
def test_messages_whether_expected_or_not(a, b, devices):
    place(a, b, devices)
    for size in SIZES:
        exchange(a, b, size)
        send = a.send(pattern(size, 1))
        a.ping()
        receive = b.recv(size)
        received = b.done(receive)
        assert (received.payload, received.data) == (pattern(size, 1), b.buffer_of(receive))
        a.done(send)


def test_truncated_and_scattered_messages(a, b):
    place(a, b)
    for size in SIZES[2:]:
        data = pattern(size)
        receive, send = b.recv([7, 0, size // 2]), a.send([data[:100], b"", data[100:]])
        cut = b.wait(receive)
        assert (cut.status, cut.payload) == (Status.TRUNCATED, data[: 7 + size // 2])
        a.done(send)


def test_injected_copied_and_forced_eager_sends(a, b):
    place(a, b)
    a.send([b"in", b"jected"], flags=Op.INJECT)
    sends = [a.send(b"copied", flags=Op.COPY), a.send(pattern(MIB), flags=Op.EAGER)]
    assert [b.receive(MIB) for _ in range(3)] == [b"injected", b"copied", pattern(MIB)]
    a.all_done(sends)


def test_active_messages_and_multi_receives(a, b):
    place(a, b)
    b.bind(Kind.AM, 1)
    for size in (100, MIB):
        send = a.am(1, pattern(size), b"on the host")
        arrival = b.event(Kind.AM)
        assert arrival.header == b"on the host"
        assert b.done(b.fetch(arrival.message, size)).payload == pattern(size)
        a.done(send)
    multi, messages = b.recv(MIB + 8, flags=Op.MULTI), [b"first", pattern(MIB)]
    sends = [a.send(message) for message in messages]
    parts = b.events(Kind.TAG_RECV, 2)
    assert [part.data - b.buffer_of(multi) for part in parts] == [0, 8]
    assert [part.flags for part in parts] == [Flag.MORE] * 2
    assert b.done(multi).payload[8:] == messages[1]
    a.all_done(sends)


@each_placement
def test_streams(a, b, devices):
    place(a, b, devices)
    data = pattern(MIB + 1)
    send = a.stream_send(data)
    receives = [b.stream_recv(size, flags=Op.WAIT_ALL) for size in (1, [MIB - 5, 5])]
    assert b"".join(each.payload for each in b.all_done(receives)) == data
    a.done(send)


@each_placement
def test_puts_gets_and_batches(a, b, devices, allocated):
    place(a, b, devices)
    size, block = 3 * MIB, 4 * KIB
    data, window = pattern(size), share(b, a, size + 3, allocated)
    for _ in range(2):
        window.write(bytes(size + 3))
        a.done(a.put(window.key, 3, data))
        assert window.read(3) == data
        assert a.done(a.get(window.key, 3, [5, size - 5])).payload == data

    offsets = range(0, size, block)
    order = random.Random(1).sample(offsets, len(offsets))
    extents = [(here, there, block) for here, there in zip(offsets, order, strict=True)]
    source, sink = a.alloc_payload(data), a.alloc_payload(size)
    a.done(a.batch(Kind.PUT, window.key, source, size, extents))
    assert window.read(order[-1], block) == data[-block:]
    a.done(a.batch(Kind.GET, window.key, sink, size, extents))
    assert a.read(sink, size) == data


@pytest.mark.only("tcp", reason="it has several paths over one interface")
@with_settings(paths_per_device=2)
@pytest.mark.own_paths
def test_stripes_that_arrive_in_any_order(a, b):
    place(a, b)
    data, window = pattern(3 * MIB + 5), share(b, a, 3 * MIB + 5)
    widen(a, b, 2)
    exchange(a, b, len(data))
    a.done(a.put(window.key, 0, data))
    assert a.done(a.get(window.key, 0, len(data))).payload == data
    assert all(carried(a, "bytes_sent"))


def test_atomics_on_a_region(a, b):
    place(a, b)
    window = share(b, a, 16)
    steps = [
        (8, Atomic.ADD, 2**32 + 5, 0),
        (8, Atomic.COMPARE_SWAP, 1, 2),
        (8, Atomic.SWAP | lib.SENNIT_ATOMIC_32, 7, 0),
    ]
    found = [a.done(a.atomic(window.key, *step)).immediate for step in steps]
    assert found == [0, 2**32 + 5, 5]
    assert window.read() == bytes(8) + (2**32 + 7).to_bytes(8, "little")


def test_buffers_on_two_devices(a, b):
    if cuda.device_count() < 2:
        pytest.skip("the host has one GPU")
    open_relay(a, b)
    for devices in [(1, 0), (0, 1), (1, 1)]:
        place(a, b, devices)
        exchange(a, b, MIB)


# ---- Naming and detecting ----


def test_either_kind_is_detected(a, b):
    for devices in [(0, None), (None, 0)]:
        place(a, b, devices)
        receive = b.recv([MIB, 1], flags=Op.DETECT_MEMORY)
        send = a.send(pattern(MIB + 1), flags=Op.DETECT_MEMORY)
        assert b.done(receive).payload == pattern(MIB + 1)
        a.done(send)


def register(worker, address, size, flags):
    options = struct("region_options", flags=flags)
    return worker.create("region_register", worker.context, address, size, options)


def test_the_kind_of_a_region_is_detected(a, b):
    place(a, b)
    for address in (b.alloc_payload(bytes(8)), b.alloc(bytes(8))):
        region = b.run(register, address, 8, lib.SENNIT_REGION_DETECT_MEMORY)
        a.done(a.put(a.unpack(b.pack(region)), 0, b"detected"))
        assert b.read(address, 8) == b"detected"
        b.call("region_release", region)


def post_receive(worker, data, size, flags):
    options = struct("op_options", flags=flags)
    worker.call("tag_recv", worker.handle, None, 0, 0, data, size, options, 0)


def vector(*pieces):
    return ffi.new("sennit_iovec[]", [(ffi.cast("void *", at), size) for at, size in pieces])


def test_what_cannot_be_done_is_refused(worker):
    worker.use_device(0)
    gpu, host = worker.alloc_payload(8), worker.alloc(8)
    with refused(Status.INVALID, saying="not on a CUDA device"):
        post_receive(worker, host, 8, Op.CUDA)
    with refused(Status.INVALID, saying="not on a CUDA device"):
        register(worker, host, 8, lib.SENNIT_REGION_CUDA)
    for flag in (Op.CUDA, Op.DETECT_MEMORY):
        with refused(Status.INVALID, saying="end of their CUDA allocation"):
            post_receive(worker, gpu, 2**40, flag)
    with refused(Status.UNSUPPORTED, saying="all on one GPU"):
        post_receive(worker, vector((gpu, 8), (host, 8)), 2, Op.VECTOR | Op.DETECT_MEMORY)
    for flag in (Op.DETECT_MEMORY, Op.ALLOCATE, Op.CLAIM):
        with refused(Status.INVALID, saying="cannot go with"):
            post_receive(worker, None, 0, Op.CUDA | flag)
    with refused(Status.UNSUPPORTED, saying="only host memory"):
        options = struct("region_options", flags=lib.SENNIT_REGION_CUDA)
        worker.create("region_allocate", worker.context, 8, options)


def load_driver(worker):
    worker.keep(ctypes.CDLL(cuda.DRIVER))


def test_a_process_without_the_driver_is_told_so_and_does_not_get_it(world):
    peer = world.peer()
    peer.use_device(None)
    peer.use(peer.connect(peer.address))
    for step, saying in [(has_loaded_driver, "not loaded"), (load_driver, "not started")]:
        assert not peer.run(step)
        with refused(Status.UNSUPPORTED, saying=f"{saying} the CUDA driver"):
            peer.send(b"x", flags=Op.CUDA)
        peer.done(peer.send(b"host", flags=Op.DETECT_MEMORY))
        assert peer.receive(4) == b"host"


def test_neighbouring_allocations_in_one_vector_stay_apart(worker):
    worker.use_device(None)
    worker.use(worker.connect(worker.address))
    halves = [cuda.Allocation(4 * KIB) for _ in range(2)]
    for half in halves:
        cuda.write(half.address, pattern(4 * KIB))
    pieces = vector(*((half.address, 4 * KIB) for half in halves))
    send = worker.post(
        Kind.TAG_SEND, "tag_send", (worker.endpoint, 0, pieces, 2), flags=Op.CUDA | Op.VECTOR
    )
    assert worker.receive(8 * KIB) == pattern(4 * KIB) * 2
    worker.done(send)


def test_the_callers_context_stays_current(worker):
    def current():
        context = ctypes.c_void_p()
        cuda.call("cuCtxGetCurrent", ctypes.byref(context))
        return context.value

    worker.use(worker.connect(worker.address))
    worker.use_device(0)
    with cuda.entered(cuda.device_count() - 1):
        before = current()
        exchange(worker, worker, MIB)
        assert current() == before
    assert current() is None
