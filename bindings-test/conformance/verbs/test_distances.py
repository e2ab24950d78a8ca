"""What the distance between RDMA devices and GPUs decides, in a made-up machine."""

import contextlib
import ctypes
import json
import os

import guest
import machine
import pytest
from harness import (
    KIB,
    Key,
    Kind,
    Status,
    call,
    cuda,
    join,
    lib,
    paths,
    pattern,
    refused,
    share,
    until,
)

pytestmark = pytest.mark.only("rc")

needs_stand_ins = pytest.mark.skipif(
    "libdmabuf" not in os.environ.get("LD_PRELOAD", ""),
    reason="only ./dev test --full gpu lets Soft-RoCE reach a GPU",
)
BOTH = {"rdma_devices": "rxe0,rxe1", "stripe_threshold": "16 KiB"}


@pytest.mark.full
def test_distances_are_shown(transport):
    with machine.built("bridge", "system"):
        report = json.loads(guest.run("sennit-info --json"))
        text = guest.run("sennit-info").decode()
        distance = call("device_distance", b"00000000:AB:00.0", b" 10:00.0\n")
        with refused(Status.NOT_FOUND, saying="no device at 0000:77:00.0"):
            call("device_distance", b"0000:ab:00.0", b"0000:77:00.0")
    assert distance == lib.SENNIT_DISTANCE_BRIDGE
    assert [
        (each["bus_address"], each["numa_node"], each["distance"], *each["gpu_distances"].values())
        for each in report["devices"]
        if each["transport"] == transport
    ] == [
        ("0000:10:00.0", 0, "node", "bridge", "system"),
        ("0000:11:00.0", 1, "system", "system", "switch"),
    ]
    assert "PCI 0000:10:00.0, NUMA node 0; distance to memory: node, to GPU 0000:ab" in text


def is_direct(a, b, gpu=0, address=None):
    """Puts to a region on a GPU of `a`, and says whether its device took the bytes there."""
    a.use_device(gpu)
    region, address = a.region(8 * KIB, address=address)
    key, before = b.unpack(a.pack(region)), cuda.counts()[cuda.Count.TO_DEVICE]
    b.done(b.put(key, 0, pattern(8 * KIB)))
    assert a.read(address, 8 * KIB) == pattern(8 * KIB)
    staged = cuda.counts()[cuda.Count.TO_DEVICE] > before
    assert staged == bool(b.query("key_query", key).flags & Key.NEEDS_PROGRESS)
    a.call("region_release", region)
    return not staged


@needs_stand_ins
@pytest.mark.parametrize(
    ("limit", "expected"),
    [(None, [True, False]), ("bridge", [False, False]), ("system", [True, True])],
)
def test_a_far_gpu_is_staged(world, transport, limit, expected):
    with machine.built("node", "node"):
        a, b = world.pair(transport, log=True, **{"gpu_direct": limit} if limit else {})
        assert [is_direct(a, b, gpu) for gpu in (0, 1)] == expected
    assert any("the setting gpu_direct" in line for _, line in a.lines) != all(expected)


@needs_stand_ins
def test_direct_access_can_be_turned_off(world, transport):
    assert not is_direct(*world.pair(transport, gpu_direct="off"))


@needs_stand_ins
def test_the_peer_memory_module_stands_in_for_dma_buf(a, b):
    managed = ctypes.c_uint64()
    with cuda.entered():
        cuda.call("cuMemAllocManaged", ctypes.byref(managed), ctypes.c_size_t(8 * KIB), 1)
    cuda.fail("cuDeviceGetAttribute")
    try:
        assert not is_direct(a, b)
        with machine.with_peer_memory():
            assert is_direct(a, b)
            assert not is_direct(a, b, address=managed.value)
    finally:
        cuda.fail()


@needs_stand_ins
def test_a_transfer_takes_the_port_that_is_nearest_to_its_gpu(world, transport):
    size = 128 * KIB
    with machine.built("switch", "system"):
        a, b = world.pair(transport, gpu_direct="system", **BOTH)
        paths.widen(a, b, 2, 32 * KIB)
        assert paths.carried(a, "device") == ["rxe0:1", "rxe1:1"]
        window = share(b, a, size)

        def shares(source):
            before = paths.carried(a, "bytes_sent")
            a.done(a.batch(Kind.PUT, window.key, source, size, [(0, 0, size)]))
            a.ping()
            return paths.growth(before, paths.carried(a, "bytes_sent"))

        sources = []
        for gpu in (0, 1):
            a.use_device(gpu)
            sources.append(a.region(size, address=a.alloc_payload(pattern(size, gpu)))[1])
        until(lambda: shares(sources[1]) == [0, size])
        assert window.read() == pattern(size, 1)
        assert shares(sources[0]) == [size, 0]
        assert window.read() == pattern(size, 0)


@needs_stand_ins
def test_a_context_starts_on_the_port_that_is_nearest_to_the_current_gpu(world, transport):
    with machine.built("switch", "system"), cuda.entered(1):
        a, _ = world.pair(transport, **BOTH)
    assert paths.carried(a, "device") == ["rxe1:1"]


def listed_ports(address):
    """The node, the bus and the flags of each RDMA port in a worker's address."""
    ports, at = [], 22
    while address[at]:
        if address[at] == 8:
            ports.append((address[at + 2], address[at + 6], address[at + 8]))
        at += 2 + address[at + 1]
    return ports


@pytest.mark.full
def test_a_full_address_lists_every_port_with_its_place(world, transport):
    with machine.built("system", "bridge"):
        worker = world.worker(transports=transport, **BOTH)
    assert listed_ports(worker.address) == [(0, 0x11, 7), (1, 0x10, 6)]
    compact = worker.blob("worker_address", worker.handle, lib.SENNIT_ADDRESS_COMPACT)
    assert listed_ports(compact) == []


@contextlib.contextmanager
def on_separate_networks():
    """Without its IPv4 address, rxe1 has only a GID that rxe0's cannot reach."""
    guest.run("ip address add 2001:db8::2/64 dev wire1 nodad")
    guest.run("ip address del 192.0.2.2/24 dev wire1")
    try:
        yield
    finally:
        guest.run("ip address add 192.0.2.2/24 dev wire1")
        guest.run("ip address del 2001:db8::2/64 dev wire1")


@pytest.mark.parametrize("dialler_has_both", [False, pytest.param(True, marks=pytest.mark.full)])
def test_first_ports_that_cannot_meet_give_way_to_others(world, transport, dialler_has_both):
    with on_separate_networks():
        listening = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
        both = world.worker(options=listening, transports=transport, **BOTH)
        one = world.worker(options=listening, transports=transport, rdma_devices="rxe1")
        a, b = (both, one) if dialler_has_both else (one, both)
        for worker, endpoint in zip((a, b), join(a, b), strict=True):
            worker.use(endpoint)
        assert paths.carried(a, "device") == paths.carried(b, "device") == ["rxe1:1"]
        size = 64 * KIB
        for sender, receiver in [(a, b), (b, a)]:
            window = share(receiver, sender, size)
            source = sender.region(size, address=sender.alloc(pattern(size)))[1]
            assert sender.query("key_query", window.key).flags & Key.NEEDS_PROGRESS
            sender.done(sender.batch(Kind.PUT, window.key, source, size, [(0, 0, size)]))
            sender.done(sender.flush())
            sender.post(Kind.TAG_SEND, "tag_send", (sender.endpoint, 0, source, size))
            assert receiver.receive(size) == window.read() == pattern(size)
        a.done(a.shut())


@pytest.mark.full
def test_a_busy_peer_is_still_reached_by_its_first_port(world, transport):
    a, b = world.strangers(transport, **BOTH)
    b.pause()
    pairs = guest.resources()["qp"]
    a.use(a.connect(b.address))
    until(lambda: guest.resources()["qp"] == pairs + 2)
    b.resume()
    a.ping()
    assert not a.query("key_query", share(b, a, KIB).key).flags & Key.NEEDS_PROGRESS
