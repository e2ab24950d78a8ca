"""Promise 1: what the end of a send proves, at each level and for injects."""

import itertools

import pytest
from harness import (
    TIGHT,
    Kind,
    Level,
    Op,
    Refused,
    Status,
    each_protocol,
    pattern,
    refused,
    settle,
    share,
    until,
    with_settings,
)


@pytest.mark.remote
def test_an_eager_send_is_reusable_without_the_peer(a, b):
    b.pause()
    a.done(a.send(pattern(2000)))
    assert b.receive(2000) == pattern(2000)


@pytest.mark.remote
@pytest.mark.parametrize("size", [0, 8, 30_000])
def test_delivered_needs_the_peers_worker_but_no_receive(a, b, size):
    b.pause()
    send = a.send(pattern(size), level=Level.DELIVERED)
    settle(a)
    assert a.pending(send)
    b.resume()
    a.done(send)
    a.destroy()
    assert b.receive(size) == pattern(size)


@pytest.mark.parametrize("level", Level)
def test_a_rendezvous_send_ends_at_no_level_before_it_is_received(a, b, level):
    send = a.send(pattern(300_000), level=level)
    settle(a, b)
    assert a.pending(send)
    assert b.receive(300_000) == pattern(300_000)
    a.done(send)


@pytest.mark.remote
@pytest.mark.parametrize("level", [Level.DELIVERED, Level.MATCHED])
def test_a_large_send_that_proves_arrival_survives_the_senders_end(a, b, level):
    receive = b.recv(3_000_000)
    a.done(a.send(pattern(3_000_000), level=level))
    a.destroy()
    assert b.done(receive).payload == pattern(3_000_000)


@each_protocol
def test_matched_needs_a_receive_and_a_probe_is_none(a, b, size):
    send = a.send(pattern(size), level=Level.MATCHED)
    until(b.probe)
    settle(a, b)
    assert a.pending(send)
    b.receive(size)
    a.done(send)


@each_protocol
def test_matched_ends_when_the_receive_was_posted_first(a, b, size):
    receive = b.recv(size)
    a.done(a.send(pattern(size), level=Level.MATCHED))
    assert not b.pending(receive)


@pytest.mark.remote
def test_an_active_message_is_matched_when_it_is_polled(a, b):
    b.bind(Kind.AM, 1)
    a.done(a.am(1, b"first", level=Level.DELIVERED))
    send = a.am(1, b"second", level=Level.MATCHED)
    until(lambda: b.stats().held_messages == 2)
    a.ping()
    assert a.pending(send)
    b.events(Kind.AM, 2)
    a.done(send)


@pytest.mark.remote
@pytest.mark.parametrize("flags", [0, Op.INJECT], ids=["send", "inject"])
def test_what_has_succeeded_needs_no_further_call_of_the_sender(world, transport, flags):
    a, b = world.pair(transport, swap=True)
    a.pause()
    for number in range(20):
        send = a.run(inject, bytes([number])) if flags else a.send(bytes([number]))
    if not flags:
        a.done(send)
    a.process.stop()
    assert [b.receive(1)[0] for _ in range(20)] == list(range(20))


def try_inject(worker, data):
    try:
        worker.send(data, flags=Op.INJECT)
    except Refused as refusal:
        if refusal.status != Status.AGAIN:
            raise
        return False
    return True


def inject(worker, data):
    until(lambda: try_inject(worker, data))


def test_injects_of_every_size_arrive_and_make_no_completion(a, b):
    limit = a.info.max_inject
    assert limit >= 64
    for size in [*range(70), limit - 1, limit]:
        inject(a, pattern(size, size))
        assert b.receive(size) == pattern(size, size)
    with refused(Status.TOO_LARGE, saying=str(limit)):
        a.send(bytes(limit + 1), flags=Op.INJECT)
    assert a.poll() == []


def test_every_kind_of_send_can_be_injected(a, b):
    b.bind(Kind.AM, 3)
    window = share(b, a, 4)
    a.send([b"t", b"ag"], flags=Op.INJECT | Op.IMMEDIATE, immediate=6)
    a.am(3, b"am", b"head", flags=Op.INJECT)
    a.stream_send(b"stream", flags=Op.INJECT)
    a.put(window.key, 0, b"puts", flags=Op.INJECT)
    a.done(a.flush())
    tagged, active = b.done(b.recv(3)), b.event(Kind.AM)
    assert (tagged.payload, tagged.immediate) == (b"tag", 6)
    assert (active.payload, active.header) == (b"am", b"head")
    assert b.done(b.stream_recv(6)).payload == b"stream"
    assert window.read() == b"puts"


def test_an_inject_takes_no_queue_counter_or_level(a):
    for options in [{"queue": a.new_queue()}, {"counter": a.new_counter()}, {"level": 1}]:
        with refused(Status.INVALID):
            a.send(b"x", flags=Op.INJECT, **options)


@with_settings(**TIGHT)
def test_an_inject_without_room_says_again_and_sends_nothing(a, b):
    b.pause()
    size = a.info.max_inject
    accepted = next(n for n in range(100_000) if not try_inject(a, pattern(size, n)))
    b.resume()
    a.send(b"end")
    for number in range(accepted):
        assert b.receive(size) == pattern(size, number)
    assert b.receive(size) == b"end"


@with_settings(**TIGHT)
def test_an_inject_never_overtakes_a_waiting_send(a, b):
    sends = [a.send(pattern(3000, number)) for number in range(200)]
    injected = itertools.count()
    for number in range(200):
        assert b.receive(3000) == pattern(3000, number)
        if try_inject(a, b"injected"):
            next(injected)
    a.all_done(sends)
    inject(a, b"injected")
    assert {b.receive(8) for _ in range(next(injected) + 1)} == {b"injected"}


@pytest.mark.remote
def test_an_inject_on_an_endpoint_that_is_connecting_says_again(world, transport):
    a, b = world.strangers(transport)
    b.pause()
    a.use(a.connect(b.address))
    assert not try_inject(a, b"early")


@pytest.mark.remote
@pytest.mark.parametrize("nudge", ["worker_progress", "worker_arm"])
def test_more_follows_waits_at_most_for_the_next_progress_or_arm(a, b, nudge):
    settle(a, b)
    a.pause()
    for number in range(5):
        a.send(bytes([number]), flags=Op.MORE | Op.INJECT)
    a.call(nudge, a.handle)
    assert [b.receive(1)[0] for _ in range(5)] == list(range(5))


def test_more_follows_keeps_order_with_other_sends(a, b):
    flags = [Op.MORE, 0, Op.MORE | Op.INJECT, Op.MORE, Op.RENDEZVOUS, Op.MORE] * 3
    for number, each in enumerate(flags):
        a.send(bytes([number]), flags=each)
    assert [b.receive(1)[0] for _ in flags] == list(range(len(flags)))
