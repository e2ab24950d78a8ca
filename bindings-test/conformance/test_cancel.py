"""Promises 2 and 3: everything can be stopped, and then the buffer is the caller's again."""

import pytest
from harness import (
    BULK,
    TIGHT,
    Atomic,
    Kind,
    Level,
    Op,
    Refused,
    State,
    Status,
    each_protocol,
    pattern,
    refused,
    settle,
    share,
    until,
    with_settings,
)


@pytest.mark.parametrize("flags", [0, Op.CLAIM, Op.ALLOCATE], ids=["plain", "claim", "allocate"])
def test_an_unmatched_receive_ends_as_cancelled_and_takes_nothing(a, b, flags):
    first, middle, last = (b.recv(8, flags=flags * (n == 1), cancellable=True) for n in range(3))
    assert b.cancel(middle) == 1
    assert not b.pending(middle)
    assert (b.status(middle), b.wait(middle).size) == (Status.CANCELLED, 0)
    a.send(b"one")
    a.send(b"two")
    assert [each.payload for each in b.all_done([first, last])] == [b"one", b"two"]


def test_a_queue_cancels_its_own_operations_and_counts_those_under_way(a, b):
    queue = b.new_queue()
    chosen, other = b.recv(8, tag=1, queue=queue), b.recv(8, tag=1)
    settle(a, b)
    offered = b.send(b"waits", tag=2, flags=Op.RENDEZVOUS, queue=queue)
    assured = b.send(b"stays", tag=2, flags=Op.RENDEZVOUS | Op.ASSURED, queue=queue)
    settle(a, b)
    assert b.call("queue_cancel", queue) == 1
    assert [b.status(chosen), b.status(offered)] == [Status.CANCELLED] * 2
    assert b.call("queue_cancel", queue) == 0
    assert a.receive(8, tag=2) == b"stays"
    a.send(b"other", tag=1)
    assert b.all_done([assured, other])[1].payload == b"other"


def test_cancel_may_be_repeated_or_late_and_never_hits_another_operation(a, b):
    cancelled, finished = (b.recv(8, tag, cancellable=True) for tag in (1, 2))
    assert [b.cancel(cancelled) for _ in range(3)] == [1, 0, 0]
    a.send(b"done", tag=2)
    b.done(finished)
    successors = [b.recv(8, tag=3, cancellable=True) for _ in range(10)]
    assert (b.cancel(cancelled), b.cancel(finished)) == (0, 0)
    assert b.call("worker_cancel", b.handle, 0) == 0
    assert b.pending(*successors) == successors


def test_made_up_ids_cancel_nothing(worker):
    receive = worker.recv(8, cancellable=True)
    real = worker.operation_id(receive)
    for bit in range(64):
        assert worker.call("worker_cancel", worker.handle, real ^ 1 << bit) == 0
    assert worker.pending(receive)


def test_an_operation_that_ends_at_once_has_the_id_zero(a, b):
    a.done(a.send(b"waiting", level=Level.DELIVERED))
    receive = b.recv(8, cancellable=True)
    assert b.operation_id(receive) == 0
    b.done(receive)


@with_settings(**TIGHT)
def test_a_queued_send_ends_as_cancelled_and_never_arrives(a, b):
    sends = [a.send(bytes([number]), cancellable=True) for number in range(200)]
    assert [a.cancel(send) for send in sends[150::2]] == [1] * 25
    assert set(a.statuses(sends[150::2])) == {Status.CANCELLED}
    expected = [*range(150), *range(151, 200, 2)]
    assert [b.receive(1)[0] for _ in expected] == expected
    settle(a, b)
    assert b.probe() is None


@pytest.mark.remote
def test_every_kind_of_operation_can_be_cancelled_while_connecting(world, transport):
    a, b = world.strangers(transport)
    b.pause()
    b.bind(Kind.AM, 1)
    a.use(a.connect(b.address))
    window = share(b, a, 64)
    key, local, options = window.key, a.alloc_payload(b"batch..."), {"cancellable": True}
    tokens = [
        a.send(b"x", **options),
        a.send(bytes(100_000), **options),
        a.am(1, b"x", **options),
        a.stream_send(b"x", **options),
        a.stream_recv(8, **options),
        a.put(key, 0, b"x", flags=Op.NOTIFY, **options),
        a.get(key, 0, 8, **options),
        a.batch(Kind.PUT, key, local, 8, [(0, 8, 8)], **options),
        a.atomic(key, 16, Atomic.ADD, 1, **options),
        a.flush(**options),
        a.flush_all(**options),
        a.check(**options),
    ]
    assert [a.cancel(token) for token in reversed(tokens)] == [1] * len(tokens)
    assert set(a.statuses(tokens)) == {Status.CANCELLED}
    b.resume()
    a.ping()
    a.done(a.flush())
    assert window.read() == bytes(64)
    assert (b.stats().messages_received, b.stats().bytes_received) == (0, 0)
    assert [event.kind for event in b.events_left()] == [Kind.ENDPOINT_INBOUND]


def test_a_rendezvous_send_is_withdrawn_if_the_peer_finds_it_unmatched(a, b):
    send = a.send(pattern(300_000), cancellable=True)
    a.send(b"next")
    until(lambda: b.stats().held_messages == 2)
    a.cancel(send)
    a.cancel(send)
    assert a.status(send) == Status.CANCELLED
    assert b.receive(300_000) == b"next"
    assert b.stats().held_messages == 0


def test_a_rendezvous_send_that_was_claimed_runs_on(a, b):
    send = a.send(pattern(300_000), cancellable=True)
    message = b.done(b.recv(flags=Op.CLAIM)).message
    assert a.cancel(send) == 0
    settle(a, b)
    assert b.done(b.fetch(message, 300_000)).payload == pattern(300_000)
    a.done(send)


@each_protocol
def test_a_cancel_that_races_the_match_leaves_both_sides_agreeing(a, b, size):
    for turns in range(8):
        receive = b.recv(size, cancellable=True)
        send = a.send(pattern(size, turns), cancellable=True)
        for _ in range(turns):
            a.progress()
        a.cancel(send)
        b.cancel(receive)
        if b.status(receive) == Status.CANCELLED:
            settle(a, b)
            receive = b.recv(size, cancellable=True)
        if a.status(send) == Status.OK:
            assert b.done(receive).payload == pattern(size, turns)
        else:
            assert (a.status(send), b.cancel(receive)) == (Status.CANCELLED, 1)


@pytest.mark.remote
def test_a_receive_that_is_under_way_runs_on(a, b):
    send = a.send(pattern(BULK))
    until(b.probe)
    a.pause()
    receive = b.recv(BULK, cancellable=True)
    assert b.cancel(receive) == 0
    a.resume()
    assert b.done(receive).payload == pattern(BULK)
    a.done(send)


@pytest.mark.remote
@with_settings(**TIGHT)
@pytest.mark.guest_sample(transport="rc")
def test_abort_ends_everything_at_once_without_the_peer(a, b):
    window = share(b, a, BULK)
    named = a.create("key_from_name", a.endpoint, 1)
    started = [a.send(bytes(300_000)), a.send(b"x", level=Level.MATCHED)]
    until(lambda: b.stats().held_messages == 2)
    b.process.stop()
    started.append(a.put(window.key, 0, bytes(BULK)))
    queued = [a.send(bytes(3000)) for _ in range(200)]
    untouched = [queued[-1], a.recv(8, source=a.endpoint), a.stream_recv(8)]
    # A get by name needs its target on every transport.
    others = [a.get(named, 0, 8), a.flush(), a.check(level=Level.DELIVERED)]
    anyone = a.recv(8)
    a.abort()
    counter = a.new_counter()
    assert a.link().state == State.ENDED
    assert a.pending(*started, *queued, *untouched, *others, anyone) == [anyone]
    assert set(a.statuses(started)) == {Status.ABORTED}
    assert set(a.statuses(untouched)) == {Status.CANCELLED}
    assert set(a.statuses(others)) <= {Status.ABORTED, Status.CANCELLED}
    a.abort()
    with refused(a.link().status):
        a.send(b"late", counter=counter)
    assert a.counts(counter) == (0, 0)
    assert a.events_left() == []
    b.process.proceed()
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST


def stop(worker, how):
    """Ends the worker's operations. The ledger then overwrites their buffers."""
    if how == "abort":
        worker.abort()
        worker.poll()
    else:
        worker.destroy()


each_way_to_stop = pytest.mark.parametrize("how", ["abort", "destroy"])
each_moment = pytest.mark.parametrize("turns", [0, 1, 3])


def take_turns(a, b, turns):
    a.pause()
    b.pause()
    for _ in range(turns):
        b.progress()
        a.progress()


@pytest.mark.remote
@each_way_to_stop
@each_moment
@pytest.mark.guest_sample(transport="rc", turns=1, how="abort")
@pytest.mark.guest_full_sample(transport="dc", turns=1, how="abort")
def test_nothing_read_after_a_send_was_stopped_is_delivered(a, b, how, turns):
    size = BULK // 4
    # At the usual level it could succeed meanwhile, and destroying would then wait for the peer.
    a.send(pattern(size), level=Level.DELIVERED)
    message = b.done(b.recv(flags=Op.CLAIM)).message
    b.pause()
    receive = b.fetch(message, size) if turns else None
    take_turns(a, b, turns)
    stop(a, how)
    try:
        received = b.wait(receive or b.fetch(message, size))
    except Refused as refusal:
        received = refusal
    assert received.status == Status.PEER_LOST or received.payload == pattern(size)


@pytest.mark.remote
@each_way_to_stop
@each_moment
@pytest.mark.guest_sample(transport="rc", turns=1, how="abort")
@pytest.mark.guest_full_sample(transport="dc", turns=1, how="abort")
def test_nothing_is_written_after_a_receive_was_stopped(a, b, how, turns):
    size = BULK // 4
    window = share(b, a, size)
    send = b.send(pattern(size))
    until(a.probe)
    b.pause()
    a.recv(size)
    a.get(window.key, 0, size)
    take_turns(a, b, turns)
    stop(a, how)
    assert b.status(send) in {Status.OK, Status.PEER_LOST}
    b.event(Kind.ENDPOINT_DOWN)
    assert len(a.ledger.ended) == (3 if how == "abort" else 1)
    a.ledger.audit()


@pytest.mark.remote
@each_way_to_stop
@each_moment
@pytest.mark.guest_sample(transport="rc", turns=1, how="abort")
@pytest.mark.full_on_udp
@pytest.mark.guest_full_sample(transport="dc", turns=1, how="abort", allocated=False)
def test_nothing_read_after_a_put_was_stopped_reaches_the_target(a, b, how, turns, allocated):
    size = BULK // 4
    window = share(b, a, size, allocated)
    b.pause()
    a.put(window.key, 0, b"\1" * size)
    take_turns(a, b, turns)
    stop(a, how)
    b.event(Kind.ENDPOINT_DOWN)
    assert not window.read().translate(None, b"\0\1")


@pytest.mark.only("self", reason="the three tests above cover the others")
def test_abort_ends_both_halves_of_a_transfer_to_oneself(a):
    tokens = [a.send(pattern(BULK)), a.recv(BULK), a.send(pattern(300_000), tag=1)]
    a.abort()
    assert not a.pending(tokens[0], tokens[2])
    assert a.status(tokens[2]) in {Status.ABORTED, Status.CANCELLED}
    assert a.probe(tag=1) is None
