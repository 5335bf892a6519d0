"""What a process that a test started is using, as /proc has it."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from testkit.deployment import Deployment, Fleet

MIB = 1 << 20


def server_pids(deployment: Deployment) -> list[int]:
    return [
        deployment.harness.pid,
        *([deployment.vault.pid] if isinstance(deployment, Fleet) else []),
    ]


def memory(pid: int, field: str) -> int:
    """A field of the process's status, such as RssAnon, in bytes."""
    (kibibytes,) = re.findall(
        rf"^{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.M
    )
    return int(kibibytes) << 10


def catches(pid: int, signal: int) -> bool:
    (mask,) = re.findall(r"^SigCgt:\s+(\w+)", Path(f"/proc/{pid}/status").read_text(), re.M)
    return bool(int(mask, 16) >> (signal - 1) & 1)


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


@contextmanager
def capped(pids: Sequence[int], mebibytes: int, seconds: float) -> Iterator[None]:
    """Fails if the block takes longer, or if at any moment of it a process has grown by more.

    It reads the kernel's high-water mark, since the browsers would inherit a hard limit.
    """
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the mark.
    before, start = [memory(pid, "VmHWM") for pid in pids], time.monotonic()
    yield
    took = time.monotonic() - start
    grown = max(memory(pid, "VmHWM") - was for pid, was in zip(pids, before, strict=True)) // MIB
    print(f"took {took:.1f} s, and grew by {grown} MiB")
    assert grown <= mebibytes, f"a server grew by {grown} MiB"
    assert took <= seconds, f"it took {took:.1f} s"
