"""The writer lock, driven by the load program straight at the vault, as it drives etcd."""

from functools import partial

from bench.backends import Backend
from bench.loader import load
from bench.series import Clock, Contender
from bench.servers import etcd
from bench.stage import Stage
from testkit.session import unique_name

_HAND_OVERS = 100


def locks(stage: Stage) -> None:
    """Lock, commit 4 KiB and release, as time elapsed for each cycle; and a lock's hand-over."""
    backends = stage.backends()
    with etcd(stage.folder_on_disk()) as (address, pid):
        for clients, times in [(1, 2), (64, 1)]:
            contenders = [
                Contender(end.name, partial(_cycle, end, clients), end.pids) for end in backends
            ]
            contenders.append(Contender("etcd", partial(_cycle_etcd, address, clients), [pid]))
            *ours, peer = stage.measure(f"Lock, commit, release; clients: {clients}", contenders)
            for series in ours:
                if series.who == "fleet":  # The target is for PostgreSQL and Redis.
                    stage.results.faster(series, peer, times)

    contenders = [Contender(end.name, partial(_hand_over, end), end.pids) for end in backends]
    for series in stage.measure("Release to the next waiter's grant", contenders):
        stage.results.under(series, 0.005)


def _cycle(backend: Backend, clients: int, clock: Clock) -> None:
    prefix = unique_name("writer")
    backend.load("create", name=prefix, count=clients)
    clock.start()
    clock.record(backend.load("cycle", name=prefix, count=clients))


def _cycle_etcd(address: str, clients: int, clock: Clock) -> None:
    clock.start()
    clock.record(load("cycle-etcd", address=address, name=unique_name("writer"), count=clients))


def _hand_over(backend: Backend, clock: Clock) -> None:
    name = backend.session().name
    clock.start()
    clock.record(*backend.load("hand-over", name=name, count=_HAND_OVERS))
