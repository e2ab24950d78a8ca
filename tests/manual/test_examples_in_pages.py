"""Runs every example of the manual as a reader would. manual.py says what each block means.

Each case has a marker for what it needs, and the part of ./dev test that has that runs it.
"""

import re

import hosts
import manual
import pytest
from manual import PAGES, ROOT

# The files that a page may quote, and the tests that run or build them.
QUOTABLE = {
    "examples/*.c": ["tests/tools/test_examples.py"],
    "examples/*.py": ["bindings/python/tests/**/test_*.py", "bindings-test/cross/test_*.py"],
    "bindings/rust/sennit/examples/*.rs": ["scripts/test.d/rust.sh", "bindings-test/cross/*.py"],
}
BUILD_FILES = ["tests/package/cmake/CMakeLists.txt", "tests/package/parent/meson.build"]
# The first that is found in a case's code gives its markers.
NEEDS = {
    r"\btorch": [pytest.mark.torch],
    r"\bmpirun|\bfi_info": [pytest.mark.mpi],
    r"\bcargo ": [pytest.mark.rust, pytest.mark.full],
    r"\bdistributed\b": [pytest.mark.python, pytest.mark.full],
    r"": [pytest.mark.python],
}


def read(*patterns):
    return [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]


def case(name, blocks):
    code = "".join(block.code for block in blocks)
    marks = next(marks for pattern, marks in NEEDS.items() if re.search(pattern, code))
    return pytest.param(blocks, id=name, marks=marks)


def examples():
    for page in PAGES:
        text = page.read_text()
        if session := manual.session(text):
            yield case(f"{page.stem}-session", session)
        for number, block in enumerate(filter(manual.is_program, manual.blocks(text)), 1):
            saved = manual.Block("python", block.code, "program.py", None)
            typed = manual.Block("console", f"$ python program.py\n{block.output}", None, None)
            yield case(f"{page.stem}-{number}", [saved, typed])


@pytest.mark.parametrize("blocks", list(examples()))
def test_an_example_prints_what_its_page_shows(blocks, tmp_path):
    with hosts.terminals(tmp_path) as terminals:
        for block in blocks:
            if block.file:
                (terminals[""].directory / block.file).write_text(block.code)
                continue
            for command in manual.commands(block):
                terminals[command.terminal].type(command.line, command.output, command.runs_on)


@pytest.mark.python
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_something_runs_every_block(page):
    text = page.read_text()
    assert len(re.findall("```|~~~", text)) == 2 * len(manual.blocks(text))
    assert manual.unrun(text, read(*QUOTABLE, *BUILD_FILES)) == []


@pytest.mark.python
@pytest.mark.parametrize(("pattern", "tests"), QUOTABLE.items(), ids=list(QUOTABLE))
def test_a_test_names_every_file_that_may_be_quoted(pattern, tests):
    lines = [line for text in read(*tests) for line in text.splitlines() if "example" in line]
    named = set(re.findall(r"\w+", " ".join(lines)))
    assert {path.stem for path in ROOT.glob(pattern)} - named == set()


@pytest.mark.python
def test_the_tutorial_shows_its_output_whole():
    assert "…" not in (ROOT / "docs/tutorial.md").read_text()


@pytest.mark.python
@pytest.mark.parametrize(
    "page",
    [
        "```python\nprint(1)\n```\n",
        "- In a list:\n\n  ```python\n  print(1)\n  ```\n",
        "```c\nint first;\nint third;\n```\n",
        "```c\nint first;\nint third;\n```\n\n```text\n1\n```\n",
        "```\nsennit-info\n```\n",
        "```sh\npip install . && sennit-info\n```\n",
        "```console\nsennit-info\n```\n",
        "Save this as `a.py`:\n\n```python\nprint(1)\n```\n\n```console\n$ python b.py\n```\n",
    ],
)
def test_a_block_that_nothing_runs_is_found(page):
    assert len(manual.unrun(page, ["int first;\nint second;\nint third;\n"])) == 1


@pytest.mark.python
@pytest.mark.parametrize(
    ("line", "shown"),
    [("echo 2", "1\n"), ("echo 1; echo 2 >&2", "1\n"), ("echo 1; echo 2", "1…\n"), ("false", "")],
)
def test_a_command_that_differs_from_its_page_fails(line, shown, tmp_path):
    with hosts.terminals(tmp_path) as terminals:
        with pytest.raises(AssertionError, match="has ended with"):
            terminals[""].type(line, shown)
        terminals[""].process = None
