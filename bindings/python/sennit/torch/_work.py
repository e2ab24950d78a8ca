"""Operations under way, and the threads that advance them while the program computes."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from math import inf
from time import monotonic
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from .._blocking import Request, Worker
from .._engine import LONGEST_SLEEP_NS, Operation
from .._errors import Error
from .._native import lib
from .._request import nothing

# A future's callback may wait for another future, so each needs a thread while it runs.
_MOST_CALLBACKS = 256


@contextlib.contextmanager
def as_torch_errors() -> Iterator[None]:
    """Programs catch torch's own exception, which is a RuntimeError."""
    try:
        yield
    except Error as error:
        raise dist.DistBackendError(f"sennit: {error}") from error


class Driver:
    """The one worker of a process's groups.

    A thread that waits progresses the worker itself. The driver's own runs only while work is under
    way that nobody may be waiting for.
    """

    _current: ClassVar["Driver | None"] = None
    _lock: ClassVar = threading.Lock()

    def __init__(self) -> None:
        self.worker = Worker()
        self.engine = self.worker._engine
        self.callbacks = ThreadPoolExecutor(_MOST_CALLBACKS, "sennit-future")
        self.watched: dict[int, Work] = {}
        self._users = 0
        self._busy = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sennit-progress", daemon=True)
        self._thread.start()

    @classmethod
    def acquire(cls) -> "Driver":
        with cls._lock:
            # The worker of a parent process counts as closed.
            if not cls._current or cls._current.worker.closed:
                cls._current = cls()
            cls._current._users += 1
            return cls._current

    def release(self) -> None:
        """The last user closes the worker, which waits for what was sent, but not for the peers."""
        with self._lock:
            self._users -= 1
            if self._users or self.worker.closed:
                return
            op = Operation()
            try:
                self.engine.post(op, lib.sennit_worker_close, (self.engine.worker, 0))
                Request(self.engine, op, nothing).wait()
            except Error as error:
                warnings.warn(f"sennit: {error}", RuntimeWarning, stacklevel=2)
            finally:
                self.worker.abort()
                self._busy.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self.callbacks.shutdown(wait=False)

    def watch(self, work: "Work") -> None:
        self.watched[id(work)] = work
        self._busy.set()

    def _run(self) -> None:
        while self._busy.wait() and not self.worker.closed:
            self._busy.clear()
            with contextlib.suppress(Error):
                while self.watched and not self.worker.closed:
                    self.engine.turn(None, LONGEST_SLEEP_NS)
                    for work in self.watched.copy().values():
                        work.check_deadline()


def _unwrap(signal: Any) -> Any:
    """Only a failure that a callback raises is one that torch's C++ can see."""
    outcome = signal.value()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class Work(dist.Work):  # type: ignore[misc]
    """One call's operations, and what is left to do to its tensors once they have ended."""

    def __init__(
        self, driver: Driver, outputs: list[Any], limit: float, stop: Callable[[], object] | None
    ) -> None:
        """`stop` ends a collective that is out of time. A message has none, and is cancelled."""
        dist.Work.__init__(self)
        self._driver, self._outputs, self._limit, self._stop = driver, outputs, limit, stop
        # As on Gloo, the time for a message counts from the wait.
        self._deadline = monotonic() + limit if stop else inf
        self._ops: list[Operation] = []
        # The memory that the next operation is to have.
        self.lent: list[object] = []
        self.afterwards: list[Callable[[], object]] = []
        self._lock = threading.RLock()
        self._ended = self._late = False
        self._error: Exception | None = None
        self._signal: Any = None
        self._future: Any = None

    def post(self, call: Any, *arguments: object, flags: int = 0, immediate: int = 0) -> None:
        op = Operation()
        op.pins, self.lent = self.lent, []
        try:
            self._driver.engine.post(op, call, arguments, flags, 0, immediate)
        except Error as error:
            raise dist.DistBackendError(f"sennit: {error}") from error
        self._ops.append(op)

    def start(self, in_background: bool) -> "Work":
        """Call it once all is posted. A caller that will wait at once needs no thread."""
        if in_background and not self.is_completed():
            self._driver.watch(self)
            for op in self._ops:
                op.callbacks.append(self._settle)
            # Another thread may have ended them meanwhile.
            self._settle()
        return self

    def _settle(self) -> bool:
        if not all(op.done for op in self._ops):
            return False
        with self._lock:
            if self._ended:
                return True
            self._error = self._finish()
            self._ended, signal = True, self._signal
        self._driver.watched.pop(id(self), None)
        if signal:
            # The pool takes nothing once the interpreter has begun to exit.
            with contextlib.suppress(RuntimeError):
                self._driver.callbacks.submit(signal.set_result, self._error or self._outputs)
        return True

    def _finish(self) -> Exception | None:
        try:
            for op in self._ops:
                self._driver.engine.completion(op)
            for step in self.afterwards:
                step()
        except Error as error:
            failure = self._timed_out(self._limit) if self._late else f"sennit: {error}"
            wrapped: Exception = dist.DistBackendError(failure)
            wrapped.__cause__ = error
            return wrapped
        except RuntimeError as error:
            return error
        finally:
            self.afterwards.clear()
        return None

    def _timed_out(self, limit: float) -> str:
        awaited = "the other ranks in a collective" if self._stop else "a send or a receive"
        return f"sennit: Timed out after {limit * 1000:.0f} ms of waiting for {awaited}"

    def check_deadline(self) -> None:
        if self._stop and not self._late and monotonic() >= self._deadline:
            self._late = True
            with contextlib.suppress(Error):
                self._stop()

    def _wait_until(self, deadline: float) -> bool:
        engine = self._driver.engine
        for op in self._ops:
            while not op.done:
                left = (deadline if self._late else min(deadline, self._deadline)) - monotonic()
                engine.turn(op, int(min(max(left * 1e9, 0), LONGEST_SLEEP_NS)))
                if not op.done:
                    self.check_deadline()
                    if monotonic() >= deadline:
                        return False
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A collective runs on after this timeout, but the group's own aborts it."""
        limit = timeout.total_seconds() if timeout else inf if self._stop else self._limit
        if not self._wait_until(monotonic() + limit):
            if not self._stop:
                self._late, self._limit = True, limit
                for op in self._ops:
                    self._driver.engine.cancel(op)
            if not self._settle():
                raise dist.DistBackendError(self._timed_out(limit))
        self._settle()
        if self._error:
            raise self._error
        return True

    def get_future(self) -> Any:
        with self._lock:
            if not self._future:
                self._signal = torch.futures.Future()
                self._future = self._signal.then(_unwrap)
                if self._ended:
                    self._signal.set_result(self._error or self._outputs)
        return self.start(id(self) not in self._driver.watched)._future

    def is_completed(self) -> bool:
        if not self._ended:
            self._driver.engine.turn(None, 0)
        return self._settle()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Any]:
        self.wait()
        return self._outputs

    def synchronize(self) -> None:
        """There is no stream to order."""

    def _source_rank(self) -> int:
        self.wait()
        rank: int = self._ops[0].slot.completion.immediate
        return rank

    source_rank = _source_rank
