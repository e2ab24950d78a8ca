"""Waiting for several requests, loops over inboxes and listeners, and dials that take a while."""

import asyncio
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sennit
from support import LARGE, PATIENCE, until


def run(test):
    async def main():
        async with sennit.aio.Worker() as client, sennit.aio.Worker() as server:
            await asyncio.wait_for(test(client, server), PATIENCE)

    asyncio.run(main())


def test_wait_any_gives_the_request_that_ended_and_leaves_the_rest(pair):
    requests = [pair.b.irecv(tag) for tag in range(3)]
    with pytest.raises(TimeoutError, match="any of 3"):
        pair.b.wait_any(requests, timeout=0.01)
    threading.Timer(0.02, pair.to_b.send, [b"one", 1]).start()
    assert pair.b.wait_any(iter(requests), timeout=PATIENCE) is requests[1]
    assert requests[1].wait().data == b"one"
    assert not requests[0].done() and not requests[0]._op.callbacks


def test_wait_all_gives_results_in_order_and_raises_a_failure_at_once(pair):
    requests = [pair.b.irecv(tag) for tag in range(3)]
    pair.to_b.send(b"2", 2)
    requests[2].wait(PATIENCE)
    with pytest.raises(TimeoutError, match="2 of 3"):
        pair.b.wait_all(requests, timeout=0)
    short = pair.b.irecv(7, into=bytearray(1))
    pair.to_b.send(b"long", 7)
    with pytest.raises(sennit.TruncatedError):
        pair.b.wait_all([*requests, short], timeout=PATIENCE)
    pair.a.wait_all([pair.to_b.isend(b"%d" % tag, tag) for tag in (1, 0)])
    results = pair.b.wait_all([*requests, requests[0]], timeout=PATIENCE)
    assert [bytes(message.data) for message in results] == [b"0", b"1", b"2", b"0"]
    assert pair.b.wait_all([]) == []


def test_waits_for_several_refuse_what_could_never_end(pair):
    with pytest.raises(sennit.InvalidArgumentError, match="no request"):
        pair.a.wait_any([])
    with pytest.raises(sennit.InvalidArgumentError, match="another worker"):
        pair.a.wait_all([pair.b.irecv()])
    with pytest.raises(TypeError, match="not int"):
        pair.a.wait_any([1])
    threading.Timer(0.02, pair.a.abort).start()
    with pytest.raises(sennit.ClosedError):
        pair.a.wait_all([pair.a.irecv()], timeout=PATIENCE)


def test_threads_that_wait_for_several_share_a_worker(pair):
    def exchange(thread):
        for _ in range(20):
            requests = [pair.b.irecv(2 * thread + half) for half in range(2)]
            for half in range(2):
                pair.to_b.send(bytes([thread, half]), 2 * thread + half)
            got = pair.b.wait_all(requests, timeout=PATIENCE)
            assert [bytes(each.data) for each in got] == [bytes([thread, 0]), bytes([thread, 1])]

    with ThreadPoolExecutor(40) as pool:
        list(pool.map(exchange, range(40)))


def test_requests_are_awaited_alone_or_together():
    async def test(client, server):
        endpoint = await client.connect(server.address)
        requests = [server.irecv(tag) for tag in range(3)]
        await endpoint.isend(b"a", 2)
        assert await server.wait_any(requests) is requests[2]
        waiting = asyncio.ensure_future(server.wait_all(requests))
        await asyncio.sleep(0.01)
        waiting.cancel()
        await asyncio.gather(endpoint.isend(b"b", 0), endpoint.isend(bytes(LARGE), 1))
        assert [message.size for message in await server.wait_all(requests)] == [1, LARGE, 1]
        assert (await requests[0]).data == b"b"

    run(test)


def test_async_for_runs_until_the_close():
    async def collect(source):
        return [item async for item in source]

    async def test(client, server):
        listener, inbox = server.listen("127.0.0.1"), server.inbox(1)
        clients, messages = (asyncio.create_task(collect(each)) for each in (listener, inbox))
        for word in (b"one", b"two"):
            endpoint = await client.dial("127.0.0.1", listener.port)
            await endpoint.send_active(word, 1, level="matched")
        listener.close()
        assert len(await clients) == 2
        await server.close()
        assert [bytes(message.data) for message in await messages] == [b"one", b"two"]

    run(test)


def test_a_loop_over_an_inbox_outlives_a_sender_that_is_lost(pair, transport):
    inbox = pair.b.inbox(1)
    with sennit.Worker(transports=transport) as lost:
        endpoint = lost.connect(pair.b.address)
        endpoint.isend_active(bytes(LARGE), 1)
        endpoint.check(level="delivered")
        lost.abort()
    until(lambda: pair.b.progress() or len(pair.b.endpoints) == 1)
    pair.to_b.send_active(b"whole", 1)
    seen = []
    for message in inbox:
        seen.append(bytes(message.data))
        inbox.close()
    assert seen == [b"whole"]


def test_a_task_that_is_never_idle_lets_the_loop_run():
    async def test(client, server):
        endpoint, inbox = await client.connect(server.address), server.inbox(1)
        for _ in range(500):
            await endpoint.send_active(b"", 1)
        await endpoint.check(level="delivered")
        ran = []
        asyncio.get_running_loop().call_soon(ran.append, True)
        for _ in range(100):
            await anext(inbox)
        assert ran

    run(test)


def test_a_dial_can_wait_for_its_server():
    with socket.socket() as holder, sennit.Worker(threaded=True) as server:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]

        def come_up():
            time.sleep(0.05)
            holder.close()
            with server.listen("127.0.0.1", port) as listener:
                listener.accept(timeout=PATIENCE).send(b"up", timeout=PATIENCE)

        with sennit.Worker() as client, ThreadPoolExecutor() as pool:
            with pytest.raises(sennit.UnreachableError):
                client.dial("127.0.0.1", port)
            with pytest.raises(TimeoutError, match=r"before the server was up.*refused"):
                client.dial("127.0.0.1", port, wait=True, timeout=0.1)
            serving = pool.submit(come_up)
            client.dial("127.0.0.1", port, wait=True, timeout=PATIENCE)
            assert client.recv(timeout=PATIENCE).data == b"up"
            serving.result()


def test_an_async_dial_races_a_names_addresses(tmp_path):
    """In a network of its own, where a full accept queue makes the IPv6 address silent."""
    (tmp_path / "hosts").write_text("::1 both.test\n127.0.0.1 both.test\n")
    program = """
        import asyncio, socket, sennit

        async def main():
            async with sennit.aio.Worker() as client, sennit.aio.Worker() as server:
                assert socket.getaddrinfo("both.test", None)[0][0] == socket.AF_INET6
                with server.listen("::1") as six:
                    await asyncio.gather(six.accept(), client.dial("[::1]", six.port))
                four = server.listen("127.0.0.1")
                place = ("::1", four.port)
                silent = socket.create_server(place, family=socket.AF_INET6, backlog=0)
                with silent, socket.create_connection(place):
                    await asyncio.gather(four.accept(), client.dial("both.test", four.port))

                waiting = asyncio.create_task(client.dial("both.test", 999, wait=True))
                await asyncio.sleep(0.03)
                await asyncio.gather(server.listen("::1", 999).accept(), waiting)
                try:
                    await client.dial("both.test", four.port, timeout=0)
                except TimeoutError:
                    print("done")

        asyncio.run(main())
        """
    setup = 'PATH=$PATH:/usr/sbin; ip link set lo up && mount --bind "$0" /etc/hosts && exec "$@"'
    inside = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", setup]
    inside.append(tmp_path / "hosts")
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make namespaces")
    command = [*inside, sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("done\n", "")
