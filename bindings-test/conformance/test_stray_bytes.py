"""Promise 8: bad bytes end one connection and nothing else.

They go only to sockets that the test's own workers have opened. Fuzzing goes deeper.
"""

import contextlib
import ctypes
import socket
import struct
from pathlib import Path

import pytest
from harness import (
    KEYED,
    POOLED,
    Kind,
    Status,
    beside_tcp,
    idle,
    join,
    lib,
    loop,
    pattern,
    settle,
    system,
    until,
)

JUNK = {
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 10,
    "zeros": bytes(4096),
    "ones": b"\xff" * 4096,
    "noise": pattern(4096),
}
each_junk = pytest.mark.parametrize("junk", JUNK.values(), ids=JUNK)

pytestmark = pytest.mark.remote

has_a_door = pytest.mark.not_on("rc", *POOLED, reason="these listen on no stream socket")


def knock(worker, transport):
    """Opens a plain socket to where the worker waits for this transport's connections."""
    if transport == "tcp":
        return socket.create_connection(worker.process.run(system.listening_addresses)[0])
    (path,) = worker.process.run(system.unix_socket_paths)
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        connection = socket.socket(socket.AF_UNIX, kind)
        if connection.connect_ex(path) == 0:
            return connection
        connection.close()
    raise AssertionError(f"cannot connect to {path!r}")


def read_to_the_end(connection):
    heard = b""
    for left in loop.countdown("the worker to hang up"):
        if loop.step(left, files=[connection]):
            try:
                piece = connection.recv(65536)
            except ConnectionResetError:
                piece = b""
            if not piece:
                return heard
            heard += piece


def assert_no_secret(worker, heard):
    """What a stranger heard must not be enough to make up the worker's secret."""
    compact = worker.blob("worker_address", worker.handle, lib.SENNIT_ADDRESS_COMPACT)
    pieces = {compact[start : start + 12] for start in range(len(compact) - 11)}
    assert not [piece for piece in pieces if len(set(piece)) > 9 and piece in heard]


def assert_unharmed(a, b):
    a.send(b"still fine")
    assert b.receive(10) == b"still fine"
    assert b.events_left() == []
    assert b.stats().endpoints == 1


@each_junk
@has_a_door
def test_a_stranger_on_a_workers_own_socket_is_shown_out(transport, a, b, junk):
    before = b.process.run(system.descriptors)
    with knock(b, transport) as connection:
        connection.sendall(junk)
        heard = read_to_the_end(connection)
    assert_unharmed(a, b)
    assert b.process.run(system.descriptors) == before
    assert_no_secret(b, heard)


@each_junk
@pytest.mark.only("tcp", reason="listeners always start on TCP")
def test_a_stranger_at_a_listener_raises_no_request(a, b, junk):
    _, port = b.listen()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(junk)
        read_to_the_end(connection)
    assert_unharmed(a, b)
    a.dial("127.0.0.1", port)
    b.event(Kind.CONNECTION_REQUEST)


@has_a_door
def test_silent_strangers_block_nobody_and_are_timed_out(world, transport):
    b = world.peer(transports=transport, connect_timeout="300ms")
    a = world.worker(transports=transport)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(knock(b, transport)) for _ in range(10)]
        connections[0].sendall(b"\1")
        a.ping(a.use(a.connect(b.address)))
        for connection in connections:
            read_to_the_end(connection)
    assert_unharmed(a, b)


@each_junk
@pytest.mark.only("tcp", reason="listeners always start on TCP")
def test_dialling_a_server_of_another_protocol_fails_and_tells_it_no_secret(world, transport, junk):
    a = world.worker(transports=transport)
    with socket.create_server(("127.0.0.1", 0)) as server:
        a.dial("127.0.0.1", server.getsockname()[1])
        until(lambda: loop.step(0, files=[server]))
        with server.accept()[0] as connection:
            connection.sendall(junk)
            assert a.event(Kind.ENDPOINT_DOWN).status in {Status.PROTOCOL, Status.UNREACHABLE}
            assert_no_secret(a, read_to_the_end(connection))


def write_on_own_connection(junk):
    (connection,) = system.own_sockets((socket.AF_INET, socket.AF_INET6), listening=False)
    with connection:
        connection.sendall(junk)


@each_junk
@pytest.mark.only("tcp", reason="the bytes of other transports do not travel by socket")
@pytest.mark.own_paths
def test_bad_bytes_on_an_open_connection_end_that_endpoint_alone(world, transport, junk):
    a, b = world.pair(transport, swap=True)
    bystander = world.peer(transports=transport)
    theirs, _ = join(bystander, b)
    directed = b.recv(8, tag=99, source=b.endpoint)
    settle(a, b)
    a.process.run(write_on_own_connection, junk)
    down = b.event(Kind.ENDPOINT_DOWN)
    status = Status.TAMPERED if KEYED else Status.PROTOCOL
    assert (down.source, down.status) == (b.endpoint, status)
    assert b.status(directed) == status
    until(lambda: a.stats().endpoints == 0)
    bystander.send(b"unharmed", tag=5, to=theirs)
    assert b.receive(8, tag=5) == b"unharmed"


def warnings(worker):
    return [line for level, line in worker.lines if level == lib.SENNIT_LOG_WARNING]


def hello(versions=(1, 1), name=b""):
    """A well-formed hello with a secret of zeros."""
    head = struct.pack("<4sHH48x12x4xH6x", b"Snnt", *versions, len(name))
    return struct.pack("<IBBH", len(head) + len(name), 65, 0, len(head)) + head + name


@pytest.mark.parametrize(
    ("speech", "cause"),
    [
        (JUNK["http"], "not a frame"),
        (hello(versions=(900, 901)), "wire versions 900 to 901"),
        (hello(), "has no TLS" if KEYED else "wrong secret"),
        (struct.pack("<IBBH", 2**24 - 1, 1, 0, 0), "not a frame"),
    ],
    ids=["http", "newer-version", "wrong-secret", "huge-length"],
)
@pytest.mark.only("tcp", reason="a stranger's frames travel by socket only there")
def test_the_cause_of_a_drop_is_logged_with_its_origin(world, transport, speech, cause):
    b = world.peer(transports=transport, log=True)
    with knock(b, transport) as connection:
        connection.sendall(speech)
        read_to_the_end(connection)
        (line,) = warnings(b)
        assert f"127.0.0.1:{connection.getsockname()[1]}" in line
    assert cause in line
    assert b.stats().endpoints == 0


@pytest.mark.only("tcp", reason="a stranger's frames travel by socket only there")
def test_a_trickle_does_not_put_off_the_timeout(world, transport):
    b = world.peer(transports=transport, connect_timeout="200ms", log=True)
    with knock(b, transport) as connection, pytest.raises(ConnectionError):
        for byte in hello(name=bytes(1000)):
            connection.send(bytes([byte]))
            idle(0.02)
    assert "connect_timeout" in warnings(b)[0]


@has_a_door
def test_a_crowd_of_idle_strangers_takes_few_descriptors_and_keeps_no_peer_out(world, transport):
    b = world.peer(transports=transport, connect_timeout="1h", log=True)
    a = world.worker(transports=transport)
    before = len(b.process.run(system.descriptors))
    b.process.run(system.allow_descriptors, 160)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(knock(b, transport)) for _ in range(200)]
        read_to_the_end(connections[159])
        assert len(b.process.run(system.descriptors)) <= before + 160 // 4
        a.ping(a.use(a.connect(b.address)))
    assert_unharmed(a, b)
    assert "too many connections" in warnings(b)[0]


@has_a_door
def test_strangers_give_up_the_last_descriptors_to_a_real_peer(world, transport):
    b = world.peer(transports=transport, connect_timeout="1h", log=True)
    a = world.worker(transports=transport)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(knock(b, transport)) for _ in range(8)]
        settle(b)
        b.process.run(system.leave_descriptors, 0)
        a.ping(a.use(a.connect(b.address)))
        read_to_the_end(connections[0])
    assert_unharmed(a, b)
    assert any("no other connection could be accepted" in line for line in warnings(b))


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("way", ["address", "listener"])
def test_a_real_peer_that_is_crowded_out_dials_again(world, transport, way, steps):
    b = world.peer(transports=beside_tcp(transport), log=True)
    a = world.worker(transports=transport)
    _, port = b.listen()
    b.process.run(system.allow_descriptors, 160)
    a.pause()
    a.use(a.connect(b.address) if way == "address" else a.dial("127.0.0.1", port))
    for _ in range(steps):
        a.progress()
        idle(0.02)
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        until(lambda: len(warnings(b)) >= 10)
        a.resume()
        if way == "listener":
            b.accept(b.event(Kind.CONNECTION_REQUEST))
        a.ping()
    assert a.link().transport == transport


def corrupt_rings():
    """Fills the process's one link with leads that are of every lap, and longer than any ring."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    ((start, end),) = [line.split()[0].split("-") for line in maps if "sennit-link" in line]
    size = int(end, 16) - int(start, 16)
    ctypes.memmove(int(start, 16), struct.pack("<IBBH", 0x80FFFFFF, 1, 0, 0) * (size // 8), size)


@pytest.mark.only("shm", reason="only its rings are open to the peer")
def test_a_corrupted_ring_ends_that_endpoint_alone(world, transport):
    b = world.worker(options={"flags": lib.SENNIT_WORKER_REPORT_INBOUND}, log=True)
    a, bystander = (world.peer(transports=transport, shm_ring_size="16k") for _ in range(2))
    (_, spoilt), (theirs, _) = join(a, b), join(bystander, b)
    a.pause()
    b.pause()
    a.process.run(corrupt_rings)
    a.process.kill()
    down = b.event(Kind.ENDPOINT_DOWN)
    assert (down.source, down.status) == (spoilt, Status.PROTOCOL)
    assert "ring" in warnings(b)[0]
    bystander.send(b"unharmed", to=theirs)
    assert b.receive(8) == b"unharmed"
