"""Records every packet of a mixed run between two hosts, which are network namespaces."""

import mmap
import socket
import struct

import pytest
from common import KEY, LISTENING
from harness import Atomic, Kind, Op, join, paths

MARKER = b"<planted marker>"
_ALL_PROTOCOLS, _SOL_PACKET, _PACKET_RX_RING, _PACKET_STATISTICS = 3, 263, 5, 6
_BLOCK, _BLOCKS = 1 << 17, 512
_recorders = []


def start_recording():
    """A ring holds the packets, since only root may make a socket's buffer that large."""
    recorder = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_PROTOCOLS))
    recorder.setsockopt(_SOL_PACKET, _PACKET_RX_RING, struct.pack("4I", *[_BLOCK, _BLOCKS] * 2))
    _recorders.append(recorder)


def search_recording(needles):
    """Returns how many bytes were recorded, and the names of the needles that are among them."""
    with _recorders.pop() as recorder, mmap.mmap(recorder.fileno(), _BLOCK * _BLOCKS) as ring:
        count, dropped = struct.unpack(
            "2I", recorder.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8)
        )
        assert dropped == 0
        packets = []
        for frame in range(0, count * _BLOCK, _BLOCK):
            size, kept, start = struct.unpack_from("8xIIH", ring, frame)
            assert kept == size
            packets.append(ring[frame + start : frame + start + size])
    traffic = b"".join(packets)
    return len(traffic), {name for name, needle in needles.items() if needle in traffic}


def marked(size, kind):
    return (MARKER + kind) * (size // (len(MARKER) + len(kind)))


def exchange(a, b, needles):
    """Every kind of operation, each with bytes of its own to look for."""

    def planted(kind, size=100):
        needles[kind] = MARKER + kind.encode()
        return marked(size, kind.encode())

    needles["tag"] = b"the tag!"
    tag = int.from_bytes(needles["tag"], "little")
    for kind, size in [("short", 40), ("eager", 30_000), ("striped", 1 << 20)]:
        data = planted(kind, size)
        receive = b.recv(size, tag=tag)
        a.done(a.send(data, tag=tag))
        assert b.done(receive).payload == data
    a.send(planted("inject"), flags=Op.INJECT)
    b.receive(100)
    b.bind(Kind.AM, 1)
    a.done(a.am(1, planted("active"), header=planted("header")))
    b.event(Kind.AM)
    b.done(b.stream_send(planted("stream")))
    a.done(a.stream_recv(100))

    region, address = b.region(1 << 19)
    packed = b.pack(region)
    key, needles["remote key"] = a.unpack(packed), packed[24:32]
    a.done(a.put(key, 0, planted("put", 1 << 19)))
    b.write(address, planted("get", 1 << 19))
    a.done(a.get(key, 0, 1 << 19))
    needles["atomic"] = b"operand!"
    a.done(a.atomic(key, 0, Atomic.SWAP, int.from_bytes(needles["atomic"], "little")))


@pytest.mark.parametrize("protection", ["none", "key", "certificates"])
def test_neither_a_marker_nor_a_secret_is_on_the_wire(world, ca, protection):
    first, second = paths.two_wires(world)
    first.run(start_recording)
    certificates = {"tls_ca": ca.file, "tls_client_auth": "on", **ca.server()}
    settings = {"none": {}, "key": KEY, "certificates": certificates}[protection]
    a = first.worker(options={"name": "the client's name"}, interfaces="all", **settings)
    b = second.worker(options=LISTENING, interfaces="all", **settings)

    needles = {
        "name": b"the client's name",
        "request": b"may I come in",
        "answer": b"you are welcome",
    }
    a.use(a.dial("192.0.2.2", b.listen(None)[1], private_data=needles["request"]))
    b.use(b.accept(b.event(Kind.CONNECTION_REQUEST), private_data=needles["answer"]))
    if protection != "certificates":
        needles["the address's secret"] = b.address[10:22]
        join(a, b)
    paths.widen(a, b, 2)
    exchange(a, b, needles)
    assert all(path.bytes_sent + path.bytes_received for path in a.run(paths.paths_of))
    a.done(a.shut())

    private = {"key": KEY["secrets"]["key"], "certificate": b"the server"}
    size, found = first.run(search_recording, needles | private)
    assert size > 2 << 20
    # The run with no protection shows that the search would find each of them.
    assert found == (set(needles) if protection == "none" else set())
