"""The progress engine, its address and its tag space."""

import contextlib
import itertools
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import monotonic
from typing import Any, Generic, TypeVar, Unpack

from . import _log, _memory, _waiting
from ._buffers import Buffer, Data, Target, bytes_of, fillable, lend_target, pin, read_blob
from ._counter import BaseCounter, handle_for
from ._endpoint import BaseEndpoint, close_after, is_interruption
from ._engine import Engine, Operation, Plan, Receipt, Unique, own
from ._errors import (
    ClosedError,
    RejectedError,
    TimedOutError,
    UnreachableError,
    check,
    decode,
    read_text,
)
from ._group import BaseGroup, form
from ._message import MOST_COPIED, BaseClaim, Envelope, Message, is_whole, post_fetch, received
from ._native import ffi, lib
from ._pending import Pending, list_pending
from ._remote import JoinedRegion, Region
from ._request import BaseRequest, PutBack, nothing, request
from ._settings import Settings, text_of
from ._values import (
    ALL_BITS,
    Limits,
    Stats,
    c_string,
    deadline_after,
    library_timeout,
    query,
    read_stats,
    sized,
    unsigned,
)

E = TypeVar("E", bound=BaseEndpoint)
C = TypeVar("C", bound=BaseClaim[Any])
R = TypeVar("R", bound=BaseRequest[Any])
T = TypeVar("T")

# A cache line, which also suits every NumPy type.
_ALIGNMENT = 64

_ENDED_BY_ABORT = (lib.SENNIT_ERR_ABORTED, lib.SENNIT_ERR_BAD_HANDLE)

_ALLOCATE_WHOLE = lib.SENNIT_OP_ALLOCATE | lib.SENNIT_OP_WHOLE

_engine_claim, _copy, _NULL = lib.engine_claim, _memory.copy, ffi.NULL
_view = _memory.view

# The pauses of a dial that waits for its server double from the first to the last.
_FIRST_PAUSE, _LAST_PAUSE = 0.01, 0.5


def _create_context(
    settings: Mapping[str, object], key: Buffer | None, **pem: str | bytes | None
) -> Any:
    secrets = {
        name: c_string(name, text if isinstance(text, str) else text.decode(errors="replace"))
        for name, text in pem.items()
        if text is not None
    }
    if key is not None:
        data = bytes_of(key)
        secrets |= {"key": ffi.new("char[]", data), "key_size": len(data)}
    level = _log.default_level(settings)
    # None leaves a setting as it is. Its text would mean "off", and so drop the environment's key.
    texts = [
        (c_string("a setting's name", name), c_string(name, text_of(name, value)))
        for name, value in {**settings, **level}.items()
        if value is not None
    ]
    table = ffi.new("sennit_setting[]", texts)
    options = sized("sennit_context_options", settings=table, setting_count=len(texts), **secrets)
    _log.attach(options, asked_for=not level)
    out = ffi.new("sennit_context **")
    check(lib.sennit_context_create(options, out))
    context = own(out[0], lib.sennit_context_release)
    for line in read_text(lib.sennit_context_warnings, context).splitlines():
        warnings.warn(line, RuntimeWarning, stacklevel=3)
    return context


def _is_name(host: str) -> bool:
    """Whether its look-up may take time. Only an IPv6 address has a colon."""
    return not re.fullmatch(r"localhost|(\d{1,3}\.){3}\d{1,3}|.*:.*", host.strip())


def source_handle(source: BaseEndpoint | None) -> Any:
    if source is None:
        return _NULL
    if not isinstance(source, BaseEndpoint):
        raise TypeError(f"source must be an Endpoint, not {type(source).__name__}")
    return source._handle


def _filling(engine: Engine[E], op: Operation, target: Target | None) -> BaseRequest[Message[E]]:
    return request(engine, op, lambda op: received(engine, op, target))


def _filter(source: BaseEndpoint | None, tag: int | None, mask: int) -> tuple[Any, int, int]:
    handle = _NULL if source is None else source_handle(source)
    return (handle, 0, 0) if tag is None else (handle, tag, mask)


class BaseWorker(Unique, Generic[E, C]):
    name: str
    """The name that peers and logs show."""
    limits: Limits
    """The sizes that this worker's calls are bound by."""

    _claim_type: Callable[[Engine[E], Operation], C]
    _group_type: type[BaseGroup]

    def __init__(
        self,
        *,
        name: str | None = None,
        threaded: bool = False,
        key: Buffer | None = None,
        certificate_pem: str | bytes | None = None,
        private_key_pem: str | bytes | None = None,
        ca_pem: str | bytes | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """`threaded` adds a native thread that progresses the worker while no call does.

        `key` is a cluster key, and the next three are PEM text. They take the place of the files of
        the settings key_file, tls_certificate, tls_private_key and tls_ca.

        Other keywords are the library's settings, such as transports=["shm", "tcp"] or
        connect_timeout=2.5, and take precedence over SENNIT_ variables.
        """
        text = ffi.NULL if name is None else c_string("name", name)
        mode = lib.SENNIT_MODE_THREADED if threaded else lib.SENNIT_MODE_SHARED
        flags = lib.SENNIT_WORKER_REPORT_INBOUND | lib.SENNIT_WORKER_HOLD_NOTIFICATIONS
        options = sized(
            "sennit_worker_options", flags=flags, mode=mode, alignment=_ALIGNMENT, name=text
        )
        context = _create_context(
            settings,
            key,
            certificate_pem=certificate_pem,
            private_key_pem=private_key_pem,
            ca_pem=ca_pem,
        )
        self._engine = self._create_engine(context, options)
        handle = self._engine.worker
        info = query(lib.sennit_worker_query, handle, "sennit_worker_info")
        self.name = decode(info.name)
        self.limits = Limits(
            max_eager=info.max_eager,
            max_header=info.max_am_header,
            max_private_data=info.max_private_data,
        )

    def _create_engine(self, context: Any, options: Any) -> Engine[E]:
        raise NotImplementedError

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"endpoints={len(self._engine.endpoints)}"
        return f"<{type(self).__module__}.Worker {self.name!r} {state}>"

    _address = b""

    @property
    def address(self) -> bytes:
        """What peers connect to. Whoever holds it can connect, so treat it as a secret.

        The first use opens the worker's ports, so it must come before a fork or the close.
        A later one also has the interfaces that have come up since.
        """
        if not (self._address and self.closed):
            form = lib.SENNIT_ADDRESS_FULL
            self._address = read_blob(lib.sennit_worker_address, self._engine.worker, form)
        return self._address

    @property
    def closed(self) -> bool:
        """Whether the worker was closed or aborted, or inherited through fork."""
        return self._engine.closed

    @property
    def endpoints(self) -> list[E]:
        """The endpoints that have not ended, whichever side connected."""
        return list(self._engine.endpoints.copy().values())

    @property
    def settings(self) -> dict[str, str]:
        """The value of every setting."""
        settings = {}
        info = sized("sennit_setting_info")
        for index in itertools.count():
            if lib.sennit_context_setting(self._engine.context, index, info) < 0:
                break
            settings[decode(info.name)] = decode(info.value)
        return settings

    def stats(self) -> Stats:
        """Totals over all of the worker's endpoints, past and present."""
        return read_stats(lib.sennit_worker_stats, self._engine.worker)

    def pending(self) -> list[Pending[E]]:
        """The unfinished operations and unreceived messages, oldest first. It does no progress."""
        return list_pending(self._engine)

    def progress(self) -> None:
        """Does the work that is ready, without waiting. Every wait does this too."""
        check(lib.sennit_worker_progress(self._engine.worker))
        self._engine.turn(None, 0)
        self._engine.touch()

    def _wait_any(self, requests: Iterable[R], *, timeout: float | None = None) -> Plan[R]:
        """Waits until any of these requests of this worker has ended, and returns the first such.

        Its `wait` then gives its result or its failure. The others run on.
        """
        return (yield from _waiting.wait_any(self._engine, requests, deadline_after(timeout)))

    def _wait_all(
        self, requests: Iterable[BaseRequest[T]], *, timeout: float | None = None
    ) -> Plan[list[T]]:
        """Waits for all of these requests of this worker, and returns their results in order.

        It raises as soon as one has failed. The others then run on, as they do after a timeout.
        """
        return (yield from _waiting.wait_all(self._engine, requests, deadline_after(timeout)))

    # Connecting

    def _connect(self, address: Buffer, *, timeout: float | None = None) -> Plan[E]:
        """Connects to the worker with this address, which must be progressing.

        There is one endpoint for each pair of workers: connecting again returns it. The default
        timeout is the setting connect_timeout.
        """
        if isinstance(address, str):
            raise TypeError(
                "connect takes the bytes of worker.address; for a host and port, use dial"
            )
        blob = bytes_of(address)
        call = lib.sennit_endpoint_connect
        return (yield from self._open(call, (blob, len(blob)), b"", timeout))

    def _dial(
        self,
        host: str,
        port: int,
        *,
        private_data: Buffer = b"",
        wait: bool = False,
        timeout: float | None = None,
    ) -> Plan[E]:
        """Connects to a listener, always with a new endpoint, and waits to be accepted.

        The default timeout is the setting connect_timeout. With `wait` it tries again while nothing
        listens there, until the timeout or else for ever.
        """
        call, target = lib.sennit_endpoint_dial, (c_string("host", host), port)
        deadline, pause = deadline_after(timeout), _FIRST_PAUSE
        while True:
            left = None if timeout is None else deadline - monotonic()
            try:
                return (yield from self._open(call, target, private_data, left, _is_name(host)))
            except (UnreachableError, TimedOutError) as error:
                if not wait:
                    raise
                yield Operation(), min(monotonic() + pause, deadline)
                if monotonic() >= deadline:
                    raise TimedOutError(f"time ran out before the server was up: {error}") from None
            pause = min(2 * pause, _LAST_PAUSE)

    def _open(
        self,
        call: Any,
        target: tuple[object, ...],
        private_data: Buffer,
        timeout: float | None,
        looks_up: bool = False,
    ) -> Plan[E]:
        deadline = deadline_after(timeout)
        greeting = ffi.from_buffer(bytes_of(private_data))
        options = sized(
            "sennit_endpoint_options",
            private_size=len(greeting),
            # The deadline here comes first, so that running out of time is always a TimeoutError.
            timeout_ns=library_timeout(None if timeout is None else max(timeout, 0) + 1),
        )
        out = ffi.new("sennit_endpoint **")

        def begin() -> Any:
            # Set here so that it lives as long as this call, which may outlast the plan.
            options.private_data = greeting
            check(call(self._engine.worker, *target, options, out))
            return own(out[0], lib.sennit_endpoint_release)

        reference = (yield from self._look_up(begin, deadline)) if looks_up else begin()
        try:
            op = Operation()
            self._engine.post(op, lib.sennit_endpoint_check, (reference,))
            if not (yield op, deadline):
                raise TimedOutError("time ran out before the peer answered")
            endpoint = self._engine.endpoint_of(reference)
            # A peer that accepts, sends and leaves at once was still reached.
            if op.slot.completion.status < 0 and not endpoint.transport:
                self._engine.completion(op)
        except RejectedError as error:
            error.private_data = read_blob(lib.sennit_endpoint_private_data, reference)
            raise
        except BaseException:
            if out[0] not in self._engine.endpoints and call is lib.sennit_endpoint_dial:
                lib.sennit_endpoint_abort(reference)
            raise
        finally:
            ffi.release(reference)
        return endpoint

    def _look_up(self, dial: Callable[[], Any], deadline: float) -> Plan[Any]:
        """Makes a call that blocks while it looks up a name, and returns its endpoint."""
        yield from ()
        return dial()

    # Groups

    def _group(
        self, addresses: Sequence[Buffer], rank: int, *, id: int = 0, timeout: float | None = None
    ) -> Plan[Any]:
        """Forms a Group. Each member gives its own rank, and the same addresses and id.

        The default timeout is the setting connect_timeout.
        """
        blobs = [ffi.from_buffer(bytes_of(address)) for address in addresses]
        table = ffi.new("sennit_iovec[]", [(blob, len(blob)) for blob in blobs])
        members = (self._engine.worker, table, unsigned("rank", rank), len(blobs))
        call = lib.sennit_group_create
        return (yield from form(self._group_type, self._engine, call, members, id, timeout))

    def _join(
        self,
        host: str,
        port: int,
        rank: int,
        size: int,
        *,
        id: int = 0,
        timeout: float | None = None,
    ) -> Plan[Any]:
        """Forms a Group at a host and port, where rank 0 listens until the others have come.

        The default timeout is the setting connect_timeout. Looking up a name blocks the thread.
        """
        numbers = unsigned("port", port), unsigned("rank", rank), unsigned("size", size)
        members = (self._engine.worker, c_string("host", host), *numbers)
        call = lib.sennit_group_join
        return (yield from form(self._group_type, self._engine, call, members, id, timeout))

    # Tagged receives

    def _post_claim(
        self, op: Operation, tag: int | None, mask: int, source: BaseEndpoint | None, whole: bool
    ) -> None:
        engine = self._engine
        outcome = _engine_claim(engine.native, op.slot, *_filter(source, tag, mask), whole, 0)
        engine.digest(op, outcome)

    def _recv_quickly(
        self, op: Receipt, tag: int | None, mask: int, source: BaseEndpoint | None, wait_ns: int
    ) -> Message[E] | None:
        """The hot path: posts a receive, and returns a plain message that comes in time.

        After that `op` is done, or else spare. After None, `_finish_recv` must go on with it.
        """
        # What is done before the message arrives adds nothing to its latency.
        engine, slot = self._engine, op.slot
        completion = slot.completion
        message: Message[E] = Message()
        handle = _NULL if source is None else source_handle(source)
        if tag is None:
            tag = mask = 0
        outcome = _engine_claim(engine.native, slot, handle, tag, mask, True, wait_ns)
        address = slot.plain_data
        if not address:
            engine.digest(op, outcome)
            return None
        handle = completion.source
        message.endpoint = engine.endpoints.get(handle) or engine.endpoint_of(handle)
        message.tag = completion.tag
        message.size = size = completion.size
        if size <= MOST_COPIED:
            message.data = _copy(address, size)
        else:
            message.data = _view(address, size, op.owner)
            op.done = True
            engine.pending.pop(slot, None)
        return message

    def _await_claim(self, op: Operation, deadline: float) -> Plan[None]:
        if not op.done and not (yield op, deadline):
            self._engine.cancel(op)
            if not op.done:
                raise TimedOutError("time ran out while the message was arriving")
            if op.slot.completion.status == lib.SENNIT_ERR_CANCELLED:
                raise TimedOutError("time ran out before a matching message arrived")
        self._engine.completion(op)

    def _claim(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        source: E | None = None,
        timeout: float | None = None,
    ) -> Plan[C]:
        """Waits for the message that `recv` would take, and leaves its payload for later."""
        deadline, op = deadline_after(timeout), self._engine.new_claim()
        try:
            self._post_claim(op, tag, mask, source, False)
            yield from self._await_claim(op, deadline)
            return self._claim_type(self._engine, op)
        except BaseException:
            self._engine.abandon(op)
            raise

    def _recv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        source: E | None = None,
        into: Data | None = None,
        timeout: float | None = None,
    ) -> Plan[Message[E]]:
        """Takes the earliest message whose tag equals `tag` in the bits of `mask`.

        None stands for any tag and any source. The payload goes to new memory, or to the caller's
        buffer or list of buffers `into`; a longer one raises TruncatedError. Without `into`, a
        message past the setting message_limit is dropped, and raises TooLargeError. A receive from
        any source does not wait for one peer's payload while another's message is whole.

        A receive that times out, is interrupted or is cancelled leaves its message to be received
        again, in order. The exception is a message that had begun to fill `into`: that transfer
        runs on, and TimedOutError.request gives its result.
        """
        if into is not None:
            into = fillable(into)
        deadline = deadline_after(timeout)
        if into is not None and source is None and (filling := self._prepare_fill(tag, mask, into)):
            return (yield from self._fill_from_any(*filling, deadline))
        op = self._engine.new_claim()
        try:
            self._post_claim(op, tag, mask, source, into is None)
            return (yield from self._finish_recv(op, into, deadline))
        except BaseException:
            self._engine.abandon(op)
            raise

    def _prepare_fill(
        self, tag: int | None, mask: int, into: Data
    ) -> tuple[BaseRequest[Message[E]], tuple[Any, ...], int] | None:
        """It is no plan, since an error's traceback would keep a plan's hold on the buffer."""
        engine, op = self._engine, Receipt()
        pointer, size, flags, target = lend_target(op, into)
        if flags & lib.SENNIT_OP_CUDA:
            return None
        arguments = (engine.native, *_filter(None, tag, mask), pointer, size)
        return _filling(engine, op, target), arguments, flags

    def _fill_from_any(
        self,
        filling: BaseRequest[Message[E]],
        arguments: tuple[Any, ...],
        flags: int,
        deadline: float,
    ) -> Plan[Message[E]]:
        """It claims nothing first, since a claim could not leave a paused peer for another."""
        engine, op = self._engine, filling._op
        try:
            engine.post(op, lib.engine_recv, arguments, flags | lib.SENNIT_OP_WHOLE)
            return (yield from filling._finish(deadline))
        except TimedOutError:
            raise
        except BaseException:
            engine.cancel(op)
            lib.engine_catch_up(engine.native)
            engine.turn(op, 0)
            if op.done:
                engine.abandon(op)
            raise

    def _finish_recv(
        self, claim: Operation, into: Data | None, deadline: float
    ) -> Plan[Message[E]]:
        engine = self._engine
        yield from self._await_claim(claim, deadline)
        if into is None and is_whole(claim):
            return received(engine, claim, None)
        op = Receipt()
        if into is not None:
            filling = _filling(engine, op, post_fetch(engine, op, claim, into))
            return (yield from filling._wait(deadline - deadline_after(0)))
        try:
            post_fetch(engine, op, claim, None)
            if not (yield op, deadline):
                raise TimedOutError("time ran out while the message was arriving")
            return received(engine, op, None)
        except BaseException:
            engine.abandon(op)
            raise

    def _irecv(
        self,
        tag: int | None = None,
        *,
        mask: int = ALL_BITS,
        source: E | None = None,
        into: Data | None = None,
        counter: BaseCounter | None = None,
    ) -> BaseRequest[Message[E]]:
        """Starts a `recv`. Without `into`, dropping the request gives its message back."""
        engine = self._engine
        if into is None:
            op: Operation = Receipt()
            pointer, size, flags, target = _NULL, 0, _ALLOCATE_WHOLE, None
        else:
            op = Operation()
            pointer, size, flags, target = lend_target(op, into)
        arguments = (engine.native, *_filter(source, tag, mask), pointer, size)
        started = _filling(engine, op, target)
        if into is None:
            started._unwanted = PutBack(engine, op)
        counted = _NULL if counter is None else handle_for(counter, op)
        engine.post(op, lib.engine_recv, arguments, flags, 0, 0, counted)
        return started

    def probe(
        self, tag: int | None = None, *, mask: int = ALL_BITS, source: E | None = None
    ) -> Envelope[E] | None:
        """Progresses the worker, and describes the message that `recv` would take now, if any."""
        engine, op = self._engine, Operation()
        engine.turn(None, 0)
        found = check(lib.engine_probe(engine.native, op.slot, *_filter(source, tag, mask)))
        engine.touch()
        envelope: Envelope[E] = Envelope()
        return envelope._read(engine, op.slot.completion) if found else None

    def drop_leftovers(self) -> int:
        """Drops all that endpoints which have ended left unreceived, and counts the messages."""
        dropped = check(lib.sennit_worker_drop_leftovers(self._engine.worker, _NULL))
        self._engine.touch()
        return dropped

    # One-sided access

    def allocate(self, size: int, *, rights: str = "rwa", peers_may_read: bool = False) -> Region:
        """A region of new, zeroed memory, which peers on this host reach with no help from here.

        With `peers_may_read`, large messages from it cost least on RDMA. But whoever receives one
        could then read all of the region, with no key.
        """
        return Region(self._engine, operator.index(size), rights, peers_may_read)

    def register(
        self, buffer: Data, *, rights: str = "rwa", peers_may_read: bool = False
    ) -> Region:
        """Opens the caller's buffer, which must be contiguous in C's order, to peers.

        It cannot be resized until the region is closed. A list of buffers makes one region, with
        one key, in which they follow each other with no gap. A transfer may cross from one into the
        next, but an atomic's word must be aligned within its own buffer. See `allocate` for
        `peers_may_read`.
        """
        if isinstance(buffer, list | tuple):
            return JoinedRegion([self._register(part, rights, peers_may_read) for part in buffer])
        return self._register(buffer, rights, peers_may_read)

    def _register(self, buffer: Any, rights: str, peers_may_read: bool) -> Region:
        pinned = pin(buffer, writable=set(rights) != {"r"})
        return Region(self._engine, pinned, rights, peers_may_read)

    def _flush(self, *, timeout: float | None = None) -> Plan[None]:
        """Waits until their targets can see all one-sided operations that were started before."""
        deadline, op = deadline_after(timeout), Operation()
        self._engine.post(op, lib.sennit_worker_flush, (self._engine.worker,))
        yield from request(self._engine, op, nothing)._finish(deadline)

    # Ending

    def _close(self, *, timeout: float | None = None) -> Plan[None]:
        """Closes every endpoint gracefully, then frees the worker and all that it made.

        With no timeout it takes as long as transfers keep moving, and gives up after the setting
        close_timeout without headway. It raises if it gives up on any data, and the error says how
        much. A peer that has everything but does not answer is no failure. The worker is freed in
        every case, and closing again does nothing.
        """
        engine, deadline = self._engine, deadline_after(timeout)
        try:
            if engine.closed:
                return
            engine.turn(None, 0)
            op, is_first = self._start_close(timeout)
            # The library keeps to the timeout of the close that began first.
            if not (yield op, math.inf if is_first else deadline):
                raise TimedOutError("time ran out before an earlier close had ended")
            if op.slot.completion.status not in _ENDED_BY_ABORT:
                engine.completion(op)
        finally:
            self.abort()

    def _start_close(self, timeout: float | None) -> tuple[Operation, bool]:
        """The one operation that all closes wait for, and whether this call began it."""
        engine, op = self._engine, Operation()
        first = engine.closing.setdefault(None, op)
        if first is op:
            arguments = (engine.worker, library_timeout(timeout))
            with contextlib.suppress(ClosedError):
                engine.post(op, lib.sennit_worker_close, arguments, 0, lib.SENNIT_LEVEL_DELIVERED)
        return first, first is op

    def _exit(self, exception: BaseException | None) -> Plan[None]:
        """Ends a `with` block."""
        if is_interruption(exception):
            self.abort()
        else:
            yield from close_after(exception, self._close())

    def abort(self) -> None:
        """Frees the worker at once. Operations under way fail, and peers see it as lost.

        What it has sent may not arrive.
        """
        self._engine.close()
