"""What arrives: tagged messages, active messages and notifications."""

from typing import Any, Generic, Self, TypeVar, cast

from . import _memory, _shaped
from ._arrays import DeviceBuffer
from ._buffers import Data, Target, fillable, filled, lend_target, settled
from ._call import Answerable
from ._engine import Closeable, Engine, Operation, Plan, Receipt, Unique, address_of
from ._errors import check, closed_error
from ._native import ffi, lib
from ._quick import Arrival
from ._request import BaseRequest, request
from ._values import ALL_BITS, deadline_after

E = TypeVar("E")


_IMMEDIATE, _CALL = lib.SENNIT_COMPLETION_IMMEDIATE, lib.SENNIT_COMPLETION_CALL
_READ_BY_RECEIVER = ("rc", "dc")
_ENDPOINT, _cast = ffi.typeof("sennit_endpoint *"), ffi.cast

# Up to here, copying a payload costs less than making an owner for it.
MOST_COPIED = 4096


class Envelope(Generic[E]):
    """A message without its payload."""

    endpoint: E
    """Where it came from."""
    tag: int
    """Its tag, or the id of an active message or a notification."""
    size: int
    """The length of its payload in bytes."""
    immediate: int | None = None
    """The 64-bit value that the sender attached, if any."""
    header: bytes = b""
    """The header of an active message."""

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.{type(self).__name__} tag={self.tag} size={self.size}>"

    def _read(self, engine: Engine[E], completion: Any) -> Self:
        self.endpoint = engine.endpoint_of(completion.source)
        self.tag = completion.tag
        self.size = completion.size
        if completion.flags & _IMMEDIATE:
            self.immediate = completion.immediate
        if completion.header_size:
            self.header = bytes(ffi.buffer(completion.header, completion.header_size))
        return self


class Message(Envelope[E], Answerable):
    """A received message."""

    data: memoryview
    """Its payload: writable bytes that stay valid for as long as any view of them lives.

    After a receive into GPU memory it is a DeviceBuffer, and after one into an array that is not
    contiguous in C's order it is a copy. After one into a list of buffers, it is a list with the
    filled part of each.
    """

    def array(self) -> Any:
        """The NumPy array that the sender gave to `pack_array`, in the memory of `data`."""
        return _shaped.to_array(self.data)

    def tensor(self) -> Any:
        """The same as a torch tensor."""
        return _shaped.to_tensor(self.data)

    def _with_data(self, op: Operation, into: Target | None) -> Self:
        if into is not None:
            self.data = filled(into, self.size)
        elif (completion := op.slot.completion).data:
            assert isinstance(op, Receipt)
            self.data = _memory.view(address_of(completion.data), completion.size, op.owner)
        else:
            self.data = memoryview(bytearray())
        return self


def received(engine: Engine[E], op: Operation, into: Target | None) -> Message[E]:
    """The message of a receive that has ended."""
    message: Message[E] = Message()
    return message._read(engine, engine.completion(op))._with_data(op, into)


def plain_arrival(engine: Engine[E], arrival: Arrival) -> Message[E]:
    """The hot path: what `Arrival.take` has found to be a whole message."""
    message: Message[E] = Message()
    source = _cast(_ENDPOINT, arrival.source)
    message.endpoint = engine.endpoints.get(source) or engine.endpoint_of(source)
    message.tag = arrival.tag
    message.size = arrival.size
    if arrival.header_size:
        message.header = arrival.header()
    if arrival.flags:
        message._call = engine, arrival.message, arrival
    message.data = memoryview(arrival)
    return message


def _call_of(engine: Engine[Any], op: Operation) -> tuple[Engine[Any], int, object]:
    return engine, address_of(op.slot.completion.message), op


def post_fetch(
    engine: Engine[Any], op: Receipt, claim: Operation, into: Target | None
) -> Target | None:
    """Starts to receive the payload of a claimed message, and returns what stands for `into`."""
    claimed = claim.slot.completion
    op.slot.source, op.slot.tag, op.slot.mask = claimed.source, claimed.tag, ALL_BITS
    buffer, size, flags, target = (
        (ffi.NULL, 0, lib.SENNIT_OP_ALLOCATE, None) if into is None else lend_target(op, into)
    )
    if into is not None and claimed.flags & _CALL:
        flags |= lib.SENNIT_OP_KEEP
    engine.post(op, lib.sennit_message_recv, (claimed.message, buffer, size), flags)
    return target


def is_whole(claim: Operation) -> bool:
    """Whether the payload is here, and the sender needs no word that it was received."""
    unfinished = lib.SENNIT_COMPLETION_RENDEZVOUS | lib.SENNIT_COMPLETION_AWAITED
    return not claim.slot.completion.flags & unfinished


class BaseClaim(Envelope[E], Answerable, Closeable, Unique):
    def __init__(self, engine: Engine[E], op: Operation) -> None:
        self._engine = engine
        self._read(engine, engine.completion(op))
        if op.slot.completion.flags & _CALL:
            self._call = _call_of(engine, op)
        # Whichever thread takes the operation has the message.
        self._claimed = [op]
        self._fetch: BaseRequest[Message[E]] | None = None

    def _take(self) -> Operation:
        try:
            # Not a call, after which Ctrl-C could strike.
            (claim,) = map(list.pop, (self._claimed,))
        except IndexError:
            raise closed_error() from None
        return claim

    def _message(self, op: Operation, into: Target | None) -> Message[E]:
        message: Message[E] = Message()
        message.endpoint, message.tag, message.size = self.endpoint, self.tag, self.size
        message.immediate, message.header = self.immediate, self.header
        if self._call:
            message._call = _call_of(self._engine, op) if into is None else self._call
            self._call = None
        return message._with_data(op, into)

    def _recv(self, *, into: Data | None = None, timeout: float | None = None) -> Plan[Message[E]]:
        """Receives the payload, into the caller's buffer or into new memory.

        If the wait ends early the transfer runs on, and the next call waits for that transfer,
        whatever its own `into`.
        """
        return (yield from self._recv_by(into, deadline_after(timeout)))

    def _recv_by(self, into: Data | None, deadline: float) -> Plan[Message[E]]:
        if self._fetch is None:
            target = None if into is None else settled(into)
            op = Receipt()
            claim = self._take()
            try:
                is_notification = not claim.slot.completion.message
                if is_notification or (into is None and is_whole(claim)):
                    return self._message(claim, None)
                self._fetch = request(self._engine, op, lambda op: self._message(op, target))
                post_fetch(self._engine, op, claim, target)
            except BaseException:
                if not op.was_posted():
                    self._fetch = None
                    self._claimed.append(claim)
                raise
        fetch = self._fetch
        if fetch is None:
            raise closed_error()
        if not (yield fetch._op, deadline):
            raise fetch._timed_out()
        if fetch._op.slot.completion.status < 0:
            self._fetch = None
        message = fetch._take()
        self._fetch = None
        return message

    def _is_fetched_directly(self, into: Data) -> bool:
        """Whether to save a copy, because this side reads the payload or nobody else can wait."""
        transport = cast(Any, self.endpoint).transport
        if transport != "shm":
            return transport in _READ_BY_RECEIVER
        # Whether the kernel lets this side read it is not known beforehand.
        checked: object = fillable(into)
        parts = checked if isinstance(checked, list) else [checked]
        on_gpu = any(isinstance(part, DeviceBuffer) for part in parts)
        return on_gpu or len(self._engine.endpoints) <= 1

    def _prefetch(self, into: Data | None) -> bool:
        """Has an active message come to its inbox again once it is whole, if it is not yet."""
        claimed = self._claimed
        if not claimed or not claimed[0].slot.completion.flags & lib.SENNIT_COMPLETION_RENDEZVOUS:
            return False
        if into is not None and self._is_fetched_directly(into):
            return False
        status = lib.sennit_message_prefetch(claimed[0].slot.completion.message)
        if status >= 0 or (status == lib.SENNIT_ERR_TOO_LARGE and into is None):
            try:
                check(status)
            finally:
                self.close()
        return bool(status >= 0)

    def put_back(self) -> None:
        """Returns a tagged message to matching, in its place in the order of arrival."""
        claim = self._take()
        status = lib.sennit_message_put_back(claim.slot.completion.message)
        if status < 0:
            self._claimed.append(claim)
        check(status)
        self._engine.touch()

    def close(self) -> None:
        """Drops the message unless it was received. A sender that waits gets DeclinedError."""
        self._claimed.clear()
        self._fetch = self._call = None
        self._engine.touch()
