import os
import random
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import sennit

TRANSPORTS = ["shm", "tcp"]
HERE = Path(__file__).parent
LARGE = 4 << 20
# Longer than anything here should take, even on a busy machine.
PATIENCE = 20


def pattern(size, seed=0):
    return random.Random(seed).randbytes(size)


def until(condition):
    """Waits for a true result of `condition`, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)
    return result


def resizable(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return False
    buffer.pop()
    return True


class Pair:
    def __init__(self, transport, **settings):
        settings = {"transports": transport, "close_timeout": "500ms", **settings}
        self.a = sennit.Worker(name="a", threaded=True, **settings)
        self.b = sennit.Worker(name="b", threaded=True, **settings)
        self.to_b = self.a.connect(self.b.address, timeout=PATIENCE)
        self.to_a = self.b.connect(self.a.address, timeout=PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.a.abort()
        self.b.abort()


class Remote:
    """A process that runs peers.FUNCTION(worker, endpoint, *arguments)."""

    def __init__(self, function, transport, address, *arguments):
        call = repr((function, transport, address, arguments))
        self.process = subprocess.Popen(
            [sys.executable, HERE / "peers.py", call], stdin=subprocess.PIPE
        )

    def resume(self):
        """Ends the peer's `pause`."""
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


def run_script(source, *arguments):
    """Runs a program with freed memory poisoned. It must end well and say nothing on stderr."""
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "MALLOC_PERTURB_": "165"}
    done = subprocess.run(
        [sys.executable, "-X", "dev", "-c", textwrap.dedent(source), *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=50,
    )
    # On a busy machine, asyncio's debug mode remarks on any step that was kept waiting.
    said = re.sub(r"(?m)^Executing <.*> took [\d.]+ seconds\n", "", done.stderr)
    assert (done.returncode, said) == (0, ""), done.stderr
    return done.stdout
