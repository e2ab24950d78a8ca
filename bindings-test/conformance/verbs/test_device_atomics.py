"""The atomics that an RDMA device does by itself."""

import select

import guest
import pytest
from guest import device_atomic_window, register_for_device_atomics
from harness import PATIENCE, Atomic, Status, lib, refused, settle, share, until


@pytest.mark.only("rc", "dc", reason="no other transport has native access")
def test_device_atomics_need_no_progress_and_admit_no_others(world, a, b):
    region, address, key = device_atomic_window(b, a)
    stranger = world.worker(transports="tcp")
    b.process.stop()
    adds = a.all_done([a.atomic(key, 8, Atomic.ADD, 3) for _ in range(40)])
    assert sorted(each.immediate for each in adds) == list(range(0, 120, 3))
    swaps = [a.done(a.atomic(key, 8, Atomic.COMPARE_SWAP, 7, old)) for old in (1, 120, 120)]
    assert [each.immediate for each in swaps] == [120, 120, 7]
    with refused(Status.UNSUPPORTED, saying="RDMA device"):
        register_for_device_atomics(stranger, stranger.alloc(bytes(16)))
    b.process.proceed()
    with refused(Status.MISALIGNED):
        b.run(register_for_device_atomics, address + 4)
    b.call("region_publish", region, 1)
    by_message = a.create("key_from_name", a.endpoint, 1)
    assert a.status(a.atomic(by_message, 8, Atomic.ADD, 1)) == Status.UNSUPPORTED
    b.call("region_release", region)
    assert a.status(a.atomic(key, 8, Atomic.ADD, 1)) == Status.BAD_KEY
    assert b.read(address, 16) == bytes(8) + (7).to_bytes(8, "little")


@pytest.mark.only("rc", "dc", reason="no other transport has native access")
def test_the_device_serves_bitwise_and_32_bit_atomics_too(a, b):
    _, address, key = device_atomic_window(b, a)
    short = a.unpack(b.pack(b.run(register_for_device_atomics, address, 12)))
    half = lib.SENNIT_ATOMIC_32
    b.process.stop()
    steps = [
        (0, Atomic.SWAP, 0xF0F0, 0, 0),
        (0, Atomic.XOR, 0xFF, 0, 0xF0F0),
        (0, Atomic.AND, 0xFF0F, 0, 0xF00F),
        (0, Atomic.OR, 7 << 32, 0, 0xF00F),
        (4, Atomic.COMPARE_SWAP | half, 9, 6, 7),
        (4, Atomic.COMPARE_SWAP | half, 9, 7, 7),
        (0, Atomic.ADD | half, 0xFFFF_FFFF, 0, 0xF00F),
    ]
    for offset, code, operand, compare, found in steps:
        assert a.done(a.atomic(key, offset, code, operand, compare)).immediate == found
    # These spoil each other's guesses, and the device's own adds spoil them all.
    tokens = [a.atomic(key, 12, Atomic.ADD | half, 1) for _ in range(12)]
    a.all_done([a.atomic(key, 8, Atomic.ADD, 1) for _ in range(5)])
    assert sorted(each.immediate for each in a.all_done(tokens)) == list(range(12))
    with refused(Status.UNSUPPORTED, saying="64-bit words"):
        a.atomic(short, 8, Atomic.ADD | half, 1)
    b.process.proceed()
    assert b.read(address, 16) == b"".join(n.to_bytes(4, "little") for n in (0xF00E, 9, 5, 12))


@pytest.mark.only("rc", "dc", reason="no other transport has native access")
@pytest.mark.full
def test_global_atomics_serve_a_counter_in_any_region(world, transport):
    a, b = guest.quirky_pair(world, transport, {"global_atomics": 1})
    window = share(b, a, 8, rights=lib.SENNIT_RIGHT_ATOMIC)
    b.process.stop()
    assert [a.done(a.atomic(window.key, 0, Atomic.ADD, 2)).immediate for _ in range(2)] == [0, 2]
    by_message = a.atomic(window.key, 0, Atomic.XOR, 1)
    assert a.pending(by_message)
    b.process.proceed()
    assert a.done(by_message).immediate == 4
    window.revoke()
    assert a.status(a.atomic(window.key, 0, Atomic.ADD, 1)) == Status.BAD_KEY


@pytest.mark.only("rc", reason="dc's retries are the double's")
@pytest.mark.full
def test_after_a_silence_a_put_is_repeated_and_an_atomic_is_not(world, transport):
    a, b = guest.across_the_wire(world, transport, peer_timeout="16s", keepalive_interval="off")
    _, address, key = device_atomic_window(b, a)
    a.done(a.atomic(key, 8, Atomic.ADD, 1))
    settle(a, b)
    a.pause()
    with guest.losing(100):
        tokens = [a.put(key, 0, b"repeated"), a.atomic(key, 8, Atomic.ADD, 1)]
        assert a.poll() == []
        a.call("worker_arm", a.handle)
        # What wakes it is the device giving up.
        assert select.select([a.descriptor], [], [], PATIENCE)[0]
    assert a.statuses(tokens) == [Status.OK, Status.ABORTED]
    assert b.read(address, 16) == b"repeated" + (1).to_bytes(8, "little")
    a.ping()


@pytest.mark.only("dc", reason="it shares a queue between accesses that outlive a refusal")
def test_an_atomic_behind_a_refused_key_is_applied_once(a, b):
    _, address, key = device_atomic_window(b, a)
    revoked = share(b, a, 8)
    revoked.revoke()
    a.pause()
    tokens = [a.put(revoked.key, 0, b"no"), a.atomic(key, 8, Atomic.ADD, 1)]
    a.resume()
    assert a.statuses(tokens) == [Status.BAD_KEY, Status.OK]
    assert a.stats().initiator_resets == 1
    assert b.read(address + 8, 8) == (1).to_bytes(8, "little")


@pytest.mark.only("rc", "dc", reason="no other transport has native access")
@pytest.mark.full
def test_an_atomic_behind_a_read_that_is_refused_late_is_applied_once(world, transport):
    a, b = guest.across_the_wire(world, transport, peer_timeout="32s", keepalive_interval="off")
    _, address, key = device_atomic_window(b, a)
    doomed = share(b, a, 8)
    a.done(a.put(key, 0, bytes(8)))
    settle(a, b)
    # The answers are lost, so the device asks for the read again, and by then its key is revoked.
    with guest.losing(100, "wire1"):
        tokens = [a.get(doomed.key, 0, 8), a.put(key, 0, b"was here")]
        tokens.append(a.atomic(key, 8, Atomic.ADD, 1))
        until(lambda: b.read(address, 8) == b"was here")
        doomed.revoke()
    assert a.statuses(tokens) == [Status.BAD_KEY, Status.OK, Status.OK]
    assert (a.wait(tokens[2]).immediate, b.read(address + 8, 8)) == (0, (1).to_bytes(8, "little"))


@pytest.mark.only("ud", reason="it has a device, but no native access")
def test_by_datagrams_a_region_with_device_atomics_takes_none(world, transport):
    a = world.worker(transports=transport)
    with refused(Status.UNSUPPORTED, saying="RDMA device"):
        register_for_device_atomics(a, a.alloc(bytes(16)))
    b = world.peer(transports=f"rc,{transport}")
    a.use(a.connect(b.address))
    _, address, key = device_atomic_window(b, a)
    assert a.status(a.atomic(key, 8, Atomic.ADD, 1)) == Status.UNSUPPORTED
    assert b.read(address, 16) == bytes(16)
