"""`login`, `borrow` and `fetch`: what is stored, when, and with which exit status."""

import os
import signal
import tarfile
from pathlib import Path

import pytest

from testkit import cdp
from testkit.browsers import attach_page
from testkit.cli import Cli
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.site.actions import sign_in


def test_login_saves_only_on_success(cli: Cli, site: Site) -> None:
    session = Session.create(cli, *site.policy)
    for status, state in [(3, ("needs_login", None)), (0, ("ready", 1))]:
        with session.login() as login:
            with attach_page(login.url) as page:
                sign_in(page, site.url())
            assert login.end(status).status == status
        assert session.state() == state

    assert session.versions()[0]["source"] == "login"
    assert "Signed in" in session.fetch(site.url())


def test_cmd_has_the_standard_streams_and_sets_the_status(session: Session) -> None:
    script = "cat; echo complaint >&2; exit 5"

    result = session.run("borrow", "--", "sh", "-c", script, stdin=b"input")

    assert (result.status, result.stdout) == (5, "input")
    assert "complaint" in result.stderr


def test_a_cmd_that_cannot_start_leaves_no_borrow_open(session: Session, tmp_path: Path) -> None:
    result = session.run("borrow", "--persist", "--", tmp_path / "absent")

    assert result.status != 0
    assert "absent" in result.stderr
    assert session.show()["holder"] is None


def test_a_read_only_borrow_stores_nothing(session: Session, site: Site) -> None:
    assert session.show()["last_used_at"] is None

    session.fetch(site.url("/set", cookie="extra=1; Max-Age=3600"))

    assert session.last_borrow()["outcome"] == "read_only"
    assert session.show()["last_used_at"] is not None
    assert session.state() == ("ready", 1)
    assert "extra" not in session.fetch(site.url("/echo"))


def test_a_write_back_is_a_profile_without_caches(
    session: Session, site: Site, tmp_path: Path
) -> None:
    assert session.show()["format"] == "storage_state"

    session.fetch(site.url(), "--persist")

    borrow, version = session.last_borrow(), session.versions()[0]
    assert (borrow["outcome"], borrow["version"], borrow["stored_version"]) == ("stored", 1, 2)
    assert (version["source"], version["borrow_id"]) == ("write_back", borrow["id"])
    assert session.show()["format"] == "profile_dir"
    with tarfile.open(session.export("profile", tmp_path / "profile.tar.gz")) as archive:
        parts = {part for name in archive.getnames() for part in Path(name).parts}
    unwanted = ("Cache", "Code Cache", "GPUCache", "ShaderCache", "BrowserMetrics", "Singleton")
    assert "Default" in parts
    assert [part for part in parts if part.startswith(unwanted)] == []


def test_fetch_prints_the_text_and_takes_a_screenshot(
    session: Session, site: Site, tmp_path: Path
) -> None:
    text = session.fetch(site.url(), "--screenshot", tmp_path / "page.png")

    assert "Signed in" in text
    assert "<h1>" not in text
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")


def test_status_77_makes_the_session_stale_until_a_new_version(session: Session) -> None:
    with session.borrow("--persist") as loan:
        assert loan.end(77).status == 77

    assert session.state() == ("stale", 1)
    assert session.last_borrow()["outcome"] == "signed_out"
    assert session.try_borrow().reason == "SESSION_STALE"

    session.load(storage_state(account="fresh"))
    assert session.state() == ("ready", 2)


def test_a_sign_out_on_an_old_version_spares_the_new_one(session: Session) -> None:
    with session.borrow() as loan:
        loan.wait_until_lent()
        session.load(storage_state(account="fresh"))
        assert loan.end(77).status == 77

    assert session.state() == ("ready", 2)


@pytest.mark.parametrize(("name", "warned"), [("account", True), ("unrelated", False)])
def test_a_reader_is_told_when_the_site_replaced_a_stored_cookie(
    session: Session, site: Site, name: str, warned: bool
) -> None:
    with session.borrow() as loan, cdp.connect(loan.url) as client:
        client.heading(site.url("/set", cookie=f"{name}=new; Path=/; HttpOnly"))
        result = loan.end().ok()

    assert ("--exclusive" in result.stderr) == warned
    assert any("--exclusive" in notice for notice in session.last_borrow()["notices"]) == warned


def test_a_borrow_under_nohup_survives_a_hang_up(session: Session) -> None:
    under_nohup = Cli(["nohup", *session.cli.argv], session.cli.env)
    with under_nohup.hold("borrow", session.name) as loan:
        loan.wait_until_lent()
        os.kill(loan.process.pid, signal.SIGHUP)
        assert session.last_borrow()["state"] == "active"
        assert loan.end(0).status == 0
