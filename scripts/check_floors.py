"""Fail if the library's files depend on each other in a way that its layout forbids.

Usage: check_floors.py [ROOT [BUILD]]

A file depends on the headers that it includes and, given a build directory, on the files that
define the symbols which its object refers to. These are the rules:

- Nothing depends on a higher floor, and users of the library include only sennit.h.
- From outside, a subfolder of core/protocol is included only as FOLDER/FOLDER.h.
- The modules of the core form no cycle, and neither do its folders.
"""

import json
import os
import re
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

# From the ground up.
FLOORS = [
    "include",
    "core/base",
    "core/memory",
    "core/transport",
    "core/endpoint",
    "core/protocol",
    "core/connect",
    "core/worker",
    "core/collective",
    "capi",
]
USERS = ["tools", "examples", "bindings", "bindings-test"]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
PROTOCOL = Path("core/protocol")


class Edge(NamedTuple):
    """One reason why a file depends on another."""

    source: Path
    target: Path
    text: str


# For each module or folder, those that it depends on, with the first edge that was found.
Graph = dict[str, dict[str, Edge]]


def floor_of(path: Path) -> str | None:
    return next((place for place in FLOORS + USERS if path.is_relative_to(place)), None)


def resolve(source: Path, name: str) -> Path | None:
    """The project's file that an include means, or None for one of the system's."""
    for folder in source.parent, Path("core"), Path("include"), Path():
        if (folder / name).is_file():
            return Path(os.path.relpath(folder / name))
    return None


def required_header(source: Path, target: Path) -> Path:
    """What the source may include for the target: the main header, if its folder is closed."""
    if not target.parent.parent.is_relative_to(PROTOCOL):
        return target
    folder = PROTOCOL / target.relative_to(PROTOCOL).parts[0]
    return target if source.is_relative_to(folder) else folder / f"{folder.name}.h"


def objection(source: Path, name: str) -> str | None:
    target = resolve(source, name)
    here, there = floor_of(source), floor_of(target) if target else None
    if target is None or there == "include":
        return None
    if here in USERS:
        return None if there == here else "users of the library include only sennit.h"
    if here not in FLOORS or there not in FLOORS:
        return "only the floors make up the library"
    if FLOORS.index(there) > FLOORS.index(here):
        return f"{here} is below {there}"
    if (header := required_header(source, target)) != target:
        return f'from outside that folder include only "{header.relative_to("core")}"'
    if target.is_relative_to("core") and Path("core", name) != target:
        return f'write it as "{target.relative_to("core")}"'
    return None


def includes(*tops: str) -> Iterator[tuple[Path, str, str]]:
    """Each include below these folders: the file, the name that it includes, and a description."""
    for top in tops:
        for source in sorted(Path(top).rglob("*.[ch]")):
            if {"target", "build"} & set(source.parts):
                continue
            for number, line in enumerate(source.read_text().splitlines(), 1):
                if match := INCLUDE.match(line):
                    yield source, match[1], f"{source}:{number}: includes {match[1]}"


def forbidden_includes() -> Iterator[str]:
    for source, name, text in includes("include", "core", "capi", *USERS):
        if why := objection(source, name):
            yield f"{text}, but {why}"


def include_edges() -> Iterator[Edge]:
    for source, name, text in includes("core"):
        if target := resolve(source, name):
            yield Edge(source, target, text)


def symbols(object_file: Path, which: str) -> list[str]:
    command = ["nm", "--extern-only", "--just-symbols", which, str(object_file)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def library_objects(build: Path) -> Iterator[tuple[Path, Path]]:
    """Each source of the library that has been compiled, with its object."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, output = Path(os.path.relpath(build / entry["file"])), build / entry["output"]
        if floor_of(source) in FLOORS and output.exists():
            yield source, output


def symbol_edges(build: Path) -> Iterator[Edge]:
    objects = list(library_objects(build))
    if not objects:
        sys.exit(f"{build} has no object of the library")
    homes = {name: home for home, output in objects for name in symbols(output, "--defined-only")}
    for source, output in objects:
        for name in symbols(output, "--undefined-only"):
            if name in homes:
                yield Edge(source, homes[name], f"{source}: refers to {name}")


def upward_references(references: list[Edge]) -> Iterator[str]:
    for edge in references:
        here, there = str(floor_of(edge.source)), str(floor_of(edge.target))
        if FLOORS.index(there) > FLOORS.index(here):
            yield f"{edge.text}, which is in {there}"


def module_of(path: Path) -> str:
    """A .c file and the header of the same name are one module.

    The header that is named after its folder stands alone, since all of the folder includes it.
    """
    if path.name == f"{path.parent.name}.h":
        return str(path)
    return str(path.with_suffix(""))


def modules_of(edge: Edge) -> tuple[str, str]:
    return module_of(edge.source), module_of(edge.target)


def siblings_of(edge: Edge) -> tuple[str, str]:
    """The ends of an edge as seen from the deepest folder that holds both.

    There a subfolder counts as one thing, and each module beside it as another. So tcp/ may use
    transport.h while the registry, which is beside that header, uses tcp/.
    """
    common = Path(os.path.commonpath([edge.source.parent, edge.target.parent]))

    def entry(path: Path) -> str:
        if path.parent == common:
            return module_of(path)
        return f"{common / path.relative_to(common).parts[0]}/"

    return entry(edge.source), entry(edge.target)


def graph_of(edges: list[Edge], ends_of: Callable[[Edge], tuple[str, str]]) -> Graph:
    graph: Graph = {}
    for edge in edges:
        if edge.source.is_relative_to("core") and edge.target.is_relative_to("core"):
            source, target = ends_of(edge)
            if source != target:
                graph.setdefault(source, {}).setdefault(target, edge)
    return graph


def shortest_cycle(graph: Graph, start: str) -> tuple[str, ...]:
    """The nodes of a shortest way from start back to it, or none."""
    ways: deque[tuple[str, ...]] = deque([(start,)])
    seen = {start}
    while ways:
        way = ways.popleft()
        for node in graph.get(way[-1], {}):
            if node == start:
                return way
            if node not in seen:
                seen.add(node)
                ways.append((*way, node))
    return ()


def cycles(graph: Graph, starts: list[str]) -> list[tuple[str, ...]]:
    """A shortest cycle through each start that is on one. All cycles could be millions."""
    found = {frozenset(way): way for start in starts if (way := shortest_cycle(graph, start))}
    return sorted(found.values(), key=lambda way: (len(way), way))


def describe(kind: str, graph: Graph, cycle: tuple[str, ...]) -> str:
    closed = (*cycle, cycle[0])
    edges = [graph[source][target] for source, target in pairwise(closed)]
    steps = [f"    {edge.text} ({edge.target})" for edge in edges]
    return "\n".join([f"cycle of {kind}: {' -> '.join(closed)}", *steps])


def module_cycles(edges: list[Edge]) -> list[str]:
    graph = graph_of(edges, modules_of)
    return [describe("modules", graph, way) for way in cycles(graph, sorted(graph, reverse=True))]


def folder_cycles(edges: list[Edge]) -> list[str]:
    graph = graph_of(edges, siblings_of)
    folders = sorted((node for node in graph if node.endswith("/")), reverse=True)
    return [describe("folders", graph, way) for way in cycles(graph, folders)]


def problems(build: Path | None) -> list[str]:
    references = list(symbol_edges(build)) if build else []
    edges = [*include_edges(), *references]
    return [
        *forbidden_includes(),
        *upward_references(references),
        *module_cycles(edges),
        *folder_cycles(edges),
    ]


if __name__ == "__main__":
    os.chdir(sys.argv[1] if len(sys.argv) > 1 else ".")
    sys.exit("\n".join(problems(Path(sys.argv[2]) if len(sys.argv) > 2 else None)) or None)
