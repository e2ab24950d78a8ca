"""Promise 10: the wait descriptor, blocking waits, wake-ups, and the three modes of a worker.

Races between threads are tested in C, in tests/threads.
"""

import os
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    COMPLETION_SIZE,
    MILLISECOND,
    PATIENCE,
    POOLED,
    SECOND,
    TIGHT,
    Kind,
    Level,
    Mode,
    Op,
    Refused,
    Status,
    call,
    create,
    ffi,
    idle,
    lib,
    pattern,
    refused,
    settle,
    share,
    share_by_message,
    system,
    until,
    with_settings,
)

LONG = int(PATIENCE * SECOND)

# No timer may stand in for a wake-up.
NO_TIMERS = {"keepalive_interval": "off"}


def readable(worker, timeout=0.0):
    return bool(select.select([worker.descriptor], [], [], timeout)[0])


def try_arm(worker):
    worker.poll()
    return status_of(call, "worker_arm", worker.handle) == Status.OK


def fall_asleep(worker):
    worker.pause()
    until(lambda: try_arm(worker) and not readable(worker))


def status_of(function, *arguments):
    try:
        return function(*arguments)
    except Refused as refusal:
        return refusal.status


def handles(workers):
    return ffi.new("sennit_worker *[]", [ffi.cast("sennit_worker *", each) for each in workers])


WAITS = {
    "worker": lambda w, timeout: call("worker_wait", w.handle, timeout),
    "queue": lambda w, t: call(
        "queue_wait", w.queue, w.alloc(COMPLETION_SIZE), COMPLETION_SIZE, 1, t
    ),
    "counter": lambda w, timeout: call("counter_wait", w.new_counter(), 1, timeout),
}
each_wait = pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
each_mode = pytest.mark.parametrize("mode", Mode, ids=lambda mode: mode.name.lower())


@pytest.mark.remote
@with_settings(**NO_TIMERS)
@pytest.mark.parametrize("cause", ["message", "stream", "put", "close", "death", "connection"])
def test_the_descriptor_wakes_for_whatever_a_peer_does(transport, a, b, cause):
    if cause == "death" and transport in ["rc", *POOLED]:
        pytest.skip("without keepalive, nothing tells an idle endpoint there of a kill")
    key = share_by_message(a, b, 8).key
    stranger = b.process.worker(transports=transport)
    fall_asleep(a)
    {
        "message": b.send,
        "stream": lambda: b.stream_send(b"x"),
        "put": lambda: b.put(key, 0, b"x"),
        "close": b.shut,
        "death": b.process.kill,
        "connection": lambda: stranger.connect(a.address),
    }[cause]()
    assert readable(a, PATIENCE)


@pytest.mark.remote
@with_settings(**NO_TIMERS, shm_ring_size="16 KiB", tcp_buffer_size="16 KiB")
def test_the_descriptor_wakes_when_there_is_room_again(a, b):
    b.pause()
    sends = [a.send(bytes(1000)) for _ in range(1000)]
    fall_asleep(a)
    assert a.pending(*sends)
    fall_asleep(a)
    b.resume()
    assert readable(a, PATIENCE)


@pytest.mark.remote
@with_settings(**NO_TIMERS)
def test_the_descriptor_wakes_for_a_timeout(a, b):
    b.process.stop()
    close = a.shut(100 * MILLISECOND)
    while a.pending(close):
        if status_of(call, "worker_arm", a.handle) == Status.OK:
            assert readable(a, PATIENCE)
    assert a.status(close) == Status.TIMED_OUT


@with_settings(**NO_TIMERS)
def test_a_release_in_another_thread_wakes_the_worker_for_the_teardown(a, b):
    fall_asleep(a)
    with ThreadPoolExecutor() as pool:
        pool.submit(call, "endpoint_release", a.endpoint).result()
    assert readable(a, PATIENCE)


@pytest.mark.only("tcp", reason="only there is one socket read ahead of the others")
@with_settings(**NO_TIMERS)
def test_a_sleeper_that_one_peer_always_wakes_hears_another_and_sees_the_first_die(transport, a, b):
    other = b.process.worker(transports=transport)
    to_a = other.connect(a.address)
    other.send(to=to_a)
    a.receive()
    for turn in range(10):
        receives = [a.recv() for _ in range(2 if turn == 5 else 1)]
        fall_asleep(a)
        b.done(b.send())
        if turn == 5:
            other.done(other.send(to=to_a))
        assert readable(a, PATIENCE)
        a.all_done(receives)
    from_b = a.recv(source=a.endpoint)
    fall_asleep(a)
    b.process.kill()
    assert readable(a, PATIENCE)
    assert a.status(from_b) == Status.PEER_LOST


@pytest.mark.only("tcp", reason="only there does a burst put off a read")
def test_a_worker_that_sends_a_burst_before_every_poll_still_hears(a, b):
    # So many that the socket leaves epoll, and nothing else would find its data.
    for _ in range(100):
        b.send()
        a.receive()
    a.pause()
    answer = a.recv()
    for burst in range(40):
        if burst == 5:
            b.done(b.send())
        for _ in range(10):
            a.send()
        a.poll()
    assert answer in a.ledger.ended


def test_a_message_that_came_before_the_arm_is_not_slept_through(a, b):
    a.recv(8)
    fall_asleep(a)
    a.progress()
    b.send(b"early")
    assert status_of(call, "worker_arm", a.handle) == Status.AGAIN or readable(a, PATIENCE)


@pytest.mark.remote
@with_settings(**NO_TIMERS)
def test_what_a_callback_did_is_not_slept_through(a, b):
    handled = []
    callback = a.keep(ffi.callback("sennit_callback", lambda *_: handled.append(True) or 0))
    a.bind(Kind.AM, 1, callback=callback)
    a.pause()
    b.done(b.am(1))
    if status_of(call, "worker_arm", a.handle) == Status.OK:
        assert readable(a, 0 if handled else PATIENCE)


def test_a_callback_ends_a_worker_wait(a, b):
    handled = []
    callback = a.keep(ffi.callback("sennit_callback", lambda *_: handled.append(True) or 0))
    a.bind(Kind.AM, 1, callback=callback)
    fall_asleep(a)
    b.am(1, flags=Op.INJECT)
    assert call("worker_wait", a.handle, LONG) == Status.OK
    assert handled


def test_arm_says_again_while_any_queue_has_an_entry(worker):
    queue = worker.new_queue()
    worker.cancel(worker.recv(8, queue=queue, cancellable=True))
    for _ in range(2):
        with refused(Status.AGAIN):
            call("worker_arm", worker.handle)
        assert call("worker_wait", worker.handle, 0) == Status.OK
    worker.poll(queue)
    assert call("worker_arm", worker.handle) == Status.OK


def test_an_edge_queue_reports_each_entry_once_and_keeps_it(worker):
    def add_entry():
        worker.cancel(worker.recv(8, queue=queue, cancellable=True))

    queue = worker.new_queue()
    call("queue_set_flags", queue, lib.SENNIT_QUEUE_EDGE)
    add_entry()
    assert [try_arm(worker) for _ in range(2)] == [False, True]
    add_entry()
    waits = [status_of(call, "worker_wait", worker.handle, 0) for _ in range(2)]
    assert waits == [Status.OK, Status.TIMED_OUT]
    call("queue_set_flags", queue, 0)
    assert [try_arm(worker) for _ in range(2)] == [False, False]
    assert len(worker.poll(queue)) == 2
    assert try_arm(worker)
    with refused(Status.UNSUPPORTED):
        call("queue_set_flags", queue, 1 << 31)


def test_a_changed_counter_is_reported_once(worker):
    counter = worker.new_counter()
    call("counter_add", counter, 1, 0)
    assert [try_arm(worker) for _ in range(2)] == [False, True]
    call("counter_add", counter, 0, 1)
    waits = [status_of(call, "worker_wait", worker.handle, 0) for _ in range(2)]
    assert waits == [Status.OK, Status.TIMED_OUT]


def test_a_wake_makes_an_armed_descriptor_readable_and_fails_one_arm(worker):
    fall_asleep(worker)
    call("worker_wake", worker.handle)
    assert readable(worker)
    assert [try_arm(worker) for _ in range(2)] == [False, True]
    assert not readable(worker)


@each_mode
@each_wait
def test_a_wait_times_out_and_not_early(world, mode, wait):
    worker = world.worker(options={"mode": mode})
    for timeout in [0, 1, 20 * MILLISECOND]:
        start = time.monotonic_ns()
        assert status_of(wait, worker, timeout) == Status.TIMED_OUT
        assert time.monotonic_ns() - start >= timeout


@each_mode
@each_wait
@pytest.mark.parametrize("timeout", [-1, -(2**63), 2**63 - 1], ids=["forever", "lowest", "highest"])
def test_a_wake_ends_a_wait_without_a_limit(world, mode, wait, timeout):
    worker = world.worker(options={"mode": mode})
    waker = threading.Timer(0.005, call, ["worker_wake", worker.handle])
    waker.start()
    assert status_of(wait, worker, timeout) == Status.WOKEN
    waker.join()


@each_mode
@each_wait
def test_a_wake_with_no_wait_ends_the_next_one_only(world, mode, wait):
    worker = world.worker(options={"mode": mode})
    call("worker_wake", worker.handle)
    worker.progress()
    assert status_of(wait, worker, LONG) == Status.WOKEN
    assert status_of(wait, worker, MILLISECOND) == Status.TIMED_OUT


def interrupted_wait(worker, name):
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        return status_of(WAITS[name], worker, LONG)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@each_mode
@pytest.mark.parametrize("name", WAITS)
def test_a_signal_handler_interrupts_a_wait(world, mode, name):
    assert world.peer(options={"mode": mode}).run(interrupted_wait, name) == Status.INTERRUPTED


def wait_a_moment(worker):
    return status_of(WAITS["queue"], worker, 300 * MILLISECOND)


@each_mode
def test_stopping_and_continuing_the_process_does_not_interrupt_a_wait(world, mode):
    peer = world.peer(options={"mode": mode})

    def stop_and_continue():
        time.sleep(0.1)
        os.kill(peer.process.pid, signal.SIGSTOP)
        time.sleep(0.02)
        os.kill(peer.process.pid, signal.SIGCONT)

    with ThreadPoolExecutor() as pool:
        pool.submit(stop_and_continue)
        assert peer.run(wait_a_moment) == Status.TIMED_OUT


def send_soon(worker):
    time.sleep(0.02)
    worker.done(worker.send(pattern(300_000)))


@pytest.mark.remote
@each_mode
@pytest.mark.guest_sample(transport="rc", mode=Mode.SINGLE)
def test_a_sleeping_wait_is_ended_by_a_message(world, transport, mode):
    a, b = world.pair(transport, options={"mode": mode}, **NO_TIMERS)
    receive = a.recv(300_000)
    b.start(send_soon)
    assert call("worker_wait", a.handle, LONG) == Status.OK
    assert not a.pending(receive)
    assert a.done(receive).payload == pattern(300_000)
    b.process.result()


@pytest.mark.remote
@each_mode
def test_one_thread_waits_on_several_workers(world, transport, mode):
    pairs = [world.pair(transport, options={"mode": mode}, **NO_TIMERS) for _ in range(3)]
    workers = handles(a.handle for a, _ in pairs)
    with refused(Status.TIMED_OUT):
        call("worker_wait_any", workers, 3, MILLISECOND)
    for index in [2, 0, 1]:
        a, b = pairs[index]
        receive = a.recv(300_000)
        b.start(send_soon)
        assert call("worker_wait_any", workers, 3, LONG) == index
        a.done(receive)
        b.process.result()
    call("worker_wake", pairs[1][0].handle)
    assert call("worker_wait_any", workers, 3, LONG) == 1


def wait_on_a_crowd(worker):
    system.allow_descriptors()
    crowd = [create("worker_create", worker.context, None) for _ in range(1024)]
    call("worker_wake", crowd[-1])
    results = [
        status_of(call, "worker_wait_any", handles(some), len(some), MILLISECOND)
        for some in [crowd, crowd, [*crowd, worker.handle], []]
    ]
    for each in crowd:
        call("worker_destroy", each)
    return results


def test_a_wait_takes_up_to_1024_workers(world):
    woken, quiet, too_many, none = world.peer(transports="self").run(wait_on_a_crowd)
    assert (woken, quiet, none) == (1023, Status.TIMED_OUT, Status.INVALID)
    assert too_many in {Status.INVALID, Status.TOO_LARGE}


def test_progress_says_whether_there_was_work(a, b):
    settle(a, b)
    a.pause()
    assert a.progress() == 0
    b.send(b"work")
    until(a.progress)


@pytest.mark.full_under_asan
def test_a_threaded_worker_progresses_by_itself(world, transport):
    a, b = world.pair(transport, options={"mode": Mode.THREADED}, **TIGHT)
    window = share(b, a, 300_000)
    counter = b.new_counter()
    receive = b.recv(300_000, counter=counter, flags=Op.COUNTER_ONLY)
    a.send(pattern(300_000), level=Level.MATCHED)
    a.put(window.key, 0, pattern(300_000, 1))
    # Neither of these calls the library.
    until(lambda: b.content(receive) == pattern(300_000))
    until(lambda: window.read() == pattern(300_000, 1))


def test_a_threaded_worker_wakes_an_event_loop(world, transport):
    a, b = world.pair(transport, options={"mode": Mode.THREADED}, **NO_TIMERS)
    a.bind(Kind.AM, 1)
    fall_asleep(a)
    b.am(1, b"knock")
    assert readable(a, PATIENCE)
    assert a.event(Kind.AM).payload == b"knock"


def cost_of_idling(worker):
    """The share of a processor that this process uses in a blocking wait, and in an event loop."""
    settle(worker)
    # Under emulation the calls themselves take long, and so the rest must.
    seconds = 0.15 * (PATIENCE / 20) ** 2
    shares = []
    for rest in [
        lambda: status_of(WAITS["worker"], worker, int(seconds * SECOND)),
        lambda: idle(seconds),
    ]:
        start = time.process_time()
        rest()
        shares.append((time.process_time() - start) / seconds)
    return shares


@each_mode
def test_an_idle_worker_uses_no_processor(world, transport, mode):
    a, b = world.pair(transport, options={"mode": mode})
    a.send(pattern(300_000))
    b.receive(300_000)
    settle(a, b)
    a.poll()
    assert max(b.run(cost_of_idling)) < 0.1
