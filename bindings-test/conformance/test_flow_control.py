"""Promise 7: memory is bounded, and what must get through does."""

import struct

import pytest
from harness import (
    KIB,
    LOOPBACK_ONLY,
    MIB,
    TIGHT,
    Flag,
    Kind,
    Level,
    Op,
    Status,
    join,
    pattern,
    refused,
    settle,
    share,
    system,
    until,
    with_settings,
)

# What each endpoint may hold beyond the budgets of its worker.
MINIMUM_BYTES = 16 * KIB
MINIMUM_ENVELOPES = 32

BUDGET = 128 * KIB
LIMIT = 64


@with_settings(receive_budget=BUDGET)
def test_past_the_byte_budget_only_envelopes_travel(a, b):
    sends = [a.send(pattern(8000, tag), tag) for tag in range(200)]
    until(lambda: b.stats().held_messages == 200)
    assert 0 < b.stats().held_bytes <= BUDGET + MINIMUM_BYTES
    settle(a, b)
    assert len(a.pending(*sends)) >= 200 - (BUDGET + MINIMUM_BYTES) // 8000
    for tag in reversed(range(200)):
        assert b.receive(8000, tag=tag) == pattern(8000, tag)
    a.all_done(sends)
    assert (b.stats().held_messages, b.stats().held_bytes) == (0, 0)


@with_settings(receive_budget=BUDGET)
def test_the_budget_comes_back(a, b):
    for _ in range(100):
        a.done(a.send(bytes(8000), level=Level.DELIVERED))
        b.receive(8000)
        settle(a, b)
    assert a.stats().rendezvous_sent == 0


@with_settings(receive_budget=BUDGET)
def test_unpolled_active_messages_turn_into_rendezvous(a, b):
    queue = b.new_queue()
    b.bind(Kind.AM, 1, queue=queue)
    for _ in range(100):
        a.am(1, bytes(8000))
    until(lambda: b.stats().held_messages == 100)
    assert b.stats().held_bytes <= BUDGET + MINIMUM_BYTES
    eager = [each for each in b.events(Kind.AM, 100, queue) if not each.flags & Flag.RENDEZVOUS]
    assert 0 < len(eager) <= (BUDGET + MINIMUM_BYTES) // 8000


@with_settings(receive_budget=BUDGET)
def test_forced_eager_sends_wait_for_the_budget_and_hold_up_later_ones(a, b):
    sends = [a.send(pattern(BUDGET // 4, number), flags=Op.EAGER) for number in range(10)]
    a.send(b"later", tag=1)
    settle(a, b)
    assert b.stats().held_bytes <= BUDGET + MINIMUM_BYTES
    assert b.probe(tag=1) is None
    assert a.stats().stalls_credit > 0
    for number in range(10):
        assert b.receive(BUDGET // 4) == pattern(BUDGET // 4, number)
    assert b.receive(5, tag=1) == b"later"
    a.all_done(sends)
    assert a.stats().rendezvous_sent <= 1
    with refused(Status.TOO_LARGE, saying="receive_budget"):
        a.send(bytes(BUDGET // 4 + 1), flags=Op.EAGER)


def exhaust(sender, receiver, tag=0):
    """Fills the receiver to its envelope limit. Returns the sends, of which some must wait."""
    sends = [sender.send(pattern(3000, number), tag) for number in range(3 * LIMIT)]
    until(lambda: receiver.stats().held_messages >= LIMIT)
    settle(sender, receiver)
    return sends


@with_settings(**TIGHT)
def test_past_the_envelope_limit_the_sender_waits(a, b):
    sends = exhaust(a, b)
    assert b.stats().held_messages <= LIMIT + MINIMUM_ENVELOPES
    assert a.stats().stalls_credit > 0
    for number in range(len(sends)):
        assert b.receive(3000) == pattern(3000, number)
        assert b.stats().held_messages <= LIMIT + MINIMUM_ENVELOPES
    a.all_done(sends)


@with_settings(envelope_limit=1000)
def test_up_to_the_envelope_limit_nothing_is_held_up(a, b):
    for _ in range(999):
        a.send(bytes(100), tag=1)
    a.send(b"last", tag=2)
    assert b.receive(4, tag=2) == b"last"


@with_settings(**TIGHT)
def test_acks_grants_and_matched_data_wait_behind_neither_limit(a, b):
    window = share(b, a, MIB)
    large = a.send(pattern(MIB), tag=1, level=Level.MATCHED)
    back = b.send(pattern(MIB, 1), tag=2, level=Level.MATCHED)
    for sender, receiver in {(a, b), (b, a)}:
        exhaust(sender, receiver)
    assert b.receive(MIB, tag=1) == pattern(MIB)
    assert a.receive(MIB, tag=2) == pattern(MIB, 1)
    a.done(large)
    b.done(back)
    a.ping()
    assert a.done(a.get(window.key, 0, MIB)).payload == bytes(MIB)


@with_settings(**TIGHT)
def test_unpolled_notifications_count_against_the_limit(a, b):
    queue = b.new_queue()
    b.bind(Kind.NOTIFICATION, 0, queue=queue)
    window = share(b, a, 8)
    puts = [a.put(window.key, 0, b"x", flags=Op.NOTIFY, immediate=n) for n in range(400)]
    until(lambda: b.stats().held_messages >= LIMIT)
    settle(a, b)
    assert b.stats().held_messages <= LIMIT + MINIMUM_ENVELOPES
    assert {each.immediate for each in b.events(Kind.NOTIFICATION, 400, queue)} == set(range(400))
    a.all_done(puts)


@pytest.mark.remote
@with_settings(**TIGHT)
def test_budgets_are_per_worker_and_every_endpoint_keeps_a_minimum(world, transport, a, b):
    exhaust(a, b)
    others = [world.worker(transports=transport) for _ in range(4)]
    for tag, other in enumerate(others, 1):
        other.use(join(other, b)[0])
        for _ in range(100):
            other.send(bytes(3000), tag)
    settle(a, b, *others)
    assert b.stats().held_messages <= LIMIT + 5 * MINIMUM_ENVELOPES
    assert b.stats().held_bytes <= BUDGET + 5 * MINIMUM_BYTES
    b.all_done([b.recv(3000, tag) for tag in range(1, 5) for _ in range(100)])


@pytest.mark.remote
@with_settings(**TIGHT)
def test_an_idle_endpoint_does_not_starve_another_of_the_budget(world, transport, a, b):
    for _ in range(20):
        a.send(bytes(BUDGET // 4), flags=Op.EAGER)
        b.receive(BUDGET // 4)
    other = world.worker(transports=transport)
    other.use(join(other, b)[0])
    for number in range(5):
        other.send(pattern(BUDGET // 4, number), flags=Op.EAGER)
        assert b.receive(BUDGET // 4) == pattern(BUDGET // 4, number)


@pytest.mark.remote
@with_settings(**TIGHT)
def test_the_share_of_an_endpoint_that_died_returns_to_the_worker(world, transport, a, b):
    for _ in range(4):
        other = world.worker(transports=transport)
        other.use(join(other, b)[0])
        exhaust(other, b)
        other.destroy()
        b.event(Kind.ENDPOINT_DOWN)
        while b.probe(flags=Op.DISCARD):
            pass
    assert (b.stats().held_messages, b.stats().held_bytes) == (0, 0)
    exhaust(a, b)


@pytest.mark.remote
@with_settings(shm_ring_size="16 KiB", tcp_buffer_size="16 KiB", rc_window=16, pool_window=32)
def test_a_full_transport_stalls_sends_and_keeps_their_order(a, b):
    b.pause()
    sends = [a.send(pattern(1000, number)) for number in range(1000)]
    settle(a)
    assert a.pending(*sends)
    assert a.stats().stalls_room > 0
    b.resume()
    received = b.all_done([b.recv(1000) for _ in sends])
    assert [each.payload for each in received] == [pattern(1000, n) for n in range(1000)]
    a.all_done(sends)


@pytest.mark.remote
@with_settings(receive_budget="1 MiB")
def test_a_flooded_receiver_does_not_grow(a, b):
    before = b.process.run(system.resident_bytes)
    for _ in range(2000):
        a.send(bytes(32 * KIB))
    until(lambda: b.stats().held_messages == 2000)
    assert b.process.run(system.resident_bytes) - before < 16 * MIB


def payloads(number, count):
    return [struct.pack("II", number, index) * 375 for index in range(count)]


def flood(worker, number, count):
    return [worker.send(payload, number) for payload in payloads(number, count)]


def catch_up(worker, numbers, count):
    receives = [worker.recv(3000, number) for number in numbers for _ in range(count)]
    expected = [payload for number in numbers for payload in payloads(number, count)]
    return [each.payload for each in worker.all_done(receives)] == expected


@pytest.mark.remote
@pytest.mark.full_on_udp
def test_a_hundred_senders_share_the_budget_and_lose_nothing(world, transport):
    count = MINIMUM_ENVELOPES + 8
    # Under emulation, a hundred workers that probe their peers never all fall quiet.
    settings = {"transports": transport, "keepalive_interval": "off"}
    hub = world.peer(**settings, **TIGHT)
    context = world.context(LOOPBACK_ONLY | settings)
    senders = [world.worker(context=context) for _ in range(100)]
    for sender in senders:
        sender.use(sender.connect(hub.address))
    sends = [flood(sender, number, count) for number, sender in enumerate(senders)]
    until(lambda: hub.stats().held_messages >= 100 * MINIMUM_ENVELOPES)
    settle(hub, *senders)
    assert hub.stats().held_messages <= LIMIT + 100 * MINIMUM_ENVELOPES
    assert hub.stats().held_bytes <= BUDGET + 100 * MINIMUM_BYTES
    assert hub.run(catch_up, range(100), count)
    for sender, tokens in zip(senders, sends, strict=True):
        sender.all_done(tokens)


@pytest.mark.remote
@with_settings(**TIGHT)
def test_two_sides_that_flood_each_other_stay_in_budget_and_lose_nothing(a, b):
    sends = {side: side.run(flood, 1, 500) for side in (a, b)}
    until(lambda: min(a.stats().held_messages, b.stats().held_messages) >= LIMIT)
    settle(a, b)
    for side in (a, b):
        assert side.stats().held_messages <= LIMIT + MINIMUM_ENVELOPES
        assert side.stats().held_bytes <= BUDGET + MINIMUM_BYTES
    for side in (a, b):
        assert side.run(catch_up, [1], 500)
    for side in (a, b):
        side.all_done(sends[side])


def test_a_rendezvous_that_is_discarded_frees_its_envelope(world, transport):
    a, b = world.pair(transport, **TIGHT)
    sends = [a.send(b"x", flags=Op.RENDEZVOUS) for _ in range(300)]
    for _ in sends:
        until(lambda: b.probe(flags=Op.DISCARD))
    assert set(a.statuses(sends)) == {Status.DECLINED}
