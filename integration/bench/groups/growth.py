"""The other features, each at a usual size and at ten times that."""

import json
import random
import time
from collections.abc import Callable
from functools import cache, partial

from bench import inputs
from bench.backends import Backend
from bench.series import Clock
from bench.site import expect
from bench.sizes import pairs
from bench.stage import Stage
from testkit.runs import step, write_run_file
from testkit.session import Session
from testkit.waiting import TIMEOUT_SECONDS

Sample = Callable[[Clock], object]

_VERSION_BYTES = 64 << 10


def growth(stage: Stage) -> None:
    """Other features, at a usual size and at ten times that. None may grow faster than its work."""
    both, cases = pairs(stage), _Cases(stage)
    # These two come first, while the stores hold nothing else.
    both.tenfold("`key rotate`", cases.rotate, 200, "sessions")
    both.tenfold("`audit`, every event", cases.audit, 200, "events")
    both.tenfold("`export`, profile", cases.export_profile, 10, "MiB")
    both.tenfold("`verify`", cases.verify, 10, "MiB")
    both.tenfold("`rollback`", cases.rollback, 10, "MiB")
    both.tenfold("`import`, storageState", cases.import_state, 100, "origins")
    both.tenfold("`export`, storageState", cases.export_state, 100, "origins")
    both.tenfold("Prune, from `set --keep 1` until the bytes are free", cases.prune, 20, "versions")
    both.tenfold("`run`, until it has ended", cases.run_steps, 1, "steps")
    both.tenfold("`run` of one step, with a folder", cases.run_folder, 2, "MiB")


class _Cases:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._folder = stage.folder_on_disk()
        self._with_profile = cache(self._import_profile)

    def rotate(self, backend: Backend, sessions: int) -> Sample:
        backend.load("create", name="idle", count=sessions)

        def sample(clock: Clock) -> None:
            backend.deployment.prepare_key_rotation()
            report = json.loads(backend.time(clock, "key", "rotate", "--json"))
            expect(report["rewrapped"] == sessions, "every data key to be rewrapped")

        return sample

    def audit(self, backend: Backend, events: int) -> Sample:
        """Lists the events that `rotate` left by making its sessions."""

        def sample(clock: Clock) -> None:
            listed = backend.time(clock, "audit", "--action=create", f"--limit={events}", "--json")
            expect(len(json.loads(listed)) == events, "every event")

        return sample

    def export_profile(self, backend: Backend, mebibytes: int) -> Sample:
        return partial(self._export, backend, self._with_profile(backend, mebibytes), "profile")

    def verify(self, backend: Backend, mebibytes: int) -> Sample:
        name = self._with_profile(backend, mebibytes).name
        return lambda clock: backend.time(clock, "verify", name)

    def rollback(self, backend: Backend, mebibytes: int) -> Sample:
        session = self._with_profile(backend, mebibytes)
        return lambda clock: backend.time(clock, "rollback", session.name, str(session.state()[1]))

    def import_state(self, backend: Backend, origins: int) -> Sample:
        saved, name = inputs.state(self._stage.site, self._folder, origins), backend.session().name

        def sample(clock: Clock) -> None:
            report = json.loads(backend.time(clock, "import", name, saved.path, "--json"))
            expect(report["origins"] == origins, "every origin to be imported")

        return sample

    def export_state(self, backend: Backend, origins: int) -> Sample:
        session = backend.session(inputs.state(self._stage.site, self._folder, origins).path)

        def sample(clock: Clock) -> None:
            self._export(backend, session, "storage-state", clock)
            exported = json.loads((self._folder / "export").read_text())
            expect(len(exported["origins"]) == origins, "every origin to be exported")

        return sample

    def prune(self, backend: Backend, versions: int) -> Sample:
        def stored_bytes() -> int:
            (tenant,) = backend.cli.json("tenant", "ls")
            return int(tenant["stored_bytes"])

        def sample(clock: Clock) -> None:
            session = backend.session(None, f"--keep={versions + 1}")
            others = stored_bytes()
            backend.load("commit", name=session.name, count=versions + 1, size=_VERSION_BYTES)
            kept = session.versions()[0]["added_bytes"]
            clock.start()
            deadline = time.monotonic() + TIMEOUT_SECONDS
            session.run("set", "--keep=1").ok()
            # Nothing announces the end of pruning, and a pause here would be in the figure.
            while stored_bytes() > others + 1.5 * kept:
                expect(time.monotonic() < deadline, "the old versions to be pruned")
            clock.stop()

        return sample

    def run_steps(self, backend: Backend, steps: int) -> Sample:
        run_file = write_run_file(self._stage.folder_on_disk(), *[step("true")] * steps)
        return lambda clock: backend.time(clock, "run", run_file)

    def run_folder(self, backend: Backend, mebibytes: int) -> Sample:
        folder, noise = self._stage.folder_on_disk(), random.Random(self._stage.options.seed)
        for number in range(mebibytes * 16):
            (folder / f"file-{number}").write_bytes(noise.randbytes(64 << 10))
        run_file = write_run_file(folder, step("true"))
        return lambda clock: backend.time(clock, "run", run_file)

    def _import_profile(self, backend: Backend, mebibytes: int) -> Session:
        return backend.session(inputs.profile(self._stage.site, mebibytes).folder)

    def _export(self, backend: Backend, session: Session, kind: str, clock: Clock) -> None:
        path = self._folder / "export"
        backend.time(clock, "export", session.name, f"--format={kind}", "-o", path)
        backend.restock()
