"""The example services go on serving a polite client among greedy, stopped and dying ones.

Run as a program, this is one such client: test_service.py ROLE PORT.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import sennit

ROOT = Path(__file__).resolve().parents[2]
GET, PUT = 1, 2
LARGE = bytes(range(256)) * (16 << 10)
PATIENCE = 20


def say_ready():
    print("ready", flush=True)


def greedy_with_calls(worker, endpoint):
    """It keeps thousands of calls under way."""
    calls = [endpoint.icall(b"small", GET) for _ in range(3000)]
    say_ready()
    while True:
        calls.pop(0).wait()
        calls.append(endpoint.icall(b"small", GET))


def greedy_with_messages(worker, endpoint):
    """It sends what nobody receives, until it gets no more credit, and then keeps trying."""
    with contextlib.suppress(TimeoutError):
        while True:
            endpoint.send(bytes(16 << 10), tag=99, timeout=0.1)
    say_ready()
    while True:
        endpoint.isend(b"x", tag=99).wait()


def leave_transfers_half_done(worker, endpoint):
    for _ in range(50):
        endpoint.icall(b"large", GET)
    endpoint.icall(LARGE * 4, PUT, header=b"never whole")
    worker.progress()
    say_ready()


def stopped(worker, endpoint):
    leave_transfers_half_done(worker, endpoint)
    os.kill(os.getpid(), signal.SIGSTOP)


def dying(worker, endpoint):
    for _ in range(100):
        endpoint.isend_active(b"to an id that is not served", 77)
    leave_transfers_half_done(worker, endpoint)
    os.kill(os.getpid(), signal.SIGKILL)


def rust_service():
    build = ["cargo", "build", "--locked", "--quiet", "--message-format=json-render-diagnostics"]
    build += ["--features", "tokio,log", "--example", "service"]
    messages = map(
        json.loads, subprocess.check_output(build, cwd=ROOT / "bindings/rust").splitlines()
    )
    return [next(each["executable"] for each in messages if each.get("executable"))]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("language", "transports"),
    [
        ("python", "tcp"),
        ("rust", "shm,tcp"),
        pytest.param("python", "shm,tcp", marks=pytest.mark.full),
        pytest.param("rust", "tcp", marks=pytest.mark.full),
    ],
)
def test_a_service_outlasts_its_worst_clients(language, transports, monkeypatch):
    monkeypatch.setenv("SENNIT_INTERFACES", "lo")
    monkeypatch.setenv("SENNIT_TRANSPORTS", transports)
    command = (
        rust_service() if language == "rust" else [sys.executable, ROOT / "examples/service.py"]
    )
    with contextlib.ExitStack() as stack:

        def start(command, **pipes):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        service = start(command, stderr=subprocess.PIPE)
        port = service.stdout.readline().split()[-1]
        worker = sennit.Worker()
        stack.callback(worker.abort)
        polite = worker.dial("127.0.0.1", int(port))
        assert polite.transport == transports[:3]
        polite.call(b"value", PUT, header=b"small", timeout=PATIENCE)
        polite.call(LARGE, PUT, header=b"large", timeout=PATIENCE)

        roles = ["greedy_with_calls", "greedy_with_messages", "stopped", "dying"]
        others = [start([sys.executable, __file__, role, port]) for role in roles]
        assert [other.stdout.readline() for other in others] == ["ready\n"] * len(roles)
        for number in range(100):
            value = LARGE[number:] if number % 25 == 0 else b"%d" % number
            polite.call(value, PUT, header=b"mine", timeout=PATIENCE)
            assert polite.call(b"mine", GET, timeout=PATIENCE).data == value
        with pytest.raises(sennit.CallError, match="no such key") as caught:
            polite.call(b"absent", GET, timeout=PATIENCE)
        assert caught.value.code == 404

        assert others[-1].wait(PATIENCE) == -signal.SIGKILL
        assert any("has ended" in line for line in service.stderr)
        assert [other.poll() for other in [service, *others[:-1]]] == [None] * len(roles)


if __name__ == "__main__":
    client = sennit.Worker()
    globals()[sys.argv[1]](client, client.dial("127.0.0.1", int(sys.argv[2])))
