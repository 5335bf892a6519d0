"""A provider's browsers, and the WebSocket server through which they are reached."""

import contextlib
import json
import math
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from websockets.exceptions import WebSocketException
from websockets.http11 import Request, Response
from websockets.sync.client import connect
from websockets.sync.connection import Connection
from websockets.sync.server import ServerConnection, serve

from testkit.browsers import LOOPBACK_ONLY, executable
from testkit.process import Output

_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-dev-shm-usage",
    "--password-store=basic",
    "--remote-debugging-port=0",
    *LOOPBACK_ONLY,
]
_STUB_RESULTS: dict[str, object] = {
    "Browser.getVersion": {"product": "Chrome/0.0.0.0", "protocolVersion": "1.3", "userAgent": ""},
    "Target.getTargets": {"targetInfos": []},
}


class _Chromium:
    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="bw-cloud")
        self._child = subprocess.Popen(
            [executable(), *_FLAGS, f"--user-data-dir={self._folder}", "about:blank"],
            env=os.environ | {"HOME": self._folder, "TMPDIR": self._folder},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
        assert self._child.stderr
        self._stderr = Output(self._child.stderr, echo=False)

    def url(self) -> str:
        return self._stderr.wait_for("^DevTools listening on").split()[-1]

    def kill(self) -> None:
        os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


@dataclass(eq=False)
class Browser:
    """`request` is the body of its create. Times are on the monotonic clock."""

    provider: str
    account: str
    id: str
    labels: dict[str, str]
    request: dict[str, Any] = field(default_factory=dict)
    stranger: bool = False
    needs_api_key: bool = False
    ends_on_disconnect: bool = False
    visible_at: float = 0.0
    ends_at: float = math.inf
    idempotency_key: str | None = None
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    _chromium: _Chromium | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def active(self) -> bool:
        return time.monotonic() < self.ends_at

    def end(self, after: float = 0.0) -> None:
        with self._lock:
            self.ends_at = min(self.ends_at, time.monotonic() + after)
        self.crash()

    def crash(self) -> None:
        """Chromium dies, but the provider goes on billing."""
        with self._lock:
            if self._chromium:
                self._chromium.kill()
                self._chromium = None

    def chromium_url(self) -> str:
        """Starts Chromium on first use."""
        with self._lock:
            if not self.active:
                raise ConnectionRefusedError("the browser has ended")
            self._chromium = self._chromium or _Chromium()
            return self._chromium.url()


class CdpServer:
    """Relays to a real Chromium or, with `real` off, gives every command an empty success."""

    def __init__(self, browsers: list[Browser]) -> None:
        self.real = True
        # Rewrites each command on its way to Chromium.
        self.tamper: Callable[[Any], Any] = _unchanged
        self._browsers = browsers
        self._server = serve(
            self._serve,
            "127.0.0.1",
            0,
            process_request=self._admit,
            max_size=None,
            compression=None,
            ping_interval=None,
            close_timeout=1,
        )
        self.address = f"127.0.0.1:{self._server.socket.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()

    def url(self, browser: Browser) -> str:
        return f"ws://{self.address}/cdp?token={browser.token}"

    def discovery_url(self, browser: Browser) -> str:
        return f"http://{self.address}/discover?token={browser.token}"

    def _find(self, request: Request) -> Browser | None:
        query = dict(parse_qsl(urlsplit(request.path).query))
        found = next((b for b in self._browsers if b.token == query.get("token")), None)
        if found and query.get("apiKey") != (found.account if found.needs_api_key else None):
            return None
        return found

    def _admit(self, socket: ServerConnection, request: Request) -> Response | None:
        browser, path = self._find(request), urlsplit(request.path).path
        if browser is None:
            return socket.respond(401, "Unauthorized")
        if not browser.active:
            return socket.respond(410, "Session stopped")
        if path == "/discover/json/version":
            return socket.respond(200, json.dumps({"webSocketDebuggerUrl": self.url(browser)}))
        return None if path == "/cdp" else socket.respond(404, "Not Found")

    def _serve(self, client: ServerConnection) -> None:
        assert client.request
        browser = self._find(client.request)
        assert browser
        with contextlib.suppress(WebSocketException, OSError):
            if self.real:
                with connect(browser.chromium_url(), proxy=None, max_size=None) as chromium:
                    threading.Thread(target=_pump, args=(chromium, client), daemon=True).start()
                    _pump(client, chromium, lambda command: self.tamper(command))
            else:
                for command in map(json.loads, client):
                    reply = {key: command[key] for key in ("id", "sessionId") if key in command}
                    result = _STUB_RESULTS.get(command["method"], {})
                    client.send(json.dumps(reply | {"result": result}))
        if browser.ends_on_disconnect:
            browser.end()


def _unchanged(message: Any) -> Any:
    return message


def _pump(source: Connection, sink: Connection, edit: Callable[[Any], Any] = _unchanged) -> None:
    with contextlib.suppress(WebSocketException, OSError):
        for message in source:
            sink.send(edit(message))
    sink.close()
