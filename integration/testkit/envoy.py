"""Real Envoy on loopback, run from the shipped configuration."""

import json
import random
import re
import socket
import sys
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml

from testkit.certificates import Authority
from testkit.process import Process
from testkit.waiting import TIMEOUT_SECONDS, until

SHIPPED = Path(__file__).resolve().parents[2] / "deploy/envoy/envoy.yaml"
LISTENERS = ("harness", "vault", "web")

_given_ports: set[int] = set()


def lasting_port() -> int:
    """Below the range of outgoing connections, so that it is still free after a restart."""
    for port in random.sample(range(20000, 32000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given_ports:
            _given_ports.add(port)
            return port
    raise OSError("no port is free")


class MeshAuthority(Authority):
    """Its folder can serve as /etc/envoy/tls."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "ca")
        self.folder = folder
        self.issue_for("envoy", "proxy")
        certificate, key = self.issue("client")
        self.client_settings = {
            "BORROWSER_CA": self.certificate,
            "BORROWSER_CLIENT_CERT": certificate,
            "BORROWSER_CLIENT_KEY": key,
        }

    def issue_for(self, name: str, *hosts: str) -> tuple[str, str]:
        """Good for loopback, for its own name and for these hosts."""
        names = ",".join(f"DNS:{host}" for host in (name, *hosts))
        return self._make(
            name,
            *("-CA", self.certificate, "-CAkey", self._key),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", f"subjectAltName=IP:127.0.0.1,{names}"),
            *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
        )

    def server_settings(self, name: str, *hosts: str) -> dict[str, str]:
        certificate, key = self.issue_for(name, *hosts)
        return self.client_settings | {
            "BORROWSER_TLS_CERT": certificate,
            "BORROWSER_TLS_KEY": key,
            "BORROWSER_TLS_CLIENT_CA": self.certificate,
        }


class Envoy:
    """`replicas` has each cluster's ports. Only addresses and paths are changed, and if it is
    `impatient`, the stream idle timeout to 2 seconds and the connection age to 5.
    """

    def __init__(
        self,
        authority: MeshAuthority,
        replicas: Mapping[str, Sequence[int]],
        impatient: bool = False,
    ) -> None:
        self.ports = {name: lasting_port() for name in (*LISTENERS, "admin")}
        self._file = authority.folder / f"envoy-{self.ports['admin']}.json"
        text = SHIPPED.read_text().replace("/etc/envoy/tls", str(authority.folder))
        if impatient:
            text = re.sub(r"(?<=stream_idle_timeout: )\d+", "2", text)
            text = re.sub(r"(?<=max_connection_duration: )\d+", "5", text)
        config = yaml.safe_load(text)
        config["admin"]["address"] = _loopback(self.ports["admin"])
        for listener in config["static_resources"]["listeners"]:
            listener["address"] = _loopback(self.ports[listener["name"]])
        for cluster in config["static_resources"]["clusters"]:
            cluster["type"] = "STATIC"
            cluster["load_assignment"]["endpoints"][0]["lb_endpoints"] = [
                {"endpoint": {"address": _loopback(port)}} for port in replicas[cluster["name"]]
            ]
        self._file.write_text(json.dumps(config))

    def __enter__(self) -> Self:
        flags = ["--disable-hot-restart", "--concurrency", "1", "--file-flush-interval-msec", "50"]
        program = Path(sys.executable).with_name("envoy")
        self._process = Process([program, "-c", self._file, "--log-level", "warn", *flags])
        try:
            until(self._is_ready, "Envoy is ready")
        except BaseException:
            self._process.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def stat(self, name: str) -> int:
        (found,) = self._admin(f"stats?format=json&filter=^{name}$")["stats"]
        return int(found["value"])

    def routes_to(self, port: int) -> bool:
        """Whether the replica on this port passes Envoy's health check."""
        (host,) = (
            host
            for cluster in self._admin("clusters?format=json")["cluster_statuses"]
            for host in cluster.get("host_statuses", [])
            if host["address"]["socket_address"]["port_value"] == port
        )
        return not host["health_status"].get("failed_active_health_check")

    def calls(self, cluster: str) -> list[Any]:
        """The access log's entries for calls that have ended."""
        logged = map(json.loads, self._process.stdout.text.splitlines())
        return [call for call in logged if call["cluster"] == cluster]

    def _is_ready(self) -> bool:
        try:
            return bool(self._admin("server_info")["state"] == "LIVE")
        except OSError:
            return False

    def _admin(self, path: str) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://127.0.0.1:{self.ports['admin']}/{path}"
        with direct.open(url, timeout=TIMEOUT_SECONDS) as reply:
            return json.load(reply)


def _loopback(port: int) -> dict[str, object]:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}
