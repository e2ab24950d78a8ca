"""A plain meson setup, compile and install, and a program built against the result."""

import json
import os
import re
import shutil
import subprocess

import pytest

PROVIDER = "lib/libfabric/libsennit-fi.so"


def output(*command, **variables):
    env = os.environ | variables
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def dynamic_entries(path, kind):
    return re.findall(rf"\({kind}\).*\[(.*)\]", output("readelf", "--dynamic", path))


@pytest.fixture(scope="module")
def prefix(root, tmp_path_factory):
    build, prefix = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("prefix")
    options = "--libdir=lib", "-Dtests=disabled", "--buildtype=plain"
    output("meson", "setup", f"--prefix={prefix}", *options, build, root)
    output("meson", "compile", "-C", build, "-j", str(os.cpu_count()))
    output("meson", "install", "-C", build)
    return prefix


def pkg_config(prefix, *arguments):
    return output(
        "pkg-config", *arguments, "sennit", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
    ).split()


def test_exactly_the_fixed_names_are_installed(prefix, root):
    functions = re.findall(r"(sennit_\w+);", (root / "abi/sennit.map").read_text())
    library = (prefix / "lib/libsennit.so.1").resolve().name
    installed = {str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file()}
    assert installed - {PROVIDER} == {
        "bin/sennit-info",
        "bin/sennit-perf",
        "include/sennit.h",
        "lib/cmake/sennit/sennit-config.cmake",
        "lib/cmake/sennit/sennit-config-version.cmake",
        "lib/libsennit.a",
        "lib/libsennit.so",
        "lib/libsennit.so.1",
        f"lib/{library}",
        "lib/pkgconfig/sennit.pc",
        "share/man/man1/sennit-info.1",
        "share/man/man1/sennit-perf.1",
        *(f"share/man/man3/{name}.3" for name in functions),
        "share/man/man7/sennit.7",
    }


def test_the_library_needs_only_libc(prefix):
    library = prefix / "lib/libsennit.so.1"
    assert dynamic_entries(library, "SONAME") == ["libsennit.so.1"]
    needed = [name for name in dynamic_entries(library, "NEEDED") if not name.startswith("ld-")]
    assert needed == ["libc.so.6"]


def test_the_tools_find_the_installed_library(prefix, program):
    version, _ = program(prefix / "bin/sennit-info").run("--version")
    assert version.split() == pkg_config(prefix, "--modversion")
    report, _ = program(prefix / "bin/sennit-perf").run("tag-lat", "--iters", 10, "--json")
    assert json.loads(report)["transport"] == "shm"
    assert "libsennit.so.1" in dynamic_entries(prefix / "bin/sennit-perf", "NEEDED")


def test_libfabric_loads_the_installed_provider(prefix):
    if not shutil.which("fi_info") or subprocess.call(["pkg-config", "libfabric >= 1.17"]) != 0:
        pytest.skip("libfabric and its tools are not installed")
    folder = str((prefix / PROVIDER).parent)
    assert "provider: sennit" in output("fi_info", FI_PROVIDER="sennit", FI_PROVIDER_PATH=folder)


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "static"])
def test_an_example_links_by_pkg_config(prefix, root, program, tmp_path, shared):
    hello = tmp_path / "hello"
    flags = pkg_config(prefix, "--cflags", "--libs", *([] if shared else ["--static"]))
    if not shared:
        flags = ["-Wl,-Bstatic", *flags, "-Wl,-Bdynamic"]
    output("cc", root / "examples/hello.c", *flags, "-o", hello)
    assert ("libsennit.so.1" in dynamic_entries(hello, "NEEDED")) == shared
    assert 'received "hello"' in program(hello).run(LD_LIBRARY_PATH=f"{prefix}/lib")[0]


def test_cmake_finds_a_prefix_that_was_moved(prefix, root, program, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "another place", symlinks=True)
    source, build = shutil.copytree(root / "tests/package/cmake", tmp_path / "s"), tmp_path / "b"
    shutil.copy(root / "examples/hello.c", source)
    output("cmake", "-G", "Ninja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={moved}")
    assert str(prefix) not in (build / "build.ninja").read_text()
    output("cmake", "--build", build)
    for name, shared in (("hello", True), ("hello-static", False)):
        assert ("libsennit.so.1" in dynamic_entries(build / name, "NEEDED")) == shared
        assert 'received "hello"' in program(build / name).run()[0]


def test_cmake_takes_only_a_version_that_serves(prefix, tmp_path):
    serves = {"": 1, "1": 1, "1...<2": 1, "1.99": 0, "2": 0, "0.9": 0}
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.19)\nproject(versions C)\n"
        + "".join(
            f"find_package(sennit {wanted} QUIET)\nmessage(STATUS found=${{sennit_FOUND}})\n"
            for wanted in serves
        )
    )
    log = output("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path, CMAKE_PREFIX_PATH=str(prefix))
    assert [int(found) for found in re.findall("found=(.*)", log)] == list(serves.values())
