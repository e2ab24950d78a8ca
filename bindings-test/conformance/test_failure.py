"""Promise 6: a dead peer is reported, and a busy one is not dead."""

import contextlib
import os
import signal
import time

import pytest
from harness import (
    BULK,
    DATAGRAMS,
    POOLED,
    TIGHT,
    Atomic,
    Kind,
    Level,
    Op,
    Refused,
    State,
    Status,
    idle,
    join,
    pattern,
    refused,
    settle,
    share_by_message,
    take_turns_until,
    under_pressure,
    until,
    with_settings,
)

pytestmark = pytest.mark.remote

live_kernel = pytest.mark.not_on(*DATAGRAMS, reason="there only the peer's worker can answer")


@under_pressure
@pytest.mark.guest_sample(transport="rc", limits=TIGHT)
@pytest.mark.guest_sample(transport="dc", limits=TIGHT)
@pytest.mark.guest_policy
def test_a_killed_peer_fails_every_operation_and_then_raises_one_event(a, b):
    key = share_by_message(b, a, BULK).key
    b.process.stop()
    tokens = [
        a.send(b"x", level=Level.DELIVERED),
        a.send(bytes(300_000)),
        a.am(1, b"x", level=Level.MATCHED),
        a.recv(8, source=a.endpoint),
        a.recv(64, source=a.endpoint, flags=Op.MULTI),
        a.stream_recv(8),
        a.get(key, 0, 8),
        a.atomic(key, 0, Atomic.ADD, 1),
        a.put(key, 0, bytes(BULK)),
        a.flush(),
        a.flush_all(),
        a.check(level=Level.DELIVERED),
    ]
    anyone = a.recv(8)
    b.process.kill()
    down = a.event(Kind.ENDPOINT_DOWN)
    assert (down.status, down.source, down.token) == (Status.PEER_LOST, a.endpoint, 0)
    assert a.statuses(tokens) == [Status.PEER_LOST] * len(tokens)
    assert all(a.wait(token).order < down.order for token in tokens)
    link = a.link()
    assert (link.state, link.status, link.detail) == (State.ENDED, Status.PEER_LOST, down.detail)
    assert link.peer_name in a.explain(down)
    for attempt in [a.send, a.check, a.shut, a.flush, lambda: a.put(key, 0, b"x")]:
        with refused(Status.PEER_LOST):
            attempt()
    settle(a)
    assert a.pending(anyone)
    assert a.events_left() == []


@pytest.mark.parametrize("ending", ["kill", "destroy", "abort"])
@with_settings(keepalive_interval="off")
def test_an_idle_worker_is_woken_by_its_peers_end(transport, a, b, ending):
    if ending == "kill" and transport in ["rc", *POOLED]:
        pytest.skip("without keepalive, nothing tells an idle endpoint there of a kill")
    {"kill": b.process.kill, "destroy": b.destroy, "abort": b.abort}[ending]()
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST


@pytest.mark.parametrize("unread", [False, True], ids=["quiet", "with-unread-input"])
def test_what_the_peer_had_sent_comes_before_its_death(a, b, unread):
    a.bind(Kind.AM, 1)
    posted = a.recv(8, tag=1, source=a.endpoint)
    a.pause()
    b.all_done([b.send(b"posted", tag=1), b.am(1, b"active"), b.send(pattern(5000), tag=2)])
    b.process.stop()
    if unread:
        a.send(b"never read")
    b.process.kill()
    down = a.event(Kind.ENDPOINT_DOWN)
    assert a.done(posted).payload == b"posted"
    assert max(a.done(posted).order, a.event(Kind.AM).order) < down.order
    assert a.receive(5000, tag=2, source=a.endpoint) == pattern(5000)


def test_an_acknowledgement_that_was_earned_is_not_lost(a, b):
    send = a.send(b"earned", level=Level.MATCHED)
    a.progress()
    a.pause()
    b.receive(6)
    settle(b)
    b.process.kill()
    assert a.done(send).order < a.event(Kind.ENDPOINT_DOWN).order


def outcome(worker, post):
    try:
        return worker.status(post())
    except Refused as refusal:
        return refusal.status


def test_messages_whose_payload_died_with_the_peer_are_gone(a, b):
    b.send(bytes(300_000), tag=1)
    b.send(bytes(300_000), tag=2)
    b.send(b"whole", tag=2)
    until(lambda: a.stats().held_messages == 3)
    claimed = a.probe(tag=1, flags=Op.CLAIM)
    b.process.kill()
    a.event(Kind.ENDPOINT_DOWN)
    assert outcome(a, lambda: a.fetch(claimed.message, 300_000)) == Status.PEER_LOST
    assert a.receive(300_000, tag=2) == b"whole"
    assert outcome(a, lambda: a.recv(8, source=a.endpoint)) == Status.PEER_LOST
    assert a.stats().dropped >= 1


def test_a_claim_whose_payload_died_with_the_peer_blocks_nothing_when_put_back(a, b):
    b.send(bytes(300_000))
    b.send(b"whole")
    until(lambda: a.stats().held_messages == 2)
    claimed = a.probe(flags=Op.CLAIM)
    b.process.kill()
    a.event(Kind.ENDPOINT_DOWN)
    with contextlib.suppress(Refused):
        a.call("message_put_back", claimed.message)
    assert a.receive(300_000) == b"whole"


def test_arrived_messages_outlive_the_handle_of_their_endpoint(a, b):
    b.done(b.send(b"orphan", level=Level.DELIVERED))
    b.process.kill()
    a.event(Kind.ENDPOINT_DOWN)
    a.call("endpoint_release", a.endpoint)
    settle(a)
    assert a.receive(6) == b"orphan"


@with_settings(shm_ring_size="16 KiB", tcp_buffer_size="16 KiB")
def test_a_message_that_was_cut_short_is_never_a_success(a, b):
    receive = a.recv(BULK // 4, source=a.endpoint)
    anyone = a.recv(BULK // 4)
    a.pause()
    b.pause()
    b.send(pattern(BULK // 4), flags=Op.EAGER)
    take_turns_until(b, a, lambda: a.stats().messages_received)
    b.process.kill()
    assert a.status(receive) == Status.PEER_LOST
    assert a.pending(anyone)


def test_one_peers_death_leaves_the_others_alone(world, transport):
    a, b = world.pair(transport, swap=True)
    survivor = world.peer(transports=transport)
    theirs, ours = join(survivor, b)
    receive = b.recv(300_000, source=ours)
    a.process.kill()
    assert b.event(Kind.ENDPOINT_DOWN).source == b.endpoint
    survivor.send(pattern(300_000), to=theirs)
    assert b.done(receive).payload == pattern(300_000)


@live_kernel
def test_a_check_at_the_default_level_needs_only_the_peers_kernel(a, b):
    b.process.stop()
    answered = a.check(level=Level.DELIVERED)
    a.done(a.check())
    assert a.pending(answered)
    b.process.proceed()
    a.done(answered)


@with_settings(keepalive_interval="off")
def test_a_check_finds_a_dead_peer(a, b):
    a.pause()
    b.process.kill()
    assert outcome(a, a.check) == Status.PEER_LOST


@pytest.mark.parametrize("seconds", [1.5, pytest.param(8, marks=pytest.mark.full)])
@live_kernel
def test_a_stopped_peer_is_not_dead_whether_idle_or_flooded(world, transport, seconds):
    settings = TIGHT | {"peer_timeout": "1s", "keepalive_interval": "100ms"}
    pairs = [world.pair(transport, **settings) for _ in range(2)]
    (quiet, _), (flooder, flooded) = pairs
    window = share_by_message(flooded, flooder, 1_000_000)
    for _, peer in pairs:
        peer.process.stop()
    put = flooder.put(window.key, 0, pattern(window.size))
    idle(seconds)
    for _, peer in pairs:
        peer.process.proceed()
    quiet.ping()
    flooder.done(put)
    assert window.read() == pattern(window.size)


def fork_a_sleeper():
    child = os.fork()
    if child == 0:
        time.sleep(60)
        os._exit(0)
    return child


@pytest.mark.guest_sample(transport="rc")
def test_a_forked_child_neither_disturbs_its_parent_nor_hides_its_death(a, b):
    child = b.process.run(fork_a_sleeper)
    try:
        a.send(pattern(300_000))
        assert b.receive(300_000) == pattern(300_000)
        b.process.kill()
        assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST
    finally:
        os.kill(child, signal.SIGKILL)
