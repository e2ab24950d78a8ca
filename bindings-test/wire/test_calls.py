"""The frames of calls, in both directions."""

import pytest
from golden import SAMPLES
from harness import Kind, Status, call, refused
from peer import only

CALLS = 1 << 41


@pytest.fixture
def server(stranger):
    peer = stranger().call()
    peer.say_hello(features=CALLS)
    return peer.be_welcomed()


def make_call(worker, server):
    token = worker.request(7, b"ping", b"hd", cancellable=True)
    return token, server.expect("call").call


def test_a_call_is_answered_failed_declined_or_cancelled(worker, server):
    token, number = make_call(worker, server)
    server.send("reply", call=number)
    assert worker.done(token).payload == b"pong"

    token, number = make_call(worker, server)
    server.send("failure", call=number)
    end = worker.wait(token)
    assert (end.status, end.immediate, worker.explain(end)) == (Status.CALL_FAILED, 404, "no")

    token, number = make_call(worker, server)
    server.send("ack", operation=number, status=Status.DECLINED)
    assert worker.status(token) == Status.DECLINED

    token, number = make_call(worker, server)
    worker.cancel(token)
    server.expect("cancel call", call=number)
    server.send("reply", call=number)
    server.ping()
    assert worker.status(token) == Status.CANCELLED


def test_the_worker_answers_calls(worker, server):
    worker.bind(Kind.AM, 7)
    for number in range(1, 5):
        server.send("call", call=number)
    replied, failed, dropped, cancelled = worker.events(Kind.AM, 4)
    assert (replied.payload, replied.header) == (b"ping", b"hd")
    worker.reply(replied.message, b"pong")
    server.expect("reply", call=1)
    call("call_fail", failed.message, 404, b"no")
    server.expect("failure", call=2)
    call("message_release", dropped.message)
    server.expect("ack", operation=3, status=Status.DECLINED)
    server.send("cancel call", call=4)
    server.ping()
    with refused(Status.CANCELLED):
        worker.reply(cancelled.message)


@only("tcp")
def test_a_peer_without_calls_is_sent_nothing(worker, peer):
    end = worker.wait(worker.request(7))
    assert end.status == Status.UNSUPPORTED and "has no calls" in worker.explain(end)
    peer.ping()


@only("tcp")
@pytest.mark.parametrize("frame", ["ack", "reply"])
def test_an_answer_that_makes_no_sense_ends_the_endpoint(worker, server, frame):
    token, number = make_call(worker, server)
    if frame == "ack":
        server.send("ack", operation=number, status=0)
    else:
        server.send("reply", call=number, flags=SAMPLES["reply"].flags | 1 << 6)
    assert worker.status(token) == Status.PROTOCOL
