"""What is particular to ud, udp and dc: their pools, their reliability and their strangers."""

import binascii
import ctypes
import socket
import struct
from pathlib import Path

import pytest
from harness import (
    BULK,
    DATAGRAMS,
    POOLED,
    Kind,
    Level,
    Op,
    Refused,
    Status,
    join,
    lib,
    loop,
    pattern,
    query,
    settle,
    system,
    until,
    with_settings,
)
from harness.traffic import assert_exactly_once

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
INET = (socket.AF_INET, socket.AF_INET6)

pooled = pytest.mark.only(*POOLED, reason="the others have no pool")
datagrams = pytest.mark.only(*DATAGRAMS, reason="the others leave reliability to a kernel or card")
udp = pytest.mark.only("udp", reason="it needs a socket")
each_policy = pytest.mark.parametrize("policy", ["dcs", "dcs_quota", "rand"])


def star(world, transport, count, **settings):
    """A hub, and as many peers in one other process, each with the hub's endpoint to it."""
    hub = world.worker(transports=transport, **settings)
    process = world.process()
    peers = [process.worker(options=LISTENING, transports=transport) for _ in range(count)]
    return hub, [(peer, join(hub, peer)[0]) for peer in peers]


# ---- The pool


@pooled
@each_policy
def test_more_peers_than_initiators_all_get_their_messages_in_order(world, transport, policy):
    hub, peers = star(
        world, transport, 4, pool_policy=policy, pool_initiators=2, pool_slots=8, pool_quota=2
    )
    messages = [pattern(size, n) for n, size in enumerate([8, 30_000, 2000, 100_000] * 3)]
    sends = [hub.send(message, to=endpoint) for message in messages for _, endpoint in peers]
    for peer, _ in peers:
        received = peer.all_done([peer.recv(100_000) for _ in messages])
        assert [each.payload for each in received] == messages
    hub.all_done(sends)
    stats = hub.stats()
    assert (stats.stalls_initiator > 0) == (policy != "rand")
    assert (stats.stalls_quota > 0) == (policy == "dcs_quota")
    assert stats.stalls_slots > 0 or policy == "dcs_quota"


def send_until_stalled(a, b):
    """How many messages a paused peer was sent, and whether grants and acks were waited for."""

    def stalls():
        return a.stats().stalls_window, a.stats().stalls_congestion

    b.pause()
    sends, before = [], stalls()
    while (after := stalls()) == before:
        sends.append(a.send(pattern(100, len(sends))))
        settle(a)
    assert a.pending(*sends) == sends[-1:]
    b.resume()
    received = b.all_done([b.recv(100) for _ in sends])
    assert [each.payload for each in received] == [pattern(100, n) for n in range(len(sends))]
    a.all_done(sends)
    a.ping()
    return len(sends), after[0] > before[0], after[1] > before[1]


@pooled
@with_settings(pool_window=32)
def test_a_sender_stops_at_its_window_until_the_peers_worker_grants_more(a, b):
    # The first burst opens the congestion window, which starts no wider.
    assert send_until_stalled(a, b)[0] <= 33
    count, *waited_for = send_until_stalled(a, b)
    assert waited_for == [True, False]
    # The next grant is asked for with a quarter left.
    assert count <= 33 + 8


@pytest.mark.only("udp", "ud", reason="on dc, congestion is the card's concern")
@with_settings(pool_window=512, pool_slots=128, pool_quota=128)
def test_a_sender_with_credit_stops_at_its_congestion_window(a, b):
    _, *waited_for = send_until_stalled(a, b)
    assert waited_for == [False, True]


@datagrams
@each_policy
@pytest.mark.guest_sample(transport="ud", policy="dcs_quota")
def test_a_peer_that_does_not_poll_keeps_no_initiator_from_the_others(world, transport, policy):
    settings = {"pool_policy": policy, "pool_initiators": 1, "pool_slots": 8, "peer_timeout": "1h"}
    hub, [(silent, to_silent), (lively, to_lively)] = star(world, transport, 2, **settings)
    silent.pause()
    stuck = [hub.send(pattern(30_000, number), to=to_silent) for number in range(4)]
    settle(hub)
    hub.done(hub.send(b"past", to=to_lively, level=Level.DELIVERED))
    assert lively.receive(4) == b"past"
    assert hub.stats().initiator_evictions > 0
    silent.resume()
    assert [silent.receive(30_000) for _ in stuck] == [pattern(30_000, n) for n in range(4)]
    hub.all_done(stuck)


@pooled
def test_an_inject_gets_its_turn_beside_a_flood(world, transport):
    hub, [(flooded, to_flooded), (other, to_other)] = star(
        world, transport, 2, pool_initiators=1, pool_quota=4
    )
    receive = flooded.recv(BULK // 4)
    flood = hub.send(bytes(BULK // 4), to=to_flooded, flags=Op.EAGER)
    until(lambda: flooded.stats().messages_received)
    hub.pause()
    for _ in loop.countdown("the inject's turn"):
        try:
            hub.send(b"!", to=to_other, flags=Op.INJECT)
            break
        except Refused as refusal:
            if refusal.status != Status.AGAIN:
                raise
            hub.progress()
    assert hub.pending(flood)
    hub.resume()
    assert other.receive(1) == b"!"
    flooded.done(receive)
    hub.done(flood)


@datagrams
@pytest.mark.parametrize("sending", [False, True], ids=["idle", "sending"])
@with_settings(peer_timeout="1s", keepalive_interval="100ms")
def test_a_peer_whose_worker_does_not_progress_in_time_is_lost(a, b, sending):
    b.process.stop()
    if sending:
        assert a.status(a.send(b"x", level=Level.DELIVERED)) == Status.PEER_LOST
    down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.PEER_LOST
    assert "peer_timeout" in a.explain(down)
    b.process.proceed()
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST


@udp
def test_each_address_has_a_pool_of_its_own(world, transport):
    here, there = system.two_hosts(world)
    settings = {"transports": transport, "interfaces": "all", "options": LISTENING}
    hub = here.worker(pool_initiators=1, pool_policy="dcs", **settings)
    peers = [here.worker(**settings), there.worker(**settings)]
    endpoints = [join(hub, peer)[0] for peer in peers]
    for peer in peers:
        peer.pause()
    for number in range(3):
        hub.all_done([hub.send(bytes([number]), to=endpoint) for endpoint in endpoints])
    assert hub.stats().stalls_initiator == 0
    for peer in peers:
        assert [peer.receive(1)[0] for _ in range(3)] == [0, 1, 2]


# ---- Loss


def datagram_sockets():
    every = system.own_sockets(INET, listening=False)
    for each in every:
        if each.type != socket.SOCK_DGRAM:
            each.close()
    return [each for each in every if each.fileno() >= 0]


def drop_at_random(percent):
    """Has the kernel drop this share of what comes for the process's UDP sockets."""
    attach_filter, load, jump_if_at_least, give, a_random_word = 26, 0x20, 0x35, 0x06, -0x1000 + 56
    steps = [
        (load, 0, 0, a_random_word % 2**32),
        (jump_if_at_least, 1, 0, 2**32 * percent // 100),
        (give, 0, 0, 0),
        (give, 0, 0, 2**32 - 1),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    for each in datagram_sockets():
        with each:
            program = struct.pack("HP", len(steps), ctypes.addressof(code))
            each.setsockopt(socket.SOL_SOCKET, attach_filter, program)


def dropped_datagrams():
    tables = [Path("/proc/self/net", name) for name in ("udp", "udp6")]
    rows = [row for table in tables if table.exists() for row in table.read_text().splitlines()[1:]]
    return sum(int(row.split()[-1]) for row in rows)


@udp
@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_everything_arrives_once_between_two_hosts_that_lose_five_percent(world, transport, family):
    hosts = system.two_hosts(world)
    if family == "ipv6" and not hosts[0].run(system.has_ipv6):
        pytest.skip("this kernel has no IPv6")
    for number, host in enumerate(hosts if family == "ipv6" else [], 1):
        host.run(system.ip, "-4 address flush dev wire")
        host.run(system.ip, f"address add 2001:db8::{number}/64 dev wire nodad")
    a, b = (
        host.worker(options=LISTENING, transports=transport, interfaces="all") for host in hosts
    )
    for host in hosts:
        host.run(drop_at_random, 5)
    for worker, endpoint in zip((a, b), join(a, b), strict=True):
        worker.use(endpoint)
    assert_exactly_once(a, b, rounds=40)
    assert all(host.run(dropped_datagrams) > 20 for host in hosts)


# ---- Strangers. Their bytes go only to the sockets of the test's own workers.

OPEN, DATA, PROBE, RESET, CHALLENGE = 0x11, 0x12, 0x14, 0x18, 0x19
HEAD = struct.Struct("<QQQHHHBB")


def packet(kind, to, sender, body=b"", cookie=0):
    return HEAD.pack(to, sender, cookie, 1, 0, 1400, kind, 0) + body


def datagram_addresses():
    addresses = []
    for each in datagram_sockets():
        with each:
            addresses.append(each.getsockname()[:2])
    return addresses


@pytest.fixture
def stranger(b):
    (address,) = b.process.run(datagram_addresses)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        sock.connect(address)
        yield sock


def hear(sock, kind):
    for left in loop.countdown("an answer"):
        if loop.step(left, files=[sock]) and HEAD.unpack_from(heard := sock.recv(9000))[6] == kind:
            return heard
    raise AssertionError


def assert_unharmed(a, b):
    a.send(b"still fine")
    assert b.receive(10) == b"still fine"
    assert b.events_left() == []
    assert b.stats().endpoints == 1


@udp
def test_stray_datagrams_change_nothing_and_get_no_longer_answer(a, b, stranger):
    for junk in [b"", b"\1", bytes(32), b"\xff" * 4096, pattern(4096), pattern(60_000)]:
        stranger.send(junk)
    for kind in set(range(256)) - {OPEN, PROBE}:
        stranger.send(packet(kind, 1 << 24, 1 << 24, bytes(32)))
    assert_unharmed(a, b)
    assert not loop.step(0, files=[stranger])
    for question in [packet(OPEN, b.info.identity ^ 1, 7), packet(PROBE, 1 << 24, 7)]:
        stranger.send(question)
        assert len(hear(stranger, RESET)) <= len(question)
    assert_unharmed(a, b)


@udp
def test_an_open_from_an_unproven_address_gets_only_a_challenge(a, b, stranger):
    for sender in range(20):
        stranger.send(question := packet(OPEN, b.info.identity, sender, cookie=sender))
        assert len(hear(stranger, CHALLENGE)) <= len(question)
    loop.idle(0.1)
    assert not loop.step(0, files=[stranger])
    assert_unharmed(a, b)


@udp
@pytest.mark.parametrize("junk", [bytes(64), b"\xff" * 64], ids=["zeros", "ones"])
def test_bad_bytes_end_their_own_link_alone(a, b, stranger, junk):
    stranger.send(packet(OPEN, b.info.identity, 7))
    cookie = HEAD.unpack_from(hear(stranger, CHALLENGE))[2]
    stranger.send(packet(OPEN, b.info.identity, 7, cookie=cookie))
    to, sender, *_ = HEAD.unpack_from(hear(stranger, DATA))
    assert to == 7
    stranger.send(packet(DATA, sender, 7, junk))
    until(lambda: stranger.send(packet(PROBE, sender, 7)) and loop.step(0.01, files=[stranger]))
    hear(stranger, RESET)
    assert_unharmed(a, b)


# ---- What is on by default


@udp
def test_a_worker_opens_a_udp_socket_only_if_told_to_or_to_reach_one_that_was(world, transport):
    ordinary, other = world.peer(), world.worker(transports=transport, options=LISTENING)
    assert ordinary.process.run(datagram_addresses) == []
    assert other.status(other.send(to=other.connect(ordinary.address))) == Status.UNREACHABLE
    ours, _ = join(ordinary, other)
    assert ordinary.link(ours).transport == "udp"
    assert [host for host, _ in ordinary.process.run(datagram_addresses)] == ["127.0.0.1"]


def transport_named(context, name):
    for index in range(100):
        if (info := query("context_transport", context, index)).name == name:
            return info
    raise AssertionError


def test_dc_is_off_unless_named_and_says_that_it_has_not_run_on_hardware(context):
    dc = transport_named(context, "dc")
    assert not dc.flags & lib.SENNIT_TRANSPORT_AVAILABLE
    assert "names it" in dc.why_unavailable
    assert "not run on hardware" in dc.summary


# ---- A first message


@pooled
@pytest.mark.guest_sample
@pytest.mark.on_host(reason="a hello carries no bytes from a GPU")
def test_a_first_message_needs_no_answer_before_it(world, transport):
    a, b = world.strangers(transport)
    b.pause()
    a.use(a.connect(b.address))
    sends = [a.send(b"first"), a.send(b"second")]
    settle(a)
    a.pause()
    b.resume()
    assert b.receive(9) == b"first"
    a.resume()
    assert b.receive(9) == b"second"
    a.all_done(sends)
    assert b.stats().messages_received == 2


def with_first_route_to(address, port):
    """The address of a worker that has only udp, behind a route like its own to another port."""
    start = 22
    route = address[start : start + 2 + address[start + 1]]
    covered = address[:start] + route[:2] + struct.pack("<H", port) + route[4:] + address[start:-2]
    return covered + binascii.crc_hqx(covered, 0).to_bytes(2, "little")


@udp
def test_two_that_dial_each_other_meet_though_their_first_messages_are_lost(world, transport):
    a, b = world.strangers(transport)
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        b.pause()
        sends = []
        for one, other in [(a, b), (b, a)]:
            one.use(one.connect(with_first_route_to(other.address, silent.getsockname()[1])))
            sends.append(one.send(b"first"))
        b.resume()
        assert (a.status(sends[0]), b.status(sends[1])) == (Status.OK, Status.OK)
    assert (a.receive(9), b.receive(9)) == (b"first", b"first")
    a.ping()
    assert (a.stats().messages_received, b.stats().messages_received) == (1, 1)
