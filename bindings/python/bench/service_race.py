"""Measures an echo service with many clients, and fails if it misses a target.

Each round runs every contender once, back to back and in turning order, with no process pinned. A
ratio is the median of the rounds' ratios. Each client sends its next request when it has the reply.
"""

import argparse
import asyncio
import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, NamedTuple

from echo import Ask, AskSoon, Contender, Sennit, Sockets, Zmq

CLIENTS = 50
PATIENCE = 30
STYLES = {
    "tasks": "50 asyncio tasks",
    "threads": "50 threads",
    "processes": "50 processes",
    "tokio-1": "1 Tokio task",
    "tokio-50": "50 Tokio tasks",
}
# The least rate over the sockets', at 64 bytes. It is 1 for the other styles, at either size.
TARGETS = {
    ("tasks", "shm"): 3,
    ("tasks", "tcp"): 1.2,
    ("threads", "shm"): 2,
    ("threads", "tcp"): 1,
}
MOST_SLOWDOWN = 2


class Window(NamedTuple):
    """When requests count. Those before it warm up."""

    start: float
    end: float


def time_requests(ask: Ask, request: bytes, window: Window) -> list[float]:
    times, before = [], monotonic()
    while before < window.end:
        assert len(ask(request)) == len(request)
        now = monotonic()
        if before >= window.start:
            times.append(now - before)
        before = now
    return times


async def time_task(ask: AskSoon, request: bytes, window: Window) -> list[float]:
    times, before = [], monotonic()
    while before < window.end:
        assert len(await ask(request)) == len(request)
        now = monotonic()
        if before >= window.start:
            times.append(now - before)
        before = now
    return times


def run_clients(style: str, contender: Contender, place: Any, pipe: Connection) -> None:
    """Says when they are ready, is told the window, and reports the time of each request."""
    request = os.urandom(contender.size)

    def await_window() -> Window:
        pipe.send(None)
        return Window(*pipe.recv())

    async def run_tasks() -> None:
        asks = await contender.connect_tasks(place, CLIENTS)
        for ask in asks:
            assert await ask(request) == request
        window = await_window()
        pipe.send(await asyncio.gather(*(time_task(ask, request, window) for ask in asks)))
        pipe.recv()

    if style == "tasks":
        asyncio.run(run_tasks())
        return
    asks = contender.connect(place, CLIENTS if style == "threads" else 1)
    assert all(ask(request) == request for ask in asks)
    window = await_window()
    with ThreadPoolExecutor(len(asks)) as pool:
        pipe.send(list(pool.map(lambda ask: time_requests(ask, request, window), asks)))
    pipe.recv()


@contextlib.contextmanager
def child(work: Callable[[Connection], object]) -> Iterator[Connection]:
    """Runs `work` in a process, which is killed with its own children at the end."""

    def run() -> None:
        os.setpgid(0, 0)
        work(far)

    near, far = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    assert process.pid
    os.setpgid(process.pid, process.pid)
    far.close()
    try:
        yield near
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.join()


def hear(pipe: Connection) -> Any:
    if not pipe.poll(PATIENCE):
        sys.exit("a run did not finish")
    return pipe.recv()


def python_times(
    style: str, contender: Contender, seconds: float, others: Sequence[Callable[[Any], None]] = ()
) -> list[float]:
    """The time of each request, beside `others` that are given the server's place."""
    with contextlib.ExitStack() as stack:

        def start(work: Callable[[Connection], object]) -> Connection:
            return stack.enter_context(child(work))

        place = hear(start(lambda pipe: asyncio.run(contender.serve(pipe.send))))
        count = CLIENTS if style == "processes" else 1
        pipes = [start(lambda it: run_clients(style, contender, place, it)) for _ in range(count)]
        for pipe in pipes:
            hear(pipe)
        for other in others:
            start(lambda _, other=other: other(place))  # type: ignore[misc]
        begin = monotonic() + seconds / 4
        for pipe in pipes:
            pipe.send((begin, begin + seconds))
        return [time for pipe in pipes for client in hear(pipe) for time in client]


def rate(style: str, contender: Contender, options: argparse.Namespace) -> float:
    if not style.startswith("tokio"):
        return float(len(python_times(style, contender, options.seconds)) / options.seconds)
    what = [type(contender).__name__.lower(), contender.transport, str(contender.size)]
    with subprocess.Popen([options.rust, "serve", *what], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            place = server.stdout.readline().decode().strip()
            how = [place, style.removeprefix("tokio-"), str(options.seconds)]
            command = [options.rust, "call", *what, *how]
            return float(subprocess.check_output(command, timeout=options.seconds + PATIENCE))
        finally:
            server.kill()


def in_rounds(runs: Sequence[Callable[[], float]], rounds: int) -> list[list[float]]:
    results: list[list[float]] = [[] for _ in runs]
    for first in range(rounds):
        for turn in range(first, first + len(runs)):
            results[turn % len(runs)].append(runs[turn % len(runs)]())
    return results


def ratio(ours: list[float], theirs: list[float]) -> tuple[float, str]:
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    median = statistics.median(ratios)
    return median, f"{median:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def compare_rates(style: str, transport: str, size: int, options: argparse.Namespace) -> bool:
    has_zmq = options.zmq and not style.startswith("tokio")
    contenders = [kind(transport, size) for kind in (Sennit, Sockets, Zmq)[: 2 + has_zmq]]
    runs = [functools.partial(rate, style, contender, options) for contender in contenders]
    results = in_rounds(runs, options.rounds)
    rates = [f"{statistics.median(each):,.0f}" for each in results] + [""] * (not has_zmq)
    median, text = ratio(results[0], results[1])
    target = TARGETS.get((style, transport), 1)
    if size != 64 and (style, transport) in TARGETS:
        target = 0
    verdict = f"{target or ''}{', missed' * (median < target)}"
    print_row(STYLES[style], f"`{transport}`", f"{size:,}", *rates, text, verdict)
    return median >= target


def compute(_place: Any) -> None:
    """Takes a core as the greedy client does, but leaves the server alone.

    With few cores, this shows how much of a longer tail is only the wait for one.
    """
    while True:
        pass


def compare_tails(style: str, transport: str, options: argparse.Namespace) -> bool:
    contender = Sennit(transport, 64)

    def tail(*others: Callable[[Any], None]) -> float:
        times = python_times(style, contender, 2 * options.seconds, others)
        return statistics.quantiles(times, n=100)[-1] * 1e3

    bad = contender.be_greedy, contender.stop, contender.keep_dying
    alone, busy, beside = in_rounds(
        [tail, lambda: tail(compute), lambda: tail(*bad)], options.rounds
    )
    median, text = ratio(beside, alone)
    times = (f"{statistics.median(each):.2f} ms" for each in (alone, busy, beside))
    verdict = f"{MOST_SLOWDOWN}{', missed' * (median > MOST_SLOWDOWN)}"
    print_row(STYLES[style], f"`{transport}`", *times, ratio(beside, busy)[1], text, verdict)
    return median <= MOST_SLOWDOWN


def parse_options() -> argparse.Namespace:
    rows = [*STYLES, "tail"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(rows)}; the default is all")
    parser.add_argument("--transport", choices=["shm", "tcp"], action="append")
    parser.add_argument("--size", type=int, action="append", help="the default is 64 and 65536")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each run")
    parser.add_argument("--no-zmq", dest="zmq", action="store_false", help="leave out pyzmq")
    parser.add_argument("--rust", required=True, help="the program built from benches/service.rs")
    options = parser.parse_args()
    options.rows = options.rows or rows
    if unknown := set(options.rows) - set(rows):
        parser.error(f"there is no row {min(unknown)!r}; the rows are {', '.join(rows)}")
    if min(options.rounds, options.seconds, *options.size or [1]) <= 0:
        parser.error("--rounds, --seconds and --size must be more than 0")
    return options


def main() -> None:
    options, met = parse_options(), []
    # Until a process has freed a large block, glibc maps and unmaps one for each read of asyncio's,
    # which slows the sockets severalfold. MALLOC_MMAP_THRESHOLD_=131072 keeps it in that state.
    bytearray(16 << 20)
    transports = options.transport or ["shm", "tcp"]
    if styles := [style for style in STYLES if style in options.rows]:
        rates = "Sennit, requests/s", "Sockets", "pyzmq", "Over sockets"
        print_head("Clients", "Transport", "Bytes", *rates, "Target")
        rows = itertools.product(styles, transports, options.size or [64, 65536])
        met += [compare_rates(style, way, size, options) for style, way, size in rows]
    if "tail" in options.rows:
        tails = "99th percentile alone", "Beside a busy process", "Beside three bad clients"
        print_head("Clients", "Transport", *tails, "Over busy", "Over alone", "At most")
        pairs = itertools.product(["tasks", "processes"], transports)
        met += [compare_tails(style, way, options) for style, way in pairs]
    if not all(met):
        sys.exit(f"{met.count(False)} of {len(met)} rows missed their target")


if __name__ == "__main__":
    main()
