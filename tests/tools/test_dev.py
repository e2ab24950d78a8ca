"""The project's own checks must be able to fail."""

import json
import re
import shutil
import subprocess
import sys

import pytest


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def make_dev(root, tree, parts, second="", either=""):
    """A copy of ./dev that has only these test parts."""
    (tree / "scripts/test.d").mkdir(parents=True)
    for script in (root / "scripts").glob("*.sh"):
        shutil.copy(script, tree / "scripts")
    (tree / "scripts/lanes.sh").write_text(f"SECOND_LANE=({second}) EITHER_LANE=({either})")
    for name, text in parts.items():
        (tree / f"scripts/test.d/{name}.sh").write_text(text)
    return shutil.copy(root / "dev", tree)


@pytest.mark.parametrize(
    ("part", "status", "totals"),
    [
        ("tally 3 0 1", 0, "5 passed, 0 failed, 1 skipped"),
        ("check true; check false", 1, "3 passed, 1 failed"),
        (
            "check test $((0x$(awk '/SigIgn/ {print $2}' /proc/$$/status) & 2)) = 0",
            0,
            "3 passed, 0 failed",
        ),
        ("true", 1, "2 passed, 1 failed"),
        ("tally 0 0 4", 1, "2 passed, 1 failed, 4 skipped"),
        ("tally 1 0; false; tally 1 0", 1, "3 passed, 1 failed"),
        ("tally 1 0; kill -KILL $$", 1, "3 passed, 1 failed"),
    ],
)
@pytest.mark.parametrize("lanes", [{}, {"second": "first"}, {"either": "first"}], ids=str)
def test_dev_totals_its_parts(root, tmp_path, lanes, part, status, totals):
    result = run(make_dev(root, tmp_path, {"first": part, "second": "tally 2 0"}, **lanes), "test")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (status, totals)


@pytest.mark.parametrize("slow", ["one", "two"])
def test_the_free_lane_takes_each_shared_part_once(root, tmp_path, slow):
    parts = dict.fromkeys(["one", "two", "a"], "tally 1 0")
    parts["b"] = "touch ended; tally 1 0"
    parts[slow] = "check timeout 30 sh -c 'until [ -e ended ]; do sleep 0.02; done'"
    result = run(make_dev(root, tmp_path, parts, second="two", either="a b"), "test")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "4 passed, 0 failed")
    assert sorted(re.findall("== test (.*)", result.stdout)) == sorted(parts)


def test_a_named_part_runs_alone_with_its_arguments(root, tmp_path):
    parts = {"one": 'check test "$FULL,$#,$2" = "1,2,b c"', "two": "false"}
    result = run(make_dev(root, tmp_path, parts), "test", "--full", "one", "a", "b c")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "1 passed, 0 failed")


def test_the_lanes_name_only_parts_and_each_once(root):
    script = 'source "$0"; echo "${SECOND_LANE[@]}" "${EITHER_LANE[@]}"'
    names = run("bash", "-c", script, root / "scripts/lanes.sh").stdout.split()
    assert len(names) == len(set(names)) > 0
    assert set(names) <= {part.stem for part in (root / "scripts/test.d").iterdir()}


def test_dev_says_what_it_will_install_before_it_calls_sudo(root, tmp_path):
    # The functions stand in for a Debian 12 that lacks every package.
    part = """
        apt-get() { false; }; env() { false; }
        grep() { true; }; dpkg-query() { false; }; sudo() { echo "sudo $*" >&2; }
        need_apt one two; tally 1 0
    """
    result = run("env", "EUID=1000", make_dev(root, tmp_path, {"one": part}), "test", "one")
    assert result.stderr.splitlines()[:2] == [
        "dev: about to install with sudo apt-get: one two",
        "sudo apt-get update -qq",
    ]


def meson_log(result, *lines):
    return json.dumps({"result": result, "stdout": "\n".join(lines)})


@pytest.mark.parametrize(
    ("form", "report", "status", "counts"),
    [
        ("meson", meson_log("OK", "[       OK ] a", "[       OK ] b"), "0", "2 0 0"),
        ("meson", meson_log("FAIL", "[       OK ] a", "[  FAILED  ] b"), "1", "1 1 0"),
        ("meson", meson_log("FAIL", "[       OK ] a", "[ RUN      ] b"), "1", "1 1 0"),
        ("meson", meson_log("FAIL", "ok 1 - a", "not ok 2 - b", "ok 3 # SKIP c"), "1", "1 1 1"),
        ("meson", meson_log("OK"), "0", "1 0 0"),
        ("meson", "", "0", "0 1 0"),
        ("junit", "<s><testcase/><testcase><skipped/></testcase></s>", "0", "1 0 1"),
        ("junit", "<s><testcase/><testcase><error/></testcase></s>", "1", "1 1 0"),
        ("junit", "<s><testcase/></s>", "139", "1 1 0"),
    ],
)
def test_reports_are_counted(root, tmp_path, form, report, status, counts):
    (tmp_path / "report").write_text(report)
    result = run(sys.executable, root / "scripts/count_tests.py", form, tmp_path / "report", status)
    assert result.stdout == f"{counts}\n"


@pytest.mark.parametrize(
    ("source", "name", "objection"),
    [
        ("capi/a.c", "worker/worker.h", ""),
        ("core/worker/a.c", "base/list.h", ""),
        ("tools/a.c", "sennit.h", ""),
        ("core/base/a.c", "worker/worker.h", "core/base is below core/worker"),
        ("core/transport/shm/a.c", "../../worker/worker.h", "core/transport is below"),
        ("core/worker/a.c", "../../capi/call.h", "core/worker is below capi"),
        ("core/connect/a.c", "worker/worker.h", "core/connect is below core/worker"),
        ("core/worker/a.c", "worker.h", 'write it as "worker/worker.h"'),
        ("tools/a.c", "../core/base/list.h", "include only sennit.h"),
        ("examples/a.c", "base/list.h", "include only sennit.h"),
    ],
)
def test_includes_point_only_down(root, tmp_path, source, name, objection):
    headers = ["include/sennit.h", "core/base/list.h", "core/worker/worker.h", "capi/call.h"]
    for file, text in {**dict.fromkeys(headers, ""), source: f'#include "{name}"'}.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)
    result = run(sys.executable, root / "scripts/check_floors.py", tmp_path)
    assert result.returncode == bool(objection)
    assert objection in result.stderr


@pytest.mark.parametrize(("caller", "callee"), [("base", "worker"), ("worker", "base")])
def test_the_floor_check_sees_references_that_need_no_include(root, tmp_path, caller, callee):
    sources = {
        caller: "int f(void); int g(void) { return f(); }",
        callee: "int f(void) { return 1; }",
    }
    entries = []
    for floor, text in sources.items():
        source = tmp_path / "core" / floor / "file.c"
        source.parent.mkdir(parents=True)
        source.write_text(text)
        assert run("cc", "-c", source, "-o", tmp_path / f"{floor}.o").returncode == 0
        entries.append({"file": str(source), "output": f"{floor}.o"})
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    result = run(sys.executable, root / "scripts/check_floors.py", tmp_path, tmp_path)
    objection = "core/base/file.c: refers to f, which is in core/worker\n"
    assert (result.returncode, result.stderr) == ((1, objection) if caller == "base" else (0, ""))


def check_tree(root, tree, files):
    """Writes and compiles a core made of these files, and returns what the check says of it."""
    entries = []
    for name, text in files.items():
        (tree / "core" / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / "core" / name).write_text(text)
    for source in tree.rglob("*.c"):
        assert run("cc", "-I", tree / "core", "-c", source, "-o", f"{source}.o").returncode == 0
        entries.append({"file": str(source), "output": f"{source}.o"})
    (tree / "compile_commands.json").write_text(json.dumps(entries))
    result = run(sys.executable, root / "scripts/check_floors.py", tree, tree)
    assert result.returncode == bool(result.stderr)
    return result.stderr.splitlines()


def function(name, *callees):
    return f"void {name}(void) {{ {''.join(f'void {f}(void); {f}();' for f in callees)} }}\n"


def test_a_tree_without_cycles_passes(root, tmp_path):
    main_header = '#include "protocol/rma/rma.h"\n'
    files = {
        "protocol/wire.h": "",
        "protocol/dispatch.c": main_header + function("dispatch", "rma"),
        "protocol/rma/rma.h": '#include "protocol/wire.h"',
        "protocol/rma/rma.c": main_header + function("rma", "put"),
        "protocol/rma/put.h": main_header,
        "protocol/rma/put.c": '#include "protocol/rma/put.h"\n' + function("put"),
        "connect/dial.c": main_header + function("dial", "dispatch"),
        "worker/worker.c": function("worker", "dial"),
    }
    assert check_tree(root, tmp_path, files) == []


def test_a_cycle_of_includes_is_shown(root, tmp_path):
    files = {
        "base/a.c": '#include "base/b.h"',
        "base/a.h": "",
        "base/b.h": '#include "base/c.h"',
        "base/c.h": '#include "base/a.h"',
    }
    assert check_tree(root, tmp_path, files) == [
        "cycle of modules: core/base/a -> core/base/b -> core/base/c -> core/base/a",
        "    core/base/a.c:1: includes base/b.h (core/base/b.h)",
        "    core/base/b.h:1: includes base/c.h (core/base/c.h)",
        "    core/base/c.h:1: includes base/a.h (core/base/a.h)",
    ]


def test_a_cycle_of_symbols_is_shown(root, tmp_path):
    files = {"base/a.c": function("f", "g"), "base/b.c": function("g", "f")}
    assert check_tree(root, tmp_path, files) == [
        "cycle of modules: core/base/a -> core/base/b -> core/base/a",
        "    core/base/a.c: refers to g (core/base/b.c)",
        "    core/base/b.c: refers to f (core/base/a.c)",
    ]


def test_folders_can_form_a_cycle_though_their_modules_do_not(root, tmp_path):
    files = {
        "protocol/flow/flow.h": "",
        "protocol/flow/ack.c": function("ack", "put"),
        "protocol/rma/put.c": '#include "protocol/flow/flow.h"\n' + function("put"),
    }
    assert check_tree(root, tmp_path, files) == [
        "cycle of folders: core/protocol/flow/ -> core/protocol/rma/ -> core/protocol/flow/",
        "    core/protocol/flow/ack.c: refers to put (core/protocol/rma/put.c)",
        "    core/protocol/rma/put.c:1: includes protocol/flow/flow.h (core/protocol/flow/flow.h)",
    ]


@pytest.mark.parametrize("source", ["protocol/a.c", "protocol/message/a.c", "worker/a.c"])
def test_a_protocol_folder_is_included_only_by_its_main_header(root, tmp_path, source):
    files = {"protocol/rma/put.h": "", source: '#include "protocol/rma/put.h"'}
    why = 'from outside that folder include only "protocol/rma/rma.h"'
    assert check_tree(root, tmp_path, files) == [
        f"core/{source}:1: includes protocol/rma/put.h, but {why}"
    ]
