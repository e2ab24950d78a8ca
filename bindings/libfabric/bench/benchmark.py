"""The provider's latency by size, beside libfabric's shm and tcp and Open MPI's shared memory.

Latency depends on where the two CPUs lie, which can change from second to second. So the runs are
short and paired, and the figure to trust is the median of the pairs' ratios.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from launch import CONDA, LIBFABRIC_2, MPIRUN, ON_LOOPBACK, ON_SENNIT, mca, run

HERE = Path(__file__).parent
# How many times faster than each rival the provider aims to be.
AIMS = {"shm": 1.2, "tcp": 1.2, "mpi": 1.0}
Times = dict[str, float]


def read_times(output: str) -> Times:
    rows = re.findall(r"^(\w+ \d+) (\d+\.\d+)$", output, re.MULTILINE)
    return {row: float(time) for row, time in rows}


def time_fabric(program: Path, provider: str, transport: str, words: Sequence[str]) -> Times:
    variables = {"FI_PROVIDER": provider, "SENNIT_TRANSPORTS": transport, "FI_TCP_IFACE": "lo"}
    return read_times(run([program, *words], LIBFABRIC_2 | variables))


def time_mpi(program: Path, path: Sequence[str], words: Sequence[str]) -> Times:
    ranks = [["-np", "1", "taskset", "-c", cpu, str(program), *words[2:]] for cpu in words[:2]]
    options = [*ON_LOOPBACK, "--bind-to", "none", *path]
    return read_times(run([*MPIRUN, *options, *ranks[0], ":", *ranks[1]]))


def contenders(rival: str, folder: str, words: Sequence[str]) -> list[Callable[[], Times]]:
    """Ours, and then the rival. `words` are the two CPUs and then the sizes."""
    program = Path(folder, rival)
    if rival == "mpi":
        run(["mpicc.openmpi", "-O2", HERE / "mpi_latency.c", "-o", program])
        paths = ON_SENNIT, mca(pml="ob1", btl="self,vader")
        return [partial(time_mpi, program, path, words) for path in paths]
    if not CONDA.exists():
        sys.exit("libfabric 2.6 comes from conda-forge: install micromamba, and run this again")
    run(["cc", "-O2", "-D_GNU_SOURCE", HERE / "fabric_latency.c", "-lfabric", "-o", program])
    return [partial(time_fabric, program, name, rival, words) for name in ("sennit", rival)]


def race(rival: str, pairs: int, words: Sequence[str]) -> list[str]:
    """Prints a table, and returns the rows that miss the aim."""
    ours: list[Times] = []
    theirs: list[Times] = []
    with tempfile.TemporaryDirectory() as folder:
        turns = list(zip(contenders(rival, folder, words), (ours, theirs), strict=True))
        for pair in range(pairs):
            for measure, results in reversed(turns) if pair % 2 else turns:
                results.append(measure())
    print(f"{'Against ' + rival:16} sennit, us   rival, us   rival / sennit, and its quartiles")
    slow = []
    for row in ours[0]:
        own, other = ([times[row] for times in runs] for runs in (ours, theirs))
        low, lead, high = quantiles(b / a for a, b in zip(own, other, strict=True))
        times = f"{median(own):10.3f}  {median(other):10.3f}"
        print(f"{row:16} {times}   {lead:.2f}, {low:.2f} to {high:.2f}", flush=True)
        if lead < AIMS[rival]:
            slow.append(f"{rival} {row}")
    return slow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=list(AIMS))
    parser.add_argument("--pairs", type=int, default=11)
    parser.add_argument("--sizes", default="8,256,4096,65536,1048576,4194304", help="in bytes")
    parser.add_argument("--cpus", default="0,1")
    options = parser.parse_args()
    cpus = options.cpus.split(",")
    if options.pairs < 2 or len(cpus) != 2:
        parser.error("it takes at least 2 pairs, and exactly 2 CPUs")
    words = [*cpus, *options.sizes.split(",")]
    rivals = [options.only] if options.only else AIMS
    slow = [row for rival in rivals for row in race(rival, options.pairs, words)]
    if slow:
        sys.exit(f"the median ratio is under its aim for: {', '.join(slow)}")


if __name__ == "__main__":
    main()
