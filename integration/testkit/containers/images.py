"""The images under test, and the containers that need more than testcontainers' defaults."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from testkit.containers import tunnel
from testkit.process import Process

REPOSITORY = Path(__file__).resolve().parents[3]

BASE = os.environ.get("BORROWSER_BASE_IMAGE", "debian:bookworm-slim")
POSTGRES = os.environ.get("BORROWSER_POSTGRES_IMAGE", "postgres:17-bookworm")
REDIS = os.environ.get("BORROWSER_REDIS_IMAGE", "redis:7-bookworm")
VAULT = "borrowser-test/vault"
HARNESS = "borrowser-test/harness"


class Container(DockerContainer):
    def publish(self, port: int, host_port: int) -> Self:
        """On loopback. testcontainers' own methods publish on every address."""
        binding: Any = ("127.0.0.1", host_port)
        self.ports[str(port)] = binding
        return self

    def ready_at(self, pattern: str) -> Self:
        return self.waiting_for(LogMessageWaitStrategy(pattern).with_poll_interval(0.1))

    def stop(self, force: bool = True, delete_volume: bool = True) -> None:
        if self._container:  # pytest shows it beside a failure.
            sys.stderr.write(b"".join(self.get_logs()).decode(errors="replace"))
        super().stop(force, delete_volume)
        self._container = None


class HarnessContainer(Container):
    """With what the sandbox needs, or for a test of that, without a part of it."""

    def __init__(self, seccomp: bool = True, unmask: bool = True) -> None:
        options = ["no-new-privileges:true", "apparmor=unconfined"]
        if seccomp:
            options.append(f"seccomp={(REPOSITORY / 'deploy/seccomp.json').read_text()}")
        super().__init__(HARNESS, cap_drop=["ALL"], security_opt=options, shm_size="1g")
        if unmask:
            self._unmask_proc()

    def _unmask_proc(self) -> None:
        # `systempaths=unconfined` is the docker command's shorthand, which the Python client lacks.
        api = self.get_docker_client().client.api
        create = api.create_container_from_config

        def create_unmasked(config: Any, *args: Any) -> Any:
            config["HostConfig"] |= {"MaskedPaths": [], "ReadonlyPaths": []}
            return create(config, *args)

        api.create_container_from_config = create_unmasked


@contextmanager
def loopback_ports_in(container_id: str, *ports: int) -> Iterator[None]:
    """Makes these ports of this machine's loopback answer on the container's."""
    numbers = [str(port) for port in ports]
    with tempfile.TemporaryDirectory(prefix="bw") as private:
        folder = Path(private, "shared")
        folder.mkdir()
        folder.chmod(0o755)
        Path(shutil.copy(tunnel.__file__, folder)).chmod(0o644)
        inner = Container(HARNESS, network_mode=f"container:{container_id}")
        inner.with_command(["python3", "/shared/tunnel.py", "container", "/shared", *numbers])
        inner.with_volume_mapping(folder, "/shared").ready_at("ready")
        with Process([sys.executable, folder / "tunnel.py", "host", folder, *numbers]) as outer:
            outer.ready()
            with inner:
                yield
