"""The frames of groups, between the worker as rank 0 and a peer as rank 1."""

from harness import Kind, Op, Status, call, ffi, query
from harness.siphash import siphash
from peer import ITSELF, only

GROUPS = 1 << 16


def form(worker, peer, features):
    """Returns the token of the forming, and where the group's handle is."""
    address = peer.be_called()
    peer.link.answer()
    peer.greet()
    peer.send("welcome", identity=peer.identity, features=features)
    peer.ping()
    blobs = [ffi.from_buffer(blob) for blob in (worker.address, address)]
    table, group = (
        ffi.new("sennit_iovec[]", [(b, len(b)) for b in blobs]),
        ffi.new("sennit_group **"),
    )
    return worker.post(Kind.GROUP, "group_create", (worker.handle, table, 0, 2, None, group)), group


def words(*numbers):
    return b"".join(number.to_bytes(8, "little") for number in numbers)


def formed(worker, peer):
    token, group = form(worker, peer, GROUPS)
    members = siphash(words(worker.info.identity, ITSELF.identity), words(0))
    number = siphash(words(1), words(members)) >> 16
    peer.expect("group, greeting", rank=0, group=number)
    peer.expect("group, agreement", rank=0, sender=0, group=number)
    peer.send("group, agreement", group=number)
    worker.done(token)
    return group[0], number


@only("tcp", "udp")
def test_a_group_forms_and_hears_of_a_failure(worker, stranger):
    peer = stranger()
    group, number = formed(worker, peer)
    peer.send("group, failed", group=number)
    peer.expect("group, failed", group=number)
    end = worker.wait(worker.post(Kind.COLLECTIVE, "barrier", (group,)))
    assert (end.status, end.tag) == (Status.PEER_LOST, 1)


@only("tcp")
def test_a_groups_messages_meet_no_receive_of_the_programs(worker, peer):
    receives = [worker.recv(100, mask=0, flags=flags) for flags in (0, Op.SECOND_SPACE)]
    peer.send("group, agreement")
    peer.ping()
    assert worker.pending(*receives)


@only("tcp")
def test_a_short_or_strange_message_fails_only_the_group(worker, stranger):
    peer = stranger()
    group, number = formed(worker, peer)
    for values, status in [({"kind": 200}, Status.MISMATCH), ({"other": b""}, Status.PEER_LOST)]:
        token = worker.post(Kind.COLLECTIVE, "barrier", (group,))
        peer.next_frame()
        peer.send("group, agreement", group=number, vector=b"", **values)
        assert worker.status(token) == status
    peer.expect("group, failed", group=number, job=2, fault=1)
    peer.ping()


@only("tcp")
def test_a_peer_without_groups_is_sent_nothing(worker, stranger):
    peer = stranger()
    token, group = form(worker, peer, 0)
    assert "has no groups" in worker.explain(worker.wait(token))
    assert query("group_query", group[0]).status == Status.UNSUPPORTED
    peer.ping()


@only("tcp")
def test_a_member_that_comes_after_the_group_has_gone_is_told(worker, stranger):
    peer = stranger()
    group, number = formed(worker, peer)
    call("group_release", group)
    peer.expect("group, failed", group=number, rank=0, fault=2)
    peer.send("group, greeting", group=number)
    peer.expect("group, failed", group=number, rank=0, fault=2)
