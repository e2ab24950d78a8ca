"""Race Sennit against UCX on the traffic of work.c, which is one program built for both.

The lead is the median over interleaved rounds of how many times better Sennit's defaults did than
UCX, for the setting of UCX that it leads by least.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from contenders import output

KIB, MIB = 1 << 10, 1 << 20


class Row(NamedTuple):
    test: str
    size: int
    iterations: int
    target: float


ROWS = {
    "shm-dialogue-8": Row("dialogue", 8, 300_000, 1.1),
    "shm-dialogue-256": Row("dialogue", 256, 200_000, 1.1),
    "shm-dialogue-16k": Row("dialogue", 16 * KIB, 30_000, 1.1),
    "shm-dialogue-64k": Row("dialogue", 64 * KIB, 10_000, 1.1),
    "shm-dialogue-256k": Row("dialogue", 256 * KIB, 3000, 1.1),
    "shm-dialogue-4m": Row("dialogue", 4 * MIB, 200, 1.1),
    "shm-exchange-64k": Row("exchange", 64 * KIB, 15_000, 1.0),
    "shm-exchange-4m": Row("exchange", 4 * MIB, 200, 1.0),
    "shm-rate-w1": Row("rate1", 8, 2_000_000, 1.5),
    "shm-rate-w100": Row("rate100", 8, 3_000_000, 2.0),
    "shm-rate-w1000": Row("rate1000", 256, 2_000_000, 1.5),
    "shm-cold-64k": Row("cold", 64 * KIB, 20_000, 1.2),
    "shm-cold-4m": Row("cold", 4 * MIB, 400, 1.2),
    "shm-crowded-8": Row("crowded", 8, 30_000, 1.0),
    "shm-crowded-1m": Row("crowded", MIB, 600, 1.0),
    "shm-overlap-1m": Row("overlap", MIB, 15, 1.0),
    "shm-get-64k": Row("get", 64 * KIB, 5000, 1.0),
    "shm-get-4m": Row("get", 4 * MIB, 200, 1.0),
    "shm-busy-get-1m": Row("busy-get", MIB, 15, 1.0),
    "tcp-dialogue-8": Row("dialogue", 8, 15_000, 1.05),
    "tcp-dialogue-64k": Row("dialogue", 64 * KIB, 4000, 1.0),
    "tcp-dialogue-256k": Row("dialogue", 256 * KIB, 2000, 1.0),
    "tcp-dialogue-4m": Row("dialogue", 4 * MIB, 100, 1.0),
    "tcp-rate-w1": Row("rate1", 8, 60_000, 1.0),
    "tcp-rate-w100": Row("rate100", 8, 200_000, 4.0),
    "tcp-rate-16k": Row("rate100", 16 * KIB, 30_000, 1.0),
    "tcp-cold-4m": Row("cold", 4 * MIB, 150, 1.0),
}
UCX_SETTINGS = {
    "shm": ["UCX_TLS=sm,self", "UCX_TLS=posix,self"],
    "tcp": [
        "UCX_TLS=tcp",
        "UCX_TLS=tcp UCX_RNDV_THRESH=inf UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k",
    ],
}
QUIET_UCX = {"UCX_NET_DEVICES": "lo", "UCX_WARN_UNUSED_ENV_VARS": "n", "UCX_LOG_LEVEL": "fatal"}


def build_for_ucx(peers: Path, program: Path) -> None:
    sources = [Path(__file__).with_name(name) for name in ("work.c", "work_ucx.c")]
    places = [f"-I{peers}/include", f"-L{peers}/lib", f"-Wl,-rpath,{peers}/lib"]
    flags = ["-O2", "-flto", "-D_GNU_SOURCE", *places]
    subprocess.run(["cc", *flags, *sources, "-lucp", "-lucs", "-o", program], check=True)


def run(program: Path, settings: str, row: Row) -> float:
    env = os.environ | QUIET_UCX | dict(item.split("=") for item in settings.split())
    return float(output([str(program), row.test, str(row.size), str(row.iterations)], env))


def race(name: str, sennit: Path, ucx: Path, rounds: int) -> bool:
    row, transport = ROWS[name], name[:3]
    contenders = [(sennit, f"SENNIT_TRANSPORTS={transport}")]
    contenders += [(ucx, settings) for settings in UCX_SETTINGS[transport]]
    results = [[run(*who, row) for who in contenders] for _ in range(rounds)]
    unit = "MiB/s" if row.test == "cold" else "messages/s" if "rate" in row.test else "us"
    sign = -1 if unit == "us" else 1
    lead = min(statistics.median((r[0] / r[at]) ** sign for r in results) for at in (1, 2))
    medians = "".join(f"{statistics.median(column):12.4g}" for column in zip(*results, strict=True))
    print(f"{name:20}{medians}  {unit:11}{lead:6.2f}{row.target:7}", flush=True)
    return bool(lead >= row.target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("rows", nargs="*", default=[""], metavar="ROW", help="or how some begin")
    options = parser.parse_args()
    names = [name for name in ROWS if name.startswith(tuple(options.rows))]
    if not names:
        parser.error(f"the rows are: {' '.join(ROWS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    sennit, ucx = options.build / "benchmarks/work", options.build / "benchmarks/work-ucx"
    build_for_ucx(options.peers, ucx)
    print(f"{'':20}{'Sennit':>12}{'UCX':>12}{'UCX tuned':>12}{'lead':>19}{'target':>7}")
    missed = [name for name in names if not race(name, sennit, ucx, options.rounds)]
    sys.exit(f"missed: {' '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
