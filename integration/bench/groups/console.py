"""The console and the login window, in a real Chromium."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from playwright.sync_api import Page

from bench.backends import Backend
from bench.series import Clock, Contender
from bench.site import expect
from bench.sizes import pairs
from bench.stage import Stage
from testkit.browsers import plain_browser, plain_page
from testkit.runs import step, write_run_file
from testkit.session import Session

_KEY_PRESSES = 10
_WATCH_SCREEN = (Path(__file__).parent / "watch_screen.js").read_text()


def pages(stage: Stage) -> None:
    """Loading the console's pages, over a usual amount of data and over ten times that."""
    both, run_file = pairs(stage), write_run_file(stage.folder_on_disk(), step("true"))
    with ExitStack() as opened:
        consoles: dict[Backend, Page] = {}
        browser = opened.enter_context(plain_browser())
        for backend in [*both.small, *both.large]:
            consoles[backend] = browser.new_page()
            consoles[backend].goto(backend.cli.json("console", "--no-open")["url"])

        def opening(path: str, backend: Backend, _: int = 0) -> Callable[[Clock], None]:
            return partial(_open, consoles[backend], f"{backend.web_url}/console{path}")

        def sessions(backend: Backend, count: int) -> Callable[[Clock], None]:
            backend.load("create", name="idle", count=count)
            return opening("/sessions", backend)

        def versions(backend: Backend, count: int) -> Callable[[Clock], None]:
            name = backend.session(None, f"--keep={count}").name
            backend.load("commit", name=name, count=count)
            return opening(f"/sessions/{name}", backend)

        def runs(backend: Backend, count: int) -> Callable[[Clock], None]:
            for _ in range(count):
                backend.cli.ok("run", run_file)
            return opening("/runs", backend)

        both.tenfold("Console, sessions", sessions, 200, "sessions")
        both.tenfold("Console, home", partial(opening, ""), 200, "sessions")
        both.tenfold("Console, audit", partial(opening, "/audit"), 200, "sessions")
        both.tenfold("Console, one session", versions, 20, "versions")
        both.tenfold("Console, runs", runs, 5, "runs")


def _open(page: Page, url: str, clock: Clock) -> None:
    clock.start()
    response = page.goto(url)
    clock.stop()
    expect(response and response.ok, f"{url} to load")
    expect(page.locator("form[action$='/sign-out']").count(), "the console to be signed in")
    page.goto("about:blank")  # An open page updates itself, and would disturb the next sample.


def key_press(stage: Stage) -> None:
    """From a key press in the login window to the first frame that shows it."""
    contenders = [
        Contender(backend.name, partial(_press_keys, stage, backend), backend.pids)
        for backend in stage.backends()
    ]
    for series in stage.measure("Key press to its frame", contenders):
        stage.results.under(series, 0.1)


def _press_keys(stage: Stage, backend: Backend, clock: Clock) -> None:
    session = Session.create(backend.cli, f"--site={stage.site.url(host='keys')}")
    with backend.cli.start("login", session.name, "--json") as login, plain_page() as page:
        page.goto(json.loads(login.stdout.wait_for(r"^\{"))["url"])
        page.locator("canvas#screen").evaluate(_WATCH_SCREEN)
        page.evaluate("frameOf('blue')")
        page.click("canvas#screen")
        clock.start()
        seconds = []
        for colour in ("red", "blue") * (_KEY_PRESSES // 2):
            page.evaluate("colour => void (window.shown = frameOf(colour))", colour)
            page.keyboard.press("a")
            seconds.append(page.evaluate("shown.then((at) => at - pressedAt)") / 1000)
        clock.record(*seconds)
    backend.restock()
