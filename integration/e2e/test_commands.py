"""The command line itself, and the embedded server behind it."""

import re
import stat
import time

from testkit.cli import Cli
from testkit.deployment import Embedded
from testkit.session import Session
from testkit.site import Site
from testkit.waiting import until

COMMANDS = """serve stop doctor create set login import export borrow borrows fetch ls show versions
    rollback rm tenant token key audit verify"""


def test_every_command_has_help(cli: Cli) -> None:
    overview = cli.ok("--help")

    for command in COMMANDS.split():
        assert re.search(rf"^ +{command} +\w", overview, re.MULTILINE), command
        assert f"borrowser {command}" in cli.ok(command, "--help")


def test_a_usage_error_exits_with_2(cli: Cli) -> None:
    assert cli.run("borrow").status == 2


def test_doctor_passes_on_a_machine_that_can_lend(cli: Cli) -> None:
    assert cli.json("doctor")["browser"].startswith("Chrome/")


def test_set_changes_only_what_it_names(cli: Cli, site: Site) -> None:
    def policy() -> tuple[object, ...]:
        (listed,) = (each for each in cli.json("ls") if each["name"] == session.name)
        return listed["exclusive"], listed["keep"], listed["allow_hosts"]

    session = Session.create(cli, "--site", site.url())
    assert policy() == (False, 20, [])

    session.run("set", "--exclusive", "--keep", "3", "--allow-host", "a.localhost:81").ok()
    assert policy() == (True, 3, ["a.localhost:81"])

    session.run("set", "--no-exclusive").ok()
    assert policy() == (False, 3, ["a.localhost:81"])
    assert re.search(rf"{session.name}.*needs.login", cli.ok("ls"))


def test_the_home_folder_is_private(embedded: Embedded) -> None:
    assert stat.S_IMODE(embedded.home.stat().st_mode) == 0o700
    assert stat.S_IMODE(embedded.key_file.stat().st_mode) == 0o600


def test_commands_that_find_no_server_start_one_between_them(site: Site) -> None:
    with Embedded() as deployment:
        cli = deployment.cli
        session = Session.signed_in(cli, site)
        cli.ok("stop")
        assert deployment.harness.wait().status == 0

        for command in [cli.start("show", session.name) for _ in range(4)]:
            assert session.name in command.wait().ok().stdout

        assert "Signed in" in session.fetch(site.url())
        assert (deployment.home / "server.log").exists()
        assert cli.run("serve").status == 1  # One server to a home.


def test_a_server_started_in_the_background_exits_when_idle() -> None:
    with Embedded(BORROWSER_IDLE_EXIT="2s") as deployment:
        deployment.stop()
        socket = deployment.home / "borrowser.sock"

        deployment.cli.ok("ls")

        assert socket.exists()
        until(lambda: not socket.exists(), "the idle server exits")


def test_an_idle_server_stays_until_its_link_expires(site: Site) -> None:
    with Embedded(BORROWSER_IDLE_EXIT="300ms") as deployment:
        session = Session.create(deployment.cli, *site.policy)
        deployment.stop()
        asked = time.monotonic()

        # Not followed: a request for a page keeps the server up by itself.
        session.run("login", "--link", "--expires=2s").ok()

        until(lambda: not (deployment.home / "borrowser.sock").exists(), "the idle server exits")
        assert time.monotonic() - asked >= 2
