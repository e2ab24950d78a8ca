"""sennit-sys against the installed header and library, by a route that does not use bindgen.

pycparser lists what the header declares. A C program and a Rust program then each print every
size, alignment, offset and constant, and the two must agree. The Rust one also compiles only if
each field and function has the header's type, and links only if the library has each function.
"""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from pycparser import CParser, c_ast

SOURCES = Path(__file__).resolve().parents[2] / "bindings/rust/sennit-sys/src"
SCALARS = {"void": "core::ffi::c_void", "char": "core::ffi::c_char"} | {
    f"{c}int{bits}_t": f"{rust}{bits}"
    for c, rust in (("", "i"), ("u", "u"))
    for bits in (16, 32, 64)
}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout


def pkg_config(option):
    return shlex.split(run("pkg-config", option, "sennit"))


@pytest.fixture(scope="module")
def installed_header(tmp_path_factory):
    source = tmp_path_factory.mktemp("find") / "find.c"
    source.write_text("#include <sennit.h>\n")
    files = run("cc", "-M", *pkg_config("--cflags"), source).split()
    return Path(next(name for name in files if name.endswith("/sennit.h"))).read_text()


class Header:
    def __init__(self, text):
        text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif|#[^\n]*", "", text, flags=re.DOTALL)
        prelude = "".join(f"typedef int {name};" for name in SCALARS if name.endswith("_t"))
        self.structs, self.functions, self.callbacks, self.constants = {}, {}, {}, []
        self.opaque = []
        for node in CParser().parse(prelude + text).ext:
            inner = getattr(node.type, "type", None)
            if isinstance(node.type, c_ast.Enum):
                self.constants += [each.name for each in node.type.values.enumerators]
            elif isinstance(node.type, c_ast.FuncDecl):
                self.functions[node.name] = node.type
            elif isinstance(inner, c_ast.FuncDecl):
                self.callbacks[node.name] = inner
            elif isinstance(inner, c_ast.Struct) and inner.decls:
                self.structs[node.name] = inner.decls
            elif isinstance(inner, c_ast.Struct):
                self.opaque.append(node.name)
            else:
                assert node.name in SCALARS, f"this test cannot read {node.name}"

    def facts(self):
        """Each as its label, its C expression and its Rust expression."""
        for name in self.constants:
            yield name, name, name
        for name, fields in self.structs.items():
            yield f"size of {name}", f"sizeof({name})", f"size_of::<{name}>()"
            yield f"alignment of {name}", f"_Alignof({name})", f"align_of::<{name}>()"
            for field in fields:
                place = f"({name}, {field.name})"
                yield f"offset of {place}", f"offsetof{place}", f"core::mem::offset_of!{place}"


def rust_type(node):
    if isinstance(node, c_ast.PtrDecl):
        return f"*{'const' if 'const' in node.type.quals else 'mut'} {rust_type(node.type)}"
    if isinstance(node, c_ast.ArrayDecl):
        return f"[{rust_type(node.type)}; {node.dim.value}]"
    if isinstance(node, c_ast.FuncDecl):
        parameters = ", ".join(rust_type(each.type) for each in node.args.params)
        result = rust_type(node.type).replace(SCALARS["void"], "()")
        return f'unsafe extern "C" fn({parameters}) -> {result}'
    (name,) = node.type.names
    return SCALARS.get(name, name)


def as_c_sees_it(text, folder):
    lines = [f'printf("{label} %lld\\n", (long long){c});' for label, c, _ in Header(text).facts()]
    body = "\n".join(lines)
    prelude = "#include <stddef.h>\n#include <stdio.h>\n"
    (folder / "facts.c").write_text(f"{prelude}{text}\nint main(void) {{\n{body}\n}}\n")
    run("cc", "-o", folder / "c", folder / "facts.c")
    return run(folder / "c").splitlines()


def as_rust_sees_it(text, folder):
    header = Header(text)
    lines = [f'println!("{label} {{}}", {rust});' for label, _, rust in header.facts()]
    for name, function in header.functions.items():
        lines.append(f"core::hint::black_box::<{rust_type(function)}>({name});")
    for name, function in header.callbacks.items():
        lines.append(f"let _: {name} = None::<{rust_type(function)}>;")
    for name, fields in header.structs.items():
        # A pattern with no `..` also shows that the struct has no other field.
        names = ", ".join(field.name for field in fields)
        lines.append(f"let {name} {{ {names} }} = Default::default();")
        lines += [f"let _: &{rust_type(field.type)} = &{field.name};" for field in fields]
    body = "\n".join(lines)
    (folder / "facts.rs").write_text(f"use sennit_sys::*;\nfn main() {{\n{body}\n}}\n")

    rustc = ["rustc", "--edition=2024", "--out-dir", folder]
    run(*rustc, "--crate-type=lib", "--crate-name=sennit_sys", SOURCES / "lib.rs")
    libraries = pkg_config("--libs-only-L") + pkg_config("--libs-only-l")
    run(*rustc, f"--extern=sennit_sys={folder}/libsennit_sys.rlib", *libraries, folder / "facts.rs")
    return run(folder / "facts").splitlines()


def test_layouts_constants_and_types_agree(installed_header, tmp_path):
    facts = as_c_sees_it(installed_header, tmp_path)
    assert "offset of (sennit_completion, status) 8" in facts
    assert as_rust_sees_it(installed_header, tmp_path) == facts


def test_the_crate_declares_nothing_else(installed_header):
    header, rust = Header(installed_header), (SOURCES / "bindings.rs").read_text()
    assert set(re.findall(r"pub fn (\w+)", rust)) == set(header.functions)
    assert set(re.findall(r"pub const (\w+)", rust)) == set(header.constants)
    assert set(re.findall(r"pub struct (\w+)", rust)) == {*header.structs, *header.opaque}
    assert not re.search(r"\b(enum|union)\b", rust)


def changed(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("uint16_t kind;\n    uint16_t flags;", "uint16_t flags;\n    uint16_t kind;"),
        ("SENNIT_ERR_AGAIN = -1", "SENNIT_ERR_AGAIN = -99"),
    ],
    ids=["swapped fields", "another constant"],
)
def test_a_changed_number_is_noticed(installed_header, tmp_path, old, new):
    text = changed(installed_header, old, new)
    assert as_rust_sees_it(text, tmp_path) != as_c_sees_it(text, tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("int32_t descriptor;", "uint32_t descriptor;"),
        ("uint64_t operation)", "uint32_t operation)"),
    ],
    ids=["field", "parameter"],
)
def test_a_changed_type_is_noticed(installed_header, tmp_path, old, new):
    with pytest.raises(RuntimeError, match="mismatched types"):
        as_rust_sees_it(changed(installed_header, old, new), tmp_path)
