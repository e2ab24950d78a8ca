"""Runs the built programs as a user would, on loopback and with a time limit."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build/release")).resolve()
TIME_LIMIT = 120


class Program:
    def __init__(self, path, started):
        self.path = path
        self.started = started

    def start(self, *arguments, stdout=subprocess.PIPE, **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("SENNIT_")}
        process = subprocess.Popen(
            [self.path, *map(str, arguments)],
            env=env | {"SENNIT_INTERFACES": "lo"} | variables,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def run(self, *arguments, status=0, **variables):
        """Returns what it printed on each stream, once it has exited with `status`."""
        process = self.start(*arguments, **variables)
        output, errors = process.communicate(timeout=TIME_LIMIT)
        assert process.returncode == status, errors
        assert "Sanitizer" not in errors, errors
        assert "runtime error" not in errors, errors
        return output, errors


@pytest.fixture
def program():
    """Makes a Program from its path in the build. What it starts ends with the test."""
    started = []
    yield lambda path: Program(BUILD / path if "/" in str(path) else path, started)
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def perf(program):
    return program("tools/sennit-perf")


@pytest.fixture
def info(program):
    return program("tools/sennit-info")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def spoiler(root, tmp_path_factory):
    library = tmp_path_factory.mktemp("spoil") / "spoil.so"
    command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-Iinclude", "tests/tools/spoil.c"]
    subprocess.run([*command, "-o", library], cwd=root, check=True, timeout=60)
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
