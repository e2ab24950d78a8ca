import gc
import os
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import sennit
from sennit import _remote
from support import LARGE, PATIENCE, Pair, pattern, resizable


@pytest.fixture(params=["allocate", "register"])
def region(request, pair):
    size = 2 * LARGE
    with (
        pair.b.allocate(size)
        if request.param == "allocate"
        else pair.b.register(bytearray(size)) as made
    ):
        yield made


@pytest.fixture
def key(pair, region):
    with pair.to_b.unpack_key(region.pack_key()) as made:
        yield made


@pytest.mark.parametrize("size", [1, LARGE])
def test_put_and_get(region, key, size):
    assert (key.size, key.rights) == (region.size, "rwa")
    key.put(pattern(size), offset=5)
    assert region.data[4 : size + 6] == b"\0" + pattern(size) + b"\0"
    assert key.get(size, offset=5) == pattern(size)
    target = np.zeros(size, "u1")
    key.iget(into=target, offset=5).wait(PATIENCE)
    assert target.tobytes() == pattern(size)


def test_a_region_in_another_process(worker, remote):
    remote("share_region", worker.address)
    offer = worker.recv(tag=1, timeout=PATIENCE)
    key = offer.endpoint.unpack_key(offer.data)
    key.iput([b"abcd", b"efgh"])
    offer.endpoint.fence()
    key.iatomic("add", 1)
    key.iatomic("swap", 2, offset=8)
    offer.endpoint.flush(timeout=PATIENCE)
    offer.endpoint.send(b"", tag=2)
    assert worker.recv(tag=3, timeout=PATIENCE).data == b"bbcdefgh\2" + bytes(7)


@pytest.mark.parametrize("width", [4, 8])
def test_atomics(region, key, width):
    words = np.frombuffer(region.data, f"u{width}")
    steps = [
        ("add", 12, 0, 12),
        ("and", 6, 0, 4),
        ("or", 3, 0, 7),
        ("xor", 2, 0, 5),
        ("compare_swap", 9, 4, 5),
        ("compare_swap", 9, 5, 9),
        ("swap", 0, 0, 0),
        ("add", -1, 0, 256**width - 1),
    ]
    for operation, operand, compare, after in steps:
        before = words[1]
        assert key.atomic(operation, operand, offset=width, compare=compare, width=width) == before
        assert list(words[:3]) == [0, after, 0]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_batches_from_a_numpy_array(pair, region, key, dtype):
    blocks = np.frombuffer(pattern(64 * 5000), "u1").reshape(5000, 64)
    order = np.random.default_rng(1).permutation(5000)
    extents = np.stack([np.arange(5000) * 64, order * 64, np.full(5000, 64)]).astype(dtype).T
    notifications = pair.b.notifications(9)
    key.put(blocks, extents=extents, notify=9, immediate=77)
    notice = notifications.recv(timeout=PATIENCE)
    assert (notice.tag, notice.immediate, notice.endpoint) == (9, 77, pair.to_a)
    landed = np.frombuffer(region.data, "u1", blocks.size).reshape(blocks.shape)
    assert np.array_equal(landed[order], blocks)
    assert key.get(blocks.size, extents=extents) == blocks.tobytes()
    assert key.get(4, extents=[(2, int(order[0]) * 64, 2)]) == bytes(2) + pattern(64 * 5000)[:2]


def test_counters_count_operations_and_notifications(pair, key):
    sent, arrived = pair.a.counter(), pair.b.counter(notify=2)
    for offset in range(10):
        key.iput(b"x", offset=offset, notify=2, counter=sent)
    pair.a.flush(timeout=PATIENCE)
    arrived.wait(10, PATIENCE)
    assert sent.read() == arrived.read() == (10, 0)


def test_bad_accesses_are_refused(pair, region, key):
    reader = pair.to_b.unpack_key(region.pack_key("r"))
    refusals = [
        (sennit.OutOfBoundsError, lambda: key.put(b"xx", offset=key.size - 1)),
        (sennit.OutOfBoundsError, lambda: key.get(8, extents=np.array([[-1, 0, 2]]))),
        (sennit.OutOfBoundsError, lambda: key.get(8, extents=[(1, 0, 8)])),
        (sennit.MisalignedError, lambda: key.atomic("add", 1, offset=4)),
        (sennit.DeniedError, lambda: reader.put(b"x")),
        (sennit.BadKeyError, lambda: pair.to_b.unpack_key(b"nonsense")),
        (sennit.BadBufferError, lambda: key.get(into=b"fixed")),
        (sennit.InvalidArgumentError, lambda: key.get()),
        (sennit.InvalidArgumentError, lambda: key.get(8, extents=np.zeros((1, 3), "i4"))),
        (sennit.InvalidArgumentError, lambda: key.get(8, extents=np.zeros((3, 2), "i8"))),
        (sennit.InvalidArgumentError, lambda: key.atomic("add", 2**32, width=4)),
        (sennit.InvalidArgumentError, lambda: key.atomic("multiply", 2)),
        (sennit.InvalidArgumentError, lambda: region.pack_key("x")),
    ]
    for kind, access in refusals:
        with pytest.raises(kind):
            access()
    assert not any(region.data[-8:])


def test_closing_a_region_revokes_its_keys_and_keeps_its_views(region, key):
    key.put(b"before")
    view = region.data
    region.close()
    with pytest.raises(sennit.BadKeyError):
        key.put(b"after!")
    assert view[:6] == b"before"
    with pytest.raises(sennit.ClosedError):
        region.pack_key()


def test_a_registered_buffer_is_pinned_until_the_region_closes(worker):
    buffer = bytearray(64)
    with worker.register(buffer):
        assert not resizable(buffer)
    assert resizable(buffer)
    worker.register(buffer)
    assert resizable(buffer)


def test_read_only_memory_is_opened_only_for_reading(pair):
    with pytest.raises(sennit.BadBufferError, match="read-only"):
        pair.b.register(b"constant")
    with pair.b.register(b"constant", rights="r") as region:
        assert pair.to_b.unpack_key(region.pack_key()).get(8) == b"constant"
        assert region.data.readonly


@pytest.mark.parametrize("allowed", [False, True])
def test_peers_may_read_reaches_the_library(pair, monkeypatch, allowed):
    """Only an RDMA device shows a difference."""
    made = []

    def sized(name, **fields):
        made.append(real(name, **fields))
        return made[-1]

    real = _remote.sized
    monkeypatch.setattr(_remote, "sized", sized)
    choice = {"peers_may_read": True} if allowed else {}
    pair.a.register([bytearray(8), bytearray(8)], **choice).close()
    with pair.a.allocate(8, **choice) as region:
        flag = _remote.lib.SENNIT_REGION_PEERS_MAY_READ
        assert [bool(options.flags & flag) for options in made] == [allowed] * 3
        region.data[:] = b"in place"
        pair.to_b.send(region.data)
        assert pair.b.recv().data == b"in place"


def test_a_direct_view_outlives_both_sides():
    with Pair("shm") as pair:
        region = pair.b.allocate(100_000)
        key = pair.to_b.unpack_key(region.pack_key())
        view = key.map(timeout=PATIENCE)
        reader = pair.to_b.unpack_key(region.pack_key("r")).map(timeout=PATIENCE)
        view[-1] = 7
        assert (len(view), region.data[-1], reader.readonly) == (100_000, 7, True)
        assert not key.needs_progress
    del pair, region, key
    gc.collect()
    view[0] = 8
    assert (reader[0], reader[-1]) == (8, 7)


def test_registered_memory_has_no_direct_view(pair):
    with pair.b.register(bytearray(8)) as region:
        key = pair.to_b.unpack_key(region.pack_key())
        assert key.needs_progress
        with pytest.raises(sennit.UnsupportedError):
            key.map(timeout=PATIENCE)


def test_a_closed_region_is_freed_with_its_last_view_though_a_peer_has_its_key():
    with Pair("shm") as pair:
        region = pair.b.allocate(1 << 20)
        array = np.frombuffer(region.data, np.uint8)
        array.fill(1)
        key = pair.to_b.unpack_key(region.pack_key())
        theirs = key.map(timeout=PATIENCE)
        region.close()
        with pytest.raises(sennit.BadKeyError):
            key.get(8)
        assert array.all()
        del array
        assert not any(theirs)


def test_a_forked_child_keeps_the_bytes_of_a_region_that_its_parent_frees():
    with Pair("shm") as pair, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        region = pair.b.allocate(1 << 20)
        view = region.data
        pair.to_b.unpack_key(region.pack_key()).put(b"kept")
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            os.close(writer)
            os.read(reader, 1)
            os._exit(view[:4] != b"kept")
        region.close()
        del view
        os.close(writer)
        os.close(reader)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.full
def test_allocate_works_under_valgrind():
    if not shutil.which("valgrind"):
        pytest.skip("valgrind is not installed")
    script = """if True:
        import sennit
        with sennit.Worker() as worker:
            data = worker.allocate(4096).data
        data[0] = 7
        print(data[0])"""
    command = ["valgrind", "--tool=none", "-q", sys.executable, "-c", script]
    assert subprocess.check_output(command, timeout=100) == b"7\n"
