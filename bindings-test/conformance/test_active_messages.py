"""Active messages, into queues and into callbacks."""

import pytest
from harness import (
    BULK,
    COMPLETION_SIZE,
    MIB,
    SIZES,
    TIGHT,
    Flag,
    Kind,
    Level,
    Op,
    Refused,
    Status,
    each_protocol,
    ffi,
    lib,
    pattern,
    refused,
    settle,
    take_turns_until,
    under_pressure,
    until,
    with_settings,
)

DONE, KEEP = lib.SENNIT_CALLBACK_DONE, lib.SENNIT_CALLBACK_KEEP


def payload_of(worker, arrival):
    if not arrival.flags & Flag.RENDEZVOUS:
        worker.call("message_release", arrival.message)
        return arrival.payload
    assert not arrival.data
    return worker.done(worker.fetch(arrival.message, arrival.size)).payload


@under_pressure
@pytest.mark.fast_path
def test_every_size_arrives_with_its_header(a, b):
    b.bind(Kind.AM, 9, token=123)
    for size in SIZES:
        header = pattern(size % 67, 1)
        send = a.am(9, pattern(size, size), header)
        arrival = b.event(Kind.AM)
        assert (arrival.token, arrival.tag, arrival.size, arrival.header) == (123, 9, size, header)
        assert arrival.source == b.endpoint
        assert payload_of(b, arrival) == pattern(size, size)
        assert a.done(send).size == size


@under_pressure
@each_protocol
def test_the_largest_header_fits_with_every_option(a, b, size):
    b.bind(Kind.AM, 1)
    header, data = pattern(a.info.max_am_header, 1), pattern(size)
    options = {"flags": Op.IMMEDIATE, "immediate": 2**64 - 3, "level": Level.MATCHED}
    send = a.am(1, [data[:3], data[3:]], header, **options)
    arrival = b.event(Kind.AM)
    assert (arrival.header, arrival.immediate) == (header, 2**64 - 3)
    assert arrival.flags & Flag.IMMEDIATE
    assert payload_of(b, arrival) == data
    a.done(send)
    with refused(Status.TOO_LARGE, saying=str(len(header))):
        a.am(1, data, header + b"!")


@pytest.mark.fast_path
def test_ids_have_16_bits_and_each_has_its_own_queue(a, b):
    queues = {number: b.new_queue() for number in [0, 255, 256, 65535]}
    for number, queue in queues.items():
        b.bind(Kind.AM, number, queue=queue)
    for number in queues:
        a.done(a.am(number, level=Level.DELIVERED))
    for number, queue in queues.items():
        assert [arrival.tag for arrival in b.poll(queue)] == [number]
    with refused(Status.INVALID, saying="65535"):
        a.am(65536)
    with refused(Status.INVALID, saying="65535"):
        b.bind(Kind.AM, 65536)
    with refused(Status.INVALID):
        b.bind(Kind.TAG_RECV, 1)


@under_pressure
@pytest.mark.fast_path
def test_they_arrive_in_the_order_sent(a, b):
    b.bind(Kind.AM, 1)
    sizes = [8, 100_000, 0, 30_000, 2000] * 30
    sends = [a.am(1, pattern(size, number)) for number, size in enumerate(sizes)]
    for number, size in enumerate(sizes):
        assert payload_of(b, b.event(Kind.AM)) == pattern(size, number)
    a.all_done(sends)


@pytest.mark.parametrize("alignment", [0, 1, 64, 4096])
def test_payloads_have_the_alignment_that_the_worker_asked_for(world, transport, alignment):
    a, b = world.pair(transport, options={"alignment": alignment})
    assert b.info.alignment == max(alignment, 16)
    b.bind(Kind.AM, 1)
    for size in [1, 24, 100, 5000, 30_000]:
        a.am(1, pattern(size), bytes(size % 13))
        assert b.event(Kind.AM).data % b.info.alignment == 0
    for size in [1, 100_000]:
        a.send(pattern(size))
        assert b.done(b.recv(flags=Op.ALLOCATE)).data % b.info.alignment == 0


@with_settings(shm_ring_size="16 KiB", receive_budget="8 MiB")
def test_a_forced_eager_message_is_reassembled_up_to_a_quarter_of_the_budget(a, b):
    b.bind(Kind.AM, 1)
    for size in [100_001, 2 * MIB, 2 * MIB]:
        a.am(1, pattern(size), b"head", flags=Op.EAGER)
        arrival = b.event(Kind.AM)
        assert (arrival.flags, arrival.header, arrival.payload) == (0, b"head", pattern(size))
    with refused(Status.TOO_LARGE, saying="receive_budget"):
        a.am(1, bytes(2 * MIB + 1), flags=Op.EAGER)


@pytest.mark.remote
def test_a_partial_message_is_freed_when_its_endpoint_dies(a, b):
    b.bind(Kind.AM, 1)
    a.pause()
    b.pause()
    a.am(1, bytes(BULK), flags=Op.EAGER)
    take_turns_until(a, b, lambda: b.stats().held_bytes)
    a.abort()
    b.event(Kind.ENDPOINT_DOWN)
    assert b.events_left() == []
    stats = b.stats()
    assert (stats.held_messages, stats.held_bytes, stats.dropped) == (0, 0, 1)


@with_settings(**TIGHT)
def test_keeping_many_payloads_stalls_nothing(a, b):
    b.bind(Kind.AM, 1)
    sends = [a.am(1, pattern(2000, n), pattern(9, n), flags=Op.EAGER) for n in range(600)]
    kept = b.events(Kind.AM, 600)
    a.all_done(sends)
    assert (b.stats().held_messages, b.stats().held_bytes) == (0, 0)
    b.destroy()
    for number, arrival in list(enumerate(kept))[::7]:
        assert b.read(arrival.data, 2000) == pattern(2000, number)
        assert b.read(arrival.header_address, 9) == pattern(9, number)


@pytest.mark.parametrize("size", [0, 8, 300_000])
def test_with_rendezvous_the_receiver_chooses_a_buffer_or_declines(a, b, size):
    b.bind(Kind.AM, 1)
    sends = [a.am(1, pattern(size, n), bytes([n]), flags=Op.RENDEZVOUS) for n in range(3)]
    arrivals = b.events(Kind.AM, 3)
    for number, arrival in enumerate(arrivals):
        assert (arrival.flags, arrival.data) == (Flag.RENDEZVOUS, 0)
        assert (arrival.size, arrival.header) == (size, bytes([number]))
    settle(a, b)
    assert a.pending(*sends) == sends
    owned = b.done(b.fetch(arrivals[2].message, flags=Op.ALLOCATE))
    assert (owned.payload, owned.header) == (pattern(size, 2), b"\2")
    b.call("message_release", arrivals[1].message)
    assert b.done(b.fetch(arrivals[0].message, size)).payload == pattern(size, 0)
    assert a.statuses(sends) == [Status.OK, Status.DECLINED, Status.OK]


def test_an_eager_payload_can_be_fetched_too(a, b):
    b.bind(Kind.AM, 1)
    a.am(1, b"eager")
    assert b.done(b.fetch(b.event(Kind.AM).message, 8)).payload == b"eager"


@under_pressure
@pytest.mark.fast_path
def test_a_message_whose_binding_discards_is_counted_and_dropped(a, b):
    b.bind(Kind.AM, 2)
    for number in [1, 2]:
        b.bind(Kind.AM, number, flags=Op.DISCARD)
    a.all_done([a.am(1 + number % 2, bytes(3000), flags=Op.EAGER) for number in range(100)])
    waiting = [a.am(1, b"x", level=Level.MATCHED), a.am(2, bytes(300_000))]
    assert a.statuses(waiting) == [Status.DECLINED] * 2
    assert b.events_left() == []
    stats = b.stats()
    assert (stats.dropped, stats.held_messages, stats.held_bytes) == (102, 0, 0)


@pytest.mark.fast_path
def test_a_binding_replaces_the_earlier_one_and_steps_its_counter(a, b):
    counter = b.new_counter()
    for token in [1, 2]:
        b.bind(Kind.AM, 1, token=token, counter=counter)
        a.am(1)
        assert b.event(Kind.AM).token == token
    assert b.counts(counter) == (2, 0)


@under_pressure
@pytest.mark.parametrize("was_bound", [False, True])
@pytest.mark.fast_path
def test_messages_wait_in_order_for_the_binding_that_comes(a, b, was_bound):
    if was_bound:
        b.bind(Kind.AM, 1)
        b.call("worker_unbind", b.handle, Kind.AM, 1)
    sends = [a.am(1, pattern(3000, seed), flags=Op.EAGER) for seed in range(100)]
    until(lambda: b.stats().held_messages)
    settle(a, b)
    assert b.events_left() == []
    b.bind(Kind.AM, 1)
    for seed in range(100):
        arrival = b.event(Kind.AM)
        assert arrival.payload == pattern(3000, seed)
        b.call("message_release", arrival.message)
    a.all_done(sends)
    assert b.stats().dropped == 0


def test_the_messages_of_a_released_queue_wait_for_the_next_binding(a, b):
    queue = b.new_queue()
    b.bind(Kind.AM, 1, queue=queue)
    a.done(a.am(1, b"queued", level=Level.DELIVERED))
    b.call("queue_release", queue)
    a.done(a.am(1, b"late", level=Level.DELIVERED))
    b.bind(Kind.AM, 1)
    assert [arrival.payload for arrival in b.events(Kind.AM, 2)] == [b"queued", b"late"]


def test_a_binding_that_discards_declines_what_was_held(a, b):
    waiting = a.am(1, b"held", flags=Op.RENDEZVOUS)
    until(lambda: b.stats().held_messages)
    b.bind(Kind.AM, 1, flags=Op.DISCARD)
    assert a.status(waiting) == Status.DECLINED
    assert b.stats().held_messages == 0


def bind_callback(worker, action, kind=Kind.AM):
    """Has action(worker, arrival) handle id 1. Arrivals also show up as events."""

    def handle(argument, record):
        assert argument == ffi.cast("void *", 0xA46)
        return action(worker, worker.ledger.record(record))

    callback = worker.keep(ffi.callback("sennit_callback", handle, onerror=worker.note_failure))
    worker.bind(kind, 1, callback=callback, argument=0xA46, token=55)


def echo(worker, arrival):
    worker.am(2, arrival.payload, arrival.header, to=arrival.source)
    return DONE


@under_pressure
@pytest.mark.fast_path
def test_a_callback_sees_arrivals_in_order_and_can_reply(a, b):
    b.run(bind_callback, echo)
    a.bind(Kind.AM, 2)
    for number in range(100):
        a.am(1, pattern(number * 50), bytes([number]), flags=Op.EAGER, level=Level.MATCHED)
    for number in range(100):
        reply = until(lambda: [each for each in a.events_left() if each.tag == 2])[0]
        a.ledger.events.remove(reply)
        assert (reply.header, payload_of(a, reply)) == (bytes([number]), pattern(number * 50))
    handled = b.event(Kind.AM)
    assert handled.token == 55
    with refused(Status.BAD_HANDLE):
        b.call("message_release", handled.message)


def keep(_worker, _arrival):
    return KEEP


@each_protocol
@pytest.mark.fast_path
def test_a_callback_may_keep_the_message(a, b, size):
    b.run(bind_callback, keep)
    sends = [a.am(1, pattern(size, number)) for number in range(2)]
    for number, arrival in enumerate(b.events(Kind.AM, 2)):
        assert b.done(b.fetch(arrival.message, size)).payload == pattern(size, number)
    a.all_done(sends)


def ignore(_worker, _arrival):
    return DONE


def test_a_callback_that_leaves_a_rendezvous_declines_it(a, b):
    b.run(bind_callback, ignore)
    assert a.status(a.am(1, bytes(300_000))) == Status.DECLINED
    a.done(a.am(1, b"handled", level=Level.MATCHED))


def fetch_and_forward(worker, arrival):
    token = worker.fetch(arrival.message, arrival.size)
    worker.send(token.to_bytes(8, "little"), to=arrival.source)
    return DONE


@each_protocol
@pytest.mark.full_under_asan
def test_a_callback_may_consume_the_message_itself(a, b, size):
    b.run(bind_callback, fetch_and_forward)
    send = a.am(1, pattern(size))
    assert b.done(int.from_bytes(a.receive(8), "little")).payload == pattern(size)
    a.done(send)


def try_the_forbidden(worker, arrival):
    out = ffi.new("sennit_completion *")
    workers = ffi.new("sennit_worker *[]", [ffi.cast("sennit_worker *", worker.handle)])
    statuses = []
    for name, *arguments in [
        ("worker_wait", worker.handle, 0),
        ("worker_wait_any", workers, 1, 0),
        ("queue_wait", worker.new_queue(), out, COMPLETION_SIZE, 1, 0),
        ("counter_wait", worker.new_counter(), 1, 0),
        ("worker_destroy", worker.handle),
    ]:
        try:
            statuses.append(worker.call(name, *arguments))
        except Refused as refusal:
            statuses.append(refusal.status if "callback" in refusal.sentence else 0)
    worker.send(bytes(-status for status in statuses), to=arrival.source)
    return DONE


def test_a_callback_may_not_wait_on_or_destroy_its_worker(a, b):
    b.run(bind_callback, try_the_forbidden)
    a.am(1)
    assert {-status for status in a.receive(5)} <= {Status.INVALID, Status.UNSUPPORTED}


def progress_inside(worker, _arrival):
    before = len(worker.ledger.events)
    worker.progress()
    assert len(worker.ledger.events) == before, "callbacks ran inside one another"
    return DONE


def test_callbacks_run_one_at_a_time_even_if_one_progresses(a, b):
    b.run(bind_callback, progress_inside)
    b.pause()
    for number in range(10):
        a.am(1, bytes([number]))
    assert [arrival.payload[0] for arrival in b.events(Kind.AM, 10)] == list(range(10))


def unbind_itself(worker, _arrival):
    worker.call("worker_unbind", worker.handle, Kind.AM, 1)
    return DONE


def test_after_unbinding_the_callback_is_not_called_again(a, b):
    b.run(bind_callback, unbind_itself)
    b.pause()
    for _ in range(5):
        a.am(1)
    a.progress()
    b.resume()
    until(lambda: b.stats().messages_received == 5)
    settle(a, b)
    assert len(b.events_left()) == 1
    b.bind(Kind.AM, 1)
    assert len(b.events_left()) == 5


def test_a_binding_takes_a_queue_or_a_callback_but_not_both(worker):
    callback = ffi.callback("sennit_callback", lambda *_: DONE)
    with refused(Status.INVALID):
        worker.bind(Kind.AM, 1, callback=callback, queue=worker.new_queue())
