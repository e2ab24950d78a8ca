"""One buffer that takes many messages."""

import pytest
from harness import Flag, Kind, Level, Op, Status, pattern, settle, under_pressure, until


def padded(size):
    return max(8, -(-size // 8) * 8)


@under_pressure
@pytest.mark.parametrize("posted", [True, False], ids=["posted", "waiting"])
def test_messages_are_packed_until_too_little_is_free(a, b, posted):
    sizes = [5, 0, 8, 100_000, 2001, 30_000, 16]
    used = sum(map(padded, sizes))
    counter = b.new_counter()
    options = {"flags": Op.MULTI, "min_free": 16, "counter": counter, "mask": 0}
    receive = b.recv(used + 15, **options) if posted else None
    sends = [a.send(pattern(size, tag), tag) for tag, size in enumerate([*sizes, 1])]
    if not posted:
        until(lambda: b.stats().held_messages == len(sends))
        receive = b.recv(used + 15, **options)
    end = b.done(receive)
    assert (end.size, end.flags) == (used, 0)
    place = b.buffer_of(receive)
    entries = sorted(b.events(Kind.TAG_RECV, len(sizes)), key=lambda entry: entry.tag)
    for entry, size in zip(entries, sizes, strict=True):
        assert (entry.token, entry.flags, entry.source) == (receive, Flag.MORE, b.endpoint)
        assert (entry.data, entry.payload) == (place, pattern(size, entry.tag))
        assert entry.order < end.order
        place += padded(size)
    assert b.counts(counter) == (len(sizes), 0)
    assert b.done(b.recv(1, mask=0)).tag == len(sizes)
    a.all_done(sends)


def test_by_default_it_ends_when_the_buffer_is_full(a, b):
    receive = b.recv(16, flags=Op.MULTI)
    a.done(a.send(bytes(8), level=Level.MATCHED))
    assert b.pending(receive)
    a.send(bytes(8))
    assert b.done(receive).size == 16


def test_a_message_that_does_not_fit_ends_it_and_goes_to_the_next_receive(a, b):
    first, second = (b.recv(64, flags=Op.MULTI) for _ in range(2))
    a.send(pattern(40))
    a.send(pattern(64))
    assert [end.size for end in b.all_done([first, second])] == [40, 64]
    entries = b.events(Kind.TAG_RECV, 2)
    assert [(each.token, each.payload) for each in entries] == [
        (first, pattern(40)),
        (second, pattern(64)),
    ]


def test_it_takes_only_what_matches(a, b):
    receive = b.recv(16, tag=1, flags=Op.MULTI)
    for tag in [2, 1, 2, 1]:
        a.send(bytes([tag]) * 8, tag)
    assert b.done(receive).payload == b"\1" * 16
    assert b.stats().held_messages == 2


def test_cancelling_releases_the_buffer_and_says_what_was_used(a, b):
    receive = b.recv(64, flags=Op.MULTI, cancellable=True)
    a.send(bytes(16))
    b.event(Kind.TAG_RECV)
    assert b.cancel(receive) == 1
    end = b.wait(receive)
    assert (end.status, end.size) == (Status.CANCELLED, 16)
    a.send(b"later")
    assert b.receive(5) == b"later"


@pytest.mark.remote
def test_it_ends_only_after_a_message_that_is_still_on_its_way(a, b):
    a.send(pattern(8_000_000))
    until(b.probe)
    a.pause()
    receive = b.recv(9_000_000, flags=Op.MULTI, cancellable=True)
    b.cancel(receive)
    settle(b)
    a.resume()
    end, entry = b.wait(receive), b.event(Kind.TAG_RECV)
    assert entry.payload == pattern(8_000_000)
    assert entry.order < end.order


def test_its_end_reaches_the_queue_even_if_its_messages_only_count(a, b):
    counter = b.new_counter()
    receive = b.recv(24, flags=Op.MULTI | Op.COUNTER_ONLY, counter=counter)
    for number in range(3):
        a.send(bytes([number]) * 8)
    assert b.done(receive).payload == b"\0" * 8 + b"\1" * 8 + b"\2" * 8
    assert b.counts(counter) == (3, 0)
    assert b.events_left() == []


def test_the_end_of_its_endpoint_releases_a_directed_one(a, b):
    receive = b.recv(64, source=b.endpoint, flags=Op.MULTI)
    a.done(a.send(bytes(8), level=Level.MATCHED))
    b.abort()
    end = b.wait(receive)
    assert end.status in {Status.CANCELLED, Status.ABORTED}
    assert end.size == 8
