"""The tests of torch.distributed that ship with torch: those that it runs on Gloo or MPI, on a CPU.

Its own runner starts new interpreters for each, which takes seconds. Here the ranks are forked.
"""

import contextlib
import inspect
import multiprocessing
import os
import re
import unittest

import pytest
from ranks import run_ranks

SIZE = 4

# The module decides what to skip as it is imported, and which backend to use as a test runs.
os.environ.update(BACKEND="gloo", WORLD_SIZE=str(SIZE))

from torch.testing._internal import common_distributed  # noqa: E402
from torch.testing._internal.distributed import distributed_test as upstream  # noqa: E402

upstream.BACKEND = "sennit"
# Under any other name here, the tests of sub-groups ask for eight ranks, though they use three.
os.environ["BACKEND"] = "mpi"
for feature in ("ddp", "subgroup", "plugin"):
    common_distributed.DistTestCases.backend_feature[feature].add("sennit")

SKIPS = {skip.exit_code: skip.message for skip in common_distributed.TEST_SKIPS.values()}
NOT_FOR_SENNIT = {"test_monitored_barrier_gloo_rank_0_timeout": "It expects a sentence of Gloo's."}


class Upstream(upstream.TestDistBackend, upstream.DistributedTest._DistTestBase):
    __test__ = False

    def run_test(self, name, pipe):
        # The group exists by now. These tests go by the backend's name to choose a CPU model.
        if name.startswith("test_accumulate_gradients"):
            upstream.BACKEND = "gloo"
        super().run_test(name, pipe)


def runs_on_a_cpu(name):
    """Torch marks some tests as skipped, and wraps those that need GPUs in a check."""
    method = getattr(Upstream, name)
    reason = getattr(method, "__unittest_skip_why__", None)
    marked = reason and not re.match("Only MPI supports (CPU )?all_to_all", reason)
    return not marked and not re.search(r"@skip_if_(lt_x|no)_gpu", inspect.getsource(method))


@pytest.mark.parametrize(
    "name",
    [name for name in unittest.TestLoader().getTestCaseNames(Upstream) if runs_on_a_cpu(name)],
)
def test_upstream(name, tmp_path):
    if name in NOT_FOR_SENNIT:
        pytest.skip(NOT_FOR_SENNIT[name])
    (tmp_path / "store").touch()
    common_distributed.initialize_temp_directories()
    upstream.Barrier.init()

    def member(rank):
        reader, writer = multiprocessing.Pipe()
        with contextlib.closing(reader), pytest.raises(SystemExit) as end:
            Upstream._run(rank, name, str(tmp_path / "store"), writer)
        return end.value.code

    try:
        codes = run_ranks(SIZE, member)
    finally:
        common_distributed.cleanup_temp_dir()
    if codes[0] in SKIPS:
        pytest.skip(SKIPS[codes[0]])
    assert codes == [0] * SIZE
