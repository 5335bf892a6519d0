"""The real process is killed at each named point. What it leaves is wholly old or wholly new."""

import io
import os
import re
import secrets
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import pytest
from borrowser import v1

from testkit.api import error_of
from testkit.browsers import attach_page
from testkit.cloud import FAILPOINTS as CLOUD_POINTS
from testkit.crashing import Crashing, CrashingEmbedded, CrashingFleet
from testkit.daemons import Postgres
from testkit.private_disk import PrivateDisk, private_disk
from testkit.process import run
from testkit.process_tree import Descendants
from testkit.runs import NEEDS_FRESH_LOGIN, SUCCEEDED, Run, step
from testkit.session import Session, storage_state, unique_name
from testkit.site import Site
from testkit.site.actions import store_ballast
from testkit.waiting import until

OLD, NEW = 1, 2
# Each point, with the version that is active after a crash there.
STORING = {
    "upload.after_claim": OLD,
    "upload.after_batch": OLD,
    "publish.before_transaction": OLD,
    "publish.before_commit": OLD,
    "publish.after_commit": NEW,
}
WRITING_BACK = {
    "write_back.after_capture": OLD,
    "write_back.after_close": OLD,
    **STORING,
    "write_back.after_commit": NEW,
    "release.before_turn": NEW,
}
PRUNING = ["prune.after_plan", "prune.after_chunks"]
# Each point, with whether there is a new primary key by then, and whether it wraps some data keys.
ROTATING = {
    "rotate.after_new_key": (False, False),
    "rotate.after_promote": (True, False),
    "rotate.before_batch_commit": (True, False),
    "rotate.after_batch": (True, True),
}
RETIRING = "retire.before_commit"
PARKING = [
    ("run.before_parking", "run.before_approval"),
    ("run.after_parking", "run.after_approval"),
]
SABOTAGE = ["sabotage.no_generation_check", "sabotage.no_base_check"]  # In test_soak.py.

ROTATION_BATCH = 200
KINDS = {"embedded": CrashingEmbedded, "fleet": CrashingFleet}
# Enough for an upload to stage batches before its commit.
BALLAST_BYTES = 5 << 19
# A spare browser would count as a process and a folder that were left.
SETTINGS = {"BORROWSER_SPARE_BROWSERS": "0"}
WRITE_FILE = """async (text) => {
    const folder = await navigator.storage.getDirectory();
    const file = await (await folder.getFileHandle("secret", { create: true })).createWritable();
    await file.write(text);
    await file.close();
}"""


def test_every_point_in_the_source_is_tested() -> None:
    repository = Path(__file__).resolve().parents[2]
    source = "".join(path.read_text() for path in repository.glob("*/src/**/*.rs"))
    uses = re.findall(r"failpoint::\w+\(\s*([^)]*)\)", source)
    tested = [*WRITING_BACK, *PRUNING, *ROTATING, *sum(PARKING, ()), *CLOUD_POINTS, *SABOTAGE]
    tested.append(RETIRING)

    assert {use.strip('"') for use in uses} == set(tested)


@pytest.fixture(scope="module")
def disks(tmp_path_factory: pytest.TempPathFactory):
    """Deployments whose databases are each on a small disk, made when first asked for."""
    made: dict[str, tuple[Crashing, PrivateDisk]] = {}

    def make(kind: str) -> tuple[Crashing, PrivateDisk]:
        disk = stack.enter_context(private_disk())
        run(*disk.enter, "mount", "-o", "remount,size=256m", "tmpfs", disk.path).ok()
        if kind == "embedded":
            home = {"BORROWSER_HOME": str(disk.path / "home")}
            return stack.enter_context(CrashingEmbedded(disk.enter, **SETTINGS, **home)), disk
        folder = tmp_path_factory.mktemp("postgres")
        postgres = stack.enter_context(Postgres(folder, disk.path / "data", disk.enter))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BORROWSER_TEST_POSTGRES_URL", postgres.url())
            return stack.enter_context(CrashingFleet(**SETTINGS)), disk

    with ExitStack() as stack:
        yield lambda kind: made.get(kind) or made.setdefault(kind, make(kind))


@contextmanager
def full(disk: PrivateDisk) -> Iterator[None]:
    filler = disk.path / "filler"
    assert "No space left" in run(*disk.enter, "cp", "/dev/zero", filler).stderr
    try:
        yield
    finally:
        run(*disk.enter, "rm", filler).ok()


def restart_with_no_room(server: Crashing, disk: PrivateDisk, point: str) -> None:
    """It may start or refuse to. Either way it is killed again, with the disk still full."""
    with full(disk):
        host = server.launch_host(point)
        try:
            host.ready()
        except AssertionError:
            assert host.wait().reason == "DISK_FULL"
        host.kill()


def profile_of(ballast: bytes) -> bytes:
    buffer, entry = io.BytesIO(), tarfile.TarInfo("Default/File System/ballast")
    entry.size = len(ballast)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(ballast))
    return buffer.getvalue()


def upload(server: Crashing, session: Session, ballast: bytes) -> int | str:
    """Imports a profile, under the same request id each time. Returns the version or the reason."""
    data, part = profile_of(ballast), v1.ImportVersionRequest
    pieces = [part(data=data[start : start + 2**20]) for start in range(0, len(data), 2**20)]
    header = part(name=session.name, request_id=ballast[:8].hex())
    with server.api() as api:
        try:
            return api.call(
                v1.ImportVersionResponse, header, *pieces, part(last=True)
            ).version.number
        except grpc.RpcError as status:
            return error_of(status).reason


def content(server: Crashing, session: Session) -> bytes:
    """The active version's overlay and files, end to end."""
    with server.api() as api:
        steps = api.stream(
            v1.DownloadVersionResponse, [v1.DownloadVersionRequest(name=session.name)]
        )
        return b"".join(each.part.data for each in steps)


def assert_whole_at(server: Crashing, session: Session, *kept: int) -> None:
    assert session.state() == ("ready", kept[0])
    assert [version["number"] for version in session.versions()] == list(kept)
    assert server.remote.json("verify", session.name) == {"checked": len(kept), "damaged": []}


def assert_no_chunk_leaks(server: Crashing) -> None:
    stored = "(SELECT COALESCE(SUM(length(sealed)), 0) FROM chunks)"
    excess = f"SELECT {stored} - (SELECT SUM(stored_bytes) FROM sessions)"
    until(lambda: server.sql(excess) == "0", "each chunk is counted, and belongs to a version")


def let_an_hour_pass(server: Crashing) -> None:
    """For that long, the chunks of an upload whose vault died are spared."""
    server.sql("UPDATE loose_chunks SET expires_at = 1")


def assert_nothing_is_left(server: Crashing, session: Session, secret: str) -> None:
    assert server.borrow_folders() == {}
    assert server.files_holding(secret) == []
    with Descendants(server.harness.pid) as sandboxes:
        assert sandboxes.all_exit()
    assert session.show()["holder"] is None
    with server.api() as api:
        at_once = v1.HoldLockRequest(acquire=v1.AcquireLock(name=session.name))
        lease = api.call(v1.HoldLockResponse, at_once).granted.lease
        api.call(v1.HoldLockResponse, v1.HoldLockRequest(release=lease))
    grants = f"SELECT COUNT(grant_digest) FROM pins WHERE session_id = '{lease.session_id}'"
    assert server.sql(grants) == "0"


def change(url: str, site: Site, secret: str, ballast_bytes: int = BALLAST_BYTES) -> None:
    with attach_page(url) as page:
        page.goto(site.url("/set", cookie=f"new={secret}"))
        # Chromium writes no cookie in the clear, and this at once.
        page.evaluate(WRITE_FILE, secret)
        store_ballast(page, ballast_bytes)


@pytest.mark.parametrize("point", WRITING_BACK)
@pytest.mark.parametrize("kind", KINDS)
def test_a_write_back(disks, site: Site, kind: str, point: str) -> None:
    server, disk = disks(kind)
    session, secret = Session.signed_in(server.remote, site), secrets.token_hex(12)
    before = content(server, session)
    # A fleet's harness outlives its vault, and tries again.
    is_retried = isinstance(server, CrashingFleet) and not point.startswith("write_back.")
    expected = NEW if is_retried else WRITING_BACK[point]

    with ExitStack() as stack:
        with server.crashing_at(point):
            loan = stack.enter_context(session.borrow("--persist"))
            change(loan.url, site, secret)
            assert server.files_holding(secret)
            sandbox = stack.enter_context(Descendants(server.harness.pid))
            assert any("chrom" in line for line in sandbox.command_lines)
            loan.process.close_stdin("0\n")
        let_an_hour_pass(server)
        if not is_retried:  # A write-back that meets a full disk fails, as the last test shows.
            restart_with_no_room(server, disk, point)
        server.replace_host(point)
        result = loan.wait()
        assert sandbox.all_exit()

    assert_whole_at(server, session, *range(expected, 0, -1))
    after, record = content(server, session), session.last_borrow()
    if expected == NEW:
        assert (result.status, record["outcome"], record["stored_version"]) == (0, "stored", NEW)
        assert secret.encode() in after
        assert len(after) > BALLAST_BYTES
    else:
        assert (result.reason, record["outcome"]) == ("HARNESS_LOST", "lost")
        assert after == before
    assert_nothing_is_left(server, session, secret)
    assert_no_chunk_leaks(server)


def test_a_recovery_that_fails_does_not_forget_what_was_stored(site: Site) -> None:
    point = "write_back.after_commit"
    with CrashingFleet(**SETTINGS) as server, ExitStack() as stack:
        session = Session.signed_in(server.remote, site)
        with server.crashing_at(point):
            loan = stack.enter_context(session.borrow("--persist"))
            loan.process.close_stdin("0\n")
        loan.kill()
        server.sql("ALTER TABLE borrows ADD CONSTRAINT no_writes CHECK (false) NOT VALID")
        server.replace_host(point).stderr.wait_for("recovery failed")
        server.sql("ALTER TABLE borrows DROP CONSTRAINT no_writes")

        until(lambda: session.last_borrow()["state"] == "ended", "recovery has tried again")
        assert session.last_borrow()["outcome"] == "stored"


@pytest.mark.parametrize(("parking", "approval"), PARKING, ids=["before", "after"])
@pytest.mark.parametrize("kind", KINDS)
def test_parking(disks, site: Site, kind: str, parking: str, approval: str) -> None:
    server, disk = disks(kind)
    session, secret = Session.create(server.remote, *site.policy), secrets.token_hex(12)
    session.load(storage_state(account=secret))
    spec = v1.RunSpec(browser_session=session.name, persist_session=True)
    spec.steps.add(name="step", script=step(NEEDS_FRESH_LOGIN)["script"])

    with server.crashing_at(parking), server.api() as api:
        started = api.call(v1.StartRunResponse, v1.StartRunRequest(spec=spec, last=True))
    parked = Run(server.remote, started.run.id)
    # Only while it is parked: a step that starts on a full disk may fail the run.
    if "after" in parking:
        restart_with_no_room(server, disk, parking)

    with server.crashing_at(approval):
        parked.wait_until_parked()
        assert session.state() == ("stale", OLD)
        assert_nothing_is_left(server, session, secret)
        session.load(storage_state(account="fresh"))
        assert parked.command("approve").reason == "UNAVAILABLE"
    if "before" in approval:
        restart_with_no_room(server, disk, approval)
    server.replace_host(approval)

    assert parked.command("approve").reason == (None if "before" in approval else "RUN_NOT_PARKED")
    assert parked.outcome() == SUCCEEDED
    assert parked.history() == ["started", "parked", "approved", "succeeded"]


@pytest.mark.parametrize("point", STORING)
@pytest.mark.parametrize("kind", KINDS)
def test_an_import(disks, site: Site, kind: str, point: str) -> None:
    server, disk = disks(kind)
    session, secret = Session.signed_in(server.remote, site), secrets.token_hex(12)
    ballast = secret.encode() + os.urandom(BALLAST_BYTES)
    contents = {OLD: content(server, session), NEW: ballast}

    with server.crashing_at(point):
        assert upload(server, session, ballast) == "UNAVAILABLE"
    let_an_hour_pass(server)

    restart_with_no_room(server, disk, point)
    with disk.nearly_full():
        server.replace_host(point)
        assert_whole_at(server, session, *range(STORING[point], 0, -1))
        assert content(server, session) == contents[STORING[point]]
        assert_no_chunk_leaks(server)
        assert_nothing_is_left(server, session, secret)
    assert upload(server, session, ballast) == NEW
    assert_whole_at(server, session, NEW, OLD)


@pytest.mark.parametrize("point", STORING)
@pytest.mark.parametrize("kind", KINDS)
def test_an_import_that_makes_its_session(disks, kind: str, point: str) -> None:
    (server, _), ballast = disks(kind), os.urandom(BALLAST_BYTES)
    session = Session(server.remote)

    with server.crashing_at(point):
        assert upload(server, session, ballast) == "UNAVAILABLE"
    let_an_hour_pass(server)
    server.replace_host(point)

    assert session.run("show").reason == (None if STORING[point] == NEW else "SESSION_NOT_FOUND")
    assert upload(server, session, ballast) == 1
    assert content(server, session) == ballast
    assert_no_chunk_leaks(server)


def with_history(server: Crashing, site: Site) -> tuple[Session, bytes]:
    """Version 4 shares its chunks with version 2, and none with the others."""
    session = Session.signed_in(server.remote, site)
    shared = secrets.token_hex(12).encode() + os.urandom(300_000)
    assert [upload(server, session, each) for each in (shared, os.urandom(300_000))] == [2, 3]
    session.run("rollback", "2").ok()
    return session, shared


def assert_pruned(server: Crashing, session: Session, shared: bytes) -> None:
    own = f"session_id = '{session.show()['id']}'"
    unpruned = f"SELECT COUNT(*) FROM versions WHERE {own} AND state <> 'pruned'"
    until(lambda: server.sql(unpruned) == "1", "the pruning is finished")
    assert_whole_at(server, session, 4)
    assert content(server, session) == shared
    left = int(server.sql(f"SELECT SUM(length(sealed)) FROM chunks WHERE {own}"))
    assert left < 1.01 * len(shared)
    assert_no_chunk_leaks(server)


@pytest.mark.parametrize("point", PRUNING)
@pytest.mark.parametrize("kind", KINDS)
def test_pruning(disks, site: Site, kind: str, point: str) -> None:
    server, disk = disks(kind)
    session, shared = with_history(server, site)

    with server.crashing_at(point):
        session.run("set", "--keep", "1")  # The crash may overtake its answer.

    restart_with_no_room(server, disk, point)
    with disk.nearly_full():
        server.replace_host(point)
        assert_pruned(server, session, shared)
    assert_nothing_is_left(server, session, shared[:24].decode())


def keys(server: Crashing) -> tuple[str, set[str]]:
    """The primary key, and those that wrap a data key."""
    ring = server.remote.json("key", "ls")
    (primary,) = (key["id"] for key in ring if key["primary"])
    return primary, {key["id"] for key in ring if key["sessions"]}


def assert_a_rotation_finishes(server: Crashing, session: Session, old: str) -> None:
    if old in keys(server)[1]:
        server.remote.ok("key", "rotate")
    primary, in_use = keys(server)
    assert in_use == {primary} != {old}
    server.remote.ok("key", "retire", old)
    assert_whole_at(server, session, OLD)


@pytest.mark.parametrize(
    ("kind", "point"),
    # A fleet makes no key of its own.
    [(k, p) for k in KINDS for p in ROTATING if (k, p) != ("fleet", "rotate.after_new_key")],
)
def test_a_rotation(disks, site: Site, kind: str, point: str) -> None:
    server, disk = disks(kind)
    session, (old, _) = Session.signed_in(server.remote, site), keys(server)
    with server.api() as api:
        for _ in range(int(server.sql("SELECT COUNT(*) FROM sessions")), ROTATION_BATCH + 1):
            api.call(v1.CreateSessionResponse, v1.CreateSessionRequest(name=unique_name("more")))

    with server.crashing_at(point):
        server.prepare_key_rotation()
        assert server.remote.run("key", "rotate").reason == "UNAVAILABLE"

    restart_with_no_room(server, disk, point)
    with disk.nearly_full():
        server.replace_host(point)
        primary, in_use = keys(server)
        assert (primary != old, in_use != {old}) == ROTATING[point]
        assert old in in_use, "the rotation is half done at most"
        assert_whole_at(server, session, OLD)
        assert_a_rotation_finishes(server, session, old)
    (account,) = v1.Overlay.FromString(content(server, session)).cookies
    assert_nothing_is_left(server, session, account.value)


@pytest.mark.parametrize("kind", KINDS)
def test_retiring_a_key(disks, site: Site, kind: str) -> None:
    server, disk = disks(kind)
    session, (old, _) = Session.signed_in(server.remote, site), keys(server)
    server.prepare_key_rotation()
    server.remote.ok("key", "rotate")

    with server.crashing_at(RETIRING):
        assert server.remote.run("key", "retire", old).reason == "UNAVAILABLE"
    restart_with_no_room(server, disk, RETIRING)
    server.replace_host(RETIRING)

    assert_a_rotation_finishes(server, session, old)
    if kind == "embedded":  # A fleet's ring is its operator's to edit.
        assert len(run(*disk.enter, "cat", server.key_file).ok().stdout.split()) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_on_a_disk_with_no_room_at_all(disks, site: Site, kind: str) -> None:
    server, disk = disks(kind)
    session, secret = Session.signed_in(server.remote, site), secrets.token_hex(12)
    (pruned, shared), (old, _) = with_history(server, site), keys(server)
    before, too_much = content(server, session), 16 << 20  # More than a database has spare.

    with session.borrow("--persist") as loan:
        change(loan.url, site, secret, too_much)
        with full(disk):
            assert loan.end(0).reason == "DISK_FULL"
            assert upload(server, session, os.urandom(too_much)) == "DISK_FULL"
            # These write little, which may fit in pages that the database has already.
            server.prepare_key_rotation()
            assert server.remote.run("key", "rotate").reason in (None, "DISK_FULL")
            pruning = pruned.run("set", "--keep", "1")
            assert pruning.reason in (None, "DISK_FULL")
            server.harness.kill()
    let_an_hour_pass(server)
    server.replace_host("upload.")
    server.replace_host("write_back.")

    assert_whole_at(server, session, OLD)
    assert content(server, session) == before
    assert_nothing_is_left(server, session, secret)
    assert_a_rotation_finishes(server, session, old)
    if pruning.reason:
        assert_whole_at(server, pruned, 4, 3, 2, 1)
        pruned.run("set", "--keep", "1").ok()
    assert_pruned(server, pruned, shared)
