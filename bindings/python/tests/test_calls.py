"""Request and reply."""

import asyncio
import pickle
import threading

import numpy as np
import pytest
import sennit
from support import LARGE, PATIENCE, pattern, resizable, until


@pytest.mark.parametrize("size", [0, 64, 5000, LARGE])
@pytest.mark.parametrize("into", [False, True])
def test_a_call_gets_its_reply(pair, size, into):
    call = pair.to_b.icall(pattern(size), 1, header=b"head")
    message = pair.b.inbox(1).recv(into=bytearray(size) if into else None, timeout=PATIENCE)
    assert message.is_call and message.header == b"head"
    message.reply([message.data, np.arange(6, dtype="u1")[::2]])
    reply = call.wait(PATIENCE)
    assert (reply.data, reply.tag, reply.is_call) == (pattern(size) + b"\0\2\4", 1, False)
    with pytest.raises(ValueError, match="answered already"):
        message.reply()
    with pytest.raises(ValueError, match="takes no answer"):
        reply.reply()


def test_errors_and_dropped_calls_reach_the_caller(pair):
    inbox = pair.b.inbox(1)
    failed, unread, dropped = (pair.to_b.icall(bytes(size), 1) for size in (1, LARGE, 1))
    inbox.recv(timeout=PATIENCE).fail(KeyError("x\0"), code=404)
    inbox.claim(timeout=PATIENCE).fail("too large")
    inbox.recv(timeout=PATIENCE)
    with pytest.raises(sennit.CallError, match="KeyError: 'x") as caught:
        failed.wait(PATIENCE)
    assert caught.value.endpoint is pair.to_b
    assert pickle.loads(pickle.dumps(caught.value)).code == 404
    with pytest.raises(sennit.CallError, match=r"^too large$"):
        unread.wait(PATIENCE)
    with pytest.raises(sennit.DeclinedError, match="b dropped the call"):
        dropped.wait(PATIENCE)


@pytest.mark.parametrize("size", [8, LARGE])
def test_a_call_that_times_out_frees_both_sides(pair, size):
    request = bytearray(size)
    with pytest.raises(TimeoutError) as caught:
        pair.to_b.call(request, 1, timeout=0.02)
    assert "no effect" not in str(caught.value)
    until(lambda: pair.b.stats().dropped == 1)
    until(lambda: pair.a.progress() or resizable(request))
    assert pair.b.stats().held_messages == 0


def test_a_call_that_times_out_is_freed_from_a_claim(pair):
    request, inbox = bytearray(LARGE), pair.b.inbox(1)
    call = pair.to_b.icall(request, 1)
    claim = inbox.claim(timeout=PATIENCE)
    call.cancel()
    until(lambda: pair.a.progress() or resizable(request))
    pair.to_b.check(level="delivered")
    with pytest.raises(sennit.CancelledError, match="given the call up"):
        claim.recv()


def test_an_inbox_passes_over_a_call_that_is_given_up_while_it_is_fetched():
    settings = {"transports": "shm", "shm_single_copy": False}
    with sennit.Worker(threaded=True, **settings) as server, sennit.Worker(**settings) as client:
        inbox, endpoint = server.inbox(1), client.connect(server.address)
        call = endpoint.icall(bytes(LARGE), 1)
        until(lambda: server.stats().messages_received == 1)
        with pytest.raises(TimeoutError):
            inbox.recv(into=bytearray(LARGE), timeout=0)
        call.cancel()
        endpoint.send_active(b"next", 1)
        assert inbox.recv(timeout=PATIENCE).data == b"next"


def test_a_reply_to_a_caller_that_gave_up_or_went_is_dropped(pair):
    inbox = pair.b.inbox(1)
    calls = [pair.to_b.icall(b"", 1) for _ in range(4)]
    messages = [inbox.recv(timeout=PATIENCE) for _ in calls]
    assert calls[0].cancel()
    pair.to_b.check(level="delivered")
    messages[0].reply(bytes(LARGE))
    with pytest.raises(sennit.CancelledError):
        messages[0].ireply(b"")
    pair.a.abort()
    pair.to_a.wait_ended(timeout=PATIENCE)
    messages[1].reply(b"small")
    messages[2].reply(bytes(LARGE))
    messages[3].fail("late")


def test_a_reply_neither_waits_for_a_stalled_caller_nor_keeps_the_buffer(pair, worker):
    inbox = pair.b.inbox(1)
    call = worker.connect(pair.b.address).icall(b"", 1)
    worker.progress()
    buffer = bytearray(pattern(LARGE))
    inbox.recv(timeout=PATIENCE).reply(buffer)
    buffer.clear()
    assert call.wait(PATIENCE).data == pattern(LARGE)


def test_a_plain_worker_sees_its_last_reply_off(pair, worker):
    address, inbox = worker.address, worker.inbox(1)
    server = threading.Thread(target=lambda: inbox.recv(timeout=PATIENCE).reply(pattern(LARGE)))
    server.start()
    assert pair.a.connect(address).call(b"", 1, timeout=PATIENCE).data == pattern(LARGE)
    server.join()


def test_tasks_call_serve_and_cancel(transport):
    async def serve(inbox):
        while True:
            message = await inbox.recv()
            await message.reply(message.data)

    async def main():
        async with (
            sennit.aio.Worker(transports=transport) as server,
            sennit.aio.Worker(transports=transport) as client,
        ):
            endpoint = await client.connect(server.address)
            serving = asyncio.create_task(serve(server.inbox(1)))
            requests = [pattern(n * 9000, n) for n in range(50)]
            replies = await asyncio.gather(*(endpoint.call(data, 1) for data in requests))
            assert [reply.data for reply in replies] == requests
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(endpoint.call(bytes(LARGE), 2), 0.02)
            await endpoint.check(level="delivered")
            assert server.stats().held_messages == 0
            serving.cancel()

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_tasks_that_wait_together_get_every_kind_of_answer(transport):
    async def main():
        async with (
            sennit.aio.Worker(transports=transport) as server,
            sennit.aio.Worker(transports=transport) as client,
        ):
            endpoint, inbox = await client.connect(server.address), server.inbox(1)
            calls = [asyncio.create_task(endpoint.call(bytearray([n]), 1)) for n in range(7)]
            late = asyncio.create_task(endpoint.call(b"", 2, timeout=0.02))
            messages = [await inbox.recv() for _ in calls]
            calls[0].cancel()
            messages[1].fail("no")
            # Nothing follows these but the loop's own progress, while one call stays unanswered.
            for message in messages[0], *messages[2:6]:
                message.reply(message.data)
            replies = await asyncio.gather(*calls[2:6])
            with pytest.raises(sennit.CallError):
                await calls[1]
            with pytest.raises(sennit.TimedOutError):
                await late
            client.abort()
            with pytest.raises(sennit.Error):
                await calls[6]
            assert calls[0].cancelled()
        return replies

    replies = asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert [bytes(reply.data) for reply in replies] == [bytes([n]) for n in range(2, 6)]


def test_a_reply_stays_as_it_is_when_later_calls_are_made(pair):
    def serve():
        for message in inbox:
            message.reply(message.data)

    with pair.b.inbox(1) as inbox:
        server = threading.Thread(target=serve)
        server.start()
        requests = [pattern(n * 700, n) for n in range(20)]
        views = [pair.to_b.call(data, 1, timeout=PATIENCE).data for data in requests]
    server.join()
    assert views == requests


def test_replies_that_are_made_while_the_loop_is_stopped_need_no_progress():
    async def take(count):
        return [await inbox.recv() for _ in range(count)]

    server = sennit.aio.Worker(transports="tcp")
    with asyncio.Runner() as runner, sennit.Worker(transports="tcp", threaded=True) as client:
        inbox = server.inbox(1)
        runner.run(server.flush())
        endpoint = runner.run(asyncio.to_thread(client.connect, server.address))
        for _ in range(20):
            calls = [endpoint.icall(b"", 1) for _ in range(4)]
            messages = runner.run(take(4))
            server.progress()
            for message in messages[:3]:
                message.reply(b"r")
            assert [call.wait(PATIENCE).data for call in calls[:3]] == [b"r"] * 3
            messages[3].reply()
        runner.run(server.close())
