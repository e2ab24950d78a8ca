"""Regions and keys: what a peer is given, and that it reaches nothing else (promise 8)."""

import ctypes
import mmap
import os
import resource
import socket

import pytest
from harness import (
    BULK,
    MIB,
    NATIVE,
    Atomic,
    Key,
    Kind,
    Op,
    Refused,
    Right,
    Status,
    ffi,
    lib,
    pattern,
    refused,
    settle,
    share,
    struct,
    system,
    until,
    with_settings,
)

ALL_RIGHTS = Right.READ | Right.WRITE | Right.ATOMIC
ACCESSES = {
    Right.READ: lambda worker, key: worker.get(key, 0, 8),
    Right.WRITE: lambda worker, key: worker.put(key, 0, b"intruder"),
    Right.ATOMIC: lambda worker, key: worker.atomic(key, 0, Atomic.SWAP, 1),
}

maps_regions = pytest.mark.only("shm", reason="the others do not map regions")


def outcome(worker, access, key):
    """A bad access may be refused or fail; either way at the initiator."""
    try:
        return worker.status(access(worker, key))
    except Refused as refusal:
        return refusal.status


def outcomes(worker, key):
    return {outcome(worker, access, key) for access in ACCESSES.values()}


def assert_usable(a, b):
    window = share(b, a, 8)
    a.done(a.put(window.key, 0, b"goes on."))
    assert window.read() == b"goes on."
    assert a.events_left() == []


def test_allocated_memory_is_zeroed_and_page_aligned(worker):
    region, address = worker.region(10_001, allocated=True)
    info = worker.query("region_query", region)
    assert (info.length, info.rights) == (10_001, ALL_RIGHTS)
    assert address % os.sysconf("SC_PAGE_SIZE") == 0
    assert worker.read(address, 10_001) == bytes(10_001)


def test_an_allocated_region_holds_one_descriptor_until_it_is_released(worker):
    before = len(system.descriptors())
    region, _ = worker.region(64, allocated=True)
    assert len(system.descriptors()) == before + 1
    worker.call("region_release", region)
    assert len(system.descriptors()) == before


def test_registered_memory_is_the_callers_own(worker):
    address = worker.alloc(b"mine....")
    region, reported = worker.region(8, rights=Right.READ, address=address)
    assert (reported, worker.query("region_query", region).rights) == (address, Right.READ)
    worker.call("region_release", region)
    assert worker.read(address, 8) == b"mine...."


def test_impossible_regions_are_refused(worker):
    address = worker.alloc(64)
    with refused(Status.MISALIGNED):
        worker.region(8, address=address + 1)
    worker.region(8, address=address + 1, rights=Right.READ | Right.WRITE)
    for data, size in [(None, 8), (address, 2**64 - 8)]:
        with refused(Status.INVALID, Status.TOO_LARGE):
            worker.create("region_register", worker.context, data, size, None)
    for size in [2**62, 2**64 - 1]:
        with refused(Status.NO_MEMORY, Status.TOO_LARGE, Status.INVALID):
            worker.region(size, allocated=True)


@pytest.mark.parametrize("limited", ["region", "key"])
@pytest.mark.parametrize("granted", Right, ids=lambda right: right.name.lower())
def test_each_right_allows_its_own_access_only(a, b, allocated, limited, granted):
    region, address = b.region(8, allocated, granted if limited == "region" else 0)
    key = a.unpack(b.pack(region, granted if limited == "key" else 0))
    info = a.query("key_query", key)
    assert (info.rights, info.length) == (granted, 8)
    for right, access in ACCESSES.items():
        if right != granted:
            with refused(Status.DENIED):
                access(a, key)
    assert b.read(address, 8) == bytes(8)
    a.done(ACCESSES[granted](a, key))


def test_a_key_cannot_have_more_rights_than_its_region(worker):
    region, _ = worker.region(8, rights=Right.READ)
    with refused(Status.DENIED, Status.INVALID):
        worker.pack(region, Right.READ | Right.WRITE)


@pytest.mark.parametrize(
    ("offset", "size"), [(0, 101), (100, 1), (101, 0), (93, 8), (2**64 - 1, 2), (2**63, 8)]
)
def test_an_access_out_of_bounds_is_refused(a, b, allocated, offset, size):
    window = share(b, a, 100, allocated)
    with refused(Status.OUT_OF_BOUNDS):
        a.put(window.key, offset, b"\1" * size)
    with refused(Status.OUT_OF_BOUNDS):
        a.get(window.key, offset, [size // 2, size - size // 2])
    a.all_done([a.put(window.key, 100, b""), a.put(window.key, 99, b"!")])
    assert window.read() == bytes(99) + b"!"


def test_a_truncated_or_damaged_key_is_refused(a, b, allocated):
    packed = b.pack(b.region(64, allocated)[0])
    damaged = [packed[:length] for length in range(len(packed))]
    damaged += [packed + b"\0", bytes(len(packed)), pattern(len(packed)), a.address]
    for bit in range(8 * len(packed)):
        damaged.append(
            (int.from_bytes(packed, "little") ^ 1 << bit).to_bytes(len(packed), "little")
        )
    for candidate in damaged:
        with refused(Status.BAD_KEY, Status.UNSUPPORTED):
            a.unpack(candidate)


@pytest.mark.remote
def test_unpacking_causes_no_traffic(a, b, allocated):
    packed = b.pack(b.region(64, allocated)[0])
    settle(a, b)
    before = b.busy_turns
    a.unpack(packed)
    settle(a, b)
    assert b.busy_turns == before


@pytest.mark.parametrize("used", [False, True], ids=["unused", "used"])
@pytest.mark.guest_sample(transport="rc", allocated=False, used=True)
@pytest.mark.guest_full_sample(transport="dc", allocated=False, used=True)
def test_a_revoked_key_fails_each_operation_and_the_endpoint_goes_on(a, b, allocated, used):
    window = share(b, a, 64, allocated)
    if used:
        a.done(a.get(window.key, 0, 8))
    window.revoke()
    successor = share(b, a, 64, allocated)
    assert outcomes(a, window.key) == {Status.BAD_KEY}
    assert successor.read() == bytes(64)
    if not allocated:
        assert window.read() == bytes(64)
    assert_usable(a, b)


def test_registering_the_same_memory_again_revives_no_key(a, b):
    window = share(b, a, 64)
    window.revoke()
    b.region(64, address=window.address)
    assert outcomes(a, window.key) == {Status.BAD_KEY}
    assert window.read() == bytes(64)


def test_a_key_for_another_peer_fails(world, a, b, allocated):
    window = share(b, a, 64, allocated)
    a.done(a.get(window.key, 0, 8))
    for stranger in [world.peer(), world.worker()]:
        region, address = stranger.region(64, allocated)
        assert outcomes(a, a.unpack(stranger.pack(region))) == {Status.BAD_KEY}
        assert stranger.read(address, 64) == window.read() == bytes(64)
    assert_usable(a, b)


@pytest.mark.remote
def test_a_region_is_reached_through_any_worker_of_its_context(world, transport, allocated):
    owner, a = world.worker(transports=transport), world.peer(transports=transport)
    region, address = owner.region(8, allocated)
    sibling = world.worker(context=owner.context)
    a.use(a.connect(sibling.address))
    a.done(a.put(a.unpack(owner.pack(region)), 0, b"sibling!"))
    assert owner.read(address, 8) == b"sibling!"


@pytest.mark.remote
@pytest.mark.parametrize("turns", [0, 1, 3])
@pytest.mark.guest_sample(transport="rc", turns=1)
def test_after_a_release_no_write_under_way_reaches_the_memory(a, b, turns):
    window = share(b, a, BULK)
    a.pause()
    b.pause()
    put = a.put(window.key, 0, b"\1" * BULK, flags=Op.NOTIFY)
    for _ in range(turns):
        b.progress()
        a.progress()
    window.revoke()
    finished = window.read(BULK - 1) == b"\1"
    window.write(bytes(BULK))
    b.resume()
    assert a.status(put) == (Status.OK if finished else Status.BAD_KEY)
    assert window.read() == bytes(BULK)
    assert len(b.events_left()) == finished
    assert_usable(a, b)


@pytest.mark.remote
@pytest.mark.parametrize("turns", [1, 3])
def test_after_a_release_no_read_under_way_sees_the_memory(a, b, turns):
    window = share(b, a, BULK)
    a.pause()
    b.pause()
    get = a.get(window.key, 0, BULK)
    for _ in range(turns):
        a.progress()
        b.progress()
    window.revoke()
    window.write(b"\1" * BULK)
    b.resume()
    end = a.wait(get)
    assert end.status in {Status.OK, Status.BAD_KEY}
    assert b"\1" not in a.wait(get).payload
    assert_usable(a, b)


@pytest.mark.remote
def test_a_release_waits_for_no_peer(world, transport, allocated):
    a, b = world.pair(transport, swap=True)
    window = share(b, a, BULK, allocated)
    a.done(a.get(window.key, 0, 8))
    b.pause()
    get = a.get(window.key, 0, BULK)
    a.process.stop()
    b.progress()
    window.revoke()
    a.process.proceed()
    b.resume()
    assert a.status(get) in {Status.OK, Status.BAD_KEY}


def test_operations_run_on_when_their_key_is_released(a, b, allocated):
    window = share(b, a, BULK // 4, allocated)
    put = a.put(window.key, 0, pattern(window.size))
    a.call("key_release", window.key)
    a.done(put)
    assert window.read() == pattern(window.size)


def test_a_key_does_not_outlast_the_use_of_its_endpoint(a, b, allocated):
    window = share(b, a, 8, allocated)
    a.done(a.get(window.key, 0, 8))
    a.done(a.shut())
    assert outcomes(a, window.key) == {Status.CLOSED}
    a.call("endpoint_release", a.endpoint)
    settle(a, b)
    assert outcomes(a, window.key) <= {Status.CLOSED, Status.BAD_HANDLE}
    assert window.read() == bytes(8)


def pointer_of(worker, key):
    try:
        return worker.create("key_pointer", key)
    except Refused as refusal:
        if refusal.status != Status.AGAIN:
            raise
        return None


@pytest.mark.remote
def test_a_key_says_truly_whether_the_target_must_progress(a, b, transport, allocated):
    window = share(b, a, 8, allocated)
    a.done(a.get(window.key, 0, 8))
    flags = Key(a.query("key_query", window.key).flags)
    unmapped = 0 if transport in NATIVE else Key.NEEDS_PROGRESS
    assert flags == (Key.MAPPABLE if allocated and maps(a, transport) else unmapped)
    # On shm a get reads the owner's memory, unless that is a GPU's.
    reads = transport == "shm" and a.device is None and b.device is None
    b.process.stop()
    tokens = [access(a, window.key) for access in ACCESSES.values()] + [a.flush()]
    # A device does the get and the put, but the atomic and so the flush need the target.
    unaided = {Key.MAPPABLE: 4, 0: 2, Key.NEEDS_PROGRESS: int(reads)}[flags]
    a.all_done(tokens[:unaided])
    settle(a)
    assert a.pending(*tokens) == tokens[unaided:]
    b.process.proceed()
    a.all_done(tokens)
    if flags != Key.MAPPABLE:
        with refused(Status.UNSUPPORTED):
            pointer_of(a, window.key)


def maps(worker, transport):
    for index in range(16):
        info = worker.query("context_transport", worker.context, index)
        if info.name == transport:
            return info.flags & lib.SENNIT_TRANSPORT_MAPS_REGIONS
    raise AssertionError(f"{transport} is not listed")


@maps_regions
def test_a_direct_pointer_shares_the_memory_and_survives_revoking(a, b):
    window = share(b, a, 10_000, allocated=True)
    pointer = until(lambda: pointer_of(a, window.key))
    a.write(pointer + 9000, b"stored")
    window.write(b"loaded", 10)
    assert (window.read(9000, 6), a.read(pointer + 10, 6)) == (b"stored", b"loaded")
    window.revoke()
    successor = share(b, a, 10_000, allocated=True)
    settle(a, b)
    a.write(pointer, b"\1" * 10_000)
    assert successor.read() == bytes(10_000)


def pages_in_memory(pointer, size):
    pages = ctypes.create_string_buffer(size // mmap.PAGESIZE)
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(pointer), ctypes.c_size_t(size), pages) == 0
    return sum(page & 1 for page in pages.raw)


def filled_and_mapped(a, b):
    window = share(b, a, MIB, allocated=True)
    a.done(a.put(window.key, 0, pattern(MIB)))
    return window, pointer_of(a, window.key)


@pytest.mark.only("self", "shm", reason="the others do not map regions")
def test_a_peers_key_does_not_keep_a_released_region_in_memory(a, b):
    window, pointer = filled_and_mapped(a, b)
    assert pages_in_memory(pointer, MIB) > 0
    window.revoke()
    assert outcomes(a, window.key) == {Status.BAD_KEY}
    assert pages_in_memory(pointer, MIB) == 0
    assert a.read(pointer, 8) == bytes(8)
    with refused(Status.BAD_KEY):
        pointer_of(a, window.key)


@maps_regions
@pytest.mark.parametrize("size", [8, MIB], ids=["direct", "in slices"])
def test_a_get_that_a_release_overtakes_is_not_a_success(a, b, size):
    """The last bytes that it fetches say "emptied", and land on the word that holds the state."""
    window = share(b, a, size, allocated=True)
    window.write((2).to_bytes(8, "little"), size - 8)
    pointer = until(lambda: pointer_of(a, window.key))
    state = pointer + max(size, 128)
    if size == 8:
        get = a.post(Kind.GET, "get", (window.key, 0, state, 8))
    else:
        extents = [(0, 0, size - 8), (size, size - 8, 8)]
        get = a.batch(Kind.GET, window.key, pointer, size + 8, extents)
    assert a.status(get) == Status.BAD_KEY


def test_revoking_ends_access_and_keeps_the_memory(a, b, allocated):
    window = share(b, a, 10_000, allocated)
    b.call("region_publish", window.region, 1)
    a.done(a.put(window.key, 0, pattern(10_000)))
    for _ in range(2):
        b.call("region_revoke", window.region)
    assert outcomes(a, window.key) == {Status.BAD_KEY}
    assert outcomes(a, a.create("key_from_name", a.endpoint, 1)) == {Status.BAD_KEY}
    assert window.read() == pattern(10_000)
    assert b.query("region_query", window.region).rights == 0
    with refused(Status.CLOSED):
        b.pack(window.region)
    with refused(Status.CLOSED):
        b.call("region_publish", window.region, 2)
    assert_usable(a, b)


def is_mapped_after_a_get(worker, key):
    worker.done(worker.get(key, 0, 8))
    return not worker.query("key_query", key).flags & Key.NEEDS_PROGRESS


def limit_send_buffers():
    for copy in system.own_sockets((socket.AF_UNIX,), listening=False):
        with copy:
            if copy.type == socket.SOCK_SEQPACKET:
                copy.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)


@maps_regions
def test_a_full_socket_does_not_turn_mapping_off_for_good(a, b):
    b.process.run(limit_send_buffers)
    windows = [share(b, a, 8, allocated=True) for _ in range(30)]
    a.pause()
    assert not any(pointer_of(a, window.key) for window in windows)
    settle(b)
    a.resume()
    for window in windows:
        until(lambda window=window: pointer_of(a, window.key))


@maps_regions
def test_a_lack_of_descriptors_does_not_turn_mapping_off_for_good(a, b):
    window = share(b, a, BULK, allocated=True)
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    system.leave_descriptors(0)
    try:
        assert not is_mapped_after_a_get(a, window.key)
        with refused(Status.NO_RESOURCE, saying="ulimit -n"):
            until(lambda: pointer_of(a, window.key))
    finally:
        system.allow_descriptors(limit)
    # The mapping comes while this is under way by message.
    a.done(a.put(window.key, 0, pattern(BULK)))
    assert window.read() == pattern(BULK)
    until(lambda: is_mapped_after_a_get(a, window.key))


def is_writable(pointer):
    """Lets the kernel try the store, which reports a fault instead of raising a signal."""
    reader, writer = os.pipe()
    os.write(writer, b"x")
    try:
        return os.readv(reader, [ffi.buffer(ffi.cast("char *", pointer), 1)]) == 1
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)


@maps_regions
def test_a_pointer_has_only_the_rights_of_its_key(a, b):
    region, _ = b.region(64, allocated=True)
    for rights in [ALL_RIGHTS, Right.READ, Right.READ | Right.ATOMIC]:
        key = a.unpack(b.pack(region, rights))
        assert is_writable(until(lambda key=key: pointer_of(a, key))) == (rights != Right.READ)
    with refused(Status.DENIED):
        pointer_of(a, a.unpack(b.pack(region, Right.WRITE)))


def many_keys(worker, count):
    address = worker.alloc(bytes(8 * count))
    regions = [worker.region(8, address=address + 8 * index)[0] for index in range(count)]
    return address, [worker.pack(region) for region in regions]


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.full)])
# Each side spends long stretches without progressing. On dc, a probe opens a socket of the double.
@with_settings(peer_timeout="1h", keepalive_interval="off")
def test_each_of_many_keys_reaches_its_own_region(a, b, count):
    address, packed = b.run(many_keys, count)
    descriptors = len(system.descriptors())
    keys = [a.unpack(each) for each in packed]
    assert len(system.descriptors()) == descriptors
    counter = a.new_counter()
    for index, key in enumerate(keys):
        a.atomic(key, 0, Atomic.ADD, index, counter=counter, flags=Op.COUNTER_ONLY)
    until(lambda: a.counts(counter) == (count, 0))
    assert list(memoryview(b.read(address, 8 * count)).cast("Q")) == list(range(count))


@pytest.mark.remote
@pytest.mark.full_on_udp
@pytest.mark.full_under_asan
def test_a_hundred_thousand_keys_to_one_region_share_what_they_need(a, b, allocated):
    region, address = b.region(8, allocated)
    packed = b.pack(region)
    a.done(a.get(a.unpack(packed), 0, 8))
    before = system.mapping_count()
    counter = a.new_counter()
    options = struct("op_options", flags=Op.COUNTER_ONLY, counter=counter)
    endpoint, key = ffi.cast("sennit_endpoint *", a.endpoint), ffi.new("sennit_key **")
    for _ in range(100_000):
        assert lib.sennit_key_unpack(endpoint, packed, len(packed), key) == Status.OK
        assert lib.sennit_atomic(key[0], 0, Atomic.ADD, 1, 0, ffi.NULL, options, 0) == Status.OK
    until(lambda: a.counts(counter) == (100_000, 0))
    assert int.from_bytes(b.read(address, 8), "little") == 100_000
    assert system.mapping_count() - before < 1000
