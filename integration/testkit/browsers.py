"""Playwright, attached to a borrowed browser or driving a plain one that Borrowser never saw."""

import atexit
import functools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, BrowserContext, BrowserType, Page, sync_playwright

# A plain Chromium has no sandbox around it, so these keep it on loopback.
LOOPBACK_ONLY = [
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@functools.cache
def _chromium() -> BrowserType:
    """Playwright takes a second to start, so the process shares one. Main thread only."""
    playwright = sync_playwright().start()
    atexit.register(playwright.stop)
    return playwright.chromium


def executable() -> str:
    # Debian's `chromium` on PATH is a wrapper that adds flags, so the real program comes first.
    names = [os.environ.get("BORROWSER_CHROMIUM", ""), "/usr/lib/chromium/chromium"]
    for name in [*names, "chromium", "chromium-browser", "google-chrome"]:
        if path := shutil.which(name):
            return path
    raise FileNotFoundError("Chromium is missing; run scripts/install-deps.sh")


@contextmanager
def attach(cdp_url: str, **options: Any) -> Iterator[Browser]:
    """Leaving the block disconnects; the browser and its default context live on."""
    with _chromium().connect_over_cdp(cdp_url, **options) as browser:
        yield browser


@contextmanager
def attach_page(cdp_url: str, **options: Any) -> Iterator[Page]:
    with attach(cdp_url, **options) as browser:
        yield browser.contexts[0].new_page()


def plain_browser() -> Browser:
    return _chromium().launch(executable_path=executable(), args=LOOPBACK_ONLY)


@contextmanager
def plain_page(storage_state: Path | None = None) -> Iterator[Page]:
    with plain_browser() as browser:
        yield browser.new_page(storage_state=storage_state)


@contextmanager
def plain_profile(
    folder: Path, *flags: str, extension: Path | None = None
) -> Iterator[BrowserContext]:
    with _chromium().launch_persistent_context(
        folder,
        executable_path=executable(),
        args=[*LOOPBACK_ONLY, *flags, *([f"--load-extension={extension}"] if extension else [])],
        ignore_default_args=["--disable-extensions"] if extension else [],
    ) as context:
        yield context
