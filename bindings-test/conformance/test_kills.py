"""A peer is killed after each step of each exchange. No timer may be needed to notice."""

import contextlib
import itertools

import pytest
from harness import (
    POOLED,
    TIGHT,
    Kind,
    Level,
    Op,
    Refused,
    State,
    Status,
    World,
    beside_tcp,
    join,
    pattern,
    share,
)

pytestmark = pytest.mark.remote

SIZE = 30_000
DATA = pattern(SIZE)

NO_TIMERS = TIGHT | {
    "connect_timeout": "1h",
    "close_timeout": "1h",
    "peer_timeout": "1h",
    "keepalive_interval": "off",
    # This is what gives rc a connection in the kernel.
    "rdma_cm": "on",
}
# These have no connection in the kernel, so an idle endpoint learns of a death only by asking.
ASKING = {"peer_timeout": "1s", "keepalive_interval": "20ms"}


def joined(first, second):
    ours, theirs = join(first, second)
    first.use(ours)
    second.use(theirs)


# Each starts an exchange and returns the operations of both sides, having paused them.


def begin(*workers):
    for worker in workers:
        worker.pause()


def connect(first, second):
    begin(first, second)
    first.use(first.connect(second.address))
    return [first.send(b"x", level=Level.DELIVERED)], []


def dial(first, second):
    _, port = second.listen()
    begin(first, second)
    first.use(first.dial("127.0.0.1", port))
    return [first.send(b"x", level=Level.DELIVERED)], []


def message(way):
    def exchange(first, second):
        joined(first, second)
        begin(first, second)
        receive = second.recv(SIZE, source=second.endpoint)
        return [first.send(DATA, flags=way, level=Level.MATCHED)], [receive]

    return exchange


def access(kind):
    def exchange(first, second):
        joined(first, second)
        window = share(second, first, SIZE)
        window.write(DATA)
        begin(first, second)
        post, content = (first.put, DATA) if kind == Kind.PUT else (first.get, SIZE)
        return [post(window.key, 0, content, flags=Op.NOTIFY), first.flush()], []

    return exchange


def close(first, second):
    joined(first, second)
    begin(first, second)
    return [first.send(DATA[:5000]), first.shut()], [second.recv(SIZE, source=second.endpoint)]


EXCHANGES = {
    "connect": connect,
    "dial": dial,
    "eager": message(Op.EAGER),
    "rendezvous": message(Op.RENDEZVOUS),
    "put": access(Kind.PUT),
    "get": access(Kind.GET),
    "close": close,
}


def take_step(worker, tokens):
    """Progresses once, and returns whether all of the operations have ended."""
    for event in worker.poll():
        if event.kind == Kind.CONNECTION_REQUEST:
            worker.use(worker.accept(event))
        elif event.kind == Kind.ENDPOINT_INBOUND:
            worker.call("endpoint_retain", worker.use(event.source))
    return all(token in worker.ledger.ended for token in tokens)


def assert_survives(survivor, tokens, causes):
    survivor.resume()
    for token in tokens:
        end = survivor.wait(token)
        assert end.status in {Status.OK, *causes}
        if end.status == Status.OK:
            assert end.payload == DATA[: len(end.payload)]
    if survivor.endpoint:
        with contextlib.suppress(Refused):
            assert survivor.status(survivor.recv(8, tag=9, source=survivor.endpoint)) != Status.OK
        assert survivor.link().state == State.ENDED


@pytest.mark.parametrize("victim", [0, 1], ids=["initiator-dies", "target-dies"])
@pytest.mark.parametrize("exchange", EXCHANGES.values(), ids=EXCHANGES)
@pytest.mark.full_on_udp
@pytest.mark.full_under_asan
def test_a_kill_at_any_step_ends_every_operation(transport, exchange, victim):
    settings = NO_TIMERS | (ASKING if transport in POOLED else {})
    settings["transports"] = beside_tcp(transport) if exchange is dial else transport
    causes = {Status.PEER_LOST, Status.UNREACHABLE}
    if transport == "ud" and exchange is connect:  # Nothing answers for a worker that has gone.
        settings["connect_timeout"] = "5s"
        causes.add(Status.TIMED_OUT)
    for steps in itertools.count():
        assert steps < 100, "the exchange never ends"
        with World() as world:
            sides = world.strangers(transport, swap=victim == 0, **settings)
            tokens = exchange(*sides)
            ended = [False, False]
            for step in range(steps):
                ended[step % 2] = sides[step % 2].run(take_step, tokens[step % 2])
            sides[victim].process.kill()
            assert_survives(sides[1 - victim], tokens[1 - victim], causes)
        if all(ended):
            return
