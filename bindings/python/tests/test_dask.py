import asyncio
import errno
import gc
import os
import re
import signal
import socket
import sys
import tracemalloc
from pathlib import Path

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize
from sennit import dask as backend
from support import LARGE, PATIENCE, until

ROOT = Path(__file__).parents[3]


def run_with_comms(test, address="sennit://127.0.0.1:0", **options):
    """Runs `test(client, server, listener)` on the two ends of a comm."""

    async def main():
        accepted = asyncio.Queue()
        async with listen(address, accepted.put, **options) as listener:
            client = await connect(listener.contact_address, unknown_argument=1)
            server = await accepted.get()
            try:
                await asyncio.wait_for(test(client, server, listener), PATIENCE)
            finally:
                client.abort()
                server.abort()

    asyncio.run(main())


def test_a_head_is_as_released():
    sample = (ROOT / "abi/released-wire/1.0/dask.hex").read_text().partition("dask head")[2]
    head = bytes.fromhex(" ".join(re.findall(r"^(\w\w(?: \w\w)*)  ", sample, re.MULTILINE)))
    large = bytes(20_000)
    assert backend._pack([b"small", large]) == (head, [[large]])
    (small, place), (buffer,) = backend._unpack(memoryview(head))
    assert (small, len(place), len(buffer)) == (b"small", len(large), len(large))
    assert (backend._HEAD, backend._BUFFER) == (0, 1)


def test_both_sides_write_before_either_reads(transport, monkeypatch):
    monkeypatch.setenv("SENNIT_TRANSPORTS", transport)
    arrays = [np.arange(size, dtype="f8") for size in (0, 3, LARGE // 8, 5000, 7)]

    async def test(client, server, listener):
        assert client.extra_info == {"transport": transport}
        assert (client.local_address, client.same_host) == (server.peer_address, True)
        for comm in (client, server):
            assert await comm.write({"op": "x", "data": to_serialize(arrays)}) > LARGE
        for comm in (client, server):
            got = (await comm.read())["data"]
            for array, expected in zip(got, arrays, strict=True):
                assert np.array_equal(array, expected)
                assert array.flags.writeable and array.flags.aligned

    run_with_comms(test)


def test_the_shards_of_an_array_are_not_copied_again(monkeypatch):
    def refuse(buffers):
        raise AssertionError("the shards were not adjacent")

    serialize = sys.modules["distributed.protocol.serialize"]
    monkeypatch.setattr(serialize, "host_array_from_buffers", refuse)

    async def test(client, server, listener):
        await client.write(to_serialize(np.arange(300_001)))
        assert np.array_equal(await server.read(), np.arange(300_001))

    with dask.config.set({"distributed.comm.shard": "256 KiB"}):
        run_with_comms(test)


@pytest.mark.parametrize("rows", [5, 5000])
def test_a_fortran_ordered_array_travels_as_it_lies(rows):
    array = np.arange(rows * 100.0).reshape(100, rows).T

    async def test(client, server, listener):
        tracemalloc.start()
        await client.write(to_serialize(array))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        got = await server.read()
        assert np.array_equal(got, array) and got.flags.f_contiguous
        assert rows == 5 or peak < array.nbytes / 2

    run_with_comms(test)


def test_a_small_array_does_not_keep_its_message_alive():
    def owner_of(thing):
        while (base := getattr(thing, "base", getattr(thing, "obj", None))) is not None:
            thing = base
        return thing

    async def test(client, server, listener):
        await client.write([to_serialize(np.full(2000, float(i))) for i in range(100)])
        for i, array in enumerate(await server.read()):
            assert (array == i).all() and array.flags.writeable and array.ctypes.data % 16 == 0
            assert memoryview(owner_of(array)).nbytes <= 2 * array.nbytes

    run_with_comms(test)


def test_close_flushes():
    async def test(client, server, listener):
        await client.write(to_serialize(np.ones(LARGE)))
        await client.write("last")
        closing = asyncio.create_task(client.close())
        await asyncio.sleep(0.5)
        assert client.closed() and not closing.done()
        assert (await server.read()).sum() == LARGE
        await closing
        assert not server.closed()
        assert await server.read() == "last"
        for call in (server.read(), client.read(), client.write("more")):
            with pytest.raises(CommClosedError):
                await call
        assert server.closed()

    run_with_comms(test)


@pytest.mark.parametrize("ending", ["close", "abort", "abort while closing"])
def test_comms_end_promptly_and_leave_no_unread_message(ending):
    async def test(client, server, listener):
        for comm in (client, server):
            await comm.write(b"x" * 1000)
            await comm.write(to_serialize(np.ones(LARGE // 8)))
        await asyncio.sleep(0.05)
        assert client._worker.stats().held_messages > 0
        if ending == "close":
            await asyncio.gather(client.close(), server.close())
        elif ending == "abort":
            client.abort()
        else:
            closing = asyncio.create_task(client.close())
            await asyncio.sleep(0.05)
            client.abort()
            await closing
        if ending != "close":
            server.abort()
        assert client._worker.stats().held_messages == 0

    run_with_comms(test)


def test_what_a_dropped_comm_wrote_still_arrives():
    async def test(client, server, listener):
        accepted = asyncio.Queue()
        async with listen("sennit://127.0.0.1:0", accepted.put) as other:
            dropped = await connect(other.contact_address)
            reader = await accepted.get()
            await dropped.write(to_serialize(np.ones(LARGE)))
            del dropped
            gc.collect()
            assert (await reader.read()).sum() == LARGE
            reader.abort()

    run_with_comms(test)


def test_a_close_that_gives_up_logs_how_much(monkeypatch, caplog):
    async def test(client, server, listener):
        await client.write(to_serialize(np.ones(LARGE, np.uint8)))
        await client.close()

    monkeypatch.setenv("SENNIT_CLOSE_TIMEOUT", "100ms")
    monkeypatch.setattr(backend._logger, "handlers", [caplog.handler])
    run_with_comms(test)
    assert f"operation of {LARGE} bytes" in caplog.text


def test_a_cancelled_read_aborts_and_the_peer_notices():
    async def test(client, server, listener):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.read(), 0.01)
        assert client.closed()
        while not server.closed():
            await asyncio.sleep(0.01)
        with pytest.raises(CommClosedError):
            await server.write("anyone?")

    run_with_comms(test)


def test_stopping_a_listener_keeps_its_comms():
    async def test(client, server, listener):
        listener.stop()
        await client.write("still here")
        assert await server.read() == "still here"
        with pytest.raises(OSError, match="Timed out"):
            await connect(listener.contact_address, timeout=0.1)

    run_with_comms(test)


def test_a_wildcard_listener_has_a_concrete_contact_address():
    async def test(client, server, listener):
        port = listener.get_host_port()[1]
        assert listener.listen_address == f"sennit://0.0.0.0:{port}"
        assert listener.contact_address == server.local_address == f"sennit://127.0.0.1:{port}"

    run_with_comms(test, "sennit://", default_host="127.0.0.1")


def test_refusals():
    async def main():
        with socket.create_server(("127.0.0.1", 0)) as taken:
            address = f"sennit://127.0.0.1:{taken.getsockname()[1]}"
            with pytest.raises(OSError) as caught:
                await listen(address, print)
            assert caught.value.errno == errno.EADDRINUSE
            with pytest.raises(RuntimeError, match="encryption required"):
                listen(address, print, require_encryption=True)
            with pytest.raises(RuntimeError, match="encryption required"):
                await connect(address, require_encryption=True)

    asyncio.run(main())


def cluster_on(protocol):
    return LocalCluster(
        protocol=protocol,
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


def rechunk_and_shuffle():
    array = dask.array.random.default_rng(1).random((2000, 2000), chunks=(100, 2000))
    keys = np.random.default_rng(2).integers(0, 1000, 200_000)
    table = dask.dataframe.from_pandas(pd.DataFrame({"key": keys}), npartitions=8)
    shuffled = table.shuffle("key", shuffle_method="p2p")
    partitions = dask.compute(*shuffled.to_delayed())
    rechunked = array.rechunk((2000, 100), method="p2p").compute()
    return rechunked, [partition.sort_index() for partition in partitions]


def assert_same(results, expected):
    assert np.array_equal(results[0], expected[0])
    assert sum(map(len, results[1])) == 200_000
    for partition, expected_partition in zip(results[1], expected[1], strict=True):
        pd.testing.assert_frame_equal(partition, expected_partition)


def transports_to_peers(dask_worker):
    comms = [comm for comms in dask_worker.rpc.available.values() for comm in comms]
    return {comm.extra_info["transport"] for comm in comms if not comm.closed()}


@pytest.mark.timeout(240)
def test_a_cluster_matches_tcp_and_survives_a_killed_worker():
    with cluster_on("tcp://") as cluster, Client(cluster):
        expected = rechunk_and_shuffle()

    with cluster_on("sennit://") as cluster, Client(cluster) as client:
        assert_same(rechunk_and_shuffle(), expected)
        workers = client.run(os.getpid)
        assert all(address.startswith("sennit://") for address in workers)
        used = client.run(transports_to_peers).values()
        assert [transports - {"self"} for transports in used] == [{"shm"}, {"shm"}]

        held = dask.array.arange(1_000_000, chunks=50_000).persist()
        wait(held)
        victim = next(address for address, keys in client.has_what().items() if keys)
        running = client.compute(held.rechunk(30_000).sum())
        os.kill(workers[victim], signal.SIGKILL)
        assert running.result(60) == held.sum().compute() == sum(range(1_000_000))
        until(lambda: victim not in client.nthreads())
        client.wait_for_workers(2, timeout=60)
        assert_same(rechunk_and_shuffle(), expected)
