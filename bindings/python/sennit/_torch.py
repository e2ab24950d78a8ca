"""Keeping a torch tensor's memory in place.

A DLPack capsule holds the tensor, but not the storage that `set_` or `t.data = other` takes from
it, and it does not stop `resize_` or `share_memory_` from moving that storage's bytes.
"""

import contextlib
import ctypes
import functools
import sys
import threading
import weakref
from typing import Any, NoReturn

from ._errors import UnsupportedError
from ._layout import unusable

# These move a storage to shared memory even if it is not resizable.
_MOVERS = ("_share_fd_cpu_", "_share_filename_cpu_")
# A native storage is longer than this, and has its flags within it.
_PROBED_BYTES = 80

# It is re-entrant because the collector may end a hold at any time.
_lock = threading.RLock()


def is_tensor(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def on_its_gpu(array: Any) -> contextlib.AbstractContextManager[object]:
    """Torch exports a tensor only while its GPU is the current one."""
    if is_tensor(array) and array.is_cuda:
        cuda = sys.modules["torch"].cuda
        context: contextlib.AbstractContextManager[object] = cuda.device(array.device)
        return context
    return contextlib.nullcontext()


@functools.cache
def _flag_offset() -> int:
    """Where a native storage says that it is resizable.

    Torch clears that flag in `numpy()`, but has no call that sets it again, and none for a GPU.
    So the flag is found by comparing two storages, of which one cannot be resized.
    """
    torch = sys.modules["torch"]
    loose = torch.UntypedStorage(1, device="cpu")
    fixed = torch.frombuffer(bytearray(1), dtype=torch.uint8).untyped_storage()
    images = [ctypes.string_at(storage._cdata, _PROBED_BYTES) for storage in (loose, fixed)]
    # The flags follow the size. Before it are counts and pointers, which no trial may change.
    start = images[0].rfind((1).to_bytes(8, sys.byteorder), 0, 56) + 8
    for offset in range(start, start + 8):
        if (images[0][offset], images[1][offset]) == (1, 0) and _is_flag(loose, offset):
            return offset
    raise UnsupportedError("this version of torch cannot keep a tensor in place: pass t.numpy()")


def _is_flag(storage: Any, offset: int) -> bool:
    flag = ctypes.c_bool.from_address(storage._cdata + offset)
    flag.value = False
    found = not storage.resizable()
    flag.value = True
    return found


def _refuse_to_move(*arguments: object) -> NoReturn:
    raise BufferError("this tensor cannot move to shared memory while sennit uses it")


class _Storage:
    """What the holds on one storage share."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        self.holds = 0
        self._resizable = ctypes.c_bool.from_address(storage._cdata + _flag_offset())
        self._was_resizable = False

    def fix(self) -> None:
        self._was_resizable |= self._resizable.value
        self._resizable.value = False
        if not self.storage.is_shared():
            vars(self.storage).update(dict.fromkeys(_MOVERS, _refuse_to_move))

    def loosen(self) -> None:
        self._resizable.value, self._was_resizable = self._was_resizable, False
        for name in _MOVERS:
            vars(self.storage).pop(name, None)


_storages: weakref.WeakValueDictionary[int, _Storage] = weakref.WeakValueDictionary()


class Hold:
    """Keeps the tensor's present storage alive and unmoved for as long as it lives."""

    _shared: _Storage | None = None

    def __init__(self, tensor: Any, address: int, span: int) -> None:
        storage = tensor.untyped_storage()
        with _lock:
            shared = _storages.setdefault(storage._cdata, _Storage(storage))
            shared.holds += 1
            self._shared = shared
            shared.fix()
        # A tensor keeps its shape when its storage is shrunk.
        if span and not 0 <= address - storage.data_ptr() <= storage.nbytes() - span:
            raise unusable(tensor, "is larger than its storage")

    # The lock is bound here because a module's names may be gone at exit.
    def __del__(self, lock: Any = _lock) -> None:
        if shared := self._shared:
            with lock:
                shared.holds -= 1
                if not shared.holds:
                    shared.loosen()
