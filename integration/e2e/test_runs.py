"""Run files, the `run` and `runs` commands, and what each step is given."""

import json
from pathlib import Path

import pytest

from testkit.cli import Cli
from testkit.deployment import Deployment, Embedded
from testkit.process_tree import Descendants
from testkit.runs import SUCCEEDED, Gate, Run, step, write_run_file
from testkit.session import Session, storage_state
from testkit.site import Site

PRINT_META = "tr -d '\\n' < /work/session/state.meta.json; echo"


@pytest.mark.parametrize(("script_status", "status"), [(0, 0), (5, 1)])
def test_run_follows_the_logs_and_exits_with_the_outcome(
    cli: Cli, tmp_path: Path, script_status: int, status: int
) -> None:
    path = write_run_file(tmp_path, step(f"echo out; echo complaint >&2; exit {script_status}"))

    followed, reported = cli.run("run", path), cli.run("run", path, "--json")

    assert (followed.status, followed.stdout) == (status, "out\n")
    assert "complaint" in followed.stderr
    assert "workflow.started" in followed.stderr
    assert reported.status == status
    assert json.loads(reported.stdout)["state"] == ("failed" if status else "succeeded")


def test_the_record_of_a_run(deployment: Deployment) -> None:
    run = Run.start(
        deployment.cli,
        step("echo $BORROWSER_RUN_ID $BORROWSER_STEP $BORROWSER_ATTEMPT", name="only-script"),
        step(agent="echo $BORROWSER_STEP >&2", name="only-agent"),
    )

    assert run.printed() == [f"{run.id} only-script 1"]
    assert run.text("stderr") == "only-agent\n"
    events, shown = run.events(), run.show()
    assert [(event["kind"], event["step"]) for event in events[1:-1]] == [
        ("step.started", "only-script"),
        ("stdout", "only-script"),
        ("step.finished", "only-script"),
        ("step.started", "only-agent"),
        ("stderr", "only-agent"),
        ("step.finished", "only-agent"),
    ]
    assert run.history() == ["started", "succeeded"]
    sequence = [event["sequence"] for event in events]
    assert sequence == sorted(set(sequence))
    assert (shown["steps_done"], shown["session"]) == (2, None)
    assert shown["created_at"] <= shown["ended_at"]
    assert run.id in [each["id"] for each in deployment.cli.json("runs", "ls")]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('persist = true\n[[steps]]\nname = "a"\nscript = ["true"]', "persist"),
        ('[[steps]]\nname = "a"\nscirpt = ["true"]', "scirpt"),
        ('[[steps]]\nname = "a"\nscript = ["true"]\ntimeout = "soon"', "timeout"),
        ('[[steps]]\nname = "a"\nscript = = ["true"]', "line 3"),
    ],
    ids=["top-level-key", "step-key", "value", "syntax"],
)
def test_a_mistake_in_the_run_file_is_named(
    cli: Cli, tmp_path: Path, text: str, place: str
) -> None:
    (tmp_path / "run.toml").write_text(text)

    result = cli.run("run", tmp_path / "run.toml")

    assert result.reason == "INVALID_ARGUMENT"
    assert place in result.stderr


def test_unknown_sessions_and_runs(cli: Cli, tmp_path: Path) -> None:
    path = write_run_file(tmp_path, step("true"), step("true", browser_session="absent"))
    assert cli.run("run", path, "--detach").reason == "SESSION_NOT_FOUND"

    for command in ("show", "logs", "approve", "reject", "cancel"):
        assert Run(cli, "absent").command(command).reason == "RUN_NOT_FOUND"


def test_the_folder_is_the_read_only_working_directory(cli: Cli, tmp_path: Path) -> None:
    for name in ("lib/tool.sh", ".git/config", ".venv/pyvenv.cfg", "lib/__pycache__/a.pyc"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh\necho ran\n")
    (tmp_path / "link").symlink_to(tmp_path / "lib/tool.sh")
    look = "pwd; find . ! -type d; lib/tool.sh; touch new || echo read-only"

    run = Run.from_file(cli, write_run_file(tmp_path, step(look, look)))

    assert run.printed() == ["/job", "./lib/tool.sh", "ran", "read-only"] * 2


def test_logins_in_the_folder_stay_out_of_it(cli: Cli, tmp_path: Path) -> None:
    files = {
        "state.json": storage_state(account="secret"),
        "header.txt": b"GET / HTTP/1.1\r\nCookie: account=secret\r\n",
        "requirements.txt": b"# cookie: parsing\nrequests==2.0\n",
        "panel.txt": b"cookie\naccount=secret\n",
        "table.json": b'[{"name": "cookie: sales", "value": "3"}]',
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    run = Run.from_file(cli, write_run_file(tmp_path, step(agent="ls")))

    assert run.printed() == ["requirements.txt", "table.json"]


def test_env_and_pass_env_belong_to_one_step(cli: Cli) -> None:
    show = 'echo "${SET-unset}, ${PASSED-unset}, ${OTHER-unset}"'
    given = step(show, show, env={"SET": "a b"}, pass_env=["PASSED"])

    run = Run.start(cli.with_env(PASSED="c", OTHER="d"), given, step(show))

    assert run.printed() == ["a b, c, unset", "a b, c, unset", "unset, unset, unset"]


@pytest.mark.parametrize("reuse", [True, False])
def test_what_is_carried_from_step_to_step(cli: Cli, reuse: bool) -> None:
    run = Run.start(
        cli,
        step(
            "echo scratch > /work/a; mkdir /work/out/sub; echo 1 > /work/out/sub/b", "cat /work/a"
        ),
        step("cat /work/a || echo gone; echo 2 >> /work/out/sub/b"),
        steps_reuse_sandbox=reuse,
    )

    assert run.printed() == ["scratch", "scratch" if reuse else "gone"]
    assert run.output() == {"sub/b": b"1\n2\n"}


@pytest.mark.parametrize("role", ["script", "agent"])
def test_a_failure_ends_the_run_and_keeps_earlier_output(cli: Cli, role: str) -> None:
    failing = "touch /work/out/unfinished; exit 3"
    second = step(failing, "echo reached") if role == "script" else step("true", failing)

    run = Run.start(cli, step("touch /work/out/finished"), second, step("echo reached"))

    assert run.outcome() == ("failed", "step_failed")
    assert run.history() == ["started", "failed"]
    assert run.text("stdout") == ""
    assert run.output() == {"finished": b""}


def test_cancelling_ends_the_step_and_frees_the_session(spareless: Embedded, site: Site) -> None:
    session = Session.signed_in(spareless.cli, site)
    holding = step("session-launch >/dev/null; echo holding; sleep infinity", "echo reached")
    run = Run.start(session, holding, persist_session=True)
    run.wait_for("holding")

    with Descendants(spareless.harness.pid) as sandboxes:
        run.command("cancel").ok()

        assert run.show()["state"] == "cancelled"
        assert sandboxes.all_exit()
    assert run.history() == ["started", "cancelled"]
    assert run.text("stdout") == "holding\n"
    assert session.show()["holder"] is None


def test_only_a_persisting_run_whose_browser_ran_writes_back(
    deployment: Deployment, site: Site
) -> None:
    session = Session.signed_in(deployment.cli, site)
    reader = Run.start(session, step("session-launch; session-export; session-launch"))
    assert [url[:5] for url in reader.printed()] == ["ws://"] * 2
    assert session.state() == ("ready", 1)

    writer = Run.start(
        session,
        step(PRINT_META),
        step(f"{PRINT_META}; session-launch >/dev/null"),
        step(PRINT_META),
        persist_session=True,
    )

    seen = [(meta["format"], meta["version"]) for meta in map(json.loads, writer.printed())]
    assert seen == [("storage_state", 1), ("storage_state", 1), ("profile_dir", 2)]
    assert [version["run_id"] for version in session.versions()] == [writer.id, None]


@pytest.mark.parametrize(
    ("ending", "failure_code"), [("exit 3", "step_failed"), ("sleep infinity", "step_timeout")]
)
def test_a_script_that_ends_badly_still_writes_back(
    session: Session, ending: str, failure_code: str
) -> None:
    run = Run.start(session, step(f"session-launch; {ending}", timeout="4s"), persist_session=True)

    assert run.outcome() == ("failed", failure_code)
    assert session.state() == ("ready", 2)


def test_a_script_holds_the_lock_and_its_agent_does_not(cli: Cli, site: Site) -> None:
    with Gate() as in_script, Gate() as in_agent:
        session = Session.signed_in(cli, site, in_script.policy, in_agent.policy)
        held = step(f"session-launch; session-export; {in_script.wait}", in_agent.wait)
        run = Run.start(session, held, persist_session=True)

        in_script.wait_for_arrival()
        assert session.state() == ("ready", 2)
        assert session.show()["holder"] is not None
        in_script.open()

        in_agent.wait_for_arrival()
        assert session.show()["holder"] is None
        in_agent.open()

        assert run.outcome() == SUCCEEDED
    assert session.state() == ("ready", 2)  # No browser ran after the export.


def test_the_flag_and_a_step_each_override_the_files_session(
    cli: Cli, site: Site, tmp_path: Path
) -> None:
    in_file, by_flag, by_step = (Session.create(cli, *site.policy) for _ in range(3))
    for session in (in_file, by_flag, by_step):
        session.load(storage_state(owner=session.name))
    use = "grep -o 'session-[0-9a-f]*' /work/session/state.json; session-launch >/dev/null"
    own = step(use, browser_session=by_step.name, persist_session=True)
    path = write_run_file(tmp_path, step(use), own, browser_session=in_file.name)

    run = Run.from_file(cli, path, "--session", by_flag.name)

    assert run.printed() == [by_flag.name, by_step.name]
    assert run.show()["session"] == by_step.name
    assert [session.state()[1] for session in (in_file, by_flag, by_step)] == [1, 1, 2]


def test_who_may_do_what_to_a_run(deployment: Deployment, site: Site) -> None:
    name = Session.create(deployment.cli, *site.policy).name
    run = Run.start(Session(deployment.new_token("--role", "borrower"), name), step("true"))
    run.wait_until_parked()

    assert run.command("approve").reason == run.command("reject").reason == "PERMISSION_DENIED"
    foreigner = deployment.new_tenant()
    assert foreigner.json("runs", "ls") == []
    for command in ("show", "logs", "cancel"):
        assert Run(foreigner, run.id).command(command).reason == "RUN_NOT_FOUND"
    other_borrower = Run(deployment.new_token("--role", "borrower"), run.id)
    assert other_borrower.command("cancel").reason in ("PERMISSION_DENIED", "RUN_NOT_FOUND")

    run.command("cancel").ok()
    assert run.history() == ["started", "parked", "cancelled"]
