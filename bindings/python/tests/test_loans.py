import asyncio
import gc

import numpy as np
import pytest
import sennit
from support import LARGE, PATIENCE, Pair, pattern


def filled(endpoint, data):
    loan = endpoint.loan(len(data))
    loan.data[:] = data
    return loan


@pytest.mark.parametrize("size", [0, 5, LARGE])
def test_every_kind_of_send_takes_a_loan(pair, size):
    inbox, data = pair.b.inbox(3), pattern(size)
    sends = [pair.to_b.isend(filled(pair.to_b, data), tag=1, immediate=7)]
    sends.append(pair.to_b.isend_active(filled(pair.to_b, data), 3, header=b"h"))
    message, active = pair.b.recv(1, timeout=PATIENCE), inbox.recv(timeout=PATIENCE)
    assert (message.data, message.immediate, active.data, active.header) == (data, 7, data, b"h")
    receive = pair.b.irecv(2)
    pair.to_b.send(filled(pair.to_b, data), tag=2)
    assert receive.wait(PATIENCE).data == data
    assert [send.wait(PATIENCE) for send in sends] == [None, None]


def test_sending_gives_the_loan_up(pair):
    loan = pair.to_b.loan(100)
    view = loan.data
    view[:3] = b"abc"
    with pytest.raises(sennit.InvalidArgumentError):
        pair.to_a.send(loan)
    with pytest.raises(OverflowError):
        pair.to_b.send(loan, tag=-1)
    loan.truncate(3)
    view = loan.data
    pair.to_b.send(loan)
    with pytest.raises(ValueError, match="released"):
        view[0] = 0
    with pytest.raises(sennit.ClosedError):
        loan.data[0] = 0
    with pytest.raises(sennit.ClosedError):
        pair.to_b.send(loan)
    assert pair.b.recv(timeout=PATIENCE).data == b"abc"


def test_an_array_that_outlives_the_send_cannot_change_any_message(pair):
    loan = pair.to_b.loan(8192)
    array = np.frombuffer(loan.data, np.uint8)
    array[:] = 1
    pair.to_b.send(loan)
    del loan
    later = filled(pair.to_b, b"\2" * 8192)
    array[:] = 3
    pair.to_b.send(later)
    assert [set(pair.b.recv(timeout=PATIENCE).data) for _ in range(2)] == [{1}, {2}]


def test_on_shm_a_message_is_the_memory_that_was_lent():
    with Pair("shm") as pair:
        loan = filled(pair.to_b, pattern(8192))
        address = np.frombuffer(loan.data, np.uint8).ctypes.data
        pair.to_b.send(loan)
        message = pair.b.recv(timeout=PATIENCE)
        message.data[:4] = b"mark"
        assert bytes(sennit._memory.copy(address, 4)) == b"mark"
    assert message.data[4:] == pattern(8192)[4:]


def test_loans_are_bounded_and_one_that_is_closed_or_dropped_goes_back(transport):
    with Pair(transport, loan_limit="64k") as pair:
        with pytest.raises(sennit.TooLargeError):
            pair.to_b.loan(1 << 20)
        with pytest.raises(sennit.InvalidArgumentError):
            pair.to_b.loan(-1)
        with pair.to_b.loan(64 << 10), pytest.raises(sennit.ResourceError, match="loan_limit"):
            pair.to_b.loan(1)
        for _ in range(2):
            gc.collect()
            pair.a.progress()
            pair.to_b.loan(64 << 10)


def test_asyncio_sends_loans(transport):
    async def main():
        async with (
            sennit.aio.Worker(transports=transport) as a,
            sennit.aio.Worker(transports=transport) as b,
        ):
            endpoint = await a.connect(b.address, timeout=PATIENCE)
            receive = b.irecv(4)
            await endpoint.send(filled(endpoint, pattern(LARGE)), tag=4)
            return (await receive.wait(PATIENCE)).data

    assert asyncio.run(main()) == pattern(LARGE)
