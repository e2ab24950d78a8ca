"""Puts and gets, their order, and their notifications."""

import random

import pytest
from harness import (
    BULK,
    MIB,
    SIZES,
    TIGHT,
    Atomic,
    Flag,
    Kind,
    Op,
    Refused,
    Status,
    each_protocol,
    ffi,
    lib,
    pattern,
    refused,
    settle,
    share,
    share_by_message,
    under_pressure,
    until,
    with_settings,
)


@under_pressure
def test_every_size_is_put_and_got_exactly_in_place(a, b, allocated):
    window = share(b, a, SIZES[-1] + 32, allocated)
    for size in SIZES:
        offset, data = 1 + size % 13, pattern(size, size)
        window.write(bytes(size + 32))
        put = a.done(a.put(window.key, offset, data))
        assert (put.size, put.source) == (size, a.endpoint)
        assert window.read(0, size + 32) == (bytes(offset) + data).ljust(size + 32, b"\0")
        got = a.done(a.get(window.key, offset, size))
        assert (got.size, got.source, got.payload) == (size, a.endpoint, data)


@under_pressure
@each_protocol
def test_scatter_and_gather(a, b, allocated, size):
    window = share(b, a, size + 5, allocated)
    for pieces in [3, 1500]:
        data = pattern(size, pieces)
        cuts = sorted(random.Random(pieces).choices(range(size), k=pieces - 1))
        spans = list(zip([0, *cuts], [*cuts, size], strict=True))
        a.done(a.put(window.key, 5, [data[start:end] for start, end in spans]))
        assert window.read(5) == data
        lengths = [end - start for start, end in reversed(spans)]
        assert a.done(a.get(window.key, 5, lengths)).payload == data


@under_pressure
@pytest.mark.guest_policy
def test_many_accesses_at_once_in_both_directions(a, b, allocated):
    block, count = 20_000, 60
    tokens = []
    for user, owner in [(a, b), (b, a)]:
        written, read = (share(owner, user, block * count, allocated) for _ in range(2))
        read.write(pattern(read.size, 1))
        offsets = range(0, block * count, block)
        puts = [user.put(written.key, at, pattern(block, at)) for at in offsets]
        tokens.append((user, written, puts, [user.get(read.key, at, block) for at in offsets]))
    for user, written, puts, gets in tokens:
        assert b"".join(each.payload for each in user.all_done(gets)) == pattern(block * count, 1)
        user.all_done(puts)
        assert written.read() == b"".join(pattern(block, at) for at in offsets)


@pytest.mark.remote
def test_accesses_wait_while_the_endpoint_connects(world, transport, allocated):
    a, b = world.strangers(transport)
    b.pause()
    a.use(a.connect(b.address))
    window = share(b, a, 8, allocated)
    put = a.put(window.key, 0, b"patience")
    a.call("endpoint_fence", a.endpoint)
    get = a.get(window.key, 0, 8)
    b.resume()
    assert a.all_done([put, get])[1].payload == b"patience"


def inject_put(worker, key, offset, data, flags=0, **options):
    def attempt():
        try:
            return worker.put(key, offset, data, flags=Op.INJECT | flags, **options)
        except Refused as refusal:
            if refusal.status != Status.AGAIN:
                raise
            return None

    until(attempt)


@under_pressure
def test_injected_puts_are_visible_after_a_flush(a, b, allocated):
    size = a.info.max_inject
    window = share(b, a, 200 * size, allocated)
    for index in range(200):
        inject_put(a, window.key, index * size, pattern(size, index))
    a.done(a.flush())
    assert window.read() == b"".join(pattern(size, index) for index in range(200))
    with refused(Status.TOO_LARGE):
        a.put(window.key, 0, bytes(size + 1), flags=Op.INJECT)


@pytest.mark.parametrize("flush", ["flush", "flush_all"])
@pytest.mark.guest_sample(transport="rc", flush="flush")
def test_a_refused_injected_put_fails_the_next_flush_only(a, b, flush):
    window = share(b, a, 8)
    window.revoke()
    inject_put(a, window.key, 0, b"revoked!")
    assert a.status(getattr(a, flush)()) == Status.BAD_KEY
    a.done(getattr(a, flush)())
    assert window.read() == bytes(8)


@under_pressure
@pytest.mark.guest_sample(transport="rc", allocated=False, limits=TIGHT)
@pytest.mark.guest_sample(transport="dc", allocated=False)
@pytest.mark.guest_policy
def test_a_fence_orders_what_is_posted_around_it(a, b, allocated):
    window = share(b, a, MIB, allocated)
    last = MIB - 8
    tokens = []
    for post in [
        lambda: a.put(window.key, 0, b"\1" * MIB),
        lambda: a.put(window.key, last, b"\2" * 8),
        lambda: a.get(window.key, 0, MIB),
        lambda: a.atomic(window.key, last, Atomic.ADD, 0x0101_0101_0101_0101),
        lambda: a.get(window.key, last, 8),
        lambda: a.put(window.key, 0, b"\4" * MIB),
    ]:
        tokens.append(post())
        a.call("endpoint_fence", a.endpoint)
    ends = a.all_done(tokens)
    assert ends[2].payload == b"\1" * last + b"\2" * 8
    assert ends[4].payload == b"\3" * 8
    assert window.read() == b"\4" * MIB


def test_a_fence_orders_accesses_that_take_different_paths(a, b):
    slow, fast = share(b, a, BULK), share(b, a, 8, allocated=True)
    a.done(a.get(fast.key, 0, 8))
    a.put(slow.key, 0, b"\1" * BULK)
    a.call("endpoint_fence", a.endpoint)
    a.put(fast.key, 0, b"ready...")
    until(lambda: fast.read() == b"ready...")
    assert slow.read(BULK - 8) == b"\1" * 8


@under_pressure
@pytest.mark.parametrize("flush", ["flush", "flush_all"])
def test_a_flush_ends_after_every_earlier_access_and_waits_for_no_message(a, b, allocated, flush):
    window = share(b, a, 2 * MIB, allocated)
    a.done(getattr(a, flush)())
    unmatched = a.send(b"x", flags=Op.RENDEZVOUS)
    tokens = [a.put(window.key, 0, pattern(MIB)), a.get(window.key, MIB, MIB)]
    end = a.done(getattr(a, flush)())
    assert window.read(0, MIB) == pattern(MIB)
    assert all(each.order < end.order for each in a.all_done(tokens))
    assert a.pending(unmatched)


@pytest.mark.remote
def test_an_endpoint_flush_waits_for_its_peer_and_a_worker_flush_for_all(world, transport, a, b):
    slow = world.peer(transports=transport)
    endpoint = a.connect(slow.address)
    a.ping(endpoint)
    window = share_by_message(slow, a, 8, endpoint)
    slow.pause()
    a.put(window.key, 0, b"eventual")
    a.put(share(b, a, 8).key, 0, b"promptly")
    everything = a.flush_all()
    a.done(a.flush())
    settle(a, b)
    assert a.pending(everything)
    slow.resume()
    a.done(everything)
    assert window.read() == b"eventual"


@pytest.mark.remote
@pytest.mark.parametrize("flush", ["flush", "flush_all"])
def test_a_cancelling_flush_drops_what_has_not_been_sent(a, b, flush):
    block, count = BULK // 32, 64
    window = share_by_message(b, a, block * count)
    b.pause()
    puts = [a.put(window.key, index * block, b"\1" * block) for index in range(count)]
    sends = [a.send(bytes(30_000), tag) for tag in range(400)]
    token = getattr(a, flush)(flags=Op.CANCEL_UNSENT)
    b.resume()
    a.done(token)
    statuses = a.statuses(puts)
    assert set(statuses) == {Status.OK, Status.CANCELLED}
    assert window.read() == b"".join(bytes([each == Status.OK]) * block for each in statuses)
    receives = [b.recv(30_000, mask=0) for _ in sends]
    delivered = a.statuses(sends).count(Status.OK)
    assert delivered < len(sends)
    a.send(tag=999)
    assert [each.tag for each in b.all_done(receives[: delivered + 1])] == [*range(delivered), 999]


@pytest.mark.remote
@with_settings(**TIGHT)
def test_a_cancelling_flush_still_waits_for_injected_puts(a, b):
    window = share_by_message(b, a, 64)
    b.pause()
    with refused(Status.AGAIN):
        for number in range(1_000_000):
            a.put(window.key, 0, pattern(64, number), flags=Op.INJECT)
    flush = a.flush(flags=Op.CANCEL_UNSENT)
    settle(a)
    assert a.pending(flush)
    b.resume()
    a.done(flush)
    assert window.read() == pattern(64, number - 1)


def watch(worker, address, size):
    """Has notification 1 record the memory as it is at that very moment."""

    def handle(_argument, record):
        worker.ledger.record(record).payload = worker.read(address, size)
        return lib.SENNIT_CALLBACK_DONE

    callback = ffi.callback("sennit_callback", handle, onerror=worker.note_failure)
    worker.bind(Kind.NOTIFICATION, 1, callback=worker.keep(callback))


@under_pressure
@pytest.mark.parametrize("size", [0, 8, 30_000, MIB])
@pytest.mark.guest_sample(transport="rc", allocated=False, size=30_000, limits={})
def test_a_notification_comes_only_after_the_data_is_visible(a, b, allocated, size):
    window = share(b, a, MIB, allocated)
    b.run(watch, window.address, size)
    for turn in range(3):
        put = a.put(
            window.key, 0, pattern(size, turn), flags=Op.NOTIFY, notify_id=1, immediate=turn
        )
        seen = b.event(Kind.NOTIFICATION)
        assert (seen.immediate, seen.payload) == (turn, pattern(size, turn))
        a.done(put)


def test_without_a_binding_a_notification_goes_to_the_workers_queue(a, b, allocated):
    key = share(b, a, 8, allocated).key
    a.done(a.put(key, 0, b"silent"))
    a.done(a.put(key, 0, b"loud", flags=Op.NOTIFY, notify_id=65535, immediate=2**64 - 1))
    seen = b.event(Kind.NOTIFICATION)
    assert (seen.tag, seen.immediate, seen.flags) == (65535, 2**64 - 1, Flag.IMMEDIATE)
    assert (seen.source, seen.token, seen.message) == (b.endpoint, 0, 0)
    assert b.events_left() == []
    with refused(Status.INVALID, saying="65535"):
        a.put(key, 0, b"x", flags=Op.NOTIFY, notify_id=65536)


@under_pressure
def test_notifications_can_go_to_a_queue_or_only_to_a_counter(a, b, allocated):
    key = share(b, a, 8, allocated).key
    queue, counter = b.new_queue(), b.new_counter()
    b.bind(Kind.NOTIFICATION, 1, queue=queue, token=31)
    b.bind(Kind.NOTIFICATION, 2, counter=counter, flags=Op.COUNTER_ONLY)
    for _ in range(300):
        a.put(key, 0, b"counted", flags=Op.NOTIFY, notify_id=2)
    inject_put(a, key, 0, b"queued", flags=Op.NOTIFY, notify_id=1)
    until(lambda: b.counts(counter) == (300, 0))
    assert b.event(Kind.NOTIFICATION, queue).token == 31
    assert b.events_left() == []


def test_after_the_notification_of_a_get_the_target_may_overwrite(a, b, allocated):
    window = share(b, a, BULK // 2, allocated)
    window.write(pattern(window.size))
    get = a.get(window.key, 0, window.size, flags=Op.NOTIFY, notify_id=4)
    assert b.event(Kind.NOTIFICATION).tag == 4
    a.pause()
    window.write(bytes(window.size))
    assert a.done(get).payload == pattern(window.size)


def test_a_failed_put_notifies_nobody(a, b):
    window = share(b, a, 8)
    window.revoke()
    assert a.status(a.put(window.key, 0, b"x", flags=Op.NOTIFY)) == Status.BAD_KEY
    settle(a, b)
    assert b.events_left() == []
