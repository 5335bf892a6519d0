"""All that a soak records, from every thread."""

import threading
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import TextIO

from borrowser import v1

from soak.checker import Violation
from soak.history import History


class Journal:
    """`timeline` gets a line for each call and fault, to read beside the services' logs."""

    def __init__(self, timeline: TextIO) -> None:
        self.histories: dict[str, History] = defaultdict(History)
        self.lent: dict[str, v1.Borrow | None] = {}
        """Each borrow whose browser a client got, with its end if the client heard of that."""
        self.approvals: dict[str, int] = {}
        """Each run that was started, and how many approvals of it were acknowledged."""
        self.operations: Counter[tuple[str, str]] = Counter()
        self.faults: Counter[str] = Counter()
        self.violations: list[Violation] = []
        self.overtime = threading.Event()
        """The time is up, and the faults have ended."""
        self.over = threading.Event()
        self._timeline = timeline
        self._lock = threading.Lock()

    def operation(self, kind: str, outcome: str, detail: str = "") -> None:
        with self._lock:
            self.operations[kind, outcome] += 1
            self._note(f"{kind}: {outcome} {detail}")

    def fault(self, kind: str, detail: str) -> None:
        with self._lock:
            self.faults[kind] += 1
            self._note(f"FAULT {kind} {detail}")

    def violation(self, rule: str, detail: str) -> None:
        with self._lock:
            self.violations.append(Violation(rule, detail))
            self._note(f"VIOLATION {rule}: {detail}")

    def stop(self) -> None:
        self.over.set()
        self.overtime.set()

    def _note(self, text: str) -> None:
        now = f"{datetime.now(UTC):%H:%M:%S.%f} {time.monotonic():.3f}"
        print(now, text, file=self._timeline, flush=True)
