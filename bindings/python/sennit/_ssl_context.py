"""Reads the certificates and the private key out of an `ssl.SSLContext`.

Dask gives a comm backend its TLS configuration only in that form, and the `ssl` module has no way
to get a key back. So this asks the OpenSSL that the module itself uses. Only text goes on to the
library, which may have loaded another copy.
"""

import _ssl
import ctypes
import functools
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._errors import ResourceError, UnsupportedError

_SSL_CTRL_GET_CHAIN_CERTS = 115

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
# The result and then the parameters of each.
_FUNCTIONS: dict[str, list[Any]] = {
    "BIO_ctrl_pending": [ctypes.c_size_t, _POINTER],
    "BIO_free": [_INT, _POINTER],
    "BIO_new": [_POINTER, _POINTER],
    "BIO_read": [_INT, _POINTER, _POINTER, _INT],
    "BIO_s_mem": [_POINTER],
    "OPENSSL_sk_num": [_INT, _POINTER],
    "OPENSSL_sk_value": [_POINTER, _POINTER, _INT],
    "PEM_write_bio_PrivateKey": [_INT, *[_POINTER] * 4, _INT, _POINTER, _POINTER],
    "PEM_write_bio_X509_AUX": [_INT, _POINTER, _POINTER],
    "SSL_CTX_ctrl": [ctypes.c_long, _POINTER, _INT, ctypes.c_long, _POINTER],
    "SSL_CTX_get0_certificate": [_POINTER, _POINTER],
    "SSL_CTX_get0_privatekey": [_POINTER, _POINTER],
    "SSL_CTX_get_cert_store": [_POINTER, _POINTER],
    "X509_OBJECT_get0_X509": [_POINTER, _POINTER],
    "X509_STORE_get0_objects": [_POINTER, _POINTER],
}


class Pem(NamedTuple):
    """Each is empty if the context has none."""

    certificate: str
    private_key: str
    ca: str

    def __repr__(self) -> str:
        return "Pem(...)"


@functools.cache
def _openssl() -> ctypes.PyDLL:
    # A module that is built into the interpreter has no file.
    library = ctypes.PyDLL(getattr(_ssl, "__file__", None))
    for name, (result, *parameters) in _FUNCTIONS.items():
        if not hasattr(library, name):
            raise UnsupportedError(
                "this Python hides its OpenSSL, so Dask's certificates cannot be read: "
                "use a cluster key (SENNIT_KEY_FILE) in their place"
            )
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def _items(stack: int | None) -> Iterator[int]:
    for index in range(_openssl().OPENSSL_sk_num(stack)):
        yield _openssl().OPENSSL_sk_value(stack, index)


def _text(write: Any, item: int | None, *more: object) -> str:
    if not item:
        return ""
    openssl = _openssl()
    memory = openssl.BIO_new(openssl.BIO_s_mem())
    try:
        if not memory or not write(memory, item, *more):
            raise ResourceError("OpenSSL could not write a certificate or a key as PEM")
        text = ctypes.create_string_buffer(openssl.BIO_ctrl_pending(memory))
        openssl.BIO_read(memory, text, len(text))
        return text.raw.decode()
    finally:
        openssl.BIO_free(memory)


def read_pem(context: ssl.SSLContext) -> Pem:
    """The context's own chain, its private key, and the certificates that it trusts."""
    if not issubclass(type(context), ssl.SSLContext):
        raise TypeError(f"ssl_context must be an ssl.SSLContext, not {type(context).__name__}")
    openssl = _openssl()
    # In every CPython the SSL_CTX is the object's first field.
    native = _POINTER.from_address(id(context) + object.__basicsize__).value
    chain = _POINTER()
    openssl.SSL_CTX_ctrl(native, _SSL_CTRL_GET_CHAIN_CERTS, 0, ctypes.byref(chain))
    own = [openssl.SSL_CTX_get0_certificate(native), *_items(chain.value)]
    store = openssl.X509_STORE_get0_objects(openssl.SSL_CTX_get_cert_store(native))
    trusted = map(openssl.X509_OBJECT_get0_X509, _items(store))
    key = openssl.SSL_CTX_get0_privatekey(native)
    return Pem(
        certificate="".join(_text(openssl.PEM_write_bio_X509_AUX, each) for each in own),
        private_key=_text(openssl.PEM_write_bio_PrivateKey, key, None, None, 0, None, None),
        ca="".join(_text(openssl.PEM_write_bio_X509_AUX, each) for each in trusted),
    )
