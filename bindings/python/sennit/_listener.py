"""Connections by host and port."""

from typing import Any, Generic, TypeVar

from ._buffers import Buffer, bytes_of
from ._engine import Closeable, Engine, Operation, Plan, Unique, own
from ._errors import check, decode, read_text
from ._inbox import Queue
from ._native import ffi, lib
from ._values import c_string, deadline_after, query, sized

E = TypeVar("E")


class ConnectionRequest(Closeable, Unique, Generic[E]):
    """A client that waits to be accepted. Closing or dropping the request rejects it."""

    peer: str
    """The client's "host:port"."""
    verified_name: str
    """The name in the client's certificate, or "" without the setting tls_client_auth."""
    private_data: bytes
    """What the client sent with its request."""

    def __init__(self, engine: Engine[E], op: Operation) -> None:
        self._engine = engine
        self._op = op
        record = engine.completion(op)
        self._handle = record.message
        self.peer = decode(ffi.cast("char *", record.header))
        self.verified_name = read_text(lib.sennit_listener_verified_name, self._handle)
        self.private_data = bytes(ffi.buffer(record.data, record.size)) if record.size else b""

    def __repr__(self) -> str:
        return f"<sennit.ConnectionRequest from {self.peer!r}>"

    def accept(self, private_data: Buffer = b"") -> E:
        """Returns the endpoint, which is usable at once and finishes connecting meanwhile."""
        answer = ffi.from_buffer(bytes_of(private_data))
        options = sized("sennit_endpoint_options", private_data=answer, private_size=len(answer))
        out = ffi.new("sennit_endpoint **")
        check(lib.sennit_listener_accept(self._handle, options, out))
        reference = own(out[0], lib.sennit_endpoint_release)
        self._engine.touch()
        return self._engine.endpoint_of(reference)

    def reject(self, private_data: Buffer = b"") -> None:
        """Refuses the client, whose RejectedError carries `private_data`."""
        answer = bytes_of(private_data)
        check(lib.sennit_listener_reject(self._handle, answer, len(answer)))
        self._engine.touch()

    def close(self) -> None:
        """Rejects the client unless it was answered."""
        lib.sennit_message_release(self._handle)
        self._engine.touch()


class BaseListener(Closeable, Unique, Generic[E]):
    host: str
    """The numeric address that was bound."""
    port: int
    """The port that was bound."""

    def __init__(self, engine: Engine[E], host: str, port: int) -> None:
        self._engine = engine
        self._queue = Queue(engine)
        options = sized("sennit_listener_options", queue=self._queue.handle)
        out = ffi.new("sennit_listener **")
        check(lib.sennit_listener_create(engine.worker, c_string("host", host), port, options, out))
        self._handle: Any = own(out[0], lib.sennit_listener_release)
        info = query(lib.sennit_listener_query, self._handle, "sennit_listener_info")
        self.host, self.port = decode(info.host), info.port
        engine.touch()

    def __repr__(self) -> str:
        state = "closed" if self._queue.closed or self._engine.closed else "open"
        return f"<{type(self).__module__}.Listener host={self.host!r} port={self.port} {state}>"

    def _claim(self, *, timeout: float | None = None) -> Plan[ConnectionRequest[E]]:
        """Waits for a client, to be accepted or rejected."""
        op = yield from self._queue.take(deadline_after(timeout), "a connection request")
        try:
            return ConnectionRequest(self._engine, op)
        except BaseException as error:
            self._queue.give_back(op, error)
            raise

    def _accept(self, *, timeout: float | None = None) -> Plan[E]:
        """Waits for a client and accepts it. The endpoint is usable at once."""
        return (yield from self._claim(timeout=timeout)).accept()

    def close(self) -> None:
        """Frees the port and rejects the clients that wait. Accepted endpoints live on."""
        lib.sennit_listener_release(self._handle)
        self._queue.close()
        self._engine.touch()
