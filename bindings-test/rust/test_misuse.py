"""The misuses that the types forbid. A line marked `//~ CODE` must have that error, and no other
line may have any, so a case cannot pass by failing for some other reason."""

import json
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
WORKSPACE = HERE.parents[1] / "bindings/rust"


@pytest.fixture(scope="module")
def crate_flags():
    build = ["cargo", "build", "--locked", "--quiet", "--features=tokio", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(build, cwd=WORKSPACE).splitlines())
    built = {each["target"]["name"]: each["filenames"] for each in messages if "filenames" in each}
    dependencies = Path(built["bytes"][0]).parent
    externs = [f"--extern={name}={built[name][0]}" for name in ("sennit", "bytes", "tokio")]
    return ["-L", dependencies, *externs]


@pytest.mark.parametrize("case", sorted(HERE.glob("misuse/*.rs")), ids=lambda case: case.stem)
def test_the_compiler_refuses(case, crate_flags, tmp_path):
    lines = enumerate(case.read_text().splitlines(), start=1)
    expected = {(at, code) for at, line in lines for code in re.findall(r"//~ (E\d+)", line)}
    rustc = [
        "rustc",
        "--edition=2024",
        "--crate-type=lib",
        "--emit=metadata",
        "--out-dir",
        tmp_path,
    ]
    command = [*rustc, "--error-format=json", *crate_flags, case]
    output = subprocess.run(command, capture_output=True, check=False).stderr
    errors = [each for each in map(json.loads, output.splitlines()) if each["level"] == "error"]
    found = {
        (span["line_start"], (error["code"] or {}).get("code"))
        for error in errors
        for span in error["spans"]
        if span["is_primary"]
    }
    assert expected
    assert found == expected, "".join(error["rendered"] for error in errors)
