"""The backend for torch.distributed. Where Gloo can do the same, its results are the model."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import free_port, run_ranks
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed import fsdp, pipelining
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh

ROOT = Path(__file__).parents[4]


@pytest.fixture
def launch(tmp_path):
    """Runs `function(rank)` in a process group. The backend is found by its entry point."""
    stores = (tmp_path / f"store-{number}" for number in range(100))

    def start(size, function, backend="sennit", transports="all", timeout=30):
        store = next(stores)

        def member(rank):
            os.environ["SENNIT_TRANSPORTS"] = transports
            options = {"rank": rank, "world_size": size, "timeout": timedelta(seconds=timeout)}
            dist.init_process_group(backend, f"file://{store}", **options)
            torch.manual_seed(rank)
            result = function(rank)
            dist.destroy_process_group()
            return result

        return run_ranks(size, member, patience=55)

    return start


def numbers(*shape, contiguous=True, dtype=torch.float32):
    """Small whole numbers, whose sums are exact."""
    tensor = torch.randint(1, 4, shape).to(dtype)
    return tensor if contiguous else torch.stack([tensor, tensor], -1)[..., 0]


def every_collective(rank, size, contiguous, async_op):
    results = []

    def make(rows=6):
        return numbers(rows, 5, contiguous=contiguous)

    def run(call, *tensors, **options):
        work = call(*tensors, **options, async_op=async_op)
        if async_op:
            work.wait()
        for each in tensors:
            results.extend(t.tolist() for t in (each if isinstance(each, list) else [each]))

    def blocks(wanted=True):
        return [make() for _ in range(size * wanted)]

    for op in (dist.ReduceOp.SUM, dist.ReduceOp.PRODUCT, dist.ReduceOp.MIN, dist.ReduceOp.MAX):
        run(dist.all_reduce, make(), op=op)
        run(dist.reduce_scatter, make(), blocks(), op=op)
    run(dist.all_reduce, make(30_000))
    run(dist.broadcast, make(), src=1)
    run(dist.reduce, make(), dst=1)
    # Gloo leaves partial sums at the other ranks.
    results[-1] = rank == 1 and results[-1]
    run(dist.all_gather, blocks(), make())
    run(dist.all_gather_single, make(6 * size), make())
    run(dist.reduce_scatter_single, make(), make(6 * size))
    run(dist.gather, make(), blocks(rank == 1), dst=1)
    run(dist.scatter, make(), blocks(rank == 1), src=1)
    run(dist.all_to_all, blocks(), blocks())
    run(dist.all_to_all_single, make(2 * size), make(2 * size))
    splits = {"output_split_sizes": [rank] * size, "input_split_sizes": list(range(size))}
    run(dist.all_to_all_single, make(rank * size), make(sum(range(size))), **splits)
    run(dist.barrier)
    return results


@pytest.mark.parametrize("transports", ["shm", "tcp"])
def test_collectives_give_what_gloo_does(launch, transports):
    def member(contiguous):
        return lambda rank: [every_collective(rank, 3, contiguous, flag) for flag in (False, True)]

    expected = launch(3, member(True), "gloo")
    for contiguous in (True, False):
        assert launch(3, member(contiguous), transports=transports) == expected


def test_types_and_reductions(launch):
    def member(rank):
        for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.complex64):
            tensor = torch.full((1000,), 2 * rank + 1).to(dtype)
            dist.all_reduce(tensor, dist.ReduceOp.AVG)
            assert (tensor == 3).all()
        # A host rounds once, as a sum in float32 does.
        terms = torch.randn(3, 5000, generator=torch.Generator().manual_seed(0)).bfloat16()
        tensor = terms[rank].clone()
        dist.all_reduce(tensor)
        assert torch.equal(tensor, sum(terms.float()).bfloat16())
        bits, flags = torch.tensor([1 << rank]), torch.tensor([rank == 0, False])
        dist.all_reduce(bits, dist.ReduceOp.BOR)
        dist.all_reduce(flags)
        eights = torch.full((2,), rank + 1.0).to(torch.float8_e4m3fn)
        dist.broadcast(eights, 2)
        weight = nn.Parameter(torch.ones(2, 2).T)
        dist.all_reduce(weight)
        with pytest.raises(RuntimeError, match=r"Cannot use ReduceOp\.BAND with torch\.float32"):
            dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND)
        return bits.item(), flags.tolist(), eights.float().tolist(), weight.sum().item()

    assert launch(3, member) == [(7, [True, False], [3, 3], 12)] * 3


def test_objects_uneven_lists_and_sparse_tensors(launch):
    def member(rank):
        everyone, one, mine = [None] * 3, [{"from": rank}], [None]
        dist.all_gather_object(everyone, "x" * rank)
        dist.broadcast_object_list(one, src=2)
        dist.scatter_object_list(mine, ["a", "b", "c"] if rank == 0 else None)
        uneven = [torch.zeros(length) for length in range(3)]
        dist.all_gather(uneven, torch.full((rank,), float(rank)))
        sparse = torch.eye(4)[rank : rank + 2].to_sparse()
        dist.all_reduce(sparse)
        summed = functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD)
        dist.all_reduce(summed)
        assert sparse.to_dense().tolist() == [[1, 1, 1, 0], [0, 1, 1, 1]]
        return everyone, one, mine, torch.cat(uneven).tolist(), summed.tolist()

    assert launch(3, member) == [
        (["", "x", "xx"], [{"from": 2}], [letter], [1, 2, 2], [9, 9]) for letter in "abc"
    ]


@pytest.mark.parametrize("transports", ["shm", "tcp"])
def test_a_future_advances_while_python_computes(launch, transports):
    def member(rank):
        tensor, done = torch.ones(3_000_000), threading.Event()

        def again(future):
            inner = dist.all_reduce(future.value()[0], async_op=True).get_future()
            return inner.wait()[0]

        work = dist.all_reduce(tensor, async_op=True)
        last = work.get_future().then(again)
        last.then(lambda _: done.set())
        while not done.is_set():
            sum(range(1000))
        return work.is_completed(), last.value().unique().tolist()

    assert launch(2, member, transports=transports) == [(True, [4])] * 2


def test_messages_and_new_groups(launch):
    def member(rank):
        pair = dist.new_group([1, 3])
        if rank in (1, 3):
            total = torch.tensor([rank])
            dist.all_reduce(total, group=pair)
            assert total.item() == 4
            # The same tag in another group is another message.
            if rank == 1:
                dist.send(torch.tensor([5]), 3, group=pair)
                dist.send(torch.tensor([6]), 3)
            else:
                assert (dist.recv(total, 1), total.item()) == (1, 6)
                assert (dist.recv(total, group=pair), total.item()) == (1, 5)
        sent = torch.full((400, 300), float(rank)).T
        got = torch.zeros(400, 300).T
        ring = [
            dist.P2POp(dist.isend, sent, (rank + 1) % 4),
            dist.P2POp(dist.irecv, got, (rank - 1) % 4),
        ]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert got.unique().tolist() == [(rank - 1) % 4]
        if rank > 0:
            dist.send(torch.tensor([10 * rank]), 0, tag=7)
            return None
        heard = torch.tensor([0])
        return sorted((dist.recv(heard, tag=7), heard.item()) for _ in range(3))

    assert launch(4, member)[0] == [(1, 10), (2, 20), (3, 30)]


def test_timeouts(launch):
    def member(rank):
        hasty = dist.new_group(timeout=timedelta(seconds=20))
        dist.set_timeout(timedelta(seconds=0.2), hasty)
        if rank == 0:
            with pytest.raises(dist.DistBackendError, match="Timed out after 200 ms"):
                dist.recv(torch.zeros(1), 1, group=hasty)
            with pytest.raises(RuntimeError, match="Rank 1 failed to pass monitoredBarrier"):
                dist.monitored_barrier(hasty, timedelta(seconds=0.1))
            future = dist.all_reduce(torch.zeros(1), group=hasty, async_op=True).get_future()
            with pytest.raises(RuntimeError, match="Timed out after 200 ms"):
                future.wait()
        dist.monitored_barrier()
        if rank == 1:
            with pytest.raises(dist.DistBackendError, match="rank 0: it has aborted"):
                dist.all_reduce(torch.zeros(1), group=hasty)
                dist.all_reduce(torch.zeros(1), group=hasty)
        return True

    assert launch(2, member) == [True] * 2


def test_ranks_that_disagree(launch):
    def member(rank):
        with pytest.raises(dist.DistBackendError, match="disagree on the count"):
            dist.all_reduce(torch.ones(3 + rank))
        dist.barrier()
        return True

    assert launch(2, member) == [True] * 2


def test_a_store_can_serve_a_second_group():
    port = free_port()

    def member(rank):
        store, total = dist.TCPStore("127.0.0.1", port, 2, rank == 0), torch.ones(1)
        for _ in range(3):
            dist.init_process_group("sennit", store=store, rank=rank, world_size=2)
            dist.all_reduce(total)
            dist.destroy_process_group()
        return total.item(), threading.active_count()

    assert run_ranks(2, member) == [(8, 1)] * 2


def network():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.Tanh()) for _ in range(4)))


def train(model, rank):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    torch.manual_seed(rank)
    for _ in range(6):
        inputs = torch.randn(8, 32)
        loss = (model(inputs) - inputs.sin()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def data_parallel(rank):
    model = nn.parallel.DistributedDataParallel(
        network(), bucket_cap_mb=0.004, find_unused_parameters=True
    )
    return train(model, rank)


def compressed(rank):
    model = nn.parallel.DistributedDataParallel(network())
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return train(model, rank)


def sharded(rank, shape=(4,), names=("shard",)):
    model, mesh = network(), init_device_mesh("cpu", shape, mesh_dim_names=names)
    for module in (*model, model):
        fsdp.fully_shard(module, mesh=mesh)
    return [*train(model, rank), model[0][0].weight.full_tensor().sum().item()]


def hybrid(rank):
    return sharded(rank, (2, 2), ("replicate", "shard"))


def pipelined(rank):
    results = []
    for kind in (pipelining.ScheduleGPipe, pipelining.Schedule1F1B):
        layer, losses = network()[rank], []
        stage = pipelining.PipelineStage(layer, rank, 4, torch.device("cpu"))
        schedule, inputs = kind(stage, 4, loss_fn=nn.functional.mse_loss), torch.randn(8, 32)
        arguments = {"target": inputs.sin(), "losses": losses} if rank == 3 else {}
        schedule.step(*[inputs] * (rank == 0), **arguments)
        results += [*(loss.item() for loss in losses), layer[0].weight.grad.abs().sum().item()]
    return results


@pytest.mark.parametrize("way", [data_parallel, compressed, sharded, hybrid, pipelined])
def test_training_matches_gloo(launch, way):
    for ours, theirs in zip(launch(4, way), launch(4, way, "gloo"), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("transports", ["shm", "tcp"])
def test_a_killed_rank_ends_the_others_step(launch, transports, tmp_path):
    """The group's timeout is longer than the test's, so only the death can end the step."""

    def member(rank):
        model = nn.parallel.DistributedDataParallel(nn.Linear(1000, 1000))
        with pytest.raises(RuntimeError, match="lost rank 2"):
            for step in range(1000):
                if (rank, step) == (2, 3):
                    (tmp_path / "killed").write_text(str(time.monotonic()))
                    os.kill(os.getpid(), signal.SIGKILL)
                model(torch.randn(4, 1000)).sum().backward()
        print(f"rank {rank}: {time.monotonic() - float((tmp_path / 'killed').read_text()):.3f} s")
        return step

    assert launch(4, member, transports=transports, timeout=600) == [3, 3, None, 3]


@pytest.mark.timeout(150)
def test_the_example_trains_to_gloos_loss_under_torchrun():
    def losses(*backend):
        rendezvous = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
        done = subprocess.run(
            [*command, ROOT / "examples/train.py", *backend],
            capture_output=True,
            text=True,
            timeout=70,
        )
        assert done.returncode == 0, done.stderr
        return [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]

    ours = losses()
    assert ours == pytest.approx(losses("gloo"), abs=2e-6)
    assert ours[-1] < ours[0]
