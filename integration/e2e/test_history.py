"""Versions, rollback, retention and removal."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from state_files import EXPIRY, cookie
from testkit import cdp
from testkit.deployment import Deployment, Embedded
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.waiting import TIMEOUT_SECONDS, until


def numbers(session: Session) -> list[int]:
    return [version["number"] for version in session.versions()]


def test_rollback_makes_a_new_version(deployment: Deployment, site: Site) -> None:
    session = Session.signed_in(deployment.cli, site)
    session.load(storage_state(account="mistake"))

    session.run("rollback", "1").ok()

    versions = session.versions()
    assert [(each["number"], each["source"], each["active"]) for each in versions] == [
        (3, "rollback", True),
        (2, "import", False),
        (1, "import", False),
    ]
    assert all(each["created_by"] and each["created_at"] for each in versions)
    assert "Signed in" in session.fetch(site.url())


def test_a_write_back_adds_only_what_changed(session: Session, site: Site, profile: Path) -> None:
    session.load(profile)

    session.fetch(site.url(), "--persist")

    written_back, imported, _ = session.versions()
    assert imported["added_bytes"] > 8 << 20
    assert written_back["size_bytes"] > 8 << 20
    assert written_back["added_bytes"] < 1 << 20


def test_a_reader_outlives_its_pruned_version(deployment: Deployment, site: Site) -> None:
    session = Session.signed_in(deployment.cli, site, "--keep", "2")
    with session.borrow() as reader, cdp.connect(reader.url) as client:
        for count in range(3):
            session.load(storage_state(count=str(count)))
        assert client.heading(site.url()) == "Signed in"

    until(lambda: numbers(session) == [4, 3], "old versions are pruned")
    assert session.run("rollback", "1").reason == "VERSION_NOT_FOUND"


def test_a_rollback_to_a_half_pruned_version_finds_no_damage(site: Site) -> None:
    with Embedded() as server:
        # Pruning deletes the chunks and then the manifest. This keeps it between the two.
        server.sql(
            "CREATE TRIGGER halfway BEFORE UPDATE ON versions WHEN new.state = 'pruned'"
            " BEGIN SELECT RAISE(IGNORE); END"
        )
        session = Session.signed_in(server.cli, site, "--keep", "1")
        chunk = int(server.sql("SELECT id FROM chunks"))
        session.load(storage_state(second="version"))
        until(lambda: not server.sql(f"SELECT id FROM chunks WHERE id = {chunk}"), "it is pruned")

        assert session.run("rollback", "1").reason == "VERSION_NOT_FOUND"
        assert server.sql("SELECT state FROM versions WHERE number = 1") == "retired"


def test_pruning_and_removal_free_the_chunks(
    deploy: type[Deployment], site: Site, profile: Path
) -> None:
    with deploy() as deployment:

        def stored_bytes() -> int:
            return int(deployment.sql("SELECT coalesce(sum(length(sealed)), 0) FROM chunks"))

        session = Session.create(deployment.cli, *site.policy, "--keep", "1")
        session.load(profile)
        assert stored_bytes() > 8 << 20

        session.load(storage_state(small="version"))
        until(lambda: stored_bytes() < 1 << 20, "the pruned version's chunks are freed")

        session.load(profile)
        session.run("rm").ok()  # No terminal, so no question.
        until(lambda: stored_bytes() == 0, "the session's chunks are freed")
        assert deployment.sql("SELECT count(*) FROM sessions") == "0"


@pytest.mark.parametrize(("answer", "reason"), [(b"n\n", None), (b"y\n", "SESSION_NOT_FOUND")])
def test_rm_asks_on_a_terminal(session: Session, answer: bytes, reason: str | None) -> None:
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    argv = [*session.cli.argv, "rm", session.name]
    try:
        subprocess.run(
            argv,
            env=session.cli.env,
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            timeout=TIMEOUT_SECONDS,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)

    assert session.run("show").reason == reason


def test_show_counts_cookies_and_hides_their_values(session: Session, site: Site) -> None:
    cookies = [
        cookie("a", value="canary"),
        cookie("b", value="canary", expires=EXPIRY),
        cookie("c", site.SSO_HOST, value="canary", expires=EXPIRY + 86400),
    ]
    session.load(json.dumps(cookies).encode())

    shown, text = session.show(), session.run("show").ok().stdout

    counts = {each["domain"]: each["count"] for each in shown["cookies"]}
    assert counts == {site.HOST: 2, site.SSO_HOST: 1}
    assert datetime.fromisoformat(shown["nearest_expiry"]).timestamp() == EXPIRY
    assert site.SSO_HOST in text
    assert "canary" not in f"{shown}{text}"
