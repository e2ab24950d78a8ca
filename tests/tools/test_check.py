"""sennit-perf check. Its trials on RDMA are in the conformance suite's verbs/test_tools.py."""

import re
from pathlib import Path

import pytest
from test_perf import listen

HAS_GPU = Path("/dev/nvidiactl").exists()


def rows_of(report):
    table = report.split("Result\n")[1].split("\n\n")[0]
    return [tuple(re.split(r"  +", row)) for row in table.splitlines() if not row.startswith(" ")]


def test_two_sides_check_all_that_both_have(perf):
    server, place = listen(perf)
    report, errors = perf.run("check", "--connect", place)
    host_rows = [row for row in rows_of(report) if row[3] == "host"]
    assert host_rows == [
        ("shm", "memory", "memory", "host", "ok"),
        ("tcp", "any", "lo", "host", "ok"),
        ("udp", "any", "lo", "host", "ok"),
    ]
    assert report.count("SENNIT_INTERFACES=lo") == 2
    assert report.endswith(" passed, 0 failed\n") and errors == ""
    assert server.communicate(timeout=30) == ("", "") and server.returncode == 0


def test_gpu_memory_is_checked_if_both_sides_have_it(perf):
    driver = {} if HAS_GPU else {"LD_LIBRARY_PATH": str(perf.path.parents[1] / "tests/cuda")}
    report, _ = perf.run("check", "--transport", "tcp", **driver)
    assert [row[3:] for row in rows_of(report)] == [("host", "ok"), ("cuda", "ok")]


def test_a_wrong_byte_is_reported_and_the_check_goes_on(perf, spoiler):
    report, _ = perf.run("check", "--transport", "shm,tcp", status=1, **spoiler)
    assert {row[0] for row in rows_of(report)} == {"shm", "tcp"}
    assert all(row[4].startswith("FAILED in tag-") for row in rows_of(report))
    assert "verification failed: byte" in report


@pytest.mark.parametrize("option", ["--size=8", "--json", "--memory=cuda", "--transport=self"])
def test_options_that_do_not_apply_are_refused(perf, option):
    assert "check " in perf.run("check", option, status=2)[1]
