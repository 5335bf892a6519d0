"""What a fleet and the command export by OTLP and write to their logs, as a collector gets it."""

import json
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

import grpc
import pytest
from borrowser import v1

from testkit import cdp
from testkit.api import Api
from testkit.cloud import API_KEY, Cloud, CloudFleet, Fault
from testkit.deployment import Embedded
from testkit.otlp import Collector
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.waiting import until

# Every label that a metric may have. Each has a fixed set of values.
LABELS = {"granted", "phase", "queue", "rpc.grpc.status_code", "rpc.method", "state", "status"}


@dataclass
class Export:
    collector: Collector
    logs: list
    borrow_id: str
    names: list
    secrets: dict

    def trace(self):
        """The spans of the persisting borrow's trace, by id."""
        (line,) = (
            line
            for line in self.logs
            if (line["message"], line.get("borrow")) == ("borrow ended", self.borrow_id)
        )
        return {s.id: s for s in self.collector.spans() if s.trace_id == line["trace_id"]}


def most(collector, name, **labels):
    points = [
        p for p in collector.points() if p.name == name and labels.items() <= p.labels.items()
    ]
    return max((point.value for point in points), default=0)


def rises(collector, name, **labels):
    """For a gauge, which must be exported while it is up."""
    until(lambda: most(collector, name, **labels) > 0, f"{name} {labels} rises")


def lose_a_lock(api, name):
    acquire = v1.HoldLockRequest(acquire=v1.AcquireLock(name=name))
    lease = api.call(v1.HoldLockResponse, acquire).granted.lease
    api.call(v1.HoldLockResponse, v1.HoldLockRequest(release=lease))
    with pytest.raises(grpc.RpcError):
        api.call(v1.HoldLockResponse, v1.HoldLockRequest(renew=lease))
    return lease.token


@pytest.fixture(scope="module", params=["http/protobuf", "grpc"])
def export(request):
    """One of everything that is measured, with canaries in it, and then an orderly stop."""
    settings = {"BORROWSER_LOG_FORMAT": "json", "BORROWSER_LOG": "trace"}
    with Collector(request.param) as collector, Site() as site, Cloud() as cloud:
        cloud.cdp.real = False
        with CloudFleet(cloud, **collector.settings, **settings) as fleet:
            account, written, query = site.issue_account_id(), *(secrets.token_hex() for _ in "12")
            session = Session.create(fleet.cli, *site.policy)
            session.load(storage_state(account=account))

            with session.borrow("--persist") as loan, cdp.connect(loan.url) as client:
                client.heading(site.url("/set", cookie=f"written={written}", query=query))
                with session.borrow("--persist") as loser:
                    loser.wait_until_queued()
                    rises(collector, "borrowser.queue.depth", queue="borrows")
                    loan.end().ok()
                    loser.wait_until_lent()
                    session.load(storage_state(account=account))
                    assert loser.end().reason == "VERSION_CONFLICT"

            with Api.like(fleet.cli) as api:
                lease_token = lose_a_lock(api, session.name)
            wrong_token = fleet.cli.with_env(BORROWSER_TOKEN=f"bw_{secrets.token_hex()}")
            assert wrong_token.run("ls").reason == "UNAUTHENTICATED"

            stop = cloud.inject(Fault(status=500, times=None), "stop")
            fleet.cli.run("cloud", "check", "steel")
            rises(collector, "borrowser.cloud.oldest_record.age")
            stop.release()

            assert session.run("borrow", "--", "sh", "-c", "exit 77").status == 77
            rises(collector, "borrowser.sessions", status="stale")
            canaries = {
                "an imported cookie": account,
                "a written cookie": written,
                "a page's query": query,
                "the CDP URL": urlsplit(loan.url).path.rpartition("/")[2],
                "the token": fleet.cli.env["BORROWSER_TOKEN"],
                "a refused token": wrong_token.env["BORROWSER_TOKEN"],
                "a lock's token": lease_token,
                "the master key": fleet.key_file.read_text().strip(),
                "the database's password": urlsplit(
                    fleet.vault_command().env["BORROWSER_DATABASE_URL"]
                ).password,
                "the provider's key": API_KEY,
                "the provider's CDP URL": cloud.ours()[0].token,
            }

        logs = fleet.vault.stderr.text + fleet.harness.stderr.text
        lines = [json.loads(line) for line in logs.splitlines()]
        yield Export(collector, lines, loan.id, [session.name, loan.id, "default"], canaries)


def test_one_trace_runs_from_the_command_to_sql_and_redis(export):
    trace = export.trace()

    def route(span):
        """The services from the root down to this span. A missing parent is a KeyError."""
        above = route(trace[span.parent_id]) if span.parent_id else ()
        return above if span.service in above[-1:] else (*above, span.service)

    reached = {(*route(span), span.attributes.get("db.system.name")) for span in trace.values()}

    assert [span.service for span in trace.values() if not span.parent_id] == ["borrowser"]
    assert reached >= {
        ("borrowser", "harness-svc", "other_sql"),
        ("borrowser", "harness-svc", "vault-svc", "other_sql"),
        ("borrowser", "harness-svc", "vault-svc", "redis"),
    }
    calls = {s.name.rpartition("/")[2] for s in trace.values() if s.service == "vault-svc"}
    assert calls >= {"OpenBorrow", "DownloadVersion", "CommitVersion"}


def test_a_log_line_names_a_span_that_was_exported(export):
    exported = {(span.trace_id, span.id) for span in export.collector.spans()}
    ended = [line for line in export.logs if line["message"] == "borrow ended"]

    assert len(ended) >= 3
    assert {(line["trace_id"], line["span_id"]) for line in ended} <= exported
    assert all(line.keys() >= {"time", "level", "message"} for line in export.logs)


def test_each_metric_has_moved(export):
    def highest(name, **labels):
        return most(export.collector, name, **labels)

    for phase in ("grant", "slot", "download", "launch", "restore", "capture", "commit"):
        assert highest("borrowser.borrow.phase.duration", phase=phase) > 0, phase
    assert highest("borrowser.queue.depth", queue="borrows") == 1
    assert highest("borrowser.lock.wait") >= 3
    assert highest("borrowser.lock.losses") == 1
    assert highest("borrowser.version.conflicts") == 1
    assert highest("borrowser.sessions", status="stale") == 1
    assert highest("borrowser.stored") > 0
    assert highest("borrowser.cloud.oldest_record.age") > 0


def test_labels_are_bounded(export):
    labels = {pair for point in export.collector.points() for pair in point.labels.items()}

    assert {name for name, _ in labels} <= LABELS
    assert not [pair for pair in labels if any(name in str(pair[1]) for name in export.names)]


def test_nothing_secret_is_exported_or_logged(export):
    sent, logged = export.collector.everything(), json.dumps(export.logs)
    # What is no secret is found, so the search works.
    assert b"CommitVersion" in sent
    assert export.borrow_id in logged

    for what, secret in export.secrets.items():
        assert secret.encode() not in sent, what
        assert secret not in logged, what


def test_an_empty_log_level_is_the_default_and_a_mistyped_one_is_refused(fleet):
    refused = fleet.vault_command().with_env(BORROWSER_LOG="verbose").run()
    assert (refused.reason, refused.stdout) == ("INVALID_ARGUMENT", "")

    with Embedded(BORROWSER_LOG="", BORROWSER_NO_SANDBOX="true") as server:
        assert "WARN" in server.harness.stderr.wait_for("no sandbox")
