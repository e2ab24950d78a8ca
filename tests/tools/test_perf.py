import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest

TRANSPORTS = ["self", "shm", "tcp"]
# Sizes on both sides of the eager limit, and ones that are no multiple of a word.
SIZES = {
    "tag-lat": [0, 8, 4099, 100_001],
    "tag-bw": [0, 8, 4099, 100_001],
    "am-lat": [0, 8, 4099, 100_001],
    "am-bw": [0, 8, 4099, 100_001],
    "loan-lat": [0, 8, 4099, 100_001],
    "put-lat": [1, 8, 100_001],
    "put-bw": [1, 8, 100_001],
    "get-bw": [1, 8, 100_001],
    "fadd-lat": [4, 8],
    "batch-bw": [4096, 100 * 4096],
}
ENDLESS = ["--size", "4k", "--iters", "1e9"]


def reports(perf, *arguments):
    output, errors = perf.run(*arguments, "--json")
    assert errors == ""
    return [json.loads(line) for line in output.splitlines()]


def listen(perf, host="127.0.0.1"):
    server = perf.start("--listen", f"{host}:0", "--json")
    return server, f"{host}:{json.loads(server.stdout.readline())['port']}"


def server_of(client):
    """The process that a client has started, once the table's heading shows them connected."""
    assert " over " in client.stdout.readline()
    return int(Path(f"/proc/{client.pid}/task/{client.pid}/children").read_text())


@pytest.mark.parametrize("verify", [[], ["--verify"]], ids=["plain", "verified"])
@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("test", SIZES)
def test_every_test_reports_figures_that_agree(perf, test, transport, verify):
    sizes = ",".join(map(str, SIZES[test]))
    rows = reports(perf, test, "--transport", transport, "--size", sizes, "--iters", 70, *verify)
    assert [row["size"] for row in rows] == SIZES[test]
    for row in rows:
        assert (row["test"], row["transport"], row["iters"]) == (test, transport, 70)
        assert row["verified"] is bool(verify)
        assert 0 < row["median_us"] <= row["p99_us"]
        rate = 1e6 / row["latency_us"]
        assert row["messages_per_s"] == pytest.approx(rate, rel=1e-4)
        assert row["mib_per_s"] == pytest.approx(rate * row["size"] / 2**20, rel=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("test", SIZES)
def test_a_verified_sweep(perf, test, transport):
    rows = reports(perf, test, "--transport", transport, "--sweep", "--iters", 40, "--verify")
    assert rows[-1]["size"] == {"fadd-lat": 8, "batch-bw": 64 << 20}.get(test, 4 << 20)


@pytest.mark.parametrize(("test", "legs"), [("tag-lat", 2), ("tag-bw", 1), ("fadd-lat", 1)])
def test_the_time_reported_fits_in_the_time_taken(perf, test, legs):
    start = time.monotonic()
    [row] = reports(perf, test, "--size", 8, "--iters", 2000)
    assert row["latency_us"] * legs * 2000 < (time.monotonic() - start) * 1e6


def test_a_batch_is_reported_beside_a_contiguous_transfer(perf):
    [row] = reports(perf, "batch-bw", "--size", "1M", "--iters", 5)
    assert row["blocks"] == 256
    ratio = row["mib_per_s"] / row["contiguous_mib_per_s"]
    assert row["ratio_to_contiguous"] == pytest.approx(ratio, rel=1e-4)


@pytest.mark.parametrize(
    ("test", "size"), [(test, size) for test in SIZES for size in SIZES[test][-2:]]
)
def test_verify_notices_one_small_fault(perf, spoiler, test, size):
    arguments = [test, "--size", size, "--iters", 70, "--verify", "--json"]
    output, errors = perf.run(*arguments, status=1, **spoiler)
    assert "verification failed" in errors
    assert output == ""


def test_the_table_fills_in_as_it_runs(perf):
    client = perf.start("tag-bw", "--size", "8,64M", "--iters", 20000)
    title, heading, row = (client.stdout.readline() for _ in range(3))
    assert client.poll() is None
    assert title.startswith("tag-bw over shm")
    assert "median" in heading
    assert "99th" in heading
    assert row.split()[:3] == ["8", "B", "20000"]


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("64k", [65536]),
        (" 64 KiB ", [65536]),
        ("1.5mb", [3 << 19]),
        ("12B, 1e3", [12, 1000]),
        ("0..4", [0, 1, 2, 4]),
        ("1k..3k,7", [1024, 2048, 3072, 7]),
    ],
)
def test_sizes_are_read_as_people_type_them(perf, text, sizes):
    rows = reports(perf, "tag-bw", "--transport", "self", "--size", text, "--iters", "0.01k")
    assert [(row["size"], row["iters"]) for row in rows] == [(size, 10) for size in sizes]


def test_a_sweep_doubles(perf):
    rows = reports(perf, "put-bw", "--transport", "self", "--sweep", "--iters", 1)
    assert [row["size"] for row in rows] == [1 << power for power in range(23)]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "name a test"),
        ("tag-lot", "no test 'tag-lot'; the tests are: tag-lat"),
        ("tag-lat tag-bw", "unexpected argument 'tag-bw'"),
        ("tag-lat --fast", "no option '--fast'"),
        ("tag-lat -x", "no option '-x'"),
        ("tag-lat --size", "--size needs a value"),
        *[
            (f"tag-lat --size {size}", "--size takes")
            for size in ["-1", "8x", "1.5", "8,", "2T", "1e999", "nan", "8iB", "9..8", "\x1b[2J"]
        ],
        ("tag-lat --size 8 --sweep", "not both"),
        ("put-lat --size 0", "put-lat takes multiples of 1 from 1"),
        ("fadd-lat --size 16", "fadd-lat takes multiples of 4 from 4 to 8"),
        ("batch-bw --size 5000", "batch-bw takes multiples of 4096"),
        ("loan-lat --memory cuda", "loans are host memory"),
        ("tag-lat --iters 0", "--iters takes"),
        ("tag-lat --iters many", "--iters takes"),
        ("tag-lat --cpus 0,1,2", "--cpus takes"),
        ("tag-lat --cpus 0,99999", "--cpus takes"),
        ("tag-lat --connect 127.0.0.1", "expected HOST:PORT"),
        ("--listen 127.0.0.1:65536", "expected HOST:PORT"),
        ("tag-lat --listen 127.0.0.1:0", "the client chooses"),
        ("--listen 127.0.0.1:0 --transport self", "self joins a process only to itself"),
    ],
)
def test_a_wrong_command_line_is_explained(perf, arguments, complaint):
    output, errors = perf.run(*arguments.split(), status=2)
    assert complaint in errors
    assert "\x1b" not in errors
    assert output == ""


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [("--transport pigeon", "pigeon"), ("--cpus 0,1023", "CPU 1023"), ("--cpus 1023", "CPU 1023")],
)
def test_what_the_machine_cannot_do_is_explained_once(perf, arguments, complaint):
    _, errors = perf.run("tag-lat", *arguments.split(), status=1)
    assert complaint in errors
    assert len(errors.splitlines()) == 1


def test_help_names_every_test(perf):
    output, _ = perf.run("--help")
    assert all(f"\n  {test} " in output for test in SIZES)


def test_version_is_that_of_the_project(perf, root):
    output, _ = perf.run("--version")
    assert f"  version: '{output.strip()}'," in (root / "meson.build").read_text()


def test_cpus_pins_both_processes(perf):
    allowed = sorted(os.sched_getaffinity(0))
    client = perf.start("tag-lat", *ENDLESS, "--cpus", f"{allowed[0]},{allowed[-1]}")
    assert os.sched_getaffinity(server_of(client)) == {allowed[-1]}
    assert os.sched_getaffinity(client.pid) == {allowed[0]}


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("test", ["tag-lat", "am-bw", "put-lat", "get-bw", "batch-bw"])
def test_server_and_client(perf, test, transport):
    server, place = listen(perf)
    arguments = ["--transport", transport, "--size", "4k,64k", "--iters", 50, "--verify"]
    rows = reports(perf, test, "--connect", place, *arguments)
    assert [row["transport"] for row in rows] == [transport] * 2
    assert server.communicate(timeout=30) == ("", "")
    assert server.returncode == 0


def test_a_transport_that_the_server_lacks_is_an_error(perf):
    server = perf.start("--listen", "127.0.0.1:0", "--transport", "tcp")
    place = f"127.0.0.1:{server.stdout.readline().split()[-1]}"
    _, errors = perf.run("tag-lat", "--connect", place, "--transport", "shm", status=1)
    assert "cannot use shm" in errors


def test_a_missing_server_is_an_error(perf):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}"
        _, errors = perf.run("tag-lat", "--connect", place, status=1)
    assert "cannot reach the server" in errors


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("test", ["tag-lat", "am-bw", "put-lat", "put-bw"])
def test_a_dead_server_is_an_error(perf, test, transport):
    client = perf.start(test, "--transport", transport, *ENDLESS)
    server = server_of(client)
    time.sleep(0.1)
    os.kill(server, signal.SIGKILL)
    assert "lost the server" in client.communicate(timeout=30)[1]
    assert client.returncode == 1


@pytest.mark.parametrize("test", ["tag-bw", "am-lat", "put-bw"])
def test_a_dead_client_is_an_error(perf, test):
    server, place = listen(perf)
    client = perf.start(test, "--connect", place, *ENDLESS)
    assert " over " in client.stdout.readline()
    time.sleep(0.1)
    client.kill()
    assert "the client" in server.communicate(timeout=30)[1]
    assert server.returncode == 1


def test_a_killed_run_leaves_no_server(perf):
    client = perf.start("tag-lat", *ENDLESS)
    server_of(client)
    client.kill()
    # The server shares these pipes, so they end only when it has gone.
    client.communicate(timeout=30)


@pytest.mark.parametrize("test", ["tag-bw", "get-bw", "loan-lat"])
def test_the_local_buffers_may_be_regions(perf, test):
    (report,) = reports(perf, test, "--regions", "--size", "64k", "--iters", "3")
    assert report["regions"]
