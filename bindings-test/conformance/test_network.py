"""What needs a network of its own: wildcard binds, unreachable hosts, links that are cut, and
damaged addresses, which may name any host."""

import binascii
from pathlib import Path

import pytest
from harness import (
    BULK,
    Kind,
    Level,
    Op,
    Refused,
    State,
    Status,
    idle,
    join,
    lib,
    paths,
    pattern,
    refused,
    system,
    until,
)

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
IMPATIENT = {"peer_timeout": "2s", "keepalive_interval": "200ms"}


@pytest.fixture
def alone(world):
    return system.isolated_process(world).worker()


def reaches(worker, host, port):
    endpoint = worker.dial(host, port)
    kind = until(worker.events_left)[0].kind
    worker.event(kind)
    worker.abort(endpoint)
    return kind == Kind.CONNECTION_REQUEST


@pytest.mark.parametrize(
    ("bound", "reached"),
    [
        ("127.0.0.1", {"127.0.0.1"}),
        ("127.0.0.2", {"127.0.0.2"}),
        ("::1", {"::1"}),
        ("0.0.0.0", {"127.0.0.1", "127.0.0.2"}),
        ("::", {"::1"}),
        ("", {"127.0.0.1", "127.0.0.2", "::1"}),
        (None, {"127.0.0.1", "127.0.0.2", "::1"}),
    ],
)
def test_a_listener_binds_exactly_what_was_asked(alone, bound, reached):
    if not alone.process.run(system.has_ipv6):
        pytest.skip("the loopback has no IPv6 address")
    _, port = alone.listen(bound)
    hosts = ["127.0.0.1", "127.0.0.2", "::1"]
    assert {host for host in hosts if alone.run(reaches, host, port)} == reached


def test_an_address_of_another_host_cannot_be_bound(alone):
    with refused(Status.BAD_ADDRESS, saying="192.0.2.7"):
        alone.listen("192.0.2.7")


def test_a_name_that_does_not_resolve_is_refused(alone):
    with refused(Status.BAD_ADDRESS, saying="nowhere.invalid"):
        alone.listen("nowhere.invalid")
    with refused(Status.BAD_ADDRESS, saying="nowhere.invalid"):
        alone.dial("nowhere.invalid", 1)


def test_a_host_without_a_route_is_unreachable(alone):
    alone.dial("192.0.2.7", 4000)
    down = alone.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.UNREACHABLE
    assert "192.0.2.7" in alone.explain(down)


@pytest.mark.parametrize("form", [lib.SENNIT_ADDRESS_FULL, lib.SENNIT_ADDRESS_COMPACT])
def test_a_damaged_address_is_refused(alone, form):
    address = alone.blob("worker_address", alone.handle, form)
    damaged = [address[:length] for length in range(len(address))]
    damaged += [address + b"\0", bytes(len(address)), pattern(len(address))]
    damaged += [flipped(address, index) for index in range(len(address))]
    for candidate in damaged:
        with refused(Status.BAD_ADDRESS, Status.UNSUPPORTED):
            alone.connect(candidate)
    assert alone.stats().endpoints == 0


def attempt(worker, address):
    """Sends by this address, and returns how that ended."""
    try:
        endpoint = worker.connect(address)
        status = worker.status(worker.send(b"!", to=endpoint, level=Level.DELIVERED))
    except Refused as refusal:
        return refusal.status
    worker.call("endpoint_release", endpoint)
    return status


def flipped(address, index):
    return address[:index] + bytes([address[index] ^ 0x10]) + address[index + 1 :]


def sealed(address):
    """The address with the checksum that fits it."""
    return address[:-2] + binascii.crc_hqx(address[:-2], 0).to_bytes(2, "little")


@pytest.mark.parametrize("form", [lib.SENNIT_ADDRESS_FULL, lib.SENNIT_ADDRESS_COMPACT])
def test_a_wrong_identity_or_secret_lets_nothing_through(world, transport, form):
    process = system.isolated_process(world)
    b = process.worker(transports=transport)
    a = b if transport == "self" else process.worker(transports=transport, connect_timeout="1s")
    address = b.blob("worker_address", b.handle, form)
    identity = address.index(b.info.identity.to_bytes(8, "little"))
    secret, routes = identity + 8, identity + 20

    def forged(index):
        return sealed(flipped(address, index))

    outcomes = [a.run(attempt, forged(index)) for index in range(routes)]
    assert Status.OK not in outcomes
    assert set(outcomes[secret:]) == {Status.REJECTED}
    assert b.probe() is None
    # The rest holds routes and a name, which this connection may not need.
    outcomes = [a.run(attempt, forged(index)) for index in range(routes, len(address))]
    assert set(outcomes) <= {Status.OK, Status.BAD_ADDRESS, Status.UNREACHABLE}
    # Nor does an endpoint that exists stand in for the secret.
    a.ping(a.connect(address))
    assert a.run(attempt, forged(secret)) == Status.REJECTED
    assert a.run(attempt, address) == Status.OK


def hosts(world, **settings):
    first, second = system.two_hosts(world)
    settings |= {"interfaces": "all"}
    return first.worker(**settings), second.worker(options=LISTENING, **settings)


def connected_hosts(world, **settings):
    a, b = hosts(world, **settings)
    ours, theirs = join(a, b)
    a.use(ours)
    b.use(theirs)
    return a, b


def cut(host):
    """From now on, the host drops every packet without a word."""
    host.process.run(system.ip, "address flush dev wire")


@pytest.mark.parametrize("form", [lib.SENNIT_ADDRESS_FULL, lib.SENNIT_ADDRESS_COMPACT])
def test_workers_on_two_hosts_find_the_route_and_say_why_it_is_tcp(world, form):
    a, b = hosts(world)
    a.use(a.connect(b.blob("worker_address", b.handle, form)))
    a.send(pattern(1_000_000))
    assert b.receive(1_000_000) == pattern(1_000_000)
    assert a.link().transport == "tcp"
    assert "shm" in a.text("endpoint_describe", a.endpoint)


def test_a_dialled_connection_between_hosts_stays_on_tcp(world):
    a, b = hosts(world)
    a.use(a.dial("192.0.2.2", b.listen("192.0.2.2")[1]))
    b.use(b.accept(b.event(Kind.CONNECTION_REQUEST)))
    a.send(b"far")
    assert b.receive(3) == b"far"
    assert a.link().transport == b.link().transport == "tcp"


def test_a_worker_listens_only_on_the_named_interfaces(world):
    first, _ = system.two_hosts(world)
    first.worker(interfaces="wire")
    listening = {host for host, _ in first.run(system.listening_addresses)}
    assert "192.0.2.1" in listening
    assert not listening & {"0.0.0.0", "::", "127.0.0.1", "::1"}


def open_ports(process):
    """The hosts of its listening TCP sockets and of its UDP sockets."""
    return {host for host, _ in process.run(system.open_addresses)}


def test_no_port_is_open_until_the_address_is_asked_for(world):
    first, second = system.two_hosts(world)
    everything = {"interfaces": "all", "transports": "shm,tcp,udp"}
    a, b = first.worker(reachable=False, **everything), second.worker(**everything)
    a.use(a.connect(b.address))
    a.send(pattern(1_000_000))
    assert b.receive(1_000_000) == pattern(1_000_000)
    assert open_ports(first) == set()
    a.blob("worker_address", a.handle, lib.SENNIT_ADDRESS_FULL)
    assert open_ports(first)


@pytest.mark.parametrize(
    "transports", [pytest.param("shm,tcp", marks=pytest.mark.shm), "tcp", "udp"]
)
def test_a_listener_on_loopback_opens_no_other_address(world, transports):
    host, _ = system.two_hosts(world)
    settings = {"interfaces": "all", "transports": transports, "paths_per_device": "2"}
    a, b = (host.worker(reachable=False, **settings) for _ in range(2))
    a.use(a.dial("127.0.0.1", b.listen("127.0.0.1")[1]))
    b.use(b.accept(b.event(Kind.CONNECTION_REQUEST)))
    for sender, receiver in [(a, b), (b, a)]:
        sender.send(pattern(BULK))
        assert receiver.receive(BULK) == pattern(BULK)
    assert open_ports(host) == {"127.0.0.1"}


def test_the_endpoint_of_a_bound_listener_uses_no_other_wire(world):
    first, second = paths.two_wires(world)
    a, b = (host.worker(interfaces="all", transports="tcp") for host in (first, second))
    a.use(a.dial("192.0.2.2", b.listen("192.0.2.2")[1]))
    b.use(b.accept(b.event(Kind.CONNECTION_REQUEST)))
    for sender, receiver in [(a, b), (b, a)] * 2:
        sender.send(pattern(BULK))
        assert receiver.receive(BULK) == pattern(BULK)
    for host in (first, second):
        assert host.run(paths.sent_by_wire)["wire2"] < 10_000


@pytest.mark.full
@pytest.mark.only("tcp", "udp")
def test_an_outage_shorter_than_the_timeout_ends_no_endpoint(world, transport):
    """Each has been idle for a different time when it begins."""
    a, b = hosts(world, transports=transport, peer_timeout="4s")
    _, port = b.listen("192.0.2.2")
    endpoints = [a.dial("192.0.2.2", port) for _ in range(12)]
    for arrival in b.events(Kind.CONNECTION_REQUEST, 12):
        b.accept(arrival)
    for endpoint in endpoints:
        a.ping(endpoint)
        idle(0.25)
    cut(b)
    idle(2.5)
    b.process.run(system.ip, "address add 192.0.2.2/24 dev wire")
    idle(3)
    assert a.events_left() == b.events_left() == []
    for endpoint in endpoints:
        a.ping(endpoint)


def test_connecting_to_a_silent_host_times_out(world):
    a, b = connected_hosts(world)
    a.abort()
    cut(b)
    a.connect(b.address, timeout_ns=100_000_000)
    assert a.event(Kind.ENDPOINT_DOWN).status in {Status.TIMED_OUT, Status.UNREACHABLE}


def test_a_cut_link_is_noticed_when_idle_and_when_sending(world):
    idle_pair, busy_pair = (connected_hosts(world, **IMPATIENT) for _ in range(2))
    for _, b in (idle_pair, busy_pair):
        cut(b)
    quiet, sender = idle_pair[0], busy_pair[0]
    waiting = {
        quiet: quiet.recv(8, source=quiet.endpoint),
        sender: sender.send(bytes(BULK), flags=Op.EAGER, level=Level.DELIVERED),
    }
    for worker, token in waiting.items():
        assert worker.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST
        assert worker.status(token) == Status.PEER_LOST


@pytest.mark.full
def test_a_cut_is_noticed_after_the_window_has_long_been_full(world):
    if not Path("/proc/sys/net/ipv4/tcp_rto_max_ms").exists():
        pytest.skip("before Linux 6.15 the pause between window probes cannot be limited")
    a, b = connected_hosts(world, tcp_buffer_size="16k", **IMPATIENT)
    b.pause()
    send = a.send(bytes(1_000_000), flags=Op.EAGER)
    # By now the kernel, left to itself, would take longer to notice than the harness waits.
    idle(15)
    assert a.link().state == State.OPEN
    cut(b)
    assert a.status(send) == Status.PEER_LOST


@pytest.mark.full
def test_without_keepalive_only_a_check_notices_a_cut(world):
    a, b = connected_hosts(world, peer_timeout="1s", keepalive_interval="off")
    cut(b)
    idle(4)
    assert a.link().state == State.OPEN
    assert a.status(a.check()) == Status.PEER_LOST
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST


@pytest.mark.full
def test_keepalive_reaches_every_endpoint_in_small_rounds(world):
    # At one round in each interval, the last would be reached later than the harness waits.
    a, b = hosts(world, keepalive_batch="1", keepalive_interval="4s", peer_timeout="2s")
    _, port = b.listen("192.0.2.2")
    endpoints = [a.dial("192.0.2.2", port) for _ in range(7)]
    for arrival in b.events(Kind.CONNECTION_REQUEST, 7):
        b.accept(arrival)
    for endpoint in endpoints:
        a.ping(endpoint)
    cut(b)
    for endpoint in endpoints:
        a.send(b"lost", to=endpoint)
    assert {down.source for down in a.events(Kind.ENDPOINT_DOWN, 7)} == set(endpoints)
