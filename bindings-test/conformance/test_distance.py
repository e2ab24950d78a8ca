"""Peers that are far away, through a tunnel that delays and drops packets.

These check what a rate depends on. `./dev bench distance` and tests/sim/distance.c have the rates.
"""

import pytest
from harness import KIB, MIB, join, lib, paths, pattern, system, until

LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}


def connected(hosts, transport, **settings):
    settings |= {"interfaces": "wire", "transports": transport}
    a, b = hosts[0].worker(**settings), hosts[1].worker(options=LISTENING, **settings)
    for worker, endpoint in zip((a, b), join(a, b), strict=True):
        worker.use(endpoint)
    for _ in range(3):
        a.ping()
    return a, b


@pytest.mark.only("tcp", "udp")
def test_a_large_message_to_a_far_peer_does_not_wait_for_its_receive(world, transport):
    a, b = connected(paths.long_wire(world, 0.004, mtu=9000), transport)
    a.done(a.send(pattern(MIB)))
    assert b.receive(MIB) == pattern(MIB)
    assert a.stats().rendezvous_sent == 0


@pytest.mark.full
def test_it_still_waits_if_the_peer_is_near_or_the_setting_says_so(world):
    near = connected(system.two_hosts(world), "tcp")
    bound = connected(paths.long_wire(world, 0.004, mtu=65000), "tcp", max_eager="256k")
    for a, b in (near, bound):
        a.send(pattern(MIB))
        assert b.receive(MIB) == pattern(MIB)
        assert a.stats().rendezvous_sent == 1


def test_a_far_sender_keeps_to_the_receivers_budget(world):
    a, b = connected(paths.long_wire(world, 0.004, mtu=65000), "tcp", receive_budget="4 MiB")
    size, count = 512 * KIB, 24
    for n in range(count):
        a.send(pattern(size, n))
    until(lambda: b.stats().messages_received == count)
    assert 0 < (count - a.stats().rendezvous_sent) * size <= 4 * MIB
    for n in range(count):
        assert b.receive(size) == pattern(size, n)


def test_large_messages_from_afar_leave_room_for_one_that_must_be_eager(world):
    a, b = connected(paths.long_wire(world, 0.004, mtu=65000), "tcp", receive_budget="4 MiB")
    count = 6
    for n in range(count):
        a.send(pattern(MIB, n))
    a.send(pattern(64 * KIB), tag=1, flags=lib.SENNIT_OP_EAGER)
    assert b.receive(64 * KIB, tag=1) == pattern(64 * KIB)
    assert 0 < a.stats().rendezvous_sent < count
    for n in range(count):
        assert b.receive(MIB) == pattern(MIB, n)


@pytest.mark.udp
@pytest.mark.full
def test_udp_runs_far_ahead_of_a_lost_packet_and_loses_nothing(world):
    hosts = paths.long_wire(world, 0.04, mtu=1280, drops_every=100)
    a, b = connected(hosts, "udp")
    a.send(pattern(4 * MIB))
    assert b.receive(4 * MIB) == pattern(4 * MIB)
    assert a.stats().retransmissions > 0
    # The headers of IP, UDP and the packet, and then an ack's bits for more than 256 packets.
    assert hosts[0].run(paths.longest_packet_back) > 20 + 8 + 32 + 256 // 8 + 64
