"""Connecting by address, and the choice of a transport."""

import os

import pytest
from harness import (
    MILLISECOND,
    Kind,
    Level,
    State,
    Status,
    join,
    lib,
    pattern,
    refused,
    settle,
    until,
)

FORMS = {"full": lib.SENNIT_ADDRESS_FULL, "compact": lib.SENNIT_ADDRESS_COMPACT}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture
def strangers(world, transport):
    return world.strangers(transport)


@each_form
def test_both_forms_of_address_connect(strangers, transport, form):
    a, b = strangers
    a.use(a.connect(b.blob("worker_address", b.handle, form)))
    send = a.send(b"hello")
    arrival = b.done(b.recv(5))
    assert arrival.payload == b"hello"
    # A first message can arrive before its sender has been welcomed.
    a.done(send)
    for link, peer in [(a.link(), b.info), (b.link(arrival.source), a.info)]:
        assert (link.state, link.status, link.transport) == (State.OPEN, Status.OK, transport)
        assert (link.peer_identity, link.peer_name) == (peer.identity, peer.name)


def test_a_compact_address_has_a_fixed_length_and_the_full_one_has_the_name(world, transport):
    worker = world.worker(options={"name": "n" * 63}, transports=transport)
    assert len(worker.blob("worker_address", worker.handle, FORMS["compact"])) == 64
    assert b"n" * 63 in worker.address
    with refused(Status.INVALID, Status.UNSUPPORTED):
        worker.blob("worker_address", worker.handle, 2)


@pytest.mark.remote
def test_operations_wait_in_order_while_the_endpoint_connects(strangers):
    a, b = strangers
    b.pause()
    a.use(a.connect(b.address))
    messages = [pattern(size, size) for size in [100_000, 1, 5000, 0, 8]]
    sends = [a.send(message) for message in messages]
    settle(a)
    assert a.pending(*sends) == sends
    assert (a.link().state, a.link().transport) == (State.CONNECTING, "")
    assert a.stats().stalls_connecting > 0
    b.resume()
    assert [b.receive(100_000) for _ in messages] == messages
    a.all_done(sends)


def test_an_address_of_a_later_format_is_refused(worker):
    with refused(Status.BAD_ADDRESS, Status.UNSUPPORTED):
        worker.connect(b"\xf0" + worker.address[1:])


@pytest.mark.remote
def test_connecting_again_from_either_side_returns_the_same_endpoint(a, b):
    assert a.connect(b.address) == a.endpoint
    assert a.connect(b.blob("worker_address", b.handle, FORMS["compact"])) == a.endpoint
    assert b.connect(a.address) == b.endpoint
    assert a.stats().endpoints == b.stats().endpoints == 1


def test_references_are_counted(a, b):
    a.connect(b.address)
    a.call("endpoint_retain", a.endpoint)
    for _ in range(3):
        a.ping()
        a.call("endpoint_release", a.endpoint)
    with refused(Status.BAD_HANDLE):
        a.link()


@pytest.mark.remote
@pytest.mark.parametrize("head_start", [0, 1, 2, 3])
@pytest.mark.parametrize("lower_first", [True, False])
def test_simultaneous_connects_merge_and_keep_order(world, transport, head_start, lower_first):
    workers = [world.worker(transports=transport) for _ in range(2)]
    a, b = sorted(workers, key=lambda worker: worker.info.identity, reverse=not lower_first)
    messages = [pattern(size, size) for size in [8, 100_000, 2000, 0]]
    a.use(a.connect(b.address))
    sends = {a: [a.send(message) for message in messages]}
    for turn in range(head_start):
        [a, b][turn % 2].progress()
    b.use(b.connect(a.address))
    sends[b] = [b.send(message) for message in messages]
    for side in (a, b):
        assert [side.receive(100_000, source=side.endpoint) for _ in messages] == messages
    settle(a, b)
    for side in (a, b):
        side.all_done(sends[side])
        assert side.stats().endpoints == 1
        assert side.events_left() == []


@pytest.mark.parametrize("ending", ["close", "abort", "release"])
def test_connecting_after_an_ending_makes_a_new_endpoint(a, b, ending):
    for round_number in range(3):
        old = a.endpoint
        if ending == "close":
            a.done(a.shut())
        elif ending == "abort":
            a.abort()
        else:
            a.call("endpoint_release", old)
        assert a.use(a.connect(b.address)) != old
        a.done(a.send(bytes([round_number]), level=Level.DELIVERED))
        arrival = b.done(b.recv(1))
        assert arrival.payload == bytes([round_number])
        b.send(b"back", to=arrival.source)
        assert a.receive(4, source=a.endpoint) == b"back"


@pytest.mark.remote
@pytest.mark.not_on("ud", reason="nothing answers for a queue pair that has gone, so time runs out")
def test_connecting_to_a_worker_that_has_gone_fails_with_a_reason(world, transport):
    # Without rdma_cm, rc cannot tell a worker that has gone from one that is busy.
    a, b = world.strangers(transport, rdma_cm="on")
    b.destroy()
    a.use(a.connect(b.address, value=5))
    down = a.event(Kind.ENDPOINT_DOWN)
    assert (down.status, down.source, down.source_value) == (Status.UNREACHABLE, a.endpoint, 5)
    assert a.explain(down) != a.text("worker_explain", a.handle, down.status, 0)
    assert (a.link().state, a.link().status) == (State.ENDED, Status.UNREACHABLE)
    with refused(Status.UNREACHABLE):
        a.send(b"late")


@pytest.mark.remote
@pytest.mark.parametrize("given_by", ["setting", "option"])
def test_connecting_times_out_when_the_peer_never_answers(world, transport, given_by):
    setting = {"connect_timeout": "50ms"} if given_by == "setting" else {}
    a, b = world.strangers(transport, **setting)
    b.pause()
    a.use(a.connect(b.address, timeout_ns=0 if setting else 50 * MILLISECOND))
    waiting = [a.send(b"never"), a.recv(8, source=a.endpoint), a.check()]
    down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.TIMED_OUT
    assert "connect_timeout" in a.explain(down)
    assert a.statuses(waiting) == [Status.TIMED_OUT] * 3
    assert all(a.wait(token).order < down.order for token in waiting)


@pytest.mark.remote
def test_workers_without_a_common_transport_cannot_connect(world, transport):
    a, b = world.worker(transports=transport), world.peer(transports="self")
    a.connect(b.address)
    down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.UNREACHABLE
    assert transport in a.explain(down)


@pytest.mark.full_under_asan
def test_a_worker_reaches_itself(world, transport):
    worker = world.worker(transports=transport)
    worker.use(worker.connect(worker.address))
    for size in [5, 300_000]:
        send = worker.send(pattern(size))
        assert worker.receive(size) == pattern(size)
        worker.done(send)
    assert worker.link().transport == transport


def test_the_fastest_transport_that_reaches_the_peer_is_chosen(world):
    a = world.worker()
    listening = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}
    near, far = world.peer(options=listening), world.peer(options=listening, transports="tcp")
    endpoints = [join(a, peer)[0] for peer in (a, near, far)]
    assert [a.link(each).transport for each in endpoints] == ["self", "shm", "tcp"]
    description = a.text("endpoint_describe", endpoints[2])
    for part in [far.info.name, "tcp", "shm"]:
        assert part in description


def test_shared_memory_joins_only_processes_of_one_user(world):
    if os.getuid() != 0:
        pytest.skip("only root can start a peer as another user")
    process = world.process()
    try:
        process.run(os.setuid, 65534)
    except OSError as error:
        pytest.skip(f"cannot become another user here: {error}")
    a, b = world.worker(), process.worker()
    for caller, callee in [(a, b), (b, world.worker())]:
        caller.ping(caller.use(caller.connect(callee.address)))
        assert caller.link().transport == "tcp"
        assert "user" in caller.text("endpoint_describe", caller.endpoint)


def test_the_user_value_follows_the_endpoint(a, b):
    assert a.connect(b.address, value=11) == a.connect(b.address, value=0)
    assert a.link().value == 11
    assert a.done(a.check()).source_value == 11
    counter = a.new_counter()
    check = a.check(counter=counter)
    until(lambda: a.counts(counter) == (1, 0))
    a.call("endpoint_set_value", a.endpoint, 2**64 - 2)
    assert a.done(check).source_value == a.link().value == 2**64 - 2


@pytest.mark.remote
def test_inbound_endpoints_are_reported_only_on_request(world, transport):
    a, b = world.worker(transports=transport), world.peer(transports=transport)
    a.ping(a.connect(b.address))
    assert b.events_left() == []
    assert b.stats().endpoints == 1


@pytest.mark.remote
def test_an_inbound_endpoint_lives_until_the_progress_after_its_event(strangers):
    a, b = strangers
    a.use(a.connect(b.address))
    inbound = b.event(Kind.ENDPOINT_INBOUND)
    assert (inbound.token, inbound.status) == (0, Status.OK)
    a.done(a.shut())
    settle(a, b)
    b.pause()
    assert b.link(inbound.source).state == State.ENDED
    assert b.event(Kind.ENDPOINT_DOWN).source == inbound.source
    assert b.link(inbound.source).status == Status.CLOSED
    b.progress()
    with refused(Status.BAD_HANDLE):
        b.link(inbound.source)


@pytest.mark.remote
def test_the_down_event_goes_to_the_chosen_queue(strangers):
    a, b = strangers
    queue = a.new_queue()
    a.ping(a.connect(b.address, queue=queue))
    b.destroy()
    until(lambda: a.stats().endpoints == 0)
    assert a.poll() == []
    assert [(each.kind, each.token) for each in a.poll(queue)] == [(Kind.ENDPOINT_DOWN, 0)]


@pytest.mark.remote
def test_many_peers_each_reach_one_worker(world, transport):
    hub = world.worker(transports=transport)
    process = world.process()
    peers = [process.worker(transports=transport) for _ in range(24)]
    for number, peer in enumerate(peers):
        peer.send(bytes([number]), to=peer.use(peer.connect(hub.address)))
    for _ in range(2):
        for _ in peers:
            arrival = hub.done(hub.recv(1))
            hub.send(arrival.payload * 2, to=arrival.source)
        for number, peer in enumerate(peers):
            assert peer.receive(2) == bytes([number] * 2)
            peer.send(bytes([number]))
    assert hub.stats().endpoints == len(peers)


@pytest.mark.remote
@pytest.mark.guest_sample(transport="rc")
def test_a_link_that_has_proved_a_key_carries_messages_and_is_freed_once(world, transport):
    a, b = world.pair(transport, secrets={"key": bytes(range(32))}, trusted_fabrics="all")
    a.send(b"proved")
    assert b.receive(6) == b"proved"
    a.done(a.shut())
    assert b.event(Kind.ENDPOINT_DOWN).status == Status.CLOSED
