"""A borrow as its borrower sees it. The two forms differ only in how they wait."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self

from borrowser import v1
from borrowser._errors import BorrowEndedError, CheckFailedError
from borrowser._follower import Follower
from borrowser._link import Link, log
from borrowser._status import from_failure, word

if TYPE_CHECKING:
    from playwright import async_api, sync_api

_WHY_ENDED = {
    "operator": "by `borrowser borrows end`",
    "idle": "because it was idle; raise idle_timeout",
    "lifetime": "because it reached its lifetime; raise max_lifetime",
    "lease_expired": "because the harness heard no heartbeat; check the network",
    "lock_lapsed": "because its writer lock could not be renewed; check the vault",
    "session_removed": "because its session was removed",
    "disk_limit": "because its profile and downloads outgrew BORROWSER_SANDBOX_DISK",
    "shutdown": "because the harness is stopping; borrow again",
}


class _Loan:
    def __init__(self, link: Link, terms: v1.StartBorrow) -> None:
        self._is_login = terms.login
        self._follower = Follower(link, terms)
        self._started = False

    @property
    def cdp_url(self) -> str:
        """The browser's WebSocket URL. It is a secret, and dead once the borrow ends."""
        return self._lent().cdp_url

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def record(self) -> v1.Borrow:
        """The borrow as it was lent, or once it is over, with `outcome` and `stored_version`."""
        ended = self._follower.ended
        if ended.done() and isinstance(borrow := ended.result(), v1.Borrow):
            return borrow
        return self._lent().borrow

    @property
    def notices(self) -> list[str]:
        """What the harness has said so far, such as that a host was blocked."""
        return list(self._follower.notices)

    def _lent(self) -> v1.BorrowReady:
        if self._follower.ready.done() and (ready := self._follower.ready.result()):
            return ready
        raise RuntimeError("no browser is lent; use the loan in a `with` or `async with` block")

    def _start(self) -> None:
        if self._started:
            raise RuntimeError("a loan serves one block; call borrow() again")
        self._started = True
        self._follower.start()

    def _check_lent(self) -> None:
        if self._follower.ready.result() is None:
            raise self._problem or BorrowEndedError("no browser was lent; borrow again")

    def _leave(self, error: BaseException | None) -> None:
        # Even failed work is kept, since the site may have rotated a token. A failed login is not.
        keep = _is_success(error) or not self._is_login
        self._follower.finish(v1.VERDICT_KEEP if keep else v1.VERDICT_DISCARD)

    def _conclude(self, error: BaseException | None = None) -> None:
        """A failed write-back outranks the block's own error, which stays as its context."""
        self._follower.ended.result()
        problem = self._problem
        if problem is None or problem is error:
            return
        # An exit is no interrupt: it shows no note, and may end in status 0.
        is_interrupt = not isinstance(error, Exception | SystemExit | GeneratorExit)
        is_aside = isinstance(problem, BorrowEndedError | CheckFailedError)
        if error is None or _is_success(error) or not (is_interrupt or is_aside):
            raise problem
        error.add_note(str(problem))
        log.error("%s", problem)  # Whoever catches the error may never show its notes.

    @cached_property
    def _problem(self) -> Exception | None:
        borrow = self._follower.ended.result()
        if isinstance(borrow, Exception):
            return borrow
        if borrow.HasField("failure"):
            return from_failure(borrow.failure)
        cause, outcome = word(borrow, "end_cause"), word(borrow, "outcome")
        if borrow.stored_version and borrow.check.result == v1.CHECK_RESULT_FAILED:
            return CheckFailedError(
                f"version {borrow.stored_version} of '{borrow.session}' failed its check "
                f"({borrow.check.detail}); sign in again, or correct the session's check",
                {"outcome": outcome},
            )
        if cause in ("client", "unspecified"):
            return None
        why = _WHY_ENDED.get(cause, f"by {cause}")
        details = {"end_cause": cause, "outcome": outcome}
        return BorrowEndedError(f"the borrow was ended ({outcome}) {why}", details)


class Loan(_Loan):
    """Entering the block waits for the browser. Leaving it waits for the write-back."""

    def __enter__(self) -> Self:
        self._start()
        try:
            self._follower.ready.result()
        except BaseException:
            self._follower.finish(v1.VERDICT_DISCARD)
            self._follower.ended.result()
            raise
        self._check_lent()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._leave(error)
        self._conclude(error)

    def signed_out(self) -> None:
        """Ends the borrow now, stores nothing, and marks the version that was lent as stale."""
        self._end(v1.VERDICT_SIGNED_OUT)

    def discard(self) -> None:
        """Ends the borrow now, and stores nothing."""
        self._end(v1.VERDICT_DISCARD)

    @contextmanager
    def page(self, playwright: "sync_api.Playwright | None" = None) -> "Iterator[sync_api.Page]":
        """A new Playwright page. Pass a running Playwright to save starting one."""
        with ExitStack() as stack:
            if playwright is None:
                with _playwright_needed():
                    from playwright.sync_api import sync_playwright
                playwright = stack.enter_context(sync_playwright())
            browser = stack.enter_context(playwright.chromium.connect_over_cdp(self.cdp_url))
            yield browser.contexts[0].new_page()

    def _end(self, verdict: v1.Verdict) -> None:
        self._lent()
        self._follower.finish(verdict)
        self._conclude()


class AsyncLoan(_Loan):
    """`Loan`, for `async with`. A task that is cancelled in the block still writes back."""

    async def __aenter__(self) -> Self:
        self._start()
        try:
            await asyncio.wrap_future(self._follower.ready)
        except BaseException:
            self._follower.finish(v1.VERDICT_DISCARD)
            await self._ended()
            raise
        self._check_lent()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._leave(error)
        await self._ended()
        self._conclude(error)

    async def signed_out(self) -> None:
        """Ends the borrow now, stores nothing, and marks the version that was lent as stale."""
        await self._end(v1.VERDICT_SIGNED_OUT)

    async def discard(self) -> None:
        """Ends the borrow now, and stores nothing."""
        await self._end(v1.VERDICT_DISCARD)

    @asynccontextmanager
    async def page(
        self, playwright: "async_api.Playwright | None" = None
    ) -> "AsyncIterator[async_api.Page]":
        """A new Playwright page. Pass a running Playwright to save starting one."""
        async with AsyncExitStack() as stack:
            if playwright is None:
                with _playwright_needed():
                    from playwright.async_api import async_playwright
                playwright = await stack.enter_async_context(async_playwright())
            browser = await playwright.chromium.connect_over_cdp(self.cdp_url)
            await stack.enter_async_context(browser)
            yield await browser.contexts[0].new_page()

    async def _end(self, verdict: v1.Verdict) -> None:
        self._lent()
        self._follower.finish(verdict)
        await self._ended()
        self._conclude()

    async def _ended(self) -> None:
        await asyncio.wrap_future(self._follower.ended)


def _is_success(error: BaseException | None) -> bool:
    return error is None or (isinstance(error, SystemExit) and error.code in (None, 0))


@contextmanager
def _playwright_needed() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note("loan.page() needs Playwright; run `pip install playwright`")
        raise
