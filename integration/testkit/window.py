"""A person at a login window. All that they do goes through the window's own page."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from borrowser import v1
from playwright.sync_api import Page, expect

from testkit import cdp
from testkit.api import Api
from testkit.cli import Cli
from testkit.process import Process
from testkit.session import Session
from testkit.site import Site
from testkit.site.logins import PASSWORD, USER
from testkit.waiting import TIMEOUT_SECONDS, until

expect.set_options(timeout=TIMEOUT_SECONDS * 1000 / 2)

_PLACE = """(() => {{
    const box = {}?.getBoundingClientRect();
    if (document.readyState !== "complete" || !box?.width) return null;
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    return [x / innerWidth, y / innerHeight, innerWidth];
}})()"""


@contextmanager
def login_command(session: Session, *flags: str) -> Iterator[tuple[Process, str]]:
    """`borrowser login NAME`, and the address that it printed."""
    with session.cli.start("login", session.name, "--json", *flags) as command:
        yield command, json.loads(command.stdout.wait_for("url"))["url"]


class Window:
    """A test cannot see, so it asks the remote browser where things are, and only that."""

    def __init__(self, page: Page, opener: Cli) -> None:
        """`opener` has the token that the window was opened with."""
        self.page = page
        expect(page.locator("#screen")).to_be_visible()
        self._cdp_url = _cdp_url_of(page.url.split("/")[4], opener)

    def remote(self, expression: str) -> Any:
        """Evaluates in the remote tab whose address the window shows."""
        address = self.page.get_by_label("Address").input_value()
        with cdp.connect(self._cdp_url) as browser:
            pages = browser.call("Target.getTargets", filter=[{"type": "page"}])["targetInfos"]
            for target in (page["targetId"] for page in pages if page["url"] == address):
                try:
                    attached = browser.call("Target.attachToTarget", targetId=target, flatten=True)
                    tab, options = attached["sessionId"], {"returnByValue": True}
                    found = browser.call("Runtime.evaluate", tab, expression=expression, **options)
                except cdp.CdpError:  # The page is just changing.
                    return None
                return found["result"].get("value")
        return None

    def until(self, expression: str) -> None:
        until(lambda: self.remote(expression), f"the remote page has {expression}")

    def click(self, selector: str) -> None:
        self.point_at(selector)
        self.page.mouse.down()
        self.page.mouse.up()

    def point_at(self, selector: str) -> None:
        place = _PLACE.format(f"document.querySelector({json.dumps(selector)})")
        self.until(place)
        x, y, width = self.remote(place)
        screen = self.page.locator("#screen")
        expect(screen).to_have_attribute("width", str(width))
        box = screen.bounding_box()
        assert box
        self.page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])

    def go(self, address: str) -> None:
        self.page.get_by_label("Address").fill(address)
        self.page.keyboard.press("Enter")

    def sign_in(self, user_field: str, password_field: str, user: str, password: str) -> None:
        self.click(user_field)
        self.page.keyboard.type(user)
        self.click(password_field)
        self.page.keyboard.type(f"{password}\n")

    def sign_in_to(self, site: Site) -> None:
        self.go(site.url("/login"))
        self.sign_in("[name=user]", "[name=password]", USER, PASSWORD)
        self.until("!!document.querySelector('#account')")

    def press(self, button: str) -> None:
        self.page.get_by_role("button", name=button, exact=True).click()


def _cdp_url_of(borrow_id: str, opener: Cli) -> str:
    with Api.like(opener) as api:
        events = api.stream(v1.BorrowResponse, [v1.BorrowRequest(attach=borrow_id)])
        return next(event.ready.cdp_url for event in events if event.HasField("ready"))


@contextmanager
def window_of(
    session: Session, page: Page, provider: v1.Provider | None = None
) -> Iterator[Window]:
    """Opened through the API, since a command would lose its stream to `Window`."""
    request = v1.OpenLoginWindowRequest(name=session.name, cloud=v1.CloudOptions(provider=provider))
    with Api.like(session.cli) as api:
        opened = api.call(v1.OpenLoginWindowResponse, request)
    try:
        page.goto(opened.url)
        yield Window(page, session.cli)
    finally:
        session.cli.run("borrows", "end", opened.borrow_id)
