"""Deployments whose providers are the emulator, and what tests ask of their records."""

import hashlib
import json
import signal
import sqlite3
from contextlib import closing
from typing import Any

from testkit.cli import Cli
from testkit.cloud.emulator import Cloud
from testkit.deployment import Embedded
from testkit.runs import GrowingFleet
from testkit.waiting import until

# In the order in which a browser's life passes them.
FAILPOINTS = (
    "cloud.before_record",
    "cloud.after_record",
    "cloud.after_reply",
    "cloud.after_enrich",
    "cloud.after_connect",
    "cloud.before_stop",
    "cloud.after_stop",
)

_QUICK = {"BORROWSER_CLOUD_CREATE_TIMEOUT": "2s", "BORROWSER_CLOUD_MARGIN": "1s"}


class CloudEmbedded(Embedded):
    def __init__(self, cloud: Cloud, **settings: str) -> None:
        super().__init__((), **(cloud.settings() | _QUICK | settings))

    def crash_at(self, failpoint: str, provider: str) -> None:
        """Leaves the server dead."""
        self.revive(failpoint)
        assert self.cli.run("cloud", "check", provider).status != 0
        assert self.harness.wait().status == -signal.SIGKILL

    def harness_sql(self, statement: str, *values: str) -> list[Any]:
        """Runs a statement on the harness's database and returns its first column."""
        with closing(sqlite3.connect(self.home / "harness.db", isolation_level=None)) as database:
            return [row[0] for row in database.execute(statement, values)]


class CloudFleet(GrowingFleet):
    def __init__(self, cloud: Cloud, **settings: str) -> None:
        super().__init__((), **(cloud.settings() | _QUICK | settings))


def settle(cloud: Cloud, cli: Cli) -> None:
    """Waits for recovery to clear every record, and fails on a leak or on a stranger's stop."""
    until(lambda: cli.json("cloud", "ls") == [], "no record is left")
    cloud.wait_until_idle()
    assert not cloud.running(), f"leaked: {cloud.running()}"
    assert not cloud.stopped_strangers(), f"not ours to stop: {cloud.stopped_strangers()}"


def record_line(key: str | None, browser_id: str | None) -> str:
    """A recovery record: version 2 with a key, version 1 without."""

    def compact(value: object) -> str:
        return json.dumps(value, sort_keys=True, separators=(",", ":"))

    fields: dict[str, object] = {"browser_id": browser_id, "version": 1}
    if key:
        fields |= {"client_session_id": key, "version": 2}
    hashed = compact(fields) if key else browser_id
    digest = hashlib.sha256(f"browser-harness-remote-id-v{fields['version']}\0{hashed}".encode())
    return compact(fields | {"sha256": digest.hexdigest()}) + "\n"
