"""The site that the timed browsers open, and the checks that they are signed in to it."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from playwright.sync_api import Page

from bench.loader import load_argv
from testkit.process import Process


def expect(holds: object, what: str) -> None:
    """A figure for work that went wrong is worth nothing. Unlike `assert`, -O leaves this in."""
    if not holds:
        raise AssertionError(f"expected {what}")


@dataclass(frozen=True)
class Site:
    seed: int

    @property
    def port(self) -> int:
        """Fixed by the seed, because a cached profile's storage belongs to an origin."""
        return 20_000 + self.seed % 10_000

    @property
    def account(self) -> str:
        return hashlib.sha256(f"account {self.seed}".encode()).hexdigest()

    def url(self, path: str = "", host: str = "app") -> str:
        return f"http://{host}.localhost:{self.port}{path}"

    @contextmanager
    def served(self) -> Iterator[None]:
        address = f"127.0.0.1:{self.port}"
        with Process(load_argv("site", address=address, name=self.account)) as server:
            server.ready()
            yield

    def expect_signed_in(self, page: Page) -> None:
        expect(page.inner_text("body") == "Signed in", "the page to be signed in")

    def expect_profile(self, page: Page) -> None:
        self.expect_signed_in(page)
        expect(page.evaluate("seed => hasRecords(seed)", self.seed), "the profile's records")

    def visit(self, page: Page, token: str) -> str:
        """Checks the last visit's token, in a cookie, localStorage and IndexedDB; replaces it."""
        page.goto(self.url())
        self.expect_signed_in(page)
        expect(page.evaluate("tokens()") == [token] * 3, "the last visit's token")
        token = secrets.token_hex(32)
        page.evaluate("token => replaceTokens(token)", token)
        return token
