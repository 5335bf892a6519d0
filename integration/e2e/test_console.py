"""The console, in a real Chromium."""

import http.client
import re
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from testkit.browsers import attach_page
from testkit.runs import SUCCEEDED, Gate, Run, step
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.site.logins import PASSWORD, USER
from testkit.waiting import until
from testkit.window import Window, login_command

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture
def admin(embedded):
    return embedded.new_tenant()


def enter(page, cli, path=""):
    page.goto(cli.json("console")["url"])
    if path:
        page.goto(f"{page.url}/{path}")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def ask(deployment, method, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(deployment.web_url).netloc)
    connection.request(method, path, headers=headers)
    return connection.getresponse()


def test_a_parked_run_is_seen_signed_in_for_and_approved(deployment, site, person):
    admin = deployment.new_tenant()
    session = Session.signed_in(admin, site, "--check-selector", Site.SIGNED_IN)
    session.run("set", f"--site={site.url('/mfa')}", f"--check-url={site.url()}").ok()
    enter(person, admin)
    expect(person.get_by_text("Nothing needs you")).to_be_visible()

    site.sign_everyone_out()
    run = Run.start(session, step("echo the work is done"), check=True)
    expect(person.get_by_text("1 run waiting")).to_be_visible()
    press(person, "Sign in")

    window = Window(person, admin)
    window.sign_in("[name=user]", "[name=password]", USER, PASSWORD)
    window.click("[name=code]")
    person.keyboard.type(f"{site.one_time_code}\n")
    window.click("#sso")
    expect(person.get_by_label("Address")).to_have_value(re.compile("sso.localhost"))
    window.click("#allow")
    expect(person.get_by_label("Address")).not_to_have_value(re.compile("sso.localhost"))
    window.until("!!document.querySelector('#account')")
    window.press("Save")

    press(person, "Approve 1 run")
    expect(person.get_by_role("heading", level=1)).to_contain_text("Succeeded")
    expect(person.get_by_role("log")).to_contain_text("the work is done")
    assert (run.outcome(), session.state()) == (SUCCEEDED, ("ready", 2))
    assert PASSWORD not in deployment.logs()


def test_a_session_is_made_imported_changed_rolled_back_and_removed(admin, site, person, tmp_path):
    enter(person, admin, "sessions")
    person.on("dialog", lambda dialog: dialog.accept())
    person.get_by_label("Name").fill("not a name")
    person.get_by_label("Site").fill(site.url())
    press(person, "Create session")
    expect(person.get_by_role("alert")).to_contain_text("not a valid name")
    person.get_by_label("Name").fill("acme")
    press(person, "Create session")

    session, canary = Session(admin, "acme"), site.issue_account_id()
    for number, content in enumerate([storage_state(account=canary), storage_state(a="b")], 1):
        (tmp_path / "state.json").write_bytes(content)
        person.get_by_label("A storageState").set_input_files(tmp_path / "state.json")
        press(person, "Import")
        expect(person.get_by_text(f"{number}, with 1 cookie")).to_be_visible()
    (tmp_path / "state.json").write_bytes(b"{")
    person.get_by_label("A storageState").set_input_files(tmp_path / "state.json")
    press(person, "Import")
    expect(person.get_by_role("alert")).to_contain_text("JSON")

    press(person, "Roll back to version 1")
    expect(person.get_by_text("Copy of 1")).to_be_visible()

    session.run("set", "--proxy=http://me:proxy-secret@127.0.0.1:9").ok()
    person.reload()
    assert "proxy-secret" not in person.content()
    person.get_by_label("Proxy").fill("")
    person.get_by_label("Selector").fill(Site.SIGNED_IN)
    person.get_by_role("textbox", name="Allowed hosts").fill("One.internal, two.internal:81\n")
    person.get_by_label("Time zone").fill("Mars/Olympus")
    press(person, "Save policy")
    expect(person.get_by_role("alert")).to_contain_text("not a time zone")
    person.get_by_label("Time zone").fill("europe/zurich")
    session.run("set", "--keep=7").ok()  # Somebody else, while the form is open.
    press(person, "Save policy")
    expect(person.get_by_text("The policy is saved")).to_be_visible()
    shown = session.show()
    assert shown["allow_hosts"] == ["one.internal", "two.internal:81"]
    assert (shown["time_zone"], shown["proxy"]) == ("Europe/Zurich", None)
    assert shown["keep"] == 7

    press(person, "Check now")
    expect(person.get_by_text("The check passed")).to_be_visible()
    assert canary not in person.content()
    press(person, "Ask someone")
    expect(person.get_by_label("Link")).to_have_value(re.compile("/login/"))
    person.go_back()
    press(person, "Remove session")
    expect(person.get_by_text("No sessions yet")).to_be_visible()

    person.get_by_role("link", name="Audit").click()
    person.get_by_label("Action").fill("rollback")
    press(person, "Filter")
    expect(person.locator("tbody tr")).to_have_count(1)


def test_logs_reasons_and_titles_are_live_and_stay_text(admin, site, person):
    with Gate() as gate:
        session = Session.signed_in(admin, site, gate.policy)
        script = f"{gate.wait}; echo '{MARKUP}'; session-invalid '{MARKUP}'"
        run = Run.start(session, step(script), step("true", name="later"))
        enter(person, admin, f"runs/{run.id}")
        expect(person.get_by_role("listitem").last).to_contain_text("later Not started")
        gate.open()
        expect(person.get_by_role("log")).to_contain_text(f"{MARKUP}\n")
        expect(person.get_by_role("log")).to_contain_text(f"signed out ({MARKUP})")
        expect(person.get_by_text("It waits for somebody to sign in")).to_be_visible()
    assert person.locator("main img, main b").count() == 0
    person.on("dialog", lambda dialog: dialog.accept())
    press(person, "Reject")
    assert run.outcome() == ("failed", "rejected")


def test_a_borrow_is_watched_and_cannot_be_driven(admin, site, person, embedded):
    session = Session.signed_in(admin, site)
    with session.borrow("--persist") as loan, attach_page(loan.url) as remote:
        remote.goto(site.url("/controls"))
        remote.evaluate("title => document.title = title", MARKUP)
        with session.borrow("--persist") as queued:
            queued.wait_until_queued()
            enter(person, admin, f"sessions/{session.name}")
            expect(person.locator("tbody").first).to_contain_text(re.compile("Live.*Queued", re.S))
            queued.kill()

        person.get_by_role("link", name=loan.id).click()
        expect(person.get_by_role("button", name=MARKUP)).to_be_visible()
        frames = person.locator("#screen").get_attribute("data-frames")
        remote.fill("#text", "changed")
        expect(person.locator("#screen")).not_to_have_attribute("data-frames", frames)
        person.evaluate("""async () => {
            const { send } = await import("/assets/screen.js");
            send("text", { text: "intruder" });
            send("cancel");
        }""")
        remote.goto(site.url("/echo"))
        expect(person.get_by_label("Address")).to_have_value(site.url("/echo"))
        assert session.cli.json("borrows", "show", loan.id)["state"] == "active"

        person.on("dialog", lambda dialog: dialog.accept())
        press(person, "End borrow")
        expect(person.get_by_role("heading", level=1)).to_contain_text("Stored")
        loan.wait()
    assert len(admin.json("audit", "--action=borrow.watch")) == 1


def test_a_window_takes_eight_watchers_besides_the_person_who_signs_in(admin, site, embedded):
    entered = ask(embedded, "GET", urlsplit(admin.json("console")["url"]).path)
    cookie = {"Cookie": entered.headers["Set-Cookie"].partition(";")[0]}
    with login_command(Session.create(admin, *site.policy)) as (_, url), ExitStack() as sockets:
        view = f"{embedded.web_url}/console/borrows/{url.split('/')[4]}"

        def join(page):
            # With a bounded queue, pictures that nobody reads would hold up the close.
            options = {"additional_headers": cookie, "proxy": None, "max_queue": None}
            socket = connect(f"ws{page[4:]}/socket", origin=embedded.web_url, **options)
            return sockets.enter_context(socket)

        def has_room():
            with suppress(InvalidStatus):
                return join(view)

        watchers = [join(view) for _ in range(8)]
        with pytest.raises(InvalidStatus, match="503"):
            join(view)
        join(url)

        watchers[0].close()
        until(has_room, "the place is given back")


def test_roles_and_patterns_are_the_apis(cli, site, person, embedded):
    ours, theirs = Session.signed_in(cli, site), Session.signed_in(cli, site)
    token = cli.json("token", "create", "reader", "--role=borrower", f"--session={ours.name}")
    person.goto(f"{embedded.web_url}/console/sessions")
    person.get_by_label("Token").fill("brw_wrong")
    press(person, "Sign in")
    expect(person.get_by_role("alert")).to_contain_text("not known")
    person.get_by_label("Token").fill(token["secret"])
    press(person, "Sign in")
    expect(person.locator("tbody th")).to_have_text([ours.name])

    def post(path):
        return person.evaluate("path => fetch(path, {method: 'POST'}).then(r => r.status)", path)

    for action in ("login", "link", "remove", "approve"):
        assert post(f"/console/sessions/{ours.name}/{action}") == 403
    assert cli.json("audit", "--denied", "--actor=reader", "--action=DeleteSession")
    with ours.borrow() as loan:
        person.goto(f"{embedded.web_url}/console/borrows/{loan.id}")
        expect(person.locator("#screen")).to_have_count(0)
        assert person.goto(f"{person.url}/socket").status == 403
    for path in (f"sessions/{theirs.name}", "audit", "cloud"):
        assert person.goto(f"{embedded.web_url}/console/{path}").status == 403

    person.goto(f"{embedded.web_url}/console")
    cli.ok("token", "revoke", token["id"])
    expect(person.get_by_role("alert")).to_contain_text("revoked")


def test_the_cookie_the_origin_and_the_host_are_guarded(embedded, cli, site):
    session = Session.signed_in(cli, site)
    link = urlsplit(cli.json("console")["url"]).path
    entered = ask(embedded, "GET", link)
    cookie, *attributes = entered.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
    assert ask(embedded, "GET", link).status == 401

    page = ask(embedded, "GET", "/console", Cookie=cookie)
    assert page.status == 200
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert ask(embedded, "GET", "/console", Cookie=cookie[:-4]).status == 401
    assert ask(embedded, "GET", "/console", Cookie=cookie, Host="rebound.test").status == 403

    remove = f"/console/sessions/{session.name}/remove"
    for origin in ({}, {"Origin": "null"}, {"Origin": f"http://127.0.0.1:{site.port}"}):
        assert ask(embedded, "POST", remove, Cookie=cookie, **origin).status == 403
    assert ask(embedded, "GET", remove, Cookie=cookie).status == 405
    assert ask(embedded, "POST", remove, Cookie=cookie, Origin=embedded.web_url).status == 303


def test_a_step_cannot_reach_the_console(cli, site):
    script = "curl -s -o /dev/null -w '%{http_code}' http://127.0.0.2:9222/console"
    assert Run.start(Session.signed_in(cli, site), step(script)).printed() == ["404"]
