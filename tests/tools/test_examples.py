import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.parametrize("transport", ["shm", "tcp"])


def test_first(program, transport):
    assert program("examples/first").run(SENNIT_TRANSPORTS=transport) == ("hello\n", "")


def test_hello(program, transport):
    output, errors = program("examples/hello").run(SENNIT_TRANSPORTS=transport)
    assert re.fullmatch(rf'received "hello" from \S+ over {transport}\n', output)
    assert errors == ""


def test_kv_cache(program, transport):
    output, errors = program("examples/kv_cache").run(SENNIT_TRANSPORTS=transport)
    assert output == f"request 42: 1600 pages (25 MiB) arrived intact over {transport}\n"
    assert errors == ""


def test_all_reduce(program, transport):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def run(rank):
        arguments = map(str, ("127.0.0.1", port, rank, 3))
        return program("examples/all_reduce").run(*arguments, SENNIT_TRANSPORTS=transport)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == [("3 ranks, which add up to 3\n", "")] * 3
