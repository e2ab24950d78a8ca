"""What a worker has not finished."""

import dataclasses
from typing import Any, Generic, TypeVar

from ._engine import Engine
from ._errors import check, decode
from ._native import ffi, lib

E = TypeVar("E")

_STRIDE = ffi.sizeof("sennit_pending")

_OPERATIONS = {
    lib.SENNIT_KIND_TAG_SEND: "send",
    lib.SENNIT_KIND_TAG_RECV: "recv",
    lib.SENNIT_KIND_AM_SEND: "send_active",
    lib.SENNIT_KIND_MESSAGE_RECV: "recv",
    lib.SENNIT_KIND_CALL: "call",
    lib.SENNIT_KIND_REPLY: "reply",
    lib.SENNIT_KIND_STREAM_SEND: "write",
    lib.SENNIT_KIND_STREAM_RECV: "read",
    lib.SENNIT_KIND_PUT: "put",
    lib.SENNIT_KIND_GET: "get",
    lib.SENNIT_KIND_ATOMIC: "atomic",
    lib.SENNIT_KIND_FLUSH: "flush",
    lib.SENNIT_KIND_CHECK: "check",
    lib.SENNIT_KIND_CLOSE: "close",
    lib.SENNIT_KIND_GROUP: "group",
    lib.SENNIT_KIND_COLLECTIVE: "collective",
}
_ARRIVALS = {
    lib.SENNIT_KIND_TAG_RECV: "message",
    lib.SENNIT_KIND_AM: "active message",
    lib.SENNIT_KIND_NOTIFICATION: "notification",
    lib.SENNIT_KIND_CONNECTION_REQUEST: "connection request",
    lib.SENNIT_KIND_STREAM_RECV: "stream bytes",
}
_WAITS = {
    value: name.removeprefix("SENNIT_WAITS_").lower()
    for name, value in ffi.typeof("enum sennit_waits").relements.items()
}
_TAGGED = {"send", "recv", "send_active", "call", "message", "active message", "notification"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pending(Generic[E]):
    """An operation that has not ended, or an arrival that has not been received or answered."""

    kind: str
    """An operation's method, such as "send"; or "message", "active message", "incoming call",
    "notification", "connection request" or "stream bytes"."""
    waits_for: str
    """Such as "credit" or "receive": the names of enum sennit_waits in sennit.h, in lower case."""
    endpoint: E | None
    """None for a receive from any source, and for an endpoint that ended long ago."""
    peer_name: str
    """The name of the peer's worker, if it is known."""
    tag: int | None
    """The tag or the id. None if it has none, and for a receive of any tag."""
    size: int
    """The bytes of its payload or, until a receive has matched, of its buffer."""
    age: float
    """Seconds since it was posted or arrived, to within some milliseconds."""

    def __str__(self) -> str:
        tag = "" if self.tag is None else f", tag {self.tag}"
        peer = f", peer {self.peer_name}" if self.peer_name else ""
        return f"{self.kind}{peer}{tag}, {self.size} bytes, {self.age:.2f} s, for {self.waits_for}"


def _describe(item: Any, endpoints: dict[Any, E]) -> Pending[E]:
    names = _ARRIVALS if item.flags & lib.SENNIT_PENDING_ARRIVAL else _OPERATIONS
    kind = names.get(item.kind, "other")
    any_tag = item.waits_for == lib.SENNIT_WAITS_MESSAGE and item.mask == 0
    return Pending(
        kind="incoming call" if item.flags & lib.SENNIT_PENDING_CALL else kind,
        waits_for=_WAITS.get(item.waits_for, "other"),
        endpoint=endpoints.get(item.endpoint),
        peer_name=decode(item.peer_name),
        tag=item.tag if kind in _TAGGED and not any_tag else None,
        size=item.size,
        age=item.age_ns / 1e9,
    )


def list_pending(engine: Engine[Any]) -> list[Pending[Any]]:
    items = ffi.new("sennit_pending[]", 64)
    while True:
        count = check(lib.sennit_worker_pending(engine.worker, items, _STRIDE, len(items)))
        if count <= len(items):
            break
        # More may come before the next try.
        items = ffi.new("sennit_pending[]", 2 * count)
    endpoints = {endpoint._handle: endpoint for endpoint in engine.known_endpoints()}
    # The program may not have met every peer yet.
    for handle in {item.endpoint for item in items[0:count]} - endpoints.keys():
        if handle and lib.sennit_endpoint_retain(handle) >= 0:
            endpoints[handle] = engine.endpoint_of(handle)
            lib.sennit_endpoint_release(handle)
    listed = [_describe(item, endpoints) for item in items[0:count]]
    return sorted(listed, key=lambda pending: -pending.age)
