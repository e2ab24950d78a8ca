"""The process group, which torch calls both from Python and from C++."""

import contextlib
import zlib
from collections.abc import Sequence
from datetime import timedelta
from math import inf
from typing import Any, Self, TypeAlias

import torch
import torch.distributed as dist

from .._errors import Error
from .._native import ffi, lib
from ._peers import Peers
from ._tensors import (
    Tensor,
    check_alike,
    check_length,
    element_of,
    lend_input,
    lend_output,
    only,
    reduction_of,
)
from ._work import Driver, Work, as_torch_errors

Tensors: TypeAlias = Sequence[Tensor]

# What options say when they have no timeout of their own.
_UNSET = dist.distributed_c10d.BarrierOptions().timeout


def _trade_addresses(store: Any, address: bytes, rank: int, size: int) -> tuple[str, list[bytes]]:
    """A store outlives its groups, so each that it serves has keys of its own."""
    prefix = f"sennit/{size}/{store.add(f'sennit/{size}/groups of {rank}', 1)}"
    store.set(f"{prefix}/{rank}", address)
    return prefix, [bytes(store.get(f"{prefix}/{member}")) for member in range(size)]


def _op_of(opts: Any) -> Any:
    """The options are missing if the program calls the group itself. It may also give an op."""
    op = getattr(opts, "reduceOp", dist.ReduceOp.SUM if opts is None else opts)
    return getattr(op, "op", op)


def _root_of(opts: Any) -> int:
    root: int = getattr(opts, "rootRank", opts or 0)
    return root


def _listed(tensors: Any) -> Any:
    """The program may give a tensor in place of a list of one."""
    return [tensors] if isinstance(tensors, torch.Tensor) else tensors


def _counts(lengths: Sequence[int], tensor: Tensor) -> Any:
    parts = element_of(tensor.dtype).parts
    return ffi.new("uint64_t[]", [length * parts for length in lengths])


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """What `init_process_group("sennit")` and `new_group` make."""

    supports_coalescing = supports_splitting = False

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta, name: str) -> None:
        dist.ProcessGroup.__init__(self, store, rank, size)
        self._rank, self._size, self._name, self._description = rank, size, name, ""
        self.set_timeout(timeout)
        with as_torch_errors():
            self._driver = Driver.acquire()
            try:
                prefix, addresses = _trade_addresses(store, self._driver.worker.address, rank, size)
                self._group = self._driver.worker.group(
                    addresses, rank, id=zlib.crc32(name.encode()), timeout=self._limit
                )
            except BaseException:
                self._driver.release()
                raise
        self._handle = self._group._handle
        self._peers = Peers(self._driver, self._group, f"{name}/{prefix}")
        self._is_open = True

    # What torch asks of a group. It has no backend of torch's own kind, and stands in for that.

    def getBackendName(self) -> str:
        return "sennit"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[Any]:
        return [torch.device("cpu")]

    def _get_backend(self, device: Any) -> Self:
        if torch.device(device).type != "cpu":
            raise RuntimeError(f"sennit: No backend type associated with device type {device}")
        return self

    get_backend = _get_backend

    def set_timeout(self, timeout: timedelta) -> None:
        self._limit = timeout.total_seconds() or inf

    def abort(self) -> None:
        with contextlib.suppress(Error):
            self._group.abort()
        self.shutdown()

    def shutdown(self) -> None:
        """Collectives that nobody has waited for finish first, since the others count on them."""
        if not self._is_open:
            return
        self._is_open = False
        for work in self._driver.watched.copy().values():
            if work._stop == self._group.abort:
                with contextlib.suppress(RuntimeError):
                    work.wait()
        self._group.close()
        with contextlib.suppress(Error):
            self._driver.worker.progress()
        self._driver.release()

    # One operation each

    def _work(self, outputs: Tensors, opts: Any) -> Work:
        timeout = getattr(opts, "timeout", None)
        limit = timeout.total_seconds() if timeout and timeout != _UNSET else self._limit
        return Work(self._driver, list(outputs), limit, self._group.abort)

    def _start(self, work: Work, opts: Any) -> Work:
        """A synchronous call must have ended on return, since its caller need not wait."""
        if getattr(opts, "asyncOp", True):
            return work.start(True)
        work.wait()
        return work

    def _all_reduce(self, work: Work, tensor: Tensor, op: Any) -> None:
        if tensor.is_sparse:
            self._all_reduce_sparse(work, tensor, op)
            return
        element, code = element_of(tensor.dtype), reduction_of(op, tensor.dtype)
        data, count = lend_output(work, tensor, is_input=True), tensor.numel() * element.parts
        work.post(lib.sennit_all_reduce, self._handle, data, data, count, element.type, code)

    def _all_reduce_sparse(self, work: Work, tensor: Tensor, op: Any) -> None:
        """Each rank adds up the entries of all. It waits here to learn how many they have."""
        if op != dist.ReduceOp.SUM:
            raise ValueError("sennit: a sparse all_reduce takes only ReduceOp.SUM")
        own = tensor.detach().coalesce()
        entries = torch.empty(self._size, dtype=torch.int64, device="cpu")
        self.all_gather_single(entries, entries.new_tensor([own._nnz()])).wait()
        gathered = []
        for part in (own.indices().T, own.values()):
            gathered.append([part.new_empty(count, *part.shape[1:]) for count in entries.tolist()])
            self._gather(work, gathered[-1], part, None)

        def add_up() -> None:
            indices, values = map(torch.cat, gathered)
            total = torch.sparse_coo_tensor(indices.T, values, own.shape, check_invariants=True)
            with torch.no_grad():
                tensor.copy_(total.coalesce())

        work.afterwards.append(add_up)

    def _blocks(self, whole: Tensors, own: Tensor) -> tuple[int, Any, int]:
        """The count, counts and type, where `whole` is one tensor, one for each rank, or none."""
        element = element_of(own.dtype)
        check_alike(whole, own)
        if len(whole) == self._size:
            check_length(f"the tensor for rank {self._rank}", whole[self._rank], own.numel())
            return 0, _counts([tensor.numel() for tensor in whole], own), element.type
        if whole:
            check_length("the tensor for all ranks", only(whole), own.numel() * self._size)
        return own.numel() * element.parts, ffi.NULL, element.type

    def _for_each_rank(self, lists: Any) -> Tensors:
        """The one list in `lists`, or else that itself."""
        tensors: Tensors = lists if lists and torch.is_tensor(lists[0]) else only(lists)
        if len(tensors) != self._size:
            raise RuntimeError(
                f"sennit: Incorrect list size {len(tensors)}: it should be {self._size}, the size "
                "of the process group"
            )
        return tensors

    def _gather(self, work: Work, whole: Tensors, own: Tensor, root: int | None) -> None:
        terms = self._blocks(whole, own)
        buffers = lend_input(work, own), lend_output(work, *whole) if whole else ffi.NULL
        if root is None:
            work.post(lib.sennit_all_gather, self._handle, *buffers, *terms)
        else:
            work.post(lib.sennit_gather, self._handle, *buffers, *terms, root)

    def _reduce_scatter(self, work: Work, own: Tensor, whole: Tensors, op: Any) -> None:
        terms = *self._blocks(whole, own), reduction_of(op, own.dtype)
        buffers = lend_input(work, *whole), lend_output(work, own)
        work.post(lib.sennit_reduce_scatter, self._handle, *buffers, *terms)

    def _exchange(
        self, outputs: Tensors, inputs: Tensors, counts: Sequence[Sequence[int]], opts: Any
    ) -> Work:
        work, model = self._work(outputs, opts), inputs[0]
        check_alike([*outputs, *inputs], model)
        buffers = lend_input(work, *inputs), lend_output(work, *outputs)
        terms = 0, *(_counts(each, model) for each in counts), element_of(model.dtype).type
        work.post(lib.sennit_all_to_all, self._handle, *buffers, *terms)
        return self._start(work, opts)

    def _split(self, tensor: Tensor, splits: Sequence[int]) -> list[int]:
        """The elements for each rank, where `splits` counts rows."""
        rows = tensor.size(0) if tensor.dim() else 1
        splits = splits or [rows // self._size] * self._size
        if len(splits) != self._size or sum(splits) != rows or min(splits) < 0:
            raise RuntimeError(
                f"sennit: Split sizes {list(splits)} do not divide a dim 0 of size {rows} among "
                f"{self._size} ranks"
            )
        return [split * tensor.shape[1:].numel() for split in splits]

    # The collectives

    def barrier(self, opts: Any = None) -> Work:
        work = self._work([], opts)
        work.post(lib.sennit_barrier, self._handle)
        return self._start(work, opts)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        limit = self._limit if timeout is None else timeout.total_seconds()
        self._peers.monitored_barrier(limit, wait_all_ranks)

    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        tensor, root = only(_listed(tensors)), _root_of(opts)
        work, element = self._work([tensor], opts), element_of(tensor.dtype)
        data = lend_input(work, tensor) if root == self._rank else lend_output(work, tensor)
        count = tensor.numel() * element.parts
        work.post(lib.sennit_broadcast, self._handle, data, count, element.type, root)
        return self._start(work, opts)

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensor = only(_listed(tensors))
        work = self._work([tensor], opts)
        self._all_reduce(work, tensor, _op_of(opts))
        return self._start(work, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        work = self._work(tensors, opts)
        for tensor in tensors:
            self._all_reduce(work, tensor, _op_of(opts))
        return self._start(work, opts)

    def reduce(self, tensors: Any, opts: Any = None) -> Work:
        tensor, root = only(_listed(tensors)), _root_of(opts)
        work, element = self._work([tensor], opts), element_of(tensor.dtype)
        code = reduction_of(_op_of(None if opts == root else opts), tensor.dtype)
        is_root = root == self._rank
        data = lend_output(work, tensor, is_input=True) if is_root else lend_input(work, tensor)
        terms = tensor.numel() * element.parts, element.type, code, root
        work.post(lib.sennit_reduce, self._handle, data, data, *terms)
        return self._start(work, opts)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        whole = self._for_each_rank(outputs)
        work = self._work(whole, opts)
        self._gather(work, whole, only(_listed(inputs)), None)
        return self._start(work, opts)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        if len(outputs) != self._size or any(len(each) != len(inputs) for each in outputs):
            raise RuntimeError("sennit: each rank needs a list of outputs as long as the inputs")
        work = self._work([tensor for each in outputs for tensor in each], opts)
        for index, tensor in enumerate(inputs):
            self._gather(work, [each[index] for each in outputs], tensor, None)
        return self._start(work, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        work = self._work(outputs, opts)
        for output, tensor in zip(outputs, inputs, strict=True):
            self._gather(work, [output], tensor, None)
        return self._start(work, opts)

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        root = _root_of(opts)
        whole = self._for_each_rank(outputs) if root == self._rank else []
        work = self._work(whole, opts)
        self._gather(work, whole, only(_listed(inputs)), root)
        return self._start(work, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        root, work = _root_of(opts), self._work([output], opts)
        self._gather(work, [output] if root == self._rank else [], input, root)
        return self._start(work, opts)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        own, root = only(_listed(outputs)), _root_of(opts)
        whole = self._for_each_rank(inputs) if root == self._rank else []
        work, terms = self._work([own], opts), self._blocks(whole, own)
        buffers = lend_input(work, *whole) if whole else ffi.NULL, lend_output(work, own)
        work.post(lib.sennit_scatter, self._handle, *buffers, *terms, root)
        return self._start(work, opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        own = only(_listed(outputs))
        work = self._work([own], opts)
        self._reduce_scatter(work, own, self._for_each_rank(inputs), _op_of(opts))
        return self._start(work, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        work = self._work(outputs, opts)
        for output, tensor in zip(outputs, inputs, strict=True):
            self._reduce_scatter(work, output, [tensor], _op_of(opts))
        return self._start(work, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        sides = self._for_each_rank([inputs]), self._for_each_rank([outputs])
        counts = [[tensor.numel() for tensor in side] for side in sides]
        return self._exchange(outputs, inputs, counts, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        opts: Any = None,
    ) -> Work:
        counts = self._split(input, input_splits), self._split(output, output_splits)
        return self._exchange([output], [input], counts, opts)

    # Torch had these names before 2.14, and keeps them.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Messages

    def send(self, tensors: Tensors, rank: int, tag: int = 0) -> Work:
        return self._peers.send(only(tensors), rank, tag, self._limit)

    def recv(self, tensors: Tensors, rank: int, tag: int = 0) -> Work:
        return self._peers.recv(only(tensors), rank, tag, self._limit)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self._peers.recv(only(tensors), None, tag, self._limit)

    recvAnysource = recv_anysource
