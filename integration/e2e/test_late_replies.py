"""A token that the site rotates as the client leaves is stored, however the client leaves."""

import ssl
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from testkit.browsers import attach
from testkit.certificates import Authority
from testkit.cli import Cli
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.site.server import Request, Response, Server

SLOWNESS_SECONDS = 1.0


class SlowSite:
    """Over TLS, whose session tickets could be mistaken for the reply."""

    def __init__(self, folder: Path) -> None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*Authority(folder).issue("site"))
        self.asked = threading.Event()
        self.server = Server(0, self._respond, tls)
        self.url = f"https://{Site.HOST}:{self.server.server_port}"

    def _respond(self, request: Request) -> Response:
        if request.path != "/rotate":
            return Response(b"<h1>Home</h1>", headers={"Connection": "close"})
        self.asked.set()
        threading.Event().wait(SLOWNESS_SECONDS)
        return Response(headers={"Set-Cookie": "token=new; HttpOnly"})


@pytest.fixture
def slow(tmp_path: Path) -> Iterator[SlowSite]:
    site = SlowSite(tmp_path)
    yield site
    site.server.close()


@pytest.mark.parametrize("leaving", ["disconnect", "close_page", "close_context"])
def test_a_reply_in_flight_is_waited_for(
    cli: Cli, slow: SlowSite, tmp_path: Path, leaving: str
) -> None:
    session = Session.create(cli, "--site", slow.url)
    session.load(storage_state(token="old"))

    with session.borrow("--persist") as loan, attach(loan.url) as browser:
        context = browser.new_context() if leaving == "close_context" else browser.contexts[0]
        page = context.new_page()
        tab = context.new_cdp_session(page)
        tab.send("Security.setIgnoreCertificateErrors", {"ignore": True})
        page.goto(slow.url)
        page.evaluate("void fetch('/rotate')")
        assert slow.asked.wait(60)
        if leaving == "close_page":
            page.close()
        elif leaving == "close_context":
            context.close()

    assert "\ttoken\tnew\n" in session.export("cookies-txt", tmp_path / "out").read_text()
