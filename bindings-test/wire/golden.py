"""Reads the samples. abi/released-wire/README.md describes their files."""

import binascii
import re
from pathlib import Path
from types import SimpleNamespace

from harness.siphash import siphash

ROOT = Path(__file__).resolve().parents[2]
_LINE = re.compile(r"((?:[0-9a-f]{2} )*[0-9a-f]{2})(?: {2,}(\w+)(\*?)(?:: .*)?)?")


def number(data):
    return int.from_bytes(data, "little")


class Sample(dict):
    """The bytes of each field, in order. As an attribute, a field is a number."""

    def __init__(self, file):
        self.file = file
        self.chosen = set()

    def __getattr__(self, field):
        if field not in self:
            raise AttributeError(field)
        return number(self[field])

    def _with(self, values):
        fields = dict(self)
        for name, value in values.items():
            width = len(self[name])
            fields[name] = (
                value
                if isinstance(value, bytes)
                else value.to_bytes(width, "little", signed=value < 0)
            )
        if "length" in fields and "mark" in fields:
            growth = sum(map(len, fields.values())) - sum(map(len, self.values()))
            fields["length"] = (self.length + growth).to_bytes(3, "little")
        return fields

    def build(self, **values):
        """Its bytes, with some fields replaced. A frame's length follows suit."""
        return b"".join(self._with(values).values())

    def start_of(self, field):
        return sum(map(len, list(self.values())[: list(self).index(field)]))

    def read(self, data, field):
        return number(data[self.start_of(field) :][: len(self[field])])

    def match(self, data, **values):
        """Asserts that `data` is this sample, and returns its fields as numbers."""
        expected, found = self._with(values), {}
        for name, value in expected.items():
            found[name], data = data[: len(value)], data[len(value) :]
            if name in self.chosen and name not in values and len(found[name]) == len(value):
                expected[name] = found[name]
        assert (found, data) == (expected, b"")
        return SimpleNamespace(**{name: number(value) for name, value in found.items()})


def _load(release):
    samples = {}
    for path in sorted((ROOT / "abi/released-wire" / release).glob("*.hex")):
        for line in path.read_text().splitlines():
            if line.startswith("["):
                assert line[1:-1] not in samples
                sample = samples[line[1:-1]] = Sample(path.stem)
            elif line and not line.startswith("#"):
                digits, name, star = _LINE.fullmatch(line).groups()
                assert name not in sample
                name = name or list(sample)[-1]
                sample[name] = sample.get(name, b"") + bytes.fromhex(digits)
                sample.chosen |= {name} if star else set()
    return samples


SAMPLES = _load("1.0") | _load("1.1")


def sealed_address(covered):
    return covered + binascii.crc_hqx(covered, 0).to_bytes(2, "little")


def address(**values):
    return sealed_address(SAMPLES["loopback address"].build(crc=b"", **values))


def routes_in(blob):
    """The bytes of an address's first record of each kind."""
    routes, at = {}, SAMPLES["loopback address"].start_of("kind")
    while blob[at] != 0:
        routes.setdefault(blob[at], blob[at + 2 : at + 2 + blob[at + 1]])
        at += 2 + blob[at + 1]
    return routes


def sealed_key(name, more=b"", **values):
    sample = SAMPLES[name]
    checksum = siphash(sample.build(checksum=0, **values) + more) % 2**32
    return sample.build(checksum=checksum, **values) + more


def key_as_1_0_reads_it(blob):
    """The key that means the same to 1.0, which checks all and skips what follows an rkey of 0."""
    assert number(blob[4:8]) == siphash(blob[:4] + bytes(4) + blob[8:]) % 2**32
    if len(blob) <= 40 or number(blob[32:40]) != 0:
        return blob
    checksum = siphash(blob[:4] + bytes(4) + blob[8:32]) % 2**32
    return blob[:4] + checksum.to_bytes(4, "little") + blob[8:32]
