"""Messages between the ranks of a process group."""

import itertools
import zlib
from datetime import timedelta
from time import monotonic
from typing import Any

import torch
import torch.distributed as dist

from .._blocking import Group
from .._engine import own
from .._errors import check
from .._native import ffi, lib
from .._values import ALL_BITS, sized
from ._tensors import Tensor, lend_input, lend_output
from ._work import Driver, Work, as_torch_errors


class Peers:
    """A tag has the group's number above the program's own, and a message carries its rank."""

    def __init__(self, driver: Driver, group: Group, name: str) -> None:
        self._driver, self._group = driver, group
        self._number = zlib.crc32(name.encode()) << 32
        # Each monitored barrier has a tag of its own. The program's are never negative.
        self._monitor_tags = itertools.count(-1, -1)
        self._endpoints: dict[int, Any] = {}

    def _handle(self, rank: int) -> Any:
        if rank not in self._endpoints:
            with as_torch_errors():
                self._endpoints[rank] = self._reach(self._group.address(rank))
        return self._endpoints[rank]._handle

    def _reach(self, address: bytes) -> Any:
        """A peer may have sent its message and gone, and a new endpoint would not have that."""
        engine, identity = self._driver.engine, ffi.new("uint64_t *")
        check(lib.sennit_address_identity(address, len(address), identity))
        engine.turn(None, 0)
        for endpoint in engine.known_endpoints():
            if endpoint._refresh().peer_identity == identity[0]:
                return endpoint
        options = sized("sennit_endpoint_options", timeout_ns=lib.SENNIT_FOREVER)
        out = ffi.new("sennit_endpoint **")
        check(lib.sennit_endpoint_connect(engine.worker, address, len(address), options, out))
        return engine.endpoint_of(own(out[0], lib.sennit_endpoint_release))

    def send(self, tensor: Tensor, rank: int, tag: int, limit: float) -> Work:
        work = Work(self._driver, [tensor], limit, None)
        label = self._handle(rank), self._number | tag & 0xFFFFFFFF
        work.post(
            lib.sennit_tag_send,
            *(*label, lend_input(work, tensor), tensor.nbytes),
            flags=lib.SENNIT_OP_IMMEDIATE,
            immediate=self._group.rank,
        )
        return work.start(True)

    def recv(self, tensor: Tensor, rank: int | None, tag: int, limit: float) -> Work:
        work = Work(self._driver, [tensor], limit, None)
        source = ffi.NULL if rank is None else self._handle(rank)
        pattern = source, self._number | tag & 0xFFFFFFFF, ALL_BITS
        # A shorter message leaves the rest of the tensor as it was.
        buffer = lend_output(work, tensor, is_input=True), tensor.nbytes
        work.post(lib.sennit_tag_recv, self._driver.engine.worker, *pattern, *buffer)
        return work.start(True)

    def monitored_barrier(self, limit: float, wait_all_ranks: bool) -> None:
        """Every rank reports to rank 0, which names those that do not. The words are Gloo's."""
        nothing, deadline = torch.empty(0, device="cpu"), monotonic() + limit
        tag = next(self._monitor_tags)
        if self._group.rank > 0:
            try:
                self.send(nothing, 0, tag, limit).wait()
                # Rank 0 may have come later, and has as long again.
                self.recv(nothing, 0, tag, 2 * limit).wait()
            except dist.DistBackendError as error:
                raise dist.DistBackendError(
                    f"Rank {self._group.rank} successfully reached monitoredBarrier, but received "
                    f"errors while waiting for send/recv from rank 0: {error}"
                ) from error
            return
        missing = []
        for rank in range(1, self._group.size):
            try:
                left = timedelta(seconds=max(deadline - monotonic(), 0.001))
                self.recv(nothing, rank, tag, limit).wait(left)
            except dist.DistBackendError:
                missing.append(str(rank))
                if not wait_all_ranks:
                    break
        if missing:
            raise dist.DistBackendError(
                f"[Rank 0]: Rank{'s' * wait_all_ranks} {', '.join(missing)} failed to pass "
                f"monitoredBarrier in {limit * 1000:.0f} ms"
            )
        for rank in range(1, self._group.size):
            self.send(nothing, rank, tag, limit).wait()
