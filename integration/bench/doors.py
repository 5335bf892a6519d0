"""The three ways in which a script borrows a browser."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from playwright.sync_api import Page

from bench.backends import Backend
from testkit.browsers import attach


@dataclass(frozen=True)
class Lent:
    page: Page
    # Does all but end the borrow, and returns what ends it and waits for its write-back.
    prepare_end: Callable[[], Callable[[], object]]


Door = Callable[[Backend, str, bool], AbstractContextManager[Lent]]


@contextmanager
def attach_page(cdp_url: str, **options: object) -> Iterator[Page]:
    """The tab that the browser comes with, as the peer uses its own."""
    with attach(cdp_url, **options) as browser:
        yield browser.contexts[0].pages[0]


@contextmanager
def _command_line(backend: Backend, name: str, persist: bool) -> Iterator[Lent]:
    flags = ["--persist"] if persist else []
    with backend.cli.hold("borrow", name, *flags) as loan, ExitStack() as attached:

        def prepare_end() -> Callable[[], object]:
            attached.close()
            return lambda: loan.end().ok()

        yield Lent(attached.enter_context(attach_page(loan.url)), prepare_end)


@contextmanager
def _python(backend: Backend, name: str, persist: bool) -> Iterator[Lent]:
    with ExitStack() as borrowed, ExitStack() as attached:
        loan = borrowed.enter_context(backend.client.borrow(name, persist=persist))

        def prepare_end() -> Callable[[], object]:
            attached.close()
            return borrowed.close

        yield Lent(attached.enter_context(attach_page(loan.cdp_url)), prepare_end)


@contextmanager
def _endpoint(backend: Backend, name: str, persist: bool) -> Iterator[Lent]:
    url = f"{backend.web_url.replace('http', 'ws', 1)}/v1/sessions/{name}/cdp"
    url += "?persist=true" if persist else ""
    headers = {"Authorization": f"Bearer {backend.token}"}
    with ExitStack() as attached:

        def prepare_end() -> Callable[[], object]:
            (borrow,) = backend.cli.json("borrows", "ls", "--session", name, "--limit=1")

            def end() -> None:
                attached.close()
                # Disconnecting ended it, but only this says when the write-back is durable.
                backend.cli.ok("borrows", "end", borrow["id"])

            return end

        yield Lent(attached.enter_context(attach_page(url, headers=headers)), prepare_end)


DOORS: dict[str, Door] = {"cli": _command_line, "python": _python, "endpoint": _endpoint}
