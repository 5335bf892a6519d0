"""A receiver of notices, which verifies each with the Standard Webhooks library."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from standardwebhooks import Webhook

from testkit.cli import Cli
from testkit.site.server import Request, Response, Server
from testkit.waiting import TIMEOUT_SECONDS


class Receiver:
    """It answers with `status`. Only what it answers with 204 counts as taken."""

    def __init__(self, admin: Cli) -> None:
        self.status = 204
        self.tries: list[Request] = []
        self._taken: list[Request] = []
        self._is_stalled = False
        self._changed = threading.Condition()
        self._server = Server(0, self._respond)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook-secret-path"
        self.secret = admin.ok("webhook", "set", self.url).strip()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """What arrives is among `tries`, and has no answer until the block ends."""
        self._is_stalled = True
        try:
            yield
        finally:
            with self._changed:
                self._is_stalled = False
                self._changed.notify_all()

    def taken(self) -> list[Any]:
        verifier = Webhook(self.secret)
        return [verifier.verify(request.body, dict(request.headers)) for request in self._taken]

    def wait_for(self, kind: str) -> Any:
        def found() -> Any:
            return next((notice for notice in self.taken() if notice["type"] == kind), None)

        with self._changed:
            notice = self._changed.wait_for(found, TIMEOUT_SECONDS)
        assert notice, f"no {kind} among {self.taken()}"
        return notice["data"]

    def wait_for_tries(self, count: int) -> None:
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.tries) >= count, TIMEOUT_SECONDS)

    def _respond(self, request: Request) -> Response:
        with self._changed:
            self.tries.append(request)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._is_stalled)
            if self.status == 204:
                self._taken.append(request)
            self._changed.notify_all()
            return Response(status=self.status)
