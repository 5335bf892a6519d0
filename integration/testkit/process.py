"""Child processes whose output can be waited for, and is kept."""

import contextlib
import os
import re
import select
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from testkit.waiting import TIMEOUT_SECONDS

Arg = str | Path


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    def ok(self) -> Self:
        if self.status != 0:
            raise AssertionError(f"exit status {self.status}:\n{self.stderr}")
        return self

    @property
    def reason(self) -> str | None:
        """REASON, if the command failed with `error: MESSAGE [REASON]`."""
        found = re.search(r"^error: .* \[([A-Z_]+)\]$", self.stderr, re.MULTILINE | re.DOTALL)
        return found[1] if found and self.status != 0 else None


def run(*argv: Arg, env: Mapping[str, str] | None = None, stdin: bytes = b"") -> Result:
    done = subprocess.run(argv, env=env, input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS)
    stderr = done.stderr.decode(errors="replace")
    sys.stderr.write(stderr)  # pytest shows it beside a failure.
    return Result(done.returncode, done.stdout.decode(errors="replace"), stderr)


class Output:
    """One pipe, drained by a thread so that the child never blocks on it."""

    def __init__(self, pipe: IO[Any], echo: bool) -> None:
        self._lines: list[str] = []
        self._closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._drain, args=(pipe, echo), daemon=True).start()

    @property
    def text(self) -> str:
        return "".join(self._lines)

    def wait_for(self, pattern: str) -> str:
        """The first line that matches."""

        def first_match() -> str | None:
            return next((line for line in self._lines if re.search(pattern, line)), None)

        with self._changed:
            self._changed.wait_for(lambda: self._closed or first_match(), TIMEOUT_SECONDS)
            line = first_match()
        if line is None:
            ending = "the output ended" if self._closed else "time ran out"
            raise AssertionError(f"{ending} before a line matched {pattern!r}:\n{self.text}")
        return line.rstrip("\n")

    def read_to_end(self) -> str:
        with self._changed:
            if not self._changed.wait_for(lambda: self._closed, TIMEOUT_SECONDS):
                raise TimeoutError("something still holds the process's output open")
        return self.text

    def _drain(self, pipe: IO[Any], echo: bool) -> None:
        with pipe:
            for line in pipe:
                if echo:
                    sys.stderr.write(line)
                with self._changed:
                    self._lines.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._closed = True
            self._changed.notify_all()


class Process:
    """A running child. Its stderr is echoed, so pytest shows it beside a failure."""

    def __init__(
        self, argv: Sequence[Arg], env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            argv, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe, errors="replace"
        )
        assert self._child.stdin
        assert self._child.stdout
        assert self._child.stderr
        self.pid = self._child.pid
        self._stdin = self._child.stdin
        self.stdout = Output(self._child.stdout, echo=False)
        self.stderr = Output(self._child.stderr, echo=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def ready(self) -> dict[str, str]:
        """Waits for the line `ready KEY=VALUE...` and returns its pairs."""
        return dict(re.findall(r"(\w+)=(\S+)", self.stdout.wait_for("^ready")))

    def close_stdin(self, last_words: str = "") -> None:
        if not self._stdin.closed:
            with contextlib.suppress(BrokenPipeError), self._stdin:
                self._stdin.write(last_words)

    def wait(self) -> Result:
        if self._child.poll() is None:  # With a timeout, `wait` polls, and is up to 50 ms late.
            with os.fdopen(os.pidfd_open(self.pid), "rb") as exited:
                poller = select.poll()
                poller.register(exited)
                poller.poll(TIMEOUT_SECONDS * 1000)
        status = self._child.wait(0)
        self.close_stdin()  # Releases a grandchild that outlived it.
        return Result(status, self.stdout.read_to_end(), self.stderr.read_to_end())

    def stop(self) -> Result:
        """SIGTERM. A process that ignores it is killed, and that is an error."""
        self._child.terminate()
        try:
            return self.wait()
        finally:
            self._child.kill()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait(TIMEOUT_SECONDS)
