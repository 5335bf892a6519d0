"""One named session, and the things that tests do to it again and again."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from playwright.sync_api import Page

from testkit.browsers import attach_page
from testkit.cli import Cli, Loan
from testkit.process import Arg, Result
from testkit.site import Site


def unique_name(prefix: str) -> str:
    """Tests share deployments, so nothing they make may share a name."""
    return f"{prefix}-{secrets.token_hex(4)}"


def storage_state(origins: list[Any] | None = None, **cookies: str) -> bytes:
    """A Playwright state file with these HttpOnly session cookies for the sign-in site."""
    shared = {"domain": Site.HOST, "path": "/", "expires": -1, "httpOnly": True, "secure": False}
    jar = [{"name": k, "value": v, "sameSite": "Lax", **shared} for k, v in cookies.items()]
    return json.dumps({"cookies": jar, "origins": origins or []}).encode()


@dataclass(frozen=True)
class Session:
    cli: Cli
    name: str = field(default_factory=lambda: unique_name("session"))

    @classmethod
    def create(cls, cli: Cli, *policy: str) -> Self:
        session = cls(cli)
        cli.ok("create", session.name, *policy)
        return session

    @classmethod
    def signed_in(cls, cli: Cli, site: Site, *policy: str) -> Self:
        """Ready at version 1, without the cost of a browser."""
        session = cls.create(cli, *site.policy, *policy)
        session.load(storage_state(account=site.issue_account_id()))
        return session

    def run(self, command: str, *args: Arg, stdin: bytes = b"") -> Result:
        return self.cli.run(command, self.name, *args, stdin=stdin)

    def load(self, source: bytes | Path, *flags: str) -> Any:
        """Imports a path, or bytes by way of stdin, and returns the report."""
        if isinstance(source, Path):
            return self.cli.json("import", self.name, source, *flags)
        return self.cli.json("import", self.name, "-", *flags, stdin=source)

    def export(self, file_format: str, path: Path, *flags: str) -> Path:
        self.run("export", "--format", file_format, "-o", path, *flags).ok()
        return path

    def fetch(self, url: str, *flags: Arg) -> str:
        return self.run("fetch", url, *flags).ok().stdout

    def try_borrow(self, *flags: str) -> Result:
        """Prints `lent` if it gets a browser."""
        return self.run("borrow", *flags, "--", "echo", "lent")

    def borrow(self, *flags: str) -> Loan:
        return self.cli.hold("borrow", self.name, *flags)

    def login(self) -> Loan:
        return self.cli.hold("login", self.name)

    @contextmanager
    def page(self, *flags: str) -> Iterator[Page]:
        """A page in a borrow that ends with the block."""
        with self.borrow(*flags) as loan, attach_page(loan.url) as page:
            yield page

    def show(self) -> Any:
        return self.cli.json("show", self.name)

    def versions(self) -> Any:
        return self.cli.json("versions", self.name)

    def state(self) -> tuple[str, int | None]:
        """The status and the active version."""
        shown = self.show()
        return shown["status"], shown["active_version"]

    def last_borrow(self) -> Any:
        return next(b for b in self.cli.json("borrows", "ls") if b["session"] == self.name)
