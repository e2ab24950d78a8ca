"""Run one test with Sennit, UCX or libfabric, on CPUs 0 and 1 and on loopback."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

PORTS = count(20000)
UCX_TESTS = {
    "tag-lat": "tag_lat",
    "am-lat": "ucp_am_lat",
    "tag-bw": "tag_bw",
    "put-bw": "ucp_put_bw",
    "fadd-lat": "ucp_fadd",
}
UCX_COLUMNS = {"latency_us": 3, "mib_per_s": 5, "messages_per_s": 7}

UCX_TCP_RATE_TUNINGS = ("UCX_TCP_NODELAY=n",)
# The settings that beat UCX's defaults in some long transfers.
UCX_BULK_TUNINGS = {
    "shm": ("UCX_TLS=posix,self",),
    "tcp": (
        "UCX_RNDV_SCHEME=put_zcopy",
        "UCX_RNDV_THRESH=inf UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k",
    ),
}


@dataclass(frozen=True)
class Test:
    """The name and the figure are sennit-perf's."""

    transport: str
    name: str
    size: int
    iters: int
    figure: str


def output(command: list[str], env: dict[str, str] | None = None) -> str:
    return subprocess.check_output(command, env=env, text=True, timeout=120)


def client_lines(
    server: list[str], client: list[str], port: int, more: dict[str, str]
) -> list[str]:
    env = os.environ | more
    with subprocess.Popen(
        ["taskset", "-c", "0", *server], env=env, stdout=subprocess.DEVNULL
    ) as it:
        try:
            while it.poll() is None and not output(["ss", "-Hltn", f"sport = {port}"]):
                time.sleep(0.01)
            return output(["taskset", "-c", "1", *client], env).splitlines()
        finally:
            it.kill()


@dataclass(frozen=True)
class Contenders:
    build: Path
    peers: Path
    """The prefix under which UCX and libfabric are installed."""

    def fabric_settings(self) -> dict[str, str]:
        """These have Debian's tools load the peers' libfabric."""
        return {"LD_LIBRARY_PATH": str(self.peers / "lib")}

    def versions(self) -> str:
        ucx = output([str(self.peers / "bin/ucx_info"), "-v"])
        fabric = output(["fi_info", "--version"], os.environ | self.fabric_settings())
        return f"UCX: {ucx.splitlines()[0].strip('# ')}; {fabric.splitlines()[1]}"

    def sennit(self, test: Test) -> float:
        command = [str(self.build / "tools/sennit-perf"), test.name, "--transport", test.transport]
        command += ["--size", str(test.size), "--iters", str(test.iters), "--cpus", "0,1", "--json"]
        report = json.loads(output(command))
        if report["transport"] != test.transport:
            sys.exit(f"asked for {test.transport}, but sennit-perf used {report['transport']}")
        return float(report[test.figure])

    def ucx(self, test: Test, tuning: str = "") -> float:
        return self.ucx_series([test], tuning)[0]

    def ucx_series(self, tests: Sequence[Test], tuning: str = "") -> list[float]:
        """Runs tests of one transport in one batch, since UCX takes a second to start."""
        settings = {
            "UCX_NET_DEVICES": "lo",
            "UCX_TLS": "tcp" if tests[0].transport == "tcp" else "sm,self",
            "UCX_WARN_UNUSED_ENV_VARS": "n",
        }
        settings |= dict(item.split("=") for item in tuning.split())
        port = next(PORTS)
        with tempfile.NamedTemporaryFile("w") as batch:
            for test in tests:
                counts = f"-n {test.iters} -w {max(1, test.iters // 10)}"
                print(f"row -t {UCX_TESTS[test.name]} -s {test.size} {counts}", file=batch)
            batch.flush()
            server = [str(self.peers / "bin/ucx_perftest"), "-p", str(port), "-b", batch.name]
            lines = client_lines(server, [*server, "127.0.0.1", "-f", "-v"], port, settings)
        rows = [line.split(",")[1:] for line in lines if line.startswith("row,")]
        return [float(row[UCX_COLUMNS[test.figure]]) for row, test in zip(rows, tests, strict=True)]

    def libfabric(self, test: Test) -> float:
        """Only for tag-lat."""
        port = next(PORTS)
        both = ["fi_pingpong", "-p", test.transport, "-e", "rdm", "-m", "tagged"]
        both += ["-S", str(test.size), "-I", str(test.iters)]
        server, client = [*both, "-B", str(port)], [*both, "-P", str(port), "127.0.0.1"]
        line = client_lines(server, client, port, self.fabric_settings())[-1]
        return float(line.split()[-2])

    def bare(self, name: str) -> float:
        return float(output([str(self.build / "benchmarks/bare"), name]))
