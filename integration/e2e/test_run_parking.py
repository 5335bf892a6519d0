"""A dead login pauses a run, and only an operator's approval resumes it."""

from pathlib import Path

import pytest

from testkit.browsers import attach_page
from testkit.cli import Cli
from testkit.deployment import Deployment, Embedded
from testkit.process_tree import Descendants
from testkit.runs import NEEDS_FRESH_LOGIN, SUCCEEDED, Gate, Run, step, write_run_file
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.site.actions import sign_in


def test_session_invalid_parks_until_a_login_and_an_approval(
    spareless: Embedded, site: Site
) -> None:
    session = Session.signed_in(spareless.cli, site)
    script = """
        echo started; session-launch >/dev/null
        grep -q fresh /work/session/state.json || session-invalid 'saw the login form'
        echo finished
    """
    run = Run.start(session, step("echo first"), step(script, "echo agent"), persist_session=True)
    run.wait_until_parked()

    shown = run.show()
    assert (shown["state"], shown["step"], shown["steps_done"]) == ("parked", "step-2", 1)
    assert "saw the login form" in shown["park_reason"]
    assert session.state() == ("stale", 1)
    assert session.show()["holder"] is None
    assert spareless.borrow_folders() == {}
    with Descendants(spareless.harness.pid) as left:
        assert left.all_exit()
    assert run.command("approve").reason == "SESSION_STALE"

    session.load(storage_state(account="fresh"))
    assert Run.start(session, step("true")).outcome() == SUCCEEDED
    assert run.show()["state"] == "parked"  # A later run has come and gone.
    run.command("approve").ok()

    assert run.printed() == ["first", "started", "started", "finished", "agent"]
    assert run.history() == ["started", "parked", "approved", "succeeded"]
    assert run.command("approve").reason == run.command("reject").reason == "RUN_NOT_PARKED"


def test_run_keeps_following_while_it_waits_for_a_first_login(
    cli: Cli, site: Site, tmp_path: Path
) -> None:
    session = Session.create(cli, *site.policy)
    path = write_run_file(tmp_path, step("echo ran"))

    with cli.start("run", path, "--session", session.name) as follower:
        follower.stderr.wait_for("workflow.parked")
        (parked,) = (each for each in cli.json("runs", "ls") if each["session"] == session.name)
        assert cli.run("runs", "approve", parked["id"]).reason == "SESSION_NEEDS_LOGIN"

        with session.login() as login, attach_page(login.url) as page:
            sign_in(page, site.url())
        cli.ok("runs", "approve", parked["id"])

        assert follower.wait().ok().stdout == "ran\n"


@pytest.mark.parametrize(
    ("command", "outcome"), [("reject", ("failed", "rejected")), ("cancel", ("cancelled", None))]
)
def test_ending_a_run_that_met_a_stale_session(
    session: Session, command: str, outcome: tuple[str, str | None]
) -> None:
    assert session.run("borrow", "--", "sh", "-c", "exit 77").status == 77
    run = Run.start(session, step("echo ran"))
    run.wait_until_parked()

    run.command(command).ok()

    assert run.outcome() == outcome
    assert run.history() == ["started", "parked", outcome[0]]
    assert run.text("stdout") == ""


def test_a_late_report_spares_the_new_login(deployment: Deployment, site: Site) -> None:
    with Gate() as gate:
        session = Session.signed_in(deployment.cli, site, gate.policy)
        run = Run.start(session, step(f"{gate.wait}; {NEEDS_FRESH_LOGIN}"))
        gate.wait_for_arrival()
        session.load(storage_state(account="fresh"))
        gate.open()

        run.wait_until_parked()

        assert session.state() == ("ready", 2)
        run.command("approve").ok()
        assert run.outcome() == SUCCEEDED


def test_one_login_and_one_approval_release_twenty_runs(deployment: Deployment, site: Site) -> None:
    cli = deployment.cli
    session = Session.signed_in(cli, site)
    bystander = Run.start(Session.create(cli, *site.policy), step("true"))
    runs = [Run.start(session, step(NEEDS_FRESH_LOGIN, f"echo {n}")) for n in range(20)]
    for run in (bystander, *runs):
        run.wait_until_parked()
    assert cli.run("runs", "approve", "--session", session.name).reason == "SESSION_STALE"

    session.load(storage_state(account="fresh"))
    approved = cli.json("runs", "approve", "--session", session.name)

    assert sorted(each["id"] for each in approved) == sorted(run.id for run in runs)
    assert [run.printed() for run in runs] == [[str(n)] for n in range(20)]
    assert bystander.history() == ["started", "parked"]
