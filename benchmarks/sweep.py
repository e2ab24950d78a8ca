"""Draw latency and bandwidth against size, for Sennit and its rivals, and name any dip.

At each size the contenders run in turn, and a point is the median of the rounds. UCX's is the
better of its default settings and the tuning that suits that size.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import matplotlib
from contenders import UCX_BULK_TUNINGS, UCX_TCP_RATE_TUNINGS, Contenders, Test
from matplotlib.axes import Axes
from matplotlib.figure import Figure

KIB, MIB = 1 << 10, 1 << 20
# Each power of four, and both sides of the sizes at which the protocol changes.
LAST_OF_A_PATH = (48, 32 * KIB, 256 * KIB)
SIZES = sorted(
    {*(4**power for power in range(14)), 8 * KIB}
    | {size + more for size in LAST_OF_A_PATH for more in (0, 1)}
)
COLOURS = {"Sennit": "#0b61a4", "UCX": "#d9822b", "libfabric": "#5c940d"}
DIP = 0.75

Curves = dict[str, dict[int, float]]


def iterations(transport: str, name: str, size: int) -> int:
    """Enough for some hundredths of a second, and to outlast one delayed ack of TCP."""
    fixed_ns = 10_000 if (transport, name) == ("tcp", "tag-lat") else 300
    return max(5, int(4e7 / (fixed_ns + size / (5 if transport == "shm" else 2))))


def ucx_tunings(test: Test) -> tuple[str, ...]:
    if test.size >= 16 * KIB:
        return UCX_BULK_TUNINGS[test.transport][:1]
    return UCX_TCP_RATE_TUNINGS if (test.transport, test.name) == ("tcp", "tag-bw") else ()


def measure(contenders: Contenders, test: Test, rounds: int) -> dict[str, float]:
    runs: list[tuple[str, Callable[[], float]]] = [("Sennit", partial(contenders.sennit, test))]
    runs += [("UCX", partial(contenders.ucx, test, tuning)) for tuning in ("", *ucx_tunings(test))]
    if test.name == "tag-lat" and test.size <= 4 * MIB:
        runs.append(("libfabric", partial(contenders.libfabric, test)))
    results = [[run() for _, run in runs] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*results, strict=True)]
    best = min if test.name == "tag-lat" else max
    named = list(zip((who for who, _ in runs), medians, strict=True))
    return {who: best(value for name, value in named if name == who) for who, _ in named}


def sweep(contenders: Contenders, transport: str, name: str, rounds: int) -> Curves:
    curves: Curves = {}
    figure = "latency_us" if name == "tag-lat" else "mib_per_s"
    for size in SIZES:
        test = Test(transport, name, size, iterations(transport, name, size), figure)
        points = measure(contenders, test, rounds)
        shown = "  ".join(f"{who} {value:.5g}" for who, value in points.items())
        print(f"{transport} {name} {size:9} B  {shown}", flush=True)
        for who, value in points.items():
            curves.setdefault(who, {})[size] = value
    return curves


def report_dips(title: str, name: str, curve: dict[int, float]) -> None:
    speeds = {size: size / value if name == "tag-lat" else value for size, value in curve.items()}
    for (before, was), (size, speed) in pairwise(speeds.items()):
        if speed < DIP * was:
            print(f"{title}: {size} B has {speed / was:.2f} of the bytes a second of {before} B")


def draw(axes: Axes, title: str, unit: str, curves: Curves) -> None:
    for who, curve in curves.items():
        axes.loglog(list(curve), list(curve.values()), label=who, color=COLOURS[who], marker=".")
    ticks = {1: "1 B", 64: "64 B", 4 * KIB: "4 KiB", 256 * KIB: "256 KiB", 16 * MIB: "16 MiB"}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.minorticks_off()
    axes.set(title=title, ylabel=unit)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("build/performance.svg"))
    options = parser.parse_args()
    contenders = Contenders(options.build, options.peers)
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sennit"})
    figure = Figure(figsize=(10, 7), layout="constrained")
    kinds = {"tag-lat": ("Latency", "µs, one way"), "tag-bw": ("Bandwidth", "MiB/s")}
    for row, transport in enumerate(("shm", "tcp")):
        for column, (name, (what, unit)) in enumerate(kinds.items()):
            curves, title = (
                sweep(contenders, transport, name, options.rounds),
                f"{what} on {transport}",
            )
            report_dips(title, name, curves["Sennit"])
            draw(figure.add_subplot(2, 2, 2 * row + column + 1), title, unit, curves)
    figure.savefig(options.plot, metadata={"Date": None})
    print(f"Drew {options.plot}")


if __name__ == "__main__":
    main()
