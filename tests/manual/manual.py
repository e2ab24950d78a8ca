"""Reads the manual's fenced blocks, and says what runs each.

    A `console` block        Its commands are typed, and must print what it shows. All of a page's
                             are one session, in one directory.
    "Save this as `NAME`:"   The block after that line becomes a file of the session.
    `python`, then `text`    A whole program, and what it prints.
    Any other code           An excerpt of a file that another test runs or builds.
    An `sh` block            Only commands that install, build or test. They are not typed, since
                             they would change this machine or start these tests again.
    Any other `text` block   A diagram or a format.

In a console block, the word before each `$` names a terminal. `node2` is on a second host. A
command runs on if it prints "listening", or if it prints nothing and the block's next command is in
another terminal. A later `^C` may end it. In what is printed, `…` stands for part of a line, and by
itself for any lines.
"""

import dataclasses
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The declarations in api.md come from the header, and tests/abi compares the two.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/api.md"})]

BLOCK = re.compile(
    r"(?:Save this as `(?P<file>[^`]+)`:\n\n)?^ *```(?P<language>.*)\n(?P<code>(?:.*\n)*?) *```$",
    re.MULTILINE,
)
COMMAND = re.compile(r"^(\w*)\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
SETS_UP = re.compile(
    r"(\./dev|scripts/\S+|meson|ninja|pip|sudo|dpkg-buildpackage|git|export"
    r"|python3 (-m venv|man/\S+)|\. \S+/activate)( |$)"
)


@dataclasses.dataclass
class Block:
    language: str
    code: str
    file: str | None
    # That of a `text` block which follows with nothing between.
    output: str | None


@dataclasses.dataclass
class Command:
    terminal: str
    line: str
    output: str
    runs_on: bool


def blocks(text):
    found = []
    for match in BLOCK.finditer(text):
        after = re.match(r"\n\n```text\n((?:.*\n)*?)```", text[match.end() :])
        found.append(Block(match["language"], match["code"], match["file"], after and after[1]))
    return found


def commands(block):
    _, *parts = COMMAND.split(block.code)
    terminals, lines, outputs = parts[0::3], parts[1::3], parts[2::3]
    following = terminals[1:] + terminals[-1:]
    for terminal, line, output, then in zip(terminals, lines, outputs, following, strict=True):
        runs_on = "listening" in output.lower() if output else terminal != then
        yield Command(terminal, line, output, runs_on)


def is_program(block):
    return block.language == "python" and block.output is not None and not block.file


def session(text):
    """The blocks that are saved or typed, in order."""
    return [block for block in blocks(text) if block.file or block.language == "console"]


def is_used(file, later):
    """Whether a later command uses the file before another block replaces it."""
    name = "cargo run" if file == "src/main.rs" else file
    for block in later:
        if block.file == file:
            break
        if block.language == "console" and any(name in each.line for each in commands(block)):
            return True
    return False


def is_excerpt(code, sources):
    def flush_left(text):
        return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())

    return any(flush_left(code) in flush_left(source) for source in sources)


def only_sets_up(code):
    lines = re.sub(r"\\\n|(^|\s)#.*", " ", code, flags=re.MULTILINE)
    steps = [re.sub(r"^(\w+=\S+ )+", "", step.strip()) for step in re.split(r"\n|&&|;", lines)]
    return all(SETS_UP.match(step) for step in steps if step)


def unrun(text, sources):
    """The code of each block that nothing runs. `sources` are the files that other tests run."""
    found = blocks(text)

    def is_run(block, later):
        if block.file:
            return is_used(block.file, later)
        if block.language == "console":
            return COMMAND.match(block.code)
        if block.language == "sh":
            return only_sets_up(block.code)
        return block.language == "text" or is_program(block) or is_excerpt(block.code, sources)

    return [block.code for i, block in enumerate(found) if not is_run(block, found[i + 1 :])]


def matches(shown, printed):
    pattern = re.escape(shown)
    pattern = re.sub(r"(?m)^…\\\n", lambda _: r"(?:.*\n)*", pattern).replace("…", ".*")
    return re.fullmatch(pattern, printed) is not None
