"""Operations that run while the caller does something else."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from ._engine import Close, Engine, Operation, Plan, Unique
from ._errors import TimedOutError
from ._native import lib
from ._values import deadline_after

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., object])


class PutBack:
    """Gives a receive's message back to matching if it is dropped while `op` is set."""

    def __init__(self, engine: Engine[Any], op: Operation) -> None:
        self._engine = engine
        self.op: Operation | None = op

    def __del__(self) -> None:
        if op := getattr(self, "op", None):
            lib.engine_abandon(self._engine.native, op.slot)


class WarnOfLoss:
    """Warns if a close that nobody has waited for gives up on data."""

    def __init__(self, engine: Engine[Any], op: Close) -> None:
        self._engine = engine
        self.op: Close | None = op

    def __del__(self) -> None:
        if op := getattr(self, "op", None):
            if op.done:
                _warn_of_loss(self._engine, op)
            else:
                op.callbacks.append(functools.partial(_warn_of_loss, self._engine, op))


def _warn_of_loss(engine: Engine[Any], op: Close) -> None:
    end = op.slot.completion
    # A close that its worker's close has taken over is reported by that.
    if end.status < 0 and end.size and not (op.reported or engine.closing or engine.closed):
        text = f"A close that nobody waited for lost data: {engine.error(end.status, end.detail)}"
        warnings.warn_explicit(text, RuntimeWarning, "sennit", 0)


class BaseRequest(Unique, Generic[T]):
    __slots__ = ("_build", "_engine", "_op", "_result", "_unwanted")

    def __init__(self, engine: Engine[Any], op: Operation, build: Callable[[Operation], T]) -> None:
        self._engine = engine
        self._op = op
        self._build = build
        self._unwanted: PutBack | WarnOfLoss | None = None
        self._result: list[T] = []

    def __repr__(self) -> str:
        status = self._op.slot.completion.status
        state = "pending" if not self._op.done else "failed" if status < 0 else "done"
        return f"<{type(self).__module__}.Request {state}>"

    def done(self) -> bool:
        """Progresses the worker without waiting, and says whether the operation has ended."""
        if not self._op.done:
            self._engine.turn(self._op, 0)
            self._engine.touch()
        return self._op.done

    def cancel(self) -> bool:
        """Stops the operation if it has had no effect yet, and says whether it has ended so.

        After False it runs on or has ended otherwise, and `wait` tells how. A large send that the
        peer has not matched may still end as cancelled, once the peer has agreed.
        """
        self._engine.cancel(self._op)
        return self._was_cancelled()

    def _was_cancelled(self) -> bool:
        return self._op.done and self._op.slot.completion.status == lib.SENNIT_ERR_CANCELLED

    def _wait(self, timeout: float | None = None) -> Plan[T]:
        """Returns the operation's result, or raises its failure. It may be called again.

        A timeout, an interruption or a task's cancellation leaves the operation running.
        """
        if not self._op.done and not (yield self._op, deadline_after(timeout)):
            raise self._timed_out()
        return self._take()

    def _finish(self, deadline: float) -> Plan[T]:
        """Waits for an operation that is stopped, if it can be, when the wait ends early."""
        try:
            in_time = yield self._op, deadline
        except BaseException:
            self._engine.cancel(self._op)
            raise
        if not in_time and (self.cancel() or not self._op.done):
            raise self._timed_out()
        return self._take()

    def _timed_out(self) -> TimedOutError:
        if self._was_cancelled():
            self._let_go_of_target()
            if self._op.slot.completion.detail:
                return TimedOutError("time ran out, and the call may have been served")
            return TimedOutError("time ran out, and the operation had no effect")
        error = TimedOutError("time ran out, and the operation may still take effect")
        error.request = self
        return error

    def _let_go_of_target(self) -> None:
        """An error's traceback keeps this request, and must not keep a tensor from moving."""
        self._build = cast("Callable[[Operation], T]", nothing)

    def _take(self) -> T:
        if not self._result:
            if self._op.slot.completion.status < 0:
                self._let_go_of_target()
            self._engine.completion(self._op)
            if self._unwanted:
                self._unwanted.op = None
            self._result.append(self._build(self._op))
        return self._result[0]


def nothing(op: Operation) -> None:
    """The result of a send."""


def request(engine: Engine[Any], op: Operation, build: Callable[[Operation], T]) -> BaseRequest[T]:
    """A request in the engine's own style, for an operation that has just been posted."""
    engine.touch()
    made: BaseRequest[T] = engine.request_type(engine, op, build)
    return made


def published(method: F) -> F:
    """Gives a method the name that users know it by, and hides its plan from help."""
    plain = inspect.signature(method).replace(return_annotation=inspect.Signature.empty)
    vars(method)["__signature__"] = plain
    method.__name__ = method.__name__.lstrip("_")
    method.__qualname__ = method.__qualname__.removeprefix("Base").replace("._", ".")
    return method
