"""From the end of a visit that changed a token until that change is durable.

Both sides' time includes closing the browser. Each visit checks that the one before was kept.
"""

from functools import partial

from bench import inputs
from bench.backends import Backend
from bench.doors import DOORS
from bench.series import Clock, Contender, Series
from bench.stage import Stage
from bench.stores import Baseline, Borg, Restic, Store
from testkit.browsers import plain_profile

_VISITS = 30


def write_back(stage: Stage) -> None:
    """End of a borrow to a durable write-back, browser close included, and the bytes stored."""
    grown, results = stage.profile(100), stage.results
    borrowers = [_Borrower(stage, backend, grown) for backend in stage.backends()]
    stores = [
        Baseline(stage.database()),
        Restic(stage.folder_on_disk()),
        Borg(stage.folder_on_disk()),
    ]
    keepers = [_Keeper(stage, store, grown) for store in stores]
    contenders = [
        Contender(f"{each.backend.name}, {door}", partial(each.visit, door), each.backend.pids)
        for each in borrowers
        for door in stage.options.doors or DOORS
    ]
    contenders += [Contender(each.store.name, each.visit) for each in keepers]
    *ours, baseline, restic, borg = stage.measure(f"Write-back, {grown.label}", contenders)
    for series in ours:
        results.faster(series, baseline, 20)
        results.faster(series, min(restic, borg, key=lambda peer: peer.median), 2)
    for keeper in keepers:
        keeper.check_restore()

    work = f"Bytes stored by a write-back, {grown.label}"
    whole = results.add(Series(work, "baseline", "bytes", list(map(float, keepers[0].outputs))))
    for borrower in borrowers:
        added = borrower.added_bytes(stage.options.scaled(_VISITS))
        results.fewer(results.add(Series(work, borrower.backend.name, "bytes", added)), whole, 50)


class _Borrower:
    def __init__(self, stage: Stage, backend: Backend, grown: inputs.Profile) -> None:
        self.backend = backend
        self._site, self._token = stage.site, ""
        self._session = backend.session(grown.folder)
        self._added: list[float] = []

    def visit(self, door: str, clock: Clock | None = None) -> None:
        with DOORS[door](self.backend, self._session.name, True) as lent:
            self._token = self._site.visit(lent.page, self._token)
            end = lent.prepare_end()
            if clock:
                clock.start()
            end()
            if clock:
                clock.stop()
        self._added.append(self._session.versions()[0]["added_bytes"])
        if clock:
            self.backend.restock()

    def added_bytes(self, visits: int) -> list[float]:
        """Of the first visits, of which it makes any that are still missing."""
        while len(self._added) < visits:
            self.visit("cli")
        with self._session.page() as page:
            self._site.visit(page, self._token)
            self._site.expect_profile(page)
        return self._added[:visits]


class _Keeper:
    """Playwright on a folder in memory, which a peer stores after each visit."""

    def __init__(self, stage: Stage, store: Store, grown: inputs.Profile) -> None:
        self.store = store
        self.outputs: list[str] = []
        self._stage, self._token = stage, ""
        self._folder = grown.copy_to(stage.folder_in_memory())
        store.run(store.store(), self._folder)

    def visit(self, clock: Clock) -> None:
        with plain_profile(self._folder) as context:
            self._token = self._stage.site.visit(context.pages[0], self._token)
            clock.start()
        self.outputs.append(clock.run(*self.store.store(), env=self.store.env, cwd=self._folder))
        clock.stop()
        self.store.time_start_up(clock)

    def check_restore(self) -> None:
        restored = self._stage.folder_in_memory()
        self.store.run(self.store.restore(), restored)
        inputs.expect_same_site_data(restored, self._folder)
