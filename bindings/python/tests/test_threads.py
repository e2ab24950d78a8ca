import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sennit
from support import LARGE, PATIENCE, pattern, run_script, until

WAITS = {
    "recv": lambda worker, endpoint: worker.recv(),
    "recv into": lambda worker, endpoint: worker.recv(into=bytearray(8)),
    "send": lambda worker, endpoint: endpoint.send(bytes(LARGE)),
    "request": lambda worker, endpoint: worker.irecv().wait(),
    "read": lambda worker, endpoint: endpoint.read(8),
    "inbox": lambda worker, endpoint: worker.inbox(threading.get_native_id() % 65536).recv(),
    "accept": lambda worker, endpoint: worker.listen("127.0.0.1").accept(),
    "counter": lambda worker, endpoint: worker.counter().wait(1),
    "check": lambda worker, endpoint: endpoint.check(level="delivered"),
    "dial": lambda worker, endpoint: worker.dial(
        "127.0.0.1",
        (listener := worker.listen("127.0.0.1")).port,  # noqa: F841
    ),
}
ENDINGS = {
    "wait_ended": lambda worker, endpoint: endpoint.wait_ended(),
    "endpoint close": lambda worker, endpoint: endpoint.close(timeout=100),
    "worker close": lambda worker, endpoint: worker.close(timeout=100),
}


@pytest.fixture
def silent(worker, remote):
    """An endpoint whose peer does nothing."""
    remote("stall", worker.address)
    return worker.recv(tag=1, timeout=PATIENCE).endpoint


def test_threads_share_a_worker(worker, remote):
    remote("echo", worker.address)
    endpoint = worker.recv(tag=1, timeout=PATIENCE).endpoint

    def converse(tag):
        for turn in range(150):
            data = pattern(50_000 if turn % 10 == 0 else 20, tag * 1000 + turn)
            reply = worker.irecv(tag) if turn % 10 == 0 else None
            endpoint.send(data, tag, timeout=PATIENCE)
            message = reply.wait(PATIENCE) if reply else worker.recv(tag, timeout=PATIENCE)
            assert message.data == data

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, range(10, 16)))


def test_each_message_goes_to_one_of_the_threads_that_wait(worker, remote):
    remote("count", worker.address, 4000, 50)
    numbers = []

    def collect(timeout):
        while len(numbers) < 4000:
            try:
                numbers.append(int.from_bytes(worker.recv(timeout=timeout).data[:8], "little"))
            except TimeoutError:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(collect, [1e-5, 1e-3, 0.2, 0.2]))
    assert sorted(numbers) == list(range(4000))


def test_waits_release_the_gil_and_end_when_the_worker_closes(worker, silent):
    with ThreadPoolExecutor(len(WAITS)) as pool:
        waits = [pool.submit(wait, worker, silent) for wait in WAITS.values()]
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.2, "waiting threads must sleep"
        assert not any(wait.done() for wait in waits)
        worker.abort()
        for wait in waits:
            assert isinstance(wait.exception(PATIENCE), sennit.ClosedError)


def test_other_threads_run_during_one_long_native_call(worker, monkeypatch):
    # One native call posts the receive and waits. If it kept the GIL, the other thread could not
    # answer before the timeout.
    monkeypatch.setattr("sennit._blocking.LONGEST_SLEEP_NS", PATIENCE * 10**9)
    endpoint = worker.connect(worker.address)

    def answer():
        until(worker.pending)
        time.sleep(0.05)  # The wait's spin ends, and it sleeps.
        endpoint.send(b"ran")

    with ThreadPoolExecutor() as pool:
        answered = pool.submit(answer)
        deadline = time.monotonic() + PATIENCE
        assert worker.recv(timeout=PATIENCE).data == b"ran"
        assert time.monotonic() < deadline
        answered.result()


@pytest.mark.parametrize("transport", ["shm"])
@pytest.mark.parametrize("behind_another", [False, True])
@pytest.mark.parametrize("name", WAITS | ENDINGS)
def test_ctrl_c_interrupts_any_wait(worker, silent, name, behind_another):
    with ThreadPoolExecutor() as pool:
        if behind_another:
            pool.submit(worker.recv, 99)
            time.sleep(0.01)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            (WAITS | ENDINGS)[name](worker, silent)
        worker.abort()


@pytest.mark.parametrize("kind", ["tagged", "active"])
def test_a_storm_of_interruptions_loses_no_message(transport, kind):
    output = run_script(
        """
        import random, signal, sys, sennit
        from support import Remote

        armed, interruptions, numbers = False, 0, []

        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        with sennit.Worker(transports=sys.argv[1]) as worker:
            active = sys.argv[2] == "active"
            receiver = worker.inbox(1) if active else worker
            peer = Remote("count", sys.argv[1], worker.address, 8000, 20, active)
            signal.setitimer(signal.ITIMER_REAL, 97e-6, 97e-6)
            while len(numbers) < 8000:
                try:
                    # Not always, or a slow machine would never get a message through.
                    armed = random.random() < 0.7
                    message = receiver.recv(timeout=20)
                    armed = False
                except KeyboardInterrupt:
                    interruptions += 1
                    continue
                numbers.append(int.from_bytes(message.data[:8], "little"))
                assert numbers[-1] == len(numbers) - 1, numbers[-3:]
            signal.setitimer(signal.ITIMER_REAL, 0)
        peer.kill()
        print(interruptions)
        """,
        transport,
        kind,
    )
    assert int(output) > 20


def test_a_signal_handler_may_use_the_worker_that_it_interrupts(worker):
    endpoint = worker.connect(worker.address)

    def relay(*_):
        endpoint.send(b"from the handler", tag=1)
        endpoint.send(worker.recv(1).data, tag=2)

    previous = signal.signal(signal.SIGUSR1, relay)
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        assert worker.recv(2, timeout=PATIENCE).data == b"from the handler"
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_threads_that_mix_calls_and_receives_each_get_their_own(pair):
    """Both kinds reuse the same spare operations, and all threads but one sleep."""
    inbox = pair.b.inbox(1)

    def serve():
        for message in inbox:
            message.endpoint.send(message.header, message.header[0])
            message.reply(message.data)

    def ask(thread):
        for size in [0, 1, 64, 4096, 4097, 40_000] * 3:
            data, mark = pattern(size, thread), bytes([thread])
            request = data if size % 2 else [bytearray(data)]
            assert pair.to_b.call(request, 1, header=mark, timeout=PATIENCE).data == data
            assert pair.a.recv(thread, timeout=PATIENCE).data == mark
            with pytest.raises(OverflowError):
                pair.to_b.call(b"", -1)

    with ThreadPoolExecutor(42) as pool, inbox:
        servers = [pool.submit(serve) for _ in range(2)]
        list(pool.map(ask, range(40)))
    assert [server.result() for server in servers] == [None, None]
