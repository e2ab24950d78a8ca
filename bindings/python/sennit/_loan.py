"""Buffers that are borrowed from an endpoint, and that `shm` sends without a copy."""

import operator
from collections.abc import Callable
from typing import Any

from . import _memory
from ._engine import Closeable, Unique
from ._errors import ClosedError, Error, InvalidArgumentError, check
from ._native import ffi, lib

_LOAN, _new, _gc = ffi.typeof("py_loan *"), ffi.new, ffi.gc
_take, _release, _view = lib.loan_take, lib.loan_release, _memory.view
_GIVEN_UP = "the loan has been sent or closed"


class Loan(Closeable, Unique):
    """A buffer to fill and send. See `Endpoint.loan`."""

    __slots__ = ("_endpoint", "_held", "_native", "_size")

    def __init__(self, endpoint: Any, size: int) -> None:
        if (size := operator.index(size)) < 0:
            raise InvalidArgumentError(f"size is {size}, but must not be negative")
        self._endpoint, self._size = endpoint, size
        # It is released once this and every view of it are gone.
        self._native = native = _gc(_new(_LOAN), _release)
        if (status := _take(native, endpoint, size)) < 0:
            check(status)
        # Whichever thread takes this has the loan.
        self._held = [self._open()]

    def __repr__(self) -> str:
        return f"<sennit.Loan size={self._size}{'' if self._held else ' given up'}>"

    def _open(self) -> tuple[memoryview, Any]:
        view = _view(self._native.address, self._size, self._native)
        return view, view.obj

    def _peek(self) -> tuple[memoryview, Any]:
        try:
            return self._held[0]
        except IndexError:
            raise ClosedError(_GIVEN_UP) from None

    @property
    def data(self) -> memoryview:
        """Its bytes, which hold zeros or what earlier messages left in them."""
        view, memory = self._peek()
        try:
            len(view)
        except ValueError:
            # A `with` block has released it.
            return memoryview(memory)[: self._size]
        return view

    def truncate(self, size: int) -> None:
        """Has only its first `size` bytes sent."""
        if not 0 <= operator.index(size) <= self._size:
            raise InvalidArgumentError(f"a loan of {self._size} bytes cannot be cut to {size}")
        memory = self._peek()[1]
        self._held[0], self._size = (memoryview(memory)[:size], memory), size

    def close(self) -> None:
        """Gives it back unsent. Its memory stays valid for as long as any view of it lives."""
        self._held.clear()
        self._native = None

    def _send(self, endpoint: Any, send: Callable[[Any, int], bool], may_copy: bool) -> bool:
        """Gives it up to `send`, unless that raises a refusal or returns False.

        A view that lives on could change the message after it was sent, so then a copy goes.
        """
        if endpoint != self._endpoint:
            raise InvalidArgumentError("a loan is sent to the endpoint that it was borrowed from")
        native = self._native
        try:
            # Not a call, after which Ctrl-C could strike.
            (held,) = map(list.pop, (self._held,))
        except IndexError:
            raise ClosedError(_GIVEN_UP) from None
        view, memory = held
        try:
            view.release()
            sealed = memory.seal()
        except BufferError:
            sealed = False
        refused = False
        try:
            if sealed:
                refused = not send(native, self._size)
            else:
                refused = not (may_copy and self._send_copy(memory, send))
        except (Error, TypeError, OverflowError):
            refused = True
            raise
        finally:
            if refused:
                self._held.append(self._open() if sealed else held)
            else:
                self._native = None
        return not refused

    def _send_copy(self, memory: Any, send: Callable[[Any, int], bool]) -> bool:
        copy = Loan(self._endpoint, self._size)
        copy.data[:] = memoryview(memory)[: self._size]
        return copy._send(self._endpoint, send, False)
