"""Bad input gets an error that names the cause, and the active version stays."""

import gzip
import io
import json
import pickle
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from testkit.browsers import plain_profile
from testkit.cli import Cli
from testkit.session import Session, storage_state
from testkit.site import Site


def archive_with(name: str, kind: bytes = tarfile.REGTYPE, target: str = "") -> bytes:
    """A profile archive with one more entry."""
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = kind, target
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("Default/Preferences"))
        archive.addfile(entry)
    return buffer.getvalue()


def refusal(session: Session, reason: str, source: bytes | Path) -> str:
    """The message of an import that must be refused."""
    before = session.state()
    if isinstance(source, Path):
        result = session.run("import", source)
    else:
        result = session.run("import", "-", stdin=source)
    assert result.reason == reason
    assert session.state() == before
    return result.stderr


@pytest.mark.parametrize(
    "command",
    ["show", "versions", "verify", "set --keep 3", "rollback 1", "rm --yes", "borrow -- true"],
)
def test_an_unknown_name(cli: Cli, command: str) -> None:
    result = Session(cli, "nobody").run(*command.split())

    assert (result.status, result.reason) == (1, "SESSION_NOT_FOUND")
    assert "nobody" in result.stderr


def test_a_session_that_was_never_signed_in_to(cli: Cli, site: Site) -> None:
    result = Session.create(cli, *site.policy).try_borrow()

    assert (result.reason, result.stdout) == ("SESSION_NEEDS_LOGIN", "")
    assert "login" in result.stderr


def test_bad_names_and_numbers(cli: Cli, session: Session, site: Site) -> None:
    assert session.run("create", *site.policy).reason == "SESSION_EXISTS"
    assert cli.run("create", "../up", *site.policy).reason == "INVALID_ARGUMENT"
    assert session.run("rollback", "9").reason == "VERSION_NOT_FOUND"
    with session.borrow() as loan:  # For an id of the right shape.
        unknown_id = loan.id[:-1] + ("1" if loan.id.endswith("0") else "0")
    assert cli.run("borrows", "show", unknown_id).reason == "BORROW_NOT_FOUND"
    assert session.try_borrow("--wait", "soon").status == 2
    assert session.state() == ("ready", 1)


MALFORMED = {
    "empty": b"",
    "prose": b"Dear reader, this is no cookie file.\n",
    "binary": bytes(range(256)),
    "cut-off-json": storage_state(account="x")[:-9],
    "other-json": b'{"unrelated": true}',
    "failed-capture": storage_state(),
    "all-expired": json.dumps(
        [{"name": "a", "value": "b", "domain": Site.HOST, "expires": 5}]
    ).encode(),
    "cut-off-archive": archive_with("Default/History")[:-40],
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_file(session: Session, name: str) -> None:
    assert refusal(session, "MALFORMED_STATE", MALFORMED[name])


def test_a_pickle_is_refused_with_a_hint(session: Session) -> None:
    message = refusal(session, "MALFORMED_STATE", pickle.dumps([{"name": "a", "value": "b"}]))

    assert "pickle" in message
    assert "json" in message.lower()


def test_a_refused_import_creates_no_session(cli: Cli, site: Site) -> None:
    session = Session(cli)

    assert session.run("import", "-", "--site", site.url(), stdin=b"{").reason == "MALFORMED_STATE"
    assert session.run("show").reason == "SESSION_NOT_FOUND"


def test_an_unsafe_archive(session: Session, tmp_path: Path) -> None:
    outside = str(tmp_path / "outside")
    for name, kind, target in [
        ("../outside", tarfile.REGTYPE, ""),
        ("Default/../../outside", tarfile.REGTYPE, ""),
        (outside, tarfile.REGTYPE, ""),
        ("Default/Cookies", tarfile.SYMTYPE, outside),
        ("Default/Cookies", tarfile.LNKTYPE, "Default/Preferences"),
    ]:
        assert name in refusal(session, "UNSAFE_ARCHIVE", archive_with(name, kind, target))
    assert list(tmp_path.iterdir()) == []


def test_a_small_archive_that_unpacks_past_the_default_limit(session: Session) -> None:
    entry = tarfile.TarInfo("Default/IndexedDB/zeros")
    entry.size = 257 << 20
    buffer = io.BytesIO()
    with gzip.open(buffer, "wb", compresslevel=1) as archive:
        archive.write(entry.tobuf())
        for _ in range(258):  # The last MiB ends the archive.
            archive.write(bytes(1 << 20))

    assert "BORROWSER_MAX_PAYLOAD" in refusal(session, "PAYLOAD_TOO_LARGE", buffer.getvalue())


@pytest.fixture
def own_profile(profile: Path, tmp_path: Path) -> Path:
    return Path(shutil.copytree(profile, tmp_path / "profile", symlinks=True))


def test_a_profile_in_use(session: Session, own_profile: Path) -> None:
    with plain_profile(own_profile):
        assert "--from-cdp" in refusal(session, "PROFILE_IN_USE", own_profile)


def test_a_profile_sealed_by_a_keyring(session: Session, own_profile: Path) -> None:
    with closing(sqlite3.connect(next(own_profile.rglob("Cookies")))) as cookies, cookies:
        # Chromium marks a value that the desktop's keyring encrypted with `v11`.
        cookies.execute("UPDATE cookies SET encrypted_value = ?", [b"v11" + bytes(range(48))])

    assert "--from-cdp" in refusal(session, "PROFILE_SEALED", own_profile)


def test_a_profile_from_a_newer_chromium(session: Session, own_profile: Path) -> None:
    (own_profile / "Last Version").write_text("999.0.1.2")
    session.load(own_profile)

    result = session.try_borrow("--persist")

    assert (result.reason, result.stdout) == ("BROWSER_TOO_OLD", "")
    assert "999" in result.stderr
    assert session.state() == ("ready", 2)
