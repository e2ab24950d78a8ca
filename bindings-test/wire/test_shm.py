"""The set-up of shared memory, its rings and bell, mapped regions, and the relay between GPUs."""

import select
import struct

import pytest
from golden import SAMPLES, key_as_1_0_reads_it
from harness import KIB, Kind, Op, Status, pattern, refused, settle, until
from links import make_segment
from peer import only

pytestmark = only("shm")

TAG = SAMPLES["tag"].tag
# Where the word that says "revoked" lies, after the 1000 bytes of "key, allocated".
REVOKED_AT, REGION_SEGMENT = 1024, 1088


def test_laps(worker, stranger):
    peer = stranger().accept()
    link = peer.link
    link.end_lap()
    at = link.out_base
    link.memory[at : at + 23] = SAMPLES["tag in a ring"].build()
    link.written += 64
    link.ring_bell()
    assert worker.receive(9, tag=TAG) == b"payload"

    while link.laps_ended == 0:
        worker.send(b"payload", TAG)
        peer.expect("tag")
    SAMPLES["tag in a ring"].match(link.memory[link.in_base :][:23])


def test_a_worker_rings_the_bell_of_a_peer_that_sleeps(worker, peer):
    link, number = peer.link, SAMPLES["setup"].number
    peer.ping()
    link.memory[link.mine + link.PARKED_AT] = link.bell[link.ASLEEP_AT] = 1
    worker.send(b"payload", TAG)
    link.expect("wake")
    assert link.memory[link.mine + link.PARKED_AT] == 0
    assert struct.unpack_from("<II", link.bell) == (1 << number // 512, 1)
    assert int.from_bytes(link.bell[link.BITS_AT :], "little") == 1 << number


def test_a_peer_wakes_a_worker_that_sleeps(worker, peer):
    settle(worker)
    worker.call("worker_arm", worker.handle)
    worker.pause()
    peer.link.place(SAMPLES["tag"].build())
    peer.link.ring_bell()
    assert select.select([worker.descriptor], [], [], 0)[0]
    assert worker.receive(9, tag=TAG) == b"payload"


def test_a_worker_that_is_told_again_dials_again(worker, stranger):
    peer = stranger()
    peer.be_called()
    peer.link.accept()
    peer.link.notify("again")
    peer.link.answer()
    peer.greet()


def test_a_worker_that_got_no_descriptors_says_again(worker, stranger):
    link = stranger().link
    link.knock(worker)
    link.notify("setup")
    link.expect("again")


def test_a_later_peer_may_lengthen_its_setup_and_its_route(stranger):
    stranger().connect(more=b"of a later release").ping()
    stranger().accept(size=5, port=b"later").ping()


def test_a_worker_shares_a_region(worker, peer):
    region, address = worker.region(1000, allocated=True)
    key = SAMPLES["key, allocated"].match(
        key_as_1_0_reads_it(worker.pack(region, SAMPLES["map"].rights))
    )
    cookie = SAMPLES["map"].cookie
    peer.send("map")
    peer.expect("no map", cookie=cookie)
    peer.send("map", region=key.region, secret=key.secret)
    _, (fd,) = peer.link.expect("share", cookie=cookie)
    memory = peer.link.map(fd)
    worker.write(address + 993, b"payload")
    assert memory[993:] == b"payload" + bytes(REGION_SEGMENT - 1000)
    worker.call("region_release", region)
    assert any(memory[REVOKED_AT : REVOKED_AT + 4])


def test_a_worker_maps_a_region(world, worker, peer):
    key, fd = worker.unpack(SAMPLES["key, allocated"].build()), make_segment(world, REGION_SEGMENT)
    put = worker.put(key, 993, b"payload")
    peer.link.notify("share", [fd], cookie=peer.expect("map").cookie)
    worker.done(put)
    memory = peer.link.map(fd)
    assert memory[993:1000] == b"payload"
    memory[REVOKED_AT] = 1
    assert worker.status(worker.put(key, 0, b"late")) == Status.BAD_KEY


def test_without_a_mapping_an_access_goes_by_frames(worker, peer):
    key = worker.unpack(SAMPLES["key, allocated"].build())
    worker.batch(Kind.GET, key, worker.alloc(bytes(7)), 7, [(0, 0x100, 3), (3, 0x200, 4)])
    peer.send("no map", cookie=peer.expect("map").cookie)
    peer.expect("get")


def test_a_region_keeps_its_pages_for_a_peer_that_would_take_zeros_for_data(worker, peer):
    region, address = worker.region(64 * KIB, allocated=True)
    key = SAMPLES["key, allocated"].match(
        key_as_1_0_reads_it(worker.pack(region, SAMPLES["map"].rights)), length=64 * KIB
    )
    peer.send("map", region=key.region, secret=key.secret, region_length=64 * KIB)
    _, (fd,) = peer.link.expect("share")
    worker.write(address, b"payload")
    worker.call("region_release", region)
    assert peer.link.map(fd)[:7] == b"payload"


@pytest.mark.parametrize("answer", ["no map", "no map, for now"])
def test_a_good_key_whose_mapping_was_refused_asks_again(worker, peer, answer):
    key = worker.unpack(SAMPLES["key, allocated"].build())
    put = worker.put(key, 0, b"")
    peer.send(answer, cookie=peer.expect("map").cookie)
    # A peer of 1.0 shows that the key is good only by serving it.
    if answer == "no map":
        peer.send("ack", operation=SAMPLES["put"].read(peer.next_frame(), "operation"))
        worker.done(put)
    else:
        peer.next_frame()

    def asks():
        with refused(Status.AGAIN):
            worker.create("key_pointer", key)
        return peer.link.take()

    SAMPLES["map"].match(until(asks))


# ---- Between GPUs

SLOT_USED = pattern(32 * KIB)


def have_it_send(worker, peer):
    worker.send(SLOT_USED, TAG, flags=Op.RENDEZVOUS)
    operation = peer.expect("tag, offer", size=len(SLOT_USED)).operation
    peer.send("fetch", sender=operation, wanted=len(SLOT_USED))


def have_it_fetch(worker, peer, size):
    receive = worker.recv(size, TAG)
    peer.send("tag, offer", size=size)
    return receive, peer.expect("fetch", wanted=size).receiver


def get_its_ring(worker, peer):
    worker.use_device(0)
    peer.send("relay, wanted")
    peer.ping()
    have_it_send(worker, peer)
    _, (ring,) = peer.link.expect("share", cookie=0)
    peer.expect_body("data", SLOT_USED)
    return ring


def have_it_want_a_ring(worker, peer):
    worker.use_device(0)
    receive, operation = have_it_fetch(worker, peer, 32 * len(SLOT_USED))
    for part in range(32):
        peer.send("data", operation=operation, offset=part * len(SLOT_USED), body=SLOT_USED)
    peer.expect("relay, wanted")
    worker.done(receive)


def test_a_relay(worker, peer):
    """This peer has no GPU. It hands the worker its own ring back, with a slot that is filled."""
    ring = get_its_ring(worker, peer)
    peer.send("relay, ready")
    for _ in range(4):
        have_it_send(worker, peer)
        peer.expect("relayed", operation=SAMPLES["fetch"].receiver)
    have_it_send(worker, peer)
    peer.ping()
    peer.send("relay, freed")
    peer.expect("relayed")

    have_it_want_a_ring(worker, peer)
    peer.link.notify("share", [ring], cookie=0)
    peer.expect("relay, ready")
    receive, operation = have_it_fetch(worker, peer, len(SLOT_USED))
    peer.send("relayed", operation=operation)
    peer.expect("relay, freed")
    assert worker.done(receive).payload == SLOT_USED


def test_a_declined_relay(worker, peer):
    get_its_ring(worker, peer)
    peer.send("relay, declined")
    have_it_send(worker, peer)
    peer.expect_body("data", SLOT_USED)

    have_it_want_a_ring(worker, peer)
    peer.link.notify("share", cookie=0)
    peer.expect("relay, declined")
