"""The provider's modules, each a header and a source file, depend on each other one way."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

from launch import BUILD, run

SOURCES = Path(__file__).parents[1]
OBJECTS = BUILD / "bindings/libfabric/libsennit-fi.so.p"


def symbols(module, option):
    return run(["nm", "--just-symbols", "--extern-only", option, OBJECTS / f"{module}.c.o"]).split()


def test_includes_and_symbol_references_form_no_cycle():
    uses = defaultdict(set)
    for path in SOURCES.glob("*.[ch]"):
        uses[path.stem] |= set(re.findall(r'#include "(\w+)\.h"', path.read_text()))
    compiled = [path.stem for path in SOURCES.glob("*.c")]
    owners = {name: module for module in compiled for name in symbols(module, "--defined-only")}
    for module in compiled:
        needed = symbols(module, "--undefined-only")
        uses[module] |= {owners[name] for name in needed if name in owners}
    graph = {module: used - {module} for module, used in uses.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert (order[0], order[-1]) == ("provider", "fabric")
