"""Seeded storms of every kind of operation, with cancels, cut short by every kind of ending.

Whatever happens, each operation ends once, a success carries the right bytes, and no memory stays
held. Both workers live in this process, so that the seed decides when each of them progresses.
"""

import contextlib
import random

import pytest
from harness import (
    MILLISECOND,
    TIGHT,
    Atomic,
    Flag,
    Kind,
    Level,
    Op,
    Refused,
    Status,
    join,
    lib,
    pattern,
    seeds,
    settle,
    share,
    until,
)

SIZES = [0, 8, 100, 3000, 20_000, 100_000]
LARGEST = max(SIZES)

# Every payload is a prefix of this, so that any of them can be checked by its size alone.
DATA = pattern(LARGEST)
STREAM = b"s" * LARGEST

# Why a well-formed call may be refused in a storm.
EXCUSES = {
    Status.AGAIN,
    Status.CLOSED,
    Status.ABORTED,
    Status.PEER_LOST,
    Status.TIMED_OUT,
    Status.BAD_KEY,
}
ENDINGS = EXCUSES - {Status.AGAIN} | {
    Status.OK,
    Status.CANCELLED,
    Status.PARTIAL,
    Status.TRUNCATED,
    Status.DECLINED,
}


class Side:
    def __init__(self, rng, worker, peer):
        self.rng, self.worker = rng, worker
        self.windows = [share(peer, worker, LARGEST + 8, allocated) for allocated in (False, True)]
        for window in self.windows:
            window.write(DATA)
        self.local = worker.alloc_payload(DATA)
        self.tokens = []
        self.messages = []
        worker.bind(Kind.AM, 1)
        worker.bind(Kind.AM, 2, flags=Op.DISCARD)

    def choose(self, *choices):
        return self.rng.choice(choices)

    def post(self, method, *arguments, **options):
        token = method(*arguments, cancellable=True, **options)
        self.tokens.append(token)

    def key(self):
        return self.choose(*self.windows).key

    def data(self):
        data = DATA[: self.choose(*SIZES)]
        return self.choose(data, data, [data[:5], data[5:]])

    def send(self):
        flags = self.choose(0, 0, Op.MORE, Op.RENDEZVOUS, Op.EAGER)
        data = DATA[: self.choose(*SIZES[:-1])] if flags == Op.EAGER else self.data()
        options = {"flags": flags, "level": self.choose(*Level)}
        if self.rng.random() < 0.6:
            self.post(self.worker.send, data, self.rng.randrange(3), **options)
        else:
            self.post(self.worker.am, self.choose(1, 1, 2), data, DATA[:300], **options)

    def inject(self):
        if self.rng.random() < 0.5:
            self.worker.send(DATA[:40], flags=Op.INJECT)
        else:
            self.worker.put(self.key(), 0, DATA[:40], flags=Op.INJECT | self.choose(0, Op.NOTIFY))

    def receive(self):
        flags = self.choose(0, 0, 0, Op.CLAIM, Op.ALLOCATE, Op.MULTI)
        room = 0 if flags & (Op.CLAIM | Op.ALLOCATE) else self.choose(104, LARGEST, LARGEST)
        which = (self.rng.randrange(3), self.choose(0, 3), self.choose(None, self.worker.endpoint))
        self.post(self.worker.recv, room, *which, flags=flags)

    def stream(self):
        size = self.choose(*SIZES)
        if self.rng.random() < 0.5:
            self.post(self.worker.stream_send, STREAM[:size])
        else:
            self.post(self.worker.stream_recv, size, flags=self.choose(0, Op.WAIT_ALL))

    def access(self):
        worker, key, flags = self.worker, self.key(), self.choose(0, 0, Op.NOTIFY)
        extents = [(at, at, 100) for at in range(0, LARGEST, 200)]
        kind = self.choose(Kind.PUT, Kind.GET)
        self.choose(
            lambda: self.post(worker.put, key, 0, self.data(), flags=flags),
            lambda: self.post(worker.get, key, 0, self.choose(*SIZES), flags=flags),
            lambda: self.post(worker.atomic, key, LARGEST, Atomic.ADD, 1),
            lambda: self.post(worker.batch, kind, key, self.local, LARGEST, extents, flags=flags),
        )()

    def order(self):
        worker, flags = self.worker, self.choose(0, 0, Op.CANCEL_UNSENT)
        self.choose(
            lambda: worker.call("endpoint_fence", worker.endpoint),
            lambda: self.post(worker.flush, flags=flags),
            lambda: self.post(worker.flush_all, flags=flags),
            lambda: self.post(worker.check, level=self.choose(Level.REUSABLE, Level.DELIVERED)),
        )()

    def cancel(self):
        if self.tokens:
            self.worker.cancel(self.choose(*self.tokens[-20:]))

    def dispose(self):
        if not self.messages:
            return
        arrival = self.messages[0]
        way = self.choose("message_release", "message_put_back", 0, Op.ALLOCATE)
        if way == "message_put_back" and arrival.header:
            way = "message_release"
        if isinstance(way, str):
            self.worker.call(way, arrival.message)
        else:
            self.post(self.worker.fetch, arrival.message, LARGEST, flags=way)
        del self.messages[0]

    def poll(self):
        for entry in self.worker.poll():
            assert entry.status in ENDINGS, self.worker.explain(entry)
            if entry.message:
                self.messages.append(entry)
            if entry.status == Status.OK and entry.kind != Kind.MULTI_RECV:
                expected = STREAM if entry.kind == Kind.STREAM_RECV else DATA
                assert entry.payload == expected[: len(entry.payload)]
                if entry.message and not entry.flags & Flag.RENDEZVOUS:
                    assert len(entry.payload) == entry.size

    def act(self):
        actions = [self.send, self.receive, self.access, self.poll, self.worker.progress] * 2
        actions += [self.inject, self.stream, self.order, self.cancel, self.dispose]
        with excused():
            self.choose(*actions)()

    def drain(self):
        """Takes back whatever the end of the endpoint has left."""
        self.poll()
        for token in self.worker.pending(*self.tokens):
            assert self.worker.cancel(token) == 1
        self.poll()
        assert self.worker.pending(*self.tokens) == []
        while self.worker.probe(mask=0, flags=Op.DISCARD):
            pass
        with excused():
            while self.worker.wait(self.worker.stream_recv(LARGEST)).size:
                pass


@contextlib.contextmanager
def excused():
    try:
        yield
    except Refused as refusal:
        if refusal.status not in EXCUSES:
            raise


@pytest.mark.parametrize("seed", seeds(8, 200))
@pytest.mark.storm
@pytest.mark.full_on_udp
@pytest.mark.full_under_asan
@pytest.mark.guest_full_sample(transport="rc", seed=0)
@pytest.mark.guest_full_sample(transport="ud", seed=1)
@pytest.mark.guest_full_sample(transport="dc", seed=2)
def test_a_storm_leaves_nothing_behind(world, transport, seed):
    rng = random.Random(seed)
    settings = {"transports": transport} | (TIGHT if seed % 2 else {})
    b = world.worker(options={"flags": lib.SENNIT_WORKER_REPORT_INBOUND}, **settings)
    a = b if transport == "self" else world.worker(**settings)
    a.endpoint, b.endpoint = join(a, b)
    sides = [Side(rng, a, b)] + ([] if b is a else [Side(rng, b, a)])

    def blow(steps):
        for _ in range(steps):
            rng.choice(sides).act()

    blow(400)
    if seed % 3 == 0:
        rng.choice(rng.choice(sides).windows).revoke()
    blow(rng.randrange(200))
    for side in rng.sample(sides, rng.randint(1, len(sides))):
        with excused():
            if seed // 2 % 2:
                side.worker.abort()
            else:
                side.post(side.worker.shut, 50 * MILLISECOND)
        blow(rng.randrange(100))
    until(lambda: [side.poll() for side in sides] and not a.stats().endpoints + b.stats().endpoints)
    settle(a, b)
    for side in sides:
        side.drain()
        assert side.worker.stats().held_messages == side.worker.stats().held_bytes == 0
