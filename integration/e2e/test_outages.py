"""A borrow outlives its connections, and its write-back outlasts a vault that is away."""

import os
import signal
from urllib.parse import urlsplit

from testkit import cdp
from testkit.deployment import Embedded, Fleet
from testkit.process_tree import Descendants
from testkit.relay import Relay
from testkit.session import Session
from testkit.site import Site
from testkit.waiting import until


def test_a_client_reattaches_after_its_connection_is_cut(embedded: Embedded, site: Site) -> None:
    session = Session.signed_in(embedded.cli, site)
    connections = []

    def next_target():
        connections.append(urlsplit(embedded.url).port)
        return connections[-1:]

    with Relay(next_target) as relay:
        url = f"http://127.0.0.1:{relay.port}"
        remote = embedded.new_token("--role", "borrower").with_env(BORROWSER_URL=url)
        with Session(remote, session.name).borrow("--persist") as loan:
            loan.wait_until_lent()
            relay.hang_up()
            until(lambda: len(connections) == 2, "the client has connected again")
            with cdp.connect(loan.url) as client:
                client.heading(site.url("/set", cookie="after=the-cut"))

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
