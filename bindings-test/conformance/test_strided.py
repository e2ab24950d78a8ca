"""Buffers that are blocks at a constant distance: SENNIT_OP_STRIDED."""

import random

import pytest
from harness import KIB, Kind, Op, Status, cuda, ffi, pattern, refused, share, struct
from harness.cuda import Count

GAP = 0xEE


class Blocks:
    """Memory of a worker, with a block's room before the first block and after the last."""

    def __init__(self, worker, block, stride, count, content=b""):
        self.worker, self.block, self.stride, self.count = worker, block, stride, count
        self.size = block * count
        reach = abs(stride) * max(count - 1, 0)
        self.span = reach + 3 * block
        self.first = block + (reach if stride < 0 else 0)
        self.address = worker.alloc_payload(self.image(content))
        self.on_gpu = worker.run(has_device)

    def image(self, content):
        whole = bytearray([GAP]) * self.span
        for index, start in enumerate(range(0, len(content), self.block or 1)):
            at, part = self.first + index * self.stride, content[start : start + self.block]
            whole[at : at + len(part)] = part
        return bytes(whole)

    def holds_only(self, content):
        return self.worker.read(self.address, self.span) == self.image(content)

    def post(self, kind, *before, flags=0):
        flags |= Op.STRIDED | (Op.CUDA if self.on_gpu else 0)
        arguments = (*before, self.address + self.first, self.block)
        return self.worker.post(
            kind, kind.name.lower(), arguments, flags=flags, stride=self.stride, count=self.count
        )

    def send(self, flags=0):
        return self.post(Kind.TAG_SEND, self.worker.endpoint, 0, flags=flags)

    def recv(self):
        return self.post(Kind.TAG_RECV, self.worker.handle, None, 0, 0)


def has_device(worker):
    return worker.device is not None


# Short blocks are packed and long ones listed. Each kind comes in one frame, in several that follow
# unasked, and by rendezvous.
SHAPES = [(8, 24, 5), (3, -7, 9000), (16, 40, 20_000)]
SHAPES += [(20 * KIB, 21 * KIB, 15), (2500, -3000, 12)]
SLOW_SHAPES = [
    pytest.param(shape, marks=pytest.mark.full) for shape in [(600, 601, 2), (2100, 2101, 2)]
]


@pytest.mark.parametrize("device", [None, 0], ids=["host", "gpu"])
@pytest.mark.parametrize("shape", SHAPES + SLOW_SHAPES, ids=str)
def test_every_operation_packs_and_unpacks(a, b, shape, device):
    a.use_device(device)
    b.use_device(device)
    data = pattern(shape[0] * shape[2])
    source, sink = Blocks(a, *shape, data), Blocks(b, *shape)
    receive, send = sink.recv(), source.send()
    assert b.done(receive).size == len(data) and sink.holds_only(data)
    a.done(send)

    sink, receive = Blocks(b, *shape), b.stream_recv(1)
    sends = [a.stream_send(b"!"), source.post(Kind.STREAM_SEND, a.endpoint)]
    b.all_done([receive, sink.post(Kind.STREAM_RECV, b.endpoint, flags=Op.WAIT_ALL)])
    assert sink.holds_only(data)
    a.all_done(sends)

    for allocated in (False, True):
        window, sink = share(b, a, len(data), allocated), Blocks(a, *shape)
        a.done(source.post(Kind.PUT, window.key, 0))
        a.done(sink.post(Kind.GET, window.key, 0))
        assert window.read() == data and sink.holds_only(data)


@pytest.mark.guest_full_sample(transport="rc")
def test_the_two_sides_may_have_any_layouts_and_sizes(a, b):
    choices = random.Random(1)

    def shape(size):
        block = choices.choice([1, 2, 4, 5, 8, 16, 2047, 2048, 3000])
        return block, choices.choice([1, -1]) * (block + choices.randrange(3)), size // block

    for seed, size in enumerate([0, 10, 3000, 9000, 30_000, 70_000] * 2):
        layout = shape(size)
        data = pattern(layout[0] * layout[2], seed)
        source, sink = Blocks(a, *layout, data), Blocks(b, *shape(size + choices.randint(0, 9)))
        receive = sink.recv() if seed % 2 else None
        send = source.send()
        a.ping()
        ended = b.wait(receive or sink.recv())
        assert ended.status == (Status.TRUNCATED if sink.size < len(data) else Status.OK)
        assert sink.holds_only(data[: sink.size])
        a.done(send)


def test_a_contiguous_message_is_unpacked_however_it_is_claimed(a, b):
    b.bind(Kind.AM, 1)
    for size in (80, 80_000):
        send, sink = a.am(1, pattern(size)), Blocks(b, 8, 16, size // 8)
        b.done(sink.post(Kind.MESSAGE_RECV, b.event(Kind.AM).message))
        assert sink.holds_only(pattern(size))
        a.done(send)


def test_blocks_that_are_only_read_may_overlap_and_be_copied(a, b):
    for flags in (0, Op.INJECT, Op.COPY):
        Blocks(a, 2, 0, 3, b"ab").send(flags)
        assert b.receive(8) == b"ababab"


@pytest.mark.skipif(cuda.REAL, reason="it counts the driver's calls")
def test_a_gpu_copies_many_short_blocks_in_one_call(worker):
    worker.use(worker.connect(worker.address))
    worker.use_device(0)
    data = pattern(40_000)
    source, sink = Blocks(worker, 4, 12, 10_000, data), Blocks(worker, 8, 16, 5000)
    before = cuda.counts()[Count.COPY_CALLS]
    worker.all_done([sink.recv(), source.send()])
    assert sink.holds_only(data)
    assert cuda.counts()[Count.COPY_CALLS] - before < 20


def test_layouts_that_no_buffer_has_are_refused(worker):
    def receive(address, block, stride, count, flags=0):
        options = struct("op_options", flags=Op.STRIDED | flags, stride=stride, count=count)
        worker.call("tag_recv", worker.handle, None, 0, 0, address, block, options, 0)

    host = worker.alloc(64)
    for layout in [(8, 8, 2**61), (8, 2**62, 4), (8, -(2**63), 2), (8, -(2**50), 2), (2**62, 0, 2)]:
        with refused(Status.INVALID, saying="No buffer has"):
            receive(host, *layout)
    for stride in (0, 7, -7):
        with refused(Status.INVALID, saying="overlap"):
            receive(host + 8, 8, stride, 2)
    for flag in (Op.VECTOR, Op.MULTI, Op.ALLOCATE, Op.CLAIM):
        with refused(Status.INVALID, saying="cannot go with"):
            receive(host, 8, 16, 2, flag)
    worker.use_device(0)
    with refused(Status.INVALID, saying="end of their CUDA allocation"):
        receive(worker.alloc_payload(64), 8, 2**30, 2, Op.CUDA)


def test_options_of_the_first_release_end_before_the_stride(worker):
    worker.use(worker.connect(worker.address))
    options = struct("op_options", flags=Op.INJECT, stride=1, count=9)
    options.size = ffi.offsetof("sennit_op_options", "stride")
    worker.ping()
    worker.call("tag_send", worker.endpoint, 0, worker.alloc(b"old"), 3, options, 0)
    assert worker.receive(8) == b"old"
