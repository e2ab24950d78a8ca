"""Statistics and the log."""

import pytest
from harness import (
    Atomic,
    Kind,
    Level,
    Op,
    Refused,
    Status,
    join,
    lib,
    refused,
    settle,
    share,
    until,
)

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}


@pytest.mark.own_paths
def test_statistics_count_what_was_done(a, b):
    key = share(b, a, 1000).key
    b.bind(Kind.AM, 1)
    a.all_done([a.put(key, 0, bytes(1000)), a.get(key, 0, 24), a.atomic(key, 0, Atomic.ADD, 1)])
    sends = [a.send(bytes(10)), a.send(bytes(300_000)), a.am(1, bytes(200)), a.stream_send(b"abc")]
    b.all_done([b.recv(10), b.recv(300_000), b.stream_recv(3)])
    b.event(Kind.AM)
    a.all_done(sends)
    for sent in [a.stats(), a.query("endpoint_stats", a.endpoint)]:
        assert (sent.messages_sent, sent.bytes_sent, sent.rendezvous_sent) == (3, 300_213, 1)
        assert (sent.one_sided_operations, sent.one_sided_bytes) == (3, 1032)
        assert (sent.endpoints, sent.stalls_credit) == (1, 0)
    for got in [b.stats(), b.query("endpoint_stats", b.endpoint)]:
        assert (got.messages_received, got.bytes_received) == (3, 300_213)
        assert (got.dropped, got.held_messages, got.held_bytes) == (0, 0, 0)


def test_held_memory_rises_and_falls_with_what_waits(a, b):
    a.all_done([a.send(bytes(1000), level=Level.DELIVERED) for _ in range(5)])
    for left in range(5, 0, -1):
        for stats in [b.stats(), b.query("endpoint_stats", b.endpoint)]:
            assert stats.held_messages == left
            assert 1000 * left <= stats.held_bytes < 2000 * left
        b.receive(1000)


@pytest.mark.remote
def test_a_workers_totals_include_endpoints_that_have_gone(world, transport, a, b):
    second = world.peer(options=LISTENING, transports=transport)
    other, _ = join(a, second)
    a.all_done([a.send(bytes(7)), a.send(bytes(11), to=other), a.send(bytes(13), to=other)])
    assert a.query("endpoint_stats", other).bytes_sent == 24
    assert a.stats().endpoints == 2
    a.call("endpoint_release", other)
    until(lambda: a.stats().endpoints == 1)
    settle(a, b)
    assert (a.stats().messages_sent, a.stats().bytes_sent) == (3, 31)


@pytest.mark.only("shm", "tcp", "udp")
@pytest.mark.own_paths
def test_a_target_counts_the_bytes_that_it_serves(a, b):
    region, _ = b.region(1000)
    b.call("region_publish", region, 1)
    key = a.create("key_from_name", a.endpoint, 1)
    a.all_done([a.put(key, 0, bytes(1000)), a.get(key, 0, 24), a.atomic(key, 0, Atomic.ADD, 1)])
    assert a.status(a.put(key, 1, bytes(1000))) == Status.OUT_OF_BOUNDS
    got = b.stats()
    assert (got.served_put_bytes, got.served_get_bytes, got.served_atomic_bytes) == (1000, 24, 8)


@pytest.mark.only("shm", "tcp")
def test_errors_are_counted_by_status(a, b):
    b.send(b"too long")
    assert b.info.name in a.explain(a.wait(a.recv(1)))
    a.recv(1, source=a.endpoint)
    b.abort()
    a.event(Kind.ENDPOINT_DOWN)
    stats = a.stats()
    counted = {-at: count for at, count in enumerate(stats.errors_by_status) if count}
    assert (counted, stats.errors) == ({Status.TRUNCATED: 1, Status.PEER_LOST: 2}, 3)


@pytest.mark.parametrize("size", [20_000, 300_000])
@pytest.mark.only("shm", "tcp")
def test_memory_counts_a_message_until_it_is_released(a, b, size):
    before = b.stats().memory_bytes
    a.send(bytes(size))
    message = b.done(b.recv(flags=Op.ALLOCATE)).message
    with_it = b.stats().memory_bytes
    assert with_it >= before + size
    b.call("message_release", message)
    until(lambda: size <= with_it - b.stats().memory_bytes < 2 * size)


@pytest.mark.only("shm", "tcp")
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_each_side_of_a_listener_knows_the_others_host_and_port(world, transport, host):
    server, client = (world.worker(transports=f"{transport},tcp") for _ in range(2))
    try:
        _, port = server.listen(host)
    except Refused:
        pytest.skip(f"this host lacks {host}")
    client.use(client.dial(host, port))
    request = server.event(Kind.CONNECTION_REQUEST)
    server.use(server.accept(request))
    client.ping()
    client.abort()
    assert (client.link().peer_host, client.link().peer_port) == (host, port)
    assert server.link().peer_host == host
    assert request.header.endswith(b":%d\0" % server.link().peer_port)


def lose_a_peer(world, transport, name="doomed", **settings):
    """Returns a worker that has seen its peer die, and the event."""
    a = world.worker(transports=transport, **settings)
    b = world.peer(options=LISTENING | {"name": name}, transports=transport)
    join(a, b)
    b.process.kill()
    return a, a.event(Kind.ENDPOINT_DOWN)


@pytest.mark.remote
def test_a_log_callback_gets_warnings_and_standard_error_nothing(world, transport, capfd):
    a, _ = lose_a_peer(world, transport, log=True)
    assert any("doomed" in line for _, line in a.lines)
    assert {level for level, _ in a.lines} <= {lib.SENNIT_LOG_ERROR, lib.SENNIT_LOG_WARNING}
    assert capfd.readouterr() == ("", "")


@pytest.mark.remote
def test_the_log_level_selects_the_lines(world, transport):
    assert lose_a_peer(world, transport, log=True, log_level="off")[0].lines == []
    verbose, _ = lose_a_peer(world, transport, log=True, log_level="debug")
    assert max(level for level, _ in verbose.lines) > lib.SENNIT_LOG_WARNING


@pytest.mark.remote
def test_without_a_callback_the_log_goes_to_standard_error(world, transport, capfd):
    lose_a_peer(world, transport, log_level="warning")
    output = capfd.readouterr()
    assert "doomed" in output.err
    assert output.out == ""


@pytest.mark.remote
def test_a_peers_name_stays_text(world, transport):
    a, down = lose_a_peer(world, transport, "a\nb\x1b[2J%s%n", log=True, log_level="debug")
    for line in [a.explain(down), *(line for _, line in a.lines)]:
        assert line.isprintable()
    assert "\x1b" not in a.text("endpoint_describe", down.source)
    assert any("%s%n" in line for _, line in a.lines)


def test_a_bad_value_stays_text_in_its_error(world):
    with refused(Status.BAD_SETTING, saying="%s%n"):
        world.context({"max_eager": "%s%n\x1b\nforged"})
    assert world.worker().text("last_error").isprintable()
