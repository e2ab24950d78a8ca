"""Times Sennit's collectives beside Open MPI's and Gloo's, and prints a table for each part.

Runs alternate between the two sides. A cell has Sennit's median time, the rival's, and the median
of the pairs' ratios. Run it in a network namespace, as `./dev bench collectives` does.
"""

import argparse
import functools
import multiprocessing
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

# For each measurement, the microseconds of Sennit and of the rival in each pair of runs.
Pairs: TypeAlias = dict[str, list[tuple[float, float]]]

TORCH_SIZES = [4, 1 << 10, 1 << 16, 1 << 20, 32 << 20]
CPUS = sorted(os.sched_getaffinity(0))
TIME_LIMIT = 200


def size_name(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 2)
    return f"{size >> 10 * unit} {('B', 'KiB', 'MiB')[unit]}"


# In C


def parse(output: str) -> dict[str, float]:
    rows = [line.split() for line in output.splitlines()]
    return {
        name if size == "0" else f"{name}, {size_name(int(size))}": float(micros)
        for name, size, micros in rows
    }


def run_sennit(program: Path, size: int, seconds: float) -> dict[str, float]:
    """As Open MPI does, it gives each rank a CPU if there are enough."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    ranks = [
        subprocess.Popen(
            (["taskset", "-c", str(CPUS[rank])] if size <= len(CPUS) else [])
            + [str(word) for word in (program, seconds, rank, size, port)],
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(size)
    ]
    try:
        output = "".join(rank.communicate(timeout=TIME_LIMIT)[0] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    if any(rank.returncode for rank in ranks):
        raise RuntimeError(f"{program} failed")
    return parse(output)


def run_mpi(program: Path, size: int, seconds: float) -> dict[str, float]:
    command = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--use-hwthread-cpus"]
    command += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    command += ["-n", str(size), str(program), str(seconds)]
    return parse(subprocess.check_output(command, text=True, timeout=TIME_LIMIT))


def race_in_c(options: argparse.Namespace, size: int) -> Pairs:
    pairs: Pairs = defaultdict(list)
    program = options.build / "benchmarks/collectives"
    for _ in range(options.pairs):
        ours = run_sennit(program, size, options.seconds)
        theirs = run_mpi(program.with_name("collectives-mpi"), size, options.seconds)
        for name in ours:
            pairs[name].append((ours[name], theirs[name]))
    return pairs


# In torch


def time_calls(call: Callable[[], object], seconds: float) -> float:
    """The microseconds of a call, in a batch whose length rank 0 chooses."""
    import torch
    import torch.distributed as dist

    def batch(calls: int) -> float:
        dist.barrier()
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - began) / calls

    calls = torch.tensor(2 + int(seconds / batch(2)))
    dist.broadcast(calls, 0)
    return batch(int(calls)) * 1e6


def training_step(group: Any) -> Callable[[], None]:
    """Eight layers of a million parameters, and 16 samples for each rank."""
    import torch
    from torch import nn

    layers = nn.Sequential(*(nn.Sequential(nn.Linear(1000, 1000), nn.ReLU()) for _ in range(8)))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group)
    optimizer, inputs = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(16, 1000)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def torch_rank(
    options: argparse.Namespace, part: str, store: str, rank: int, size: int, results: Any
) -> None:
    import torch
    import torch.distributed as dist

    os.environ["SENNIT_TRANSPORTS"] = "tcp" if part == "tcp" else "shm"
    dist.init_process_group("sennit", f"file://{store}", rank=rank, world_size=size)
    groups = dist.group.WORLD, dist.new_group(backend="gloo")
    calls: dict[str, list[Callable[[], object]]] = {}
    if part == "training":
        calls["step, 8 M parameters"] = [training_step(group) for group in groups]
    for length in TORCH_SIZES if part != "training" else []:
        calls[f"all-reduce, {size_name(length)}"] = [
            functools.partial(dist.all_reduce, torch.zeros(length // 4), group=group)
            for group in groups
        ]
    pairs: Pairs = defaultdict(list)
    for name, (ours, theirs) in calls.items():
        for _ in range(1 + options.pairs):
            pairs[name].append(
                (time_calls(ours, options.seconds), time_calls(theirs, options.seconds))
            )
        del pairs[name][0]
    dist.destroy_process_group()
    if rank == 0:
        results.put(pairs)


def race_in_torch(options: argparse.Namespace, part: str, size: int) -> Pairs:
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    # The ranks inherit these, and need not load them each.
    import torch._dynamo  # noqa: F401

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    with tempfile.TemporaryDirectory() as directory:
        ranks = [
            context.Process(
                target=torch_rank,
                args=(options, part, f"{directory}/store", rank, size, results),
                daemon=True,
            )
            for rank in range(size)
        ]
        for rank in ranks:
            rank.start()
        pairs: Pairs = results.get(timeout=TIME_LIMIT)
        for rank in ranks:
            rank.join(TIME_LIMIT)
    return pairs


# The tables


def cell(pairs: list[tuple[float, float]]) -> str:
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    lead = statistics.median(theirs / ours for ours, theirs in pairs)
    digits = 2 if ours < 10 else 0
    return f"{ours:,.{digits}f} / {theirs:,.{digits}f} = **{lead:.2f}**"


def main() -> None:
    titles = {
        "c": "C, and Open MPI",
        "shm": "torch on `shm`, and Gloo",
        "tcp": "torch on `tcp`, and Gloo",
        "training": "DistributedDataParallel, and Gloo",
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=titles, default=list(titles))
    parser.add_argument("--ranks", nargs="+", type=int, default=[2, 4, 8])
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each figure of a run")
    options = parser.parse_args()
    for part in options.parts:
        columns = [
            race_in_c(options, size) if part == "c" else race_in_torch(options, part, size)
            for size in options.ranks
        ]
        print(f"\n| {titles[part]} (µs) |", *(f"{size} ranks |" for size in options.ranks))
        print("|---" * (1 + len(columns)) + "|")
        for name in columns[0]:
            print(f"| {name} |", *(f"{cell(column[name])} |" for column in columns), flush=True)


if __name__ == "__main__":
    main()
