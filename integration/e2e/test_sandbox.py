"""What a borrowed browser can reach, and how long its plaintext exists."""

import contextlib
import stat
from pathlib import Path

import pytest

from testkit import cdp
from testkit.deployment import Embedded
from testkit.process_tree import Descendants
from testkit.session import Session
from testkit.site import Site


def mode(path: Path) -> int:
    return stat.S_IMODE(path.lstat().st_mode)


def test_no_host_file_and_no_other_borrows_profile(
    embedded: Embedded, session: Session, tmp_path: Path
) -> None:
    with session.borrow() as other, session.borrow() as loan, cdp.connect(loan.url) as client:
        other.wait_until_lent()
        for folder in (tmp_path, embedded.home, embedded.borrow_folders()[other.id] / "profile"):
            planted = folder / "planted.html"
            planted.write_text("<h1>secret</h1>")
            with pytest.raises(cdp.CdpError):
                client.heading(planted.as_uri())
            planted.unlink()


def test_only_the_site_and_allowed_hosts_are_reachable(session: Session, site: Site) -> None:
    with Site() as neighbour:
        with session.borrow() as loan, cdp.connect(loan.url) as client:
            for host in (site.HOST, "localhost", "127.0.0.1"):
                # The refusal may be a network error or a page; the neighbour's log decides.
                with contextlib.suppress(cdp.CdpError):
                    client.call("Page.navigate", client.new_tab(), url=neighbour.url("/", host))
            notes = loan.end().ok().stderr
        assert neighbour.requests == []
        assert "127.0.0.1" in notes
        assert "--allow-host" in notes

        session.run("set", "--allow-host", "localhost").ok()
        assert "Signed out" in session.fetch(neighbour.url("/", "localhost"))


def test_chromium_keeps_its_own_sandbox_and_argv_holds_no_secret(
    embedded: Embedded, session: Session, site: Site
) -> None:
    with session.borrow() as loan, cdp.connect(loan.url) as client:
        account_id = client.heading(site.url("/echo")).removeprefix("account=")
        with Descendants(embedded.harness.pid) as processes:
            argv = "\n".join(processes.command_lines)

    assert "--type=renderer" in argv or "--type=zygote" in argv
    for unwanted in ("--no-sandbox", account_id, loan.url.rpartition("/")[2]):
        assert unwanted not in argv


def test_plaintext_is_private_and_brief(
    embedded: Embedded, session: Session, profile: Path
) -> None:
    session.load(profile)
    with session.borrow("--persist") as loan:
        loan.wait_until_lent()
        folder = embedded.borrow_folders()[loan.id]
        assert mode(embedded.runtime_dir) == 0o700
        modes = set()
        for path in (folder / "profile").rglob("*"):
            with contextlib.suppress(FileNotFoundError):  # The browser is still at work.
                if path.is_file() and not path.is_symlink():
                    modes.add(mode(path))
        assert modes == {0o600}

    assert not folder.exists()


def test_the_reaper_spares_a_live_harness(embedded: Embedded, session: Session, site: Site) -> None:
    with session.borrow("--persist") as loan, cdp.connect(loan.url) as client:
        with Embedded(BORROWSER_RUNTIME_DIR=str(embedded.runtime_dir)):
            assert loan.id in embedded.borrow_folders()
        assert client.heading(site.url()) == "Signed in"
