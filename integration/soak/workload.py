"""Who does what how often, and how much of it must get through for a soak to mean anything."""

from collections.abc import Callable, Iterator
from functools import partial

from soak.borrower import Borrower
from soak.client import Client
from soak.cluster import Cluster
from soak.journal import Journal
from soak.runner import Runner
from soak.vault_client import VaultClient

# One is fought over by quick clients. The other is calm enough for a browser's write-back to land.
BUSY, CALM = SESSIONS = ("busy", "calm")

# The least for each minute, about a fifth of what is usual. A commit that must be refused counts
# when it succeeds too: that is for the checker to find.
_QUOTAS = {
    ("get", "ok"): 60,
    ("download", "ok"): 30,
    ("import", "ok"): 8,
    ("rollback", "ok"): 3,
    ("commit", "ok"): 8,
    ("report", "ok"): 2,
    ("commit on a stale base", "version_conflict", "ok"): 2,
    ("commit after release", "lock_lost", "ok"): 2,
    ("commit by a fenced holder", "lock_lost", "ok"): 0.5,
    ("persisting borrow", "stored"): 0.5,
    ("run", "succeeded"): 1,
}


def clients(seed: int, cluster: Cluster, journal: Journal) -> list[Callable[[], None]]:
    """Makes the sessions, and returns a loop for each client."""

    def of_vault(
        name: str, pause: float, calm_share: float, *actions: Callable[[VaultClient, str], object]
    ) -> Callable[[], None]:
        client = VaultClient(name, seed, cluster, journal)

        def act() -> None:
            session = CALM if client.dice.random() < calm_share else BUSY
            client.dice.choice(actions)(client, session)

        return partial(_repeat, client, pause, act)

    for name in SESSIONS:
        VaultClient(f"creator-{name}", seed, cluster, journal).create(name)
    borrower = Borrower("borrower", seed, cluster, journal)
    runners = [Runner(f"runner-{n}", seed, cluster, journal) for n in range(2)]
    for runner in runners:
        runner.sign_in(runner.unique())
    v = VaultClient
    return [
        *(of_vault(f"reader-{n}", 0.2, 0.3, v.get, v.download) for n in range(3)),
        *(of_vault(f"operator-{n}", 0.7, 0.1, v.import_file, v.roll_back) for n in range(2)),
        *(of_vault(f"holder-{n}", 0.3, 0.1, v.hold_lock) for n in range(3)),
        of_vault("misuser", 1, 0.1, v.misuse_lock),
        of_vault("sleeper", 8, 0, v.oversleep),
        of_vault("reporter", 1.5, 0.1, v.report_sign_out),
        partial(_repeat, borrower, 4, partial(borrower.borrow, CALM)),
        *(partial(_repeat, runner, 3, runner.run) for runner in runners),
    ]


def _repeat(client: Client, mean_pause: float, act: Callable[[], None]) -> None:
    pause = 0.0
    while not client.journal.over.wait(pause):
        act()
        pause = client.dice.uniform(0, 2 * mean_pause)


def shortfalls(journal: Journal, seconds: float) -> Iterator[str]:
    for (kind, *outcomes), per_minute in _QUOTAS.items():
        least = max(1, int(per_minute * seconds / 60))
        if (count := sum(journal.operations[kind, outcome] for outcome in outcomes)) < least:
            yield f"'{kind}' was {outcomes[0]} {count} times, and {least} are needed"
