"""The list of what a worker has not finished, and the reasons that it gives for a timeout."""

import time

import pytest
from harness import (
    BULK,
    MILLISECOND,
    SECOND,
    Kind,
    Level,
    Op,
    Status,
    Waits,
    ffi,
    join,
    lib,
    refused,
    share_by_message,
    until,
    with_settings,
)

pytestmark = [pytest.mark.full_on_udp, pytest.mark.full_under_asan]

ARRIVAL, CALL = lib.SENNIT_PENDING_ARRIVAL, lib.SENNIT_PENDING_CALL


def summary(worker, arrivals):
    return sorted(
        (item.kind, item.waits_for, item.tag, item.size)
        for item in worker.unfinished()
        if bool(item.flags & ARRIVAL) == arrivals
    )


def waits_of(worker, token):
    return next(item.waits_for for item in worker.unfinished() if item.token == token)


def test_both_sides_list_what_waits_and_then_nothing(a, b):
    queue = b.new_queue()
    b.bind(Kind.AM, 4, queue=queue)
    sends = [a.send(bytes(10), 1), a.send(bytes(300_000), 2), a.am(3, b"abc"), a.am(4)]
    sends += [a.stream_send(b"12345")]
    call, receive = a.request(5, b"ping"), a.recv(64, tag=9, source=a.endpoint)
    a.ping()
    until(lambda: len(summary(b, True)) == 6)
    assert summary(a, False) == [
        (Kind.TAG_SEND, Waits.RECEIVE, 2, 300_000),
        (Kind.TAG_RECV, Waits.MESSAGE, 9, 64),
        (Kind.CALL, Waits.REPLY, 5, 4),
    ]
    assert summary(b, True) == [
        (Kind.TAG_RECV, Waits.RECEIVE, 1, 10),
        (Kind.TAG_RECV, Waits.RECEIVE, 2, 300_000),
        (Kind.STREAM_RECV, Waits.RECEIVE, 0, 5),
        (Kind.AM, Waits.BINDING, 3, 3),
        (Kind.AM, Waits.BINDING, 5, 4),
        (Kind.AM, Waits.POLL, 4, 0),
    ]
    peers = {(item.endpoint, item.peer_name) for item in b.unfinished()}
    assert peers == {(b.endpoint, a.info.name)}

    b.bind(Kind.AM, 3, flags=Op.DISCARD)
    b.all_done([b.recv(10, tag=1), b.recv(300_000, tag=2), b.stream_recv(5), b.send(tag=9)])
    b.event(Kind.AM, queue)
    b.bind(Kind.AM, 5)
    message = b.event(Kind.AM).message
    assert [(i.flags, i.waits_for) for i in b.unfinished() if i.kind == Kind.AM] == [
        (ARRIVAL | CALL, Waits.ANSWER)
    ]
    b.done(b.reply(message))
    a.all_done([*sends, call, receive])
    assert a.unfinished() == b.unfinished() == []


@pytest.mark.only("self")
def test_ages_count_from_the_post_or_the_arrival(a):
    began = time.monotonic_ns()
    a.recv(8, tag=1, source=a.endpoint)
    a.done(a.send(tag=2, level=Level.DELIVERED))
    time.sleep(0.1)
    a.recv(8, tag=3, source=a.endpoint)
    ages = {item.tag: item.age_ns for item in a.unfinished()}
    assert min(ages[1], ages[2]) - ages[3] > 80 * MILLISECOND
    assert max(ages.values()) < time.monotonic_ns() - began + SECOND // 10


def test_a_short_list_gets_prefixes_and_the_whole_count(worker):
    tokens = {worker.recv(8, tag=n) for n in range(3)}
    out = ffi.new("uint64_t[6]")
    assert worker.call("worker_pending", worker.handle, int(ffi.cast("uintptr_t", out)), 16, 2) == 3
    assert {out[1], out[3]} < tokens and list(out[4:6]) == [0, 0]
    with refused(Status.INVALID):
        worker.call("worker_pending", worker.handle, None, 16, 2)


@pytest.mark.only("shm", "tcp")
def test_a_receive_names_the_messages_that_it_passes_over(world, transport, a, b):
    mine, anyone = a.recv(8, 1, source=a.endpoint, cancellable=True), a.recv(8, 9, cancellable=True)
    assert a.diagnose(mine) == f"{b.info.name} is connected, and no message from it waits here"
    other = world.worker(options={"name": "other", "flags": 1}, transports=transport)
    other.use(join(a, other)[1])
    b.all_done([b.send(tag=tag, level=Level.DELIVERED) for tag in (7, 8)])
    other.all_done([other.send(tag=1, level=Level.DELIVERED), other.am(3, level=Level.DELIVERED)])
    assert a.diagnose(mine).split("; ") == [
        "2 messages wait from this peer with other tags, such as 7",
        "1 message waits with this tag from other peers, such as other",
        "1 message waits for an id that nothing is bound to, such as an active message with id 3"
        " from other",
    ]
    assert a.diagnose(anyone).startswith("3 messages wait with other tags, such as 7 from ")
    assert "3 messages wait for a tagged receive" in a.diagnose()


def test_a_worker_that_has_no_peer_yet_says_so(world, worker):
    assert worker.diagnose() == "no peer is connected"
    silent = world.worker(options={"name": "silent"})
    silent.pause()
    worker.use(worker.connect(silent.address))
    send = worker.send(cancellable=True)
    assert waits_of(worker, send) == Waits.CONNECTION
    assert worker.diagnose(send).startswith("still connecting to silent")


@pytest.mark.only("shm", "tcp")
@with_settings(envelope_limit=64)
def test_a_full_budget_is_named_on_both_sides(a, b):
    last = [a.send(tag=1, cancellable=True) for _ in range(200)][-1]
    until(lambda: b.stats().credit_denied > 0 and "reached envelope_limit" in b.diagnose())
    assert waits_of(a, last) == Waits.CREDIT and "gives no credit" in a.diagnose(last)
    assert a.stats().stalls_credit > 0


@pytest.mark.only("tcp")
@pytest.mark.own_paths
def test_a_flush_names_the_operation_that_holds_it_up(a, b):
    key = share_by_message(b, a, BULK).key
    b.pause()
    put, flush = a.put(key, 0, bytes(BULK)), a.flush(cancellable=True)
    until(lambda: waits_of(a, put) == Waits.ROOM)
    assert waits_of(a, flush) == Waits.OPERATIONS
    assert "an earlier operation has not ended, since the connection is full" in a.diagnose(flush)
    b.resume()
    a.all_done([put, flush])


@pytest.mark.only("tcp")
def test_a_payload_that_no_receive_holds_is_listed_and_blamed(a, b):
    b.send(bytes(BULK), tag=1)
    until(a.unfinished)
    b.pause()
    first = a.recv(tag=1, flags=Op.ALLOCATE | Op.WHOLE, cancellable=True)
    assert a.call("tag_abandon", a.handle, a.operation_id(first)) == 1
    assert summary(a, True) == [(Kind.TAG_RECV, Waits.PAYLOAD, 1, BULK)]
    second = a.recv(8, tag=1, cancellable=True)
    assert a.diagnose(second).startswith(f"{BULK} bytes are on their way from {b.info.name}")


def test_leftovers_that_take_the_room_of_others_are_blamed(world):
    server = world.worker(options={"flags": 1}, transports="shm", envelope_limit=64)
    for _ in range(3):
        assert "leftovers" not in server.diagnose()
        client = world.worker(transports="shm")
        client.use(join(client, server)[0])
        client.all_done([client.send(level=Level.DELIVERED) for _ in range(30)])
        client.abort()
        server.event(Kind.ENDPOINT_DOWN)
    assert "ended left 90 messages unreceived" in server.diagnose()
