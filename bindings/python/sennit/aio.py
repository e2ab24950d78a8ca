"""Sennit for asyncio: the classes of `sennit`, in which each call that waits is a coroutine.

    async with sennit.aio.Worker() as worker:
        endpoint = await worker.connect(address)
        await endpoint.send(b"hello", tag=7)
        message = await worker.recv(tag=7, timeout=5)

Exceptions, messages, regions and statistics are those of `sennit`.

A receive that is awaited after `task.cancel()` first lets that task give back its message. `irecv`
cannot, so await the task before it. To keep hold of a transfer across a cancellation, start it with
`irecv` or `isend`. Only `dial` uses a thread, from the loop's executor, to look up a host's name.
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Generator
from math import inf
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from ._buffers import Buffer, Data
from ._counter import BaseCounter
from ._endpoint import BaseEndpoint
from ._engine import Operation, Plan
from ._errors import ClosedError, Error, TimedOutError
from ._events import BaseEvents, Event
from ._group import BaseGroup
from ._inbox import BaseInbox
from ._listener import BaseListener
from ._loan import Loan
from ._message import BaseClaim, Message, received
from ._native import lib
from ._reactor import Reactor
from ._remote import BaseKey
from ._request import BaseRequest, published
from ._values import ALL_BITS, Level, deadline_after
from ._worker import BaseWorker

__all__ = [
    "Claim",
    "Counter",
    "Endpoint",
    "Events",
    "Group",
    "Inbox",
    "Key",
    "Listener",
    "Request",
    "Worker",
]

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


def _awaiting(
    plan: Callable[Concatenate[S, P], Plan[T]],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    @functools.wraps(plan)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await self._engine.run(plan(self, *args, **kwargs))
        return result

    return published(method)


def _starting(
    start: Callable[Concatenate[S, P], BaseRequest[T]],
) -> Callable[Concatenate[S, P], "Request[T]"]:
    return cast(Any, published(start))  # type: ignore[no-any-return]


class Request(BaseRequest[T]):
    """An operation that has been started. It runs on even if the request is dropped."""

    __slots__ = ()
    _engine: Reactor[Any]

    async def wait(self, timeout: float | None = None) -> T:
        return await self._engine.run(self._wait(timeout))

    wait.__doc__ = BaseRequest._wait.__doc__

    def __await__(self) -> Generator[Any, None, T]:
        return self.wait().__await__()


class Counter(BaseCounter):
    """Two numbers, successes and errors, that operations or notifications step."""

    wait = _awaiting(BaseCounter._wait)


class Key(BaseKey):
    """The right to reach a peer's region."""

    put = _awaiting(BaseKey._put)
    iput = _starting(BaseKey._iput)
    get = _awaiting(BaseKey._get)
    iget = _starting(BaseKey._iget)
    atomic = _awaiting(BaseKey._atomic)
    iatomic = _starting(BaseKey._iatomic)
    map = _awaiting(BaseKey._map)


class Endpoint(BaseEndpoint):
    """The way to one peer. Its worker keeps it open until either side closes it or it fails."""

    _engine: Reactor["Endpoint"]

    async def send(
        self,
        data: Data | Loan,
        tag: int = 0,
        *,
        immediate: int | None = None,
        level: Level = "reusable",
        timeout: float | None = None,
    ) -> None:
        engine = self._engine
        if engine.must_breathe():
            await engine.breathe()
        if not (immediate is None and level == "reusable" and self._try_inject(data, tag)):
            plan = self._send(data, tag, immediate=immediate, level=level, timeout=timeout)
            await engine.resume(plan)

    send.__doc__ = BaseEndpoint._send.__doc__
    isend = _starting(BaseEndpoint._isend)
    send_active = _awaiting(BaseEndpoint._send_active)
    isend_active = _starting(BaseEndpoint._isend_active)

    async def call(
        self, data: Data, id: int, *, header: Buffer = b"", timeout: float | None = None
    ) -> Message["Endpoint"]:
        engine = self._engine
        if engine.must_breathe():
            await engine.breathe()
        deadline, timer = inf if timeout is None else deadline_after(timeout), None
        op = engine.take_call()
        try:
            reply = self._call_quickly(op, data, id, header, engine.spin_ns())
            if reply is None and not op.done:
                future, timer = engine.expect_reply(op, deadline)
                reply = await future
        except BaseException:
            engine.cancel(op)
            raise
        finally:
            engine.callers.pop(op.address, None)
            if timer:
                timer.cancel()
        if reply is not None:
            return self._take_reply(op, reply, id)
        if op.done:
            return received(engine, op, None)
        return await engine.resume(self._finish_call(op, deadline))

    call.__doc__ = BaseEndpoint._call.__doc__
    icall = _starting(BaseEndpoint._icall)
    write = _awaiting(BaseEndpoint._write)
    iwrite = _starting(BaseEndpoint._iwrite)
    read = _awaiting(BaseEndpoint._read)
    flush = _awaiting(BaseEndpoint._flush)
    check = _awaiting(BaseEndpoint._check)
    wait_ended = _awaiting(BaseEndpoint._wait_ended)
    close = _awaiting(BaseEndpoint._close)
    iclose = _starting(BaseEndpoint._iclose)

    def unpack_key(self, packed: Buffer) -> Key:
        """Makes usable what the peer's `Region.pack_key` returned."""
        return Key(self._engine, self._handle, packed)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: object, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._engine.resume(self._exit(exception))


class Claim(BaseClaim[Endpoint]):
    """A message that no other receive can take, and whose payload is not yet received."""

    recv = _awaiting(BaseClaim[Endpoint]._recv)


class Inbox(BaseInbox[Endpoint, Claim]):
    """The active messages, or the notifications, with one id."""

    _engine: Reactor[Endpoint]

    async def recv(
        self, *, into: Data | None = None, timeout: float | None = None
    ) -> Message[Endpoint]:
        engine = self._engine
        if engine.must_breathe():
            await engine.breathe()
        if into is None and (message := self._recv_quickly(engine.spin_ns())):
            return message
        return await engine.resume(self._recv(into=into, timeout=timeout))

    recv.__doc__ = BaseInbox._recv.__doc__
    claim = _awaiting(BaseInbox[Endpoint, Claim]._claim)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message[Endpoint]:
        while True:
            try:
                return await self.recv()
            except Error as error:
                if self._queue.ends_loop(error):
                    raise StopAsyncIteration from None


class Listener(BaseListener[Endpoint]):
    """A host and port that clients dial."""

    accept = _awaiting(BaseListener[Endpoint]._accept)
    claim = _awaiting(BaseListener[Endpoint]._claim)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Endpoint:
        while True:
            try:
                return await self.accept()
            except Error as error:
                if self._queue.ends_loop(error):
                    raise StopAsyncIteration from None


class Events(BaseEvents[Endpoint]):
    """A worker's endpoints as they connect and end. A loop over it ends at the close."""

    recv = _awaiting(BaseEvents[Endpoint]._recv)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event[Endpoint]:
        try:
            return await self.recv()
        except ClosedError:
            raise StopAsyncIteration from None


class Group(BaseGroup):
    """Workers, each with a rank, that all call the same collectives in the same order."""

    subset = _awaiting(BaseGroup._subset)
    barrier = _awaiting(BaseGroup._barrier)
    ibarrier = _starting(BaseGroup._ibarrier)
    broadcast = _awaiting(BaseGroup._broadcast)
    ibroadcast = _starting(BaseGroup._ibroadcast)
    reduce = _awaiting(BaseGroup._reduce)
    ireduce = _starting(BaseGroup._ireduce)
    all_reduce = _awaiting(BaseGroup._all_reduce)
    iall_reduce = _starting(BaseGroup._iall_reduce)
    gather = _awaiting(BaseGroup._gather)
    igather = _starting(BaseGroup._igather)
    scatter = _awaiting(BaseGroup._scatter)
    iscatter = _starting(BaseGroup._iscatter)
    all_gather = _awaiting(BaseGroup._all_gather)
    iall_gather = _starting(BaseGroup._iall_gather)
    reduce_scatter = _awaiting(BaseGroup._reduce_scatter)
    ireduce_scatter = _starting(BaseGroup._ireduce_scatter)
    all_to_all = _awaiting(BaseGroup._all_to_all)
    iall_to_all = _starting(BaseGroup._iall_to_all)


class Worker(BaseWorker[Endpoint, Claim]):
    """An address, a tag space, and the endpoints to its peers.

    It belongs to the event loop in which it is made or first awaited. That loop progresses it,
    whether or not a task waits, and keeps it until one of the two is closed.
    """

    _claim_type = Claim
    _group_type = Group
    _engine: Reactor[Endpoint]

    def _create_engine(self, context: Any, options: Any) -> Reactor[Endpoint]:
        return Reactor(self, context, options, Endpoint, Request)

    async def recv(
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
            return await engine.run(plan)
        if engine.must_breathe():
            await engine.breathe()
        spare = engine.spare_claims
        op = spare.pop() if spare else engine.new_claim()
        try:
            message = self._recv_quickly(op, tag, mask, source, engine.spin_ns())
            if message is None:
                plan = self._finish_recv(op, None, deadline_after(timeout))
                return await engine.resume(plan, spin=False)
        except BaseException:
            engine.abandon(op)
            raise
        if not op.done:
            op.slot.copied = True
            spare += (op,)
        return message

    recv.__doc__ = BaseWorker._recv.__doc__
    irecv = _starting(BaseWorker[Endpoint, Claim]._irecv)
    claim = _awaiting(BaseWorker[Endpoint, Claim]._claim)
    wait_any = _awaiting(BaseWorker[Endpoint, Claim]._wait_any)
    wait_all = _awaiting(BaseWorker[Endpoint, Claim]._wait_all)
    connect = _awaiting(BaseWorker[Endpoint, Claim]._connect)
    dial = _awaiting(BaseWorker[Endpoint, Claim]._dial)
    flush = _awaiting(BaseWorker[Endpoint, Claim]._flush)
    group = _awaiting(BaseWorker[Endpoint, Claim]._group)
    join = _awaiting(BaseWorker[Endpoint, Claim]._join)

    def _look_up(self, dial: Callable[[], Any], deadline: float) -> Plan[Any]:
        """The library is given the name, since it races its addresses and checks it against TLS."""
        op, dialling = Operation(), asyncio.get_running_loop().run_in_executor(None, dial)
        dialling.add_done_callback(lambda _: self._engine.end(op))
        try:
            if not (yield op, deadline):
                raise TimedOutError("time ran out while the host's name was looked up")
        except BaseException:
            dialling.add_done_callback(_abort_dial)
            raise
        return dialling.result()

    async def close(self, *, timeout: float | None = None) -> None:
        await self._engine.resume(self._close(timeout=timeout))

    close.__doc__ = BaseWorker._close.__doc__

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

    async def __aenter__(self) -> Self:
        self._engine.attach()
        return self

    async def __aexit__(
        self, kind: object, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._engine.resume(self._exit(exception))


def _abort_dial(dialling: asyncio.Future[Any]) -> None:
    if not dialling.cancelled() and not dialling.exception():
        lib.sennit_endpoint_abort(dialling.result())
