"""Draw latency and bandwidth against size, for Sennit and its rivals, and name any dip.

In each round the contenders run in turn, and a point is the median of the rounds. UCX's is the best
of its default settings and, from 16 KiB, its tunings for long transfers.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path

import matplotlib
from contenders import UCX_BULK_TUNINGS, Contenders, Test
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

KIB, MIB = 1 << 10, 1 << 20
# Each power of four, and both sides of the sizes at which the protocol changes.
LAST_OF_A_PATH = (48, 32 * KIB, 256 * KIB)
ALL_SIZES = sorted(
    {4**power for power in range(1, 13)}
    | {size + more for size in LAST_OF_A_PATH for more in (0, 1)}
)
SIZES = {
    "tag-lat": [size for size in ALL_SIZES if size <= 256 * KIB + 1],
    "tag-bw": [size for size in ALL_SIZES if size >= KIB],
}
TICKS = {
    "tag-lat": {4: "4 B", 64: "64 B", KIB: "1 KiB", 16 * KIB: "16 KiB", 256 * KIB: "256 KiB"},
    "tag-bw": {KIB: "1 KiB", 16 * KIB: "16 KiB", 256 * KIB: "256 KiB", 4 * MIB: "4 MiB"},
}
TRANSPORTS = {"shm": "Shared memory", "tcp": "TCP on loopback"}
STYLES: dict[str, dict[str, str | float]] = {
    "Sennit": {"color": "#0b61a4", "marker": "o", "linewidth": 2.2, "zorder": 3},
    "UCX": {"color": "#d9822b", "marker": "s", "linestyle": "--"},
    "libfabric": {"color": "#5c940d", "marker": "^", "linestyle": ":"},
}
DIP = 0.75

Curves = dict[str, dict[int, float]]


def make_test(transport: str, name: str, size: int) -> Test:
    """It lasts some hundredths of a second, and so outlasts one delayed ack of TCP."""
    fixed_ns = 10_000 if (transport, name) == ("tcp", "tag-lat") else 300
    iterations = max(5, int(4e7 / (fixed_ns + size / (5 if transport == "shm" else 2))))
    figure = "latency_us" if name == "tag-lat" else "mib_per_s"
    return Test(transport, name, size, iterations, figure)


def one_round(contenders: Contenders, tests: list[Test]) -> Iterator[tuple[str, str, int, float]]:
    """Gives who ran, with which tuning and size, and the figure."""
    for test in tests:
        yield "Sennit", "", test.size, contenders.sennit(test)
    long = [test for test in tests if test.size >= 16 * KIB]
    for tuning in "", *UCX_BULK_TUNINGS[tests[0].transport]:
        series = long if tuning else tests
        for test, value in zip(series, contenders.ucx_series(series, tuning), strict=True):
            yield "UCX", tuning, test.size, value
    for test in tests:
        if test.name == "tag-lat":
            yield "libfabric", "", test.size, contenders.libfabric(test)


def sweep(contenders: Contenders, transport: str, name: str, rounds: int) -> Curves:
    tests = [make_test(transport, name, size) for size in SIZES[name]]
    results = defaultdict(list)
    for _ in range(rounds):
        for who, tuning, size, value in one_round(contenders, tests):
            results[who, tuning, size].append(value)
    best = min if name == "tag-lat" else max
    curves: Curves = defaultdict(dict)
    for (who, _, size), values in results.items():
        median = statistics.median(values)
        curves[who][size] = best(median, curves[who].get(size, median))
    return curves


def report(transport: str, name: str, curves: Curves) -> None:
    for size in SIZES[name]:
        shown = "  ".join(f"{who} {curve[size]:.5g}" for who, curve in curves.items())
        print(f"{transport} {name} {size:9} B  {shown}", flush=True)
    ours = curves["Sennit"]
    speeds = {size: size / value if name == "tag-lat" else value for size, value in ours.items()}
    for (before, was), (size, speed) in pairwise(speeds.items()):
        if speed < DIP * was:
            print(f"A dip: {size} B has {speed / was:.2f} of the bytes a second of {before} B")


def draw_panel(axes: Axes, transport: str, name: str, curves: Curves) -> None:
    # The other sizes are there to find dips, and would lie on top of their neighbours.
    sizes = [size for size in SIZES[name] if size.bit_count() == 1]
    for who, curve in curves.items():
        values = [curve[size] if name == "tag-lat" else curve[size] / KIB for size in sizes]
        axes.semilogx(sizes, values, label=who, markersize=4, **STYLES[who])
    if name == "tag-lat":
        axes.set(yscale="log", ylabel="µs, one way")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.set_title(f"{TRANSPORTS[transport]}: latency (lower is better)")
    else:
        axes.set(ylim=(0, None), ylabel="GiB/s")
        axes.set_title(f"{TRANSPORTS[transport]}: bandwidth (higher is better)")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_xticks(list(TICKS[name]), list(TICKS[name].values()))
    axes.set_xlabel("Message size")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)


def draw(panels: dict[tuple[str, str], Curves], plot: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sennit"})
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    for place, ((transport, name), curves) in enumerate(panels.items(), 1):
        draw_panel(figure.add_subplot(2, 2, place), transport, name, curves)
    lines, names = figure.axes[0].get_legend_handles_labels()
    names[names.index("UCX")] = "UCX, at the best of its default and tuned settings"
    figure.legend(lines, names, loc="outside upper center", ncols=3, frameon=False, fontsize=12)
    figure.savefig(plot, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("docs/speed.svg"))
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    contenders = Contenders(options.build, options.peers)
    print(contenders.versions())
    panels = {}
    for transport, name in product(TRANSPORTS, SIZES):
        panels[transport, name] = sweep(contenders, transport, name, options.rounds)
        report(transport, name, panels[transport, name])
    draw(panels, options.plot)
    print(f"Drew {options.plot}")


if __name__ == "__main__":
    main()
