"""Matching against a reference model that is two lists, and at scale."""

import random
from dataclasses import dataclass
from functools import partial

import pytest
from harness import (
    ALL_BITS,
    SECOND,
    Op,
    Status,
    call,
    ffi,
    join,
    lib,
    pattern,
    seeds,
    settle,
    struct,
    until,
)

LARGEST = 70_000
SIZES = [0, 8, 40, 300, 5000, 33_000, LARGEST]

# More than a matcher would give a table each, and bits at both ends of the tag.
BITS = [1 << bit for bit in (0, 1, 2, 31, 32, 63)]
MASKS = [sum(bit for at, bit in enumerate(BITS) if choice >> at & 1) for choice in range(0, 64, 2)]


@dataclass
class Message:
    number: int
    tag: int
    source: int
    size: int
    sender: object
    token: int
    # Its payload may still be at its sender, and a probe has reported it.
    at_sender: bool
    probed: bool = False


@dataclass
class Receive:
    tag: int
    mask: int
    source: int | None
    flags: int = 0
    room: int = 0
    token: int = 0

    def takes(self, message):
        return not (self.tag ^ message.tag) & self.mask and self.source in (None, message.source)


class Trial:
    """Applies each random step to the library and to the model, and compares the results."""

    def __init__(self, rng, receiver, senders, keeps_matches):
        self.rng = rng
        self.keeps_matches = keeps_matches
        self.receiver = receiver
        # Maps the receiver's endpoints to the workers behind them.
        self.senders = senders
        self.posted = []
        self.waiting = []
        self.held = []
        self.expected_ends = []
        self.sent = 0
        # The latest message that a probe has reported in place of an earlier one.
        self.promised = 0

    def any_tag(self):
        return sum(bit for bit in BITS if self.rng.random() < 0.5)

    def any_receive(self):
        mask = self.rng.choice([ALL_BITS, ALL_BITS, self.rng.choice(MASKS), self.rng.choice(MASKS)])
        return Receive(self.any_tag(), mask, self.rng.choice([None, None, *self.senders]))

    def choices(self, receive):
        """What it may take: the earliest, and another endpoint's first if that one can be left."""
        matching = [message for message in self.waiting if receive.takes(message)]
        if not matching or self.keeps_matches:
            return matching[:1]
        earliest = matching[0]
        other = next((each for each in matching if each.source != earliest.source), None)
        may_be_fetched = earliest.at_sender and not earliest.probed
        if other and (may_be_fetched or (other.probed and other.number <= self.promised)):
            return [earliest, other]
        return [earliest]

    def chosen(self, completion, choices):
        return next((each for each in choices if each.number == completion.immediate), choices[0])

    def compare(self, completion, message):
        seen = (completion.immediate, completion.tag, completion.source, completion.size)
        assert seen == (message.number, message.tag, message.source, message.size)

    def expect_match(self, receive, choices):
        end = self.receiver.wait(receive.token)
        message = self.chosen(end, choices)
        self.compare(end, message)
        fits = receive.flags or message.size <= receive.room
        assert end.status == (Status.OK if fits else Status.TRUNCATED)
        if not receive.flags & Op.CLAIM:
            assert end.payload == pattern(message.size, message.number)[: receive.room or None]
        if receive.flags:
            self.held.append((message, end.message))
        else:
            self.expected_ends.append((message, {Status.OK}))
        return message

    def arrive(self, message):
        receive = next((each for each in self.posted if each.takes(message)), None)
        if receive:
            self.posted.remove(receive)
            self.expect_match(receive, [message])
        else:
            self.waiting.append(message)
            self.waiting.sort(key=lambda each: each.number)

    def send(self):
        source, sender = self.rng.choice(list(self.senders.items()))
        tag, size = self.any_tag(), self.rng.choice(SIZES)
        self.sent += 1
        flags = Op.IMMEDIATE | self.rng.choice([0, 0, 0, Op.RENDEZVOUS])
        data = pattern(size, self.sent)
        token = sender.send(data, tag, flags=flags, immediate=self.sent, cancellable=True)
        until(lambda: self.receiver.stats().messages_received == self.sent)
        at_sender = bool(sender.pending(token))
        sender.ping()
        self.arrive(Message(self.sent, tag, source, size, sender, token, at_sender))

    def post(self, receive=None, reported=None):
        receive = receive or self.any_receive()
        receive.flags = self.rng.choice([0, 0, 0, Op.CLAIM, Op.ALLOCATE])
        receive.room = 0 if receive.flags else self.rng.choice([LARGEST, LARGEST, 100])
        receive.token = self.receiver.recv(
            receive.room,
            receive.tag,
            receive.mask,
            receive.source,
            flags=receive.flags,
            cancellable=True,
        )
        if choices := [reported] if reported else self.choices(receive):
            self.waiting.remove(self.expect_match(receive, choices))
        else:
            self.posted.append(receive)

    def probe(self):
        which, flags = self.any_receive(), self.rng.choice([0, 0, Op.CLAIM, Op.DISCARD])
        choices = self.choices(which)
        look = partial(self.receiver.probe, which.tag, which.mask, which.source, flags)
        found = look()
        if not found and not self.keeps_matches and choices:
            # Only a message that is being fetched is out of sight.
            assert all(each.at_sender and not each.probed for each in choices)
            found = until(look)
        assert bool(found) == bool(choices)
        receives_it = self.rng.random() < 0.3
        if not found:
            return
        message = self.chosen(found, choices)
        self.compare(found, message)
        if flags:
            self.waiting.remove(message)
        if flags == Op.CLAIM:
            self.held.append((message, found.message))
        elif flags == Op.DISCARD:
            self.expected_ends.append((message, {Status.OK, Status.DECLINED}))
        else:
            message.probed = True
            if message is not choices[0]:
                self.promised = max(self.promised, message.number)
            if receives_it:
                self.post(which, message)

    def pick(self, items):
        return items.pop(self.rng.randrange(len(items)))

    def cancel_receive(self):
        if self.posted:
            token = self.pick(self.posted).token
            assert self.receiver.cancel(token) == 1
            assert self.receiver.status(token) == Status.CANCELLED

    def cancel_send(self):
        if self.waiting:
            message = self.rng.choice(self.waiting)
            message.sender.cancel(message.token)
            status = message.sender.status(message.token)
            assert status in {Status.OK, Status.CANCELLED}
            if status == Status.CANCELLED:
                self.waiting.remove(message)

    def put_back(self):
        if self.held:
            message, handle = self.pick(self.held)
            self.receiver.call("message_put_back", handle)
            self.arrive(message)

    def fetch(self):
        if self.held:
            message, handle = self.pick(self.held)
            end = self.receiver.done(self.receiver.fetch(handle, message.size))
            assert end.payload == pattern(message.size, message.number)
            self.expected_ends.append((message, {Status.OK}))

    def run(self, steps, sends, posts):
        others = [self.probe, self.cancel_receive, self.cancel_send, self.put_back, self.fetch]
        weights = [sends, posts, 2, 0.5, 0.5, 1.5, 0.5]
        for step in self.rng.choices([self.send, self.post, *others], weights, k=steps):
            step()

    def finish(self):
        settle(self.receiver, *self.senders.values())
        tokens = [receive.token for receive in self.posted]
        assert self.receiver.pending(*tokens) == tokens
        while self.posted:
            self.cancel_receive()
        while self.waiting:
            self.post(Receive(0, 0, None))
        while self.held:
            self.fetch()
        assert self.receiver.probe(mask=0) is None
        assert self.receiver.stats().held_messages == self.receiver.stats().held_bytes == 0
        for message, statuses in self.expected_ends:
            assert message.sender.status(message.token) in statuses


@pytest.mark.parametrize("seed", seeds(2, 20))
def test_matching_agrees_with_the_model(world, transport, seed):
    # Odd seeds run out of budget, so that small messages also wait at their senders.
    settings = {"receive_budget": "128 KiB"} if seed % 2 else {}
    keeps_matches = seed % 4 in (1, 2)
    flags = lib.SENNIT_WORKER_KEEP_MATCHES if keeps_matches else 0
    listening = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND | flags}
    receiver = world.worker(options=listening, transports=f"all,{transport}", **settings)
    process = world.process()
    first = receiver if transport == "self" else process.worker(transports=transport)
    # Self joins a worker only to itself, so its second source comes by another transport.
    second = world.worker(transports="shm" if transport == "self" else transport)
    senders = {}
    for sender in (first, second):
        ours, theirs = join(sender, receiver)
        sender.use(ours)
        senders[theirs] = sender
    assert first.link().transport == transport
    trial = Trial(random.Random(seed), receiver, senders, keeps_matches)
    while len(trial.waiting) < 100:
        trial.run(20, sends=12, posts=1)
    trial.run(200, sends=4, posts=4)
    while len({receive.mask for receive in trial.posted}) < 20:
        trial.run(20, sends=1, posts=12)
    trial.run(300, sends=8, posts=2)
    trial.finish()


CROWD = 100_000

# A message's number is the low half of its tag. Its receive may ignore parts of the high half.
CROWD_MASKS = [ALL_BITS, 0xFFFF_FFFF, 0xFF_FFFF_FFFF, 0xFF00_0000_FFFF_FFFF]


def crowd_tag(number):
    return number | (number * 0x9E37_79B9 & 0xFFFF_FFFF) << 32


def send_crowd(worker):
    words = worker.keep(ffi.new("uint64_t[]", list(range(CROWD))))
    counter = worker.new_counter()
    options = struct("op_options", flags=Op.COUNTER_ONLY, counter=counter)
    endpoint, send = ffi.cast("sennit_endpoint *", worker.endpoint), lib.sennit_tag_send
    for number in range(CROWD):
        assert send(endpoint, crowd_tag(number), words + number, 8, options, 0) == Status.OK
    return counter


def receive_crowd(worker):
    """Posts the receives in an order of their own. Each is to get its index in the array."""
    words = worker.keep(ffi.new("uint64_t[]", CROWD))
    counter = worker.new_counter()
    options = struct("op_options", flags=Op.COUNTER_ONLY, counter=counter)
    handle = ffi.cast("sennit_worker *", worker.handle)
    sources = [ffi.NULL, ffi.NULL, ffi.cast("sennit_endpoint *", worker.endpoint)]
    for number in random.Random(1).sample(range(CROWD), CROWD):
        source, tag, mask = sources[number % 3], crowd_tag(number), CROWD_MASKS[number % 4]
        assert lib.sennit_tag_recv(handle, source, tag, mask, words + number, 8, options, 0) == 0
    return counter, words


@pytest.mark.parametrize("posted", [True, False], ids=["posted", "waiting"])
@pytest.mark.full_on_udp
@pytest.mark.full_under_asan
def test_a_hundred_thousand_posted_or_waiting_all_find_their_match(a, b, posted):
    if posted:
        received, words = receive_crowd(a)
    sent = b.run(send_crowd)
    if not posted:
        until(lambda: a.stats().held_messages == CROWD)
        received, words = receive_crowd(a)
    call("counter_wait", received, CROWD, 60 * SECOND)
    assert list(words) == list(range(CROWD))
    until(lambda: b.counts(sent) == (CROWD, 0))
