"""A short soak, and proof that its checker can fail."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf

import pytest
from borrowser import v1

from soak.checker import check
from soak.history import Fate, Grant, History, Read, Report, Write
from soak.runner import faults_of
from soak.trial import soak
from soak.workload import shortfalls

SEED = 1
SABOTAGE = {"no_generation_check": "fenced commit", "no_base_check": "stale base"}


@pytest.fixture(scope="module")
def soaks(tmp_path_factory: pytest.TempPathFactory):
    """They mostly wait, so they run side by side."""
    with ThreadPoolExecutor() as pool:
        started = {"sound": pool.submit(soak, tmp_path_factory.mktemp("soak"), 0, SEED)}
        for switch in SABOTAGE:
            settings = {"BORROWSER_FAILPOINT": f"sabotage.{switch}"}
            folder = tmp_path_factory.mktemp("soak")
            started[switch] = pool.submit(soak, folder, 0, SEED, faults=False, settings=settings)
        yield started


@pytest.mark.parametrize("switch", SABOTAGE)
def test_a_vault_without_a_check_is_caught(soaks, switch: str) -> None:
    broken = {violation.rule for violation in soaks[switch].result().violations}

    assert SABOTAGE[switch] in broken


def test_a_short_soak(soaks) -> None:
    journal = soaks["sound"].result()

    assert [str(violation) for violation in journal.violations] == []
    assert len(journal.faults) == 12
    assert any(outcome == "unknown" for _, outcome in journal.operations)
    assert any(shortfalls(journal, seconds=1800)), "this would be too little for a long one"


FIRST = Write("import", 0, 1, Fate.DONE, base=0, version=1, mark="a")
SECOND = Write("commit", 2, 3, Fate.DONE, base=1, version=2, mark="b", generation=1)
IN_DOUBT = replace(SECOND, fate=Fate.UNKNOWN, version=None)
BORROWED = Write("borrow", 2, 9, Fate.DONE, base=1, version=2, mark="b", locked_by=3)
ROLLBACK = Write("rollback", 4, 5, Fate.DONE, base=2, version=3, copy_of=1)


def get(at: float, version: int, stale: bool = False) -> Read:
    return Read("get", at, at + 0.1, version, stale)


HISTORIES = {
    "a write in flight is seen or not": (None, History([SECOND], [get(2.1, 1), get(2.5, 2)])),
    "a write in doubt lands late": (None, History([IN_DOUBT], [get(5, 1), get(9, 2)])),
    "a write in doubt lands before its fence": (
        None,
        History([IN_DOUBT], [get(4.5, 2)], grants=[Grant(4, 5, 2, version=2)]),
    ),
    "a rollback copies": (None, History([SECOND, ROLLBACK], contents=[(3, "a")])),
    "a late report": (None, History([SECOND], [get(6, 2)], [Report(4, 1, 5)])),
    "a commit is forgotten": ("went back", History([SECOND], [get(4, 1)])),
    "a write is seen and then not": ("went back", History([IN_DOUBT], [get(4, 2), get(5, 1)])),
    "a report is forgotten": ("went back", History([], [get(6, 1)], [Report(4, 1, 5)])),
    "two win one race": ("lost commit", History([SECOND, replace(SECOND, mark="c")])),
    "a base is skipped": ("stale base", History([SECOND, replace(ROLLBACK, base=1)])),
    "a refused write lands": (
        "no writer",
        History([replace(IN_DOUBT, fate=Fate.REFUSED)], [get(4, 2)]),
    ),
    "a version precedes its write": ("no writer", History([IN_DOUBT], [get(1.5, 2)])),
    "a write in doubt lands after its fence": (
        "fenced commit",
        History([IN_DOUBT], [get(9, 2)], grants=[Grant(4, 5, 2, version=1)]),
    ),
    "a borrow stores before its rival is granted": (
        None,
        History([BORROWED], grants=[Grant(1.5, 3, 1, version=1), Grant(4, 10, 3, version=2)]),
    ),
    "a borrow stores after its fence": (
        "fenced commit",
        History([BORROWED], grants=[Grant(4, 5, 2, version=1)]),
    ),
    "a released lock commits": ("fenced commit", History([SECOND], releases=[(1, 1.5)])),
    "a generation repeats": ("generation", History(grants=[Grant(2, 3, 1, 1), Grant(4, 5, 1, 1)])),
    "a generation falls": ("generation", History(grants=[Grant(2, 3, 2, 1), Grant(4, 5, 1, 1)])),
    "a rollback copies another": ("content", History([SECOND, ROLLBACK], contents=[(3, "b")])),
    "a version changes": (
        "content",
        History([IN_DOUBT, replace(IN_DOUBT, mark="c")], contents=[(2, "b"), (2, "c")]),
    ),
    "a late report marks a newer version": (
        "wrongly stale",
        History([SECOND], [get(6, 2, stale=True)], [Report(4, 1, inf)]),
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_the_checker(name: str) -> None:
    rule, history = HISTORIES[name]

    violations = check(replace(history, writes=[FIRST, *history.writes]))

    assert [violation.rule for violation in violations] == ([rule] if rule else [])


def test_each_turn_of_a_run_must_happen_exactly_once() -> None:
    story = ["workflow.started", "step.started", "workflow.parked", "workflow.approved"]
    story += ["step.started", "step.finished", "step.started", "step.finished"]
    steps = [*((kind, "login") for kind in story[:6]), *((kind, "work") for kind in story[6:])]
    steps.append(("workflow.succeeded", "work"))

    def faults(told, approvals=1):
        events = [v1.RunEvent(sequence=n, kind=k, step=s) for n, (k, s) in enumerate(told, 1)]
        return list(faults_of(v1.Run(state=v1.RUN_STATE_SUCCEEDED), events, approvals))

    assert faults(steps) == []
    assert faults(steps, approvals=2)
    for place, (kind, _) in enumerate(steps):
        if kind != "step.started":
            assert faults(steps[:place] + steps[place + 1 :]), f"without {kind}"
            assert faults(steps[: place + 1] + steps[place:]), f"with {kind} twice"
