"""The other process of a test: peers.py "(function, transport, address, arguments)"."""

import ast
import sys

import sennit
from support import LARGE, PATIENCE, pattern


def pause():
    """Makes no progress until the test resumes this process."""
    sys.stdin.readline()


def echo(worker, endpoint):
    endpoint.send(b"ready", tag=1)
    while True:
        message = worker.recv(source=endpoint)
        endpoint.send(message.data, tag=message.tag)


def stall(worker, endpoint):
    endpoint.send(b"ready", tag=1)
    pause()
    endpoint.send(worker.recv(timeout=PATIENCE).data, tag=2)
    endpoint.wait_ended()


def offer_then_stall(worker, endpoint):
    """Offers a large message that cannot arrive until this process resumes, then two small."""
    endpoint.isend(pattern(8 * LARGE), tag=5)
    endpoint.send(b"later", tag=5)
    endpoint.send(b"other", tag=6)
    endpoint.send(b"ready", tag=1)
    pause()
    endpoint.wait_ended()


def offer_active_then_stall(worker, endpoint):
    endpoint.isend_active(pattern(8 * LARGE), 3, header=b"first")
    endpoint.send_active(b"later", 3)
    endpoint.send(b"ready", tag=1)
    pause()
    endpoint.wait_ended()


def count(worker, endpoint, total, large_every, active=False):
    for number in range(total):
        size = 100_000 if number % large_every == large_every - 1 else 8
        data = number.to_bytes(size, "little")
        endpoint.send_active(data, 1) if active else endpoint.send(data, tag=number % 3)
    endpoint.wait_ended()


def leave_with_sends_under_way(worker, endpoint):
    for tag in range(3):
        endpoint.isend(pattern(LARGE, tag), tag=tag)


def share_region(worker, endpoint):
    with worker.allocate(4096) as region:
        endpoint.send(region.pack_key(), tag=1)
        worker.recv(tag=2)
        endpoint.send(region.data[:16], tag=3)
        endpoint.wait_ended()


def main(function, transport, address, arguments):
    # A message stalls with its sender only if the receiver cannot read it.
    copy = "off" if function.endswith("_then_stall") else "auto"
    with sennit.Worker(transports=transport, close_timeout="20s", shm_single_copy=copy) as worker:
        try:
            globals()[function](worker, worker.connect(address), *arguments)
        except ConnectionError:
            return


if __name__ == "__main__":
    main(*ast.literal_eval(sys.argv[1]))
