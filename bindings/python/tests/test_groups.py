"""Groups and collectives, with a process for each rank."""

import asyncio
import functools
import hashlib
import os
import random
import signal
import threading
import time

import numpy as np
import pytest
import sennit
from ranks import free_port, run_ranks
from support import PATIENCE

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
OPS = {
    "sum": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "average": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
KINDS = ["broadcast", "reduce", "all_reduce", "gather", "scatter"]
KINDS += ["all_gather", "reduce_scatter", "all_to_all"]
# In bytes: each side of where the algorithms change.
SIZES = [0, 8, 200, 6000, 40_000, 100_000, 700_000, 2_500_000]


@pytest.fixture
def launch(tmp_path_factory):
    """Runs `function(worker, group)` on each rank of a new group."""
    directory = tmp_path_factory.mktemp("hosts")

    def settings_of(placement, rank):
        if placement == "mixed":
            return {"transports": "tcp" if rank % 3 == 1 else "shm,tcp"}
        if placement != "hosts":
            return {"transports": placement}
        # Workers with different directories count as being on different hosts.
        (directory / str(rank // 3)).mkdir(exist_ok=True)
        return {"shm_directory": str(directory / str(rank // 3))}

    def start(size, placement, function, **settings):
        port = free_port()

        def member(rank):
            with sennit.Worker(**settings_of(placement, rank), **settings) as worker:
                return function(worker, worker.join("127.0.0.1", port, rank, size))

        return run_ranks(size, member)

    return start


def draw(generator, dtype, op, length):
    """Floats are such that every order of reduction gives the same."""
    if dtype in INTEGERS:
        return np.frombuffer(generator.bytes(length * np.dtype(dtype).itemsize), dtype).copy()
    choices = np.array([-2, -1, 0.5, 1, 2] + [np.nan] * (op in ("min", "max")), dtype)
    return choices[generator.integers(len(choices), size=length, dtype=np.uint8)]


def reduced(arrays, op):
    if op != "average":
        return functools.reduce(OPS[op], arrays)
    dtype = arrays[0].dtype
    if dtype.kind == "f":
        return sum(arrays) / len(arrays)
    total = sum(array.astype(f"{dtype.kind}8") for array in arrays)
    return ((total - np.fmod(total, len(arrays))) // len(arrays)).astype(dtype)


def strided(array):
    wide = np.zeros(2 * len(array), array.dtype)[::2]
    wide[:] = array
    return wide


def try_collective(group, seed, kind, size_in_bytes):
    """Every rank draws the same case, and computes with NumPy what it should get."""
    dice, generator = random.Random(seed), np.random.default_rng(seed)
    rank, size, root = group.rank, group.size, dice.randrange(group.size)
    dtype = dice.choice(INTEGERS + FLOATS * 2)
    op = dice.choice(list(OPS)[: 8 if dtype in INTEGERS else 5])
    each, even = size_in_bytes // np.dtype(dtype).itemsize // size, dice.random() < 0.5
    table = (
        np.full((size, size), each) if even else generator.integers(2 * each + 2, size=(size, size))
    )
    counts = None if even else table[0].tolist()
    starts = np.cumsum([0, *table[0]])
    lengths = {"all_to_all": table.sum(axis=1), "gather": table[0], "all_gather": table[0]}
    inputs = [draw(generator, dtype, op, n) for n in lengths.get(kind, [starts[-1]] * size)]
    own, in_place = slice(starts[rank], starts[rank + 1]), dice.random() < 0.4
    laid_out = strided if not in_place and dice.random() < 0.2 else np.copy
    array = laid_out(inputs[rank])

    if kind == "broadcast":
        group.broadcast(array, root)
        result, expected = array, inputs[root]
    elif kind in ("reduce", "all_reduce"):
        result = array if in_place else laid_out(np.zeros_like(array))
        rooted = (root,) if kind == "reduce" else ()
        expected = reduced(inputs, op) if not rooted or rank == root else result.copy()
        getattr(group, kind)(array, op, *rooted, into=None if in_place else result)
    elif kind in ("gather", "all_gather"):
        result = laid_out(np.zeros(starts[-1], dtype))
        if in_place:
            result[own] = array
        rooted = (root,) if kind == "gather" else ()
        expected = np.concatenate(inputs) if not rooted or rank == root else result.copy()
        getattr(group, kind)(result[own] if in_place else array, result, *rooted, counts=counts)
    elif kind in ("scatter", "reduce_scatter"):
        result = array[own] if in_place else laid_out(np.zeros(table[0][rank], dtype))
        expected = (inputs[root] if kind == "scatter" else reduced(inputs, op))[own]
        getattr(group, kind)(array, result, root if kind == "scatter" else op, counts=counts)
    else:
        parts = [np.split(inputs[i], np.cumsum(table[i])[:-1])[rank] for i in range(size)]
        expected = np.concatenate(parts)
        result = array if in_place and even else laid_out(np.zeros_like(expected))
        uneven = {} if even else {"counts": table[rank], "into_counts": table[:, rank]}
        group.all_to_all(array, None if result is array else result, **uneven)
    assert np.array_equal(result, expected, equal_nan=True), (seed, kind, dtype, op)


def compare_with_numpy(launch, size, placement, cases):
    def member(worker, group):
        for seed, (kind, size_in_bytes) in enumerate(cases):
            try_collective(group, 1000 * size + seed, kind, size_in_bytes)
        group.barrier()
        return group.hosts

    alone = len(range(1, size, 3))
    hosts = {"shm": 1, "tcp": size, "mixed": alone + 1, "hosts": (size + 2) // 3}[placement]
    assert launch(size, placement, member) == [hosts] * size


@pytest.mark.parametrize(
    ("size", "placement"),
    [(1, "shm"), (2, "shm"), (5, "shm"), (3, "tcp"), (6, "mixed"), (7, "hosts")],
)
def test_collectives_give_what_numpy_does(launch, size, placement):
    compare_with_numpy(launch, size, placement, [(k, n) for k in KINDS for n in (200, 300_000)])


@pytest.mark.full
@pytest.mark.parametrize("placement", ["shm", "tcp", "mixed", "hosts"])
@pytest.mark.parametrize("size", range(1, 10))
def test_every_size_gives_what_numpy_does(launch, size, placement):
    sizes = SIZES if size <= 4 else SIZES[:-1]
    compare_with_numpy(launch, size, placement, [(k, n) for k in KINDS for n in sizes])


def test_every_type_and_reduction(launch):
    def member(worker, group):
        generator = np.random.default_rng(1)
        for dtype in INTEGERS + FLOATS:
            for op in list(OPS)[: 8 if dtype in INTEGERS else 5]:
                inputs = [draw(generator, dtype, op, 1237) for _ in range(3)]
                result = inputs[group.rank].copy()
                group.all_reduce(result, op)
                assert np.array_equal(result, reduced(inputs, op), equal_nan=True), (dtype, op)
        flags, waves = np.array([True, group.rank == 1, False]), np.array([1 + 1j * group.rank])
        group.all_reduce(flags)
        group.all_reduce(waves, "average")
        return flags.view(np.uint8).tolist(), waves.tolist()

    assert launch(3, "shm", member) == [([1, 1, 0], [1 + 1j])] * 3


@pytest.mark.parametrize("placement", ["shm", "mixed"])
def test_an_average_does_not_overflow_where_its_sum_would(launch, placement):
    def member(worker, group):
        for value in (np.int8(-128), np.uint32(2**32 - 1), np.float16(60000)):
            for length in (3, 90_000):
                array, counts = np.full(length, value), [length - 1, 0, 1]
                own = np.zeros(counts[group.rank], value.dtype)
                group.reduce_scatter(array, own, "average", counts=counts)
                group.reduce(array, "average", 2)
                group.all_reduce(array, "average")
                assert (array == value).all() and (own == value).all()
        return True

    assert launch(3, placement, member) == [True] * 3


@pytest.mark.parametrize("placement", ["shm", "mixed"])
def test_every_rank_and_run_gets_the_same_bits(launch, placement):
    def member(worker, group):
        digest = hashlib.sha256()
        for length in (3, 5000, 300_000):
            array = np.random.default_rng(group.rank).standard_normal(length, np.float32)
            time.sleep(random.SystemRandom().random() / 200)
            group.all_reduce(array)
            digest.update(array)
        return digest.digest()

    assert len({*launch(5, placement, member), *launch(5, placement, member)}) == 1


def test_several_are_under_way_beside_the_programs_own_messages(launch, transport):
    def member(worker, group):
        stray = worker.irecv()
        half = group.subset([rank for rank in (3, 2, 1, 0) if rank % 2 == group.rank % 2])
        arrays = [np.full(length, group.rank + 1.0) for length in (1, 200_000) * 4]
        started = [(group, half)[i % 4 // 2].iall_reduce(a) for i, a in enumerate(arrays)]
        for request in reversed(started):
            request.wait(PATIENCE)
        assert not stray.done()
        group.barrier()
        worker.connect(group.address((group.rank + 1) % 4)).send(b"own")
        assert stray.wait(PATIENCE).data == b"own"
        group.barrier()
        return half.rank, [set(array) for array in arrays[:4]]

    assert launch(4, transport, member) == [
        (1 - rank // 2, [{10}, {10}, {4 + rank % 2 * 2}, {4 + rank % 2 * 2}]) for rank in range(4)
    ]


@pytest.mark.parametrize("placement", ["shm", "mixed"])
def test_ranks_that_disagree_are_told_so_and_go_on(launch, placement):
    def member(worker, group):
        odd, ones = group.rank == 2, np.ones(100_000)
        mistakes = {
            "operation": lambda: group.barrier() if odd else group.all_reduce(ones),
            "type": lambda: group.all_reduce(ones.view(np.int64) if odd else ones),
            "count": lambda: group.all_reduce(ones[:1] if odd else ones),
            "reduction": lambda: group.all_reduce(ones, "max" if odd else "sum"),
            "root": lambda: group.broadcast(ones, group.rank if odd else 0),
            "counts: each": lambda: group.all_gather(
                ones[:2], ones[8:16], counts=[1, 3, 2, 2] if odd else [2, 2, 2, 2]
            ),
            "counts: what": lambda: group.all_to_all(
                ones[:4], ones[4 : 8 + odd], into_counts=[1, 1 + odd, 1, 1]
            ),
        }
        for what, mistake in mistakes.items():
            with pytest.raises(sennit.MismatchError, match=f"disagree on the {what}") as raised:
                mistake()
            assert what.startswith("counts") or "rank 2 has posted" in str(raised.value)
        group.all_reduce(ones)
        return set(ones)

    assert launch(4, placement, member) == [{4}] * 4


@pytest.mark.parametrize("placement", ["shm", "tcp", pytest.param("hosts", marks=pytest.mark.full)])
@pytest.mark.parametrize(("victim", "length"), [(0, 1), (4, 2_000_000)])
def test_survivors_learn_who_died_and_form_a_smaller_group(launch, placement, victim, length):
    def member(worker, group):
        array = np.zeros(length)
        group.barrier()
        if group.rank == victim:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(sennit.PeerLostError, match=f"lost rank {victim}") as raised:
            while True:
                group.all_reduce(array, timeout=PATIENCE)
        with pytest.raises(sennit.PeerLostError):
            group.barrier()
        survivors = group.subset([rank for rank in range(5) if rank != raised.value.rank])
        array[:] = 1
        survivors.all_reduce(array)
        return set(array)

    assert launch(5, placement, member) == [None if rank == victim else {4} for rank in range(5)]


def test_a_rank_that_has_finished_may_go_at_once(launch, transport):
    def member(worker, group):
        array = np.ones(300_000)
        group.gather(array[:9000], array[:45_000] if group.rank == 0 else None)
        group.all_reduce(array)
        group.close()
        return set(array)

    assert launch(5, transport, member) == [{5}] * 5


@pytest.mark.parametrize(("end", "words"), [("close", "has left"), ("abort", "has aborted")])
def test_a_rank_that_gives_up_fails_the_others(launch, transport, end, words):
    def member(worker, group):
        other = group.subset(range(3))
        if group.rank == 1:
            getattr(group, end)()
        else:
            with pytest.raises(sennit.PeerLostError, match=f"rank 1: it {words}"):
                group.barrier(timeout=PATIENCE)
        other.barrier(timeout=PATIENCE)
        return True

    assert launch(3, transport, member) == [True] * 3


def test_a_collective_runs_on_after_a_timeout(launch):
    def member(worker, group):
        other, array = group.subset([0, 1]), np.ones(4)
        if group.rank == 1:
            other.barrier()
            group.all_reduce(array)
            return array[0]
        with pytest.raises(TimeoutError) as raised:
            group.all_reduce(array, timeout=0.01)
        other.barrier()
        raised.value.request.wait(PATIENCE)
        return array[0]

    assert launch(2, "shm", member) == [2, 2]


def test_an_abort_gives_the_buffer_back_though_the_peer_has_stopped(launch):
    def member(worker, group):
        pids = np.zeros(2, np.int64)
        group.all_gather(np.array([os.getpid()]), pids)
        started = group.ibroadcast(np.zeros(64 << 20, np.uint8))
        if group.rank == 1:
            while worker.stats().bytes_received < 1 << 20:
                worker.progress()
            os.kill(os.getpid(), signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            started.wait(0.2)
        group.abort()
        with pytest.raises(sennit.AbortedError):
            started.wait(PATIENCE)
        os.kill(pids[1], signal.SIGKILL)
        worker.abort()
        return True

    assert launch(2, "tcp", member, close_timeout="100ms") == [True, None]


def test_asyncio(transport):
    async def member(worker, addresses, rank):
        async with await worker.group(addresses, rank, timeout=PATIENCE) as group:
            array, everyone = np.full(70_000, rank), np.zeros(3, np.int64)
            await asyncio.gather(
                group.all_reduce(array), group.all_gather(np.array([rank]), everyone)
            )
            return set(array), everyone.tolist()

    async def main():
        workers = [sennit.aio.Worker(transports=transport) for _ in range(3)]
        addresses = [worker.address for worker in workers]
        results = await asyncio.gather(*(member(w, addresses, i) for i, w in enumerate(workers)))
        await asyncio.gather(*(worker.close() for worker in workers))
        return results

    assert asyncio.run(main()) == [({3}, [0, 1, 2])] * 3


@pytest.mark.parametrize(
    ("claims", "words"), [([(0, 2), (1, 3)], "size"), ([(0, 3), (1, 3), (1, 3)], "the rank 1")]
)
def test_joining_with_the_wrong_rank_or_size(claims, words):
    port = free_port()

    def member(index):
        with sennit.Worker() as worker, pytest.raises(sennit.Error) as raised:
            worker.join("127.0.0.1", port, *claims[index], timeout=PATIENCE)
        return isinstance(raised.value, sennit.MismatchError) and words in str(raised.value)

    told = run_ranks(len(claims), member)
    assert told[0] and sum(told) == 2


def test_a_member_that_is_lost_during_a_join_is_named():
    port = free_port()

    def member(rank):
        with sennit.Worker(transports="tcp") as worker:
            if rank == 1:
                with pytest.raises(TimeoutError):
                    worker.join("127.0.0.1", port, rank, 3, timeout=2)
                return None
            with pytest.raises(sennit.PeerLostError) as caught:
                worker.join("127.0.0.1", port, rank, 3)
            return caught.value.rank

    assert run_ranks(2, member) == [1, None]


def test_a_gather_fails_if_a_member_died_after_it_had_agreed():
    port = free_port()

    def member(rank):
        with sennit.Worker(transports="tcp") as worker:
            group = worker.join("127.0.0.1", port, rank, 3)
            block = np.full(20_000, rank, "uint8")
            out = np.full(60_000, 0xEE, "uint8") if rank == 2 else None
            group.gather(block, out, root=2)
            if rank == 1:
                threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGKILL]).start()
            if rank == 2:
                with pytest.raises(TimeoutError):
                    worker.recv(timeout=1)
                out[:] = 0xEE
            try:
                group.gather(block, out, root=2)
            except sennit.PeerLostError as error:
                return error.rank
            return None if out is None else out[::20_000].tolist()

    assert run_ranks(3, member)[2] in (1, [0, 1, 2])


def test_forming_runs_out_of_time(worker):
    with pytest.raises(TimeoutError, match="the first that has not is rank 1"):
        worker.join("127.0.0.1", free_port(), 0, 2, timeout=0.02)
    with pytest.raises(TimeoutError, match="no rank 0 has answered"):
        worker.join("127.0.0.1", free_port(), 1, 2, timeout=0.05)
    with sennit.Worker(threaded=True) as absent:
        with pytest.raises(TimeoutError, match="each member must"):
            worker.group([worker.address, absent.address], 0, timeout=0.02)
        absent.abort()


def test_bad_arguments_are_refused(worker):
    own, floats = worker.address, np.zeros(4)
    group = worker.group([own], 0)
    refusals = {
        "not below": lambda: worker.group([own], 1),
        "two ranks": lambda: worker.group([own, own], 0),
        "address of rank 1": lambda: worker.group([own, own[:-1]], 0),
        "rank is -1": lambda: worker.join("127.0.0.1", 1, -1, 2),
        "past the limit": lambda: worker.join("127.0.0.1", 1, 0, 1 << 20),
        "rank 3 is not below": lambda: group.subset([0, 3]),
        "root is 1": lambda: group.broadcast(floats, 1),
        "must be one of": lambda: group.all_reduce(floats, "mean"),
        "does not apply to float64": lambda: group.all_reduce(floats, "xor"),
        "has 3 elements": lambda: group.all_gather(floats, floats[:3]),
        "has int64": lambda: group.all_reduce(floats, into=floats.view(np.int64)),
        "2 counts for 1": lambda: group.all_to_all(floats, counts=[2, 2]),
        "read-only": lambda: group.all_reduce(b"1234"),
    }
    for words, call in refusals.items():
        with pytest.raises(ValueError, match=words):
            call()
    group.barrier()
    group.close()
    with pytest.raises(sennit.ClosedError):
        group.barrier()


@pytest.mark.parametrize("threaded", [False, True])
def test_no_wake_up_is_lost_among_sleepers(launch, threaded):
    """A wait in Python wakes ten times a second anyway, so this one is the library's own."""

    def member(worker, group):
        lib, ffi = sennit._native.lib, sennit._native.ffi
        counter = worker.counter()
        flags = lib.SENNIT_OP_COUNTER_ONLY
        options = ffi.new("sennit_op_options *", {"flags": flags, "counter": counter._handle})
        options.size = ffi.sizeof(options[0])
        for count in range(1, 1500):
            assert lib.sennit_barrier(group._handle, options, 0) == 0
            assert lib.sennit_counter_wait(counter._handle, count, 4 * PATIENCE * 10**9) == 0
        return True

    assert launch(3, "shm", member, spin_time="off", threaded=threaded) == [True] * 3
