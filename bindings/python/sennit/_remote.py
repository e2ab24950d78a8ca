"""One-sided access: regions of this process, and keys to those of peers."""

from typing import Any, cast

from . import _joined, _memory
from ._arrays import DeviceBuffer
from ._buffers import (
    Buffer,
    Data,
    Extents,
    bytes_of,
    destination,
    extent_table,
    filled,
    lasting_view,
    lend,
    lend_data,
    lend_target,
    pin,
    pointer_to,
    read_blob,
    view_of,
)
from ._counter import BaseCounter, handle_for, handle_of
from ._engine import Closeable, Engine, Joint, Operation, Plan, Unique, address_of, own
from ._errors import (
    InvalidArgumentError,
    TimedOutError,
    UnsupportedError,
    check,
    check_wait,
    closed_error,
)
from ._layout import Staged
from ._native import ffi, lib
from ._request import BaseRequest, nothing, request
from ._values import (
    ALL_BITS,
    ATOMICS,
    Atomic,
    choose,
    deadline_after,
    query,
    rights_bits,
    rights_letters,
    sized,
)

_WIDTHS = {8: 0, 4: lib.SENNIT_ATOMIC_32}


class Region(Closeable, Unique):
    """Memory that the holders of its keys can reach. Closing or dropping it revokes them."""

    size: int
    """Its length in bytes."""
    rights: str
    """Some of the letters r (read), w (write) and a (atomic)."""

    def __init__(
        self, engine: Engine[Any], memory: Buffer | int, rights: str, peers_may_read: bool
    ) -> None:
        flags = lib.SENNIT_REGION_PEERS_MAY_READ if peers_may_read else 0
        options = sized("sennit_region_options", flags=flags, rights=rights_bits(rights))
        if engine.closed:
            raise closed_error()
        out = ffi.new("sennit_region **")
        self._data: memoryview | None
        if isinstance(memory, int):
            options.flags |= lib.SENNIT_REGION_INHERITABLE
            check(lib.sennit_region_allocate(engine.context, memory, options, out))
            # Closing only revokes. The memory is released with its last view.
            pages = own(out[0], lib.sennit_region_release)
            self._end = lib.sennit_region_revoke
            self._handle = own(out[0], self._end, keep=pages)
            address = address_of(self._query().data)
            self._data = _memory.view(address, memory, pages)
        else:
            pinned = pin(memory, writable=options.rights != lib.SENNIT_RIGHT_READ)
            address = pointer_to(pinned)
            options.flags |= lib.SENNIT_REGION_CUDA if isinstance(pinned, DeviceBuffer) else 0
            check(lib.sennit_region_register(engine.context, address, pinned.size, options, out))
            self._end = lib.sennit_region_release
            self._handle = own(out[0], self._end, keep=pinned)
            self._data = view_of(pinned)
        self.size, self.rights = len(self._data), rights_letters(options.rights)
        engine.regions[id(self)] = self

    def __repr__(self) -> str:
        state = "closed" if self._data is None else "open"
        return f"<sennit.Region size={self.size} rights={self.rights!r} {state}>"

    def _query(self) -> Any:
        return query(lib.sennit_region_query, self._handle, "sennit_region_info")

    @property
    def data(self) -> memoryview:
        """A view of the memory, or a list with one of each buffer. Views outlive the region."""
        data = self._data
        if data is None:
            raise closed_error()
        return data[:]

    def pack_key(self, rights: str | None = None) -> bytes:
        """A key for a peer's `Endpoint.unpack_key`, with some of the region's rights or all."""
        bits = 0 if rights is None else rights_bits(rights)
        return read_blob(lib.sennit_region_pack_key, self._handle, bits)

    def close(self) -> None:
        """Revokes every key, and waits for no peer. Allocated memory goes with its last view."""
        # Only the call that did the revoking knows that it is over, and may unpin the memory.
        if self._end(self._handle) >= 0:
            self._handle = ffi.NULL
            self._data = None


class JoinedRegion(Region):
    """The regions of a list of buffers, as one."""

    def __init__(self, parts: list[Region]) -> None:
        if not parts:
            raise InvalidArgumentError("the list of buffers is empty")
        self._parts = parts
        self.size, self.rights = sum(part.size for part in parts), parts[0].rights

    def __repr__(self) -> str:
        state = "closed" if self._parts[0]._data is None else "open"
        return f"<sennit.Region size={self.size} rights={self.rights!r} {state}>"

    @property
    def data(self) -> memoryview:
        return cast(memoryview, [part.data for part in self._parts])

    def pack_key(self, rights: str | None = None) -> bytes:
        return _joined.pack([part.pack_key(rights) for part in self._parts])

    def close(self) -> None:
        for part in reversed(self._parts):
            part.close()


class BaseKey(Closeable, Unique):
    size: int
    """The length of the peer's region in bytes."""
    rights: str
    """Some of the letters r (read), w (write) and a (atomic)."""

    def __init__(self, engine: Engine[Any], endpoint: Any, packed: Buffer) -> None:
        self._engine = engine
        self._closed = False
        blob = bytes_of(packed)
        listed = _joined.unpack(blob)
        self._handles = [_unpack(endpoint, each) for each in listed or [blob]]
        self._handle = self._handles[0]
        infos = [query(lib.sennit_key_query, each, "sennit_key_info") for each in self._handles]
        sizes = [info.length for info in infos]
        self.size, self.rights = sum(sizes), rights_letters(infos[0].rights)
        self._parts = _joined.Parts(engine, endpoint, self._handles, sizes) if listed else None

    def __repr__(self) -> str:
        state = "closed" if self._closed or self._engine.closed else "open"
        return f"<{type(self).__module__}.Key size={self.size} rights={self.rights!r} {state}>"

    def _query(self) -> Any:
        return query(lib.sennit_key_query, self._handle, "sennit_key_info")

    @property
    def needs_progress(self) -> bool:
        """Whether an access ends only when the peer progresses. First use may change this."""
        return bool(self._query().flags & lib.SENNIT_KEY_NEEDS_PROGRESS)

    def _post(
        self,
        op: Operation,
        call: Any,
        *arguments: Any,
        flags: int = 0,
        notify: int | None,
        immediate: int,
        counter: BaseCounter | None,
    ) -> None:
        if notify is None and immediate:
            raise InvalidArgumentError("an immediate value travels in a notification: give notify")
        if parts := self._parts:
            assert isinstance(op, Joint)
            handle_for(counter, op)
            if call in (lib.sennit_put, lib.sennit_get):
                cuts = parts.cut_range(*arguments, flags)  # type: ignore[call-arg]
                flags |= lib.SENNIT_OP_VECTOR
            else:
                cuts = parts.cut_batch(*arguments[:3])
            notification = {} if notify is None else {"notify": notify, "immediate": immediate}
            parts.post(op, call, cuts, flags, notification, counter)
            return
        self._engine.post(
            op,
            call,
            (self._handle, *arguments),
            flags=flags if notify is None else flags | lib.SENNIT_OP_NOTIFY,
            notify=notify or 0,
            immediate=immediate,
            counter=ffi.NULL if counter is None else handle_for(counter, op),
        )

    def _iput(
        self,
        data: Data,
        *,
        offset: int = 0,
        extents: Extents | None = None,
        notify: int | None = None,
        immediate: int = 0,
        counter: BaseCounter | None = None,
    ) -> BaseRequest[None]:
        """Starts a `put`. The buffer must stay unchanged until the request has ended."""
        op = Joint() if self._parts else Operation()
        if extents is None:
            call = lib.sennit_put
            pointer, size, flags = lend_data(op.pins, data)
            arguments: tuple[object, ...] = (offset, pointer, size)
        else:
            call, table = lib.sennit_put_batch, _batch(offset, extents)
            pointer, size, flags = lend(op.pins, data)  # type: ignore[arg-type]
            arguments = (pointer, size, *table)
        self._post(
            op, call, *arguments, flags=flags, notify=notify, immediate=immediate, counter=counter
        )
        return request(self._engine, op, nothing)

    def _put(
        self,
        data: Data,
        *,
        offset: int = 0,
        extents: Extents | None = None,
        notify: int | None = None,
        immediate: int = 0,
        timeout: float | None = None,
    ) -> Plan[None]:
        """Writes `data` to the peer's region, and returns when it is there.

        With `extents`, an (n, 3) array of 64-bit integers or a list, it writes one block for each
        row of (offset in `data`, offset in the region, length). With `notify`, the peer then gets a
        notification with that id, which carries `immediate`.
        """
        deadline = deadline_after(timeout)
        started = self._iput(
            data, offset=offset, extents=extents, notify=notify, immediate=immediate
        )
        yield from started._finish(deadline)

    def _iget(
        self,
        size: int | None = None,
        *,
        into: Data | None = None,
        offset: int = 0,
        extents: Extents | None = None,
        notify: int | None = None,
        immediate: int = 0,
        counter: BaseCounter | None = None,
    ) -> BaseRequest[memoryview]:
        """Starts a `get`."""
        if extents is not None and isinstance(into, list | tuple):
            raise TypeError("extents lie within one buffer, not a list")
        op = Joint() if self._parts else Operation()
        pointer, length, flags, target = lend_target(op, destination(size, into))
        view = filled(target)
        arguments: tuple[object, ...]
        if extents is None:
            call, arguments = lib.sennit_get, (offset, pointer, length)
        else:
            table = _batch(offset, extents)
            call, arguments = lib.sennit_get_batch, (pointer, length, *table)
            if isinstance(target, Staged):
                target.limit_to(*table)
        self._post(
            op, call, *arguments, flags=flags, notify=notify, immediate=immediate, counter=counter
        )
        return request(self._engine, op, lambda op: view)

    def _get(
        self,
        size: int | None = None,
        *,
        into: Data | None = None,
        offset: int = 0,
        extents: Extents | None = None,
        notify: int | None = None,
        immediate: int = 0,
        timeout: float | None = None,
    ) -> Plan[memoryview]:
        """Reads from the peer's region, into `size` new bytes or the caller's buffer.

        Returns a view of that memory, or a copy if it is not contiguous in C's order. For a list of
        buffers it returns a list. The other arguments are those of `put`.
        """
        deadline = deadline_after(timeout)
        started = self._iget(
            size, into=into, offset=offset, extents=extents, notify=notify, immediate=immediate
        )
        return (yield from started._finish(deadline))

    def _iatomic(
        self,
        operation: Atomic,
        operand: int,
        *,
        offset: int = 0,
        compare: int = 0,
        width: int = 8,
        counter: BaseCounter | None = None,
    ) -> BaseRequest[int]:
        """Starts an `atomic`."""
        code = choose("operation", ATOMICS, operation) | choose("width", _WIDTHS, width)
        words = _word("operand", operand, width), _word("compare", compare, width)
        op = Operation()
        place = self._parts.place(offset) if self._parts else (self._handle, offset)
        arguments = (*place, code, *words, ffi.NULL)
        self._engine.post(op, lib.sennit_atomic, arguments, counter=handle_of(counter))
        return request(self._engine, op, lambda op: int(op.slot.completion.immediate))

    def _atomic(
        self,
        operation: Atomic,
        operand: int,
        *,
        offset: int = 0,
        compare: int = 0,
        width: int = 8,
        timeout: float | None = None,
    ) -> Plan[int]:
        """Changes an aligned word of 8 or 4 bytes, and returns its earlier value, unsigned.

        "compare_swap" stores `operand` if the word equals `compare`.
        """
        deadline = deadline_after(timeout)
        started = self._iatomic(operation, operand, offset=offset, compare=compare, width=width)
        return (yield from started._finish(deadline))

    def _map(self, *, timeout: float | None = None) -> Plan[memoryview]:
        """A direct view of a region that a peer on this host allocated.

        It is writable with the write or atomic right, and is safe to use when either side has
        closed. But it is the owner's memory: once the owner has freed that, it may read zeros.
        Raises UnsupportedError for any other region.
        """
        if self._parts:
            raise UnsupportedError("only an allocated region can be mapped, not a list of buffers")
        out = ffi.new("void **")

        def mapped(timeout_ns: int) -> bool:
            if lib.sennit_key_pointer(self._handle, out) == lib.SENNIT_ERR_AGAIN:
                # The mapping arrives with no completion to end a longer sleep.
                self._engine.turn(None, min(timeout_ns, 1_000_000))
            return check_wait(lib.sennit_key_pointer(self._handle, out))

        if not (yield mapped, deadline_after(timeout)):
            raise TimedOutError("time ran out before the peer sent the mapping")
        info = self._query()
        writable = info.rights != lib.SENNIT_RIGHT_READ
        return lasting_view(out[0], info.length, writable, self._query)

    def close(self) -> None:
        """Frees the key. Operations that use it run on."""
        self._closed = True
        for handle in self._handles:
            lib.sennit_key_release(handle)


def _unpack(endpoint: Any, blob: bytes) -> Any:
    out = ffi.new("sennit_key **")
    check(lib.sennit_key_unpack(endpoint, blob, len(blob), out))
    return own(out[0], lib.sennit_key_release)


def _batch(offset: int, extents: Extents) -> tuple[Any, int]:
    if offset:
        raise InvalidArgumentError("give either an offset or extents")
    return extent_table(extents)


def _word(what: str, value: int, width: int) -> int:
    """The bits of a signed or unsigned word."""
    if not -(1 << (8 * width - 1)) <= value < 1 << (8 * width):
        raise InvalidArgumentError(f"{what} is {value}, which does not fit in {width} bytes")
    return int(value) & ALL_BITS
