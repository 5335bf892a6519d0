"""Keyword arguments that several calls share, and their way into messages."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from borrowser import v1
from borrowser._reasons import InvalidArgumentError

M = TypeVar("M", bound=Message)

Seconds = float | timedelta


class Limits(TypedDict, total=False):
    """`StartBorrow` in borrows.proto has their meanings and defaults."""

    wait: Seconds
    idle_timeout: Seconds
    max_lifetime: Seconds
    provider: str
    """Such as `browser-use`. `cloud` has a provider's options."""
    cloud: v1.CloudOptions


class Policy(TypedDict, total=False):
    """`PolicyChange` in sessions.proto has their meanings and defaults."""

    site: str
    exclusive: bool
    keep: int
    allow_hosts: Sequence[str]
    remove_hosts: Sequence[str]
    strict_hosts: bool
    proxy: str
    check_url: str
    check_selector: str
    check_every: Seconds
    headed: bool
    user_agent: str
    locale: str
    time_zone: str
    window_width: int
    window_height: int
    standby: int


def build(kind: type[M], options: Mapping[str, Any]) -> M:
    fields, values = kind.DESCRIPTOR.fields_by_name, dict(options)
    for name, value in options.items():
        if name not in fields:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is not None and fields[name].message_type is Duration.DESCRIPTOR:
            values[name] = Duration()
            values[name].FromTimedelta(
                value if isinstance(value, timedelta) else timedelta(seconds=value)
            )
        # protobuf would take a lone string for a list of its characters.
        if name.endswith("_hosts") and isinstance(value, str):
            values[name] = [value]
    return kind(**values)


def terms(name: str, limits: Limits, **purpose: bool) -> v1.StartBorrow:
    options = {**limits, **purpose, "name": name, "deliver_downloads": True}
    provider = options.pop("provider", None)
    start = build(v1.StartBorrow, options)
    if provider not in (None, "local"):
        start.cloud.provider = choice(v1.Provider, str(provider))
    return start


def choice(enum: Any, word: str) -> Any:
    """The value that the command line spells this way, such as `browser-use`."""
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    values = {k.removeprefix(prefix).lower().replace("_", "-"): v for k, v in enum.items() if v}
    if word not in values:
        raise InvalidArgumentError(f"{word!r} is not known; use one of {', '.join(values)}")
    return values[word]
