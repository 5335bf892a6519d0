"""The peers that store a profile folder, each encrypted, compressed and durable."""

import itertools
import os
import time
from abc import ABC, abstractmethod
from pathlib import Path

from bench.loader import load_argv
from bench.series import Clock
from testkit.postgres import Database
from testkit.process import Arg, run
from testkit.session import unique_name

# Borrowser keeps only the folder `Default`, less its caches, so the peers are spared the rest too.
_KEPT = "Default"
_CACHES = "*Cache"


class Store(ABC):
    """Each method returns a command for the caller to time, to be run in the profile's folder."""

    name: str
    env: dict[str, str]

    @abstractmethod
    def store(self) -> list[Arg]: ...

    @abstractmethod
    def restore(self) -> list[Arg]:
        """Of the latest."""

    @abstractmethod
    def open(self) -> list[Arg]:
        """Starts and unlocks the store, and does next to nothing."""

    def run(self, argv: list[Arg], folder: Path) -> str:
        return run("env", "--chdir", folder, *argv, env=self.env).ok().stdout

    def time_start_up(self, clock: Clock) -> None:
        started = time.perf_counter()
        run(*self.open(), env=self.env).ok()
        clock.started_up(since=started)


class Restic(Store):
    name = "restic"

    def __init__(self, folder: Path) -> None:
        self.env = os.environ | {
            "RESTIC_REPOSITORY": str(folder / "repository"),
            "RESTIC_CACHE_DIR": str(folder / "cache"),
            "RESTIC_PASSWORD": unique_name("password"),
        }
        self.run(["restic", "init", "--quiet", "--repository-version=2"], folder)

    def store(self) -> list[Arg]:
        return ["restic", "backup", "--quiet", f"--exclude={_CACHES}", _KEPT]

    def restore(self) -> list[Arg]:
        return ["restic", "restore", "--quiet", "latest", "--target=."]

    def open(self) -> list[Arg]:
        return ["restic", "cat", "config", "--quiet", "--no-lock"]


class Borg(Store):
    name = "borg"

    def __init__(self, folder: Path) -> None:
        self.env = os.environ | {
            "BORG_REPO": str(folder / "repository"),
            "BORG_BASE_DIR": str(folder / "home"),
            "BORG_PASSPHRASE": unique_name("password"),
        }
        self._numbers = itertools.count()
        self._latest = ""
        # Its advice on keys has no flag to turn it off.
        self.run(["sh", "-c", "borg init --encryption=repokey 2>&1"], folder)

    def store(self) -> list[Arg]:
        self._latest = f"::{next(self._numbers)}"
        flags = ["--compression=zstd,1", f"--exclude={_CACHES}"]
        return ["borg", "create", *flags, self._latest, _KEPT]

    def restore(self) -> list[Arg]:
        return ["borg", "extract", self._latest]

    def open(self) -> list[Arg]:
        return ["borg", "list", "--short", "--last=1"]


class Baseline(Store):
    """`tar czf`, AES-GCM over the whole, and one PostgreSQL value. `store` prints the bytes."""

    name = "baseline"

    def __init__(self, database: Database) -> None:
        self.env = dict(os.environ)
        self._flags = {"address": database.url, "name": unique_name("archive"), "folder": "."}
        database.sql(
            "CREATE TABLE archives (id BIGSERIAL PRIMARY KEY, name TEXT, sealed BYTEA);"
            # PostgreSQL would otherwise try to compress the ciphertext.
            "ALTER TABLE archives ALTER COLUMN sealed SET STORAGE EXTERNAL"
        )

    def store(self) -> list[Arg]:
        return [*load_argv("baseline-store", **self._flags), f"--exclude={_CACHES}", _KEPT]

    def restore(self) -> list[Arg]:
        return [*load_argv("baseline-restore", **self._flags)]

    def open(self) -> list[Arg]:
        return [*load_argv("baseline-open", **self._flags)]
