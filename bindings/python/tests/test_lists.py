"""Lists of buffers as targets and as regions, and arrays that travel with their shape."""

import gc
import json
import random
import struct

import numpy as np
import pytest
import sennit
from support import LARGE, PATIENCE, pattern, resizable


@pytest.mark.parametrize("size", [10, LARGE])
@pytest.mark.parametrize("way", ["recv", "irecv", "inbox"])
def test_a_message_fills_a_list_of_buffers(pair, size, way):
    sent, stepped, last = pattern(size + 7), np.zeros(2 * size, np.uint8), np.zeros(20, np.uint8)
    into = [bytearray(4), stepped[::2], bytearray(), last[::2], bytearray(5)]
    if way == "inbox":
        pair.to_b.isend_active(sent, 1)
        message = pair.b.inbox(1).recv(into=into, timeout=PATIENCE)
    else:
        pair.to_b.isend(sent)
        message = pair.b.recv(into=into) if way == "recv" else pair.b.irecv(into=into).wait()
    assert b"".join(map(bytes, into)) == sent + bytes(12)
    assert [len(view) for view in message.data] == [4, size, 0, 3, 0]
    assert b"".join(message.data) == sent
    assert not stepped[1::2].any()


def test_a_bad_list_takes_no_message(pair):
    pair.to_b.send(b"abcdef")
    with pytest.raises(sennit.BadBufferError, match="read-only"):
        pair.b.recv(into=[bytearray(3), b"abc"])
    into = (bytearray(2), bytearray(2))
    with pytest.raises(sennit.TruncatedError):
        pair.b.recv(into=into, timeout=PATIENCE)
    assert into == (b"ab", b"cd")


@pytest.fixture
def joined(pair):
    buffers = [bytearray(size) for size in (16, 0, 8, 1 << 20, 24)]
    with pair.b.register(buffers) as region:
        yield buffers, region, pair.to_b.unpack_key(region.pack_key())


def test_one_key_reaches_a_list_as_if_it_were_one_buffer(joined):
    buffers, region, key = joined
    model, choose = bytearray(region.size), random.Random(1)
    assert key.size == region.size == sum(map(len, region.data))

    def place():
        return choose.choice([choose.randrange(30), key.size - choose.randrange(30)])

    for seed in range(40):
        start, end = sorted([place(), place()])
        model[start:end] = data = pattern(end - start, seed)
        key.put([data[:3], data[3:]] if seed % 2 else data, offset=start, timeout=PATIENCE)
        start, end = sorted([place(), place()])
        assert key.get(end - start, offset=start, timeout=PATIENCE) == model[start:end]
    assert b"".join(buffers) == model
    copies = [np.zeros(2 * len(buffer), np.uint8)[::2] for buffer in buffers]
    key.get(into=copies, timeout=PATIENCE)
    assert [bytes(copy) for copy in copies] == buffers


def test_batches_atomics_and_ends_on_such_a_key(pair, joined):
    buffers, _, key = joined
    arrived, ended, data = pair.b.notifications(3), pair.a.counter(), pattern(1 << 20)
    extents = [(0, 12, len(data)), (0, key.size - 2, 2)]
    key.iput(data, extents=extents, notify=3, immediate=9, counter=ended)
    assert arrived.recv(timeout=PATIENCE).immediate == 9
    assert b"".join(buffers)[12 : 12 + len(data)] == data and buffers[-1][-2:] == data[:2]
    ended.wait(1, PATIENCE)
    stepped = np.zeros(40, np.uint8)[::2]
    key.iget(into=stepped, extents=[(2, 12, 16)], counter=ended)
    ended.wait(2, PATIENCE)
    assert bytes(stepped) == bytes(2) + data[:16] + bytes(2)
    assert ended.read() == (2, 0)
    with pytest.raises(TimeoutError):
        arrived.recv(timeout=0)
    key.atomic("add", 5, offset=key.size - 16)
    assert buffers[-1][8] == 5


def test_such_a_key_refuses_what_a_plain_one_does(pair, joined):
    buffers, region, key = joined
    for extents in ([(0, 0, 4), (0, key.size - 1, 2)], [(0, 0, 4), (3, 30, 2)]):
        with pytest.raises(sennit.OutOfBoundsError):
            key.put(b"abcd", extents=extents)
    with pytest.raises(sennit.OutOfBoundsError):
        key.put(b"", offset=key.size + 1)
    with pytest.raises(sennit.DeniedError):
        pair.to_b.unpack_key(region.pack_key("r")).put(b"a" * 40)
    with pytest.raises(sennit.InvalidArgumentError, match="empty"):
        pair.b.register([])
    packed = region.pack_key()
    for length in range(len(packed)):
        with pytest.raises(sennit.BadKeyError):
            pair.to_b.unpack_key(packed[:length])
    region.close()
    with pytest.raises(sennit.BadKeyError):
        key.put(b"a" * 40, timeout=PATIENCE)
    assert not any(b"".join(buffers))
    assert all(map(resizable, buffers))


def test_a_transfer_on_such_a_key_holds_its_buffer_until_it_ends(pair, transport):
    with sennit.Worker(transports=transport, shm_single_copy=False) as idle:
        region = idle.register([bytearray(LARGE), bytearray(LARGE)])
        idle.connect(pair.a.address)
        endpoint, into = pair.a.connect(idle.address), bytearray(2 * LARGE)
        with pytest.raises(TimeoutError) as timeout:
            endpoint.unpack_key(region.pack_key()).get(into=into, timeout=0.01)
        request = timeout.value.request
        assert not request.done() and not resizable(into)
        idle.abort()
    with pytest.raises(sennit.PeerLostError):
        request.wait(PATIENCE)
    del request, timeout
    gc.collect()
    assert resizable(into)


ARRAYS = [
    np.arange(24, dtype=np.float32).reshape(2, 3, 4).T,
    np.arange(LARGE // 8).reshape(2, -1),
    np.array([1, 2], ">u2"),
    np.float64(1.5),
    np.zeros((0, 3), bool),
    np.array(["a", "bcd"]),
    np.array(["2020-01-01"], "datetime64[ms]"),
    np.array([3], ">m8[25s]"),
    np.ones(2, np.dtype([("a", "i1"), ("é", "f8", (2,)), ("c", [("d", "S3")])], align=True)),
]


def test_arrays_arrive_with_their_type_and_shape(pair):
    for array in ARRAYS:
        pair.to_b.isend(sennit.pack_array(array))
        got = pair.b.recv(timeout=PATIENCE).array()
        assert (got.dtype, got.shape) == (array.dtype, array.shape)
        assert np.array_equal(got, array) and got.flags.writeable and got.flags.aligned


def test_what_is_no_plain_array_is_not_packed():
    with pytest.raises(sennit.BadBufferError, match="Python objects"):
        sennit.pack_array(np.array([None]))
    for other in ([1], np.ma.array([1, 2], mask=[0, 1])):
        with pytest.raises(TypeError, match="plain NumPy array"):
            sennit.pack_array(other)


def test_a_message_that_is_no_packed_array_is_refused(pair):
    def packed(head, size=8, alignment=64):
        text = head if isinstance(head, bytes) else json.dumps(head).encode()
        text += b" " * (-(8 + len(text)) % alignment)
        return b"\x93SNA" + struct.pack("<I", 8 + len(text)) + text + bytes(size)

    heads = [b"", b"[" * 9999, 7, ["O", [1]], [[["a", "O"]], [1]], ["int64", [2]], ["nothing", [1]]]
    heads += [["int64", [-1]], ["int64", [1.0]], ["int64", [1] * 99], [None, [1]], [[[]], [1]]]
    # NumPy would put these fields outside the message, and would divide by these zeros.
    heads += [[[["a", "V2147483647"], ["b", "V2147483647"], ["c", "V10"]], [1]]]
    heads += [["V2147483647,V2147483647,V10", [1]], ["M8[0s]", [1]], ["M8[s/0]", [1]]]
    heads += [[[["a", "m8[Y/0]"]], [1]], [[["a", "i8", ["x", 1 << 60]]], [1]], ["T", [0]]]
    others = [b"", b"plain bytes", packed(["int64", [1]])[:12], packed(["i8", [1]], alignment=1)]
    for data in [*others, *map(packed, heads), packed(["T", [1]], 16)]:
        pair.to_b.send(data)
        with pytest.raises(sennit.InvalidArgumentError):
            pair.b.recv(timeout=PATIENCE).array()
    pair.to_b.send(packed(["int64", [1]]))
    assert pair.b.recv(timeout=PATIENCE).array().tolist() == [0]
