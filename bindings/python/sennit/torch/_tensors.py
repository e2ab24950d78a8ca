"""Lending tensors to the library, through a copy where their elements do not lie in order."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from .._elements import Element, named
from .._native import ffi
from ._work import Work

Tensor: TypeAlias = Any

_POINTER, _cast = ffi.typeof("void *"), ffi.cast
_OPS = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PRODUCT: "product",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.AVG: "average",
    dist.ReduceOp.BAND: "and",
    dist.ReduceOp.BOR: "or",
    dist.ReduceOp.BXOR: "xor",
}


@functools.cache
def element_of(dtype: Any) -> Element:
    return named(str(dtype).removeprefix("torch."), dtype.itemsize)


@functools.cache
def reduction_of(op: Any, dtype: Any) -> int:
    """The library's code for a ReduceOp's `op`."""
    code = element_of(dtype).reductions.get(_OPS.get(op, ""))
    if code is None:
        raise RuntimeError(f"sennit: Cannot use ReduceOp.{op.name} with {dtype}")
    return code


def only(tensors: Sequence[Any]) -> Any:
    if len(tensors) != 1:
        raise ValueError(f"sennit: a call takes one tensor for each rank, and not {len(tensors)}")
    return tensors[0]


def check_alike(tensors: Sequence[Tensor], model: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype != model.dtype:
            raise ValueError(f"sennit: invalid tensor type: {tensor.dtype} beside {model.dtype}")


def check_length(what: str, tensor: Tensor, length: int) -> None:
    if tensor.numel() != length:
        raise RuntimeError(
            f"sennit: invalid tensor size: {what} has {tensor.numel()} elements, not {length}"
        )


def _plain(tensor: Tensor) -> Tensor:
    if type(tensor) is not torch.Tensor:
        # The result of a functional collective stands for a tensor that is yet to come.
        tensor = tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor.detach()
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise RuntimeError(
            f"sennit: takes dense CPU tensors, and this is {tensor.layout} on {tensor.device}"
        )
    return tensor


def _is_in_order(tensor: Tensor) -> bool:
    return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def _lend(work: Work, tensor: Tensor) -> Any:
    """The storage is held, and not the tensor, which the program may point elsewhere."""
    storage = tensor.untyped_storage()
    size = tensor.nbytes
    if size and tensor.storage_offset() * tensor.itemsize + size > storage.nbytes():
        raise RuntimeError("sennit: this tensor is larger than its storage")
    work.lent.append(storage)
    return _cast(_POINTER, tensor.data_ptr())


def _copy(targets: Sequence[Tensor], row: Tensor) -> None:
    """Whichever thread it runs in, this mode may write any tensor, and records no gradient."""
    with torch.inference_mode():
        for target, part in zip(targets, row.split([t.numel() for t in targets]), strict=True):
            target.copy_(part.view(target.shape))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    with torch.inference_mode():
        return torch.cat([tensor.reshape(-1) for tensor in tensors]).resolve_conj().resolve_neg()


def lend_input(work: Work, *tensors: Tensor) -> Any:
    """A pointer to the elements of these tensors, end to end."""
    if len(tensors) == 1 and _is_in_order(tensor := _plain(tensors[0])):
        return _lend(work, tensor)
    return _lend(work, _joined([_plain(tensor) for tensor in tensors]))


def lend_output(work: Work, *tensors: Tensor, is_input: bool = False) -> Any:
    """The same for tensors that the work fills."""
    if len(tensors) == 1 and _is_in_order(tensor := _plain(tensors[0])):
        return _lend(work, tensor)
    targets = [_plain(tensor) for tensor in tensors]
    length = sum(target.numel() for target in targets)
    row = (
        _joined(targets) if is_input else torch.empty(length, dtype=targets[0].dtype, device="cpu")
    )
    work.afterwards.append(lambda: _copy(targets, row))
    return _lend(work, row)
