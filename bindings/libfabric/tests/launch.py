"""Runs libfabric's tools and MPI programs on the provider, on loopback and in limited time."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("TEST_BUILD_DIR", "build/release")
# conda-forge's MPICH and libfabric 2, which dev.sh installs.
CONDA = ROOT / "build/mpich"
LIBFABRIC_2 = {"LD_LIBRARY_PATH": str(CONDA / "lib")}
TIME_LIMIT = 120

ENVIRONMENT = {
    "FI_PROVIDER": "sennit",
    "FI_PROVIDER_PATH": str(BUILD / "bindings/libfabric"),
    "SENNIT_INTERFACES": "lo",
    # Two libraries that Debian's libfabric links would otherwise leave a file after a crash.
    "HFI_NO_BACKTRACE": "1",
    "IPATH_NO_BACKTRACE": "1",
}

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root"]
Command = Sequence[str | Path]


def mca(**parameters: str) -> list[str]:
    return [word for name, value in parameters.items() for word in ("--mca", name, value)]


ON_LOOPBACK = mca(oob_tcp_if_include="lo")
ON_SENNIT = mca(pml="cm", mtl="ofi", mtl_ofi_provider_include="sennit")
# Debian's configuration turns Open MPI's libfabric components off. These turn them on again.
ALL_ON_SENNIT = [*ON_SENNIT, *mca(btl="self,ofi")]
# This gives Open MPI its own defaults instead, under which FI_PROVIDER is enough.
UNCONFIGURED = mca(mca_base_param_files=os.devnull)


@contextlib.contextmanager
def started(command: Command, variables: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    """Starts a command, and ends all of its process group afterwards."""
    with subprocess.Popen(
        command,
        env={**os.environ, **ENVIRONMENT, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def output_of(process: subprocess.Popen[str]) -> str:
    output = process.communicate(timeout=TIME_LIMIT)[0]
    if process.returncode != 0:
        raise RuntimeError(f"{process.args!r} ended with status {process.returncode}:\n{output}")
    return output


def run(command: Command, variables: Mapping[str, str] | None = None) -> str:
    with started(command, variables or {}) as process:
        return output_of(process)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def listening_ports() -> set[int]:
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return {int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"}


def pingpong(arguments: Command, variables: Mapping[str, str]) -> tuple[str, str]:
    """Runs both ends of fi_pingpong, and returns what the server and the client printed."""
    port, deadline = _free_port(), time.monotonic() + TIME_LIMIT
    command = ["fi_pingpong", "-e", "rdm", *arguments]
    with started([*command, "-B", str(port)], variables) as server:
        while server.poll() is None and time.monotonic() < deadline:
            if port in listening_ports():
                break
            time.sleep(0.01)
        with started([*command, "-P", str(port), "127.0.0.1"], variables) as client:
            return output_of(server), output_of(client)
