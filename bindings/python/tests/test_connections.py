import errno
import gc
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import sennit
from support import LARGE, PATIENCE, pattern, until


def test_there_is_one_endpoint_for_a_pair(pair):
    assert pair.a.connect(pair.b.address) is pair.to_b
    assert pair.a.endpoints == [pair.to_b]
    assert (pair.to_b.peer_name, pair.to_b.state, pair.to_b.error) == ("b", "open", None)
    assert pair.to_b.transport in pair.to_b.describe()
    pair.to_b.check(level="delivered", timeout=PATIENCE)


def test_an_endpoint_that_is_dropped_stays_open(worker, transport):
    with sennit.Worker(transports=transport, threaded=True, close_timeout="10ms") as server:
        worker.connect(server.address).send(b"question")
        gc.collect()
        server.recv().endpoint.send(b"answer")
        assert worker.recv().data == b"answer"


def test_listeners_accept_and_reject(pair, transport):
    with pair.b.listen("127.0.0.1") as listener, ThreadPoolExecutor() as pool:
        assert listener.host == "127.0.0.1"
        dialing = pool.submit(pair.a.dial, "localhost", listener.port, private_data=b"who")
        request = listener.claim(timeout=PATIENCE)
        assert (request.private_data, request.peer.split(":")[0]) == (b"who", "127.0.0.1")
        accepted = request.accept(b"welcome")
        accepted.send(b"hi")
        dialed = dialing.result(PATIENCE)
        assert (dialed.private_data, dialed.transport) == (b"welcome", transport)
        assert pair.a.recv(source=dialed).data == b"hi"

        dialing = pool.submit(pair.a.dial, "127.0.0.1", listener.port)
        listener.claim(timeout=PATIENCE).reject(b"full")
        with pytest.raises(sennit.RejectedError) as caught:
            dialing.result(PATIENCE)
        assert caught.value.private_data == b"full"

        dialing = pool.submit(pair.a.dial, "127.0.0.1", listener.port)
        listener.accept(timeout=PATIENCE).send(b"again")
        assert pair.a.recv(source=dialing.result(PATIENCE)).data == b"again"
        with pytest.raises(TimeoutError):
            listener.accept(timeout=0.01)


def test_a_port_in_use_is_an_os_error(worker):
    with worker.listen("127.0.0.1") as listener:
        with pytest.raises(sennit.AddressInUseError) as caught:
            worker.listen("127.0.0.1", listener.port)
        assert caught.value.errno == errno.EADDRINUSE
    assert worker.listen("127.0.0.1", listener.port).port == listener.port


def test_connecting_fails_with_its_cause(worker, transport):
    with pytest.raises(sennit.BadAddressError):
        worker.connect(b"nonsense")
    with sennit.Worker(transports=transport) as idle, pytest.raises(TimeoutError):
        worker.connect(idle.address, timeout=0.05)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(sennit.UnreachableError):
            worker.dial(*unheard.getsockname())
    with sennit.Worker(transports=transport) as gone:
        address = gone.address
    with pytest.raises(sennit.UnreachableError):
        worker.connect(address)


def test_leaving_the_with_block_finishes_the_sends(worker, remote, transport):
    peer = remote("leave_with_sends_under_way", worker.address)
    messages = [worker.recv(tag, timeout=PATIENCE) for tag in range(3)]
    assert [message.data for message in messages] == [pattern(LARGE, tag) for tag in range(3)]
    endpoint = messages[0].endpoint
    endpoint.wait_ended(timeout=PATIENCE)
    assert isinstance(endpoint.error, sennit.ClosedError)
    assert (endpoint.transport, worker.endpoints) == (transport, [])
    assert peer.process.wait(PATIENCE) == 0


def test_messages_outlast_their_endpoint(pair, transport):
    with pair.to_b:
        pair.to_b.send(b"last")
    pair.to_a.wait_ended(timeout=PATIENCE)
    del pair.to_a
    gc.collect()
    message = pair.b.recv(timeout=0)
    assert (message.data, message.endpoint.transport) == (b"last", transport)
    for endpoint in (pair.to_b, message.endpoint):
        assert endpoint.state == "ended"
        with pytest.raises(sennit.ClosedError):
            endpoint.send(b"more")
    assert pair.a.connect(pair.b.address) is not pair.to_b


def test_a_killed_peer_fails_its_operations(worker, remote):
    peer = remote("stall", worker.address)
    endpoint = worker.recv(tag=1, timeout=PATIENCE).endpoint
    requests = [endpoint.isend(bytes(LARGE)), worker.irecv(source=endpoint)]
    peer.kill()
    for request in requests:
        with pytest.raises(sennit.PeerLostError):
            request.wait(PATIENCE)
    with pytest.raises(sennit.PeerLostError):
        endpoint.read(1)
    assert isinstance(endpoint.error, sennit.PeerLostError)
    endpoint.close()


def test_closing_gives_up_on_a_stalled_peer(worker, remote):
    remote("stall", worker.address)
    endpoint = worker.recv(tag=1, timeout=PATIENCE).endpoint
    request = endpoint.isend(bytes(LARGE))
    with pytest.raises(TimeoutError):
        endpoint.close(timeout=0.05)
    with pytest.raises(sennit.TimedOutError):
        request.wait()
    assert endpoint.state == "ended"


def test_a_close_keeps_its_timeout_when_a_longer_one_is_under_way(worker, remote):
    remote("stall", worker.address)
    endpoint = worker.recv(tag=1, timeout=PATIENCE).endpoint
    endpoint.iclose(timeout=1000)
    with pytest.raises(TimeoutError):
        endpoint.close(timeout=0.05)
    assert endpoint.state == "ended"


def test_aborting_ends_operations_at_once(pair):
    request = pair.to_b.isend(bytes(LARGE))
    until(pair.b.probe)
    pair.to_b.abort()
    assert request.done()
    with pytest.raises(sennit.AbortedError):
        request.wait()
    pair.to_a.wait_ended(timeout=PATIENCE)
    assert isinstance(pair.to_a.error, sennit.PeerLostError)


def test_settings(monkeypatch):
    with sennit.Worker(name="named", max_eager=4096) as worker:
        assert (worker.name, worker.limits.max_eager) == ("named", 4096)
        assert worker.settings["interfaces"] == "lo"
    with pytest.raises(sennit.BadSettingError, match="transprots"):
        sennit.Worker(transprots="tcp")
    with pytest.raises(sennit.BadSettingError, match="pigeon"):
        sennit.Worker(transports="pigeon")
    monkeypatch.setenv("SENNIT_TRANSPROTS", "tcp")
    with pytest.warns(RuntimeWarning, match="SENNIT_TRANSPROTS"):
        sennit.Worker().close()
