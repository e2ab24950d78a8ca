"""Array atomics, the order between accesses and messages, and how a worker serves names."""

import struct

import pytest
from harness import MIB, Kind, Op, Right, Status, abi, lib, pattern, refused, settle, share

SUM, MIN = lib.SENNIT_OPERATOR_SUM, lib.SENNIT_OPERATOR_MIN
INT16, DOUBLE = lib.SENNIT_TYPE_INT16, lib.SENNIT_TYPE_FLOAT64
NAME = 77


def apply(worker, key, offset, element, code, count, data, results=(None, 0), **options):
    before = (key, offset, element, code, count, worker.alloc(data), len(data), *results)
    return worker.post(Kind.ATOMIC, "atomic_array", before, **options)


def named_window(owner, user, size):
    window = share(owner, user, size)
    owner.call("region_publish", window.region, NAME)
    window.key = user.create("key_from_name", user.endpoint, NAME)
    return window


def serve(worker, **fields):
    worker.call("worker_serve", worker.handle, abi.struct("serve_options", **fields))


def test_an_array_of_many_frames_changes_its_elements_and_reports_them(a, b, allocated):
    count = 3000
    layout = struct.Struct(f"{count}d")
    start, operands = [i / 2 for i in range(count)], [700.25] * count
    window = share(b, a, layout.size + 16, allocated)
    window.write(b"#" * 8 + layout.pack(*start) + b"#" * 8)
    results = a.alloc(layout.size), layout.size
    a.done(apply(a, window.key, 8, DOUBLE, MIN, count, layout.pack(*operands), results))
    assert a.read(*results) == layout.pack(*start)
    assert window.read() == b"#" * 8 + layout.pack(*map(min, start, operands)) + b"#" * 8


def test_compare_values_follow_the_operands(a, b):
    window = share(b, a, 6)
    window.write(struct.pack("3h", -5, 0, 5))
    data = struct.pack("6h", 7, 8, 9, 0, 0, 0)
    a.done(apply(a, window.key, 0, INT16, lib.SENNIT_OPERATOR_SWAP_IF_GREATER, 3, data))
    assert window.read() == struct.pack("3h", 7, 0, 5)


@pytest.mark.parametrize(("offset", "status"), [(1, Status.MISALIGNED), (2, Status.OUT_OF_BOUNDS)])
def test_a_bad_array_changes_nothing(a, b, offset, status):
    window = named_window(b, a, 10_001)
    assert a.status(apply(a, window.key, offset, INT16, SUM, 5000, b"\1" * 10_000)) == status
    assert window.read() == bytes(10_001)


def test_arrays_that_make_no_sense_are_refused(a, b):
    key = named_window(b, a, 8).key
    with refused(Status.UNSUPPORTED):
        apply(a, key, 0, DOUBLE, lib.SENNIT_OPERATOR_XOR, 1, bytes(8))
    with refused(Status.UNSUPPORTED):
        apply(a, key, 0, DOUBLE, lib.SENNIT_OPERATOR_AVERAGE, 1, bytes(8))
    with refused(Status.UNSUPPORTED):
        apply(a, key, 0, lib.SENNIT_TYPE_FLOAT16, SUM, 4, bytes(8))
    with refused(Status.INVALID):
        apply(a, key, 0, DOUBLE, SUM, 2, bytes(8))
    with refused(Status.TOO_LARGE):
        apply(a, key, 0, DOUBLE, SUM, 2**17 + 1, bytes(2**20 + 8))


def test_a_message_that_is_ordered_finds_the_put_in_place(a, b):
    data = pattern(3_000_000)
    window = named_window(b, a, len(data))
    put = a.put(window.key, 0, data)
    a.call("endpoint_order", a.endpoint, lib.SENNIT_ORDER_ALL)
    send = a.send(b"done")
    assert b.receive(4) == b"done"
    assert window.read() == data
    a.all_done([put, send])


def test_an_access_can_depend_on_those_before_it(a, b, allocated):
    window, counter = share(b, a, 2, allocated), a.new_counter()
    guarded = {"flags": Op.IF_NO_ERRORS, "counter": counter}
    a.done(a.put(window.key, 0, b"ok", **guarded))
    failure = a.put(a.create("key_from_name", a.endpoint, NAME), 0, b"no", counter=counter)
    a.call("endpoint_fence", a.endpoint)
    assert a.status(a.put(window.key, 0, b"no", **guarded)) == Status.CANCELLED
    assert a.status(failure) == Status.BAD_KEY
    later = [
        a.put(window.key, 0, b"no", **guarded),
        a.get(window.key, 0, 2, **guarded),
        apply(a, window.key, 0, INT16, SUM, 1, b"no", **guarded),
    ]
    assert [a.status(each) for each in later] == [Status.CANCELLED] * 3
    assert window.read() == b"ok"


@pytest.mark.only("shm", reason="the target's ring holds only the start of the array")
def test_an_array_whose_start_was_refused_is_not_counted(a, b):
    window, writes = share(b, a, MIB), b.new_counter()
    b.run(serve, writes=writes)
    a.ping()
    a.pause()
    b.pause()
    key = a.create("key_from_name", a.endpoint, NAME)
    array = apply(a, key, 0, INT16, SUM, MIB // 2, pattern(MIB))
    settle(b)
    b.call("region_publish", window.region, NAME)
    a.progress()
    b.resume()
    assert a.status(array) == Status.BAD_KEY
    assert (b.counts(writes), window.read()) == ((0, 0), bytes(MIB))


def test_a_worker_counts_what_it_serves_and_can_refuse_it(a, b):
    window = named_window(b, a, 6_000_000)
    reads, writes = b.new_counter(), b.new_counter()
    b.run(serve, reads=reads, writes=writes)
    a.done(a.put(window.key, 0, b"part", flags=Op.PART))
    a.done(a.put(window.key, 0, bytes(window.size)))
    a.done(a.get(window.key, 0, window.size))
    a.done(apply(a, window.key, 0, INT16, SUM, 5000, bytes(10_000)))
    assert (b.counts(reads), b.counts(writes)) == ((1, 0), (2, 0))
    b.run(serve, refused_rights=Right.WRITE)
    assert a.status(a.put(window.key, 0, b"no")) == Status.DENIED
    assert a.done(a.get(window.key, 0, 2)).payload == bytes(2)
