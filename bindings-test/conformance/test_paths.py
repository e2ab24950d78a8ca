"""Striping over TCP, between two hosts with two veth pairs. verbs/test_rc_paths.py has rc's."""

import contextlib
import ctypes
import socket
import struct
from pathlib import Path

import pytest
from harness import (
    KIB,
    MIB,
    Atomic,
    Kind,
    Level,
    Op,
    State,
    Status,
    join,
    lib,
    loop,
    paths,
    pattern,
    refused,
    settle,
    share,
    system,
    until,
)
from harness.paths import WIRES, carried, paths_of, shape, shares, widen

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
SIZE = MIB
TRANSFERS = [
    paths.by_message,
    paths.by_receive,
    paths.by_put,
    paths.by_get,
    paths.by_put_batch,
    paths.by_get_batch,
]


def strangers(hosts, theirs=None, **settings):
    settings = {"interfaces": "all", "transports": "tcp"} | settings
    return hosts[0].worker(**settings), hosts[1].worker(
        options=LISTENING, **settings | (theirs or {})
    )


def connected(hosts, **settings):
    a, b = strangers(hosts, **settings)
    ours, theirs = join(a, b)
    a.use(ours)
    b.use(theirs)
    return a, b


def dialled(hosts, host, **settings):
    a, b = strangers(hosts, **settings)
    a.use(a.dial(host, b.listen(None)[1]))
    b.use(b.accept(b.event(Kind.CONNECTION_REQUEST)))
    a.ping()
    return a, b


def widened(hosts, **settings):
    """Neither path has been measured yet, so the next transfer is sure to try both."""
    # A wire that is held must not count as cut.
    a, b = connected(hosts, stripe_threshold="16 KiB", **{"peer_timeout": "1h"} | settings)
    widen(a, b, 2, 16 * KIB)
    return a, b


def striped(world, **settings):
    return widened(paths.two_wires(world), **settings)


def connections(worker):
    return worker.process.run(count_connections)


def count_connections():
    copies = system.own_sockets((socket.AF_INET, socket.AF_INET6), listening=False)
    for copy in copies:
        copy.close()
    return len(copies)


def idle_wire(worker):
    """The one that does not carry the worker's messages."""
    paths = worker.run(paths_of)
    return next(path.device for path in paths if not path.flags & lib.SENNIT_PATH_CARRIES_MESSAGES)


@contextlib.contextmanager
def holding(worker, wire):
    """Lets next to nothing out on a wire, and loses nothing."""
    shape(worker.process, wire, "tbf rate 8kbit burst 2k limit 16m")
    yield
    shape(worker.process, wire, "tbf rate 10gbit burst 1m limit 16m")


# ---- Finding paths


@pytest.mark.parametrize("first", TRANSFERS[:4], ids=lambda transfer: transfer.__name__)
def test_the_first_large_transfer_makes_the_second_path(world, first):
    a, b = connected(paths.two_wires(world))
    paths.by_message(a, b, 255 * KIB)
    settle(a, b)
    assert [path.device for path in a.run(paths_of)] == ["wire"]
    assert connections(a) == connections(b) == 1

    # It is long enough to begin on one path and end on two.
    first(a, b, 8 * MIB)
    until(lambda: len(a.run(paths_of)) == len(b.run(paths_of)) == 2)
    assert connections(a) == connections(b) == 2
    description = a.text("endpoint_describe", a.endpoint)
    for path, (wire, network) in zip(a.run(paths_of), WIRES.items(), strict=True):
        assert (path.device, path.peer.split(":")[0]) == (wire, f"{network}.2")
        assert f"{wire} to {path.peer}" in description

    a.done(a.shut())
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.CLOSED
    assert connections(a) == connections(b) == 0


def test_an_endpoint_from_a_listener_gets_paths_too(world):
    a, b = dialled(paths.two_wires(world), "198.51.100.2")
    widen(b, a, 2)
    assert [path.device for path in b.run(paths_of)] == ["wire2", "wire"]
    assert min(shares(a, b, paths.by_put, SIZE)) > 0


def test_the_settings_of_both_sides_bound_the_paths(world):
    hosts = paths.two_wires(world)
    for ours, theirs, expected in [
        ({}, {"max_paths": 1}, ["wire"]),
        ({"max_paths": 1}, {"max_paths": 4}, ["wire"]),
        ({}, {"interfaces": "wire"}, ["wire"]),
        ({"paths_per_device": 2}, {"paths_per_device": 1}, ["wire", "wire2"]),
        ({"paths_per_device": 2}, {"max_paths": 3}, ["wire", "wire", "wire2"]),
    ]:
        a, b = connected(hosts, theirs=theirs, **ours)
        widen(a, b, len(expected))
        paths.by_receive(a, b, MIB)
        settle(a, b)
        assert sorted(carried(a, "device")) == expected


def test_an_address_that_both_hosts_have_is_no_path(world):
    hosts = paths.two_wires(world)
    for host in hosts:
        host.run(system.ip, "address flush dev wire2")
        host.run(system.ip, "address add 203.0.113.1/24 dev wire2")
    assert_alone(*connected(hosts))


def assert_alone(a, b):
    widen(a, b, 1)
    settle(a, b)
    assert connections(a) == 1
    assert "No path" not in a.text("endpoint_describe", a.endpoint)


def test_unasked_no_path_leaves_a_tunnel_or_enters_one(world):
    hosts = paths.slow_and_quick_wire(world, 0)
    for network in WIRES.values():
        a, b = dialled(hosts, f"{network}.2")
        assert_alone(a, b)
        a.abort()


def test_a_gateway_leads_to_a_path_only_on_named_interfaces(world):
    hosts = paths.two_wires(world)
    hosts[1].run(system.ip, "address flush dev wire2")
    hosts[1].run(system.ip, "address add 203.0.113.2/24 dev wire2")
    hosts[1].run(system.ip, "route add 198.51.100.0/24 dev wire2")
    hosts[0].run(system.ip, "route add default via 203.0.113.2 dev wire2 onlink")
    assert_alone(*dialled(hosts, "192.0.2.2"))
    widen(*dialled(hosts, "192.0.2.2", interfaces="wire,wire2"), 2)


def test_a_path_that_cannot_be_made_harms_nothing(world):
    a, b = connected(paths.two_wires(world))
    b.process.run(Path("/proc/sys/net/ipv4/conf/wire2/arp_ignore").write_text, "8")
    widen(a, b, 1)
    paths.by_message(a, b, SIZE)
    until(lambda: "No path by wire2: " in a.text("endpoint_describe", a.endpoint))
    paths.by_get(a, b, SIZE)
    assert connections(a) == 1


# ---- Striping


def test_each_kind_of_transfer_takes_both_wires(world):
    hosts = paths.two_wires(world)
    for transfer in TRANSFERS:
        a, b = widened(hosts)
        before = [side.process.run(paths.sent_by_wire) for side in (a, b)]
        counted = shares(a, b, transfer, SIZE)
        after = [side.process.run(paths.sent_by_wire) for side in (a, b)]
        assert sum(counted) == SIZE, transfer
        for wire, count in zip(WIRES, counted, strict=True):
            on_wire = sum(
                late[wire] - early[wire] for early, late in zip(before, after, strict=True)
            )
            assert 0 < count < on_wire, transfer
        assert carried(a, "bytes_sent") == carried(b, "bytes_received")
    assert min(carried(b, "bytes_per_second")) > 0
    assert shares(a, b, paths.by_put, 16 * KIB - 1) == [0, 0]


def has_stripes_on_both(worker, before):
    return all(paths.growth(before, carried(worker, "bytes_sent")))


def test_what_follows_a_put_waits_for_its_slowest_stripe(world):
    a, b = striped(world)
    window = share(b, a, SIZE + 8)
    with holding(a, idle_wire(a)):
        before = carried(a, "bytes_sent")
        put = a.put(window.key, 0, pattern(SIZE), flags=Op.NOTIFY)
        flush = a.flush()
        a.call("endpoint_fence", a.endpoint)
        fenced = a.put(window.key, SIZE, b"fenced!!")
        until(lambda: has_stripes_on_both(a, before))
        # A message is held up by none of them.
        a.send(b"small")
        assert b.receive(5) == b"small"
        close = a.shut(timeout_ns=60_000_000_000)
        settle(a, b)
        assert a.pending(put, flush, fenced, close) == [put, flush, fenced, close]
        assert window.read(SIZE) == bytes(8)
        assert b.events_left() == []
    b.event(Kind.NOTIFICATION)
    assert window.read(0, SIZE) == pattern(SIZE)
    a.all_done([put, flush, fenced, close])
    assert window.read(SIZE) == b"fenced!!"


def test_a_message_ends_on_both_sides_with_its_slowest_stripe(world):
    a, b = striped(world)
    with holding(a, idle_wire(a)):
        before = carried(a, "bytes_sent")
        receive, send = b.recv(SIZE), a.send(pattern(SIZE))
        until(lambda: has_stripes_on_both(a, before))
        a.send(b"second")
        assert b.receive(6) == b"second"
        settle(a, b)
        assert (a.pending(send), b.pending(receive)) == ([send], [receive])
    a.done(send)
    a.abort()
    assert b.done(receive).payload == pattern(SIZE)


def test_a_get_whose_key_is_revoked_ends_only_after_its_last_stripe(world):
    a, b = striped(world)
    window = share(b, a, SIZE)
    with holding(b, "wire2"):
        with holding(b, "wire"):
            before = carried(b, "bytes_sent")
            get = a.get(window.key, 0, SIZE)
            until(lambda: has_stripes_on_both(b, before))
            window.revoke()
        until(lambda: carried(a, "bytes_received")[0] == carried(b, "bytes_sent")[0])
        settle(a, b)
        assert a.pending(get) == [get]
    assert a.status(get) == Status.BAD_KEY
    a.ping()


def test_a_refused_put_spoils_none_that_it_is_interleaved_with(world):
    a, b = striped(world)
    good, gone = share(b, a, SIZE), share(b, a, SIZE)
    gone.revoke()
    with holding(a, idle_wire(a)):
        before = carried(b, "bytes_received")
        b.pause()
        refusal = a.put(gone.key, 0, pattern(16 * KIB), flags=Op.NOTIFY)
        until(lambda: sum(carried(a, "bytes_sent")) == 16 * KIB)
        b.resume()
        # The start of a refused stripe has come, and its end is held.
        until(lambda: all(paths.growth(before, carried(b, "bytes_received"))))
        assert a.status(a.put(good.key, 0, b"unharmed")) == Status.OK
    assert a.status(refusal) == Status.BAD_KEY
    assert good.read(0, 8) == b"unharmed"
    settle(a, b)
    assert b.events_left() == []


def test_messages_move_to_the_path_with_the_least_latency(world):
    a, b = dialled(paths.slow_and_quick_wire(world, 0.005), "192.0.2.2", interfaces="wire,wire2")
    widen(a, b, 2)
    assert idle_wire(a) == idle_wire(b) == "wire2"
    for sent, _ in enumerate(loop.countdown("both sides to move")):
        # Both paths need traffic to be judged by. Messages keep their order through the move.
        paths.by_put(a, b, 256 * KIB)
        paths.by_get(a, b, 256 * KIB)
        a.send(sent.to_bytes(4, "little"))
        a.send(b"then")
        assert (b.receive(4), b.receive(4)) == (sent.to_bytes(4, "little"), b"then")
        loop.idle(0.1)
        if idle_wire(a) == idle_wire(b) == "wire":
            break
    before = a.process.run(paths.sent_by_wire)
    paths.by_message(a, b, 200 * KIB)
    assert a.process.run(paths.sent_by_wire)["wire2"] - before["wire2"] > 200 * KIB
    a.done(a.shut())


# ---- Failure


def cut(worker, wire):
    worker.process.run(system.ip, f"address flush dev {wire}")


def mend(worker, wire):
    worker.process.run(system.ip, f"address add {WIRES[wire]}.2/24 dev {wire}")


def wires_down(worker):
    return [path.device for path in worker.run(paths_of) if path.flags & lib.SENNIT_PATH_DOWN]


def warnings(worker):
    return [line for level, line in worker.lines if level <= lib.SENNIT_LOG_WARNING]


HASTY = {"peer_timeout": "1s", "keepalive_interval": "200ms"}


@pytest.mark.parametrize("wire", ["wire", pytest.param("wire2", marks=pytest.mark.full)])
def test_an_endpoint_outlives_each_path_and_takes_it_up_again(world, wire):
    a, b = striped(world, log=True, **HASTY)
    window = share(b, a, SIZE + 8)
    cut(b, wire)
    a.all_done([a.send(bytes([number])) for number in range(10)])
    a.all_done([a.atomic(window.key, SIZE, Atomic.ADD, 1) for _ in range(10)])
    assert [b.receive(1) for _ in range(10)] == [bytes([number]) for number in range(10)]
    for transfer in TRANSFERS[:4]:
        transfer(a, b, SIZE)
    assert window.read(SIZE) == (10).to_bytes(8, "little")
    assert wires_down(a) == [wire]
    assert a.stats().paths_lost == 1
    (line,) = warnings(a)
    assert f"by {wire} is down" in line
    assert "(down)" in a.text("endpoint_describe", a.endpoint)

    mend(b, wire)
    until(lambda: wires_down(a) == wires_down(b) == [])
    cut(b, next(other for other in WIRES if other != wire))
    paths.by_message(a, b, SIZE)
    a.done(a.shut())
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.CLOSED


def test_a_busy_peer_whose_window_is_full_loses_no_path(world):
    """Its kernel answers only one probe of the window in half a second, and so skips the second."""
    a, b = striped(world, peer_timeout="2s", tcp_buffer_size="16 KiB")
    window = share(b, a, SIZE)
    b.pause()
    puts = [a.put(window.key, 0, pattern(15 * KIB)) for _ in range(20)]
    loop.idle(1.2)
    assert a.stats().paths_lost == 0
    b.resume()
    a.all_done(puts)


def hang_up_on(network):
    for copy in system.own_sockets((socket.AF_INET, socket.AF_INET6), listening=False):
        with copy:
            if network in copy.getsockname()[0]:
                copy.shutdown(socket.SHUT_WR)


def test_a_first_connection_that_has_ended_is_dialled_again(world):
    a, b = striped(world, **HASTY)
    a.process.run(hang_up_on, WIRES["wire"])
    until(lambda: a.stats().paths_lost == b.stats().paths_lost == 1)
    until(lambda: wires_down(a) == wires_down(b) == [])
    assert min(shares(a, b, paths.by_put, SIZE)) > 0
    assert connections(a) == connections(b) == 2


def test_a_path_that_loses_large_packets_carries_no_data(world):
    hosts = paths.two_wires(world)
    # A bucket drops each packet that is larger than it is.
    shape(hosts[0], "wire2", "tbf rate 1gbit burst 1000 limit 1m")
    a, b = connected(hosts, **HASTY)
    paths.by_message(a, b, SIZE)
    note = "No path by wire2: it does not carry full-sized packets."
    until(lambda: note in a.text("endpoint_describe", a.endpoint))
    for transfer in TRANSFERS[:4]:
        transfer(a, b, SIZE)
    assert carried(a, "device") == carried(b, "device") == ["wire"]
    assert a.stats().paths_lost == 0


@pytest.mark.full
def test_a_get_fails_if_its_region_has_gone_before_a_stripe_is_sent_again(world):
    a, b = striped(world, peer_timeout="8s")
    window = share(b, a, SIZE)
    with holding(b, idle_wire(b)):
        before = carried(b, "bytes_sent")
        get = a.get(window.key, 0, SIZE)
        until(lambda: has_stripes_on_both(b, before))
        window.revoke()
        assert a.status(get) == Status.BAD_KEY
    a.ping()


def has_exited(process):
    try:
        return Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def exit_with_worker_open():
    ctypes.CDLL(None).exit(0)


@pytest.mark.parametrize("leaving", ["destroy", "exit"])
def test_a_send_on_a_cut_path_reaches_a_busy_peer_after_its_sender_has_left(world, leaving):
    a, b = striped(world, peer_timeout="2s")
    b.pause()
    cut(b, next(wire for wire in WIRES if wire != idle_wire(a)))
    a.done(a.send(b"last words"))
    if leaving == "destroy":
        a.destroy()
    else:
        a.process.start(exit_with_worker_open)
        until(lambda: has_exited(a.process))
        a.process.kill()
    b.resume()
    assert b.receive(10) == b"last words"


@pytest.mark.parametrize("cuts", [[], pytest.param(["wire"], marks=pytest.mark.full)], ids=str)
def test_a_killed_peer_is_not_waited_for(world, cuts):
    """The harness has far less patience than peer_timeout."""
    a, b = striped(world, log=True, peer_timeout="40s" if cuts else "1h")
    for wire in cuts:
        cut(b, wire)
    b.process.kill()
    down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.PEER_LOST
    assert "exited or aborted" in a.explain(down)
    assert a.stats().paths_lost == 0
    assert len(warnings(a)) == 1


def test_an_endpoint_ends_with_its_last_path_and_reports_what_was_stranded(world):
    a, b = striped(world, **HASTY)
    for wire in WIRES:
        cut(b, wire)
    a.done(a.send(bytes(1000)))
    closed = a.wait(a.shut_all())
    assert closed.status == Status.PEER_LOST
    assert closed.size >= 1000
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST
    assert connections(a) == connections(b) == 0


def test_messages_that_had_arrived_outlive_news_of_a_death_on_another_path(world):
    a, b = striped(world)
    a.pause()
    b.pause()
    b.process.run(hang_up_on, WIRES[idle_wire(b)])
    b.all_done([b.send(bytes([number])) for number in range(10)])
    b.process.kill()
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST
    assert [a.receive(1) for _ in range(10)] == [bytes([number]) for number in range(10)]


@pytest.mark.parametrize("arrives", [True, False], ids=["arrives", "unread"])
def test_with_tls_a_death_after_a_close_is_clean_only_if_nothing_was_lost(world, arrives):
    a, b = striped(world, secrets={"key": b"the cluster's key, of 32 bytes.."})
    if arrives:
        b.done(b.send(b"last"))
        assert a.receive(4) == b"last"
    b.pause()
    a.shut()
    settle(a)
    a.pause()
    if not arrives:
        b.done(b.send(b"last"))
    a.process.kill()
    assert b.event(Kind.ENDPOINT_DOWN).status == (Status.CLOSED if arrives else Status.PEER_LOST)


def test_an_abort_needs_no_help_from_a_stuck_path(world):
    a, b = striped(world)
    with holding(b, idle_wire(b)):
        before = carried(b, "bytes_sent")
        receive, send = a.recv(SIZE), b.send(pattern(SIZE))
        until(lambda: has_stripes_on_both(b, before))
        a.abort()
        assert a.status(receive) == Status.ABORTED
        assert connections(a) == 0
    assert b.status(send) == Status.PEER_LOST
    assert a.link().state == State.ENDED


# ---- Joining

FETCH, OFFER_PATHS, WELCOME, REFUSAL, JOIN, DATA = 17, 34, 67, 68, 69, 130


def lead(kind, number, length):
    return struct.pack("<IBBH", length, kind, 0, number)


def peek_at(kind, layout):
    """The fields of a control frame that waits, unread, in one of this process's connections."""
    fields = None
    for copy in system.own_sockets((socket.AF_INET,), listening=False):
        with copy, contextlib.suppress(BlockingIOError):
            _, found, rest = copy.recv(65536, socket.MSG_PEEK).partition(lead(kind, 0, 32))
            fields = struct.unpack_from(layout, rest) if found else fields
    return fields


def read_frame_type(connection):
    until(lambda: loop.step(0, files=[connection]))
    length, kind, _, _ = struct.unpack("<IBBH", connection.recv(8, socket.MSG_WAITALL))
    connection.recv(length, socket.MSG_WAITALL)
    return kind


def try_to_join(connection, identity, ticket, secret, place=1):
    read_frame_type(connection)
    first_try = 1 << 8 | place
    head = struct.pack("<4sHH8xQQ8xQ8x12s12x", b"Snnt", 1, 1, identity, first_try, ticket, secret)
    connection.sendall(lead(JOIN, len(head), len(head)) + head)
    return read_frame_type(connection)


def test_only_the_peer_with_the_offer_may_join_an_endpoint(world):
    settings = {"transports": "tcp", "paths_per_device": 2, "max_paths": 2}
    a, b = world.peer(**settings), world.peer(options=LISTENING, **settings)
    ours, theirs = join(a, b)
    a.use(ours)
    b.use(theirs)
    key = share(a, b, MIB).key
    a.pause()
    b.get(key, 0, MIB)
    ticket, secret = until(lambda: a.process.run(peek_at, OFFER_PATHS, "<Q8x12s"))
    identity, address = a.info.identity, b.process.run(system.listening_addresses)[0]
    with contextlib.ExitStack() as connections:
        for claim, answer in [
            ((identity, ticket ^ 2, secret), REFUSAL),
            ((identity, ticket, secret[:-1] + bytes([secret[-1] ^ 1])), REFUSAL),
            ((identity ^ 1, ticket, secret), REFUSAL),
            ((identity, ticket, secret, 2), REFUSAL),
            ((identity, ticket, secret), WELCOME),
            ((identity, ticket, secret), REFUSAL),
        ]:
            connection = connections.enter_context(socket.create_connection(address))
            assert try_to_join(connection, *claim) == answer
            # None of them has proved that it carries large packets.
            assert len(b.run(paths_of)) == 1
            assert b.link().state == State.OPEN


def write_data(operation, offsets, size):
    first, *others = system.own_sockets((socket.AF_INET,), listening=False)
    with first:
        for offset in offsets:
            head = struct.pack("<QQ40x", operation, offset)
            first.sendall(lead(DATA, len(head), len(head) + size) + head + bytes(size))
    for other in others:
        other.close()


@pytest.mark.parametrize(("offsets", "status"), [((8, 0), Status.OK), ((0, 0), Status.PROTOCOL)])
def test_a_payload_may_come_in_any_order_but_with_no_hole(world, offsets, status):
    a, b = striped(world)
    a.send(bytes(16), flags=Op.RENDEZVOUS)
    a.pause()
    receive = b.recv(16)
    (operation,) = until(lambda: a.process.run(peek_at, FETCH, "<8xQ"))
    a.process.run(write_data, operation, offsets, 8)
    assert b.status(receive) == status
    a.abort()


def test_an_endpoint_has_no_path_before_it_connects_and_one_after(world):
    a, b = world.strangers("tcp")
    a.use(a.connect(b.address))
    with refused(Status.NOT_FOUND):
        a.query("endpoint_path", a.endpoint, 0)
    a.done(a.send(b"!", level=Level.DELIVERED))
    (path,) = paths_of(a)
    assert (path.device, path.flags, path.bytes_sent) == ("lo", lib.SENNIT_PATH_CARRIES_MESSAGES, 0)
