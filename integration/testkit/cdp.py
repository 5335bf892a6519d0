"""A minimal CDP client: for what Playwright hides, and for use from threads."""

import itertools
import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from websockets.sync.client import ClientConnection
from websockets.sync.client import connect as connect_websocket

from testkit.waiting import TIMEOUT_SECONDS


class CdpError(Exception):
    """The error that a command was answered with."""


class Cdp:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._ids = itertools.count(1)
        self._events: list[Any] = []

    def call(self, method: str, tab: str | None = None, **params: object) -> Any:
        command = {"id": next(self._ids), "method": method, "params": params}
        self._socket.send(json.dumps(command | ({"sessionId": tab} if tab else {})))
        while (message := self._receive()).get("id") != command["id"]:
            self._events.append(message)
            # Chromium answers no command of a tab that has closed.
            is_detach = message.get("method") == "Target.detachedFromTarget"
            if is_detach and message["params"]["sessionId"] == tab:
                raise CdpError("the tab closed")
        if "error" in message:
            raise CdpError(message["error"]["message"])
        return message["result"]

    def new_tab(self) -> str:
        """Opens a blank tab and returns the id of a CDP session on it."""
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        tab: str = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        self.call("Page.enable", tab)
        self.call("Page.setLifecycleEventsEnabled", tab, enabled=True)
        return tab

    def heading(self, url: str) -> str:
        """Loads a page in a new tab and returns the text of its `<h1>`."""
        tab = self.new_tab()
        navigation = self.call("Page.navigate", tab, url=url)
        if error := navigation.get("errorText"):
            raise CdpError(error)
        self.wait_for_event(name="load", loaderId=navigation["loaderId"])
        script = "document.querySelector('h1').innerText"
        return str(self.call("Runtime.evaluate", tab, expression=script)["result"]["value"])

    def wait_for_event(self, **params: object) -> None:
        while True:
            event = self._events.pop(0) if self._events else self._receive()
            if params.items() <= event.get("params", {}).items():
                return

    def _receive(self) -> Any:
        return json.loads(self._socket.recv(TIMEOUT_SECONDS))


@contextmanager
def connect(url: str, tls: ssl.SSLContext | None = None) -> Iterator[Cdp]:
    with connect_websocket(url, ssl=tls, proxy=None, max_size=None, max_queue=None) as socket:
        yield Cdp(socket)
