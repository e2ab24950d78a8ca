"""The library, loaded in cffi's ABI mode from its own header, and its calling conventions."""

import contextlib
import enum
import functools
import os
import re
from pathlib import Path
from types import SimpleNamespace

import cffi

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = ROOT / os.environ.get("TEST_BUILD_DIR", "build/release") / "capi/libsennit.so.1"


def _declarations():
    source = (ROOT / "include/sennit.h").read_text()
    source = re.sub(r"#ifdef __cplusplus\n.*?#endif\n", "", source, flags=re.DOTALL)
    return re.sub(r"^#.*$", "", source, flags=re.MULTILINE)


HEADER = _declarations()
ffi = cffi.FFI()
ffi.cdef(HEADER)
lib = ffi.dlopen(str(LIBRARY))

COMPLETION_SIZE = ffi.sizeof("sennit_completion")


def _enum(base, name, tag, prefix):
    members = ffi.typeof(f"enum sennit_{tag}").relements.items()
    short = {re.sub(f"^SENNIT_({prefix}_(?=[A-Z]))?", "", key): value for key, value in members}
    return base(name, short, module=__name__)


Status = _enum(enum.IntEnum, "Status", "status", "ERR")
Kind = _enum(enum.IntEnum, "Kind", "kind", "KIND")
Waits = _enum(enum.IntEnum, "Waits", "waits", "WAITS")
Level = _enum(enum.IntEnum, "Level", "level", "LEVEL")
Mode = _enum(enum.IntEnum, "Mode", "worker_mode", "MODE")
State = _enum(enum.IntEnum, "State", "endpoint_state", "STATE")
Atomic = _enum(enum.IntEnum, "Atomic", "atomic_code", "ATOMIC")
Op = _enum(enum.IntFlag, "Op", "op_flag", "OP")
Flag = _enum(enum.IntFlag, "Flag", "completion_flag", "COMPLETION")
Right = _enum(enum.IntFlag, "Right", "right", "RIGHT")
Key = _enum(enum.IntFlag, "Key", "key_flag", "KEY")


class Refused(Exception):
    """A call returned a negative status."""

    def __init__(self, status, sentence):
        super().__init__(status, sentence)
        self.status = status
        self.sentence = sentence


@contextlib.contextmanager
def refused(*statuses, saying=""):
    """Expects a refusal with one of these statuses, whose sentence contains `saying`."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in statuses or saying.lower() not in refusal.sentence.lower():
            raise AssertionError(f"expected {statuses} saying {saying!r}: {refusal}") from None
        assert refusal.sentence, f"{refusal.status!r} came with no sentence"
    else:
        raise AssertionError(f"expected {statuses}, but the call succeeded")


def address_of(pointer):
    return int(ffi.cast("uintptr_t", pointer))


def _convert(ctype, value):
    if ctype.kind == "pointer" and (value is None or isinstance(value, int)):
        return ffi.cast(ctype, value or 0)
    return value


@functools.cache
def _function(name):
    function = getattr(lib, f"sennit_{name}")
    return function, ffi.typeof(function).args


def call(name, *arguments):
    """Calls sennit_<name>. Integers and None stand for pointers; a failure raises Refused."""
    function, types = _function(name)
    result = function(*map(_convert, types, arguments))
    if result < 0:
        raise Refused(Status(result), text("last_error"))
    return result


def _last_parameter(name):
    return _function(name)[1][-1]


def create(name, *arguments):
    """Calls a function whose last parameter receives a handle or a pointer."""
    out = ffi.new(_last_parameter(name))
    call(name, *arguments, out)
    return address_of(out[0])


def struct(name, /, **fields):
    """A size-prefixed sennit_<name>. The caller keeps alive whatever it points to."""
    value = ffi.new(f"sennit_{name} *")
    value.size = ffi.sizeof(value[0])
    types = dict(ffi.typeof(value[0]).fields)
    for field, content in fields.items():
        setattr(value, field, _convert(types[field].type, content))
    return value


def _plain(value):
    if not isinstance(value, ffi.CData):
        return value
    if ffi.typeof(value).item.cname == "char":
        return ffi.string(value).decode()
    return list(value) if ffi.typeof(value).kind == "array" else address_of(value)


def fields_of(record):
    return SimpleNamespace(**{field: _plain(getattr(record, field)) for field in dir(record)})


def query(name, *arguments):
    """Calls a function whose last parameter is an info struct, and returns its fields."""
    ctype = _last_parameter(name)
    info = ffi.new(ctype, {"size": ffi.sizeof(ctype.item)})
    call(name, *arguments, info)
    return fields_of(info)


def text(name, *arguments):
    length = call(name, *arguments, None, 0)
    buffer = ffi.new("char[]", length + 1)
    call(name, *arguments, buffer, length + 1)
    return ffi.string(buffer).decode(errors="replace")


def blob(name, *arguments):
    length = call(name, *arguments, None, 0)
    buffer = ffi.new("char[]", length)
    assert call(name, *arguments, buffer, length) == length
    return bytes(ffi.buffer(buffer))
