"""Each frame of an open endpoint, to the worker and from it."""

import pytest
from golden import SAMPLES, key_as_1_0_reads_it, sealed_key
from harness import Flag, Kind, Level, Op, Right, State, Status, pattern
from harness.abi import struct
from peer import BYTES, ENVELOPES, STREAM_BYTES, only, with_settings

PAYLOAD = b"payload"
TAG, OPERATION = SAMPLES["tag"].tag, SAMPLES["ack"].operation
IMMEDIATE, ID = SAMPLES["notify"].immediate, SAMPLES["notify"].id
EXTENTS = [(0, 0x100, 3), (3, 0x200, 4)]

# ---- Messages


def test_a_tagged_message(worker, peer):
    peer.send("tag")
    assert worker.receive(9, tag=TAG) == PAYLOAD
    worker.send(PAYLOAD, TAG)
    peer.expect("tag")


@only("tcp")
def test_an_injected_message_has_a_verdict(worker, peer):
    peer.send("tag, injected", payload=b"voided!", verdict=0)
    peer.send("tag, injected")
    assert worker.receive(9, tag=TAG) == PAYLOAD
    worker.send(PAYLOAD, TAG, flags=Op.INJECT)
    peer.expect("tag, injected")


def test_a_message_that_is_acked_on_arrival(worker, peer):
    peer.send("tag, delivered")
    peer.expect("ack", operation=OPERATION)
    got = worker.done(worker.recv(9, TAG, flags=Op.SECOND_SPACE))
    assert (got.payload, got.immediate, got.flags) == (PAYLOAD, IMMEDIATE, Flag.IMMEDIATE)

    flags = Op.SECOND_SPACE | Op.IMMEDIATE
    send = worker.send(PAYLOAD, TAG, flags=flags, immediate=IMMEDIATE, level=Level.DELIVERED)
    peer.send("ack", operation=peer.expect("tag, delivered").operation)
    worker.done(send)


def test_a_message_that_is_acked_at_its_match(worker, peer):
    peer.send("tag, matched")
    peer.ping()
    assert worker.receive(9, tag=TAG) == PAYLOAD
    peer.expect("ack", operation=OPERATION)

    send = worker.send(PAYLOAD, TAG, level=Level.MATCHED)
    peer.send("ack", operation=peer.expect("tag, matched").operation)
    worker.done(send)


@pytest.mark.parametrize("offer", ["tag, offer", "tag, exposed offer"])
def test_a_worker_fetches(worker, peer, offer):
    receive = worker.recv(9, TAG)
    peer.send(offer)
    peer.send("data", operation=peer.expect("fetch", sender=OPERATION).receiver)
    assert worker.done(receive).payload == PAYLOAD


def test_a_worker_offers(worker, peer):
    send = worker.send(PAYLOAD, TAG, flags=Op.RENDEZVOUS)
    peer.send("fetch", sender=peer.expect("tag, offer").operation)
    peer.expect("data", operation=SAMPLES["fetch"].receiver)
    worker.done(send)


def test_retracting(worker, peer):
    peer.send("tag, offer")
    peer.send("retract")
    peer.expect("ack", operation=OPERATION, status=Status.CANCELLED)

    send = worker.send(PAYLOAD, TAG, flags=Op.RENDEZVOUS, cancellable=True)
    operation = peer.expect("tag, offer").operation
    worker.cancel(send)
    peer.expect("retract", operation=operation)
    peer.send("ack", operation=operation, status=Status.CANCELLED)
    assert worker.status(send) == Status.CANCELLED


def test_a_long_message(worker, peer):
    last = SAMPLES["tag, long"].size - len(PAYLOAD)
    whole = pattern(last) + PAYLOAD
    peer.ask_for(BYTES, len(whole))
    peer.send("tag, long")
    for start in range(0, last, 8192):
        peer.send("fragment", offset=start, body=whole[start : min(start + 8192, last)])
    peer.send("fragment")
    assert worker.receive(len(whole), tag=TAG) == whole

    peer.send("grant", resource=BYTES, amount=len(whole))
    peer.ping()
    worker.send(whole, TAG, flags=Op.EAGER)
    peer.expect("tag, long")
    peer.expect_body("fragment", whole)


def begin_a_long_message(worker, peer):
    """Leaves only the sample's fragment to come. Returns the receive, and what has been sent."""
    size = SAMPLES["tag, long"].size
    most = pattern(size - len(PAYLOAD))
    receive = worker.recv(size, tag=TAG, cancellable=True)
    peer.ask_for(BYTES, size)
    peer.send("tag, long")
    for start in range(0, len(most), 8192):
        peer.send("fragment", offset=start, body=most[start : start + 8192])
    peer.ping()
    return receive, most


def test_a_long_message_fills_a_posted_receive_as_it_arrives(worker, peer):
    receive, most = begin_a_long_message(worker, peer)
    assert worker.stats().held_bytes == 0
    worker.cancel(receive)
    assert worker.pending(receive)
    peer.send("fragment")
    assert worker.done(receive).payload == most + PAYLOAD
    peer.send("tag")
    assert worker.receive(9, tag=TAG) == PAYLOAD


@pytest.mark.parametrize(
    ("frame", "values"),
    [("fragment", {"offset": 0}), ("fragment", {"body": PAYLOAD + b"!"}), ("tag", {})],
    ids=["out of turn", "too long", "another message"],
)
def test_a_bad_frame_fails_the_receive_that_a_long_message_is_filling(worker, peer, frame, values):
    receive, _ = begin_a_long_message(worker, peer)
    peer.send(frame, **values)
    assert worker.status(receive) == Status.PROTOCOL
    assert worker.stats().dropped == 1


def test_an_active_message(worker, peer):
    worker.bind(Kind.AM, ID)
    peer.send("active message")
    got = worker.event(Kind.AM)
    assert (got.tag, got.header, got.payload, got.immediate) == (ID, b"head", PAYLOAD, IMMEDIATE)
    peer.expect("ack", operation=OPERATION)

    worker.am(ID, PAYLOAD, b"head", flags=Op.IMMEDIATE, immediate=IMMEDIATE, level=Level.DELIVERED)
    peer.expect("active message")


def test_a_stream(worker, peer):
    peer.send("stream")
    got = worker.wait(worker.stream_recv(9, flags=Op.WAIT_ALL))
    assert (got.status, got.payload) == (Status.CLOSED, PAYLOAD)
    worker.stream_send(PAYLOAD, flags=Op.END)
    peer.expect("stream")


# ---- Credit


def test_a_worker_starts_with_32_envelopes(worker, peer):
    for _ in range(33):
        worker.send(PAYLOAD, TAG)
    for _ in range(32):
        peer.expect("tag")
    peer.expect("ask", resource=ENVELOPES, amount=1)
    peer.ping()
    peer.send("grant", resource=ENVELOPES)
    peer.expect("tag")


def test_a_worker_starts_with_16_kib_of_stream_and_spends_what_it_is_granted(worker, peer):
    def take_stream(size):
        while size > 0:
            frame = peer.next_frame()
            size -= SAMPLES["stream"].match(frame, flags=0, payload=bytes(len(frame) - 8)).length
        assert size == 0

    worker.stream_send(bytes(40_000))
    take_stream(16384)
    peer.expect("ask")
    peer.send("grant")
    take_stream(SAMPLES["grant"].amount)
    peer.expect("ask")


def test_a_worker_returns_all_but_what_it_started_with(peer):
    sample = SAMPLES["return"]
    for resource, amount in enumerate([sample.envelopes, sample.bytes, sample.stream_bytes]):
        peer.send("grant", resource=resource, amount=amount)
    peer.send("reclaim")
    peer.expect("return")


@pytest.mark.parametrize("overdrawn", ["envelopes", "bytes", "stream_bytes"])
@only("tcp")
def test_a_worker_counts_what_is_returned(worker, peer, overdrawn):
    names, sample = ["envelopes", "bytes", "stream_bytes"], SAMPLES["return"]
    peer.ask_for(STREAM_BYTES, sample.stream_bytes)
    peer.send("return")
    rest = {name: had - getattr(sample, name) for name, had in zip(names, peer.credit, strict=True)}
    peer.send("return", **rest)
    peer.ping()
    peer.send("return", **dict.fromkeys(names, 0) | {overdrawn: 1})
    assert worker.event(Kind.ENDPOINT_DOWN).status == Status.PROTOCOL


@only("tcp")
def test_a_worker_reclaims_for_a_peer_in_need(peer, stranger):
    peer.ask_for(BYTES, 256 * 1024)
    needy = stranger()
    needy.identity += 1
    needy.connect().ask_for(BYTES, 256 * 1024)
    peer.expect("reclaim")


@only("tcp")
def test_a_wish_is_denied_before_an_ask_is(stranger):
    enough = SAMPLES["grant"].answer
    for number in range(4):
        peer = stranger()
        peer.identity += number
        peer.connect().send("wish")
        if SAMPLES["grant"].read(peer.next_frame(), "answer") != enough:
            break
    assert number > 0
    assert peer.credit[BYTES] < SAMPLES["wish"].amount
    peer.ask_for(BYTES, SAMPLES["wish"].amount)


# ---- One-sided access


def open_region(worker):
    region, address = worker.region(4096)
    packed = key_as_1_0_reads_it(worker.pack(region))
    key = SAMPLES["key"].match(packed)
    ticket = {"region": key.region, "secret": key.secret}
    assert packed == sealed_key("key", **ticket)
    return region, address, ticket


def test_a_worker_serves_access(worker, peer):
    _, address, ticket = open_region(worker)
    peer.send("put", **ticket)
    peer.expect("ack", operation=OPERATION)
    assert worker.read(address + 0x100, 3) + worker.read(address + 0x200, 4) == PAYLOAD
    notification = worker.event(Kind.NOTIFICATION)
    assert (notification.tag, notification.immediate) == (ID, IMMEDIATE)

    peer.send("get", reply_offset=5, **ticket)
    peer.expect("get data", operation=OPERATION, offset=5)
    peer.expect("ack", operation=OPERATION)
    peer.send("notify")
    notification = worker.event(Kind.NOTIFICATION)
    assert (notification.tag, notification.immediate) == (ID, IMMEDIATE)

    atomic = SAMPLES["atomic"]
    worker.write(address + 0x108, atomic["compare"][:4] + b"next")
    peer.send("atomic", **ticket)
    peer.expect("ack", operation=OPERATION, value=atomic.compare)
    assert worker.read(address + 0x108, 8) == atomic["operand"][:4] + b"next"


def test_a_name_is_the_secret_of_region_0(worker, peer):
    region, _, _ = open_region(worker)
    peer.send("atomic", region=0)
    peer.expect("ack of a failure", operation=OPERATION)
    worker.call("region_publish", region, SAMPLES["atomic"].secret)
    peer.send("atomic", region=0)
    peer.expect("ack", operation=OPERATION)


def sum_two(worker, key, results):
    sample = SAMPLES["array"]
    operands = worker.alloc(sample["operands"])
    before = (key, sample.offset, sample.element, sample.id, 2, operands, 4, results, 4)
    return worker.post(Kind.ATOMIC, "atomic_array", before)


def test_array_atomics(worker, stranger):
    peer = stranger().call()
    peer.say_hello(features=1 << 24)
    peer.be_welcomed()
    region, address, ticket = open_region(worker)
    worker.write(address + 0x108, SAMPLES["results"]["found"])
    peer.send("array", **ticket)
    peer.expect("results", operation=OPERATION)
    assert worker.read(address + 0x108, 4) == b"\x11\x00\x22\x00"

    results = worker.alloc(4)
    token = sum_two(worker, worker.unpack(SAMPLES["key"].build()), results)
    peer.send("results", operation=peer.expect("array").operation)
    worker.done(token)
    assert worker.read(results, 4) == SAMPLES["results"]["found"]

    writes = worker.new_counter()
    worker.call("region_publish", region, SAMPLES["landed"].secret)
    worker.call("worker_serve", worker.handle, struct("serve_options", writes=writes))
    peer.send("landed", region=0)
    peer.ping()
    assert worker.counts(writes) == (1, 0)

    peer.send("put, part", region=0, secret=SAMPLES["landed"].secret)
    peer.expect("ack", operation=OPERATION)
    assert (worker.read(address + 0x100, 7), worker.counts(writes)) == (PAYLOAD, (1, 0))


def test_an_array_is_not_sent_to_a_peer_that_has_none(worker, peer):
    token = sum_two(worker, worker.unpack(SAMPLES["key"].build()), worker.alloc(4))
    assert worker.status(token) == Status.UNSUPPORTED
    peer.ping()


def test_a_worker_makes_accesses(worker, peer):
    key, local = worker.unpack(SAMPLES["key"].build()), worker.alloc(PAYLOAD)
    notify = {"flags": Op.NOTIFY, "notify_id": ID, "immediate": IMMEDIATE}
    put = worker.batch(Kind.PUT, key, local, 7, EXTENTS, **notify)
    peer.send("ack of a failure", operation=peer.expect("put").operation)
    assert worker.status(put) == Status.BAD_KEY

    local = worker.alloc(bytes(7))
    get = worker.batch(Kind.GET, key, local, 7, EXTENTS, **notify)
    operation = peer.expect("get").operation
    peer.send("get data", operation=operation)
    peer.send("ack", operation=operation)
    peer.expect("notify")
    worker.done(get)
    assert worker.read(local, 7) == PAYLOAD

    sample = SAMPLES["atomic"]
    atomic = worker.atomic(key, 0x108, sample.id, sample.operand, sample.compare)
    peer.send("ack", operation=peer.expect("atomic").operation, value=42)
    assert worker.done(atomic).immediate == 42


@pytest.mark.parametrize(
    ("name", "region", "rights"),
    [
        ("key, allocated", {"size": 1000, "allocated": True}, Right.READ | Right.WRITE),
        ("key, half aligned", {"size": 4096}, Right.ATOMIC),
    ],
)
@only("tcp")
def test_other_keys(worker, peer, name, region, rights):
    info = worker.query("key_query", worker.unpack(SAMPLES[name].build()))
    assert (info.rights, info.length) == (rights, region["size"])
    handle, _ = worker.region(address=worker.alloc(bytes(4100)) + 4, **region)
    SAMPLES[name].match(key_as_1_0_reads_it(worker.pack(handle, rights)))


# ---- Checking and closing


def test_a_ping(worker, peer):
    check = worker.check(level=Level.DELIVERED)
    peer.send("ack", operation=peer.expect("ping").operation)
    worker.done(check)


@pytest.mark.parametrize("worker_begins", [True, False])
@with_settings(close_timeout="1h")
def test_a_close(worker, peer, worker_begins):
    closing = worker.shut() if worker_begins else None
    peer.send("close")
    peer.expect("close")
    peer.expect("close ack")
    assert worker.link().state == State.CLOSING
    peer.send("close ack")
    if worker_begins:
        worker.done(closing)
    else:
        assert worker.event(Kind.ENDPOINT_DOWN).status == Status.CLOSED


# ---- What a peer of 1.0 does by mistake


def test_a_refusal_stays_with_its_put_when_two_are_mixed(worker, peer):
    region, address = worker.region(1000)
    worker.call("region_publish", region, 1)
    sound, refused = ({"region": 0, "secret": name, "operation": name} for name in (1, 2))
    peer.send("put", flags=0, **refused)
    peer.send("put", flags=0, first_offset=0, second_offset=3, **sound)
    peer.send("put", flags=1, **refused)
    peer.send("put", flags=1, **sound)
    peer.expect("ack of a failure", operation=2)
    peer.expect("ack", operation=1)
    assert worker.read(address, 7) == PAYLOAD
