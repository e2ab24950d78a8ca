"""The examples of the release in TEST_RELEASE, unchanged, on this library and these packages."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASE = Path(os.environ["TEST_RELEASE"])
each_transport = pytest.mark.parametrize("transport", ["shm", "tcp", "udp"])


def run(*command, transport, **variables):
    environment = os.environ | {"SENNIT_TRANSPORTS": transport} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@each_transport
@pytest.mark.parametrize(
    ("name", "says"), [("first", "hello"), ("hello", 'received "hello"'), ("kv_cache", "intact")]
)
def test_a_c_program_runs_without_being_built_again(name, says, transport):
    program = RELEASE / "build/examples" / name
    libraries = os.environ["TEST_BUILD_DIR"] + "/capi"
    loaded = run("ldd", program, transport=transport, LD_LIBRARY_PATH=libraries)
    assert f"{libraries}/libsennit.so.1" in loaded
    assert says in run(program, transport=transport, LD_LIBRARY_PATH=libraries)


@each_transport
def test_the_python_example(transport):
    output = run(sys.executable, RELEASE / "examples/hello.py", transport=transport)
    assert output == f"HELLO over {transport}\n"


def test_the_programs_of_the_python_page(tmp_path):
    page = (RELEASE / "docs/python.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    programs = [code for code in blocks if "# prints" in code]
    assert programs
    for code in programs:
        (tmp_path / "program.py").write_text(code)
        output = run(sys.executable, tmp_path / "program.py", transport="self,shm,tcp")
        assert output.splitlines() == re.findall(r"# prints (.*)", code)


@pytest.mark.timeout(600)
def test_the_rust_examples(tmp_path):
    shutil.copytree(RELEASE / "bindings/rust/sennit/examples", tmp_path / "src/bin")
    shutil.copy(ROOT / "bindings/rust/Cargo.lock", tmp_path)
    (tmp_path / "Cargo.toml").write_text(f"""
        [package]
        name = "released"
        edition = "2024"
        [dependencies]
        bytes = "1"
        sennit = {{ path = "{ROOT}/bindings/rust/sennit", features = ["tokio"] }}
        tokio = {{ version = "1", features = ["io-util", "macros", "rt-multi-thread", "time"] }}
    """)
    subprocess.run(["cargo", "build", "--quiet"], cwd=tmp_path, check=True)
    programs = Path(os.environ["CARGO_TARGET_DIR"], "debug")
    names = [source.stem for source in (tmp_path / "src/bin").iterdir()]
    outputs = {name: run(programs / name, transport="shm") for name in names}
    assert outputs["hello"] == "HELLO\n"
