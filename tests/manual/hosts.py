"""Two hosts made of namespaces, node1 and node2, and terminals on them."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from manual import ROOT, matches

BUILD = ROOT / os.environ.get("TEST_BUILD_DIR", "build/release")
ADDRESSES = {"node1": "192.0.2.1", "node2": "192.0.2.2"}
PATIENCE = 240
ENTER = ["--user", "--preserve-credentials", "--net", "--uts", "--mount"]
# After the program has ended, the first host's torchrun may close its store before the other's has
# left the last barrier. That one then reports this, and still succeeds.
TORCHRUN_EXIT_RACE = re.compile(
    r"^\[W[^\n]* TCPStore\.cpp:.*Error waiting on exit barrier.*", re.DOTALL | re.MULTILINE
)


def environment(home):
    """That of a user who has installed Sennit as the manual says, and has a clone in ~/sennit."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SENNIT_", "PKG_CONFIG"))}
    path = [home / "bin", Path(sys.executable).parent, BUILD / "tools", os.environ["PATH"]]
    return {
        "CARGO_HOME": str(Path.home() / ".cargo"),
        "RUSTUP_HOME": str(Path.home() / ".rustup"),
        **inherited,
        "HOME": str(home),
        "PATH": ":".join(map(str, [*path, "/usr/sbin", "/sbin"])),
        "PKG_CONFIG_PATH": str(BUILD / "meson-uninstalled"),
        "LD_LIBRARY_PATH": str(BUILD / "capi"),
        "FI_PROVIDER_PATH": str(BUILD / "bindings/libfabric"),
        "PYTHONUNBUFFERED": "1",
        # The hosts have no other network, their user is root, and they may have one core.
        "CARGO_NET_OFFLINE": "true",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }


class Terminal:
    def __init__(self, stack, host, directory, variables):
        self.stack, self.host, self.directory, self.variables = stack, host, directory, variables
        self.process = None

    def type(self, line, shown="", runs_on=False):
        if line == "^C":
            assert self.process.poll() is None, self.printed()
            os.killpg(self.process.pid, signal.SIGINT)
            self.shown += shown
            self.finish(statuses=(0, -signal.SIGINT, 128 + signal.SIGINT))
            return
        self.finish()
        self.start(line, shown)
        if not runs_on:
            self.finish()
            return
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and not matches(shown, self.printed()):
            assert time.monotonic() < deadline, f"{line} has printed:\n{self.printed()}"
            time.sleep(0.01)

    def start(self, line, shown):
        self.line, self.shown = line, shown
        self.screen = self.stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        enter = ["nsenter", f"--target={self.host}", *ENTER]
        # A test in the background inherits an ignored SIGINT.
        shell = ["env", "--default-signal=INT", f"--chdir={self.directory}", "bash", "-c", line]
        self.process = subprocess.Popen(
            [*enter, *shell],
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=self.screen,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.stack.callback(end, self.process)

    def printed(self):
        return TORCHRUN_EXIT_RACE.sub("", Path(self.screen.name).read_text())

    def finish(self, statuses=(0,)):
        """Waits for the command that runs, if any, and compares all that it has printed."""
        if self.process:
            status = self.process.wait(PATIENCE)
            report = f"{self.line} has ended with {status}, and printed:\n{self.printed()}"
            assert status in statuses and matches(self.shown, self.printed()), report
            self.process = None


def end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def hold(stack, *command):
    """A process that keeps its namespaces until the stack is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = stack.enter_context(subprocess.Popen([*command, "sh", "-c", "echo; cat"], **pipes))
    if not process.stdout.readline():
        pytest.skip("this user may not make network namespaces")
    return process.pid


def furnish(home, node2):
    """Makes the directory in which both hosts' terminals open, and an ssh to node2 for mpirun."""
    for name in "bin", "work":
        (home / name).mkdir()
    (home / "sennit").symlink_to(ROOT)
    (home / "work/examples").symlink_to(ROOT / "examples")
    # Torch warns unless it finds a name for each address, in its IPv6 form.
    known = {"localhost": "127.0.0.1", **ADDRESSES}
    names = "".join(f"{ip} {name}\n::ffff:{ip} {name}\n" for name, ip in known.items())
    (home / "hosts").write_text(f"{names}::1 localhost\n")
    (home / "bin/ssh").write_text(
        '#!/bin/sh\nwhile [ "$1" != node2 ]; do shift; done\nshift\n'
        f'exec nsenter --target={node2} --net --uts sh -c "$*"\n'
    )
    (home / "bin/ssh").chmod(0o755)
    return home / "work"


@contextlib.contextmanager
def terminals(home):
    """The terminals by their prompts. All but node2 are on node1."""
    with contextlib.ExitStack() as stack:
        node1 = hold(stack, "unshare", "--map-root-user", "--net", "--uts", "--mount")
        node2 = hold(stack, "nsenter", f"--target={node1}", *ENTER, "unshare", "--net", "--uts")
        hosts = dict.fromkeys(["", "first", "second", "node1"], node1) | {"node2": node2}
        place = furnish(home, node2), environment(home)
        opened = {prompt: Terminal(stack, host, *place) for prompt, host in hosts.items()}
        opened["node1"].type(
            "mount --bind ~/hosts /etc/hosts && "
            f"ip link add eth0 type veth peer name eth0 netns {node2}"
        )
        for name, address in ADDRESSES.items():
            opened[name].type(
                f"hostname {name} && ip address add {address}/24 dev eth0 && "
                "ip link set eth0 up && ip link set lo up"
            )
        yield opened
        for terminal in opened.values():
            terminal.finish()
