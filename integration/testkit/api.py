"""The gRPC API with nothing in between: no retry, no reattaching, and any message in any order."""

import queue
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

import grpc
from borrowser import BorrowserError, v1
from borrowser._status import from_status
from google.protobuf.message import Message

from testkit.cli import Cli
from testkit.waiting import TIMEOUT_SECONDS

Response = TypeVar("Response", bound=Message)

# No two calls share a type of response, so the type names the call.
_PATHS = {
    method.output_type.name: f"/{service.full_name}/{method.name}"
    for service in v1.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A connection of its own.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.http2.bdp_probe", 0),  # A stream that is not read stalls, as its window stays small.
]
_HEARTBEAT_SECONDS = 0.5


class Api:
    """One connection. Leaving the block cancels its calls."""

    def __init__(self, address: str, token: str, seconds: float = TIMEOUT_SECONDS) -> None:
        self._channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        self._metadata = (("authorization", f"Bearer {token}"),)
        self._seconds = seconds

    @classmethod
    def like(cls, cli: Cli) -> Self:
        """With the address and the token of a remote command."""
        return cls(cli.env["BORROWSER_URL"].removeprefix("http://"), cli.env["BORROWSER_TOKEN"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def stream(
        self, kind: type[Response], requests: Iterable[Message], seconds: float | None = None
    ) -> Iterator[Response]:
        """Starts the call that answers with `kind`. On the wire, every call is two streams."""
        method = self._channel.stream_stream(_PATHS[kind.__name__], _encode, kind.FromString)
        return method(iter(requests), timeout=seconds or self._seconds, metadata=self._metadata)

    def call(self, kind: type[Response], *requests: Message) -> Response:
        """The last message of a call that has ended well."""
        return list(self.stream(kind, requests))[-1]


def _encode(message: Message) -> bytes:
    return message.SerializeToString()


def error_of(status: grpc.RpcError) -> BorrowserError:
    """The transport's own errors are UNAVAILABLE."""
    return from_status(status, "the server")


class BorrowStream:
    """A borrow that sends heartbeats until the block ends."""

    def __init__(self, api: Api, start: v1.StartBorrow) -> None:
        self._outbox: queue.SimpleQueue[v1.BorrowRequest | None] = queue.SimpleQueue()
        self._outbox.put(v1.BorrowRequest(start=start))
        self._events = api.stream(v1.BorrowResponse, iter(self._next, None), TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._outbox.put(None)

    def wait_for(self, *kinds: str) -> v1.BorrowResponse:
        return next(event for event in self._events if event.WhichOneof("event") in kinds)

    def finish(self, verdict: v1.Verdict = v1.VERDICT_KEEP) -> v1.Borrow:
        self._outbox.put(v1.BorrowRequest(finish=verdict))
        return self.wait_for("ended").ended

    def _next(self) -> v1.BorrowRequest | None:
        try:
            return self._outbox.get(timeout=_HEARTBEAT_SECONDS)
        except queue.Empty:
            return v1.BorrowRequest(heartbeat=v1.BorrowHeartbeat())
