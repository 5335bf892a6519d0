"""Nothing of a login is lost, wherever the site keeps it and however the client leaves."""

import contextlib

import pytest
from playwright.sync_api import Page
from websockets.exceptions import ConnectionClosed

from testkit import cdp
from testkit.browsers import attach, attach_page
from testkit.cli import Cli
from testkit.session import Session, storage_state
from testkit.site import KINDS, Site
from testkit.site.actions import heading, signed_in_kinds

# The kinds that Chromium itself forgets when it closes.
FLEETING = ("session_cookie", "partitioned_cookie", "session_storage")


def first_script_sees(page: Page, site: Site) -> object:
    page.goto(site.url())
    return page.evaluate("firstScriptSaw")


def leave_for_sso(page: Page, site: Site, state: str) -> None:
    page.goto(site.url("/sso", state=state), wait_until="commit")
    page.wait_for_url(site.url("/echo", site.SSO_HOST))


def test_every_kind_survives_three_write_backs(cli: Cli, site: Site) -> None:
    session = Session.create(cli, *site.policy)
    with session.login() as login, attach_page(login.url) as page:
        signed_in_kinds(page, site.url(), "login")

    for _ in range(3):
        with session.page("--persist") as page:
            assert signed_in_kinds(page, site.url(), "visit") == KINDS

    with session.page() as page:
        assert signed_in_kinds(page, site.url()) == KINDS
    assert session.state() == ("ready", 4)


def test_a_write_back_keeps_what_it_never_visited(session: Session, site: Site) -> None:
    with session.page("--persist") as page:
        signed_in_kinds(page, site.url(), "login")

    session.try_borrow("--persist").ok()

    with session.page() as page:
        assert signed_in_kinds(page, site.url()) == KINDS


def test_restoring_sends_no_request_and_runs_no_site_code(session: Session, site: Site) -> None:
    items = [{"name": "imported", "value": "yes"}]
    session.load(storage_state([{"origin": site.url(), "localStorage": items}]))
    with session.page("--persist") as page:
        assert site.requests == []
        signed_in_kinds(page, site.url(), "login")  # Leaves a service worker and an open tab.
        assert page.evaluate("localStorage.imported") == "yes"
    site.requests.clear()

    session.try_borrow("--persist").ok()

    assert site.requests == []


def test_session_storage_is_kept_after_the_tab_left_the_origin(
    session: Session, site: Site
) -> None:
    with session.page("--persist") as page:
        leave_for_sso(page, site, "nonce")

    with session.page() as page:
        assert first_script_sees(page, site) == {"state": "nonce"}
        assert first_script_sees(page.context.new_page(), site) == {"state": "nonce"}


def test_session_storage_that_the_site_cleared_stays_cleared(session: Session, site: Site) -> None:
    with session.page("--persist") as page:
        leave_for_sso(page, site, "nonce")

    with session.page("--persist") as page:
        assert first_script_sees(page, site) == {"state": "nonce"}
        page.evaluate("sessionStorage.clear()")
        assert first_script_sees(page, site) == {}
        page.goto(site.url("/echo", site.SSO_HOST))
        assert first_script_sees(page, site) == {}

    with session.page() as page:
        assert first_script_sees(page, site) == {}


def test_closing_every_page_loses_nothing(session: Session, site: Site) -> None:
    with session.borrow("--persist") as loan, attach(loan.url) as browser:
        context = browser.contexts[0]
        signed_in_kinds(context.new_page(), site.url(), "login", FLEETING)
        for page in context.pages:
            page.close()

    with session.page() as page:
        assert signed_in_kinds(page, site.url(), only=FLEETING) == FLEETING


def test_a_clients_browser_close_loses_nothing(session: Session, site: Site) -> None:
    with session.borrow("--persist") as loan:
        with attach_page(loan.url) as page:
            signed_in_kinds(page, site.url(), "login", FLEETING)
        with cdp.connect(loan.url) as client, contextlib.suppress(ConnectionClosed):
            client.call("Browser.close")

    with session.page() as page:
        assert signed_in_kinds(page, site.url(), only=FLEETING) == FLEETING


def test_a_cookie_that_the_site_deleted_stays_deleted(session: Session, site: Site) -> None:
    session.fetch(site.url("/set", cookie="account=; Path=/; Max-Age=0"), "--persist")

    with session.page() as page:
        assert heading(page, site.url("/echo")) == "No cookies"


@pytest.mark.parametrize("flags", [(), ("--persist",)], ids=["reader", "writer"])
def test_a_failed_restore_lends_nothing_and_leaves_the_pointer(
    session: Session, site: Site, flags: tuple[str, ...]
) -> None:
    store = {"name": "s", "autoIncrement": False, "records": [], "indexes": []}
    database = {"name": "d", "version": 1, "stores": [store | {"keyPath": "not a key path"}]}
    origin = {"origin": site.url(), "localStorage": [], "indexedDB": [database]}
    session.load(storage_state([origin], any="cookie"))

    result = session.try_borrow(*flags)

    assert (result.reason, result.stdout) == ("RESTORE_FAILED", "")
    assert session.state() == ("ready", 2)
