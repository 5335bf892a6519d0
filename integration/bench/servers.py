"""The other programs that the benchmark starts: PostgreSQL, Redis and etcd."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testkit.process import Process, run
from testkit.waiting import until

REPOSITORY = Path(__file__).resolve().parents[2]

_ANNOUNCE = "echo ready postgres=$BORROWSER_TEST_POSTGRES_URL redis=$BORROWSER_TEST_REDIS_URL; cat"


@contextmanager
def postgres_and_redis(disk: Path) -> Iterator[str]:
    """The tests' servers, made durable. Yields PostgreSQL's URL, and tells the test kit both."""
    argv = [str(REPOSITORY / "scripts/with-servers.sh"), "sh", "-c", _ANNOUNCE]
    with Process(argv, os.environ | {"TMPDIR": str(disk)}) as servers:
        try:
            urls = servers.ready()

            def sql(statement: str) -> str:
                return run("psql", "-XAtc", statement, urls["postgres"]).ok().stdout.strip()

            sql("ALTER SYSTEM SET fsync = on")
            sql("SELECT pg_reload_conf()")
            until(lambda: sql("SHOW fsync") == "on", "PostgreSQL has turned fsync on")
            os.environ["BORROWSER_TEST_POSTGRES_URL"] = urls["postgres"]
            os.environ["BORROWSER_TEST_REDIS_URL"] = urls["redis"]
            yield urls["postgres"]
        finally:
            servers.close_stdin()
            servers.wait()


@contextmanager
def etcd(folder: Path) -> Iterator[tuple[str, int]]:
    """One member with its defaults, which include fsync. Yields its address and process id."""
    clients, peers = (f"127.0.0.1:{port}" for port in _free_ports())
    log = folder / "etcd.log"
    argv = [
        *("etcd", "--name=bench", f"--data-dir={folder / 'etcd'}"),
        *(f"--listen-client-urls=http://{clients}", f"--advertise-client-urls=http://{clients}"),
        *(f"--listen-peer-urls=http://{peers}", f"--initial-advertise-peer-urls=http://{peers}"),
        f"--initial-cluster=bench=http://{peers}",
    ]
    with log.open("w") as output, subprocess.Popen(argv, stdout=output, stderr=output) as server:

        def serving() -> bool:
            if server.poll() is not None:
                raise RuntimeError(f"etcd did not start:\n{log.read_text()}")
            return "ready to serve client requests" in log.read_text()

        try:
            until(serving, "etcd serves")
            yield clients, server.pid
        finally:
            server.terminate()


def _free_ports() -> tuple[int, int]:
    loopback = ("127.0.0.1", 0)
    with socket.create_server(loopback) as one, socket.create_server(loopback) as other:
        return one.getsockname()[1], other.getsockname()[1]
