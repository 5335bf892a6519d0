"""Interrupting, from another thread, the call or pause that a thread is blocked in."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")


class Scope:
    def __init__(self) -> None:
        self._cancelled = threading.Event()
        self._interrupt: Callable[[], object] | None = None
        # A copy carries the caller's trace into other threads.
        self._context = copy_context()

    @staticmethod
    def current() -> "Scope":
        return _current.get(None) or Scope()

    def run(self, work: Callable[[], T]) -> T:
        self._context.run(_current.set, self)
        return self._context.run(work)

    def cancel(self) -> None:
        """Final: later calls and pauses fail too."""
        self._cancelled.set()
        self.interrupt()

    def interrupt(self) -> None:
        """Breaks the call in flight, as a lost connection would."""
        if interrupt := self._interrupt:
            interrupt()

    def pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise CancelledError

    @contextmanager
    def calling(self, interrupt: Callable[[], object]) -> Iterator[None]:
        outer, self._interrupt = self._interrupt, interrupt
        try:
            self.pause(0)
            yield
        finally:
            self._interrupt = outer
            interrupt()


_current: ContextVar[Scope] = ContextVar("borrowser.scope")
