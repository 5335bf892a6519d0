"""Past a limit the refusal is quick, clear and cheap, and one tenant cannot crowd out another."""

import gzip
import itertools
import json
import re
import select
import signal
import socket
import tarfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

import grpc
import pytest
from borrowser import BorrowserError, v1
from google.protobuf.duration_pb2 import Duration
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from testkit import cdp
from testkit.api import Api, error_of
from testkit.cli import Cli
from testkit.deployment import Deployment, Embedded, Fleet
from testkit.process_tree import Descendants
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.usage import MIB, capped, server_pids
from testkit.waiting import until

# Far above what any of these takes on a busy machine, and below every timeout that could end one.
SECONDS = 25
MILLION = 1_000_000
LONG_WAIT = Duration(seconds=300)
SETTINGS = {"BORROWSER_SPARE_BROWSERS": "0", "BORROWSER_MAX_PAYLOAD": "100MiB"}
# A flood sends no heartbeats, and must not just expire while a bystander waits.
SETTINGS |= {"BORROWSER_BORROW_LEASE": "5m", "BORROWSER_LOCK_TTL": "5m"}


@pytest.fixture(scope="module")
def server() -> Iterator[Embedded]:
    """Of its own, so that what it uses is these tests' doing."""
    with Embedded(**SETTINGS) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def own_fleet() -> Iterator[Fleet]:
    with Fleet(**SETTINGS) as deployment:
        yield deployment


@pytest.fixture(params=["server", "own_fleet"], ids=["embedded", "fleet"])
def either(request: pytest.FixtureRequest) -> Deployment:
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def admin(server: Embedded) -> Cli:
    return server.new_token("--role", "admin")


UNITS = {"KiB": 1 << 10, "Mi": MIB, "minute": 60, "hour": 3600, "day": 86400}


def value_of(rust: str) -> int:
    """Of a constant that is a shift or a product, in bytes or seconds."""
    left, _, shift = rust.replace("DAY", "86400").partition("<<")
    return prod(int(factor) for factor in re.findall(r"\b\d[\d_]*", left)) << int(shift or 0)


def test_the_manuals_table_agrees_with_the_source() -> None:
    page = Path(__file__).resolve().parents[2] / "docs" / "limits.md"
    rows = re.findall(r"^\| .* \| (.*) \| .* \| \[`(\w+)`\]\((.*)\) \|$", page.read_text(), re.M)
    assert len(rows) == page.read_text().count("[`") - 1  # The other links to this file.

    for limit, name, path in rows:
        (rust,) = re.findall(rf"const {name}: .* = (.*);", (page.parent / path).read_text())
        figures = re.findall(rf"(\d+) ?({'|'.join(UNITS)})?", limit.replace(",", ""))
        stated = [int(number) * UNITS.get(unit, 1) for number, unit in figures]
        assert value_of(rust) in stated, f"{name} is {rust}, and the manual says {limit}"


def refusal(answers: Iterable[object]) -> BorrowserError:
    with pytest.raises(grpc.RpcError) as raised:
        list(answers)
    return error_of(raised.value)


@contextmanager
def stalling() -> Iterator:
    """Gives a function that makes a stream of some messages, and then of none until the end."""
    over = threading.Event()

    def stall(*messages, sent=lambda: None):
        for message in messages:
            yield message
            sent()
        over.wait()

    try:
        yield stall
    finally:
        over.set()


def header(path: str, size: int = 0, kind: bytes = tarfile.REGTYPE) -> bytes:
    entry = tarfile.TarInfo(path)
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


def many_entries(kind: bytes) -> Iterator[bytes]:
    """A million, each named by a number and its complement, so that all have one checksum."""
    folder = b"Default/IndexedDB/"
    rest = header(f"{folder.decode()}000000999999", kind=kind)[len(folder) + 12 :]
    for first in range(0, MILLION, 1000):
        numbers = range(first, first + 1000)
        yield b"".join(b"%s%06d%06d%s" % (folder, n, MILLION - 1 - n, rest) for n in numbers)


def bomb(path: str, each_mib: int, kind: bytes = tarfile.REGTYPE) -> Iterator[bytes]:
    """Entries of zeros with no end, a thousand times smaller on the wire."""
    zeros = gzip.compress(bytes(MIB))
    for number in itertools.count():
        yield gzip.compress(header(f"{path}{number}", each_mib * MIB, kind)) + zeros * each_mib


def repeated(start: bytes, piece: bytes, mebibytes: int, end: bytes = b"") -> Iterator[bytes]:
    yield start
    yield from itertools.repeat(piece * (MIB // len(piece)), mebibytes)
    yield end


def nested(start: bytes, end: bytes) -> list[bytes]:
    return [start, b"[" * MILLION, b"]" * MILLION, end]


def many_cookies() -> Iterator[bytes]:
    for first in range(0, MILLION, 10_000):
        line = b"h%d.localhost\tFALSE\t/\tFALSE\t0\tn\tv\n"
        yield b"".join(line % n for n in range(first, first + 10_000))


def wide_map(start: bytes, thousands: int, end: bytes) -> Iterator[bytes]:
    yield start + b'{"": 0'
    for first in range(0, thousands * 1000, 10_000):
        yield b"".join(b',"%x":0' % number for number in range(first, first + 10_000))
    yield b"}" + end


def many_items(origins: int, thousands: int) -> Iterator[bytes]:
    yield b'{"origins": ['
    for number in range(origins):
        start = b'{"origin": "http://%d.test", "localStorage": ' % number
        yield from wide_map(start, thousands, b"},")
    yield b"{}]}"


TOO_LARGE, MALFORMED = "PAYLOAD_TOO_LARGE", "MALFORMED_STATE"
# The file, its reason, words of its message, and the MiB that it may cost. A state file is read
# whole, and an archive never is.
FILES = {
    "a bomb of site data": (lambda: bomb("Default/IndexedDB/", 8), TOO_LARGE, "100", 64),
    "a bomb of caches": (lambda: bomb("Default/Cache/", 64), TOO_LARGE, "100", 64),
    "a bomb of a name": (lambda: bomb("name", 512, tarfile.GNUTYPE_LONGNAME), MALFORMED, "tar", 64),
    "a bomb of attributes": (lambda: bomb("pax", 512, tarfile.XHDTYPE), MALFORMED, "tar", 64),
    "a million files": (lambda: many_entries(tarfile.REGTYPE), TOO_LARGE, "files", 96),
    "a million folders": (lambda: many_entries(tarfile.DIRTYPE), TOO_LARGE, "entries", 64),
    "a state file of 100 GiB": (lambda: repeated(b"[", b" ", 100 << 10), TOO_LARGE, "64", 192),
    "a million cookies": (many_cookies, TOO_LARGE, "cookies", 192),
    "a long list": (lambda: repeated(b"[", b"0,", 8, b"0]"), TOO_LARGE, "entries", 64),
    "an origin's many items": (lambda: many_items(1, 2000), MALFORMED, "too many items", 96),
    "many origins' items": (lambda: many_items(20, 100), TOO_LARGE, "items", 160),
    "Steel's many sites": (
        lambda: wide_map(b'{"indexedDB":', 2000, b"}"),
        TOO_LARGE,
        "over",
        96,
    ),
    "millions of lines": (lambda: repeated(b"", b"a\n", 16), TOO_LARGE, "over", 96),
    "JSON that only opens": (lambda: repeated(b"", b"[", 8), MALFORMED, "JSON", 64),
    "a deep cookie": (lambda: nested(b'{"cookies": [', b"]}"), MALFORMED, "cookie", 64),
}


@dataclass(frozen=True)
class Stalled:
    since: float
    session: Session
    calls: list[Iterator[object]]


@pytest.fixture(scope="module", autouse=True)
def stalled(admin: Cli) -> Iterator[Stalled]:
    """The server waits a minute for these, which passes while the other tests run."""
    session = Session.create(admin, "--site", "http://app.localhost")
    half_a_file = v1.ImportVersionRequest(name=session.name, data=header("Default/IndexedDB/a", 9))
    spec = v1.RunSpec(steps=[v1.RunStep(name="step", agent=["true"])])
    with Api.like(admin) as api, stalling() as stall:
        streams = [
            (v1.ImportVersionResponse, stall(half_a_file)),
            (v1.StartRunResponse, stall(v1.StartRunRequest(spec=spec))),
            (v1.CommitVersionResponse, stall()),
            (v1.HoldLockResponse, stall()),
            (v1.BorrowResponse, stall()),
        ]
        since = time.monotonic()
        yield Stalled(since, session, [api.stream(*each, seconds=60 + SECONDS) for each in streams])


@pytest.mark.parametrize("name", FILES)
def test_an_import(server: Embedded, admin: Cli, name: str) -> None:
    (pieces, reason, words, mebibytes), session = FILES[name], Session(admin)
    part = v1.ImportVersionRequest
    upload = itertools.chain(
        [part(name=session.name)], (part(data=data) for data in pieces()), [part(last=True)]
    )

    with Api.like(admin) as api, capped(server_pids(server), mebibytes, SECONDS):
        error = refusal(api.stream(v1.ImportVersionResponse, upload))

    assert error.reason == reason, error
    assert words in error.message
    assert session.run("show").reason == "SESSION_NOT_FOUND"


def test_deep_json_that_only_a_browser_reads(server: Embedded, admin: Cli, site: Site) -> None:
    session = Session.signed_in(admin, site)
    store = {"name": "store", "indexes": [], "records": [{"key": 1, "value": "DEEP"}]}
    origin = {"origin": site.url(), "indexedDB": [{"name": "a", "version": 1, "stores": [store]}]}

    with capped(server_pids(server), 64, SECONDS):
        session.load(b"".join(nested(*storage_state([origin]).split(b'"DEEP"'))))
        result = session.try_borrow("--persist")

    assert (result.reason, result.stdout) == ("RESTORE_FAILED", "")
    assert session.state() == ("ready", 2)


def test_a_wide_record_from_steel(server: Embedded, admin: Cli) -> None:
    start = b'{"indexedDB": {"a.test": [{"name": "d", "data": [{"name": "s", "records": ['
    wide = b"".join(repeated(start + b'{"key": 1, "value": [', b"0,", 8, b"0]}]}]}]}}"))

    with capped(server_pids(server), 96, SECONDS):
        assert Session(admin).load(wide)["origins"] == 1


def test_a_message_past_the_limit_of_grpc(server: Embedded, admin: Cli) -> None:
    huge = v1.ImportVersionRequest(name="huge", data=bytes(64 * MIB), last=True)

    with Api.like(admin) as api, capped(server_pids(server), 16, SECONDS):
        assert refusal(api.stream(v1.ImportVersionResponse, [huge])).reason == TOO_LARGE


@pytest.mark.parametrize("name", ["a bomb of site data", "a bomb of a name", "a million files"])
def test_a_runs_folder(server: Embedded, admin: Cli, name: str) -> None:
    pieces, reason, _, mebibytes = FILES[name]
    part, spec = v1.StartRunRequest, v1.RunSpec(steps=[v1.RunStep(name="step", agent=["true"])])
    # It is checked only once it is stored, so this is just enough to pass each limit.
    enough = itertools.islice(pieces(), 101 if "files" in name else 20)
    folder = (part(folder=gzip.compress(data, 1) if "files" in name else data) for data in enough)
    upload = itertools.chain([part(spec=spec)], folder, [part(last=True)])

    with Api.like(admin) as api, capped(server_pids(server), mebibytes, SECONDS):
        error = refusal(api.stream(v1.StartRunResponse, upload))

    assert error.reason == reason, error
    assert admin.json("runs", "ls") == []


@pytest.mark.parametrize(
    "part",
    [v1.StatePart(overlay_size=1 << 60), v1.StatePart(file=v1.FileHeader(path="a", size=1 << 60))],
    ids=["overlay", "file"],
)
def test_a_commit_is_refused_for_the_size_that_it_announces(
    server: Embedded, admin: Cli, site: Site, part: v1.StatePart
) -> None:
    session, step = Session.signed_in(admin, site), v1.CommitVersionRequest
    with Api.like(admin) as api, stalling() as stall, capped(server_pids(server), 16, SECONDS):
        first = step(header=v1.CommitHeader(lease=lock(api, session), base_version=1))
        error = refusal(api.stream(v1.CommitVersionResponse, stall(first, step(part=part))))

    assert error.reason == TOO_LARGE
    assert session.state() == ("ready", 1)


def test_a_commit_of_millions_of_empty_cookies(server: Embedded, admin: Cli, site: Site) -> None:
    session, step = Session.signed_in(admin, site), v1.CommitVersionRequest
    parts = [v1.StatePart(overlay_size=8 * MIB), *[v1.StatePart(data=b"\n\0" * (MIB // 2))] * 8]
    with Api.like(admin) as api, capped(server_pids(server), 64, SECONDS):
        first = step(header=v1.CommitHeader(lease=lock(api, session), base_version=1))
        steps = [first, *(step(part=part) for part in parts), step(finish=v1.CommitFinish())]
        assert refusal(api.stream(v1.CommitVersionResponse, steps)).reason == TOO_LARGE


def lock(api: Api, session: Session) -> v1.Lease:
    request = v1.HoldLockRequest(acquire=v1.AcquireLock(name=session.name))
    return api.call(v1.HoldLockResponse, request).granted.lease


@pytest.fixture(scope="module")
def cdp_url(admin: Cli) -> Iterator[str]:
    with Site() as site, Session.signed_in(admin, site).borrow() as loan:
        yield loan.url


def assert_the_browser_serves(cdp_url: str) -> None:
    with cdp.connect(cdp_url) as client:
        assert [each["name"] for each in client.call("Storage.getCookies")["cookies"]] == [
            "account"
        ]


def test_a_cdp_message_is_refused_for_the_size_that_it_announces(
    server: Embedded, cdp_url: str
) -> None:
    with connect(cdp_url, proxy=None) as client, capped(server_pids(server), 16, SECONDS):
        # A text frame's header, with a 64-bit length and a mask.
        client.socket.sendall(b"\x81\xff" + (256 * MIB + 1).to_bytes(8) + bytes(4))
        with pytest.raises(ConnectionClosed) as closed:
            client.recv(SECONDS)

    assert_the_browser_serves(cdp_url)
    assert closed.value.rcvd
    assert closed.value.rcvd.code == 1009, "the client is told that the message was too big"


@pytest.mark.parametrize("method", ["Storage.getCookies", "Runtime.evaluate"])
def test_a_deep_cdp_message(server: Embedded, cdp_url: str, method: str) -> None:
    deep = b"".join(nested(b'{"id": 1, "method": "%s", "params": {"a": ' % method.encode(), b"}}"))

    with connect(cdp_url, proxy=None) as client, capped(server_pids(server), 32, SECONDS):
        client.send(deep, text=True)
        assert "error" in json.loads(client.recv(SECONDS))

    assert_the_browser_serves(cdp_url)


def test_a_wide_cdp_message(server: Embedded, cdp_url: str) -> None:
    start = b'{"id": 1, "method": "Storage.setCookies", "params": {"cookies": ['
    wide = b"".join(repeated(start, b"0,", 8, b"0]}}"))

    with connect(cdp_url, proxy=None) as client, capped(server_pids(server), 64, SECONDS):
        client.send(wide, text=True)
        assert "error" in json.loads(client.recv(SECONDS))


def test_commands_for_a_browser_that_reads_none_are_held_back(
    server: Embedded, cdp_url: str
) -> None:
    start = b'{"id": 1, "method": "Runtime.evaluate", "params": {"expression": "'
    command = b"".join(repeated(start, b" ", 12, b'"}}'))
    frame = b"\x81\xff" + len(command).to_bytes(8) + bytes(4) + command
    unsent = memoryview(frame * 16)

    with connect(cdp_url, proxy=None, close_timeout=0) as client:
        client.send('{"id": 0, "method": "Browser.getVersion"}')
        client.recv(SECONDS)
        with Descendants(server.harness.pid) as browser:
            browser.kill(signal.SIGSTOP)
            try:
                # Two must be taken. After that, a pause means that the rest are held back.
                while unsent:
                    patience = SECONDS if len(unsent) > 14 * len(frame) else 2
                    if not select.select([], [client.socket], [], patience)[1]:
                        break
                    unsent = unsent[client.socket.send(unsent, socket.MSG_DONTWAIT) :]
            finally:
                browser.kill(signal.SIGCONT)
        client.socket.shutdown(socket.SHUT_RDWR)

    # One that is being written, one that waits its turn, and what the sockets hold.
    assert 2 <= 16 - len(unsent) / len(frame) < 6
    assert_the_browser_serves(cdp_url)


def test_too_many_cdp_clients(admin: Cli, site: Site) -> None:
    with Session.signed_in(admin, site).borrow() as loan, ExitStack() as clients:
        admitted = [clients.enter_context(cdp.connect(loan.url)) for _ in range(64)]

        with pytest.raises(InvalidStatus) as refused:
            connect(loan.url, proxy=None)

        assert refused.value.response.status_code == 429
        assert b"too many clients" in refused.value.response.body
        assert admitted[-1].call("Browser.getVersion")["product"]


def stalled_uploads(api: Api, session: Session, stall, count: int, *pieces: bytes) -> list:
    """Returns once nothing more is taken: the server may refuse some, or hold them back."""
    messages = [v1.ImportVersionRequest(name=session.name, data=data) for data in pieces]
    sent = threading.Semaphore(0)
    kind = v1.ImportVersionResponse
    calls = [api.stream(kind, stall(*messages, sent=sent.release)) for _ in range(count)]
    assert sent.acquire(timeout=SECONDS)
    all(sent.acquire(timeout=1) for _ in range(count * len(messages) - 1))
    return calls


def stalled_archives(api: Api, session: Session, stall) -> list:
    """More than a Tokio runtime has blocking threads."""
    return stalled_uploads(api, session, stall, 600, header("Default/IndexedDB/a", MIB))


def stalled_state_files(api: Api, session: Session, stall) -> list:
    return stalled_uploads(api, session, stall, 16, *repeated(b"[", b" ", 24))


def unread_downloads(api: Api, session: Session, _) -> list:
    """Their windows add up to more than that of a connection which they might share."""
    session.load(header("Default/IndexedDB/a", 8 * MIB) + bytes(9 * MIB))
    request = v1.DownloadVersionRequest(name=session.name)
    return started([api.stream(v1.DownloadVersionResponse, [request]) for _ in range(48)])


def lock_waiters(api: Api, session: Session, _) -> list:
    lock(api, session)
    request = v1.HoldLockRequest(acquire=v1.AcquireLock(name=session.name, wait=LONG_WAIT))
    return started([api.stream(v1.HoldLockResponse, [request]) for _ in range(300)])


def queued_borrows(api: Api, session: Session, stall) -> list:
    request = v1.BorrowRequest(start=v1.StartBorrow(name=session.name, wait=LONG_WAIT))
    return started([api.stream(v1.BorrowResponse, stall(request)) for _ in range(100)])


def started(calls: list) -> list:
    """Waits for each call's first message, or for a refusal that is in order."""
    in_order = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)
    for call in calls:
        with suppress(grpc.RpcError):
            next(call)
        assert not call.done() or call.code() in in_order, call
    return calls


def assert_is_served(session: Session, site: Site) -> None:
    session.load(storage_state(account=site.issue_account_id()))
    assert "Signed in" in session.fetch(site.url(), "--persist")
    assert session.state() == ("ready", 3)


@pytest.mark.parametrize(
    "flood", [stalled_archives, stalled_state_files, unread_downloads, lock_waiters, queued_borrows]
)
def test_a_flood_does_not_stop_another_tenant(either: Deployment, site: Site, flood) -> None:
    flooded = Session.signed_in(either.new_tenant("--max-browsers", "1"), site)
    bystander = Session.signed_in(either.new_tenant(), site)

    with (
        stalling() as stall,
        Api.like(flooded.cli) as api,
        capped(server_pids(either), 256, SECONDS),
    ):
        calls = flood(api, flooded, stall)
        assert_is_served(bystander, site)
        assert not all(call.done() for call in calls), "the flood was over too soon"
        flooded.run("rm").ok()


def test_a_tenants_queue_does_not_keep_another_from_the_browsers(site: Site) -> None:
    with Embedded(BORROWSER_MAX_BROWSERS="1") as deployment, ExitStack() as open_loans:
        flooded, bystander = (Session.signed_in(deployment.new_tenant(), site) for _ in range(2))
        holder = open_loans.enter_context(flooded.borrow())
        holder.wait_until_lent()
        queued = []
        for session in (flooded, flooded, flooded, bystander):
            queued.append(open_loans.enter_context(session.borrow()))
            queued[-1].wait_until_queued()

        holder.end().ok()

        for place in (0, 3, 1, 2):
            queued[place].wait_until_lent()
            queued[place].end().ok()


def test_a_tenant_cannot_take_every_call(deploy: type[Deployment], site: Site) -> None:
    with deploy(BORROWSER_MAX_CALLS="64", **SETTINGS) as deployment, ExitStack() as flood:
        flooder = deployment.new_tenant()
        bystander = Session.signed_in(deployment.new_tenant(), site)
        tokens = [flooder.ok("token", "create", name, "--role=operator").strip() for name in "abc"]
        apis = [flood.enter_context(Api.like(flooder.with_env(BORROWSER_TOKEN=t))) for t in tokens]
        stall, calls = flood.enter_context(stalling()), []
        # One that the harness serves and one that it passes on, each with no first message.
        for kind in (v1.BorrowResponse, v1.GetSessionResponse):
            calls.extend(api.stream(kind, stall()) for api in apis * 32)
            until(lambda: sum(not call.done() for call in calls[-96:]) <= 48, "the rest are shed")

        assert_is_served(bystander, site)

        assert {refusal(call).reason for call in calls if call.done()} == {"UNAVAILABLE"}
        assert not all(call.done() for call in calls), "the flood was over too soon"


def test_a_stalled_stream_is_given_up(stalled: Stalled) -> None:
    for call in stalled.calls:
        error = refusal(call)
        assert error.reason == "UNAVAILABLE"
        assert "stalled" in error.message

    assert time.monotonic() - stalled.since >= 60
    assert stalled.session.state() == ("needs_login", None)
