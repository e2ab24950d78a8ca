"""Runs a function in one forked process for each rank."""

import multiprocessing
import socket
import time
import traceback

from support import PATIENCE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _run(function, rank, pipe):
    try:
        pipe.send((True, function(rank)))
    except Exception:
        pipe.send((False, traceback.format_exc()))


def run_ranks(size, function, patience=2 * PATIENCE):
    """The result of `function(rank)` for each rank, or None for one that ended without any."""
    context, deadline = multiprocessing.get_context("fork"), time.monotonic() + patience
    processes, pipes, outcomes = [], [], []
    try:
        for rank in range(size):
            reader, writer = context.Pipe(duplex=False)
            processes.append(context.Process(target=_run, args=(function, rank, writer)))
            processes[-1].start()
            writer.close()
            pipes.append(reader)
        for pipe in pipes:
            try:
                in_time = pipe.poll(max(deadline - time.monotonic(), 0))
                outcomes.append(pipe.recv() if in_time else (False, "It hangs."))
            except EOFError:
                outcomes.append((True, None))
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
            process.join()
    failures = [f"Rank {rank}: {text}" for rank, (ok, text) in enumerate(outcomes) if not ok]
    assert not failures, "\n".join(failures)
    return [result for _, result in outcomes]
