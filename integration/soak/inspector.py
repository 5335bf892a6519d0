"""The last client. With the faults healed and the others gone, it reads what is left."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import TypeVar

from borrowser import v1

from soak import content
from soak.borrower import is_excused, outcome_of, write_back
from soak.runner import faults_of
from soak.vault_client import KEEP, VaultClient
from testkit.waiting import until

Listing = v1.ListBorrowsRequest | v1.ListRunsRequest | v1.ListVersionsRequest
Page = TypeVar("Page", v1.ListBorrowsResponse, v1.ListRunsResponse, v1.ListVersionsResponse)


class Inspector(VaultClient):
    def inspect_borrows(self) -> None:
        for api in self.cluster.harness_apis:
            self.insist("list", v1.ListBorrowsResponse, v1.ListBorrowsRequest(), [api])
        self._expect(lambda: all(b.outcome for b in self._borrows()), "every borrow has ended")
        self._expect(lambda: not self.cluster.plaintext_folders(), "no plaintext is left")
        records = {record.id: record for record in self._borrows()}
        for record in records.values():
            if not is_excused(record):
                self.journal.violation("error", f"borrow {record.id}: {record.failure}")
            # Its client left before the browser came, which does not stop a write-back.
            if record.persist and not record.run_id and record.id not in self.journal.lent:
                self.journal.histories[record.session].writes.append(write_back(-inf, inf, record))
        for borrow_id, told in self.journal.lent.items():
            if borrow_id not in records:
                self.journal.violation("borrow", f"{borrow_id} was lent, and has no record")
            elif told and (kept := outcome_of(records[borrow_id])) != outcome_of(told):
                self.journal.violation("borrow", f"{borrow_id} was {outcome_of(told)}, not {kept}")

    def inspect_runs(self) -> None:
        found = [
            run
            for page in self._pages(v1.ListRunsResponse, v1.ListRunsRequest())
            for run in page.runs
        ]
        if differing := {run.id for run in found} ^ set(self.journal.approvals):
            self.journal.violation("run", f"{differing} were lost, or started twice")
        for run in found:
            watch = v1.WatchRunRequest(id=run.id)
            told = self.insist("watch a run", v1.WatchRunResponse, watch, self.cluster.harness_apis)
            events = [message.event for message in told if message.HasField("event")]
            for fault in faults_of(run, events, self.journal.approvals.get(run.id, 0)):
                self.journal.violation("run", f"{run.id}: {fault}")

    def inspect_session(self, name: str) -> None:
        """Every replica grants its lock, just its newest versions are kept, and each one opens."""
        for number, api in enumerate([*self.cluster.vault_apis, *self.cluster.harness_apis]):
            turn = partial(self.take_a_turn, name, [api])
            self._expect(turn, f"replica {number} grants the lock on {name}")
        (listed,) = self._pages(v1.ListVersionsResponse, v1.ListVersionsRequest(name=name))
        kept, active = [version.number for version in listed.versions], listed.active_version
        if kept != list(range(active, 0, -1))[:KEEP]:
            self.journal.violation("kept versions", f"{name} is at {active}, and keeps {kept}")
        for number in kept:
            request = v1.DownloadVersionRequest(name=name, version=number)
            opened = self.insist("open a kept version", v1.DownloadVersionResponse, request)
            self.journal.histories[name].contents.append(content.read(opened))

    def _borrows(self) -> list[v1.Borrow]:
        pages = self._pages(v1.ListBorrowsResponse, v1.ListBorrowsRequest())
        return [borrow for page in pages for borrow in page.borrows]

    def _pages(self, kind: type[Page], request: Listing) -> Iterator[Page]:
        while True:
            (page,) = self.insist("list", kind, request, self.cluster.harness_apis)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _expect(self, condition: Callable[[], object], what: str) -> None:
        with contextlib.suppress(TimeoutError):
            return until(condition, what)
        return self.journal.violation("no recovery", f"gave up waiting until {what}")
