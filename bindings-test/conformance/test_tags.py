"""Tagged sends and receives."""

import random

import pytest
from harness import (
    ALL_BITS,
    SIZES,
    TIGHT,
    Flag,
    Level,
    Op,
    Status,
    each_protocol,
    join,
    pattern,
    settle,
    under_pressure,
    until,
    with_settings,
)

# Whether the receive is posted before its message arrives, or after.
either_first = pytest.mark.parametrize("posted", [True, False], ids=["posted", "waiting"])


def exchange(a, b, data, room, posted, **options):
    """Sends one message and receives it. Returns both completions."""
    receive = b.recv(room) if posted else None
    send = a.send(data, **options)
    if not posted:
        until(b.probe)
        receive = b.recv(room)
    return b.wait(receive), a.wait(send)


@under_pressure
@either_first
@pytest.mark.fast_path
def test_every_size_arrives_intact(a, b, posted):
    for size in SIZES:
        data = pattern(size, size)
        received, sent = exchange(a, b, data, size + size % 3, posted)
        assert (received.status, received.size, received.source) == (Status.OK, size, b.endpoint)
        assert (sent.status, sent.size, sent.source) == (Status.OK, size, a.endpoint)
        assert received.payload == data


@under_pressure
@either_first
@pytest.mark.parametrize("protocol", [Op.EAGER, Op.RENDEZVOUS], ids=["eager", "rendezvous"])
def test_the_sender_may_force_the_protocol(a, b, posted, protocol):
    sizes = [0, 1, 64, 4096, 20_000, 32_768]
    for size in sizes:
        received, sent = exchange(a, b, pattern(size), size, posted, flags=protocol)
        assert received.status == sent.status == Status.OK
        assert received.payload == pattern(size)
    assert a.stats().rendezvous_sent == (len(sizes) if protocol == Op.RENDEZVOUS else 0)


@either_first
@pytest.mark.parametrize("level", [Level.DELIVERED, Level.MATCHED], ids=["delivered", "matched"])
def test_an_eager_message_of_many_frames_fits_or_is_cut(a, b, posted, level):
    data = pattern(200_001)
    for room in [len(data) + 1, len(data), len(data) - 1]:
        received, sent = exchange(a, b, data, room, posted, flags=Op.EAGER, level=level)
        assert sent.status == Status.OK
        assert received.status == (Status.TRUNCATED if room < len(data) else Status.OK)
        assert received.payload == data[:room]


@with_settings(max_eager="1k")
def test_max_eager_is_where_rendezvous_begins(a, b):
    for size, by_rendezvous in [(1024, 0), (1025, 1)]:
        exchange(a, b, pattern(size), size, posted=False)
        assert a.stats().rendezvous_sent == by_rendezvous


@with_settings(max_eager="auto")
@either_first
def test_by_default_rendezvous_begins_where_it_pays_on_the_transport(a, b, transport, posted):
    limit = 256 * 1024 if transport == "tcp" else a.info.max_eager
    for size, by_rendezvous in [
        (32 * 1024, 0),
        (65_536, limit < 65_536),
        (limit, 0),
        (limit + 1, 1),
    ]:
        before = a.stats().rendezvous_sent
        received, _ = exchange(a, b, pattern(size), size, posted)
        assert received.payload == pattern(size)
        assert a.stats().rendezvous_sent - before == by_rendezvous


@under_pressure
@pytest.mark.fast_path
@pytest.mark.guest_policy
def test_messages_match_in_the_order_sent_whatever_their_sizes(a, b):
    rng = random.Random(5)
    sizes = [rng.choice([0, 8, 100, 5000, 32_768, 32_769, 200_000]) for _ in range(150)]
    receives = [b.recv(200_000) for _ in sizes[:50]]
    sends = [a.send(pattern(size, number)) for number, size in enumerate(sizes)]
    receives += [b.recv(200_000) for _ in sizes[50:]]
    for number, received in enumerate(b.all_done(receives)):
        assert received.payload == pattern(sizes[number], number)
    a.all_done(sends)


@under_pressure
@pytest.mark.guest_sample(transport="rc", limits=TIGHT)
@pytest.mark.guest_sample(transport="ud", limits=TIGHT)
@pytest.mark.guest_sample(transport="dc", limits=TIGHT)
@pytest.mark.guest_policy
def test_large_transfers_cross_in_both_directions(a, b):
    sides = [(a, 1), (b, 2)]
    size = 1_500_000
    receives = [[side.recv(size, tag=3 - tag) for _ in range(2)] for side, tag in sides]
    sends = [[side.send(pattern(size, tag), tag) for _ in range(2)] for side, tag in sides]
    for (side, tag), incoming, outgoing in zip(sides, receives, sends, strict=True):
        assert [each.payload for each in side.all_done(incoming)] == [pattern(size, 3 - tag)] * 2
        side.all_done(outgoing)


@each_protocol
def test_an_unmatched_message_holds_up_no_later_one(a, b, size):
    first = a.send(pattern(size, 1), tag=1, level=Level.MATCHED)
    second = a.send(pattern(size, 2), tag=2, level=Level.MATCHED)
    assert b.receive(size, tag=2) == pattern(size, 2)
    a.done(second)
    assert a.pending(first)
    assert b.receive(size, tag=1) == pattern(size, 1)


@either_first
@pytest.mark.fast_path
def test_only_the_bits_of_the_mask_count_and_all_64_do(a, b, posted):
    base = 0x0123_4567_89AB_CDEF
    wanted = [(base ^ 1 << bit, ALL_BITS) for bit in range(64)]
    wanted += [(ALL_BITS, 0xFF00 & base), (base ^ ALL_BITS, 0)]
    tags = [base, base + 2**40 + 2**41, *(tag for tag, _ in reversed(wanted[:64]))]
    receives = [b.recv(0, tag, mask) for tag, mask in wanted] if posted else []
    for tag in tags:
        a.send(tag=tag)
    if not posted:
        until(lambda: b.stats().held_messages == len(tags))
        receives = [b.recv(0, tag, mask) for tag, mask in wanted]
    assert [each.tag for each in b.all_done(receives)] == [*reversed(tags[2:]), *tags[:2]]


@pytest.mark.fast_path
def test_the_earliest_posted_receive_wins_whatever_its_mask_or_source(a, b):
    shapes = [(0, None), (ALL_BITS, None), (0xF, b.endpoint), (ALL_BITS, b.endpoint), (0xFF, None)]
    receives = [b.recv(1, 7, mask, source) for mask, source in shapes * 2]
    for number in range(len(receives)):
        a.send(bytes([number]), tag=7)
    assert [each.payload[0] for each in b.all_done(receives)] == list(range(len(receives)))


@pytest.mark.remote
@either_first
@pytest.mark.fast_path
def test_a_directed_receive_takes_only_from_its_endpoint(world, transport, a, b, posted):
    other = world.worker(transports=transport)
    other_end, from_other = join(other, b)
    receive = b.recv(5, source=from_other) if posted else None
    a.done(a.send(b"first", level=Level.DELIVERED))
    other.done(other.send(b"other", to=other_end, level=Level.DELIVERED))
    assert b.done(receive or b.recv(5, source=from_other)).payload == b"other"
    assert b.probe(source=from_other) is None
    assert b.done(b.recv(5)).source == b.endpoint


@either_first
@each_protocol
@pytest.mark.fast_path
def test_a_long_message_fails_its_receive_alone_and_reports_its_size(a, b, posted, size):
    for room in [0, 1, size // 2, size - 1]:
        received, sent = exchange(a, b, pattern(size), room, posted)
        assert (received.status, received.size) == (Status.TRUNCATED, size)
        assert received.payload == pattern(size)[:room]
        assert str(size) in b.explain(received)
        assert sent.status == Status.OK
    assert exchange(a, b, b"next", 4, posted)[0].payload == b"next"


@either_first
@each_protocol
@pytest.mark.fast_path
def test_immediate_data_travels_when_asked(a, b, posted, size):
    for value in [0, 0xFEDC_BA98_7654_3210]:
        received, _ = exchange(a, b, bytes(size), size, posted, flags=Op.IMMEDIATE, immediate=value)
        assert (received.flags, received.immediate) == (Flag.IMMEDIATE, value)
    received, _ = exchange(a, b, bytes(size), size, posted)
    assert (received.flags, received.immediate) == (0, 0)


@pytest.mark.fast_path
def test_a_completion_says_where_the_bytes_lie(a, b):
    a.send(b"here")
    receive = b.recv(8)
    received = b.done(receive)
    assert received.data == b.buffer_of(receive)
    assert (received.message, received.header_address, received.detail) == (0, 0, 0)


def cut_up(data, rng, count):
    cuts = sorted(rng.randint(0, len(data)) for _ in range(count - 1))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@under_pressure
@either_first
@each_protocol
def test_scatter_and_gather(a, b, posted, size):
    rng = random.Random(size)
    # The last is more pieces than one system call takes.
    for gathered, scattered in [(1, 3), (3, 1), (5, 7), (1500, 1100)]:
        room = [len(piece) for piece in cut_up(bytes(size + 2), rng, scattered)]
        received, sent = exchange(a, b, cut_up(pattern(size), rng, gathered), room, posted)
        assert (received.status, received.size, received.data) == (Status.OK, size, 0)
        assert received.payload == pattern(size)
        assert sent.size == size


@each_protocol
def test_a_vector_is_truncated_like_a_buffer(a, b, size):
    received, _ = exchange(a, b, pattern(size), [2, 0, size // 2], posted=True)
    assert (received.status, received.size) == (Status.TRUNCATED, size)
    assert received.payload == pattern(size)[: 2 + size // 2]


def test_an_empty_vector_is_an_empty_message(a, b):
    received, _ = exchange(a, b, [], [], posted=True)
    assert (received.status, received.size) == (Status.OK, 0)


@pytest.mark.fast_path
def test_tags_active_messages_and_streams_do_not_mix(a, b):
    receive = b.recv(8, mask=0)
    a.am(0, b"active")
    a.stream_send(b"stream")
    settle(a, b)
    assert b.pending(receive)
