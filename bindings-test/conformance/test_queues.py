"""Completion queues, and posting a batch of operations."""

import pytest
from harness import (
    ALL_BITS,
    COMPLETION_SIZE,
    SECOND,
    Atomic,
    Kind,
    Op,
    Status,
    call,
    ffi,
    lib,
    refused,
    share,
    struct,
    until,
)


def test_each_operation_ends_in_the_queue_that_it_names(a):
    queues, counter = [a.new_queue() for _ in range(3)], a.new_counter()
    sends = [a.send(queue=queue, counter=counter) for queue in queues * 2]
    until(lambda: a.counts(counter) == (6, 0))
    assert a.poll() == []
    for index, queue in enumerate(queues):
        assert [each.token for each in a.poll(queue)] == sends[index::3]


def cancelled_receives(worker, tokens, queue):
    """Puts one entry for each token into the queue, behind the ledger's back."""
    identity = ffi.new("uint64_t *")
    options = struct("op_options", queue=queue, operation=identity)
    handle = ffi.cast("sennit_worker *", worker.handle)
    for token in tokens:
        lib.sennit_tag_recv(handle, ffi.NULL, 0, 0, ffi.NULL, 0, options, token)
        assert lib.sennit_worker_cancel(handle, identity[0]) == 1


def take(queue, capacity):
    out = ffi.new("sennit_completion[]", capacity)
    return [
        out[index].token
        for index in range(call("queue_poll", queue, out, COMPLETION_SIZE, capacity))
    ]


def test_a_queue_never_overflows_and_keeps_its_order_as_it_grows(worker):
    queue = worker.new_queue()
    taken = []
    for start in range(0, 60_000, 6000):
        cancelled_receives(worker, range(start, start + 6000), queue)
        taken += take(queue, 777)
    assert len(taken) == 7770
    assert taken + take(queue, 60_000) == list(range(60_000))


def test_errors_arrive_in_order_with_the_rest(a, b):
    receives = [b.recv(4) for _ in range(3)]
    for data in [b"fits", b"too long", b"fits"]:
        a.send(data)
    ends = [b.wait(receive) for receive in receives]
    assert [end.status for end in ends] == [Status.OK, Status.TRUNCATED, Status.OK]
    assert ends[0].order < ends[1].order < ends[2].order


def test_the_latest_256_details_are_kept(a, b):
    receives = [b.recv(0) for _ in range(300)]
    for number in range(300):
        a.send(bytes(1000 + number))
    ends = [b.wait(receive) for receive in receives]
    general = b.text("worker_explain", b.handle, Status.TRUNCATED, 0)
    assert b.explain(ends[0]) == general
    for number in [44, 299]:
        assert str(1000 + number) in b.explain(ends[number])


@pytest.mark.parametrize("stride", [16, 40, 64, COMPLETION_SIZE, COMPLETION_SIZE + 16])
def test_the_stride_selects_a_prefix_of_each_record(world, stride):
    worker, _ = world.pair("self")
    queue, buffer = worker.new_queue(), worker.alloc(8)
    options = struct("op_options", queue=queue)

    def records(width):
        for token in (1, 2, 3):
            worker.send(b"data", tag=token, flags=Op.IMMEDIATE, immediate=9)
            call("tag_recv", worker.handle, None, token, ALL_BITS, buffer, 8, options, token)
        worker.ping()
        out = worker.alloc(b"#" * 3 * width)
        assert call("queue_wait", queue, out, width, 2, SECOND) == 2
        assert worker.read(out + 2 * width, width) == b"#" * width
        assert take(queue, 8) == [3]
        return [worker.read(out + index * width, width) for index in range(2)]

    assert records(stride) == [
        each[:stride].ljust(stride, b"\0") for each in records(COMPLETION_SIZE)
    ]


@pytest.mark.parametrize("stride", [0, 8, 20, 89])
def test_a_bad_stride_is_refused(worker, stride):
    out = worker.alloc(256)
    with refused(Status.INVALID, saying="stride"):
        call("queue_poll", worker.queue, out, stride, 1)
    with refused(Status.INVALID, saying="stride"):
        call("queue_wait", worker.queue, out, stride, 1, 0)
    with refused(Status.INVALID, saying="stride"):
        call("tag_probe", worker.handle, None, 0, 0, 0, out, stride)


def test_a_stride_without_room_for_the_message_releases_it(a, b):
    queue = b.new_queue()
    b.bind(Kind.AM, 1, queue=queue)
    send = a.am(1, b"unseen", flags=Op.RENDEZVOUS)
    out = b.alloc(64)
    until(lambda: b.call("queue_poll", queue, out, 64, 1))
    assert a.status(send) == Status.DECLINED


def test_operations_run_on_when_their_queue_is_released(a, b):
    queue, counter = b.new_queue(), b.new_counter()
    receive = b.recv(300_000, queue=queue, counter=counter)
    b.call("queue_release", queue)
    a.done(a.send(b"\1" * 300_000))
    until(lambda: b.counts(counter) == (1, 0))
    assert b.content(receive) == b"\1" * 300_000
    assert b.poll() == []


def operations(entries):
    array = ffi.new("sennit_op[]", len(entries))
    types = dict(ffi.typeof("sennit_op").fields)
    for token, (op, fields) in enumerate(zip(array, entries, strict=True)):
        op.token = token
        for name, value in fields.items():
            setattr(op, name, ffi.cast(types[name].type, value))
    return array


def test_one_call_posts_every_kind_of_operation_in_order(a, b):
    queue = a.new_queue()
    options = struct("op_options", queue=queue)
    window = share(b, a, 24)
    window.write(b"........readable" + (40).to_bytes(8, "little"))
    b.bind(Kind.AM, 7)
    text, sink = a.alloc(b"one two three"), a.alloc(32)
    to, key = {"endpoint": a.endpoint}, {"key": window.key}
    entries = [
        {"kind": Kind.TAG_SEND, "tag": 5, "data": text, "size": 3, **to},
        {"kind": Kind.TAG_SEND, "tag": 5, "data": text + 4, "size": 3, **to},
        {"kind": Kind.TAG_RECV, "tag": 0x16, "mask": 0xF, "data": sink, "size": 8},
        {"kind": Kind.AM_SEND, "code": 7, "header": text, "header_size": 7, **to},
        {"kind": Kind.STREAM_RECV, "data": sink + 8, "size": 8, **to},
        {"kind": Kind.PUT, "offset": 1, "data": text + 8, "size": 5, **key},
        {"kind": Kind.GET, "offset": 8, "data": sink + 16, "size": 8, **key},
        {"kind": Kind.ATOMIC, "code": Atomic.COMPARE_SWAP, "offset": 16, "data": sink + 24, **key},
        {"kind": Kind.STREAM_SEND, "data": text, "size": 8, **to},
    ]
    entries[7] |= {"operand": 41, "compare": 40}
    array = operations([entry | {"options": options} for entry in entries])
    assert call("worker_post", a.handle, array, ffi.sizeof("sennit_op"), len(array)) == len(array)
    assert [b.receive(3, tag=5) for _ in range(2)] == [b"one", b"two"]
    assert b.event(Kind.AM).header == b"one two"
    b.send(b"a reply!", tag=6)
    if b is not a:
        b.stream_send(b.done(b.stream_recv(8, flags=Op.WAIT_ALL)).payload)
    ended = []
    until(lambda: ended.extend(take(queue, 16)) or len(ended) >= len(entries))
    assert sorted(ended) == list(range(len(entries)))
    assert a.read(sink, 32) == b"a reply!one two readable" + (40).to_bytes(8, "little")
    assert window.read() == b".three..readable" + (41).to_bytes(8, "little")


def test_posting_stops_at_the_first_refusal(a, b):
    options = struct("op_options", flags=Op.COUNTER_ONLY, counter=a.new_counter())
    send = {"kind": Kind.TAG_SEND, "endpoint": a.endpoint, "options": options}
    array = operations([send, send, send | {"endpoint": 0}, send, send | {"kind": Kind.CLOSE}])
    stride = ffi.sizeof("sennit_op")
    assert call("worker_post", a.handle, array, stride, 4) == 2
    with refused(Status.BAD_HANDLE):
        call("worker_post", a.handle, array + 2, stride, 2)
    with refused(Status.INVALID, Status.UNSUPPORTED):
        call("worker_post", a.handle, array + 4, stride, 1)
    assert call("worker_post", a.handle, None, stride, 0) == 0
    a.send(b"end", tag=1)
    b.receive(3, tag=1)
    assert b.stats().messages_received == 3


def test_a_short_stride_is_zero_extended_and_unknown_bytes_are_refused(a, b):
    options = struct("op_options", flags=Op.COUNTER_ONLY, counter=a.new_counter())
    send = {"kind": Kind.TAG_SEND, "endpoint": a.endpoint, "options": options, "tag": 9}
    record = ffi.buffer(operations([send]))[:]
    short = ffi.offsetof("sennit_op", "tag")
    assert call("worker_post", a.handle, a.alloc(record[:short] * 2), short, 2) == 2
    assert call("worker_post", a.handle, a.alloc(record + bytes(8)), len(record) + 8, 1) == 1
    with refused(Status.UNSUPPORTED):
        call("worker_post", a.handle, a.alloc(record + b"\1" * 8), len(record) + 8, 1)
    assert [b.done(b.recv(mask=0)).tag for _ in range(3)] == [0, 0, 9]


def test_a_batch_cannot_reach_into_another_worker(world, a):
    array = operations([{"kind": Kind.TAG_SEND, "endpoint": a.endpoint}])
    with refused(Status.INVALID, Status.BAD_HANDLE):
        call("worker_post", world.worker().handle, array, ffi.sizeof("sennit_op"), 1)
