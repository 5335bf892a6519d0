"""A small disk that only chosen processes see. It needs no root: it lives in a user namespace."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from testkit.process import Process, run

_MOUNT = 'mount -t tmpfs -o size=64m,mode=700 tmpfs "$0" && echo ready && read line'
_FILL = 'cat /dev/zero >"$0" 2>/dev/null; truncate --size=-1M "$0"'


@dataclass(frozen=True)
class PrivateDisk:
    path: Path
    """The mount point. To every other process it is an ordinary folder."""
    enter: list[str]
    """A command that runs its arguments where the disk is mounted."""

    def names(self) -> list[str]:
        return run(*self.enter, "ls", "-A", self.path).ok().stdout.split()

    @contextmanager
    def nearly_full(self) -> Iterator[None]:
        """Leaves 1 MiB free for the length of the block."""
        filler = self.path / "filler"
        run(*self.enter, "sh", "-c", _FILL, filler).ok()
        try:
            yield
        finally:
            run(*self.enter, "rm", filler).ok()


@contextmanager
def private_disk() -> Iterator[PrivateDisk]:
    with (
        tempfile.TemporaryDirectory(prefix="bw") as folder,
        Process(["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT, folder]) as holder,
    ):
        holder.ready()
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield PrivateDisk(Path(folder), enter)
