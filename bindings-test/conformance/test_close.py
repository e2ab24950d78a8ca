"""The graceful close of promise 6."""

import pytest
from harness import (
    MILLISECOND,
    SECOND,
    Kind,
    Level,
    Op,
    State,
    Status,
    pattern,
    refused,
    settle,
    share,
    under_pressure,
    until,
    with_settings,
)


@under_pressure
def test_a_close_refuses_new_sends_and_finishes_those_under_way(a, b):
    messages = [pattern(size, n) for n, size in enumerate([8, 30_000, 100_000, 2000] * 30)]
    window = share(b, a, 500_000)
    receives = [b.recv(len(message)) for message in messages]
    tokens = [a.send(message) for message in messages] + [a.put(window.key, 0, pattern(500_000))]
    close = a.shut(60 * SECOND)
    for attempt in [
        a.send,
        a.stream_send,
        a.shut,
        lambda: a.am(1),
        lambda: a.get(window.key, 0, 1),
    ]:
        with refused(Status.CLOSED):
            attempt()
    closed = a.done(close)
    assert closed.source == a.endpoint
    assert all(each.order < closed.order for each in a.all_done(tokens))
    assert [each.payload for each in b.all_done(receives)] == messages
    assert window.read() == pattern(500_000)
    assert (a.link().state, a.link().status) == (State.ENDED, Status.CLOSED)
    assert a.events_left() == []


@pytest.mark.remote
def test_the_peer_gets_one_event_and_keeps_what_arrived(a, b):
    directed, anyone = b.recv(8, tag=1, source=b.endpoint), b.recv(8, tag=1)
    a.send(b"goodbye")
    a.done(a.shut())
    a.destroy()
    down = b.event(Kind.ENDPOINT_DOWN)
    assert (down.status, down.source) == (Status.CLOSED, b.endpoint)
    assert b.status(directed) == Status.CLOSED
    assert b.receive(8, source=b.endpoint) == b"goodbye"
    for attempt in [b.send, b.shut, b.check]:
        with refused(Status.CLOSED):
            attempt()
    settle(b)
    assert b.pending(anyone)
    assert b.events_left() == []


def test_a_close_waits_for_a_message_that_is_matched_late(a, b):
    send = a.send(pattern(300_000))
    close = a.shut(-1)
    settle(a, b)
    assert a.pending(close)
    assert a.link().state == State.CLOSING
    assert b.receive(300_000) == pattern(300_000)
    a.all_done([send, close])


@with_settings(close_timeout="50ms")
@pytest.mark.parametrize("timeout", [0, 30 * MILLISECOND], ids=["setting", "argument"])
def test_what_is_unmatched_when_time_runs_out_fails(a, b, timeout):
    sends = [a.send(bytes(300_000)), a.send(b"x", tag=1, level=Level.MATCHED)]
    assert a.statuses([a.shut(timeout), *sends]) == [Status.TIMED_OUT] * 3
    assert a.link().state == State.ENDED
    until(lambda: b.link().state == State.ENDED)
    assert b.probe() is None


@pytest.mark.remote
def test_a_close_needs_the_peers_acknowledgement(a, b):
    b.pause()
    a.done(a.send(b"unacknowledged"))
    assert a.status(a.shut(50 * MILLISECOND)) == Status.TIMED_OUT


@pytest.mark.remote
def test_a_close_fails_the_peers_sends_that_wait_for_a_match(a, b):
    sends = [b.send(bytes(300_000)), b.send(b"x", tag=1, level=Level.MATCHED)]
    until(lambda: a.stats().held_messages == 2)
    a.done(a.shut(60 * SECOND))
    assert b.statuses(sends) == [Status.CLOSED] * 2
    assert a.probe() is None


@pytest.mark.remote
@under_pressure
def test_both_sides_may_close_at_once(a, b):
    a.pause()
    b.pause()
    work = {
        side: [side.recv(300_000), side.send(pattern(300_000)), side.shut(60 * SECOND)]
        for side in (a, b)
    }
    a.resume()
    b.resume()
    for side, tokens in work.items():
        assert side.all_done(tokens)[0].payload == pattern(300_000)
        assert side.events_left() == []


@pytest.mark.remote
def test_a_close_while_connecting_still_delivers(world, transport):
    a, b = world.strangers(transport)
    a.use(a.connect(b.address))
    a.all_done([a.send(b"brief"), a.shut()])
    assert b.receive(5) == b"brief"


def test_releasing_the_last_reference_closes_in_the_background(a, b):
    sends = [a.send(pattern(size)) for size in (8, 300_000)]
    a.call("endpoint_release", a.endpoint)
    assert [b.receive(300_000) for _ in sends] == [pattern(8), pattern(300_000)]
    a.all_done(sends)
    if b is not a:
        assert b.event(Kind.ENDPOINT_DOWN).status == Status.CLOSED
    until(lambda: a.stats().endpoints == 0)
    assert a.events_left() == []


def test_a_close_is_under_way_from_the_start_and_so_runs_on_if_cancelled(a, b):
    send = a.send(b"x", flags=Op.RENDEZVOUS)
    close = a.shut(-1, cancellable=True)
    assert a.cancel(close) == 0
    b.receive(1)
    a.all_done([send, close])


def test_a_close_can_be_cut_short_by_an_abort(a, b):
    tokens = [a.send(b"x", flags=Op.RENDEZVOUS), a.shut(-1)]
    settle(a, b)
    a.abort()
    assert a.statuses(tokens) == [Status.ABORTED] * 2


@pytest.mark.remote
def test_a_close_fails_when_the_peer_dies(a, b):
    b.process.stop()
    close = a.shut(-1)
    b.process.kill()
    assert a.status(close) == Status.PEER_LOST
    assert a.events_left() == []
