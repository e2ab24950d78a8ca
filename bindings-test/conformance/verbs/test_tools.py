"""The tools on Soft-RoCE."""

import os
import re
import subprocess

import pytest

pytestmark = pytest.mark.only("rc")


def perf(*arguments):
    done = subprocess.run(["sennit-perf", *arguments], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_perf_finds_an_rdma_port_on_one_host(transport):
    assert "SENNIT_RDMA_DEVICES" not in os.environ
    assert f"over {transport}" in perf("tag-lat", "--transport", transport, "--iters", "10")


@pytest.mark.full
def test_the_check_tries_every_port(transport):
    report = perf("check", "--transport", f"{transport},ud,dc")
    print(report)
    passed = re.findall(r"^(\w+) +(\S+) +\2 +host +ok$", report, re.MULTILINE)
    expected = [(name, f"rxe{number}:1") for name in ("rc", "ud", "dc") for number in (0, 1)]
    assert sorted(passed) == sorted([*expected, ("rc", "any")])
