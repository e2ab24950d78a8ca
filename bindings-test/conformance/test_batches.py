"""Many blocks between one buffer and one region, with one completion."""

import functools
import random

import pytest
from harness import (
    Kind,
    Op,
    Status,
    pattern,
    refused,
    settle,
    share,
    take_turns_until,
    under_pressure,
)

each_direction = pytest.mark.parametrize("kind", [Kind.PUT, Kind.GET], ids=["put", "get"])


class Transfer:
    """A source full of data and a zeroed sink, one on each side."""

    def __init__(self, a, b, kind, size, allocated):
        self.a, self.kind, self.size = a, kind, size
        self.data = pattern(size)
        self.window = share(b, a, size, allocated)
        self.local = a.alloc_payload(self.data if kind == Kind.PUT else bytes(size))
        if kind == Kind.GET:
            self.window.write(self.data)

    def post(self, extents, **options):
        return self.a.batch(self.kind, self.window.key, self.local, self.size, extents, **options)

    def sink(self, offset=0, size=None):
        size = size or self.size
        if self.kind == Kind.PUT:
            return self.window.read(offset, size)
        return self.a.read(self.local + offset, size)

    def spans(self, extents):
        """Each extent as (offset in the source, offset in the sink, length)."""
        forward = self.kind == Kind.PUT
        return [(x, y, length) if forward else (y, x, length) for x, y, length in extents]

    def expected(self, extents):
        sink = bytearray(self.size)
        for source, at, length in self.spans(extents):
            sink[at : at + length] = self.data[source : source + length]
        return sink


@functools.cache
def scattered(count, block):
    remote = random.Random(count).sample(range(count), count)
    return [(index * block, at * block, block) for index, at in enumerate(remote)]


@under_pressure
@each_direction
def test_blocks_of_every_size_land_in_their_places(a, b, allocated, kind):
    rng = random.Random(2)
    extents, local, remote = [], 0, 0
    for _ in range(300):
        length = rng.choice([0, 1, 7, 64, 4096, 4097, 70_000])
        extents.append((local, remote, length))
        # Neighbours on both sides may be merged, and neighbours on one side must not be.
        local += length + rng.choice([0, 0, 5])
        remote += length + rng.choice([0, 0, 3])
    extents = extents[200:] + extents[:200]
    transfer = Transfer(a, b, kind, max(local, remote), allocated)
    end = a.done(transfer.post(extents))
    assert end.size == sum(length for *_, length in extents)
    assert transfer.sink() == transfer.expected(extents)


@each_direction
@pytest.mark.full_on_udp
@pytest.mark.full_under_asan
def test_a_hundred_thousand_blocks_end_once_and_notify_once(a, b, allocated, kind):
    extents = scattered(100_001, 48)
    transfer = Transfer(a, b, kind, 100_001 * 48, allocated)
    token = transfer.post(extents, flags=Op.NOTIFY, notify_id=3, immediate=8)
    seen = b.event(Kind.NOTIFICATION)
    if kind == Kind.GET:
        a.done(token)
    assert transfer.sink() == transfer.expected(extents)
    assert (seen.tag, seen.immediate) == (3, 8)
    a.done(token)
    settle(a, b)
    assert b.events_left() == []


@each_direction
def test_an_empty_batch_succeeds_and_notifies(a, b, allocated, kind):
    transfer = Transfer(a, b, kind, 8, allocated)
    assert a.done(transfer.post([], flags=Op.NOTIFY, immediate=5)).size == 0
    assert b.event(Kind.NOTIFICATION).immediate == 5


@each_direction
@pytest.mark.parametrize(
    "bad",
    [(0, 60, 8), (60, 0, 8), (0, 2**64 - 4, 8), (2**64 - 4, 0, 8), (8, 8, 2**64 - 4)],
    ids=str,
)
def test_one_bad_extent_refuses_them_all_and_is_named(a, b, kind, bad):
    transfer = Transfer(a, b, kind, 64, allocated=False)
    with refused(Status.OUT_OF_BOUNDS, saying="137"):
        transfer.post([(0, 0, 8)] * 137 + [bad, (8, 8, 8)])
    a.done(a.flush())
    assert transfer.sink() == bytes(64)


@each_direction
def test_a_revoked_key_fails_the_batch(a, b, kind):
    transfer = Transfer(a, b, kind, 400_000, allocated=False)
    transfer.window.revoke()
    assert a.status(transfer.post(scattered(100, 4000), flags=Op.NOTIFY)) == Status.BAD_KEY
    assert transfer.sink() == bytes(400_000)
    a.ping()
    assert b.events_left() == []


@each_direction
def test_a_large_batch_returns_early_and_a_cancel_stops_it_part_of_the_way(a, b, allocated, kind):
    block = 120
    extents = scattered(100_000, block)
    transfer = Transfer(a, b, kind, 100_000 * block, allocated)
    a.done(a.get(transfer.window.key, 0, 8))
    a.pause()
    b.pause()
    token = transfer.post(extents, flags=Op.NOTIFY, cancellable=True)
    first = transfer.spans(extents[:1])[0][1]
    # A GPU gets its bytes in large copies, and by the first a whole get may have been asked for.
    take_turns_until(
        a, b, lambda: any(transfer.sink(first, block)) or b.stats().served_get_bytes > 8
    )
    a.cancel(token)
    b.resume()
    end = a.wait(token)
    assert end.status == Status.PARTIAL
    assert 0 < end.size < transfer.size
    settle(a, b)
    whole, rest = divmod(end.size, block)
    assert transfer.sink() == transfer.expected([*extents[:whole], (*extents[whole][:2], rest)])
    assert b.events_left() == []
