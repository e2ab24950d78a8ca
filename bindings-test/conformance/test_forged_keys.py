"""The target checks each access itself, whatever a key claims (promise 8).

This is the one file of the suite that knows the layout of a packed key, in order to alter one and
still pass its checksum.
"""

import struct

import pytest
from harness import ALL_BITS, NATIVE, Atomic, Kind, Right, Status
from harness.siphash import siphash

LAYOUT = struct.Struct("<BBBBIQQQ")
FIELDS = ["magic", "version", "rights", "flags", "checksum", "length", "region", "secret"]


def fields_of(packed):
    return dict(zip(FIELDS, LAYOUT.unpack_from(packed), strict=True))


def forge(packed, **changes):
    fields = fields_of(packed) | changes | {"checksum": 0}
    for_device = packed[LAYOUT.size :]
    fields["checksum"] = siphash(LAYOUT.pack(*fields.values()) + for_device) & 0xFFFF_FFFF
    return LAYOUT.pack(*fields.values()) + for_device


def assert_refused(worker, tokens, status):
    """A device that refuses a key does not say why."""
    vague = {Status.BAD_KEY} if worker.link().transport in NATIVE else set()
    assert set(worker.statuses(tokens)) <= {status} | vague


def writes(worker, key, offset):
    local = worker.alloc(b"\1" * 8)
    return [
        worker.put(key, offset, b"\1" * 8),
        worker.atomic(key, offset, Atomic.SWAP, ALL_BITS),
        worker.batch(Kind.PUT, key, local, 8, [(0, offset, 8)]),
    ]


def test_the_forger_reproduces_a_real_key(worker):
    packed = worker.pack(worker.region(8)[0])
    assert forge(packed) == packed


@pytest.mark.guest_full_sample(transport="rc", allocated=False)
def test_claiming_more_rights_gains_none(a, b, allocated):
    region, address = b.region(8, allocated)
    packed = b.pack(region, Right.READ)
    honest, forged = a.unpack(packed), a.unpack(forge(packed, rights=7))
    assert_refused(a, writes(a, forged, 0), Status.DENIED)
    assert a.done(a.get(honest, 0, 8)).payload == b.read(address, 8) == bytes(8)


@pytest.mark.parametrize("offset", [64, 4096, 2**62])
@pytest.mark.guest_full_sample(transport="rc", allocated=False)
def test_claiming_a_greater_length_reaches_no_further(a, b, allocated, offset):
    memory = None if allocated else b.alloc(bytes(8192))
    region, address = b.region(64, allocated, address=memory)
    key = a.unpack(forge(b.pack(region), length=2**63 - 1))
    tokens = [*writes(a, key, offset), a.get(key, offset, 8), a.put(key, 60, b"\1" * 8)]
    assert_refused(a, tokens, Status.OUT_OF_BOUNDS)
    assert not any(b.read(address, 64 if allocated else 8192))
    a.ping()


def test_one_regions_secret_does_not_open_another(a, b, allocated):
    (given, _), (withheld, address) = (b.region(8, allocated) for _ in range(2))
    target = fields_of(b.pack(withheld))
    for changes in [{"secret": 0}, {"secret": target["secret"] ^ 1}, {}]:
        key = a.unpack(forge(b.pack(given), region=target["region"], **changes))
        assert set(a.statuses([*writes(a, key, 0), a.get(key, 0, 8)])) == {Status.BAD_KEY}
    assert b.read(address, 8) == bytes(8)


def test_claiming_another_alignment_makes_no_misaligned_atomic(a, b):
    address = b.alloc(bytes(16)) + 4
    key = a.unpack(forge(b.pack(b.region(8, address=address)[0]), flags=0))
    assert a.status(a.atomic(key, 0, Atomic.SWAP, ALL_BITS)) == Status.MISALIGNED
    assert b.read(address, 8) == bytes(8)
