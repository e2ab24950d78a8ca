"""What only rc does: its ways to connect, its queues, native access, and the device's failures."""

import os
import resource
import subprocess
from pathlib import Path

import guest
import pytest
from harness import (
    KIB,
    LIBRARY,
    MIB,
    PATIENCE,
    Atomic,
    Kind,
    Level,
    Op,
    Right,
    Status,
    World,
    ffi,
    idle,
    lib,
    pattern,
    query,
    refused,
    settle,
    share,
    share_by_message,
    struct,
    until,
    with_settings,
)

pytestmark = pytest.mark.only("rc")

TINY = {"rc_send_queue": 4, "rc_window": 2}
WAYS = {
    "datagram": {},
    "cm": {"rdma_cm": "on"},
    "tiny": TINY | {"rc_receive_queue": 1},
    "unshared": TINY | {"rc_receive_queue": 0},
}


def ways(*quick, full):
    return pytest.mark.parametrize(
        "way",
        [
            pytest.param(WAYS[name], id=name, marks=[pytest.mark.full] * (name in full))
            for name in [*quick, *full]
        ],
    )


# Inline, the first that is not, buffered, in fragments, and read by the receiver.
SIZES = [0, 8, 204, 205, 8000, 30_000, 100_000]


def flood(worker, rounds):
    return [worker.send(pattern(size, size + n)) for n in range(rounds) for size in SIZES]


def take_flood(worker, rounds):
    receives = [worker.recv(max(SIZES)) for _ in range(rounds * len(SIZES))]
    expected = [pattern(size, size + n) for n in range(rounds) for size in SIZES]
    return [each.payload for each in worker.all_done(receives)] == expected


# ---- Connecting, and what a connection holds


@ways("datagram", "tiny", "unshared", full=["cm"])
def test_every_form_of_send_crosses_the_wire_in_order(world, transport, way):
    before = guest.resources()
    a, b = guest.across_the_wire(world, transport, **way)
    sends = {side: side.run(flood, 3) for side in (a, b)}
    assert a.run(take_flood, 3)
    assert b.run(take_flood, 3)
    for side, tokens in sends.items():
        side.all_done(tokens)
    held = guest.resources() - before
    # Each side has one pair for its peer, and a datagram pair unless rdma_cm listens for it.
    assert (held["qp"], held["cm_id"]) == ((2, 4) if "rdma_cm" in way else (4, 0))
    assert held["srq"] == (0 if way.get("rc_receive_queue") == 0 else 2)
    if "rc_window" in way:
        assert a.stats().stalls_room > 0


def test_a_request_that_is_lost_is_repeated(world, transport):
    a = world.worker(transports=transport, rdma_devices="rxe0")
    b = world.worker(transports=transport, rdma_devices="rxe1")
    # The kernel must know the way before the wire is cut.
    guest.across_the_wire(world, transport)
    with guest.losing(100):
        check = a.check(a.connect(b.address), level=Level.DELIVERED)
        idle(0.3)
        assert b.stats().endpoints == 0
    a.done(check)


@pytest.mark.parametrize(
    ("theirs", "hint"), [({"rdma_cm": "on"}, "rdma_cm"), ({"rdma_gid_index": 0}, "rdma_gid_index")]
)
@pytest.mark.full
def test_peers_that_do_not_suit_fall_back_and_say_why(world, transport, theirs, hint):
    a = world.worker(transports=f"{transport},tcp")
    b = world.worker(transports=f"{transport},tcp", **theirs)
    a.ping(a.use(a.connect(b.address)))
    assert a.link().transport == "tcp"
    assert hint in a.text("endpoint_describe", a.endpoint)


@pytest.mark.full
def test_more_peers_than_one_completion_queue_serves(world, transport):
    before = guest.resources()
    hub = world.worker(transports=f"{transport},tcp")
    _, port = hub.listen()
    client = world.worker(context=hub.context)
    ours = [client.dial("127.0.0.1", port) for _ in range(7)]
    theirs = [hub.accept(each) for each in hub.events(Kind.CONNECTION_REQUEST, len(ours))]
    hub.all_done([hub.check(each, level=Level.DELIVERED) for each in theirs])
    assert {client.link(each).transport for each in ours} == {transport}
    held = guest.resources() - before
    assert (held["qp"], held["cq"], held["srq"], held["pd"]) == (2 * len(ours) + 2, 6, 2, 1)


# ---- Sends and receives


@with_settings(rc_receive_queue=1)
def test_a_send_from_a_region_is_not_copied_and_a_busy_peer_is_not_dead(a, b):
    data = pattern(6000)
    address = a.alloc(data)
    a.region(len(data), address=address)
    a.done(a.send(bytes(30_000), tag=1, level=Level.DELIVERED))
    settle(a, b)
    b.process.stop()
    # The first takes the only receive buffer, so the device holds those that follow.
    a.all_done([a.send(data), a.send(data)])
    in_place = a.post(Kind.TAG_SEND, "tag_send", (a.endpoint, 0, address, len(data)))
    idle(0.5)
    assert a.pending(in_place)
    b.process.proceed()
    a.done(in_place)
    assert [b.receive(len(data)) for _ in range(3)] == [data] * 3


@with_settings(rdma_register_from="32k")
def test_a_large_message_is_read_with_no_help_from_its_sender(a, b):
    sizes = [3 * MIB + 1, 100_000, 100_000]
    sends = [b.send(pattern(size, n), tag=n) for n, size in enumerate(sizes)]
    until(lambda: a.stats().held_messages == len(sizes))
    b.process.stop()
    assert a.receive(sizes[0]) == pattern(sizes[0])
    assert a.receive([1, 50_000, 9000, 40_999], tag=1) == pattern(100_000, 1)
    cut = a.wait(a.recv(10, tag=2))
    assert (cut.status, cut.payload) == (Status.TRUNCATED, pattern(100_000, 2)[:10])
    b.process.proceed()
    b.all_done(sends)


def send_many(worker, count, size):
    worker.all_done([worker.am(1, pattern(size, n), flags=Op.EAGER) for n in range(count)])


@with_settings(rc_receive_queue=16)
@pytest.mark.full
def test_receive_buffers_that_are_kept_are_replaced_and_come_back(a, b):
    count, size = 64, 8000
    a.bind(Kind.AM, 1)
    pinned = [guest.pinned_bytes()]
    for last in [False, True]:
        b.run(send_many, count, size)
        kept = a.events(Kind.AM, count)
        pinned.append(guest.pinned_bytes())
        if last:
            a.destroy()
        assert [a.read(each.data, size) for each in kept] == [
            pattern(size, n) for n in range(count)
        ]
        for each in kept:
            a.call("message_release", each.message)
    assert pinned[0] + count * size < pinned[1] == pinned[2]


# ---- Native access


# The larger is past the device's longest message.
@pytest.mark.parametrize(
    ("limits", "size"),
    [(WAYS["tiny"], 200_000), pytest.param({}, 9 * MIB, marks=pytest.mark.full)],
    ids=["tiny", "roomy"],
)
def test_a_stopped_target_is_put_to_and_got_from(a, b, size):
    window = share(b, a, size)
    assert a.query("key_query", window.key).flags == 0
    b.process.stop()
    a.done(a.put(window.key, 0, pattern(size)))
    a.done(a.put(window.key, 0, b"short"))
    a.put(window.key, 0, b"injected", flags=Op.INJECT)
    a.done(a.flush())
    expected = b"injected" + pattern(size)[8:]
    gets = [a.get(window.key, at, 3000) for at in range(0, 120_000, 3000)]
    assert b"".join(each.payload for each in a.all_done(gets)) == expected[:120_000]
    local = a.alloc(bytes(100_008))
    a.done(a.batch(Kind.GET, window.key, local, 100_008, [(8, 0, 100_000), (0, size - 8, 8)]))
    assert a.read(local, 100_008) == expected[-8:] + expected[:100_000]
    by_message = a.atomic(window.key, 0, Atomic.OR, 0)
    a.done(a.get(window.key, 0, 8))
    assert a.pending(by_message)
    b.process.proceed()
    a.done(by_message)
    assert window.read() == expected


@ways("cm", full=["datagram", "tiny", "unshared"])
@pytest.mark.full
def test_refused_keys_cost_no_message_and_no_other_access(world, transport, way):
    a, b = guest.across_the_wire(world, transport, peer_timeout="8s", **way)
    good = share(b, a, 100_000)
    before = guest.resources()["qp"]
    for sides in [[a], [b], [a, b]]:
        revoked = {side: share(b if side is a else a, side, 8) for side in sides}
        for window in revoked.values():
            window.revoke()
        a.pause()
        b.pause()
        sends = {side: side.run(flood, 1) for side in (a, b)}
        refusals = {side: side.put(window.key, 0, b"revoked!") for side, window in revoked.items()}
        put = a.put(good.key, 0, pattern(good.size, len(sides)))
        for side in (a, b):
            sends[side] += side.run(flood, 1)
            side.resume()
        for side, token in refusals.items():
            assert side.status(token) == Status.BAD_KEY, side.explain(side.wait(token))
            assert revoked[side].read() == bytes(8)
        for side in (a, b):
            receives = [side.recv(max(SIZES)) for _ in range(2 * len(SIZES))]
            payloads = [each.payload for each in side.all_done(receives)]
            assert payloads == [pattern(size, size) for size in SIZES] * 2
        for side, tokens in sends.items():
            side.all_done(tokens)
        a.done(put)
        assert good.read() == pattern(good.size, len(sides))
    assert a.events_left() == b.events_left() == []
    until(lambda: guest.resources()["qp"] == before)


@pytest.mark.full
def test_a_refusal_needs_no_progress_but_going_on_does(world, transport):
    a, b = world.pair(transport, connect_timeout="3s")
    window = share(b, a, 8, rights=Right.READ)
    window.revoke()
    b.process.stop()
    assert a.status(a.get(window.key, 0, 8)) == Status.BAD_KEY
    down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.PEER_LOST
    assert "connect_timeout" in a.explain(down)


# ---- Failure


@ways("datagram", full=["cm"])
def test_a_peer_killed_in_mid_transfer_leaves_nothing_behind(world, transport, way):
    at_first = guest.resources()
    with World() as inner:
        # A queue this short keeps the transfers from ending by themselves.
        a, b = guest.across_the_wire(inner, transport, rc_send_queue=4, **way)
        window = share(b, a, 6 * MIB)
        b.send(bytes(6 * MIB))
        until(a.probe)
        a.pause()
        tokens = [a.recv(6 * MIB), a.put(window.key, 0, bytes(6 * MIB)), a.send(bytes(MIB))]
        b.process.kill()
        assert a.statuses(tokens) == [Status.PEER_LOST] * 3
        a.event(Kind.ENDPOINT_DOWN)
        a.resume()
        until(lambda: (guest.resources() - at_first)["qp"] == ("rdma_cm" not in way))
        # All that is still pinned is the worker's own buffers.
        assert guest.pinned_bytes() < 4 * MIB
    assert guest.resources() == at_first


@with_settings(rdma_cm="on", keepalive_interval="off")
def test_rdma_cm_reports_a_kill_with_no_probe(a, b):
    b.process.kill()
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST


@pytest.mark.full
def test_an_idle_peer_that_is_cut_off_is_found_and_the_port_says_so(world, transport):
    a, b = guest.across_the_wire(world, transport, log=True, keepalive_interval="200ms")
    guest.run("ip link set wire0 down")
    try:
        for side in (a, b):
            down = side.event(Kind.ENDPOINT_DOWN)
            assert down.status == Status.PEER_LOST
        assert any("rxe0 reports: port error" in line for _, line in a.lines)
    finally:
        guest.run("ip link set wire0 up")
        until(lambda: guest.run("rdma link show").count(b"ACTIVE") == 2)


# ---- Devices, libraries and limits


def devices_of(world, transport, **settings):
    context = world.context({"transports": transport} | settings)
    found = [query("context_device", context, index) for index in range(count_devices(context))]
    return {
        each.name: (bool(each.flags & lib.SENNIT_DEVICE_IN_USE), each.address)
        for each in found
        if each.transport == transport
    }


def count_devices(context):
    info = struct("device_info")
    handle = ffi.cast("sennit_context *", context)
    return next(n for n in range(99) if lib.sennit_context_device(handle, n, info) < 0)


def why_unavailable(context, transport):
    infos = (query("context_transport", context, index) for index in range(99))
    return next(info.why_unavailable for info in infos if info.name == transport)


@pytest.mark.full
def test_a_port_and_a_gid_are_chosen_unless_the_settings_do(world, transport):
    first, second = (f"192.0.2.{n}, RoCE v2, GID 1" for n in (1, 2))
    assert devices_of(world, transport)["rxe0:1"] == (1, first)
    for settings in [{"rdma_devices": "rxe1:1"}, {"interfaces": "wire1"}]:
        assert devices_of(world, transport, **settings) == {
            "rxe0:1": (0, first),
            "rxe1:1": (1, second),
        }
    assert devices_of(world, transport, rdma_gid_index=0)["rxe0:1"][1].startswith("fe80::")
    for name, value in [("interfaces", "lo"), ("rdma_gid_index", 200)]:
        assert name in why_unavailable(world.context({name: value}), transport)
    with refused(Status.BAD_SETTING, saying="rxe1:1"):
        world.context({"rdma_devices": "mlx5_9"})


def test_without_libibverbs_the_other_transports_work_and_the_tool_says_why(transport, tmp_path):
    def run(tool, *arguments):
        command = [Path(LIBRARY).parents[1] / "tools" / tool, *arguments]
        environment = {"LD_LIBRARY_PATH": f"{tmp_path}:{Path(LIBRARY).parent}"}
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True, timeout=PATIENCE
        ).stdout

    assert "rxe0:1" in run("sennit-info")
    (tmp_path / "libibverbs.so.1").write_text("not a library")
    assert "libibverbs.so.1 cannot be loaded" in run("sennit-info")
    assert "over shm" in run("sennit-perf", "tag-bw", "--iters", "10")


def lock_at_most(size):
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (size, size))
    os.setuid(65534)


def own_why_unavailable(worker, transport):
    return why_unavailable(worker.context, transport)


@pytest.mark.parametrize("limit", [0, 64 * KIB])
def test_too_low_a_limit_on_locked_memory_is_named(world, transport, limit):
    process = world.process()
    process.run(lock_at_most, limit)
    worker = process.worker(transports=f"{transport},tcp")
    assert "ulimit -l" in worker.run(own_why_unavailable, transport)


@pytest.mark.full
def test_what_cannot_be_locked_is_copied_and_the_log_names_the_limit(world, transport):
    process = world.process()
    process.run(lock_at_most, MIB)
    a = world.worker(transports=transport)
    b = process.worker(transports=transport, log=True, rc_receive_queue=16)
    a.use(a.connect(b.address))
    size = MIB + 5
    send = a.send(pattern(size))
    arrival = b.done(b.recv(size))
    b.use(arrival.source)
    reply = b.send(pattern(size, 1))
    assert (arrival.payload, a.receive(size)) == (pattern(size), pattern(size, 1))
    a.done(send)
    b.done(reply)
    window = share(b, a, size)
    a.done(a.put(window.key, 0, pattern(size)))
    assert window.read() == pattern(size)
    # This would fit the limit, but leave nothing for the device's queues.
    b.pack(b.region(480 * KIB)[0])
    assert process.run(guest.pinned_bytes) < 0.8 * MIB
    assert sum("ulimit -l" in line for _, line in b.lines) == 1


@pytest.mark.full
def test_a_region_that_once_could_not_be_locked_is_not_copied_for_good(world, transport):
    process = world.process()
    process.run(lock_at_most, 8 * MIB)
    a = world.worker(transports=transport)
    b = process.worker(transports=transport, rc_receive_queue=16)
    b.use(b.connect(a.address))
    window = share(a, b, 4 * KIB)
    hog, source = b.region(4 * MIB)[0], b.region(3 * MIB)[1]
    b.pack(hog)

    def pinned_after_a_put():
        b.done(b.batch(Kind.PUT, window.key, source, window.size, [(0, 0, window.size)]))
        return process.run(guest.pinned_bytes)

    assert pinned_after_a_put() < 7 * MIB
    b.call("region_release", hog)
    until(lambda: pinned_after_a_put() > 3 * MIB)


def test_a_put_has_no_hole_from_the_refusal_of_another(a, b):
    size = 2 << 20
    revoked, sound = share(b, a, size), share_by_message(b, a, size)
    revoked.revoke()
    a.pause()
    b.pause()
    # The device's queue takes only some of these. The rest go by message once it has refused one.
    refused = [a.put(revoked.key, 0, bytes(20_000)) for _ in range(200)]
    put = a.put(sound.key, 0, pattern(size))
    a.resume()
    b.resume()
    assert a.status(put) == Status.OK
    assert sound.read() == pattern(size)
    assert set(a.statuses(refused)) == {Status.BAD_KEY}
