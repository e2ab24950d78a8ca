"""A pytest plugin for a release's own conformance suite, which gives its two sides two libraries.

The tests' process loads that of the build TEST_HERE, and the processes that it starts that of
TEST_THERE.
"""

import os
from pathlib import Path

import pytest

os.environ["TEST_BUILD_DIR"] = os.environ["TEST_HERE"]


def pytest_collection_finish():
    os.environ["TEST_BUILD_DIR"] = os.environ["TEST_THERE"]


def build_in(process_id):
    maps = Path(f"/proc/{process_id}/maps").read_text().split()
    (library,) = {Path(word) for word in maps if "/libsennit.so" in word}
    return str(library.parents[1])


@pytest.fixture(scope="session", autouse=True)
def the_sides_differ():
    from harness.process import Process

    other = Process()
    other.run(os.getpid)
    builds = build_in(os.getpid()), build_in(other.pid)
    other.close()
    assert builds == (os.environ["TEST_HERE"], os.environ["TEST_THERE"])
