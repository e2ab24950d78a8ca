"""ud and dc on Soft-RoCE, the latter through the double of tests/dc."""

import ctypes

import pytest
from guest import across_the_wire, losing, pinned_bytes, resources, run
from harness import BULK, Kind, Status, join, lib, pattern, settle, share, until, with_settings
from harness.traffic import assert_exactly_once

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}

ud = pytest.mark.only("ud", reason="dc's queue pairs and reliability are the double's")
dc = pytest.mark.only("dc", reason="ud has no native access, and no failure stops its queues")


@ud
def test_regions_are_not_pinned_for_a_device_that_cannot_reach_them(a, b):
    before = b.process.run(pinned_bytes)
    share(b, a, BULK, allocated=True)
    assert b.process.run(pinned_bytes) - before < BULK // 2


@ud
def test_everything_arrives_once_between_two_devices_that_lose_five_percent(world, transport):
    run("tc qdisc add dev wire1 root netem loss 5%")
    try:
        with losing(5):
            assert_exactly_once(*across_the_wire(world, transport, peer_timeout="60s"), rounds=6)
    finally:
        run("tc qdisc del dev wire1 root")


@ud
@pytest.mark.full
def test_what_is_lost_after_it_left_in_place_is_sent_again_as_it_was(world, transport):
    a, b = across_the_wire(world, transport, peer_timeout="60s")
    address = a.region(12_000)[1]
    a.write(address, pattern(12_000))
    with losing(100):
        a.done(a.post(Kind.TAG_SEND, "tag_send", (a.endpoint, 0, address, 12_000)))
        a.write(address, bytes(12_000))
    assert b.receive(12_000) == pattern(12_000)


@ud
@pytest.mark.full
def test_more_endpoints_need_no_more_queue_pairs(world, transport):
    a, b = world.strangers(transport, pool_initiators=1)
    before = resources()["qp"]
    _, port = b.listen()
    endpoints = [a.dial("127.0.0.1", port) for _ in range(10)]
    for request in b.events(Kind.CONNECTION_REQUEST, len(endpoints)):
        b.accept(request)
    for endpoint in endpoints:
        a.ping(endpoint)
    # On each side: the initiator, one for acks and one for probes.
    assert 0 < resources()["qp"] - before <= 2 * 3


@ud
@pytest.mark.full
def test_past_the_setting_a_worker_prefers_a_pool_to_rc(world, transport):
    both = f"rc,{transport}"
    a = world.worker(transports=both, pool_past_peers=1)
    process = world.process()
    peers = [process.worker(options=LISTENING, transports=each) for each in (both, both, "rc")]
    endpoints = [join(a, peer)[0] for peer in peers]
    assert [a.link(each).transport for each in endpoints] == ["rc", transport, "rc"]
    assert "pool_past_peers" in a.text("endpoint_describe", endpoints[1])


@dc
def test_puts_and_gets_need_no_progress_at_the_target(a, b):
    window = share(b, a, 300_000)
    b.pause()
    a.done(a.put(window.key, 0, pattern(300_000)))
    assert a.done(a.get(window.key, 8, 100)).payload == pattern(300_000)[8:108]


def sharing_an_initiator(world, transport):
    hub = world.worker(transports=transport, pool_policy="rand", pool_initiators=1)
    peers = [world.peer(options=LISTENING, transports=transport) for _ in range(2)]
    return hub, [(peer, join(hub, peer)[0]) for peer in peers]


@dc
@pytest.mark.full
def test_a_refused_key_harms_nothing_that_stood_behind_it(world, transport):
    hub, [(first, to_first), (second, to_second)] = sharing_an_initiator(world, transport)
    hub.use(to_first)
    revoked, sound = share(first, hub, 8), share(first, hub, 8)
    revoked.revoke()
    refused = hub.put(revoked.key, 0, b"no")
    behind = [hub.put(sound.key, 0, b"yes"), hub.send(b"other", to=to_second), hub.send(b"same")]
    assert hub.status(refused) == Status.BAD_KEY
    hub.all_done(behind)
    assert (sound.read(0, 3), second.receive(5), first.receive(4)) == (b"yes", b"other", b"same")
    assert hub.stats().initiator_resets == 1


@dc
def test_a_failure_ends_all_with_work_on_its_initiator_which_then_works_again(world, transport):
    hub, [(dead, to_dead), (living, to_living)] = sharing_an_initiator(world, transport)
    hub.pause()
    dead.process.kill()
    hub.send(b"lost", to=to_dead)
    hub.send(b"behind", to=to_living, flags=lib.SENNIT_OP_INJECT)
    assert {down.source for down in hub.events(Kind.ENDPOINT_DOWN, 2)} == {to_dead, to_living}
    assert hub.events_left() == []
    hub.ping(hub.connect(living.address))


@dc
def test_an_abort_takes_its_buffer_back_from_the_device_by_a_reset(a, b):
    window = share(b, a, BULK)
    get = a.get(window.key, 0, BULK)
    until(lambda: a.stats().one_sided_operations)
    a.abort()
    assert a.stats().initiator_resets == 1
    assert a.status(get) == Status.ABORTED
    a.ping(a.connect(b.address))


@dc
@with_settings(rdma_register_from="32k")
def test_an_abort_takes_its_buffer_back_from_a_device_that_does_not_flush(a, b):
    stick = ctypes.CDLL(None).dc_double_stick
    window, local = share(b, a, 65536), a.alloc(bytes(65536))
    window.write(pattern(window.size))
    a.done(a.get(window.key, 0, 8))
    stick(True)
    try:
        get = a.batch(Kind.GET, window.key, local, window.size, [(0, 0, window.size)])
        a.abort()
        assert a.status(get) == Status.ABORTED
    finally:
        stick(False)
    a.ping(a.connect(b.address))
    settle(a, b)
    assert a.read(local, window.size) == bytes(window.size)
    assert a.stats().initiator_resets == 1
