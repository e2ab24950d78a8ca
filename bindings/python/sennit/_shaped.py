"""Arrays that travel with their type and shape.

The message is a head and then the elements in C's order. The head is a mark, its own length in 4
little-endian bytes, and a JSON array of the type and the shape. Spaces pad it to a multiple of 64
bytes, so the elements are as aligned as the message. The type is its name in NumPy or torch, or
else NumPy's description of it. Nothing in a head is ever run.
"""

import functools
import importlib
import json
import math
import re
import struct
from typing import Any

from . import _torch
from ._buffers import Buffer, on_host
from ._errors import BadBufferError, InvalidArgumentError
from ._layout import unusable

_MARK = b"\x93SNA"
_START = struct.Struct("<4sI")
_ALIGNMENT = 64
_LONGEST_HEAD = 1 << 16
# NumPy reads far more than these names, and some of that kills the process, such as "M8[s/0]".
_SIMPLE_TYPE = re.compile(r"[<>|]?[a-zA-Z]\w*(\[([1-9]\d{0,8})?[a-zA-Z]+\])?", re.ASCII)


def pack_array(array: Any) -> list[Buffer]:
    """What to send so that `Message.array` or `Message.tensor` gives this NumPy array or tensor.

    It is a short head with the type and the shape, and then the array itself, which is not copied.
    """
    if _torch.is_tensor(array):
        if array.device.type != "cpu" or array.is_quantized:
            raise unusable(array, "is quantized or not on the host, so it cannot be packed")
        return [_head(_torch_name(array.dtype), tuple(array.shape)), array]
    numpy = importlib.import_module("numpy")
    if not isinstance(array, numpy.ndarray | numpy.generic) or hasattr(array, "mask"):
        raise TypeError(f"expected a plain NumPy array or a tensor, not {type(array).__name__}")
    array = numpy.asarray(array)
    return [_head(_describe(array.dtype), array.shape), array]


def _torch_name(dtype: Any) -> str:
    return json.dumps(str(dtype).removeprefix("torch."))


@functools.lru_cache(maxsize=256)
def _describe(dtype: Any) -> str:
    if dtype.hasobject:
        raise BadBufferError("this array holds Python objects, not plain bytes: serialize it first")
    describe = importlib.import_module("numpy.lib.format").dtype_to_descr
    for description in (dtype.name, describe(dtype)):
        try:
            text = json.dumps(description)
            if _numpy_type(json.loads(text)) == dtype:
                return text
        except (TypeError, ValueError):
            continue
    raise BadBufferError(f"the type {dtype} cannot be described to a peer")


def _is_shape(shape: object) -> bool:
    return type(shape) is list and all(type(n) is int and 0 <= n < 1 << 63 for n in shape)


def _item_size(description: Any) -> int:
    """Raises ValueError unless the description is of a kind that `_describe` makes."""
    if type(description) is str and _SIMPLE_TYPE.fullmatch(description):
        return int(importlib.import_module("numpy").dtype(description).itemsize)
    if type(description) is not list:
        raise ValueError(description)
    size = 0
    for field in description:
        if type(field) is not list or not all(map(_is_shape, field[2:])):
            raise ValueError(field)
        _, inner, shape = field if len(field) == 3 else (*field, [])
        size += _item_size(inner) * math.prod(shape)
        # NumPy's own sum wraps around, which would put fields outside the array's memory.
        if not 0 <= size < 1 << 31:
            raise ValueError(size)
    return size


def _numpy_type(description: Any) -> Any:
    _item_size(description)
    return importlib.import_module("numpy.lib.format").descr_to_dtype(description)


def _head(description: str, shape: tuple[int, ...]) -> bytes:
    text = f"[{description},{list(shape)}]".encode()
    length = -(-(_START.size + len(text)) // _ALIGNMENT) * _ALIGNMENT
    if length > _LONGEST_HEAD:
        raise BadBufferError(f"this array's type takes more than {_LONGEST_HEAD} bytes to describe")
    return (_START.pack(_MARK, length) + text).ljust(length)


def _not_an_array(why: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"this message is not a whole array from pack_array: {why}")


def _split(data: memoryview) -> tuple[Any, list[int], memoryview]:
    """The description of the type, the shape, and the elements."""
    if isinstance(data, list):
        raise _not_an_array("it was received into a list of buffers")
    mark, length = _START.unpack_from(on_host(data)) if len(data) >= _START.size else (b"", 0)
    if mark != _MARK or length % _ALIGNMENT or length > min(len(data), _LONGEST_HEAD):
        raise _not_an_array("it does not begin with a type and a shape")
    try:
        description, shape = json.loads(bytes(data[_START.size : length]))
    except (TypeError, ValueError, RecursionError):
        raise _not_an_array("its head is damaged") from None
    if not _is_shape(shape):
        raise _not_an_array("its shape is damaged")
    return description, shape, data[length:]


def _check_size(elements: memoryview, shape: list[int], item: int) -> None:
    if len(elements) != math.prod(shape) * item:
        raise _not_an_array(f"its {len(elements)} bytes do not fit its type and shape")


def to_array(data: memoryview) -> Any:
    numpy = importlib.import_module("numpy")
    description, shape, elements = _split(data)
    try:
        dtype = _numpy_type(description)
    except (TypeError, ValueError, LookupError, SyntaxError, OverflowError, RecursionError):
        raise InvalidArgumentError(f"NumPy has no type {description!r:.80}") from None
    if dtype.hasobject:
        raise _not_an_array("its type holds Python objects")
    _check_size(elements, shape, dtype.itemsize)
    try:
        return numpy.ndarray(shape, dtype, elements)
    except ValueError as error:
        raise _not_an_array(error) from None


def to_tensor(data: memoryview) -> Any:
    torch = importlib.import_module("torch")
    description, shape, elements = _split(data)
    dtype = vars(torch).get(description) if type(description) is str else None
    # A quantized type means nothing without its scale.
    if not isinstance(dtype, torch.dtype) or description.startswith("q"):
        raise InvalidArgumentError(f"torch has no type {description!r:.80}")
    _check_size(elements, shape, dtype.itemsize)
    try:
        if not elements:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return torch.frombuffer(elements, dtype=dtype).reshape(shape)
    except RuntimeError as error:
        raise _not_an_array(error) from None
