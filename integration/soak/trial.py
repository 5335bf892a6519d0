"""One soak, from an empty folder to a verdict."""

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
from testkit.waiting import TIMEOUT_SECONDS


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
    actors = list(workload.cast(seed, fleet, journal))
    lanes = nemesis.lanes(fleet, journal) if faults else []
    deadline = time.monotonic() + seconds
    torments = [
        partial(nemesis.torment, lane, random.Random(f"{seed} lane {n}"), deadline, journal)
        for n, lane in enumerate(lanes)
    ]
    with ThreadPoolExecutor(len(actors) + len(torments)) as threads:
        try:
            acting = [
                threads.submit(_guarded, journal, partial(a.perform, seconds)) for a in actors
            ]
            wait([threads.submit(_guarded, journal, torment) for torment in torments])
            journal.over.wait(deadline - time.monotonic())
            journal.overtime.set()
            wait(acting, TIMEOUT_SECONDS)
        finally:
            journal.stop()


def _guarded(journal: Journal, work: Callable[[], None]) -> None:
    try:
        work()
    except Exception:
        journal.violation("broke off", traceback.format_exc())
        journal.stop()
