"""Keys and certificates from Python, and Dask's TLS configuration."""

import asyncio
import os
import ssl
import subprocess

import dask
import pytest
import sennit
from distributed import Client, LocalCluster, Security
from distributed.comm import connect, listen
from distributed.comm.core import FatalCommClosedError
from support import PATIENCE

KEY = bytes(range(32))
ROLES = ["client", "scheduler", "worker"]


@pytest.fixture(scope="module")
def issue(tmp_path_factory):
    """Makes a file with a key and a certificate, signed by another such file or by itself."""
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, signer=None):
        command = f"openssl req -x509 -newkey ed25519 -nodes -keyout - -days 1 -subj /CN={name}"
        signing = ["-CA", signer] if signer else []
        pem = subprocess.run([*command.split(), *signing], capture_output=True, check=True).stdout
        (folder / name).write_bytes(pem + (signer.read_bytes() if signer else b""))
        return folder / name

    return make


@pytest.fixture(scope="module")
def files(issue):
    """Each role has a chain through an intermediate."""
    middle = issue("intermediate", root := issue("root"))
    return {"ca": str(root)} | {role: str(issue(role, middle)) for role in ROLES}


def security(files, **more):
    roles = {f"tls_{role}_cert": files[role] for role in ROLES}
    return Security(**{"tls_ca_file": files["ca"], "require_encryption": True} | roles | more)


def test_a_key_as_bytes_is_the_key_in_a_file(transport, tmp_path):
    (tmp_path / "key").write_bytes(KEY)
    with (
        sennit.Worker(transports=transport, threaded=True, key_file=tmp_path / "key") as peer,
        sennit.Worker(transports=transport, key=bytearray(KEY)) as worker,
        sennit.Worker(transports=transport, key=KEY[::-1]) as stranger,
    ):
        assert worker.connect(peer.address).encrypted == (transport == "tcp")
        assert worker.settings["key_file"] == "off"
        with pytest.raises(sennit.AuthenticationError, match="another cluster key"):
            stranger.connect(peer.address)
    with pytest.raises(sennit.BadSettingError, match="at least 32"):
        sennit.Worker(key=b"")


def test_a_setting_of_none_leaves_the_environments_key(tmp_path, monkeypatch):
    (tmp_path / "key").write_bytes(KEY)
    monkeypatch.setenv("SENNIT_KEY_FILE", str(tmp_path / "key"))
    with sennit.Worker(key_file=None) as worker:
        assert worker.settings["key_file"] == str(tmp_path / "key")


def test_each_side_reads_the_name_in_the_others_certificate(issue):
    own, theirs = issue("localhost"), issue("alice")

    async def main():
        async with (
            sennit.aio.Worker(tls_certificate=own, tls_ca=theirs, tls_client_auth=True) as server,
            sennit.aio.Worker(
                certificate_pem=theirs.read_bytes(), ca_pem=own.read_text()
            ) as client,
        ):
            listener = server.listen("localhost", 0)
            dialling = asyncio.create_task(client.dial("localhost", listener.port))
            request = await listener.claim(timeout=PATIENCE)
            assert request.verified_name == "alice"
            accepted = request.accept()
            assert ((await dialling).verified_name, accepted.verified_name) == (
                "localhost",
                "alice",
            )

    asyncio.run(main())


def meet(listen_args, connection_args):
    """Passes a message, and returns the two comms."""

    async def main():
        accepted = asyncio.Queue()
        async with listen("sennit://127.0.0.1:0", accepted.put, **listen_args) as listener:
            client = await connect(listener.contact_address, **connection_args)
            server = await accepted.get()
            await client.write({"op": "ping"})
            assert await server.read() == {"op": "ping"}
            facts = client.extra_info, server.extra_info, client._endpoint.encrypted
            client.abort()
            server.abort()
            return facts

    return asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_each_role_of_dask_shows_its_own_certificate(files, transport, monkeypatch):
    monkeypatch.setenv("SENNIT_TRANSPORTS", transport)
    config = {f"distributed.comm.tls.{role}.cert": files[role] for role in ROLES}
    with dask.config.set(config | {"distributed.comm.tls.ca-file": files["ca"]}):
        arguments = (
            Security().get_listen_args("scheduler"),
            Security().get_connection_args("worker"),
        )
    assert meet(*arguments) == (
        {"transport": transport, "verified_name": "scheduler"},
        {"transport": transport, "verified_name": "worker"},
        transport == "tcp",
    )


def test_a_self_signed_certificate_in_memory_serves_every_role(issue):
    pem = issue("dask-internal").read_text()
    one = security(dict.fromkeys(ROLES, pem) | {"ca": pem[pem.index("-----BEGIN CERT") :]})
    _, server, _ = meet(one.get_listen_args("scheduler"), one.get_connection_args("client"))
    assert server["verified_name"] == "dask-internal"


def test_dask_is_told_at_once_why_it_was_refused(files, issue):
    listening = security(files).get_listen_args("scheduler")
    rogue = security(files, tls_client_cert=str(issue("rogue"))).get_connection_args("client")
    named = {"ssl_context": ssl.create_default_context(cafile=files["ca"]), "server_hostname": "db"}
    for arguments, cause in [
        (rogue, "does not trust the authority"),
        ({}, "it requires TLS with certificates"),
        (named, 'not for the name "db"'),
    ]:
        with pytest.raises(FatalCommClosedError, match=cause):
            meet(listening, arguments)


def test_what_sennit_could_not_honour_is_refused(files):
    old = security(files, tls_max_version=ssl.TLSVersion.TLSv1_2).get_listen_args("worker")
    with pytest.raises(sennit.BadSettingError, match=r"needs TLS 1\.3"):
        meet(old, {})
    revoking = security(files).get_listen_args("worker")
    revoking["ssl_context"].verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    with pytest.raises(sennit.BadSettingError, match="revocation"):
        meet(revoking, {})
    lazy = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    lazy.load_verify_locations(capath=os.path.dirname(files["ca"]))
    with pytest.raises(sennit.BadSettingError, match="capath"):
        meet(security(files).get_listen_args("worker"), {"ssl_context": lazy})


def test_a_certificate_that_asks_for_none_does_not_meet_require_encryption(files, monkeypatch):
    monkeypatch.setenv("SENNIT_TLS_CERTIFICATE", str(files["ca"]))
    with pytest.raises(RuntimeError, match="encryption required"):
        meet({"require_encryption": True}, {})


def test_a_cluster_key_meets_require_encryption(tmp_path, monkeypatch):
    (tmp_path / "key").write_bytes(KEY)
    monkeypatch.setenv("SENNIT_TRANSPORTS", "tcp")
    monkeypatch.setenv("SENNIT_KEY_FILE", str(tmp_path / "key"))
    required = {"require_encryption": True, "ssl_context": None}
    assert meet(required, required)[2]
    monkeypatch.setenv("SENNIT_KEY_FILE", "off")
    with pytest.raises(sennit.BadSettingError, match="needs a certificate"):
        meet(required, required)


@pytest.mark.full
def test_a_cluster_of_processes_runs_on_certificates(files, monkeypatch):
    monkeypatch.setenv("SENNIT_TRANSPORTS", "tcp")
    local = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    options = {"host": "127.0.0.1", "n_workers": 2, "threads_per_worker": 1, **local}
    with (
        LocalCluster(protocol="sennit://", security=security(files), **options) as cluster,
        Client(cluster) as client,
    ):
        source, target = client.nthreads()
        data = client.submit(bytes, 1 << 24, workers=[source])
        assert client.submit(len, data, workers=[target]).result(timeout=60) == 1 << 24
        assert client.scheduler_comm.comm.extra_info["verified_name"] == "scheduler"
