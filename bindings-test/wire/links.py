"""The peer's end of a link on each transport, written from the samples and docs/wire.md.

Each can `call` a worker, or `listen` (which gives the fields of an address) and then `answer`.
`take` returns the next frame or None. Nothing here blocks, and everything is on loopback.
"""

import contextlib
import fcntl
import mmap
import os
import socket
import struct

from golden import SAMPLES, number, routes_in
from harness import until

LOOPBACK = "127.0.0.1"
LEAD = 8


def attempt(function, *arguments):
    with contextlib.suppress(BlockingIOError):
        return function(*arguments)
    return None


def frame_size(data):
    return LEAD + number(data[:3])


class Link:
    def __init__(self, world):
        self.world = world
        self.stream = b""

    def own(self, new):
        new.setblocking(False)
        return self.world.enter_context(new)

    def cut_frame(self, verdicts=False):
        if len(self.stream) < LEAD:
            return None
        size = frame_size(self.stream) + (self.stream[3] if verdicts else 0)
        if len(self.stream) < size:
            return None
        frame, self.stream = self.stream[:size], self.stream[size:]
        return frame


class Tcp(Link):
    def call(self, worker, port=None):
        port = port or number(routes_in(worker.address)[3][:2])
        self.use(socket.create_connection((LOOPBACK, port)))

    def listen(self):
        self.listener = self.own(socket.create_server((LOOPBACK, 0)))
        return {"port": self.listener.getsockname()[1]}

    def answer(self):
        self.use(until(lambda: attempt(self.listener.accept))[0])

    def use(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = self.own(connection)

    def give(self, frame):
        while frame:
            frame = frame[until(lambda rest=frame: attempt(self.socket.send, rest)) :]

    def take(self):
        self.stream += attempt(self.socket.recv, 1 << 20) or b""
        return self.cut_frame(verdicts=True)


class Udp(Link):
    """`heard` keeps every packet. While `polite`, it acks data and answers probes and asks."""

    ID = number(SAMPLES["open packet"]["from"])

    def __init__(self, world):
        super().__init__(world)
        self.socket = self.own(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        self.socket.bind((LOOPBACK, 0))
        self.port = self.socket.getsockname()[1]
        self.heard = []
        self.polite = True
        self.to = self.sequence = self.acked = self.ack = self.stamp = self.echo = 0

    def send(self, name, body=b"", **values):
        sample = SAMPLES[name]
        self.stamp += name in {"data packet", "probe packet"}
        state = {field: value for field, value in vars(self).items() if field in sample.chosen}
        self.socket.sendto(sample.build(**(state | values)) + body, self.target)

    def expect(self, name, **values):
        """The first packet of that kind that has been heard."""
        sample = SAMPLES[name]

        def find():
            self.pump()
            return [each for each in self.heard if sample.read(each, "kind") == sample.kind]

        packet = until(find)[0]
        self.heard.remove(packet)
        return vars(sample.match(packet[:32] if name == "data packet" else packet, **values))

    def pump(self):
        data = SAMPLES["data packet"]
        while got := attempt(self.socket.recvfrom, 1 << 16):
            packet, self.target = got
            self.heard.append(packet)
            kind = data.read(packet, "kind")
            if kind in {data.kind, SAMPLES["probe packet"].kind}:
                self.to, self.echo = data.read(packet, "from"), data.read(packet, "stamp")
            if data.kind <= kind <= SAMPLES["end packet"].kind:
                self.acked = max(self.acked, data.read(packet, "ack"))
            if self.polite:
                self.react(kind, packet)

    def react(self, kind, packet):
        data = SAMPLES["data packet"]
        if kind == data.kind:
            if data.read(packet, "sequence") == self.ack:
                self.stream += packet[32:]
                self.ack += 1
            self.send("ack packet", early=b"")
        elif kind == SAMPLES["probe packet"].kind:
            self.send("ack of a probe")
        elif kind == SAMPLES["ask packet"].kind:
            self.send("grant packet", flags=data.read(packet, "flags"))

    def aim_at(self, worker):
        self.target = (LOOPBACK, number(routes_in(worker.address)[6][:2]))

    def call(self, worker):
        self.aim_at(worker)
        ids = {"to": self.ID, "from": worker.info.identity}
        self.send("open packet", to=worker.info.identity, cookie=0)
        cookie = self.expect("challenge packet", **ids)["cookie"]
        self.send("open packet", to=worker.info.identity, cookie=cookie)

    def listen(self):
        return {"kind": 6, "port": self.port}

    def answer(self):
        identity = SAMPLES["loopback address"].identity
        first = self.expect("open packet", to=identity, cookie=0, stamp=0, echo=0)
        assert first["port"] == self.target[1]
        self.to = first["from"]
        self.send("challenge packet", **{"from": identity})
        while self.expect("open packet")["cookie"] != SAMPLES["challenge packet"].cookie:
            pass

    def give(self, frame):
        room = SAMPLES["data packet"].limit - 32
        for start in range(0, len(frame), room):
            self.send("data packet", frame[start : start + room])
            self.sequence += 1
            until(lambda: self.pump() or self.acked == self.sequence)

    def take(self):
        self.pump()
        return self.cut_frame()


def make_segment(world, size):
    fd = os.memfd_create("golden", os.MFD_ALLOW_SEALING)
    world.callback(os.close, fd)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    return fd


class Shm(Link):
    """The worker runs on this thread, so plain loads and stores do."""

    RING = SAMPLES["setup"].ring_size
    MARGIN, SIDE, PARKED_AT = 1792, 256, 128
    BELL_SIZE, ASLEEP_AT, BITS_AT = 2176, 4, 128

    def __init__(self, world):
        super().__init__(world)
        self.bell_fd = make_segment(world, self.BELL_SIZE)
        self.bell = self.map(self.bell_fd)

    def map(self, fd):
        return self.world.enter_context(mmap.mmap(fd, 0))

    def new_socket(self):
        return self.own(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))

    def notify(self, name, fds=(), more=b"", **values):
        socket.send_fds(self.socket, [SAMPLES[name].build(**values) + more], fds)

    def expect(self, name, **values):
        """Returns the notice's fields and its descriptors."""
        data, fds, _, _ = until(lambda: attempt(socket.recv_fds, self.socket, 64, 4))
        for fd in fds:
            self.world.callback(os.close, fd)
        return SAMPLES[name].match(data, **values), fds

    def knock(self, worker):
        self.socket = self.new_socket()
        self.socket.connect(f"\0sennit-{worker.info.identity:016x}")

    def call(self, worker, more=b""):
        segment = make_segment(self.world, 2 * self.RING + 4096)
        self.knock(worker)
        self.notify("setup", [self.bell_fd, segment], more)
        setup, (bell,) = self.expect("setup")
        self.lay_out(setup, bell, segment, me=0)

    def listen(self):
        identity = number(os.urandom(8))
        self.listener = self.new_socket()
        self.listener.bind(f"\0sennit-{identity:016x}")
        self.listener.listen()
        return {"identity": identity, "kind": 2, "size": 0, "port": b"", "ip": b""}

    def accept(self):
        self.socket = self.own(until(lambda: attempt(self.listener.accept))[0])
        return self.expect("setup")

    def answer(self):
        setup, (bell, segment) = self.accept()
        self.notify("setup", [self.bell_fd])
        self.lay_out(setup, bell, segment, me=1)

    def lay_out(self, setup, bell, segment, me):
        self.their_number, self.their_bell = setup.number, self.map(bell)
        self.memory = self.map(segment)
        assert (len(self.memory), len(self.their_bell)) == (2 * self.RING + 4096, self.BELL_SIZE)
        sides = self.MARGIN + self.RING
        bases, starts = [self.MARGIN, sides + 2 * self.SIDE], [self.RING - self.MARGIN, 0]
        self.mine, self.theirs = sides + me * self.SIDE, sides + (1 - me) * self.SIDE
        self.out_base, self.written = bases[me], starts[me]
        self.in_base, self.read = bases[1 - me], starts[1 - me]
        self.laps_ended = 0
        struct.pack_into("<Q", self.memory, self.mine, self.read)

    def mark(self, position):
        return 0x80 | position // self.RING % 128

    def place(self, frame):
        at = self.out_base + self.written % self.RING
        self.memory[at : at + len(frame)] = frame[:3] + bytes([self.mark(self.written)]) + frame[4:]

    def end_lap(self):
        self.place(SAMPLES["end of a lap"].build())
        self.written += -self.written % self.RING or self.RING

    def give(self, frame):
        span = len(frame) + -len(frame) % 64
        if self.written % self.RING + span >= self.RING:
            self.end_lap()
        until(lambda: self.ring_bell() or self.written + span < self.consumed() + self.RING)
        self.place(frame + bytes(span - len(frame) + LEAD))
        self.written += span
        self.ring_bell()

    def consumed(self):
        return struct.unpack_from("<Q", self.memory, self.theirs)[0]

    def ring_bell(self):
        parked = self.theirs + self.PARKED_AT
        if self.memory[parked] & 3:
            self.memory[parked] = 0
            self.their_bell[self.BITS_AT + self.their_number // 8] |= 1 << self.their_number % 8
            self.their_bell[0] |= 1 << self.their_number // 512
            if self.their_bell[self.ASLEEP_AT]:
                self.notify("wake")

    def peek(self):
        at = self.in_base + self.read % self.RING
        if self.memory[at + 3] != self.mark(self.read):
            return None
        return self.memory[at : at + frame_size(self.memory[at : at + 3])]

    def take(self):
        while (frame := self.peek()) and frame[4] == 0:
            SAMPLES["end of a lap"].match(frame, mark=self.mark(self.read))
            self.read += self.RING - self.read % self.RING
            self.laps_ended += 1
        if not frame:
            return None
        self.read += len(frame) + -len(frame) % 64
        struct.pack_into("<Q", self.memory, self.mine, self.read)
        self.ring_bell()
        return frame[:3] + b"\0" + frame[4:]
