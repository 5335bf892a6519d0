"""Bounded waits."""

import time
from collections.abc import Callable

TIMEOUT_SECONDS = 60.0


def until(condition: Callable[[], object], what: str) -> None:
    """Polls. Only for changes that announce themselves by no event."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.1)
