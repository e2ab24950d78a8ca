"""No client can hurt another. The conformance suite tests the mechanisms behind these."""

import asyncio
import concurrent.futures

import pytest
import sennit
from support import LARGE, PATIENCE, Pair, pattern, until


@pytest.fixture
def transport():
    """On tcp a payload moves only while its sender progresses, so a test can hold it up."""
    return "tcp"


@pytest.fixture
def other(worker):
    """An endpoint to `worker` from a client that never pauses."""
    with sennit.Worker(transports="tcp", threaded=True) as client:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            connecting = pool.submit(client.connect, worker.address, timeout=PATIENCE)
            until(lambda: worker.progress() or connecting.done())
        yield connecting.result()
        client.abort()


RECEIVES = {
    "recv": lambda worker: worker.recv(tag=5, timeout=PATIENCE),
    "recv into": lambda worker: worker.recv(tag=5, into=bytearray(8 * LARGE), timeout=PATIENCE),
    "irecv": lambda worker: worker.irecv(tag=5).wait(PATIENCE),
}


@pytest.mark.parametrize("receive", RECEIVES.values(), ids=RECEIVES)
def test_a_receive_does_not_wait_on_a_paused_client(worker, remote, other, receive):
    paused = remote("offer_then_stall", worker.address)
    worker.recv(tag=1, timeout=PATIENCE)
    other.send(b"whole", tag=5)
    assert receive(worker).data == b"whole"
    paused.resume()
    assert receive(worker).data == pattern(8 * LARGE)
    assert receive(worker).data == b"later"


@pytest.mark.parametrize("into", [None, bytearray(8 * LARGE)], ids=["new", "into"])
def test_an_inbox_does_not_wait_on_a_paused_client(worker, remote, other, into):
    inbox, paused = worker.inbox(3), remote("offer_active_then_stall", worker.address)
    worker.recv(tag=1, timeout=PATIENCE)
    other.isend_active(pattern(LARGE, 1), 3)
    assert inbox.recv(into=into, timeout=PATIENCE).data == pattern(LARGE, 1)
    paused.resume()
    assert inbox.recv(into=into, timeout=PATIENCE).data == pattern(8 * LARGE)
    assert inbox.recv(into=into, timeout=PATIENCE).data == b"later"


def test_nor_on_shm_where_the_sender_must_copy():
    off = {"shm_single_copy": False}
    with Pair("shm", **off) as pair, sennit.Worker(transports="shm", **off) as paused:
        inbox, into = pair.b.inbox(3), bytearray(8 * LARGE)
        endpoint = paused.connect(pair.b.address, timeout=PATIENCE)
        sending = endpoint.isend_active(pattern(8 * LARGE), 3)
        until(lambda: pair.b.stats().held_messages)
        pair.to_b.send_active(b"whole", 3)
        assert inbox.recv(into=into, timeout=PATIENCE).data == b"whole"
        sending.wait(PATIENCE)
        assert inbox.recv(into=into, timeout=PATIENCE).data == pattern(8 * LARGE)


def test_a_message_too_large_to_allocate_is_refused_and_the_next_is_received():
    with Pair("shm", message_limit=LARGE - 1) as pair:
        inbox, data = pair.b.inbox(3), bytes(LARGE)
        for start, receive in [
            (pair.to_b.isend, pair.b.recv),
            (pair.to_b.isend_active, inbox.recv),
        ]:
            refused, _, _ = start(data, 3), start(b"next", 3), start(data, 3)
            with pytest.raises(sennit.TooLargeError, match=f"{LARGE} bytes from a .*message_limit"):
                receive(timeout=PATIENCE)
            with pytest.raises((sennit.TooLargeError, sennit.DeclinedError)):
                refused.wait(PATIENCE)
            assert receive(timeout=PATIENCE).data == b"next"
            assert receive(into=bytearray(LARGE), timeout=PATIENCE).size == LARGE


def test_the_default_limit_refuses_what_no_host_could_hold():
    with Pair("shm") as pair:
        pair.to_b.isend([bytes(1 << 30)] * 100_000)
        pair.to_b.send(b"next")
        with pytest.raises(sennit.TooLargeError):
            pair.b.recv(timeout=PATIENCE)
        assert pair.b.recv(timeout=PATIENCE).data == b"next"


@pytest.mark.parametrize("into", [None, bytearray(LARGE)], ids=["new", "into"])
def test_a_large_reply_to_a_client_that_has_given_up_ends(pair, into):
    with pytest.raises(TimeoutError):
        pair.a.recv(tag=7, into=into, timeout=0)
    pair.to_a.send(bytes(LARGE), tag=7, timeout=PATIENCE)
    assert pair.a.recv(tag=7, timeout=PATIENCE).size == LARGE


def test_leftovers_are_dropped_only_when_asked(pair):
    for tag in range(3):
        pair.to_b.send(b"left", tag, level="delivered")
    with pytest.raises(sennit.InvalidArgumentError, match="not ended"):
        pair.to_a.drop_leftovers()
    assert pair.b.drop_leftovers() == 0
    pair.a.abort()
    pair.to_a.wait_ended(timeout=PATIENCE)
    assert pair.b.recv(timeout=0).data == b"left"
    assert pair.to_a.drop_leftovers() == 2
    assert pair.b.probe() is None


def test_a_cancelled_receive_into_a_buffer_gives_back_a_message_that_had_come():
    async def main():
        async with sennit.aio.Worker() as worker:
            endpoint = await worker.connect(worker.address)
            task = asyncio.ensure_future(worker.recv(into=bytearray(8)))
            await asyncio.sleep(0)
            endpoint.isend(b"kept")
            worker.progress()
            task.cancel()
            await asyncio.wait([task])
            return task.cancelled(), bytes((await worker.recv(timeout=PATIENCE)).data)

    assert asyncio.run(main()) == (True, b"kept")
