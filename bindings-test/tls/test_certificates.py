"""Certificates: what is checked, what each side is told, and files as people have them."""

import os

import pytest
from authority import Authority, openssl
from common import KEY, assert_refused, dial, is_encrypted, talk
from harness import Op, Status, join, paths, refused, settle

EXPIRED = {"days": -1}


def name_in(server, request):
    return server.text("listener_verified_name", request.message)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", " [127.0.0.1] "])
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_client_checks_the_listener_and_needs_no_certificate(world, ca, transport, host):
    server = world.peer(transports=transport, **ca.server())
    client = world.worker(transports=transport, tls_ca=ca.file)
    request = dial(client, server, host)
    assert name_in(server, request) == ""
    server.use(server.accept(request))
    talk(client, server)
    assert (client.link().transport, is_encrypted(client)) == (transport, transport == "tcp")
    assert client.text("endpoint_verified_name", client.endpoint) == "the server"


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        (["alice", "subjectAltName=DNS:other"], "alice"),
        ([None, "subjectAltName=IP:192.0.2.1,URI:spiffe://cluster/bob"], "spiffe://cluster/bob"),
        (["Zoë\nadmin"], "Zoë\\x0aadmin"),
        ([None], ""),
    ],
    ids=["common", "alternative", "escaped", "none"],
)
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_the_server_reads_the_clients_name_before_it_accepts(world, ca, transport, subject, name):
    shared = {"transports": transport, "tls_ca": ca.file}
    server = world.worker(tls_client_auth="on", **ca.server(), **shared)
    request = dial(world.worker(**ca.issue(*subject), **shared), server)
    assert name_in(server, request) == name
    assert server.text("endpoint_verified_name", server.accept(request)) == name


def test_a_worker_that_dials_its_own_listener_has_its_name_too(world, ca):
    worker = world.worker(tls_client_auth="on", tls_ca=ca.file, **ca.server())
    request = dial(worker, worker)
    assert name_in(worker, request) == "the server"
    worker.accept(request)
    worker.ping()
    assert worker.link().transport == "self"
    assert worker.text("endpoint_verified_name", worker.endpoint) == "the server"


def test_the_name_outlasts_a_client_that_has_left(world, ca):
    server = world.worker(tls_client_auth="on", tls_ca=ca.file, **ca.server())
    client = world.worker(tls_ca=ca.file, **ca.issue("alice"))
    request = dial(client, server)
    client.abort()
    settle(client, server)
    assert name_in(server, request) == "alice"


REFUSALS = {
    "expired": (
        lambda ca, other: (ca.server(**EXPIRED), {}),
        "its certificate has expired",
        "it says that this side's certificate has expired",
    ),
    "for-another-name": (
        lambda ca, other: (ca.issue("127.0.0.1", "subjectAltName=DNS:elsewhere.test"), {}),
        'its certificate is not for the name "127.0.0.1"',
        "this side's certificate is for another name",
    ),
    "not-for-the-name-that-is-set": (
        lambda ca, other: (ca.server(), {"tls_server_name": "elsewhere.test"}),
        'its certificate is not for the name "elsewhere.test"',
        "this side's certificate is for another name",
    ),
    "another-authority": (
        lambda ca, other: (other.server(), {"tls_server_name": "any"}),
        "not signed by an authority that this side trusts",
        "it does not trust the authority",
    ),
    "not-in-the-systems-store": (
        lambda ca, other: (ca.server(), {"tls_ca": "off", "tls": "on"}),
        "not signed by an authority that this side trusts",
        "it does not trust the authority",
    ),
    "only-for-clients": (
        lambda ca, other: (ca.server("extendedKeyUsage=clientAuth"), {}),
        "purpose",
        "not issued for this use",
    ),
    "client-has-none": (
        lambda ca, other: (ca.server() | {"tls_client_auth": "on"}, {}),
        "it asks for a client certificate",
        "it showed no certificate",
    ),
    "client-expired": (
        lambda ca, other: (ca.server() | {"tls_client_auth": "on"}, ca.issue("a", **EXPIRED)),
        "it says that this side's certificate has expired",
        "its certificate has expired",
    ),
    "client-of-another-authority": (
        lambda ca, other: (ca.server() | {"tls_client_auth": "on"}, other.issue("alice")),
        "it does not trust the authority",
        "not signed by an authority that this side trusts",
    ),
    "client-without-tls": (
        lambda ca, other: (ca.server(), {"tls_ca": "off"}),
        "it requires TLS with certificates",
        "it has no key or certificate",
    ),
    "server-without-tls": (
        lambda ca, other: ({"tls_ca": "off"}, {}),
        "it has no key or certificate",
        "it requires TLS with certificates",
    ),
    "client-with-a-key": (
        lambda ca, other: (ca.server(), {"tls_ca": "off", **KEY}),
        "it requires TLS with certificates, and this side requires a cluster key",
        "it requires a cluster key, and this side requires TLS with certificates",
    ),
}


@pytest.mark.parametrize(("sides", "client_hears", "server_hears"), REFUSALS.values(), ids=REFUSALS)
def test_both_sides_hear_why_a_certificate_is_refused(
    world, ca, other_ca, sides, client_hears, server_hears
):
    settings = sides(ca, other_ca)
    server, client = (world.worker(log=True, **{"tls_ca": ca.file} | each) for each in settings)
    client.dial("127.0.0.1", server.listen()[1])
    assert_refused(client, server, client_hears, server_hears)


@pytest.mark.parametrize("name", ["db.cluster.test", "DB.cluster.test.", "any"])
def test_a_setting_names_the_server_in_place_of_the_host(world, ca, name):
    server = world.worker(tls_ca=ca.file, **ca.issue("db", "subjectAltName=DNS:*.cluster.test"))
    dial(world.worker(tls_ca=ca.file, tls_server_name=name), server)


def set_variable(name, value):
    os.environ[name] = str(value)


def test_by_default_a_client_trusts_the_systems_store(world, ca):
    process = world.process()
    process.run(set_variable, "SSL_CERT_FILE", ca.file)
    dial(process.worker(tls="on"), world.worker(tls_ca=ca.file, **ca.server()))


@pytest.mark.parametrize("transport", ["shm", "tcp", "udp"])
def test_a_chain_that_is_longer_than_a_link_has_room_for(world, ca, tmp_path, transport):
    middle = Authority(tmp_path, "an intermediate", ca)
    files = middle.server("nsComment=" + "x" * 40_000)
    chain = files["tls_certificate"].read_bytes() + middle.file.read_bytes()
    secrets = {"certificate_pem": chain, "private_key_pem": files["tls_private_key"].read_bytes()}
    tight = {"shm_ring_size": "16k", "tcp_buffer_size": "4k", "pool_window": 32, "pool_slots": 8}
    shared = {"transports": transport, "trusted_fabrics": "udp", **tight}
    server = world.worker(secrets=secrets | {"ca_pem": ca.file.read_bytes()}, **shared)
    for trusted in (ca, middle):
        client = world.worker(secrets={"ca_pem": trusted.file.read_bytes()}, **shared)
        server.accept(dial(client, server))
        client.ping()
        assert client.link().transport == transport


def test_each_further_path_is_checked_and_encrypted(world, ca):
    shared = {"transports": "tcp", "paths_per_device": 3, "tls_ca": ca.file}
    server, client = world.peer(**ca.server(), **shared), world.worker(**shared)
    server.use(server.accept(dial(client, server, "localhost")))
    paths.widen(client, server, 3)
    assert all(paths.shares(client, server, paths.by_message, 4 << 20))


def test_certificates_work_only_through_a_listener(world, ca):
    a, b = (world.worker(tls_ca=ca.file, **ca.server()) for _ in range(2))
    with refused(Status.UNSUPPORTED, saying="dial a listener"):
        a.connect(b.address)
    with refused(Status.UNSUPPORTED, saying="use a cluster key"):
        a.call("group_join", a.handle, b"127.0.0.1", 1, 1, 2, None, a.alloc(8), None, 0)
    join(a, a)
    with refused(Status.BAD_SETTING, saying="needs a certificate"):
        world.worker(tls_ca=ca.file).listen()


def test_only_a_connection_request_has_a_name(world):
    worker = world.worker()
    worker.send(b"kept", to=join(worker, worker)[0])
    kept = worker.done(worker.recv(flags=Op.ALLOCATE))
    with refused(Status.INVALID, saying="not a connection request"):
        name_in(worker, kept)


def test_one_file_as_windows_saves_it_may_hold_key_and_certificate(world, ca, tmp_path):
    text = b"".join(file.read_bytes() for file in reversed(ca.server().values()))
    both, trusted = tmp_path / "both.pem", tmp_path / "trusted.pem"
    both.write_bytes(b"Bag Attributes\n" + text.replace(b"\n", b"\r\n"))
    trusted.write_bytes(b"\xef\xbb\xbf" + ca.file.read_bytes().replace(b"\n", b"\r\n").rstrip())
    dial(world.worker(tls_ca=trusted), world.worker(tls_certificate=both, tls_ca=trusted))


def test_files_that_cannot_be_used_fail_the_context(world, ca, tmp_path):
    certificate, key = ca.server().values()
    locked, binary, cut = (tmp_path / name for name in ["locked", "binary", "cut"])
    openssl("pkey", "-in", key, "-aes128", "-passout", "pass:words", "-out", locked)
    openssl("x509", "-in", certificate, "-outform", "der", "-out", binary)
    cut.write_bytes(ca.file.read_bytes() + certificate.read_bytes()[:200])
    for changes, cause in [
        ({"tls_private_key": "off"}, "has no private key in PEM"),
        ({"tls_private_key": locked}, "needs a passphrase"),
        ({"tls_private_key": ca.key}, "not that of the first certificate"),
        ({"tls_certificate": binary}, "has no certificate in PEM"),
        ({"tls_certificate": "off"}, "set tls_certificate too"),
        ({"tls_ca": key}, "has no certificate in PEM"),
        ({"tls_ca": cut}, "damaged or cut short"),
        ({"tls_ca": "off", "tls_client_auth": "yes"}, "tls_client_auth needs tls_ca"),
        ({"tls_ca": "off", "tls_server_name": "any"}, "tls_server_name=any needs tls_ca"),
        ({"tls_server_name": "off"}, "auto, any, or a host name"),
        ({"key_file": key}, "and not both"),
    ]:
        with refused(Status.BAD_SETTING, saying=cause):
            world.context(ca.server() | {"tls_ca": ca.file} | changes)
