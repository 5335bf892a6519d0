"""The samples of one contender at one piece of work, and the clock that takes them."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bench.machine import Machine, peak_memory, reset_peak_memory
from testkit.process import Arg, run

Unit = Literal["seconds", "bytes", "count"]


@dataclass
class Series:
    work: str
    who: str
    unit: Unit = "seconds"
    values: list[float] = field(default_factory=list)
    start_ups: list[float] = field(default_factory=list)
    peak_memory: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def p95(self) -> float:
        """By nearest rank, so with fewer than 20 samples it is the worst."""
        return sorted(self.values)[math.ceil(0.95 * len(self.values)) - 1]


class Clock:
    """Takes one sample. What its holder does before `start` and after `stop` is not counted."""

    def __init__(self, series: Series, machine: Machine, servers: Sequence[int]) -> None:
        self._series = series
        self._machine = machine
        self._servers = servers
        self._started = math.nan
        self._command_memory = 0

    def start(self) -> None:
        self._machine.wait_until_quiet()
        for pid in self._servers:
            reset_peak_memory(pid)
        self._started = time.perf_counter()

    def started_up(self, since: float | None = None) -> None:
        """Marks the end of a peer's start-up, which began at `since` or with the clock."""
        self._series.start_ups.append(time.perf_counter() - (since or self._started))

    def run(self, *argv: Arg, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
        """Runs a command that must succeed, and counts its memory."""
        # Our own rusage of a child would count Python's pages from before the exec.
        with tempfile.NamedTemporaryFile("r", dir="/dev/shm") as usage:
            inside: list[Arg] = ["env", "--chdir", cwd] if cwd else []
            done = run("time", "--format=%M", "--output", usage.name, *inside, *argv, env=env).ok()
            self._command_memory = max(self._command_memory, int(usage.read()) << 10)
        return done.stdout

    def stop(self) -> None:
        self.record(time.perf_counter() - self._started)

    def record(self, *seconds: float) -> None:
        """In place of `stop`, for work that timed itself."""
        self._series.values += seconds
        memory = self._command_memory + sum(map(peak_memory, self._servers))
        self._series.peak_memory = max(self._series.peak_memory, memory)


@dataclass(frozen=True)
class Contender:
    """`servers` are the processes whose memory counts. `rounds` caps its samples."""

    who: str
    sample: Callable[[Clock], object]
    servers: Sequence[int] = ()
    rounds: int | None = None
