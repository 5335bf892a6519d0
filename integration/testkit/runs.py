"""Run files, runs in flight, and the means to hold a step still or take its harness away."""

import contextlib
import json
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from testkit.cli import Cli
from testkit.deployment import Fleet
from testkit.process import Arg, Process, Result
from testkit.session import Session
from testkit.site.server import Request, Response, Server
from testkit.waiting import TIMEOUT_SECONDS

Step = dict[str, object]

SUCCEEDED = ("succeeded", None)

# A session's script with this line parks until a version with the cookie `fresh` is active.
NEEDS_FRESH_LOGIN = "grep -q fresh /work/session/state.json || exit 77"


def step(script: str | None = None, agent: str | None = None, **keys: object) -> Step:
    """`script` and `agent` are shell code that stops at its first failure."""
    commands = {"script": script, "agent": agent}
    return {key: ["sh", "-ec", code] for key, code in commands.items() if code} | keys


def write_run_file(folder: Path, *steps: Step, **settings: object) -> Path:
    """Steps without a name are `step-1`, `step-2` and so on."""
    lines = _assignments(settings)
    for number, keys in enumerate(steps, 1):
        lines += ["[[steps]]", *_assignments({"name": f"step-{number}", **keys})]
    path = folder / "run.toml"
    path.write_text("\n".join(lines))
    return path


def _assignments(table: dict[str, object]) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in table.items()]


def _toml(value: object) -> str:
    return f"{{ {', '.join(_assignments(value))} }}" if type(value) is dict else json.dumps(value)


def files_holding(folder: Path, secret: str) -> list[Path]:
    found = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            if not path.is_symlink() and path.is_file() and secret.encode() in path.read_bytes():
                found.append(path)
    return found


@dataclass(frozen=True)
class Run:
    cli: Cli
    id: str

    @classmethod
    def start(cls, on: Cli | Session, *steps: Step, **settings: object) -> Self:
        """A detached run, which borrows the session if it is given one."""
        if isinstance(on, Session):
            return cls.start(on.cli, *steps, browser_session=on.name, **settings)
        with tempfile.TemporaryDirectory() as folder:
            return cls.from_file(on, write_run_file(Path(folder), *steps, **settings))

    @classmethod
    def from_file(cls, cli: Cli, path: Path, *flags: str) -> Self:
        return cls(cli, cli.ok("run", path, "--detach", *flags).strip())

    def command(self, name: str, *args: Arg) -> Result:
        return self.cli.run("runs", name, self.id, *args)

    def show(self) -> Any:
        return self.cli.json("runs", "show", self.id)

    def wait_for(self, pattern: str) -> None:
        """Until an event's JSON matches, be it an old event or a new one."""
        with self.cli.start("runs", "logs", self.id, "--follow", "--json") as follower:
            follower.stdout.wait_for(pattern)

    def wait_until_parked(self) -> None:
        self.wait_for(r'"workflow\.parked"')

    def outcome(self) -> tuple[str, str | None]:
        """Waits for the end, and returns the state and the failure code."""
        self.command("logs", "--follow")
        shown = self.show()
        return shown["state"], shown["failure_code"]

    def printed(self) -> list[str]:
        """Waits for success, and returns the lines of the steps' stdout."""
        outcome = self.outcome()
        assert outcome == SUCCEEDED, self.show()
        return self.text("stdout").splitlines()

    def events(self) -> list[Any]:
        return [
            json.loads(line) for line in self.command("logs", "--json").ok().stdout.splitlines()
        ]

    def text(self, kind: str) -> str:
        return "".join(event["text"] for event in self.events() if event["kind"] == kind)

    def history(self) -> list[str]:
        """The `workflow.*` events in order, without that prefix."""
        kinds = (event["kind"].partition(".") for event in self.events())
        return [name for family, _, name in kinds if family == "workflow"]

    def output(self) -> dict[str, bytes]:
        """What `runs output` writes, by relative path."""
        with tempfile.TemporaryDirectory() as parent:
            folder = Path(parent, "out")
            self.command("output", folder).ok()
            paths = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
            return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


class Gate:
    """A server that answers once it is opened. `wait` is shell code that blocks until then.

    Only a step whose session has the flag `policy` can reach it.
    """

    def __init__(self) -> None:
        self._arrivals = threading.Semaphore(0)
        self._opened = threading.Event()
        self._server = Server(0, self._respond)
        address = f"gate.localhost:{self._server.server_port}"
        self.policy = f"--allow-host={address}"
        self.url = f"http://{address}/"
        self.wait = f"curl -fsS {self.url}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.open()
        self._server.close()

    def wait_for_arrival(self) -> None:
        if not self._arrivals.acquire(timeout=TIMEOUT_SECONDS):
            raise TimeoutError("no step reached the gate")

    def open(self) -> None:
        self._opened.set()

    def _respond(self, _: Request) -> Response:
        self._arrivals.release()
        self._opened.wait()
        return Response()


class GrowingFleet(Fleet):
    def add_harness(self) -> Cli:
        """Starts another replica like the first, and returns a client of it."""
        replica = self._launch(*self._last_launch)
        return self.cli.with_env(BORROWSER_URL=f"http://{replica.ready()['grpc']}")

    def _launch(self, argv: Sequence[Arg], env: dict[str, str]) -> Process:
        self._last_launch = argv, env  # A fleet starts its harness last.
        return super()._launch(argv, env)
