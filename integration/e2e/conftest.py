"""Most tests share one deployment of each kind and keep apart by session name."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page

from testkit.browsers import plain_browser, plain_profile
from testkit.cli import Cli
from testkit.deployment import Deployment, Embedded, Fleet
from testkit.session import Session
from testkit.site import Site
from testkit.site.actions import store_ballast


@pytest.fixture(scope="session")
def embedded() -> Iterator[Embedded]:
    with Embedded(BORROWSER_SPARE_BROWSERS="1") as deployment:
        yield deployment


@pytest.fixture
def spareless() -> Iterator[Embedded]:
    """For a test that looks at the server's processes, of which a spare browser would be some."""
    with Embedded() as deployment:
        yield deployment


@pytest.fixture(scope="session")
def fleet() -> Iterator[Fleet]:
    with Fleet() as deployment:
        yield deployment


@pytest.fixture(params=["embedded", "fleet"])
def deployment(request: pytest.FixtureRequest) -> Deployment:
    """Each shared deployment in turn."""
    shared: Deployment = request.getfixturevalue(request.param)
    return shared


@pytest.fixture(params=[Embedded, Fleet], ids=["embedded", "fleet"])
def deploy(request: pytest.FixtureRequest) -> type[Deployment]:
    """Each kind of deployment in turn, for a test that needs one to itself."""
    kind: type[Deployment] = request.param
    return kind


@pytest.fixture
def cli(embedded: Embedded) -> Cli:
    return embedded.cli


@pytest.fixture
def site() -> Iterator[Site]:
    with Site() as running:
        yield running


@pytest.fixture
def session(cli: Cli, site: Site) -> Session:
    return Session.signed_in(cli, site)


@pytest.fixture(scope="session")
def profile(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A plain Chromium's profile, with the cookie `from=profile` and 8 MiB of site data.

    Cookies ignore ports, so it suits every test's site. Copy it before changing it.
    """
    folder = tmp_path_factory.mktemp("profile")
    with Site() as site, plain_profile(folder) as context:
        page = context.new_page()
        page.goto(site.url("/set", cookie="from=profile; Max-Age=86400"))
        store_ballast(page, 8 << 20)
    return folder


@pytest.fixture(scope="module")
def own_browser() -> Iterator[Browser]:
    with plain_browser() as browser:
        yield browser


@pytest.fixture
def person(own_browser: Browser) -> Iterator[Page]:
    """A page in a person's own browser. It must see no script error and break no policy."""
    complaints: list[str] = []
    with own_browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.on("weberror", lambda error: complaints.append(str(error.error)))
        context.on("console", lambda said: complaints.append(said.text))
        yield context.new_page()
    assert [text for text in complaints if not text.startswith("Failed to load resource")] == []
