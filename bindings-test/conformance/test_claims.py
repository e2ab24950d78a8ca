"""Probes, claims, library-owned receives, and putting a message back."""

import pytest
from harness import (
    SIZES,
    Flag,
    Kind,
    Level,
    Op,
    Status,
    each_protocol,
    pattern,
    refused,
    settle,
    under_pressure,
    until,
)


def claim(worker, **which):
    return until(lambda: worker.probe(flags=Op.CLAIM, **which))


@each_protocol
def test_a_probe_describes_the_message_and_leaves_it(a, b, size):
    assert b.probe(mask=0) is None
    a.send(pattern(size), tag=0x51, flags=Op.IMMEDIATE, immediate=8)
    a.send(b"later", tag=0x52)
    found = until(lambda: b.probe(tag=0x50, mask=0xF0))
    assert (found.tag, found.size, found.source, found.immediate) == (0x51, size, b.endpoint, 8)
    assert found.flags & Flag.IMMEDIATE
    assert not found.message
    assert b.probe(tag=0x50) is None
    assert b.probe(mask=0) == found
    assert b.receive(size, mask=0) == pattern(size)


@pytest.mark.remote
def test_a_probe_progresses_the_worker(a, b):
    b.pause()
    a.send(b"found")
    assert until(b.probe).size == 5


@each_protocol
def test_a_claimed_message_is_out_of_matching_until_it_is_fetched(a, b, size):
    send = a.send(pattern(size), tag=4, level=Level.MATCHED)
    claimed = claim(b, tag=4)
    assert claimed.size == size
    a.send(b"second", tag=4)
    assert b.receive(6, tag=4) == b"second"
    fetched = b.done(b.fetch(claimed.message, [3, size]))
    assert (fetched.payload, fetched.tag, fetched.source) == (pattern(size), 4, b.endpoint)
    a.done(send)
    with refused(Status.BAD_HANDLE):
        b.fetch(claimed.message, size)


@each_protocol
def test_a_claim_can_be_posted_and_keeps_its_place_among_receives(a, b, size):
    before, posted, after = b.recv(1), b.recv(flags=Op.CLAIM), b.recv(1)
    for data in [b"1", pattern(size), b"3"]:
        a.send(data)
    assert [each.payload for each in b.all_done([before, after])] == [b"1", b"3"]
    claimed = b.done(posted)
    assert claimed.size == size
    assert bool(claimed.flags & Flag.RENDEZVOUS) == (size > a.info.max_eager)
    assert b.done(b.fetch(claimed.message, size)).payload == pattern(size)


def test_a_claim_says_whether_its_sender_waits_for_the_fetch(a, b):
    for level, flags in [(Level.REUSABLE, 0), (Level.DELIVERED, 0), (Level.MATCHED, Flag.AWAITED)]:
        send = a.send(b"here", level=level)
        claimed = b.done(b.recv(flags=Op.CLAIM))
        assert (claimed.flags, claimed.payload) == (flags, b"here")
        if flags:
            settle(a, b)
            assert a.pending(send)
        else:
            a.done(send)
        b.done(b.fetch(claimed.message, 4))
        a.done(send)


@each_protocol
def test_fetching_into_too_little_room_truncates(a, b, size):
    send = a.send(pattern(size))
    fetched = b.wait(b.fetch(claim(b).message, 5))
    assert (fetched.status, fetched.size) == (Status.TRUNCATED, size)
    assert fetched.payload == pattern(size)[:5]
    a.done(send)


def test_a_refused_fetch_leaves_the_handle(a, b):
    a.send(b"kept")
    message = claim(b).message
    with refused(Status.INVALID, Status.UNSUPPORTED):
        b.fetch(message, 4, flags=Op.WAIT_ALL)
    assert b.done(b.fetch(message, 4)).payload == b"kept"


@each_protocol
@pytest.mark.parametrize("way", ["discard", "release"])
def test_dropping_a_message_declines_a_sender_that_waits(a, b, size, way):
    send = a.send(pattern(size), level=Level.MATCHED)
    a.send(b"next")
    if way == "discard":
        found = until(lambda: b.probe(flags=Op.DISCARD))
        assert (found.size, found.message) == (size, 0)
    else:
        b.call("message_release", claim(b).message)
    assert a.status(send) == Status.DECLINED
    assert b.receive(size) == b"next"
    assert (b.stats().held_messages, b.stats().held_bytes) == (0, 0)


@under_pressure
@pytest.mark.parametrize("posted", [True, False], ids=["posted", "waiting"])
def test_the_library_provides_memory_of_any_size(a, b, posted):
    for size in SIZES[::4]:
        receive = b.recv(flags=Op.ALLOCATE) if posted else None
        send = a.send(pattern(size, size), level=Level.MATCHED)
        if not posted:
            until(b.probe)
        received = b.done(receive or b.recv(flags=Op.ALLOCATE))
        assert (received.size, received.payload) == (size, pattern(size, size))
        assert received.data % 16 == 0
        assert not received.flags & Flag.RENDEZVOUS
        a.done(send)
        b.call("message_release", received.message)


@each_protocol
def test_a_library_owned_receive_can_limit_what_it_accepts(a, b, size):
    sends = [a.send(pattern(size)) for _ in range(2)]
    too_long = b.wait(b.recv(size - 1, flags=Op.ALLOCATE))
    assert (too_long.status, too_long.size) == (Status.TRUNCATED, size)
    assert b.done(b.recv(size, flags=Op.ALLOCATE)).payload == pattern(size)
    a.statuses(sends)


@each_protocol
def test_a_claim_can_be_fetched_into_library_memory(a, b, size):
    a.send(pattern(size))
    claimed = claim(b)
    owned = b.done(b.fetch(claimed.message, flags=Op.ALLOCATE))
    assert owned.payload == pattern(size)
    with refused(Status.BAD_HANDLE):
        b.call("message_release", claimed.message)
    assert b.done(b.fetch(owned.message, size)).payload == pattern(size)


@each_protocol
def test_owned_bytes_stay_valid_and_writable_after_the_worker_is_gone(a, b, size):
    a.send(pattern(size))
    owned = b.done(b.recv(flags=Op.ALLOCATE))
    b.destroy()
    b.call("context_release", b.context)
    assert b.read(owned.data, size) == pattern(size)
    b.write(owned.data, bytes(size))
    with refused(Status.BAD_HANDLE):
        b.call("message_put_back", owned.message)
    b.call("message_release", owned.message)


@each_protocol
@pytest.mark.parametrize("flags", [Op.CLAIM, Op.ALLOCATE], ids=["claimed", "owned"])
def test_messages_that_are_put_back_regain_their_arrival_position(a, b, size, flags):
    sends = [a.send(pattern(size, number), tag=number % 2) for number in range(6)]
    taken = b.all_done([b.recv(tag=tag, flags=flags) for tag in [1, 0, 1, 0]])
    until(lambda: b.stats().messages_received == 6)
    for index in [2, 1, 3, 0]:
        b.call("message_put_back", taken[index].message)
        with refused(Status.BAD_HANDLE):
            b.call("message_release", taken[index].message)
    assert b.receive(size, tag=1) == pattern(size, 1)
    for number in [0, 2, 3, 4, 5]:
        assert b.receive(size, mask=0) == pattern(size, number)
    a.all_done(sends)
    assert (b.stats().held_messages, b.stats().held_bytes) == (0, 0)


@each_protocol
def test_a_message_that_is_put_back_meets_a_posted_receive(a, b, size):
    a.send(pattern(size))
    message = claim(b).message
    receive = b.recv(size, source=b.endpoint)
    settle(a, b)
    assert b.pending(receive)
    b.call("message_put_back", message)
    assert b.done(receive).payload == pattern(size)


def test_only_tagged_messages_can_be_put_back(a, b):
    b.bind(Kind.AM, 1)
    a.am(1, b"active")
    message = b.event(Kind.AM).message
    with refused(Status.INVALID, Status.UNSUPPORTED):
        b.call("message_put_back", message)
    b.call("message_release", message)
