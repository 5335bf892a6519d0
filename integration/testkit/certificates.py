"""A throwaway certificate authority."""

from pathlib import Path

from testkit.process import Arg, run


class Authority:
    def __init__(self, folder: Path, name: str = "authority") -> None:
        self._folder = folder
        self.certificate, self._key = self._make(name)

    def issue(self, name: str) -> tuple[str, str]:
        """The paths of a certificate and its key, good for a loopback server or a client."""
        return self._make(
            name,
            *("-CA", self.certificate, "-CAkey", self._key),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"),
            *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
        )

    def _make(self, name: str, *options: Arg) -> tuple[str, str]:
        certificate, key = (str(self._folder / f"{name}.{suffix}") for suffix in ("pem", "key"))
        # Strict verifiers want an authority to state that it signs certificates.
        usage = "digitalSignature" if options else "keyCertSign"
        run(
            *("openssl", "req", "-x509", "-days", "1", "-subj", f"/CN={name}"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
            *("-addext", f"keyUsage=critical,{usage}", "-keyout", key, "-out", certificate),
            *options,
        ).ok()
        return certificate, key
