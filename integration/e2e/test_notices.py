"""Signed, durable notices of what waits on a person."""

from testkit.cloud import Cloud, CloudEmbedded, Fault, settle
from testkit.deployment import Embedded, Fleet
from testkit.runs import Gate, GrowingFleet, Run, step
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.waiting import until
from testkit.webhooks import Receiver


def sign_out(session):
    assert session.run("borrow", "--", "sh", "-c", "exit 77").status == 77


def drained(cli):
    until(lambda: cli.json("webhook", "show")["pending"] == 0, "the queue is empty")


def test_twenty_runs_parked_on_one_login_make_one_notice(site: Site):
    with GrowingFleet(BORROWSER_CDP_PUBLIC_URL="wss://borrowser.example") as fleet:
        fleet.add_harness()
        with Receiver(fleet.cli) as hook, Receiver(fleet.new_tenant()) as strangers:
            session = Session.signed_in(fleet.cli, site)
            runs = [Run.start(session, step("exit 77")) for _ in range(20)]
            until(
                lambda: {r["state"] for r in fleet.cli.json("runs", "ls")} == {"parked"}, "all park"
            )
            drained(fleet.cli)
            (notice,) = hook.taken()
            assert notice["type"] == "session.needs_login"
            assert (
                notice["data"]["url"]
                == f"https://borrowser.example/console/sessions/{session.name}"
            )

            # The next login's death is news again.
            session.load(storage_state(fresh="1"))
            runs[0].command("approve").ok()
            hook.wait_for_tries(2)
            drained(fleet.cli)
            assert (len(hook.taken()), strangers.tries) == (2, [])


def test_a_failed_run_and_a_login_that_never_was_are_reported(deployment, site):
    admin = deployment.new_tenant()
    with Receiver(admin) as hook:
        failing = Run.start(admin, step("exit 3"))
        assert hook.wait_for("run.failed")["run_id"] == failing.id
        session = Session.create(admin, *site.policy)
        Run.start(session, step("true"))
        assert hook.wait_for("session.needs_login")["session"] == session.name


def test_a_notice_is_retried_across_a_crash_and_so_is_a_run_that_it_parks(site):
    with Embedded() as server, Receiver(server.cli) as hook, Gate() as gate:
        hook.status = 500
        run = Run.start(
            Session.signed_in(server.cli, site, gate.policy), step(gate.wait, retry=False)
        )
        gate.wait_for_arrival()
        sign_out(Session.signed_in(server.cli, site))
        hook.wait_for_tries(2)
        until(lambda: "500" in server.cli.json("webhook", "show")["last_error"], "it is noted")
        web_url = server.web_url
        server.revive()
        hook.status = 204

        assert hook.wait_for("session.needs_login")["url"].startswith(web_url)
        assert hook.wait_for("run.parked")["run_id"] == run.id
        assert len({request.headers["webhook-id"] for request in hook.tries}) == 2
        stored = server.dump() + server.logs().encode()
        assert b"hook-secret-path" not in stored
        assert hook.secret.removeprefix("whsec_").encode() not in stored


def test_a_receiver_that_stalls_holds_up_no_other_tenant(embedded):
    crowder, other = embedded.new_tenant(), embedded.new_tenant()
    with Receiver(crowder) as slow, Receiver(other) as hook:
        with slow.stalled():
            for _ in range(16):  # As many as a harness sends at once.
                Run.start(crowder, step("exit 3"))
            until(lambda: crowder.json("webhook", "show")["pending"] == 16, "all are queued")

            failing = Run.start(other, step("exit 3"))
            assert hook.wait_for("run.failed")["run_id"] == failing.id
            assert len(slow.tries) == 4
        drained(crowder)
        assert len(slow.taken()) == 16


def test_a_cloud_browser_that_will_not_stop_is_reported():
    with Cloud() as cloud, CloudEmbedded(cloud) as server, Receiver(server.cli) as hook:
        cloud.cdp.real = False
        cloud.inject(Fault(500, times=None), "stop")
        assert server.cli.run("cloud", "check", "steel").status == 1
        assert [hook.wait_for("cloud.stop_failed")["browser_id"]] == cloud.running()
        cloud.heal()
        settle(cloud, server.cli)
        assert len(hook.taken()) == 1


def test_a_webhook_is_tested_and_removed(embedded):
    admin = embedded.new_tenant()
    with Receiver(admin) as hook:
        admin.ok("webhook", "test")
        assert hook.wait_for("test")
        hook.status = 302
        assert admin.run("webhook", "test").reason == "WEBHOOK_FAILED"
        admin.ok("webhook", "rm")
        assert admin.run("webhook", "test").reason == "NOT_FOUND"
    assert "hunter2" not in admin.run("webhook", "set", "ftp://a.test/hunter2").stderr


def test_a_fleets_tenant_cannot_aim_a_webhook_inside():
    with Fleet(BORROWSER_PRIVATE_NETWORKS="") as fleet, Receiver(fleet.cli) as hook:
        assert "BORROWSER_PRIVATE_NETWORKS" in fleet.cli.run("webhook", "test").stderr
        assert hook.tries == []
