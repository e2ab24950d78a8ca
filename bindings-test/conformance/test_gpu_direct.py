"""GPU memory that passes the host by: through a relay to another GPU, or an RDMA device."""

import pytest
from harness import (
    KIB,
    MIB,
    Key,
    Kind,
    Op,
    Status,
    cuda,
    pattern,
    share,
    take_turns_until,
    until,
    with_settings,
)
from harness.cuda import Count
from harness.gpu import (
    HAS_DMA_BUF,
    counts,
    exchange,
    failing,
    has_loaded_driver,
    needs_stand_in,
    open_relay,
    place,
    traffic,
)

# More than a relay's ring holds, and no multiple of anything.
LONG = 17 * MIB + 13

# ---- Relays ----

relays = pytest.mark.only("self", "shm", reason="only these share memory")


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
    # If both ran at once, one progress of the receiver could last for the whole transfer.
    a.pause()
    b.pause()
    sends = [a.send(data[:MIB]), a.send(data)]
    take_turns_until(a, b, lambda: b.stats().messages_received == 4)
    b.process.stop()
    a.resume()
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
