"""The `sennit://` comm backend of dask.distributed, which finds it through an entry point.

Each event loop has one worker for each TLS configuration, and each comm one endpoint. A Dask
message travels as a head, which holds the lengths of its frames and the small frames themselves,
followed by one message for each large buffer. Those are sent from where they lie, and received into
memory of their own.
"""

import asyncio
import collections
import contextlib
import itertools
import logging
import math
import os
import struct
import weakref
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

import dask.config
from dask.utils import parse_bytes, parse_timedelta
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import (
    BaseListener,
    Comm,
    CommClosedError,
    Connector,
    FatalCommClosedError,
)
from distributed.comm.registry import Backend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.protocol.utils import host_array
from distributed.utils import ensure_ip, ensure_memoryview, get_ip

from . import _dask_tls, _errors, aio
from ._buffers import trimmed

__all__ = ["SennitBackend"]

_logger = logging.getLogger(__name__)

_PREFIX = "sennit://"
_HEAD, _BUFFER = 0, 1
# A frame's length and its place: 0 for the head, or else the number of its buffer.
_FRAME = struct.Struct("<QQ")
_LARGEST_FRAME_IN_HEAD = 16 * 1024
# How long `close` waits for a peer whose loop is busy. The close then goes on by itself.
_ACKNOWLEDGEMENT_SECONDS = 0.25

# A loop keeps its worker alive, and lets go of it when it is closed.
_workers: weakref.WeakValueDictionary[tuple[asyncio.AbstractEventLoop, bytes], aio.Worker]
_workers = weakref.WeakValueDictionary()


def _settings() -> dict[str, Any]:
    """A close bears with a busy peer for as long as a comm on tcp:// would."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
    if not seconds or "SENNIT_CLOSE_TIMEOUT" in os.environ:
        return {}
    return {"close_timeout": f"{math.ceil(seconds * 1000)}ms"}


def _loop_worker(tls: _dask_tls.Tls) -> aio.Worker:
    place = asyncio.get_running_loop(), tls.digest
    worker = _workers.get(place)
    if worker is None or worker.closed:
        worker = _workers[place] = aio.Worker(**_settings(), **tls.keywords)
    return worker


def _pack(frames: Sequence[bytes | memoryview]) -> tuple[bytes, list[list[memoryview]]]:
    """The head and the buffers. The shards of one object share a buffer, to arrive adjacent."""
    table = []
    small: list[bytes | memoryview] = []
    buffers: list[list[memoryview]] = []
    previous: object = None
    for original in frames:
        source = original.obj if isinstance(original, memoryview) else original
        frame = ensure_memoryview(original)
        if source is previous:
            buffers[-1].append(frame)
        elif frame.nbytes > _LARGEST_FRAME_IN_HEAD:
            previous = source
            buffers.append([frame])
        else:
            previous = None
            # Arrays are made directly on these frames, so each starts at a multiple of 16.
            small += [frame, bytes(-frame.nbytes % 16)]
        table.append(_FRAME.pack(frame.nbytes, 0 if previous is None else len(buffers)))
    return b"".join([_FRAME.pack(len(frames), len(buffers)), *table, *small]), buffers


def _unpack(head: memoryview) -> tuple[list[memoryview], list[memoryview]]:
    """The frames, and the buffers that must be filled before they are read."""
    frame_count, _ = _FRAME.unpack_from(head)
    offset = _FRAME.size * (1 + frame_count)
    frames, buffers = [], []
    table = _FRAME.iter_unpack(head[_FRAME.size : offset])
    for place, rows in itertools.groupby(table, key=lambda row: row[1]):
        lengths = [length for length, _ in rows]
        if place == 0:
            for length in lengths:
                # An array may outlive the others of its message, and must not keep theirs alive.
                frames.append(trimmed(head[offset : offset + length], len(head)))
                offset += length + -length % 16
        else:
            buffers.append(host_array(sum(lengths)))
            edges = itertools.accumulate(lengths, initial=0)
            frames += [buffers[-1][start:end] for start, end in itertools.pairwise(edges)]
    return frames, buffers


def _discard_unread(worker: aio.Worker, endpoint: aio.Endpoint) -> None:
    """Nothing else would take these, and they count against the budget that all comms share."""
    with contextlib.suppress(_errors.Error):
        while worker.probe(source=endpoint):
            worker.irecv(source=endpoint, into=bytearray())


async def _keep_discarding(worker: aio.Worker, endpoint: aio.Endpoint) -> None:
    with contextlib.suppress(_errors.Error):
        while True:
            (await worker.claim(source=endpoint)).close()


def _start_close(worker: aio.Worker, endpoint: aio.Endpoint, peer: str) -> aio.Request[None]:
    """As on tcp://, a close that fails raises nothing. If it gave up on data, the log says so."""

    def ended() -> None:
        completion = closing._op.slot.completion
        if completion.status < 0 and completion.size:
            _logger.warning("Closing the comm to %s lost data: %s", peer, endpoint.error)
        _discard_unread(worker, endpoint)

    closing = endpoint.iclose()
    closing._op.callbacks.append(ended)
    if closing._unwanted:
        # The log tells of a loss, so no warning need.
        closing._unwanted.op = None
    return closing


def _let_go(worker: aio.Worker, endpoint: aio.Endpoint, peer: str) -> None:
    """For a comm that was dropped, closed or aborted. What it wrote still goes to the peer."""
    if endpoint.state in ("connecting", "open"):
        _start_close(worker, endpoint, peer)
    _discard_unread(worker, endpoint)


class SennitComm(Comm):
    """A Dask comm on one endpoint."""

    def __init__(
        self, worker: aio.Worker, endpoint: aio.Endpoint, local: str, peer: str, deserialize: bool
    ) -> None:
        super().__init__(deserialize=deserialize)
        self._worker = worker
        self._endpoint = endpoint
        self._local_addr = _PREFIX + local
        self._peer_addr = _PREFIX + peer
        self._closed = False
        self._sends: collections.deque[aio.Request[None]] = collections.deque()
        self._shard_size = parse_bytes(dask.config.get("distributed.comm.shard"))
        self._finalizer = weakref.finalize(self, _let_go, worker, endpoint, self._peer_addr)
        self._finalizer.atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, str]:
        info = {"transport": self._endpoint.transport}
        if name := self._endpoint.verified_name:
            info["verified_name"] = name
        return info

    @contextlib.contextmanager
    def _transfer(self) -> Iterator[None]:
        """After part of a message nothing else can be understood, so any failure aborts."""
        if self._closed:
            raise CommClosedError(f"{self!r} is closed")
        try:
            yield
        except BaseException as error:
            # A reader that wakes up during `close` must not cut its flush short.
            if not self._closed:
                self.abort()
            if isinstance(error, _errors.Error | EOFError | struct.error):
                raise CommClosedError(f"in {self!r}: {error}") from error
            raise

    async def read(self, deserializers: Any = None) -> Any:
        with self._transfer():
            head = await self._worker.recv(_HEAD, source=self._endpoint)
            frames, buffers = _unpack(head.data)
            receives = [
                self._worker.irecv(_BUFFER, source=self._endpoint, into=buffer)
                for buffer in buffers
            ]
            for receive, buffer in zip(receives, buffers, strict=True):
                if (await receive.wait()).size != len(buffer):
                    raise EOFError("a frame is shorter than its stated length")
            if self._closed:
                raise EOFError("the comm was closed, and frames may have been discarded")
        try:
            return await from_frames(
                frames,
                deserialize=self.deserialize,
                deserializers=deserializers,
                allow_offload=self.allow_offload,
            )
        except EOFError as error:
            self.abort()
            raise CommClosedError(f"in {self!r}: truncated data") from error

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            frame_split_size=self._shard_size,
        )
        head, buffers = _pack(frames)
        with self._transfer():
            # Both sides may write before either reads, so nothing here waits for a receive.
            self._sends.append(self._endpoint.isend(head, _HEAD))
            self._sends.extend(self._endpoint.isend(shards, _BUFFER) for shards in buffers)
            while self._sends and self._sends[0].done():
                self._sends.popleft()
        return len(head) + sum(shard.nbytes for shards in buffers for shard in shards)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        closing = _start_close(self._worker, self._endpoint, self._peer_addr)
        # A peer that is closing too would otherwise wait for this side to read.
        discarding = asyncio.create_task(_keep_discarding(self._worker, self._endpoint))
        try:
            while self._sends:
                with contextlib.suppress(_errors.Error):
                    await self._sends.popleft().wait()
            with contextlib.suppress(_errors.Error):
                await closing.wait(_ACKNOWLEDGEMENT_SECONDS)
        finally:
            discarding.cancel()
        await asyncio.wait([discarding])
        _discard_unread(self._worker, self._endpoint)

    def abort(self) -> None:
        self._closed = True
        self._sends.clear()
        self._endpoint.abort()
        self._finalizer()

    def closed(self) -> bool:
        if self._closed or self._worker.closed:
            return True
        if self._endpoint.state != "ended":
            return False
        # What the peer sent before it left can still be read.
        try:
            return self._worker.probe(_HEAD, source=self._endpoint) is None
        except _errors.Error:
            return True


class SennitConnector(Connector):
    """Dials a listener."""

    prefix = _PREFIX

    async def connect(
        self, address: str, deserialize: bool = True, **connection_args: Any
    ) -> SennitComm:
        tls = _dask_tls.choose(_PREFIX + address, connection_args, listening=False)
        host, port = parse_host_port(address)
        worker = _loop_worker(tls)
        try:
            endpoint = await worker.dial(host, port)
        except _errors.Error as error:
            # Dask tries again after any other, and would hide the cause behind its timeout.
            is_final = isinstance(error, _errors.AuthenticationError)
            kind = FatalCommClosedError if is_final else CommClosedError
            raise kind(f"cannot connect to {_PREFIX}{address}: {error}") from error
        # The listener's answer is this side's address as it sees it.
        local = endpoint.private_data.decode(errors="replace")
        return SennitComm(worker, endpoint, local, address, deserialize)


class SennitListener(BaseListener):
    """Accepts comms, and runs the handler for each."""

    prefix = _PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Coroutine[Any, Any, None] | None],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        self._tls = _dask_tls.choose(_PREFIX + address, connection_args, listening=True)
        self._host, self._port = parse_host_port(address, default_port)
        self._handler = comm_handler
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._listener: aio.Listener | None = None
        self._bound: tuple[str, int] | None = None

    async def start(self) -> None:
        worker = _loop_worker(self._tls)
        self._listener = listener = worker.listen(self._host, self._port)
        # For every address of both families, Dask names the IPv4 wildcard.
        self._bound = listener.host if self._host else "0.0.0.0", listener.port
        _spawn(self._accept_all(worker, listener))

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    async def _accept_all(self, worker: aio.Worker, listener: aio.Listener) -> None:
        while True:
            try:
                with await listener.claim() as client:
                    endpoint = client.accept(client.peer.encode())
            except _errors.Error as error:
                if self._listener is not listener or worker.closed:
                    return
                _logger.warning("Listener on %s could not accept: %s", self.listen_address, error)
                continue
            host, port = self.get_host_port()
            if host in ("0.0.0.0", "::"):
                host = get_ip(parse_host_port(client.peer)[0])
            local = unparse_host_port(host, port)
            comm = SennitComm(worker, endpoint, local, client.peer, self._deserialize)
            comm.allow_offload = self._allow_offload
            _spawn(self._serve(comm))

    async def _serve(self, comm: SennitComm) -> None:
        if self._listener is None:
            # It was stopped meanwhile, and nothing else would end the client's handshake.
            comm.abort()
            return
        try:
            await self.on_connection(comm)
        except CommClosedError:
            _logger.info("Connection from %s closed before its handshake", comm.peer_address)
            return
        if handling := self._handler(comm):
            await handling

    def get_host_port(self) -> tuple[str, int]:
        if self._bound is None:
            raise ValueError("the listener has not been started")
        return self._bound

    @property
    def listen_address(self) -> str:
        return f"{_PREFIX}{unparse_host_port(*self.get_host_port())}"

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        host = ensure_concrete_host(host, default_host=self._default_host)
        return f"{_PREFIX}{unparse_host_port(host, port)}"


# An event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


def _spawn(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


class SennitBackend(Backend):
    """The scheme `sennit://`, whose addresses are a host and a port."""

    def get_connector(self) -> SennitConnector:
        return SennitConnector()

    def get_listener(
        self, loc: str, handle_comm: Any, deserialize: bool, **connection_args: Any
    ) -> SennitListener:
        return SennitListener(loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return self.get_address_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        host, port = parse_host_port(loc)
        return host, port

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        return unparse_host_port(get_ip(ensure_ip(self.get_address_host(loc))), None)
