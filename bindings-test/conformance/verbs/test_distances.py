"""What the distance between RDMA devices and GPUs decides, in a made-up machine."""

import ctypes
import json
import os

import guest
import machine
import pytest
from harness import KIB, Key, Kind, Status, call, cuda, lib, paths, pattern, refused, share, until

pytestmark = pytest.mark.only("rc")

needs_stand_ins = pytest.mark.skipif(
    "libdmabuf" not in os.environ.get("LD_PRELOAD", ""),
    reason="only ./dev test --full gpu lets Soft-RoCE reach a GPU",
)
BOTH = {"rdma_devices": "rxe0,rxe1", "stripe_threshold": "16 KiB"}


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
