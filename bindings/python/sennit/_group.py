"""Groups of workers, and their collectives."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias, TypeVar

from . import _torch
from ._buffers import Buffer, lend, lend_target, read_blob
from ._elements import Element, Reduction, element_of
from ._engine import Closeable, Engine, Operation, Plan, Unique, own
from ._errors import BadBufferError, InvalidArgumentError, check
from ._layout import Staged
from ._native import ffi, lib
from ._request import BaseRequest, nothing, request
from ._values import deadline_after, library_timeout, query, sized, unsigned

G = TypeVar("G", bound="BaseGroup")
Counts: TypeAlias = Sequence[int] | None


def form(
    kind: type[G],
    engine: Engine[Any],
    call: Callable[..., int],
    members: tuple[object, ...],
    id: int,
    timeout: float | None,
) -> Plan[G]:
    """Makes one of the calls that give a group, and waits until that has formed."""
    op, out = Operation(), ffi.new("sennit_group **")
    options = sized(
        "sennit_group_options", id=unsigned("id", id, 64), timeout_ns=library_timeout(timeout)
    )
    try:
        engine.post(op, call, (*members, options, out))
        yield op, inf
        engine.completion(op)
        return kind(engine, out[0])
    except BaseException:
        lib.sennit_group_abort(out[0])
        lib.sennit_group_release(out[0])
        engine.touch()
        raise


class _Array(NamedTuple):
    pointer: Any
    length: int
    element: Element


def _hold(op: Operation, array: Any, *, reads: bool, writes: bool) -> _Array:
    """Lends an array to an operation, through a row if its elements lie out of order."""
    if _torch.is_tensor(array):
        array = array.detach()
    element = element_of(array)
    if writes:
        pointer, size, flags, target = lend_target(op, array)
        if reads and isinstance(target, Staged):
            target.gather()
    else:
        pointer, size, flags = lend(op.pins, array)
    if flags:
        raise BadBufferError("this array is on a GPU, and a collective's must be in host memory")
    return _Array(pointer, size // element.size, element)


def _hold_both(
    op: Operation, array: Buffer | None, into: Buffer | None
) -> tuple[_Array, _Array, Element]:
    """An input and an output, of which one may be missing, and their common kind of element."""
    source = None if array is None else _hold(op, array, reads=True, writes=False)
    target = None if into is None else _hold(op, into, reads=False, writes=True)
    if not (given := source or target):
        raise InvalidArgumentError("this rank must give an array")
    if source and target and source.element != target.element:
        raise InvalidArgumentError(
            f"the array has {source.element.name}, but `into` has {target.element.name}"
        )
    missing = _Array(ffi.NULL, 0, given.element)
    return source or missing, target or missing, given.element


def _hold_in_place(
    op: Operation, array: Buffer, into: Buffer | None
) -> tuple[_Array, _Array, Element]:
    if into is not None:
        return _hold_both(op, array, into)
    both = _hold(op, array, reads=True, writes=True)
    return both, both, both.element


def _expect(what: str, array: _Array, length: int) -> None:
    if array.length != length:
        raise InvalidArgumentError(f"{what} has {array.length} elements, but must have {length}")


class BaseGroup(Closeable, Unique):
    rank: int
    """This member's, counted from 0."""
    size: int
    """The number of members."""
    hosts: int
    """How many sets of members share memory. A member that shares with none counts as one."""

    def __init__(self, engine: Engine[Any], handle: Any) -> None:
        self._engine = engine
        info = query(lib.sennit_group_query, handle, "sennit_group_info")
        self.rank, self.size, self.hosts = info.rank, info.members, info.hosts
        self._handle = own(handle, lib.sennit_group_release)

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.Group rank={self.rank} size={self.size}>"

    def address(self, rank: int) -> bytes:
        """The address of a member's worker, for `Worker.connect`."""
        return read_blob(lib.sennit_group_address, self._handle, unsigned("rank", rank))

    def abort(self) -> None:
        """Fails the group on every member. It is the one way to stop a collective."""
        check(lib.sennit_group_abort(self._handle))
        self._engine.touch()

    def close(self) -> None:
        """Leaves the group, once the collectives that were started have ended."""
        lib.sennit_group_release(self._handle)
        self._engine.touch()

    def _subset(
        self, ranks: Sequence[int], *, id: int = 0, timeout: float | None = None
    ) -> Plan[Any]:
        """Forms a Group of these members, in this order. Only they call it.

        It also works after this group has failed, so that its survivors can go on.
        """
        listed = [unsigned("a rank", rank) for rank in ranks]
        members = (self._handle, ffi.new("uint32_t[]", listed), len(listed))
        return (
            yield from form(type(self), self._engine, lib.sennit_group_subset, members, id, timeout)
        )

    def _post(self, op: Operation, call: Any, *arguments: object) -> BaseRequest[None]:
        self._engine.post(op, call, (self._handle, *arguments))
        return request(self._engine, op, nothing)

    def _cut(self, what: str, whole: _Array, counts: Counts) -> list[int]:
        """The length of each rank's block of an array."""
        if counts is None:
            if whole.length % self.size:
                raise InvalidArgumentError(
                    f"{what} has {whole.length} elements, which {self.size} ranks cannot share "
                    "equally: give the counts"
                )
            return [whole.length // self.size] * self.size
        lengths = self._checked(counts)
        _expect(what, whole, sum(lengths))
        return lengths

    def _checked(self, counts: Sequence[int]) -> list[int]:
        if len(counts) != self.size:
            raise InvalidArgumentError(f"there are {len(counts)} counts for {self.size} ranks")
        return [unsigned("a count", count, 48) for count in counts]

    def _blocks(self, own: _Array, whole: _Array | None, counts: Counts) -> tuple[int, Any, int]:
        """The library's count, counts and type, for this rank's block of a whole array."""
        lengths = [own.length] * self.size if counts is None else self._checked(counts)
        _expect("this rank's block", own, lengths[self.rank])
        if whole:
            _expect("the array of all blocks", whole, sum(lengths))
        return 0, _table(lengths, own.element), own.element.type

    # Starting

    def _ibarrier(self) -> BaseRequest[None]:
        """Starts a `barrier`."""
        return self._post(Operation(), lib.sennit_barrier)

    def _ibroadcast(self, array: Buffer, root: int = 0) -> BaseRequest[None]:
        """Starts a `broadcast`."""
        op, is_root = Operation(), unsigned("root", root) == self.rank
        pointer, length, element = _hold(op, array, reads=is_root, writes=not is_root)
        count = length * element.parts
        return self._post(op, lib.sennit_broadcast, pointer, count, element.type, root)

    def _ireduce(
        self, array: Buffer, op: Reduction = "sum", root: int = 0, *, into: Buffer | None = None
    ) -> BaseRequest[None]:
        """Starts a `reduce`."""
        started = Operation()
        if unsigned("root", root) == self.rank:
            source, target, element = _hold_in_place(started, array, into)
            _expect("`into`", target, source.length)
        else:
            source, target, element = _hold_both(started, array, None)
        terms = source.length * element.parts, element.type, element.code_of(op), root
        return self._post(started, lib.sennit_reduce, source.pointer, target.pointer, *terms)

    def _iall_reduce(
        self, array: Buffer, op: Reduction = "sum", *, into: Buffer | None = None
    ) -> BaseRequest[None]:
        """Starts an `all_reduce`."""
        started = Operation()
        source, target, element = _hold_in_place(started, array, into)
        _expect("`into`", target, source.length)
        terms = source.length * element.parts, element.type, element.code_of(op)
        return self._post(started, lib.sennit_all_reduce, source.pointer, target.pointer, *terms)

    def _igather(
        self, array: Buffer, into: Buffer | None = None, root: int = 0, *, counts: Counts = None
    ) -> BaseRequest[None]:
        """Starts a `gather`."""
        op, is_root = Operation(), unsigned("root", root) == self.rank
        source, target, _ = _hold_both(op, array, into if is_root else None)
        terms = self._blocks(source, target if is_root else None, counts)
        return self._post(op, lib.sennit_gather, source.pointer, target.pointer, *terms, root)

    def _iscatter(
        self, array: Buffer | None, into: Buffer, root: int = 0, *, counts: Counts = None
    ) -> BaseRequest[None]:
        """Starts a `scatter`."""
        op, is_root = Operation(), unsigned("root", root) == self.rank
        source, target, _ = _hold_both(op, array if is_root else None, into)
        terms = self._blocks(target, source if is_root else None, counts)
        return self._post(op, lib.sennit_scatter, source.pointer, target.pointer, *terms, root)

    def _iall_gather(
        self, array: Buffer, into: Buffer, *, counts: Counts = None
    ) -> BaseRequest[None]:
        """Starts an `all_gather`."""
        op = Operation()
        source, target, _ = _hold_both(op, array, into)
        terms = self._blocks(source, target, counts)
        return self._post(op, lib.sennit_all_gather, source.pointer, target.pointer, *terms)

    def _ireduce_scatter(
        self, array: Buffer, into: Buffer, op: Reduction = "sum", *, counts: Counts = None
    ) -> BaseRequest[None]:
        """Starts a `reduce_scatter`."""
        started = Operation()
        source, target, element = _hold_both(started, array, into)
        terms = *self._blocks(target, source, counts), element.code_of(op)
        call = lib.sennit_reduce_scatter
        return self._post(started, call, source.pointer, target.pointer, *terms)

    def _iall_to_all(
        self,
        array: Buffer,
        into: Buffer | None = None,
        *,
        counts: Counts = None,
        into_counts: Counts = None,
    ) -> BaseRequest[None]:
        """Starts an `all_to_all`."""
        op = Operation()
        source, target, element = _hold_in_place(op, array, into)
        sent = _table(self._cut("the array", source, counts), element)
        received = _table(self._cut("`into`", target, into_counts), element)
        terms = 0, sent, received, element.type
        return self._post(op, lib.sennit_all_to_all, source.pointer, target.pointer, *terms)

    # Waiting

    def _barrier(self, *, timeout: float | None = None) -> Plan[None]:
        """Waits until every member has called it.

        Like every collective, it runs on after a timeout, an interruption or a task's cancellation.
        TimedOutError.request then tells of its end, and `abort` stops it.
        """
        deadline = deadline_after(timeout)
        yield from self._ibarrier()._finish(deadline)

    def _broadcast(
        self, array: Buffer, root: int = 0, *, timeout: float | None = None
    ) -> Plan[None]:
        """Fills every other member's array from the root's."""
        deadline = deadline_after(timeout)
        yield from self._ibroadcast(array, root)._finish(deadline)

    def _reduce(
        self,
        array: Buffer,
        op: Reduction = "sum",
        root: int = 0,
        *,
        into: Buffer | None = None,
        timeout: float | None = None,
    ) -> Plan[None]:
        """As `all_reduce`, but only the root gets the result."""
        deadline = deadline_after(timeout)
        yield from self._ireduce(array, op, root, into=into)._finish(deadline)

    def _all_reduce(
        self,
        array: Buffer,
        op: Reduction = "sum",
        *,
        into: Buffer | None = None,
        timeout: float | None = None,
    ) -> Plan[None]:
        """Combines all members' arrays, element by element: in place, or else into `into`."""
        deadline = deadline_after(timeout)
        yield from self._iall_reduce(array, op, into=into)._finish(deadline)

    def _gather(
        self,
        array: Buffer,
        into: Buffer | None = None,
        root: int = 0,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> Plan[None]:
        """As `all_gather`, but only the root's `into` is used."""
        deadline = deadline_after(timeout)
        yield from self._igather(array, into, root, counts=counts)._finish(deadline)

    def _scatter(
        self,
        array: Buffer | None,
        into: Buffer,
        root: int = 0,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> Plan[None]:
        """Fills each member's `into` with its block of the root's array."""
        deadline = deadline_after(timeout)
        yield from self._iscatter(array, into, root, counts=counts)._finish(deadline)

    def _all_gather(
        self, array: Buffer, into: Buffer, *, counts: Counts = None, timeout: float | None = None
    ) -> Plan[None]:
        """Fills `into` with all members' arrays, end to end.

        If their lengths differ, every member lists them all in `counts`.
        """
        deadline = deadline_after(timeout)
        yield from self._iall_gather(array, into, counts=counts)._finish(deadline)

    def _reduce_scatter(
        self,
        array: Buffer,
        into: Buffer,
        op: Reduction = "sum",
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> Plan[None]:
        """Combines all members' arrays, and fills each `into` with its block of the result."""
        deadline = deadline_after(timeout)
        yield from self._ireduce_scatter(array, into, op, counts=counts)._finish(deadline)

    def _all_to_all(
        self,
        array: Buffer,
        into: Buffer | None = None,
        *,
        counts: Counts = None,
        into_counts: Counts = None,
        timeout: float | None = None,
    ) -> Plan[None]:
        """Sends each member a block of the array, and gets one from each: in place, or into `into`.

        The blocks are equal, unless this member's own counts say how long each is.
        """
        deadline = deadline_after(timeout)
        yield from self._iall_to_all(array, into, counts=counts, into_counts=into_counts)._finish(
            deadline
        )


def _table(lengths: list[int], element: Element) -> Any:
    return ffi.new("uint64_t[]", [length * element.parts for length in lengths])
