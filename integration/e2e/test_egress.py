"""The egress proxy is a sandbox's only way out. Every target here is a test's own server."""

from collections.abc import Iterator

import pytest

from testkit.cli import Cli
from testkit.deployment import Deployment, Embedded, Fleet
from testkit.proxies import HttpProxy, Proxy, Socks5Proxy, websocket_echo
from testkit.runs import Run, step
from testkit.session import Session
from testkit.site import Site

ECHO_OVER_WEBSOCKET = """(url) => new Promise((resolve) => {
    const socket = new WebSocket(url);
    socket.onopen = () => socket.send("echoed");
    socket.onmessage = (message) => resolve(message.data);
    socket.onerror = () => resolve("refused");
})"""

each_proxy = pytest.mark.parametrize("kind", [HttpProxy, Socks5Proxy], ids=["http", "socks5"])


@pytest.fixture
def neighbour() -> Iterator[Site]:
    with Site() as running:
        yield running


def probe(*urls: str, curl: str = "curl") -> str:
    """Shell code that prints `reached` or `refused` for each URL."""
    return "\n".join(f"{curl} -fs -o /dev/null {u} && echo reached || echo refused" for u in urls)


def mention(notices: list[str], *words: str) -> bool:
    return any(all(word in notice for word in words) for notice in notices)


@pytest.mark.parametrize("strictness", ["--no-strict-hosts", "--strict-hosts"])
def test_steps_reach_the_site_and_allowed_hosts_only(
    cli: Cli, site: Site, neighbour: Site, strictness: str
) -> None:
    session = Session.signed_in(cli, site, strictness)
    assert session.show()["strict_hosts"] == (strictness == "--strict-hosts")
    probes = probe(site.url(), neighbour.url("/", "next.localhost"))

    run = Run.start(session, step(probes, probes))

    assert run.printed() == ["reached", "refused"] * 2
    assert neighbour.requests == []
    assert mention(run.show()["notices"], "next.localhost", "--allow-host")
    assert mention(run.command("logs").stderr.splitlines(), "next.localhost", "--allow-host")

    session.run("set", "--allow-host", f"next.localhost:{neighbour.port}").ok()
    assert Run.start(session, step(probes)).printed() == ["reached"] * 2


def test_a_tunnel_is_judged_like_a_request(session: Session, site: Site, neighbour: Site) -> None:
    probes = probe(site.url(), neighbour.url(), curl="curl --proxytunnel")

    assert Run.start(session, step(probes)).printed() == ["reached", "refused"]
    assert neighbour.requests == []


def test_there_is_no_way_out_but_the_proxy(session: Session, site: Site) -> None:
    direct = probe(site.url("/", "127.0.0.1"), curl="curl --noproxy '*'")

    assert Run.start(session, step(direct, direct)).printed() == ["refused"] * 2
    assert site.requests == []


def test_a_step_without_a_session_reaches_nothing_private(cli: Cli, site: Site) -> None:
    run = Run.start(cli, step(probe(site.url())))

    assert run.printed() == ["refused"]
    assert site.requests == []
    assert mention(run.show()["notices"], site.HOST)


def test_websockets_work_and_a_blocked_one_is_reported(cli: Cli, site: Site) -> None:
    with websocket_echo() as port:
        session = Session.signed_in(cli, site, f"--allow-host=open.localhost:{port}")
        with session.page() as page:
            page.goto(site.url())
            answers = [
                page.evaluate(ECHO_OVER_WEBSOCKET, f"ws://{host}.localhost:{port}")
                for host in ("open", "closed")
            ]

    assert answers == ["echoed", "refused"]
    assert mention(session.last_borrow()["notices"], "closed.localhost", "--allow-host")


@each_proxy
def test_an_upstream_proxy_carries_all_of_a_sessions_traffic(
    cli: Cli, site: Site, neighbour: Site, kind: type[Proxy]
) -> None:
    with websocket_echo() as port, kind(site.port, neighbour.port, port) as proxy:
        allowed = f"--allow-host=socket.localhost:{port}"
        session = Session.signed_in(cli, site, allowed, "--proxy", proxy.url())

        with session.page() as page:
            page.goto(site.url("/", by="browser"))
            assert page.inner_text("h1") == "Signed in"
            answer = page.evaluate(ECHO_OVER_WEBSOCKET, f"ws://socket.localhost:{port}/?by=socket")
        probes = probe(site.url("/", by="script"), neighbour.url())

        assert answer == "echoed"
        assert Run.start(session, step(probes)).printed() == ["reached", "refused"]
        for client in (b"browser", b"socket", b"script"):
            assert b"GET /?by=" + client in proxy.relayed
        assert neighbour.requests == []


@each_proxy
def test_a_proxy_that_refuses_is_not_bypassed(
    session: Session, site: Site, kind: type[Proxy]
) -> None:
    visit = step(probe(site.url()))
    with kind(site.port) as proxy:
        session.run("set", "--proxy", proxy.url("wrong-password")).ok()

        assert Run.start(session, visit).printed() == ["refused"]
        assert (proxy.connections > 0, site.requests) == (True, [])

        session.run("set", "--no-proxy").ok()
        assert session.show()["proxy"] is None
        assert Run.start(session, visit).printed() == ["reached"]
        assert proxy.relayed == b""


def test_a_proxys_password_is_sealed_and_never_shown(deploy: type[Deployment], site: Site) -> None:
    with HttpProxy(site.port) as proxy, deploy(BORROWSER_LOG="debug") as deployment:
        session = Session.signed_in(deployment.cli, site)
        session.run("set", "--proxy", "-", stdin=f"{proxy.url()}\n".encode()).ok()
        session.run("set", "--keep", "5").ok()
        deployment.restart()

        outcome, *environment = Run.start(session, step(f"{probe(site.url())}; env")).printed()

        assert (outcome, b"GET / " in proxy.relayed) == ("reached", True)
        assert proxy.address in session.show()["proxy"]
        shown = session.run("show", "--json").stdout + deployment.cli.ok("audit", "--json")
        places = {"dump": deployment.dump(), "shown": (shown + "".join(environment)).encode()}
        deployment.stop()
        places["logs"] = deployment.logs().encode()

    forms = (proxy.secret.encode(), proxy.secret.encode().hex().encode())
    assert [name for name, data in places.items() if any(f in data for f in forms)] == []


def test_a_proxy_of_an_unknown_kind_is_refused_without_its_password(
    embedded: Embedded, site: Site
) -> None:
    url = f"ftp://user:hunter2@{site.HOST}:{site.port}"

    result = Session(embedded.cli).run("create", *site.policy, "--proxy", url)

    assert result.reason == "INVALID_ARGUMENT"
    assert "hunter2" not in result.stderr


def test_no_tenant_can_widen_the_fleets_ceiling(site: Site) -> None:
    with Fleet(BORROWSER_PRIVATE_NETWORKS="") as fleet:
        session = Session.signed_in(fleet.new_tenant(), site)

        fetched = session.run("fetch", site.url())
        run = Run.start(session, step(probe(site.url(), site.url("/", site.SSO_HOST))))

        assert run.printed() == ["refused"] * 2
        assert site.requests == []
        assert mention(fetched.stderr.splitlines(), site.HOST, "BORROWSER_PRIVATE_NETWORKS")
        for host in (site.HOST, site.SSO_HOST):
            assert mention(run.show()["notices"], host, "BORROWSER_PRIVATE_NETWORKS")


def test_the_ceiling_bounds_the_upstream_proxy_too(site: Site) -> None:
    visit = step(probe(site.url()))
    with (
        Fleet(BORROWSER_PRIVATE_NETWORKS="127.0.0.1/32,::1/128") as fleet,
        HttpProxy(site.port, host="127.0.0.2") as outside,
    ):
        session = Session.signed_in(fleet.cli, site)
        assert Run.start(session, visit).printed() == ["reached"]

        session.run("set", "--proxy", outside.url()).ok()
        run = Run.start(session, visit)

        assert run.printed() == ["refused"]
        assert outside.connections == 0
        assert mention(run.show()["notices"], "127.0.0.2", "BORROWSER_PRIVATE_NETWORKS")


def test_without_a_sandbox_a_policy_that_needs_one_is_refused(site: Site) -> None:
    with Embedded(BORROWSER_NO_SANDBOX="true") as deployment:
        for policy in (["--strict-hosts"], ["--proxy", site.url()]):
            session = Session.signed_in(deployment.cli, site, *policy)
            assert session.try_borrow().reason == "SANDBOX_UNAVAILABLE"
