"""Calls: each gets one answer, and one that is given up frees both sides."""

import random
import time

import pytest
from harness import (
    BULK,
    TIGHT,
    Flag,
    Kind,
    Op,
    Refused,
    Status,
    each_protocol,
    join,
    pattern,
    refused,
    seeds,
    take_turns_until,
    under_pressure,
    until,
    with_settings,
)

pytestmark = pytest.mark.full_on_udp


def take(server):
    """The next call, with its payload."""
    arrival = server.event(Kind.AM)
    assert arrival.flags & Flag.CALL
    if arrival.flags & Flag.RENDEZVOUS:
        arrival = server.done(server.fetch(arrival.message, flags=Op.ALLOCATE))
        assert arrival.flags & Flag.CALL
    return arrival


def echo(server):
    call = take(server)
    reply = server.reply(call.message, call.payload)
    server.call("message_release", call.message)
    return call, reply


@under_pressure
@each_protocol
def test_calls_get_their_own_replies_in_any_order(a, b, size):
    b.bind(Kind.AM, 7)
    calls = [a.request(7, pattern(size, n), b"%d" % n) for n in range(9)]
    taken = [take(b) for _ in calls]
    assert [(call.tag, call.header) for call in taken] == [(7, b"%d" % n) for n in range(9)]
    replies = [
        b.reply(call.message, [call.payload, call.header], flags=Op.IMMEDIATE, immediate=5)
        for call in reversed(taken)
    ]
    for n, end in enumerate(a.all_done(calls)):
        assert (end.payload, end.tag, end.immediate) == (pattern(size, n) + b"%d" % n, 7, 5)
        assert end.source == a.endpoint and not end.flags & Flag.CALL
    b.all_done(replies)
    with refused(Status.INVALID, saying="answered already"):
        b.reply(taken[0].message)


@pytest.mark.parametrize("size", [8, 300_000])
def test_a_call_that_is_kept_while_it_is_received_can_be_answered(a, b, size):
    b.bind(Kind.AM, 1)
    call = a.request(1, pattern(size))
    message = b.event(Kind.AM).message
    assert b.done(b.fetch(message, size, flags=Op.KEEP)).payload == pattern(size)
    b.reply(message, b"kept", flags=Op.INJECT)
    assert a.done(call).payload == b"kept"


@pytest.mark.parametrize("size", [8, 300_000])
def test_an_error_arrives_as_text_and_needs_no_fetch(a, b, size):
    b.bind(Kind.AM, 1)
    for text, seen in [(b"no\nway", r"no\x0away"), (b"x" + "é".encode() * 999, "x" + "é" * 239)]:
        call = a.request(1, pattern(size))
        b.call("call_fail", b.event(Kind.AM).message, 404, text)
        end = a.wait(call)
        assert (end.status, end.immediate, a.explain(end)) == (Status.CALL_FAILED, 404, seen)


@pytest.mark.parametrize("size", [8, 300_000])
def test_a_call_that_is_dropped_is_declined(a, b, size):
    b.bind(Kind.AM, 1)
    b.bind(Kind.AM, 2, flags=Op.DISCARD)
    calls = [a.request(number, pattern(size)) for number in [1] + [2] * 9]
    b.call("message_release", b.event(Kind.AM).message)
    assert a.statuses(calls) == [Status.DECLINED] * 10
    assert "call to id 1 without an answer" in a.explain(a.wait(calls[0]))


@pytest.mark.only("shm", "tcp")
@with_settings(message_limit="1 MiB")
def test_a_reply_past_the_limit_is_refused(a, b):
    b.bind(Kind.AM, 1)
    call = a.request(1)
    reply = b.reply(take(b).message, bytes(2 << 20))
    assert "message_limit" in a.explain(a.wait(call))
    assert (a.status(call), b.status(reply)) == (Status.TOO_LARGE, Status.DECLINED)


@pytest.mark.only("tcp")
@pytest.mark.own_paths
def test_a_first_reply_a_slow_one_and_a_last_one_do_not_wait_for_more(a, b):
    b.bind(Kind.AM, 1)
    calls = [a.request(1) for _ in range(4)]
    messages = [arrival.message for arrival in b.events(Kind.AM, 4)]
    b.pause()
    for call, message in zip(calls, messages, strict=True):
        b.reply(message, b"x", flags=Op.INJECT | Op.MORE)
        assert a.done(call).payload == b"x"
        time.sleep(0.002)


@pytest.mark.only("self")
def test_only_a_call_takes_an_answer(a):
    a.bind(Kind.AM, 1)
    a.am(1)
    arrival = a.event(Kind.AM)
    assert not arrival.flags & Flag.CALL
    with refused(Status.INVALID, saying="not a call"):
        a.reply(arrival.message)
    with refused(Status.INVALID):
        a.request(1, flags=Op.COUNTER_ONLY, counter=a.new_counter())


@pytest.mark.parametrize("bound", [False, True], ids=["unbound", "queued"])
@pytest.mark.parametrize("size", [8, 300_000])
def test_cancelled_calls_are_dropped_unseen(a, b, size, bound):
    queue = b.new_queue()
    if bound:
        b.bind(Kind.AM, 1, queue=queue)
    calls = [a.request(1, pattern(size, n), cancellable=True) for n in range(8)]
    until(lambda: b.stats().held_messages == 8)
    given_up = [calls[n] for n in (0, 2, 3, 5, 7)]
    for call in given_up:
        a.cancel(call)
    assert a.statuses(given_up) == [Status.CANCELLED] * 5
    until(lambda: b.stats().held_messages == 3)
    b.bind(Kind.AM, 1, queue=queue)
    for n in 1, 4, 6:
        message = b.event(Kind.AM, queue).message
        assert b.done(b.fetch(message, size)).payload == pattern(size, n)
    assert b.stats().held_messages == 0


@pytest.mark.only("shm")
@with_settings(shm_ring_size="16 KiB")
def test_a_cancel_may_overtake_the_rest_of_its_request(a, b):
    a.ping()
    b.pause()
    call = a.request(1, pattern(100_000), flags=Op.EAGER, cancellable=True)
    assert a.cancel(call) == 0
    b.resume()
    assert a.status(call) == Status.CANCELLED
    a.ping()
    assert (b.stats().held_messages, b.stats().dropped) == (0, 1)


@pytest.mark.only("tcp")
@with_settings(receive_budget="1 MiB")
def test_calls_that_are_cancelled_while_they_are_prefetched_do_not_come_again(a, b):
    b.bind(Kind.AM, 1)
    calls = [a.request(1, pattern(3_000_000), cancellable=True) for _ in range(3)]
    arrivals = b.events(Kind.AM, 3)
    a.pause()
    for arrival, call in zip(arrivals, calls, strict=True):
        b.call("message_prefetch", arrival.message)
        a.cancel(call)
    a.resume()
    until(lambda: b.events_left() or b.stats().dropped == 3)
    assert not b.events_left()
    assert a.statuses(calls) == [Status.CANCELLED] * 3


@pytest.mark.only("tcp")
def test_a_prefetched_call_that_is_cancelled_makes_way_for_the_next(a, b):
    queue = b.new_queue()
    b.bind(Kind.AM, 1, queue=queue)
    calls = [a.request(1, pattern(300_000, n), cancellable=True) for n in range(2)]
    for arrival in b.events(Kind.AM, 2, queue):
        b.call("message_prefetch", arrival.message)
    until(lambda: b.stats().held_messages == 2)
    a.cancel(calls[0])
    a.ping()
    assert b.event(Kind.AM, queue).payload == pattern(300_000, 1)


@pytest.mark.only("shm", "tcp")
def test_a_close_may_come_between_a_large_reply_and_its_call(a, b):
    b.bind(Kind.AM, 1)
    # After a call that ends in this way, the close has its turn before the next call's end.
    first = a.request(1, pattern(300_000))
    b.reply(b.event(Kind.AM).message)
    a.done(first)
    call, closed = a.request(1, pattern(300_000)), a.shut()
    message = b.event(Kind.AM).message
    a.pause()
    reply = b.reply(message, pattern(300_000, 1))
    a.resume()
    assert a.status(call) == b.status(reply) == Status.CLOSED
    a.done(closed)


@pytest.mark.only("shm", "tcp")
@with_settings(**TIGHT)
@pytest.mark.parametrize("size", [0, 4000], ids=["envelopes", "bytes"])
def test_two_workers_may_flood_each_other_with_calls(a, b, size):
    calls = {}
    for side in a, b:
        side.bind(Kind.AM, 1)
        side.pause()
    for side in a, b:
        calls[side] = [side.request(1, bytes(size), flags=Op.EAGER) for _ in range(150)]
    for side in a, b:
        side.resume()

    def serve():
        for side in a, b:
            for _ in side.events_left()[:]:
                message = side.event(Kind.AM).message
                side.reply(message, bytes(2000))
                side.call("message_release", message)
        return not any(side.pending(*calls[side]) for side in (a, b))

    until(serve)
    for side in a, b:
        side.all_done(calls[side])


def test_a_call_that_was_given_up_refuses_its_reply(a, b):
    b.bind(Kind.AM, 1)
    call = a.request(1, cancellable=True)
    message = take(b).message
    assert a.cancel(call) == 1
    assert "may have been served" in a.explain(a.wait(call))
    a.ping()
    with refused(Status.CANCELLED):
        b.reply(message, b"late")


@pytest.mark.only("shm", "tcp")
@pytest.mark.guest_full_sample(transport="rc")
def test_a_large_reply_ends_when_its_caller_gives_up_and_goes_away(a, b):
    b.bind(Kind.AM, 1)
    call = a.request(1, cancellable=True)
    message = take(b).message
    a.ping()
    a.pause()
    reply = b.reply(message, bytes(BULK))
    assert a.cancel(call) == 1
    assert b.status(reply) == Status.CANCELLED
    a.resume()
    second = a.request(1, b"next")
    echo(b)
    assert a.done(second).payload == b"next"
    assert a.stats().held_messages == 0


def assert_both_sides_are_free(a, b):
    """Whatever was on its way for the cancelled call must also do no harm."""
    a.resume()
    b.resume()
    call = a.request(1, pattern(300_000))
    echo(b)
    assert a.done(call).payload == pattern(300_000)
    until(lambda: not (a.unfinished() or b.unfinished()))


def move_a_little(a, b):
    a.pause()
    b.pause()
    for _ in range(3):
        a.progress()
        b.progress()


@pytest.mark.remote
def test_a_call_ends_though_the_server_keeps_its_request_unfetched(a, b):
    b.bind(Kind.AM, 1)
    call = a.request(1, pattern(300_000), flags=Op.RENDEZVOUS, cancellable=True)
    message = b.event(Kind.AM).message
    a.cancel(call)
    assert a.status(call) == Status.CANCELLED
    a.ping()
    with refused(Status.CANCELLED, saying="given the call up"):
        b.fetch(message, 300_000)
    b.call("message_release", message)
    assert_both_sides_are_free(a, b)


needs_frames = with_settings(
    shm_single_copy="off", shm_ring_size="16 KiB", tcp_buffer_size="16 KiB"
)


@pytest.mark.only("shm", "tcp", "udp")
@needs_frames
@pytest.mark.parametrize("begun", [False, True], ids=["asked", "begun"])
@pytest.mark.parametrize("flags", [Op.KEEP, Op.ALLOCATE], ids=["keep", "allocate"])
@pytest.mark.own_paths
def test_a_request_that_is_being_fetched_stops_when_it_is_cancelled(a, b, flags, begun):
    b.bind(Kind.AM, 1)
    call = a.request(1, bytes(BULK), cancellable=True)
    message = b.event(Kind.AM).message
    a.pause()
    fetch = b.fetch(message, BULK if flags == Op.KEEP else 0, flags=flags)
    if begun:
        move_a_little(a, b)
    assert a.cancel(call) == 1
    a.resume()
    b.resume()
    end = b.wait(fetch)
    assert (end.status, b.explain(end)) == (Status.CANCELLED, "The caller has given the call up.")
    if flags == Op.KEEP:
        b.call("message_release", message)
    assert a.status(call) == Status.CANCELLED
    assert_both_sides_are_free(a, b)


@pytest.mark.only("shm", "tcp", "udp")
@pytest.mark.parametrize("single_copy", ["off", "auto"])
@pytest.mark.own_paths
def test_a_reply_that_has_begun_stops_when_its_call_is_cancelled(world, transport, single_copy):
    a, b = world.pair(transport, shm_single_copy=single_copy, tcp_buffer_size="16 KiB")
    b.bind(Kind.AM, 1)
    call = a.request(1, cancellable=True)
    message = take(b).message
    a.pause()
    reply = b.reply(message, bytes(4 * BULK))
    b.call("message_release", message)
    b.pause()
    take_turns_until(b, a, lambda: a.stats().messages_received == 1)
    move_a_little(a, b)
    assert a.cancel(call) == 1
    assert "was served" in a.explain(a.wait(call))
    a.progress()
    b.resume()
    assert b.status(reply) == Status.CANCELLED
    assert_both_sides_are_free(a, b)


@pytest.mark.only("tcp")
@pytest.mark.own_paths
@pytest.mark.parametrize("large", ["request", "reply"])
def test_a_striped_call_frees_both_sides_once_its_stripes_have_left(world, transport, large):
    a, b = world.pair(transport, paths_per_device=3, stripe_threshold="4k", tcp_buffer_size="16k")
    b.bind(Kind.AM, 1)
    call = a.request(1, bytes(4 * BULK if large == "request" else 1), cancellable=True)
    message = (b.event(Kind.AM) if large == "request" else take(b)).message
    a.pause()
    if large == "request":
        served = b.fetch(message, 0, flags=Op.ALLOCATE)
    else:
        served = b.reply(message, bytes(4 * BULK))
        b.call("message_release", message)
        b.pause()
        take_turns_until(b, a, lambda: a.stats().messages_received == 1)
    move_a_little(a, b)
    a.cancel(call)
    a.resume()
    b.resume()
    assert a.status(call) == b.status(served) == Status.CANCELLED
    assert_both_sides_are_free(a, b)


@pytest.mark.only("shm", "tcp")
def test_callers_take_turns(world, transport, a, b):
    other = world.worker(transports=transport)
    other.use(join(other, b)[0])
    queue = b.new_queue()
    b.bind(Kind.AM, 1, queue=queue)
    b.bind(Kind.AM, 2)
    for _ in range(200):
        a.request(1, b"greedy")
    urgent = a.request(2, b"another id")
    echo(b)
    a.done(urgent)
    other.request(1, b"polite")
    other.ping()
    payloads = [arrival.payload for arrival in b.events(Kind.AM, 201, queue)]
    assert payloads.index(b"polite") < 8


@pytest.mark.only("shm", "tcp")
@with_settings(receive_budget="1 MiB")
def test_a_caller_that_takes_no_replies_is_served_no_further(a, b):
    queue = b.new_queue()
    b.bind(Kind.AM, 1, queue=queue)
    calls = [a.request(1) for _ in range(20)]
    a.ping()
    a.pause()
    first, *others = b.events(Kind.AM, 4, queue)
    b.reply(first.message, bytes(300_000))
    others += b.poll(queue)
    assert len(others) < 8 and not b.poll(queue)
    a.resume()
    assert a.done(calls[0]).size == 300_000
    for arrival in others[:3] + b.events(Kind.AM, 16, queue):
        b.reply(arrival.message)
    a.all_done(calls)


@pytest.mark.remote
@pytest.mark.parametrize("graceful", [False, True], ids=["abort", "close"])
def test_the_end_of_the_endpoint_ends_calls_on_both_sides(a, b, graceful):
    b.bind(Kind.AM, 1)
    calls = [a.request(number) for number in [1] + [2] * 9]
    message = take(b).message
    until(lambda: b.stats().held_messages == 9)
    b.done(b.shut()) if graceful else b.abort()
    assert a.statuses(calls) == [Status.CLOSED if graceful else Status.PEER_LOST] * 10
    assert b.stats().held_messages == 0
    with refused(Status.CLOSED if graceful else Status.ABORTED):
        b.reply(message)


def fetch_unless_given_up(server, message):
    try:
        end = server.wait(server.fetch(message, flags=Op.ALLOCATE))
    except Refused as refusal:
        assert refusal.status == Status.CANCELLED
        server.call("message_release", message)
        return None
    assert end.status in (Status.OK, Status.CANCELLED)
    return end if end.status == Status.OK else None


def answer_somehow(server, dice, message, payload):
    """Returns the reply's operation, if there is one."""
    try:
        if dice.random() < 0.7:
            return server.reply(message, payload * dice.choice([1, 40]))
        if dice.random() < 0.5:
            server.call("call_fail", message, 1, b"no")
    except Refused as refusal:
        assert refusal.status == Status.CANCELLED
    finally:
        server.call("message_release", message)
    return None


@with_settings(**TIGHT)
@pytest.mark.only("shm", "tcp")
@pytest.mark.parametrize("seed", seeds(1, 10))
def test_random_calls_and_cancels_leave_nothing_behind(a, b, seed):
    dice, queue = random.Random(seed), b.new_queue()
    b.bind(Kind.AM, 1, queue=queue)
    requests, cancelled, taken, replies = {}, set(), [], []

    def serve(share):
        taken.extend(b.poll(queue))
        dice.shuffle(taken)
        for _ in range(round(share * len(taken))):
            call = taken.pop()
            if call.flags & Flag.RENDEZVOUS:
                call = fetch_unless_given_up(b, call.message)
            if call:
                replies.append(answer_somehow(b, dice, call.message, call.payload))

    for number in range(60):
        payload = pattern(dice.choice([8, 3000, 20_000, 70_000]), number)
        requests[a.request(1, payload, cancellable=True)] = payload
        if dice.random() < 0.5:
            victim = dice.choice(list(requests)[-6:])
            a.cancel(victim)
            cancelled.add(victim)
        if dice.random() < 0.3:
            serve(0.5)
    until(lambda: serve(1) or not (a.pending(*requests) or b.unfinished()))

    for token, payload in requests.items():
        end = a.wait(token)
        if end.status == Status.OK:
            assert end.payload in (payload, payload * 40)
        elif end.status not in (Status.CALL_FAILED, Status.DECLINED):
            assert end.status == Status.CANCELLED and token in cancelled
    statuses = b.statuses([reply for reply in replies if reply])
    assert set(statuses) <= {Status.OK, Status.CANCELLED, Status.DECLINED}
    a.ping()
    assert a.unfinished() == []
    assert a.stats().held_messages == b.stats().held_messages == 0
