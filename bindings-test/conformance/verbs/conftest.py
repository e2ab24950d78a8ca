"""The cases that need the Soft-RoCE guest. Even a short run there takes them all."""

import os

if not os.environ.get("TEST_IN_GUEST"):
    collect_ignore_glob = ["test_*.py"]


def pytest_itemcollected(item):
    item.add_marker("guest_core")
