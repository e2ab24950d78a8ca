"""Reading an endpoint's byte stream, without losing bytes to a read that ends early."""

import collections
import threading
from typing import Any

from ._buffers import Target, lend_target, on_host, trimmed, writable_bytes
from ._engine import Engine, Operation, Plan
from ._errors import ClosedError, TimedOutError
from ._layout import Staged
from ._native import lib


class StreamReader:
    def __init__(self, engine: Engine[Any], endpoint: Any) -> None:
        self._engine = engine
        self._endpoint = endpoint
        # What unfinished reads had got, and after that the receive that one of them left running.
        self._unread = bytearray()
        self._running: collections.deque[tuple[Operation, memoryview]] = collections.deque()
        # Guards both. It is re-entrant because the collector may end an abandoned read at any time.
        self._lock = threading.RLock()

    def read(self, into: Target, is_new: bool, exact: bool, deadline: float) -> Plan[memoryview]:
        if isinstance(into, list):
            raise TypeError("a stream is read into one buffer, not a list")
        target, filled = on_host(writable_bytes(into)), 0
        try:
            while filled < len(target):
                count = yield from self._read_some(target[filled:], deadline)
                filled += count
                if not exact:
                    break
                if count == 0:
                    raise ClosedError(f"the stream ended after {filled} of {len(target)} bytes")
            if isinstance(into, Staged):
                into.scatter(filled)
            return trimmed(target[:filled], len(target)) if is_new else target[:filled]
        except BaseException:
            self._put_back(target[:filled])
            raise

    def _read_some(self, target: memoryview, deadline: float) -> Plan[int]:
        """Returns how many bytes it got, which is 0 at the end of the stream."""
        while not (count := self._take_unread(target)):
            with self._lock:
                op = self._running[0][0] if self._running else None
            if op is None:
                return (yield from self._receive(target, deadline))
            if not (yield op, deadline):
                raise TimedOutError("time ran out before any bytes arrived")
        return count

    def _take_unread(self, target: memoryview) -> int:
        count = 0
        try:
            with self._lock:
                self._keep_ended()
                size = min(len(target), len(self._unread))
                target[:size] = self._unread[:size]
                del self._unread[:size]
                count = size
        except BaseException:
            # Ctrl-C may strike as the lock is let go.
            self._put_back(target[:count])
            raise
        return count

    def _put_back(self, data: memoryview) -> None:
        with self._lock:
            self._unread[:0] = data

    def _receive(self, target: memoryview, deadline: float) -> Plan[int]:
        op = Operation()
        try:
            buffer = lend_target(op, target)[:2]
            self._engine.post(op, lib.sennit_stream_recv, (self._endpoint, *buffer))
            if not (yield op, deadline):
                self._engine.cancel(op)
                if not op.done or not op.slot.completion.size:
                    raise TimedOutError("time ran out before any bytes arrived")
            return int(op.slot.completion.size or self._engine.completion(op).size)
        except ClosedError:
            if self._engine.closed:
                raise
            return 0
        except BaseException:
            self._running.append((op, target))
            self._engine.cancel(op)
            self._keep_ended()
            raise

    def _keep_ended(self) -> None:
        with self._lock:
            while self._running and self._running[0][0].done:
                op, target = self._running[0]
                got = target[: op.slot.completion.size]
                # The collector may have taken it. Not popleft: Ctrl-C strikes after calls.
                if self._running and self._running[0][0] is op:
                    self._unread += got
                    del self._running[0]
