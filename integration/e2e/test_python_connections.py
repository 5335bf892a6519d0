"""The Python client's heartbeats, reconnections, TLS and trace headers."""

import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import borrowser
import pytest
from borrowser import AsyncClient, Client, _link, v1

from testkit.certificates import Authority
from testkit.deployment import Fleet
from testkit.python_client import client_of, run_async, shell_step
from testkit.relay import Relay, Weather
from testkit.runs import Gate, GrowingFleet
from testkit.session import Session, storage_state, unique_name
from testkit.waiting import TIMEOUT_SECONDS, until

LEASE_SECONDS = 2


@pytest.fixture(scope="module")
def brief_leases():
    with Fleet(BORROWSER_BORROW_LEASE=f"{LEASE_SECONDS}s") as fleet:
        yield fleet


def port_of(cli):
    return int(cli.env["BORROWSER_URL"].rpartition(":")[2])


def test_heartbeats_go_on_while_the_event_loop_is_blocked(brief_leases, site):
    session = Session.signed_in(brief_leases.cli, site)

    async def main():
        async with client_of(session.cli, AsyncClient) as client:
            async with client.borrow(session.name) as loan:
                time.sleep(LEASE_SECONDS * 1.5)  # The blocking is what is tested.
            return loan.record.end_cause

    assert run_async(main()) == v1.END_CAUSE_CLIENT


def test_streams_resume_after_a_break(fleet, site):
    with Gate() as gate, Relay(lambda: [port_of(fleet.cli)]) as relay:
        session = Session.signed_in(fleet.cli, site, gate.policy)
        with client_of(fleet.cli, Client, url=f"http://127.0.0.1:{relay.port}") as client:
            step = shell_step(f"echo before; {gate.wait}; echo after")
            started = client.start_run(v1.RunSpec(browser_session=session.name, steps=[step]))
            sequences = []
            with client.borrow(session.name, persist=True) as loan:
                for event in client.watch_run(started.id):
                    sequences.append(event.sequence)
                    if event.text == b"before\n":
                        with relay.suffering(Weather.CUT):
                            gate.open()
    assert sequences == list(range(1, len(sequences) + 1))
    assert event.kind == "workflow.succeeded"
    assert loan.record.stored_version == 2


def test_a_start_whose_answer_is_lost_makes_one_borrow(fleet, site):
    session = Session.signed_in(fleet.cli, site)

    def borrows():
        return fleet.cli.json("borrows", "ls", "--session", session.name)

    def borrow():
        with client.borrow(session.name, persist=True) as loan:
            return loan.id

    with (
        Relay(lambda: [port_of(fleet.cli)]) as relay,
        client_of(fleet.cli, Client, url=f"http://127.0.0.1:{relay.port}") as client,
        ThreadPoolExecutor(1) as thread,
    ):
        client.get_session(session.name)
        with relay.suffering(Weather.DEAF):
            lent = thread.submit(borrow)
            until(borrows, "the harness has the request")
        lent_id = lent.result(TIMEOUT_SECONDS)
    assert [(each["id"], each["outcome"]) for each in borrows()] == [(lent_id, "stored")]


@pytest.fixture
def lose_replies(monkeypatch):
    """The server answers, and then the call breaks. By the client's clock it took `seconds`."""
    stream, clock = _link.Link.stream, SimpleNamespace(now=1.0)
    monkeypatch.setattr(_link, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def lose(kind, times, seconds=0):
        attempts = []

        def breaking(link, request, response, bulk=False):
            if response is kind:
                attempts.append(request)
                clock.now += seconds
            yield from stream(link, request, response, bulk)
            if response is kind and len(attempts) <= times:
                raise borrowser.UnavailableError("the connection broke")

        monkeypatch.setattr(_link.Link, "stream", breaking)
        return attempts

    return lose


def test_a_lost_reply_repeats_only_what_is_safe_to_repeat(fleet, lose_replies):
    name = unique_name("session")
    with client_of(fleet.cli, Client) as client:
        for kind, call in [
            (v1.CreateSessionResponse, client.create_session),
            (v1.GetSessionResponse, client.get_session),
        ]:
            attempts = lose_replies(kind, 1)
            assert (call(name).name, len(attempts)) == (name, 2)

        for kind, call in [
            (v1.UpdateSessionResponse, client.update_session),
            (v1.DeleteSessionResponse, client.delete_session),
        ]:
            attempts = lose_replies(kind, 1)
            with pytest.raises(borrowser.UnavailableError, match="may have taken effect"):
                call(name)
            assert len(attempts) == 1

        attempts = lose_replies(v1.CreateSessionResponse, 1)
        with pytest.raises(borrowser.UnavailableError):
            client.call(v1.CreateSessionRequest(name=name), v1.CreateSessionResponse)
        assert len(attempts) == 1


def test_a_call_that_cannot_be_repeated_still_waits_for_the_server(fleet, site):
    session, refusals = Session.create(fleet.cli, *site.policy), iter([[], []])
    with (
        Relay(lambda: next(refusals, [port_of(fleet.cli)])) as relay,
        client_of(fleet.cli, Client, url=f"http://127.0.0.1:{relay.port}") as client,
    ):
        client.delete_session(session.name)
    assert session.run("show").reason == "SESSION_NOT_FOUND"


def test_each_break_in_a_long_transfer_is_an_outage_of_its_own(fleet, lose_replies, tmp_path):
    name, exported = unique_name("session"), tmp_path / "cookies.txt"
    state = storage_state(long="haul")
    with client_of(fleet.cli, Client) as client:
        lose_replies(v1.ImportVersionResponse, 2, seconds=60)
        assert client.import_state(name, state).version.number == 1
        lose_replies(v1.ExportVersionResponse, 2, seconds=60)
        client.export(name, exported, format="cookies-txt")
        assert exported.read_text().count("long\thaul") == 1

        attempts = lose_replies(v1.ImportVersionResponse, math.inf, seconds=60)
        with pytest.raises(borrowser.UnavailableError):
            client.import_state(name, state)
        assert len(attempts) == 11


def test_a_queued_borrow_moves_off_a_draining_harness(site):
    with GrowingFleet() as fleet, ThreadPoolExecutor(1) as thread:
        ports = [port_of(fleet.cli)]
        other = fleet.add_harness()
        session = Session.signed_in(other, site)

        def borrow():
            with client.borrow(session.name, persist=True) as loan:
                return loan.record.version

        with (
            Relay(lambda: ports) as relay,
            client_of(other, Client, url=f"http://127.0.0.1:{relay.port}") as client,
        ):
            with session.borrow("--persist") as holder:
                holder.wait_until_lent()
                lent = thread.submit(borrow)
                until(lambda: session.last_borrow()["state"] == "queued", "it is queued")
                ports[:] = [port_of(other)]
                fleet.harness.stop()
            assert lent.result(TIMEOUT_SECONDS) == 2
        listed = other.json("borrows", "ls", "--session", session.name)
        assert sorted(each["outcome"] for each in listed) == ["cancelled", "stored", "stored"]


def test_a_harness_that_stays_silent_is_given_up(brief_leases, site):
    session = Session.signed_in(brief_leases.cli, site)
    try:
        with (
            client_of(session.cli, Client, patience=0) as client,
            pytest.raises(borrowser.UnavailableError) as lost,
            client.borrow(session.name) as loan,
        ):
            os.kill(brief_leases.harness.pid, signal.SIGSTOP)
    finally:
        os.kill(brief_leases.harness.pid, signal.SIGCONT)
    assert f"borrows show {loan.id}" in lost.value.__notes__[0]


def test_mutual_tls_and_a_token_file(tmp_path):
    authority = Authority(tmp_path)
    (certificate, key), (own_certificate, own_key) = map(authority.issue, ("server", "client"))
    with Fleet(
        BORROWSER_TLS_CERT=certificate,
        BORROWSER_TLS_KEY=key,
        BORROWSER_TLS_CLIENT_CA=authority.certificate,
        BORROWSER_CA=authority.certificate,
        BORROWSER_CLIENT_CERT=own_certificate,
        BORROWSER_CLIENT_KEY=own_key,
    ) as fleet:
        (tmp_path / "token").write_text(fleet.cli.env["BORROWSER_TOKEN"] + "\n")
        cli = fleet.cli.with_env(BORROWSER_TOKEN=None, BORROWSER_TOKEN_FILE=str(tmp_path / "token"))

        def sessions(**changes):
            with client_of(cli.with_env(**changes), Client, patience=0) as client:
                return client.list_sessions()

        assert sessions() == []
        for error, changes in [
            (borrowser.UnauthenticatedError, {"BORROWSER_TOKEN_FILE": None}),
            (borrowser.UnauthenticatedError, {"BORROWSER_TOKEN": "two\nlines"}),
            (borrowser.UnavailableError, {"BORROWSER_CA": None}),
            (
                borrowser.UnavailableError,
                {"BORROWSER_CLIENT_CERT": None, "BORROWSER_CLIENT_KEY": None},
            ),
            (borrowser.InvalidArgumentError, {"BORROWSER_CLIENT_KEY": None}),
            (borrowser.InvalidArgumentError, {"BORROWSER_CA": str(tmp_path / "absent")}),
            (borrowser.InvalidArgumentError, {"BORROWSER_URL": "localhost:1"}),
        ]:
            with pytest.raises(error):
                sessions(**changes)


def test_the_current_span_travels_as_traceparent():
    import grpc
    from opentelemetry import trace

    seen = []

    def answer(_, context):
        seen.append(dict(context.invocation_metadata()).get("traceparent"))
        return b""

    server = grpc.server(ThreadPoolExecutor(1))
    handlers = {"ListSessions": grpc.unary_unary_rpc_method_handler(answer)}
    service = grpc.method_handlers_generic_handler("borrowser.v1.SessionService", handlers)
    server.add_generic_rpc_handlers([service])
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    async def main():
        async with AsyncClient(url, token="") as client:
            await client.list_sessions()
            sampled = trace.SpanContext(0xAB, 0xCD, False, trace.TraceFlags(1))
            with trace.use_span(trace.NonRecordingSpan(sampled)):
                await client.list_sessions()

    try:
        run_async(main())
    finally:
        server.stop(None)
    assert seen == [None, f"00-{0xAB:032x}-{0xCD:016x}-01"]
