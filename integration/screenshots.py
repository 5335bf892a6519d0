"""Draws every page of the console, wide and narrow, light and dark, into a folder."""

import sys
from pathlib import Path
from typing import Literal

from playwright.sync_api import Page, ViewportSize

from testkit.browsers import attach_page, plain_browser
from testkit.cli import Cli
from testkit.cloud import Cloud, CloudEmbedded, Fault
from testkit.runs import Run, step
from testkit.session import Session, storage_state
from testkit.site import Site
from testkit.window import login_command

SIZES: dict[str, ViewportSize] = {
    "wide": {"width": 1280, "height": 720},
    "narrow": {"width": 390, "height": 780},
}
SCHEMES: tuple[Literal["light", "dark"], ...] = ("light", "dark")


class Camera:
    def __init__(self, page: Page, folder: Path) -> None:
        self._page, self._folder = page, folder

    def shoot(self, name: str, url: str | None = None, showing: str = "body") -> None:
        if url:
            self._page.goto(url)
        self._page.locator(showing).first.wait_for()
        for size, viewport in SIZES.items():
            self._page.set_viewport_size(viewport)
            spills = self._page.evaluate("document.documentElement.scrollWidth > innerWidth")
            assert not spills, f"{name} scrolls sideways when it is {size}"
            for scheme in SCHEMES:
                self._page.emulate_media(color_scheme=scheme)
                path = self._folder / f"{name}-{size}-{scheme}.png"
                self._page.screenshot(path=path, full_page=True)


def fill(cli: Cli, site: Site) -> Run:
    """Gives the pages something to show, and returns a parked run."""
    for name in ("billing", "crm", "payroll"):
        cli.ok("create", name, f"--site=https://{name}.example")
    cli.ok("create", "acme", *site.policy, "--check-selector", Site.SIGNED_IN, "--check-every=6h")
    acme, billing, crm = (Session(cli, name) for name in ("acme", "billing", "crm"))
    for session in (acme, acme, billing, crm):
        session.load(storage_state(account=site.issue_account_id()))
    acme.run("check").ok()
    Run.start(acme, step("echo 12 invoices", name="invoices")).outcome()
    Run.start(cli, step("echo no such report >&2; exit 3", name="report")).outcome()
    steps = [step("echo 3 accounts", name="accounts"), step("exit 77", name="statements")]
    for session in (crm, billing, billing, billing):
        parked = Run.start(session, *steps, step("true", name="summary"))
        parked.wait_until_parked()
    crm.load(storage_state(account=site.issue_account_id()))
    return parked


def main(folder: Path) -> None:
    with Cloud() as cloud, CloudEmbedded(cloud) as server, Site() as site, plain_browser() as own:
        cli, page, console = server.cli, own.new_page(), f"{server.web_url}/console"
        camera, drawn = Camera(page, folder), "#screen:not([data-frames='0'])"
        camera.shoot("sign-in", console)
        camera.shoot("home-empty", cli.json("console")["url"])
        camera.shoot("runs-empty", f"{console}/runs")
        parked = fill(cli, site)
        camera.shoot("home", console)
        cloud.cdp.real = False
        cloud.inject(Fault(500, times=None), "stop")
        cli.run("cloud", "check", "steel")
        for name in ("sessions", "runs", "cloud", "audit"):
            camera.shoot(name, f"{console}/{name}")
        cloud.heal()
        camera.shoot("run", f"{console}/runs/{parked.id}", "#log span")
        camera.shoot("session-renewed", f"{console}/sessions/crm?done=signed-in")
        camera.shoot("error", f"{console}/sessions/missing")
        with Session(cli, "acme").borrow("--persist") as loan, attach_page(loan.url) as remote:
            remote.goto(site.url())
            camera.shoot("borrows", f"{console}/borrows")
            camera.shoot("borrow", f"{console}/borrows/{loan.id}", drawn)
            camera.shoot("session", f"{console}/sessions/acme")
        page.get_by_role("button", name="Ask someone").click()
        camera.shoot("link", showing="#link")
        camera.shoot("invitation", page.get_by_label("Link").input_value())
        with login_command(Session(cli, "acme")) as (_, url):
            page.goto(url)
            for address in ("http://wiki.localhost:8080/", site.url("/login")):
                page.get_by_label("Address").fill(address)
                page.keyboard.press("Enter")
                page.locator("#blocked li").wait_for()
            page.get_by_role("button", name="Acme").wait_for()
            camera.shoot("window", showing=drawn)
            page.get_by_role("button", name="Save", exact=True).click()
            camera.shoot("window-saved", showing="[data-phase=saved]")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
