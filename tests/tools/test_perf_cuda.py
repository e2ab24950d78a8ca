"""sennit-perf --memory cuda, on the real driver if the host has one, or else on its stand-in."""

import json
from pathlib import Path

import pytest
from test_perf import SIZES

REAL = Path("/dev/nvidiactl").exists()


@pytest.mark.parametrize(("transport", "verify"), [("shm", ["--verify"]), ("tcp", [])])
@pytest.mark.parametrize("test", [test for test in SIZES if test != "loan-lat"])
def test_every_test_runs_in_device_memory(perf, test, transport, verify):
    driver = {} if REAL else {"LD_LIBRARY_PATH": str(perf.path.parents[1] / "tests/cuda")}
    sizes = ",".join(map(str, SIZES[test]))
    arguments = ["--transport", transport, "--size", sizes, "--iters", 20, "--json", *verify]
    output, errors = perf.run(test, "--memory", "cuda", *arguments, **driver)
    rows = [json.loads(line) for line in output.splitlines()]
    assert errors == ""
    assert [(row["memory"], row["size"]) for row in rows] == [("cuda", n) for n in SIZES[test]]
    assert min(rows[-1][f"{which}_copy_mib_per_s"] for which in ("device", "host")) > 0


@pytest.mark.skipif(REAL, reason="the host has the driver")
def test_an_absent_driver_is_named(perf):
    assert "NVIDIA's driver" in perf.run("tag-lat", "--memory", "cuda", status=1)[1]


def test_loans_are_refused_in_device_memory(perf):
    assert "loans are host memory" in perf.run("loan-lat", "--memory", "cuda", status=2)[1]


def test_an_unknown_kind_of_memory_is_refused(perf):
    assert "host or cuda" in perf.run("tag-lat", "--memory", "tpu", status=2)[1]
