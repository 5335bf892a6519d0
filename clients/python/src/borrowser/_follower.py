"""Following a borrow to its end, over as many streams as that takes.

It has a thread of its own, so heartbeats and downloads go on while the caller's code, or its event
loop, is blocked.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from queue import Empty, SimpleQueue

from borrowser import v1
from borrowser._downloads import Downloads
from borrowser._link import Link, Retry, log, request_id
from borrowser._reasons import UnavailableError
from borrowser._scope import Scope

_DEFAULT_WAIT = timedelta(minutes=5)
_MISSED_HEARTBEATS_MAX = 3
_SILENCE_SECONDS_MIN = 2.0
_ACCEPTANCE_SECONDS_MAX = 10.0
_HEARTBEAT = v1.BorrowRequest(heartbeat=v1.BorrowHeartbeat())


class Follower:
    def __init__(self, link: Link, terms: v1.StartBorrow) -> None:
        self.ready: Future[v1.BorrowReady | None] = Future()
        """None if the borrow ended first."""
        self.ended: Future[v1.Borrow | Exception] = Future()
        self.notices: list[str] = []
        for future in (self.ready, self.ended):
            future.set_running_or_notify_cancel()  # A waiter that is cancelled cannot cancel it.
        self._link, self._terms = link, terms
        self._id: str | None = None
        self._verdict: v1.Verdict | None = None
        self._lock = threading.Lock()
        self._scope = Scope()
        self._speaker = _Speaker(self._scope)

    def start(self) -> None:
        arguments = (self._run,)
        threading.Thread(None, self._scope.run, "borrowser loan", arguments, daemon=True).start()

    def finish(self, verdict: v1.Verdict) -> None:
        """The first verdict decides."""
        with self._lock:
            if self._verdict is None:
                self._verdict = verdict
                self._speaker.say(v1.BorrowRequest(finish=verdict))

    def _run(self) -> None:
        try:
            self.ended.set_result(self._borrow())
        except Exception as error:
            self.ended.set_result(error)
        if not self.ready.done():
            self.ready.set_result(None)

    def _borrow(self) -> v1.Borrow:
        terms = self._terms
        wait = terms.wait.ToTimedelta() if terms.HasField("wait") else _DEFAULT_WAIT
        deadline = time.monotonic() + wait.total_seconds()
        while True:
            self._id, terms.request_id = None, request_id()
            borrow = self._follow()
            drained = (v1.BORROW_OUTCOME_CANCELLED, v1.END_CAUSE_SHUTDOWN)
            # The embedded server has no other replica, and somebody wants it stopped.
            may_move = self._verdict is None and not self._link.embedded
            if (borrow.outcome, borrow.end_cause) != drained or not may_move:
                return borrow
            log.info("the harness is stopping; queueing for '%s' again", terms.name)
            terms.wait.FromTimedelta(timedelta(seconds=max(deadline - time.monotonic(), 0)))

    def _follow(self) -> v1.Borrow:
        retry = Retry(self._link)
        while True:
            try:
                return self._stream(retry)
            except UnavailableError as error:
                if self._id is None and self._verdict is not None:
                    raise  # Nobody is waiting for the browser any more.
                if self._id:
                    error.add_note(f"`borrowser borrows show {self._id}` will say how it ended")
                retry.pause(error)

    def _stream(self, retry: Retry) -> v1.Borrow:
        speaker, downloads = _Speaker(self._scope), Downloads()
        start = v1.BorrowRequest(start=self._terms)
        speaker.say(v1.BorrowRequest(attach=self._id) if self._id else start)
        with self._lock:
            self._speaker = speaker
            if self._verdict is not None:
                speaker.say(v1.BorrowRequest(finish=self._verdict))
        try:
            for message in self._link.stream(speaker.requests(), v1.BorrowResponse):
                retry.heard()
                speaker.heard()
                match message.WhichOneof("event"):
                    case "accepted":
                        self._id = message.accepted.id
                        speaker.beat(message.accepted.heartbeat_interval.ToTimedelta())
                    case "ready" if not self.ready.done():
                        self.ready.set_result(message.ready)
                    case "download":
                        if result := downloads.take(message.download):
                            speaker.say(v1.BorrowRequest(download=result))
                    case "waiting_for_lock":
                        holder = message.waiting_for_lock.holder.description or "another writer"
                        log.info("waiting for the writer lock, held by %s", holder)
                    case "waiting_for_browser":
                        log.info("waiting for a browser: %s", message.waiting_for_browser)
                    case "notice" if message.notice not in self.notices:
                        self.notices.append(message.notice)
                        log.warning("%s", message.notice)
                    case "ended":
                        return message.ended
            raise UnavailableError("the stream closed before the borrow ended; check the proxy")
        finally:
            speaker.stop()
            downloads.abandon()


class _Speaker:
    """Our side of one stream. gRPC draws on `requests` from a thread of its own."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._queue: SimpleQueue[v1.BorrowRequest | None] = SimpleQueue()
        self._period = _ACCEPTANCE_SECONDS_MAX / _MISSED_HEARTBEATS_MAX
        self._last_heard = time.monotonic()
        self._stopped = False

    def say(self, request: v1.BorrowRequest) -> None:
        self._queue.put(request)

    def heard(self) -> None:
        self._last_heard = time.monotonic()

    def beat(self, period: timedelta) -> None:
        self._period = max(period.total_seconds(), 0.01)
        self.say(_HEARTBEAT)  # Ends the wait that began with the old period.

    def stop(self) -> None:
        self._stopped = True
        self._queue.put(None)

    def requests(self) -> Iterator[v1.BorrowRequest]:
        self.heard()
        while True:
            request: v1.BorrowRequest | None = _HEARTBEAT
            with suppress(Empty):
                request = self._queue.get(timeout=self._period)
            if request is None or self._stopped:
                return
            # A proxy can keep the connection alive when the harness behind it is gone.
            silence = max(self._period * _MISSED_HEARTBEATS_MAX, _SILENCE_SECONDS_MIN)
            if time.monotonic() - self._last_heard > silence:
                self._scope.interrupt()
                return
            yield request
