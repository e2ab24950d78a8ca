"""Measures the package beside its rivals in paired runs, and fails if it misses a target.

Each round runs every contender once, back to back, on the same two cores. A ratio is the median of
the rounds' ratios, so a machine whose speed drifts still gives a fair one.
"""

import argparse
import asyncio
import collections
import contextlib
import ctypes
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any, NamedTuple

import sennit
import uvloop
import zmq
import zmq.asyncio

PING = bytes(8)
MIB = 1 << 20
WINDOW = 32
CORES = sorted(os.sched_getaffinity(0))[:2]

Side = Callable[[bool, Connection], float]
"""One of two processes: told whether it leads, and given a pipe to the other."""


def on_two_cores(side: Side, cores: list[int] = CORES) -> float:
    """Runs both sides, and returns what the leader measured."""

    def run(leads: bool) -> None:
        os.sched_setaffinity(0, {cores[leads % len(cores)]})
        measured = side(leads, pipes[leads])
        if leads:
            report.send(measured)

    context = multiprocessing.get_context("fork")
    pipes, (result, report) = context.Pipe(), context.Pipe()
    processes = [context.Process(target=run, args=(leads,), daemon=True) for leads in (False, True)]
    for process in processes:
        process.start()
    if not result.poll(60):
        sys.exit("a run did not finish")
    for process in processes:
        process.join()
    return float(result.recv())


def timed(work: Callable[[int], object], count: int) -> float:
    """Microseconds for each of `count` repeats, after a tenth as many to warm up."""
    work(count // 10)
    start = perf_counter()
    work(count)
    return (perf_counter() - start) / count * 1e6


async def timed_async(work: Callable[[int], Awaitable[None]], count: int) -> float:
    await work(count // 10)
    start = perf_counter()
    await work(count)
    return (perf_counter() - start) / count * 1e6


def meet(worker: sennit.Worker, pipe: Connection) -> sennit.Endpoint:
    pipe.send(worker.address)
    return worker.connect(pipe.recv())


def sennit_round_trip(leads: bool, pipe: Connection) -> float:
    def lead(count: int) -> None:
        for _ in range(count):
            endpoint.send(PING, tag=1)
            worker.recv(tag=1)

    def echo(count: int) -> None:
        for _ in range(count):
            endpoint.send(worker.recv(tag=1).data, tag=1)

    with sennit.Worker() as worker:
        endpoint = meet(worker, pipe)
        return timed(lead if leads else echo, 100_000)


def zmq_pair(socket: Any, leads: bool, pipe: Connection) -> None:
    if leads:
        socket.connect(pipe.recv())
    else:
        socket.bind(address := f"ipc://@sennit-benchmark-{os.getpid()}")
        pipe.send(address)


def zmq_round_trip(leads: bool, pipe: Connection) -> float:
    def lead(count: int) -> None:
        for _ in range(count):
            socket.send(PING)
            socket.recv()

    def echo(count: int) -> None:
        for _ in range(count):
            socket.send(socket.recv())

    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        zmq_pair(socket, leads, pipe)
        return timed(lead if leads else echo, 5000)


async def sennit_aio_round_trip(leads: bool, pipe: Connection) -> float:
    async def lead(count: int) -> None:
        for _ in range(count):
            await endpoint.send(PING, tag=1)
            await worker.recv(tag=1)

    async def echo(count: int) -> None:
        for _ in range(count):
            await endpoint.send((await worker.recv(tag=1)).data, tag=1)

    async with sennit.aio.Worker() as worker:
        pipe.send(worker.address)
        endpoint = await worker.connect(pipe.recv())
        return await timed_async(lead if leads else echo, 10_000)


async def zmq_aio_round_trip(leads: bool, pipe: Connection) -> float:
    async def lead(count: int) -> None:
        for _ in range(count):
            await socket.send(PING)
            await socket.recv()

    async def echo(count: int) -> None:
        for _ in range(count):
            await socket.send(await socket.recv())

    with zmq.asyncio.Context() as context, context.socket(zmq.PAIR) as socket:
        zmq_pair(socket, leads, pipe)
        return await timed_async(lead if leads else echo, 2000)


async def streams_round_trip(leads: bool, pipe: Connection) -> float:
    """On a Unix socket, which is faster than TCP."""

    async def lead(count: int) -> None:
        for _ in range(count):
            writer.write(PING)
            await reader.readexactly(len(PING))

    async def echo(count: int) -> None:
        for _ in range(count):
            writer.write(await reader.readexactly(len(PING)))

    if leads:
        reader, writer = await asyncio.open_unix_connection(pipe.recv())
    else:
        accepted: asyncio.Future[Any] = asyncio.Future()
        with tempfile.TemporaryDirectory() as directory:
            path = f"{directory}/socket"
            await asyncio.start_unix_server(lambda *ends: accepted.set_result(ends), path)
            pipe.send(path)
            reader, writer = await accepted
    return await timed_async(lead if leads else echo, 5000)


def sennit_bandwidth(leads: bool, pipe: Connection, windowed: bool) -> float:
    """MiB/s of 1 MiB messages. The clock stops when the receiver has everything."""
    buffer = bytearray(b"x" * MIB)

    def keep_in_flight(count: int) -> None:
        requests: collections.deque[sennit.Request[Any]] = collections.deque()
        for _ in range(count):
            if len(requests) == WINDOW:
                requests.popleft().wait()
            requests.append(endpoint.isend(buffer, 1) if leads else worker.irecv(1, into=buffer))
        for request in requests:
            request.wait()

    def one_at_a_time(count: int) -> None:
        for _ in range(count):
            if leads:
                endpoint.send(buffer, 1)
            else:
                worker.recv(1)

    def transfer(count: int) -> None:
        (keep_in_flight if windowed else one_at_a_time)(count)
        if leads:
            worker.recv(2)
        else:
            endpoint.send(b"", 2)

    with sennit.Worker() as worker:
        endpoint = meet(worker, pipe)
        return 1e6 / timed(transfer, 3000)


def loan_round_trip(leads: bool, pipe: Connection, size: int) -> float:
    """Each side writes the first bytes of a loan, and reads those of the message that it gets."""

    def play(count: int) -> None:
        for _ in range(count):
            if not leads and worker.recv(tag=1).data[0] != 1:
                sys.exit("a message is wrong")
            loan = endpoint.loan(size)
            loan.data[0] = 1
            endpoint.send(loan, tag=1)
            if leads and worker.recv(tag=1).data[0] != 1:
                sys.exit("a message is wrong")

    with sennit.Worker() as worker:
        endpoint = meet(worker, pipe)
        return timed(play, 20_000)


def iceoryx_round_trip(leads: bool, pipe: Connection, size: int) -> float:
    """The same by publish and subscribe. Its subscribers poll."""
    import iceoryx2

    def service(name: str) -> Any:
        builder = node.service_builder(iceoryx2.ServiceName.new(name))
        return builder.publish_subscribe(iceoryx2.Slice[ctypes.c_uint8]).open_or_create()

    def take() -> None:
        while (sample := subscriber.receive()) is None:
            pass
        if sample.payload()[0] != 1:
            sys.exit("a message is wrong")

    def play(count: int) -> None:
        for _ in range(count):
            if not leads:
                take()
            sample = publisher.loan_slice_uninit(size)
            sample.payload()[0] = 1
            sample.assume_init().send()
            if leads:
                take()

    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
    pipe.send(mine := f"sennit-benchmark-{os.getpid()}")
    outgoing = service(mine)
    publisher = outgoing.publisher_builder().initial_max_slice_len(size).create()
    theirs = pipe.recv()
    pipe.send(None)
    pipe.recv()
    subscriber = service(theirs).subscriber_builder().create()
    pipe.send(None)
    pipe.recv()
    return timed(play, 20_000)


def perf_bandwidth(program: str) -> float:
    cores = f"{CORES[0]},{CORES[-1]}"
    options = ["--transport", "shm", "--size", str(MIB), "--iters", "3000", "--cpus", cores]
    output = subprocess.check_output([program, "tag-bw", *options, "--json"])
    return float(json.loads(output)["mib_per_s"])


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    spin = [sys.executable, "-c", "import signal\nsignal.alarm(120)\nwhile True: pass"]
    processes = [subprocess.Popen(spin) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def dask_transfer(protocol: str, busy: int) -> float:
    """Milliseconds for one worker process to fetch a 256 MiB array from another."""
    import numpy
    from distributed import Client, LocalCluster, wait

    host = "127.0.0.1"
    with (
        LocalCluster(
            protocol=protocol,
            host=host,
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=f"{host}:0",
            worker_dashboard_address=f"{host}:0",
        ) as cluster,
        Client(cluster) as client,
        busy_processes(busy),
    ):
        source, target = client.nthreads()
        times = []
        for _ in range(6):
            array = client.submit(numpy.ones, 256 * MIB, "u1", workers=[source], pure=False)
            wait(array)
            start = perf_counter()
            client.submit(len, array, workers=[target]).result()
            times.append((perf_counter() - start) * 1e3)
        return statistics.median(times[1:])


class Rival(NamedTuple):
    name: str
    measure: Callable[[], float]
    target: float | None
    """How many times as fast as this rival Sennit must be."""


class Race(NamedTuple):
    title: str
    unit: str
    measure: Callable[[], float]
    rivals: list[Rival]


def races(part: str, perf: str) -> Iterator[Race]:
    def pair(side: Callable[..., float], **options: object) -> Callable[[], float]:
        return lambda: on_two_cores(functools.partial(side, **options))

    def async_pair(run: Callable[[Any], float], side: Callable[..., Any]) -> Callable[[], float]:
        return pair(lambda leads, pipe: run(side(leads, pipe)))

    if part == "blocking":
        rivals = [Rival("pyzmq ipc", pair(zmq_round_trip), 10)]
        yield Race("8-byte round trip, blocking", "us", pair(sennit_round_trip), rivals)
    elif part == "asyncio":
        for name, run in (("asyncio", asyncio.run), ("uvloop", uvloop.run)):
            rivals = [
                Rival("pyzmq ipc", async_pair(run, zmq_aio_round_trip), 1),
                Rival("streams", async_pair(run, streams_round_trip), 1),
            ]
            ours = async_pair(run, sennit_aio_round_trip)
            yield Race(f"8-byte round trip, {name}", "us", ours, rivals)
    elif part == "one-cpu":

        def on_one_cpu(side: Callable[..., Any]) -> Callable[[], float]:
            return lambda: on_two_cores(lambda *ends: asyncio.run(side(*ends)), CORES[:1])

        rivals = [Rival("streams", on_one_cpu(streams_round_trip), 1)]
        yield Race(
            "8-byte round trip, asyncio on one CPU", "us", on_one_cpu(sennit_aio_round_trip), rivals
        )
    elif part == "loans":
        for size in (4096, 64 * MIB):
            rivals = [Rival("iceoryx2", pair(iceoryx_round_trip, size=size), 1)]
            yield Race(
                f"Round trip of {size}-byte loans", "us", pair(loan_round_trip, size=size), rivals
            )
    elif part == "bandwidth":
        for calls, windowed in (("isend, irecv", True), ("send, recv", False)):
            rivals = [Rival("sennit-perf", lambda: perf_bandwidth(perf), 0.8)]
            ours = pair(sennit_bandwidth, windowed=windowed)
            yield Race(f"1 MiB messages: {calls}", "MiB/s", ours, rivals)
    else:
        for busy, where in ((0, ""), (len(CORES), ", beside a busy process for each core")):
            transfer = functools.partial(dask_transfer, busy=busy)
            rivals = [Rival("tcp://", functools.partial(transfer, "tcp://"), 1)]
            title = f"Dask, 256 MiB between workers{where}"
            yield Race(title, "ms", functools.partial(transfer, "sennit://"), rivals)


def run_race(race: Race, rounds: int) -> bool:
    measures = [race.measure, *(rival.measure for rival in race.rivals)]
    ours, *others = zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)
    print(f"{race.title}\n  {'sennit':12} {statistics.median(ours):9.2f} {race.unit}")
    met = True
    for rival, theirs in zip(race.rivals, others, strict=True):
        pairs = zip(ours, theirs, strict=True)
        ratios = [a / b if race.unit.endswith("/s") else b / a for a, b in pairs]
        ratio, verdict = statistics.median(ratios), ""
        if rival.target:
            verdict = f"; target {rival.target}: {'met' if ratio >= rival.target else 'MISSED'}"
            met &= ratio >= rival.target
        print(
            f"  {rival.name:12} {statistics.median(theirs):9.2f} {race.unit:5}  Sennit is "
            f"{ratio:.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f}){verdict}",
            flush=True,
        )
    return met


def main() -> None:
    parts = ["blocking", "asyncio", "one-cpu", "loans", "bandwidth", "dask"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="the default is all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--perf", default="sennit-perf", help="the path of sennit-perf")
    arguments = parser.parse_args()
    os.environ["SENNIT_INTERFACES"] = "lo"
    chosen = [race for part in arguments.part or parts for race in races(part, arguments.perf)]
    results = [run_race(race, arguments.rounds) for race in chosen]
    sys.exit(0 if all(results) else "a target was missed")


if __name__ == "__main__":
    main()
