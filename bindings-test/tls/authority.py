"""Makes certificates with the openssl command."""

import functools
import itertools
import subprocess

_NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
_serials = itertools.count(1)


def openssl(*arguments, given=None):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, input=given, capture_output=True, check=True, timeout=60).stdout


class Authority:
    def __init__(self, folder, name, parent=None):
        self.folder = folder
        if parent:
            issued = parent.issue(name, "basicConstraints=CA:true")
            self.file, self.key = issued["tls_certificate"], issued["tls_private_key"]
            return
        self.file, self.key = folder / "ca.pem", folder / "ca.key"
        subject = ["-subj", f"/CN={name}"]
        openssl("req", "-x509", *_NEW_KEY, *subject, "-keyout", self.key, "-out", self.file)
        self.issue = functools.cache(self.issue)

    def issue(self, name, *extensions, days=1):
        """The settings of a side that has the new certificate. With None it has no common name."""
        serial = next(_serials)
        file, key = self.folder / f"{serial}.pem", self.folder / f"{serial}.key"
        subject = ["-utf8", "-subj", f"/CN={name}" if name else "/O=nameless"]
        added = [word for extension in extensions for word in ("-addext", extension)]
        request = openssl("req", *_NEW_KEY, *subject, *added, "-keyout", key)
        signer = ["-CA", self.file, "-CAkey", self.key, "-set_serial", serial, "-days", days]
        openssl("x509", "-req", *signer, "-copy_extensions", "copy", "-out", file, given=request)
        return {"tls_certificate": file, "tls_private_key": key}

    def server(self, *extensions, **arguments):
        names = "subjectAltName=DNS:localhost,IP:127.0.0.1,IP:192.0.2.2"
        return self.issue("the server", names, *extensions, **arguments)
