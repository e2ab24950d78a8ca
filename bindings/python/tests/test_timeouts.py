"""A receive that ends early loses nothing, and keeps the order."""

import random

import pytest
import sennit
from support import LARGE, PATIENCE, pattern, resizable, until


@pytest.fixture
def transport():
    """On tcp a payload moves only while its sender progresses, so a test can hold it up."""
    return "tcp"


@pytest.fixture
def stalled(worker, remote):
    peer = remote("offer_then_stall", worker.address)
    worker.recv(tag=1, timeout=PATIENCE)
    return peer


@pytest.mark.parametrize("timeout", [0, -1, 0.01, 0.15])
def test_running_out_of_time_is_both_kinds_of_error(worker, timeout):
    with pytest.raises(TimeoutError) as caught:
        worker.recv(timeout=timeout)
    assert isinstance(caught.value, sennit.Error)
    assert caught.value.request is None


def test_a_message_that_was_arriving_is_received_again_in_order(worker, stalled):
    for timeout in (0.02, 0.15, 0):
        with pytest.raises(TimeoutError):
            worker.recv(tag=5, timeout=timeout)
    assert worker.recv(tag=6, timeout=0).data == b"other"
    assert worker.probe() is None
    counter = worker.counter()
    withdrawn, first, second = worker.irecv(counter=counter), worker.irecv(), worker.irecv(tag=5)
    assert withdrawn.cancel()
    assert counter.read() == (0, 1)
    assert not second.done()
    stalled.resume()
    assert second.wait(PATIENCE).data == b"later"
    assert first.wait(PATIENCE).data == pattern(8 * LARGE)


def test_a_stalled_message_holds_up_no_other_peer(worker, stalled, remote):
    with pytest.raises(TimeoutError):
        worker.recv(tag=5, timeout=0.02)
    remote("count", worker.address, 6, 100)
    messages = [worker.recv(timeout=PATIENCE) for _ in range(6)]
    assert [message.data[0] for message in messages] == list(range(6))


def test_a_dropped_request_gives_its_message_back(worker, stalled):
    worker.irecv(tag=5)
    assert worker.irecv(tag=6).done()
    stalled.resume()
    assert [worker.recv(timeout=PATIENCE).size for _ in range(3)] == [8 * LARGE, 5, 5]


def test_a_transfer_into_the_callers_buffer_runs_on(worker, stalled):
    buffer = bytearray(8 * LARGE)
    with pytest.raises(sennit.TimedOutError) as caught:
        worker.recv(tag=5, into=buffer, timeout=0.02)
    assert not resizable(buffer)
    stalled.resume()
    assert caught.value.request.wait(PATIENCE).size == len(buffer)
    assert buffer == pattern(8 * LARGE)
    assert worker.recv(tag=5).data == b"later"


def test_an_unmatched_receive_gives_its_buffer_back_at_once(worker):
    buffer = bytearray(8)
    with pytest.raises(TimeoutError):
        worker.recv(into=buffer, timeout=0.01)
    assert resizable(buffer)
    request = worker.irecv(into=buffer)
    assert request.cancel()
    assert resizable(buffer)
    with pytest.raises(sennit.CancelledError):
        request.wait()


def test_the_death_of_its_sender_frees_the_receives_behind_a_message(worker, stalled):
    with pytest.raises(TimeoutError):
        worker.recv(tag=5, timeout=0.02)
    behind = worker.irecv(tag=5)
    stalled.kill()
    assert behind.wait(PATIENCE).data == b"later"


def test_an_active_message_that_was_arriving_comes_next(worker, remote):
    inbox = worker.inbox(3)
    peer = remote("offer_active_then_stall", worker.address)
    worker.recv(tag=1, timeout=PATIENCE)
    for _ in range(2):
        with pytest.raises(sennit.TimedOutError) as caught:
            inbox.recv(timeout=0.02)
        assert caught.value.request is None
    peer.resume()
    message = inbox.recv(timeout=PATIENCE)
    assert (message.header, message.data) == (b"first", pattern(8 * LARGE))
    assert inbox.recv(timeout=PATIENCE).data == b"later"


def test_a_send_to_a_stalled_peer_keeps_its_buffer_until_it_ends(worker, remote):
    peer = remote("stall", worker.address)
    endpoint = worker.recv(tag=1, timeout=PATIENCE).endpoint
    data = bytearray(LARGE)
    with pytest.raises(sennit.TimedOutError) as caught:
        endpoint.send(data, timeout=0.02)
    assert not resizable(data)
    peer.kill()
    until(caught.value.request.done)
    assert resizable(data)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_racing_timeouts_lose_and_reorder_nothing(worker, remote):
    remote("count", worker.address, 3000, 3)
    choose, numbers = random.Random(1).choice, []
    while len(numbers) < 3000:
        try:
            message = worker.recv(timeout=choose([0, 1e-6, 2e-5, 1e-4]))
        except TimeoutError:
            continue
        numbers.append(int.from_bytes(message.data[:8], "little"))
    assert numbers == list(range(3000))
