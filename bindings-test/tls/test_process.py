"""The promises that OpenSSL could break: by its buffers, or by sharing it with the program."""

import ctypes
import itertools
import os
import signal
import ssl

import pytest
from common import KEY, LISTENING, OTHER_KEY, talk
from harness import Kind, Mode, Op, Refused, Status, Worker, idle, join, pattern, refused


def connect(a, b):
    for side, endpoint in zip((a, b), join(a, b), strict=True):
        side.use(endpoint)


def use_openssl():
    """It then tears itself down at exit."""
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def exit_with_bytes_in_the_worker(worker):
    worker.pause()
    worker.send(b"last words", flags=Op.MORE)
    ctypes.CDLL(None).exit(0)


@pytest.mark.parametrize("program_uses_openssl", [False, True])
def test_an_exit_still_encrypts_what_waits(world, program_uses_openssl):
    process = world.process()
    if program_uses_openssl:
        process.run(use_openssl)
    a = process.worker(transports="tcp", **KEY)
    b = world.worker(transports="tcp", options=LISTENING, **KEY)
    connect(a, b)
    a.start(exit_with_bytes_in_the_worker)
    assert b.receive(10) == b"last words"
    with pytest.raises(pytest.fail.Exception, match="exit code 0"):
        process.result()


def start_traffic_in_threads():
    """The workers' own threads go on with it for a while."""
    options = {"mode": Mode.THREADED}
    a, b = (Worker(transports="tcp", options=options | LISTENING, **KEY) for _ in range(2))
    connect(a, b)
    region, _ = b.region(4 << 20)
    key, local = a.unpack(b.pack(region)), a.alloc(4 << 20)
    whole = [(0, 0, 4 << 20)]
    return a, b, [a.batch(Kind.PUT, key, local, 4 << 20, whole) for _ in range(40)]


def exit_amid_traffic():
    use_openssl()
    _kept = start_traffic_in_threads()
    ctypes.CDLL(None).exit(0)


def test_an_exit_while_threads_encrypt_does_not_crash(world):
    with pytest.raises(pytest.fail.Exception, match="exit code 0"):
        world.process().run(exit_amid_traffic)


def use_after_teardown():
    a, b = (Worker(transports="tcp", options=LISTENING, **KEY) for _ in range(2))
    connect(a, b)
    ctypes.CDLL("libcrypto.so.3").OPENSSL_cleanup()
    failed = a.wait(a.send(b"too late"))
    with pytest.raises(Refused, match="OpenSSL has shut down"):
        Worker(**KEY)
    outcome = failed.status, a.explain(failed)
    a.close()
    b.close()
    return outcome


def test_a_send_after_openssl_has_shut_down_fails_and_says_so(world):
    status, sentence = world.process().run(use_after_teardown)
    assert status == Status.SYSTEM
    assert "OpenSSL has shut down" in sentence


def fork_amid_traffic():
    a, _b, puts = start_traffic_in_threads()
    if (child := os.fork()) == 0:
        try:
            connect(*(Worker(transports="tcp", options=LISTENING, **KEY) for _ in range(2)))
            ctypes.CDLL(None).exit(0)
        finally:
            os._exit(1)
    a.all_done(puts)
    return os.waitpid(child, 0)[1]


def test_a_child_makes_connections_of_its_own_and_spoils_none_of_its_parents(world):
    assert world.process().run(fork_amid_traffic) == 0


def test_the_threads_error_queue_is_neither_filled_nor_mistaken_for_a_failure(world):
    crypto = ctypes.CDLL("libcrypto.so.3")
    a, b = (world.worker(transports="tcp", options=LISTENING, **KEY) for _ in range(2))
    stranger = world.worker(transports="tcp", **OTHER_KEY)
    stranger.connect(b.address)
    assert stranger.event(Kind.ENDPOINT_DOWN).status == Status.AUTHENTICATION
    connect(a, b)
    assert crypto.ERR_peek_error() == 0

    crypto.BIO_new_file(b"", b"r")
    programs_error = crypto.ERR_peek_error()
    talk(a, b)
    assert crypto.ERR_peek_error() == programs_error != 0
    crypto.ERR_clear_error()


def send_burst(worker, count):
    worker.all_done([worker.send(pattern(8, number)) for number in range(count)])


def test_no_message_is_left_in_a_record_while_the_descriptor_is_quiet(world):
    """A flood of small frames is read a few at a time, and one record holds hundreds."""
    a, b = world.pair("tcp", **KEY)
    for _ in range(5):
        receives = [a.recv(8) for _ in range(1000)]
        b.start(send_burst, 1000)
        assert a.all_done(receives)[-1].payload == pattern(8, 999)
        b.process.result()


def inject_until_refused(worker):
    for count in itertools.count():
        try:
            worker.send(pattern(1000, count), flags=Op.INJECT)
        except Refused as refusal:
            assert refusal.status == Status.AGAIN
            return count


def test_what_succeeded_on_a_full_socket_arrives_without_its_sender(world):
    a, b = world.pair("tcp", swap=True, tcp_buffer_size="4k", **KEY)
    a.pause()
    b.pause()
    count = a.run(inject_until_refused)
    assert 0 < count < 16, "the socket, and not the credit, is to be what runs out"
    assert [b.receive(1000) for _ in range(count)] == [pattern(1000, n) for n in range(count)]
    a.resume()
    b.resume()
    a.ping()
    assert b.probe() is None


def test_an_inject_that_the_kernel_fails_does_not_succeed_or_raise_sigpipe(world):
    a, b = world.pair("tcp", swap=True, **KEY)
    a.process.run(signal.signal, signal.SIGPIPE, signal.SIG_DFL)
    a.pause()
    b.abort()
    a.send(b"this one draws a reset", flags=Op.INJECT)
    idle(0.05)
    with refused(Status.AGAIN):
        a.send(b"too late", flags=Op.INJECT)
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.PEER_LOST
