"""Where active messages and notifications wait for the user."""

import collections
import logging
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from ._buffers import Data
from ._engine import Closeable, Engine, Operation, Plan, Receipt, Unique, address_of, own
from ._errors import (
    CancelledError,
    Error,
    InvalidArgumentError,
    TimedOutError,
    TooLargeError,
    check,
    check_wait,
    closed_error,
)
from ._message import BaseClaim, Message, plain_arrival
from ._native import ffi, lib
from ._quick import Arrival
from ._values import deadline_after, sized

E = TypeVar("E")
C = TypeVar("C", bound=BaseClaim[Any])

_RECORD_SIZE = ffi.sizeof("sennit_completion")


class Queue:
    """Arrivals that stay in the library until they are wanted, so that senders feel the delay."""

    def __init__(self, engine: Engine[Any], taken: collections.deque[Any] | None = None) -> None:
        out = ffi.new("sennit_queue **")
        check(lib.sennit_queue_create(engine.worker, out))
        self.handle = own(out[0], lib.sennit_queue_release)
        self.address = address_of(self.handle)
        flags = lib.SENNIT_QUEUE_EDGE | lib.SENNIT_QUEUE_FAIR
        check(lib.sennit_queue_set_flags(self.handle, flags))
        self.closed = False
        self._engine = engine
        # What waits had taken when they ended early.
        self.taken = collections.deque() if taken is None else taken

    def take(self, deadline: float, what: str) -> Plan[Any]:
        """The first of `taken`, or else the next arrival as a Receipt."""
        op = Receipt()
        record = op.slot.completion

        def arrived(timeout_ns: int) -> bool:
            if self.closed:
                raise closed_error()
            out = ffi.addressof(op.slot, "completion")
            return bool(out.kind or self.taken) or check_wait(
                lib.sennit_queue_wait(self.handle, out, _RECORD_SIZE, 1, timeout_ns)
            )

        try:
            while not record.kind:
                if not (yield arrived, deadline):
                    raise TimedOutError(f"time ran out before {what} arrived")
                if record.kind:
                    break
                try:
                    # Not a call, after which Ctrl-C could strike.
                    (item,) = map(collections.deque.popleft, (self.taken,))
                except IndexError:
                    continue
                return item
        except BaseException:
            if record.kind:
                self.taken.append(op)
            raise
        return op

    def keep(self, arrival: Arrival) -> None:
        """Leaves its entry, if it has one, for `take`."""
        if arrival.kind:
            op = Receipt()
            address = address_of(op.slot)
            try:
                arrival.move_to(address)
            finally:
                self.taken.append(op)

    def give_back(self, item: object, error: BaseException) -> None:
        """Keeps an item whose handling was interrupted, but not one that itself failed."""
        if not isinstance(error, Error):
            self.taken.appendleft(item)

    def ends_loop(self, error: Error) -> bool:
        """Whether a loop over the arrivals is over. One client's failure must not stop the rest."""
        if self.closed or self._engine.closed:
            return True
        if not isinstance(error, ConnectionError | TooLargeError):
            raise error
        logging.getLogger("sennit").info("A loop passed over an arrival that failed: %s", error)
        return False

    def close(self) -> None:
        self.closed = True
        lib.sennit_queue_release(self.handle)
        self.taken.clear()


class Binding:
    """The sole right to the arrivals of one kind and id.

    If it is dropped, they are held for the next. If it is closed, they are declined.
    """

    _is_bound = False

    def __init__(self, engine: Engine[Any], kind: int, id: int, **options: object) -> None:
        self._engine, self._kind, self.id = engine, kind, id
        if engine.bindings.setdefault((kind, id), self) is not self:
            raise InvalidArgumentError(f"id {id} already has an inbox or a counter: close it first")
        try:
            check(self._bind(**options))
        except BaseException:
            del engine.bindings[kind, id]
            raise
        self._is_bound = True

    def _bind(self, **options: object) -> int:
        sized_options = sized("sennit_binding_options", **options)
        return int(lib.sennit_worker_bind(self._engine.worker, self._kind, self.id, sized_options))

    def close(self, queue: Queue | None = None) -> None:
        if self._is_bound:
            self._is_bound = False
            self._bind(flags=lib.SENNIT_OP_DISCARD)
        if queue:
            queue.close()
            # What waits in the queue is declined by a progress, which must precede a new binding.
            lib.sennit_worker_progress(self._engine.worker)
        if self._engine.bindings.get((self._kind, self.id)) is self:
            self._engine.bindings.pop((self._kind, self.id), None)

    def __del__(self) -> None:
        if self._is_bound and self._engine.bindings.get((self._kind, self.id), self) is self:
            lib.sennit_worker_unbind(self._engine.worker, self._kind, self.id)


class BaseInbox(Closeable, Unique, Generic[E, C]):
    def __init__(
        self, engine: Engine[E], kind: int, id: int, claim_type: Callable[[Engine[E], Operation], C]
    ) -> None:
        self._engine = engine
        self._claim_type = claim_type
        self._queue = Queue(engine, engine.taken.setdefault((kind, id), collections.deque()))
        # An earlier inbox that was dropped gives its messages back in a progress.
        lib.sennit_worker_progress(engine.worker)
        self._binding = Binding(engine, kind, id, queue=self._queue.handle)
        engine.touch()

    def __repr__(self) -> str:
        state = "closed" if self._queue.closed or self._engine.closed else "open"
        return f"<{type(self).__module__}.Inbox id={self.id} {state}>"

    @property
    def id(self) -> int:
        """The id whose arrivals come here."""
        return self._binding.id

    def _claim(self, *, timeout: float | None = None) -> Plan[C]:
        """Waits for the next arrival and leaves its payload, to be received or declined."""
        return (yield from self._claim_by(deadline_after(timeout)))

    def _claim_by(self, deadline: float) -> Plan[C]:
        item = yield from self._queue.take(deadline, f"anything with id {self.id}")
        try:
            return self._claim_type(self._engine, item) if type(item) is Receipt else cast(C, item)
        except BaseException as error:
            self._queue.give_back(item, error)
            raise

    def _recv_quickly(self, wait_ns: int) -> Message[E] | None:
        """The hot path: returns a whole message that comes in time. Others are left to `_recv`."""
        queue = self._queue
        if queue.taken:
            return None
        arrival = Arrival()
        try:
            if arrival.take(queue.address, wait_ns):
                return plain_arrival(self._engine, arrival)
            queue.keep(arrival)
        except BaseException:
            queue.keep(arrival)
            raise
        return None

    def _recv(self, *, into: Data | None = None, timeout: float | None = None) -> Plan[Message[E]]:
        """Waits for the next arrival, with its payload.

        It does not wait for one peer's payload while another's message is whole. If the wait ends
        early, nothing is lost. Without `into`, a message past the setting message_limit is
        declined, and raises TooLargeError.
        """
        deadline = deadline_after(timeout)
        while True:
            claim = yield from self._claim_by(deadline)
            try:
                if not claim._prefetch(into):
                    return (yield from claim._recv_by(into, deadline))
            except CancelledError:
                # Its caller gave it up while the payload was being fetched.
                continue
            except BaseException as error:
                # A payload that has gone with its sender would fail every later call too.
                is_lost = isinstance(error, ConnectionError) or self._engine.closed
                if (claim._claimed or claim._fetch) and not is_lost:
                    self._queue.taken.appendleft(claim)
                raise

    def close(self) -> None:
        """Declines what is waiting, and later arrivals until the id has an inbox again."""
        if not self._queue.closed:
            self._binding.close(self._queue)
            self._engine.touch()
