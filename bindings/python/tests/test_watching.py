"""Seeing what a worker is doing: its list, its timeouts' causes, its statistics, log and events."""

import asyncio
import logging
import subprocess
import sys
import time

import pytest
import sennit
from support import HERE, LARGE, PATIENCE, Pair, run_script, until


def test_the_list_has_operations_and_arrivals_oldest_first(pair):
    pair.to_b.send(b"early", tag=7, level="delivered")
    time.sleep(0.05)
    requests = [pair.to_b.isend(bytes(LARGE), tag=8), pair.to_b.icall(b"", 3), pair.a.irecv()]
    until(lambda: len(pair.b.pending()) == 3)
    first, *others = pair.b.pending()
    assert (first.kind, first.endpoint, first.tag, first.size) == ("message", pair.to_a, 7, 5)
    assert first.age >= 0.05 and str(first).startswith("message, peer a, tag 7, 5 bytes, ")
    assert {(item.kind, item.waits_for) for item in others} == {
        ("message", "receive"),
        ("incoming call", "binding"),
    }
    assert {(item.kind, item.tag, item.waits_for) for item in pair.a.pending()} == {
        ("send", 8, "receive"),
        ("call", 3, "reply"),
        ("recv", None, "message"),
    }
    for _ in range(100):
        pair.to_b.send(b"")
    until(lambda: len(pair.b.pending()) == 103)
    assert not any(request.done() for request in requests)


def test_timeouts_give_the_likely_cause(pair):
    for tag in 7, 8:
        pair.to_b.send(b"", tag=tag, level="delivered")
    pair.to_b.send_active(b"", 3, level="delivered")
    other_tags = "2 messages wait from this peer with other tags"
    for wait, cause in [
        (lambda: pair.b.recv(1, source=pair.to_a, timeout=0.001), other_tags),
        (lambda: pair.b.recv(1, into=bytearray(8), timeout=0), "2 messages wait with other tags"),
        (lambda: pair.b.irecv(1, source=pair.to_a).wait(0), other_tags),
        (lambda: pair.b.inbox(4).recv(timeout=0), "nothing is bound to, .* with id 3 from a"),
        (lambda: pair.to_b.send(bytes(LARGE), timeout=0.01), "b has not received"),
        (lambda: pair.to_b.call(b"", 9, timeout=0.01), "b has not answered.* serves no id 9"),
    ]:
        with pytest.raises(TimeoutError, match=cause):
            wait()


def test_a_task_learns_that_it_is_still_connecting(worker, transport):
    async def main():
        async with sennit.aio.Worker(transports=transport) as client:
            with pytest.raises(TimeoutError, match="no peer is connected"):
                await client.recv(timeout=0.001)
            with pytest.raises(TimeoutError, match="still connecting"):
                await client.connect(worker.address, timeout=0.01)
            client.abort()

    asyncio.run(main())


def test_an_error_from_any_source_names_its_endpoint_and_is_counted(pair):
    pair.to_b.send(b"too long")
    with pytest.raises(sennit.TruncatedError, match="came from a") as caught:
        pair.b.recv(into=bytearray(1), timeout=PATIENCE)
    assert caught.value.endpoint is pair.to_a
    stats = pair.b.stats()
    assert (stats.errors, stats.errors_by_status) == (1, {"truncated": 1})


def test_endpoints_are_seen_to_come_and_go_with_their_hosts_and_ports(transport):
    with Pair(transport, transports=f"{transport},tcp") as pair, pair.b.events() as events:
        assert events.recv(timeout=0) == sennit.Event("connected", pair.to_a)
        listener = pair.a.listen("127.0.0.1")
        port = listener.port
        listener.close()
        with pytest.raises(ConnectionError):
            pair.b.dial("127.0.0.1", port)
        with pytest.raises(TimeoutError):
            events.recv(timeout=0)

        with sennit.Worker(transports=transport) as third:
            third.connect(pair.b.address)
            came = events.recv(timeout=PATIENCE)
            assert came.kind == "connected"
            assert came.endpoint.peer_host == ("127.0.0.1" if transport == "tcp" else "")
            assert bool(came.endpoint.peer_port) == (transport == "tcp")
        assert events.recv(timeout=PATIENCE) == sennit.Event("ended", came.endpoint)
        assert isinstance(came.endpoint.error, sennit.ClosedError)
        pair.b.abort()
        assert list(events) == [sennit.Event("ended", pair.to_a)]


def test_a_task_follows_the_clients_of_a_listener(transport):
    async def main():
        settings = {"transports": f"{transport},tcp"}
        async with sennit.aio.Worker(**settings) as client:
            async with sennit.aio.Worker(**settings) as server:

                async def follow(events):
                    return [(event.kind, event.endpoint.peer_host) async for event in events]

                following = asyncio.create_task(follow(server.events()))
                listener = server.listen("127.0.0.1")
                dialled, _ = await asyncio.gather(
                    client.dial("127.0.0.1", listener.port), listener.accept()
                )
                await dialled.close()
            assert (dialled.peer_host, dialled.peer_port) == ("127.0.0.1", listener.port)
            assert await following == [("connected", "127.0.0.1"), ("ended", "127.0.0.1")]

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_the_log_reaches_logging_at_the_loggers_level(caplog, capfd):
    with Pair("tcp") as pair:
        caplog.clear()
        with caplog.at_level(logging.INFO, "sennit"), sennit.Worker(name="100%s") as third:
            third.connect(pair.b.address)
            pair.b.progress()
        assert ("sennit", logging.INFO, "Connected to 100%s on tcp.") in caplog.record_tuples
        caplog.clear()
        pair.a.abort()
        pair.to_a.wait_ended(timeout=PATIENCE)
        assert [record.levelname for record in caplog.records] == ["WARNING"]
        assert "The connection to a on tcp has ended" in caplog.text
    assert capfd.readouterr().err == ""


def test_without_a_handler_only_a_log_that_was_asked_for_is_printed():
    program = """
import sennit
a, b = sennit.Worker(threaded=True), sennit.Worker(%s)
endpoint = b.connect(a.address)
a.abort()
endpoint.wait_ended()
"""
    run_script(program % "")
    command = [sys.executable, "-c", program % "log_level='warning'"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stderr.startswith("sennit: warning: The connection to")


def test_the_example_exports_the_statistics():
    example = HERE.parents[2] / "examples/metrics.py"
    lines = subprocess.check_output([sys.executable, example], text=True, timeout=PATIENCE)
    assert {
        "sennit_bytes_sent_total 5.0",
        "sennit_held_messages 1.0",
        'sennit_errors_total{status="cancelled"} 1.0',
        'sennit_pending{kind="message",waits_for="receive"} 1.0',
    } <= set(lines.splitlines())


def test_a_pending_message_names_a_peer_that_the_program_has_not_met():
    with sennit.Worker(threaded=True) as server, sennit.Worker() as client:
        client.connect(server.address).send(b"x", tag=1, level="delivered", timeout=PATIENCE)
        (pending,) = server.pending()
        assert pending.endpoint is server.recv(timeout=PATIENCE).endpoint


def test_a_newcomers_mistakes_name_the_right_call(pair):
    with pytest.raises(TypeError, match="use dial"):
        pair.a.connect("127.0.0.1:7400")
    region = pair.b.allocate(8)
    with pytest.raises(TypeError, match="not bytearray; pass a buffer as into="):
        pair.to_b.unpack_key(region.pack_key()).get(bytearray(8))
