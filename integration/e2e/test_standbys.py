"""Browsers that are launched before they are asked for."""

import os
import shutil
import signal
from contextlib import suppress

import pytest

from testkit import cdp
from testkit.browsers import attach, attach_page, executable
from testkit.deployment import Embedded
from testkit.process_tree import Descendants
from testkit.session import Session, storage_state
from testkit.site import KINDS
from testkit.site.actions import signed_in_kinds
from testkit.waiting import until

ORIGIN_STATE = [{"name": "token", "value": "kept"}]


def waiting(server, room="waiting"):
    """The waiting browsers' folders, each with its inode, which a move into a borrow keeps."""
    found = set()
    for path in server.runtime_dir.glob(f"*/{room}/*/profile"):
        with suppress(FileNotFoundError):
            found.add((path, path.stat().st_ino))
    return found


def until_ready(server, standbys, spares=0, unlike=frozenset()):
    def is_ready():
        found = server.cli.json("doctor")
        counts = found["standbys"], found["spares"]
        folders = waiting(server)
        return counts == (standbys, spares) and len(folders) == sum(counts) and not folders & unlike

    until(is_ready, f"{standbys} standbys and {spares} spares wait")
    return waiting(server)


def is_one_of(server, loan, folders):
    loan.wait_until_lent()
    inode = (server.borrow_folders()[loan.id] / "profile").stat().st_ino
    return inode in dict(folders).values()


def test_a_standby_is_lent_once_with_the_whole_state_and_is_replaced(deploy, site):
    with deploy() as server:
        session = Session.create(server.cli, *site.policy, "--standby=1")
        with session.login() as login, attach_page(login.url) as page:
            signed_in_kinds(page, site.url(), "login")
        outdated = set()
        for _ in range(2):
            before, requests = until_ready(server, 1, unlike=outdated), len(site.requests)
            with session.borrow("--persist") as loan, attach(loan.url) as browser:
                assert is_one_of(server, loan, before)
                assert len(site.requests) == requests
                (page,) = browser.contexts[0].pages
                assert signed_in_kinds(page, site.url(), "visit") == KINDS
                outdated = until_ready(server, 1)  # The write-back will replace its version.
        session.run("set", "--standby=0").ok()
        until(lambda: not waiting(server), "the standby is scrubbed")


@pytest.mark.parametrize("change", ["import", "policy", "stale", "remove"])
def test_a_standby_never_outlives_what_it_was_launched_on(site, change):
    with Embedded() as server:
        session = Session.signed_in(server.cli, site, "--standby=2")
        old = until_ready(server, 2)
        if change == "import":
            session.load(storage_state(newer="1"))
            assert "newer=1" in session.fetch(site.url("/echo"))
        elif change == "policy":
            session.run("set", "--user-agent=Newer").ok()
            session.fetch(site.url())
            assert site.requests[-1].headers["User-Agent"] == "Newer"
        elif change == "stale":
            session.run("borrow", "--", "sh", "-c", "exit 77")
            assert session.try_borrow().reason == "SESSION_STALE"
        else:
            session.run("rm").ok()
        until(lambda: not waiting(server) & old, "the old standbys are scrubbed")


def test_a_standby_is_no_way_round_a_tokens_rights(site):
    with Embedded() as server:
        session = Session.signed_in(server.cli, site, "--standby=1")
        until_ready(server, 1)
        narrow = server.new_token("--role=borrower", "--session=other")
        assert Session(narrow, session.name).try_borrow().reason == "PERMISSION_DENIED"
        namesake = Session.create(server.new_tenant(), *site.policy).cli
        Session(namesake, session.name).load(storage_state(mine="1"), f"--site={site.url()}")
        assert "account" not in Session(namesake, session.name).fetch(site.url("/echo"))


def test_standbys_count_against_the_cap_and_give_way(site):
    with Embedded(BORROWSER_MAX_BROWSERS="2", BORROWSER_SPARE_BROWSERS="1") as server:
        Session.signed_in(server.cli, site, "--standby=3")
        until_ready(server, 2)
        other = Session.signed_in(server.cli, site)
        with other.borrow("--wait=0s") as first, other.borrow("--wait=0s") as second:
            assert first.url != second.url
            until(lambda: not waiting(server), "both have given way")
        until_ready(server, 2)


def test_a_spare_takes_a_state_file_and_stores_it_back(site):
    with Embedded(BORROWSER_SPARE_BROWSERS="1") as server:
        session = Session.create(server.cli, *site.policy)
        origins = [{"origin": site.url(), "localStorage": ORIGIN_STATE}]
        session.load(storage_state(origins, account=site.issue_account_id()))
        for is_spare in (True, False):  # A profile's files need a launch of their own.
            spares = until_ready(server, 0, 1)
            with session.borrow("--persist") as loan, attach_page(loan.url) as page:
                assert is_one_of(server, loan, spares) == is_spare
                page.goto(site.url())
                assert page.inner_text("h1") == "Signed in"
                assert page.evaluate("localStorage.token") == "kept"


def test_a_profile_goes_into_a_paused_launch_whole(site):
    with Embedded(BORROWSER_SPARE_BROWSERS="1") as server:
        session = Session.create(server.cli, *site.policy)
        with session.login() as login, attach_page(login.url) as page:
            signed_in_kinds(page, site.url(), "login")
        until_ready(server, 0, 1)  # The paused launch comes before the spare.
        paused = waiting(server, "paused")

        with session.borrow("--persist") as loan, attach_page(loan.url) as page:
            assert is_one_of(server, loan, paused)
            assert signed_in_kinds(page, site.url(), "visit") == KINDS

        until(lambda: waiting(server, "paused") - paused, "another is on its way")
        with Descendants(server.harness.pid) as browsers:
            browsers.kill()
            assert browsers.all_exit()
        with session.page() as page:
            assert signed_in_kinds(page, site.url()) == KINDS


@pytest.mark.parametrize("kind", ["paused", "spare", "standby"])
def test_no_waiting_browser_is_lent_after_an_upgrade(site, profile, tmp_path, kind):
    chromium, first, second = (tmp_path / name for name in ("chromium", "first", "second"))
    first.write_text(f'#!/bin/sh\nexec {executable()} "$@"\n')
    first.chmod(0o755)
    shutil.copy2(first, second)
    chromium.symlink_to(first)
    standbys = int(kind == "standby")
    with Embedded(BORROWSER_SPARE_BROWSERS="1", BORROWSER_CHROMIUM=str(chromium)) as server:
        session = Session.signed_in(server.cli, site, f"--standby={standbys}")
        if kind == "paused":
            session.load(profile)
        old = until_ready(server, standbys, 1) | waiting(server, "paused")
        assert len(old) == standbys + 2
        held = [os.open(path, os.O_PATH) for path, _ in old]  # So no new folder gets their inodes.

        if kind == "spare":  # As Nix does it, where every file has the same time.
            chromium.unlink()
            chromium.symlink_to(second)
        else:
            os.utime(first, (0, 0))

        with session.borrow() as loan:
            assert not is_one_of(server, loan, old)
        for descriptor in held:
            os.close(descriptor)


def test_a_borrows_second_browser_starts_beside_a_download(site):
    with Embedded(BORROWSER_SPARE_BROWSERS="1") as server:
        session = Session.signed_in(server.cli, site, "--check-selector", site.SIGNED_IN)
        until_ready(server, 0, 1)
        with session.borrow("--persist") as loan:
            with cdp.connect(loan.url) as client:
                client.call("Storage.clearCookies")
            (server.borrow_folders()[loan.id] / "downloads" / "undelivered").touch()

            assert "the active version still passes" in loan.end().stderr


def test_a_standby_that_has_died_is_not_lent_and_none_outlives_the_server(site):
    with Embedded() as server:
        session = Session.signed_in(server.cli, site, "--standby=1")
        dead = until_ready(server, 1)
        with Descendants(server.harness.pid) as browser:
            browser.kill()
            assert browser.all_exit()
        with session.borrow() as loan, cdp.connect(loan.url) as client:
            assert client.heading(site.url()) == "Signed in"
        until_ready(server, 1, unlike=dead)
        with Descendants(server.harness.pid) as browser:
            os.kill(server.harness.pid, signal.SIGTERM)
            assert browser.all_exit()
        server.harness.wait()
        assert list(server.runtime_dir.iterdir()) == []
