"""What Linux says about the machine: whether it is quiet, and a process's peak memory."""

import os
import re
import time
from pathlib import Path

from testkit.process import run

_WINDOW_SECONDS = 0.1
_QUIET_CORES = 0.15


class Machine:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.waits = 0
        self.noisy_waits = 0

    def wait_until_quiet(self) -> None:
        """Keeps one sample's leftovers, such as pruning or dirty pages, out of the next."""
        self.waits += 1
        deadline = time.monotonic() + self._patience
        if self._patience:
            os.sync()
        while time.monotonic() < deadline:
            before = _busy_seconds()
            time.sleep(_WINDOW_SECONDS)  # Idleness announces itself by no event.
            if _busy_seconds() - before <= _QUIET_CORES * _WINDOW_SECONDS:
                return
        self.noisy_waits += 1


def _busy_seconds() -> float:
    with Path("/proc/stat").open() as stat:
        user, nice, system, _idle, disk, irq, soft_irq = map(int, stat.readline().split()[1:8])
    return (user + nice + system + disk + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_memory(pid: int) -> int:
    """The most resident bytes since the reset, without the process's children."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10


def require_disk(folder: Path) -> None:
    if run("stat", "--file-system", "--format=%T", folder).ok().stdout.strip() == "tmpfs":
        raise RuntimeError(f"{folder} is in memory, where fsync is free; set TMPDIR to a disk")
