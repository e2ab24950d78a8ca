"""A small operation does not wait for a long one on the same endpoint, where order allows."""

import pytest
from harness import BULK, Atomic, Kind, Op, pattern, share

LONG = 4 * BULK


def start_long(kind, a, b, window):
    """Returns the operation on `a` that ends when all of it has moved."""
    if kind == "message":
        b.send(bytes(LONG), tag=1)
        return a.recv(LONG, tag=1)
    return a.put(window.key, 0, bytes(LONG)) if kind == "put" else a.get(window.key, 0, LONG)


@pytest.mark.only("shm", "tcp")
@pytest.mark.parametrize("kind", ["put", "get", "message"])
def test_small_operations_end_before_a_long_one_that_began_first(a, b, kind):
    window, small = share(b, a, LONG), share(b, a, 64)
    a.pause()
    b.pause()
    long = start_long(kind, a, b, window)
    b.send(pattern(200_000), tag=2)
    others = [a.get(small.key, 0, 8), a.put(small.key, 8, b"put"), a.recv(200_000, tag=2)]
    others.append(a.atomic(small.key, 16, Atomic.ADD, 1))
    b.resume()
    assert max(done.order for done in a.all_done(others)) < a.done(long).order


@pytest.mark.only("shm", "tcp")
def test_a_long_put_that_lets_others_by_still_notifies_once_and_last(a, b):
    window, small = share(b, a, BULK), share(b, a, 64)
    b.bind(Kind.NOTIFICATION, 3)
    b.pause()
    long = a.put(window.key, 0, pattern(BULK), flags=Op.NOTIFY, notify_id=3, immediate=7)
    others = [a.put(small.key, offset, b"x") for offset in range(64)]
    b.resume()
    assert b.event(Kind.NOTIFICATION).immediate == 7
    assert window.read() == pattern(BULK)
    a.all_done([long, *others])
    assert (small.read(), b.events_left()) == (b"x" * 64, [])


def test_nothing_overtakes_a_long_put_past_a_fence(a, b, allocated):
    window = share(b, a, BULK, allocated)
    a.put(window.key, 0, b"\1" * BULK)
    a.call("endpoint_fence", a.endpoint)
    assert a.done(a.get(window.key, BULK - 8, 8)).payload == b"\1" * 8
