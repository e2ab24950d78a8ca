"""Every buffer travels in the order of its `tobytes()`, is filled in that order, and stays put."""

import array
import asyncio
import mmap
import random
import threading
import tracemalloc

import numpy as np
import pytest
import sennit
from support import LARGE, PATIENCE, pattern

LAYOUTS = {
    "transposed": lambda whole: whole.T,
    "stepped": lambda whole: whole[::2, :, ::3],
    "cropped": lambda whole: whole[:, 1:3],
    "reversed": lambda whole: whole[::-1, :, ::-1],
    "dates": lambda whole: whole.view("datetime64[s]").swapaxes(0, 1),
    "field": lambda whole: whole.view([("a", "S3"), ("b", "S5")])["b"],
}
each_layout = pytest.mark.parametrize("cut", LAYOUTS.values(), ids=LAYOUTS)


def block(rows=4, seed=1):
    return np.frombuffer(pattern(rows * 240, seed), "i8").reshape(rows, 5, 6).copy()


class Tensor:
    """An array that has only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def assert_filled(whole, cut, data, rows=4):
    """The view starts with `data`, and no other byte of the block has changed."""
    expected = block(rows)
    view = cut(expected)
    content = data + view.tobytes()[len(data) :]
    view[...] = np.frombuffer(content, view.dtype).reshape(view.shape)
    assert whole.tobytes() == expected.tobytes()


@each_layout
@pytest.mark.parametrize("rows", [4, 4000])
def test_an_array_arrives_with_its_values_in_place(pair, cut, rows):
    source, whole = cut(block(rows, seed=2)), block(rows)
    for _ in range(2):
        pair.to_b.isend(source)
    assert pair.b.recv(timeout=PATIENCE).data == source.tobytes()
    assert pair.b.recv(into=cut(whole), timeout=PATIENCE).data == source.tobytes()
    assert_filled(whole, cut, source.tobytes(), rows)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Tensor])
def test_every_call_reads_in_order(pair, wrap):
    source = np.arange(12, dtype="u2").reshape(3, 4).T
    data, expected = wrap(source), source.tobytes()
    pair.to_b.send(data)
    assert pair.b.recv().data == expected
    pair.to_b.send([b"<", data, data])
    assert pair.b.recv().data == b"<" + expected * 2
    inbox = pair.b.inbox(1)
    pair.to_b.send_active(data, 1, header=data)
    message = inbox.recv(timeout=PATIENCE)
    assert message.header == message.data == expected
    pair.to_b.write(data)
    assert pair.to_a.read(24, exact=True) == expected

    region = pair.b.allocate(28)
    key = pair.to_b.unpack_key(region.pack_key())
    key.put(data)
    key.put(data, extents=[(2, 24, 4)])
    assert region.data == expected + expected[2:6]

    listener = pair.b.listen("127.0.0.1")
    dialed = []
    dial = threading.Thread(
        target=lambda: dialed.append(pair.a.dial("127.0.0.1", listener.port, private_data=data))
    )
    dial.start()
    client = listener.claim(timeout=PATIENCE)
    client.accept(data)
    dial.join()
    assert client.private_data == dialed[0].private_data == expected


def fillers(pair):
    """Each brings some bytes into a buffer, and returns the view that its call gave."""

    def recv(data, into):
        pair.to_b.isend(data)
        return pair.b.recv(into=into).data

    def irecv(data, into):
        request = pair.b.irecv(into=into)
        pair.to_b.isend(data)
        return request.wait().data

    def claim(data, into):
        pair.to_b.isend(data)
        return pair.b.claim().recv(into=into).data

    def inbox(data, into):
        with pair.b.inbox(1) as arrivals:
            pair.to_b.isend_active(data, 1)
            return arrivals.recv(into=into).data

    def read(data, into):
        pair.to_b.write(data, end=True)
        pair.to_b.check(level="delivered")
        return pair.to_a.read(into=into)

    return recv, irecv, claim, inbox, read


@each_layout
def test_a_short_message_changes_only_its_own_bytes(pair, cut):
    for fill in fillers(pair):
        whole, data = block(), pattern(101)
        assert fill(data, cut(whole)) == data
        assert_filled(whole, cut, data)


def test_a_dlpack_array_is_filled_in_order(pair):
    for fill in fillers(pair):
        whole, data = block(), pattern(960)
        assert fill(data, Tensor(whole.T)) == data == whole.T.tobytes()


@pytest.mark.parametrize("size", [1000, LARGE])
def test_a_truncated_message_fills_the_array(pair, size):
    for fill in fillers(pair)[:4]:
        whole = block()
        with pytest.raises(sennit.TruncatedError):
            fill(pattern(size), whole.T)
        assert whole.T.tobytes() == pattern(size)[:960]


def test_a_cancelled_receive_changes_nothing(pair):
    whole = block()
    request = pair.b.irecv(into=whole.T)
    whole[...] = 7
    assert request.cancel()
    assert (whole == 7).all()


@each_layout
@pytest.mark.parametrize("allocated", [False, True])
def test_gets_fill_in_order(pair, cut, allocated):
    region = pair.b.allocate(960) if allocated else pair.b.register(bytearray(960))
    region.data[:] = data = pattern(960)
    key, whole = pair.to_b.unpack_key(region.pack_key()), block()
    size = cut(whole).nbytes
    assert key.get(into=cut(whole)) == data[:size]
    assert_filled(whole, cut, data[:size])

    whole = block()
    expected = bytearray(cut(whole).tobytes())
    expected[61:90], expected[3:5] = data[:29], data[100:102]
    assert key.get(into=cut(whole), extents=[(61, 0, 29), (3, 100, 2)]) == expected
    assert_filled(whole, cut, bytes(expected))


def test_batches_may_share_an_array(pair):
    region = pair.b.register(bytearray(b"abcdef"))
    key, target = pair.to_b.unpack_key(region.pack_key()), np.zeros((2, 3), "u1", order="F")
    for request in [key.iget(into=target, extents=[(at, at, 2)]) for at in (0, 2, 4)]:
        request.wait(PATIENCE)
    assert target.tobytes() == b"abcdef"


def test_random_layouts_match_numpy(pair):
    choices = random.Random(1)
    for _ in range(300):
        shape = [choices.randint(1, 5) for _ in range(choices.randint(1, 4))]
        cuts = tuple(slice(None, None, choices.choice([1, 1, 2, -1, -3])) for _ in shape)
        order = choices.sample(range(len(shape)), len(shape))
        whole = np.zeros(shape, f"V{choices.choice([1, 2, 3, 4, 8, 16])}")
        view = whole[cuts].transpose(order)
        data = choices.randbytes(choices.randint(0, view.nbytes))
        pair.to_b.send(data)
        pair.b.recv(into=view)
        pair.to_b.send(view)
        assert pair.b.recv().data == view.tobytes() == data.ljust(view.nbytes, b"\0")


@pytest.mark.parametrize("look", ["wait", "read"])
def test_a_counter_steps_after_the_copy_while_another_thread_polls(pair, look):
    poller = threading.Thread(target=pair.b.recv, args=(9,))
    poller.start()
    counter, target = pair.b.counter(), np.zeros((300, 300), order="F")
    try:
        for step in range(1, 40):
            source = np.arange(90_000.0).reshape(300, 300) + step
            pair.b.irecv(1, into=target, counter=counter)
            pair.to_b.isend(source, 1)
            if look == "wait":
                counter.wait(step, PATIENCE)
            while look == "read" and counter.read()[0] < step:
                pass
            assert target[-1, -1] == source[-1, -1]
            assert np.array_equal(target, source)
    finally:
        pair.to_b.send(b"", 9)
        poller.join()


def test_asyncio_keeps_the_order(transport):
    async def main():
        async with (
            sennit.aio.Worker(transports=transport) as a,
            sennit.aio.Worker(transports=transport) as b,
        ):
            endpoint, counter = await a.connect(b.address), b.counter()
            source, plain, turned = block(seed=2), block().reshape(6, 5, 4), block()
            await endpoint.send(source.T)
            await b.recv(into=plain)
            assert np.array_equal(plain, source.T)
            b.irecv(into=turned.T, counter=counter)
            await endpoint.send(plain)
            await counter.wait(1)
            assert np.array_equal(turned, source)

    asyncio.run(main())


def test_a_broadcast_is_sent_but_not_filled(pair):
    repeated = np.lib.stride_tricks.as_strided(np.arange(3), (2, 3), (0, 8))
    pair.to_b.send(repeated)
    for call in (pair.b.recv, pair.b.irecv, pair.to_a.read):
        with pytest.raises(sennit.BadBufferError, match="may share memory"):
            call(into=repeated)
    assert pair.b.recv().data == repeated.tobytes()


@each_layout
def test_a_region_is_never_a_copy(pair, cut):
    for buffer in (cut(block()), memoryview(bytearray(8))[::2], Tensor(block().T)):
        with pytest.raises(sennit.BadBufferError, match="not contiguous in C's order"):
            pair.b.register(buffer)


def test_axes_of_one_element_need_no_copy(pair):
    whole = np.zeros((4, 8))
    for wrap in (np.asarray, Tensor):
        with pair.b.register(wrap(whole[1:2].T)) as region:
            assert np.shares_memory(np.asarray(region.data), whole)


@pytest.mark.parametrize("wrap", [np.asarray, lambda a: a[1:], lambda a: memoryview(a[1:])[1:]])
def test_numpy_cannot_resize_an_array_in_use(pair, wrap):
    whole = np.zeros(8)
    for use, end in [
        (lambda: pair.b.register(wrap(whole)), sennit.Region.close),
        (lambda: pair.b.irecv(into=wrap(whole)), sennit.Request.cancel),
        (lambda: pair.b.irecv(into=wrap(whole)[::2]), sennit.Request.cancel),
    ]:
        user = use()
        with pytest.raises(ValueError, match="cannot resize"):
            whole.resize(whole.size * 10, refcheck=False)
        end(user)
        del user
        whole.resize(whole.size * 10, refcheck=False)


def test_the_standard_buffers_cannot_move_while_in_use(pair):
    mapped, numbers = mmap.mmap(-1, 4096), array.array("i", [0] * 4)
    with pair.b.register(mapped), pair.b.register(numbers):
        for move in (mapped.close, lambda: mapped.resize(8192), lambda: numbers.extend(range(99))):
            with pytest.raises(BufferError):
                move()


def test_a_short_read_keeps_only_its_own_bytes(pair):
    pair.to_b.write(b"few")
    tracemalloc.start()
    got = pair.to_a.read(LARGE)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert got == b"few" and kept < LARGE / 2
