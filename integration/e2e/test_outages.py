"""A borrow outlives its connections, and its write-back outlasts a vault that is away."""

import contextlib
import os
import signal
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from testkit import cdp
from testkit.deployment import Embedded, Fleet
from testkit.process_tree import Descendants
from testkit.session import Session
from testkit.site import Site
from testkit.waiting import until


class Cable(ThreadingTCPServer):
    """A relay to a port, whose connections can be cut."""

    daemon_threads = True

    def __init__(self, port: int | None) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = ("127.0.0.1", port)
        self.clients: list[socket.socket] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Relay(BaseRequestHandler):
    def handle(self) -> None:
        self.server.clients.append(self.request)
        with socket.create_connection(self.server.target) as server:
            threading.Thread(target=_pump, args=(server, self.request), daemon=True).start()
            _pump(self.request, server)
            server.shutdown(socket.SHUT_RDWR)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


def test_a_client_reattaches_after_its_connection_is_cut(embedded: Embedded, site: Site) -> None:
    session = Session.signed_in(embedded.cli, site)
    with Cable(urlsplit(embedded.url).port) as cable:
        url = f"http://127.0.0.1:{cable.server_address[1]}"
        remote = embedded.new_token("--role", "borrower").with_env(BORROWSER_URL=url)
        with Session(remote, session.name).borrow("--persist") as loan:
            loan.wait_until_lent()
            cable.clients[0].shutdown(socket.SHUT_RDWR)
            until(lambda: len(cable.clients) == 2, "the client has connected again")
            with cdp.connect(loan.url) as client:
                client.heading(site.url("/set", cookie="after=the-cut"))
        cable.shutdown()

    assert session.last_borrow()["end_cause"] == "client"
    assert "after=the-cut" in session.fetch(site.url("/echo"))


def test_a_writer_that_cannot_renew_closes_its_browser_and_commits_later(site: Site) -> None:
    with Fleet(BORROWSER_LOCK_TTL="3s") as fleet:
        session = Session.signed_in(fleet.cli, site)
        with session.borrow("--persist") as loan:
            with cdp.connect(loan.url) as client:
                client.heading(site.url("/set", cookie="before=the-outage"))
            with Descendants(fleet.harness.pid) as browser:
                assert any("chrom" in line for line in browser.command_lines)
                os.kill(fleet.vault.pid, signal.SIGSTOP)
                try:
                    assert browser.all_exit()
                finally:
                    os.kill(fleet.vault.pid, signal.SIGCONT)
            assert loan.wait().status != 0

        borrow = session.last_borrow()
        assert (borrow["end_cause"], borrow["outcome"]) == ("lock_lapsed", "stored")
        assert "before=the-outage" in session.fetch(site.url("/echo"))
