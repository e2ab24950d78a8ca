"""Failover, against a peer that knows only the samples."""

import pytest
from golden import SAMPLES
from harness import KIB, Kind, Status, settle, until
from harness.paths import paths_of
from peer import only, with_settings

FAILOVER = 1 << 44
SECOND_PATH = 1 << 8 | 1
TAG = SAMPLES["tag"].tag

# With so long a timeout nothing is confirmed merely because time has passed.
pytestmark = [only("tcp"), with_settings(paths_per_device=2, peer_timeout="1h")]


@pytest.fixture
def links(worker, stranger):
    first = stranger().call()
    first.say_hello(features=FAILOVER)
    first.be_welcomed().send("ask paths")
    route, offer = first.expect("route"), first.expect("offer paths")
    second = stranger().call(port=route.port)
    second.send("join", ticket=offer.ticket, secret=offer.secret, incarnation=SECOND_PATH)
    second.expect("welcome of a path", proof=offer.countersign)
    second.expect("probe", padding=bytes(64 * KIB))
    second.send("probe")
    second.expect("proof")
    assert len(paths_of(worker)) == 1

    second.send("proof")
    first.expect("resume")
    first.send("resume")
    first.expect("confirm")
    assert len(paths_of(worker)) == 1
    first.send("confirm")
    first.expect("confirm")
    assert len(paths_of(worker)) == 2
    return first, second


def test_a_frame_that_comes_twice_is_delivered_once(worker, links):
    first, second = links
    first.send("tag", payload=b"one")
    assert worker.receive(3, tag=TAG) == b"one"
    second.send("resume")
    second.expect("confirm", count=1)
    for payload in (b"one", b"two"):
        second.send("tag", payload=payload)
    assert worker.receive(3, tag=TAG) == b"two"
    first.send("tag", payload=b"two")
    first.send("tag", payload=b"end")
    assert worker.receive(3, tag=TAG) == b"end"


def test_a_bulk_frame_goes_on_from_where_it_was_cut(worker, links):
    first, second = links
    receive = worker.recv(7, tag=SAMPLES["tag, offer"].tag)
    first.send("tag, offer")
    operation = first.expect("fetch").receiver
    first.link.give(SAMPLES["data"].build(operation=operation, body=b"payLOAD")[:-4])
    settle(worker)
    second.send("resume", number=1)
    second.send("data", operation=operation, body=b"PAYload")
    assert worker.done(receive).payload == b"payload"


def test_what_was_not_confirmed_goes_again_when_a_path_is_lost(worker, links):
    first, second = links
    for payload in (b"one", b"two"):
        worker.done(worker.send(payload, TAG))
        first.expect("tag", payload=payload)
    second.send("confirm", count=1)
    second.send("resume")
    second.send("path lost")
    second.expect("confirm", count=1)
    second.expect("resume", number=1)
    second.expect("tag", payload=b"two")
    second.expect("path lost", step=1)
    assert worker.stats().paths_lost == 1


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("resume", {"number": 1}),
        ("resume", {"channel": 9}),
        ("confirm", {"count": 1}),
        ("confirm", {"channel": 9}),
        ("path lost", {"place": 3}),
        ("path lost", {"step": 1}),
        ("receipt", {}),
    ],
)
def test_a_frame_that_cannot_be_true_ends_the_endpoint(worker, links, name, values):
    links[1].send(name, **values)
    assert worker.event(Kind.ENDPOINT_DOWN).status == Status.PROTOCOL


def test_a_peer_without_the_feature_may_send_none_of_it(worker, peer):
    peer.send("ask paths")
    until(lambda: "Paths" in worker.text("endpoint_describe", worker.endpoint))
    peer.send("resume")
    assert worker.event(Kind.ENDPOINT_DOWN).status == Status.PROTOCOL
