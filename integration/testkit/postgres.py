"""A database of one's own on the test PostgreSQL server."""

import secrets
from urllib.parse import urlsplit

from testkit.process import run


class Database:
    def __init__(self, server_url: str) -> None:
        self._server_url = server_url
        self._name = f"e2e_{secrets.token_hex(6)}"
        self.url = urlsplit(server_url)._replace(path=f"/{self._name}").geturl()

    def create(self) -> None:
        _psql(self._server_url, f"CREATE DATABASE {self._name}")

    def drop(self) -> None:
        _psql(self._server_url, f"DROP DATABASE {self._name} WITH (FORCE)")

    def sql(self, statement: str) -> str:
        return _psql(self.url, statement)


def _psql(url: str, statement: str) -> str:
    bare = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align"]
    return run("psql", *bare, "--command", statement, url).ok().stdout.strip()
