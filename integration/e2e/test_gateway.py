"""The CDP URL: who may use it, and that no client ends up silently signed out."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.typing import Origin

from testkit import cdp
from testkit.browsers import attach, attach_page
from testkit.session import Session
from testkit.site import Site
from testkit.site.actions import heading


def get_version(cdp_url: str, **headers: str) -> tuple[int, bytes]:
    url = urlsplit(cdp_url)
    with closing(HTTPConnection(url.netloc)) as connection:
        connection.request("GET", f"{url.path}/json/version", headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def refusal(cdp_url: str, origin: Origin | None = None) -> int:
    with pytest.raises(InvalidStatus) as refused, connect(cdp_url, origin=origin, proxy=None):
        pass
    return refused.value.response.status_code


def page_urls(client: cdp.Cdp) -> list[str]:
    return [target["url"] for target in client.call("Target.getTargets")["targetInfos"]]


def test_the_url_also_works_over_http(session: Session, site: Site) -> None:
    with session.borrow() as loan:
        status, body = get_version(loan.url)
        assert status == 200
        assert json.loads(body)["webSocketDebuggerUrl"] == loan.url
        with attach_page(loan.url.replace("ws://", "http://")) as page:
            assert heading(page, site.url()) == "Signed in"


def test_only_the_secret_of_a_live_borrow_opens_it(session: Session) -> None:
    with session.borrow() as other:
        with session.borrow() as loan:
            base, _, secret = loan.url.rpartition("/")
            assert len(secret) >= 22  # 128 bits of base64.
            assert loan.url != other.url
            for wrong in (f"{base}/{secret[::-1]}", f"{base}/{loan.id}"):
                assert (get_version(wrong)[0], refusal(wrong)) == (404, 404)
            console = base.removesuffix("/cdp")
            assert (get_version(console)[0], refusal(console)) == (404, 403)

        assert (get_version(loan.url)[0], refusal(loan.url)) == (404, 404)
        assert get_version(other.url)[0] == 200


def test_web_pages_are_refused(session: Session, site: Site) -> None:
    with session.borrow() as loan:
        for origin in (site.url(), "null"):
            assert get_version(loan.url, Origin=origin)[0] == 403
            assert refusal(loan.url, Origin(origin)) == 403


def test_clients_in_turn_and_at_once_share_the_browser(session: Session, site: Site) -> None:
    with session.borrow() as loan:
        with attach_page(loan.url) as first:
            first.goto(site.url("/set", cookie="first=1"))

        with attach_page(loan.url) as second:
            with cdp.connect(loan.url) as third, cdp.connect(loan.url) as fourth:
                third.heading(site.url("/set", cookie="third=3"))
                assert fourth.heading(site.url()) == "Signed in"
            second.goto(site.url("/echo"))

    assert site.cookies_sent()[0].keys() == {"account", "first", "third"}


def test_contexts_in_turn_are_signed_in_and_take_their_pages_with_them(
    session: Session, site: Site
) -> None:
    with session.borrow() as loan, attach(loan.url) as browser, cdp.connect(loan.url) as watcher:
        for turn in range(3):
            url = site.url("/", turn=str(turn))
            page = browser.new_context().new_page() if turn % 2 else browser.new_page()
            assert heading(page, url) == "Signed in"
            assert url in page_urls(watcher)
            page.context.close()
            assert url not in page_urls(watcher)

        assert heading(browser.contexts[0].new_page(), site.url()) == "Signed in"


def test_contexts_at_once_share_the_login_and_close_apart(session: Session, site: Site) -> None:
    with session.borrow("--persist") as loan, attach(loan.url) as browser:
        first, second = browser.new_context(), browser.new_context()
        first_page, second_page = first.new_page(), second.new_page()
        assert (first.pages, second.pages) == ([first_page], [second_page])
        assert heading(first_page, site.url()) == "Signed in"
        first_page.goto(site.url("/set", cookie="from=first"))

        first.close()

        assert heading(second_page, site.url()) == "Signed in"
        assert {cookie["name"] for cookie in second.cookies()} == {"account", "from"}

    assert "from=first" in session.fetch(site.url("/echo"))


def test_a_new_context_has_its_workers_and_its_own_permissions(
    session: Session, site: Site
) -> None:
    permission = "navigator.permissions.query({name: 'geolocation'}).then(p => p.state)"
    with session.borrow() as loan, attach(loan.url) as browser:
        with browser.new_context(permissions=["geolocation"]) as first:
            page = first.new_page()
            page.goto(site.url())
            assert page.evaluate(permission) == "granted"
            with first.expect_event("serviceworker") as started:
                page.evaluate("navigator.serviceWorker.register('/worker.js')")
            assert started.value.url == site.url("/worker.js")
        page = browser.new_page()
        page.goto(site.url())
        assert page.evaluate(permission) == "prompt"


def test_a_command_that_the_gateway_cannot_read_is_not_passed_on(session: Session) -> None:
    with session.borrow("--persist") as loan, cdp.connect(loan.url) as client:
        for unreadable in ["\ud800", json.loads("[" * 200 + "]" * 200)]:
            with pytest.raises(cdp.CdpError, match="nested over 128 deep, or are not Unicode"):
                client.call("Browser.close", extra=unreadable)

    assert session.state() == ("ready", 2)
