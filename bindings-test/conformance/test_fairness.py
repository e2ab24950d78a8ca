"""No client can hurt another: not by flooding, by pausing, by dying, or by giving up."""

import pytest
from harness import (
    ALL_BITS,
    COMPLETION_SIZE,
    KIB,
    MIB,
    Flag,
    Kind,
    Level,
    Op,
    Status,
    ffi,
    idle,
    join,
    lib,
    pattern,
    refused,
    settle,
    share,
    take_turns_until,
    until,
)

LIMIT = 1000
# More than a worker's minimum for each endpoint, and less than a fair share of the headroom.
POLITE = 45
LARGE = 600 * KIB
WHOLE = Op.ALLOCATE | Op.WHOLE

needs_sender = pytest.mark.only(
    "shm", "tcp", reason="elsewhere a pause is fatal, or stalls nothing"
)
leaves_a_message = pytest.mark.on_host(reason="a receive into a GPU never leaves its message")
one_transport = pytest.mark.only("shm", reason="it is the same on every transport")


class Service:
    """A server and its clients, all in this process. A payload moves only with its sender."""

    def __init__(self, world, transport, flags=0, **settings):
        self._world = world
        self._settings = {"transports": transport, "shm_single_copy": "off"} | settings
        options = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND | flags}
        self.server = world.worker(options=options, log=True, **self._settings)

    def client(self):
        """Its `far_end` is the server's endpoint."""
        client = self._world.worker(**self._settings)
        client.endpoint, client.far_end = join(client, self.server)
        return client

    def flood(self, client):
        """Sends until the client has to wait."""
        last = [client.send(b"x", tag=99) for _ in range(LIMIT + 100)][-1]
        settle(client, self.server)
        assert client.pending(last)

    def kill(self, client):
        client.abort()
        self.server.event(Kind.ENDPOINT_DOWN)

    def offer_and_pause(self, client, send):
        """Returns the send, once the server has its envelope."""
        before, token = self.server.stats().messages_received, send()
        until(lambda: self.server.stats().messages_received > before)
        client.pause()
        return token

    def assert_has_room_for(self, count):
        polite = self.client()
        for _ in range(count):
            polite.send(bytes(100), tag=1)
        polite.send(b"last", tag=2)
        assert self.server.receive(4, tag=2) == b"last"

    def warnings(self):
        return [line for level, line in self.server.lines if level <= lib.SENNIT_LOG_WARNING]


# ---- Budgets


@one_transport
def test_a_greedy_client_leaves_the_others_a_fair_share(world, transport):
    service = Service(world, transport, envelope_limit=LIMIT)
    service.flood(service.client())
    service.assert_has_room_for(POLITE)


@one_transport
def test_greedy_clients_together_stay_within_the_headroom(world, transport):
    service = Service(world, transport, envelope_limit=LIMIT)
    for _ in range(4):
        service.flood(service.client())
    assert LIMIT + POLITE < service.server.stats().held_messages <= LIMIT * 3 // 2 + 4 * 32


@one_transport
def test_a_client_that_fills_the_byte_budget_leaves_the_others_eager_sends(world, transport):
    service = Service(world, transport, receive_budget="2 MiB")
    greedy = service.client()
    for _ in range(100):
        greedy.send(bytes(30_000), tag=99)
    until(lambda: service.server.stats().held_messages == 100)
    polite = service.client()
    polite.all_done([polite.send(bytes(30_000), level=Level.DELIVERED) for _ in range(3)])


@one_transport
def test_leftovers_have_a_budget_of_their_own_and_the_log_says_when_it_is_full(world, transport):
    service = Service(world, transport, envelope_limit=LIMIT)
    first, second = service.client(), service.client()
    first.all_done([first.send(b"x", tag=99, level=Level.DELIVERED) for _ in range(LIMIT - 50)])
    service.kill(first)
    second.all_done([second.send(b"x", tag=99, level=Level.DELIVERED) for _ in range(LIMIT - 50)])
    assert not any("leftovers" in line for line in service.warnings())
    service.kill(second)
    assert sum("leftovers" in line for line in service.warnings()) == 1
    assert service.server.stats().held_messages == 2 * (LIMIT - 50)
    assert service.server.call("worker_drop_leftovers", service.server.handle, None) == 1900
    service.assert_has_room_for(LIMIT - 50)


@pytest.mark.remote
def test_dropping_leftovers_takes_all_of_one_ended_endpoint_and_nothing_else(world, transport):
    service = Service(world, transport, lib.SENNIT_WORKER_HOLD_NOTIFICATIONS)
    server, queue = service.server, service.server.new_queue()
    server.bind(Kind.AM, 1, queue=queue)
    dead, other = service.client(), service.client()
    for client, text in [(dead, b"dead"), (other, b"kept"), (dead, b"dead")]:
        key = share(server, client, 8).key
        sends = [client.send(text), client.am(1, text), client.am(2, text)]
        sends += [client.stream_send(text), client.put(key, 0, b"x", flags=Op.NOTIFY)]
        client.all_done(sends)
        client.ping()
    with refused(Status.INVALID, saying="not ended"):
        server.call("worker_drop_leftovers", server.handle, dead.far_end)
    server.abort(dead.far_end)
    server.abort(other.far_end)
    assert server.call("worker_drop_leftovers", server.handle, dead.far_end) == 8
    assert (server.stats().held_messages, server.stats().held_bytes) == (4, 16)
    assert [each.payload for each in server.poll(queue)] == [b"kept"]
    assert server.receive(4) == b"kept"
    assert server.probe() is None


@one_transport
def test_unbound_notifications_take_nobodys_room_and_none_is_lost(world, transport):
    service = Service(world, transport, lib.SENNIT_WORKER_HOLD_NOTIFICATIONS, envelope_limit=200)
    server, client = service.server, service.client()
    key = share(server, client, 8).key
    client.all_done([client.put(key, 0, b"x", flags=Op.NOTIFY, immediate=n) for n in range(200)])
    client.all_done([client.send(b"x", level=Level.DELIVERED) for _ in range(150)])
    assert not service.warnings()
    client.done(client.put(key, 0, b"x", flags=Op.NOTIFY, immediate=200))
    until(lambda: any("notifications wait for a binding" in line for line in service.warnings()))
    server.bind(Kind.NOTIFICATION, 0)
    assert [each.immediate for each in server.events(Kind.NOTIFICATION, 201)] == list(range(201))


# ---- Receives from any source


@needs_sender
@pytest.mark.parametrize("size", [5, LARGE], ids=["whole", "large"])
@pytest.mark.parametrize("flags", [0, Op.ALLOCATE, WHOLE], ids=["buffer", "allocate", "whole"])
@leaves_a_message
def test_a_receive_leaves_a_paused_peer_for_another(world, transport, flags, size):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    send = service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE), level=Level.MATCHED))
    room = 0 if flags else LARGE
    receive = server.recv(room, flags=flags)
    other.send(pattern(size, 1))
    assert server.done(receive).payload == pattern(size, 1)
    paused.resume()
    until(lambda: server.probe())
    settle(server, paused)
    assert paused.pending(send), "the program has not received it"
    assert server.receive(room, flags=flags) == pattern(LARGE)
    paused.done(send)


@needs_sender
@pytest.mark.parametrize("flags", [Op.EAGER, Op.RENDEZVOUS], ids=["fragments", "rendezvous"])
@pytest.mark.parametrize("pieces", [1, 3])
def test_a_half_filled_buffer_shows_nothing_of_the_message_that_it_left(
    world, transport, flags, pieces
):
    small = {"shm_ring_size": "16 KiB", "tcp_buffer_size": "16 KiB"}
    service, size = Service(world, transport, **small), 3 * MIB // 2
    server, paused, other = service.server, service.client(), service.client()
    memory = [server.alloc(b"\xee" * (size // pieces)) for _ in range(pieces)]
    vector = ffi.new("sennit_iovec[]", [(ffi.cast("void *", at), size // pieces) for at in memory])
    place = (vector, pieces) if pieces > 1 else (memory[0], size)
    options = {"flags": Op.VECTOR} if pieces > 1 else {}
    receive = server.post(
        Kind.TAG_RECV, "tag_recv", (server.handle, None, 0, ALL_BITS, *place), **options
    )
    paused.send(b"\x01" * size, flags=flags)
    take_turns_until(server, paused, lambda: server.stats().messages_received == 1)
    for _ in range(3):
        paused.progress()
        server.progress()
    paused.pause()
    other.send(b"other")
    assert server.done(receive).size == 5
    assert set(b"".join(server.read(at, size // pieces) for at in memory)[5:]) <= {0, 0xEE}
    paused.resume()
    assert server.receive(size) == b"\x01" * size


@needs_sender
@leaves_a_message
def test_later_messages_do_not_overtake_one_that_was_left(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    paused.send(pattern(LARGE), tag=5)
    paused.send(b"second", tag=5)
    service.offer_and_pause(paused, lambda: paused.send(b"apart", tag=6))
    until(lambda: server.stats().messages_received == 3)
    receive = server.recv(LARGE, tag=5)
    other.send(b"other", tag=5)
    assert server.done(receive).payload == b"other"
    assert server.probe(mask=0) is None
    assert server.receive(5, tag=6) == b"apart"
    receives = [server.recv(LARGE, mask=0), server.recv(LARGE, tag=5), server.recv(LARGE, tag=5)]
    paused.send(b"third", tag=5)
    until(lambda: server.stats().messages_received == 5)
    assert server.pending(*receives) == receives
    paused.resume()
    payloads = [each.payload for each in server.all_done(receives)]
    assert payloads == [pattern(LARGE), b"second", b"third"]


@needs_sender
@leaves_a_message
def test_a_later_receive_does_not_take_what_an_earlier_one_is_held_back_from(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    paused.send(pattern(LARGE), tag=5)
    paused.send(b"second", tag=6)
    service.offer_and_pause(paused, lambda: paused.send(b"third", tag=6))
    until(lambda: server.stats().messages_received == 3)
    receive = server.recv(LARGE, tag=5)
    other.send(b"other", tag=5)
    assert server.done(receive).payload == b"other"
    receives = [server.recv(LARGE, mask=0), server.recv(LARGE, mask=0), server.recv(LARGE, tag=6)]
    paused.resume()
    payloads = [each.payload for each in server.all_done(receives)]
    assert payloads == [pattern(LARGE), b"second", b"third"]


@one_transport
@leaves_a_message
def test_the_others_keep_their_order_of_arrival_among_a_flood_that_is_held_back(world, transport):
    service = Service(world, transport)
    server, flooder, others = service.server, service.client(), [service.client() for _ in range(3)]
    flooder.send(pattern(LARGE))
    for number in range(6):
        flooder.all_done([flooder.send(b"flood", level=Level.DELIVERED) for _ in range(20)])
        other = others[-number % 3]
        other.done(other.send(bytes([number]), level=Level.DELIVERED))
    flooder.pause()
    assert [server.receive(LARGE) for _ in range(6)] == [bytes([n]) for n in range(6)]
    assert server.probe() is None
    flooder.resume()
    assert server.receive(LARGE) == pattern(LARGE)


@one_transport
@leaves_a_message
def test_a_receive_that_has_ended_holds_nothing_back(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    server.recv(8, tag=99)
    paused.send(pattern(LARGE), tag=5)
    paused.done(paused.send(b"apart", tag=6, level=Level.DELIVERED))
    paused.pause()
    other.all_done([other.send(b"other", tag=5, level=Level.DELIVERED) for _ in range(2)])
    assert [server.receive(LARGE, tag=5), server.receive(LARGE, mask=0)] == [b"other"] * 2
    assert server.receive(5, tag=6) == b"apart"


@needs_sender
def test_a_receive_keeps_a_message_that_a_later_one_has_overtaken(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    paused.send(pattern(LARGE))
    paused.done(paused.send(b"second", level=Level.DELIVERED))
    paused.pause()
    first = server.recv(flags=WHOLE)
    assert server.receive(6) == b"second"
    other.done(other.send(b"other", level=Level.DELIVERED))
    idle(0.05)
    assert server.pending(first)
    paused.resume()
    assert server.done(first).payload == pattern(LARGE)


@needs_sender
def test_a_receive_does_not_take_a_message_behind_one_that_a_later_receive_has(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    first, second = server.recv(LARGE, tag=1), server.recv(LARGE, tag=1)
    service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE), tag=1))
    other.send(b"earlier", tag=1)
    assert server.done(second).payload == b"earlier"
    other.send(b"later", tag=1)
    idle(0.2)
    paused.resume()
    assert server.done(first).payload == pattern(LARGE)
    assert server.receive(8, tag=1) == b"later"


@needs_sender
def test_a_pool_of_receives_serves_others_in_order_past_a_paused_peer(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    for number in range(3):
        paused.resume()
        service.offer_and_pause(paused, lambda n=number: paused.send(pattern(LARGE, n)))
    receives = [server.recv(flags=WHOLE) for _ in range(3)]
    for number in range(3):
        other.send(bytes([number]))
    # If the earlier receives left too, they would have the later messages.
    assert server.done(receives[2]).payload == bytes([0])
    assert [server.receive(flags=WHOLE) for _ in range(2)] == [bytes([1]), bytes([2])]
    paused.resume()
    payloads = [each.payload for each in server.all_done(receives[:2])]
    assert [*payloads, server.receive(flags=WHOLE)] == [pattern(LARGE, n) for n in range(3)]


@needs_sender
def test_a_worker_may_ask_that_receives_keep_their_matches(world, transport):
    service = Service(world, transport, lib.SENNIT_WORKER_KEEP_MATCHES)
    server, paused, other = service.server, service.client(), service.client()
    service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE)))
    receive = server.recv(LARGE)
    other.done(other.send(b"other", level=Level.DELIVERED))
    idle(0.05)
    paused.resume()
    assert server.done(receive).payload == pattern(LARGE)


# ---- A probe, and then a receive


@needs_sender
def test_a_receive_with_a_buffer_keeps_the_message_that_a_probe_has_reported(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE)))
    other.done(other.send(b"other", level=Level.DELIVERED))
    assert server.probe().size == LARGE
    receive = server.recv(LARGE)
    idle(0.05)
    paused.resume()
    assert server.done(receive).payload == pattern(LARGE)


@one_transport
def test_a_probe_does_not_tie_a_receive_that_allocates_to_a_paused_peer(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE)))
    other.done(other.send(b"other", level=Level.DELIVERED))
    assert server.probe().size == LARGE
    assert server.done(server.recv(0, flags=WHOLE)).payload == b"other"
    paused.resume()
    assert server.receive(LARGE) == pattern(LARGE)


@one_transport
def test_a_reported_message_stays_in_sight_after_a_cancelled_receive(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    server.cancel(server.recv(8, cancellable=True))
    paused.send(pattern(LARGE))
    assert until(server.probe).size == LARGE
    paused.pause()
    other.done(other.send(b"other", level=Level.DELIVERED))
    idle(0.15)
    assert server.probe().size == LARGE


@one_transport
@pytest.mark.parametrize("probes_again", [False, True])
@leaves_a_message
def test_a_message_that_was_left_comes_back_behind_a_reported_one(world, transport, probes_again):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    paused.send(pattern(LARGE))
    paused.done(paused.send(b"behind", level=Level.DELIVERED))
    paused.pause()
    other.all_done([other.send(text, level=Level.DELIVERED) for text in (b"first", b"reported")])
    assert server.receive(LARGE) == b"first"
    assert server.probe().size == 8
    paused.resume()
    until(lambda: server.stats().held_bytes > LARGE)
    if probes_again:
        assert server.probe(source=paused.far_end).size == LARGE
    assert server.receive(8) == b"reported"
    assert [server.receive(LARGE) for _ in range(2)] == [pattern(LARGE), b"behind"]


@one_transport
@leaves_a_message
def test_an_abandoned_message_comes_back_behind_one_reported_since(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE)))
    assert server.probe().size == LARGE
    receive = server.recv(LARGE, flags=Op.WHOLE, cancellable=True)
    assert server.call("tag_abandon", server.handle, server.operation_id(receive)) == 1
    assert server.status(receive) == Status.CANCELLED
    other.done(other.send(b"reported", level=Level.DELIVERED))
    assert server.probe().size == 8
    paused.resume()
    until(lambda: server.stats().held_bytes > LARGE)
    assert server.receive(8) == b"reported"
    assert server.receive(LARGE) == pattern(LARGE)


@one_transport
@leaves_a_message
def test_a_receive_yields_to_a_reported_message_that_was_put_back(world, transport):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE)))
    other.done(other.send(b"other", level=Level.DELIVERED))
    assert server.probe(source=other.far_end).size == 5
    claim = server.recv(source=other.far_end, flags=Op.CLAIM)
    server.call("message_put_back", server.done(claim).message)
    assert server.receive(LARGE) == b"other"


@one_transport
@pytest.mark.parametrize("probed_tag", [1, 2], ids=["its rival", "behind its message"])
def test_an_earlier_receive_does_not_change_what_a_probe_has_reported(world, transport, probed_tag):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    send = service.offer_and_pause(paused, lambda: paused.send(pattern(LARGE), tag=1))
    other.done(other.send(b"reported", tag=probed_tag, level=Level.DELIVERED))
    other.done(other.send(b"rival", tag=1, level=Level.DELIVERED))
    earlier = server.recv(LARGE, tag=1)
    reported = server.probe(mask=0)
    idle(0.05)
    paused.resume()
    paused.done(send)
    settle(server, paused)
    server.done(earlier)
    assert server.done(server.recv(LARGE, mask=0)).size == reported.size


# ---- Receives that are given up


@needs_sender
@pytest.mark.parametrize("room", [0, LARGE, [LARGE - 9, 9]], ids=["allocate", "buffer", "vector"])
@pytest.mark.parametrize("ending", ["resume", "abort"])
@leaves_a_message
def test_an_abandoned_receive_loses_and_reorders_nothing(world, transport, room, ending):
    service = Service(world, transport)
    server, client = service.server, service.client()
    client.send(pattern(LARGE))
    client.done(client.send(b"second", level=Level.DELIVERED))
    client.pause()
    receive = server.recv(room, flags=Op.WHOLE if room else WHOLE, cancellable=True)
    assert server.cancel(receive) == 0
    assert server.call("tag_abandon", server.handle, server.operation_id(receive)) == 1
    assert server.status(receive) == Status.CANCELLED
    again = server.recv(LARGE, source=client.far_end)
    getattr(client, ending)()
    assert server.done(again).payload == (pattern(LARGE) if ending == "resume" else b"second")


@pytest.mark.parametrize(
    "size", [8, LARGE, *(pytest.param(size, marks=pytest.mark.full) for size in (0, 100_000))]
)
@pytest.mark.parametrize("split", [False, True], ids=["buffer", "vector"])
def test_a_message_that_has_filled_a_buffer_can_be_put_back(a, b, size, split):
    memory = b.alloc(bytes(LARGE))
    token = b.run(receive_at, memory, split)
    a.send(pattern(size))
    a.send(b"second")
    b.call("message_put_back", b.done(token).message)
    b.write(memory, bytes(LARGE))
    assert [b.receive(LARGE) for _ in range(2)] == [pattern(size), b"second"]


def receive_at(worker, memory, split):
    """Unlike those of the harness, this buffer is not spoilt when the receive ends."""
    pieces = [(memory + LARGE - 5, 5), (memory, LARGE - 5)]
    vector = ffi.new("sennit_iovec[]", [(ffi.cast("void *", at), size) for at, size in pieces])
    place, flags = ((vector, 2), Op.VECTOR) if split else ((memory, LARGE), 0)
    before = (worker.handle, None, 0, ALL_BITS, *place)
    return worker.post(Kind.TAG_RECV, "tag_recv", before, flags=flags | Op.WHOLE)


@pytest.mark.remote
def test_a_large_reply_to_a_cancelled_receive_ends_and_is_kept(a, b):
    assert b.cancel(b.recv(8, tag=7, cancellable=True)) == 1
    unasked, reply = a.send(bytes(LARGE), tag=8), a.send(pattern(LARGE), tag=7)
    a.done(reply)
    assert a.pending(unasked)
    assert b.receive(LARGE, tag=7) == pattern(LARGE)


@one_transport
def test_a_reply_to_a_cancelled_receive_is_not_fetched_past_the_budget(world, transport):
    a, b = world.pair(transport, receive_budget=LARGE - 1)
    b.cancel(b.recv(8, cancellable=True))
    reply = a.send(bytes(LARGE))
    idle(0.15)
    assert a.pending(reply)


@pytest.mark.remote
@pytest.mark.parametrize("flags", [Op.ALLOCATE, Op.CLAIM], ids=["allocate", "claim"])
def test_a_message_past_the_limit_is_refused_and_the_next_is_received(world, transport, flags):
    a, b = world.pair(transport, message_limit=LARGE)
    sends = [a.send(bytes(LARGE + 1)), a.send(pattern(LARGE))]
    refusal = b.wait(b.recv(flags=flags | Op.WHOLE))
    assert (refusal.status, refusal.size) == (Status.TOO_LARGE, LARGE + 1)
    assert "message_limit" in b.explain(refusal)
    assert b.receive(flags=flags | Op.WHOLE) == pattern(LARGE)
    assert a.statuses(sends) == [Status.TOO_LARGE, Status.OK]


# ---- Inboxes


def inbox_of(server):
    queue = server.new_queue()
    server.call("queue_set_flags", queue, lib.SENNIT_QUEUE_EDGE | lib.SENNIT_QUEUE_FAIR)
    server.bind(Kind.AM, 1, queue=queue)
    return queue


def take(server, queue):
    """The next arrival, and no other."""
    out = ffi.new("sennit_completion *")
    until(lambda: server.call("queue_poll", queue, out, COMPLETION_SIZE, 1))
    arrival = server.ledger.record(out[0])
    server.ledger.events.remove(arrival)
    return arrival


def take_whole(server, queue):
    while (arrival := take(server, queue)).flags & Flag.RENDEZVOUS:
        server.call("message_prefetch", arrival.message)
    return arrival


@needs_sender
@pytest.mark.parametrize("ending", ["resume", "abort", "rebind"])
def test_an_inbox_serves_others_while_a_payload_is_prefetched(world, transport, ending):
    service = Service(world, transport)
    server, paused, other = service.server, service.client(), service.client()
    queue, sent = inbox_of(server), [pattern(LARGE), b"second", pattern(LARGE, 1), b"fourth"]
    for payload in sent:
        paused.am(1, payload, header=b"head")
    until(lambda: server.stats().messages_received == 4)
    paused.pause()
    other.am(1, pattern(LARGE, 2))
    assert take_whole(server, queue).payload == pattern(LARGE, 2)
    assert not server.poll(queue)
    if ending == "abort":
        service.kill(paused)
        sent = [b"second", b"fourth"]
    elif ending == "rebind":
        server.call("queue_release", queue)
        server.progress()
        queue = inbox_of(server)
    paused.resume()
    arrivals = [take_whole(server, queue) for _ in sent]
    assert [(each.header, each.payload) for each in arrivals] == [(b"head", it) for it in sent]
    assert server.stats().held_messages == 0


@one_transport
def test_prefetched_payloads_stay_within_the_budget(world, transport):
    service = Service(world, transport, receive_budget=2 * LARGE)
    server, clients = service.server, [service.client() for _ in range(5)]
    queue = inbox_of(server)
    sends = {client: client.am(1, pattern(LARGE)) for client in clients}
    for arrival in [take(server, queue) for _ in clients]:
        server.call("message_prefetch", arrival.message)
    settle(server, *clients)
    assert sum(not client.pending(send) for client, send in sends.items()) == 2
    assert [take(server, queue).payload for _ in clients] == [pattern(LARGE)] * 5


@one_transport
def test_only_a_payload_at_its_sender_and_within_the_limit_is_prefetched(world, transport):
    a, b = world.pair(transport, message_limit=LARGE - 1)
    b.bind(Kind.AM, 1)
    a.am(1, b"small")
    a.am(1, pattern(LARGE))
    small, large = b.events(Kind.AM, 2)
    with refused(Status.INVALID):
        b.call("message_prefetch", small.message)
    with refused(Status.TOO_LARGE, saying="message_limit"):
        b.call("message_prefetch", large.message)
    assert b.done(b.fetch(large.message, LARGE)).payload == pattern(LARGE)


@one_transport
def test_a_flooding_client_takes_turns_in_a_fair_queue(world, transport):
    service = Service(world, transport)
    server, greedy, polite = service.server, service.client(), service.client()
    queue, numbers = inbox_of(server), [b"%d" % number for number in range(600)]
    greedy.all_done([greedy.am(1, number, level=Level.DELIVERED) for number in numbers])
    served = [take(server, queue).payload for _ in range(100)]
    polite.done(polite.am(1, b"polite", level=Level.DELIVERED))
    served += [take(server, queue).payload for _ in range(501)]
    assert served.index(b"polite") <= 101
    served.remove(b"polite")
    assert served == numbers
