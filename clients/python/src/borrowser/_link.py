"""The connection to a server: calls, their metadata, and trying again after a break."""

import logging
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from borrowser import _settings, v1
from borrowser._embedded import Embedded
from borrowser._reasons import InvalidArgumentError, UnavailableError
from borrowser._scope import Scope
from borrowser._status import from_status

M = TypeVar("M", bound=Message)
T = TypeVar("T")

log = logging.getLogger("borrowser")

# Each call has a response type of its own, so that type names the call.
_PATHS = {
    method.output_type.name: f"/{service.full_name}/{method.name}"
    for service in v1.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    # A dead connection must be noticed and replaced well within a borrow's lease.
    ("grpc.keepalive_time_ms", 4000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 5000),  # Despite its name, the timeout for connecting.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Otherwise the channels for heartbeats and for bulk data would share one connection.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),  # As the command line does.
    ("grpc.max_receive_message_length", 64 << 20),
]
# How the names of reads start, and the two changes that the API declares safe to repeat.
_REPEATABLE = ("Get", "List", "WhoAmI", "InspectSession", "Diagnose", "EndBorrow", "CancelRun")
_PAUSE_SECONDS_MIN, _PAUSE_SECONDS_MAX = 0.02, 1.0
# A server that refuses an upload takes a little of it first, which does not end an outage.
_STEADY_SECONDS = 1.0
# A transfer starts over each time, so a proxy that cuts long calls would keep it going for ever.
_RECOVERIES_MAX = 10


class Link:
    """Safe to share between threads. It connects on first use."""

    def __init__(self, url: str | None, settings: _settings.Settings) -> None:
        if unknown := settings.keys() - _settings.Settings.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        url = url or os.environ.get("BORROWSER_URL")
        self.embedded = None if url else Embedded()
        self.patience = settings.get("patience", 20.0)
        self.name = url or "the embedded server"
        self._target, self._tls = _settings.remote(url, settings) if url else ("", None)
        self._authorization = _settings.authorization(settings)
        self._channels: dict[bool, grpc.Channel] = {}
        self._closed = False
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._channels:
                self._channels.popitem()[1].close()

    def call(self, request: Message, response: type[M]) -> M:
        has_id = bool(getattr(request, "request_id", ""))
        if has_id or response.DESCRIPTOR.name.startswith(_REPEATABLE):
            return self.retrying(lambda _: self.exchange(request, response))
        # No status says whether a call arrived, so a read waits out any outage in its place.
        self.call(v1.WhoAmIRequest(), v1.WhoAmIResponse)
        try:
            return self.exchange(request, response)
        except UnavailableError as error:
            error.add_note("the call may have taken effect; check before you repeat it")
            raise

    def retrying(self, attempt: Callable[["Progress"], T]) -> T:
        """For work that is safe to repeat. An attempt that moves data steadily ends an outage."""
        retry, recoveries = Retry(self), 0
        while True:
            progress = Progress()
            try:
                return attempt(progress)
            except UnavailableError as error:
                if progress.seconds >= _STEADY_SECONDS and recoveries < _RECOVERIES_MAX:
                    retry, recoveries = Retry(self), recoveries + 1
                retry.pause(error)

    def follow(self, request: Message, response: type[M]) -> Iterator[M]:
        """A stream that is opened again after a break. Keep its position in `request`."""
        retry = Retry(self)
        while True:
            try:
                for message in self.stream(request, response):
                    retry.heard()
                    yield message
                return
            except UnavailableError as error:
                retry.pause(error)

    def exchange(
        self, request: Message | Iterator[Message], response: type[M], bulk: bool = False
    ) -> M:
        (reply,) = self.stream(request, response, bulk)
        return reply

    def stream(
        self, request: Message | Iterator[Message], response: type[M], bulk: bool = False
    ) -> Iterator[M]:
        """One attempt at a call of any shape: on the wire, all are streams."""
        channel, metadata = self._channel(bulk), (*self._authorization, *_trace_context())
        method = _PATHS[response.DESCRIPTOR.name], _serialize, response.FromString
        if isinstance(request, Message):
            call = channel.unary_stream(*method)(request, metadata=metadata)
        else:
            call = channel.stream_stream(*method)(request, metadata=metadata)
        with Scope.current().calling(call.cancel):
            try:
                yield from call
            except grpc.RpcError as status:
                raise from_status(status, self.name) from None

    def check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed; close it only after its last use")

    def _channel(self, bulk: bool) -> grpc.Channel:
        with self._lock:
            self.check_open()
            if bulk not in self._channels:
                self._channels[bulk] = self._connect()
            return self._channels[bulk]

    def _connect(self) -> grpc.Channel:
        if self.embedded:
            self.embedded.ensure_running()
            # The default authority is the socket's path, which the server's HTTP/2 refuses.
            options = [*_CHANNEL_OPTIONS, ("grpc.default_authority", "localhost")]
            return grpc.insecure_channel(self.embedded.target, options)
        if self._tls:
            return grpc.secure_channel(self._target, self._tls, _CHANNEL_OPTIONS)
        return grpc.insecure_channel(self._target, _CHANNEL_OPTIONS)


class Progress:
    """For how long one attempt at a transfer has been moving data."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self.seconds = 0.0

    def track(self, pieces: Iterable[T]) -> Iterator[T]:
        for piece in pieces:
            yield piece
            self.seconds = time.monotonic() - self._began


class Retry:
    """The pauses of one call, which gives up when an outage outlasts the link's patience."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._resuming = False
        self._down_since: float | None = None

    def heard(self) -> None:
        self._resuming, self._down_since = True, None

    def pause(self, error: UnavailableError) -> None:
        scope, now = Scope.current(), time.monotonic()
        scope.pause(0)
        self._link.check_open()
        self._down_since = self._down_since or now
        outage = now - self._down_since
        if outage >= self._link.patience:
            raise error
        log.info("trying again: %s", error)
        if self._link.embedded:
            self._link.embedded.ensure_running(self._resuming)
        seconds = min(max(outage / 2, _PAUSE_SECONDS_MIN), _PAUSE_SECONDS_MAX)
        scope.pause(seconds * random.uniform(0.5, 1))


def request_id() -> str:
    return os.urandom(16).hex()


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


def _trace_context() -> list[tuple[str, str]]:
    # No span can be current unless the application has imported the API, so we never pay for it.
    if "opentelemetry.trace" not in sys.modules:
        return []
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return list(headers.items())
