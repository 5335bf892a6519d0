"""A machine that lacks something gives an error that names it, and loses nothing."""

from pathlib import Path

import pytest

from testkit.browsers import attach_page
from testkit.deployment import Embedded
from testkit.private_disk import private_disk
from testkit.session import Session
from testkit.site import Site
from testkit.site.actions import store_ballast

BROKEN_CHROMIUM = """#!/bin/sh
[ "$1" = --version ] && echo "Chromium 999.0.0.0" && exit
echo "libnss3.so: cannot open shared object file" >&2
exit 127
"""
BROKEN_BWRAP = """#!/bin/sh
echo "bwrap: No permissions to create new namespace" >&2
exit 1
"""


def program(path: Path, script: str) -> str:
    path.write_text(script)
    path.chmod(0o755)
    path.parent.chmod(0o755)
    return str(path)


def test_a_chromium_that_will_not_start(site: Site, tmp_path: Path) -> None:
    with Embedded(BORROWSER_CHROMIUM=program(tmp_path / "chromium", BROKEN_CHROMIUM)) as broken:
        session = Session.signed_in(broken.cli, site)

        result = session.try_borrow("--persist")

        assert (result.reason, result.stdout) == ("BROWSER_START_FAILED", "")
        assert "libnss3.so" in result.stderr
        assert session.state() == ("ready", 1)
        assert broken.borrow_folders() == {}


def test_without_bubblewrap_a_borrow_needs_an_explicit_setting(site: Site, tmp_path: Path) -> None:
    bwrap = program(tmp_path / "bwrap", BROKEN_BWRAP)
    with Embedded(BORROWSER_BWRAP=bwrap) as strict:
        result = Session.signed_in(strict.cli, site).try_borrow()
        assert (result.reason, result.stdout) == ("SANDBOX_UNAVAILABLE", "")
        assert "BORROWSER_NO_SANDBOX" in result.stderr
        assert strict.cli.run("doctor").status != 0

    with Embedded(BORROWSER_BWRAP=bwrap, BORROWSER_NO_SANDBOX="true") as lax:
        assert "Signed in" in Session.signed_in(lax.cli, site).fetch(site.url())


@pytest.mark.parametrize("setting", ["BORROWSER_HOME", "BORROWSER_RUNTIME_DIR"])
def test_a_full_disk(site: Site, profile: Path, setting: str) -> None:
    with (
        private_disk() as disk,
        Embedded(disk.enter, **{setting: str(disk.path / "on")}) as deployment,
    ):
        session = Session.signed_in(deployment.cli, site)
        session.load(profile)

        with disk.nearly_full():
            if setting == "BORROWSER_HOME":
                result = Session.create(deployment.cli, *site.policy).run("import", profile)
            else:
                result = session.try_borrow("--persist")

        assert result.reason == "DISK_FULL"
        assert session.state() == ("ready", 2)
        assert "from=profile" in session.fetch(site.url("/echo"))


def test_the_payload_limit_stops_imports_and_write_backs(site: Site, profile: Path) -> None:
    with Embedded(BORROWSER_MAX_PAYLOAD="6MiB") as deployment:
        session = Session.signed_in(deployment.cli, site)

        assert session.run("import", profile).reason == "PAYLOAD_TOO_LARGE"

        with session.borrow("--persist") as loan:
            with attach_page(loan.url) as page:
                page.goto(site.url())
                store_ballast(page, 8 << 20)
            result = loan.end(0)
        assert (result.status, result.reason) == (1, "PAYLOAD_TOO_LARGE")
        assert session.state() == ("ready", 1)
