"""The processes beneath a server that a test started: its sandboxes and browsers."""

import contextlib
import os
import select
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from testkit.waiting import TIMEOUT_SECONDS


class Descendants:
    """Those alive now, held by pidfd so that a recycled pid is never mistaken for one."""

    def __init__(self, root_pid: int) -> None:
        self.command_lines: list[str] = []
        self._pidfds: list[int] = []
        for pid in _beneath(root_pid):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                self._pidfds.append(os.pidfd_open(pid))
                argv = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
                self.command_lines.append(argv.replace("\0", " "))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pidfd in self._pidfds:
            os.close(pidfd)

    def kill(self, how: signal.Signals = signal.SIGKILL) -> None:
        for pidfd in self._pidfds:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, how)

    def all_exit(self) -> bool:
        return all(select.select([fd], [], [], TIMEOUT_SECONDS)[0] for fd in self._pidfds)


def _beneath(root_pid: int) -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                # The name before the fields is in brackets and may hold anything.
                parent = int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(entry.name))
    pending = [root_pid]
    while pending:
        found = children.get(pending.pop(), [])
        pending += found
        yield from found
