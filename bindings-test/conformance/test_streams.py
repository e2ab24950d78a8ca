"""The ordered byte stream of an endpoint."""

import random

import pytest
from harness import (
    MIB,
    TIGHT,
    Kind,
    Op,
    Refused,
    Status,
    pattern,
    refused,
    settle,
    under_pressure,
    until,
    with_settings,
)


def failure_of_next_read(worker):
    """A read at the end of a stream may fail or be refused."""
    try:
        return worker.status(worker.stream_recv(8))
    except Refused as refusal:
        return refusal.status


@under_pressure
@pytest.mark.parametrize("flags", [0, Op.WAIT_ALL], ids=["partial", "whole"])
def test_bytes_arrive_in_order_however_they_are_cut(a, b, flags):
    rng = random.Random(3)
    sizes = [0, 1, 7, 100, 5000, 40_000, 400_000]
    pieces = [pattern(rng.choice(sizes), number) for number in range(40)]
    sends = [a.stream_send([each[:3], each[3:]] if len(each) % 7 else each) for each in pieces]
    expected = b"".join(pieces)
    received = bytearray()
    while left := len(expected) - len(received):
        room = min(left, rng.choice(sizes[1:]))
        read = b.done(
            b.stream_recv([room // 2, room - room // 2] if room % 5 else room, flags=flags)
        )
        assert read.size == room if flags else 0 < read.size <= room
        assert read.source == b.endpoint
        received += read.payload
    assert received == expected
    assert [each.size for each in a.all_done(sends)] == [len(piece) for piece in pieces]


def test_a_read_ends_with_any_bytes_or_waits_for_all(a, b):
    partial, whole = b.stream_recv(100), b.stream_recv(6, flags=Op.WAIT_ALL)
    a.stream_send(b"")
    settle(a, b)
    assert b.pending(partial)
    a.stream_send(b"abc")
    assert b.done(partial).payload == b"abc"
    a.stream_send(b"def")
    settle(a, b)
    assert b.pending(whole)
    a.stream_send(b"ghijk")
    assert b.done(whole).payload == b"defghi"
    assert b.done(b.stream_recv(100)).payload == b"jk"


def test_the_end_comes_after_the_last_bytes(a, b):
    a.stream_send(b"first ")
    a.stream_send(b"last", flags=Op.END)
    with refused(Status.CLOSED):
        a.stream_send(b"more")
    assert b.done(b.stream_recv(4, flags=Op.WAIT_ALL)).payload == b"firs"
    short = b.wait(b.stream_recv(100, flags=Op.WAIT_ALL))
    assert (short.status, short.payload) == (Status.CLOSED, b"t last")
    assert failure_of_next_read(b) == Status.CLOSED


@pytest.mark.remote
def test_the_end_of_one_direction_leaves_the_other_and_messages(a, b):
    waiting = b.stream_recv(8)
    a.done(a.stream_send(flags=Op.END))
    assert (b.status(waiting), b.wait(waiting).size) == (Status.CLOSED, 0)
    b.stream_send(b"reply")
    assert a.done(a.stream_recv(8)).payload == b"reply"
    a.send(b"message")
    assert b.receive(8) == b"message"


@with_settings(**TIGHT)
def test_an_unread_stream_waits_at_the_sender_and_holds_up_no_message(a, b):
    send = a.stream_send(pattern(2 * MIB))
    settle(a, b)
    assert a.pending(send)
    assert b.stats().held_bytes <= 2 * MIB // 8
    a.send(b"overtakes")
    assert b.receive(9) == b"overtakes"
    assert b.done(b.stream_recv(2 * MIB, flags=Op.WAIT_ALL)).payload == pattern(2 * MIB)


@with_settings(**TIGHT)
def test_waiting_messages_hold_up_no_stream(a, b):
    for _ in range(200):
        a.send(bytes(3000))
    a.stream_send(pattern(MIB))
    assert b.done(b.stream_recv(MIB, flags=Op.WAIT_ALL)).payload == pattern(MIB)


@pytest.mark.remote
@pytest.mark.parametrize("status", [Status.CLOSED, Status.PEER_LOST], ids=["closed", "lost"])
def test_what_arrived_can_be_read_after_the_endpoint_has_ended(a, b, status):
    a.stream_send(b"parting words")
    until(lambda: b.stats().bytes_received == 13)
    if status == Status.CLOSED:
        a.done(a.shut())
    else:
        a.destroy()
    b.event(Kind.ENDPOINT_DOWN)
    assert b.done(b.stream_recv(8)).payload == b"parting "
    rest = b.wait(b.stream_recv(8, flags=Op.WAIT_ALL))
    assert (rest.status, rest.payload) == (status, b"words")
    assert failure_of_next_read(b) == status


def test_a_read_can_be_cancelled_only_before_it_has_bytes(a, b):
    first, second = (b.stream_recv(4, flags=Op.WAIT_ALL, cancellable=True) for _ in range(2))
    a.stream_send(b"ab")
    until(lambda: b.stats().bytes_received == 2)
    assert (b.cancel(first), b.cancel(second)) == (0, 1)
    assert b.status(second) == Status.CANCELLED
    a.stream_send(b"cdef")
    assert b.done(first).payload == b"abcd"
    assert b.done(b.stream_recv(4)).payload == b"ef"


@with_settings(**TIGHT)
def test_a_cancelled_write_leaves_no_gap(a, b):
    first, second = (a.stream_send(pattern(MIB, n), cancellable=True) for n in range(2))
    a.stream_send(b"third")
    settle(a, b)
    assert (a.cancel(first), a.cancel(second)) == (0, 1)
    assert b.done(b.stream_recv(MIB + 5, flags=Op.WAIT_ALL)).payload == pattern(MIB, 0) + b"third"
    assert a.statuses([first, second]) == [Status.OK, Status.CANCELLED]
