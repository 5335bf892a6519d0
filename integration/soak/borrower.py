"""A client that borrows real browsers, and reads and replaces the mark in them."""

import contextlib
import time
from dataclasses import replace
from math import inf

import grpc
from borrowser import v1
from google.protobuf.duration_pb2 import Duration
from websockets.exceptions import WebSocketException

from soak import content
from soak.history import Fate, Read, Report, Write
from soak.vault_client import VaultClient
from testkit import cdp
from testkit.api import BorrowStream, error_of

_EXCUSED = {"SESSION_STALE", "WRITER_BUSY", "VERSION_CONFLICT", "LOCK_LOST", "UNAVAILABLE"}
_EXCUSED |= {"HARNESS_LOST"}


def outcome_of(borrow: v1.Borrow) -> str:
    if borrow.HasField("failure"):
        return v1.ErrorReason.Name(borrow.failure.reason).removeprefix("ERROR_REASON_").lower()
    return v1.BorrowOutcome.Name(borrow.outcome).removeprefix("BORROW_OUTCOME_").lower()


def is_excused(borrow: v1.Borrow) -> bool:
    """Whether it ended in a way that contention or a fault explains."""
    return not borrow.HasField("failure") or outcome_of(borrow).upper() in _EXCUSED


def write_back(
    start: float, end: float, borrow: v1.Borrow, mark: str | None = None, sure: bool = False
) -> Write:
    """`mark` was sent to the browser, which took it for `sure` or else may have."""
    fates = {
        v1.BORROW_OUTCOME_STORED: Fate.DONE,
        v1.BORROW_OUTCOME_UNSPECIFIED: Fate.UNKNOWN,
        v1.BORROW_OUTCOME_LOST: Fate.UNKNOWN,
    }
    fate, base = fates.get(borrow.outcome, Fate.REFUSED), borrow.version
    stored, copy_of = borrow.stored_version or None, None if sure else base
    return Write(f"borrow {borrow.id}", start, end, fate, base, stored, mark, copy_of)


class Borrower(VaultClient):
    def borrow(self, name: str) -> None:
        persist = self.dice.random() < 0.8
        asked = v1.StartBorrow(name=name, persist=persist, wait=Duration(seconds=6))
        kind, outcome = "persisting borrow" if persist else "read-only borrow", "unknown"
        start = time.monotonic()
        try:
            with BorrowStream(self.dice.choice(self.cluster.harness_apis), asked) as stream:
                if ended := self._use(stream, start):
                    outcome = outcome_of(ended)
        except grpc.RpcError as error:
            if (reason := error_of(error).reason) not in _EXCUSED:
                self.journal.violation("error", f"{kind}: {reason}: {error.details()}")
        self.journal.operation(kind, outcome, name)
        if outcome == "session_stale":
            self.import_file(name)

    def _use(self, stream: BorrowStream, start: float) -> v1.Borrow | None:
        event = stream.wait_for("ready", "ended")
        if event.HasField("ended"):
            return event.ended
        lent, ready, ended = event.ready.borrow, time.monotonic(), None
        history = self.journal.histories[lent.session]
        history.reads.append(Read("borrow", start, ready, lent.version, stale=False))

        mark, sure = self.unique(), False
        with (
            contextlib.suppress(OSError, WebSocketException, cdp.CdpError),
            cdp.connect(event.ready.cdp_url) as browser,
        ):
            cookies = browser.call("Storage.getCookies")["cookies"]
            history.contents.append((lent.version, " ".join(each["value"] for each in cookies)))
            browser.call("Storage.setCookies", cookies=[content.cookie(mark)])
            sure = True
        time.sleep(self.dice.uniform(0, 1))

        verdicts = [v1.VERDICT_KEEP, v1.VERDICT_DISCARD, v1.VERDICT_SIGNED_OUT]
        (verdict,), finished = self.dice.choices(verdicts, [8, 1, 1]), time.monotonic()
        try:
            ended = stream.finish(verdict)
        finally:
            end = time.monotonic() if ended else inf
            self.journal.lent[lent.id] = ended
            if lent.persist:
                write = write_back(start, end, ended or lent, mark, sure)
                history.writes.append(replace(write, locked_by=ready))
            if verdict == v1.VERDICT_SIGNED_OUT:
                reported = ended is not None and ended.outcome == v1.BORROW_OUTCOME_SIGNED_OUT
                history.reports.append(Report(finished, lent.version, end if reported else inf))
        return ended
