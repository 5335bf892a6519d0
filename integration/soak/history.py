"""What the clients saw of one session. Times are the monotonic clock's, in one process."""

from dataclasses import dataclass, field
from enum import Enum
from math import inf


class Fate(Enum):
    DONE = "done"
    REFUSED = "refused"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Write:
    """An attempt to replace version `base`.

    A version's content is a mark that no other write uses. A rollback, and a browser in which
    nothing was set, repeat the mark of version `copy_of`. With both, the client cannot tell which.
    """

    kind: str
    start: float
    end: float
    fate: Fate
    base: int
    version: int | None = None
    mark: str | None = None
    copy_of: int | None = None
    generation: int | None = None
    locked_by: float = inf
    """A harness tells no generation, but it had its lock by the time that it lent the browser."""


@dataclass(frozen=True)
class Read:
    """An answer that named the active version. `stale` is None if it gave no status."""

    kind: str
    start: float
    end: float
    version: int
    stale: bool | None = None


@dataclass(frozen=True)
class Report:
    """A sign-out report about `version`. It has no end if it was not acknowledged."""

    start: float
    version: int
    end: float = inf


@dataclass(frozen=True)
class Grant:
    """A grant of the writer lock, and the version that was active under it."""

    start: float
    end: float
    generation: int
    version: int


@dataclass
class History:
    """Threads only append, which is atomic."""

    writes: list[Write] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    releases: list[tuple[int, float]] = field(default_factory=list)
    """Each generation whose release was acknowledged, and when."""
    contents: list[tuple[int, str]] = field(default_factory=list)
    """Each version that was opened, and the mark in it."""
