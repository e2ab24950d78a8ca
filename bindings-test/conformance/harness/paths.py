"""Endpoints with several paths: making them, reading their figures, and networks to try them on."""

import contextlib
import fcntl
import itertools
import os
import queue
import shutil
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest

from . import system
from .abi import Kind, Refused, Status, query
from .loop import until
from .memory import KIB, pattern

# Two hosts share these interfaces, and are numbers 1 and 2 in each network.
WIRES = {"wire": "192.0.2", "wire2": "198.51.100"}

_TC = shutil.which("tc", path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")


def paths_of(worker):
    """Use it as worker.run(paths_of)."""
    found = []
    for index in itertools.count():
        try:
            found.append(query("endpoint_path", worker.endpoint, index))
        except Refused as refusal:
            if refusal.status != Status.NOT_FOUND:
                raise
            return found


def _get_and_forget(worker, key, size):
    """Some cases count the operations that have ended."""
    del worker.ledger.ended[worker.done(worker.get(key, 0, size)).token]


def widen(a, b, count, size=256 * KIB):
    """Has `a` want further paths, by a transfer of `size`, and waits until both sides have them."""
    region, _ = b.region(size)
    key = a.unpack(b.pack(region))
    a.run(_get_and_forget, key, size)
    until(lambda: len(a.run(paths_of)) == len(b.run(paths_of)) == count)
    a.call("key_release", key)
    b.call("region_release", region)


def carried(worker, field):
    return [getattr(path, field) for path in worker.run(paths_of)]


def growth(before, after):
    return [late - early for early, late in zip(before, after, strict=True)]


# ---- Each moves `size` bytes, checks them, and returns the figure of `a` that counts them.


def by_message(a, b, size):
    receive = b.recv(size)
    a.done(a.send(pattern(size, 1)))
    assert b.done(receive).payload == pattern(size, 1)
    return "bytes_sent"


def by_receive(a, b, size):
    by_message(b, a, size)
    return "bytes_received"


def _window(a, b, size):
    region, address = b.region(size)
    return a.unpack(b.pack(region)), address


def by_put(a, b, size):
    key, address = _window(a, b, size)
    a.done(a.put(key, 0, pattern(size, 2)))
    assert b.read(address, size) == pattern(size, 2)
    return "bytes_sent"


def by_get(a, b, size):
    key, address = _window(a, b, size)
    b.write(address, pattern(size, 3))
    assert a.done(a.get(key, 0, size)).payload == pattern(size, 3)
    return "bytes_received"


def _reversing(size, block):
    """The extents that reverse the order of the blocks, some data, and what they make of it."""
    data, starts = pattern(size, 4), range(0, size, block)
    extents = [(start, size - block - start, block) for start in starts]
    return extents, data, b"".join(data[start : start + block] for start in reversed(starts))


def by_put_batch(a, b, size, block=KIB):
    key, address = _window(a, b, size)
    extents, data, expected = _reversing(size, block)
    a.done(a.batch(Kind.PUT, key, a.alloc(data), size, extents))
    assert b.read(address, size) == expected
    return "bytes_sent"


def by_get_batch(a, b, size, block=KIB):
    key, address = _window(a, b, size)
    extents, data, expected = _reversing(size, block)
    b.write(address, data)
    local = a.alloc(size)
    a.done(a.batch(Kind.GET, key, local, size, extents))
    assert a.read(local, size) == expected
    return "bytes_received"


def shares(a, b, transfer, *arguments):
    """How many bytes of a transfer each path carried."""
    before = a.run(paths_of)
    field = transfer(a, b, *arguments)
    return growth([getattr(path, field) for path in before], carried(a, field))


# ---- Networks


def _bring_up(wire, *hosts):
    for number, host in enumerate(hosts, 1):
        host.run(system.ip, f"address add {WIRES[wire]}.{number}/24 dev {wire}")
        host.run(system.ip, f"link set {wire} up")


def add_second_wire(first, second):
    first.run(system.ip, f"link add wire2 type veth peer name wire2 netns {second.pid}")
    _bring_up("wire2", first, second)
    return first, second


def two_wires(world):
    """Two isolated processes that are joined by both of WIRES."""
    return add_second_wire(*system.two_hosts(world))


def _open_tunnel(name):
    set_interface, bare_packets = 0x400454CA, 0x1001
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, set_interface, struct.pack("16sH22x", name.encode(), bare_packets))
    return tunnel


# In the process that has laid a tunnel: the longest packet that has come from each end.
_longest = {}


def _take_in(name, source, way, delay, drops_every):
    """It ends when a tunnel goes with its host."""
    with contextlib.suppress(OSError):
        for count in itertools.count(1):
            packet = os.read(source, 65536)
            _longest[name] = max(_longest.get(name, 0), len(packet))
            if not drops_every or count % drops_every:
                way.put((time.monotonic() + delay, packet))


def _give_out(way, sink):
    """Until the far end is up, a write fails."""
    while True:
        due, packet = way.get()
        if (early := due - time.monotonic()) > 0:
            time.sleep(early)
        with contextlib.suppress(OSError):
            os.write(sink, packet)


def _lay_long_wire(neighbour, delay, drops_every):
    near, far = _open_tunnel("wire"), _open_tunnel("far")
    system.ip(f"link set far netns {neighbour} name wire")
    for name, source, sink in [("near", near, far), ("far", far, near)]:
        way = queue.SimpleQueue()
        arguments = (name, source, way, delay, drops_every)
        threading.Thread(target=_take_in, args=arguments, daemon=True).start()
        threading.Thread(target=_give_out, args=(way, sink), daemon=True).start()


def longest_packet_back():
    return _longest["far"]


def long_wire(world, round_trip, mtu, drops_every=0):
    """Two hosts whose wire is a tunnel that delays each packet, since netem is rare."""
    first = system.isolated_process(world)
    second = system.isolated_process(world, first)
    try:
        first.run(_lay_long_wire, second.pid, round_trip / 2, drops_every)
    except OSError as error:
        pytest.skip(f"cannot make a tunnel here: {error}")
    for host in (first, second):
        host.run(system.ip, f"link set wire mtu {mtu} txqueuelen 10000")
    _bring_up("wire", first, second)
    return first, second


def slow_and_quick_wire(world, delay):
    """As two_wires, but the first delays each packet."""
    return add_second_wire(*long_wire(world, 2 * delay, mtu=65000))


def _tc(command):
    subprocess.run([_TC, *command.split()], check=True, capture_output=True, timeout=60)


def shape(host, wire, discipline):
    """Puts what the host sends on a wire under a queueing discipline."""
    try:
        host.run(_tc, f"qdisc replace dev {wire} root {discipline}")
    except subprocess.CalledProcessError as error:
        pytest.skip(f"this kernel cannot do `{discipline}`: {error.stderr.decode().strip()}")


def sent_by_wire():
    """The bytes that this process's kernel has sent on each interface."""
    lines = [line.split() for line in Path("/proc/self/net/dev").read_text().splitlines()[2:]]
    return {words[0].rstrip(":"): int(words[9]) for words in lines}
