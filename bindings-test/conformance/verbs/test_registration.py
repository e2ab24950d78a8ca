"""When memory is registered for one operation, and how its pieces reach the device."""

import ctypes
import mmap

import pytest
from guest import quirky_pair, seen
from harness import (
    ALL_BITS,
    KIB,
    MIB,
    Kind,
    Op,
    Status,
    create,
    ffi,
    idle,
    lib,
    pattern,
    query,
    settle,
    share,
    struct,
    until,
    with_settings,
)

rc = pytest.mark.only("rc")
native = pytest.mark.only("rc", "dc", reason="no other transport has native access")
SIZE = 100_000
# Both go by rendezvous. From 64 KiB, a payload in any region is read through a memory window.
MIDDLING, LONG = 50_000, 140_000


def send_from(worker, address, size):
    return worker.post(Kind.TAG_SEND, "tag_send", (worker.endpoint, 0, address, size))


def receive_into(worker, address, size):
    return worker.post(Kind.TAG_RECV, "tag_recv", (worker.handle, None, 0, ALL_BITS, address, size))


def readable_region(worker, size):
    options = struct("region_options", flags=lib.SENNIT_REGION_PEERS_MAY_READ)
    region = create("region_allocate", worker.context, size, options)
    return region, query("region_query", region).data


@native
@pytest.mark.full
def test_transfers_between_regions_and_loans_register_nothing(world, transport):
    a, b = quirky_pair(world, transport, rdma_register_from="32k")
    readable, shown = a.run(readable_region, 3 * MIB)
    sources = [a.region(SIZE + 9)[1] + 9, a.region(SIZE, True)[1], shown + 3 * MIB - SIZE, None]
    sinks = [b.region(SIZE)[1], b.region(SIZE, True)[1], b.region(SIZE)[1], b.loan(b"", SIZE)[1]]
    # It keeps its slab from being given back.
    a.loan(b"", SIZE)

    def exchange(seed):
        for source, sink in zip(sources, sinks, strict=True):
            if source:
                a.write(source, pattern(SIZE, seed))
            send = send_from(a, source, SIZE) if source else a.lend(pattern(SIZE, seed))[0]
            b.done(receive_into(b, sink, SIZE))
            a.done(send)
            assert b.read(sink, SIZE) == pattern(SIZE, seed)
        return [seen(side, "registrations") for side in (a, b)]

    assert exchange(1) == exchange(2)
    assert a.stats().registrations == b.stats().registrations == 0
    a.send(pattern(SIZE))
    assert b.receive(SIZE) == pattern(SIZE)
    assert a.stats().registrations == b.stats().registrations == 1
    a.call("region_release", readable)


@native
def test_a_shorter_message_is_read_only_from_a_region_that_allows_it(a, b):
    readable, shown = b.run(readable_region, 2 * MIDDLING)
    hidden = b.region(MIDDLING)[1]
    b.write(shown + 5, pattern(MIDDLING))
    sends = [
        send_from(b, shown + 5, MIDDLING),
        b.lend(pattern(MIDDLING))[0],
        send_from(b, hidden, MIDDLING),
    ]
    until(lambda: a.stats().held_messages == len(sends))
    b.process.stop()
    assert [a.receive(MIDDLING), a.receive(MIDDLING)] == [pattern(MIDDLING)] * 2
    last = a.recv(MIDDLING)
    idle(0.3)
    assert a.pending(last)
    b.process.proceed()
    a.done(last)
    b.all_done(sends)
    assert b.stats().registrations == 0
    b.call("region_release", readable)


@native
def test_a_long_message_is_read_from_any_region_with_no_registration(a, b):
    source = b.region(2 * LONG)[1] + 9
    sink = a.region(LONG)[1]
    # The second message takes the window that the first has closed.
    for seed in (0, 1):
        b.write(source + seed, pattern(LONG, seed))
        send = send_from(b, source + seed, LONG)
        until(a.probe)
        b.process.stop()
        a.done(receive_into(a, sink, LONG))
        b.process.proceed()
        b.done(send)
        assert a.read(sink, LONG) == pattern(LONG, seed)
    assert a.stats().registrations == b.stats().registrations == 0


def read_only_region(worker, flags):
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    data = libc.mmap(None, LONG, mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    ctypes.memmove(data, pattern(LONG), LONG)
    assert libc.mprotect(ctypes.c_void_p(data), LONG, mmap.PROT_READ) == 0
    options = struct("region_options", flags=flags, rights=lib.SENNIT_RIGHT_READ)
    return create("region_register", worker.context, ffi.cast("void *", data), LONG, options), data


@native
@pytest.mark.parametrize("flags", [0, lib.SENNIT_REGION_PEERS_MAY_READ], ids=["plain", "readable"])
@pytest.mark.full
def test_read_only_memory_is_sent_where_it_lies_though_it_can_have_no_window(
    world, transport, flags
):
    a, b = quirky_pair(world, transport, rdma_register_from="32k")
    region, source = a.run(read_only_region, flags)
    for _ in range(2):
        send = send_from(a, source, LONG)
        assert b.receive(LONG) == pattern(LONG)
        a.done(send)
    assert a.stats().registrations == 0
    assert (seen(b, "reads") > 0) == (flags != 0 and transport == "rc")
    a.call("region_release", region)


@rc
@pytest.mark.parametrize("quirk", ["no_windows", "broken_windows"])
@pytest.mark.full
def test_without_memory_windows_a_region_is_sent_in_frames(world, transport, quirk):
    a, b = quirky_pair(world, transport, {quirk: 1})
    source = a.region(LONG)[1]
    for seed in (0, 1):
        a.write(source, pattern(LONG, seed))
        send = send_from(a, source, LONG)
        assert b.receive(LONG) == pattern(LONG, seed)
        a.done(send)
    assert (seen(b, "reads"), a.stats().registrations) == (0, 0)


@native
@pytest.mark.parametrize(
    "home",
    ["readable", *(pytest.param(home, marks=pytest.mark.full) for home in ("region", "loan"))],
)
def test_a_payload_cannot_be_read_after_an_abort(a, b, home):
    if home == "loan":
        # It keeps the slab mapped.
        a.loan(b"", LONG)
        a.lend(pattern(LONG))
    else:
        region, source = a.run(readable_region, LONG) if home == "readable" else a.region(LONG)
        send_from(a, source, LONG)
    message = b.done(b.recv(flags=Op.CLAIM)).message
    sink = b.region(LONG)[1]
    settle(a, b)
    a.pause()
    b.pause()
    a.abort()
    if home != "loan":
        a.write(source, pattern(LONG, 1))
    # It has not heard of the abort yet, so its device tries to read.
    receive = b.post(Kind.MESSAGE_RECV, "message_recv", (message, sink, LONG))
    idle(0.5)
    assert b.status(receive) == Status.PEER_LOST
    assert b.read(sink, LONG) == bytes(LONG)
    if home == "readable":
        a.call("region_release", region)


@rc
@with_settings(log=True, log_level="info")
@pytest.mark.full
def test_other_memory_is_copied_up_to_a_size_that_is_measured(a, b):
    window = share(b, a, 2 * MIB)
    a.done(a.put(window.key, 0, bytes(40_000)))
    (line,) = [line for _, line in a.lines if "is registered from" in line]
    threshold = int(line.split()[-2]) * KIB
    for size, registrations in [(threshold - 1, 0), (threshold, 1)]:
        before = a.stats().registrations
        a.done(a.put(window.key, 0, pattern(size)))
        assert a.stats().registrations - before == registrations
        assert window.read(0, size) == pattern(size)


@rc
@pytest.mark.parametrize(("setting", "pagings"), [("on", 2), ("off", 0)])
@pytest.mark.full
def test_a_device_that_pages_on_demand_registers_nothing(world, transport, setting, pagings):
    a, b = quirky_pair(
        world, transport, {"on_demand": 1}, rdma_register_from="32k", rdma_on_demand=setting
    )
    window = share(b, a, SIZE)
    a.done(a.put(window.key, 0, pattern(SIZE)))
    assert a.done(a.get(window.key, 0, SIZE)).payload == pattern(SIZE)
    assert (seen(a, "pagings_in"), a.stats().registrations) == (pagings, 2 - pagings)


def move_blocks(a, window, local, block, count=16):
    """Puts every other block of `local`, and gets them back into the blocks between."""
    size = 2 * count * block
    a.write(local, pattern(size))
    extents = [(2 * n * block, n * block, block) for n in range(count)]
    a.done(a.batch(Kind.PUT, window.key, local, size, extents))
    a.done(a.batch(Kind.GET, window.key, local + block, size - block, extents))
    blocks = [pattern(size)[at : at + block] for at, _, _ in extents]
    assert window.read(0, count * block) == b"".join(blocks)
    assert a.read(local, size) == b"".join(2 * each for each in blocks)


@rc
@pytest.mark.full
def test_scattered_memory_shares_work_requests(world, transport):
    a, b = quirky_pair(world, transport)
    window = share(b, a, SIZE)
    move_blocks(a, window, a.alloc(bytes(SIZE)), 100)
    assert [seen(a, name) for name in ("writes", "reads", "most_pieces")] == [2, 2, 1]
    move_blocks(a, window, a.region(SIZE)[1], 3000)
    assert [seen(a, name) for name in ("writes", "reads", "most_pieces")] == [4, 4, 8]


class DcFacts(ctypes.Structure):
    """The struct of tests/dc/double.h."""

    NAMES = ("bonded_ports", "inline_sends", "inline_writes", "most_pieces")
    _fields_ = (*((name, ctypes.c_uint64) for name in NAMES), ("by_port", ctypes.c_uint64 * 9))


@pytest.fixture
def facts():
    found = DcFacts.in_dll(ctypes.CDLL(None), "dc_double_facts")
    ctypes.memset(ctypes.byref(found), 0, ctypes.sizeof(found))
    yield found
    found.bonded_ports = 0


@pytest.mark.only("dc")
def test_dc_sends_short_bytes_inline_and_gathers_long_ones(facts, a, b):
    window = share(b, a, SIZE)
    before = facts.inline_sends
    a.done(a.send([b"gath", b"ered"]))
    assert b.receive(8) == b"gathered"
    assert facts.inline_sends > before
    a.done(a.put(window.key, 0, [b"gath", b"ered"]))
    assert (window.read(0, 8), facts.inline_writes) == (b"gathered", 1)
    move_blocks(a, window, a.alloc(bytes(SIZE)), 100)
    assert facts.most_pieces == 1
    move_blocks(a, window, a.region(SIZE)[1], 3000)
    assert facts.most_pieces == 8


@pytest.mark.only("dc")
def test_endpoints_take_turns_at_the_ports_of_a_bond(facts, world, transport):
    facts.bonded_ports = 2
    hub = world.worker(transports=transport)
    process = world.process()
    dialled, dialling = (process.worker(transports=transport) for _ in range(2))
    hub.ping(hub.connect(dialled.address))
    assert [count > 0 for count in facts.by_port[:4]] == [False, True, False, False]
    dialling.use(dialling.connect(hub.address))
    dialling.send(pattern(SIZE))
    assert hub.receive(SIZE) == pattern(SIZE)
    assert [count > 0 for count in facts.by_port[:4]] == [False, True, True, False]


def am_from(worker, address, size):
    return worker.post(Kind.AM_SEND, "am_send", (worker.endpoint, 1, b"head", 4, address, size))


@pytest.mark.only("dc")
def test_on_dc_an_active_message_leaves_from_its_region(facts, a, b):
    address = a.region(20_000)[1]
    a.write(address, pattern(20_000))
    b.bind(Kind.AM, 1)
    for size in (6000, 12_000):
        a.done(am_from(a, address, size))
        assert b.read(b.event(Kind.AM).data, size) == pattern(size)
    assert facts.most_pieces == 3


@pytest.mark.only("ud")
def test_on_ud_a_send_in_place_gives_its_buffer_back_though_the_peer_is_away(world, transport):
    a, b = quirky_pair(world, transport, peer_timeout="60s")
    address = a.region(12_000)[1]
    b.bind(Kind.AM, 1)
    settle(a, b)
    b.process.stop()
    a.write(address, pattern(12_000))
    a.done(am_from(a, address, 12_000))
    a.write(address, bytes(12_000))
    b.process.proceed()
    assert b.read(b.event(Kind.AM).data, 12_000) == pattern(12_000)
    assert seen(a, "most_pieces") == 3
