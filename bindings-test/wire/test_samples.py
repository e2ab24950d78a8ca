"""Nothing on the wire lacks a sample, and no sample lacks a test."""

import re
from pathlib import Path

import cffi
import pytest
from golden import ROOT, SAMPLES

# A bound, what never travels, and what is not frozen.
EXEMPT = {"SN_FRAME_HANDSHAKE", "SN_WIRE_ID_END", "SN_PACKET_ACCESS", "SN_WIRE_DC"}


def enumerators(tag):
    headers = [
        "transport/frame.h",
        "protocol/wire.h",
        "protocol/handshake.h",
        "transport/transport.h",
        "transport/shm/notice.h",
        "transport/pooled/wire.h",
        "transport/rc/wire.h",
    ]
    source = "".join((ROOT / "core" / header).read_text() for header in headers)
    ffi = cffi.FFI()
    ffi.cdef(re.search(r"SN_TYPE_BULK = \w+", source).expand(r"enum { \g<0> };"))
    ffi.cdef("".join(re.findall(r"^enum sn_\w+ \{.*?^\};", source, re.DOTALL | re.MULTILINE)))
    return ffi.typeof(f"enum {tag}").relements


@pytest.mark.parametrize(
    ("tag", "file", "field"),
    [
        ("sn_frame_type", "frames|groups|calls|failover", "type"),
        ("sn_handshake_type", "handshake", "type"),
        ("sn_wire_id", "addresses", r"(\w+_)?kind"),
        ("sn_notice_kind", "shm", "kind"),
        ("sn_packet_kind", "pooled", "kind"),
        ("sn_rc_setup_type", "rc", "type"),
        ("sn_rc_notice", "rc", "flags"),
        ("sn_rc_way", "addresses", "way"),
    ],
)
def test_every_type_has_a_sample(tag, file, field):
    sampled = {
        getattr(sample, name)
        for sample in SAMPLES.values()
        for name in sample
        if re.fullmatch(file, sample.file) and re.fullmatch(field, name)
    }
    known = enumerators(tag)
    assert known
    assert not {name for name, value in known.items() if value not in sampled} - EXEMPT


def test_every_feature_has_a_sample():
    source = (ROOT / "core/protocol/wire.h").read_text()
    bits = re.findall(r"SN_FEATURE_\w+ (?:= 1|\(UINT64_C\(1\)) << (\d+)", source)
    assert sum(1 << int(bit) for bit in bits) == SAMPLES["features of 1.1"].offered


def test_every_sample_has_a_test():
    tests = [*Path(__file__).parent.glob("*.py"), ROOT / "tests/unit/test_golden.c"]
    tests.append(ROOT / "bindings/python/tests/test_dask.py")
    source = "".join(path.read_text() for path in tests)
    assert [name for name in SAMPLES if f'"{name}"' not in source] == []
