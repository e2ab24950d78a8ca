"""Other processes, which execute calls sent over a pipe and progress their workers in between."""

import faulthandler
import functools
import multiprocessing
import os
import signal
import traceback
from pathlib import Path

import pytest

from . import loop
from .worker import Worker

# Children are forks of a fresh interpreter that has loaded the library but never used it: they
# start in milliseconds, and share no state and no address layout with the test.
_SUITE = str(Path(__file__).resolve().parents[1])
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_SUITE, os.environ.get("PYTHONPATH")]))
_spawner = multiprocessing.get_context("forkserver")
_spawner.set_forkserver_preload(["harness"])

# In a child: the workers that Remotes stand for.
_workers = []


def _create_worker(arguments):
    _workers.append(Worker(**arguments))
    return len(_workers) - 1


def _call_method(index, name, /, *arguments, **keywords):
    return getattr(_workers[index], name)(*arguments, **keywords)


def _get_attribute(index, name):
    return getattr(_workers[index], name)


def _close_workers():
    while _workers:
        _workers.pop().close()


def _serve(pipe):
    faulthandler.enable()
    while True:
        while not loop.step(loop.PATIENCE, files=[pipe]):
            pass
        try:
            function, arguments, keywords = pipe.recv()
        except EOFError:
            return
        try:
            answer = (None, function(*arguments, **keywords))
        except Exception as error:
            error.__notes__ = [f"In the other process:\n{traceback.format_exc()}"]
            answer = (error, None)
        pipe.send(answer)


class Process:
    def __init__(self):
        self._pipe, theirs = _spawner.Pipe()
        self._child = _spawner.Process(target=_serve, args=(theirs,), daemon=True)
        self._child.start()
        theirs.close()
        self.pid = self._child.pid
        self._killed = False
        self._unanswered = 0

    def start(self, function, /, *arguments, **keywords):
        """Begins a call of a module-level function; `result` waits for it."""
        self._pipe.send((function, arguments, keywords))
        self._unanswered += 1

    def has_result(self):
        return self._pipe.poll()

    def result(self, patience=2 * loop.PATIENCE):
        for left in loop.countdown("the other process", patience):
            if loop.step(left, files=[self._pipe]):
                break
        try:
            error, value = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            self._child.join(loop.PATIENCE)
            self._killed = True
            pytest.fail(f"the other process died with exit code {self._child.exitcode}")
        self._unanswered -= 1
        if error:
            raise error
        return value

    def run(self, function, /, *arguments, **keywords):
        self.start(function, *arguments, **keywords)
        return self.result()

    def worker(self, **arguments):
        return Remote(self, self.run(_create_worker, arguments))

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        status = Path(f"/proc/{self.pid}/status")
        loop.until(lambda: "State:\tT" in status.read_text())

    def proceed(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._killed = True
        self._child.kill()
        self._child.join(loop.PATIENCE)

    def close(self):
        try:
            if not self._killed and not self._unanswered:
                self.proceed()
                self.run(_close_workers)
        finally:
            self.kill()
            self._pipe.close()
            self._child.close()


class Remote:
    """A Worker in another process."""

    def __init__(self, process, index):
        self.process = process
        self._index = index

    def start(self, function, *arguments):
        """As Worker.run, but process.result() waits for it."""
        self.process.start(_call_method, self._index, "run", function, *arguments)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(Worker, name, None)):
            return functools.partial(self.process.run, _call_method, self._index, name)
        return self.process.run(_get_attribute, self._index, name)
