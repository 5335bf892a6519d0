"""Many borrows of one session: readers overlap, writers take turns."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from testkit import cdp
from testkit.deployment import Deployment, Embedded, Fleet
from testkit.redis_monitor import redis_commands
from testkit.session import Session, storage_state
from testkit.site import Site


def test_ten_writers_never_replay_a_rotating_token(deployment: Deployment, site: Site) -> None:
    session = Session.create(deployment.cli, *site.policy)
    session.load(storage_state(rotating=site.rotating.issue()))

    def rotate_then_exit(status: int) -> tuple[str, int]:
        with session.borrow("--persist") as loan, cdp.connect(loan.url) as client:
            return client.heading(site.url("/rotating")), loan.end(status).status

    statuses = [0, 9] * 5
    with ThreadPoolExecutor(len(statuses)) as pool:
        results = list(pool.map(rotate_then_exit, statuses))

    assert results == [("Signed in", status) for status in statuses]
    assert "Signed in" in session.fetch(site.url("/rotating"))
    assert site.rotating.replays == 0
    assert session.state() == ("ready", 11)


def test_on_an_exclusive_session_every_borrow_persists(session: Session, site: Site) -> None:
    session.load(storage_state(rotating=site.rotating.issue()))
    session.run("set", "--exclusive").ok()

    with ThreadPoolExecutor(3) as pool:
        pages = list(pool.map(session.fetch, [site.url("/rotating")] * 3))

    assert ["Signed in" in page for page in pages] == [True] * 3
    assert session.state() == ("ready", 5)


def test_readers_overlap_with_identical_state_and_no_lock(fleet: Fleet, site: Site) -> None:
    session = Session.signed_in(fleet.cli, site)
    lock_family = f"browser_session:{session.show()['id']}"

    with redis_commands(fleet.redis_url) as while_reading, ExitStack() as stack:
        readers = [stack.enter_context(session.borrow()) for _ in range(3)]
        for url in [reader.url for reader in readers]:
            with cdp.connect(url) as client:
                client.heading(site.url("/echo"))
                client.heading(site.url("/set", cookie="seen-by=this-reader-only"))
    with redis_commands(fleet.redis_url) as while_writing:
        session.try_borrow("--persist").ok()

    first, *others = site.cookies_sent()
    assert first.keys() == {"account"}
    assert others == [first, first]
    assert not any(lock_family in command for command in while_reading)
    assert any(lock_family in command for command in while_writing)


def test_a_writer_blocks_writers_and_logins_but_not_readers(session: Session) -> None:
    with session.borrow("--persist") as holder:
        holder.wait_until_lent()
        assert session.show()["holder"] is not None

        refused = session.try_borrow("--persist", "--wait", "1s")
        assert refused.reason == "WRITER_BUSY"
        assert holder.id in refused.stderr
        assert session.try_borrow().stdout == "lent\n"
        with session.login() as login:
            login.wait_until_queued()
            holder.end().ok()

    assert session.state() == ("ready", 3)
    assert session.show()["holder"] is None


def test_waiting_writers_are_served_in_order(session: Session) -> None:
    with ExitStack() as stack:
        loans = [stack.enter_context(session.borrow("--persist"))]
        loans[0].wait_until_lent()
        for _ in range(3):
            loans.append(stack.enter_context(session.borrow("--persist")))
            loans[-1].wait_until_queued()
        for loan in loans:
            loan.end().ok()

    newest_first = [version["borrow_id"] for version in session.versions()[:4]]
    assert newest_first == [loan.id for loan in reversed(loans)]


def test_a_moved_pointer_is_a_durable_conflict(deploy: type[Deployment], site: Site) -> None:
    with deploy() as deployment:
        session = Session.signed_in(deployment.cli, site)
        with session.borrow("--persist") as loan:
            loan.wait_until_lent()
            session.load(storage_state(imported="meanwhile"))
            result = loan.end(0)
        assert (result.status, result.reason) == (1, "VERSION_CONFLICT")

        deployment.restart()

        borrow = deployment.cli.json("borrows", "show", loan.id)
        assert (borrow["outcome"], borrow["error_reason"]) == ("failed", "VERSION_CONFLICT")
        assert session.state() == ("ready", 2)
        assert "imported=meanwhile" in session.fetch(site.url("/echo"))


def test_borrows_over_the_browser_cap_queue(site: Site) -> None:
    with Embedded(BORROWSER_MAX_BROWSERS="1") as deployment:
        session = Session.signed_in(deployment.cli, site)
        with session.borrow() as first:
            first.wait_until_lent()

            refused = session.try_borrow("--wait", "1s")
            assert refused.reason == "BROWSERS_BUSY"
            assert "BORROWSER_MAX_BROWSERS" in refused.stderr

            with session.borrow() as queued:
                queued.wait_until_queued()
                assert session.last_borrow()["state"] == "queued"
                first.end().ok()
                queued.wait_until_lent()
