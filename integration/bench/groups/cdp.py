"""What the gateway and the egress proxy add to a browser that is already lent."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from websockets.sync.client import connect

from bench import inputs
from bench.chromium import bare_browser, lent_flags
from bench.series import Clock, Contender
from bench.site import Site, expect
from bench.stage import Stage
from testkit.cdp import Cdp

_COUNT_LOADED_IMAGES = """new Promise((resolve) =>
    document.readyState === "complete" ? resolve() : addEventListener("load", resolve)
).then(() => [...document.images].filter((image) => image.naturalWidth).length)"""


class _Tab:
    def __init__(self, client: Cdp, site: Site) -> None:
        self._call = partial(client.call, tab=client.new_tab())
        self._site = site
        self._call("Page.setLifecycleEventsEnabled", enabled=False)
        self._call("Network.setCookie", name="account", value=site.account, url=site.url())
        self.load_page()

    def round_trip(self) -> None:
        expect(self._evaluate("1 + 1") == 2, "an answer")

    def screenshot(self) -> None:
        expect(self._call("Page.captureScreenshot")["data"].startswith("iVBOR"), "a PNG")

    def load_page(self) -> None:
        self._call("Page.navigate", url=self._site.url("/busy"))
        expect(self._evaluate(_COUNT_LOADED_IMAGES) == 99, "the images, which need the login")

    def _evaluate(self, expression: str) -> object:
        reply = self._call("Runtime.evaluate", expression=expression, awaitPromise=True)
        return reply["result"]["value"]


def cdp(stage: Stage) -> None:
    """CDP calls and a page of 100 requests, against the same Chromium and flags used directly."""
    saved = inputs.state(stage.site, stage.folder_in_memory(), 1)
    backends = stage.backends()
    with ExitStack() as opened:
        urls = {
            backend.name: opened.enter_context(backend.session(saved.path).borrow()).url
            for backend in backends
        }
        flags = lent_flags(backends[0].deployment.harness.pid)
        urls["direct"] = opened.enter_context(bare_browser(stage.folder_in_memory(), flags))
        tabs = {who: opened.enter_context(_tab(url, stage.site)) for who, url in urls.items()}
        servers = {backend.name: backend.pids for backend in backends}
        for work, call, calls in [
            ("CDP round trip", _Tab.round_trip, 500),
            ("Screenshot", _Tab.screenshot, 8),
            ("A page of 100 requests", _Tab.load_page, 4),
        ]:
            contenders = [
                Contender(who, partial(_repeat, partial(call, tab), calls), servers.get(who, ()))
                for who, tab in tabs.items()
            ]
            *ours, direct = stage.measure(work, contenders)
            for series in ours:
                stage.results.within(series, direct, 1.1, or_seconds=0.0002)


@contextmanager
def _tab(url: str, site: Site) -> Iterator[_Tab]:
    # Chromium's own port would agree to compress, and be the slower for it.
    with connect(url, compression=None, proxy=None, max_size=None, max_queue=None) as socket:
        yield _Tab(Cdp(socket), site)


def _repeat(call: Callable[[], None], calls: int, clock: Clock) -> None:
    clock.start()
    seconds = []
    for _ in range(calls):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    clock.record(*seconds)
