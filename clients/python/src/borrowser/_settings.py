"""Where the server is and how to prove who we are: from arguments, or else the environment."""

import os
from pathlib import Path
from typing import TypedDict
from urllib.parse import urlsplit

import grpc

from borrowser._reasons import InvalidArgumentError, UnauthenticatedError

StrPath = str | os.PathLike[str]


class Settings(TypedDict, total=False):
    token: str
    token_file: StrPath
    ca: StrPath
    client_cert: StrPath
    client_key: StrPath
    patience: float
    """For how many seconds a server may be out of reach before `UnavailableError`. Default 20."""


def authorization(settings: Settings) -> list[tuple[str, str]]:
    token = settings.get("token")
    if token is None and "token_file" not in settings:
        token = os.environ.get("BORROWSER_TOKEN")
    if not token:
        token = (_file(settings.get("token_file"), "TOKEN_FILE") or b"").decode(errors="replace")
    token = token.strip()
    # gRPC's own complaint would quote the token.
    if not (token.isascii() and token.isprintable()):
        raise UnauthenticatedError("the token has a stray character; copy it again")
    return [("authorization", f"Bearer {token}")] if token else []


def remote(url: str, settings: Settings) -> tuple[str, grpc.ChannelCredentials | None]:
    """gRPC's target for the URL, and credentials if it is https."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
    except ValueError:
        raise InvalidArgumentError(
            f"{url!r} is not a server's URL; use https://HOST:PORT"
        ) from None
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return f"dns:///{host}:{port}", _tls(settings) if parts.scheme == "https" else None


def _tls(settings: Settings) -> grpc.ChannelCredentials:
    import ssl

    certificate = _pem(settings.get("client_cert"), "CLIENT_CERT")
    key = _pem(settings.get("client_key"), "CLIENT_KEY")
    if (certificate is None) != (key is None):
        raise InvalidArgumentError(
            "a client certificate needs its key; set BORROWSER_CLIENT_CERT and BORROWSER_CLIENT_KEY"
        )
    roots = _pem(settings.get("ca"), "CA")
    # gRPC would trust its own bundle, and miss an authority that was added to the system's.
    if roots is None and (system := ssl.get_default_verify_paths().cafile):
        roots = Path(system).read_bytes()
    return grpc.ssl_channel_credentials(roots, key, certificate)


def _pem(given: StrPath | None, name: str) -> bytes | None:
    content = _file(given, name)
    if content is not None and b"-----BEGIN " not in content:
        raise InvalidArgumentError(f"the file for BORROWSER_{name} is not PEM; convert it")
    return content


def _file(given: StrPath | None, name: str) -> bytes | None:
    path = given or os.environ.get(f"BORROWSER_{name}")
    try:
        return Path(path).read_bytes() if path else None
    except OSError as cause:
        raise InvalidArgumentError(
            f"cannot read {path} ({cause.strerror}); check BORROWSER_{name}"
        ) from None
