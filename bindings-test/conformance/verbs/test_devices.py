"""Devices that are unlike Soft-RoCE, which tests/rxe/quirks.c makes it behave like."""

from pathlib import Path

import guest
import pytest
from guest import quirky, quirky_pair, seen
from harness import Op, Status, World, idle, join, lib, pattern, settle, share
from test_rc import devices_of, own_why_unavailable

rc = pytest.mark.only("rc")
pytestmark = pytest.mark.full


def exchange(a, b):
    for size in (8, 90, 200, 20_000):
        a.send(pattern(size))
        assert b.receive(size) == pattern(size)


@rc
def test_without_datagrams_rc_connects_through_rdma_cm(world, transport):
    before = guest.resources()["cm_id"]
    a, b = quirky_pair(world, f"{transport},ud,tcp", {"no_datagrams": 1})
    exchange(a, b)
    assert a.link().transport == transport
    assert guest.resources()["cm_id"] > before
    assert "no datagram queue pairs" in a.run(own_why_unavailable, "ud")


@rc
def test_a_worker_does_without_the_transports_that_cannot_be_opened(world, transport):
    a, b = quirky_pair(world, f"{transport},ud,tcp", {"broken_datagrams": 1}, log=True)
    exchange(a, b)
    assert a.link().transport == "tcp"
    assert "ud: Cannot set up a queue pair" in a.text("endpoint_describe", a.endpoint)
    assert sum("This worker cannot use" in line for _, line in a.lines) == 2


@pytest.mark.only("rc", "ud", reason="Broadcom has no DC")
def test_broadcom(world, transport):
    before = guest.resources()["srq"]
    a, b = quirky_pair(world, transport, {"broadcom": 1})
    exchange(a, b)
    assert guest.resources()["srq"] == before


@rc
def test_a_neighbour_that_is_slow_to_resolve_is_tried_again(world, transport):
    a, b = quirky_pair(world, transport, {"slow_neighbours": 2})
    exchange(a, b)
    assert seen(a, "slow_neighbours") == seen(b, "slow_neighbours") == 0


def devices_seen_by(transport):
    with World() as world:
        return devices_of(world, transport)


@rc
def test_a_gid_is_found_behind_a_long_gap(world, transport):
    found = quirky(world, sparse_gids=1).run(devices_seen_by, transport)
    assert found["rxe0:1"][1].endswith("GID 41")


@rc
def test_efa_is_named(world, transport):
    worker = quirky(world, efa=1).worker(transports=f"{transport},tcp", rdma_devices="all")
    assert "EFA, peers are reached by tcp" in worker.run(own_why_unavailable, transport)


@rc
@pytest.mark.parametrize(("old_kernel", "calls", "warnings"), [(0, 0, 0), (1, 1, 0), (2, 1, 1)])
def test_forks_are_prepared_for_on_an_old_kernel(world, transport, old_kernel, calls, warnings):
    worker = quirky(world, old_kernel=old_kernel).worker(transports=transport, log=True)
    assert seen(worker, "fork_inits") == calls
    assert sum("RDMAV_FORK_SAFE" in line for _, line in worker.lines) == warnings


@rc
def test_the_traffic_class_is_the_ports_unless_it_is_set(world, transport):
    device = Path("/sys/kernel/config/rdma_cm/rxe0")
    guest.run("mount -t configfs none /sys/kernel/config")
    try:
        device.mkdir()
        (device / "ports/1/default_roce_tos").write_text("106")
        for settings, expected in [({}, 106), ({"rdma_traffic_class": 0}, 0)]:
            a, _ = quirky_pair(world, transport, **settings)
            assert seen(a, "traffic_class") == expected
    finally:
        (device / "ports/1/default_roce_tos").write_text("0")
        device.rmdir()
        guest.run("umount /sys/kernel/config")


@rc
def test_a_flush_reads_behind_the_writes_and_needs_no_key(world, transport):
    a, b = quirky_pair(world, transport)
    window = share(b, a, 600_000, rights=lib.SENNIT_RIGHT_WRITE)
    b.process.stop()
    for data, flags in [(b"injected", Op.INJECT), (b"short", 0), (pattern(600_000), 0)]:
        a.put(window.key, 0, data, flags=flags)
        a.done(a.flush())
        assert seen(a, "unread_writes") == 0
    a.done(a.flush_all())
    assert seen(a, "reads") == 3
    b.process.proceed()
    a.done(a.put(window.key, 0, b"last"))
    window.revoke()
    b.process.stop()
    assert a.status(a.flush_all()) == Status.OK
    assert (seen(a, "reads"), seen(a, "unread_writes")) == (4, 0)
    # All that peers cannot write has relaxed ordering.
    assert seen(a, "relaxed") == seen(a, "registrations") > 0
    b.process.proceed()
    assert seen(b, "relaxed_for_peers_writes") == 0


@rc
def test_the_shared_queue_grows_when_peers_crowd_it(world, transport):
    options = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
    hub = quirky(world).worker(options=options, transports=transport)
    first = world.worker(transports=transport)
    peers = [first, *(world.worker(context=first.context) for _ in range(7))]
    ends = [join(peer, hub)[0] for peer in peers]
    settle(hub, *peers)
    before = hub.process.run(guest.pinned_bytes)
    hub.process.stop()
    for peer, end in zip(peers, ends, strict=True):
        for _ in range(30):
            peer.send(to=end)
    idle(0.5)
    hub.process.proceed()
    for peer, end in zip(peers, ends, strict=True):
        peer.ping(end)
    assert hub.stats().held_messages == 8 * 30
    assert hub.process.run(guest.pinned_bytes) - before > 150 * 8192
