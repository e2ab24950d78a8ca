"""Very many ranks, or clients, that all connect at once."""

import contextlib
import os
import pickle
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import (
    SECOND,
    Kind,
    Level,
    Refused,
    Status,
    Worker,
    ffi,
    idle,
    lib,
    struct,
    system,
    until,
)

# ---- Ranks on one host


def all_to_all(rank, board, ranks):
    """Runs in a forked child. Returns the transports of its endpoints, and its warnings."""
    worker = Worker(log=True, spin_time="off")
    (board / f"{rank}.new").write_bytes(worker.address)
    (board / f"{rank}.new").rename(board / str(rank))
    while not (board / "go").exists():
        time.sleep(0.2)
    # The harness's own ways to connect and post would take longer than the library does.
    addresses = pickle.loads((board / "go").read_bytes())
    counter, out = worker.new_counter(), ffi.new("sennit_endpoint **")
    options = struct("op_options", flags=lib.SENNIT_OP_COUNTER_ONLY, counter=counter)
    handle, endpoints = ffi.cast("sennit_worker *", worker.handle), []
    for address in addresses[:rank] + addresses[rank + 1 :]:
        assert lib.sennit_endpoint_connect(handle, address, len(address), ffi.NULL, out) == 0
        assert lib.sennit_tag_send(out[0], 0, ffi.NULL, 0, options, 0) == 0
        assert lib.sennit_tag_recv(handle, out[0], 0, 0, ffi.NULL, 0, options, 0) == 0
        endpoints.append(out[0])
    with contextlib.suppress(Refused):
        worker.call("counter_wait", counter, 2 * len(endpoints), 100 * SECOND)
    info, transports = ffi.new("sennit_endpoint_info *"), set()
    info.size = ffi.sizeof(info[0])
    for endpoint in endpoints:
        lib.sennit_endpoint_query(endpoint, info)
        transports.add(ffi.string(info.transport).decode())
    (board / f"{rank}.result").write_text(repr((transports, worker.lines[:1])))


def run_ranks(board, ranks, descriptors):
    """The process is in a user namespace, so the kernel's limits on ordinary users apply."""
    system.allow_descriptors(descriptors)
    children = []
    try:
        for rank in range(ranks):
            if (pid := os.fork()) == 0:
                try:
                    all_to_all(rank, board, ranks)
                except BaseException as error:
                    (board / f"{rank}.result").write_text(repr(error))
                finally:
                    signal.pause()
            children.append(pid)
        wait_for_files(board, "*[0-9]", ranks)
        addresses = [(board / str(rank)).read_bytes() for rank in range(ranks)]
        (board / "go.new").write_bytes(pickle.dumps(addresses))
        (board / "go.new").rename(board / "go")
        wait_for_files(board, "*.result", ranks)
        time.sleep(0.05)
        return {path.read_text() for path in board.glob("*.result")}
    finally:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def wait_for_files(board, name, count):
    deadline = time.monotonic() + 110
    while len(list(board.glob(name))) < count:
        assert time.monotonic() < deadline, f"too few ranks wrote {name}"
        time.sleep(0.1)


@pytest.mark.shm
@pytest.mark.timeout(240)
@pytest.mark.parametrize(
    ("ranks", "descriptors"), [(16, 80), pytest.param(64, 256, marks=pytest.mark.full)]
)
def test_ranks_that_start_together_all_use_shm_and_log_nothing(world, tmp_path, ranks, descriptors):
    host = system.isolated_process(world)
    host.start(run_ranks, tmp_path, ranks, descriptors)
    assert host.result(patience=230) == {"({'shm'}, [])"}


@pytest.mark.shm
def test_a_dialler_that_hangs_up_before_its_setup_is_read_causes_no_warning(world):
    a, b = world.worker(transports="shm"), world.worker(transports="shm", log=True)
    b.pause()
    endpoint = a.connect(b.address)
    idle(0.01)
    a.abort(endpoint)
    b.resume()
    a.ping(a.connect(b.address))
    assert b.lines == []


# ---- Clients of one listener


def shorten_accept_queues(length):
    Path("/proc/sys/net/core/somaxconn").write_text(str(length))
    system.allow_descriptors()


def dial_many(worker, port, count):
    counter = worker.new_counter()
    for _ in range(count):
        endpoint = worker.dial("127.0.0.1", port)
        worker.check(endpoint, flags=lib.SENNIT_OP_COUNTER_ONLY, counter=counter)
    return counter


def accept_all(worker):
    for event in worker.poll():
        if event.kind == Kind.CONNECTION_REQUEST:
            worker.accept(event)


@pytest.mark.tcp
@pytest.mark.full
@pytest.mark.timeout(120)
@pytest.mark.parametrize("processes", [1, 10])
def test_ten_thousand_dials_all_get_through_a_short_accept_queue(world, processes):
    host = system.isolated_process(world)
    host.run(shorten_accept_queues, 128)
    server = host.worker(transports="tcp")
    _, port = server.listen()
    server.pause()
    clients = [world.process() for _ in range(processes)]
    for process in clients:
        process.run(system.join_network, host.pid)
        process.run(system.allow_descriptors)
    workers = [process.worker(transports="tcp") for process in clients]
    counters = {each: each.run(dial_many, port, 10_000 // processes) for each in workers}
    idle(2)
    server.resume()
    counts = [(0, 0)]
    while sum(map(sum, counts)) < 10_000:
        server.run(accept_all)
        idle(0.05)
        counts = [worker.counts(counter) for worker, counter in counters.items()]
    assert sum(errors for _, errors in counts) == 0


def reset(connection):
    connection.setsockopt(
        socket.SOL_SOCKET, socket.SO_LINGER, bytes(ffi.buffer(ffi.new("int[]", [1, 0])))
    )
    connection.close()


def accept_if_any(listening):
    try:
        return listening.accept()[0]
    except BlockingIOError:
        return None


@pytest.mark.tcp
def test_a_dial_that_a_full_accept_queue_resets_is_made_again(world):
    """A plain socket stands in for the kernel, which takes seconds to do the same."""
    client, server = world.worker(transports="tcp"), world.worker(transports="tcp")
    with socket.create_server(("127.0.0.1", 0)) as full:
        full.setblocking(False)
        port = full.getsockname()[1]
        endpoint = client.dial("127.0.0.1", port)
        connection = until(lambda: accept_if_any(full))
        idle(0.01)
        reset(connection)
    server.listen(port=port)
    server.accept(server.event(Kind.CONNECTION_REQUEST))
    client.done(client.send(to=endpoint, level=Level.DELIVERED))


@pytest.mark.tcp
@pytest.mark.full
def test_a_listener_that_is_only_busy_is_not_said_to_have_exited(world):
    host = system.isolated_process(world)
    host.run(shorten_accept_queues, 4)
    server, client = host.worker(transports="tcp"), host.worker(connect_timeout="6s")
    _, port = server.listen()
    server.pause()
    client.run(dial_many, port, 200)
    for down in client.events(Kind.ENDPOINT_DOWN, 200):
        assert down.status == Status.TIMED_OUT
        assert "exited" not in client.explain(down)
