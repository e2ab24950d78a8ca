"""Endpoints as they come and go."""

import collections
import contextlib
import dataclasses
from typing import Any, Generic, Literal, TypeVar

from ._engine import Closeable, Engine, Operation, Plan, Unique
from ._errors import TimedOutError, closed_error
from ._values import deadline_after

E = TypeVar("E")


@dataclasses.dataclass(frozen=True)
class Event(Generic[E]):
    """An endpoint has connected, or has ended. Then its `error` says why."""

    kind: Literal["connected", "ended"]
    endpoint: E


class BaseEvents(Closeable, Unique, Generic[E]):
    def __init__(self, engine: Engine[E]) -> None:
        self._engine = engine
        self._events: collections.deque[Event[E]] = collections.deque()
        # The endpoints that have been reported and have not ended. Threads may note one twice.
        self._open: dict[Any, Event[E]] = {}
        self._waits: list[Operation] = []
        self._closed = False
        engine.watchers[id(self)] = self
        for endpoint in engine.endpoints.copy().values():
            self._note(endpoint, False)
            # Another thread may have ended it meanwhile.
            if endpoint._handle not in engine.endpoints:
                self._note(endpoint, True)

    def _note(self, endpoint: Any, has_ended: bool) -> None:
        if has_ended:
            if self._open.pop(endpoint, None):
                self._events.append(Event("ended", endpoint))
        elif endpoint.transport:
            event = Event("connected", endpoint)
            if self._open.setdefault(endpoint, event) is event:
                self._events.append(event)
        self._wake()

    def _wake(self) -> None:
        for op in self._waits.copy():
            self._engine.end(op)

    def _recv(self, *, timeout: float | None = None) -> Plan[Event[E]]:
        """Waits for the next event. After the worker's close, the last ones can still be read."""
        deadline = deadline_after(timeout)
        while True:
            op = Operation()
            self._waits.append(op)
            try:
                with contextlib.suppress(IndexError):
                    return self._events.popleft()
                if self._is_over():
                    raise closed_error()
                if not (yield op, deadline):
                    raise TimedOutError("time ran out before an endpoint came or went")
            finally:
                self._waits.remove(op)

    def _is_over(self) -> bool:
        return self._closed or self._engine.closed

    def close(self) -> None:
        """Drops the events that wait, and keeps no more."""
        self._closed = True
        self._engine.watchers.pop(id(self), None)
        self._events.clear()
        self._open.clear()
        self._wake()
