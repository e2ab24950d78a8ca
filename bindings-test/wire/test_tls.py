"""A worker with a cluster key: against a peer of 1.0, and against OpenSSL's own client."""

import hmac
import socket
import subprocess

import pytest
from golden import SAMPLES
from harness import PATIENCE, Kind, Status, lib, loop, until
from links import attempt
from peer import Peer, only

KEY = b"0123456789abcdef0123456789abcdef"


@pytest.fixture
def worker(world, transport):
    settings = {"transports": transport, "trusted_fabrics": "udp", "keepalive_interval": "off"}
    return world.worker(log=True, secrets={"key": KEY}, shm_ring_size="256 KiB", **settings)


def warning(worker):
    (line,) = until(
        lambda: [line for level, line in worker.lines if level == lib.SENNIT_LOG_WARNING]
    )
    return line


def expect_demand(peer):
    peer.expect("demand", identity=0)


def test_a_dialler_of_1_0_is_told_to_upgrade_and_gets_no_further(worker, stranger):
    peer = stranger()
    peer.link.call(worker)
    expect_demand(peer)
    assert SAMPLES["demand"].oldest_version > SAMPLES["greeting"].newest_version
    peer.say_hello()
    assert "Sennit 1.0" in warning(worker)
    assert worker.stats().endpoints == 0


@only("tcp")
def test_a_dialler_of_1_0_that_leaves_is_named_in_the_log(worker, stranger):
    peer = stranger()
    peer.link.call(worker)
    expect_demand(peer)
    peer.link.socket.close()
    assert "Sennit 1.0" in warning(worker)


def test_a_worker_of_1_0_is_shown_no_secret(worker, stranger):
    peer = stranger()
    peer.be_called()
    peer.link.answer()
    peer.send("greeting", identity=peer.identity)
    expect_demand(peer)
    down = worker.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.AUTHENTICATION
    assert "it runs Sennit 1.0, which has no TLS" in worker.explain(down)


@pytest.mark.parametrize("side", ["dialled", "dialler"])
def test_a_claim_to_be_done_proves_nothing(worker, stranger, side):
    peer = stranger()
    if side == "dialled":
        peer.link.call(worker)
        expect_demand(peer)
    else:
        peer.be_called()
        peer.link.answer()
        peer.send("demand")
    peer.send("tls done")
    assert "out of order" in warning(worker)


def relay_handshake(peer, client):
    """Carries the client's records in frames. Returns once the worker has said that it is done."""
    flight, done = SAMPLES["tls flight"], SAMPLES["tls done"].build()
    for _ in loop.countdown("the handshake"):
        if records := attempt(client.recv, 4096):
            peer.send("tls flight", records=records)
        if (frame := peer.link.take()) == done:
            return
        if frame:
            flight.match(frame, records=frame[flight.start_of("records") :])
            client.sendall(frame[flight.start_of("records") :])
        loop.step(0.001)


def start_openssl(world, port, protocol):
    """Its key is derived as docs/wire.md says."""
    key = hmac.digest(b"sennit cluster key", KEY, "sha256").hex()
    command = f"openssl s_client -quiet -tls1_3 -psk_identity sennit -psk {key} -alpn {protocol}"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    program = world.enter_context(
        subprocess.Popen([*command.split(), f"127.0.0.1:{port}"], **pipes)
    )
    world.callback(program.kill)
    return program


def dial_with_openssl(world, worker, protocol):
    peer, server = Peer(world, worker, "tcp"), socket.create_server(("127.0.0.1", 0))
    world.enter_context(server).settimeout(PATIENCE)
    program = start_openssl(world, server.getsockname()[1], protocol)
    peer.link.call(worker)
    expect_demand(peer)
    return peer, program, peer.link.own(server.accept()[0])


@only("tcp")
def test_what_follows_the_demand_is_standard_tls(world, worker):
    peer, program, client = dial_with_openssl(world, worker, "sennit/tcp")
    relay_handshake(peer, client)
    client.sendall(peer.link.stream or until(lambda: attempt(peer.link.socket.recv, 4096)))
    greeting = program.stdout.read(len(SAMPLES["greeting"].build()))
    max_eager = SAMPLES["greeting"].read(greeting, "max_eager")
    SAMPLES["greeting"].match(greeting, identity=worker.info.identity, max_eager=max_eager)


@only("tcp")
def test_a_handshake_that_was_meant_for_another_transport_is_refused(world, worker):
    peer, _, client = dial_with_openssl(world, worker, "sennit/udp")
    peer.send("tls flight", records=until(lambda: attempt(client.recv, 4096)))
    assert "no application protocol" in warning(worker)
