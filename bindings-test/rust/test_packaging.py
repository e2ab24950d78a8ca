"""The crates as users get them: from git, in a new crate elsewhere."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WORKSPACE = ROOT / "bindings/rust"
# pkg-config then finds nothing, and the loader only what the system has.
NO_LIBRARY = {"PKG_CONFIG_PATH": "", "PKG_CONFIG_LIBDIR": os.devnull, "LD_LIBRARY_PATH": ""}

pytestmark = pytest.mark.timeout(600)


def run(command, folder, variables=None):
    environment = os.environ | {"SENNIT_INTERFACES": "lo"} | (variables or {})
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


def must(command, folder, variables=None):
    done = run(command, folder, variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return {"CARGO_TARGET_DIR": str(tmp_path_factory.mktemp("target"))}


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository with the working tree's files, committed or not."""
    copy = tmp_path_factory.mktemp("sennit")
    listed = must(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], ROOT)
    for name in filter(lambda name: name and (ROOT / name).exists(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in ["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=test"]:
        must([*git, *step], copy)
    return copy.as_uri()


def new_crate(folder, source, features=()):
    (folder / "src").mkdir(parents=True)
    shutil.copy(WORKSPACE / "sennit/examples/ping_pong.rs", folder / "src/main.rs")
    dependency = f"sennit = {{ {source}, features = {json.dumps(list(features))} }}"
    package = '[package]\nname = "user"\nedition = "2024"\n[workspace]\n'
    (folder / "Cargo.toml").write_text(f"{package}[dependencies]\n{dependency}\n")
    return folder


def check_ping_pong(crate, variables, linked):
    assert must(["cargo", "run"], crate, variables) == "1000 round trips over shm\n"
    program = Path(variables["CARGO_TARGET_DIR"]) / "debug/user"
    assert ("libsennit.so.1" in must(["ldd", program], crate, variables)) == linked


@pytest.mark.full
def test_git_dependency_on_the_installed_library(git_url, target, tmp_path):
    check_ping_pong(new_crate(tmp_path, f'git = "{git_url}"'), target, linked=True)


@pytest.mark.full
def test_git_dependency_vendored_unless_that_is_forbidden(git_url, target, tmp_path):
    crate = new_crate(tmp_path, f'git = "{git_url}"', ["vendored"])
    must(["cargo", "fetch"], crate)
    check_ping_pong(crate, target | NO_LIBRARY | {"CARGO_NET_OFFLINE": "true"}, linked=False)
    check_ping_pong(crate, target | {"LIBSENNIT_NO_VENDOR": "1"}, linked=True)


@pytest.mark.parametrize(
    ("features", "variables", "advice"),
    [
        ("", {}, "turn on the feature `vendored`"),
        ("vendored", {"LIBSENNIT_NO_VENDOR": "1"}, "unset LIBSENNIT_NO_VENDOR"),
        ("vendored", {"CC": "/no/such/compiler"}, "install a C compiler"),
    ],
    ids=["no library", "vendoring forbidden", "no compiler"],
)
def test_a_failed_build_says_what_to_install(features, variables, advice, target):
    command = ["cargo", "check", "--locked", "--package=sennit-sys", f"--features={features}"]
    done = run(command, WORKSPACE, target | NO_LIBRARY | variables)
    assert done.returncode != 0
    assert advice in done.stderr and "libsennit-dev" in done.stderr
