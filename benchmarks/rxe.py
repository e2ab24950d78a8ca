"""Compare rc with UCX and with perftest on Soft-RoCE. Runs in the guest: see ./dev bench rxe.

Usage: rxe.py [ROUNDS]

Emulated timings mean something only as ratios. The contenders of a row run back to back in each
round, and a ratio is the median over the rounds. By default a row has nine, or as many of
three or more as fit its time. UCX_PERFTEST names another build of UCX's tool.

UCX's tool and perftest register their buffers beforehand, as sennit-perf does with --regions.
"""

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
# A shorter run times the emulator translating the code. The warm-up of the largest messages, which
# is a tenth of them, must fill the window of 32.
PINGS, SMALL, LARGE = 20000, 1600, 320
PATIENCE = 120
FEWEST_ROUNDS, MOST_ROUNDS, ROW_SECONDS = 3, 9, 65
PORTS = itertools.count(20000)
ENVIRONMENT = os.environ | {
    "SENNIT_RDMA_DEVICES": "rxe0",
    "UCX_NET_DEVICES": "rxe0:1",
    "UCX_IB_GID_INDEX": "1",
    "UCX_TLS": "rc",
    # With the check, UCX 1.13 on Soft-RoCE times out while it connects.
    "UCX_UD_ETH_DGID_CHECK": "n",
}


def output_of(*command: object) -> str:
    words = list(map(str, command))
    return subprocess.check_output(words, env=ENVIRONMENT, text=True, timeout=PATIENCE)


def is_listening(port: int) -> bool:
    tables = "".join(Path("/proc/net", name).read_text() for name in ("tcp", "tcp6"))
    rows = (line.split() for line in tables.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def last_figures(*command: object) -> list[float]:
    """Runs a server and its client, each on a CPU of its own, for the last line of numbers."""
    port = next(PORTS)
    words = [*map(str, command), "-p", str(port)]
    with subprocess.Popen(
        ["taskset", "-c", "1", *words], env=ENVIRONMENT, stdout=subprocess.DEVNULL
    ) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_listening(port) and server.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
            lines = output_of("taskset", "-c", "0", *words, "127.0.0.1").splitlines()
        finally:
            server.kill()
    rows = [line.removeprefix("Final:").split() for line in lines]
    return [float(word) for word in [row for row in rows if row and row[0].isdigit()][-1]]


def sennit(test: str, size: int, iterations: int, figure: str, *more: str) -> float:
    options = ["--transport", "rc", "--size", size, "--iters", iterations, "--cpus", "0,1", *more]
    return float(json.loads(output_of("sennit-perf", test, *options, "--json"))[figure])


def bandwidth(test: str, size: int, *more: str) -> float:
    return sennit(test, size, LARGE if size == MIB else SMALL, "mib_per_s", *more)


def ucx(test: str, size: int, iterations: int) -> list[float]:
    tool = os.environ.get("UCX_PERFTEST", "ucx_perftest")
    return last_figures(
        tool, "-t", test, "-s", size, "-n", iterations, "-w", iterations // 10, "-f"
    )


def perftest(tool: str, size: int, iterations: int) -> list[float]:
    return last_figures(tool, "-d", "rxe0", "-x", 1, "-F", "-s", size, "-n", iterations)


# The first contender of each row is the one that the others are compared with.
ROWS: dict[str, dict[str, Callable[[], float]]] = {
    "8-byte latency, us one way (mean)": {
        "sennit tag-lat": lambda: sennit("tag-lat", 8, PINGS, "latency_us"),
        "ucx_perftest tag_lat": lambda: ucx("tag_lat", 8, PINGS)[3],
        "ib_send_lat": lambda: perftest("ib_send_lat", 8, PINGS)[5],
    },
    "64 KiB bandwidth, MiB/s": {
        "ucx_perftest tag_bw": lambda: ucx("tag_bw", 64 * KIB, SMALL)[5],
        "sennit tag-bw, regions": lambda: bandwidth("tag-bw", 64 * KIB, "--regions"),
        "sennit tag-bw": lambda: bandwidth("tag-bw", 64 * KIB),
    },
    "1 MiB bandwidth, MiB/s": {
        "ucx_perftest tag_bw": lambda: ucx("tag_bw", MIB, LARGE)[5],
        "sennit tag-bw, regions": lambda: bandwidth("tag-bw", MIB, "--regions"),
        "sennit tag-bw": lambda: bandwidth("tag-bw", MIB),
        "sennit get-bw, regions": lambda: bandwidth("get-bw", MIB, "--regions"),
        "ib_read_bw": lambda: perftest("ib_read_bw", MIB, LARGE)[3],
    },
}


def attempt(name: str, run: Callable[[], float]) -> float:
    """A rival that cannot run here spoils only its own line."""
    try:
        return run()
    except subprocess.SubprocessError as error:
        if name.startswith("sennit"):
            raise
        print(f"{name} failed: {error}", file=sys.stderr)
        return math.nan


def run_rounds(contenders: dict[str, Callable[[], float]]) -> list[dict[str, float]]:
    fewest, most = [int(sys.argv[1])] * 2 if len(sys.argv) > 1 else [FEWEST_ROUNDS, MOST_ROUNDS]
    deadline = time.monotonic() + ROW_SECONDS
    rounds: list[dict[str, float]] = []
    while len(rounds) < (most if time.monotonic() < deadline else fewest):
        rounds.append({name: attempt(name, run) for name, run in contenders.items()})
    return rounds


def main() -> None:
    for title, contenders in ROWS.items():
        rounds = run_rounds(contenders)
        first = next(iter(contenders))
        print(f"\n{title}, {len(rounds)} rounds")
        print(f"{'':24}{'median':>10}  ratio to {first} (lowest to highest)")
        for name in contenders:
            ratios = [each[name] / each[first] for each in rounds]
            print(
                f"  {name:22}{statistics.median(each[name] for each in rounds):10.1f}"
                f"  {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
