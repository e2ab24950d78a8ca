"""A worker's state, which its objects share: the operations under way, and the endpoints.

Whatever waits is written once, as a plan: a generator that yields what it waits for, with a
deadline, and is sent True once that has happened or False when time has run out. The blocking API
and the asyncio API each run plans in their own way. A plan that is interrupted or cancelled is
closed, and tidies up in its exception handlers.
"""

import collections
import weakref
from collections.abc import Callable, Generator
from time import monotonic
from typing import Any, Generic, Self, TypeAlias, TypeVar

from . import _abandoned, _log, _memory
from ._errors import CallError, Error, TimedOutError, check, make_error, read_text
from ._native import ffi, lib
from ._values import query

T = TypeVar("T")

# Python runs signal handlers only between foreign calls, and a signal that comes while the library
# spins does not interrupt the sleep that follows. So no call sleeps for longer than this.
LONGEST_SLEEP_NS = 100_000_000

# Ended endpoints keep their Python objects for a while, as the sources of unreceived messages.
_ENDED_ENDPOINTS_KEPT = 256

# How long a reply progresses an otherwise idle worker, and how often it looks for other work.
_SEE_OFF_SECONDS, _SEE_OFF_TURN_NS = 1, 1_000_000

# Looking these up for each operation would cost as much as calling them.
_SLOT, _NULL, _new, _gc = ffi.typeof("py_slot *"), ffi.NULL, ffi.new, ffi.gc
_slot_prepare, _slot_clear, _engine_wait = lib.slot_prepare, lib.slot_clear, lib.engine_wait
_UINTPTR = ffi.typeof("uintptr_t")
_INJECT: int = lib.SENNIT_OP_INJECT
_COLLECTED, _NEWS, _hold = lib.ENGINE_COLLECTED, lib.ENGINE_NEWS, _memory.hold


def address_of(pointer: Any) -> int:
    return int(ffi.cast(_UINTPTR, pointer))


class Operation:
    """A slot for one completion, and the buffers that the library has until then."""

    __slots__ = ("callbacks", "done", "pins", "slot")

    def __init__(self) -> None:
        self.slot: Any = _new(_SLOT)
        self.pins: list[object] = []
        self.callbacks: list[Callable[[], object]] = []
        self.done = False

    def was_posted(self) -> bool:
        return bool(self.slot.options[0].size) and self.slot.operation != lib.SLOT_UNPOSTED

    def finish(self) -> None:
        self.pins = []
        self.done = True
        while self.callbacks:
            try:
                callback = self.callbacks.pop(0)
            except IndexError:
                # Another thread is finishing it too.
                break
            callback()


class Joint(Operation):
    """An operation that is never posted itself, and ends when its parts have."""

    __slots__ = ("parts",)

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Operation] = []


class Close(Operation):
    """An endpoint's close, whose failure means that data was lost."""

    __slots__ = ("reported",)

    def __init__(self) -> None:
        super().__init__()
        self.reported = False


class Receipt(Operation):
    """An operation whose completion may carry a message."""

    __slots__ = ("owner",)

    def __init__(self) -> None:
        super().__init__()
        # Releases the message once no view of its payload is left, even one that a finalizer made.
        self.owner: object = _hold(_gc(self.slot, _slot_clear))


class Call(Receipt):
    """A call on the hot path. If it gets a plain reply there, it stays pending for the next."""

    __slots__ = ("address",)

    def __init__(self) -> None:
        super().__init__()
        self.address = address_of(self.slot)


Condition: TypeAlias = Callable[[int], bool]
"""Progresses the worker for up to this many nanoseconds, and says whether the wait is over."""

Plan: TypeAlias = Generator[tuple[Operation | Condition, float], bool, T]


def add_cause(error: BaseException, cause: str) -> None:
    """For a plan that has failed after its time ran out."""
    if cause and isinstance(error, TimedOutError):
        error.args = (f"{error}: {cause}",)


def own(handle: Any, release: Callable[[Any], object], keep: object = None) -> Any:
    """A handle that is released when it is collected, and that keeps `keep` alive until then.

    No Python code runs in either step, so Ctrl-C cannot skip the release and free `keep`. In a
    garbage cycle the result lets go of both early, so its holder must also hold what it needs.
    """
    if keep is not None:
        handle = ffi.gc(handle, {None: keep}.get)
    return ffi.gc(handle, release)


class Closeable:
    """Something that closes without waiting, and so suits both `with` and `async with`."""

    __slots__ = ()

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class Unique:
    """Something that stands for a resource, and so cannot be copied or pickled."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> Any:
        raise TypeError(f"a sennit {type(self).__name__} cannot be copied or pickled")


E = TypeVar("E")


class Engine(Generic[E]):
    """Posts operations and hands out their ends. Every method is safe from any thread."""

    answered: object = None
    """What the answer to a call returns."""

    def __init__(
        self,
        context: Any,
        options: Any,
        endpoint_type: Callable[["Engine[E]", Any], E],
        request_type: type[Any],
    ) -> None:
        self.endpoint_type = endpoint_type
        self.request_type = request_type
        self.context = context
        self.closed = False
        # A slot is here from before it is posted until the engine has let go of it.
        self.pending: dict[Any, Operation] = {}
        # Claims that took a small message and can take another. They stay pending meanwhile.
        self.spare_claims: list[Receipt] = []
        self.spare_calls: list[Call] = []
        self.native = ffi.new("py_engine *")
        self.address = address_of(self.native)
        self._closer = own(self.native, lib.engine_close, keep=self.pending)
        check(lib.engine_open(self.native, context, options))
        self.worker = self.native.worker
        info = query(lib.sennit_worker_query, self.worker, "sennit_worker_info")
        self.descriptor: int = info.descriptor
        self.max_inject: int = info.max_inject
        self._has_thread = info.mode == lib.SENNIT_MODE_THREADED
        self.endpoints: dict[Any, Any] = {}
        self._known: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
        self._ended: collections.deque[E] = collections.deque(maxlen=_ENDED_ENDPOINTS_KEPT)
        self.regions: weakref.WeakValueDictionary[int, Closeable] = weakref.WeakValueDictionary()
        self.bindings: weakref.WeakValueDictionary[tuple[int, int], Any]
        self.bindings = weakref.WeakValueDictionary()
        # What waits had taken from an inbox when they ended early. It outlives a dropped inbox.
        self.taken: dict[tuple[int, int], collections.deque[Any]] = {}
        # Those who follow the endpoints' events.
        self.watchers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # Holds the worker's close. `setdefault` lets only one thread begin it.
        self.closing: dict[None, Operation] = {}
        _abandoned.watch(self)

    def touch(self) -> None:
        """Called after a call that may have made work, or done some, outside a wait."""

    def reply_flags(self) -> int:
        """Those of a small reply."""
        return _INJECT

    # Operations

    def post(
        self,
        op: Operation,
        call: Callable[..., int],
        arguments: tuple[object, ...],
        flags: int = 0,
        level: int = 0,
        immediate: int = 0,
        counter: Any = _NULL,
        notify: int = 0,
    ) -> None:
        """Makes a call that ends in (options, token)."""
        slot = op.slot
        # Closing the worker in another thread must not unpin the buffers during the call.
        pins = op.pins
        status = 0
        try:
            token = _slot_prepare(slot, flags, level, immediate, counter, notify)
            self.pending[slot] = op
            status = call(*arguments, slot.options, token)
            if status < 0:
                check(status)
        except BaseException:
            if status < 0 or not op.was_posted():
                slot.operation = lib.SLOT_UNPOSTED
                self.settle(op)
            raise
        finally:
            del pins

    def new_claim(self) -> Receipt:
        op = Receipt()
        self.pending[op.slot] = op
        return op

    def take_call(self) -> Call:
        try:
            return self.spare_calls.pop()
        except IndexError:
            op = Call()
            self.pending[op.slot] = op
            return op

    def settle(self, op: Operation) -> None:
        """Ends an operation that the library and the native engine no longer point to."""
        op.finish()
        self.pending.pop(op.slot, None)

    def end(self, op: Operation) -> None:
        """Ends an operation that was never posted, and the waits for it in any thread."""
        op.finish()
        lib.engine_end(self.native, op.slot)

    def turn(self, op: Operation | None, timeout_ns: int) -> None:
        """Progresses the worker once, or for up to this long until something ends."""
        outcome = _engine_wait(self.native, op.slot if op else _NULL, timeout_ns)
        if outcome:
            self.digest(op, outcome)

    def digest(self, op: Operation | None, outcome: int) -> None:
        if outcome < 0:
            check(outcome)
        if op and outcome & _COLLECTED:
            self.settle(op)
        if outcome & _NEWS:
            self._take_news()

    def _take_news(self) -> None:
        while slot := lib.engine_next_ended(self.native):
            op = self.pending.get(slot)
            if op and lib.engine_collect(self.native, op.slot):
                self.settle(op)
        while handle := lib.engine_next_event(self.native):
            reference = own(handle, lib.sennit_endpoint_release)
            self.retire_if_ended(self.endpoint_of(handle))
            del reference
        _log.forward()

    def cancel(self, op: Operation) -> None:
        """Asks the library to stop an operation, and takes its end if that comes at once."""
        if isinstance(op, Joint):
            # A part that runs on may notify, and so needs those before it.
            for part in reversed(op.parts):
                self.cancel(part)
                if part.slot.completion.status != lib.SENNIT_ERR_CANCELLED and part.was_posted():
                    break
            return
        if not op.was_posted():
            self.settle(op)
        if not op.done:
            certain = lib.engine_cancel(self.native, op.slot)
            self.turn(op, 0)
            while certain and not op.done:
                self.turn(op, LONGEST_SLEEP_NS)
            self.touch()

    def abandon(self, op: Operation) -> None:
        """Gives up a receive, whose message goes back to matching."""
        lib.engine_abandon(self.native, op.slot)
        if not op.was_posted():
            self.settle(op)
        self.turn(op, 0)
        self.touch()

    def see_off(self, op: Operation) -> None:
        """Progresses a reply that nobody waits for, unless the program has a message to see to."""
        deadline = monotonic() + _SEE_OFF_SECONDS
        self.turn(op, 0)
        while not (op.done or self._has_thread or monotonic() > deadline):
            if query(lib.sennit_worker_stats, self.worker, "sennit_stats").held_messages:
                return
            lib.sennit_worker_wait(self.worker, _SEE_OFF_TURN_NS)
            self.turn(op, 0)

    def diagnose(self, awaited: Operation | Condition) -> str:
        """The likely reason why a wait is not over. It must be asked before any cancellation."""
        operation = 0
        if isinstance(awaited, Operation) and awaited.was_posted():
            operation = awaited.slot.operation % 2**64
        return read_text(lib.sennit_worker_diagnose, self.worker, operation)

    def error(self, status: int, detail: int) -> Error:
        return make_error(status, read_text(lib.sennit_worker_explain, self.worker, status, detail))

    def completion(self, op: Operation) -> Any:
        """The record of an operation that has ended. Raises if it failed."""
        completion = op.slot.completion
        if completion.status < 0:
            if isinstance(op, Close):
                op.reported = True
            error = self.error(completion.status, completion.detail)
            if completion.kind in (lib.SENNIT_KIND_GROUP, lib.SENNIT_KIND_COLLECTIVE):
                error.rank = completion.tag
            if isinstance(error, CallError):
                error.code = completion.immediate
            if completion.source:
                error.endpoint = self.endpoint_of(completion.source)
            raise error
        return completion

    # Endpoints

    def endpoint_of(self, handle: Any) -> E:
        """The one object for this handle. The engine keeps it until the endpoint has ended."""
        endpoint: E | None = self.endpoints.get(handle) or self._known.get(handle)
        if endpoint is None:
            handle = ffi.cast("sennit_endpoint *", handle)
            retained = lib.sennit_endpoint_retain(handle) >= 0
            reference = own(handle, lib.sennit_endpoint_release) if retained else handle
            endpoint = self.endpoints.setdefault(handle, self.endpoint_type(self, reference))
            self._known[handle] = endpoint
            self._tell_watchers(endpoint, False)
            self.retire_if_ended(endpoint)
        return endpoint

    def known_endpoints(self) -> list[E]:
        """Those that have not ended, and then the latest that have."""
        return [*self.endpoints.copy().values(), *reversed(self._ended.copy())]

    def retire_if_ended(self, endpoint: Any) -> None:
        if endpoint.state == "ended":
            self.retire(endpoint)

    def retire(self, endpoint: Any) -> None:
        if self.endpoints.pop(endpoint._handle, None) and not self.closed:
            self._ended.append(endpoint)
        endpoint._mark_ended()
        self._tell_watchers(endpoint, True)

    def _tell_watchers(self, endpoint: Any, has_ended: bool) -> None:
        for reference in self.watchers.valuerefs():
            if watcher := reference():
                watcher._note(endpoint, has_ended)

    # Lifetime

    def close(self) -> None:
        """Aborts and destroys the worker, which gives every buffer back."""
        for endpoint in self.endpoints.copy().values():
            endpoint._refresh()
        self.closed = True
        lib.engine_abort(self.native)
        for op in self.pending.copy().values():
            lib.engine_collect(self.native, op.slot)
            self.settle(op)
        for endpoint in self.endpoints.copy().values():
            self.retire(endpoint)
        # Their waits end even if there was no endpoint.
        self._tell_watchers(None, True)
        self._ended.clear()
        self.taken.clear()
        for reference in self.regions.valuerefs():
            if region := reference():
                region.close()
        _log.forward()

    def disown(self) -> None:
        """For the child of a fork."""
        lib.engine_disown(self.native)
        self.closed = True
