"""What the soak's clients have in common: making a call, and classing its answer."""

import itertools
import random
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic

import grpc
from google.protobuf.message import Message

from soak.cluster import Cluster
from soak.history import Fate
from soak.journal import Journal
from testkit.api import Api, Response, error_of
from testkit.waiting import TIMEOUT_SECONDS

_RETRY_PAUSE_SECONDS = 0.3


@dataclass(frozen=True)
class Answer(Generic[Response]):
    start: float
    end: float
    fate: Fate
    messages: Sequence[Response] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def last(self) -> Response | None:
        return self.messages[-1] if self.messages else None


class Client:
    """One thread's. Each call goes to a replica of its own choosing."""

    def __init__(self, name: str, seed: int, cluster: Cluster, journal: Journal) -> None:
        self.name, self.cluster, self.journal = name, cluster, journal
        self.dice = random.Random(f"{seed} {name}")
        self._serials = itertools.count()

    def unique(self) -> str:
        """For a request id, or a version's mark."""
        return f"{self.name}.{next(self._serials)}."

    def call(
        self,
        kind: str,
        response: type[Response],
        *requests: Message,
        refusals: Collection[str] = (),
        on: Sequence[Api] = (),
        patience: float = 0,
    ) -> Answer[Response]:
        """Repeats a call of unknown outcome for `patience` seconds, as one operation.

        Any error but the `refusals` and UNAVAILABLE is a violation: no fault here excuses one.
        """
        apis = on or [*self.cluster.vault_apis, *self.cluster.harness_apis]
        start = time.monotonic()
        while True:
            try:
                messages = list(self.dice.choice(apis).stream(response, requests))
            except grpc.RpcError as status:
                error = error_of(status)
                if error.reason in refusals:
                    self.journal.operation(kind, error.reason.lower(), self.name)
                    return Answer(start, time.monotonic(), Fate.REFUSED, (), error.metadata)
                if error.reason != "UNAVAILABLE":
                    self.journal.violation("error", f"{kind}: {error}")
                elif time.monotonic() < start + patience:
                    time.sleep(_RETRY_PAUSE_SECONDS)
                    continue
                self.journal.operation(kind, "unknown", f"{self.name}: {error}")
                return Answer(start, time.monotonic(), Fate.UNKNOWN)
            self.journal.operation(kind, "ok", self.name)
            return Answer(start, time.monotonic(), Fate.DONE, messages)

    def insist(
        self, kind: str, response: type[Response], request: Message, on: Sequence[Api] = ()
    ) -> Sequence[Response]:
        """For a call that must get through, and is safe to repeat."""
        answer = self.call(kind, response, request, on=on, patience=2 * TIMEOUT_SECONDS)
        if answer.fate is not Fate.DONE:
            raise AssertionError(f"'{kind}' did not get through")
        return answer.messages
