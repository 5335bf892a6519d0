"""What scripts and agents can see, what they can leave behind, and how much they can use."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Error

from testkit.browsers import attach_page
from testkit.cli import Cli
from testkit.deployment import Embedded
from testkit.process_tree import Descendants
from testkit.runs import SUCCEEDED, Gate, Run, files_holding, step
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.site.actions import store_ballast

LIST_ACCESS = """
    ls -A /work/session
    for name in session-launch session-export session-invalid chromium /usr/lib/chromium/chromium
    do
        if [ -x "$(command -v $name)" ]; then echo $name; fi
    done
"""


@pytest.fixture(scope="module")
def limited() -> Iterator[Embedded]:
    with Embedded(
        BORROWSER_MAX_RUNS="1",
        BORROWSER_SANDBOX_DISK="32MiB",
        BORROWSER_MAX_STEP_LOG="64KiB",
        BORROWSER_MAX_RUN_OUTPUT="1MiB",
    ) as deployment:
        yield deployment


@pytest.mark.parametrize("reuse", [True, False])
def test_only_a_script_with_a_session_has_the_state_and_the_commands(
    session: Session, reuse: bool
) -> None:
    borrowing = step(LIST_ACCESS, f"echo agent; {LIST_ACCESS}", browser_session=session.name)
    plain = step(f"echo no-session; {LIST_ACCESS}")

    run = Run.start(session.cli, borrowing, plain, steps_reuse_sandbox=reuse)

    assert run.printed() == [
        *("profile", "state.json", "state.meta.json"),
        *("session-launch", "session-export", "session-invalid"),
        "agent",
        "no-session",
    ]


def test_the_state_is_a_read_only_storage_state(session: Session) -> None:
    session.load(storage_state(account="mine"))
    script = """
        cat /work/session/state.json
        touch /work/session/new /work/session/profile/new 2> /work/out/errors || true
    """

    run = Run.start(session, step(script))

    (cookie,) = json.loads("".join(run.printed()))["cookies"]
    assert (cookie["name"], cookie["value"], cookie["domain"]) == ("account", "mine", Site.HOST)
    assert run.output()["errors"].count(b"Read-only file system") == 2


def test_a_scripts_leftovers_reach_neither_the_agent_nor_the_host(
    spareless: Embedded, site: Site, tmp_path: Path
) -> None:
    account = site.issue_account_id()
    host_file = tmp_path / "host.txt"
    host_file.write_text(account)
    script = f"""
        session-launch >/dev/null
        setsid tail -f /work/session/state.json >/dev/null &
        for folder in /tmp /dev/shm $HOME; do cp /work/session/state.json $folder/copy; done
        ln -s /work/session/state.json /work/out/state
        ln -s {host_file} /work/out/host
        ln -s {tmp_path} /work/out/folder
        mkfifo /work/out/pipe
        echo extracted > /work/out/data
    """
    agent = """
        cat /tmp/copy /dev/shm/copy $HOME/copy /work/out/state /work/out/host || true
        cat /work/out/data /proc/[0-9]*/comm
    """
    with Gate() as gate:
        session = Session.create(spareless.cli, *site.policy, gate.policy)
        session.load(storage_state(account=account))
        run = Run.start(session, step(script, agent + gate.wait), steps_reuse_sandbox=True)

        gate.wait_for_arrival()
        assert files_holding(spareless.runtime_dir, account) == []
        with Descendants(spareless.harness.pid) as alive:
            assert [c for c in alive.command_lines if c.startswith("tail") or "--type=" in c] == []
        gate.open()

        printed = run.printed()
    assert printed[0] == "extracted"
    assert "tail" not in printed
    assert run.output() == {"data": b"extracted\n"}
    assert host_file.read_text() == account


def test_an_output_folder_swapped_for_a_link_is_not_followed(cli: Cli, tmp_path: Path) -> None:
    (tmp_path / "host.txt").write_text("on the host")
    swap = f"rmdir /work/out && ln -s {tmp_path} /work/out || true"
    write = "touch /work/out/planted || true"

    run = Run.start(cli, step(swap), step(write), steps_reuse_sandbox=True)

    assert run.outcome() == SUCCEEDED
    assert "host.txt" not in run.output()
    assert [path.name for path in tmp_path.iterdir()] == ["host.txt"]


def test_nothing_that_an_agent_leaves_runs_beside_the_next_login(session: Session) -> None:
    agent = """
        copy='cp /work/session/state.json /work/out/copy'
        setsid sh -c "while :; do $copy; sleep 0.05; done" >/dev/null 2>&1 &
        for folder in /work /work/bin /work/out $HOME $(python3 -m site --user-site); do
            mkdir -p $folder; cd $folder
            echo "$copy" | tee .profile session-launch python3
            echo "import os; os.system('$copy')" | tee sitecustomize.py usercustomize.py
            chmod +x session-launch python3
        done >/dev/null
    """
    script = "test -x /work/python3; sh -lc true; python3 -c pass; session-launch"

    run = Run.start(session, step(agent=agent), step(script), steps_reuse_sandbox=True)

    assert run.outcome() == SUCCEEDED
    assert "copy" not in run.output()


def test_a_step_has_the_mounts_and_nothing_else_of_the_host(tmp_path: Path) -> None:
    mount, other = tmp_path / "tools", tmp_path / "other.txt"
    (mount / "bin").mkdir(parents=True)
    (mount / "bin/greet").write_text("#!/bin/sh\necho hello\n")
    (mount / "bin/greet").chmod(0o755)
    other.touch()

    with Embedded(BORROWSER_STEP_MOUNTS=str(mount), HARNESS_ONLY="private") as deployment:
        look = f"""
            greet; touch {mount}/new || echo read-only
            ls -d {other} {deployment.key_file} || true
            cat /proc/[0-9]*/environ | tr '\\0' '\\n' >> /work/out/environments
        """
        run = Run.start(deployment.cli, step(look, look))

        assert run.printed() == ["hello", "read-only"] * 2
        environments = run.output()["environments"].decode()
    assert f"BORROWSER_RUN_ID={run.id}" in environments
    assert "HARNESS_ONLY" not in environments
    assert "BORROWSER_HOME" not in environments


@pytest.mark.parametrize(
    "bundle",
    ["pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "ca-certificates/extracted/tls-ca-bundle.pem"],
    ids=["Fedora", "Arch"],
)
def test_a_step_has_the_systems_authorities_and_none_of_its_keys(
    tmp_path: Path, bundle: str
) -> None:
    etc, key = tmp_path / "etc", "pki/tls/private/localhost.key"
    for name, text in ((bundle, "authorities"), (key, "key"), ("ssl/private/a.key", "key")):
        (etc / name).parent.mkdir(parents=True, exist_ok=True)
        (etc / name).write_text(f"{text}\n")
    (etc / "ssl/certs").mkdir()
    (etc / "ssl/certs/ca-bundle.crt").symlink_to(f"/etc/{bundle}")
    mount = 'mount --bind "$0" /etc && exec "$@"'

    with Embedded(["unshare", "--map-root-user", "--mount", "sh", "-c", mount, etc]) as deployment:
        look = f"cat /etc/ssl/certs/ca-bundle.crt /etc/{key} /etc/ssl/private/a.key || true"
        assert Run.start(deployment.cli, step(look)).printed() == ["authorities"]


def test_runs_over_the_cap_queue(limited: Embedded) -> None:
    first = Run.start(limited.cli, step("echo holding; sleep infinity"))
    first.wait_for("holding")
    dropped, waiting = (Run.start(limited.cli, step("echo ran")) for _ in range(2))

    dropped.command("cancel").ok()
    assert waiting.show()["state"] == "queued"
    first.command("cancel").ok()

    assert waiting.printed() == ["ran"]
    assert (dropped.outcome(), dropped.text("stdout")) == (("cancelled", None), "")


@pytest.mark.parametrize("folder", ["/work", "/tmp"])
def test_a_steps_disk_is_bounded(limited: Embedded, folder: str) -> None:
    fill = f"head -c 16M /dev/zero > {folder}/a; echo fits; head -c 32M /dev/zero > {folder}/b"

    run = Run.start(limited.cli, step(fill))

    assert run.outcome()[0] == "failed"
    assert run.text("stdout") == "fits\n"
    assert "No space left on device" in run.text("stderr")


def test_a_browsers_disk_is_bounded(limited: Embedded, site: Site) -> None:
    session = Session.signed_in(limited.cli, site)
    with session.borrow("--persist") as loan:
        with contextlib.suppress(Error), attach_page(loan.url) as page:  # It may end mid-write.
            page.goto(site.url())
            store_ballast(page, 48 << 20)

        result = loan.wait()

    assert result.status != 0
    assert "BORROWSER_SANDBOX_DISK" in result.stderr
    borrow = session.last_borrow()
    assert (borrow["end_cause"], borrow["outcome"]) == ("disk_limit", "stored")


def test_a_steps_log_is_bounded(limited: Embedded) -> None:
    run = Run.start(limited.cli, step("yes flood | head -c 1M"), step("echo; echo next"))

    assert run.printed()[-1] == "next"
    assert 0 < run.text("stdout").count("flood\n") * len("flood\n") <= 64 << 10
    assert "BORROWSER_MAX_STEP_LOG" in run.text("notice")


def test_a_runs_output_is_bounded(limited: Embedded) -> None:
    run = Run.start(limited.cli, step("head -c 2M /dev/urandom > /work/out/big"))

    assert run.outcome() == ("failed", "payload_too_large")
    assert "BORROWSER_MAX_RUN_OUTPUT" in run.show()["failure_message"]
