"""Many large transfers at once, while the same vault renews many locks."""

import json
import subprocess
import time
from collections.abc import Sequence

from bench import inputs
from bench.backends import Backend
from bench.loader import load_argv
from bench.machine import peak_memory, reset_peak_memory
from bench.series import Series
from bench.site import expect
from bench.stage import Stage
from testkit.process import Arg, Process

_TRANSFERS = 16


def pressure(stage: Stage) -> None:
    """Memory during 16 imports at once, then 16 borrows; and again with locks held. One round."""
    grown = stage.profile(256)
    for backend in stage.backends(BORROWSER_MAX_BROWSERS=str(_TRANSFERS + stage.options.spares)):
        _press(stage, backend, grown)


def _press(stage: Stage, backend: Backend, grown: inputs.Profile) -> None:
    results, locks = stage.results, stage.options.scaled(10_000)
    sessions = [backend.session() for _ in range(_TRANSFERS)]
    phases: dict[str, list[Sequence[Arg]]] = {
        "imports": [["import", session.name, grown.folder] for session in sessions],
        "borrows": [["borrow", session.name, "--", "true"] for session in sessions],
    }

    def transfer(besides: str) -> list[Series]:
        peaks = []
        for phase, commands in phases.items():
            work = f"{_TRANSFERS} {phase} of {grown.label}{besides}"
            for pid in backend.pids:
                reset_peak_memory(pid)
            results.add(Series(work, backend.name, values=[_all_at_once(backend, commands)]))
            for service, pid in backend.services.items():
                who = f"{backend.name}, {service}"
                peak = Series(f"Peak memory, {work}", who, "bytes", [peak_memory(pid)])
                peaks.append(results.add(peak))
        return peaks

    for peak in transfer(""):
        results.under(peak, 200 << 20)
    backend.load("create", name="held", count=locks)
    stage.machine.wait_until_quiet()
    argv = load_argv("hold", address=backend.vault_address, name="held", count=locks)
    with Process(argv, backend.token_env) as holder:
        holder.ready()
        transfer(f", {locks:,} locks held")
        holder.close_stdin()
        held = json.loads(holder.wait().ok().stdout.splitlines()[-1])
    work = "Each lock's longest time without a renewal"
    results.add(Series(work, backend.name, values=held["longest_gaps"]))
    lost = Series(f"Locks lost of {locks:,}", backend.name, "count", [held["lost"]])
    results.none(results.add(lost))
    with sessions[-1].page() as page:
        page.goto(stage.site.url())
        stage.site.expect_profile(page)


def _all_at_once(backend: Backend, commands: Sequence[Sequence[Arg]]) -> float:
    cli, started = backend.cli, time.perf_counter()
    children = [
        subprocess.Popen([*cli.argv, *args], env=cli.env, stdout=subprocess.DEVNULL)
        for args in commands
    ]
    statuses = [child.wait() for child in children]
    expect(not any(statuses), f"every transfer to succeed, but the statuses were {statuses}")
    return time.perf_counter() - started
