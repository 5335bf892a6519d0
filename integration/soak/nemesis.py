"""The faults. A seed fixes their order, targets and lengths, but not what they interrupt."""

import random
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

from soak.cluster import LOCK_TTL_SECONDS, Cluster
from soak.journal import Journal
from testkit.daemons import Daemon, Redis
from testkit.relay import Weather
from testkit.waiting import until

_BRIEF = (0.1, 1.0)
# A silent holder is fenced after one and a half times the TTL.
_PAST_THE_TTL = (1.6 * LOCK_TTL_SECONDS, 2.2 * LOCK_TTL_SECONDS)
_EITHER = (_BRIEF[0], _PAST_THE_TTL[1])
# Past the ten seconds for which the services retry most things.
_LONG, _LONG_CHANCE = (11.0, 25.0), 0.03
# Between two faults of a lane. The first deal is quick, since a short soak waits for its end.
_CALM, _FIRST_CALM = (1.0, 9.0), (0.5, 3.0)


@dataclass(frozen=True)
class Fault:
    kind: str
    seconds: tuple[float, float]
    targets: Mapping[str, Callable[[], AbstractContextManager[None]]]


def lanes(cluster: Cluster, journal: Journal) -> list[list[Fault]]:
    """The faults of one lane come in turn, and overlap with those of the others."""

    def down(kind: str, how: signal.Signals, *daemons: Daemon) -> Fault:
        return Fault(kind, _BRIEF, {d.log.stem: partial(_down, d, how, journal) for d in daemons})

    def pause(kind: str, *daemons: Daemon) -> Fault:
        return Fault(kind, _PAST_THE_TTL, {d.log.stem: d.paused for d in daemons})

    def spoil(weather: Weather) -> Fault:
        links = {name: partial(relay.suffering, weather) for name, relay in cluster.links.items()}
        return Fault(f"link: {weather.value}", _EITHER, links)

    return [
        [
            down("vault: kill", signal.SIGKILL, *cluster.vaults),
            down("harness: kill", signal.SIGKILL, *cluster.harnesses),
            pause("vault: pause", *cluster.vaults),
            pause("harness: pause", *cluster.harnesses),
        ],
        [
            down("postgres: crash", signal.SIGQUIT, cluster.postgres),
            down("postgres: restart", signal.SIGINT, cluster.postgres),
            down("redis: restart", signal.SIGKILL, cluster.redis),
            Fault("redis: flush", (0, 0), {"redis": partial(_flushed, cluster.redis)}),
        ],
        [spoil(weather) for weather in Weather if weather is not Weather.CLEAR],
    ]


def torment(lane: list[Fault], dice: random.Random, deadline: float, journal: Journal) -> None:
    """Deals the lane's faults like cards until the deadline, and each of them at least once."""
    first_deal = True
    while True:
        for fault in dice.sample(lane, len(lane)):
            calm = dice.uniform(*(_FIRST_CALM if first_deal else _CALM))
            target = dice.choice(list(fault.targets))
            long = not first_deal and dice.random() < _LONG_CHANCE
            seconds = dice.uniform(*(_LONG if long else fault.seconds))
            if (not first_deal and time.monotonic() + calm > deadline) or journal.over.wait(calm):
                return
            journal.fault(fault.kind, f"{target} for {seconds:.1f}s")
            with fault.targets[target]():
                journal.over.wait(seconds)
        first_deal = False


@contextmanager
def _down(daemon: Daemon, how: signal.Signals, journal: Journal) -> Iterator[None]:
    if (status := daemon.kill(how)) not in (0, -how):
        journal.violation("died", f"{daemon.log.stem} had exited with status {status}")
    yield
    until(partial(_try_to_start, daemon), f"{daemon.log.stem} starts again")


def _try_to_start(daemon: Daemon) -> bool:
    """As a supervisor would: a service exits if another lane has its database down."""
    try:
        daemon.start()
    except AssertionError:
        daemon.kill()
        return False
    return True


@contextmanager
def _flushed(redis: Redis) -> Iterator[None]:
    redis.flush()
    yield
