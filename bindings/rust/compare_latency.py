"""Compare the blocking Rust API's 8-byte latency on shm with sennit-perf's.

Latency depends on where the two CPUs lie, which can change from second to second. So the runs are
short and paired, and the figure to trust is the median of the pairs' ratios.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

LIMIT = 1.15


def build_benchmark() -> str:
    command = ["cargo", "bench", "--locked", "--bench=latency", "--no-run", "--message-format=json"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, text=True)
    messages = map(json.loads, output.splitlines())
    return next(str(each["executable"]) for each in messages if each.get("executable"))


def latency_us(command: list[str]) -> float:
    result = json.loads(subprocess.check_output(command, timeout=120))
    if result["transport"] != "shm":
        sys.exit(f"{command[0]} used {result['transport']}, not shm")
    return float(result["latency_us"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("perf", help="the path of sennit-perf")
    parser.add_argument("--pairs", type=int, default=31)
    parser.add_argument("--iters", default="300000", help="round trips in each run")
    parser.add_argument("--cpus", default="0,1")
    options = parser.parse_args()
    if options.pairs < 2:
        parser.error("--pairs must be at least 2")

    c = [options.perf, "tag-lat", "--transport", "shm", "--size", "8", "--json"]
    c += ["--iters", options.iters, "--cpus", options.cpus]
    rust = [build_benchmark(), options.iters, *options.cpus.split(",")]
    c_us: list[float] = []
    rust_us: list[float] = []
    for pair in range(options.pairs):
        turns = [(c, c_us), (rust, rust_us)]
        for command, results in reversed(turns) if pair % 2 else turns:
            results.append(latency_us(command))

    ratios = [ours / theirs for ours, theirs in zip(rust_us, c_us, strict=True)]
    for name, values in ("sennit-perf, us", c_us), ("Rust, us", rust_us), ("Rust / C", ratios):
        low, median, high = statistics.quantiles(values)
        print(f"{name:16} median {median:.3f}, quartiles {low:.3f} to {high:.3f}")
    if statistics.median(ratios) > LIMIT:
        sys.exit(f"the median ratio is over the target of {LIMIT}")


if __name__ == "__main__":
    main()
