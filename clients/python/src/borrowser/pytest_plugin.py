"""Fixtures that give each test a borrow of its own. pytest finds them once this is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

import borrowser

if TYPE_CHECKING:
    from playwright.sync_api import Page, Playwright


def pytest_addoption(parser: pytest.Parser) -> None:
    meaning = "the session that a test borrows, unless its borrowser marker names one"
    parser.addoption("--borrowser-session", metavar="NAME", help=meaning)
    parser.addini("borrowser_session", meaning)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "borrowser([name], **options): as for Client.borrow")


@pytest.fixture(scope="session")
def borrowser_client() -> Iterator["borrowser.Client"]:
    """Set up from the environment. Override it to pass settings."""
    with borrowser.Client() as client:
        yield client


@pytest.fixture
def borrowser_loan(
    request: pytest.FixtureRequest, borrowser_client: "borrowser.Client"
) -> Iterator["borrowser.Loan"]:
    """A borrow that ends with the test."""
    config = request.config
    options = {"name": config.getoption("borrowser_session") or config.getini("borrowser_session")}
    # A test's marker adds to its class's and its module's.
    for marker in reversed(list(request.node.iter_markers("borrowser"))):
        options |= {"name": marker.args[0]} if marker.args else {}
        options |= marker.kwargs
    if not options["name"]:
        pytest.fail(
            'no session is named; add @pytest.mark.borrowser("NAME") or pass --borrowser-session',
            pytrace=False,
        )
    with borrowser_client.borrow(**options) as loan:
        yield loan


@pytest.fixture(scope="session")
def borrowser_playwright(request: pytest.FixtureRequest) -> Iterator["Playwright"]:
    """pytest-playwright's if that is installed, since a thread can run only one."""
    if request.config.pluginmanager.has_plugin("playwright"):
        yield request.getfixturevalue("playwright")
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture
def borrowser_page(
    borrowser_playwright: "Playwright", borrowser_loan: "borrowser.Loan"
) -> Iterator["Page"]:
    """A signed-in Playwright page in the test's borrow."""
    with borrowser_loan.page(borrowser_playwright) as page:
        yield page
