"""Borrows many times over, and fails if anything that the servers hold keeps growing."""

import argparse
import secrets
import sqlite3
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from borrowser import v1

from testkit import cdp
from testkit.api import Api, BorrowStream
from testkit.cli import Cli
from testkit.deployment import Deployment, Embedded, Fleet
from testkit.process_tree import Descendants
from testkit.session import Session
from testkit.site import Site
from testkit.usage import MIB, descriptors, memory, server_pids
from testkit.waiting import until

KINDS: dict[str, type[Deployment]] = {"embedded": Embedded, "fleet": Fleet}
SAMPLES = 20
KEEP = 2
# Whether it persists, how its client ends it, and what must come of that.
ROUND = [
    (True, v1.VERDICT_KEEP, v1.BORROW_OUTCOME_STORED),
    (False, v1.VERDICT_KEEP, v1.BORROW_OUTCOME_READ_ONLY),
    (True, v1.VERDICT_KEEP, v1.BORROW_OUTCOME_STORED),
    (True, v1.VERDICT_DISCARD, v1.BORROW_OUTCOME_DISCARDED),
]


@dataclass(frozen=True)
class Allowance:
    fixed: float
    per_borrow: float = 0


# The fixed parts are for pools, caches and a spare browser's helpers, which come late. Only the
# database may grow with use: a borrow leaves a record and audit events, which are kept for weeks.
ALLOWANCES = {
    "memory MiB": Allowance(8),
    "descriptors": Allowance(6),
    "processes": Allowance(4),
    "temporary files": Allowance(0),
    "versions KiB": Allowance(64),
    "pins": Allowance(0),
    "database KiB": Allowance(1024, per_borrow=2),
}


@dataclass(frozen=True)
class Sample:
    borrows: int
    figures: dict[str, float]

    def __str__(self) -> str:
        return _row(self.borrows, *(round(self.figures[name]) for name in ALLOWANCES))


def endure(kind: type[Deployment], borrows: int, samples: int = SAMPLES) -> Iterator[Sample]:
    with (
        tempfile.TemporaryDirectory(prefix="bw") as temporary,
        kind(TMPDIR=temporary, BORROWSER_LOG="warn", BORROWSER_SPARE_BROWSERS="1") as deployment,
        Site() as site,
    ):
        session = Session.signed_in(deployment.cli, site, "--keep", str(KEEP))
        client = deployment.new_token("--role", "borrower")
        due = {borrows * n // samples for n in range(1, samples + 1)}
        for count in range(1, borrows + 1):
            with Api.like(client) as api:  # A connection each, as from the command.
                _borrow(api, session.name, site, count)
            if count in due:
                yield Sample(count, measure(deployment, client, Path(temporary)))


def _borrow(api: Api, name: str, site: Site, count: int) -> None:
    persist, verdict, outcome = ROUND[(count - 1) % len(ROUND)]
    with BorrowStream(api, v1.StartBorrow(name=name, persist=persist)) as stream:
        with cdp.connect(stream.wait_for("ready").ready.cdp_url) as browser:
            assert browser.heading(site.url()) == "Signed in"
            browser.heading(site.url("/set", cookie=f"token={secrets.token_hex(16)}"))
        ended = stream.finish(verdict)
    assert ended.outcome == outcome, ended
    site.requests.clear()


def measure(deployment: Deployment, client: Cli, temporary: Path) -> dict[str, float]:
    pids = server_pids(deployment)
    retired = "SELECT COUNT(*) FROM versions WHERE state = 'retired'"
    until(lambda: deployment.sql(retired) == "0", "the old versions are pruned")
    # `Diagnose` would start a browser of its own if none were on its way.
    until(lambda: _processes(pids), "the spare browser is starting")
    with Api.like(client) as api:
        until(lambda: api.call(v1.DiagnoseResponse, v1.DiagnoseRequest()).spares, "it is ready")
    until(deployment.has_a_paused_launch, "a launch is paused")
    # Each browser has one folder. What is in a spare's is Chromium's own affair.
    places = ("*", "*/*", "*/waiting/*", "*/paused/*")
    files = [path for place in places for path in deployment.runtime_dir.glob(place)]
    stored = """SELECT (SELECT COALESCE(SUM(length(sealed)), 0) FROM chunks)
        + (SELECT COALESCE(SUM(length(manifest)), 0) FROM versions)"""
    return {
        "processes": _processes(pids),
        "memory MiB": sum(memory(pid, "RssAnon") for pid in pids) / MIB,
        "descriptors": sum(map(descriptors, pids)),
        "temporary files": len([*files, *temporary.rglob("*")]),
        "versions KiB": int(deployment.sql(stored)) / 1024,
        "pins": int(deployment.sql("SELECT COUNT(*) FROM pins")),
        "database KiB": _database_bytes(deployment) / 1024,
    }


def _processes(pids: Sequence[int]) -> int:
    with ExitStack() as stack:
        return sum(len(stack.enter_context(Descendants(pid)).command_lines) for pid in pids)


def _database_bytes(deployment: Deployment) -> int:
    if isinstance(deployment, Embedded):
        return sum(map(_sqlite_bytes, deployment.home.glob("*.db")))
    deployment.sql("VACUUM")  # Or the figure would depend on when autovacuum last came by.
    return int(deployment.sql("SELECT pg_database_size(current_database())"))


def _sqlite_bytes(path: Path) -> int:
    """As after a checkpoint: the log swings by megabytes."""
    with closing(sqlite3.connect(path)) as database:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(database.execute(size).fetchone()[0])


def judge(samples: Sequence[Sample]) -> dict[str, tuple[float, float]]:
    """Each figure's growth, and how much is allowed.

    The first sixth of the samples is a warm-up. Growth is from the highest of the second sixth
    to the lowest of the last, which a leak raises and a passing peak does not.
    """
    sixth = max(1, len(samples) // 6)
    early, late = samples[sixth : 2 * sixth], samples[-sixth:]
    borrows = late[0].borrows - early[-1].borrows
    return {
        name: (
            min(each.figures[name] for each in late) - max(each.figures[name] for each in early),
            allowance.fixed + allowance.per_borrow * borrows,
        )
        for name, allowance in ALLOWANCES.items()
    }


def leaks(samples: Sequence[Sample]) -> list[str]:
    return [name for name, (growth, allowed) in judge(samples).items() if growth > allowed]


def _row(*cells: object) -> str:
    return "".join(
        f"{cell!s:>{len(name) + 2}}"
        for cell, name in zip(cells, ["borrows", *ALLOWANCES], strict=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--borrows", type=int, default=2000)
    parser.add_argument(
        "--deployment",
        choices=KINDS,
        default="embedded",
        help="a fleet needs scripts/with-servers.sh",
    )
    args = parser.parse_args()
    if args.borrows < SAMPLES:
        parser.error(f"--borrows must be at least {SAMPLES}")
    print(_row("borrows", *ALLOWANCES))
    samples = []
    for sample in endure(KINDS[args.deployment], args.borrows):
        print(sample, flush=True)
        samples.append(sample)
    growths, allowed = zip(*judge(samples).values(), strict=True)
    print(_row("growth", *map(round, growths)))
    print(_row("allowed", *map(round, allowed)))
    if growing := leaks(samples):
        sys.exit(f"not flat: {', '.join(growing)}")
    print("flat")


if __name__ == "__main__":
    main()
