"""Progressing a worker from an asyncio event loop, by way of its wait descriptor."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable, Generator
from time import monotonic
from typing import Any, TypeVar

from . import _quick
from ._engine import Call, Condition, Engine, Operation, Plan, add_cause
from ._errors import Error, UnsupportedError, closed_error
from ._native import lib

E = TypeVar("E")
T = TypeVar("T")

_INJECT: int = lib.SENNIT_OP_INJECT
_MORE: int = lib.SENNIT_OP_MORE

# An answer that comes soon costs no wake-up: first the task spins for it, and then the loop polls
# the worker between its other work.
_TASK_SPIN_NS = 25_000
_LOOP_SPIN_SECONDS = 20e-6

# A task whose operations all end at once lets the others run after this many.
_TURNS_BETWEEN_YIELDS = 32


class _Sleep(asyncio.Future[bool]):
    """What a task waits on. It hears of the task's cancellation before the task itself does."""

    cancelled_sleeps: set["_Sleep"]

    def cancel(self, msg: object = None) -> bool:
        self.cancelled_sleeps.add(self)
        return super().cancel(msg)


class _Answered:
    """An answer waits for nothing, so awaiting it is optional."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Reactor(Engine[E]):
    answered = _Answered()

    def __init__(self, owner: object, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The loop keeps its reader, and so the worker, for as long as both are open.
        self._owner = owner
        self._loop: asyncio.AbstractEventLoop | None = None
        self._scheduled = False
        self._spin_until = 0.0
        self._turns = 0
        self._waiting_operations = 0
        # What the tasks in `call` wait on, by the address of each one's slot.
        self.callers: dict[int, asyncio.Future[memoryview | None]] = {}
        self._watchers: dict[asyncio.Future[bool], Condition] = {}
        # Their tasks have yet to give back what they took, and later calls must not overtake that.
        self._cancelled_sleeps: set[_Sleep] = set()
        if asyncio._get_running_loop():
            self.attach()

    def attach(self) -> asyncio.AbstractEventLoop:
        """The running loop, which from its first call on is the only one to progress the worker."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop and not self.closed:
            if self._loop and not self._loop.is_closed():
                raise UnsupportedError("this worker belongs to another loop: give each its own")
            self._loop, self._scheduled = loop, False
            self._watchers.clear()
            self.callers.clear()
            self._cancelled_sleeps.clear()
            loop.add_reader(self.descriptor, self._pump)
            self._schedule()
        return loop

    def _in_loop(self, callback: Callable[[], object]) -> None:
        if self._loop:
            _call_in(self._loop, callback)

    def touch(self) -> None:
        if not self._scheduled:
            self._in_loop(self._schedule)

    def reply_flags(self) -> int:
        """A running loop will soon progress the worker, so a reply may wait to share a write."""
        if self._loop is None or asyncio._get_running_loop() is not self._loop:
            return _INJECT
        self._schedule()
        return _INJECT | _MORE

    def see_off(self, op: Operation) -> None:
        self.touch()

    def _schedule(self) -> None:
        if self._loop and not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._scheduled_pump)

    def _scheduled_pump(self) -> None:
        self._scheduled = False
        self._pump()

    def _pump(self) -> None:
        self.turn(None, 0)
        for future, condition in list(self._watchers.items()):
            if not future.done():
                _test(future, condition)
        if self.closed or self._scheduled:
            return
        if (
            monotonic() < self._spin_until
            or lib.sennit_worker_arm(self.worker) == lib.SENNIT_ERR_AGAIN
        ):
            self._schedule()

    def must_breathe(self) -> bool:
        """Begins a call, and says whether its task must first let the others run."""
        if asyncio.get_running_loop() is not self._loop:
            self.attach()
        self._turns += 1
        return self._turns > _TURNS_BETWEEN_YIELDS or bool(self._cancelled_sleeps)

    async def breathe(self) -> None:
        self._turns = 0
        await asyncio.sleep(0)

    def spin_ns(self) -> int:
        """How long a task may hold up the loop for an answer: not at all if others wait too."""
        if not self._scheduled:
            self._schedule()
        return 0 if self.callers or self._waiting_operations else _TASK_SPIN_NS

    async def run(self, plan: Plan[T]) -> T:
        if self.must_breathe():
            await self.breathe()
        return await self.resume(plan)

    async def resume(self, plan: Plan[T], spin: bool = True) -> T:
        """Runs a plan from this moment, with no earlier chance for a cancellation."""
        cause = ""
        try:
            self.attach()
            awaited, deadline = next(plan)
            while True:
                over = self._try(awaited, self.spin_ns() if spin else 0)
                over = over or await self._wait(awaited, deadline)
                cause = "" if over else self.diagnose(awaited)
                awaited, deadline = plan.send(over)
                spin = True
        except StopIteration as stop:
            result: T = stop.value
            return result
        except BaseException as error:
            plan.close()
            add_cause(error, cause)
            # What it gave back may be what another task waits for.
            self.touch()
            raise

    def _try(self, awaited: Operation | Condition, spin_ns: int) -> bool:
        self._schedule()
        if not isinstance(awaited, Operation):
            return awaited(0)
        if not awaited.done:
            self.turn(awaited, spin_ns)
        return awaited.done

    async def _wait(self, awaited: Operation | Condition, deadline: float) -> bool:
        while deadline > monotonic():
            if await self.sleep_on(awaited, deadline) or self._try(awaited, 0):
                return True
        return False

    async def sleep_on(self, awaited: Operation | Condition, deadline: float) -> bool:
        """Returns True once the wait is over, or False at about the deadline."""
        loop, now = self._loop, monotonic()
        if self.closed or not loop:
            raise closed_error()
        future = _Sleep(loop=loop)
        future.cancelled_sleeps = self._cancelled_sleeps
        timer = deadline < math.inf and loop.call_later(deadline - now, _resolve, future, False)
        op = awaited if isinstance(awaited, Operation) else None
        if op:
            wake = functools.partial(_wake, future, True)
            op.callbacks.append(wake)
            self._waiting_operations += 1
            # Another thread may have ended it meanwhile.
            if op.done:
                wake()
        else:
            self._watchers[future] = awaited  # type: ignore[assignment]
        self._turns = 0
        self._spin_until = now + _LOOP_SPIN_SECONDS
        try:
            return await future
        finally:
            self._spin_until = 0
            self._cancelled_sleeps.discard(future)
            if timer:
                timer.cancel()
            if op:
                self._waiting_operations -= 1
                if wake in op.callbacks:
                    with contextlib.suppress(ValueError):
                        op.callbacks.remove(wake)
            else:
                self._watchers.pop(future, None)

    def expect_reply(
        self, op: Call, deadline: float
    ) -> tuple[asyncio.Future[memoryview | None], asyncio.TimerHandle | None]:
        """A leaner `sleep_on`: a future, and the timer that the caller must cancel.

        The future gets a plain reply, or None at any other end or at the deadline.
        """
        loop, now = self._loop, monotonic()
        if self.closed or not loop:
            raise closed_error()
        future: asyncio.Future[memoryview | None] = asyncio.Future(loop=loop)
        self.callers[op.address] = future
        if not op.callbacks:
            op.callbacks.append(functools.partial(_wake_caller, self.callers, op.address))
        # Another thread may have ended it meanwhile.
        if op.done:
            _resolve(future, None)
        self._turns = 0
        self._spin_until = now + _LOOP_SPIN_SECONDS
        if deadline == math.inf:
            return future, None
        return future, loop.call_later(deadline - now, _resolve, future, None)

    def _take_news(self) -> None:
        if self.callers and asyncio._get_running_loop() is self._loop:
            self._spin_until = 0
            _quick.hand_out_replies(self.address, self.callers)
        super()._take_news()

    def close(self) -> None:
        loop = self._loop
        if loop and not self.closed and not loop.is_closed():
            if loop.is_running() and asyncio._get_running_loop() is not loop:
                # The descriptor must leave the loop before its number can be used again.
                self._in_loop(self.close)
                return
            loop.remove_reader(self.descriptor)
        super().close()
        self._owner = None
        self._in_loop(self._pump)

    def disown(self) -> None:
        super().disown()
        # The child shares the kernel's side of the loop with its parent, and must not change it.
        self._loop = None


def _call_in(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object
) -> None:
    """Calls it now in the loop's own thread, and soon from any other."""
    if asyncio._get_running_loop() is loop:
        callback(*arguments)
        return
    try:
        loop.call_soon_threadsafe(callback, *arguments)
    except RuntimeError:
        if not loop.is_closed():
            raise


def _resolve(future: asyncio.Future[T], result: T) -> None:
    if not future.done():
        future.set_result(result)


def _wake(future: asyncio.Future[T], result: T) -> None:
    _call_in(future.get_loop(), _resolve, future, result)


def _wake_caller(callers: dict[int, asyncio.Future[memoryview | None]], address: int) -> None:
    if future := callers.get(address):
        _wake(future, None)


def _test(future: asyncio.Future[bool], condition: Condition) -> None:
    try:
        if condition(0):
            future.set_result(True)
    except Error as error:
        future.set_exception(error)
