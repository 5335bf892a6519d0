"""The `borrowser` command, as a user runs it."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from testkit.process import Arg, Process, Result, run

_REPOSITORY = Path(__file__).resolve().parents[2]

# Stands in for the user's CMD, so that the test itself drives the browser and picks the status.
_HOLD = 'echo "$CDP_URL $BORROWSER_BORROW_ID"; read status; exit "${status:-1}"'


def binary(name: str) -> Path:
    built = Path(os.environ.get("CARGO_TARGET_DIR", "target"), "debug")
    path = _REPOSITORY / os.environ.get("BORROWSER_TEST_BIN_DIR", built) / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; `make e2e` builds it")
    return path


def clean_environment() -> dict[str, str]:
    """Ours, less any setting that would point a command at the developer's own vault."""
    machine = {"BORROWSER_CHROMIUM", "BORROWSER_BWRAP", "BORROWSER_LOG"}
    return {k: v for k, v in os.environ.items() if k in machine or not k.startswith("BORROWSER_")}


class Loan:
    """A `borrow` or `login` in flight. Leaving the block ends it, and expects success."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._result: Result | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self.process:
            if failure is None and self._result is None:
                self.end().ok()

    @property
    def url(self) -> str:
        """Waits until the browser is lent."""
        return self._grant[0]

    @property
    def id(self) -> str:
        """Waits until the browser is lent."""
        return self._grant[1]

    @property
    def _grant(self) -> list[str]:
        return self.process.stdout.wait_for("^wss?://").split()

    def wait_until_lent(self) -> None:
        assert self.url

    def wait_until_queued(self) -> None:
        self.process.stderr.wait_for("waiting for")

    def end(self, status: int = 0) -> Result:
        """Has CMD exit with this status."""
        self.process.close_stdin(f"{status}\n")
        return self.wait()

    def wait(self) -> Result:
        """For a borrow that something else ends."""
        self._result = self.process.wait()
        return self._result

    def kill(self) -> None:
        """SIGKILL for the command, which thus never tells the harness that it is done."""
        self.process.kill()
        self.wait()


@dataclass(frozen=True)
class Cli:
    argv: Sequence[Arg]
    env: dict[str, str]

    def with_env(self, **changes: str | None) -> Self:
        """A copy with these variables set, or with None, unset."""
        return replace(self, env={k: v for k, v in (self.env | changes).items() if v is not None})

    def run(self, *args: Arg, stdin: bytes = b"") -> Result:
        return run(*self.argv, *args, env=self.env, stdin=stdin)

    def ok(self, *args: Arg, stdin: bytes = b"") -> str:
        """The output of a command that must succeed."""
        return self.run(*args, stdin=stdin).ok().stdout

    def json(self, *args: Arg, stdin: bytes = b"") -> Any:
        return json.loads(self.ok(*args, "--json", stdin=stdin))

    def start(self, *args: Arg) -> Process:
        return Process([*self.argv, *args], self.env)

    def hold(self, *args: Arg) -> Loan:
        return Loan(self.start(*args, "--", "sh", "-c", _HOLD))
