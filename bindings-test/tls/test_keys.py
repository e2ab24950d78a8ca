"""A cluster key: its forms, whom it lets in, and which transports it leaves in use."""

import binascii
import os
import subprocess

import pytest
from common import KEY, LISTENING, OTHER_KEY, assert_refused, dial, is_encrypted, talk
from harness import LIBRARY, Kind, Refused, Status, join, lib, query, refused, system

TEXT = b"0123456789abcdef" * 2
RANDOM = bytes(range(200, 231))
INFO = LIBRARY.parents[1] / "tools/sennit-info"


@pytest.fixture
def file_with(tmp_path):
    def write(content, name="a key.txt"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("way", ["address", "listener"])
@pytest.mark.parametrize("transport", ["shm", "tcp", "udp"])
def test_peers_with_the_same_key_talk(world, transport, way):
    settings = {"transports": transport, "trusted_fabrics": "udp", **KEY}
    a, b = world.worker(**settings), world.peer(options=LISTENING, **settings)
    if way == "address":
        for side, endpoint in zip((a, b), join(a, b), strict=True):
            side.use(endpoint)
    else:
        b.use(b.accept(dial(a, b)))
    talk(a, b)
    assert a.link().transport == transport
    assert is_encrypted(a) == is_encrypted(b) == (transport == "tcp")
    assert ("with TLS" in a.text("endpoint_describe", a.endpoint)) == (transport == "tcp")
    assert a.text("endpoint_verified_name", a.endpoint) == ""


@pytest.mark.parametrize(
    ("ours", "theirs", "we_hear", "they_hear"),
    [
        (KEY, OTHER_KEY, "it has another cluster key", "it has another cluster key"),
        (KEY, {}, "it has no key or certificate", "it requires a cluster key"),
        ({}, KEY, "set key_file (SENNIT_KEY_FILE)", "it has no key or certificate"),
    ],
    ids=["another-key", "peer-has-none", "dialler-has-none"],
)
@pytest.mark.parametrize("way", ["shm", "tcp", "udp", "listener"])
def test_both_sides_hear_why_a_peer_is_refused(world, way, ours, theirs, we_hear, they_hear):
    settings = {"transports": "all" if way == "listener" else way, "trusted_fabrics": "udp"}
    a, b = world.worker(**settings, **ours), world.worker(log=True, **settings, **theirs)
    send = a.send(
        to=a.dial("127.0.0.1", b.listen()[1]) if way == "listener" else a.connect(b.address)
    )
    assert_refused(a, b, we_hear, they_hear)
    assert a.status(send) == Status.AUTHENTICATION


def test_the_key_does_not_replace_the_secret_in_the_address(world):
    a, b = (world.worker(transports="tcp", **KEY) for _ in range(2))
    damaged = bytearray(b.address[:-2])
    damaged[10] ^= 1
    a.connect(bytes(damaged) + binascii.crc_hqx(damaged, 0).to_bytes(2, "little"))
    assert a.event(Kind.ENDPOINT_DOWN).status == Status.REJECTED


@pytest.mark.parametrize(
    ("saved", "given"),
    [
        (TEXT + b"\n", TEXT),
        (TEXT + b"\r\n", TEXT),
        (b"\xef\xbb\xbf" + TEXT + b"\r\n\r\n", TEXT + b"\n"),
        (RANDOM + b"\n", RANDOM + b"\n\n"),
        (bytes(100_000), bytes(100_000)),
    ],
    ids=["unix", "windows", "notepad", "random-bytes-that-end-in-a-line-end", "long"],
)
def test_a_file_as_people_save_it_is_the_same_key(world, file_with, saved, given):
    a = world.worker(transports="tcp", key_file=file_with(saved))
    join(a, world.worker(transports="tcp", options=LISTENING, secrets={"key": given}))


@pytest.mark.parametrize("other", [TEXT + b"\0b", TEXT + b"\0a ", TEXT.upper() + b"\0a"])
def test_every_byte_of_a_key_counts(world, other):
    a, b = (world.worker(log=True, secrets={"key": key}) for key in (TEXT + b"\0a", other))
    a.connect(b.address)
    assert_refused(a, b, "another cluster key", "another cluster key")


def test_a_relative_path_is_read_once(world, file_with, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = file_with(TEXT)
    a = world.worker(transports="tcp", key_file=file.name)
    file.unlink()
    join(a, world.worker(transports="tcp", options=LISTENING, secrets={"key": TEXT}))


@pytest.mark.parametrize("key", [b"", b"\n" * 40, TEXT[:31], TEXT[:31] + b"\n", RANDOM])
def test_a_short_key_is_refused(world, file_with, key):
    with refused(Status.BAD_SETTING, saying="needs at least 32"):
        world.context({"key_file": file_with(key)})
    with refused(Status.BAD_SETTING, saying="the option key has"):
        world.context({}, secrets={"key": key})


def test_a_file_that_cannot_be_a_key_fails_the_context(world, file_with, tmp_path):
    for path, cause in [
        (tmp_path / "missing", "No such file"),
        (tmp_path, "Is a directory"),
        (file_with(bytes(5 << 20)), "larger than 4 MiB"),
    ]:
        with refused(Status.BAD_SETTING, saying=cause):
            world.context({"key_file": path})


@pytest.mark.parametrize("value", [TEXT, b"-----BEGIN PRIVATE KEY-----\n" + TEXT])
def test_a_key_that_is_given_in_place_of_its_file_is_not_repeated(world, value):
    with pytest.raises(Refused) as refusal:
        world.context({"key_file": value.decode()})
    assert "key_file" in refusal.value.sentence
    assert TEXT[:8].decode() not in refusal.value.sentence


def reasons(worker):
    listed = [query("context_transport", worker.context, index) for index in range(7)]
    return {each.name: each.why_unavailable for each in listed}


def test_a_transport_that_cannot_encrypt_is_passed_over_and_opens_no_port(world):
    b = world.peer(**KEY)
    exposed = {name for name, why in b.run(reasons).items() if "trusted_fabrics" in why}
    assert exposed == {"rc", "ud", "udp", "dc"}
    assert b.process.run(system.open_addresses) == b.process.run(system.listening_addresses)

    a = world.worker(transports="udp", **KEY)
    a.connect(world.worker(trusted_fabrics="UDP", **KEY).address)
    down = a.event(Kind.ENDPOINT_DOWN)
    assert down.status == Status.UNREACHABLE
    assert "udp: it does not encrypt, and is not in the setting trusted_fabrics" in a.explain(down)


def test_tcp_cannot_be_exempted(world):
    with refused(Status.BAD_SETTING, saying="trusted_fabrics"):
        world.context({"trusted_fabrics": "tcp"}, **KEY)


def info(*arguments, **environment):
    return subprocess.run(
        [INFO, *arguments], env=os.environ | environment, capture_output=True, timeout=60
    )


@pytest.mark.parametrize("arguments", [[], ["--json"]], ids=["text", "json"])
def test_the_variable_is_enough_and_the_key_is_never_shown(file_with, arguments):
    shown = info(*arguments, SENNIT_KEY_FILE=str(file_with(TEXT)), SENNIT_LOG_LEVEL="debug")
    assert shown.returncode == 0
    assert b"a key.txt" in shown.stdout
    assert b"it does not encrypt" in shown.stdout
    assert TEXT[:16] not in shown.stdout + shown.stderr
    short = info(*arguments, SENNIT_KEY_FILE=str(file_with(TEXT[:16])))
    assert short.returncode != 0
    assert TEXT[:16] not in short.stdout + short.stderr


def test_openssl_is_needed_only_with_a_key(file_with):
    hidden = {"LD_LIBRARY_PATH": str(file_with(b"", "libssl.so.3").parent)}
    assert info(**hidden).returncode == 0
    failed = info(**hidden, SENNIT_KEY_FILE=str(file_with(TEXT)))
    assert failed.returncode != 0
    assert b"needs OpenSSL 3, but libssl.so.3 cannot be loaded" in failed.stderr
    assert query("library_query").features & lib.SENNIT_FEATURE_TLS
