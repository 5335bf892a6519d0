"""One soak, from an empty folder to a verdict."""

import contextlib
import random
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from soak import checker, nemesis, workload
from soak.cluster import Cluster, cluster
from soak.inspector import Inspector
from soak.journal import Journal
from testkit.waiting import until


def soak(
    folder: Path,
    seconds: float,
    seed: int,
    faults: bool = True,
    settings: Mapping[str, str] | None = None,
) -> Journal:
    """It goes on past `seconds` until each kind of fault and of operation has happened."""
    with (folder / "timeline.log").open("w") as timeline, cluster(folder, settings or {}) as fleet:
        journal = Journal(timeline)
        _work(fleet, journal, seconds, seed, faults)
        inspector = Inspector("inspector", seed, fleet, journal)
        _guarded(journal, inspector.inspect_borrows)
        _guarded(journal, inspector.inspect_runs)
        for name in workload.SESSIONS:
            _guarded(journal, partial(inspector.inspect_session, name))
            for violation in checker.check(journal.histories[name]):
                journal.violation(violation.rule, f"{name}: {violation.detail}")
        for shortfall in workload.shortfalls(journal, seconds):
            journal.violation("too little", shortfall)
        for service in [*fleet.vaults, *fleet.harnesses]:
            if " panicked at " in service.log.read_text(errors="replace"):
                journal.violation("panic", f"see {service.log}")
    return journal


def _work(fleet: Cluster, journal: Journal, seconds: float, seed: int, faults: bool) -> None:
    loops = workload.clients(seed, fleet, journal)
    lanes = nemesis.lanes(fleet, journal) if faults else []
    deadline = time.monotonic() + seconds
    torments = [
        partial(nemesis.torment, lane, random.Random(f"{seed} lane {n}"), deadline, journal)
        for n, lane in enumerate(lanes)
    ]

    def enough() -> bool:
        return journal.over.is_set() or not any(workload.shortfalls(journal, seconds))

    with ThreadPoolExecutor(len(loops) + len(torments)) as threads:
        try:
            for loop in loops:
                threads.submit(_guarded, journal, loop)
            wait([threads.submit(_guarded, journal, torment) for torment in torments])
            journal.over.wait(deadline - time.monotonic())
            with contextlib.suppress(TimeoutError):  # The shortfalls are reported later.
                until(enough, "enough has got through")
        finally:
            journal.over.set()


def _guarded(journal: Journal, work: Callable[[], None]) -> None:
    try:
        work()
    except Exception:
        journal.violation("broke off", traceback.format_exc())
        journal.over.set()
