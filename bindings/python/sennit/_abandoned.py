"""Closing the workers that a program did not close: at garbage collection, and at exit.

Nothing can be raised there, so what a close gives up on becomes a RuntimeWarning. By then a
worker's Python objects may be garbage, so all of this goes by the native engine alone.
"""

import atexit
import os
import sys
import threading
import warnings
import weakref
from typing import Any, Protocol

from . import _log
from ._errors import check_wait, exiting, read_text
from ._native import ffi, lib
from ._values import sized

# Several workers may wait for each other, so none keeps the turn for long.
_TURN_NS = 1_000_000
_RECORD_SIZE = ffi.sizeof("sennit_completion")


class Watched(Protocol):
    closed: bool
    native: Any

    def disown(self) -> None: ...


# Each with its native engine. Unlike a weak dictionary, it can be copied while threads change it.
_engines: dict[weakref.ref[Watched], Any] = {}
_process_with_finalizer = 0


def watch(engine: Watched) -> None:
    """Sees to it that the engine's worker is closed, however the program lets go of it."""
    _engines[weakref.ref(engine, _collected)] = engine.native
    _hook_multiprocessing()


def _warn(text: str) -> None:
    """No line of the program is the cause, so none is shown."""
    message = f"A worker that was left open lost data: {text}"
    warnings.warn_explicit(message, RuntimeWarning, "sennit", 0)


class _Close:
    """A worker's close, which ends in a queue of its own."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._queue = ffi.new("sennit_queue **")
        self._end = ffi.new("sennit_completion *")

    def start(self) -> bool:
        if lib.sennit_queue_create(self._worker, self._queue) < 0:
            return False
        options = sized("sennit_op_options", queue=self._queue[0])
        return bool(lib.sennit_worker_close(self._worker, 0, options, 0) >= 0)

    def take_turn(self) -> bool:
        """Whether it is over, which it also is if another thread has freed the worker."""
        result = lib.sennit_queue_wait(self._queue[0], self._end, _RECORD_SIZE, 1, _TURN_NS)
        return result == lib.SENNIT_ERR_BAD_HANDLE or check_wait(result)

    def loss(self) -> str:
        if self._end.status in (lib.SENNIT_OK, lib.SENNIT_ERR_ABORTED):
            return ""
        explain = lib.sennit_worker_explain
        return read_text(explain, self._worker, self._end.status, self._end.detail)


def _abort(natives: list[Any]) -> None:
    for native in natives:
        lib.sennit_worker_abort(native.worker)
        lib.engine_close(native)


def _close(natives: list[Any]) -> None:
    try:
        closes = [_Close(native.worker) for native in natives]
        waiting = [close for close in closes if close.start()]
        while waiting:
            waiting = [close for close in waiting if not close.take_turn()]
        losses = [close.loss() for close in closes]
        # Where a close could not start, freeing the worker still waits for what was sent.
        losses += [read_text(lib.sennit_last_error) for n in natives if lib.engine_close(n) < 0]
    finally:
        _abort(natives)
    if exiting.is_set():
        _log.forward()
    for loss in filter(None, losses):
        _warn(loss)


def _collected(reference: weakref.ref[Watched]) -> None:
    """It runs before any finalizer, and so while the operations' buffers are still there."""
    native = _engines.pop(reference)
    if native.worker:
        _close([native])


def _live_engines() -> list[Watched]:
    return [engine for reference in _engines.copy() if (engine := reference())]


def _ends_by_ctrl_c() -> bool:
    interactive = hasattr(sys, "ps1")
    return not interactive and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def _close_all(interrupted: bool) -> None:
    exiting.set()
    engines = _live_engines()
    for engine in engines:
        engine.closed = True
    natives = [engine.native for engine in engines if engine.native.worker]
    (_abort if interrupted else _close)(natives)


class _LastAtExit:
    """Closes the workers after every exit handler, since earlier ones, such as Dask's, use them.

    `atexit` lets go of its handlers once it has called them all.
    """

    called = False

    def __call__(self) -> None:
        self.called = True

    def __del__(self) -> None:
        if self.called:
            _close_all(_ends_by_ctrl_c())


def _hook_multiprocessing() -> None:
    """A child that multiprocessing has forked ends with os._exit, which calls no exit handler."""
    global _process_with_finalizer
    multiprocessing = sys.modules.get("multiprocessing")
    if _process_with_finalizer == os.getpid() or not multiprocessing:
        return
    if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
        _process_with_finalizer = os.getpid()
        multiprocessing.util.Finalize(None, _end_forked_child, exitpriority=-sys.maxsize)


def _other_threads() -> list[threading.Thread]:
    """Those that the process will wait for."""
    me = threading.current_thread()
    return [t for t in threading.enumerate() if t is not me and not t.daemon and t.is_alive()]


def _end_forked_child() -> None:
    interrupted = isinstance(sys.exception(), KeyboardInterrupt)

    def close_after_other_threads() -> None:
        while others := _other_threads():
            others[0].join()
        _close_all(interrupted)

    # A thread pool's threads are told to end only after this has returned.
    if _other_threads():
        threading.Thread(target=close_after_other_threads, daemon=False).start()
    else:
        _close_all(interrupted)


def _disown_all() -> None:
    for engine in _live_engines():
        engine.disown()


atexit.register(_LastAtExit())
os.register_at_fork(after_in_child=_disown_all)
