"""Opening a link: with a peer of release 1.0, and with one that a later release could be."""

import golden
import pytest
from golden import SAMPLES
from harness import KIB, Kind, Op, State, Status, refused, until
from peer import ITSELF, only, proof, with_settings

HELLO = SAMPLES["hello"]


def assert_knows_the_peer(worker, peer, transport):
    link = worker.link()
    assert (link.state, link.transport) == (State.OPEN, transport)
    assert (link.peer_identity, link.peer_name) == (peer.identity, "golden")
    with refused(Status.TOO_LARGE, saying=f"limit of {HELLO.max_eager}"):
        worker.send(bytes(256 * KIB + 1), flags=Op.EAGER)


def test_the_samples_agree_with_their_checksums():
    assert golden.address() == ITSELF.build()
    assert golden.sealed_key("key") == SAMPLES["key"].build()
    assert HELLO.proof == proof(ITSELF["secret"], 0x3837363534333231)


def test_a_hello_is_welcomed(worker, peer, transport):
    assert_knows_the_peer(worker, peer, transport)
    assert HELLO["notes"].decode() in worker.text("endpoint_describe", worker.endpoint)
    # The proof has told the worker who this is, so the peer's address finds the same endpoint.
    assert worker.connect(golden.address(**peer.link.listen() | {"identity": peer.identity})) == (
        worker.endpoint
    )


@only("tcp")
def test_a_worker_offers_the_features_of_1_1(stranger):
    peer, released = stranger().call(), SAMPLES["features of 1.1"].offered
    peer.say_hello()
    assert peer.expect("welcome").features & released == released


def test_a_worker_says_hello(worker, stranger, transport):
    assert_knows_the_peer(worker, stranger().accept(), transport)


def test_a_wrong_secret_is_refused(stranger):
    peer = stranger().call()
    peer.send("hello")
    peer.expect("refusal of a secret")


def test_a_peer_that_has_left_version_1_behind_is_refused(stranger):
    peer = stranger().call()
    peer.say_hello(oldest_version=900, newest_version=901)
    peer.expect("refusal of a version")


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [("refusal of a secret", "secret"), ("refusal of a version", "wire version")],
)
@only("tcp")
def test_a_refusal_gives_its_cause(worker, stranger, refusal, cause):
    peer = stranger()
    peer.be_called()
    peer.link.answer()
    peer.greet()
    peer.send(refusal)
    down = worker.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.REJECTED
    assert cause in worker.explain(down)


# ---- Listeners


@pytest.mark.parametrize("accepts", [True, False])
@only("tcp")
def test_a_listener_takes_a_request(worker, stranger, accepts):
    peer, identity = stranger(), worker.info.identity
    peer.link.call(worker, worker.listen()[1])
    sample = SAMPLES["greeting of a listener"]
    offer = sample["offer_start"] + identity.to_bytes(8, "little") + sample["offer_rest"]
    crc = golden.sealed_address(offer)[-2:]
    greeting = peer.expect("greeting of a listener", offer_identity=identity, offer_crc=crc)
    peer.send("request", ticket=greeting.ticket)
    request = worker.event(Kind.CONNECTION_REQUEST)
    assert request.payload == SAMPLES["request"]["data"]
    if accepts:
        worker.accept(request, private_data=b"you may")
        peer.expect("welcome of a listener")
    else:
        worker.call("listener_reject", request.message, b"no", 2)
        peer.expect("refusal of a listener")


@pytest.mark.parametrize(
    ("answer", "status"),
    [("welcome of a listener", Status.OK), ("refusal of a listener", Status.REJECTED)],
)
@only("tcp")
def test_a_worker_makes_a_request(worker, stranger, answer, status):
    peer = stranger()
    worker.use(worker.dial("127.0.0.1", peer.link.listen()["port"], private_data=b"may I?"))
    peer.link.answer()
    peer.send("greeting of a listener")
    peer.expect("request", ticket=SAMPLES["greeting of a listener"].ticket)
    check = worker.check()
    peer.send(answer)
    assert worker.status(check) == status
    assert worker.blob("endpoint_private_data", worker.endpoint) == SAMPLES[answer]["data"]


# ---- Further paths

branching = with_settings(paths_per_device=2, stripe_threshold="4 KiB")


@branching
@only("tcp")
def test_a_worker_offers_paths_and_takes_stripes(worker, peer, stranger):
    peer.send("ask paths")
    route, offer = peer.expect("route"), peer.expect("offer paths")
    assert offer.first_device == route.device
    path = stranger().call(port=route.port)
    path.send("join", ticket=offer.ticket, secret=offer.secret)
    path.expect("welcome of a path", proof=offer.countersign)

    receive = worker.recv(7, tag=SAMPLES["tag, offer"].tag)
    peer.send("tag, offer")
    path.send("data, striped", operation=peer.expect("fetch").receiver)
    path.expect("receipt")
    assert worker.done(receive).payload == b"payload"


@branching
@only("tcp")
def test_a_worker_asks_for_paths_and_sends_stripes(worker, stranger):
    peer, path, offer = stranger().accept(), stranger(), SAMPLES["offer paths"]

    def offer_a_message():
        token = worker.send(bytes(4 * KIB), SAMPLES["tag"].tag, flags=Op.RENDEZVOUS)
        peer.send("fetch", sender=peer.expect("tag, offer", size=4 * KIB).operation, wanted=4 * KIB)
        return token

    first = offer_a_message()
    peer.expect("ask paths")
    peer.expect_body("data", bytes(4 * KIB))
    worker.done(first)
    peer.send("route", **path.link.listen())
    peer.send("offer paths")
    path.link.answer()
    path.send("greeting")
    path.expect("join", ticket=offer.ticket, secret=offer.secret)
    path.send("welcome of a path")
    path.send("ping")
    peer.expect("ack")

    second, offsets = offer_a_message(), set()
    stripe = SAMPLES["data, striped"]

    def take_stripes():
        for each in (peer, path):
            while frame := each.link.take():
                offset = stripe.read(frame, "offset")
                stripe.match(frame, offset=offset, body=bytes(KIB))
                offsets.add(offset)
                assert worker.pending(second)
                each.send("receipt")
        return len(offsets) == 4

    until(take_stripes)
    assert offsets == {0, KIB, 2 * KIB, 3 * KIB}
    worker.done(second)


# ---- Later releases

LATER = {
    "newest_version": 7,
    "features": 2**64 - 1,
    "head_flags": 0xFFFF,
    "id": 80 + 22,
    "reserved": b"\xff" * 24,
}


def test_a_later_peer_may_dial(worker, stranger, transport):
    peer = stranger().call()
    peer.say_hello(**LATER)
    assert_knows_the_peer(worker, peer.be_welcomed(), transport)


def test_a_later_peer_may_be_dialled(worker, stranger, transport):
    peer = stranger()
    unknown_records = bytes([100, 1, 0]) * 40 + bytes([101, 200, *range(200)])
    peer.be_called(secret=ITSELF["secret"] + unknown_records)
    peer.link.answer()
    peer.greet(**LATER)
    peer.send("welcome", identity=peer.identity, **LATER)
    peer.ping()
    assert_knows_the_peer(worker, peer, transport)


@only("tcp")
def test_a_later_key_is_usable(worker, peer):
    key = worker.unpack(golden.sealed_key("key", bytes(8) + b"of a later release", flags=0x80))
    worker.atomic(key, 0x108, SAMPLES["atomic"].id, 0xA4A3A2A1, 0xB4B3B2B1)
    peer.expect("atomic")
