"""What happens around a run's edges: its folder, its output's names, its logs and its waits."""

from pathlib import Path

from testkit.cli import Cli
from testkit.deployment import Embedded
from testkit.runs import Run, step, write_run_file
from testkit.session import Session, storage_state
from testkit.site import Site


def test_logins_and_secrets_beside_the_run_file_stay_there(cli: Cli, tmp_path: Path) -> None:
    (tmp_path / "state.json").write_bytes(storage_state(account="SECRET"))
    (tmp_path / ".env.local").write_text("KEY=SECRET")
    (tmp_path / "other.toml").write_text('[[steps]]\nenv = { KEY = "SECRET" }')
    (tmp_path / "settings.json").write_text('{"cookies": "chocolate"}')

    result = cli.run("run", write_run_file(tmp_path, step(agent="ls -A"))).ok()

    assert result.stdout == "settings.json\n"
    assert all(name in result.stderr for name in ("state.json", ".env.local", "other.toml"))


def test_a_mistyped_variable_is_not_echoed(cli: Cli, tmp_path: Path) -> None:
    for line in ('env = "KEY=SECRET"', 'pass_env = ["KEY=SECRET"]', 'env = {"KEY=SECRET" = ""}'):
        (tmp_path / "run.toml").write_text(f'[[steps]]\nname = "a"\nscript = ["true"]\n{line}')
        result = cli.run("run", tmp_path / "run.toml")
        assert (result.reason, "SECRET" in result.stderr) == ("INVALID_ARGUMENT", False)


def test_output_that_cannot_be_kept_is_named(cli: Cli) -> None:
    run = Run.start(cli, step(r"cd /work/out; touch ._kept 'back\slash' locked; chmod 0 locked"))
    assert run.outcome() == ("succeeded", None)
    assert run.output() == {"._kept": b"", "locked": b""}
    assert "slash" in run.text("notice")


def test_text_is_never_cut_within_a_character(cli: Cli) -> None:
    run = Run.start(cli, step("yes 請求書 | head -n 20000"))
    assert run.outcome() == ("succeeded", None)
    assert run.text("stdout") == "請求書\n" * 20000


def test_asking_for_help_reports_no_sign_out(session: Session) -> None:
    assert Run.start(session, step("session-invalid --help")).outcome() == ("succeeded", None)


def test_runs_that_wait_for_a_lock_hold_up_no_other(site: Site) -> None:
    with Embedded(BORROWSER_MAX_RUNS="1") as deployment:
        session = Session.signed_in(deployment.cli, site)
        with session.borrow("--persist") as holder:
            holder.wait_until_lent()
            waiting = [Run.start(session, step("true"), persist_session=True) for _ in range(2)]
            assert Run.start(deployment.cli, step("true")).outcome() == ("succeeded", None)
        assert [run.outcome() for run in waiting] == [("succeeded", None)] * 2


def test_clean_stops_never_use_up_a_steps_retries() -> None:
    with Embedded() as deployment:
        script = 'echo "try $BORROWSER_ATTEMPT"; [ $BORROWSER_ATTEMPT = 5 ] || sleep infinity'
        run = Run.start(deployment.cli, step(script))
        for attempt in range(1, 5):
            with deployment.cli.start("runs", "logs", run.id, "--follow") as follower:
                follower.stdout.wait_for(f"try {attempt}")
                deployment.stop()
                assert "was stopped" in follower.wait().stderr
            deployment.start()
        assert run.outcome() == ("succeeded", None)


def test_a_run_whose_token_has_ended_is_not_released(embedded: Embedded, site: Site) -> None:
    session = Session.create(embedded.cli, *site.policy)
    starter = embedded.new_token("--role", "borrower")
    run = Run.start(Session(starter, session.name), step("true"))
    run.wait_until_parked()
    name = run.show()["started_by"]
    (token,) = (token for token in embedded.cli.json("token", "ls") if token["name"] == name)
    embedded.cli.ok("token", "revoke", token["id"])
    session.load(storage_state(account="new"))

    assert "revoked" in embedded.cli.run("runs", "approve", run.id).stderr
    assert embedded.cli.json("runs", "show", run.id)["state"] == "parked"
