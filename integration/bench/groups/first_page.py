"""From asking for a browser until a signed-in page has loaded.

Playwright's driver is already running on both sides. A peer's start-up is its launch of Chromium.
"""

import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from playwright.sync_api import Page

from bench import inputs
from bench.backends import Backend
from bench.doors import DOORS
from bench.series import Clock, Contender
from bench.site import expect
from bench.stage import Stage
from bench.stores import Baseline
from testkit.browsers import plain_browser, plain_profile
from testkit.session import Session

Check = Callable[[Page], None]


def standby(stage: Stage) -> None:
    """Borrow to the first signed-in page, with a standby."""
    backends = stage.backends()
    for mebibytes in (2, 100, 256):
        grown = stage.profile(mebibytes)
        _race(
            stage,
            f"First page, standby, {grown.label}",
            _Borrowers(stage, backends, grown.folder, stage.site.expect_profile, standbys=1),
            all_doors=mebibytes == 2,
            peer=_persistent(stage, grown),
            times=3,
        )


def profile(stage: Stage) -> None:
    """Borrow to the first signed-in page, from a profile, with no standby."""
    backends = stage.backends()
    for mebibytes, peer, times in [(2, _persistent, 1), (100, _baseline, 2)]:
        grown = stage.profile(mebibytes)
        _race(
            stage,
            f"First page, {grown.label}",
            _Borrowers(stage, backends, grown.folder, stage.site.expect_profile),
            all_doors=mebibytes == 2,
            peer=peer(stage, grown),
            times=times,
        )


def state(stage: Stage) -> None:
    """Borrow to the first signed-in page, from a storageState, with no standby."""
    _race_from_state(stage, 1, times=3, peer_rounds=None)


def origins(stage: Stage) -> None:
    """The same with many origins. Playwright takes most of a minute, so it is timed once."""
    _race_from_state(stage, stage.options.scaled(1000), times=5, peer_rounds=1)


class _Borrowers:
    """One session on each back end."""

    def __init__(
        self,
        stage: Stage,
        backends: Sequence[Backend],
        source: Path,
        check: Check,
        *policy: str,
        standbys: int = 0,
    ) -> None:
        self._url, self._check, self._standbys = stage.site.url(), check, standbys
        flags = [*policy, f"--standby={standbys}"] if standbys else policy
        self._sessions = [(backend, backend.session(source, *flags)) for backend in backends]
        for backend in backends:
            backend.restock(standbys)

    def contenders(self, doors: Sequence[str]) -> list[Contender]:
        return [
            Contender(f"{end.name}, {door}", partial(self._borrow, end, session, door), end.pids)
            for end, session in self._sessions
            for door in doors
        ]

    def remove(self) -> None:
        """Their standbys would be counted as the next sessions'."""
        for _, session in self._sessions:
            session.run("rm", "--yes").ok()

    def _borrow(self, backend: Backend, session: Session, door: str, clock: Clock) -> None:
        clock.start()
        with DOORS[door](backend, session.name, False) as lent:
            lent.page.goto(self._url)
            clock.stop()
            self._check(lent.page)
            lent.prepare_end()()
        backend.restock(self._standbys)


def _race(
    stage: Stage, work: str, borrowers: _Borrowers, all_doors: bool, peer: Contender, times: float
) -> None:
    doors = stage.options.doors or (list(DOORS) if all_doors else ["cli"])
    *ours, theirs = stage.measure(work, [*borrowers.contenders(doors), peer])
    for series in ours:
        stage.results.faster(series, theirs, times)
    borrowers.remove()


def _race_from_state(stage: Stage, count: int, times: float, peer_rounds: int | None) -> None:
    saved = inputs.state(stage.site, stage.folder_in_memory(), count)

    def check(page: Page) -> None:
        stage.site.expect_signed_in(page)
        page.goto(saved.last_origin)
        expect(page.evaluate("localStorage.token") == saved.last_token, "the last origin's token")

    def launch(clock: Clock) -> None:
        clock.start()
        with plain_browser() as browser:
            clock.started_up()
            page = browser.new_context(storage_state=saved.path).new_page()
            page.goto(stage.site.url())
            clock.stop()
            check(page)

    allow = f"--allow-host={saved.last_origin.removeprefix('http://')}"
    _race(
        stage,
        f"First page, storageState, origins: {count:,}",
        _Borrowers(stage, stage.backends(), saved.path, check, allow),
        all_doors=False,
        peer=Contender("Playwright, launch and new_context", launch, rounds=peer_rounds),
        times=times,
    )


def _persistent(stage: Stage, grown: inputs.Profile) -> Contender:
    folder = grown.copy_to(stage.folder_in_memory())

    def sample(clock: Clock) -> None:
        clock.start()
        _launch_on(stage, folder, clock)

    return Contender("Playwright, persistent profile", sample)


def _baseline(stage: Stage, grown: inputs.Profile) -> Contender:
    store, folder = Baseline(stage.database()), stage.folder_in_memory() / "profile"
    store.run(store.store(), grown.folder)

    def sample(clock: Clock) -> None:
        folder.mkdir()
        clock.start()
        clock.run(*store.restore(), env=store.env, cwd=folder)
        _launch_on(stage, folder, clock)
        shutil.rmtree(folder)

    return Contender("baseline, then launch", sample)


def _launch_on(stage: Stage, folder: Path, clock: Clock) -> None:
    launched = time.perf_counter()
    with plain_profile(folder) as context:
        clock.started_up(since=launched)
        context.pages[0].goto(stage.site.url())
        clock.stop()
        stage.site.expect_profile(context.pages[0])
