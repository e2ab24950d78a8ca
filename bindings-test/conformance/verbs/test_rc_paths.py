"""Striping over both Soft-RoCE devices. Each worker has both, and each path stays on one."""

import contextlib
from pathlib import Path

import guest
import pytest
from harness import (
    KIB,
    Atomic,
    Kind,
    Op,
    Status,
    World,
    blob,
    join,
    lib,
    loop,
    paths,
    pattern,
    settle,
    share,
    until,
)
from harness.paths import carried, shares, widen

pytestmark = pytest.mark.only("rc")

BOTH = {"rdma_devices": "rxe0,rxe1", "stripe_threshold": "16 KiB"}
SIZE = 128 * KIB


def packets():
    """What each device has sent."""
    counters = "/sys/class/infiniband/rxe{}/ports/1/hw_counters/{}"
    for number in (0, 1):
        Path(counters.format(number, "lifespan")).write_text("0")
    return [int(Path(counters.format(number, "sent_pkts")).read_text()) for number in (0, 1)]


def striped(world, transport, **settings):
    a, b = world.pair(transport, **BOTH | settings)
    widen(a, b, 2, 32 * KIB)
    assert carried(a, "device") == carried(b, "device") == ["rxe0:1", "rxe1:1"]
    return a, b


class InStep:
    """A worker that lets its peer answer after each progress. No transfer waits for the second
    device's key, so one between these two devices could otherwise be over before it comes."""

    def __init__(self, worker, peer):
        self._worker, self._peer = worker, peer

    def __getattr__(self, name):
        return getattr(self._worker, name)

    def done(self, token):
        self._worker.pause()
        for _ in loop.countdown("a transfer"):
            self._peer.progress()
            if not self._worker.pending(token):
                break
        self._worker.resume()
        return self._worker.done(token)


def by_receive(a, b, size):
    send = b.send(pattern(size))
    assert a.done(a.recv(size)).payload == pattern(size)
    b.done(send)
    return "bytes_received"


def on_both(a, b, transfer, *arguments):
    """A path that a stall of the guest has made seem slow may sit out a transfer or two."""
    for _ in loop.countdown(f"{transfer.__name__} to take both paths"):
        before = packets()
        counted = shares(InStep(a, b), b, transfer, SIZE, *arguments)
        assert sum(counted) == SIZE, transfer
        if min(counted) > 0:
            break
    for count, sent in zip(counted, paths.growth(before, packets()), strict=True):
        assert sent >= count / 4096, transfer


def by_scattered_message(a, b, size):
    """It cannot be exposed, so it goes in frames."""
    data = pattern(size)
    receive = b.recv(size)
    a.done(a.send([data[:1000], data[1000:]]))
    assert b.done(receive).payload == data
    return "bytes_sent"


def test_each_kind_of_transfer_takes_both_devices(world, transport):
    a, b = striped(world, transport)
    for transfer in (by_receive, paths.by_put, paths.by_get, by_scattered_message):
        on_both(a, b, transfer)
    for transfer in (paths.by_put_batch, paths.by_get_batch):
        on_both(a, b, transfer, 4 * KIB)
    assert "Paths: rxe0:1 (messages), rxe1:1." in a.text("endpoint_describe", a.endpoint)

    # A target that does not progress is reached all the same: by the first path with a new key,
    # and by both once the other's is known.
    window = share(b, a, SIZE)
    b.pause()
    before = carried(a, "bytes_sent")
    a.done(a.put(window.key, 0, pattern(SIZE, 5)))
    assert paths.growth(before, carried(a, "bytes_sent")) == [SIZE, 0]
    b.resume()
    a.ping()
    settle(a, b)
    b.pause()
    before = carried(a, "bytes_sent")
    for _ in loop.countdown("a put to take both paths"):
        a.done(a.put(window.key, 0, pattern(SIZE, 5)))
        if min(paths.growth(before, carried(a, "bytes_sent"))) > 0:
            break
    a.done(a.put(window.key, 0, pattern(SIZE, 6), flags=Op.NOTIFY))
    b.resume()
    b.event(Kind.NOTIFICATION)
    assert window.read() == pattern(SIZE, 6)

    # Revoking closes the region on both devices, and fails nothing else.
    window.revoke()
    assert a.status(a.put(window.key, 0, pattern(SIZE, 7))) == Status.BAD_KEY
    assert window.read() == pattern(SIZE, 6)
    on_both(a, b, paths.by_get)
    a.done(a.shut(timeout_ns=60_000_000_000))
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.CLOSED


@pytest.mark.full
def test_a_device_access_does_not_wait_behind_stripes_that_the_peer_has_not_read(world, transport):
    a, b = striped(world, transport)
    window = share(b, a, SIZE)
    a.pause()
    b.pause()
    b.recv(SIZE)
    a.send([bytes(1000), bytes(SIZE - 1000)])
    until(lambda: b.progress() >= 0 and b.stats().messages_received)
    a.resume()
    until(lambda: min(carried(a, "bytes_sent")) > 0)
    a.done(a.put(window.key, 0, pattern(SIZE)))
    assert window.read() == pattern(SIZE)


@contextlib.contextmanager
def without_address(device):
    """A device's packets to itself never reach the wire, so this is how it is cut off."""
    address = f"192.0.2.{device + 1}/24 dev wire{device}"
    guest.run(f"ip address del {address}")
    try:
        yield
    finally:
        guest.run(f"ip address add {address}")


@pytest.fixture
def gids_put_back():
    """An address that returns while a worker still holds its old GID gets another index."""
    yield
    for device in (0, 1):
        with without_address(device):
            pass


def lose_first_path(a, b):
    a.send(b"x")
    assert b.receive(1) == b"x"
    until(lambda: carried(a, "flags")[0] & lib.SENNIT_PATH_DOWN)


def check_atomics(a, b, key, address):
    adds = a.all_done([a.atomic(key, 8, Atomic.ADD, 3) for _ in range(10)])
    assert sorted(each.immediate for each in adds) == list(range(0, 30, 3))
    assert a.done(a.atomic(key, 12, Atomic.XOR | lib.SENNIT_ATOMIC_32, 5)).immediate == 0
    assert a.done(a.atomic(key, 8, Atomic.COMPARE_SWAP, 1, 2)).immediate == 5 << 32 | 30
    assert b.read(address + 8, 8) == (5 << 32 | 30).to_bytes(8, "little")


@pytest.mark.full
def test_while_the_first_path_is_down_the_targets_device_still_applies_atomics(world, transport):
    # Only the first path crosses the wire.
    options = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
    settings = BOTH | {"transports": transport, "paths_per_device": 2}
    a = world.worker(**settings)
    b = world.peer(options=options, **settings | {"rdma_devices": "rxe1"})
    for worker, endpoint in zip((a, b), join(a, b), strict=True):
        worker.use(endpoint)
    widen(a, b, 2, 32 * KIB)
    assert carried(a, "device") == ["rxe0:1", "rxe1:1"]
    region, address, key = guest.device_atomic_window(b, a)
    with guest.losing(100):
        lose_first_path(a, b)
        check_atomics(a, b, key, address)
    until(lambda: not carried(a, "flags")[0] & lib.SENNIT_PATH_DOWN)
    b.pause()
    assert a.done(a.atomic(key, 0, Atomic.ADD, 1)).immediate == 0
    b.call("region_release", region)


@pytest.mark.full
@pytest.mark.parametrize("is_global", [0, 1])
@pytest.mark.usefixtures("gids_put_back")
def test_without_the_targets_device_only_global_atomics_go_on(world, transport, is_global):
    a, b = guest.quirky_pair(world, transport, {"global_atomics": is_global}, **BOTH)
    widen(a, b, 2, 32 * KIB)
    region, address, key = guest.device_atomic_window(b, a)
    with without_address(0):
        lose_first_path(a, b)
        if is_global:
            check_atomics(a, b, key, address)
        else:
            assert a.status(a.atomic(key, 8, Atomic.ADD, 1)) == Status.UNREACHABLE
            assert b.read(address, 16) == bytes(16)
    b.call("region_release", region)


@pytest.mark.full
@pytest.mark.usefixtures("gids_put_back")
def test_on_a_further_device_a_flush_covers_a_key_that_may_not_read(world, transport):
    a, b = guest.quirky_pair(world, transport, **BOTH)
    widen(a, b, 2, 32 * KIB)
    blind = share(b, a, 8, rights=lib.SENNIT_RIGHT_WRITE)
    with without_address(0):
        lose_first_path(a, b)
        writes = guest.seen(a, "writes")
        a.all_done([a.put(blind.key, 0, b"unseen"), a.flush()])
        assert (guest.seen(a, "writes") - writes, guest.seen(a, "unread_writes")) == (1, 0)
    assert blind.read(0, 6) == b"unseen"


@pytest.mark.full
def test_a_message_from_a_region_takes_both_devices_and_registers_nothing(world, transport):
    def by_window(a, b, size):
        b.write(source, pattern(2 * size))
        send = b.post(Kind.TAG_SEND, "tag_send", (b.endpoint, 0, source + size, size))
        assert a.done(a.recv(size)).payload == pattern(2 * size)[size:]
        b.done(send)
        return "bytes_received"

    a, b = striped(world, transport)
    source = b.region(2 * SIZE)[1]
    on_both(a, b, by_window)
    assert b.stats().registrations == 0


@pytest.mark.full
@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.usefixtures("gids_put_back")
def test_an_endpoint_outlives_each_device(world, transport, device):
    """A context does not follow a GID that has gone, so tests/stress/outage.c has the return."""
    a, b = striped(world, transport)
    window = share(b, a, SIZE + 8)
    blind = share(b, a, SIZE, rights=lib.SENNIT_RIGHT_WRITE)
    on_both(a, b, paths.by_put)
    with without_address(device):
        sends = [a.send(bytes([number])) for number in range(10)]
        adds = [a.atomic(window.key, SIZE, Atomic.ADD, 1) for _ in range(10)]
        puts = [a.put(each.key, 0, pattern(SIZE, 9)) for each in (window, blind)]
        a.all_done(sends + adds + puts)
        assert [b.receive(1) for _ in range(10)] == [bytes([number]) for number in range(10)]
        assert window.read() == pattern(SIZE, 9) + (10).to_bytes(8, "little")
        assert blind.read() == pattern(SIZE, 9)
        for transfer in (paths.by_message, paths.by_get, by_scattered_message):
            transfer(a, b, SIZE)
        until(lambda: carried(a, "flags")[device] & lib.SENNIT_PATH_DOWN)
        assert a.stats().paths_lost >= 1
    striped(world, transport)


def compact_address(worker):
    return blob("worker_address", worker.handle, lib.SENNIT_ADDRESS_COMPACT)


@pytest.mark.full
@pytest.mark.parametrize("way", [{}, {"rdma_cm": "on"}], ids=["datagram", "cm"])
def test_the_second_device_is_opened_only_when_wanted_and_all_is_given_back(transport, way):
    at_first = guest.resources()
    with World() as world:
        settings = {"transports": transport} | BOTH | way
        a = world.worker(reachable=False, **settings)
        b = world.peer(options={"flags": lib.SENNIT_WORKER_REPORT_INBOUND}, **settings)
        # With a full address, a slow answer would have the first try its other port.
        a.use(a.connect(b.run(compact_address)))
        a.ping()
        b.use(b.event(Kind.ENDPOINT_INBOUND).source)
        b.call("endpoint_retain", b.endpoint)
        # The address of the second has opened both of its ports.
        with_one = guest.resources()
        widen(a, b, 2, 32 * KIB)
        assert guest.resources()["pd"] - with_one["pd"] >= 1
        on_both(a, b, paths.by_put)
        b.process.kill()
        assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST
    # librdmacm keeps each device open for the life of the process.
    kept = {"ctx"} if "rdma_cm" in way else set()
    until(lambda: set(guest.resources() - at_first) <= kept)
