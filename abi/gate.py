"""Fail on any change to the ABI that its records do not show, and on any break of a release.

The records are sennit.map, sennit.abi, constants.txt and layouts.txt. Those in abi/ describe the
ABI as last reviewed, and those in abi/released/VERSION/ what each release promised.
"""

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from binary import abidiff, dump_flaws, read_exports, read_version_script, write_dump
from header import Header, RulesBroken, read_header

SCRIPT, DUMP, CONSTANTS, LAYOUTS = "sennit.map", "sennit.abi", "constants.txt", "layouts.txt"


@dataclass(frozen=True)
class Records:
    folder: Path
    symbols: set[tuple[str, str]]
    constants: dict[str, str]
    layouts: dict[str, str]

    @property
    def dump(self) -> Path:
        return self.folder / DUMP


def read_table(path: Path) -> dict[str, str]:
    return dict(line.split(" ", 1) for line in path.read_text().splitlines())


def write_table(path: Path, table: dict[str, str]) -> None:
    path.write_text("".join(f"{name} {value}\n" for name, value in table.items()))


def read_records(folder: Path) -> Records:
    missing = [name for name in (SCRIPT, DUMP, CONSTANTS, LAYOUTS) if not (folder / name).exists()]
    require(f"records are missing from {folder}", missing)
    return Records(
        folder,
        read_version_script(folder / SCRIPT),
        read_table(folder / CONSTANTS),
        read_table(folder / LAYOUTS),
    )


def make_records(root: Path, library: Path, header: Header, folder: Path) -> Records:
    shutil.copy(root / "abi" / SCRIPT, folder)
    write_dump(library, root / "include", folder / DUMP)
    write_table(folder / CONSTANTS, header.constants)
    write_table(folder / LAYOUTS, header.layouts)
    return read_records(folder)


def require(failure: str, problems: Iterable[str]) -> None:
    if lines := [f"  - {problem}" for problem in problems]:
        sys.exit("\n".join([f"abi: {failure}:", *lines]))


def require_sound_dump(records: Records, what: str) -> None:
    names = {name for name, _ in records.symbols}
    flaws = dump_flaws(records.dump, names, records.layouts)
    require(f"{what} cannot be trusted", (f"it {flaw}" for flaw in flaws))


def disagreements(header: Header, script: set[tuple[str, str]], library: Path) -> Iterator[str]:
    exports = read_exports(library)
    listed = {name for name, _ in script}
    for name in sorted(header.functions - listed):
        yield f"{name} is in the header, but not in the version script"
    for name in sorted(listed - header.functions):
        yield f"{name} is in the version script, but not in the header"
    for name, node in sorted(script - exports):
        yield f"{name} is in the version script's {node}, but not exported there"
    for name, node in sorted(exports - script):
        yield f"{name} is exported in {node or 'no node'}, but the version script does not say so"
    for node in sorted({node for _, node in script}):
        if not re.fullmatch(r"SENNIT_\d+\.\d+", node):
            yield f"the node {node} is not named like SENNIT_1.0"


def changes(old: dict[str, str], new: dict[str, str], names: Iterable[str]) -> Iterator[str]:
    for name in sorted(names):
        if old.get(name) != new.get(name):
            yield f"{name} was {old.get(name, 'absent')} and is {new.get(name, 'absent')}"


def unreviewed_changes(reviewed: Records, built: Records) -> Iterator[str]:
    for old, new in (reviewed.constants, built.constants), (reviewed.layouts, built.layouts):
        yield from changes(old, new, old.keys() | new.keys())
    if report := abidiff(reviewed.dump, built.dump, "--harmless"):
        yield f"abidiff reports:\n{report}"


def broken_promises(release: Records, built: Records) -> Iterator[str]:
    nodes = {node for _, node in release.symbols}
    for name, node in sorted(release.symbols ^ built.symbols):
        if node in nodes:
            yield f"the released node {node} has gained or lost {name}"

    lasting = [name for name in release.constants if not name.startswith("SENNIT_VERSION_")]
    yield from changes(release.constants, built.constants, lasting)

    # Letting abidiff overlook a struct's growth also hides its swapped fields, so check each.
    growable = {name for name, layout in release.layouts.items() if layout.endswith("growable")}
    yield from changes(release.layouts, built.layouts, release.layouts.keys() - growable)
    growth = built.folder / "growth.ini"
    rule = "[suppress_type]\ntype_kind = struct\nname = {}\nhas_data_member_inserted_at = end\n"
    growth.write_text("".join(map(rule.format, growable)))
    if report := abidiff(release.dump, built.dump, "--no-added-syms", "--suppressions", growth):
        yield f"abidiff reports:\n{report}"


def check_build(root: Path, library: Path, scratch: Path) -> Records:
    """Everything that must hold whether or not the change has been reviewed."""
    try:
        header = read_header(root / "include/sennit.h")
    except RulesBroken as broken:
        require("the header breaks its rules", broken.args)
        raise
    script = read_version_script(root / "abi" / SCRIPT)
    require("header, version script and exports disagree", disagreements(header, script, library))
    built = make_records(root, library, header, scratch)
    require_sound_dump(built, "the dump of this build")
    for folder in sorted(root.glob("abi/released/*")):
        release = read_records(folder)
        require_sound_dump(release, f"the dump of release {folder.name}")
        require(f"this breaks release {folder.name}", broken_promises(release, built))
    return built


def check_reviewed(root: Path, built: Records) -> None:
    reviewed = read_records(root / "abi")
    advice = "if that is meant, run ./dev abi --update and review the difference"
    require_sound_dump(reviewed, f"the ABI has changed ({advice}), or its reviewed dump")
    require(f"the ABI has changed; {advice}", unreviewed_changes(reviewed, built))


def freeze(root: Path, version: str) -> None:
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        sys.exit(f"abi: {version!r} is not a version such as 1.2.0")
    folder = root / "abi/released" / version
    if folder.exists():
        sys.exit(f"abi: release {version} is already frozen")
    folder.mkdir(parents=True)
    for name in SCRIPT, DUMP, CONSTANTS, LAYOUTS:
        shutil.copy(root / "abi" / name, folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev abi", description=__doc__)
    parser.add_argument("--library", type=Path, required=True, help="built with debug information")
    parser.add_argument("--root", type=Path, default=Path(), help="holds include/ and abi/")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--update", action="store_true", help="rewrite the reviewed records")
    action.add_argument("--freeze", metavar="VERSION", help="keep them as a release's promise")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        built = check_build(arguments.root, arguments.library, Path(scratch))
        if arguments.update:
            for name in DUMP, CONSTANTS, LAYOUTS:
                shutil.copy(built.folder / name, arguments.root / "abi")
        check_reviewed(arguments.root, built)
    if arguments.freeze:
        freeze(arguments.root, arguments.freeze)
    print(f"abi: {len(built.symbols)} functions and {len(built.constants)} constants, as recorded")


if __name__ == "__main__":
    main()
