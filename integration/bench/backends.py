"""A deployment of Borrowser, as the benchmark's clients reach it."""

from pathlib import Path
from typing import Any

import borrowser

from bench.loader import load
from bench.series import Clock
from bench.site import expect
from testkit.deployment import Deployment, Embedded, Fleet
from testkit.process import Arg
from testkit.session import Session
from testkit.waiting import until

KINDS: dict[str, type[Deployment]] = {"embedded": Embedded, "fleet": Fleet}


class Backend:
    def __init__(self, name: str, deployment: Deployment, site_url: str, spares: int) -> None:
        self.name = name
        self.deployment = deployment
        self.cli = deployment.cli
        self.token_env = deployment.new_token("--role", "admin").env
        self.token = self.token_env["BORROWSER_TOKEN"]
        self._site_url = site_url
        self._spares = spares
        if isinstance(deployment, Fleet):
            self.services = {"vault": deployment.vault.pid, "harness": deployment.harness.pid}
            vault_url = deployment.vault_url
        else:
            self.services = {"server": deployment.harness.pid}
            vault_url = deployment.url
        self.pids = list(self.services.values())
        self.vault_address = vault_url.removeprefix("http://")
        diagnosis = self.cli.json("doctor")
        expect(diagnosis["sandboxed"], "browsers to run in the sandbox")
        self.web_url: str = diagnosis["web_url"]
        self.restock()
        self.client = borrowser.Client(deployment.url, token=self.token)
        self.client.list_sessions()  # It connects on first use, and a program keeps its client.

    def restock(self, standbys: int = 0) -> None:
        """Waits until the browsers that a borrow took are replaced."""
        wanted = {kind: n for kind, n in [("spares", self._spares), ("standbys", standbys)] if n}

        def stocked() -> bool:
            ready = self.cli.json("doctor")
            return all(ready[kind] >= count for kind, count in wanted.items())

        if wanted:
            until(stocked, f"{self.name} has {wanted}")
        if self._spares:
            until(self.deployment.has_a_paused_launch, f"{self.name} has a paused launch")

    def session(self, source: Path | None = None, *policy: str) -> Session:
        session = Session.create(self.cli, f"--site={self._site_url}", *policy)
        if source:
            session.load(source)
        return session

    def load(self, command: str, **flags: object) -> Any:
        """Runs the load program against the vault."""
        return load(command, self.token_env, address=self.vault_address, **flags)

    def time(self, clock: Clock, *args: Arg) -> str:
        """Times one `borrowser` command, and returns its output."""
        clock.start()
        output = clock.run(*self.cli.argv, *args, env=self.cli.env)
        clock.stop()
        return output
