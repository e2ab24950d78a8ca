"""Unmodified clients on the provider: libfabric's own tools, Open MPI and MPICH."""

import re
import shutil
from pathlib import Path

import pytest
from launch import (
    ALL_ON_SENNIT,
    BUILD,
    CONDA,
    LIBFABRIC_2,
    MPIRUN,
    ON_LOOPBACK,
    UNCONFIGURED,
    mca,
    pingpong,
    run,
)

HERE = Path(__file__).parent
LOGGED = {"FI_LOG_LEVEL": "info", "FI_LOG_PROV": "sennit"}
# Ranks spin, and there may be more of them than cores.
YIELDING = ["--oversubscribe", "--bind-to", "none", *mca(mpi_yield_when_idle="1")]
LARGE_MESSAGE = 16 << 20
TWO_HOSTS = "192.0.2.1,192.0.2.2"
CASES = [
    "wildcards",
    "sources and communicators",
    "probes",
    "synchronous sends",
    "truncation",
    "cancel",
    "collectives",
    "large message",
    "one-sided",
]
WINDOW_CASES = [
    "fences",
    "post and start",
    "exclusive locks",
    "accumulates",
    "ordered fetches",
    "tickets and swaps",
    "strides and requests",
    "dynamic window",
]


@pytest.fixture
def conda():
    if not (CONDA / "bin/mpiexec").exists():
        pytest.skip("MPICH and libfabric 2 come from conda-forge, and micromamba is not installed")


@pytest.fixture(params=["system", pytest.param("2.x", marks=pytest.mark.full)])
def libfabric(request):
    """The variables that choose a libfabric."""
    if request.param == "system":
        return {}
    request.getfixturevalue("conda")
    assert re.search(r"^libfabric: 2\.", run(["fi_info", "--version"], LIBFABRIC_2), re.MULTILINE)
    return LIBFABRIC_2


def statistics(output):
    """What each endpoint logged as it closed."""
    return [
        {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)}
        for line in re.findall(r"Statistics: (.*)", output)
    ]


def transports(output):
    return set(re.findall(r"Endpoint to \S+ \w+, on (\w+)\.", output))


def test_fi_info_lists_the_provider(libfabric):
    output = run(["fi_info", "-p", "sennit"], libfabric)
    assert re.findall(r"provider: (.*)", output) == ["sennit"] * 2
    assert re.findall(r"type: (.*)", output) == ["FI_EP_RDM", "FI_EP_MSG"]


def test_the_provider_exports_only_its_entry_point():
    symbols = run(["nm", "-D", "--defined-only", BUILD / "bindings/libfabric/libsennit-fi.so"])
    assert [line.split()[-1] for line in symbols.splitlines()] == ["fi_prov_ini"]


def test_a_bad_setting_is_named_in_libfabrics_log():
    with pytest.raises(RuntimeError, match="SENNIT_MAX_EAGER"):
        pingpong(["-p", "sennit"], {"SENNIT_MAX_EAGER": "plenty", "FI_LOG_LEVEL": "warn"})


def run_closing(pattern, variables):
    return run([BUILD / "bindings/libfabric/tests/test_closing", "tcp", "safe", pattern], variables)


def test_a_close_that_gives_up_logs_how_much():
    output = run_closing("a_close_that_gives_up_fails", {"FI_LOG_LEVEL": "warn"})
    assert re.search(r"<warn>.* gave up on 1 unfinished operation of 2000 bytes", output)


@pytest.mark.full
def test_a_close_waits_for_a_peer_that_computes_for_8_seconds():
    assert "[  PASSED  ] 2 test(s)" in run_closing("*_that_computes", {"COMPUTE_MS": "8000"})


@pytest.mark.parametrize(("mode", "transport"), [("msg", "shm"), ("tagged", "tcp")])
@pytest.mark.parametrize("size", [8, 100_000])
def test_fi_pingpong_checks_its_data(libfabric, mode, transport, size):
    arguments = ["-p", "sennit", "-m", mode, "-c", "-S", str(size), "-I", "20"]
    outputs = pingpong(arguments, libfabric | LOGGED | {"SENNIT_TRANSPORTS": transport})
    for output in outputs:
        assert re.search(r"^\S+ +20 +=20 ", output, re.MULTILINE)
        assert statistics(output)[0]["bytes_received"] >= 20 * size
        assert transports(output) == {transport}


def check_messages(output, ranks):
    assert re.findall(r"passed: (.*)", output) == CASES
    counts = [each for each in statistics(output) if each["messages_sent"] > 0]
    assert len(counts) == ranks
    for each in counts:
        assert min(each["bytes_sent"], each["bytes_received"]) > LARGE_MESSAGE
        assert each["messages_sent"] > each["rendezvous_sent"] > 0


def check_windows(output, ranks, cases, least_accesses):
    """The large put and get, and by default the 24 accumulates, were one-sided for Sennit too."""
    assert re.findall(r"passed: (.*)", output) == cases
    counts = [each for each in statistics(output) if each["one_sided_operations"] >= least_accesses]
    assert len(counts) == ranks
    assert min(each["one_sided_bytes"] for each in counts) > 2 * LARGE_MESSAGE


@pytest.fixture(scope="module", params=["mpi_program", "mpi_windows"])
def source(request):
    return HERE / f"{request.param}.c"


@pytest.fixture(scope="module")
def program(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("openmpi") / source.stem
    run(["mpicc.openmpi", "-O1", "-Wall", "-Werror", source, "-o", path])
    return path


def check_run(program, output, ranks, transport, window_cases=WINDOW_CASES, least_accesses=26):
    if program.stem == "mpi_windows":
        check_windows(output, ranks, window_cases, least_accesses)
    else:
        check_messages(output, ranks)
    assert transports(output) - {"self"} == {transport}


@pytest.mark.parametrize(
    ("source", "ranks"),
    [
        ("mpi_program", 2),
        ("mpi_program", 4),
        ("mpi_windows", 2),
        pytest.param("mpi_windows", 4, marks=pytest.mark.full),
    ],
    indirect=["source"],
)
def test_open_mpi(program, ranks):
    command = [*MPIRUN, *ON_LOOPBACK, *YIELDING, *ALL_ON_SENNIT, "-np", str(ranks), program]
    check_run(program, run(command, LOGGED), ranks, "shm")


@pytest.fixture
def two_hosts():
    script = HERE / "two_hosts.sh"
    try:
        run([script, "true"])
    except RuntimeError as error:
        pytest.skip(f"cannot join two network namespaces here: {error}")
    return script


def test_open_mpi_takes_the_provider_by_itself_between_hosts(program, two_hosts):
    names = ["FI_PROVIDER", "FI_PROVIDER_PATH", *LOGGED]
    exports = [word for name in names for word in ("-x", name)]
    launcher = mca(plm_rsh_agent=str(two_hosts), oob_tcp_if_include="wire")
    hosts = ["--host", TWO_HOSTS, "--leave-session-attached"]
    command = [two_hosts, *MPIRUN, *launcher, *hosts, *exports, *YIELDING, *UNCONFIGURED, program]
    # For a dynamic window on another host, Open MPI 4.1.4 waits for a lock that it holds itself.
    output = run([*command, "no-dynamic-window"], LOGGED | {"SENNIT_INTERFACES": "wire"})
    check_run(program, output, 2, "tcp", WINDOW_CASES[:-1])


@pytest.fixture
def mpich_program(conda, source, tmp_path):
    path = tmp_path / source.stem
    compiler = {"MPICH_CC": shutil.which("cc")}
    run([CONDA / "bin/mpicc", f"-Wl,-rpath,{CONDA}/lib", source, "-o", path], compiler)
    return path


@pytest.mark.full
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_mpich(mpich_program, transport):
    command = [CONDA / "bin/mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
    variables = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"}
    variables["SENNIT_TRANSPORTS"] = f"self,{transport}"
    output = run([*command, "-np", "2", mpich_program, "hints"], LOGGED | variables)
    check_run(mpich_program, output, 2, transport)


@pytest.mark.full
def test_mpich_with_no_hints_between_hosts(mpich_program, two_hosts):
    launcher = ["-launcher", "rsh", "-launcher-exec", two_hosts, "-iface", "wire"]
    command = [two_hosts, CONDA / "bin/mpiexec", *launcher, "-hosts", TWO_HOSTS, "-np", "2"]
    variables = {"MPIR_CVAR_CH4_NETMOD": "ofi", "SENNIT_INTERFACES": "wire"}
    output = run([*command, mpich_program], LOGGED | variables)
    check_run(mpich_program, output, 2, "tcp", least_accesses=2)
