"""Promise 1 at a sender's end: what has been sent arrives, or its loss is reported."""

import ctypes
import os
import time

import pytest
from harness import (
    BULK,
    KIB,
    MILLISECOND,
    SECOND,
    Kind,
    Level,
    Mode,
    Op,
    Refused,
    State,
    Status,
    idle,
    lib,
    paths,
    pattern,
    refused,
    settle,
    system,
    take_turns_until,
    with_settings,
)

COUNT, SIZE = 24, 500
LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}


def send_all(worker):
    worker.all_done([worker.send(pattern(SIZE, seed)) for seed in range(COUNT)])


def receive_all(worker):
    for seed in range(COUNT):
        assert worker.receive(SIZE) == pattern(SIZE, seed)


def by_closing(worker):
    worker.done(worker.shut_all())
    worker.destroy()


def by_destroying(worker):
    worker.destroy()


def by_releasing(worker):
    worker.call("endpoint_release", worker.endpoint)
    worker.destroy()


def by_exiting(_worker):
    ctypes.CDLL(None).exit(0)


def narrow_pair(world, **settings):
    """The receiver's kernel takes little, so most of what is sent stays in the sender's."""
    a = world.worker(transports="tcp", tcp_buffer_size="16k", options=LISTENING)
    b = world.peer(transports="tcp", **settings)
    b.use(b.connect(a.address))
    b.ping()
    a.use(a.event(Kind.ENDPOINT_INBOUND).source)
    a.call("endpoint_retain", a.endpoint)
    # A receiver that has been busy has given its sender a large window.
    for _ in range(3):
        send = b.send(bytes(1000 * KIB), tag=1, flags=Op.EAGER)
        a.receive(1000 * KIB, tag=1)
        b.done(send)
    settle(a, b)
    return a, b


def fill_the_kernel(a, b):
    a.pause()
    b.all_done([b.send(pattern(32 * KIB, seed)) for seed in range(8)])


@pytest.mark.remote
@pytest.mark.parametrize("end", [by_closing, by_destroying, by_releasing])
def test_a_receiver_that_comes_late_gets_what_was_sent(a, b, end):
    a.pause()
    b.run(send_all)
    b.start(end)
    time.sleep(0.1)
    receive_all(a)
    a.resume()
    b.process.result()


@pytest.mark.parametrize("end", [by_closing, by_destroying, by_releasing, by_exiting])
def test_what_is_in_the_senders_kernel_survives_a_receiver_that_speaks(world, end):
    """Bytes that come to a closed socket reset the connection, and its unsent bytes are lost."""
    a, b = narrow_pair(world)
    fill_the_kernel(a, b)
    b.start(end)
    time.sleep(0.2)
    a.send(b"unread", flags=Op.INJECT)
    time.sleep(0.1)
    for seed in range(8):
        assert a.receive(32 * KIB) == pattern(32 * KIB, seed)
    if end is by_exiting:
        b.process.kill()
    else:
        b.process.result()


def send_assured(worker):
    for seed in range(COUNT):
        worker.send(pattern(SIZE, seed), flags=Op.ASSURED | Op.RENDEZVOUS)


@pytest.mark.remote
@pytest.mark.parametrize("end", [by_destroying, by_exiting])
def test_assured_sends_that_wait_for_their_receives_outlast_the_worker(a, b, end):
    b.run(send_assured)
    b.start(end)
    time.sleep(0.05)
    receive_all(a)
    if end is by_exiting:
        b.process.kill()
    else:
        b.process.result()


@pytest.mark.remote
def test_giving_up_on_assured_sends_fails_and_counts_only_them(world, transport):
    a = world.worker(transports=transport)
    b = world.peer(transports=transport, close_timeout="50ms")
    b.use(b.connect(a.address))
    b.ping()
    b.send(b"not assured", flags=Op.RENDEZVOUS)
    b.run(send_assured)
    a.pause()
    with pytest.raises((Refused, AssertionError), match=f"{COUNT} unfinished operations of"):
        b.run(by_destroying)


@pytest.mark.parametrize("end", [by_closing, by_destroying, by_releasing])
def test_giving_up_on_sent_bytes_fails_and_says_how_many(world, end):
    a, b = narrow_pair(world, close_timeout="50ms")
    fill_the_kernel(a, b)
    with pytest.raises((Refused, AssertionError), match=r"gave up on \d{6} bytes that were sent"):
        b.run(end)


@pytest.mark.only("udp")
@pytest.mark.parametrize("mode", [Mode.SINGLE, Mode.THREADED])
def test_an_exit_sends_again_what_the_network_has_dropped(world, transport, mode):
    first, second = system.two_hosts(world)
    settings = {"transports": transport, "interfaces": "wire"}
    a, b = first.worker(**settings), second.worker(options={"mode": mode}, **settings)
    b.use(b.connect(a.address))
    b.ping()
    first.run(system.ip, "address flush dev wire")
    b.run(send_all)
    b.start(by_exiting)
    time.sleep(0.2)
    first.run(system.ip, "address add 192.0.2.1/24 dev wire")
    receive_all(a)
    second.kill()


def _inject_unseen(worker):
    for _ in range(100):
        worker.send(bytes(2000), flags=Op.INJECT)


def test_a_close_that_the_peer_began_reports_what_it_gave_up(world):
    a, b = narrow_pair(world, close_timeout="50ms")
    b.pause()
    a.shut(60 * SECOND)
    settle(a)
    # The sends succeed before their worker has seen the peer's close.
    a.pause()
    b.run(_inject_unseen)
    b.resume()
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.TIMED_OUT
    with pytest.raises(Refused, match=r"gave up on \d+ bytes that were sent"):
        b.destroy()


@pytest.mark.only("udp")
def test_the_wait_at_exit_lets_no_new_peer_in(world, transport):
    a, b = world.pair(transport, peer_timeout="60s", close_timeout="60s")
    address, late = b.address, world.worker(transports=transport)
    b.recv(8, tag=5)
    a.pause()
    b.run(send_all)
    b.start(by_exiting)
    time.sleep(0.2)
    endpoint = late.connect(address, timeout_ns=500 * MILLISECOND)
    assert late.status(late.send(b"late", tag=5, to=endpoint, level=Level.MATCHED)) != Status.OK
    b.process.kill()


def _inject_more_and_exit(worker):
    worker.send(b"last", flags=Op.INJECT | Op.MORE)
    by_exiting(worker)


@pytest.mark.remote
def test_an_exit_hands_over_what_was_flagged_more(a, b):
    b.start(_inject_more_and_exit)
    assert a.receive(4) == b"last"
    b.process.kill()


def _redirect_errors(path):
    os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), 2)


def test_an_exit_that_gives_up_says_so_and_still_leaves_the_bytes_to_be_read(world, tmp_path):
    a, b = narrow_pair(world, close_timeout="50ms")
    b.process.run(_redirect_errors, tmp_path / "errors")
    fill_the_kernel(a, b)
    b.start(by_exiting)
    with pytest.raises(pytest.fail.Exception, match="exit code 0"):
        b.process.result()
    assert "bytes that were sent may not arrive" in (tmp_path / "errors").read_text()
    # Longer than a receiver lets pass before it suspects that its sender has gone.
    time.sleep(1.2)
    for seed in range(8):
        assert a.receive(32 * KIB) == pattern(32 * KIB, seed)


def test_after_an_abort_destroying_has_nothing_to_wait_for(world):
    a, b = narrow_pair(world, close_timeout="1000s")
    fill_the_kernel(a, b)
    close = b.shut_all()
    b.call("worker_abort", b.handle)
    assert b.status(close) == Status.ABORTED
    b.destroy()


@pytest.mark.remote
@with_settings(close_timeout="1000s")
def test_destroying_does_not_wait_for_a_send_that_has_not_succeeded(a, b):
    a.pause()
    b.pause()
    receive = a.recv(BULK, source=a.endpoint)
    b.send(bytes(BULK), flags=Op.RENDEZVOUS)
    take_turns_until(a, b, lambda: a.stats().messages_received)
    settle(b)
    b.destroy()
    assert a.status(receive) == Status.PEER_LOST


@pytest.mark.remote
@with_settings(close_timeout="400ms")
def test_the_default_limit_counts_only_time_without_headway(a, b):
    sends = [b.send(pattern(300_000, seed)) for seed in range(10)]
    close = b.shut_all(level=Level.DELIVERED)
    for seed in range(10):
        idle(0.08)
        assert a.receive(300_000) == pattern(300_000, seed)
    b.all_done([*sends, close])


def test_a_close_outlasts_its_limit_on_a_slow_link(world):
    first, second = system.two_hosts(world)
    paths.shape(first, "wire", "tbf rate 16mbit burst 64k latency 20ms")
    a = first.worker(transports="tcp", interfaces="wire", close_timeout="400ms")
    b = second.worker(transports="tcp", interfaces="wire")
    a.use(a.connect(b.address))
    a.ping()
    receive, send, close = b.recv(3_000_000), a.send(pattern(3_000_000)), a.shut()
    a.all_done([send, close])
    assert b.done(receive).payload == pattern(3_000_000)


@pytest.mark.remote
@pytest.mark.parametrize("timeout", [0, 50 * MILLISECOND])
@with_settings(close_timeout="50ms")
def test_a_close_of_the_worker_counts_the_operations_that_it_gives_up(a, b, timeout):
    sends = [a.send(bytes(300_000)), a.send(bytes(400_000))]
    a.ping()
    closed = a.wait(a.shut_all(timeout))
    assert (closed.status, closed.size) == (Status.TIMED_OUT, 700_000)
    assert "2 unfinished operations of 700000 bytes" in a.explain(closed)
    assert a.statuses(sends) == [Status.TIMED_OUT] * 2
    # It has been told once.
    a.destroy()


@pytest.mark.remote
@with_settings(close_timeout="50ms")
def test_a_peer_that_has_everything_need_not_answer(a, b):
    a.done(a.send(b"last", level=Level.DELIVERED))
    b.pause()
    a.done(a.shut_all(level=Level.DELIVERED))
    assert a.link().state == State.ENDED
    assert b.receive(4) == b"last"


@pytest.mark.remote
def test_one_close_of_the_worker_runs_at_a_time(a, b):
    send, close = a.send(bytes(300_000)), a.shut_all(60 * SECOND)
    with refused(Status.CLOSED):
        a.shut_all()
    b.receive(300_000)
    a.all_done([send, close])
    with refused(Status.INVALID):
        a.shut_all(level=Level.MATCHED)
    a.done(a.shut_all())
