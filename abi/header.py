"""What the public header declares, and whether it keeps the rules that make it easy to wrap."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cffi
from pycparser import c_ast, c_parser  # type: ignore[import-untyped]

INTEGERS = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DIRECTIVES = {
    "#ifndef SENNIT_H",
    "#define SENNIT_H",
    "#include <stdint.h>",
    "#ifdef __cplusplus",
    "#endif",
}
COMPILERS = {
    "C99": ["cc", "-xc", "-std=c99", "-Wstrict-prototypes"],
    "C++": ["c++", "-xc++", "-std=c++11"],
}
FORBIDDEN = {
    c_ast.FuncDef: "an inline function",
    c_ast.Union: "a union",
    c_ast.EllipsisParam: "a variadic call",
}


class RulesBroken(Exception):
    """Each argument is one breach."""


@dataclass(frozen=True)
class Header:
    functions: set[str]
    # "NAME" -> value.
    constants: dict[str, str]
    # "struct" -> "SIZE bytes, growable" or "SIZE bytes, fixed"; "struct.field" -> "OFFSET TYPE".
    layouts: dict[str, str]


def walk(node: Any) -> Iterator[Any]:
    yield node
    for child in node:
        yield from walk(child)


def type_name(declared: Any) -> str | None:
    """The name of a type that is used by value, or None for a pointer, an array or a function."""
    if not isinstance(declared, c_ast.TypeDecl):
        return None
    if isinstance(declared.type, c_ast.IdentifierType):
        return " ".join(declared.type.names)
    return str(declared.type.name)


def text_breaches(text: str) -> Iterator[str]:
    for line in re.findall(r"^\s*(#.*?)\s*$", text, re.MULTILINE):
        if re.match(r"#\s*define\s+\w+\(", line):
            yield f"a function-like macro: {line}"
        elif line not in DIRECTIVES:
            yield f"a directive that a binding would not see: {line}"
    if re.search(r"\b(__attribute|__declspec|_Alignas|_Noreturn|_Pragma)|\[\[", text):
        yield "an attribute"


def compiler_breaches(path: Path) -> Iterator[str]:
    flags = ["-fsyntax-only", "-pedantic", "-Wall", "-Wextra", "-Wpadded", "-Werror", str(path)]
    for language, command in COMPILERS.items():
        run = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
        if run.returncode:
            what = "implicit padding" if "padded" in run.stderr else f"code that is not {language}"
            yield f"{what}:\n{run.stderr}"


def node_breaches(node: Any, structs: set[str]) -> Iterator[str]:
    if type(node) in FORBIDDEN:
        yield FORBIDDEN[type(node)]
    elif isinstance(node, c_ast.Decl) and node.bitsize:
        yield "a bitfield"
    elif isinstance(node, c_ast.FuncDecl):
        used = [node, *(node.args or [])]
        if any(type_name(getattr(part, "type", None)) in structs for part in used):
            yield "a struct passed by value"
    elif isinstance(node, c_ast.TypeDecl):
        name = type_name(node) or ""
        plain = name in (*INTEGERS, "void", "char") or name.startswith("sennit_")
        if not plain or isinstance(node.type, c_ast.Enum):
            yield f"a type of no fixed width, {name}"
    elif isinstance(node, c_ast.Struct) and node.decls:
        first = (type_name(node.decls[0].type), node.decls[0].name)
        if str(node.name).endswith(("_options", "_info")) and first != ("uint32_t", "size"):
            yield "options or info that do not begin with uint32_t size"
    elif isinstance(node, c_ast.Enumerator) and not node.name.startswith("SENNIT_"):
        yield f"a name without the prefix, {node.name}"


def declaration_breaches(declarations: list[Any]) -> Iterator[str]:
    nodes = [node for declaration in declarations for node in walk(declaration)]
    structs = {node.name for node in nodes if isinstance(node, c_ast.Struct)}
    for declaration in declarations:
        named = declaration.decl if isinstance(declaration, c_ast.FuncDef) else declaration
        name = named.name or named.type.name or "an enum"
        found = [breach for node in walk(declaration) for breach in node_breaches(node, structs)]
        if not name.startswith("sennit_"):
            found.append("a name without the prefix")
        if isinstance(named, c_ast.Decl) and named.name:
            if not isinstance(named.type, c_ast.FuncDecl):
                found.append("a variable")
            elif type_name(named.type.type) != "int32_t":
                found.append("a result that is not int32_t")
        yield from (f"{breach}, in {name}" for breach in found)


def strided_structs(nodes: list[Any]) -> set[str | None]:
    """The structs that callers pass with a stride, which lets them grow."""
    return {
        type_name(before.type.type)
        for node in nodes
        if isinstance(node, c_ast.ParamList)
        for before, parameter in zip(node.params, node.params[1:], strict=False)
        if parameter.name == "stride"
    }


def describe_layouts(ffi: Any, nodes: list[Any]) -> dict[str, str]:
    layouts = {}
    strided = strided_structs(nodes)
    for node in nodes:
        if isinstance(node, c_ast.Struct) and node.decls:
            struct = ffi.typeof(f"struct {node.name}")
            grows = node.name in strided or node.decls[0].name == "size"
            layouts[node.name] = f"{ffi.sizeof(struct)} bytes, {'growable' if grows else 'fixed'}"
            for name, field in struct.fields:
                layouts[f"{node.name}.{name}"] = f"{field.offset} {field.type.cname}"
    return layouts


def read_header(path: Path) -> Header:
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL)
    if breaches := list(text_breaches(text)):
        raise RulesBroken(*breaches)

    # What a binding gives to cffi: the header without its C++ guard and its # lines.
    cdef = re.sub(r'^\s*#.*$|^extern "C" \{$|^\}$(?=\s*#endif)', "", text, flags=re.MULTILINE)
    prelude = "".join(f"typedef int {name};" for name in INTEGERS)
    ffi: Any = cffi.FFI()
    try:
        declarations = c_parser.CParser().parse(prelude + cdef).ext[len(INTEGERS) :]
        if breaches := [*declaration_breaches(declarations), *compiler_breaches(path)]:
            raise RulesBroken(*breaches)
        ffi.cdef(cdef)
    except (c_parser.ParseError, cffi.CDefError, cffi.FFIError) as error:
        raise RulesBroken(f"something that cffi cannot read: {error}") from error

    nodes = [node for declaration in declarations for node in walk(declaration)]
    values = ffi.dlopen(None)
    return Header(
        functions={each.name for each in declarations if isinstance(each.type, c_ast.FuncDecl)},
        constants={
            node.name: str(getattr(values, node.name))
            for node in nodes
            if isinstance(node, c_ast.Enumerator)
        },
        layouts=describe_layouts(ffi, nodes),
    )
