"""Judges one session's history against a compare-and-set pointer with a fenced lock.

A general checker, such as Porcupine, searches for an order of the operations, in time that can
double with each call of unknown outcome. Here there is nothing to search for. A session only moves
forward, through (1, ready), (1, stale), (2, ready) and so on, and each write names its base. The
history is thus linearizable exactly when no call saw an earlier state than one that had returned
before it began, and each state has a cause that began in time.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import inf

from soak.history import Fate, Grant, History, Read, Report, Write


@dataclass(frozen=True)
class Violation:
    rule: str
    detail: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.detail}"


def check(history: History) -> list[Violation]:
    spans = list(_spans(history))
    deadlines = _Deadlines(spans)
    return [
        *_pointer_only_grows(spans),
        *_writes_compare_and_set(history),
        *_generations_only_grow(history),
        *_versions_have_writers(history, deadlines),
        *_staleness_was_reported(history, deadlines),
    ]


def _state(version: int, stale: bool = False) -> int:
    return 2 * version + stale


@dataclass(frozen=True)
class _Span:
    """The state was at most `before` when the call began, and at least `after` at its end."""

    call: Read | Write | Report
    before: float
    after: int


def _spans(history: History) -> Iterator[_Span]:
    for read in history.reads:
        latest, earliest = read.stale is not False, read.stale is True
        yield _Span(read, _state(read.version, latest), _state(read.version, earliest))
    for write in history.writes:
        if write.version is not None:
            yield _Span(write, _state(write.version) - 1, _state(write.version))
    for report in history.reports:
        yield _Span(report, inf, _state(report.version, stale=True))


class _Deadlines:
    """By when each state had been reached or passed."""

    def __init__(self, spans: list[_Span]) -> None:
        ordered = sorted((span.after, span.call.end) for span in spans)
        self._states = [state for state, _ in ordered]
        self._times = [*accumulate((end for _, end in reversed(ordered)), min, initial=inf)][::-1]
        self.last_version = max(self._states, default=0) // 2

    def of(self, state: int) -> float:
        return self._times[bisect_left(self._states, state)]


def _further(one: _Span, other: _Span) -> _Span:
    return one if one.after >= other.after else other


def _pointer_only_grows(spans: list[_Span]) -> Iterator[Violation]:
    by_end = sorted(spans, key=lambda span: span.call.end)
    ends = [span.call.end for span in by_end]
    furthest = list(accumulate(by_end, _further))
    for span in spans:
        returned = bisect_left(ends, span.call.start)
        if returned and (earlier := furthest[returned - 1]).after > span.before:
            yield Violation("went back", f"{span.call} began after {earlier.call} had returned")


def _writes_compare_and_set(history: History) -> Iterator[Violation]:
    first: dict[int, Write] = {}
    for write in history.writes:
        if write.version is None:
            continue
        if write.version != write.base + 1:
            yield Violation("stale base", f"{write} replaced a version other than its base")
        if (other := first.setdefault(write.version, write)) is not write:
            yield Violation("lost commit", f"{other} and {write} were given the same version")


def _generations_only_grow(history: History) -> Iterator[Violation]:
    latest: Grant | None = None  # Of the lower generations, the one that was asked for last.
    grants = sorted(history.grants, key=lambda grant: grant.generation)
    for lower, higher in pairwise(grants):
        latest = max(latest or lower, lower, key=lambda grant: grant.start)
        if lower.generation == higher.generation:
            yield Violation("generation", f"{lower} and {higher} share one")
        elif higher.end < latest.start:
            yield Violation("generation", f"{latest} began after {higher} had returned")


def _older(one: Grant, other: Grant) -> Grant:
    return one if one.version < other.version else other


class _LaterGrants:
    """Of the grants that come after a place in some order, the one that saw the oldest version."""

    def __init__(self, grants: list[Grant], place: Callable[[Grant], float]) -> None:
        grants = sorted(grants, key=place)
        self._places = [place(grant) for grant in grants]
        self._oldest = list(accumulate(reversed(grants), _older))[::-1]

    def after(self, place: float) -> list[Grant]:
        later = bisect_right(self._places, place)
        return self._oldest[later : later + 1]


class _Fences:
    def __init__(self, history: History) -> None:
        self._by_generation = _LaterGrants(history.grants, lambda grant: grant.generation)
        self._by_start = _LaterGrants(history.grants, lambda grant: grant.start)
        self._released = dict(history.releases)

    def against(self, write: Write, version: int) -> str | None:
        """Why this write cannot have made this version, if its lock had ended by then."""
        if write.generation is None:
            later = self._by_start.after(write.locked_by)
        elif self._released.get(write.generation, inf) < write.start:
            return "its release"
        else:
            later = self._by_generation.after(write.generation)
        return next((str(grant) for grant in later if grant.version < version), None)


def _versions_have_writers(history: History, deadlines: _Deadlines) -> Iterator[Violation]:
    """Each version is the work of its acknowledged write or, failing that, of an unknown one."""
    acknowledged = {write.version: [write] for write in history.writes}
    unknown: dict[int, list[Write]] = defaultdict(list)
    for write in history.writes:
        if write.fate is Fate.UNKNOWN:
            unknown[write.base + 1].append(write)
    seen: dict[int, set[str]] = defaultdict(set)
    for version, mark in history.contents:
        seen[version].add(mark)

    fences = _Fences(history)
    possible: dict[int | None, set[str | None]] = defaultdict(set)
    for version in range(1, max([deadlines.last_version, *seen]) + 1):
        writers = acknowledged.get(version, unknown[version])
        writers = [write for write in writers if write.start <= deadlines.of(_state(version))]
        marks = {write: {write.mark, *possible[write.copy_of]} - {None} for write in writers}
        fitting = [write for write in writers if seen[version] <= marks[write]]
        possible[version] = {*seen[version]} or set().union(*marks.values())
        if not writers:
            yield Violation("no writer", f"no call can have made version {version} in time")
        elif not fitting or len(seen[version]) > 1:
            yield Violation("content", f"version {version} held {seen[version]}, after {writers}")
        elif all(fences.against(write, version) for write in fitting):
            fence = fences.against(fitting[0], version)
            yield Violation("fenced commit", f"{fitting[0]} made version {version} after {fence}")


def _staleness_was_reported(history: History, deadlines: _Deadlines) -> Iterator[Violation]:
    first_report: dict[int, float] = {}
    for report in history.reports:
        first_report[report.version] = min(report.start, first_report.get(report.version, inf))
    for version in sorted({read.version for read in history.reads if read.stale}):
        if first_report.get(version, inf) > deadlines.of(_state(version, stale=True)):
            yield Violation("wrongly stale", f"version {version} was stale before any report of it")
