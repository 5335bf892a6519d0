"""Times what users call, beside Playwright on the same Chromium. It asserts no time."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from testkit.browsers import attach_page, plain_page, plain_profile
from testkit.deployment import Embedded
from testkit.runs import step, write_run_file
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.site.actions import store_ballast

# Returns the seconds that count, so that it can leave its own set-up and clean-up out.
Work = Callable[[], float]


def whole(call: Callable[[], object]) -> Work:
    def work() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return work


def report(name: str, ours: Work, peer: Work | None = None, rounds: int = 7) -> None:
    samples = [(ours(), peer() if peer else 0.0) for _ in range(rounds)]
    mine, theirs = (statistics.median(column) * 1000 for column in zip(*samples, strict=True))
    print(f"| {name} | {mine:,.0f} | {f'{theirs:,.0f}' if peer else ''} |", flush=True)


def borrowed_page(session: Session, url: str) -> float:
    started = time.perf_counter()
    with session.borrow() as loan, attach_page(loan.url) as page:
        page.goto(url)
        return time.perf_counter() - started


def profile_page(profile: Path, url: str) -> float:
    started = time.perf_counter()
    with plain_profile(profile) as context:
        context.pages[0].goto(url)
        return time.perf_counter() - started


def state_page(state: Path, url: str) -> float:
    started = time.perf_counter()
    with plain_page(state) as page:
        page.goto(url)
        return time.perf_counter() - started


def write_back(session: Session, url: str) -> float:
    with session.borrow("--persist") as loan:
        with attach_page(loan.url) as page:
            page.goto(url)
        return whole(lambda: loan.end().ok())()


def time_state(deployment: Embedded, site: Site, folder: Path, origins: int) -> None:
    items = [{"name": "token", "value": "x" * 100}]
    stored = [{"origin": f"http://o{n}.localhost", "localStorage": items} for n in range(origins)]
    state = folder / "state.json"
    state.write_bytes(storage_state(stored, account=site.issue_account_id()))
    session = Session.create(deployment.cli, *site.policy)
    rounds = 7 if origins < 100 else 1  # Playwright takes most of a minute.
    report(f"Import a storageState, origins: {origins:,}", whole(lambda: session.load(state)))
    report(
        f"First page from a storageState, origins: {origins:,}",
        lambda: borrowed_page(session, site.url()),
        lambda: state_page(state, site.url()),
        rounds,
    )


def time_profile(deployment: Embedded, site: Site, folder: Path, mebibytes: int) -> None:
    profile, url = folder / "profile", site.url("/set", cookie="visited=1; Max-Age=86400")
    shutil.rmtree(profile, ignore_errors=True)
    with plain_profile(profile) as context:
        context.pages[0].goto(url)
        store_ballast(context.pages[0], mebibytes << 20)
    session, size = Session.create(deployment.cli, *site.policy, "--keep=2"), f"{mebibytes} MiB"
    report(f"Import a profile, {size}", whole(lambda: session.load(profile)))
    report(
        f"First page from a profile, {size}",
        lambda: borrowed_page(session, url),
        lambda: profile_page(profile, url),
    )
    report(f"Write back after one visit, {size}", lambda: write_back(session, url))
    report(f"Export a profile, {size}", whole(lambda: session.export("profile", folder / "out")))
    report(f"Verify, {size}", whole(lambda: session.run("verify").ok()))


def main() -> None:
    os.environ.setdefault("BORROWSER_LOG", "warn")
    with (
        tempfile.TemporaryDirectory() as temporary,
        tempfile.TemporaryDirectory(dir="/dev/shm") as runtime,
        Site() as site,
        Embedded(BORROWSER_RUNTIME_DIR=runtime) as deployment,
    ):
        folder, cli = Path(temporary), deployment.cli
        print("| Work | Borrowser, ms | Playwright, ms |\n|---|---:|---:|")
        run_file = write_run_file(folder, step("true"))
        report("`ls`", whole(lambda: cli.ok("ls")))
        report("A run of one step that does nothing", whole(lambda: cli.ok("run", run_file)))
        for mebibytes in (2, 100):
            time_profile(deployment, site, folder, mebibytes)
        for origins in (1, 1000):
            time_state(deployment, site, folder, origins)


if __name__ == "__main__":
    main()
