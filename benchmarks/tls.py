"""Times tcp with a cluster key against plain tcp and bare OpenSSL, in paired rounds."""

import argparse
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    title: str
    test: list[str]
    field: str
    rival: str
    target: float | None
    """The bound on the figure with a key over the rival's: at most for a time, else at least."""


SMALL = ["tag-lat", "--size", "8", "--iters", "20000"]
LARGE = ["tag-bw", "--size", "1M", "--iters", "500"]
ROWS = [
    Row("8 B latency, us", SMALL, "median_us", "tcp", 1.25),
    Row("8 B latency, us", SMALL, "median_us", "OpenSSL", None),
    Row(
        "8 B rate, 1/s",
        ["tag-bw", "--size", "8", "--iters", "1000000"],
        "messages_per_s",
        "tcp",
        0.5,
    ),
    Row("1 MiB, MiB/s", LARGE, "mib_per_s", "OpenSSL", 0.9),
    Row("1 MiB, MiB/s", LARGE, "mib_per_s", "tcp", None),
]


def perf(build: Path, row: Row, key_file: str) -> float:
    command = [str(build / "tools/sennit-perf"), *row.test, "--transport", "tcp", "--cpus", "0,1"]
    environment = os.environ | {"SENNIT_INTERFACES": "lo", "SENNIT_KEY_FILE": key_file}
    output = subprocess.check_output([*command, "--json"], env=environment, timeout=120)
    return float(json.loads(output)[row.field])


def rival(build: Path, row: Row) -> float:
    if row.rival == "tcp":
        return perf(build, row, "off")
    command = [str(build / "benchmarks/bare_tls"), "latency" if row.test is SMALL else "stream"]
    return float(subprocess.check_output(command, timeout=120))


def run(build: Path, row: Row, key_file: str, rounds: int) -> bool:
    pairs = [(perf(build, row, key_file), rival(build, row)) for _ in range(rounds)]
    ours, theirs = (statistics.median(figures) for figures in zip(*pairs, strict=True))
    ratios = [a / b for a, b in pairs]
    ratio, met, verdict = statistics.median(ratios), True, ""
    if row.target:
        met = ratio <= row.target if row.field.endswith("_us") else ratio >= row.target
        verdict = f"; target {row.target}: {'met' if met else 'MISSED'}"
    print(
        f"{row.title:16} with a key {ours:11.2f}  {row.rival:8} {theirs:11.2f}  "
        f"ratio {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}){verdict}",
        flush=True,
    )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    with tempfile.NamedTemporaryFile("w") as key:
        print(secrets.token_hex(32), file=key, flush=True)
        results = [run(arguments.build, row, key.name, arguments.rounds) for row in ROWS]
    sys.exit(0 if all(results) else "a target was missed")


if __name__ == "__main__":
    main()
