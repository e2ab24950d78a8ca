"""Waiting for several requests at once."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any, TypeVar

from ._engine import Engine, Operation, Plan
from ._errors import InvalidArgumentError, TimedOutError
from ._request import BaseRequest

T = TypeVar("T")
R = TypeVar("R", bound=BaseRequest[Any])


def _listed(engine: Engine[Any], requests: Iterable[R]) -> list[R]:
    listed = list(requests)
    for request in listed:
        if not isinstance(request, BaseRequest):
            raise TypeError(f"expected a Request, not {type(request).__name__}")
        if request._engine is not engine:
            raise InvalidArgumentError("a request belongs to another worker")
    return listed


def _has_failed(op: Operation) -> bool:
    return op.done and op.slot.completion.status < 0


def _wait(engine: Engine[Any], ops: set[Operation], enough: int, deadline: float) -> Plan[None]:
    """Waits until that many have ended, one has failed, or time has run out."""
    gate, ended = Operation(), set()

    def note(op: Operation) -> None:
        ended.add(op)
        if len(ended) >= enough or _has_failed(op):
            engine.end(gate)

    callbacks = {op: functools.partial(note, op) for op in ops}
    try:
        for op, callback in callbacks.items():
            op.callbacks.append(callback)
            if op.done:
                callback()
            if gate.done:
                return
        yield gate, deadline
        if engine.closed:
            # The thread that closes it may not have come to these yet.
            for op in ops:
                engine.turn(op, 0)
    finally:
        for op, callback in callbacks.items():
            with contextlib.suppress(ValueError):
                op.callbacks.remove(callback)


def wait_any(engine: Engine[Any], requests: Iterable[R], deadline: float) -> Plan[R]:
    listed = _listed(engine, requests)
    if not listed:
        raise InvalidArgumentError("there is no request to wait for")
    if not any(request._op.done for request in listed):
        yield from _wait(engine, {request._op for request in listed}, 1, deadline)
    for request in listed:
        if request._op.done:
            return request
    raise TimedOutError(f"time ran out before any of {len(listed)} requests had ended")


def wait_all(
    engine: Engine[Any], requests: Iterable[BaseRequest[T]], deadline: float
) -> Plan[list[T]]:
    listed = _listed(engine, requests)
    if ops := {request._op for request in listed}:
        yield from _wait(engine, ops, len(ops), deadline)
    for request in listed:
        if _has_failed(request._op):
            request._take()
    if left := sum(not request._op.done for request in listed):
        raise TimedOutError(f"time ran out with {left} of {len(listed)} requests under way")
    return [request._take() for request in listed]
