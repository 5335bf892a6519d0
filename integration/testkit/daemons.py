"""Servers of one's own that can be killed, paused and started again, each time on a new port."""

import contextlib
import os
import shutil
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from testkit.process import Arg, Process, run
from testkit.waiting import until


class Daemon(ABC):
    """What it prints to stderr goes to `log`."""

    _STOP = signal.SIGKILL

    def __init__(self, log: Path) -> None:
        self.log = log
        self._process: Process | None = None
        self._port: int | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def ports(self) -> list[int]:
        """For a relay. None while it is down, since a stranger may have taken its last one."""
        return [port] if (port := self._port) else []

    @property
    def pid(self) -> int:
        assert self._process, "it is not running"
        return self._process.pid

    @abstractmethod
    def start(self) -> None: ...

    def kill(self, how: signal.Signals | None = None) -> int | None:
        """Returns the exit status, which shows if it had already died of something else."""
        process, self._process, self._port = self._process, None, None
        if process is None:
            return None
        os.kill(process.pid, how or self._STOP)
        return process.wait().status

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def _spawn(self, argv: Sequence[Arg], env: Mapping[str, str] | None = None) -> Process:
        self._process = Process(["sh", "-c", 'exec "$@" 2>>"$0"', self.log, *argv], env)
        return self._process


class Service(Daemon):
    """`vault-svc` or `harness-svc`."""

    def __init__(self, log: Path, program: Path, env: Mapping[str, str]) -> None:
        super().__init__(log)
        self._program, self._env = program, env

    def start(self) -> None:
        ready = self._spawn([self._program], self._env).ready()
        self._port = int(ready["grpc"].rpartition(":")[2])


class Redis(Daemon):
    """It keeps nothing, so a restart loses every lock."""

    def start(self) -> None:
        port = _free_port()
        flags = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        process = self._spawn(["redis-server", *flags, "--dir", self.log.parent])
        process.stdout.wait_for("Ready to accept connections")
        self._port = port

    def flush(self) -> None:
        assert run("redis-cli", "-p", str(self._port), "FLUSHALL").ok().stdout.strip() == "OK"


class Postgres(Daemon):
    """With fsync on. `wrapper` is a command that it runs under, to see a private disk."""

    # An immediate shutdown: nothing is flushed, and the next start recovers from the WAL.
    _STOP = signal.SIGQUIT

    def __init__(self, folder: Path, data: Path | None = None, wrapper: Sequence[Arg] = ()) -> None:
        super().__init__(folder / "postgres.log")
        self._data, self._is_on_a_small_disk = data or folder / "postgres", data is not None
        self._password = os.urandom(16).hex()
        # PostgreSQL refuses to run as root, which it is not in a user namespace of its own.
        self._as_user: list[Arg] = [*wrapper, "unshare", "--map-user=1", "--map-group=1"]
        flags: list[Arg] = [
            "--username=postgres",
            "--auth=password",
            "--pwfile",
            folder / "password",
        ]
        flags += ["--pgdata", self._data, "--waldir", folder / "wal", "--encoding=UTF8"]
        (folder / "password").write_text(self._password)
        run(*self._as_user, _postgres_program("initdb"), *flags, "--no-locale", "--no-sync").ok()

    def url(self, port: int | None = None) -> str:
        return f"postgres://postgres:{self._password}@127.0.0.1:{port or self._port}/postgres"

    def start(self) -> None:
        port = _free_port()
        flags = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-N", "200", "-c", "fsync=on"]
        # The default way syncs each file in turn after a crash, which takes many seconds.
        flags += ["-c", "recovery_init_sync_method=syncfs"]
        # A checkpoint that met a full disk would stop the server.
        flags += ["-c", "checkpoint_timeout=1d"] if self._is_on_a_small_disk else []
        self._spawn([*self._as_user, _postgres_program("postgres"), "-D", self._data, *flags])
        probe = [_postgres_program("pg_isready"), "--host=127.0.0.1", f"--port={port}"]
        until(lambda: run(*probe).status == 0, f"PostgreSQL is up; see {self.log}")
        self._port = port


def _postgres_program(name: str) -> str:
    # Debian keeps the server's programs off PATH.
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if path is None:
        raise FileNotFoundError(f"{name} is missing; run scripts/install-deps.sh")
    return path


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
