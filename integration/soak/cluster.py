"""Two vaults and two harnesses on a PostgreSQL and a Redis, with a relay on every link."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from testkit.api import Api
from testkit.cli import Cli, binary, clean_environment
from testkit.daemons import Postgres, Redis, Service
from testkit.deployment import new_master_key
from testkit.relay import Relay

LOCK_TTL_SECONDS = 3
# Short, so that a fault of a few seconds outlasts each.
_LEASES = {
    "BORROWSER_LOCK_TTL": f"{LOCK_TTL_SECONDS}s",
    "BORROWSER_BORROW_LEASE": "3s",
    "BORROWSER_HARNESS_LEASE": "3s",
    "BORROWSER_RUN_LEASE": "3s",
}
_CALL_SECONDS = 2 * LOCK_TTL_SECONDS + 2


@dataclass(frozen=True)
class Cluster:
    folder: Path
    postgres: Postgres
    redis: Redis
    vaults: list[Service]
    harnesses: list[Service]
    links: dict[str, Relay]
    vault_apis: list[Api]
    harness_apis: list[Api]
    lender_apis: list[Api]
    """The vaults, for a client that has the harness role."""

    def plaintext_folders(self) -> list[Path]:
        return list(self.folder.glob("run-*/*/*/profile"))


@contextmanager
def cluster(folder: Path, settings: Mapping[str, str]) -> Iterator[Cluster]:
    """Its data and logs go in `folder`. `settings` are variables for all four services."""
    with ExitStack() as stack:
        links: dict[str, Relay] = {}

        def link(name: str, targets: Callable[[], Sequence[int]]) -> int:
            links[name] = stack.enter_context(Relay(targets))
            return links[name].port

        def service(name: str, program: str, **own: str) -> Service:
            own["BORROWSER_DATABASE_URL"] = postgres.url(link(f"{name}>postgres", postgres.ports))
            return stack.enter_context(Service(folder / f"{name}.log", binary(program), env | own))

        def api(port: int, token: str) -> Api:
            return stack.enter_context(Api(f"127.0.0.1:{port}", token, _CALL_SECONDS))

        postgres = stack.enter_context(Postgres(folder))
        redis = stack.enter_context(Redis(folder / "redis.log"))
        env = clean_environment() | _LEASES | {"BORROWSER_LISTEN": "127.0.0.1:0", **settings}
        issuer = Cli([binary("vault-svc")], env | {"BORROWSER_DATABASE_URL": postgres.url()})
        admin, lender = (issuer.ok("token", "--role", r).strip() for r in ("admin", "harness"))
        master_key, harness_key = new_master_key().strip(), new_master_key().strip()

        vaults = [
            service(
                name,
                "vault-svc",
                BORROWSER_REDIS_URL=f"redis://127.0.0.1:{link(f'{name}>redis', redis.ports)}",
                BORROWSER_MASTER_KEYS=master_key,
            )
            for name in ("vault-0", "vault-1")
        ]

        def any_vault() -> list[int]:
            return [port for vault in vaults for port in vault.ports()]

        harnesses = [
            service(
                name,
                "harness-svc",
                BORROWSER_VAULT_URL=f"http://127.0.0.1:{link(f'{name}>vaults', any_vault)}",
                BORROWSER_VAULT_TOKEN=lender,
                BORROWSER_HARNESS_KEY=harness_key,
                BORROWSER_RUNTIME_DIR=str(folder / f"run-{name}"),
                BORROWSER_SPARE_BROWSERS="0",  # Each restart would launch one.
            )
            for name in ("harness-0", "harness-1")
        ]
        to_vaults, to_harnesses = (
            [link(f"clients>{each.log.stem}", each.ports) for each in services]
            for services in (vaults, harnesses)
        )
        yield Cluster(
            folder,
            postgres,
            redis,
            vaults,
            harnesses,
            links,
            vault_apis=[api(port, admin) for port in to_vaults],
            harness_apis=[api(port, admin) for port in to_harnesses],
            lender_apis=[api(port, lender) for port in to_vaults],
        )
