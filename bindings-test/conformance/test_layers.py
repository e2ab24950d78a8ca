"""What lets another interface be built on this one with no state of its own."""

import contextlib
import threading

import pytest
from harness import (
    ALL_BITS,
    COMPLETION_SIZE,
    SECOND,
    Atomic,
    Flag,
    Kind,
    Level,
    Mode,
    Op,
    Refused,
    Right,
    Status,
    blob,
    call,
    create,
    each_protocol,
    ffi,
    lib,
    pattern,
    refused,
    share,
    until,
    with_settings,
)


@each_protocol
@pytest.mark.parametrize("posted_first", [True, False], ids=["posted", "waiting"])
@pytest.mark.parametrize("directed", [False, True], ids=["any", "directed"])
def test_the_two_tag_spaces_never_match_each_other(a, b, size, posted_first, directed):
    source = b.endpoint if directed else None

    def post():
        return [b.recv(size, mask=0, source=source, flags=each) for each in (0, Op.SECOND_SPACE)]

    receives = post() if posted_first else None
    a.send(pattern(size, 2), tag=ALL_BITS, flags=Op.SECOND_SPACE)
    a.send(pattern(size, 1), tag=ALL_BITS)
    if not posted_first:
        until(lambda: b.probe(mask=0))
    got = [(each.tag, each.payload) for each in b.all_done(receives or post())]
    assert got == [(ALL_BITS, pattern(size, 1)), (ALL_BITS, pattern(size, 2))]


@pytest.mark.parametrize("space", [0, Op.SECOND_SPACE], ids=["first", "second"])
@pytest.mark.parametrize("immediate", [0, Op.IMMEDIATE], ids=["plain", "immediate"])
def test_an_inject_reaches_a_marked_receive_on_a_queue_of_its_own(a, b, space, immediate):
    queue = b.new_queue()
    elsewhere = b.recv(8, tag=3, flags=space ^ Op.SECOND_SPACE, queue=queue)
    for size in [0, 8, 41, 2048]:
        receive = b.recv(size, tag=3, flags=space | Op.MARK, queue=queue)
        a.send(pattern(size), tag=3, flags=Op.INJECT | space | immediate, immediate=9)
        got = b.done(receive)
        assert (got.payload, got.tag, got.source) == (pattern(size), 3, b.endpoint)
        expected = (Flag.MARKED | Flag.IMMEDIATE, 9) if immediate else (Flag.MARKED, 0)
        assert (got.flags, got.immediate) == expected
    assert b.pending(elsewhere)


def test_a_probe_looks_in_one_space_and_a_claim_goes_back_to_it(a, b):
    for number in range(20):
        a.send(b"first", tag=number)
    a.send(b"second", tag=7, flags=Op.SECOND_SPACE)
    claimed = until(lambda: b.probe(mask=0, flags=Op.SECOND_SPACE | Op.CLAIM))
    assert (claimed.tag, claimed.size) == (7, 6)
    assert b.probe(mask=0, flags=Op.SECOND_SPACE) is None
    b.call("message_put_back", claimed.message)
    assert b.receive(6, tag=7) == b"first"
    assert b.probe(tag=7) is None
    assert b.receive(6, tag=7, flags=Op.SECOND_SPACE) == b"second"


@each_protocol
@pytest.mark.parametrize("mark", [0, Op.MARK], ids=["plain", "marked"])
def test_a_mark_comes_back_however_the_operation_ends(a, b, size, mark, allocated):
    key = share(b, a, size, allocated).key
    receive = b.recv(size - 1, flags=mark)
    unmatched = a.recv(8, tag=9, flags=mark, cancellable=True)
    ours = [
        unmatched,
        a.send(pattern(size), flags=mark | Op.IMMEDIATE),
        a.put(key, 0, pattern(size), flags=mark),
        a.atomic(key, 0, Atomic.ADD, 1, flags=mark),
        a.flush(flags=mark),
    ]
    a.cancel(unmatched)
    marked = Flag.MARKED if mark else 0
    assert [a.wait(token).flags for token in ours] == [marked] * len(ours)
    assert b.wait(receive).flags == marked | Flag.IMMEDIATE


@each_protocol
def test_a_truncated_receive_says_how_much_did_not_fit(a, b, size):
    for room in [0, 5, [2, 3], size]:
        a.send(pattern(size))
        ended = b.wait(b.recv(room))
        fitted = sum(room) if isinstance(room, list) else room
        assert (ended.size, ended.excess) == (size, size - fitted)


def test_a_copy_gives_the_buffer_back_at_once_and_still_completes(world, transport):
    """The harness spoils each buffer as the call returns, which is before they have connected."""
    a, b = world.strangers(transport)
    a.use(a.connect(b.address))
    window = share(b, a, 2048)
    contents = [b"", pattern(8), [pattern(1000), pattern(1048, 1)]]
    sends = [a.send(each, flags=Op.COPY, level=Level.MATCHED) for each in contents]
    put = a.put(window.key, 0, pattern(2048, 2), flags=Op.COPY)
    assert [b.receive(2048) for _ in sends] == [b"", pattern(8), b"".join(contents[2])]
    assert [each.size for each in a.all_done([*sends, put])] == [0, 8, 2048, 2048]
    assert window.read() == pattern(2048, 2)
    with refused(Status.TOO_LARGE, saying="max_inject"):
        a.send(bytes(2049), flags=Op.COPY)


@with_settings(receive_budget="128 KiB")
def test_an_endpoint_says_when_only_the_peers_receives_can_let_an_inject_go(a, b):
    def flags():
        return a.link().flags & ~lib.SENNIT_ENDPOINT_ENCRYPTED

    def inject_until_starved():
        with contextlib.suppress(Refused):
            a.send(bytes(2048), flags=Op.INJECT)
        return flags()

    assert flags() == 0
    assert until(inject_until_starved) == lib.SENNIT_ENDPOINT_ENVELOPES_ONLY
    a.send(pattern(2048), tag=1, flags=Op.COPY)
    assert b.receive(2048, tag=1) == pattern(2048)
    while b.probe():
        b.receive(2048)
    until(lambda: flags() == 0)


def find(worker, token):
    operation = ffi.new("uint64_t *")
    return operation[0] if call("worker_find", worker.handle, token, operation) else None


def test_an_operation_is_found_by_its_token_until_it_ends(worker):
    tokens = [worker.recv(8, tag=number, cancellable=True) for number in range(200)]
    assert [find(worker, token) for token in tokens] == list(map(worker.operation_id, tokens))
    worker.cancel(tokens[70])
    assert find(worker, tokens[70]) is None
    assert find(worker, 0) is None


@pytest.mark.remote
@pytest.mark.parametrize("freed", [0, 2], ids=["before", "after"])
def test_a_multi_receive_is_found_rather_than_the_message_that_it_is_fetching(a, b, freed):
    receives = [a.recv(2**20, tag=tag, flags=Op.MULTI, cancellable=True) for tag in range(3)]
    a.cancel(receives[freed])
    b.pause()
    # A vector is fetched by message on every transport, and so waits for the sender.
    b.send([pattern(300_000), b"end"], tag=1)
    until(lambda: a.stats().messages_received)
    assert find(a, receives[1]) == a.operation_id(receives[1])


def entry(**fields):
    return ffi.new("sennit_completion *", fields)


def test_the_callers_own_entries_come_back_whole_and_in_order(worker):
    queue, out = worker.new_queue(), ffi.new("sennit_completion[41]")
    whole = entry(token=1, status=Status.NOT_FOUND, kind=99, flags=3, size=4, tag=5, excess=6)
    call("queue_add", queue, whole, COMPLETION_SIZE)
    for token in range(2, 41):
        call("queue_add", queue, entry(token=token, size=7), 16)
    assert call("queue_poll", queue, out, COMPLETION_SIZE, 41) == 40
    assert ffi.buffer(out)[:COMPLETION_SIZE] == ffi.buffer(whole)[:]
    assert [(each.token, each.size) for each in out[1:40]] == [(n, 0) for n in range(2, 41)]


def test_an_entry_that_is_no_record_or_has_a_message_is_refused(worker):
    with_message = entry(message=ffi.cast("sennit_message *", 8))
    for record, stride in [(None, 16), (entry(), 8), (entry(), 20), (with_message, 88)]:
        with refused(Status.INVALID):
            call("queue_add", worker.queue, record, stride)
    assert worker.poll() == []


def test_an_added_entry_ends_a_wait_in_another_thread(world):
    worker = world.worker(options={"mode": Mode.SHARED})
    queue, out = worker.new_queue(), entry()
    adder = threading.Timer(0.05, call, ["queue_add", queue, entry(token=5), 16])
    adder.start()
    assert call("queue_wait", queue, out, 16, 1, 20 * SECOND) == 1
    adder.join()
    assert out.token == 5


@pytest.mark.parametrize("form", [lib.SENNIT_ADDRESS_FULL, lib.SENNIT_ADDRESS_COMPACT])
def test_an_address_gives_its_workers_identity(worker, form):
    address = blob("worker_address", worker.handle, form)
    assert create("address_identity", address, len(address)) == worker.info.identity
    with refused(Status.BAD_ADDRESS):
        create("address_identity", address, len(address) - 1)
    with refused(Status.INVALID):
        call("address_identity", address, len(address), None)


def publish(owner, name, **arguments):
    region, address = owner.region(64, **arguments)
    owner.call("region_publish", region, name)
    return region, address


@pytest.mark.parametrize("name", [0, 7, ALL_BITS])
def test_a_published_region_is_reached_by_its_name(a, b, allocated, name):
    addresses = {each: publish(b, each, allocated=allocated)[1] for each in [0, 7, ALL_BITS]}
    key = a.create("key_from_name", a.endpoint, name)
    a.done(a.put(key, 8, b"\x05"))
    assert a.done(a.atomic(key, 8, Atomic.ADD, 2)).immediate == 5
    assert a.done(a.get(key, 7, 3)).payload == b"\0\x07\0"
    assert [each for each, at in addresses.items() if b.read(at, 64) != bytes(64)] == [name]


def test_the_target_checks_each_access_by_name(a, b):
    key = a.create("key_from_name", a.endpoint, 1)
    assert a.status(a.get(key, 0, 8)) == Status.BAD_KEY
    region, _ = publish(b, 1, rights=Right.READ)
    tries = [a.get(key, 0, 64), a.get(key, 1, 64), a.put(key, 0, b"x"), a.atomic(key, 0, 1, 1)]
    assert a.statuses(tries) == [Status.OK, Status.OUT_OF_BOUNDS, Status.DENIED, Status.DENIED]
    b.call("region_release", region)
    assert a.status(a.get(key, 0, 8)) == Status.BAD_KEY
    publish(b, 1)
    assert a.done(a.put(key, 0, b"x")).kind == Kind.PUT


def test_a_region_has_one_name_and_a_name_one_region(worker):
    region, _ = publish(worker, 1)
    with refused(Status.INVALID, saying="already"):
        call("region_publish", region, 2)
    with refused(Status.ADDRESS_IN_USE):
        publish(worker, 1)
