"""Checks: alone, before a borrow, before a write-back, and on a schedule."""

import json
from datetime import datetime

import pytest
from borrowser import v1

from testkit import cdp
from testkit.api import Api
from testkit.deployment import Embedded
from testkit.runs import Gate, GrowingFleet, Run, step
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.waiting import until

CHECKED = ("--check-selector", Site.SIGNED_IN)


@pytest.fixture
def session(cli, site):
    return Session.signed_in(cli, site, *CHECKED)


@pytest.fixture
def rotating(cli, site):
    policy = (*site.policy, *CHECKED, f"--check-url={site.url('/rotating')}")
    session = Session.create(cli, *policy, "--exclusive")
    session.load(storage_state(rotating=site.rotating.issue()))
    return session


@pytest.fixture(scope="module", autouse=True)
def crowded_schedule():
    """Two sessions whose writers keep the lock, and then a dead login, each on a schedule.

    The first two's checks take both places for ten seconds, which pass while the other tests run.
    """
    with Embedded(BORROWSER_LOCK_TTL="10m") as server, Site() as site:
        *locked, dead = (Session.signed_in(server.cli, site, *CHECKED) for _ in range(3))
        site.sign_everyone_out()
        with Api.like(server.new_token("--role", "admin")) as api:
            for session in locked:
                request = v1.HoldLockRequest(acquire=v1.AcquireLock(name=session.name))
                api.call(v1.HoldLockResponse, request)
        for session in (*locked, dead):
            session.run("set", "--check-every=1s").ok()
        yield dead


def check(session):
    result = session.run("check", "--json")
    return json.loads(result.stdout)["result"], result.status


def lose_the_cookies(session, site=None):
    """A persisting borrow that leaves its browser signed out, and with `site`, everyone."""
    with session.borrow("--persist") as loan:
        with cdp.connect(loan.url) as browser:
            browser.call("Storage.clearCookies")
        if site:
            site.sign_everyone_out()
        return loan.end()


def history(session):
    return [(v["number"], v["check"], v["active"]) for v in session.versions()]


def test_a_check_tells_a_live_login_from_a_dead_one_and_from_an_outage(deployment, site):
    session = Session.signed_in(deployment.cli, site, *CHECKED)
    assert (check(session), session.state()) == (("passed", 0), ("ready", 2))
    assert session.versions()[0]["source"] == "check"

    site.outage = 503
    assert (check(session), session.state()[0]) == (("unknown", 1), "ready")
    site.outage = 403
    assert (check(session), session.state()[0]) == (("failed", 77), "stale")
    assert session.show()["last_check"]["result"] == "failed"
    site.outage = 503
    assert (check(session), session.state()[0]) == (("unknown", 1), "stale")
    site.outage = None
    assert (check(session), session.state()[0]) == (("passed", 0), "ready")


def test_a_page_that_draws_itself_late_is_waited_for(session, site):
    session.run("set", f"--check-url={site.url('/late')}").ok()
    assert check(session) == ("passed", 0)
    session.run("set", f"--check-url={site.url('/late', status='502')}").ok()
    assert check(session) == ("unknown", 1)


def test_a_script_that_does_not_load_counts_unless_the_policy_blocks_it(session, site):
    with Site() as cdn:
        host = f"{Site.EMBEDDED_HOST}:{cdn.port}"
    page = site.url("/scripted", src=f"http://{host}/app.js")
    session.run("set", f"--check-url={page}", f"--allow-host={host}").ok()
    assert check(session) == ("unknown", 1)
    session.run("set", f"--remove-host={host}", "--strict-hosts").ok()
    assert check(session) == ("failed", 77)


def test_a_401_that_leads_on_is_judged_by_the_next_page(session, site):
    with Site() as gone:
        host = f"{Site.HOST}:{gone.port}"
    broken = site.url("/scripted", src=f"https://{host}/app.js")
    page = site.url("/challenge", then=broken)
    session.run("set", f"--check-url={page}", f"--allow-host={host}").ok()
    assert "did not load whole" in session.run("check").stdout
    assert session.state()[0] == "ready"


def test_a_site_that_is_slow_marks_nothing(site):
    with Embedded(BORROWSER_CHECK_TIMEOUT="1s") as server, Gate() as gate:
        slow = f"--check-url={gate.url}"
        session = Session.signed_in(server.cli, site, *CHECKED, gate.policy, slow)
        assert "still loading" in session.run("check").stdout
        assert session.state()[0] == "ready"


def test_a_site_that_is_gone_marks_nothing(session):
    with Site() as gone:
        session.run("set", f"--site={gone.url()}").ok()
    assert "did not load" in session.run("check").stdout
    assert session.state()[0] == "ready"


def test_a_bad_check_is_named(cli, site):
    session = Session.signed_in(cli, site)
    for command in (["check"], ["borrow", "--check", "--", "true"], ["set", "--check-every=1h"]):
        assert "--check-selector" in session.run(*command).stderr
    with pytest.raises(AssertionError, match="--check-selector"):
        Run.start(session, step("true"), check=True)
    session.run("set", "--check-selector", "'); while (true); ('").ok()
    assert "not valid CSS" in session.run("check").stdout
    assert session.state()[0] == "ready"


def test_a_check_stores_the_token_that_its_visit_rotated(rotating, site):
    assert [check(rotating), check(rotating)] == [("passed", 0)] * 2
    assert rotating.try_borrow("--check").ok().stdout == "lent\n"
    script = "grep -o '[0-9a-f]\\{32\\}' /work/session/state.json"
    assert Run.start(rotating, step(script), check=True).printed() == [site.rotating.current]
    assert site.rotating.replays == 0


def test_a_discarded_borrow_keeps_the_token_that_its_check_rotated(rotating, site):
    assert rotating.run("borrow", "--check", "--", "/no/such/command").status != 0
    assert (check(rotating), site.rotating.replays) == (("passed", 0), 0)


def test_a_checked_borrow_never_gets_a_dead_login(session, site):
    site.outage = 500
    doubted = session.try_borrow("--check").ok()
    assert "could not tell" in doubted.stderr
    site.outage = None
    assert session.try_borrow("--check").ok().stdout == "lent\n"
    site.sign_everyone_out()
    refused = session.try_borrow("--check")
    assert (refused.status, refused.reason, refused.stdout) == (77, "SESSION_STALE", "")
    assert session.state() == ("stale", 1)


def test_a_state_that_fails_is_kept_inactive(deployment, site):
    session = Session.signed_in(deployment.cli, site, *CHECKED, "--keep=2")
    for _ in range(2):
        ended = lose_the_cookies(session)
        assert (ended.status, "still passes" in ended.stderr) == (1, True)
    assert session.last_borrow()["outcome"] == "set_aside"
    assert history(session) == [(3, "failed", False), (2, "failed", False), (1, None, True)]
    assert session.state() == ("ready", 1)

    assert "Signed in" in session.fetch(site.url(), "--persist")
    assert history(session) == [(4, "passed", True), (3, "failed", False)]
    session.run("verify").ok()


def test_the_active_version_turns_stale_only_if_it_fails_too(session, site):
    assert "fails too" in lose_the_cookies(session, site).stderr
    assert history(session) == [(2, "failed", False), (1, None, True)]
    assert session.state() == ("stale", 1)


def test_an_exclusive_sessions_spent_token_is_never_tried(rotating, site):
    with rotating.borrow() as loan:
        with cdp.connect(loan.url) as browser:
            assert browser.heading(site.url("/rotating")) == "Signed in"
            browser.call("Storage.clearCookies")
        assert loan.end().status == 1
    assert (rotating.state(), site.rotating.replays) == (("stale", 2), 0)


def test_an_outage_discards_no_write_back(session, site):
    with session.borrow("--persist") as loan:
        loan.wait_until_lent()
        site.outage = 503
    assert (history(session)[0], session.state()) == ((2, "unknown", True), ("ready", 2))


def test_a_schedule_makes_each_check_once_across_replicas(site):
    with GrowingFleet() as fleet:
        fleet.add_harness()
        session = Session.signed_in(fleet.cli, site, *CHECKED, "--check-every=2s")
        until(lambda: session.state()[1] >= 3, "two checks have been made")
        site.sign_everyone_out()
        until(lambda: session.state()[0] == "stale", "the schedule finds the login dead")
        times = fleet.sql(
            "SELECT MIN(b.at - a.at) FROM audit a JOIN audit b ON b.id > a.id"
            " WHERE a.action = 'check.open' AND b.action = 'check.open'"
        )
        assert int(times) >= 1500
        assert session.versions()[0]["created_by"] == "upkeep"


def test_a_schedule_keeps_the_embedded_server_up(site):
    with Embedded(BORROWSER_IDLE_EXIT="300ms") as server:
        server.stop()
        session = Session.signed_in(server.cli, site, *CHECKED, "--check-every=3s")
        until(lambda: any("account" in r.cookies for r in site.requests), "the check is made")
        session.run("set", "--no-check").ok()
        until(lambda: not (server.home / "borrowser.sock").exists(), "the server exits")


def test_a_schedule_gives_up_on_a_lock_and_goes_on_to_other_sessions(crowded_schedule):
    dead = crowded_schedule
    until(lambda: dead.state()[0] == "stale", "the dead login has its turn")

    first = min(dead.cli.json("borrows", "ls"), key=lambda borrow: borrow["created_at"])
    assert first["error_reason"] == "WRITER_BUSY"
    start, end = (datetime.fromisoformat(first[key]) for key in ("created_at", "ended_at"))
    assert 9 <= (end - start).total_seconds() < 20
