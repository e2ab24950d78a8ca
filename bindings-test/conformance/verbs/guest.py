"""What the guest's kernel knows of its two devices, and ways to spoil the wire between them."""

import collections
import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

from harness import join, lib


def run(command):
    environment = {"PATH": os.environ["PATH"]}
    return subprocess.check_output(command.split(), env=environment, timeout=120)


def resources():
    """The queue pairs, registrations and so on of all processes, as {"qp": 3, ...}."""
    total = collections.Counter()
    for device in json.loads(run("rdma -j resource show")):
        total.update({kind: n for kind, n in device.items() if not kind.startswith("if")})
    return total


def pinned_bytes():
    return 1024 * int(re.search(r"VmPin:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def across_the_wire(world, transport, theirs=None, **settings):
    """A connected pair with one worker on each device. `theirs` are settings of the second."""
    settings["transports"] = transport
    a = world.worker(rdma_devices="rxe0", **settings)
    b = world.peer(
        options={"flags": lib.SENNIT_WORKER_REPORT_INBOUND},
        **{"rdma_devices": "rxe1"} | settings | (theirs or {}),
    )
    ours, theirs = join(a, b)
    a.use(ours)
    b.use(theirs)
    return a, b


@contextlib.contextmanager
def losing(percent, wire="wire0"):
    """Drops this share of what rxe0 sends to rxe1, or with wire1 of what goes the other way."""
    run(f"tc qdisc add dev {wire} root netem loss {percent}%")
    try:
        yield
    finally:
        run(f"tc qdisc del dev {wire} root")
