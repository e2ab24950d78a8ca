"""Awkward hosts: containers, misleading routes, one-way networks, and too little memory."""

import ctypes
import os
import resource
import socket
import tempfile
from pathlib import Path

import pytest
from harness import (
    KIB,
    MIB,
    PATIENCE,
    SECOND,
    Kind,
    Level,
    Status,
    beside_tcp,
    idle,
    join,
    lib,
    pattern,
    refused,
    settle,
    share,
    system,
    until,
)

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
FORMS = {"full": lib.SENNIT_ADDRESS_FULL, "compact": lib.SENNIT_ADDRESS_COMPACT}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def meet(a, b):
    ours, theirs = join(a, b)
    a.use(ours)
    b.use(theirs)


def talk(a, b):
    for sender, receiver in [(a, b), (b, a)]:
        sender.send(pattern(MIB))
        assert receiver.receive(MIB) == pattern(MIB)
        window = share(receiver, sender, 64, allocated=True)
        sender.done(sender.put(window.key, 0, b"there"))
        assert window.read(0, 5) == b"there"


def try_address(worker, address):
    return worker.status(worker.send(b"!", to=worker.connect(address), level=Level.DELIVERED))


def ip(process, *commands):
    for command in commands:
        process.run(system.ip, command)


# ---- Containers


def hide_dev_shm():
    """Covers /dev/shm with a file system that can hold nothing."""
    libc = ctypes.CDLL(None)
    new_mounts, read_only = 0x20000, 1
    return libc.unshare(new_mounts) or libc.mount(b"none", b"/dev/shm", b"tmpfs", read_only, None)


@pytest.mark.shm
def test_shared_memory_needs_no_dev_shm(world):
    process = system.isolated_process(world)
    if process.run(hide_dev_shm):
        pytest.skip("cannot mount over /dev/shm here")
    a, b = process.worker(), process.worker(options=LISTENING)
    meet(a, b)
    talk(a, b)
    assert a.link().transport == "shm"


@pytest.fixture
def directory():
    """A socket's path must be short, and that of tmp_path may not be."""
    with tempfile.TemporaryDirectory(prefix="sennit test ", dir="/tmp") as name:
        yield Path(name)


def test_containers_that_share_only_a_directory_use_shared_memory(world, directory):
    first, second = system.isolated_process(world), system.isolated_process(world)
    b = second.worker(options=LISTENING, shm_directory=directory)
    outsider = first.worker()
    outsider.connect(b.address)
    assert "network namespace" in outsider.explain(outsider.event(Kind.ENDPOINT_DOWN))
    a = first.worker(shm_directory=directory)
    meet(a, b)
    talk(a, b)
    assert a.link().transport == "shm"
    a.connect(second.worker().address)
    assert "shm_directory" in a.explain(a.event(Kind.ENDPOINT_DOWN))
    second.kill()
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST


def test_only_the_sockets_of_killed_workers_are_swept(world, directory):
    def socket_of(worker):
        return directory / f"sennit-{worker.info.identity:016x}"

    killed, living, destroyed = (world.peer(shm_directory=directory) for _ in range(3))
    stale, kept = socket_of(killed), {socket_of(living)}
    killed.process.kill()
    destroyed.destroy()
    assert set(directory.iterdir()) == {stale, *kept}

    plain, foreign, starting = (directory / f"sennit-{name}" for name in ["0" * 16, "x", "1" * 16])
    plain.touch()
    with socket.socket(socket.AF_UNIX) as closed:
        closed.bind(str(foreign))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as not_listening_yet:
        not_listening_yet.bind(str(starting))
        newcomer = world.worker(shm_directory=directory)
    assert set(directory.iterdir()) == {*kept, plain, foreign, starting, socket_of(newcomer)}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("relative", "absolute"),
        ("/a\x1bb", "absolute"),
        ("/no/such/place", "No such"),
        ("/dev/null", "not a directory"),
        ("/" + "d" * 83, "83 bytes"),
    ],
)
def test_a_directory_that_cannot_serve_is_refused(world, value, cause):
    with refused(Status.BAD_SETTING, saying=cause):
        world.context({"shm_directory": value})


# ---- Routes


def port_of(process):
    """The port behind the address of the process's one worker."""
    ((_, port),) = process.run(system.listening_addresses)
    return port


def squat_silently(worker, host, port):
    worker.keep(socket.create_server((host, port)))


def test_routes_that_lead_nowhere_or_to_strangers_are_passed_over(world):
    """Every Docker host has the same address on its bridge, so a peer's leads to one's own."""
    here, there = system.two_hosts(world)
    ip(there, "address flush dev wire")
    ip(there, *(f"address add 198.51.100.{last}/32 dev wire" for last in [1, 2, 3, 4]))
    ip(there, "address add 192.0.2.2/24 dev wire")
    b = there.worker(options=LISTENING, interfaces="all", transports="tcp")
    a = here.worker(transports="tcp")
    port = port_of(there)

    # The first has no route; the second's packets vanish; the others are this host's own.
    ip(here, "route add 198.51.100.2 dev wire")
    ip(here, "neighbour add 198.51.100.2 lladdr 02:00:00:00:00:99 dev wire")
    ip(here, "address add 198.51.100.3/32 dev lo", "address add 198.51.100.4/32 dev lo")
    stranger = here.worker()
    stranger.listen("198.51.100.3", port)
    stranger.run(squat_silently, "198.51.100.4", port)

    # Waiting out a route would take longer than the harness waits.
    a.use(a.connect(b.address, timeout_ns=int(10 * PATIENCE) * SECOND))
    a.ping()
    description = a.text("endpoint_describe", a.endpoint)
    for last, why in enumerate(
        ["unreachable", "no answer", "another worker", "no worker spoke"], 1
    ):
        assert why in description.split(f"198.51.100.{last}:")[1].split(";")[0]
    assert stranger.events_left() == []
    assert stranger.stats().endpoints == 0


def test_a_busy_peer_is_waited_for_on_the_fastest_transport(world):
    a, b = world.worker(), world.peer()
    b.pause()
    a.use(a.connect(b.address))
    idle(2.5)
    b.resume()
    a.ping()
    assert a.link().transport == "shm"


def test_a_client_that_cannot_be_dialled_is_reached_through_its_own_connection(world):
    client, server = system.two_hosts(world)
    a, b = client.worker(interfaces="lo"), server.worker(options=LISTENING, interfaces="all")
    b.connect(a.address)
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.UNREACHABLE
    meet(a, b)
    assert b.connect(a.address) == b.endpoint
    talk(a, b)


@each_form
def test_hosts_with_only_ipv6_connect(world, form):
    hosts = system.two_hosts(world)
    if not hosts[0].run(system.has_ipv6):
        pytest.skip("the kernel has no IPv6")
    for number, host in enumerate(hosts, 1):
        ip(host, "-4 address flush dev wire", "-4 address flush dev lo")
        ip(host, f"address add 2001:db8::{number}/64 dev wire nodad")
    a, b = (host.worker(interfaces="all") for host in hosts)
    a.ping(a.connect(b.blob("worker_address", b.handle, form)))
    a.dial("2001:db8::2", b.listen(None)[1])
    b.event(Kind.CONNECTION_REQUEST)


@pytest.mark.parametrize("loopback", ["up", "down"])
def test_a_host_without_a_network_works_with_the_defaults(world, loopback):
    process = system.isolated_process(world)
    ip(process, f"link set lo {loopback}")
    a, b = (process.worker(options=LISTENING, interfaces="all") for _ in range(2))
    meet(a, b)
    talk(a, b)
    far = process.worker(interfaces="all", transports="tcp")
    assert far.run(try_address, b.address) == (
        Status.OK if loopback == "up" else Status.UNREACHABLE
    )


@pytest.mark.remote
def test_a_restarted_server_is_reached_again_and_its_past_is_refused(world, transport):
    client = system.isolated_process(world)
    settings = {"transports": beside_tcp(transport), "connect_timeout": "5s"}
    a = client.worker(**settings)

    def serve(port):
        process = world.process()
        process.run(system.join_network, client.pid)
        b = process.worker(**settings)
        _, port = b.listen(port=port)
        a.use(a.dial("127.0.0.1", port))
        b.use(b.accept(b.event(Kind.CONNECTION_REQUEST)))
        region, address = b.region(8, allocated=True)
        return b, port, b.pack(region), address

    old, port, old_key, _ = serve(0)
    old_address = old.address
    a.ping()
    old.process.kill()
    a.event(Kind.ENDPOINT_DOWN)
    new, _, new_key, memory = serve(port)
    a.done(a.put(a.unpack(new_key), 0, b"new"))
    assert a.status(a.put(a.unpack(old_key), 0, b"old")) == Status.BAD_KEY
    assert new.read(memory, 3) == b"new"
    assert a.run(try_address, old_address) in {Status.UNREACHABLE, Status.TIMED_OUT}
    assert new.probe() is None


# ---- Shortages


def allow_growth(size):
    """Lets this process's address space grow by so much or, with None, without limit."""
    now = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    _, highest = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (highest if size is None else now + size, highest))


def receive_all(worker, payloads):
    return all(worker.receive(len(payload)) == payload for payload in payloads)


@pytest.mark.remote
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan maps its heap ahead")
def test_a_receiver_that_runs_out_of_memory_slows_its_sender_and_loses_nothing(a, b):
    payloads = [pattern(30 * KIB, number) for number in range(7)] * 100
    b.process.run(allow_growth, 2 * MIB)
    sends = [a.send(payload) for payload in payloads]
    last = a.send(b"last", tag=1)
    until(lambda: b.stats().held_bytes > 2 * MIB)
    settle(a, b)
    assert b.stats().held_bytes < 16 * MIB
    b.process.run(allow_growth, None)
    assert b.receive(4, tag=1) == b"last"
    assert b.run(receive_all, payloads)
    a.all_done([*sends, last])


def connect_without_descriptors(worker, address):
    system.leave_descriptors(0)
    try:
        worker.connect(address)
        down = worker.event(Kind.ENDPOINT_DOWN)
    finally:
        system.allow_descriptors()
    return down.status, worker.explain(down)


@pytest.mark.only("shm", "tcp", reason="the others need no descriptor for an endpoint")
def test_connecting_without_descriptors_names_the_cure_and_works_later(world, transport):
    b, a = world.strangers(transport)
    status, sentence = a.run(connect_without_descriptors, b.address)
    assert status == Status.NO_RESOURCE
    assert "ulimit -n" in sentence
    a.ping(a.connect(b.address))


@pytest.mark.parametrize("free", [0, 1, 2])
@pytest.mark.shm
def test_a_server_short_of_descriptors_is_waited_for_on_shm(world, free):
    a, b = world.worker(), world.peer(log=True)
    b.process.run(system.leave_descriptors, free)
    a.use(a.connect(b.address))
    until(lambda: any("ulimit -n" in line for _, line in b.lines))
    b.process.run(system.allow_descriptors)
    a.ping()
    assert a.link().transport == "shm"


def test_dials_wait_while_too_many_descriptors_are_in_flight(world):
    """The kernel lets a user, unless that is root, have only `ulimit -n` of them unread."""
    server = system.isolated_process(world)
    client = world.process()
    client.run(system.join_network, server.pid)
    peers = [server.worker(transports="shm") for _ in range(40)]
    a = client.worker(transports="shm")
    addresses = [peer.address for peer in peers]
    server.stop()
    client.run(system.allow_descriptors, 70)
    endpoints = [a.connect(address) for address in addresses]
    settle(a)
    client.run(system.allow_descriptors)
    server.proceed()
    for endpoint in endpoints:
        a.ping(endpoint)
