"""Answering a call."""

from typing import Any, NoReturn

from . import _memory, _quick
from ._buffers import Data, bytes_of, lend_data
from ._engine import Engine, Operation
from ._errors import BadBufferError, CancelledError, InvalidArgumentError, check
from ._native import ffi, lib
from ._request import BaseRequest, nothing, request
from ._values import unsigned

_inject, _pin = _quick.reply, _memory.pin
_MESSAGE = ffi.typeof("sennit_message *")
_call_reply, _AGAIN = lib.sennit_call_reply, lib.SENNIT_ERR_AGAIN

# These say that nobody waits for the answer any more, which is no fault of the server's.
_CALLER_GONE = (CancelledError, ConnectionError, TimeoutError)


def _check_answer(status: int) -> None:
    try:
        check(status)
    except _CALLER_GONE:
        if status == lib.SENNIT_ERR_BAD_HANDLE:
            raise


def _frozen(data: Data) -> bytes:
    if isinstance(data, list | tuple):
        return b"".join(part if type(part) is bytes else bytes_of(part) for part in data)
    return bytes_of(data)  # type: ignore[arg-type]


def _refuse_answer() -> NoReturn:
    raise InvalidArgumentError("this message did not come by `call`, so it takes no answer")


class Answerable:
    """A message that may be a call. If one is dropped unanswered, its caller gets DeclinedError."""

    # The worker's engine, the handle of the call's message, and what owns that.
    _call: tuple[Engine[Any], int, object] | None = None

    @property
    def is_call(self) -> bool:
        """Whether it came by `call`, and so takes one `reply` or `fail`."""
        return self._call is not None

    def _require_call(self) -> tuple[Engine[Any], Any]:
        engine, handle, _ = self._call or _refuse_answer()
        return engine, ffi.cast(_MESSAGE, handle)

    def reply(self, data: Data = b"") -> Any:
        """Answers the call with a buffer's `tobytes()`, or those of a list of buffers.

        The caller cannot hold it up or make it fail. What cannot leave at once goes on in the
        background, from a copy unless it is `bytes`, and is dropped if the caller has given up or
        gone. With asyncio the result may be awaited, and need not be. There, replies in quick
        succession may wait for the loop's next turn: before blocking it, `await asyncio.sleep(0)`.
        """
        engine, handle, _ = self._call or _refuse_answer()
        try:
            memory = _pin(data, False, BadBufferError)
        except (TypeError, BufferError):
            data = _frozen(data)
            memory = _pin(data, False, BadBufferError)
        size = memory.size
        is_small = size <= engine.max_inject
        status = _inject(handle, memory, engine.reply_flags()) if is_small else _AGAIN
        if status != _AGAIN:
            if status < 0:
                _check_answer(status)
            return engine.answered
        op, payload = Operation(), data if type(data) is bytes else bytes(memory)
        op.pins.append(payload)
        try:
            engine.post(op, _call_reply, (ffi.cast(_MESSAGE, handle), payload, size))
        except _CALLER_GONE:
            if engine.closed:
                raise
        else:
            engine.see_off(op)
        return engine.answered

    def ireply(self, data: Data = b"") -> Any:
        """Starts a `reply` with no copy, also from a GPU, and returns its Request.

        The buffer must stay unchanged until that has ended. It fails if the caller has gone.
        """
        engine, call = self._require_call()
        op = Operation()
        pointer, size, flags = lend_data(op.pins, data)
        engine.post(op, _call_reply, (call, pointer, size), flags)
        started: BaseRequest[None] = request(engine, op, nothing)
        return started

    def fail(self, error: str | BaseException = "", *, code: int = 0) -> Any:
        """Answers the call with an error. The caller gets a CallError with this text and code.

        An exception gives its type and text. The text is cut to 480 bytes. Otherwise it is `reply`.
        """
        engine, call = self._require_call()
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        encoded = text.replace("\0", "\\x00").encode(errors="backslashreplace")
        number = unsigned("code", code, 64)
        _check_answer(lib.sennit_call_fail(call, number, ffi.new("char[]", encoded)))
        engine.turn(None, 0)
        engine.touch()
        return engine.answered
