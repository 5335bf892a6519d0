"""`Client`'s calls as coroutines.

Each blocks in a thread of its own. A pool would let a few long waits starve the rest, and
`grpc.aio` would stop heartbeats whenever the caller blocks its loop.
"""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from borrowser import _options, v1
from borrowser._client import Client
from borrowser._loan import AsyncLoan
from borrowser._options import Limits
from borrowser._scope import Scope
from borrowser._settings import Settings

P = ParamSpec("P")
T = TypeVar("T")


async def _in_thread(scope: Scope, work: Callable[[], T]) -> T:
    """Cancelling the task cancels the call."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(scope.run(work))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, name="borrowser call", daemon=True).start()
    try:
        return await asyncio.wrap_future(result)
    except asyncio.CancelledError:
        scope.cancel()
        raise


def _awaitable(
    method: Callable[Concatenate[Client, P], T],
) -> "Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]":
    @functools.wraps(method)
    async def wrapper(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _in_thread(Scope(), lambda: method(self._client, *args, **kwargs))

    return wrapper


class AsyncClient:
    """`Client` for asyncio. It is tied to no event loop."""

    def __init__(self, url: str | None = None, **settings: Unpack[Settings]) -> None:
        self._client = Client(url, **settings)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def borrow(
        self, name: str, *, persist: bool = False, check: bool = False, **limits: Unpack[Limits]
    ) -> AsyncLoan:
        """A signed-in browser for an `async with` block. `persist` stores its state at the end."""
        terms = _options.terms(name, limits, persist=persist, check=check)
        return AsyncLoan(self._client._link, terms)

    def login(self, name: str, **limits: Unpack[Limits]) -> AsyncLoan:
        """A browser to sign in with. It is stored unless the block fails."""
        return AsyncLoan(self._client._link, _options.terms(name, limits, login=True))

    async def watch_run(self, run_id: str, *, follow: bool = True) -> AsyncIterator[v1.RunEvent]:
        """Each event and line of the log, once and in order. `follow` goes on to the run's end."""
        scope, events = Scope(), self._client.watch_run(run_id, follow=follow)
        try:
            while event := await _in_thread(scope, lambda: next(events, None)):
                yield event
        finally:
            scope.cancel()

    close = _awaitable(Client.close)
    call = _awaitable(Client.call)
    check = _awaitable(Client.check)
    get_borrow = _awaitable(Client.get_borrow)
    end_borrow = _awaitable(Client.end_borrow)
    create_session = _awaitable(Client.create_session)
    get_session = _awaitable(Client.get_session)
    list_sessions = _awaitable(Client.list_sessions)
    update_session = _awaitable(Client.update_session)
    delete_session = _awaitable(Client.delete_session)
    list_versions = _awaitable(Client.list_versions)
    rollback = _awaitable(Client.rollback)
    import_state = _awaitable(Client.import_state)
    export = _awaitable(Client.export)
    storage_state = _awaitable(Client.storage_state)
    start_run = _awaitable(Client.start_run)
    get_run = _awaitable(Client.get_run)
    list_runs = _awaitable(Client.list_runs)
    wait_for_run = _awaitable(Client.wait_for_run)
    save_run_output = _awaitable(Client.save_run_output)
    approve_runs = _awaitable(Client.approve_runs)
    reject_run = _awaitable(Client.reject_run)
    cancel_run = _awaitable(Client.cancel_run)
