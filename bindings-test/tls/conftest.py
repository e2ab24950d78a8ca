"""Keys and certificates, on the conformance suite's harness."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "conformance"))

from authority import Authority
from harness import World


@pytest.fixture
def world():
    with World() as owner:
        yield owner


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"), "the cluster's authority")


@pytest.fixture(scope="session")
def other_ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"), "another authority")
