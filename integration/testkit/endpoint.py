"""The CDP endpoint, where connecting is the borrow."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import urlencode

from testkit.deployment import Deployment


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str

    @classmethod
    def of(cls, deployment: Deployment) -> Self:
        """With a new borrower's token."""
        address = deployment.cli.json("doctor")["web_url"].replace("http", "ws", 1).rstrip("/")
        return cls(address, deployment.new_token("--role", "borrower").env["BORROWSER_TOKEN"])

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def url(self, session: str, **query: str) -> str:
        path = f"{self.address}/v1/sessions/{session}/cdp"
        return f"{path}?{urlencode(query)}" if query else path
