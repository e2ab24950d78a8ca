"""Drives the raw ABI, so that a test reads as a straight script:

    def test_hello(a, b):
        a.send(b"hello", tag=7)
        assert b.done(b.recv(5, tag=7)).payload == b"hello"

`a` and `b` are connected Workers. `b` lives in another process, and its methods are called over a
pipe. Handles and addresses are plain integers, valid in the process that they came from.

Whenever the script waits, for a completion or for the other process, every worker progresses,
unless it has been paused. They sleep on their wait descriptors, so a lost wake-up is a time-out.
Queues are polled only when the script asks.

The harness holds every operation of every test to promises 1 and 2: see ledger.py.
"""

import os

import pytest

from .abi import (
    COMPLETION_SIZE,
    HEADER,
    LIBRARY,
    Atomic,
    Flag,
    Key,
    Kind,
    Level,
    Mode,
    Op,
    Refused,
    Right,
    State,
    Status,
    Waits,
    address_of,
    blob,
    call,
    create,
    ffi,
    lib,
    query,
    refused,
    struct,
    text,
)
from .loop import PATIENCE, idle, settle, take_turns_until, until
from .memory import KIB, MIB, pattern
from .worker import ALL_BITS, LOOPBACK_ONLY, Worker, create_context
from .world import World, join, share, share_by_message

# Every case runs on each of these. A new transport joins the suite by adding its name.
# TEST_TRANSPORTS names others, and then the cases that involve no transport are left out.
CHOSEN_TRANSPORTS = os.environ.get("TEST_TRANSPORTS", "").split()
TRANSPORTS = CHOSEN_TRANSPORTS or ["self", "shm", "tcp", "udp"]

# On these a peer is alive only while its worker progresses, and nobody connects to a stream socket.
DATAGRAMS = ["ud", "udp"]
POOLED = ["dc", *DATAGRAMS]

# On these the devices put, get and check keys, and need no progress at the target.
NATIVE = ["rc", "dc"]

# With TEST_SETTINGS="key_file=PATH", every link has TLS.
KEYED = "key_file" in LOOPBACK_ONLY

SECOND = 1_000_000_000
MILLISECOND = 1_000_000

# More than a ring and two socket buffers hold, so it moves only while both sides progress.
BULK = 16 * MIB

# Small enough that ordinary traffic runs out of every kind of room.
TIGHT = {
    "shm_ring_size": "16 KiB",
    "tcp_buffer_size": "16 KiB",
    "rc_send_queue": "4",
    "rc_receive_queue": "3",
    "rc_window": "4",
    "pool_initiators": "1",
    "pool_slots": "8",
    "pool_quota": "4",
    "pool_window": "32",
    "receive_budget": "128 KiB",
    "envelope_limit": "64",
}

# Each side of every size at which a protocol, a frame, a page or a ring might change.
SIZES = sorted(
    {*range(130), *(2**power + step for power in range(8, 19) for step in (-1, 0, 1)), MIB + 3}
)

under_pressure = pytest.mark.parametrize(
    "limits",
    [
        pytest.param({}, id="roomy", marks=pytest.mark.roomy),
        pytest.param(TIGHT, id="tight", marks=pytest.mark.tight),
    ],
)

# One size for each way in which a payload travels.
each_protocol = pytest.mark.parametrize(
    "size", [8, 2000, 30_000, 300_000], ids=["short", "buffered", "long", "rendezvous"]
)


def beside_tcp(transport):
    """The setting transports for a test with a listener. udp ranks below tcp, so it is alone."""
    return transport if transport == "udp" else ",".join({transport, "tcp"})


def seeds(quick, in_all):
    """The seeds of a property test. Under emulation, --full adds only a tenth of the rest."""
    slow = range(quick, in_all, 10 if os.environ.get("TEST_IN_GUEST") else 1)
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in slow)]


def with_settings(**settings):
    return pytest.mark.parametrize("limits", [settings], ids=["tuned"])


__all__ = [
    "ALL_BITS",
    "COMPLETION_SIZE",
    "HEADER",
    "KIB",
    "LIBRARY",
    "LOOPBACK_ONLY",
    "PATIENCE",
    "Atomic",
    "Flag",
    "Key",
    "Kind",
    "Level",
    "Mode",
    "Op",
    "Refused",
    "Right",
    "State",
    "Status",
    "Waits",
    "Worker",
    "World",
    "address_of",
    "blob",
    "call",
    "create",
    "create_context",
    "ffi",
    "idle",
    "join",
    "lib",
    "pattern",
    "query",
    "refused",
    "seeds",
    "settle",
    "share",
    "share_by_message",
    "struct",
    "take_turns_until",
    "text",
    "until",
]
