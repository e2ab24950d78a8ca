"""Race Sennit against UCX, libfabric and the bare machine, in interleaved rounds.

Every contender of a row runs once in each round. The lead is the median over the rounds of how many
times better Sennit did than a rival, for the rival and setting that it leads by least. A row passes
at its target, or when it leads and is within 10% of the bare machine.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contenders import UCX_BULK_TUNINGS, UCX_TCP_RATE_TUNINGS, Contenders, Test

MIB = 1 << 20


@dataclass(frozen=True)
class Row:
    test: Test
    target: float
    bare: tuple[str, ...] = ()
    tunings: tuple[str, ...] = ()


SHM_BULK, TCP_BULK = UCX_BULK_TUNINGS["shm"], UCX_BULK_TUNINGS["tcp"]
LATENCY, RATE, BANDWIDTH = "latency_us", "messages_per_s", "mib_per_s"
ROWS = {
    "shm-lat": Row(Test("shm", "tag-lat", 8, 400_000, LATENCY), 1.2, ("cache-line",)),
    "shm-am-lat": Row(Test("shm", "am-lat", 8, 400_000, LATENCY), 1.2, ("cache-line",)),
    "shm-4k-lat": Row(Test("shm", "tag-lat", 4096, 150_000, LATENCY), 1.1),
    "shm-rate": Row(Test("shm", "tag-bw", 8, 3_000_000, RATE), 2.5),
    "shm-64k-bw": Row(Test("shm", "tag-bw", 65536, 30_000, BANDWIDTH), 1.3, (), SHM_BULK),
    "shm-1m-bw": Row(
        Test("shm", "tag-bw", MIB, 2000, BANDWIDTH), 1.3, ("cross-memory", "ring"), SHM_BULK
    ),
    "shm-put-rate": Row(Test("shm", "put-bw", 8, 5_000_000, RATE), 2.0),
    "shm-fadd": Row(Test("shm", "fadd-lat", 8, 2_000_000, LATENCY), 1.5),
    "tcp-lat": Row(Test("tcp", "tag-lat", 8, 20_000, LATENCY), 1.1, ("socket-latency",)),
    "tcp-rate": Row(Test("tcp", "tag-bw", 8, 150_000, RATE), 5.0, (), UCX_TCP_RATE_TUNINGS),
    "tcp-1m-bw": Row(Test("tcp", "tag-bw", MIB, 700, BANDWIDTH), 1.0, ("socket-stream",), TCP_BULK),
}


def race(contenders: Contenders, name: str, rounds: int) -> bool:
    row = ROWS[name]
    test = row.test
    rivals: dict[str, Callable[[], float]] = {
        f"UCX {tuning}".strip(): partial(contenders.ucx, test, tuning)
        for tuning in ("", *row.tunings)
    }
    if test.name == "tag-lat":
        rivals["libfabric"] = partial(contenders.libfabric, test)
    bare: dict[str, Callable[[], float]] = {
        f"bare {kind}": partial(contenders.bare, kind) for kind in row.bare
    }
    everyone: dict[str, Callable[[], float]] = {
        "Sennit": partial(contenders.sennit, test),
        **rivals,
        **bare,
    }
    results = [{who: run() for who, run in everyone.items()} for _ in range(rounds)]

    print(f"{name}: {test.name}, {test.size} B, {test.figure}")
    for who in everyone:
        values = [result[who] for result in results]
        print(
            f"  {statistics.median(values):12.5g}  ({min(values):.4g} to {max(values):.4g})  {who}"
        )
    sign = -1 if test.figure == LATENCY else 1
    leads = {
        who: statistics.median((result["Sennit"] / result[who]) ** sign for result in results)
        for who in everyone
    }
    lead = min(leads[who] for who in rivals)
    of_bare = min((leads[who] for who in bare), default=0)
    passed = bool(lead >= row.target or (lead >= 1 and of_bare >= 0.9))
    beside = f", {of_bare:.2f} of the bare machine" if bare else ""
    print(
        f"  lead {lead:.2f}{beside}; target {row.target}: {'met' if passed else 'MISSED'}",
        flush=True,
    )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=" ".join(ROWS))
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; the rows are: {' '.join(ROWS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    contenders = Contenders(options.build, options.peers)
    print(contenders.versions())
    missed = [name for name in options.rows or ROWS if not race(contenders, name, options.rounds)]
    sys.exit(f"missed: {' '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
