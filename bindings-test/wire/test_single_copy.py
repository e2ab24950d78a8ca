"""Windows and the single copy on shm. The scripted peer is in the worker's own process."""

import ctypes
import struct

import golden
import pytest
from golden import SAMPLES
from harness import Kind, Op, Status, until
from links import make_segment

pytestmark = pytest.mark.parametrize("transport", ["shm"])

PAYLOAD, TAG = b"payload", SAMPLES["tag, loaned"].tag
FEATURES_AT, EVERY_FEATURE, WITNESS_AT = 8, 7, 136
IN_WINDOW, LIST = 1 << 63, 1 << 62
REFUSED, WITHDRAWN = 1, 2
BLOCK, LEDGER = 4096, 64


def address_of(memory, offset=0):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory, offset))


@pytest.fixture
def peer(stranger):
    new = stranger()
    struct.pack_into("<I", new.link.bell, FEATURES_AT, EVERY_FEATURE)
    link = new.connect().link
    at = link.mine + WITNESS_AT
    link.memory[at : at + 24] = SAMPLES["witness"].build(
        address=address_of(link.memory, at), mask=0
    )
    return new


def witness_of(peer):
    at = peer.link.theirs + WITNESS_AT
    return SAMPLES["witness"].match(peer.link.memory[at : at + 24])


def show_window(world, peer):
    fd = make_segment(world, 2 * BLOCK + LEDGER)
    peer.link.notify("share a window", [fd])
    peer.expect("window")
    return peer.link.map(fd)


def test_a_worker_lets_its_payload_be_read_until_it_closes(worker, peer):
    send = worker.send(PAYLOAD, TAG, flags=Op.RENDEZVOUS)
    rts, shown = peer.expect("tag, readable"), witness_of(peer)
    assert worker.read(rts.rkey, 7) == PAYLOAD
    assert golden.number(worker.read(shown.address, 8)) == shown.witness != 0
    peer.send("cts while reading", sender=rts.operation, start=3)
    peer.expect("data", operation=SAMPLES["cts while reading"].receiver, offset=3, body=PAYLOAD[3:])
    assert worker.pending(send)
    peer.send("ack", operation=rts.operation)
    worker.done(send)
    worker.abort()
    assert witness_of(peer).witness == 0


@pytest.mark.parametrize("narrowed", [False, True])
def test_a_payload_that_was_read_does_not_leave_its_link_full(worker, peer, narrowed):
    size = 8 << 20
    send = worker.send(bytes(size), TAG)
    operation = peer.expect("tag, readable", size=size).operation
    peer.send("cts while reading", sender=operation, end=size)
    until(lambda: worker.stats().stalls_room)
    if narrowed:
        peer.send("cts while reading", sender=operation, start=size, end=size)
    peer.send("ack", operation=operation)
    worker.done(send)
    # The peer has what it wanted, and takes nothing more from the ring.
    worker.done(worker.send(PAYLOAD, TAG))


@pytest.mark.parametrize("as_list", [False, True])
def test_a_worker_reads_a_payload_that_does_not_come(worker, peer, as_list):
    rkey = worker.alloc(PAYLOAD)
    if as_list:
        rkey = LIST | worker.alloc(struct.pack("<5Q", 2, rkey, 2, rkey + 2, 5))
    receive = worker.recv(9, TAG)
    peer.send("tag, readable", rkey=rkey)
    receiver = peer.expect("cts while reading").receiver
    peer.expect("cts while reading", start=7)
    peer.expect("ack", operation=SAMPLES["tag, readable"].operation)
    assert worker.done(receive).payload == PAYLOAD
    peer.send("data", operation=receiver)
    peer.ping()


@pytest.mark.parametrize("settings", [{"shm_single_copy": "always"}], ids=["always"])
@pytest.mark.parametrize("fault", ["address", "list", "window", "witness"])
def test_what_cannot_be_read_from_the_peer_itself_is_asked_for(worker, peer, fault):
    secret = worker.alloc(b"private")
    short_list = LIST | worker.alloc(struct.pack("<3Q", 1, secret, 6))
    rkey = {"address": 8, "list": short_list, "window": IN_WINDOW, "witness": secret}[fault]
    if fault == "witness":
        # So it is when another process has got the peer's id.
        struct.pack_into(
            "<Q", peer.link.memory, peer.link.mine + WITNESS_AT + 8, worker.alloc(bytes(8))
        )
    receive = worker.recv(7, TAG)
    peer.send("tag, readable", rkey=rkey)
    receiver = peer.expect("fetch").receiver
    assert worker.content(receive) != b"private"
    peer.send("data", operation=receiver)
    assert worker.done(receive).payload == PAYLOAD


def test_a_key_leads_to_the_beacon_of_its_region(worker, peer):
    region, address = worker.region(7)
    key = worker.pack(region)
    ticket = struct.unpack_from("<QQ", key, 16)
    place = golden.number(key[40:48]) ^ witness_of(peer).mask
    beacon = SAMPLES["beacon"]
    beacon.match(worker.read(place, 80), region=ticket[0], address=address, secret_7=ticket[1])
    peer.send("get", region=ticket[0], secret=ticket[1] + 1)
    peer.expect("ack of a get", status=Status.BAD_KEY)
    worker.call("region_revoke", region)
    beacon.match(worker.read(place, 80), **{f"secret_{rights}": 0 for rights in range(1, 8)})


def test_a_worker_lends(worker, peer):
    send, address = worker.lend(PAYLOAD, TAG)
    _, (fd,) = peer.link.expect("share a window")
    assert worker.pending(send)
    peer.send("window")
    peer.expect("tag, loaned")
    window = peer.link.map(fd)
    assert window[:7] == PAYLOAD
    worker.done(send)
    window[-LEDGER] = 1
    loan, again = worker.loan(PAYLOAD)
    assert again == address
    worker.call("message_release", loan)
    peer.expect("window", id=WITHDRAWN)


def test_a_worker_copies_a_loan_whose_window_is_refused(worker, peer):
    send, _ = worker.lend(PAYLOAD, TAG)
    peer.send("window", id=REFUSED)
    peer.expect("tag")
    worker.done(send)


def test_a_worker_borrows(world, worker, peer):
    window = show_window(world, peer)
    window[BLOCK : BLOCK + 7] = PAYLOAD
    peer.send("tag, loaned", rkey=IN_WINDOW | BLOCK)
    peer.send("window", id=WITHDRAWN)
    peer.ping()
    assert window[-LEDGER] == 0
    assert worker.receive(7, tag=TAG) == PAYLOAD
    until(lambda: window[-LEDGER] == 2)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("tag, loaned", {"rkey": IN_WINDOW | 1}),
        ("tag, loaned", {"rkey": IN_WINDOW | 2 * BLOCK}),
        ("tag, loaned", {"rkey": IN_WINDOW | 1 << 48}),
        ("tag, loaned", {"size": BLOCK + 1}),
        ("window", {}),
        ("window", {"id": WITHDRAWN, "number": 256}),
        ("cts while reading", {}),
    ],
)
def test_a_frame_about_what_there_is_not_ends_the_endpoint(world, worker, peer, name, fields):
    show_window(world, peer)
    peer.send(name, **fields)
    assert worker.event(Kind.ENDPOINT_DOWN).status == Status.PROTOCOL
