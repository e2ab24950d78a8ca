"""What the guest's kernel knows of its two devices, and ways to spoil the wire between them."""

import collections
import contextlib
import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

from harness import create, join, lib, struct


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


class Quirks(ctypes.Structure):
    """The struct of tests/rxe/quirks.c."""

    NAMES = """active no_datagrams broken_datagrams broadcom efa sparse_gids global_atomics
        on_demand no_windows broken_windows old_kernel slow_neighbours registrations relaxed
        relaxed_for_peers_writes pagings_in fork_inits traffic_class writes reads most_pieces
        unread_writes"""
    _fields_ = tuple((name, ctypes.c_uint64) for name in NAMES.split())


def _quirks():
    return Quirks.in_dll(ctypes.CDLL(None), "quirks")


def _set_quirks(values):
    for name, value in values.items():
        setattr(_quirks(), name, value)


def _read_quirk(name):
    return getattr(_quirks(), name)


def quirky(world, **quirks):
    """A process whose device has these habits, and is watched."""
    process = world.process()
    process.run(_set_quirks, {"active": 1} | quirks)
    return process


def seen(worker, name):
    """What has been counted in the process of a worker that `quirky` made."""
    return worker.process.run(_read_quirk, name)


def quirky_pair(world, transport, quirks=None, **settings):
    """A connected pair of such workers, each in a process of its own."""
    options = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
    a, b = (
        quirky(world, **quirks or {}).worker(options=options, transports=transport, **settings)
        for _ in range(2)
    )
    ours, theirs = join(a, b)
    a.use(ours)
    b.use(theirs)
    return a, b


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


def register_for_device_atomics(worker, address, size=16):
    options = struct("region_options", flags=lib.SENNIT_REGION_DEVICE_ATOMICS)
    return create("region_register", worker.context, address, size, options)


def device_atomic_window(owner, user):
    address = owner.alloc(bytes(16))
    region = owner.run(register_for_device_atomics, address)
    return region, address, user.unpack(owner.pack(region))


@contextlib.contextmanager
def losing(percent, wire="wire0"):
    """Drops this share of what rxe0 sends to rxe1, or with wire1 of what goes the other way."""
    run(f"tc qdisc add dev {wire} root netem loss {percent}%")
    try:
        yield
    finally:
        run(f"tc qdisc del dev {wire} root")
