"""GPU memory that goes through pinned host memory, and what happens when the driver fails."""

import contextlib

import pytest
from harness import (
    BULK,
    KIB,
    MIB,
    Kind,
    Level,
    Op,
    Status,
    cuda,
    join,
    lib,
    pattern,
    refused,
    share,
    share_by_message,
    until,
)
from harness.cuda import Count
from harness.gpu import (
    always_staged,
    counts,
    exchange,
    failing,
    needs_stand_in,
    open_relay,
    place,
)

# ---- Copies ----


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
