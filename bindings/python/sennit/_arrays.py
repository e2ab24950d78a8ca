"""Arrays that have no buffer, but DLPack or the CUDA Array Interface."""

import ctypes
import functools
from ctypes import POINTER, byref, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import Any

from . import _memory, _torch
from ._errors import BadBufferError, UnsupportedError
from ._layout import Layout, Scattered, out_of_order, unusable

# DLPack's device types and flags, and the driver's constants.
_HOST_DEVICES, _CUDA_DEVICES = {1, 3}, {2, 13}
_READ_ONLY, _IS_COPY = 1, 2
_LEGACY_STREAM, _CONTEXT, _DEVICE_ORDINAL = 1, 1, 9


@dataclass(frozen=True, eq=False)
class DeviceBuffer:
    """Bytes on a GPU, for `cupy.asarray`, `torch.as_tensor` and the like. It can be sliced."""

    address: int
    size: int
    readonly: bool
    owner: object
    """What keeps the memory alive."""

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> "DeviceBuffer":
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("a DeviceBuffer can only be sliced, and with no step")
        start, stop, _ = part.indices(self.size)
        return replace(self, address=self.address + start, size=max(stop - start, 0))

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        data = (self.address if self.size else 0, self.readonly)
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": data}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", c_int32),
        ("minor", c_int32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_array(candidate: object) -> bool:
    return hasattr(candidate, "__dlpack__") or hasattr(candidate, "__cuda_array_interface__")


def adopt(array: Any, writable: bool) -> DeviceBuffer | Scattered | memoryview:
    """The bytes of an array, once the work that its producer knows of has finished."""
    found: DeviceBuffer | Scattered | memoryview
    if _torch.is_tensor(array) and array.requires_grad:
        # DLPack refuses a parameter. This is the same memory, which autograd does not watch.
        array = array.detach()
    if isinstance(array, DeviceBuffer):
        found = array
    elif _torch.is_tensor(array) and array.is_neg():
        # DLPack would show such a view's memory, which has the opposite sign.
        if writable:
            raise unusable(array, "is a negated view, which cannot be filled")
        found = _from_dlpack(array.resolve_neg())
    elif hasattr(array, "__dlpack__"):
        found = _from_dlpack(array)
    else:
        found = _from_interface(array)
    if writable and found.readonly:
        raise unusable(array, "is read-only: use a writable one")
    return found


def _size_on_gpu(array: object, layout: Layout) -> int:
    if layout.axes:
        raise out_of_order(array, "is on a GPU, where it cannot be copied into order")
    return layout.size


def _from_interface(array: Any) -> DeviceBuffer:
    interface = array.__cuda_array_interface__
    kind, digits = interface["typestr"][1], interface["typestr"][2:].partition("[")[0]
    if kind not in "biufcmMSV" or interface.get("mask") is not None:
        raise unusable(array, "has a mask, or elements that are not plain bytes")
    address, readonly = interface["data"]
    size = _size_on_gpu(array, Layout(int(digits), interface["shape"], interface.get("strides")))
    if size > 0 and interface.get("stream") is not None:
        _await_stream(address, interface["stream"])
    return DeviceBuffer(address, size, readonly, array)


def _export(array: Any, stream: int | None) -> tuple[object, _Tensor, int]:
    """A DLPack capsule, the tensor in it, and its flags."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    # The capsule is kept and not consumed, so that its own destructor frees the tensor.
    name = _capsule_name(capsule)
    tensor, flags = _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(ctypes.addressof(tensor))
        if versioned.major != 1:
            raise unusable(array, f"has DLPack version {versioned.major}, and not 1")
        tensor, flags = versioned.tensor, versioned.flags
    if name not in (b"dltensor", b"dltensor_versioned") or tensor.bits * tensor.lanes % 8:
        raise unusable(array, "is no DLPack tensor with elements of whole bytes")
    return capsule, tensor, flags


def _from_dlpack(array: Any) -> DeviceBuffer | Scattered | memoryview:
    device = array.__dlpack_device__()[0]
    if device not in _HOST_DEVICES | _CUDA_DEVICES:
        raise unusable(array, f"is on a device of DLPack's type {device}: use the host or CUDA")
    on_gpu = device in _CUDA_DEVICES
    with _torch.on_its_gpu(array):
        owner, tensor, flags = _export(array, _LEGACY_STREAM if on_gpu else None)
    item, axes = tensor.bits * tensor.lanes // 8, range(tensor.ndim)
    strides = [tensor.strides[axis] * item for axis in axes] if tensor.strides else None
    layout = Layout(item, [tensor.shape[axis] for axis in axes], strides)
    address, readonly = tensor.data + tensor.byte_offset, bool(flags & (_READ_ONLY | _IS_COPY))
    if _torch.is_tensor(array):
        owner = _memory.hold((owner, _torch.Hold(array, address, layout.span)))
    if on_gpu:
        if _size_on_gpu(array, layout) > 0:
            _await_stream(address, _LEGACY_STREAM)
        return DeviceBuffer(address, layout.size, readonly, owner)
    if layout.axes:
        return Scattered(address, layout, readonly, owner)
    view = _memory.view(address, layout.size, owner)
    return view.toreadonly() if readonly else view


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UnsupportedError(f"the CUDA driver cannot be loaded: {error}") from None


def _call(name: str, *arguments: object) -> None:
    if result := getattr(_driver(), name)(*arguments):
        raise BadBufferError(f"cannot wait for the array's stream: {name} gave error {result}")


def _await_in(context: c_void_p, stream: int) -> None:
    _call("cuCtxPushCurrent_v2", context)
    try:
        _call("cuStreamSynchronize", c_void_p(stream))
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def _await_stream(address: int, stream: int) -> None:
    """A default stream is that of the current context, so the array's own is entered."""
    ordinal, device, context = c_int(), c_int(), c_void_p()
    names = (c_int * 2)(_CONTEXT, _DEVICE_ORDINAL)
    values = (c_void_p * 2)(ctypes.addressof(context), ctypes.addressof(ordinal))
    _call("cuPointerGetAttributes", 2, names, values, c_uint64(address))
    if context:
        _await_in(context, stream)
        return
    # Memory from a pool belongs to no context.
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    try:
        _await_in(context, stream)
    finally:
        _call("cuDevicePrimaryCtxRelease_v2", device)
