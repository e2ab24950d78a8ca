"""The caller's buffers, and views of the library's memory."""

import operator
import sys
from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

from . import _memory, _torch
from ._arrays import DeviceBuffer, adopt, is_array
from ._engine import Operation, address_of
from ._errors import BadBufferError, InvalidArgumentError, UnsupportedError, check
from ._layout import Layout, Scattered, Staged, out_of_order, unusable
from ._native import ffi, lib

if TYPE_CHECKING:
    from typing_extensions import Buffer as _Buffer

    # Before Python 3.12, NumPy's types do not declare that arrays are buffers.
    class _Array(Protocol):
        @property
        def __array_interface__(self) -> Any: ...

    class _CudaArray(Protocol):
        @property
        def __cuda_array_interface__(self) -> Any: ...

    class _Tensor(Protocol):
        def __dlpack_device__(self) -> Any: ...

    Buffer: TypeAlias = _Buffer | _Array | _CudaArray | _Tensor
else:
    Buffer = Any

Data: TypeAlias = Buffer | Sequence[Buffer]
Extents: TypeAlias = Buffer | Sequence[tuple[int, int, int]]
Pinned: TypeAlias = _memory.Memory | DeviceBuffer
Target: TypeAlias = Buffer | Staged | Sequence[Buffer | Staged]

_cast = ffi.cast
_POINTER = ffi.typeof("void *")


def _locate(buffer: Buffer, writable: bool) -> Pinned | Scattered:
    """Keeps the buffer alive, in place and at its size for as long as the result lives."""
    try:
        return _memory.pin(buffer, writable, BadBufferError)
    except BadBufferError:
        # Any objection but the layout is raised again below.
        pass
    except (TypeError, BufferError):
        if not is_array(buffer):
            raise
        found = adopt(buffer, writable)
        if isinstance(found, memoryview):
            return _memory.pin(found, writable, BadBufferError)
        return found
    held, item, shape, strides = _memory.pin_strided(buffer, writable, BadBufferError)
    return Scattered(held.address, Layout(item, shape, strides), not writable, held)


def pin(buffer: Buffer, writable: bool = False) -> Pinned:
    """Holds a buffer that must be used where it lies."""
    found = _locate(buffer, writable)
    if isinstance(found, Scattered):
        raise out_of_order(buffer, "a region cannot be a copy")
    return found


def _source(buffer: Buffer) -> Pinned:
    """Holds a buffer to read from, or a copy if its bytes lie out of order."""
    found = _locate(buffer, False)
    if isinstance(found, Scattered):
        return _memory.pin(Staged(found).gather(), False, BadBufferError)
    return found


def _sink(buffer: Buffer) -> Pinned | Scattered:
    found = _locate(buffer, True)
    if isinstance(found, Scattered) and found.layout.may_overlap():
        raise unusable(buffer, "has elements that may share memory, and cannot be filled")
    return found


def _target(buffer: Any) -> Pinned | Staged:
    """Holds a buffer to fill, with a row if its bytes lie out of order."""
    if isinstance(buffer, Staged):
        return buffer
    found = _sink(buffer)
    return Staged(found) if isinstance(found, Scattered) else found


def pointer_to(memory: Pinned) -> Any:
    return ffi.cast(_POINTER, memory.address)


def lend(pins: list[object], buffer: Buffer) -> tuple[Any, int, int]:
    """The pointer, size and operation flags of bytes to read, valid while `pins` holds them."""
    try:
        memory: Pinned = _memory.pin(buffer, False, BadBufferError)
        flags = 0
    except (TypeError, BufferError):
        memory = _source(buffer)
        flags = lib.SENNIT_OP_CUDA if isinstance(memory, DeviceBuffer) else 0
    pins.append(memory)
    return _cast(_POINTER, memory.address), memory.size, flags


def lend_target(op: Operation, buffer: Target) -> tuple[Any, int, int, Target]:
    """The same for bytes that the operation fills, and then what its result is a view of."""
    try:
        memory: Pinned | Staged = _memory.pin(buffer, True, BadBufferError)
        flags = 0
    except (TypeError, BufferError):
        if isinstance(buffer, list | tuple):
            return _lend_targets(op, buffer)
        memory = _target(buffer)
        # An array may name other memory by the time that the operation ends.
        buffer = cast("Target", memory)
        flags = lib.SENNIT_OP_CUDA if isinstance(memory, DeviceBuffer) else 0
        if isinstance(memory, Staged):
            op.slot.staged = memory.native
    op.pins.append(memory)
    return _cast(_POINTER, memory.address), memory.size, flags, buffer


def _lend_targets(
    op: Operation, buffers: Sequence[Buffer | Staged]
) -> tuple[Any, int, int, Target]:
    held, start, latest = [_target(buffer) for buffer in buffers], 0, ffi.NULL
    for memory in held:
        if isinstance(memory, Staged):
            memory.native.start, memory.native.next = start, latest
            op.slot.staged = latest = memory.native
        start += memory.size
    op.pins += held
    parts = [(_cast(_POINTER, each.address), each.size, _flags_of(each)) for each in held]
    return *_vector(parts), cast("Target", held)


def _flags_of(memory: Pinned | Staged) -> int:
    return int(lib.SENNIT_OP_CUDA) if isinstance(memory, DeviceBuffer) else 0


def lend_data(pins: list[object], data: Data) -> tuple[Any, int, int]:
    """The same for one buffer or a list of them."""
    if not isinstance(data, (list, tuple)):
        return lend(pins, data)  # type: ignore[arg-type]
    return _vector([lend(pins, part) for part in data])


def _vector(parts: list[tuple[Any, int, int]]) -> tuple[Any, int, int]:
    kinds = {flags for _, size, flags in parts if size > 0}
    if len(kinds) > 1:
        raise BadBufferError("the buffers of a list must all be on the host, or all on one GPU")
    vector = ffi.new("sennit_iovec[]", [part[:2] for part in parts])
    return vector, len(vector), lib.SENNIT_OP_VECTOR | sum(kinds)


def bytes_of(buffer: Buffer) -> bytes:
    return bytes(on_host(view_of(_source(buffer))))


def fillable(buffer: Data) -> Data:
    """Checks a buffer to receive into, without holding it unless it is on a GPU."""
    if isinstance(buffer, list | tuple):
        return [_fillable(part) for part in buffer]
    return _fillable(buffer)


def _fillable(buffer: Any) -> Buffer:
    memory = _sink(buffer)
    return cast("Buffer", memory) if isinstance(memory, DeviceBuffer) else buffer


def settled(buffer: Data) -> Target:
    """Checks a buffer to receive into, and holds it unless it is a plain one."""
    try:
        _memory.pin(buffer, True, BadBufferError)
    except (TypeError, BufferError):
        if isinstance(buffer, list | tuple):
            return cast("Target", [_target(part) for part in buffer])
        return cast("Target", _target(buffer))
    return buffer


def view_of(memory: Pinned | Staged) -> memoryview:
    """Only who passed GPU memory gets a DeviceBuffer, so the types do not burden the others."""
    if isinstance(memory, Staged):
        return memory.row
    return cast(memoryview, memory) if isinstance(memory, DeviceBuffer) else memoryview(memory)


def on_host(view: memoryview | DeviceBuffer) -> memoryview:
    if isinstance(view, DeviceBuffer):
        raise BadBufferError("this buffer is on a GPU, and this argument must be in host memory")
    return view


def writable_bytes(buffer: Target) -> memoryview:
    """A flat view of the buffer's memory, or of its row."""
    try:
        return memoryview(_memory.pin(buffer, True, BadBufferError))
    except (TypeError, BufferError):
        return view_of(_target(buffer))


def filled(target: Target, size: int = sys.maxsize) -> memoryview:
    """Its first `size` bytes. Only who passed a list gets one, so the type does not show that."""
    if not isinstance(target, list):
        return writable_bytes(target)[:size]
    views = []
    for part in target:
        views.append(writable_bytes(part)[:size])
        size -= len(views[-1])
    return cast(memoryview, views)


def destination(size: int | None, into: Data | None) -> Data:
    """Where a call that takes either a size or a buffer puts its bytes."""
    if size is not None and into is None:
        try:
            size = operator.index(size)
        except TypeError:
            kind = type(size).__name__
            raise TypeError(
                f"size must be an integer, not {kind}; pass a buffer as into="
            ) from None
        if size < 0:
            raise InvalidArgumentError(f"size is {size}, but must not be negative")
        return bytearray(size)
    if into is not None and size is None:
        return into
    raise InvalidArgumentError("give either a size or `into`")


def trimmed(part: memoryview, whole: int) -> memoryview:
    """A slice of `whole` bytes, or a copy of it if it would keep more than twice its size alive."""
    return part if 2 * len(part) >= whole else memoryview(bytearray(part))


def _bad_extents(elements: str, shape: object) -> InvalidArgumentError:
    return InvalidArgumentError(
        "extents must be 64-bit integers in rows of (local offset, remote offset, length), "
        f"but have {elements} and shape {shape}"
    )


def _tensor_extents(tensor: Any) -> bytes:
    if str(tensor.dtype) not in ("torch.int64", "torch.uint64") or tensor.shape[1:] != (3,):
        raise _bad_extents(f"type {tensor.dtype}", tuple(tensor.shape))
    return bytes_of(tensor.cpu())


def extent_table(extents: Extents) -> tuple[Any, int]:
    """A private sennit_extent array, which no other thread can change, and its length."""
    if isinstance(extents, list | tuple):
        if any(len(row) != 3 for row in extents):
            raise InvalidArgumentError("an extent is (local offset, remote offset, length)")
        table = array("Q", [number for row in extents for number in row]).tobytes()
    elif _torch.is_tensor(extents):
        table = _tensor_extents(extents)
    else:
        view = memoryview(extents)  # type: ignore[arg-type]
        is_integer = view.itemsize == 8 and view.format.lstrip("@=<") in ("l", "L", "q", "Q")
        if not is_integer or (view.shape or ())[1:] != (3,):
            raise _bad_extents(f"format {view.format!r}", view.shape)
        table = view.tobytes()
    rows = ffi.from_buffer("sennit_extent[]", table)
    return rows, len(rows)


def read_blob(call: Callable[..., int], *arguments: object) -> bytes:
    """The result of a call that ends in (void *blob, uint32_t capacity)."""
    blob = ffi.new("char[]", check(call(*arguments, ffi.NULL, 0)))
    return bytes(ffi.buffer(blob, check(call(*arguments, blob, len(blob)))))


def lasting_view(
    pointer: Any, size: int, writable: bool, check_owner: Callable[[], object]
) -> memoryview:
    """A view of shared memory that outlives the library's mapping of it."""
    if size == 0:
        return memoryview(bytearray())
    try:
        memory = _memory.remap(address_of(pointer), size, writable)
    except OSError as error:
        check_owner()
        raise UnsupportedError(f"this memory cannot be mapped: {error.strerror}") from None
    # If another thread closed the owner meanwhile, the address may have been something else's.
    check_owner()
    return memoryview(memory)
