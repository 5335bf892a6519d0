"""Vaults and harnesses with Envoy before and between them, and mTLS on every hop."""

import os
import ssl
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from testkit.api import Api
from testkit.cli import Cli, binary, clean_environment
from testkit.deployment import new_master_key
from testkit.envoy import Envoy, MeshAuthority, lasting_port
from testkit.postgres import Database
from testkit.process import Process
from testkit.relay import Relay
from testkit.running import Running
from testkit.waiting import until


class MutualTlsApi(Api):
    """With the address, the certificates and the token of a remote command."""

    def __init__(self, cli: Cli) -> None:
        address = cli.env["BORROWSER_URL"].removeprefix("https://")
        super().__init__(address, cli.env["BORROWSER_TOKEN"])
        files = (Path(cli.env[f"BORROWSER_{name}"]) for name in ("CA", "CLIENT_KEY", "CLIENT_CERT"))
        credentials = grpc.ssl_channel_credentials(*(path.read_bytes() for path in files))
        self._channel.close()
        self._channel = grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)])


class Replica:
    """It keeps its ports across restarts. Only a harness uses `web_port`."""

    process: Process

    def __init__(self, program: str) -> None:
        self._program = program
        self.port, self.web_port = lasting_port(), lasting_port()
        self.env = {
            "BORROWSER_LISTEN": f"127.0.0.1:{self.port}",
            "BORROWSER_CDP_LISTEN": f"127.0.0.1:{self.web_port}",
        }

    def start(self) -> None:
        self.process = Process([binary(self._program)], self.env)
        self.process.ready()

    def kill(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()


class Mesh(Running):
    """`settings` go to every server. They reach `postgres` and `redis` through those relays."""

    def __init__(self, replicas: int = 2, impatient: bool = False, **settings: str) -> None:
        self._impatient = impatient
        self._settings = settings
        super().__init__()
        self.vaults = [Replica("vault-svc") for _ in range(replicas)]
        self.harnesses = [Replica("harness-svc") for _ in range(replicas)]

    def at(self, port: int) -> Cli:
        """The admin's client of one replica, or of another proxy."""
        return self.cli.with_env(BORROWSER_URL=f"https://127.0.0.1:{port}")

    def proxy_to(self, harness: Replica) -> Envoy:
        """Another Envoy, whose every choice falls on this harness."""
        ports = {"harness": [harness.port], "web": [harness.web_port], "vault": []}
        return self._cleanup.enter_context(Envoy(self.authority, ports))

    def start(self, replica: Replica) -> None:
        replica.start()
        until(lambda: self.envoy.routes_to(replica.port), "Envoy finds the replica ready")

    def _set_up(self) -> None:
        # Not pytest's tmp_path: Unix sockets go in here, and their paths must be short.
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bw")))
        self.authority = MeshAuthority(folder)
        self.trust = ssl.create_default_context(cafile=self.authority.certificate)
        self.database = Database(os.environ["BORROWSER_TEST_POSTGRES_URL"])
        self.database.create()
        self._cleanup.callback(self.database.drop)
        self.postgres, database_url = self._relay(self.database.url)
        self.redis, redis_url = self._relay(os.environ["BORROWSER_TEST_REDIS_URL"])
        ports = {
            "vault": [vault.port for vault in self.vaults],
            "harness": [harness.port for harness in self.harnesses],
            "web": [harness.web_port for harness in self.harnesses],
        }
        self.envoy = Envoy(self.authority, ports, self._impatient)

        shared = clean_environment() | {"BORROWSER_DATABASE_URL": database_url} | self._settings
        tokens = Cli([binary("vault-svc"), "token", "--role"], shared)
        client = {
            "BORROWSER_URL": f"https://127.0.0.1:{self.envoy.ports['harness']}",
            "BORROWSER_TOKEN": tokens.ok("admin").strip(),
        }
        self.cli = Cli(
            [binary("borrowser")], clean_environment() | self.authority.client_settings | client
        )
        vault_settings = self.authority.server_settings("vault") | {
            "BORROWSER_MASTER_KEYS": new_master_key().strip(),
            "BORROWSER_REDIS_URL": redis_url,
        }
        harness_settings = self.authority.server_settings("harness") | {
            "BORROWSER_CDP_PUBLIC_URL": f"wss://127.0.0.1:{self.envoy.ports['web']}",
            "BORROWSER_HARNESS_KEY": new_master_key().strip(),
            "BORROWSER_PRIVATE_NETWORKS": "127.0.0.0/8,::1/128",
            "BORROWSER_SPARE_BROWSERS": "0",
            "BORROWSER_VAULT_TOKEN": tokens.ok("harness").strip(),
            "BORROWSER_VAULT_URL": f"https://127.0.0.1:{self.envoy.ports['vault']}",
        }
        for vault in self.vaults:
            vault.env |= vault_settings | shared
            self._cleanup.callback(vault.kill)
            vault.start()
        self._cleanup.enter_context(self.envoy)
        for harness in self.harnesses:
            # A folder each, as on machines of their own.
            runtime = {"BORROWSER_RUNTIME_DIR": str(folder / str(harness.port))}
            harness.env |= harness_settings | runtime | shared
            self._cleanup.callback(harness.kill)
            harness.start()
        listening = [port for cluster in ports.values() for port in cluster]
        until(lambda: all(map(self.envoy.routes_to, listening)), "Envoy finds every replica ready")

    def _relay(self, url: str) -> tuple[Relay, str]:
        port = urlsplit(url).port
        assert port
        relay = self._cleanup.enter_context(Relay(lambda: [port]))
        return relay, url.replace(f"127.0.0.1:{port}", f"127.0.0.1:{relay.port}")
