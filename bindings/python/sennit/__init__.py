"""Fast messages and one-sided access between processes.

    with sennit.Worker() as worker:
        endpoint = worker.connect(address)
        endpoint.send(b"hello", tag=7)
        message = worker.recv(tag=7, timeout=5)

`sennit.aio` has the same classes for asyncio. Timeouts are seconds, and None has no limit.

Buffers:

- A buffer is anything with the buffer protocol, DLPack or the CUDA Array Interface. It is sent, and
  filled, in the order of its `tobytes()`. A list of buffers is one message. With a list as `into`,
  the result is a list with the filled part of each.
- One that is not contiguous in C's order goes through a copy, and the view that the call returns is
  of that copy. BadBufferError refuses it if it is registered or on a GPU. It also refuses a buffer
  of Python objects, and one to be filled that is read-only or whose elements share memory.
- An operation keeps its buffer alive, and refuses to let it be resized, until it ends. That holds
  even if its request is dropped or its task cancelled.
- Of a torch tensor it is the storage that is held, so `share_memory_` and a larger `resize_` raise.
  Torch changes the shape before it refuses, so resize the tensor back after catching that. Autograd
  does not see that a tensor is filled.
- `Message.data`, `Region.data` and `Key.map()` stay valid for as long as any view of them lives,
  whatever is closed. A peer that has mapped an allocated region can still write to it.
- GPU memory gives a DeviceBuffer where host memory gives a memoryview. That names no stream, so
  synchronize after a kernel has changed it. `Endpoint.read`, headers and keys take host memory.

Everything that can be closed is a context manager, and can be closed twice or dropped in any order.
A loop over an Inbox or a Listener ends when that is closed. It passes over a message that is too
large or whose sender was lost, and logs that at the level INFO.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._arrays import DeviceBuffer
from ._blocking import (
    Claim,
    Counter,
    Endpoint,
    Events,
    Group,
    Inbox,
    Key,
    Listener,
    Request,
    Worker,
)
from ._errors import (
    AbortedError,
    AddressInUseError,
    AuthenticationError,
    BadAddressError,
    BadBufferError,
    BadKeyError,
    BadSettingError,
    CallError,
    CancelledError,
    ClosedError,
    CounterError,
    DeclinedError,
    DeniedError,
    Error,
    InvalidArgumentError,
    MisalignedError,
    MismatchError,
    OutOfBoundsError,
    PartialError,
    PeerLostError,
    ProtocolError,
    RejectedError,
    ResourceError,
    TamperedError,
    TimedOutError,
    TooLargeError,
    TruncatedError,
    UnreachableError,
    UnsupportedError,
)
from ._events import Event
from ._listener import ConnectionRequest
from ._loan import Loan
from ._message import Envelope, Message
from ._native import lib as _lib
from ._pending import Pending
from ._remote import Region
from ._settings import Settings
from ._shaped import pack_array
from ._values import Limits, Stats

__all__ = [
    "AbortedError",
    "AddressInUseError",
    "AuthenticationError",
    "BadAddressError",
    "BadBufferError",
    "BadKeyError",
    "BadSettingError",
    "CallError",
    "CancelledError",
    "Claim",
    "ClosedError",
    "ConnectionRequest",
    "Counter",
    "CounterError",
    "DeclinedError",
    "DeniedError",
    "DeviceBuffer",
    "Endpoint",
    "Envelope",
    "Error",
    "Event",
    "Events",
    "Group",
    "Inbox",
    "InvalidArgumentError",
    "Key",
    "Limits",
    "Listener",
    "Loan",
    "Message",
    "MisalignedError",
    "MismatchError",
    "OutOfBoundsError",
    "PartialError",
    "PeerLostError",
    "Pending",
    "ProtocolError",
    "Region",
    "RejectedError",
    "Request",
    "ResourceError",
    "Settings",
    "Stats",
    "TamperedError",
    "TimedOutError",
    "TooLargeError",
    "TruncatedError",
    "UnreachableError",
    "UnsupportedError",
    "Worker",
    "pack_array",
]

__version__: str = (
    f"{_lib.SENNIT_VERSION_MAJOR}.{_lib.SENNIT_VERSION_MINOR}.{_lib.SENNIT_VERSION_PATCH}"
)

for _name in __all__:
    globals()[_name].__module__ = __name__

if _TYPE_CHECKING:
    from . import aio as aio
else:

    def __getattr__(name: str) -> object:
        # Programs that only block do not pay for importing asyncio.
        if name == "aio":
            return _importlib.import_module(".aio", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
