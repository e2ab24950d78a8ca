"""A sender that ends, in whatever way, does not take its messages with it."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import sennit
from support import LARGE, PATIENCE, Pair, pattern

SENDER = """
import gc, multiprocessing, sys, threading, time
import sennit

def connect():
    worker = sennit.Worker(close_timeout=sys.argv[2])
    return worker, worker.connect(bytes.fromhex(sys.argv[1]))

def send_all(endpoint):
    for number in range(1000):
        endpoint.send(number.to_bytes(500, "little"), tag=1)
    print("sent", flush=True)

def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""

ENDINGS = {
    "with": """
        worker, endpoint = connect()
        with worker:
            send_all(endpoint)
    """,
    "collected": """
        send_all(connect()[1])
        gc.collect()
    """,
    "exit": """
        worker, endpoint = connect()
        send_all(endpoint)
    """,
    "forked child": """
        in_child(lambda: send_all(connect()[1]))
    """,
    "thread of a forked child": """
        def send_late(endpoint):
            threading.main_thread().join()
            send_all(endpoint)

        in_child(lambda: threading.Thread(target=send_late, args=[connect()[1]]).start())
    """,
}


def own_listeners():
    for entry in Path("/proc/self/fd").iterdir():
        if entry.is_socket():
            with socket.socket(fileno=os.dup(int(entry.name))) as copy:
                accepts = copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if accepts and copy.family != socket.AF_UNIX:
                    yield copy


@pytest.fixture
def receiver(transport):
    """Its socket buffers are so small that most of what is sent stays in the sender's kernel."""
    with sennit.Worker(transports=transport) as worker:
        assert worker.address
        for listener in own_listeners():
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        yield worker


@pytest.fixture
def sender(receiver):
    started = []

    def start(script, close_timeout="5s"):
        source = SENDER + textwrap.dedent(script)
        command = [sys.executable, "-c", source, receiver.address.hex(), close_timeout]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        started.append(process)
        os.set_blocking(process.stdout.fileno(), False)
        deadline = time.monotonic() + PATIENCE
        while not process.stdout.readline():
            assert time.monotonic() < deadline, "the sender never finished sending"
            receiver.progress()
            time.sleep(0.005)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def outcome(process):
    process.wait(PATIENCE)
    return process.returncode, process.stderr.read().decode()


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_busy_receiver_gets_all_that_was_sent(receiver, sender, ending):
    process = sender(ENDINGS[ending], close_timeout="400ms")
    # Longer than the close's own limit, and with data that the sender will never read.
    time.sleep(0.5)
    for endpoint in receiver.endpoints:
        with contextlib.suppress(sennit.Error):
            endpoint.isend(b"unread")
    for number in range(1000):
        assert receiver.recv(tag=1, timeout=PATIENCE).data == number.to_bytes(500, "little")
    assert outcome(process) == (0, "")


@pytest.mark.parametrize("ending", ["collected", "exit", "forked child"])
def test_a_worker_that_was_left_open_warns_of_what_it_gave_up(sender, ending):
    script = """
        def send_all(endpoint):
            endpoint.isend(bytes(5_000_000))
            print("sent", flush=True)
    """
    script = textwrap.dedent(script) + textwrap.dedent(ENDINGS[ending])
    status, errors = outcome(sender(script, close_timeout="100ms"))
    assert status == 0
    assert "RuntimeWarning" in errors
    assert "1 unfinished operation of 5000000 bytes" in errors


def test_a_worker_that_is_left_open_finishes_a_large_send(receiver, sender):
    process = sender("""
        connect()[1].isend(bytes(5_000_000))
        print("sent", flush=True)
    """)
    time.sleep(0.2)
    assert receiver.recv(timeout=PATIENCE).size == 5_000_000
    assert outcome(process) == (0, "")


@pytest.mark.parametrize("last_line", ["time.sleep(60)", "worker.close()", "pass"])
def test_ctrl_c_ends_a_sender_at_once(sender, last_line):
    script = f"""
        worker, endpoint = connect()
        endpoint.isend(bytes(5_000_000))
        print("sent", flush=True)
        {last_line}
    """
    process = sender(script, close_timeout="60s")
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in outcome(process)[1]


def test_leaving_with_raises_and_says_how_much_was_given_up(transport):
    with Pair(transport, close_timeout="100ms") as pair:
        with pytest.raises(sennit.TimedOutError, match=f"operation of {LARGE} bytes"), pair.a:
            pair.to_b.isend(bytes(LARGE))
        assert pair.a.closed
        pair.a.close()


def test_a_failed_close_does_not_hide_the_exception_of_the_block(transport):
    def fail(pair):
        with pair.a:
            pair.to_b.isend(bytes(LARGE))
            raise KeyError

    warns = pytest.warns(RuntimeWarning, match=f"{LARGE} bytes")
    with Pair(transport, close_timeout="100ms") as pair, warns, pytest.raises(KeyError):
        fail(pair)


def test_a_close_that_nobody_waits_for_warns_of_what_it_gave_up(transport):
    with Pair(transport, close_timeout="100ms") as pair:
        pair.to_b.isend(bytes(LARGE))
        pair.to_b.iclose()
        with pytest.warns(RuntimeWarning, match=f"{LARGE} bytes"):
            pair.to_b.wait_ended(timeout=PATIENCE)


def test_a_close_lasts_for_as_long_as_the_receiver_makes_headway(transport):
    async def receive_slowly(worker):
        for _ in range(12):
            await asyncio.sleep(0.1)
            assert (await worker.recv(timeout=PATIENCE)).data == pattern(300_000)

    async def main():
        async with sennit.aio.Worker(transports=transport) as receiver:
            receiving = asyncio.create_task(receive_slowly(receiver))
            async with sennit.aio.Worker(close_timeout="600ms") as sender:
                endpoint = await sender.connect(receiver.address)
                for _ in range(12):
                    endpoint.isend(pattern(300_000))
            await receiving

    asyncio.run(main())


def test_an_active_message_waits_for_its_inbox(pair):
    pair.to_b.send_active(b"early", 3, level="delivered", timeout=PATIENCE)
    large = pair.to_b.isend_active(pattern(LARGE), 3)
    pair.to_b.check(level="delivered", timeout=PATIENCE)
    inbox = pair.b.inbox(3)
    assert inbox.recv(timeout=PATIENCE).data == b"early"
    assert inbox.recv(timeout=PATIENCE).data == pattern(LARGE)
    large.wait(PATIENCE)


def test_a_dropped_inbox_leaves_its_messages_to_the_next(pair):
    inbox = pair.b.inbox(3)
    pair.to_b.send_active(b"before", 3, level="delivered", timeout=PATIENCE)
    del inbox
    gc.collect()
    pair.to_b.send_active(b"after", 3, level="delivered", timeout=PATIENCE)
    inbox = pair.b.inbox(3)
    assert [bytes(inbox.recv(timeout=PATIENCE).data) for _ in range(2)] == [b"before", b"after"]


def test_a_closed_inbox_declines(pair):
    pair.b.inbox(3).close()
    with pytest.raises(sennit.DeclinedError):
        pair.to_b.send_active(b"unwanted", 3, level="delivered", timeout=PATIENCE)
    inbox = pair.b.inbox(3)
    pair.to_b.send_active(b"wanted", 3)
    assert inbox.recv(timeout=PATIENCE).data == b"wanted"


def test_a_notification_waits_for_its_counter(pair):
    region = pair.b.allocate(8)
    key = pair.to_b.unpack_key(region.pack_key())
    pair.b.counter(notify=1)
    gc.collect()
    key.put(b"x", notify=1, timeout=PATIENCE)
    pair.to_b.check(level="delivered", timeout=PATIENCE)
    pair.b.counter(notify=1).wait(1, timeout=PATIENCE)


def test_ports_open_when_the_address_is_first_used():
    before = len(list(own_listeners()))
    with sennit.Worker(transports="tcp") as worker:
        assert len(list(own_listeners())) == before
        assert worker.address == worker.address
        assert len(list(own_listeners())) > before
