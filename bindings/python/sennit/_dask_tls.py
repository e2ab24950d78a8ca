"""Turns Dask's TLS configuration into the keywords of a worker."""

import dataclasses
import hashlib
import os
import ssl
from typing import Any

from ._errors import BadSettingError
from ._ssl_context import read_pem


@dataclasses.dataclass(frozen=True)
class Tls:
    keywords: dict[str, Any] = dataclasses.field(repr=False)

    @property
    def digest(self) -> bytes:
        """Equal for comms that may share a worker."""
        return hashlib.sha256(repr(self.keywords).encode()).digest()


def _refuse_what_would_be_ignored(context: ssl.SSLContext) -> None:
    if context.verify_flags & ssl.VERIFY_CRL_CHECK_LEAF:
        raise BadSettingError("sennit:// cannot check the revocation lists that ssl_context has")
    if ssl.TLSVersion.SSLv3 <= context.maximum_version < ssl.TLSVersion.TLSv1_3:
        raise BadSettingError("sennit:// needs TLS 1.3: raise distributed.comm.tls.max-version")


def _from_context(context: ssl.SSLContext, host: str | None, listening: bool) -> Tls:
    pem = read_pem(context)
    _refuse_what_would_be_ignored(context)
    if context.verify_mode != ssl.CERT_NONE and not pem.ca:
        raise BadSettingError(
            "sennit:// finds no authority in ssl_context: load it with cafile or cadata, not capath"
        )
    # A listener and a client with Dask's own contexts come out equal, and so share a worker.
    asks_clients = context.verify_mode != ssl.CERT_NONE if listening else bool(pem.ca)
    takes_any_name = bool(pem.ca) and not context.check_hostname
    return Tls(
        {
            "key_file": "off",
            "tls": "on",
            "certificate_pem": pem.certificate or None,
            "private_key_pem": pem.private_key or None,
            "ca_pem": pem.ca or None,
            "tls_client_auth": asks_clients,
            "tls_server_name": "any" if takes_any_name else host or "auto",
        }
    )


def choose(address: str, connection_args: dict[str, Any], *, listening: bool) -> Tls:
    """Dask's certificates if it has any, and otherwise whatever the environment sets."""
    if (context := connection_args.get("ssl_context")) is not None:
        return _from_context(context, connection_args.get("server_hostname"), listening)
    if not connection_args.get("require_encryption"):
        return Tls({})
    if not os.environ.get("SENNIT_KEY_FILE"):
        raise RuntimeError(
            f"encryption required by Dask configuration, but {address} is not encrypted: "
            "give Dask its TLS certificates, or set SENNIT_KEY_FILE"
        )
    # Whatever that variable says, the worker then talks to nobody in the clear, and has no
    # certificate with which to let strangers in.
    return Tls({"tls": "on", "tls_certificate": "off"})
