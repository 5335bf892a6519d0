"""Tokens, roles, tenants and the audit record, through the command line."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import grpc
import pytest
from borrowser import v1

from testkit.api import Api
from testkit.deployment import Deployment, Embedded, Fleet
from testkit.runs import SUCCEEDED, Run, step
from testkit.session import Session, storage_state, unique_name
from testkit.site import Site
from testkit.waiting import until


def test_tcp_needs_a_valid_token(deployment: Deployment) -> None:
    for token in (None, "made-up"):
        stranger = deployment.cli.with_env(BORROWSER_URL=deployment.url, BORROWSER_TOKEN=token)
        assert stranger.run("ls").reason == "UNAUTHENTICATED"
        assert stranger.run("borrows", "ls").reason == "UNAUTHENTICATED"


def test_a_borrower_only_borrows(deployment: Deployment, site: Site, tmp_path: Path) -> None:
    name = Session.signed_in(deployment.cli, site).name
    session = Session(deployment.new_token("--role", "borrower"), name)

    assert "Signed in" in session.fetch(site.url(), "--persist")

    for refused in (
        session.run("export", "--format", "cookies-txt", "-o", tmp_path / "out"),
        session.run("import", "-", stdin=storage_state(account="planted")),
        session.run("rollback", "1"),
        session.run("set", "--allow-host", "localhost"),
        session.run("rm", "--yes"),
        session.cli.run("token", "create", "mine", "--role", "admin"),
    ):
        assert refused.reason == "PERMISSION_DENIED"
    assert list(tmp_path.iterdir()) == []
    assert session.state() == ("ready", 2)


def test_an_operator_manages_sessions_but_not_access(embedded: Embedded, site: Site) -> None:
    operator = embedded.new_token("--role", "operator")

    Session.signed_in(operator, site).run("rollback", "1").ok()

    for command in ("token create mine --role admin", "tenant create mine", "key rotate"):
        assert operator.run(*command.split()).reason == "PERMISSION_DENIED"


def test_a_pattern_limits_a_token_to_some_sessions(embedded: Embedded, site: Site) -> None:
    prefix = unique_name("billing")
    inside, outside = Session(embedded.cli, f"{prefix}-eu"), Session.signed_in(embedded.cli, site)
    inside.load(storage_state(any="cookie"), "--site", site.url())
    limited = embedded.new_token("--role", "borrower", "--session", f"{prefix}-*")

    assert [each["name"] for each in limited.json("ls")] == [inside.name]
    assert Session(limited, inside.name).try_borrow().stdout == "lent\n"
    assert Session(limited, outside.name).try_borrow().reason == "PERMISSION_DENIED"


def test_tokens_expire(embedded: Embedded) -> None:
    brief = embedded.new_token("--role", "borrower", "--expires", "3s")

    assert brief.run("ls").status == 0
    until(lambda: brief.run("ls").reason == "UNAUTHENTICATED", "the token expires")


def test_a_revoked_tokens_borrow_still_writes_back(deployment: Deployment, site: Site) -> None:
    def token_ids() -> set[str]:
        return {token["id"] for token in deployment.cli.json("token", "ls")}

    session, before = Session.signed_in(deployment.cli, site), token_ids()
    borrower = deployment.new_token("--role", "borrower")
    (token_id,) = token_ids() - before
    assert borrower.env["BORROWSER_TOKEN"] not in deployment.cli.ok("token", "ls", "--json")

    with Session(borrower, session.name).borrow("--persist") as loan:
        loan.wait_until_lent()
        deployment.cli.ok("token", "revoke", token_id)
        assert borrower.run("ls").reason == "UNAUTHENTICATED"
        deployment.cli.ok("borrows", "end", loan.id)
        loan.wait()

    assert session.state() == ("ready", 2)


def test_another_tenants_things_are_not_found(deployment: Deployment, site: Site) -> None:
    ours = Session.signed_in(deployment.cli, site)
    theirs = Session(deployment.new_tenant(), ours.name)

    with ours.borrow() as loan:
        assert theirs.cli.run("borrows", "show", loan.id).reason == "BORROW_NOT_FOUND"
        assert theirs.cli.run("borrows", "end", loan.id).reason == "BORROW_NOT_FOUND"
    assert theirs.cli.json("ls") == theirs.cli.json("borrows", "ls") == []
    assert theirs.try_borrow().reason == "SESSION_NOT_FOUND"

    theirs.load(storage_state(their="own"), "--site", site.url())
    assert theirs.show()["id"] != ours.show()["id"]


def test_a_tenants_limits(deployment: Deployment, site: Site, profile: Path) -> None:
    tenant = unique_name("tenant")
    admin = deployment.new_tenant("--max-browsers", "1", "--max-bytes", "4MiB", name=tenant)
    session = Session.signed_in(admin, site)

    assert session.run("import", profile).reason == "QUOTA_EXCEEDED"
    assert session.state() == ("ready", 1)
    with session.borrow() as loan:
        loan.wait_until_lent()
        refused = session.try_borrow("--wait", "1s")
        assert refused.reason == "BROWSERS_BUSY"
        assert "tenant" in refused.stderr

        deployment.cli.ok("tenant", "set", tenant, "--max-browsers", "2", "--max-bytes", "64MiB")
        assert session.try_borrow("--wait", "1s").stdout == "lent\n"
    assert session.load(profile)["version"]["number"] == 2


def test_a_repeated_import_is_not_refused_for_the_room_that_it_took(embedded: Embedded) -> None:
    item = {"name": "noise", "value": secrets.token_hex(700 << 10)}
    state = storage_state([{"origin": "https://a.example", "localStorage": [item]}])
    with Api.like(embedded.new_tenant("--max-bytes", "1MiB")) as api:

        def send(request_id: str) -> int:
            whole = v1.ImportVersionRequest(name="a", request_id=request_id, data=state, last=True)
            return next(api.stream(v1.ImportVersionResponse, [whole])).version.number

        assert (send("first"), send("first")) == (1, 1)
        with pytest.raises(grpc.RpcError, match="has no room"):
            send("second")


def test_a_narrow_tokens_first_page_has_its_own(deployment: Deployment, site: Site) -> None:
    admin = deployment.new_tenant()
    for name in ("A_b1", "a-b1", "a_b", "a_b1", "z"):
        admin.ok("import", name, "-", "--site", site.url(), stdin=storage_state(a="1"))
    for name in ("a_b1", "z"):
        Session(admin, name).try_borrow().ok()
    secret = admin.ok("token", "create", "narrow", "--role=borrower", "--session=a_b?*").strip()

    with Api.like(admin.with_env(BORROWSER_TOKEN=secret)) as api:
        sessions = api.call(v1.ListSessionsResponse, v1.ListSessionsRequest(page_size=1))
        borrows = api.call(v1.ListBorrowsResponse, v1.ListBorrowsRequest(page_size=1))

    assert ([each.name for each in sessions.sessions], sessions.next_page_token) == (["a_b1"], "")
    assert ([each.session for each in borrows.borrows], borrows.next_page_token) == (["a_b1"], "")


def test_a_narrow_tokens_pages_of_runs_are_full(deployment: Deployment, site: Site) -> None:
    admin = deployment.new_tenant()
    mine, other = (Session.create(admin, *site.policy) for _ in range(2))
    ids = [Run.start(on, step("true")).id for on in (other, mine, other, other, mine, other, other)]
    token = admin.ok("token", "create", "narrow", "--role=operator", f"--session={mine.name}")

    with Api.like(admin.with_env(BORROWSER_TOKEN=token.strip())) as api:
        first = api.call(v1.ListRunsResponse, v1.ListRunsRequest(page_size=1))
        request = v1.ListRunsRequest(page_size=1, page_token=first.next_page_token)
        last = api.call(v1.ListRunsResponse, request)

    assert [[run.id for run in page.runs] for page in (first, last)] == [[ids[4]], [ids[1]]]
    assert last.next_page_token == ""


def test_a_page_of_runs_passes_over_only_so_many(site: Site) -> None:
    with Fleet() as fleet:
        mine, other = (Session.signed_in(fleet.cli, site) for _ in range(2))
        runs = [Run.start(on, step("true")) for on in (mine, other)]
        assert [run.outcome() for run in runs] == [SUCCEEDED] * 2
        columns = "id, tenant_id, token_id, request_id, state, sealed_progress"
        fleet.sql(f"""
            ALTER TABLE runs DROP CONSTRAINT runs_id_key CASCADE,
                DROP CONSTRAINT runs_token_id_request_id_key;
            INSERT INTO runs ({columns})
            SELECT {columns} FROM runs, generate_series(1, 11000) WHERE id = '{runs[1].id}'""")
        narrow = fleet.new_token("--role=operator", f"--session={mine.name}")

        with Api.like(narrow) as api:
            first = api.call(v1.ListRunsResponse, v1.ListRunsRequest())
        assert (list(first.runs), bool(first.next_page_token)) == ([], True)
        assert [run["id"] for run in narrow.json("runs", "ls")] == [runs[0].id]


def test_a_tenants_waiters_get_its_browser_in_order(deployment: Deployment, site: Site) -> None:
    session = Session.signed_in(deployment.new_tenant("--max-browsers", "1"), site)
    with ExitStack() as stack:
        loans = [stack.enter_context(session.borrow())]
        loans[0].wait_until_lent()
        for _ in range(3):
            loans.append(stack.enter_context(session.borrow()))
            loans[-1].wait_until_queued()

        for loan in loans:  # One that was overtaken would never be lent.
            loan.wait_until_lent()
            loan.end().ok()


def test_removing_a_tenant_ends_its_tokens(deployment: Deployment) -> None:
    tenant = unique_name("tenant")
    admin = deployment.new_tenant(name=tenant)
    assert tenant in deployment.cli.ok("tenant", "ls")

    deployment.cli.ok("tenant", "rm", tenant)

    assert tenant not in deployment.cli.ok("tenant", "ls")
    assert admin.run("ls").reason == "UNAUTHENTICATED"


def test_audit_records_reads_changes_and_denials(
    deployment: Deployment, site: Site, tmp_path: Path
) -> None:
    session = Session.signed_in(deployment.cli, site)
    borrower = Session(deployment.new_token("--role", "borrower"), session.name)

    def audit(*filters: str) -> list[dict[str, Any]]:
        return list(deployment.cli.json("audit", "--session", session.name, *filters))

    def recorded(act: Callable[[], object]) -> list[dict[str, Any]]:
        before = audit()
        act()
        after = audit()
        assert all(entry in after for entry in before)
        return [entry for entry in after if entry not in before]

    exported = recorded(lambda: session.export("cookies-txt", tmp_path / "out"))
    borrowed = recorded(borrower.try_borrow)
    changed = recorded(lambda: session.run("rollback", "1"))
    (denial,) = recorded(lambda: borrower.run("login", "--", "true"))
    borrower.run("rollback", "1")

    assert 1 in [entry["version"] for entry in exported]
    assert denial["actor"] in [entry["actor"] for entry in borrowed]
    assert 2 in [entry["version"] for entry in changed]
    assert [entry for entry in audit("--since", "1h") if entry["denied"]] == [denial]
    assert audit("--actor", denial["actor"], "--action", denial["action"]) == [denial]
    # A call that the role does not allow is refused unread, so its record names no session.
    denials = deployment.cli.json("audit", "--denied", "--actor", denial["actor"])
    assert [entry["action"] for entry in denials] == ["RollbackVersion", "Borrow"]
    assert len(audit("--limit", "2")) == 2
