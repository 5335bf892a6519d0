"""TLS, mutual TLS, and the refusal to serve a network without either."""

import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from testkit import cdp
from testkit.certificates import Authority
from testkit.deployment import Fleet
from testkit.session import Session
from testkit.site import Site
from testkit.waiting import TIMEOUT_SECONDS


@pytest.fixture
def authority(tmp_path: Path) -> Authority:
    return Authority(tmp_path)


@pytest.fixture
def impostor(tmp_path: Path) -> Authority:
    return Authority(tmp_path, "impostor")


def tls_settings(authority: Authority) -> dict[str, str]:
    certificate, key = authority.issue("server")
    return {
        "BORROWSER_TLS_CERT": certificate,
        "BORROWSER_TLS_KEY": key,
        "BORROWSER_CA": authority.certificate,
    }


def client_settings(authority: Authority, name: str) -> dict[str, str]:
    certificate, key = authority.issue(name)
    return {"BORROWSER_CLIENT_CERT": certificate, "BORROWSER_CLIENT_KEY": key}


def borrowed_heading(fleet: Fleet, site: Site, authority: Authority) -> str:
    trust = ssl.create_default_context(cafile=authority.certificate)
    with Session.signed_in(fleet.cli, site).borrow("--persist") as loan:
        assert loan.url.startswith("wss://")
        with cdp.connect(loan.url, trust) as client:
            return client.heading(site.url())


def test_tls(site: Site, authority: Authority, impostor: Authority) -> None:
    with (
        Fleet((), **tls_settings(authority)) as fleet,
        socket.create_connection(("127.0.0.1", urlsplit(fleet.url).port), TIMEOUT_SECONDS) as mute,
        socket.create_server(("127.0.0.1", 0)) as frozen,
    ):
        frozen_url = f"https://127.0.0.1:{frozen.getsockname()[1]}"
        unanswered = fleet.cli.with_env(BORROWSER_URL=frozen_url).start("ls")
        assert borrowed_heading(fleet, site, authority) == "Signed in"

        assert fleet.cli.with_env(BORROWSER_CA=impostor.certificate).run("ls").status == 1
        plain_url = fleet.url.replace("https://", "http://")
        assert fleet.cli.with_env(BORROWSER_URL=plain_url).run("ls").status == 1
        assert mute.recv(1) == b"", "a peer that starts no handshake is disconnected"
        assert unanswered.wait().reason == "UNAVAILABLE"


def test_mutual_tls(site: Site, authority: Authority, impostor: Authority) -> None:
    settings = tls_settings(authority) | client_settings(authority, "client")
    with Fleet((), BORROWSER_TLS_CLIENT_CA=authority.certificate, **settings) as fleet:
        assert borrowed_heading(fleet, site, authority) == "Signed in"

        forged = client_settings(impostor, "forged")
        for url in (fleet.url, fleet.vault_url):
            cli = fleet.cli.with_env(BORROWSER_URL=url)
            cli.ok("ls")
            assert cli.with_env(**forged).run("ls").status == 1
            assert cli.with_env(**dict.fromkeys(forged)).run("ls").status == 1
        assert fleet.cli.with_env(BORROWSER_TOKEN=None).run("ls").reason == "UNAUTHENTICATED"


def test_plain_tcp_beyond_loopback_needs_the_mesh_setting(fleet: Fleet) -> None:
    vault = fleet.vault_command().with_env(BORROWSER_LISTEN="0.0.0.0:0")

    refused = vault.run()
    assert (refused.status, refused.stdout) == (1, "")
    assert "BORROWSER_MESH" in refused.stderr

    with vault.with_env(BORROWSER_MESH="true").start() as meshed:
        assert "grpc" in meshed.ready()
