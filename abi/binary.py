"""The ABI as the linker and libabigail see it: exports, the version script, and dumps."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

# Private types are filtered here and never when comparing, where that would hide real changes.
DUMP_FLAGS = [
    "--drop-private-types",
    "--exported-interfaces-only",
    "--drop-undefined-syms",
    "--no-architecture",
    "--no-corpus-path",
    "--no-comp-dir-path",
    "--no-show-locs",
    "--short-locs",
    "--no-elf-needed",
    "--no-parameter-names",
    "--type-id-style",
    "hash",
]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_exports(library: Path) -> set[tuple[str, str]]:
    """Each symbol with its version node, which is empty unless it is the default version."""
    exports = set()
    for line in output("nm", "--dynamic", "--defined-only", library).splitlines():
        _, kind, symbol = line.split()
        name, _, node = symbol.partition("@@")
        if kind != "A":
            exports.add((name, node))
    return exports


def read_version_script(path: Path) -> set[tuple[str, str]]:
    """Each global name or pattern with its version node."""
    text = re.sub(r"/\*.*?\*/|#[^\n]*", "", path.read_text(), flags=re.DOTALL)
    return {
        (name, node)
        for node, body in re.findall(r"([\w.]+)\s*\{(.*?)\}", text, re.DOTALL)
        for name in re.findall(r"([^\s;:]+)\s*;", body.partition("local:")[0])
    }


def write_dump(library: Path, include: Path, dump: Path) -> None:
    dump.write_text(output("abidw", "--headers-dir", include, *DUMP_FLAGS, library))


def dump_flaws(dump: Path, functions: set[str], layouts: dict[str, str]) -> Iterator[str]:
    """abidiff finds no difference from a dump that is cut short or lacks its types."""
    if subprocess.run(["abilint", "--noout", dump], capture_output=True, check=False).returncode:
        yield "is damaged"
        return
    try:
        corpus = ElementTree.parse(dump).getroot()
    except ElementTree.ParseError:
        yield "is damaged"
        return

    declared = {each.get("name") for each in corpus.iter("function-decl")}
    if missing := sorted(functions - declared):
        yield f"has no declaration of {', '.join(missing)}; is there debug information?"
    if any(each.get("path", "").startswith("/") for each in corpus.iter()):
        yield "holds an absolute path"

    structs = list(corpus.iter("class-decl"))
    if layouts and not structs:
        yield "has no types"
    for struct in structs:
        name = struct.get("name")
        found = {
            f"{name}.{member[0].get('name')}": int(member.attrib["layout-offset-in-bits"]) // 8
            for member in struct.iter("data-member")
        }
        expected = {
            field: int(layout.split()[0])
            for field, layout in layouts.items()
            if field.startswith(f"{name}.")
        }
        if found != expected:
            yield f"has other members for {name}" if expected else f"shows the private {name}"


def abidiff(old: Path, new: Path, *flags: str | Path) -> str | None:
    """The report, unless the status is 0: most breaks set only the bit that an addition sets."""
    command = ["abidiff", "--no-default-suppression", *flags, old, new]
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return run.stdout + run.stderr if run.returncode else None
