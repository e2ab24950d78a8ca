"""Counters."""

from harness import (
    MILLISECOND,
    SECOND,
    Atomic,
    Kind,
    Op,
    Status,
    call,
    each_protocol,
    ffi,
    pattern,
    refused,
    share,
    until,
)


def test_read_add_and_set(worker):
    counter = worker.new_counter()
    assert worker.counts(counter) == (0, 0)
    call("counter_add", counter, 2**40, 3)
    call("counter_add", counter, 1, 0)
    assert worker.counts(counter) == (2**40 + 1, 3)
    call("counter_set", counter, ffi.new("uint64_t *", 7), None)
    assert worker.counts(counter) == (7, 3)
    call("counter_set", counter, None, ffi.new("uint64_t *", 0))
    assert worker.counts(counter) == (7, 0)
    assert call("counter_read", counter, None, None) == Status.OK


def test_a_wait_ends_at_the_threshold_or_the_timeout(worker):
    counter = worker.new_counter()
    call("counter_add", counter, 5, 0)
    for threshold in [0, 4, 5]:
        assert call("counter_wait", counter, threshold, 0) == Status.OK
    for timeout in [0, 5 * MILLISECOND]:
        with refused(Status.TIMED_OUT):
            call("counter_wait", counter, 6, timeout)


def test_an_error_ends_one_wait_unless_it_was_read_or_the_threshold_is_reached(worker):
    counter = worker.new_counter()
    call("counter_add", counter, 0, 1)
    with refused(Status.COUNTER):
        call("counter_wait", counter, 1, SECOND)
    with refused(Status.TIMED_OUT):
        call("counter_wait", counter, 1, 0)
    call("counter_add", counter, 0, 1)
    worker.counts(counter)
    with refused(Status.TIMED_OUT):
        call("counter_wait", counter, 1, 0)
    call("counter_add", counter, 1, 1)
    assert call("counter_wait", counter, 1, 0) == Status.OK


@each_protocol
def test_a_wait_progresses_the_worker(a, b, size):
    counter = a.new_counter()
    receives = [a.recv(size, counter=counter, flags=Op.COUNTER_ONLY) for _ in range(5)]
    a.pause()
    for number in range(5):
        b.send(pattern(size, number))
    call("counter_wait", counter, 5, 20 * SECOND)
    assert [a.content(each) for each in receives] == [pattern(size, n) for n in range(5)]


def test_successes_and_errors_count_apart_and_the_flags_choose_the_entries(a, b):
    counter = b.new_counter()
    tokens = []
    for flags in [0, Op.ERRORS_ONLY, Op.COUNTER_ONLY]:
        tokens += [b.recv(4, counter=counter, flags=flags) for _ in range(2)]
        a.send(b"fits")
        a.send(b"too long")
    until(lambda: b.counts(counter) == (3, 3))
    assert b.pending(*tokens) == [tokens[2], tokens[4], tokens[5]]


def test_every_kind_of_operation_can_report_only_to_a_counter(a, b):
    key, local = share(b, a, 64).key, a.alloc(8)
    b.bind(Kind.AM, 1)
    counter = a.new_counter()
    options = {"counter": counter, "flags": Op.COUNTER_ONLY}
    b.stream_send(b"s")
    b.send(b"claimed", tag=1)
    posted = [
        a.fetch(a.done(a.recv(tag=1, flags=Op.CLAIM)).message, 8, **options),
        a.send(b"x", **options),
        a.am(1, b"x", **options),
        a.stream_send(b"x", **options),
        a.stream_recv(1, **options),
        a.put(key, 0, b"x", **options),
        a.get(key, 8, 8, **options),
        a.batch(Kind.GET, key, local, 8, [(0, 16, 8)], **options),
        a.atomic(key, 24, Atomic.ADD, 1, **options),
        a.flush(**options),
        a.flush_all(**options),
        a.check(**options),
    ]
    call("counter_wait", counter, len(posted), 20 * SECOND)
    posted.append(a.shut(**options))
    call("counter_wait", counter, len(posted), 20 * SECOND)
    assert a.counts(counter) == (len(posted), 0)
    assert a.pending(*posted) == posted


def test_operations_run_on_when_their_counter_is_released(a, b):
    counter = b.new_counter()
    receive = b.recv(4, counter=counter)
    b.call("counter_release", counter)
    b.progress()
    successor = b.new_counter()
    a.send(b"late")
    assert b.done(receive).payload == b"late"
    assert b.counts(successor) == (0, 0)
