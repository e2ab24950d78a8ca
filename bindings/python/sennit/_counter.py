"""Counters, where operations and notifications end as numbers."""

from typing import Any

from ._engine import Closeable, Engine, Joint, Operation, Plan, Unique, own
from ._errors import TimedOutError, check, check_wait
from ._inbox import Binding
from ._native import ffi, lib
from ._values import deadline_after

_NULL = ffi.NULL


class BaseCounter(Closeable, Unique):
    def __init__(self, engine: Engine[Any], notify: int | None) -> None:
        self._engine = engine
        self._closed = False
        out = ffi.new("sennit_counter **")
        check(lib.sennit_counter_create(engine.worker, out))
        self._handle = own(out[0], lib.sennit_counter_release)
        self._binding = None
        self._counts_staged = False
        self._counts_joints = False
        if notify is not None:
            kind, flags = lib.SENNIT_KIND_NOTIFICATION, lib.SENNIT_OP_COUNTER_ONLY
            self._binding = Binding(engine, kind, notify, flags=flags, counter=self._handle)

    def __repr__(self) -> str:
        state = "closed" if self._closed or self._engine.closed else "open"
        notify = f" notify={self._binding.id}" if self._binding else ""
        return f"<{type(self).__module__}.Counter {state}{notify}>"

    def read(self) -> tuple[int, int]:
        """Progresses the worker without waiting, and returns (successes, errors)."""
        values = ffi.new("uint64_t[2]")
        check(lib.sennit_counter_read(self._handle, values, values + 1))
        self._catch_up()
        self._engine.turn(None, 0)
        self._engine.touch()
        return values[0], values[1]

    def add(self, successes: int = 0, errors: int = 0) -> None:
        """Adds to the two values."""
        check(lib.sennit_counter_add(self._handle, successes, errors))
        self._engine.touch()

    def set(self, successes: int = 0, errors: int = 0) -> None:
        """Sets both values."""
        values = ffi.new("uint64_t[2]", [successes, errors])
        check(lib.sennit_counter_set(self._handle, values, values + 1))
        self._engine.touch()

    def _wait(self, threshold: int, timeout: float | None = None) -> Plan[None]:
        """Waits until the successes reach `threshold`.

        Raises CounterError if there are errors that no read or wait has reported yet.
        """

        def reached(timeout_ns: int) -> bool:
            if self._counts_joints:
                # It is a turn that ends those, and steps the counter.
                self._engine.turn(None, min(timeout_ns, 1_000_000))
                timeout_ns = 0
            result = lib.sennit_counter_wait(self._handle, threshold, timeout_ns)
            if self._counts_staged and (result >= 0 or result == lib.SENNIT_ERR_COUNTER):
                self._catch_up()
            return check_wait(result)

        if not (yield reached, deadline_after(timeout)):
            raise TimedOutError(f"time ran out before the counter reached {threshold}")

    def _catch_up(self) -> None:
        """The library counts an operation before the engine copies its row to the array."""
        if self._counts_staged:
            check(lib.engine_catch_up(self._engine.native))
            self._engine.touch()

    def close(self) -> None:
        """Frees the counter. Operations that were to step it run on."""
        self._closed = True
        if self._binding:
            self._binding.close()
        lib.sennit_counter_release(self._handle)
        self._engine.touch()


def handle_of(counter: BaseCounter | None) -> Any:
    if counter is None:
        return _NULL
    if not isinstance(counter, BaseCounter):
        raise TypeError(f"counter must be a Counter, not {type(counter).__name__}")
    return counter._handle


def handle_for(counter: BaseCounter | None, op: Operation) -> Any:
    """The same for an operation that may fill a buffer."""
    handle = handle_of(counter)
    if counter is not None and op.slot.staged:
        counter._counts_staged = True
    if counter is not None and isinstance(op, Joint):
        counter._counts_joints = True
    return handle
