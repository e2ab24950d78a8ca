"""One key for a list of buffers.

The library has a region and a key for each buffer. Here their keys are packed as one, and each
transfer is cut where one buffer ends and the next begins. The packed form is a mark, the number of
keys, the length of each, and then the keys. Its numbers are 4 little-endian bytes.
"""

import bisect
import collections
import functools
import itertools
import struct
from collections.abc import Iterator
from typing import Any

from ._counter import BaseCounter
from ._engine import Engine, Joint, Operation
from ._errors import BadKeyError, OutOfBoundsError, check
from ._native import ffi, lib

# The library's own keys begin with K.
_MARK = b"LIST"


def pack(keys: list[bytes]) -> bytes:
    return _MARK + struct.pack(f"<{len(keys) + 1}I", len(keys), *map(len, keys)) + b"".join(keys)


def unpack(blob: bytes) -> list[bytes] | None:
    """The keys in it, or None if it is not the key of a list."""
    if not blob.startswith(_MARK):
        return None
    count = int.from_bytes(blob[4:8], "little")
    if 0 < count <= len(blob) // 4 - 2:
        lengths = struct.unpack_from(f"<{count}I", blob, 8)
        edges = list(itertools.accumulate(lengths, initial=8 + 4 * count))
        if edges[-1] == len(blob):
            return [blob[start:end] for start, end in itertools.pairwise(edges)]
    raise BadKeyError("the key of a list of buffers is damaged or cut short")


class Parts:
    """The library's keys for the buffers, in order."""

    def __init__(
        self, engine: Engine[Any], endpoint: Any, keys: list[Any], sizes: list[int]
    ) -> None:
        self._engine, self._endpoint, self.keys = engine, endpoint, keys
        self._starts = list(itertools.accumulate(sizes, initial=0))
        self.size = self._starts[-1]

    def place(self, offset: int) -> tuple[Any, int]:
        """The key of the buffer that has this byte, and the offset in that."""
        [(index, within, _)] = self._cut(offset, 1)
        return self.keys[index], within

    def _cut(self, offset: int, length: int) -> Iterator[tuple[int, int, int]]:
        """For each buffer that a range touches: its index, the offset in it, and the length."""
        if not 0 <= offset <= self.size - length:
            raise OutOfBoundsError(
                f"{length} bytes at offset {offset} are not within the region's {self.size}"
            )
        index = bisect.bisect_right(self._starts, offset) - 1
        while length:
            if part := min(length, self._starts[index + 1] - offset):
                yield index, offset - self._starts[index], part
            index, offset, length = index + 1, offset + part, length - part

    def cut_range(self, offset: int, pointer: Any, size: int, flags: int) -> dict[int, Any]:
        """The arguments of a put or get with SENNIT_OP_VECTOR, for each buffer that it touches."""
        is_vector = flags & lib.SENNIT_OP_VECTOR
        pieces = [(each.data, each.size) for each in pointer] if is_vector else [(pointer, size)]
        vectors, offsets = collections.defaultdict(list), dict[int, int]()
        for data, length in pieces:
            at = ffi.cast("char *", data)
            for index, within, part in self._cut(offset, length):
                offsets.setdefault(index, within)
                vectors[index].append((at, part))
                at += part
            offset += length
        return {
            index: (offsets.get(index, 0), ffi.new("sennit_iovec[]", vector), len(vector))
            for index, vector in (vectors or {0: []}).items()
        }

    def cut_batch(self, pointer: Any, size: int, extents: Any) -> dict[int, Any]:
        """The same for a batch."""
        batches = collections.defaultdict(list)
        for extent in extents:
            local, length = extent.local_offset, extent.length
            if local + length > size:
                raise OutOfBoundsError(
                    f"{length} bytes at offset {local} are not within the buffer's {size}"
                )
            for index, within, part in self._cut(extent.remote_offset, length):
                batches[index].append((local, within, part))
                local += part
        return {
            index: (pointer, size, ffi.new("sennit_extent[]", batch), len(batch))
            for index, batch in (batches or {0: []}).items()
        }

    def post(
        self,
        joint: Joint,
        call: Any,
        cuts: dict[int, Any],
        flags: int,
        notification: dict[str, int],
        counter: BaseCounter | None,
    ) -> None:
        """Posts an operation for each buffer. Only the last notifies, behind a fence.

        A region revokes its last buffer first, so that one fails if any has for that reason.
        """
        engine, last = self._engine, max(cuts)
        try:
            for index in sorted(cuts):
                options = {"flags": flags}
                if index == last and notification:
                    options = {"flags": flags | lib.SENNIT_OP_NOTIFY, **notification}
                    if joint.parts:
                        check(lib.sennit_endpoint_fence(self._endpoint))
                joint.parts.append(part := Operation())
                part.pins = joint.pins
                engine.post(part, call, (self.keys[index], *cuts[index]), **options)
        except BaseException:
            engine.cancel(joint)
            raise
        _end_with_parts(engine, joint, counter)


def _end_with_parts(engine: Engine[Any], joint: Joint, counter: BaseCounter | None) -> None:
    # Whichever thread takes this ends the joint.
    unended, running = {None: joint}, set(joint.parts)

    def note(part: Operation) -> None:
        running.discard(part)
        if not running and unended.pop(None, None) is not None:
            _end(engine, joint, counter)

    for part in joint.parts:
        part.callbacks.append(functools.partial(note, part))
        if part.done:
            note(part)


def _end(engine: Engine[Any], joint: Joint, counter: BaseCounter | None) -> None:
    ends = [part.slot.completion for part in joint.parts]
    failures = [end for end in ends if end.status not in (lib.SENNIT_OK, lib.SENNIT_ERR_CANCELLED)]
    slot = joint.slot
    slot.completion = failures[0] if failures else ends[-1]
    if not failures and len({end.status for end in ends}) > 1:
        slot.completion.status, slot.completion.detail = lib.SENNIT_ERR_PARTIAL, 0
    succeeded = slot.completion.status == lib.SENNIT_OK
    if slot.staged and succeeded:
        lib.layout_scatter(slot.staged, sum(end.size for end in ends))
    engine.end(joint)
    if counter:
        lib.sennit_counter_add(counter._handle, succeeded, not succeeded)
        engine.touch()
