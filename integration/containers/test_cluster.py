"""The images as a fleet: every call passes through the proxy, to whichever replica it picks."""

from urllib.parse import urlsplit

import pytest

from testkit import cdp
from testkit.cloud import Cloud, Fault, settle
from testkit.containers.cluster import Cluster
from testkit.runs import NEEDS_FRESH_LOGIN, Run, step
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.waiting import until


@pytest.fixture(scope="module")
def site():
    with Site() as running:
        yield running


@pytest.fixture(scope="module")
def cloud():
    with Cloud() as emulator:
        emulator.cdp.real = False
        emulator.add_strangers()
        yield emulator


@pytest.fixture(scope="module")
def cluster(site, cloud):
    emulated = [cloud.base_url("steel"), f"ws://{cloud.cdp.address}"]
    ports = [site.port, *(urlsplit(url).port for url in emulated)]
    with Cluster(ports, **cloud.settings(), BORROWSER_HARNESS_LEASE="4s") as running:
        yield running


@pytest.fixture
def session(cluster, site):
    return Session.signed_in(cluster.cli, site)


def test_a_borrow_is_signed_in_on_every_connection(cluster, site, session):
    with session.borrow() as loan:
        for _ in range(2):  # The proxy takes the harnesses in turn, and only one is the owner.
            with cdp.connect(loan.url, cluster.trust) as client:
                assert client.heading(site.url()) == "Signed in"

    assert session.state() == ("ready", 1)


def test_one_harness_sees_the_write_back_of_the_other(cluster, site, session):
    writer, reader = (Session(cluster.at(h), session.name) for h in ("harness-1", "harness-2"))

    writer.fetch(site.url("/set", cookie="written=back"), "--persist")

    assert session.state() == ("ready", 2)
    assert "written=back" in reader.fetch(site.url("/echo"))


def test_a_write_back_conflicts_with_a_newer_import(session):
    with session.borrow("--persist") as loan:
        loan.wait_until_lent()
        session.load(storage_state(account="newer"))

        assert loan.end().reason == "VERSION_CONFLICT"

    assert session.state() == ("ready", 2)
    assert '"newer"' in session.run("export", "--format", "storage-state", "-o", "-").ok().stdout


def test_a_run_parks_until_a_login_and_an_approval(session):
    run = Run.start(session, step(NEEDS_FRESH_LOGIN, "python3 -c 'print(6 * 7)'"))
    run.wait_until_parked()
    assert session.state() == ("stale", 1)

    session.load(storage_state(account="fresh"))
    run.command("approve").ok()

    assert run.printed() == ["42"]
    assert run.history() == ["started", "parked", "approved", "succeeded"]


def test_the_other_harness_stops_a_dead_ones_cloud_browser(cluster, cloud):
    # The browser exists, but its owner dies before it learns the id.
    create = cloud.inject(Fault(hold="after"), "create")
    with cluster.at("harness-1").start("cloud", "check", "steel"):
        create.wait_until_held()
        assert len(cloud.running()) == 1
        cluster.kill_harness("harness-1")
    create.release()

    settle(cloud, cluster.cli)

    assert len(cloud.ours()) == 1
    cluster.start_harness("harness-1")
    cluster.wait_for_replicas()


def test_a_query_in_flight_ends_when_postgres_vanishes(cluster, session):
    def count(condition):
        return int(cluster.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {condition}"))

    cluster.sql("BEGIN; SELECT FROM sessions FOR UPDATE; SELECT pg_sleep(600)", detach=True)
    until(lambda: count("wait_event = 'PgSleep'"), "the row is locked")
    with cluster.at("harness-2").start("set", session.name, "--keep=3") as change:
        held_up = "wait_event_type = 'Lock' AND query LIKE 'UPDATE sessions%'"
        until(lambda: count(held_up), "the change waits for the row")
        with cluster.without_postgres():
            failed = change.wait()

    assert "the database did not answer" in failed.stderr
    cluster.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    until(lambda: session.run("set", "--keep=3").status == 0, "the vaults have connected again")
