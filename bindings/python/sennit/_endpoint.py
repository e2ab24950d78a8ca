"""The way to one peer."""

import math
import warnings
from typing import Any, Self

from . import _memory, _quick
from ._buffers import Buffer, Data, bytes_of, destination, lend_data, read_blob, settled
from ._counter import BaseCounter, handle_of
from ._engine import Call, Close, Engine, Operation, Plan, Receipt, Unique, address_of
from ._errors import BadBufferError, Error, TimedOutError, check, closed_error, decode, read_text
from ._loan import Loan
from ._message import Message, received
from ._native import ffi, lib
from ._request import BaseRequest, WarnOfLoss, nothing, request
from ._stream import StreamReader
from ._values import (
    LEVELS,
    STATES,
    Level,
    State,
    Stats,
    choose,
    deadline_after,
    library_timeout,
    read_stats,
    sized,
)

_inject, _inject_at, _pin = lib.endpoint_inject, lib.endpoint_inject_at, _memory.pin
_inject_loan, _call = lib.loan_inject, _quick.call
# The calls that send a buffer and a loan.
TAGGED = lib.sennit_tag_send, lib.sennit_loan_tag_send
_ACTIVE = lib.sennit_am_send, lib.sennit_loan_am_send


class BaseEndpoint(Unique):
    def __init__(self, engine: Engine[Any], handle: Any) -> None:
        self._engine = engine
        self._handle = handle
        self._address = address_of(handle)
        self._max_inject = engine.max_inject
        self._reader = StreamReader(engine, handle)
        self._closing: Close | None = None
        # Never posted: the engine finishes it when the endpoint has ended.
        self._ended = Operation()
        self._info = sized("sennit_endpoint_info")

    def __repr__(self) -> str:
        return (
            f"<{type(self).__module__}.Endpoint to {self.peer_name!r} "
            f"transport={self.transport!r} {self.state}>"
        )

    def _refresh(self) -> Any:
        """The endpoint's info, or the last that was known once its handle is stale."""
        info = sized("sennit_endpoint_info")
        if lib.sennit_endpoint_query(self._handle, info) >= 0:
            self._info = info
        elif self._info.state != lib.SENNIT_STATE_ENDED:
            self._info.state, self._info.status = lib.SENNIT_STATE_ENDED, lib.SENNIT_ERR_BAD_HANDLE
        return self._info

    def _mark_ended(self) -> None:
        self._refresh()
        self._engine.end(self._ended)

    @property
    def state(self) -> State:
        """One of "connecting", "open", "closing" and "ended"."""
        return STATES[self._refresh().state]

    @property
    def transport(self) -> str:
        """Such as "shm" or "tcp". It is empty while the endpoint is connecting."""
        return decode(self._refresh().transport)

    @property
    def peer_name(self) -> str:
        """The name of the peer's worker."""
        return decode(self._refresh().peer_name)

    @property
    def peer_host(self) -> str:
        """The numeric address of the listener that was dialled, or the client that was accepted.

        For an endpoint made by address it is the far end of its TCP connection, or else "".
        """
        return decode(self._refresh().peer_host)

    @property
    def peer_port(self) -> int:
        """The port that goes with `peer_host`, or 0."""
        return int(self._refresh().peer_port)

    @property
    def encrypted(self) -> bool:
        """Whether its bytes travel in TLS. Within a host, on "shm", they need not."""
        return bool(self._refresh().flags & lib.SENNIT_ENDPOINT_ENCRYPTED)

    @property
    def verified_name(self) -> str:
        """The name in the peer's certificate, or "" if this side has verified none."""
        return read_text(lib.sennit_endpoint_verified_name, self._handle)

    @property
    def private_data(self) -> bytes:
        """What the listener's side sent when it accepted."""
        return read_blob(lib.sennit_endpoint_private_data, self._handle)

    @property
    def error(self) -> Error | None:
        """Why the endpoint has ended, which is a ClosedError after a graceful close; else None."""
        info = self._refresh()
        if info.state != lib.SENNIT_STATE_ENDED:
            return None
        return self._engine.error(info.status, info.detail) if info.status else closed_error()

    def describe(self) -> str:
        """The peer, the state, the transport, and why each faster one was passed over."""
        check(lib.sennit_endpoint_describe(self._handle, ffi.NULL, 0))
        return read_text(lib.sennit_endpoint_describe, self._handle)

    def stats(self) -> Stats:
        """This endpoint's totals."""
        return read_stats(lib.sennit_endpoint_stats, self._handle)

    def drop_leftovers(self) -> int:
        """Drops what it has left unreceived, once it has ended, and counts the messages."""
        dropped = check(lib.sennit_worker_drop_leftovers(self._engine.worker, self._handle))
        self._engine.touch()
        return dropped

    # Messages

    def loan(self, size: int) -> Loan:
        """Borrows a buffer. Fill its `data`, and pass it to `send` or `send_active`.

        On shm the receiver's message is then that very memory, so nothing is copied. Sending gives
        the loan up. If an array or a slice of `data` is still alive then, a copy is sent instead.
        """
        return Loan(self._handle, size)

    def _try_inject(self, data: Data | Loan, tag: int) -> bool:
        """Sends a small message or a loan with no completion, if there is room for it now."""
        if type(data) is bytes:
            size = len(data)
            return size <= self._max_inject and _inject(self._handle, tag, data, size) == 0
        if type(data) is Loan:
            return data._send(
                self._handle, lambda loan, size: _inject_loan(loan, tag, size) == 0, False
            )
        if type(data) is list or type(data) is tuple:
            return False
        try:
            memory = _pin(data, False, BadBufferError)
        except (TypeError, BufferError):
            return False
        size = memory.size
        return size <= self._max_inject and _inject_at(self._handle, tag, memory.address, size) == 0

    def _post_message(
        self,
        op: Operation,
        calls: tuple[Any, Any],
        label: tuple[object, ...],
        data: Data | Loan,
        immediate: int | None,
        level: Level,
        counter: BaseCounter | None,
    ) -> None:
        code, counter_handle = choose("level", LEVELS, level), handle_of(counter)
        flags = 0 if immediate is None else lib.SENNIT_OP_IMMEDIATE
        post, options = self._engine.post, (code, immediate or 0, counter_handle)
        send, send_loan = calls
        if isinstance(data, Loan):

            def post_loan(loan: Any, size: int) -> bool:
                post(op, send_loan, (loan.message, *label, size), flags, *options)
                return True

            data._send(self._handle, post_loan, True)
        else:
            pointer, size, kind = lend_data(op.pins, data)
            post(op, send, (self._handle, *label, pointer, size), flags | kind, *options)

    def _isend(
        self,
        data: Data | Loan,
        tag: int = 0,
        *,
        immediate: int | None = None,
        level: Level = "reusable",
        counter: BaseCounter | None = None,
    ) -> BaseRequest[None]:
        """Starts a `send`. The buffer must stay unchanged until the request has ended."""
        op = Operation()
        self._post_message(op, TAGGED, (tag,), data, immediate, level, counter)
        return request(self._engine, op, nothing)

    def _send(
        self,
        data: Data | Loan,
        tag: int = 0,
        *,
        immediate: int | None = None,
        level: Level = "reusable",
        timeout: float | None = None,
    ) -> Plan[None]:
        """Sends a buffer's `tobytes()`, those of a list of buffers, or a loan, as one message.

        Returns when the buffer is reusable. Above the setting `max_eager` (32 KiB; tcp: 256 KiB),
        or while the peer's receive budget is spent, that waits until the peer receives it. The
        levels "delivered" and "matched" wait until the peer's worker has it, or has received it.
        """
        deadline = deadline_after(timeout)
        yield from self._isend(data, tag, immediate=immediate, level=level)._finish(deadline)

    def _isend_active(
        self,
        data: Data | Loan,
        id: int,
        *,
        header: Buffer = b"",
        immediate: int | None = None,
        level: Level = "reusable",
        counter: BaseCounter | None = None,
    ) -> BaseRequest[None]:
        """Starts a `send_active`. The buffer must stay unchanged until the request has ended."""
        copied = bytes_of(header)
        label, op = (id, copied, len(copied)), Operation()
        self._post_message(op, _ACTIVE, label, data, immediate, level, counter)
        return request(self._engine, op, nothing)

    def _send_active(
        self,
        data: Data | Loan,
        id: int,
        *,
        header: Buffer = b"",
        immediate: int | None = None,
        level: Level = "reusable",
        timeout: float | None = None,
    ) -> Plan[None]:
        """Sends an active message to the peer's inbox with this id. It waits as `send` does."""
        deadline = deadline_after(timeout)
        started = self._isend_active(data, id, header=header, immediate=immediate, level=level)
        yield from started._finish(deadline)

    # Calls

    def _icall(self, data: Data, id: int, *, header: Buffer = b"") -> BaseRequest[Message[Self]]:
        """Starts a `call`. The buffer must stay unchanged until the request has ended."""
        engine, op = self._engine, Receipt()
        copied = header if type(header) is bytes else bytes_of(header)
        pointer, size, flags = lend_data(op.pins, data)
        arguments = (self._handle, id, copied, len(copied), pointer, size)
        engine.post(op, lib.sennit_call, arguments, flags)
        return request(engine, op, lambda op: received(engine, op, None))

    def _call_quickly(
        self, op: Call, data: Data, id: int, header: Buffer, wait_ns: int
    ) -> memoryview | None:
        """The hot path: posts a call, and returns a plain reply that comes in time."""
        engine = self._engine
        copied = header if type(header) is bytes else bytes_of(header)
        # Closing the worker in another thread must not unpin the buffers during the call.
        pins = op.pins
        where: bytes | int
        if type(data) is bytes:
            pins.append(data)
            where, size, flags = data, len(data), 0
        else:
            pointer, size, flags = lend_data(pins, data)
            where = address_of(pointer)
        outcome = _call(
            engine.address, op.address, self._address, id, copied, where, size, flags, wait_ns
        )
        if type(outcome) is memoryview:
            return outcome
        if outcome:
            engine.digest(op, outcome)
        return None

    def _take_reply(self, op: Call, data: memoryview, id: int) -> Message[Self]:
        """Makes a message of such a reply, and `op` spare again."""
        op.pins.clear()
        self._engine.spare_calls.append(op)
        message: Message[Self] = Message()
        message.endpoint, message.tag, message.size, message.data = self, id, len(data), data
        return message

    def _finish_call(self, op: Receipt, deadline: float) -> Plan[Message[Self]]:
        engine = self._engine
        started = request(engine, op, lambda op: received(engine, op, None))
        return (yield from started._finish(deadline))

    def _call(
        self, data: Data, id: int, *, header: Buffer = b"", timeout: float | None = None
    ) -> Plan[Message[Self]]:
        """Sends a request to the peer's inbox with this id, and returns the reply.

        It raises CallError if the peer answers with `fail`, and DeclinedError if it drops the
        request. A call that times out, is interrupted or is cancelled frees both sides, though it
        may have been served.
        """
        deadline = deadline_after(timeout)
        return (yield from self._icall(data, id, header=header)._finish(deadline))

    # The stream

    def _iwrite(
        self, data: Data, *, end: bool = False, counter: BaseCounter | None = None
    ) -> BaseRequest[None]:
        """Starts a `write`. The buffer must stay unchanged until the request has ended."""
        op = Operation()
        counter_handle = handle_of(counter)
        pointer, size, flags = lend_data(op.pins, data)
        flags |= lib.SENNIT_OP_END if end else 0
        arguments = (self._handle, pointer, size)
        self._engine.post(op, lib.sennit_stream_send, arguments, flags, counter=counter_handle)
        return request(self._engine, op, nothing)

    def _write(self, data: Data, *, end: bool = False, timeout: float | None = None) -> Plan[None]:
        """Appends to this endpoint's byte stream. `end` makes these its last bytes."""
        deadline = deadline_after(timeout)
        yield from self._iwrite(data, end=end)._finish(deadline)

    def _read(
        self,
        size: int | None = None,
        *,
        into: Buffer | None = None,
        exact: bool = False,
        timeout: float | None = None,
    ) -> Plan[memoryview]:
        """Reads up to `size` bytes of the stream, or up to the length of the caller's buffer.

        Returns a view of what it got, which is empty at the end of the stream. With `exact` it
        waits for them all, and raises ClosedError if the stream ends first. A read that raises
        leaves its bytes for the next.
        """
        deadline = deadline_after(timeout)
        target = settled(destination(size, into))
        return (yield from self._reader.read(target, into is None, exact, deadline))

    # Ordering and liveness

    def fence(self) -> None:
        """Makes the one-sided operations that follow take effect after those before."""
        check(lib.sennit_endpoint_fence(self._handle))

    def _flush(self, *, timeout: float | None = None) -> Plan[None]:
        """Waits until the peer can see the one-sided operations that were started before."""
        deadline, op = deadline_after(timeout), Operation()
        self._engine.post(op, lib.sennit_endpoint_flush, (self._handle,))
        yield from request(self._engine, op, nothing)._finish(deadline)

    def _check(self, *, level: Level = "reusable", timeout: float | None = None) -> Plan[None]:
        """Waits until the endpoint is connected and the peer is shown to be alive.

        The word of the peer's kernel is enough; at the level "delivered" its worker must answer.
        """
        deadline, op, code = deadline_after(timeout), Operation(), choose("level", LEVELS, level)
        self._engine.post(op, lib.sennit_endpoint_check, (self._handle,), level=code)
        yield from request(self._engine, op, nothing)._finish(deadline)

    # Ending

    def _wait_ended(self, *, timeout: float | None = None) -> Plan[None]:
        """Waits until the endpoint is closed, by either side, or has failed. See `error`."""
        if not (yield self._ended, deadline_after(timeout)):
            raise TimedOutError("time ran out before the endpoint ended")

    def _iclose(self, *, timeout: float | None = None) -> BaseRequest[None]:
        """Starts a `close`."""
        if self._closing is None or self._closing.done:
            timeout_ns, op = library_timeout(timeout), Close()
            op.callbacks.append(lambda: self._engine.retire_if_ended(self))
            try:
                self._engine.post(op, lib.sennit_endpoint_close, (self._handle, timeout_ns))
            except Error:
                if self.state in ("connecting", "open"):
                    raise
            self._closing = op
            started = request(self._engine, op, nothing)
            started._unwanted = WarnOfLoss(self._engine, op)
            return started
        return request(self._engine, self._closing, nothing)

    def _close(self, *, timeout: float | None = None) -> Plan[None]:
        """Finishes the sends under way, and waits until the peer has acknowledged them all.

        With no timeout it takes as long as transfers keep moving, and gives up after the setting
        close_timeout without headway. The endpoint has ended afterwards even if this raises, and
        the error says how much was given up. Closing an endpoint that has ended does nothing.
        """
        deadline, earlier = deadline_after(timeout), self._closing
        close = self._iclose(timeout=timeout)
        # The library keeps to the timeout of the close that began first.
        if close._op is earlier and not (yield earlier, deadline):
            self.abort()
            raise TimedOutError("time ran out before the peer acknowledged the close")
        yield from close._finish(math.inf)

    def _exit(self, exception: BaseException | None) -> Plan[None]:
        """Ends a `with` block."""
        if is_interruption(exception):
            self.abort()
        else:
            yield from close_after(exception, self._close())

    def abort(self) -> None:
        """Ends the endpoint and its operations at once, with no help from the peer."""
        self._refresh()
        lib.sennit_endpoint_abort(self._handle)
        self._engine.turn(None, 0)
        self._engine.retire(self)
        self._engine.touch()


def is_interruption(exception: BaseException | None) -> bool:
    """Whether it is Ctrl-C, a task's cancellation, or another that must not wait for peers."""
    return exception is not None and not isinstance(exception, Exception | SystemExit)


def close_after(exception: BaseException | None, close: Plan[None]) -> Plan[None]:
    """Runs the close that ends a `with` block. Its failure must not hide the block's own."""
    try:
        yield from close
    except Error as error:
        if exception is None or (isinstance(exception, SystemExit) and not exception.code):
            raise
        warnings.warn(f"Closing after an exception failed: {error}", RuntimeWarning, 1)
