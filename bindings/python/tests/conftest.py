import os

import pytest
import sennit
from support import TRANSPORTS, Pair, Remote

os.environ["SENNIT_INTERFACES"] = "lo"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
def pair(transport):
    """Two connected workers in this process, each with a thread that progresses it."""
    with Pair(transport) as connected:
        yield connected


@pytest.fixture
def worker(transport):
    """A plain worker, which progresses only inside its calls."""
    with sennit.Worker(transports=transport, close_timeout="200ms") as made:
        yield made


@pytest.fixture
def remote(transport):
    """Starts a function of `peers` in another process, and ends that process with the test."""
    started = []

    def start(function, address, *arguments):
        started.append(Remote(function, transport, address, *arguments))
        return started[-1]

    yield start
    for process in started:
        process.kill()
