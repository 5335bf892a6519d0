"""What a Redis server is asked to do."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from testkit.process import Process, run


@contextmanager
def redis_commands(url: str) -> Iterator[list[str]]:
    """A list that, once the block ends, holds every command received during it."""
    commands: list[str] = []
    with Process(["redis-cli", "-u", url, "monitor"]) as monitor:
        monitor.stdout.wait_for("^OK")
        yield commands
        # Commands are reported in order, so this one comes after all of the block's.
        marker = secrets.token_hex(8)
        run("redis-cli", "-u", url, "echo", marker).ok()
        monitor.stdout.wait_for(marker)
        commands += monitor.stdout.text.splitlines()
