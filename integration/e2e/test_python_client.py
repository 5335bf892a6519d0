"""The Python client's calls, against real servers and browsers."""

import asyncio
import json
import stat
import sys

import borrowser
import pytest
from borrowser import AsyncClient, Client, v1
from borrowser._downloads import Downloads

from testkit import cdp
from testkit.browsers import attach_page
from testkit.python_client import client_of, run_async, shell_step
from testkit.runs import NEEDS_FRESH_LOGIN
from testkit.session import Session, storage_state, unique_name
from testkit.site.actions import sign_in
from testkit.waiting import until


@pytest.fixture
def client(cli):
    with client_of(cli, Client) as connected:
        yield connected


def visit(loan, url):
    with cdp.connect(loan.cdp_url) as browser:
        return browser.heading(url)


def test_the_block_ends_with_a_durable_write_back(deployment, site):
    session = Session.signed_in(deployment.cli, site)
    with client_of(deployment.cli, Client) as client:
        with client.borrow(session.name, persist=True) as loan:
            assert visit(loan, site.url()) == "Signed in"
            visit(loan, site.url("/set", cookie="kept=yes"))
            assert client.get_borrow(loan.id).state == v1.BORROW_STATE_ACTIVE
        assert client.get_session(session.name).active_version == loan.record.stored_version == 2

        with client.borrow(session.name) as reader:
            assert "kept=yes" in visit(reader, site.url("/echo"))
        assert reader.record.outcome == v1.BORROW_OUTCOME_READ_ONLY


def test_failed_work_is_stored_and_a_discard_or_sign_out_is_not(client, session):
    with pytest.raises(KeyError), client.borrow(session.name, persist=True):
        raise KeyError
    assert session.state() == ("ready", 2)

    with client.borrow(session.name, persist=True) as loan:
        loan.discard()
    assert session.state() == ("ready", 2)

    with client.borrow(session.name, persist=True) as loan:
        loan.signed_out()
        assert session.state() == ("stale", 2)
    with pytest.raises(borrowser.SessionStaleError), client.borrow(session.name):
        pass


def test_a_login_is_stored_only_if_its_block_succeeds(client, site):
    name = client.create_session(unique_name("login"), site=site.url()).name
    with pytest.raises(KeyError), client.login(name):
        raise KeyError
    with pytest.raises(SystemExit), client.login(name):
        sys.exit(1)
    with pytest.raises(borrowser.SessionNeedsLoginError), client.borrow(name):
        pass

    with client.login(name) as loan, attach_page(loan.cdp_url) as page:
        sign_in(page, site.url())
    assert [cookie["name"] for cookie in client.storage_state(name)["cookies"]] == ["account"]

    with pytest.raises(SystemExit), client.login(name):
        sys.exit(0)
    assert client.get_session(name).active_version == 2


def test_a_check_reports_and_guards_a_borrow(client, session, site):
    client.update_session(session.name, check_selector="h1")
    assert client.check(session.name).result == v1.CHECK_RESULT_PASSED

    client.update_session(session.name, check_selector="#absent")
    with pytest.raises(borrowser.SessionStaleError), client.borrow(session.name, check=True):
        pass
    assert client.check(session.name).result == v1.CHECK_RESULT_FAILED

    with pytest.raises(borrowser.CheckFailedError), client.login(session.name):
        pass


def test_a_busy_lock_and_a_lost_write_back_raise_their_own_classes(client, session):
    def overtaken_writer():
        with client.borrow(session.name, persist=True) as loan:
            with (
                pytest.raises(borrowser.WriterBusyError, match=loan.id[:4]),
                client.borrow(session.name, persist=True, wait=0),
            ):
                pass
            client.import_state(session.name, storage_state(newer="yes"))
            raise KeyError

    with pytest.raises(borrowser.VersionConflictError) as conflict:
        overtaken_writer()
    assert isinstance(conflict.value.__context__, KeyError)
    assert session.state() == ("ready", 2)


@pytest.mark.parametrize("ending", [SystemExit(0), GeneratorExit(), KeyboardInterrupt()], ids=repr)
def test_a_lost_write_back_is_never_silent(client, session, caplog, ending):
    def overtaken_writer():
        with client.borrow(session.name, persist=True):
            client.import_state(session.name, storage_state(newer="yes"))
            raise ending

    is_interrupt = isinstance(ending, KeyboardInterrupt)
    with pytest.raises((borrowser.VersionConflictError, type(ending))) as raised:
        overtaken_writer()
    assert raised.type is (KeyboardInterrupt if is_interrupt else borrowser.VersionConflictError)
    if is_interrupt:
        (note,) = ending.__notes__
        assert note.endswith("[VERSION_CONFLICT]")
        assert caplog.messages == [note]


def test_a_borrow_that_is_cut_short_says_why(client, session):
    with pytest.raises(borrowser.BorrowEndedError) as ended, client.borrow(session.name) as loan:
        client.end_borrow(loan.id)
    assert ended.value.metadata == {"end_cause": "operator", "outcome": "read_only"}


def test_each_reason_has_a_class():
    reasons = [name.removeprefix("ERROR_REASON_") for name in v1.ErrorReason.keys()[1:]]
    classes = [getattr(borrowser, f"{r.title().replace('_', '')}Error") for r in reasons]
    assert [kind.reason for kind in classes] == reasons
    assert all(issubclass(kind, borrowser.BorrowserError) and kind.__doc__ for kind in classes)


def test_the_two_clients_offer_the_same_calls_and_every_policy_field():
    def calls(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert calls(AsyncClient) == calls(Client)
    assert calls(borrowser.AsyncLoan) == calls(borrowser.Loan)
    policy = borrowser._options.Policy.__annotations__
    assert set(policy) == set(v1.PolicyChange.DESCRIPTOR.fields_by_name)


def test_sessions_import_export_and_history(client, site, tmp_path):
    name = unique_name("session")
    client.create_session(name, site=site.url(), keep=5, allow_hosts="sso.localhost")
    with pytest.raises(borrowser.SessionExistsError):
        client.create_session(name)
    policy = client.update_session(name, exclusive=True).policy
    assert (policy.keep, policy.exclusive, policy.allow_hosts) == (5, True, ["sso.localhost"])

    # Padded to several messages.
    (tmp_path / "in.json").write_bytes(storage_state(came="path") + b" " * (3 << 20))
    assert client.import_state(name, tmp_path / "in.json").cookies == 1
    client.import_state(name, json.loads(storage_state(came="dict")))
    with pytest.raises(borrowser.VersionConflictError) as conflict:
        client.import_state(name, storage_state(came="late"), base_version=1)
    assert conflict.value.metadata == {"base_version": "1", "active_version": "2"}
    with pytest.raises(borrowser.MalformedStateError):
        client.import_state(name, b"\0 not a login")
    with pytest.raises(borrowser.InvalidArgumentError, match="borrowser import"):
        client.import_state(name, tmp_path)

    assert client.rollback(name, 1).copy_of == 1
    assert [version.number for version in client.list_versions(name)] == [3, 2, 1]
    exported = tmp_path / "cookies.txt"
    client.export(name, exported, format="cookies-txt", version=2)
    with pytest.raises(borrowser.VersionNotFoundError):
        client.export(name, exported, version=9)
    assert "came\tdict" in exported.read_text()
    assert stat.S_IMODE(exported.stat().st_mode) == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cookies.txt", "in.json"]

    client.delete_session(name)
    with pytest.raises(borrowser.SessionNotFoundError):
        client.get_session(name)


def test_a_list_spans_pages(embedded):
    with client_of(embedded.new_tenant(), Client) as client:
        names = [client.create_session(f"s{number:03}").name for number in range(101)]
        assert [session.name for session in client.list_sessions()] == names


def test_a_run_parks_resumes_and_hands_over_its_output(client, session, tmp_path):
    code = f"{NEEDS_FRESH_LOGIN}; echo copying; mkdir /work/out/deep; cp note /work/out/deep"
    spec = v1.RunSpec(browser_session=session.name, steps=[shell_step(code)])
    started = client.start_run(spec, {"note": b"uploaded"})
    assert client.wait_for_run(started.id, until_parked=True).state == v1.RUN_STATE_PARKED
    with pytest.raises(TimeoutError):
        client.wait_for_run(started.id, timeout=0)

    client.import_state(session.name, storage_state(fresh="yes"))
    assert [each.id for each in client.approve_runs(session=session.name)] == [started.id]
    assert client.wait_for_run(started.id, until_parked=True).state == v1.RUN_STATE_SUCCEEDED
    assert b"copying\n" in [event.text for event in client.watch_run(started.id)]
    assert client.list_runs(limit=1)[0].id == started.id

    (saved,) = client.save_run_output(started.id, tmp_path)
    assert (saved, saved.read_bytes()) == (tmp_path / "deep/note", b"uploaded")
    with pytest.raises(borrowser.InvalidArgumentError, match="not empty"):
        client.save_run_output(started.id, tmp_path)

    failing = client.start_run(v1.RunSpec(steps=[shell_step("exit 3")]))
    with pytest.raises(borrowser.StepFailedError):
        client.wait_for_run(failing.id)


def test_async_download_and_cancellation(cli, session, site, tmp_path):
    async def hold(client, lent):
        async with client.borrow(session.name, persist=True) as loan:
            lent.set_result(loan)
            await asyncio.Event().wait()

    async def cancel(task):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def main():
        async with client_of(cli, AsyncClient) as client:
            async with client.borrow(session.name) as loan, loan.page() as page:
                await page.goto(site.url("/files"))
                async with page.expect_download() as download:
                    await page.get_by_role("link").click()
                await (await download.value).save_as(tmp_path / "report")

            lent = asyncio.Future()
            holder = asyncio.create_task(hold(client, lent))
            await lent
            queued = asyncio.create_task(hold(client, asyncio.Future()))
            await asyncio.to_thread(until, lambda: session.last_borrow()["state"] == "queued", "so")
            await cancel(queued)
            assert session.last_borrow()["outcome"] == "cancelled"
            await cancel(holder)
            assert (await client.get_session(session.name)).active_version == 2

            started = await client.start_run(v1.RunSpec(steps=[shell_step("echo up; sleep 99")]))
            waiting = asyncio.create_task(client.wait_for_run(started.id))
            async for event in client.watch_run(started.id):
                if event.kind == "stdout":
                    await cancel(waiting)
                    await client.cancel_run(started.id)
            assert event.kind == "workflow.cancelled"

    run_async(main())
    assert (tmp_path / "report").read_bytes() == site.report


def test_a_download_replaces_nothing_and_stays_out_of_hidden_places(tmp_path, monkeypatch):
    allowed, elsewhere = tmp_path / "allowed", tmp_path / "elsewhere"
    playwrights = elsewhere / "playwright-artifacts-a1B2c3"
    for folder in (allowed, elsewhere, playwrights):
        folder.mkdir()
    (allowed / "link").symlink_to(elsewhere)
    (allowed / "a.txt").write_text("old")
    monkeypatch.chdir(allowed)
    monkeypatch.setattr("tempfile.tempdir", str(allowed))
    downloads, guid = Downloads(), "0a1b2c3d-0000-4000-8000-0123456789ab"

    def deliver(folder, name):
        part = {"guid": "g", "folder": str(folder), "name": name}
        assert downloads.take(v1.DownloadPart(data=b"ne", **part)) is None
        return downloads.take(v1.DownloadPart(data=b"w", last=True, **part)).error

    for folder, name in [(allowed, "a.txt"), (allowed / "new", "b"), (playwrights, guid)]:
        assert deliver(folder, name) == ""
    for folder, name in [
        (allowed / ".ssh", "authorized_keys"),
        (allowed, ".profile"),
        (allowed, "../up"),
        (allowed, "nul\0"),
        (allowed / "absent/../..", "up"),
        (allowed / "link", "a.txt"),
        (elsewhere, "a.txt"),
        (elsewhere, guid),
        (elsewhere / "playwright-artifacts-absent", guid),
    ]:
        assert deliver(folder, name), (folder, name)
    downloads.take(v1.DownloadPart(guid="cut", folder=str(allowed), name="half", data=b"x"))
    downloads.abandon()

    files = {
        str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*") if p.is_file()
    }
    assert files == {
        "allowed/a.txt": "old",
        "allowed/a (1).txt": "new",
        "allowed/new/b": "new",
        f"elsewhere/{playwrights.name}/{guid}": "new",
    }
