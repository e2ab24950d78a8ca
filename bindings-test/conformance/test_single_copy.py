"""On shm a large message or a get needs nothing of the process that has the bytes."""

import pytest
from harness import (
    BULK,
    KIB,
    MIB,
    Kind,
    Op,
    Status,
    idle,
    pattern,
    share,
    system,
    until,
    with_settings,
)

pytestmark = pytest.mark.only("shm")

must_be_read = pytest.mark.on_host(reason="the kernel neither reads nor fills a GPU's memory")
each_choice = pytest.mark.parametrize(
    "limits", [{}, {"shm_single_copy": "always"}], ids=["auto", "always"]
)


def wait_for_help(_worker):
    """For longer than a receiver does before it reads."""
    idle(0.05)


def pieces_of(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@each_choice
@pytest.mark.parametrize(
    ("sent_as", "received_as"), [(None, None), (5000, None), (None, 999), (7001, 3000)]
)
@must_be_read
def test_a_message_arrives_while_its_sender_is_stopped(a, b, sent_as, received_as):
    data = pattern(3 * MIB + 5)
    b.pause()
    send = b.send(pieces_of(data, sent_as) if sent_as else data)
    b.process.stop()
    room = [len(piece) for piece in pieces_of(data, received_as)] if received_as else len(data)
    assert a.receive(room) == data
    b.process.proceed()
    assert b.done(send).size == len(data)


@each_choice
@must_be_read
def test_gets_end_while_the_owner_is_stopped(a, b):
    data = pattern(3 * MIB)
    window = share(b, a, len(data))
    window.write(data)
    b.process.stop()
    assert a.done(a.get(window.key, 5, 8)).payload == data[5:13]
    assert a.done(a.get(window.key, 1, len(data) - 1)).payload == data[1:]
    extents = [(100 * (299 - i), 7000 * i, 100) for i in range(300)]
    local = a.alloc(bytes(30_000))
    a.done(a.batch(Kind.GET, window.key, local, 30_000, extents))
    expected = b"".join(data[remote : remote + 100] for _, remote, _ in reversed(extents))
    assert a.read(local, 30_000) == expected
    a.done(a.flush())
    # What the owner then sends in answer is of no use, and does no harm.
    b.process.proceed()
    a.ping()
    assert a.done(a.get(window.key, 0, MIB)).payload == data[:MIB]


def test_the_mapping_of_an_allocated_region_has_come_once_a_get_has_ended(a, b):
    window = share(b, a, 64, allocated=True)
    window.write(b"mapped")
    a.done(a.get(window.key, 0, 8))
    assert a.read(a.create("key_pointer", window.key), 6) == b"mapped"


@pytest.mark.parametrize("turns", [1, 2, 5])
def test_a_peer_may_leave_and_come_back_in_the_middle_of_a_transfer(a, b, turns):
    data = pattern(BULK)
    window = share(b, a, BULK)
    window.write(data)
    a.pause()
    b.pause()
    send = b.send(data)
    transfers = [a.recv(BULK), a.get(window.key, 0, BULK)]
    while a.pending(*transfers):
        for worker in [a] * turns + [b] * turns:
            worker.progress()
    assert [done.payload for done in a.all_done(transfers)] == [data, data]
    b.done(send)


def test_a_message_arrives_from_a_sender_that_will_not_help_and_sends_other_things(world):
    sender = world.worker(transports="shm")
    *others, receiver = (world.worker(transports="shm") for _ in range(5))
    for other in others:
        endpoint = sender.connect(other.address)
        for _ in range(8):
            sender.done(sender.send(bytes(30_000), to=endpoint))
            other.receive(30_000)
    sender.use(sender.connect(receiver.address))
    window = share(receiver, sender, 8)
    sender.pause()
    receiver.pause()
    recv = receiver.recv(MIB)
    send = sender.send(pattern(MIB))
    for _ in range(500):
        sender.put(window.key, 0, b"other")
        sender.progress()
        receiver.progress()
    assert receiver.pending(recv) == []
    assert receiver.done(recv).payload == pattern(MIB)
    receiver.resume()
    sender.done(send)


@each_choice
@must_be_read
def test_a_get_delivers_nothing_from_a_region_that_was_revoked(a, b):
    window = share(b, a, MIB)
    a.done(a.get(window.key, 0, MIB))
    window.revoke()
    window.write(b"private" * 1000)
    b.process.stop()
    local = a.alloc(bytes(MIB))
    refused = a.wait(a.post(Kind.GET, "get", (window.key, 0, local, MIB)))
    assert (refused.status, refused.size) == (Status.BAD_KEY, 0)
    assert b"private" not in a.read(local, MIB)


@each_choice
@pytest.mark.parametrize("from_region", [False, True], ids=["private", "allocated"])
def test_a_buffer_that_has_come_back_is_not_delivered(a, b, from_region):
    """The receiver has not yet seen the end of the connection when it reads."""
    address = b.region(MIB, allocated=True)[1] if from_region else b.alloc(bytes(MIB))
    arguments = (Kind.TAG_SEND, "tag_send", (b.endpoint, 0, address, MIB))
    b.post(*arguments)
    assert a.receive(MIB) == bytes(MIB)
    b.post(*arguments)
    message = a.done(a.recv(flags=Op.CLAIM)).message
    a.pause()
    for _ in range(100_000):
        a.progress()
    b.abort()
    b.write(address, b"private" * 1000)
    assert a.status(a.fetch(message, MIB)) == Status.PEER_LOST


@each_choice
def test_transfers_go_through_the_ring_where_reading_is_denied(a, b):
    window = share(a, b, MIB)
    window.write(pattern(MIB))
    b.done(b.get(window.key, 0, 8))
    b.process.run(system.deny_reading_processes)
    a.pause()
    sends = [a.send(pattern(MIB, seed)) for seed in range(2)]
    transfers = [b.recv(MIB), b.recv(MIB), b.get(window.key, 0, MIB)]
    b.run(wait_for_help)
    assert b.pending(*transfers) == transfers
    a.resume()
    assert [done.payload for done in b.all_done(transfers)] == [pattern(MIB, n) for n in (0, 1, 0)]
    a.all_done(sends)


@must_be_read
def test_a_message_from_an_allocated_region_needs_no_system_call(a, b):
    b.process.run(system.deny_reading_processes)
    address = a.region(2 * MIB, allocated=True)[1]
    a.write(address, pattern(2 * MIB))

    def send():
        return a.post(Kind.TAG_SEND, "tag_send", (a.endpoint, 0, address + 3, MIB))

    first = send()
    assert b.receive(MIB) == pattern(2 * MIB)[3 : MIB + 3]
    a.done(first)
    a.ping()
    a.pause()
    send()
    assert b.receive(MIB) == pattern(2 * MIB)[3 : MIB + 3]


@pytest.mark.parametrize("refuses", [0, 1], ids=["sender", "receiver"])
def test_either_side_can_turn_it_off(world, transport, refuses):
    off = [{"shm_single_copy": "off"} if side == refuses else {} for side in range(2)]
    a, b = world.worker(transports=transport, **off[0]), world.peer(transports=transport, **off[1])
    a.use(a.connect(b.address))
    a.ping()
    a.pause()
    a.send(pattern(MIB))
    receive = b.recv(MIB)
    b.run(wait_for_help)
    assert b.pending(receive)
    a.resume()
    assert b.done(receive).payload == pattern(MIB)


def ring_bytes(_worker):
    return system.shared_bytes("sennit-link")


@with_settings(shm_single_copy="off")
def test_a_ring_gives_its_pages_back_when_it_is_quiet_and_still_works(a, b):
    for _ in range(2):
        a.all_done([a.send(pattern(30 * KIB, seed)) for seed in range(8)])
        assert [b.receive(30 * KIB) for _ in range(8)] == [pattern(30 * KIB, n) for n in range(8)]
        assert b.run(ring_bytes) >= 64 * KIB
        until(lambda: b.run(ring_bytes) <= 20 * KIB)
