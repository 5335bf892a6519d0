"""The CDP endpoint: connecting is the borrow, and disconnecting ends it."""

import socket
from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from testkit.browsers import attach_page
from testkit.cdp import Cdp
from testkit.endpoint import Endpoint
from testkit.session import Session
from testkit.site.actions import heading
from testkit.waiting import TIMEOUT_SECONDS, until


@pytest.fixture(scope="module")
def endpoint(embedded):
    return Endpoint.of(embedded)


@contextmanager
def connected(url, headers):
    options = {"proxy": None, "max_size": None, "max_queue": None, "open_timeout": TIMEOUT_SECONDS}
    with connect(url, additional_headers=headers, **options) as websocket:
        yield websocket


def refusal(url, headers):
    with pytest.raises(InvalidStatus) as refused, connected(url, headers):
        pass
    return refused.value.response.status_code, refused.value.response.body.decode()


def ended_borrow(session):
    until(lambda: session.last_borrow()["state"] == "ended", "the borrow has ended")
    return session.last_borrow()


def test_the_next_writer_sees_the_write_back(deployment, site):
    endpoint, session = Endpoint.of(deployment), Session.signed_in(deployment.cli, site)
    url = endpoint.url(session.name, persist="true")
    with attach_page(url, headers=endpoint.headers) as page:
        assert heading(page, site.url()) == "Signed in"
        page.goto(site.url("/rotating/login"))

    # With no wait between: the lock is what orders them.
    with connected(url, endpoint.headers) as websocket:
        assert Cdp(websocket).heading(site.url("/rotating")) == "Signed in"
    assert "Signed in" in session.fetch(site.url("/rotating"), "--persist")
    assert (session.state(), site.rotating.replays) == (("ready", 4), 0)


def test_a_reader_stores_nothing(endpoint, session, site):
    with connected(endpoint.url(session.name), endpoint.headers) as websocket:
        Cdp(websocket).heading(site.url("/set", cookie="dropped=yes"))
    assert ended_borrow(session)["outcome"] == "read_only"
    assert session.state() == ("ready", 1)


def test_a_client_that_vanishes_still_writes_back(endpoint, session, site, tmp_path):
    with connected(endpoint.url(session.name, persist="true"), endpoint.headers) as websocket:
        Cdp(websocket).heading(site.url("/set", cookie="kept=yes"))
        websocket.socket.shutdown(socket.SHUT_RDWR)
    assert ended_borrow(session)["outcome"] == "stored"
    assert "kept" in session.export("cookies-txt", tmp_path / "cookies.txt").read_text()


def test_ending_the_borrow_disconnects(endpoint, session, cli):
    with connected(endpoint.url(session.name, persist="true"), endpoint.headers) as websocket:
        status, why = refusal(
            endpoint.url(session.name, persist="true", wait="0s"), endpoint.headers
        )
        assert (status, "WRITER_BUSY" in why) == (409, True)

        (held,) = (
            borrow
            for borrow in cli.json("borrows", "ls", "--session", session.name)
            if borrow["state"] == "active"
        )
        assert cli.json("borrows", "end", held["id"])["outcome"] == "stored"
        with pytest.raises(ConnectionClosed):
            websocket.recv(TIMEOUT_SECONDS)


def test_a_failed_check_is_refused(endpoint, cli, site):
    session = Session.signed_in(cli, site, "--check-selector", "#absent")
    assert refusal(endpoint.url(session.name, check="true"), endpoint.headers)[0] == 409
    assert session.state()[0] == "stale"


def test_refusals_come_before_the_upgrade(endpoint, embedded, session, site):
    url, headers = endpoint.url(session.name), endpoint.headers
    limited = embedded.new_token("--role", "borrower", "--session", "other").env["BORROWSER_TOKEN"]
    stranger = embedded.new_tenant().env["BORROWSER_TOKEN"]
    blank = Session.create(embedded.cli, *site.policy)
    cases = {
        "no token": (url, {}, 401),
        "a wrong token": (url, {"Authorization": "Bearer wrong"}, 401),
        "a token in the query": (endpoint.url(session.name, token=endpoint.token), {}, 401),
        "another session's token": (url, {"Authorization": f"Bearer {limited}"}, 403),
        "a web page": (url, headers | {"Origin": site.url()}, 403),
        "another tenant's token": (url, {"Authorization": f"Bearer {stranger}"}, 404),
        "no such session": (endpoint.url("absent"), headers, 404),
        "no login": (endpoint.url(blank.name), headers, 409),
        # Lending read-only for a misspelt option would lose a write-back without a word.
        "a misspelt value": (endpoint.url(session.name, persist="ture"), headers, 400),
        "a misspelt option": (endpoint.url(session.name, presist="true"), headers, 400),
        "a bad wait": (endpoint.url(session.name, wait="soon"), headers, 400),
    }
    answers = {case: refusal(url, headers) for case, (url, headers, _) in cases.items()}
    assert {case: status for case, (status, _) in answers.items()} == {
        case: status for case, (*_, status) in cases.items()
    }
    assert all(message and endpoint.token not in message for _, message in answers.values())
    assert endpoint.token not in embedded.logs()
    assert embedded.cli.json("borrows", "ls", "--session", session.name) == []
