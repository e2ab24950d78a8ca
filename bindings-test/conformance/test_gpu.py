"""Buffers and regions on a GPU. With TEST_MEMORY set, every other case has them as well."""

import contextlib
import ctypes
import os
import random

import pytest
from harness import (
    BULK,
    KIB,
    MIB,
    Atomic,
    Flag,
    Key,
    Kind,
    Level,
    Op,
    Status,
    cuda,
    ffi,
    join,
    lib,
    pattern,
    refused,
    share,
    share_by_message,
    struct,
    until,
    with_settings,
)
from harness.cuda import Count
from harness.paths import carried, widen

# More than a relay's ring holds, and no multiple of anything.
LONG = 17 * MIB + 13
SIZES = [0, 1, 2000, 30_000, 256 * KIB + 1, 3 * MIB + 5]

each_placement = pytest.mark.parametrize(
    "devices", [(0, None), (None, 0), (0, 0)], ids=["gpu-host", "host-gpu", "gpu-gpu"]
)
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


def has_loaded_driver(_worker):
    with open("/proc/self/maps") as maps:
        return "libcuda" in maps.read()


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


# ---- Staging ----


def run_until_copies_are_under_way(worker, other):
    worker.pause()
    other.pause()

    def under_way():
        other.progress()
        worker.progress()
        return worker.run(counts)[Count.PENDING_COPIES] > 0

    until(under_way)


@needs_stand_in
@pytest.mark.remote
@pytest.mark.parametrize("ending", ["abort", "destroy"])
@pytest.mark.parametrize("side", [0, 1], ids=["sender", "receiver"])
@always_staged
def test_copies_overlap_the_transport_and_end_with_their_operation(a, b, side, ending):
    place(a, b, (0, None) if side == 0 else (None, 0))
    receive, send = b.recv(4 * BULK), a.send(pattern(4 * BULK))
    worker, other, token = [(a, b, send), (b, a, receive)][side]
    run_until_copies_are_under_way(worker, other)
    getattr(worker, ending)()
    assert worker.run(counts)[Count.PENDING_COPIES] == 0
    if ending == "abort":
        assert worker.status(token) == Status.ABORTED


@needs_stand_in
@pytest.mark.remote
# The copies of a striped put end with each stripe, so none could be found under way.
@pytest.mark.parametrize(
    "kind", [pytest.param(Kind.PUT, marks=pytest.mark.own_paths), Kind.GET], ids=["put", "get"]
)
@always_staged
def test_releasing_a_region_waits_for_its_copies(a, b, kind):
    place(a, b, (None, 0))
    size = 4 * BULK
    window = share(b, a, size)
    access = a.put(window.key, 0, pattern(size)) if kind == Kind.PUT else a.get(window.key, 0, size)
    run_until_copies_are_under_way(b, a)
    window.revoke()
    assert b.run(counts)[Count.PENDING_COPIES] == 0
    window.write(bytes(size))
    b.resume()
    assert a.status(access) == Status.BAD_KEY
    assert window.read() == bytes(size)


@needs_stand_in
@pytest.mark.only("udp", reason="a put comes slowly enough to be cut anywhere")
@pytest.mark.parametrize("ending", ["abort", "revoke"])
def test_no_byte_of_a_put_that_was_cut_short_lands_later(a, b, ending):
    place(a, b, (None, 0))
    window = share(b, a, 4 * MIB)
    a.pause()
    b.pause()
    a.put(window.key, 0, pattern(4 * MIB))
    until(lambda: a.progress() >= 0 and b.progress() >= 0 and copy_calls(b) > 0)
    window.revoke() if ending == "revoke" else b.abort()
    window.write(bytes(4 * MIB))
    b.destroy()
    assert window.read() == bytes(4 * MIB)


@needs_stand_in
@pytest.mark.remote
@always_staged
def test_sends_that_await_their_match_do_not_stop_reading_ahead(a, b):
    place(a, b, (0, None))
    for _ in range(20):
        a.send(b"unmatched", tag=1, level=Level.MATCHED)
    b.recv(BULK)
    a.send(pattern(BULK))
    run_until_copies_are_under_way(a, b)


@needs_stand_in
@pytest.mark.remote
@always_staged
def test_a_get_does_not_go_on_from_the_next_region_with_its_name(a, b):
    place(a, b, (None, 0))
    old, address = b.region(BULK)
    b.call("region_publish", old, 7)
    get = a.get(a.create("key_from_name", a.endpoint, 7), 0, BULK)
    run_until_copies_are_under_way(b, a)
    b.call("region_release", old)
    b.call("region_publish", b.region(BULK, address=address)[0], 7)
    b.resume()
    assert a.status(get) == Status.BAD_KEY


@needs_stand_in
@pytest.mark.only("shm", "tcp", reason="its many workers talk over either")
def test_many_transfers_share_a_fixed_amount_of_pinned_memory(world, transport):
    size, before = 600 * KIB, counts()[Count.PINNED_BYTES]
    tight = {"transports": transport, "shm_ring_size": "16 KiB", "tcp_buffer_size": "64 KiB"}
    hub, process = world.worker(**tight), world.process()
    options = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
    spokes = [process.worker(options=options, **tight) for _ in range(20)]
    hub.use_device(0)
    sends = [
        hub.send(pattern(size, seed), to=join(hub, spoke)[0]) for seed, spoke in enumerate(spokes)
    ]
    hub.pause()
    receives = [spoke.recv(size) for spoke in spokes]
    hub.resume()
    hub.all_done(sends)
    for seed, spoke in enumerate(spokes):
        assert spoke.done(receives[seed]).payload == pattern(size, seed)
    assert counts()[Count.PINNED_BYTES] - before == 8 * MIB


def copy_calls(worker):
    return worker.run(counts)[Count.COPY_CALLS]


@needs_stand_in
@pytest.mark.only("udp", "rc", "ud", "dc", reason="their frames are short")
@always_staged
@pytest.mark.guest_full_sample
def test_short_frames_reach_a_gpu_in_large_copies(a, b):
    place(a, b, (None, 0))
    data, window = pattern(MIB), share(b, a, MIB)
    host_window = share_by_message(a, b, MIB)
    host_window.write(data)

    def stream():
        receive = b.stream_recv(MIB, flags=Op.WAIT_ALL)
        a.done(a.stream_send(data))
        return b.done(receive).payload

    def message():
        exchange(a, b, MIB)
        return data

    def put():
        a.done(a.put(window.key, 0, data))
        return window.read()

    for transfer in (message, put, stream, lambda: b.done(b.get(host_window.key, 0, MIB)).payload):
        before = copy_calls(b)
        assert transfer() == data
        assert copy_calls(b) - before <= 6


@needs_stand_in
@pytest.mark.only("udp", reason="its frames are short")
@pytest.mark.parametrize("senders", [3, 12])
def test_frames_of_several_peers_are_collected_apart(world, transport, senders):
    size, hub = MIB + 5, world.worker(transports=transport)
    options = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
    spokes = [world.worker(options=options, transports=transport) for _ in range(senders)]
    ends = [join(hub, spoke)[1] for spoke in spokes]
    hub.use_device(0)
    receives, before = [hub.recv(size, tag=tag) for tag in range(senders)], copy_calls(hub)
    for tag, spoke in enumerate(spokes):
        spoke.use_device(None)
        spoke.send(pattern(size, tag), tag=tag, to=ends[tag])
    for tag, receive in enumerate(receives):
        assert hub.done(receive).payload == pattern(size, tag)
    # Twelve are more than there are bins, and some of their frames are copied one by one.
    assert senders == 12 or copy_calls(hub) - before <= 8 * senders


@needs_stand_in
def test_destroying_the_workers_returns_everything_to_the_driver(world, transport):
    lasting = [which for which in Count if Count.PENDING_COPIES <= which < Count.COPY_CALLS]
    with cuda.entered():
        before = counts()
    a, b = world.pair(transport)
    open_relay(a, b)
    exchange(b, a, 2 * MIB)
    window = share(a, b, MIB)
    b.done(b.get(window.key, 0, MIB))
    window.revoke()
    a.destroy()
    assert [counts()[which] for which in lasting] == [before[which] for which in lasting]


# ---- Failures of the driver ----


@needs_stand_in
@pytest.mark.remote
@pytest.mark.parametrize("function", ["cuMemcpyAsync", "cuEventRecord"])
@pytest.mark.parametrize(("size", "after"), [(100, 0), (3 * MIB, 5)])
@always_staged
def test_bytes_that_could_not_be_read_are_never_delivered(a, b, function, size, after):
    place(a, b, (0, None))
    receive = b.recv(size, source=b.endpoint)
    with failing(a, function, after):
        failure = a.wait(a.send(pattern(size)))
    assert failure.status == Status.SYSTEM
    assert "illegal memory access" in a.explain(failure)
    assert b.status(receive) == Status.PEER_LOST


@needs_stand_in
@pytest.mark.remote
@pytest.mark.parametrize("size", [100, MIB // 2])
def test_bytes_that_could_not_be_written_fail_both_sides(a, b, size):
    place(a, b, (None, 0))
    window, receive = share(b, a, size), b.recv(size)
    with failing(b, "cuMemcpyAsync"):
        send = a.send(pattern(size), level=Level.MATCHED)
        assert a.status(send) in {Status.SYSTEM, Status.PEER_LOST}
        failure = b.wait(receive)
    assert failure.status == Status.SYSTEM
    assert "illegal memory access" in b.explain(failure)
    assert window.read() == bytes(size)


@needs_stand_in
@pytest.mark.remote
@always_staged
def test_a_put_that_could_not_be_written_fails_and_lets_its_region_go(a, b):
    place(a, b, (None, 0))
    window = share(b, a, MIB)
    with failing(b, "cuMemcpyAsync", 1):
        assert a.status(a.put(window.key, 0, pattern(MIB))) == Status.PEER_LOST
    window.revoke()


@needs_stand_in
def test_a_failure_at_posting_is_a_refusal_and_does_no_harm(a, b):
    place(a, b)
    with failing(a, "cuMemHostAlloc", result=2), refused(Status.NO_MEMORY, saying="pin memory"):
        a.send(b"x")
    for flag in (Op.INJECT, Op.COPY):
        with failing(a, "cuMemcpyAsync"), refused(Status.SYSTEM, saying="start a copy"):
            a.send(b"x", flags=flag)
    exchange(a, b, 100)


@contextlib.contextmanager
def capturing():
    cuda.driver().standin_capture(True)
    try:
        yield
    finally:
        cuda.driver().standin_capture(False)


@needs_stand_in
@pytest.mark.remote
def test_a_graph_that_another_thread_captures_is_no_obstacle(a, b):
    place(a, b, (0, None))
    data = pattern(3 * MIB)
    local, window = a.alloc_payload(len(data)), share(b, a, len(data))
    window.write(data)
    with capturing():
        a.done(a.batch(Kind.GET, window.key, local, len(data), [(0, 0, len(data))]))
        a.done(a.batch(Kind.PUT, window.key, local, len(data), [(0, 1, MIB)]))
    assert (a.read(local, len(data)), window.read(1, MIB)) == (data, data[:MIB])


@needs_stand_in
@pytest.mark.remote
def test_the_stream_is_waited_for_if_an_event_cannot_be(a, b):
    place(a, b, (0, None))
    with failing(a, "cuEventSynchronize"):
        exchange(a, b, 3 * MIB)
        exchange(b, a, 3 * MIB)


@needs_stand_in
@pytest.mark.remote
def test_stream_bytes_that_could_not_be_written_stay_for_the_next_receive(a, b):
    place(a, b, (None, 0))
    a.done(a.stream_send(b"no hole"))
    a.ping()
    with failing(b, "cuMemcpyAsync"):
        failure = b.wait(b.stream_recv(3))
    assert (failure.status, failure.size) == (Status.SYSTEM, 0)
    assert "illegal memory access" in b.explain(failure)
    assert b.done(b.stream_recv(7)).payload == b"no hole"


# ---- Relays ----

relays = pytest.mark.only("self", "shm", reason="only these share memory")


def traffic(a, b):
    """The bytes that the drivers have moved through the host, and between devices."""
    every = [worker.run(counts) for worker in {a, b}]
    staged = sum(each[Count.TO_DEVICE] + each[Count.TO_HOST] for each in every)
    return staged, sum(each[Count.BETWEEN_DEVICES] for each in every)


@relays
def test_long_transfers_between_gpus_never_come_to_the_host(a, b):
    open_relay(a, b)
    open_relay(b, a)
    data, window = pattern(LONG), share(b, a, LONG)
    before = None if cuda.REAL else traffic(a, b)
    exchange(a, b, LONG)
    a.done(a.put(window.key, 0, data))
    assert a.done(a.get(window.key, 0, LONG)).payload == data
    if before:
        assert traffic(a, b) == (before[0], before[1] + 3 * 2 * LONG)


@relays
def test_a_relay_also_reaches_host_buffers_and_respects_keys(a, b):
    open_relay(a, b)
    window = share(b, a, MIB)
    window.revoke()
    assert a.status(a.put(window.key, 0, pattern(MIB))) == Status.BAD_KEY
    assert window.read() == bytes(MIB)
    receive = b.run(receive_on_host, MIB)
    sends = [a.send(pattern(MIB)), a.send(pattern(MIB, 1), flags=Op.EAGER, tag=1)]
    assert b.done(receive).payload == pattern(MIB)
    assert b.receive(MIB, tag=1) == pattern(MIB, 1)
    a.all_done(sends)


def receive_on_host(worker, size):
    worker.use_device(None)
    receive = worker.recv(size)
    worker.use_device(0)
    return receive


@needs_stand_in
@relays
@pytest.mark.parametrize(
    ("side", "function"),
    [
        (0, "cuMemCreate"),
        (0, "cuMemExportToShareableHandle"),
        (1, "cuMemImportFromShareableHandle"),
        (1, "cuMemSetAccess"),
    ],
)
def test_gpus_that_cannot_share_go_on_staging(a, b, side, function):
    before = [worker.run(counts)[Count.SHARED_OBJECTS] for worker in (a, b)]
    direct = traffic(a, b)[1]
    with failing((a, b)[side], function, result=801):
        open_relay(a, b)
    exchange(a, b, MIB)
    assert traffic(a, b)[1] == direct
    assert [worker.run(counts)[Count.SHARED_OBJECTS] for worker in (a, b)] == before


@needs_stand_in
@relays
@pytest.mark.parametrize(
    ("side", "function"), [(0, "cuMemCreate"), (1, "cuMemImportFromShareableHandle")]
)
def test_a_passing_lack_of_memory_does_not_turn_a_relay_off_for_good(a, b, side, function):
    direct = traffic(a, b)[1]
    with failing((a, b)[side], function, result=2):
        open_relay(a, b)
    until(lambda: exchange(a, b, MIB) or traffic(a, b)[1] > direct)


@needs_stand_in
@relays
@with_settings(gpu_relay="off")
def test_relays_can_be_turned_off(a, b):
    direct = traffic(a, b)[1]
    open_relay(a, b)
    exchange(a, b, MIB)
    assert traffic(a, b)[1] == direct


@pytest.mark.only("shm", reason="it needs a relay to another process")
def test_a_stopped_receiver_cannot_hold_a_relayed_buffer(a, b):
    open_relay(a, b)
    data = pattern(2 * LONG)
    whole, cut = b.recv(MIB), b.recv(len(data))
    b.pause()
    sends = [a.send(data[:MIB]), a.send(data)]
    until(lambda: b.progress() or b.stats().messages_received == 4)
    b.process.stop()
    a.done(sends[0])
    a.abort()
    assert a.status(sends[1]) == Status.ABORTED
    b.process.proceed()
    assert b.done(whole).payload == data[:MIB]
    assert b.status(cut) == Status.PEER_LOST


@pytest.mark.only("shm", reason="it needs a relay to another process")
def test_a_host_only_peer_is_never_made_to_load_the_driver(a, b):
    place(a, b, (0, None))
    for _ in range(2):
        exchange(a, b, 2 * MIB)
    assert not b.run(has_loaded_driver)


# ---- RDMA ----


@needs_stand_in
@pytest.mark.only("rc", reason="it needs a device that moves bytes by itself")
@pytest.mark.guest_full_sample
def test_an_rdma_device_reaches_a_gpu_through_dma_buf_or_else_bytes_are_staged(a, b):
    place(a, b)
    size, before = MIB + 13, traffic(a, b)[0]
    data, window = pattern(size), share(b, a, size)
    assert bool(a.query("key_query", window.key).flags & Key.NEEDS_PROGRESS) != HAS_DMA_BUF
    exchange(a, b, size)
    a.done(a.put(window.key, 0, data))
    assert a.done(a.get(window.key, 0, size)).payload == data
    _, local = a.region(8 * KIB)
    a.done(a.batch(Kind.GET, window.key, local, 8 * KIB, [(4 * KIB, 0, 4 * KIB), (0, 9, 1)]))
    assert (a.read(local, 1), a.read(local + 4 * KIB, 4 * KIB)) == (data[9:10], data[: 4 * KIB])
    assert traffic(a, b)[0] - before == (0 if HAS_DMA_BUF else 2 * (3 * size + 4 * KIB + 1))

    window.revoke()
    assert a.status(a.put(window.key, 0, bytes(size))) == Status.BAD_KEY
    assert window.read() == data
