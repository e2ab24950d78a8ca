"""The blocking API: plans run in the calling thread, which waits without the GIL."""

import functools
from collections.abc import Callable
from math import inf
from time import monotonic
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from ._buffers import Buffer, Data
from ._counter import BaseCounter
from ._endpoint import TAGGED, BaseEndpoint
from ._engine import LONGEST_SLEEP_NS, Condition, Engine, Operation, Plan, add_cause
from ._errors import ClosedError, Error
from ._events import BaseEvents, Event
from ._group import BaseGroup
from ._inbox import BaseInbox
from ._listener import BaseListener
from ._loan import Loan
from ._message import BaseClaim, Message, received
from ._native import lib
from ._remote import BaseKey
from ._request import BaseRequest, published
from ._values import ALL_BITS, Level, deadline_after
from ._worker import BaseWorker

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


def _block(engine: Engine[Any], awaited: Operation | Condition, deadline: float) -> bool:
    while True:
        timeout_ns = LONGEST_SLEEP_NS
        if deadline < inf:
            timeout_ns = int(min(max((deadline - monotonic()) * 1e9, 0), timeout_ns))
        if isinstance(awaited, Operation):
            engine.turn(awaited, 0 if awaited.done else timeout_ns)
            over = awaited.done
        else:
            # Receives that an abandoned one holds up are posted only by a turn.
            engine.turn(None, 0)
            over = awaited(timeout_ns)
            engine.turn(None, 0)
        if over or timeout_ns == 0:
            return over


def _first_wait(timeout: float | None) -> tuple[float, int]:
    """The deadline, and how many nanoseconds a hot path may wait."""
    if timeout is None:
        return inf, LONGEST_SLEEP_NS
    return deadline_after(timeout), int(min(max(timeout * 1e9, 0), LONGEST_SLEEP_NS))


def _run(engine: Engine[Any], plan: Plan[T]) -> T:
    cause = ""
    try:
        wait = next(plan)
        while True:
            over = _block(engine, *wait)
            cause = "" if over else engine.diagnose(wait[0])
            wait = plan.send(over)
    except StopIteration as stop:
        result: T = stop.value
        return result
    except BaseException as error:
        plan.close()
        add_cause(error, cause)
        raise


def _blocking(plan: Callable[Concatenate[S, P], Plan[T]]) -> Callable[Concatenate[S, P], T]:
    @functools.wraps(plan)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(self._engine, plan(self, *args, **kwargs))

    return published(method)


def _starting(
    start: Callable[Concatenate[S, P], BaseRequest[T]],
) -> Callable[Concatenate[S, P], "Request[T]"]:
    return cast(Any, published(start))  # type: ignore[no-any-return]


class Request(BaseRequest[T]):
    """An operation that has been started. It runs on even if the request is dropped."""

    __slots__ = ()

    def wait(self, timeout: float | None = None) -> T:
        op = self._op
        if timeout is None:
            while not op.done:
                self._engine.turn(op, LONGEST_SLEEP_NS)
            return self._take()
        return _run(self._engine, self._wait(timeout))

    wait.__doc__ = BaseRequest._wait.__doc__


class Counter(BaseCounter):
    """Two numbers, successes and errors, that operations or notifications step."""

    wait = _blocking(BaseCounter._wait)


class Key(BaseKey):
    """The right to reach a peer's region."""

    put = _blocking(BaseKey._put)
    iput = _starting(BaseKey._iput)
    get = _blocking(BaseKey._get)
    iget = _starting(BaseKey._iget)
    atomic = _blocking(BaseKey._atomic)
    iatomic = _starting(BaseKey._iatomic)
    map = _blocking(BaseKey._map)


class Endpoint(BaseEndpoint):
    """The way to one peer. Its worker keeps it open until either side closes it or it fails."""

    def send(
        self,
        data: Data | Loan,
        tag: int = 0,
        *,
        immediate: int | None = None,
        level: Level = "reusable",
        timeout: float | None = None,
    ) -> None:
        if immediate is None and level == "reusable" and self._try_inject(data, tag):
            return
        engine = self._engine
        if timeout is not None:
            _run(engine, self._send(data, tag, immediate=immediate, level=level, timeout=timeout))
            return
        # With no deadline it needs neither a request nor a plan, which would cost microseconds.
        op = Operation()
        try:
            self._post_message(op, TAGGED, (tag,), data, immediate, level, None)
            while not op.done:
                engine.turn(op, LONGEST_SLEEP_NS)
        except BaseException:
            engine.cancel(op)
            raise
        engine.completion(op)

    send.__doc__ = BaseEndpoint._send.__doc__
    isend = _starting(BaseEndpoint._isend)
    send_active = _blocking(BaseEndpoint._send_active)
    isend_active = _starting(BaseEndpoint._isend_active)

    def call(
        self, data: Data, id: int, *, header: Buffer = b"", timeout: float | None = None
    ) -> Message["Endpoint"]:
        engine = self._engine
        deadline, wait_ns = _first_wait(timeout)
        op = engine.take_call()
        try:
            reply = self._call_quickly(op, data, id, header, wait_ns)
        except BaseException:
            engine.cancel(op)
            raise
        if reply is not None:
            return self._take_reply(op, reply, id)
        if op.done:
            return received(engine, op, None)
        return _run(engine, self._finish_call(op, deadline))

    call.__doc__ = BaseEndpoint._call.__doc__
    icall = _starting(BaseEndpoint._icall)
    write = _blocking(BaseEndpoint._write)
    iwrite = _starting(BaseEndpoint._iwrite)
    read = _blocking(BaseEndpoint._read)
    flush = _blocking(BaseEndpoint._flush)
    check = _blocking(BaseEndpoint._check)
    wait_ended = _blocking(BaseEndpoint._wait_ended)
    close = _blocking(BaseEndpoint._close)
    iclose = _starting(BaseEndpoint._iclose)

    def unpack_key(self, packed: Buffer) -> Key:
        """Makes usable what the peer's `Region.pack_key` returned."""
        return Key(self._engine, self._handle, packed)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _run(self._engine, self._exit(exception))


class Claim(BaseClaim[Endpoint]):
    """A message that no other receive can take, and whose payload is not yet received."""

    recv = _blocking(BaseClaim[Endpoint]._recv)


class Inbox(BaseInbox[Endpoint, Claim]):
    """The active messages, or the notifications, with one id."""

    def recv(self, *, into: Data | None = None, timeout: float | None = None) -> Message[Endpoint]:
        deadline, wait_ns = _first_wait(timeout)
        if into is None:
            self._engine.turn(None, 0)
            if message := self._recv_quickly(wait_ns):
                return message
        left = None if timeout is None else deadline - monotonic()
        return _run(self._engine, self._recv(into=into, timeout=left))

    recv.__doc__ = BaseInbox._recv.__doc__
    claim = _blocking(BaseInbox[Endpoint, Claim]._claim)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message[Endpoint]:
        while True:
            try:
                return self.recv()
            except Error as error:
                if self._queue.ends_loop(error):
                    raise StopIteration from None


class Listener(BaseListener[Endpoint]):
    """A host and port that clients dial."""

    accept = _blocking(BaseListener[Endpoint]._accept)
    claim = _blocking(BaseListener[Endpoint]._claim)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Endpoint:
        while True:
            try:
                return self.accept()
            except Error as error:
                if self._queue.ends_loop(error):
                    raise StopIteration from None


class Events(BaseEvents[Endpoint]):
    """A worker's endpoints as they connect and end. A loop over it ends at the close."""

    recv = _blocking(BaseEvents[Endpoint]._recv)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event[Endpoint]:
        try:
            return self.recv()
        except ClosedError:
            raise StopIteration from None


class Group(BaseGroup):
    """Workers, each with a rank, that all call the same collectives in the same order."""

    subset = _blocking(BaseGroup._subset)
    barrier = _blocking(BaseGroup._barrier)
    ibarrier = _starting(BaseGroup._ibarrier)
    broadcast = _blocking(BaseGroup._broadcast)
    ibroadcast = _starting(BaseGroup._ibroadcast)
    reduce = _blocking(BaseGroup._reduce)
    ireduce = _starting(BaseGroup._ireduce)
    all_reduce = _blocking(BaseGroup._all_reduce)
    iall_reduce = _starting(BaseGroup._iall_reduce)
    gather = _blocking(BaseGroup._gather)
    igather = _starting(BaseGroup._igather)
    scatter = _blocking(BaseGroup._scatter)
    iscatter = _starting(BaseGroup._iscatter)
    all_gather = _blocking(BaseGroup._all_gather)
    iall_gather = _starting(BaseGroup._iall_gather)
    reduce_scatter = _blocking(BaseGroup._reduce_scatter)
    ireduce_scatter = _starting(BaseGroup._ireduce_scatter)
    all_to_all = _blocking(BaseGroup._all_to_all)
    iall_to_all = _starting(BaseGroup._iall_to_all)


class Worker(BaseWorker[Endpoint, Claim]):
    """An address, a tag space, and the endpoints to its peers. Threads may share it.

    It does its work inside its calls: any wait progresses all of its operations.
    """

    _claim_type = Claim
    _group_type = Group

    def _create_engine(self, context: Any, options: Any) -> Engine[Endpoint]:
        return Engine(context, options, Endpoint, Request)

    def recv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        source: Endpoint | None = None,
        into: Data | None = None,
        timeout: float | None = None,
    ) -> Message[Endpoint]:
        engine = self._engine
        if into is not None or not (timeout is None or timeout > 0):
            plan = self._recv(tag, mask=mask, source=source, into=into, timeout=timeout)
            return _run(engine, plan)
        deadline, wait_ns = inf, LONGEST_SLEEP_NS
        if timeout is not None:
            deadline = monotonic() + timeout
            if timeout * 1e9 < wait_ns:
                wait_ns = int(timeout * 1e9)
        spare = engine.spare_claims
        try:
            op = spare.pop()
        except IndexError:
            op = engine.new_claim()
        try:
            message = self._recv_quickly(op, tag, mask, source, wait_ns)
            if message is None:
                return _run(engine, self._finish_recv(op, None, deadline))
        except BaseException:
            engine.abandon(op)
            raise
        # No call from here on, because Ctrl-C strikes after calls.
        if not op.done:
            op.slot.copied = True
            spare += (op,)
        return message

    recv.__doc__ = BaseWorker._recv.__doc__
    irecv = _starting(BaseWorker[Endpoint, Claim]._irecv)
    claim = _blocking(BaseWorker[Endpoint, Claim]._claim)
    wait_any = _blocking(BaseWorker[Endpoint, Claim]._wait_any)
    wait_all = _blocking(BaseWorker[Endpoint, Claim]._wait_all)
    connect = _blocking(BaseWorker[Endpoint, Claim]._connect)
    dial = _blocking(BaseWorker[Endpoint, Claim]._dial)
    flush = _blocking(BaseWorker[Endpoint, Claim]._flush)
    group = _blocking(BaseWorker[Endpoint, Claim]._group)
    join = _blocking(BaseWorker[Endpoint, Claim]._join)
    close = _blocking(BaseWorker[Endpoint, Claim]._close)

    def listen(self, host: str, port: int = 0) -> Listener:
        """Binds exactly `host`, where "" is every address. Port 0 picks a free one."""
        return Listener(self._engine, host, port)

    def inbox(self, id: int) -> Inbox:
        """Takes the active messages with this id (0 to 65535), and those that came before."""
        return Inbox(self._engine, lib.SENNIT_KIND_AM, id, Claim)

    def notifications(self, id: int) -> Inbox:
        """Takes the notifications with this id (0 to 65535), and those that came before."""
        return Inbox(self._engine, lib.SENNIT_KIND_NOTIFICATION, id, Claim)

    def events(self) -> Events:
        """Follows the endpoints as they connect and end, beginning with those that are open."""
        return Events(self._engine)

    def counter(self, *, notify: int | None = None) -> Counter:
        """A new counter. With `notify`, it counts the notifications with that id."""
        return Counter(self._engine, notify)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _run(self._engine, self._exit(exception))
