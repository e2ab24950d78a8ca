"""Loans: buffers that are borrowed from an endpoint, and that shm does not copy."""

import os

import pytest
from harness import (
    KIB,
    MIB,
    Kind,
    Level,
    Op,
    Status,
    pattern,
    refused,
    system,
    under_pressure,
    until,
    with_settings,
)


def take(worker, **arguments):
    return worker.done(worker.recv(flags=Op.ALLOCATE, **arguments))


def shared_bytes(_worker):
    return system.shared_bytes("sennit-loans")


@under_pressure
def test_loans_keep_their_order_among_other_messages(a, b):
    sizes = [0, 1, 4096, 4097, 300_000, 8]
    sends = [
        a.lend(pattern(size, 1))[0] if size % 2 == 0 else a.send(pattern(size, 1)) for size in sizes
    ]
    sends += [a.lend(pattern(size, 2))[0] for size in sizes]
    assert [take(b).payload for _ in sizes] == [pattern(size, 1) for size in sizes]
    assert [b.receive(300_000) for _ in sizes] == [pattern(size, 2) for size in sizes]
    assert [done.size for done in a.all_done(sends)] == 2 * sizes


def test_a_loan_goes_as_an_active_message_and_may_be_sent_in_part(a, b):
    b.bind(Kind.AM, 5)
    loan, _ = a.loan(b"payload", size=MIB)
    header = a.alloc(b"head")
    options = {"flags": Op.IMMEDIATE, "immediate": 9, "level": Level.DELIVERED}
    send = a.post(Kind.AM_SEND, "loan_am_send", (loan, 5, header, 4, 3), **options)
    arrival = b.event(Kind.AM)
    assert (arrival.header, arrival.payload, arrival.immediate) == (b"head", b"pay", 9)
    assert a.done(send).size == 3


def test_a_matched_loan_ends_only_once_it_is_received(a, b):
    send, _ = a.lend(pattern(5000), level=Level.MATCHED)
    until(b.probe)
    assert a.pending(send)
    assert b.wait(b.recv(100)).status == Status.TRUNCATED
    a.done(send)


def test_a_refused_send_leaves_the_loan_with_its_caller(a, b):
    loan, address = a.loan(b"kept")
    assert address % 4096 == 0
    with refused(Status.OUT_OF_BOUNDS):
        a.send_loan(loan, 5)
    with refused(Status.INVALID):
        a.send_loan(loan, 4, flags=Op.VECTOR)
    with refused(Status.INVALID):
        a.fetch(loan, 4)
    with refused(Status.INVALID):
        a.call("message_put_back", loan)
    a.send_loan(loan, 4)
    with refused(Status.BAD_HANDLE):
        a.send_loan(loan, 4)
    received = take(b)
    assert received.payload == b"kept"
    with refused(Status.INVALID):
        b.send_loan(received.message, 4)


@with_settings(loan_limit="64 KiB")
def test_unsent_loans_are_bounded_and_a_released_one_is_lent_again(a):
    with refused(Status.TOO_LARGE):
        a.loan(b"", size=64 * KIB + 1)
    loans = [a.loan(b"", size=16 * KIB) for _ in range(4)]
    with refused(Status.NO_RESOURCE):
        a.loan(b"x")
    a.call("message_release", loans[1][0])
    assert a.loan(b"", size=16 * KIB)[1] == loans[1][1]


@pytest.mark.remote
def test_an_unsent_loan_outlives_its_endpoint_and_its_worker(a):
    loan, address = a.loan(b"still here")
    a.abort()
    with refused(Status.ABORTED):
        a.send_loan(loan, 10)
    with refused(Status.ABORTED):
        a.loan(b"x")
    a.destroy()
    assert a.read(address, 10) == b"still here"
    a.call("message_release", loan)


@pytest.mark.only("shm")
class TestOnSharedMemory:
    def test_the_message_is_the_very_memory_that_was_lent(self, a, b):
        send, address = a.lend(b"first")
        a.done(send)
        message = take(b)
        b.write(message.data, b"wrote")
        assert a.read(address, 5) == b"wrote"
        assert b.stats().held_bytes == 0

    def test_a_buffer_is_lent_again_only_once_the_receiver_has_released_it(self, a, b):
        send, address = a.lend(b"first")
        a.done(send)
        message = take(b)
        assert a.loan(b"second")[1] != address
        assert b.read(message.data, 5) == b"first"
        b.call("message_release", message.message)
        b.progress()
        assert a.loan(b"third")[1] == address

    def test_an_inject_hands_a_loan_of_any_size_over(self, a, b):
        a.done(a.lend(pattern(MIB))[0])
        a.lend(pattern(MIB, 1), flags=Op.INJECT)
        assert [take(b).payload for _ in range(2)] == [pattern(MIB), pattern(MIB, 1)]

    def test_sent_loans_survive_their_sender(self, a, b):
        b.all_done([b.lend(pattern(MIB, seed))[0] for seed in range(2)])
        kept = take(a)
        b.process.kill()
        a.event(Kind.ENDPOINT_DOWN)
        assert take(a).payload == pattern(MIB, 1)
        a.destroy()
        assert a.read(kept.data, MIB) == pattern(MIB, 0)

    @with_settings(loan_limit="1 MiB")
    def test_a_receiver_that_keeps_every_loan_gets_copies_past_the_limit(self, a, b):
        messages = []
        for seed in range(12):
            send, _ = a.lend(pattern(256 * KIB, seed))
            messages.append(take(b))
            a.done(send)
        assert b.run(shared_bytes) <= MIB + 64 * KIB
        kept = [b.read(message.data, message.size) for message in messages]
        assert kept == [pattern(256 * KIB, seed) for seed in range(12)]

    def test_a_receiver_with_no_descriptor_to_spare_gets_a_copy(self, a, b):
        b.process.run(system.leave_descriptors, 0)
        send, _ = a.lend(pattern(MIB))
        assert take(b).payload == pattern(MIB)
        a.done(send)
        b.process.run(system.allow_descriptors)

    def test_a_loan_that_a_forked_child_may_have_is_not_lent_again(self, a, b):
        send, address = a.lend(b"first")
        a.done(send)
        message = take(b)
        assert b.run(read_in_child, message.data, 5) == b"first"
        b.call("message_release", message.message)
        b.progress()
        assert a.loan(b"second")[1] != address

    def test_the_pool_gives_its_memory_back_when_it_is_idle(self, a, b):
        a.done(a.lend(pattern(MIB))[0])
        assert b.receive(MIB) == pattern(MIB)
        assert b.run(shared_bytes) >= MIB
        until(lambda: b.run(shared_bytes) == 0)


def read_in_child(worker, address, size):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, worker.read(address, size))
        os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, "rb") as pipe:
        return pipe.read()
