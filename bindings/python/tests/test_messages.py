import array
import gc
import mmap

import numpy as np
import pytest
import sennit
from support import LARGE, PATIENCE, Pair, pattern, resizable, until


@pytest.mark.parametrize("size", [0, 1, 8, 1000, 32768, 32769, LARGE + 3])
def test_messages_cross_processes_unchanged(worker, remote, transport, size):
    remote("echo", worker.address)
    endpoint = worker.recv(tag=1, timeout=PATIENCE).endpoint
    endpoint.send(pattern(size), tag=7)
    message = worker.recv(tag=7, timeout=PATIENCE)
    assert message.data == pattern(size)
    assert (message.tag, message.size, message.immediate) == (7, size, None)
    assert message.endpoint is endpoint
    assert endpoint.transport == transport


def test_a_worker_reaches_itself():
    with sennit.Worker() as worker:
        endpoint = worker.connect(worker.address)
        endpoint.send(b"hello", tag=7)
        message = worker.recv(tag=7, timeout=5)
        assert (message.data, message.endpoint, endpoint.transport) == (b"hello", endpoint, "self")


def test_tags_masks_and_order(pair):
    for tag in (0x11, 0x22, 0x12, 2**64 - 1):
        pair.to_b.send(b"", tag)
    assert pair.b.recv(0x02, mask=0x0F).tag == 0x22
    assert pair.b.recv(2**64 - 1).tag == 2**64 - 1
    assert [pair.b.recv().tag, pair.b.recv().tag] == [0x11, 0x12]


def test_a_receive_can_name_its_source(pair, transport):
    with sennit.Worker(transports=transport, threaded=True) as third:
        third.connect(pair.b.address).send(b"third", level="delivered")
        pair.to_b.send(b"a")
        assert pair.b.recv(source=pair.to_a).data == b"a"
        assert pair.b.recv().data == b"third"


@pytest.mark.parametrize("immediate", [0, 2**64 - 1])
@pytest.mark.parametrize("size", [3, LARGE])
def test_immediate_values(pair, size, immediate):
    pair.to_b.isend(bytes(size), immediate=immediate)
    assert pair.b.recv().immediate == immediate


def test_a_send_waits_for_its_receive_only_above_the_stated_size(pair, transport):
    limit = 256 << 10 if transport == "tcp" else pair.a.limits.max_eager
    pair.to_b.send(bytes(limit), timeout=PATIENCE)
    request = pair.to_b.isend(bytes(limit + 1))
    with pytest.raises(TimeoutError):
        request.wait(0.05)
    assert [pair.b.recv().size, pair.b.recv().size] == [limit, limit + 1]
    assert request.wait(PATIENCE) is None


def test_the_matched_level_waits_for_the_receive(pair):
    request = pair.to_b.isend(b"x", level="matched")
    until(pair.b.probe)
    assert not request.done()
    message = pair.b.recv()
    request.wait(PATIENCE)
    assert message.data == b"x"


def test_a_send_that_times_out_is_withdrawn(pair):
    data = bytearray(LARGE)
    with pytest.raises(sennit.TimedOutError) as caught:
        pair.to_b.send(data, timeout=0.02)
    if caught.value.request:
        with pytest.raises(sennit.CancelledError):
            caught.value.request.wait(PATIENCE)
    assert resizable(data)
    pair.to_b.send(b"next")
    assert pair.b.recv().data == b"next"


def test_any_wait_progresses_the_whole_worker(worker, remote):
    remote("echo", worker.address)
    endpoint = worker.recv(tag=1, timeout=PATIENCE).endpoint
    counter = worker.counter()
    endpoint.isend(pattern(LARGE), tag=2)
    reply = worker.irecv(tag=2, counter=counter)
    counter.wait(1, PATIENCE)
    assert reply.done()
    assert reply.wait().data == pattern(LARGE)


BUFFERS = {
    "bytearray": lambda: bytearray(96),
    "memoryview": lambda: memoryview(bytearray(100))[4:],
    "array": lambda: array.array("d", [0] * 12),
    "mmap": lambda: mmap.mmap(-1, 96),
    "C order": lambda: np.zeros((3, 4)),
    "Fortran order": lambda: np.zeros((3, 4), order="F"),
    "dates": lambda: np.zeros(12, "datetime64[s]"),
    "records": lambda: np.zeros(12, [("One", "i4"), ("Other", "f4")]),
}


@pytest.mark.parametrize("make", BUFFERS.values(), ids=BUFFERS)
def test_any_contiguous_buffer_is_filled_and_sent(pair, make):
    buffer = make()
    pair.to_b.send(pattern(96))
    assert pair.b.recv(into=buffer).data == pattern(96)
    pair.to_a.send(buffer)
    assert pair.a.recv().data == pattern(96)


def test_large_buffers_are_used_where_they_lie(pair):
    source, target = np.zeros(LARGE, "u1"), np.zeros(LARGE, "u1")
    request = pair.to_b.isend(source)
    # This breaks the rule on purpose: only a send that has made no copy can carry the change.
    source[-1] = 9
    message = pair.b.recv(into=target)
    request.wait()
    assert target[-1] == 9
    assert np.shares_memory(np.asarray(message.data), target)


@pytest.mark.parametrize("size", [5, LARGE])
def test_a_list_of_buffers_is_one_message(pair, size):
    pair.to_b.isend([b"<", b"", np.frombuffer(pattern(size), "u1"), bytearray(b">")])
    assert pair.b.recv().data == b"<" + pattern(size) + b">"


@pytest.mark.parametrize("count", [2, LARGE // 8])
def test_received_data_is_writable_and_outlives_its_owners(transport, count):
    with Pair(transport) as pair:
        pair.to_b.isend(np.arange(count, dtype="f8"))
        values = np.frombuffer(pair.b.recv().data, "f8")[1:]
        for _ in range(4):
            pair.to_b.isend(np.zeros(count))
            pair.b.recv()
    del pair
    gc.collect()
    values += 1
    assert values.flags.aligned
    assert np.array_equal(values, np.arange(2, count + 1))


UNUSABLE = {
    "holds Python objects": [
        np.array([None, None]),
        np.array([None] * 4)[::2],
        np.zeros(2, [("a", "i4"), ("b", "O")]),
        np.zeros(2, [("a", "i8"), ("b", "O")])[["a"]],
        memoryview(np.zeros(2, [("a", "i8"), ("b", "O")])[["a"]]),
        np.zeros(2, [("a", "datetime64[s]"), ("b", "O")]),
        np.array(["text"], np.dtypes.StringDType()),
    ],
}


@pytest.mark.parametrize("reason", UNUSABLE)
def test_unusable_buffers_are_refused_with_the_reason(pair, reason):
    pair.to_b.send(b"kept")
    for buffer in UNUSABLE[reason]:
        for call in (pair.to_a.send, pair.to_a.isend, pair.to_a.write, pair.b.register):
            with pytest.raises(sennit.BadBufferError, match=reason):
                call(buffer)
        for call in (pair.b.recv, pair.b.irecv, pair.to_a.read):
            with pytest.raises(sennit.BadBufferError, match=reason):
                call(into=buffer)
    assert pair.b.recv().data == b"kept"


def test_a_read_only_buffer_is_not_filled(pair):
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    for buffer in (bytes(4), frozen):
        for call in (pair.b.recv, pair.b.irecv, pair.to_a.read):
            with pytest.raises(sennit.BadBufferError, match="read-only"):
                call(into=buffer)


@pytest.mark.parametrize("size", [10, LARGE])
def test_a_long_message_is_truncated(pair, size):
    buffer = bytearray(4)
    pair.to_b.isend(pattern(size))
    with pytest.raises(sennit.TruncatedError):
        pair.b.recv(into=buffer)
    assert buffer == pattern(size)[:4]


def test_probing_leaves_the_message(pair):
    assert pair.b.probe() is None
    pair.to_b.isend(bytes(LARGE), tag=4, immediate=9)
    found = until(lambda: pair.b.probe(4))
    assert (found.tag, found.size, found.immediate, found.endpoint) == (4, LARGE, 9, pair.to_a)
    assert pair.b.probe(5) is None
    assert pair.b.recv(4).size == LARGE


@pytest.mark.parametrize("size", [10, LARGE])
def test_a_claim_is_received_put_back_or_declined(pair, size):
    sends = [pair.to_b.isend(pattern(size, seed), level="matched") for seed in range(3)]
    pair.b.claim().put_back()
    with pair.b.claim() as claim:
        buffer = bytearray(claim.size)
        assert claim.recv(into=buffer).data == buffer == pattern(size, 0)
    with pair.b.claim() as claim:
        message = claim.recv()
    with pytest.raises(sennit.ClosedError):
        claim.recv()
    pair.b.claim().close()
    with pytest.raises(sennit.DeclinedError):
        sends[2].wait(PATIENCE)
    assert message.data == pattern(size, 1)


@pytest.mark.parametrize("size", [0, 10, LARGE])
def test_active_messages(pair, size):
    with pair.b.inbox(3) as inbox, pair.b.inbox(4) as other:
        pair.to_b.send_active(b"other", 4)
        for _ in range(2):
            pair.to_b.isend_active(pattern(size), 3, header=b"head", immediate=5)
        message = inbox.recv()
        assert (message.tag, message.header, message.immediate) == (3, b"head", 5)
        assert (message.data, message.endpoint) == (pattern(size), pair.to_a)
        claim = inbox.claim()
        assert (claim.header, claim.size) == (b"head", size)
        assert claim.recv(into=bytearray(size)).data == pattern(size)
        assert other.recv().data == b"other"
        with pytest.raises(TimeoutError):
            inbox.recv(timeout=0)


def test_an_id_has_one_inbox_at_a_time(worker):
    inbox = worker.inbox(3)
    with pytest.raises(sennit.InvalidArgumentError, match="already has"):
        worker.inbox(3)
    inbox.close()
    assert worker.inbox(3).id == 3


def test_streams_carry_bytes_in_order_until_their_end(pair):
    pair.to_b.write(b"abc")
    request = pair.to_b.iwrite([b"def", pattern(LARGE)], end=True)
    assert pair.to_a.read(2) in (b"a", b"ab")
    pair.to_a.read(0)
    rest = bytearray()
    while chunk := pair.to_a.read(1 << 16):
        rest += chunk
    assert rest.endswith(b"cdef" + pattern(LARGE))
    assert len(rest) <= LARGE + 5
    request.wait(PATIENCE)


def test_an_exact_read_that_fails_leaves_its_bytes(pair):
    pair.to_b.write(b"abc")
    with pytest.raises(TimeoutError):
        pair.to_a.read(into=bytearray(5), exact=True, timeout=0.1)
    pair.to_b.write(b"defg", end=True)
    assert pair.to_a.read(5, exact=True) == b"abcde"
    with pytest.raises(sennit.ClosedError, match="after 2 of 3"):
        pair.to_a.read(3, exact=True)
    assert pair.to_a.read(9) == b"fg"
    assert pair.to_a.read(9) == b""


def test_counters(pair):
    with pair.a.counter() as counter:
        for _ in range(3):
            pair.to_b.isend(b"x", counter=counter)
        counter.wait(3, PATIENCE)
        with pytest.raises(TimeoutError):
            counter.wait(4, 0.01)
        pair.a.irecv(into=bytearray(1), counter=counter)
        pair.to_a.send(b"too long")
        with pytest.raises(sennit.CounterError):
            counter.wait(4, PATIENCE)
        counter.add(2)
        assert counter.read() == (5, 1)
        counter.set(7)
        assert counter.read() == (7, 0)


def test_statistics(pair):
    pair.to_b.send(b"12345")
    pair.to_b.isend(bytes(LARGE))
    pair.b.recv()
    pair.b.recv()
    sent, got = pair.to_b.stats(), pair.b.stats()
    assert (sent.messages_sent, sent.bytes_sent, sent.rendezvous_sent) == (2, LARGE + 5, 1)
    assert (got.endpoints, got.messages_received, got.held_messages) == (1, 2, 0)
