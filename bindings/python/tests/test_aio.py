import asyncio
import gc
import os
import random
import selectors
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sennit
import uvloop
from support import LARGE, PATIENCE, pattern


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request, transport):
    """Runs `test(worker)` in a loop that must report no error of its own."""

    async def main(test):
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        async with sennit.aio.Worker(transports=transport, close_timeout="200ms") as worker:
            await asyncio.wait_for(test(worker), 2 * PATIENCE)
        assert errors == []

    def start(test):
        with asyncio.Runner(loop_factory=request.param) as runner:
            runner.run(main(test))

    return start


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_messages_cross_processes_with_no_thread(run, remote, transport):
    earlier_threads = set(os.listdir("/proc/self/task"))

    async def test(worker):
        remote("echo", worker.address)
        endpoint = (await worker.recv(tag=1)).endpoint
        for size in (0, 8, 32768, LARGE):
            await endpoint.send(pattern(size), tag=7)
            assert (await worker.recv(tag=7, timeout=PATIENCE)).data == pattern(size)
        assert isinstance(endpoint, sennit.aio.Endpoint)
        assert endpoint.transport == transport
        assert set(os.listdir("/proc/self/task")) <= earlier_threads
        with pytest.raises(TimeoutError):
            await worker.recv(timeout=0.01)

    run(test)


def test_the_whole_api_between_two_workers_of_one_loop(run, transport):
    async def test(a):
        async with sennit.aio.Worker(transports=transport) as b, b.listen("127.0.0.1") as listener:
            to_b, to_a = await asyncio.gather(a.dial("localhost", listener.port), listener.accept())
            assert await a.connect(b.address) is not to_b
            await to_b.check(level="delivered")

            sending = to_b.isend(pattern(LARGE), 1)
            claim = await b.claim(1)
            assert (await claim.recv(into=bytearray(claim.size))).data == pattern(LARGE)
            await sending.wait()

            inbox = b.inbox(3)
            _, message = await asyncio.gather(to_b.send_active(pattern(LARGE), 3), inbox.recv())
            assert (message.data, message.endpoint) == (pattern(LARGE), to_a)

            _, read = await asyncio.gather(
                to_b.write(pattern(LARGE), end=True), to_a.read(LARGE, exact=True)
            )
            assert (read, await to_a.read(1)) == (pattern(LARGE), b"")

            region, arrived = b.allocate(64), b.counter(notify=4)
            key = to_b.unpack_key(region.pack_key())
            waiting = asyncio.create_task(arrived.wait(1))
            await key.put(b"ab", extents=np.array([[0, 9, 1], [1, 8, 1]]), notify=4)
            await waiting
            assert await key.atomic("add", 5) == 0
            await a.flush()
            assert await key.get(10) == b"\5" + bytes(7) + b"ba"
            if transport == "shm":
                assert (await key.map())[0] == 5

            async with to_b:
                ended = asyncio.create_task(to_a.wait_ended())
            await ended
            assert isinstance(to_a.error, sennit.ClosedError)

    run(test)


def test_an_idle_loop_sleeps_even_with_unread_arrivals(transport):
    class CountingSelector(selectors.DefaultSelector):
        turns = 0

        def select(self, timeout=None):
            self.turns += 1
            return super().select(timeout)

    async def main():
        settings = {"transports": transport, "keepalive_interval": "off"}
        async with sennit.aio.Worker(**settings) as a, sennit.aio.Worker(**settings) as b:
            inbox, endpoint = b.inbox(1), await a.connect(b.address)
            await endpoint.send_active(b"unread", 1, level="delivered")
            waits = [b.recv(), b.counter().wait(1), b.inbox(2).recv(), endpoint.read(1)]
            tasks = [asyncio.create_task(wait) for wait in waits]
            await asyncio.sleep(0.2)
            before = selector.turns
            await asyncio.sleep(1)
            assert selector.turns - before <= 6
            assert b.stats().held_messages == 1
            assert (await inbox.recv()).data == b"unread"
            for task in tasks:
                await cancel(task)

    selector = CountingSelector()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        runner.run(main())


def test_the_loop_serves_peers_while_no_task_waits_on_the_worker(run, transport):
    def read_region(address, packed):
        with sennit.Worker(transports=transport) as worker:
            return worker.connect(address).unpack_key(packed).get(6, timeout=PATIENCE)

    async def test(worker):
        region = worker.register(b"served", rights="r")
        assert await asyncio.to_thread(read_region, worker.address, region.pack_key()) == b"served"

    run(test)


def test_several_loops_in_several_threads(run):
    count = 3
    addresses, barrier = [None] * count, threading.Barrier(count)

    def member(index):
        async def test(worker):
            addresses[index] = worker.address
            barrier.wait(PATIENCE)
            onward = await worker.connect(addresses[(index + 1) % count])
            for turn in range(100):
                sending = onward.isend(bytes([index]) * (turn * 1000), turn)
                message = await worker.recv(turn)
                assert message.data == bytes([(index - 1) % count]) * (turn * 1000)
                await sending.wait()

        run(test)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(member, range(count)))


def test_a_worker_belongs_to_one_loop_at_a_time():
    worker = sennit.aio.Worker()

    async def talk():
        await (await worker.connect(worker.address)).send(b"hello")
        return (await worker.recv()).data

    async def share():
        assert await talk() == b"hello"
        with pytest.raises(sennit.UnsupportedError, match="another loop"):
            await asyncio.to_thread(asyncio.run, talk())

    asyncio.run(share())
    assert asyncio.run(talk()) == b"hello"
    asyncio.run(worker.close())
    assert worker.closed


@pytest.mark.parametrize("transport", ["tcp"])
def test_a_cancelled_receive_leaves_the_message_that_was_arriving(run, remote):
    async def test(worker):
        peer = remote("offer_then_stall", worker.address)
        await worker.recv(tag=1)
        receiving = asyncio.create_task(worker.recv(tag=5))
        await asyncio.sleep(0.02)
        await cancel(receiving)
        assert (await worker.recv(tag=6)).data == b"other"
        peer.resume()
        assert (await worker.recv()).data == pattern(8 * LARGE)
        assert (await worker.recv()).data == b"later"

    run(test)


@pytest.mark.parametrize("transport", ["tcp"])
def test_another_task_gets_the_arrival_that_a_cancelled_one_had_begun(run, remote):
    async def test(worker):
        inbox = worker.inbox(3)
        first = asyncio.create_task(inbox.recv())
        peer = remote("offer_active_then_stall", worker.address)
        await worker.recv(tag=1)
        second = asyncio.create_task(inbox.recv())
        await asyncio.sleep(0.02)
        await cancel(first)
        peer.resume()
        assert (await second).header == b"first"
        assert (await inbox.recv()).data == b"later"

    run(test)


@pytest.mark.parametrize("into", [False, True])
def test_racing_cancellations_lose_and_reorder_nothing(run, remote, into):
    async def test(worker):
        # A large message that fills the caller's buffer is the documented exception.
        remote("count", worker.address, 1500, 10_000 if into else 3)
        choose, numbers, cancelled = random.Random(1).choice, [], 0
        while len(numbers) < 1500:
            task = asyncio.create_task(worker.recv(into=bytearray(8) if into else None))
            for _ in range(choose(range(5))):
                await asyncio.sleep(0)
            task.cancel()
            try:
                numbers.append(int.from_bytes((await task).data[:8], "little"))
            except asyncio.CancelledError:
                cancelled += 1
        assert numbers == list(range(1500))
        assert cancelled > 100

    run(test)


def test_a_call_does_not_overtake_a_cancelled_task_that_has_yet_to_run(run, transport):
    async def cancelled_in_its_wait(call):
        task = asyncio.create_task(call)
        await asyncio.sleep(0.05)
        task.cancel()

    async def test(a):
        async with sennit.aio.Worker(transports=transport) as b:
            to_b, to_a = await a.connect(b.address), await b.connect(a.address)
            await cancelled_in_its_wait(b.recv())
            await to_b.send(b"1")
            await to_b.send(b"2")
            assert [(await b.recv()).data, (await b.recv()).data] == [b"1", b"2"]
            await to_b.write(b"half")
            await cancelled_in_its_wait(to_a.read(8, exact=True))
            assert await to_a.read(4, timeout=PATIENCE) == b"half"

    run(test)


def test_racing_cancellations_lose_no_arrival_or_stream_byte(run, transport):
    async def persist(call, choose):
        while True:
            task = asyncio.create_task(call())
            for _ in range(choose(range(5))):
                await asyncio.sleep(0)
            task.cancel()
            try:
                return await task
            except asyncio.CancelledError:
                continue

    async def produce(endpoint):
        for seed in range(150):
            await endpoint.send_active(pattern(seed * 500, seed), 1)
            await endpoint.write(pattern(seed * 500, seed))
            await asyncio.sleep(0)

    async def test(a):
        async with sennit.aio.Worker(transports=transport) as b:
            inbox, choose = b.inbox(1), random.Random(2).choice
            producing = asyncio.create_task(produce(await a.connect(b.address)))
            for seed in range(150):
                message = await persist(inbox.recv, choose)
                assert message.data == pattern(seed * 500, seed)
                read = message.endpoint.read
                got = await persist(lambda r=read, n=message.size: r(n, exact=True), choose)
                assert got == message.data
            await producing

    run(test)


@pytest.mark.parametrize("transport", ["tcp"])
def test_a_buffer_dropped_in_mid_transfer_lives_until_the_transfer_ends(run, remote):
    async def test(worker):
        peer = remote("offer_then_stall", worker.address)
        endpoint = (await worker.recv(tag=1)).endpoint
        target, source = np.zeros(8 * LARGE, "u1"), np.zeros(LARGE, "u1")
        buffers = [weakref.ref(target), weakref.ref(source)]
        tasks = [
            asyncio.create_task(worker.recv(tag=5, into=target)),
            asyncio.create_task(endpoint.send(source)),
        ]
        await asyncio.sleep(0.02)
        while tasks:
            await cancel(tasks.pop())
        del target, source
        await asyncio.sleep(0)
        gc.collect()
        assert all(buffer() is not None for buffer in buffers)
        peer.resume()
        while any(buffer() is not None for buffer in buffers):
            await asyncio.sleep(0.01)
        assert (await worker.recv(tag=5)).data == b"later"

    run(test)


@pytest.mark.parametrize("from_another_thread", [False, True])
def test_closing_ends_the_tasks_that_wait(run, from_another_thread):
    async def test(worker):
        listener, inbox = worker.listen("127.0.0.1"), worker.inbox(1)
        accepting = asyncio.create_task(listener.accept())
        waits = [worker.recv(), worker.irecv().wait(), inbox.recv(), worker.counter().wait(1)]
        tasks = [asyncio.create_task(wait) for wait in waits]
        await asyncio.sleep(0.01)
        for close, ending in ((listener.close, [accepting]), (worker.abort, tasks)):
            await asyncio.to_thread(close) if from_another_thread else close()
            for task in ending:
                with pytest.raises(sennit.ClosedError):
                    await task

    run(test)


def test_a_task_that_never_has_to_wait_lets_others_run(run):
    async def test(worker):
        endpoint = await worker.connect(worker.address)
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(200):
            await endpoint.send(b"")
        assert other.done()

    run(test)


def test_a_killed_peer_wakes_the_loop(run, remote):
    async def test(worker):
        peer = remote("stall", worker.address)
        endpoint = (await worker.recv(tag=1)).endpoint
        asyncio.get_running_loop().call_later(0.02, peer.kill)
        with pytest.raises(sennit.PeerLostError):
            await worker.recv(source=endpoint)

    run(test)
