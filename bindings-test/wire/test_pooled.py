"""The packets of the pooled transports, on udp. Connecting, in links.py, has the first two."""

import struct

import pytest
from golden import SAMPLES
from harness import Kind, Status, settle, until
from harness.siphash import siphash
from peer import ITSELF, only, proof, with_settings

pytestmark = only("udp")

TAG, DATA = SAMPLES["tag"].tag, SAMPLES["data packet"]


@pytest.fixture
def link(worker, peer):
    """All that the worker has sent is acknowledged, and nothing more will be."""
    peer.ping()
    settle(worker)
    peer.link.polite = False
    peer.link.pump()
    peer.link.heard.clear()
    return peer.link


def state_of(link):
    """What the worker's next packet should say."""
    numbers = {"sequence": link.ack, "ack": link.sequence, "echo": link.stamp}
    return {"to": link.ID, "from": link.to} | numbers


def test_data(worker, link):
    stamp = link.echo
    worker.send(b"payload", TAG)
    assert link.expect("data packet", **state_of(link))["stamp"] > stamp


def test_early_data_is_listed_and_kept(worker, link):
    frame = SAMPLES["tag"].build()
    link.send("data packet", frame[20:], sequence=link.sequence + 2)
    link.expect("ack packet", **state_of(link))
    link.send("data packet", frame[:5])
    link.send("data packet", frame[5:20], sequence=link.sequence + 1)
    assert worker.receive(9, tag=TAG) == b"payload"


def test_a_probe_is_answered(link):
    link.send("probe packet")
    link.expect("ack of a probe", **state_of(link))


@pytest.mark.parametrize("ack", ["ack packet", "wide ack packet"])
def test_only_what_an_answer_lacks_is_sent_again(worker, link, ack):
    def data_heard():
        link.pump()
        data = [packet for packet in link.heard if DATA.read(packet, "kind") == DATA.kind]
        return [(DATA.read(packet, "sequence") - link.ack, len(packet)) for packet in data]

    worker.send(bytes(3000), TAG)
    assert link.expect("probe packet", sequence=link.ack + 3)["port"] == link.target[1]
    sizes = [(0, DATA.limit), (1, DATA.limit), (2, 3016 + 3 * 32 - 2 * DATA.limit)]
    assert data_heard() == sizes
    link.heard.clear()
    link.send(ack, flags=SAMPLES["ack of a probe"].flags)
    until(lambda: len(data_heard()) >= 2)
    assert data_heard() == sizes[:2]


@with_settings(pool_window=32)
def test_windows(worker, peer):
    peer.link.send("ask packet")
    peer.link.expect("grant packet")
    peer.send("grant", resource=0)
    for _ in range(40):
        worker.send(b"payload", TAG)
        peer.expect("tag")
    peer.link.expect("ask packet")


def test_a_worker_says_where_its_data_ends(worker, link):
    worker.abort()
    link.expect("end packet", **state_of(link))


@pytest.mark.parametrize("last", ["end packet", "reset packet"])
def test_a_peer_hangs_up(worker, link, last):
    link.send(last, **({"sequence": 0, "ack": 0} if last == "reset packet" else {}))
    down = worker.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.PEER_LOST
    assert "hung up" in worker.explain(down)


def test_a_call_for_another_worker_is_reset(worker, stranger):
    link = stranger().link
    link.aim_at(worker)
    link.send("open packet", to=7)
    link.expect("reset packet", sequence=0, ack=0, **{"to": link.ID, "from": 7})


@pytest.mark.parametrize("kind", [0x1F, 0x22])
def test_a_later_kind_of_packet_is_ignored(peer, kind):
    peer.link.send("data packet", b"of a later release", kind=kind)
    peer.ping()


def hide(data, seal, secret):
    words = (siphash(struct.pack("<2Q", seal, at), secret) for at in range(0, len(data), 8))
    stream = b"".join(word.to_bytes(8, "little") for word in words)
    return bytes(a ^ b for a, b in zip(data, stream, strict=False))


def sealed(frames, secret):
    seal = siphash(frames, secret)
    return hide(frames, seal, secret) + seal.to_bytes(8, "little")


def test_an_early_message_is_sealed_and_a_peer_that_drops_it_gets_it_again(worker, stranger):
    peer, early = stranger(), SAMPLES["early packet"]
    peer.be_called()
    send = worker.send(b"payload", TAG)
    packet = until(lambda: peer.link.pump() or peer.link.heard)[0]
    head, body = packet[: len(early.build())], packet[len(early.build()) :]
    early.match(head, to=peer.identity)
    assert b"payload" not in packet
    assert ITSELF["secret"] not in packet
    frames = hide(body[:-8], int.from_bytes(body[-8:], "little"), ITSELF["secret"])
    assert frames.endswith(SAMPLES["tag"].build())
    assert sealed(frames, ITSELF["secret"]) == body

    peer.link.expect("open packet")
    peer.link.to = early.read(head, "from")
    peer.send("greeting", identity=peer.identity)
    peer.expect("hello", head_flags=16)
    peer.send("welcome", identity=peer.identity)
    peer.expect("tag")
    worker.done(send)


def test_an_early_message_is_taken_once_and_only_under_the_secret(worker, stranger):
    peer = stranger()
    mine = proof(ITSELF["secret"], worker.info.identity)
    hello = SAMPLES["hello"].build(identity=peer.identity, secret=peer.secret_of_worker, proof=mine)

    def send_early(secret):
        frames = sealed(hello + SAMPLES["tag"].build(), secret)
        peer.link.send("early packet", frames, to=worker.info.identity, **{"from": peer.link.ID})
        settle(worker)
        peer.link.pump()

    peer.link.aim_at(worker)
    send_early(ITSELF["secret"])
    assert (peer.link.heard, worker.stats().endpoints) == ([], 0)
    send_early(peer.secret_of_worker)
    assert worker.receive(9, tag=TAG) == b"payload"
    peer.expect("greeting", head_flags=1 | 16)
    peer.be_welcomed()
    worker.abort()
    settle(worker)
    send_early(peer.secret_of_worker)
    assert (worker.stats().messages_received, worker.stats().endpoints) == (1, 0)
