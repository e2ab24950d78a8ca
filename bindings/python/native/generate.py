"""Writes the C source of sennit._native from the headers: generate.py OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

import cffi


def declarations(header: Path) -> str:
    """The header without its C++ guard and preprocessor lines."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    return re.sub(r"^#.*$", "", text, flags=re.MULTILINE)


def main(output: str, *headers: str) -> None:
    ffi = cffi.FFI()
    ffi.cdef("typedef struct { ...; } pthread_mutex_t;")
    for header in headers:
        ffi.cdef(declarations(Path(header)))
    ffi.set_source("sennit._native", '#include "engine.h"')
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
