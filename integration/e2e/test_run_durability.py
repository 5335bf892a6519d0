"""Runs outlive their harness, and what is stored of them is sealed."""

import base64
import os
import secrets
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from testkit.deployment import Deployment, Embedded
from testkit.process_tree import Descendants
from testkit.runs import (
    NEEDS_FRESH_LOGIN,
    SUCCEEDED,
    Gate,
    GrowingFleet,
    Run,
    files_holding,
    step,
    write_run_file,
)
from testkit.session import Session, storage_state
from testkit.site import Site

SHORT_LEASES = {
    "BORROWSER_RUN_LEASE": "3s",
    "BORROWSER_LOCK_TTL": "3s",
    "BORROWSER_BORROW_LEASE": "3s",
}


@pytest.fixture
def own(deploy: type[Deployment]) -> Iterator[Deployment]:
    with deploy((), **SHORT_LEASES) as deployment:
        yield deployment


@pytest.fixture
def growing() -> Iterator[GrowingFleet]:
    with GrowingFleet((), **SHORT_LEASES) as fleet:
        yield fleet


@pytest.fixture
def gate() -> Iterator[Gate]:
    with Gate() as closed:
        yield closed


def crash(deployment: Deployment) -> None:
    deployment.harness.kill()
    deployment.restart()


def test_a_conflict_is_a_durable_failure(own: Deployment, site: Site, gate: Gate) -> None:
    session = Session.signed_in(own.cli, site, gate.policy)
    writer = step(f"session-launch >/dev/null; {gate.wait}", "echo reached")
    run = Run.start(session, writer, persist_session=True)
    gate.wait_for_arrival()
    session.load(storage_state(imported="meanwhile"))
    gate.open()
    run.wait_for("workflow.failed")

    crash(own)

    assert run.outcome() == ("failed", "version_conflict")
    assert run.history() == ["started", "failed"]
    assert run.text("stdout") == ""
    assert session.state() == ("ready", 2)
    assert "imported=meanwhile" in session.fetch(site.url("/echo"))


def test_a_kill_while_running_repeats_only_the_step_that_was_cut_off(
    own: Deployment, site: Site, gate: Gate
) -> None:
    session = Session.signed_in(own.cli, site, gate.policy)
    note = "echo $BORROWSER_STEP $BORROWSER_ATTEMPT >> /work/out/notes"
    first = step(f"curl -fsS {site.url('/echo')}; {note}")
    run = Run.start(session, first, step(f"{note}; {gate.wait}"), persist_session=True)
    gate.wait_for_arrival()

    with Descendants(own.harness.pid) as sandbox:
        crash(own)
        assert sandbox.all_exit()
    gate.open()

    assert run.outcome() == SUCCEEDED
    assert run.output() == {"notes": b"step-1 1\nstep-2 2\n"}
    assert len(site.requests) == 1
    assert run.history() == ["started", "succeeded"]
    finished = [event["step"] for event in run.events() if event["kind"] == "step.finished"]
    assert finished == ["step-1", "step-2"]


def test_kills_while_parking_parked_and_being_approved(
    own: Deployment, site: Site, gate: Gate
) -> None:
    session = Session.signed_in(own.cli, site, gate.policy)
    run = Run.start(session, step(f"{gate.wait}; {NEEDS_FRESH_LOGIN}"), persist_session=True)
    gate.wait_for_arrival()

    with Descendants(own.harness.pid) as sandbox:
        gate.open()
        assert sandbox.all_exit()  # The script has reported, and parking has just begun.
        crash(own)
    run.wait_until_parked()
    assert session.state() == ("stale", 1)

    crash(own)
    assert run.show()["state"] == "parked"
    assert run.history() == ["started", "parked"]

    session.load(storage_state(account="fresh"))
    run.command("approve").ok()
    crash(own)

    assert run.outcome() == SUCCEEDED
    assert run.history() == ["started", "parked", "approved", "succeeded"]
    assert session.state() == ("ready", 2)


def test_a_step_is_cut_off_three_times_at_most(site: Site, gate: Gate) -> None:
    with Embedded() as deployment:
        run = Run.start(Session.signed_in(deployment.cli, site, gate.policy), step(gate.wait))

        for attempt in (1, 2, 3):
            gate.wait_for_arrival()
            assert run.show()["attempt"] == attempt
            crash(deployment)

        assert run.outcome() == ("failed", "step_interrupted")
        assert run.history() == ["started", "failed"]


def test_without_retry_a_step_that_was_cut_off_waits_for_approval(site: Site, gate: Gate) -> None:
    with Embedded() as deployment:
        session = Session.signed_in(deployment.cli, site, gate.policy)
        run = Run.start(session, step(f"curl -fsS {site.url()}; {gate.wait}", retry=False))
        gate.wait_for_arrival()

        crash(deployment)
        gate.open()

        run.wait_until_parked()
        assert len(site.requests) == 1
        assert session.state() == ("ready", 1)
        run.command("approve").ok()
        assert run.outcome() == SUCCEEDED
        assert len(site.requests) == 2


def test_a_dead_workers_state_is_gone_before_the_next_run(site: Site, gate: Gate) -> None:
    account = site.issue_account_id()
    with Embedded() as deployment:
        session = Session.create(deployment.cli, *site.policy, gate.policy)
        session.load(storage_state(account=account))
        dirty = step(f"cp /work/session/state.json /work/copy; {gate.wait}", retry=False)
        cut_off = Run.start(session, dirty, steps_reuse_sandbox=True)
        gate.wait_for_arrival()
        deployment.harness.kill()
        assert files_holding(deployment.runtime_dir, account)

        deployment.restart()
        cut_off.wait_until_parked()

        look = step("ls -A /work/session; cat /work/copy || echo clean")
        assert Run.start(deployment.cli, look, steps_reuse_sandbox=True).printed() == ["clean"]
        assert files_holding(deployment.runtime_dir, account) == []


def test_run_resumes_following_after_the_server_dies(
    site: Site, gate: Gate, tmp_path: Path
) -> None:
    with Embedded() as deployment:
        session = Session.signed_in(deployment.cli, site, gate.policy)
        path = write_run_file(tmp_path, step("echo before"), step(f"{gate.wait}; echo after"))
        with deployment.cli.start("run", path, "--session", session.name) as follower:
            follower.stdout.wait_for("before")
            gate.wait_for_arrival()

            deployment.harness.kill()  # The command starts another.
            gate.open()

            result = follower.wait().ok()
    assert result.stdout == "before\nafter\n"
    assert result.stderr.count("workflow.started") == 1


def test_a_replica_takes_over_from_a_dead_one(
    growing: GrowingFleet, site: Site, gate: Gate
) -> None:
    session = Session.signed_in(growing.cli, site, gate.policy)
    second = step(f"{gate.wait}; cat /work/out/kept; echo attempt $BORROWSER_ATTEMPT")
    run_id = Run.start(session, step("echo first | tee /work/out/kept"), second).id
    gate.wait_for_arrival()
    run = Run(growing.add_harness(), run_id)

    growing.harness.kill()
    gate.open()

    assert run.printed() == ["first", "first", "attempt 2"]
    assert run.history() == ["started", "succeeded"]


def test_a_replica_that_wakes_after_a_takeover_is_fenced_out(
    growing: GrowingFleet, site: Site, gate: Gate
) -> None:
    session = Session.signed_in(growing.cli, site, gate.policy)
    script = f"""
        session-launch >/dev/null
        [ $BORROWSER_ATTEMPT != 1 ] || {gate.wait}
        echo $BORROWSER_ATTEMPT | tee /work/out/attempt
    """
    last = step(f"curl -fsS -o /dev/null {site.url('/echo')}")
    run_id = Run.start(session, step(script), last, persist_session=True).id
    gate.wait_for_arrival()
    replica = growing.add_harness()
    run = Run(replica, run_id)

    with Descendants(growing.harness.pid) as sandboxes:
        os.kill(growing.harness.pid, signal.SIGSTOP)
        try:
            assert run.printed() == ["2"]
            events = run.events()
            gate.open()
        finally:
            os.kill(growing.harness.pid, signal.SIGCONT)
        assert sandboxes.all_exit()
    growing.harness.stop()  # Whatever it still had to write, it has now tried to.

    assert run.outcome() == SUCCEEDED
    assert run.events() == events
    assert run.output() == {"attempt": b"2\n"}
    assert len(site.cookies_sent()) == 1
    assert Session(replica, session.name).state() == ("ready", 2)


def test_no_secret_of_a_run_is_in_the_database_or_logs(
    deploy: type[Deployment], tmp_path: Path
) -> None:
    given, passed, uploaded = canaries = [f"canary{secrets.token_hex(12)}" for _ in range(3)]
    (tmp_path / "input").write_text(uploaded)
    keys = {"env": {"GIVEN": given}, "pass_env": ["PASSED"]}
    finished = step("echo $GIVEN $PASSED $(cat input) | tee /work/out/copy") | keys
    held = step("echo $GIVEN >&2; echo holding; sleep infinity") | keys
    path = write_run_file(tmp_path, finished, held)

    with deploy(BORROWSER_LOG="debug") as deployment:
        run = Run.from_file(deployment.cli.with_env(PASSED=passed), path)
        run.wait_for("holding")
        with Descendants(deployment.harness.pid) as sandbox:
            argv = "\n".join(sandbox.command_lines)
        places = {"dump": deployment.dump(), "argv": argv.encode()}
        run.command("cancel").ok()

        assert run.text("stdout").split() == [*canaries, "holding"]
        assert run.output()["copy"].decode().split() == canaries
        places["record"] = deployment.cli.ok("runs", "show", run.id, "--json").encode()
        deployment.stop()
        places["logs"] = deployment.logs().encode()

    assert run.id.encode() in places["dump"]  # The search would find plain text.
    for secret in map(str.encode, canaries):
        forms = (secret, secret.hex().encode(), base64.b64encode(secret))
        assert [name for name, data in places.items() if any(f in data for f in forms)] == []


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_kill_on_either_side_of_parking_and_of_approval(
    site: Site, gate: Gate, side: str
) -> None:
    with Embedded() as server:
        session = Session.signed_in(server.cli, site, gate.policy)
        server.revive(f"run.{side}_parking")
        run = Run.start(session, step(f"{gate.wait}; {NEEDS_FRESH_LOGIN}"))
        gate.open()
        assert server.harness.wait().status == -signal.SIGKILL

        server.revive(f"run.{side}_approval")
        run.wait_until_parked()
        assert session.state() == ("stale", 1)
        session.load(storage_state(account="fresh"))
        assert run.command("approve").status != 0
        assert server.harness.wait().status == -signal.SIGKILL

        server.revive()
        assert run.command("approve").reason == (None if side == "before" else "RUN_NOT_PARKED")
        assert run.outcome() == SUCCEEDED
        assert run.history() == ["started", "parked", "approved", "succeeded"]
