"""A relay on loopback, between two of the test's own workers, changes what passes through it."""

import contextlib
import socket
import struct

import pytest
from common import KEY, warnings
from harness import Kind, Level, Op, Status, idle, loop, settle, until

TLS_FRAME = 71


class Relay:
    """Passes bytes on only when the script says so."""

    def __init__(self, world, client, server):
        self.workers = client, server
        self.port = server.listen()[1]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            client.use(client.dial("127.0.0.1", listener.getsockname()[1]))
            until(lambda: loop.step(0, files=[listener]))
            near = listener.accept()[0]
        far = socket.create_connection(("127.0.0.1", self.port))
        self.sockets = {client: world.enter_context(near), server: world.enter_context(far)}
        self.heard = {client: b"", server: b""}
        for each in (near, far):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def take(self, sender):
        """All that a worker has sent since the last time."""
        settle(*self.workers)
        with contextlib.suppress(BlockingIOError):
            data = self.sockets[sender].recv(1 << 20, socket.MSG_DONTWAIT)
            self.heard[sender] += data
            return data
        return b""

    def give(self, receiver, data):
        self.sockets[receiver].sendall(data)

    def forward(self, sender, receiver):
        self.give(receiver, data := self.take(sender))
        return data

    def forward_all(self):
        while self.forward(*self.workers) + self.forward(*reversed(self.workers)):
            pass


@pytest.fixture
def a(world):
    return world.worker(transports="tcp", log=True, **KEY)


@pytest.fixture
def b(world):
    return world.worker(transports="tcp", log=True, **KEY)


@pytest.fixture
def relay(world, a, b):
    made = Relay(world, a, b)
    made.forward_all()
    b.use(b.accept(b.event(Kind.CONNECTION_REQUEST)))
    made.forward_all()
    return made


def record_of(relay, sender, data):
    sender.done(sender.send(data))
    return relay.take(sender)


def flip(record, place):
    changed = bytearray(record)
    changed[place] ^= 1
    return bytes(changed)


CHANGES = {
    "altered": lambda first, second, third, reply: flip(second, 10) + third,
    "altered-tag": lambda first, second, third, reply: flip(second, -1),
    "altered-length": lambda first, second, third, reply: flip(second, 4) + third,
    "replayed": lambda first, second, third, reply: first,
    "left-out": lambda first, second, third, reply: third,
    "reflected": lambda first, second, third, reply: reply,
    "a-close-in-the-clear": lambda *_: struct.pack("<IBBH32x", 32, 24, 0, 0),
    "a-close-notify-in-the-clear": lambda *_: bytes.fromhex("15030300020100"),
    "a-change-of-cipher": lambda *_: bytes.fromhex("140303000101"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changed_bytes_end_the_endpoint_after_what_came_before_them(a, b, relay, change):
    records = [record_of(relay, a, word) for word in (b"first", b"second", b"third")]
    relay.give(b, records[0] + change(*records, record_of(relay, b, b"reply")))
    down = b.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.TAMPERED
    assert "altered, replayed or left out" in b.explain(down)
    assert b.receive(8) == b"first"
    assert b.probe() is None


def test_a_large_message_with_one_altered_bit_fails_its_receive(a, b, relay):
    receive = b.recv(200_000)
    a.send(bytes(200_000))
    relay.forward(a, b)
    relay.forward(b, a)
    relay.give(b, flip(relay.take(a), 30_000))
    assert b.status(receive) == Status.TAMPERED


@pytest.mark.parametrize("kept", [0, 3, 20], ids=["between-records", "in-a-header", "in-a-record"])
def test_a_stream_that_is_cut_short_is_no_close(a, b, relay, kept):
    relay.give(b, record_of(relay, a, b"first"))
    a.send(b"second")
    a.shut()
    relay.give(b, relay.take(a)[:kept])
    relay.sockets[b].shutdown(socket.SHUT_WR)
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST
    assert (b.receive(8), b.probe()) == (b"first", None)


@pytest.mark.parametrize("answered", [False, True], ids=["unanswered", "answered"])
@pytest.mark.parametrize("arrives", [True, False], ids=["arrives", "swallowed"])
def test_a_cut_after_a_close_is_clean_only_if_nothing_was_lost(a, b, relay, arrives, answered):
    relay.give(a, record_of(relay, b, b"first"))
    last = record_of(relay, b, b"last")
    if arrives:
        relay.give(a, last)
    relay.take(b)
    a.shut()
    relay.give(b, relay.take(a))
    if answered:
        relay.take(b)
    relay.sockets[b].shutdown(socket.SHUT_WR)
    assert b.event(Kind.ENDPOINT_DOWN).status == (Status.CLOSED if arrives else Status.PEER_LOST)


def test_a_cut_after_a_close_is_not_clean_if_half_a_payload_was_lost(a, b, relay):
    a.recv(400_000)
    send = b.send(bytes(400_000), flags=Op.RENDEZVOUS)
    relay.forward(b, a)
    relay.forward(a, b)
    while relay.take(b):
        pass
    b.done(send)
    a.shut()
    relay.give(b, relay.take(a))
    relay.sockets[b].shutdown(socket.SHUT_WR)
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST


def test_even_the_last_record_of_a_close_is_checked(a, b, relay):
    a.shut()
    relay.forward(a, b)
    relay.forward(b, a)
    relay.give(b, flip(relay.take(a), -1))
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.TAMPERED


def test_the_close_of_a_worker_reports_altered_bytes(a, b, relay):
    record_of(relay, a, b"swallowed")
    close = a.post(Kind.CLOSE, "worker_close", (a.handle, 0), level=Level.DELIVERED)
    relay.take(a)
    relay.give(a, flip(record_of(relay, b, b"forged"), -1))
    assert a.wait(close).status == Status.TAMPERED


def test_records_that_arrive_byte_by_byte_are_whole(a, b, relay):
    for byte in record_of(relay, a, b"first") + record_of(relay, a, b"second"):
        relay.give(b, bytes([byte]))
        idle(0.0002)
    assert (b.receive(8), b.receive(8)) == (b"first", b"second")


def test_a_whole_connection_cannot_be_played_again(a, b, relay):
    with socket.create_connection(("127.0.0.1", relay.port)) as again:
        again.sendall(relay.heard[a])
        assert "TLS handshake failed" in until(lambda: warnings(b))[0]
    assert b.events_left() == []


@pytest.mark.parametrize("extent", [slice(None), slice(6)], ids=["whole", "begun"])
@pytest.mark.parametrize("victim", ["client", "server"])
def test_a_frame_that_is_slipped_in_behind_the_handshake_is_not_taken(world, a, b, victim, extent):
    slipped = struct.pack("<IBBH4sHH72x", 80, 68, 0, 80, b"Snnt", 1, 1)[extent]
    relay = Relay(world, a, b)
    for sender, receiver in [(b, a), (a, b), (b, a)]:
        relay.forward(sender, receiver)
    finished = relay.take(a)
    assert finished[4] == TLS_FRAME
    relay.give(b, finished + (slipped if victim == "server" else b""))
    if victim == "client":
        done = relay.take(b)[:8]
        assert done == struct.pack("<IBBH", 0, TLS_FRAME, 1, 0)
        relay.give(a, done + slipped)
    assert "altered" in until(lambda: warnings(a if victim == "client" else b))[0]


def test_a_handshake_that_stops_half_way_is_timed_out(world, a):
    b = world.worker(transports="tcp", log=True, connect_timeout="300ms", **KEY)
    relay = Relay(world, a, b)
    relay.forward(b, a)
    relay.forward(a, b)
    assert "did not finish its handshake" in until(lambda: warnings(b))[0]
