"""Builds libfabric's own tests from its source tree, and runs their quick set on a provider.

The set is that of fabtests/scripts/runfabtests.sh: its unit, functional and short tests. As there,
a run in which every process says that the provider lacks something counts as not run.
"""

import argparse
import errno
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launch import CONDA, ROOT, listening_ports, run, started

OUTPUT = ROOT / "build/fabtests"
HOST = "127.0.0.1"
TIME_LIMIT = 60
CONFIGURATION = """
#define HAVE_EPOLL 1
#define HAVE___INT128 1
#define PACKAGE_VERSION ""
"""


def read_runs(source: Path, name: str) -> list[list[str]]:
    script = (source / "fabtests/scripts/runfabtests.sh").read_text()
    listed = script.split(f"\n{name}_tests=(")[1].split("\n)")[0]
    lines = re.findall(r'"(.*)"', listed)
    return [re.sub(r"(SERVER|GOOD)_ADDR", HOST, line).split() for line in lines]


def build(source: Path, programs: set[str]) -> None:
    """Links them against conda-forge's libfabric, which is at least as new as their source."""
    tests, library = source / "fabtests", OUTPUT / "common.so"
    OUTPUT.mkdir(parents=True, exist_ok=True)
    (OUTPUT / "config.h").write_text(CONFIGURATION)
    folders = [OUTPUT, tests / "include", tests / "benchmarks", source / "include"]
    compiler = ["cc", "-w", "-O2", "-D_GNU_SOURCE", "-DHAVE_CONFIG_H"]
    compiler += [f"-I{folder}" for folder in folders]
    libfabric = [f"-Wl,-rpath,{CONDA}/lib", f"{CONDA}/lib/libfabric.so.1", "-lm"]
    common = [*tests.glob("common/*.c"), tests / "benchmarks/benchmark_shared.c"]
    common.append(tests / "unit/common.c")
    if not library.exists():
        run([*compiler, "-shared", "-fPIC", *common, *libfabric, "-o", library])

    def link(name: str) -> None:
        (code,) = tests.glob(f"*/{name.removeprefix('fi_')}.c")
        run([*compiler, code, library, *libfabric, "-o", OUTPUT / name])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(link, [name for name in programs if not (OUTPUT / name).exists()]))


def finish(process: subprocess.Popen[str], time_limit: float) -> tuple[int, str]:
    try:
        output = process.communicate(timeout=time_limit)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        output = process.communicate()[0] + "\nIt ran out of time."
    return process.returncode, output


def run_alone(command: list[str], provider: str) -> list[tuple[int, str]]:
    with started(command, {"FI_PROVIDER": provider}) as process:
        return [finish(process, TIME_LIMIT)]


def run_pair(command: list[str], provider: str) -> list[tuple[int, str]]:
    variables, before = {"FI_PROVIDER": provider}, listening_ports()
    deadline = time.monotonic() + 10
    with started([*command, "-s", HOST], variables) as server:
        while server.poll() is None and listening_ports() <= before and time.monotonic() < deadline:
            time.sleep(0.01)
        # Some servers open a second port just after the first.
        time.sleep(0.2)
        with started([*command, "-s", HOST, HOST], variables) as client:
            result = finish(client, TIME_LIMIT)
            return [finish(server, 20 if result[0] == 0 else 2), result]


def verdict(statuses: set[int]) -> str:
    if statuses == {0}:
        return "passed"
    return "not run" if statuses in ({errno.ENODATA}, {errno.ENOSYS}) else "FAILED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the source tree of libfabric 2.x")
    parser.add_argument("--provider", default="sennit")
    parser.add_argument("--only", default="", help="a regular expression for the command lines")
    options = parser.parse_args()
    if not (options.source / "fabtests").is_dir():
        parser.error(f"{options.source} has no folder fabtests")
    if not CONDA.exists():
        parser.error("libfabric 2 comes from conda-forge: install micromamba, and run this again")
    ways = {"unit": run_alone, "functional": run_pair, "short": run_pair}
    runs = [(words, way) for name, way in ways.items() for words in read_runs(options.source, name)]
    runs = [(words, way) for words, way in runs if re.search(options.only, " ".join(words))]
    build(options.source.resolve(), {words[0] for words, _ in runs})
    totals: Counter[str] = Counter()
    for words, way in runs:
        command = [str(OUTPUT / words[0]), *words[1:], "-p", options.provider]
        results = way(command, options.provider)
        outcome = verdict({status for status, _ in results})
        totals[outcome] += 1
        print(f"{outcome:8}", *words, flush=True)
        for status, output in results if outcome == "FAILED" else []:
            print(f"  Status {status}:", *output.splitlines()[-12:], sep="\n    ")
    print(", ".join(f"{count} {outcome}" for outcome, count in totals.most_common()))
    sys.exit(totals["FAILED"] > 0 or totals["passed"] == 0)


if __name__ == "__main__":
    main()
