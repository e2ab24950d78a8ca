"""Connecting by host and port."""

import socket

import pytest
from harness import (
    MILLISECOND,
    Kind,
    Op,
    State,
    Status,
    beside_tcp,
    ffi,
    lib,
    pattern,
    refused,
    settle,
    system,
    until,
)

# Listeners join two workers.
pytestmark = pytest.mark.remote

needs_ipv6 = pytest.mark.skipif(not system.has_ipv6(), reason="the loopback has no IPv6 address")


@pytest.fixture
def pair(world, transport):
    """A client and a server that are not connected. Listeners always start on TCP."""
    return world.strangers(transport, transports=beside_tcp(transport))


def request(a, b, **fields):
    _, port = b.listen()
    a.use(a.dial("127.0.0.1", port, **fields))
    return b.event(Kind.CONNECTION_REQUEST)


def terminated_text(_worker, address):
    return ffi.string(ffi.cast("char *", address))


def talk(a, b):
    for sender, receiver in [(a, b), (b, a)]:
        for size in [5, 100_000]:
            send = sender.send(pattern(size))
            assert receiver.receive(size, source=receiver.endpoint) == pattern(size)
            sender.done(send)


@pytest.mark.parametrize("host", ["127.0.0.1", pytest.param("::1", marks=needs_ipv6), "localhost"])
def test_a_dialled_connection_ends_up_on_the_best_transport(a, b, transport, host):
    listener, port = b.listen(host, token=77)
    assert port != 0
    assert b.query("listener_query", listener).host in {host, "127.0.0.1", "::1"} - {"localhost"}
    a.use(a.dial(host, port))
    arrival = b.event(Kind.CONNECTION_REQUEST)
    assert (arrival.token, arrival.size) == (77, 0)
    client = b.run(terminated_text, arrival.header_address)
    client_host, client_port = client.rsplit(b":", 1)
    assert client_host in {b"127.0.0.1", b"[::1]"}
    assert int(client_port) not in {0, port}
    b.use(b.accept(arrival, value=9))
    talk(a, b)
    assert a.link().transport == b.link().transport == transport
    assert (a.link().peer_identity, b.link().peer_identity) == (b.info.identity, a.info.identity)
    assert b.link().value == 9


def test_nothing_arrives_before_the_listener_consents(a, b):
    _, port = b.listen()
    a.use(a.dial("127.0.0.1", port))
    early = a.send(b"early")
    arrival = b.event(Kind.CONNECTION_REQUEST)
    settle(a, b)
    assert b.probe() is None
    assert a.pending(early)
    assert a.link().state == State.CONNECTING
    b.accept(arrival)
    assert b.receive(5) == b"early"


@pytest.mark.parametrize("longest", [False, True])
def test_private_data_travels_both_ways(a, b, longest):
    size = a.info.max_private_data if longest else 3
    arrival = request(a, b, private_data=pattern(size, 1))
    assert (arrival.size, arrival.payload) == (size, pattern(size, 1))
    assert a.blob("endpoint_private_data", a.endpoint) == b""
    b.accept(arrival, private_data=pattern(size, 2))
    a.ping()
    assert a.blob("endpoint_private_data", a.endpoint) == pattern(size, 2)


def test_too_much_private_data_is_refused_and_the_request_stays(a, b):
    excess = bytes(a.info.max_private_data + 1)
    with refused(Status.TOO_LARGE, saying=str(a.info.max_private_data)):
        request(a, b, private_data=excess)
    arrival = request(a, b)
    with refused(Status.TOO_LARGE):
        b.accept(arrival, private_data=excess)
    with refused(Status.TOO_LARGE):
        b.call("listener_reject", arrival.message, excess, len(excess))
    b.use(b.accept(arrival))
    with refused(Status.BAD_HANDLE):
        b.accept(arrival)
    talk(a, b)


@pytest.mark.parametrize("reason", [b"go away", None], ids=["reject", "release"])
def test_a_rejection_fails_what_was_waiting(a, b, reason):
    arrival = request(a, b)
    send = a.send(b"unwanted")
    if reason:
        b.call("listener_reject", arrival.message, reason, len(reason))
    else:
        b.call("message_release", arrival.message)
    assert a.event(Kind.ENDPOINT_DOWN).status == a.status(send) == Status.REJECTED
    assert a.blob("endpoint_private_data", a.endpoint) == (reason or b"")
    assert b.probe() is None
    with refused(Status.BAD_HANDLE):
        b.accept(arrival)
    until(lambda: b.stats().endpoints == 0)


def test_requests_and_messages_are_not_interchangeable(a, b):
    arrival = request(a, b)
    wrong = (Status.INVALID, Status.UNSUPPORTED, Status.BAD_HANDLE)
    with refused(*wrong):
        b.fetch(arrival.message, 8)
    with refused(*wrong):
        b.call("message_put_back", arrival.message)
    b.accept(arrival)
    a.send(b"plain")
    message = b.done(b.recv(flags=Op.ALLOCATE))
    with refused(*wrong):
        b.accept(message)
    with refused(*wrong):
        b.call("listener_reject", message.message, None, 0)


def test_every_connection_is_an_endpoint_of_its_own(a, b):
    queue = b.new_queue()
    _, port = b.listen(queue=queue)
    ours = [a.dial("127.0.0.1", port, private_data=bytes([number])) for number in range(3)]
    arrivals = b.events(Kind.CONNECTION_REQUEST, 3, queue)
    theirs = {arrival.payload[0]: b.accept(arrival) for arrival in arrivals}
    assert len({*ours, a.connect(b.address)}) == 4
    for number, endpoint in enumerate(ours):
        a.send(bytes([number]), to=endpoint)
    for number in [2, 0, 1]:
        assert b.receive(1, source=theirs[number]) == bytes([number])
    a.abort(ours[0])
    a.ping(ours[1])


def test_a_worker_can_dial_its_own_listener(a):
    arrival = request(a, a)
    accepted = a.accept(arrival)
    a.send(b"round")
    assert a.receive(5, source=accepted) == b"round"


def test_a_port_can_be_bound_again_at_once(a, b):
    listener, port = b.listen()
    with refused(Status.ADDRESS_IN_USE, saying=str(port)):
        a.listen(port=port)
    a.use(a.dial("127.0.0.1", port))
    b.use(b.accept(b.event(Kind.CONNECTION_REQUEST)))
    late = a.dial("127.0.0.1", port)
    undecided = b.event(Kind.CONNECTION_REQUEST)
    b.pause()
    b.call("listener_release", listener)
    assert a.listen(port=port)[1] == port
    b.resume()
    b.accept(undecided)
    a.ping(late)
    talk(a, b)


def test_accepting_a_client_that_has_gone_reports_it_down(a, b):
    arrival = request(a, b)
    a.destroy()
    settle(b)
    endpoint = b.accept(arrival)
    down = b.event(Kind.ENDPOINT_DOWN)
    assert (down.source, down.status) == (endpoint, Status.PEER_LOST)


def test_a_request_that_is_left_undecided_times_out_at_the_client(a, b):
    _, port = b.listen()
    a.dial("127.0.0.1", port, timeout_ns=50 * MILLISECOND)
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.TIMED_OUT


def test_a_request_outlives_its_worker_and_can_only_be_released(a, b):
    arrival = request(a, b, private_data=b"kept")
    b.destroy()
    assert a.event(Kind.ENDPOINT_DOWN).status < 0
    assert b.read(arrival.data, 4) == b"kept"
    with refused(Status.BAD_HANDLE):
        b.accept(arrival)
    b.call("message_release", arrival.message)


def test_dialling_a_port_where_nobody_listens_is_unreachable(a):
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
        a.dial("127.0.0.1", port)
        down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.UNREACHABLE
    assert str(port) in a.explain(down)
    assert a.link(down.source).flags == lib.SENNIT_ENDPOINT_PORT_CLOSED


def test_a_port_out_of_range_is_refused(worker):
    with refused(Status.INVALID, Status.BAD_ADDRESS, saying="65536"):
        worker.listen(port=65536)
    with refused(Status.INVALID, Status.BAD_ADDRESS, saying="65536"):
        worker.dial("127.0.0.1", 65536)
