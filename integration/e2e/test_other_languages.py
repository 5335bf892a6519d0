"""Clients that have only the protos, or only reflection."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from testkit.deployment import Fleet
from testkit.process import Process, run
from testkit.relay import Relay, Weather
from testkit.session import Session, storage_state
from testkit.site import Site

EXAMPLE = Path(__file__).parents[2] / "examples/go"
GRPCURL = Path(sys.prefix, "bin/grpcurl")
GET_SESSION = "borrowser.v1.SessionService/GetSession"


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "writer"
    subprocess.run([EXAMPLE / "build.sh", program], check=True)  # A cold build outlasts `run`.
    return program


def test_go_holds_the_lock_by_heartbeat_and_commits(writer, site):
    with Fleet(BORROWSER_LOCK_TTL="2s") as fleet:
        session = Session.create(fleet.cli, *site.policy)
        session.load(storage_state(account="dead"))
        with Relay(lambda: [int(fleet.url.rpartition(":")[2])]) as relay:
            env = fleet.cli.env | {"BORROWSER_URL": f"http://127.0.0.1:{relay.port}"}
            with Process([writer, session.name, Site.HOST], env) as holder:
                holder.stdout.wait_for("holding the lock at version 1")
                with relay.suffering(Weather.CUT):
                    pass
                # Longer than the lease and its grace together.
                assert session.try_borrow("--persist", "--wait", "4s").reason == "WRITER_BUSY"
                holder.close_stdin(f"account={site.issue_account_id()}\n")
                assert "committed version 2" in holder.wait().ok().stdout
        assert session.show()["holder"] is None
        assert "Signed in" in session.fetch(site.url())


def test_go_decodes_the_typed_conflict(writer, fleet, site):
    session = Session.signed_in(fleet.cli, site)
    with Process([writer, session.name, Site.HOST], fleet.cli.env) as holder:
        holder.stdout.wait_for("holding")
        session.load(storage_state(newer="yes"))
        holder.close_stdin("late=yes\n")
        result = holder.wait()
    assert result.status == 3
    assert "conflict: based on version 1, but 2 is active" in result.stdout
    assert session.state() == ("ready", 2)


def grpcurl(fleet, *words, **request):
    data = ["-d", json.dumps(request)] if request else []
    token = ["-expand-headers", "-H", "authorization: Bearer ${BORROWSER_TOKEN}"]
    address = fleet.url.removeprefix("http://")
    return run(GRPCURL, "-plaintext", *token, *data, address, *words, env=fleet.cli.env)


def test_grpcurl_needs_only_reflection(fleet, site):
    session = Session.signed_in(fleet.cli, site)
    assert "borrowser.v1.BorrowService" in grpcurl(fleet, "list").ok().stdout
    assert "Lends a browser" in grpcurl(fleet, "describe", "borrowser.v1.BorrowService").ok().stdout

    found = json.loads(grpcurl(fleet, GET_SESSION, name=session.name).ok().stdout)
    assert found["session"]["status"] == "SESSION_STATUS_READY"


def test_grpcurl_shows_the_reason_of_an_error(fleet):
    assert '"reason": "SESSION_NOT_FOUND"' in grpcurl(fleet, GET_SESSION, name="absent").stderr
