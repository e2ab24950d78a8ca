"""What the files of this suite share."""

from harness import Kind, Status, lib, pattern, until

KEY = {"secrets": {"key": b"the cluster's key, of 32 bytes.."}}
OTHER_KEY = {"secrets": {"key": b"another cluster's key, 32 bytes."}}
LISTENING = {"flags": lib.SENNIT_WORKER_REPORT_INBOUND}


def is_encrypted(worker):
    return bool(worker.link().flags & lib.SENNIT_ENDPOINT_ENCRYPTED)


def talk(a, b):
    for sender, receiver in [(a, b), (b, a)]:
        for size in [5, 300_000]:
            send = sender.send(pattern(size))
            assert receiver.receive(size) == pattern(size)
            sender.done(send)


def dial(client, server, host="127.0.0.1"):
    """Returns the server's connection request."""
    client.use(client.dial(host, server.listen()[1]))
    return server.event(Kind.CONNECTION_REQUEST)


def warnings(worker):
    return [line for level, line in worker.lines if level == lib.SENNIT_LOG_WARNING]


def assert_refused(client, server, client_hears, server_hears):
    """The client has begun to connect. Each side must be given its own sentence."""
    down = client.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.AUTHENTICATION, client.explain(down)
    assert client.explain(down).count(client_hears) == 1, client.explain(down)
    assert server_hears in until(lambda: warnings(server))[0]
    assert server.events_left() == []
    assert server.stats().endpoints == 0
